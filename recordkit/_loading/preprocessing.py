"""Turns a batch of features into one float32 tensor, in NumPy, tf.data or Keras.

Each feature is encoded and flattened to `[batch, n]`, and these are joined in the
features' order. A signal or a list that is the only feature keeps its shape.
"""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from recordkit._loading.encoding import (
    AsFloat,
    Encoding,
    Hash,
    LookUp,
    MultiHot,
    OneHot,
    Scale,
    varies_in_length,
)
from recordkit._schema.specs import StoredField

LARGEST = float(np.finfo(np.float32).max)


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
    where: Callable[[Any, Any, Any], Any]
    one_hot: Callable[[Any, int], Any]  # An index outside the depth gives all 0.
    look_up: Callable[[Any, LookUp], Any]  # The index of each text.
    hash: Callable[[Any, int], Any]  # Likewise, among so many.


def scaled(ops: Operations, values: Any, scale: Scale) -> Any:
    """Works in float64, because a timestamp has more digits than float32 can tell apart."""
    doubles = ops.cast(values, "float64")
    result = ops.cast((doubles - scale.mean) / scale.std, "float32")
    is_missing = ops.isnan(result)
    for markers in (scale.missing, scale.padding):
        if markers is not None and (markers != scale.mean).any():
            is_missing = is_missing | ops.equal(doubles, markers)
    return ops.clip(ops.where(is_missing, 0.0, result), -LARGEST, LARGEST)


def _encoded(ops: Operations, values: Any, encoding: Encoding) -> Any:
    match encoding:
        case Scale():
            return scaled(ops, values, encoding)
        case AsFloat():
            return ops.cast(values, "float32")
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


def _scaled_together(ops: Operations, columns: list[Any], scales: list[Any]) -> Any:
    """Single numbers of one dtype take one step, so that a wide table is no large graph."""
    scale = Scale(
        np.concatenate([scale.mean for scale in scales]),
        np.concatenate([scale.std for scale in scales]),
        np.concatenate([scale.missing for scale in scales]),
    )
    return scaled(ops, _flat(ops, ops.stack(columns, axis=1)), scale)


def _zero_in_padding(ops: Operations, encoded: Any, is_step: Any) -> Any:
    while len(is_step.shape) < len(encoded.shape):
        is_step = ops.expand_dims(is_step, -1)
    return ops.where(is_step, encoded, 0.0)


def preprocessed(
    ops: Operations,
    tensors: Mapping[str, Any],
    fields: Mapping[str, StoredField],
    encodings: Mapping[str, Encoding],
    steps_of: Callable[[str], Any],
) -> Any:
    """The features that `encodings` names, as one tensor.

    `steps_of` gives a mask `[batch, steps]` for a padded list: false in its padding.
    """
    if len(encodings) == 1:
        ((name, encoding),) = encodings.items()
        if varies_in_length(fields[name]):
            encoded = _encoded(ops, tensors[name], encoding)
            return _zero_in_padding(ops, encoded, steps_of(name))
        if fields[name].shape and isinstance(encoding, Scale | AsFloat):
            return _encoded(ops, tensors[name], encoding)

    def single_number_dtype(name: str) -> str | None:
        is_number = isinstance(encodings[name], Scale) and not fields[name].shape
        return fields[name].type.tensor if is_number else None

    parts = []
    for dtype, neighbours in itertools.groupby(encodings, single_number_dtype):
        if dtype is None:
            encoded = (_encoded(ops, tensors[n], encodings[n]) for n in neighbours)
            parts += [_flat(ops, values) for values in encoded]
        else:
            names = list(neighbours)
            columns, scales = [tensors[n] for n in names], [encodings[n] for n in names]
            parts.append(_scaled_together(ops, columns, scales))
    return parts[0] if len(parts) == 1 else ops.concatenate(parts, axis=1)
