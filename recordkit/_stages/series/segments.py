"""The steps that make segments, and that pass rows from each to those after it."""

import bisect
import dataclasses
import functools
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import binary_parts
from recordkit._base.errors import DataError
from recordkit._base.wording import counted, size_of
from recordkit._engine.distributed_sort import Bucket, Chunk, Sorter
from recordkit._engine.report import Report
from recordkit._engine.spill import Stored, store
from recordkit._engine.streams import Rows, Stream
from recordkit._engine.task import Task
from recordkit._fs import storage
from recordkit._job.job import Job
from recordkit._schema.series import SeriesSpec
from recordkit._stages.series import columns
from recordkit._stages.series.cutting import Cutter
from recordkit._stages.series.forward_fill import carried
from recordkit._stages.series.ordering import after_sort, before_sort, sort_key
from recordkit._stages.series.placing import place_rows
from recordkit._stages.series.runs import Context, Outline, outline, stitch
from recordkit._stages.series.seams import check_seams
from recordkit._stages.series.tails import write_tails
from recordkit._tfrecord.encoder import encode
from recordkit._tfrecord.frames import compress

SEGMENT_BYTES = 16 << 20  # Cutting takes a few times as much memory.
_SEGMENTS_A_PIECE = 1 << 20  # At most. It keeps their indices in order.

Reach = Callable[[Job, Context], int]  # How many earlier rows a segment needs.


@dataclass(frozen=True)
class Loan:
    """The last `rows` rows of a segment go to the later segment `to`."""

    to: int
    rows: int


@dataclass(frozen=True)
class Plan:
    index: int
    context: Context
    loans: list[Loan]


@dataclass(frozen=True)
class Borrowed:
    """Rows of the segment `lender`, on their way to the segment `index`."""

    index: int
    lender: int
    rows: Stored


@dataclass(frozen=True)
class Segment:
    """Consecutive rows of the line that all series make. Indices rise along it."""

    index: int
    rows: Stored
    outline: Outline


@dataclass(frozen=True)
class PlacedSegment:
    """A segment that knows its place and, once they have come, has its earlier rows."""

    index: int
    rows: Stored
    plan: Plan
    earlier: tuple[Stored, ...] = ()

    def read(self) -> pa.RecordBatch:
        parts = [*(own.read() for own in self.earlier), self.rows.view()]
        return columns.one_batch([columns.unpacked(part) for part in parts])


def segment_of(task: Task, index: int, rows: pa.RecordBatch) -> Segment:
    stored = store(task, columns.packed(rows))
    return Segment(index, stored, outline(task.job, index, rows))


def keep_in_order(task: Task, stream: Stream) -> Iterator[Segment]:
    """Without `order`, the rows of a piece are in line as they come."""
    index = stream.index * _SEGMENTS_A_PIECE
    waiting: list[pa.RecordBatch] = []
    size = 0
    for batch in stream.batches(task):
        waiting.append(place_rows(task, batch))
        size += waiting[-1].nbytes
        if size >= SEGMENT_BYTES:
            yield segment_of(task, index, columns.one_batch(waiting))
            index, waiting, size = index + 1, [], 0
    if waiting:
        yield segment_of(task, index, columns.one_batch(waiting))


def sort_rows(task: Task, stream: Stream) -> Iterator[Chunk]:
    sorter = Sorter(task, sort_key(task.job))
    for batch in stream.batches(task):
        rows = before_sort(task, place_rows(task, batch))
        yield from sorter.add(columns.packed(rows))
    yield from sorter.flush()


def merge_rows(task: Task, bucket: Bucket) -> Iterator[Segment]:
    has_input_order = bool(task.job.inputs)  # A PCollection has no files, and no order.
    rows = after_sort(task, bucket.rows(), has_input_order=has_input_order)
    yield segment_of(task, bucket.index, rows)


def outline_of(task: Task, segment: Segment) -> Iterator[Outline]:
    yield segment.outline


def stitch_outlines(
    task: Task, outlines: list[Outline], reach: Reach
) -> Iterator[Plan]:
    outlines = sorted(outlines, key=lambda own: own.index)
    check_seams(task.job, columns.one_batch([own.edges for own in outlines]))
    contexts = stitch(task.job, outlines)
    plans = [Plan(context.index, context, []) for context in contexts]
    stops = [context.stop for context in contexts]
    for context in contexts:
        first = max(context.first - reach(task.job, context), 0)
        for lender in plans[bisect.bisect(stops, first) : context.number]:
            rows = lender.context.stop - max(first, lender.context.first)
            lender.loans.append(Loan(context.index, rows))
    yield from plans


def place_segment(
    task: Task, segment: Segment, plans: list[Plan]
) -> Iterator[PlacedSegment]:
    (plan,) = plans
    yield PlacedSegment(segment.index, segment.rows, plan)


def lend_rows(task: Task, segment: PlacedSegment) -> Iterator[Borrowed]:
    for loan in segment.plan.loans:
        for _, rows in segment.rows.cut(np.array([len(segment.rows) - loan.rows])):
            yield Borrowed(loan.to, segment.index, rows)


def borrow_rows(
    task: Task, segment: PlacedSegment, borrowed: list[Borrowed]
) -> Iterator[PlacedSegment]:
    in_order = sorted(borrowed, key=lambda own: own.lender)
    yield dataclasses.replace(segment, earlier=tuple(own.rows for own in in_order))


def count_input(task: Task, streams: list[Stream]) -> Iterator[int]:
    yield streams[0].input_rows


def carry_values(
    task: Task, segment: PlacedSegment, input_rows: list[int]
) -> Iterator[Segment]:
    (task.input_rows,) = input_rows  # The budget of bad rows may be a share of them.
    rows = segment.read()
    rows = carried(task, rows, borrowed=len(rows) - len(segment.rows))
    yield segment_of(task, segment.index, rows)


_MANY_TIMES = 4  # Below this, a dataset is seldom larger than its input as text.


@dataclass(frozen=True)
class Size:
    """How many records there will be, and about how many bytes."""

    records: int
    uncompressed: float
    written: float


def repeats(spec: SeriesSpec) -> float:
    """In how many records a row's values are stored."""
    parts = {field.over for field in spec.fields.values() if field.take == "all"}
    if spec.window is None or spec.keeps_last:
        return 1
    lengths = {"window": spec.window, "horizon": spec.horizon}
    return sum(lengths[part] for part in parts) / spec.stride


def needs_forecast(spec: SeriesSpec) -> bool:
    return repeats(spec) >= _MANY_TIMES


def measure_size(task: Task, segment: PlacedSegment) -> Iterator[Size]:
    """Compresses a sample, as GZIP may or may not find the overlap of two windows."""
    job = task.job
    cutter = Cutter(job, segment.read(), segment.plan.context, Report())
    if not len(cutter):
        return
    sample = cutter.sample(spread=job.options.shuffle)
    frames = encode(sample.columns, job.record.fields)
    if job.options.shuffle:
        frames = frames.take(np.random.default_rng(0).permutation(len(frames)))
    data, _ = binary_parts(frames)
    scale = len(cutter) / len(sample)
    written = len(compress(data.data, job.options.level))
    yield Size(len(cutter), len(data) * scale, written * scale)


def _nearest_folder(path: str) -> Path:
    return next(
        folder for folder in (Path(path), *Path(path).parents) if folder.exists()
    )


def _check_disks(job: Job, size: Size) -> None:
    """An object store does not fill up, and a cluster's disks are not ours to see."""
    needs = [] if storage.is_remote(job.output) else [(job.output, size.written)]
    if job.options.shuffle and job.spill:
        needs.append((job.spill, size.uncompressed))
    by_disk: dict[int, float] = {}
    for path, needed in needs:
        folder = _nearest_folder(path)
        disk, free = os.stat(folder).st_dev, shutil.disk_usage(folder).free
        by_disk[disk] = by_disk.get(disk, 0) + needed
        if by_disk[disk] > free:
            unshuffled = ", leave --shuffle out" if job.options.shuffle else ""
            raise DataError(
                f"The {counted(size.records, 'record')} need about "
                f"{size_of(by_disk[disk])} on the disk of {path}, which has "
                f"{size_of(free)} free. Nothing was written. Raise `series.stride`"
                f"{unshuffled}, or use another disk."
            )


def forecast_size(task: Task, sizes: list[Size]) -> Iterator[Size]:
    total = Size(
        sum(size.records for size in sizes),
        sum(size.uncompressed for size in sizes),
        sum(size.written for size in sizes),
    )
    task.announce(
        f"Windows store each row up to {repeats(task.job.series):,.0f} times: "
        f"{counted(total.records, 'record')} will take about {size_of(total.written)}."
    )
    if not task.job.options.dry_run:
        _check_disks(task.job, total)
    yield total


def _cut(task: Task, segment: PlacedSegment) -> Iterator[Rows]:
    rows, context = segment.read(), segment.plan.context
    cutter = Cutter(task.job, rows, context, task.report)
    write_tails(task, rows, context, cutter.runs)
    return cutter.batches()


def cut_records(task: Task, segment: PlacedSegment, *_: list[Size]) -> Iterator[Stream]:
    """A forecast, if there is one, is only waited for."""
    source = functools.partial(_cut, segment=segment)
    yield Stream(segment.plan.context.number, 0, source)
