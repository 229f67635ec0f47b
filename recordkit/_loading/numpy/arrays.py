"""Turns columns into the arrays that a batch holds, as `load` would yield them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import farmhash
import numpy as np
import pyarrow as pa

from recordkit._base.arrays import list_lengths, offsets_of
from recordkit._loading.layout import BatchLayout, batch_values
from recordkit._loading.preprocessing import LookUp, Operations
from recordkit._schema.specs import StoredField
from recordkit._schema.types.image import Image

_STEPS_AT_ONCE = 8


def _cast(array: np.ndarray, dtype: str) -> np.ndarray:
    if array.dtype != object:
        return array.astype(dtype, copy=False)
    lists = (steps.astype(dtype) for steps in array)  # It is ragged.
    return np.fromiter(lists, object, len(array))


def _one_hot(indexes: np.ndarray, depth: int) -> np.ndarray:
    ones = np.zeros((*indexes.shape, depth), np.float32)
    is_known = (indexes >= 0) & (indexes < depth)
    ones[*is_known.nonzero(), indexes[is_known]] = 1
    return ones


def _look_up(texts: np.ndarray, vocabulary: LookUp) -> np.ndarray:
    indexes = [vocabulary.indexes.get(text, 0) for text in texts.flat]
    return np.array(indexes, np.int64).reshape(texts.shape)


def _hash(texts: np.ndarray, depth: int) -> np.ndarray:
    indexes = [farmhash.Fingerprint64(text) % depth for text in texts.flat]
    return np.array(indexes, np.int64).reshape(texts.shape)


def _sum(values: np.ndarray, axes: tuple[int, ...]) -> Any:
    """Over the steps of few channels, a product is five times as fast as `np.sum`."""
    if values.ndim == 3 and axes == (1,):
        return np.ones(values.shape[1]) @ values
    return values.sum(axes)


def _broadcast_to(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Likewise, a copy for each step is faster to compute with than a broadcast.

    `repeat` is slow for a few bytes, so it copies several steps at a time.
    """
    if len(shape) != 3:
        return values
    (rows, _, channels), times = values.shape, math.ceil(shape[1] / _STEPS_AT_ONCE)
    copies = values.repeat(_STEPS_AT_ONCE, axis=1)[:, None].repeat(times, axis=1)
    return copies.reshape(rows, times * _STEPS_AT_ONCE, channels)[:, : shape[1]]


NUMPY = Operations(
    cast=_cast,
    clip=np.clip,
    concatenate=np.concatenate,
    equal=np.equal,
    expand_dims=np.expand_dims,
    isnan=np.isnan,
    reshape=np.reshape,
    stack=np.stack,
    sum=_sum,
    broadcast_to=_broadcast_to,
    where=np.where,
    is_negative_zero=lambda values: (values == 0) & np.signbit(values),
    one_hot=_one_hot,
    look_up=_look_up,
    hash=_hash,
    decode_images=Image.pixels,
)


@dataclass(frozen=True)
class _ArrayLists:
    """`Lists` in NumPy: record `r` has `steps[edges[r]:edges[r + 1]]`."""

    steps: np.ndarray
    edges: np.ndarray
    min_steps: int = 0  # A batch is padded to at least this length.

    def __getitem__(self, rows: slice) -> "_ArrayLists":
        edges = self.edges[rows.start : rows.stop + 1]
        return _ArrayLists(
            self.steps[edges[0] : edges[-1]], edges - edges[0], self.min_steps
        )

    def mask(self) -> np.ndarray:
        lengths = np.diff(self.edges)
        return np.arange(lengths.max(initial=self.min_steps)) < lengths[:, None]

    def padded(self, padding: object) -> np.ndarray:
        mask = self.mask()
        padded = np.full(mask.shape + self.steps.shape[1:], padding, self.steps.dtype)
        padded[mask] = self.steps
        return padded

    def ragged(self) -> np.ndarray:
        """An array of objects, each one record's array."""
        lists = np.split(self.steps, self.edges[1:-1])
        return np.fromiter(lists, object, len(lists))

    def multi_hot(self, classes: int) -> np.ndarray:
        lengths = np.diff(self.edges)
        ones = np.zeros((len(lengths), classes), np.float32)
        ones[np.repeat(np.arange(len(lengths)), lengths), self.steps.ravel()] = 1
        return ones


def _as_numpy(
    column: pa.Array, field: StoredField, min_steps: int
) -> np.ndarray | _ArrayLists:
    stored = field.filled(column).to_numpy(zero_copy_only=False, writable=True)
    values = batch_values(NUMPY, field, stored)
    if field.is_variable:
        edges = offsets_of(list_lengths(column) // field.size)
        return _ArrayLists(values.reshape(-1, *field.shape[1:]), edges, min_steps)
    if field.multi_hot:
        return _ArrayLists(values, np.arange(len(column) + 1) * field.size)
    return values.reshape(len(column), *field.shape)


def decoded_fields(
    columns: Any, layout: BatchLayout, min_steps: int = 0
) -> dict[str, Any]:
    """Arrow columns as what `BatchLayout.batch` takes. Rows can be cut from each cheaply."""
    return {
        name: _as_numpy(columns[name], field, min_steps)
        for name, field in layout.fields.items()
    }


def as_batch(decoded: Mapping[str, Any], layout: BatchLayout) -> Any:
    with np.errstate(over="ignore"):  # Scaling clips what overflows.
        return layout.batch(NUMPY, decoded)


def map_arrays(function: Any, batch: Any) -> Any:
    """A batch with `function` applied to each of its arrays."""
    if isinstance(batch, tuple):
        return tuple(map_arrays(function, item) for item in batch)
    if isinstance(batch, dict):
        return {name: function(array) for name, array in batch.items()}
    return function(batch)
