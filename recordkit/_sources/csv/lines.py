"""Finds the lines of CSV bytes, and those that start a row, with array operations.

Quoting follows Python's csv module: a quote mark opens a value only at the start of a
cell. So a run of an even number of marks changes nothing, an odd run at a cell's start
flips the state, and any other odd run leaves it outside. That is a running parity with
resets, which NumPy computes.
"""

import re
from dataclasses import dataclass

import numpy as np

from recordkit._base import lazy, limits
from recordkit._base.arrays import binary_array, matching
from recordkit._base.errors import DataError
from recordkit._schema.sections import WHITESPACE
from recordkit._sources.text_file import Text

LF, CR = 10, 13
# Above this length of line, one memchr for each line beats a pass in NumPy.
_LONG_LINE = 1024
# Marks are listed a slice at a time, as a list of them is eight times their size.
_SLICE_BYTES = 1 << 20
# Most padding is this short. Stepping over it beats a search through the whole text.
_SHORT_PADDING = 4
_QUOTE_REMEDIES = (
    "set `csv.quote: null` if nothing in the file is quoted, or "
    '`csv.escape: "\\\\"` if a quote mark in a value is written \\"'
)


@dataclass(frozen=True)
class Dialect:
    """The marks that cut text into rows and cells."""

    separator: str
    quote: str | None = '"'
    trim: bool = True
    escape: str | None = None
    row_end: str | None = None

    @property
    def between(self) -> bytes:
        """The bytes that end a cell."""
        return b" \t" if self.separator == WHITESPACE else self.separator.encode()

    @property
    def padding(self) -> bytes:
        """The bytes that are trimmed from a cell."""
        return bytes(byte for byte in b" \t" if self.trim and byte not in self.between)

    @property
    def escapable(self) -> bytes:
        """The bytes that mean themselves after the escape mark."""
        return self.between + (self.quote or "").encode()


def any_of(values: np.ndarray, options: bytes) -> np.ndarray:
    """A mask of the bytes that are among `options`."""
    found = values == options[0]
    for byte in options[1:]:
        found |= values == byte
    return found


def byte_class(options: bytes) -> str:
    """A pattern that matches one of `options`."""
    return "[" + "".join(f"\\x{byte:02x}" for byte in options) + "]"


def skip_padding(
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
    breaks = data == LF
    if has_returns:
        lone_returns = data == CR
        lone_returns[:-1] &= ~breaks[1:]
        breaks |= lone_returns
    return np.concatenate([[0], np.flatnonzero(breaks) + 1])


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
    def marks(self) -> np.ndarray:
        """The text's bytes with the escaped ones hidden, so that every mark counts."""
        if not (self.has_escapes and self.dialect.escape):
            return self.data
        _, escaped = _odd_runs(self.data, self.dialect.escape)
        escaped = escaped[any_of(self.data[escaped], self.dialect.escapable)]
        marks = self.data.copy()
        marks[escaped] = ord(self.dialect.escape)
        return marks

    @lazy
    def _odd_quotes(self) -> tuple[np.ndarray, np.ndarray]:
        """Where each odd run of quote marks starts, and whether a cell starts there."""
        assert self.dialect.quote is not None
        runs, _ = _odd_runs(self.marks, self.dialect.quote)
        unpadded = runs.copy()
        if padding := self.present(self.dialect.padding):
            skip_padding(self.marks, unpadded, 0, padding, -1)
        # The first byte looks back at index -1, which is a line break too.
        return runs, any_of(self.marks[unpadded - 1], self.dialect.between + b"\r\n")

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

    def whole_rows(self) -> tuple[np.ndarray, int]:
        """The lines that start a row whose quotes close, and where the last one stops."""
        rows, inside = self.rows()
        return (
            (rows[:-1], int(self.edges[rows[-1]])) if inside else (rows, len(self.text))
        )

    @lazy
    def blank(self) -> np.ndarray:
        """A mask of the lines that hold only separators and white space."""
        filler = (
            self.dialect.between + (self.dialect.row_end or "").encode() + b" \t\r\n"
        )
        blank = any_of(self.data[self.edges[:-1]], filler)
        if blank.any():
            lines = binary_array(self.data, self.edges)
            blank &= matching(lines, f"^{byte_class(filler)}*$")
        return blank

    @lazy
    def empty_rows(self) -> np.ndarray:
        """A mask of the blank lines with a separator, which pandas reads as rows."""
        separator = self.dialect.separator
        if separator == WHITESPACE or not self.blank.any():
            return np.zeros(len(self), bool)
        lines = binary_array(self.data, self.edges)
        return self.blank & matching(lines, byte_class(separator.encode()))


def from_first_sure_row(text: Text, dialect: Dialect) -> Text:
    """`text` from a line that starts a row whether or not it starts inside quotes.

    That is all of it, if it does not tell.
    """
    lines = Lines(text, dialect)
    both = np.intersect1d(lines.rows(False)[0], lines.rows(True)[0])
    return text[lines.edges[both[0]] :] if len(both) else text


def too_long(path: str, line: int, *, quoted: bool) -> DataError:
    remedy = "Check the file's line breaks"
    if quoted:
        remedy = f"A quote that opens there is not closed: close it, {_QUOTE_REMEDIES}"
    limit = f"{limits.ROW_BYTES >> 20} MiB"
    return DataError(
        f"{path}, line {line}: the row is longer than the limit of {limit}. {remedy}."
    )


def never_closed(path: str, line: int) -> DataError:
    return DataError(
        f"{path}, line {line}: a quote opens in this row and is never closed. "
        f"Close it, {_QUOTE_REMEDIES}."
    )
