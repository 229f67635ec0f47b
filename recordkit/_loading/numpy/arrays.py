"""Turns columns into the arrays that a batch holds, as `load` would yield them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import farmhash
import numpy as np
import pyarrow as pa

from recordkit._base.arrays import list_lengths, offsets_of
from recordkit._loading.layout import BatchLayout, flat_size
from recordkit._loading.preprocessing import LookUp, Operations, preprocessed
from recordkit._schema.specs import StoredField


def _one_hot(indexes: np.ndarray, depth: int) -> np.ndarray:
    marks = np.zeros((*indexes.shape, depth), np.float32)
    is_known = (indexes >= 0) & (indexes < depth)
    marks[*is_known.nonzero(), indexes[is_known]] = 1
    return marks


def _look_up(texts: np.ndarray, vocabulary: LookUp) -> np.ndarray:
    indexes = [vocabulary.indexes.get(text, 0) for text in texts.flat]
    return np.array(indexes, np.int64).reshape(texts.shape)


def _hash(texts: np.ndarray, depth: int) -> np.ndarray:
    indexes = [farmhash.Fingerprint64(text) % depth for text in texts.flat]
    return np.array(indexes, np.int64).reshape(texts.shape)


NUMPY = Operations(
    cast=np.ndarray.astype,
    clip=np.clip,
    concatenate=np.concatenate,
    equal=np.equal,
    expand_dims=np.expand_dims,
    isnan=np.isnan,
    reshape=np.reshape,
    stack=np.stack,
    where=np.where,
    one_hot=_one_hot,
    look_up=_look_up,
    hash=_hash,
)


@dataclass(frozen=True)
class _Lists:
    """DecodedRecords of varying length: record `r` has `steps[edges[r]:edges[r + 1]]`."""

    steps: np.ndarray
    edges: np.ndarray
    min_steps: int = 0  # A batch is padded to at least this length.

    def __getitem__(self, rows: slice) -> "_Lists":
        edges = self.edges[rows.start : rows.stop + 1]
        return _Lists(
            self.steps[edges[0] : edges[-1]], edges - edges[0], self.min_steps
        )

    def mask(self) -> np.ndarray:
        """For each record and each step of the longest one: whether it has that step."""
        lengths = np.diff(self.edges)
        return np.arange(lengths.max(initial=self.min_steps)) < lengths[:, None]

    def padded(self, padding: object) -> np.ndarray:
        mask = self.mask()
        padded = np.full(mask.shape + self.steps.shape[1:], padding, self.steps.dtype)
        padded[mask] = self.steps
        return padded

    def ragged(self) -> np.ndarray:
        """An array of objects, each one record's array."""
        records = np.empty(len(self.edges) - 1, object)
        for row, steps in enumerate(np.split(self.steps, self.edges[1:-1])):
            records[row] = steps
        return records

    def multi_hot(self, classes: int) -> np.ndarray:
        lengths = np.diff(self.edges)
        marks = np.zeros((len(lengths), classes), np.float32)
        marks[np.repeat(np.arange(len(lengths)), lengths), self.steps.ravel()] = 1
        return marks


def _as_numpy(
    column: pa.Array, field: StoredField, min_steps: int
) -> np.ndarray | _Lists:
    values = field.filled(column).to_numpy(zero_copy_only=False, writable=True)
    if not field.type.is_text:
        values = values.astype(field.type.tensor, copy=False)
    if field.is_variable:
        if field.type.is_float:
            values[values == 0] = 0  # -0.0 is for padding alone.
        edges = offsets_of(list_lengths(column) // field.size)
        return _Lists(values.reshape(-1, *field.shape[1:]), edges, min_steps)
    if field.multi_hot:
        return _Lists(values, np.arange(len(column) + 1) * field.size)
    return values.reshape(len(column), *field.shape)


class DecodedRecords:
    """Many decoded records, from which batches are cut cheaply."""

    def __init__(
        self, columns: Mapping[str, pa.Array], layout: BatchLayout, min_steps: int = 0
    ) -> None:
        self._layout = layout
        self._rows = len(columns[next(iter(layout.fields))])
        self._fields: dict[str, Any] = {
            name: _as_numpy(columns[name], field, min_steps)
            for name, field in layout.fields.items()
        }
        self._lists = [n for n, v in self._fields.items() if isinstance(v, _Lists)]

    def batch(self, start: int, stop: int) -> Any:
        layout = self._layout
        arrays = {name: values[start:stop] for name, values in self._fields.items()}
        lists = {name: arrays[name] for name in self._lists}
        for name in lists:
            arrays[name] = self._dense(lists[name], layout.fields[name])
        joined = _stacked(arrays, layout) if layout.stack else None
        if layout.encodings is not None:
            with np.errstate(over="ignore"):  # What overflows is clipped.
                joined = preprocessed(
                    NUMPY,
                    arrays,
                    layout.fields,
                    layout.encodings,
                    lambda name: lists[name].mask(),
                )
        return layout.as_batch(arrays, joined, _as_float)

    def batches(self, size: int | None) -> Iterator[Any]:
        """With no size, single records that have no batch axis."""
        for start in range(0, self._rows, size or 1):
            batch = self.batch(start, start + (size or 1))
            yield batch if size else map_arrays(lambda array: array[0], batch)

    def _dense(self, lists: _Lists, field: StoredField) -> np.ndarray:
        if field.multi_hot:
            return lists.multi_hot(len(field.type.class_names))
        return (
            lists.ragged() if self._layout.ragged else lists.padded(field.batch_padding)
        )


def _stacked(arrays: Mapping[str, Any], layout: BatchLayout) -> np.ndarray:
    parts = [
        arrays[name].reshape(-1, flat_size(field))
        for name, field in layout.features.items()
    ]
    return np.concatenate(parts, axis=1, dtype=np.float32)


def _as_float(array: np.ndarray) -> np.ndarray:
    if array.dtype != object:
        return array.astype(np.float32)
    return np.fromiter(map(_as_float, array), object, len(array))  # It is ragged.


def map_arrays(function: Any, batch: Any) -> Any:
    """A batch with `function` applied to each of its arrays."""
    if isinstance(batch, tuple):
        return tuple(map_arrays(function, item) for item in batch)
    if isinstance(batch, dict):
        return {name: function(array) for name, array in batch.items()}
    return function(batch)


def as_batch(columns: Mapping[str, pa.Array], layout: BatchLayout) -> Any:
    """All the records of `columns` as one batch."""
    rows = len(columns[next(iter(layout.fields))])
    return DecodedRecords(columns, layout).batch(0, rows)
