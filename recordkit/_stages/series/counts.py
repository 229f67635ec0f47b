"""Accounts for every row of a series, and refuses what only all rows together show."""

import dataclasses
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from recordkit._base.errors import DataError
from recordkit._base.wording import counted, quoted
from recordkit._dataset.info import SeriesCounts
from recordkit._engine.report import Report
from recordkit._schema.specs import SeriesSpec
from recordkit._stages.series.holes import LargestHole, refuses_holes
from recordkit._stages.series.runs import shortest_run


@dataclass
class DistinctSeries:
    """Counts the series that records belong to. The records come series by series."""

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
class SeriesReport:
    """This stage's part of a task's report."""

    sums: Counter[str] = field(default_factory=Counter)  # Named as in `SeriesCounts`.
    longest_run: int = 0
    carried: Counter[str] = field(default_factory=Counter)
    with_window: DistinctSeries = field(default_factory=DistinctSeries)
    by_split: dict[str, DistinctSeries] = field(default_factory=dict)
    hole: LargestHole = field(default_factory=LargestHole)
    # Where the first row is whose `order` is a timestamp, the first where it is a
    # number, and the first bad row whose run is not known.
    first_time: str = ""
    first_number: str = ""
    first_in_unknown_run: str = ""

    def merge(self, later: "SeriesReport") -> None:
        self.sums.update(later.sums)
        self.longest_run = max(self.longest_run, later.longest_run)
        self.carried.update(later.carried)
        self.with_window.merge(later.with_window)
        for split, series in later.by_split.items():
            self.by_split.setdefault(split, DistinctSeries()).merge(series)
        self.hole.merge(later.hole)
        self.first_time = self.first_time or later.first_time
        self.first_number = self.first_number or later.first_number
        self.first_in_unknown_run = (
            self.first_in_unknown_run or later.first_in_unknown_run
        )


def series_report(report: Report) -> SeriesReport:
    found = report.extras.setdefault("series", SeriesReport())
    assert isinstance(found, SeriesReport)
    return found


def series_counts(report: Report) -> SeriesCounts:
    found = series_report(report)
    return dataclasses.replace(
        SeriesCounts(**found.sums),  # type: ignore[arg-type]  # All are counts.
        short_series=found.sums["series"] - found.with_window.count,
        longest_run=found.longest_run,
        carried=dict(+found.carried),
    )


def count_split_series(report: Report, split: str, series: np.ndarray) -> None:
    by_split = series_report(report).by_split
    by_split.setdefault(split, DistinctSeries()).merge(DistinctSeries.of(series))


def series_by_split(report: Report) -> dict[str, int]:
    """How many series have a record in each split."""
    by_split = series_report(report).by_split
    return {split: series.count for split, series in by_split.items()}


def _why_no_records(spec: SeriesSpec, counts: SeriesCounts) -> str:
    if counts.mixed_windows:
        return (
            f"in {counted(counts.mixed_windows, 'window')}, a `take: same` field "
            "varies. Give it another `take`, such as last or commonest"
        )
    if counts.windows_across_splits:
        return "every horizon lies across two splits. Give the splits more rows"
    needed = shortest_run(spec)
    if counts.longest_run >= needed:
        return (
            f"`keep: last` needs {counted(needed, 'row')} in one run at the very end "
            "of a series. Shorten `series.window`, or correct the last rows"
        )
    reason = f"each needs {counted(needed, 'row')} of one run. Shorten `series.window`"
    if counts.incomplete_bins:
        return (
            f"{reason} or, as {counts.incomplete_bins:,} of {counts.bins:,} combined rows "
            "lack a value and so end a run, give the fields `carry` or a `default`"
        )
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
    found = series_report(report)
    if found.first_number and found.first_time:
        raise DataError(
            f"{quoted(spec.order)} has both numbers ({found.first_number}) and "
            f"timestamps ({found.first_time}), which cannot be sorted together. Make it "
            "a field, with the `type` that it should have."
        )
    if not records and not may_wait:
        counts = series_counts(report)
        raise DataError(
            f"The rows make no records: {_why_no_records(spec, counts)}. The input has "
            f"{counts.series:,} series in {counted(counts.runs, 'run')}, and the "
            f"longest run has {counted(counts.longest_run, 'row')}."
        )
    if found.hole.size:
        raise found.hole.refusal(spec.order, is_time=bool(found.first_time))
    if found.first_in_unknown_run and refuses_holes(spec):
        raise DataError(
            f"{found.first_in_unknown_run}: it is not known in which run this bad row "
            "belongs, so a window could span the hole that it leaves. Correct the row, "
            "or set `series.gap` to the largest step that a window may span. To let "
            "windows span holes, add `gap: none`."
        )
