"""Where each record came from: a Parquet file beside each shard, with a row a record.

Only what the records cannot tell is kept here. An `id` is in the record itself.
"""

import itertools
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import ArrayLike

from recordkit._base.arrays import as_mask
from recordkit._base.errors import DataError
from recordkit._dataset.info import Grouping, Shard
from recordkit._dataset.selection import Selection
from recordkit._fs import storage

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


def origins_file(shard_file: str) -> str:
    """The name of a shard's origins. A glob such as `train-*` does not take it."""
    return f"origins_{shard_file.partition('.')[0]}.parquet"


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


def order_array(whole: ArrayLike, fraction: ArrayLike, is_time: ArrayLike) -> pa.Array:
    return pa.StructArray.from_arrays(
        [whole, fraction, is_time], fields=list(ORDER_TYPE)
    )


def as_parquet(batches: Iterable[pa.RecordBatch]) -> bytes:
    """The file for the origins of one shard, which have the same columns."""
    file = pa.BufferOutputStream()
    tables = _in_row_groups(batches)
    first = next(tables)
    texts = [column.name for column in first.schema if column.type == _TEXT_TYPE]
    orders = [column.name for column in first.schema if column.type == ORDER_TYPE]
    # Rows and times mostly rise by even steps, which then take next to no room.
    rising = [ROW, *(f"{name}.whole" for name in orders)]
    with pq.ParquetWriter(
        file,
        first.schema,
        compression="zstd",
        use_dictionary=texts,
        column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
        write_statistics=False,
        write_page_checksum=True,
    ) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)
    return bytes(file.getvalue())


def _in_row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    waiting: list[pa.RecordBatch] = []
    rows = 0
    for batch in batches:
        waiting.append(batch)
        rows += len(batch)
        if rows >= _BATCH_ROWS:
            yield pa.Table.from_batches(waiting).combine_chunks()
            waiting, rows = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting).combine_chunks()


def has_origins(selection: Selection) -> bool:
    """False if some of its records were written in format 1 or 2."""
    return all(shard_range.shard.origins for shard_range in selection.ranges)


def read_origins(selection: Selection) -> Iterator[pa.RecordBatch]:
    """The origins of a selection's records, in their order. Ask `has_origins` first.

    All batches have the same columns. Where a conversion had no group, it is null.
    """
    schema = origin_schema(selection.dataset.grouping)
    for part in selection.ranges:
        stored = ShardOrigins(selection.dataset.path, part.shard, schema, part.start)
        yield stored.read(part.rows)


def _stored_batches(folder: str, shard: Shard, skip: int) -> Iterator[pa.RecordBatch]:
    """A shard's origins after the first `skip`, in the columns that it was written with."""
    assert shard.origins is not None
    path = storage.join(folder, shard.origins.file)
    try:
        with storage.open_input(path) as file:
            table = pq.ParquetFile(file, page_checksum_verification=True)
            if table.metadata.num_rows != shard.rows:
                raise OSError("it has another number of rows than its shard")
            for batch in table.iter_batches(_BATCH_ROWS, use_threads=False):
                if skip < len(batch):
                    yield batch.slice(skip)
                skip = max(skip - len(batch), 0)
    except (OSError, pa.ArrowException) as error:
        raise DataError(
            f"Cannot read {path}, which says where the records of {shard.file} "
            f"came from: {error}. Copy it again; `recordkit verify` checks every file."
        ) from None


class ShardOrigins:
    """Reads a shard's origins in step with its records, in the columns of `schema`.

    They are all null for a shard of format 1 or 2.
    """

    def __init__(
        self, folder: str, shard: Shard, schema: pa.Schema, start: int = 0
    ) -> None:
        self._schema = schema
        self._batches = _stored_batches(folder, shard, start) if shard.origins else None
        self._left_over: list[pa.RecordBatch] = []

    def read(self, rows: int) -> pa.RecordBatch:
        if self._batches is None:
            nulls = [pa.nulls(rows, column.type) for column in self._schema]
            return pa.record_batch(nulls, schema=self._schema)
        batches = self._left_over
        while sum(map(len, batches)) < rows:
            batches.append(with_schema(next(self._batches), self._schema))
        together = batches[0] if len(batches) == 1 else pa.concat_batches(batches)
        self._left_over = [together.slice(rows)]
        return together.slice(0, rows)
