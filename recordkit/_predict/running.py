"""Runs a model on records, in batches that need no padding."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import changes, list_lengths
from recordkit._base.errors import UsageError
from recordkit._base.wording import counted, listed
from recordkit._loading.layout import BatchLayout
from recordkit._loading.numpy.arrays import DecodedRecords
from recordkit._loading.preprocessing import varies_in_length
from recordkit._schema.specs import StoredField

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


def _by_name(outputs: Any, model: Any, labels: Sequence[str]) -> dict[str, Any]:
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


def _outputs(
    model: Any,
    rows: pa.RecordBatch,
    layout: BatchLayout,
    labels: Mapping[str, StoredField],
    min_steps: int = 0,
) -> dict[str, np.ndarray]:
    columns = {name: rows[name] for name in layout.fields}
    features = DecodedRecords(columns, layout, min_steps).batch(0, len(rows))
    if layout.ragged:
        from recordkit._loading.tensorflow.layers import with_ragged_tensors

        features = with_ragged_tensors(features, layout)
    call = getattr(model, "predict_on_batch", model)
    named = _by_name(call(features), model, list(labels))
    return {name: _as_array(output, len(rows)) for name, output in named.items()}


def _outputs_of_any_length(
    model: Any,
    rows: pa.RecordBatch,
    layout: BatchLayout,
    labels: Mapping[str, StoredField],
) -> dict[str, np.ndarray]:
    """Pads only records that the model fails on, and always to the same length.

    A recurrent layer fails on an empty list, and a convolution on one that is shorter
    than its kernel. In training, these were padded too.
    """
    lengths = [int(column[0]) for column in _list_lengths(rows, layout)]
    try:
        return _outputs(model, rows, layout, labels)
    except Exception:  # Each back end has its own errors for a wrong shape.
        if layout.ragged or all(length >= _PADDED_STEPS for length in lengths):
            raise
    outputs = _outputs(model, rows, layout, labels, _PADDED_STEPS)
    for name, output in outputs.items():
        has_steps = varies_in_length(labels[name]) if labels else output.ndim > 2
        if has_steps and output.shape[1:2] == (_PADDED_STEPS,):
            outputs[name] = output[:, : max(lengths)]
    return outputs


def run_model(
    model: Any,
    chunks: Iterable[pa.RecordBatch],
    layout: BatchLayout,
    labels: Mapping[str, StoredField],
    batch_size: int,
) -> Iterator[BatchOutputs]:
    """The model's outputs for all records. Within a chunk, they come in any order."""
    first = 0
    for chunk in chunks:
        for indices in _batches(chunk, layout, batch_size):
            outputs = _outputs_of_any_length(model, chunk.take(indices), layout, labels)
            yield BatchOutputs(first + indices, outputs)
        first += len(chunk)
