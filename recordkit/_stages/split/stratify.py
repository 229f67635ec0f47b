"""Stratified splits, with no step that holds all rows or all groups.

Without --group-by, the rows of one id are a group, or else each row is one.

1. Each stream counts its rows by group and label, and the counts are sorted by group.
2. A group counts under its commonest label. Each bucket adds up its rows by label.
3. The groups of a label are lined up by the hash of their key, and that line is cut at
   the fractions. For this a bucket needs only the sums of the other buckets.
4. The splits of a stream's groups are grouped with that stream, which is read again.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._base import limits
from recordkit._base.arrays import changes
from recordkit._base.errors import DataError
from recordkit._engine.distributed_sort import (
    Bucket,
    Chunk,
    Sorter,
    distributed_sort,
    sorted_rows,
)
from recordkit._engine.spill import Stored, store
from recordkit._engine.stage import Elements, Stage
from recordkit._engine.streams import Rows, Stream
from recordkit._engine.task import Task
from recordkit._job.job import Job
from recordkit._job.keys import hash_texts
from recordkit._stages.split.stage import (
    Assignment,
    as_text,
    split_keys,
    split_rows,
    summed_by,
    task_for_counting,
)

_KEY = ("group", "label")  # Both are hashes.


@dataclass(frozen=True)
class LabelTotals:
    """How many rows the groups of the bucket `index` have, by the hash of their label."""

    index: int
    rows: dict[int, int]


@dataclass(frozen=True)
class GroupSplits:
    """The `split` of each `group` that one bucket shares with the stream `index`."""

    index: int
    groups: Stored


def count_labels(task: Task, stream: Stream[Rows]) -> Iterator[Chunk]:
    """Counts the good rows that each group has of each label."""
    job, label = task.job, str(task.job.record.label)
    needed = (label, job.options.group_by or job.record.id)
    trial = task.trial() if job.has_series else task_for_counting(task, needed)
    sorter = Sorter(task, key=("group",))
    for rows in stream.batches(trial):
        labels = hash_texts(as_text(job, rows, label), 0)
        columns = [split_keys(job, rows), labels, np.ones(len(rows), np.int64)]
        counts = summed_by(pa.record_batch(columns, [*_KEY, "rows"]), _KEY)
        index = pa.repeat(pa.scalar(stream.index, pa.int64()), len(counts))
        yield from sorter.add(counts.append_column("stream", index))
    yield from sorter.flush()


def _whole_groups(counts: pa.RecordBatch) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct groups in order, each one's commonest label, and all its rows."""
    groups, labels, rows = (part.to_numpy() for part in summed_by(counts, _KEY).columns)
    starts = np.flatnonzero(changes(groups))
    commonest = np.lexsort((labels, -rows, groups))[starts]
    return groups[starts], labels[commonest], np.add.reduceat(rows, starts)


def _check_label_count(labels: int) -> None:
    if labels > limits.STRATA:
        raise DataError(
            f"The label has more than the limit of {limits.STRATA:,} distinct values, "
            "too many to stratify by. Use --split-mode hash."
        )


def total_labels(task: Task, bucket: Bucket) -> Iterator[LabelTotals]:
    _, labels, rows = _whole_groups(bucket.rows())
    distinct, indices = np.unique(labels, return_inverse=True)
    _check_label_count(len(distinct))
    sums = np.bincount(indices, rows).astype(np.int64).tolist()
    yield LabelTotals(bucket.index, dict(zip(distinct.tolist(), sums, strict=True)))


def _shares_before(
    labels: np.ndarray, rows: np.ndarray, bucket: int, totals: list[LabelTotals]
) -> np.ndarray:
    """For each group, the share of its label's rows that come before its middle."""
    before: Counter[int] = Counter()
    overall: Counter[int] = Counter()
    for total in totals:
        overall.update(total.rows)
        if total.index < bucket:
            before.update(total.rows)
    _check_label_count(len(overall))

    shares, by_label = np.empty(len(labels)), np.argsort(labels, kind="stable")
    for members in np.split(by_label, np.flatnonzero(changes(labels[by_label]))[1:]):
        label, sizes = int(labels[members[0]]), rows[members]
        middles = before[label] + np.cumsum(sizes) - sizes / 2
        shares[members] = middles / overall[label]
    return shares


def assign_groups(
    task: Task, bucket: Bucket, totals: list[LabelTotals]
) -> Iterator[GroupSplits]:
    """Decides the splits of a bucket's groups, for each stream that has rows of them."""
    counts = bucket.rows()
    groups, labels, rows = _whole_groups(counts)
    shares = _shares_before(labels, rows, bucket.index, totals)
    splits = task.job.options.splits_at(shares).astype(np.int16)
    splits = splits[np.searchsorted(groups, counts["group"].to_numpy())]
    table = counts.select(["stream", "group"]).append_column("split", pa.array(splits))
    table = sorted_rows([table], key=("stream",))

    streams, starts = np.unique(table["stream"].to_numpy(), return_index=True)
    for at, part in store(task, table.drop_columns("stream")).cut(starts):
        yield GroupSplits(int(streams[at]), part)


def _split_as_assigned(
    task: Task, batches: Iterable[Rows], assigned: list[GroupSplits]
) -> Iterator[Rows]:
    parts = [part.groups.read() for part in assigned]
    table = sorted_rows(parts, key=("group",)) if parts else None

    def look_up(task: Task, rows: Rows) -> Assignment:
        assert table is not None, "These rows were counted."
        at = np.searchsorted(table["group"].to_numpy(), split_keys(task.job, rows))
        return list(task.job.options.fractions), table["split"].to_numpy()[at]

    return split_rows(task, batches, look_up)


def pass_splits_on(
    task: Task, stream: Stream[Rows], assigned: list[GroupSplits]
) -> Iterator[Stream[Rows]]:
    yield stream.then(_split_as_assigned, assigned)


def _connect(job: Job, streams: Elements[Stream[Rows]]) -> Elements[Stream[Rows]]:
    counts = streams.flat_map(count_labels, heavy=True)
    buckets = distributed_sort(counts, whole_keys=True)
    totals = buckets.flat_map(total_labels, heavy=True)
    assigned = buckets.flat_map(assign_groups, totals, heavy=True)
    return streams.co_group(assigned, pass_splits_on)


STRATIFY = Stage("Split", _connect, lambda job: job.options.split_mode == "stratified")
