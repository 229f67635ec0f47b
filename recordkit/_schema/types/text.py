"""The types whose values are words: string, bytes, bool, and any with `classes`."""

import ast
import decimal
import re
import warnings
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base import lazy
from recordkit._base.arrays import (
    as_mask,
    binary_parts,
    byte_lengths,
    is_text,
    matching,
    with_nulls,
)
from recordkit._base.errors import Reason
from recordkit._base.wording import listed, quoted
from recordkit._schema.types.base import (
    MISSING,
    FieldType,
    NumberFormat,
    ParseResult,
    Token,
    WrongTypeError,
    spelled,
)
from recordkit._schema.types.number_text import INTEGER, NUMBER, plain_notation
from recordkit._schema.types.numbers import as_number_or_text, parse_doubles

TRUE, FALSE = r"(?i)^(true|t|yes|y|1|1\.0*)$", r"(?i)^(false|f|no|n|0|0\.0*)$"
_LITERAL = r"(?s)^b?'([^'\\]|\\.)*'$"
_NUMBER, _INTEGER = re.compile(NUMBER, re.ASCII), re.compile(INTEGER, re.ASCII)
# Longer digits or exponents than these would take Decimal too long, or overflow it.
_LONGEST_NUMBER, _LONGEST_EXPONENT = 99, 7
_INT64_DIGITS = 18  # Any number of so many digits fits.

NOT_UTF8 = Reason(
    "is not UTF-8",
    "Set `csv.encoding` to the file's encoding (such as cp1252 or latin-1), or give "
    "the field the type bytes",
)
_NOT_BOOL = Reason(
    "is not true/false, yes/no or 1/0", "Correct it, or use int64 with `classes`"
)

_Entry = Token | tuple[Token, ...]  # One class: its name, or all its spellings.


def invalid_utf8(text: pa.Array) -> np.ndarray:
    """A mask of the values that are not UTF-8."""
    invalid = np.zeros(len(text), bool)
    if binary_parts(text)[0].max(initial=0) >= 0x80:
        try:
            text.view(pa.string()).validate(full=True)
        except pa.ArrowInvalid:
            text = text.view(pa.binary())
            suspects = matching(text, r"[^\x00-\x7f]")
            values = text.filter(suspects).to_pylist()
            invalid[suspects] = [
                value.decode(errors="replace").encode() != value for value in values
            ]
    return invalid


class _TextType(FieldType):
    storage_type = pa.binary()
    list_kind = "bytes_list"
    tensor = "string"
    is_text = True
    keeps_text = True


class String(_TextType):
    name = "string"
    exported = pa.string()
    keys = ("classes", "literals", "embed")
    has_vocabulary = True

    def read(self, values: pa.Array, notation: NumberFormat) -> ParseResult:
        if pa.types.is_nested(values.type):
            raise WrongTypeError
        if pa.types.is_floating(values.type):
            values = with_nulls(values, as_mask(values.cast(pa.float64()).is_nan()))
        if not is_text(values.type):
            values = values.cast(pa.string())
        text = values.view(pa.binary())
        invalid = invalid_utf8(text)
        result = ParseResult(with_nulls(text, invalid))
        result.refuse(invalid, NOT_UTF8)
        return result

    def find_invalid(self, values: pa.Array) -> tuple[np.ndarray, str]:
        return invalid_utf8(values), "is not UTF-8, so its type should be bytes"


class Bytes(_TextType):
    name = "bytes"
    exported = pa.binary()
    keys = ("literals",)
    is_binary = True

    def read(self, values: pa.Array, notation: NumberFormat) -> ParseResult:
        if not is_text(values.type):
            raise WrongTypeError
        return ParseResult(values.view(pa.binary()))


class Bool(FieldType):
    name = "bool"
    tensor = "bool"
    exported = pa.bool_()
    is_bool = True
    is_discrete = True

    def read(self, values: pa.Array, notation: NumberFormat) -> ParseResult:
        if pa.types.is_boolean(values.type):
            return ParseResult(values.cast(pa.int64()))
        source = as_number_or_text(values, notation)
        text = source if is_text(source.type) else source.cast(pa.string())
        true, false = matching(text, TRUE), matching(text, FALSE)
        result = ParseResult(pa.array(true.astype(np.int64), mask=~(true | false)))
        result.refuse_text(text, ~(true | false), lambda _: [(True, _NOT_BOOL)])
        return result


def _meaning(text: str, *, as_text: bool) -> str | decimal.Decimal:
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


def _distinct_texts(values: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The distinct values as text, and each value's index among them."""
    if is_text(values.type):
        encoded = values.view(pa.binary()).dictionary_encode()
        return encoded.dictionary, encoded.indices
    encoded = values.dictionary_encode()
    return String().read(encoded.dictionary, NumberFormat()).values, encoded.indices


def _spellings(entry: _Entry) -> tuple[str, ...]:
    return tuple(map(spelled, entry)) if isinstance(entry, tuple) else (spelled(entry),)


class Classes(FieldType):
    """A field with `classes`, which stores the index of each value's class.

    `written` is the type that the schema gives. It decides whether 1.0 is 1.
    """

    keys = ("classes", "literals", "embed")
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
        are_integers = self._written.is_number and all(
            _INTEGER.fullmatch(name) and len(name.lstrip("-")) <= _INT64_DIGITS
            for name in self.class_names
        )
        return pa.int64() if are_integers else pa.string()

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
                key = _meaning(name, as_text=self.keeps_text)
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
            self._by_meaning.get(_meaning(text.decode(errors="replace"), as_text=False))
            for text in texts.filter(unusual).to_pylist()
        ]
        return pc.replace_with_mask(indexes, unusual, pa.array(found, pa.int64()))

    def read(self, values: pa.Array, notation: NumberFormat) -> ParseResult:
        if pa.types.is_boolean(values.type) and not (
            "true" in self._by_meaning or "false" in self._by_meaning
        ):
            values = values.cast(pa.int8())
        texts, indices = _distinct_texts(values)
        if is_text(values.type) and not self.keeps_text:
            # Only numbers follow the file's number format. A word keeps its commas.
            plain = plain_notation(texts, notation)
            texts = pc.if_else(pc.match_substring_regex(plain, NUMBER), plain, texts)
        result = ParseResult(self._indexes(texts))
        unknown = as_mask(result.values.is_null()) & as_mask(texts.is_valid())
        if unknown.any() and not self.keeps_text:
            unknown &= ~matching(texts, MISSING)
        if unknown.any():
            garbled = unknown & invalid_utf8(texts)
            result.refuse(garbled, NOT_UTF8)
            no_class = Reason(
                f"is not one of the field's classes ({listed(self.class_names)})",
                "Add it to `classes`, as a class or as another spelling of one (letter "
                "case counts)",
            )
            result.refuse(unknown & ~garbled, no_class)
        return result.take(indices)

    @lazy
    def _exported_names(self) -> pa.Array:
        return pa.array(self.class_names).cast(self.exported)

    def restore(self, values: pa.Array) -> pa.Array:
        return self._exported_names.take(values)

    def find_invalid(self, values: pa.Array) -> tuple[np.ndarray, str]:
        indexes, count = values.to_numpy(), len(self.class_names)
        outside = (indexes < 0) | (indexes >= count)
        return outside, f"has a class index outside 0 to {count - 1}"


def _equal_floats(values: pa.Array, words: Sequence[str]) -> np.ndarray:
    wanted = [float(w) for w in words if re.fullmatch(f"(?i){NUMBER}|[+-]?inf", w)]
    floats = values.to_numpy(zero_copy_only=False)
    with np.errstate(over="ignore"):
        return np.isin(floats, np.array(wanted).astype(floats.dtype))


def _equal_numbers(plain: pa.Array, numbers: Sequence[decimal.Decimal]) -> np.ndarray:
    """Doubles find the likely values quickly, and their digits decide."""
    mask = np.isin(parse_doubles(plain), [float(number) for number in numbers])
    distinct, indices = _distinct_texts(plain.filter(mask))
    are_equal = [
        _meaning(text.decode(), as_text=False) in numbers
        for text in distinct.to_pylist()
    ]
    mask[np.flatnonzero(mask)] = np.array(are_equal, bool)[indices.to_numpy()]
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
    spellings, mask = pa.array(words, pa.binary()), np.zeros(len(text), bool)
    if (byte_lengths(text) <= byte_lengths(spellings).max(initial=0)).any():
        mask = as_mask(pc.is_in(text, spellings))
    meanings = [_meaning(word, as_text=as_text) for word in words]
    numbers = [number for number in meanings if isinstance(number, decimal.Decimal)]
    if numbers:
        return mask | _equal_numbers(plain_notation(text, notation), numbers)
    return mask


def literal(value: str | bytes) -> str:
    """The value as Python writes it, always in single quotes."""
    # With a double quote in the value, `repr` chooses single ones.
    text = repr(b'"' + value if isinstance(value, bytes) else '"' + value)
    return text.replace('"', "", 1)


def spelled_by(text: bytes) -> bytes:
    """The value of 'a' or b'a'. Raises SyntaxError or ValueError for a wrong escape."""
    with warnings.catch_warnings(action="ignore"):  # Of unknown escapes.
        value = ast.literal_eval(text.decode())
    return value if isinstance(value, bytes) else value.encode()


def _value(cell: bytes) -> bytes:
    try:
        return spelled_by(cell)
    except (SyntaxError, ValueError):
        return cell


def read_literals(cells: pa.Array) -> pa.Array:
    """Replaces each cell such as 'a' or b'a' with the value that it spells."""
    if not is_text(cells.type):
        return cells
    cells = cells.view(pa.binary())
    mask = pa.array(matching(cells, _LITERAL))
    values = [_value(cell) for cell in cells.filter(mask).to_pylist()]
    return pc.replace_with_mask(cells, mask, pa.array(values, pa.binary()))
