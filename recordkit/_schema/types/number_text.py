"""Numbers as people write them: rewrites them plainly, or says which keys would."""

import dataclasses
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask, binary_parts, matching, with_nulls
from recordkit._schema.types.base import MISSING, NumberFormat

NUMBER = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"
# Spreadsheets write a space or an apostrophe in a number with these look-alikes.
_SPELLINGS = {" ": (" ", "\u00a0", "\u202f"), "'": ("'", "\u2019")}
SPACE = f"(?:{'|'.join(_SPELLINGS[' '])})"
_COMMA_XOR_POINT = np.uint8(ord(",") ^ ord("."))


def any_mark(marks: tuple[str, ...]) -> str:
    """A pattern for one of the marks, which prefers US$ to $."""
    longest_first = sorted(marks, key=len, reverse=True)
    return f"(?:{'|'.join(map(re.escape, longest_first))})"


def _stripped(text: pa.Array, marks: tuple[str, ...]) -> pa.Array:
    """Takes marks off both ends. A sign may stand outside them, as in -$5."""
    mark = any_mark(marks)
    text = pc.replace_substring_regex(text, rf"^([+-]?)(?:{mark}{SPACE}*)+", r"\1")
    return pc.replace_substring_regex(text, rf"(?:{SPACE}*{mark})+$", "")


def _ungrouped(text: pa.Array, thousands: str, decimal: str) -> pa.Array:
    """Takes the mark out of the numbers in which it parts groups of three digits."""
    spellings = _SPELLINGS.get(thousands, (thousands,))
    mark, point = "|".join(map(re.escape, spellings)), re.escape(decimal)
    grouped = rf"^[+-]?[1-9]\d{{0,2}}(({mark})\d{{3}})+({point}\d*)?$"
    bare = text
    for spelling in spellings:
        bare = pc.replace_substring(bare, spelling, "")
    return pc.if_else(pc.match_substring_regex(text, grouped), bare, text)


def _with_marks_swapped(text: pa.Array) -> pa.Array:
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
        text = _with_marks_swapped(text)
    return text


SPREADSHEET_ERRORS = (
    *("#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!"),
    *("#SPILL!", "#CALC!", "#FIELD!", "#BLOCKED!", "#CONNECT!", "#BUSY!", "#ERROR!"),
)
# Signs that can go without changing the number. The k of 1.2k cannot, nor the brackets
# that an accountant puts around a loss. Of two that overlap, the longer comes first.
_SIGNS = (
    *("US$", "R$", "$", "€", "£", "¥", "₹", "₩", "₽", "USD", "EUR", "GBP", "CHF"),
    *("%", "‰", "°C", "°F", "°"),
)
_SIGN = "|".join(map(re.escape, _SIGNS))
# Each decimal mark, with each mark that may group digits beside it.
_MARKS = [
    (decimal, thousands)
    for thousands in (None, ",", ".", " ", "'")
    for decimal in ".,"
    if decimal != thousands
]
_MARKED_DIGITS = rf"^[+-]?\d*(([,.']|{SPACE})\d+)+([eE][+-]?\d+)?$"
_LOOKED_AT = 1000  # Values that are enough to choose the keys.
NO_VALUE_REMEDY = (
    "Correct it or, if it means no value, list it under `missing` and give the field a "
    "`default`"
)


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


def _signs_in(text: pa.Array) -> tuple[str, ...]:
    signed = text.filter(matching(text, _SIGN))
    shapes = pc.replace_substring_regex(signed, r"[\d.,]+", "0").unique().to_pylist()
    words = b" ".join(shapes).decode(errors="replace")
    return tuple(sorted(set(re.findall(_SIGN, words))))


def _are_numbers(text: pa.Array, notation: NumberFormat) -> np.ndarray:
    return matching(plain_notation(text, notation), NUMBER)


def _best_notations(text: pa.Array, notation: NumberFormat) -> list[NumberFormat]:
    """The notations that read the most values: one for each distinct result."""
    strip = tuple(dict.fromkeys(notation.strip + _signs_in(text)))
    candidates = [
        NumberFormat(decimal, thousands, strip=strip)
        for decimal, thousands in [(notation.decimal, notation.thousands), *_MARKS]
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


def _is_settled(best: list[NumberFormat], notation: NumberFormat) -> bool:
    """Whether one reading stands out: the only one, or that by the file's own marks."""
    own_marks = dataclasses.replace(best[0], strip=())
    return len(best) == 1 or own_marks == NumberFormat(
        notation.decimal, notation.thousands
    )


def number_keys(text: pa.Array, notation: NumberFormat) -> NumberKeys | None:
    """The keys under which every value is a number or missing, if that is clear.

    The marks of `notation` are kept if they will do.
    """
    text = text.view(pa.binary()).drop_null()
    errors = _are_errors(text)
    numbers = text.filter(~errors & ~matching(text, MISSING))
    head = numbers[:_LOOKED_AT]
    hopeful = _best_notations(head, notation)
    if not hopeful or not _are_numbers(head, hopeful[0]).all():
        return None
    best = _best_notations(numbers.unique(), notation)
    if not _is_settled(best, notation) or not _are_numbers(numbers, best[0]).all():
        return None
    missing = _distinct(text.filter(errors))
    return NumberKeys(best[0].strip, missing, best[0].decimal, best[0].thousands)


def _mark_keys(wanted: NumberFormat, given: NumberFormat) -> str:
    """The `csv` keys that turn the given marks into those that are wanted."""
    if (wanted.decimal, wanted.thousands) == (given.decimal, given.thousands):
        return ""
    keys = [pasted("csv.decimal", wanted.decimal)]
    if wanted.thousands != given.thousands:
        keys.append(pasted("csv.thousands", wanted.thousands))
    return " and ".join(keys)


def _notation_reason(best: list[NumberFormat], given: NumberFormat) -> str:
    is_settled = _is_settled(best, given)
    choices = [_mark_keys(wanted, given) for wanted in best[: 1 if is_settled else 2]]
    steps = []
    if best[0].strip != given.strip:
        steps.append(f"Give the field {pasted('strip', best[0].strip)}")
    if choices[0]:
        steps.append(f"For CSV, set {'; or else '.join(choices)}")
    finding = "is not a number as it stands"
    if not is_settled:
        finding = "is ambiguous: its mark may be decimal or group thousands"
    elif choices[0]:
        finding = f"is not a number with this file's decimal mark, {given.decimal!r}"
    return ". ".join([finding, *steps])


def number_faults(
    text: pa.Array, notation: NumberFormat
) -> Iterator[tuple[np.ndarray, str]]:
    """Why values are no numbers: masks, each with a reason. The first to fit counts."""
    text = text.view(pa.binary())
    errors = _are_errors(text)
    if errors.any():
        tokens = pasted("missing", _distinct(text.filter(errors)))
        yield (
            errors,
            f"is a spreadsheet's error. Correct it, or give the field {tokens} and a "
            "`default`",
        )
    with_digits = text.filter(matching(text, r"\d"))
    if len(with_digits):
        best = _best_notations(with_digits[:_LOOKED_AT], notation)
        if best:
            yield _are_numbers(text, best[0]), _notation_reason(best, notation)
        yield (
            matching(text, r"^[+-]?[\d.,]+;$"),
            "is not a number. If every row ends with that mark, set "
            + pasted("csv.row_end", ";"),
        )
        yield (
            matching(text, _MARKED_DIGITS),
            f"is not a number with this file's decimal mark, {notation.decimal!r}. "
            "Correct it, or check `csv.decimal` and `csv.thousands`",
        )
    yield np.ones(len(text), bool), f"is not a number. {NO_VALUE_REMEDY}"
