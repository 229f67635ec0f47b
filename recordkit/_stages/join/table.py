"""A joined table in memory, with an index of its keys.

Its values are joined as they are written. Check then reads them like any others, so a
row is bad only for what it takes from the table.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import pyarrow as pa

from recordkit._base.errors import DataError, UsageError
from recordkit._base.wording import listed, quoted
from recordkit._engine.streams import RawRows
from recordkit._job.job import JOIN_KEY, field_for
from recordkit._schema.model import Source
from recordkit._schema.specs import InputField, RowSpec
from recordkit._schema.types import TYPES
from recordkit._schema.types.base import NumberFormat
from recordkit._sources.batch import Batch, FileName, Origins, RowError, Values
from recordkit._sources.inputs import input_of
from recordkit._sources.planning import read_whole
from recordkit._sources.scanning import list_inputs
from recordkit._sources.tables import saved_label
from recordkit._stages.join.keys import KeyColumn, KeyIndex, key_text
from recordkit._stages.validate.fields import Checked, check
from recordkit._stages.validate.rejects import describe_reject

# Of the columns that are read, and 32 bytes a row for its key and its line.
TABLE_BYTES = 128 << 20
_ROW_BYTES = 32


def _our_keys(row: RowSpec, source: str) -> dict[str, InputField]:
    names = [field_for(row, name, JOIN_KEY) for name in row.join_keys[source]]
    return {name: row.fields[name] for name in names}


def _their_key(ours: InputField, column: str) -> InputField:
    """The table's key is read as ours is, so that 007 finds 7 where it is a number."""
    is_one_column = len(ours.columns or ()) < 2
    return InputField(
        type=ours.type,
        columns=(column,),
        missing=ours.missing,
        format=ours.format if is_one_column else None,
        unit=ours.unit,
        strip=ours.strip,
        timezone=ours.timezone,
        ambiguous=ours.ambiguous,
        century_start=ours.century_start,
        may_be_missing=True,
        default=pa.scalar(b"" if ours.type.is_text else 0, ours.type.storage_type),
    )


def _their_keys(
    ours: Sequence[InputField], columns: Iterable[str], name: str, source: Source
) -> dict[str, InputField]:
    """How the table's key is read: as ours is, but for the source's `format` or `unit`."""
    keys = {
        f"sources.{name}.key: {column}": _their_key(field, column)
        for field, column in zip(ours, columns, strict=True)
    }
    if source.format is None and source.unit is None:
        return keys
    times = [part for part, field in keys.items() if field.type.is_time]
    if not times and len(keys) == 1 and ours[0].type.has_vocabulary:
        times = list(keys)
    if not times:
        raise UsageError(
            f"The source {quoted(name)} has a `format` or `unit`, but no part of its key "
            "is known to be a time. Make that part a field of the type timestamp."
        )
    for part in times:
        keys[part] = dataclasses.replace(
            keys[part],
            type=TYPES["timestamp"],
            format=source.format,
            unit=source.unit,
            default=pa.scalar(0),
        )
    return keys


@dataclass(frozen=True)
class _TableRows:
    """Rows of a joined table. It serves Check as a `Batch` does."""

    columns: Mapping[str, Sequence[pa.Array]]  # Of each field.
    column_names: Mapping[str, Sequence[str]]
    notation: NumberFormat
    origins: Origins
    files: Mapping[int, FileName]
    found: Sequence[RowError] = ()

    @classmethod
    def copied(cls, batch: Batch, fields: Iterable[str]) -> "_TableRows":
        """A copy, so that the columns that no field reads can go."""
        columns = {
            name: [
                pa.concat_arrays([column])
                for column, _ in batch.values(name, by_column=True)
            ]
            for name in fields
        }
        names = {name: batch.names(name) for name in fields}
        return cls(columns, names, batch.notation, batch.origins, batch.files)

    @property
    def rows(self) -> int:
        return len(self.origins.rows)

    @property
    def arrays(self) -> list[pa.Array]:
        return [column for own in self.columns.values() for column in own]

    def faults(self) -> list[RowError]:
        return list(self.found)

    def not_data(self, bad_rows: np.ndarray) -> dict[int, str]:
        return {}

    def names(self, field: str) -> Sequence[str]:
        return self.column_names[field]

    def values(self, field: str, *, by_column: bool) -> Values:
        return [(column, 1) for column in self.columns[field]]

    def scalars(self, fields: Sequence[str]) -> None:
        return None

    def locate(self, row: int) -> dict[str, str | int]:
        return self.files[self.origins.files[row]].locate(self.origins.lines[row])

    def as_batch(self) -> Batch:
        return cast(Batch, self)


def _in_one(parts: list[_TableRows], path: str) -> _TableRows:
    first = parts[0]
    layouts = {(own.notation, *(array.type for array in own.arrays)) for own in parts}
    if len(layouts) > 1:
        raise DataError(
            f"The files of {path} differ in their columns' types, or in how numbers are "
            "written. Join a single file."
        )
    columns = {
        name: [
            pa.concat_arrays([own.columns[name][at] for own in parts])
            for at in range(len(arrays))
        ]
        for name, arrays in first.columns.items()
    }
    origins = Origins(
        np.concatenate([own.origins.files for own in parts]),
        np.concatenate([own.origins.rows for own in parts]),
        np.concatenate([own.origins.lines for own in parts]),
    )
    files = {number: name for own in parts for number, name in own.files.items()}
    return dataclasses.replace(first, columns=columns, origins=origins, files=files)


def _unusable(checked: Checked, remedy: str = "") -> DataError:
    fault = describe_reject(next(checked.rejects()))
    return DataError(f"{fault} Every key of a joined table must be readable.{remedy}")


def _read_table(spec: RowSpec, path: str) -> _TableRows:
    parts, size, shown = [], 0, saved_label(path) or path
    for batches in read_whole([(input_of(spec), list_inputs([path]).files)], spec):
        if batches[None].faults():
            raise _unusable(check(batches, dataclasses.replace(spec, fields={})))
        part = _TableRows.copied(batches[None], list(spec.fields))
        parts.append(part)
        size += sum(array.nbytes for array in part.arrays) + _ROW_BYTES * part.rows
        if size > TABLE_BYTES:
            raise DataError(
                f"The joined table {shown} is over the limit of {TABLE_BYTES >> 20} MiB "
                "in memory, as every worker holds it. Take fewer of its columns or "
                "rows, or join it beforehand."
            )
    return _in_one(parts, path)


@dataclass(frozen=True)
class Matches:
    """What a table has for one batch of our rows."""

    batch: Batch  # The table's row for each of ours.
    table_rows: np.ndarray  # Of each row that has a match.
    unmatched_keys: pa.Array  # Of each row that has none, as text.


class JoinedTable:
    """What the fields take from one joined table, with an index of its keys.

    Attributes:
        path: What messages call it.
        first_key: An example of its keys.
        spelling_advice: What to do if the two sides spell their keys differently.
    """

    def __init__(self, row: RowSpec, name: str, source: Source, path: str) -> None:
        self.path, self._name = saved_label(path) or path, name
        self._ours = dataclasses.replace(row, fields=_our_keys(row, name))
        fields, key = row.fields_of(name), row.join_keys[name]
        self._required = [name for name, own in fields.items() if _is_required(own)]
        self._key_names = ", ".join(key)
        ours = list(self._ours.fields.values())
        theirs = _their_keys(ours, key.values(), name, source)
        main = {
            name: dataclasses.replace(own, sources=(None,))
            for name, own in fields.items()
        }
        self._csv = row.csv_of(name)
        self._rows = _read_table(RowSpec(main | theirs, self._csv, {}), path)
        self.rows = self._rows.rows
        self._index = KeyIndex(
            [self._read_key(part, field) for part, field in theirs.items()],
            is_field=[part in self._ours.fields for part in key],
        )
        if not len(self._index.rows):
            raise DataError(f"No row of the joined table {self.path} has a key.")
        if len(repeated := self._index.repeated()):
            raise self._twice(repeated)
        self.first_key = self._key_of(self._index.rows.min())
        self.spelling_advice = (
            "If the two sides spell a time differently, make the input's key a timestamp "
            f"field with its `format`, and put the table's `format` in `sources.{name}`"
        )

    def _key_of(self, row: int) -> str:
        return quoted(key_text(self._index.columns, np.array([row]))[0].as_py())

    def _check_key(self, part: str, field: InputField) -> Checked:
        spec = RowSpec({part: field}, self._csv, {})
        return check({None: self._rows.as_batch()}, spec)

    def _read_key(self, part: str, field: InputField) -> KeyColumn:
        """One part of the table's key. A time may always be in ISO 8601."""
        checked = self._check_key(part, field)
        if checked.rejected and field.type.is_time:
            in_iso = dataclasses.replace(field, format=None, unit=None)
            if (again := self._check_key(part, in_iso)).rejected:
                where = f"beside its `key`, in `sources.{self._name}`"
                raise _unusable(
                    checked, f" The table's `format` or `unit` goes {where}."
                )
            checked = again
        # A value that is not among our classes is one that no row can ask for.
        if checked.rejected and not field.type.class_names:
            raise _unusable(checked)
        return KeyColumn(checked, part, field, self._rows.notation, self.path)

    def _twice(self, rows: np.ndarray) -> DataError:
        lines = [f"The joined table has the key {self._key_of(rows[0])} twice:"]
        for row in rows:
            (_, path), (unit, number) = self._rows.locate(row).items()
            lines.append(f"  {path}, {unit} {number}")
        lines.append("Remove one of the rows, or add what tells them apart to `key`.")
        return DataError("\n".join(lines))

    def _text_or_number(self, place: str, key: bytes, table_row: int) -> DataError:
        return DataError(
            f"{place}: the key {quoted(key)} is a string, and {self.path} has only "
            f"{self._key_of(table_row)}. If they are the same, give the key's field the "
            "type int64 or float64, or spell them alike. If not, give the table a row "
            "for each."
        )

    def _no_match(self, rows: np.ndarray, keys: pa.Array) -> list[RowError]:
        if not self._required or not len(rows):
            return []
        reason = (
            f"has no match in {self.path}, whose first key is {self.first_key}. "
            f"{self.spelling_advice}. If the table lacks the row, add it, or give "
            f"{listed(self._required, 3)} a `default`"
        )
        return [
            RowError(rows, reason, keys, np.full(len(rows), self._key_names, object))
        ]

    def matches(self, raw: RawRows) -> Matches:
        checked, main = check(raw.batches, self._ours), raw.batches[None]
        path = str(main.locate(0)["file"])
        key = [
            KeyColumn(
                checked, name, field, raw.batches[field.sources[0]].notation, path
            )
            for name, field in self._ours.fields.items()
        ]
        lookup = self._index.look_up(key)
        for row in np.flatnonzero(lookup.in_doubt & checked.good)[:1]:
            (_, file), (unit, number) = main.locate(row).items()
            text = key_text(key, np.array([row]))[0].as_py()
            place = f"{file}, {unit} {number}"
            raise self._text_or_number(place, text, lookup.table_rows[row])
        found = lookup.found & checked.good
        unmatched = np.flatnonzero(~lookup.found & checked.good)
        unmatched_keys = key_text(key, unmatched)
        faults = self._no_match(unmatched, unmatched_keys)
        batch = self._take(main, lookup.table_rows, ~found, faults)
        return Matches(batch, lookup.table_rows[found], unmatched_keys)

    def _take(
        self,
        main: Batch,
        places: np.ndarray,
        is_unmatched: np.ndarray,
        faults: Sequence[RowError],
    ) -> Batch:
        """The table's rows at `places`, with missing values for the unmatched ones."""
        indices = pa.array(places, mask=is_unmatched)
        columns = {
            name: [column.take(indices) for column in own]
            for name, own in self._rows.columns.items()
        }
        # A message points into the table or, with no match, at our row. To keep the
        # numbers of the files apart, the table's count down from -1.
        table = self._rows.origins
        origins = Origins(
            np.where(is_unmatched, main.origins.files, ~table.files[places]),
            np.where(is_unmatched, main.origins.rows, table.rows[places]),
            np.where(is_unmatched, main.origins.lines, table.lines[places]),
        )
        files = {~number: name for number, name in self._rows.files.items()}
        rows = dataclasses.replace(
            self._rows,
            columns=columns,
            origins=origins,
            files=files | dict(main.files),
            found=faults,
        )
        return rows.as_batch()


def _is_required(field: InputField) -> bool:
    return not field.may_be_missing and not field.carry
