"""Shuffle and WriteShards: from records in columns to blocks in work files.

Rows pass through the sort as columns, with integers as narrow as they fit. Records
repeat every field's name, which can make them three times as large.
"""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import binary_parts
from recordkit._engine.distributed_sort import Bucket, Chunk, Sorter, distributed_sort
from recordkit._engine.spill import downcast, with_values
from recordkit._engine.stage import Elements, Stage
from recordkit._engine.streams import Rows, Stream
from recordkit._engine.task import Task
from recordkit._job import keys
from recordkit._job.job import Job
from recordkit._sources.batch import BLOCK_BYTES
from recordkit._sources.planning import most_rows
from recordkit._tfrecord.encoder import encode

# In the sort, a field's column is named by its index, since a field may have any name.
_HASH = "hash"
_ORIGIN = "origin "


def write_rows(task: Task, rows: Rows) -> None:
    frames, offsets = binary_parts(encode(rows.columns, task.job.record.fields))
    report, split = task.report, rows.split
    report.counts["records_written"] += len(rows)
    report.record_bytes[split] += len(frames)
    report.largest_record[split] = max(
        report.largest_record[split], int(np.diff(offsets).max())
    )
    if not task.job.options.dry_run:
        task.writer.add(split, frames.data, len(rows), rows.origins)


def write_records(task: Task, stream: Stream[Rows]) -> Iterator[None]:
    """Gives no element: the task's report says what was written where."""
    for rows in stream.batches(task):
        write_rows(task, rows)
    yield from ()


def sort_by_hash(task: Task, stream: Stream[Rows]) -> Iterator[Chunk]:
    job = task.job
    sorter = Sorter(task, key=(_HASH,))
    for rows in stream.batches(task):
        columns = {
            _HASH: keys.hash_numbers(rows.numbers, job.options.seed, keys.SHUFFLE)
        }
        for at, name in enumerate(job.record.fields):
            columns[str(at)] = downcast(rows.columns[name])
        for name in rows.origins.schema.names:
            columns[_ORIGIN + name] = downcast(rows.origins[name])
        yield from sorter.add(pa.record_batch(columns), rows.split)
    yield from sorter.flush()


def as_stream(task: Task, bucket: Bucket) -> Iterator[Stream[Rows]]:
    yield Stream(bucket.index, 0, functools.partial(shuffled_rows, bucket=bucket))


def shuffled_rows(task: Task, bucket: Bucket) -> Iterator[Rows]:
    """A bucket's rows, a batch at a time. Their hashes are their numbers now."""
    fields = task.job.record.fields
    rows = bucket.rows()
    rows_a_batch = max(BLOCK_BYTES * len(rows) // rows.nbytes, 1)
    step = min(rows_a_batch, most_rows(fields))
    for first in range(0, len(rows), step):
        batch = rows.slice(first, step)
        columns = {
            name: with_values(batch[str(at)], field.type.storage_type)
            for at, (name, field) in enumerate(fields.items())
        }
        origins = pa.record_batch(
            {name: batch[_ORIGIN + name] for name in task.job.origin_schema.names}
        )
        yield Rows(columns, batch[_HASH].to_numpy(), origins, split=bucket.split)


def _shuffle(job: Job, streams: Elements[Stream[Rows]]) -> Elements[Stream[Rows]]:
    buckets = distributed_sort(streams.flat_map(sort_by_hash, heavy=True))
    return buckets.flat_map(as_stream)


def _write_shards(job: Job, streams: Elements[Stream[Rows]]) -> Elements[None]:
    return streams.flat_map(write_records, heavy=True)


SHUFFLE = Stage(
    "Shuffle",
    _shuffle,
    is_needed=lambda job: job.options.shuffle and not job.options.dry_run,
)
WRITE_SHARDS = Stage("WriteShards", _write_shards)
