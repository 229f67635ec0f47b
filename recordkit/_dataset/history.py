"""What the manifest remembers of each conversion, for the steps that come after it."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Splitting:
    """How a conversion dealt its rows out to splits.

    Attributes:
        mode: `hash`, `stratified`, `ordered` or `positional`.
        fractions: Each split's share, folds one by one. Empty if values alone decided.
        group_by: The field or column whose groups were kept whole.
        split_by: The field or column that named each row's split, or was cut at values.
        split_from: The value of `split_by` from which each later split starts, as
            given or as found for the fractions.
        first_split: With `split_from`, the split of the rows before the first value.
        seed: The split seed.
        folds: How many folds the first split was cut into.
    """

    mode: str = "hash"
    fractions: dict[str, float] = field(default_factory=dict)
    group_by: str | None = None
    split_by: str | None = None
    split_from: dict[str, str] = field(default_factory=dict)
    first_split: str | None = None
    seed: int = 0
    folds: int | None = None

    @property
    def keeps_groups(self) -> bool:
        """Whether it deals out whole groups, series or ids."""
        is_by_chance = self.split_by is None and self.mode in ("hash", "stratified")
        return is_by_chance and len(self.fractions) > 1

    @property
    def splits_in_time(self) -> list[str]:
        """Its splits from the earliest on, if they follow one another. Else none."""
        if self.first_split is not None:
            return [self.first_split, *self.split_from]
        return list(self.fractions) if self.mode in ("ordered", "positional") else []


@dataclass(frozen=True)
class Grouping:
    """Which records belong together. Converting a dataset again passes it on.

    Attributes:
        group_by: The field or column whose value is each record's group.
        has_series: The records were cut from series.
        by: The names that tell those series apart. None if each file was one.
        order: The name that sorted each series.
        in_one_split: What the splits keep together, if rows were dealt out that way.
        is_known: False if records belong together, or may, but nothing says which.
        cut_in_time: For a copy that keeps a dataset's splits: how those were cut in time.
    """

    group_by: str | None = None
    has_series: bool = False
    by: tuple[str, ...] | None = None
    order: str | None = None
    in_one_split: Literal["group", "series", "id"] | None = None
    is_known: bool = True
    cut_in_time: Splitting | None = None


@dataclass(frozen=True)
class InputFile:
    """A file that a conversion read: its name without the folder, and a fingerprint."""

    name: str
    bytes: int
    fingerprint: str


@dataclass(frozen=True)
class JoinCounts:
    """What matched on both sides of a join.

    Attributes:
        matched: The input's rows that had a match in the table.
        table_rows: The table's rows.
        table_rows_matched: Those that were the match of at least one row.
    """

    matched: int
    table_rows: int
    table_rows_matched: int


@dataclass(frozen=True)
class SeriesCounts:
    """What became of the good rows of a schema with `series`.

    Attributes:
        series: How many series the input has.
        short_series: Those that give no window.
        runs: How many runs they fall into, at gaps, bad rows and splits.
        longest_run: The rows of the longest one.
        rows_used: Rows that a window or its horizon reaches, even one then left out.
        rows_left_over: Rows of longer runs that no window reaches.
        short_runs: Runs too short for one record.
        rows_in_short_runs: Their rows.
        mixed_windows: Records left out because a `take: same` field varies.
        windows_across_splits: Records left out because their horizon is in two splits.
        unplaced_rows: Bad rows whose `by` or `order` is unreadable.
        duplicates: Rows left out because another has the same `order`.
        carried: For each field, the missing values that took an earlier one.
    """

    series: int = 0
    short_series: int = 0
    runs: int = 0
    longest_run: int = 0
    rows_used: int = 0
    rows_left_over: int = 0
    short_runs: int = 0
    rows_in_short_runs: int = 0
    mixed_windows: int = 0
    windows_across_splits: int = 0
    unplaced_rows: int = 0
    duplicates: int = 0
    carried: dict[str, int] = field(default_factory=dict)
