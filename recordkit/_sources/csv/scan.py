"""Counts the rows of a CSV file, a section at a time, so that sections run in parallel.

A section cannot know whether it starts inside quotes, so it is counted both ways.
Going through the sections in order then picks the count that is true.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from recordkit._base import limits
from recordkit._base.errors import DataError
from recordkit._base.wording import listed, quoted
from recordkit._fs.storage import Entry
from recordkit._schema.columns import folded
from recordkit._sources.batch import BLOCK_BYTES
from recordkit._sources.csv.cells import cut_cells
from recordkit._sources.csv.layout import CsvLayout, OpenFile, too_few_columns
from recordkit._sources.csv.lines import Lines, never_closed, too_long
from recordkit._sources.csv.number_format import Evidence, refuse_ambiguous_points
from recordkit._sources.csv.sniff.hints import TAIL_BYTES, Hint
from recordkit._sources.csv.sniff.rows import Row
from recordkit._sources.protocol import FileRanges, Range
from recordkit._sources.text_file import LineTooLongError, last_lines, lines_starting_in

# A second table is looked for in so many lines after each of a block's first gaps.
_TABLE_START_LINES, _GAPS_A_BLOCK = 8, 5


class Location(NamedTuple):
    """Where a line starts. The offset is the file's; lines count from the section's."""

    offset: int
    line: int


@dataclass
class Count:
    """The rows that start in a section, if it starts as `inside` first says."""

    inside: bool  # Whether the text so far ends inside quotes.
    first: Location | None = None
    last: Location | None = None
    too_long: int | None = None  # The line of a row that is over the limit.
    rows: int = 0
    blanks: int = 0
    empty_rows: int = 0  # The blank ones that have separators.
    repeated_headers: int = 0
    # What follows the last row of data: where that starts, and its blank rows.
    after_data: int | None = None
    blanks_after_data: int = 0
    evidence: Evidence = field(default_factory=Evidence)
    second_table: int | None = None  # The line on which one starts.

    def add(self, opened: OpenFile, lines: Lines, start: Location) -> None:
        """Counts a block of lines that begins at `start`."""
        rows, self.inside = lines.rows(self.inside)

        def locate(line: int) -> Location:
            return Location(
                start.offset + int(lines.edges[line]), start.line + int(line)
            )

        last_row_end = locate(rows[0] if len(rows) else len(lines)).offset
        if self.last and last_row_end - self.last.offset > limits.ROW_BYTES:
            self.too_long = self.last.line if self.too_long is None else self.too_long
        if opened.evidence and not (opened.evidence.decimal or self.evidence.decimal):
            self._gather_evidence(opened, lines, rows, start.line)
        if not len(rows):
            return
        self.first = self.first or locate(rows[0])
        self.last = locate(rows[-1])

        blank = lines.blank[rows]
        repeated = opened.layout.repeats_header(lines, rows)
        is_data = ~(blank | repeated)
        self.rows += int(np.count_nonzero(is_data))
        self.blanks += int(np.count_nonzero(blank))
        self.empty_rows += int(np.count_nonzero(lines.empty_rows[rows]))
        self.repeated_headers += int(np.count_nonzero(repeated))

        if self.second_table is None and blank.any():
            self._find_second_table(opened, lines, rows, start.line)

        after = 0
        if is_data.any():
            after = len(rows) - int(is_data[::-1].argmax())
            self.after_data, self.blanks_after_data = None, 0
        if self.after_data is None and after < len(rows):
            self.after_data = locate(rows[after]).offset
        self.blanks_after_data += int(np.count_nonzero(blank[after:]))

    def _find_second_table(
        self, opened: OpenFile, lines: Lines, rows: np.ndarray, first_line: int
    ) -> None:
        blank = lines.blank[rows]
        after_gaps = rows[1:][blank[:-1] & ~blank[1:]]
        is_double_spaced = 3 * len(after_gaps) > len(rows)
        if is_double_spaced or opened.layout.options.skip_footer == 0:
            return
        for line in after_gaps[:_GAPS_A_BLOCK].tolist():
            stop = lines.edges[min(line + _TABLE_START_LINES, len(lines))]
            if opened.ends.starts_second_table(lines.text[lines.edges[line] : stop]):
                self.second_table = first_line + line
                return

    def _gather_evidence(
        self, opened: OpenFile, lines: Lines, rows: np.ndarray, first_line: int
    ) -> None:
        """A row with quoted line breaks may lie only in part in the block."""
        if not len(rows):
            self.evidence.add_part(bytes(lines.text), first_line)
            return
        start = int(lines.edges[rows[0]])
        self.evidence.add_part(bytes(lines.text[:start]), first_line)
        if start:
            lines = Lines(lines.text[start:], lines.dialect)
            first_line += int(rows[0])
            rows = rows - rows[0]
        whole, stop = rows, len(lines.text)
        if self.inside:
            whole, stop = rows[:-1], int(lines.edges[rows[-1]])
            self.evidence.add_part(bytes(lines.text[stop:]), int(first_line + rows[-1]))
        cells = cut_cells(lines, whole, stop)
        self.evidence.add(
            cells, opened.match.numeric, opened.match.names, int(first_line)
        )


@dataclass(frozen=True)
class Section:
    """The lines that start in some bytes of a file."""

    stop: int | None  # The offset after the last, if there is any.
    lines: int
    counts: tuple[Count, ...]  # If it starts outside quotes, and if inside.
    unbroken: bool  # It ends at a line that is over the limit.


def scan_section(
    opened: OpenFile, offsets: range, stopped: Callable[[], None]
) -> tuple[Section, bytes]:
    """Counts the lines that start within `offsets`, and gives the last of them too."""
    is_first = offsets.start == opened.start
    counts = (Count(False),) if is_first else (Count(False), Count(True))
    stop, line, tail, unbroken = None, 0, b"", False
    blocks = lines_starting_in(
        opened.file.path,
        opened.layout.options,
        offsets,
        BLOCK_BYTES,
        at_a_line=is_first,
    )
    try:
        for offset, text in blocks:
            stopped()
            lines = Lines(text, opened.layout.dialect)
            for count in counts:
                count.add(opened, lines, Location(offset, line))
            stop, line = offset + len(text), line + len(lines)
            tail = bytes(last_lines(tail + last_lines(text, TAIL_BYTES), TAIL_BYTES))
            if all(count.too_long is not None for count in counts):
                break
    except LineTooLongError:
        unbroken = True
    return Section(stop, line, counts, unbroken), tail


@dataclass(frozen=True)
class Part:
    """One section of a file, with what its scan knows of the file."""

    file: Entry
    layout: CsvLayout
    first_line: int  # Of the file's data.
    evidence: Evidence | None  # Of the file's first rows.
    replaced_header: tuple[str, ...]  # The names that `csv.names` stands in for.
    skipped_data: Row | None  # What `csv.skip_footer` leaves out, if it could be data.
    section: Section
    hints: Sequence[Hint] = ()  # If the data ends here. Their lines count from the end.


class _TrueCount(NamedTuple):
    part: Part
    found: Count
    first_line: int


def _true_counts(parts: Sequence[Part]) -> Iterator[_TrueCount]:
    """Each section's count for the state in which the one before it ends."""
    inside, line = False, parts[0].first_line
    for part in parts:
        if part.section.lines or part.section.unbroken:
            count = part.section.counts[inside]
            yield _TrueCount(part, count, line)
            inside, line = count.inside, line + part.section.lines


def _check_counts(path: str, counts: Sequence[_TrueCount]) -> None:
    """Refuses a row over the limit, a quote that is never closed and a second table."""
    last_offset, last_line, inside = None, 0, False
    for part, count, first_line in counts:
        last_row_end = count.first.offset if count.first else part.section.stop
        row_bytes = 0 if last_offset is None else (last_row_end or 0) - last_offset
        if row_bytes > limits.ROW_BYTES:
            raise too_long(path, last_line, quoted=inside)
        if count.too_long is not None:
            raise too_long(path, first_line + count.too_long, quoted=True)
        if part.section.unbroken:
            raise too_long(path, first_line + part.section.lines, quoted=count.inside)
        if count.second_table is not None:
            raise DataError(
                f"{path}, line {first_line + count.second_table}: a second table starts "
                "here, and its rows would be mixed with the first one's. Give each table "
                "a file of its own. If all rows do belong together, set "
                "`csv.skip_footer: 0`, and leave the titles out with --max-bad-rows."
            )
        if count.last:
            last_offset, last_line = count.last.offset, first_line + count.last.line
        inside = count.inside
    if inside:
        raise never_closed(path, last_line)


def _with_footer_hints(last: _TrueCount) -> tuple[CsvLayout, list[str]]:
    part, end = last.part, last.first_line + last.part.section.lines
    hints = [replace(hint, line=end + hint.line) for hint in part.hints]
    warnings = [
        f"{part.file.path}, line {h.line}: {h.warning}" for h in hints if h.warning
    ]
    if not hints:
        return part.layout, warnings
    return replace(part.layout, hints=(*part.layout.hints, *hints)), warnings


def file_ranges(parts: Sequence[Part], *, keep_blanks: bool) -> FileRanges:
    """One file's ranges, from its parts in order: one for each that starts a row."""
    file, counts = parts[0].file, list(_true_counts(parts))
    if not counts:
        return FileRanges([])
    _check_counts(file.path, counts)
    layout, warnings = _with_footer_hints(counts[-1])
    blanks = sum(section.found.blanks for section in counts)
    empty_rows = sum(section.found.empty_rows for section in counts)
    ranges: list[Range[CsvLayout]] = []
    stop = counts[-1].part.section.stop or 0
    for _, count, first_line in reversed(counts):
        if count.first is None:
            continue
        empty_rows -= count.empty_rows
        kept_blanks = count.blanks if keep_blanks else 0
        if not ranges:  # What follows the file's last row of data is not read.
            kept_blanks -= count.blanks_after_data if keep_blanks else 0
            stop = stop if count.after_data is None else count.after_data
        start, rows = count.first.offset, count.rows + kept_blanks
        if rows:
            line = first_line + count.first.line
            span = Range(file, layout, start, stop, line, rows, stop - start)
            ranges.append(replace(span, empty_rows_before=empty_rows))
        blanks, stop = blanks - kept_blanks, start
    repeated_headers = sum(section.found.repeated_headers for section in counts)
    return FileRanges(ranges[::-1], blanks, repeated_headers, warnings)


def _check_points(files: Sequence[Sequence[Part]]) -> None:
    """Weighs the evidence of all files on what a point means."""
    found = []
    for parts in files:
        if parts[0].evidence is not None:
            evidence = Evidence(parts[0].evidence.decimal)
            for _, count, first_line in _true_counts(parts):
                evidence.merge(count.evidence, first_line)
            found.append((parts[0].file.path, evidence))
    refuse_ambiguous_points(found)


def _check_column_order(files: Sequence[Sequence[Part]]) -> None:
    """`csv.names` goes by position, so no file may have its columns in another order."""
    first = files[0][0]
    wanted = list(map(folded, first.replaced_header))
    for other, *_ in files[1:]:
        names = list(map(folded, other.replaced_header))
        if names != wanted and sorted(names) == sorted(wanted):
            raise DataError(
                f"{other.file.path} has the columns {listed(other.replaced_header)}, in "
                f"another order than {first.file.path}, and `csv.names` names columns "
                "by their position. Put them in one order, or take `csv.names` out."
            )


def _check_column_counts(files: Sequence[Sequence[Part]]) -> None:
    """Without a header, a file that lacks a column would shift all the later ones."""
    widest = max((part for part, *_ in files), key=lambda part: part.layout.width)
    for part, *_ in files:
        count, wanted = part.layout.column_count, widest.layout.width
        if count is not None and count < wanted:
            raise too_few_columns(part.file.path, count, widest.file.path, wanted)


def _check_footers(files: Sequence[Sequence[Part]]) -> None:
    """Refuses a file that lacks the footer which the others have: it would lose a row."""
    with_footer = next((part for part, *_ in files if not part.skipped_data), None)
    for part, *_ in files:
        if with_footer and part.skipped_data:
            raise DataError(
                f"{part.file.path} ends in a row of data, {quoted(part.skipped_data.text)}, "
                f"where {with_footer.file.path} has a footer, so `csv.skip_footer` would "
                "lose that row. Take the key out, and leave the footers out as bad rows, "
                "with --max-bad-rows."
            )


def check_files(parts: Sequence[Part]) -> None:
    """Raises DataError if the files of one input contradict each other."""
    by_file = itertools.groupby(parts, lambda part: part.file.path)
    if files := [list(group) for _, group in by_file]:
        _check_column_order(files)
        _check_column_counts(files)
        _check_points(files)
        _check_footers(files)
