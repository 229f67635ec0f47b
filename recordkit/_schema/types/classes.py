"""Fields whose values are a few words: `bool`, and any field with `classes`."""

import decimal
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base import lazy
from recordkit._base.arrays import as_mask, is_text, matching
from recordkit._base.wording import listed, quoted
from recordkit._schema.types.base import (
    MISSING,
    FieldType,
    NumberFormat,
    ParseResult,
    Token,
    spelled,
)
from recordkit._schema.types.number_text import NUMBER, plain_notation
from recordkit._schema.types.numbers import as_number_or_text, parse_doubles
from recordkit._schema.types.text import NOT_UTF8, String, invalid_utf8

_NUMBER = re.compile(NUMBER, re.ASCII)
# Longer digits or exponents than these would take Decimal too long, or overflow it.
_LONGEST_NUMBER, _LONGEST_EXPONENT = 99, 7


def meaning(text: str, *, as_text: bool) -> str | decimal.Decimal:
    """What two spellings must share to be the same: the number, or else the text."""
    if as_text:
        return text
    lowered = text.lower()
    if lowered in ("true", "false"):
        return lowered
    if len(text) > _LONGEST_NUMBER or not _NUMBER.fullmatch(text):
        return text
    _, _, exponent = lowered.partition("e")
    return text if len(exponent) > _LONGEST_EXPONENT else decimal.Decimal(text)


def distinct_texts(values: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The distinct values as text, and each value's place among them."""
    if is_text(values.type):
        encoded = values.view(pa.binary()).dictionary_encode()
        return encoded.dictionary, encoded.indices
    encoded = values.dictionary_encode()
    return String().read(encoded.dictionary, NumberFormat()).values, encoded.indices


def _equal_floats(values: pa.Array, words: Sequence[str]) -> np.ndarray:
    wanted = [float(w) for w in words if re.fullmatch(f"(?i){NUMBER}|[+-]?inf", w)]
    floats = values.to_numpy(zero_copy_only=False)
    with np.errstate(over="ignore"):
        return np.isin(floats, np.array(wanted).astype(floats.dtype))


def _equal_numbers(plain: pa.Array, numbers: Sequence[decimal.Decimal]) -> np.ndarray:
    """Doubles find the likely values quickly, and their digits decide."""
    mask = np.isin(parse_doubles(plain), [float(number) for number in numbers])
    distinct, places = distinct_texts(plain.filter(mask))
    are_equal = [
        meaning(text.decode(), as_text=False) in numbers
        for text in distinct.to_pylist()
    ]
    mask[np.flatnonzero(mask)] = np.array(are_equal, bool)[places.to_numpy()]
    return mask


def find_missing(
    values: pa.Array, tokens: Sequence[Token], notation: NumberFormat, *, as_text: bool
) -> np.ndarray:
    """A mask of the values that equal one of `tokens`."""
    words = [spelled(token) for token in tokens]
    if pa.types.is_floating(values.type):
        return _equal_floats(values, words)
    if not is_text(values.type):
        values, notation = values.cast(pa.string()), NumberFormat()
    text = values.view(pa.binary())
    mask = as_mask(pc.is_in(text, pa.array(words, pa.binary())))
    meanings = [meaning(word, as_text=as_text) for word in words]
    numbers = [number for number in meanings if isinstance(number, decimal.Decimal)]
    if numbers:
        return mask | _equal_numbers(plain_notation(text, notation), numbers)
    return mask


_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,17}")
_Entry = Token | tuple[Token, ...]  # One class: its name, or all its spellings.


def _spellings(entry: _Entry) -> tuple[str, ...]:
    return tuple(map(spelled, entry)) if isinstance(entry, tuple) else (spelled(entry),)


class Classes(FieldType):
    """`written` is the type that the schema gives. It decides whether 1.0 is 1."""

    storage_type = pa.int64()
    storage = "varints"
    tensor = "int64"
    keys = ("classes", "literals")
    is_discrete = True

    def __init__(self, written: FieldType, entries: Sequence[_Entry]) -> None:
        self._written, self._entries = written, entries
        self.name = written.name
        self.keeps_text = written.keeps_text
        # A schema resolves many times and may have 100,000 classes, so all that goes
        # through them waits until it is needed.

    @lazy
    def class_names(self) -> tuple[str, ...]:
        return tuple(
            entry if type(entry) is str else _spellings(entry)[0]
            for entry in self._entries
        )

    @lazy
    def exported(self) -> pa.DataType:
        if self._written.is_number and all(map(_INTEGER.fullmatch, self.class_names)):
            return pa.int64()
        return pa.string()

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """Leaves the look-up tables out of a pickle."""
        return Classes, (self._written, self._entries)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Classes):
            return False
        return (self.name, self._by_spelling) == (other.name, other._by_spelling)

    def __hash__(self) -> int:
        return hash((self.name, len(self._entries)))

    @lazy
    def _by_meaning(self) -> dict[object, int]:
        indexes: dict[object, int] = {}
        for index, entry in enumerate(self._entries):
            for name in _spellings(entry):
                key = meaning(name, as_text=self.keeps_text)
                if indexes.setdefault(key, index) != index:
                    raise ValueError(f"the class {quoted(name)} is listed twice")
        return indexes

    @lazy
    def _by_spelling(self) -> tuple[pa.Array, pa.Array]:
        """Every spelling, and the index of its class."""
        texts, indexes = list(self.class_names), list(range(len(self._entries)))
        for index, entry in enumerate(self._entries):
            if isinstance(entry, tuple):
                texts += map(spelled, entry[1:])
                indexes += [index] * len(entry[1:])
        return pa.array(texts, pa.binary()), pa.array(indexes)

    def check_notation(self, notation: NumberFormat) -> None:
        if not self._entries or () in self._entries:
            raise ValueError(
                "`classes` must list at least one value, and each class one spelling"
            )
        _ = self._by_meaning  # Building it finds the classes that are listed twice.

    def is_class(self, token: Token) -> bool:
        texts, _ = self._by_spelling
        return pc.index(texts, spelled(token).encode()).as_py() >= 0

    def _indexes(self, texts: pa.Array) -> pa.Array:
        """The class of each text, or null. Python sees only the unusual spellings."""
        spellings, classes = self._by_spelling
        indexes = classes.take(pc.index_in(texts, spellings))
        if indexes.null_count:  # Spaces around a class are no part of it.
            texts = pc.replace_substring_regex(texts, r"^\s+|\s+$", "")
            indexes = pc.coalesce(indexes, classes.take(pc.index_in(texts, spellings)))
        if self.keeps_text or not indexes.null_count:
            return indexes
        unusual = pc.and_(indexes.is_null(), texts.is_valid())
        found = [
            self._by_meaning.get(meaning(text.decode(errors="replace"), as_text=False))
            for text in texts.filter(unusual).to_pylist()
        ]
        return pc.replace_with_mask(indexes, unusual, pa.array(found, pa.int64()))

    def read(self, values: pa.Array, notation: NumberFormat) -> ParseResult:
        if pa.types.is_boolean(values.type) and not (
            "true" in self._by_meaning or "false" in self._by_meaning
        ):
            values = values.cast(pa.int8())
        texts, places = distinct_texts(values)
        if is_text(values.type) and not self.keeps_text:
            # Only numbers follow the file's marks. A word's commas are its own.
            plain = plain_notation(texts, notation)
            texts = pc.if_else(pc.match_substring_regex(plain, NUMBER), plain, texts)
        indexes = self._indexes(texts)
        reading = ParseResult(indexes.take(places))

        unknown = as_mask(indexes.is_null()) & as_mask(texts.is_valid())
        if unknown.any() and not self.keeps_text:
            unknown &= ~matching(texts, MISSING)
        if unknown.any():
            garbled = unknown & invalid_utf8(texts)
            reading.refuse(as_mask(pa.array(garbled).take(places)), NOT_UTF8)
            reading.refuse(
                as_mask(pa.array(unknown & ~garbled).take(places)),
                f"is not one of the field's classes ({listed(self.class_names)}). Add "
                "it to `classes`, as a class or as another spelling of one (letter "
                "case counts)",
            )
        return reading

    @lazy
    def _exported_names(self) -> pa.Array:
        return pa.array(self.class_names).cast(self.exported)

    def restore(self, values: pa.Array) -> pa.Array:
        return self._exported_names.take(values)

    def misfits(self, values: pa.Array) -> tuple[np.ndarray, str]:
        indexes, count = values.to_numpy(), len(self.class_names)
        outside = (indexes < 0) | (indexes >= count)
        return outside, f"has a class index outside 0 to {count - 1}"


TRUE, FALSE = r"(?i)^(true|t|yes|y|1|1\.0*)$", r"(?i)^(false|f|no|n|0|0\.0*)$"


class Bool(FieldType):
    name = "bool"
    storage_type = pa.int64()
    storage = "varints"
    tensor = "bool"
    exported = pa.bool_()
    is_discrete = True

    def read(self, values: pa.Array, notation: NumberFormat) -> ParseResult:
        if pa.types.is_boolean(values.type):
            return ParseResult(values.cast(pa.int64()))
        source = as_number_or_text(values, notation)
        text = source if is_text(source.type) else source.cast(pa.string())
        true, false = matching(text, TRUE), matching(text, FALSE)
        reading = ParseResult(pa.array(true.astype(np.int64), mask=~(true | false)))
        wrong = ~(true | false | matching(text, MISSING)) & as_mask(text.is_valid())
        reading.refuse(
            wrong,
            "is not true/false, yes/no or 1/0. Correct it, or use int64 with `classes`",
        )
        return reading
