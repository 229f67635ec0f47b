"""The types int64, float32 and float64."""

import decimal
import functools
import math
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import (
    as_mask,
    binary_parts,
    byte_lengths,
    is_text,
    matching,
    with_nulls,
)
from recordkit._base.errors import Reason
from recordkit._base.wording import quoted
from recordkit._schema.types.base import (
    FieldType,
    NumberFormat,
    ParseResult,
    Token,
    WrongTypeError,
    spelled,
)
from recordkit._schema.types.number_text import (
    NO_VALUE_REMEDY,
    NUMBER,
    number_faults,
    plain_notation,
)

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_INFINITY = r"(?i)^[+-]?inf(inity)?$"
# Arrow's cast fails as a whole. In slices, one bad value sends only its own slice to
# the slower pattern match.
_SLICE = 16_384
_DOUBLE_DIGITS = 15  # A double tells apart all numbers of so many digits.
_LONGEST_SURE_ZERO = len("0.000")  # Longer text may have underflowed, as 1e-400 does.

NOT_WHOLE = Reason(
    "is not a whole number", "Correct it, or give the field the type float32 or float64"
)
TOO_LARGE = Reason(
    "is outside the range of int64", "Give the field the type string or float64"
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


class _Number(FieldType):
    keys: tuple[str, ...] = (
        *("strip", "unit", "min", "max", "clip", "scale", "scale_by"),
        *("take: sum", "take: remaining", "combine: sum", "combine: count"),
    )
    is_number = True

    def check_notation(self, notation: NumberFormat) -> None:
        if notation.unit is not None and notation.unit not in NANOSECONDS:
            raise ValueError(f"`unit: {notation.unit}` needs the type timestamp")
        for mark in notation.strip:
            if re.fullmatch(r"[\d.,+-]+", mark):
                raise ValueError(
                    f"`strip` cannot take off {quoted(mark)}, which is part of a number"
                )


def _durations(values: pa.Array, unit: str | None) -> pa.Array:
    """Durations as counts of `unit`, or of their own unit: exact, or else as doubles."""
    counts = values.cast(pa.int64())
    if unit is None or unit == values.type.unit:
        return counts
    try:
        return values.cast(pa.duration(unit)).cast(pa.int64())
    except pa.ArrowInvalid:  # A count has a fraction in that unit, or overflows.
        doubles = counts.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        return pa.array(doubles * NANOSECONDS[values.type.unit] / NANOSECONDS[unit])


def as_number_or_text(values: pa.Array, notation: NumberFormat) -> pa.Array:
    """Input as integers, floats of 32 or 64 bits, or text in plain notation."""
    kind = values.type
    if is_text(kind):
        return plain_notation(values, notation)
    if pa.types.is_decimal(kind):
        return values.cast(pa.string())
    if pa.types.is_float16(kind):
        return values.cast(pa.float32())
    if pa.types.is_boolean(kind):
        return values.cast(pa.int64())
    if pa.types.is_duration(kind):
        return _durations(values, notation.unit)
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return values
    raise WrongTypeError


def _cast_what_fits(text: pa.Array) -> pa.Array:
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        fits = matching(text, f"{NUMBER}|{_INFINITY}")
        return with_nulls(text, ~fits).cast(pa.float64())


def parse_doubles(text: pa.Array) -> np.ndarray:
    """Text in plain notation as doubles. What is missing or no number is NaN.

    A parser in NumPy beats Arrow's only on short numbers, not on those that pandas writes.
    """
    text, numbers = with_nulls(text, byte_lengths(text) == 0), np.empty(len(text))
    for start in range(0, len(text), _SLICE):
        parsed = _cast_what_fits(text.slice(start, _SLICE))
        numbers[start : start + _SLICE] = parsed.to_numpy(zero_copy_only=False)
    return numbers


def refuse_words(
    result: ParseResult, written: pa.Array, numbers: np.ndarray, notation: NumberFormat
) -> None:
    """Refuses the text that gave no number, unless it means no value."""
    if is_text(written.type):
        explain = functools.partial(number_faults, notation=notation)
        result.refuse_text(written, np.isnan(numbers), explain)


def _read_doubles(numbers: np.ndarray) -> ParseResult:
    in_range = (numbers >= -(2.0**63)) & (numbers < 2.0**63)
    good = in_range & (numbers == np.floor(numbers))
    result = ParseResult(
        pa.array(np.where(good, numbers, 0).astype(np.int64), mask=~good)
    )
    result.refuse(~np.isnan(numbers) & ~in_range, TOO_LARGE)
    result.refuse(in_range & ~good, NOT_WHOLE)
    return result


def _read_integers(numbers: pa.Array) -> ParseResult:
    if numbers.type != pa.uint64():
        return ParseResult(numbers.cast(pa.int64()))
    too_large = as_mask(pc.greater_equal(numbers, pa.scalar(2**63, pa.uint64())))
    result = ParseResult(with_nulls(numbers, too_large).cast(pa.int64()))
    result.refuse(too_large, TOO_LARGE)
    return result


def bare_digits(text: pa.Array) -> pa.Array | None:
    """The values, if every one is empty or written as an integer."""
    data, _ = binary_parts(text)
    if data.max(initial=0) > ord("9"):  # A letter. Arrow would take 0x10 as 16.
        return None
    try:
        return with_nulls(text, byte_lengths(text) == 0).cast(pa.int64())
    except pa.ArrowInvalid:
        return None


def _exact(text: bytes) -> int | Reason:
    """A number as an int64, or the reason why it is none."""
    try:
        number = decimal.Decimal(text.decode())
    except decimal.InvalidOperation:  # An exponent too large even for Decimal.
        return TOO_LARGE
    if not -(2**63) <= number < 2**63:
        return TOO_LARGE
    return int(number) if number == number.to_integral_value() else NOT_WHOLE


def _read_exactly(result: ParseResult, text: pa.Array, chosen: np.ndarray) -> None:
    """Fills in the `chosen` values of `result` from their digits."""
    distinct = text.filter(chosen).view(pa.binary()).dictionary_encode()
    found = [_exact(value) for value in distinct.dictionary.to_pylist()]
    exact = ParseResult(
        pa.array([n if type(n) is int else None for n in found], "int64")
    )
    for reason in (TOO_LARGE, NOT_WHOLE):
        exact.refuse(np.array([each is reason for each in found]), reason)
    exact = exact.take(distinct.indices)
    result.values = pc.replace_with_mask(result.values, pa.array(chosen), exact.values)
    result.faults += [(np.flatnonzero(chosen)[at], why) for at, why in exact.faults]


def _read_text(
    text: pa.Array, written: pa.Array, notation: NumberFormat
) -> ParseResult:
    """Tries Arrow's cast, then doubles, and digits for what doubles may have rounded."""
    integers = bare_digits(text)
    if integers is not None:
        return ParseResult(integers)
    numbers, lengths = parse_doubles(text), byte_lengths(text)
    are_sure = (lengths <= _DOUBLE_DIGITS) & (np.abs(numbers) < 10.0**_DOUBLE_DIGITS)
    are_sure &= (numbers != 0) | (lengths <= _LONGEST_SURE_ZERO)
    are_long = ~are_sure & ~np.isnan(numbers)
    result = _read_doubles(np.where(are_long, np.nan, numbers))
    refuse_words(result, written, numbers, notation)
    if are_long.any():
        _read_exactly(result, text, are_long)
    return result


class Int64(_Number):
    name = "int64"
    exported = pa.int64()
    keys = ("classes", "literals", "embed", *_Number.keys)
    is_discrete = True

    def read(self, values: pa.Array, notation: NumberFormat) -> ParseResult:
        source = as_number_or_text(values, notation)
        if is_text(source.type):
            return _read_text(source, values, notation)
        if pa.types.is_floating(source.type):
            return _read_doubles(source.to_numpy(zero_copy_only=False))
        return _read_integers(source)


def _exact_range(dtype: np.dtype) -> float:
    """The size up to which a float has every whole number."""
    return 2.0 ** (np.finfo(dtype).nmant + 1)


def _rounded_whole_numbers(
    source: pa.Array, doubles: np.ndarray, stored: np.ndarray
) -> np.ndarray:
    """A mask of the whole numbers in `source` that `stored` does not have exactly."""
    exact = _exact_range(stored.dtype)
    large = ((doubles >= exact) | (doubles <= -exact)) & np.isfinite(stored)
    if not large.any():
        return large
    rounded = large & (doubles == np.floor(doubles)) & (stored != doubles)
    if pa.types.is_floating(source.type):
        return rounded
    # Past the range of doubles, `doubles` is itself rounded, and only the digits can tell.
    unsure = np.flatnonzero(
        large & ~rounded & (np.abs(doubles) >= _exact_range(doubles.dtype))
    )
    digits = source.take(unsure).cast(pa.string())
    is_whole = matching(digits, r"^[+-]?\d+(\.0*)?$")
    unsure, digits = unsure[is_whole], digits.filter(is_whole)
    rounded[unsure] = [
        decimal.Decimal(text) != decimal.Decimal(kept)
        for text, kept in zip(digits.to_pylist(), stored[unsure].tolist(), strict=True)
    ]
    return rounded


def _is_nan(token: Token) -> bool:
    return spelled(token).lower() in ("nan", ".nan")


def _unrounded(source: pa.Array) -> np.ndarray:
    if is_text(source.type):
        return parse_doubles(source)
    if pa.types.is_integer(source.type):
        source = source.cast(pa.float64(), safe=False)
    return source.to_numpy(zero_copy_only=False)


class _Float(_Number):
    keys = ("transform", "take: mean", "combine: mean", *_Number.keys)
    is_float = True
    dtype: type[np.floating]
    wider: str  # The type to propose for a number that is too large.

    def read(self, values: pa.Array, notation: NumberFormat) -> ParseResult:
        source = as_number_or_text(values, notation)
        doubles = _unrounded(source)
        with np.errstate(over="ignore"):
            stored = doubles.astype(self.dtype, copy=False)
        result = ParseResult(pa.array(stored))
        if stored.itemsize < doubles.itemsize:
            result.unrounded = doubles
        # Most batches have nothing missing or large. A NaN fails both comparisons.
        exact = _exact_range(stored.dtype)
        if -exact < stored.min(initial=0) and stored.max(initial=0) < exact:
            return result

        refuse_words(result, values, doubles, notation)
        too_large = Reason(
            f"is too large for {self.name}", f"Give the field the type {self.wider}"
        )
        result.refuse(np.isinf(stored) & np.isfinite(doubles), too_large)
        result.refuse(np.isinf(doubles), Reason("is infinite", NO_VALUE_REMEDY))
        result.warn(
            _rounded_whole_numbers(source, doubles, stored),
            f"whole numbers were rounded to fit {self.name}; the type int64 or string "
            "keeps them exactly",
        )
        result.values = pa.array(stored, mask=~np.isfinite(stored))
        return result

    def constant(self, token: Token, notation: NumberFormat) -> pa.Scalar:
        if _is_nan(token):
            return pa.scalar(math.nan, self.storage_type)
        return super().constant(token, notation)

    def canonical(self, token: Token) -> Token:
        return math.nan if _is_nan(token) else float(spelled(token))


class Float32(_Float):
    name = tensor = "float32"
    dtype = np.float32
    wider = "float64"
    storage_type = exported = pa.float32()
    list_kind = "float_list"


class Float64(_Float):
    name = tensor = "float64"
    dtype = np.float64
    wider = "string"
    storage_type = exported = pa.float64()
    list_kind = "bytes_list"  # tf.train.Feature has no list of doubles.
    is_packed = True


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
        doubles = sample[:, narrow]
        stored = doubles.astype(np.float32)
        error = np.fmax.reduce(np.abs(stored - doubles))
        differ = np.abs(doubles[::2] - doubles[1::2]) > _NOISE * size[narrow]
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
