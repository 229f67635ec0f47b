"""Decodes row groups into batches of about one size, whatever their rows hold.

Arrow decodes a fixed number of rows at a step. That number is chosen from the footer,
so that a step stays small even if the rows are very unequal, and steps are then put
together until they fill a batch.
"""

import contextlib
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recordkit._base.arrays import is_list
from recordkit._base.errors import Reason
from recordkit._sources.arrow import Leaf, batch_size
from recordkit._sources.batch import BLOCK_BYTES, RowError
from recordkit._sources.parquet.footer import OpenParquet, chunk_size

# About what a block of narrow CSV rows holds. More only takes memory.
_MOST_ROWS = 40_000
# One step may take this much at worst. So lists and texts that take no more in a whole
# row group need no care.
_HARMLESS_BYTES = 64 << 20
# Else their steps are this small on average, which costs little and leaves room for
# rows that are hundreds of times the average.
_CAREFUL_BYTES = 256 << 10
_YEAR_1 = -62_135_596_800_000_000  # In microseconds.
_YEAR_10000 = 253_402_300_800_000_000
_FAR_INT96 = Reason(
    "is an INT96 timestamp outside the years 1 to 9999", "Correct it at its source"
)


def _longest_entry(values: pa.Array) -> int:
    """The longest value in any dictionary of an array."""
    if is_list(values.type):
        return _longest_entry(values.values)
    if pa.types.is_struct(values.type):
        return max(map(_longest_entry, values.flatten()), default=0)
    if pa.types.is_dictionary(values.type):
        return int(pc.max(pc.binary_length(values.dictionary)).as_py() or 0)
    return 0


def _longest_repeated(parquet: OpenParquet, group: int, column: int) -> int:
    """The most bytes that a text takes beyond what the footer counts for it.

    A dictionary, or a prefix shared with the text before, stores many texts as one.
    """
    chunk = parquet.metadata.row_group(group).column(column)
    bound = int(chunk.total_uncompressed_size)
    if any(encoding.endswith("DICTIONARY") for encoding in chunk.encodings):
        if bound * chunk.num_values <= _HARMLESS_BYTES:
            return bound
        # The first row comes with the whole dictionary.
        name = ".".join(parquet.column_paths[column])
        reader = parquet.reader(dictionaries=[column])
        first = next(reader.iter_batches(1, [group], [name], use_threads=False))
        return max(map(_longest_entry, first.columns)) or bound
    if "DELTA_BYTE_ARRAY" in chunk.encodings:
        return min(bound, _CAREFUL_BYTES)
    return 0


def _step_rows(parquet: OpenParquet, group: int, columns: Sequence[int]) -> int:
    """How many rows of a row group to decode at a time."""
    footer = parquet.metadata.row_group(group)
    rows = int(footer.num_rows)
    size = uneven_size = repeated_size = 0
    for column in columns:
        chunk = footer.column(column)
        is_text = chunk.physical_type == "BYTE_ARRAY"
        size += chunk_size(chunk)
        if is_text or chunk.num_values > rows:
            uneven_size += chunk_size(chunk)
        if is_text:
            repeated_size += chunk.num_values * _longest_repeated(
                parquet, group, column
            )
    steps = max(
        round(size / BLOCK_BYTES),
        math.ceil(rows / _MOST_ROWS),
        math.ceil(repeated_size / _HARMLESS_BYTES),
    )
    if uneven_size > _HARMLESS_BYTES:
        steps = max(steps, uneven_size // _CAREFUL_BYTES)
    return math.ceil(rows / steps)


def int96_columns(parquet: OpenParquet, names: Sequence[str]) -> list[str]:
    """Those of `names` that are top-level columns of Spark's old timestamps."""
    stored = (parquet.file.schema.column(at) for at in parquet.stored_columns(names))
    old = [column.path for column in stored if column.physical_type == "INT96"]
    return [name for name in old if name in parquet.file.schema_arrow.names]


def _with_nanoseconds(data: pa.RecordBatch, finer: pa.RecordBatch) -> pa.RecordBatch:
    """Takes INT96 in nanoseconds where they fit, so that cutting them is reported."""
    for name in finer.schema.names:
        extremes = pc.min_max(data.column(name).view(pa.int64())).as_py().values()
        if all(value is not None and abs(value) < 2**63 // 1000 for value in extremes):
            index = data.schema.get_field_index(name)
            data = data.set_column(index, name, finer.column(name))
    return data


def far_timestamps(column: pa.Array, name: str) -> list[RowError]:
    """Far INT96 timestamps overflow in their writers or in Arrow: none is trusted."""
    if column.type.unit != "us":
        return []
    micros = column.view(pa.int64()).fill_null(0).to_numpy()
    rows = np.flatnonzero((micros < _YEAR_1) | (micros >= _YEAR_10000))
    return [RowError.in_column(name, rows, _FAR_INT96, column.take(rows))]


def _steps(
    parquet: OpenParquet, groups: range, names: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    columns, old = parquet.stored_columns(names), int96_columns(parquet, names)
    finer: pq.ParquetFile | None = parquet.reader(int96="ns") if old else None
    for group in groups:
        if not parquet.metadata.row_group(group).num_rows:
            continue
        rows = _step_rows(parquet, group, columns)
        steps = parquet.file.iter_batches(rows, [group], names, use_threads=False)
        if finer is None:
            yield from steps
        else:
            twins = finer.iter_batches(rows, [group], old, use_threads=False)
            for data, twin in zip(steps, twins, strict=True):
                yield _with_nanoseconds(data, twin)


def _joined(steps: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    if len(steps) > 1:
        # Arrow refuses INT96 in two units, and dictionaries too large for one index.
        with contextlib.suppress(pa.ArrowInvalid):
            return [pa.concat_batches(steps)]
    return steps


def _gathered(steps: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Joins small steps, because each batch has a fixed cost."""
    waiting: list[pa.RecordBatch] = []
    rows = size = 0
    for step in steps:
        waiting.append(step)
        rows += len(step)
        size += batch_size(step)
        if 2 * size >= BLOCK_BYTES or 2 * rows >= _MOST_ROWS:
            yield from _joined(waiting)
            waiting, rows, size = [], 0, 0
    yield from _joined(waiting)


class ParquetContent:
    """A plain file gives what it stores. For a Delta table's, see `DeltaContent`."""

    def __init__(self, parquet: OpenParquet) -> None:
        self.parquet = parquet

    @property
    def schema(self) -> pa.Schema:
        return self.parquet.file.schema_arrow

    def stored_name(self, leaf: Leaf) -> str | None:
        """The name in the file of a column of `schema`, or None if it is not there."""
        return ".".join(leaf.path)

    def stored_names(self, leaves: Iterable[Leaf]) -> list[str]:
        names = dict.fromkeys(map(self.stored_name, leaves))
        return [name for name in names if name is not None]

    def row_count(self, group: int) -> int:
        return int(self.parquet.metadata.row_group(group).num_rows)

    def read(self, groups: range, leaves: Iterable[Leaf]) -> Iterator[pa.RecordBatch]:
        """The rows of some row groups, with the columns that `leaves` lie in."""
        return _gathered(_steps(self.parquet, groups, self.stored_names(leaves)))
