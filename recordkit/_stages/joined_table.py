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
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask
from recordkit._base.errors import DataError
from recordkit._base.wording import listed, quoted
from recordkit._schema.specs import InputField, RowSpec
from recordkit._schema.types.reading import Notation
from recordkit._sources.batch import Batch, Fault, Values
from recordkit._sources.files import list_inputs
from recordkit._sources.inputs import input_of
from recordkit._sources.origins import FileName, Origins
from recordkit._sources.reading import read_whole
from recordkit._stages.check.fields import Checked, check
from recordkit._stages.check.rejects import describe_reject
from recordkit._stages.hidden_fields import JOIN_KEY, field_for
from recordkit._stages.keys import combined, key_texts, keys_of
from recordkit._stages.rows import RawRows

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
        default=pa.scalar(b"" if ours.type.is_text else 0, ours.type.held),
    )


def _key_bytes(checked: Checked, fields: Mapping[str, InputField]) -> np.ndarray:
    parts = [keys_of(checked.all_columns[name], own) for name, own in fields.items()]
    return combined(parts).as_bytes()


def _key_text(checked: Checked, fields: Mapping[str, InputField]) -> pa.Array:
    """Each row's key, for a message."""
    parts = []
    for name, field in fields.items():
        text, places = key_texts(checked.all_columns[name], field)
        parts.append(text.take(places))
    return pc.binary_join_element_wise(*parts, b", ")


@dataclass(frozen=True)
class _TableRows:
    """Rows of a joined table. It serves Check as a `Batch` does."""

    columns: Mapping[str, Sequence[pa.Array]]  # Of each field.
    column_names: Mapping[str, Sequence[str]]
    notation: Notation
    origins: Origins
    files: Mapping[int, FileName]
    found: Sequence[Fault] = ()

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

    def faults(self) -> list[Fault]:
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


def _unusable(checked: Checked) -> DataError:
    fault = describe_reject(next(checked.rejects()))
    return DataError(f"{fault} Every key of a joined table must be readable.")


def _read_table(spec: RowSpec, path: str) -> _TableRows:
    parts, size = [], 0
    for batches in read_whole([(input_of(spec), list_inputs([path]).files)], spec):
        if batches[None].faults():
            raise _unusable(check(batches, dataclasses.replace(spec, fields={})))
        part = _TableRows.copied(batches[None], list(spec.fields))
        parts.append(part)
        size += sum(array.nbytes for array in part.arrays) + _ROW_BYTES * part.rows
        if size > TABLE_BYTES:
            raise DataError(
                f"The joined table {path} is over the limit of {TABLE_BYTES >> 20} MiB "
                "in memory, as every worker holds it. Take fewer of its columns or "
                "rows, or join it beforehand."
            )
    return _in_one(parts, path)


class JoinedTable:
    """What the fields take from one joined table, with an index of its keys."""

    def __init__(self, row: RowSpec, source: str, path: str) -> None:
        self._path = path
        self._ours = dataclasses.replace(row, fields=_our_keys(row, source))
        fields = row.fields_of(source)
        self._required = [name for name, own in fields.items() if _is_required(own)]
        self._key_names = ", ".join(row.join_keys[source])
        pairs = zip(
            self._ours.fields.values(), row.join_keys[source].values(), strict=True
        )
        theirs = {
            f"sources.{source}.key: {column}": _their_key(ours, column)
            for ours, column in pairs
        }
        main = {
            name: dataclasses.replace(own, sources=(None,))
            for name, own in fields.items()
        }
        csv = row.csv_of(source)
        self._rows = _read_table(RowSpec(main | theirs, csv, {}), path)
        self._keys, self._places = self._index(RowSpec(theirs, csv, {}))

    def _index(self, key: RowSpec) -> tuple[np.ndarray, np.ndarray]:
        """The keys in order, and the row of each. Rows without a key are left out."""
        checked = check({None: self._rows.as_batch()}, key)
        # A value that is not among our classes is one that no row can ask for.
        has_classes = any(own.type.class_names for own in key.fields.values())
        if checked.rejected and not has_classes:
            raise _unusable(checked)
        present = [as_mask(own.is_valid()) for own in checked.all_columns.values()]
        places = np.flatnonzero(np.all(present, axis=0))
        keys = _key_bytes(checked, key.fields)[places]
        order = np.argsort(keys, kind="stable")
        keys, places = keys[order], places[order]
        repeated = np.flatnonzero(keys[1:] == keys[:-1])
        if len(repeated):
            at = repeated[places[repeated + 1].argmin()]
            text = _key_text(checked, key.fields)[places[at]].as_py()
            raise self._twice(text, places[at], places[at + 1])
        if not len(keys):
            raise DataError(f"No row of the joined table {self._path} has a key.")
        return keys, places

    def _twice(self, key: bytes, one: int, other: int) -> DataError:
        lines = [f"The joined table has the key {quoted(key)} twice:"]
        for row in (one, other):
            (_, path), (unit, number) = self._rows.locate(row).items()
            lines.append(f"  {path}, {unit} {number}")
        lines.append("Remove one of the rows, or add what tells them apart to `key`.")
        return DataError("\n".join(lines))

    def _find(self, checked: Checked) -> tuple[np.ndarray, np.ndarray]:
        """Each row's place in the table, and a mask of the rows that have none."""
        keys = _key_bytes(checked, self._ours.fields)
        # Keys repeat, and hashing them is far quicker than searching for each.
        whole = pa.Array.from_buffers(
            pa.binary(16), len(keys), [None, pa.py_buffer(keys)]
        )
        encoded = whole.dictionary_encode()
        distinct = np.frombuffer(
            encoded.dictionary.buffers()[1], "S16", len(encoded.dictionary)
        )
        at = np.minimum(np.searchsorted(self._keys, distinct), len(self._keys) - 1)
        indices = encoded.indices.to_numpy()
        return self._places[at][indices], (self._keys[at] != distinct)[indices]

    def _no_match(self, checked: Checked, is_unmatched: np.ndarray) -> list[Fault]:
        rows = np.flatnonzero(is_unmatched & checked.good)
        if not self._required or not len(rows):
            return []
        reason = (
            f"has no match in {self._path}. Add it there, or give "
            f"{listed(self._required, 3)} a `default`"
        )
        text = _key_text(checked, self._ours.fields).take(rows)
        return [Fault(rows, reason, text, np.full(len(rows), self._key_names, object))]

    def matches(self, raw: RawRows) -> tuple[Batch, int]:
        """The table's row for each of `raw`, and how many have none."""
        checked = check(raw.batches, self._ours)
        places, is_unmatched = self._find(checked)
        is_unmatched |= ~checked.good
        indices = pa.array(places, mask=is_unmatched)
        columns = {
            name: [column.take(indices) for column in own]
            for name, own in self._rows.columns.items()
        }
        # A message points into the table or, with no match, at our row. To keep the
        # numbers of the files apart, the table's count down from -1.
        main, table = raw.batches[None], self._rows.origins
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
            found=self._no_match(checked, is_unmatched),
        )
        return rows.as_batch(), int(np.count_nonzero(is_unmatched & checked.good))


def _is_required(field: InputField) -> bool:
    return not field.may_be_missing and not field.carry
