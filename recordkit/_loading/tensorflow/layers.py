"""Keras inputs and preprocessing.

Only Keras's own layers and operations are used, so a saved model needs no recordkit.
"""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from recordkit._base.errors import UsageError
from recordkit._base.wording import quoted
from recordkit._dataset.field_statistics import FieldStatistics, largest_magnitude
from recordkit._loading.encoding import (
    LARGEST,
    Encoding,
    Hash,
    LookUp,
    OneHot,
    Scale,
    encodings_for,
    in_runs,
    keeps_shape,
    varies_in_length,
)
from recordkit._loading.layout import batch_dtype, batch_shape
from recordkit._loading.missing import needing_tensorflow
from recordkit._schema.specs import RecordSpec, Role, StoredField, role_names

with needing_tensorflow("This Keras helper"):
    import keras
    from keras import ops

_PADDING = -(2.0**127)  # Marks a step for Masking. No scaled value is likely to be it.
_TOLERANCE = 0.01  # Of a standard deviation: what rounding to 32 bits may cost.


def _layer_names(fields: Sequence[str]) -> Iterator[str]:
    """Keras refuses / in a layer's name."""
    taken = set(fields)
    for field in fields:
        name = field.replace("/", "_")
        while name != field and name in taken:
            name += "_"
        taken.add(name)
        yield name


def _signature_names(fields: Sequence[str]) -> Iterator[str]:
    """A SavedModel's inputs must be graph nodes, and differ in more than case or marks."""
    taken = set()
    for field in fields:
        name = re.sub(r"[^A-Za-z0-9_.-]", "_", field)
        if not name[0].isalnum():
            name = f"input{name}"
        while (plain := re.sub(r"\W", "_", name).lower()) in taken:
            name += "_"
        taken.add(plain)
        yield name


def _inputs(
    record: RecordSpec,
    features: Role,
    names: Iterator[str],
    single_shape: tuple[int, ...],
    ragged: bool = False,
) -> Any:
    inputs = {}
    for feature, name in zip(role_names(features), names, strict=True):
        field = record.fields[feature]
        inputs[feature] = keras.Input(
            batch_shape(field) or single_shape,
            dtype=batch_dtype(field),
            name=name,
            ragged=ragged and varies_in_length(field),
        )
    return inputs[features] if isinstance(features, str) else inputs


def keras_inputs(
    record: RecordSpec, features: Role, ragged: bool = False, exportable: bool = False
) -> Any:
    """A single value has the shape (1,), since Dense refuses (), unless `exportable`.

    Keras adds or drops that axis by itself, but an exported model does not.
    """
    fields = role_names(features)
    if exportable:
        return _inputs(record, features, _signature_names(fields), (), ragged)
    return _inputs(record, features, _layer_names(fields), (1,), ragged)


def _scaled(values: Any, scale: Scale) -> Any:
    scaled = ops.divide(
        ops.subtract(ops.cast(values, "float64"), scale.mean), scale.std
    )
    return ops.nan_to_num(
        ops.cast(scaled, "float32"), nan=0.0, posinf=LARGEST, neginf=-LARGEST
    )


def _places(text: Any, words: tuple[str, ...]) -> Any:
    unseen = "[UNK]"
    while unseen in words:
        unseen += "_"
    return keras.layers.StringLookup(vocabulary=list(words), oov_token=unseen)(text)


def _encoded(values: Any, encoding: Encoding) -> Any:
    match encoding:
        case Scale():
            return _scaled(values, encoding)
        case OneHot():
            places = values
        case LookUp():
            places = _places(values, encoding.words)
        case Hash():
            places = keras.layers.Hashing(encoding.depth)(values)
        case _:
            return ops.cast(values, "float32")
    return ops.one_hot(places, encoding.depth, dtype="float32")


def _padded(values: Any) -> Any:
    return ops.convert_to_tensor(values, ragged=False)


def _has_value(values: Any, field: StoredField) -> Any:
    """Where a list, padded or ragged, holds something that padding would not."""
    if field.type.class_names:  # 0 is a class, so only ragged input tells.
        return ops.not_equal(_padded(ops.ones_like(values)), 0)
    if field.type.is_text:
        return ops.equal(_places(_padded(values), ("",)), 0)
    return ops.not_equal(ops.cast(_padded(values), "float32"), 0)


def _encoded_list(values: Any, field: StoredField, encoding: Encoding) -> Any:
    """Padding gives 0 and, in a sequence of vectors, is masked."""
    has_value = _has_value(values, field)
    while len(has_value.shape) > 2:
        has_value = ops.any(has_value, axis=-1)
    steps = ops.cast(has_value, "int32")
    values_to_come = ops.flip(ops.cumsum(ops.flip(steps, 1), axis=1), 1)
    encoded = _encoded(_padded(values), encoding)
    while len(values_to_come.shape) < len(encoded.shape):
        values_to_come = ops.expand_dims(values_to_come, -1)
    is_real = ops.greater(values_to_come, 0)
    encoded = ops.where(is_real, encoded, 0.0)
    if len(encoded.shape) != 3:
        return encoded
    # The first step is never masked: a mean over no steps would be NaN.
    is_first = ops.equal(ops.cumsum(ops.ones_like(values_to_come), axis=1), 1)
    marked = ops.where(ops.logical_or(is_real, is_first), encoded, _PADDING)
    return keras.layers.Masking(_PADDING, dtype="float32")(marked)


def _scales_in_64_bits() -> bool:
    """Keras's other back ends narrow 64-bit values, so this one is tried."""
    large = 2.0**40
    with warnings.catch_warnings(action="ignore"):
        value = ops.convert_to_tensor(np.array([large + 1]), "float64")
        scaled = _scaled(value, Scale(np.array([large]), np.array([1.0])))
    return bool(ops.convert_to_numpy(scaled)[0] == 1)


def _fits_32_bits(field: StoredField, found: FieldStatistics) -> bool:
    if field.type.tensor == "float32":
        return True
    limit = LARGEST if field.type.is_float else np.iinfo(np.int32).max
    for channel in found.channels or (found,):
        largest = largest_magnitude(channel)
        rounding = largest * float(np.finfo(np.float32).eps) / 2
        if largest > limit or rounding > _TOLERANCE * (channel.std or 1):
            return False
    return True


def _check_back_end(
    record: RecordSpec,
    encodings: Mapping[str, Encoding],
    statistics: Mapping[str, FieldStatistics],
) -> None:
    back_end = keras.backend.backend()
    if back_end == "tensorflow":
        return
    is_narrow = not _scales_in_64_bits()
    for name, encoding in encodings.items():
        field, found = record.fields[name], statistics[name]
        is_scaled = isinstance(encoding, Scale)
        if field.type.is_text:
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
        if field.type.tensor == "float64" and not _fits_32_bits(field, found):
            spec.dtype = "float64"
    model.input_spec = specs


def _flat(values: Any) -> Any:
    if len(values.shape) == 1:
        return ops.expand_dims(values, -1)
    if len(values.shape) == 2:
        return values
    return keras.layers.Flatten(dtype="float32")(values)


def preprocessor(
    record: RecordSpec, features: Role, statistics: Mapping[str, FieldStatistics]
) -> keras.Model:
    encodings = encodings_for(record, features, statistics)
    _check_back_end(record, encodings, statistics)
    inputs = _inputs(record, features, _layer_names(role_names(features)), ())
    named = {features: inputs} if isinstance(features, str) else inputs
    columns = []
    for run in in_runs(record.fields, encodings):
        own, field = [named[name] for name in run.names], record.fields[run.names[0]]
        values = own[0] if len(own) == 1 else ops.stack(own, axis=1)
        if varies_in_length(field):
            columns.append(_encoded_list(values, field, run.encoding))
        elif keeps_shape(field, encodings):
            columns.append(_encoded(values, run.encoding))
        else:
            columns.append(_flat(_encoded(values, run.encoding)))
    if len(columns) > 1:
        columns = [keras.layers.Concatenate(dtype="float32")(columns)]
    model = keras.Model(inputs, columns[0])
    if isinstance(features, str):
        # A Sequential model casts its input to the dtype of its first layer.
        model.dtype_policy = inputs.dtype
    else:
        _refuse_rounded_input(model, record, statistics)
    return model
