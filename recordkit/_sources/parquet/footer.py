"""Opens a Parquet file, and tells from its footer what its row groups hold.

The footer does not list pages, so their headers are read. They are structs in Thrift's
compact protocol, of which only as much is understood as it takes to skip one.
"""

import contextlib
import io
import os
from collections.abc import Iterator, Sequence

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from recordkit._base import lazy
from recordkit._base.errors import DataError
from recordkit._base.wording import quoted, size_of
from recordkit._fs import storage

# How much of each column is fetched at a time. Without a buffer, Arrow holds all of a
# row group's column.
_LOCAL_BUFFER = 64 << 10
_REMOTE_BUFFER = 1 << 20
_LEAST_VALUE_BYTES = 4  # Encoded, a value may take next to nothing.

_HUGE_PAGE = 256 << 20
_COPIES = 3  # Of a page at once: as stored, unpacked, and as values.
_MEMORY_LIMIT_FILE = "/sys/fs/cgroup/memory.max"  # Of a container.
_REMEDY = "Write the file with smaller pages; in pyarrow, with write_batch_size=8"

_UNPACKED_SIZE, _STORED_SIZE = 2, 3  # Members of PageHeader.
_BOOLEANS, _INTEGERS, _BYTES, _STRUCT = (1, 2), (4, 5, 6), 8, 12  # Thrift's types.


class OpenParquet:
    """A file and its footer, of which several readers can be made."""

    def __init__(self, stream: pa.NativeFile, *, remote: bool) -> None:
        self.stream = stream
        self._buffer = _REMOTE_BUFFER if remote else _LOCAL_BUFFER
        self.metadata: pq.FileMetaData = None
        self.file = self.reader()
        self.metadata = self.file.metadata

    def reader(
        self, *, int96: str = "us", dictionaries: Sequence[int] | None = None
    ) -> pq.ParquetFile:
        """By default, an INT96 timestamp is read in a unit that cannot overflow."""
        return pq.ParquetFile(
            self.stream,
            metadata=self.metadata,
            read_dictionary=dictionaries,
            buffer_size=self._buffer,
            pre_buffer=False,
            coerce_int96_timestamp_unit=int96,
            page_checksum_verification=True,
        )

    @lazy
    def column_paths(self) -> list[list[str]]:
        """For each column in the footer, the names that lead to it.

        pyarrow's documented `path` joins them with dots, which a name may hold too.
        """
        return list(self.file.reader.column_paths)

    def stored_columns(self, names: Sequence[str]) -> list[int]:
        """The indices in the footer of the columns that lie at or below `names`."""
        wanted = set(names)
        return [
            index
            for index, path in enumerate(self.column_paths)
            if any(".".join(path[: depth + 1]) in wanted for depth in range(len(path)))
        ]


@contextlib.contextmanager
def open_parquet(path: str) -> Iterator[OpenParquet]:
    with storage.open_input(path) as stream:
        yield OpenParquet(stream, remote=storage.is_remote(path))


def chunk_size(chunk: pq.ColumnChunkMetaData) -> int:
    """About how many bytes one column of a row group decodes to. Text may be more."""
    return int(
        max(chunk.total_uncompressed_size, _LEAST_VALUE_BYTES * chunk.num_values)
    )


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


def check_footer(parquet: OpenParquet, names: Sequence[str]) -> None:
    """Raises if the footer's entries for these columns are damaged.

    This must come before any `row_group(...).column(...)`, where pyarrow does not catch
    what its C++ throws, and the process aborts. With `pre_buffer`, its reader looks at
    the same entries safely, all before it asks for the first byte of data.
    """
    metadata, nothing = parquet.metadata, _NoData(parquet.stream.size())
    groups = [
        at for at in range(metadata.num_row_groups) if metadata.row_group(at).num_rows
    ]
    if not groups or not names:
        return
    file = pq.ParquetFile(nothing, metadata=metadata, pre_buffer=True)
    try:
        next(file.iter_batches(1, groups, names, use_threads=False), None)
    except (OSError, pa.ArrowException) as error:
        if not nothing.was_read:
            raise OSError(f"its footer is damaged ({error})") from None


def _byte(stream: io.BufferedReader) -> int:
    if not (data := stream.read(1)):
        raise OSError("a page's header is cut short")
    return data[0]


def _varint(stream: io.BufferedReader) -> int:
    value = 0
    for shift in range(0, 64, 7):
        byte = _byte(stream)
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return value


def _integers(stream: io.BufferedReader) -> dict[int, int]:
    """Reads a struct, and gives those of its members that are counts, by number."""
    found: dict[int, int] = {}
    member = depth = 0
    while depth >= 0:
        step, kind = divmod(_byte(stream), 16)
        member += 0 if depth else step
        if not kind:
            depth -= 1
        elif kind == _STRUCT:
            depth += 1
        elif kind == _BYTES:
            stream.seek(_varint(stream), os.SEEK_CUR)
        elif kind in _INTEGERS:
            value = _varint(stream) >> 1  # The lowest bit is the sign.
            found |= {} if depth else {member: value}
        elif kind not in _BOOLEANS:
            return {}
    return found


def _page_sizes(file: pa.NativeFile, chunk: pq.ColumnChunkMetaData) -> Iterator[int]:
    """Ends at a header that it does not understand. pyarrow judges that one."""
    stream = io.BufferedReader(file)
    try:
        start = stream.seek(chunk.dictionary_page_offset or chunk.data_page_offset)
        while stream.tell() < start + chunk.total_compressed_size:
            header = _integers(stream)
            if _UNPACKED_SIZE not in header or _STORED_SIZE not in header:
                return
            yield header[_UNPACKED_SIZE]
            stream.seek(header[_STORED_SIZE], os.SEEK_CUR)
    finally:
        stream.detach()


def machine_memory() -> int:
    memory = int(psutil.virtual_memory().total)
    try:
        with open(_MEMORY_LIMIT_FILE) as file:
            return min(memory, int(file.read()))
    except (OSError, ValueError):  # There is no container, or its limit is "max".
        return memory


def check_pages(parquet: OpenParquet, columns: Sequence[int], path: str) -> list[str]:
    """Warnings about huge pages. Raises DataError if one cannot fit in memory."""
    largest, name = 0, ""
    metadata = parquet.metadata
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        if not group.num_rows or group.total_byte_size <= _HUGE_PAGE:
            continue
        for chunk in map(group.column, columns):
            if chunk.total_uncompressed_size > _HUGE_PAGE:
                size = max(_page_sizes(parquet.stream, chunk), default=0)
                largest, name = max((largest, name), (size, chunk.path_in_schema))
    if largest <= _HUGE_PAGE:
        return []
    found = (
        f"{path}, column {quoted(name)}: a page of {size_of(largest)} is read whole, "
        f"which takes about {size_of(_COPIES * largest)} of memory"
    )
    if _COPIES * largest > (memory := machine_memory()):
        raise DataError(f"{found}, but there is only {size_of(memory)}. {_REMEDY}.")
    return [f"{found} for each worker. {_REMEDY}."]
