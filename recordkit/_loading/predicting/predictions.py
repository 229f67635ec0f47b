"""Reads a model's output as a prediction of one label: a class, tags or a value."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._base.errors import UsageError
from recordkit._base.wording import quoted
from recordkit._dataset.field_statistics import FieldStatistics, stored_classes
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
        each = (_cells(own) for own in np.moveaxis(probabilities, -1, 0))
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
        shape = [length or -1 for length in self.field.shape]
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
            raise self._misfit(output, count)
        if self.logits:
            return _softmax(output)
        self._check_range(output)
        if (np.abs(output.sum(axis=-1) - 1) > _TOLERANCE).any():
            raise self._no_probabilities("do not sum to 1")
        return output

    def _tags(self, output: np.ndarray) -> Prediction:
        classes = self.field.type.class_names
        if output.shape[1:] != (len(classes),):
            raise self._misfit(output, len(classes))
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

    def _misfit(self, output: np.ndarray, count: int) -> UsageError:
        return UsageError(
            f"The model gives the shape {list(output.shape[1:])} for each record, but "
            f"the label {quoted(self.name)} has {count:,} classes. If the model was "
            "trained on another field, name that with `label=`."
        )


def raw_prediction(output: np.ndarray) -> Prediction:
    """The output of a model that stands for no label."""
    is_single = output.shape[1:] == (1,)
    return Prediction(_cells(output[:, 0] if is_single else output), {})
