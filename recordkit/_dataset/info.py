"""The manifest as frozen dataclasses."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from recordkit._dataset.statistics import FieldStatistics
from recordkit._schema.model import SchemaModel


@dataclass(frozen=True)
class Splitting:
    """How a conversion assigned its rows to splits.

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
        """Whether it assigns whole groups, series or ids."""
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
        in_one_split: What the splits keep together, if rows were assigned that way.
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
        table_rows_at_edge: For the intervals or events of a series, those matches that
            are in no window.
    """

    matched: int
    table_rows: int
    table_rows_matched: int
    table_rows_at_edge: int | None = None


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
        bins: With `every` or `pivot`, the rows that they make. The counts of rows in
            runs are then of these.
        empty_bins: Those of them in which no row of the input lies.
        incomplete_bins: Those that lack a value, or have rows of two splits or groups.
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
    bins: int = 0
    empty_bins: int = 0
    incomplete_bins: int = 0


@dataclass(frozen=True)
class Shard:
    """One file of a dataset.

    Attributes:
        file: Its name in the dataset's folder.
        rows: Its records or, in a file of rejects or tails, its rows.
        bytes: Its size.
        checksum: The CRC-32C of the whole file.
        origins: The file that says where each record came from, from format 3 on.
    """

    file: str
    rows: int
    bytes: int
    checksum: str
    origins: "Shard | None" = None


@dataclass(frozen=True)
class Split:
    """One split of a dataset.

    Attributes:
        rows: Its records.
        compression: `gzip` or `none`.
        uncompressed_bytes: The size of its records, with their frames.
        largest_record: The size of the largest one, with its frame.
        shards: Its files, in the order of the records.
        statistics: The `FieldStatistics` of each field that it stores.
        labelled: False if it stores neither the label nor the weight.
        series: How many series have records in it, counted once for each conversion.
        fitted: The statistics that `preprocess` still goes by, if `statistics` have
            changed since: those from before --extend, or those of the split that the
            dataset was trained on before this `train` was appended.
        vocabularies: For each field with `embed` and no classes, the files that count
            its values: one for each conversion.
    """

    rows: int
    compression: str
    uncompressed_bytes: int
    largest_record: int
    shards: tuple[Shard, ...]
    statistics: dict[str, FieldStatistics]
    labelled: bool = True
    series: int | None = None
    fitted: dict[str, FieldStatistics] | None = None
    vocabularies: dict[str, tuple[Shard, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Conversion:
    """One run of `convert`.

    Attributes:
        splits: The splits that it wrote or extended.
        rows_read: The input's rows, good and bad.
        rows_written: Its records. Without `series`, each good row is one.
        rows_rejected: The bad rows.
        rows_filtered: The rows that `where` left out.
        blank_rows: Empty lines, which count as no row.
        rejects: The file that lists the bad rows.
        dialects: How many input files have each layout.
        warnings: Whatever deserves a look.
        repeated_headers: Copies of the header amid the rows, which count as no row.
        clipped: For each field, the values that were stored as its `min` or `max`.
        series: What became of the rows, if the schema has `series`.
        joins: For each joined table, what matched. Empty before format 3.
        unmatched: For each joined table, the rows that had no match in it.
        other_names: The names in a pivot that no field takes, with their rows: the
            first 100 in the alphabet.
        splitting: How rows were assigned to splits. None if the first release wrote it.
        grouping: Which of its records belong together. None before format 3.
        shuffled: It was run with --shuffle.
        refit: It was run with --refit.
        unrelated: It was run with --unrelated.
        inputs: The files that it read, but for zipped and joined ones.
        columns: The input columns of each field that does not just take its namesake.
        column_count: How many columns the input had, if they went by position.
        skipped_data: By the key of `csv` that left it out, a row that looked like data.
        tails: The file with the last rows of its series, from which --extend goes on.
    """

    splits: tuple[str, ...]
    rows_read: int
    rows_written: int
    rows_rejected: int
    blank_rows: int
    rejects: Shard | None
    dialects: dict[str, int]
    warnings: tuple[str, ...]

    # What else became of the rows.
    rows_filtered: int = 0
    repeated_headers: int = 0
    clipped: dict[str, int] = field(default_factory=dict)
    series: SeriesCounts | None = None
    joins: dict[str, JoinCounts] = field(default_factory=dict)
    unmatched: dict[str, int] = field(default_factory=dict)
    other_names: dict[str, int] = field(default_factory=dict)

    # How it was run.
    splitting: Splitting | None = None
    grouping: Grouping | None = None
    shuffled: bool = False
    refit: bool = False
    unrelated: bool = False

    # What later input is compared with.
    inputs: tuple[InputFile, ...] = ()
    columns: dict[str, tuple[str, ...]] = field(default_factory=dict)
    column_count: int | None = None
    skipped_data: dict[str, str] = field(default_factory=dict)
    tails: Shard | None = None


@dataclass(frozen=True, repr=False)
class Manifest:
    """A dataset's schema, splits and statistics. The row counts add up all its conversions."""

    path: str
    format_version: int | None
    schema: SchemaModel
    rows_read: int
    rows_written: int
    rows_rejected: int
    splits: dict[str, Split]
    conversions: tuple[Conversion, ...]
    rows_filtered: int = 0

    @property
    def grouping(self) -> Grouping:
        """Which records belong together, over all its conversions."""
        return combined_grouping(
            [_grouping_of(conversion, self.schema) for conversion in self.conversions]
        )


def _grouping_of(conversion: Conversion, schema: SchemaModel) -> Grouping:
    """Formats 1 and 2 tell by what records were grouped, but not each record's group."""
    if conversion.grouping is not None:
        return conversion.grouping
    if conversion.splitting is None:  # The first release did not note --group-by.
        return Grouping(is_known=len(conversion.splits) == 1)
    grouping = grouping_for(schema, conversion.splitting)
    is_known = not grouping.has_series and grouping.group_by is None
    return dataclasses.replace(grouping, is_known=is_known)


def grouping_for(schema: SchemaModel, splitting: Splitting) -> Grouping:
    """Which records belong together, if rows of this schema are split so."""
    series = schema.series
    grouping = Grouping(
        group_by=splitting.group_by,
        has_series=series is not None,
        by=series.by if series else None,
        order=series.order if series else None,
    )
    return with_unit(grouping, splitting, has_id=schema.id is not None)


def with_unit(grouping: Grouping, splitting: Splitting, *, has_id: bool) -> Grouping:
    """The grouping, with what `splitting` keeps in one split."""
    if not splitting.keeps_groups:
        return grouping
    if grouping.group_by is not None:
        return dataclasses.replace(grouping, in_one_split="group")
    if grouping.has_series:
        return dataclasses.replace(grouping, in_one_split="series")
    return dataclasses.replace(grouping, in_one_split="id" if has_id else None)


def combined_grouping(groupings: Sequence[Grouping]) -> Grouping:
    """The grouping of the records of several conversions. The first one that says counts."""
    series = next((each for each in groupings if each.has_series), Grouping())
    groups = [each.group_by for each in groupings if each.group_by is not None]
    units = [each.in_one_split for each in groupings if each.in_one_split]
    keys = {each.by for each in groupings if each.has_series}
    agree = len(set(groups)) < 2 and len(keys) < 2
    return dataclasses.replace(
        series,
        group_by=groups[0] if groups else None,
        in_one_split=units[0] if units else None,
        is_known=agree and all(each.is_known for each in groupings),
    )


def listed_files(dataset: Manifest) -> list[Shard]:
    """Every file that the manifest lists."""
    shards = [shard for split in dataset.splits.values() for shard in split.shards]
    origins = [shard.origins for shard in shards if shard.origins]
    rejects = [run.rejects for run in dataset.conversions if run.rejects]
    tails = [run.tails for run in dataset.conversions if run.tails]
    by_field = [split.vocabularies.values() for split in dataset.splits.values()]
    vocabularies = [file for each in by_field for files in each for file in files]
    return shards + origins + rejects + tails + vocabularies


def columns_of(dataset: Manifest, name: str) -> tuple[str, ...] | None:
    """The input columns that the first conversion read a field from, if it says."""
    first = dataset.conversions[0] if dataset.conversions else None
    if first is None or first.splitting is None:
        return None
    return first.columns.get(name, (name,))


def as_json(value: object) -> Any:
    """A result as plain JSON values, with the fields that its dataclass has."""
    # Plain values come first, because a vocabulary has thousands of them.
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, SchemaModel):
        return value.to_dict()
    if dataclasses.is_dataclass(value):
        names = (member.name for member in dataclasses.fields(value))
        return {name: as_json(getattr(value, name)) for name in names}
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [as_json(item) for item in value]
    return value
