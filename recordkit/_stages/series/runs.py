"""Finds where series and runs begin, within a segment and across segments.

Rows are numbered through all segments. Each bad row counts as a run of its own here,
which makes it end the run before it.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import changes, offsets_of
from recordkit._job import order_key
from recordkit._job.job import Job
from recordkit._schema.series import MICROSECONDS, Gap, SeriesSpec
from recordkit._schema.types.zones import local_times
from recordkit._stages.series import columns
from recordkit._stages.series.columns import numbers


def _known(rows: pa.RecordBatch) -> np.ndarray:
    """The rows whose series is known. Each other row is in that of the row before."""
    return np.flatnonzero(numbers(rows, columns.SERIES) != columns.UNKNOWN)


def series_starts(rows: pa.RecordBatch) -> np.ndarray:
    """A mask of the rows that start a series, as if no row came before these."""
    known = _known(rows)
    first = numbers(rows, columns.SERIES)[known]
    second = numbers(rows, columns.SERIES_AGAIN)[known]
    starts = np.zeros(len(rows), bool)
    starts[known[changes(first, second)]] = True
    return starts


def steps_of(rows: pa.RecordBatch) -> np.ndarray:
    """How far each row but the first lies after the one before, within a series."""
    wholes = np.diff(numbers(rows, columns.WHOLE)).view(np.uint64)
    return wholes + np.diff(numbers(rows, columns.FRACTION)) / order_key.FRACTION


def steps_back(rows: pa.RecordBatch) -> np.ndarray:
    """For each row but the first, whether it lies before the row that it follows."""
    whole, fraction = numbers(rows, columns.WHOLE), numbers(rows, columns.FRACTION)
    is_level = whole[1:] == whole[:-1]
    return (whole[1:] < whole[:-1]) | (is_level & (fraction[1:] < fraction[:-1]))


def _calendar_steps(job: Job, rows: pa.RecordBatch, gap: Gap) -> np.ndarray:
    """The steps, less the hour that a day gains when the clocks go back."""
    steps, hour = steps_of(rows), MICROSECONDS["h"]
    if job.schema.timezone is None:
        has_offset = numbers(rows, columns.HAS_OFFSET)
        gained_an_hour = (steps == gap.size + hour) & (has_offset[1:] | has_offset[:-1])
        return steps - hour * gained_an_hour
    long = np.flatnonzero(steps > gap.size)
    times = numbers(rows, columns.WHOLE)
    start, end = (
        local_times(times[at], job.schema.timezone) for at in (long, long + 1)
    )
    steps[long] = end - start
    return steps


def _gaps(job: Job, rows: pa.RecordBatch, gap: Gap) -> np.ndarray:
    if gap.is_in_days:
        return _calendar_steps(job, rows, gap) > gap.size
    has_fraction = numbers(rows, columns.FRACTION) != 0
    if not has_fraction.any():
        return steps_of(rows) > gap.size
    # As doubles, 0.4 - 0.3 is more than 0.1. Allow for how both ends were rounded.
    size = np.abs(numbers(rows, columns.WHOLE)) + 1.0
    rounding = np.where(has_fraction, np.spacing(size), 0)
    return steps_of(rows) > gap.size + rounding[1:] + rounding[:-1]


def split_codes(job: Job, rows: pa.RecordBatch) -> tuple[list[str], np.ndarray]:
    """The names of the splits that --split-by gives, and each row's place among them."""
    column = rows[columns.SPLIT]
    found = column.dictionary.to_pylist()
    names = list(job.options.split_names) or found
    places = np.array([names.index(name) for name in found])
    return names, places[column.indices.to_numpy()]


def _split_breaks(
    job: Job, rows: pa.RecordBatch, *, for_carry: bool
) -> np.ndarray | bool:
    """A carried value, or a window with a horizon, may come from an earlier split."""
    _, codes = split_codes(job, rows)
    if job.options.is_cut_at_values and (for_carry or job.series.horizon):
        return codes[1:] < codes[:-1]
    return False if job.series.horizon else changes(codes)[1:]


def run_starts(
    job: Job, rows: pa.RecordBatch, series: np.ndarray, *, for_carry: bool = False
) -> np.ndarray:
    """A mask of the rows that start a run. `series` marks those that start a series."""
    bad = ~numbers(rows, columns.GOOD)
    starts = series | bad
    starts[0] = True
    starts[1:] |= bad[:-1]
    if job.series.gap:
        starts[1:] |= _gaps(job, rows, job.series.gap)
    if job.series.order is not None:
        starts |= numbers(rows, columns.STARTS_RUN)
        starts[1:] |= numbers(rows, columns.ENDS_RUN)[:-1]
    if job.series.restarts == "new_run":
        starts[1:] |= steps_back(rows)
        if job.series.duplicates != "keep":  # A pair may lie in two buckets.
            starts[1:] |= steps_of(rows) == 0
    if job.continues_series and not for_carry:
        starts[1:] |= numbers(rows, columns.STORED)[:-1] == columns.CONTEXT
    if job.options.group_by:
        starts |= changes(numbers(rows, columns.GROUP))
    if job.options.split_by:
        starts[1:] |= _split_breaks(job, rows, for_carry=for_carry)
    return starts


def _inner_starts(job: Job, rows: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray]:
    """The starts of series and of runs that do not depend on earlier segments."""
    series = series_starts(rows)
    runs = run_starts(job, rows, series)
    return np.flatnonzero(series)[1:], np.flatnonzero(runs)[1:]


@dataclass(frozen=True)
class Outline:
    """What other segments must know of one. Its rows count from 0."""

    index: int
    rows: int
    first_known: int
    # The first row, the first and last whose series is known, and the last row.
    edges: pa.RecordBatch
    # The first and the last of the inner starts.
    series_starts: np.ndarray
    run_starts: np.ndarray


def _ends(values: np.ndarray) -> np.ndarray:
    return np.concatenate([values[:1], values[-1:]])


def outline(job: Job, index: int, rows: pa.RecordBatch) -> Outline:
    rows = columns.unpacked(columns.without_fields(rows))
    first, last = _ends(_known(rows)).tolist() or (0, 0)
    edges = rows.take([0, first, last, len(rows) - 1])
    series, runs = _inner_starts(job, rows)
    return Outline(index, len(rows), first, edges, _ends(series), _ends(runs))


@dataclass(frozen=True)
class Context:
    """Where a segment stands among all rows."""

    index: int
    number: int  # How many segments come before it.
    first: int
    stop: int
    # With the inner starts, these bound every series and run that has rows in it.
    series_bounds: np.ndarray
    run_bounds: np.ndarray


def _around(bounds: np.ndarray, first: int, stop: int) -> np.ndarray:
    low = np.searchsorted(bounds, first, "right") - 1
    return bounds[low : np.searchsorted(bounds, stop) + 1]


def stitch(job: Job, outlines: Sequence[Outline]) -> list[Context]:
    """The context of each segment. `outlines` are in order."""
    offsets = offsets_of(np.array([own.rows for own in outlines]))
    firsts, limits = offsets[:-1], offsets[[0, -1]]
    edges = columns.one_batch([own.edges for own in outlines])
    series = series_starts(edges)
    starts_series = series[0::4] | series[1::4]
    starts_run = run_starts(job, edges, series)[0::4]
    first_known = firsts + [own.first_known for own in outlines]
    series_bounds = [limits, first_known[starts_series]]
    run_bounds = [limits, firsts[starts_run]]
    for first, own in zip(firsts, outlines, strict=True):
        series_bounds.append(first + own.series_starts)
        run_bounds.append(first + own.run_starts)
    all_series = np.unique(np.concatenate(series_bounds))
    all_runs = np.unique(np.concatenate(run_bounds))
    contexts = []
    for number, own in enumerate(outlines):
        first, stop = offsets[number : number + 2].tolist()
        around = _around(all_series, first, stop), _around(all_runs, first, stop)
        contexts.append(Context(own.index, number, first, stop, *around))
    return contexts


@dataclass(frozen=True)
class Runs:
    """The runs of good rows that reach into a segment, each with its series."""

    start: np.ndarray
    stop: np.ndarray
    series_start: np.ndarray
    series_stop: np.ndarray


def split_bounds(job: Job, start: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """Where `ordered` cuts each series: a row for each split but the first."""
    shares = np.cumsum(list(job.options.fractions.values()))[:-1, None]
    return start + np.ceil(shares * (stop - start) - 0.5).astype(np.int64)


def find_runs(job: Job, rows: pa.RecordBatch, context: Context) -> tuple[Runs, int]:
    """The runs among a segment's own rows, and how many series start in them."""
    first, stop = context.first, context.stop
    inner_series, inner_runs = _inner_starts(job, rows)
    series = np.union1d(context.series_bounds, first + inner_series)
    bounds = np.union1d(context.run_bounds, first + inner_runs)
    if job.options.split_mode == "ordered" and not job.series.horizon:
        cuts = split_bounds(job, series[:-1], series[1:])
        bounds = _around(np.union1d(bounds, cuts), first, stop)
    is_good = numbers(rows, columns.GOOD)[np.maximum(bounds[:-1] - first, 0)]
    starts, stops = bounds[:-1][is_good], bounds[1:][is_good]
    owner = np.searchsorted(series, starts, "right") - 1
    own_series = series[(series >= first) & (series < stop)] - first
    is_known = numbers(rows, columns.SERIES)[own_series] != columns.UNKNOWN
    runs = Runs(starts, stops, series[owner], series[owner + 1])
    return runs, int(np.count_nonzero(is_known))


@dataclass(frozen=True)
class Windows:
    """Each window is the rows from `start` to `stop`. Its horizon ends at `end`."""

    start: np.ndarray
    stop: np.ndarray
    end: np.ndarray
    series_start: np.ndarray
    series_stop: np.ndarray

    def __len__(self) -> int:
        return len(self.start)

    def _arrays(self) -> list[np.ndarray]:
        return [getattr(self, field.name) for field in dataclasses.fields(self)]

    def __getitem__(self, chosen: np.ndarray | slice) -> "Windows":
        return Windows(*(values[chosen] for values in self._arrays()))

    def counted_from(self, row: int) -> "Windows":
        return Windows(*(values - row for values in self._arrays()))

    def over(self, part: str) -> tuple[np.ndarray, np.ndarray]:
        """The first row and the stop of each window, or of each horizon."""
        return (self.stop, self.end) if part == "horizon" else (self.start, self.stop)


def rows_needed(spec: SeriesSpec) -> int:
    """The length of the shortest run that gives a record."""
    return (spec.min_rows or spec.window or 1) + spec.horizon


def full_length(spec: SeriesSpec) -> int:
    """The rows of a window that needs no padding, and of its horizon."""
    return (spec.window or 1) + spec.horizon


def window_counts(spec: SeriesSpec, runs: Runs) -> np.ndarray:
    """How many windows each run has, in all the segments that it reaches into."""
    lengths = runs.stop - runs.start
    counts = (lengths >= rows_needed(spec)).astype(np.int64)
    if spec.keeps_last:
        return counts * (runs.stop == runs.series_stop)
    if spec.window is None:
        return counts
    return np.maximum((lengths - full_length(spec)) // spec.stride + 1, counts)


def rows_reached(spec: SeriesSpec, runs: Runs) -> np.ndarray:
    """How many rows of each run are in a window or a horizon."""
    counts, lengths = window_counts(spec, runs), runs.stop - runs.start
    if spec.window is None:
        return counts * lengths
    first = np.minimum(full_length(spec), lengths)
    each_later = min(spec.stride, full_length(spec))
    return np.where(counts > 0, first + (counts - 1) * each_later, 0)


def lay_out(spec: SeriesSpec, runs: Runs, context: Context) -> Windows:
    """The windows whose last row, or whose horizon's, is in the segment."""
    first_end = np.minimum(runs.start + full_length(spec), runs.stop)
    if spec.keeps_last or spec.window is None:
        first_end = runs.stop
    # In each run, the numbers of the first window that ends here and of the next after.
    low = np.maximum((context.first - first_end) // spec.stride + 1, 0)
    high = (context.stop - first_end) // spec.stride + 1
    counts = np.maximum(np.minimum(high, window_counts(spec, runs)) - low, 0)
    run = np.repeat(np.arange(len(counts)), counts)
    number = np.arange(len(run)) + (low - offsets_of(counts)[:-1])[run]
    end = first_end[run] + number * spec.stride
    stop = end - spec.horizon
    start = runs.start[run]
    if spec.window is not None:
        start = np.maximum(start, stop - spec.window)
    return Windows(start, stop, end, runs.series_start[run], runs.series_stop[run])


def is_cut_in_time(job: Job) -> bool:
    """Whether one series may have records in several splits, by where its rows are."""
    return job.options.split_mode == "ordered" or job.options.split_by is not None


ACROSS_SPLITS = -1


def splits_in_time(
    job: Job, rows: pa.RecordBatch, windows: Windows
) -> tuple[list[str], np.ndarray]:
    """The names of the splits, and each window's place among them or ACROSS_SPLITS.

    Without a horizon, runs end where splits do. With one, it decides.
    """
    last = windows.end - 1
    first = np.minimum(windows.stop, last)
    if job.options.split_by is None:
        bounds = split_bounds(job, windows.series_start, windows.series_stop)
        names, places = list(job.options.fractions), (last >= bounds).sum(axis=0)
        is_whole = (first >= bounds).sum(axis=0) == places
    else:
        names, codes = split_codes(job, rows)
        changes = offsets_of(codes[1:] != codes[:-1])
        places, is_whole = codes[last], changes[first] == changes[last]
    return names, np.where(is_whole, places, ACROSS_SPLITS)
