"""CSV as a source. A range is a run of whole lines."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from recordkit._base.errors import DataError
from recordkit._base.wording import counted, quoted
from recordkit._fs.storage import Entry
from recordkit._schema.columns import holds_lists
from recordkit._schema.sections import Csv
from recordkit._schema.types.base import spelled
from recordkit._sources.csv.layout import CsvLayout, OpenFile, open_file
from recordkit._sources.csv.lines import from_first_sure_row
from recordkit._sources.csv.reader import CsvBatch, batch_of, block_of, read_ranges
from recordkit._sources.csv.scan import Part, check_files, file_ranges, scan_section
from recordkit._sources.csv.sniff.dialect import EmptyFileError
from recordkit._sources.csv.sniff.propose import propose
from recordkit._sources.inputs import ColumnFinder, Input
from recordkit._sources.protocol import (
    SAMPLE_PLACES,
    FileRanges,
    Range,
    Sample,
    Scan,
    ScanRequest,
    Source,
    first_batches,
)
from recordkit._sources.text_file import NO_LIMIT, Text, can_be_cut, lines_starting_in


def _open(file: Entry, request: ScanRequest) -> OpenFile:
    fields = request.input.fields

    def numeric_columns(names: tuple[str, ...]) -> np.ndarray:
        columns = request.finder.find(file, names).places
        numeric = [
            at
            for name, field in fields.items()
            if field.type.is_number and not holds_lists(field, len(columns[name]))
            for at in columns[name]
            if at < len(names)
        ]
        return np.array(numeric, np.int64)

    missing = {spelled(token) for field in fields.values() for token in field.missing}
    return open_file(file, request.input, request.finder, numeric_columns, missing)


def _scan_sections(opened: OpenFile, request: ScanRequest) -> Scan:
    file, ends, options = opened.file, opened.ends, request.input.csv
    layout = replace(opened.layout, hints=tuple(ends.hints_at_start()))
    data, footer = opened.data_and_footer()
    skipped = ends.skipped_rows(footer)
    if request.input.needs_footer and "skip_footer" in skipped:
        raise DataError(
            f"{file.path} has a row of data, {quoted(skipped['skip_footer'].text)}, where "
            "the dataset's input had a footer, so `csv.skip_footer` would lose that row. "
            f"Add {counted(options.skip_footer or 0, 'line')} such as 'End of data' to "
            "the end of the file."
        )
    is_replaced = ends.header is not None and options.names
    header = tuple(ends.sample.names(ends.header or 0)) if is_replaced else ()
    new_part = partial(Part, file, layout, opened.first_line, opened.evidence, header)
    shares = request.sections if can_be_cut(file.path, options) else [range(NO_LIMIT)]
    parts = []
    for share in shares:
        offsets = range(max(share.start, data.start), min(share.stop, data.stop))
        section, tail = scan_section(opened, offsets, request.stopped)
        part = new_part(skipped.get("skip_footer"), section)
        if section.stop and (section.stop >= data.stop or data.stop == NO_LIMIT):
            is_all = section.stop - len(tail) == data.start
            part = replace(part, hints=ends.hints_at_end(tail, is_all=is_all))
        parts.append(part)
    warnings = [
        f"{file.path}: `csv.{key}` leaves out {quoted(row.text)}, which looks like data. "
        "If it is, convert this file with a lower number there."
        for key, row in skipped.items()
        if ends.body.figures_in(row)
    ]
    return Scan(layout, parts, warnings)


def _spread(opened: OpenFile, data: range, budget: int) -> Iterator[CsvBatch]:
    """Rows from evenly spaced offsets. Their line numbers are not known."""
    path, layout, size = opened.file.path, opened.layout, budget // SAMPLE_PLACES
    taken = 0
    starts = np.linspace(data.start, data.stop - size, SAMPLE_PLACES, dtype=int)
    for index, start in enumerate(starts):
        if taken > (index + 1) * size:  # Huge rows have used this share up.
            continue
        offsets, is_first = range(start, start + size), start == data.start
        blocks = lines_starting_in(
            path, layout.options, offsets, size, at_a_line=is_first
        )
        text: Text = b"".join(block for _, block in blocks)
        taken += len(text)
        if text and not is_first:
            text = from_first_sure_row(text, layout.dialect)
        if text:
            block = block_of(text, layout.dialect, opened.first_line)
            yield batch_of(layout, block, keep_blanks=False)


def _sample(file: Entry, given: Mapping[str, Any], budget: int) -> Sample:
    """Rows of about `budget` bytes, with the keys that the file needs beyond `given`."""
    is_cuttable = can_be_cut(file.path, Csv(**given))
    # The end of a large compressed file is too far to unpack for a guess.
    proposal = propose(file.path, given, with_tail=is_cuttable or file.size <= budget)
    input = Input(None, {}, Csv(**proposal.keys))
    request = ScanRequest(input, ColumnFinder(input), [range(file.size + 1)])
    opened = open_file(file, input, request.finder, proposal.match)
    layout, (data, _) = opened.layout, opened.data_and_footer()

    if is_cuttable and len(data) > budget:
        batches, whole = [b for b in _spread(opened, data, budget) if b.rows], False
    else:
        rows = Range(
            file, layout, data.start, data.stop, opened.first_line, 0, len(data)
        )
        every_batch = read_ranges([rows], keep_blanks=False)
        batches = list(first_batches(every_batch, budget))
        whole = next(every_batch, None) is None
    if whole:  # What `convert` would refuse is refused now, so the schema gets its key.
        parts = _scan_sections(opened, request).parts
        file_ranges(parts, keep_blanks=False)
        check_files(parts)
    if layout.number_format.decimal == ",":
        proposal.keys["decimal"] = ","
    keys = Csv(**proposal.keys).model_dump()
    return Sample(layout, batches, whole, True, keys, doubts=proposal.doubts)


class CsvSource(Source):
    unit = "line"

    def recognises(self, path: str, head: bytes) -> bool:
        return True

    def scan(self, file: Entry, request: ScanRequest) -> Scan:
        is_a_later_share = request.sections and not request.has_start
        if is_a_later_share and not can_be_cut(file.path, request.input.csv):
            return Scan(None)
        try:
            opened = _open(file, request)
        except EmptyFileError:
            return Scan(None)
        if not request.sections:
            return Scan(opened.layout, column_count=opened.layout.column_count)
        return _scan_sections(opened, request)

    def ranges(self, parts: Sequence[Part], *, keep_blanks: bool) -> FileRanges:
        return file_ranges(parts, keep_blanks=keep_blanks)

    def check_together(self, parts: Sequence[Part]) -> None:
        check_files(parts)

    def read(
        self, ranges: Sequence[Range[CsvLayout]], *, keep_blanks: bool
    ) -> Iterator[CsvBatch]:
        return read_ranges(ranges, keep_blanks=keep_blanks)

    def sample(
        self, file: Entry, csv_keys: Mapping[str, Any], budget: int
    ) -> Sample | None:
        try:
            return _sample(file, csv_keys, budget)
        except EmptyFileError:
            return None
