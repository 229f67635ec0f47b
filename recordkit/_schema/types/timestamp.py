"""The type timestamp: microseconds since 1970, UTC."""

import dataclasses
import datetime as dt
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask, byte_lengths, is_text, matching, with_nulls
from recordkit._schema.types.base import (
    MISSING,
    FieldType,
    NumberFormat,
    ParseResult,
    Token,
    WrongTypeError,
)
from recordkit._schema.types.floats import Float64
from recordkit._schema.types.numbers import (
    NANOSECONDS,
    NOT_WHOLE,
    TOO_LARGE,
    Int64,
    as_number_or_text,
)
from recordkit._schema.types.strptime import (
    DAY,
    FINER_DIGITS,
    check_pattern,
    directives,
    gives_zone,
    read_times,
    with_twelve_hours,
)
from recordkit._schema.types.time_advice import (
    NAMED_FORMATS,
    count_remedy,
    formats_fitting,
    time_faults,
)
from recordkit._schema.types.zones import apply_zone, apply_zone_names

FINER = "parts of a microsecond were cut off; the type string keeps them"
# The years 1 to 9999, in microseconds. A count outside them has the wrong unit.
_EARLIEST, _END = -719_162 * DAY, 2_932_897 * DAY
_OUTSIDE = (
    "is outside the years 1 to 9999 in the field's `unit`. Correct it or the unit"
)
_EXCEL_1970 = 25_569  # The day that Excel gives to 1 January 1970.
# Excel counts a 29 February 1900 and others do not, so they agree only from March on.
_EXCEL_MARCH_1900 = 61


def _from_ticks(ticks: pa.Array, nanoseconds: int) -> ParseResult:
    """Whole counts of a tick that is so many nanoseconds long."""
    counts, are_null = ticks.fill_null(0).to_numpy(), as_mask(ticks.is_null())
    if nanoseconds == 1:
        micros, rest = np.divmod(counts, 1000)
        reading = ParseResult(pa.array(micros, mask=are_null))
        reading.warn(rest != 0, FINER)
        return reading
    per_tick = nanoseconds // 1000
    most = (2**63 - 1) // per_tick
    too_far = (counts > most) | (counts < -most)
    reading = ParseResult(pa.array(counts * per_tick, mask=are_null | too_far))
    reading.refuse(
        too_far,
        "is too far from 1970 to count in microseconds. Check the column's unit",
    )
    return reading


def read_arrow_times(values: pa.Array) -> ParseResult:
    """A column of Arrow's dates or timestamps."""
    if pa.types.is_date32(values.type):
        return _from_ticks(values.view(pa.int32()).cast(pa.int64()), 1000 * DAY)
    unit = "ms" if pa.types.is_date64(values.type) else values.type.unit
    return _from_ticks(values.view(pa.int64()), NANOSECONDS[unit])


def _with_micros(
    reading: ParseResult, whole: np.ndarray, rest: np.ndarray, unit: int
) -> None:
    """Sets the values to `whole` units of so many microseconds, plus `rest`."""
    inside = (whole >= _EARLIEST // unit) & (whole < _END // unit)
    reading.refuse(~inside & as_mask(reading.values.is_valid()), _OUTSIDE)
    inside &= ~reading.faulty() & as_mask(reading.values.is_valid())
    micros = np.where(inside, whole, 0).astype(np.int64) * unit
    micros += np.where(inside, rest, 0).astype(np.int64)
    reading.values = pa.array(micros, mask=~inside)


def _read_excel_days(values: pa.Array, marks: NumberFormat) -> ParseResult:
    reading = Float64().read(values, marks)
    days = reading.values.to_numpy(zero_copy_only=False)
    reading.refuse(
        days < _EXCEL_MARCH_1900,
        "is before March 1900 as a spreadsheet's date, which programs count "
        "differently. Correct it, or give the field the type float64",
    )
    whole = np.floor(days)
    # A spreadsheet keeps time to the millisecond. What is finer is rounding error.
    millis = np.rint((days - whole) * (DAY // 1000))
    _with_micros(reading, whole - _EXCEL_1970, 1000 * millis, DAY)
    return reading


def _read_fractional(values: pa.Array, marks: NumberFormat, unit: int) -> ParseResult:
    """Seconds or milliseconds, in which a double is exact to the microsecond."""
    reading = Float64().read(values, marks)
    counts = reading.values.to_numpy(zero_copy_only=False)
    whole = np.floor(counts)
    _with_micros(reading, whole, np.rint((counts - whole) * unit), unit)
    if is_text(values.type):
        kept_digits = len(str(unit)) - 1
        finer = rf"[{marks.decimal}]\d{{{kept_digits}}}0*[1-9]\d*$"
        reading.warn(
            matching(values, finer) & as_mask(reading.values.is_valid()), FINER
        )
    return reading


def _read_whole(values: pa.Array, marks: NumberFormat, nanoseconds: int) -> ParseResult:
    """Microseconds or nanoseconds, which have more digits than a double."""
    counts = Int64().read(values, marks)
    reading = _from_ticks(counts.values, nanoseconds)
    own_reasons = {
        NOT_WHOLE: "is not a whole count of the field's `unit`. Correct it or the unit",
        TOO_LARGE: _OUTSIDE,
    }
    reading.faults += [(at, own_reasons.get(why, why)) for at, why in counts.faults]
    micros = reading.values.fill_null(0).to_numpy()
    _with_micros(reading, micros, np.zeros_like(micros), 1)
    return reading


def read_counts(values: pa.Array, notation: NumberFormat) -> ParseResult:
    """Numbers that count the notation's unit, since 1970 or as a spreadsheet does."""
    if notation.unit == "excel":
        return _read_excel_days(values, dataclasses.replace(notation, unit=None))
    assert notation.unit is not None
    nanoseconds = NANOSECONDS[notation.unit]
    if nanoseconds > 1000:
        return _read_fractional(values, notation, nanoseconds // 1000)
    return _read_whole(values, notation, nanoseconds)


EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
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
    return (moment - EPOCH) // dt.timedelta(microseconds=1)


def _with_named_months(text: pa.Array, micros: pa.Array) -> pa.Array:
    """Fills in `micros` where the text names its month, as in 4 Mar 2024."""
    waiting = np.flatnonzero(matching(text, _MONTH_NAME))
    if not len(waiting):
        return micros
    found, is_null = (
        micros.fill_null(0).to_numpy().copy(),
        as_mask(micros.is_null()).copy(),
    )
    first = text[waiting[0]].as_py().decode(errors="replace")
    for pattern in [*formats_fitting(first, NAMED_FORMATS), *NAMED_FORMATS]:
        times = read_times(text.take(waiting), pattern)
        found[waiting[times.are_read]] = times.micros[times.are_read]
        is_null[waiting[times.are_read]] = False
        waiting = waiting[~times.are_read]
        if not len(waiting):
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


def _unread(text: pa.Array, micros: pa.Array) -> np.ndarray:
    """A mask of the text that gave no timestamp, unless it means no value."""
    unread = as_mask(micros.is_null()) & as_mask(text.is_valid())
    unread[np.flatnonzero(unread)] = ~matching(text.filter(unread), MISSING)
    return unread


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
    reading = ParseResult(micros.take(encoded.indices))

    def wherever(mask: np.ndarray) -> np.ndarray:
        return as_mask(pa.array(mask).take(encoded.indices))

    unread = _unread(distinct, micros)
    if unread.any():
        for among_unread, reason in time_faults(distinct.filter(unread)):
            mask = unread.copy()
            mask[unread] = among_unread
            reading.refuse(wherever(mask), reason)
    reading.warn(wherever(matching(distinct, FINER_DIGITS) & ~unread), FINER)
    return reading, wherever(has_zone)


def _misfit(pattern: str) -> str:
    return (
        f"is not a real date in the field's `format`, {pattern!r}. Correct the value or "
        "the format"
    )


def _read_by_format(text: pa.Array, notation: NumberFormat) -> ParseResult:
    pattern = notation.format or ""
    moments = read_times(text, pattern, notation.century_start)
    reading = ParseResult(pa.array(moments.micros, mask=~moments.are_read))
    reading.refuse(
        moments.are_ambiguous,
        f"is ambiguous: it has too few digits for the field's `format`, {pattern!r}, as "
        "when a number loses its leading zero. Save the column as text, in full width",
    )
    unread = _unread(text, reading.values)
    reading.refuse(unread & ~moments.are_ambiguous, _misfit(pattern))
    reading.warn(moments.are_cut, FINER)
    apply_zone_names(reading, moments.zone_names, text, notation)
    return reading


def _read_digits(numbers: pa.Array, notation: NumberFormat) -> ParseResult:
    """Numbers such as 20240131. One gap in a pandas column makes them all floats."""
    whole = Int64().read(numbers, NumberFormat())
    reading = _read_by_format(whole.values.cast(pa.string()), notation)
    reading.refuse(whole.faulty(), _misfit(notation.format or ""))
    return reading


class Timestamp(FieldType):
    name = "timestamp"
    storage_type = pa.int64()
    storage = "varints"
    tensor = "int64"
    exported = pa.timestamp("us", "UTC")
    keys = ("format", "unit", "century_start", "ambiguous", "min", "max", "clip")
    is_time = True

    def read(self, values: pa.Array, notation: NumberFormat) -> ParseResult:
        reading, has_zone = self._read_as_written(values, notation)
        apply_zone(reading, has_zone, values, notation)
        return reading

    def _read_as_written(
        self, values: pa.Array, notation: NumberFormat
    ) -> tuple[ParseResult, np.ndarray | bool]:
        """The times, and which of them have a zone. The others count as if in UTC."""
        kind = values.type
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return read_arrow_times(values), getattr(kind, "tz", None) is not None
        is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
        if notation.unit and not pa.types.is_boolean(kind):
            return read_counts(values, notation), notation.unit != "excel"
        if notation.format and is_number:
            return _read_digits(values, notation), False
        if notation.format and is_text(kind):
            return _read_by_format(values, notation), gives_zone(notation.format)
        if is_text(kind):
            return _read_without_format(values)
        if is_number:
            largest = pc.max(as_number_or_text(values, notation)).as_py()
            raise WrongTypeError(count_remedy(largest or 0))
        raise WrongTypeError

    def check_notation(self, notation: NumberFormat) -> None:
        if notation.century_start and "y" not in directives(notation.format or ""):
            raise ValueError("`century_start` needs a `format` with %y")
        if notation.format is None:
            return
        if notation.unit is not None:
            raise ValueError("a timestamp has a `format` or a `unit`, not both")
        check_pattern(notation.format)

    def misreading(self, notation: NumberFormat) -> str | None:
        if twelve_hours := with_twelve_hours(notation.format or ""):
            return (
                "%H counts 24 hours and ignores %p, so 02:05 PM would be read as "
                f"morning. Use %I, as in `format: {twelve_hours!r}`"
            )
        return None

    def restore(self, values: pa.Array) -> pa.Array:
        return super().restore(
            with_nulls(values, as_mask(pc.equal(values, NOT_A_TIME)))
        )

    def constant(self, token: Token, notation: NumberFormat) -> pa.Scalar:
        """A constant is written as the field's input is, or else in ISO 8601."""
        if token in ("NaT", NOT_A_TIME):
            return pa.scalar(NOT_A_TIME, self.storage_type)
        if type(token) is int and not notation.format and not notation.unit:
            return pa.scalar(token, self.storage_type)
        try:
            return super().constant(token, notation)
        except ValueError:
            return super().constant(token, notation.in_iso_8601())
