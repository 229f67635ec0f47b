"""Decodes a block of records into the columns of a schema's fields.

In other people's records, numbers may also be what tf.io.serialize_tensor writes: a
TensorProto of three members, which are the dtype, the shape and the values' bytes.
"""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import (
    binary_parts,
    byte_lengths,
    fitted,
    flat,
    list_lengths,
    offsets_of,
)
from recordkit._base.wording import counted, quoted, suggestion
from recordkit._schema.specs import FieldSpec
from recordkit._tfrecord.features import (
    ABSENT,
    KIND_TAGS,
    Feature,
    SchemaMismatchError,
    decode_features,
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
_NO_VALUES = pa.nulls(0, pa.binary())
_OTHER_SHAPE = "Change the field's `shape`"
_Shape = tuple[int | None, ...]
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


def _can_fill(tensor: tuple[int, ...], field: _Shape) -> bool:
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


def step_size(shape: _Shape) -> int:
    """How many values each step of a feature list must have, to fill the shape."""
    return math.prod(length or 1 for length in shape[1:])


class KeyReader:
    """Turns the lists under one key into values, in steps that the caller chooses.

    `refuse` is given the records that do not fit, a finding and a remedy. If it does not
    raise, the other records are still read rightly.

    Attributes:
        values: Those of all lists, one after another.
        feature: Its `counts` are those of `values`.
    """

    def __init__(
        self,
        feature: Feature,
        kind: str,
        refuse: Callable[[np.ndarray, str, str], None],
    ) -> None:
        self._refuse = refuse
        self.feature, self.values = feature, feature.values.get(kind, _NO_VALUES)
        if others := sorted(feature.values.keys() - {kind}):
            for other in others:
                rows = feature.rows[feature.holds(other)]
                refuse(rows, f"is stored as {other}, not {kind}", "Correct it")
            counts = feature.counts * (feature.tags == KIND_TAGS[kind])
            self.feature = replace(feature, counts=counts, values={kind: self.values})

    def refuse_values(self, bad: np.ndarray, finding: str, remedy: str = "") -> None:
        """Refuses the records of the values that the mask `bad` marks."""
        if bad.any():
            rows = np.repeat(self.feature.rows, self.feature.counts)
            self._refuse(rows[bad], finding, remedy)

    def _replace_values(self, values: np.ndarray, sizes: np.ndarray) -> None:
        """`sizes` says how many new values each old one has become."""
        self.feature = replace(self.feature, counts=self.feature.sum_by_list(sizes))
        self.values = pa.array(values)

    def unpack_tensors(self, tensors: Tensors, shape: _Shape, dtype: np.dtype) -> None:
        for index, found in enumerate(tensors.shapes):
            if not _can_fill(found, shape):
                finding = f"is a tensor of the shape {list(found)}"
                self.refuse_values(
                    tensors.shape_indexes == index, finding, _OTHER_SHAPE
                )
        self._replace_values(tensors.values.astype(dtype, copy=False), tensors.sizes)

    def unpack_doubles(self) -> None:
        counts, spare_bytes = np.divmod(byte_lengths(self.values), _DOUBLE.itemsize)
        is_whole = spare_bytes == 0
        finding = "does not hold doubles of 8 bytes"
        self.refuse_values(~is_whole, finding, "Change the field's `type`")
        whole = self.values if is_whole.all() else self.values.filter(is_whole)
        doubles = np.require(binary_parts(whole)[0].view(_DOUBLE), requirements="A")
        self._replace_values(doubles, counts * is_whole)

    def count_by_record(self, records: int, shape: _Shape) -> np.ndarray:
        """How many values each record has. A feature list's steps must fit `shape`."""
        if self.feature.is_sequence:
            size = step_size(shape)
            rows = self.feature.rows[self.feature.counts != size]
            finding = f"has a step without {counted(size, 'value')}"
            self._refuse(rows, finding, _OTHER_SHAPE)
        return self.feature.counts_by_record(records)


def _refuse(name: str, rows: np.ndarray, finding: str, remedy: str = "") -> None:
    """Raises for the first of `rows`. The records may be at fault, so it gives no remedy."""
    if len(rows):
        raise SchemaMismatchError(int(rows[0]), f"the field {quoted(name)} {finding}")


def _values(
    name: str, field: FieldSpec, feature: Feature, records: int, foreign: bool
) -> tuple[pa.Array, np.ndarray]:
    """A feature's values as the field's type holds them, and each record's count."""
    tensors = tensors_in(feature) if foreign and not field.type.is_text else None
    kind = "bytes_list" if tensors else field.type.list_kind
    reader = KeyReader(feature, kind, functools.partial(_refuse, name))
    if tensors:
        found, wanted = tensors.values.dtype, field.type.storage_type.to_pandas_dtype()
        if not np.can_cast(found, wanted) or (found.kind == "f") != field.type.is_float:
            finding = f"is stored as a tensor of {found}, not {field.type.name}"
            _refuse(name, feature.rows[feature.counts > 0], finding)
        reader.unpack_tensors(tensors, field.shape, wanted)
    elif not feature.values:
        reader.values = pa.array([], field.type.storage_type)
    elif field.type.is_packed:
        reader.unpack_doubles()
    if invalid := field.type.find_invalid(reader.values):
        reader.refuse_values(*invalid)
    return reader.values, reader.count_by_record(records, field.shape)


def _shaped(
    name: str, field: FieldSpec, values: pa.Array, counts: np.ndarray, foreign: bool
) -> pa.Array:
    size = field.size
    if field.is_variable:
        finding = f"has a length that is no multiple of {size}"
        _refuse(name, np.flatnonzero(counts % size), finding)
        return pa.ListArray.from_arrays(offsets_of(counts), values)
    wrong = counts != size
    if wrong.any():
        absent = (counts == 0) & field.may_be_missing
        wrong &= ~absent
        if foreign and field.pad is not None:
            wrong &= counts > size
        if foreign and field.truncate:
            wrong &= counts < size
        _refuse(name, np.flatnonzero(wrong), f"does not have {counted(size, 'value')}")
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
        values, counts = _values(name, field, feature, len(records), foreign)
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
