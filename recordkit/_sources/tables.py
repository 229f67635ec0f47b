"""Tables in memory as input: DataFrames, Arrow data and dicts.

A conversion saves one as Parquet, so that any worker can read it. `table_batch` reads
one where it is.
"""

import contextlib
import math
import os
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recordkit._base.arrays import is_list
from recordkit._base.errors import UsageError
from recordkit._base.wording import quoted
from recordkit._fs import storage
from recordkit._schema.columns import folded
from recordkit._schema.types.duration import duration_as_text
from recordkit._sources.arrow import ArrowBatch, ArrowLayout, plain
from recordkit._sources.batch import BLOCK_BYTES, Batch, FileInInput, FileName, gathered
from recordkit._sources.extension_types import class_names
from recordkit._sources.inputs import ColumnFinder, Input
from recordkit._sources.protocol import SAMPLE_PARTS, FileSample

_SAVED = ".recordkit-table.parquet"  # Ends the name of a saved table, after its label.
_GROUP_BYTES = 4 << 20
_QUICKEST = {"compression": "none", "use_dictionary": False, "write_statistics": False}
_INSTEAD_OF_VIEWS = {
    pa.string_view().id: pa.large_string(),
    pa.binary_view().id: pa.large_binary(),
}
_REFUSED = (pa.ArrowException, OverflowError, TypeError, ValueError)


def is_pandas(value: object) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


def is_column(value: object) -> bool:
    """Whether it is a list, or an array of any library."""
    if isinstance(value, list | tuple | range | pa.Array | pa.ChunkedArray):
        return True
    return hasattr(value, "__array__") and len(getattr(value, "shape", ())) > 0


def is_table(value: object) -> bool:
    """Whether it is a dict of columns, or gives Arrow batches as any DataFrame does."""
    kind = type(value)
    is_series = hasattr(kind, "dtype")  # It may hold paths.
    is_stream = hasattr(kind, "__arrow_c_stream__") and not is_series
    return is_stream or isinstance(value, Mapping)


def _is_null(value: object) -> bool:
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or type(value).__name__ in ("NAType", "NaTType")


def _as_lists(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple):
        return [_as_lists(item) for item in value]
    return value


def _as_bytes(value: object) -> bytes | None:
    if value is None or isinstance(value, bytes):
        return value
    return str(value).encode(errors="surrogatepass")


def _column(values: Any) -> pa.Array | pa.ChunkedArray:
    """Values of one kind keep their type. A mixture becomes text, judged row by row."""
    try:
        return pa.array(values, from_pandas=True)
    except _REFUSED:
        lists = [None if _is_null(value) else _as_lists(value) for value in values]
    try:
        return pa.array(lists, from_pandas=True)
    except _REFUSED:
        return pa.array(map(_as_bytes, lists), pa.binary())


def as_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    """A column from a list or an array. Further axes become lists."""
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if hasattr(values, "__arrow_c_stream__") and not hasattr(values, "index"):
        return pa.chunked_array(values)  # A Series, but not one of pandas.
    if not hasattr(values, "__array__") or hasattr(values, "index"):
        return _column(values)
    array = np.asanyarray(values)
    column = _column(array.astype(array.dtype.newbyteorder("="), copy=False).ravel())
    for axis in range(array.ndim - 1, 0, -1):
        starts = np.arange(math.prod(array.shape[:axis]) + 1) * array.shape[axis]
        column = pa.LargeListArray.from_arrays(starts, column)
    return column


def _from_columns(columns: Mapping[Any, Any]) -> pa.Table:
    for name, values in columns.items():
        if not is_column(values):
            raise UsageError(
                f"A dict must have an array or a list for each column, but its "
                f"{quoted(str(name))} is a {type(values).__name__}."
            )
    arrays = {str(name): as_arrow(values) for name, values in columns.items()}
    names_by_length = {len(array): name for name, array in arrays.items()}
    if len(names_by_length) > 1:
        found = (f"{quoted(name)} has {n:,}" for n, name in names_by_length.items())
        raise UsageError(
            f"The dict's columns differ in length: {', '.join(found)}. Give each a "
            "value for every row, along its first axis."
        )
    return pa.table(arrays)


def from_dicts(rows: Sequence[Mapping[Any, Any]], expected: Sequence[str]) -> pa.Table:
    """An absent key is a missing value, also where no row has an `expected` one."""
    keys = dict.fromkeys(key for row in rows for key in row)
    columns = {str(key): _column([row.get(key) for row in rows]) for key in keys}
    known = {folded(name) for name in columns}
    for name in expected:
        struct = name.partition(".")[0]
        if folded(name) not in known and folded(struct) not in known:
            columns[name] = pa.nulls(len(rows))
    return pa.table(columns)


def _from_pandas(data: Any) -> pa.Table:
    """Named index levels count as columns."""
    levels = [
        (name, data.index.get_level_values(at))
        for at, name in enumerate(data.index.names)
        if name is not None and name not in data.columns
    ]
    columns = [*levels, *data.items()]
    return pa.Table.from_arrays(
        [_column(values) for _, values in columns], [str(name) for name, _ in columns]
    )


def _usual_type(kind: pa.DataType) -> pa.DataType:
    """Without views and fixed-size lists.

    Polars gives text as views, which many of Arrow's functions do not take. Parquet
    cannot give back a fixed-size list that is null.
    """
    if pa.types.is_dictionary(kind):
        values = _usual_type(kind.value_type)
        return pa.dictionary(kind.index_type, values, kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct([m.with_type(_usual_type(m.type)) for m in kind])
    if is_list(kind):
        items = _usual_type(kind.value_type)
        if items != kind.value_type or pa.types.is_fixed_size_list(kind):
            return pa.large_list(items)
    return _INSTEAD_OF_VIEWS.get(kind.id, kind)


def _as_text(value: object) -> bytes | None:
    """An interval is spelled as a duration, unless it has months, which vary in length."""
    if not isinstance(value, pa.MonthDayNano):
        return _as_bytes(value)
    microseconds = value.days * 86_400_000_000 + value.nanoseconds // 1000
    months = f"{value.months} months " if value.months else ""
    return (months + duration_as_text(microseconds)).encode()


def _usual_column(column: pa.Array) -> pa.Array:
    if pa.types.is_run_end_encoded(column.type):
        column = pc.run_end_decode(column)
    if pa.types.is_interval(column.type) or pa.types.is_union(column.type):
        # DuckDB has these, and Parquet does not. Text is judged row by row.
        return pa.array(map(_as_text, column.to_pylist()), pa.binary())
    if isinstance(column.type, pa.FixedShapeTensorType):
        column = plain(column)
    kind = _usual_type(column.type)
    return column if kind == column.type else column.cast(kind)


def in_usual_types(
    schema: pa.Schema, batches: Iterable[pa.RecordBatch]
) -> pa.RecordBatchReader:
    """The same rows, in types that Arrow's functions take and that Parquet holds."""
    fields = (
        pa.field(f.name, _usual_column(pa.nulls(0, f.type)).type, metadata=f.metadata)
        for f in schema
    )
    usual = pa.schema(fields, schema.metadata)
    converted = (
        pa.record_batch(list(map(_usual_column, batch.columns)), usual)
        for batch in batches
    )
    return pa.RecordBatchReader.from_batches(usual, converted)


def _as_stream(data: Any) -> pa.RecordBatchReader:
    if isinstance(data, Mapping):
        data = _from_columns(data)
    elif is_pandas(data):
        data = _from_pandas(data)
    if isinstance(data, pa.Table):
        return in_usual_types(data.schema, data.to_reader())
    try:
        stream = pa.RecordBatchReader.from_stream(data)
    except pa.ArrowInvalid as error:
        raise UsageError(
            f"The {type(data).__name__} is no table ({error}). Give a DataFrame, or a "
            "dict of columns."
        ) from None
    return in_usual_types(stream.schema, stream)


def as_table(data: Any) -> pa.Table:
    """All rows of anything that `is_table`."""
    return _as_stream(data).read_all()


def _in_tables(stream: pa.RecordBatchReader) -> Iterator[pa.Table]:
    """Tables that fill a row group at least."""
    for batches in gathered(stream, lambda batch: batch.nbytes, _GROUP_BYTES):
        yield pa.Table.from_batches(batches)


def write_table(data: Any, path: str) -> None:
    """Saves anything that `is_table` as Parquet. A stream is never held whole."""
    stream = _as_stream(data)
    with (
        storage.open_output(path) as file,
        pq.ParquetWriter(file, stream.schema, **_QUICKEST) as writer,
    ):
        for table in filter(len, _in_tables(stream)):
            group_rows = max(_GROUP_BYTES * len(table) // (table.nbytes + 1), 1)
            writer.write_table(table, group_rows)


@contextlib.contextmanager
def saved_sources(sources: Mapping[str, Any] | None) -> Iterator[dict[str, str]]:
    """A path for each zipped or joined input. A table is saved for as long as needed."""
    paths = {}
    with contextlib.ExitStack() as stack:
        for name, source in (sources or {}).items():
            if is_table(source):
                scratch = tempfile.TemporaryDirectory(prefix="recordkit-")
                label = f"the {type(source).__name__} {quoted(name, 16)}"
                path = os.path.join(
                    stack.enter_context(scratch), quote(label, safe="") + _SAVED
                )
                write_table(source, path)
            elif isinstance(source, str | os.PathLike):
                path = os.fspath(source)
            else:
                raise UsageError(
                    f"The source {quoted(name)} is a {type(source).__name__}. Give a "
                    "path, a DataFrame, an Arrow table or a dict of arrays."
                )
            paths[str(name)] = path
        yield paths


def saved_label(path: str) -> str | None:
    """What messages call a file, if `saved_sources` wrote it."""
    name = storage.name_of(path)
    return unquote(name.removesuffix(_SAVED)) if name.endswith(_SAVED) else None


def as_one_batch(table: pa.Table) -> pa.RecordBatch:
    columns = [column.combine_chunks() for column in table.columns]
    return pa.RecordBatch.from_arrays(columns, table.column_names)


def table_batch(table: pa.Table, input: Input, label: str) -> Batch:
    """All rows of a table, which messages call `label`, without writing a file."""
    finder = ColumnFinder(replace(input, label=label))
    layout = ArrowLayout.find("table", table.schema, finder, None)
    (data,) = layout.batches(as_one_batch(table), 1)
    return Batch(data, layout.columns, [FileInInput(FileName(label))])


def spread_sample(
    table: pa.Table, layout: ArrowLayout, name: str, budget: int
) -> FileSample:
    """About `budget` bytes of a table, from end to end."""
    rows = len(table)
    starts, length = [0], rows
    if table.nbytes > budget and rows > SAMPLE_PARTS:
        length = max(rows * budget // table.nbytes // SAMPLE_PARTS, 1)
        starts = np.linspace(0, rows - length, SAMPLE_PARTS).astype(int).tolist()
    data: list[ArrowBatch] = []
    for start in starts:
        part = as_one_batch(table.slice(start, length))
        data += layout.batches(part, start + 1, 2 * BLOCK_BYTES)
    names = class_names(table.schema)
    return FileSample(FileName(name), layout, data, length == rows, class_names=names)


def sample_table(data: Any, label: str, budget: int) -> FileSample:
    """About `budget` bytes of anything that `is_table`, from end to end."""
    stream, finder = _as_stream(data), ColumnFinder(Input(label=label))
    layout = ArrowLayout.find("table", stream.schema, finder, None)
    kept: list[pa.Table] = []
    step = 1  # A long stream is thinned out as it comes.
    for index, table in enumerate(_in_tables(stream)):
        if index % step == 0:
            kept.append(table)
        if len(kept) > 2 * SAMPLE_PARTS:
            kept, step = kept[::2], 2 * step
    rows = pa.concat_tables(kept) if kept else stream.schema.empty_table()
    sample = spread_sample(rows, layout, label, budget)
    return replace(sample, whole=sample.whole and step == 1)
