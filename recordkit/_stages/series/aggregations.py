"""Makes a record's value out of its rows' values, for many records at once.

`start` and `stop` bound each record's rows in `column`. A missing value is null.
Summaries skip it, and are null themselves if a record has no other.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask, flat, offsets_of
from recordkit._job.order_key import LARGEST_DOUBLE
from recordkit._schema.specs import InputField, StoredField


class TooLargeError(Exception):
    """The sum of one record does not fit its type."""

    def __init__(self, record: int) -> None:
        self.record = record


def _shaped(values: pa.Array, field: InputField) -> pa.Array:
    if not field.shape:
        return values
    return pa.FixedSizeListArray.from_arrays(values, field.size)


def _ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """From each start, as many numbers as its count."""
    offsets = offsets_of(counts)
    return np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1])


def take_all(
    column: pa.Array,
    field: InputField,
    stored: StoredField,
    start: np.ndarray,
    stop: np.ndarray,
    *,
    pads_left: bool,
    keeps_newest: bool,
) -> pa.Array:
    """Every row's value. The flags say which end gives way to a fixed shape."""
    values = flat(column)
    firsts, counts = start * field.size, (stop - start) * field.size
    if stored.is_variable:
        chosen = values.take(_ranges(firsts, counts))
        return pa.ListArray.from_arrays(offsets_of(counts), chosen)
    steps = np.arange(stored.size)
    is_short = counts < stored.size
    ends_at_stop = np.where(is_short, pads_left, keeps_newest)
    indices = (firsts + ends_at_stop * (counts - stored.size))[:, None] + steps
    if is_short.any():
        is_outside = (indices < firsts[:, None]) | (
            indices >= (firsts + counts)[:, None]
        )
        indices[is_outside] = len(values)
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

    edges = np.flatnonzero(np.diff(codes, prepend=-1, append=-1))
    first_streak = np.searchsorted(edges, start, "right") - 1
    streak_counts = np.searchsorted(edges, stop) - first_streak
    streak = _ranges(first_streak, streak_counts)
    window = np.repeat(np.arange(len(start)), streak_counts)
    ends = np.minimum(edges[streak + 1], stop[window])
    lengths = ends - np.maximum(edges[streak], start[window])
    lengths[as_mask(encoded.dictionary.is_null())[codes[edges[streak]]]] = 0

    candidates = window * len(encoded.dictionary) + codes[edges[streak]]
    order = np.argsort(candidates)
    firsts = np.flatnonzero(np.diff(candidates[order], prepend=-1))
    totals = np.add.reduceat(lengths[order], firsts)
    latest = np.maximum.reduceat(ends[order], firsts) - 1
    scores = totals * len(codes) + latest  # A tie goes to the latest.
    by_window = np.flatnonzero(np.diff(window[order][firsts], prepend=-1))
    channel, row = np.divmod(np.maximum.reduceat(scores, by_window) % len(codes), rows)
    return _shaped(flat(column).take(row * size + channel), field)


def _reduced(
    operation: np.ufunc, values: np.ndarray, start: np.ndarray, stop: np.ndarray
) -> np.ndarray:
    """Each result comes from its own rows alone, so no cut can change a last digit."""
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
        raise TooLargeError(int(too_large.any(axis=1).argmax()))
    if is_float:
        return sums.astype(values.dtype)
    return _reduced(np.add, values, start, stop)


def _count_real(
    values: pa.Array, size: int, start: np.ndarray, stop: np.ndarray
) -> np.ndarray:
    """How many values each record has in each channel, the missing ones aside."""
    if not values.null_count:
        return np.repeat((stop - start)[:, None], size, axis=1)
    is_real = as_mask(values.is_valid()).reshape(-1, size)
    return _reduced(np.add, is_real.astype(np.int64), start, stop)


def _arithmetic(
    column: pa.Array, field: InputField, start: np.ndarray, stop: np.ndarray
) -> pa.Array:
    values = flat(column)
    counts = _count_real(values, field.size, start, stop)

    def with_missing_as(neutral: float) -> np.ndarray:
        return values.fill_null(neutral).to_numpy().reshape(-1, field.size)

    if field.take == "sum":
        results = _sums(with_missing_as(0), 1, start, stop)
    elif field.take == "mean":
        results = _sums(with_missing_as(0), np.maximum(counts, 1), start, stop)
    elif field.take == "min":
        highest = pc.max(values).as_py() or 0
        results = _reduced(np.minimum, with_missing_as(highest), start, stop)
    else:
        lowest = pc.min(values).as_py() or 0
        results = _reduced(np.maximum, with_missing_as(lowest), start, stop)
    return _shaped(pa.array(results.ravel(), mask=counts.ravel() == 0), field)


def _first(
    column: pa.Array, field: InputField, start: np.ndarray, stop: np.ndarray
) -> pa.Array:
    return column.take(start)


def _last(
    column: pa.Array, field: InputField, start: np.ndarray, stop: np.ndarray
) -> pa.Array:
    return column.take(stop - 1)


_Summary = Callable[[pa.Array, InputField, np.ndarray, np.ndarray], pa.Array]

# The takes whose result has the shape of one row.
SUMMARIES: dict[str | None, _Summary] = {
    "same": _last,  # Windows in which it varies do not get this far.
    "first": _first,
    "last": _last,
    "commonest": _commonest,
    "min": _arithmetic,
    "max": _arithmetic,
    "mean": _arithmetic,
    "sum": _arithmetic,
}


def take_remaining(remaining: np.ndarray, field: InputField) -> tuple[pa.Array, int]:
    """The counts within the field's range, and how many were clipped to it."""
    low = 0 if field.min is None else field.min.as_py()
    high = None if field.max is None else field.max.as_py()
    stored = np.clip(remaining, low, high)
    values = pa.array(stored).cast(field.type.storage_type, safe=False)
    return values, int(np.count_nonzero(stored != remaining))
