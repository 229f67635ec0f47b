"""Puts the rows of each series in order, for a pipeline and in memory alike.

Sorting by time would zip two stretches together wherever the clock steps back: when a
logger restarts, and in the hour that local time repeats in autumn. Each row keeps its
number in the input, so that both can be seen once a series' rows have met.
"""

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import changes
from recordkit._base.errors import DataError
from recordkit._base.wording import quoted
from recordkit._engine.distributed_sort import Key, order_of, sorted_rows
from recordkit._engine.task import Task
from recordkit._job.job import SPLIT_FROM, Job, clock_fields, field_for
from recordkit._job.order_key import OrderKeys, read_cuts
from recordkit._schema.series import MICROSECONDS
from recordkit._schema.types.zones import local_times
from recordkit._stages.series import columns
from recordkit._stages.series.columns import numbers, where
from recordkit._stages.series.counts import tally_of
from recordkit._stages.series.runs import series_starts, steps_back
from recordkit._stages.series.seams import check_seams

_HOUR, _DAY = MICROSECONDS["h"], MICROSECONDS["d"]
_NEAR_A_CHANGE = 2 * _HOUR  # The repeated hour, and its neighbours in an hourly log.
_SHUFFLED = 0.4  # Time turns around at 2 in 3 shuffled rows, and hardly ever in a log.
# Recordings are zipped if so many of so many steps in time change between them: each
# step if their rates are alike, and fewer if one is up to ten times as fast.
_ZIPPED = ((3, 3), (8, 40))


def _clock_changes(times: np.ndarray, timezone: str) -> np.ndarray:
    """When the clocks go back, on the days of these times and the days next to them."""
    days = pa.array(times // _DAY).unique().to_numpy()
    starts = np.unique(np.concatenate([days - 1, days, days + 1])) * _DAY
    lengths = local_times(starts + _DAY, timezone) - local_times(starts, timezone)
    minutes = starts[lengths < _DAY, None] + np.arange(0, _DAY + 1, MICROSECONDS["min"])
    shown = local_times(minutes.ravel(), timezone).reshape(minutes.shape)
    return minutes[:, 1:][np.diff(shown) <= 0]


def sort_times(positions: OrderKeys, timezone: str) -> np.ndarray:
    """The times, with those near a change of the clocks made equal.

    Such rows then meet in one bucket, and are in input order there.
    """
    times = positions.whole
    moments = _clock_changes(times[positions.is_time], timezone)
    if not len(moments):
        return times
    next_change = np.searchsorted(moments, times - _NEAR_A_CHANGE)
    moment = moments[np.minimum(next_change, len(moments) - 1)]
    return np.where(np.abs(times - moment) <= _NEAR_A_CHANGE, moment, times)


def _as_rising(times: np.ndarray, repeats_after: np.ndarray) -> np.ndarray | None:
    """The instants of rows around a repeated hour, if they can be in order of time."""
    repeated = np.flatnonzero(repeats_after)
    steps = np.diff(times[repeated])
    steps_back = np.flatnonzero(steps < 0 if (steps < 0).any() else steps == 0)
    if len(steps_back) > 1:
        return None
    if len(steps_back):
        first_late = repeated[steps_back[0] + 1]
    else:  # The hour is there once. It is the second if the log begins in it.
        begins_here = repeated[0] == 0 and len(repeated) < len(times)
        first_late = 0 if begins_here else len(times)
    instants = times + repeats_after * (np.arange(len(times)) >= first_late)
    return instants if (np.diff(instants) >= 0).all() else None


def _instants(times: np.ndarray, repeats_after: np.ndarray) -> np.ndarray | None:
    """The same for rows that may run forwards or backwards. None if it is unclear."""
    forwards = _as_rising(times, repeats_after)
    backwards = _as_rising(times[::-1], repeats_after[::-1])
    if backwards is None:
        return forwards
    agree = forwards is None or (forwards == backwards[::-1]).all()
    return backwards[::-1] if agree else None


def _with_shifted_times(
    job: Job, rows: pa.RecordBatch, shifts: np.ndarray
) -> pa.RecordBatch:
    """Moves the rows' positions, and all else that was read from the same column."""
    times, names = numbers(rows, columns.WHOLE) + shifts, clock_fields(job.schema)
    changed = {columns.WHOLE: pa.array(times)}
    for name in names & job.series.fields.keys():
        column = rows[columns.field_column(name)]
        is_null = column.is_null().to_numpy(zero_copy_only=False)
        changed[columns.field_column(name)] = pa.array(times, mask=is_null)
    if job.options.split_from and job.options.split_by in names:
        field = job.row.fields[field_for(job.row, job.options.split_by, SPLIT_FROM)]
        cuts = read_cuts(job.options, field)
        codes = np.sum([times >= cut.whole for cut in cuts], axis=0)
        changed[columns.SPLIT] = columns.dictionary(job.options.split_names, codes)
    return columns.with_columns(rows, changed)


def with_repeated_hours_apart(
    job: Job, rows: pa.RecordBatch, *, has_input_order: bool
) -> pa.RecordBatch:
    """Gives each local time that occurs twice its instant, and finishes the sort."""
    times, sorted_by = numbers(rows, columns.WHOLE), numbers(rows, columns.SORT_TIME)
    repeats_after = numbers(rows, columns.REPEATS_AFTER)
    if (times == sorted_by).all() and not repeats_after.any():
        return rows
    starts = np.flatnonzero(series_starts(rows) | changes(sorted_by))
    stops = np.append(starts[1:], len(rows))
    has_repeats = np.logical_or.reduceat(repeats_after > 0, starts)
    shifts = np.zeros(len(rows), np.int64)
    for near in map(slice, starts[has_repeats], stops[has_repeats]):
        instants = _instants(times[near], repeats_after[near])
        if instants is None or not has_input_order:
            first = near.start + int(repeats_after[near].argmax())
            raise DataError(
                f"The {quoted(job.series.order)} at {where(rows, first)} occurs twice "
                f"in {job.schema.timezone}, where the clocks go back, and the order of "
                "the rows around that clock change does not tell which is meant. Put "
                "the rows, and the files, in the order in which they were recorded, or "
                "write the times with their offsets."
            )
        shifts[near] = instants - times[near]
    return sorted_rows([_with_shifted_times(job, rows, shifts)], columns.POSITION)


def clock_change_hint(job: Job, rows: pa.RecordBatch, row: int) -> str:
    """For a message about a time that a series has twice."""
    if job.schema.timezone is not None or not rows[columns.IS_TIME][row].as_py():
        return ""
    return (
        "If these are local times at a clock change, give the schema their `timezone`, "
        "such as Europe/Berlin. "
    )


def _zipped_row(switches: np.ndarray) -> int | None:
    """The first row from which rows in time order keep switching between recordings."""
    at = np.flatnonzero(switches)
    for count, steps in _ZIPPED:
        is_dense = at[count - 1 :] - at[: max(len(at) - count + 1, 0)] < steps
        if is_dense.any():
            return int(at[is_dense.argmax()])
    return None


def _restart(job: Job, rows: pa.RecordBatch, in_input_order: np.ndarray) -> DataError:
    """`in_input_order` are the rows of one series."""
    steps = np.diff(in_input_order)
    at = int((steps * np.sign(np.median(steps))).argmin())
    before, after = in_input_order[at : at + 2].tolist()
    return DataError(
        f"In one series, {quoted(job.series.order)} jumps back and goes over the same "
        f"range again:\n  {where(rows, before)}\n  {where(rows, after)}\n"
        f"Sorting would zip two recordings together. {clock_change_hint(job, rows, after)}"
        "If the clock restarted, add `restarts: new_run` to `series`. If these are "
        "different series, name what tells them apart in `series.by`. If the rows do "
        "belong between each other, add `restarts: sort`; if they are the same rows "
        "twice, `duplicates: first`."
    )


def zipped_series(starts: np.ndarray, input_numbers: np.ndarray) -> np.ndarray | None:
    """The rows, in input order, of a series whose stretches sorting has zipped together.

    The rows are sorted, and `starts` marks the first of each series.

    A late row makes time turn around twice in the input, and shuffled rows do so all
    the time. Two recordings do it twice in all, but take turns many times once sorted.
    """
    if (starts[1:] | (np.diff(input_numbers) > 0)).all():
        return None
    series = np.cumsum(starts) - 1
    in_input_order = order_of([pa.array(series), pa.array(input_numbers)])
    rises = np.diff(in_input_order) > 0
    is_inner = ~starts[1:-1] & ~starts[2:]
    turns = in_input_order[1:-1][is_inner & (rises[1:] != rises[:-1])]
    if len(turns) > _SHUFFLED * is_inner.sum():
        return None
    input_ranks = np.empty(len(starts), np.int64)
    input_ranks[in_input_order] = np.arange(len(starts))
    switches = ~starts & (np.abs(np.diff(input_ranks, prepend=0)) > 1)
    switches[turns] = switches[np.minimum(turns + 1, len(starts) - 1)] = False
    turn_counts = np.bincount(series[turns], minlength=series[-1] + 1)
    switches &= (np.bincount(series, switches) > turn_counts)[series]
    row = _zipped_row(switches)
    return None if row is None else in_input_order[series == series[row]]


def refuse_restarts(job: Job, rows: pa.RecordBatch) -> None:
    zipped = zipped_series(series_starts(rows), numbers(rows, columns.NUMBER))
    if zipped is not None:
        raise _restart(job, rows, zipped)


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


def _refusal(job: Job, rows: pa.RecordBatch, one: int, other: int) -> DataError:
    return DataError(
        f"Two rows of one series have the same {quoted(job.series.order)}:\n"
        f"  {where(rows, one)}\n  {where(rows, other)}\n"
        f"{clock_change_hint(job, rows, one)}"
        "If they belong to different series, name what tells them apart in "
        "`series.by`. Otherwise set `series.duplicates` to first, last or keep."
    )


def without_duplicates(task: Task, rows: pa.RecordBatch) -> pa.RecordBatch:
    """Leaves one of the good rows that follow each other with the same position."""
    spec = task.job.series
    if spec.duplicates == "keep":
        return rows
    good = np.flatnonzero(numbers(rows, columns.GOOD))
    keys = rows.select(columns.POSITION)
    if len(good) < len(rows):
        keys = keys.take(good)
    equals_next = np.ones(max(len(good) - 1, 0), bool)
    for name in columns.POSITION:
        values = numbers(keys, name)
        equals_next &= values[1:] == values[:-1]
    if not equals_next.any():
        return rows
    earlier, later = good[:-1][equals_next], good[1:][equals_next]
    if spec.duplicates is None:
        raise _refusal(task.job, rows, int(earlier[0]), int(later[0]))
    tally_of(task.report).sums["duplicates"] += len(later)
    is_kept = np.ones(len(rows), bool)
    is_kept[later if spec.duplicates == "first" else earlier] = False
    return rows.filter(is_kept)


def sort_key(job: Job) -> Key:
    series = (columns.SERIES, columns.SERIES_AGAIN)
    if job.series.restarts == "new_run":
        return (*series, columns.NUMBER)
    if clock_fields(job.schema):
        return (*series, columns.SORT_TIME, columns.FRACTION)
    return columns.POSITION


def needs_whole_keys(job: Job) -> bool:
    """Whether rows of equal sort key must meet in one bucket."""
    return job.series.duplicates != "keep" or bool(clock_fields(job.schema))


def before_sort(task: Task, rows: pa.RecordBatch) -> pa.RecordBatch:
    """All duplicates of a row share a bucket, so a long streak is thinned out early."""
    may_repeat = columns.REPEATS_AFTER in rows.schema.names
    if may_repeat and columns.numbers(rows, columns.REPEATS_AFTER).any():
        return rows
    return without_duplicates(task, rows)


def after_sort(
    task: Task, rows: pa.RecordBatch, *, has_input_order: bool = True
) -> pa.RecordBatch:
    """From rows that are sorted by `sort_key`, those that are cut into windows."""
    job, spec = task.job, task.job.series
    if spec.restarts == "new_run":
        refuse_falling_time(job, rows)
    if clock_fields(job.schema):
        rows = with_repeated_hours_apart(
            job, columns.unpacked(rows), has_input_order=has_input_order
        )
    check_seams(job, rows)
    # Exports that overlap are no restart, if the schema says which rows to keep.
    drops_duplicates = spec.duplicates in ("first", "last")
    if drops_duplicates:
        rows = without_duplicates(task, rows)
    if spec.restarts is None and has_input_order:
        refuse_restarts(job, columns.unpacked(columns.without_fields(rows)))
    return rows if drops_duplicates else without_duplicates(task, rows)
