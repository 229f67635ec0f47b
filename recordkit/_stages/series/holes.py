"""Finds holes in a series' times that windows would span, and advises a `gap`."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import changes
from recordkit._base.errors import DataError
from recordkit._base.wording import quoted
from recordkit._job.job import Job
from recordkit._schema.specs import SeriesSpec
from recordkit._schema.types.duration import MICROSECONDS
from recordkit._stages.series import columns
from recordkit._stages.series.columns import numbers, where
from recordkit._stages.series.runs import run_starts, series_starts, step_sizes

# A step is a hole if it is far above its series' usual one and most steps are even, or
# if it is longer at all and nearly all are equal. Easter, in working days, is 5.
_FAR_ABOVE, _MOSTLY, _EVEN = 5, 0.6, 0.25
_LONGER, _NEARLY_ALL, _EQUAL = 1.5, 0.95, 0.01
# Below this many steps, irregular events can look even by chance. Then the other series
# must be even too.
_ENOUGH_STEPS = 50
_FEWEST_STEPS = 4


def refuses_holes(spec: SeriesSpec) -> bool:
    """Whether the schema has no `gap`, though a record has several rows."""
    return (
        spec.refuses_holes and not spec.every and (spec.window != 1 or spec.horizon > 0)
    )


def hole_limits(steps: np.ndarray, series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each series, its usual step, and the size that a step must pass to be a hole.

    `steps` are above 0. `series` numbers the series of each: 0, 0, 1, 1, 1, 2...
    """
    counts = np.bincount(series)
    medians = np.cumsum(counts) - counts + (counts - 1) // 2
    usual = steps[np.lexsort([steps, series])[medians]]
    deviations = np.abs(steps / usual[series] - 1)
    even = np.bincount(series, deviations <= _EVEN)
    equal = np.bincount(series, deviations <= _EQUAL)
    is_judged = counts >= _FEWEST_STEPS
    if even[is_judged].sum() < _MOSTLY * counts[is_judged].sum():
        is_judged = counts >= _ENOUGH_STEPS
    times_usual = np.select(
        [~is_judged, equal >= _NEARLY_ALL * counts, even >= _MOSTLY * counts],
        [np.inf, _LONGER, _FAR_ABOVE],
        np.inf,
    )
    return usual, usual * times_usual


def advised_gap(
    steps: np.ndarray, series: np.ndarray, usual: np.ndarray, limits: np.ndarray
) -> float:
    """A `gap` that cuts no ordinary step, not even in the slowest series."""
    is_ordinary = np.isfinite(limits)[series] & (steps <= limits[series])
    slowest = usual[np.bincount(series) > 1].max(initial=0)
    return float(max(steps[is_ordinary].max(initial=0), _LONGER * slowest))


def as_gap(size: float, *, is_time: bool, digits: int = 3) -> str:
    """A step as a schema's `gap` spells it, rounded up."""
    unit = ""
    if is_time:
        unit = next(unit for unit, micros in MICROSECONDS.items() if size >= micros)
        size /= MICROSECONDS[unit]
    scale = 10.0 ** (digits - 1 - math.floor(math.log10(size)))
    rounded = math.ceil(round(size * scale, 3)) / scale
    return (
        np.format_float_positional(rounded, digits, fractional=False, trim="-") + unit
    )


@dataclass
class LargestHole:
    """The largest hole so far, if its size is not 0. The refusal waits for all rows."""

    size: float = 0
    usual: float = 0  # The usual step of its series.
    location: str = ""  # Of the row after it.
    gap: float = 0  # The one to advise: above every ordinary step of every series.

    def merge(self, other: "LargestHole") -> None:
        if other.size > self.size:
            self.size, self.usual = other.size, other.usual
            self.location = other.location
        self.gap = max(self.gap, other.gap)

    def refusal(self, order: str | None, *, is_time: bool) -> DataError:
        size, usual = (as_gap(s, is_time=is_time) for s in (self.size, self.usual))
        gap = as_gap(self.gap, is_time=is_time, digits=2)
        remedy = f"To end a run at each hole, add `gap: {gap}` to `series`."
        if self.gap >= self.size:
            gap = as_gap(_LONGER * self.usual, is_time=is_time, digits=2)
            remedy = (
                "Other series have steps that long, so no one `gap` suits all: convert "
                f"the faster ones apart, with `gap: {gap}` in `series`."
            )
        return DataError(
            f"A series has a hole that windows would span: {quoted(order)} steps by "
            f"{size} at {self.location}, where {usual} is usual. {remedy} To let windows "
            "span holes, add `gap: none`. To predict with a dataset that has no `gap`, "
            "leave out the rows before the hole."
        )


def largest_hole(job: Job, rows: pa.RecordBatch, run_bounds: np.ndarray) -> LargestHole:
    """Judges the steps within runs. Step i is from row i to row i + 1."""
    steps = step_sizes(rows)
    is_in_run = np.ones(len(steps), bool)
    is_in_run[run_bounds[(run_bounds > 0) & (run_bounds < len(rows))] - 1] = False
    if job.continues_series:  # One conversion of all rows would have no break there.
        is_context = numbers(rows, columns.TAIL_ROLE) == columns.CONTEXT
        real_starts = run_starts(job, rows, series_starts(rows), for_fill=True)
        is_in_run |= is_context[:-1] & ~real_starts[1:]
    is_judged = is_in_run & (steps > 0)
    steps = steps[is_judged]
    if not len(steps):
        return LargestHole()
    if steps.max() <= _LONGER * steps.min():  # So even steps need no medians.
        return LargestHole(gap=_LONGER * float(steps.mean()))

    ends = np.flatnonzero(is_judged) + 1
    hashes = (numbers(rows, name)[ends] for name in columns.SERIES_KEY)
    series = np.cumsum(changes(*hashes)) - 1
    usual, limits = hole_limits(steps, series)
    is_hole = (steps > limits[series]) & ~columns.is_stored(rows)[ends]
    gap = advised_gap(steps, series, usual, limits)
    if not is_hole.any():
        return LargestHole(gap=gap)
    at = int((steps * is_hole).argmax())
    location = where(rows, int(ends[at]))
    return LargestHole(float(steps[at]), float(usual[series[at]]), location, gap)
