"""CountValues: the vocabularies of the fields with `embed`, which lie beside the manifest.

They are too large for a report. So each task writes its batches' counts to a work file,
and DuckDB adds those up, on disk if need be. The counts are exact for any input.
"""

import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recordkit._base import limits
from recordkit._base.arrays import byte_lengths
from recordkit._dataset.info import Shard
from recordkit._dataset.writer import ShardPlan, write_file
from recordkit._engine.spill import temporary_database
from recordkit._engine.stage import Elements, Stage
from recordkit._engine.streams import Rows, Stream
from recordkit._engine.task import Task
from recordkit._fs import storage
from recordkit._job.job import Job

COUNT_FILES = "count files"  # The key of a report's `CountFiles`.
_COUNTS = pa.schema(
    {"split": pa.utf8(), "field": pa.utf8(), "value": pa.utf8(), "count": pa.int64()}
)
_ROWS_AT_ONCE = 10_000

VocabularyFiles = Mapping[tuple[str, str], str]  # A name for each split and field.


@dataclass
class CountFiles:
    """The work files that have counts."""

    paths: list[str] = field(default_factory=list)

    def merge(self, other: "CountFiles") -> None:
        self.paths += other.paths


def _counted_fields(job: Job) -> list[str]:
    """A field with `classes` has its vocabulary in the schema."""
    fields = job.record.fields.items()
    return [name for name, each in fields if each.embed and not each.type.class_names]


def _batch_counts(job: Job, rows: Rows, name: str) -> pa.RecordBatch:
    """A default counts as a value, so that missing values get a vector of their own."""
    counts = pc.value_counts(job.record.fields[name].filled(rows.columns[name]))
    keys = [pa.repeat(key, len(counts)) for key in (rows.split, name)]
    values = counts.field("values").cast(pa.utf8())
    return pa.record_batch([*keys, values, counts.field("counts")], schema=_COUNTS)


def count_values(task: Task, batches: Iterable[Rows]) -> Iterator[Rows]:
    job = task.job
    path = storage.join(job.work, f"counts-{secrets.token_hex(8)}")
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with (
        storage.open_output(path) as file,
        pa.ipc.new_stream(file, _COUNTS, options=options) as writer,
    ):
        for rows in batches:
            for name in _counted_fields(job):
                writer.write_batch(_batch_counts(job, rows, name))
            yield rows
    task.report.extras.setdefault(COUNT_FILES, CountFiles()).paths.append(path)


def vocabulary_files(
    job: Job, splits: Iterable[str], plans: Sequence[ShardPlan]
) -> VocabularyFiles:
    """Each is named after its field's position and its split's first shard."""
    first = {plan.split: plan.file.partition(".")[0] for plan in reversed(plans)}
    positions = {name: at for at, name in enumerate(job.record.fields)}
    return {
        (split, name): f"vocabulary_{positions[name]}_{first[split]}.parquet"
        for split in splits
        for name in _counted_fields(job)
        if split in first
    }


def _read_counts(paths: Iterable[str]) -> Iterator[pa.RecordBatch]:
    for path in paths:
        with storage.open_input(path) as file:
            yield from pa.ipc.open_stream(file)


def _commonest(database: Any, split: str, name: str) -> pa.Table:
    """As many values as a vocabulary holds. Equally common ones go by their text."""
    reader = database.sql(
        "SELECT value, count FROM totals WHERE split = ? AND field = ? "
        "ORDER BY count DESC, value",
        params=[split, name],
    ).to_arrow_reader(_ROWS_AT_ONCE)
    kept, values_left, bytes_left = [], limits.EMBEDDED, limits.EMBEDDED_BYTES
    for batch in reader:
        sizes = np.cumsum(byte_lengths(batch["value"]))
        fitting = min(values_left, int((sizes <= bytes_left).sum()))
        kept.append(batch[:fitting])
        if fitting < len(batch):
            break
        values_left, bytes_left = values_left - fitting, bytes_left - int(sizes[-1])
    return pa.Table.from_batches(kept, reader.schema)


def _write(job: Job, name: str, vocabulary: pa.Table) -> Shard:
    sink = pa.BufferOutputStream()
    pq.write_table(vocabulary, sink, compression="zstd")
    data = sink.getvalue().to_pybytes()
    return write_file(job.output, job.work, name, len(vocabulary), [data])


def write_vocabularies(
    job: Job, counts: CountFiles, files: VocabularyFiles
) -> Iterator[Shard]:
    """Adds the counts up, and writes the file of each split and field."""
    with temporary_database() as database:
        batches = _read_counts(counts.paths)
        database.register("counts", pa.RecordBatchReader.from_batches(_COUNTS, batches))
        database.execute(
            "CREATE TABLE totals AS SELECT split, field, value, "
            "sum(count)::BIGINT AS count FROM counts GROUP BY ALL"
        )
        for (split, name), file in files.items():
            yield _write(job, file, _commonest(database, split, name))


def _connect(job: Job, streams: Elements[Stream[Rows]]) -> Elements[Stream[Rows]]:
    return streams.map_batches(count_values)


COUNT_VALUES = Stage(
    "CountValues",
    _connect,
    is_needed=lambda job: bool(_counted_fields(job)) and not job.options.dry_run,
)
