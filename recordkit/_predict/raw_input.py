"""The raw rows that `prepare` takes: dicts, a table or files."""

import dataclasses
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from recordkit._base.arrays import is_list
from recordkit._base.errors import DataError, UsageError
from recordkit._base.wording import listed, quoted
from recordkit._dataset.info import Manifest, columns_of
from recordkit._fs.listing import as_paths
from recordkit._job.adding import fewest_columns, known_skips
from recordkit._predict.cells import CellReader, given_files, images_as_dicts
from recordkit._schema.columns import are_bytes_and_path, folded
from recordkit._schema.resolve import row_spec
from recordkit._schema.specs import InputField, RowSpec
from recordkit._sources.batch import Batch
from recordkit._sources.inputs import (
    FILE_COLUMN,
    ROW_COLUMN,
    ColumnFinder,
    Input,
    input_of,
)
from recordkit._sources.planning import Batches, read_whole
from recordkit._sources.scanning import bound, list_inputs
from recordkit._sources.tables import (
    as_table,
    from_dicts,
    is_column,
    is_pandas,
    is_table,
    table_batch,
    write_table,
)


def _axes(value: Any) -> int:
    """How many axes a list or an array has, going by its first items."""
    if not is_column(value):
        return 0
    first = next(iter(value), None)
    return 1 + _axes(first.as_py() if isinstance(first, pa.Scalar) else first)


def _has_columns(given: Mapping[Any, Any], dataset: Manifest) -> bool:
    """Whether a dict is a table: some value has an axis more than one row's has."""
    axes = {folded(str(key)): _axes(value) for key, value in given.items()}
    for name, field in row_spec(dataset.schema).fields_of(None).items():
        known = columns_of(dataset, name) if name in dataset.schema.fields else None
        columns = known or field.columns or (name,)
        are_single = field.file or not field.shape or len(columns) == field.size > 1
        for key in {name, *columns}:
            in_one_row = 0 if are_single and key in columns else len(field.shape)
            if axes.get(folded(key), 0) > in_one_row:
                return True
    return False


def _as_dicts(rows: Any, dataset: Manifest) -> Sequence[Mapping[Any, Any]] | None:
    if isinstance(rows, Mapping):
        return None if _has_columns(rows, dataset) else [rows]
    is_many = isinstance(rows, list | tuple)
    return rows if is_many and all(isinstance(row, Mapping) for row in rows) else None


def _is_among(column: str, keys: set[str]) -> bool:
    """Whether folded keys have a column, or the dict that it is a member of."""
    return folded(column) in keys or folded(column.partition(".")[0]) in keys


def _are_paths(rows: Any) -> bool:
    each = rows if isinstance(rows, list | tuple) else [rows]
    return all(isinstance(path, str | os.PathLike) for path in each)


class RawInput:
    """Some rows for a dataset. Its fields take their columns by the names they had."""

    def __init__(self, dataset: Manifest, rows: Any) -> None:
        row = row_spec(dataset.schema)
        rows = images_as_dicts(rows, row)
        self._dataset, self._rows = dataset, rows
        self.paths: tuple[str, ...] = ()
        self._dicts = _as_dicts(rows, dataset)
        self._table: pa.Table | None = None
        if self._dicts is not None:
            self._table = from_dicts(self._dicts, ())
            self._label = "the dict" if isinstance(rows, Mapping) else "the dicts"
        elif is_table(rows):
            self._table = as_table(rows)
            self._label = f"the {type(rows).__name__}"
        elif _are_paths(rows):
            is_series = dataset.schema.series is not None
            self.paths = tuple(as_paths(rows))
            self._files = list_inputs(
                self.paths, by_number=is_series, images=row.reads_images
            ).files
        else:
            raise UsageError(
                "`rows` is a dict, a list of dicts, a DataFrame, an Arrow table or a "
                f"file, not a {type(rows).__name__}."
            )
        self._given_files: dict[str, tuple[str, ...]] = {}  # By field, their columns.
        if self._table is not None:
            self._add_given_files(row)

    def _add_given_files(self, row: RowSpec) -> None:
        """A row may have a field's file itself, under the field's name, as bytes or a path."""
        assert self._table is not None
        for name, field in row.fields_of(None).items():
            key = name if field.file or not field.columns else field.columns[0]
            was_struct = are_bytes_and_path(
                field, columns_of(self._dataset, name) or ()
            )
            takes_file = field.file or field.type.image_shape or was_struct
            if not takes_file or key not in self._table.column_names:
                continue
            cells = list(self._objects_of(key)) or self._table[key].to_pylist()
            if files := given_files(cells, key, field):
                columns = self._given_files[name] = tuple(
                    f"{key}.{member}" for member in files
                )
                for column, values in zip(columns, files.values(), strict=True):
                    if column not in self._table.column_names:
                        self._table = self._table.append_column(column, values)
            elif field.shape and is_list(self._table[key].type):
                # It is decoded already.
                self._given_files[name] = (key,)

    def _input(self, row: RowSpec, source: str | None = None) -> Input:
        unbound = input_of(row, source)
        fields = dict(unbound.fields)
        for name in fields.keys() & self._given_files:
            fields[name] = dataclasses.replace(
                fields[name], columns=self._given_files[name]
            )
        unbound = dataclasses.replace(unbound, fields=fields, for_prepare=True)
        asked_for = ColumnFinder(unbound).asked_for
        if unbound.path and asked_for.isdisjoint(map(folded, unbound.path.names)):
            unbound = dataclasses.replace(unbound, path=None)  # Any name will do.
        if source is None and self._table is None:
            dataset, schema = self._dataset, self._dataset.schema
            unbound = dataclasses.replace(
                unbound,
                fewest_columns=fewest_columns(dataset, schema),
                known_skips=known_skips(dataset, schema),
            )
        is_known = self._dataset.conversions[0].splitting is not None
        if not is_known or any(row.fields[name].is_stacked for name in unbound.fields):
            return unbound
        binding = {}
        for name, field in unbound.fields.items():
            is_stored = name in self._dataset.schema.fields
            known = columns_of(self._dataset, name) if is_stored else field.columns
            binding[name] = self._given_files.get(name) or known or (name,)
        return dataclasses.replace(unbound, binding=binding)

    def has(self, name: str) -> bool:
        """Whether the main input has the columns of a field."""
        row = row_spec(self._dataset.schema)
        main = self._input(dataclasses.replace(row, fields={name: row.fields[name]}))
        try:
            if self._table is None:
                bound(main, self._files)
            else:
                table_batch(self._table.slice(0, 1), main, self._label)
        except DataError:
            return False
        return True

    def _keys_for(self, name: str, field: InputField, main: Input) -> Sequence[str]:
        """The keys whose absence from a dict means that the field's value is missing."""
        assert self._table is not None
        if name in self._given_files:
            return []
        if not field.columns:
            return [name]
        if field.shape and name in self._table.column_names:
            return []  # One list stands for all its columns.
        keys = (main.binding or {}).get(name, ())
        return [key for key in keys if key not in (FILE_COLUMN, ROW_COLUMN)]

    def _known_keys(self, batch: Batch) -> set[str]:
        """The keys that the dataset has a use for, as `folded` spells them."""
        schema = self._dataset.schema
        names = [batch.columns.names[index] for index in batch.columns.wanted]
        for name, field in schema.fields.items():
            if field.source is None:
                names += [name] if name in self._given_files else []
                names += columns_of(self._dataset, name) or field.columns or (name,)
        names += [key for keys in row_spec(schema).join_keys.values() for key in keys]
        return {folded(key) for name in names for key in (name, name.partition(".")[0])}

    def _refuse_unknown_keys(self, expected: Sequence[str], batch: Batch) -> None:
        """An unknown key may be an absent one by another name, unless a row has both."""
        assert self._dicts is not None
        first_rows: dict[frozenset[Any], int] = {}  # With each set of keys.
        for number, row in enumerate(self._dicts, 1):
            first_rows.setdefault(frozenset(row), number)
        key_sets = [{folded(str(key)) for key in keys} for keys in first_rows]
        for (keys, number), key_set in zip(first_rows.items(), key_sets, strict=True):
            absent = [name for name in expected if not _is_among(name, key_set)]
            known = self._known_keys(batch) if absent else key_set
            for key in sorted(map(str, keys)):
                if folded(key) in known:
                    continue
                beside = set().union(*(s for s in key_sets if folded(key) in s))
                if meant := [name for name in absent if not _is_among(name, beside)]:
                    raise DataError(
                        f"{self._label}, row {number}: the key {quoted(key)} is not "
                        f"used, and there is no {listed(dict.fromkeys(meant))}. Correct "
                        "the key's name. If the value is missing, give it as None, or "
                        "leave the unused key out."
                    )

    def _with_absent_keys(self, main: Input) -> pa.Table:
        assert self._table is not None
        if self._dicts is None or main.pivot:  # A pivot's names are no keys.
            return self._table
        expected = [
            key
            for name, field in main.fields.items()
            for key in self._keys_for(name, field, main)
        ]
        needed = set(expected)
        if all(needed <= row.keys() for row in self._dicts):
            return self._table
        table = from_dicts(self._dicts, expected)
        for column in itertools.chain(*self._given_files.values()):
            if column not in table.column_names:
                table = table.append_column(column, self._table[column])
        self._refuse_unknown_keys(expected, table_batch(table[:1], main, self._label))
        return table

    def _objects_of(self, column: str) -> Iterable[Any]:
        """A column as Python's objects. An Arrow table has none."""
        if self._dicts is not None:
            return (row.get(column) for row in self._dicts)
        has_objects = isinstance(self._rows, Mapping) or is_pandas(self._rows)
        return self._rows.get(column, ()) if has_objects else ()

    def batches(
        self, row: RowSpec, paths: Mapping[str, str], warnings: list[str]
    ) -> Iterator[Batches]:
        """The rows, with those of the zipped `paths` beside them. Adds to `warnings`."""
        main = self._input(row)
        zipped = [
            (self._input(row, name), list_inputs([path]).files)
            for name, path in paths.items()
        ]
        if self._table is None:
            yield from read_whole([(main, self._files), *zipped], row, warnings)
            return
        if self._dicts == [] or (self._dicts is None and not len(self._table)):
            return
        table = self._with_absent_keys(main)
        reader = CellReader(self._dataset, self._label, self._objects_of)
        if not zipped:
            batch = table_batch(table, main, self._label)
            yield {None: reader.as_converted(batch, main.fields)}
            return
        with tempfile.TemporaryDirectory(prefix="recordkit-") as folder:
            path = os.path.join(folder, "table.parquet")
            write_table(table, path)
            main = dataclasses.replace(main, label=self._label)
            for batches in read_whole(
                [(main, list_inputs([path]).files), *zipped], row, warnings
            ):
                yield batches | {None: reader.as_converted(batches[None], main.fields)}
