"""Takes many protocol buffer messages apart at once, with no Python for each.

Only the usual layout is followed, which protobuf's own libraries write: members in the
order of their numbers, numbers packed, and nothing unknown. Anything else raises
UnusualLayoutError, whether it is valid or damaged; `rewriting.py` tells which.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import (
    binary_array,
    binary_parts,
    distinct_lengths,
    offsets_of,
)

# Up to this many bytes, copying a fragment once more costs less than joining it alone.
_NARROW = 64


class Fragment(NamedTuple):
    """Some bytes of every row, in the cheapest of three forms.

    Those are the same bytes in all rows; a byte matrix, if all are equally long; or a
    binary array. Only the last has an array of `lengths`.
    """

    content: bytes | np.ndarray | pa.Array
    lengths: int | np.ndarray


def constant(content: bytes) -> Fragment:
    return Fragment(content, len(content))


def of_matrix(matrix: np.ndarray) -> Fragment:
    return Fragment(matrix, matrix.shape[1])


def of_array(array: pa.Array) -> Fragment:
    data, offsets = binary_parts(array)
    lengths = offsets[1:] - offsets[:-1]
    if len(data) and len(data) == len(array) * int(lengths.max()):
        return of_matrix(data.reshape(len(array), -1))
    return Fragment(array, lengths)


def chosen(choices: Sequence[bytes], places: np.ndarray) -> Fragment:
    """`choices[place]` for every row."""
    if len(choices) == 1:
        return constant(choices[0])
    sizes = [len(own) for own in choices]
    if min(sizes) == max(sizes):
        table = np.frombuffer(b"".join(choices), f"V{sizes[0]}")
        return of_matrix(table.take(places).view(np.uint8).reshape(len(places), -1))
    content = pc.take(pa.array(choices, pa.binary()), places, boundscheck=False)
    return Fragment(content, np.array(sizes)[places])


def by_length(lengths: int | np.ndarray, build: Callable[[int], bytes]) -> Fragment:
    """`build(length)` for every row, with one call for each distinct length."""
    if isinstance(lengths, int):
        return constant(build(lengths))
    distinct, places = distinct_lengths(lengths)
    return chosen([build(length) for length in distinct], places)


def by_row(values: Fragment, counts: int | np.ndarray, rows: int) -> Fragment:
    """From a fragment for each value, one for each row of `counts` values."""
    content = values.content
    if isinstance(counts, int):
        if counts == 1:
            return values
        if isinstance(content, np.ndarray):
            return of_matrix(content.reshape(rows, counts * content.shape[1]))
        edges = np.arange(rows + 1) * counts
    else:
        edges = offsets_of(counts)
    if isinstance(content, np.ndarray):
        data, offsets = content.ravel(), edges * content.shape[1]
    else:
        data, value_offsets = binary_parts(content)
        offsets = value_offsets[edges]
    return Fragment(binary_array(data, offsets), np.diff(offsets))


def total_lengths(fragments: Sequence[Fragment], rows: int) -> np.ndarray:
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
        own if isinstance(own, bytes) else bytes(own.shape[1]) for own in contents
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


def join(fragments: Sequence[Fragment], rows: int) -> pa.Array:
    """The whole bytes of each row, as a new binary array."""
    contents: list[bytes | pa.Array] = []
    for narrow, run in itertools.groupby(
        (own.content for own in fragments), _is_narrow
    ):
        neighbours = list(run)
        if narrow and len(neighbours) > 1:
            neighbours = [_side_by_side(neighbours, rows)]
        contents += map(_for_arrow, neighbours)
    if len(contents) == 1:
        return contents[0]
    return pc.binary_join_element_wise(*contents, b"")


PAYLOAD = 0x7F  # The bits of a byte that belong to the number.
MORE = 0x80  # The bit that says that another byte follows.
_LONGEST = 10  # The bytes of 64 bits, which every negative number takes.
_BYTES_IN_32_BITS = 4


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number > PAYLOAD:
        encoded.append(number & PAYLOAD | MORE)
        number >>= 7
    return bytes([*encoded, number])


def varints(numbers: np.ndarray) -> Fragment:
    """Each int64, encoded."""
    rest: np.ndarray = numbers.view(np.uint64)
    longest = len(varint(int(rest.max(initial=0))))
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
        return of_matrix(matrix)
    # Seen as a binary array, the matrix has a varint and an unused gap by turns.
    edges = np.repeat(np.arange(0, matrix.size, longest, dtype=np.int32), 2)
    edges[1::2] += lengths
    used = np.arange(0, len(edges), 2, dtype=np.int32)
    encoded = pc.take(binary_array(matrix.ravel(), edges), used, boundscheck=False)
    return Fragment(encoded, lengths)


def read_varints(lists: pa.Array) -> tuple[np.ndarray, np.ndarray] | None:
    """The int64 values of packed lists, and how many each list has.

    None if a varint is too long, or is cut off by the end of its list.
    """
    data, offsets = binary_parts(lists)
    is_last = data < MORE
    if is_last.all():
        return data.astype(np.int64), np.diff(offsets)
    if not is_last[offsets[offsets > 0] - 1].all():
        return None
    # Each number is read backwards, from its last byte, which has the highest bits.
    lasts = np.flatnonzero(is_last)
    lengths = np.diff(lasts, prepend=-1)
    longest = int(lengths.max())
    if longest > _LONGEST:
        return None
    numbers = data[lasts].astype(np.int64)
    longer = np.flatnonzero(lengths > 1)
    for back in range(1, longest):
        numbers[longer] = numbers[longer] << 7 | data[lasts[longer] - back] & PAYLOAD
        longer = longer[lengths[longer] > back + 1]
    if len(numbers) == len(lists) and np.diff(offsets).all():
        return numbers, np.ones(len(lists), np.int64)
    return numbers, np.diff(np.searchsorted(lasts, offsets))


# The tags of a message's members by their number, where a length follows the tag.
FIRST, SECOND, THIRD, FOURTH = 0x0A, 0x12, 0x1A, 0x22

_LENGTH_BITS = 35  # Five bytes of a varint hold any length that a message may have.
_FEW_MESSAGES = 32  # For so few, a step in NumPy costs more than a loop in Python.


class UnusualLayoutError(Exception):
    """Some message is not in the usual layout."""


def expect(condition: np.ndarray | bool) -> None:
    if not np.asarray(condition).all():
        raise UnusualLayoutError


def stretches(data: np.ndarray, starts: np.ndarray, size: int) -> np.ndarray:
    """A matrix with the `size` bytes from each of `starts` on, copied a row at a time."""
    from_each_byte = np.ndarray(
        len(data) - size + 1, f"V{size}", data.data, strides=(1,)
    )
    return from_each_byte[starts].view(np.uint8).reshape(len(starts), size)


class _Found(NamedTuple):
    """Contents of members: whose they are, their places there, and where they lie."""

    owners: np.ndarray | int
    ranks: np.ndarray | int
    starts: np.ndarray
    stops: np.ndarray


@dataclass(frozen=True)
class Messages:
    """Where messages lie in `data`. They are in order, and do not overlap."""

    data: np.ndarray
    starts: np.ndarray
    stops: np.ndarray

    @classmethod
    def of(cls, array: pa.Array) -> "Messages":
        data, offsets = binary_parts(array)
        edges = offsets.astype(np.int64)
        return cls(data if len(data) else np.zeros(1, np.uint8), edges[:-1], edges[1:])

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, chosen: np.ndarray) -> "Messages":
        return Messages(self.data, self.starts[chosen], self.stops[chosen])

    def after(self, count: int | np.ndarray) -> "Messages":
        """What follows the first `count` bytes of each."""
        return Messages(self.data, self.starts + count, self.stops)

    def as_array(self, order: np.ndarray | None = None) -> pa.Array:
        """A copy of their bytes as a binary array: all, or those that `order` names."""
        lengths = self.stops - self.starts
        size = int(lengths.max(initial=0))
        are_equal = size > 0 and size == lengths.min()
        if are_equal:  # Such as floats. NumPy copies those quicker.
            starts = self.starts if order is None else self.starts.take(order)
            copied = stretches(self.data, starts, size).ravel()
            return binary_array(copied, np.arange(len(starts) + 1) * size)
        edges = np.zeros(2 * len(self) + 1, np.int32)
        edges[1::2], edges[2::2] = self.starts, self.stops
        gaps_and_messages = binary_array(self.data, edges)
        if order is None:
            return gaps_and_messages.take(np.arange(1, len(edges), 2))
        return gaps_and_messages.take(2 * order + 1)

    def first_bytes(self) -> np.ndarray:
        """The first byte of each, and 0 for an empty one."""
        return self.data.take(self.starts, mode="clip") * (self.starts < self.stops)

    def member(self, tag: int | np.ndarray) -> tuple["Messages", "Messages"]:
        """The content of each one's first member, and what follows that member.

        Where a message does not begin with `tag`, the content is empty.
        """
        present = self.first_bytes() == tag
        if present.all():
            starts, stops = self._first_content()
        else:
            starts, stops = self.starts.copy(), self.starts.copy()
            starts[present], stops[present] = self[present]._first_content()
        return Messages(self.data, starts, stops), Messages(
            self.data, stops, self.stops
        )

    def only_member(self, tag: int | np.ndarray) -> "Messages":
        """Like `member`, where nothing may follow."""
        content, rest = self.member(tag)
        expect(rest.starts == rest.stops)
        return content

    def repeated_member(self, tag: int) -> tuple["Messages", np.ndarray]:
        """The contents of all members, which must have `tag`, and each one's count.

        Every message that is not yet at its end moves on by one member in each step.
        """
        counts = np.zeros(len(self), np.int64)
        owners = np.flatnonzero(self.starts < self.stops)
        rest, found = self[owners], list[_Found]()
        while len(rest) > _FEW_MESSAGES:
            expect(self.data.take(rest.starts) == tag)
            starts, stops = rest._first_content()
            found.append(_Found(owners, len(found), starts, stops))
            rest = Messages(self.data, stops, rest.stops)
            goes_on = stops < rest.stops
            if not goes_on.all():
                counts[owners[~goes_on]] = len(found)
                owners, rest = owners[goes_on], rest[goes_on]
        steps = len(found)
        if steps and (counts == steps).all():
            return self._side_by_side(found), counts
        for at, owner in enumerate(owners.tolist()):
            start, stop = int(rest.starts[at]), int(rest.stops[at])
            starts, stops = _contents_one_by_one(self.data, start, stop, tag)
            counts[owner] = steps + len(starts)
            found.append(_Found(owner, np.arange(steps, counts[owner]), starts, stops))
        return self._in_order(found, offsets_of(counts)), counts

    def _side_by_side(self, found: list[_Found]) -> "Messages":
        """Like `_in_order`, and quicker, where each step found one in every message."""
        starts = np.array([own.starts for own in found]).T.ravel()
        stops = np.array([own.stops for own in found]).T.ravel()
        return Messages(self.data, starts, stops)

    def _in_order(self, found: list[_Found], firsts: np.ndarray) -> "Messages":
        """`firsts` has the place of each message's first member, and then the total."""
        starts, stops = np.empty((2, firsts[-1]), np.int64)
        for own in found:
            places = firsts[own.owners] + own.ranks
            starts[places], stops[places] = own.starts, own.stops
        return Messages(self.data, starts, stops)

    def _first_content(self) -> tuple[np.ndarray, np.ndarray]:
        """Reads the length after each tag. Gives where the contents start and stop."""
        starts = self.starts + 2
        lengths = self.data.take(self.starts + 1, mode="clip")
        unfinished = np.flatnonzero(lengths >= MORE)
        if len(unfinished):
            lengths = (lengths & PAYLOAD).astype(np.int64)
        shift = 7
        while len(unfinished):
            expect(shift < _LENGTH_BITS)
            byte = self.data.take(starts[unfinished], mode="clip")
            lengths[unfinished] |= (byte & PAYLOAD).astype(np.int64) << shift
            starts[unfinished] += 1
            unfinished = unfinished[byte >= MORE]
            shift += 7
        stops = starts + lengths
        expect(stops <= self.stops)
        return starts, stops


def _contents_one_by_one(
    data: np.ndarray, at: int, end: int, tag: int
) -> tuple[np.ndarray, np.ndarray]:
    """Finishes one long message, such as a list of a million words."""
    octets = data.data
    starts, stops = [], []
    while at < end:
        if octets[at] != tag:
            raise UnusualLayoutError
        at, length = _read_length(octets, at + 1, end)
        starts.append(at)
        at += length
        stops.append(at)
    expect(at == end)
    return np.array(starts, np.int64), np.array(stops, np.int64)


def _read_length(data: memoryview, at: int, end: int) -> tuple[int, int]:
    """Where the varint at `at` stops, and its value."""
    length = shift = 0
    while at < end and shift < _LENGTH_BITS:
        byte = data[at]
        at += 1
        length |= (byte & PAYLOAD) << shift
        if byte < MORE:
            return at, length
        shift += 7
    raise UnusualLayoutError


class SchemaMismatchError(Exception):
    """The record at `at`, counted from 0 among those decoded, does not fit."""

    def __init__(self, at: int, reason: str) -> None:
        super().__init__(reason)
        self.at = at


def refuse(bad: np.ndarray, rows: np.ndarray, reason: str) -> None:
    """Raises for the first of `rows` that the mask `bad` marks, if any."""
    if bad.any():
        raise SchemaMismatchError(int(rows[bad.argmax()]), reason)
