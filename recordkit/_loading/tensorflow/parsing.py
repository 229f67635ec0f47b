"""Turns serialized records into the tuple that Keras takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from recordkit._base.wording import printable
from recordkit._loading.layout import BatchLayout, batch_values
from recordkit._loading.preprocessing import LookUp, Operations
from recordkit._schema.specs import RecordSpec, StoredField
from recordkit._schema.types.image import Image

_STORED = {"float_list": tf.float32, "int64_list": tf.int64, "bytes_list": tf.string}


def asserted(values: tf.Tensor, condition: tf.Tensor, message: list[Any]) -> tf.Tensor:
    """The same values, whose use fails with the message unless the condition holds."""
    with tf.control_dependencies([tf.debugging.Assert(condition, message)]):
        return tf.identity(values)


def _look_up(text: tf.Tensor, vocabulary: LookUp) -> tf.Tensor:
    """`unique` numbers strings as it meets them.

    Unlike a lookup table it has no state, so the dataset can be copied to workers and
    checkpointed.
    """
    words = vocabulary.words
    together = tf.concat([tf.constant(words), tf.reshape(text, [-1])], axis=0)
    numbers = tf.reshape(tf.unique(together).idx[len(words) :], tf.shape(text))
    return tf.where(numbers < len(words), numbers + 1, 0)


def _is_negative_zero(floats: tf.Tensor) -> tf.Tensor:
    """By their bits, as TensorFlow's comparisons take the tiniest numbers for 0 too."""
    integers = tf.as_dtype(f"int{8 * floats.dtype.size}")
    return tf.bitcast(floats, integers) == integers.min


def _decode_images(image: Image, stored: tf.Tensor) -> tf.Tensor:
    """`decode_jpeg` reads PNG too, and with this method gives the pixels that Pillow does."""
    shape = image.image_shape

    def decode(content: tf.Tensor) -> tf.Tensor:
        pixels = tf.io.decode_jpeg(content, shape[2], dct_method="INTEGER_ACCURATE")
        return tf.ensure_shape(pixels, shape)

    signature = tf.TensorSpec(shape, tf.uint8)
    # Batches are decoded side by side already.
    return tf.map_fn(
        graph_function(decode),
        stored,
        parallel_iterations=1,
        fn_output_signature=signature,
    )


TF_DATA = Operations(
    cast=tf.cast,
    clip=tf.clip_by_value,
    concatenate=tf.concat,
    equal=tf.equal,
    expand_dims=tf.expand_dims,
    isnan=tf.math.is_nan,
    reshape=tf.reshape,
    stack=tf.stack,
    sum=tf.reduce_sum,
    where=tf.where,
    is_negative_zero=_is_negative_zero,
    one_hot=tf.one_hot,
    look_up=_look_up,
    hash=tf.strings.to_hash_bucket_fast,
    decode_images=_decode_images,
)


@dataclass(frozen=True)
class TensorLists:
    """`Lists` in TensorFlow."""

    lists: tf.RaggedTensor

    def ragged(self) -> tf.RaggedTensor:
        return self.lists

    def padded(self, padding: object) -> tf.Tensor:
        return self.lists.to_tensor(np.array(padding, self.lists.dtype.as_numpy_dtype))

    def mask(self) -> tf.Tensor:
        return tf.sequence_mask(self.lists.row_lengths())

    def multi_hot(self, classes: int) -> tf.Tensor:
        zeros = tf.zeros([self.lists.nrows(), classes])
        indexes = tf.stack([self.lists.value_rowids(), self.lists.values], axis=1)
        ones = tf.ones_like(self.lists.values, tf.float32)
        return tf.tensor_scatter_nd_update(zeros, indexes, ones)


def _default_value(field: StoredField) -> Any:
    """The field's default, as FixedLenFeature takes it."""
    if field.default is None or field.is_variable:
        return None
    values = [field.default.as_py()] * field.size
    if field.type.is_packed:
        return np.array(values, "<f8").tobytes()
    return values if field.shape else values[0]


def _feature(field: StoredField, default: Any = None) -> Any:
    stored = _STORED[field.type.list_kind]
    if field.type.is_packed:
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
class _FieldParser:
    """Turns one field of a batch of records into a tensor, or into `Lists`."""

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

    def decoded(self, parsed: Any) -> Any:
        """From what the parser gave for `feature()`."""
        field = self.field
        if field.type.is_packed and self._as_lists:
            parsed = _lists_of_doubles(parsed)
        elif field.type.is_packed:
            parsed = self._shaped(tf.io.decode_raw(parsed, tf.float64))
        if self._as_lists and not field.is_variable:
            parsed = self._shaped(self._filled(parsed))
        if field.type.class_names and self.foreign:
            parsed = self._within_classes(parsed)
        if field.is_variable:
            lists = parsed.with_values(batch_values(TF_DATA, field, parsed.values))
            return TensorLists(self._in_steps(lists) if field.shape[1:] else lists)
        if field.multi_hot:
            rows = tf.reshape(parsed, [-1, field.size])
            return TensorLists(tf.RaggedTensor.from_tensor(rows))
        return batch_values(TF_DATA, field, parsed)

    def _checked(self, fits: tf.Tensor, fault: str, value: tf.Tensor) -> tf.Tensor:
        """`value`, if `fits` holds for every record."""
        message: list[Any] = [f"In the field {printable(self.name)}, {fault}"]
        if self.files is not None:
            message += ["The file is", tf.boolean_mask(self.files, ~fits)[:1]]
        return asserted(value, tf.reduce_all(fits), message)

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

    def _in_steps(self, lists: tf.RaggedTensor) -> tf.RaggedTensor:
        """Cuts flat lists into steps of the shape that follows the variable length."""
        size = self.field.size
        fits = tf.equal(lists.row_lengths() % size, 0)
        fault = f"a record's length is no multiple of {size}. Correct `shape`."
        values = self._checked(fits, fault, lists.values)
        steps = tf.reshape(values, [-1, *self.field.shape[1:]])
        splits = lists.row_splits // size
        return tf.RaggedTensor.from_row_splits(steps, splits, validate=False)


def graph_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Our functions need no AutoGraph, and rewriting them is slow."""
    return tf.autograph.experimental.do_not_convert(
        lambda *arguments: function(*arguments)
    )


def parsed_fields(
    layout: BatchLayout, records: tf.Tensor, files: tf.Tensor | None = None
) -> dict[str, Any]:
    """The fields of a vector of records, as `BatchLayout.batch` takes them."""
    parsers = {
        name: _FieldParser(name, field, layout.foreign, files)
        for name, field in layout.fields.items()
    }
    features = {name: parser.feature() for name, parser in parsers.items()}
    parsed = tf.io.parse_example(records, features, example_names=files)
    return {name: parser.decoded(parsed[name]) for name, parser in parsers.items()}


def parse(layout: BatchLayout, records: Any, files: tf.Tensor | None = None) -> Any:
    """One record, or a vector of them. `files` names each one's file, for the messages."""
    records = tf.convert_to_tensor(records, tf.string)
    if records.shape.rank == 0:
        batch = parse(layout, records[None], None if files is None else files[None])
        return tf.nest.map_structure(lambda tensor: tensor[0], batch)
    batch = layout.batch(TF_DATA, parsed_fields(layout, records, files))
    rows = records.shape[0] if records.shape.rank else None
    for tensor in tf.nest.flatten(batch):
        if not isinstance(tensor, tf.RaggedTensor):
            tensor.set_shape([rows, *tensor.shape[1:]])
    return batch
