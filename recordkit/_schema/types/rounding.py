"""Finds where rounding to a float does harm: to whole numbers, or to a spread."""

import decimal

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import matching

LOST_SPREAD = (
    "float32 is too coarse for the differences between the values, so that some became "
    "equal or moved by much of their spread; `type: float64` keeps them"
)
# Float32 has over 100,000 steps across a spread of this share of the values' size.
_AMPLE_SPREAD = 1 / 64
# A smaller spread than this share is the noise of arithmetic, as in 0.1 + 0.2.
_NOISE = 1e-13
_TOLERATED_ERROR = 0.01  # As a share of the spread.
_TOLERATED_TIES = 0.25  # The share of differing neighbours that may become equal.


def exact_range(dtype: np.dtype) -> float:
    """The size up to which a float holds every whole number."""
    return 2.0 ** (np.finfo(dtype).nmant + 1)


def rounded_whole_numbers(
    source: pa.Array, wide: np.ndarray, stored: np.ndarray
) -> np.ndarray:
    """A mask of the whole numbers in `source` that `stored` does not hold exactly."""
    exact = exact_range(stored.dtype)
    large = ((wide >= exact) | (wide <= -exact)) & np.isfinite(stored)
    if not large.any():
        return large
    rounded = large & (wide == np.floor(wide)) & (stored != wide)
    if pa.types.is_floating(source.type):
        return rounded
    # Past the range of doubles, `wide` is itself rounded, and only the digits can tell.
    unsure = np.flatnonzero(
        large & ~rounded & (np.abs(wide) >= exact_range(wide.dtype))
    )
    digits = source.take(unsure).cast(pa.string())
    is_whole = matching(digits, r"^[+-]?\d+(\.0*)?$")
    unsure, digits = unsure[is_whole], digits.filter(is_whole)
    rounded[unsure] = [
        decimal.Decimal(text) != decimal.Decimal(kept)
        for text, kept in zip(digits.to_pylist(), stored[unsure].tolist(), strict=True)
    ]
    return rounded


def lost_spreads(columns: np.ndarray, pairs: int = 32) -> np.ndarray:
    """For each column of doubles, whether float32 swallows how its values differ.

    It looks at so many pairs of neighbouring rows, evenly spaced.
    """
    rows, width = columns.shape
    lost = np.zeros(width, bool)
    if rows < 2:
        return lost
    firsts = np.linspace(0, rows - 2, min(pairs, rows - 1)).astype(np.int64)
    sample = columns[np.stack([firsts, firsts + 1], axis=1).ravel()]
    with np.errstate(over="ignore", invalid="ignore"):
        # Unlike min and max, fmin and fmax pass over NaN.
        low, high = np.fmin.reduce(sample), np.fmax.reduce(sample)
        spread, size = high - low, np.maximum(np.abs(low), np.abs(high))
        narrow = (spread > _NOISE * size) & (spread < _AMPLE_SPREAD * size)
        if not narrow.any():
            return lost
        wide = sample[:, narrow]
        stored = wide.astype(np.float32)
        error = np.fmax.reduce(np.abs(stored - wide))
        differ = np.abs(wide[::2] - wide[1::2]) > _NOISE * size[narrow]
    ties = (differ & (stored[::2] == stored[1::2])).sum(axis=0)
    are_tied = ties > _TOLERATED_TIES * differ.sum(axis=0)
    lost[narrow] = are_tied | (error > _TOLERATED_ERROR * spread[narrow])
    return lost


def is_too_coarse(low: float, high: float) -> bool:
    """Whether rounding to float32 moves values in this range by much of its width."""
    error = float(np.spacing(np.float32(max(abs(low), abs(high))))) / 2
    return error > _TOLERATED_ERROR * (high - low)


def spread_is_lost(doubles: np.ndarray) -> bool:
    """Whether float32 swallows how the values of one column differ."""
    known = doubles[np.isfinite(doubles)]
    return bool(lost_spreads(known[:, None], pairs=4096)[0])
