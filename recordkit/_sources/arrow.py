"""A batch of rows that are Arrow arrays already, for any source of typed values."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import (
    as_mask,
    binary_array,
    binary_parts,
    interleaved,
    is_list,
    offsets_of,
    with_nulls,
)
from recordkit._schema.types.base import NumberFormat
from recordkit._sources.batch import RowError, Values

_OTHER_STRINGS = (pa.large_string(), pa.string_view(), pa.null())
_OTHER_BINARIES = (pa.large_binary(), pa.binary_view())


def _is_permuted(kind: pa.DataType) -> bool:
    is_tensor = isinstance(kind, pa.FixedShapeTensorType)
    return is_tensor and list(kind.permutation or ()) != sorted(kind.permutation or ())


def _tensors_as_lists(tensors: pa.Array) -> pa.Array:
    """Nested lists, for tensors whose axes are stored in another order."""
    kind, lists = tensors.type, tensors.storage
    order = np.arange(lists.type.list_size).reshape(kind.shape)
    order = order.transpose(kind.permutation)
    values = lists.flatten()  # Without those of the null tensors.
    starts = np.arange(0, len(values), order.size)
    values = values.take((starts[:, None] + order.ravel()).ravel())
    for length in reversed(order.shape[1:]):
        values = pa.FixedSizeListArray.from_arrays(values, length)
    counts = as_mask(lists.is_valid()) * order.shape[0]
    return pa.LargeListArray.from_arrays(
        offsets_of(counts), values, mask=lists.is_null()
    )


def _uuids_as_text(uuids: pa.Array) -> pa.Array:
    """As 123e4567-e89b-12d3-a456-426614174000, which is how CSV and JSON have them."""
    data, _ = binary_parts(uuids.storage.cast(pa.binary()).fill_null(bytes(16)))
    digits = np.frombuffer(data.tobytes().hex().encode(), np.uint8).reshape(-1, 32)
    text = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
    texts = binary_array(text.ravel(), np.arange(len(uuids) + 1) * text.shape[1])
    return with_nulls(texts.view(pa.string()), as_mask(uuids.is_null()))


def plain(values: pa.Array) -> pa.Array:
    """The same values in the one Arrow layout that the readers of each type expect."""
    kind = values.type
    if kind == pa.uuid():
        return _uuids_as_text(values)
    if _is_permuted(kind):
        return _tensors_as_lists(values)
    if isinstance(kind, pa.BaseExtensionType):
        return plain(values.storage)
    if pa.types.is_dictionary(kind):
        return plain(values.dictionary_decode())
    if kind in _OTHER_STRINGS:
        return values.cast(pa.string())
    if kind in _OTHER_BINARIES or pa.types.is_fixed_size_binary(kind):
        return values.cast(pa.binary())
    return values


def _sliced(fault: RowError, start: int, stop: int) -> RowError:
    kept = np.flatnonzero((start <= fault.rows) & (fault.rows < stop))
    columns = None if fault.columns is None else fault.columns[kept]
    return RowError(
        fault.rows[kept] - start, fault.reason, fault.values.take(kept), columns
    )


@dataclass(frozen=True)
class ArrowBatch:
    """A SourceBatch."""

    columns: Mapping[int, pa.Array]  # The wanted ones, by their place.
    numbers: np.ndarray  # What messages call each row.
    found: Sequence[RowError] = ()
    notation: NumberFormat = field(default_factory=NumberFormat)

    @property
    def rows(self) -> int:
        return len(self.numbers)

    @property
    def size(self) -> int:
        return sum(column.nbytes for column in self.columns.values())

    def slice(self, start: int, stop: int) -> Self:
        return replace(
            self,
            columns={at: column[start:stop] for at, column in self.columns.items()},
            numbers=self.numbers[start:stop],
            found=[_sliced(fault, start, stop) for fault in self.found],
        )

    def values(self, places: Sequence[int], *, by_column: bool) -> Values:
        columns = [plain(self.columns[place]) for place in places]
        if by_column or any(is_list(column.type) for column in columns):
            return [(column, 1) for column in columns]
        alike = (list(run) for _, run in itertools.groupby(columns, lambda c: c.type))
        return [(interleaved(run, [1] * len(run)), len(run)) for run in alike]

    def scalars(self, places: Sequence[int]) -> pa.Array | None:
        columns = [self.columns[place] for place in places]
        if any(column.type != columns[0].type for column in columns):
            return None
        return pa.concat_arrays([plain(column) for column in columns])

    def lines(self) -> np.ndarray:
        return self.numbers

    def faults(self) -> list[RowError]:
        return [fault for fault in self.found if len(fault.rows)]

    def not_data(self, bad_rows: np.ndarray) -> dict[int, str]:
        return {}
