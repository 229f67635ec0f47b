"""The first rows of a CSV file, cut into cells under one dialect."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._base import lazy, limits
from recordkit._base.arrays import matching
from recordkit._base.errors import DataError
from recordkit._schema.sections import WHITESPACE, Csv
from recordkit._schema.types.number_text import NUMBER_LIKE
from recordkit._sources.csv.cells import Cells, whole_rows
from recordkit._sources.csv.lines import Dialect, from_first_sure_row
from recordkit._sources.csv.sniff.classify import (
    HeaderFinder,
    TableStart,
    is_plain_header,
)
from recordkit._sources.csv.sniff.rows import CellKind, Row, kind_of
from recordkit._sources.csv.sniff.text import SampleText
from recordkit._sources.text_file import Text

BODY_ROWS = 200  # Enough to tell what the data looks like.
# A row's first cells, and their first bytes, show what kind of line it is.
_MOST_CELLS, _MOST_BYTES = 64, 80
_COMMENT = re.compile(rb"""[ \t"]*(#|//|%(?![,;|\t"']))""")  # A lone % is a unit.


def commonest(counts: np.ndarray, prefer: int = 0) -> int:
    """The commonest value; among equals `prefer`, or else the largest."""
    if not len(counts):
        return prefer
    tally = np.bincount(counts)
    best = np.flatnonzero(tally == tally.max())
    return prefer if prefer in best else int(best[-1])


def _cell_text(text: Text, start: int, stop: int) -> str:
    cell = text[start : min(stop, start + _MOST_BYTES)].decode(errors="replace").strip()
    # Cut off in an exponent, a list of numbers would look like a word.
    return cell.rstrip("eE+-") if stop - start > _MOST_BYTES else cell


def _as_rows(cells: Cells, indexes: np.ndarray, first_line: int) -> list[Row]:
    """Some rows of `cells`, whose text starts on the line `first_line`."""
    grid, text, blank = cells.grid, cells.lines.text, cells.lines.blank
    # Between spaces, a comma is the last byte of a cell and not the one after it.
    rows, shift = [], int(cells.lines.dialect.separator == WHITESPACE)
    for at, filled in zip(
        indexes.tolist(), cells.filled(indexes).tolist(), strict=True
    ):
        first, count = int(grid.first[at]), int(grid.counts[at])
        shown = slice(first, first + min(count, _MOST_CELLS))
        starts, stops = grid.starts[shown].tolist(), grid.stops[shown].tolist()
        line = int(cells.row_lines[at])
        spanned = blank[line : np.searchsorted(cells.lines.edges, cells.edges[at + 1])]
        row = Row(
            [_cell_text(text, *bounds) for bounds in zip(starts, stops, strict=True)],
            count,
            filled,
            first_line + line,
            after_blank=at > 0 and bool(blank[cells.row_lines[at - 1]]),
            lines=len(spanned) - int(np.count_nonzero(spanned)),
            is_comment=bool(_COMMENT.match(text, cells.edges[at])),
            has_spaced_commas=any(text.startswith(b", ", s - shift) for s in stops),
        )
        rows.append(row)
    return rows


def last_rows(
    text: Text, dialect: Dialect, most: int, *, starts_a_row: bool = True
) -> list[Row]:
    """The last rows of some whole lines, for the classifier. The last line is number -1."""
    text = text if starts_a_row else from_first_sure_row(text, dialect)
    cells = whole_rows(text, dialect)
    indexes = np.flatnonzero(~cells.lines.blank[cells.row_lines])
    return _as_rows(cells, indexes[-most:], -len(cells.lines))


class CsvSample:
    """A file's first rows as cells. An index `at` counts those that are not blank."""

    def __init__(self, path: str, source: SampleText, dialect: Dialect) -> None:
        self.path, self.source, self.dialect = path, source, dialect
        self.cells = whole_rows(source.text, dialect)
        self.indexes = np.flatnonzero(~self.cells.lines.blank[self.cells.row_lines])
        self.counts = self.cells.counts[self.indexes]
        # The first row that is no comment, or 0 if all look like one.
        plain = (at for at in range(len(self)) if not self.is_comment(at))
        self.below_comments = next(plain, 0)
        # Titles stand in the first half of the rows, so the later half is data.
        self.later_half = slice((self.below_comments + len(self)) // 2, None)
        self.width = commonest(self.counts[self.later_half])  # Of a row of data.

    def cut_with(self, **marks: Any) -> "CsvSample":
        """The same text under a dialect with other marks."""
        return CsvSample(self.path, self.source, replace(self.dialect, **marks))

    def __len__(self) -> int:
        return len(self.indexes)

    @property
    def ends_in_quotes(self) -> bool:
        return bool(self.cells.edges[-1] < len(self.source.text))

    @lazy
    def filled(self) -> np.ndarray:
        """How many cells each row has up to the last that is not empty."""
        return self.cells.filled(self.indexes)

    def position(self, index: int) -> tuple[int, int]:
        """The offset and line number at which a row of `cells` starts, or would."""
        edge = int(self.cells.edges[index])
        line = int(np.searchsorted(self.cells.lines.edges, edge))
        return self.source.offset + edge, self.source.line + line

    def line(self, at: int) -> int:
        return self.position(self.indexes[at])[1]

    def where(self, at: int) -> str:
        return f"{self.path}, line {self.line(at)}"

    def is_comment(self, at: int) -> bool:
        return bool(
            _COMMENT.match(self.source.text, self.cells.edges[self.indexes[at]])
        )

    def values(self, at: int) -> pa.Array:
        if self.counts[at] > limits.COLUMNS:
            raise DataError(
                f"{self.where(at)}: {self.counts[at]:,} columns, which is over the "
                f"limit of {limits.COLUMNS:,}. Store long signals as lists in Parquet."
            )
        return self.cells.row(self.indexes[at])

    def names(self, at: int) -> list[str]:
        """A row's values as text."""
        return [value.decode(errors="replace") for value in self.values(at).to_pylist()]

    def texts(self, rows: slice | np.ndarray) -> pa.Array:
        """Whole rows as they stand in the file."""
        return self.cells.texts(self.indexes[rows])

    def rows(self, start: int, stop: int) -> list[Row]:
        """Some rows, for the classifier."""
        return _as_rows(self.cells, self.indexes[start:stop], self.source.line)

    def table_start(self, stated: Csv) -> TableStart:
        """Where the classifier finds the header, or else the first row of data."""
        if len(self) > 2 and stated.header is not False:
            middle = self.later_half.start
            if is_plain_header(*self.rows(0, 2), *self.rows(middle, middle + 1)):
                return TableStart(0, is_header=True)
        first_wide = int(np.argmax(self.counts[self.below_comments :] == self.width))
        rows = self.rows(0, self.below_comments + first_wide + 2 * BODY_ROWS)
        return HeaderFinder(
            rows, self.width, stated, self.dialect.separator == ","
        ).find()

    def is_numbers(self, at: int) -> bool:
        """Whether a row holds only numbers, and not pandas' header of 0, 1, 2..."""
        names = list(filter(None, self.names(at)))
        if not all(
            kind_of(name) in (CellKind.NUMBER, CellKind.MISSING) for name in names
        ):
            return False
        counts_up = names == [str(number) for number in range(len(names))]
        return CellKind.NUMBER in map(kind_of, names) and not counts_up

    def has_numbers(self, at: int, columns: np.ndarray) -> bool:
        """Whether there are `columns`, and a row has a number in each."""
        if not len(columns) or columns.max() >= self.counts[at]:
            return False
        return bool(matching(self.values(at).take(columns), NUMBER_LIKE).all())

    def reaching(self, below: int, columns: np.ndarray) -> np.ndarray:
        """The rows from `below` on that have all of `columns`."""
        return below + np.flatnonzero(self.counts[below:] > columns.max(initial=0))

    def values_at(self, below: int, columns: np.ndarray) -> pa.Array:
        """The cells of `columns` in the rows from `below` on that have them all."""
        return self.cells.values_at(
            self.indexes[self.reaching(below, columns)], columns
        )
