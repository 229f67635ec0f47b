"""`batches`: a dataset as NumPy arrays.

The order follows from the plan and a seed alone, never from the threads. So a pass can
be taken up again in its middle.
"""

import itertools
import numbers
import operator
import secrets
import sys
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._base.errors import UsageError
from recordkit._base.wording import quoted
from recordkit._dataset.selection import SplitChoice
from recordkit._fs.listing import Paths
from recordkit._loading.datasets import Preprocess
from recordkit._loading.numpy.arrays import DecodedRecords
from recordkit._loading.plan import ReadingPlan, plan_reading
from recordkit._schema.model import SchemaLike
from recordkit._schema.roles import Choice
from recordkit._tfrecord.files import Block, bounded, map_ahead, one_ahead, taking_turns

_FILES_AT_ONCE = 8
_BUFFER_BYTES = 32 << 20  # Of records that are permuted together: a block of each file.
_LARGE_ARRAY_BYTES = 30 << 20  # glibc learns nothing from one of over 32 MiB.

# A block, with the first row of its buffer: the records that are mixed with each other.
_InBuffer = tuple[int, Block]


def _blocks(plan: ReadingPlan, seed: Sequence[int]) -> Iterator[Block]:
    if not plan.shuffle:
        return (block for file in plan.files for block in file.blocks())
    order = np.random.default_rng(seed).permutation(len(plan.files))
    return taking_turns((plan.files[at] for at in order), _FILES_AT_ONCE)


def _in_buffers(plan: ReadingPlan, seed: Sequence[int]) -> Iterator[_InBuffer]:
    fields = plan.layout.fields
    values = sum(field.size for field in fields.values())
    first = rows = size = 0
    for block in bounded(_blocks(plan, seed), fields):
        yield first, block
        rows += len(block)
        size += max(block.nbytes, values * len(block))  # Absent values take room too.
        if size >= _BUFFER_BYTES or not plan.shuffle:
            first, size = rows, 0


def _blocks_left(blocks: Iterable[_InBuffer], skip: int) -> Iterator[_InBuffer]:
    """Leaves out the buffers that lie wholly within the first `skip` rows."""
    for first, buffer in itertools.groupby(blocks, operator.itemgetter(0)):
        if first >= skip:
            yield from buffer
            continue
        held = list(buffer)
        if first + sum(len(block) for _, block in held) > skip:
            yield from held


def _decoded(
    plan: ReadingPlan, seed: Sequence[int], skip: int
) -> Iterator[pa.RecordBatch]:
    """The pass's records after the first `skip`, in their final order."""

    def decode(item: _InBuffer) -> tuple[int, pa.RecordBatch]:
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


def _as_records(
    plan: ReadingPlan, seed: Sequence[int], skip: int
) -> Iterator[DecodedRecords]:
    size = plan.batch_size or 1
    for rows in _whole_batches(_decoded(plan, seed, skip), size):
        if len(rows) >= size or not plan.drop_remainder:
            columns = dict(zip(rows.schema.names, rows.columns, strict=True))
            yield DecodedRecords(columns, plan.layout)


def _free_a_large_array() -> None:
    """Lets glibc keep one block's temporaries for the next, which saves a fifth.

    By mallopt(3), it keeps free memory of up to twice the largest allocation that the
    process has freed. Calling `mallopt` instead would override the user's own settings.
    The array is never written, so it takes no memory.
    """
    np.empty(_LARGE_ARRAY_BYTES, np.uint8)


def read_pass(plan: ReadingPlan, seed: Sequence[int], done: int = 0) -> Iterator[Any]:
    """The batches of one pass, after the first `done`."""
    _free_a_large_array()
    steps = plan.steps
    for records in one_ahead(_as_records(plan, seed, done * (plan.batch_size or 1))):
        for batch in records.batches(plan.batch_size):
            if done == steps:
                return
            done += 1
            yield batch


@dataclass
class _Position:
    seed: int
    epoch: int = 0
    batches: int = 0  # Yielded so far in that epoch.


def checked_epoch(epoch: object) -> int:
    if not isinstance(epoch, numbers.Integral) or int(epoch) < 0:
        raise UsageError(f"An epoch is a whole number from 0; found {quoted(epoch)}.")
    return int(epoch)


def seed_of(plan: ReadingPlan) -> int:
    """Without a seed of the caller's, each run gets another order."""
    return secrets.randbits(62) if plan.seed is None else plan.seed


class Batches:
    """What `recordkit.batches` gives. Each loop over it is one epoch."""

    def __init__(self, plan: ReadingPlan) -> None:
        self._plan = plan
        self._next = _Position(seed_of(plan))  # Where the next loop starts.
        self._current: _Position | None = None  # Of a loop that has not ended.

    def __len__(self) -> int:
        """The batches of an epoch. Files with no manifest are read once to tell."""
        self._plan = self._plan.counted()
        return self._plan.steps or 0

    def __iter__(self) -> Generator[Any, None, None]:
        position = self._current = self._next
        self._next = _Position(position.seed, position.epoch + 1)
        return self._from(position)

    def _from(self, position: _Position) -> Generator[Any, None, None]:
        seed = position.seed, position.epoch
        for batch in read_pass(self._plan, seed, position.batches):
            position.batches += 1
            yield batch
        if self._current is position:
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
        if checked_epoch(epoch) != self._next.epoch:
            self._next = _Position(self._next.seed, int(epoch))
        self._current = None

    def _reading(self) -> dict[str, Any]:
        """What must be the same for a position to mean the same batches."""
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
        saved = {field.name: int(state[field.name]) for field in fields(_Position)}
        self._next, self._current = replace(self._next, **saved), None

    def __repr__(self) -> str:
        # Keras shows this when it refuses an object.
        return "<recordkit batches; for Keras's fit, import keras before making them>"


def batches(
    path: Paths,
    split: SplitChoice = None,
    *,
    features: Choice = ...,
    label: Choice = ...,
    weight: Choice = ...,
    batch_size: int | None = 32,
    drop_remainder: bool = False,
    shuffle: bool = False,
    seed: int | None = None,
    stack: bool = False,
    schema: SchemaLike | None = None,
    ragged: bool = False,
    preprocess: Preprocess = False,
    shard: tuple[int, int] | None = None,
) -> Batches:
    """What `load` yields, as NumPy arrays, with neither TensorFlow nor Beam.

    Args:
        path: A dataset's folder, or a list of them: local, gs:// or s3://. With
            `schema`, anyone's TFRecords.
        split: A name, a slice such as "train[:10%]", or a list. Default: the only
            split, else train.
        features: Replaces the schema's features.
        label: Replaces the schema's label. None gives the features alone.
        weight: Replaces the schema's sample weight.
        batch_size: None gives single examples.
        drop_remainder: Leaves out a last, smaller batch. All shards then have the same
            number of batches.
        shuffle: Gives each epoch another order.
        seed: Makes that sequence of orders the same in each run.
        stack: Joins the features into one float32 array.
        schema: For records that recordkit did not write.
        ragged: Gives a field of variable length as an array of arrays, not padded.
        preprocess: Does the preprocessor's work, by the statistics of the training
            split, of the split that it names, or of the `DatasetInfo` that it is.
        shard: `(index, count)`: one of `count` disjoint shares of the records.

    Returns:
        An iterable with `len()`, `set_epoch`, `state_dict` and `load_state_dict`. It
        yields `features`, `(features, label)` or `(features, label, weight)`; text is
        arrays of `bytes`. If Keras has been imported, `fit` takes it.

    Raises:
        UsageError: An argument is wrong.
        SchemaError: A role names no field, or the fields do not suit an option.
        DataError: There is no dataset, or a shard is missing or, once it is reached,
            damaged.

    Example:
        >>> for features, label in recordkit.batches("data/signals", shuffle=True):
        ...     step(features, label)
    """
    plan = plan_reading(
        path,
        split,
        features=features,
        label=label,
        weight=weight,
        batch_size=batch_size,
        drop_remainder=drop_remainder,
        shuffle=shuffle,
        seed=seed,
        stack=stack,
        schema=schema,
        ragged=ragged,
        preprocess=preprocess,
        shard=shard,
    )
    if "keras" not in sys.modules:  # Importing it here would import its back end.
        return Batches(plan)
    from recordkit._loading.numpy.for_keras import KerasBatches

    return KerasBatches(plan)
