"""Summaries that merge: counts of distinct values, and each channel's range, mean and spread."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base import limits
from recordkit._base.arrays import byte_lengths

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


class ValueCounts:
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

    def merge(self, other: "ValueCounts") -> None:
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


def moments_of(values: pa.Array, channels: int, *, interleaved: bool) -> Moments:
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
