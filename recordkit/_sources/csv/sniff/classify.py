"""The classifier of lines: it tells titles, the header, units and footers from data.

A line is judged by how it differs from the body, the rows that are plainly data. The
classifier sees only rows of cells. `infer` turns its verdicts into keys of the schema,
and `convert` into bad rows and hints.
"""

import enum
import itertools
import math
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from recordkit._base import lazy, limits
from recordkit._schema.sections import Csv
from recordkit._sources.csv.sniff.rows import (
    MOST_UNIT_LINES,
    Body,
    CellKind,
    Row,
    without_copies,
)

# The first line of a Campbell Scientific logger's file, and the key of a setting.
_SETTING = re.compile(r"TOA5|.*[:=]")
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


class TableStart(NamedTuple):
    """The first row below the preamble of titles and comments."""

    row: int
    is_header: bool
    is_sure: bool = True


class Verdict(enum.IntEnum):
    """How likely it is that a line is no data."""

    DATA = 0
    MAYBE = 1
    SURE = 2


def is_total(row: Row) -> bool:
    return bool(_TOTAL.fullmatch(row.first_text))


def _is_ruler(row: Row) -> bool:
    return any(row.cells) and all(map(_RULER.fullmatch, filter(None, row.cells)))


def _is_setting(row: Row) -> bool:
    return bool(_SETTING.fullmatch(row.cells[0]))


def is_plainly_like(row: Row, usual: Row) -> bool:
    """A quick test for data, which spares most files a look at their body."""
    is_unnamed = usual.cells[0] and not row.cells[0]
    is_marked = row.after_blank or is_total(row) or _NOTE.match(row.first_text)
    if row.count != usual.count or is_unnamed or is_marked:
        return False
    has_new_words = any(
        kind is CellKind.WORD and other is not CellKind.WORD
        for kind, other in zip(row.kinds, usual.kinds, strict=True)
    )
    return not has_new_words and row.has_figure == usual.has_figure


def is_plain_header(row: Row, below: Row, usual: Row) -> bool:
    """A quick test for a full row of names, right above figures."""
    is_names = row.count == usual.count and set(row.kinds) == {CellKind.WORD}
    is_title = row.is_comment or row.has_spaced_commas or _is_setting(row)
    return is_names and not is_title and below.has_figure and below.kinds == usual.kinds


@dataclass(frozen=True)
class HeaderFinder:
    """Finds where a table starts in its first `rows`. Those of data have `width` cells."""

    rows: Sequence[Row]
    width: int
    stated: Csv  # What the user says is never overridden.
    is_cut_at_commas: bool = False

    def find(self) -> TableStart:
        has_figures, stated = self._body.figure_columns, self.stated
        start = self._above_figures() if has_figures else self._above_words()
        above = self.rows[: start.row]
        if stated.skip_rows is not None and not (start.is_header and start.is_sure):
            for at, row in enumerate(above):  # No row that fits the table is a title.
                if self._is_full(row) and not row.is_comment:
                    is_data = self._is_data(row) or self._body.shares_a_word(row)
                    start, above = TableStart(at, not is_data, False), []
                    break
        if stated.header and not start.is_header and above:
            is_wide = above[-1].count >= max(self.width - 1, 2)
            if is_wide and not self._is_title(above[-1]):
                return TableStart(start.row - 1, True)
        return start if stated.header is None else TableStart(start.row, stated.header)

    @lazy
    def _usually_filled(self) -> int:
        filled = [row.filled for row in self.rows if row.count == self.width]
        return max(statistics.multimode(filled[len(filled) // 2 :]), default=self.width)

    @lazy
    def _body(self) -> Body:
        """The later half of the data, as any title stands in the first."""
        names = [row for row in self.rows[: MOST_UNIT_LINES + 3] if not row.has_figure]
        full = list(filter(self._is_full, without_copies(self.rows, names)))
        inner = Body(full, self.width).inner_rows
        return Body(inner[len(inner) // 2 :], self.width)

    def _is_full(self, row: Row) -> bool:
        is_wide = row.filled <= self.width <= row.count
        return is_wide and 2 * row.filled > self._usually_filled

    def _is_title(self, row: Row) -> bool:
        """Whether a row reads like a sentence or a setting, whatever its width."""
        is_sentence = row.has_spaced_commas and not self.rows[-1].has_spaced_commas
        return is_sentence or _is_setting(row)

    def _is_data(self, row: Row) -> bool:
        fits = self._body.figures_in(row) and not self._body.mismatches_in(row)
        return bool(fits) and self._is_full(row) and not _is_setting(row)

    def _comment_cells(self, row: Row) -> int:
        """1 if spaces made a cell of the # before the header that NumPy writes."""
        return int(row.count > self.width and set(row.cells[0]) == {"#"})

    def _name_count(self, row: Row) -> int:
        """How many columns a row would name. pandas leaves the first unnamed."""
        return row.count - row.cells[1:].count("")

    def _numbers_the_columns(self, row: Row) -> bool:
        """Whether a row is pandas' 0,1,2..., or steps like 400,410 above decimals."""
        columns = [at for at, kind in enumerate(row.kinds) if kind is CellKind.NUMBER]
        names = [row.cells[at] for at in columns]
        if len(names) < 2 or not all(name.isdigit() for name in names):
            return False
        if columns[-1] - columns[0] >= len(columns) or self._body.shares_a_word(row):
            return False
        steps = {int(b) - int(a) for a, b in itertools.pairwise(names)}
        if names[0] == "0" and steps == {1}:
            return True
        below = [cell for at in columns for cell in self._body.other_cells(row, at)]
        has_decimals = 2 * sum(not cell.isdigit() for cell in below) > len(below)
        return len(names) > 2 and len(steps) == 1 and min(steps) > 0 and has_decimals

    def _has_names(self, row: Row) -> bool:
        """Whether a row has names where the data has figures."""
        columns, names = self._body.figure_columns, self._body.mismatches_in(row)
        if not names:  # Only pandas' index has figures, and it has no name.
            return columns == [0] and not row.cells[0] and not row.has_figure
        figures = [at for at in columns if row.kind(at).is_figure and at not in names]
        if len(names) > len(figures):
            return True
        # Years or wavelengths run in one direction, before or after the other names.
        numbers = [n for n in map(row.number, figures) if n is not None]
        run = sorted(set(numbers))
        are_apart = not any(figures[0] < at < figures[-1] for at in names)
        return are_apart and numbers in (run, run[::-1])

    def _could_be_header(self, row: Row) -> bool:
        marks, usual = self._comment_cells(row), self._usually_filled
        is_wide = usual <= row.count - marks and row.filled - marks <= self.width
        is_named = self._name_count(row) >= max(usual / 2, min(2, usual))
        return is_wide and is_named and (marks > 0 or self._has_names(row))

    def _likeliest_header(self, candidates: list[int]) -> TableStart:
        """The first of the last run of rows that could be the header. Units follow it."""
        rows, body = self.rows, self._body
        plain = [at for at in candidates if not rows[at].is_comment] or candidates[-1:]
        is_spaced = all(row.after_blank for row in rows[plain[0] + 1 :])
        run = [plain[-1]]
        while run[0] - 1 in plain and (is_spaced or not rows[run[0]].after_blank):
            run.insert(0, run[0] - 1)

        def likelihood(at: int) -> tuple[bool, bool, int]:
            row, has_figures = rows[at], body.figures_in(rows[at])
            return not self._is_title(row), not has_figures, self._name_count(row)

        above_units = run[: len(run) - (self.stated.skip_after_header or 0)] or run[:1]
        best = max(above_units, key=likelihood)
        return TableStart(best, True, is_sure=not body.figures_in(rows[best]))

    def _is_one_name_short(self, row: Row, below: Row) -> bool:
        """Whether a row is a header without a name for R's row index, or the like."""
        if row.count != self.width - 1 or row.has_figure or row.is_comment:
            return False
        if self._is_title(row) or below.after_blank:
            return False
        # One name may stand above numbers that their decimal comma has cut in two.
        are_fractions = all(other.cells[1].isdigit() for other in self._body.rows)
        return row.count > 1 or (self.is_cut_at_commas and are_fractions)

    def _is_preamble(self, row: Row) -> bool:
        """Whether a row above the first sure one of a table with no header is a title."""
        if row.is_comment or _is_setting(row):
            return True
        if not row.has_word or self._body.shares_a_word(row):
            return False
        if row.count < self.width or row.filled > self.width:
            return True
        is_partly_data = self._is_full(row) and self._body.figures_in(row)
        return bool(self._body.words_in(row)) and not is_partly_data

    def _above_figures(self) -> TableStart:
        rows, body = self.rows, self._body
        data = (at for at, row in enumerate(rows) if self._is_data(row))
        first = next(data, len(rows) - 1)
        candidates = [
            at
            for at, row in enumerate(rows[:first])
            # Any comment but the last is as wide as a header only by chance.
            if self._could_be_header(row)
            and not (row.is_comment and rows[at + 1].is_comment)
        ]
        has_no_names = all(self._is_title(rows[at]) for at in candidates)
        if has_no_names and self._numbers_the_columns(rows[first]):
            return TableStart(first, True, rows[first].cells[:3] == ["0", "1", "2"])
        if candidates:
            return self._likeliest_header(candidates)
        # Settings may look like data. Then a blank line parts them from the header.
        for at in range(first + 1, min(len(rows) // 2 + 1, limits.LINES_ABOVE_HEADER)):
            is_names = len(body.words_in(rows[at])) == len(body.figure_columns)
            if rows[at].after_blank and is_names and self._could_be_header(rows[at]):
                return TableStart(at, True, is_sure=False)
        if first and self._is_one_name_short(rows[first - 1], rows[first]):
            return TableStart(first - 1, True)
        titles = [at for at in range(first) if self._is_preamble(rows[at])]
        start = titles[-1] + 1 if titles else 0
        is_sure = not rows[start].has_word or self._is_data(rows[start])
        return TableStart(start, False, is_sure)

    def _is_data_among_words(self, at: int) -> bool:
        row, below = self.rows[at], self.rows[at + 1 :]
        copies = len(below) - len(without_copies(below, [row]))
        recurs = Body(below, self.width).shares_a_word(row)
        return recurs or 2 * copies >= len(below) > 0 or CellKind.NUMBER in row.kinds

    def _above_words(self) -> TableStart:
        rows = self.rows
        full = [
            at
            for at, row in enumerate(rows)
            if row.filled >= self._usually_filled and not row.is_comment
        ]
        first = full[0] if full else 0
        # A full row is a title only if a header follows it.
        below_titles = next((at for at in full if not self._is_title(rows[at])), first)
        if not self._is_data_among_words(below_titles):
            first = below_titles
        if first and rows[first - 1].is_comment:
            names = rows[first - 1].count - self._comment_cells(rows[first - 1])
            if names == self.width > 1:
                return TableStart(first - 1, True, is_sure=False)
        return TableStart(first, not self._is_data_among_words(first), is_sure=False)


def _as_units(row: Row, body: Body) -> Verdict:
    if _is_ruler(row):
        return Verdict.SURE
    if set(row.cells) - {""} == {"-"} and body.width > 1:  # No column has a unit.
        is_token = any("-" in other.cells for other in without_copies(body.rows, [row]))
        return Verdict.DATA if is_token and not body.leaves_a_gap(row) else Verdict.SURE
    words, figures = body.words_in(row), body.figures_in(row)
    has_units = any(map(_UNIT.search, words))
    # A count or a share has the unit 1.
    has_values = figures and not (has_units and set(figures) == {"1"})
    if not words or has_values or body.shares_a_word(row):
        return Verdict.DATA
    if has_units or len(set(words)) > 1 or body.leaves_a_gap(row):
        return Verdict.SURE
    return Verdict.MAYBE


def find_units(body: Body) -> dict[Row, Verdict]:
    """Those of the body's first rows that may hold units, types or the like."""
    found: dict[Row, Verdict] = {}
    for row in body.rows:
        verdict = _as_units(row, body)
        if verdict is Verdict.DATA:
            break
        follows_units = Verdict.SURE in found.values() and len(body.words_in(row)) > 1
        found[row] = verdict
        if verdict is Verdict.SURE or follows_units:  # No data comes before units.
            found = dict.fromkeys(found, Verdict.SURE)
        if len(found) > MOST_UNIT_LINES:
            return {}
    return found


def _relations(row: Row, body: Body) -> set[str]:
    """What a row's numbers are to their columns: sum, mean, larger (twice any) or other."""
    others = [r for r in without_copies(body.full_rows, [row]) if not is_total(r)]
    found = set()
    for column, decimal in itertools.product(body.figure_columns, ".,"):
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


def _as_total(row: Row, body: Body) -> Verdict:
    is_unnamed = not row.cells[0] and body.leaves_a_gap(row)
    is_misnamed = 0 in body.figure_columns and row.kind(0) is CellKind.WORD
    if not (is_total(row) or is_unnamed or is_misnamed):
        return Verdict.DATA
    relations = _relations(row, body)
    if "sum" in relations:
        return Verdict.SURE
    if is_total(row) and sum(r.first_text == row.first_text for r in body.rows) < 2:
        stands_out = body.leaves_a_gap(row) or row.first_text in body.words_in(row)
        # Only all the rows can show that a row with such a name sums nothing up.
        may_sum_up = relations - {"other"} if body.is_complete else relations
        return Verdict.SURE if stands_out or may_sum_up else Verdict.MAYBE
    is_odd = is_misnamed or (is_unnamed and "larger" in relations)
    return Verdict.MAYBE if is_odd else Verdict.DATA


def as_footer(row: Row, body: Body) -> Verdict:
    """Whether a row at the end holds totals or a note."""
    is_short, words = row.count < body.width, body.words_in(row)
    if not is_short and (is_total(row) or body.figures_in(row)):
        return _as_total(row, body)
    if is_short and (is_total(row) or _is_ruler(row)):
        return Verdict.SURE
    if not is_short and body.shares_a_word(row):
        return Verdict.DATA
    is_alone = body.width > 1 and sum(map(bool, row.cells)) == 1
    if _NOTE.match(row.first_text) and (is_short or is_alone or words):
        return Verdict.SURE
    if (is_short or is_alone) and row.first_text in words:
        return Verdict.SURE
    if words or (is_short and is_alone and not row.has_figure):
        return Verdict.MAYBE
    return Verdict.DATA


def _legend_length(tail: Sequence[Row], body: Body) -> int:
    """How many rows at the end are unlike the body, and follow a blank line."""
    count = 0
    for length, row in enumerate(reversed(tail[1:]), 1):
        is_misshapen = row.count < body.width or row.filled > body.width
        is_unlike = (is_misshapen and row.has_word) or body.words_in(row)
        if not is_unlike and as_footer(row, body) is not Verdict.SURE:
            break
        if row.after_blank:
            count = length
    above = tail[1 : len(tail) - count]
    is_double_spaced = 2 * sum(row.after_blank for row in above) > len(above)
    return 0 if is_double_spaced else count


def find_footer(tail: Sequence[Row], body: Body) -> dict[Row, Verdict]:
    """Those of a table's last rows that may be totals or notes, in order."""
    legend = len(tail) - _legend_length(tail, body)
    found = dict.fromkeys(reversed(tail[legend:]), Verdict.SURE)
    for row in reversed(tail[1:legend]):
        verdict = as_footer(row, body)
        if verdict is Verdict.DATA:
            break
        found[row] = verdict
        if verdict is Verdict.SURE:  # No data follows a footer's first line.
            found = dict.fromkeys(found, Verdict.SURE)
    return dict(reversed(found.items()))


def starts_second_table(rows: Sequence[Row], top: Sequence[Row], body: Body) -> bool:
    """Whether the `rows` after a blank line are titles, a header and figures.

    `top` are the lines above the data, which recur where files were joined end to end.
    """
    titles = list(itertools.takewhile(lambda row: row.filled == 1 < body.width, rows))
    if len(rows) < len(titles) + 2:
        return False
    header, data = rows[len(titles) : len(titles) + 2]
    if not without_copies([header], top):
        return bool(without_copies(titles, top))
    names = set(body.words_in(header))  # One word alone may stand for a missing value.
    is_new = header.count != body.width or len(names) >= (1 if titles else 2)
    is_header = data.count == header.count and data.has_figure and not header.has_figure
    return is_new and is_header
