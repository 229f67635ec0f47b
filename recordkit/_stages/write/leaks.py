"""Refuses an addition that would put a group, series or id in two splits, or a row twice.

The keys of the old and the new shards are sorted together, so that equal ones meet.
"""

import dataclasses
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
from recordkit._engine.stage import Elements
from recordkit._engine.task import Task
from recordkit._fs import storage
from recordkit._job.job import Job
from recordkit._job.keys import hash_texts, keys_as_text
from recordkit._stages import equal_rows
from recordkit._stages.origins import series_columns
from recordkit._tfrecord.files import RecordFile

# The kinds of keys. A unit is what the splits keep together: a group, series or id.
_UNIT, _ID, _VALUES = range(3)
_EXAMPLES = 3
_FALSE_ALARMS = 0.001  # The chance that independent rows are taken for copies.
_SAMPLE_ROWS = 20_000


@dataclass(frozen=True)
class ShardToCompare:
    index: int
    split: str
    shard: Shard
    compression: str
    is_new: bool


@dataclass(frozen=True)
class Overlap:
    """What old and new records share of one kind of key, in one bucket or in all.

    Attributes:
        old_repeats: Old records whose key another old record has too.
        matches: New records whose key an old record has. For units, the keys that an
            old record of another split has.
        examples: Some of those, in words.
    """

    kind: int
    old_records: int
    old_repeats: int
    new_records: int
    matches: int
    examples: list[str]


def _shards(
    job: Job, dataset: Manifest | None, *, is_new: bool
) -> Iterator[ShardToCompare]:
    """Rows that are only to be predicted may well be those that were trained on."""
    assert dataset is not None
    for name, split in dataset.splits.items():
        if split.labelled != job.options.no_label:
            for shard in split.shards:
                yield ShardToCompare(0, name, shard, split.compression, is_new)


def _old_shards(job: Job) -> Iterator[ShardToCompare]:
    return _shards(job, dataset_before(job.transaction), is_new=False)


def list_shards(task: Task, new: Manifest) -> Iterator[ShardToCompare]:
    shards = [*_old_shards(task.job), *_shards(task.job, new, is_new=True)]
    for index, shard in enumerate(shards):
        yield dataclasses.replace(shard, index=index)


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
    if job.record.id and job.options.mode == "extend" and not job.has_series:
        ids = _text_of(job, columns, job.record.id)
        yield _ID, hash_texts(ids, 0), ids
    values = map(equal_rows.fingerprint, columns.values())
    file, row = (found[name].cast(pa.string()) for name in (origins.FILE, origins.ROW))
    locations = pc.binary_join_element_wise(file, row, ", row ").fill_null("")
    yield _VALUES, equal_rows.combined(values, len(found)), locations


def sort_keys(task: Task, source: ShardToCompare) -> Iterator[Chunk]:
    """Sorts the distinct keys of each block of a shard, with their counts."""
    job = task.job
    assert job.options.earlier_grouping is not None
    schema = origins.origin_schema(job.options.earlier_grouping)
    stored_origins = origins.ShardOrigins(job.output, source.shard, schema)
    sorter = Sorter(task, key=("key",))
    for columns in _blocks_of(job, source):
        task.raise_if_stopped()
        found = stored_origins.read(len(next(iter(columns.values()))))
        for kind, keys, names in _keys_of_block(job, columns, found):
            keys, firsts, counts = np.unique(
                keys, return_index=True, return_counts=True
            )
            blank = pa.repeat("", len(keys))
            entries = {
                "key": keys,
                "kind": np.full(len(keys), kind, np.int8),
                "records": counts,
                "is_new": np.full(len(keys), source.is_new),
                "split": pa.repeat(source.split, len(keys)),
                "name": names.take(firsts) if source.is_new else blank,
            }
            yield from sorter.add(pa.record_batch(entries))
    yield from sorter.flush()


def _overlap(kind: int, entries: pa.Table) -> Overlap:
    def grouped(table: pa.Table, keys: list[str], *more: tuple[str, str]) -> pa.Table:
        groups = table.group_by(keys, use_threads=False)
        return groups.aggregate([("records", "sum"), *more])

    old, new = entries.filter(~pc.field("is_new")), entries.filter(pc.field("is_new"))
    old_counts = grouped(old, ["key"])["records_sum"].to_numpy()
    old_splits = grouped(old, ["key", "split"]).select(["key", "split"])
    new_keys = grouped(new, ["key", "split"], ("name", "first"))
    pairs = new_keys.join(
        old_splits, "key", join_type="inner", right_suffix="_old", use_threads=False
    )
    if kind == _UNIT:
        pairs = pairs.filter(pc.field("split") != pc.field("split_old"))
    is_match = pc.is_in(new_keys["key"], pairs["key"].combine_chunks())
    matched = new_keys.filter(is_match)["records_sum"].to_numpy()
    return Overlap(
        kind,
        old_records=int(old_counts.sum()),
        old_repeats=int(old_counts[old_counts > 1].sum()),
        new_records=int(new["records"].to_numpy().sum()),
        matches=len(pairs["key"].unique()) if kind == _UNIT else int(matched.sum()),
        examples=[
            f"{quoted(pair['name_first'])} (in {quoted(pair['split_old'])})"
            for pair in pairs.sort_by("name_first")[:_EXAMPLES].to_pylist()
        ],
    )


def compare_keys(task: Task, bucket: Bucket) -> Iterator[Overlap]:
    entries = pa.Table.from_batches([bucket.rows()])
    for kind in entries["kind"].unique().to_pylist():
        yield _overlap(kind, entries.filter(pc.field("kind") == kind))


def _total(kind: int, overlaps: list[Overlap]) -> Overlap:
    parts = [part for part in overlaps if part.kind == kind]
    return Overlap(
        kind,
        old_records=sum(part.old_records for part in parts),
        old_repeats=sum(part.old_repeats for part in parts),
        new_records=sum(part.new_records for part in parts),
        matches=sum(part.matches for part in parts),
        examples=sorted(text for part in parts for text in part.examples)[:_EXAMPLES],
    )


def _are_copies(job: Job, values: Overlap) -> bool:
    """Whether more new records equal an old one than chance explains.

    An independent record does so about as often as an old one equals another old one.
    Where no old one does, the variety of their values gives a finer estimate.
    """
    if not values.matches:
        return False
    share = (values.old_repeats + 1) / (values.old_records + 1)
    if not values.old_repeats:
        block = next(_blocks_of(job, next(_old_shards(job))))
        sample = {name: column[:_SAMPLE_ROWS] for name, column in block.items()}
        for_one_pair = equal_rows.chance_of_equal_rows(sample, job.record.fields)
        share = min(share, for_one_pair * values.old_records)
    expected = share * values.new_records
    return equal_rows.poisson_tail(values.matches, expected) < _FALSE_ALARMS


def refuse_leaks(
    task: Task, new: Manifest, overlaps: list[Overlap]
) -> Iterator[Manifest]:
    """Passes the new records on if they may join the dataset."""
    job, grouping = task.job, task.job.options.earlier_grouping
    assert grouping is not None
    units, ids, values = (_total(kind, overlaps) for kind in (_UNIT, _ID, _VALUES))
    if units.matches:
        unit = grouping.in_one_split
        raise DataError(
            f"{job.output} keeps each {unit} in one split, but {units.matches:,} of the "
            f"new rows' would be in two, such as {', '.join(units.examples)}. Nothing "
            "was added. Convert all the input again in one go, or leave those rows out. "
            "If only the names are the same, give --unrelated."
        )
    if ids.matches and not ids.old_repeats:
        raise DataError(
            f"{job.output} already has the {quoted(job.record.id)} of "
            f"{counted(ids.matches, 'new row')}, such as {', '.join(ids.examples)}. "
            "Nothing was added. Leave the rows out that it holds. If the new rows are "
            "other ones with the same ids, give --unrelated."
        )
    if _are_copies(job, values):
        raise DataError(
            f"{job.output} already holds {values.matches:,} of the "
            f"{counted(values.new_records, 'new record')}, such as "
            f"{', '.join(values.examples)}. Nothing was added. Leave the rows out that "
            "it holds. If they only happen to be equal, give --unrelated."
        )
    yield new


def without_leaks(new: Elements[Manifest]) -> Elements[Manifest]:
    """The manifest of the new records, once they are compared with the old ones."""
    chunks = new.flat_map(list_shards).reshuffle().flat_map(sort_keys, heavy=True)
    buckets = distributed_sort(chunks, whole_keys=True)
    return new.flat_map(refuse_leaks, buckets.flat_map(compare_keys, heavy=True))
