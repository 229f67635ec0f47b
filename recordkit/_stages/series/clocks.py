"""Finds what would make windows wrong in time: repeated hours, restarts and holes.

Sorting would zip two stretches together wherever the clock steps back: in the hour that
local time repeats in autumn, and when a logger restarts. Each row keeps its index in
the input, so that both can be seen once the rows of a series have met.
"""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import as_mask, changes, with_columns
from recordkit._base.errors import DataError
from recordkit._base.wording import quoted
from recordkit._engine.distributed_sort import order_of, sorted_rows
from recordkit._job.hidden_fields import SPLIT_FROM, clock_fields, field_for
from recordkit._job.job import Job
from recordkit._job.order_key import OrderKeys, read_cuts
from recordkit._schema.specs import SeriesSpec
from recordkit._schema.types.duration import MICROSECONDS
from recordkit._schema.types.zones import local_times
from recordkit._stages.series import columns
from recordkit._stages.series.columns import numbers, where
from recordkit._stages.series.runs import (
    SegmentLocation,
    SegmentRows,
    run_starts,
    series_starts,
    step_sizes,
    steps_back,
)

_DAY = MICROSECONDS["d"]
# The repeated hour, and an hourly log's next row.
_NEAR_A_CHANGE = 2 * MICROSECONDS["h"]

_SHUFFLED = 0.4  # Time turns around at 2 in 3 shuffled rows, and hardly ever in a log.
# Each series of few rows is also judged alone. It is taken as shuffled if it turns at
# half the usual rate or more, and goes back more often than recordings of four rows do.
_FEW_ROWS, _FEWEST_TURNS, _MOST_STEPS_BACK = 32, 1 / 3, 0.25
# Recordings are zipped if so many of so many steps in time change between them: each
# step if their rates are equal, and fewer if one is up to ten times as fast.
_ZIPPED = ((3, 3), (8, 40))

# A step is a hole if it is far above its series' usual one and most steps are even, or
# if it is longer at all and nearly all are equal. Easter, in working days, is 5.
_FAR_ABOVE, _MOSTLY, _EVEN = 5, 0.6, 0.25
_LONGER, _NEARLY_ALL, _EQUAL = 1.5, 0.95, 0.01
# Below this many steps, irregular events can look even by chance. Then the other series
# must be even too.
_ENOUGH_STEPS = 50
_FEWEST_STEPS = 4

_ROWS_TO_JUDGE = 100  # Enough of one series to show a restart or a hole.


def _has_input_order(job: Job) -> bool:
    """The elements of a PCollection, which come from no file, have no order."""
    return bool(job.inputs) or job.for_prepare


def _clock_changes(times: np.ndarray, timezone: str) -> np.ndarray:
    """When the clocks go back, on the days of these times and the days next to them."""
    days = pa.array(times // _DAY).unique().to_numpy()
    starts = np.unique(np.concatenate([days - 1, days, days + 1])) * _DAY
    lengths = local_times(starts + _DAY, timezone) - local_times(starts, timezone)
    minutes = starts[lengths < _DAY, None] + np.arange(0, _DAY + 1, MICROSECONDS["min"])
    shown = local_times(minutes.ravel(), timezone).reshape(minutes.shape)
    return minutes[:, 1:][np.diff(shown) <= 0]


def sort_times(order: OrderKeys, timezone: str) -> np.ndarray:
    """The times, with those near a change of the clocks made equal.

    Such rows then meet in one bucket, in input order. A local time that occurs twice
    has been read as the earlier one, and its REPEATS_AFTER is how far off the later is.
    """
    times = order.whole
    moments = _clock_changes(times[order.is_time], timezone)
    if not len(moments):
        return times
    next_change = np.searchsorted(moments, times - _NEAR_A_CHANGE)
    moment = moments[np.minimum(next_change, len(moments) - 1)]
    return np.where(np.abs(times - moment) <= _NEAR_A_CHANGE, moment, times)


def _rising_instants(times: np.ndarray, repeats_after: np.ndarray) -> np.ndarray | None:
    """The instants of rows around a repeated hour, if the rows can be oldest first."""
    repeated = np.flatnonzero(repeats_after)
    steps = np.diff(times[repeated])
    jumps = np.flatnonzero(steps < 0 if (steps < 0).any() else steps == 0)
    if len(jumps) > 1:
        return None
    if len(jumps):
        second_hour = repeated[jumps[0] + 1]
    else:  # The hour is there once. It is the second if the log begins in it.
        begins_here = repeated[0] == 0 and len(repeated) < len(times)
        second_hour = 0 if begins_here else len(times)
    instants = times + repeats_after * (np.arange(len(times)) >= second_hour)
    return instants if (np.diff(instants) >= 0).all() else None


def _instants(times: np.ndarray, repeats_after: np.ndarray) -> np.ndarray | None:
    """The same for rows that may be oldest or newest first. None if it is unclear."""
    forwards = _rising_instants(times, repeats_after)
    backwards = _rising_instants(times[::-1], repeats_after[::-1])
    if backwards is None:
        return forwards
    agree = forwards is None or (forwards == backwards[::-1]).all()
    return backwards[::-1] if agree else None


def _with_times(job: Job, rows: pa.RecordBatch, times: np.ndarray) -> pa.RecordBatch:
    """Replaces the rows' `order`, and all else that was read from the same column."""
    names = clock_fields(job.schema)
    changed = {columns.ORDER: pa.array(times)}
    for column in map(columns.field_column, names & job.series.fields.keys()):
        changed[column] = pa.array(times, mask=as_mask(rows[column].is_null()))
    if job.options.split_from and job.options.split_by in names:
        field = job.row.fields[field_for(job.row, job.options.split_by, SPLIT_FROM)]
        cuts = read_cuts(job.options, field)
        splits = np.sum([times >= cut.whole for cut in cuts], axis=0)
        changed[columns.SPLIT] = columns.dictionary(job.options.split_names, splits)
    return with_columns(rows, changed)


def with_repeated_hours_apart(job: Job, rows: pa.RecordBatch) -> pa.RecordBatch:
    """Gives each local time that occurs twice its instant, and finishes the sort."""
    times, sorted_by = numbers(rows, columns.ORDER), numbers(rows, columns.SORT_TIME)
    repeats_after = numbers(rows, columns.REPEATS_AFTER)
    if (times == sorted_by).all() and not repeats_after.any():
        return rows
    starts = np.flatnonzero(series_starts(rows) | changes(sorted_by))
    stops = np.append(starts[1:], len(rows))
    has_repeats = np.logical_or.reduceat(repeats_after > 0, starts)
    times = times.copy()
    for near in map(slice, starts[has_repeats], stops[has_repeats]):
        instants = _instants(times[near], repeats_after[near])
        if instants is None or not _has_input_order(job):
            first = near.start + int(repeats_after[near].argmax())
            raise DataError(
                f"The {quoted(job.series.order)} at {where(rows, first)} occurs twice "
                f"in {job.schema.timezone}, where the clocks go back, and the order of "
                "the rows around that clock change does not tell which is meant. Put "
                "the rows, and the files, in the order in which they were recorded, or "
                "write the times with their offsets."
            )
        times[near] = instants
    return sorted_rows(_with_times(job, rows, times), columns.ORDER_KEY)


def clock_change_hint(job: Job, rows: pa.RecordBatch, row: int) -> str:
    """For a message about a time that a series has twice."""
    if job.schema.timezone is not None or not rows[columns.ORDER_IS_TIME][row].as_py():
        return ""
    return (
        "If these are local times at a clock change, give the schema their `timezone`, "
        "such as Europe/Berlin. "
    )


def _first_zipped_row(switches: np.ndarray) -> int | None:
    """The first row from which rows in time order keep switching between recordings."""
    rows = np.flatnonzero(switches)
    for count, steps in _ZIPPED:
        is_dense = rows[count - 1 :] - rows[: max(len(rows) - count + 1, 0)] < steps
        if is_dense.any():
            return int(rows[is_dense.argmax()])
    return None


def zipped_series(starts: np.ndarray, input_indices: np.ndarray) -> np.ndarray | None:
    """The rows, in input order, of a series whose stretches sorting has zipped together.

    The rows are sorted, and `starts` is a mask of the first of each series.

    A late row makes time turn around twice in the input, and shuffled rows do so all
    the time. Two recordings do it twice in all, but take turns many times once sorted.
    """
    if (starts[1:] | (input_indices[1:] > input_indices[:-1])).all():
        return None
    series = np.cumsum(starts) - 1
    in_input_order = order_of([pa.array(series), pa.array(input_indices)])
    rises = np.diff(in_input_order) > 0
    is_inner = ~starts[1:-1] & ~starts[2:]
    turns = in_input_order[1:-1][is_inner & (rises[1:] != rises[:-1])]
    if len(turns) > _SHUFFLED * is_inner.sum():
        return None
    input_ranks = np.empty(len(starts), np.int64)
    input_ranks[in_input_order] = np.arange(len(starts))
    # A switch is a step in time between two rows that were not neighbours in the input.
    switches = ~starts & (np.abs(np.diff(input_ranks, prepend=0)) > 1)
    switches[turns] = switches[np.minimum(turns + 1, len(starts) - 1)] = False

    # These are by series.
    turn_counts = np.bincount(series[turns], minlength=series[-1] + 1)
    steps, ups = np.bincount(series) - 1, np.bincount(series[1:], rises & ~starts[1:])
    goes_both_ways = np.minimum(ups, steps - ups) > _MOST_STEPS_BACK * steps
    turns_often = turn_counts >= _FEWEST_TURNS * (steps - 1)
    is_shuffled = (steps < _FEW_ROWS) & turns_often & goes_both_ways
    may_be_zipped = (np.bincount(series, switches) > turn_counts) & ~is_shuffled
    row = _first_zipped_row(switches & may_be_zipped[series])
    return None if row is None else in_input_order[series == series[row]]


def find_restart(rows: pa.RecordBatch, starts: np.ndarray) -> tuple[int, int] | None:
    """Of sorted rows, the two between which a clock restarts, if one does."""
    zipped = zipped_series(starts, rows[columns.INPUT_INDEX].to_numpy())
    if zipped is None:
        return None
    steps = np.diff(zipped)
    jump = int((steps * np.sign(np.median(steps))).argmin())  # The largest step back.
    return int(zipped[jump]), int(zipped[jump + 1])


def _refuses_restarts(job: Job) -> bool:
    is_sorted = job.series.order is not None
    return is_sorted and job.series.restarts is None and _has_input_order(job)


def _name_by_name(rows: pa.RecordBatch) -> pa.RecordBatch:
    """Sorted long form, with each name's rows together. Unused names are left out."""
    rows = columns.without_fields(rows).filter(~columns.is_stored(rows))
    rows = rows.filter(numbers(rows, columns.PIVOT_NAME) != columns.OTHER_NAME)
    return rows.take(np.argsort(numbers(rows, columns.PIVOT_NAME), kind="stable"))


def _restart_remedies(spec: SeriesSpec) -> str:
    """Only the keys that go with this `series` section."""
    new_run = "If the clock restarted, add `restarts: new_run` to `series`. "
    twice = "; if they are the same rows twice, `duplicates: first`"
    return (
        f"{'' if spec.combines_rows else new_run}To keep the recordings apart as series, "
        "name what tells them apart in `series.by`. If the rows do belong between each "
        f"other, as shuffled ones do, add `restarts: sort`{'' if spec.pivot else twice}."
    )


def refuse_restarts(job: Job, rows: pa.RecordBatch) -> None:
    """Raises DataError if sorted rows show a restart that the schema does not expect."""
    if not _refuses_restarts(job):
        return
    if job.series.pivot:
        # Long form may list one name after another, and so go over each time again.
        rows = _name_by_name(rows)
        starts = series_starts(rows) | changes(numbers(rows, columns.PIVOT_NAME))
    else:
        starts = series_starts(rows)
    if restart := find_restart(rows, starts):
        before, after = restart
        raise DataError(
            f"In one series, {quoted(job.series.order)} jumps back and goes over the same "
            f"range again:\n  {where(rows, before)}\n  {where(rows, after)}\n"
            "Sorting would zip two recordings together. "
            f"{clock_change_hint(job, rows, after)}{_restart_remedies(job.series)}"
        )


def refuse_falling_time(job: Job, rows: pa.RecordBatch) -> None:
    """With `restarts: new_run`, rows that are not oldest first would each be a run."""
    is_step = ~series_starts(rows)[1:]
    falls = np.flatnonzero(is_step & steps_back(rows))
    if len(falls) > max(_SHUFFLED * is_step.sum(), 2):
        raise DataError(
            "`restarts: new_run` needs the rows oldest first, but "
            f"{quoted(job.series.order)} falls in {len(falls):,} of {is_step.sum():,} "
            f"steps, first at {where(rows, falls[0] + 1)}. Put the rows in the order in "
            "which they were recorded or, if the clock never restarts, leave "
            "`restarts` out."
        )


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


def _largest_hole(
    job: Job, rows: pa.RecordBatch, run_bounds: np.ndarray
) -> LargestHole:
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


def halo_rows(job: Job, location: SegmentLocation) -> int:
    """With these, a restart or a hole is seen at a segment's edge as anywhere else."""
    if not (_refuses_restarts(job) or refuses_holes(job.series)):
        return 0
    return min(location.start - int(location.series_bounds[0]), _ROWS_TO_JUDGE)


def check_clock(job: Job, segment: SegmentRows) -> LargestHole:
    """Refuses a restart, and finds the largest hole, in a segment and its halo."""
    rows = segment.rows
    start, stop = segment.series_bounds[-2:].tolist()
    if stop > len(rows) and len(rows) - start < _ROWS_TO_JUDGE:
        # Too little of the last series is here. The next segment's halo has all that.
        rows = rows.slice(0, max(start, 0))
    if not len(rows):
        return LargestHole()
    if not job.series.combines_rows:  # Else that was done before they were combined.
        refuse_restarts(job, rows)
    if not refuses_holes(job.series):
        return LargestHole()
    return _largest_hole(job, rows, segment.run_bounds)
