"""Follows a reading plan in NumPy, with neither TensorFlow nor Beam.

The order follows from the plan and a seed alone, never from the threads. So a pass can
be taken up again in its middle.
"""

import itertools
import math
import operator
import secrets
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from typing import Any

import farmhash
import numpy as np
import pyarrow as pa

from recordkit._base.arrays import list_lengths, offsets_of
from recordkit._base.errors import UsageError
from recordkit._loading.layout import BatchLayout, batch_values
from recordkit._loading.plan import ReadingPlan, whole_number
from recordkit._loading.preprocessing import LookUp, Operations
from recordkit._schema.specs import StoredField
from recordkit._schema.types.image import Image
from recordkit._tfrecord.files import Block, bounded, map_ahead, one_ahead, taking_turns

_STEPS_AT_ONCE = 8
_FILES_AT_ONCE = 8
_BUFFER_BYTES = 32 << 20  # Of records that are permuted together: a block of each file.
_LARGE_ARRAY_BYTES = 30 << 20  # glibc learns nothing from one of over 32 MiB.

# A block, with the first row of its buffer: the records that are mixed with each other.
_BufferedBlock = tuple[int, Block]


def _cast(array: np.ndarray, dtype: str) -> np.ndarray:
    if array.dtype != object:
        return array.astype(dtype, copy=False)
    lists = (steps.astype(dtype) for steps in array)  # It is ragged.
    return np.fromiter(lists, object, len(array))


def _one_hot(indexes: np.ndarray, depth: int) -> np.ndarray:
    ones = np.zeros((*indexes.shape, depth), np.float32)
    is_known = (indexes >= 0) & (indexes < depth)
    ones[*is_known.nonzero(), indexes[is_known]] = 1
    return ones


def _look_up(texts: np.ndarray, vocabulary: LookUp) -> np.ndarray:
    indexes = [vocabulary.indexes.get(text, 0) for text in texts.flat]
    return np.array(indexes, np.int64).reshape(texts.shape)


def _hash(texts: np.ndarray, depth: int) -> np.ndarray:
    indexes = [farmhash.Fingerprint64(text) % depth for text in texts.flat]
    return np.array(indexes, np.int64).reshape(texts.shape)


def _sum(values: np.ndarray, axes: tuple[int, ...]) -> Any:
    """Over the steps of few channels, a product is five times as fast as `np.sum`."""
    if values.ndim == 3 and axes == (1,):
        return np.ones(values.shape[1]) @ values
    return values.sum(axes)


def _broadcast_to(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Likewise, a copy for each step is faster to compute with than a broadcast.

    `repeat` is slow for a few bytes, so it copies several steps at a time.
    """
    if len(shape) != 3:
        return values
    (rows, _, channels), times = values.shape, math.ceil(shape[1] / _STEPS_AT_ONCE)
    copies = values.repeat(_STEPS_AT_ONCE, axis=1)[:, None].repeat(times, axis=1)
    return copies.reshape(rows, times * _STEPS_AT_ONCE, channels)[:, : shape[1]]


NUMPY = Operations(
    cast=_cast,
    clip=np.clip,
    concatenate=np.concatenate,
    equal=np.equal,
    expand_dims=np.expand_dims,
    isnan=np.isnan,
    reshape=np.reshape,
    stack=np.stack,
    sum=_sum,
    broadcast_to=_broadcast_to,
    where=np.where,
    is_negative_zero=lambda values: (values == 0) & np.signbit(values),
    one_hot=_one_hot,
    look_up=_look_up,
    hash=_hash,
    decode_images=Image.pixels,
)


@dataclass(frozen=True)
class _ArrayLists:
    """`Lists` in NumPy: record `r` has `steps[edges[r]:edges[r + 1]]`."""

    steps: np.ndarray
    edges: np.ndarray
    min_steps: int = 0  # A batch is padded to at least this length.

    def __getitem__(self, rows: slice) -> "_ArrayLists":
        edges = self.edges[rows.start : rows.stop + 1]
        return _ArrayLists(
            self.steps[edges[0] : edges[-1]], edges - edges[0], self.min_steps
        )

    def mask(self) -> np.ndarray:
        lengths = np.diff(self.edges)
        return np.arange(lengths.max(initial=self.min_steps)) < lengths[:, None]

    def padded(self, padding: object) -> np.ndarray:
        mask = self.mask()
        padded = np.full(mask.shape + self.steps.shape[1:], padding, self.steps.dtype)
        padded[mask] = self.steps
        return padded

    def ragged(self) -> np.ndarray:
        """An array of objects, each one record's array."""
        lists = np.split(self.steps, self.edges[1:-1])
        return np.fromiter(lists, object, len(lists))

    def multi_hot(self, classes: int) -> np.ndarray:
        lengths = np.diff(self.edges)
        ones = np.zeros((len(lengths), classes), np.float32)
        ones[np.repeat(np.arange(len(lengths)), lengths), self.steps.ravel()] = 1
        return ones


def _as_numpy(
    column: pa.Array, field: StoredField, min_steps: int
) -> np.ndarray | _ArrayLists:
    stored = field.filled(column).to_numpy(zero_copy_only=False, writable=True)
    values = batch_values(NUMPY, field, stored)
    if field.is_variable:
        edges = offsets_of(list_lengths(column) // field.size)
        return _ArrayLists(values.reshape(-1, *field.shape[1:]), edges, min_steps)
    if field.multi_hot:
        return _ArrayLists(values, np.arange(len(column) + 1) * field.size)
    return values.reshape(len(column), *field.shape)


def decoded_fields(
    columns: Any, layout: BatchLayout, min_steps: int = 0
) -> dict[str, Any]:
    """Arrow columns as what `BatchLayout.batch` takes. Rows can be cut from each cheaply."""
    return {
        name: _as_numpy(columns[name], field, min_steps)
        for name, field in layout.fields.items()
    }


def as_batch(decoded: Mapping[str, Any], layout: BatchLayout) -> Any:
    with np.errstate(over="ignore"):  # Scaling clips what overflows.
        return layout.batch(NUMPY, decoded)


def map_arrays(function: Any, batch: Any) -> Any:
    """A batch with `function` applied to each of its arrays."""
    if isinstance(batch, tuple):
        return tuple(map_arrays(function, item) for item in batch)
    if isinstance(batch, dict):
        return {name: function(array) for name, array in batch.items()}
    return function(batch)


def _blocks(plan: ReadingPlan, seed: Sequence[int]) -> Iterator[Block]:
    if not plan.shuffle:
        return (block for file in plan.files for block in file.blocks())
    order = np.random.default_rng(seed).permutation(len(plan.files))
    return taking_turns((plan.files[at] for at in order), _FILES_AT_ONCE)


def _in_buffers(plan: ReadingPlan, seed: Sequence[int]) -> Iterator[_BufferedBlock]:
    fields = plan.layout.fields
    values = sum(field.size for field in fields.values())
    first = rows = size = 0
    for block in bounded(_blocks(plan, seed), fields):
        yield first, block
        rows += len(block)
        size += max(block.nbytes, values * len(block))  # Absent values take room too.
        if size >= _BUFFER_BYTES or not plan.shuffle:
            first, size = rows, 0


def _blocks_left(
    blocks: Iterable[_BufferedBlock], skip: int
) -> Iterator[_BufferedBlock]:
    """Leaves out the buffers that lie wholly within the first `skip` rows."""
    for first, buffer in itertools.groupby(blocks, operator.itemgetter(0)):
        if first >= skip:
            yield from buffer
            continue
        buffered = list(buffer)
        if first + sum(len(block) for _, block in buffered) > skip:
            yield from buffered


def _decoded(
    plan: ReadingPlan, seed: Sequence[int], skip: int
) -> Iterator[pa.RecordBatch]:
    """The pass's records after the first `skip`, in their final order."""

    def decode(item: _BufferedBlock) -> tuple[int, pa.RecordBatch]:
        first, block = item
        return first, pa.record_batch(block.columns(plan.layout.fields))

    blocks = map_ahead(decode, _blocks_left(_in_buffers(plan, seed), skip))
    for first, group in itertools.groupby(blocks, operator.itemgetter(0)):
        rows = pa.concat_batches([rows for _, rows in group])
        if plan.shuffle:
            random = np.random.default_rng([*seed, 1 + first])
            rows = rows.take(random.permutation(len(rows)))
        yield rows.slice(max(skip - first, 0))


def _whole_batches(
    decoded: Iterable[pa.RecordBatch], size: int
) -> Iterator[pa.RecordBatch]:
    """The same rows, regrouped so that all but the last group fill whole batches."""
    waiting: list[pa.RecordBatch] = []
    for rows in decoded:
        waiting.append(rows)
        count = sum(map(len, waiting))
        if count >= size:
            joined, whole = pa.concat_batches(waiting), count - count % size
            yield joined.slice(0, whole)
            waiting = [joined.slice(whole)]
    if any(map(len, waiting)):
        yield pa.concat_batches(waiting)


def _free_a_large_array() -> None:
    """Lets glibc keep one block's temporaries for the next, which saves a fifth.

    By mallopt(3), it keeps free memory of up to twice the largest allocation that the
    process has freed. Calling `mallopt` instead would override the user's settings.
    The array is never written, so it takes no memory.
    """
    np.empty(_LARGE_ARRAY_BYTES, np.uint8)


def read_pass(plan: ReadingPlan, seed: Sequence[int], done: int = 0) -> Iterator[Any]:
    """The batches of one pass, after the first `done`."""
    _free_a_large_array()
    layout, size, steps = plan.layout, plan.batch_size or 1, plan.steps
    groups = _whole_batches(_decoded(plan, seed, done * size), size)
    decoded = ((len(rows), decoded_fields(rows, layout)) for rows in groups)
    for count, arrays in one_ahead(decoded):
        for start in range(0, count, size):
            if done == steps or (count < size and plan.drop_remainder):
                return
            done += 1
            rows = slice(start, start + size)
            batch = as_batch(
                {name: each[rows] for name, each in arrays.items()}, layout
            )
            yield batch if plan.batch_size else map_arrays(lambda one: one[0], batch)


@dataclass
class _Checkpoint:
    seed: int
    epoch: int = 0
    batches: int = 0  # Yielded so far in that epoch.


def seed_of(plan: ReadingPlan) -> int:
    """Without a seed of the caller's, each run gets another order."""
    return secrets.randbits(62) if plan.seed is None else plan.seed


class Batches:
    """What `recordkit.batches` gives. Each loop over it is one epoch."""

    def __init__(self, plan: ReadingPlan) -> None:
        self._plan = plan
        self._next = _Checkpoint(seed_of(plan))  # Where the next loop starts.
        self._current: _Checkpoint | None = None  # Of a loop that has not ended.

    def __len__(self) -> int:
        """The batches of an epoch. Files with no manifest are read once to tell."""
        self._plan = self._plan.counted()
        return self._plan.steps or 0

    def __iter__(self) -> Generator[Any, None, None]:
        checkpoint = self._current = self._next
        self._next = _Checkpoint(checkpoint.seed, checkpoint.epoch + 1)
        return self._from(checkpoint)

    def _from(self, checkpoint: _Checkpoint) -> Generator[Any, None, None]:
        seed = checkpoint.seed, checkpoint.epoch
        for batch in read_pass(self._plan, seed, checkpoint.batches):
            checkpoint.batches += 1
            yield batch
        if self._current is checkpoint:
            self._current = None

    def set_epoch(self, epoch: int) -> None:
        """Gives the next loop the order of that epoch. Later loops count on from it.

        Args:
            epoch: From 0. If a state of the same epoch was just loaded, the loop still
                starts where that state left off.

        Returns:
            Nothing.

        Raises:
            UsageError: `epoch` is no whole number from 0.

        Example:
            >>> train = recordkit.batches("data/signals", shuffle=True, seed=1)
            >>> train.set_epoch(5)
        """
        if whole_number("epoch", epoch, least=0) != self._next.epoch:
            self._next = _Checkpoint(self._next.seed, int(epoch))
        self._current = None

    def _reading(self) -> dict[str, Any]:
        """What must be the same for a checkpoint to mean the same batches."""
        plan = self._plan
        return {
            "batch_size": plan.batch_size,
            "shuffle": bool(plan.shuffle),
            "bytes": sum(file.size for file in plan.files),
            "skipped": sum(file.skip for file in plan.files),
        }

    def state_dict(self) -> dict[str, Any]:
        """Where reading stands: just after the last batch that was yielded.

        Returns:
            A small dict of JSON values, for `load_state_dict`.

        Example:
            >>> train = recordkit.batches("data/signals", shuffle=True)
            >>> first = next(iter(train))
            >>> state = train.state_dict()
        """
        return asdict(self._current or self._next) | self._reading()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next loop yield exactly the batches that were left.

        Args:
            state: From `state_dict`, of batches that were made by the same call.

        Returns:
            Nothing.

        Raises:
            UsageError: The state is of other records, or of another kind of batches.

        Example:
            >>> train = recordkit.batches("data/signals", shuffle=True)
            >>> train.load_state_dict(state)
        """
        if self.state_dict().keys() - state.keys():
            raise UsageError(
                "This is no state of `batches`. Save `state_dict()` whole."
            )
        for key, value in self._reading().items():
            if state[key] != value:
                raise UsageError(
                    f"The state is of other batches: its {key!r} is {state[key]!r}, not "
                    f"{value!r}. Give `batches` the same dataset, split, `shard`, "
                    "`batch_size` and `shuffle` as when it was saved."
                )
        saved = {field.name: int(state[field.name]) for field in fields(_Checkpoint)}
        self._next, self._current = _Checkpoint(**saved), None

    def __repr__(self) -> str:
        # Keras shows this when it refuses an object.
        return "<recordkit batches; for Keras's fit, import keras before making them>"
