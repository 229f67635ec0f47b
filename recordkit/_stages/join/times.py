"""Finds times among the intervals or events of a joined table."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from recordkit._base.errors import DataError
from recordkit._job.order_key import FRACTION, OrderKeys, position_column, time_as_text
from recordkit._schema.sources import SourceSection
from recordkit._schema.specs import InputField
from recordkit._schema.types import TYPES
from recordkit._schema.types.duration import duration_as_text

_SIGN = np.uint64(1 << 63)
Moment = tuple[int, int]  # The whole part and the fraction of an order key.


def time_readings(
    ours: InputField, column: str, source: SourceSection
) -> list[InputField]:
    """The ways to read a column of the table's times, to be tried in turn.

    Without its own `format` or `unit`, it is written as ours is, or in the usual way.
    """
    kind = ours.type if ours.type.is_duration else TYPES["timestamp"]
    usual = InputField(type=kind, columns=(column,), timezone=ours.timezone)
    as_ours = dataclasses.replace(usual, century_start=ours.century_start)
    if source.format or source.unit:
        return [dataclasses.replace(as_ours, format=source.format, unit=source.unit)]
    either = position_column(column, (), is_time=None, asked_by="")
    either = dataclasses.replace(either, timezone=ours.timezone)
    if not ours.type.counts_microseconds:
        return [either]
    as_ours = dataclasses.replace(as_ours, format=ours.format, unit=ours.unit)
    return [as_ours, usual if kind.is_duration else either]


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
