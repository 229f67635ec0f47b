"""Files that hold arrays as they lie in memory: NumPy's, and Arrow's.

As an input, a .npy file is a table whose rows are the first axis.
"""

import abc
import io
import math
import re
import tokenize
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, ClassVar

import numpy as np
import pyarrow as pa

from recordkit._base import limits
from recordkit._base.errors import DataError, Reason
from recordkit._fs import storage
from recordkit._fs.storage import Entry
from recordkit._sources.arrow import ArrowBatch, ArrowLayout
from recordkit._sources.batch import BLOCK_BYTES
from recordkit._sources.inputs import ColumnFinder, Input
from recordkit._sources.protocol import (
    FileSample,
    FileSource,
    Range,
    Scan,
    ScanRequest,
    naming,
    reading,
)
from recordkit._sources.tables import (
    as_arrow,
    as_one_batch,
    in_usual_types,
    spread_sample,
)

NPY_SIGNATURE = b"\x93NUMPY"
_ARROW_START = re.compile(rb"ARROW1\0\0|\xff{4}...\0", re.DOTALL)  # A file or a stream.
CUT_OFF = Reason("is cut off", "Copy or save it again")
_NO_ARRAY = Reason("is no .npy array", "Save it again with numpy.save")
_SEVERAL_ARRAYS = Reason(
    "has more bytes than its array needs", "Call numpy.save once for each file"
)
_PICKLED = Reason(
    "holds pickled objects, and reading those could run any code",
    "Save an array of numbers or text, as array.astype('float32') or astype(str) gives",
)


@dataclass(frozen=True)
class _Header:
    shape: tuple[int, ...]
    is_fortran: bool
    dtype: np.dtype
    offset: int  # Of the values.

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def rows(self, file: pa.NativeFile, start: int, stop: int) -> np.ndarray:
        """Some rows, in this machine's byte order."""
        shape, size = (stop - start, *self.shape[1:]), self.dtype.itemsize
        if self.is_fortran:  # Each column lies apart.
            columns = range(math.prod(self.shape[1:]))
            firsts = (
                self.offset + (at * self.shape[0] + start) * size for at in columns
            )
            data = b"".join(file.read_at(shape[0] * size, first) for first in firsts)
        else:
            first = self.offset + start * self.row_bytes
            data = file.read_at(shape[0] * self.row_bytes, first)
        values = np.frombuffer(data, self.dtype)
        values = values.reshape(shape, order="F" if self.is_fortran else "C")
        return values.astype(self.dtype.newbyteorder("="), order="C", copy=False)


def _parse_header(head: BinaryIO) -> _Header:
    formats = np.lib.format
    try:
        version = formats.read_magic(head)
        if version == (1, 0):
            shape, is_fortran, dtype = formats.read_array_header_1_0(head)
        else:
            shape, is_fortran, dtype = formats.read_array_header_2_0(head)
        if version == (3, 0) and dtype.names:  # It differs from 2 only by being UTF-8.
            dtype.names = tuple(name.encode("latin-1").decode() for name in dtype.names)
    except (ValueError, SyntaxError, tokenize.TokenError):
        raise DataError(_NO_ARRAY) from None
    return _Header(shape or (1,), is_fortran, dtype, head.tell())


def _read_header(file: pa.NativeFile) -> _Header:
    """Raises DataError, with a finding that reads on from the file's name."""
    header = _parse_header(io.BytesIO(file.read_at(min(file.size(), 1 << 14), 0)))
    if header.dtype.hasobject:
        raise DataError(_PICKLED)
    if header.dtype.kind == "c":
        remedy = "Save their real and imaginary parts along a last axis"
        raise DataError(Reason("holds complex numbers", remedy))
    if min(header.shape) < 0 or not 0 < header.row_bytes <= limits.ROW_BYTES:
        finding = f"has the shape {header.shape}, but a row must have 1 byte to"
        limit = f"{limits.ROW_BYTES >> 20} MiB"
        raise DataError(Reason(f"{finding} {limit}", "Make the first axis count rows"))
    size = header.offset + header.shape[0] * header.row_bytes
    if size != file.size():
        raise DataError(CUT_OFF if size > file.size() else _SEVERAL_ARRAYS)
    return header


def decode_array(content: bytes) -> np.ndarray:
    """All of an array of numbers. Errors read on from the file's name."""
    file = pa.BufferReader(content)
    header = _read_header(file)
    if header.dtype.kind not in "biuf":
        finding = f"holds values of the type {header.dtype}"
        raise DataError(Reason(finding, "Save an array of numbers"))
    return header.rows(file, 0, header.shape[0])


def as_record_batch(array: np.ndarray) -> pa.RecordBatch:
    """The columns 0, 1... of two axes; else one column, 0, or the array's named ones."""
    if array.dtype.names:
        columns = {name: array[name] for name in array.dtype.names}
    elif array.ndim == 2:
        columns = {str(index): values for index, values in enumerate(array.T)}
    else:
        columns = {"0": array}
    return pa.record_batch({name: as_arrow(values) for name, values in columns.items()})


class NpySource(FileSource):
    """A range's extent counts rows."""

    def recognises(self, path: str, head: bytes) -> bool:
        return head.startswith(NPY_SIGNATURE) or path.lower().endswith(".npy")

    def scan(self, file: Entry, request: ScanRequest) -> Scan:
        with storage.open_input(file.path) as stream, naming(file.path):
            header = _read_header(stream)
        if len(header.shape) == 2 and header.shape[1] > limits.COLUMNS:
            limit = f"the limit of {limits.COLUMNS:,} columns"
            raise request.finder.error(
                file, f"it is over {limit}. Add a last axis of 1"
            )
        no_rows = np.empty((0, *header.shape[1:]), header.dtype.newbyteorder("="))
        schema, finder = as_record_batch(no_rows).schema, request.finder
        layout = ArrowLayout.find("NumPy array", schema, finder, file)
        rows = range(header.shape[0])
        step = math.ceil(max(request.piece_bytes, BLOCK_BYTES) / header.row_bytes)
        extents = (rows[start : start + step] for start in rows[::step])
        ranges = [
            Range(file, layout, len(extent), len(extent) * header.row_bytes, extent)
            for extent in extents
        ]
        return Scan(layout, ranges, units=layout.units(finder.input.fields))

    def read(self, ranges: Sequence[Range[ArrowLayout]]) -> Iterator[ArrowBatch]:
        for span in ranges:
            with reading(span.file), storage.open_input(span.file.path) as stream:
                header, extent = _read_header(stream), span.extent
                step = math.ceil(2 * BLOCK_BYTES / header.row_bytes)
                for start in extent[::step]:
                    rows = header.rows(stream, start, min(start + step, extent.stop))
                    yield from span.layout.batches(as_record_batch(rows), start + 1)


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
                data = as_one_batch(self.table(span.file))
                yield from span.layout.batches(data, 1, 2 * BLOCK_BYTES)

    def sample(
        self, file: Entry, csv_keys: Mapping[str, Any], budget: int
    ) -> FileSample:
        table = self.table(file)
        layout = ArrowLayout.find(self.name, table.schema, ColumnFinder(Input()), file)
        return spread_sample(table, layout, file.path, budget)


class ArrowSource(TableSource):
    """Arrow's files, which Feather's are, and its streams, as Hugging Face saves them."""

    name = "Arrow"

    def recognises(self, path: str, head: bytes) -> bool:
        is_named = path.lower().endswith((".arrow", ".arrows", ".feather"))
        return bool(_ARROW_START.match(head)) or (is_named and head[:4] != b"FEA1")

    def table(self, file: Entry) -> pa.Table:
        with storage.open_input(file.path) as stream:
            is_file = stream.read(6) == b"ARROW1"
            stream.seek(0)
            if is_file:
                reader = pa.ipc.open_file(stream)
                batches = map(reader.get_batch, range(reader.num_record_batches))
            else:
                batches = reader = pa.ipc.open_stream(stream)
            kept, size = [], 0
            for batch in batches:
                batch.validate(full=True)  # Arrow trusts a file's offsets otherwise.
                kept.append(batch)
                size += batch.nbytes
                if size > limits.WHOLE_FILE_BYTES:
                    raise DataError(
                        f"{file.path} is over the limit of "
                        f"{limits.WHOLE_FILE_BYTES >> 30} GiB for an Arrow file, "
                        "unpacked. Save it as Parquet, or in several files."
                    )
            return in_usual_types(reader.schema, kept).read_all()
