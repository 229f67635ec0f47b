"""Takes apart records that all have the same keys in the same order, as ours do.

All that stands before an entry's values, its header, then follows from the entry's place
in the record and its length. So one entry of each place and length is parsed, and the
others' headers are compared with it, which takes half the time of parsing them all.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._tfrecord.wire import (
    FIRST,
    SECOND,
    THIRD,
    Messages,
    UnusualLayoutError,
    expect,
    stretches,
)

_WORD = np.dtype(np.uint64)
_LONGEST_HEADER = 128  # So many bytes of every entry are copied, to be compared.
_MOST_CODES = 1 << 18  # Of places and lengths. More mean few entries in a block.


@dataclass(frozen=True)
class AlikeEntries:
    keys: Messages  # Of one record.
    tags: np.ndarray  # The kind of each key's lists.
    payloads: Messages  # Each entry's packed numbers or one string, record by record.

    def payloads_at(self, places: np.ndarray) -> pa.Array:
        """All records' payloads for the first of these keys, then for the next."""
        payloads, width = self.payloads, len(self.tags)
        starts = payloads.starts.reshape(-1, width).take(places, axis=1)
        stops = payloads.stops.reshape(-1, width).take(places, axis=1)
        by_key = np.arange(starts.size).reshape(starts.shape).T.ravel()
        return Messages(payloads.data, starts.ravel(), stops.ravel()).as_array(by_key)


def _groups(entries: Messages, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Groups entries by place and length. Gives each group's first, and each's group."""
    lengths = (entries.stops - entries.starts).reshape(-1, width)
    codes = (lengths * width + np.arange(width)).ravel()
    highest = int(codes.max())
    expect(highest < _MOST_CODES)
    by_code = np.full(highest + 1, -1)
    by_code[codes[::-1]] = np.arange(len(codes))[::-1]  # The last assignment stays.
    firsts = np.sort(by_code[by_code >= 0])
    by_code[codes[firsts]] = np.arange(len(firsts))
    return firsts, by_code.take(codes)


def _expect_equal_headers(
    entries: Messages, firsts: np.ndarray, groups: np.ndarray, sizes: np.ndarray
) -> None:
    """`sizes` has the length of each group's header."""
    longest = int(sizes.max())
    expect(longest <= _LONGEST_HEADER)
    size = longest + -longest % _WORD.itemsize
    padded = np.concatenate([entries.data, np.zeros(size, np.uint8)])
    words = stretches(padded, entries.starts, size).view(_WORD)
    in_header = (np.arange(size) < sizes[:, None]) * np.uint8(0xFF)
    words ^= words[firsts].take(groups, axis=0)
    words &= in_header.view(_WORD).take(groups, axis=0)
    expect(not words.max())


def _read(entries: Messages, width: int) -> AlikeEntries:
    firsts, groups = _groups(entries, width)
    samples, places = entries[firsts], firsts % width
    keys, rest = samples.member(FIRST)
    expect(keys.as_array().dictionary_encode().indices.to_numpy() == places)

    features = rest.only_member(SECOND)
    tags = features.first_bytes()
    expect((tags == FIRST) | (tags == SECOND) | (tags == THIRD))
    expect(tags == tags[places])
    lists = features.only_member(tags)
    # As a payload, no string would look like an empty one.
    expect((tags != FIRST) | (lists.starts < lists.stops))

    sizes = lists.only_member(FIRST).starts - samples.starts
    _expect_equal_headers(entries, firsts, groups, sizes)
    payloads = entries.after(sizes.take(groups))
    return AlikeEntries(keys[np.arange(width)], tags[:width], payloads)


def alike_entries(entries: Messages, counts: np.ndarray) -> AlikeEntries | None:
    """From the entries of Features messages, and how many each message has.

    None unless all have the same keys and kinds, and no list has several strings.
    """
    try:
        expect(counts == counts[0])
        return _read(entries, int(counts[0]))
    except UnusualLayoutError:
        return None
