"""Ordinary variants of three tables: doing what the messages say gives the table.

The user who is played here knows how the file was saved. So of the keys that a message
offers, they take those that are true, and fill in a value that it leaves open.
"""

import datetime as dt
import re
from dataclasses import dataclass, field, replace

import pytest
from row_reading import read
from ruamel.yaml import YAML
from support import write

import recordkit

ROWS = range(14)
DAYS = [dt.datetime(2024, 1 + n % 12, 20 - n, 14, 5) for n in ROWS]
AMOUNTS = [1200.5 + 250.25 * n for n in ROWS]
READINGS = [[(n * 7 + k * 3) % 11 - 4.25 for k in range(6)] for n in ROWS]
NOTES = [["café", "plain", 'a "big" one', "x, y; z"][n % 4] for n in ROWS]


@dataclass(frozen=True)
class Table:
    names: list[str] | None
    rows: list[list]
    fields: dict
    columns: dict


def _microseconds(moment):
    return int(moment.replace(tzinfo=dt.UTC).timestamp()) * 1_000_000


TABLES = {
    "mixed": Table(
        ["n", "day", "note", "amount"],
        [[n, DAYS[n], NOTES[n], AMOUNTS[n]] for n in ROWS],
        {"n": "int64", "day": "timestamp", "note": "string", "amount": "float32"},
        {
            "n": list(ROWS),
            "day": list(map(_microseconds, DAYS)),
            "note": NOTES,
            "amount": AMOUNTS,
        },
    ),
    "signals": Table(
        ["name", *(f"a_{k}" for k in range(6))],
        [[f"r{n}", *READINGS[n]] for n in ROWS],
        {"name": "string", "a": {"type": "float32", "shape": [6], "columns": "a_*"}},
        {"name": [f"r{n}" for n in ROWS], "a": READINGS},
    ),
    "headerless": Table(
        None,
        READINGS,
        {"signal": {"type": "float32", "shape": [6], "columns": "0..5"}},
        {"signal": READINGS},
    ),
}


@dataclass(frozen=True)
class Style:
    """How a table is saved."""

    separator: str = ","
    encoding: str = "utf-8"
    decimal: str = "."
    thousands: str | None = None
    number: str = "{}"
    format: str = "%Y-%m-%d %H:%M"
    quote: str = '"'
    escape: str | None = None
    quote_all: bool = False
    line_end: str = "\n"
    above: str = ""
    units: list[str] = field(default_factory=list)
    below: str = ""

    def cell(self, value):
        text = str(value)
        if isinstance(value, dt.datetime):
            text = value.strftime(self.format)
        if isinstance(value, float):
            marks = {ord(","): self.thousands, ord("."): self.decimal}
            text = self.number.format(f"{value:,}".translate(marks))
        if not (self.quote_all or self.separator in text or self.quote in text):
            return text
        inside = text.replace(self.quote, (self.escape or self.quote) + self.quote)
        return self.quote + inside + self.quote

    def saved(self, table):
        width = len(table.rows[0])
        top = [table.names, *([unit] * width for unit in self.units)]
        lines = [
            self.separator.join(map(self.cell, row)) + self.line_end
            for row in (top if table.names else []) + table.rows
        ]
        below = self.below.replace("...", self.separator * (width - 1))
        return (self.above + "".join(lines) + below).encode(self.encoding)


EUROPEAN = Style(separator=";", decimal=",")
STYLES = {
    "clean": Style(),
    "semicolons": Style(separator=";"),
    "tabs": Style(separator="\t"),
    "pipes": Style(separator="|"),
    "spaces": Style(separator=" "),
    "tildes": Style(separator="~"),
    "colons": Style(separator=":"),
    "bom and crlf": Style(encoding="utf-8-sig", line_end="\r\n"),
    "cp1252": Style(encoding="cp1252"),
    "utf-16": Style(encoding="utf-16", separator="\t"),
    "decimal comma": EUROPEAN,
    "quoted decimal comma": Style(decimal=","),
    "grouped by commas": Style(thousands=","),
    "grouped by points": replace(EUROPEAN, thousands="."),
    "grouped by spaces": replace(EUROPEAN, thousands=" "),
    "grouped by apostrophes": Style(separator=";", thousands="'"),
    "dollars": Style(number="${}", thousands=","),
    "euros": replace(EUROPEAN, number="{} €"),
    "percent": Style(number="{}%"),
    "day first": Style(format="%d/%m/%Y %H:%M"),
    "month first": Style(format="%m/%d/%Y %I:%M %p"),
    "dotted dates": replace(EUROPEAN, format="%d.%m.%Y %H:%M"),
    "named months": Style(format="%d %b %Y %H:%M"),
    "twelve hours": Style(format="%Y-%m-%d %I:%M:%S %p"),
    "all quoted": Style(quote_all=True),
    "single quotes": Style(quote="'", quote_all=True),
    "backslashes": Style(escape="\\"),
    "row ends": Style(line_end=";\n"),
    "trailing separator": Style(line_end=",\n"),
    "double spacing": Style(line_end="\n\n"),
    "title": Style(above="Results of the spring\n\n"),
    "settings": Style(above="Site: north\nRate: 100 Hz\n"),
    "comments": Style(above="# Logger 7, spring\n# do not edit\n"),
    "units": Style(units=["m/s"]),
    "units and types": Style(units=["m/s", "float"]),
    "totals": Style(below="Totals...24\n"),
    "row count": Style(below="(14 rows)\n"),
    "page number": Style(below="Page 1...\n"),
    "legend": Style(below="\nLegend\nAll figures are provisional\n"),
    "spreadsheet": replace(
        EUROPEAN,
        encoding="cp1252",
        thousands=".",
        above="Übersicht\n",
        units=["kg"],
        below="Summe...9\n",
    ),
}
_KEY = re.compile(r"`(csv\.)?(\w+)(?:: (.+?))?`")
_MOST_STEPS = 6


def true_keys(message, table, style):
    """The keys that a message names and that fit the file: (is of `csv`, key, value)."""
    marks = ("separator", "encoding", "decimal", "thousands", "quote", "escape")
    facts = {key: getattr(style, key) for key in (*marks, "format")}
    facts["header"] = bool(table.names)
    keys = []
    for section, key, text in _KEY.findall(message):
        value = YAML(typ="safe").load(text) if text else facts.get(key)
        if (text or key in facts) and facts.get(key, value) == value:
            keys.append((bool(section), key, value))
    assert keys, f"no true remedy in: {message}"
    return keys


def after_remedies(attempt, apply):
    messages = []
    for _ in range(_MOST_STEPS):
        try:
            return attempt()
        except recordkit.DataError as error:
            assert str(error) not in messages, f"the remedy did not help: {error}"
            messages.append(str(error))
            apply(str(error))
    raise AssertionError(messages)


@pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)
@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_the_remedies_of_convert_give_the_table(table, style):
    path, csv = write("in.csv", style.saved(table)), {}
    fields = {
        name: {"type": keys} if isinstance(keys, str) else dict(keys)
        for name, keys in table.fields.items()
    }

    def apply(message):
        column = re.search(r"column '(\w+)'", message)
        for is_of_csv, key, value in true_keys(message, table, style):
            if is_of_csv:
                csv[key] = value
            else:
                fields[column[1] if column[1] in fields else [*fields][-1]][key] = value

    found = after_remedies(lambda: read(path, {"fields": fields, "csv": csv}), apply)
    assert found.columns == table.columns


@pytest.mark.parametrize("style", STYLES.values(), ids=STYLES)
@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_the_remedies_of_infer_give_the_table(table, style):
    path, csv = write("in.csv", style.saved(table)), {}

    def apply(message):
        csv.update((key, value) for _, key, value in true_keys(message, table, style))

    schema = after_remedies(lambda: recordkit.infer(path, csv=csv), apply)
    assert read(path, schema).columns == table.columns
