"""The type timestamp: microseconds since 1970, UTC."""

import datetime as dt
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask, byte_lengths, is_text, matching, with_nulls
from recordkit._schema.types.base import FieldType
from recordkit._schema.types.integer import Int64
from recordkit._schema.types.numbers import as_number_or_text
from recordkit._schema.types.reading import (
    MISSING,
    Notation,
    Reading,
    Token,
    WrongTypeError,
)
from recordkit._schema.types.strptime import (
    FINER_DIGITS,
    check_pattern,
    gives_zone,
    read_times,
    with_twelve_hours,
)
from recordkit._schema.types.time_advice import (
    NAMED_DATES,
    TIMES,
    count_remedy,
    formats_fitting,
    time_faults,
)
from recordkit._schema.types.time_counts import FINER, read_arrow_times, read_counts
from recordkit._schema.types.zones import apply_zone

EPOCH = dt.datetime(1970, 1, 1, tzinfo=dt.UTC)
NOT_A_TIME = -(2**63)  # What `default: NaT` stores, as NumPy and pandas do.
# Python would take 99 minutes in an offset.
_YEAR_FIRST = re.compile(
    r"(\d{4})([-/.])(\d\d?)\2(\d\d?)"
    r"(?:[T ](\d\d?)(:\d\d(?::\d\d(?:[.,]\d+)?)?)? ?(Z|UTC|[+-]\d\d(?::?[0-5]\d)?)?)?",
    re.IGNORECASE | re.ASCII,
)
_COMPACT = re.compile(
    r"\d{8}(T\d{4}(\d\d([.,]\d+)?)?(Z|[+-]\d\d([0-5]\d)?)?)?", re.ASCII
)
_MONTH_NAME = re.compile(
    r"(?i)(\d\d?[ -])?(jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*[ -]\d"
)
_NAMED_FORMATS = [date + time for date in NAMED_DATES for time in TIMES]
_TRIED_FIRST = 16  # A cast that fails on every value of a long array is slow.


def _as_iso(text: str) -> str | None:
    """Respells what is clear without a format: the year first, or the month named."""
    if parts := _YEAR_FIRST.fullmatch(text):
        year, _, month, day, hour, rest, zone = parts.groups("")
        zone = zone.upper().replace("UTC", "Z")
        return f"{year}-{month:0>2}-{day:0>2}T{hour:0>2}{rest}{zone}"
    if _MONTH_NAME.match(text):
        for pattern in formats_fitting(text, _NAMED_FORMATS):
            return dt.datetime.strptime(text, pattern).isoformat()
    return text if _COMPACT.fullmatch(text) else None


def _moment(text: bytes) -> dt.datetime | None:
    try:
        return dt.datetime.fromisoformat(_as_iso(text.decode()) or "")
    except ValueError:
        return None


def _micros(moment: dt.datetime) -> int:
    moment = moment.replace(tzinfo=moment.tzinfo or dt.UTC)
    return (moment - EPOCH) // dt.timedelta(microseconds=1)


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


def _read_without_format(text: pa.Array) -> tuple[Reading, np.ndarray | bool]:
    """The times, and which of them have a zone."""
    if (iso := _all_iso(text)) is not None:
        return Reading(iso.cast(pa.int64())), iso.type.tz is not None
    encoded = text.view(pa.binary()).dictionary_encode()
    distinct = encoded.dictionary
    moments = list(map(_moment, distinct.to_pylist()))
    micros = pa.array([moment and _micros(moment) for moment in moments], pa.int64())
    has_zone = np.array([bool(moment and moment.tzinfo) for moment in moments], bool)
    reading = Reading(micros.take(encoded.indices))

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


def _read_by_format(text: pa.Array, pattern: str) -> Reading:
    moments = read_times(text, pattern)
    reading = Reading(pa.array(moments.micros, mask=~moments.are_read))
    reading.refuse(
        moments.are_ambiguous,
        f"is ambiguous: it has too few digits for the field's `format`, {pattern!r}, as "
        "when a number loses its leading zero. Save the column as text, in full width",
    )
    unread = _unread(text, reading.values)
    reading.refuse(unread & ~moments.are_ambiguous, _misfit(pattern))
    reading.warn(moments.are_cut, FINER)
    return reading


def _read_digits(numbers: pa.Array, pattern: str) -> Reading:
    """Numbers such as 20240131. One gap in a pandas column makes them all floats."""
    whole = Int64().read(numbers, Notation())
    reading = _read_by_format(whole.values.cast(pa.string()), pattern)
    reading.refuse(whole.faulty(), _misfit(pattern))
    return reading


class Timestamp(FieldType):
    name = "timestamp"
    held = pa.int64()
    storage = "varints"
    tensor = "int64"
    exported = pa.timestamp("us", "UTC")
    keys = ("format", "unit", "ambiguous", "min", "max", "clip")
    is_time = True

    def read(self, values: pa.Array, notation: Notation) -> Reading:
        reading, has_zone = self._read_as_written(values, notation)
        apply_zone(reading, has_zone, values, notation)
        return reading

    def _read_as_written(
        self, values: pa.Array, notation: Notation
    ) -> tuple[Reading, np.ndarray | bool]:
        """The times, and which of them have a zone. The others count as if in UTC."""
        kind = values.type
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return read_arrow_times(values), getattr(kind, "tz", None) is not None
        is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
        if notation.unit and not pa.types.is_boolean(kind):
            return read_counts(values, notation), notation.unit != "excel"
        if notation.format and is_number:
            return _read_digits(values, notation.format), False
        if notation.format and is_text(kind):
            return _read_by_format(values, notation.format), gives_zone(notation.format)
        if is_text(kind):
            return _read_without_format(values)
        if is_number:
            largest = pc.max(as_number_or_text(values, notation)).as_py()
            raise WrongTypeError(count_remedy(largest or 0))
        raise WrongTypeError

    def check_notation(self, notation: Notation) -> None:
        if notation.format is None:
            return
        if notation.unit is not None:
            raise ValueError("a timestamp has a `format` or a `unit`, not both")
        check_pattern(notation.format)

    def misreading(self, notation: Notation) -> str | None:
        if twelve_hours := with_twelve_hours(notation.format or ""):
            return (
                "%H counts 24 hours and ignores %p, so 02:05 PM would be read as "
                f"morning. Use %I, as in `format: {twelve_hours!r}`"
            )
        return None

    def constant(self, token: Token, notation: Notation) -> pa.Scalar:
        """A constant is written as the field's input is, or else in ISO 8601."""
        if token in ("NaT", NOT_A_TIME):
            return pa.scalar(NOT_A_TIME, self.held)
        if type(token) is int and not notation.format and not notation.unit:
            return pa.scalar(token, self.held)
        try:
            return super().constant(token, notation)
        except ValueError:
            return super().constant(token, notation.in_iso_8601())
