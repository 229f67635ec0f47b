"""Join: looks each row up in other tables, which every worker holds in memory.

A table's values are joined as they are written. Validate then reads them like any
others, so a row is bad only for what it takes from the table. A table of events gives
its values to windows instead, in CutSeries.
"""

import dataclasses
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from recordkit._base import lazy
from recordkit._base.errors import DataError, Reason
from recordkit._base.wording import counted, listed, quoted
from recordkit._dataset.info import JoinCounts
from recordkit._engine.report import Report
from recordkit._engine.stage import Elements, Stage
from recordkit._engine.streams import RawRows, Stream
from recordkit._engine.task import Task
from recordkit._job.job import JOIN_KEY, Job, field_for, our_time_field
from recordkit._job.order_key import OrderKeys, ZonesSeen, order_keys_of
from recordkit._schema.resolve import row_spec
from recordkit._schema.specs import MATCHED, InputField, RowSpec
from recordkit._schema.types.base import NumberFormat
from recordkit._sources.batch import Batch, FileName, Origins, RowError, Values
from recordkit._sources.inputs import input_of
from recordkit._sources.planning import read_whole
from recordkit._sources.scanning import list_inputs
from recordkit._sources.tables import saved_label
from recordkit._stages.join.keys import KeyColumn, KeyIndex, key_text, table_key_fields
from recordkit._stages.join.times import Events, Intervals, TimeSpan, time_readings
from recordkit._stages.validate.fields import Checked, check
from recordkit._stages.validate.stage import describe_reject
from recordkit._stages.validate.values import as_texts, describe_location

TABLE_BYTES = 128 << 20  # Of the columns that are read, and `_ROW_BYTES` a row.
_ROW_BYTES = 32  # For a row's key and its line.
_JOIN = "join:"  # In the report's extras, before the table's name.

# The tables of the latest job in this process, by its `run`. Its tasks share them.
_tables: dict[str, list["_JoinedTable"]] = {}
_tables_lock = threading.Lock()


@dataclass(frozen=True)
class _TableRows:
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

    def with_matched(self, fields: Iterable[str], found: np.ndarray) -> "_TableRows":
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
    ) -> "_TableRows":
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
        return _TableRows(columns, names, notation, origins, files, faults)


def _unreadable(checked: Checked, remedy: str = "", what: str = "key") -> DataError:
    fault = describe_reject(next(checked.rejects()))
    return DataError(
        f"{fault} Every {what} of a joined table must be readable.{remedy}"
    )


def _read_table(spec: RowSpec, path: str, shown: str) -> _TableRows:
    parts: list[pa.RecordBatch] = []
    origins, notations, size = [], set(), 0
    files: dict[int, FileName] = {}
    for batches in read_whole([(input_of(spec), list_inputs([path]).files)], spec):
        batch = batches[None]
        if batch.errors():
            raise _unreadable(check(batches, dataclasses.replace(spec, fields={})))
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
    return _TableRows(
        pa.concat_batches(parts), names, notations.pop(), all_origins, files
    )


@dataclass
class _JoinTotals:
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

    def merge(self, later: "_JoinTotals") -> None:
        if later.our_times:
            self.our_times = later.our_times | self.our_times
        self.is_table_row_used |= later.is_table_row_used
        self.is_table_row_matched |= later.is_table_row_matched
        self.matched += later.matched
        self.unmatched += later.unmatched
        self.unmatched_key = self.unmatched_key or later.unmatched_key
        self.comma_advice = self.comma_advice or later.comma_advice


def _time_advice(name: str) -> str:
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


class _JoinedTable:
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
                raise _unreadable(checked, remedy)
            checked = in_iso
        # A value that is not among the field's classes is one that no row can ask for.
        if checked.rejected and not field.type.class_names:
            raise _unreadable(checked, f" The table's `csv` keys go {where}.")
        return KeyColumn(checked, part, field, self._rows.notation, self._path)

    def totals(self, report: Report) -> _JoinTotals:
        if _JOIN + self.name not in report.extras:
            none_yet = np.zeros((2, self._rows.rows), bool)
            totals = _JoinTotals(self._path, self._first_key, *none_yet)
            report.extras[_JOIN + self.name] = totals
        return cast(_JoinTotals, report.extras[_JOIN + self.name])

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

    def join(self, raw: RawRows, report: Report) -> _TableRows:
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
        totals: _JoinTotals,
    ) -> _TableRows:
        totals.is_table_row_matched[rows[found]] = True
        totals.matched += int(np.count_nonzero(found))
        joined = self._rows.joined_to(raw.batches[None], rows, found, faults)
        return joined.with_matched(self._matched, found)

    def _no_match(
        self, key: list[KeyColumn], rows: np.ndarray, totals: _JoinTotals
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
            f"{comma_advice or _time_advice(self.name)}. If the table lacks the row, add "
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


class TimedTable(_JoinedTable):
    """A table of intervals or of events, which may have a key too."""

    def __init__(self, job: Job, name: str) -> None:
        self._job, self._source = job, job.schema.sources[name]
        self._our_name = our_time_field(job.row, name)
        self._ours = job.row.fields[self._our_name]
        readings = {
            f"sources.{name}: {column}": time_readings(self._ours, column, self._source)
            for column in self._source.their_times
        }
        super().__init__(job, name, {part: ways[0] for part, ways in readings.items()})
        self._time_parts, self._zones = list(readings), ZonesSeen()
        self.times = [self._read_times(part, ways) for part, ways in readings.items()]
        keys, rows = np.zeros(self._rows.rows, np.int64), np.arange(self._rows.rows)
        if self._source.key:
            keys, rows = (
                self._index.hashes(self._index.columns),
                np.sort(self._index.rows),
            )
        first, last = (TimeSpan.of(self.times[at], rows, self._ours) for at in (0, -1))
        self._span = first | last
        if self._source.during:
            self.intervals = Intervals(
                self._source, keys, self.times, rows, self._describe
            )
        else:
            self.events = Events(keys, self.times[0], rows)

    def _read_times(self, part: str, readings: Sequence[InputField]) -> OrderKeys:
        failures = []
        for field in readings:
            spec = RowSpec({part: field}, self._csv, {})
            checked = check({None: cast(Batch, self._rows)}, spec)
            times = order_keys_of(checked.all_columns[part], field)
            if not checked.rejected and len(np.unique(times.is_time)) == 1:
                self._zones.merge(ZonesSeen({"time": checked.zones.get(part, {})}))
                return times
            failures += [checked] if checked.rejected else []
        if not failures:
            raise DataError(
                f"{self._path} has both numbers and timestamps as its times."
            )
        remedy = f" The table's `format` or `unit` goes in `sources.{self.name}`."
        raise _unreadable(min(failures, key=lambda each: each.rejected), remedy, "time")

    def _describe(self, row: int) -> str:
        cells = (
            self._rows.values(part, by_column=True)[0][0] for part in self._time_parts
        )
        times = " to ".join(quoted(as_texts(cell[row : row + 1])[0]) for cell in cells)
        return f"{describe_location(self._rows.locate(row))} ({times})"

    def totals(self, report: Report) -> _JoinTotals:
        totals = super().totals(report)
        totals.their_times = self._span
        return totals

    @lazy
    def event_values(self) -> dict[str, pa.Array]:
        """By field, the value in each row of the table."""
        rows = self._rows.with_matched(self._matched, np.ones(self._rows.rows, bool))
        checked = check({None: cast(Batch, rows)}, self._fields)
        if checked.rejected:
            raise _unreadable(checked, what="event")
        return checked.all_columns

    def _our_times(self, raw: RawRows) -> tuple[Checked, OrderKeys]:
        spec = dataclasses.replace(self._input_key, fields={self._our_name: self._ours})
        checked = check(raw.batches, spec)
        zones = ZonesSeen({"time": checked.zones.get(self._our_name, {})})
        zones.merge(self._zones)
        return checked, order_keys_of(checked.all_columns[self._our_name], self._ours)

    def join(self, raw: RawRows, report: Report) -> _TableRows:
        checked, times = self._our_times(raw)
        is_good, totals = checked.good, self.totals(report)
        keys, key = np.zeros(len(raw), np.int64), []
        if self._source.key:
            key, has_key, _, found = self._look_up(raw)
            is_good, keys = (
                is_good & has_key,
                np.where(found, self._index.hashes(key), 0),
            )
        if len(good := np.flatnonzero(is_good)):
            totals.our_times = TimeSpan.of(times, good, self._ours) | totals.our_times
            if key and not totals.unmatched_key:
                totals.unmatched_key = quoted(key_text(key, good[:1])[0].as_py())
            if totals.our_times.kind != self._span.kind:
                raise _no_time_matches(self.name, totals)

        rows, faults = np.full(len(raw), -1), []
        if self._source.during:
            rows = np.where(is_good, self.intervals.look_up(keys, times), -1)
            self._refuse_repeated_hour(raw, checked, keys, times)
            unmatched = np.flatnonzero(is_good & (rows < 0))
            totals.unmatched += len(unmatched)
            if self._required and len(unmatched):
                faults = [self._in_no_interval(raw, unmatched, totals)]
        joined = self._take(raw, np.maximum(rows, 0), rows >= 0, faults, totals)
        return dataclasses.replace(joined, key_hashes=keys)

    def _refuse_repeated_hour(
        self, raw: RawRows, checked: Checked, keys: np.ndarray, times: OrderKeys
    ) -> None:
        """Only CutSeries will know which of the two a local time that occurs twice is."""
        field = self._job.schema.fields.get(self._our_name)
        delay = checked.repeats_after.get(self._our_name)
        if delay is None or (field and field.ambiguous):
            return
        later = dataclasses.replace(times, whole=times.whole + delay)
        rows = [self.intervals.look_up(keys, each) for each in (times, later)]
        for row in np.flatnonzero(rows[0] != rows[1])[:1]:
            raise DataError(
                f"{describe_location(raw.batches[None].locate(row))}: this local time "
                f"occurs twice, and {self._path} has another interval for each. Write "
                "the input's times with their offsets."
            )

    def _in_no_interval(
        self, raw: RawRows, rows: np.ndarray, totals: _JoinTotals
    ) -> RowError:
        of_key = " for its key" if self._source.key else ""
        reason = Reason(
            f"is in no interval of {self._path}{of_key}. Those reach {self._span}, and "
            f"the rows so far {totals.our_times}",
            f"If both are on one clock, give {listed(self._required, 3)} a `default`",
        )
        batch = raw.batches[self._ours.source]
        written = batch.values(self._our_name, by_column=True)[0][0].take(rows)
        return RowError.in_column(batch.names(self._our_name)[0], rows, reason, written)


def _no_time_matches(name: str, totals: _JoinTotals) -> DataError:
    keys = (
        f" The input's first key is {totals.unmatched_key}, and the table's is "
        f"{totals.first_key}."
    )
    return DataError(
        f"No row has a match in {totals.path}. The input's times reach "
        f"{totals.our_times}, and the table's {totals.their_times}."
        f"{keys if totals.first_key else ''} Check that both are on one clock and in one "
        f"unit: the table's `format` or `unit` goes in `sources.{name}`. If no row should "
        "match, put `allow_no_matches: true` there."
    )


def _names_of_tables(job: Job) -> list[str]:
    joined = job.options.join.keys() - job.row.as_of.keys()
    return [name for name in job.schema.sources if name in joined]


def _tables_of(job: Job) -> list[_JoinedTable]:
    with _tables_lock:
        if job.run not in _tables:
            _tables.clear()
            _tables[job.run] = [
                TimedTable(job, name)
                if name in job.row.time_joins
                else _JoinedTable(job, name, {})
                for name in _names_of_tables(job)
            ]
        return _tables[job.run]


def _goes_by_order(job: Job, name: str) -> bool:
    join = job.row.time_joins.get(name)
    return join is not None and job.has_series and join.ours == job.series.order


def tables_by_order(job: Job) -> dict[str, TimedTable]:
    """The tables of intervals and events whose times are compared with `series.order`."""
    names = [name for name in _names_of_tables(job) if _goes_by_order(job, name)]
    tables = _tables_of(job) if names else []
    return {
        table.name: cast(TimedTable, table) for table in tables if table.name in names
    }


def key_hashes(job: Job, raw: RawRows) -> dict[str, np.ndarray]:
    """For each of `tables_by_order`, the key of each row, as that table hashes it."""
    return {
        name: np.asarray(cast(_TableRows, raw.batches[name]).key_hashes)
        for name in tables_by_order(job)
    }


def join_rows(task: Task, batches: Iterable[RawRows]) -> Iterator[RawRows]:
    """Adds each joined table's rows, in the order of the schema's `sources`."""
    tables = _tables_of(task.job)
    for raw in batches:
        for table in tables:
            joined = cast(Batch, table.join(raw, task.report))
            raw = RawRows({**raw.batches, table.name: joined}, raw.first)
        yield raw


def _totals(report: Report) -> dict[str, _JoinTotals]:
    return {
        key.removeprefix(_JOIN): totals
        for key, totals in report.extras.items()
        if key.startswith(_JOIN)
    }


def unmatched_rows(report: Report) -> dict[str, int]:
    """For each joined table, how many rows had no match in it."""
    return {name: t.unmatched for name, t in _totals(report).items() if t.unmatched}


def join_counts(job: Job, report: Report) -> dict[str, JoinCounts]:
    counts = {}
    for name, totals in _totals(report).items():
        at_edge = totals.is_table_row_matched & ~totals.is_table_row_used
        counts[name] = JoinCounts(
            matched=totals.matched,
            table_rows=len(totals.is_table_row_matched),
            table_rows_matched=int(np.count_nonzero(totals.is_table_row_matched)),
            table_rows_at_edge=int(at_edge.sum())
            if _goes_by_order(job, name)
            else None,
        )
    return counts


def _review_times(job: Job, name: str, totals: _JoinTotals) -> Iterator[str]:
    """Rows between intervals or events are usual, and get no warning."""
    matched, used = totals.is_table_row_matched.sum(), totals.is_table_row_used.sum()
    has_events, events = name == job.row.events, len(totals.is_table_row_used)
    may_have_none = job.schema.sources[name].allow_no_matches
    may_have_none |= job.for_prepare and not has_events
    if totals.our_times and not matched and not may_have_none:
        raise _no_time_matches(name, totals)
    if has_events and matched and not used:
        raise DataError(
            f"The rows make no records: each event of {totals.path} that is within the "
            "data is too near an end of its run. Shorten `series.window` or "
            "`series.before`; gaps, bad rows and splits in time end runs too."
        )
    if has_events and job.for_prepare and used < events:
        yield (
            f"Of {counted(events, 'event')}, {events - used:,} gave no record: "
            f"{matched - used:,} at a run's edge, and {events - matched:,} outside the data."
        )


def _connect(job: Job, streams: Elements[Stream[RawRows]]) -> Elements[Stream[RawRows]]:
    return streams.map_batches(join_rows)


def _review(job: Job, report: Report) -> Iterator[str]:
    """Warns of rows with no match, and refuses a conversion in which none has one."""
    for name, totals in _totals(report).items():
        if totals.their_times:
            yield from _review_times(job, name, totals)
        if totals.their_times or not totals.unmatched:
            continue
        # The few rows that `prepare` gets may well have no match.
        may_have_none = job.for_prepare or job.schema.sources[name].allow_no_matches
        if not totals.matched and not may_have_none:
            raise DataError(
                f"No row has a match in {totals.path}. The input's first key is "
                f"{totals.unmatched_key}, and the table's is {totals.first_key}. Check "
                "that `key` names the right columns. "
                f"{totals.comma_advice or _time_advice(name)}. If no row should match, "
                f"put `allow_no_matches: true` in `sources.{name}`."
            )
        warning = (
            f"{counted(totals.unmatched, 'row')} had no match in the joined table "
            f"{quoted(name)}, and so no values from it. The first has the key "
            f"{totals.unmatched_key}; the table's first is {totals.first_key}."
        )
        yield f"{warning} {totals.comma_advice}." if totals.comma_advice else warning


JOIN = Stage("Join", _connect, lambda job: bool(_names_of_tables(job)), _review)
