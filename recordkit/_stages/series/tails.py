"""Lets --extend go on with a series, from its last rows: its tail.

A conversion stores the rows from the next window's start on, and before them those that
`carry` reaches or that show the usual step. The next one sorts them in before its new
rows. The result must be that of one conversion of all the rows: where that would change
a stored record, the new rows are refused. docs/format.md describes the file.
"""

import itertools
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import google_crc32c
import numpy as np
import pyarrow as pa

from recordkit._base.arrays import as_mask, flat, with_columns
from recordkit._base.errors import DataError, UsageError
from recordkit._base.wording import quoted
from recordkit._dataset.commit import dataset_before
from recordkit._dataset.info import Conversion, Manifest, Shard
from recordkit._dataset.writer import TAILS
from recordkit._engine.distributed_sort import Chunk, Sorter
from recordkit._engine.spill import compacted
from recordkit._engine.streams import Stream
from recordkit._engine.task import Task
from recordkit._fs import storage
from recordkit._job.job import Job
from recordkit._job.keys import SPLIT, as_positions, hash_numbers
from recordkit._schema.sections import RECORD_ROWS
from recordkit._schema.specs import SeriesSpec
from recordkit._stages.origins import relative_files
from recordkit._stages.series import columns
from recordkit._stages.series.columns import numbers, where
from recordkit._stages.series.forward_fill import longest_carry
from recordkit._stages.series.runs import (
    Runs,
    SegmentLocation,
    SegmentRows,
    full_length,
    ordered_cuts,
    ranges,
    rows_to_series_end,
    run_starts,
    series_starts,
    step_sizes,
    steps_back,
)
from recordkit._stages.series.windows import window_counts

_ROWS_TO_SHOW_A_HOLE = 20  # After so many, nearly all steps can still be equal.
_HEADER = struct.Struct("<QI")  # The size of a block, and its CRC-32C.
_COMPRESSED = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
# These mostly rise by even steps, so their differences compress to next to nothing.
_RISING = (columns.ROW, columns.ORDER, columns.SORT_TIME, columns.INPUT_INDEX)

# Columns of the stored rows, until each series' latest tail has been chosen.
_CONVERSION, _OLD_SPLIT = "conversion", "old split"

_WAYS_ON = (
    "convert all the input again with --overwrite or, if the new rows' series are other "
    "ones than the dataset's, give --unrelated."
)


def _depends_on_the_end(spec: SeriesSpec) -> str | None:
    """The key, if any, by which a series' records change with every further row."""
    if any(field.take == "remaining" for field in spec.fields.values()):
        return "take: remaining"
    if spec.at is not None:  # An event near the end has no window yet.
        return "at"
    return "keep: last" if spec.keeps_last else None


def _shortest_tail(job: Job) -> int:
    """The rows that `carry` needs and, with no `gap`, those that show the usual step."""
    judges_steps = job.series.refuses_holes and not _depends_on_the_end(job.series)
    return max(longest_carry(job), _ROWS_TO_SHOW_A_HOLE if judges_steps else 1)


def _most_open_rows(spec: SeriesSpec) -> int:
    return full_length(spec) + min(spec.stride, RECORD_ROWS)


def halo_rows(job: Job, location: SegmentLocation) -> int:
    """How many rows before a segment may be in the tail of a series that ends in it."""
    if not job.series.may_continue:
        return 0
    start, stop = location.series_bounds[:2].tolist()
    needed = _most_open_rows(job.series) + _shortest_tail(job)
    if stop > location.stop:  # The series goes on, so only the checks need a row.
        needed = 1
    return min(location.start - start, needed)


def _open_rows(spec: SeriesSpec, runs: Runs) -> tuple[np.ndarray, np.ndarray]:
    """How many of each run's last rows more windows need, and a mask of closed runs."""
    lengths, windows = runs.length, window_counts(spec, runs)
    if _depends_on_the_end(spec):
        return np.zeros_like(lengths), np.zeros(len(lengths), bool)
    rows = lengths - windows * spec.stride
    # Keep the last window too if the next starts after the end, or could seem short.
    rows += spec.stride * ((windows > 0) & ((rows < 0) | (spec.min_rows is not None)))
    is_one_record = (lengths < full_length(spec)) | (spec.window is None)
    is_closed = ((windows > 0) & is_one_record) | (rows > _most_open_rows(spec))
    return np.where(is_closed, 1, rows), is_closed


def _split_of_each_row(job: Job, rows: pa.RecordBatch) -> pa.Array:
    """For all modes but `ordered`. It is "" if the split depends on other series."""
    if job.options.split_by:
        return rows[columns.SPLIT].dictionary_decode()
    if job.options.split_mode == "stratified" and len(job.options.fractions) > 1:
        return pa.repeat("", len(rows))
    group = columns.GROUP_HASH if job.options.group_by else columns.KEY_HASH
    hashes = hash_numbers(numbers(rows, group), job.options.split_seed, SPLIT)
    indices = job.options.splits_at(as_positions(hashes))
    return pa.array(list(job.options.fractions)).take(indices)


def _missing_values(kind: pa.DataType, rows: int) -> pa.Array:
    if pa.types.is_fixed_size_list(kind):
        values = pa.nulls(rows * kind.list_size, kind.value_type)
        return pa.FixedSizeListArray.from_arrays(values, type=kind)
    return pa.nulls(rows, kind)


def _without_unneeded_values(job: Job, tails: pa.RecordBatch) -> pa.RecordBatch:
    """Of a row that no window will have, only the values that `carry` takes matter."""
    is_context = numbers(tails, columns.TAIL_ROLE) == columns.CONTEXT
    indices = np.where(is_context, len(tails), np.arange(len(tails)))
    changed = {}
    for name, field in job.series.fields.items():
        if field.take != "remaining" and not field.carry:
            column = tails[columns.field_column(name)]
            with_blank = pa.concat_arrays([column, _missing_values(column.type, 1)])
            changed[columns.field_column(name)] = with_blank.take(indices)
    return with_columns(tails, changed)


def _tails(job: Job, segment: SegmentRows) -> pa.RecordBatch | None:
    """Of the series that end in a segment. One with no new row keeps its old tail."""
    rows, bounds = segment.rows, segment.series_bounds
    starts, stops = bounds[:-1], bounds[1:]
    is_wanted = stops <= len(rows)
    is_wanted[is_wanted] = ~columns.is_stored(rows)[stops[is_wanted] - 1]
    starts, stops = starts[is_wanted], stops[is_wanted]
    if not len(stops):
        return None

    # A series that ends in a bad row has no last run, and so no open rows.
    open_rows, is_closed = np.zeros(len(stops), np.int64), np.zeros(len(stops), bool)
    _, last_run, series = np.intersect1d(segment.runs.stop, stops, return_indices=True)
    open_rows[series], is_closed[series] = (
        by_run[last_run] for by_run in _open_rows(job.series, segment.runs)
    )
    counts = np.clip(
        open_rows + longest_carry(job), _shortest_tail(job), stops - starts
    )
    chosen, series = ranges(stops - counts, stops)
    to_end = stops[series] - chosen  # 1 for the last row.
    tails = compacted(columns.before_forward_fill(rows.take(chosen)))

    roles = np.where(is_closed[series], columns.CLOSED, columns.OPEN)
    roles[to_end > open_rows[series]] = columns.CONTEXT
    if job.options.split_mode == "ordered":
        cuts = ordered_cuts(job, starts[series], stops[series])
        splits = pa.array(job.options.split_names).take((chosen >= cuts).sum(axis=0))
    else:
        splits = _split_of_each_row(job, tails)
    changed = {
        columns.TAIL_ROLE: pa.array(roles, pa.uint8()),
        columns.SPLIT: splits.dictionary_encode(),
        columns.FILE: relative_files(job, tails[columns.FILE]),
    }
    if job.series.order is not None:  # In the input's order, they come before new rows.
        changed[columns.INPUT_INDEX] = pa.array(-to_end)
    if columns.REPEATS_AFTER in tails.schema.names:  # Their instants are settled.
        changed[columns.REPEATS_AFTER] = pa.repeat(0, len(tails))
    return _without_unneeded_values(job, with_columns(tails, changed))


def _with_rising_columns(
    rows: pa.RecordBatch, change: Callable[[np.ndarray], np.ndarray]
) -> pa.RecordBatch:
    names = [name for name in _RISING if name in rows.schema.names]
    changed = {name: change(numbers(rows, name)) for name in names}
    return with_columns(rows, changed)


def write_tails(task: Task, segment: SegmentRows) -> None:
    """Writes the tails of the series that end in a segment, as one block."""
    job = task.job
    if not job.series.may_continue or job.options.dry_run or task.is_trial:
        return
    if (tails := _tails(job, segment)) is None:
        return
    tails = _with_rising_columns(tails, lambda values: np.diff(values, prepend=0))
    tails, sink = columns.downcast(tails), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, tails.schema, options=_COMPRESSED) as writer:
        writer.write_batch(tails)
    block = sink.getvalue().to_pybytes()
    header = _HEADER.pack(len(block), google_crc32c.value(block))
    task.writer.add(TAILS, memoryview(header + block), len(tails))


@dataclass(frozen=True)
class TailsBlock:
    """A part of a tails file, for one task to read."""

    index: int  # It rises with `conversion`.
    conversion: int
    path: str
    offset: int
    size: int
    crc: int


def _unreadable(path: str, why: object) -> DataError:
    return DataError(
        f"Cannot read {path}, which has the last rows of each series: {why}. "
        "Copy it again, or convert all the input again with --overwrite."
    )


def _blocks_in(path: str, listed: Shard) -> Iterator[tuple[int, int, int]]:
    """The offset, size and CRC of each block. Only their headers are read."""
    offset = 0
    try:
        with storage.open_input(path) as file:
            while offset < listed.bytes:
                size, crc = _HEADER.unpack(file.read_at(_HEADER.size, offset))
                offset += _HEADER.size + size
                if not size or offset > listed.bytes:
                    raise OSError("it is damaged")
                yield offset - size, size, crc
    except (OSError, struct.error) as error:
        raise _unreadable(path, error) from None


def _related_conversions(job: Job, old: Manifest) -> Iterator[tuple[int, Conversion]]:
    """Those whose series the new rows may continue, with their numbers.

    An appended split has separate series, whatever their names.
    """
    splits = set(job.options.split_names or old.splits)
    for number, conversion in enumerate(old.conversions):
        theirs = set(conversion.splits)
        if splitting := conversion.splitting:  # A few rows may have made no record.
            theirs.update(splitting.fractions, splitting.splits_in_time)
        if not theirs or theirs & splits:
            splits |= theirs
            yield number, conversion


def list_tails(task: Task, _streams: list[Stream]) -> Iterator[TailsBlock]:
    job, indices = task.job, itertools.count()
    old = dataset_before(job.transaction)
    assert old is not None
    for number, conversion in _related_conversions(job, old):
        grouping = conversion.grouping
        if grouping is None and old.schema.series is not None:
            raise UsageError(
                f"An earlier release wrote {old.path}, and did not store where its series "
                f"end, so the windows that span old and new rows would be lost. "
                f"Instead, {_WAYS_ON}"
            )
        keys = (grouping.by, grouping.order) if grouping else None
        if conversion.tails and keys == (job.series.by, job.series.order):
            path = storage.join(job.output, conversion.tails.file)
            for block in _blocks_in(path, conversion.tails):
                yield TailsBlock(next(indices), number, path, *block)


def _read_block(block: TailsBlock) -> pa.RecordBatch:
    try:
        with storage.open_input(block.path) as file:
            content = bytes(file.read_at(block.size, block.offset))
        if google_crc32c.value(content) != block.crc:
            raise OSError("it fails its checksum")
        rows = pa.ipc.open_stream(content).read_next_batch()
        rows.validate(full=True)
    except (OSError, pa.ArrowException) as error:
        raise _unreadable(block.path, error) from None
    return _with_rising_columns(rows, np.cumsum)


def _in_columns(job: Job, rows: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The rows as this conversion would have read them, whose schema may be another."""
    arrays = []
    for column in schema:
        if column.name in rows.schema.names:
            arrays.append(rows[column.name].cast(column.type))
        elif columns.is_field(column.name) or pa.types.is_dictionary(column.type):
            arrays.append(_missing_values(column.type, len(rows)))
        else:
            arrays.append(pa.repeat(0, len(rows)).cast(column.type))
    rows = pa.record_batch(arrays, schema=schema)

    lacks_a_value = np.zeros(len(rows), bool)
    for name, field in job.series.fields.items():
        may_lack = field.may_be_missing or field.carry or field.is_variable
        if field.take != "remaining" and not may_lack:
            is_missing = as_mask(flat(rows[columns.field_column(name)]).is_null())
            if len(is_missing) == len(rows) * field.size:
                lacks_a_value |= is_missing.reshape(len(rows), -1).any(axis=1)
    is_context = numbers(rows, columns.TAIL_ROLE) == columns.CONTEXT
    is_good = numbers(rows, columns.IS_GOOD) & (is_context | ~lacks_a_value)
    return with_columns(rows, {columns.IS_GOOD: is_good})


def read_tails(
    task: Task, block: TailsBlock, schemas: list[pa.Schema]
) -> Iterator[Chunk]:
    """Sorts by series, as several conversions may have stored a tail of one.

    `schemas` has the columns of the new rows, unless all of those are bad.
    """
    if not schemas:
        return
    stored, sorter = _read_block(block), Sorter(task, columns.SERIES_KEY)
    added = {
        _CONVERSION: pa.repeat(block.conversion, len(stored)),
        _OLD_SPLIT: stored[columns.SPLIT],
    }
    rows = _in_columns(task.job, stored, schemas[0])
    yield from sorter.add(with_columns(rows, added))
    yield from sorter.flush()


def _in_other_split(job: Job, rows: pa.RecordBatch) -> np.ndarray:
    """A mask of the rows that this conversion would not put where they are."""
    old = numbers(rows, _OLD_SPLIT)
    if not job.options.split_by:
        new = _split_of_each_row(job, rows).to_numpy(zero_copy_only=False)
        return np.asarray((old != new) & (old != ""))
    names = job.options.split_names
    return ~np.isin(old, names) if names else np.asarray(old == "")


def latest_tails(job: Job, rows: pa.RecordBatch) -> pa.RecordBatch:
    """Of what `read_tails` has sorted, each series' latest tail."""
    conversion = numbers(rows, _CONVERSION)
    last_row = np.arange(len(rows)) + rows_to_series_end(rows) - 1
    rows = rows.filter(conversion == conversion[last_row])

    is_context = _in_other_split(job, rows)
    changed = {}
    if job.options.split_by and job.options.split_names:
        first = job.options.split_names[0]
        names = np.where(is_context, first, numbers(rows, _OLD_SPLIT))
        changed[columns.SPLIT] = pa.array(names, pa.string()).dictionary_encode()
    if horizon := job.series.horizon:
        # A window may reach back into an earlier split, but its horizon may not.
        is_context = is_context & (rows_to_series_end(rows) <= max(horizon - 1, 1))
    roles = np.where(is_context, columns.CONTEXT, numbers(rows, columns.TAIL_ROLE))
    changed[columns.TAIL_ROLE] = pa.array(roles, pa.uint8())
    return with_columns(rows, changed).drop_columns([_CONVERSION, _OLD_SPLIT])


def _series_at(job: Job, rows: pa.RecordBatch, row: int) -> str:
    keys = [
        f"{quoted(name)} {quoted(rows[columns.by_column(name)][row].as_py())}"
        for name in job.series.by or ()
    ]
    return f"the series with {' and '.join(keys)}" if keys else "the series"


def refuse_overlap(job: Job, rows: pa.RecordBatch) -> None:
    """Refuses new rows that are not after their series' stored ones. `rows` are sorted."""
    if not job.continues_series or job.series.order is None:
        return
    is_stored = columns.is_stored(rows)
    is_not_later = step_sizes(rows) == 0
    if job.series.restarts != "new_run":
        is_not_later |= steps_back(rows)
    new_then_stored = ~is_stored[:-1] & is_stored[1:]
    stored_then_new = is_stored[:-1] & ~is_stored[1:]
    overlaps = ~series_starts(rows)[1:] & (
        new_then_stored | (stored_then_new & is_not_later)
    )
    if overlaps.any():
        row = int(overlaps.argmax())
        whole_bin = ", as its last bin cannot be reopened" if job.has_bins else ""
        new, stored = (row + 1, row) if is_stored[row] else (row, row + 1)
        raise DataError(
            f"{where(rows, new)}: {job.output} already has {_series_at(job, rows, new)} "
            f"up to this {quoted(job.series.order)} or beyond{whole_bin}, from "
            f"{where(rows, stored)}. Nothing was written. Leave out the rows that "
            f"overlap, or {_WAYS_ON}"
        )


def refuse_changed_records(job: Job, rows: pa.RecordBatch) -> None:
    """Refuses to lengthen a series or run whose records were made as if it had ended."""
    if not job.continues_series:
        return
    roles, starts = numbers(rows, columns.TAIL_ROLE), series_starts(rows)
    if key := _depends_on_the_end(job.series):
        why = f"With `{key}`, its records depend on where it ends"
        continues = (
            (roles[:-1] != columns.NEW) & (roles[1:] == columns.NEW) & ~starts[1:]
        )
    else:
        why = "Its last run is stored as one record"
        continues = (roles[:-1] == columns.CLOSED) & ~run_starts(job, rows, starts)[1:]
    if continues.any():
        row = int(continues.argmax()) + 1
        raise DataError(
            f"{where(rows, row)}: this row continues {_series_at(job, rows, row)} in "
            f"{job.output}. {why}, so what is stored would have to change. Nothing was "
            f"written. Instead, {_WAYS_ON}"
        )
