"""The PTransform for users' own pipelines."""

import dataclasses
import os
import secrets
from collections.abc import Mapping
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms.window import GlobalWindows

from recordkit._api.dataset_info import as_dataset_info
from recordkit._base.errors import DataError, UsageError
from recordkit._dataset import commit
from recordkit._fs import storage
from recordkit._job.adding import check_output, schema_and_options
from recordkit._job.job import Job
from recordkit._job.options import Options, flags_among
from recordkit._schema.model import SchemaLike, SchemaModel, read_schema
from recordkit._schema.resolve import series_spec
from recordkit._sources.tables import as_table, from_dicts, is_table, write_table
from recordkit._stages.read import Listing
from recordkit.beam._stages import lay_out

_FILE_BYTES = 16 << 20
_FIRST_DICTS = 64  # Their size tells how many to take at a time from then on.
_MOST_DICTS = 20_000
_DICT_OVERHEAD = 8  # Python's objects take about this many times Arrow's bytes.


class _SaveElements(beam.DoFn):
    """Saves elements as Parquet. That fixes their order, so later steps can be retried."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._expected = [
            name for name, field in job.row.fields.items() if field.columns is None
        ]

    def start_bundle(self) -> None:
        self._bundle = secrets.token_hex(8)
        self._saved: list[storage.Entry | None] = []
        self._dicts: list[Mapping[Any, Any]] = []
        self._tables: list[pa.Table] = []
        self._size, self._most_dicts = 0, _FIRST_DICTS

    def _take_dicts(self) -> None:
        if self._dicts:
            table, self._dicts = from_dicts(self._dicts, self._expected), []
            fitting = _FILE_BYTES * len(table) // (_DICT_OVERHEAD * table.nbytes + 1)
            self._most_dicts = min(max(fitting, 1), _MOST_DICTS)
            self._add(table)

    def _add(self, table: pa.Table) -> None:
        if self._tables and table.schema != self._tables[0].schema:
            self._save()
        self._tables.append(table)
        self._size += table.nbytes
        if self._size >= _FILE_BYTES:
            self._save()

    def _save(self) -> None:
        if any(map(len, self._tables)):
            path = storage.join(
                self._job.work, f"staged-{self._bundle}-{len(self._saved):08}.parquet"
            )
            storage.make_folder(self._job.work)
            write_table(pa.concat_tables(self._tables), path)
            self._saved.append(storage.stat(path))
        self._tables, self._size = [], 0

    def process(self, element: Any) -> None:
        if isinstance(element, Mapping):
            self._dicts.append(element)
            if len(self._dicts) >= self._most_dicts:
                self._take_dicts()
        elif is_table(element):
            self._take_dicts()
            self._add(as_table(element))
        else:
            raise UsageError(
                "WriteRecords takes dicts or Arrow batches, not a "
                f"{type(element).__name__}."
            )

    def finish_bundle(self):  # type: ignore[no-untyped-def]  # Beam reads annotations.
        self._take_dicts()
        self._save()
        return [GlobalWindows.windowed_value(entry) for entry in self._saved]


def _listing(_: bytes, saved: list[storage.Entry]) -> Listing:
    if not saved:
        raise DataError("WriteRecords was given no rows. There is nothing to write.")
    return Listing({None: sorted(saved, key=lambda entry: entry.path)}, [])


def _check_needs_no_order(schema: SchemaModel, options: Options) -> None:
    series = series_spec(schema)
    if series and (series.by is None or series.order is None):
        raise UsageError(
            "A PCollection has neither files nor an order, so `series` needs both `by` "
            "and `order`."
        )
    if series and series.restarts == "new_run":
        raise UsageError(
            "A PCollection has no order, so `restarts: new_run` cannot see a restart. "
            "Name a column that tells the recordings apart in `series.by`."
        )
    if not series and options.split_mode == "ordered":
        raise UsageError(
            "A PCollection has no order, so `split_mode` cannot be "
            f"{options.splitting.mode}. Use `split_by`."
        )


class WriteRecords(beam.PTransform):
    """Checks dicts or Arrow batches against a schema, and writes them as a dataset.

    A PCollection has no order, so the records have none either.

    Args:
        output: The dataset's folder.
        schema: A `Schema`, a dict, or the path of a schema file. With `append` or
            `extend`, None is the dataset's.
        split_mode: "hash" or "stratified" or, for `series`, "ordered". The other
            keywords mean what they do in `recordkit.convert`.

    Returns:
        When applied, a PCollection that holds the dataset's `DatasetInfo` once it is
        committed.

    Raises:
        SchemaError: The schema is not valid.
        UsageError: The keywords are wrong or, when it is applied, `output` has no room.
        DataError: In the pipeline, more rows are bad than `max_bad_rows` allows.

    Example:
        >>> with beam.Pipeline("FnApiRunner") as pipeline:
        ...     rows = pipeline | beam.Create([{"x": 1.5}, {"x": 2.5}])
        ...     rows | WriteRecords("data/points", {"fields": {"x": "float32"}})
    """

    def __init__(
        self,
        output: storage.PathLike,
        schema: SchemaLike | None,
        *,
        join: Mapping[str, storage.PathLike] | None = None,
        split: str | Mapping[str, float] | None = None,
        split_mode: str = "hash",
        group_by: str | None = None,
        split_by: str | None = None,
        split_from: str | Mapping[str, Any] | None = None,
        folds: int | None = None,
        shuffle: bool = False,
        seed: int = 0,
        split_seed: int = 0,
        shards: int | None = None,
        compression: str = "gzip",
        compression_level: int | None = None,
        max_bad_rows: int | str = 0,
        append: bool = False,
        extend: bool = False,
        refit: bool = False,
        unrelated: bool = False,
        overwrite: bool = False,
        no_label: bool = False,
    ) -> None:
        flags = flags_among(locals())
        super().__init__()
        joined = {
            name: storage.anchored(os.fspath(path))
            for name, path in (join or {}).items()
        }
        self._flags = dataclasses.replace(flags, join=joined)
        self._output = storage.absolute(os.fspath(output))
        self._schema = None if schema is None else read_schema(schema)
        transaction = commit.begin(self._output)
        _check_needs_no_order(
            *schema_and_options(self._schema, transaction, self._flags)
        )

    def expand(self, rows: Any) -> Any:
        transaction = commit.begin(self._output)
        schema, options = schema_and_options(self._schema, transaction, self._flags)
        label = "the elements given to WriteRecords"
        job = Job(transaction, schema, options, label=label)
        if storage.stat(job.output):
            with commit.locked(job.output):  # Refuses a folder that is being written.
                check_output(job, entries=())
        saved = (
            rows
            | "OneWindow" >> beam.WindowInto(GlobalWindows())
            | "SaveElements" >> beam.ParDo(_SaveElements(job))
        )
        listing = (
            rows.pipeline
            | "Start" >> beam.Impulse()
            | "ListSaved" >> beam.Map(_listing, beam.pvalue.AsList(saved))
        )
        return lay_out(job, listing) | "Describe" >> beam.Map(as_dataset_info)
