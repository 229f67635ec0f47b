"""The type timestamp: microseconds since 1970, UTC.

A column is read in one of four ways: as Arrow's times, as counts of a `unit`, by a
`format`, or as text that needs none. `zones.py` then moves local times to UTC.
"""

import dataclasses
import datetime as dt
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask, byte_lengths, is_text, matching, with_nulls
from recordkit._base.errors import Reason
from recordkit._schema.types.base import (
    Explanations,
    FieldType,
    NumberFormat,
    ParseResult,
    Token,
    WrongTypeError,
)
from recordkit._schema.types.number_text import NUMBER
from recordkit._schema.types.numbers import (
    NANOSECONDS,
    NOT_WHOLE,
    TOO_LARGE,
    Float64,
    Int64,
    as_number_or_text,
    parse_doubles,
)
from recordkit._schema.types.strptime import (
    DAY,
    FINER_DIGITS,
    NAMED_FORMATS,
    PACKED_FORMATS,
    check_pattern,
    directives,
    formats_fitting,
    gives_zone,
    read_times,
)
from recordkit._schema.types.zones import apply_zone, apply_zone_names

# The years 1 to 9999, in microseconds. A count outside them has the wrong unit.
_EARLIEST, _END = -719_162 * DAY, 2_932_897 * DAY
_EXCEL_1970 = 25_569  # The day that Excel gives to 1 January 1970.
# Excel counts a 29 February 1900 and others do not, so they agree only from March on.
_EXCEL_MARCH_1900 = 61
# What a count is from about 1980 to 2100, in each unit.
_USUAL_COUNTS = {
    "excel": (29e3, 74e3),
    "s": (3e8, 4.2e9),
    "ms": (3e11, 4.2e12),
    "us": (3e14, 4.2e15),
    "ns": (3e17, 4.2e18),
}
_EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
NOT_A_TIME = -(2**63)  # What `default: NaT` stores, as NumPy and pandas do.
# Python would take 99 minutes in an offset.
_YEAR_FIRST = re.compile(
    r"(\d{4})([-/.])(\d\d?)\2(\d\d?)"
    r"(?:[T ](\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?)? ?(Z|UTC|[+-]\d\d(?::?[0-5]\d)?)?)?",
    re.IGNORECASE | re.ASCII,
)
_COMPACT_OR_WEEK = re.compile(
    r"\d{8}(T\d{4}(\d\d([.,]\d+)?)?(Z|[+-]\d\d([0-5]\d)?)?)?|\d{4}-W\d\d(-\d)?",
    re.ASCII,
)
_MONTH = re.compile(r"(\d{4})[-/](\d\d)", re.ASCII)
_QUARTER = re.compile(r"(\d{4})[- ]?Q([1-4])", re.ASCII)
_MONTH_NAME = (
    r"(?i)^(\d\d?[ -])?(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*[ -]+\d"
)
_TRIED_FIRST = 16  # A cast that fails on every value of a long array is slow.

_FINER = "parts of a microsecond were cut off; the type string keeps them"
_NOT_ISO = "is not a real ISO 8601 timestamp"
_OUTSIDE = Reason(
    "is outside the years 1 to 9999 in the field's `unit`", "Correct it or the unit"
)
_NOT_A_COUNT = Reason(
    "is not a whole count of the field's `unit`", "Correct it or the unit"
)
_TOO_FAR = Reason(
    "is too far from 1970 to count in microseconds", "Check the column's unit"
)
_BEFORE_EXCEL = Reason(
    "is before March 1900 as a spreadsheet's date, which programs count differently",
    "Correct it, or give the field the type float64",
)


def _from_ticks(ticks: pa.Array, nanoseconds: int) -> ParseResult:
    """Whole counts of a tick that is so many nanoseconds long."""
    counts, are_null = ticks.fill_null(0).to_numpy(), as_mask(ticks.is_null())
    if nanoseconds == 1:
        micros, rest = np.divmod(counts, 1000)
        result = ParseResult(pa.array(micros, mask=are_null))
        result.warn(rest != 0, _FINER)
        return result
    per_tick = nanoseconds // 1000
    most = (2**63 - 1) // per_tick
    too_far = (counts > most) | (counts < -most)
    result = ParseResult(pa.array(counts * per_tick, mask=are_null | too_far))
    result.refuse(too_far, _TOO_FAR)
    return result


def _read_arrow_times(values: pa.Array) -> ParseResult:
    """A column of Arrow's dates or timestamps."""
    if pa.types.is_date32(values.type):
        return _from_ticks(values.view(pa.int32()).cast(pa.int64()), 1000 * DAY)
    unit = "ms" if pa.types.is_date64(values.type) else values.type.unit
    return _from_ticks(values.view(pa.int64()), NANOSECONDS[unit])


def _set_micros(
    result: ParseResult, whole: np.ndarray, rest: np.ndarray, unit: int
) -> None:
    """Sets the values to `whole` units of so many microseconds, plus `rest`."""
    inside = (whole >= _EARLIEST // unit) & (whole < _END // unit)
    result.refuse(~inside & as_mask(result.values.is_valid()), _OUTSIDE)
    inside &= ~result.faulty() & as_mask(result.values.is_valid())
    micros = np.where(inside, whole, 0).astype(np.int64) * unit
    micros += np.where(inside, rest, 0).astype(np.int64)
    result.values = pa.array(micros, mask=~inside)


def _read_excel_days(values: pa.Array, notation: NumberFormat) -> ParseResult:
    result = Float64().read(values, dataclasses.replace(notation, unit=None))
    days = result.values.to_numpy(zero_copy_only=False)
    result.refuse(days < _EXCEL_MARCH_1900, _BEFORE_EXCEL)
    whole = np.floor(days)
    # A spreadsheet keeps time to the millisecond. What is finer is rounding error.
    millis = np.rint((days - whole) * (DAY // 1000))
    _set_micros(result, whole - _EXCEL_1970, 1000 * millis, DAY)
    return result


def _read_fractional(
    values: pa.Array, notation: NumberFormat, nanoseconds: int
) -> ParseResult:
    """Seconds or milliseconds, in which a double is exact to the microsecond."""
    result, unit = Float64().read(values, notation), nanoseconds // 1000
    counts = result.values.to_numpy(zero_copy_only=False)
    whole = np.floor(counts)
    _set_micros(result, whole, np.rint((counts - whole) * unit), unit)
    if is_text(values.type):
        kept_digits = len(str(unit)) - 1
        finer = rf"[{notation.decimal}]\d{{{kept_digits}}}0*[1-9]\d*$"
        result.warn(matching(values, finer) & as_mask(result.values.is_valid()), _FINER)
    return result


def _read_whole(
    values: pa.Array, notation: NumberFormat, nanoseconds: int
) -> ParseResult:
    """Microseconds or nanoseconds, which have more digits than a double."""
    counts = Int64().read(values, notation)
    result = _from_ticks(counts.values, nanoseconds)
    reworded = {NOT_WHOLE: _NOT_A_COUNT, TOO_LARGE: _OUTSIDE}
    result.faults += [(at, reworded.get(why, why)) for at, why in counts.faults]
    micros = result.values.fill_null(0).to_numpy()
    _set_micros(result, micros, np.zeros_like(micros), 1)
    return result


def _parsed(text: str) -> dt.datetime | None:
    """What starts with its year. A month, a week or a quarter means its first day."""
    if parts := _YEAR_FIRST.fullmatch(text):
        year, _, month, day, hour, rest, zone = parts.groups("")
        ends_the_day = hour == "24" and not rest.strip(":.,0")
        time = "00" if ends_the_day else f"{hour:0>2}{rest}"
        iso = f"{year}-{month:0>2}-{day:0>2}T{time}{zone.upper().replace('UTC', 'Z')}"
        return dt.datetime.fromisoformat(iso) + dt.timedelta(days=ends_the_day)
    if parts := _MONTH.fullmatch(text):
        return dt.datetime(int(parts[1]), int(parts[2]), 1)
    if parts := _QUARTER.fullmatch(text):
        return dt.datetime(int(parts[1]), 3 * int(parts[2]) - 2, 1)
    return dt.datetime.fromisoformat(text) if _COMPACT_OR_WEEK.fullmatch(text) else None


def _moment(text: bytes) -> dt.datetime | None:
    try:
        return _parsed(text.decode())
    except (ValueError, OverflowError):
        return None


def _micros(moment: dt.datetime) -> int:
    moment = moment.replace(tzinfo=moment.tzinfo or dt.UTC)
    return (moment - _EPOCH) // dt.timedelta(microseconds=1)


def _with_named_months(text: pa.Array, micros: pa.Array) -> pa.Array:
    """Fills in `micros` where the text names its month, as in 4 Mar 2024."""
    pending = np.flatnonzero(matching(text, _MONTH_NAME))
    if not len(pending):
        return micros
    found = micros.fill_null(0).to_numpy().copy()
    is_null = as_mask(micros.is_null()).copy()
    first = text[pending[0]].as_py().decode(errors="replace")
    for pattern in [*formats_fitting(first, NAMED_FORMATS), *NAMED_FORMATS]:
        times = read_times(text.take(pending), pattern)
        found[pending[times.are_read]] = times.micros[times.are_read]
        is_null[pending[times.are_read]] = False
        pending = pending[~times.are_read]
        if not len(pending):
            break
    return pa.array(found, mask=is_null)


def _all_iso(text: pa.Array) -> pa.Array | None:
    """The values, if Arrow reads every one: all with a zone, or all without."""
    text = with_nulls(text, byte_lengths(text) == 0).view(pa.string())
    for kind in (pa.timestamp("us"), pa.timestamp("us", "UTC")):
        try:
            text[:_TRIED_FIRST].cast(kind)
            return text.cast(kind)
        except pa.ArrowInvalid:
            continue
    return None


def _count_reason(count: float) -> Reason:
    """For a number in a field of timestamps that has no `unit` and no `format`."""
    keys: dict[str, object] = {}
    remedies = []
    for unit, (low, high) in _USUAL_COUNTS.items():
        if low < count < high:
            keys["unit"] = unit
            remedies.append(f"if it counts time, give the field `unit: {unit}`")
    digits = f"{count:.0f}"
    packed = PACKED_FORMATS.get(len(digits))
    if packed and re.match("19|20", digits) and any(formats_fitting(digits, [packed])):
        keys["format"] = packed
        remedies.append(f"if it spells a date, give the field `format: {packed!r}`")
    remedy = "; or else, ".join(remedies) or (
        "give the field a `unit` (s, ms, us, ns or excel) or a `format`, or the type "
        "int64"
    )
    if len(keys) != 1:
        keys = {"unit": None, "format": None}
    return Reason(_NOT_ISO, remedy[0].upper() + remedy[1:], keys=keys)


def _proposed_format(text: pa.Array) -> Explanations:
    """The usual format that reads the first value with a digit, and most of the others."""
    with_digits = text.filter(matching(text, r"\d"))
    first = with_digits[0].as_py().decode(errors="replace") if len(with_digits) else ""
    masks = {each: read_times(text, each).are_read for each in formats_fitting(first)}
    if not masks:
        return
    most = max(mask.sum() for mask in masks.values())
    best = [pattern for pattern, mask in masks.items() if mask.sum() == most]
    choices = [f"`format: {pattern!r}`" for pattern in best[:2]]
    if "%y" in best[0]:
        choices[-1] += " (and `century_start`, if its years are not 1969 to 2068)"
    if len(best) > 1 and "%m" in best[0]:
        finding = "is ambiguous: day or month may come first"
        remedy = f"Say which, with {'; or else '.join(choices)}"
        yield masks[best[0]], Reason(finding, remedy, keys={"format": None})
    else:
        remedy = f"Set {choices[0]} on the field"
        yield masks[best[0]], Reason(_NOT_ISO, remedy, keys={"format": best[0]})


def _time_faults(text: pa.Array) -> Explanations:
    """Why values are no timestamps."""
    are_counts = matching(text, NUMBER)
    if are_counts.any():
        counts = np.sort(parse_doubles(text.filter(are_counts)))
        yield are_counts, _count_reason(counts[len(counts) // 2])
    yield from _proposed_format(with_nulls(text, are_counts))
    remedy = "Correct it, or set the field's `format`"
    yield True, Reason(_NOT_ISO, remedy, keys={"format": None})


def _read_without_format(text: pa.Array) -> tuple[ParseResult, np.ndarray | bool]:
    """The times, and which of them have a zone."""
    if (iso := _all_iso(text)) is not None:
        return ParseResult(iso.cast(pa.int64())), iso.type.tz is not None
    encoded = text.view(pa.binary()).dictionary_encode()
    distinct = encoded.dictionary
    moments = list(map(_moment, distinct.to_pylist()))
    micros = pa.array([moment and _micros(moment) for moment in moments], pa.int64())
    micros = _with_named_months(distinct, micros)
    has_zone = np.array([bool(moment and moment.tzinfo) for moment in moments], bool)

    result, unread = ParseResult(micros), as_mask(micros.is_null())
    result.refuse_text(distinct, unread, _time_faults)
    result.warn(matching(distinct, FINER_DIGITS) & ~unread, _FINER)
    return result.take(encoded.indices), as_mask(pc.take(has_zone, encoded.indices))


def _not_in_format(pattern: str | None) -> Reason:
    return Reason(
        f"is not a real date in the field's `format`, {pattern!r}",
        "Correct the value or the format",
    )


def _read_by_format(text: pa.Array, notation: NumberFormat) -> ParseResult:
    pattern = notation.format or ""
    moments = read_times(text, pattern, notation.century_start)
    result = ParseResult(pa.array(moments.micros, mask=~moments.are_read))
    too_short = Reason(
        f"is ambiguous: it has too few digits for the field's `format`, {pattern!r}, as "
        "when a number loses its leading zero",
        "Save the column as text, in full width",
    )
    result.refuse(moments.are_ambiguous, too_short)
    unread = ~moments.are_read & ~moments.are_ambiguous
    result.refuse_text(text, unread, lambda _: [(True, _not_in_format(pattern))])
    result.warn(moments.are_cut, _FINER)
    apply_zone_names(result, moments.zone_names, text, notation)
    return result


def _read_digits(numbers: pa.Array, notation: NumberFormat) -> ParseResult:
    """Numbers such as 20240131. One gap in a pandas column makes them all floats."""
    whole = Int64().read(numbers, NumberFormat())
    result = _read_by_format(whole.values.cast(pa.string()), notation)
    result.refuse(whole.faulty(), _not_in_format(notation.format))
    return result


class Timestamp(FieldType):
    name = "timestamp"
    exported = pa.timestamp("us", "UTC")
    keys = ("format", "unit", "century_start", "ambiguous", "min", "max", "clip")
    is_time = True

    def read(self, values: pa.Array, notation: NumberFormat) -> ParseResult:
        result, has_zone = self._read_as_written(values, notation)
        apply_zone(result, has_zone, values, notation)
        return result

    def _read_as_written(
        self, values: pa.Array, notation: NumberFormat
    ) -> tuple[ParseResult, np.ndarray | bool]:
        """The times, and which of them have a zone. The others count as if in UTC."""
        kind = values.type
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return _read_arrow_times(values), getattr(kind, "tz", None) is not None
        is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
        if notation.unit and not pa.types.is_boolean(kind):
            if notation.unit == "excel":
                return _read_excel_days(values, notation), False
            read = _read_fractional if notation.unit in ("s", "ms") else _read_whole
            return read(values, notation, NANOSECONDS[notation.unit]), True
        if notation.format and is_number:
            return _read_digits(values, notation), False
        if notation.format and is_text(kind):
            return _read_by_format(values, notation), gives_zone(notation.format)
        if is_text(kind):
            return _read_without_format(values)
        if is_number:
            largest = pc.max(as_number_or_text(values, notation)).as_py()
            raise WrongTypeError(_count_reason(largest or 0).remedy)
        raise WrongTypeError

    def check_notation(self, notation: NumberFormat) -> None:
        if notation.century_start and "y" not in directives(notation.format or ""):
            raise ValueError("`century_start` needs a `format` with %y")
        if notation.format is not None:
            check_pattern(notation.format)

    def restore(self, values: pa.Array) -> pa.Array:
        return super().restore(
            with_nulls(values, as_mask(pc.equal(values, NOT_A_TIME)))
        )

    def constant(self, token: Token, notation: NumberFormat) -> pa.Scalar:
        if token in ("NaT", NOT_A_TIME):
            return pa.scalar(NOT_A_TIME, self.storage_type)
        if type(token) is int and not notation.format and not notation.unit:
            return pa.scalar(token, self.storage_type)
        return super().constant(token, notation)
