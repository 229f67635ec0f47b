"""Arrow's extension types, and what Spark, pandas and Hugging Face store in Arrow."""

import json
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base import limits
from recordkit._base.arrays import (
    as_mask,
    binary_array,
    binary_parts,
    is_list,
    list_lengths,
    offsets_of,
    with_nulls,
)
from recordkit._base.errors import Reason
from recordkit._sources.batch import RowError

# The members, as Spark's VectorUDT and MatrixUDT declare them.
_VECTOR = ["type", "size", "indices", "values"]
_MATRIX = ["type", "numRows", "numCols", "colPtrs", "rowIndices", "values", "isTransposed"]  # fmt: skip
_SPARSE = 0  # Of `type`. A dense one has 1, and all its values.
_BROKEN = Reason(
    "is a sparse vector whose indices do not fit its size and values, or whose size is "
    f"over the limit of {limits.FIELD_VALUES:,}",
    "Correct it at its source",
)
_SPARSE_MATRIX = Reason("is a sparse matrix", "Write it again after Spark's toDense()")
_PERIOD = "pandas.period"


def is_permuted(kind: pa.DataType) -> bool:
    is_tensor = isinstance(kind, pa.FixedShapeTensorType)
    return is_tensor and list(kind.permutation or ()) != sorted(kind.permutation or ())


def tensors_as_lists(tensors: pa.Array) -> pa.Array:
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


def uuids_as_text(uuids: pa.Array) -> pa.Array:
    """As 123e4567-e89b-12d3-a456-426614174000, which is how CSV and JSON have them."""
    data, _ = binary_parts(uuids.storage.cast(pa.binary()).fill_null(bytes(16)))
    digits = np.frombuffer(data.tobytes().hex().encode(), np.uint8).reshape(-1, 32)
    text = np.insert(digits, [8, 12, 16, 20], ord("-"), axis=1)
    texts = binary_array(text.ravel(), np.arange(len(uuids) + 1) * text.shape[1])
    return with_nulls(texts.view(pa.string()), as_mask(uuids.is_null()))


def _has_members(kind: pa.DataType, names: list[str]) -> bool:
    return (
        pa.types.is_struct(kind)
        and [member.name for member in kind] == names
        and pa.types.is_integer(kind.field("type").type)
        and is_list(kind.field("values").type)
    )


def is_vector(kind: pa.DataType) -> bool:
    return _has_members(kind, _VECTOR)


def is_sparse_capable(kind: pa.DataType) -> bool:
    return is_vector(kind) or _has_members(kind, _MATRIX)


def indices_member(kind: pa.DataType, member: str) -> str | None:
    """The member without which `member` cannot be understood, if there is one."""
    if member != "values" or not is_sparse_capable(kind):
        return None
    return "indices" if is_vector(kind) else "rowIndices"


def _integers(values: pa.Array) -> np.ndarray:
    """With -1 for null, which is no valid size or index."""
    return values.cast(pa.int64()).fill_null(-1).to_numpy()


def _is_sparse(structs: pa.Array) -> np.ndarray:
    return as_mask(pc.equal(pc.struct_field(structs, "type"), _SPARSE))


def dense_lengths(structs: pa.Array) -> np.ndarray:
    """How many values each row has once it is dense. A size that is not valid gives 0."""
    lengths = list_lengths(pc.struct_field(structs, "values"))
    if not is_vector(structs.type):
        return lengths
    sizes = _integers(pc.struct_field(structs, "size"))
    sizes = np.where((sizes >= 0) & (sizes <= limits.FIELD_VALUES), sizes, 0)
    return np.where(_is_sparse(structs), sizes, lengths)


def _written_out(vectors: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The vectors as dense lists, and a mask of the sparse ones that are broken."""
    values, indices = (pc.struct_field(vectors, n) for n in ("values", "indices"))
    sparse, lengths = _is_sparse(vectors), dense_lengths(vectors)
    counts, sizes = list_lengths(values), _integers(pc.struct_field(vectors, "size"))
    broken = sparse & ((counts != list_lengths(indices)) | (lengths != sizes))

    # For each stored value: its row, and its index in the dense list.
    items, rows = values.flatten(), np.repeat(np.arange(len(counts)), counts)
    targets = np.arange(len(items)) - offsets_of(counts)[rows]
    has_indices = sparse & ~broken
    targets[has_indices[rows]] = _integers(indices.filter(has_indices).flatten())
    broken[rows[(targets < 0) | (targets >= lengths[rows])]] = True
    does_not_rise = (np.diff(rows) == 0) & (np.diff(targets) <= 0)
    broken[rows[1:][does_not_rise]] = True

    # Each dense value is one of the items, or else the zero that is put behind them.
    offsets, kept = offsets_of(lengths), np.flatnonzero(~broken[rows])
    chosen = np.full(offsets[-1], len(items))
    chosen[offsets[rows[kept]] + targets[kept]] = kept
    with_zero = pa.concat_arrays([items, pa.array([0], items.type)])
    absent = pa.array(as_mask(values.is_null()) & ~has_indices)
    lists = pa.LargeListArray.from_arrays(offsets, with_zero.take(chosen), mask=absent)
    return lists, broken


def dense(structs: pa.Array, name: str) -> tuple[pa.Array, list[RowError]]:
    """Each row of the column `name` as a list of all its values, and the bad rows."""
    values, bad = pc.struct_field(structs, "values"), _is_sparse(structs)
    reason = _BROKEN if is_vector(structs.type) else _SPARSE_MATRIX
    if is_vector(structs.type) and bad.any():
        values, bad = _written_out(structs)
    rows = np.flatnonzero(bad)
    return values, [RowError.in_column(name, rows, reason, structs.take(rows))]


def _frequency(field: pa.Field) -> str | None:
    """Arrow keeps the type in the field's metadata until pandas has registered it."""
    metadata = field.metadata or {}
    if getattr(field.type, "extension_name", None) == _PERIOD:
        return str(field.type.freq)
    if metadata.get(b"ARROW:extension:name") == _PERIOD.encode():
        return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"])
    return None


def _starts(periods: pa.Array, frequency: str) -> pa.Array:
    import pandas as pd

    counts = periods.storage if isinstance(periods, pa.ExtensionArray) else periods
    index = pd.PeriodIndex.from_ordinals(counts.fill_null(0).to_numpy(), freq=frequency)
    return pa.array(index.to_timestamp().to_numpy(), mask=as_mask(counts.is_null()))


def with_period_starts(data: pa.RecordBatch) -> pa.RecordBatch:
    """The same rows, with each period as the timestamp at which it starts."""
    for at, field in enumerate(data.schema):
        if frequency := _frequency(field):
            data = data.set_column(at, field.name, _starts(data.column(at), frequency))
    return data


def _class_labels(feature: object, name: str) -> Iterator[tuple[str, list[str]]]:
    if isinstance(feature, list):  # A list of its one item.
        for item in feature[:1]:
            yield from _class_labels(item, name)
    elif not isinstance(feature, dict):
        return
    elif not isinstance(feature.get("_type"), str):  # A struct.
        for key, member in feature.items():
            yield from _class_labels(member, f"{name}.{key}" if name else key)
    elif feature["_type"] != "ClassLabel":  # A list has its item under `feature`.
        yield from _class_labels(feature.get("feature"), name)
    elif isinstance(feature.get("names"), list):
        yield name, [str(label) for label in feature["names"]]


def class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """For each column of class numbers, the names in order. -1 there means no label."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
    except (KeyError, TypeError, ValueError):
        return {}
    return dict(_class_labels(features, ""))
