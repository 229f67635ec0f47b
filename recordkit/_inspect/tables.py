"""What a manifest says, as tables of text. The terminal and the page both show them."""

import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import flat, list_lengths, offsets_of
from recordkit._base.errors import SchemaError
from recordkit._base.wording import counted, printable, quoted, size_of
from recordkit._dataset.info import Manifest, columns_of
from recordkit._dataset.selection import main_split, whole_splits
from recordkit._dataset.statistics.field_statistics import (
    FieldStatistics,
    merge_splits,
    stored_classes,
)
from recordkit._schema.resolve import record_spec
from recordkit._schema.roles import choose_roles, describe_tensors
from recordkit._schema.specs import StoredField

# A list this short is a row of separate quantities, unless it is a window of a series.
_LONGEST_VECTOR = 16


def is_numeric(field: StoredField) -> bool:
    return not (field.type.is_text or field.type.class_names)


def doubles(values: pa.Array) -> np.ndarray:
    """Missing values are NaN."""
    return np.asarray(
        values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    )


def is_signal(dataset: Manifest, field: StoredField) -> bool:
    """Whether the first axis of a field counts steps."""
    if not field.shape or not is_numeric(field):
        return False
    if len(field.shape) > 1 or field.is_variable or dataset.schema.series:
        return True
    return field.size > _LONGEST_VECTOR


def channel_names(dataset: Manifest, name: str) -> list[str]:
    """One for each place on the last axis, by its column where that is known.

    A single value, or a signal with one axis, has one channel with an empty name.
    """
    field = record_spec(dataset.schema).fields[name]
    if not field.shape or (len(field.shape) == 1 and is_signal(dataset, field)):
        return [""]
    count = field.shape[-1] or 1
    for names in (field.channel_names, columns_of(dataset, name) or ()):
        if len(names) == count and len(set(names)) == count and names != (name,):
            return list(names)
    return [str(place) for place in range(count)]


def title_of(name: str, channel: str) -> str:
    return f"{name}[{channel}]" if channel else name


@dataclass(frozen=True)
class Steps:
    """A column as one row a step and one column a channel."""

    values: np.ndarray
    edges: np.ndarray  # Record `r` has the steps from `edges[r]` up to `edges[r + 1]`.

    @classmethod
    def of(cls, column: pa.Array, field: StoredField, channels: int) -> "Steps":
        counts = list_lengths(column) if field.shape else np.ones(len(column), np.int64)
        values = doubles(flat(column)).reshape(-1, channels)
        return cls(values, offsets_of(counts // channels))

    def record(self, row: int) -> np.ndarray:
        return self.values[self.edges[row] : self.edges[row + 1]]

    def _sums(self, values: np.ndarray) -> np.ndarray:
        has_steps = np.diff(self.edges) > 0
        sums = np.zeros((len(has_steps), values.shape[1]))
        sums[has_steps] = np.add.reduceat(
            values, self.edges[:-1][has_steps], dtype=float
        )
        return sums

    def level_and_spread(self) -> tuple[np.ndarray, np.ndarray]:
        """Each record's mean and standard deviation by channel; NaN if it has no value."""
        is_known = np.isfinite(self.values)
        with np.errstate(invalid="ignore", over="ignore"):
            counts = self._sums(is_known)
            level = self._sums(np.where(is_known, self.values, 0)) / counts
            apart = self.values - np.repeat(level, np.diff(self.edges), axis=0)
            spread = np.sqrt(self._sums(np.where(is_known, apart**2, 0)) / counts)
        return level, spread


Rows = list[list[str]]  # The first one is the heading.
Statistics = Mapping[str, FieldStatistics]

MOST_CHANNELS = 32  # Shown for one field.
_MOST_PLAIN_CLASSES = 100  # A label with more whole numbers is a quantity.
_FARTHEST_TIME = 2**62  # NumPy can print no later or earlier microsecond.


def shortened(name: str, width: int = 40) -> str:
    return name if len(name) <= width else name[: width - 3] + "..."


def figure(
    value: float | None, field: StoredField | None = None, digits: int = 6
) -> str:
    if value is None:
        return ""
    if field and field.type.is_time:
        microseconds = int(np.clip(value, -_FARTHEST_TIME, _FARTHEST_TIME))
        return str(np.datetime64(microseconds, "us").astype("datetime64[s]"))
    return str(value) if isinstance(value, int) else f"{value:.{digits}g}"


def share(count: int, total: int) -> str:
    return f"{count:,} ({count / max(total, 1):.1%})"


def statistics_by_split(dataset: Manifest) -> dict[str, Statistics]:
    """Folds are taken together."""
    return {
        whole: merge_splits([dataset.splits[name].statistics for name in names])
        for whole, names in whole_splits(dataset.splits).items()
    }


def split_rows(dataset: Manifest, counts: Mapping[str, Mapping[str, int]] = {}) -> Rows:
    """`counts` are further columns, each with a number for every split."""
    series = {name: own.series for name, own in dataset.splits.items() if own.series}
    columns = {**({"series": series} if series else {}), **counts}
    rows = [["split", "rows", *columns, "shards", "size", "compression"]]
    for name, split in dataset.splits.items():
        rows.append(
            [
                name if split.labelled else f"{name} (no label)",
                f"{split.rows:,}",
                *(f"{own[name]:,}" if name in own else "" for own in columns.values()),
                f"{len(split.shards):,}",
                size_of(sum(shard.bytes for shard in split.shards)),
                split.compression,
            ]
        )
    return rows


def _values(field: StoredField, found: FieldStatistics) -> str:
    if found.mean is not None:
        extremes = f"{figure(found.min, field)} to {figure(found.max, field)}"
        if field.type.is_time:
            return extremes
        return f"{extremes}, mean {figure(found.mean)}, std {figure(found.std)}"
    if field.type.class_names:
        return f"{len(field.type.class_names):,} classes"
    if words := found.vocabulary:
        commonest = max(words, key=words.__getitem__)
        over = "over " if found.vocabulary_capped else ""
        return f"{over}{len(words):,} distinct, commonest {quoted(commonest, 24)}"
    return "too many distinct values to list" if found.vocabulary_capped else ""


def _shape(field: StoredField, found: FieldStatistics) -> str:
    steps = "null" if found.longest is None else f"{found.shortest} to {found.longest}"
    return str(list(field.shape)).replace("None", steps)


def channels_of(
    dataset: Manifest, name: str, found: FieldStatistics
) -> Iterator[tuple[str, FieldStatistics]]:
    """The title and the statistics of a field's first channels, if it has several."""
    if found.channels and len(found.channels) > 1:
        names = channel_names(dataset, name)[:MOST_CHANNELS]
        for channel, own in zip(names, found.channels, strict=False):
            yield title_of(shortened(name), shortened(channel)), own


def field_rows(dataset: Manifest) -> Rows:
    split = main_split(whole_splits(dataset.splits))
    statistics = statistics_by_split(dataset)[split]
    rows = [["field", "type", "shape", "missing", f"values in {split}"]]
    for name, field in record_spec(dataset.schema).fields.items():
        found = statistics.get(name, FieldStatistics(0, 0))
        title = [shortened(name), field.type.name, _shape(field, found)]
        rows.append([*title, f"{found.missing:,}", _values(field, found)])
        for channel, own in channels_of(dataset, name, found):
            rows.append([channel, "", "", f"{own.missing:,}", _values(field, own)])
    return rows


def _mean_and_spread(field: StoredField, found: FieldStatistics | None) -> str:
    if found is None or found.mean is None:
        return ""
    if field.type.is_time:
        return _values(field, found)
    return f"{figure(found.mean, digits=4)} ± {figure(found.std, digits=4)}"


def comparison_rows(dataset: Manifest) -> Rows:
    """The mean and the standard deviation of each number or channel, split by split."""
    by_split = statistics_by_split(dataset)
    rows = [["mean ± std", *by_split]]
    for name, field in record_spec(dataset.schema).fields.items():
        parts: dict[str, dict[str, FieldStatistics]] = {}
        for split, statistics in by_split.items():
            found = statistics.get(name)
            if found and found.mean is not None:
                channels = dict(channels_of(dataset, name, found))
                for title, own in (channels or {shortened(name): found}).items():
                    parts.setdefault(title, {})[split] = own
        for title, each in parts.items():
            cells = (_mean_and_spread(field, each.get(split)) for split in by_split)
            rows.append([title, *cells])
    return rows


def class_counts(field: StoredField, found: FieldStatistics) -> dict[str, int] | None:
    """How often records store each class. None if the field has no classes."""
    counts = stored_classes(field, found)
    if counts is None:
        return None
    if field.type.class_names:
        return {field.type.class_names[index]: count for index, count in counts.items()}
    if len(counts) > _MOST_PLAIN_CLASSES:
        return None
    return {str(value): count for value, count in counts.items()}


def balances(dataset: Manifest) -> Iterator[tuple[str, dict[str, dict[str, int]]]]:
    """Each field that has classes, with their counts in each split that stores it."""
    for name, field in record_spec(dataset.schema).fields.items():
        by_split = {
            split: class_counts(field, own.statistics[name])
            for split, own in dataset.splits.items()
            if name in own.statistics
        }
        if all(counts is not None for counts in by_split.values()) and by_split:
            yield name, {split: counts or {} for split, counts in by_split.items()}


def values_in(by_split: Mapping[str, Mapping[str, int]]) -> list[str]:
    return list(dict.fromkeys(value for own in by_split.values() for value in own))


def _literal(text: str) -> str:
    is_plain = text.isprintable() and not set(text) & set('"\\')
    return f'"{text}"' if is_plain else repr(text)


def load_lines(dataset: Manifest, split: str | None = None) -> str:
    """The call to paste, and the shapes that it yields."""
    arguments, lines = [_literal(dataset.path)], []
    split = split or main_split(whole_splits(dataset.splits))
    if dataset.format_version is None:
        path = printable(shlex.quote(dataset.path))
        lines.append(f"# first: recordkit infer {path} > schema.yaml")
    if len(dataset.splits) > 1:
        arguments.append(_literal(split))
    if dataset.format_version is None:
        arguments.append('schema="schema.yaml"')
    record = record_spec(dataset.schema)
    is_unlabelled = split in dataset.splits and not dataset.splits[split].labelled
    try:
        roles = choose_roles(record, label=None if is_unlabelled else ...)
    except SchemaError:
        first = next(iter(record.fields))
        roles = choose_roles(record, first)
        arguments.append(f"features={_literal(first)}")
    lines.append(f"recordkit.load({', '.join(arguments)})")
    lines.append(f"# {describe_tensors(record, roles)}")
    return "\n".join(lines)


def headline(dataset: Manifest) -> str:
    parts = [counted(dataset.rows_written, "row")]
    if dataset.rows_rejected:
        parts.append(f"{dataset.rows_rejected:,} rejected")
    return ", ".join([*parts, counted(len(dataset.schema.fields), "field")])
