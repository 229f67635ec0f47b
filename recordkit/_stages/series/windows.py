"""Lays out windows in runs, and gives each its split."""

import dataclasses
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import offsets_of
from recordkit._schema.series import SeriesSpec
from recordkit._stages.job import Job
from recordkit._stages.series.runs import Context, Runs, split_bounds, split_codes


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
