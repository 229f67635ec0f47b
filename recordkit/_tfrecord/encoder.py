"""Encodes checked columns as framed tf.train.Example records, with no Python per value.

An Example is headers and payloads by turns. A packed payload is an array's part bytes,
and a header depends only on its payload's length, so there is one to build for each
distinct length. Each header and payload is a `_Fragment`, and these are joined last.
"""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib.stride_tricks import sliding_window_view

from recordkit._base import limits
from recordkit._base.arrays import (
    binary_array,
    binary_parts,
    distinct_lengths,
    list_lengths,
    offsets_of,
)
from recordkit._base.errors import DataError
from recordkit._schema.specs import FieldSpec
from recordkit._tfrecord.features import KIND_TAGS
from recordkit._tfrecord.frames import EMPTY_TRAILER, frame_header, write_crcs
from recordkit._tfrecord.wire import FIRST, MORE, PAYLOAD, SECOND

_CACHED_HEADERS = 1 << 16
_CACHED_TEMPLATES = 256
# A wide table's batches have few rows, so that the calls for each field cost more than
# its values do. So many neighbouring fields of one number each are encoded together.
_MANY_NUMBERS = 100
# Up to this many bytes, copying a fragment once more costs less than joining it alone.
_NARROW = 64
_BYTES_IN_32_BITS = 4


class _Fragment(NamedTuple):
    """Some bytes of every row, in the cheapest of three forms.

    Those are the same bytes in all rows; a byte matrix, if all are equally long; or a
    binary array. Only the last has an array of `lengths`.
    """

    content: bytes | np.ndarray | pa.Array
    lengths: int | np.ndarray


def _constant(content: bytes) -> _Fragment:
    return _Fragment(content, len(content))


def _of_matrix(matrix: np.ndarray) -> _Fragment:
    return _Fragment(matrix, matrix.shape[1])


def _of_array(array: pa.Array) -> _Fragment:
    data, offsets = binary_parts(array)
    lengths = offsets[1:] - offsets[:-1]
    if len(data) and len(data) == len(array) * int(lengths.max()):
        return _of_matrix(data.reshape(len(array), -1))
    return _Fragment(array, lengths)


def _chosen(choices: Sequence[bytes], indexes: np.ndarray) -> _Fragment:
    """`choices[index]` for every row."""
    if len(choices) == 1:
        return _constant(choices[0])
    sizes = [len(choice) for choice in choices]
    if min(sizes) == max(sizes):
        table = np.frombuffer(b"".join(choices), f"V{sizes[0]}")
        return _of_matrix(table.take(indexes).view(np.uint8).reshape(len(indexes), -1))
    content = pc.take(pa.array(choices, pa.binary()), indexes, boundscheck=False)
    return _Fragment(content, np.array(sizes)[indexes])


def _by_length(lengths: int | np.ndarray, build: Callable[[int], bytes]) -> _Fragment:
    """`build(length)` for every row, with one call for each distinct length."""
    if isinstance(lengths, int):
        return _constant(build(lengths))
    distinct, indexes = distinct_lengths(lengths)
    return _chosen([build(length) for length in distinct], indexes)


def _by_row(values: _Fragment, counts: int | np.ndarray, rows: int) -> _Fragment:
    """From a fragment for each value, one for each row of `counts` values."""
    content = values.content
    if isinstance(counts, int):
        if counts == 1:
            return values
        if isinstance(content, np.ndarray):
            return _of_matrix(content.reshape(rows, counts * content.shape[1]))
        edges = np.arange(rows + 1) * counts
    else:
        edges = offsets_of(counts)
    if isinstance(content, np.ndarray):
        data, offsets = content.ravel(), edges * content.shape[1]
    else:
        data, value_offsets = binary_parts(content)
        offsets = value_offsets[edges]
    return _Fragment(binary_array(data, offsets), np.diff(offsets))


def _total_lengths(fragments: Sequence[_Fragment], rows: int) -> np.ndarray:
    fixed, varying = 0, np.zeros(rows, np.int64)
    for fragment in fragments:
        if isinstance(fragment.lengths, int):
            fixed += fragment.lengths
        else:
            varying += fragment.lengths
    return varying + fixed


def _is_narrow(content: bytes | np.ndarray | pa.Array) -> bool:
    if isinstance(content, np.ndarray):
        return bool(content.shape[1] <= _NARROW)
    return isinstance(content, bytes)


def _side_by_side(contents: Sequence[bytes | np.ndarray], rows: int) -> np.ndarray:
    blanks = [
        part if isinstance(part, bytes) else bytes(part.shape[1]) for part in contents
    ]
    template = np.frombuffer(b"".join(blanks), np.uint8)
    matrix = np.empty((rows, len(template)), np.uint8)
    matrix[:] = template
    start = 0
    for content, blank in zip(contents, blanks, strict=True):
        stop = start + len(blank)
        if isinstance(content, np.ndarray):
            whole = f"V{len(blank)}"  # One copy for each row, not for each byte.
            matrix[:, start:stop].view(whole)[:] = content.view(whole)
        start = stop
    return matrix


def _for_arrow(content: bytes | np.ndarray | pa.Array) -> bytes | pa.Array:
    if not isinstance(content, np.ndarray):
        return content
    rows, width = content.shape
    offsets = np.arange(0, (rows + 1) * width, width, dtype=np.int32)
    return binary_array(content.ravel(), offsets)


def _join(fragments: Sequence[_Fragment], rows: int) -> pa.Array:
    """The whole bytes of each row, as a new binary array."""
    contents: list[bytes | pa.Array] = []
    for narrow, run in itertools.groupby(
        (fragment.content for fragment in fragments), _is_narrow
    ):
        neighbours = list(run)
        if narrow and len(neighbours) > 1:
            neighbours = [_side_by_side(neighbours, rows)]
        contents += map(_for_arrow, neighbours)
    if len(contents) == 1:
        return contents[0]
    return pc.binary_join_element_wise(*contents, b"")


def _varint(number: int) -> bytes:
    encoded = bytearray()
    while number > PAYLOAD:
        encoded.append(number & PAYLOAD | MORE)
        number >>= 7
    return bytes([*encoded, number])


def _varints(numbers: np.ndarray) -> _Fragment:
    """Each int64, encoded."""
    rest: np.ndarray = numbers.view(np.uint64)
    longest = len(_varint(int(rest.max(initial=0))))
    if longest <= _BYTES_IN_32_BITS:
        rest = rest.astype(np.uint32)
    matrix = np.empty((len(rest), longest), np.uint8)
    lengths = np.ones(len(rest), np.uint8)
    for at in range(longest - 1):
        more = (rest > PAYLOAD).view(np.uint8)
        matrix[:, at] = rest.astype(np.uint8) | (more << 7)
        lengths += more
        rest = rest >> 7
    matrix[:, -1] = rest
    if lengths.min(initial=longest) == longest:
        return _of_matrix(matrix)
    # Seen as a binary array, the matrix has a varint and an unused gap by turns.
    edges = np.repeat(np.arange(0, matrix.size, longest, dtype=np.int32), 2)
    edges[1::2] += lengths
    used = np.arange(0, len(edges), 2, dtype=np.int32)
    encoded = pc.take(binary_array(matrix.ravel(), edges), used, boundscheck=False)
    return _Fragment(encoded, lengths)


def _opening(tag: int, start: bytes, rest: int) -> bytes:
    """The beginning of a member that holds `start` and then `rest` more bytes."""
    return bytes([tag]) + _varint(len(start) + rest) + start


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
    contents = _of_array(strings)
    headers = _by_length(contents.lengths, _first_member_header)
    return _join([headers, contents], len(strings))


def _encoded_values(values: pa.Array, field: FieldSpec) -> _Fragment:
    if field.type.is_text:
        return _of_array(_as_members(values) if field.shape else values)
    numbers = values.to_numpy()
    if not field.type.is_float:
        return _varints(numbers)
    return _of_matrix(numbers.view(np.uint8).reshape(-1, numbers.itemsize))


def _entry(name: str, field: FieldSpec, column: pa.Array) -> list[_Fragment]:
    """The header and the payload of a field in each record."""
    counts = list_lengths(column) if field.is_variable else field.size
    values = _encoded_values(field.filled(column), field)
    payload = _by_row(values, counts, len(column))
    is_one_member = not (field.type.is_text and field.shape)
    header = functools.partial(_entry_header, name, field.type.list_kind, is_one_member)
    return [_by_length(payload.lengths, header), payload]


def _integer_entries(names: Sequence[str], numbers: np.ndarray) -> _Fragment:
    """The entries of fields of one integer each."""
    payloads = _varints(numbers.ravel())
    lengths = np.broadcast_to(payloads.lengths, numbers.size).reshape(numbers.shape)
    longest = int(lengths.max())
    headers = [
        _entry_header(name, "int64_list", True, length)
        for name in names
        for length in range(1, longest + 1)
    ]
    indexes = np.arange(len(names)) * longest + lengths - 1
    entries = _join([_chosen(headers, indexes.ravel()), payloads], numbers.size)
    return _by_row(_of_array(entries), len(names), len(numbers))


@functools.lru_cache(maxsize=_CACHED_TEMPLATES)
def _blank_entries(
    names: tuple[str, ...], kind: str, size: int
) -> tuple[bytes, np.ndarray]:
    """Entries whose payloads are `size` zero bytes, and where each payload starts."""
    entries = [_entry_header(name, kind, True, size) + bytes(size) for name in names]
    return b"".join(entries), np.cumsum([len(entry) for entry in entries]) - size


def _float_entries(names: Sequence[str], kind: str, numbers: np.ndarray) -> _Fragment:
    """The entries of fields of one float each, which have the same offsets in every record."""
    rows, size = len(numbers), numbers.itemsize
    template, starts = _blank_entries(tuple(names), kind, size)
    matrix = np.tile(np.frombuffer(template, np.uint8), (rows, 1))
    # For each byte of the matrix, the number that would start there.
    from_each_byte = sliding_window_view(matrix, size, axis=1, writeable=True)
    from_each_byte.view(numbers.dtype)[:, starts, 0] = numbers
    return _of_matrix(matrix)


def _entries(
    columns: Mapping[str, pa.Array], fields: Mapping[str, FieldSpec]
) -> Iterator[_Fragment]:
    def single_number_type(name: str) -> pa.DataType | None:
        field = fields[name]
        return None if field.shape or field.type.is_text else field.type.storage_type

    for number_type, neighbours in itertools.groupby(fields, single_number_type):
        names = list(neighbours)
        if number_type is None or len(names) < _MANY_NUMBERS:
            for name in names:
                yield from _entry(name, fields[name], columns[name])
            continue
        values = pa.concat_arrays([fields[n].filled(columns[n]) for n in names])
        numbers = values.to_numpy().reshape(len(names), -1).T  # A row for each record.
        if pa.types.is_integer(number_type):
            yield _integer_entries(names, numbers)
        else:
            yield _float_entries(names, fields[names[0]].type.list_kind, numbers)


def encode(
    columns: Mapping[str, pa.Array], fields: Mapping[str, FieldSpec]
) -> pa.Array:
    """A frame for each row, as a binary array whose bytes are a valid TFRecord file."""
    rows = len(next(iter(columns.values())))
    entries = list(_entries(columns, fields))
    lengths = _total_lengths(entries, rows)
    if lengths.max() > limits.RECORD_BYTES:
        raise DataError(
            f"A record would have {lengths.max():,} bytes, which is over the limit of "
            f"{limits.RECORD_BYTES >> 20} MiB. Store fewer or smaller fields."
        )
    header = _by_length(lengths, _record_header)
    frames = _join([header, *entries, _constant(EMPTY_TRAILER)], rows)
    write_crcs(*binary_parts(frames))
    return frames
