"""Split: decides each row's split, and gathers each split's statistics."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._base.errors import DataError
from recordkit._dataset.statistics.accumulator import StatisticsAccumulator
from recordkit._engine.report import check_split_count
from recordkit._engine.streams import Rows
from recordkit._engine.task import Task
from recordkit._job.job import Job
from recordkit._job.keys import SPLIT, as_positions, hash_keys, hash_numbers, hash_texts
from recordkit._job.options import SPLIT_NAME
from recordkit._job.order_key import NO_SPLIT_NAME, splits_from
from recordkit._stages.origins import unit_keys
from recordkit._stages.series.columns import RECORD_GROUP, RECORD_SERIES
from recordkit._stages.series.counts import count_split_series
from recordkit._stages.series.runs import is_cut_in_time
from recordkit._stages.validate.rejects import describe_reject


@dataclass(frozen=True)
class Choice:
    """The splits of a batch: each row's index in `names`, or one index for all."""

    names: list[str]
    indices: np.ndarray


Rule = Callable[[Task, Rows], Choice]


def as_text(job: Job, rows: Rows, name: str) -> pa.Array:
    """A field's values as text, so that a key means the same in any type."""
    field = job.record.fields.get(name) or job.row.fields[name]
    values = field.filled(rows.columns[name])
    if field.type.class_names:
        return pa.array(field.type.class_names).take(values)
    return values if field.type.is_text else values.cast(pa.string())


def split_keys(job: Job, rows: Rows) -> np.ndarray:
    """The hash of each row's group, else its series, else its id, else its number."""
    options = job.options
    if job.has_series:
        groups = rows.columns[RECORD_GROUP].to_numpy()
        return hash_numbers(groups, options.split_seed, SPLIT)
    name = options.group_by
    if name is None and (job.grouping.group_by or job.grouping.has_series):
        return _keys_of_origins(job, rows)
    if name is not None and not options.groups_as_written:
        return hash_keys(rows.columns[name], job.row.fields[name], options.split_seed)
    name = name or job.record.id
    if name is None:
        numbers = rows.numbers + options.rows_before
        return hash_numbers(numbers, options.split_seed, SPLIT)
    return hash_texts(as_text(job, rows, name), options.split_seed)


def _keys_of_origins(job: Job, rows: Rows) -> np.ndarray:
    """For another dataset's records: the hash of the group or series that they had."""
    keys, is_known = unit_keys(rows.origins, job.grouping)
    return hash_numbers(
        np.where(is_known, keys, rows.numbers.astype(np.uint64)),
        job.options.split_seed,
        SPLIT,
    )


def at_positions(job: Job, positions: np.ndarray) -> Choice:
    """The splits that positions from 0 to 1 fall in, with the fractions laid end to end."""
    return Choice(list(job.options.fractions), job.options.splits_at(positions))


def _only_split(task: Task, rows: Rows) -> Choice:
    return Choice(list(task.job.options.fractions), np.zeros(1, np.int64))


def _in_order(task: Task, rows: Rows) -> Choice:
    return at_positions(task.job, (rows.numbers + 0.5) / task.input_rows)


def _by_hash(task: Task, rows: Rows) -> Choice:
    return at_positions(task.job, as_positions(split_keys(task.job, rows)))


def _by_name(task: Task, rows: Rows) -> Choice:
    column = str(task.job.options.split_by)
    texts = as_text(task.job, rows, column).view(pa.binary()).dictionary_encode()
    indices = texts.indices.to_numpy()
    names = [name.decode(errors="replace") for name in texts.dictionary.to_pylist()]
    for index, name in enumerate(names):
        if not SPLIT_NAME.fullmatch(name):
            assert rows.locate is not None
            place = rows.locate(int(rows.numbers[indices == index][0]))
            fault = {**place, "column": column, "value": name, "reason": NO_SPLIT_NAME}
            raise DataError(describe_reject(fault))
    check_split_count(len(names))
    return Choice(names, indices)


def _from_values(task: Task, rows: Rows) -> Choice:
    job, name = task.job, task.job.split_field
    indices = splits_from(job.options, rows.columns[name], job.row.fields[name])
    return Choice(list(job.options.split_names), indices)


def _as_cut(task: Task, rows: Rows) -> Choice:
    """Where series are cut in time, CutSeries has had to decide already."""
    return Choice([rows.split], np.zeros(1, np.int64))


def _rule_of(job: Job) -> Rule:
    if job.has_series and is_cut_in_time(job):
        return _as_cut
    if job.options.split_from:
        return _from_values
    if job.options.split_by:
        return _by_name
    if len(job.options.fractions) == 1:
        return _only_split
    if job.options.split_mode == "ordered":
        return _in_order
    return _by_hash


def split_rows(
    task: Task, batches: Iterable[Rows], rule: Rule | None = None
) -> Iterator[Rows]:
    """Parts each batch by split, and drops the columns that records do not store.

    The rule follows from the options, but for stratified splits, which bring their own.
    """
    job = task.job
    rule = rule or _rule_of(job)
    for rows in batches:
        choice = rule(task, rows)
        if job.has_series:
            _count_series(task, rows, choice)
        stored = {name: rows.columns[name] for name in job.record.fields}
        for own in _parted(dataclasses.replace(rows, columns=stored), choice):
            tally(task, own)
            yield own


def _count_series(task: Task, rows: Rows, choice: Choice) -> None:
    series = rows.columns[RECORD_SERIES].to_numpy()
    for index, name in enumerate(choice.names):
        chosen = np.broadcast_to(choice.indices == index, series.shape)
        count_split_series(task.report, name, series[chosen])


def _parted(rows: Rows, choice: Choice) -> Iterator[Rows]:
    for index, name in enumerate(choice.names):
        chosen = choice.indices == index
        if chosen.all():
            yield dataclasses.replace(rows, split=name)
        elif chosen.any():
            yield dataclasses.replace(rows.take(np.flatnonzero(chosen)), split=name)


def tally(task: Task, rows: Rows) -> None:
    """Adds rows to the statistics of their split."""
    tallies = task.report.statistics
    if rows.split not in tallies:
        tallies[rows.split] = StatisticsAccumulator(task.job.record)
        check_split_count(len(tallies))
    tallies[rows.split].add(rows.columns)
