"""`carry`: fills missing values from earlier rows, as pandas' `ffill(limit=...)` does.

A row that is left without a value is bad, and no record has it. Later rows may still be
filled across it: in a log whose sensors take turns, no row would be whole otherwise.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import as_mask, flat, with_columns
from recordkit._base.wording import counted
from recordkit._engine.report import Reject
from recordkit._engine.task import Task
from recordkit._job.job import Job
from recordkit._schema.field import selects_many
from recordkit._schema.specs import InputField
from recordkit._stages.series import columns
from recordkit._stages.series.aggregations import shaped
from recordkit._stages.series.counts import series_report
from recordkit._stages.series.runs import run_starts, series_starts
from recordkit._stages.validate.stage import reject_rows
from recordkit._stages.validate.values import NO_VALUE


def longest_carry(job: Job) -> int:
    """How many rows back a value may come from."""
    return max(field.carry or 0 for field in job.series.fields.values())


def may_lack_future(field: InputField) -> bool:
    """Whether a field needs no value in rows that are still to come."""
    is_read = field.take != "remaining"
    return is_read and field.over == "window" and not field.is_variable


@dataclass(frozen=True)
class _FilledField:
    """One field after filling. The masks have a column for each value of a row."""

    field: InputField
    column: pa.Array
    is_filled: np.ndarray
    is_missing: np.ndarray


def _fill(column: pa.Array, field: InputField, run_start: np.ndarray) -> _FilledField:
    """`run_start` has the first row of each row's run."""
    values = flat(column)
    is_null = as_mask(values.is_null()).reshape(len(column), -1)
    if not (field.carry and values.null_count):
        return _FilledField(field, column, np.zeros_like(is_null), is_null)
    row = np.arange(len(column))[:, None]
    last_valid = np.maximum.accumulate(np.where(is_null, -1, row), axis=0)
    earliest = np.maximum(run_start[:, None], row - field.carry)
    is_filled = is_null & (last_valid >= earliest)
    source = np.where(is_filled, last_valid, row) * field.size + np.arange(field.size)
    column = shaped(values.take(source.ravel()), field)
    return _FilledField(field, column, is_filled, is_null & ~is_filled)


def _column_name(name: str, field: InputField, channel: int) -> str:
    selectors = field.columns or (name,)
    if len(selectors) == field.size and not any(map(selects_many, selectors)):
        return selectors[channel]
    return ", ".join(selectors)


def _reason(field: InputField) -> str:
    if not field.carry:
        return str(NO_VALUE)
    return (
        f"is missing, and its run has none to carry from the "
        f"{counted(field.carry, 'row')} before. Raise `carry`, or give the field a "
        "`default`"
    )


def _rejects(
    rows: pa.RecordBatch, lacking: Mapping[int, str], filled: Mapping[str, _FilledField]
) -> Iterator[Reject]:
    for row, name in sorted(lacking.items()):
        field, channel = filled[name].field, int(filled[name].is_missing[row].argmax())
        yield {
            **columns.locate(rows, row),
            "column": _column_name(name, field, channel),
            "value": None,
            "reason": _reason(field),
        }


def forward_filled(
    task: Task, rows: pa.RecordBatch, halo: int, is_future: np.ndarray | None = None
) -> pa.RecordBatch:
    """The rows after the first `halo` ones, filled. Those that lack a value are rejected.

    With `every` or `pivot`, they are only counted.

    For a forecast, Validate has let missing values pass, so every field is judged here.
    The rows in the mask `is_future` then need values only for fields over the horizon.
    """
    starts = run_starts(task.job, rows, series_starts(rows), for_fill=True)
    run_start = np.flatnonzero(starts)[np.cumsum(starts) - 1]
    filled = {
        name: _fill(rows[columns.field_column(name)], field, run_start)
        for name, field in task.job.series.fields.items()
        if field.carry
        or (is_future is not None and may_lack_future(field))
        or (field.combine and field.take != "remaining" and field.default is None)
    }
    is_good = columns.numbers(rows, columns.IS_GOOD).copy()
    is_good[:halo] = False  # Another segment counts them.
    is_new = ~columns.is_stored(rows)  # An earlier conversion has counted the others.
    lacking: dict[int, str] = {}  # For each row that becomes bad, the first such field.
    for name, result in filled.items():
        if result.field.default is not None or not result.is_missing.any():
            continue
        lacks = is_good & result.is_missing.any(axis=1)
        if is_future is not None and may_lack_future(result.field):
            lacks &= ~is_future
        lacking |= dict.fromkeys(np.flatnonzero(lacks & is_new).tolist(), name)
        is_good &= ~lacks
    if task.job.series.combines_rows:  # No row of the input is at fault.
        series_report(task.report).sums["incomplete_bins"] += len(lacking)
    elif lacking:
        task.report.accepted -= len(lacking)  # Validate had let them pass.
        reject_rows(task, len(lacking), _rejects(rows, lacking, filled))

    changed = {columns.IS_GOOD: pa.array(is_good)}
    carried = series_report(task.report).carried
    for name, result in filled.items():
        if result.field.carry:
            changed[columns.field_column(name)] = result.column
            carried[name] += int(result.is_filled[is_good & is_new].sum())
    if task.job.series.may_continue:  # A tail must tell how old each value is.
        changed |= columns.unfilled_copies(rows, changed)
    return with_columns(rows, changed).slice(halo)
