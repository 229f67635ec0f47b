"""Finds where rows are absent from a series, so that no window spans them unseen."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import changes
from recordkit._base.errors import DataError
from recordkit._base.wording import quoted
from recordkit._schema.series import MICROSECONDS
from recordkit._stages.series import columns
from recordkit._stages.series.columns import numbers, where
from recordkit._stages.series.runs import steps_back

# A step is a hole if it is far above its series' usual one and most steps are even, or
# if it is longer at all and nearly all are equal. Easter, in working days, is 5.
_FAR_ABOVE, _MOSTLY, _EVEN = 5, 0.6, 0.25
_LONGER, _NEARLY_ALL, _EQUAL = 1.5, 0.95, 0.01
# Below this many steps, irregular events can look even by chance. Then the other series
# must be even too.
_ENOUGH_STEPS = 50
_FEWEST_STEPS = 4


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
    """A step as `gap` takes it, rounded up."""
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
class Holes:
    """The largest hole of a schema with no `gap`, and the `gap` to advise."""

    size: float = 0
    usual: float = 0  # The usual step of its series.
    place: str = ""  # Where it ends.
    gap: float = 0  # Above every step that is no hole, in even series.

    @classmethod
    def find(cls, rows: pa.RecordBatch, ends: np.ndarray, steps: np.ndarray) -> "Holes":
        """`steps` are those in `order` within runs, and end in the rows `ends`."""
        if steps.max() <= _LONGER * steps.min():
            return cls(gap=_LONGER * float(np.median(steps)))
        keys = (numbers(rows, name)[ends] for name in columns.POSITION[:2])
        series = np.cumsum(changes(*keys)) - 1
        usual, limits = hole_limits(steps, series)
        is_hole = (steps > limits[series]) & ~columns.is_stored(rows)[ends]
        gap = advised_gap(steps, series, usual, limits)
        if not is_hole.any():
            return cls(gap=gap)
        at = int((steps * is_hole).argmax())
        place = where(rows, int(ends[at]))
        return cls(float(steps[at]), float(usual[series[at]]), place, gap)

    def merge(self, other: "Holes") -> None:
        if other.size > self.size:
            self.size, self.usual, self.place = other.size, other.usual, other.place
        self.gap = max(self.gap, other.gap)

    def refusal(self, order: str | None, *, is_time: bool) -> DataError:
        size, usual = (as_gap(s, is_time=is_time) for s in (self.size, self.usual))
        gap = as_gap(self.gap, is_time=is_time, digits=2)
        remedy = f"To end a run at each hole, add `gap: {gap}` to `series`."
        if self.gap >= self.size:
            own = as_gap(_LONGER * self.usual, is_time=is_time, digits=2)
            remedy = (
                "Other series have steps that long, so no one `gap` suits all: convert "
                f"the faster ones apart, with `gap: {own}` in `series`."
            )
        return DataError(
            f"A series has a hole that windows would span: {quoted(order)} steps by "
            f"{size} at {self.place}, where {usual} is usual. {remedy} To let windows "
            "span holes, add `gap: none`. To predict with a dataset that has no `gap`, "
            "leave out the rows before the hole."
        )


def _with_neighbours_key(
    keys: np.ndarray, is_placed: np.ndarray, is_lost: np.ndarray
) -> np.ndarray:
    """A line with neither key nor time is in the series of the rows on both sides."""
    placed = np.flatnonzero(is_placed)
    lost = np.flatnonzero(is_lost & (keys == columns.UNKNOWN))
    after = np.minimum(np.searchsorted(placed, lost), len(placed) - 1)
    earlier, later = keys[placed[np.maximum(after - 1, 0)]], keys[placed[after]]
    keys = keys.copy()
    keys[lost] = np.where(earlier == later, earlier, columns.UNKNOWN)
    return keys


def _time_falls(rows: pa.RecordBatch, series: np.ndarray) -> np.ndarray:
    """For rows in input order, whether most of the six steps around each go back."""
    starts = changes(series, rows[columns.FILE].indices.to_numpy())
    stretch = np.cumsum(starts) - 1
    firsts = np.flatnonzero(starts)
    lasts = np.append(firsts[1:], len(rows)) - 1
    low = np.maximum(np.arange(len(rows)) - 3, firsts[stretch])
    high = np.minimum(np.arange(len(rows)) + 3, lasts[stretch])
    falls = np.append(0, np.cumsum(steps_back(rows)))
    return 2 * (falls[high] - falls[low]) > high - low


def around_unplaced(
    rows: pa.RecordBatch, is_placed: np.ndarray, has_time: np.ndarray
) -> tuple[dict[str, pa.Array], int]:
    """Ends the run in which each row with no readable time stood in the input.

    Returns the columns that mark its neighbours, and how many unplaced rows had none.
    """
    starts_run, ends_run = np.zeros((2, len(rows)), bool)
    unmarked = int(np.count_nonzero(~is_placed))
    if is_placed.any() and not has_time.all():
        keys = _with_neighbours_key(numbers(rows, columns.SERIES), is_placed, ~has_time)
        by_series = np.argsort(keys, kind="stable")
        by_series = by_series[(is_placed | ~has_time)[by_series]]
        kept, lost = by_series[is_placed[by_series]], by_series[~is_placed[by_series]]
        times = rows.select([columns.WHOLE, columns.FRACTION, columns.FILE]).take(kept)
        falls = _time_falls(times, keys[kept])
        kept_before = np.cumsum(is_placed[by_series])[~is_placed[by_series]]
        for at, is_after in ((kept_before - 1, False), (kept_before, True)):
            exists = (at >= 0) & (at < len(kept))
            neighbours = at[exists][keys[kept[at[exists]]] == keys[lost[exists]]]
            is_later = falls[neighbours] != is_after
            starts_run[kept[neighbours[is_later]]] = True
            ends_run[kept[neighbours[~is_later]]] = True
        unmarked -= int(np.isin(keys[lost], keys[kept]).sum())
    marks = {columns.STARTS_RUN: starts_run, columns.ENDS_RUN: ends_run}
    return {name: pa.array(mask) for name, mask in marks.items()}, unmarked
