"""The steps of CutSeries, from checked rows to records, and how they connect."""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from recordkit._base.arrays import concatenated
from recordkit._base.errors import DataError
from recordkit._engine.distributed_sort import (
    Bucket,
    Chunk,
    Sorter,
    distributed_sort,
    spill_file,
)
from recordkit._engine.report import Report
from recordkit._engine.spill import remove_spill, store_changes
from recordkit._engine.stage import Elements, Stage, index_of
from recordkit._engine.streams import Rows, Stream
from recordkit._engine.task import Task
from recordkit._job.hidden_fields import clock_fields
from recordkit._job.job import Job
from recordkit._job.options import Options
from recordkit._stages.series import (
    as_of,
    bins,
    clocks,
    columns,
    events,
    ordering,
    repeated_hours,
    restarts,
    tails,
    windows,
)
from recordkit._stages.series.as_of_source import SORT_KEY
from recordkit._stages.series.counts import check_series, series_report
from recordkit._stages.series.forward_fill import forward_filled, longest_carry
from recordkit._stages.series.future import filled_for_forecast, row_with_blank_future
from recordkit._stages.series.runs import SegmentLocation
from recordkit._stages.series.segments import (
    Segment,
    SegmentWithHalo,
    changed_segment,
    checked_rows,
    new_segment,
    with_halos,
)
from recordkit._stages.series.size import checked_size, has_many_copies
from recordkit._stages.validate.stage import CheckedRows

SEGMENT_BYTES = 16 << 20  # Cutting takes a few times as much memory.
_SEGMENTS_A_STREAM = 1 << 20  # At most. It keeps their indices in order.
_BEFORE_ALL_STREAMS = -(1 << 30)
_RECORDS_CUT = "records_cut"

_Streams = Elements[Stream[CheckedRows]]


def _rows_with_keys(
    task: Task, stream: Stream[CheckedRows]
) -> Iterator[pa.RecordBatch]:
    if task.job.forecast:
        task.row = row_with_blank_future(task.job)
    batches = (batch for batch in stream.batches(task) if batch.checked.is_kept.any())
    return (ordering.with_keys(task, batch) for batch in batches)


def _keep_input_order(task: Task, stream: Stream[CheckedRows]) -> Iterator[Segment]:
    """Without `order`, nothing is sorted. `prepare` gets a single segment."""
    index = stream.index * _SEGMENTS_A_STREAM
    waiting: list[pa.RecordBatch] = []
    size = 0
    for rows in _rows_with_keys(task, stream):
        waiting.append(rows)
        size += rows.nbytes
        if size >= SEGMENT_BYTES and not task.job.for_prepare:
            yield new_segment(task, index, concatenated(waiting))
            index, waiting, size = index + 1, [], 0
    if waiting:
        yield new_segment(task, index, concatenated(waiting))


def _sort_rows(task: Task, stream: Stream[CheckedRows]) -> Iterator[Chunk]:
    sorter = Sorter(task, ordering.sort_key(task.job))
    for rows in _rows_with_keys(task, stream):
        rows = ordering.before_sort(task, rows)
        if task.job.has_bins:
            rows = bins.before_sort(task.job, rows)
        yield from sorter.add(columns.downcast(rows))
    yield from sorter.flush()


def _merge_rows(task: Task, bucket: Bucket) -> Iterator[Segment]:
    job = task.job
    rows = replace(bucket, key=ordering.row_key(job)).rows()
    if job.series.restarts == "new_run":
        restarts.refuse_falling_time(job, rows)
    if clock_fields(job.schema):
        rows = repeated_hours.with_repeated_hours_apart(job, rows)
    tails.refuse_overlap(job, rows)  # Before `duplicates` hides it.
    try:
        rows = ordering.without_duplicates(task, rows)
    except DataError:
        # If that is their cause, it is the better error.
        restarts.refuse_restarts(job, rows)
        raise
    if job.series.combines_rows:
        restarts.refuse_restarts(job, rows)
        rows = bins.combine_rows(job, rows)
        is_new, sums = ~columns.is_stored(rows), series_report(task.report).sums
        sums["bins"] += int(is_new.sum())
        sums["incomplete_bins"] += int(
            (is_new & ~columns.numbers(rows, columns.IS_GOOD)).sum()
        )
    yield new_segment(task, bucket.index, rows)


def _schema_of(task: Task, new: Chunk | Segment) -> Iterator[pa.Schema]:
    rows = new.rows.view().slice(0, 1)
    if task.job.series.combines_rows:  # As the tails are.
        rows = bins.combine_rows(task.job, rows)
    widened = list(map(columns.widened, rows.columns))
    yield pa.record_batch(widened, rows.schema.names).schema


def _any_schema(task: Task, schemas: list[pa.Schema]) -> Iterator[pa.Schema]:
    yield schemas[0]


def _stored_tails(streams: _Streams, new: Elements[Any]) -> Elements[Bucket]:
    """For --extend: the dataset's tails by series, in the columns of the `new` rows."""
    blocks = streams.group_all().flat_map(tails.list_tails).reshuffle()
    schema = new.flat_map(_schema_of).group_all().flat_map(_any_schema)
    chunks = blocks.flat_map(tails.read_tails, schema, heavy=True)
    return distributed_sort(chunks, whole_keys=True)


def _sort_tails(task: Task, bucket: Bucket) -> Iterator[Chunk]:
    sorter = Sorter(
        task, ordering.sort_key(task.job), _BEFORE_ALL_STREAMS + bucket.index
    )
    yield from sorter.add(columns.downcast(tails.latest_tails(task.job, bucket.rows())))
    yield from sorter.flush()


def _put_tail_first(task: Task, bucket: Bucket) -> Iterator[Segment]:
    """Without `order`, only `by: []` continues, and that is one series."""
    yield new_segment(task, -1, tails.latest_tails(task.job, bucket.rows()))


def _unsorted_segments(job: Job, streams: _Streams) -> Elements[Segment]:
    segments = streams.flat_map(_keep_input_order, heavy=True)
    if not job.continues_series:
        return segments
    stored = _stored_tails(streams, segments)
    return segments.flatten(stored.flat_map(_put_tail_first, heavy=True))


def _sorted_segments(job: Job, streams: _Streams) -> Elements[Segment]:
    chunks = streams.flat_map(_sort_rows, heavy=True)
    if job.continues_series:
        stored = _stored_tails(streams, chunks)
        chunks = chunks.flatten(stored.flat_map(_sort_tails, heavy=True))
    buckets = distributed_sort(chunks, whole_keys=ordering.needs_whole_keys(job))
    segments = buckets.flat_map(_merge_rows, heavy=True)
    if job.spill:
        # The chunks' files go now, to leave the later steps room on the disk.
        all_merged = segments.map(index_of)
        chunks.map(spill_file).flat_map(remove_spill, all_merged, heavy=True)
    return segments


def _halo_to_fill(job: Job, location: SegmentLocation) -> int:
    return longest_carry(job)


def _halo_to_cut(job: Job, location: SegmentLocation) -> int:
    needs = windows.halo_rows, clocks.halo_rows, tails.halo_rows
    return max(halo_rows(job, location) for halo_rows in needs)


def _halo_of_one(job: Job, location: SegmentLocation) -> int:
    return min(location.start, 1)


def _count_bins(task: Task, segment: SegmentWithHalo) -> Iterator[bins.BinCounts]:
    yield bins.count_bins(task.job, segment.read(), len(segment.halo))


def _options_for_bins(
    task: Task, streams: list[Stream[CheckedRows]], counts: list[bins.BinCounts]
) -> Iterator[Options]:
    """Refuses far too many bins. The options have the cuts that FindCuts has found."""
    bins.refuse_too_many(task.job, counts)
    series_report(task.report).sums.update(
        dict.fromkeys(("bins", "empty_bins"), sum(each.empty for each in counts))
    )
    trial = task.trial()
    streams[0].batches(trial)  # It reads nothing yet, but tells the task those cuts.
    yield trial.job.options


def _add_empty_bins(
    task: Task, segment: SegmentWithHalo, options: list[Options]
) -> Iterator[Segment]:
    job = replace(task.job, options=options[0])
    parts = bins.with_empty_bins(job, segment.read(), len(segment.halo))
    for index, rows in enumerate(parts, segment.location.number * _SEGMENTS_A_STREAM):
        labelled = events.with_intervals(job, rows)
        yield changed_segment(task, index, labelled, segment.rows)


def _sort_times_of_bins(task: Task, segment: Segment) -> Iterator[Chunk]:
    sorter, rows = Sorter(task, SORT_KEY, rank=0), segment.rows.view()
    for source in task.job.row.as_of:
        times = as_of.times_of_bins(task.job, source, rows, segment.index)
        yield from sorter.add(times, source)
    yield from sorter.flush()


def _join_bins(
    task: Task, segment: Segment, matches: list[as_of.SourceValues]
) -> Iterator[Segment]:
    rows = as_of.with_source_values(task.job, segment.rows.view(), matches)
    stored = store_changes(task, columns.downcast(rows), segment.rows)
    yield replace(segment, rows=stored)


def _all_bins(
    job: Job, streams: _Streams, segments: Elements[Segment]
) -> Elements[Segment]:
    """Adds the empty bins, and gives each bin the values of the as-of sources."""
    to_fill = with_halos(segments, _halo_of_one)
    counts = to_fill.flat_map(_count_bins, heavy=True)
    options = streams.group_all().flat_map(_options_for_bins, counts)
    segments = to_fill.flat_map(_add_empty_bins, options, heavy=True)
    if not job.row.as_of:
        return segments
    times = segments.flat_map(_sort_times_of_bins, heavy=True)
    matches = as_of.look_up(job, times, options)
    return segments.co_group(matches, _join_bins, heavy=True)


def _count_input(task: Task, streams: list[Stream[CheckedRows]]) -> Iterator[int]:
    yield streams[0].input_rows


def _fill_forward(
    task: Task, segment: SegmentWithHalo, input_rows: list[int]
) -> Iterator[Segment]:
    (task.input_rows,) = input_rows  # The budget of bad rows may be a share of them.
    rows = segment.read()
    if task.job.forecast:
        rows = filled_for_forecast(task, task.job.forecast, rows)
    else:
        rows = forward_filled(task, rows, halo=len(rows) - len(segment.rows))
    yield changed_segment(task, segment.index, rows, segment.rows)


def _records(task: Task, segment: SegmentWithHalo) -> Iterator[Rows]:
    job, rows = task.job, checked_rows(task, segment)
    batches = windows.Cutter(job, rows, task.report).batches()
    tails.write_tails(task, rows)
    for records in batches:
        task.report.counts[_RECORDS_CUT] += len(records)
        yield records


def _cut_records(
    task: Task, segment: SegmentWithHalo, *_size: object
) -> Iterator[Stream[Rows]]:
    """If the size is given, it is only so that no record is made before its check."""
    source = functools.partial(_records, segment=segment)
    yield Stream(segment.location.number, 0, source)


def _connect(job: Job, streams: _Streams) -> Elements[Stream[Rows]]:
    make_segments = _unsorted_segments if job.series.order is None else _sorted_segments
    segments = make_segments(job, streams)
    if job.has_bins:
        segments = _all_bins(job, streams, segments)
    if longest_carry(job) or job.forecast or job.series.combines_rows:
        input_rows = streams.group_all().flat_map(_count_input)
        to_fill = with_halos(segments, _halo_to_fill)
        segments = to_fill.flat_map(_fill_forward, input_rows, heavy=True)
    to_cut = with_halos(segments, _halo_to_cut)
    if has_many_copies(job):
        return to_cut.flat_map(_cut_records, checked_size(to_cut))
    return to_cut.flat_map(_cut_records)


def _review(job: Job, report: Report) -> list[str]:
    records = report.counts[_RECORDS_CUT]
    check_series(job.series, report, records, may_wait=job.continues_series)
    return []


CUT_SERIES = Stage("CutSeries", _connect, lambda job: job.has_series, _review)
