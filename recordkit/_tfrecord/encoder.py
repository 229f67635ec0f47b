"""Encodes checked columns as framed tf.train.Example records, with no Python per value.

An Example is headers and payloads by turns. A packed payload is an array's own bytes,
and a header depends only on its payload's length, so there is one to build for each
distinct length.
"""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
from numpy.lib.stride_tricks import sliding_window_view

from recordkit._base import limits
from recordkit._base.arrays import binary_parts, list_lengths
from recordkit._base.errors import DataError
from recordkit._schema.specs import FieldSpec
from recordkit._tfrecord import wire
from recordkit._tfrecord.features import KIND_TAGS
from recordkit._tfrecord.frames import EMPTY_TRAILER, frame_header, seal
from recordkit._tfrecord.wire import FIRST, SECOND, Fragment, varint, varints

_CACHED_HEADERS = 1 << 16
_CACHED_TEMPLATES = 256
# A wide table's batches have few rows, so that the calls for each field cost more than
# its values do. So many neighbouring fields of one number each are encoded together.
_MANY_NUMBERS = 100


def _opening(tag: int, start: bytes, rest: int) -> bytes:
    """The beginning of a member that holds `start` and then `rest` more bytes."""
    return bytes([tag]) + varint(len(start) + rest) + start


def _first_member_header(length: int) -> bytes:
    return _opening(FIRST, b"", length)


@functools.lru_cache(maxsize=_CACHED_HEADERS)
def _record_header(length: int) -> bytes:
    opening = _first_member_header(length)
    return frame_header(len(opening) + length) + opening


@functools.lru_cache(maxsize=_CACHED_HEADERS)
def _entry_header(key: str, kind: str, is_one_member: bool, length: int) -> bytes:
    """All that stands before a payload of `length` bytes.

    A payload is the content of its list's one member, or else the list's members whole.
    """
    # An empty string is a value, but no numbers are no member.
    has_member = is_one_member and (length > 0 or kind == "bytes_list")
    list_start = _first_member_header(length) if has_member else b""
    feature = _opening(KIND_TAGS[kind], list_start, length)
    entry = _opening(FIRST, key.encode(), 0) + _opening(SECOND, feature, length)
    return _opening(FIRST, entry, length)


def _as_members(strings: pa.Array) -> pa.Array:
    if not len(strings):
        return strings
    contents = wire.of_array(strings)
    headers = wire.by_length(contents.lengths, _first_member_header)
    return wire.join([headers, contents], len(strings))


def _encoded_values(values: pa.Array, field: FieldSpec) -> Fragment:
    if field.type.is_text:
        return wire.of_array(_as_members(values) if field.shape else values)
    numbers = values.to_numpy()
    if field.type.storage == "varints":
        return varints(numbers)
    return wire.of_matrix(numbers.view(np.uint8).reshape(-1, numbers.itemsize))


def _entry(name: str, field: FieldSpec, column: pa.Array) -> list[Fragment]:
    """The header and the payload of a field in each record."""
    counts = list_lengths(column) if field.is_variable else field.size
    values = _encoded_values(field.filled(column), field)
    payload = wire.by_row(values, counts, len(column))
    is_one_member = not (field.type.is_text and field.shape)
    header = functools.partial(_entry_header, name, field.type.list_kind, is_one_member)
    return [wire.by_length(payload.lengths, header), payload]


def _integer_entries(names: Sequence[str], numbers: np.ndarray) -> Fragment:
    """The entries of fields of one integer each."""
    payloads = varints(numbers.ravel())
    lengths = np.broadcast_to(payloads.lengths, numbers.size).reshape(numbers.shape)
    longest = int(lengths.max())
    headers = [
        _entry_header(name, "int64_list", True, length)
        for name in names
        for length in range(1, longest + 1)
    ]
    places = np.arange(len(names)) * longest + lengths - 1
    entries = wire.join([wire.chosen(headers, places.ravel()), payloads], numbers.size)
    return wire.by_row(wire.of_array(entries), len(names), len(numbers))


@functools.lru_cache(maxsize=_CACHED_TEMPLATES)
def _blank_entries(
    names: tuple[str, ...], kind: str, size: int
) -> tuple[bytes, np.ndarray]:
    """Entries whose payloads are `size` zero bytes, and where each payload starts."""
    entries = [_entry_header(name, kind, True, size) + bytes(size) for name in names]
    return b"".join(entries), np.cumsum([len(entry) for entry in entries]) - size


def _float_entries(names: Sequence[str], kind: str, numbers: np.ndarray) -> Fragment:
    """The entries of fields of one float each, which lie alike in every record."""
    rows, size = len(numbers), numbers.itemsize
    template, starts = _blank_entries(tuple(names), kind, size)
    matrix = np.tile(np.frombuffer(template, np.uint8), (rows, 1))
    # For each byte of the matrix, the number that would start there.
    from_each_byte = sliding_window_view(matrix, size, axis=1, writeable=True)
    from_each_byte.view(numbers.dtype)[:, starts, 0] = numbers
    return wire.of_matrix(matrix)


def _entries(
    columns: Mapping[str, pa.Array], fields: Mapping[str, FieldSpec]
) -> Iterator[Fragment]:
    def single_storage(name: str) -> str | None:
        return None if fields[name].shape else fields[name].type.storage

    for storage, neighbours in itertools.groupby(fields, single_storage):
        names = list(neighbours)
        if storage in (None, "strings") or len(names) < _MANY_NUMBERS:
            for name in names:
                yield from _entry(name, fields[name], columns[name])
            continue
        values = pa.concat_arrays([fields[n].filled(columns[n]) for n in names])
        numbers = values.to_numpy().reshape(len(names), -1).T  # A row for each record.
        if storage == "varints":
            yield _integer_entries(names, numbers)
        else:
            yield _float_entries(names, fields[names[0]].type.list_kind, numbers)


def encode(
    columns: Mapping[str, pa.Array], fields: Mapping[str, FieldSpec]
) -> pa.Array:
    """A frame for each row, as a binary array whose bytes are a valid TFRecord file."""
    rows = len(next(iter(columns.values())))
    entries = list(_entries(columns, fields))
    lengths = wire.total_lengths(entries, rows)
    if lengths.max() > limits.RECORD_BYTES:
        raise DataError(
            f"A record would have {lengths.max():,} bytes, which is over the limit of "
            f"{limits.RECORD_BYTES >> 20} MiB. Store fewer or smaller fields."
        )
    header = wire.by_length(lengths, _record_header)
    frames = wire.join([header, *entries, wire.constant(EMPTY_TRAILER)], rows)
    seal(*binary_parts(frames))
    return frames
