"""The TFRecord frame: an 8-byte length, its masked CRC32C, the record, and the record's masked CRC32C."""

import struct
from collections.abc import Iterable, Iterator
from typing import TypeVar

import google_crc32c
import numpy as np
import pyarrow as pa

HEADER = struct.Struct("<QI")
OVERHEAD = HEADER.size + 4
_Crc = TypeVar("_Crc", int, np.ndarray)


def _masked(crc: _Crc) -> _Crc:
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def frame_header(length: int) -> bytes:
    return HEADER.pack(length, _masked(google_crc32c.value(length.to_bytes(8, "little"))))


def checksums(records: pa.Array) -> np.ndarray:
    values = records.to_numpy(zero_copy_only=False).tolist()
    return _masked(np.fromiter(map(google_crc32c.value, values), np.uint32, len(values)))


def starts_with_frame(data: bytes) -> bool:
    return len(data) >= HEADER.size and data.startswith(frame_header(HEADER.unpack_from(data)[0]))


def frame_offset(data: bytes, count: int, start: int = 0) -> int:
    """The offset `count` frames on from `start`, in bytes that are known to be sound."""
    for _ in range(count):
        start += HEADER.unpack_from(data, start)[0] + OVERHEAD
    return start


class DamageError(Exception):
    """The bytes of a file stop being valid here."""


def unframe(chunks: Iterable[bytes], largest: int) -> Iterator[list[bytes]]:
    """The records of a byte stream, some at a time. All sound records come out before any error does."""
    waiting: list[bytes] = []
    held = needed = 0
    headers: set[bytes] = set()
    for chunk in chunks:
        waiting.append(chunk)
        held += len(chunk)
        if held < needed:
            continue
        data, at, records, damage, needed = b"".join(waiting), 0, [], None, HEADER.size
        while len(data) - at >= HEADER.size:
            header, length = data[at : at + HEADER.size], HEADER.unpack_from(data, at)[0]
            if header not in headers:
                if header != frame_header(length):
                    damage = "its length fails its CRC"
                elif length > largest:
                    damage = f"it claims {length:,} bytes, over the limit of {largest >> 20} MiB"
                if damage:
                    break
                headers.add(header if len(headers) < 4096 else headers.pop())
            end = at + HEADER.size + length
            if end + 4 > len(data):
                needed = length + OVERHEAD
                break
            record = data[at + HEADER.size : end]
            if _masked(google_crc32c.value(record)) != int.from_bytes(data[end : end + 4], "little"):
                damage = "its bytes fail their CRC"
                break
            records.append(record)
            at = end + 4
        if records:
            yield records
        if damage:
            raise DamageError(damage)
        waiting, held = [data[at:]], len(data) - at
    if held:
        raise DamageError("the file ends in the middle of it")
