"""Finds what a column of text stands for: numbers, truth values, dates, or just text."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask, byte_lengths, is_text, matching, with_nulls
from recordkit._base.errors import DataError
from recordkit._base.wording import counted, quoted
from recordkit._inference.dates import guess_dates
from recordkit._inference.numbers import guess_numbers
from recordkit._inference.values import Column, Values
from recordkit._schema.types import TYPES
from recordkit._schema.types.advice import SPREADSHEET_ERRORS, NumberKeys, number_keys
from recordkit._schema.types.reading import MISSING
from recordkit._schema.types.text import NOT_UTF8, invalid_utf8

# Ways to say "no value" that a schema has to list under `missing`.
_TOKENS = "|".join(
    [
        r"\?+|-+|\.|none|nil|missing|<NA>|NaT|\\N|[+-]?inf(inity)?",
        *map(re.escape, SPREADSHEET_ERRORS),
    ]
)
_TOKEN = f"(?i)^({_TOKENS})$"
GAP = f"{MISSING}|^({_TOKENS})$"
_CODE = r"^[+-]?0\d+$|^\+\d{7,}$"  # Such as a postcode or a telephone number.
_TRUE_OR_FALSE = "(?i)^(true|false)$"
_TOTAL = r"(?i)^(grand |sub-?)?totals?:?$"
_FIRST_LOOK = 1000
_LONGEST_NUMBER = 400  # The largest float64, written out with marks.


def as_text(values: Values, *notes: str) -> Column:
    """The column as strings. Raises DataError if one is not UTF-8."""
    read = values.read("string")
    if read is None:
        bad = next(
            t.filter(mask) for t in values.texts if (mask := invalid_utf8(t)).any()
        )
        raise DataError(f"{quoted(bad[0].as_py())} {NOT_UTF8.partition(', or')[0]}")
    return Column.of("string", read.array, *notes)


def keys_for_numbers(values: Values) -> NumberKeys | None:
    """The marks and signs under which text is all numbers or gaps, if that is clear."""
    if not all(map(is_text, values.types)):
        return None
    if any(byte_lengths(t).max(initial=0) > _LONGEST_NUMBER for t in values.texts):
        return None
    known = values.without(GAP)
    if known.are_all_null:
        return None
    return number_keys(pa.concat_arrays(known.texts), values.chunks[0].notation)


def _signed_numbers(known: Values, whole_first: bool) -> Column | None:
    """Numbers with signs such as $ or %. Their marks are the whole file's business."""
    keys = keys_for_numbers(known)
    if not keys or not keys.strip:
        return None
    column = guess_numbers(known.written(strip=keys.strip), whole_first=whole_first)
    if column:
        column.keys["strip"] = list(keys.strip)
        if len(keys.strip) > 1:
            column.doubts.append(
                "its numbers have different signs, which `strip` drops"
            )
    return column


def _truth_values(known: Values) -> Column | None:
    read = known.read("bool")
    if not read or not known.any_match(_TRUE_OR_FALSE):
        return None
    # With holes they become the classes true and false, which have no other spellings.
    if read.array.null_count and not known.without(_TRUE_OR_FALSE).are_all_null:
        return None
    return Column.of("bool", read.array)


def _stray_values(known: Values) -> list[str]:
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


def _words(values: Values, doubts: list[str]) -> Column:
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


def _guess(values: Values, whole_first: bool) -> Column:
    if values.any_match(_CODE):
        return as_text(values, "kept as text, for its leading zeros or signs")
    column = guess_numbers(values, whole_first=whole_first)
    if column and column.missing < len(values):
        return column
    known = values.without(GAP)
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


def guess_from_text(values: Values, *, whole_first: bool) -> Column:
    """A field for text that may stand for another type."""
    if len(values) > 2 * _FIRST_LOOK:
        # Words among some of the values settle it for all.
        some = values.some(_FIRST_LOOK)
        first = _guess(some, whole_first)
        are_words = first.is_words and not (first.notes or first.doubts)
        if are_words and not some.without(GAP).are_all_null:
            return _words(values, [])
    return _guess(values, whole_first)
