"""Recognises a long log: a key that repeats, a time that runs on, a label that stays.

The time need not be one clean column of timestamps (`with_clocks`). If it were missed,
the rows of a file that is saved newest first would be cut backwards.
"""

import itertools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base import lazy
from recordkit._base.arrays import as_mask, is_text, with_nulls
from recordkit._base.wording import counted, listed, quoted
from recordkit._infer.fields import FEW, free_name
from recordkit._infer.roles import ID_NAME
from recordkit._infer.text import dates_in_format, likely_formats
from recordkit._infer.values import Column, RawColumn, evenly
from recordkit._schema.types import TYPES
from recordkit._schema.types.base import NumberFormat
from recordkit._schema.types.strptime import DAY, TIMES, has_layout

_MOSTLY = 0.8  # The share of a column's values that must be times.
_FIRST_LOOK = 200
_PLAIN_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d")
_HOUR_NAME = re.compile(r"(?i)hour|hr")
_TIME_NAME = re.compile(
    r"(?i)t|ts|.*(time|stamp|date).*|(.*[^a-z])?(cycle|step|frame|tick|epoch|sample"
    r"|sec(ond)?s?|ms|millis|micros|nanos)([^a-z].*)?"
)
# Within one hour of the day, the date rises too. That makes no series.
_PART_OF_A_TIME = re.compile(r"(?i)year|month|week|(week)?day|date|hour|minute|time")
_KEY_NAME = re.compile(
    r"(?i)(.*[^a-z])?(device|user|subject|sensor|unit|engine|machine|station|patient"
    r"|store|item|site|series|session|trial|run|symbol|ticker|vehicle)([^a-z].*)?"
)
# The two columns of long form.
_MEASURED_NAME = re.compile(
    r"(?i)(param(eter)?|var(iable)?|metric|measure(ment)?|signal|channel|tag|feature"
    r"|quantity|sensor|name)[ _]?(name|type)?"
)
_VALUE_NAME = re.compile(r"(?i)val(ue)?(num)?|reading|measurement|result")
_MOST_PIVOTED = 200
_OF_ONE_KIND = 0.5  # Sensors whose levels explain less of the variance are series.
_MOST_CANDIDATES = 6  # For the time, and for the key.
_FEWEST_ROWS = 20
_SHORTEST_SERIES = 5  # On average.
_RARELY = 0.02  # The share of steps in which time may fall, or a label change.
_WITHOUT_A_TIME = 0.2  # The share of rows whose timestamp may be missing.
_STRETCHES, _STRETCH_ROWS = 32, 4096  # The rows that are looked at.


def _read(text: pa.Array, pattern: str | None) -> pa.Array:
    """Null where a value does not fit."""
    return TYPES["timestamp"].read(text, NumberFormat(format=pattern)).values


def _middle(text: pa.Array) -> str:
    """A value that is far from the odd ones at the ends of a file."""
    known = text.drop_null()
    return known[len(known) // 2].as_py().decode(errors="replace") if len(known) else ""


def _span(times: pa.Array) -> int:
    """How far the time travels from row to row. A wrong format makes it jump about."""
    return int(np.abs(np.diff(times.drop_null().to_numpy() // DAY)).sum())


def _mostly_times(text: pa.Array, patterns: Iterable[str | None]) -> Column | None:
    """Text as timestamps, though a few cells are none or several patterns fit."""
    some = evenly(text, _FIRST_LOOK)
    readings = {
        pattern: _read(text, pattern)
        for pattern in patterns
        if _read(some, pattern).null_count <= (1 - _MOSTLY) * len(some)
    }
    if not readings:
        return None
    best = min(readings, key=lambda p: (readings[p].null_count, _span(readings[p])))
    are_odd = as_mask(readings[best].is_null())
    times = dates_in_format(RawColumn.of(with_nulls(text, are_odd)), best)
    if times is None:
        return None
    if sum(each.null_count == times.missing for each in readings.values()) > 1 and best:
        times.doubts.append(f"day and month may be the other way round than {best!r}")
    if len(odd := text.filter(are_odd).drop_null()):
        times.doubts.append(
            f"{counted(len(odd), 'value')} like {quoted(odd[0].as_py().decode(), 30)} "
            "cannot be read as a time. Correct such rows, or leave them out with "
            "--max-bad-rows"
        )
    return times


def _as_times(column: Column) -> Column:
    """Words that are mostly times as timestamps. Any other column stays as it is."""
    if not column.is_words or not column.is_scalar or not len(column.values):
        return column
    some = evenly(column.values, _FIRST_LOOK)
    samples = [_middle(part) for part in (some, some[: len(some) // 2])]
    patterns = dict.fromkeys(p for sample in samples for p in likely_formats(sample))
    return _mostly_times(column.values, patterns) or column


def _as_text(values: RawColumn) -> pa.Array:
    """As `convert` spells the parts of a timestamp that is spread over columns."""
    texts = (a if is_text(a.type) else a.cast(pa.string()) for a, _ in values.chunks)
    return pa.concat_arrays([text.view(pa.binary()) for text in texts])


def _formats_of_day_time(name: str, column: Column) -> list[str]:
    if not column.is_scalar:
        return []
    if column.is_whole and _HOUR_NAME.fullmatch(name):
        return [" %H"]
    if not column.is_words:
        return []
    sample = _middle(column.values)
    return [pattern for pattern in TIMES[1:] if has_layout(sample, pattern.strip())]


def _is_a_date(column: Column) -> bool:
    if not column.type.is_time or not column.is_scalar:
        return False
    return not (column.values.drop_null().to_numpy() % DAY).any()


def _date_with_time(
    columns: Mapping[str, Column], written: Mapping[str, RawColumn], date: str
) -> Column | None:
    """One timestamp from a column of dates and the first that has a time of day."""
    keys = columns[date].keys
    date_formats = [keys["format"]] if "format" in keys else _PLAIN_DATES
    for name, column in columns.items():
        for time_format in _formats_of_day_time(name, column):
            parts = _as_text(written[date]), _as_text(written[name])
            text = pc.binary_join_element_wise(*parts, b" ")
            patterns = [start + time_format for start in date_formats]
            if times := _mostly_times(text, patterns):
                times.keys["columns"] = [date, name]
                times.doubts = columns[date].doubts
                return times
    return None


def with_clocks(
    columns: Mapping[str, Column],
    written: Mapping[str, RawColumn],
    taken: Collection[str],
) -> dict[str, Column]:
    """The columns as a log has them. Those that are `taken` have a role, and stay.

    Text that is mostly times becomes a timestamp, and so do a date and a time of day
    together. An hour that is a number also stays, as a reading.
    """
    free = {name: column for name, column in columns.items() if name not in taken}
    free = {name: _as_times(column) for name, column in free.items()}
    found = {**columns, **free}
    date = next((name for name, column in free.items() if _is_a_date(column)), None)
    joined = None if date is None else _date_with_time(free, written, date)
    if joined is None:
        return found
    parts = {name for name in joined.keys["columns"] if not found[name].is_number}
    others = {name: column for name, column in found.items() if name not in parts}
    return {free_name("timestamp", columns): joined, **others}


def _as_duration(name: str, column: Column) -> Column:
    """Elapsed time such as 24:37 as a duration. Any other column stays as it is."""
    if not (column.is_words and column.is_scalar and _TIME_NAME.fullmatch(name)):
        return column
    for pattern in (None, "%H:%M"):
        read = TYPES["duration"].read(column.values, NumberFormat(format=pattern))
        if not read.faults:
            found = Column.of("duration", read.values)
            if pattern:
                found.keys["format"] = pattern
                found.doubts.append("if it is minutes and seconds, write '%M:%S'")
            return found
    return column


def _missing_allowed(column: Column) -> float:
    return _WITHOUT_A_TIME * len(column.values) if column.type.is_time else 0


class Times(NamedTuple):
    """The rows that have a time: series after series, each in input order."""

    values: np.ndarray
    series: np.ndarray  # A number for each row's series.
    is_time: bool  # Whether they are timestamps or durations, and no plain numbers.

    @property
    def steps(self) -> np.ndarray:
        """From each row to the next of its series."""
        return np.diff(self.values)[np.diff(self.series) == 0]

    def take(self, rows: np.ndarray) -> "Times":
        return Times(self.values[rows], self.series[rows], self.is_time)


@dataclass(frozen=True)
class Log:
    """How an input's rows form series."""

    columns: Mapping[str, Column]  # As a log has them, with its times read as times.
    by: tuple[str, ...] = ()  # With none, each file is a series.
    order: str | None = None
    label: str | None = None  # A column of a few values that change rarely.
    usual_rows: int = 0  # Of a series.
    times: Times | None = None
    # In long form, the columns of names and of values.
    pivot: tuple[str, str] | None = None

    def __str__(self) -> str:
        series = f"each {listed(self.by)}" if self.by else "each file"
        order = "its rows" if self.order is None else quoted(self.order)
        return f"one series for {series}, in the order of {order}"


@dataclass(frozen=True)
class LogFinder:
    """Tries out columns as a log's time and key."""

    columns: Mapping[str, Column]
    file_rows: Sequence[int]
    labels: Collection[str]
    has_names: bool  # Whether the columns' names mean anything.

    @lazy
    def _rows(self) -> np.ndarray:
        """The rows on which columns are tried out. Stretches of a long log will do."""
        total = sum(self.file_rows)
        if total <= _STRETCHES * _STRETCH_ROWS:
            return np.arange(total)
        starts = np.linspace(0, total - _STRETCH_ROWS, _STRETCHES, dtype=int)
        return (starts[:, None] + np.arange(_STRETCH_ROWS)).ravel()

    @lazy
    def _complete(self) -> dict[str, Column]:
        """The columns that have one value in every row. A time may lack a few."""
        return {
            name: column
            for name, column in self.columns.items()
            if column.is_scalar and name not in self.labels
            if column.missing <= _missing_allowed(column)
        }

    def _codes(self, name: str, rows: np.ndarray) -> np.ndarray:
        values = self.columns[name].values.take(rows)
        return values.dictionary_encode().indices.to_numpy().astype(np.int64)

    def _series(self, by: Sequence[str], rows: np.ndarray) -> np.ndarray:
        """A number for each row's series."""
        if not by:
            return np.searchsorted(np.cumsum(self.file_rows), rows, "right")
        series = np.zeros(len(rows), np.int64)
        for name in by:
            series = series * len(rows) + self._codes(name, rows)
        return series

    def _steps(self, values: np.ndarray, by: Sequence[str]) -> np.ndarray:
        """The differences between neighbouring `values` of one series."""
        series = self._series(by, self._rows)
        order = np.argsort(series, kind="stable")
        return np.diff(values[order])[np.diff(series[order]) == 0]

    def _times(self, name: str) -> np.ndarray:
        """A row without a time takes its neighbour's."""
        times = pc.fill_null_forward(self.columns[name].values.take(self._rows))
        return pc.fill_null_backward(times).fill_null(0).to_numpy()

    def _falls(self, order: str, by: Sequence[str]) -> float:
        """The share of steps in which the time does not rise.

        A timestamp may run backwards instead. A number that falls may be a countdown.
        """
        steps = self._steps(self._times(order), by)
        if len(steps) < len(self._rows) * (1 - 1 / _SHORTEST_SERIES):
            return 1
        if self.columns[order].type.is_time and np.median(steps) < 0:
            steps = -steps
        are_guessed = self.columns[order].missing / len(self.columns[order].values)
        return max(float((steps <= 0).mean()) - are_guessed, 0)

    @lazy
    def _orders(self) -> list[str]:
        columns = self._complete.items()
        stamps = [name for name, column in columns if column.type.counts_microseconds]
        numbers = [name for name, column in columns if column.is_number]
        if self.has_names:
            numbers = [name for name in numbers if _TIME_NAME.fullmatch(name)]
        # Engines' numbers rise within each cycle, as cycles do within each engine.
        numbers = sorted(numbers[:_MOST_CANDIDATES], key=self._is_named_like_a_key)
        return [*stamps[:_MOST_CANDIDATES], *numbers]

    def _is_named_like_a_key(self, name: str) -> bool:
        if not self.has_names:
            return name == next(iter(self.columns))
        return bool(_KEY_NAME.fullmatch(name) or ID_NAME.fullmatch(name))

    @lazy
    def _repeating(self) -> list[str]:
        """The columns that could be a key, those named like one first."""
        names = [
            name
            for name, column in self._complete.items()
            if (column.is_whole or column.is_words)
            and not _PART_OF_A_TIME.fullmatch(name)
        ]
        names.sort(key=self._is_named_like_a_key, reverse=True)
        most = len(self._rows) / _SHORTEST_SERIES
        repeating = (
            name
            for name in names
            if 1 < self._codes(name, self._rows).max() + 1 <= most
        )
        return list(itertools.islice(repeating, _MOST_CANDIDATES))

    def _key_for(self, order: str) -> tuple[str, ...] | None:
        """The fewest columns within whose values the time rises."""
        keys = [name for name in self._repeating if name != order]
        without_key = self._falls(order, ())
        for by in itertools.chain(zip(keys), itertools.combinations(keys, 2)):
            falls = self._falls(order, by)
            is_named = len(by) == 1 and self._is_named_like_a_key(by[0])
            helps = falls < without_key / 2 or (is_named and falls <= without_key)
            if falls <= _RARELY and helps:
                return by
        # Without names, a number that only rises may just number the rows.
        is_a_time = self.has_names or self.columns[order].type.is_time
        return () if without_key <= _RARELY and is_a_time else None

    def _label(self, log: Log) -> str | None:
        """The one column of a few words that stay the same for long."""
        steady = []
        for name in self._repeating:
            if name not in log.by and self.columns[name].is_words:
                codes = self._codes(name, self._rows)
                changes = (self._steps(codes, log.by) != 0).mean()
                if codes.max() < FEW and 0 < changes <= _RARELY:
                    steady.append(name)
        return steady[0] if len(steady) == 1 else None

    def _described(self, by: tuple[str, ...], order: str | None) -> Log:
        series = self._series(by, np.arange(sum(self.file_rows)))
        lengths = np.unique(series, return_counts=True)[1]
        log = Log(self.columns, by, order, usual_rows=int(np.median(lengths)))
        if order is None:
            return log
        column, rows = self.columns[order], np.argsort(series, kind="stable")
        rows = rows[as_mask(column.values.is_valid())[rows]]
        values = column.values.take(rows).to_numpy()
        times = Times(values, series[rows], column.type.counts_microseconds)
        return replace(log, label=self._label(log), times=times)

    def find(self) -> Log | None:
        """The log that the rows plainly are, if any."""
        if len(self._rows) < _FEWEST_ROWS:
            return None
        for order in self._orders:
            by = self._key_for(order)
            others = self.columns.keys() - {order, *(by or ()), *self.labels}
            if by is not None and any(self.columns[n].is_number for n in others):
                return self._described(by, order)
        return None

    def _names_quantities(self, names: str, values: str) -> bool:
        column = self.columns[names]
        if not (column.is_words and _MEASURED_NAME.fullmatch(names)):
            return False
        table = pa.table({"name": column.values, "value": self.columns[values].values})
        groups = table.group_by("name").aggregate([("value", "variance")])
        if not 1 < len(groups) <= min(_MOST_PIVOTED, len(table) / 2):
            return False
        within = pc.mean(groups["value_variance"]).as_py() or 0
        is_one_kind = within > _OF_ONE_KIND * (pc.variance(table["value"]).as_py() or 0)
        return not (self._is_named_like_a_key(names) and is_one_kind)

    def in_long_form(self) -> Log | None:
        """The log, if one column says what another measures."""
        free = {
            name: column
            for name, column in self.columns.items()
            if column.is_scalar and name not in self.labels
        }
        pairs = (
            (names, values)
            for values in filter(_VALUE_NAME.fullmatch, free)
            for names in free
            if free[values].is_number and self._names_quantities(names, values)
        )
        if (pivot := next(pairs, None)) is None:
            return None
        clocks = {name: _as_duration(name, column) for name, column in free.items()}
        finder = replace(self, columns={**self.columns, **clocks})
        log = finder.find() or finder.assume()
        if log.order is None:
            return None
        by = tuple(name for name in log.by if name not in pivot)
        if not by:  # With `names` as the key, the time may have risen without another.
            named = filter(finder._is_named_like_a_key, finder._repeating)
            by = tuple(name for name in named if name not in pivot)[:1]
        return replace(finder._described(by, log.order), pivot=pivot, label=None)

    def assume(self) -> Log:
        """The likeliest log, by names alone, for rows that are not in order."""
        if not len(self._rows):
            return Log(self.columns)
        if not self.has_names:
            stamps = (name for name in self._orders if self.columns[name].type.is_time)
            return self._described((), next(stamps, None))
        keys = [name for name in self._repeating if self._is_named_like_a_key(name)]
        order = next((name for name in self._orders if name not in keys), None)
        return self._described(tuple(keys[:1]), order)
