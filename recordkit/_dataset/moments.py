"""The range, mean and spread of many channels at once, merged with no loss of digits."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._dataset.field_statistics import FieldStatistics

# The square of a double beyond this overflows, and of one below its inverse vanishes.
_HUGE = 1e100
_MANY_CHANNELS = 32  # So many are summed quickly even while they are interleaved.
_INT64 = np.iinfo(np.int64)


@dataclass(frozen=True)
class Moments:
    """Each array has one entry for each channel. Gaps are nulls, NaN and infinities."""

    count: np.ndarray
    gaps: np.ndarray
    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray
    std: np.ndarray

    def merged(self, other: "Moments") -> "Moments":
        """Works in halves and roots, so that no step overflows."""
        count = self.count + other.count
        my_share = self.count / np.maximum(count, 1)
        their_share = other.count / np.maximum(count, 1)
        half_distance = other.mean / 2 - self.mean / 2
        half_shift = half_distance * their_share
        within = np.hypot(
            self.std * np.sqrt(my_share), other.std * np.sqrt(their_share)
        )
        between = half_distance * (2 * np.sqrt(my_share * their_share))
        shifted = self.mean + half_shift + half_shift
        return Moments(
            count=count,
            gaps=self.gaps + other.gaps,
            low=np.minimum(self.low, other.low),
            high=np.maximum(self.high, other.high),
            mean=np.where(self.count > 0, shifted, other.mean),
            std=np.hypot(within, between),
        )

    def channels(self) -> list[FieldStatistics]:
        arrays = (self.count, self.gaps, self.low, self.high, self.mean, self.std)
        rows = zip(*(array.tolist() for array in arrays), strict=True)
        return [
            FieldStatistics(count, gaps, *numbers)
            if count
            else FieldStatistics(0, gaps)
            for count, gaps, *numbers in rows
        ]


def _scale(low: np.ndarray, high: np.ndarray, count: np.ndarray) -> np.ndarray:
    """What to divide each channel by, so that its values can be squared."""
    reach = np.maximum(np.abs(low.astype(float)), np.abs(high.astype(float)))
    is_extreme = (reach > _HUGE) | ((reach > 0) & (reach < 1 / _HUGE))
    return np.where(is_extreme & (count > 0), reach, 1.0)


def _moments(
    numbers: np.ndarray, gaps: np.ndarray | None, low: np.ndarray, high: np.ndarray
) -> Moments:
    channels, length = numbers.shape
    missing = np.zeros(channels, np.int64) if gaps is None else gaps.sum(axis=1)
    count = length - missing
    divisor = np.maximum(count, 1)
    doubles = numbers.astype(np.float64)
    if gaps is not None:
        doubles[gaps] = 0
    scale = _scale(low, high, count)
    if (scale != 1).any():
        doubles /= scale[:, None]
    # A sum may round, and a constant channel must get a spread of exactly 0.
    mean = np.where(low == high, low / scale, doubles.sum(axis=1) / divisor)
    doubles -= mean[:, None]
    if gaps is not None:
        doubles[gaps] = 0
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
        numbers, gaps = by_channel(values.fill_null(0)), by_channel(values.is_null())
        low = np.where(gaps, _INT64.max, numbers).min(axis=1)
        high = np.where(gaps, _INT64.min, numbers).max(axis=1)
        return _moments(numbers, gaps, low, high)
    numbers = by_channel(values)  # A null float becomes NaN.
    low, high = numbers.min(axis=1), numbers.max(axis=1)
    if np.isfinite(low).all() and np.isfinite(high).all():
        return _moments(numbers, None, low, high)
    gaps = ~np.isfinite(numbers)
    low = np.where(gaps, np.inf, numbers).min(axis=1)
    high = np.where(gaps, -np.inf, numbers).max(axis=1)
    return _moments(numbers, gaps, low, high)
