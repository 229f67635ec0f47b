"""Derive: computes fields, and marks the rows that `where` leaves out.

The computed values join the raw rows as one more input. So Validate checks them as it
checks any cell, and passes over whatever is wrong in a row that is left out.
"""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask, flat, is_list, with_items, with_nulls
from recordkit._base.errors import DataError, Reason
from recordkit._base.wording import quoted
from recordkit._engine.stage import Stage
from recordkit._engine.streams import RawRows, Rows
from recordkit._engine.task import Task
from recordkit._job.job import Job
from recordkit._schema.computed import evaluate, fields_in, with_inputs
from recordkit._schema.field import TRANSFORMS
from recordkit._schema.specs import COMPUTED, InputField
from recordkit._schema.types import TYPES
from recordkit._sources.arrow import ArrowBatch
from recordkit._sources.batch import Batch, RowError
from recordkit._sources.inputs import Columns
from recordkit._stages.validate.fields import check
from recordkit._stages.validate.values import as_texts
from recordkit._tfrecord.decoder import restored

_FAILS = (
    "a number overflows, is divided by 0 or is outside a function's domain, or a cast "
    "fails"
)
_REMEDY = (
    "Leave such rows out with `where`, or make the value missing there with TRY(...) "
    "or CASE, and give the field a `default`"
)


def _for_expressions(field: InputField) -> InputField:
    """A field as expressions see it. Its limits hold only in the rows that stay."""
    field = dataclasses.replace(field.allowing_missing(), transform=None)
    return field if field.clip else dataclasses.replace(field, min=None, max=None)


def _is_read_alike(field: InputField, for_expressions: InputField) -> bool:
    """Whether both give the same result, where no value is missing."""
    has_limits = field.min is not None or field.max is not None or field.transform
    is_plain = not (has_limits or field.type.is_time or field.is_stacked)
    return is_plain and field.type == for_expressions.type


def _not_finite(values: pa.Array) -> np.ndarray:
    """A mask of the rows that have an infinity or NaN."""
    mask = np.zeros(len(values), bool)
    if is_list(values.type):
        rows = pc.list_parent_indices(values).to_numpy()
        mask[rows[_not_finite(values.flatten())]] = True
    elif pa.types.is_floating(values.type):
        mask = as_mask(pc.invert(pc.is_finite(values)))
    return mask


class _Deriver:
    """Evaluates the expressions for one batch."""

    def __init__(self, job: Job, raw: RawRows) -> None:
        self._job, self._raw = job, raw
        self._values: dict[str, pa.Array] = {}  # By field, as expressions see them.
        self._is_bad: dict[str, np.ndarray] = {}  # By field.
        self._results: dict[str, pa.Array] = {}  # By computed field, unchecked.
        self.errors: list[RowError] = []
        self.checked: dict[str, pa.Array] = {}  # What Validate need not read again.

    def compute(self, name: str) -> None:
        """The fields that it uses must have been computed before."""
        text = str(self._job.schema.fields[name].compute)
        self._results[name], self._is_bad[name] = self._evaluate(name, text)

    def kept_rows(self, where: str) -> np.ndarray:
        """A row that cannot be judged stays, to be rejected."""
        is_true, is_bad = self._evaluate("where", where)
        return as_mask(is_true) | is_bad

    def batch(self, errors: Sequence[RowError] = ()) -> Batch:
        """The results so far, as an input whose columns are named by their expressions."""
        main, fields = self._raw.batches[None], self._job.schema.fields
        names = list(self._results)
        indices = {  # A hidden field may read a computed one again.
            name: [names.index(field.columns[0])]
            for name, field in self._job.row.fields_of(COMPUTED).items()
            if field.columns and field.columns[0] in names
        }
        titles = tuple(f"{name} = {fields[name].compute}" for name in names)
        columns = dict(enumerate(self._results.values()))
        results = ArrowBatch(columns, main.origins.lines, errors)
        return dataclasses.replace(
            main, data=results, columns=Columns(titles, (), indices)
        )

    def _check(self, name: str, field: InputField) -> tuple[pa.Array, np.ndarray]:
        batches = self._raw.batches
        if field.source == COMPUTED:
            batches = {**batches, COMPUTED: self.batch()}
        row = dataclasses.replace(self._job.row, fields={name: field})
        checked = check(batches, row)
        is_bad = checked.bad_in(name) | self._is_bad.get(name, False)
        column = checked.all_columns[name]
        is_complete = not (is_bad.any() or column.null_count or flat(column).null_count)
        has_findings = checked.warnings or checked.rates
        is_alike = _is_read_alike(self._job.row.fields[name], field)
        if is_complete and is_alike and not has_findings:
            self.checked[name] = column
        return with_nulls(restored(column, field), as_mask(column.is_null())), is_bad

    def _read(self, name: str) -> None:
        field = _for_expressions(self._job.row.fields[name])
        values, is_bad = self._check(name, field)
        if field.type.class_names and not field.shape and is_bad.any():
            # `where` may leave out the very values that are not among the classes.
            unlisted = dataclasses.replace(field, type=TYPES[field.type.name])
            others, is_still_bad = self._check(name, _for_expressions(unlisted))
            values = pc.if_else(pa.array(is_bad), others.cast(values.type), values)
            is_bad &= is_still_bad
        self._values[name], self._is_bad[name] = values, is_bad

    def _evaluate(self, title: str, text: str) -> tuple[pa.Array, np.ndarray]:
        """The values, and a mask of the rows that have none because they are bad."""
        schema, rows = self._job.schema, len(self._raw)
        columns, is_bad = {}, np.zeros(rows, bool)
        for name in fields_in(text, schema.fields):
            if name not in self._values:
                self._read(name)
            columns[name] = self._values[name]
            is_bad |= self._is_bad[name]
        table = pa.table(columns or {"none": pa.nulls(rows, pa.bool_())})
        values, fails = evaluate(text, table, schema.timezone)
        fails = fails | _not_finite(values)
        if len(failed := np.flatnonzero(fails & ~is_bad)):
            found = [
                [f"{name} = {'NULL' if value is None else value}" for value in texts]
                for name in columns
                for texts in [as_texts(columns[name].take(failed))]
            ]
            shown = list(map(", ".join, zip(*found, strict=True))) or [""] * len(failed)
            reason = Reason(f"makes {quoted(text, 200)} fail: {_FAILS}", _REMEDY)
            titles = np.full(len(failed), title, object)
            self.errors.append(RowError(failed, reason, pa.array(shown), titles))
        is_bad |= fails
        return with_nulls(values, is_bad), is_bad


def derive_rows(task: Task, batches: Iterable[RawRows]) -> Iterator[RawRows]:
    """Adds the computed fields that the task reads, and the verdict of `where`."""
    job, fields, where = task.job, task.job.schema.fields, task.job.schema.where
    for raw in batches:
        computed = task.row.fields_of(COMPUTED).values()
        wanted = [name for field in computed for name in field.columns or ()]
        deriver = _Deriver(job, raw)
        for name in with_inputs([*wanted, *fields_in(where, fields)], fields):
            if fields[name].compute:
                deriver.compute(name)
        is_kept = None if where is None else deriver.kept_rows(where)
        inputs = {**raw.batches, COMPUTED: deriver.batch(deriver.errors)}
        yield dataclasses.replace(
            raw, batches=inputs, is_kept=is_kept, checked=deriver.checked
        )


def _transformed(column: pa.Array, name: str, transform: str) -> pa.Array:
    if is_list(column.type):
        items = _transformed(column.flatten(), name, transform)
        if pa.types.is_fixed_size_list(column.type):
            return pa.FixedSizeListArray.from_arrays(items, column.type.list_size)
        return with_nulls(with_items(column, items), as_mask(column.is_null()))
    values = column.to_numpy(zero_copy_only=False)
    if (values <= TRANSFORMS[transform].above).any():
        raise DataError(
            f"The rows of a record add up to {np.nanmin(values)} in the field "
            f"{quoted(name)}, which has no {transform}. Leave `transform` out."
        )
    return pa.array(TRANSFORMS[transform].apply(values), mask=as_mask(column.is_null()))


def transform_records(task: Task, batches: Iterable[Rows]) -> Iterator[Rows]:
    """Comes after `take`, so that a sum's logarithm is stored, not a sum of logarithms."""
    for records in batches:
        changed = {
            name: _transformed(records.columns[name], name, field.transform)
            for name, field in task.job.record.fields.items()
            if field.transform
        }
        yield dataclasses.replace(records, columns={**records.columns, **changed})


DERIVE = Stage(
    "Derive",
    lambda job, streams: streams.map_batches(derive_rows),
    lambda job: job.schema.where is not None or bool(job.row.fields_of(COMPUTED)),
)
TRANSFORM = Stage(
    "Transform",
    lambda job, streams: streams.map_batches(transform_records),
    lambda job: any(field.transform for field in job.record.fields.values()),
)
