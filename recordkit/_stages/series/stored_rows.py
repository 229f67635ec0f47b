"""For --extend: reads the tails of a dataset's series, to go before the new rows.

Each conversion has stored the tails of its own series, so one series may have several.
An exchange brings them together, and the latest counts.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import google_crc32c
import numpy as np
import pyarrow as pa

from recordkit._base.arrays import as_mask, flat
from recordkit._base.errors import DataError, UsageError
from recordkit._dataset.commit import dataset_before
from recordkit._dataset.info import Conversion, Manifest, Shard
from recordkit._dataset.manifest import checksum_text
from recordkit._engine.distributed_sort import Bucket, Chunk, Sorter
from recordkit._engine.streams import Stream
from recordkit._engine.task import Task
from recordkit._fs import storage
from recordkit._job.job import Job
from recordkit._sources.batch import BLOCK_BYTES
from recordkit._stages.series import columns
from recordkit._stages.series.columns import numbers
from recordkit._stages.series.ordering import sort_key
from recordkit._stages.series.runs import series_starts
from recordkit._stages.series.seams import WAYS_ON
from recordkit._stages.series.segments import Segment, segment_of
from recordkit._stages.series.tails import split_of_each_row

_CONVERSION = "conversion"  # The number of the one that stored the row.
_OLD_SPLIT = "old split"
_BEFORE_ALL_PIECES = -(1 << 30)


@dataclass(frozen=True)
class TailsFile:
    index: int  # The number of its conversion.
    file: Shard


def _splits_of(conversion: Conversion) -> set[str]:
    """Those that its rows could go to. A few rows may have made no record at all."""
    names = set(conversion.splits)
    if splitting := conversion.splitting:
        names.update(splitting.fractions, splitting.splits_in_time)
    return names


def _related(job: Job, old: Manifest) -> Iterator[tuple[int, Conversion]]:
    """The conversions whose series the new rows may continue.

    An appended split has series of its own, whatever their names.
    """
    splits = set(job.options.split_names or old.splits)
    for number, conversion in enumerate(old.conversions):
        theirs = _splits_of(conversion)
        if not theirs or theirs & splits:
            splits |= theirs
            yield number, conversion


def list_tails(task: Task, _streams: list[Stream]) -> Iterator[TailsFile]:
    job = task.job
    old = dataset_before(job.transaction)
    assert old is not None
    for number, conversion in _related(job, old):
        grouping = conversion.grouping
        if grouping is None and old.schema.series is not None:
            raise UsageError(
                f"An earlier release wrote {old.path}, and did not store where its series "
                f"end, so the windows that span old and new rows would be lost. "
                f"Instead, {WAYS_ON}"
            )
        keys = (grouping.by, grouping.order) if grouping else None
        if conversion.tails and keys == (job.series.by, job.series.order):
            yield TailsFile(number, conversion.tails)


def columns_of(task: Task, new: Chunk | Segment) -> Iterator[pa.Schema]:
    yield columns.unpacked(new.rows.view().slice(0, 0)).schema


def any_one(task: Task, schemas: list[pa.Schema]) -> Iterator[pa.Schema]:
    yield schemas[0]


def _read(folder: str, listed: Shard) -> Iterator[pa.RecordBatch]:
    path = storage.join(folder, listed.file)
    try:
        with storage.open_input(path) as file:
            crc = 0
            while block := file.read(BLOCK_BYTES):
                crc = google_crc32c.extend(crc, block)
            if checksum_text(crc) != listed.checksum:
                raise OSError("it fails its checksum")
            file.seek(0)
            while file.tell() < listed.bytes:
                for batch in pa.ipc.open_stream(file):
                    batch.validate(full=True)
                    yield columns.unpacked(batch)
    except (OSError, pa.ArrowException) as error:
        raise DataError(
            f"Cannot read {path}, which has the last rows of each series: {error}. "
            "Copy it again, or convert all the input again with --overwrite."
        ) from None


def _blank(column: pa.Field, rows: int) -> pa.Array:
    """For a column that the earlier conversion did not have."""
    kind = column.type
    if pa.types.is_fixed_size_list(kind):
        values = pa.nulls(rows * kind.list_size, kind.value_type)
        return pa.FixedSizeListArray.from_arrays(values, type=kind)
    if columns.is_field(column.name) or pa.types.is_dictionary(kind):
        return pa.nulls(rows, kind)
    return pa.repeat(0, rows).cast(kind)


def _in_columns(job: Job, rows: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The rows as this conversion would have read them, whose schema may be another."""
    arrays = [
        rows[column.name].cast(column.type)
        if column.name in rows.schema.names
        else _blank(column, len(rows))
        for column in schema
    ]
    rows = pa.record_batch(arrays, schema=schema)
    is_good = numbers(rows, columns.GOOD)
    for name, field in job.series.fields.items():
        may_lack = field.may_be_missing or field.carry or field.is_variable
        if field.take != "remaining" and not may_lack:
            is_missing = as_mask(flat(rows[columns.field_column(name)]).is_null())
            if is_missing.any() and len(is_missing) == len(rows) * field.size:
                is_good = is_good & ~is_missing.reshape(len(rows), -1).any(axis=1)
    return columns.with_columns(rows, {columns.GOOD: pa.array(is_good)})


def read_tails(
    task: Task, tails: TailsFile, schemas: list[pa.Schema]
) -> Iterator[Chunk]:
    """`schemas` have the columns of the new rows."""
    if not schemas:  # All the new rows are bad.
        return
    sorter = Sorter(task, (columns.SERIES, columns.SERIES_AGAIN))
    for batch in _read(task.job.output, tails.file):
        added = {
            _CONVERSION: pa.repeat(tails.index, len(batch)),
            _OLD_SPLIT: batch[columns.SPLIT],
        }
        rows = _in_columns(task.job, batch, schemas[0])
        yield from sorter.add(columns.with_columns(rows, added))
    yield from sorter.flush()


def _series_stops(rows: pa.RecordBatch) -> np.ndarray:
    """For each row, where its series stops."""
    starts = series_starts(rows)
    return np.append(np.flatnonzero(starts), len(rows))[np.cumsum(starts)]


def _in_other_split(job: Job, rows: pa.RecordBatch) -> np.ndarray:
    """A mask of the rows that this conversion would not put where they are."""
    old = numbers(rows, _OLD_SPLIT)
    if not job.options.split_by:
        new = split_of_each_row(job, rows).to_numpy(zero_copy_only=False)
        return np.asarray((old != new) & (old != ""))
    names = job.options.split_names
    return ~np.isin(old, names) if names else np.asarray(old == "")


def _latest_tails(job: Job, bucket: Bucket) -> pa.RecordBatch:
    """Each series' latest tail. A row of another split is context alone."""
    rows = bucket.rows()
    conversion = numbers(rows, _CONVERSION)
    rows = rows.filter(conversion == conversion[_series_stops(rows) - 1])

    is_other = _in_other_split(job, rows)
    changed = {}
    if job.options.split_by and job.options.split_names:
        first = job.options.split_names[0]
        names = np.where(is_other, first, numbers(rows, _OLD_SPLIT))
        changed[columns.SPLIT] = pa.array(names, pa.string()).dictionary_encode()
    if horizon := job.series.horizon:
        # A window may reach back into an earlier split, but its horizon may not.
        from_end = _series_stops(rows) - np.arange(len(rows))
        is_other = is_other & (from_end <= max(horizon - 1, 1))
    roles = np.where(is_other, columns.CONTEXT, numbers(rows, columns.STORED))
    changed[columns.STORED] = pa.array(roles, pa.uint8())
    return columns.with_columns(rows, changed).drop_columns([_CONVERSION, _OLD_SPLIT])


def sort_tails(task: Task, bucket: Bucket) -> Iterator[Chunk]:
    sorter = Sorter(task, sort_key(task.job), _BEFORE_ALL_PIECES + bucket.index)
    yield from sorter.add(columns.packed(_latest_tails(task.job, bucket)))
    yield from sorter.flush()


def put_tail_first(task: Task, bucket: Bucket) -> Iterator[Segment]:
    """Without `order`, only `by: []` continues, and that is one series."""
    yield segment_of(task, -1, _latest_tails(task.job, bucket))
