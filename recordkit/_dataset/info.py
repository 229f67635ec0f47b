"""The manifest as frozen dataclasses."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from recordkit._dataset.field_statistics import FieldStatistics
from recordkit._dataset.history import (
    Grouping,
    InputFile,
    JoinCounts,
    SeriesCounts,
    Splitting,
)
from recordkit._schema.model import SchemaModel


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
            changed since: those from before --extend.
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


@dataclass(frozen=True)
class Conversion:
    """One run of `convert`.

    Attributes:
        splits: The splits that it wrote or extended.
        rows_read: The input's rows, good and bad.
        rows_written: Its records. Without `series`, each good row is one.
        rows_rejected: The bad rows.
        blank_rows: Empty lines, which count as no row.
        rejects: The file that lists the bad rows.
        dialects: How many input files have each layout.
        warnings: Whatever deserves a look.
        splitting: How rows were dealt out. None if the first release wrote it.
        inputs: The files that it read, but for zipped and joined ones.
        columns: The input columns of each field that does not just take its namesake.
        column_count: How many columns the input had, if they went by position.
        series: What became of the rows, if the schema has `series`.
        clipped: For each field, the values that were stored as its `min` or `max`.
        repeated_headers: Copies of the header amid the rows, which count as no row.
        grouping: Which of its records belong together. None before format 3.
        joins: For each joined table, what matched. Empty before format 3.
        unmatched: For each joined table, the rows that had no match in it.
        shuffled: It was run with --shuffle.
        refit: It was run with --refit.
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
    splitting: Splitting | None = None
    inputs: tuple[InputFile, ...] = ()
    columns: dict[str, tuple[str, ...]] = field(default_factory=dict)
    series: SeriesCounts | None = None
    clipped: dict[str, int] = field(default_factory=dict)
    repeated_headers: int = 0
    grouping: Grouping | None = None
    joins: dict[str, JoinCounts] = field(default_factory=dict)
    unmatched: dict[str, int] = field(default_factory=dict)
    shuffled: bool = False
    refit: bool = False
    tails: Shard | None = None
    column_count: int | None = None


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
    return shards + origins + rejects + tails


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
