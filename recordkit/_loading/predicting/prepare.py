"""`prepare`: the stages of a conversion, run in memory on a few raw rows."""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from recordkit._base.caller import warn
from recordkit._base.errors import DataError, UsageError
from recordkit._base.storage import PathLike
from recordkit._base.wording import counted, quoted
from recordkit._dataset.commit import Transaction
from recordkit._dataset.info import Manifest
from recordkit._dataset.selection import select
from recordkit._loading.datasets import Preprocess, training_statistics
from recordkit._loading.layout import Layout, choose_layout
from recordkit._loading.numpy.arrays import as_batch
from recordkit._loading.predicting.narrowing import Narrowings
from recordkit._loading.predicting.raw_input import RawInput
from recordkit._schema.resolve import record_spec
from recordkit._schema.roles import Choice, choose_roles
from recordkit._schema.specs import RowSpec
from recordkit._stages.advice import row_warnings
from recordkit._stages.checking import check_rows, too_many_bad_rows
from recordkit._stages.job import Job
from recordkit._stages.join import join_rows
from recordkit._stages.options import read_options
from recordkit._stages.rows import RawRows, Rows
from recordkit._stages.series.counts import series_counts
from recordkit._stages.series.in_memory import cut_in_memory
from recordkit._stages.task import Task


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
        self._narrowings, self._reading = narrowings, reading
        self._input = RawInput(dataset, rows)
        series = dataset.schema.series
        forecasts = bool(series and series.horizon and series.keep != "last")
        self._may_want_last_rows = forecasts and reading.keep is None

    def tell(self, name: str) -> bool:
        """Whether the rows have a field's values. What follows a window is unknown."""
        row = self._narrowings.row
        field = row.fields.get(name)
        if field is None or field.over == "horizon":
            return False
        given = {*(self._reading.zip or ()), *(self._reading.join or ())}
        if field.source is not None:
            return given.issuperset(field.sources)
        return self._input.has(name, row)

    def _job(self, names: Collection[str]) -> Job:
        reading = self._reading
        narrowed = self._narrowings.to(names, reading.keep)
        schema, unused = narrowed.schema, narrowed.unused_sources
        options = read_options(
            schema,
            join=_paths_for(reading.join, unused),
            max_bad_rows=reading.max_bad_rows,
            dry_run=True,
        )
        return Job(
            Transaction(""), schema, options, zipped=_paths_for(reading.zip, unused)
        )

    def _raw_rows(self, row: RowSpec, zipped: Mapping[str, str]) -> Iterator[RawRows]:
        first = 0
        for batches in self._input.batches(row, zipped):
            raw = RawRows(batches, first)
            yield raw
            first += len(raw)
        if not first:
            raise DataError("`rows` is empty. Give at least one row.")

    def columns(
        self, names: Collection[str], *, quiet: bool = False
    ) -> dict[str, pa.Array]:
        """The fields' checked columns, with a value for each record."""
        job = self._job(names)
        task = Task(job)
        raw = self._raw_rows(job.row, job.zipped)
        if job.options.join:
            raw = join_rows(task, raw)
        stage = cut_in_memory if job.has_series else _check_in_memory
        records = list(stage(task, raw))
        if not quiet:
            for message in _warnings(task):
                warn(message)
            if self._may_want_last_rows:
                _warn_of_left_over_rows(task)
        return {
            name: pa.concat_arrays([own.columns[name] for own in records])
            for name in names
        }


def _warnings(task: Task) -> Iterator[str]:
    """Those of a conversion, and what only its summary would show."""
    yield from row_warnings(task.job, task.report)
    counts = series_counts(task.report) if task.job.has_series else None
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


def _warn_of_left_over_rows(task: Task) -> None:
    """A forecast from the last window would start too early, and look right."""
    if left_over := series_counts(task.report).rows_left_over:
        warn(
            f"The stride leaves {counted(left_over, 'row')} in no window. To forecast "
            "from the very end of each series, pass `keep='last'`; for these windows "
            "without this warning, `keep='all'`."
        )


def _check_in_memory(task: Task, batches: Iterator[RawRows]) -> Iterator[Rows]:
    yield from check_rows(task, batches)
    report, options = task.report, task.job.options
    rows = report.accepted + report.rejected
    if report.rejected > options.bad_rows_allowed(rows) or not report.accepted:
        raise too_many_bad_rows(options, rows, report, all_seen=True)


def feature_layout(
    dataset: Manifest, features: Choice, label: Choice, shaping: Shaping
) -> Layout:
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


def prepare(records: RawRecords, layout: Layout) -> Any:
    """The features of all the records, as one batch."""
    return as_batch(records.columns(layout.fields), layout)
