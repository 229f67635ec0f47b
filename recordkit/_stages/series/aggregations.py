"""Makes one value out of the values of a range of rows, for many ranges at once.

`start` and `stop` bound the ranges in `column`. They may overlap, and none is empty.
`field` describes one row's value. A missing value is null: all but `first` and `last`
skip it, and give null only for a range that has no other.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask, changes, flat, offsets_of
from recordkit._job.order_key import LARGEST_DOUBLE
from recordkit._schema.specs import InputField, StoredField
from recordkit._stages.series.runs import ranges


class SumOverflowError(Exception):
    """The sum of the range with this index does not fit its type."""

    def __init__(self, index: int) -> None:
        self.index = index


def shaped(values: pa.Array, field: InputField) -> pa.Array:
    """The values of all rows, one after another, as a column."""
    if not field.shape:
        return values
    return pa.FixedSizeListArray.from_arrays(values, field.size)


def all_values(
    column: pa.Array,
    field: InputField,
    stored: StoredField,
    start: np.ndarray,
    stop: np.ndarray,
    *,
    pads_left: bool,
    keeps_newest: bool,
) -> pa.Array:
    """Every row's value. The flags say which end a fixed shape pads, and truncates."""
    values = flat(column)
    firsts, counts = start * field.size, (stop - start) * field.size
    if stored.is_variable:
        indices, _ = ranges(firsts, firsts + counts)
        return pa.ListArray.from_arrays(offsets_of(counts), values.take(indices))
    is_short, stops = counts < stored.size, firsts + counts
    is_right_aligned = np.where(is_short, pads_left, keeps_newest)
    first_taken = np.where(is_right_aligned, stops - stored.size, firsts)
    indices = first_taken[:, None] + np.arange(stored.size)
    if is_short.any():  # What lies outside a range points to the pad, after the values.
        indices[(indices < firsts[:, None]) | (indices >= stops[:, None])] = len(values)
        values = pa.concat_arrays([values, pa.array([stored.pad], values.type)])
    chosen = pc.take(values, indices.ravel(), boundscheck=False)
    return pa.FixedSizeListArray.from_arrays(chosen, stored.size)


def changed_rows(column: pa.Array, field: InputField) -> np.ndarray:
    """The rows whose value differs from that of the row before."""
    values, size = field.filled(column), field.size
    later, earlier = values[size:], values[: len(values) - size]
    differs = as_mask(pc.not_equal(later, earlier))
    if field.type.is_float:
        differs = differs & ~(as_mask(later.is_nan()) & as_mask(earlier.is_nan()))
    return np.flatnonzero(differs.reshape(-1, size).any(axis=1)) + 1


def _commonest(
    column: pa.Array, field: InputField, start: np.ndarray, stop: np.ndarray
) -> pa.Array:
    """Counts streaks of equal values, not rows: labels change rarely."""
    rows, size = len(column), field.size
    # The default of a joined field, such as "none", is what a row with no match is.
    values = field.filled(column) if field.source else flat(column)
    encoded = values.dictionary_encode(null_encoding="encode")
    # One channel after another, so that each is counted like a field of its own.
    codes = encoded.indices.to_numpy().reshape(rows, size).T.ravel()
    start = (start[:, None] + rows * np.arange(size)).ravel()
    stop = (stop[:, None] + rows * np.arange(size)).ravel()

    # List the streaks that each range overlaps, with their rows in that range.
    bounds = np.flatnonzero(np.diff(codes, prepend=-1, append=-1))
    first_streak = np.searchsorted(bounds, start, "right") - 1
    streak, in_range = ranges(first_streak, np.searchsorted(bounds, stop))
    code = codes[bounds[streak]]
    stops = np.minimum(bounds[streak + 1], stop[in_range])
    lengths = stops - np.maximum(bounds[streak], start[in_range])
    lengths[as_mask(encoded.dictionary.is_null())[code]] = 0

    # Group them by range and value, for each value's count and its latest row.
    pairs = in_range * len(encoded.dictionary) + code
    order = np.argsort(pairs)
    groups = np.flatnonzero(changes(pairs[order]))
    counts = np.add.reduceat(lengths[order], groups)
    latest = np.maximum.reduceat(stops[order], groups) - 1

    # The highest count wins, and then the latest row. One number holds both.
    scores = counts * len(codes) + latest
    best = np.maximum.reduceat(scores, np.flatnonzero(changes(in_range[order][groups])))
    channel, row = np.divmod(best % len(codes), rows)
    return shaped(flat(column).take(row * size + channel), field)


def _reduced(
    operation: np.ufunc, values: np.ndarray, start: np.ndarray, stop: np.ndarray
) -> np.ndarray:
    """Each result comes from its range's rows alone, so no cut can change a last digit."""
    padded = np.concatenate([values, values[:1]])  # `stop` must be a row too.
    return operation.reduceat(padded, np.stack([start, stop], axis=1).ravel())[::2]


def _sums(
    values: np.ndarray,
    divisor: np.ndarray | int,
    start: np.ndarray,
    stop: np.ndarray,
) -> np.ndarray:
    is_float = values.dtype.kind == "f"
    with np.errstate(over="ignore"):
        sums = _reduced(np.add, values.astype(np.float64), start, stop) / divisor
    largest = np.finfo(values.dtype).max if is_float else LARGEST_DOUBLE
    too_large = np.abs(sums) > largest
    if too_large.any():
        raise SumOverflowError(int(too_large.any(axis=1).argmax()))
    if is_float:
        return sums.astype(values.dtype)
    return _reduced(np.add, values, start, stop)


def _count_valid(
    values: pa.Array, size: int, start: np.ndarray, stop: np.ndarray
) -> np.ndarray:
    """How many values each range has in each channel, the missing ones aside."""
    if not values.null_count:
        return np.repeat((stop - start)[:, None], size, axis=1)
    is_valid = as_mask(values.is_valid()).reshape(-1, size)
    return _reduced(np.add, is_valid.astype(np.int64), start, stop)


def _arithmetic(
    how: str, column: pa.Array, field: InputField, start: np.ndarray, stop: np.ndarray
) -> pa.Array:
    values = flat(column)
    counts = _count_valid(values, field.size, start, stop)

    def with_missing_as(neutral: float) -> np.ndarray:
        return values.fill_null(neutral).to_numpy().reshape(-1, field.size)

    if how == "sum":
        results = _sums(with_missing_as(0), 1, start, stop)
    elif how == "mean":
        results = _sums(with_missing_as(0), np.maximum(counts, 1), start, stop)
    elif how == "min":
        highest = pc.max(values).as_py() or 0
        results = _reduced(np.minimum, with_missing_as(highest), start, stop)
    else:
        lowest = pc.min(values).as_py() or 0
        results = _reduced(np.maximum, with_missing_as(lowest), start, stop)
    return shaped(pa.array(results.ravel(), mask=counts.ravel() == 0), field)


def aggregate(
    how: str, column: pa.Array, field: InputField, start: np.ndarray, stop: np.ndarray
) -> pa.Array:
    """The first, last, commonest, min, max, mean or sum of each range, by channel."""
    if how == "first":
        return column.take(start)
    if how == "last":
        return column.take(stop - 1)
    if how == "commonest":
        return _commonest(column, field, start, stop)
    return _arithmetic(how, column, field, start, stop)
