"""Reads rows that are Arrow arrays already, for any source of typed values.

A struct's members are columns with dotted names, and a list is one column. A list of
structs gives a list for each member. Structs that only encode a list, as Spark and
BigQuery write them, are read as that list.
"""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base import limits
from recordkit._base.arrays import interleaved, is_list, with_items
from recordkit._fs.storage import Entry
from recordkit._schema.columns import ColumnError, folded
from recordkit._schema.specs import InputField
from recordkit._schema.types.base import NumberFormat
from recordkit._sources import extension_types
from recordkit._sources.batch import RowError, Values
from recordkit._sources.inputs import ColumnFinder, Columns

_OTHER_STRINGS = (pa.large_string(), pa.string_view(), pa.null())
_OTHER_BINARIES = (pa.large_binary(), pa.binary_view())


def plain(values: pa.Array) -> pa.Array:
    """The same values in the one Arrow layout that the readers of each type expect."""
    kind = values.type
    if kind == pa.uuid():
        return extension_types.uuids_as_text(values)
    if extension_types.is_permuted(kind):
        return extension_types.tensors_as_lists(values)
    if isinstance(kind, pa.BaseExtensionType):
        return plain(values.storage)
    if pa.types.is_dictionary(kind):
        return plain(values.dictionary_decode())
    if kind in _OTHER_STRINGS:
        return values.cast(pa.string())
    if kind in _OTHER_BINARIES or pa.types.is_fixed_size_binary(kind):
        return values.cast(pa.binary())
    return values


def _sliced(error: RowError, start: int, stop: int) -> RowError:
    kept = np.flatnonzero((start <= error.rows) & (error.rows < stop))
    columns = None if error.columns is None else error.columns[kept]
    return RowError(
        error.rows[kept] - start, error.reason, error.values.take(kept), columns
    )


@dataclass(frozen=True)
class ArrowBatch:
    """A SourceBatch."""

    columns: Mapping[int, pa.Array]  # The wanted ones, by their index.
    lines: np.ndarray  # The number that messages give to each row.
    row_errors: Sequence[RowError] = ()
    notation: NumberFormat = field(default_factory=NumberFormat)
    empty_rows_before: int = 0

    @property
    def rows(self) -> int:
        return len(self.lines)

    @property
    def size(self) -> int:
        return sum(column.nbytes for column in self.columns.values())

    def slice(self, start: int, stop: int) -> Self:
        return replace(
            self,
            columns={at: column[start:stop] for at, column in self.columns.items()},
            lines=self.lines[start:stop],
            row_errors=[_sliced(error, start, stop) for error in self.row_errors],
        )

    def values(self, indices: Sequence[int], *, by_column: bool) -> Values:
        columns = [plain(self.columns[index]) for index in indices]
        if by_column or any(is_list(column.type) for column in columns):
            return [(column, 1) for column in columns]
        runs = (list(run) for _, run in itertools.groupby(columns, lambda c: c.type))
        return [(interleaved(run, [1] * len(run)), len(run)) for run in runs]

    def scalars(self, indices: Sequence[int]) -> pa.Array | None:
        columns = [self.columns[index] for index in indices]
        if any(column.type != columns[0].type for column in columns):
            return None
        return pa.concat_arrays([plain(column) for column in columns])

    def errors(self) -> list[RowError]:
        return [error for error in self.row_errors if len(error.rows)]

    def not_data(self, bad_rows: np.ndarray) -> dict[int, str]:
        return {}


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
        indices = data.schema.get_all_field_indices(top)
        values = data.column(sorted(indices)[self.namesakes_before])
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
        indices = extension_types.indices_member(kind, member.name)
        if indices and folded(f"{name}.{indices}") not in asked_for:
            # Without their indices, sparse values would be misread.
            yield Leaf(inner, path, kind, before)
        else:
            yield from _leaves_of((*path, member.name), member.type, asked_for, before)


def _leaves(schema: pa.Schema, asked_for: Collection[str]) -> Iterator[Leaf]:
    seen: Counter[str] = Counter()
    for name, kind in zip(schema.names, schema.types, strict=True):
        yield from _leaves_of((name,), kind, asked_for, seen[name])
        seen[name] += 1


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


def _decoded_size(values: pa.Array) -> int:
    """About how many bytes an array takes with dictionaries and vectors written out."""
    kind = values.type
    if isinstance(kind, pa.BaseExtensionType):
        return _decoded_size(values.storage)
    if extension_types.is_sparse_capable(kind):
        return 8 * int(extension_types.dense_lengths(values).sum()) + int(values.nbytes)
    if pa.types.is_struct(kind):
        return sum(map(_decoded_size, values.flatten()))
    if is_list(kind):
        return 4 * len(values) + _decoded_size(values.flatten())
    if pa.types.is_dictionary(kind):
        if kind.value_type not in (pa.string(), pa.binary()):
            return 8 * len(values)
        lengths = pc.binary_length(values.dictionary).take(values.indices)
        return 4 * len(values) + int(pc.sum(lengths, min_count=0).as_py())
    return int(values.nbytes)


def batch_size(data: pa.RecordBatch) -> int:
    return sum(map(_decoded_size, data.columns))


@dataclass(frozen=True)
class ArrowLayout:
    """The layout of anything that has an Arrow schema."""

    description: str
    columns: Columns
    wanted: Mapping[int, Leaf]  # By their index.
    as_bytes: frozenset[int]  # The indices where a UUID stays 16 bytes, and is no text.

    @classmethod
    def find(
        cls,
        description: str,
        schema: pa.Schema,
        finder: ColumnFinder,
        file: Entry | None,
    ) -> Self:
        """Raises DataError if the fields' columns are not in `schema`."""
        leaves = list(_leaves(schema, finder.asked_for))
        if len(leaves) > limits.COLUMNS:
            limit = f"the limit of {limits.COLUMNS:,} columns"
            raise finder.error(file, f"it is over {limit}. Store signals as lists")
        lists = frozenset(leaf.name for leaf in leaves if _can_hold_lists(leaf.type))
        try:
            columns = finder.find(file, [leaf.name for leaf in leaves], lists)
        except ColumnError as error:
            raise finder.error(file, error) from None
        binary = (
            name for name, spec in finder.input.fields.items() if spec.type.is_binary
        )
        as_bytes = frozenset(at for name in binary for at in columns.indices[name])
        wanted = {index: leaves[index] for index in columns.wanted}
        layout = cls(description, columns, wanted, as_bytes)
        if layout != finder.last_layout:
            finder.last_layout = layout
        return finder.last_layout

    def __str__(self) -> str:
        return self.description

    def units(self, fields: Mapping[str, InputField]) -> dict[str, frozenset[str]]:
        """The units of the durations that each field would store as bare counts."""
        by_column = {at: _unit_of(leaf.type) for at, leaf in self.wanted.items()}
        found = {
            name: frozenset(
                filter(None, map(by_column.get, self.columns.indices[name]))
            )
            for name, spec in fields.items()
            if spec.unit is None
        }
        return {name: units for name, units in found.items() if units}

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
        data, columns, errors = extension_types.with_period_starts(data), {}, []
        for index, leaf in self.wanted.items():
            values = leaf.stored(data)
            if extension_types.is_sparse_capable(values.type):
                values, found = extension_types.dense(values, leaf.name)
                errors += found
            elif index in self.as_bytes and leaf.type == pa.uuid():
                values = values.storage
            columns[index] = _unwrapped(values)
        yield ArrowBatch(columns, np.arange(first, first + len(data)), errors)
