"""Takes many protocol buffer messages apart at once, with no Python for each.

Only the usual layout is followed, which protobuf's part libraries write: members in the
order of their numbers, numbers packed, and nothing unknown. Anything else raises
UnusualLayoutError, whether it is valid or damaged; `features.py` finds out which.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import binary_array, binary_parts, offsets_of

PAYLOAD = 0x7F  # The bits of a byte that belong to the number.
MORE = 0x80  # The bit that says that another byte follows.
_LONGEST = 10  # The bytes of 64 bits, which every negative number takes.
# The tags of a message's members by their number, where a length follows the tag.
FIRST, SECOND, THIRD, FOURTH = 0x0A, 0x12, 0x1A, 0x22
_LENGTH_BITS = 35  # Five bytes of a varint hold any length that a message may have.
_FEW_MESSAGES = 32  # For so few, a step in NumPy costs more than a loop in Python.


class UnusualLayoutError(Exception):
    """Some message is not in the usual layout."""


def expect(condition: np.ndarray | bool) -> None:
    if not np.asarray(condition).all():
        raise UnusualLayoutError


def read_varints(lists: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The int64 values of packed lists, and how many each list has."""
    data, offsets = binary_parts(lists)
    is_last = data < MORE
    if is_last.all():
        return data.astype(np.int64), np.diff(offsets)
    expect(is_last[offsets[offsets > 0] - 1])  # No list ends within a number.
    # Each number is read backwards, from its last byte, which has the highest bits.
    lasts = np.flatnonzero(is_last)
    lengths = np.diff(lasts, prepend=-1)
    longest = int(lengths.max())
    expect(longest <= _LONGEST)
    numbers = data[lasts].astype(np.int64)
    longer = np.flatnonzero(lengths > 1)
    for back in range(1, longest):
        numbers[longer] = numbers[longer] << 7 | data[lasts[longer] - back] & PAYLOAD
        longer = longer[lengths[longer] > back + 1]
    if len(numbers) == len(lists) and np.diff(offsets).all():
        return numbers, np.ones(len(lists), np.int64)
    return numbers, np.diff(np.searchsorted(lasts, offsets))


def stretches(data: np.ndarray, starts: np.ndarray, size: int) -> np.ndarray:
    """A matrix with the `size` bytes from each of `starts` on, copied a row at a time."""
    from_each_byte = np.ndarray(
        len(data) - size + 1, f"V{size}", data.data, strides=(1,)
    )
    return from_each_byte[starts].view(np.uint8).reshape(len(starts), size)


class _MemberContents(NamedTuple):
    """Contents of members: the index of each one's message, its index there, and where they lie."""

    parents: np.ndarray | int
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
        parents = np.flatnonzero(self.starts < self.stops)
        rest, found = self[parents], list[_MemberContents]()
        while len(rest) > _FEW_MESSAGES:
            expect(self.data.take(rest.starts) == tag)
            starts, stops = rest._first_content()
            found.append(_MemberContents(parents, len(found), starts, stops))
            rest = Messages(self.data, stops, rest.stops)
            goes_on = stops < rest.stops
            if not goes_on.all():
                counts[parents[~goes_on]] = len(found)
                parents, rest = parents[goes_on], rest[goes_on]
        steps = len(found)
        if steps and (counts == steps).all():
            return self._side_by_side(found), counts
        for at, parent in enumerate(parents.tolist()):
            start, stop = int(rest.starts[at]), int(rest.stops[at])
            starts, stops = _contents_one_by_one(self.data, start, stop, tag)
            counts[parent] = steps + len(starts)
            found.append(
                _MemberContents(parent, np.arange(steps, counts[parent]), starts, stops)
            )
        return self._in_order(found, offsets_of(counts)), counts

    def _side_by_side(self, found: list[_MemberContents]) -> "Messages":
        """Like `_in_order`, and quicker, where each step found one in every message."""
        starts = np.array([part.starts for part in found]).T.ravel()
        stops = np.array([part.stops for part in found]).T.ravel()
        return Messages(self.data, starts, stops)

    def _in_order(self, found: list[_MemberContents], firsts: np.ndarray) -> "Messages":
        """`firsts` has the index of each message's first member, and then the total."""
        starts, stops = np.empty((2, firsts[-1]), np.int64)
        for part in found:
            indexes = firsts[part.parents] + part.ranks
            starts[indexes], stops[indexes] = part.starts, part.stops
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
