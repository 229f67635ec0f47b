"""Tells apart the two hours that local time has in autumn, when the clocks go back.

Sorting would zip them together. Each row keeps its index in the input, so that they can
be told apart once the rows around the change have met.
"""

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import as_mask, changes, with_columns
from recordkit._base.errors import DataError
from recordkit._base.wording import quoted
from recordkit._engine.distributed_sort import sorted_rows
from recordkit._job.hidden_fields import SPLIT_FROM, clock_fields, field_for
from recordkit._job.job import Job
from recordkit._job.order_key import OrderKeys, read_cuts
from recordkit._schema.types.duration import MICROSECONDS
from recordkit._schema.types.zones import local_times
from recordkit._stages.series import columns
from recordkit._stages.series.columns import numbers, where
from recordkit._stages.series.runs import series_starts

_DAY = MICROSECONDS["d"]
# The repeated hour, and an hourly log's next row.
_NEAR_A_CHANGE = 2 * MICROSECONDS["h"]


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
        if instants is None or not job.has_input_order:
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
