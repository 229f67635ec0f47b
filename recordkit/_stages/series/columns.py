"""The columns that rows have between Validate and the cutting of records.

Bad rows stay among the good ones, because they end runs. Integers travel in the
narrowest type that holds them, so read a column with `numbers` or `field_values`.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import flat, with_columns
from recordkit._engine import spill
from recordkit._job.order_key import OrderKeys
from recordkit._stages.validate.values import describe_location

# Two hashes that together tell series apart. The second is of `by` alone, even where a
# series ends with its file, and so decides the split.
SERIES_HASH, KEY_HASH = "series hash", "key hash"
SERIES_KEY = (SERIES_HASH, KEY_HASH)
UNKNOWN = 0  # The SERIES_HASH of a bad row whose `by` is unreadable.
IS_GOOD = "is good"

# Where the row is in the input. Messages name its line, if its file has lines.
FILE, ROW, HAS_LINES = "file", "row", "has lines"
LINE_OFFSET = "line offset"  # Its line less its row, which mostly fits in one byte.

# Only with `order`.
ORDER, ORDER_FRACTION, ORDER_IS_TIME = "order", "order fraction", "order is time"
ORDER_KEY = (*SERIES_KEY, ORDER, ORDER_FRACTION)
INPUT_INDEX = "input index"  # How many rows of the whole input come before it.
# Whether a row with an unreadable `order` came right before it in time, or right after.
STARTS_RUN, ENDS_RUN = "starts run", "ends run"
HAS_OFFSET = "has offset"  # Whether its time was written with one. For a `gap` in days.
SORT_TIME, REPEATS_AFTER = "sort time", "repeats after"  # See `repeated_hours`.

# Only with `every`: the key that rows are sorted by, and how many a bin was made of.
BIN, ROWS_IN_BIN = "bin", "rows in bin"

# Only with `pivot`, until rows are combined: a number for the row's name.
PIVOT_NAME = "pivot name"
OTHER_NAME = -1  # Of the names that no field takes.

GROUP, GROUP_HASH = "group", "group hash"  # Only with --group-by.
SPLIT = "split"  # Only with --split-by, and in tails.

# Only with --extend, and in tails: whether the dataset has the row already, and why.
TAIL_ROLE = "tail role"
NEW = 0  # It is a row of the input.
CONTEXT = 1  # No further window has it. It shows the usual step, or a value to carry.
OPEN = 2  # A window may have it, once more rows have come.
CLOSED = 3  # It ends a run that is stored as one record, and so cannot grow.

# Beside their fields, records bring these to the Split stage. No field's name has a NUL.
RECORD_SERIES = "\0series"  # The index of the series' first row among all rows.
RECORD_GROUP = "\0group"  # The hash of what must stay in one split.

_FIELD = "field "
_UNFILLED = "unfilled "


def field_column(name: str) -> str:
    return _FIELD + name


def by_column(name: str) -> str:
    """The column that has one name of `by`, as text."""
    return f"by {name}"


def table_key(source: str) -> str:
    """The column with a hash of each row's key in a table of intervals or events."""
    return f"table key {source}"


def is_field(column: str) -> bool:
    return column.startswith((_FIELD, _UNFILLED))


def without_fields(rows: pa.RecordBatch) -> pa.RecordBatch:
    return rows.select([name for name in rows.schema.names if not is_field(name)])


def widened(column: pa.Array) -> pa.Array:
    """A column with its signed integers, if it has any, as int64."""
    if pa.types.is_signed_integer(flat(column).type):
        return spill.with_values(column, pa.int64())
    return column


def downcast(rows: pa.RecordBatch) -> pa.RecordBatch:
    """For the way to another step."""
    return pa.record_batch(list(map(spill.downcast, rows.columns)), rows.schema.names)


def numbers(rows: pa.RecordBatch, column: str) -> np.ndarray:
    """A column that has no nulls. NumPy unpacks and widens faster than Arrow does."""
    values = rows[column]
    if pa.types.is_boolean(values.type) and len(values):
        packed = np.frombuffer(values.buffers()[1], np.uint8)
        bits = np.unpackbits(
            packed, count=values.offset + len(values), bitorder="little"
        )
        return bits[values.offset :].view(bool)
    found = values.to_numpy(zero_copy_only=False)
    return found.astype(np.int64, copy=False) if found.dtype.kind == "i" else found


def order_keys(rows: pa.RecordBatch) -> OrderKeys:
    parts = (ORDER, ORDER_FRACTION, ORDER_IS_TIME)
    return OrderKeys(*(numbers(rows, name) for name in parts))


def field_values(rows: pa.RecordBatch, name: str) -> pa.Array:
    return widened(rows[field_column(name)])


def is_stored(rows: pa.RecordBatch) -> np.ndarray:
    """A mask of the rows that come from a dataset's tails, and not from the input."""
    if TAIL_ROLE not in rows.schema.names:
        return np.zeros(len(rows), bool)
    return np.asarray(numbers(rows, TAIL_ROLE) != NEW)


def dictionary(texts: Sequence[str], indices: np.ndarray) -> pa.Array:
    narrow = pa.array(indices.astype(np.int32, copy=False))
    return pa.DictionaryArray.from_arrays(narrow, pa.array(texts, pa.string()))


def unfilled_copies(rows: pa.RecordBatch, names: Iterable[str]) -> dict[str, pa.Array]:
    """Copies of the columns that the forward fill is about to change."""
    return {_UNFILLED + name: rows[name] for name in names}


def before_forward_fill(rows: pa.RecordBatch) -> pa.RecordBatch:
    """The rows with their `unfilled_copies` put back."""
    copies = [name for name in rows.schema.names if name.startswith(_UNFILLED)]
    restored = {name.removeprefix(_UNFILLED): rows[name] for name in copies}
    return with_columns(rows.drop_columns(copies), restored)


def locate(rows: pa.RecordBatch, row: int) -> dict[str, str | int]:
    """The `file`, and the `line` or `row` in it."""
    unit = "line" if rows[HAS_LINES][row].as_py() else "row"
    number = rows[ROW][row].as_py() + rows[LINE_OFFSET][row].as_py()
    return {"file": rows[FILE][row].as_py(), unit: number}


def where(rows: pa.RecordBatch, row: int) -> str:
    """The same for a message: "log.csv, line 7"."""
    return describe_location(locate(rows, row))
