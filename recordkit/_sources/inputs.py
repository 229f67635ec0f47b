"""An input of a conversion, and where its fields' columns lie in each of its files."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from recordkit._base import lazy
from recordkit._base.errors import DataError
from recordkit._base.wording import quoted
from recordkit._fs import storage
from recordkit._fs.storage import Entry
from recordkit._schema.columns import Binding, Header, folded, resolve
from recordkit._schema.sections import Csv, PathTemplate
from recordkit._schema.specs import InputField, RowSpec

FILE_COLUMN = "_file"
ROW_COLUMN = "_row"
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def is_partition(folder_name: str) -> bool:
    return "=" in folder_name[1:]


def folder_columns(path: str) -> dict[str, str | None]:
    """What the `name=value` folders in a path say. The deepest of a name counts."""
    columns = {}
    for folder in filter(is_partition, path.split("/")[:-1]):
        name, _, value = folder.partition("=")
        columns[unquote(name)] = None if value == _HIVE_NULL else unquote(value)
    return columns


def template_columns(path: str, template: PathTemplate | None) -> dict[str, str]:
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
        **folder_columns(path),
        **template_columns(path, template),
    }


@dataclass(frozen=True)
class Input:
    """The main input, or one that is zipped or joined to it."""

    name: str | None  # None is the main input.
    fields: Mapping[str, InputField]  # With none, every column is read.
    csv: Csv
    path: PathTemplate | None = None
    binding: Binding | None = None  # The fields' columns, as the first file has them.
    label: str | None = None  # What messages call files that stand in for a table.
    column_count: int | None = None  # Of the first file, if columns go by position.
    # What CSV files must have in common with those that a dataset was made from.
    fewest_columns: int = 0
    needs_footer: bool = False


def input_of(
    row: RowSpec, name: str | None = None, *, label: str | None = None
) -> Input:
    path = row.path if name is None else None
    return Input(name, row.fields_of(name), row.csv_of(name), path, label=label)


@dataclass(frozen=True)
class Columns:
    """A file's columns. A place counts through `names`, and on through `added`."""

    names: tuple[str, ...]  # The file's own.
    added: tuple[str, ...]  # Those from its path, and `_file` and `_row`.
    places: Mapping[str, list[int]]  # Of each field's columns.
    path: PathTemplate | None = None

    @lazy
    def all_names(self) -> tuple[str, ...]:
        return (*self.names, *self.added)

    @lazy
    def wanted(self) -> list[int]:
        """The places of the file's own columns that some field reads, in order."""
        places = {place for own in self.places.values() for place in own}
        return sorted(place for place in places if place < len(self.names))

    @property
    def binding(self) -> Binding:
        return {
            field: tuple(self.all_names[place] for place in places)
            for field, places in self.places.items()
        }


class ColumnFinder:
    """Finds an input's fields in its files. Files that are alike get one object."""

    def __init__(self, input: Input) -> None:
        self._input = input
        self._found: dict[object, Columns] = {}

    @lazy
    def asked_for(self) -> set[str]:
        """What the fields name as their columns, as `folded` spells it."""
        return {
            folded(selector)
            for name, field in self._input.fields.items()
            for selector in field.columns or (name,)
        }

    def read_as_bytes(self, columns: Columns) -> frozenset[int]:
        """The places of the columns that a field of the type `bytes` reads."""
        return frozenset(
            place
            for name, field in self._input.fields.items()
            if field.type.is_binary
            for place in columns.places[name]
        )

    def find(
        self,
        file: Entry | None,
        names: Sequence[str],
        lists: Collection[str] | None = None,
    ) -> Columns:
        """The columns of `file`, which has `names`. None is a table in memory.

        `lists` are the columns that can hold a list, if not all can. Raises ColumnError
        if the names do not fit the fields.
        """
        matchable, by_name_only = self._added_names(None if self._input.label else file)
        holding_lists = None if lists is None else frozenset(lists)
        key = tuple(names), matchable, by_name_only, holding_lists
        if key not in self._found:
            self._found[key] = self._resolve(*key)
        return self._found[key]

    def _added_names(
        self, file: Entry | None
    ) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The added columns that a pattern may match, and those that must be named."""
        matchable: list[str] = []
        by_name_only = [FILE_COLUMN, ROW_COLUMN]
        if file is not None:
            from_template = template_columns(file.path, self._input.path)
            below = folder_columns(file.path.removeprefix(file.above))
            matchable = [name for name in below if name not in from_template]
            by_name_only = [*from_template, *folder_columns(file.path), *by_name_only]
        asked_for = (name for name in by_name_only if folded(name) in self.asked_for)
        return tuple(matchable), tuple(asked_for)

    def _resolve(
        self,
        names: tuple[str, ...],
        matchable: tuple[str, ...],
        by_name_only: tuple[str, ...],
        lists: Collection[str] | None,
    ) -> Columns:
        added = _without_taken(matchable, names)
        matchable_count = len(names) + len(added)
        added += _without_taken(by_name_only, (*names, *added))
        input = self._input
        if input.fields:
            header = Header((*names, *added), lists, matchable_count)
            places = resolve(header, input.fields, input.binding)
        else:
            places = {str(place): [place] for place in range(matchable_count)}
        return Columns(names, added, places, input.path)


def _without_taken(candidates: Sequence[str], names: Sequence[str]) -> tuple[str, ...]:
    """A real column wins over an added one of its name."""
    if not candidates:
        return ()
    taken = {folded(name) for name in names}
    return tuple(
        name for name in dict.fromkeys(candidates) if folded(name) not in taken
    )
