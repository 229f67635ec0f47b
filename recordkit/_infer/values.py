"""A column's sampled values, what the readers of `convert` make of them, and which number
type holds them.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import is_text, matching, with_nulls
from recordkit._infer.draft import Guess
from recordkit._schema.types import TYPES
from recordkit._schema.types.base import (
    FieldType,
    NumberFormat,
    WrongTypeError,
    ZoneKind,
)
from recordkit._schema.types.numbers import NANOSECONDS, spread_is_lost

_TRIED_FIRST = 64  # Explaining why a million values are no numbers would take long.
# The types of numbers, widest first, each with the largest whole number that it keeps.
EXACT_UP_TO = {"float64": 2**53, "float32": 2**24, "int64": 2**63}
_OVER_SEVEN_DIGITS = r"[1-9](\d[.,]?){6}\d*[1-9]"
_ENOUGH_FOR_A_NOTE = 10_000
_WOULD_ROUND = "float32 would round it, but halve its size"


def evenly(array: pa.Array, count: int) -> pa.Array:
    """About `count` of its values, evenly spaced."""
    return array.take(np.arange(0, len(array), max(len(array) // count, 1)))


class UnstorableError(Exception):
    """No field can hold a column. The argument says why."""


class RawChunk(NamedTuple):
    array: pa.Array
    notation: NumberFormat


class ParsedValues(NamedTuple):
    array: pa.Array
    was_changed: bool  # Whether `convert` would warn of a rounded or cut value.
    zones: set[ZoneKind]  # The kinds of times that there are.


@dataclass
class Column(Guess):
    """A guess, with the values as its type reads them."""

    values: pa.Array = field(default_factory=lambda: pa.nulls(0))
    missing: int = 0

    @classmethod
    def of(cls, kind: str, values: pa.Array, *notes: str, **keys: object) -> Self:
        return cls({"type": kind, **keys}, list(notes), [], values, values.null_count)

    @property
    def kind(self) -> str:
        return str(self.keys["type"])

    @property
    def type(self) -> FieldType:
        return TYPES[self.kind]

    @property
    def is_whole(self) -> bool:
        return self.type.is_number and self.type.is_discrete

    @property
    def is_words(self) -> bool:
        return self.type.has_vocabulary

    @property
    def is_scalar(self) -> bool:
        return "shape" not in self.keys

    def largest_magnitude(self) -> float:
        return max(abs(end or 0) for end in pc.min_max(self.values).as_py().values())

    @property
    def is_number(self) -> bool:
        return self.type.is_number and "classes" not in self.keys


@dataclass(frozen=True)
class RawColumn:
    """One column of several files, which may differ in Arrow type and notation."""

    chunks: Sequence[RawChunk]
    untyped: bool  # Whether text may stand for numbers, dates and lists.

    @classmethod
    def of(cls, array: pa.Array) -> Self:
        return cls([RawChunk(array, NumberFormat())], untyped=False)

    def __len__(self) -> int:
        return sum(len(chunk.array) for chunk in self.chunks)

    def joined(self) -> Self:
        """The same, with neighbouring chunks of one type and notation made one."""
        runs = itertools.groupby(self.chunks, lambda c: (c.array.type, c.notation))
        chunks = [
            RawChunk(pa.concat_arrays([chunk.array for chunk in run]), notation)
            for (_, notation), run in runs
        ]
        return replace(self, chunks=chunks)

    def some(self, count: int) -> Self:
        """About `count` values, evenly spaced."""
        step = max(len(self) // count, 1)
        return self.changed(lambda array: array.take(np.arange(0, len(array), step)))

    def changed(self, change: Callable[[pa.Array], pa.Array]) -> Self:
        chunks = [RawChunk(change(array), notation) for array, notation in self.chunks]
        return replace(self, chunks=chunks)

    def with_notation(self, **notation: Any) -> Self:
        """The same values, to be read with other keys, such as `format`."""
        chunks = [
            RawChunk(array, replace(old, **notation)) for array, old in self.chunks
        ]
        return replace(self, chunks=chunks)

    def without(self, pattern: str) -> Self:
        """The values, with null for the text that matches `pattern`."""

        def hide(array: pa.Array) -> pa.Array:
            if not is_text(array.type):
                return array
            return with_nulls(array, matching(array, pattern))

        return self.changed(hide)

    @property
    def types(self) -> list[pa.DataType]:
        """The Arrow types that hold a value, or else the first."""
        arrays = [chunk.array for chunk in self.chunks]
        filled = [array.type for array in arrays if array.null_count < len(array)]
        return filled or [arrays[0].type]

    @property
    def are_all_null(self) -> bool:
        return all(array.null_count == len(array) for array, _ in self.chunks)

    @property
    def texts(self) -> list[pa.Array]:
        """The chunks that are text, as bytes."""
        return [a.view(pa.binary()) for a, _ in self.chunks if is_text(a.type)]

    def any_match(self, pattern: str) -> bool:
        firsts = [
            text[:_TRIED_FIRST] for text in self.texts if len(text) > _TRIED_FIRST
        ]
        return any(matching(text, pattern).any() for text in [*firsts, *self.texts])

    def distinct_matches(self, pattern: str) -> list[str]:
        found = (text.filter(matching(text, pattern)).unique() for text in self.texts)
        return sorted({value.decode() for text in found for value in text.to_pylist()})

    def read(self, kind: str) -> ParsedValues | None:
        """The values as the type `kind`, or None if it refuses any."""
        arrays, was_changed = [], False
        zones: set[ZoneKind] = set()
        for array, notation in self.chunks:
            try:
                reading = TYPES[kind].read(array[:_TRIED_FIRST], notation)
                if len(array) > _TRIED_FIRST and not reading.faults:
                    reading = TYPES[kind].read(array, notation)
            except WrongTypeError:
                return None
            if reading.faults:
                return None
            arrays.append(reading.values)
            was_changed |= bool(reading.warnings)
            zones.update(reading.zones)
        return ParsedValues(pa.concat_arrays(arrays), was_changed, zones)


class TooManyDigitsError(Exception):
    """Whole numbers fit neither int64 nor float64."""


def _are_meant_whole(values: RawColumn, doubles: np.ndarray, whole_first: bool) -> bool:
    """3.0 is a float, unless it is a label, or an id that float32 would round."""
    if not len(doubles) or (doubles != np.floor(doubles)).any():
        return False
    if whole_first:
        return True
    types = [chunk.array.type for chunk in values.chunks]
    if any(pa.types.is_floating(kind) or getattr(kind, "scale", 0) for kind in types):
        return False
    return np.abs(doubles).max() > EXACT_UP_TO["float32"] or not _have_fractions(values)


def _have_fractions(values: RawColumn) -> bool:
    """Whether any number is written with a decimal mark or an exponent."""
    decimals = "".join({chunk.notation.decimal for chunk in values.chunks})
    return values.any_match(rf"[{decimals}]|\d[eE][+-]?\d")


def _floats(values: RawColumn, wide: pa.Array, doubles: np.ndarray) -> Column:
    narrow = TYPES["float32"].read(wide, NumberFormat())
    if narrow.faults or narrow.warnings:
        return Column.of("float64", wide, _WOULD_ROUND)
    if (narrow.values.drop_null().to_numpy() == doubles).all():
        return Column.of("float32", narrow.values)
    if spread_is_lost(doubles):
        return Column.of("float64", wide, "float32 could not tell its values apart")
    if any(pa.types.is_float64(t) or pa.types.is_decimal(t) for t in values.types):
        return Column.of("float64", wide, _WOULD_ROUND)
    column = Column.of("float32", narrow.values)
    if values.some(_ENOUGH_FOR_A_NOTE).any_match(_OVER_SEVEN_DIGITS):
        column.notes.append("float64 would keep all digits")
    return column


def guess_numbers(values: RawColumn, *, whole_first: bool) -> Column | None:
    """None if any value is no number. `whole_first` takes 1.0 as the integer 1."""
    wide = values.read("float64")
    if wide is None:
        return None
    doubles = wide.array.drop_null().to_numpy()
    are_whole = _are_meant_whole(values, doubles, whole_first)
    if are_whole and (whole := values.read("int64")):
        return Column.of("int64", whole.array)
    if wide.was_changed:
        raise TooManyDigitsError
    return _floats(values, wide.array, doubles)


def _finite(array: pa.Array) -> pa.Array:
    if not pa.types.is_floating(array.type):
        return array
    return with_nulls(array, np.isinf(array.to_numpy(zero_copy_only=False)))


def guess_typed_numbers(values: RawColumn, *, whole_first: bool) -> Column | None:
    """The same for values that are no text: numbers, or durations."""
    finite, keys = values.changed(_finite), {}
    pairs = zip(values.chunks, finite.chunks, strict=True)
    if any(a.array.null_count != b.array.null_count for a, b in pairs):
        keys["missing"] = ["inf", "-inf"]
    if units := [kind.unit for kind in values.types if pa.types.is_duration(kind)]:
        keys["unit"] = min(units, key=NANOSECONDS.__getitem__)
        finite = finite.with_notation(unit=keys["unit"])
    column = guess_numbers(finite, whole_first=whole_first)
    if column:
        column.keys |= keys
    return column
