"""The types float32 and float64."""

import decimal
import math

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import is_text, matching
from recordkit._schema.types.base import NumberFormat, ParseResult, Token, spelled
from recordkit._schema.types.number_text import NO_VALUE_REMEDY
from recordkit._schema.types.numbers import (
    NumberType,
    as_number_or_text,
    parse_doubles,
    refuse_words,
)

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


def _is_nan(token: Token) -> bool:
    return spelled(token).lower() in ("nan", ".nan")


def _unrounded(source: pa.Array) -> np.ndarray:
    if is_text(source.type):
        return parse_doubles(source)
    if pa.types.is_integer(source.type):
        source = source.cast(pa.float64(), safe=False)
    return source.to_numpy(zero_copy_only=False)


class _Float(NumberType):
    dtype: type[np.floating]
    wider: str  # The type to propose for a number that is too large.

    def read(self, values: pa.Array, notation: NumberFormat) -> ParseResult:
        source = as_number_or_text(values, notation)
        wide = _unrounded(source)
        with np.errstate(over="ignore"):
            stored = wide.astype(self.dtype, copy=False)
        reading = ParseResult(pa.array(stored))
        if stored.itemsize < wide.itemsize:
            reading.unrounded = wide
        # Most batches have nothing missing or large. A NaN fails both comparisons.
        exact = exact_range(stored.dtype)
        if -exact < stored.min(initial=0) and stored.max(initial=0) < exact:
            return reading

        refuse_words(reading, values, wide, notation)
        reading.refuse(
            np.isinf(stored) & np.isfinite(wide),
            f"is too large for {self.name}. Give the field the type {self.wider}",
        )
        reading.refuse(np.isinf(wide), f"is infinite. {NO_VALUE_REMEDY}")
        reading.warn(
            rounded_whole_numbers(source, wide, stored),
            f"whole numbers were rounded to fit {self.name}; the type int64 or string "
            "keeps them exactly",
        )
        reading.values = pa.array(stored, mask=~np.isfinite(stored))
        return reading

    def constant(self, token: Token, notation: NumberFormat) -> pa.Scalar:
        if _is_nan(token):
            return pa.scalar(math.nan, self.storage_type)
        return super().constant(token, notation)

    def canonical(self, token: Token) -> Token:
        return math.nan if _is_nan(token) else float(spelled(token))


class Float32(_Float):
    name = "float32"
    dtype = np.float32
    wider = "float64"
    storage_type = pa.float32()
    storage = "floats"
    tensor = "float32"
    exported = pa.float32()


class Float64(_Float):
    name = "float64"
    dtype = np.float64
    wider = "string"
    storage_type = pa.float64()
    storage = "doubles"
    tensor = "float64"
    exported = pa.float64()
