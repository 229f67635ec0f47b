"""`prepare`: the stages of a conversion, run in memory on a few raw rows.

Raw rows need only the columns of the fields that are asked for. So each call runs the
plan with a projection of the dataset's schema onto those fields.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._base.errors import DataError, UsageError, warn
from recordkit._base.wording import counted, quoted
from recordkit._dataset.commit import Transaction
from recordkit._dataset.info import Manifest, columns_of
from recordkit._dataset.schema_evolution import with_fields, with_key_fields
from recordkit._dataset.selection import SplitChoice
from recordkit._engine.report import Report
from recordkit._engine.streams import RawRows, Rows, Stream
from recordkit._engine.task import Task
from recordkit._job.hidden_fields import NO_NUMBER
from recordkit._job.job import Forecast, Job
from recordkit._job.options import read_budget, read_options
from recordkit._loading.batches import as_batch, decoded_fields
from recordkit._loading.layout import BatchLayout, BatchOptions
from recordkit._predict.raw_input import RawInput
from recordkit._schema.computed import with_inputs
from recordkit._schema.model import SchemaModel, read_schema
from recordkit._schema.resolve import record_spec, row_spec
from recordkit._schema.roles import Roles, choose_roles
from recordkit._schema.specs import COMPUTED, role_names
from recordkit._schema.types.base import Token
from recordkit._sources.batch import Batch
from recordkit._sources.planning import Batches
from recordkit._sources.scanning import list_inputs
from recordkit._stages.plan import records_in_memory
from recordkit._stages.series.counts import series_counts

_LABEL_CELLS = "the label's cells"  # The name of the field that `_label_cells` makes.


@dataclass(frozen=True)
class Projection:
    """What is to be read from raw rows.

    Attributes:
        names: The fields.
        series_keys: Keys of `series` that replace the schema's.
        labels: Labels over the horizon, whose blank cells show the rows of the future.
    """

    names: frozenset[str]
    series_keys: tuple[tuple[str, object], ...] = ()
    labels: tuple[str, ...] = ()


def _columns(dataset: Manifest, *names: str) -> list[str]:
    """The distinct input columns of some fields."""
    columns = (column for name in names for column in columns_of(dataset, name) or ())
    return list(dict.fromkeys(columns))


def _label_cells(dataset: Manifest, labels: Sequence[str]) -> dict[str, Any]:
    """A field of the labels' cells as text, which is null if blank and is never bad."""
    missing: list[Token] = [""]
    for name in labels:
        field = row_spec(dataset.schema).fields[name]
        missing += field.missing
        if not field.type.keeps_text and not field.type.class_names:
            missing += NO_NUMBER
    columns = _columns(dataset, *labels)
    return {
        "type": "string",
        "shape": [len(columns)] if len(columns) > 1 else [],
        "columns": columns,
        "missing": list(dict.fromkeys(missing)),
        "default": "",
        "take": "last",
    }


def _projected_schema(dataset: Manifest, projection: Projection) -> SchemaModel:
    if dataset.schema.series is None:
        return with_fields(dataset.schema, projection.names)
    plain = dataset.schema.to_dict()
    plain["series"].update(projection.series_keys)
    for keys in plain["fields"].values():
        # `scale_by` may name a field that is left out.
        keys.pop("scale_by", None)
        keys.pop("scale_channels", None)
    names = set(projection.names)
    if projection.labels:
        plain["fields"][_LABEL_CELLS] = _label_cells(dataset, projection.labels)
        names.add(_LABEL_CELLS)
    return with_fields(read_schema(plain), names)


def _read_for(schema: SchemaModel, names: Iterable[str]) -> list[str]:
    """Some fields, with those that they are computed from in place of computed ones."""
    return [
        n for n in with_inputs(names, schema.fields) if not schema.fields[n].compute
    ]


def _horizon_labels(schema: SchemaModel) -> list[str]:
    """The fields of the main input that the labels over the horizon are read from."""
    labels = [n for n in role_names(schema.label) if schema.fields[n].over == "horizon"]
    return [
        name for name in _read_for(schema, labels) if schema.fields[name].source is None
    ]


def _history_and_future(
    dataset: Manifest, rows: Any
) -> tuple[RawInput, RawInput | None]:
    """The last of several inputs is the future if it alone lacks the label's columns."""
    labels = _horizon_labels(dataset.schema)
    is_list = isinstance(rows, list | tuple) and len(rows) > 1
    if labels and is_list and not isinstance(rows[0], Mapping):
        history = RawInput(dataset, rows[0] if len(rows) == 2 else rows[:-1])
        future = RawInput(dataset, rows[-1])
        if not all(map(future.has, labels)) and all(map(history.has, labels)):
            return history, future
    return RawInput(dataset, rows), None


def _not_in_future(schema: SchemaModel) -> tuple[str, ...]:
    """The main input's fields that neither the horizon nor a key needs."""
    planned = [name for name, field in schema.fields.items() if field.over == "horizon"]
    row = row_spec(schema)
    joined = [
        name
        for name, field in row.fields.items()
        if field.source not in (None, COMPUTED)
    ]
    needed = with_key_fields(schema, [*planned, *joined])
    return tuple(name for name in row.fields_of(None) if name not in needed)


def _with_nulls(batch: Batch, names: Sequence[str]) -> Batch:
    """The batch, with a column of nulls for each of some more fields."""
    old = batch.columns
    indices = {name: [at] for at, name in enumerate(names, len(old.all_names))}
    columns = replace(
        old, absent=(*old.absent, *names), indices={**old.indices, **indices}
    )
    return replace(batch, columns=columns)


class RawRecords:
    """The records that some raw rows make, for any choice of a dataset's fields.

    Args:
        dataset: The dataset whose records they are to be like.
        schemas: Keeps the projected schemas from call to call, since checking a schema
            takes longer than checking a row.
        rows: As for `DatasetInfo.prepare`, like the rest. Sources are given by path.
    """

    def __init__(
        self,
        dataset: Manifest,
        schemas: dict[Projection, SchemaModel],
        rows: Any,
        zipped: Mapping[str, str],
        joined: Mapping[str, str],
        keep: str | None,
        max_bad_rows: int | str,
    ) -> None:
        if keep is not None and dataset.schema.series is None:
            raise UsageError("`keep` needs a schema with `series`. Leave it out.")
        if keep not in (None, "all", "last"):
            raise UsageError(f"`keep` is all or last, not {quoted(keep)}.")
        read_budget(max_bad_rows, "`max_bad_rows`")  # Else the error names the flag.
        self._dataset, self._schemas = dataset, schemas
        self._row = row_spec(dataset.schema)
        self._input, self._future = _history_and_future(dataset, rows)
        if self._future and zipped:
            raise UsageError(
                "`zip` takes one table of `rows`. Add the future's rows to it."
            )
        self._zipped, self._joined = zipped, joined
        self._keep, self._max_bad_rows = keep, max_bad_rows

    def read(self, names: Collection[str]) -> Rows:
        """All the records, with the checked columns of these fields."""
        job = self._job(names, self._max_bad_rows, self._forecast(names))
        batches, report = records_in_memory(job, Stream(0, 0, self._raw_rows))
        for message in _warnings(job, report):
            warn(message)
        return concatenated(batches)

    def read_valid(
        self,
        names: Collection[str],
        select: Callable[[Rows], Rows],
        *,
        every_window: bool = False,
    ) -> list[Rows]:
        """What `select` keeps of the records, however many rows are bad.

        With `every_window`, a window ends at each row.
        """
        if every_window:
            job = self._job(names, "100%", None, mixed="skip", stride=1, keep="all")
        else:
            job = self._job(names, "100%", self._forecast(names), mixed="skip")
        try:
            return records_in_memory(job, Stream(0, 0, self._raw_rows), select)[0]
        except DataError:  # The valid rows make no record.
            return []

    def has_values(self, name: str) -> bool:
        """Whether the rows have a field's values. What follows a window is unknown."""
        field = self._row.fields.get(name)
        if field is None or field.over == "horizon":
            return False
        if field.source == COMPUTED:
            return all(map(self.has_values, _read_for(self._dataset.schema, [name])))
        if field.source is not None:
            return {*self._zipped, *self._joined}.issuperset(field.sources)
        return self._input.has(name)

    def _has_one_series(self) -> bool:
        """With no `by`, each file is a series."""
        series, paths = self._dataset.schema.series, self._input.paths
        return bool(
            series
            and series.by is None
            and (not paths or len(list_inputs(paths).files) == 1)
        )

    def _batches(self, job: Job, warnings: list[str]) -> Iterator[Batches]:
        yield from self._input.batches(job.row, job.zipped, warnings)
        if self._future and job.forecast:
            absent = job.forecast.not_in_future
            fields = {
                n: field for n, field in job.row.fields.items() if n not in absent
            }
            row = replace(job.row, fields=fields)
            for batches in self._future.batches(row, {}, warnings):
                yield {None: _with_nulls(batches[None], absent)}

    def _raw_rows(self, task: Task) -> Iterator[RawRows]:
        first = 0
        for batches in self._batches(task.job, task.report.warnings):
            raw = RawRows(batches, first)
            yield raw
            first += len(raw)
        if not first:
            raise DataError("`rows` is empty. Give at least one row.")

    def _future_labels(self) -> tuple[str, ...]:
        """The labels over the horizon that the rows have, with one value a cell."""
        return tuple(
            name
            for name in _horizon_labels(self._dataset.schema)
            if not (field := self._row.fields[name]).is_variable
            if len(columns_of(self._dataset, name) or ()) == field.size
            if self._input.has(name)
        )

    def _forecast(self, names: Collection[str]) -> Forecast | None:
        series = self._dataset.schema.series
        if not series or not series.horizon or series.at:  # Events say where to cut.
            return None
        label_columns = set(_columns(self._dataset, *self._future_labels()))
        history = tuple(
            name
            for name, field in self._row.fields.items()
            if name in names and field.over == "window"
            if field.source in (None, COMPUTED)
            if label_columns.intersection(
                _columns(self._dataset, *_read_for(self._dataset.schema, [name]))
            )
        )
        label = _LABEL_CELLS if label_columns else None
        return Forecast(series.horizon, self._keep, label, history)

    def _job(
        self,
        names: Collection[str],
        max_bad_rows: int | str,
        forecast: Forecast | None,
        **series_keys: object,
    ) -> Job:
        if self._keep is not None:
            series_keys.setdefault("keep", self._keep)
        if self._future and self._has_one_series():
            series_keys["by"] = ()  # Else the future would be another series.
        labels = self._future_labels() if forecast else ()
        projection = Projection(frozenset(names), tuple(series_keys.items()), labels)
        if projection not in self._schemas:
            self._schemas[projection] = _projected_schema(self._dataset, projection)
        schema = self._schemas[projection]
        if self._future and forecast:
            forecast = replace(forecast, not_in_future=_not_in_future(schema))
        unused = self._row.other_sources.keys() - row_spec(schema).other_sources
        zipped, joined = (
            {name: path for name, path in paths.items() if name not in unused}
            for paths in (self._zipped, self._joined)
        )
        return Job(
            Transaction(""),
            schema,
            read_options(schema, join=joined, max_bad_rows=max_bad_rows, dry_run=True),
            self._input.paths + (self._future.paths if self._future else ()),
            zipped,
            for_prepare=True,
            forecast=forecast,
        )


def concatenated(batches: Sequence[Rows]) -> Rows:
    """All the records as one batch, in the order of their numbers."""
    if len(batches) == 1:
        return batches[0]
    columns = {
        name: pa.concat_arrays([batch.columns[name] for batch in batches])
        for name in batches[0].columns
    }
    numbers = np.concatenate([batch.numbers for batch in batches])
    origins = pa.concat_batches([batch.origins for batch in batches])
    records = Rows(columns, numbers, origins)
    is_sorted = (numbers[1:] > numbers[:-1]).all()
    return records if is_sorted else records.take(np.argsort(numbers))


def _warnings(job: Job, report: Report) -> Iterator[str]:
    """Those of a conversion, and what only its summary would show."""
    yield from dict.fromkeys(report.warnings)
    counts = series_counts(report) if job.has_series else None
    if counts and counts.short_series:
        yield (
            f"Of {counts.series:,} series, {counts.short_series:,} gave no record: too "
            "few rows follow one another without a gap or a bad row."
        )
    if counts and counts.incomplete_bins:
        yield (
            f"Of {counted(counts.bins, 'combined row')}, {counts.incomplete_bins:,} lacked "
            "a value, so no window has them."
        )
    if counts and counts.mixed_windows:
        yield (
            f"{counted(counts.mixed_windows, 'window')} gave no record, since a "
            "`take: same` field varies there."
        )


def labels_of(dataset: Manifest, options: BatchOptions) -> tuple[str, ...]:
    """The fields that a model predicts, if it is trained with these options."""
    record = record_spec(dataset.schema)
    return role_names(choose_roles(record, options.features, options.label, None).label)


def feature_layout(
    dataset: Manifest,
    options: BatchOptions,
    split: SplitChoice = None,
    labels: Sequence[str] = (),
) -> BatchLayout:
    """The layout of the features alone, as `load` yields them with these options."""
    record = record_spec(dataset.schema)
    features = choose_roles(record, options.features, options.label, None).features
    return options.layout(record, Roles(features, None, None), [dataset], split, labels)


def prepare(records: RawRecords, layout: BatchLayout) -> Any:
    """The features of all the records, as one batch."""
    return as_batch(decoded_fields(records.read(layout.fields).columns, layout), layout)
