"""Reads ranges of CSV as batches: their cells by column, and the rows of a wrong shape."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from recordkit._base import lazy
from recordkit._base.arrays import matching
from recordkit._base.wording import counted
from recordkit._schema.types.base import NumberFormat
from recordkit._sources.batch import BLOCK_BYTES, RowError, Values
from recordkit._sources.csv.cells import Cells, cut_cells
from recordkit._sources.csv.layout import CsvLayout
from recordkit._sources.csv.lines import Dialect, Lines
from recordkit._sources.csv.sniff.dialect import COMMA_NUMBER
from recordkit._sources.protocol import Range, changed, reading
from recordkit._sources.text_file import LineTooLongError, Text, open_text, whole_lines

_MALFORMED = (
    "has text after a closing quote. Write a quote mark inside quotes twice, "
    "or set `csv.quote: null` if nothing in the file is quoted"
)
_ESCAPED = 'has a backslash before a quote mark. Set `csv.escape: "\\\\"`'
_COMMA_IN_NUMBER = (
    "has a comma, but the header has one name. If the comma is a decimal mark, set "
    '`csv.decimal: ","`; if it groups thousands, set `csv.thousands: ","`'
)


class FileStart(NamedTuple):
    """Where a file's text starts in a block, and what precedes that in the file."""

    offset: int
    line: int
    empty_rows: int


@dataclass(frozen=True)
class Block:
    """Whole rows of text, of one file or of several small ones."""

    lines: Lines
    row_lines: np.ndarray
    stop: int
    starts: Sequence[FileStart]

    @lazy
    def cells(self) -> Cells:
        return cut_cells(self.lines, self.row_lines, self.stop)

    @lazy
    def empty_rows(self) -> np.ndarray:
        """The lines that are rows such as `,,,`."""
        return self.row_lines[self.lines.empty_rows[self.row_lines]]

    def locate(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's line in its file, and how many empty rows precede it there."""
        offsets, numbers, empty_before = np.array(self.starts).T
        first_lines, lines = (
            self.lines.edges.searchsorted(offsets),
            self.row_lines[rows],
        )
        files = np.searchsorted(first_lines, lines, "right") - 1
        empty_before -= self.empty_rows.searchsorted(first_lines)
        return (
            numbers[files] + lines - first_lines[files],
            empty_before[files] + self.empty_rows.searchsorted(lines),
        )


@dataclass(frozen=True)
class CsvBatch:
    layout: CsvLayout
    block: Block
    chosen: np.ndarray  # The block's rows that belong to the batch.
    keeps_blanks: bool

    @property
    def rows(self) -> int:
        return len(self.chosen)

    @property
    def size(self) -> int:
        return self.block.stop

    @property
    def notation(self) -> NumberFormat:
        return self.layout.number_format

    def slice(self, start: int, stop: int) -> Self:
        return replace(self, chosen=self.chosen[start:stop])

    @lazy
    def _blank(self) -> np.ndarray:
        return self.block.lines.blank[self.block.row_lines[self.chosen]]

    @lazy
    def _miscounted(self) -> np.ndarray:
        """A mask of the rows that have the wrong number of cells."""
        cells, layout = self.block.cells, self.layout
        counts = cells.counts[self.chosen]
        wrong = (counts < layout.width) | (
            counts > layout.width + layout.trailing_separators
        )
        longer = ~wrong & (counts > layout.width)
        if longer.any():
            wrong[longer] = cells.filled(self.chosen[longer]) > layout.width
        return wrong & ~self._blank

    @lazy
    def _absent(self) -> np.ndarray | None:
        """A mask of the rows whose cells are not read, if there are any."""
        absent = self._miscounted | self._blank
        return absent if absent.any() else None

    @lazy
    def _first_cells(self) -> np.ndarray:
        return self.block.cells.grid.first[self.chosen].astype(np.int32)

    def values(self, columns: Sequence[int], *, by_column: bool) -> Values:
        if by_column:
            return [(self.scalars([column]), 1) for column in columns]
        cells = (self._first_cells[:, None] + np.array(columns, np.int32)).ravel()
        absent = None if self._absent is None else np.repeat(self._absent, len(columns))
        return [(self.block.cells.take(cells, absent), len(columns))]

    def scalars(self, columns: Sequence[int]) -> pa.Array:
        cells = (np.array(columns, np.int32)[:, None] + self._first_cells).ravel()
        absent = None if self._absent is None else np.tile(self._absent, len(columns))
        return self.block.cells.take(cells, absent)

    def lines(self) -> np.ndarray:
        return self.block.locate(self.chosen)[0]

    def empty_rows_before(self) -> np.ndarray | int:
        return 0 if self.keeps_blanks else self.block.locate(self.chosen)[1]

    def _having(self, rows: np.ndarray, pattern: str) -> np.ndarray:
        """The mask `rows`, narrowed to those whose text matches `pattern`."""
        found = rows.copy()
        if rows.any():
            found[rows] = matching(self.block.cells.texts(self.chosen[rows]), pattern)
        return found

    def _reasons(self) -> Iterator[tuple[np.ndarray, str]]:
        """Masks of bad rows, each with its reason. A row's first is the one shown."""
        cells, layout = self.block.cells, self.layout
        malformed, miscounted = cells.malformed[self.chosen], self._miscounted
        for hint in layout.hints:
            if hint.is_refused:
                reason = f"is no data. {hint.remedy}, or to 0 if it is data after all"
                yield self.lines() == hint.line, reason
        if layout.dialect.quote == '"' and not layout.dialect.escape:
            yield self._having(malformed | miscounted, r'\\"'), _ESCAPED
        yield malformed, _MALFORMED
        if layout.width == 1:
            yield self._having(miscounted, COMMA_NUMBER), _COMMA_IN_NUMBER
        counts = cells.counts[self.chosen]
        for count in np.unique(counts[miscounted]).tolist():
            remedy = "Complete the row"
            if count > layout.width:
                remedy = "Quote values that hold the separator"
            found = f"has {counted(count, 'value')}, not {layout.width}"
            yield miscounted & (counts == count), f"{found}. {remedy}"
        mark = layout.dialect.row_end
        if mark and layout.options.row_end is None:
            yield (
                cells.unterminated[self.chosen] & ~self._blank,
                f"does not end in {mark!r} as the first rows do, so it may be cut short. "
                f'If it is whole, set `csv.row_end: "{mark}"`',
            )

    def faults(self) -> list[RowError]:
        faults, known = [], np.zeros(self.rows, bool)
        for mask, reason in self._reasons():
            rows = np.flatnonzero(mask & ~known)
            if len(rows):
                known |= mask
                texts = self.block.cells.texts(self.chosen[rows])
                faults.append(RowError(rows, reason, texts))
        return faults

    def not_data(self, bad_rows: np.ndarray) -> dict[int, str]:
        remedies = {
            hint.line: hint.remedy for hint in self.layout.hints if not hint.is_refused
        }
        if not remedies:
            return {}
        lines = self.lines()
        hinted = bad_rows[np.isin(lines[bad_rows], list(remedies))]
        return {row: remedies[lines[row]] for row in hinted.tolist()}


def batch_of(layout: CsvLayout, block: Block, *, keep_blanks: bool) -> CsvBatch:
    """The rows of a block, without copies of the header."""
    skipped = layout.repeats_header(block.lines, block.row_lines)
    if not keep_blanks:
        skipped |= block.lines.blank[block.row_lines]
    return CsvBatch(layout, block, np.flatnonzero(~skipped), keep_blanks)


def block_of(text: Text, dialect: Dialect, line: int, empty_rows: int = 0) -> Block:
    """The whole rows of text that starts a row, on `line` and below `empty_rows`."""
    lines = Lines(text, dialect)
    return Block(lines, *lines.whole_rows(), [FileStart(0, line, empty_rows)])


def _blocks_of_range(span: Range[CsvLayout]) -> Iterator[Block]:
    path, layout, line = span.file.path, span.layout, span.first
    empty_rows = span.empty_rows_before
    rest: Text = b""  # A row whose quotes were still open.
    with reading(span.file), open_text(path, layout.options, span.start) as stream:
        try:
            for text in whole_lines(stream, BLOCK_BYTES, span.size):
                rows = rest + text if rest else text
                block = block_of(rows, layout.dialect, line, empty_rows)
                empty_rows += len(block.empty_rows)
                rest = block.lines.text[block.stop :]
                line += int(block.lines.edges.searchsorted(block.stop))
                yield block
        except LineTooLongError:
            raise changed(path) from None


def _shared_block(ranges: Sequence[Range[CsvLayout]]) -> Block:
    """Small files are cut into cells together."""
    layout = ranges[0].layout
    text, starts = bytearray(), []
    for span in ranges:
        starts.append(FileStart(len(text), span.first, span.empty_rows_before))
        with (
            reading(span.file),
            open_text(span.file.path, layout.options, span.start) as stream,
        ):
            text += stream.read(span.size)
        if not text.endswith(b"\n"):
            text += b"\n"
    lines = Lines(text, layout.dialect)
    rows, inside = lines.rows()
    if inside:
        raise changed(ranges[0].file.path)
    return Block(lines, rows, len(text), starts)


def _blocks(ranges: Sequence[Range[CsvLayout]]) -> Iterator[Block]:
    small: list[Range[CsvLayout]] = []
    size = 0
    for span in ranges:
        is_small = span.size < BLOCK_BYTES // 2
        if is_small:
            small.append(span)
            size += span.size
        if small and (size >= BLOCK_BYTES or not is_small):
            yield _shared_block(small)
            small, size = [], 0
        if not is_small:
            yield from _blocks_of_range(span)
    if small:
        yield _shared_block(small)


def read_ranges(
    ranges: Sequence[Range[CsvLayout]], *, keep_blanks: bool
) -> Iterator[CsvBatch]:
    """The rows of ranges that share one layout."""
    for block in _blocks(ranges):
        batch = batch_of(ranges[0].layout, block, keep_blanks=keep_blanks)
        if batch.rows:
            yield batch
