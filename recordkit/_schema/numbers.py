"""Reads float32, float64, int64 and bool values, from text or from Arrow's own types."""

import decimal
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._arrays import as_mask, binary_parts, byte_lengths, is_text, matching, with_nulls
from .reading import MISSING, Notation, Reading, WrongTypeError

NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
TRUE, FALSE = r"(?i)^(true|t|yes|y|1|1\.0*)$", r"(?i)^(false|f|no|n|0|0\.0*)$"
_INFINITY = r"(?i)^[+-]?inf(inity)?$"
# Arrow's cast fails as a whole, so one bad value sends only its slice to the slower pattern match.
_SLICE = 16_384
_NOT_A_NUMBER = "is not a number. Correct it, or list it under `missing` if it means no value"
_MARKS = (
    "is not a number with this file's decimal mark, {decimal!r}. If the mark is another, set `csv.decimal`; "
    "if digits are grouped, set `csv.thousands`"
)
_NOT_WHOLE = "is not a whole number. Correct it, or give the field the type float32 or float64"
_TOO_LARGE = "is outside the range of int64. Give the field the type string or float64"


def plain_notation(text: pa.Array, notation: Notation) -> pa.Array:
    """Rewrites numbers with a decimal point and no grouping. What contradicts `notation` stays invalid."""
    if notation.thousands:
        mark, point = re.escape(notation.thousands), re.escape(notation.decimal)
        grouped = pc.match_substring_regex(text, rf"^[+-]?[1-9]\d{{0,2}}({mark}\d{{3}})+({point}\d*)?$")
        text = pc.if_else(grouped, pc.replace_substring(text, notation.thousands, ""), text)
    if notation.decimal == ",":
        data, offsets = binary_parts(text)
        swapped = data ^ (((data == ord(",")) | (data == ord("."))).view(np.uint8) * np.uint8(2))
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(swapped)]
        plain = pa.Array.from_buffers(text.type, len(text), buffers)
        return with_nulls(plain, as_mask(text.is_null())) if text.null_count else plain
    return text


def _parse(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Text as doubles, NaN where it is missing or no number, and a mask of the latter."""
    numbers, wrong = np.empty(len(text)), np.zeros(len(text), bool)
    text = with_nulls(text, byte_lengths(text) == 0)
    for start in range(0, len(text), _SLICE):
        part = text.slice(start, _SLICE)
        try:
            parsed = part.cast(pa.float64())
        except pa.ArrowInvalid:
            valid = matching(part, f"{NUMBER}|{_INFINITY}")
            parsed = with_nulls(part, ~valid).cast(pa.float64())
        numbers[start : start + _SLICE] = parsed.to_numpy(zero_copy_only=False)
    if len(odd := np.flatnonzero(np.isnan(numbers))):
        others = text.take(odd)
        wrong[odd] = ~matching(others, MISSING) & as_mask(others.is_valid())
    return numbers, wrong


def _refuse_text(reading: Reading, text: pa.Array, wrong: np.ndarray, notation: Notation) -> None:
    if wrong.any():
        marked = np.zeros(len(wrong), bool)
        marked[wrong] = matching(text.filter(wrong), r"^[+-]?\d*([,.' ]\d+)+([eE][+-]?\d+)?$")
        reading.refuse(marked, _MARKS.format(decimal=notation.decimal))
        reading.refuse(wrong & ~marked, _NOT_A_NUMBER)


def _as_number_or_text(values: pa.Array, notation: Notation) -> pa.Array:
    kind = values.type
    if is_text(kind):
        return plain_notation(values, notation)
    if pa.types.is_decimal(kind):
        return values.cast(pa.string())
    if pa.types.is_float16(kind):
        return values.cast(pa.float32())
    if pa.types.is_boolean(kind) or pa.types.is_duration(kind):
        return values.cast(pa.int64())
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return values
    raise WrongTypeError


def _first_rounded(source: pa.Array, wide: np.ndarray, stored: np.ndarray) -> object | None:
    """The first whole number that `stored` does not hold exactly."""
    large = (np.abs(wide) >= 2.0 ** (np.finfo(stored.dtype).nmant + 1)) & np.isfinite(stored)
    changed = np.flatnonzero(large & (wide == np.floor(wide)) & (stored != wide))
    if len(changed):
        return source[changed[0]].as_py()
    if pa.types.is_floating(source.type):
        return None
    beyond_doubles = large & (np.abs(wide) >= 2.0**53)
    digits = source.filter(beyond_doubles).cast(pa.string())
    whole = matching(digits, r"^[+-]?\d+(\.0*)?$")
    pairs = zip(digits.filter(whole).to_pylist(), stored[beyond_doubles][whole].tolist(), strict=True)
    return next((text for text, kept in pairs if decimal.Decimal(text) != decimal.Decimal(kept)), None)


def read_floats(values: pa.Array, notation: Notation, dtype: type[np.floating]) -> Reading:
    source = _as_number_or_text(values, notation)
    reading = Reading(source)
    if is_text(source.type):
        wide, wrong = _parse(source)
        _refuse_text(reading, values, wrong, notation)
    elif pa.types.is_integer(source.type):
        wide = source.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    else:
        wide = source.to_numpy(zero_copy_only=False)
    with np.errstate(over="ignore"):
        stored = wide.astype(dtype, copy=False)
    exact = 2.0 ** (np.finfo(dtype).nmant + 1)
    if not len(stored) or (-exact < stored.min() and stored.max() < exact):  # False if any is NaN
        reading.values = pa.array(stored)
        return reading
    name = np.dtype(dtype).name
    if (infinite := np.isinf(stored)).any():
        remedy = "Give the field the type float64" if name == "float32" else "Give the field the type string"
        reading.refuse(infinite & np.isfinite(wide), f"is too large for {name}. {remedy}")
        reading.refuse(np.isinf(wide), "is infinite. Correct it, or list it under `missing`")
    if (rounded := _first_rounded(source, wide, stored)) is not None:
        change = f"whole numbers were rounded to fit {name}; the type int64 or string keeps them exactly"
        reading.warnings[change] = rounded
    reading.values = pa.array(stored, mask=~np.isfinite(stored))
    return reading


def _whole(numbers: np.ndarray, reading: Reading) -> None:
    known = ~np.isnan(numbers)
    in_range = (numbers >= -(2.0**63)) & (numbers < 2.0**63)
    good = in_range & (numbers == np.floor(numbers))
    reading.refuse(known & ~in_range, _TOO_LARGE)
    reading.refuse(in_range & ~good, _NOT_WHOLE)
    reading.values = pa.array(np.where(good, numbers, 0).astype(np.int64), mask=~good)


def _exact(text: bytes) -> int | str:
    """A number as an int64, or the reason why it is none."""
    try:
        number = decimal.Decimal(text.decode())
    except decimal.InvalidOperation:  # An exponent too large even for Decimal.
        return _TOO_LARGE
    if not -(2**63) <= number < 2**63:
        return _TOO_LARGE
    return int(number) if number == number.to_integral_value() else _NOT_WHOLE


def _read_integer_text(text: pa.Array, written: pa.Array, notation: Notation) -> Reading:
    lengths = byte_lengths(text)
    if not ((binary_parts(text)[0] | 0x20) == ord("x")).any():  # Arrow would take 0x10 as 16.
        try:
            return Reading(with_nulls(text, lengths == 0).cast(pa.int64()))
        except pa.ArrowInvalid:
            pass
    reading = Reading(text)
    numbers, wrong = _parse(text)
    _refuse_text(reading, written, wrong, notation)
    # A double tells apart all numbers of up to 15 digits, unless they underflow. Others are read exactly.
    short = (lengths <= 15) & (np.abs(numbers) < 1e15) & ((numbers != 0) | (lengths <= 5))
    long = ~short & ~np.isnan(numbers)
    _whole(np.where(long, np.nan, numbers), reading)
    if long.any():
        distinct = text.filter(long).view(pa.binary()).dictionary_encode()
        exact = [_exact(value) for value in distinct.dictionary.to_pylist()]
        found = pa.array([n if isinstance(n, int) else None for n in exact], pa.int64())
        reading.values = pc.replace_with_mask(reading.values, pa.array(long), found.take(distinct.indices))
        for reason in (_TOO_LARGE, _NOT_WHOLE):
            refused = np.zeros(len(text), bool)
            refused[long] = np.array([n is reason for n in exact])[distinct.indices.to_numpy()]
            reading.refuse(refused, reason)
    return reading


def read_integers(values: pa.Array, notation: Notation) -> Reading:
    source = _as_number_or_text(values, notation)
    if is_text(source.type):
        return _read_integer_text(source, values if is_text(values.type) else source, notation)
    reading = Reading(source)
    if pa.types.is_floating(source.type):
        _whole(source.to_numpy(zero_copy_only=False), reading)
        return reading
    if source.type == pa.uint64():
        too_large = as_mask(pc.greater_equal(source, pa.scalar(2**63, pa.uint64())))
        reading.refuse(too_large, _TOO_LARGE)
        source = with_nulls(source, too_large)
    reading.values = source.cast(pa.int64())
    return reading


def read_bools(values: pa.Array, notation: Notation) -> Reading:
    if pa.types.is_boolean(values.type):
        return Reading(values.cast(pa.int64()))
    source = _as_number_or_text(values, notation)
    text = source if is_text(source.type) else source.cast(pa.string())
    true, false = matching(text, TRUE), matching(text, FALSE)
    reading = Reading(pa.array(true.astype(np.int64), mask=~(true | false)))
    wrong = ~(true | false | matching(text, MISSING)) & as_mask(text.is_valid())
    reading.refuse(wrong, "is not true/false, yes/no or 1/0. Correct it, or use int64 with `classes`")
    return reading
