"""Finished statistics, as the manifest keeps them, and how those of several parts merge."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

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


class Moments(NamedTuple):
    """Each array has an entry for each channel. Nulls, NaN and infinities are missing."""

    present: np.ndarray
    missing: np.ndarray
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    std: np.ndarray


def pooled_moments(parts: Iterable[tuple[Any, ...]]) -> Moments:
    """The moments of all the parts' values together. Each part is laid out as `Moments`.

    The variance is the weighted mean of each part's variance and of its squared distance
    from the common mean. Halves and `hypot` keep that from overflowing, and distances are
    taken from the largest part's mean, so that equal means give exactly that mean.
    """
    present, missing, low, high, mean, std = map(np.array, zip(*parts, strict=True))
    shares = present / np.maximum(present.sum(axis=0), 1)
    start = np.take_along_axis(mean, present.argmax(axis=0, keepdims=True), axis=0)[0]
    half_distances = mean / 2 - start / 2
    half_shift = (shares * half_distances).sum(axis=0)
    half_spreads = np.hypot(std / 2, half_distances - half_shift)
    return Moments(
        present.sum(axis=0),
        missing.sum(axis=0),
        low.min(axis=0),
        high.max(axis=0),
        start + half_shift + half_shift,
        2 * np.hypot.reduce(np.sqrt(shares) * half_spreads, axis=0),
    )


def _pooled_numbers(parts: Sequence[FieldStatistics]) -> dict[str, Any]:
    """The min, max, mean and std of the parts that have numbers, if any has."""
    known = [
        (part.count, part.missing, part.min, part.max, part.mean, part.std)
        for part in parts
        if part.mean is not None
    ]
    if not known:
        return {}
    *_, low, high, mean, std = (number.item() for number in pooled_moments(known))
    return {"min": low, "max": high, "mean": mean, "std": std}


def _added(counts: Iterable[Mapping[str, int] | None]) -> dict[str, int] | None:
    """The sums, or None unless every part was counted."""
    total: Counter[str] = Counter()
    for part in counts:
        if part is None:
            return None
        total.update(part)  # Unlike +, this keeps the classes that have no rows.
    return dict(total)


def _pooled_classes(parts: Sequence[FieldStatistics]) -> dict[str, int] | None:
    total = _added(part.classes for part in parts)
    # Named classes keep their order, and new ones come after the old ones.
    if total is None or all(
        all(map(str.__eq__, p.classes or (), total)) for p in parts
    ):
        return total
    # So these are a label's whole numbers.
    if len(total) > limits.VOCABULARY:
        return None
    return {value: total[value] for value in sorted(total, key=int)}


def _pooled_by_index(
    parts: Iterable[Sequence[FieldStatistics]],
) -> tuple[FieldStatistics, ...] | None:
    return tuple(map(pooled, zip(*parts, strict=False))) or None


def pooled(statistics: Iterable[FieldStatistics]) -> FieldStatistics:
    """The statistics of all the values together."""
    parts = list(statistics)
    if len(parts) == 1:
        return parts[0]
    unpadded = [part.unpadded for part in parts if part.unpadded]
    merged = FieldStatistics(
        count=sum(part.count for part in parts),
        missing=sum(part.missing for part in parts),
        **_pooled_numbers(parts),
        # A split whose lists are all empty has no channels.
        channels=_pooled_by_index(part.channels for part in parts if part.channels),
        columns=_pooled_by_index(part.columns or () for part in parts),
        unpadded=pooled(unpadded) if len(unpadded) == len(parts) else None,
        classes=_pooled_classes(parts),
        shortest=min(
            (p.shortest for p in parts if p.shortest is not None), default=None
        ),
        longest=max((p.longest for p in parts if p.longest is not None), default=None),
        ends_like_padding=any(part.ends_like_padding for part in parts),
    )
    words = _added(part.vocabulary for part in parts)
    return with_vocabulary(merged, words, any(p.vocabulary_capped for p in parts))


def merge_splits(
    splits: Sequence[dict[str, FieldStatistics]],
) -> dict[str, FieldStatistics]:
    """The statistics of several splits as one, for the fields that all of them have."""
    return {
        name: pooled(split[name] for split in splits)
        for name in splits[0]
        if all(name in split for split in splits)
    }
