"""Cuts rows that fit in memory into records, as one segment and without Beam."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from recordkit._engine.distributed_sort import sorted_rows
from recordkit._engine.report import Report
from recordkit._engine.streams import Rows
from recordkit._engine.task import Task
from recordkit._job.job import Forecast
from recordkit._stages.series import columns
from recordkit._stages.series.counts import series_counts
from recordkit._stages.series.cutting import Cutter
from recordkit._stages.series.forward_fill import carried
from recordkit._stages.series.future import (
    open_to_the_future,
    rows_to_series_end,
    without_unneeded_future,
)
from recordkit._stages.series.ordering import after_sort, sort_key
from recordkit._stages.series.placing import place_rows
from recordkit._stages.series.runs import Context, outline, stitch
from recordkit._stages.validate.stage import CheckedRows


def _rows_to_cut(
    task: Task, batches: Iterable[CheckedRows], forecast: Forecast | None
) -> pa.RecordBatch | None:
    """The rows, checked, sorted and with their values carried. None if none has a place."""
    job = task.job
    if forecast:
        task.row = open_to_the_future(job)
    placed = [place_rows(task, batch) for batch in batches]
    if not any(map(len, placed)):
        return None
    if job.series.order is None:
        rows = columns.one_batch(placed)
    else:
        rows = after_sort(task, sorted_rows(placed, sort_key(job)))
    if forecast is None:
        return carried(task, rows, 0)
    rows = without_unneeded_future(task, forecast, rows)
    return carried(task, rows, 0, rows_to_series_end(rows) <= job.series.horizon)


def _last_windows(task: Task, rows: pa.RecordBatch, context: Context) -> Iterator[Rows]:
    """The records of `keep: last`."""
    schema, report = task.job.schema, Report()
    assert schema.series is not None
    series = schema.series.model_copy(update={"keep": "last"})
    job = dataclasses.replace(
        task.job, schema=schema.model_copy(update={"series": series})
    )
    yield from Cutter(job, rows, context, report).batches()
    too_short = series_counts(task.report).short_series
    if unfinished := series_counts(report).short_series - too_short:
        task.report.warnings.append(
            f"In {unfinished:,} series, no window ends at the last row: too few rows "
            "follow the last gap or bad row. Their newest window is an earlier one."
        )


def _records(
    task: Task, rows: pa.RecordBatch, forecast: Forecast | None
) -> Iterator[Rows]:
    job = task.job
    (context,) = stitch(job, [outline(job, 0, rows)])
    is_cut = np.zeros(len(rows), bool)  # By the record's number.
    for records in Cutter(job, rows, context, task.report).batches():
        is_cut[records.numbers] = True
        yield records
    if forecast and forecast.keep is None and not job.series.keeps_last:
        for records in _last_windows(task, rows, context):
            yield records.take(np.flatnonzero(~is_cut[records.numbers]))


def cut_in_memory(task: Task, batches: Iterable[CheckedRows]) -> Iterator[Rows]:
    """Cuts checked rows into records, whose `numbers` give their order.

    They are those of a conversion, except for a forecast. There, rows of the future need
    only what a feature takes from them, and each series gets its last window, wherever
    the stride ends.
    """
    rows = _rows_to_cut(task, batches, task.job.forecast)
    if rows is not None:
        yield from _records(task, rows, task.job.forecast)
