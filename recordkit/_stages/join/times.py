"""Finds times among the intervals or events of a joined table."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from recordkit._base import lazy
from recordkit._base.errors import DataError, Reason
from recordkit._base.wording import listed, quoted
from recordkit._engine.report import Report
from recordkit._engine.streams import RawRows
from recordkit._job.grid import bin_starts
from recordkit._job.hidden_fields import our_time_field
from recordkit._job.job import Job
from recordkit._job.order_key import (
    OrderKeys,
    ZoneExamples,
    comparable_zones,
    order_keys_of,
    position_column,
)
from recordkit._schema.sections import SourceSection
from recordkit._schema.specs import InputField
from recordkit._schema.types import TYPES
from recordkit._sources.batch import RowError
from recordkit._stages.join.keys import quoted_key
from recordkit._stages.join.table import (
    JoinedTable,
    JoinTotals,
    TableRows,
    TimeSpan,
    unreadable,
)
from recordkit._stages.validate.fields import Checked, check
from recordkit._stages.validate.values import as_texts, describe_location

_SIGN = np.uint64(1 << 63)


def time_readings(
    ours: InputField, column: str, source: SourceSection
) -> list[InputField]:
    """The ways to read a column of the table's times, to be tried in turn.

    Without its own `format` or `unit`, it is written as ours is, or in the usual way.
    """
    kind = ours.type if ours.type.is_duration else TYPES["timestamp"]
    usual = InputField(type=kind, columns=(column,), timezone=ours.timezone)
    as_ours = replace(usual, century_start=ours.century_start)
    if source.format or source.unit:
        return [replace(as_ours, format=source.format, unit=source.unit)]
    either = position_column(column, (), is_time=None, asked_by="")
    either = replace(either, timezone=ours.timezone)
    if not ours.type.counts_microseconds:
        return [either]
    as_ours = replace(as_ours, format=ours.format, unit=ours.unit)
    return [as_ours, usual if kind.is_duration else either]


def sortable(
    keys: np.ndarray, times: OrderKeys, *, just_after: bool = False
) -> np.ndarray:
    """Each row's key and time as one value, which sorts by the key first."""
    parts = np.stack([keys, times.whole, times.fraction + just_after], axis=1)
    return (parts.view(np.uint64) ^ _SIGN).astype(">u8").view("S24").ravel()


def _least_covering(
    starts: np.ndarray, stops: np.ndarray, ranks: np.ndarray, size: int
) -> np.ndarray:
    """For each index below `size`, the least rank of the ranges that have it.

    A range is two blocks, whose length is a power of two. Blocks are halved in turn, so
    that the time does not grow with how much the ranges overlap.
    """
    least = np.full(size, len(ranks))
    for power in reversed(range(int((stops - starts).max()).bit_length())):
        length = 1 << power
        least[length:] = np.minimum(least[length:], least[:-length])
        fits = (stops - starts) >> power == 1
        np.minimum.at(least, starts[fits], ranks[fits])
        np.minimum.at(least, stops[fits] - length, ranks[fits])
    return least


class Intervals:
    """A table's intervals, cut into pieces that each belong to one of them or to none.

    `rows` are those with a key, and `describe` names one of them in a message.
    """

    def __init__(
        self,
        source: SourceSection,
        keys: np.ndarray,
        times: Sequence[OrderKeys],
        rows: np.ndarray,
        describe: Callable[[int], str],
    ) -> None:
        starts = sortable(keys, times[0])[rows]
        for row in rows[sortable(keys, times[1])[rows] < starts][:1]:
            raise DataError(
                f"{describe(row)}: this interval ends before it starts. Correct it, or "
                "check that `during` names the start first."
            )
        stops = sortable(keys, times[1], just_after=source.closed == "both")[rows]
        if source.overlap is None:
            _refuse_overlap(source, starts, stops, rows, describe)
        self._bounds = np.unique(np.concatenate([starts, stops]))
        step = -1 if source.overlap == "last" else 1
        first, stop = (np.searchsorted(self._bounds, each) for each in (starts, stops))
        ranks = np.arange(len(rows))[::step]
        winners = _least_covering(first, stop, ranks, len(self._bounds))
        self._row_of_piece = np.append(rows[::step], -1)[winners]

    def look_up(self, keys: np.ndarray, times: OrderKeys) -> np.ndarray:
        """The table's row for each time, or -1."""
        # Before the first bound is -1: the piece after the last bound, which is empty.
        pieces = np.searchsorted(self._bounds, sortable(keys, times), "right") - 1
        return np.asarray(self._row_of_piece[pieces])


def _refuse_overlap(
    source: SourceSection,
    starts: np.ndarray,
    stops: np.ndarray,
    rows: np.ndarray,
    describe: Callable[[int], str],
) -> None:
    order = np.argsort(starts, kind="stable")
    order = order[starts[order] < stops[order]]
    for at in np.flatnonzero(starts[order[1:]] < stops[order[:-1]])[:1]:
        first, second = sorted(rows[order[at : at + 2]])
        ends = " With `closed: both`, each has its end." * (source.closed == "both")
        raise DataError(
            f"Two intervals overlap:\n  {describe(first)}\n  {describe(second)}\n"
            "Correct one, or say which of the file's rows counts, with `overlap: first` "
            "or `overlap: last` in its source. If they are of different series, name what "
            f"tells them apart in `key`.{ends}"
        )


class Events:
    """A table's events, by key and time. `rows` are those with a key."""

    def __init__(self, keys: np.ndarray, times: OrderKeys, rows: np.ndarray) -> None:
        moments = sortable(keys, times)
        self.rows = rows[np.argsort(moments[rows], kind="stable")]
        self._moments = moments[self.rows]

    def count_before(
        self, keys: np.ndarray, times: OrderKeys, *, or_at: bool
    ) -> np.ndarray:
        """For each time, an index in `rows`: that of its key's next event."""
        return np.searchsorted(self._moments, sortable(keys, times, just_after=or_at))


class TimedTable(JoinedTable):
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
        self._time_parts = list(readings)
        self._zones: ZoneExamples = {}
        self.times = [self._read_times(part, ways) for part, ways in readings.items()]
        keys, rows = np.zeros(self._rows.rows, np.int64), np.arange(self._rows.rows)
        if self._source.key:
            keys = self._index.hashes(self._index.columns)
            rows = np.sort(self._index.rows)
        first, last = (TimeSpan.of(self.times[at], rows, self._ours) for at in (0, -1))
        self._span: TimeSpan = first | last
        if self._source.during:
            self.intervals = Intervals(
                self._source, keys, self.times, rows, self._describe
            )
        else:
            self.events = Events(keys, self.times[0], rows)

    def _read_times(self, part: str, readings: Sequence[InputField]) -> OrderKeys:
        checked, field = self._read_column(part, readings, "time")
        times = order_keys_of(checked.all_columns[part], field)
        for row in np.flatnonzero(times.is_time != times.is_time[0])[:1]:
            raise DataError(
                f"{self._where(row)}: the table has both numbers and timestamps as its "
                "times. Write them all in one way."
            )
        self._zones = comparable_zones(self._zones, checked.zones.get(part, {}))
        return times

    def _describe(self, row: int) -> str:
        cells = (
            self._rows.values(part, by_column=True)[0][0] for part in self._time_parts
        )
        times = " to ".join(quoted(as_texts(cell[row : row + 1])[0]) for cell in cells)
        return f"{self._where(row)} ({times})"

    def values_in(self, rows: np.ndarray) -> Checked:
        """The fields in some of the table's rows. The row -1 has missing values."""
        return self._rows.take(rows, self._matched).check(self._fields)

    @lazy
    def event_values(self) -> dict[str, pa.Array]:
        """By field, the value in each row of the table."""
        checked = self.values_in(np.arange(self._rows.rows))
        if checked.rejected:
            raise unreadable(checked, "event")
        return checked.all_columns

    def join(self, raw: RawRows, report: Report) -> TableRows:
        spec = replace(self._input_key, fields={self._our_name: self._ours})
        checked, totals = check(raw.batches, spec), self.totals(report)
        comparable_zones(checked.zones.get(self._our_name, {}), self._zones)
        times = order_keys_of(checked.all_columns[self._our_name], self._ours)
        is_good, keys = checked.good, np.zeros(len(raw), np.int64)
        if self._source.key:
            key, has_key, rows_of_key = self._look_up(raw)
            is_good = is_good & has_key
            keys = np.where(rows_of_key >= 0, self._index.hashes(key), 0)
            totals.our_key = totals.our_key or quoted_key(key, int(is_good.argmax()))
        if len(good := np.flatnonzero(is_good)):
            totals.our_times = TimeSpan.of(times, good, self._ours) | totals.our_times
            if totals.our_times.kind != self._span.kind:
                raise totals.nothing_matches()

        rows, faults = np.full(len(raw), -1), []
        if self._source.during:
            rows = np.where(is_good, self._intervals_of_rows(keys, times), -1)
            self._refuse_repeated_hour(raw, checked, keys, times)
            unmatched = np.flatnonzero(is_good & (rows < 0))
            totals.unmatched += len(unmatched)
            if self._required and len(unmatched):
                faults = [self._in_no_interval(raw, unmatched, totals)]
        return replace(self._take(raw, rows, totals), unmatched=faults, key_hashes=keys)

    def _intervals_of_rows(self, keys: np.ndarray, times: OrderKeys) -> np.ndarray:
        """With `every`, a row has the interval that holds its bin's start."""
        if self._job.has_bins:
            times = bin_starts(self._job, times)
        return self.intervals.look_up(keys, times)

    def _refuse_repeated_hour(
        self, raw: RawRows, checked: Checked, keys: np.ndarray, times: OrderKeys
    ) -> None:
        """Only CutSeries will know which of the two a local time that occurs twice is."""
        field = self._job.schema.fields.get(self._our_name)
        delay = checked.repeats_after.get(self._our_name)
        if delay is None or (field and field.ambiguous):
            return
        later = replace(times, whole=times.whole + delay)
        rows = [self._intervals_of_rows(keys, each) for each in (times, later)]
        for row in np.flatnonzero(rows[0] != rows[1])[:1]:
            raise DataError(
                f"{describe_location(raw.batches[None].locate(row))}: this local time "
                f"occurs twice, and {self._path} has another interval for each. Write "
                "the input's times with their offsets."
            )

    def _in_no_interval(
        self, raw: RawRows, rows: np.ndarray, totals: JoinTotals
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
