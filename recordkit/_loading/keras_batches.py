"""`batches` for Keras, which takes several epochs only from a `PyDataset`."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from recordkit._base.errors import UsageError
from recordkit._loading.batches import Batches, map_arrays, read_pass
from recordkit._loading.plan import ReadingPlan


def _refuse_automatic_shares() -> None:
    """Keras would have each process ask for some indexes, and all get the same rows."""
    distribution = keras.distribution.distribution()
    is_sharing = getattr(distribution, "auto_shard_dataset", False)
    if is_sharing and getattr(distribution, "num_data_shards", 1) > 1:
        raise UsageError(
            "Keras cannot share `batches` out among processes. Give the distribution "
            "`auto_shard_dataset=False`, and give `batches` `shard=(index, count)` and "
            "`drop_remainder=True`."
        )


def _text_as_tensor(array: np.ndarray) -> Any:
    """Keras takes no arrays of objects."""
    if array.dtype != object:
        return array
    is_ragged = isinstance(next(array.flat, None), np.ndarray)
    if is_ragged or keras.backend.backend() != "tensorflow":
        raise UsageError(
            "Keras cannot take ragged lists from `batches`, nor text on this back end. "
            "Give `batches` `preprocess=True`, and leave `ragged` out."
        )
    return keras.ops.convert_to_tensor(array, "string")


class KerasBatches(Batches, keras.utils.PyDataset):
    """Keras asks for batches by index, in any order, and compressed records can only be
    read in a row. So in one of Keras's epochs, each request gets the next batch."""

    def __init__(self, plan: ReadingPlan) -> None:
        Batches.__init__(self, plan)
        keras.utils.PyDataset.__init__(self)
        self._served: Iterator[Any] | None = None

    def _endlessly(self) -> Iterator[Any]:
        while len(self):
            yield from self

    def on_epoch_begin(self) -> None:
        _refuse_automatic_shares()
        self._served = self._endlessly()

    def on_epoch_end(self) -> None:
        self._served = None

    def __getitem__(self, index: int) -> Any:
        if not 0 <= index < len(self):
            raise IndexError(f"There are {len(self):,} batches, and no batch {index}.")
        if self._served is not None:
            return map_arrays(_text_as_tensor, next(self._served))
        # Before an epoch, Keras looks at the first batches for their shapes.
        seed = self._next.seed, self._next.epoch
        return map_arrays(_text_as_tensor, next(read_pass(self._plan, seed, index)))

    def __repr__(self) -> str:
        return "<recordkit batches>"
