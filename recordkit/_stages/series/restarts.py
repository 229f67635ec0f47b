"""Finds a clock that restarts, whose two recordings sorting would zip together.

Each row keeps its index in the input, so that this shows once a series' rows have met.
"""

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import changes
from recordkit._base.errors import DataError
from recordkit._base.wording import quoted
from recordkit._engine.distributed_sort import order_of
from recordkit._job.job import Job
from recordkit._schema.specs import SeriesSpec
from recordkit._stages.series import columns
from recordkit._stages.series.columns import numbers, where
from recordkit._stages.series.repeated_hours import clock_change_hint
from recordkit._stages.series.runs import series_starts, steps_back

_SHUFFLED = 0.4  # Time turns around at 2 in 3 shuffled rows, and hardly ever in a log.
# Each series of few rows is also judged alone. It is taken as shuffled if it turns at
# half the usual rate or more, and goes back more often than recordings of four rows do.
_FEW_ROWS, _FEWEST_TURNS, _MOST_STEPS_BACK = 32, 1 / 3, 0.25
# Recordings are zipped if so many of so many steps in time change between them: each
# step if their rates are equal, and fewer if one is up to ten times as fast.
_ZIPPED = ((3, 3), (8, 40))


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


def refuses_restarts(job: Job) -> bool:
    is_sorted = job.series.order is not None
    return is_sorted and job.series.restarts is None and job.has_input_order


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
    if not refuses_restarts(job):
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
