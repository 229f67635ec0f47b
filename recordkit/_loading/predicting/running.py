"""Runs a model on records, in batches that need no padding."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import changes, list_lengths
from recordkit._base.errors import UsageError
from recordkit._base.wording import counted, listed
from recordkit._loading.encoding import varies_in_length
from recordkit._loading.layout import Layout
from recordkit._loading.numpy.arrays import Records


@dataclass(frozen=True)
class BatchOutputs:
    """What the model gave for one batch."""

    records: np.ndarray  # The index of each of its records among all.
    outputs: dict[str, np.ndarray]


def _groups_of_equal_length(chunk: pa.RecordBatch, layout: Layout) -> list[np.ndarray]:
    """The indices of the records whose lists have the same lengths, group by group."""
    lengths = [
        list_lengths(chunk[name])
        for name, field in layout.features.items()
        if varies_in_length(field)
    ]
    if not lengths:
        return [np.arange(len(chunk))]
    order = np.lexsort(lengths)
    starts = np.flatnonzero(changes(*(column[order] for column in lengths)))
    return np.split(order, starts[1:])


def _batches(
    chunk: pa.RecordBatch, layout: Layout, size: int
) -> Iterator[tuple[np.ndarray, Any]]:
    """Batches of features, each with the indices of its records.

    Padding would reach the model, and make a record's output depend on its neighbours.
    """
    for group in _groups_of_equal_length(chunk, layout):
        rows = chunk if len(group) == len(chunk) else chunk.take(group)
        records = Records({name: rows[name] for name in layout.fields}, layout)
        for start in range(0, len(group), size):
            features = records.batch(start, start + size)
            if layout.ragged:
                from recordkit._loading.tensorflow.ragged import with_ragged_tensors

                features = with_ragged_tensors(features, layout)
            yield group[start : start + size], features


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


def run_model(
    model: Any,
    chunks: Iterable[pa.RecordBatch],
    layout: Layout,
    labels: Sequence[str],
    batch_size: int,
) -> Iterator[BatchOutputs]:
    """The model's outputs for all records. Within a chunk, they come in any order."""
    call = getattr(model, "predict_on_batch", model)
    first = 0
    for chunk in chunks:
        for indices, features in _batches(chunk, layout, batch_size):
            named = _by_name(call(features), model, labels)
            outputs = {name: _as_array(named[name], len(indices)) for name in named}
            yield BatchOutputs(first + indices, outputs)
        first += len(chunk)
