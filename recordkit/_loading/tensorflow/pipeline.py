"""Lays a reading plan out as a tf.data pipeline: read, shuffle, parse, batch.

tf.data's cost is for each element, so a block of records costs little more than one.
No dataset that is made for one file has a function in it, because tf.data would prepare
that function anew for every file.

To shuffle, short blocks from several files are drawn at random, and then a pool of those
is permuted row by row. Large records, such as images, are drawn one by one instead. The
order depends on the seed and the records, not on the machine or the fields that are loaded.
"""

import dataclasses
import functools
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa
import tensorflow as tf

from recordkit._base.errors import warn
from recordkit._fs import storage
from recordkit._loading.layout import BatchLayout, batch_shape
from recordkit._loading.plan import ReadingPlan
from recordkit._loading.preprocessing import Hash, LookUp, OneHot, varies_in_length
from recordkit._loading.tensorflow.parsing import asserted, graph_function, parse

_COMPRESSIONS = {"none": "", "gzip": "GZIP", "zlib": "ZLIB"}
_READ_BUFFER_BYTES = 256 << 10
_BLOCKS_AHEAD = 8
_UNCOUNTED = -1
_RECORD, _BLOCK = tf.TensorSpec([], tf.string), tf.TensorSpec([None], tf.string)
_BLOCK_ROWS, _BLOCK_BYTES = 2048, 4 << 20
_PARSED_AHEAD = 2
# Shuffling parsed rows takes a few operations for each field. Past this many fields,
# building those costs more time than they save.
_FEW_FIELDS = 128
# To cut parsed blocks into batches, tf.data traces one more function of all their tensors.
# Past this many, that takes seconds, and parsing a batch at a time is no slower.
_MANY_TENSORS = 1000

_POOL_ROWS, _POOL_BYTES = 16_384, 40 << 20
_BLOCKS_IN_A_POOL = 32  # They are drawn from a buffer of as many again.
_FILES_AT_ONCE = 8
# So many files in a random order mix well, and more would delay the first batch.
_FILES_IN_A_POOL = 256
_COMMON_SEED = 0
# From this size on, copying a record into a pool costs more than shuffling it by itself.
_LARGE_RECORD_BYTES = 16 << 10


def _with_failures_empty(blocks: tf.data.Dataset, log: bool) -> tf.data.Dataset:
    """`blocks`, where the first read that fails gives an empty block.

    `ignore_errors` alone would hide a failure, and retry a missing file for ever. So
    reads take turns with empty blocks, and every second element is kept: once a read
    has been dropped, those are the empty ones.
    """
    empty = tf.data.Dataset.from_tensors(tf.zeros([0], tf.string)).repeat()
    turns = tf.data.Dataset.range(2).repeat()
    both = tf.data.Dataset.choose_from_datasets([blocks, empty], turns)
    return both.ignore_errors(log_warning=log).shard(2, 0)


class _BlockReader:
    """Gives a plan's records in blocks of at most `size`, each from one file.

    Where they may not fit the schema, a block is `(records, the file of each)`.
    """

    def __init__(self, plan: ReadingPlan, size: int) -> None:
        self._files, self._size, self._seed = plan.files, size, plan.seed
        self._counted = plan.rows is not None
        self._names_files = plan.layout.foreign

    def in_order(self) -> tf.data.Dataset:
        """One file at a time, while the next few are already being unpacked."""

        def read_ahead(file_row: dict[str, tf.Tensor]) -> tf.data.Dataset:
            return self._read(file_row).prefetch(_BLOCKS_AHEAD)

        return self._interleaved(self._table(), read_ahead, 1)

    def taking_turns(self) -> tf.data.Dataset:
        """The files in a random order, a block from each of several in turn."""
        shuffled = self._table().shuffle(max(len(self._files), 1), self._seed)
        return self._interleaved(shuffled, self._read, _FILES_AT_ONCE)

    def _table(self) -> tf.data.Dataset:
        files = self._files
        compressions = [_COMPRESSIONS[file.compression] for file in files]
        counts = [file.count() if self._counted else _UNCOUNTED for file in files]
        return tf.data.Dataset.from_tensor_slices(
            {
                "index": tf.range(len(files)),
                "path": tf.constant([file.path for file in files], tf.string),
                "compression": tf.constant(compressions, tf.string),
                "skip": tf.constant([file.skip for file in files], tf.int64),
                "rows": tf.constant(counts, tf.int64),
            }
        )

    def _interleaved(
        self, table: tf.data.Dataset, read: Callable[..., Any], at_once: int
    ) -> tf.data.Dataset:
        blocks = table.interleave(
            graph_function(read),
            cycle_length=at_once,
            num_parallel_calls=at_once,
            deterministic=True,
        )
        return blocks.map(graph_function(self._checked), synchronous=True)

    def _read(self, file_row: dict[str, tf.Tensor]) -> tf.data.Dataset:
        """A file's blocks, each with its path and the number of rows that are due."""
        if any(file.path.startswith("s3://") for file in self._files):
            blocks = self._read_by_python(file_row)
        else:
            blocks = self._read_by_tensorflow(file_row)
        paths = tf.data.Dataset.from_tensors(file_row["path"]).repeat()
        if not self._counted:
            due = tf.data.Dataset.from_tensors(file_row["rows"]).repeat()
            return tf.data.Dataset.zip(blocks, paths, due)
        # TensorFlow may end a shortened file in silence. Then an empty block follows.
        ending = tf.data.Dataset.from_tensors(tf.zeros([0], tf.string))
        due = tf.data.Dataset.range(file_row["rows"], 0, -self._size)
        return tf.data.Dataset.zip(blocks.concatenate(ending), paths, due)

    def _read_by_tensorflow(self, file_row: dict[str, tf.Tensor]) -> tf.data.Dataset:
        # tf.data.TFRecordDataset would wrap this operation in a function.
        reader = tf.raw_ops.TFRecordDataset(
            filenames=file_row["path"],
            compression_type=file_row["compression"],
            buffer_size=_READ_BUFFER_BYTES,
        )
        # It declares a type of which `batch` logs a warning. Reshaping drops that type.
        records = tf.data.experimental.from_variant(tf.reshape(reader, []), _RECORD)
        if any(file.skip for file in self._files):
            records = records.skip(file_row["skip"])
        # TensorFlow's error does not name the file. For an object store it is logged,
        # as it may be about credentials, which `recordkit verify` would not show.
        is_remote = any(storage.is_remote(file.path) for file in self._files)
        return _with_failures_empty(records.batch(self._size), log=is_remote)

    def _read_by_python(self, file_row: dict[str, tf.Tensor]) -> tf.data.Dataset:
        """TensorFlow has no file system for s3://, so the reader of `batches` serves."""

        def blocks(index: int) -> Iterator[Any]:
            for block in self._files[index].blocks():
                yield block.records.to_numpy(zero_copy_only=False)

        read = tf.data.Dataset.from_generator(
            blocks, output_signature=_BLOCK, args=(file_row["index"],)
        )
        return read.rebatch(self._size)

    def _checked(self, records: tf.Tensor, path: tf.Tensor, due: tf.Tensor) -> Any:
        if self._counted:
            records = records[:due]  # A slice may end before its file does.
            is_whole = tf.size(records, tf.int64) >= tf.minimum(due, self._size)
        else:
            is_whole = tf.size(records) > 0
        message = [
            "The shard",
            path,
            "is cut short, damaged or gone. Run `recordkit verify` on its folder or, "
            "if the dataset was overwritten, load it again.",
        ]
        records = asserted(records, is_whole, message)
        if self._names_files:
            return records, tf.fill(tf.shape(records), path)
        return records


def _pool_rows(plan: ReadingPlan) -> int:
    rows = min(_POOL_BYTES // plan.record_bytes, _POOL_ROWS)
    if plan.rows is not None and len(plan.files) > _FILES_IN_A_POOL:
        rows = min(rows, plan.rows * _FILES_IN_A_POOL // len(plan.files))
    return max(rows, 2)


def _seed(plan: ReadingPlan, step: int) -> int | None:
    return None if plan.seed is None else plan.seed + step


def _shuffled_rows(plan: ReadingPlan, blocks: tf.data.Dataset) -> tf.data.Dataset:
    """Permutes a pool of rows at a time. The blocks may be records, or parsed already."""
    random = tf.data.Dataset.random(_seed(plan, 2), rerandomize_each_iteration=True)
    pools = tf.data.Dataset.zip(blocks.rebatch(_pool_rows(plan)), random.batch(2))
    return pools.map(graph_function(_permuted), synchronous=True).prefetch(1)


def _permuted(pool: Any, key: tf.Tensor) -> Any:
    rows = tf.shape(tf.nest.flatten(pool)[0])[0]
    order = tf.random.experimental.stateless_shuffle(tf.range(rows), key)
    return tf.nest.map_structure(lambda tensor: tf.gather(tensor, order), pool)


def _in_tensorflow_cluster() -> bool:
    """MultiWorkerMirroredStrategy names the job, also outside its scope."""
    if not tf.executing_eagerly():
        return False
    job = tf.DeviceSpec.from_string(tf.constant(0).device).job
    return job in ("worker", "chief")


def _in_keras_cluster() -> bool:
    """JAX is asked too, because a program may set Keras's distribution only later."""
    jax, keras = sys.modules.get("jax"), sys.modules.get("keras")
    if keras is None or keras.backend.backend() == "tensorflow":
        return False
    if jax and jax.distributed.is_initialized():
        return bool(jax.process_count() > 1)
    return getattr(keras.distribution.distribution(), "num_processes", 1) > 1


def _for_automatic_sharding(plan: ReadingPlan) -> ReadingPlan:
    """The plan, with an order that is the same in all the processes of a job.

    Each of them runs the whole pipeline, and keeps every nth batch of it.
    """
    in_keras_cluster = _in_keras_cluster()
    if in_keras_cluster and not plan.drop_remainder:
        warn(
            "Keras can share only batches of one size among several processes. Pass "
            "`drop_remainder=True` to `load`."
        )
    if plan.seed is None and (in_keras_cluster or _in_tensorflow_cluster()):
        return dataclasses.replace(plan, seed=_COMMON_SEED)
    return plan


def _parsed_bytes(layout: BatchLayout) -> int:
    """About how large one parsed record is. A text counts as a number does."""
    encoder, total = layout.encoder, 0
    for name, field in layout.fields.items():
        encoding = encoder.encodings.get(name) if encoder else None
        value_bytes = {"uint8": 1, "float32": 4}.get(field.batch_dtype, 8)
        if isinstance(encoding, OneHot | LookUp | Hash):
            value_bytes = encoding.depth * tf.float32.size
        total += math.prod(filter(None, batch_shape(field))) * value_bytes
    return total


class _Pipeline:
    def __init__(self, plan: ReadingPlan) -> None:
        self._plan, self._parsed_bytes = plan, _parsed_bytes(plan.layout)
        self._has_lists = any(map(varies_in_length, plan.layout.fields.values()))
        row_bytes = max(plan.record_bytes, self._parsed_bytes)
        self._block_rows = min(max(_BLOCK_BYTES // row_bytes, 1), _BLOCK_ROWS)

    def in_order(self) -> tf.data.Dataset:
        return self._batches_of(_BlockReader(self._plan, self._block_rows).in_order())

    def shuffled(self) -> tf.data.Dataset:
        plan, pool_rows = self._plan, _pool_rows(self._plan)
        size = max(pool_rows // _BLOCKS_IN_A_POOL, 1)
        blocks = _BlockReader(plan, size).taking_turns()
        if plan.record_bytes >= _LARGE_RECORD_BYTES:
            records = blocks.unbatch().shuffle(pool_rows, _seed(plan, 1))
            if plan.batch_size and self._is_cut_before_parsing():
                return self._parsed(records.batch(plan.batch_size, plan.drop_remainder))
            return self._batches_of(records.batch(self._block_rows))
        blocks = blocks.shuffle(pool_rows // size, _seed(plan, 1))
        if self._moves_faster_parsed():
            return self._batched(_shuffled_rows(plan, self._parsed(blocks)))
        pools = _shuffled_rows(plan, blocks)
        if self._is_cut_before_parsing():
            return self._parsed(self._batched(pools))
        return self._batched(self._parsed(pools.rebatch(self._block_rows)))

    def _moves_faster_parsed(self) -> bool:
        if self._has_lists or len(self._plan.layout.fields) > _FEW_FIELDS:
            return False
        return self._parsed_bytes <= self._plan.record_bytes

    def _is_cut_before_parsing(self) -> bool:
        layout = self._plan.layout
        if self._has_lists:
            return True  # They are padded to the longest of their batch.
        if any(field.type.image_shape for field in layout.fields.values()):
            return True  # Pixels take long to copy.
        if layout.encoder or self._plan.batch_size is None:
            return False
        return len(layout.fields) > _MANY_TENSORS

    def _batches_of(self, blocks: tf.data.Dataset) -> tf.data.Dataset:
        if self._is_cut_before_parsing():
            return self._parsed(self._batched(blocks))
        return self._batched(self._parsed(blocks))

    def _parsed(self, blocks: tf.data.Dataset) -> tf.data.Dataset:
        parser = graph_function(functools.partial(parse, self._plan.layout))
        parsed = blocks.map(parser, pa.cpu_count(), deterministic=True)
        return parsed.prefetch(_PARSED_AHEAD)

    def _batched(self, blocks: tf.data.Dataset) -> tf.data.Dataset:
        if self._plan.batch_size is None:
            return blocks.unbatch()
        return blocks.rebatch(self._plan.batch_size, self._plan.drop_remainder)


def _options(is_share: bool) -> tf.data.Options:
    options, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    sharding = policies.OFF if is_share else policies.DATA
    options.experimental_distribute.auto_shard_policy = sharding
    # Parsed blocks wait ready. To hand each small batch over from another thread would
    # cost more than to cut it.
    options.experimental_optimization.inject_prefetch = False
    return options


def as_dataset(plan: ReadingPlan, *, is_share: bool) -> tf.data.Dataset:
    """The plan's batches. `is_share` says that they are one worker's already."""
    if not is_share:
        plan = _for_automatic_sharding(plan)
    pipeline = _Pipeline(plan)
    batches = pipeline.shuffled() if plan.shuffle else pipeline.in_order()
    if plan.steps is not None:
        if is_share and plan.drop_remainder:
            batches = batches.take(plan.steps)
        batches = batches.apply(tf.data.experimental.assert_cardinality(plan.steps))
    return batches.with_options(_options(is_share))
