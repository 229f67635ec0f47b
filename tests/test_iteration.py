"""A Python loop over `load` has an iterator of ours, which must differ from TensorFlow's in nothing but the time."""

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from support import convert, numbered, write

import recordkit


def described(batch):
    return tf.nest.map_structure(lambda tensor: (tensor.dtype, tensor.shape, np.array(tensor).tolist()), batch)


def test_batches_are_those_of_tensorflows_own_iterator():
    rows = range(7)
    columns = {"z": rows, "a": [f"t{n}" for n in rows], "list": [[n] * n for n in rows], "y": [n / 2 for n in rows]}
    fields = {"z": "int64", "a": "string", "list": {"type": "int64", "shape": [None]}, "y": "float64"}
    convert(write("in.parquet", pa.table(columns)), {"fields": fields})
    for call in (
        {},
        {"features": "a", "batch_size": None},
        {"features": ["z", "list"], "label": ["y", "a"], "batch_size": None},
        {"features": ["z", "a"], "label": "list", "weight": "y", "batch_size": 3, "drop_remainder": True},
    ):
        dataset = recordkit.load("out", **call)
        ours, theirs = iter(dataset), iter(dataset.take(-1))
        assert type(ours) is not type(theirs)
        assert repr([described(batch) for batch in ours]) == repr([described(batch) for batch in theirs])


@pytest.fixture
def pairs():
    convert(numbered(10), {"fields": {"n": "int64"}})
    return recordkit.load("out", batch_size=2)


def test_python_a_graph_and_a_checkpoint_share_one_position(pairs):
    batches = iter(pairs)
    checkpoint = tf.train.Checkpoint(batches=batches)
    found = [next(batches), tf.function(lambda own: next(own))(batches), batches.get_next()]
    saved = checkpoint.write("position")
    found += [tf.function(lambda: next(batches))(), next(batches)]
    assert tf.concat(found, 0).numpy().tolist() == list(range(10))
    assert (next(batches, "end"), next(batches, "end")) == ("end", "end")
    checkpoint.read(saved)
    assert [batch.numpy().tolist() for batch in batches] == [[6, 7], [8, 9]]


def test_a_loop_ends_in_a_graph_and_under_asynchronous_execution(pairs):
    @tf.function
    def total(dataset):
        found = tf.zeros([], tf.int64)
        for batch in iter(dataset):
            found += tf.reduce_sum(batch)
        return found

    assert total(pairs) == 45
    with tf.experimental.async_scope():
        batches = [batch for _, batch in zip(range(9), pairs, strict=False)]
    assert tf.concat(batches, 0).numpy().tolist() == list(range(10))
