"""Statistics of checked columns, gathered batch by batch.

Fields of one kind share their arrays, so that adding a batch or merging two accumulators
costs about the same for a thousand single numbers as for one field of a thousand.
An accumulator holds no part of the schema, so it is small to send.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base import limits
from recordkit._base.arrays import as_mask, flat, list_lengths, offsets_of
from recordkit._dataset.statistics.field_statistics import (
    FieldStatistics,
    pooled,
    with_vocabulary,
)
from recordkit._dataset.statistics.summaries import Moments, ValueCounts, moments_of
from recordkit._schema.specs import RecordSpec, StoredField, role_names
from recordkit._schema.types.timestamp import NOT_A_TIME

Columns = Mapping[str, pa.Array]
_Results = dict[str, FieldStatistics]
_SHORT_LIST = 64  # Up to so many values in one cell may be separate quantities.


class _Group(Protocol):
    """The running statistics of one or more fields."""

    def add(self, columns: Columns) -> None: ...

    def merge(self, other: Self) -> None: ...

    def result(self, record: RecordSpec) -> _Results: ...


def _without_nat(times: pa.Array) -> pa.Array:
    """Records that are converted again have the default where a time was missing."""
    return pc.if_else(pc.equal(times, NOT_A_TIME), None, times)


class _Numbers:
    moments: Moments | None = None

    def _include(self, moments: Moments | None) -> None:
        if self.moments is None:
            self.moments = moments
        elif moments is not None:
            self.moments = self.moments.merged(moments)

    def merge(self, other: Self) -> None:
        self._include(other.moments)


class _SingleNumbers(_Numbers):
    """Fields of one type with one number a record. Each is a channel."""

    def __init__(self, names: list[str], are_times: bool) -> None:
        self.names, self.are_times = names, are_times

    def add(self, columns: Columns) -> None:
        values = pa.concat_arrays([columns[name] for name in self.names])
        if self.are_times:
            values = _without_nat(values)
        self._include(moments_of(values, len(self.names), interleaved=False))

    def result(self, record: RecordSpec) -> _Results:
        if self.moments is None:
            return dict.fromkeys(self.names, FieldStatistics(0, 0))
        return dict(zip(self.names, self.moments.channels(), strict=True))


class _ShapedNumbers(_Numbers):
    """One field with a shape. Of several axes, the last one holds its channels."""

    def __init__(self, name: str, field: StoredField) -> None:
        self.name, self.are_times = name, field.type.is_time
        last = field.shape[-1] or 0
        self.has_channels = len(field.shape) > 1 and last <= limits.CHANNELS
        is_short_list = len(field.shape) == 1 and 1 < last <= _SHORT_LIST
        if field.is_row_of_columns:
            self.has_columns = last <= limits.CHANNELS
        else:
            self.has_columns = is_short_list and field.pad is None
        self.channels = last if self.has_channels or self.has_columns else 1

    def add(self, columns: Columns) -> None:
        self.add_values(flat(columns[self.name]))

    def add_values(self, values: pa.Array) -> None:
        if self.are_times:
            values = _without_nat(values)
        if len(values):
            self._include(moments_of(values, self.channels, interleaved=True))

    def result(self, record: RecordSpec) -> _Results:
        if self.moments is None:
            return {self.name: FieldStatistics(0, 0)}
        channels = self.moments.channels()
        whole = pooled(channels)
        if self.has_channels:
            whole = dataclasses.replace(whole, channels=tuple(channels))
        if self.has_columns:
            whole = dataclasses.replace(whole, columns=tuple(channels))
        return {self.name: whole}


class _PaddedNumbers:
    """One field with a `pad`, both as it is stored and without its padding."""

    def __init__(self, name: str, field: StoredField) -> None:
        self.name, self.pad, self.pads_at_start = name, field.pad, field.pads_at_start
        self.steps = field.shape[0] or 1
        self.stored = _ShapedNumbers(name, field)
        self.unpadded = _ShapedNumbers(name, field)

    def _is_padding(self, values: pa.Array, rows: int) -> np.ndarray:
        """A fixed shape keeps no length, so this is the run of `pad` at a record's edge."""
        is_pad = as_mask(pc.equal(values, self.pad)).reshape(rows, self.steps, -1)
        if self.pads_at_start:
            return np.logical_and.accumulate(is_pad, axis=1).ravel()
        return np.logical_and.accumulate(is_pad[:, ::-1], axis=1)[:, ::-1].ravel()

    def add(self, columns: Columns) -> None:
        values = flat(columns[self.name])
        is_padding = self._is_padding(values, len(columns[self.name]))
        self.stored.add_values(values)
        self.unpadded.add_values(pc.if_else(is_padding, None, values))

    def merge(self, other: Self) -> None:
        self.stored.merge(other.stored)
        self.unpadded.merge(other.unpadded)

    def result(self, record: RecordSpec) -> _Results:
        stored = self.stored.result(record)[self.name]
        unpadded = self.unpadded.result(record)[self.name]
        return {self.name: dataclasses.replace(stored, unpadded=unpadded)}


class _Classes:
    """All fields with `classes`. Each has a slot for missing values, then one a class."""

    def __init__(self, class_counts: Mapping[str, int]) -> None:
        self.names = list(class_counts)
        self.starts = offsets_of(np.array(list(class_counts.values())) + 1)
        self.slots = np.zeros(self.starts[-1], np.int64)

    def add(self, columns: Columns) -> None:
        each = [flat(columns[name]) for name in self.names]
        indexes = pa.concat_arrays(each).fill_null(-1).to_numpy()
        first_class = np.repeat(self.starts[:-1] + 1, [len(part) for part in each])
        self.slots += np.bincount(first_class + indexes, minlength=len(self.slots))

    def merge(self, other: Self) -> None:
        self.slots += other.slots

    def result(self, record: RecordSpec) -> _Results:
        found = {}
        for name, slots in zip(
            self.names, np.split(self.slots, self.starts[1:-1]), strict=True
        ):
            missing, *counts = slots.tolist()
            class_names = record.fields[name].type.class_names
            classes = dict(zip(class_names, counts, strict=True))
            found[name] = FieldStatistics(sum(counts), missing, classes=classes)
        return found


class _Text:
    """One field of text or bytes."""

    def __init__(self, name: str, field: StoredField, is_feature: bool) -> None:
        self.name = name
        self.count = self.missing = 0
        self.words = None
        if field.type.has_vocabulary:
            self.words = ValueCounts(keeps_commonest=is_feature)

    def add(self, columns: Columns) -> None:
        values = flat(columns[self.name])
        self.count += len(values) - values.null_count
        self.missing += values.null_count
        if self.words:
            self.words.add(values)

    def merge(self, other: Self) -> None:
        self.count += other.count
        self.missing += other.missing
        if self.words and other.words:
            self.words.merge(other.words)

    def result(self, record: RecordSpec) -> _Results:
        found = FieldStatistics(self.count, self.missing)
        if self.words is None:
            return {self.name: found}
        counts = self.words.result()
        words = counts and {word.decode(): count for word, count in counts.items()}
        return {self.name: with_vocabulary(found, words, self.words.capped)}


def _groups(record: RecordSpec) -> Iterator[_Group]:
    features = set(record.feature_names)
    single_numbers: dict[tuple[pa.DataType, bool], list[str]] = defaultdict(list)
    class_counts = {}
    for name, field in record.fields.items():
        if field.type.class_names:
            class_counts[name] = len(field.type.class_names)
        elif field.type.is_text:
            yield _Text(name, field, name in features)
        elif field.pad is not None:
            yield _PaddedNumbers(name, field)
        elif field.shape:
            yield _ShapedNumbers(name, field)
        else:
            single_numbers[field.type.storage_type, field.type.is_time].append(name)
    for (_, are_times), names in single_numbers.items():
        yield _SingleNumbers(names, are_times)
    if class_counts:
        yield _Classes(class_counts)


class _Lengths:
    """The lists of one field of variable length. A missing one is stored empty."""

    def __init__(self, field: StoredField) -> None:
        self.step = field.size
        self.absent = 0
        self.extremes: list[int] = []
        self.ends_like_padding = False
        self.default = field.default
        self.may_end_like_padding = not field.has_distinct_padding

    def _include(self, lengths: list[int]) -> None:
        known = self.extremes + lengths
        self.extremes = [min(known), max(known)] if known else []

    def _has_blank_end(self, column: pa.Array) -> bool:
        ends = np.unique(offsets_of(list_lengths(column)))[1:]
        last_steps = flat(column).take(
            (ends[:, None] - self.step + np.arange(self.step)).ravel()
        )
        if self.default is not None:
            last_steps = last_steps.fill_null(self.default)
        blank = 0 if pa.types.is_integer(last_steps.type) else b""
        is_blank = as_mask(pc.equal(last_steps, blank))
        return bool(is_blank.reshape(-1, self.step).all(axis=1).any())

    def add(self, column: pa.Array) -> None:
        self.absent += column.null_count
        if self.may_end_like_padding and not self.ends_like_padding:
            self.ends_like_padding = self._has_blank_end(column)
        steps = list_lengths(column) // self.step
        self._include([int(steps.min()), int(steps.max())])

    def merge(self, other: Self) -> None:
        self.absent += other.absent
        self.ends_like_padding |= other.ends_like_padding
        self._include(other.extremes)

    def added_to(self, found: FieldStatistics) -> FieldStatistics:
        shortest, longest = self.extremes or (None, None)
        missing = found.missing + self.absent
        return dataclasses.replace(
            found,
            missing=missing,
            shortest=shortest,
            longest=longest,
            ends_like_padding=self.ends_like_padding,
        )


class LabelAccumulator:
    """How the stored values of a label with no shape follow one another.

    Attributes:
        pairs: How many records were compared with the next one.
        changes: In how many of these pairs the label differs.
        rises: In how many it rises.
        numbers: For a label of plain numbers, how often each was read.
    """

    def __init__(self, field: StoredField) -> None:
        self.pairs = self.changes = self.rises = 0
        is_plain = not field.type.class_names and not field.type.is_text
        self.numbers = ValueCounts() if is_plain else None
        self._default = field.default

    def add(self, values: pa.Array) -> None:
        if self.numbers:
            self.numbers.add(values)
        if values.null_count and self._default is not None:
            values = values.fill_null(self._default)
        self.pairs += len(values) - 1
        self.changes += pc.not_equal(values[1:], values[:-1]).true_count
        self.rises += pc.greater(values[1:], values[:-1]).true_count

    def merge(self, other: Self) -> None:
        self.pairs += other.pairs
        self.changes += other.changes
        self.rises += other.rises
        if self.numbers and other.numbers:
            self.numbers.merge(other.numbers)

    def classes(self) -> dict[str, int] | None:
        """Its numbers as classes, in their order; None if there are too many."""
        counts = self.numbers.result() if self.numbers else None
        if counts is None:
            return None
        return {str(number): counts[number] for number in sorted(counts)}


class StatisticsAccumulator:
    """Running statistics of every field of one split."""

    def __init__(self, record: RecordSpec) -> None:
        self.rows = 0
        self.labels = {
            name: LabelAccumulator(record.fields[name])
            for name in role_names(record.label)
            if not record.fields[name].shape
        }
        self._groups = list(_groups(record))
        self._lengths = {
            name: _Lengths(field)
            for name, field in record.fields.items()
            if field.is_variable
        }
        self._first = next(iter(record.fields))

    def add(self, columns: Columns) -> None:
        rows = len(columns[self._first])
        if not rows:
            return
        self.rows += rows
        for group in self._groups:
            group.add(columns)
        for name, label in self.labels.items():
            label.add(columns[name])
        for name, lengths in self._lengths.items():
            lengths.add(columns[name])

    def merge(self, other: Self) -> None:
        """Takes in an accumulator of the same schema, and leaves that one as it is."""
        self.rows += other.rows
        for mine, theirs in zip(self._groups, other._groups, strict=True):
            mine.merge(theirs)
        for name, label in self.labels.items():
            label.merge(other.labels[name])
        for name, lengths in self._lengths.items():
            lengths.merge(other._lengths[name])

    def result(self, record: RecordSpec) -> dict[str, FieldStatistics]:
        """The statistics by field, for the `record` that it was made with."""
        found: _Results = {}
        for group in self._groups:
            found |= group.result(record)
        for name, lengths in self._lengths.items():
            found[name] = lengths.added_to(found[name])
        for name, label in self.labels.items():
            if label.numbers and record.fields[name].type.is_discrete:
                found[name] = dataclasses.replace(found[name], classes=label.classes())
        return {name: found[name] for name in record.fields}
