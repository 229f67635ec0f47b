"""Split: decides each row's split, and gathers each split's statistics.

Mostly a row alone tells its split. Stratifying takes more, but no step holds all rows or
all groups. Without --group-by, the rows of one id are a group, or else each row is one.

1. Each stream counts its rows by group and label, and the counts are sorted by group.
2. A group counts under its commonest label. Each bucket adds up its rows by label.
3. The groups of a label are lined up by the hash of their key, and that line is cut at
   the fractions. For this a bucket needs only the sums of the other buckets.
4. The splits of a stream's groups are grouped with that stream, which is read again.
"""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._base import limits
from recordkit._base.arrays import changes
from recordkit._base.errors import DataError
from recordkit._base.wording import listed, quoted
from recordkit._dataset.accumulator import StatisticsAccumulator
from recordkit._dataset.info import Split
from recordkit._engine.distributed_sort import (
    Bucket,
    Chunk,
    Sorter,
    distributed_sort,
    sorted_rows,
)
from recordkit._engine.report import check_split_count
from recordkit._engine.spill import Stored, read_stored, store
from recordkit._engine.stage import Elements, Stage
from recordkit._engine.streams import Rows, Stream
from recordkit._engine.task import Task
from recordkit._job.added_splits import spans_rise, timestamp_spans
from recordkit._job.job import Job
from recordkit._job.keys import SPLIT as FOR_SPLITS
from recordkit._job.keys import as_positions, hash_keys, hash_numbers, hash_texts
from recordkit._job.options import SPLIT_NAME
from recordkit._job.order_key import NO_SPLIT_NAME, splits_from, time_as_text
from recordkit._stages.origins import group_or_series_hashes
from recordkit._stages.series.columns import RECORD_GROUP, RECORD_SERIES
from recordkit._stages.series.counts import count_split_series
from recordkit._stages.series.runs import is_cut_in_time
from recordkit._stages.validate.stage import describe_reject

# The names of some splits, and each row's index in them, or one index for all rows.
Assignment = tuple[list[str], np.ndarray]
_ALL_IN_THE_FIRST = np.zeros(1, np.int64)
_KEY = ("group", "label")  # Both are hashes.


def _as_text(job: Job, rows: Rows, name: str) -> pa.Array:
    """A field's values as text, so that a key means the same in any type."""
    field = job.record.fields.get(name) or job.row.fields[name]
    values = field.filled(rows.columns[name])
    if field.type.class_names:
        return pa.array(field.type.class_names).take(values)
    return values if field.type.is_text else values.cast(pa.string())


def _split_keys(job: Job, rows: Rows) -> np.ndarray:
    """The hash of each row's group, else its series, else its id, else its number."""
    options, seed, name = job.options, job.options.split_seed, job.options.group_by
    if job.has_series:
        return hash_numbers(rows.columns[RECORD_GROUP].to_numpy(), seed, FOR_SPLITS)
    if name is None and (job.grouping.group_by or job.grouping.has_series):
        # These are another dataset's records, whose origins say which belong together.
        hashes, is_known = group_or_series_hashes(rows.origins, job.grouping)
        keys = np.where(is_known, hashes, rows.numbers.astype(np.uint64))
        return hash_numbers(keys, seed, FOR_SPLITS)
    if name is not None and not options.groups_as_written:
        return hash_keys(rows.columns[name], job.row.fields[name], seed)
    if name := name or job.record.id:
        return hash_texts(_as_text(job, rows, name), seed)
    return hash_numbers(rows.numbers + options.rows_before, seed, FOR_SPLITS)


def _assign_by_name(job: Job, rows: Rows, column: str) -> Assignment:
    texts = _as_text(job, rows, column).view(pa.binary()).dictionary_encode()
    indices = texts.indices.to_numpy()
    names = [name.decode(errors="replace") for name in texts.dictionary.to_pylist()]
    for index, name in enumerate(names):
        if not SPLIT_NAME.fullmatch(name):
            assert rows.locate is not None
            where = rows.locate(int(rows.numbers[indices == index][0]))
            fault = {**where, "column": column, "value": name, "reason": NO_SPLIT_NAME}
            raise DataError(describe_reject(fault))
    check_split_count(len(names))
    return names, indices


def _assign_by_options(task: Task, rows: Rows) -> Assignment:
    job, options = task.job, task.job.options
    if job.has_series and is_cut_in_time(job):  # CutSeries has had to decide already.
        return [rows.split], _ALL_IN_THE_FIRST
    if options.split_from:
        column, field = rows.columns[job.split_field], job.row.fields[job.split_field]
        return list(options.split_names), splits_from(options, column, field)
    if options.split_by:
        return _assign_by_name(job, rows, options.split_by)
    names = list(options.fractions)
    if len(names) == 1:
        return names, _ALL_IN_THE_FIRST
    if options.split_mode == "ordered":
        return names, options.splits_at((rows.numbers + 0.5) / task.input_rows)
    return names, options.splits_at(as_positions(_split_keys(job, rows)))


def split_rows(
    task: Task,
    batches: Iterable[Rows],
    assign: Callable[[Task, Rows], Assignment] = _assign_by_options,
) -> Iterator[Rows]:
    """Divides each batch by split, and drops the columns that records do not store."""
    job, statistics = task.job, task.report.statistics
    for rows in batches:
        names, indices = assign(task, rows)
        for index, name in enumerate(names):
            chosen = indices == index
            if not chosen.any():
                continue
            columns = {field: rows.columns[field] for field in job.record.fields}
            part = dataclasses.replace(rows, columns=columns, split=name)
            if not chosen.all():
                part = part.take(np.flatnonzero(chosen))
            if job.has_series:
                series = rows.columns[RECORD_SERIES].to_numpy()
                chosen = np.broadcast_to(chosen, series.shape)
                count_split_series(task.report, name, series[chosen])
            if name not in statistics:
                statistics[name] = StatisticsAccumulator(job.record)
                check_split_count(len(statistics))
            statistics[name].add(part.columns)
            yield part


def check_timestamps_rise(job: Job, splits: Mapping[str, Split]) -> None:
    """Refuses `ordered` splits of plain rows that no timestamp shows to be in order."""
    options = job.options
    if options.split_mode != "ordered" or options.positional or job.has_series:
        return
    spans = timestamp_spans(job.record, list(splits.values()))
    if not spans or any(map(spans_rise, spans.values())):
        return
    name, by_split = next(iter(spans.items()))
    neighbours = itertools.pairwise(zip(splits, by_split, strict=True))
    for (earlier, (_, end)), (later, (start, _)) in neighbours:
        if end > start:
            raise DataError(
                "--split-mode ordered cuts by position, but the rows are not in the order "
                f"of {listed(spans)}: {quoted(earlier)} would reach to {time_as_text(end)}, "
                f"and {quoted(later)} start at {time_as_text(start)}. Nothing was written. "
                f"To cut at those fractions in time, give --split-by {quoted(name)} in "
                "place of --split-mode. To cut by position all the same, give --split-mode "
                "positional."
            )


def summed_by(counts: pa.RecordBatch, key: tuple[str, ...]) -> pa.RecordBatch:
    """Each distinct key once, in order, with the sum of its column `rows`."""
    counts = sorted_rows(counts.select([*key, "rows"]), key)
    parts = [counts[name].to_numpy(zero_copy_only=False) for name in key]
    starts = np.flatnonzero(changes(*parts))
    rows = np.add.reduceat(counts["rows"].to_numpy(), starts)
    return counts.select(key).take(starts).append_column("rows", pa.array(rows))


def task_for_counting(task: Task, names: Collection[str | None]) -> Task:
    """A task for a first pass over the rows, which needs the fields `names` alone.

    Unless bad rows may be left out, any of them fails the job later, so the other
    fields need not be read.
    """
    job, trial = task.job, task.trial()
    if not (job.options.budget or job.options.join):
        fields = {name: spec for name, spec in job.row.fields.items() if name in names}
        trial.row = dataclasses.replace(job.row, fields=fields)
    return trial


def count_rows(task: Task, stream: Stream[Rows]) -> Iterator[tuple[int, int]]:
    """The stream's index, and how many good rows it has."""
    yield stream.index, sum(map(len, stream.batches(task.trial())))


def _split_in_order(
    task: Task, batches: Iterable[Rows], before: int, total: int
) -> Iterator[Rows]:
    """Cuts by position among the `total` rows that stay, `before` of them earlier."""

    def assign(task: Task, rows: Rows) -> Assignment:
        nonlocal before
        positions = before + np.arange(len(rows))
        before += len(rows)
        options = task.job.options
        return list(options.fractions), options.splits_at((positions + 0.5) / total)

    return split_rows(task, batches, assign)


def pass_counts_on(
    task: Task, stream: Stream[Rows], counts: list[tuple[int, int]]
) -> Iterator[Stream[Rows]]:
    before = sum(rows for index, rows in counts if index < stream.index)
    yield stream.then(_split_in_order, before, sum(rows for _, rows in counts))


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
        labels = hash_texts(_as_text(job, rows, label), 0)
        columns = [_split_keys(job, rows), labels, np.ones(len(rows), np.int64)]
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
    table = sorted_rows(table, key=("stream",))

    streams, starts = np.unique(table["stream"].to_numpy(), return_index=True)
    for at, part in store(task, table.drop_columns("stream")).cut(starts):
        yield GroupSplits(int(streams[at]), part)


def _split_as_assigned(
    task: Task, batches: Iterable[Rows], assigned: list[GroupSplits]
) -> Iterator[Rows]:
    parts = [part.groups for part in assigned]
    table = sorted_rows(read_stored(parts), key=("group",)) if parts else None

    def look_up(task: Task, rows: Rows) -> Assignment:
        assert table is not None, "These rows were counted."
        at = np.searchsorted(table["group"].to_numpy(), _split_keys(task.job, rows))
        return list(task.job.options.fractions), table["split"].to_numpy()[at]

    return split_rows(task, batches, look_up)


def pass_splits_on(
    task: Task, stream: Stream[Rows], assigned: list[GroupSplits]
) -> Iterator[Stream[Rows]]:
    yield stream.then(_split_as_assigned, assigned)


def _connect(job: Job, streams: Elements[Stream[Rows]]) -> Elements[Stream[Rows]]:
    if job.options.split_mode == "stratified":
        chunks = streams.flat_map(count_labels, heavy=True)
        buckets = distributed_sort(chunks, whole_keys=True)
        totals = buckets.flat_map(total_labels, heavy=True)
        assigned = buckets.flat_map(assign_groups, totals, heavy=True)
        return streams.co_group(assigned, pass_splits_on)
    is_ordered = job.options.split_mode == "ordered" and len(job.options.fractions) > 1
    if is_ordered and job.schema.where is not None and not job.has_series:
        counts = streams.flat_map(count_rows, heavy=True)
        return streams.flat_map(pass_counts_on, counts)
    return streams.map_batches(split_rows)


SPLIT = Stage("Split", _connect)
