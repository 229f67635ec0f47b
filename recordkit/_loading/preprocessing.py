"""Encodes a batch of features as one float32 tensor, in NumPy, tf.data or Keras.

Each feature's encoding is plain data, which follows from the statistics of the training
rows. `FeatureEncoder` applies them, with the `Operations` that a framework gives it.
"""

import functools
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._base import limits
from recordkit._base.errors import SchemaError, warn
from recordkit._base.wording import quoted
from recordkit._dataset.statistics import FieldStatistics, largest_magnitude
from recordkit._schema.specs import StoredField
from recordkit._schema.types.image import Image

LARGEST = float(np.finfo(np.float32).max)
_TOLERANCE = 0.01  # Of a standard deviation: what rounding to float32 may cost.
_HASH_BINS = 1024
# So few one-hot inputs do no harm, even if each word occurs only once.
_FEW_WORDS = 50
# A default that lies this many standard deviations from the mean is no real value.
_FAR_FROM_MEAN = 10
# Up to this many columns may well be separate quantities. More are mostly a signal.
_FEW_COLUMNS = 16
# By how much a column's spread may shrink when it shares a scale with others.
_SHRINKING_OF_FEW, _SHRINKING_OF_MANY, _SHRINKING_IN_A_LIST = 1.5, 10, 50
_FOR_LISTS = (
    ", use `preprocessor(concatenate=False)`, or give a list of words or ids `embed`"
)

# Reads that of a field with `embed`.
Vocabularies = Callable[[str], Sequence[str | int]]


@dataclass(frozen=True, eq=False)
class Scale:
    """(value - mean) / std, with one entry for each index of the last axis, or for all.

    NaN becomes 0, and so does a value that equals `missing` or `padding`.
    """

    mean: np.ndarray
    std: np.ndarray
    missing: np.ndarray  # The field's default or, if that counts as a value, the mean.
    padding: np.ndarray | None = None  # Likewise its `pad`.


@dataclass(frozen=True)
class AsFloat:
    """The values as they are: bools, what readers scale, or any numbers for `stack=True`."""


@dataclass(frozen=True)
class Pixels:
    """An image's values, from 0 to 1."""


@dataclass(frozen=True)
class MultiHot:
    """A vector of 0 and 1, less the classes that are newer than the encoding."""

    depth: int


@dataclass(frozen=True)
class OneHot:
    """A class index, one-hot. Padding, or a class newer than the encoding, is all 0."""

    depth: int


@dataclass(frozen=True)
class LookUp:
    """Text, one-hot: index 0 is for unseen text, and then come the words."""

    words: tuple[str, ...]

    @property
    def depth(self) -> int:
        return len(self.words) + 1

    @functools.cached_property
    def indexes(self) -> dict[bytes, int]:
        return {word.encode(): index for index, word in enumerate(self.words, 1)}


@dataclass(frozen=True)
class Hash:
    """Text with no vocabulary, one-hot at FarmHash's Fingerprint64 modulo `depth`."""

    depth: int


@dataclass(frozen=True)
class Embed:
    """A trainable vector for each of `values`, and one for all others. Only Keras has it."""

    field: StoredField
    values: Sequence[str | int]  # Words, ids or class indexes.


Encoding = Embed | Scale | AsFloat | Pixels | MultiHot | OneHot | LookUp | Hash


def varies_in_length(field: StoredField) -> bool:
    """Whether a batch has the field with a length that varies."""
    return field.is_variable and not field.multi_hot


def _are_one_signal(field: StoredField, found: FieldStatistics) -> bool:
    """Whether the values of a vector are steps or pixels, which one scale suits."""
    # `a_0..a_149` may be a signal, but `[age, height]` is none.
    if len({name.strip("0123456789") for name in field.channel_names}) > 1:
        return False
    varying = [column for column in found.columns or () if column.std]
    if not varying or not found.std:
        return True
    means = np.array([column.mean for column in varying])
    stds = np.array([column.std for column in varying])
    if field.is_row_of_columns and field.size <= _FEW_COLUMNS:
        return bool(stds.min() * _SHRINKING_OF_FEW >= found.std)
    # Pixels differ widely in spread, but most of them reach the same white.
    highs = np.array([column.max for column in varying])
    if len(highs) > _FEW_COLUMNS and np.median(highs) >= 0.99 * highs.max() > 0:
        return True
    if not field.is_row_of_columns:
        return bool(stds.min() * _SHRINKING_IN_A_LIST >= found.std)
    # A signal changes little from one step to the next.
    jumps = np.maximum(np.abs(np.diff(means)), np.abs(np.diff(stds)))
    is_smooth = (jumps <= np.minimum(stds[1:], stds[:-1]) * _SHRINKING_OF_MANY).all()
    return bool(is_smooth and np.median(stds) * _SHRINKING_OF_MANY >= found.std)


def scaled_parts(
    field: StoredField, found: FieldStatistics
) -> Sequence[FieldStatistics]:
    """The statistics of each part of a field that gets a separate scale."""
    found = found.unpadded or found
    if found.columns and not _are_one_signal(field, found):
        return found.columns
    return found.channels or (found,)


def is_blurred_by_float32(found: FieldStatistics) -> bool:
    """Whether rounding to float32 would lose much of the differences between values."""
    largest = largest_magnitude(found)
    rounding = largest * float(np.finfo(np.float32).eps) / 2
    return largest > LARGEST or rounding > _TOLERANCE * (found.std or 1)


def _stands_for_no_value(default: float, found: FieldStatistics) -> bool:
    """Whether a default or pad, such as -999, cannot be taken for one of the real values."""
    if found.mean is None or found.min is None or found.max is None:
        return True
    is_outside = default != 0 and not found.min <= default <= found.max
    return is_outside or abs(default - found.mean) > _FAR_FROM_MEAN * (found.std or 1)


def _markers(filler: pa.Scalar | None, parts: Sequence[FieldStatistics]) -> np.ndarray:
    """For each part, the default or pad if it stands for no value, and else the mean."""
    means = np.array([part.mean or 0.0 for part in parts], np.float64)
    value = np.nan if filler is None else float(filler.as_py())
    if np.isnan(value):
        return means
    return np.where([_stands_for_no_value(value, part) for part in parts], value, means)


def scale_of(field: StoredField, found: FieldStatistics) -> Scale:
    """`found` is of the field itself, or of the one that it names in `scale_by`."""
    parts = scaled_parts(field, found)
    if field.scale_by is not None:
        whole = found.unpadded or found
        parts = [
            whole.channels[at] if whole.channels else whole
            for at in field.scale_channels
        ]
    mean = np.array([part.mean or 0.0 for part in parts], np.float64)
    std = np.array([part.std or 1.0 for part in parts], np.float64)
    padding = _markers(field.pad, parts) if found.unpadded else None
    return Scale(mean, std, _markers(field.default, parts), padding)


def _text(name: str, found: FieldStatistics) -> LookUp | Hash:
    if found.vocabulary is None:
        return Hash(_HASH_BINS)
    # Keras cannot keep a word that ends in NUL, so that one counts as unseen.
    words = tuple(word for word in found.vocabulary if not word.endswith("\0"))
    if not words:
        return Hash(1)
    values = sum(found.vocabulary.values()) + found.missing
    if len(words) > max(_FEW_WORDS, values / 2):
        warn(
            f"The text {quoted(name)} is nearly unique: {len(words):,} different values "
            f"among {values:,}. Each gets a separate input, from which a model can "
            "only learn rows by heart. Leave it out with `features=[...]`."
        )
    return LookUp(words)


def _encoding(name: str, field: StoredField, found: FieldStatistics) -> Encoding:
    if field.type.class_names:
        # The schema may have gained classes since these statistics were taken.
        depth = len(found.classes or field.type.class_names)
        return MultiHot(depth) if field.multi_hot else OneHot(depth)
    if field.type.is_bool or field.is_scaled:
        return AsFloat()
    if field.type.image_shape:
        return Pixels()
    if field.type.has_vocabulary:
        return _text(name, found)
    return scale_of(field, found)


@dataclass(frozen=True, kw_only=True)
class Operations:
    """What preprocessing needs of a framework. Most work as NumPy's do."""

    cast: Callable[[Any, str], Any]
    clip: Callable[[Any, float, float], Any]
    concatenate: Callable[..., Any]
    equal: Callable[[Any, Any], Any]
    expand_dims: Callable[[Any, int], Any]
    isnan: Callable[[Any], Any]
    reshape: Callable[[Any, tuple[int, ...]], Any]
    stack: Callable[..., Any]
    sum: Callable[[Any, tuple[int, ...]], Any]
    where: Callable[[Any, Any, Any], Any]
    is_negative_zero: Callable[[Any], Any]
    one_hot: Callable[[Any, int], Any]  # An index outside the depth gives all 0.
    look_up: Callable[[Any, LookUp], Any]  # The index of each text.
    hash: Callable[[Any, int], Any]  # Likewise, among so many.
    embed: Callable[[Any, Embed, Any], Any] | None = None  # Takes a list's mask too.
    # Arithmetic broadcasts by itself, so only a framework that is slow at it needs this.
    broadcast_to: Callable[[Any, Any], Any] = lambda values, shape: values
    decode_images: Callable[[Image, Any], Any] | None = None  # Only readers have it.


def scaled(ops: Operations, values: Any, scale: Scale, missing: float = 0.0) -> Any:
    """Works in float64, because a timestamp has more digits than float32 can tell apart."""
    doubles = ops.cast(values, "float64")
    result = ops.cast((doubles - scale.mean) / scale.std, "float32")
    is_missing = ops.isnan(result)
    for markers in (scale.missing, scale.padding):
        if markers is not None and (markers != scale.mean).any():
            is_missing = is_missing | ops.equal(doubles, markers)
    return ops.where(is_missing, missing, ops.clip(result, -LARGEST, LARGEST))


def _encoded(ops: Operations, values: Any, encoding: Encoding) -> Any:
    match encoding:
        case Scale():
            return scaled(ops, values, encoding)
        case AsFloat():
            return ops.cast(values, "float32")
        case Pixels():
            return ops.cast(values, "float32") / 255
        case MultiHot(depth):
            return values[:, :depth]
        case OneHot(depth):
            return ops.one_hot(values, depth)
        case LookUp():
            return ops.one_hot(ops.look_up(values, encoding), encoding.depth)
        case Hash(depth):
            return ops.one_hot(ops.hash(values, depth), depth)


def _flat(ops: Operations, values: Any) -> Any:
    """Also makes `[batch]` and `[batch, 1]` the same, as Keras has single values as both."""
    return ops.reshape(values, (-1, math.prod(values.shape[1:])))


def _side_by_side(encodings: Sequence[Any]) -> Encoding:
    """One encoding for several single numbers, which all have the same kind."""
    if isinstance(encodings[0], AsFloat):
        return AsFloat()
    return Scale(
        np.concatenate([scale.mean for scale in encodings]),
        np.concatenate([scale.std for scale in encodings]),
        np.concatenate([scale.missing for scale in encodings]),
    )


@dataclass(frozen=True)
class FeatureEncoder:
    """Encodes each feature, flattens it to `[batch, n]`, and joins them in their order."""

    fields: Mapping[str, StoredField]
    encodings: Mapping[str, Encoding]
    keeps_shape: bool = False  # The only feature is a signal or a list, and stays one.

    @functools.cached_property
    def _groups(self) -> list[tuple[list[str], Encoding]]:
        """Neighbouring single numbers take one step, so a wide table is no large graph."""

        def kind(name: str) -> object:
            field, encoding = self.fields[name], self.encodings[name]
            if field.shape or not isinstance(encoding, Scale | AsFloat):
                return name  # It is a group by itself.
            return field.batch_dtype, type(encoding)

        groups = []
        for _, neighbours in itertools.groupby(self.fields, kind):
            names = list(neighbours)
            each = [self.encodings[name] for name in names]
            groups.append((names, _side_by_side(each) if each[1:] else each[0]))
        return groups

    def in_shape(
        self, ops: Operations, name: str, values: Any, mask_of: Callable[[str], Any]
    ) -> Any:
        """One feature, encoded but not flattened."""
        field, encoding = self.fields[name], self.encodings[name]
        is_step = mask_of(name) if varies_in_length(field) else None
        if isinstance(encoding, Embed):
            assert ops.embed is not None
            return ops.embed(values, encoding, is_step)
        encoded = _encoded(ops, values, encoding)
        if is_step is None:
            return encoded
        while len(is_step.shape) < len(encoded.shape):
            is_step = ops.expand_dims(is_step, -1)
        return ops.where(is_step, encoded, 0.0)

    def __call__(
        self, ops: Operations, arrays: Mapping[str, Any], mask_of: Callable[[str], Any]
    ) -> Any:
        """`mask_of` gives `[batch, steps]` for a padded list: false in its padding."""
        if self.keeps_shape:
            (name,) = self.fields
            return self.in_shape(ops, name, arrays[name], mask_of)
        parts = []
        for names, encoding in self._groups:
            if len(names) > 1:
                values = _flat(ops, ops.stack([arrays[name] for name in names], axis=1))
                encoded = _encoded(ops, values, encoding)
            else:
                encoded = self.in_shape(ops, names[0], arrays[names[0]], mask_of)
            parts.append(_flat(ops, encoded))
        return parts[0] if len(parts) == 1 else ops.concatenate(parts, axis=1)


def _check_one_hot_fits(
    name: str, field: StoredField, found: FieldStatistics, encoding: Encoding
) -> None:
    if not isinstance(encoding, OneHot | LookUp | Hash):
        return
    values = field.size * (found.longest or 1)
    if values * encoding.depth > limits.ONE_HOT:
        megabytes = values * encoding.depth * np.dtype(np.float32).itemsize >> 20
        raise SchemaError(
            f"One-hot, the {values:,} values of {quoted(name)} would each be "
            f"{encoding.depth:,} wide, which is {megabytes:,} MiB for one record. Give "
            "the field `embed: 32`, convert again, and use `preprocessor()`."
        )


def _embedding(
    name: str, field: StoredField, vocabularies: Vocabularies | None
) -> Embed:
    if vocabularies is None:
        raise SchemaError(
            f"The field {quoted(name)} has `embed`, and trainable vectors are part of "
            "a model. Leave `preprocess` out, and start the model with the dataset's "
            "`preprocessor()`."
        )
    classes = field.type.class_names
    return Embed(field, range(len(classes)) if classes else vocabularies(name))


def _no_vector(name: str, why: str, other_ways: str = "") -> SchemaError:
    return SchemaError(
        f"The field {quoted(name)} {why}, so it fits no vector. Leave it out with "
        f"`features=[...]`{other_ways}."
    )


def fitted_encoder(
    features: Mapping[str, StoredField],
    statistics: Mapping[str, FieldStatistics],
    vocabularies: Vocabularies | None = None,
    concatenate: bool = True,
) -> FeatureEncoder:
    """For `preprocess` and `preprocessor()`, by the statistics of the training rows."""
    encodings: dict[str, Encoding] = {}
    for name, field in features.items():
        if field.type.is_binary and not field.type.image_shape:
            raise _no_vector(name, "holds bytes")
        is_joined = concatenate and len(features) > 1
        if is_joined and varies_in_length(field) and not field.embed:
            raise _no_vector(name, "has a variable length", _FOR_LISTS)
        if name not in statistics:
            raise _no_vector(name, "is not stored in the split that gives statistics")
        if field.embed:
            encodings[name] = _embedding(name, field, vocabularies)
        else:
            encodings[name] = _encoding(name, field, statistics[name])
        _check_one_hot_fits(name, field, statistics[name], encodings[name])
    (name, field), *others = features.items()
    is_numbers = isinstance(encodings[name], Scale | AsFloat | Pixels)
    is_signal = bool(field.schema_shape) and is_numbers
    keeps_shape = not others and (is_signal or varies_in_length(field))
    return FeatureEncoder(features, encodings, keeps_shape)


def stacking_encoder(features: Mapping[str, StoredField]) -> FeatureEncoder:
    """For `stack=True`, which joins numbers without scaling them."""
    for name, field in features.items():
        if varies_in_length(field):
            why = "has a variable length"
        elif field.type.is_text or field.type.is_time:
            why = f"is of the type {field.type}"
        else:
            continue
        raise SchemaError(
            f"stack=True joins numbers, and the field {quoted(name)} {why}. Leave it out "
            "with `features=[...]`, or use `info(path).preprocessor()`."
        )
    return FeatureEncoder(features, dict.fromkeys(features, AsFloat()))
