"""CSV and other delimited text as a source. A range is a run of whole lines.

`layout` opens a file with the help of `sniff`, `scan` counts its rows, and `reader`
reads them. All cut text into rows and cells with `cutting`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recordkit._fs.storage import Entry
from recordkit._schema.columns import holds_lists
from recordkit._schema.sections import Csv
from recordkit._sources import excel
from recordkit._sources.batch import FileName, SourceBatch
from recordkit._sources.csv.cutting import Lines, from_first_sure_row
from recordkit._sources.csv.layout import CsvLayout, OpenCsv, open_csv
from recordkit._sources.csv.reader import CsvBatch, FileStart, TextBlock, read_ranges
from recordkit._sources.csv.scan import (
    CsvSection,
    check_files,
    file_ranges,
    scan_sections,
)
from recordkit._sources.csv.sniff.dialect import EmptyFileError
from recordkit._sources.csv.sniff.propose import Proposal
from recordkit._sources.inputs import ColumnFinder, Input
from recordkit._sources.protocol import (
    WHOLE_FILE,
    FileRanges,
    FileSample,
    FileSource,
    Range,
    Scan,
    ScanRequest,
    first_batches,
)
from recordkit._sources.text_file import can_be_cut, spread_lines


def _spread_batches(opened: OpenCsv, data: range, budget: int) -> Iterator[CsvBatch]:
    """Rows from evenly spaced offsets. Their line numbers are not known."""
    layout, dialect = opened.layout, opened.layout.dialect
    for start, text in spread_lines(opened.file.path, layout.options, data, budget):
        rows = text if start == data.start else from_first_sure_row(text, dialect)
        block = TextBlock(Lines(rows, dialect), [FileStart(0, opened.first_line)])
        yield CsvBatch.of(layout, block)


class CsvSource(FileSource):
    unit = "line"

    def recognises(self, path: str, head: bytes) -> bool:
        return True

    def scans_in_sections(self, file: Entry, input: Input) -> bool:
        return can_be_cut(file.path, input.csv)

    def scan(self, file: Entry, request: ScanRequest) -> Scan:
        def columns_of_numbers(names: tuple[str, ...]) -> np.ndarray:
            indices = request.finder.find(file, names).indices
            found = [
                index
                for name, field in request.finder.input.fields.items()
                if field.type.is_number and not holds_lists(field, len(indices[name]))
                for index in indices[name]
                if index < len(names)
            ]
            return np.array(found, np.int64)

        try:
            opened = open_csv(file, request.finder, columns_of_numbers)
        except EmptyFileError:
            return Scan(None)
        if not request.sections:
            return Scan(opened.layout, column_count=opened.layout.column_count)
        return scan_sections(opened, request)

    def ranges(self, parts: Sequence[CsvSection]) -> FileRanges:
        return file_ranges(parts)

    def check_together(self, files: Sequence[Sequence[CsvSection]]) -> None:
        check_files(files)

    def read(self, ranges: Sequence[Range[CsvLayout]]) -> Iterator[CsvBatch]:
        return read_ranges(ranges)

    def sample(
        self, file: Entry, csv_keys: Mapping[str, Any], budget: int
    ) -> FileSample | None:
        is_cuttable = can_be_cut(file.path, Csv(**csv_keys))
        # The end of a large compressed file is too far to unpack for a guess.
        with_tail = is_cuttable or file.size <= budget
        try:
            proposal = Proposal(file.path, csv_keys, with_tail=with_tail)
            finder = ColumnFinder(Input(csv=Csv(**proposal.keys)))
            opened = open_csv(file, finder, proposal.match)
        except EmptyFileError:
            return None
        layout, (data, _) = opened.layout, opened.data_and_footer()
        batches: Sequence[SourceBatch]
        if is_cuttable and len(data) > budget:
            batches = [b for b in _spread_batches(opened, data, budget) if b.rows]
            whole = False
        else:
            rows = Range(file, layout, 0, len(data), data, opened.first_line)
            every_batch = read_ranges([rows])
            batches = first_batches(every_batch, budget)
            whole = next(every_batch, None) is None
        if whole:  # What `convert` would refuse is refused now, to get it its key.
            check_files(
                [scan_sections(opened, ScanRequest(finder, [WHOLE_FILE])).parts]
            )
        if layout.number_format.decimal == ",":
            proposal.keys["decimal"] = ","
        name, keys = FileName(file.path, self.unit), Csv(**proposal.keys).model_dump()
        return FileSample(
            name, layout, batches, whole, True, keys, doubts=proposal.doubts
        )


class ExcelSource(CsvSource):
    """A workbook, whose sheet `text_file` gives as CSV of a known dialect."""

    def recognises(self, path: str, head: bytes) -> bool:
        return excel.is_workbook(path)

    def scan(self, file: Entry, request: ScanRequest) -> Scan:
        input = request.finder.input
        options = input.csv.model_copy(update=excel.dialect_keys(dict(input.csv)))
        finder = ColumnFinder(replace(input, csv=options))
        return super().scan(file, replace(request, finder=finder))

    def sample(
        self, file: Entry, csv_keys: Mapping[str, Any], budget: int
    ) -> FileSample | None:
        dialect = excel.dialect_keys(csv_keys)
        found = super().sample(file, {**csv_keys, **dialect}, budget)
        as_given = Csv(**csv_keys).model_dump(include=set(dialect))
        return found and replace(found, csv={**found.csv, **as_given})
