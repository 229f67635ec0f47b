"""Tells titles and the header from data. It sees only rows of cells, as text.

A row is judged by how it differs from the body, the rows that are plainly data.
"""

import enum
import itertools
import re
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from recordkit._base import lazy, limits
from recordkit._schema.sections import Csv
from recordkit._schema.types.number_text import NUMBER_LIKE

BODY_ROWS = 200  # Enough to tell what the data looks like.
MOST_UNIT_ROWS = 5
_NUMBER = re.compile(NUMBER_LIKE, re.ASCII)
_MISSING = re.compile(
    r"(?i)[-?.,;*\s]*|N/?A|[+-]?(NaN|inf(inity)?)|null|none|nil|missing|<NA>|NaT|\\N"
    r"|#[A-Z/0]+[!?]|#N/A"
)
_LETTERS_AMONG_DIGITS = re.compile(r"(?<=[\d.])([eET](?=[+-]?\d)|( ?[AP]M| ?UTC|Z)$)")
_LETTER, _DIGIT = re.compile(r"[^\W\d]"), re.compile(r"\d")
# The first cell of a Campbell Scientific logger's file, or the key of a setting.
_SETTING = re.compile(r"TOA5|.*[:=]")


class CellKind(enum.Enum):
    """What a cell looks like, whatever the schema makes of it."""

    MISSING = enum.auto()  # Empty, or a usual way to say so.
    NUMBER = enum.auto()
    DIGITS = enum.auto()  # Other digits without letters: a date, a price, a list.
    WORD = enum.auto()


NUMERIC = (CellKind.NUMBER, CellKind.DIGITS)


def kind_of(cell: str) -> CellKind:
    if _NUMBER.match(cell):
        return CellKind.NUMBER
    if _MISSING.fullmatch(cell):
        return CellKind.MISSING
    if _DIGIT.search(cell) and not _LETTER.search(_LETTERS_AMONG_DIGITS.sub("", cell)):
        return CellKind.DIGITS
    return CellKind.WORD


@dataclass(frozen=True)
class Row:
    """One row that is not blank."""

    cells: list[str]  # The first few are enough.
    count: int  # Of all its cells.
    filled: int  # The cells up to the last that is not empty.
    line: int
    lines: int = 1  # How many it spans that are not blank.
    after_blank: bool = False
    is_comment: bool = False
    has_spaced_commas: bool = False  # Its cells are parted by ", ", as a sentence is.

    @lazy
    def kinds(self) -> list[CellKind]:
        return [kind_of(cell) for cell in self.cells]

    def kind(self, column: int) -> CellKind:
        return self.kinds[column] if column < len(self.cells) else CellKind.MISSING

    @property
    def has_numeric(self) -> bool:
        return CellKind.NUMBER in self.kinds or CellKind.DIGITS in self.kinds

    @property
    def has_word(self) -> bool:
        return CellKind.WORD in self.kinds

    @property
    def is_setting(self) -> bool:
        return bool(_SETTING.fullmatch(self.cells[0]))

    @property
    def text(self) -> str:
        """The row as a message shows it."""
        return ", ".join(self.cells[: self.filled])

    def fits(self, width: int) -> bool:
        """Whether it has `width` cells, apart from empty ones after them."""
        return self.filled <= width <= self.count

    def number(self, column: int, decimal: str = ".") -> float | None:
        """A cell's number, without currency signs and thousands separators."""
        if self.kind(column) not in NUMERIC:
            return None
        bare = re.sub(rf"[^-+\deE/:{decimal}]", "", self.cells[column])
        try:
            return float(bare.replace(decimal, "."))
        except ValueError:
            return None


def without_copies(rows: Sequence[Row], of: Sequence[Row]) -> list[Row]:
    """`rows`, but for those that have the same cells as one in `of`."""
    return [row for row in rows if all(row.cells != other.cells for other in of)]


@dataclass(frozen=True)
class Body:
    """What the data looks like, from some rows. Titles or notes may be among them."""

    rows: Sequence[Row]
    width: int
    is_complete: bool = False  # Whether these are all the table's rows.

    @lazy
    def full_rows(self) -> list[Row]:
        return [row for row in self.rows if row.count >= self.width]

    @lazy
    def inner_rows(self) -> list[Row]:
        """The full rows from the first with a numeric cell to the last, if many have one."""
        # Units recur where files were joined, so equal rows of words count once.
        distinct: dict[object, Row] = {}
        for at, row in enumerate(self.full_rows):
            distinct.setdefault(at if row.has_numeric else tuple(row.cells), row)
        rows = list(distinct.values())
        inner = [at for at, row in enumerate(rows) if row.has_numeric]
        are_many = inner and len(rows) <= 4 * len(inner) + 2 * MOST_UNIT_ROWS
        return rows[inner[0] : inner[-1] + 1] if are_many else rows

    @lazy
    def numeric_columns(self) -> list[int]:
        """The columns of numbers, dates and the like. One cell in ten may be a word."""
        found = []
        columns = zip(*(row.kinds for row in self.inner_rows), strict=False)
        for column, kinds in enumerate(columns):
            numeric, words = sum(map(kinds.count, NUMERIC)), kinds.count(CellKind.WORD)
            if numeric > words and words <= max(numeric // 9, 1):
                found.append(column)
        return found

    def numbers_in(self, row: Row) -> list[str]:
        """A row's numeric cells in the numeric columns."""
        return [row.cells[at] for at in self.numeric_columns if row.kind(at) in NUMERIC]

    def words_in(self, row: Row) -> list[str]:
        """A row's words in the numeric columns."""
        columns = self.numeric_columns
        return [row.cells[at] for at in columns if row.kind(at) is CellKind.WORD]

    def mismatches_in(self, row: Row) -> list[int]:
        """The numeric columns in which a row has a word, or a date among numbers."""

        def is_mismatch(column: int) -> bool:
            if row.kind(column) is not CellKind.DIGITS:
                return row.kind(column) is CellKind.WORD
            kinds = {other.kind(column) for other in self.full_rows if other is not row}
            return CellKind.NUMBER in kinds and CellKind.DIGITS not in kinds

        return list(filter(is_mismatch, self.numeric_columns))

    def other_cells(self, row: Row, column: int) -> list[str]:
        """A column's cells in the rows that are not `row` or a copy of it."""
        others = without_copies(self.inner_rows, [row])
        return [other.cells[column] for other in others if column < len(other.cells)]

    def shares_a_word(self, row: Row) -> bool:
        """Whether other rows have one of the row's words in the same column."""
        return any(
            kind is CellKind.WORD and row.cells[column] in self.other_cells(row, column)
            for column, kind in enumerate(row.kinds)
        )

    def leaves_a_gap(self, row: Row) -> bool:
        """Whether a row leaves a column empty that all others fill."""
        return any(
            not cell and all(self.other_cells(row, column))
            for column, cell in enumerate(row.cells[: self.width])
        )


class TableStart(NamedTuple):
    """The first row below the preamble of titles and comments."""

    row: int
    is_header: bool
    is_sure: bool = True


def find_table_start(
    rows: Sequence[Row], width: int, stated: Csv, *, is_cut_at_commas: bool = False
) -> TableStart:
    """Where a table of `width` columns starts. What the user has `stated` wins."""
    # Most files plainly have names above numbers, which spares a look at their body.
    top, usual = rows[0], rows[len(rows) // 2]
    is_names = top.count == usual.count and set(top.kinds) == {CellKind.WORD}
    is_title = top.is_comment or top.has_spaced_commas or top.is_setting
    is_above_numbers = (
        len(rows) > 2 and usual.has_numeric and rows[1].kinds == usual.kinds
    )
    if is_names and not is_title and is_above_numbers:
        return TableStart(0, is_header=stated.header is not False)
    wide = (at for at, row in enumerate(rows) if row.fits(width) and not row.is_comment)
    first_rows = rows[: next(wide, 0) + 2 * BODY_ROWS]
    return _HeaderFinder(first_rows, width, stated, is_cut_at_commas).find()


class _HeaderFinder:
    """Judges a table's first rows by the later half of them, where no title stands."""

    def __init__(
        self, rows: Sequence[Row], width: int, stated: Csv, is_cut_at_commas: bool
    ) -> None:
        self._rows, self._width = rows, width
        self._stated, self._is_cut_at_commas = stated, is_cut_at_commas
        filled = [row.filled for row in rows if row.count == width]
        commonest = statistics.multimode(filled[len(filled) // 2 :])
        self._usually_filled = max(commonest, default=width)
        names = [row for row in rows[: MOST_UNIT_ROWS + 3] if not row.has_numeric]
        full = list(filter(self._is_full, without_copies(rows, names)))
        inner = Body(full, width).inner_rows
        self._body = Body(inner[len(inner) // 2 :], width)

    def find(self) -> TableStart:
        body, stated = self._body, self._stated
        start = self._above_numbers() if body.numeric_columns else self._above_words()
        above = self._rows[: start.row]
        if stated.skip_rows is not None and not (start.is_header and start.is_sure):
            for at, row in enumerate(above):  # Then no row that fits is a title.
                if self._is_full(row) and not row.is_comment:
                    is_data = self._is_data(row) or body.shares_a_word(row)
                    start, above = TableStart(at, not is_data, is_sure=False), []
                    break
        if stated.header and not start.is_header and above:
            is_wide = above[-1].count >= max(self._width - 1, 2)
            if is_wide and not self._is_title(above[-1]):
                return TableStart(start.row - 1, is_header=True)
        return start if stated.header is None else TableStart(start.row, stated.header)

    def _is_full(self, row: Row) -> bool:
        return row.fits(self._width) and 2 * row.filled > self._usually_filled

    def _is_title(self, row: Row) -> bool:
        """Whether a row reads like a sentence or a setting, whatever its width."""
        is_sentence = row.has_spaced_commas and not self._rows[-1].has_spaced_commas
        return is_sentence or row.is_setting

    def _is_data(self, row: Row) -> bool:
        fits = self._body.numbers_in(row) and not self._body.mismatches_in(row)
        return bool(fits) and self._is_full(row) and not row.is_setting

    def _comment_cells(self, row: Row) -> int:
        """1 if spaces made a cell of the # that NumPy writes before its header."""
        return int(row.count > self._width and set(row.cells[0]) == {"#"})

    def _above_numbers(self) -> TableStart:
        """The start of a table that has numeric columns."""
        rows, body = self._rows, self._body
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
            is_names = len(body.words_in(rows[at])) == len(body.numeric_columns)
            if rows[at].after_blank and is_names and self._could_be_header(rows[at]):
                return TableStart(at, is_header=True, is_sure=False)
        if (
            first
            and not rows[first].after_blank
            and self._lacks_a_name(rows[first - 1])
        ):
            return TableStart(first - 1, is_header=True)
        titles = [at for at in range(first) if self._is_preamble(rows[at])]
        start = titles[-1] + 1 if titles else 0
        is_sure = not rows[start].has_word or self._is_data(rows[start])
        return TableStart(start, False, is_sure)

    def _could_be_header(self, row: Row) -> bool:
        extra, usual = self._comment_cells(row), self._usually_filled
        is_wide = usual <= row.count - extra and row.filled - extra <= self._width
        is_named = _name_count(row) >= max(usual / 2, min(2, usual))
        return is_wide and is_named and (extra > 0 or self._has_names(row))

    def _has_names(self, row: Row) -> bool:
        """Whether a row has names where the data has numbers."""
        columns, names = self._body.numeric_columns, self._body.mismatches_in(row)
        if not names:  # Only pandas' index is numeric, and it has no name.
            return columns == [0] and not row.cells[0] and not row.has_numeric
        numeric = [at for at in columns if row.kind(at) in NUMERIC and at not in names]
        if len(names) > len(numeric):
            return True
        # Years or wavelengths run in one direction, before or after the other names.
        numbers = [n for n in map(row.number, numeric) if n is not None]
        rising = sorted(set(numbers))
        are_apart = not any(numeric[0] < at < numeric[-1] for at in names)
        return are_apart and numbers in (rising, rising[::-1])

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

    def _likeliest_header(self, candidates: list[int]) -> TableStart:
        """The best of the last run of rows that could be the header. Units follow it."""
        rows, body = self._rows, self._body
        plain = [at for at in candidates if not rows[at].is_comment] or candidates[-1:]
        is_spaced = all(row.after_blank for row in rows[plain[0] + 1 :])
        run = [plain[-1]]
        while run[0] - 1 in plain and (is_spaced or not rows[run[0]].after_blank):
            run.insert(0, run[0] - 1)

        def likelihood(at: int) -> tuple[bool, bool, int]:
            row = rows[at]
            return not self._is_title(row), not body.numbers_in(row), _name_count(row)

        above_units = run[: len(run) - (self._stated.skip_after_header or 0)] or run[:1]
        best = max(above_units, key=likelihood)
        return TableStart(best, True, is_sure=not body.numbers_in(rows[best]))

    def _lacks_a_name(self, row: Row) -> bool:
        """Whether a row is a header without a name for R's row index, or the like."""
        is_title = row.is_comment or self._is_title(row)
        if row.count != self._width - 1 or row.has_numeric or is_title:
            return False
        # One name may stand above numbers that their decimal comma has cut in two.
        are_fractions = all(other.cells[1].isdigit() for other in self._body.rows)
        return row.count > 1 or (self._is_cut_at_commas and are_fractions)

    def _is_preamble(self, row: Row) -> bool:
        """Whether a row above the first sure one of a table with no header is a title."""
        if row.is_comment or row.is_setting:
            return True
        if not row.has_word or self._body.shares_a_word(row):
            return False
        if not row.fits(self._width):
            return True
        is_partly_data = self._is_full(row) and self._body.numbers_in(row)
        return bool(self._body.words_in(row)) and not is_partly_data

    def _above_words(self) -> TableStart:
        """The start of a table of text, which is never sure."""
        rows = self._rows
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
            if names == self._width > 1:
                return TableStart(first - 1, is_header=True, is_sure=False)
        return TableStart(first, not self._is_data_among_words(first), is_sure=False)

    def _is_data_among_words(self, at: int) -> bool:
        row, below = self._rows[at], self._rows[at + 1 :]
        copies = len(below) - len(without_copies(below, [row]))
        recurs = Body(below, self._width).shares_a_word(row)
        return recurs or 2 * copies >= len(below) > 0 or CellKind.NUMBER in row.kinds


def _name_count(row: Row) -> int:
    """How many columns a row would name. pandas leaves the first unnamed."""
    return row.count - row.cells[1:].count("")
