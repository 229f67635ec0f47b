"""OrderKeys: the numbers or timestamps that order a series and cut a split in time.

A column that is no field has no declared type. It may hold nanoseconds, which a double
would round, or fractions, which an integer cannot hold. So a key is a whole part
and a fraction. A timestamp's whole part counts microseconds.
"""

import itertools
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import EXACT_IN_DOUBLE, as_mask, is_text, matching
from recordkit._base.errors import DataError, Reason, UsageError
from recordkit._base.wording import quoted
from recordkit._job.options import Options
from recordkit._schema.specs import InputField
from recordkit._schema.types import TYPES
from recordkit._schema.types.base import (
    MISSING,
    FieldType,
    NumberFormat,
    ParseResult,
    Token,
    ZoneKind,
)
from recordkit._schema.types.number_text import NUMBER
from recordkit._schema.types.numbers import (
    as_number_or_text,
    bare_digits,
    parse_doubles,
    refuse_words,
)

FRACTION = 10**18  # The fraction is a count of these in one.
LARGEST_DOUBLE = 2**63 - 1024  # The largest that a whole part holds.
_STORAGE_TYPE = pa.struct(
    {"whole": pa.int64(), "fraction": pa.int64(), "is_time": pa.bool_()}
)


@dataclass(frozen=True)
class OrderKeys:
    """They sort by `whole`, then by `fraction`, which has the same sign."""

    whole: np.ndarray
    fraction: np.ndarray
    is_time: np.ndarray

    def take(self, rows: np.ndarray) -> "OrderKeys":
        return OrderKeys(self.whole[rows], self.fraction[rows], self.is_time[rows])

    def as_doubles(self) -> np.ndarray:
        return self.whole + self.fraction / FRACTION

    def at_or_after(self, other: "OrderKeys") -> np.ndarray:
        """A mask of those that are at or after `other`, which is a single one."""
        is_level = (self.whole == other.whole) & (self.fraction >= other.fraction)
        return (self.whole > other.whole) | is_level


def _of_wholes(values: pa.Array, *, is_time: bool) -> OrderKeys:
    count = len(values)
    whole = values.fill_null(0).to_numpy()
    return OrderKeys(whole, np.zeros(count, np.int64), np.full(count, is_time))


def _as_doubles(values: pa.Array) -> np.ndarray:
    if pa.types.is_float32(values.type):
        values = values.cast(pa.string())  # So that 0.1 stays 0.1.
    return values.cast(pa.float64()).to_numpy(zero_copy_only=False)


def keys_of_doubles(numbers: np.ndarray) -> OrderKeys:
    """What is missing becomes 0, and what is too large for the whole part its limit."""
    numbers = np.nan_to_num(np.clip(numbers, -LARGEST_DOUBLE, LARGEST_DOUBLE))
    whole = numbers.astype(np.int64)
    fraction = ((numbers - whole) * FRACTION).astype(np.int64)
    return OrderKeys(whole, fraction, np.zeros(len(whole), bool))


def _as_array(keys: OrderKeys, absent: np.ndarray) -> pa.Array:
    parts, fields = [keys.whole, keys.fraction, keys.is_time], list(_STORAGE_TYPE)
    return pa.StructArray.from_arrays(parts, fields=fields, mask=pa.array(absent))


def _with_no_field(reason: Reason) -> Reason:
    if not reason.keys.keys() & {"format", "unit", "ambiguous"}:
        return reason
    advice = "For that, make the column a field with `type: timestamp`"
    return replace(reason, remedy=f"{reason.remedy}. {advice}")


def _wholes_as_array(values: pa.Array, *, is_time: bool) -> pa.Array:
    return _as_array(_of_wholes(values, is_time=is_time), as_mask(values.is_null()))


def _read_times(values: pa.Array, notation: NumberFormat) -> ParseResult:
    reading = TYPES["timestamp"].read(values, notation)
    reading.faults = [(at, _with_no_field(reason)) for at, reason in reading.faults]
    reading.values = _wholes_as_array(reading.values, is_time=True)
    return reading


def _read_numbers(values: pa.Array, notation: NumberFormat) -> ParseResult:
    source = as_number_or_text(values, notation)
    reading = ParseResult(source)
    if is_text(source.type):
        if (integers := bare_digits(source)) is not None:
            return ParseResult(_wholes_as_array(integers, is_time=False))
        numbers = parse_doubles(source)
        refuse_words(reading, values, numbers, notation)
    elif pa.types.is_integer(source.type):
        numbers = source.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    else:
        numbers = _as_doubles(source)
    keys, absent = keys_of_doubles(numbers), np.isnan(numbers)
    is_large = np.abs(numbers) >= EXACT_IN_DOUBLE
    if is_large.any():
        exact = TYPES["int64"].read(values.filter(is_large), notation).values
        keys.whole[is_large] = exact.fill_null(0).to_numpy()
        absent[is_large] = as_mask(exact.is_null())
        reading.refuse(is_large & absent, Reason("has too many digits to sort by"))
    reading.values = _as_array(keys, absent)
    return reading


def _looks_like_times(values: pa.Array, notation: NumberFormat) -> bool:
    """Goes by the most of the first values, as a few may be bad."""
    if not is_text(values.type):
        return pa.types.is_timestamp(values.type) or pa.types.is_date(values.type)
    head = as_number_or_text(values[:64].drop_null(), notation)
    head = head.filter(~matching(head, MISSING))
    return 2 * int(matching(head, NUMBER).sum()) < len(head)


class _OrderKeyType(FieldType):
    """Reads a column as order keys. `is_time` is None if either kind will do."""

    name = "a number or timestamp"
    storage_type = _STORAGE_TYPE

    def __init__(self, is_time: bool | None, asked_by: str) -> None:
        self._is_time, self._asked_by = is_time, asked_by
        self.is_number = not is_time

    def _other_kind(self) -> Reason:
        if self._is_time:
            return Reason(
                f"is a number, but {self._asked_by} is a time",
                "Give that as a number, or make the column a field with `type: "
                "timestamp` and a `unit`",
            )
        return Reason(
            f"is a timestamp, but {self._asked_by} is a number", "Give that as a time"
        )

    def read(self, values: pa.Array, notation: NumberFormat) -> ParseResult:
        is_time = _looks_like_times(values, notation)
        if is_text(values.type) and self._is_time is not None:
            is_time = self._is_time
        reading = (_read_times if is_time else _read_numbers)(values, notation)
        if reading.faults and is_text(values.type):
            other = (_read_numbers if is_time else _read_times)(values, notation)
            reading = _either(reading, other)
        absent = as_mask(reading.values.is_null())
        reading.refuse(
            absent, Reason("is missing, so the row has no place in time", "Fill it in")
        )
        if self._is_time is not None:
            wrong = ~absent & (as_mask(reading.values.field(2)) != self._is_time)
            reading.refuse(wrong, self._other_kind())
        return reading


def _either(reading: ParseResult, other: ParseResult) -> ParseResult:
    """The values of `reading`, and those of `other` where it has none."""
    count, repeats = len(reading.values), reading.repeats_after
    is_other = as_mask(reading.values.is_null()) & as_mask(other.values.is_valid())
    both = pa.concat_arrays([reading.values, other.values])
    faults = [(at[~is_other[at]], reason) for at, reason in reading.faults]
    return ParseResult(
        both.take(np.arange(count) + count * is_other),
        [(at, reason) for at, reason in faults if len(at)],
        reading.warnings,
        zones=reading.zones or other.zones,
        repeats_after=other.repeats_after if repeats is None else repeats,
    )


def position_column(
    column: str, missing: Sequence[Token], *, is_time: bool | None, asked_by: str
) -> InputField:
    """How order keys are read from a column that is no field.

    `asked_by` names the option that settles `is_time`.
    """
    kind = _OrderKeyType(is_time, asked_by)
    return InputField(type=kind, columns=(column,), missing=tuple(missing))


def order_keys_of(column: pa.Array, field: InputField) -> OrderKeys:
    """The order keys in a checked column. What is missing becomes 0."""
    values = field.filled(column)
    if values.type == _STORAGE_TYPE:
        whole, fraction, is_time = values.flatten()
        return OrderKeys(
            whole.fill_null(0).to_numpy(),
            fraction.fill_null(0).to_numpy(),
            as_mask(is_time),
        )
    if field.type.is_float:
        return keys_of_doubles(_as_doubles(values))
    return _of_wholes(values, is_time=field.type.is_time)


STATE_THE_ZONE = (
    "Add the zone of the times that have none to the schema, as in "
    "`timezone: Europe/Berlin` or `timezone: UTC`."
)
# For each kind of time that a field has: the first such value and where it is, in words.
ZoneExamples = Mapping[ZoneKind, str]


def comparable_zones(earlier: ZoneExamples, later: ZoneExamples) -> ZoneExamples:
    """The examples of both. Raises DataError if only some of the times have a zone."""
    seen = {**later, **earlier}
    zoned = seen.get("offset") or seen.get("utc")
    if zoned and "none" in seen:
        raise DataError(
            f"{seen['none']} has no time zone, but {zoned} has one, so they "
            f"cannot be compared. {STATE_THE_ZONE}"
        )
    return seen


@dataclass
class ZonesSeen:
    """The kinds of times that each field has had. Adding a mix raises DataError."""

    by_field: dict[str, ZoneExamples] = field(default_factory=dict)

    def merge(self, later: "ZonesSeen") -> None:
        for name, zones in later.by_field.items():
            self.by_field[name] = comparable_zones(self.by_field.get(name, {}), zones)


NO_SPLIT_NAME = "is no valid split name for --split-by. Use letters, digits and _"
_DIGITS_OF_A_DOUBLE = 17


def cuts_are_times(texts: Iterable[str]) -> bool:
    return not all(re.match(NUMBER, text) for text in texts)


def _read_cut(text: str, field: InputField) -> ParseResult:
    """A value may be written as the column has it, or in ISO 8601."""
    for notation in (field.notation, field.notation.in_iso_8601()):
        reading = field.type.read(pa.array([text]), replace(notation, ambiguous=None))
        if not reading.faults and not reading.values.null_count:
            return reading
    kind = "a number that fits the field" if field.type.is_number else "a timestamp"
    if field.timezone and not field.type.is_number:
        kind += f" that occurs exactly once in {field.timezone}"
    raise UsageError(
        f"In --split-from, {quoted(text)} is not {kind}. Examples: test=800, "
        "test=2024-07-01."
    )


def read_cut(text: str, field: InputField) -> OrderKeys:
    return order_keys_of(_read_cut(text, field).values, field)


def time_as_text(microseconds: int) -> str:
    """In ISO 8601 and UTC, so that it means the same in every `timezone`."""
    unit: Literal["us", "s"] = "us" if microseconds % 1_000_000 else "s"
    return f"{np.datetime_as_string(np.datetime64(microseconds, 'us'), unit)}Z"


def cut_as_text(whole: int, fraction: int, is_time: bool, field: InputField) -> str:
    """The shortest text that `read_cut` reads as this key."""
    if is_time:
        return time_as_text(whole)
    if not fraction:
        return str(whole)
    for digits in range(1, _DIGITS_OF_A_DOUBLE + 1):
        text = repr(float(f"{whole + fraction / FRACTION:.{digits}g}"))
        cut = read_cut(text, field)
        if (cut.whole[0], cut.fraction[0]) == (whole, fraction):
            break
    return text


def read_cuts(options: Options, field: InputField) -> list[OrderKeys]:
    """Where each split but the first starts. `field` is that of --split-by."""
    kind = field.type
    if not (kind.is_number or kind.is_time or kind.storage_type == _STORAGE_TYPE):
        raise UsageError(
            f"--split-by cuts numbers or timestamps, and {quoted(options.split_by)} "
            "is neither. If it names the splits, leave --split and --split-from out."
        )
    cuts = [read_cut(text, field) for text in options.split_from.values()]
    if any(earlier.at_or_after(later) for earlier, later in itertools.pairwise(cuts)):
        raise UsageError(
            "The values of --split-from must rise. Give the earliest split first."
        )
    return cuts


def check_zones_of_cuts(
    options: Options, field: InputField, rows: ZoneExamples
) -> None:
    """Refuses to compare a time that has no zone with one that is not in UTC."""
    for text in options.split_from.values():
        cut = dict.fromkeys(
            _read_cut(text, field).zones, f"{quoted(text)} in --split-from"
        )
        for without, zoned in ((cut, rows), (rows, cut)):
            if "none" in without and "offset" in zoned:
                raise DataError(
                    f"{without['none']} has no time zone, but {zoned['offset']} has "
                    f"one, so the cut could be hours off. {STATE_THE_ZONE}"
                )


def splits_from(options: Options, column: pa.Array, field: InputField) -> np.ndarray:
    """Each row's index in `options.split_names`. A cut's value is in the later split."""
    keys = order_keys_of(column, field)
    return np.sum([keys.at_or_after(cut) for cut in read_cuts(options, field)], axis=0)
