"""Numbers as people write them: their patterns, their plain form, and the keys to set."""

import json
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask, binary_parts, matching, with_nulls
from recordkit._base.errors import Reason
from recordkit._schema.types.base import MISSING, Explanations, NumberFormat

# Spreadsheets write a space or an apostrophe in a number with these look-alikes.
_SPELLINGS = {" ": (" ", "\u00a0", "\u202f"), "'": ("'", "\u2019")}

# Parts of patterns. Python's `re` and Arrow both read them.
SPACE = f"(?:{'|'.join(_SPELLINGS[' '])})"
DIGITS = r"(?:\d+\.?\d*|\.\d+)"
EXPONENT = r"(?:[eE][+-]?\d+)?"
# Patterns for a whole value.
NUMBER = rf"^[+-]?{DIGITS}{EXPONENT}$"  # As Python reads it.
INTEGER = r"^(0|-?[1-9]\d*)$"  # As Python writes it.
NUMBER_LIKE = rf"^[+-]?(\d[\d.,]*|[.,]\d+){EXPONENT}$"  # With any points and commas.
_SEPARATED_DIGITS = rf"^[+-]?\d*(([,.']|{SPACE})\d+)+{EXPONENT}$"

_COMMA_XOR_POINT = np.uint8(ord(",") ^ ord("."))
SPREADSHEET_ERRORS = (
    *("#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"),
    *("#SPILL!", "#CALC!", "#FIELD!", "#BLOCKED!", "#CONNECT!", "#BUSY!", "#ERROR!"),
)
# Symbols that can go without changing the number. The k of 1.2k cannot, nor the brackets
# that an accountant puts around a loss. Of two that overlap, the longer comes first.
_SYMBOLS = (
    *("US$", "R$", "$", "€", "£", "¥", "₹", "₩", "₽", "USD", "EUR", "GBP", "CHF"),
    *("%", "‰", "°C", "°F", "°"),
)
_SYMBOL = "|".join(map(re.escape, _SYMBOLS))
# Each decimal mark, with each mark that may group digits beside it.
_DECIMAL_AND_THOUSANDS = [
    (decimal, thousands)
    for thousands in (None, ",", ".", " ", "'")
    for decimal in ".,"
    if decimal != thousands
]
_SAMPLE_SIZE = 1000  # Values that are enough to choose the keys.
NO_VALUE_REMEDY = (
    "Correct it or, if it means no value, list it under `missing` and give the field a "
    "`default`"
)
_ENDS_IN_SEMICOLON = Reason(
    "is not a number",
    'If every row ends with that mark, set `csv.row_end: ";"`',
    keys={"csv.row_end": ";"},
)


def grouped_digits(separator: str) -> str:
    """A pattern for digits in groups of three, given a pattern for what parts them."""
    return rf"\d{{1,3}}(?:{separator}\d{{3}})+"


def any_mark(texts: tuple[str, ...]) -> str:
    """A pattern for one of the texts, which prefers US$ to $."""
    longest_first = sorted(texts, key=len, reverse=True)
    return f"(?:{'|'.join(map(re.escape, longest_first))})"


def _stripped(text: pa.Array, strip: tuple[str, ...]) -> pa.Array:
    """Takes symbols off both ends. A sign may stand outside them, as in -$5."""
    mark = any_mark(strip)
    text = pc.replace_substring_regex(text, rf"^([+-]?)(?:{mark}{SPACE}*)+", r"\1")
    return pc.replace_substring_regex(text, rf"(?:{SPACE}*{mark})+$", "")


def _ungrouped(text: pa.Array, thousands: str, decimal: str) -> pa.Array:
    """Takes the mark out of the numbers in which it parts groups of three digits."""
    spellings = _SPELLINGS.get(thousands, (thousands,))
    mark, point = any_mark(spellings), re.escape(decimal)
    grouped = rf"^[+-]?[1-9]\d{{0,2}}({mark}\d{{3}})+({point}\d*)?$"
    bare = text
    for spelling in spellings:
        bare = pc.replace_substring(bare, spelling, "")
    return pc.if_else(pc.match_substring_regex(text, grouped), bare, text)


def _swap_commas_and_points(text: pa.Array) -> pa.Array:
    """Commas become points, and points become commas, which no number has."""
    data, offsets = binary_parts(text)
    is_mark = (data == ord(",")) | (data == ord("."))
    swapped = data ^ (is_mark.view(np.uint8) * _COMMA_XOR_POINT)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(swapped)]
    plain = pa.Array.from_buffers(text.type, len(text), buffers)
    return with_nulls(plain, as_mask(text.is_null())) if text.null_count else plain


def plain_notation(text: pa.Array, notation: NumberFormat) -> pa.Array:
    """Numbers as Python writes them. What contradicts `notation` stays invalid."""
    if notation.strip:
        text = _stripped(text, notation.strip)
    if notation.thousands:
        text = _ungrouped(text, notation.thousands, notation.decimal)
    if notation.decimal == ",":
        text = _swap_commas_and_points(text)
    return text


@dataclass(frozen=True)
class NumberKeys:
    """Keys under which some text is all numbers."""

    strip: tuple[str, ...]
    missing: tuple[str, ...]
    decimal: str
    thousands: str | None

    @property
    def notation(self) -> NumberFormat:
        return NumberFormat(self.decimal, self.thousands, strip=self.strip)


def pasted(key: str, value: object) -> str:
    """A key as a message proposes it."""
    return f"`{key}: {json.dumps(value, ensure_ascii=False)}`"


def _are_errors(text: pa.Array) -> np.ndarray:
    return as_mask(pc.is_in(text, pa.array(SPREADSHEET_ERRORS, text.type)))


def _distinct(text: pa.Array) -> tuple[str, ...]:
    return tuple(sorted(value.decode() for value in text.unique().to_pylist()))


def _symbols_in(text: pa.Array) -> tuple[str, ...]:
    with_symbols = text.filter(matching(text, _SYMBOL))
    shapes = (
        pc.replace_substring_regex(with_symbols, r"[\d.,]+", "0").unique().to_pylist()
    )
    words = b" ".join(shapes).decode(errors="replace")
    return tuple(sorted(set(re.findall(_SYMBOL, words))))


def _are_numbers(text: pa.Array, notation: NumberFormat) -> np.ndarray:
    return matching(plain_notation(text, notation), NUMBER)


def _best_notations(text: pa.Array, notation: NumberFormat) -> list[NumberFormat]:
    """The notations that read the most values: one for each distinct result."""
    strip = tuple(dict.fromkeys(notation.strip + _symbols_in(text)))
    candidates = [
        NumberFormat(decimal, thousands, strip=strip)
        for decimal, thousands in [
            (notation.decimal, notation.thousands),
            *_DECIMAL_AND_THOUSANDS,
        ]
    ]
    counts = [_are_numbers(text, candidate).sum() for candidate in candidates]
    best: list[NumberFormat] = []
    for candidate, count in zip(candidates, counts, strict=True):
        if count < max(*counts, 1):
            continue
        plain = plain_notation(text, candidate)
        if not any(plain.equals(plain_notation(text, other)) for other in best):
            best.append(candidate)
    return best


def _csv_keys(wanted: NumberFormat, given: NumberFormat) -> dict[str, object]:
    """The `csv` keys that turn the given number format into the one that is wanted."""
    if wanted.thousands != given.thousands:
        return {"csv.decimal": wanted.decimal, "csv.thousands": wanted.thousands}
    return {"csv.decimal": wanted.decimal} if wanted.decimal != given.decimal else {}


def _is_settled(best: list[NumberFormat], given: NumberFormat) -> bool:
    """Whether one notation stands out: the only one, or the one that the file has."""
    return len(best) == 1 or not _csv_keys(best[0], given)


def number_keys(text: pa.Array, notation: NumberFormat) -> NumberKeys | None:
    """The keys under which every value is a number or missing, if that is clear.

    The `decimal` and `thousands` of `notation` are kept if they will do.
    """
    text = text.view(pa.binary()).drop_null()
    errors = _are_errors(text)
    numbers = text.filter(~errors & ~matching(text, MISSING))
    head = numbers[:_SAMPLE_SIZE]
    likely = _best_notations(head, notation)
    if not likely or not _are_numbers(head, likely[0]).all():
        return None
    best = _best_notations(numbers.unique(), notation)
    if not _is_settled(best, notation) or not _are_numbers(numbers, best[0]).all():
        return None
    missing = _distinct(text.filter(errors))
    return NumberKeys(best[0].strip, missing, best[0].decimal, best[0].thousands)


def _notation_reason(best: list[NumberFormat], given: NumberFormat) -> Reason:
    """For values that one of the `best` notations would read."""
    choices = [_csv_keys(best[0], given)]
    finding, keys = "is not a number as it stands", dict(choices[0])
    if not _is_settled(best, given):
        choices.append(_csv_keys(best[1], given))
        finding = "is ambiguous: its mark may be decimal or group thousands"
        keys = dict.fromkeys(choices[0] | choices[1])
    elif keys:
        finding = f"is not a number with this file's decimal mark, {given.decimal!r}"
    steps = []
    if best[0].strip != given.strip:
        keys["strip"] = list(best[0].strip)
        steps.append(f"Give the field {pasted('strip', best[0].strip)}")
    if choices[0]:
        texts = [" and ".join(map(pasted, each, each.values())) for each in choices]
        steps.append(f"For CSV, set {'; or else '.join(texts)}")
    return Reason(finding, ". ".join(steps), keys=keys)


def number_faults(text: pa.Array, notation: NumberFormat) -> Explanations:
    """Why values are no numbers."""
    text = text.view(pa.binary())
    errors = _are_errors(text)
    if errors.any():
        tokens = list(_distinct(text.filter(errors)))
        remedy = (
            f"Correct it, or give the field {pasted('missing', tokens)} and a `default`"
        )
        keys = {"missing": tokens, "default": None}
        yield errors, Reason("is a spreadsheet's error", remedy, keys=keys)
    with_digits = text.filter(matching(text, r"\d"))
    if len(with_digits):
        if best := _best_notations(with_digits[:_SAMPLE_SIZE], notation):
            yield _are_numbers(text, best[0]), _notation_reason(best, notation)
        yield matching(text, r"^[+-]?[\d.,]+;$"), _ENDS_IN_SEMICOLON
        finding = f"is not a number with this file's decimal mark, {notation.decimal!r}"
        remedy = "Correct it, or check `csv.decimal` and `csv.thousands`"
        yield matching(text, _SEPARATED_DIGITS), Reason(finding, remedy)
    yield True, Reason("is not a number", NO_VALUE_REMEDY)
