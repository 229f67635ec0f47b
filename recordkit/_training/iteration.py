"""Makes a Python loop over a dataset quick.

For every batch, TensorFlow's iterator works out anew how the tensors nest, which takes longer than reading and
parsing them. Ours works it out once. It runs the same operation and holds no batch of its own, so it can still be
checkpointed, or passed to a `tf.function` in the middle of an epoch.
"""

from typing import Any

import tensorflow as tf

_TensorFlowIterator: Any = tf.data.IteratorSpec(()).value_type


def _nested(places: Any, tensors: list[tf.Tensor]) -> Any:
    if isinstance(places, tuple):
        return tuple(_nested(part, tensors) for part in places)
    return {name: tensors[at] for name, at in places.items()} if isinstance(places, dict) else tensors[places]


class _Iterator(_TensorFlowIterator):
    def __init__(self, dataset: tf.data.Dataset) -> None:
        super().__init__(dataset)
        specs = tf.nest.flatten(dataset.element_spec)
        (handle,) = tf.nest.flatten(self, expand_composites=True)
        self._places = tf.nest.pack_sequence_as(dataset.element_spec, list(range(len(specs))))
        self._request = {
            "iterator": handle,
            "output_types": [spec.dtype.as_datatype_enum for spec in specs],
            "output_shapes": [spec.shape.as_list() for spec in specs],
        }

    def __next__(self) -> Any:
        # The end of the data is an error of the operation, which asynchronous execution would report late.
        if not (tf.executing_eagerly() and tf.config.experimental.get_synchronous_execution()):
            return super().__next__()
        try:
            return _nested(self._places, tf.raw_ops.IteratorGetNext(**self._request))
        except tf.errors.OutOfRangeError:
            raise StopIteration from None


class QuickDataset(tf.data.Dataset):
    """The same dataset, with our iterator wherever Python loops over plain tensors."""

    def __init__(self, dataset: tf.data.Dataset) -> None:
        self._whole = dataset
        super().__init__(tf.data.experimental.to_variant(dataset))

    def _inputs(self) -> list[tf.data.Dataset]:
        return [self._whole]

    @property
    def element_spec(self) -> Any:
        return self._whole.element_spec

    def __iter__(self) -> tf.data.Iterator:
        plain = all(isinstance(spec, tf.TensorSpec) for spec in tf.nest.flatten(self.element_spec))
        return _Iterator(self) if plain and tf.executing_eagerly() else super().__iter__()
