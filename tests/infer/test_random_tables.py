"""With the inferred schema, a random table in a random dialect is itself or refused."""

import datetime as dt
import random
from dataclasses import dataclass

import pytest
from row_reading import inferred

import recordkit

NAMES = ["speed", "site", "wind dir", "Temp (C)", "count", "when", "kind", "Größe"]
WORDS = ["north", "south", "two words", "a,b", "c;d", 'say "hi"', "it's", "é", "x\ny"]
UNITS = ["m/s", "kg", "°C", "%", "[V]", "s"]
TITLES = [
    "Results of 2024",
    "Site: north",
    "# made by logger 7, v2",
    "Report, final",
    "",
]
NOTES = ["(12 rows)", "Page 1 of 1", "Source: the lab", "\nLegend\nAll is provisional"]
DATE_FORMATS = ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%Y-%m-%d %I:%M:%S %p"]
MARKS = [(".", None)] * 3 + [(",", None), (".", ","), (",", "."), (",", " ")]


def random_column(chance, kind, rows):
    """Floats have two or three decimals, and are exact in float32."""
    scale = chance.choice([10, 900, 50_000])

    def value():
        if kind is str:
            return chance.choice(WORDS)
        if kind is dt.date:  # No such day could be a month.
            return dt.date(2024, chance.randint(1, 12), chance.randint(13, 28))
        whole = chance.randint(-scale // 4, scale)
        return whole if kind is int else whole + chance.choice([0.25, 0.75, 0.5])

    return [value() for _ in range(rows)]


@dataclass
class Dialect:
    separator: str
    quote: str
    escape: str
    quotes_all: bool
    decimal: str
    thousands: str | None
    date_format: str
    row_end: str
    line_end: str

    @classmethod
    def random(cls, chance):
        separator, quote = chance.choice(",,;\t|"), chance.choice('"""\'')
        return cls(
            separator,
            quote,
            chance.choice([quote, quote, "\\"]),
            quote == "'" or chance.random() < 0.2,
            *chance.choice(MARKS),
            chance.choice(DATE_FORMATS),
            chance.choice(["", "", "", separator, ";"]),
            chance.choice(["\n", "\r\n"]),
        )

    def cell(self, value):
        text = value
        if isinstance(value, dt.date):
            text = value.strftime(self.date_format)
        elif not isinstance(value, str):
            marks = {ord(","): self.thousands, ord("."): self.decimal}
            text = f"{value:,}".translate(marks)
        if self.quotes_all or set(text) & {self.separator, self.quote, "\n"}:
            inside = text.replace(self.quote, self.escape + self.quote)
            return self.quote + inside + self.quote
        return text

    def line(self, row):
        return self.separator.join(map(self.cell, row)) + self.row_end


def random_file(seed):
    """The text of a file, and its columns."""
    chance = random.Random(seed)
    others = chance.choices([int, float, str, dt.date], k=chance.randint(1, 5))
    kinds = chance.sample([float, *others], 1 + len(others))
    rows = chance.choice([4, 12, 60])
    columns = [random_column(chance, kind, rows) for kind in kinds]
    dialect = Dialect.random(chance)

    lines = chance.sample(TITLES, chance.choice([0, 0, 1, 3]))
    if chance.random() < 0.8:
        lines.append(dialect.line(chance.sample(NAMES, len(kinds))))
        for _ in range(chance.choice([0, 0, 1, 2])):
            units = [chance.choice(UNITS) if k in (int, float) else "" for k in kinds]
            lines.append(dialect.line(units))
    lines += map(dialect.line, zip(*columns, strict=True))
    if chance.random() < 0.2:
        sums = [sum(own) if isinstance(own[0], int | float) else "" for own in columns]
        lines.append(dialect.line(["Total", *sums[1:]]))
    if chance.random() < 0.2:
        lines.append(chance.choice(NOTES))
    return dialect.line_end.join(lines) + chance.choice(["", dialect.line_end]), columns


def columns_of(found):
    """The stored columns, with joined ones apart again, and dates as dates."""
    columns = []
    for name, values in found.columns.items():
        field = found.schema.fields[name]
        if field.type == "timestamp":
            epoch = dt.date(1970, 1, 1)
            values = [epoch + dt.timedelta(microseconds=value or 0) for value in values]
        columns += map(list, zip(*values, strict=True)) if field.shape else [values]
    return columns


@pytest.mark.parametrize(
    "seeds",
    [range(100), pytest.param(range(100, 800), marks=pytest.mark.extended)],
    ids=["some", "many"],
)
def test_the_result_is_the_table_or_a_refusal(seeds):
    refused, misread = [], []
    for seed in seeds:
        text, columns = random_file(seed)
        try:
            if columns_of(inferred(text)) != columns:
                misread.append(seed)
        except recordkit.DataError:
            refused.append(seed)
    assert misread == []
    assert len(refused) < len(seeds) / 10
