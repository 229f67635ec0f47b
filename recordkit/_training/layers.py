"""Keras inputs and preprocessing. Only Keras's own layers are used, so a saved model needs no recordkit."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from .._dataset.statistics import FieldStatistics
from .._errors import SchemaError
from .._schema.field import Field
from .._schema.model import Schema, role_names
from .._schema.roles import Role
from .._wording import quoted

_HASH_BINS = 1024
_LARGEST = float(np.finfo(np.float32).max)


def keras_inputs(schema: Schema, features: Role, ragged: bool = False) -> Any:
    inputs: dict[str, Any] = {}
    taken = set(schema.fields)
    for name in role_names(features):
        field, layer = schema.fields[name], name.replace("/", "_")  # Keras refuses / in a layer's name.
        while layer != name and layer in taken:
            layer += "_"
        taken.add(layer)
        # Dense refuses the shape (), and Keras itself gives a batch of scalars its last axis.
        shape = field.shape or (1,)
        inputs[name] = keras.Input(shape, dtype=field._kind.tensor, name=layer, ragged=ragged and field._variable)
    return inputs[features] if isinstance(features, str) else inputs


def _scaled(values: Any, field: Field, found: FieldStatistics) -> Any:
    """In doubles throughout: a timestamp has more digits than float32 can tell apart."""
    channels = found.channels or (found,)
    mean = np.array([channel.mean or 0.0 for channel in channels], np.float64)
    std = np.array([channel.std or 1.0 for channel in channels], np.float64)
    values = keras.ops.cast(values, "float64")
    if field.type != "bool":
        values = keras.ops.divide(keras.ops.subtract(values, mean), std)
    return keras.ops.nan_to_num(keras.ops.cast(values, "float32"), nan=0.0, posinf=_LARGEST, neginf=-_LARGEST)


def _indexes(values: Any, field: Field, found: FieldStatistics) -> tuple[Any, int]:
    if field.classes:
        return values, len(field.classes)
    # Keras cannot keep a word that ends in NUL, so that one counts as unseen.
    words = [word for word in found.vocabulary or () if not word.endswith("\0")]
    if not words:
        bins = _HASH_BINS if found.vocabulary_capped else 1
        return keras.layers.Hashing(bins)(values), bins
    unseen = "[UNK]"
    while unseen in words:
        unseen += "_"
    return keras.layers.StringLookup(vocabulary=words, oov_token=unseen)(values), len(words) + 1


def _encoded(name: str, values: Any, field: Field, found: FieldStatistics, alone: bool) -> Any:
    if field.type == "bytes" or (field._variable and not alone):
        what = "holds bytes" if field.type == "bytes" else "has a variable length"
        raise SchemaError(f"The field {quoted(name)} {what}, so it fits no vector. Leave it out with `features=[...]`.")
    if field.classes or field.type == "string":
        values = keras.ops.one_hot(*_indexes(values, field, found), dtype="float32")
        keep_shape = field._variable
    else:
        values, keep_shape = _scaled(values, field, found), alone
    return values if keep_shape else keras.layers.Flatten(dtype="float32")(values)


def preprocessor(schema: Schema, features: Role, statistics: Mapping[str, FieldStatistics]) -> keras.Model:
    inputs = keras_inputs(schema, features)
    named = inputs if isinstance(inputs, dict) else {str(features): inputs}
    parts = [_encoded(n, values, schema.fields[n], statistics[n], len(named) == 1) for n, values in named.items()]
    return keras.Model(inputs, keras.layers.Concatenate(dtype="float32")(parts) if len(parts) > 1 else parts[0])
