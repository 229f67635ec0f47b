"""Refuses an addition that would put a group, series or id in two splits, or a row twice.

The keys of the old and the new shards are sorted together, so that equal ones meet.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.errors import DataError
from recordkit._base.wording import counted, quoted
from recordkit._dataset import origins
from recordkit._dataset.commit import dataset_before
from recordkit._dataset.info import Manifest, Shard
from recordkit._engine.distributed_sort import Bucket, Chunk, Sorter, distributed_sort
from recordkit._engine.spill import temporary_database
from recordkit._engine.stage import Elements
from recordkit._engine.task import Task
from recordkit._fs import storage
from recordkit._job.job import Job
from recordkit._job.keys import hash_texts, keys_as_text
from recordkit._stages import equal_rows
from recordkit._stages.equal_rows import Matches, Total
from recordkit._stages.origins import series_columns
from recordkit._tfrecord.files import RecordFile

# The kinds of keys. A unit is what the splits keep together: a group, series or id.
_UNIT, _ID, _VALUES = range(3)
_OLD, _NEW = range(2)  # The sides.
_FALSE_ALARMS = 0.001  # The chance that independent rows are taken for copies.
_SAMPLE_ROWS = 20_000


@dataclass(frozen=True)
class ShardToCompare:
    index: int
    split: str
    shard: Shard
    compression: str
    side: int


def _shards(job: Job, new: Manifest) -> list[ShardToCompare]:
    """Rows that are only to be predicted may well be those that were trained on."""
    old = dataset_before(job.transaction)
    assert old is not None
    shards = [
        (name, shard, split.compression, side)
        for side, dataset in ((_OLD, old), (_NEW, new))
        for name, split in dataset.splits.items()
        if split.labelled != job.options.no_label
        for shard in split.shards
    ]
    return [ShardToCompare(index, *shard) for index, shard in enumerate(shards)]


def list_shards(task: Task, new: Manifest) -> Iterator[ShardToCompare]:
    yield from _shards(task.job, new)


def _blocks_of(job: Job, source: ShardToCompare) -> Iterator[dict[str, pa.Array]]:
    shard = source.shard
    path = storage.join(job.output, shard.file)
    file = RecordFile(
        path, shard.bytes, source.compression, shard.rows, has_manifest=True
    )
    return (block.columns(job.record.fields) for block in file.blocks())


def _text_of(job: Job, columns: Mapping[str, pa.Array], name: str) -> pa.Array:
    return keys_as_text(columns[name], job.record.fields[name]).dictionary_decode()


def _unit_names(
    job: Job, columns: Mapping[str, pa.Array], found: pa.RecordBatch
) -> pa.Array | None:
    """Each record's group, series or id, if the dataset keeps those in one split."""
    grouping = job.options.earlier_grouping
    assert grouping is not None
    if grouping.in_one_split == "id" and job.record.id:
        return _text_of(job, columns, job.record.id)
    if grouping.in_one_split == "group":
        if grouping.group_by and grouping.group_by in columns and not job.has_series:
            return _text_of(job, columns, grouping.group_by)  # In any format.
        return found[origins.GROUP].dictionary_decode()
    # Where each file is a series, a new file is a new one, whatever its name.
    if grouping.in_one_split == "series" and grouping.by:
        parts = [found[name].dictionary_decode() for name in series_columns(grouping)]
        return pc.binary_join_element_wise(*parts, ", ")
    return None


def _keys_of_block(
    job: Job, columns: Mapping[str, pa.Array], found: pa.RecordBatch
) -> Iterator[tuple[int, np.ndarray, pa.Array]]:
    """For each kind: its keys, and the names by which a message shows them."""
    units = _unit_names(job, columns, found)
    if units is not None:
        units = units.drop_null()
        yield _UNIT, hash_texts(units, 0), units
    if job.record.id and job.options.extend and not job.has_series:
        ids = _text_of(job, columns, job.record.id)
        yield _ID, hash_texts(ids, 0), ids
    file, row = (found[name].cast(pa.string()) for name in (origins.FILE, origins.ROW))
    locations = pc.binary_join_element_wise(file, row, ", row ").fill_null("")
    yield _VALUES, equal_rows.hash_rows(columns.values(), len(found)), locations


def sort_keys(task: Task, source: ShardToCompare) -> Iterator[Chunk]:
    """Sorts the distinct keys of each block of a shard, with their counts."""
    job = task.job
    assert job.options.earlier_grouping is not None
    schema = origins.origin_schema(job.options.earlier_grouping)
    stored_origins = origins.ShardOrigins(job.output, source.shard, schema)
    sorter = Sorter(task, key=("hash",))
    for columns in _blocks_of(job, source):
        task.raise_if_stopped()
        found = stored_origins.read(len(next(iter(columns.values()))))
        for kind, keys, names in _keys_of_block(job, columns, found):
            keys, firsts, rows = np.unique(keys, return_index=True, return_counts=True)
            split = pa.repeat(source.split, len(keys))
            entries = {
                "kind": np.full(len(keys), kind, np.int8),
                "hash": keys,
                "side": np.full(len(keys), source.side, np.int8),
                "rows": rows,
                # A message names the new record, and the split of the old one.
                "record": names.take(firsts) if source.side == _NEW else split,
                "label": split,
            }
            yield from sorter.add(pa.record_batch(entries))
    yield from sorter.flush()


def compare_keys(task: Task, bucket: Bucket) -> Iterator[Matches]:
    with temporary_database() as database:
        database.register("entries", pa.Table.from_batches([bucket.rows()]))
        yield from equal_rows.find_matches(database)


def _are_copies(
    job: Job, shards: list[ShardToCompare], matches: int, old_repeats: int
) -> bool:
    """Whether more new records equal an old one than chance explains.

    An independent record does so about as often as an old one equals another old one.
    Where no old one does, the variety of their values gives a finer estimate.
    """
    share = (old_repeats + 1) / (_rows(shards, _OLD) + 1)
    if not old_repeats:
        block = next(_blocks_of(job, shards[0]))
        sample = {name: column[:_SAMPLE_ROWS] for name, column in block.items()}
        for_one_pair = equal_rows.chance_of_equal_rows(sample, job.record.fields)
        share = min(share, for_one_pair * _rows(shards, _OLD))
    expected = share * _rows(shards, _NEW)
    return equal_rows.poisson_tail(matches, expected) < _FALSE_ALARMS


def _rows(shards: list[ShardToCompare], side: int) -> int:
    return sum(each.shard.rows for each in shards if each.side == side)


def _examples(found: Total) -> str:
    return ", ".join(f"{quoted(new)} (in {quoted(old)})" for new, old in found.examples)


def refuse_leaks(
    task: Task, new: Manifest, matches: list[Matches]
) -> Iterator[Manifest]:
    """Passes the new records on if they may join the dataset."""
    job, shards = task.job, _shards(task.job, new)
    assert job.options.earlier_grouping is not None
    # A unit may go on in the split that has it.
    suspects = [each for each in matches if each.kind != _UNIT or each.labels_differ]

    def shared(kind: int, sides: tuple[int, int] = (_OLD, _NEW)) -> Total:
        return equal_rows.total(
            [m for m in suspects if (m.kind, m.sides) == (kind, sides)]
        )

    units, ids, values = shared(_UNIT), shared(_ID), shared(_VALUES)
    if units.hashes:
        unit = job.options.earlier_grouping.in_one_split
        raise DataError(
            f"{job.output} keeps each {unit} in one split, but {units.hashes:,} of the "
            f"new rows' would be in two, such as {_examples(units)}. Nothing "
            "was added. Convert all the input again in one go, or leave those rows out. "
            "If only the names are the same, give --unrelated."
        )
    if ids.rows and not shared(_ID, (_OLD, _OLD)).rows:
        raise DataError(
            f"{job.output} already has the {quoted(job.record.id)} of "
            f"{counted(ids.rows, 'new row')}, such as {_examples(ids)}. "
            "Nothing was added. Leave the rows out that it holds. If the new rows are "
            "other ones with the same ids, give --unrelated."
        )
    old_repeats = shared(_VALUES, (_OLD, _OLD)).rows
    if values.rows and _are_copies(job, shards, values.rows, old_repeats):
        raise DataError(
            f"{job.output} already holds {values.rows:,} of the "
            f"{counted(_rows(shards, _NEW), 'new record')}, such as "
            f"{_examples(values)}. Nothing was added. Leave the rows out that "
            "it holds. If they only happen to be equal, give --unrelated."
        )
    yield new


def without_leaks(new: Elements[Manifest]) -> Elements[Manifest]:
    """The manifest of the new records, once they are compared with the old ones."""
    chunks = new.flat_map(list_shards).reshuffle().flat_map(sort_keys, heavy=True)
    buckets = distributed_sort(chunks, whole_keys=True)
    return new.flat_map(refuse_leaks, buckets.flat_map(compare_keys, heavy=True))
