"""What `load` yields, and in which order."""

import ctypes
import gzip
import os
import shutil
import struct
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from loaded import values
from support import NUMBERED, convert, numbered, python, write

import recordkit

ONE = {"fields": {"n": "int64"}}


@pytest.mark.parametrize(
    ("batch_size", "drop", "steps"),
    [(32, False, 157), (32, True, 156), (None, False, 5000), (3000, False, 2)],
)
def test_order_length_and_static_shapes(batch_size, drop, steps):
    convert(numbered(5000), ONE, shards=3)
    dataset = recordkit.load("out", batch_size=batch_size, drop_remainder=drop)
    assert (len(dataset), values(dataset)) == (
        steps,
        list(range(4992 if drop else 5000)),
    )
    assert dataset.element_spec == tf.TensorSpec(
        [] if batch_size is None else [32 if drop else None], tf.int64
    )


def test_each_epoch_has_a_new_order_and_a_seed_repeats_the_sequence():
    convert(numbered(500), ONE)
    first, again, unseeded = (
        recordkit.load("out", shuffle=True, seed=seed) for seed in (0, 0, None)
    )
    epochs = [values(first), values(first)]
    assert epochs == [values(again), values(again)]
    assert all(sorted(epoch) == list(range(500)) for epoch in epochs)
    assert set(epochs[0][:32]) != set(epochs[1][:32])
    assert values(unseeded) != values(unseeded)


def test_a_seed_gives_one_order_whichever_fields_are_loaded():
    """Narrow fields are parsed before they are shuffled; wide ones and lists afterwards."""
    rows = range(20_000)
    table = pa.table(
        {"n": rows, "wide": [[n % 100] * 40 for n in rows], "list": [[n] for n in rows]}
    )
    fields = {
        "n": "int64",
        "wide": {"type": "int64", "shape": [40]},
        "list": {"type": "int64", "shape": [None]},
    }
    convert(write("in.parquet", table), {"fields": fields}, shards=3)
    order = np.array(values(recordkit.load("out", features="n", shuffle=True, seed=1)))
    for name, expected in (("wide", order % 100), ("list", order)):
        found = values(recordkit.load("out", features=name, shuffle=True, seed=1))
        assert [row[0] for row in found] == expected.tolist()


@pytest.mark.parametrize("call", [{}, {"batch_size": None}, {"drop_remainder": True}])
def test_large_records_are_shuffled_whole_and_in_one_order_for_all_fields(call):
    rows = range(70)
    table = pa.table({"n": rows, "list": [[float(n)] * 5000 for n in rows]})
    fields = {"n": "int64", "list": {"type": "float32", "shape": [None]}}
    convert(table, {"fields": fields}, shards=3)
    call = call | {"shuffle": True, "seed": 1}
    dataset = recordkit.load("out", features="n", **call)
    order, next_epoch = values(dataset), values(dataset)
    assert len(set(order)) == len(order) == (64 if "drop_remainder" in call else 70)
    assert sorted(order) != order != next_epoch
    lists = recordkit.load("out", features="list", **call)
    firsts = [np.ravel(batch[..., 0]) for batch in lists.as_numpy_iterator()]
    assert np.concatenate(firsts).tolist() == order


def test_shuffling_mixes_at_least_as_well_as_a_buffer_of_10000():
    convert(numbered(120_000), ONE, shards=1)

    def spread(dataset):
        return np.array(values(dataset)).reshape(-1, 32).std(axis=1).mean()

    assert spread(recordkit.load("out", shuffle=True, seed=0)) >= spread(
        tf.data.Dataset.range(120_000).shuffle(10_000, 0).batch(999)
    )


def test_a_sorted_file_gives_mixed_batches_after_convert_shuffle():
    convert(
        write("in.csv", "n\n" + "".join(f"{n // 50_000}\n" for n in range(200_000))),
        ONE,
        shuffle=True,
    )
    batches = np.array(values(recordkit.load("out"))).reshape(-1, 64)
    assert all(len(set(batch)) == 4 for batch in batches.tolist())


def test_wrong_calls_say_what_to_do():
    convert(numbered(9), NUMBERED, split={"a": 0.5, "b": 0.5})
    for path, keywords, words in [
        ("out", {}, "'a', 'b'"),
        ("out", {"split": "a", "features": "txt"}, "Nearest: 'text'"),
        ("out", {"split": "a", "stack": True}, "'text' is of the type string"),
        ("out", {"split": "a", "batch_size": 0}, "batch_size"),
        ("elsewhere", {}, "no dataset here"),
        ("in.csv", {"schema": ONE}, "no TFRecord"),
    ]:
        with pytest.raises(recordkit.RecordkitError, match=words):
            recordkit.load(path, **keywords)


def test_lists_are_padded_to_the_batch_or_ragged():
    lists = [[1.5], [], [2.5, 3.5, 4.5], [0.1, 0.2]]
    convert(
        write("in.parquet", pa.table({"v": lists})),
        {"fields": {"v": {"type": "float64", "shape": [None]}}},
    )
    assert [b.numpy().tolist() for b in recordkit.load("out", batch_size=2)] == [
        [[1.5], [0]],
        [lists[2], [0.1, 0.2, 0]],
    ]
    assert [b.to_list() for b in recordkit.load("out", batch_size=3, ragged=True)] == [
        lists[:3],
        lists[3:],
    ]
    assert [
        one.numpy().tolist() for one in recordkit.load("out", batch_size=None)
    ] == lists


def test_the_id_is_never_the_third_item_and_stack_warns_before_it_rounds():
    schema = {
        "fields": {"id": "string", "x": "int64", "y": "bool"},
        "label": "y",
        "id": "id",
    }
    convert(write("in.csv", "id,x,y\na,16777217,yes\n"), schema)
    assert recordkit.load("out").element_spec == (
        tf.TensorSpec([None], tf.int64),
        tf.TensorSpec([None], tf.float32),
    )
    with pytest.warns(recordkit.RecordkitWarning, match="'x'"):
        recordkit.load("out", stack=True)


@pytest.mark.parametrize(
    ("kind", "values"),
    [("int64", [20240101, 20240102, 20240103]), ("float64", [1e3, 1e3 + 1e-5, 1e3])],
)
def test_stack_is_refused_where_it_would_make_different_values_equal(kind, values):
    convert(pa.table({"x": values}), {"fields": {"x": kind}})
    with pytest.raises(recordkit.UsageError, match=r"'x' .* `preprocess=True`"):
        recordkit.batches("out", stack=True)
    (scaled,) = recordkit.batches("out", preprocess=True)
    assert len(np.unique(scaled)) == len(set(values))


def test_stack_gives_large_whole_numbers_as_the_nearest_float32():
    # By way of float64, the last would be rounded twice, and so down.
    table = pa.table(
        {"x": [2**24 + 3, -(2**40) - 1, 2**60 + 2**36 + 1], "y": [1, 2, 3]}
    )
    convert(table, {"fields": {"x": "int64", "y": "int64"}})
    for reader in (recordkit.load, recordkit.batches):
        with pytest.warns(recordkit.RecordkitWarning, match="rounds .* 'x'"):
            (stacked,) = reader("out", stack=True)
        assert np.asarray(stacked)[:, 0].tolist() == [
            2**24 + 4,
            -(2**40),
            2**60 + 2**37,
        ]


def test_stack_takes_values_that_float32_tells_apart():
    table = pa.table({"x": [2**24 - 1, 2**24], "y": [1e9, 2e9]})
    convert(table, {"fields": {"x": "int64", "y": "float64"}})
    (stacked,) = recordkit.batches("out", stack=True)
    assert stacked.tolist() == [[2**24 - 1, 1e9], [2**24, 2e9]]


def test_plain_tensorflow_reads_the_shards_with_feature_spec():
    fields = {
        "n": {"type": "int64", "default": 0},
        "d": {"type": "float64", "default": 1},
        "v": {"type": "int64", "shape": [None]},
    }
    dataset = convert(write("in.csv", "n,d,v\n4,0.5,1 2\n"), {"fields": fields})
    (record,) = tf.data.TFRecordDataset(tf.io.gfile.glob("out/train-*"), "GZIP")
    found = tf.io.parse_example([record, b""], dataset.schema.feature_spec())
    assert (found["n"].numpy().tolist(), found["v"].to_list()) == ([4, 0], [[1, 2], []])
    assert tf.io.decode_raw(found["d"], tf.float64).numpy().tolist() == [[0.5], [1]]


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("shards", "workers"), [(1, 3), (5, 2), (2, 120)])
def test_workers_get_disjoint_shares_that_cover_the_split(shards, workers, shuffle):
    convert(numbered(101), ONE, shards=shards)
    chosen = range(workers) if workers < 9 else range(3)

    def shares(**keywords):
        contexts = (tf.distribute.InputContext(workers, worker) for worker in chosen)
        return [
            recordkit.load(
                "out", batch_size=17, shuffle=shuffle, input_context=c, **keywords
            )
            for c in contexts
        ]

    assert sorted(n for share in shares() for n in values(share)) == list(
        range(101 * len(chosen) // workers)
    )
    assert all(len(share) == len(list(share)) for share in shares())
    assert {
        (len(share), len(list(share))) for share in shares(drop_remainder=True)
    } == {(101 // workers // 17,) * 2}


def test_a_real_strategy_on_two_logical_devices_sees_each_row_once():
    convert(
        numbered(103),
        {
            "fields": {"n": "float32", "y": {"type": "float32", "columns": "n"}},
            "label": "y",
        },
    )
    done = python("-c", """
import tensorflow as tf, keras, recordkit
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
strategy = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"])
share = lambda context: recordkit.load("out", batch_size=8, shuffle=True, input_context=context)
shares = strategy.distribute_datasets_from_function(share)
step = tf.function(lambda batch: strategy.reduce("SUM", strategy.run(lambda x, y: tf.reduce_sum(x), batch), None))
print(strategy.num_replicas_in_sync, sum(int(step(batch)) for batch in shares))
with strategy.scope():
    model = keras.Sequential([recordkit.info("out").preprocessor(), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.1), "mse")
losses = model.fit(recordkit.load("out", batch_size=16, drop_remainder=True), epochs=3, verbose=0).history["loss"]
print(losses[-1] < losses[0])
""")  # fmt: skip
    assert done.stdout.split() == ["2", str(sum(range(103))), "True"], done.stderr


def test_a_session_graph_gives_the_same_values():
    """There `==` compares the tensors' identities, not their values."""
    table = pa.table(
        {"flag": [True, False], "pairs": [[1, 2], [3, 4, 5, 6]], "n": [5, 6]}
    )
    fields = {
        "flag": "bool",
        "pairs": {"type": "int64", "shape": [None, 2]},
        "n": {"type": "int64", "default": 9},
    }
    convert(write("in.parquet", table), {"fields": fields})
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        dataset = recordkit.load(
            "out", schema={"fields": fields | {"absent": fields["n"]}}
        )
        batches = tf.compat.v1.data.make_initializable_iterator(dataset)
        session.run(batches.initializer)
        found = {
            name: array.tolist()
            for name, array in session.run(batches.get_next()).items()
        }
    pairs = [[[1, 2], [0, 0]], [[3, 4], [5, 6]]]
    assert found == {
        "flag": [True, False],
        "pairs": pairs,
        "n": [5, 6],
        "absent": [9, 9],
    }


def test_a_moved_dataset_loads_from_a_path_with_odd_characters():
    convert(numbered(5), ONE, compression="none")
    shutil.move("out", "a [1] *é")
    assert values(recordkit.load(Path("a [1] *é"))) == list(range(5))
    assert values(
        recordkit.load(
            write(
                "x",
                gzip.compress(Path(recordkit.info("a [1] *é").files()[0]).read_bytes()),
            ),
            schema=ONE,
        )
    ) == list(range(5))


def test_the_iterator_is_tensorflows_and_a_step_of_the_users_own_is_autotuned():
    convert(numbered(5), ONE)
    own = recordkit.load("out").map(lambda n: n + 1, tf.data.AUTOTUNE)
    assert own.options().autotune.enabled is not False
    assert values(own) == [1, 2, 3, 4, 5]
    assert type(iter(recordkit.load("out"))) is type(iter(tf.data.Dataset.range(1)))


def test_parsing_takes_every_core_and_the_order_stays_the_same(monkeypatch):
    convert(numbered(5000), ONE, shards=3)
    original, threads, orders = tf.data.Dataset.map, [], []

    def noting_threads(dataset, function, num_parallel_calls=None, **keywords):
        threads.append(num_parallel_calls)
        return original(dataset, function, num_parallel_calls, **keywords)

    monkeypatch.setattr(tf.data.Dataset, "map", noting_threads)
    for cores in (1, 16):
        monkeypatch.setattr(pa, "cpu_count", lambda cores=cores: cores)
        orders.append(values(recordkit.load("out", shuffle=True, seed=1)))
    assert list(filter(None, threads)) == [1, 16]
    assert orders[0] == orders[1]


def test_slices_and_lists_are_exact_and_skip_the_shards_that_they_do_not_need():
    first = convert(numbered(100), ONE, shards=4)
    convert(numbered(5, start=100), ONE, split="test", append=True, compression="none")
    convert(numbered(3, start=200), ONE, "more")
    assert values(recordkit.load(["out", "more"])) == [*range(100), 200, 201, 202]
    os.remove(first.files()[2])
    for split, wanted in [
        ("train[10:30]", range(10, 30)),
        ("train[-10%:]+test", range(90, 105)),
        (["test[1:3]", "train[:2]"], [101, 102, 0, 1]),
    ]:
        dataset = recordkit.load("out", split, batch_size=8)
        assert (values(dataset), len(dataset)) == (list(wanted), -(-len(wanted) // 8))
    shuffled = values(recordkit.load("out", "train[10:30]+train[80:]", shuffle=True))
    assert shuffled != sorted(shuffled) == [*range(10, 30), *range(80, 100)]


def test_a_split_without_a_label_yields_its_features_alone():
    schema = {"fields": {"n": "int64", "y": "bool", "w": "float32"}}
    schema |= {"label": "y", "weight": "w"}
    convert(write("in.csv", "n,y,w\n1,no,2\n"), schema)
    new = write("new.csv", "n\n7\n8\n")
    convert(new, schema, split="test", append=True, no_label=True)
    assert values(recordkit.load("out", "test")) == [7, 8]
    assert values(recordkit.load("out", "train+test", label=None)) == [1, 7, 8]
    with pytest.raises(recordkit.UsageError, match="label=None"):
        recordkit.load("out", "train+test")


def test_a_list_of_classes_is_ragged_or_multi_hot():
    tags = {"type": "int64", "shape": [None], "classes": ["a", "b", "c"]}
    source = write("in.parquet", pa.table({"tags": [["b"], [], ["c", "a", "c"]]}))
    convert(source, {"fields": {"tags": tags}})
    assert next(iter(recordkit.load("out", ragged=True))).to_list() == [
        [1],
        [],
        [2, 0, 2],
    ]

    schema = {"fields": {"tags": tags | {"multi_hot": True}}}
    convert(source, schema, overwrite=True)
    for keywords in ({}, {"stack": True, "ragged": True}, {"schema": schema}):
        dataset = recordkit.load("out", **keywords)
        assert dataset.element_spec == tf.TensorSpec([None, 3], tf.float32)
        assert values(dataset) == [[0, 1, 0], [0, 0, 0], [1, 0, 1]]


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
@pytest.mark.parametrize("shuffle", [False, True])
def test_an_epoch_opens_each_shard_once(shuffle):
    """On an object store, each opening would fetch the shard again."""
    files = convert(numbered(30), ONE, shards=3).files()
    dataset = recordkit.load("out", shuffle=shuffle)
    libc, opened, closed = ctypes.CDLL(None), 0x20, 0x10
    with open(libc.inotify_init1(os.O_NONBLOCK), "rb", buffering=0) as events:
        # Equal events in a row are merged, so closing is watched too.
        for file in files:
            libc.inotify_add_watch(events.fileno(), file.encode(), opened | closed)
        assert len(values(dataset)) == 30
        found = struct.iter_unpack("iIII", events.read(4096))
        assert sorted(file for file, event, *_ in found if event == opened) == [1, 2, 3]


def test_hundreds_of_fields_and_of_shards_are_shuffled_whole():
    columns = {f"f{at}": np.arange(600) + at for at in range(130)}
    fields = {name: "float32" if name < "f5" else "int64" for name in columns}
    convert(pa.table(columns), {"fields": fields}, shards=300)
    rows = np.array(values(recordkit.load("out", shuffle=True, seed=1, stack=True)))
    assert rows[:, 0].tolist() != sorted(rows[:, 0]) == list(range(600))
    assert (rows - rows[:, :1] == np.arange(130)).all()


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_very_wide_table_gives_the_batches_that_a_narrow_one_would(
    monkeypatch, shuffle
):
    convert(numbered(100), NUMBERED, shards=3)
    call = {"shuffle": shuffle, "seed": 1, "drop_remainder": True}
    narrow = recordkit.load("out", **call)
    for limit in ("_FEW_FIELDS", "_MANY_TENSORS"):
        monkeypatch.setattr(f"recordkit._loading.tensorflow.pipeline.{limit}", 1)
    wide = recordkit.load("out", **call)
    assert (wide.element_spec, len(wide)) == (narrow.element_spec, 3)
    np.testing.assert_equal(*(list(own.as_numpy_iterator()) for own in (wide, narrow)))
