"""The manifest as frozen dataclasses."""

import dataclasses
from dataclasses import dataclass, field
from typing import Any

from recordkit._dataset.field_statistics import FieldStatistics
from recordkit._dataset.history import InputFile, SeriesCounts, Splitting
from recordkit._schema.model import SchemaModel


@dataclass(frozen=True)
class Shard:
    """One file of a dataset.

    Attributes:
        file: Its name in the dataset's folder.
        rows: Its records or, in a list of rejects, its lines.
        bytes: Its size.
        checksum: The CRC-32C of the whole file.
    """

    file: str
    rows: int
    bytes: int
    checksum: str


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
    """

    rows: int
    compression: str
    uncompressed_bytes: int
    largest_record: int
    shards: tuple[Shard, ...]
    statistics: dict[str, FieldStatistics]
    labelled: bool = True
    series: int | None = None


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
        series: What became of the rows, if the schema has `series`.
        clipped: For each field, the values that were stored as its `min` or `max`.
        repeated_headers: Copies of the header amid the rows, which count as no row.
        unmatched: For each joined table, the rows that had no match in it.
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
    unmatched: dict[str, int] = field(default_factory=dict)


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


def listed_files(dataset: Manifest) -> list[Shard]:
    """Every file that the manifest lists."""
    shards = [shard for split in dataset.splits.values() for shard in split.shards]
    return shards + [run.rejects for run in dataset.conversions if run.rejects]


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
