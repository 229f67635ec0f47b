"""The steps that make segments, and that pass rows from each to those after it."""

import bisect
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._stages.exchange import Bucket, Chunk, Sorter
from recordkit._stages.job import Job
from recordkit._stages.rows import Stream
from recordkit._stages.series import columns
from recordkit._stages.series.carry import carried
from recordkit._stages.series.ordering import after_sort, before_sort, sort_key
from recordkit._stages.series.placing import place_rows
from recordkit._stages.series.runs import Context, Outline, outline, stitch
from recordkit._stages.series.seams import check_seams
from recordkit._stages.spill import Stored, store
from recordkit._stages.task import Task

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
