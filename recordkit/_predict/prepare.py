"""`prepare`: the stages of a conversion, run in memory on a few raw rows."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._base.errors import DataError, UsageError, warn
from recordkit._base.wording import counted, quoted
from recordkit._dataset.commit import Transaction
from recordkit._dataset.info import Manifest, columns_of
from recordkit._dataset.schema_evolution import with_fields
from recordkit._dataset.selection import select
from recordkit._engine.report import Report
from recordkit._engine.streams import RawRows, Rows, Stream
from recordkit._engine.task import Task
from recordkit._fs.storage import PathLike
from recordkit._job.job import Forecast, Job
from recordkit._job.options import read_budget, read_options
from recordkit._loading.layout import BatchLayout, choose_layout
from recordkit._loading.numpy.arrays import as_batch
from recordkit._loading.training import Preprocess, training_statistics
from recordkit._predict.raw_input import RawInput
from recordkit._schema.model import SchemaModel, read_schema
from recordkit._schema.resolve import record_spec, row_spec
from recordkit._schema.specs import Choice, choose_roles, role_names
from recordkit._schema.types.base import Token
from recordkit._stages.plan import records_in_memory
from recordkit._stages.series.counts import series_counts

# The keys that say how a record stores the values of many rows.
_GATHERING_KEYS = ("take", "over", "shape", "pad", "truncate", "multi_hot")
LABEL_CELLS = "the label's cells"  # The name of the field that `LabelCells` adds.


@dataclass(frozen=True)
class LabelCells:
    """A label's columns, read as text, which shows where it is blank and is never bad."""

    columns: tuple[str, ...]
    missing: tuple[Token, ...]

    def as_field(self) -> dict[str, Any]:
        return {
            "type": "string",
            "shape": [len(self.columns)] if len(self.columns) > 1 else [],
            "columns": list(self.columns),
            "missing": list(self.missing),
            "default": "",
            "take": "last",
        }


@dataclass(frozen=True)
class Wanted:
    """What is to be read from raw rows."""

    names: frozenset[str]
    series_keys: tuple[tuple[str, object], ...] = ()  # In place of the schema's.
    label_cells: LabelCells | None = None


def _with_key_fields(schema: SchemaModel, names: Collection[str]) -> set[str]:
    """The fields, and those that their series and joins go by."""
    needed = set(names)
    if schema.series:
        needed |= schema.fields.keys() & {
            *(schema.series.by or ()),
            schema.series.order,
        }
    row = row_spec(schema)
    # A key may come from a table that is joined earlier.
    for source, key in reversed(list(row.join_keys.items())):
        if not needed.isdisjoint(row.fields_of(source)):
            needed |= schema.fields.keys() & key
    return needed


def _schema_for(schema: SchemaModel, wanted: Wanted) -> SchemaModel:
    needed = _with_key_fields(schema, wanted.names)
    if schema.series is None:
        return with_fields(schema, needed)
    plain = schema.to_dict()
    plain["series"].update(wanted.series_keys)
    # A field that is only a key must not ask for a horizon, or refuse a window.
    for name in needed - wanted.names:
        field = plain["fields"][name]
        kept = {key: field[key] for key in field if key not in _GATHERING_KEYS}
        plain["fields"][name] = kept | {"take": "last"}
    if wanted.label_cells:
        plain["fields"][LABEL_CELLS] = wanted.label_cells.as_field()
    return with_fields(read_schema(plain), {*needed, LABEL_CELLS})


@dataclass(frozen=True)
class Narrowed:
    schema: SchemaModel
    unused_sources: set[str]  # Zipped and joined inputs that only other fields read.


class Narrowings:
    """Keeps each one, since checking a schema takes longer than checking a row."""

    def __init__(self, schema: SchemaModel) -> None:
        self.row = row_spec(schema)
        self._schema = schema
        self._known: dict[Wanted, Narrowed] = {}

    def to(self, wanted: Wanted) -> Narrowed:
        if wanted not in self._known:
            schema = _schema_for(self._schema, wanted)
            unused = self.row.other_sources.keys() - row_spec(schema).other_sources
            self._known[wanted] = Narrowed(schema, unused)
        return self._known[wanted]


_NO_NUMBER = ("NA", "N/A", "NaN", "nan", "null")  # As they are usually written.


@dataclass(frozen=True)
class RawOptions:
    """The keywords that say how raw rows become records."""

    zip: Mapping[str, PathLike] | None = None
    join: Mapping[str, PathLike] | None = None
    keep: str | None = None
    max_bad_rows: int | str = 0


@dataclass(frozen=True)
class Shaping:
    """The keywords of `load` that say how features become a batch."""

    stack: bool = False
    ragged: bool = False
    preprocess: Preprocess = False


def _paths_for(
    given: Mapping[str, PathLike] | None, unused: set[str]
) -> dict[str, str]:
    named = (given or {}).items()
    return {name: os.fspath(path) for name, path in named if name not in unused}


class RawRecords:
    """The records that some raw rows make, for any choice of a dataset's fields."""

    def __init__(
        self, dataset: Manifest, narrowings: Narrowings, rows: Any, reading: RawOptions
    ) -> None:
        if reading.keep is not None and dataset.schema.series is None:
            raise UsageError("`keep` needs a schema with `series`. Leave it out.")
        if reading.keep not in (None, "all", "last"):
            raise UsageError(f"`keep` is all or last, not {quoted(reading.keep)}.")
        self._dataset, self._narrowings, self._reading = dataset, narrowings, reading
        self._input = RawInput(dataset, rows)

    def read(self, names: Collection[str]) -> Rows:
        """All the records, with the checked columns of these fields."""
        batches, report = self._cut(names, self._reading.max_bad_rows)
        records = concatenated(batches)
        for message in _warnings(report, self._dataset.schema):
            warn(message)
        return records

    def where_valid(self, names: Collection[str]) -> list[Rows]:
        """The records of these fields, however many rows are bad, and with no warning."""
        return self._cut(names, "100%", mixed="skip")[0]

    def every_valid_window(self, names: Collection[str]) -> list[Rows]:
        """As `where_valid`, but with a window ending at each row."""
        every_window = (("stride", 1), ("keep", "all"), ("mixed", "skip"))
        return self._run(Wanted(frozenset(names), every_window), "100%", None)[0]

    @property
    def has_windows(self) -> bool:
        series = self._dataset.schema.series
        return series is not None and series.window is not None

    def has_values(self, name: str) -> bool:
        """Whether the rows have a field's values. What follows a window is unknown."""
        row = self._narrowings.row
        field = row.fields.get(name)
        if field is None or field.over == "horizon":
            return False
        given = {*(self._reading.zip or ()), *(self._reading.join or ())}
        if field.source is not None:
            return given.issuperset(field.sources)
        return self._input.has(name, row)

    def _cut(
        self, names: Collection[str], max_bad_rows: int | str, **series_keys: str
    ) -> tuple[list[Rows], Report]:
        series, keep = self._dataset.schema.series, self._reading.keep
        if keep is not None:
            series_keys["keep"] = keep
        label, forecast = None, None
        if series and series.horizon:
            label = self._label_cells()
            forecast = Forecast(
                series.horizon,
                keep,
                LABEL_CELLS if label else None,
                self._reading_any(names, label.columns if label else ()),
            )
        wanted = Wanted(frozenset(names), tuple(series_keys.items()), label)
        return self._run(wanted, max_bad_rows, forecast)

    def _label_cells(self) -> LabelCells | None:
        """The cells of the labels over the horizon, as far as the rows have them."""
        row = self._narrowings.row
        columns: list[str] = []
        missing: list[Token] = []
        for name in role_names(self._dataset.schema.label):
            field, names = row.fields.get(name), columns_of(self._dataset, name) or ()
            if field is None or field.over != "horizon" or field.sources != (None,):
                continue
            has_single_values = len(names) == field.size and not field.is_variable
            if has_single_values and self._input.has(name, row):
                columns += names
                missing += ["", *field.missing]
                if not field.type.keeps_text and not field.type.class_names:
                    missing += _NO_NUMBER
        if not columns:
            return None
        return LabelCells(tuple(dict.fromkeys(columns)), tuple(dict.fromkeys(missing)))

    def _reading_any(
        self, names: Collection[str], columns: Collection[str]
    ) -> tuple[str, ...]:
        """Those of some fields whose window has values from any of these columns."""
        return tuple(
            name
            for name, field in self._narrowings.row.fields.items()
            if name in names and field.over == "window" and field.source is None
            if not set(columns).isdisjoint(columns_of(self._dataset, name) or ())
        )

    def _run(
        self, wanted: Wanted, max_bad_rows: int | str, forecast: Forecast | None
    ) -> tuple[list[Rows], Report]:
        reading = self._reading
        narrowed = self._narrowings.to(wanted)
        schema, unused = narrowed.schema, narrowed.unused_sources
        read_budget(max_bad_rows, "`max_bad_rows`")  # Else the error names the flag.
        options = read_options(
            schema,
            join=_paths_for(reading.join, unused),
            max_bad_rows=max_bad_rows,
            dry_run=True,
        )
        zipped = _paths_for(reading.zip, unused)
        job = Job(
            Transaction(""),
            schema,
            options,
            self._input.paths,
            zipped,
            for_prepare=True,
            forecast=forecast,
        )
        return records_in_memory(job, Stream(0, 0, self._raw_rows))

    def _raw_rows(self, task: Task) -> Iterator[RawRows]:
        first = 0
        for batches in self._input.batches(task.job.row, task.job.zipped):
            raw = RawRows(batches, first)
            yield raw
            first += len(raw)
        if not first:
            raise DataError("`rows` is empty. Give at least one row.")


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


def _warnings(report: Report, schema: SchemaModel) -> Iterator[str]:
    """Those of a conversion, and what only its summary would show."""
    yield from report.warnings
    counts = series_counts(report) if schema.series else None
    if counts and counts.short_series:
        yield (
            f"Of {counts.series:,} series, {counts.short_series:,} gave no record: too "
            "few rows follow one another without a gap or a bad row."
        )
    if counts and counts.mixed_windows:
        yield (
            f"{counted(counts.mixed_windows, 'window')} gave no record, since a "
            "`take: same` field varies there."
        )


def feature_layout(
    dataset: Manifest, features: Choice, label: Choice, shaping: Shaping
) -> BatchLayout:
    """The layout of the features that `load` yields for these keywords."""
    record = record_spec(dataset.schema)
    chosen = choose_roles(record, features, label, None).features
    statistics = None
    if shaping.preprocess:
        # Any selection names the dataset. A list of all its splits is no single fold.
        everything = select(dataset, list(dataset.splits))
        statistics = training_statistics([everything], shaping.preprocess)
    return choose_layout(
        record,
        choose_roles(record, chosen, None, None),
        stack=shaping.stack,
        ragged=shaping.ragged,
        statistics=statistics,
    )


def prepare(records: RawRecords, layout: BatchLayout) -> Any:
    """The features of all the records, as one batch."""
    return as_batch(records.read(layout.fields).columns, layout)
