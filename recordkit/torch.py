"""A dataset for PyTorch's DataLoader. This is the only importer of PyTorch."""

import inspect
from collections.abc import Iterator
from typing import Any

from recordkit._api.loading import batches
from recordkit._base.errors import UsageError
from recordkit._dataset.selection import SplitChoice
from recordkit._fs.listing import Paths
from recordkit._loading.batches import read_pass, seed_of
from recordkit._loading.plan import ReadingPlan, whole_number

try:
    import torch
except ModuleNotFoundError as error:
    error.add_note("recordkit.torch needs PyTorch: pip install torch")
    raise

__all__ = ["load"]

_MOST_WORKERS = 1024


def _rank() -> tuple[int, int] | None:
    """This process's rank and the world's size, if torch.distributed is set up."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None


def _is_batched_again(caller: Any) -> bool:
    """Whether the frame that asks for an iterator is a DataLoader's with a `batch_size`.

    PyTorch has no other way to tell a dataset so. Should it rename these arguments of
    its fetcher, nothing is refused, and tests/loading/numpy/test_torch.py fails.
    """
    loader = caller.f_locals
    is_default = loader.get("collate_fn") is torch.utils.data.default_collate
    return is_default and bool(loader.get("auto_collation"))


class _Dataset(torch.utils.data.IterableDataset):
    def __init__(self, plan: ReadingPlan, *, is_shared_out: bool) -> None:
        self._plan = plan.counted()
        self._seed = seed_of(plan)
        self._is_shared_out = is_shared_out
        # A DataLoader's workers get copies of this object, often anew for each epoch.
        # So each counts its epochs in memory that all the copies share.
        self._epochs = torch.zeros(_MOST_WORKERS, dtype=torch.int64).share_memory_()

    def __len__(self) -> int:
        return self._plan.steps or 0

    def set_epoch(self, epoch: int) -> None:
        """Gives the next loop the order of that epoch. Later loops count on from it."""
        self._epochs.fill_(whole_number("epoch", epoch, least=0))

    def __iter__(self) -> Iterator[Any]:
        frame = inspect.currentframe()
        if self._plan.batch_size and frame and _is_batched_again(frame.f_back):
            raise UsageError(
                "This dataset yields whole batches, and the DataLoader would batch them "
                "again. Write `DataLoader(dataset, batch_size=None)`, and give the batch "
                "size to recordkit.torch.load."
            )
        if not self._is_shared_out and _rank() not in (None, (0, 1)):
            raise UsageError(
                "Every rank would read all rows, as recordkit.torch.load was called "
                "before init_process_group. Call it afterwards, or give it `shard`."
            )
        worker = torch.utils.data.get_worker_info()
        index, count = (worker.id, worker.num_workers) if worker else (0, 1)
        epoch = int(self._epochs[index])
        self._epochs[index] += 1
        return read_pass(self._plan.share_of_batches(index, count), (self._seed, epoch))


def load(
    path: Paths,
    split: SplitChoice = None,
    *,
    shard: tuple[int, int] | None = None,
    **keywords: Any,
) -> torch.utils.data.IterableDataset:
    """The batches of `recordkit.batches`, for a DataLoader with `batch_size=None`.

    Args:
        path: As for `recordkit.batches`.
        split: As for `recordkit.batches`.
        shard: `(index, count)`. Default: this rank and the world's size under
            torch.distributed, else all records.
        **keywords: The other keywords of `recordkit.batches`.

    Returns:
        An IterableDataset with `len()` and `set_epoch`. The DataLoader's workers share
        its batches, and each epoch has another order if it is shuffled.

    Raises:
        RecordkitError: As `recordkit.batches` does.

    Example:
        >>> dataset = recordkit.torch.load("data/signals", shuffle=True)
        >>> loader = DataLoader(dataset, batch_size=None, num_workers=2)
    """
    shard = shard or _rank()
    plan = batches(path, split, shard=shard, **keywords)._plan
    return _Dataset(plan, is_shared_out=shard is not None)
