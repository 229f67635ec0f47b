"""The last rows of a forecast's input, which are still to come.

They have their keys and perhaps what is planned, but not what is to be predicted. Only
`prepare` has such rows, and it has all rows in one segment.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import as_mask, byte_lengths, flat, is_text, with_columns
from recordkit._base.errors import DataError
from recordkit._base.wording import counted, listed
from recordkit._engine.task import Task
from recordkit._job.job import Forecast, Job
from recordkit._schema.computed import with_inputs
from recordkit._schema.specs import InputField, RowSpec
from recordkit._stages.series import columns
from recordkit._stages.series.columns import numbers
from recordkit._stages.series.forward_fill import forward_filled, may_lack_future
from recordkit._stages.series.runs import rows_to_series_end


def _window_fields(job: Job) -> dict[str, InputField]:
    """The fields that need no value in a row of the future."""
    keys = {*(job.series.by or ()), job.series.order}
    fields = job.series.fields.items()
    return {
        name: field
        for name, field in fields
        if may_lack_future(field) and name not in keys
    }


def row_with_blank_future(job: Job) -> RowSpec:
    """Lets any row lack a window's values: only sorting shows which are of the future."""
    assert job.forecast is not None
    blank = {
        name: job.row.fields[name].allowing_missing()
        for name in (*_window_fields(job), *job.forecast.not_in_future)
        if job.row.fields[name].default is None
    }
    return replace(job.row, fields={**job.row.fields, **blank})


def _is_measured(job: Job, name: str) -> bool:
    """Whether a field is, or is computed from, a column of the input that is no key."""
    keys = {*(job.series.by or ()), job.series.order}
    inputs = with_inputs([name], job.schema.fields)
    return any(job.row.fields[n].source is None for n in inputs if n not in keys)


def _blank_rows_at_end(
    rows: pa.RecordBatch, names: Sequence[str], last_rows: np.ndarray
) -> np.ndarray:
    """For each series, how many rows at its end have no value in any of some fields."""
    is_blank = numbers(rows, columns.IS_GOOD) & bool(names)
    for name in names:
        values = flat(rows[columns.field_column(name)])
        is_empty = as_mask(values.is_null())
        if is_text(values.type):
            is_empty = is_empty | (byte_lengths(values) == 0)
        is_blank &= is_empty.reshape(len(rows), -1).all(axis=1)
    latest_filled = np.maximum.accumulate(np.where(is_blank, -1, np.arange(len(rows))))
    lengths = np.diff(last_rows, prepend=-1)
    return np.minimum(last_rows - latest_filled[last_rows], lengths)


def _longest_hole(job: Job, names: Sequence[str]) -> float:
    """How many blank rows in a row `carry` and `default` fill, in all of some fields."""
    fields = [job.series.fields[name] for name in names]
    filled = (np.inf if f.default is not None else f.carry or 0 for f in fields)
    return min(filled, default=0)


def _series_name(job: Job, rows: pa.RecordBatch, row: int) -> str:
    keys = [rows[columns.by_column(name)][row].as_py() for name in job.series.by or ()]
    return ", ".join(keys) or str(columns.locate(rows, row)["file"])


def _refuse_known_horizons(
    job: Job,
    forecast: Forecast,
    rows: pa.RecordBatch,
    last_rows: np.ndarray,
    unlabelled: np.ndarray,
) -> None:
    """A series with no rows of the future would be "forecast" for rows of its past.

    `unlabelled` counts the rows at each series' end that have no label.
    """
    goes_on = unlabelled >= forecast.horizon
    is_behind = ~goes_on & goes_on.any()
    if job.series.order is not None:
        ends = numbers(rows, columns.ORDER)[last_rows]
        is_time = numbers(rows, columns.ORDER_IS_TIME).any()
        if goes_on.any():
            is_behind &= ends != ends[goes_on].max()
        elif is_time and forecast.label and forecast.keep == "last":
            # The future's rows may have a placeholder, such as 0, for the label.
            is_behind = ends < ends.max()
    if not is_behind.any():
        return
    names = [_series_name(job, rows, row) for row in last_rows[is_behind].tolist()]
    fields = job.series.fields.items()
    planned = [name for name, field in fields if field.over == "horizon"]
    raise DataError(
        f"{len(names):,} of {len(last_rows):,} series lack the "
        f"{counted(forecast.horizon, 'row')} of the future that {listed(planned)} must "
        f"come from, while others go on: {listed(names)}. Their forecast would be of "
        "rows that are already known. Add those rows, with the label blank, or leave "
        "these series out. For windows wherever they lie, give `keep='all'`."
    )


def _without_unneeded_future(
    job: Job, forecast: Forecast, rows: pa.RecordBatch
) -> pa.RecordBatch:
    """Sorted rows, without those of the future that no feature is taken from."""
    to_end = rows_to_series_end(rows)
    last_rows = np.flatnonzero(to_end == 1)
    lengths = np.diff(last_rows, prepend=-1)
    measured = [
        name
        for name, field in _window_fields(job).items()
        if _is_measured(job, name) and name != forecast.label
    ]
    unlabelled = _blank_rows_at_end(
        rows, [forecast.label] if forecast.label else measured, last_rows
    )
    if job.series.horizon and forecast.keep != "all":
        _refuse_known_horizons(job, forecast, rows, last_rows, unlabelled)

    if forecast.label and forecast.label_history:
        future, longest_hole = unlabelled, _longest_hole(job, forecast.label_history)
    else:  # Rows of the past need no label either.
        future = _blank_rows_at_end(rows, measured, last_rows)
        longest_hole = _longest_hole(job, measured)
    # A few blank rows that `carry` or `default` fills are a hole in the past instead.
    is_hole = (future <= longest_hole) & (future < forecast.horizon)
    is_hole &= not forecast.not_in_future
    unneeded = np.where(is_hole, 0, np.maximum(future - job.series.horizon, 0))
    # A series that is all blank keeps a row, so that it counts as one with no record.
    is_all_future = unneeded == lengths
    unneeded -= is_all_future
    is_good = numbers(rows, columns.IS_GOOD).copy()
    is_good[(last_rows - unneeded)[is_all_future]] = False
    rows = with_columns(rows, {columns.IS_GOOD: is_good})
    return rows.filter(to_end > np.repeat(unneeded, lengths))


def _only_series_with_future(
    task: Task, label: str, rows: pa.RecordBatch
) -> pa.RecordBatch:
    """A file of the future says which series are to be forecast."""
    last_rows = np.flatnonzero(rows_to_series_end(rows) == 1)
    goes_on = _blank_rows_at_end(rows, [label], last_rows) > 0
    if goes_on.all() or not goes_on.any():
        return rows
    names = [_series_name(task.job, rows, row) for row in last_rows[~goes_on].tolist()]
    task.report.warnings.append(
        f"{len(names):,} series of the history have no rows of the future, and so get no "
        f"forecast: {listed(names)}."
    )
    return rows.filter(np.repeat(goes_on, np.diff(last_rows, prepend=-1)))


def filled_for_forecast(
    task: Task, forecast: Forecast, rows: pa.RecordBatch
) -> pa.RecordBatch:
    """The forward fill of all sorted rows, in which the future needs fewer values."""
    if forecast.not_in_future and forecast.label:
        rows = _only_series_with_future(task, forecast.label, rows)
    rows = _without_unneeded_future(task.job, forecast, rows)
    is_future = rows_to_series_end(rows) <= task.job.series.horizon
    return forward_filled(task, rows, halo=0, is_future=is_future)
