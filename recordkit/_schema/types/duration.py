"""The type duration, in microseconds; and the spans of time that a schema's keys give."""

import dataclasses
import re
from dataclasses import dataclass
from decimal import Decimal
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask, is_text, matching
from recordkit._base.errors import Reason
from recordkit._base.wording import quoted
from recordkit._schema.types.base import (
    Explanations,
    FieldType,
    NumberFormat,
    ParseResult,
    Token,
    WrongTypeError,
)
from recordkit._schema.types.number_text import NUMBER
from recordkit._schema.types.numbers import NANOSECONDS, Float64

MICROSECONDS = {
    "d": 86_400_000_000,
    "h": 3_600_000_000,
    "min": 60_000_000,
    "s": 1_000_000,
    "ms": 1_000,
    "us": 1,
}
# Of months, the longest.
_SPAN_UNITS = {"mo": 31 * MICROSECONDS["d"], "w": 7 * MICROSECONDS["d"], **MICROSECONDS}
_SPAN = re.compile(
    rf"(\d{{1,18}}(?:\.\d{{1,18}})?) ?({'|'.join(_SPAN_UNITS)})", re.ASCII
)
_UNIT_OF = {"%d": "d", "%H": "h", "%M": "min", "%S": "s"}  # Largest first.
# As a clock shows it, and as pandas and Python print it.
_USUAL = (
    r"^\s*(?:(?P<d>-?\d+) days?,? \+?|(?P<sign>[+-]?))"
    r"(?P<h>\d+):(?P<min>[0-5]\d):(?P<s>[0-5]\d(?:[.,]\d+)?)\s*$"
)
_LONGEST = 2**53  # Microseconds that a double counts exactly: 285 years.
_NEEDS_UNIT = "Give the field the `unit` that it counts: s, ms, us or ns"


@dataclass(frozen=True)
class Span:
    """The value of `gap`, `every` or `within`. A span of time counts microseconds."""

    size: int | float
    unit: str | None  # As written. None is a plain number.

    @classmethod
    def of(cls, written: int | float | str | None, key: str) -> Self | None:
        """Raises ValueError unless it is valid for `key`."""
        if written is None or (key, written) == ("gap", "none"):
            return None
        size, unit = written, None
        if isinstance(written, str) and (parts := _SPAN.fullmatch(written)):
            size, unit = int(Decimal(parts[1]) * _SPAN_UNITS[parts[2]]), parts[2]
        is_zero_allowed = key == "within" and size == 0
        if isinstance(size, str) or not (0 < size < 2**63 or is_zero_allowed):
            more = {"gap": ", or none", "every": ", 1w or 1mo"}.get(key, "")
            raise ValueError(
                f"`{key}` is a number above 0, a time such as 500ms, 1s, 5min, 1h or 1d"
                f"{more}; found {quoted(written)}"
            )
        if unit == "mo" and (key != "every" or size % _SPAN_UNITS["mo"]):
            raise ValueError(f"months differ in length, so give `{key}` in days")
        return cls(size, unit)

    @property
    def is_time(self) -> bool:
        return self.unit is not None

    @property
    def is_in_days(self) -> bool:
        """Days follow the calendar, so one may have 25 hours."""
        return self.unit in ("d", "w", "mo") and self.size % MICROSECONDS["d"] == 0

    @property
    def months(self) -> int:
        return int(self.size // _SPAN_UNITS["mo"]) if self.unit == "mo" else 0


def duration_as_text(microseconds: int) -> str:
    """Such as 49:02:03.500000, which needs no `format`."""
    seconds, fraction = divmod(abs(microseconds), MICROSECONDS["s"])
    text = f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    return "-" * (microseconds < 0) + text + (f".{fraction:06}" if fraction else "")


def _pattern_of(format: str) -> str:
    """A regular expression with a group for each unit. The largest has no upper limit."""
    parts = re.split("(%.)", format.replace("%S.%f", "%S"))
    found = parts[1::2]
    if not found or len(set(found)) < len(found) or not _UNIT_OF.keys() >= set(found):
        raise ValueError(
            "the `format` of a duration has %d, %H, %M or %S, each at most once, as in "
            "'%H:%M'"
        )
    largest = next(directive for directive in _UNIT_OF if directive in found)
    pattern = r"^\s*(?P<sign>[+-]?)"
    for part in parts:
        if part not in _UNIT_OF:
            pattern += re.escape(part)
            continue
        digits = r"[01]?\d|2[0-3]" if part == "%H" else r"[0-5]?\d"
        digits = r"\d+" if part == largest else digits
        fraction = r"(?:[.,]\d+)?" if part == "%S" else ""
        pattern += f"(?P<{_UNIT_OF[part]}>(?:{digits}){fraction})"
    return pattern + r"\s*$"


def _from_doubles(micros: np.ndarray) -> ParseResult:
    fits = np.abs(micros) < _LONGEST
    whole = np.rint(np.where(fits, micros, 0)).astype(np.int64)
    result = ParseResult(pa.array(whole, mask=~fits))
    result.refuse(~fits & ~np.isnan(micros), Reason("is longer than 285 years"))
    return result


def _faults(text: pa.Array, format: str | None) -> Explanations:
    if format is None:
        two_parts = Reason(
            "is ambiguous: it may be hours and minutes, or minutes and seconds",
            "Say which, with `format: '%H:%M'`; or else `format: '%M:%S'`",
        )
        yield matching(text, r"^\s*[+-]?\d+:\d\d([.,]\d+)?\s*$"), two_parts
        yield matching(text, NUMBER), Reason("is a bare number", _NEEDS_UNIT)
    like = f"in the `format` {format!r}" if format else "such as 1:02:03.5"
    yield True, Reason(f"is no duration {like}", "Correct it, or the field's `format`")


def _read_text(text: pa.Array, format: str | None) -> ParseResult:
    parts = pc.extract_regex(text, _pattern_of(format) if format else _USUAL)
    is_read = as_mask(parts.is_valid())
    micros = np.where(is_read, 0.0, np.nan)
    for unit in {group.name for group in parts.type} - {"sign"}:
        digits = pc.replace_substring(parts.field(unit).cast(pa.string()), ",", ".")
        counts = pc.utf8_lpad(digits, 1, "0").cast(pa.float64())
        micros += counts.fill_null(0).to_numpy() * MICROSECONDS[unit]
    micros[matching(parts.field("sign"), "-")] *= -1

    result = _from_doubles(micros)
    result.refuse_text(text, ~is_read, lambda unread: _faults(unread, format))
    return result


class Duration(FieldType):
    name = "duration"
    exported = pa.duration("us")
    keys = ("format", "unit", "min", "max", "clip")
    is_duration = True

    def read(self, values: pa.Array, notation: NumberFormat) -> ParseResult:
        kind = values.type
        if pa.types.is_duration(kind) or pa.types.is_time(kind):
            ticks = values.view(pa.int32() if kind.bit_width == 32 else pa.int64())
            counts = ticks.to_numpy(zero_copy_only=False)
            return _from_doubles(counts * (NANOSECONDS[kind.unit] / 1000))
        if notation.unit:
            numbers = Float64().read(values, dataclasses.replace(notation, unit=None))
            counts = numbers.values.to_numpy(zero_copy_only=False)
            result = _from_doubles(counts * (NANOSECONDS[notation.unit] / 1000))
            result.faults += numbers.faults
            return result
        if is_text(kind):
            return _read_text(values.view(pa.binary()), notation.format)
        raise WrongTypeError(_NEEDS_UNIT)

    def check_notation(self, notation: NumberFormat) -> None:
        if notation.unit == "excel":
            raise ValueError("`unit: excel` needs the type timestamp")
        if notation.format is not None:
            _pattern_of(notation.format)

    def constant(self, token: Token, notation: NumberFormat) -> pa.Scalar:
        if type(token) is int and not notation.unit:  # It counts microseconds.
            return pa.scalar(token, self.storage_type)
        return super().constant(token, notation)
