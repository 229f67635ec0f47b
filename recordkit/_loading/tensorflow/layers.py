"""Keras inputs and preprocessing.

Only Keras's built-in layers and operations are used, so a saved model needs no recordkit.
"""

import functools
import itertools
import math
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from recordkit._base.errors import UsageError
from recordkit._base.wording import quoted
from recordkit._dataset.selection import Selection
from recordkit._dataset.statistics import FieldStatistics, largest_magnitude
from recordkit._loading.layout import BatchLayout, batch_shape, needing_tensorflow
from recordkit._loading.preprocessing import (
    LARGEST,
    Embed,
    FeatureEncoder,
    LookUp,
    Operations,
    Scale,
    fitted_encoder,
    is_blurred_by_float32,
    scaled,
    scaled_parts,
    varies_in_length,
)
from recordkit._loading.training import preprocessor_statistics, vocabulary
from recordkit._schema.resolve import record_spec
from recordkit._schema.specs import RecordSpec, Role, StoredField, role_names

with needing_tensorflow("This Keras helper"):
    import keras
    import tensorflow as tf
    from keras import ops

_PADDING = -(2.0**127)  # What Masking looks for. No scaled value is likely to be it.


def _layer_names(fields: Sequence[str]) -> Iterator[str]:
    """Keras refuses / in a layer's name."""
    taken = set(fields)
    for field in fields:
        name = field.replace("/", "_")
        while name != field and name in taken:
            name += "_"
        taken.add(name)
        yield name


def signature_names(fields: Sequence[str]) -> Iterator[str]:
    """A SavedModel's inputs must be graph nodes, and differ in more than case or punctuation."""
    taken = set()
    for field in fields:
        name = re.sub(r"[^A-Za-z0-9_.-]", "_", field)
        if not name[0].isalnum():
            name = f"input{name}"
        while (plain := re.sub(r"\W", "_", name).lower()) in taken:
            name += "_"
        taken.add(plain)
        yield name


def keras_inputs(
    record: RecordSpec,
    features: Role,
    single_shape: tuple[int, ...],
    ragged: bool = False,
    exportable: bool = False,
) -> Any:
    """`single_shape` is that of a single value: Dense needs (1,), and readers yield ().

    Keras adds or drops that axis by itself, but an exported model does not.
    """
    fields, inputs = role_names(features), {}
    names = signature_names(fields) if exportable else _layer_names(fields)
    for feature, name in zip(fields, names, strict=True):
        field = record.fields[feature]
        inputs[feature] = keras.Input(
            batch_shape(field) or single_shape,
            dtype=field.batch_dtype,
            name=name,
            ragged=ragged and varies_in_length(field),
        )
    return inputs[features] if isinstance(features, str) else inputs


def _look_up(text: Any, known: LookUp) -> Any:
    words, unseen = list(known.words), "[UNK]"
    while unseen in words:
        unseen += "_"
    # Of a list, Keras makes an array in which every word is as long as the longest.
    array = np.array(words, object)
    return keras.layers.StringLookup(vocabulary=array, oov_token=unseen)(text)


def _embedding_indexes(values: Any, embed: Embed) -> Any:
    """Each value's row of the embedding. Row 0 is for those that have no other."""
    known: Any = embed.values
    if embed.field.type.class_names:
        return ops.where(ops.less(values, len(known)), values + 1, 0)
    if embed.field.type.is_text:
        return _look_up(values, LookUp(tuple(known)))
    taken = set(known)
    unseen = next(number for number in itertools.count(-1, -1) if number not in taken)
    return keras.layers.IntegerLookup(vocabulary=known, oov_token=unseen)(values)


def _embed(values: Any, embed: Embed, is_step: Any) -> Any:
    """A vector for each record. That of a list is the mean, or 0 if the list is empty."""
    field = embed.field
    if field.multi_hot:
        shares = values / ops.maximum(ops.sum(values, axis=1, keepdims=True), 1.0)
        layer = keras.layers.Dense(
            field.embed, use_bias=False, kernel_initializer="uniform"
        )
        return layer(shares)
    indexes = _embedding_indexes(values, embed)
    vectors = keras.layers.Embedding(len(embed.values) + 1, field.embed)(indexes)
    if not field.shape:
        return vectors
    if field.pad is not None:
        is_step = ops.logical_not(_equals(values, field, field.pad.as_py()))
    if is_step is None:
        return ops.mean(vectors, axis=1)
    weights = ops.expand_dims(ops.cast(is_step, vectors.dtype), -1)
    total = ops.sum(vectors * weights, axis=1)
    return total / ops.maximum(ops.sum(weights, axis=1), 1.0)


_KERAS = Operations(
    cast=ops.cast,
    clip=ops.clip,
    concatenate=ops.concatenate,
    equal=ops.equal,
    expand_dims=ops.expand_dims,
    isnan=ops.isnan,
    reshape=ops.reshape,
    stack=ops.stack,
    sum=ops.sum,
    where=ops.where,
    is_negative_zero=lambda v: ops.logical_and(ops.equal(v, 0), ops.signbit(v)),
    one_hot=lambda indexes, depth: ops.one_hot(indexes, depth, dtype="float32"),
    look_up=_look_up,
    embed=_embed,
    hash=lambda text, depth: keras.layers.Hashing(depth)(text),
)


def _dense(values: Any) -> Any:
    return ops.convert_to_tensor(values, ragged=False)


def _equals(values: Any, field: StoredField, value: Any) -> Any:
    """For text or whole numbers."""
    if field.type.is_text:
        return ops.equal(_look_up(values, LookUp((value.decode(),))), 1)
    return ops.equal(ops.cast(values, "int64"), value)


def _is_padding(values: Any, field: StoredField) -> Any:
    """Where dense values are what readers pad with."""
    if field.type.is_float:
        return _KERAS.is_negative_zero(values)
    return _equals(values, field, field.batch_padding)


def _steps(values: Any, field: StoredField, ragged: bool) -> Any:
    """A mask `[batch, steps]` of the steps that a padded or ragged list really has."""
    numbers = _look_up(values, LookUp(("",))) if field.type.is_text else values
    exists = ops.cast(_dense(ops.ones_like(numbers)), "bool")
    if field.has_distinct_padding or not ragged:
        is_padding = _is_padding(_dense(values), field)
        exists = ops.logical_and(exists, ops.logical_not(is_padding))
    while len(exists.shape) > 2:
        exists = ops.any(exists, axis=-1)
    backwards = ops.flip(ops.cast(exists, "int32"), 1)
    return ops.greater(ops.flip(ops.cumsum(backwards, axis=1), 1), 0)


def _masked(encoded: Any, is_step: Any) -> Any:
    """Gives a sequence of vectors the mask by which Keras's layers skip padding."""
    # The first step is never masked: a mean over no steps would be NaN.
    is_first = ops.equal(ops.cumsum(ops.ones_like(is_step, "int32"), axis=1), 1)
    is_kept = ops.expand_dims(ops.logical_or(is_step, is_first), -1)
    with_padding = ops.where(is_kept, encoded, _PADDING)
    return keras.layers.Masking(_PADDING, dtype="float32")(with_padding)


def _scales_in_64_bits() -> bool:
    """Keras's other back ends narrow 64-bit values, so this one is tried."""
    large = 2.0**40
    with warnings.catch_warnings(action="ignore"):
        value = ops.convert_to_tensor(np.array([large + 1]), "float64")
        mean = np.array([large])
        result = scaled(_KERAS, value, Scale(mean, np.array([1.0]), missing=mean))
    return bool(ops.convert_to_numpy(result)[0] == 1)


def _fits_32_bits(field: StoredField, found: FieldStatistics) -> bool:
    if np.dtype(field.batch_dtype).itemsize <= 4:
        return True
    limit = LARGEST if field.type.is_float else np.iinfo(np.int32).max
    if field.default is not None and abs(field.default.as_py()) > limit:
        return False
    return not any(
        largest_magnitude(part) > limit or is_blurred_by_float32(part)
        for part in scaled_parts(field, found)
    )


def _check_back_end(
    encoder: FeatureEncoder, statistics: Mapping[str, FieldStatistics]
) -> None:
    back_end = keras.backend.backend()
    if back_end == "tensorflow":
        return
    is_narrow = not _scales_in_64_bits()
    for name, encoding in encoder.encodings.items():
        field, found = encoder.fields[name], statistics[name]
        is_scaled = isinstance(encoding, Scale)
        if field.embed and not field.type.class_names:
            raise UsageError(
                f"Keras on {back_end} cannot look up the values of {quoted(name)} for "
                "`embed`. Set KERAS_BACKEND=tensorflow, or give the field `classes`."
            )
        if field.type.has_vocabulary:
            fault = "cannot take the text"
        elif is_narrow and is_scaled and not _fits_32_bits(field, found):
            fault = "computes in 32 bits, which would lose the values"
        else:
            continue
        raise UsageError(
            f"Keras on {back_end} {fault} of {quoted(name)}. Give `preprocess=True` to "
            "`load` or `batches`, and leave `preprocessor()` out of the model."
        )


def _refuse_rounded_input(
    model: keras.Model, record: RecordSpec, statistics: Mapping[str, FieldStatistics]
) -> None:
    """A Sequential or subclassed model rounds a dict's float64 values to float32."""
    specs = model.input_spec
    for spec in specs:
        field, found = record.fields[spec.name], statistics[spec.name]
        if field.type.is_float and not _fits_32_bits(field, found):
            spec.dtype = "float64"
    model.input_spec = specs


def _padding_is_ambiguous(name: str) -> UsageError:
    return UsageError(
        f"Some lists of {quoted(name)} end in 0 or empty text, which a model cannot tell "
        "from padding. Give `ragged=True` to both `preprocessor` and `load`, or give "
        "`preprocess=True` to `load` and leave the preprocessor out."
    )


def _by_itself(
    encoder: FeatureEncoder, name: str, values: Any, steps: Mapping[str, Any]
) -> Any:
    """One encoded feature. A single number is `[batch, 1]`, as layers need it."""
    encoded = encoder.in_shape(_KERAS, name, values, steps.__getitem__)
    if not encoder.fields[name].schema_shape:  # It may come with an axis of 1.
        return ops.reshape(encoded, (-1, math.prod(encoded.shape[1:])))
    is_sequence = name in steps and len(encoded.shape) == 3
    return _masked(encoded, steps[name]) if is_sequence else encoded


def preprocessor(
    training: Selection, features: Role, ragged: bool, concatenate: bool
) -> keras.Model:
    """With `ragged`, 0 and empty text are never taken for padding."""
    record = record_spec(training.dataset.schema)
    statistics = preprocessor_statistics(training)
    vocabularies = functools.partial(vocabulary, training)
    fields = {name: record.fields[name] for name in role_names(features)}
    encoder = fitted_encoder(fields, statistics, vocabularies, concatenate)
    _check_back_end(encoder, statistics)
    inputs = keras_inputs(record, features, single_shape=())
    tensors = {features: inputs} if isinstance(features, str) else dict(inputs)
    steps = {}
    for name, values in tensors.items():
        if varies_in_length(fields[name]):
            if statistics[name].ends_like_padding and not ragged:
                raise _padding_is_ambiguous(name)
            steps[name] = _steps(values, fields[name], ragged)
            tensors[name] = _dense(values)
    if concatenate:
        output = encoder(_KERAS, tensors, steps.__getitem__)
        if steps and len(output.shape) == 3:
            output = _masked(output, *steps.values())
    else:
        output = {
            name: _by_itself(encoder, name, tensors[name], steps) for name in fields
        }
    model = keras.Model(inputs, output)
    if isinstance(features, str):
        # A Sequential model casts its input to the dtype of its first layer.
        model.dtype_policy = inputs.dtype
    else:
        _refuse_rounded_input(model, record, statistics)
    return model


def _ragged(records: np.ndarray) -> tf.RaggedTensor:
    lengths = [len(steps) for steps in records]
    return tf.RaggedTensor.from_row_lengths(np.concatenate(list(records)), lengths)


def with_ragged_tensors(features: Any, layout: BatchLayout) -> Any:
    """`features` has an array of arrays for each list."""
    lists = {name for name, field in layout.features.items() if varies_in_length(field)}
    if not isinstance(features, dict):
        return _ragged(features) if lists else features
    return features | {name: _ragged(features[name]) for name in lists}
