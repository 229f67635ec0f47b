"""A joined table in memory, in which rows are looked up by their key."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import cast

import numpy as np
import pyarrow as pa

from recordkit._base.errors import DataError, Reason
from recordkit._base.wording import listed
from recordkit._engine.report import Report
from recordkit._engine.streams import RawRows
from recordkit._job.hidden_fields import key_fields
from recordkit._job.job import Job
from recordkit._job.order_key import OrderKeys, time_as_text
from recordkit._schema.resolve import row_spec
from recordkit._schema.specs import MATCHED, InputField, RowSpec
from recordkit._schema.types.base import NumberFormat
from recordkit._schema.types.duration import duration_as_text
from recordkit._sources.batch import Batch, FileName, Origins, RowError, Values
from recordkit._sources.inputs import input_of
from recordkit._sources.planning import read_whole
from recordkit._sources.scanning import list_inputs
from recordkit._sources.tables import saved_label
from recordkit._stages.join.keys import (
    KeyColumn,
    KeyIndex,
    key_text,
    quoted_key,
    table_key_fields,
)
from recordkit._stages.validate.fields import Checked, check
from recordkit._stages.validate.stage import describe_reject
from recordkit._stages.validate.values import describe_location

TABLE_BYTES = 128 << 20  # Of the columns that are read, and `_ROW_BYTES` a row.
_ROW_BYTES = 32  # For a row's key and its line.
TOTALS_KEY = "join:"  # In the report's extras, before the table's name.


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

    def check(self, spec: RowSpec) -> Checked:
        return check({None: cast(Batch, self)}, spec)

    def take(self, rows: np.ndarray, matched: Iterable[str]) -> "TableRows":
        """Some rows. The row -1 has nulls, and False in the fields that are `matched`."""
        columns = self.columns.take(pa.array(rows, mask=rows < 0))
        names = dict(self.column_names)
        for name in matched:
            columns = columns.append_column(name, pa.array(rows >= 0))
            names[name] = [MATCHED]
        origins = Origins(*(part[rows] for part in vars(self.origins).values()))
        return replace(self, columns=columns, column_names=names, origins=origins)

    def pointing_to(self, main: Batch, found: np.ndarray) -> "TableRows":
        """Makes messages name the row of `main` wherever no match was `found`."""
        # To keep the numbers of the files apart, the table's count down from -1.
        origins = Origins(
            np.where(found, ~self.origins.files, main.origins.files),
            np.where(found, self.origins.rows, main.origins.rows),
            np.where(found, self.origins.lines, main.origins.lines),
        )
        files = {~number: name for number, name in self.files.items()} | {**main.files}
        return replace(self, origins=origins, files=files)


def unreadable(checked: Checked, what: str, remedy: str = "") -> DataError:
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
            raise unreadable(check(batches, replace(spec, fields={})), "row")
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

    first: float
    last: float
    kind: str  # "timestamp", "duration" or "number".

    @classmethod
    def of(cls, times: OrderKeys, rows: np.ndarray, ours: InputField) -> "TimeSpan":
        values = times.as_doubles()[rows]
        kind = "timestamp" if times.is_time[rows[0]] else "number"
        kind = "duration" if ours.type.is_duration else kind
        return cls(float(values.min()), float(values.max()), kind)

    def __or__(self, other: "TimeSpan | None") -> "TimeSpan":
        other = other or self
        first, last = min(self.first, other.first), max(self.last, other.last)
        return TimeSpan(first, last, self.kind)

    def __str__(self) -> str:
        if self.kind == "number":
            return f"from {self.first:.15g} to {self.last:.15g}"
        as_text = time_as_text if self.kind == "timestamp" else duration_as_text
        return f"from {as_text(int(self.first))} to {as_text(int(self.last))}"


@dataclass
class JoinTotals:
    """What became of the rows on both sides of one join."""

    name: str
    path: str
    their_key: str  # The table's first, if it has a key.
    their_times: TimeSpan | None
    is_table_row_matched: np.ndarray
    is_table_row_used: np.ndarray  # By a window. Only for a table with times.
    matched: int = 0
    unmatched: int = 0
    our_key: str = ""  # The first with no match or, with times, the first of all.
    our_times: TimeSpan | None = None
    comma_advice: str = ""  # Set if decimal commas may have kept a row from its match.

    def merge(self, later: "JoinTotals") -> None:
        if later.our_times:
            self.our_times = later.our_times | self.our_times
        self.is_table_row_used |= later.is_table_row_used
        self.is_table_row_matched |= later.is_table_row_matched
        self.matched += later.matched
        self.unmatched += later.unmatched
        self.our_key = self.our_key or later.our_key
        self.comma_advice = self.comma_advice or later.comma_advice

    @property
    def advice(self) -> str:
        """How rows that should have a match may get one."""
        if self.their_times:
            return (
                f"The input's times reach {self.our_times}, and the table's "
                f"{self.their_times}. Check that both are on one clock and in one unit: "
                f"the table's `format` or `unit` goes in `sources.{self.name}`"
            )
        return self.comma_advice or (
            "If the two sides spell a time differently, make the input's key a timestamp "
            f"field with its `format`, and put the table's `format` in `sources.{self.name}`"
        )

    def nothing_matches(self) -> DataError:
        keys = (
            f" The input's first key is {self.our_key}, and the table's is "
            f"{self.their_key}. Check that `key` names the right columns."
        )
        return DataError(
            f"No row has a match in {self.path}.{keys if self.their_key else ''} "
            f"{self.advice}. If no row should match, put `allow_no_matches: true` in "
            f"`sources.{self.name}`."
        )


class JoinedTable:
    """What the fields take from one joined table, with an index of its keys."""

    _span: TimeSpan | None = None  # Of its times, if it has any.

    def __init__(self, job: Job, name: str, times: Mapping[str, InputField]) -> None:
        """`times` are more columns to read."""
        row, path, key = job.row, job.options.join[name], job.row.join_keys[name]
        self.name, self._path = name, saved_label(path) or path
        self._csv, self._key_names = row.csv_of(name), ", ".join(key)
        input_key = {part: row.fields[part] for part in key_fields(row, name)}
        self._input_key = replace(row, fields=input_key)
        table_key = table_key_fields(
            list(input_key.values()), key.values(), name, job.schema.sources[name]
        )
        fields = {
            each: replace(field, sources=(None,))
            for each, field in row_spec(job.schema).fields_of(name).items()
        }
        self._fields = RowSpec(fields, self._csv, {})
        self._matched = [
            n for n, f in fields.items() if (f.columns or (n,)) == (MATCHED,)
        ]
        fields = {n: field for n, field in fields.items() if n not in self._matched}
        self._required = [
            n for n, f in fields.items() if not (f.may_be_missing or f.carry)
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
            raise DataError(
                f"The joined table has the key {self._key_of(repeated[0])} twice:\n"
                f"  {self._where(repeated[0])}\n  {self._where(repeated[1])}\n"
                "Remove one of the rows, or add what tells them apart to `key`."
            )
        self._first_key = self._key_of(self._index.rows.min())

    def _key_of(self, row: int) -> str:
        return quoted_key(self._index.columns, row)

    def _where(self, row: int) -> str:
        return describe_location(self._rows.locate(row))

    def _read_column(
        self, part: str, readings: Sequence[InputField], what: str
    ) -> tuple[Checked, InputField]:
        """A key or a time, in the first of the `readings` that fits every row."""
        failures = []
        for field in readings:
            checked = self._rows.check(RowSpec({part: field}, self._csv, {}))
            # A key that is not among the field's classes is one that no row can ask for.
            if not checked.rejected or field.type.class_names:
                return checked, field
            failures.append(checked)
        remedy = f" Its own `format`, `unit` and `csv` go in `sources.{self.name}`."
        raise unreadable(min(failures, key=lambda each: each.rejected), what, remedy)

    def _read_key(self, part: str, field: InputField) -> KeyColumn:
        """One part of the table's key. A time may always be in ISO 8601."""
        in_iso = [replace(field, format=None, unit=None)] if field.type.is_time else []
        checked, _ = self._read_column(part, [field, *in_iso], "key")
        return KeyColumn(checked, part, field, self._rows.notation, self._path)

    def totals(self, report: Report) -> JoinTotals:
        if TOTALS_KEY + self.name not in report.extras:
            none_yet = np.zeros((2, self._rows.rows), bool)
            report.extras[TOTALS_KEY + self.name] = JoinTotals(
                self.name, self._path, self._first_key, self._span, *none_yet
            )
        return cast(JoinTotals, report.extras[TOTALS_KEY + self.name])

    def _look_up(self, raw: RawRows) -> tuple[list[KeyColumn], np.ndarray, np.ndarray]:
        """The rows' keys, a mask of the readable ones, and each one's table row or -1."""
        checked, main = check(raw.batches, self._input_key), raw.batches[None]
        path = str(main.locate(0)["file"])
        key = [
            KeyColumn(checked, name, field, raw.batches[field.source].notation, path)
            for name, field in self._input_key.fields.items()
        ]
        rows = np.where(checked.good, self._index.look_up(key), -1)
        in_doubt = (rows >= 0) & self._index.differs_as_string(key, rows)
        for row in np.flatnonzero(in_doubt)[:1]:
            raise DataError(
                f"{describe_location(main.locate(row))}: the key {quoted_key(key, row)} "
                f"is a string, and {self._path} has only {self._key_of(rows[row])}. If "
                "they are the same, give the key's field the type int64 or float64, or "
                "spell them the same. If not, give the table a row for each."
            )
        return key, checked.good, rows

    def join(self, raw: RawRows, report: Report) -> TableRows:
        """The table's row for each of `raw`. The matches are counted in `report`."""
        key, is_good, rows = self._look_up(raw)
        unmatched, totals = np.flatnonzero((rows < 0) & is_good), self.totals(report)
        joined = self._take(raw, rows, totals)
        if not len(unmatched):
            return joined
        totals.unmatched += len(unmatched)
        totals.our_key = totals.our_key or quoted_key(key, unmatched[0])
        totals.comma_advice = totals.comma_advice or self._comma_advice(key)
        if not self._required:
            return joined
        reason = Reason(
            f"has no match in {self._path}, whose first key is {self._first_key}",
            f"{totals.advice}. If the table lacks the row, add it, or give "
            f"{listed(self._required, 3)} a `default`",
        )
        texts = key_text(key, unmatched)
        fault = RowError.in_column(self._key_names, unmatched, reason, texts)
        return replace(joined, unmatched=[fault])

    def _take(self, raw: RawRows, rows: np.ndarray, totals: JoinTotals) -> TableRows:
        found = rows >= 0
        totals.is_table_row_matched[rows[found]] = True
        totals.matched += int(np.count_nonzero(found))
        return self._rows.take(rows, self._matched).pointing_to(
            raw.batches[None], found
        )

    def _comma_advice(self, key: list[KeyColumn]) -> str:
        """Where to set `csv.decimal`, if a side has keys such as 2,5."""
        sides = {"the schema": key, f"`sources.{self.name}`": self._index.columns}
        where = [side for side in sides if any(c.has_commas for c in sides[side])]
        if not where:
            return ""
        return (
            "Keys with a comma were compared as text. If it is a decimal mark, set "
            f'`csv.decimal: ","` in {" and in ".join(where)}'
        )
