"""The steps of CutSeries, from checked rows to records, and how they connect."""

import bisect
import functools
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import binary_parts, concatenated
from recordkit._base.errors import DataError
from recordkit._base.wording import counted, size_of
from recordkit._engine.distributed_sort import (
    Bucket,
    Chunk,
    Sorter,
    distributed_sort,
    spill_file,
)
from recordkit._engine.report import Report
from recordkit._engine.spill import Stored, remove_spill, store, store_changes
from recordkit._engine.stage import Elements, Stage, index_of
from recordkit._engine.streams import Rows, Stream
from recordkit._engine.task import Task
from recordkit._fs import storage
from recordkit._job.hidden_fields import clock_fields
from recordkit._job.job import Job
from recordkit._job.options import Options
from recordkit._schema.specs import SeriesSpec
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
from recordkit._stages.series.counts import check_series, series_report
from recordkit._stages.series.forward_fill import forward_filled, longest_carry
from recordkit._stages.series.future import filled_for_forecast, row_with_blank_future
from recordkit._stages.series.runs import (
    SegmentLocation,
    SegmentRows,
    SegmentSummary,
    find_runs,
    locate_segments,
    summarize,
)
from recordkit._stages.validate.stage import CheckedRows
from recordkit._tfrecord.encoder import encode
from recordkit._tfrecord.frames import compress

SEGMENT_BYTES = 16 << 20  # Cutting takes a few times as much memory.
_SEGMENTS_A_STREAM = 1 << 20  # At most. It keeps their indices in order.
_BEFORE_ALL_STREAMS = -(1 << 30)
_MANY_COPIES = 4  # Below this, a dataset is seldom larger than its input as text.
_RECORDS_CUT = "records_cut"

_Streams = Elements[Stream[CheckedRows]]
_HaloRows = Callable[[Job, SegmentLocation], int]
# By a segment's index: each segment that needs its rows, and the first row needed.
_Routes = dict[int, list[tuple[SegmentLocation, int]]]


@dataclass(frozen=True)
class Segment:
    """Consecutive rows of the table that all series make. Indices rise along it."""

    index: int
    rows: Stored
    summary: SegmentSummary


@dataclass(frozen=True)
class _Part:
    """Rows of the segment `source`, on their way to the segment `index`."""

    index: int
    location: SegmentLocation
    source: int
    rows: Stored


@dataclass(frozen=True)
class SegmentWithHalo:
    index: int
    location: SegmentLocation
    halo: list[Stored]
    rows: Stored

    def read(self) -> pa.RecordBatch:
        return concatenated([*(part.read() for part in self.halo), self.rows.view()])


def _segment(task: Task, index: int, rows: pa.RecordBatch) -> Segment:
    stored = store(task, columns.downcast(rows))
    return Segment(index, stored, summarize(task.job, index, rows))


def _changed_segment(
    task: Task, index: int, rows: pa.RecordBatch, earlier: Stored
) -> Segment:
    stored = store_changes(task, columns.downcast(rows), earlier)
    return Segment(index, stored, summarize(task.job, index, rows))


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
            yield _segment(task, index, concatenated(waiting))
            index, waiting, size = index + 1, [], 0
    if waiting:
        yield _segment(task, index, concatenated(waiting))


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
    yield _segment(task, bucket.index, rows)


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
    yield _segment(task, -1, tails.latest_tails(task.job, bucket.rows()))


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
    if (
        job.spill
    ):  # The chunks' files go now, to leave the later steps room on the disk.
        all_merged = segments.map(index_of)
        chunks.map(spill_file).flat_map(remove_spill, all_merged, heavy=True)
    return segments


def _summary_of(segment: Segment) -> SegmentSummary:
    return segment.summary


def _plan_routes(
    task: Task, summaries: list[SegmentSummary], halo_rows: _HaloRows
) -> Iterator[_Routes]:
    """A segment's rows go to itself, and to the later ones whose halo reaches them."""
    locations = locate_segments(task.job, sorted(summaries, key=index_of))
    stops = [location.stop for location in locations]
    routes: _Routes = {location.index: [] for location in locations}
    for location in locations:
        start = location.start - halo_rows(task.job, location)
        for source in locations[bisect.bisect(stops, start) : location.number + 1]:
            routes[source.index].append((location, max(start - source.start, 0)))
    yield routes


def _send_rows(task: Task, segment: Segment, routes: list[_Routes]) -> Iterator[_Part]:
    for location, start in routes[0][segment.index]:
        rows = segment.rows
        if start:
            ((_, rows),) = rows.cut(np.array([start]))
        yield _Part(location.index, location, segment.index, rows)


def _with_halo(parts: list[_Part]) -> SegmentWithHalo:
    *halo, last = sorted(parts, key=lambda part: part.source)
    earlier = [part.rows for part in halo]
    return SegmentWithHalo(last.index, last.location, earlier, last.rows)


def with_halos(
    segments: Elements[Segment], halo_rows: _HaloRows
) -> Elements[SegmentWithHalo]:
    """Tells each segment its location, and brings it `halo_rows` earlier rows."""
    plan_routes = functools.partial(_plan_routes, halo_rows=halo_rows)
    routes = segments.map(_summary_of).group_all().flat_map(plan_routes)
    parts = segments.flat_map(_send_rows, routes)
    return parts.group_by(index_of).map(_with_halo)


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
        yield _changed_segment(task, index, labelled, segment.rows)


def _sort_times_of_bins(task: Task, segment: Segment) -> Iterator[Chunk]:
    sorter, rows = Sorter(task, as_of.SORT_KEY, rank=0), segment.rows.view()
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
    yield _changed_segment(task, segment.index, rows, segment.rows)


def _checked(task: Task, segment: SegmentWithHalo) -> SegmentRows:
    """Reads a segment, and refuses it if its windows would be wrong."""
    job, rows = task.job, segment.read()
    tails.refuse_overlap(job, rows)  # The halo shows one at the segment's edge.
    tails.refuse_changed_records(job, rows)
    found = find_runs(job, rows, segment.location)
    series_report(task.report).hole.merge(clocks.check_clock(job, found))
    return found


@dataclass(frozen=True)
class _Size:
    """How many records there will be, and about how many bytes."""

    records: int
    uncompressed: float
    written: float


def _copies_of_a_row(spec: SeriesSpec) -> float:
    """In how many records a row's values are stored."""
    if spec.window is None or spec.keeps_last:
        return 1
    parts = {field.over for field in spec.fields.values() if field.take == "all"}
    lengths = {"window": spec.window, "horizon": spec.horizon}
    return sum(lengths[part] for part in parts) / spec.stride


def _measure_size(task: Task, segment: SegmentWithHalo) -> Iterator[_Size]:
    """Compresses a sample, as GZIP may or may not find the overlap of two windows."""
    job = task.job
    cutter = windows.Cutter(job, _checked(task.trial(), segment), Report())
    if not len(cutter):
        return
    sample = cutter.sample(spread=job.options.shuffle)
    frames = encode(sample.columns, job.record.fields)
    if job.options.shuffle:
        frames = frames.take(np.random.default_rng(0).permutation(len(frames)))
    data, _ = binary_parts(frames)
    scale = len(cutter) / len(sample)
    written = len(compress(data.data, job.options.level))
    yield _Size(len(cutter), len(data) * scale, written * scale)


def _check_disks(job: Job, size: _Size) -> None:
    """An object store does not fill up, and a cluster's disks are not ours to see."""
    needs = [] if storage.is_remote(job.output) else [(job.output, size.written)]
    if job.options.shuffle and job.spill:
        needs.append((job.spill, size.uncompressed))
    by_disk: dict[int, float] = {}
    for path, needed in needs:
        folder = next(filter(Path.exists, (Path(path), *Path(path).parents)))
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


def _announce_size(task: Task, sizes: list[_Size]) -> Iterator[_Size]:
    total = _Size(
        sum(size.records for size in sizes),
        sum(size.uncompressed for size in sizes),
        sum(size.written for size in sizes),
    )
    task.announce(
        f"Windows store each row up to {_copies_of_a_row(task.job.series):,.0f} times: "
        f"{counted(total.records, 'record')} will take about {size_of(total.written)}."
    )
    if not task.job.options.dry_run:
        _check_disks(task.job, total)
    yield total


def _records(task: Task, segment: SegmentWithHalo) -> Iterator[Rows]:
    job, rows = task.job, _checked(task, segment)
    batches = windows.Cutter(job, rows, task.report).batches()
    tails.write_tails(task, rows)
    for records in batches:
        task.report.counts[_RECORDS_CUT] += len(records)
        yield records


def _cut_records(
    task: Task, segment: SegmentWithHalo, *_size: list[_Size]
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
    if job.for_prepare or _copies_of_a_row(job.series) < _MANY_COPIES:
        return to_cut.flat_map(_cut_records)
    sizes = to_cut.flat_map(_measure_size, heavy=True)
    return to_cut.flat_map(_cut_records, sizes.group_all().flat_map(_announce_size))


def _review(job: Job, report: Report) -> list[str]:
    records = report.counts[_RECORDS_CUT]
    check_series(job.series, report, records, may_wait=job.continues_series)
    return []


CUT_SERIES = Stage("CutSeries", _connect, lambda job: job.has_series, _review)
