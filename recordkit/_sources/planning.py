"""Cuts all inputs into pieces, the units of parallel work, and reads a piece as batches."""

import bisect
import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from recordkit._base import limits
from recordkit._base.errors import DataError
from recordkit._base.wording import counted, listed, quoted
from recordkit._schema.sections import Audio
from recordkit._schema.specs import FieldSpec, InputField, RowSpec
from recordkit._sources.audio import common_audio
from recordkit._sources.batch import BLOCK_BYTES, Batch, FileInInput, FileName, gathered
from recordkit._sources.protocol import (
    FileSource,
    Range,
    changed,
    check_unchanged,
    never_stopped,
)
from recordkit._sources.scanning import (
    Inputs,
    Scanned,
    ScannedFile,
    bound,
    scan,
    scan_tasks,
)

_RANGES_PER_PIECE = 256
# A range is meant to fill a piece, but may fall a little short.
_FULL_ENOUGH = 0.7
# The second half of a range costs decoding the first again, and a third part would cost
# more. So one is halved only if the rest of the input cannot keep a second worker busy.
_DOMINANT_SHARE = 2 / 3
_FINEST_FIRST = ("ns", "us", "ms", "s")

Batches = dict[str | None, Batch]  # By the name of the input.


@dataclass(frozen=True)
class PlannedRange:
    """A range, and its place among the rows of its input."""

    source: FileSource
    span: Range[Any]
    file: FileInInput
    start: int
    stop: int


@dataclass(frozen=True)
class Piece:
    """Consecutive rows that one worker reads."""

    index: int
    first_row: int
    rows: int
    # Those that hold its rows, by the name of the input.
    ranges: Mapping[str | None, Sequence[PlannedRange]]


@dataclass
class InputSummary:
    """What the scans found out about the input as a whole."""

    rows: int = 0
    blank_rows: int = 0
    repeated_headers: int = 0
    skipped_data: dict[str, str] = field(default_factory=dict)  # As in `Scan`.
    dialects: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)  # Of durations, by field.
    audio: Audio | None = None  # What all recordings have in common.


def _units(files: Sequence[ScannedFile], label: str | None) -> dict[str, str]:
    """Each field's unit. Refuses counts that are seconds here and nanoseconds there."""
    paths: dict[str, dict[str, str]] = defaultdict(dict)  # By field, then by unit.
    for scanned in files:
        for name, units in scanned.scan.units.items():
            for unit in sorted(units):
                paths[name].setdefault(unit, label or scanned.file.path)
    for name, by_unit in paths.items():
        if len(by_unit) > 1:
            found = " and ".join(f"in {u} in {path}" for u, path in by_unit.items())
            raise DataError(
                f"The durations of the field {quoted(name)} are counted {found}. Give "
                f"the field `unit: {min(by_unit, key=_FINEST_FIRST.index)}`, to store "
                "them all in that unit."
            )
    return {name: next(iter(by_unit)) for name, by_unit in paths.items()}


def _keeping_blanks(spans: Sequence[Range[Any]]) -> Iterator[Range[Any]]:
    """A zipped file's ranges, in which blank rows above the last data count as rows."""
    last = max((at for at, span in enumerate(spans) if span.rows), default=-1)
    for at, span in enumerate(spans[: last + 1]):
        kept = span.blank_rows - (span.trailing_blank_rows if at == last else 0)
        rows, blank_rows = span.rows + kept, span.blank_rows - kept
        yield replace(span, rows=rows, blank_rows=blank_rows, keeps_blanks=True)
    yield from spans[last + 1 :]


def _plan_input(
    results: Sequence[Scanned], summary: InputSummary, *, is_zipped: bool
) -> list[PlannedRange]:
    """One input's ranges, in order. What else its scans found goes into `summary`."""
    label = results[0].label
    files = [scanned for result in results for scanned in result.files]
    summary.units |= _units(files, label)
    planned: list[PlannedRange] = []
    row = 0
    empty: dict[str, str] = {}
    parts_by_source: dict[FileSource, list[list[Any]]] = defaultdict(list)
    for number, group in itertools.groupby(files, lambda scanned: scanned.number):
        first, *later = group
        source, path = first.source, label or first.file.path
        if first.scan.layout is None:
            empty[path] = "is empty"
            continue
        parts = [part for scanned in (first, *later) for part in scanned.scan.parts]
        parts_by_source[source].append(parts)
        found = source.ranges(parts)
        summary.repeated_headers += found.repeated_headers
        summary.skipped_data = {**first.scan.skipped_data, **summary.skipped_data}
        summary.warnings += [*first.scan.warnings, *found.warnings]
        file = FileInInput(FileName(path, source.unit), number, row)
        for span in _keeping_blanks(found.ranges) if is_zipped else found.ranges:
            summary.blank_rows += span.blank_rows
            if span.rows:
                planned.append(PlannedRange(source, span, file, row, row + span.rows))
                row += span.rows
        if row > file.first_row:
            summary.dialects["table" if label else str(first.scan.layout)] += 1
        else:
            empty[path] = "has no data rows"
    for source, parts_by_file in parts_by_source.items():
        source.check_together(parts_by_file)
    if not planned:
        path, state = next(iter(empty.items()))
        others = ", and so are the other files" if len(empty) > 1 else ""
        raise DataError(
            f"{path} {state}{others}. There is nothing to convert; check how it was "
            "written."
        )
    if empty:
        count = counted(len(empty), "file")
        summary.warnings.append(f"{count} had no data rows: {listed(empty, 3)}.")
    return planned


def _check_equal_lengths(inputs: Sequence[Sequence[PlannedRange]]) -> None:
    if len({ranges[-1].stop for ranges in inputs}) > 1:
        counts = "; ".join(
            f"{ranges[0].file.name.path} has {counted(ranges[-1].stop, 'row')}"
            for ranges in inputs
        )
        raise DataError(
            f"The zipped files differ in length: {counts}. Rows are paired by number, "
            "so make the counts equal; a blank row before the last data row counts as "
            "a row."
        )


def _total_size(ranges: Sequence[PlannedRange]) -> int:
    return sum(each.span.size for each in ranges)


def _cuts(inputs: Sequence[Sequence[PlannedRange]], piece_bytes: int) -> list[int]:
    """The row numbers at which pieces start and end. The largest input decides."""
    largest, *others = sorted(inputs, key=_total_size, reverse=True)
    # A range of another input may serve several pieces, and each reads it from its
    # start. Larger pieces bound that waste.
    shared = max((each.span.size for ranges in others for each in ranges), default=0)
    piece_bytes = max(piece_bytes, shared // 2)
    full = _FULL_ENOUGH * piece_bytes
    pieces = gathered(largest, lambda each: each.span.size, full, _RANGES_PER_PIECE)
    dominant = max(2 * piece_bytes, _DOMINANT_SHARE * _total_size(largest))
    middles = [
        each.start + each.span.rows // 2
        for each in largest
        if each.span.cheap_to_skip and each.span.size > dominant
    ]
    return sorted([0, *middles, *(ranges[-1].stop for ranges in pieces)])


def _overlapping(
    ranges: Sequence[PlannedRange], start: int, stop: int
) -> Sequence[PlannedRange]:
    low = bisect.bisect_right(ranges, start, key=lambda each: each.stop)
    high = bisect.bisect_left(ranges, stop, key=lambda each: each.start)
    return ranges[low:high]


def plan_pieces(scanned: Iterable[Scanned]) -> tuple[list[Piece], InputSummary]:
    """Takes the results of all `scan_tasks`, in any order."""
    results = sorted(scanned, key=lambda result: result.order)
    is_zipped = len({result.name for result in results}) > 1
    files = [each for result in results for each in result.files]
    recordings = {each.file.path: each.scan.audio for each in files if each.scan.audio}
    summary = InputSummary(audio=common_audio(recordings))
    inputs = {
        name: _plan_input(list(group), summary, is_zipped=is_zipped)
        for name, group in itertools.groupby(results, lambda result: result.name)
    }
    main, *_ = all_ranges = list(inputs.values())
    _check_equal_lengths(all_ranges)
    pieces = []
    cuts = _cuts(all_ranges, results[0].piece_bytes)
    for index, (start, stop) in enumerate(itertools.pairwise(cuts)):
        ranges = {name: _overlapping(inputs[name], start, stop) for name in inputs}
        pieces.append(Piece(index, start, stop - start, ranges))
    summary.rows = main[-1].stop
    summary.warnings = list(dict.fromkeys(summary.warnings))
    return pieces, summary


def _bytes_of(field: FieldSpec) -> int:
    """About how large a field's value is."""
    if field.type.image_shape:
        return math.prod(field.type.image_shape)
    is_whole_file = isinstance(field, InputField) and field.file
    if is_whole_file and (field.is_variable or field.type.is_binary):
        return limits.FILE_BYTES // 100  # A batch of the largest ones fits one array.
    return 4 * field.size


def most_rows(fields: Mapping[str, FieldSpec]) -> int:
    """Of a batch. Padding, defaults and names can make records outgrow their input."""
    record = sum(len(name) + _bytes_of(field) + 8 for name, field in fields.items())
    return max(4 * BLOCK_BYTES // record, 1)


def _read_together(
    ranges: Sequence[PlannedRange], piece: Piece, stopped: Callable[[], None]
) -> Iterator[Batch]:
    """The piece's rows in neighbouring ranges that have one layout."""
    spans, files = [each.span for each in ranges], [each.file for each in ranges]
    row, stop = ranges[0].start, min(piece.first_row + piece.rows, ranges[-1].stop)
    # What follows is another piece's, or the blank rows at the end of a zipped file.
    ends_early = stop < ranges[-1].stop or spans[0].keeps_blanks
    for data in ranges[0].source.read(spans):
        low, high = max(piece.first_row - row, 0), min(stop - row, data.rows)
        if row + data.rows > stop and not ends_early:
            raise changed(spans[0].file.path)
        if low < high:
            yield Batch(data, spans[0].layout.columns, files, row).slice(low, high)
        else:
            stopped()
        row += data.rows
        if row >= stop and ends_early:
            for span in spans:
                check_unchanged(span.file)
            return
    if row < stop:
        raise changed(spans[0].file.path)


def _read_input(
    name: str | None, piece: Piece, stopped: Callable[[], None]
) -> Iterator[Batch]:
    def shared(each: PlannedRange) -> object:
        # Blank rows at the end of a zipped file must not pass for the next file's rows.
        return each.span.layout, each.file if each.span.keeps_blanks else None

    for _, ranges in itertools.groupby(piece.ranges[name], shared):
        yield from _read_together(list(ranges), piece, stopped)


def read_piece(
    piece: Piece, row: RowSpec, stopped: Callable[[], None] = never_stopped
) -> Iterator[Batches]:
    """`stopped` is called after each batch that is only skipped, and may raise."""
    most = most_rows(row.fields)
    streams = {name: _read_input(name, piece, stopped) for name in piece.ranges}
    waiting: Batches = {}
    while True:
        for name, stream in streams.items():
            if name not in waiting and (batch := next(stream, None)):
                waiting[name] = batch
        if not waiting:
            return
        rows = min(most, *(batch.rows for batch in waiting.values()))
        yield {name: waiting[name].slice(0, rows) for name in streams}
        waiting = {
            name: batch.slice(rows, batch.rows)
            for name, batch in waiting.items()
            if batch.rows > rows
        }


def read_whole(
    inputs: Inputs, row: RowSpec, warnings: list[str] | None = None
) -> Iterator[Batches]:
    """Every row, in this process. All inputs but the first are zipped to it.

    What the scans warn of is added to `warnings`.
    """
    tasks = scan_tasks([(bound(input, files), files) for input, files in inputs])
    pieces, summary = plan_pieces(map(scan, tasks))
    if warnings is not None:
        warnings += summary.warnings
    for piece in pieces:
        yield from read_piece(piece, row)
