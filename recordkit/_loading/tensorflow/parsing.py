"""Turns serialized records into the tuple that Keras takes."""

import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from recordkit._base.wording import printable
from recordkit._loading.layout import BatchLayout, batch_dtype, flat_size
from recordkit._loading.preprocessing import (
    Hash,
    LookUp,
    OneHot,
    Operations,
    preprocessed,
)
from recordkit._schema.specs import RecordSpec, StoredField

_STORED = {"float_list": tf.float32, "int64_list": tf.int64, "bytes_list": tf.string}


def _is_doubles(field: StoredField) -> bool:
    """Records hold a float64 field as one string of bytes."""
    return field.type.storage == "doubles"


def _default_value(field: StoredField) -> Any:
    """The field's default, as FixedLenFeature takes it."""
    if field.default is None or field.is_variable:
        return None
    values = [field.default.as_py()] * field.size
    if _is_doubles(field):
        return np.array(values, "<f8").tobytes()
    return values if field.shape else values[0]


def _feature(field: StoredField, default: Any = None) -> Any:
    stored = _STORED[field.type.list_kind]
    if _is_doubles(field):
        return tf.io.FixedLenFeature([], stored, default)
    if field.is_variable:
        return tf.io.RaggedFeature(stored)
    return tf.io.FixedLenFeature(field.shape, stored, default)


def feature_spec(record: RecordSpec) -> dict[str, Any]:
    return {
        name: _feature(field, _default_value(field))
        for name, field in record.fields.items()
    }


def _constant(value: pa.Scalar | None, dtype: tf.DType) -> tf.Tensor | None:
    return None if value is None else tf.constant(value.as_py(), dtype)


def _lists_of_doubles(strings: tf.RaggedTensor) -> tf.RaggedTensor:
    sizes = tf.reduce_sum(tf.cast(tf.strings.length(strings), tf.int64), axis=1)
    values = tf.io.decode_raw(tf.strings.reduce_join(strings.values), tf.float64)
    return tf.RaggedTensor.from_row_lengths(values, sizes // tf.float64.size)


@dataclass(frozen=True)
class FieldParser:
    """Turns one field of a batch of records into its tensor, which may be ragged."""

    name: str
    field: StoredField
    foreign: bool  # The records may not fit the schema, so more is checked.
    files: tf.Tensor | None  # Each record's, for messages.

    @property
    def _as_lists(self) -> bool:
        """Whether a record may hold another number of values than the shape has."""
        field = self.field
        is_lenient = field.may_be_missing or field.pad is not None or field.truncate
        return field.is_variable or (self.foreign and is_lenient)

    def feature(self) -> Any:
        if self._as_lists:
            stored = _STORED[self.field.type.list_kind]
            return tf.io.RaggedFeature(stored, row_splits_dtype=tf.int64)
        return _feature(self.field)

    def tensor(self, parsed: Any) -> Any:
        """From what the parser gave for `feature()`."""
        field = self.field
        if _is_doubles(field) and self._as_lists:
            parsed = _lists_of_doubles(parsed)
        elif _is_doubles(field):
            parsed = self._shaped(tf.io.decode_raw(parsed, tf.float64))
        if self._as_lists and not field.is_variable:
            parsed = self._shaped(self._filled(parsed))
        if field.type.class_names and self.foreign:
            parsed = self._within_classes(parsed)
        if field.multi_hot:
            return self._multi_hot(parsed)
        if field.type.tensor == "bool":
            parsed = tf.not_equal(parsed, 0)
        if field.is_variable and field.type.is_float:  # -0.0 is for padding alone.
            values = parsed.values
            parsed = parsed.with_values(
                tf.where(tf.equal(values, 0), tf.abs(values), values)
            )
        if field.is_variable and field.shape[1:]:
            return self._in_steps(parsed)
        return parsed

    def _checked(self, fits: tf.Tensor, fault: str, value: tf.Tensor) -> tf.Tensor:
        """`value`, if `fits` holds for every record."""
        message: list[Any] = [f"In the field {printable(self.name)}, {fault}"]
        if self.files is not None:
            message += ["The file is", tf.boolean_mask(self.files, ~fits)[:1]]
        check = tf.debugging.Assert(tf.reduce_all(fits), message)
        with tf.control_dependencies([check]):
            return tf.identity(value)

    def _shaped(self, rows: tf.Tensor) -> tf.Tensor:
        return tf.reshape(rows, [tf.shape(rows)[0], *self.field.shape])

    def _filled(self, lists: tf.RaggedTensor) -> tf.Tensor:
        """Fills a shape. A list that is absent, of no kind or empty is missing."""
        field, lengths = self.field, lists.row_lengths()
        rows = lists.to_tensor(
            _constant(field.pad, lists.dtype), shape=[None, field.size]
        )
        fits = tf.equal(lengths, field.size)
        if field.truncate:
            fits |= lengths > field.size
        if field.pad is not None:
            fits |= lengths < field.size
        if field.default is not None:
            missing = tf.equal(lengths, 0)
            fits |= missing
            rows = tf.where(
                missing[:, None], _constant(field.default, rows.dtype), rows
            )
        fault = (
            f"a record does not have {field.size} values. Correct `shape`, or set "
            "`default`, `pad` or `truncate`."
        )
        return self._checked(fits, fault, rows)

    def _within_classes(self, indexes: Any) -> Any:
        count = len(self.field.type.class_names)
        within = tf.logical_and(indexes >= 0, indexes < count)
        fits = tf.reduce_all(within, axis=list(range(1, indexes.shape.rank)))
        fault = (
            f"a stored class index is outside 0 to {count - 1}. Correct `classes`, or "
            "leave it out."
        )
        if isinstance(indexes, tf.RaggedTensor):
            return indexes.with_values(self._checked(fits, fault, indexes.values))
        return self._checked(fits, fault, indexes)

    def _multi_hot(self, indexes: Any) -> tf.Tensor:
        if not isinstance(indexes, tf.RaggedTensor):
            rows = tf.reshape(indexes, [-1, self.field.size])
            indexes = tf.RaggedTensor.from_tensor(rows)
        zeros = tf.zeros([indexes.nrows(), len(self.field.type.class_names)])
        places = tf.stack([indexes.value_rowids(), indexes.values], axis=1)
        ones = tf.ones_like(indexes.values, tf.float32)
        return tf.tensor_scatter_nd_update(zeros, places, ones)

    def _in_steps(self, lists: tf.RaggedTensor) -> tf.RaggedTensor:
        """Cuts flat lists into steps of the shape that follows the variable length."""
        size = self.field.size
        fits = tf.equal(lists.row_lengths() % size, 0)
        fault = f"a record's length is no multiple of {size}. Correct `shape`."
        values = self._checked(fits, fault, lists.values)
        steps = tf.reshape(values, [-1, *self.field.shape[1:]])
        splits = lists.row_splits // size
        return tf.RaggedTensor.from_row_splits(steps, splits, validate=False)


def stacked(
    tensors: Mapping[str, tf.Tensor], features: Mapping[str, StoredField]
) -> tf.Tensor:
    """Neighbours of one dtype and shape take one step, as a table may be very wide."""
    columns = []
    values = (tensors[name] for name in features)
    for _, group in itertools.groupby(values, lambda v: (v.dtype, tuple(v.shape[1:]))):
        floats = tf.cast(tf.stack(list(group), axis=1), tf.float32)
        columns.append(tf.reshape(floats, [-1, math.prod(floats.shape[1:])]))
    return tf.concat(columns, axis=1)


def _look_up(text: tf.Tensor, vocabulary: LookUp) -> tf.Tensor:
    """`unique` numbers strings as it meets them.

    Unlike a lookup table it has no state, so the dataset can be copied to workers and
    checkpointed.
    """
    words = vocabulary.words
    together = tf.concat([tf.constant(words), tf.reshape(text, [-1])], axis=0)
    numbers = tf.reshape(tf.unique(together).idx[len(words) :], tf.shape(text))
    return tf.where(numbers < len(words), numbers + 1, 0)


TF_DATA = Operations(
    cast=tf.cast,
    clip=tf.clip_by_value,
    concatenate=tf.concat,
    equal=tf.equal,
    expand_dims=tf.expand_dims,
    isnan=tf.math.is_nan,
    reshape=tf.reshape,
    stack=tf.stack,
    where=tf.where,
    one_hot=tf.one_hot,
    look_up=_look_up,
    hash=tf.strings.to_hash_bucket_fast,
)


def graph_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Our functions need no AutoGraph, and rewriting them is slow."""
    return tf.autograph.experimental.do_not_convert(
        lambda *arguments: function(*arguments)
    )


_VALUE_BYTES = 8  # Stands for one text, whose content is part of its record's size.


def _padded(tensor: Any, field: StoredField) -> tf.Tensor:
    if not isinstance(tensor, tf.RaggedTensor):
        return tensor
    padding = False if tensor.dtype == tf.bool else field.batch_padding
    return tensor.to_tensor(tf.constant(padding, tensor.dtype))


class Parser:
    """Parses one record, or a vector of them, as a layout describes."""

    def __init__(self, layout: BatchLayout) -> None:
        self._layout = layout

    @property
    def row_bytes(self) -> int:
        """About how large one parsed record is."""
        total = 0
        for name, field in self._layout.fields.items():
            encoding = (self._layout.encodings or {}).get(name)
            if isinstance(encoding, OneHot | LookUp | Hash):
                value_bytes = encoding.depth * tf.float32.size
            elif batch_dtype(field) == "float32":
                value_bytes = tf.float32.size
            else:
                value_bytes = _VALUE_BYTES
            total += flat_size(field) * value_bytes
        return total

    def __call__(self, serialized: Any, files: tf.Tensor | None = None) -> Any:
        """`files` names each record's file, for the messages."""
        serialized = tf.convert_to_tensor(serialized, tf.string)
        if serialized.shape.rank == 0:
            batch = self._batch(
                serialized[None], None if files is None else files[None]
            )
            return tf.nest.map_structure(lambda tensor: tensor[0], batch)
        batch = self._batch(serialized, files)
        rows = serialized.shape[0] if serialized.shape.rank else None
        for tensor in tf.nest.flatten(batch):
            if not isinstance(tensor, tf.RaggedTensor):
                tensor.set_shape([rows, *tensor.shape[1:]])
        return batch

    def _tensors(self, records: tf.Tensor, files: tf.Tensor | None) -> dict[str, Any]:
        layout = self._layout
        parsers = {
            name: FieldParser(name, field, layout.foreign, files)
            for name, field in layout.fields.items()
        }
        features = {name: parser.feature() for name, parser in parsers.items()}
        parsed = tf.io.parse_example(records, features, example_names=files)
        return {name: parser.tensor(parsed[name]) for name, parser in parsers.items()}

    def _batch(self, records: tf.Tensor, files: tf.Tensor | None) -> Any:
        layout = self._layout
        tensors = parsed = self._tensors(records, files)
        if not layout.ragged:
            tensors = {
                n: _padded(parsed[n], field) for n, field in layout.fields.items()
            }
        joined = stacked(tensors, layout.features) if layout.stack else None
        if layout.encodings is not None:
            joined = preprocessed(
                TF_DATA,
                tensors,
                layout.fields,
                layout.encodings,
                lambda name: tf.sequence_mask(parsed[name].row_lengths()),
            )
        return layout.as_batch(
            tensors, joined, lambda bools: tf.cast(bools, tf.float32)
        )


def parse_function(layout: BatchLayout) -> Callable[[Any], Any]:
    parser = Parser(layout)
    return graph_function(lambda serialized: parser(serialized))
