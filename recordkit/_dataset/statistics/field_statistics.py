"""Finished statistics, as the manifest keeps them, and how those of two splits merge."""

import dataclasses
import functools
import itertools
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recordkit._base import limits
from recordkit._schema.specs import StoredField


@dataclass(frozen=True)
class FieldStatistics:
    """One field in one split.

    All numbers but `missing` leave the missing values out, though records store them as
    the field's default. One that does not apply to the field is None.

    Attributes:
        count: Its values. A field with a shape has several in each record.
        missing: Its missing values. NaN and infinities count among them.
        min: The smallest number. A timestamp counts microseconds.
        max: The largest.
        mean: Their mean.
        std: Their standard deviation, as of a population.
        channels: The same statistics for each index of the last of several axes.
        columns: The same for each value of a vector that is short, or that several
            columns fill.
        classes: How often each class occurs, or each value of a whole-number label.
        vocabulary: How often each word of a text field occurs.
        vocabulary_capped: There are too many words, so `vocabulary` has only the
            commonest or, for a field that is no feature, is None.
        shortest: The fewest steps that a field of variable length stores.
        longest: The most.
        ends_like_padding: A list of whole numbers, bools or text really ends in a step
            that is all 0 or empty, as its padding is.
        unpadded: For numbers with a `pad`, the same statistics without the padding.
    """

    count: int
    missing: int
    min: int | float | None = None
    max: int | float | None = None
    mean: float | None = None
    std: float | None = None
    channels: tuple["FieldStatistics", ...] | None = None
    classes: dict[str, int] | None = None
    vocabulary: dict[str, int] | None = None
    vocabulary_capped: bool = False
    shortest: int | None = None
    longest: int | None = None
    ends_like_padding: bool = False
    columns: tuple["FieldStatistics", ...] | None = None
    unpadded: "FieldStatistics | None" = None


def largest_magnitude(found: FieldStatistics) -> float:
    return max(abs(found.min or 0), abs(found.max or 0))


def by_frequency(words: Mapping[str, int]) -> dict[str, int]:
    """The commonest word first, and equally common ones in the order of their bytes."""
    return dict(sorted(words.items(), key=lambda item: (-item[1], item[0])))


def with_vocabulary(
    found: FieldStatistics, words: Mapping[str, int] | None, capped: bool
) -> FieldStatistics:
    """The statistics, with as many of the commonest `words` as a vocabulary holds."""
    if words is None:
        return dataclasses.replace(found, vocabulary=None, vocabulary_capped=capped)
    kept, size = {}, 0
    for word, count in itertools.islice(by_frequency(words).items(), limits.VOCABULARY):
        size += len(word.encode())
        if size > limits.VOCABULARY_BYTES:
            break
        kept[word] = count
    capped = capped or len(kept) < len(words)
    return dataclasses.replace(found, vocabulary=kept, vocabulary_capped=capped)


def stored_classes(field: StoredField, found: FieldStatistics) -> dict[int, int] | None:
    """How often records store each class index or whole number, defaults included.

    None if the field's values were not counted. A list of any length gets no defaults,
    since a missing one is stored empty.
    """
    if found.classes is None:
        return None
    if field.type.class_names:
        counts = dict(enumerate(found.classes.values()))
    else:
        counts = {int(value): count for value, count in found.classes.items()}
    if found.missing and field.default is not None and not field.is_variable:
        default = int(field.default.as_py())
        counts[default] = counts.get(default, 0) + found.missing
    return counts


def _numbers(first: FieldStatistics, second: FieldStatistics) -> dict[str, Any]:
    """The merged range and moments. No step overflows, even near the largest double."""
    if first.mean is None or second.mean is None:
        known = second if first.mean is None else first
        return {key: getattr(known, key) for key in ("min", "max", "mean", "std")}
    count = first.count + second.count
    first_share, second_share = first.count / count, second.count / count
    half_gap = second.mean / 2 - first.mean / 2
    extremes = (first.min, first.max, second.min, second.max)
    bounds = [bound for bound in extremes if bound is not None]
    return {
        "min": min(bounds),
        "max": max(bounds),
        "mean": first.mean + half_gap * second_share + half_gap * second_share,
        "std": math.hypot(
            (first.std or 0) * math.sqrt(first_share),
            (second.std or 0) * math.sqrt(second_share),
            half_gap * (2 * math.sqrt(first_share * second_share)),
        ),
    }


def _added(first: Mapping[str, int], second: Mapping[str, int]) -> dict[str, int]:
    total = Counter(first)
    total.update(second)  # Unlike +, this keeps the classes that have no rows.
    return dict(total)


def _classes(first: FieldStatistics, second: FieldStatistics) -> dict[str, int] | None:
    if first.classes is None or second.classes is None:
        return None
    total = _added(first.classes, second.classes)
    if all(map(str.__eq__, first.classes, second.classes)):
        return total  # One may have more, as new classes come after the old ones.
    # Named classes keep their order, so these are a label's whole numbers.
    if len(total) > limits.VOCABULARY:
        return None
    return {value: total[value] for value in sorted(total, key=int)}


def _lengths(first: FieldStatistics, second: FieldStatistics) -> dict[str, Any]:
    if first.shortest is None or second.shortest is None:
        return {}
    return {
        "shortest": min(first.shortest, second.shortest),
        "longest": max(first.longest or 0, second.longest or 0),
        "ends_like_padding": first.ends_like_padding or second.ends_like_padding,
    }


def _merged(first: FieldStatistics, second: FieldStatistics) -> FieldStatistics:
    channels: tuple[FieldStatistics, ...] | None
    if first.channels and second.channels:
        channels = tuple(map(_merged, first.channels, second.channels))
    else:  # A split whose lists are all empty has no channels.
        channels = first.channels or second.channels
    columns = unpadded = words = None
    if first.unpadded and second.unpadded:
        unpadded = _merged(first.unpadded, second.unpadded)
    if first.columns and second.columns:
        columns = tuple(map(_merged, first.columns, second.columns))
    if first.vocabulary is not None and second.vocabulary is not None:
        words = _added(first.vocabulary, second.vocabulary)
    merged = FieldStatistics(
        count=first.count + second.count,
        missing=first.missing + second.missing,
        channels=channels,
        columns=columns,
        unpadded=unpadded,
        classes=_classes(first, second),
        **_numbers(first, second),
        **_lengths(first, second),
    )
    capped = first.vocabulary_capped or second.vocabulary_capped
    return (
        with_vocabulary(merged, words, capped)
        if words is not None or capped
        else merged
    )


def pooled(each: Iterable[FieldStatistics]) -> FieldStatistics:
    """The statistics of all the values together."""
    return functools.reduce(_merged, each)


def merge_splits(
    splits: Sequence[dict[str, FieldStatistics]],
) -> dict[str, FieldStatistics]:
    """The statistics of several splits as one, for the fields that all of them have."""
    if len(splits) == 1:
        return splits[0]
    return {
        name: pooled(split[name] for split in splits)
        for name in splits[0]
        if all(name in split for split in splits)
    }
