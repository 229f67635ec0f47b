"""Stores the last rows of each series, its tail, so that --extend can go on from there.

A tail has the rows from the next window's start on, and before them those that `carry`
may take a value from. `stored_rows` reads it back.
"""

import numpy as np
import pyarrow as pa

from recordkit._dataset.writer import TAILS
from recordkit._engine.spill import compacted
from recordkit._engine.task import Task
from recordkit._job.job import Job
from recordkit._job.keys import SPLIT, as_positions, hash_numbers
from recordkit._schema.series import RECORD_ROWS, SeriesSpec
from recordkit._stages.series import columns
from recordkit._stages.series.columns import numbers
from recordkit._stages.series.cutting import rows_to_borrow
from recordkit._stages.series.forward_fill import carry_reach
from recordkit._stages.series.placing import files_below_inputs
from recordkit._stages.series.runs import (
    Context,
    Runs,
    full_length,
    series_starts,
    split_bounds,
    window_counts,
)
from recordkit._stages.series.seams import depends_on_the_end

_ROWS_TO_SHOW_A_HOLE = 20  # After so many, nearly all steps can still be equal.
_COMPRESSED = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)


def _fewest_rows(job: Job) -> int:
    """The rows that `carry` needs and, with no `gap`, those that show the usual step."""
    judges_steps = job.series.refuses_holes and not depends_on_the_end(job.series)
    return max(carry_reach(job), _ROWS_TO_SHOW_A_HOLE if judges_steps else 1)


def _most_open_rows(spec: SeriesSpec) -> int:
    return full_length(spec) + min(spec.stride, RECORD_ROWS)


def _rows_for_tail(job: Job, context: Context) -> int:
    """How many rows before a segment may be in the tail of a series that ends in it."""
    start, stop = context.series_bounds[:2].tolist()
    if not job.series.may_continue or stop > context.stop:
        return 0
    return min(context.first - start, _most_open_rows(job.series) + _fewest_rows(job))


def rows_for_records_and_tail(job: Job, context: Context) -> int:
    return max(rows_to_borrow(job, context), _rows_for_tail(job, context))


def _open_rows(spec: SeriesSpec, runs: Runs) -> tuple[np.ndarray, np.ndarray]:
    """How many of each run's last rows more windows need, and a mask of closed runs."""
    lengths, windows = runs.stop - runs.start, window_counts(spec, runs)
    if depends_on_the_end(spec):
        return np.zeros_like(lengths), np.zeros(len(lengths), bool)
    rows = lengths - windows * spec.stride
    # Keep the last window too if the next starts after the end, or could seem short.
    rows += spec.stride * ((windows > 0) & ((rows < 0) | (spec.min_rows is not None)))
    is_one_record = (lengths < full_length(spec)) | (spec.window is None)
    is_closed = ((windows > 0) & is_one_record) | (rows > _most_open_rows(spec))
    return np.where(is_closed, 1, rows), is_closed


def split_of_each_row(job: Job, rows: pa.RecordBatch) -> pa.Array:
    """For all modes but `ordered`. It is "" if the split depends on other series."""
    if job.options.split_by:
        return rows[columns.SPLIT].dictionary_decode()
    if job.options.split_mode == "stratified" and len(job.options.fractions) > 1:
        return pa.repeat("", len(rows))
    group = columns.GROUP if job.options.group_by else columns.SERIES_AGAIN
    hashes = hash_numbers(numbers(rows, group), job.options.split_seed, SPLIT)
    indices = job.options.splits_at(as_positions(hashes))
    return pa.array(list(job.options.fractions)).take(indices)


def _series_that_end_here(
    rows: pa.RecordBatch, context: Context
) -> tuple[np.ndarray, np.ndarray]:
    """Their starts and stops among all rows. One with no new row keeps its old tail."""
    first = context.stop - len(rows)
    starts = first + np.flatnonzero(series_starts(rows))
    stops = np.append(starts[1:], context.series_bounds[-1])
    starts[0] = min(starts[0], context.series_bounds[0])
    ends_here = (stops > context.first) & (stops <= context.stop)
    starts, stops = starts[ends_here], stops[ends_here]
    has_new_rows = ~columns.is_stored(rows)[stops - 1 - first]
    return starts[has_new_rows], stops[has_new_rows]


def _tails(
    job: Job, rows: pa.RecordBatch, context: Context, runs: Runs
) -> pa.RecordBatch | None:
    starts, stops = _series_that_end_here(rows, context)
    if not len(stops):
        return None
    open_rows, is_closed = np.zeros(len(stops), np.int64), np.zeros(len(stops), bool)
    _, last_run, series = np.intersect1d(runs.stop, stops, return_indices=True)
    open_rows[series], is_closed[series] = (
        by_run[last_run] for by_run in _open_rows(job.series, runs)
    )
    counts = np.clip(open_rows + carry_reach(job), _fewest_rows(job), stops - starts)
    series = np.repeat(np.arange(len(stops)), counts)
    from_end = np.cumsum(counts)[series] - np.arange(len(series))
    chosen = stops[series] - from_end
    tails = columns.before_carry(rows.take(chosen - (context.stop - len(rows))))
    tails = compacted(tails)

    roles = np.where(is_closed[series], columns.CLOSED, columns.OPEN)
    roles[from_end > open_rows[series]] = columns.CONTEXT
    if job.options.split_mode == "ordered":
        cuts = split_bounds(job, starts[series], stops[series])
        splits = pa.array(job.options.split_names).take((chosen >= cuts).sum(axis=0))
    else:
        splits = split_of_each_row(job, tails)
    added = {
        columns.STORED: pa.array(roles, pa.uint8()),
        columns.SPLIT: splits.dictionary_encode(),
        columns.FILE: _without_folder(job, tails[columns.FILE]),
    }
    if job.series.order is not None:  # In the input's order, they come before new rows.
        added[columns.NUMBER] = pa.array(-from_end)
    if columns.REPEATS_AFTER in tails.schema.names:  # Their instants are settled.
        added[columns.REPEATS_AFTER] = pa.repeat(0, len(tails))
    return columns.with_columns(tails, added)


def _without_folder(job: Job, files: pa.Array) -> pa.Array:
    """The column FILE, such that moving the inputs does not change the dataset."""
    units = [text.partition(" ")[0] for text in files.dictionary.to_pylist()]
    paths = files_below_inputs(job, files).dictionary.to_pylist()
    texts = [f"{unit} {path}" for unit, path in zip(units, paths, strict=True)]
    return pa.DictionaryArray.from_arrays(files.indices, texts)


def write_tails(task: Task, rows: pa.RecordBatch, context: Context, runs: Runs) -> None:
    """Writes the tails of the series that end in a segment, as one Arrow stream."""
    job = task.job
    if not job.series.may_continue or job.options.dry_run or task.is_trial:
        return
    if (tails := _tails(job, rows, context, runs)) is None:
        return
    tails, sink = columns.packed(tails), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, tails.schema, options=_COMPRESSED) as writer:
        writer.write_batch(tails)
    task.writer.add(TAILS, memoryview(sink.getvalue()), len(tails))
