"""Recognises a long log: a key that repeats, a time that runs on, a label that stays."""

import copy
import itertools
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from recordkit._base import lazy
from recordkit._base.arrays import as_mask
from recordkit._base.wording import listed, quoted
from recordkit._infer.columns import give_default
from recordkit._infer.draft import Guess, as_role
from recordkit._infer.roles import FEW, ID_NAME
from recordkit._infer.signals import free_name, join, numbered_runs, selector_of
from recordkit._infer.values import Column
from recordkit._schema.columns import Header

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
_MOST_CANDIDATES = 6  # For the time, and for the key.
_FEWEST_ROWS = 20
_SHORTEST_SERIES = 5  # On average.
_RARELY = 0.02  # The share of steps in which time may fall, or a label change.
_WITHOUT_A_TIME = 0.2  # The share of rows whose timestamp may be missing.
_STRETCHES, _STRETCH_ROWS = 32, 4096  # The rows that are looked at.


def _missing_allowed(column: Column) -> float:
    return _WITHOUT_A_TIME * len(column.values) if column.type.is_time else 0


class Times(NamedTuple):
    """The rows that have a time: series after series, each in input order."""

    values: np.ndarray
    series: np.ndarray  # A number for each row's series.


@dataclass(frozen=True)
class Log:
    """How an input's rows form series."""

    by: tuple[str, ...] = ()  # With none, each file is a series.
    order: str | None = None
    label: str | None = None  # A column of a few values that change rarely.
    usual_rows: int = 0  # Of a series.
    times: Times | None = None

    def __str__(self) -> str:
        series = f"each {listed(self.by)}" if self.by else "each file"
        order = "its rows" if self.order is None else quoted(self.order)
        return f"one series for {series}, in the order of {order}"


@dataclass(frozen=True)
class LogFinder:
    columns: Mapping[str, Column]
    file_rows: Sequence[int]
    labels: Collection[str]
    has_names: bool  # Whether the columns' names mean anything.
    uses_all_rows: bool = False  # Stretches of them will do to try out columns.

    @lazy
    def _rows(self) -> np.ndarray:
        total = sum(self.file_rows)
        if self.uses_all_rows or total <= _STRETCHES * _STRETCH_ROWS:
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

    def _codes(self, name: str) -> np.ndarray:
        values = self.columns[name].values.take(self._rows)
        return values.dictionary_encode().indices.to_numpy().astype(np.int64)

    def _series(self, by: Sequence[str]) -> np.ndarray:
        """A number for each row's series."""
        if not by:
            return np.searchsorted(np.cumsum(self.file_rows), self._rows, "right")
        series = np.zeros(len(self._rows), np.int64)
        for name in by:
            series = series * len(self._rows) + self._codes(name)
        return series

    def _steps(self, values: np.ndarray, by: Sequence[str]) -> np.ndarray:
        """The differences between neighbouring `values` of one series."""
        series = self._series(by)
        order = np.argsort(series, kind="stable")
        return np.diff(values[order])[np.diff(series[order]) == 0]

    def _times(self, name: str) -> np.ndarray:
        """A row without a time takes its neighbour's."""
        times = self.columns[name].values.take(self._rows)
        return (
            pc.fill_null_backward(pc.fill_null_forward(times)).fill_null(0).to_numpy()
        )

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
        stamps = [name for name, column in columns if column.type.is_time]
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
        repeating = (name for name in names if 1 < self._codes(name).max() + 1 <= most)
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
                codes = self._codes(name)
                changes = (self._steps(codes, log.by) != 0).mean()
                if codes.max() < FEW and 0 < changes <= _RARELY:
                    steady.append(name)
        return steady[0] if len(steady) == 1 else None

    def _described(self, by: tuple[str, ...], order: str | None) -> Log:
        series = replace(self, uses_all_rows=True)._series(by)
        lengths = np.unique(series, return_counts=True)[1]
        log = Log(by, order, usual_rows=int(np.median(lengths)))
        if order is None:
            return log
        times = self.columns[order].values
        rows = np.argsort(series, kind="stable")
        rows = rows[as_mask(times.is_valid())[rows]]
        known = Times(times.take(rows).to_numpy(), series[rows])
        return replace(log, label=self._label(log), times=known)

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

    def assume(self) -> Log:
        """The likeliest log, by names alone, for rows that are not in order."""
        if not len(self._rows):
            return Log()
        if not self.has_names:
            stamps = (name for name in self._orders if self.columns[name].type.is_time)
            return self._described((), next(stamps, None))
        keys = [name for name in self._repeating if self._is_named_like_a_key(name)]
        order = next((name for name in self._orders if name not in keys), None)
        return self._described(tuple(keys[:1]), order)


_USUAL_WINDOW = 128
_REGULAR = 0.99  # The share of a running number's steps that are 1.


def usual_window(log: Log) -> int:
    """A power of two that fits several times into most series."""
    return min(2 ** int(math.log2(max(log.usual_rows // 4, 2))), _USUAL_WINDOW)


def _channels(
    columns: Mapping[str, Column], names: list[str], window: int
) -> Guess | None:
    """One field for the columns of numbers, if one type holds them all."""
    guess = join([columns[name] for name in names]) if len(names) > 1 else None
    if guess:
        is_a_run = numbered_runs({name: columns[name] for name in names}) == [names]
        selector = selector_of(names, Header(list(columns))) if is_a_run else names
        guess.keys |= {"shape": [window, len(names)], "columns": selector}
    return guess


def _own_field(column: Column, **keys: object) -> Column:
    field = copy.copy(column)
    field.keys = column.keys | keys
    field.notes, field.doubts = list(column.notes), list(column.doubts)
    return field


def _other_field(column: Column, window: int) -> Column:
    """Numbers give a value for each row, and anything else the last row's."""
    shape = column.keys.get("shape", [])
    if None in shape or not (column.is_number or column.type.is_discrete):
        field = _own_field(column, take="last")
    else:
        field = _own_field(column, shape=[window, *shape])
    give_default([column], field)
    return field


def _counts_rows(column: Column) -> bool:
    """Whether a column is a logger's running number, which is no reading."""
    if not column.is_whole or not column.is_scalar or column.missing:
        return False
    steps = np.diff(column.values.to_numpy())
    return len(steps) > 0 and bool((steps == 1).mean() >= _REGULAR)


def windowed(
    log: Log,
    columns: Mapping[str, Column],
    labels: Sequence[str],
    id: str | None,
    window: int,
) -> tuple[dict[str, Guess], dict[str, Any]]:
    """The fields, and the keys that give them their roles."""
    roles = {*log.by, log.order, id, *labels}
    numbers = [
        name
        for name, column in columns.items()
        if name not in roles and column.is_number and column.is_scalar
    ]
    if readings := [name for name in numbers if not _counts_rows(columns[name])]:
        roles |= set(numbers) - set(readings)
        numbers = readings
    fields: dict[str, Guess] = {}
    if channels := _channels(columns, numbers, window):
        fields[free_name("signal", columns)] = channels
    for name, column in columns.items():
        if name in log.by:
            fields[name] = _own_field(column)
        elif name in labels and "classes" in column.keys:
            fields[name] = _own_field(column, take="commonest")
        elif name in roles:
            fields[name] = _own_field(column, take="last")
        elif not (channels and name in numbers):
            fields[name] = _other_field(column, window)
    features = [name for name, own in fields.items() if name not in roles]
    in_windows = [name for name in features if "take" not in fields[name].keys]
    return fields, {
        "features": as_role(in_windows or features),
        "label": as_role(labels),
        "id": id,
    }
