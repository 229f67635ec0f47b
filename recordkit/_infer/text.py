"""Finds what a column of text stands for: numbers, truth values, dates, or just text.

The marks in numbers are keys of `csv`, so they are chosen first, for all columns at once.
"""

import datetime as dt
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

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
from recordkit._base.errors import DataError, Reason
from recordkit._base.wording import counted, quoted
from recordkit._infer.values import Column, RawColumn, guess_numbers
from recordkit._schema.types import TYPES
from recordkit._schema.types.base import MISSING
from recordkit._schema.types.number_text import (
    SPREADSHEET_ERRORS,
    NumberKeys,
    number_keys,
)
from recordkit._schema.types.strptime import PACKED_FORMATS, directives, formats_fitting
from recordkit._schema.types.text import NOT_UTF8, invalid_utf8
from recordkit._sources.csv.cutting import any_of

_NEEDS_NO_FORMAT = re.compile(r"\d{4}([-/.]\d|-W\d|[- ]?Q\d)")
_YEARS_AHEAD = 10  # A two-digit year that would lie further ahead is in the past.
# Ways to say "no value" that a schema has to list under `missing`.
_TOKENS = "|".join(
    [
        r"\?+|-+|\.|none|nil|missing|<NA>|NaT|\\N|[+-]?inf(inity)?",
        *map(re.escape, SPREADSHEET_ERRORS),
    ]
)
_TOKEN = f"(?i)^({_TOKENS})$"
_GAP = f"{MISSING}|^({_TOKENS})$"
_CODE = r"^[+-]?0\d+$|^\+\d{7,}$"  # Such as a postcode or a telephone number.
_TRUE_OR_FALSE = "(?i)^(true|false)$"
_TOTAL = r"(?i)^(grand |sub-?)?totals?:?$"
_LETTER = r"[A-Za-z:]"
_ONE_GROUP_OR_FRACTION = r"^[+-]?\d{1,3}([.,]\d{3})?$"
_FIRST_LOOK, _FEW_VALUES = 1000, 100
_SET_ENCODING = "Set `csv.encoding` to the file's encoding (such as cp1252 or latin-1)"
_LONGEST_NUMBER = 400  # The largest float64, written out with thousands separators.


def _century_start(moments: pa.Array) -> int:
    """The start under which two-digit years lie close together, and not far ahead."""
    years = (
        moments.drop_null().to_numpy().view("datetime64[us]").astype("datetime64[Y]")
    )
    digits = np.unique((years.view(np.int64) + 1970) % 100)
    gaps = np.diff(digits, append=digits[0] + 100)
    latest = dt.date.today().year + _YEARS_AHEAD
    last_year = latest - (latest - digits[gaps.argmax()]) % 100
    # Half of the unused years lie after the last one.
    return int(last_year + gaps.max() // 2 - 99)


def dates_in_format(values: RawColumn, pattern: str | None) -> Column | None:
    """The values as timestamps, if the pattern reads them all. None is no `format`."""
    read = values.with_notation(format=pattern).read("timestamp")
    if read is None or (read.was_changed and pattern is None):
        return None
    column = Column.of("timestamp", read.array)
    if pattern:
        column.keys["format"] = pattern
    if "y" in directives(pattern or ""):
        start = column.keys["century_start"] = _century_start(read.array)
        again = values.with_notation(format=pattern, century_start=start).read(
            "timestamp"
        )
        if again is None:  # 29 February 2000 has no twin in 1900.
            return None
        column.values = again.array
        column.doubts.append(
            f"its years have two digits (%y), and are taken as {start} to "
            f"{start + 99}. If that is wrong, change `century_start`"
        )
    if "none" in read.zones and len(read.zones) > 1:
        column.doubts.append(
            "only some of its times have a zone, so `convert` needs that of the "
            "others, as in `timezone: Europe/Berlin`"
        )
    return column


def likely_formats(text: str) -> list[str | None]:
    """The formats to try for a column that has this value. None is no `format`."""
    return [*([None] if _NEEDS_NO_FORMAT.match(text) else []), *formats_fitting(text)]


def guess_dates(known: RawColumn) -> Column | None:
    """For text. Dates whose day and month cannot be told apart stay text."""
    if not all(map(is_text, known.types)):
        return None
    first = next(t.drop_null()[0] for t in known.texts if t.null_count < len(t))
    fitting = []
    for pattern in likely_formats(first.as_py().decode(errors="replace")):
        if column := dates_in_format(known, pattern):
            if pattern is None:
                return column
            fitting.append(column)
    if all(column.values.equals(fitting[0].values) for column in fitting):
        return next(iter(fitting), None)
    choices = " or ".join(repr(column.keys["format"]) for column in fitting[:2])
    doubt = f"ambiguous dates, kept as text: for a timestamp set `format` to {choices}"
    return Column({"type": "string"}, doubts=[doubt])


def guess_packed_dates(numbers: Column) -> Column | None:
    """For whole numbers that all spell dates of 1900 to 2099, as 20240131 does."""
    known = numbers.values.drop_null().to_numpy()
    if not len(known) or numbers.keys.keys() & {"strip", "unit"}:
        return None
    low, high = str(known.min()), str(known.max())
    if len(low) != len(high) or len(low) not in PACKED_FORMATS:
        return None
    if not "19" <= low[:2] <= high[:2] <= "20":
        return None
    column = dates_in_format(RawColumn.of(numbers.values), PACKED_FORMATS[len(low)])
    if column:
        column.keys = numbers.keys | column.keys
        column.notes.append("its digits spell dates")
    return column


def as_text(values: RawColumn, *notes: str) -> Column:
    """The column as strings. Raises DataError if one is not UTF-8."""
    read = values.read("string")
    if read is None:
        bad = next(
            t.filter(mask) for t in values.texts if (mask := invalid_utf8(t)).any()
        )
        finding = f"{quoted(bad[0].as_py())} {NOT_UTF8.finding}"
        raise DataError(Reason(finding, _SET_ENCODING, keys={"csv.encoding": None}))
    return Column.of("string", read.array, *notes)


def _keys_for_numbers(values: RawColumn) -> NumberKeys | None:
    """The number format and signs under which text is all numbers or gaps, if that is clear."""
    if not all(map(is_text, values.types)):
        return None
    if any(byte_lengths(t).max(initial=0) > _LONGEST_NUMBER for t in values.texts):
        return None
    known = values.without(_GAP)
    if known.are_all_null:
        return None
    return number_keys(pa.concat_arrays(known.texts), values.chunks[0].notation)


def _signed_numbers(known: RawColumn, whole_first: bool) -> Column | None:
    """Numbers with signs such as $ or %. Their number format is set for the whole file."""
    keys = _keys_for_numbers(known)
    if not keys or not keys.strip:
        return None
    column = guess_numbers(
        known.with_notation(strip=keys.strip), whole_first=whole_first
    )
    if column:
        column.keys["strip"] = list(keys.strip)
        if len(keys.strip) > 1:
            column.doubts.append(
                "its numbers have different signs, which `strip` drops"
            )
    return column


def _truth_values(known: RawColumn) -> Column | None:
    read = known.read("bool")
    if not read or not known.any_match(_TRUE_OR_FALSE):
        return None
    # With holes they become the classes true and false, which have no other spellings.
    if read.array.null_count and not known.without(_TRUE_OR_FALSE).are_all_null:
        return None
    return Column.of("bool", read.array)


def _stray_values(known: RawColumn) -> list[str]:
    """Says why a column that is mostly numbers is text."""
    count, example = 0, b""
    for array, notation in known.chunks:
        faulty = TYPES["float64"].read(array, notation).faulty()
        if faulty.any():
            count += int(faulty.sum())
            example = example or array.view(pa.binary())[int(faulty.argmax())].as_py()
    filled = sum(len(array) - array.null_count for array, _ in known.chunks)
    if not 0 < count <= filled / 2:
        return []
    return [
        f"kept as text because of {counted(count, 'value')} like {quoted(example, 30)}"
    ]


def _words(values: RawColumn, doubts: list[str]) -> Column:
    column = as_text(values)
    column.doubts += doubts
    unknown = as_mask(pc.equal(column.values, b"?"))
    if unknown.any():
        column.keys["missing"] = ["?"]
        column.values = with_nulls(column.values, unknown)
        column.missing = column.values.null_count
    ends_like_total = pc.or_(
        *(pc.ends_with(column.values, end) for end in ("otal", "OTAL"))
    )
    totals = int(matching(column.values.filter(ends_like_total), _TOTAL).sum())
    if totals > 1:
        column.doubts.append(f"{totals:,} rows say Total, and are taken as data")
    return column


def _guess(values: RawColumn, whole_first: bool) -> Column:
    if values.any_match(_CODE):
        return as_text(values, "kept as text, for its leading zeros or signs")
    column = guess_numbers(values, whole_first=whole_first)
    if column and column.missing < len(values):
        return column
    known = values.without(_GAP)
    if known.are_all_null:
        return _words(values, [])
    column = (
        guess_numbers(known, whole_first=whole_first)
        or _truth_values(known)
        or guess_dates(known)
        or _signed_numbers(known, whole_first)
    )
    if column is None or column.is_words:
        return _words(values, column.doubts if column else _stray_values(known))
    if tokens := values.distinct_matches(_TOKEN):
        column.keys["missing"] = tokens
    return column


def guess_from_text(values: RawColumn, *, whole_first: bool) -> Column:
    """A field for text that may stand for another type."""
    if len(values) > 2 * _FIRST_LOOK:
        # Words among some of the values settle it for all.
        some = values.some(_FIRST_LOOK)
        first = _guess(some, whole_first)
        are_words = first.is_words and not (first.notes or first.doubts)
        if are_words and not some.without(_GAP).are_all_null:
            return _words(values, [])
    return _guess(values, whole_first)


class _Separators(NamedTuple):
    """The keys that say how a file writes its numbers."""

    decimal: str
    thousands: str | None

    def agree_with(self, csv: Mapping[str, Any]) -> bool:
        return all(csv.get(key, text) == text for key, text in self._asdict().items())

    def applied(self, values: RawColumn) -> RawColumn:
        return values.with_notation(**self._asdict())


def _has_separators(values: RawColumn) -> bool:
    """A quick test: numbers with at most a decimal point need no key."""
    return values.chunks[0].notation.decimal == "," or any(
        (data := binary_parts(text)[0]).max(initial=0) >= 0x80
        or any_of(data, b",' ").any()
        or matching(text[:_FEW_VALUES], r"\.\d+\.").any()
        for text in values.texts
    )


def _fitting(values: RawColumn) -> list[_Separators]:
    """The formats under which a column is numbers, if it is none under the file's."""
    first = values.changed(lambda array: array[:_FEW_VALUES])
    if not values.untyped or (
        first.any_match(_LETTER) and not _keys_for_numbers(first)
    ):
        return []
    if not _has_separators(values) or values.without(_GAP).read("float64"):
        return []
    keys, current = _keys_for_numbers(values), values.chunks[0].notation
    if keys is None:
        known = values.without(_GAP)
        if not known.without(_ONE_GROUP_OR_FRACTION).are_all_null:
            return []
        mark, other = ",." if known.any_match(",") else ".,"
        return [_Separators(mark, None), _Separators(other, mark)]
    # Without a fraction, 100 200 300 may as well be a list or a telephone number.
    if keys.thousands in (" ", "'") and not values.any_match("[.,]"):
        is_amount = keys.thousands == "'" or current.decimal == ","
        return [_Separators(current.decimal, keys.thousands)] if is_amount else []
    candidate = _Separators(keys.decimal, keys.thousands)
    return [] if candidate == (current.decimal, current.thousands) else [candidate]


def _changes_numbers(columns: Iterable[RawColumn], candidate: _Separators) -> bool:
    """Whether any column that is numbers as it stands would be something else."""
    for values in columns:
        known = values.without(_GAP)
        if before := known.read("float64"):
            after = candidate.applied(known).read("float64")
            if not after or not after.array.equals(before.array):
                return True
    return False


def propose_number_format(
    columns: dict[str, RawColumn], csv: dict[str, Any], doubts: list[str]
) -> None:
    """Sets `decimal` and `thousands` in `csv` if that makes numbers of a column.

    The keys hold for all `columns`, so they must change no other column's numbers.
    """
    for name in columns:
        fitting = _fitting(columns[name])
        others = [values for other, values in columns.items() if other != name]
        allowed = [
            keys
            for keys in fitting
            if keys.agree_with(csv) and not _changes_numbers(others, keys)
        ]
        if len(allowed) == 1:
            (keys,) = allowed
            if keys.thousands:
                csv["thousands"] = keys.thousands
            if keys.decimal == ",":
                csv["decimal"] = ","
            columns |= {other: keys.applied(columns[other]) for other in columns}
        elif fitting:
            doubts.append(
                f"{quoted(name)} looks like numbers, but their format is not clear. For "
                "numbers, infer again with --csv decimal=MARK or --csv thousands=MARK."
            )
