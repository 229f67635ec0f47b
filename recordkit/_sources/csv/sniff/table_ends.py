"""Tells units, totals, notes and a second table from data. It sees only rows of cells.

`infer` proposes keys that skip such rows. `convert` skips only what the schema declares:
any other such row is a bad one, whose message names the key.
"""

import enum
import itertools
import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from recordkit._base import lazy
from recordkit._base.wording import quoted
from recordkit._schema.sections import Csv
from recordkit._sources.csv.sniff.classify import (
    BODY_ROWS,
    MOST_UNIT_ROWS,
    NUMERIC,
    Body,
    CellKind,
    Row,
    find_table_start,
    without_copies,
)

END_OF_DATA = "End of data"  # A footer that is never taken for data.
_TAIL_ROWS = 300
_UNIT = re.compile(
    r"[/°%^²³µμ·\[(]|^(deg\w*|[kmcnuMGh]?(m|g|s|l|L|V|A|W|Wh|J|N|T|Pa|Hz|bar|mol|[Oo]hm)"
    r"|[CFKh]|sec\w*|min\w*|hours?|days?|years?|(me|li)t(er|re)s?|[Cc]elsius|[Kk]elvin"
    r"|ft|in|lbs?|mph|rpm|bpm|ppm|ppb|psi|rad|dBm?|percent|counts?|USD|EUR|GBP|UTC"
    r"|units?|int\d*|integer|float\d*|double|number|(?i:yyyy.*|hh:mm.*))$"
)
_RULER = re.compile(r"[-=+| ]*(--|==)[-=+| ]*")  # As database clients draw.
_TOTAL = re.compile(
    r"(?i)((grand |sub-?)?totals?|sum|summe|gesamt|totale|totaal|all|overall"
    r"|average|avg|mean)( \(.*\))?:?"
)
_NOTE = re.compile(
    r"(?i)\(?\d[\d,]* (rows?|records?)\b|page \d+( of \d+)?$|end of\b|[©*]|(#|//)\s"
    r"|(notes?|sources?|legend):|(generated|exported|created|printed) (on|by|at)\b"
)
_SKIPPED_BY = {
    "skip_rows": "a title above the data",
    "skip_after_header": "a line of units",
    "skip_footer": "totals or a note below the data",
}


class _Verdict(enum.IntEnum):
    """How likely it is that a row is no data."""

    DATA = 0
    MAYBE = 1
    SURE = 2


@dataclass(frozen=True)
class Hint:
    """About a line that seems to be no data, and that `key: value` would skip."""

    line: int
    row: Row
    key: str
    value: int
    is_refused: bool = False  # The row is bad even if every field could read it.
    warning: str | None = None

    @property
    def remedy(self) -> str:
        """What a bad row on this line is told, in place of a field's remedy."""
        kind, setting = _SKIPPED_BY[self.key], f"`csv.{self.key}: {self.value}`"
        if self.is_refused:
            return (
                f"It looks like {kind}: set {setting}, or to 0 if it is data after all"
            )
        return (
            f"If this is {kind}, set {setting}; otherwise correct the line, or list "
            "its value under `missing`"
        )


def _first_text(row: Row) -> str:
    return next(filter(None, row.cells), "")


def is_named_total(row: Row) -> bool:
    return bool(_TOTAL.fullmatch(_first_text(row)))


def _is_ruler(row: Row) -> bool:
    return any(row.cells) and all(map(_RULER.fullmatch, filter(None, row.cells)))


def _as_units(row: Row, body: Body, *, is_below_units: bool) -> _Verdict:
    """Whether a row under the header holds units, types or the like."""
    if _is_ruler(row):
        return _Verdict.SURE
    if set(row.cells) - {""} == {"-"} and body.width > 1:  # No column has a unit.
        is_token = any("-" in other.cells for other in without_copies(body.rows, [row]))
        is_data = is_token and not body.leaves_a_gap(row)
        return _Verdict.DATA if is_data else _Verdict.SURE
    words, numbers = body.words_in(row), body.numbers_in(row)
    has_units = any(map(_UNIT.search, words))
    # A count or a share has the unit 1.
    has_values = numbers and not (has_units and set(numbers) == {"1"})
    if not words or has_values or body.shares_a_word(row):
        return _Verdict.DATA
    # One word in all columns may be how the file says that values are missing.
    if has_units or len(words if is_below_units else set(words)) > 1:
        return _Verdict.SURE
    return _Verdict.SURE if body.leaves_a_gap(row) else _Verdict.MAYBE


def _relations(row: Row, body: Body) -> set[str]:
    """What a row's numbers are to their columns: sum, mean, larger (twice any) or other."""
    others = [r for r in without_copies(body.full_rows, [row]) if not is_named_total(r)]
    found = set()
    for column, decimal in itertools.product(body.numeric_columns, ".,"):
        value = row.number(column, decimal)
        numbers = [n for r in others if (n := r.number(column, decimal)) is not None]
        if value is None or len(numbers) < 2:
            continue
        mean = sum(numbers) / len(numbers)
        rounding = 0.5 * 0.1 ** len(row.cells[column].partition(decimal)[2])
        if value not in numbers and math.isclose(value, sum(numbers), rel_tol=1e-4):
            found.add("sum")
        elif len(set(numbers)) > 1 and abs(value - mean) <= rounding:
            found.add("mean")
        else:
            found.add("larger" if abs(value) > 2 * max(map(abs, numbers)) else "other")
    return found


def _as_total(row: Row, body: Body) -> _Verdict:
    """Whether a full row at the end sums up the others."""
    name, is_named = _first_text(row), is_named_total(row)
    is_unnamed = not row.cells[0] and body.leaves_a_gap(row)
    is_misnamed = 0 in body.numeric_columns and row.kind(0) is CellKind.WORD
    if not (is_named or is_unnamed or is_misnamed):
        return _Verdict.DATA
    relations = _relations(row, body)
    if "sum" in relations:
        return _Verdict.SURE
    if is_named and list(map(_first_text, body.rows)).count(name) < 2:
        stands_out = body.leaves_a_gap(row) or name in body.words_in(row)
        # Only all the rows can show that a row with such a name sums nothing up.
        may_sum_up = relations - {"other"} if body.is_complete else relations
        return _Verdict.SURE if stands_out or may_sum_up else _Verdict.MAYBE
    is_odd = is_misnamed or (is_unnamed and "larger" in relations)
    return _Verdict.MAYBE if is_odd else _Verdict.DATA


def _as_footer(row: Row, body: Body) -> _Verdict:
    """Whether a row at the end holds totals or a note."""
    is_short, words = row.count < body.width, body.words_in(row)
    if is_short and (is_named_total(row) or _is_ruler(row)):
        return _Verdict.SURE
    if not is_short and (is_named_total(row) or body.numbers_in(row)):
        return _as_total(row, body)
    if not is_short and body.shares_a_word(row):
        return _Verdict.DATA
    is_alone = body.width > 1 and sum(map(bool, row.cells)) == 1
    if _NOTE.match(_first_text(row)) and (is_short or is_alone or words):
        return _Verdict.SURE
    if (is_short or is_alone) and _first_text(row) in words:
        return _Verdict.SURE
    if words or (is_short and is_alone and not row.has_numeric):
        return _Verdict.MAYBE
    return _Verdict.DATA


def _legend_length(tail: Sequence[Row], body: Body) -> int:
    """How many rows at the end are unlike the body, and follow a blank line."""
    count = 0
    for length, row in enumerate(reversed(tail), 1):
        is_unlike = (row.has_word and not row.fits(body.width)) or body.words_in(row)
        if not is_unlike and _as_footer(row, body) is not _Verdict.SURE:
            break
        if row.after_blank:
            count = length
    above = tail[: len(tail) - count]
    is_double_spaced = 2 * sum(row.after_blank for row in above) > len(above)
    return 0 if is_double_spaced else count


@dataclass(frozen=True)
class TableEnds:
    """Judges the first and last rows of the data that starts at `rows[first_data]`."""

    rows: Sequence[Row]  # The file's first.
    header: int | None
    first_data: int
    width: int
    options: Csv
    missing: Collection[str] = ()  # The schema's tokens for no value, which mark data.

    @lazy
    def header_rows(self) -> Sequence[Row]:
        """The header, and the units that are skipped under it."""
        return [] if self.header is None else self.rows[self.header : self.first_data]

    @lazy
    def body(self) -> Body:
        rows = self.rows[self.first_data : self.first_data + BODY_ROWS]
        return Body(without_copies(rows, self.header_rows), self.width)

    def units(self) -> list[Hint]:
        """About the first rows of the data that may hold units, types or the like."""
        rows, sure = [], 0
        for row in self.body.rows[: MOST_UNIT_ROWS + 1]:
            verdict = _as_units(row, self.body, is_below_units=sure > 0)
            if verdict is _Verdict.DATA:
                break
            rows.append(row)
            if verdict is _Verdict.SURE:  # No data comes before units.
                sure = len(rows)
        are_few = len(rows) <= MOST_UNIT_ROWS
        return self._hints("skip_after_header", rows, sure) if are_few else []

    def footer(self, tail: Sequence[Row], *, is_all: bool) -> list[Hint]:
        """About totals and notes, the last first. `is_all` if `tail` is all the data."""
        is_complete = is_all and len(tail) < _TAIL_ROWS
        tail = without_copies(tail[-_TAIL_ROWS:], self.header_rows)
        first = [] if is_complete else self.body.rows
        body = Body([*first, *without_copies(tail, first)], self.width, is_complete)
        sure = _legend_length(tail[1:], body)
        rows: list[Row] = []
        for row in reversed(tail[1:]):
            verdict = _Verdict.SURE if len(rows) < sure else _as_footer(row, body)
            if verdict is _Verdict.DATA:
                break
            rows.append(row)
            if verdict is _Verdict.SURE:  # No data follows a footer's first line.
                sure = max(sure, len(rows))
        return self._hints("skip_footer", rows, sure)

    def could_be_data(self, row: Row) -> bool:
        """Whether a row that a key of the schema skips is like the data."""
        words = set(self.body.words_in(row)).difference(self.missing)
        is_odd = words or _as_footer(row, self.body) or row.text == END_OF_DATA
        return row.fits(self.width) and not is_odd

    def is_like(self, row: Row, text: str) -> bool:
        """Whether a row has that text, or starts with its word, as no row of data does."""
        name, others = row.cells[0], without_copies(self.body.rows, [row])
        has_its_name = row.kind(0) is CellKind.WORD and text.startswith(f"{name}, ")
        is_unique = all(other.cells[0] != name for other in others)
        return row.text == text or (has_its_name and is_unique)

    def starts_second_table(self, rows: Sequence[Row]) -> bool:
        """Whether the `rows` after a blank line are titles, a header and numbers."""
        if not rows or not rows[0].has_word or self._has_missing_token(rows[0]):
            return False
        titles = list(itertools.takewhile(lambda r: r.filled == 1 < self.width, rows))
        if len(rows) < len(titles) + 2:
            return False
        header, data = rows[len(titles) : len(titles) + 2]
        # All that stands above the data recurs where files were joined end to end.
        top = self.rows[: self.first_data]
        if not without_copies([header], top):
            return bool(without_copies(titles, top))
        names = set(self.body.words_in(header))  # One word may mean a missing value.
        is_new = header.count != self.width or len(names) >= (1 if titles else 2)
        is_header = data.has_numeric and not header.has_numeric
        return is_new and is_header and data.count == header.count

    def hints_at_start(self) -> list[Hint]:
        """About units under a header, or titles in a file without one."""
        first = self.first_data
        if all(map(self._is_plainly_data, self.rows[first : first + 1])):
            return []
        if self.header is not None:
            units = self.units()
            is_data = [self._has_missing_token(hint.row) for hint in units]
            return units[: [*is_data, True].index(True)]
        start = find_table_start(self.rows, self.width, Csv())
        titles = self.rows[first : start.row + (start.is_header and start.is_sure)]
        last_line = titles[-1].line + titles[-1].lines - 1 if titles else 0
        return [Hint(row.line, row, "skip_rows", last_line) for row in titles]

    def hints_at_end(self, tail: Sequence[Row], *, is_all: bool) -> list[Hint]:
        """About totals and notes."""
        if all(map(self._is_plainly_data, tail[-1:])):
            return []
        return self.footer(tail, is_all=is_all)[::-1]

    def _hints(self, key: str, rows: Sequence[Row], sure: int) -> list[Hint]:
        """About the `rows` from one end inwards, of which the first `sure` are no data.

        Once the schema states the key, if only as 0, no row is refused or warned of.
        """
        stated, hints = getattr(self.options, key), []
        sizes = [row.lines if key == "skip_footer" else 1 for row in rows]
        for count, row in enumerate(rows, 1):
            value = (stated or 0) + sum(sizes[: max(count, sure)])
            is_refused, warning = stated is None and count <= sure, None
            if stated is None and not is_refused and is_named_total(row):
                warning = (
                    f"{quoted(row.text)} is read as data, but may be totals. If it is, "
                    f"leave it out with `csv.{key}`; if not, set `csv.{key}: 0`."
                )
            hints.append(Hint(row.line, row, key, value, is_refused, warning))
        return hints

    def _has_missing_token(self, row: Row) -> bool:
        return any(cell in self.missing for cell in row.cells if cell)

    def _is_plainly_data(self, row: Row) -> bool:
        """A quick test, which spares most files a look at their body."""
        if is_named_total(row):
            return False
        if self._has_missing_token(row) or (
            not row.has_word and row.kind(0) in NUMERIC
        ):
            return True
        if len(self.rows) - self.first_data <= 4 * MOST_UNIT_ROWS:
            return False  # Even the row in the middle may be units or a note.
        usual = self.rows[(self.first_data + len(self.rows)) // 2]
        is_unnamed = usual.cells[0] and not row.cells[0]
        is_note = row.after_blank or _NOTE.match(_first_text(row))
        if row.count != usual.count or is_unnamed or is_note:
            return False
        has_new_words = any(
            kind is CellKind.WORD and other is not CellKind.WORD
            for kind, other in zip(row.kinds, usual.kinds, strict=True)
        )
        return not has_new_words and row.has_numeric == usual.has_numeric
