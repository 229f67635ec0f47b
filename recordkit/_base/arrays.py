"""Operations on Arrow and NumPy arrays that neither library has."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

EXACT_IN_DOUBLE = 2.0**53  # Up to here, a double holds every whole number.


def binary_array(data: bytes | np.ndarray | pa.Buffer, offsets: np.ndarray) -> pa.Array:
    """The stretches of `data` that lie between neighbouring offsets."""
    buffers = [
        None,
        pa.py_buffer(np.ascontiguousarray(offsets, np.int32)),
        pa.py_buffer(data),
    ]
    return pa.Array.from_buffers(pa.binary(), len(offsets) - 1, buffers)


def binary_parts(array: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of a binary or string array, and each value's offset in them."""
    _, offsets, data = array.buffers()
    if not len(array) or data is None:
        return np.zeros(0, np.uint8), np.zeros(len(array) + 1, np.int32)
    at = np.frombuffer(offsets, np.int32, len(array) + 1, 4 * array.offset)
    return np.frombuffer(data, np.uint8)[at[0] : at[-1]], at - at[0] if at[0] else at


def byte_lengths(array: pa.Array) -> np.ndarray:
    return np.diff(binary_parts(array)[1])


def distinct_lengths(lengths: np.ndarray) -> tuple[Sequence[int], np.ndarray]:
    """A short list that has every value of `lengths`, and each value's index in it."""
    low, high = int(lengths.min()), int(lengths.max())
    if high - low < min(len(lengths) // 8, 256) or low == high:
        return range(low, high + 1), lengths - low
    distinct, indices = np.unique(lengths, return_inverse=True)
    return distinct.tolist(), indices


def offsets_of(counts: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def as_mask(array: pa.Array) -> np.ndarray:
    """A boolean array in NumPy, with nulls as False."""
    return (array.fill_null(False) if array.null_count else array).to_numpy(
        zero_copy_only=False
    )


def matching(text: pa.Array, pattern: str) -> np.ndarray:
    return as_mask(pc.match_substring_regex(text, pattern))


def with_nulls(array: pa.Array, mask: np.ndarray) -> pa.Array:
    if not mask.any():
        return array
    # Given a null scalar, the if_else of pyarrow 23 and earlier garbles sliced text.
    return array.take(pa.array(np.arange(len(array)), mask=mask))


def is_list(kind: pa.DataType) -> bool:
    """Whether a type holds lists, in any of Arrow's layouts. A map does not count."""
    return isinstance(
        kind,
        pa.ListType
        | pa.LargeListType
        | pa.FixedSizeListType
        | pa.ListViewType
        | pa.LargeListViewType,
    ) and not isinstance(kind, pa.MapType)


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.binary())


def flat(column: pa.Array) -> pa.Array:
    """The values of all rows, one after another."""
    return column.flatten() if is_list(column.type) else column


def list_lengths(column: pa.Array) -> np.ndarray:
    return pc.list_value_length(column).fill_null(0).to_numpy().astype(np.int64)


def with_items(lists: pa.Array, items: pa.Array) -> pa.Array:
    """Lists as long as `lists`, with `items` in place of those that they hold."""
    offsets = offsets_of(list_lengths(lists))
    return pa.LargeListArray.from_arrays(offsets, items, mask=lists.is_null())


def changes(*columns: np.ndarray) -> np.ndarray:
    """A mask of the rows that differ from the one before in any column, and the first."""
    differs = np.zeros(len(columns[0]), bool)
    differs[:1] = True
    for column in columns:
        differs[1:] |= column[1:] != column[:-1]
    return differs


def fitted(
    values: pa.Array,
    counts: np.ndarray,
    size: int,
    pad: pa.Scalar | None,
    absent: np.ndarray | None = None,
) -> pa.Array:
    """Pads or cuts lists of `counts` values to `size`. An absent one becomes nulls."""
    if (counts == size).all():
        return values
    extended = pa.concat_arrays([values, pa.array([pad, None], values.type)])
    pad_at, null_at = len(values), len(values) + 1
    filler = pad_at if absent is None else np.where(absent, null_at, pad_at)[:, None]
    steps, starts = np.arange(size), offsets_of(counts)[:-1, None]
    indices = np.where(steps < counts[:, None], starts + steps, filler)
    return extended.take(indices.ravel())


def interleaved(arrays: list[pa.Array], widths: list[int]) -> pa.Array:
    """Joins row-major arrays side by side. Array `i` has `widths[i]` values a row."""
    if len(arrays) == 1:
        return arrays[0]
    rows = len(arrays[0]) // widths[0]
    width = np.repeat(widths, widths)
    before = np.repeat(offsets_of(np.array(widths))[:-1], widths)
    first_row = before * rows + np.arange(len(width)) - before
    order = first_row + np.arange(rows)[:, None] * width
    return pc.take(pa.concat_arrays(arrays), order.ravel(), boundscheck=False)


def by_name(rows: pa.RecordBatch) -> dict[str, pa.Array]:
    return dict(zip(rows.schema.names, rows.columns, strict=True))


def with_columns(
    rows: pa.RecordBatch, columns: Mapping[str, pa.Array | np.ndarray]
) -> pa.RecordBatch:
    """Replaces the columns of these names, and appends those that `rows` lack."""
    return pa.record_batch({**by_name(rows), **columns})


def concatenated(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    """The rows of all batches. Integers of different widths take the widest."""
    if len(batches) == 1:
        return batches[0]
    tables = [pa.Table.from_batches([batch]) for batch in batches]
    table = pa.concat_tables(tables, promote_options="permissive")
    whole_columns = [column.combine_chunks() for column in table.columns]
    return pa.record_batch(whole_columns, table.column_names)
