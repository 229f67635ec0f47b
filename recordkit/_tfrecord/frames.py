"""The TFRecord frame and its compression, both ways.

A frame is an 8-byte length, its masked CRC32C, the record, and the record's masked
CRC32C.
"""

import functools
import io
import struct
import zlib
from collections.abc import Generator, Iterable, Iterator
from typing import TypeVar

import google_crc32c
import numpy as np
import pyarrow as pa
from isal import isal_zlib

from recordkit._base import limits
from recordkit._base.arrays import distinct_lengths
from recordkit._tfrecord.wire import Messages

HEADER = struct.Struct("<QI")
EMPTY_TRAILER = bytes(4)
OVERHEAD = HEADER.size + len(EMPTY_TRAILER)
_LENGTH = struct.Struct("<Q")
# BytesIO needs a copy. One this small is read back from the processor's cache.
_CACHED_BYTES = 128 << 10
# Decoding costs some calls for each field of a block, so a block should have many
# records; but the arrays of a large one fall out of the processor's cache.
_BLOCK_RECORDS = 8192
_FIRST_BLOCK_BYTES, _MOST_BLOCK_BYTES = 1 << 20, 8 << 20
_BAD_LENGTH, _BAD_BYTES = "its length fails its CRC", "its bytes fail their CRC"
_MASK_DELTA, _ALL_BITS = 0xA282EAD8, 0xFFFFFFFF
_Crc = TypeVar("_Crc", int, np.ndarray)

DEFAULT_LEVEL = 2  # Up to this level ISA-L compresses, and above it zlib.
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "zlib": zlib.MAX_WBITS}
_GZIP_MAGIC = b"\x1f\x8b"
# What is left of the input is copied at each member's end, so little is fed at once.
_PACKED_BYTES = 256 << 10
_UNPACKED_BYTES = 1 << 20
_START_BYTES = 8
_HEADER_BYTES = 300  # Of a GZIP member, with the longest name that a file can have.


class DamageError(Exception):
    """The bytes of a file stop being valid here."""


def _masked(crc: _Crc) -> _Crc:
    return (((crc >> 15) | (crc << 17)) + _MASK_DELTA) & _ALL_BITS


def _unmasked(masked: np.ndarray) -> np.ndarray:
    rotated = masked - np.uint32(_MASK_DELTA)
    return (rotated << 15) | (rotated >> 17)


@functools.lru_cache(maxsize=1 << 16)
def _length_crc(length: int) -> int:
    return _masked(google_crc32c.value(_LENGTH.pack(length)))


def frame_header(length: int) -> bytes:
    return HEADER.pack(length, _length_crc(length))


def _words(data: np.ndarray) -> np.ndarray:
    """A view that has, for every offset, the 32-bit number which starts there."""
    return np.ndarray(len(data) - 3, "<u4", data.data, strides=(1,))


@functools.lru_cache(maxsize=1 << 16)
def _prefix_effect(size: int) -> int:
    """What an empty trailer and a header do to the CRC of the record after them.

    A CRC is linear, so that depends on the frame's size alone.
    """
    zeros = bytes(size - OVERHEAD)
    before = google_crc32c.value(EMPTY_TRAILER + frame_header(len(zeros)))
    return int(google_crc32c.extend(before, zeros) ^ google_crc32c.value(zeros))


def write_crcs(data: np.ndarray, offsets: np.ndarray) -> None:
    """Fills in the empty trailers of the frames that lie between `offsets`.

    This is the encoder's only step with a call for each record. To keep that cheap,
    each call takes all the next bytes, from one trailer to the next, and the effect of
    those before the record is taken out afterwards.
    """
    sizes = np.diff(offsets)
    crcs = np.empty(len(sizes), np.uint32)
    step = max(_CACHED_BYTES * len(sizes) // len(data), 1)
    for at in range(0, len(sizes), step):
        frame_sizes = sizes[at : at + step].tolist()
        frames = data[offsets[at] : offsets[at + len(frame_sizes)]]
        stream = io.BytesIO(EMPTY_TRAILER + frames.data)
        crcs[at : at + step] = _crcs(map(stream.read, frame_sizes), len(frame_sizes))
    distinct, indexes = distinct_lengths(sizes)
    crcs ^= np.array([_prefix_effect(size) for size in distinct], np.uint32)[indexes]
    _words(data)[offsets[1:] - len(EMPTY_TRAILER)] = _masked(crcs)


def _crcs(values: Iterable[bytes], count: int) -> np.ndarray:
    return np.fromiter(map(google_crc32c.value, values), np.uint32, count)


def starts_with_frame(data: bytes) -> bool:
    return len(data) >= HEADER.size and data.startswith(
        frame_header(HEADER.unpack_from(data)[0])
    )


def frame_offset(data: bytes, count: int, start: int = 0) -> int:
    """The offset `count` frames on from `start`, in bytes known to be sound."""
    for _ in range(count):
        start += HEADER.unpack_from(data, start)[0] + OVERHEAD
    return start


def _whole_frames(data: bytes) -> np.ndarray:
    """The edges of the frames that lie wholly in `data`, by their unchecked lengths."""
    edges, at = [], 0
    read_length, last_start = _LENGTH.unpack_from, len(data) - OVERHEAD
    while at <= last_start:
        edges.append(at)
        at += read_length(data, at)[0] + OVERHEAD
    if at <= len(data):
        edges.append(at)
    return np.array(edges, np.int64)


def _all_pass_their_crcs(frames: Messages) -> bool:
    """Checks the records of all frames in one call, which saves a call for each.

    A CRC is the remainder of a division, after the first and last 32 bits are inverted.
    With that undone and its header zeroed, each sound frame divides evenly, and so do
    all in a row. Damage passes with the chance that it has in one record: 1 in 2**32.
    """
    data = frames.data[: frames.stops[-1]].copy()
    words, trailers = _words(data), frames.stops - len(EMPTY_TRAILER)
    words[trailers] = ~_unmasked(words[trailers])
    words[frames.starts + HEADER.size] ^= _ALL_BITS
    for offset in range(0, HEADER.size, words.itemsize):
        words[frames.starts + offset] = 0
    return bool(google_crc32c.extend(_ALL_BITS, data) == _ALL_BITS)


def _sound_records(data: bytes, edges: np.ndarray) -> Iterator[pa.Array]:
    """Yields the records up to the first damaged one, and then raises for that."""
    octets = np.frombuffer(data, np.uint8)
    starts, stops = edges[:-1] + HEADER.size, edges[1:] - len(EMPTY_TRAILER)
    records = Messages(octets, starts, stops).as_array()

    lengths, indexes = distinct_lengths(stops - starts)
    length_crcs = np.array([_length_crc(length) for length in lengths])[indexes]
    bad = bad_length = _words(octets)[edges[:-1] + _LENGTH.size] != length_crcs
    if not _all_pass_their_crcs(Messages(octets, edges[:-1], edges[1:])):
        crcs = _crcs(records.to_numpy(zero_copy_only=False), len(records))
        bad = bad_length | (_words(octets)[stops] != _masked(crcs))

    sound = int(bad.argmax()) if bad.any() else len(records)
    # Very small records can be too many for one block.
    for start in range(0, sound, 2 * _BLOCK_RECORDS):
        yield records[start : min(start + 2 * _BLOCK_RECORDS, sound)]
    if sound < len(records):
        raise DamageError(_BAD_LENGTH if bad_length[sound] else _BAD_BYTES)


def _size_of_frame(start: bytes) -> int:
    """The size of the frame that begins with these bytes, as far as they tell."""
    if len(start) < HEADER.size:
        return OVERHEAD
    if not starts_with_frame(start):
        raise DamageError(_BAD_LENGTH)
    length: int = _LENGTH.unpack_from(start)[0]
    if length > limits.RECORD_BYTES + OVERHEAD:
        limit = f"{limits.RECORD_BYTES >> 20} MiB"
        raise DamageError(f"it claims {length:,} bytes, over the limit of {limit}")
    return length + OVERHEAD


def _gather(chunks: Iterator[bytes], into: list[bytes], size: int) -> bool:
    """Adds chunks until the list has `size` bytes. Says whether there were enough."""
    gathered = sum(map(len, into))
    for chunk in chunks:
        into.append(chunk)
        gathered += len(chunk)
        if gathered >= size:
            return True
    return False


def unframe(chunks: Iterable[bytes]) -> Iterator[pa.Array]:
    """The records of a stream, a block at a time, as binary arrays.

    All sound records come out before a DamageError does, be it ours or the stream's.
    """
    chunks = iter(chunks)
    rest, block_bytes, has_more = b"", _FIRST_BLOCK_BYTES, True
    while has_more:
        waiting, damage = [rest], None
        wanted = max(block_bytes, _size_of_frame(rest))
        try:
            has_more = _gather(chunks, waiting, wanted)
        except DamageError as error:
            damage = error
        data = b"".join(waiting)
        del waiting
        edges = _whole_frames(data)
        if len(edges) > 1:
            yield from _sound_records(data, edges)
            usual_size = int(edges[-1]) // (len(edges) - 1)
            block_bytes = min(_BLOCK_RECORDS * usual_size, _MOST_BLOCK_BYTES)
        if damage:
            raise damage
        rest = data[edges[-1] :]
    if rest:
        _size_of_frame(rest)
        raise DamageError("the file ends in the middle of it")


def _compress_with_isal(data: memoryview, level: int) -> bytes:
    """Flushes the first bytes by themselves, so that equal data gives equal bytes.

    If ISA-L's main loop starts a stream, it hashes the stream's address in place of the
    third byte (igzip_icf_body_h1_gr_bt.asm). A start this short never gets to that loop.
    """
    member = isal_zlib.compressobj(level, wbits=_WINDOW_BITS["gzip"])
    start = member.compress(data[:_START_BYTES]) + member.flush(isal_zlib.Z_SYNC_FLUSH)
    return b"".join([start, member.compress(data[_START_BYTES:]), member.flush()])


def compress(data: memoryview | bytes, level: int | None) -> bytes:
    """One GZIP member with no time in its header, or with no level the plain bytes.

    Members join by appending.
    """
    if level is None:
        return bytes(data)
    if level <= DEFAULT_LEVEL:
        return _compress_with_isal(memoryview(data), level)
    return zlib.compress(data, level, wbits=_WINDOW_BITS["gzip"])


def decompress(member: bytes, level: int | None) -> bytes:
    if level is None:
        return member
    return isal_zlib.decompress(member, wbits=_WINDOW_BITS["gzip"])


def compression_of(start: bytes) -> str | None:
    """How a TFRecord file with this start is compressed; None if it can be none."""
    if not start or starts_with_frame(start):
        return "none"
    if start.startswith(_GZIP_MAGIC):
        return "gzip"
    # RFC 1950: the method 8, a window of at most 32 KiB, and a check by 31.
    if start[0] & 0x8F == 8 and int.from_bytes(start[:2]) % 31 == 0:
        return "zlib"
    return None


def _small(chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        for start in range(0, len(chunk), _PACKED_BYTES):
            yield chunk[start : start + _PACKED_BYTES]


def _topped_up(packed: bytes, chunks: Iterator[bytes]) -> bytes:
    """ISA-L refuses a member's header that has a CRC, unless it gets that whole."""
    while len(packed) < _HEADER_BYTES and (chunk := next(chunks, b"")):
        packed += chunk
    return packed


def _inflate_member(
    packed: bytes, chunks: Iterator[bytes], compression: str
) -> Generator[bytes, None, bytes]:
    """Unpacks the member that starts in `packed`, and returns what follows it."""
    member = isal_zlib.decompressobj(_WINDOW_BITS[compression])
    while True:
        try:
            unpacked = member.decompress(packed, _UNPACKED_BYTES)
        except isal_zlib.error as error:  # type: ignore[misc]  # Its stub is wrong.
            raise DamageError(
                f"the {compression} stream is damaged at or after it ({error})"
            ) from None
        yield unpacked
        if member.eof:
            return member.unused_data
        packed = member.unconsumed_tail
        if not packed and len(unpacked) < _UNPACKED_BYTES:
            packed = next(chunks, b"")
            if not packed:
                raise DamageError(f"the {compression} stream is cut short")


def inflate(chunks: Iterable[bytes], compression: str) -> Iterator[bytes]:
    """Unpacks a stream a bounded amount at a time, checking every member's trailer."""
    if compression == "none":
        yield from chunks
        return
    small_chunks, rest = _small(chunks), b""
    while packed := _topped_up(rest, small_chunks):
        rest = yield from _inflate_member(packed, small_chunks, compression)
