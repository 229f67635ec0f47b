"""Turns a feature of others' records into a column of input, for the checks.

A record does not say what its lists mean, so the field that reads a key decides:
integers are indexes if it has classes, and bytes are doubles if it stores doubles.
Unlike the decoder, this goes on after a record that does not fit, which is a bad row.
"""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask, binary_parts, byte_lengths, offsets_of
from recordkit._base.wording import counted
from recordkit._records.decoder import step_size, tensors_in
from recordkit._records.features import KIND_TAGS, Feature
from recordkit._records.tensors import Tensors, can_fill
from recordkit._schema.columns import holds_lists
from recordkit._schema.specs import InputField
from recordkit._schema.types.reading import Token, spelled
from recordkit._sources.batch import Fault

_DOUBLE_BYTES = 8


@dataclass(frozen=True)
class Meaning:
    """How the lists under a key are read."""

    list_shape: tuple[int | None, ...] | None = (None,)  # None is one value a record.
    kind: str = "bytes_list"  # The one to take where records differ.
    is_text: bool = True
    is_doubles: bool = False
    class_names: tuple[str, ...] = ()
    missing: tuple[Token, ...] = ()

    @classmethod
    def for_field(cls, field: InputField, keys: int) -> "Meaning":
        """For each of the so many keys that fill the field."""
        shape = field.shape[::-1] if field.transpose else field.shape
        list_shape = shape if keys == 1 else shape[1:]
        return cls(
            list_shape=list_shape if holds_lists(field, keys) else None,
            kind=field.type.list_kind,
            is_text=field.type.is_text,
            is_doubles=field.type.storage == "doubles",
            class_names=field.type.class_names,
            missing=field.missing,
        )

    def agrees_with(self, other: "Meaning") -> bool:
        """Whether one column can serve both."""
        return (
            (self.list_shape is None) == (other.list_shape is None)
            and self.is_doubles == other.is_doubles
            and self.class_names == other.class_names
        )


def _integers_among_floats(feature: Feature) -> Feature:
    """Writers that go by each value's Python type store 0 as an integer, and 0.5 not."""
    if feature.values.keys() != {"int64_list", "float_list"}:
        return feature
    is_integer = feature.tags == KIND_TAGS["int64_list"]
    from_integers = np.repeat(is_integer, feature.counts)
    values = np.empty(len(from_integers), np.float64)
    values[from_integers] = feature.values["int64_list"].to_numpy()
    values[~from_integers] = feature.values["float_list"].to_numpy()
    tags = np.where(is_integer, KIND_TAGS["float_list"], feature.tags)
    return replace(feature, tags=tags, values={"float_list": pa.array(values)})


class _Lists:
    """A feature's lists of one kind, which the steps below reinterpret in turn."""

    def __init__(self, key: str, feature: Feature, meaning: Meaning) -> None:
        self._key, self._meaning = key, meaning
        self.faults: list[Fault] = []
        if meaning.kind == "float_list" or meaning.is_doubles:
            feature = _integers_among_floats(feature)
        kinds = list(feature.values) or [meaning.kind]
        self._kind = meaning.kind if meaning.kind in kinds else kinds[0]
        self._values = feature.values.get(self._kind, pa.array([], pa.binary()))
        for other in feature.values.keys() - {self._kind}:
            reason = f"is stored as {other}, where other records have {self._kind}"
            self._refuse(feature.rows[feature.holds(other)], f"{reason}. Correct it")
        self._feature = replace(
            feature,
            counts=feature.counts * (feature.tags == KIND_TAGS[self._kind]),
            values={self._kind: self._values} if feature.values else {},
        )

    def _refuse(self, rows: np.ndarray, reason: str) -> None:
        rows = np.unique(rows)
        keys = np.full(len(rows), self._key, object)
        self.faults.append(Fault(rows, reason, pa.nulls(len(rows), pa.string()), keys))

    def _rows_of_values(self) -> np.ndarray:
        return np.repeat(self._feature.rows, self._feature.counts)

    def _replace_values(self, values: pa.Array, sizes: np.ndarray) -> None:
        """`sizes` says how many new values each old one has become."""
        self._feature = replace(self._feature, counts=self._feature.sum_by_list(sizes))
        self._values = values

    def _unpack_tensors(self, tensors: Tensors) -> None:
        for place, shape in enumerate(tensors.shapes):
            if not can_fill(shape, self._meaning.list_shape or ()):
                self._refuse(
                    self._rows_of_values()[tensors.shape_places == place],
                    f"is a tensor of the shape {list(shape)}. Change the field's `shape`",
                )
        numbers = tensors.values
        if numbers.dtype == np.float16:
            numbers = numbers.astype(np.float32)
        self._replace_values(pa.array(numbers), tensors.sizes)

    def _unpack_doubles(self) -> None:
        counts, spare_bytes = np.divmod(byte_lengths(self._values), _DOUBLE_BYTES)
        is_whole = spare_bytes == 0
        self._refuse(
            self._rows_of_values()[~is_whole],
            "does not hold doubles of 8 bytes. Change the field's `type`",
        )
        data, _ = binary_parts(self._values.filter(is_whole))
        self._replace_values(pa.array(data.view("<f8")), counts * is_whole)

    def _name_classes(self) -> None:
        names, indexes = self._meaning.class_names, self._values.to_numpy()
        is_index = (indexes >= 0) & (indexes < len(names))
        tokens = pa.array(map(spelled, self._meaning.missing), pa.string())
        is_missing = as_mask(pc.is_in(self._values.cast(pa.string()), tokens))
        self._refuse(
            self._rows_of_values()[~is_index & ~is_missing],
            f"is no index of the field's classes, 0 to {len(names) - 1}. List every "
            "class in the order of its index, or take `classes` away",
        )
        places = pa.array(indexes, mask=~is_index | is_missing)
        self._values = pa.array(names, pa.string()).take(places)

    def interpret(self) -> None:
        meaning, feature = self._meaning, self._feature
        tensors = None if meaning.is_text else tensors_in(feature)
        if tensors:
            self._unpack_tensors(tensors)
        elif meaning.is_doubles and self._kind == "bytes_list":
            self._unpack_doubles()
        if meaning.class_names and pa.types.is_integer(self._values.type):
            self._name_classes()
        if feature.is_sequence:
            size = step_size(meaning.list_shape or ())
            self._refuse(
                feature.rows[self._feature.counts != size],
                f"has a step without {counted(size, 'value')}. Change the field's `shape`",
            )

    def column(self, records: int) -> pa.Array:
        """A record with no value has null, unless its list may have any length."""
        counts = self._feature.counts_by_record(records)
        offsets, shape = offsets_of(counts), self._meaning.list_shape
        if shape is not None:
            absent = None if None in shape else pa.array(counts == 0)
            return pa.ListArray.from_arrays(offsets, self._values, mask=absent)
        if (counts == 1).all():
            return self._values
        self._refuse(
            np.flatnonzero(counts > 1), "is a list of values. Give the field a `shape`"
        )
        return self._values.take(pa.array(offsets[:-1], mask=counts != 1))


def input_column(
    key: str, feature: Feature, meaning: Meaning, records: int
) -> tuple[pa.Array, list[Fault]]:
    lists = _Lists(key, feature, meaning)
    lists.interpret()
    return lists.column(records), lists.faults
