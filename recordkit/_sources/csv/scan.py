"""Counts the rows of a CSV file, a section at a time, so that sections run in parallel.

A section cannot know whether it starts inside quotes, so it is counted both ways.
Going through the sections in order then picks the count that is true.
"""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from recordkit._base.errors import DataError, Reason
from recordkit._base.wording import counted, listed, quoted
from recordkit._fs.storage import Entry
from recordkit._schema.columns import folded
from recordkit._sources.batch import BLOCK_BYTES
from recordkit._sources.csv.cutting import (
    Lines,
    from_first_sure_row,
    never_closed,
    too_long,
)
from recordkit._sources.csv.layout import CsvLayout, OpenCsv, too_few_columns
from recordkit._sources.csv.number_format import PointEvidence, refuse_ambiguous_points
from recordkit._sources.csv.sniff.classify import Row
from recordkit._sources.csv.sniff.sample import TAIL_BYTES, CsvRows
from recordkit._sources.csv.sniff.table_ends import END_OF_DATA, Hint
from recordkit._sources.protocol import WHOLE_FILE, FileRanges, Range, Scan, ScanRequest
from recordkit._sources.text_file import LineTooLongError, last_lines, lines_starting_in

# A second table is looked for in so many lines after each of a block's first gaps.
_TABLE_START_LINES, _GAPS_PER_BLOCK = 8, 5
# What each key skips, a line that can stand for it, and where.
_SKIPPED_LINES = {
    "skip_rows": ("a title or a header", "Title", "to the start of the file"),
    "skip_after_header": ("units", "---", "under the header"),
    "skip_footer": (
        "a footer",
        END_OF_DATA,
        "to the end of the file, in place of any footer that it has",
    ),
}


@dataclass
class _Count:
    """The rows that start in a section. Lines count from 0, the section's first."""

    in_quotes: bool  # Whether the text so far ends inside quotes.
    evidence: PointEvidence | None
    offset: int | None = None  # Of the first row,
    first_line: int = 0  # its line,
    last_line: int = 0  # and that of the last row.
    rows: int = 0
    blank_rows: int = 0
    trailing_blank_rows: int = 0
    empty_rows: int = 0  # The blank ones that have separators.
    repeated_headers: int = 0
    second_table: int | None = None  # The line on which one starts.

    def add(self, opened: OpenCsv, lines: Lines, offset: int, line: int) -> None:
        """Counts a block of lines that starts at `offset`, on `line`."""
        rows, self.in_quotes = lines.rows(self.in_quotes)
        first = int(rows[0]) if len(rows) else len(lines)
        if self.evidence and not self.evidence.decimal:
            self.evidence.add(opened.match, lines, first, line)
        if not len(rows):
            return
        if self.offset is None:
            self.offset, self.first_line = (
                offset + int(lines.edges[first]),
                line + first,
            )
        self.last_line = line + int(rows[-1])

        blank, repeated = lines.blank[rows], opened.layout.repeats_header(lines, rows)
        data = np.flatnonzero(~(blank | repeated))
        self.rows += len(data)
        self.blank_rows += int(blank.sum())
        self.empty_rows += int(lines.empty_rows[rows].sum())
        self.repeated_headers += int(repeated.sum())
        if len(data):
            self.trailing_blank_rows = int(blank[data[-1] :].sum())
        else:
            self.trailing_blank_rows += int(blank.sum())

        after_gaps = rows[1:][blank[:-1] & ~blank[1:]]
        is_double_spaced = 3 * len(after_gaps) > len(rows)
        if is_double_spaced or opened.layout.options.skip_footer == 0:
            return
        for gap in after_gaps[:_GAPS_PER_BLOCK].tolist():
            stop = lines.edges[min(gap + _TABLE_START_LINES, len(lines))]
            below = CsvRows(lines.text[lines.edges[gap] : stop], lines.dialect)
            if self.second_table is None and opened.ends.starts_second_table(below):
                self.second_table = line + gap


@dataclass(frozen=True)
class _FileFacts:
    """What each scan of a file knows of all of it."""

    file: Entry
    layout: CsvLayout
    first_line: int  # Of the data.
    replaced_header: Sequence[str]  # The names that `csv.names` stands in for.
    skipped_data: Row | None  # What `csv.skip_footer` leaves out, if it could be data.
    for_prepare: bool


@dataclass
class CsvSection:
    """The lines that start in some bytes of a file."""

    facts: _FileFacts
    counts: list[_Count]  # If it starts outside quotes, and if inside.
    lines: int = 0
    stop: int = 0  # The offset after the last.
    ends_at_long_line: bool = False  # The next line is over the limit.
    hints: Sequence[Hint] = ()  # If the data ends here. Their lines count from the end.


def _scan_section(
    opened: OpenCsv,
    facts: _FileFacts,
    data: range,
    offsets: range,
    stopped: Callable[[], None],
) -> CsvSection:
    """Counts those lines of the `data` that start within `offsets`."""
    offsets = range(max(offsets.start, data.start), min(offsets.stop, data.stop))
    layout, is_first = opened.layout, offsets.start == data.start
    states = [False] if is_first else [False, True]
    counts = [_Count(state, copy.deepcopy(opened.evidence)) for state in states]
    section, tail = CsvSection(facts, counts), b""
    blocks = lines_starting_in(
        opened.file.path, layout.options, offsets, BLOCK_BYTES, at_a_line=is_first
    )
    try:
        for offset, text in blocks:
            stopped()
            lines = Lines(text, layout.dialect)
            for count in counts:
                count.add(opened, lines, offset, section.lines)
            section.stop, section.lines = offset + len(text), section.lines + len(lines)
            tail = bytes(last_lines(tail + last_lines(text, TAIL_BYTES), TAIL_BYTES))
    except LineTooLongError:
        section.ends_at_long_line = True
    if tail and (section.stop >= data.stop or data.stop == WHOLE_FILE.stop):
        is_all = section.stop - len(tail) == data.start
        last = tail if is_all else from_first_sure_row(tail, layout.dialect)
        rows = CsvRows(last, layout.dialect)
        section.hints = opened.ends.hints_at_end(rows, is_all=is_all)
    return section


def _skipped_data(opened: OpenCsv, footer: bytes) -> dict[str, Row]:
    """For each key that skips what could be a row of data, that row."""
    ends, dialect = opened.ends, opened.layout.dialect
    nearest = {"skip_after_header": ends.header_rows[1:][-1:]}
    if footer:
        nearest["skip_footer"] = CsvRows(footer, dialect)[:1]
    if ends.header is None and (above := opened.match.sample.head.last_skipped):
        rows = CsvRows(above, dialect)  # 0,1,2... is the header that pandas writes.
        nearest["skip_rows"] = [row for row in rows if row.cells[:2] != ["0", "1"]]
    return {
        key: row for key in nearest for row in nearest[key] if ends.could_be_data(row)
    }


def _is_known(
    opened: OpenCsv, key: str, row: Row, known_skips: Mapping[str, str]
) -> bool:
    """Whether the dataset's input had the like of a skipped row that looks like data.

    Raises DataError if the row stands where that input had none such.
    """
    if key not in known_skips:
        return False
    if opened.ends.is_like(row, known_skips[key]):
        return True
    may_be_no_data = known_skips[key] or not opened.ends.body.numbers_in(row)
    if key != "skip_footer" and may_be_no_data:
        return False
    kind, example, place = _SKIPPED_LINES[key]
    lines = counted(getattr(opened.layout.options, key), "line")
    raise DataError(
        f"{opened.file.path} has a row of data, {quoted(row.text)}, where the dataset's "
        f"input had {kind}, so `csv.{key}` would lose that row. Add {lines} such as "
        f"{example!r} {place}."
    )


def scan_sections(opened: OpenCsv, request: ScanRequest) -> Scan:
    file, match, input = opened.file, opened.match, request.finder.input
    layout = replace(opened.layout, hints=tuple(opened.ends.hints_at_start()))
    data, footer = opened.data_and_footer()
    skipped = {
        key: row
        for key, row in _skipped_data(opened, footer).items()
        if not _is_known(opened, key, row, input.known_skips)
    }
    is_replaced = match.header is not None and input.csv.names
    header = match.sample.names(match.header or 0) if is_replaced else []
    facts = _FileFacts(
        file,
        layout,
        opened.first_line,
        header,
        skipped.get("skip_footer"),
        input.for_prepare,
    )
    sections = [
        _scan_section(opened, facts, data, offsets, request.stopped)
        for offsets in request.sections
    ]
    remedy = "convert this file with a lower number there"
    if input.for_prepare:
        remedy = "give the file the lines that the dataset's input had there"
    warnings = [
        f"{file.path}: `csv.{key}` leaves out {quoted(row.text)}, which looks like "
        f"data. If it is, {remedy}."
        for key, row in skipped.items()
        if opened.ends.body.numbers_in(row) or input.known_skips.get(key)
    ]
    skipped_data = {key: row.text for key, row in skipped.items()}
    return Scan(layout, sections, warnings, skipped_data=skipped_data)


def _true_counts(sections: Sequence[CsvSection]) -> Iterator[tuple[int, _Count]]:
    """Each section's first line, and its count for the state that it really starts in.

    Raises DataError for a line over the limit, an open quote and a second table.
    """
    path, line = sections[0].facts.file.path, sections[0].facts.first_line
    in_quotes, last_row = False, line
    for section in sections:
        count = section.counts[in_quotes]
        if section.ends_at_long_line:
            raise too_long(path, line + section.lines, quoted=count.in_quotes)
        if count.second_table is not None:
            start = section.facts.layout.shown(line + count.second_table)
            finding = (
                f"{path}, line {start}: a second table starts here, "
                "and its rows would be mixed with the first one's"
            )
            remedy = "Give each table a separate file"
            if section.facts.for_prepare:
                raise DataError(Reason(finding, remedy))
            remedy += (
                ". If all rows do belong together, set `csv.skip_footer: 0`, and leave "
                "the titles out with --max-bad-rows"
            )
            raise DataError(Reason(finding, remedy, keys={"csv.skip_footer": 0}))
        if count.offset is not None:
            last_row = line + count.last_line
        yield line, count
        in_quotes, line = count.in_quotes, line + section.lines
    if in_quotes:
        raise never_closed(path, last_row)


def file_ranges(sections: Sequence[CsvSection]) -> FileRanges:
    """One file's ranges: one for each section in which a row starts."""
    facts, counts = sections[0].facts, list(_true_counts(sections))
    end_line = facts.first_line + sum(section.lines for section in sections)
    hints = [replace(h, line=end_line + h.line) for s in sections for h in s.hints]
    layout = facts.layout
    if hints:
        layout = replace(layout, hints=(*layout.hints, *hints))
    ranges: list[Range[CsvLayout]] = []
    stop = max(section.stop for section in sections)
    empty_rows = sum(count.empty_rows for _, count in counts)
    for line, count in reversed(counts):
        if count.offset is not None:
            empty_rows -= count.empty_rows
            span = Range(
                facts.file,
                layout,
                rows=count.rows,
                size=stop - count.offset,
                extent=range(count.offset, stop),
                first=line + count.first_line,
                blank_rows=count.blank_rows,
                trailing_blank_rows=count.trailing_blank_rows,
                empty_rows_before=empty_rows,
            )
            ranges.append(span)
            stop = count.offset
    path, repeated = facts.file.path, sum(count.repeated_headers for _, count in counts)
    warnings = [
        f"{path}, line {layout.shown(h.line)}: {h.warning}" for h in hints if h.warning
    ]
    return FileRanges(ranges[::-1], repeated, warnings)


def _check_column_order(files: Sequence[_FileFacts]) -> None:
    """`csv.names` goes by position, so no file may have its columns in another order."""
    wanted = list(map(folded, files[0].replaced_header))
    for other in files[1:]:
        names = list(map(folded, other.replaced_header))
        if names != wanted and sorted(names) == sorted(wanted):
            raise DataError(
                f"{other.file.path} has the columns {listed(other.replaced_header)}, in "
                f"another order than {files[0].file.path}, and `csv.names` names columns "
                "by their position. Put them in one order, or take `csv.names` out."
            )


def _check_column_counts(files: Sequence[_FileFacts]) -> None:
    """Without a header, a file that lacks a column would shift all the later ones."""
    widest = max(files, key=lambda facts: facts.layout.width)
    for facts in files:
        count, wanted = facts.layout.column_count, widest.layout.width
        if count is not None and count < wanted:
            raise too_few_columns(facts.file.path, count, widest.file.path, wanted)


def _check_footers(files: Sequence[_FileFacts]) -> None:
    """Refuses a file that lacks the footer which the others have: it would lose a row."""
    with_footer = next((facts for facts in files if not facts.skipped_data), None)
    for facts in files:
        if with_footer and (row := facts.skipped_data):
            raise DataError(
                f"{facts.file.path} ends in a row of data, {quoted(row.text)}, where "
                f"{with_footer.file.path} has a footer, so `csv.skip_footer` would lose "
                "that row. Take the key out, and leave the footers out as bad rows, with "
                "--max-bad-rows."
            )


def check_files(files: Sequence[Sequence[CsvSection]]) -> None:
    """Raises DataError if the files of one input contradict each other."""
    facts = [sections[0].facts for sections in files]
    _check_column_order(facts)
    _check_column_counts(facts)
    evidence = [
        (sections[0].facts.file.path, line, count.evidence)
        for sections in files
        for line, count in _true_counts(sections)
        if count.evidence
    ]
    refuse_ambiguous_points(evidence)
    _check_footers(facts)
