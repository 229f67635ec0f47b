"""Finds the pages of a Parquet file that are too large for the memory.

A page is held whole, and the footer does not list pages. So their headers are read. They
are structs in Thrift's compact protocol, of which only as much is understood as it takes
to skip one.
"""

import io
import os
from collections.abc import Iterator, Sequence

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from recordkit._base.errors import DataError
from recordkit._base.wording import quoted, size_of

_HUGE_PAGE = 256 << 20
_COPIES = 3  # Of a page at once: as stored, unpacked, and as values.
_MEMORY_LIMIT_FILE = "/sys/fs/cgroup/memory.max"  # Of a container.
_REMEDY = "Write the file with smaller pages; in pyarrow, with write_batch_size=8"

_UNPACKED_SIZE, _STORED_SIZE = 2, 3  # Members of PageHeader.
_BOOLEANS, _INTEGERS, _BYTES, _STRUCT = (1, 2), (4, 5, 6), 8, 12  # Thrift's types.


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


def check_pages(
    stream: pa.NativeFile,
    groups: Sequence[pq.RowGroupMetaData],
    columns: Sequence[int],
    path: str,
) -> list[str]:
    """Warnings about huge pages. Raises DataError if one cannot fit in memory."""
    largest, name = 0, ""
    for group in groups:
        if not group.num_rows or group.total_byte_size <= _HUGE_PAGE:
            continue
        for chunk in map(group.column, columns):
            if chunk.total_uncompressed_size > _HUGE_PAGE:
                size = max(_page_sizes(stream, chunk), default=0)
                largest, name = max((largest, name), (size, chunk.path_in_schema))
    if largest <= _HUGE_PAGE:
        return []
    found = (
        f"{path}, column {quoted(name)}: a page of {size_of(largest)} is read "
        f"whole, which takes about {size_of(_COPIES * largest)} of memory"
    )
    if _COPIES * largest > (memory := machine_memory()):
        raise DataError(f"{found}, but there is only {size_of(memory)}. {_REMEDY}.")
    return [f"{found} for each worker. {_REMEDY}."]
