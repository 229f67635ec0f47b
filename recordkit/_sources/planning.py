"""Cuts all inputs into pieces, the units of parallel work, and reads a piece as batches."""

import bisect
import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from recordkit._base.errors import DataError
from recordkit._base.wording import counted, listed, quoted
from recordkit._schema.specs import FieldSpec, RowSpec
from recordkit._sources.batch import BLOCK_BYTES, Batch, FileName, FileRows, RowMap
from recordkit._sources.protocol import (
    Range,
    Source,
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

_RANGES_A_PIECE = 256
# A range is meant to fill a piece, but may fall a little short.
_FULL_ENOUGH = 0.7
# The second half of a range costs decoding the first again, and a third part would cost
# more. So one is halved only if the rest of the input cannot keep a second worker busy.
_DOMINANT_SHARE = 2 / 3
_FINEST_FIRST = ("ns", "us", "ms", "s")


@dataclass(frozen=True)
class PlannedRange:
    source: Source
    range: Range[Any]
    origin: FileRows


@dataclass(frozen=True)
class Share:
    """Where a piece's rows lie in one input: in `ranges`, after `skip` rows."""

    skip: int
    ranges: Sequence[PlannedRange]


@dataclass(frozen=True)
class Piece:
    """Consecutive rows that one worker reads."""

    index: int
    first_row: int
    rows: int
    shares: Mapping[str | None, Share]  # By the name of the input.


@dataclass
class InputSummary:
    """What the scans found out about the input as a whole."""

    rows: int = 0
    blank_rows: int = 0
    repeated_headers: int = 0
    dialects: Counter[str] = field(default_factory=Counter)
    warnings: list[str] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)  # Of durations, by field.
    files: dict[int, FileName] = field(default_factory=dict)  # The main input's.


def _units(files: Sequence[ScannedFile], label: str | None) -> dict[str, str]:
    """Each field's unit. Refuses counts that are seconds here and nanoseconds there."""
    places: dict[str, dict[str, str]] = defaultdict(dict)
    for own in files:
        for name, units in own.scan.units.items():
            for unit in sorted(units):
                places[name].setdefault(unit, label or own.file.path)
    for name, by_unit in places.items():
        if len(by_unit) > 1:
            found = " and ".join(f"in {u} in {path}" for u, path in by_unit.items())
            raise DataError(
                f"The durations of the field {quoted(name)} are counted {found}. Give "
                f"the field `unit: {min(by_unit, key=_FINEST_FIRST.index)}`, to store "
                "them all in that unit."
            )
    return {name: next(iter(by_unit)) for name, by_unit in places.items()}


def _check_together(files: Sequence[ScannedFile]) -> None:
    parts: dict[Source, list[Any]] = defaultdict(list)
    for own in files:
        parts[own.source] += own.scan.parts
    for source, of_source in parts.items():
        source.check_together(of_source)


def _nothing_to_convert(empty: Mapping[str, str]) -> DataError:
    name, state = next(iter(empty.items()), ("The input", "has no data rows"))
    others = ", and so are the other files" if len(empty) > 1 else ""
    return DataError(
        f"{name} {state}{others}. There is nothing to convert; check how it was written."
    )


def _ranges_of(
    results: Sequence[Scanned], summary: InputSummary, *, keep_blanks: bool
) -> list[PlannedRange]:
    """One input's ranges, in order. What else its scans found goes into `summary`."""
    label = results[0].label
    files = [own for result in results for own in result.files]
    summary.units |= _units(files, label)
    planned: list[PlannedRange] = []
    empty: dict[str, str] = {}
    for number, group in itertools.groupby(files, lambda own: own.number):
        scans = list(group)
        source, layout = scans[0].source, scans[0].scan.layout
        name = FileName(label or scans[0].file.path, source.unit)
        if layout is None:
            empty[name.path] = "is empty"
            continue
        parts = [part for own in scans for part in own.scan.parts]
        found = source.ranges(parts, keep_blanks=keep_blanks)
        summary.blank_rows += found.blank_rows
        summary.repeated_headers += found.repeated_headers
        summary.warnings += [*scans[0].scan.warnings, *found.warnings]
        before = 0
        for own in found.ranges:
            if own.rows:
                origin = FileRows(number, name, before, own.rows)
                planned.append(PlannedRange(source, own, origin))
                before += own.rows
        if before:
            summary.dialects["table" if label else str(layout)] += 1
        else:
            empty[name.path] = "has no data rows"
    _check_together(files)
    if not planned:
        raise _nothing_to_convert(empty)
    if empty:
        count = counted(len(empty), "file")
        summary.warnings.append(f"{count} had no data rows: {listed(empty, 3)}.")
    return planned


def _piece_ends(ranges: Sequence[Range[Any]], size: int) -> Iterator[int]:
    """The row numbers at which pieces end."""
    dominant = max(2 * size, _DOMINANT_SHARE * sum(own.size for own in ranges))
    row = total = count = 0
    for own in ranges:
        if own.cheap_to_skip and own.size > dominant:
            yield row + own.rows // 2
        row += own.rows
        total += own.size
        count += 1
        if total >= _FULL_ENOUGH * size or count == _RANGES_A_PIECE:
            yield row
            total = count = 0
    if count:
        yield row


class _Rows:
    """All rows of one input."""

    def __init__(self, planned: Sequence[PlannedRange]) -> None:
        self.planned = planned
        self.ranges = [own.range for own in planned]
        self.size = sum(own.size for own in self.ranges)
        self._starts = [0, *itertools.accumulate(own.rows for own in self.ranges)]
        self.count = self._starts[-1]

    def share(self, first: int, stop: int) -> Share:
        low = bisect.bisect(self._starts, first) - 1
        high = bisect.bisect_left(self._starts, stop)
        return Share(first - self._starts[low], self.planned[low:high])


def _check_equal_lengths(inputs: Sequence[_Rows]) -> None:
    if len({rows.count for rows in inputs}) > 1:
        counts = "; ".join(
            f"{rows.planned[0].origin.name.path} has {counted(rows.count, 'row')}"
            for rows in inputs
        )
        raise DataError(
            f"The zipped files differ in length: {counts}. Rows are paired by number, "
            "so make the counts equal; a blank row before the last data row counts as "
            "a row."
        )


def _cuts(inputs: Sequence[_Rows], size: int) -> list[int]:
    """Where pieces start and end. The largest input decides."""
    largest = max(inputs, key=lambda rows: rows.size)
    # A range of another input may serve several pieces, and each reads it from its
    # start. Larger pieces bound that waste.
    shared = [own.size for rows in inputs if rows is not largest for own in rows.ranges]
    return [0, *_piece_ends(largest.ranges, max(size, max(shared, default=0) // 2))]


def plan_pieces(scanned: Iterable[Scanned]) -> tuple[list[Piece], InputSummary]:
    """Takes the results of all `scan_tasks`, in any order."""
    results = sorted(scanned, key=lambda result: result.order)
    zipped = len({result.name for result in results}) > 1
    summary = InputSummary()
    inputs = {
        name: _Rows(_ranges_of(list(own), summary, keep_blanks=zipped))
        for name, own in itertools.groupby(results, lambda result: result.name)
    }
    all_rows = list(inputs.values())
    _check_equal_lengths(all_rows)
    pieces = []
    cuts = _cuts(all_rows, results[0].piece_bytes)
    for index, (first, stop) in enumerate(itertools.pairwise(cuts)):
        shares = {name: rows.share(first, stop) for name, rows in inputs.items()}
        pieces.append(Piece(index, first, stop - first, shares))
    main = all_rows[0]
    summary.rows = main.count
    summary.files = {own.origin.number: own.origin.name for own in main.planned}
    summary.warnings = list(dict.fromkeys(summary.warnings))
    return pieces, summary


Batches = dict[str | None, Batch]  # By the name of the input.


def most_rows(fields: Mapping[str, FieldSpec]) -> int:
    """Padding, defaults and long names can make records far larger than their input."""
    record = sum(len(name) + 4 * field.size + 8 for name, field in fields.items())
    return max(4 * BLOCK_BYTES // record, 1)


def _read_alike(planned: Sequence[PlannedRange], *, zipped: bool) -> Iterator[Batch]:
    """All rows of ranges that have one layout."""
    ranges = [own.range for own in planned]
    row_map = RowMap([own.origin for own in planned])
    position, expected = 0, sum(own.rows for own in ranges)
    for own in planned[0].source.read(ranges, keep_blanks=zipped):
        # A zipped file's last range may end in blank rows, which are not counted.
        if position + own.rows > expected and not zipped:
            raise changed(ranges[0].file.path)
        yield Batch(own, ranges[0].layout.columns, row_map, position)
        position += own.rows
    if position < expected:
        raise changed(ranges[0].file.path)


def _read_share(
    share: Share, rows: int, stopped: Callable[[], None], *, zipped: bool
) -> Iterator[Batch]:
    skip = share.skip
    ends_early = zipped or skip + rows < sum(own.range.rows for own in share.ranges)
    for _, alike in itertools.groupby(share.ranges, lambda own: own.range.layout):
        for batch in _read_alike(list(alike), zipped=zipped):
            start, stop = min(skip, batch.rows), min(skip + rows, batch.rows)
            if start < stop:
                yield batch.slice(start, stop)
            else:
                stopped()
            skip -= start
            rows -= stop - start
            if ends_early and not rows:  # The rest of the range is another piece's.
                for own in share.ranges:
                    check_unchanged(own.range.file)
                return


def read_piece(
    piece: Piece, row: RowSpec, stopped: Callable[[], None] = never_stopped
) -> Iterator[Batches]:
    """`stopped` is called after each batch that is only skipped, and may raise."""
    zipped, most = len(piece.shares) > 1, most_rows(row.fields)
    streams = {
        name: _read_share(share, piece.rows, stopped, zipped=zipped)
        for name, share in piece.shares.items()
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


def read_whole(inputs: Inputs, row: RowSpec) -> Iterator[Batches]:
    """Every row, in this process. All inputs but the first are zipped to it."""
    tasks = scan_tasks([(bound(input, files), files) for input, files in inputs])
    pieces, _ = plan_pieces(map(scan, tasks))
    for piece in pieces:
        yield from read_piece(piece, row)
