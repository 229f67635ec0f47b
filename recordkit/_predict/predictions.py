"""Reads a model's outputs as predictions of labels: classes, tags or values."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._base.errors import UsageError
from recordkit._base.wording import quoted
from recordkit._dataset.info import Manifest
from recordkit._dataset.statistics.field_statistics import (
    FieldStatistics,
    pooled,
    stored_classes,
)
from recordkit._predict.running import BatchOutputs
from recordkit._schema.resolve import record_spec
from recordkit._schema.specs import StoredField

# How far probabilities may be from summing to 1. Those of bfloat16 have 3 digits.
_TOLERANCE = 0.02
_THRESHOLD = 0.5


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
class Target:
    """One output of a model, and the label that it stands for."""

    name: str
    field: StoredField
    seen: FieldStatistics  # Of all the splits that have the label.
    logits: bool

    def read(self, output: np.ndarray) -> Prediction:
        if self.field.multi_hot:
            return self._tags(output)
        classes = self._classes(output)
        if classes is None:
            return Prediction(_cells(self._as_label(output)), {})
        self._check_numbers(output)
        probabilities = self._of_classes(output, len(classes))
        values = self.field.type.restore(pa.array(range(len(classes))))
        chosen = values.to_numpy(zero_copy_only=False)[probabilities.argmax(axis=-1)]
        each = (_cells(column) for column in np.moveaxis(probabilities, -1, 0))
        return Prediction(_cells(chosen), dict(zip(classes, each, strict=True)))

    def _is_one_for_each_value(self, output: np.ndarray) -> bool:
        """Whether the output has the label's shape, but for a last axis of one."""
        if self.field.is_variable:
            axes = 1 + len(self.field.shape)
            return output.ndim == axes or output.shape[axes:] == (1,)
        return math.prod(output.shape[1:]) == self.field.size

    def _as_label(self, output: np.ndarray) -> np.ndarray:
        if not self._is_one_for_each_value(output):
            return output  # Such as several quantiles of each value.
        shape = [length or output.shape[1] for length in self.field.shape]
        return output.reshape(len(output), *shape)

    def _classes(self, output: np.ndarray) -> list[str] | None:
        """The names of the label's classes, or None if it is a quantity."""
        kind = self.field.type
        if kind.class_names:
            return list(kind.class_names)
        if kind.tensor == "bool":
            return ["false", "true"]
        counts = stored_classes(self.field, self.seen)
        if not counts or min(counts) < 0:
            return None
        count = 2 if self._is_one_for_each_value(output) else output.shape[-1]
        return [str(index) for index in range(count)] if max(counts) < count else None

    def _of_classes(self, output: np.ndarray, count: int) -> np.ndarray:
        """The probabilities, with the classes on the last axis."""
        if count == 2 and self._is_one_for_each_value(output):
            second = self._independent(self._as_label(output))
            return np.stack([1 - second, second], axis=-1)
        if output.shape[-1] != count or output.ndim != 2 + len(self.field.shape):
            raise self._wrong_shape(output, count)
        if self.logits:
            return _softmax(output)
        self._check_range(output)
        if (np.abs(output.sum(axis=-1) - 1) > _TOLERANCE).any():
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
        for row, is_likely in enumerate(probabilities > _THRESHOLD):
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


def _target(
    dataset: Manifest, model: Any, name: str, index: int, logits: bool | None
) -> Target:
    each = (split.statistics for split in dataset.splits.values())
    seen = pooled(statistics[name] for statistics in each if name in statistics)
    if logits is None:
        logits = _gives_logits(model, name, index)
    return Target(name, record_spec(dataset.schema).fields[name], seen, logits)


def _record_order(batches: Sequence[BatchOutputs]) -> np.ndarray:
    """The indices that put the batches' values into the order of the records."""
    return np.argsort(np.concatenate([batch.records for batch in batches]))


def prediction_columns(
    dataset: Manifest,
    model: Any,
    labels: Sequence[str],
    logits: bool | None,
    batches: Sequence[BatchOutputs],
) -> dict[str, np.ndarray]:
    """With several outputs, each column has its output's name in it."""
    names = list(batches[0].outputs)
    columns = {}
    for index, name in enumerate(names):
        outputs = [batch.outputs[name] for batch in batches]
        if labels:
            target = _target(dataset, model, name, index, logits)
            predictions = list(map(target.read, outputs))
        else:
            predictions = _raw_predictions(outputs)
        suffix = f"_{name}" if len(names) > 1 else ""
        columns[f"prediction{suffix}"] = [part.values for part in predictions]
        for class_name in predictions[0].probabilities:
            columns[f"probability{suffix}_{class_name}"] = [
                part.probabilities[class_name] for part in predictions
            ]
    order = _record_order(batches)
    return {title: np.concatenate(parts)[order] for title, parts in columns.items()}


def has_nan(batches: Sequence[BatchOutputs]) -> np.ndarray:
    """A mask of the records that have NaN anywhere in an output."""
    mask = np.zeros(sum(len(batch.records) for batch in batches), bool)
    for batch in batches:
        for output in batch.outputs.values():
            # Only NaN differs from itself, and this works for outputs of any dtype.
            is_nan = np.not_equal(output, output)
            mask[batch.records] |= is_nan.any(axis=tuple(range(1, output.ndim)))
    return mask
