"""Fills missing values from earlier rows, and finds the rows that stay without one.

Such a row is bad, and no record has it. Later rows may still carry across it: in a log
whose sensors take turns, no row would be whole otherwise.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import as_mask, flat
from recordkit._base.wording import counted
from recordkit._engine.report import Reject
from recordkit._engine.task import Task
from recordkit._job.job import Job
from recordkit._schema.field import selects_many
from recordkit._schema.specs import InputField
from recordkit._stages.series import columns
from recordkit._stages.series.counts import tally_of
from recordkit._stages.series.runs import Context, run_starts, series_starts
from recordkit._stages.validate.stage import reject_rows
from recordkit._stages.validate.values import NO_VALUE


def carry_reach(job: Job, context: Context | None = None) -> int:
    """How many rows back a value may come from. It is the same for every segment."""
    return max(field.carry or 0 for field in job.series.fields.values())


def may_wait(field: InputField) -> bool:
    """Whether a field needs no value in rows that are still to come."""
    is_read = field.take != "remaining"
    return is_read and field.over == "window" and not field.is_variable


@dataclass(frozen=True)
class _Filled:
    """One field after carrying. The masks have a column for each value of a row."""

    field: InputField
    column: pa.Array
    is_carried: np.ndarray
    is_missing: np.ndarray


def _fill(column: pa.Array, field: InputField, run_start: np.ndarray) -> _Filled:
    values = flat(column)
    is_missing = as_mask(values.is_null()).reshape(len(column), -1)
    row = np.arange(len(column))[:, None]
    last_real = np.maximum.accumulate(np.where(is_missing, -1, row), axis=0)
    earliest = np.maximum(run_start[:, None], row - (field.carry or 0))
    is_carried = is_missing & (last_real >= earliest)
    source = np.where(is_carried, last_real, row) * field.size + np.arange(field.size)
    values = values.take(source.ravel())
    if field.shape:
        values = pa.FixedSizeListArray.from_arrays(values, field.size)
    return _Filled(field, values, is_carried, is_missing & ~is_carried)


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
    rows: pa.RecordBatch, lacking: Mapping[int, str], filled: Mapping[str, _Filled]
) -> Iterator[Reject]:
    for row, name in sorted(lacking.items()):
        field, channel = filled[name].field, int(filled[name].is_missing[row].argmax())
        yield {
            **columns.locate(rows, row),
            "column": _column_name(name, field, channel),
            "value": None,
            "reason": _reason(field),
        }


def carried(
    task: Task, rows: pa.RecordBatch, borrowed: int, is_future: np.ndarray | None = None
) -> pa.RecordBatch:
    """The rows after the `borrowed` ones, with their values carried.

    In rows that `is_future` marks, only the fields over the horizon need a value. Then
    the other fields are judged here too, whether or not they have `carry`.
    """
    starts = run_starts(task.job, rows, series_starts(rows), for_carry=True)
    run_start = np.flatnonzero(starts)[np.cumsum(starts) - 1]
    filled = {
        name: _fill(rows[columns.field_column(name)], field, run_start)
        for name, field in task.job.series.fields.items()
        if field.carry or (is_future is not None and may_wait(field))
    }
    is_good = columns.numbers(rows, columns.GOOD).copy()
    is_good[:borrowed] = False
    is_new = ~columns.is_stored(rows)  # The others have been counted before.
    lacking: dict[int, str] = {}  # For each row that becomes bad, the first such field.
    for name, own in filled.items():
        if own.field.default is not None:
            continue
        lacks = is_good & own.is_missing.any(axis=1)
        if is_future is not None and may_wait(own.field):
            lacks &= ~is_future
        lacking |= dict.fromkeys(np.flatnonzero(lacks & is_new).tolist(), name)
        is_good &= ~lacks
    if lacking:
        task.report.accepted -= len(lacking)  # Check had let them pass.
        reject_rows(task, len(lacking), _rejects(rows, lacking, filled))

    changed = {columns.GOOD: pa.array(is_good)}
    for name, own in filled.items():
        changed[columns.field_column(name)] = own.column
        tally_of(task.report).carried[name] += int(
            own.is_carried[is_good & is_new].sum()
        )
    if task.job.series.may_continue:  # A tail must tell how old each value is.
        changed |= columns.copies_before_carry(rows, changed)
    return columns.with_columns(rows, changed).slice(borrowed)
