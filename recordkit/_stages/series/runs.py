"""Finds where series and runs start, within a segment and across segments.

Each bad row counts as a run by itself here, which makes it end the run before it.
*Bounds* are rising row indices: each is a start, and the stop of what came before.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import changes, concatenated, offsets_of
from recordkit._engine.spill import compacted
from recordkit._job.job import Job
from recordkit._job.order_key import FRACTION
from recordkit._schema.specs import SeriesSpec
from recordkit._schema.types.duration import MICROSECONDS, Span
from recordkit._schema.types.zones import local_times
from recordkit._stages.series import columns
from recordkit._stages.series.columns import numbers


def shortest_run(spec: SeriesSpec) -> int:
    """The fewest rows that give a record."""
    return (spec.min_rows or spec.window or 1) + spec.horizon


def full_length(spec: SeriesSpec) -> int:
    """The rows of a window that needs no padding, and of its horizon."""
    return (spec.window or 1) + spec.horizon


def ranges(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """All the indices from each start to its stop, and the range that each is in."""
    lengths = np.maximum(stops - starts, 0)
    owner = np.repeat(np.arange(len(lengths)), lengths)
    return starts[owner] + np.arange(len(owner)) - offsets_of(lengths)[owner], owner


def _has_key(rows: pa.RecordBatch) -> np.ndarray:
    return np.asarray(numbers(rows, columns.SERIES_HASH) != columns.UNKNOWN)


def series_starts(rows: pa.RecordBatch) -> np.ndarray:
    """A mask of the rows that start a series, as if no row came before these.

    A row with an unreadable key stays in the series of the row before it.
    """
    hashes = [numbers(rows, name) for name in columns.SERIES_KEY]
    has_key = _has_key(rows)
    if has_key.all():
        return changes(*hashes)
    starts = np.zeros(len(rows), bool)
    starts[has_key] = changes(*(values[has_key] for values in hashes))
    return starts


def rows_to_series_end(rows: pa.RecordBatch) -> np.ndarray:
    """For each row, how many its series has from there on: 1 for the last."""
    starts = series_starts(rows)
    stops = np.append(np.flatnonzero(starts), len(rows))[np.cumsum(starts)]
    return stops - np.arange(len(rows))


def _has_fractions(rows: pa.RecordBatch) -> bool:
    """Most logs have none, and then that column need not be widened or divided."""
    return bool(rows[columns.ORDER_FRACTION].to_numpy().any())


def step_sizes(rows: pa.RecordBatch) -> np.ndarray:
    """How far the `order` of each row but the first lies after that of the row before."""
    wholes = np.diff(numbers(rows, columns.ORDER)).view(np.uint64)  # No overflow so.
    if not _has_fractions(rows):
        return wholes.astype(np.float64)
    return wholes + np.diff(numbers(rows, columns.ORDER_FRACTION)) / FRACTION


def steps_back(rows: pa.RecordBatch) -> np.ndarray:
    """For each row but the first, whether its `order` is below that of the row before."""
    whole = numbers(rows, columns.ORDER)
    fraction = numbers(rows, columns.ORDER_FRACTION)
    is_level = whole[1:] == whole[:-1]
    return (whole[1:] < whole[:-1]) | (is_level & (fraction[1:] < fraction[:-1]))


def _calendar_steps(job: Job, rows: pa.RecordBatch, gap: Span) -> np.ndarray:
    """The steps, less the hour that a day gains when the clocks go back."""
    steps, hour = step_sizes(rows), MICROSECONDS["h"]
    if job.schema.timezone is None:
        has_offset = numbers(rows, columns.HAS_OFFSET)
        gained_an_hour = (steps == gap.size + hour) & (has_offset[1:] | has_offset[:-1])
        return steps - hour * gained_an_hour
    long = np.flatnonzero(steps > gap.size)
    times, zone = numbers(rows, columns.ORDER), job.schema.timezone
    steps[long] = local_times(times[long + 1], zone) - local_times(times[long], zone)
    return steps


def gaps(job: Job, rows: pa.RecordBatch, gap: Span) -> np.ndarray:
    """A mask of the steps that are larger than `gap`."""
    if gap.is_in_days:
        return _calendar_steps(job, rows, gap) > gap.size
    if not _has_fractions(rows):
        return step_sizes(rows) > gap.size
    # As doubles, 0.4 - 0.3 is more than 0.1. Allow for how both ends were rounded.
    size = np.abs(numbers(rows, columns.ORDER)) + 1.0
    rounding = np.where(numbers(rows, columns.ORDER_FRACTION), np.spacing(size), 0)
    return step_sizes(rows) > gap.size + rounding[1:] + rounding[:-1]


def is_cut_in_time(job: Job) -> bool:
    """Whether one series may have records in several splits, by where its rows are."""
    return job.options.split_mode == "ordered" or job.options.split_by is not None


def split_indices(job: Job, rows: pa.RecordBatch) -> tuple[list[str], np.ndarray]:
    """The names of the splits that --split-by gives, and each row's index in them."""
    column = rows[columns.SPLIT]
    found = column.dictionary.to_pylist()
    names = list(job.options.split_names) or found
    indices = np.array([names.index(name) for name in found])
    return names, indices[column.indices.to_numpy()]


def ordered_cuts(job: Job, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """For --split-mode ordered: where each split but the first starts, in each series."""
    shares = np.cumsum(list(job.options.fractions.values()))[:-1, None]
    return start + np.ceil(shares * (stop - start) - 0.5).astype(np.int64)


def _split_breaks(
    job: Job, rows: pa.RecordBatch, *, for_fill: bool
) -> np.ndarray | bool:
    """A filled value, or a window with a horizon, may come from an earlier split."""
    _, splits = split_indices(job, rows)
    if job.options.is_cut_at_values and (for_fill or job.series.horizon):
        return splits[1:] < splits[:-1]
    return False if job.series.horizon else changes(splits)[1:]


def run_starts(
    job: Job, rows: pa.RecordBatch, starts_series: np.ndarray, *, for_fill: bool = False
) -> np.ndarray:
    """A mask of the rows that start a run.

    With `for_fill`, it has only the starts that no value is filled forward across.
    """
    is_bad = ~numbers(rows, columns.IS_GOOD)
    starts = starts_series | is_bad
    starts[0] = True
    starts[1:] |= is_bad[:-1]
    if job.series.gap and not job.has_bins:  # Bins have it in STARTS_RUN.
        starts[1:] |= gaps(job, rows, job.series.gap)
    if job.series.order is not None:
        starts |= numbers(rows, columns.STARTS_RUN)
        starts[1:] |= numbers(rows, columns.ENDS_RUN)[:-1]
    if job.series.restarts == "new_run":
        starts[1:] |= steps_back(rows)
        if job.series.duplicates != "keep":  # The two may have been in two buckets.
            starts[1:] |= step_sizes(rows) == 0
    if job.continues_series and not for_fill:
        starts[1:] |= numbers(rows, columns.TAIL_ROLE)[:-1] == columns.CONTEXT
    if job.options.group_by:
        starts |= changes(numbers(rows, columns.GROUP_HASH))
    if job.options.split_by:
        starts[1:] |= _split_breaks(job, rows, for_fill=for_fill)
    return starts


def _inner_starts(job: Job, rows: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
    """The starts of series and of runs but the first, which depends on earlier rows."""
    series = series_starts(rows)
    runs = run_starts(job, rows, series)
    return np.flatnonzero(series)[1:], np.flatnonzero(runs)[1:]


def _first_and_last(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values[:1], values[-1:]])


def _bounds_around(bounds: np.ndarray, start: int, stop: int) -> np.ndarray:
    """The bounds of everything that has a row from `start` to `stop`."""
    low = np.searchsorted(bounds, start, "right") - 1
    return bounds[low : np.searchsorted(bounds, stop) + 1]


@dataclass(frozen=True)
class SegmentSummary:
    """What other segments must know of one. Indices count from its first row."""

    index: int
    length: int
    first_with_key: int
    # The keys of four rows: the first, the first and last with a key, and the last.
    edge_rows: pa.RecordBatch
    # Of the inner starts, the first and the last.
    series_starts: np.ndarray
    run_starts: np.ndarray


def summarize(job: Job, index: int, rows: pa.RecordBatch) -> SegmentSummary:
    has_key = _has_key(rows)
    first, last = int(has_key.argmax()), len(rows) - 1 - int(has_key[::-1].argmax())
    edge_rows = columns.without_fields(rows).take([0, first, last, len(rows) - 1])
    series, runs = map(_first_and_last, _inner_starts(job, rows))
    return SegmentSummary(index, len(rows), first, compacted(edge_rows), series, runs)


@dataclass(frozen=True)
class SegmentLocation:
    """Where a segment is. Indices count the rows of all segments."""

    index: int
    number: int  # How many segments come before it.
    start: int
    stop: int
    # With its inner starts, these bound every series and run that has a row in it.
    series_bounds: np.ndarray
    run_bounds: np.ndarray


def locate_segments(
    job: Job, summaries: Sequence[SegmentSummary]
) -> list[SegmentLocation]:
    """Joins the series and runs that cross from one segment to the next, in order."""
    offsets = offsets_of(np.array([summary.length for summary in summaries]))
    series_bounds, run_bounds = [offsets[[0, -1]]], [offsets[[0, -1]]]
    # End to end, the edge rows show whether each segment goes on from the one before.
    edge_rows = concatenated([summary.edge_rows for summary in summaries])
    starts_series = series_starts(edge_rows)
    starts_run = run_starts(job, edge_rows, starts_series)
    for number, summary in enumerate(summaries):
        start, first_edge_row = offsets[number], 4 * number
        if starts_series[first_edge_row : first_edge_row + 2].any():
            series_bounds.append(np.array([start + summary.first_with_key]))
        if starts_run[first_edge_row]:
            run_bounds.append(np.array([start]))
        series_bounds.append(start + summary.series_starts)
        run_bounds.append(start + summary.run_starts)

    all_series = np.unique(np.concatenate(series_bounds))
    all_runs = np.unique(np.concatenate(run_bounds))
    locations = []
    for number, summary in enumerate(summaries):
        start, stop = offsets[number : number + 2].tolist()
        series = _bounds_around(all_series, start, stop)
        runs = _bounds_around(all_runs, start, stop)
        locations.append(
            SegmentLocation(summary.index, number, start, stop, series, runs)
        )
    return locations


@dataclass(frozen=True)
class Runs:
    """Runs of good rows, each with the bounds of its series."""

    start: np.ndarray
    stop: np.ndarray
    series_start: np.ndarray
    series_stop: np.ndarray

    @property
    def length(self) -> np.ndarray:
        return np.asarray(self.stop - self.start)


@dataclass(frozen=True)
class SegmentRows:
    """A segment in memory, with its series and runs.

    Indices are those of `rows`. A series or run that crosses an edge has a start below 0
    or a stop beyond the last row.
    """

    rows: pa.RecordBatch  # The halo, and then the segment.
    halo: int  # How many of them are the halo.
    offset: int  # How many rows of all segments come before them.
    series_bounds: np.ndarray
    run_bounds: np.ndarray
    runs: Runs  # Those that have a row after the halo.


def find_runs(job: Job, rows: pa.RecordBatch, location: SegmentLocation) -> SegmentRows:
    """`rows` are a segment after its halo, which reaches into no earlier series."""
    offset = location.stop - len(rows)
    halo = location.start - offset
    inner_series, inner_runs = _inner_starts(job, rows)
    series_bounds = np.union1d(location.series_bounds - offset, inner_series)
    run_bounds = np.union1d(location.run_bounds - offset, inner_runs)
    if job.options.split_mode == "ordered" and not job.series.horizon:
        cuts = ordered_cuts(job, series_bounds[:-1], series_bounds[1:])
        run_bounds = np.union1d(run_bounds, cuts)

    bounds = _bounds_around(run_bounds, halo, len(rows))
    is_good = numbers(rows, columns.IS_GOOD)[np.maximum(bounds[:-1], halo)]
    starts, stops = bounds[:-1][is_good], bounds[1:][is_good]
    series = np.searchsorted(series_bounds, starts, "right") - 1
    runs = Runs(starts, stops, series_bounds[series], series_bounds[series + 1])
    return SegmentRows(rows, halo, offset, series_bounds, run_bounds, runs)
