"""Reads a model's outputs as classes, tags or values, and runs a model on records.

Reading works in NumPy for `predict`, and in TensorFlow for `export_model`.
"""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import changes, list_lengths
from recordkit._base.errors import UsageError
from recordkit._base.wording import counted, listed, quoted
from recordkit._dataset.info import Manifest
from recordkit._dataset.statistics import FieldStatistics, pooled, stored_classes
from recordkit._loading.batches import NUMPY, as_batch, decoded_fields
from recordkit._loading.layout import BatchLayout
from recordkit._loading.preprocessing import Operations, varies_in_length
from recordkit._loading.scaling import Scaler
from recordkit._schema.field import TRANSFORMS
from recordkit._schema.specs import StoredField

# How far probabilities may be from summing to 1. Those of bfloat16 have 3 digits.
_TOLERANCE = 0.02
THRESHOLD = 0.5
WHY_NAN = "Its training has diverged, or a feature holds NaN: `preprocessor()` takes care of those."
_PADDED_STEPS = 64  # For a record that is too short for the model.


@dataclass(frozen=True, kw_only=True)
class OutputOperations:
    """What reading a model's outputs needs of a framework."""

    arrays: Operations
    sigmoid: Callable[[Any], Any]
    softmax: Callable[[Any], Any]
    undo_transform: Callable[[str, Any], Any]
    # These two take the classes, and probabilities that have them on the last axis.
    likeliest: Callable[[pa.Array, Any], Any]
    likely_tags: Callable[[pa.Array, Any], Any]
    # Takes values, a mask and a message. Gives the values, unless the mask has any.
    checked: Callable[[Any, Any, str], Any]


@dataclass(frozen=True)
class _Label:
    """Reads one output of a model as the label that it stands for."""

    ops: OutputOperations
    name: str
    field: StoredField
    seen: FieldStatistics  # Of all the splits that have the label.
    logits: bool

    def read(self, output: Any) -> tuple[Any, dict[str, Any]]:
        """The predicted values and, for classes, how likely each one is."""
        field, ops = self.field, self.ops
        if field.transform:
            # In the label's own type, as a price overflows a model's float16.
            output = ops.arrays.cast(output, field.type.tensor)
            output = ops.undo_transform(field.transform, output)
        classes = self._classes(output)
        if classes is None:
            return self._in_shape(output), {}
        probabilities = self._probabilities(output, len(classes))
        choose = ops.likely_tags if field.multi_hot else ops.likeliest
        values = field.type.restore(pa.array(range(len(classes))))
        each = {name: probabilities[..., at] for at, name in enumerate(classes)}
        return choose(values, probabilities), each

    def unscaled(self, output: Any, scaler: Scaler, decoded: Mapping[str, Any]) -> Any:
        field, ops, output = self.field, self.ops.arrays, self._in_shape(output)
        if field.shape == (None, 1) and len(output.shape) == 2:
            output = ops.expand_dims(output, -1)  # Keras trains without that axis too.
        found = list(output.shape[1:])
        pairs = zip(field.shape, found, strict=False)
        fits = all(None in (ours, theirs) or ours == theirs for ours, theirs in pairs)
        if not fits or len(found) < len(field.shape):
            raise UsageError(
                f"The model gives the shape {found} for each record, but the scaling of "
                f"{quoted(self.name)} can be undone only for one that starts with "
                f"{list(field.shape)}. For the outputs as they are, give `label=None`."
            )
        values = scaler.unscaled(ops, self.name, output, decoded)
        return ops.cast(values, field.type.tensor) if field.type.is_float else values

    def _is_one_for_each_value(self, output: Any) -> bool:
        """Whether the output has the label's shape, but for a last axis of one."""
        shape = tuple(output.shape[1:])
        if self.field.is_variable:
            axes = len(self.field.shape)
            return len(shape) == axes or shape[axes:] == (1,)
        return math.prod(length or 1 for length in shape) == self.field.size

    def _in_shape(self, output: Any) -> Any:
        shape = self.field.shape
        if not self._is_one_for_each_value(output):
            return output  # Such as several quantiles of each value.
        if self.field.is_variable:
            return output[..., 0] if len(output.shape) > 1 + len(shape) else output
        return self.ops.arrays.reshape(output, (-1, *filter(None, shape)))

    def _classes(self, output: Any) -> Sequence[str] | None:
        """The names of the label's classes, or None if it is a quantity."""
        kind = self.field.type
        if kind.class_names:
            return kind.class_names
        if kind.is_bool:
            return ["false", "true"]
        counts = stored_classes(self.field, self.seen)
        if self.field.is_scaled or not counts or min(counts) < 0:
            return None
        count = 2 if self._is_one_for_each_value(output) else output.shape[-1]
        return [str(index) for index in range(count)] if max(counts) < count else None

    def _probabilities(self, output: Any, count: int) -> Any:
        """With the classes on the last axis."""
        field, ops = self.field, self.ops.arrays
        if count == 2 and not field.multi_hot and self._is_one_for_each_value(output):
            second = self._as_probabilities(self._in_shape(output), sum_to_one=False)
            return ops.stack([1 - second, second], axis=-1)
        axes = 2 if field.multi_hot else 2 + len(field.shape)
        if output.shape[-1] != count or len(output.shape) != axes:
            raise UsageError(
                f"The model gives the shape {list(output.shape[1:])} for each record, but "
                f"the label {quoted(self.name)} has {count:,} classes. If the model was "
                "trained on another field, name that with `label=`."
            )
        return self._as_probabilities(output, sum_to_one=not field.multi_hot)

    def _as_probabilities(self, output: Any, sum_to_one: bool) -> Any:
        ops, arrays = self.ops, self.ops.arrays
        diverged = f"The model gives NaN for {quoted(self.name)}. {WHY_NAN}"
        output = ops.checked(output, arrays.isnan(output), diverged)
        if self.logits:
            return ops.softmax(output) if sum_to_one else ops.sigmoid(output)
        is_wrong = (output < 0) | (output > 1)
        if sum_to_one:
            total = arrays.expand_dims(arrays.sum(output, (-1,)), -1)
            is_wrong |= abs(total - 1) > _TOLERANCE
        message = (
            f"The model's outputs for {quoted(self.name)} are no probabilities: they lie "
            "outside 0 to 1, or do not sum to 1. If they are logits, give `logits=True`."
        )
        return ops.checked(output, is_wrong, message)


def _gives_logits(model: Any, name: str, index: int) -> bool:
    """Whether a Keras model was compiled with a loss that says `from_logits`."""
    loss: Any = getattr(model, "loss", None)
    if isinstance(loss, Mapping):
        loss = loss.get(name)
    elif isinstance(loss, list | tuple):
        names = list(getattr(model, "output_names", None) or ())
        loss = loss[names.index(name) if name in names else index]
    return hasattr(loss, "get_config") and bool(loss.get_config().get("from_logits"))


@dataclass(frozen=True)
class Predictor:
    """A model, with what it takes and what its outputs stand for."""

    dataset: Manifest
    model: Any
    layout: BatchLayout
    labels: Sequence[str]
    logits: bool | None
    ops: OutputOperations

    def by_name(self, outputs: Any) -> dict[str, Any]:
        """The outputs under the names of their labels or, with none, the model's names."""
        labels = self.labels
        if isinstance(outputs, Mapping):
            named = dict(outputs)
        else:
            each = outputs if isinstance(outputs, list | tuple) else [outputs]
            names = list(getattr(self.model, "output_names", None) or ())
            if len(names) != len(each) or (labels and set(names) != set(labels)):
                fits = len(labels) == len(each)
                names = list(labels) if fits else [str(at) for at in range(len(each))]
            named = dict(zip(names, each, strict=True))
        if len(named) == len(labels) == 1:
            return dict(zip(labels, named.values(), strict=True))
        if labels and named.keys() != set(labels):
            raise UsageError(
                f"The model has {counted(len(named), 'output')} ({listed(named)}), but the "
                f"label is {listed(labels)}. Name the fields that it predicts with "
                "`label=`, or give `label=None` for its outputs as they are."
            )
        return {name: named[name] for name in labels or named}

    @functools.cached_property
    def _readers(self) -> dict[str, _Label]:
        readers, splits = {}, self.dataset.splits.values()
        for index, name in enumerate(self.labels):
            seen = pooled(s.statistics[name] for s in splits if name in s.statistics)
            logits = self.logits
            if logits is None:
                logits = _gives_logits(self.model, name, index)
            field = self.layout.record.fields[name]
            readers[name] = _Label(self.ops, name, field, seen, logits)
        return readers

    def columns(
        self, outputs: Mapping[str, Any], decoded: Mapping[str, Any]
    ) -> dict[str, Any]:
        """The predictions and probabilities for one batch of `decoded` fields.

        With several outputs, each column has its output's name in it.
        """
        columns = {}
        for name, output in outputs.items():
            label = self._readers.get(name)
            if label and label.field.is_scaled:
                output = label.unscaled(output, self.layout.scaler, decoded)
            values, probabilities = label.read(output) if label else (output, {})
            suffix = f"_{name}" if len(outputs) > 1 else ""
            columns[f"prediction{suffix}"] = values
            for class_name, probability in probabilities.items():
                columns[f"probability{suffix}_{class_name}"] = probability
        return columns


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.asarray((1 + np.tanh(logits / 2)) / 2)  # This form cannot overflow.


def _softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


def _likely_tags(tags: pa.Array, probabilities: np.ndarray) -> np.ndarray:
    values = tags.to_numpy(zero_copy_only=False)
    each = (values[is_likely] for is_likely in probabilities > THRESHOLD)
    return np.fromiter(each, object, len(probabilities))


def _checked(values: np.ndarray, is_wrong: np.ndarray, message: str) -> np.ndarray:
    if is_wrong.any():
        raise UsageError(message)
    return values


IN_NUMPY = OutputOperations(
    arrays=NUMPY,
    sigmoid=_sigmoid,
    softmax=_softmax,
    undo_transform=lambda name, values: TRANSFORMS[name].undo(values),
    likeliest=lambda classes, each: classes.to_numpy(False)[each.argmax(axis=-1)],
    likely_tags=_likely_tags,
    checked=_checked,
)


def _list_lengths(rows: pa.RecordBatch, layout: BatchLayout) -> list[np.ndarray]:
    """For each feature of variable length, the steps that each record has."""
    return [
        list_lengths(rows[name]) // field.size
        for name, field in layout.features.items()
        if varies_in_length(field)
    ]


def _batches(
    chunk: pa.RecordBatch, layout: BatchLayout, size: int
) -> Iterator[np.ndarray]:
    """The indices of each batch's records, whose lists have the same lengths.

    Padding would reach the model, and make a record's output depend on its neighbours.
    """
    groups = [np.arange(len(chunk))]
    if lengths := _list_lengths(chunk, layout):
        order = np.lexsort(lengths)
        starts = np.flatnonzero(changes(*(column[order] for column in lengths)))
        groups = np.split(order, starts[1:])
    for group in groups:
        yield from np.split(group, range(size, len(group), size))


def _as_array(output: Any, records: int) -> np.ndarray:
    array = np.asarray(output)
    if array.shape[:1] != (records,):
        raise UsageError(
            f"For {counted(records, 'record')} the model gives the shape "
            f"{list(array.shape)}. Its first axis must be the batch."
        )
    return array


def _call(
    predictor: Predictor, decoded: Mapping[str, Any], records: int
) -> dict[str, Any]:
    model, layout = predictor.model, predictor.layout
    features = as_batch(decoded, layout)
    if layout.ragged:
        from recordkit._loading.tensorflow.layers import with_ragged_tensors

        features = with_ragged_tensors(features, layout)
    named = predictor.by_name(getattr(model, "predict_on_batch", model)(features))
    return {name: _as_array(output, records) for name, output in named.items()}


def _batch_columns(predictor: Predictor, rows: pa.RecordBatch) -> dict[str, np.ndarray]:
    """Pads only records that the model fails on, and always to the same length.

    A recurrent layer fails on an empty list, and a convolution on one that is shorter
    than its kernel. In training, these were padded too.
    """
    layout = predictor.layout
    decoded = decoded_fields(rows, layout)
    try:
        outputs = _call(predictor, decoded, len(rows))
    except Exception:  # Each back end has different errors for a wrong shape.
        lengths = [int(column[0]) for column in _list_lengths(rows, layout)]
        if layout.ragged or all(length >= _PADDED_STEPS for length in lengths):
            raise
        padded = decoded_fields(rows, layout, _PADDED_STEPS)
        outputs = _call(predictor, padded, len(rows))
        for name, output in outputs.items():
            label = layout.record.fields[name] if predictor.labels else None
            has_steps = varies_in_length(label) if label else output.ndim > 2
            if has_steps and output.shape[1:2] == (_PADDED_STEPS,):
                outputs[name] = output[:, : max(lengths)]
    return predictor.columns(outputs, decoded)


def _cells(array: np.ndarray) -> np.ndarray:
    """A column: the array itself or, if a record has many values, an array of arrays."""
    return array if array.ndim == 1 else np.fromiter(array, object, len(array))


def _has_nan(array: np.ndarray) -> np.ndarray:
    """Only NaN differs from itself, and this works for numbers of any dtype."""
    if array.dtype == object:
        return np.zeros(len(array), bool)
    return np.asarray(np.not_equal(array, array).any(axis=tuple(range(1, array.ndim))))


def prediction_columns(
    predictor: Predictor, chunks: Iterable[pa.RecordBatch], batch_size: int
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The columns for all records, in their order, and a mask of the records with NaN."""
    batches, records, first = [], [], 0
    for chunk in chunks:
        for indices in _batches(chunk, predictor.layout, batch_size):
            batches.append(_batch_columns(predictor, chunk.take(indices)))
            records.append(first + indices)
        first += len(chunk)
    order = np.argsort(np.concatenate(records))
    columns, has_nan = {}, np.zeros(len(order), bool)
    for title in batches[0]:
        parts = [batch[title] for batch in batches]
        if not predictor.labels and all(part.shape[1:] == (1,) for part in parts):
            parts = [part[:, 0] for part in parts]
        columns[title] = np.concatenate(list(map(_cells, parts)))[order]
        has_nan |= np.concatenate(list(map(_has_nan, parts)))[order]
    return columns, has_nan
