"""The hashes behind splits and the shuffle.

Changing anything here moves rows between the splits of users who convert again, which
leaks test rows into training. Tests pin the results.
"""

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import binary_parts

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
SPLIT, SHUFFLE = 1, 2  # Keeps the two uses of one seed independent.


def mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser, a bijection on 64-bit numbers."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)


def _salt(seed: int, use: int) -> np.ndarray:
    return mix(mix(np.array([seed], np.uint64) + _GOLDEN) + np.uint64(use))


def hash_numbers(numbers: np.ndarray, seed: int, use: int) -> np.ndarray:
    """Distinct numbers get distinct hashes."""
    return mix(mix(numbers.astype(np.uint64) * _GOLDEN + _GOLDEN) ^ _salt(seed, use))


def hash_texts(texts: pa.Array, seed: int) -> np.ndarray:
    """Sums a hash of each byte and its position, and mixes the sum with the seed."""
    data, offsets = binary_parts(texts)
    starts = np.repeat(offsets[:-1], np.diff(offsets))
    positions = np.arange(len(data), dtype=np.int64) - starts
    hashes = mix(((positions << 8) + data + 1).view(np.uint64) * _GOLDEN)
    sums = np.zeros(len(data) + 1, np.uint64)
    np.cumsum(hashes, out=sums[1:])
    return hash_numbers(np.diff(sums[offsets]), seed, SPLIT)


def as_positions(hashes: np.ndarray) -> np.ndarray:
    """From 0 to 1, by the top 53 bits, which a float holds exactly."""
    return (hashes >> 11) / 2.0**53
