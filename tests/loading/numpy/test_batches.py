"""`batches` yields what `load` yields, and can be shared out and resumed."""

import itertools
import json
import os
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SIGNALS_CSV, SIGNALS_SCHEMA, convert, python, write

import recordkit

ROWS = 50
FIELDS = {
    "n": "int64",
    "x": {"type": "float32", "default": ".nan"},
    "double": "float64",
    "flag": "bool",
    "when": "timestamp",
    "word": "string",
    "grid": {"type": "float32", "shape": [2, 3]},
    "steps": {"type": "float32", "shape": [None, 2]},
    "words": {"type": "string", "shape": [None]},
    "tags": {
        "type": "int64",
        "shape": [None],
        "classes": ["a", "b", "c"],
        "multi_hot": True,
    },
    "y": {"type": "int64", "classes": ["no", "yes"]},
}


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    rows = [
        {
            "n": n,
            "x": None if n == 3 else n / 4,
            "double": n / 3,
            "flag": n % 3 == 0,
            "when": f"2024-01-01T00:{n:02}:00",
            "word": f"w{n % 5}",
            "grid": [n, 1, 2, 3, n * n, 5],
            "steps": [n, 0.5] * (n % 4),
            "words": ["é", "b"][: n % 3],
            "tags": ["a", "c"][: n % 3],
            "y": ["no", "yes"][n % 2],
        }
        for n in range(ROWS)
    ]
    source = write(folder / "in.parquet", pa.Table.from_pylist(rows))
    schema = {"fields": FIELDS, "label": "y"}
    return convert(source, schema, folder / "out", shards=3).path


def numbers(batches):
    return [batch.tolist() for batch in batches]


def only_n(path, **call):
    return recordkit.batches(path, features="n", label=None, **call)


@pytest.mark.parametrize(
    "call",
    [
        {},
        {"batch_size": None},
        {"batch_size": 7, "drop_remainder": True, "weight": "double"},
        {"features": "steps", "label": ["tags", "n"], "batch_size": 1},
        {"features": ["n", "grid", "flag", "tags"], "stack": True},
        {"features": "word", "label": None, "split": "train[10:37]", "batch_size": 4},
        {"features": ["x", "flag", "when", "word", "grid", "tags"], "preprocess": True},
        {"features": "y", "label": "n", "preprocess": True},
        {"features": "grid", "preprocess": True},
        {"features": "steps", "preprocess": True},
        {"features": "words", "preprocess": True},
    ],
    ids=str,
)
def test_it_yields_what_load_yields(mixed, call):
    ours = recordkit.batches(mixed, **call)
    theirs = list(recordkit.load(mixed, **call).as_numpy_iterator())
    assert len(ours) == len(theirs)
    for mine, other in zip(ours, theirs, strict=True):
        tf.nest.assert_same_structure(mine, other)
        for a, b in zip(tf.nest.flatten(mine), tf.nest.flatten(other), strict=True):
            np.testing.assert_array_equal(a, b, strict=True)


def test_ragged_lists_keep_their_lengths(mixed):
    (steps,) = recordkit.batches(
        mixed, "train[:4]", features="steps", label=None, ragged=True
    )
    assert [own.tolist() for own in steps] == [[[n, 0.5]] * n for n in range(4)]


def test_others_records_are_counted_and_read(mixed):
    files = recordkit.info(mixed).files()
    found = recordkit.batches(files, schema={"fields": {"n": "int64"}}, batch_size=20)
    assert (len(found), np.concatenate(list(found)).tolist()) == (3, list(range(ROWS)))


def test_each_epoch_has_another_order_which_a_seed_repeats(mixed):
    def epochs(**call):
        found = only_n(mixed, batch_size=ROWS, shuffle=True, **call)
        return found, [numbers(found)[0] for _ in range(3)]

    found, orders = epochs(seed=1)
    assert [sorted(order) for order in orders] == [list(range(ROWS))] * 3
    assert len(set(map(tuple, orders))) == 3
    assert epochs(seed=1)[1] == orders != epochs(seed=2)[1]
    assert epochs()[1] != epochs()[1]
    found.set_epoch(1)
    assert [numbers(found)[0], numbers(found)[0]] == orders[1:]


@settings(max_examples=25)
@given(st.integers(1, 60), st.integers(1, 9), st.booleans(), st.booleans())
def test_shares_are_disjoint_and_complete(mixed, count, size, shuffle, drop):
    call = {"batch_size": size, "shuffle": shuffle, "drop_remainder": drop}
    shares = [only_n(mixed, shard=(at, count), **call) for at in range(count)]
    read = [numbers(share) for share in shares]
    assert list(map(len, read)) == list(map(len, shares))
    rows = [n for share in read for batch in share for n in batch]
    if drop:
        assert set(map(len, read)) == {ROWS // count // size}
        assert len(set(rows)) == len(rows) == ROWS // count // size * size * count
    else:
        assert sorted(rows) == list(range(ROWS))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("taken", [0, 1, 5, 12, 13])
def test_a_state_resumes_with_the_batches_left(mixed, monkeypatch, shuffle, taken):
    monkeypatch.setattr("recordkit._loading.batches._BUFFER_BYTES", 1)
    first, second = (only_n(mixed, batch_size=4, shuffle=shuffle) for _ in range(2))
    list(first)
    loop = iter(first)
    assert len(list(itertools.islice(loop, taken))) == taken
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    second.set_epoch(1)
    assert numbers(second) == numbers(loop)
    assert numbers(second) == numbers(first)


def test_a_state_of_other_batches_is_refused(mixed):
    state = only_n(mixed, shard=(0, 2)).state_dict()
    with pytest.raises(recordkit.UsageError, match="same dataset, split, `shard`"):
        only_n(mixed, shard=(1, 2)).load_state_dict(state)


def test_a_damaged_shard_is_named():
    (shard,) = convert(SIGNALS_CSV, SIGNALS_SCHEMA, compression="none").files()
    data = bytearray(Path(shard).read_bytes())
    data[-20] ^= 1
    write(shard, bytes(data))
    with pytest.raises(recordkit.DataError, match=f"{shard}, record 150"):
        list(recordkit.batches("out"))


def test_it_imports_neither_tensorflow_nor_beam(mixed):
    script = (
        "import sys, recordkit\n"
        f"print(len(list(recordkit.batches({mixed!r}))))\n"
        "print({'tensorflow', 'keras', 'apache_beam'} & set(sys.modules))"
    )
    assert python("-c", script).stdout == "2\nset()\n"


def test_keras_takes_text_and_predicts_in_order(mixed):
    call = {"features": ["n", "word"], "batch_size": 8}
    encode = recordkit.info(mixed).preprocessor(features=call["features"])
    model = keras.Sequential([encode, keras.layers.Dense(2, "softmax")])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(recordkit.batches(mixed, **call, shuffle=True), epochs=2, verbose=0)
    ours, theirs = (
        model.predict(read(mixed, **call), verbose=0)
        for read in (recordkit.batches, recordkit.load)
    )
    np.testing.assert_allclose(ours, theirs, rtol=1e-5)


FIT = """
import sys, keras, recordkit

class Total(keras.metrics.Sum):
    def update_state(self, n, *_, **__):
        super().update_state(keras.ops.square(keras.ops.cast(n, "float32")))

call = dict(features=["x", "word", "n"], label="n", batch_size=8, preprocess=True)
keras.utils.set_random_seed(0)
model = keras.Sequential([keras.layers.Dense(1)])
model.compile(keras.optimizers.Adam(0.3), "mse", metrics=[Total(name="total")])
history = model.fit(
    recordkit.batches(sys.argv[1], **call, shuffle=True),
    validation_data=recordkit.batches(sys.argv[1], **call),
    epochs=3,
    verbose=0,
).history
assert history["loss"][-1] < history["loss"][0]
print(keras.backend.backend(), history["total"] + history["val_total"])
"""


@pytest.mark.parametrize(
    "backend",
    [
        "tensorflow",
        pytest.param("jax", marks=pytest.mark.extended),
        pytest.param("torch", marks=pytest.mark.extended),
    ],
)
def test_fit_sees_every_row_once_in_each_epoch(mixed, backend):
    done = python("-c", FIT, mixed, env=os.environ | {"KERAS_BACKEND": backend})
    total = float(sum(n * n for n in range(ROWS)))
    assert done.stdout == f"{backend} {[total] * 6}\n", done.stderr
