"""The type int64, and what it shares with the floats."""

import decimal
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
from recordkit._base.wording import quoted
from recordkit._schema.types.base import (
    MISSING,
    FieldType,
    NumberFormat,
    ParseResult,
    WrongTypeError,
)
from recordkit._schema.types.number_text import NUMBER, number_faults, plain_notation

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_INFINITY = r"(?i)^[+-]?inf(inity)?$"
# Arrow's cast fails as a whole. In slices, one bad value sends only its own slice to
# the slower pattern match.
_SLICE = 16_384


class NumberType(FieldType):
    keys: tuple[str, ...] = ("strip", "unit", "min", "max", "clip")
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
    """Text in plain notation as doubles. What is missing or no number is NaN."""
    text, numbers = with_nulls(text, byte_lengths(text) == 0), np.empty(len(text))
    for start in range(0, len(text), _SLICE):
        parsed = _cast_what_fits(text.slice(start, _SLICE))
        numbers[start : start + _SLICE] = parsed.to_numpy(zero_copy_only=False)
    return numbers


def refuse_words(
    reading: ParseResult, written: pa.Array, numbers: np.ndarray, notation: NumberFormat
) -> None:
    """Refuses the text that gave no number, unless it means no value."""
    are_words = np.isnan(numbers)
    if not are_words.any() or not is_text(written.type):
        return
    others = written.filter(are_words)
    are_filled = ~matching(others, MISSING) & as_mask(others.is_valid())
    if not are_filled.any():
        return
    are_words[are_words.copy()] = are_filled
    unexplained = np.ones(np.count_nonzero(are_filled), bool)
    for mask, reason in number_faults(others.filter(are_filled), notation):
        refused = are_words.copy()
        refused[are_words] = mask & unexplained
        reading.refuse(refused, reason)
        unexplained &= ~mask


NOT_WHOLE = (
    "is not a whole number. Correct it, or give the field the type float32 or float64"
)
TOO_LARGE = "is outside the range of int64. Give the field the type string or float64"
_DOUBLE_DIGITS = 15  # A double tells apart all numbers of so many digits.
_LONGEST_SURE_ZERO = len("0.000")  # Longer text may have underflowed, as 1e-400 does.


def _read_doubles(numbers: np.ndarray) -> ParseResult:
    in_range = (numbers >= -(2.0**63)) & (numbers < 2.0**63)
    good = in_range & (numbers == np.floor(numbers))
    reading = ParseResult(
        pa.array(np.where(good, numbers, 0).astype(np.int64), mask=~good)
    )
    reading.refuse(~np.isnan(numbers) & ~in_range, TOO_LARGE)
    reading.refuse(in_range & ~good, NOT_WHOLE)
    return reading


def _read_integers(numbers: pa.Array) -> ParseResult:
    if numbers.type != pa.uint64():
        return ParseResult(numbers.cast(pa.int64()))
    too_large = as_mask(pc.greater_equal(numbers, pa.scalar(2**63, pa.uint64())))
    reading = ParseResult(with_nulls(numbers, too_large).cast(pa.int64()))
    reading.refuse(too_large, TOO_LARGE)
    return reading


def bare_digits(text: pa.Array) -> pa.Array | None:
    """The values, if every one is empty or written as an integer."""
    data, _ = binary_parts(text)
    if data.max(initial=0) > ord("9"):  # A letter. Arrow would take 0x10 as 16.
        return None
    try:
        return with_nulls(text, byte_lengths(text) == 0).cast(pa.int64())
    except pa.ArrowInvalid:
        return None


def _exact(text: bytes) -> int | str:
    """A number as an int64, or the reason why it is none."""
    try:
        number = decimal.Decimal(text.decode())
    except decimal.InvalidOperation:  # An exponent too large even for Decimal.
        return TOO_LARGE
    if not -(2**63) <= number < 2**63:
        return TOO_LARGE
    return int(number) if number == number.to_integral_value() else NOT_WHOLE


def _read_exactly(reading: ParseResult, text: pa.Array, chosen: np.ndarray) -> None:
    """Fills in the `chosen` values of `reading` from their digits."""
    distinct = text.filter(chosen).view(pa.binary()).dictionary_encode()
    places = distinct.indices.to_numpy()
    results = [_exact(value) for value in distinct.dictionary.to_pylist()]
    numbers = pa.array([n if isinstance(n, int) else None for n in results], pa.int64())
    reading.values = pc.replace_with_mask(
        reading.values, pa.array(chosen), numbers.take(places)
    )
    for reason in (TOO_LARGE, NOT_WHOLE):
        refused = np.zeros(len(text), bool)
        refused[chosen] = np.array([result is reason for result in results])[places]
        reading.refuse(refused, reason)


def _read_text(
    text: pa.Array, written: pa.Array, notation: NumberFormat
) -> ParseResult:
    integers = bare_digits(text)
    if integers is not None:
        return ParseResult(integers)
    numbers, lengths = parse_doubles(text), byte_lengths(text)
    are_sure = (lengths <= _DOUBLE_DIGITS) & (np.abs(numbers) < 10.0**_DOUBLE_DIGITS)
    are_sure &= (numbers != 0) | (lengths <= _LONGEST_SURE_ZERO)
    are_long = ~are_sure & ~np.isnan(numbers)
    reading = _read_doubles(np.where(are_long, np.nan, numbers))
    refuse_words(reading, written, numbers, notation)
    if are_long.any():
        _read_exactly(reading, text, are_long)
    return reading


class Int64(NumberType):
    name = "int64"
    storage_type = pa.int64()
    storage = "varints"
    tensor = "int64"
    exported = pa.int64()
    keys = ("classes", "literals", *NumberType.keys)
    is_discrete = True

    def read(self, values: pa.Array, notation: NumberFormat) -> ParseResult:
        source = as_number_or_text(values, notation)
        if is_text(source.type):
            return _read_text(source, values, notation)
        if pa.types.is_floating(source.type):
            return _read_doubles(source.to_numpy(zero_copy_only=False))
        return _read_integers(source)
