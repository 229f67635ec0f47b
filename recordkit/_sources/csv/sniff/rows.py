"""Rows of cells as text, and what the rows of data have in common. Nothing here is CSV."""

import enum
import re
from collections.abc import Sequence
from dataclasses import dataclass

from recordkit._base import lazy
from recordkit._schema.types.number_text import NUMBER_LIKE

MOST_UNIT_LINES = 5
_NUMBER = re.compile(NUMBER_LIKE, re.ASCII)
_MISSING = re.compile(
    r"(?i)[-?.,;*\s]*|N/?A|[+-]?(NaN|inf(inity)?)|null|none|nil|missing|<NA>|NaT|\\N"
    r"|#[A-Z/0]+[!?]|#N/A"
)
_LETTERS_IN_FIGURES = re.compile(r"(?<=[\d.])([eET](?=[+-]?\d)|( ?[AP]M| ?UTC|Z)$)")
_LETTER, _DIGIT = re.compile(r"[^\W\d]"), re.compile(r"\d")
# A column is one of figures if at most one value in ten is a word.
_FIGURES_A_WORD = 9


class CellKind(enum.Enum):
    """What a cell looks like, whatever the schema makes of it."""

    MISSING = enum.auto()  # Empty, or a usual way to say so.
    NUMBER = enum.auto()
    FIGURE = enum.auto()  # Other digits without letters: a date, a price, a list.
    WORD = enum.auto()

    @property
    def is_figure(self) -> bool:
        return self in (CellKind.NUMBER, CellKind.FIGURE)


def kind_of(cell: str) -> CellKind:
    if _NUMBER.match(cell):
        return CellKind.NUMBER
    if _MISSING.fullmatch(cell):
        return CellKind.MISSING
    if _DIGIT.search(cell) and not _LETTER.search(_LETTERS_IN_FIGURES.sub("", cell)):
        return CellKind.FIGURE
    return CellKind.WORD


@dataclass(frozen=True, eq=False)
class Row:
    """One row that is not blank."""

    cells: list[str]  # The first few are enough.
    count: int  # Of all its cells.
    filled: int  # The cells up to the last that is not empty.
    line: int
    after_blank: bool = False
    lines: int = 1  # How many it spans that are not blank.
    is_comment: bool = False
    has_spaced_commas: bool = False  # Its cells are parted by ", ", as a sentence is.

    @lazy
    def kinds(self) -> list[CellKind]:
        return [kind_of(cell) for cell in self.cells]

    def kind(self, column: int) -> CellKind:
        return self.kinds[column] if column < len(self.cells) else CellKind.MISSING

    @property
    def has_figure(self) -> bool:
        return CellKind.NUMBER in self.kinds or CellKind.FIGURE in self.kinds

    @property
    def has_word(self) -> bool:
        return CellKind.WORD in self.kinds

    @property
    def first_text(self) -> str:
        """The first cell that is not empty."""
        return next(filter(None, self.cells), "")

    @property
    def text(self) -> str:
        """The row as a message shows it."""
        return ", ".join(self.cells[: self.filled])

    def number(self, column: int, decimal: str = ".") -> float | None:
        """A cell's number, without currency signs and the marks that group digits."""
        if not self.kind(column).is_figure:
            return None
        bare = re.sub(rf"[^-+\deE/:{decimal}]", "", self.cells[column])
        try:
            return float(bare.replace(decimal, "."))
        except ValueError:
            return None


def without_copies(rows: Sequence[Row], of: Sequence[Row]) -> list[Row]:
    """`rows` but for those that repeat a header or its units."""
    return [row for row in rows if all(row.cells != other.cells for other in of)]


@dataclass(frozen=True)
class Body:
    """What the rows of data look like, from some of them. Other lines may be among them."""

    rows: Sequence[Row]
    width: int
    is_complete: bool = False  # Whether these are all the table's rows.

    def with_tail(self, tail: Sequence[Row], *, is_complete: bool) -> "Body":
        """The body with the table's last rows, which it may have in part already."""
        if is_complete:
            return Body(tail, self.width, is_complete=True)
        known = {tuple(row.cells) for row in self.rows}
        new = [row for row in tail if tuple(row.cells) not in known]
        return Body([*self.rows, *new], self.width)

    @lazy
    def full_rows(self) -> list[Row]:
        return [row for row in self.rows if row.count >= self.width]

    @lazy
    def inner_rows(self) -> list[Row]:
        """The full rows from the first that has a figure to the last."""
        # Units recur where files were joined, so equal rows of words count once.
        distinct: dict[object, Row] = {}
        for row in self.full_rows:
            distinct.setdefault(row if row.has_figure else tuple(row.cells), row)
        rows = list(distinct.values())
        inner = [at for at, row in enumerate(rows) if row.has_figure]
        is_usual = inner and len(rows) <= 4 * len(inner) + 2 * MOST_UNIT_LINES
        return rows[inner[0] : inner[-1] + 1] if is_usual else rows

    @lazy
    def figure_columns(self) -> list[int]:
        """The columns that hold numbers, dates and the like."""
        found = []
        columns = zip(*(row.kinds for row in self.inner_rows), strict=False)
        for column, kinds in enumerate(columns):
            figures = kinds.count(CellKind.NUMBER) + kinds.count(CellKind.FIGURE)
            words = kinds.count(CellKind.WORD)
            if figures > words and words <= max(figures // _FIGURES_A_WORD, 1):
                found.append(column)
        return found

    def figures_in(self, row: Row) -> list[str]:
        """A row's figures in the columns of figures."""
        return [row.cells[at] for at in self.figure_columns if row.kind(at).is_figure]

    def words_in(self, row: Row) -> list[str]:
        """A row's words in the columns of figures."""
        columns = self.figure_columns
        return [row.cells[at] for at in columns if row.kind(at) is CellKind.WORD]

    def mismatches_in(self, row: Row) -> list[int]:
        """Where a row has a word among figures, or a date or so among numbers."""

        def is_mismatch(column: int) -> bool:
            if row.kind(column) is not CellKind.FIGURE:
                return row.kind(column) is CellKind.WORD
            kinds = {other.kind(column) for other in self.full_rows if other is not row}
            return CellKind.NUMBER in kinds and CellKind.FIGURE not in kinds

        return list(filter(is_mismatch, self.figure_columns))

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
