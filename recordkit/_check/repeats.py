"""Finds the keys that several records have, in bounded memory.

Entries go to one of several temporary files by their key, and each file is then sorted
alone.
"""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask, changes
from recordkit._check.subject import Place

EXAMPLES = 3
# A key with this many records may be a common state, such as all zeros, and no copy.
COMMON = 10
_ENTRIES_A_FILE = 2_000_000  # About 70 MB.
_ENTRY = np.dtype(
    [("key", "u8"), ("label", "u8"), ("split", "u2"), ("record", "i8"), ("rows", "i8")]
)
NO_LABEL = 0


def _starts(*columns: np.ndarray) -> np.ndarray:
    """Where each run of rows that are equal in all `columns` starts."""
    return np.flatnonzero(changes(*columns))


def entries_of(
    keys: np.ndarray, labels: np.ndarray, split: int, first: int
) -> np.ndarray:
    """A block's distinct keys and labels, sorted, each with its first record."""
    order = np.argsort(keys)
    if len(_starts(keys[order])) < len(keys):
        order = np.lexsort((labels, keys))
    starts = _starts(keys[order], labels[order])
    entries = np.empty(len(starts), _ENTRY)
    entries["key"], entries["label"] = keys[order[starts]], labels[order[starts]]
    entries["split"], entries["record"] = split, first + order[starts]
    entries["rows"] = np.diff(starts, append=len(keys))
    return entries


@dataclass
class Overlap:
    """Keys that two splits have, or that one split has more than once."""

    keys: int = 0
    rows: int = 0  # Of the second split; within one split, the needless copies.
    examples: list[tuple[Place, Place]] = field(default_factory=list)

    def __add__(self, other: "Overlap") -> "Overlap":
        examples = sorted(self.examples + other.examples, key=lambda two: two[1].record)
        return Overlap(
            self.keys + other.keys, self.rows + other.rows, examples[:EXAMPLES]
        )


_Pair = tuple[str, str]


@dataclass
class Repeats:
    """For each pair of splits, the earlier one first, and each split with itself."""

    distinct: Counter[str] = field(default_factory=Counter)  # Keys in each split.
    rare: dict[_Pair, Overlap] = field(default_factory=dict)
    common: dict[_Pair, Overlap] = field(default_factory=dict)
    conflicting: dict[_Pair, Overlap] = field(default_factory=dict)  # Of the rare ones.

    def all(self, pair: _Pair) -> Overlap:
        return self.rare.get(pair, Overlap()) + self.common.get(pair, Overlap())


@dataclass(frozen=True)
class _Keys:
    """The repeated keys of one split, sorted, with what is known of their records."""

    keys: np.ndarray
    rows: np.ndarray
    first_record: np.ndarray
    lowest_label: np.ndarray
    highest_label: np.ndarray

    @classmethod
    def of(cls, entries: np.ndarray) -> "_Keys":
        starts = _starts(entries["key"])
        return cls(
            entries["key"][starts],
            np.add.reduceat(entries["rows"], starts),
            np.minimum.reduceat(entries["record"], starts),
            np.minimum.reduceat(entries["label"], starts),
            np.maximum.reduceat(entries["label"], starts),
        )

    def take(self, places: np.ndarray) -> "_Keys":
        return _Keys(*(column[places] for column in vars(self).values()))


def _add(
    found: dict[_Pair, Overlap],
    pair: _Pair,
    chosen: np.ndarray,
    rows: np.ndarray,
    sides: tuple[_Keys, _Keys],
) -> None:
    if not chosen.any():
        return
    firsts, seconds = (side.first_record[chosen] for side in sides)
    examples = [
        (Place(pair[0], int(firsts[at])), Place(pair[1], int(seconds[at])))
        for at in np.argsort(seconds)[:EXAMPLES]
    ]
    more = Overlap(int(chosen.sum()), int(rows[chosen].sum()), examples)
    found[pair] = found.get(pair, Overlap()) + more


def _compare(repeats: Repeats, pair: _Pair, first: _Keys, second: _Keys) -> None:
    _, in_first, in_second = np.intersect1d(
        first.keys, second.keys, assume_unique=True, return_indices=True
    )
    sides = first, second = first.take(in_first), second.take(in_second)
    is_rare = first.rows + second.rows < COMMON
    _add(repeats.rare, pair, is_rare, second.rows, sides)
    _add(repeats.common, pair, ~is_rare, second.rows, sides)
    have_labels = (first.lowest_label != NO_LABEL) & (second.lowest_label != NO_LABEL)
    lowest = np.minimum(first.lowest_label, second.lowest_label)
    differ = lowest != np.maximum(first.highest_label, second.highest_label)
    _add(repeats.conflicting, pair, is_rare & have_labels & differ, second.rows, sides)


def _find_within(repeats: Repeats, split: str, own: _Keys) -> None:
    pair, copies = (split, split), own.rows - 1
    is_common = own.rows >= COMMON
    _add(repeats.rare, pair, (copies > 0) & ~is_common, copies, (own, own))
    _add(repeats.common, pair, is_common, copies, (own, own))


def _occur_again(keys: np.ndarray) -> np.ndarray:
    """A mask of the keys that equal another. Most often there are next to none."""
    in_order = np.sort(keys)
    repeated = in_order[1:][in_order[1:] == in_order[:-1]]
    return as_mask(pc.is_in(pa.array(keys), pa.array(repeated)))


class KeyTable:
    """The entries of one key for all records of a dataset."""

    def __init__(self, folder: Path, splits: Sequence[str], records: int) -> None:
        folder.mkdir()
        count = records // _ENTRIES_A_FILE + 1
        self._splits = splits
        self._files = [folder / str(number) for number in range(count)]
        self._lowest_keys = np.arange(count, dtype=np.uint64) * ((2**64 - 1) // count)

    def add(self, entries: np.ndarray) -> None:
        cuts = np.searchsorted(entries["key"], self._lowest_keys[1:])
        for path, own in zip(self._files, np.split(entries, cuts), strict=True):
            with path.open("ab") as file:
                file.write(own.tobytes())

    def _find_in(self, entries: np.ndarray, repeats: Repeats) -> None:
        is_repeated = _occur_again(entries["key"]) | (entries["rows"] > 1)
        alone = np.bincount(entries["split"][~is_repeated]).tolist()
        repeats.distinct.update(dict(zip(self._splits, alone, strict=False)))

        repeated = entries[is_repeated]
        repeated = repeated[np.argsort(repeated["key"])]
        by_split = {
            self._splits[number]: _Keys.of(repeated[repeated["split"] == number])
            for number in np.unique(repeated["split"])
        }
        for split, own in by_split.items():
            repeats.distinct[split] += len(own.keys)
            _find_within(repeats, split, own)
        for first, second in itertools.combinations(by_split, 2):
            _compare(repeats, (first, second), by_split[first], by_split[second])

    def repeats(self) -> Repeats:
        found = Repeats()
        for path in filter(Path.exists, self._files):
            self._find_in(np.fromfile(path, _ENTRY), found)
        return found
