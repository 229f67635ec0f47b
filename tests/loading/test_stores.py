"""The readers on gs:// and s3://, against mocks that these tests start on loopback.

`load` is never read on gs://, because TensorFlow's client cannot be pointed at a mock.
"""
# ruff: noqa: F811

from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from object_stores import s3_store, store  # noqa: F401
from support import convert, numbered

import recordkit
from recordkit._fs import stores as remote_file

ROWS, SHARDS = 300, 3
ONE = {"fields": {"n": "int64"}}


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    """A small shard would be fetched only once however often it is read."""
    monkeypatch.setattr(remote_file, "_CACHED_BLOCKS", 0)


def uploaded(mock):
    convert(numbered(ROWS), ONE, shards=SHARDS)
    return mock.put("out", Path("out"))


def numbers(batches):
    return np.concatenate(list(batches)).tolist()


def fetches(mock):
    files = recordkit.info("out").files()
    return [mock.count("read", Path(file).name) for file in files]


@pytest.mark.parametrize("shuffle", [False, True])
def test_an_epoch_of_batches_fetches_each_shard_once(store, shuffle):
    found = numbers(recordkit.batches(uploaded(store), shuffle=shuffle))
    assert (sorted(found), found != sorted(found)) == (list(range(ROWS)), shuffle)
    assert fetches(store) == [1] * SHARDS


@pytest.mark.parametrize("shuffle", [False, True])
def test_an_epoch_of_load_fetches_each_shard_once_and_gives_the_local_batches(
    s3_store, shuffle
):
    remote, local = (
        recordkit.load(path, shuffle=shuffle, seed=1)
        for path in (uploaded(s3_store), "out")
    )
    assert (len(remote), numbers(remote)) == (len(local), numbers(local))
    assert fetches(s3_store) == [1] * SHARDS
    assert numbers(remote) == numbers(local)


def test_load_takes_slices_and_others_records_from_s3(s3_store):
    url = uploaded(s3_store)
    assert numbers(recordkit.load(url, "train[120:250]")) == list(range(120, 250))
    assert fetches(s3_store) == [0, 1, 1]
    files = recordkit.info(url).files()
    assert numbers(recordkit.load(files, schema=ONE)) == list(range(ROWS))


@pytest.mark.parametrize("read", [recordkit.batches, recordkit.load])
def test_a_passing_fault_is_outlasted_and_a_lasting_one_names_the_shard(s3_store, read):
    batches = read(uploaded(s3_store))
    # The last, so that no thread is still reading ahead when the mock is gone.
    shard = Path(recordkit.info("out").files()[-1]).name
    s3_store.fail("short", name=shard)
    assert numbers(batches) == list(range(ROWS))
    s3_store.fail(403, name=shard, times=1e9)
    with pytest.raises((recordkit.DataError, tf.errors.OpError), match=shard):
        numbers(batches)
