"""FindCuts: the values of --split-by that come nearest to the fractions of --split.

The good rows are counted by value, and those counts are sorted into buckets. Each bucket
proposes its best value for each cut, so no step holds all values. The conversion then
goes on as if the best ones had been given as --split-from.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._base.errors import DataError
from recordkit._base.wording import quoted
from recordkit._engine.distributed_sort import Bucket, Chunk, Sorter, distributed_sort
from recordkit._engine.stage import Elements, Stage
from recordkit._engine.streams import RawRows, Stream
from recordkit._engine.task import Task
from recordkit._job.job import Job
from recordkit._job.order_key import cut_as_text, order_keys_of
from recordkit._stages.split import summed_by, task_for_counting
from recordkit._stages.validate.stage import check_batches

_VALUE = ("whole", "fraction", "is_time")  # The parts of `OrderKeys`.
_DECIMALS = 3  # Of a distance in rows, so that rounding errors break no tie.


@dataclass(frozen=True)
class BucketRows:
    """How many rows have the values of one bucket, and how many of those are times."""

    index: int
    rows: int
    times: int


@dataclass(frozen=True, order=True)
class CutCandidate:
    """A value at which `split` might start, and by how many rows it misses the fraction."""

    split: str
    rows_off: float
    value: tuple[int, int, bool]


def count_values(task: Task, stream: Stream[RawRows]) -> Iterator[Chunk]:
    """Counts the good rows that have each value of --split-by."""
    name = task.job.split_field
    trial, sorter = task_for_counting(task, [name]), Sorter(task, key=_VALUE[:2])
    for batch in check_batches(trial, stream.batches(trial)):
        if batch.checked.good.any():
            keys = order_keys_of(batch.checked.columns[name], task.row.fields[name])
            ones = np.ones_like(keys.whole)
            columns = [keys.whole, keys.fraction, keys.is_time, ones]
            counts = pa.record_batch(columns, [*_VALUE, "rows"])
            yield from sorter.add(summed_by(counts, _VALUE))
    yield from sorter.flush()


def total_rows(task: Task, bucket: Bucket) -> Iterator[BucketRows]:
    counts = bucket.rows()
    rows = counts["rows"].to_numpy()
    is_time = counts["is_time"].to_numpy(zero_copy_only=False)
    yield BucketRows(bucket.index, int(rows.sum()), int(rows[is_time].sum()))


def propose_cuts(
    task: Task, bucket: Bucket, totals: list[BucketRows]
) -> Iterator[CutCandidate]:
    """For each split but the first, the best of the bucket's values to start it."""
    options = task.job.options
    all_rows = sum(total.rows for total in totals)
    if 0 < sum(total.times for total in totals) < all_rows:
        raise DataError(
            f"The column {quoted(options.split_by)} has both numbers and timestamps, so "
            "--split-by cannot put them in order. Make it a field, to have the odd ones "
            "named as bad rows."
        )
    counts = summed_by(bucket.rows(), _VALUE)
    rows = counts["rows"].to_numpy()
    earlier = sum(total.rows for total in totals if total.index < bucket.index)
    rows_before = earlier + np.cumsum(rows) - rows
    shares = np.cumsum(list(options.fractions.values()))[:-1]
    for split, share in zip(list(options.fractions)[1:], shares, strict=True):
        # A cut at the least value of all would leave the first split empty.
        rows_off = np.where(rows_before, np.abs(rows_before - share * all_rows), np.inf)
        best = int(rows_off.round(_DECIMALS).argmin())
        value = tuple(counts[name][best].as_py() for name in _VALUE)
        yield CutCandidate(split, float(rows_off[best].round(_DECIMALS)), value)


def choose_cuts(task: Task, candidates: list[CutCandidate]) -> Iterator[dict[str, str]]:
    job = task.job
    best = [
        min(candidate for candidate in candidates if candidate.split == split)
        for split in list(job.options.fractions)[1:]
    ]
    values = {cut.value for cut in best if np.isfinite(cut.rows_off)}
    if len(values) < len(best):
        raise DataError(
            f"So many rows share a value of {quoted(job.options.split_by)} that one of "
            "the splits would be empty. Ask for fewer splits or larger fractions, or "
            "name the values with --split-from."
        )
    field = job.row.fields[job.split_field]
    task.report.cuts = {cut.split: cut_as_text(*cut.value, field) for cut in best}
    yield task.report.cuts


def _with_cuts(
    task: Task, batches: Iterator[RawRows], cuts: dict[str, str]
) -> Iterator[RawRows]:
    """No generator, since the stages after it must find the cuts when they start."""
    task.job = dataclasses.replace(task.job, options=task.job.options.cut_at(cuts))
    return batches


def pass_cuts_on(
    task: Task, stream: Stream[RawRows], found: list[dict[str, str]]
) -> Iterator[Stream[RawRows]]:
    """None are found if every row is bad, which the stages after this one will tell."""
    yield stream.then(_with_cuts, found[0]) if found else stream


def _connect(job: Job, streams: Elements[Stream[RawRows]]) -> Elements[Stream[RawRows]]:
    chunks = streams.flat_map(count_values, heavy=True)
    buckets = distributed_sort(chunks, whole_keys=True)
    totals = buckets.flat_map(total_rows, heavy=True)
    candidates = buckets.flat_map(propose_cuts, totals, heavy=True)
    return streams.flat_map(pass_cuts_on, candidates.group_all().flat_map(choose_cuts))


FIND_CUTS = Stage("FindCuts", _connect, lambda job: job.options.must_find_cuts)
