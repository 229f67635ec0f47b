"""CutSeries: from checked rows, the bad ones among them, to records."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from recordkit._engine.distributed_sort import distributed_sort
from recordkit._engine.report import Report
from recordkit._engine.stage import Elements, Stage
from recordkit._engine.streams import Rows, Stream
from recordkit._engine.task import Step, Task
from recordkit._job.job import Job
from recordkit._stages.series import segments, stored_rows
from recordkit._stages.series.counts import check_series, series_warnings
from recordkit._stages.series.forward_fill import carry_reach
from recordkit._stages.series.in_memory import cut_in_memory
from recordkit._stages.series.ordering import needs_whole_keys
from recordkit._stages.series.segments import PlacedSegment, Segment
from recordkit._stages.series.tails import rows_for_records_and_tail
from recordkit._stages.validate.stage import CheckedRows

_Streams = Elements[Stream[CheckedRows]]


def _with_tails(
    job: Job, streams: _Streams, new: Elements[Any], step: Step[Any]
) -> Elements[Any]:
    """For --extend, adds the stored rows, which `step` gives the form of `new`."""
    if not job.continues_series:
        return new
    files = streams.group_all().flat_map(stored_rows.list_tails).reshuffle()
    schemas = new.flat_map(stored_rows.columns_of).group_all()
    schema = schemas.flat_map(stored_rows.any_one)
    chunks = files.flat_map(stored_rows.read_tails, schema, heavy=True)
    buckets = distributed_sort(chunks, whole_keys=True)
    return new.flatten(buckets.flat_map(step, heavy=True))


def _in_order(job: Job, streams: _Streams) -> Elements[Segment]:
    """Segments of rows, series by series and each in its order."""
    if job.series.order is None:
        line = streams.flat_map(segments.keep_in_order, heavy=True)
        return _with_tails(job, streams, line, stored_rows.put_tail_first)
    chunks = streams.flat_map(segments.sort_rows, heavy=True)
    chunks = _with_tails(job, streams, chunks, stored_rows.sort_tails)
    buckets = distributed_sort(chunks, whole_keys=needs_whole_keys(job))
    return buckets.flat_map(segments.merge_rows, heavy=True)


def _with_earlier_rows(
    line: Elements[Segment], reach: segments.Reach
) -> Elements[PlacedSegment]:
    stitch = functools.partial(segments.stitch_outlines, reach=reach)
    plans = line.flat_map(segments.outline_of).group_all().flat_map(stitch)
    placed = line.co_group(plans, segments.place_segment)
    return placed.co_group(placed.flat_map(segments.lend_rows), segments.borrow_rows)


def _cut(job: Job, streams: _Streams) -> Elements[Stream[Rows]]:
    if job.for_prepare:
        return streams.map_batches(cut_in_memory)
    line = _in_order(job, streams)
    if carry_reach(job):
        input_rows = streams.group_all().flat_map(segments.count_input)
        placed = _with_earlier_rows(line, carry_reach)
        line = placed.flat_map(segments.carry_values, input_rows, heavy=True)
    placed = _with_earlier_rows(line, rows_for_records_and_tail)
    if not segments.needs_forecast(job.series):
        return placed.flat_map(segments.cut_records)
    sizes = placed.flat_map(segments.measure_size, heavy=True)
    total = sizes.group_all().flat_map(segments.forecast_size)
    return placed.flat_map(segments.cut_records, total)


def _count_records(task: Task, batches: Iterable[Rows]) -> Iterator[Rows]:
    for records in batches:
        task.report.counts["records_cut"] += len(records)
        yield records


def connect(job: Job, streams: _Streams) -> Elements[Stream[Rows]]:
    return _cut(job, streams).map_batches(_count_records)


def review(job: Job, report: Report) -> Iterator[str]:
    records = report.counts["records_cut"]
    check_series(job.series, report, records, may_wait=job.continues_series)
    return series_warnings(job.series, report)


CUT_SERIES = Stage("CutSeries", connect, lambda job: job.has_series, review)
