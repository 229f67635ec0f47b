"""The dataset under check, with its roles and splits, and what can be found about it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import pyarrow as pa

from recordkit._base.errors import DataError, SchemaError, UsageError
from recordkit._base.wording import quoted, suggestion
from recordkit._dataset import origins
from recordkit._dataset.info import Conversion, Shard
from recordkit._dataset.selection import main_split, splittings_in_time, whole_splits
from recordkit._inspect.media import media_fields
from recordkit._inspect.opening import Description
from recordkit._inspect.restoring import as_rows, restored_batch
from recordkit._inspect.tables import statistics_by_split
from recordkit._schema.resolve import record_spec
from recordkit._schema.specs import choose_roles, role_names
from recordkit._tfrecord.files import RecordFile

EXAMPLES = 3  # How many records a finding names.
FALSE_ALARMS = 0.01  # The chance that a clean dataset gets a finding of one kind.

Severity = Literal["error", "warning"]


@dataclass(frozen=True)
class Finding:
    """One thing about a dataset that may spoil a model.

    Attributes:
        kind: Such as `leak` or `drift`. docs/checking.md lists them.
        severity: `error` or `warning`.
        field: The field that it is about; None if it is about whole records.
        splits: The splits that it is about.
        message: How many records, a few of them, and the remedy.
    """

    kind: str
    severity: Severity
    field: str | None
    splits: tuple[str, ...]
    message: str

    def __str__(self) -> str:
        return f"{self.severity} ({self.kind}): {self.message}"


@dataclass(frozen=True)
class CheckReport:
    """The result of `check`.

    Attributes:
        ok: Whether no finding is an error.
        records: How many records were read.
        findings: Errors first.
    """

    ok: bool
    records: int
    findings: tuple[Finding, ...]


class Key(NamedTuple):
    """Fields whose values, taken together, should not be in two splits.

    A group may instead be a column of the input, which only the records' origins have.
    """

    kind: Literal["features", "id", "group", "series"]
    names: tuple[str, ...]
    media: str | None = None  # "picture" or "recording", for one feature that is such.


class RecordIndex(NamedTuple):
    """A record of a stored split. It counts from 0, and messages count from 1."""

    split: str
    record: int

    def __str__(self) -> str:
        return f"record {self.record + 1:,} of {quoted(self.split)}"


class Subject:
    """A dataset under check. `group_by` is a field that the user wants in one split.

    Attributes:
        stored_splits: The splits as the manifest lists them, each fold by itself.
        folds: For each split, its folds or, if it has none, just itself.
        statistics: For each split, those of its folds together.
        training: The split that the others are compared with.
    """

    def __init__(self, found: Description, group_by: str | None = None) -> None:
        self.dataset, self.files, self.group_by = found.dataset, found.files, group_by
        self.record = record_spec(self.dataset.schema)
        self.fields = self.record.fields
        self.stored_splits = list(self.dataset.splits)
        self.folds = whole_splits(self.stored_splits)
        self.statistics = statistics_by_split(self.dataset)
        self.training = main_split(self.folds)
        if not self.rows(self.training):
            raise DataError(f"{self.dataset.path} holds no records. Check the path.")
        if group_by is not None and group_by not in self.fields:
            raise UsageError(
                f"--group-by names {quoted(group_by)}, which the records do not store. "
                f"{suggestion(group_by, list(self.fields))} To check a column, add it "
                "to the schema's `fields` and convert again."
            )
        self.labels = role_names(self.record.label)
        self.features = self._features()
        self.keys = self._keys()

    def _features(self) -> tuple[str, ...]:
        try:
            names = role_names(choose_roles(self.record).features)
        except SchemaError:  # Every field has another role.
            return ()
        return tuple(name for name in names if name != self.record.id)

    def _keys(self) -> list[Key]:
        media = media_fields(self.dataset.schema)
        keys = [Key("features", (n,), media[n]) for n in self.features if n in media]
        if self.features and self.features not in (key.names for key in keys):
            keys.insert(0, Key("features", self.features))
        groups = dict.fromkeys([self.group_by, self.dataset.grouping.group_by])
        keys += [Key("group", (name,)) for name in groups if name is not None]
        series, id = self.dataset.schema.series, self.record.id
        if series is None and id is not None and id not in groups:
            keys.append(Key("id", (id,)))
        if series and series.by and set(series.by) <= self.fields.keys():
            keys.append(Key("series", series.by))
        return keys

    def rows(self, split: str) -> int:
        return sum(self.dataset.splits[fold].rows for fold in self.folds[split])

    def conversion_of(self, splits: Sequence[str]) -> Conversion | None:
        """The conversion that wrote all these stored splits, if one did."""
        runs = self.dataset.conversions
        return next((run for run in runs if set(splits) <= set(run.splits)), None)

    def are_unrelated(self, first: str, second: str) -> bool:
        """Whether --unrelated added records to one when the other already had some."""
        written: set[str] = set()
        for run in self.dataset.conversions:
            for new, old in ((first, second), (second, first)):
                if run.unrelated and new in run.splits and old in written:
                    return True
            written.update(run.splits)
        return False

    def cut_in_time(self, splits: Sequence[str]) -> bool:
        """Whether a conversion made some of these splits follow one another."""
        splittings = splittings_in_time(self.dataset)
        return any(set(splits) & set(each.splits_in_time) for each in splittings)

    def follow_in_time(self, splits: Sequence[str]) -> bool:
        """Whether they were cut in time, or a timestamp of the last starts after the first's."""
        first, last = (self.dataset.splits[splits[at]].statistics for at in (0, -1))
        for name, field in self.fields.items():
            if field.type.is_time and name in first and name in last:
                stop, start = first[name].max, last[name].min
                if stop is not None and start is not None and stop <= start:
                    return True
        return self.cut_in_time(splits)

    def origins_of(self, shard: Shard, start: int = 0) -> origins.ShardOrigins:
        schema = origins.origin_schema(self.dataset.grouping)
        return origins.ShardOrigins(self.dataset.path, shard, schema, start)

    def _locate(self, index: RecordIndex) -> tuple[Shard, RecordFile, int]:
        """A record's shard and file, and how many records come before it there."""
        skip, shards = index.record, self.dataset.splits[index.split].shards
        for shard, file in zip(shards, self.files[index.split], strict=True):
            if skip < shard.rows:
                return shard, file, skip
            skip -= shard.rows
        raise IndexError(index)

    def origin_at(self, index: RecordIndex) -> pa.RecordBatch:
        shard, _, skip = self._locate(index)
        return self.origins_of(shard, skip).read(1)

    def values_at(self, index: RecordIndex, names: Sequence[str]) -> list[Any]:
        """Reads the values of a key again, for one record."""
        if names[0] not in self.fields:
            return list(self.origin_at(index)[origins.GROUP].to_pylist())
        _, file, skip = self._locate(index)
        fields = {name: self.fields[name] for name in names}
        (row,) = as_rows(restored_batch(next(file.blocks(skip, 1)), fields))
        return list(row.values())
