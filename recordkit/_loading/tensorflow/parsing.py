"""Turns serialized records into the tuple that Keras takes."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from recordkit._loading.encoding import Hash, LookUp, OneHot
from recordkit._loading.layout import Layout, batch_dtype, flat_size
from recordkit._loading.preprocessing import preprocessed
from recordkit._loading.tensorflow.fields import FieldParser
from recordkit._loading.tensorflow.joining import TF_DATA, stacked
from recordkit._loading.tensorflow.tracing import graph_function
from recordkit._schema.specs import StoredField

_VALUE_BYTES = 8  # Stands for one text, whose content is part of its record's size.


def _padded(tensor: Any, field: StoredField) -> tf.Tensor:
    if not isinstance(tensor, tf.RaggedTensor):
        return tensor
    padding = False if tensor.dtype == tf.bool else field.batch_padding
    return tensor.to_tensor(tf.constant(padding, tensor.dtype))


class Parser:
    """Parses one record, or a vector of them, as a layout describes."""

    def __init__(self, layout: Layout) -> None:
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


def parse_function(layout: Layout) -> Callable[[Any], Any]:
    parser = Parser(layout)
    return graph_function(lambda serialized: parser(serialized))
