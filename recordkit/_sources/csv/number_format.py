"""Decides what a comma and a point mean in a file's numbers, and holds all rows to it.

The first rows decide. A later number that contradicts it fails to parse, and is a bad row.
Only 1.200 would parse and might still be wrong: where semicolons are usual, it is what
follows 950. So unless they show the decimal mark, a file with semicolons is
searched whole, and the evidence of all files is weighed together.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from recordkit._base.arrays import binary_parts, byte_lengths, matching
from recordkit._base.errors import DataError
from recordkit._base.wording import quoted
from recordkit._schema.sections import Csv
from recordkit._schema.types.base import NumberFormat
from recordkit._schema.types.number_text import EXPONENT, grouped_digits
from recordkit._sources.csv.cells import Cells
from recordkit._sources.csv.sniff.header import HeaderMatch

_EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_UNGROUPED = r"^[+-]?\d{1,3}$"
_SHOWS_COMMA = (
    rf"^[+-]?(\d*|{grouped_digits('[. ]')}),\d+{EXPONENT}$"
    r"|^[+-]?\d{1,3}(\.\d{3}){2,}$"
)
_SHOWS_POINT = (
    rf"^[+-]?(\d*|{grouped_digits('[, ]')})\.\d+{EXPONENT}$"
    r"|^[+-]?\d{1,3}(,\d{3}){2,}$"
)
_EITHER_IN_TEXT = re.compile(
    rb'(?m)(?:^|;)[ "]*([+-]?[1-9]\d{0,2}\.\d{3})[ "]*(?:;|\r?$)'
)
# One typo such as 1,23 among this many like 1,234 is no evidence of a decimal comma.
_GROUPED_A_TYPO = 50


class Ambiguous(NamedTuple):
    """A number whose mark may be decimal or group thousands."""

    line: int
    column: str | None  # None if the row was seen only in part.
    value: bytes

    def error(self, path: str) -> DataError:
        mark = "," if b"," in self.value else "."
        column = "" if self.column is None else f", column {quoted(self.column)}"
        return DataError(
            f"{path}, line {self.line}{column}: {quoted(self.value)} is ambiguous: "
            f'"{mark}" may be a decimal mark or group thousands. '
            f'Set `csv.decimal: "{mark}"` or `csv.thousands: "{mark}"`.'
        )


@dataclass
class Evidence:
    """What some rows of a file with semicolons say about its points."""

    decimal: str | None = None  # The mark that a value showed to be decimal.
    ungrouped: set[str] = field(default_factory=set)  # Columns with the like of 950.
    ambiguous: dict[str | None, Ambiguous] = field(default_factory=dict)  # The first.

    def add(
        self, cells: Cells, columns: np.ndarray, names: Sequence[str], first_line: int
    ) -> None:
        """Looks at some `columns` of rows that start on `first_line`."""
        rows = np.flatnonzero(cells.counts > columns.max())
        unknown = np.array([at for at in columns if names[at] not in self.ungrouped])
        if len(unknown):
            values = cells.values_at(rows, unknown)
            found = byte_lengths(values) <= len("-950")
            found[found] = matching(values.filter(found), _UNGROUPED)
            ungrouped = unknown[found.reshape(-1, len(unknown)).any(axis=0)]
            self.ungrouped.update(names[at] for at in ungrouped)
        if b"." not in cells.lines.text:
            return
        values = cells.values_at(rows, columns)
        if not (binary_parts(values)[0] == ord(".")).any():
            return
        either = matching(values, _EITHER)
        if matching(values.filter(~either), _SHOWS_POINT).any():
            self.decimal = "."
        with_point = (either & matching(values, r"\.")).reshape(-1, len(columns))
        for column in np.flatnonzero(with_point.any(axis=0)).tolist():
            row, name = int(with_point[:, column].argmax()), names[columns[column]]
            line = first_line + int(cells.row_lines[rows[row]])
            value = values[row * len(columns) + column].as_py()
            self.ambiguous.setdefault(name, Ambiguous(line, name, value))

    def add_part(self, text: bytes, line: int) -> None:
        """Looks at a part of a row, in which the columns cannot be told apart."""
        if found := _EITHER_IN_TEXT.search(text):
            self.ambiguous.setdefault(None, Ambiguous(line, None, found[1]))

    def merge(self, other: "Evidence", first_line: int) -> None:
        """Adds what later rows say, whose lines count from `first_line`."""
        self.decimal = self.decimal or other.decimal
        self.ungrouped |= other.ungrouped
        for name, number in other.ambiguous.items():
            moved = number._replace(line=first_line + number.line)
            self.ambiguous.setdefault(name, moved)


def refuse_ambiguous_points(files: Iterable[tuple[str, Evidence]]) -> None:
    """Raises DataError for a number like 1.200 that any of the files puts in doubt."""
    files = list(files)
    marks = {evidence.decimal for _, evidence in files} - {None}
    if marks == {"."}:
        return
    ungrouped = set().union(*(evidence.ungrouped for _, evidence in files))
    for path, evidence in files:
        if evidence.decimal:
            continue
        in_doubt = [
            number
            for name, number in evidence.ambiguous.items()
            if "," in marks or name in ungrouped or (name is None and ungrouped)
        ]
        if in_doubt:
            raise min(in_doubt, key=lambda number: number.line).error(path)


def _shown_decimal(match: HeaderMatch) -> str | None:
    """The decimal mark that the first rows' numbers show, if any do."""
    values = match.sample.values_at(match.first_data, match.numeric)
    either = matching(values, _EITHER)
    commas = int((matching(values, _SHOWS_COMMA) & ~either).sum())
    points = int((matching(values, _SHOWS_POINT) & ~either).sum())
    maybe_grouped = either & matching(values, ",")
    if not points and maybe_grouped.sum() > _GROUPED_A_TYPO * commas:
        at = int(maybe_grouped.argmax())
        row, column = divmod(at, len(match.numeric))
        line = match.sample.line(
            match.sample.reaching(match.first_data, match.numeric)[row]
        )
        number = Ambiguous(line, match.names[match.numeric[column]], values[at].as_py())
        raise number.error(match.sample.path)
    if commas or points:
        return "," if commas > points else "."
    return None


def find_number_format(
    match: HeaderMatch, options: Csv
) -> tuple[NumberFormat, Evidence | None]:
    """How the file writes numbers, and its first rows' evidence if its points need any."""
    number_format = NumberFormat(thousands=options.thousands)
    if options.decimal:
        return replace(number_format, decimal=options.decimal), None
    if options.thousands in (",", "."):
        return replace(number_format, decimal=".,".replace(options.thousands, "")), None
    lines, separator = match.sample.cells.lines, match.sample.dialect.separator
    has_commas = b"," in lines.text and (separator != "," or lines.has_quotes)
    if not len(match.numeric) or not (has_commas or separator == ";"):
        return number_format, None
    shown = _shown_decimal(match)
    evidence = Evidence(shown) if separator == ";" else None
    return replace(number_format, decimal=shown or "."), evidence
