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
from recordkit._sources.audio import different_rates
from recordkit._sources.batch import BLOCK_BYTES, Batch, FileName, FileRows, RowMap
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
    source: FileSource
    span: Range[Any]
    origin: FileRows


@dataclass(frozen=True)
class InputSlice:
    """Where a piece's rows lie in one input: in `ranges`, after `skip` rows."""

    skip: int
    ranges: Sequence[PlannedRange]


@dataclass(frozen=True)
class Piece:
    """Consecutive rows that one worker reads."""

    index: int
    first_row: int
    rows: int
    slices: Mapping[str | None, InputSlice]  # By the name of the input.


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
    files: dict[int, FileName] = field(default_factory=dict)  # The main input's.


class _InputRows:
    """All rows of one input."""

    def __init__(self, ranges: Sequence[PlannedRange]) -> None:
        self.ranges = ranges
        self.spans = [planned.span for planned in ranges]
        self.size = sum(span.size for span in self.spans)
        self._starts = [0, *itertools.accumulate(span.rows for span in self.spans)]
        self.count = self._starts[-1]

    def slice(self, first: int, stop: int) -> InputSlice:
        low = bisect.bisect(self._starts, first) - 1
        high = bisect.bisect_left(self._starts, stop)
        return InputSlice(first - self._starts[low], self.ranges[low:high])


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


def _common_audio(results: Sequence[Scanned]) -> Audio | None:
    """Refuses recordings that differ in rate, in one input or in zipped ones."""
    files = [each for result in results for each in result.files]
    found = [(each.file.path, each.scan.audio) for each in files if each.scan.audio]
    if not found:
        return None
    first_path, first = found[0]
    for path, audio in found:
        if audio.rate and first.rate and audio.rate != first.rate:
            raise different_rates(path, audio.rate, first_path, first.rate)
    return Audio(rate=first.rate, mono=all(audio.mono for _, audio in found))


def _keeping_blanks(spans: Sequence[Range[Any]]) -> Iterator[Range[Any]]:
    """A zipped file's ranges, in which blank rows above the last data count as rows."""
    last = max((at for at, span in enumerate(spans) if span.rows), default=-1)
    for at, span in enumerate(spans[: last + 1]):
        kept = span.blank_rows - (span.trailing_blank_rows if at == last else 0)
        rows, blank_rows = span.rows + kept, span.blank_rows - kept
        yield replace(span, rows=rows, blank_rows=blank_rows, keeps_blanks=True)
    yield from spans[last + 1 :]


def _nothing_to_convert(empty: Mapping[str, str]) -> DataError:
    name, state = next(iter(empty.items()), ("The input", "has no data rows"))
    others = ", and so are the other files" if len(empty) > 1 else ""
    return DataError(
        f"{name} {state}{others}. There is nothing to convert; check how it was written."
    )


def _rows_of_input(
    results: Sequence[Scanned], summary: InputSummary, *, is_zipped: bool
) -> _InputRows:
    """One input's ranges, in order. What else its scans found goes into `summary`."""
    label = results[0].label
    files = [scanned for result in results for scanned in result.files]
    summary.units |= _units(files, label)
    planned: list[PlannedRange] = []
    empty: dict[str, str] = {}
    parts_by_source: dict[FileSource, list[list[Any]]] = defaultdict(list)
    for number, group in itertools.groupby(files, lambda scanned: scanned.number):
        first, *later = group
        name = FileName(label or first.file.path, first.source.unit)
        if first.scan.layout is None:
            empty[name.path] = "is empty"
            continue
        parts = [part for scanned in (first, *later) for part in scanned.scan.parts]
        parts_by_source[first.source].append(parts)
        found = first.source.ranges(parts)
        summary.repeated_headers += found.repeated_headers
        summary.skipped_data = {**first.scan.skipped_data, **summary.skipped_data}
        summary.warnings += [*first.scan.warnings, *found.warnings]
        rows = 0
        for span in _keeping_blanks(found.ranges) if is_zipped else found.ranges:
            summary.blank_rows += span.blank_rows
            if span.rows:
                origin = FileRows(number, name, rows, span.rows)
                planned.append(PlannedRange(first.source, span, origin))
                rows += span.rows
        if rows:
            summary.dialects["table" if label else str(first.scan.layout)] += 1
        else:
            empty[name.path] = "has no data rows"
    for source, parts_by_file in parts_by_source.items():
        source.check_together(parts_by_file)
    if not planned:
        raise _nothing_to_convert(empty)
    if empty:
        count = counted(len(empty), "file")
        summary.warnings.append(f"{count} had no data rows: {listed(empty, 3)}.")
    return _InputRows(planned)


def _check_equal_lengths(inputs: Sequence[_InputRows]) -> None:
    if len({rows.count for rows in inputs}) > 1:
        counts = "; ".join(
            f"{rows.ranges[0].origin.name.path} has {counted(rows.count, 'row')}"
            for rows in inputs
        )
        raise DataError(
            f"The zipped files differ in length: {counts}. Rows are paired by number, "
            "so make the counts equal; a blank row before the last data row counts as "
            "a row."
        )


def _cuts(inputs: Sequence[_InputRows], piece_bytes: int) -> list[int]:
    """The row numbers at which pieces start and end. The largest input decides."""
    largest = max(inputs, key=lambda rows: rows.size)
    # A range of another input may serve several pieces, and each reads it from its
    # start. Larger pieces bound that waste.
    shared = [
        span.size for rows in inputs if rows is not largest for span in rows.spans
    ]
    piece_bytes = max(piece_bytes, max(shared, default=0) // 2)
    dominant = max(2 * piece_bytes, _DOMINANT_SHARE * largest.size)
    cuts, row, size, ranges = [0], 0, 0, 0
    for span in largest.spans:
        if span.cheap_to_skip and span.size > dominant:
            cuts.append(row + span.rows // 2)
        row, size, ranges = row + span.rows, size + span.size, ranges + 1
        is_full = size >= _FULL_ENOUGH * piece_bytes or ranges == _RANGES_PER_PIECE
        if is_full or row == largest.count:
            cuts.append(row)
            size = ranges = 0
    return cuts


def plan_pieces(scanned: Iterable[Scanned]) -> tuple[list[Piece], InputSummary]:
    """Takes the results of all `scan_tasks`, in any order."""
    results = sorted(scanned, key=lambda result: result.order)
    is_zipped = len({result.name for result in results}) > 1
    summary = InputSummary(audio=_common_audio(results))
    inputs = {
        name: _rows_of_input(list(group), summary, is_zipped=is_zipped)
        for name, group in itertools.groupby(results, lambda result: result.name)
    }
    all_rows = list(inputs.values())
    _check_equal_lengths(all_rows)
    pieces = []
    cuts = _cuts(all_rows, results[0].piece_bytes)
    for index, (first, stop) in enumerate(itertools.pairwise(cuts)):
        slices = {name: rows.slice(first, stop) for name, rows in inputs.items()}
        pieces.append(Piece(index, first, stop - first, slices))
    main = all_rows[0]
    summary.rows = main.count
    summary.files = {each.origin.number: each.origin.name for each in main.ranges}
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


def _read_ranges(ranges: Sequence[PlannedRange]) -> Iterator[Batch]:
    """All their rows. Neighbours that have one layout are read together."""
    for layout, group in itertools.groupby(ranges, lambda each: each.span.layout):
        run = list(group)
        spans, row_map = [r.span for r in run], RowMap([r.origin for r in run])
        offset, expected = 0, sum(span.rows for span in spans)
        for data in run[0].source.read(spans):
            # A zipped file's last range may end in blank rows, which are not counted.
            if offset + data.rows > expected and not spans[0].keeps_blanks:
                raise changed(spans[0].file.path)
            yield Batch(data, layout.columns, row_map, offset)
            offset += data.rows
        if offset < expected:
            raise changed(spans[0].file.path)


def _read_slice(
    part: InputSlice, rows: int, stopped: Callable[[], None]
) -> Iterator[Batch]:
    skip, spans = part.skip, [planned.span for planned in part.ranges]
    ends_early = spans[0].keeps_blanks or skip + rows < sum(s.rows for s in spans)
    for batch in _read_ranges(part.ranges):
        start, stop = min(skip, batch.rows), min(skip + rows, batch.rows)
        if start < stop:
            yield batch.slice(start, stop)
        else:
            stopped()
        skip -= start
        rows -= stop - start
        if ends_early and not rows:  # The rest of the range is another piece's.
            for span in spans:
                check_unchanged(span.file)
            return


def read_piece(
    piece: Piece, row: RowSpec, stopped: Callable[[], None] = never_stopped
) -> Iterator[Batches]:
    """`stopped` is called after each batch that is only skipped, and may raise."""
    most = most_rows(row.fields)
    streams = {
        name: _read_slice(part, piece.rows, stopped)
        for name, part in piece.slices.items()
    }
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
