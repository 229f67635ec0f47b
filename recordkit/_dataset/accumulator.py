"""Statistics of checked columns, gathered batch by batch.

Fields of one kind share their arrays, so that adding a batch or merging two accumulators
costs about the same for a thousand single numbers as for one field of a thousand.
An accumulator holds no part of the schema, so it is small to send.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, Protocol, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base import limits
from recordkit._base.arrays import as_mask, byte_lengths, flat, list_lengths, offsets_of
from recordkit._dataset.statistics import (
    FieldStatistics,
    Moments,
    pooled,
    pooled_moments,
    with_vocabulary,
)
from recordkit._schema.specs import RecordSpec, StoredField, role_names
from recordkit._schema.types.base import FieldType
from recordkit._schema.types.timestamp import NOT_A_TIME

Columns = Mapping[str, pa.Array]
_Results = dict[str, FieldStatistics]
_SHORT_LIST = 64  # Up to so many values in one cell may be separate quantities.
# We count this many vocabularies' worth of values, as a rare one may yet become common.
_SPARE = 4
# If this many first values all differ, the field is probably an id.
_FIRST_VALUES = 512
_ARRAY_BYTES = 256  # About what an array costs besides its values.
# The square of a double beyond this overflows, and of one below its inverse vanishes.
_HUGE = 1e100
_MANY_CHANNELS = 32  # So many are summed quickly even while they are interleaved.
_INT64 = np.iinfo(np.int64)


def _is_over_limit(distinct: pa.Array) -> bool:
    if len(distinct) > limits.VOCABULARY:
        return True
    if distinct.type != pa.binary():
        return False
    return int(byte_lengths(distinct).sum()) > limits.VOCABULARY_BYTES


def _starts_like_an_id(values: pa.Array) -> bool:
    """Whether the first values alone pass the limit, so that the rest need no count."""
    if len(values[:_FIRST_VALUES].unique()) < _FIRST_VALUES:
        return False
    return _is_over_limit(values[: limits.VOCABULARY + 1].unique())


def _commonest(words: pa.Array, counts: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """As many words as we go on counting. Of equally common ones, the earlier stay."""
    order = np.argsort(-counts, kind="stable")[: _SPARE * limits.VOCABULARY]
    sizes = np.cumsum(byte_lengths(words)[order])
    kept = order[sizes <= _SPARE * limits.VOCABULARY_BYTES]
    return words.take(kept), counts[kept]


class _ValueCounts:
    """Keeps each batch's counts, and adds them up only now and then.

    Past the limits of a vocabulary it gives up, unless it `keeps_commonest` words. Then
    it forgets the rarest ones, so a word that comes back is counted too low.

    Attributes:
        capped: There are more distinct values than a vocabulary holds.
    """

    def __init__(self, *, keeps_commonest: bool = False) -> None:
        self.capped = False
        self._keeps_commonest = keeps_commonest
        self._values: list[pa.Array] = []
        self._counts: list[np.ndarray] = []

    @property
    def _has_given_up(self) -> bool:
        return self.capped and not self._keeps_commonest

    def add(self, values: pa.Array) -> None:
        known = values.drop_null()
        if not (self._keeps_commonest or self.capped or self._values):
            self.capped = _starts_like_an_id(known)
        if not self._has_given_up:
            found = pc.value_counts(known)
            self._include([found.field("values")], [found.field("counts").to_numpy()])

    def merge(self, other: "_ValueCounts") -> None:
        self.capped |= other.capped
        self._include(other._values, other._counts)

    def result(self) -> dict[Any, int] | None:
        """Each value's count, or None if it has given up."""
        self._add_up()
        if self._has_given_up:
            return None
        if not self._values:
            return {}
        values, counts = self._values[0].to_pylist(), self._counts[0].tolist()
        return dict(zip(values, counts, strict=True))

    def _include(self, values: list[pa.Array], counts: list[np.ndarray]) -> None:
        self._values += values
        self._counts += counts
        size = sum(part.get_total_buffer_size() + _ARRAY_BYTES for part in self._values)
        may_give_up = not self._keeps_commonest and any(map(_is_over_limit, values))
        if may_give_up or size > 2 * _SPARE * limits.VOCABULARY_BYTES:
            self._add_up()

    def _add_up(self) -> None:
        if not self._values:
            return
        words, counts = self._values[0], self._counts[0]
        if len(self._values) > 1:
            encoded = pa.concat_arrays(self._values).dictionary_encode()
            sums = np.bincount(encoded.indices.to_numpy(), np.concatenate(self._counts))
            words, counts = encoded.dictionary, sums.astype(np.int64)
        self.capped |= _is_over_limit(words)
        if self._has_given_up:
            self._values, self._counts = [], []
            return
        if self.capped:
            words, counts = _commonest(words, counts)
        self._values, self._counts = [words], [counts]

    def __getstate__(self) -> dict[str, Any]:
        self._add_up()  # Every piece sends its counts, and one process may hold them all.
        return vars(self)


def _scale(low: np.ndarray, high: np.ndarray, count: np.ndarray) -> np.ndarray:
    """What to divide each channel by, so that its values can be squared."""
    reach = np.maximum(np.abs(low.astype(float)), np.abs(high.astype(float)))
    is_extreme = (reach > _HUGE) | ((reach > 0) & (reach < 1 / _HUGE))
    return np.where(is_extreme & (count > 0), reach, 1.0)


def _moments(
    numbers: np.ndarray,
    is_missing: np.ndarray | None,
    low: np.ndarray,
    high: np.ndarray,
) -> Moments:
    channels, length = numbers.shape
    missing = (
        np.zeros(channels, np.int64) if is_missing is None else is_missing.sum(axis=1)
    )
    count = length - missing
    divisor = np.maximum(count, 1)
    doubles = numbers.astype(np.float64)
    if is_missing is not None:
        doubles[is_missing] = 0
    scale = _scale(low, high, count)
    if (scale != 1).any():
        doubles /= scale[:, None]
    # A sum may round, and a constant channel must get a spread of exactly 0.
    mean = np.where(low == high, low / scale, doubles.sum(axis=1) / divisor)
    doubles -= mean[:, None]
    if is_missing is not None:
        doubles[is_missing] = 0
    std = np.sqrt(np.einsum("ij,ij->i", doubles, doubles) / divisor)
    return Moments(count, missing, low, high, mean * scale, std * scale)


def _moments_of(values: pa.Array, channels: int, *, interleaved: bool) -> Moments:
    """The moments of numbers that come channel after channel, or else `interleaved`."""

    def by_channel(array: pa.Array) -> np.ndarray:
        flat: np.ndarray = array.to_numpy(zero_copy_only=False)
        if not interleaved:
            return flat.reshape(channels, -1)
        strided = flat.reshape(-1, channels).T
        return strided if channels >= _MANY_CHANNELS else np.ascontiguousarray(strided)

    if values.null_count and not pa.types.is_floating(values.type):
        numbers, is_missing = (
            by_channel(values.fill_null(0)),
            by_channel(values.is_null()),
        )
        low = np.where(is_missing, _INT64.max, numbers).min(axis=1)
        high = np.where(is_missing, _INT64.min, numbers).max(axis=1)
        return _moments(numbers, is_missing, low, high)
    numbers = by_channel(values)  # A null float becomes NaN.
    low, high = numbers.min(axis=1), numbers.max(axis=1)
    if np.isfinite(low).all() and np.isfinite(high).all():
        return _moments(numbers, None, low, high)
    is_missing = ~np.isfinite(numbers)
    low = np.where(is_missing, np.inf, numbers).min(axis=1)
    high = np.where(is_missing, -np.inf, numbers).max(axis=1)
    return _moments(numbers, is_missing, low, high)


class _Group(Protocol):
    """The running statistics of one or more fields."""

    def add(self, columns: Columns) -> None: ...

    def merge(self, other: Self) -> None: ...

    def finish(self, record: RecordSpec, results: _Results) -> None:
        """Puts its fields' statistics in `results`, or completes those that are there."""


class _Numbers:
    """Running moments, which each subclass takes of other values."""

    def __init__(self, field: StoredField, channels: int) -> None:
        self._is_time, self._is_interleaved = field.type.is_time, bool(field.shape)
        self._channels = channels
        self._moments: Moments | None = None

    def _include(self, new: Moments | None) -> None:
        old = self._moments
        self._moments = pooled_moments([old, new]) if old and new else old or new

    def _add_values(self, values: pa.Array) -> None:
        if self._is_time:  # Records that are converted again have NaT for no time.
            values = pc.if_else(pc.equal(values, NOT_A_TIME), None, values)
        if len(values):
            new = _moments_of(values, self._channels, interleaved=self._is_interleaved)
            self._include(new)

    def merge(self, other: Self) -> None:
        self._include(other._moments)

    def _by_channel(self) -> list[FieldStatistics]:
        if self._moments is None:
            return [FieldStatistics(0, 0)] * self._channels
        channels = zip(*(array.tolist() for array in self._moments), strict=True)
        return [
            FieldStatistics(count, missing, *(numbers if count else ()))
            for count, missing, *numbers in channels
        ]


class _SingleNumbers(_Numbers):
    """Fields of one type with one number a record. Each is a channel."""

    def __init__(self, names: list[str], field: StoredField) -> None:
        super().__init__(field, len(names))
        self._names = names

    def add(self, columns: Columns) -> None:
        self._add_values(pa.concat_arrays([columns[name] for name in self._names]))

    def finish(self, record: RecordSpec, results: _Results) -> None:
        results.update(zip(self._names, self._by_channel(), strict=True))


class _ShapedNumbers(_Numbers):
    """One field with a shape. Of several axes, the last one holds its channels."""

    def __init__(self, name: str, field: StoredField) -> None:
        self._name, last = name, field.shape[-1] or 0
        self._has_channels = len(field.shape) > 1 and last <= limits.CHANNELS
        is_short_list = len(field.shape) == 1 and 1 < last <= _SHORT_LIST
        if field.is_row_of_columns:
            self._has_columns = last <= limits.CHANNELS
        else:
            self._has_columns = is_short_list and field.pad is None
        super().__init__(field, last if self._has_channels or self._has_columns else 1)

    def add(self, columns: Columns) -> None:
        self._add_values(flat(columns[self._name]))

    def _statistics(self) -> FieldStatistics:
        if self._moments is None:
            return FieldStatistics(0, 0)
        channels = tuple(self._by_channel())
        return dataclasses.replace(
            pooled(channels),
            channels=channels if self._has_channels else None,
            columns=channels if self._has_columns else None,
        )

    def finish(self, record: RecordSpec, results: _Results) -> None:
        results[self._name] = self._statistics()


class _UnpaddedNumbers(_ShapedNumbers):
    """The same without its `pad`: the run of that value at each record's edge."""

    def __init__(self, name: str, field: StoredField) -> None:
        super().__init__(name, field)
        self._pad, self._steps = field.pad, field.shape[0] or 1
        self._from_edge = slice(None, None, 1 if field.pads_at_start else -1)

    def add(self, columns: Columns) -> None:
        values, rows = flat(columns[self._name]), len(columns[self._name])
        is_pad = as_mask(pc.equal(values, self._pad)).reshape(rows, self._steps, -1)
        in_run = np.logical_and.accumulate(is_pad[:, self._from_edge], axis=1)
        self._add_values(pc.if_else(in_run[:, self._from_edge].ravel(), None, values))

    def finish(self, record: RecordSpec, results: _Results) -> None:
        stored = results[self._name]
        results[self._name] = dataclasses.replace(stored, unpadded=self._statistics())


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

    def finish(self, record: RecordSpec, results: _Results) -> None:
        by_field = np.split(self.slots, self.starts[1:-1])
        for name, slots in zip(self.names, by_field, strict=True):
            missing, *counts = slots.tolist()
            class_names = record.fields[name].type.class_names
            classes = dict(zip(class_names, counts, strict=True))
            results[name] = FieldStatistics(sum(counts), missing, classes=classes)


class _Text:
    """One field of text or bytes."""

    def __init__(self, name: str, field: StoredField, is_feature: bool) -> None:
        self.name = name
        self.count = self.missing = 0
        self.words = None
        if field.type.has_vocabulary:
            self.words = _ValueCounts(keeps_commonest=is_feature)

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

    def finish(self, record: RecordSpec, results: _Results) -> None:
        found = FieldStatistics(self.count, self.missing)
        if self.words:
            counts = self.words.result()
            words = counts and {word.decode(): count for word, count in counts.items()}
            found = with_vocabulary(found, words, self.words.capped)
        results[self.name] = found


class _Lengths:
    """The lists of one field of variable length. A missing one is stored empty."""

    def __init__(self, name: str, field: StoredField) -> None:
        self._name, self._step, self._default = name, field.size, field.default
        self._may_end_like_padding = not field.has_distinct_padding
        self._lists = FieldStatistics(0, 0)

    def _has_blank_end(self, column: pa.Array) -> bool:
        ends = np.unique(offsets_of(list_lengths(column)))[1:]
        indexes = ends[:, None] - self._step + np.arange(self._step)
        last_steps = flat(column).take(indexes.ravel())
        if self._default is not None:
            last_steps = last_steps.fill_null(self._default)
        blank = 0 if pa.types.is_integer(last_steps.type) else b""
        is_blank = as_mask(pc.equal(last_steps, blank))
        return bool(is_blank.reshape(-1, self._step).all(axis=1).any())

    def add(self, columns: Columns) -> None:
        column = columns[self._name]
        steps = list_lengths(column) // self._step
        is_undecided = self._may_end_like_padding and not self._lists.ends_like_padding
        new = FieldStatistics(
            count=0,
            missing=column.null_count,
            shortest=int(steps.min()),
            longest=int(steps.max()),
            ends_like_padding=is_undecided and self._has_blank_end(column),
        )
        self._lists = pooled([self._lists, new])

    def merge(self, other: Self) -> None:
        self._lists = pooled([self._lists, other._lists])

    def finish(self, record: RecordSpec, results: _Results) -> None:
        values, lists = results[self._name], self._lists
        results[self._name] = dataclasses.replace(
            values,
            missing=values.missing + lists.missing,
            shortest=lists.shortest,
            longest=lists.longest,
            ends_like_padding=lists.ends_like_padding,
        )


def _groups(record: RecordSpec) -> Iterator[_Group]:
    """A group that completes a field's statistics follows the one that begins them."""
    features = set(record.feature_names)
    single_numbers: dict[FieldType, list[str]] = defaultdict(list)
    class_counts = {}
    for name, field in record.fields.items():
        if field.type.class_names:
            class_counts[name] = len(field.type.class_names)
        elif field.type.is_text:
            yield _Text(name, field, name in features)
        elif field.shape:
            yield _ShapedNumbers(name, field)
            if field.pad is not None:
                yield _UnpaddedNumbers(name, field)
        else:
            single_numbers[field.type].append(name)
    for names in single_numbers.values():
        yield _SingleNumbers(names, record.fields[names[0]])
    if class_counts:
        yield _Classes(class_counts)
    for name, field in record.fields.items():
        if field.is_variable:
            yield _Lengths(name, field)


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
        self.numbers = _ValueCounts() if is_plain else None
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

    def merge(self, other: Self) -> None:
        """Takes in an accumulator of the same schema, and leaves that one as it is."""
        self.rows += other.rows
        for mine, theirs in zip(self._groups, other._groups, strict=True):
            mine.merge(theirs)
        for name, label in self.labels.items():
            label.merge(other.labels[name])

    def result(self, record: RecordSpec) -> dict[str, FieldStatistics]:
        """The statistics by field, for the `record` that it was made with."""
        found: _Results = {}
        for group in self._groups:
            group.finish(record, found)
        for name, label in self.labels.items():
            if label.numbers and record.fields[name].type.is_discrete:
                found[name] = dataclasses.replace(found[name], classes=label.classes())
        return {name: found[name] for name in record.fields}
