"""The dataset under check: its roles, its splits, and what they were meant to part."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from recordkit._base.errors import DataError, SchemaError, UsageError
from recordkit._base.wording import quoted, suggestion
from recordkit._dataset.info import Conversion, Manifest
from recordkit._dataset.schema_evolution import without_label
from recordkit._dataset.selection import main_split, splittings_in_time, whole_splits
from recordkit._dataset.statistics.field_statistics import FieldStatistics, merge_splits
from recordkit._inspect.opening import Description
from recordkit._inspect.restoring import as_rows, restored_batch
from recordkit._schema.resolve import record_spec
from recordkit._schema.roles import choose_roles
from recordkit._schema.specs import RecordSpec, StoredField, role_names

KeyKind = Literal["features", "id", "group", "series"]


@dataclass(frozen=True)
class Key:
    """Fields whose values, taken together, should not be in two splits."""

    kind: KeyKind
    fields: tuple[str, ...]


@dataclass(frozen=True)
class Place:
    """A record of a stored split, counted from 0."""

    split: str
    record: int


class Subject:
    """`splits` are the stored ones. `wholes` are the same with folds taken together."""

    def __init__(self, found: Description, group_by: str | None = None) -> None:
        self.dataset: Manifest = found.dataset
        self.files = found.files
        self.record: RecordSpec = record_spec(self.dataset.schema)
        self.splits = list(self.dataset.splits)
        self.wholes = whole_splits(self.splits)
        self.training = main_split(self.wholes)
        if not self.rows(self.training):
            raise DataError(f"{self.dataset.path} holds no records. Check the path.")
        self.labels = role_names(self.record.label)
        self.features = self._features()
        self.named_group = group_by
        self.keys = self._keys()

    def _features(self) -> tuple[str, ...]:
        try:
            names = role_names(choose_roles(self.record).features)
        except SchemaError:  # Every field has another role.
            return ()
        return tuple(name for name in names if name != self.record.id)

    def _group(self) -> str | None:
        fields = self.record.fields
        if self.named_group is None:
            dealt = (run.splitting for run in self.dataset.conversions)
            names = (splitting.group_by for splitting in dealt if splitting)
            return next((name for name in names if name in fields), None)
        if self.named_group not in fields:
            raise UsageError(
                f"--group-by names {quoted(self.named_group)}, which the records do "
                f"not store. {suggestion(self.named_group, list(fields))} To check a "
                "column, add it to the schema's `fields` and convert again."
            )
        return self.named_group

    def _keys(self) -> list[Key]:
        keys = [Key("features", self.features)] if self.features else []
        group, series = self._group(), self.dataset.schema.series
        if group is not None:
            keys.append(Key("group", (group,)))
        if series is None:
            if self.record.id not in (None, group):
                keys.append(Key("id", role_names(self.record.id)))
        elif series.by and set(series.by) <= self.record.fields.keys():
            keys.append(Key("series", series.by))
        return keys

    def fields_of(self, split: str) -> dict[str, StoredField]:
        is_labelled = self.dataset.splits[split].labelled
        return dict((self.record if is_labelled else without_label(self.record)).fields)

    def rows(self, whole: str) -> int:
        return sum(self.dataset.splits[split].rows for split in self.wholes[whole])

    def statistics(self, whole: str) -> dict[str, FieldStatistics]:
        stored = (self.dataset.splits[split] for split in self.wholes[whole])
        return merge_splits([split.statistics for split in stored])

    def conversion_of(self, splits: Sequence[str]) -> Conversion | None:
        """The conversion that dealt out all these stored splits, if one did."""
        runs = self.dataset.conversions
        return next((run for run in runs if set(splits) <= set(run.splits)), None)

    def cut_in_time(self, splits: Sequence[str]) -> bool:
        """Whether a conversion made some of these splits follow one another."""
        splittings = splittings_in_time(self.dataset)
        return any(set(splits) & set(each.splits_in_time) for each in splittings)

    def follow_in_time(self, splits: Sequence[str]) -> bool:
        """Whether they were cut in time, or a timestamp of the last starts after the first's."""
        first, last = (self.dataset.splits[splits[at]].statistics for at in (0, -1))
        for name, field in self.record.fields.items():
            if field.type.is_time and name in first and name in last:
                stop, start = first[name].max, last[name].min
                if stop is not None and start is not None and stop <= start:
                    return True
        return self.cut_in_time(splits)

    def has_origins(self, splits: Sequence[str]) -> bool:
        stored = (self.dataset.splits[split] for split in splits)
        return all(shard.origins for split in stored for shard in split.shards)

    def values_at(self, place: Place, names: Sequence[str]) -> list[Any]:
        """Reads one record again."""
        fields = {name: self.record.fields[name] for name in names}
        skip, shards = place.record, self.dataset.splits[place.split].shards
        for file, shard in zip(self.files[place.split], shards, strict=True):
            if skip < shard.rows:
                columns = next(file.blocks(skip, 1)).columns(fields)
                return list(as_rows(restored_batch(columns, fields))[0].values())
            skip -= shard.rows
        raise IndexError(place)

    def shown(self, place: Place) -> str:
        """A record as a message names it, counted from 1."""
        return f"record {place.record + 1:,} of {quoted(place.split)}"

    def shown_with_id(self, place: Place) -> str:
        if self.record.id is None:
            return self.shown(place)
        (id,) = self.values_at(place, [self.record.id])
        return f"{self.shown(place)} (id {quoted(id, 40)})"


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
