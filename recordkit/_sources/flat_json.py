"""Cuts the commonest JSON Lines into columns, with array operations.

Those are lines of one flat object each: with no list, inner object or backslash. Python's
parser reads all others, and says what is wrong with a bad one. Arrow's would round
numbers, and give up a whole block for one value of another type.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import binary_array, matching
from recordkit._sources.csv.cutting import any_of

_STRING = r'"[^"\\\x00-\x1f]*"'
_NUMBER = r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?"
_MEMBER = rf"{_STRING}: ?({_STRING}|{_NUMBER}|true|false|null|NaN)"
_FLAT_LINES = rf"^(\{{{_MEMBER}(, ?{_MEMBER})*\}}\r?\n)+$"


def _is_flat(text: bytes) -> bool:
    if not matching(binary_array(text, np.array([0, len(text)])), _FLAT_LINES)[0]:
        return False
    try:
        text.decode()
    except UnicodeDecodeError:
        return False
    return True


class _Members:
    """The members of all lines, in order. A token is a key or a value, without quotes.

    Attributes:
        lines: The index of each member's line.
    """

    def __init__(self, text: bytes) -> None:
        data = np.frombuffer(text, np.uint8)
        is_in_string = np.logical_xor.accumulate(data == ord('"'))
        marks = np.flatnonzero(any_of(data, b"{:,}") & ~is_in_string).astype(np.int32)
        # A token lies between two marks, and each value follows a colon.
        starts, stops = marks[:-1] + 1, marks[1:]
        starts += data.take(starts) == ord(" ")
        first_bytes, mark_bytes = data.take(starts), data.take(marks)
        is_quoted = first_bytes == ord('"')
        bounds = np.column_stack([starts + is_quoted, stops - is_quoted]).ravel()
        self._tokens_and_gaps = binary_array(data, bounds)
        self._is_null = any_of(first_bytes, b"nN")
        self._value_tokens = np.flatnonzero(mark_bytes == ord(":"))
        self.lines = np.cumsum(mark_bytes[self._value_tokens - 1] == ord("{")) - 1

    def keys(self) -> pa.Array:
        return self._tokens_and_gaps.take(2 * (self._value_tokens - 1))

    def values(self, members: np.ndarray) -> pa.Array:
        """The values of some members. -1 stands for one that a line lacks."""
        tokens = self._value_tokens[members]
        is_missing = self._is_null[tokens] | (members < 0)
        return self._tokens_and_gaps.take(pa.array(2 * tokens, mask=is_missing))


def flat_columns(
    text: bytes, names: Sequence[str], wanted: Sequence[int]
) -> dict[int, pa.Array] | None:
    """The text of each line's values, for the `wanted` indices of `names`.

    None unless all lines are flat, and have only keys among `names`, each once at most.
    """
    if not _is_flat(text):
        return None
    members = _Members(text)
    spelled = [name.encode(errors="surrogatepass") for name in names]
    found = pc.index_in(members.keys(), pa.array(spelled, pa.binary()))
    if found.null_count:
        return None
    keys = found.to_numpy()
    places = np.sort(members.lines * len(names) + keys)
    if (places[1:] == places[:-1]).any():
        return None
    # A row for each wanted key, and a last one for all the others.
    row_of_key = np.full(len(names), len(wanted))
    row_of_key[list(wanted)] = np.arange(len(wanted))
    grid = np.full((len(wanted) + 1, members.lines[-1] + 1), -1, np.int32)
    grid[row_of_key[keys], members.lines] = np.arange(len(keys))
    return {index: members.values(grid[at]) for at, index in enumerate(wanted)}
