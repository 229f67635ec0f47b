"""Opens a CSV file: decides once, from its first rows, how all of it is to be read."""

import codecs
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask, binary_array
from recordkit._base.errors import DataError, Reason
from recordkit._base.wording import counted
from recordkit._fs.storage import Entry
from recordkit._schema.sections import WHITESPACE, Csv
from recordkit._schema.types.base import NumberFormat, spelled
from recordkit._schema.types.number_text import pasted
from recordkit._sources.csv.cutting import Dialect, Lines, any_of
from recordkit._sources.csv.number_format import PointEvidence, find_number_format
from recordkit._sources.csv.sniff.dialect import read_samples, unusual_keys
from recordkit._sources.csv.sniff.header import HeaderMatch, Matcher, match_header
from recordkit._sources.csv.sniff.sample import commonest, read_footer
from recordkit._sources.csv.sniff.subtotals import (
    SUBTOTAL_STEMS,
    Name,
    find_groups,
    subtotal_names,
)
from recordkit._sources.csv.sniff.table_ends import Hint, TableEnds
from recordkit._sources.excel import is_workbook
from recordkit._sources.inputs import ColumnFinder, Columns, Input
from recordkit._sources.protocol import WHOLE_FILE
from recordkit._sources.text_file import can_be_cut, open_text

_SEPARATOR_NAMES = {
    ",": "comma",
    ";": "semicolon",
    "\t": "tab",
    "|": "pipe",
    WHITESPACE: "whitespace",
}


@dataclass(frozen=True)
class CsvLayout:
    """How to read a file's rows. Small files with equal layouts share a batch."""

    options: Csv
    dialect: Dialect
    number_format: NumberFormat
    columns: Columns
    trailing_separators: int  # How many may follow a row's last column.
    preamble_lines: int
    # The header and its units, which recur where files were joined end to end.
    header_lines: tuple[bytes, ...]
    subtotals: frozenset[Name]
    hints: tuple[Hint, ...] = ()
    # Only of a workbook: the lines of its text that a line break in a cell starts.
    lines_in_cells: tuple[int, ...] | None = None

    def shown(self, lines: Any) -> Any:
        """The numbers that messages give to a line, or to an array: a sheet's rows."""
        if not self.lines_in_cells:
            return lines
        return lines - np.searchsorted(self.lines_in_cells, lines, "right")

    @property
    def width(self) -> int:
        return len(self.columns.names)

    @property
    def column_count(self) -> int | None:
        """How many cells a row has, if only their positions name the columns."""
        by_position = self.options.header is False and not self.options.names
        return self.width + self.trailing_separators if by_position else None

    def repeats_header(self, lines: Lines, rows: np.ndarray) -> np.ndarray:
        """A mask of those of the lines `rows` that are a copy of the header."""
        found = np.zeros(len(rows), bool)
        if not self.header_lines:
            return found
        copies = [
            bom + line + end
            for line in self.header_lines
            for bom in (b"", codecs.BOM_UTF8)
            for end in (b"\n", b"\r\n", b"\r")
        ]
        lengths, sizes = np.diff(lines.edges)[rows], [len(copy) for copy in copies]
        likely = np.flatnonzero((lengths >= min(sizes)) & (lengths <= max(sizes)))
        first_bytes = lines.data[lines.edges[rows[likely]]]
        likely = likely[any_of(first_bytes, bytes({copy[0] for copy in copies}))]
        if len(likely):
            texts = binary_array(lines.data, lines.edges).take(rows[likely])
            found[likely] = as_mask(pc.is_in(texts, pa.array(copies, pa.binary())))
        return found

    def __str__(self) -> str:
        separator, options = self.dialect.separator, self.options
        has_header = options.header is not False
        as_csv = f"CSV, {_SEPARATOR_NAMES.get(separator, repr(separator))}-separated"
        header_line = self.shown(self.preamble_lines + 1)
        notes = [
            as_csv if self.lines_in_cells is None else "Excel",
            f"header on line {header_line}" if has_header else "no header",
        ]
        skipped = {
            "skipped": 0 if has_header else self.preamble_lines,
            "skipped under it": options.skip_after_header,
            "skipped at the end": options.skip_footer,
        }
        notes += [f"{counted(n, 'line')} {where}" for where, n in skipped.items() if n]
        if self.number_format.decimal == ",":
            notes.append("decimal comma")
        if self.trailing_separators:
            notes.append("trailing separator")
        if self.dialect.row_end:
            notes.append(f"rows end in {self.dialect.row_end!r}")
        return ", ".join(notes)


@dataclass(frozen=True)
class OpenCsv:
    """A file whose first rows have been read."""

    file: Entry
    layout: CsvLayout
    match: HeaderMatch
    ends: TableEnds
    evidence: PointEvidence | None  # Of the first rows, if a point's meaning needs any.
    start: int  # The offset of the data,
    first_line: int  # and the number of its first line.

    def data_and_footer(self) -> tuple[range, bytes]:
        """The offsets of the data, and the lines that are skipped below it."""
        path, options = self.file.path, self.layout.options
        stop = self.file.size if can_be_cut(path, options) else WHOLE_FILE.stop
        stop, footer = (
            read_footer(path, options) if options.skip_footer else (stop, b"")
        )
        return range(self.start, stop), footer


def too_few_columns(path: str, count: int, other: str, wanted: int) -> DataError:
    return DataError(
        f"{path} has {counted(count, 'column')}, where {other} has {wanted}. With no "
        "header, columns go by position, so values would land in the wrong fields. Put "
        "an empty column in the place of each that is left out, such as the label."
    )


def _header_lines(match: HeaderMatch) -> tuple[bytes, ...]:
    """The header and the lines under it, unless a row of data could be the same."""
    if match.header is None:
        return ()
    rows = match.sample[match.header : match.first_data + 1]
    header, data = rows[0], rows[-1]
    if len(match.names) == 1 and not data.has_numeric:  # A word among words.
        return ()
    texts = match.sample.texts(slice(match.header, match.first_data)).to_pylist()
    return tuple(
        text
        for text, row in zip(texts, rows, strict=False)
        if row.has_word
        and (row is header or not row.has_numeric or row.kinds != data.kinds)
    )


def _find_header(path: str, input: Input, matcher: Matcher) -> HeaderMatch:
    samples, fewest = read_samples(path, input.csv), input.fewest_columns
    if samples[0].width < fewest:
        raise too_few_columns(path, samples[0].width, "the dataset", fewest)
    try:
        return match_header(samples, input.csv, matcher)
    except DataError as error:
        unusual = unusual_keys(path, input.csv.model_dump(exclude_defaults=True))
        if not unusual:
            raise
        keys = {f"csv.{key}": value for key, value in unusual.items()}
        settings = " and ".join(pasted(*item) for item in keys.items())
        finding = f"{path} seems to need {settings}. As it is read: {error.reason}"
        raise DataError(Reason(finding, keys=keys)) from None


def _lines_in_cells(
    path: str, options: Csv, dialect: Dialect
) -> tuple[int, ...] | None:
    if not is_workbook(path):
        return None
    with open_text(path, options) as stream:
        lines = Lines(stream.read(), dialect)
    row_starts, _ = lines.rows()
    return tuple((np.setdiff1d(np.arange(len(lines)), row_starts) + 1).tolist())


def _subtotals(match: HeaderMatch, options: Csv, decimal: str) -> frozenset[Name]:
    """What the first rows show of subtotals, and the last ones if they are quick to reach."""
    if options.skip_footer == 0:
        return frozenset()
    sample, first, width = match.sample, match.first_data, len(match.names)
    candidates = sample.containing(SUBTOTAL_STEMS, first)
    groups = list(find_groups(sample, first, candidates, width, decimal))
    if not sample.head.is_all and can_be_cut(sample.head.path, options):
        tail, _ = sample.last_rows(options, first)
        candidates = tail.containing(SUBTOTAL_STEMS, 0)
        groups += find_groups(tail, None, candidates, width, decimal)
    return subtotal_names(groups)


def open_csv(file: Entry, finder: ColumnFinder, matcher: Matcher) -> OpenCsv:
    """Raises EmptyFileError, or DataError if `matcher` takes no row for the header."""
    match, options = _find_header(file.path, finder.input, matcher), finder.input.csv
    sample, header, first_data = match.sample, match.header, match.first_data
    start, first_line = sample.location_after(first_data)
    number_format, evidence = find_number_format(match, options)
    in_header = len(match.names) + match.empty_names
    cells = max(in_header, commonest(sample.counts[first_data:], in_header))
    layout = CsvLayout(
        options=options,
        dialect=sample.dialect,
        number_format=number_format,
        columns=finder.find(file, match.names),
        trailing_separators=cells - len(match.names),
        preamble_lines=(first_line if header is None else sample[header].line) - 1,
        header_lines=_header_lines(match),
        subtotals=_subtotals(match, options, number_format.decimal),
        lines_in_cells=_lines_in_cells(file.path, options, sample.dialect),
    )
    fields = finder.input.fields.values()
    missing = {spelled(token) for field in fields for token in field.missing}
    ends = TableEnds(sample, header, first_data, layout.width, options, missing)
    return OpenCsv(file, layout, match, ends, evidence, start, first_line)
