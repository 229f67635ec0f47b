"""A joined table in memory, in which rows are looked up by their key."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from recordkit._base.errors import DataError, Reason
from recordkit._base.wording import listed, quoted
from recordkit._engine.report import Report
from recordkit._engine.streams import RawRows
from recordkit._job.hidden_fields import JOIN_KEY, field_for
from recordkit._job.job import Job
from recordkit._job.order_key import (
    FRACTION,
    OrderKeys,
    time_as_text,
)
from recordkit._schema.resolve import row_spec
from recordkit._schema.specs import MATCHED, InputField, RowSpec
from recordkit._schema.types.base import NumberFormat
from recordkit._schema.types.duration import duration_as_text
from recordkit._sources.batch import Batch, FileName, Origins, RowError, Values
from recordkit._sources.inputs import input_of
from recordkit._sources.planning import read_whole
from recordkit._sources.scanning import list_inputs
from recordkit._sources.tables import saved_label
from recordkit._stages.join.keys import KeyColumn, KeyIndex, key_text, table_key_fields
from recordkit._stages.validate.fields import Checked, check
from recordkit._stages.validate.stage import describe_reject
from recordkit._stages.validate.values import describe_location

TABLE_BYTES = 128 << 20  # Of the columns that are read, and `_ROW_BYTES` a row.
_ROW_BYTES = 32  # For a row's key and its line.
TOTALS_KEY = "join:"  # In the report's extras, before the table's name.

Moment = tuple[int, int]  # The whole part and the fraction of an order key.


@dataclass(frozen=True)
class TableRows:
    """Rows of a joined table, with as much of `Batch` as `check` uses."""

    columns: pa.RecordBatch  # Each is named for its field, which may have several.
    column_names: Mapping[str, Sequence[str]]  # By field, as the file spells them.
    notation: NumberFormat
    origins: Origins
    files: Mapping[int, FileName]
    unmatched: Sequence[RowError] = ()
    key_hashes: np.ndarray | None = None  # Of our rows, if the table has times.

    @property
    def rows(self) -> int:
        return len(self.columns)

    def errors(self) -> list[RowError]:
        return list(self.unmatched)

    def not_data(self, bad_rows: np.ndarray) -> dict[int, str]:
        return {}

    def names(self, field: str) -> Sequence[str]:
        return self.column_names[field]

    def values(self, field: str, *, by_column: bool) -> Values:
        indices = self.columns.schema.get_all_field_indices(field)
        return [(self.columns[index], 1) for index in indices]

    def scalars(self, fields: Sequence[str]) -> None:
        return None

    def locate(self, row: int) -> dict[str, str | int]:
        return self.files[self.origins.files[row]].locate(self.origins.lines[row])

    def with_matched(self, fields: Iterable[str], found: np.ndarray) -> "TableRows":
        """With `found` as the column of some more fields."""
        columns, names = self.columns, dict(self.column_names)
        for name in fields:
            columns, names[name] = (
                columns.append_column(name, pa.array(found)),
                [MATCHED],
            )
        return dataclasses.replace(self, columns=columns, column_names=names)

    def joined_to(
        self, main: Batch, rows: np.ndarray, found: np.ndarray, faults: list[RowError]
    ) -> "TableRows":
        """For each row of `main`, its one of `rows` if it was `found`, or else nulls."""
        # A message points into the table or, with no match, at the input's row. To keep
        # the numbers of the files apart, the table's count down from -1.
        origins = Origins(
            np.where(found, ~self.origins.files[rows], main.origins.files),
            np.where(found, self.origins.rows[rows], main.origins.rows),
            np.where(found, self.origins.lines[rows], main.origins.lines),
        )
        files = {~number: name for number, name in self.files.items()} | {**main.files}
        columns = self.columns.take(pa.array(rows, mask=~found))
        names, notation = self.column_names, self.notation
        return TableRows(columns, names, notation, origins, files, faults)


def unreadable(checked: Checked, remedy: str = "", what: str = "key") -> DataError:
    fault = describe_reject(next(checked.rejects()))
    return DataError(
        f"{fault} Every {what} of a joined table must be readable.{remedy}"
    )


def _read_table(spec: RowSpec, path: str, shown: str) -> TableRows:
    parts: list[pa.RecordBatch] = []
    origins, notations, size = [], set(), 0
    files: dict[int, FileName] = {}
    for batches in read_whole([(input_of(spec), list_inputs([path]).files)], spec):
        batch = batches[None]
        if batch.errors():
            raise unreadable(check(batches, dataclasses.replace(spec, fields={})))
        if not parts:
            names = {name: batch.names(name) for name in spec.fields}
        fields, columns = [], []
        for name in spec.fields:
            for column, _ in batch.values(name, by_column=True):
                fields.append(name)
                columns.append(pa.concat_arrays([column]))  # A copy frees the others.
        parts.append(pa.record_batch(columns, fields))
        origins.append([batch.origins.files, batch.origins.rows, batch.origins.lines])
        files |= batch.files
        notations.add(batch.notation)
        size += parts[-1].nbytes + _ROW_BYTES * batch.rows
        if size > TABLE_BYTES:
            raise DataError(
                f"The joined table {shown} is over the limit of {TABLE_BYTES >> 20} MiB "
                "in memory, as every worker holds it. Take fewer of its columns or "
                "rows, or join it beforehand."
            )
    if len(notations) > 1 or any(part.schema != parts[0].schema for part in parts):
        raise DataError(
            f"The files of {shown} differ in their columns' types, or in how numbers are "
            "written. Join a single file."
        )
    all_origins = Origins(*map(np.concatenate, zip(*origins, strict=True)))
    return TableRows(
        pa.concat_batches(parts), names, notations.pop(), all_origins, files
    )


@dataclass(frozen=True)
class TimeSpan:
    """The earliest and the latest of some times, for a message."""

    first: Moment
    last: Moment
    kind: str  # "timestamp", "duration" or "number".

    @classmethod
    def of(cls, times: OrderKeys, rows: np.ndarray, ours: InputField) -> "TimeSpan":
        whole, fraction = times.whole[rows], times.fraction[rows]
        low, high = int(whole.min()), int(whole.max())
        kind = "timestamp" if times.is_time[rows[0]] else "number"
        return cls(
            (low, int(fraction[whole == low].min())),
            (high, int(fraction[whole == high].max())),
            "duration" if ours.type.is_duration else kind,
        )

    def __or__(self, other: "TimeSpan | None") -> "TimeSpan":
        if other is None:
            return self
        first, last = min(self.first, other.first), max(self.last, other.last)
        return TimeSpan(first, last, self.kind)

    def _text(self, whole: int, fraction: int) -> str:
        if self.kind == "timestamp":
            return time_as_text(whole)
        if self.kind == "duration":
            return duration_as_text(whole)
        return f"{whole + fraction / FRACTION:.15g}" if fraction else str(whole)

    def __str__(self) -> str:
        return f"from {self._text(*self.first)} to {self._text(*self.last)}"


@dataclass
class JoinTotals:
    """What became of the rows on both sides of one join."""

    path: str
    first_key: str  # The table's.
    is_table_row_matched: np.ndarray
    is_table_row_used: np.ndarray  # By a window. Only for a table with times.
    matched: int = 0
    unmatched: int = 0
    unmatched_key: str = ""  # The input's first.
    comma_advice: str = ""  # Set if decimal commas kept some row from its match.
    their_times: TimeSpan | None = None
    our_times: TimeSpan | None = None

    def merge(self, later: "JoinTotals") -> None:
        if later.our_times:
            self.our_times = later.our_times | self.our_times
        self.is_table_row_used |= later.is_table_row_used
        self.is_table_row_matched |= later.is_table_row_matched
        self.matched += later.matched
        self.unmatched += later.unmatched
        self.unmatched_key = self.unmatched_key or later.unmatched_key
        self.comma_advice = self.comma_advice or later.comma_advice


def time_advice(name: str) -> str:
    return (
        "If the two sides spell a time differently, make the input's key a timestamp "
        f"field with its `format`, and put the table's `format` in `sources.{name}`"
    )


class _Matches(NamedTuple):
    """Our rows' keys, and a mask of the readable ones; a table row each, if `found`."""

    key: list[KeyColumn]
    is_good: np.ndarray
    rows: np.ndarray
    found: np.ndarray


class JoinedTable:
    """What the fields take from one joined table, with an index of its keys."""

    def __init__(self, job: Job, name: str, times: Mapping[str, InputField]) -> None:
        """`times` are more columns to read."""
        row, path, key = job.row, job.options.join[name], job.row.join_keys[name]
        self.name, self._path = name, saved_label(path) or path
        self._csv, self._key_names = row.csv_of(name), ", ".join(key)
        key_fields = [field_for(row, part, JOIN_KEY) for part in key]
        input_key = {part: row.fields[part] for part in key_fields}
        self._input_key = dataclasses.replace(row, fields=input_key)
        table_key = table_key_fields(
            list(input_key.values()), key.values(), name, job.schema.sources[name]
        )
        fields = {
            field_name: dataclasses.replace(field, sources=(None,))
            for field_name, field in row_spec(job.schema).fields_of(name).items()
        }
        self._fields = RowSpec(fields, self._csv, {})
        self._matched = [
            field_name
            for field_name, field in fields.items()
            if (field.columns or (field_name,)) == (MATCHED,)
        ]
        fields = {n: field for n, field in fields.items() if n not in self._matched}
        self._required = [
            field_name
            for field_name, field in fields.items()
            if not field.may_be_missing and not field.carry
        ]
        spec = RowSpec({**fields, **table_key, **times}, self._csv, {})
        self._rows = _read_table(spec, path, self._path)
        self._first_key = ""
        if not key:
            return
        self._index = KeyIndex(
            [self._read_key(part, field) for part, field in table_key.items()],
            is_field=[part in input_key for part in key],
        )
        if not len(self._index.rows):
            raise DataError(f"No row of the joined table {self._path} has a key.")
        if not times and len(repeated := self._index.repeated()):
            first, second = (
                describe_location(self._rows.locate(at)) for at in repeated
            )
            raise DataError(
                f"The joined table has the key {self._key_of(repeated[0])} twice:\n"
                f"  {first}\n  {second}\n"
                "Remove one of the rows, or add what tells them apart to `key`."
            )
        self._first_key = self._key_of(self._index.rows.min())

    def _key_of(self, row: int) -> str:
        return quoted(key_text(self._index.columns, np.array([row]))[0].as_py())

    def _read_key(self, part: str, field: InputField) -> KeyColumn:
        """One part of the table's key. A time may always be in ISO 8601."""

        def read_as(field: InputField) -> Checked:
            spec = RowSpec({part: field}, self._csv, {})
            return check({None: cast(Batch, self._rows)}, spec)

        checked, where = read_as(field), f"beside its `key`, in `sources.{self.name}`"
        if checked.rejected and field.type.is_time:
            in_iso = read_as(dataclasses.replace(field, format=None, unit=None))
            if in_iso.rejected:
                remedy = f" The table's `format` or `unit` goes {where}."
                raise unreadable(checked, remedy)
            checked = in_iso
        # A value that is not among the field's classes is one that no row can ask for.
        if checked.rejected and not field.type.class_names:
            raise unreadable(checked, f" The table's `csv` keys go {where}.")
        return KeyColumn(checked, part, field, self._rows.notation, self._path)

    def totals(self, report: Report) -> JoinTotals:
        if TOTALS_KEY + self.name not in report.extras:
            none_yet = np.zeros((2, self._rows.rows), bool)
            totals = JoinTotals(self._path, self._first_key, *none_yet)
            report.extras[TOTALS_KEY + self.name] = totals
        return cast(JoinTotals, report.extras[TOTALS_KEY + self.name])

    def _look_up(self, raw: RawRows) -> _Matches:
        checked, main = check(raw.batches, self._input_key), raw.batches[None]
        path = str(main.locate(0)["file"])
        key = [
            KeyColumn(checked, name, field, raw.batches[field.source].notation, path)
            for name, field in self._input_key.fields.items()
        ]
        rows, found = self._index.look_up(key)
        in_doubt = found & checked.good & self._index.differs_as_string(key, rows)
        for row in np.flatnonzero(in_doubt)[:1]:
            raise DataError(
                f"{describe_location(main.locate(row))}: the key "
                f"{quoted(key_text(key, np.array([row]))[0].as_py())} is a string, and "
                f"{self._path} has only {self._key_of(rows[row])}. If they are the same, "
                "give the key's field the type int64 or float64, or spell them the same. If "
                "not, give the table a row for each."
            )
        return _Matches(key, checked.good, rows, found & checked.good)

    def join(self, raw: RawRows, report: Report) -> TableRows:
        """The table's row for each of `raw`. The matches are counted in `report`."""
        key, is_good, rows, found = self._look_up(raw)
        unmatched, totals = np.flatnonzero(~found & is_good), self.totals(report)
        faults = self._no_match(key, unmatched, totals) if len(unmatched) else []
        return self._take(raw, rows, found, faults, totals)

    def _take(
        self,
        raw: RawRows,
        rows: np.ndarray,
        found: np.ndarray,
        faults: list[RowError],
        totals: JoinTotals,
    ) -> TableRows:
        totals.is_table_row_matched[rows[found]] = True
        totals.matched += int(np.count_nonzero(found))
        joined = self._rows.joined_to(raw.batches[None], rows, found, faults)
        return joined.with_matched(self._matched, found)

    def _no_match(
        self, key: list[KeyColumn], rows: np.ndarray, totals: JoinTotals
    ) -> list[RowError]:
        """Counts the rows that have no match. They are bad if a field needs a value."""
        texts, comma_advice = key_text(key, rows), self._comma_advice(key, rows)
        totals.unmatched += len(rows)
        totals.unmatched_key = totals.unmatched_key or quoted(texts[0].as_py())
        totals.comma_advice = totals.comma_advice or comma_advice
        if not self._required:
            return []
        reason = Reason(
            f"has no match in {self._path}, whose first key is {self._first_key}",
            f"{comma_advice or time_advice(self.name)}. If the table lacks the row, add "
            f"it, or give {listed(self._required, 3)} a `default`",
        )
        columns = np.full(len(rows), self._key_names, object)
        return [RowError(rows, reason, texts, columns)]

    def _comma_advice(self, key: list[KeyColumn], unmatched: np.ndarray) -> str:
        """Where to set `csv.decimal`, if that would give one of these rows a match."""
        sides = {"the schema": key, f"`sources.{self.name}`": self._index.columns}
        where = [side for side in sides if any(c.has_commas for c in sides[side])]
        if not where:
            return ""
        with_commas = [part.with_decimal_comma() for part in key]
        _, found = self._index.with_decimal_comma.look_up(with_commas)
        if not found[unmatched].any():
            return ""
        example = key_text(key, unmatched[found[unmatched]])[0].as_py()
        return (
            f"{quoted(example)} would match if commas were read as decimal marks. If they "
            f'are, set `csv.decimal: ","` in {" and in ".join(where)}'
        )
