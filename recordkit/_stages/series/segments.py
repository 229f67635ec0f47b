"""A segment of the ordered rows, and how it gets its halo from the segments before it."""

import bisect
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import concatenated
from recordkit._engine.spill import Stored, store, store_changes
from recordkit._engine.stage import Elements, index_of
from recordkit._engine.task import Task
from recordkit._job.job import Job
from recordkit._stages.series import clocks, columns, tails
from recordkit._stages.series.counts import series_report
from recordkit._stages.series.runs import (
    SegmentLocation,
    SegmentRows,
    SegmentSummary,
    find_runs,
    locate_segments,
    summarize,
)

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


def new_segment(task: Task, index: int, rows: pa.RecordBatch) -> Segment:
    stored = store(task, columns.downcast(rows))
    return Segment(index, stored, summarize(task.job, index, rows))


def changed_segment(
    task: Task, index: int, rows: pa.RecordBatch, earlier: Stored
) -> Segment:
    stored = store_changes(task, columns.downcast(rows), earlier)
    return Segment(index, stored, summarize(task.job, index, rows))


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


def checked_rows(task: Task, segment: SegmentWithHalo) -> SegmentRows:
    """Reads a segment, and refuses it if its windows would be wrong."""
    job, rows = task.job, segment.read()
    tails.refuse_overlap(job, rows)  # The halo shows one at the segment's edge.
    tails.refuse_changed_records(job, rows)
    found = find_runs(job, rows, segment.location)
    series_report(task.report).hole.merge(clocks.check_clock(job, found))
    return found
