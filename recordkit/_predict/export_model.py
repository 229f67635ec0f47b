"""`export_model`: what `prepare` and `predict` do around a model, as a SavedModel's graph."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import pyarrow as pa
import tensorflow as tf

from recordkit._base.errors import UsageError
from recordkit._base.wording import listed, printable, quoted
from recordkit._dataset.info import Manifest
from recordkit._dataset.selection import select
from recordkit._fs import storage
from recordkit._loading.layout import BatchOptions, batch_values
from recordkit._loading.preprocessing import LookUp, Operations
from recordkit._loading.tensorflow.layers import signature_names
from recordkit._loading.tensorflow.parsing import (
    TF_DATA,
    TensorLists,
    asserted,
    graph_function,
    parsed_fields,
)
from recordkit._predict.outputs import (
    IN_NUMPY,
    THRESHOLD,
    OutputOperations,
    Predictor,
    prediction_columns,
)
from recordkit._predict.predict import current, stored_chunks
from recordkit._predict.prepare import feature_layout, labels_of
from recordkit._schema.field import TRANSFORMS, Field
from recordkit._schema.resolve import record_spec, row_spec
from recordkit._schema.specs import InputField, StoredField
from recordkit._schema.types.base import NumberFormat, spelled
from recordkit._schema.types.image import Image
from recordkit._schema.types.number_text import NUMBER

_APPLY_TRANSFORM = {"log": tf.math.log, "log1p": tf.math.log1p}
_UNDO_TRANSFORM = {"log": tf.exp, "log1p": tf.math.expm1}
# The keys of a field that need more than its own value, and so are left to the caller.
_CALLERS_KEYS = {
    "compute", "columns", "source", "file", "take", "over", "carry", "combine",
    "transpose", "separator", "strip", "literals", "format", "unit",
}  # fmt: skip
# What comes before an image's orientation in EXIF, in either byte order.
_ORIENTATION_TAGS = (b"\x01\x12\0\x03\0\0\0\x01\0", b"\x12\x01\x03\0\x01\0\0\0")
_EXIF_BYTES = 1 << 16


def _checked(values: Any, is_wrong: Any, message: str) -> Any:
    """The values. The call fails, and shows the first ones, if any `is_wrong`."""
    shown = [printable(message), tf.boolean_mask(values, is_wrong)[:3]]
    return asserted(values, ~tf.reduce_any(is_wrong), shown)


def _upright(pixels: Any, content: Any) -> Any:
    """TensorFlow's decoders ignore the orientation that a camera has noted."""
    head, orientation = tf.strings.substr(content, 0, _EXIF_BYTES), tf.constant(1)
    for tag in _ORIENTATION_TAGS:
        parts = tf.strings.split(head, tag, maxsplit=1)
        noted = tf.io.decode_raw(parts[-1], tf.uint8, fixed_length=1)[0]
        orientation = tf.where(
            tf.size(parts) > 1, tf.cast(noted, tf.int32), orientation
        )

    def if_among(
        orientations: list[int], change: Callable[[Any], Any], old: Any
    ) -> Any:
        is_among = tf.reduce_any(tf.equal(orientation, orientations))
        return tf.cond(is_among, lambda: change(old), lambda: old)

    pixels = if_among([5, 6, 7, 8], tf.image.transpose, pixels)
    pixels = if_among([2, 3, 6, 7], tf.image.flip_left_right, pixels)
    return if_among([3, 4, 7, 8], tf.image.flip_up_down, pixels)


def _colours(content: Any, channels: int) -> Any:
    """An image file's pixels as floats. What is transparent lies over white."""
    pixels = tf.cond(
        tf.io.is_jpeg(content),
        lambda: tf.io.decode_jpeg(content, 3, dct_method="INTEGER_ACCURATE"),
        lambda: tf.io.decode_image(content, 4, expand_animations=False),
    )
    pixels = tf.pad(pixels, [[0, 0], [0, 0], [0, 1]], constant_values=255)[..., :4]
    pixels = tf.cast(tf.ensure_shape(pixels, [None, None, 4]), tf.float32)
    if channels == 4:
        return pixels
    opacity = pixels[..., 3:] / 255
    colours = pixels[..., :3] * opacity + 255 * (1 - opacity)
    return colours if channels == 3 else tf.image.rgb_to_grayscale(colours)


def _fitted_images(image: Image, contents: Any) -> Any:
    """Image files of any size, as a batch of the field's shape."""
    height, width, channels = image.image_shape

    def fitted(content: Any) -> Any:
        pixels = _upright(_colours(content, channels), content)
        if image.fit == "crop":
            size = tf.cast(tf.shape(pixels)[:2], tf.float32)
            middle = tf.round(tf.reduce_min(size / [height, width]) * [height, width])
            middle = tf.maximum(tf.cast(middle, tf.int32), 1)
            pixels = tf.image.resize_with_crop_or_pad(pixels, middle[0], middle[1])
        if image.fit == "pad":
            pixels = tf.image.resize_with_pad(pixels, height, width, antialias=True)
        else:
            pixels = tf.image.resize(pixels, [height, width], antialias=True)
        return tf.saturate_cast(tf.round(pixels), tf.uint8)

    signature = tf.TensorSpec(image.image_shape, tf.uint8)
    return tf.map_fn(graph_function(fitted), contents, fn_output_signature=signature)


@dataclass(frozen=True)
class _RawField:
    """Turns a field as users write it into what a reader decodes."""

    name: str
    keys: Field
    stored: StoredField
    in_row: InputField | None  # None if a record's value is no row's, as with a sum.

    @property
    def dtype(self) -> tf.DType:
        field, kind = self.stored, self.stored.type
        if kind.is_text or (kind.class_names and kind.exported == pa.string()):
            return tf.string
        # Only a float can be NaN. But it would round large ids.
        if field.default is not None and not kind.is_float and not field.embed:
            return tf.float64
        return tf.as_dtype(kind.tensor)

    @property
    def shape(self) -> tuple[int | None, ...]:
        field = self.stored
        has_any_length = field.pad is not None or field.truncate
        return (None, *field.shape[1:]) if has_any_length else field.shape

    def decoded(self, values: Any) -> Any:
        field = self.stored
        if None in self.shape:
            lists = self._without_padding(values)
            lists = lists.with_values(self._converted(lists.values))
            if field.is_variable:
                return TensorLists(lists)
            values = self._in_shape(lists)
        else:
            values = self._converted(values)
        if field.multi_hot:
            return TensorLists(tf.RaggedTensor.from_tensor(values))
        return values

    def _refuse(self, values: Any, is_wrong: Any, finding: str) -> Any:
        return _checked(values, is_wrong, f"A value of {quoted(self.name)} {finding}:")

    def _is_blank(self, values: Any) -> Any:
        if values.dtype == tf.string:
            return tf.equal(values, "")
        return tf.math.is_nan(tf.cast(values, tf.float64))

    def _without_padding(self, values: Any) -> tf.RaggedTensor:
        """Blanks at its end only fill a list up to the longest of the batch."""
        within_step = list(range(2, values.shape.rank))
        is_step = ~tf.reduce_all(self._is_blank(values), within_step)
        ends = tf.where(is_step, tf.range(tf.shape(values)[1]) + 1, 0)
        lengths = tf.maximum(tf.reduce_max(ends, axis=1), 0)
        return tf.RaggedTensor.from_tensor(values, tf.cast(lengths, tf.int64))

    def _in_shape(self, lists: tf.RaggedTensor) -> Any:
        """Applies `pad` and `truncate`."""
        field, lengths = self.stored, lists.row_lengths()
        is_short = (lengths < field.shape[0]) & (field.pad is None)
        is_long = (lengths > field.shape[0]) & (not field.truncate)
        lengths = self._refuse(lengths, is_short | is_long, "has the wrong length")
        lists = tf.RaggedTensor.from_row_lengths(lists.values, lengths)
        pad = None
        if field.pad is not None:
            pad = np.array(field.pad.as_py(), lists.dtype.as_numpy_dtype)
        if not field.pads_at_start:
            return lists.to_tensor(pad, shape=[None, *field.shape])
        backwards = tf.reverse(lists, [1]).to_tensor(pad, shape=[None, *field.shape])
        return tf.reverse(backwards, [1])

    def _is_missing(self, values: Any) -> Any:
        is_missing = self._is_blank(values)
        for token in self.in_row.missing if self.in_row else ():
            if values.dtype == tf.string:
                is_missing |= tf.equal(values, spelled(token))
            elif number := re.fullmatch(NUMBER, spelled(token)):
                doubles = tf.cast(values, tf.float64)
                kind = np.float32 if values.dtype == tf.float32 else np.float64
                is_missing |= tf.equal(doubles, np.float64(kind(number[0])))
        return is_missing

    def _converted(self, values: Any) -> Any:
        field, kind = self.stored, self.stored.type
        is_missing = self._is_missing(values)
        if values.dtype == tf.float64 and not kind.is_float:
            values = tf.where(is_missing, np.float64(0), values)
            is_whole = tf.math.is_finite(values) & tf.equal(values, tf.round(values))
            values = self._refuse(values, ~is_whole, "is not a whole number")
            values = tf.cast(values, tf.int64)
            if kind.is_bool:
                values = self._refuse(
                    values, (values < 0) | (values > 1), "is not 0 or 1"
                )
        if kind.class_names:
            values, is_missing = self._class_indexes(values, is_missing)
        elif not (kind.is_text or kind.is_bool):
            values = self._numbers(values, is_missing)
        if field.default is not None:
            default = tf.constant(field.default.as_py(), values.dtype)
            values = tf.where(is_missing, default, values)
        else:
            if kind.is_text:  # With no default, empty text is a value.
                is_missing &= ~self._is_blank(values)
            values = self._refuse(
                values, is_missing, "is missing, and has no `default`"
            )
        return values if kind.is_text else batch_values(TF_DATA, field, values)

    def _class_indexes(self, values: Any, is_missing: Any) -> tuple[Any, Any]:
        """Also gives `is_missing`, as even empty text may be a class."""
        kind = self.stored.type
        if values.dtype == tf.string:
            entries = self.keys.classes or ()
            groups = (each if isinstance(each, tuple) else (each,) for each in entries)
            spellings = [spelled(token) for group in groups for token in group]
            is_missing &= ("" not in spellings) | ~self._is_blank(values)
        else:
            spellings = [str(int(name)) for name in kind.class_names]
            values = tf.strings.as_string(values)
        spellings = list(dict.fromkeys(spellings))
        classes = kind.read(pa.array(spellings), NumberFormat()).values.to_pylist()
        table, words = tf.constant([-1, *classes], tf.int64), LookUp(tuple(spellings))
        indexes = tf.maximum(
            tf.gather(table, TF_DATA.look_up(values, words)),
            tf.gather(table, TF_DATA.look_up(tf.strings.strip(values), words)),
        )
        finding = f"is not one of its classes ({listed(kind.class_names)})"
        checked = self._refuse(values, (indexes < 0) & ~is_missing, finding)
        with tf.control_dependencies([checked]):
            return tf.identity(indexes), is_missing

    def _numbers(self, values: Any, is_missing: Any) -> Any:
        """Applies `min`, `max`, `clip` and `transform`."""
        for key, is_outside in (("min", tf.less), ("max", tf.greater)):
            if (given := getattr(self.in_row, key, None)) is None:
                continue
            bound = tf.constant(given.as_py(), values.dtype)
            outside = is_outside(values, bound) & ~is_missing
            if self.keys.clip:
                values = tf.where(outside, bound, values)
            else:
                values = self._refuse(values, outside, f"is beyond its `{key}`")
        if transform := self.stored.transform:
            has_none = (values <= TRANSFORMS[transform].above) & ~is_missing
            values = self._refuse(values, has_none, f"has no {transform}")
            values = _APPLY_TRANSFORM[transform](values)
        return values

    def described(self) -> str:
        """A line for those who call the model."""
        field, kind = self.stored, self.stored.type
        notes = [f"{self.dtype.name} {['batch', *self.shape]}".replace("'", "")]
        if kind.class_names:
            notes.append(f"one of {listed(kind.class_names)}")
        if kind.image_shape:
            notes.append("the bytes of an image file")
        if kind.is_time or kind.is_duration:
            notes.append("microseconds" + " since 1970 in UTC" * kind.is_time)
        if field.default is not None and self.dtype != tf.int64:
            notes.append(f"{'empty' if self.dtype == tf.string else 'NaN'} if missing")
        keys = self.keys.model_dump(
            mode="json", include=_CALLERS_KEYS, exclude_defaults=True
        )
        notes += [f"you apply `{key}: {value}`" for key, value in keys.items()]
        return printable(f"{self.name}: {'; '.join(notes)}")


def _raw_field(dataset: Manifest, name: str) -> _RawField:
    keys = dataset.schema.fields[name]
    in_row = row_spec(dataset.schema).fields.get(name)
    if keys.take == "sum" or keys.combine in ("sum", "count"):
        in_row = None
    return _RawField(name, keys, record_spec(dataset.schema).fields[name], in_row)


def _likely_tags(tags: pa.Array, probabilities: Any) -> Any:
    return tf.where(probabilities > THRESHOLD, tags.cast(pa.string()).to_pylist(), "")


_IN_GRAPH = OutputOperations(
    arrays=TF_DATA,
    sigmoid=tf.sigmoid,
    softmax=tf.nn.softmax,
    undo_transform=lambda name, values: _UNDO_TRANSFORM[name](values),
    likeliest=lambda classes, each: tf.gather(
        classes.to_numpy(False), tf.argmax(each, -1)
    ),
    likely_tags=_likely_tags,
    checked=_checked,
)


def _answers(predictor: Predictor, ops: Operations, decoded: Mapping[str, Any]) -> Any:
    """The columns that `predict` would give for a batch of fields."""
    outputs = predictor.model(predictor.layout.batch(ops, decoded), training=False)
    columns = predictor.columns(predictor.by_name(outputs), decoded)
    if predictor.labels:
        return columns
    return {
        title: values[:, 0] if values.shape[1:] == (1,) else values
        for title, values in columns.items()
    }


def _description(dataset: Manifest, fields: Sequence[_RawField]) -> str:
    lines = ["`serve` takes a dict of:", *(f"  {each.described()}" for each in fields)]
    schema = dataset.schema.to_dict()
    for key in ("where", "series"):
        if key in schema:
            lines.append(printable(f"You apply `{key}: {schema[key]}`."))
    lines.append(
        "`serve_examples` takes serialized Examples, as the dataset stores them."
    )
    return "\n".join(lines)


def export_model(
    dataset: Manifest, model: Any, path: str, options: BatchOptions, logits: bool | None
) -> str:
    """Writes the SavedModel, and gives the text that says how to call it."""
    if not isinstance(model, keras.Model) or keras.backend.backend() != "tensorflow":
        raise UsageError(
            "`export_model` needs a Keras model on TensorFlow. Save yours with "
            "`model.save`, and load it again with KERAS_BACKEND=tensorflow."
        )
    labels = labels_of(dataset, options)
    layout = feature_layout(dataset, options, labels=labels)
    # What is wrong with the model shows now, and not when a caller needs it.
    first_split = f"{next(iter(dataset.splits))}[:8]"
    first_records = stored_chunks(select(current(dataset), first_split), layout.fields)
    trial = Predictor(dataset, model, layout, labels, logits, IN_NUMPY)
    prediction_columns(trial, first_records, batch_size=8)

    predictor = dataclasses.replace(trial, ops=_IN_GRAPH)
    fields = [_raw_field(dataset, name) for name in layout.fields]
    names = signature_names(list(layout.fields))
    specs = {
        field.name: tf.TensorSpec([None, *field.shape], field.dtype, name)
        for field, name in zip(fields, names, strict=True)
    }

    def recordkit_serve(features: Mapping[str, Any]) -> Any:
        decoded = {field.name: field.decoded(features[field.name]) for field in fields}
        operations = dataclasses.replace(TF_DATA, decode_images=_fitted_images)
        return _answers(predictor, operations, decoded)

    def serve_examples(examples: Any) -> Any:
        return _answers(predictor, TF_DATA, parsed_fields(layout, examples))

    archive = keras.export.ExportArchive()
    archive.track(model)
    examples = tf.TensorSpec([None], tf.string, "examples")
    endpoints = {
        "serve": (recordkit_serve, specs),  # `predict` knows it by the function's name.
        "serve_examples": (serve_examples, examples),
    }
    for endpoint, (function, takes) in endpoints.items():
        traced = tf.function(function, input_signature=[takes], autograph=False)
        traced.get_concrete_function()
        archive.add_endpoint(endpoint, traced)
    archive.write_out(path, verbose=False)
    text, folder = _description(dataset, fields), storage.join(path, "assets.extra")
    storage.make_folder(folder)
    with storage.open_output(storage.join(folder, "README.txt")) as file:
        file.write(f"{text}\n".encode())
    return text
