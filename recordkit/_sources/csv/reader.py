"""Reads ranges of CSV as batches: their cells by column, and the rows of a wrong shape."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from recordkit._base import lazy, limits
from recordkit._base.arrays import matching
from recordkit._base.errors import Reason
from recordkit._base.wording import counted
from recordkit._schema.types.base import NumberFormat
from recordkit._sources.batch import BLOCK_BYTES, RowError, Values
from recordkit._sources.csv.cutting import Cells, Lines, cut_cells, too_long
from recordkit._sources.csv.layout import CsvLayout
from recordkit._sources.csv.sniff.dialect import COMMA_NUMBER
from recordkit._sources.protocol import Range, reading
from recordkit._sources.text_file import open_text, whole_lines

_MALFORMED = Reason(
    "has text after a closing quote",
    "Write a quote mark inside quotes twice, or set `csv.quote: null` if nothing in the "
    "file is quoted",
)
_ESCAPED = Reason(
    "has a backslash before a quote mark",
    'Set `csv.escape: "\\\\"`',
    keys={"csv.escape": "\\"},
)
_SUBTOTAL = Reason(
    "is named like the file's subtotals, which sum up the rows above them",
    "Leave them out with --max-bad-rows, or set `csv.skip_footer: 0` if they are data",
    keys={"csv.skip_footer": 0},
)
_COMMA_IN_NUMBER = Reason(
    "has a comma, but the header has one name",
    'If the comma is a decimal mark, set `csv.decimal: ","`; if it groups thousands, '
    'set `csv.thousands: ","`',
    keys={"csv.decimal": ",", "csv.thousands": ","},
)


class FileStart(NamedTuple):
    """Where a file's text starts in a block, and what precedes that in the file."""

    offset: int
    line: int
    empty_rows: int = 0


@dataclass(frozen=True)
class TextBlock:
    """Lines of one file or of several small ones, from the start of a row."""

    lines: Lines
    starts: Sequence[FileStart]

    @lazy
    def cells(self) -> Cells:
        return cut_cells(self.lines)

    def locate(self, lines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of some rising lines in their files, and the empty rows above each."""
        offsets, numbers, empty_before = np.array(self.starts).T
        first_lines = self.lines.edges.searchsorted(np.asarray(offsets))
        counts = np.diff(lines.searchsorted(first_lines), append=len(lines))  # By file.
        rows, _ = self.lines.whole_rows
        empty = rows[self.lines.empty_rows[rows]]
        empty_before -= empty.searchsorted(first_lines)
        return (
            lines + (numbers - first_lines).repeat(counts),
            empty_before.repeat(counts) + empty.searchsorted(lines),
        )


@dataclass(frozen=True)
class CsvBatch:
    """A SourceBatch."""

    layout: CsvLayout
    block: TextBlock
    chosen: np.ndarray  # The block's rows that belong to the batch.
    keeps_blanks: bool

    @classmethod
    def of(
        cls, layout: CsvLayout, block: TextBlock, keeps_blanks: bool = False
    ) -> Self:
        """The rows of a block, without copies of the header."""
        rows, _ = block.lines.whole_rows
        skipped = layout.repeats_header(block.lines, rows)
        if not keeps_blanks:
            skipped |= block.lines.blank[rows]
        return cls(layout, block, np.flatnonzero(~skipped), keeps_blanks)

    @property
    def rows(self) -> int:
        return len(self.chosen)

    @property
    def size(self) -> int:
        return len(self.block.lines.text)

    @property
    def notation(self) -> NumberFormat:
        return self.layout.number_format

    @lazy
    def _location(self) -> tuple[np.ndarray, np.ndarray]:
        return self.block.locate(self.block.cells.row_lines[self.chosen])

    @property
    def lines(self) -> np.ndarray:
        return np.asarray(self.layout.shown(self._location[0]))

    @property
    def empty_rows_before(self) -> np.ndarray | int:
        return 0 if self.keeps_blanks else self._location[1]

    def slice(self, start: int, stop: int) -> Self:
        return replace(self, chosen=self.chosen[start:stop])

    @lazy
    def _blank(self) -> np.ndarray:
        return self.block.lines.blank[self.block.cells.row_lines[self.chosen]]

    @lazy
    def _miscounted(self) -> np.ndarray:
        """A mask of the rows that have the wrong number of cells."""
        cells, width = self.block.cells, self.layout.width
        counts = cells.counts[self.chosen]
        wrong = (counts < width) | (counts > width + self.layout.trailing_separators)
        longer = ~wrong & (counts > width)
        if longer.any():
            wrong[longer] = cells.filled(self.chosen[longer]) > width
        return wrong & ~self._blank

    @lazy
    def _absent(self) -> np.ndarray | None:
        """A mask of the rows whose cells are not read, if there are any."""
        absent = self._miscounted | self._blank
        return absent if absent.any() else None

    @lazy
    def _first_cells(self) -> np.ndarray:
        return self.block.cells.first[self.chosen].astype(np.int32)

    def values(self, indices: Sequence[int], *, by_column: bool) -> Values:
        if by_column:
            return [(self.scalars([index]), 1) for index in indices]
        cells = (self._first_cells[:, None] + np.array(indices, np.int32)).ravel()
        absent = None if self._absent is None else np.repeat(self._absent, len(indices))
        return [(self.block.cells.take(cells, absent), len(indices))]

    def scalars(self, indices: Sequence[int]) -> pa.Array:
        cells = (np.array(indices, np.int32)[:, None] + self._first_cells).ravel()
        absent = None if self._absent is None else np.tile(self._absent, len(indices))
        return self.block.cells.take(cells, absent)

    def _having(self, rows: np.ndarray, pattern: str) -> np.ndarray:
        """The mask `rows`, narrowed to those whose text matches `pattern`."""
        found = rows.copy()
        if rows.any():
            found[rows] = matching(self.block.cells.texts(self.chosen[rows]), pattern)
        return found

    def _reasons(self) -> Iterator[tuple[np.ndarray, Reason]]:
        """Masks of bad rows, each with its reason. A row's first is the one shown."""
        cells, layout = self.block.cells, self.layout
        malformed, miscounted = cells.malformed[self.chosen], self._miscounted
        for hint in layout.hints:
            if hint.is_refused:
                keys = {f"csv.{hint.key}": hint.value}
                yield (
                    self._location[0] == hint.line,
                    Reason("is no data", hint.remedy, keys=keys),
                )
        for column, name in layout.subtotals:
            yield matching(self.scalars([column]), name), _SUBTOTAL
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
            finding = f"has {counted(count, 'value')}, not {layout.width}"
            yield miscounted & (counts == count), Reason(finding, remedy)
        if (end := layout.dialect.row_end) and layout.options.row_end is None:
            reason = Reason(
                f"does not end in {end!r} as the first rows do, so it may be cut short",
                f'If it is whole, set `csv.row_end: "{end}"`',
                keys={"csv.row_end": end},
            )
            yield cells.unterminated[self.chosen] & ~self._blank, reason

    def errors(self) -> list[RowError]:
        errors, known = [], np.zeros(self.rows, bool)
        for mask, reason in self._reasons():
            rows = np.flatnonzero(mask & ~known)
            if len(rows):
                known |= mask
                texts = self.block.cells.texts(self.chosen[rows])
                errors.append(RowError(rows, reason, texts))
        return errors

    def not_data(self, bad_rows: np.ndarray) -> dict[int, str]:
        remedies = {h.line: h.remedy for h in self.layout.hints if not h.is_refused}
        lines, _ = self._location
        hinted = bad_rows[np.isin(lines[bad_rows], list(remedies))]
        return {row: remedies[lines[row]] for row in hinted.tolist()}


def _texts(span: Range[CsvLayout]) -> Iterator[bytearray]:
    path, options = span.file.path, span.layout.options
    with reading(span.file), open_text(path, options, span.extent.start) as stream:
        yield from whole_lines(path, stream, BLOCK_BYTES, span.size)


def _blocks(ranges: Sequence[Range[CsvLayout]]) -> Iterator[TextBlock]:
    """The text of some ranges. Small files are cut into cells together."""
    dialect = ranges[0].layout.dialect
    text, starts = bytearray(), []
    for span in ranges:
        starts.append(FileStart(len(text), span.first, span.empty_rows_before))
        for more in _texts(span):
            if text:
                text += more
            else:
                text = more  # Which spares a copy.
            if len(text) < BLOCK_BYTES // 2:
                continue
            block = TextBlock(Lines(text, dialect), starts)
            edges, (rows, stop) = block.lines.edges, block.lines.whole_rows
            # Only the first row can be too long: its quotes were open in the last block.
            first_stop = edges[rows[1]] if len(rows) > 1 else stop or len(text)
            if first_stop > limits.ROW_BYTES + 2:
                raise too_long(span.file.path, starts[0].line, quoted=True)
            yield block
            line, empty_rows = block.locate(edges.searchsorted([stop]))
            text, starts = text[stop:], [FileStart(0, line[0], empty_rows[0])]
    if text:
        yield TextBlock(Lines(text, dialect), starts)


def read_ranges(ranges: Sequence[Range[CsvLayout]]) -> Iterator[CsvBatch]:
    """The rows of ranges that share one layout."""
    for block in _blocks(ranges):
        batch = CsvBatch.of(ranges[0].layout, block, ranges[0].keeps_blanks)
        if batch.rows:
            yield batch
