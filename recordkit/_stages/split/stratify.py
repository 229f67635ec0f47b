"""Stratified splits, with no step that holds all rows or all groups.

Without --group-by, the rows of one id are a group, or else each row is one. An exchange
brings each group's counts together by the hash of its key, which gives it its commonest
label. Within a label, groups are lined up by that hash, and the line is cut at the
fractions. Each stream is then told the splits of its groups.
"""

import dataclasses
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
from recordkit._schema.specs import RowSpec
from recordkit._stages.split.stage import (
    Choice,
    as_text,
    at_positions,
    split_keys,
    split_rows,
)


@dataclass(frozen=True)
class _Census:
    """Numbers of rows, by the hash of a group and of a label, in that order."""

    groups: np.ndarray
    labels: np.ndarray
    rows: np.ndarray


@dataclass(frozen=True)
class LabelTotals:
    """How many rows the groups of one bucket have, by the hash of their label."""

    index: int
    rows: dict[int, int]


@dataclass(frozen=True)
class Dealt:
    """The `split` of each `group` that one bucket shares with the stream `index`."""

    index: int
    groups: Stored


def _added_up(groups: np.ndarray, labels: np.ndarray, rows: np.ndarray) -> _Census:
    order = np.lexsort((labels, groups))
    groups, labels = groups[order], labels[order]
    starts = np.flatnonzero(changes(groups, labels))
    return _Census(groups[starts], labels[starts], np.add.reduceat(rows[order], starts))


def _whole_groups(counts: pa.RecordBatch) -> _Census:
    """Each group once, with all its rows under its commonest label."""
    census = _added_up(
        *(counts[name].to_numpy() for name in ("group", "label", "rows"))
    )
    starts = np.flatnonzero(changes(census.groups))
    commonest_first = np.lexsort((census.labels, -census.rows, census.groups))
    return _Census(
        census.groups[starts],
        census.labels[commonest_first[starts]],
        np.add.reduceat(census.rows, starts),
    )


def _check_label_count(labels: int) -> None:
    if labels > limits.STRATA:
        raise DataError(
            f"The label has more than the limit of {limits.STRATA:,} distinct values, "
            "too many to stratify by. Use --split-mode hash."
        )


def _needed_for_census(job: Job) -> RowSpec:
    """With no budget, any bad row fails the job later. So two fields are enough."""
    if job.options.budget or job.options.join or job.has_series:
        return job.row
    names = (job.record.label, job.options.group_by or job.record.id)
    fields = {name: field for name, field in job.row.fields.items() if name in names}
    return dataclasses.replace(job.row, fields=fields)


def take_census(task: Task, stream: Stream) -> Iterator[Chunk]:
    """Counts the good rows that each group has of each label."""
    job, trial = task.job, task.trial()
    trial.row = _needed_for_census(job)
    sorter = Sorter(task, key=("group",))
    for rows in stream.batches(trial):
        labels = hash_texts(as_text(job, rows, str(job.record.label)), 0)
        census = _added_up(split_keys(job, rows), labels, np.ones(len(rows), np.int64))
        columns = {
            "group": census.groups,
            "label": census.labels,
            "rows": census.rows,
            "stream": np.full(len(census.rows), stream.index),
        }
        yield from sorter.add(pa.record_batch(columns))
    yield from sorter.flush()


def total_labels(task: Task, bucket: Bucket) -> Iterator[LabelTotals]:
    census = _whole_groups(bucket.rows())
    labels, indices = np.unique(census.labels, return_inverse=True)
    _check_label_count(len(labels))
    rows = np.bincount(indices, census.rows).astype(np.int64)
    yield LabelTotals(
        bucket.index, dict(zip(labels.tolist(), rows.tolist(), strict=True))
    )


def _positions(census: _Census, bucket: int, totals: list[LabelTotals]) -> np.ndarray:
    """Where the middle of each group lies in its label's line, from 0 to 1."""
    before: Counter[int] = Counter()
    overall: Counter[int] = Counter()
    for total in totals:
        overall.update(total.rows)
        if total.index < bucket:
            before.update(total.rows)
    _check_label_count(len(overall))

    positions = np.empty(len(census.groups))
    by_label = np.argsort(census.labels, kind="stable")
    starts = np.flatnonzero(changes(census.labels[by_label]))
    for members in np.split(by_label, starts[1:]):
        label, sizes = int(census.labels[members[0]]), census.rows[members]
        middles = before[label] + np.cumsum(sizes) - sizes / 2
        positions[members] = middles / overall[label]
    return positions


def deal_groups(
    task: Task, bucket: Bucket, totals: list[LabelTotals]
) -> Iterator[Dealt]:
    """Decides the splits of a bucket's groups, for each stream that has rows of them."""
    counts = bucket.rows()
    census = _whole_groups(counts)
    choice = at_positions(task.job, _positions(census, bucket.index, totals))
    splits = choice.indices[np.searchsorted(census.groups, counts["group"].to_numpy())]
    dealt = counts.select(["stream", "group"]).append_column("split", pa.array(splits))
    dealt = sorted_rows([dealt], key=("stream",))

    streams, starts = np.unique(dealt["stream"].to_numpy(), return_index=True)
    for at, groups in store(task, dealt).cut(starts):
        yield Dealt(int(streams[at]), groups)


def split_as_dealt(
    task: Task, batches: Iterable[Rows], dealt: list[Dealt]
) -> Iterator[Rows]:
    """The Split stage for one stream, given all that was dealt to it."""
    shares = [share.groups.read() for share in dealt]
    known = sorted_rows(shares, key=("group",)) if shares else None

    def look_up(task: Task, rows: Rows) -> Choice:
        assert known is not None, "The census saw these rows."
        at = np.searchsorted(known["group"].to_numpy(), split_keys(task.job, rows))
        return Choice(list(task.job.options.fractions), known["split"].to_numpy()[at])

    return split_rows(task, batches, look_up)


def stratify(task: Task, stream: Stream, dealt: list[Dealt]) -> Iterator[Stream]:
    yield stream.then(split_as_dealt, dealt)


def connect(job: Job, streams: Elements[Stream[Rows]]) -> Elements[Stream[Rows]]:
    if job.options.split_mode != "stratified":
        return streams.map_batches(split_rows)
    chunks = streams.flat_map(take_census, heavy=True)
    buckets = distributed_sort(chunks, whole_keys=True)
    totals = buckets.flat_map(total_labels, heavy=True)
    return streams.co_group(buckets.flat_map(deal_groups, totals, heavy=True), stratify)


SPLIT = Stage("Split", connect)
