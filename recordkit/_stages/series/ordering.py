"""Puts the rows of each series in order, for a pipeline and in memory alike."""

import pyarrow as pa

from recordkit._stages.hidden_fields import clock_fields
from recordkit._stages.job import Job
from recordkit._stages.series import clock, columns
from recordkit._stages.series.duplicates import without_duplicates
from recordkit._stages.series.seams import check_seams
from recordkit._stages.sorting import Key
from recordkit._stages.task import Task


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
        clock.refuse_falling_time(job, rows)
    if clock_fields(job.schema):
        rows = clock.with_repeated_hours_apart(
            job, columns.unpacked(rows), has_input_order=has_input_order
        )
    check_seams(job, rows)
    # Exports that overlap are no restart, if the schema says which rows to keep.
    drops_duplicates = spec.duplicates in ("first", "last")
    if drops_duplicates:
        rows = without_duplicates(task, rows)
    if spec.restarts is None and has_input_order:
        clock.refuse_restarts(job, columns.unpacked(columns.without_fields(rows)))
    return rows if drops_duplicates else without_duplicates(task, rows)
