"""Parquet as a source. A range is a run of row groups.

Arrow decodes a fixed number of rows at a step. That number is chosen from the footer,
so that a step stays small even if the rows are very unequal, and steps are then put
together until they fill a batch.
"""

import contextlib
import io
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recordkit._base.arrays import is_list
from recordkit._base.errors import DataError, Reason
from recordkit._base.wording import quoted
from recordkit._fs import storage
from recordkit._fs.storage import Entry
from recordkit._fs.stores import FetchError
from recordkit._sources.arrow import ArrowBatch, ArrowLayout, Leaf, batch_size
from recordkit._sources.batch import BLOCK_BYTES, RowError, gathered
from recordkit._sources.extension_types import class_names
from recordkit._sources.parquet_pages import check_pages
from recordkit._sources.protocol import (
    FileSample,
    FileSource,
    Range,
    Scan,
    ScanRequest,
    reading,
)

EXTENSIONS = (".parquet", ".pq", ".parq")
_MAGIC = b"PAR1\x15"  # The signature, and the first byte of a page's header.
# pyarrow may write 1,024 values to a page however large they are, and each reader holds
# a whole page. So two readers do not share a row group of large rows.
_LARGE_ROW = 32 << 10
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

# How much of each column is fetched at a time. Without a buffer, Arrow holds all of a
# row group's column.
_LOCAL_BUFFER = 64 << 10
_REMOTE_BUFFER = 1 << 20
_LEAST_VALUE_BYTES = 4  # Encoded, a value may take next to nothing.


def _chunk_size(chunk: pq.ColumnChunkMetaData) -> int:
    """About how many bytes one column of a row group decodes to. Text may be more."""
    return int(
        max(chunk.total_uncompressed_size, _LEAST_VALUE_BYTES * chunk.num_values)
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


def _with_nanoseconds(data: pa.RecordBatch, finer: pa.RecordBatch) -> pa.RecordBatch:
    """Takes INT96 in nanoseconds where they fit, so that cutting them is reported."""
    for name in finer.schema.names:
        extremes = pc.min_max(data.column(name).view(pa.int64())).as_py().values()
        if all(value is not None and abs(value) < 2**63 // 1000 for value in extremes):
            index = data.schema.get_field_index(name)
            data = data.set_column(index, name, finer.column(name))
    return data


def _far_timestamps(column: pa.Array, name: str) -> list[RowError]:
    """Far INT96 timestamps overflow in their writers or in Arrow: none is trusted."""
    if column.type.unit != "us":
        return []
    micros = column.view(pa.int64()).fill_null(0).to_numpy()
    rows = np.flatnonzero((micros < _YEAR_1) | (micros >= _YEAR_10000))
    return [RowError.in_column(name, rows, _FAR_INT96, column.take(rows))]


class _NoData(io.RawIOBase):
    """Has the length of a file and none of its bytes, and notes if any is asked for."""

    def __init__(self, size: int) -> None:
        self._size = size
        self.was_read = False

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._size

    def read(self, size: int | None = -1) -> bytes:
        self.was_read = True
        return b""


class ParquetReader:
    """An open file. It gives what it stores; for a Delta table's, see `DeltaReader`."""

    def __init__(self, stream: pa.NativeFile, entry: Entry) -> None:
        self.stream, self.entry = stream, entry
        self.footer: pq.FileMetaData = None
        self.file = self._open()
        self.footer = self.file.metadata
        self.groups = list(map(self.footer.row_group, range(self.file.num_row_groups)))
        # For each column in the footer, the names that lead to it. pyarrow's documented
        # `path` joins them with dots, which a name may hold too.
        self.column_paths: list[list[str]] = self.file.reader.column_paths

    def _open(
        self, *, int96: str = "us", dictionaries: Sequence[int] | None = None
    ) -> pq.ParquetFile:
        """By default, an INT96 timestamp is read in a unit that cannot overflow."""
        is_remote = storage.is_remote(self.entry.path)
        return pq.ParquetFile(
            self.stream,
            metadata=self.footer,
            read_dictionary=dictionaries,
            buffer_size=_REMOTE_BUFFER if is_remote else _LOCAL_BUFFER,
            pre_buffer=False,
            coerce_int96_timestamp_unit=int96,
            page_checksum_verification=True,
        )

    @property
    def schema(self) -> pa.Schema:
        return self.file.schema_arrow

    def row_count(self, group: int) -> int:
        return int(self.groups[group].num_rows)

    def stored_name(self, leaf: Leaf) -> str | None:
        """The name in the file of a column of `schema`, or None if it is not there."""
        return ".".join(leaf.path)

    def stored_names(self, leaves: Iterable[Leaf]) -> list[str]:
        names = dict.fromkeys(map(self.stored_name, leaves))
        return [name for name in names if name is not None]

    def stored_columns(self, names: Sequence[str]) -> list[int]:
        """The indices in the footer of the columns that lie at or below `names`."""
        wanted = set(names)
        return [
            index
            for index, path in enumerate(self.column_paths)
            if any(".".join(path[: depth + 1]) in wanted for depth in range(len(path)))
        ]

    def int96_names(self, names: Sequence[str]) -> list[str]:
        """Those of `names` that are top-level columns of Spark's old timestamps."""
        stored = map(self.file.schema.column, self.stored_columns(names))
        old = [column.path for column in stored if column.physical_type == "INT96"]
        return [name for name in old if name in self.file.schema_arrow.names]

    def check_footer(self, names: Sequence[str]) -> None:
        """Raises if the footer's entries for these columns are damaged.

        This must come before any `column` of a row group, where pyarrow does not catch
        what its C++ throws, and the process aborts. With `pre_buffer`, its reader looks
        at the same entries safely, all before it asks for the first byte of data.
        """
        groups = [at for at, group in enumerate(self.groups) if group.num_rows]
        if not groups or not names:
            return
        nothing = _NoData(self.stream.size())
        file = pq.ParquetFile(nothing, metadata=self.footer, pre_buffer=True)
        try:
            next(file.iter_batches(1, groups, names, use_threads=False), None)
        except (OSError, pa.ArrowException) as error:
            if not nothing.was_read:
                raise OSError(f"its footer is damaged ({error})") from None

    def ranges(
        self, layout: ArrowLayout, columns: Sequence[int], least: int
    ) -> Iterator[Range[ArrowLayout]]:
        """Runs of row groups, whose `columns` decode to at least `least` bytes."""
        sizes = {
            at: sum(_chunk_size(group.column(column)) for column in columns)
            for at, group in enumerate(self.groups)
            if self.row_count(at)
        }
        first = 1
        for groups in gathered(sizes, sizes.__getitem__, least):
            rows = sum(map(self.row_count, groups))
            size = max(sum(sizes[at] for at in groups), rows)
            small_rows = size < _LARGE_ROW * (rows - 1)
            extent = range(groups[0], groups[-1] + 1)
            yield Range(self.entry, layout, rows, size, extent, first, small_rows)
            first += rows

    def _longest_repeated(self, group: int, column: int) -> int:
        """The most bytes that a text takes beyond what the footer counts for it.

        A dictionary, or a prefix shared with the text before, stores many texts as one.
        """
        chunk = self.groups[group].column(column)
        bound = int(chunk.total_uncompressed_size)
        if any(encoding.endswith("DICTIONARY") for encoding in chunk.encodings):
            if bound * chunk.num_values <= _HARMLESS_BYTES:
                return bound
            # The first row comes with the whole dictionary.
            name = ".".join(self.column_paths[column])
            file = self._open(dictionaries=[column])
            first = next(file.iter_batches(1, [group], [name], use_threads=False))
            return max(map(_longest_entry, first.columns)) or bound
        if "DELTA_BYTE_ARRAY" in chunk.encodings:
            return min(bound, _CAREFUL_BYTES)
        return 0

    def _step_rows(self, group: int, columns: Sequence[int]) -> int:
        """How many rows of a row group to decode at a time."""
        rows = int(self.groups[group].num_rows)
        size = uneven_size = repeated_size = 0
        for column in columns:
            chunk = self.groups[group].column(column)
            is_text = chunk.physical_type == "BYTE_ARRAY"
            size += _chunk_size(chunk)
            if is_text or chunk.num_values > rows:
                uneven_size += _chunk_size(chunk)
            if is_text:
                longest = self._longest_repeated(group, column)
                repeated_size += chunk.num_values * longest
        steps = max(
            round(size / BLOCK_BYTES),
            math.ceil(rows / _MOST_ROWS),
            math.ceil(repeated_size / _HARMLESS_BYTES),
        )
        if uneven_size > _HARMLESS_BYTES:
            steps = max(steps, uneven_size // _CAREFUL_BYTES)
        return math.ceil(rows / steps)

    def _steps(self, groups: range, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        columns, old = self.stored_columns(names), self.int96_names(names)
        for group in groups:
            if not self.groups[group].num_rows:
                continue
            rows = self._step_rows(group, columns)
            steps = self.file.iter_batches(rows, [group], names, use_threads=False)
            if old:
                finer = self._open(int96="ns")
                twins = finer.iter_batches(rows, [group], old, use_threads=False)
                steps = map(_with_nanoseconds, steps, twins)
            yield from steps

    def read(self, groups: range, leaves: Iterable[Leaf]) -> Iterator[pa.RecordBatch]:
        """The rows of some row groups, with the columns that `leaves` lie in."""

        def share_of_batch(step: pa.RecordBatch) -> float:
            return max(batch_size(step) / BLOCK_BYTES, len(step) / _MOST_ROWS)

        every_step = self._steps(groups, self.stored_names(leaves))
        for steps in gathered(every_step, share_of_batch, 0.5):
            # Small steps are joined, because each batch has a fixed cost. Arrow refuses
            # INT96 in two units, and dictionaries too large for one index.
            if len(steps) > 1:
                with contextlib.suppress(pa.ArrowInvalid):
                    steps = [pa.concat_batches(steps)]
            yield from steps

    def batches(self, span: Range[ArrowLayout]) -> Iterator[ArrowBatch]:
        layout, first, leaves = span.layout, span.first, span.layout.wanted
        old = self.int96_names(self.stored_names(leaves.values()))
        int96 = [at for at, leaf in leaves.items() if self.stored_name(leaf) in old]
        for data in self.read(span.extent, leaves.values()):
            for batch in layout.batches(data, first, 3 * BLOCK_BYTES):
                errors = list(batch.row_errors)
                for at in int96:
                    errors += _far_timestamps(batch.columns[at], leaves[at].name)
                yield replace(batch, row_errors=errors)
            first += len(data)

    def name_unreadable_column(self, span: Range[ArrowLayout]) -> None:
        """Arrow's errors do not name the column, so each is tried alone."""
        for leaf in span.layout.wanted.values():
            try:
                for _ in self.read(span.extent, [leaf]):
                    pass
            except (OSError, pa.ArrowException) as error:
                raise DataError(
                    f"{span.file.path}, column {quoted(leaf.name)}: cannot be read: "
                    f"{error}. Write the file again; if the column is a fixed-size "
                    "list with nulls, as a plain list."
                ) from None


class ParquetSource(FileSource):
    name: ClassVar[str] = "Parquet"
    reader: ClassVar[type[ParquetReader]] = ParquetReader

    def recognises(self, path: str, head: bytes) -> bool:
        has_the_name = bool(head) and path.lower().endswith(EXTENSIONS)
        return has_the_name or head.startswith(_MAGIC)

    def scan(self, file: Entry, request: ScanRequest) -> Scan:
        input = request.finder.input
        with storage.open_input(file.path) as stream:
            reader = self.reader(stream, file)
            layout = ArrowLayout.find(self.name, reader.schema, request.finder, file)
            if not request.sections:
                return Scan(layout)
            names = reader.stored_names(layout.wanted.values())
            reader.check_footer(names)
            columns = reader.stored_columns(names)
            path = input.label or file.path
            warnings = check_pages(stream, reader.groups, columns, path)
            ranges = list(reader.ranges(layout, columns, request.piece_bytes))
        return Scan(layout, ranges, warnings, layout.units(input.fields))

    def read(self, ranges: Sequence[Range[ArrowLayout]]) -> Iterator[ArrowBatch]:
        for span in ranges:
            with reading(span.file), storage.open_input(span.file.path) as stream:
                reader = self.reader(stream, span.file)
                try:
                    yield from reader.batches(span)
                except (OSError, pa.ArrowException) as error:
                    if not isinstance(error, FetchError):
                        reader.name_unreadable_column(span)
                    raise

    def sample(
        self, file: Entry, csv_keys: Mapping[str, Any], budget: int
    ) -> FileSample | None:
        sample = super().sample(file, csv_keys, budget)
        with storage.open_input(file.path) as stream:
            names = class_names(self.reader(stream, file).schema)
        return sample and replace(sample, class_names=names)
