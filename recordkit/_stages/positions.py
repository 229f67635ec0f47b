"""Positions: the numbers or timestamps that order a series and cut a split in time.

A column that is no field has no declared type. It may hold nanoseconds, which a double
would round, or fractions, which an integer cannot hold. So a position is a whole part
and a fraction. A timestamp's whole part counts microseconds.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import EXACT_IN_DOUBLE, as_mask, is_text, matching
from recordkit._schema.specs import InputField
from recordkit._schema.types import TYPES
from recordkit._schema.types.base import FieldType
from recordkit._schema.types.integer import bare_digits
from recordkit._schema.types.marks import NUMBER
from recordkit._schema.types.numbers import (
    as_number_or_text,
    parse_doubles,
    refuse_words,
)
from recordkit._schema.types.reading import MISSING, Notation, Reading, Token

FRACTION = 10**18  # The fraction is a count of these in one.
LARGEST_DOUBLE = 2**63 - 1024  # The largest that a whole part holds.
_HELD = pa.struct({"whole": pa.int64(), "fraction": pa.int64(), "is_time": pa.bool_()})


@dataclass(frozen=True)
class Positions:
    """They sort by `whole`, then by `fraction`, which has the same sign."""

    whole: np.ndarray
    fraction: np.ndarray
    is_time: np.ndarray

    def reach(self, other: "Positions") -> np.ndarray:
        """A mask of those that are at or after `other`, which is a single one."""
        is_level = (self.whole == other.whole) & (self.fraction >= other.fraction)
        return (self.whole > other.whole) | is_level


def _of_wholes(values: pa.Array, *, is_time: bool) -> Positions:
    count = len(values)
    whole = values.fill_null(0).to_numpy()
    return Positions(whole, np.zeros(count, np.int64), np.full(count, is_time))


def _as_doubles(values: pa.Array) -> np.ndarray:
    if pa.types.is_float32(values.type):
        values = values.cast(pa.string())  # So that 0.1 stays 0.1.
    return values.cast(pa.float64()).to_numpy(zero_copy_only=False)


def _of_doubles(numbers: np.ndarray) -> Positions:
    """What is missing becomes 0, and what is too large for the whole part its limit."""
    numbers = np.nan_to_num(np.clip(numbers, -LARGEST_DOUBLE, LARGEST_DOUBLE))
    whole = numbers.astype(np.int64)
    fraction = ((numbers - whole) * FRACTION).astype(np.int64)
    return Positions(whole, fraction, np.zeros(len(whole), bool))


def _as_array(positions: Positions, absent: np.ndarray) -> pa.Array:
    parts = [positions.whole, positions.fraction, positions.is_time]
    return pa.StructArray.from_arrays(parts, fields=list(_HELD), mask=pa.array(absent))


def _with_no_field(reason: str) -> str:
    if "`format" not in reason and "`ambiguous" not in reason:
        return reason
    return f"{reason}. For that, make the column a field with `type: timestamp`"


def _wholes_as_array(values: pa.Array, *, is_time: bool) -> pa.Array:
    return _as_array(_of_wholes(values, is_time=is_time), as_mask(values.is_null()))


def _read_times(values: pa.Array, notation: Notation) -> Reading:
    reading = TYPES["timestamp"].read(values, notation)
    reading.faults = [(at, _with_no_field(reason)) for at, reason in reading.faults]
    reading.values = _wholes_as_array(reading.values, is_time=True)
    return reading


def _read_numbers(values: pa.Array, notation: Notation) -> Reading:
    source = as_number_or_text(values, notation)
    reading = Reading(source)
    if is_text(source.type):
        if (integers := bare_digits(source)) is not None:
            return Reading(_wholes_as_array(integers, is_time=False))
        numbers = parse_doubles(source)
        refuse_words(reading, values, numbers, notation)
    elif pa.types.is_integer(source.type):
        numbers = source.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    else:
        numbers = _as_doubles(source)
    positions, absent = _of_doubles(numbers), np.isnan(numbers)
    is_large = np.abs(numbers) >= EXACT_IN_DOUBLE
    if is_large.any():
        exact = TYPES["int64"].read(values.filter(is_large), notation).values
        positions.whole[is_large] = exact.fill_null(0).to_numpy()
        absent[is_large] = as_mask(exact.is_null())
        reading.refuse(is_large & absent, "has too many digits to sort by")
    reading.values = _as_array(positions, absent)
    return reading


def _looks_like_times(values: pa.Array, notation: Notation) -> bool:
    """Goes by the most of the first values, as a few may be bad."""
    if not is_text(values.type):
        return pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)
    head = as_number_or_text(values[:64].drop_null(), notation)
    head = head.filter(~matching(head, MISSING))
    return 2 * int(matching(head, NUMBER).sum()) < len(head)


class _Position(FieldType):
    """Reads a column as positions. `is_time` is None if either kind will do."""

    name = "a number or timestamp"
    held = _HELD
    storage = "varints"

    def __init__(self, is_time: bool | None, asked_by: str) -> None:
        self._is_time, self._asked_by = is_time, asked_by
        self.is_number = not is_time

    def _other_kind(self) -> str:
        if self._is_time:
            return (
                f"is a number, but {self._asked_by} is a time. Give that as a number, "
                "or make the column a field with `type: timestamp` and a `unit`"
            )
        return f"is a timestamp, but {self._asked_by} is a number. Give that as a time"

    def read(self, values: pa.Array, notation: Notation) -> Reading:
        is_time = _looks_like_times(values, notation)
        if is_text(values.type) and self._is_time is not None:
            is_time = self._is_time
        reading = (_read_times if is_time else _read_numbers)(values, notation)
        if reading.faults and is_text(values.type):
            other = (_read_numbers if is_time else _read_times)(values, notation)
            reading = _either(reading, other)
        absent = as_mask(reading.values.is_null())
        reading.refuse(
            absent, "is missing, so the row has no place in time. Fill it in"
        )
        if self._is_time is not None:
            wrong = ~absent & (as_mask(reading.values.field(2)) != self._is_time)
            reading.refuse(wrong, self._other_kind())
        return reading


def _either(reading: Reading, other: Reading) -> Reading:
    """The values of `reading`, and those of `other` where it has none."""
    count = len(reading.values)
    is_other = as_mask(reading.values.is_null()) & as_mask(other.values.is_valid())
    both = pa.concat_arrays([reading.values, other.values])
    faults = [(at[~is_other[at]], reason) for at, reason in reading.faults]
    return Reading(
        both.take(np.arange(count) + count * is_other),
        [(at, reason) for at, reason in faults if len(at)],
        reading.warnings,
        zones=reading.zones or other.zones,
        repeats_after=other.repeats_after
        if reading.repeats_after is None
        else reading.repeats_after,
    )


def position_column(
    column: str, missing: Sequence[Token], *, is_time: bool | None, asked_by: str
) -> InputField:
    """How positions are read from a column that is no field.

    `asked_by` names the option that settles `is_time`.
    """
    kind = _Position(is_time, asked_by)
    return InputField(type=kind, columns=(column,), missing=tuple(missing))


def positions_of(column: pa.Array, field: InputField) -> Positions:
    """The positions in a checked column. What is missing becomes 0."""
    values = field.filled(column)
    if values.type == _HELD:
        whole, fraction, is_time = values.flatten()
        return Positions(
            whole.fill_null(0).to_numpy(),
            fraction.fill_null(0).to_numpy(),
            as_mask(is_time),
        )
    if field.type.is_float:
        return _of_doubles(_as_doubles(values))
    return _of_wholes(values, is_time=field.type.is_time)


def holds_positions(field: InputField) -> bool:
    return field.type.held == _HELD or field.type.is_number or field.type.is_time
