"""Hashes of rows and of keys: they choose splits, tell series apart and match joins.

Changing anything here moves rows between the splits of users who convert again, which
leaks test rows into training. Tests pin the results.

Keys compare as text, so that one means the same in CSV and in Parquet, except that 7.0
is 7. They travel as two independent 64-bit hashes of that text.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import EXACT_IN_DOUBLE, binary_parts, matching
from recordkit._schema.specs import FieldSpec, InputField
from recordkit._schema.types import TYPES
from recordkit._schema.types.base import Token

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
SPLIT, SHUFFLE = 1, 2  # Keeps the two uses of one seed independent.
_ZERO_DECIMALS = r"^(-?\d+)\.0*$"
# As Arrow and NumPy write large doubles: 1e+10, 1.7031081e+10. But 1e5 may be a name.
_EXPONENT = r"^-?\d(\.\d+)?[eE]\+\d\d?$"


def mix(values: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser, a bijection on 64-bit numbers."""
    values = (values ^ (values >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> 27)) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> 31)


def _salt(seed: int, use: int) -> np.ndarray:
    return mix(mix(np.array([seed], np.uint64) + _GOLDEN) + np.uint64(use))


def hash_numbers(numbers: np.ndarray, seed: int, use: int) -> np.ndarray:
    """Distinct numbers get distinct hashes."""
    return mix(mix(numbers.astype(np.uint64) * _GOLDEN + _GOLDEN) ^ _salt(seed, use))


def hash_texts(texts: pa.Array, seed: int) -> np.ndarray:
    """Sums a hash of each byte and its position, and mixes the sum with the seed."""
    data, offsets = binary_parts(texts)
    starts = np.repeat(offsets[:-1], np.diff(offsets))
    positions = np.arange(len(data), dtype=np.int64) - starts
    hashes = mix(((positions << 8) + data + 1).view(np.uint64) * _GOLDEN)
    sums = np.zeros(len(data) + 1, np.uint64)
    np.cumsum(hashes, out=sums[1:])
    return hash_numbers(np.diff(sums[offsets]), seed, SPLIT)


def as_positions(hashes: np.ndarray) -> np.ndarray:
    """From 0 to 1, by the top 53 bits, which a float holds exactly."""
    return (hashes >> 11) / 2.0**53


@dataclass(frozen=True)
class Keys:
    """One key for each row. Two keys are equal if both their hashes are."""

    first: np.ndarray
    second: np.ndarray

    def take(self, indices: np.ndarray) -> "Keys":
        return Keys(self.first[indices], self.second[indices])

    def as_bytes(self) -> np.ndarray:
        """Each key as one value that sorts."""
        return np.stack([self.first, self.second], axis=1).view("S16").ravel()


def key_column(column: str, missing: Sequence[Token] = ()) -> InputField:
    """How a key that is no field is read."""
    return InputField(type=TYPES["string"], columns=(column,), missing=("", *missing))


def _plain_numbers(text: pa.Array) -> pa.Array:
    """Spells each whole number without its decimals."""
    text = pc.replace_substring_regex(text, _ZERO_DECIMALS, r"\1")
    has_exponent = matching(text, _EXPONENT)
    if not has_exponent.any():
        return text
    numbers = text.filter(has_exponent).cast(pa.float64()).to_numpy()
    is_whole = (numbers == np.floor(numbers)) & (np.abs(numbers) <= EXACT_IN_DOUBLE)
    has_exponent[has_exponent] = is_whole
    whole = pa.array(numbers[is_whole].astype(np.int64)).cast(pa.string())
    return pc.replace_with_mask(text, pa.array(has_exponent), whole.cast(text.type))


def key_texts(column: pa.Array, field: FieldSpec) -> tuple[pa.Array, np.ndarray]:
    """A field's distinct values as text, and each row's index among them."""
    encoded = field.filled(column).dictionary_encode(null_encoding="encode")
    distinct = encoded.dictionary
    if field.type.class_names:
        distinct = pa.array(field.type.class_names).take(distinct)
    elif not field.type.is_text:
        distinct = distinct.cast(pa.string())
    return distinct.view(pa.binary()).fill_null(b""), encoded.indices.to_numpy()


def keys_of_texts(text: pa.Array) -> Keys:
    # `hash_texts` depends on the offset of each byte, so a shifted text hashes anew.
    shifted = pc.binary_join_element_wise(b" ", text, b"")
    return Keys(hash_texts(text, 0), hash_texts(shifted, 0))


def keys_of(column: pa.Array, field: FieldSpec) -> Keys:
    text, indices = key_texts(column, field)
    return keys_of_texts(_plain_numbers(text)).take(indices)


def hash_keys(column: pa.Array, field: FieldSpec, seed: int) -> np.ndarray:
    """One hash of each row's key, for choosing its split."""
    text, indices = key_texts(column, field)
    return np.asarray(hash_texts(_plain_numbers(text), seed)[indices])


def keys_as_text(column: pa.Array, field: FieldSpec) -> pa.DictionaryArray:
    """Each row's key as it is compared, for a record's origin."""
    text, indices = key_texts(column, field)
    text = _plain_numbers(text)
    try:
        return pa.DictionaryArray.from_arrays(indices, text.cast(pa.string()))
    except pa.ArrowInvalid:  # A field of bytes need not hold UTF-8.
        escaped = [key.decode(errors="backslashreplace") for key in text.to_pylist()]
        return pa.DictionaryArray.from_arrays(indices, escaped)


def combined(parts: Sequence[Keys]) -> Keys:
    """The key that several make together."""
    keys, *others = parts
    for part in others:
        keys = Keys(
            hash_numbers(keys.first, 0, SPLIT) + part.first,
            hash_numbers(keys.second, 0, SPLIT) + part.second,
        )
    return keys
