"""The distributed sort against Python's part stable sort, with no Beam."""

import itertools
import os
import pickle
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import NUMBERED

from recordkit._dataset.commit import Transaction
from recordkit._engine import distributed_sort as sort
from recordkit._engine.report import TaskId
from recordkit._engine.stage import InMemory, index_of
from recordkit._engine.task import Task
from recordkit._job.job import Job
from recordkit._job.options import read_options
from recordkit._schema.model import read_schema

SCHEMA = read_schema(NUMBERED)
PARTS = {
    "text": (st.sampled_from(["", "a", "ab", "b", "é", "z\0", "z"]), pa.string()),
    "bytes": (st.binary(max_size=1), pa.binary()),
    "word": (st.sampled_from(["x", "y", "w"]), pa.dictionary(pa.int32(), pa.string())),
    "whole": (st.sampled_from([-(2**63), -1, 0, 2**63 - 2, 2**63 - 1]), pa.int64()),
    "hash": (st.sampled_from([0, 2**64 - 2, 2**64 - 1]), pa.uint64()),
    "real": (st.sampled_from([-np.inf, -0.5, 0.0, 1e300]), pa.float64()),
}


def buckets_of(streams, key, buckets, *, spill=None, whole_keys=False):
    """`streams` holds each task's batches with their splits. Elements are pickled."""
    job = Job(Transaction("out"), SCHEMA, read_options(SCHEMA), spill=spill)
    chunks = []
    for index, batches in reversed(list(enumerate(streams))):
        sorter = sort.Sorter(Task(job, id=TaskId(0, index)), key)
        for batch, split in batches:
            chunks += sorter.add(batch, split)
        chunks += sorter.flush()
    chunks = InMemory(job, pickle.loads(pickle.dumps(chunks)))
    with mock.patch.object(sort, "bucket_bytes", lambda total: total // buckets + 1):
        found = sort.distributed_sort(chunks, whole_keys=whole_keys).items
    return sorted(found, key=index_of)


@settings(max_examples=60)
@given(st.data(), st.booleans(), st.booleans(), st.integers(1, 12))
def test_it_is_a_stable_sort_of_each_split(data, on_disk, whole_keys, buckets):
    names = st.lists(st.sampled_from(list(PARTS)), min_size=1, max_size=3, unique=True)
    key = tuple(data.draw(names))
    schema = pa.schema({name: PARTS[name][1] for name in key} | {"n": pa.int64()})
    keys = st.lists(st.tuples(*(PARTS[name][0] for name in key)), min_size=1)
    batch = st.tuples(keys, st.sampled_from("ab"))
    streams, rows = [], []
    for drawn in data.draw(st.lists(st.lists(batch, max_size=3), max_size=4)):
        streams.append([])
        for values, split in drawn:
            part = [(split, *value, len(rows) + n) for n, value in enumerate(values)]
            columns = [list(column) for column in zip(*part, strict=True)][1:]
            streams[-1].append((pa.record_batch(columns, schema=schema), split))
            rows += part

    with mock.patch.object(sort, "_LOCAL_CHUNK_BYTES", 100):
        spill = os.getcwd() if on_disk else None
        found = buckets_of(streams, key, buckets, spill=spill, whole_keys=whole_keys)
    contents = [
        [(bucket.split, *row.values()) for row in bucket.rows().to_pylist()]
        for bucket in found
    ]
    assert list(itertools.chain(*contents)) == sorted(rows)
    assert [bucket.index for bucket in found] == list(range(len(found)))
    if whole_keys:
        for earlier, later in itertools.pairwise(contents):
            assert earlier[-1][:-1] != later[0][:-1]


@pytest.mark.parametrize("keys", ["equal", "rising", "random", "skewed"])
def test_buckets_are_even_whatever_the_keys(keys):
    random = np.random.default_rng(0)
    values = {
        "equal": np.zeros(400_000),
        "rising": np.arange(400_000),
        "random": random.random(400_000),
        "skewed": random.zipf(2, 400_000),
    }[keys]
    streams = [[(pa.record_batch({"k": part}), "")] for part in np.split(values, 40)]
    sizes = [len(bucket) for bucket in buckets_of(streams, ("k",), 200)]
    assert (len(sizes), sum(sizes)) == (200, 400_000)
    assert max(sizes) < 1.5 * 2000


def test_buckets_fit_in_memory_and_give_many_cores_work():
    for total, least in ((10**8, 16), (2 * 10**9, 64), (10**12, 512)):
        assert total / sort.bucket_bytes(total) >= least
        assert sort.bucket_bytes(total) <= (24 if total < 10**10 else 256) << 20
