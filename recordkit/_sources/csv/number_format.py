"""Decides what a comma and a point mean in a file's numbers, and holds all rows to it.

The first rows decide. A later number that contradicts them fails to parse, and is a bad
row. Only 1.200 would parse and might still be wrong: where semicolons are usual, it is
what follows 950. So unless its first rows show the decimal mark, a file with semicolons
is searched whole, and the evidence of all files is weighed together.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from recordkit._base.arrays import binary_parts, byte_lengths, matching
from recordkit._base.errors import DataError, Reason
from recordkit._base.wording import quoted
from recordkit._schema.sections import Csv
from recordkit._schema.types.base import NumberFormat
from recordkit._schema.types.number_text import EXPONENT, grouped_digits
from recordkit._sources.csv.cutting import Cells, Lines, cut_cells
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
_GROUPED_PER_TYPO = 50


class _Ambiguous(NamedTuple):
    """A number whose point or comma may be decimal or group thousands."""

    line: int
    column: str | None  # None if the row was seen only in part.
    value: bytes

    def error(self, path: str, lines_before: int = 0) -> DataError:
        mark = "," if b"," in self.value else "."
        column = "" if self.column is None else f", column {quoted(self.column)}"
        finding = (
            f"{path}, line {lines_before + self.line}{column}: {quoted(self.value)} is "
            f'ambiguous: "{mark}" may be a decimal mark or group thousands'
        )
        remedy = f'Set `csv.decimal: "{mark}"` or `csv.thousands: "{mark}"`'
        keys = {"csv.decimal": mark, "csv.thousands": mark}
        return DataError(Reason(finding, remedy, keys=keys))


@dataclass
class PointEvidence:
    """What a section of a file with semicolons says about the points in its numbers."""

    decimal: str | None = None  # The mark that a value showed to be decimal.
    ungrouped: set[str] = field(default_factory=set)  # Columns with the like of 950.
    ambiguous: dict[str | None, _Ambiguous] = field(default_factory=dict)  # The first.

    def add(self, match: HeaderMatch, lines: Lines, first_row: int, line: int) -> None:
        """Looks at a block that starts on `line`, and whose line `first_row` starts a row.

        A row with quoted line breaks may lie only in part in the block, at either end.
        """
        start = lines.edges[first_row]
        cells = cut_cells(Lines(lines.text[start:], lines.dialect) if start else lines)
        self._add_rows(cells, match.numeric, match.names, line + first_row)
        stop = start + cells.stop
        for part in (slice(0, start), slice(stop, None)):
            if found := _EITHER_IN_TEXT.search(lines.text[part]):
                at = line + int(lines.edges.searchsorted(part.start))
                self.ambiguous.setdefault(None, _Ambiguous(at, None, bytes(found[1])))

    def _add_rows(
        self, cells: Cells, columns: np.ndarray, names: Sequence[str], first_line: int
    ) -> None:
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
            self.ambiguous.setdefault(name, _Ambiguous(line, name, value))


def refuse_ambiguous_points(sections: Sequence[tuple[str, int, PointEvidence]]) -> None:
    """Raises DataError for a number like 1.200 that any of the files puts in doubt.

    Each section comes with its file's path and its first line.
    """
    decimals = {path: found.decimal for path, _, found in sections if found.decimal}
    if set(decimals.values()) == {"."}:
        return
    has_commas = "," in decimals.values()
    ungrouped = set().union(*(found.ungrouped for _, _, found in sections))
    for path, first_line, found in sections:
        in_doubt = [
            number
            for name, number in found.ambiguous.items()
            if has_commas or name in ungrouped or (name is None and ungrouped)
        ]
        if in_doubt and path not in decimals:
            raise min(in_doubt, key=lambda number: number.line).error(path, first_line)


def _shown_decimal(match: HeaderMatch) -> str | None:
    """The decimal mark that the first rows' numbers show, if any do."""
    rows, values = match.sample.column_values(match.first_data, match.numeric)
    either = matching(values, _EITHER)
    commas = int((matching(values, _SHOWS_COMMA) & ~either).sum())
    points = int((matching(values, _SHOWS_POINT) & ~either).sum())
    maybe_grouped = either & matching(values, ",")
    if not points and maybe_grouped.sum() > _GROUPED_PER_TYPO * commas:
        at = int(maybe_grouped.argmax())
        row, column = divmod(at, len(match.numeric))
        line, name = match.sample[rows[row]].line, match.names[match.numeric[column]]
        raise _Ambiguous(line, name, values[at].as_py()).error(match.sample.head.path)
    if commas or points:
        return "," if commas > points else "."
    return None


def find_number_format(
    match: HeaderMatch, options: Csv
) -> tuple[NumberFormat, PointEvidence | None]:
    """How the file writes numbers, and its first rows' evidence if its points need any."""
    decimal = options.decimal or {",": ".", ".": ","}.get(options.thousands or "")
    lines, separator = match.sample.cells.lines, match.sample.dialect.separator
    has_commas = b"," in lines.text and (separator != "," or lines.has_quotes)
    evidence = None
    if not decimal and len(match.numeric) and (has_commas or separator == ";"):
        decimal = _shown_decimal(match)
        evidence = PointEvidence(decimal) if separator == ";" else None
    return NumberFormat(decimal or ".", options.thousands), evidence
