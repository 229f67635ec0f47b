"""Where each record came from: a Parquet file beside each shard, with a row a record.

Only what the records cannot tell is kept here. An `id` is in the record itself.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from recordkit._base import storage
from recordkit._base.arrays import as_mask
from recordkit._base.errors import DataError
from recordkit._dataset.history import Grouping
from recordkit._dataset.selection import Selection, ShardRange

FILE = "file"  # The input file's path, from the inputs' common folder on.
ROW = "row"  # The row's number in that file, from 1. For a window, its last row's.
GROUP = "group"  # The value of --group-by, as text.
# The `order` of a window's first and last row, and of its horizon's last row. Without
# `order`, they count the rows of one conversion.
FIRST, LAST, END = "first", "last", "end"

FRACTION = 10**18  # An order's `fraction` is a count of these in one.
ORDER_TYPE = pa.struct(
    {"whole": pa.int64(), "fraction": pa.int64(), "is_time": pa.bool_()}
)
_TEXT_TYPE = pa.dictionary(pa.int32(), pa.string())
_BATCH_ROWS = 1 << 16


def key_column(name: str) -> str:
    """The column that has one name of `series.by`, as text."""
    return f"by:{name}"


def origin_schema(grouping: Grouping) -> pa.Schema:
    """The columns of the origins of records that are grouped so."""
    columns = {FILE: _TEXT_TYPE, ROW: pa.int64()}
    if grouping.group_by is not None:
        columns[GROUP] = _TEXT_TYPE
    if grouping.has_series:
        columns |= {key_column(name): _TEXT_TYPE for name in grouping.by or ()}
        columns |= dict.fromkeys((FIRST, LAST, END), ORDER_TYPE)
    return pa.schema(columns)


def with_schema(origins: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """The origins in the columns of `schema`. One that they lack is all null."""
    columns = [
        origins[column.name].cast(column.type)
        if column.name in origins.schema.names
        else pa.nulls(len(origins), column.type)
        for column in schema
    ]
    return pa.record_batch(columns, schema=schema)


def order_values(order: pa.Array) -> pa.Array:
    """A column of `ORDER_TYPE` as users know it: timestamps, integers or floats."""
    whole, fraction, is_time = order.flatten()
    if as_mask(is_time).any():
        return whole.cast(pa.timestamp("us", "UTC"))
    fractions = fraction.fill_null(0).to_numpy()
    if not fractions.any():
        return whole
    return pa.array(whole.to_numpy(zero_copy_only=False) + fractions / FRACTION)


def order_array(
    whole: np.ndarray, fraction: np.ndarray, is_time: np.ndarray
) -> pa.Array:
    return pa.StructArray.from_arrays(
        [whole, fraction, is_time], fields=list(ORDER_TYPE)
    )


def has_origins(selection: Selection) -> bool:
    """False if some of its records were written in format 1 or 2."""
    return all(shard_range.shard.origins for shard_range in selection.ranges)


def read_origins(selection: Selection) -> Iterator[pa.RecordBatch]:
    """The origins of a selection's records, in their order. Ask `has_origins` first.

    All batches have the same columns. Where a conversion had no group, it is null.
    """
    schema = origin_schema(selection.dataset.grouping)
    for shard_range in selection.ranges:
        for batch in origins_of_range(selection.dataset.path, shard_range):
            yield with_schema(batch, schema)


def origins_of_range(folder: str, records: ShardRange) -> Iterator[pa.RecordBatch]:
    """The origins of some records of one shard, in the columns that it was written with."""
    import pyarrow.parquet as pq

    assert records.shard.origins is not None
    path = storage.join(folder, records.shard.origins.file)
    skip, left = records.start, records.rows
    try:
        with storage.open_input(path) as file:
            table = pq.ParquetFile(file, page_checksum_verification=True)
            if table.metadata.num_rows != records.shard.rows:
                raise OSError("it has another number of rows than its shard")
            for batch in table.iter_batches(_BATCH_ROWS, use_threads=False):
                wanted = batch.slice(min(skip, len(batch)), left)
                skip, left = max(skip - len(batch), 0), left - len(wanted)
                if len(wanted):
                    yield wanted
                if not left:
                    return
    except (OSError, pa.ArrowException) as error:
        raise DataError(
            f"Cannot read {path}, which says where the records of {records.shard.file} "
            f"came from: {error}. Copy it again; `recordkit verify` checks every file."
        ) from None
