"""`every` and `pivot`: combines the rows of a bin, or of one time, and adds empty bins."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import (
    as_mask,
    changes,
    concatenated,
    flat,
    offsets_of,
    with_columns,
)
from recordkit._base.errors import DataError
from recordkit._base.wording import counted, quoted
from recordkit._engine.distributed_sort import sorted_rows
from recordkit._job.grid import Grid
from recordkit._job.hidden_fields import clock_fields
from recordkit._job.job import Job
from recordkit._job.order_key import OrderKeys, read_cuts
from recordkit._schema.specs import InputField
from recordkit._sources.inputs import FILE_COLUMN
from recordkit._stages.series import columns, holes, repeated_hours
from recordkit._stages.series.aggregations import SumOverflowError, aggregate, shaped
from recordkit._stages.series.columns import field_values, numbers, order_keys, where
from recordkit._stages.series.runs import gaps, series_starts

# For `gap`, a bin keeps the `order` of its first and of its last row, with these prefixes.
_FIRST, _LAST = "first ", "last "
_MOST_EMPTY_BINS_A_ROW, _FEW_BINS = 100, 10_000
_PART_BYTES = 16 << 20
_ORDER_PARTS = (columns.ORDER, columns.ORDER_FRACTION)


def values_at(column: pa.Array, field: InputField, rows: np.ndarray) -> pa.Array:
    """The values of some rows. The row -1 has missing ones."""
    if field.is_variable or not field.shape:
        return column.take(pa.array(rows, mask=rows < 0))
    missing = shaped(pa.nulls(field.size, flat(column).type), field)
    return pa.concat_arrays([missing, column]).take(rows + 1)


def no_values(field: InputField, rows: int) -> pa.Array:
    if field.is_variable:
        return pa.nulls(rows, pa.list_(field.type.storage_type))
    return shaped(pa.nulls(rows * field.size, field.type.storage_type), field)


def with_zero_counts(column: pa.Array, field: InputField) -> pa.Array:
    """A bin with no rows has no value, but it does have a count."""
    if field.combine != "count":
        return column
    return shaped(flat(column).fill_null(0), field)


def _first_or_last(column: pa.Array, field: InputField, starts: np.ndarray) -> pa.Array:
    """Of each bin's values that are not missing, by channel."""
    values, count = flat(column), len(column)
    is_valid = as_mask(values.is_valid()).reshape(count, -1)
    row = np.arange(count)[:, None]
    if field.combine == "first":
        chosen = np.minimum.reduceat(np.where(is_valid, row, count), starts)
    else:
        chosen = np.maximum.reduceat(np.where(is_valid, row, -1), starts)
    indices = chosen * field.size + np.arange(field.size)
    has_none = (chosen < 0) | (chosen == count)
    return shaped(values.take(pa.array(indices.ravel(), mask=has_none.ravel())), field)


def _combined(column: pa.Array, field: InputField, starts: np.ndarray) -> pa.Array:
    if field.combine in ("first", "last"):
        return _first_or_last(column, field, starts)
    if field.combine == "count":
        is_valid = as_mask(flat(column).is_valid()).reshape(len(column), -1)
        counts = np.add.reduceat(is_valid.astype(np.int64), starts).ravel()
        return shaped(pa.array(counts).cast(field.type.storage_type, safe=False), field)
    stops = np.append(starts[1:], len(column))
    combined = aggregate(str(field.combine), column, field, starts, stops)
    if field.combine == "mean" and field.take == "same":
        # The mean of three times 0.1 is not 0.1, and would seem to vary from bin to bin.
        low, high = (
            aggregate(how, column, field, starts, stops) for how in ("min", "max")
        )
        means = pc.if_else(pc.equal(flat(low), flat(high)), flat(low), flat(combined))
        return shaped(means, field)
    return combined


def combine_fields(
    rows: pa.RecordBatch, fields: Mapping[str, InputField], starts: np.ndarray
) -> dict[str, pa.Array]:
    """The columns of the bins that start at these rows. Missing values are skipped."""
    combined = {}
    for name, field in fields.items():
        try:
            values = _combined(field_values(rows, name), field, starts)
        except SumOverflowError:
            raise DataError(
                f"The sum of the field {quoted(name)} over one bin is too large for "
                f"{field.type}. Give it a wider type, or another `combine`."
            ) from None
        combined[columns.field_column(name)] = values
    return combined


def _fields_with_columns(job: Job) -> dict[str, InputField]:
    fields = job.series.fields.items()
    return {name: field for name, field in fields if field.take != "remaining"}


def _looked_up_fields(job: Job) -> dict[str, InputField]:
    """The fields whose values a bin takes from a source, by its own time."""
    fields = _fields_with_columns(job).items() if job.series.every else ()
    return {name: f for name, f in fields if f.source in job.row.as_of}


def _series_constants(job: Job) -> set[str]:
    """The fields that have one value in a series, and so in its empty bins."""
    row, keys = job.row, set(job.series.by or ())
    if job.series.by is None:
        keys |= {FILE_COLUMN, *(row.path.names if row.path else ())}
    fields = _fields_with_columns(job)
    for source in (None, *row.join_keys):
        if source is None:
            of_input = row.fields_of(None).items()
            keys |= {n for n, f in of_input if keys.issuperset(f.columns or (n,))}
        elif source not in row.time_joins and keys.issuperset(row.join_keys[source]):
            keys |= {n for n, f in fields.items() if f.sources == (source,)}
    return {name for name in keys & fields.keys() if fields[name].combine != "count"}


def before_sort(job: Job, rows: pa.RecordBatch) -> pa.RecordBatch:
    """Adds the key by which a bin's rows meet. A bad row counts as missing values."""
    if not (is_good := numbers(rows, columns.IS_GOOD)).all():
        rows = rows.filter(is_good)
    grid = Grid(job)
    key = bins = grid.bins_of(order_keys(rows))
    if clock_fields(job.schema):  # So must all the bins near a change of the clocks.
        start, stop = grid.starts_of(bins), grid.starts_of(bins + 1)
        end = OrderKeys(stop.whole - 1, stop.fraction, stop.is_time)
        by_start, by_end = (
            repeated_hours.sort_times(edge, str(job.schema.timezone))
            for edge in (start, end)
        )
        key = np.where(by_end != end.whole, by_end, by_start)
    rows = rows.drop_columns(list(map(columns.field_column, _looked_up_fields(job))))
    return with_columns(rows, {columns.BIN: key})


def _starting_at(job: Job, rows: pa.RecordBatch, starts: OrderKeys) -> pa.RecordBatch:
    """Makes each bin's start its `order`, also in the field of that name."""
    changed = {columns.ORDER: starts.whole, columns.ORDER_FRACTION: starts.fraction}
    if field := job.series.fields.get(str(job.series.order)):
        values = starts.as_doubles() if field.type.is_float else starts.whole
        stored = pa.array(values).cast(field.type.storage_type, safe=False)
        changed[columns.field_column(str(job.series.order))] = stored
    return with_columns(rows, changed)


def _is_cut_by_order(job: Job) -> bool:
    return job.options.is_cut_at_values and job.options.split_by == job.series.order


def _is_usable(job: Job, rows: pa.RecordBatch, starts: np.ndarray) -> np.ndarray:
    """A mask of the bins whose rows are all good, and of one split and one group."""
    is_usable = np.logical_and.reduceat(numbers(rows, columns.IS_GOOD), starts)
    must_agree = [numbers(rows, columns.GROUP_HASH)] if job.options.group_by else []
    if job.options.split_by and not _is_cut_by_order(job):
        must_agree.append(rows[columns.SPLIT].indices.to_numpy())
    for values in must_agree:
        lowest = np.minimum.reduceat(values, starts)
        is_usable &= lowest == np.maximum.reduceat(values, starts)
    return np.asarray(is_usable)


def combine_rows(job: Job, rows: pa.RecordBatch) -> pa.RecordBatch:
    """One row for each bin or time. `rows` are sorted, and have all of each one's rows."""
    rows = rows.select(
        [name for name in rows.schema.names if name != columns.PIVOT_NAME]
    )
    is_stored = columns.is_stored(rows)
    if is_stored.all():  # A dataset's tails have been combined already.
        return rows
    if is_stored.any():
        parts = [rows.filter(is_stored), combine_rows(job, rows.filter(~is_stored))]
        return sorted_rows(concatenated(parts), columns.ORDER_KEY)

    times, grid = order_keys(rows), Grid(job) if job.series.every else None
    keys = [grid.bins_of(times)] if grid else [times.whole, times.fraction]
    starts = np.flatnonzero(series_starts(rows) | changes(*keys))
    lasts = np.append(starts[1:], len(rows)) - 1
    changed: dict[str, pa.Array | np.ndarray] = {
        columns.ROWS_IN_BIN: lasts + 1 - starts,
        columns.IS_GOOD: _is_usable(job, rows, starts),
    }
    for name in (columns.STARTS_RUN, columns.ENDS_RUN):  # Bins leave no hole in time.
        changed[name] = np.logical_or.reduceat(numbers(rows, name), starts) & (not grid)
    fields, looked_up = _fields_with_columns(job), _looked_up_fields(job)
    for name, field in looked_up.items():
        changed[columns.field_column(name)] = no_values(field, len(starts))
        del fields[name]
    for name in _series_constants(job):
        changed[columns.field_column(name)] = field_values(rows, name).take(lasts)
        del fields[name]
    changed |= combine_fields(rows, fields, starts)
    if grid and job.series.gap:
        for part in _ORDER_PARTS:
            changed[_FIRST + part] = numbers(rows, part)[starts]
            changed[_LAST + part] = numbers(rows, part)[lasts]
    bins = with_columns(columns.without_fields(rows).take(lasts), changed)
    return _starting_at(job, bins, grid.starts_of(keys[0][starts])) if grid else bins


def _follows_a_gap(job: Job, bins: pa.RecordBatch) -> np.ndarray:
    """`gap` is of the rows, so it goes from one bin's last to the next one's first."""
    if job.series.gap is None:
        return np.zeros(len(bins), bool)
    both_ends = {
        part: np.stack(
            [numbers(bins, end + part) for end in (_FIRST, _LAST)], 1
        ).ravel()
        for part in _ORDER_PARTS
    }
    if columns.HAS_OFFSET in bins.schema.names:
        both_ends[columns.HAS_OFFSET] = numbers(bins, columns.HAS_OFFSET).repeat(2)
    is_gap = gaps(job, pa.record_batch(both_ends), job.series.gap)
    return np.append(False, is_gap[1::2]) & ~columns.is_stored(bins)


def _empty_bins_before(job: Job, bins: pa.RecordBatch) -> np.ndarray:
    """For each bin, how many empty ones lie between it and the one before, in its run."""
    counts = np.diff(Grid(job).bins_of(order_keys(bins)), prepend=0) - 1
    has_none = series_starts(bins) | _follows_a_gap(job, bins) | columns.is_stored(bins)
    return np.where(has_none, 0, np.maximum(counts, 0))


@dataclass(frozen=True)
class BinCounts:
    """Of one segment: the input's rows, the empty bins, and the most of those in a row."""

    rows: int
    empty: int
    longest: int
    longest_step: str


def count_bins(job: Job, bins: pa.RecordBatch, halo: int) -> BinCounts:
    empty, step = _empty_bins_before(job, bins), ""
    if row := int(empty.argmax()):
        size = np.diff(order_keys(bins.slice(row - 1, 2)).as_doubles())[0]
        step = holes.as_gap(size, is_time=Grid(job).every.is_time)
        step += f", from {where(bins, row - 1)} to {where(bins, row)}"
    rows = int(numbers(bins, columns.ROWS_IN_BIN)[halo:].sum())
    return BinCounts(rows, int(empty.sum()), int(empty[row]), step)


def refuse_too_many(job: Job, counts: Sequence[BinCounts]) -> None:
    rows, empty = sum(c.rows for c in counts), sum(c.empty for c in counts)
    if empty > max(_MOST_EMPTY_BINS_A_ROW * rows, _FEW_BINS):
        assert job.schema.series is not None
        _, step = max((each.longest, each.longest_step) for each in counts)
        raise DataError(
            f"`every: {job.schema.series.every}` would make {empty:,} empty bins between "
            f"{counted(rows, 'row')}. The largest step of {quoted(job.series.order)} is "
            f"{step}. If a time is wrong, correct it; if the steps are usual, raise "
            "`every`. To end a run at such a step, and make no bins there, set "
            "`series.gap`."
        )


def _with_splits(job: Job, bins: pa.RecordBatch) -> pa.RecordBatch:
    """A bin is in the split of its start, wherever a cut falls among its rows."""
    starts, options = order_keys(bins), job.options
    cuts = read_cuts(options, job.row.fields[job.split_field])
    splits = np.sum([starts.at_or_after(cut) for cut in cuts], axis=0)
    column = columns.dictionary(options.split_names, splits)
    return with_columns(bins, {columns.SPLIT: column})


def with_empty_bins(
    job: Job, bins: pa.RecordBatch, halo: int
) -> Iterator[pa.RecordBatch]:
    """The bins after the first `halo`, and the empty ones, in parts that fit in memory."""
    grid, constants = Grid(job), _series_constants(job)
    bin_numbers = grid.bins_of(order_keys(bins))
    starts_run = numbers(bins, columns.STARTS_RUN) | _follows_a_gap(job, bins)
    positions = offsets_of(_empty_bins_before(job, bins) + 1)[1:] - 1
    total = int(positions[-1]) + 1
    most = total if job.for_prepare else _PART_BYTES * len(bins) // bins.nbytes + 1
    for first in range(halo, total, most):
        position = np.arange(first, min(first + most, total))
        following = np.searchsorted(positions, position)
        ahead = positions[following] - position
        is_real = ahead == 0
        # An empty bin has the keys, and the place in the input, of the bin before it.
        rows = columns.without_fields(bins).take(following - ~is_real)
        changed: dict[str, pa.Array | np.ndarray] = {
            columns.IS_GOOD: numbers(rows, columns.IS_GOOD) | ~is_real,
            columns.STARTS_RUN: starts_run[following] & is_real,
            columns.ROWS_IN_BIN: numbers(rows, columns.ROWS_IN_BIN) * is_real,
        }
        if job.continues_series:
            changed[columns.TAIL_ROLE] = numbers(bins, columns.TAIL_ROLE)[following]
        for name, field in _fields_with_columns(job).items():
            chosen = np.where(is_real | (name in constants), following, -1)
            values = values_at(field_values(bins, name), field, chosen)
            changed[columns.field_column(name)] = with_zero_counts(values, field)
        starts = grid.starts_of(bin_numbers[following] - ahead)
        rows = _starting_at(job, with_columns(rows, changed), starts)
        yield _with_splits(job, rows) if _is_cut_by_order(job) else rows
