"""An input of a conversion, and where its fields' columns lie in each of its files."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

from recordkit._base import lazy
from recordkit._base.errors import DataError
from recordkit._base.wording import quoted
from recordkit._fs import storage
from recordkit._fs.storage import Entry
from recordkit._schema.columns import (
    Binding,
    ColumnError,
    Header,
    absent_fields,
    folded,
    refuse_misspelt,
    resolve,
)
from recordkit._schema.field import selects_many
from recordkit._schema.sections import Csv, PathTemplate
from recordkit._schema.specs import InputField, RowSpec

FILE_COLUMN = "_file"
ROW_COLUMN = "_row"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def is_partition(folder_name: str) -> bool:
    return "=" in folder_name[1:]


def _folder_columns(path: str) -> dict[str, str | None]:
    """What the `name=value` folders in a path say. The deepest of a name counts."""
    columns = {}
    for folder in filter(is_partition, path.split("/")[:-1]):
        name, _, value = folder.partition("=")
        columns[unquote(name)] = None if value == _HIVE_NULL else unquote(value)
    return columns


def _template_columns(path: str, template: PathTemplate | None) -> dict[str, str]:
    """What the schema's `path` takes from a file's path."""
    if template is None:
        return {}
    whole = path if storage.is_remote(path) else os.path.abspath(storage.anchored(path))
    columns = template.match(whole)
    if columns is None:
        raise DataError(
            f"{path} does not match the schema's `path`, {quoted(template.text, 300)}. "
            "Correct `path`, or leave the file out of the input."
        )
    return columns


def path_columns(path: str, template: PathTemplate | None) -> dict[str, str | None]:
    """The columns that have one value in all rows of a file."""
    return {
        FILE_COLUMN: storage.name_of(path),
        **_folder_columns(path),
        **_template_columns(path, template),
    }


def _not_among(candidates: Iterable[str], names: Iterable[str]) -> tuple[str, ...]:
    """Each of `candidates` once, unless `names` has it in some letter case."""
    distinct = dict.fromkeys(candidates)
    taken = set(map(folded, names)) if distinct else set()
    return tuple(name for name in distinct if folded(name) not in taken)


@dataclass(frozen=True)
class Input:
    """The main input, or one that is zipped or joined to it."""

    name: str | None = None  # None is the main input.
    # With no fields, every column is read.
    fields: Mapping[str, InputField] = field(default_factory=dict)
    csv: Csv = field(default_factory=Csv)
    path: PathTemplate | None = None
    binding: Binding | None = None  # The fields' columns, as the first file has them.
    label: str | None = None  # What messages call a table, which has no path.
    column_count: int | None = None  # Of the first file, if columns go by position.
    # What CSV files must have in common with those that a dataset was made from.
    fewest_columns: int = 0
    known_skips: Mapping[str, str] = field(default_factory=dict)
    for_prepare: bool = False  # Then no remedy can change the schema, or name a flag.
    pivot: tuple[str, str] | None = None  # The columns of its names and its values.


def input_of(
    row: RowSpec, name: str | None = None, *, label: str | None = None
) -> Input:
    path, pivot = (row.path, row.pivot) if name is None else (None, None)
    fields, csv = row.fields_of(name), row.csv_of(name)
    return Input(name, fields, csv, path, label=label, pivot=pivot)


@dataclass(frozen=True)
class Columns:
    """A file's columns. An index counts through `names`, `added` and `absent`."""

    names: tuple[str, ...]  # Those in the file.
    added: tuple[str, ...]  # Those from its path, and `_file` and `_row`.
    indices: Mapping[str, list[int]]  # Of each field's columns.
    path: PathTemplate | None = None
    absent: tuple[str, ...] = ()  # A column of nulls for each optional field it lacks.
    pivot: tuple[int, ...] = ()  # The indices of its names and its values.
    pivoted: tuple[str, ...] = ()  # Those of `added` that are among its names.

    @lazy
    def all_names(self) -> tuple[str, ...]:
        return (*self.names, *self.added, *self.absent)

    @lazy
    def wanted(self) -> list[int]:
        """The indices of the columns in the file that some field reads, in order."""
        read = set(self.pivot).union(*self.indices.values())
        return sorted(index for index in read if index < len(self.names))

    @property
    def binding(self) -> Binding:
        return {
            name: tuple(self.all_names[index] for index in indices)
            for name, indices in self.indices.items()
        }


class ColumnFinder:
    """Finds an input's fields in its files. Files with equal columns get one object.

    Attributes:
        last_layout: That of the file before. Files that share it pickle much faster.
    """

    def __init__(self, input: Input) -> None:
        self.input = input
        self.last_layout: Any = None
        self._found: dict[object, Columns] = {}

    @lazy
    def asked_for(self) -> set[str]:
        """What the fields name as their columns, as `folded` spells it."""
        return {
            folded(selector)
            for name, spec in self.input.fields.items()
            for selector in spec.columns or (name,)
        } | set(map(folded, self.input.pivot or ()))

    def find(
        self,
        file: Entry | None,
        names: Sequence[str],
        lists: frozenset[str] | None = None,
    ) -> Columns:
        """The columns of `file`, which has `names`. None is a table in memory.

        `lists` are the columns that can hold a list, if not all can. Raises ColumnError
        if the names do not fit the fields.
        """
        key = tuple(names), *self._added_names(file), lists
        if key not in self._found:
            self._found[key] = self._resolve(*key)
        return self._found[key]

    def error(self, file: Entry | None, cause: ColumnError | str) -> DataError:
        """The error for a file or table that lacks the fields' columns."""
        return DataError(f"{self.input.label or (file and file.path)}: {cause}.")

    def absent_keys(
        self, file: Entry, keys: Collection[str], optional: Iterable[str] = ()
    ) -> tuple[str, ...]:
        """The columns to add to the `keys` of records, which may leave some out.

        They are those of the input's first file or, in that file, the `optional` ones.
        """
        if self.input.pivot:  # Then a column that no record has is one of its names.
            return ()
        if binding := self.input.binding:
            optional = [name for names in binding.values() for name in names]
        from_path = path_columns(file.path, self.input.path)
        return _not_among(optional, [*keys, *from_path, ROW_COLUMN])

    def _added_names(
        self, file: Entry | None
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The added columns that a pattern may match, and those that must be named."""
        matchable: list[str] = []
        by_name_only = [FILE_COLUMN, ROW_COLUMN]
        if file is not None and not self.input.label:
            from_template = _template_columns(file.path, self.input.path)
            below = _folder_columns(file.path.removeprefix(file.above))
            matchable = [name for name in below if name not in from_template]
            by_name_only = [*from_template, *_folder_columns(file.path), *by_name_only]
        asked_for = (name for name in by_name_only if folded(name) in self.asked_for)
        return tuple(matchable), tuple(asked_for)

    def _pivoted_names(self, columns: Iterable[str]) -> tuple[str, ...]:
        """With a pivot, what fields ask for is one of its names, unless it is a column."""
        selectors = (
            selector
            for name, spec in self.input.fields.items()
            for selector in spec.columns or (name,)
            if spec.combine and not selects_many(selector)
        )
        return _not_among(selectors, columns) if self.input.pivot else ()

    def _resolve(
        self,
        names: tuple[str, ...],
        matchable: tuple[str, ...],
        by_name_only: tuple[str, ...],
        lists: Collection[str] | None,
    ) -> Columns:
        added = _not_among(matchable, names)  # A real column wins over an added one.
        matchable_count = len(names) + len(added)
        added += _not_among(by_name_only, (*names, *added))
        if not self.input.fields:
            indices = {str(index): [index] for index in range(matchable_count)}
            return Columns(names, added, indices, self.input.path)
        pivoted = self._pivoted_names((*names, *added))
        added += pivoted
        header = Header((*names, *added), lists, matchable_count)
        absent = absent_fields(header, self.input.fields)
        present = {n: spec for n, spec in self.input.fields.items() if n not in absent}
        indices = resolve(header, present, self.input.binding)
        if absent:
            used = set[int]().union(*indices.values())
            unused = [name for at, name in enumerate(names) if at not in used]
            fields = self.input.fields
            refuse_misspelt(
                {name: fields[name] for name in absent}, unused, len(fields)
            )
        indices |= {name: [at] for at, name in enumerate(absent, len(header.names))}
        pivot = tuple(map(header.index, self.input.pivot or ()))
        path = self.input.path
        return Columns(names, added, indices, path, tuple(absent), pivot, pivoted)
