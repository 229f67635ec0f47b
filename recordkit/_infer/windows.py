"""Drafts a log's `series` section, by the rules that `convert` holds it to, and its fields."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from recordkit._base.arrays import changes
from recordkit._base.wording import listed, quoted
from recordkit._infer.draft import Guess, as_role
from recordkit._infer.fields import (
    free_name,
    give_default,
    joined_field,
    numbered_runs,
    selector_of,
)
from recordkit._infer.logs import Log, Times
from recordkit._infer.values import Column
from recordkit._schema.columns import Header
from recordkit._schema.types.duration import MICROSECONDS
from recordkit._stages.series.holes import advised_gap, as_gap, hole_limits
from recordkit._stages.series.restarts import zipped_series

_USUAL_WINDOW = 128
_REGULAR = 0.99  # The share of a running number's steps that are 1.
_RARELY = 0.1  # The share of steps in which a clock that restarts may go back.
_CLOCK_CHANGE = "If these are local times at a clock change, add their `timezone`"
_EVEN = 0.7  # The share of steps that must be the usual one, to a hundredth.
_CLOCK_BINS = [
    *((count, unit) for unit in ("s", "min") for count in (1, 2, 5, 10, 15, 30)),
    *((count, "h") for count in (1, 2, 3, 6, 12, 24)),
]
# Months and years are uneven, and need no bins.
_SHORTEST_MONTH = 28 * MICROSECONDS["d"]


def usual_window(log: Log) -> int:
    """A power of two that fits several times into most series."""
    return min(2 ** int(math.log2(max(log.usual_rows // 4, 2))), _USUAL_WINDOW)


def _step_key(size: float, times: Times, digits: int) -> int | float | str:
    """A step as `gap` and `every` take it."""
    text = as_gap(size, is_time=times.is_time, digits=digits)
    if times.is_time:
        return text
    return float(text) if "." in text else int(text)


def _goes_over_a_range_twice(times: Times, in_time_order: np.ndarray) -> bool:
    """Whether sorting would zip stretches together. It may part rows of one time."""
    starts = changes(times.series)
    is_repeat = ~starts[1:] & (np.diff(times.values[in_time_order]) == 0)
    are_apart = is_repeat & (np.diff(in_time_order) > 1)
    is_shuffled = (times.steps < 0).sum() > max(_RARELY * len(starts), 1)
    if are_apart.sum() > 1 and not is_shuffled:
        return True
    return zipped_series(starts, in_time_order) is not None


def _add_gap(section: Guess, times: Times) -> None:
    steps, series = times.steps, times.series[~changes(times.series)]
    if not (steps > 0).any():
        return
    steps, series = steps[steps > 0], np.cumsum(changes(series[steps > 0])) - 1
    usual, limits = hole_limits(steps, series)
    if not (steps > limits[series]).any():
        return
    gap = _step_key(advised_gap(steps, series, usual, limits), times, digits=2)
    section.keys["gap"] = gap
    section.doubts.append(
        f"{quoted(section.keys['order'])} has holes, and no window spans a step over "
        f"`gap: {gap}`. To let windows span them, write `gap: none`."
    )


def _add_clock_keys(section: Guess, times: Times) -> None:
    order = quoted(section.keys["order"])
    or_zone = f" {_CLOCK_CHANGE} instead." if times.is_time else ""
    in_time_order = np.lexsort((times.values, times.series))
    as_cut = times.take(in_time_order)
    is_newest_first = (times.steps < 0).sum() > 2 * (times.steps > 0).sum()
    restarts = _goes_over_a_range_twice(times, in_time_order)

    if is_newest_first and (restarts or (as_cut.steps == 0).any()):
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
        if (as_cut.steps == 0).any():
            section.keys["duplicates"] = "keep"
            section.doubts.append(
                f"A series has the same {order} twice, and `duplicates: keep` takes "
                f"both rows, in input order.{or_zone} If they are different series, "
                "name what tells them apart in `series.by`."
            )
    _add_gap(section, as_cut)


def _bin_size(times: Times) -> int | float | str | None:
    """A round `every` near the usual step, if the steps are uneven."""
    steps = times.take(np.lexsort((times.values, times.series))).steps
    if not len(steps := steps[steps > 0]):
        return None
    usual = float(np.median(steps))
    is_even = np.isclose(steps, usual, rtol=0.01, atol=0).mean() >= _EVEN
    if is_even or (times.is_time and usual >= _SHORTEST_MONTH):
        return None
    if times.is_time and MICROSECONDS["s"] < usual <= MICROSECONDS["d"]:
        sizes = [count * MICROSECONDS[unit] for count, unit in _CLOCK_BINS]
        usual = next(size for size in sizes if size >= 0.9 * usual)
        return _step_key(usual, times, digits=2)
    return _step_key(0.9 * usual, times, digits=1)


def series_section(log: Log, window: int) -> Guess:
    section = Guess({"by": as_role(log.by)} if log.by else {})
    if log.order:
        section.keys["order"] = log.order
    times = log.times if log.times and len(log.times.values) > 1 else None
    every = _bin_size(times) if times else None
    if log.pivot:
        names, values = log.pivot
        section.keys["pivot"] = {"names": names, "values": values}
        section.doubts.append(
            f"Each row has one {quoted(values)}, so `pivot` makes a column of each "
            f"{quoted(names)}. If those are series, name it in `by` instead."
        )
    if log.pivot and every:
        section.keys["every"] = every
        section.doubts.append(
            f"The steps are uneven, so `every: {every}` takes the mean of each such bin."
        )
    elif log.pivot and times:
        distinct = np.unique(np.rec.fromarrays([times.series, times.values]))
        _add_gap(section, Times(distinct["f1"], distinct["f0"], times.is_time))
    elif times:
        _add_clock_keys(section, times)
        if every:
            section.doubts.append(
                f"The steps of {quoted(log.order)} are uneven, so windows differ in how "
                f"long they last. To resample, add `every: {every}` to `series`, and "
                "`carry: 1` to the fields, for bins with no row."
            )
    section.keys["window"] = window
    return section


def _pivoted(names: Column, values: Column, window: int, series: int) -> Guess:
    """One channel for each name, but those that a series has only once."""
    counts = {
        each["values"].decode(errors="replace"): each["counts"]
        for each in names.values.drop_null().cast("binary").value_counts().to_pylist()
        if each["values"]
    }
    once = [name for name in counts if math.isclose(counts[name], series, rel_tol=0.05)]
    recurring = sorted(counts.keys() - once) or sorted(counts)
    field = _with_keys(values, shape=[window, len(recurring)], columns=recurring)
    field.keys["default"] = ".nan"
    if values.is_whole:
        field.keys["type"] = "float64"
    if len(recurring) < len(counts):
        field.doubts.append(f"it lacks {listed(once)}, which occur about once a series")
    return field


def _channels(
    columns: Mapping[str, Column], names: list[str], window: int
) -> Guess | None:
    """One field for the columns of numbers, if one type holds them all."""
    guess = joined_field([columns[name] for name in names]) if len(names) > 1 else None
    if guess:
        is_a_run = numbered_runs({name: columns[name] for name in names}) == [names]
        selector = selector_of(names, Header(list(columns))) if is_a_run else names
        guess.keys |= {"shape": [window, len(names)], "columns": selector}
    return guess


def _with_keys(column: Column, **keys: object) -> Column:
    """A copy, since the schema without windows needs the column as it is."""
    notes, doubts = list(column.notes), list(column.doubts)
    return replace(column, keys=column.keys | keys, notes=notes, doubts=doubts)


def _other_field(column: Column, window: int) -> Column:
    """Numbers give a value for each row, and anything else the last row's."""
    shape = column.keys.get("shape", [])
    if None in shape or not (column.is_number or column.type.is_discrete):
        field = _with_keys(column, take="last")
    else:
        field = _with_keys(column, shape=[window, *shape])
    give_default([column], field)
    return field


def _counts_rows(column: Column) -> bool:
    """Whether a column is a logger's running number, which is no reading."""
    if not column.is_whole or not column.is_scalar or column.missing:
        return False
    steps = np.diff(column.values.to_numpy())
    return len(steps) > 0 and bool((steps == 1).mean() >= _REGULAR)


def window_fields(
    log: Log, with_role: Mapping[str, Column], labels: Sequence[str], window: int
) -> tuple[dict[str, Guess], list[str]]:
    """The fields of a schema that cuts the log into windows, and its `features`."""
    columns = {**log.columns, **with_role}
    roles = {*log.by, log.order, *with_role}
    fields: dict[str, Guess] = {}
    if log.pivot and log.times:
        names, values = (columns[name] for name in log.pivot)
        series = int(changes(log.times.series).sum())
        fields[free_name("signal", columns)] = _pivoted(names, values, window, series)
        columns = {name: column for name, column in columns.items() if name in roles}
    numbers = [
        name
        for name, column in columns.items()
        if name not in roles and column.is_number and column.is_scalar
    ]
    if readings := [name for name in numbers if not _counts_rows(columns[name])]:
        roles |= set(numbers) - set(readings)
        numbers = readings
    if channels := _channels(columns, numbers, window):
        fields[free_name("signal", columns)] = channels
    for name, column in columns.items():
        if name in log.by:
            fields[name] = _with_keys(column)
        elif name in labels and "classes" in column.keys:
            fields[name] = _with_keys(column, take="commonest")
        elif name in roles:
            fields[name] = _with_keys(column, take="last")
        elif not (channels and name in numbers):
            fields[name] = _other_field(column, window)
    features = [name for name in fields if name not in roles]
    in_windows = [name for name in features if "take" not in fields[name].keys]
    return fields, in_windows or features
