"""Reads the first lines of a CSV file, and cuts them into rows under one dialect."""

import codecs
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._base import lazy, limits
from recordkit._base.arrays import matching
from recordkit._base.errors import DataError, Reason
from recordkit._schema.sections import WHITESPACE, Csv
from recordkit._schema.types.number_text import NUMBER_LIKE
from recordkit._sources import text_file
from recordkit._sources.csv.cutting import (
    Dialect,
    Lines,
    cut_cells,
    from_first_sure_row,
    too_long,
)
from recordkit._sources.csv.sniff.classify import (
    CellKind,
    Row,
    TableStart,
    find_table_start,
    kind_of,
)
from recordkit._sources.protocol import ENCODING_REMEDY

HEAD_BYTES = 64 << 10
HUGE_HEAD = 8 << 20  # Of which a header and one row are enough.
TAIL_BYTES = 16 << 10  # Enough for a long legend.
# A head has this many lines, or a few if they are so long that it outgrows a block.
_HEAD_LINES, _FEW_LINES, _LARGE_HEAD = 20, 3, 4 << 20
# A row's first cells, and their first bytes, show what kind of row it is.
_MOST_CELLS, _MOST_BYTES = 64, 80
_LINE_BREAK = re.compile(rb"\r\n?|\n")
_COMMENT = re.compile(rb"""[ \t"]*(#|//|%(?![,;|\t"']))""")  # A lone % is a unit.
# Excel's way to name the separator.
_SEP_LINE = re.compile(rb'"?sep=([^\r\n])"?[,;\t ]*(\r\n?|\n)', re.IGNORECASE)
_OTHER_FORMATS = {
    rb"PK\x03\x04.*(xl/|\[Content_Types\]|opendocument)": (
        "a workbook (Excel or the like). Save it as a file named *.xlsx"
    ),
    rb"\xd0\xcf\x11\xe0": "an Excel workbook (.xls). Save it as .xlsx",
    rb"PK(\x03\x04|\x05\x06)": "a zip archive. Unpack it or, if it has one table, name it *.zip",
    rb"(?i:(\s*%[^\n]*\n)*+\s*@relation\s)": "an ARFF file. Save its data as CSV",
    rb"\x1f\x8b\x08|BZh[1-9]1AY|\x28\xb5\x2f\xfd": (
        "compressed. End its name in .gz, .bz2 or .zst, as fits"
    ),
    rb"\xfd7zXZ|7z\xbc\xaf|.{257}ustar *\0": "an xz, 7z or tar archive. Unpack it first",
    rb"PAR1\x15|ARROW1\0|\xff{4}..\0\0|\x93NUMPY|RIFF....WAVE": (
        "a compressed Parquet, Arrow, .npy or WAV file. Unpack it first"
    ),
    rb"FEA1..\0\0": "a Feather file of version 1. Save it again, as version 2",
    rb"SQLite format 3\0": "an SQLite database. Export a table as CSV or Parquet",
    rb"\x89HDF": "an HDF5 file. Save its data as CSV or Parquet",
    rb"%PDF-": "a PDF document. Save its data as CSV or Parquet",
    rb"\x89PNG|\xff\xd8\xff": "an image, not a table",
    rb'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:': (
        "JSON, not CSV. Save it as UTF-8, in a file named *.json"
    ),
}


@dataclass(frozen=True)
class FileHead:
    """A file's first whole lines, without those that the schema says to skip."""

    path: str
    text: bytes
    offset: int
    line: int  # The number of the first.
    is_all: bool  # No more data follows.
    separator: str | None  # If a first line such as sep=; states it.
    last_skipped: bytes  # The last line of `skip_rows`.


def _refuse_other_formats(path: str, start: bytes) -> None:
    for signature, kind in _OTHER_FORMATS.items():
        if re.match(signature, start, re.DOTALL):
            raise DataError(f"{path} is {kind}.")
    if b"\0" in start[:4]:
        finding = f"{path} has a NUL byte at its start, so it is not read as text"
        raise DataError(Reason(finding, ENCODING_REMEDY, keys={"csv.encoding": None}))


def _footer_start(text: bytes, options: Csv) -> int:
    """Where the lines that `skip_footer` names start, or 0 if there are no more."""
    filler = b" \t\r\n,;|" + Dialect(options.separator or ",").separators
    offset, wanted = len(text), options.skip_footer or 0
    for line in reversed(text.splitlines(keepends=True)):
        offset -= len(line)
        wanted -= bool(line.strip(filler))
        if not wanted:
            break
    return offset


def read_footer(path: str, options: Csv) -> tuple[int, bytes]:
    """The offset and the text of the lines that `skip_footer` names."""
    for size in (TAIL_BYTES, limits.ROW_BYTES):
        offset, text = text_file.read_tail(path, options, size)
        if (start := _footer_start(text, options)) or not offset:
            return offset + start, text[start:]
    raise DataError(
        f"{path}: `csv.skip_footer` is over the limit of {limits.ROW_BYTES >> 20} MiB "
        "of lines. Take them out of the file."
    )


def _head_of(path: str, text: bytes, options: Csv, *, is_all: bool) -> FileHead:
    if is_all and not text.endswith((b"\n", b"\r")):
        text += b"\n"
    skip, separator = options.skip_rows or 0, None
    bom = len(codecs.BOM_UTF8) if text.startswith(codecs.BOM_UTF8) else 0
    breaks = list(itertools.islice(_LINE_BREAK.finditer(text, bom), skip))
    if len(breaks) < skip and not is_all:
        limit = f"{len(text) >> 20} MiB of lines"
        raise DataError(f"{path}: `csv.skip_rows` is over the limit of {limit}.")
    *_, before, start = bom, bom, *(found.end() for found in breaks)
    line, last_skipped = skip + 1, text[before:start]
    if text_file.line_stop(text, start) - start > limits.ROW_BYTES + 2:
        raise too_long(path, line, quoted=False)
    if declared := _SEP_LINE.match(text, start):
        separator = declared[1].decode("latin-1")
        start, line = declared.end(), line + 1
    if not is_all:
        text = text[: text_file.whole_lines_stop(text, len(text))]
    elif options.skip_footer:
        text = text[: _footer_start(text, options)]
    return FileHead(path, text[start:], start, line, is_all, separator, last_skipped)


def read_heads(path: str, options: Csv) -> Iterator[FileHead]:
    """Ever longer starts of a file, up to all of it or twice the limit of a row."""
    size = HEAD_BYTES
    with text_file.open_text(path, options) as stream:
        text = stream.read(size)
        _refuse_other_formats(path, text[:4096])
        while len(text) == size <= limits.ROW_BYTES:
            lines = max(text.count(b"\n"), text.count(b"\r")) - (options.skip_rows or 0)
            enough = _HEAD_LINES if size < _LARGE_HEAD else _FEW_LINES
            if lines >= (2 if size > HUGE_HEAD else enough):
                yield _head_of(path, text, options, is_all=False)
            text += stream.read(size)
            size *= 2
    yield _head_of(path, text, options, is_all=len(text) < size)


def commonest(counts: np.ndarray, prefer: int = 0) -> int:
    """The commonest value; among equals `prefer`, or else the largest."""
    if not len(counts):
        return prefer
    frequencies = np.bincount(counts)
    best = np.flatnonzero(frequencies == frequencies.max())
    return prefer if prefer in best else int(best[-1])


def _cell_text(text: text_file.Text, start: int, stop: int) -> str:
    cell = text[start : min(stop, start + _MOST_BYTES)].decode(errors="replace").strip()
    # Cut off in an exponent, a list of numbers would look like a word.
    return cell.rstrip("eE+-") if stop - start > _MOST_BYTES else cell


class CsvRows(Sequence[Row]):
    """The rows of some whole lines that are not blank. Each is made when it is needed.

    Without a `first_line`, lines count from the end: the last is number -1.
    """

    def __init__(
        self, text: text_file.Text, dialect: Dialect, first_line: int | None = None
    ) -> None:
        lines = Lines(text, dialect)
        self.dialect, self.cells = dialect, cut_cells(lines)
        self._first_line = -len(lines) if first_line is None else first_line
        # For each row, its index in `cells`, and how many cells it has.
        self.indices = np.flatnonzero(~lines.blank[self.cells.row_lines])
        self.counts = self.cells.counts[self.indices]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, at: int | slice) -> Any:
        if isinstance(at, slice):
            return [self[each] for each in range(len(self))[at]]
        cells, lines, index = self.cells, self.cells.lines, int(self.indices[at])
        first, count = int(cells.first[index]), int(self.counts[at])
        shown = slice(first, first + min(count, _MOST_CELLS))
        starts, stops = cells.starts[shown].tolist(), cells.stops[shown].tolist()
        line = int(cells.row_lines[index])
        spanned = lines.blank[line : lines.edges.searchsorted(cells.edges[index + 1])]
        # Between spaces, a comma is the last byte of a cell and not the one after it.
        text, back = lines.text, int(self.dialect.separator == WHITESPACE)
        return Row(
            [_cell_text(text, *bounds) for bounds in zip(starts, stops, strict=True)],
            count,
            int(self.filled[at]),
            self._first_line + line,
            lines=len(spanned) - int(np.count_nonzero(spanned)),
            after_blank=index > 0 and bool(lines.blank[cells.row_lines[index - 1]]),
            is_comment=self.is_comment(at),
            has_spaced_commas=any(text.startswith(b", ", s - back) for s in stops),
        )

    @lazy
    def filled(self) -> np.ndarray:
        """How many cells each row has up to the last that is not empty."""
        return self.cells.filled(self.indices)

    def containing(self, words: Sequence[str], first: int) -> list[int]:
        """The rows from `first` on whose text has one of `words`, in any letter case."""
        text = self.cells.lines.text.lower()
        if not any(word.encode() in text for word in words):
            return []  # Which is usual, and far quicker to tell.
        found = matching(
            self.cells.texts(self.indices[first:]), f"(?i){'|'.join(words)}"
        )
        return (first + np.flatnonzero(found)).tolist()

    def is_comment(self, at: int) -> bool:
        start = self.cells.edges[self.indices[at]]
        return bool(_COMMENT.match(self.cells.lines.text, start))


class CsvSample(CsvRows):
    """A file's first rows under one dialect."""

    def __init__(self, head: FileHead, dialect: Dialect) -> None:
        super().__init__(head.text, dialect, head.line)
        self.head = head
        # The first row that is no comment, or 0 if all look like one.
        plain = (at for at in range(len(self)) if not self.is_comment(at))
        self.below_comments = next(plain, 0)
        # Titles stand in the first half of the rows, so the later half is data.
        self.later_half = slice((self.below_comments + len(self)) // 2, None)
        self.width = commonest(self.counts[self.later_half])  # Of a row of data.

    def cut_with(self, **changes: Any) -> "CsvSample":
        """The same text under a changed dialect."""
        return CsvSample(self.head, replace(self.dialect, **changes))

    @property
    def ends_in_quotes(self) -> bool:
        return self.cells.stop < len(self.head.text)

    def location_after(self, rows: int) -> tuple[int, int]:
        """The file's offset and line number after so many rows."""
        edge = int(self.cells.edges[self.indices[rows - 1] + 1]) if rows else 0
        lines = int(self.cells.lines.edges.searchsorted(edge))
        return self.head.offset + edge, self.head.line + lines

    def last_rows(self, options: Csv, first_data: int) -> tuple[CsvRows, bool]:
        """The rows at the file's end, with any footer, and whether they are all the data."""
        start, _ = self.location_after(first_data)
        offset, text = text_file.read_tail(self.head.path, options, TAIL_BYTES)
        if offset <= start:
            return CsvRows(text[start - offset :], self.dialect), True
        return CsvRows(from_first_sure_row(text, self.dialect), self.dialect), False

    def where(self, at: int) -> str:
        return f"{self.head.path}, line {self[at].line}"

    def table_start(self, stated: Csv) -> TableStart:
        at_commas = self.dialect.separator == ","
        return find_table_start(self, self.width, stated, is_cut_at_commas=at_commas)

    def values(self, at: int) -> pa.Array:
        """All the cells of a row."""
        if self.counts[at] > limits.COLUMNS:
            raise DataError(
                f"{self.where(at)}: {self.counts[at]:,} columns, which is over the "
                f"limit of {limits.COLUMNS:,}. Store long signals as lists in Parquet."
            )
        return self.cells.values_at(self.indices[[at]], np.arange(self.counts[at]))

    def names(self, at: int) -> list[str]:
        return [value.decode(errors="replace") for value in self.values(at).to_pylist()]

    def texts(self, rows: slice | np.ndarray) -> pa.Array:
        """Whole rows as they stand in the file."""
        return self.cells.texts(self.indices[rows])

    def column_values(
        self, first: int, columns: np.ndarray
    ) -> tuple[np.ndarray, pa.Array]:
        """The rows from `first` on that have all `columns`, and their cells there."""
        rows = first + np.flatnonzero(self.counts[first:] > columns.max())
        return rows, self.cells.values_at(self.indices[rows], columns)

    def is_numbers(self, at: int) -> bool:
        """Whether a row holds only numbers, and not pandas' header of 0, 1, 2..."""
        if self[at].has_word:
            return False
        names = list(filter(None, self.names(at)))
        counts_up = names == [str(number) for number in range(len(names))]
        kinds = set(map(kind_of, names)) - {CellKind.MISSING}
        return kinds == {CellKind.NUMBER} and not counts_up

    def has_numbers(self, at: int, columns: np.ndarray) -> bool:
        """Whether there are `columns`, and a row has a number in each."""
        if not len(columns) or columns.max() >= self.counts[at]:
            return False
        return bool(matching(self.values(at).take(columns), NUMBER_LIKE).all())
