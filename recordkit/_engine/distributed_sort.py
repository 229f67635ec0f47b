"""The one way in which rows move between workers: a stable sort of any size.

A key names columns, the most significant first. Each holds numbers or text, which may
be dictionary-encoded, with no null and no NaN. Text is ordered by its bytes.

1. Each task sorts its rows into chunks that fit in memory (`Sorter`).
2. Samples of the chunks' keys give boundaries of even buckets (`choose_boundaries`).
3. Each chunk is cut at the boundaries (`cut_chunk`).
4. The slices of a bucket meet in one task, which merges them (`Bucket`).

A row's key is extended by its chunk's number and its row number there. So no two rows
tie, equal keys stay in input order, and a boundary may fall amid the rows of one key.
Each split is sorted on its own. Nothing here depends on the number of workers.
"""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import changes, concatenated, is_text
from recordkit._engine.spill import Stored, read_stored, store
from recordkit._engine.stage import Elements, index_of
from recordkit._engine.task import Task

Key = tuple[str, ...]
KeyValues = list[np.ndarray]  # One array for each part, with text as Python objects.
_ROWS_TO_PROBE = 4096  # These show whether a column's values repeat.

_MIB = 1 << 20
# Sorting takes about three times the memory of the rows. A cluster has more of it, and
# needs fewer slices, whose number is that of the chunks times that of the buckets.
_LOCAL_CHUNK_BYTES = 36 * _MIB  # The usual piece of a log, with its keys, fits in one.
_CLUSTER_CHUNK_BYTES = 128 * _MIB
_SAMPLES_A_CHUNK = 128
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2  # Its multiples spread evenly over 0 to 1.

# Pairs of a number of buckets and a size: buckets grow to keep to that number, until
# they have that size. So a small job has work for 16 cores, and a huge one has buckets
# that still fit in memory. More buckets would cost time: each reads from every chunk.
_SMALLEST_BUCKET = 2 * _MIB
_BUCKET_GROWTH = ((16, 24 * _MIB), (512, 256 * _MIB))


def _ranks(part: pa.Array) -> np.ndarray:
    """Small integers in the same order as the values, which NumPy sorts by radix."""
    encoded = part.dictionary_encode()
    ranks = pc.rank(encoded.dictionary, tiebreaker="dense").to_numpy()
    return ranks.astype(np.min_scalar_type(len(ranks)))[encoded.indices.to_numpy()]


def _is_textual(part: pa.Array) -> bool:
    return is_text(part.type) or pa.types.is_dictionary(part.type)


def _as_numbers(part: pa.Array) -> np.ndarray:
    return _ranks(part) if _is_textual(part) else part.to_numpy(zero_copy_only=False)


def _takes_turns(part: pa.Array) -> bool:
    """Whether a few integers repeat, but not in the long streaks that sort quickly."""
    if not pa.types.is_integer(part.type):
        return False
    probe = part[:_ROWS_TO_PROBE]
    return bool(2 * len(probe.unique()) < changes(probe.to_numpy()).sum())


def order_of(parts: Sequence[pa.Array]) -> np.ndarray:
    """The indices that sort rows by their key's parts. Equal rows keep their order."""
    first, *others = parts
    leading = _ranks(first) if _takes_turns(first) else _as_numbers(first)
    order = np.argsort(leading, kind="stable")
    varying = [part for part in map(_as_numbers, others) if (part != part[:1]).any()]
    if not varying:
        return order
    # A log mostly comes in the order of time, so its first part often decides.
    keys = [part[order] for part in (leading, *varying)]
    if is_before([part[1:] for part in keys], [part[:-1] for part in keys]).any():
        return np.lexsort([*reversed(varying), leading])
    return order


def _has_one_value(column: pa.Array) -> bool:
    """Only of flags and encoded text, for which it takes no time to tell."""
    if column.null_count:
        return False
    if pa.types.is_boolean(column.type):
        return column.true_count in (0, len(column))
    return pa.types.is_dictionary(column.type) and len(column.dictionary) == 1


def sorted_rows(rows: pa.RecordBatch, key: Key) -> pa.RecordBatch:
    order = pa.array(order_of([rows[name] for name in key]))
    columns = [
        column if _has_one_value(column) else pc.take(column, order, boundscheck=False)
        for column in rows.columns
    ]
    return pa.record_batch(columns, schema=rows.schema)


def keys_at(batch: pa.RecordBatch, key: Key, rows: np.ndarray) -> KeyValues:
    values = []
    for name in key:
        part = batch[name].take(rows)
        if pa.types.is_dictionary(part.type):
            part = part.dictionary_decode()
        values.append(part.to_numpy(zero_copy_only=False))
    return values


def is_before(left: KeyValues, right: KeyValues) -> np.ndarray:
    """For each pair of keys, whether the left one sorts first."""
    before = np.zeros(len(left[0]), bool)
    for one, other in zip(reversed(left), reversed(right), strict=True):
        before = (one < other) | ((one == other) & before)
    return before


def rows_before(
    wanted: KeyValues, rows: int, keys: Callable[[np.ndarray], KeyValues]
) -> np.ndarray:
    """For each wanted key, how many of some sorted rows come before it.

    This is a binary search for all at once, so it looks at only a few of the rows.
    `keys` gives the keys of the rows whose indices it is given.
    """
    low = np.zeros(len(wanted[0]), np.int64)
    high = np.full_like(low, rows)
    while (searching := low < high).any():
        middle = np.minimum((low + high) // 2, rows - 1)
        before = is_before(keys(middle), wanted)
        low = np.where(searching & before, middle + 1, low)
        high = np.where(searching & ~before, middle, high)
    return low


@dataclass(frozen=True)
class KeySample:
    """Extended keys from one chunk, at even steps."""

    split: str
    keys: KeyValues
    chunk_bytes: int


@dataclass(frozen=True)
class Chunk:
    """Sorted rows of one split. Chunks are numbered in the order of the input."""

    number: int
    key: Key
    rows: Stored
    sample: KeySample


@dataclass(frozen=True)
class Boundaries:
    """The least key of each of a split's buckets but the first."""

    split: str
    first_bucket: int
    keys: KeyValues


@dataclass(frozen=True)
class Slice:
    """The rows that the chunk `number` has for the bucket `index`."""

    index: int
    number: int
    split: str
    key: Key
    rows: Stored


@dataclass(frozen=True)
class Bucket:
    """The rows in one range of keys. Indices count from 0, and no bucket is empty."""

    index: int
    split: str
    key: Key
    slices: list[Stored]

    def __len__(self) -> int:
        return sum(map(len, self.slices))

    def rows(self) -> pa.RecordBatch:
        return sorted_rows(read_stored(self.slices), self.key)


def _extended_keys(
    batch: pa.RecordBatch, key: Key, number: int, rows: np.ndarray
) -> KeyValues:
    return [*keys_at(batch, key, rows), np.full(len(rows), number), rows]


class Sorter:
    """Gathers one task's batches, and hands them on as sorted chunks.

    Of rows with equal keys, those with the lower `rank` come first. By default it is
    the index of the task's element.
    """

    def __init__(self, task: Task, key: Key, rank: int | None = None) -> None:
        self._task = task
        self._key = key
        self._limit = _LOCAL_CHUNK_BYTES if task.job.spill else _CLUSTER_CHUNK_BYTES
        self._waiting: dict[str, list[pa.RecordBatch]] = {}
        self._waiting_bytes = 0
        rank = task.id.element if rank is None else rank
        self._number = rank << 32  # The lower bits count its chunks.

    def add(self, batch: pa.RecordBatch, split: str = "") -> Iterator[Chunk]:
        if len(batch):
            self._waiting.setdefault(split, []).append(batch)
            self._waiting_bytes += batch.nbytes
        return self.flush() if self._waiting_bytes >= self._limit else iter(())

    def flush(self) -> Iterator[Chunk]:
        self._waiting_bytes = 0
        while self._waiting:
            yield self._chunk(*self._waiting.popitem())
            self._number += 1

    def _chunk(self, split: str, batches: list[pa.RecordBatch]) -> Chunk:
        batch = sorted_rows(concatenated(batches), self._key)
        # Similar chunks, sampled at the same rows, would give clumps of keys.
        offset = sum(divmod(self._number, 1 << 32)) * _GOLDEN_RATIO % 1
        count = min(_SAMPLES_A_CHUNK, len(batch))
        rows = ((np.arange(count) + offset) * len(batch) / count).astype(np.int64)
        keys = _extended_keys(batch, self._key, self._number, rows)
        sample = KeySample(split, keys, batch.nbytes)
        return Chunk(self._number, self._key, store(self._task, batch), sample)


def bucket_bytes(total: int) -> int:
    """The size of a bucket in a sort of `total` bytes."""
    sizes = [min(total // count, largest) for count, largest in _BUCKET_GROWTH]
    return max(_SMALLEST_BUCKET, *sizes)


def _even_keys(samples: list[KeySample], size: int, whole_keys: bool) -> KeyValues:
    """The sampled keys that have about `size` bytes of rows between them."""
    parts = [
        np.concatenate(part) for part in zip(*(s.keys for s in samples), strict=True)
    ]
    counts = np.array([len(sample.keys[0]) for sample in samples])
    chunk_bytes = np.array([sample.chunk_bytes for sample in samples])
    order = order_of([pa.array(part) for part in parts])
    bytes_so_far = np.cumsum(np.repeat(chunk_bytes / counts, counts)[order])

    total = int(chunk_bytes.sum())
    buckets = math.ceil(total / size)
    starts = np.searchsorted(bytes_so_far, np.arange(buckets) * total / buckets)
    if whole_keys:
        parts = parts[:-2]
    keys = [part[order[starts]] for part in parts]
    # A boundary that does not pass the one before it would leave a bucket empty.
    rises = is_before([part[:-1] for part in keys], [part[1:] for part in keys])
    return [part[1:][rises] for part in keys]


def choose_boundaries(
    task: Task, samples: list[KeySample], whole_keys: bool = False
) -> Iterator[Boundaries]:
    total = sum(sample.chunk_bytes for sample in samples)
    size = total if task.job.for_prepare else bucket_bytes(total)
    first_bucket = 0
    for split in sorted({sample.split for sample in samples}):
        of_split = [sample for sample in samples if sample.split == split]
        keys = _even_keys(of_split, size, whole_keys)
        yield Boundaries(split, first_bucket, keys)
        first_bucket += len(keys[0]) + 1


def cut_chunk(
    task: Task, chunk: Chunk, boundaries: list[Boundaries]
) -> Iterator[Slice]:
    split = chunk.sample.split
    (bounds,) = (bounds for bounds in boundaries if bounds.split == split)
    batch = chunk.rows.view()

    def keys(rows: np.ndarray) -> KeyValues:
        return _extended_keys(batch, chunk.key, chunk.number, rows)[: len(bounds.keys)]

    starts = np.append(0, rows_before(bounds.keys, len(batch), keys))
    for at, rows in chunk.rows.cut(starts):
        yield Slice(bounds.first_bucket + at, chunk.number, split, chunk.key, rows)


def _bucket_of(slices: list[Slice]) -> Bucket:
    """`slices` are all those of one bucket, in any order."""
    first = slices[0]
    rows = [part.rows for part in sorted(slices, key=lambda part: part.number)]
    return Bucket(first.index, first.split, first.key, rows)


def spill_file(chunk: Chunk) -> str:
    assert isinstance(chunk.rows.content, str)
    return chunk.rows.content


def _sample_of(chunk: Chunk) -> KeySample:
    return chunk.sample


def distributed_sort(
    chunks: Elements[Chunk], *, whole_keys: bool = False
) -> Elements[Bucket]:
    """From the chunks that `Sorter` made to buckets. `prepare` gets a single bucket.

    With `whole_keys`, rows of equal key share a bucket, however many they are.
    """
    choose = functools.partial(choose_boundaries, whole_keys=whole_keys)
    boundaries = chunks.map(_sample_of).group_all().flat_map(choose)
    slices = chunks.flat_map(cut_chunk, boundaries, heavy=True)
    return slices.group_by(index_of).map(_bucket_of)
