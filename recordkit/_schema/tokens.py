"""Finds the words of a schema, its classes and missing tokens, among a column's values."""

import decimal
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._arrays import as_mask, is_text, matching
from .._wording import listed
from .numbers import NUMBER, plain_notation
from .reading import MISSING, Notation, Reading
from .types import NOT_UTF8, TYPES, invalid_utf8

Token = str | bool | int | float
_NUMBER = re.compile(NUMBER, re.ASCII)


def spelled(token: Token) -> str:
    return str(token).lower() if isinstance(token, bool) else str(token)


def meaning(text: str, *, as_text: bool) -> str | decimal.Decimal:
    """What two spellings must share to be the same: the number, or else the text."""
    if as_text:
        return text
    if len(text) < 100 and _NUMBER.fullmatch(text) and len(text.lower().partition("e")[2]) < 8:
        return decimal.Decimal(text)
    return text.lower() if text.lower() in ("true", "false") else text


def _distinct(values: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The distinct values as text, and each value's place among them."""
    encoded = (values.view(pa.binary()) if is_text(values.type) else values).dictionary_encode()
    if is_text(values.type):
        return encoded.dictionary, encoded.indices
    return TYPES["string"].read(encoded.dictionary, Notation()).values, encoded.indices


def read_classes(values: pa.Array, classes: Sequence[Sequence[Token]], notation: Notation, *, as_text: bool) -> Reading:
    """Each value's index in `classes`, which holds the spellings of each class."""
    index = {meaning(spelled(s), as_text=as_text): at for at, names in enumerate(classes) for s in names}
    if pa.types.is_boolean(values.type) and not index.keys() & {"true", "false"}:
        values = values.cast(pa.int8())
    distinct, places = _distinct(values)
    numbers = plain_notation(distinct, notation) if is_text(values.type) and not as_text else distinct
    found = []
    for text, number in zip(distinct.to_pylist(), numbers.to_pylist(), strict=True):
        key = None if text is None else meaning(number.decode(errors="replace"), as_text=as_text)
        if isinstance(key, str) and text != number:  # No number, so its commas and points are its own.
            key = text.decode(errors="replace")
        found.append(None if key is None else index.get(key))
    indexes = pa.array(found, pa.int64())
    reading = Reading(indexes.take(places))
    unknown = as_mask(indexes.is_null()) & as_mask(distinct.is_valid())
    if not as_text:
        unknown &= ~matching(distinct, MISSING)
    if unknown.any():
        garbled = unknown & invalid_utf8(distinct)
        reason = (
            f"is not one of the field's classes ({listed(spelled(names[0]) for names in classes)}). "
            "Add it to `classes`, as a class or as another spelling of one (letter case counts)"
        )
        for mask, why in ((garbled, NOT_UTF8), (unknown & ~garbled, reason)):
            reading.refuse(as_mask(pa.array(mask).take(places)), why)
    return reading


def find_missing(values: pa.Array, tokens: Sequence[Token], notation: Notation, *, as_text: bool) -> np.ndarray:
    """A mask of the values that equal one of `tokens`."""
    words = [spelled(token) for token in tokens]
    numbers = [n for n in (meaning(word, as_text=as_text) for word in words) if not isinstance(n, str)]
    kind = values.type
    if pa.types.is_floating(kind):
        wanted = [float(word) for word in words if re.fullmatch(f"(?i){NUMBER}|[+-]?inf", word)]
        stored = values.to_numpy(zero_copy_only=False)
        with np.errstate(over="ignore"):
            return np.isin(stored, np.array(wanted).astype(stored.dtype))
    text = values.view(pa.binary()) if is_text(kind) else values.cast(pa.string()).view(pa.binary())
    mask = as_mask(pc.is_in(text, pa.array(words, pa.binary())))
    if numbers:
        notation = notation if is_text(kind) else Notation()
        near = TYPES["float64"].read(text, notation).values.to_numpy(zero_copy_only=False)
        suspects = np.isin(near, [float(number) for number in numbers])
        distinct, places = _distinct(plain_notation(text.filter(suspects), notation))
        equal = [meaning(value.decode(), as_text=False) in numbers for value in distinct.to_pylist()]
        mask[suspects] |= np.array(equal, bool)[places.to_numpy()]
    return mask
