"""Accounts for every row of a series, and says what deserves a look."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from recordkit._base.errors import DataError
from recordkit._base.wording import counted, quoted
from recordkit._dataset.info import SeriesCounts
from recordkit._engine.report import Report
from recordkit._schema.series import SeriesSpec
from recordkit._stages.series.holes import Holes
from recordkit._stages.series.runs import rows_needed


@dataclass
class DistinctSeries:
    """Counts the series that records belong to, which come series by series."""

    count: int = 0
    first: int = -1
    last: int = -1

    @classmethod
    def of(cls, series: np.ndarray) -> "DistinctSeries":
        if not len(series):
            return cls()
        changes = int(np.count_nonzero(np.diff(series)))
        return cls(changes + 1, int(series[0]), int(series[-1]))

    def merge(self, later: "DistinctSeries") -> None:
        if not later.count:
            return
        if not self.count:
            self.first = later.first
        self.count += later.count - (later.first == self.last)
        self.last = later.last


@dataclass
class SeriesTally:
    """Running counts. Those in `sums` are named as in `SeriesCounts`."""

    sums: Counter[str] = field(default_factory=Counter)
    longest_run: int = 0
    carried: Counter[str] = field(default_factory=Counter)
    with_window: DistinctSeries = field(default_factory=DistinctSeries)
    by_split: dict[str, DistinctSeries] = field(default_factory=dict)
    holes: Holes = field(default_factory=Holes)
    rows_in_no_run: int = 0  # The unplaced rows that could end none.
    # Where the first position of each kind is, by whether it is a timestamp.
    first_position: dict[bool, str] = field(default_factory=dict)

    def merge(self, other: "SeriesTally") -> None:
        self.sums.update(other.sums)
        self.longest_run = max(self.longest_run, other.longest_run)
        self.carried.update(other.carried)
        self.with_window.merge(other.with_window)
        for split, series in other.by_split.items():
            self.by_split.setdefault(split, DistinctSeries()).merge(series)
        self.holes.merge(other.holes)
        self.rows_in_no_run += other.rows_in_no_run
        self.first_position = other.first_position | self.first_position


def tally_of(report: Report) -> SeriesTally:
    tally = report.extras.setdefault("series", SeriesTally())
    assert isinstance(tally, SeriesTally)
    return tally


def series_counts(report: Report) -> SeriesCounts:
    tally = tally_of(report)
    return dataclasses.replace(
        SeriesCounts(**tally.sums),  # type: ignore[arg-type]  # All are counts.
        short_series=tally.sums["series"] - tally.with_window.count,
        longest_run=tally.longest_run,
        carried=dict(+tally.carried),
    )


def count_split_series(report: Report, split: str, series: np.ndarray) -> None:
    by_split = tally_of(report).by_split
    by_split.setdefault(split, DistinctSeries()).merge(DistinctSeries.of(series))


def series_by_split(report: Report) -> dict[str, int]:
    """How many series have a record in each split."""
    return {split: own.count for split, own in tally_of(report).by_split.items()}


def series_warnings(spec: SeriesSpec, report: Report) -> Iterator[str]:
    if (rows := tally_of(report).rows_in_no_run) and spec.refuses_holes:
        yield (
            f"It is not known in which run {counted(rows, 'bad row')} stood, so a "
            "record may span the hole. Set `series.gap` to end runs at holes."
        )


def _why_no_records(spec: SeriesSpec, counts: SeriesCounts) -> str:
    if counts.mixed_windows:
        return (
            f"in {counted(counts.mixed_windows, 'window')}, a `take: same` field "
            "varies. Give it another `take`, such as last or commonest"
        )
    if counts.windows_across_splits:
        return "every horizon lies across two splits. Give the splits more rows"
    needed = rows_needed(spec)
    if counts.longest_run >= needed:
        return (
            f"`keep: last` needs {counted(needed, 'row')} in one run at the very end "
            "of a series. Shorten `series.window`, or correct the last rows"
        )
    reason = f"each needs {counted(needed, 'row')} of one run. Shorten `series.window`"
    if spec.by and spec.order is None:
        return (
            f"{reason} or, if the series take turns, set `series.order`: without it, "
            "a series ends where `by` changes"
        )
    return (
        f"{reason}, or check `by` and `gap`; bad rows and splits in time end runs too"
    )


def check_series(
    spec: SeriesSpec, report: Report, records: int, *, may_wait: bool = False
) -> None:
    """Raises what only all rows together can show.

    With `may_wait`, the rows need make no record yet, as tails keep them for later.
    """
    first = tally_of(report).first_position
    if len(first) > 1:
        raise DataError(
            f"{quoted(spec.order)} has both numbers ({first[False]}) and timestamps "
            f"({first[True]}), which cannot be sorted together. Make it a field, with "
            "the `type` that it should have."
        )
    if (records or may_wait) and (holes := tally_of(report).holes).size:
        raise holes.refusal(spec.order, is_time=True in first)
    if not records and not may_wait:
        counts = series_counts(report)
        raise DataError(
            f"The rows make no records: {_why_no_records(spec, counts)}. The input has "
            f"{counts.series:,} series in {counted(counts.runs, 'run')}, and the "
            f"longest run has {counted(counts.longest_run, 'row')}."
        )
