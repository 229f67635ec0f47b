"""Drafts the `series` section of a log, by the rules that `convert` holds it to."""

import numpy as np

from recordkit._base.arrays import changes
from recordkit._base.wording import quoted
from recordkit._infer.draft import Guess, as_role
from recordkit._infer.logs import Log, Times
from recordkit._stages.series.clocks import (
    advised_gap,
    as_gap,
    hole_limits,
    zipped_series,
)

_RARELY = 0.1  # The share of steps in which a clock that restarts may go back.
_CLOCK_CHANGE = "If these are local times at a clock change, add their `timezone`"


def _steps(times: Times) -> np.ndarray:
    """From each row to the next of its series."""
    return np.diff(times.values)[~changes(times.series)[1:]]


def _goes_over_a_range_twice(times: Times, in_time_order: np.ndarray) -> bool:
    """Whether sorting would zip stretches together. It may part rows of one time."""
    starts = changes(times.series)
    is_repeat = ~starts[1:] & (np.diff(times.values[in_time_order]) == 0)
    are_apart = is_repeat & (np.diff(in_time_order) > 1)
    is_shuffled = (_steps(times) < 0).sum() > max(_RARELY * len(starts), 1)
    if are_apart.sum() > 1 and not is_shuffled:
        return True
    return zipped_series(starts, in_time_order) is not None


def _add_gap(section: Guess, times: Times, *, is_time: bool) -> None:
    steps, series = _steps(times), times.series[~changes(times.series)]
    if not (steps > 0).any():
        return
    steps, series = steps[steps > 0], np.cumsum(changes(series[steps > 0])) - 1
    usual, limits = hole_limits(steps, series)
    if not (steps > limits[series]).any():
        return
    gap = as_gap(advised_gap(steps, series, usual, limits), is_time=is_time, digits=2)
    section.keys["gap"] = gap if is_time else float(gap) if "." in gap else int(gap)
    section.doubts.append(
        f"{quoted(section.keys['order'])} has holes, and no window spans a step over "
        f"`gap: {gap}`. To let windows span them, write `gap: none`."
    )


def _add_clock_keys(section: Guess, times: Times, *, is_time: bool) -> None:
    order = quoted(section.keys["order"])
    or_zone = f" {_CLOCK_CHANGE} instead." if is_time else ""
    in_time_order = np.lexsort((times.values, times.series))
    as_cut = Times(times.values[in_time_order], times.series)
    is_newest_first = (_steps(times) < 0).sum() > 2 * (_steps(times) > 0).sum()
    restarts = _goes_over_a_range_twice(times, in_time_order)

    if is_newest_first and (restarts or (_steps(as_cut) == 0).any()):
        # `restarts` and `duplicates: keep` both take input order for that of time.
        section.doubts.append(
            f"The rows are newest first, and {order} repeats, so sorting cannot put "
            f"them in order. Save them oldest first.{or_zone}"
        )
    else:
        if restarts:
            as_cut = times
            section.keys["restarts"] = "new_run"
            section.doubts.append(
                f"{order} steps back and goes over the same range again, so "
                f"`restarts: new_run` keeps the stretches apart.{or_zone} If they are "
                "the same rows twice, write `duplicates: first` instead."
            )
        if (_steps(as_cut) == 0).any():
            section.keys["duplicates"] = "keep"
            section.doubts.append(
                f"A series has the same {order} twice, and `duplicates: keep` takes "
                f"both rows, in input order.{or_zone} If they are different series, "
                "name what tells them apart in `series.by`."
            )
    _add_gap(section, as_cut, is_time=is_time)


def series_section(log: Log, window: int, *, is_time: bool) -> Guess:
    """`is_time` says whether the log's `order` is a timestamp."""
    section = Guess({"by": as_role(log.by)} if log.by else {})
    if log.order:
        section.keys["order"] = log.order
    if log.times and len(log.times.values) > 1:
        _add_clock_keys(section, log.times, is_time=is_time)
    section.keys["window"] = window
    return section
