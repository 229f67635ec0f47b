"""Rows of one series that have the same position."""

import numpy as np
import pyarrow as pa

from recordkit._base.errors import DataError
from recordkit._base.wording import quoted
from recordkit._stages.job import Job
from recordkit._stages.series import columns
from recordkit._stages.series.clock import clock_change_hint
from recordkit._stages.series.columns import numbers, where
from recordkit._stages.series.counts import tally_of
from recordkit._stages.task import Task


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
