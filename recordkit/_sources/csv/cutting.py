"""Cuts CSV bytes into lines, rows and cells, with array operations.

docs/architecture.md says why no library does this for us.

Quoting follows Python's csv module: a quote mark opens a value only at the start of a
cell. So a run of an even number of quote marks changes nothing, an odd run at a cell's
start flips the state, and any other odd run leaves it outside. That is a running parity
with resets, which NumPy computes.
"""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base import lazy, limits
from recordkit._base.arrays import binary_array, matching
from recordkit._base.errors import DataError, Reason
from recordkit._schema.sections import WHITESPACE
from recordkit._sources.text_file import Text

LF, CR = 10, 13
# Above this length of line, one memchr for each line beats a pass in NumPy.
_LONG_LINE = 1024
# Offsets are listed a slice at a time: a list is eight times the size of the bytes, and
# passes over a slice find it in the processor's cache.
_SLICE_BYTES = 256 << 10
# Most padding is this short. Stepping over it beats a search through the whole text.
_SHORT_PADDING = 4
_QUOTE_KEYS = {"csv.quote": None, "csv.escape": "\\"}
_QUOTE_REMEDIES = (
    "set `csv.quote: null` if nothing in the file is quoted, or "
    '`csv.escape: "\\\\"` if a quote mark in a value is written \\"'
)


@dataclass(frozen=True)
class Dialect:
    """The characters that cut text into rows and cells."""

    separator: str
    quote: str | None = '"'
    trim: bool = True
    escape: str | None = None
    row_end: str | None = None

    @property
    def separators(self) -> bytes:
        """The bytes that end a cell."""
        return b" \t" if self.separator == WHITESPACE else self.separator.encode()

    @property
    def padding(self) -> bytes:
        """The bytes that are trimmed from a cell."""
        return bytes(
            byte for byte in b" \t" if self.trim and byte not in self.separators
        )

    @property
    def escapable(self) -> bytes:
        """The bytes that mean themselves after the escape mark."""
        return self.separators + (self.quote or "").encode()


def any_of(values: np.ndarray, options: bytes) -> np.ndarray:
    """A mask of the bytes that are among `options`."""
    found = values == options[0]
    for byte in options[1:]:
        found |= values == byte
    return found


def _byte_class(options: bytes) -> str:
    """A pattern that matches one of `options`."""
    return "[" + "".join(f"\\x{byte:02x}" for byte in options) + "]"


def _skip_padding(
    data: np.ndarray, at: np.ndarray, limit: np.ndarray | int, padding: bytes, step: int
) -> None:
    """Moves each offset in `at` over padding, but not past `limit`. `step` is 1 or -1."""
    ahead = min(step, 0)  # Going backwards, the next byte lies before the offset.
    limit = np.broadcast_to(limit, at.shape)

    def can_move(offsets: np.ndarray, limits: np.ndarray) -> np.ndarray:
        next_bytes = data.take(offsets + ahead, mode="clip")
        return any_of(next_bytes, padding) & (offsets != limits)

    moving = np.flatnonzero(can_move(at, limit))
    for _ in range(_SHORT_PADDING):
        at[moving] += step
        moving = moving[can_move(at[moving], limit[moving])]
        if not len(moving):
            return
    # Runs of padding start and stop where the mask changes.
    changes = np.flatnonzero(
        np.diff(any_of(data, padding), prepend=False, append=False)
    )
    if step > 0:
        run_stops = changes[np.searchsorted(changes, at[moving], "right")]
        at[moving] = np.minimum(run_stops, limit[moving])
    else:
        run_starts = changes[np.searchsorted(changes, at[moving]) - 1]
        at[moving] = np.maximum(run_starts, limit[moving])


def _odd_runs(data: np.ndarray, mark: str) -> tuple[np.ndarray, np.ndarray]:
    """The starts and the stops of the runs of an odd number of `mark`."""
    find_other = re.compile(f"[^\\x{ord(mark):02x}]|\\Z".encode()).search
    starts, stops, low = [], [], 0
    while low < len(data):
        other = find_other(data.data, low + _SLICE_BYTES)  # No run spans two slices.
        assert other is not None
        high = other.start()
        is_mark = np.zeros(high - low + 2, bool)
        np.equal(data[low:high], ord(mark), out=is_mark[1:-1])
        changes = np.flatnonzero(is_mark[1:] != is_mark[:-1]).astype(np.int32) + low
        first, last = changes[0::2], changes[1::2]
        is_odd = (last - first) & 1 == 1
        starts.append(first[is_odd])
        stops.append(last[is_odd])
        low = high
    return np.concatenate(starts), np.concatenate(stops)


def _line_edges(text: Text, data: np.ndarray, has_returns: bool) -> np.ndarray:
    if not has_returns and text.count(b"\n", 0, 8 * _LONG_LINE) <= 8:
        edges = [0]
        while edge := text.find(b"\n", edges[-1]) + 1:
            edges.append(edge)
        return np.array(edges)
    is_edge = np.empty(len(data) + 1, bool)
    is_edge[0] = True
    breaks = np.equal(data, LF, out=is_edge[1:])
    if has_returns:
        lone_returns = data == CR
        lone_returns[:-1] &= ~breaks[1:]
        breaks |= lone_returns
    return np.flatnonzero(is_edge)


class Lines:
    """Text that ends with a line break. Line `n` is `edges[n]` to `edges[n + 1]`."""

    def __init__(self, text: Text, dialect: Dialect) -> None:
        self.text, self.dialect = text, dialect
        self.data = np.frombuffer(text, np.uint8)
        self.has_returns = b"\r" in text
        self.has_quotes = self._has(dialect.quote)
        self.has_escapes = self._has(dialect.escape)
        self.edges = _line_edges(text, self.data, self.has_returns)

    def __len__(self) -> int:
        return len(self.edges) - 1

    def _has(self, mark: str | None) -> bool:
        return mark is not None and mark.encode() in self.text

    def present(self, options: bytes) -> bytes:
        """Those of `options` that occur in the text."""
        return bytes(byte for byte in options if byte in self.text)

    @lazy
    def masked(self) -> np.ndarray:
        """The text's bytes with the escaped ones hidden: any quote or separator counts."""
        if not (self.has_escapes and self.dialect.escape):
            return self.data
        _, escaped = _odd_runs(self.data, self.dialect.escape)
        escaped = escaped[any_of(self.data[escaped], self.dialect.escapable)]
        masked = self.data.copy()
        masked[escaped] = ord(self.dialect.escape)
        return masked

    @lazy
    def _odd_quotes(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each odd run of quote marks starts, and whether a cell starts there."""
        assert self.dialect.quote is not None
        runs, _ = _odd_runs(self.masked, self.dialect.quote)
        unpadded = runs.copy()
        if padding := self.present(self.dialect.padding):
            _skip_padding(self.masked, unpadded, 0, padding, -1)
        # The first byte looks back at index -1, which is a line break too.
        return runs, any_of(
            self.masked[unpadded - 1], self.dialect.separators + b"\r\n"
        )

    def quoting(self, inside: bool) -> tuple[np.ndarray, np.ndarray]:
        """Where quoting may change, and the state before the first and after each.

        `inside` says whether the text starts inside quotes.
        """
        runs, flips = self._odd_quotes
        count = np.cumsum(flips, dtype=np.int32)
        at_reset = np.maximum.accumulate(np.where(flips, np.int32(-inside), count))
        is_open = ((count - at_reset) & 1).astype(bool)
        return runs, np.concatenate([[inside], is_open])

    def rows(self, inside: bool = False) -> tuple[np.ndarray, bool]:
        """The lines that start a row, and whether the text ends inside quotes."""
        if not self.has_quotes:
            return np.arange(0 if inside else len(self)), inside
        runs, states = self.quoting(inside)
        starts_inside = states[np.searchsorted(runs, self.edges[:-1].astype(np.int32))]
        return np.flatnonzero(~starts_inside), bool(states[-1])

    @lazy
    def whole_rows(self) -> tuple[np.ndarray, int]:
        """The lines that start a row whose quotes close, and where the last one stops."""
        rows, inside = self.rows()
        if inside:
            return rows[:-1], int(self.edges[rows[-1]])
        return rows, len(self.text)

    @lazy
    def blank(self) -> np.ndarray:
        """A mask of the lines that hold only separators and white space."""
        filler = (
            self.dialect.separators + (self.dialect.row_end or "").encode() + b" \t\r\n"
        )
        blank = any_of(self.data[self.edges[:-1]], filler)
        if blank.any():
            lines = binary_array(self.data, self.edges)
            blank &= matching(lines, f"^{_byte_class(filler)}*$")
        return blank

    @lazy
    def empty_rows(self) -> np.ndarray:
        """A mask of the blank lines with a separator, which pandas reads as rows."""
        separator = self.dialect.separator
        if separator == WHITESPACE or not self.blank.any():
            return np.zeros(len(self), bool)
        lines = binary_array(self.data, self.edges)
        return self.blank & matching(lines, _byte_class(separator.encode()))


@dataclass(frozen=True)
class _Grid:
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
class Cells(_Grid):
    """The cells of whole rows, without their padding and their quotes."""

    lines: Lines
    row_lines: np.ndarray  # The line on which each row starts.
    edges: np.ndarray  # Row `r` is the bytes `edges[r]` to `edges[r + 1]`.
    unterminated: np.ndarray  # A mask of the rows that lack the dialect's `row_end`.
    malformed: np.ndarray  # A mask of the rows with text after a closing quote.
    doubled: np.ndarray | None  # A mask of the cells that hold doubled quote marks.

    @property
    def stop(self) -> int:
        """Where the last row ends."""
        return int(self.edges[-1])

    def _unescaped(self, values: pa.Array, cells: np.ndarray) -> pa.Array:
        dialect = self.lines.dialect
        if dialect.quote and self.doubled is not None and self.doubled[cells].any():
            single = pc.replace_substring(values, 2 * dialect.quote, dialect.quote)
            values = pc.if_else(pa.array(self.doubled[cells]), single, values)
        if dialect.escape and self.lines.has_escapes:
            escape = dialect.escape.encode()
            escaped = _byte_class(dialect.escapable + escape + b"\r\n")
            pattern = f"{_byte_class(escape)}({escaped})"
            values = pc.replace_substring_regex(values, pattern, r"\1")
        return values

    def take(self, cells: np.ndarray, absent: np.ndarray | None = None) -> pa.Array:
        """The values of `cells`, and null where `absent`."""
        if absent is not None:
            cells = np.where(absent, 0, cells)
        wanted = pa.array(2 * cells, mask=absent)
        return self._unescaped(_take(self.lines.data, self.bounds, wanted), cells)

    def values_at(self, rows: np.ndarray, columns: np.ndarray) -> pa.Array:
        """The values of `columns`, row by row. Every one of `rows` must have them."""
        return self.take((self.first[rows][:, None] + columns).ravel())

    def texts(self, rows: np.ndarray) -> pa.Array:
        """Whole rows as they stand in the file, without the line break."""
        texts = binary_array(self.lines.data, self.edges).take(rows).view(pa.string())
        return pc.ascii_rtrim(texts, "\r\n").view(pa.binary())

    def filled(self, rows: np.ndarray) -> np.ndarray:
        """How many cells each of `rows` has up to the last that is not empty."""
        full = np.concatenate([[-1], np.flatnonzero(self.stops > self.starts)])
        first = self.first[rows]
        last_full = full[np.searchsorted(full, first + self.counts[rows]) - 1]
        return np.maximum(last_full + 1 - first, 0)


def _cell_ends(lines: Lines, stop: int) -> np.ndarray:
    """A mask of the separators and line breaks that stand outside quotes."""
    breaks = b"\r\n" if lines.has_returns else b"\n"
    ends = any_of(lines.masked[:stop], lines.dialect.separators + breaks)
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
        offsets[count : count + len(found)] = found.astype(np.int32) + start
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
        _skip_padding(lines.masked, grid.starts, grid.stops, padding, 1)
        _skip_padding(lines.masked, grid.stops, grid.starts, padding, -1)


def _cut_row_ends(lines: Lines, grid: _Grid, mark: str) -> np.ndarray:
    """Takes `mark` off each row's last cell. Gives a mask of the rows that lack it."""
    rows = np.flatnonzero(grid.counts)
    last = grid.first[rows] + grid.counts[rows] - 1
    stops = grid.stops[last]
    has_mark = (stops > grid.starts[last]) & (lines.masked[stops - 1] == ord(mark))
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

    Gives the cells that are malformed, and those with doubled quote marks inside.
    """
    is_mark = lines.masked == ord(mark)
    quoted = np.flatnonzero(is_mark[grid.starts])
    starts, stops = grid.starts[quoted], grid.stops[quoted]
    closed = is_mark[stops - 1] & (stops - starts > 1)
    has_more = np.zeros(len(quoted), bool)
    has_other_quotes = not closed.all() or np.count_nonzero(is_mark) > 2 * len(quoted)
    if closed.any() and has_other_quotes:
        insides = np.column_stack([starts + 1, stops - 1])[closed].ravel()
        has_more[closed] = np.logical_or.reduceat(is_mark, insides)[0::2]
        has_more &= stops - starts > 2
        q = f"\\x{ord(mark):02x}"
        values = _take(lines.masked, grid.bounds, pa.array(2 * quoted[has_more]))
        closed[has_more] = matching(values, f"^{q}([^{q}]|{q}{q})*{q}$")
    grid.starts[quoted], grid.stops[quoted] = starts + closed, stops - closed
    if len(quoted) and lines.dialect.trim:
        _trim(lines, grid, b" \t")
    return quoted[~closed], quoted[closed & has_more]


def cut_cells(lines: Lines) -> Cells:
    """The cells of text that starts a row, but for a last row whose quotes stay open."""
    dialect, (row_lines, stop) = lines.dialect, lines.whole_rows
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
    found = lines, row_lines, edges, unterminated, malformed, doubled
    return Cells(grid.bounds, grid.first, grid.counts, *found)


def from_first_sure_row(text: Text, dialect: Dialect) -> Text:
    """`text` from a line that starts a row whether or not it starts inside quotes.

    That is all of it, if it does not tell.
    """
    lines = Lines(text, dialect)
    both = np.intersect1d(lines.rows(False)[0], lines.rows(True)[0])
    return text[lines.edges[both[0]] :] if len(both) else text


def too_long(path: str, line: int | None, *, quoted: bool) -> DataError:
    where = path if line is None else f"{path}, line {line}"
    finding = (
        f"{where}: the row is longer than the limit of {limits.ROW_BYTES >> 20} MiB"
    )
    if not quoted:
        return DataError(Reason(finding, "Check the file's line breaks"))
    remedy = f"A quote that opens there is not closed: close it, {_QUOTE_REMEDIES}"
    return DataError(Reason(finding, remedy, keys=_QUOTE_KEYS))


def never_closed(path: str, line: int) -> DataError:
    finding = f"{path}, line {line}: a quote opens in this row and is never closed"
    return DataError(Reason(finding, f"Close it, {_QUOTE_REMEDIES}", keys=_QUOTE_KEYS))
