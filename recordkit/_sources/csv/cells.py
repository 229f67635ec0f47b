"""Cuts rows of CSV bytes into cells with array operations, and gathers their values.

Arrow's CSV reader cannot tell a row's line, take runs of spaces as the separator,
or go on past a bad value.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import binary_array, matching
from recordkit._schema.sections import WHITESPACE
from recordkit._sources.csv.lines import (
    CR,
    LF,
    Dialect,
    Lines,
    any_of,
    byte_class,
    skip_padding,
)
from recordkit._sources.text_file import Text

# Passes over a slice of this size find it in the processor's cache.
_SLICE_BYTES = 256 << 10


class _Grid(NamedTuple):
    """Row `r` has `counts[r]` cells, from the cell `first[r]` on."""

    bounds: np.ndarray  # Each cell's start and stop, in turn.
    first: np.ndarray
    counts: np.ndarray

    @property
    def starts(self) -> np.ndarray:
        return self.bounds[0::2]

    @property
    def stops(self) -> np.ndarray:
        return self.bounds[1::2]


def _take(data: np.ndarray, bounds: np.ndarray, cells: pa.Array) -> pa.Array:
    """`cells` holds twice each cell's number, as the gaps between cells count too."""
    cells_and_gaps = binary_array(data, bounds if len(bounds) else np.zeros(1))
    return pc.take(cells_and_gaps, cells, boundscheck=False)


@dataclass(frozen=True)
class Cells:
    """The cells of whole rows, without their padding and their quotes."""

    lines: Lines
    row_lines: np.ndarray  # The line on which each row starts.
    edges: np.ndarray  # Row `r` is the bytes `edges[r]` to `edges[r + 1]`.
    grid: _Grid
    unterminated: np.ndarray  # A mask of the rows that lack the dialect's `row_end`.
    malformed: np.ndarray  # A mask of the rows with text after a closing quote.
    doubled: np.ndarray | None  # A mask of the cells that hold doubled quote marks.

    @property
    def counts(self) -> np.ndarray:
        """How many cells each row has."""
        return self.grid.counts

    def _unescaped(self, values: pa.Array, cells: np.ndarray) -> pa.Array:
        dialect = self.lines.dialect
        if dialect.quote and self.doubled is not None and self.doubled[cells].any():
            single = pc.replace_substring(values, 2 * dialect.quote, dialect.quote)
            values = pc.if_else(pa.array(self.doubled[cells]), single, values)
        if dialect.escape and self.lines.has_escapes:
            escape = dialect.escape.encode()
            escaped = byte_class(dialect.escapable + escape + b"\r\n")
            pattern = f"{byte_class(escape)}({escaped})"
            values = pc.replace_substring_regex(values, pattern, r"\1")
        return values

    def take(self, cells: np.ndarray, absent: np.ndarray | None = None) -> pa.Array:
        """The values of `cells`, and null where `absent`."""
        if absent is not None:
            cells = np.where(absent, 0, cells)
        wanted = pa.array(2 * cells, mask=absent)
        return self._unescaped(_take(self.lines.data, self.grid.bounds, wanted), cells)

    def row(self, row: int, most: int | None = None) -> pa.Array:
        """The values of one row, or the `most` first."""
        count = self.counts[row] if most is None else min(self.counts[row], most)
        return self.take(self.grid.first[row] + np.arange(count))

    def values_at(self, rows: np.ndarray, columns: np.ndarray) -> pa.Array:
        """The values of `columns`, row by row. Every one of `rows` must have them."""
        return self.take((self.grid.first[rows][:, None] + columns).ravel())

    def texts(self, rows: np.ndarray) -> pa.Array:
        """Whole rows as they stand in the file, without the line break."""
        texts = binary_array(self.lines.data, self.edges).take(rows).view(pa.string())
        return pc.ascii_rtrim(texts, "\r\n").view(pa.binary())

    def filled(self, rows: np.ndarray) -> np.ndarray:
        """How many cells each of `rows` has up to the last that is not empty."""
        grid = self.grid
        full = np.concatenate([[-1], np.flatnonzero(grid.stops > grid.starts)])
        first = grid.first[rows]
        last_full = full[np.searchsorted(full, first + grid.counts[rows]) - 1]
        return np.maximum(last_full + 1 - first, 0)


def _cell_ends(lines: Lines, stop: int) -> np.ndarray:
    """A mask of the separators and line breaks that stand outside quotes."""
    breaks = b"\r\n" if lines.has_returns else b"\n"
    ends = any_of(lines.marks[:stop], lines.dialect.between + breaks)
    if lines.has_quotes:
        runs, is_open = lines.quoting(False)
        lengths = np.diff(runs, prepend=0, append=len(lines.data))
        ends &= np.repeat(~is_open, lengths)[:stop]
    return ends


def _offsets(mask: np.ndarray) -> np.ndarray:
    """Where `mask` is set, as int32."""
    offsets, count = np.empty(np.count_nonzero(mask), np.int32), 0
    for start in range(0, len(mask), _SLICE_BYTES):
        found = np.flatnonzero(mask[start : start + _SLICE_BYTES])
        np.add(found, start, out=offsets[count : count + len(found)], casting="unsafe")
        count += len(found)
    return offsets


def _grid_between_spaces(ends: np.ndarray, edges: np.ndarray) -> _Grid:
    bounds = _offsets(np.diff(ends, prepend=True))
    first = (np.searchsorted(bounds, edges.astype(np.int32)) + 1) // 2
    return _Grid(bounds, first[:-1], np.diff(first))


def _grid_at_separators(lines: Lines, ends: np.ndarray, edges: np.ndarray) -> _Grid:
    stops = _offsets(ends)
    bounds = np.zeros(2 * len(stops), np.int32)
    bounds[1::2] = stops
    np.add(stops[:-1], 1, out=bounds[2::2])
    # Most often all rows have as many cells, which spares a search.
    first = np.arange(len(edges)) * (len(stops) // max(len(edges) - 1, 1))
    if not np.array_equal(stops[first[1:] - 1] + 1, edges[1:]):
        first = np.searchsorted(stops, edges.astype(np.int32))
    counts = np.diff(first)
    if lines.has_returns:  # CR LF ends two cells, and the second is none.
        last = edges[1:] - 1
        is_pair = (lines.data[last] == LF) & (lines.data[last - 1] == CR)
        counts -= is_pair & (np.diff(edges) > 1)
    return _Grid(bounds, first[:-1], counts)


def _trim(lines: Lines, grid: _Grid, padding: bytes) -> None:
    if padding := lines.present(padding):
        skip_padding(lines.marks, grid.starts, grid.stops, padding, 1)
        skip_padding(lines.marks, grid.stops, grid.starts, padding, -1)


def _cut_row_ends(lines: Lines, grid: _Grid, mark: str) -> np.ndarray:
    """Takes `mark` off each row's last cell. Gives a mask of the rows that lack it."""
    rows = np.flatnonzero(grid.counts)
    last = grid.first[rows] + grid.counts[rows] - 1
    stops = grid.stops[last]
    has_mark = (stops > grid.starts[last]) & (lines.marks[stops - 1] == ord(mark))
    rows, last = rows[has_mark], last[has_mark]
    grid.stops[last] -= 1
    _trim(lines, grid, lines.dialect.padding)
    if lines.dialect.separator == WHITESPACE:  # A mark that stood alone was no cell.
        grid.counts[rows] -= grid.stops[last] == grid.starts[last]
    unterminated = np.ones(len(grid.counts), bool)
    unterminated[rows] = False
    return unterminated


def _unquote(lines: Lines, grid: _Grid, mark: str) -> tuple[np.ndarray, np.ndarray]:
    """Takes the quotes off the cells.

    Gives the cells that are malformed, and those with doubled marks inside.
    """
    is_mark = lines.marks == ord(mark)
    quoted = np.flatnonzero(is_mark[grid.starts])
    starts, stops = grid.starts[quoted], grid.stops[quoted]
    closed = is_mark[stops - 1] & (stops - starts > 1)
    has_more = np.zeros(len(quoted), bool)
    has_other_marks = not closed.all() or np.count_nonzero(is_mark) > 2 * len(quoted)
    if closed.any() and has_other_marks:
        insides = np.column_stack([starts + 1, stops - 1])[closed].ravel()
        has_more[closed] = np.logical_or.reduceat(is_mark, insides)[0::2]
        has_more &= stops - starts > 2
        q = f"\\x{ord(mark):02x}"
        values = _take(lines.marks, grid.bounds, pa.array(2 * quoted[has_more]))
        closed[has_more] = matching(values, f"^{q}([^{q}]|{q}{q})*{q}$")
    grid.starts[quoted], grid.stops[quoted] = starts + closed, stops - closed
    if len(quoted) and lines.dialect.trim:
        _trim(lines, grid, b" \t")
    return quoted[~closed], quoted[closed & has_more]


def cut_cells(lines: Lines, row_lines: np.ndarray, stop: int) -> Cells:
    """The cells of the rows that start on `row_lines`. The last ends at `stop`."""
    dialect = lines.dialect
    edges = np.append(lines.edges[row_lines], stop)
    if dialect.separator == WHITESPACE:
        grid = _grid_between_spaces(_cell_ends(lines, stop), edges)
    else:
        grid = _grid_at_separators(lines, _cell_ends(lines, stop), edges)
    _trim(lines, grid, dialect.padding)

    unterminated, malformed = np.zeros((2, len(row_lines)), bool)
    doubled = None
    if dialect.row_end:
        unterminated = _cut_row_ends(lines, grid, dialect.row_end)
    if dialect.quote and lines.has_quotes:
        bad_cells, doubled_cells = _unquote(lines, grid, dialect.quote)
        malformed[np.searchsorted(grid.first, bad_cells, "right") - 1] = True
        if len(doubled_cells):
            doubled = np.zeros(len(grid.starts), bool)
            doubled[doubled_cells] = True
    return Cells(lines, row_lines, edges, grid, unterminated, malformed, doubled)


def whole_rows(text: Text, dialect: Dialect) -> Cells:
    """The cells of all rows of `text`, but for a last one whose quotes stay open."""
    lines = Lines(text, dialect)
    return cut_cells(lines, *lines.whole_rows())
