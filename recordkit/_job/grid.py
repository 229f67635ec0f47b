"""The bins of `series.every`: which one a time is in, and where each starts."""

from fractions import Fraction

import numpy as np

from recordkit._job.job import Job
from recordkit._job.order_key import OrderKeys, keys_of_doubles
from recordkit._schema.types.duration import MICROSECONDS
from recordkit._schema.types.zones import instants_of, local_times

_MONDAY = -3 * MICROSECONDS["d"]  # The one before 1 January 1970.
# In a double's last digits. So 0.3 is in bin 3, though 0.3 / 0.1 is below 3.
_ROUNDING = 4


class Grid:
    """Numbers the bins of `every`. Days, weeks and months follow the local calendar."""

    def __init__(self, job: Job) -> None:
        assert job.series.every is not None
        self.every = job.series.every
        order = job.row.fields.get(str(job.series.order))
        is_duration = order is not None and order.type.is_duration
        self._is_time = self.every.is_time and not is_duration
        in_calendar = self._is_time and self.every.is_in_days
        self._timezone = job.schema.timezone if in_calendar else None
        self._origin = _MONDAY if in_calendar and self.every.unit == "w" else 0
        self._size = Fraction(str(self.every.size))

    def bins_of(self, times: OrderKeys) -> np.ndarray:
        if self._size.denominator > 1:
            exact = times.as_doubles() / self.every.size
            rounding = _ROUNDING * np.spacing(np.abs(exact))
            return np.floor(exact + rounding).astype(np.int64)
        whole = times.whole - (times.fraction < 0)
        if self._timezone:
            whole = local_times(whole, self._timezone)
        if self.every.months:
            months = whole.view("datetime64[us]").astype("datetime64[M]")
            return months.view(np.int64) // self.every.months
        return (whole - self._origin) // self._size.numerator

    def starts_of(self, bins: np.ndarray) -> OrderKeys:
        if self._size.denominator > 1:
            multiples = bins * float(self._size.numerator)
            return keys_of_doubles(multiples / self._size.denominator)
        if self.every.months:
            months = (bins * self.every.months).view("datetime64[M]")
            whole = months.astype("datetime64[us]").view(np.int64)
        else:
            whole = bins * self._size.numerator + self._origin
        if self._timezone:
            whole, _ = instants_of(whole, self._timezone)
        return OrderKeys(whole, np.zeros_like(whole), np.full(len(bins), self._is_time))


def bin_starts(job: Job, times: OrderKeys) -> OrderKeys:
    """The start of each time's bin."""
    grid = Grid(job)
    starts = grid.starts_of(grid.bins_of(times))
    return OrderKeys(starts.whole, starts.fraction, times.is_time)
