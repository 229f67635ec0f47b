"""What preprocessing does to each feature, as plain data.

The Keras preprocessor, and `preprocess=True` in tf.data and in NumPy, all follow it:

1. A feature, as a batch has it without preprocessing, becomes float32 by its encoding.
   A one-hot encoding adds a last axis.
2. Each is flattened to `[batch, n]`, and these are joined in the features' order. But
   a feature for which `keeps_shape` holds is the whole result, and is not flattened.
3. In a feature of variable length, the steps at the end whose values are all 0 (or all
   empty text) are padding, and give 0. So a record gives the same in any batch. This
   cannot hold for classes, where 0 is one: only Keras takes those, as ragged tensors.
"""

import functools
import itertools
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from recordkit._base.caller import warn
from recordkit._base.errors import SchemaError
from recordkit._base.wording import quoted
from recordkit._dataset.field_statistics import FieldStatistics
from recordkit._schema.specs import RecordSpec, Role, StoredField, role_names

LARGEST = float(np.finfo(np.float32).max)
_HASH_BINS = 1024
# So few one-hot places do no harm, even if each word occurs only once.
_FEW_WORDS = 50


@dataclass(frozen=True, eq=False)
class Scale:
    """(value - mean) / std, with one entry for each channel or one for all.

    It is computed in float64, because a timestamp has more digits than float32 can tell
    apart. Then NaN becomes 0, and whatever is beyond float32 becomes +-LARGEST.
    """

    mean: np.ndarray
    std: np.ndarray


@dataclass(frozen=True)
class AsFloat:
    """The values are 0 or 1 already."""


@dataclass(frozen=True)
class OneHot:
    """A class index, one-hot."""

    depth: int


@dataclass(frozen=True)
class LookUp:
    """Text, one-hot: place 0 is for unseen text, and then come the words."""

    words: tuple[str, ...]

    @property
    def depth(self) -> int:
        return len(self.words) + 1

    @functools.cached_property
    def places(self) -> dict[bytes, int]:
        return {word.encode(): place for place, word in enumerate(self.words, 1)}


@dataclass(frozen=True)
class Hash:
    """Text, one-hot at FarmHash's Fingerprint64 of it, modulo `depth`."""

    depth: int


Encoding = Scale | AsFloat | OneHot | LookUp | Hash


def varies_in_length(field: StoredField) -> bool:
    """Whether a batch has the field with a length that varies."""
    return field.is_variable and not field.multi_hot


def keeps_shape(field: StoredField, encodings: Mapping[str, Encoding]) -> bool:
    """Whether the feature stays a signal or a sequence, for layers that want one."""
    if len(encodings) > 1:
        return False
    (encoding,) = encodings.values()
    is_signal = bool(field.shape) and isinstance(encoding, Scale | AsFloat)
    return is_signal or varies_in_length(field)


def _scale(found: FieldStatistics) -> Scale:
    channels = found.channels or (found,)
    return Scale(
        np.array([channel.mean or 0.0 for channel in channels], np.float64),
        np.array([channel.std or 1.0 for channel in channels], np.float64),
    )


def _text(name: str, found: FieldStatistics) -> LookUp | Hash:
    # Keras cannot keep a word that ends in NUL, so that one counts as unseen.
    words = tuple(word for word in found.vocabulary or () if not word.endswith("\0"))
    if not words:
        return Hash(_HASH_BINS if found.vocabulary_capped else 1)
    values = found.count + found.missing
    if len(words) > max(_FEW_WORDS, values / 2):
        warn(
            f"The text {quoted(name)} is nearly unique: {len(words):,} different values "
            f"among {values:,}. Each gets an input of its own, from which a model can "
            "only learn rows by heart. Leave it out with `features=[...]`."
        )
    return LookUp(words)


def _encoding(name: str, field: StoredField, found: FieldStatistics) -> Encoding:
    if field.multi_hot or field.type.tensor == "bool":
        return AsFloat()
    if field.type.class_names:
        return OneHot(len(field.type.class_names))
    if field.type.has_vocabulary:
        return _text(name, found)
    return _scale(found)


def _no_vector(name: str, why: str) -> SchemaError:
    return SchemaError(
        f"The field {quoted(name)} {why}, so it fits no vector. Leave it out with "
        "`features=[...]`."
    )


def encodings_for(
    record: RecordSpec, features: Role, statistics: Mapping[str, FieldStatistics]
) -> dict[str, Encoding]:
    """The encoding of each feature, in order, by the statistics of the training rows."""
    names = role_names(features)
    encodings = {}
    for name in names:
        field = record.fields[name]
        if field.type.is_text and not field.type.has_vocabulary:
            raise _no_vector(name, "holds bytes")
        if varies_in_length(field) and len(names) > 1:
            raise _no_vector(name, "has a variable length")
        if name not in statistics:
            raise _no_vector(name, "is not stored in the split that gives statistics")
        encodings[name] = _encoding(name, field, statistics[name])
    return encodings


@dataclass(frozen=True)
class Run:
    """Neighbouring features that are encoded in one step."""

    names: tuple[str, ...]
    encoding: Encoding


def in_runs(
    fields: Mapping[str, StoredField], encodings: Mapping[str, Encoding]
) -> list[Run]:
    """Joins single numbers of one dtype, so that a wide table needs no large graph.

    They are stacked on a last axis, whose channels they are. Any other feature is alone.
    """

    def run_of(name: str) -> tuple[str, str]:
        if isinstance(encodings[name], Scale) and not fields[name].shape:
            return "numbers", fields[name].type.tensor
        return "alone", name

    runs = []
    for _, neighbours in itertools.groupby(encodings, run_of):
        names = tuple(neighbours)
        own = [encodings[name] for name in names]
        scales = [encoding for encoding in own if isinstance(encoding, Scale)]
        if len(names) == 1:
            runs.append(Run(names, own[0]))
        else:
            means = np.concatenate([scale.mean for scale in scales])
            stds = np.concatenate([scale.std for scale in scales])
            runs.append(Run(names, Scale(means, stds)))
    return runs
