"""Gives each row its origin: its file and row, and its group.

A row that is a record of another dataset keeps the origin that it has there.
"""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import as_mask
from recordkit._dataset import origins
from recordkit._dataset.finding import listed_shard
from recordkit._dataset.info import Grouping, combined_grouping
from recordkit._dataset.selection import splittings_in_time
from recordkit._engine.spill import compacted
from recordkit._fs.storage import Entry
from recordkit._job.job import Job
from recordkit._job.keys import hash_texts, keys_as_text, mix
from recordkit._sources.batch import Batch


def below_inputs(inputs: Sequence[str], path: str) -> str:
    """A path from the inputs' common folder on, which moving them does not change."""
    common = os.path.commonprefix(inputs)  # noqa: RUF071  # It is cut at a slash.
    before_pattern = re.split(r"[*?]", common)[0]
    return path[path.rfind("/", 0, len(before_pattern) + 1) + 1 :]


def file_column(batch: Batch) -> pa.DictionaryArray:
    """The path of each row's file. Files that stand in for one table share its name."""
    numbers = batch.origins.files
    low, high = int(numbers[0]), int(numbers[-1])
    paths: dict[str, int] = {}
    indices = np.zeros(high - low + 1, np.int32)
    for number, file in batch.files.items():
        if low <= number <= high:
            path = file.path.encode(errors="backslashreplace").decode()
            indices[number - low] = paths.setdefault(path, len(paths))
    return pa.DictionaryArray.from_arrays(indices[numbers - low], list(paths))


def relative_files(job: Job, files: pa.DictionaryArray) -> pa.DictionaryArray:
    paths = [below_inputs(job.inputs, path) for path in files.dictionary.to_pylist()]
    return pa.DictionaryArray.from_arrays(files.indices, pa.array(paths, pa.string()))


def series_columns(grouping: Grouping) -> list[str]:
    """The columns of the origins that tell series apart."""
    if grouping.by is None:
        return [origins.FILE]
    return [origins.key_column(name) for name in grouping.by]


def hash_columns(
    found: pa.RecordBatch, names: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    """A hash of some text columns of each origin, and a mask of those that have them."""
    hashes, is_known = np.zeros(len(found), np.uint64), np.ones(len(found), bool)
    for name in names:
        column = found[name]
        is_known &= as_mask(column.is_valid())
        texts = np.append(hash_texts(column.dictionary, 0), np.uint64(0))
        hashes = mix(hashes) + texts[column.indices.fill_null(-1).to_numpy()]
    return hashes, is_known


def group_or_series_hashes(
    found: pa.RecordBatch, grouping: Grouping
) -> tuple[np.ndarray, np.ndarray]:
    """`hash_columns` of each record's group or, if there are no groups, of its series."""
    if grouping.group_by is not None:
        return hash_columns(found, [origins.GROUP])
    hashes, is_known = hash_columns(found, series_columns(grouping))
    return hashes, is_known & as_mask(found[origins.LAST].is_valid())


def input_grouping(paths: Sequence[str]) -> Grouping | None:
    """Which records belong together in the datasets that some files are shards of."""
    datasets = {
        listed.dataset.path: listed.dataset
        for listed in map(listed_shard, paths)
        if listed is not None
    }
    if not datasets:
        return None
    grouping = combined_grouping([dataset.grouping for dataset in datasets.values()])
    in_time = (
        each for dataset in datasets.values() for each in splittings_in_time(dataset)
    )
    return dataclasses.replace(grouping, cut_in_time=next(in_time, None))


def copies_unrelated_split(job: Job, files: Sequence[Entry]) -> bool:
    """Whether the job copies a later split of a dataset, which --unrelated added to."""
    listed = listed_shard(files[0].path) if job.transaction.part else None
    return listed is not None and any(
        run.unrelated and listed.split in run.splits
        for run in listed.dataset.conversions[1:]
    )


class OriginFinder:
    """Tells the origins of the batches of one stream, which come in order."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._next: tuple[str, int] | None = None  # The file and row that it is at.
        self._stored: origins.ShardOrigins | None = None

    def origins_of(
        self, batch: Batch, columns: Mapping[str, pa.Array]
    ) -> pa.RecordBatch:
        """For every row of the batch, good or bad. `columns` has its checked values."""
        job = self._job
        found = self._stored_origins(batch) if job.input_grouping else None
        if found is None:
            files = relative_files(job, file_column(batch))
            found = pa.record_batch(
                {origins.FILE: files, origins.ROW: batch.origins.rows}
            )
        if (name := job.options.group_by) is not None:
            groups = keys_as_text(columns[name], job.row.fields[name])
            others = [other for other in found.schema.names if other != origins.GROUP]
            found = found.select(others).append_column(origins.GROUP, groups)
        return origins.with_schema(found, job.origin_schema)

    def _stored_origins(self, batch: Batch) -> pa.RecordBatch | None:
        """What a dataset says of its records. A batch of those is from one shard."""
        path = batch.files[batch.origins.files[0]].path
        first = int(batch.origins.rows[0]) - 1
        if self._next != (path, first):
            self._stored = None
            if (listed := listed_shard(path)) and listed.shard.origins:
                self._stored = origins.ShardOrigins(
                    listed.dataset.path, listed.shard, self._job.origin_schema, first
                )
        self._next = (path, first + batch.rows)
        return compacted(self._stored.read(batch.rows)) if self._stored else None
