"""The columns that rows have on their way to being cut.

Bad rows stay among them, because they end runs.
"""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import flat
from recordkit._engine.spill import downcast, with_values

# The two hashes of the series' key. The second leaves out the file that it is in.
SERIES, SERIES_AGAIN = "series", "series again"
UNKNOWN = 0  # In SERIES, for a bad row whose key is unreadable.
WHOLE, FRACTION = "whole", "fraction"  # The row's position. Only with `order`.
IS_TIME = "is time"  # Whether that position is a timestamp.
NUMBER = "number"  # How many rows of the whole input come before it. With `order`.
# With `order`: whether a row with no readable time stood right before it, or after it.
STARTS_RUN, ENDS_RUN = "starts run", "ends run"
HAS_OFFSET = "has offset"  # Whether its time was written so. Only for a `gap` in days.
# Only where the input's order tells a repeated hour apart: see `clock.py`.
SORT_TIME, REPEATS_AFTER = "sort time", "repeats after"
GOOD = "good"
GROUP_TEXT = "group as text"
GROUP = "group"  # The hash of its --group-by value, if that is given.
SPLIT = "split"  # The name of the split that --split-by gives it, if that is given.
FILE, LINE = "file", "line"  # FILE holds "line" or "row", a space and the path.
ROW = "row"  # Its number in that file.

POSITION = (SERIES, SERIES_AGAIN, WHOLE, FRACTION)
_FIELD = "field "
_BEFORE_CARRY = "before carry: "

# Only in tails, and with --extend: whether a row is of a dataset's tail, and to what end.
STORED = "stored"
NEW = 0  # It is a row of the input.
CONTEXT = (
    1  # No more windows have it, but later rows are compared with it, or carry it.
)
OPEN = 2  # Windows may have it, once more rows have come.
CLOSED = 3  # It ends a run that is stored as one record, and so cannot grow.

# Beside their fields, records bring these to the Split stage. No name has a NUL.
RECORD_SERIES = "\0series"  # The number of the series' first row.
RECORD_GROUP = "\0group"  # The hash of what must stay in one split.


def field_column(name: str) -> str:
    return _FIELD + name


def key_column(name: str) -> str:
    """The column with one name of `by` as text."""
    return f"key {name}"


def dictionary(texts: Sequence[str], indices: np.ndarray) -> pa.Array:
    narrow = pa.array(indices.astype(np.int32, copy=False))
    return pa.DictionaryArray.from_arrays(narrow, pa.array(texts, pa.string()))


def is_field(column: str) -> bool:
    return column.startswith((_FIELD, _BEFORE_CARRY))


def without_fields(rows: pa.RecordBatch) -> pa.RecordBatch:
    return rows.select([name for name in rows.schema.names if not is_field(name)])


def is_stored(rows: pa.RecordBatch) -> np.ndarray:
    if STORED not in rows.schema.names:
        return np.zeros(len(rows), bool)
    return np.asarray(numbers(rows, STORED) != NEW)


def copies_before_carry(
    rows: pa.RecordBatch, names: Iterable[str]
) -> dict[str, pa.Array]:
    return {_BEFORE_CARRY + name: rows[name] for name in names}


def before_carry(rows: pa.RecordBatch) -> pa.RecordBatch:
    """The rows with their `copies_before_carry` put back."""
    copies = [name for name in rows.schema.names if name.startswith(_BEFORE_CARRY)]
    restored = {name.removeprefix(_BEFORE_CARRY): rows[name] for name in copies}
    return with_columns(rows.drop_columns(copies), restored)


def numbers(rows: pa.RecordBatch, name: str) -> np.ndarray:
    return rows[name].to_numpy(zero_copy_only=False)


def with_columns(
    rows: pa.RecordBatch, columns: Mapping[str, pa.Array]
) -> pa.RecordBatch:
    old = dict(zip(rows.schema.names, rows.columns, strict=True))
    return pa.record_batch({**old, **columns})


def one_batch(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def locate(rows: pa.RecordBatch, row: int) -> dict[str, str | int]:
    """The `file`, and the `line` or `row` in it."""
    unit, _, path = rows[FILE][row].as_py().partition(" ")
    return {"file": path, unit: rows[LINE][row].as_py()}


def as_words(place: Mapping[str, str | int]) -> str:
    (_, path), (unit, number) = place.items()
    return f"{path}, {unit} {number}"


def where(rows: pa.RecordBatch, row: int) -> str:
    """A row's place in the input, as a message gives it."""
    return as_words(locate(rows, row))


def packed(rows: pa.RecordBatch) -> pa.RecordBatch:
    """For the way to another step: with integers as narrow as they fit."""
    return pa.record_batch(list(map(downcast, rows.columns)), rows.schema.names)


def unpacked(rows: pa.RecordBatch) -> pa.RecordBatch:
    wide = [
        with_values(column, pa.int64())
        if pa.types.is_signed_integer(flat(column).type)
        else column
        for column in rows.columns
    ]
    return pa.record_batch(wide, rows.schema.names)
