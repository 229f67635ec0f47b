"""Decodes a block of records into the columns of a schema's fields.

In other people's records, numbers may also be what tf.io.serialize_tensor writes: a
TensorProto of three members, which are the dtype, the shape and the values' bytes.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import binary_parts, fitted, flat, list_lengths, offsets_of
from recordkit._base.wording import counted, quoted, suggestion
from recordkit._schema.specs import FieldSpec
from recordkit._tfrecord.features import (
    ABSENT,
    Feature,
    SchemaMismatchError,
    decode_features,
    refuse,
)
from recordkit._tfrecord.wire import (
    FOURTH,
    SECOND,
    Messages,
    UnusualLayoutError,
    expect,
    read_varints,
)

_FIRST_NUMBER = 0x08  # The tag of a first member that is a varint.
_DOUBLE = np.dtype("<f8")
_MOST_AXES = 254  # As in TensorFlow.
# By their numbers in TensorFlow's enum DataType.
_DTYPES = {
    1: "<f4",
    2: "<f8",
    3: "<i4",
    4: "u1",
    5: "<i2",
    6: "i1",
    9: "<i8",
    10: "?",
    17: "<u2",
    19: "<f2",
    22: "<u4",
}


@dataclass(frozen=True)
class Tensors:
    """Tensors of one dtype."""

    values: np.ndarray  # Of all, one after another.
    sizes: np.ndarray  # How many values each has.
    shapes: list[tuple[int, ...]]  # The distinct ones.
    shape_indexes: np.ndarray  # Each tensor's index in `shapes`.


def _read_shapes(messages: pa.Array) -> list[tuple[int, ...]]:
    axes, ranks = Messages.of(messages).repeated_member(SECOND)
    expect(ranks <= _MOST_AXES)
    has_length = axes.starts < axes.stops  # A length of 0 is not written.
    expect(axes[has_length].first_bytes() == _FIRST_NUMBER)
    numbers, counts = read_varints(axes[has_length].after(1).as_array())
    expect(counts == 1)
    expect(numbers >= 0)
    lengths = np.zeros(len(axes), np.int64)
    lengths[has_length] = numbers
    return [
        tuple(shape.tolist()) for shape in np.split(lengths, offsets_of(ranks)[1:-1])
    ]


def _read_tensors(messages: Messages) -> Tensors:
    expect(messages.first_bytes() == _FIRST_NUMBER)
    codes = messages.after(1).first_bytes()
    expect(int(codes[0]) in _DTYPES)
    expect(codes == codes[0])
    dtype = np.dtype(_DTYPES[int(codes[0])])

    after_dtype = messages.after(2)
    expect(after_dtype.first_bytes() == SECOND)
    shape_messages, rest = after_dtype.member(SECOND)
    distinct = shape_messages.as_array().dictionary_encode()
    shapes, indexes = _read_shapes(distinct.dictionary), distinct.indices.to_numpy()

    data, offsets = binary_parts(rest.only_member(FOURTH).as_array())
    sizes_by_shape = [math.prod(shape) for shape in shapes]
    expect(max(sizes_by_shape) <= len(data))
    sizes = np.array(sizes_by_shape)[indexes]
    expect(sizes * dtype.itemsize == np.diff(offsets))
    return Tensors(data.view(dtype), sizes, shapes, indexes)


def can_fill(tensor: tuple[int, ...], field: tuple[int | None, ...]) -> bool:
    """Whether a field's shape ends in a tensor's. A flat field takes any tensor."""
    if len(field) <= 1:
        return True
    pairs = zip(reversed(tensor), reversed(field), strict=False)
    return len(tensor) <= len(field) and all(
        wanted in (None, found) for found, wanted in pairs
    )


def tensors_in(feature: Feature) -> Tensors | None:
    """The feature's values as tensors, if all are serialized tensors of one dtype."""
    if list(feature.values) != ["bytes_list"]:
        return None
    try:
        return _read_tensors(Messages.of(feature.values["bytes_list"]))
    except UnusualLayoutError:
        return None


def step_size(shape: tuple[int | None, ...]) -> int:
    """How many values each step of a feature list must have, to fill the shape."""
    return math.prod(length or 1 for length in shape[1:])


def _tensor_values(
    subject: str, field: FieldSpec, feature: Feature, tensors: Tensors
) -> tuple[pa.Array, np.ndarray]:
    rows = np.repeat(feature.rows, feature.counts)
    found, wanted = tensors.values.dtype, field.type.storage_type.to_pandas_dtype()
    is_exact = np.can_cast(found, wanted) and (found.kind == "f") == field.type.is_float
    if not is_exact:
        reason = f"{subject} is stored as a tensor of {found}, not {field.type.name}"
        raise SchemaMismatchError(int(rows[0]), reason)
    for index, shape in enumerate(tensors.shapes):
        if not can_fill(shape, field.shape):
            reason = f"{subject} is stored as a tensor of the shape {list(shape)}"
            refuse(tensors.shape_indexes == index, rows, reason)
    counts = feature.sum_by_list(tensors.sizes)
    return pa.array(tensors.values.astype(wanted)), counts


def _doubles(
    subject: str, feature: Feature, strings: pa.Array
) -> tuple[pa.Array, np.ndarray]:
    data, offsets = binary_parts(strings)
    sizes = feature.sum_by_list(np.diff(offsets))
    counts, spare_bytes = np.divmod(sizes, _DOUBLE.itemsize)
    refuse(spare_bytes != 0, feature.rows, f"{subject} does not hold doubles")
    return pa.array(np.require(data.view(_DOUBLE), requirements="A")), counts


def _values(
    subject: str, field: FieldSpec, feature: Feature, foreign: bool
) -> tuple[pa.Array, np.ndarray]:
    """The values as the field's type holds them, and how many each list has."""
    if not feature.values:
        return pa.array([], field.type.storage_type), feature.counts
    tensors = tensors_in(feature) if foreign and not field.type.is_text else None
    if tensors:
        return _tensor_values(subject, field, feature, tensors)
    kind = field.type.list_kind
    for other in sorted(feature.values.keys() - {kind}):
        reason = f"{subject} is stored as {other}, not {kind}"
        refuse(feature.holds(other), feature.rows, reason)
    if field.type.is_packed:
        return _doubles(subject, feature, feature.values[kind])
    return feature.values[kind], feature.counts


def _checked_values(
    name: str, field: FieldSpec, feature: Feature, records: int, *, foreign: bool
) -> tuple[pa.Array, np.ndarray]:
    """A feature's values as the field's type holds them, and each record's count."""
    subject = f"the field {quoted(name)}"
    values, counts = _values(subject, field, feature, foreign)
    if feature.is_sequence:
        step = step_size(field.shape)
        reason = f"a step of {subject} does not have {counted(step, 'value')}"
        refuse(counts != step, feature.rows, reason)
    if invalid := field.type.find_invalid(values):
        bad, reason = invalid
        if bad.any():
            refuse(bad, np.repeat(feature.rows, counts), f"{subject} {reason}")
    if counts is not feature.counts:
        feature = replace(feature, counts=counts)
    return values, feature.counts_by_record(records)


def _shaped(
    name: str, field: FieldSpec, values: pa.Array, counts: np.ndarray, foreign: bool
) -> pa.Array:
    size = field.size
    if field.is_variable:
        reason = f"the length of the field {quoted(name)} is no multiple of {size}"
        refuse(counts % size != 0, np.arange(len(counts)), reason)
        return pa.ListArray.from_arrays(offsets_of(counts), values)
    wrong = counts != size
    if wrong.any():
        absent = (counts == 0) & field.may_be_missing
        wrong &= ~absent
        if foreign and field.pad is not None:
            wrong &= counts > size
        if foreign and field.truncate:
            wrong &= counts < size
        reason = f"the field {quoted(name)} does not have {counted(size, 'value')}"
        refuse(wrong, np.arange(len(counts)), reason)
        values = fitted(values, counts, size, field.pad, absent)
    return pa.FixedSizeListArray.from_arrays(values, size) if field.shape else values


def needs_a_value(field: FieldSpec) -> bool:
    return not (field.may_be_missing or field.is_variable or field.pad is not None)


def _columns(
    records: pa.Array, fields: Mapping[str, FieldSpec], foreign: bool
) -> dict[str, pa.Array]:
    features = decode_features(records, fields)
    columns = {}
    for name, field in fields.items():
        if name not in features and needs_a_value(field) and len(records):
            hint = suggestion(name, list(decode_features(records))).rstrip(".")
            raise SchemaMismatchError(0, f"it has no key {quoted(name)}. {hint}")
        feature = features.get(name, ABSENT)
        values, counts = _checked_values(
            name, field, feature, len(records), foreign=foreign
        )
        columns[name] = _shaped(name, field, values, counts, foreign)
    return columns


def decode(
    records: pa.Array, fields: Mapping[str, FieldSpec], *, foreign: bool = False
) -> dict[str, pa.Array]:
    """The columns of `fields` in a binary array of records, with null for no value.

    In `foreign` records, numbers may also be stored as serialized tensors, and a
    field's `pad` and `truncate` apply. Raises SchemaMismatchError for the first
    record that does not fit.
    """
    try:
        return _columns(records, fields, foreign)
    except SchemaMismatchError as error:
        first = error
    # Fields are checked in turn, so a later field may have an earlier mismatch.
    while first.at:
        try:
            _columns(records[: first.at], fields, foreign)
        except SchemaMismatchError as error:
            first = error
        else:
            break
    raise first


def restored(column: pa.Array, field: FieldSpec) -> pa.Array:
    """A decoded column as a user's table has it: nested, with classes by name."""
    values = field.type.restore(flat(column))
    for length in reversed(field.shape):
        if length is None:
            steps = list_lengths(column) // field.size
            values = pa.ListArray.from_arrays(offsets_of(steps), values)
        else:
            values = pa.FixedSizeListArray.from_arrays(values, length)
    return values
