"""Runs a model on records, and reads its outputs as classes, tags or values."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import changes, list_lengths
from recordkit._base.errors import UsageError
from recordkit._base.wording import counted, listed, quoted
from recordkit._dataset.info import Manifest
from recordkit._dataset.statistics.field_statistics import (
    FieldStatistics,
    pooled,
    stored_classes,
)
from recordkit._loading.layout import BatchLayout
from recordkit._loading.numpy.arrays import DecodedRecords
from recordkit._loading.preprocessing import varies_in_length
from recordkit._schema.field import TRANSFORMS
from recordkit._schema.resolve import record_spec
from recordkit._schema.specs import StoredField

# How far probabilities may be from summing to 1. Those of bfloat16 have 3 digits.
TOLERANCE = 0.02
THRESHOLD = 0.5
_PADDED_STEPS = 64  # For a record that is too short for the model.


@dataclass(frozen=True)
class BatchOutputs:
    """What the model gave for one batch."""

    records: np.ndarray  # The index of each of its records among all.
    outputs: dict[str, np.ndarray]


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


def outputs_by_name(outputs: Any, model: Any, labels: Sequence[str]) -> dict[str, Any]:
    """A model's outputs under the names of their labels or, with none, its names."""
    if isinstance(outputs, Mapping):
        named = dict(outputs)
    else:
        each = outputs if isinstance(outputs, list | tuple) else [outputs]
        names = list(getattr(model, "output_names", None) or ())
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


def _as_array(output: Any, records: int) -> np.ndarray:
    array = np.asarray(output)
    if array.shape[:1] != (records,):
        raise UsageError(
            f"For {counted(records, 'record')} the model gives the shape "
            f"{list(array.shape)}. Its first axis must be the batch."
        )
    return array


@dataclass(frozen=True)
class ModelRunner:
    """Calls a model on batches that need no padding."""

    model: Any
    layout: BatchLayout
    labels: Sequence[str]

    def run(
        self, chunks: Iterable[pa.RecordBatch], batch_size: int
    ) -> Iterator[BatchOutputs]:
        """The outputs for all records. Within a chunk, they come in any order."""
        first = 0
        for chunk in chunks:
            for indices in _batches(chunk, self.layout, batch_size):
                rows = chunk.take(indices)
                outputs = self._outputs(rows)
                for name in self.layout.scaler.fields.keys() & self.labels:
                    outputs[name] = self._unscaled(rows, name, outputs[name])
                yield BatchOutputs(first + indices, outputs)
            first += len(chunk)

    def _unscaled(
        self, rows: pa.RecordBatch, name: str, output: np.ndarray
    ) -> np.ndarray:
        field = self.layout.record.fields[name]
        shape = tuple(length or output.shape[1] for length in field.shape)
        if math.prod(output.shape[1:]) == math.prod(shape):
            output = output.reshape(len(output), *shape)
        if output.shape[1 : 1 + len(shape)] != shape:
            raise UsageError(
                f"The model gives the shape {list(output.shape[1:])} for each record, "
                f"but the scaling of {quoted(name)} can be undone only for one that "
                f"starts with {list(shape)}. For the outputs as they are, give `label=None`."
            )
        columns = {name: rows[name] for name in self.layout.fields}
        values = DecodedRecords(columns, self.layout).unscaled(name, output)
        return values.astype(field.type.tensor) if field.type.is_float else values

    def _call(self, rows: pa.RecordBatch, min_steps: int = 0) -> dict[str, np.ndarray]:
        columns = {name: rows[name] for name in self.layout.fields}
        features = DecodedRecords(columns, self.layout, min_steps).batch(0, len(rows))
        if self.layout.ragged:
            from recordkit._loading.tensorflow.layers import with_ragged_tensors

            features = with_ragged_tensors(features, self.layout)
        call = getattr(self.model, "predict_on_batch", self.model)
        named = outputs_by_name(call(features), self.model, self.labels)
        return {name: _as_array(output, len(rows)) for name, output in named.items()}

    def _outputs(self, rows: pa.RecordBatch) -> dict[str, np.ndarray]:
        """Pads only records that the model fails on, and always to the same length.

        A recurrent layer fails on an empty list, and a convolution on one that is
        shorter than its kernel. In training, these were padded too.
        """
        lengths = [int(column[0]) for column in _list_lengths(rows, self.layout)]
        try:
            return self._call(rows)
        except Exception:  # Each back end has different errors for a wrong shape.
            if self.layout.ragged or all(length >= _PADDED_STEPS for length in lengths):
                raise
        outputs, fields = self._call(rows, _PADDED_STEPS), self.layout.record.fields
        for name, output in outputs.items():
            has_steps = (
                varies_in_length(fields[name]) if self.labels else output.ndim > 2
            )
            if has_steps and output.shape[1:2] == (_PADDED_STEPS,):
                outputs[name] = output[:, : max(lengths)]
        return outputs


@dataclass(frozen=True)
class Prediction:
    """For each record: the predicted value and, for classes, how likely each one is."""

    values: np.ndarray
    probabilities: dict[str, np.ndarray]


def _cells(array: np.ndarray) -> np.ndarray:
    """A column: the array itself or, if a record has many values, an array of arrays."""
    if array.ndim == 1:
        return array
    cells = np.empty(len(array), object)
    for row, values in enumerate(array):
        cells[row] = values
    return cells


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return np.asarray((1 + np.tanh(logits / 2)) / 2)  # This form cannot overflow.


def _softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(powers / powers.sum(axis=-1, keepdims=True))


@dataclass(frozen=True)
class OutputReader:
    """Reads one output of a model as the label that it stands for."""

    name: str
    field: StoredField
    seen: FieldStatistics  # Of all the splits that have the label.
    logits: bool

    def read(self, output: np.ndarray) -> Prediction:
        if self.field.multi_hot:
            return self._tags(output)
        if self.field.transform:
            output = TRANSFORMS[self.field.transform].undo(output)
        classes = self.classes(output)
        if classes is None:
            return Prediction(_cells(self._as_label(output)), {})
        self._check_numbers(output)
        probabilities = self._of_classes(output, len(classes))
        values = self.field.type.restore(pa.array(range(len(classes))))
        chosen = values.to_numpy(zero_copy_only=False)[probabilities.argmax(axis=-1)]
        each = (_cells(column) for column in np.moveaxis(probabilities, -1, 0))
        return Prediction(_cells(chosen), dict(zip(classes, each, strict=True)))

    def is_one_for_each_value(self, output: np.ndarray) -> bool:
        """Whether the output has the label's shape, but for a last axis of one."""
        if self.field.is_variable:
            axes = 1 + len(self.field.shape)
            return output.ndim == axes or output.shape[axes:] == (1,)
        return math.prod(output.shape[1:]) == self.field.size

    def _as_label(self, output: np.ndarray) -> np.ndarray:
        if not self.is_one_for_each_value(output):
            return output  # Such as several quantiles of each value.
        shape = [length or output.shape[1] for length in self.field.shape]
        return output.reshape(len(output), *shape)

    def classes(self, output: np.ndarray) -> list[str] | None:
        """The names of the label's classes, or None if it is a quantity."""
        kind = self.field.type
        if kind.class_names:
            return list(kind.class_names)
        if kind.is_bool:
            return ["false", "true"]
        counts = stored_classes(self.field, self.seen)
        if self.field.is_scaled or not counts or min(counts) < 0:
            return None
        count = 2 if self.is_one_for_each_value(output) else output.shape[-1]
        return [str(index) for index in range(count)] if max(counts) < count else None

    def _of_classes(self, output: np.ndarray, count: int) -> np.ndarray:
        """The probabilities, with the classes on the last axis."""
        if count == 2 and self.is_one_for_each_value(output):
            second = self._independent(self._as_label(output))
            return np.stack([1 - second, second], axis=-1)
        if output.shape[-1] != count or output.ndim != 2 + len(self.field.shape):
            raise self._wrong_shape(output, count)
        if self.logits:
            return _softmax(output)
        self._check_range(output)
        if (np.abs(output.sum(axis=-1) - 1) > TOLERANCE).any():
            raise self._no_probabilities("do not sum to 1")
        return output

    def _tags(self, output: np.ndarray) -> Prediction:
        classes = self.field.type.class_names
        if output.shape[1:] != (len(classes),):
            raise self._wrong_shape(output, len(classes))
        self._check_numbers(output)
        probabilities = self._independent(output)
        values = self.field.type.restore(pa.array(range(len(classes))))
        tags = values.to_numpy(zero_copy_only=False)
        chosen = np.empty(len(output), object)
        for row, is_likely in enumerate(probabilities > THRESHOLD):
            chosen[row] = tags[is_likely]
        return Prediction(chosen, dict(zip(classes, probabilities.T, strict=True)))

    def _independent(self, output: np.ndarray) -> np.ndarray:
        """The probabilities of outputs that each answer a question of yes or no."""
        if self.logits:
            return _sigmoid(output)
        self._check_range(output)
        return output

    def _check_numbers(self, output: np.ndarray) -> None:
        """NaN has no likeliest class, and NumPy would name the first."""
        if np.isnan(output).any():
            raise UsageError(
                f"The model gives NaN for {quoted(self.name)}. Its training has "
                "diverged, or a feature holds NaN: `preprocessor()` takes care of those."
            )

    def _check_range(self, output: np.ndarray) -> None:
        if ((output < 0) | (output > 1)).any():
            raise self._no_probabilities("are not all between 0 and 1")

    def _no_probabilities(self, why: str) -> UsageError:
        return UsageError(
            f"The model's outputs for {quoted(self.name)} {why}, so they are no "
            "probabilities. If they are logits, give `logits=True`."
        )

    def _wrong_shape(self, output: np.ndarray, count: int) -> UsageError:
        return UsageError(
            f"The model gives the shape {list(output.shape[1:])} for each record, but "
            f"the label {quoted(self.name)} has {count:,} classes. If the model was "
            "trained on another field, name that with `label=`."
        )


def _raw_predictions(outputs: Sequence[np.ndarray]) -> list[Prediction]:
    """The batches of an output that stands for no label."""
    is_single = all(output.shape[1:] == (1,) for output in outputs)
    return [
        Prediction(_cells(output[:, 0] if is_single else output), {})
        for output in outputs
    ]


def _gives_logits(model: Any, name: str, index: int) -> bool:
    """Whether a Keras model was compiled with a loss that says `from_logits`."""
    loss: Any = getattr(model, "loss", None)
    if isinstance(loss, Mapping):
        loss = loss.get(name)
    elif isinstance(loss, list | tuple):
        names = list(getattr(model, "output_names", None) or ())
        loss = loss[names.index(name) if name in names else index]
    return hasattr(loss, "get_config") and bool(loss.get_config().get("from_logits"))


def output_reader(
    dataset: Manifest, model: Any, name: str, index: int, logits: bool | None
) -> OutputReader:
    each = (split.statistics for split in dataset.splits.values())
    seen = pooled(statistics[name] for statistics in each if name in statistics)
    if logits is None:
        logits = _gives_logits(model, name, index)
    return OutputReader(name, record_spec(dataset.schema).fields[name], seen, logits)


def _has_nan(output: np.ndarray) -> np.ndarray:
    """Only NaN differs from itself, and this works for outputs of any dtype."""
    return np.asarray(
        np.not_equal(output, output).any(axis=tuple(range(1, output.ndim)))
    )


def prediction_columns(
    dataset: Manifest,
    runner: ModelRunner,
    logits: bool | None,
    batches: Sequence[BatchOutputs],
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The columns, in the order of the records, and a mask of the records with NaN.

    With several outputs, each column has its output's name in it.
    """
    names = list(batches[0].outputs)
    order = np.argsort(np.concatenate([batch.records for batch in batches]))
    columns, has_nan = {}, np.zeros(len(order), bool)
    for index, name in enumerate(names):
        outputs = [batch.outputs[name] for batch in batches]
        has_nan |= np.concatenate(list(map(_has_nan, outputs)))[order]
        if runner.labels:
            reader = output_reader(dataset, runner.model, name, index, logits)
            predictions = list(map(reader.read, outputs))
        else:
            predictions = _raw_predictions(outputs)
        suffix = f"_{name}" if len(names) > 1 else ""
        values = [part.values for part in predictions]
        columns[f"prediction{suffix}"] = np.concatenate(values)[order]
        for class_name in predictions[0].probabilities:
            values = [part.probabilities[class_name] for part in predictions]
            columns[f"probability{suffix}_{class_name}"] = np.concatenate(values)[order]
    return columns, has_nan
