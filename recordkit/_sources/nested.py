"""Opens up Arrow's nested types into the columns that a schema can name.

A struct's members are columns with dotted names, and a list is one column. A list of
structs gives a list for each member. Structs that only encode a list, as Spark and
BigQuery write them, are read as that list.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base import limits
from recordkit._base.arrays import is_list, with_items
from recordkit._base.errors import DataError
from recordkit._fs.storage import Entry
from recordkit._schema.columns import ColumnError, folded
from recordkit._schema.specs import InputField
from recordkit._sources import extension_types
from recordkit._sources.arrow import ArrowBatch
from recordkit._sources.batch import RowError
from recordkit._sources.extension_types import with_period_starts
from recordkit._sources.inputs import ColumnFinder, Columns


@dataclass(frozen=True)
class Leaf:
    """A column that a schema can name."""

    name: str
    path: tuple[str, ...]  # A top-level column, then the members that lead to it.
    type: pa.DataType
    namesakes_before: int = 0  # Top-level columns that have its top one's name.
    in_items: tuple[str, ...] = ()  # The members that lead on, from a list at `path`.

    def stored(self, data: pa.RecordBatch) -> pa.Array:
        top, *members = self.path
        places = data.schema.get_all_field_indices(top)
        values = data.column(sorted(places)[self.namesakes_before])
        for member in (*members, *self.in_items):
            values = _member(values, member)
        return values


def _member(values: pa.Array, name: str) -> pa.Array:
    """A member of structs, or the lists of it where the structs lie in lists."""
    if is_list(values.type):
        return with_items(values, _member(values.flatten(), name))
    return pc.struct_field(values, [name])


def _storage(kind: pa.DataType) -> pa.DataType:
    return kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind


def _is_wrapper(kind: pa.DataType) -> bool:
    return bool(pa.types.is_struct(kind) and kind.num_fields == 1)


def _is_list_of_wrappers(kind: pa.DataType) -> bool:
    while is_list(kind):
        kind = kind.value_type
        if _is_wrapper(kind):
            return True
    return False


def _is_wrapped_list(kind: pa.DataType) -> bool:
    if not _is_wrapper(kind) or not _is_list_of_wrappers(kind.field(0).type):
        return False
    return len(list(_members_of_items(kind))) == 1


def _unwrapped(values: pa.Array) -> pa.Array:
    """The same lists, without the structs of one member around them and their items."""
    if _is_wrapper(values.type):
        return _unwrapped(pc.struct_field(values, [0]))
    if not _is_list_of_wrappers(values.type):
        return values
    return with_items(values, _unwrapped(values.flatten()))


def _members_of_items(
    kind: pa.DataType,
) -> Iterator[tuple[tuple[str, ...], pa.DataType]]:
    """The way to each value below lists and structs, and the value's type."""
    if is_list(kind):
        yield from _members_of_items(kind.value_type)
    elif pa.types.is_struct(kind) and not extension_types.is_sparse_capable(kind):
        for member in kind:
            for names, inner in _members_of_items(member.type):
                yield (member.name, *names), inner
    else:
        yield (), kind


def _leaves_of_list(whole: Leaf, asked_for: Collection[str]) -> Iterator[Leaf]:
    members = [
        replace(
            whole,
            name=".".join((whole.name, *names)),
            type=pa.list_(kind),
            in_items=names,
        )
        for names, kind in _members_of_items(whole.type)
        if names
    ]
    if len(members) > 1:
        yield from members
        return
    yield whole
    yield from (leaf for leaf in members if folded(leaf.name) in asked_for)
    if pa.types.is_null(whole.type.value_type):  # Empty lists have any member.
        inner = (n for n in sorted(asked_for) if n.startswith(f"{folded(whole.name)}."))
        yield from (replace(whole, name=name) for name in inner)


def _leaves_of(
    path: tuple[str, ...], kind: pa.DataType, asked_for: Collection[str], before: int
) -> Iterator[Leaf]:
    name = ".".join(path)
    if is_list(kind):
        yield from _leaves_of_list(Leaf(name, path, kind, before), asked_for)
        return
    if not pa.types.is_struct(kind):
        yield Leaf(name, path, kind, before)
        return
    is_one_list = extension_types.is_vector(kind) or _is_wrapped_list(kind)
    if is_one_list:
        yield Leaf(name, path, kind, before)
    for member in kind:
        inner = f"{name}.{member.name}"
        if is_one_list and folded(inner) not in asked_for:
            continue
        positions = extension_types.positions_member(kind, member.name)
        if positions and folded(f"{name}.{positions}") not in asked_for:
            # Without their positions, sparse values would land in the wrong places.
            yield Leaf(inner, path, kind, before)
        else:
            yield from _leaves_of((*path, member.name), member.type, asked_for, before)


def _leaves(schema: pa.Schema, asked_for: Collection[str]) -> Iterator[Leaf]:
    seen: Counter[str] = Counter()
    for field in schema:
        yield from _leaves_of((field.name,), field.type, asked_for, seen[field.name])
        seen[field.name] += 1


def _can_hold_lists(kind: pa.DataType) -> bool:
    kind = _storage(kind)
    return is_list(kind) or pa.types.is_struct(kind) or pa.types.is_null(kind)


def _unit_of(kind: pa.DataType) -> str | None:
    """The unit of durations, however deep they lie in lists."""
    kind = _storage(kind)
    if is_list(kind) or pa.types.is_dictionary(kind):
        return _unit_of(kind.value_type)
    if _is_wrapper(kind):
        return _unit_of(kind.field(0).type)
    return str(kind.unit) if pa.types.is_duration(kind) else None


def decoded_size(values: pa.Array) -> int:
    """About how many bytes an array takes with dictionaries and vectors written out."""
    kind = values.type
    if isinstance(kind, pa.BaseExtensionType):
        return decoded_size(values.storage)
    if extension_types.is_sparse_capable(kind):
        return 8 * int(extension_types.dense_lengths(values).sum()) + int(values.nbytes)
    if pa.types.is_struct(kind):
        return sum(map(decoded_size, values.flatten()))
    if is_list(kind):
        return 4 * len(values) + decoded_size(values.flatten())
    if pa.types.is_dictionary(kind):
        if kind.value_type not in (pa.string(), pa.binary()):
            return 8 * len(values)
        lengths = pc.binary_length(values.dictionary).take(values.indices)
        return 4 * len(values) + int(pc.sum(lengths, min_count=0).as_py())
    return int(values.nbytes)


@dataclass(frozen=True)
class ArrowLayout:
    """The layout of anything that has an Arrow schema."""

    description: str
    columns: Columns
    wanted: Mapping[int, Leaf]  # By their place.
    as_bytes: frozenset[int]  # The places where a UUID stays 16 bytes, and is no text.

    @classmethod
    def find(
        cls,
        description: str,
        schema: pa.Schema,
        finder: ColumnFinder,
        file: Entry | None,
        name: str,
    ) -> Self:
        """`name` is what messages call the file or table."""
        leaves = list(_leaves(schema, finder.asked_for))
        if len(leaves) > limits.COLUMNS:
            raise DataError(
                f"{name} is over the limit of {limits.COLUMNS:,} columns. "
                "Store signals as lists."
            )
        lists = {leaf.name for leaf in leaves if _can_hold_lists(leaf.type)}
        try:
            columns = finder.find(file, [leaf.name for leaf in leaves], lists)
        except ColumnError as error:
            raise DataError(f"{name}: {error}.") from None
        wanted = {at: leaves[at] for at in columns.wanted}
        return cls(description, columns, wanted, finder.read_as_bytes(columns))

    def __str__(self) -> str:
        return self.description

    def units(self, fields: Mapping[str, InputField]) -> dict[str, frozenset[str]]:
        """The units of the durations that each field would store as bare counts."""
        units = {at: _unit_of(leaf.type) for at, leaf in self.wanted.items()}
        found = {
            name: frozenset(filter(None, map(units.get, self.columns.places[name])))
            for name, field in fields.items()
            if field.unit is None
        }
        return {name: own for name, own in found.items() if own}

    def batches(
        self, data: pa.RecordBatch, first: int, most_bytes: float = math.inf
    ) -> Iterator[ArrowBatch]:
        """`data` in batches that decode to at most `most_bytes`, or are single rows.

        `first` is the number that messages give to its first row.
        """
        if len(data) > 1 and most_bytes < math.inf and batch_size(data) > most_bytes:
            half = len(data) // 2
            yield from self.batches(data.slice(0, half), first, most_bytes)
            yield from self.batches(data.slice(half), first + half, most_bytes)
            return
        data, columns = with_period_starts(data), {}
        faults: list[RowError] = []
        for place, leaf in self.wanted.items():
            columns[place], found = _decoded(leaf.stored(data), leaf.name)
            faults += found
            if place in self.as_bytes and leaf.type == pa.uuid():
                columns[place] = columns[place].storage
        yield ArrowBatch(columns, np.arange(first, first + len(data)), faults)


def batch_size(data: pa.RecordBatch) -> int:
    return sum(map(decoded_size, data.columns))


def _decoded(stored: pa.Array, name: str) -> tuple[pa.Array, Sequence[RowError]]:
    if extension_types.is_sparse_capable(stored.type):
        return extension_types.dense(stored, name)
    return _unwrapped(stored), ()
