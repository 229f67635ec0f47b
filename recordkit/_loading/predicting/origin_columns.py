"""The columns of a table of predictions that say where each record came from."""

import pyarrow as pa

from recordkit._base.arrays import matching
from recordkit._dataset import origins
from recordkit._dataset.history import Grouping
from recordkit._sources.file_columns import FILE_COLUMN, ROW_COLUMN

_INTEGER = r"^(0|-?[1-9]\d{0,17})$"


def series_names(grouping: Grouping) -> tuple[str, ...]:
    """The columns that tell a record's series, and its place in that series."""
    if not grouping.has_series:
        return ()
    keys = (FILE_COLUMN,) if grouping.by is None else grouping.by
    return keys if grouping.order is None else (*keys, grouping.order)


def _key_values(column: pa.DictionaryArray) -> pa.Array:
    """Keys are kept as text. Whole numbers come back as pandas would read them."""
    keys = column.dictionary_decode()
    are_integers = matching(keys.drop_null().unique(), _INTEGER).all()
    return keys.cast(pa.int64()) if are_integers else keys


def origin_columns(found: pa.RecordBatch, grouping: Grouping) -> dict[str, pa.Array]:
    """The records' origins, under the names that users know."""
    columns = {
        name: _key_values(found[origins.key_column(name)]) for name in grouping.by or ()
    }
    if grouping.order is not None:
        columns[grouping.order] = origins.order_values(found[origins.LAST])
    return columns | {
        FILE_COLUMN: found[origins.FILE].dictionary_decode(),
        ROW_COLUMN: found[origins.ROW],
    }
