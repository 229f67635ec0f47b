"""The dataset under check: its roles and splits, and records drawn evenly from them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import flat, list_lengths, offsets_of
from recordkit._base.errors import DataError, SchemaError, UsageError
from recordkit._base.wording import quoted, suggestion
from recordkit._dataset import origins
from recordkit._dataset.info import Conversion
from recordkit._dataset.selection import (
    main_split,
    select,
    splittings_in_time,
    whole_splits,
)
from recordkit._inspect import tables
from recordkit._inspect.restoring import Description, head, media_fields
from recordkit._schema.resolve import record_spec
from recordkit._schema.roles import choose_roles
from recordkit._schema.specs import role_names
from recordkit._stages.equal_rows import EXAMPLES, scrambled

# With this many records a split, any drift that is large enough to report is certain.
_SAMPLE_ROWS = 20_000
_SAMPLE_BYTES = 128 << 20  # Of the records in all samples together.
_MOST_CHANNELS = 64  # Of one field. More are pixels or embeddings, not sensors.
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
        folds: For each split, its folds or, if it has none, just itself.
        statistics: For each split, those of its folds together.
        training: The split that the others are compared with.
    """

    def __init__(self, found: Description, group_by: str | None = None) -> None:
        self.found, self.dataset, self.group_by = found, found.dataset, group_by
        self.record = record_spec(self.dataset.schema)
        self.fields = self.record.fields
        self.folds = whole_splits(self.dataset.splits)
        self.statistics = tables.statistics_by_split(self.dataset)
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

    def origin_at(self, index: RecordIndex) -> dict[str, Any]:
        one_record = f"{index.split}[{index.record}:{index.record + 1}]"
        (batch,) = origins.read_origins(select(self.dataset, one_record))
        return dict(batch.to_pylist()[0])

    def values_at(self, index: RecordIndex, names: Sequence[str]) -> list[Any]:
        """Reads the values of a key again, for one record."""
        if names[0] not in self.fields:
            return [self.origin_at(index)[origins.GROUP]]
        row = next(head(self.found, f"{index.split}[{index.record}:]", 1))
        return [row[name] for name in names]


def share_to_sample(subject: Subject, split: str) -> float:
    folds = (subject.dataset.splits[fold] for fold in subject.folds[split])
    size = sum(fold.uncompressed_bytes for fold in folds)
    return min(
        _SAMPLE_ROWS / max(subject.rows(split), 1),
        _SAMPLE_BYTES / len(subject.folds) / max(size, 1),
    )


@dataclass(frozen=True)
class RecordSample:
    """Some decoded records, in their order, and which ones they are."""

    columns: Mapping[str, pa.Array]
    indices: Sequence[RecordIndex]

    def __len__(self) -> int:
        return len(self.indices)

    @classmethod
    def draw(
        cls,
        columns: Mapping[str, pa.Array],
        split: str,
        records: np.ndarray,
        share: float,
    ) -> "RecordSample":
        """By a hash of each record's number, since a fixed step may meet a rhythm."""
        is_drawn = (scrambled(records) / 2.0**64 < share) | (records == 0)
        rows = pa.array(np.flatnonzero(is_drawn))
        return cls(
            {name: column.take(rows) for name, column in columns.items()},
            [RecordIndex(split, record) for record in records[is_drawn].tolist()],
        )

    @classmethod
    def concat(cls, samples: Sequence["RecordSample"]) -> "RecordSample":
        """One sample, with the fields that all of them have."""
        columns = {
            name: pa.concat_arrays([sample.columns[name] for sample in samples])
            for name in samples[0].columns
            if all(name in sample.columns for sample in samples)
        }
        return cls(columns, [index for sample in samples for index in sample.indices])

    def examples(self, rows: np.ndarray) -> str:
        """The first of some of its rows, as a message names them."""
        return ", ".join(str(self.indices[row]) for row in rows[:EXAMPLES])


def doubles(values: pa.Array) -> np.ndarray:
    """Missing values are NaN."""
    return np.asarray(values.cast(pa.float64(), safe=False))


def finite(values: np.ndarray) -> np.ndarray:
    return np.asarray(values[np.isfinite(values)])


class Steps:
    """A column of numbers, as `values` with a row a step and a column a channel."""

    def __init__(self, column: pa.Array, channels: int) -> None:
        self.values = doubles(flat(column)).reshape(-1, channels)
        is_list = pa.types.is_nested(column.type)
        counts = list_lengths(column) if is_list else np.ones(len(column), np.int64)
        self.lengths = counts // channels  # The steps of each record.
        self._offsets = offsets_of(self.lengths)

    def record(self, row: int) -> np.ndarray:
        return self.values[self._offsets[row] : self._offsets[row + 1]]

    def _sums(self, values: np.ndarray) -> np.ndarray:
        has_steps = self.lengths > 0
        sums = np.zeros((len(has_steps), values.shape[1]))
        starts = self._offsets[:-1][has_steps]
        sums[has_steps] = np.add.reduceat(values, starts, dtype=float)
        return sums

    def level_and_spread(self) -> tuple[np.ndarray, np.ndarray]:
        """Each record's mean and standard deviation by channel; NaN if it has no value."""
        is_known = np.isfinite(self.values)
        with np.errstate(invalid="ignore", over="ignore"):
            counts = self._sums(is_known)
            level = self._sums(np.where(is_known, self.values, 0)) / counts
            apart = self.values - np.repeat(level, self.lengths, axis=0)
            spread = np.sqrt(self._sums(np.where(is_known, apart**2, 0)) / counts)
        return level, spread


class Measure(NamedTuple):
    """One number for each record, or NaN."""

    title: str  # Such as "acc[x]".
    aspect: str  # The value itself, or a signal's level, spread or length.
    values: np.ndarray


def measures_of(subject: Subject, name: str, column: pa.Array) -> Iterator[Measure]:
    """The steps of one signal depend on each other, so each record counts once."""
    field = subject.fields[name]
    if not tables.is_numeric(field):
        return
    channels = tables.channel_names(subject.dataset, name)
    steps = Steps(column, len(channels))
    aspects = {"value": steps.values}
    if tables.is_signal(subject.dataset, field):
        aspects = dict(zip(("level", "spread"), steps.level_and_spread(), strict=True))
    for at, channel in enumerate(channels[:_MOST_CHANNELS]):
        for aspect, values in aspects.items():
            yield Measure(tables.title_of(name, channel), aspect, values[:, at])
    if field.is_variable:
        yield Measure(name, "length", steps.lengths.astype(float))
