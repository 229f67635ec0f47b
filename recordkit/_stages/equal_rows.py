"""Finds equal records by a 64-bit hash of their values, and says how likely they are.

`check` looks for leaks with it, and so does a conversion that adds to a dataset. Unlike
the hashes of splits, these are never stored, so they are free to change.
"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import (
    binary_parts,
    byte_lengths,
    flat,
    is_list,
    list_lengths,
    offsets_of,
)
from recordkit._job.keys import hash_numbers, mix
from recordkit._schema.specs import StoredField
from recordkit._tfrecord.wire import stretches

EXAMPLES = 3  # How many records a message names.
# A hash with this many records may be a common state, such as all zeros, and no copy.
_COMMON = 10
_USE = 3  # Apart from the hashes of splits and the shuffle.
_WORD_BYTES = 8
_LONG_TEXT = 16  # Bytes, on average. Longer text is rarely the same by chance.
_START = np.uint64(0x243F6A8885A308D3)  # Any number but 0, which `mix` leaves as it is.


def scrambled(numbers: np.ndarray) -> np.ndarray:
    """A random number for each, which is the same in every run."""
    return hash_numbers(numbers, 0, _USE)


@functools.lru_cache(maxsize=64)
def _multipliers(count: int) -> np.ndarray:
    return scrambled(np.arange(2 * count)).reshape(2, count)


def _of_rows(words: np.ndarray) -> np.ndarray:
    """For each row of 32-bit words, two sums of the words times random numbers.

    One sum is not enough. Where rows differ only in their floats' signs, it has 33 bits.
    """
    first, second = np.einsum("ij,kj->ki", words, _multipliers(words.shape[1]))
    return mix(first) + second


def _of_bytes(data: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """For the bytes between neighbouring edges, a sum of hashes of eight at a time."""
    lengths = np.diff(edges)
    counts = lengths // _WORD_BYTES + 1  # The last word is never full.
    firsts = offsets_of(counts)
    word_indices = np.arange(firsts[-1]) - np.repeat(firsts[:-1], counts)
    starts = np.repeat(edges[:-1], counts) + _WORD_BYTES * word_indices
    padded = np.concatenate([data, np.zeros(_WORD_BYTES, np.uint8)])
    words = stretches(padded, starts, _WORD_BYTES).view("<u8").ravel()

    # In each last word, a single bit replaces all that follows the value's end.
    lasts = firsts[1:] - 1
    end_bit = np.uint64(1) << (8 * (lengths % _WORD_BYTES)).astype(np.uint64)
    words[lasts] = words[lasts] & (end_bit - 1) | end_bit
    hashes = mix(words + word_indices.view(np.uint64) * _START)
    return np.add.reduceat(hashes, firsts[:-1])


def _bits(values: pa.Array) -> np.ndarray:
    """One number for each value, which is the same where the values are equal."""
    if pa.types.is_dictionary(values.type):  # The text of an origin.
        values = values.dictionary_decode().view(pa.binary())
    if pa.types.is_binary(values.type):
        return _of_bytes(*binary_parts(values.fill_null(b"")))
    if not pa.types.is_floating(values.type):
        return values.fill_null(0).to_numpy()
    numbers: np.ndarray = values.to_numpy(zero_copy_only=False) + 0  # -0 becomes 0.
    numbers[np.isnan(numbers)] = np.nan
    return numbers


def fingerprint(column: pa.Array) -> np.ndarray:
    """A number for each row. That of a single number is just its bits."""
    bits = _bits(flat(column))
    if not is_list(column.type):
        return bits.view(f"u{bits.itemsize}")
    if pa.types.is_fixed_size_list(column.type):
        return _of_rows(bits.view(np.uint32).reshape(len(column), -1))
    edges = offsets_of(list_lengths(column)) * bits.itemsize
    return _of_bytes(bits.view(np.uint8), edges)


def combined(fingerprints: Iterable[np.ndarray], rows: int) -> np.ndarray:
    """One fingerprint for several fields, spread evenly. Their order counts."""
    hashes = np.full(rows, _START)
    for part in fingerprints:
        hashes = mix(hashes + part)
    return hashes


def hash_rows(columns: Iterable[pa.Array], rows: int) -> np.ndarray:
    return combined(map(fingerprint, columns), rows)


class Matches(NamedTuple):
    """The hashes of one kind that two sides share, or that one side has more than once."""

    kind: int
    sides: tuple[int, int]
    are_rare: bool
    labels_differ: bool | None
    hashes: int
    rows: int  # Those of the second side.
    # Each is a record of the second side, and one of the first.
    examples: list[tuple[Any, Any]]


def find_matches(database: Any) -> list[Matches]:
    """Compares all sides of the table `entries`, such as the splits of a dataset.

    An entry has the `kind` of thing that was hashed, its `hash` and its `side`. It stands
    for so many `rows`, names one as its `record`, and may have a `label`.
    """
    query = """
        WITH repeated AS (
            SELECT kind, hash FROM entries GROUP BY ALL HAVING sum(rows) > 1
        ), totals AS (
            SELECT kind, hash, side, sum(rows) AS rows, min(record) AS record,
                min(label) AS low, max(label) AS high
            FROM entries SEMI JOIN repeated USING (kind, hash)
            GROUP BY ALL
        )
        SELECT kind, (a.side, b.side),
            a.rows + if(a.side = b.side, 0, b.rows) < $common,
            a.low != b.high OR a.high != b.low,
            count(*), sum(b.rows), min((b.record, a.record), $examples)
        FROM totals a JOIN totals b USING (kind, hash)
        WHERE a.side < b.side OR (a.side = b.side AND a.rows > 1)
        GROUP BY 1, 2, 3, 4
        ORDER BY 1, 2
    """
    found = database.execute(query, {"common": _COMMON, "examples": EXAMPLES})
    return [Matches(*row) for row in found.fetchall()]


class Total(NamedTuple):
    """Some `Matches` together."""

    hashes: int
    rows: int
    examples: list[tuple[Any, Any]]


def total(parts: Sequence[Matches]) -> Total:
    examples = sorted(example for part in parts for example in part.examples)
    hashes, rows = sum(part.hashes for part in parts), sum(part.rows for part in parts)
    return Total(hashes, rows, examples[:EXAMPLES])


def poisson_tail(count: int, expected: float) -> float:
    """At least the chance of `count` events or more, where `expected` are usual."""
    if count <= expected:
        return 1.0
    if expected == 0:
        return 0.0
    exactly = math.exp(count * math.log(expected) - expected - math.lgamma(count + 1))
    return exactly / (1 - expected / (count + 1))


def _halves(column: pa.Array) -> list[np.ndarray]:
    """Fingerprints of the first and of the second half of each list."""
    lengths = list_lengths(column)
    edges = offsets_of(np.column_stack([lengths // 2, lengths - lengths // 2]).ravel())
    both = fingerprint(pa.ListArray.from_arrays(edges, column.flatten()))
    return [both[0::2], both[1::2]]


def _variables(column: pa.Array, field: StoredField) -> list[np.ndarray]:
    if field.shape:
        return _halves(column)
    is_long = field.type.is_text and byte_lengths(column).mean() >= _LONG_TEXT
    return [fingerprint(column)] * (2 if is_long else 1)


def _chance_of_match(fingerprints: np.ndarray) -> float:
    """That two of them are equal. One match is added, as a sample cannot prove 0."""
    counts = np.unique(fingerprints, return_counts=True)[1]
    pairs = math.comb(len(fingerprints), 2)
    return float(((counts * (counts - 1) // 2).sum() + 1) / (pairs + 1))


def chance_of_equal_rows(
    columns: Mapping[str, pa.Array], fields: Mapping[str, StoredField]
) -> float:
    """That two independent rows have equal features, judged from a sample.

    Equal rows in the sample may be the very copies that are looked for, so only the
    distinct ones count. Their values are cut into two halves: rows are equal if both
    halves are, and how often each half is can be seen.
    """
    variables = [
        variable
        for name, field in fields.items()
        for variable in _variables(columns[name], field)
    ]
    if len(variables) < 2:
        return 1.0
    rows = len(variables[0])
    distinct = np.unique(combined(variables, rows), return_index=True)[1]
    variables = [variable[distinct] for variable in variables]
    middle = len(variables) // 2
    # Related values in different halves make matches likelier than the product says.
    # So two ways to halve are tried, and the one that explains more counts.
    cuts = [
        (variables[:middle], variables[middle:]),
        (variables[0::2], variables[1::2]),
    ]
    return max(
        math.prod(_chance_of_match(combined(half, len(distinct))) for half in halves)
        for halves in cuts
    )
