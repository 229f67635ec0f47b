"""FindCuts: the values of --split-by that come nearest to the fractions of --split.

The good rows are counted by value, and an exchange sorts those counts. Each bucket
proposes its best value for each cut, so no step holds all values. The conversion then
goes on as if the best ones had been given as --split-from.
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import changes
from recordkit._base.errors import DataError
from recordkit._base.wording import quoted
from recordkit._engine.distributed_sort import Bucket, Chunk, Sorter, distributed_sort
from recordkit._engine.stage import Elements, Stage
from recordkit._engine.streams import RawRows, Stream
from recordkit._engine.task import Task
from recordkit._job.job import Job
from recordkit._job.order_key import cut_as_text, order_keys_of
from recordkit._stages.validate.stage import check_batches

_POSITION = ("whole", "fraction", "is_time")
_DECIMALS = 3  # Of a distance in rows, so that rounding errors break no tie.


@dataclass(frozen=True)
class BucketRows:
    """How many rows have the values of one bucket, and how many of those are times."""

    index: int
    rows: int
    times: int


@dataclass(frozen=True, order=True)
class Candidate:
    """A value at which `split` might start, so many rows off its fraction."""

    split: str
    rows_off: float
    position: tuple[int, int, bool]


def _summed(counts: pa.RecordBatch) -> pa.RecordBatch:
    """Adds up the `rows` of neighbours that have the same position."""
    parts = [counts[name].to_numpy(zero_copy_only=False) for name in _POSITION]
    starts = np.flatnonzero(changes(*parts))
    rows = np.add.reduceat(counts["rows"].to_numpy(), starts)
    return counts.select(_POSITION).take(starts).append_column("rows", pa.array(rows))


def count_values(task: Task, stream: Stream) -> Iterator[Chunk]:
    job, trial = task.job, task.trial()
    name, field = job.split_field, job.row.fields[job.split_field]
    if not job.options.budget and not job.options.join:
        # Any bad row fails the job later, so the other fields need not be read.
        trial.row = dataclasses.replace(job.row, fields={name: field})
    sorter = Sorter(task, key=_POSITION[:2])
    for batch in check_batches(trial, stream.batches(trial)):
        if batch.checked.good.any():
            found = order_keys_of(batch.checked.columns[name], field)
            columns = [found.whole, found.fraction, found.is_time]
            counts = pa.record_batch(
                [*columns, np.ones_like(found.whole)], [*_POSITION, "rows"]
            )
            order = np.lexsort((found.fraction, found.whole))
            yield from sorter.add(_summed(counts.take(order)))
    yield from sorter.flush()


def total_rows(task: Task, bucket: Bucket) -> Iterator[BucketRows]:
    counts = bucket.rows()
    rows = counts["rows"].to_numpy()
    is_time = counts["is_time"].to_numpy(zero_copy_only=False)
    yield BucketRows(bucket.index, int(rows.sum()), int(rows[is_time].sum()))


def propose_cuts(
    task: Task, bucket: Bucket, totals: list[BucketRows]
) -> Iterator[Candidate]:
    options = task.job.options
    all_rows = sum(total.rows for total in totals)
    if 0 < sum(total.times for total in totals) < all_rows:
        raise DataError(
            f"The column {quoted(options.split_by)} has both numbers and timestamps, so "
            "--split-by cannot put them in order. Make it a field, to have the odd ones "
            "named as bad rows."
        )
    counts = _summed(bucket.rows())
    rows = counts["rows"].to_numpy()
    earlier = sum(total.rows for total in totals if total.index < bucket.index)
    rows_before = earlier + np.cumsum(rows) - rows
    shares = np.cumsum(list(options.fractions.values()))[:-1]
    for split, share in zip(list(options.fractions)[1:], shares, strict=True):
        # A cut at the least value of all would leave the first split empty.
        rows_off = np.where(rows_before, np.abs(rows_before - share * all_rows), np.inf)
        best = int(rows_off.round(_DECIMALS).argmin())
        position = tuple(counts[name][best].as_py() for name in _POSITION)
        yield Candidate(split, float(rows_off[best].round(_DECIMALS)), position)


def choose_cuts(task: Task, candidates: list[Candidate]) -> Iterator[dict[str, str]]:
    job = task.job
    best = [
        min(candidate for candidate in candidates if candidate.split == split)
        for split in list(job.options.fractions)[1:]
    ]
    positions = {cut.position for cut in best if np.isfinite(cut.rows_off)}
    if len(positions) < len(best):
        raise DataError(
            f"So many rows share a value of {quoted(job.options.split_by)} that one of "
            "the splits would be empty. Ask for fewer splits or larger fractions, or "
            "name the values with --split-from."
        )
    field = job.row.fields[job.split_field]
    task.report.cuts = {cut.split: cut_as_text(*cut.position, field) for cut in best}
    yield task.report.cuts


def _with_cuts(
    task: Task, batches: Iterator[RawRows], cuts: dict[str, str]
) -> Iterator[RawRows]:
    """No generator, since the stages after it must find the cuts when they start."""
    task.job = dataclasses.replace(task.job, options=task.job.options.cut_at(cuts))
    return batches


def pass_cuts_on(
    task: Task, stream: Stream, found: list[dict[str, str]]
) -> Iterator[Stream]:
    """None are found if every row is bad, which the stages after this one will tell."""
    yield stream.then(_with_cuts, found[0]) if found else stream


def connect(job: Job, streams: Elements[Stream[RawRows]]) -> Elements[Stream[RawRows]]:
    chunks = streams.flat_map(count_values, heavy=True)
    buckets = distributed_sort(chunks, whole_keys=True)
    totals = buckets.flat_map(total_rows, heavy=True)
    candidates = buckets.flat_map(propose_cuts, totals, heavy=True)
    return streams.flat_map(pass_cuts_on, candidates.group_all().flat_map(choose_cuts))


FIND_CUTS = Stage("FindCuts", connect, lambda job: job.options.must_find_cuts)
