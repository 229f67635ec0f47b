"""Whole tables as input: DataFrames, Arrow tables, dicts, and files that are read whole.

A conversion saves a table in memory as Parquet, so that any worker can read it.
`table_batch` reads one where it is.
"""

import abc
import contextlib
import math
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar
from urllib.parse import quote, unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from recordkit._base.errors import UsageError
from recordkit._base.wording import quoted
from recordkit._fs import storage
from recordkit._fs.storage import Entry
from recordkit._schema.columns import folded
from recordkit._sources.arrow import ArrowBatch, ArrowLayout, plain
from recordkit._sources.batch import BLOCK_BYTES, Batch, FileName, batches_of_one_file
from recordkit._sources.extension_types import class_names
from recordkit._sources.inputs import ColumnFinder, Input
from recordkit._sources.protocol import (
    SAMPLE_PARTS,
    FileSample,
    FileSource,
    Range,
    Scan,
    ScanRequest,
    reading,
)

_SAVED = ".recordkit-table.parquet"  # Ends the name of a saved table, after its label.
_GROUP_BYTES = 4 << 20
_REFUSED = (pa.ArrowException, OverflowError, TypeError, ValueError)


def is_table(value: object) -> bool:
    if isinstance(value, pa.Table | pa.RecordBatch):
        return True
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, pandas.DataFrame)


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


def as_table(data: Any) -> pa.Table:
    """An Arrow table or a DataFrame, whose named index levels count as columns."""
    if isinstance(data, pa.Table | pa.RecordBatch):
        return pa.table(data)
    levels = [
        (name, data.index.get_level_values(at))
        for at, name in enumerate(data.index.names)
        if name is not None and name not in data.columns
    ]
    columns = [*levels, *data.items()]
    return pa.Table.from_arrays(
        [_column(values) for _, values in columns], [str(name) for name, _ in columns]
    )


def _storable_column(column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    if isinstance(column.type, pa.FixedShapeTensorType):
        column = plain(column.combine_chunks())
    return column.cast(_storable(column.type))


def _storable(kind: pa.DataType) -> pa.DataType:
    """Parquet cannot give back a fixed-size list that is null."""
    if pa.types.is_fixed_size_list(kind):
        return pa.large_list(_storable(kind.value_type))
    return kind


def write_table(table: pa.Table, path: str) -> None:
    columns = [_storable_column(column) for column in table.columns]
    group_rows = max(_GROUP_BYTES * len(table) // (table.nbytes + 1), 1)
    with storage.open_output(path) as file:
        pq.write_table(
            pa.Table.from_arrays(columns, table.column_names),
            file,
            group_rows,
            compression="none",
            use_dictionary=False,
            write_statistics=False,
        )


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
                write_table(as_table(source), path)
            elif isinstance(source, str | os.PathLike):
                path = os.fspath(source)
            else:
                raise UsageError(
                    f"The source {quoted(name)} is a {type(source).__name__}. Give a "
                    "path, a DataFrame or an Arrow table."
                )
            paths[str(name)] = path
        yield paths


def saved_label(path: str) -> str | None:
    """What messages call a file, if `saved_sources` wrote it."""
    name = storage.name_of(path)
    return unquote(name.removesuffix(_SAVED)) if name.endswith(_SAVED) else None


def _as_record_batch(table: pa.Table) -> pa.RecordBatch:
    columns = [column.combine_chunks() for column in table.columns]
    return pa.RecordBatch.from_arrays(columns, table.column_names)


def table_batch(table: pa.Table, input: Input, label: str) -> Batch:
    """All rows of a table, which messages call `label`, without writing a file."""
    finder = ColumnFinder(replace(input, label=label))
    layout = ArrowLayout.find("table", table.schema, finder, None)
    data = list(layout.batches(_as_record_batch(table), 1))
    return batches_of_one_file(FileName(label), layout.columns, data)[0]


def _sample(table: pa.Table, layout: ArrowLayout, name: str, budget: int) -> FileSample:
    rows = len(table)
    starts, length = [0], rows
    if table.nbytes > budget and rows > SAMPLE_PARTS:
        length = max(rows * budget // table.nbytes // SAMPLE_PARTS, 1)
        starts = np.linspace(0, rows - length, SAMPLE_PARTS).astype(int).tolist()
    data: list[ArrowBatch] = []
    for start in starts:
        part = _as_record_batch(table.slice(start, length))
        data += layout.batches(part, start + 1, 2 * BLOCK_BYTES)
    names = class_names(table.schema)
    return FileSample(FileName(name), layout, data, length == rows, class_names=names)


def sample_table(data: Any, label: str, budget: int = 96 << 20) -> FileSample:
    """About `budget` bytes of a DataFrame or an Arrow table, from end to end."""
    table, finder = as_table(data), ColumnFinder(Input(label=label))
    layout = ArrowLayout.find("table", table.schema, finder, None)
    return _sample(table, layout, label, budget)


class TableSource(FileSource):
    """A format whose files are read whole. It needs `name`, `recognises` and `table`.

    `table` is called to scan a file and again to read it, each time by one worker.
    """

    name: ClassVar[str]  # Of the format, for the summary.

    @abc.abstractmethod
    def table(self, file: Entry) -> pa.Table:
        """All the rows of a file."""

    def scan(self, file: Entry, request: ScanRequest) -> Scan:
        table, finder = self.table(file), request.finder
        layout = ArrowLayout.find(self.name, table.schema, finder, file)
        whole = Range(file, layout, len(table), table.nbytes)
        return Scan(layout, [whole], units=layout.units(finder.input.fields))

    def read(self, ranges: Sequence[Range[ArrowLayout]]) -> Iterator[ArrowBatch]:
        for span in ranges:
            with reading(span.file):
                data = _as_record_batch(self.table(span.file))
                yield from span.layout.batches(data, 1, 2 * BLOCK_BYTES)

    def sample(
        self, file: Entry, csv_keys: Mapping[str, Any], budget: int
    ) -> FileSample:
        table = self.table(file)
        layout = ArrowLayout.find(self.name, table.schema, ColumnFinder(Input()), file)
        return _sample(table, layout, file.path, budget)
