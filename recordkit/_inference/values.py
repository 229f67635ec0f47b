"""A column's sampled values, and what the readers of `convert` make of them."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import is_text, matching, with_nulls
from recordkit._inference.draft import Guess
from recordkit._schema.types import TYPES
from recordkit._schema.types.base import FieldType
from recordkit._schema.types.reading import Notation, WrongTypeError, ZoneKind

_TRIED_FIRST = 64  # Explaining why a million values are no numbers would take long.


class UnstorableError(Exception):
    """No field can hold a column. The argument says why."""


class Chunk(NamedTuple):
    array: pa.Array
    notation: Notation


class Read(NamedTuple):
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

    @property
    def is_number(self) -> bool:
        return self.type.is_number and "classes" not in self.keys


@dataclass(frozen=True)
class Values:
    """One column of several files, which may differ in Arrow type and notation."""

    chunks: Sequence[Chunk]
    untyped: bool  # Whether text may stand for numbers, dates and lists.

    @classmethod
    def of(cls, array: pa.Array) -> Self:
        return cls([Chunk(array, Notation())], untyped=False)

    def __len__(self) -> int:
        return sum(len(chunk.array) for chunk in self.chunks)

    def joined(self) -> Self:
        """The same, with neighbouring chunks that are alike made one."""
        runs = itertools.groupby(self.chunks, lambda c: (c.array.type, c.notation))
        chunks = [
            Chunk(pa.concat_arrays([chunk.array for chunk in run]), notation)
            for (_, notation), run in runs
        ]
        return replace(self, chunks=chunks)

    def some(self, count: int) -> Self:
        """About `count` values, evenly spaced."""
        step = max(len(self) // count, 1)
        return self.changed(lambda array: array.take(np.arange(0, len(array), step)))

    def changed(self, change: Callable[[pa.Array], pa.Array]) -> Self:
        chunks = [Chunk(change(array), notation) for array, notation in self.chunks]
        return replace(self, chunks=chunks)

    def written(self, **notation: Any) -> Self:
        """The same values under other keys of their notation."""
        chunks = [Chunk(array, replace(own, **notation)) for array, own in self.chunks]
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
        return sorted({value.decode() for own in found for value in own.to_pylist()})

    def read(self, kind: str) -> Read | None:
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
        return Read(pa.concat_arrays(arrays), was_changed, zones)
