"""`load` in jobs of several processes on loopback, and on Keras's other back ends."""

import json
import os
import re
import socket
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
from support import ROOT, SIGNALS_CSV, SIGNALS_SCHEMA, convert, numbered, python, write


def loopback_addresses(count):
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    addresses = [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]
    for server in servers:
        server.close()
    return addresses


def side_by_side(script, environments):
    """The JSON that each process prints last."""
    write("job.py", script)
    direct = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    processes = [
        subprocess.Popen(
            [sys.executable, "job.py"], env=direct | own, stdout=subprocess.PIPE
        )
        for own in environments
    ]
    try:
        outputs = [process.communicate(timeout=240)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.wait() for process in processes] == [0] * len(processes)
    return [json.loads(output.splitlines()[-1]) for output in outputs]


def two_workers():
    cluster = {"worker": loopback_addresses(2)}
    tasks = [
        {"cluster": cluster, "task": {"type": "worker", "index": n}} for n in (0, 1)
    ]
    return [{"TF_CONFIG": json.dumps(task)} for task in tasks]


def test_two_workers_train_one_model_by_the_loop_in_the_docs():
    convert(SIGNALS_CSV, SIGNALS_SCHEMA, "data/signals")
    page = (ROOT / "docs/training.md").read_text().partition("## Several workers")[2]
    (loop,) = re.findall(r"```py\n(.*?)```", page, re.DOTALL)
    report = "print([history[0], sum(history[-3:]) / 3, float(model.get_weights()[0].sum())])"
    first, second = side_by_side(loop + report, two_workers())
    assert first == second
    assert first[1] < first[0] / 2


@pytest.mark.extended
def test_two_workers_see_every_row_once_an_epoch_with_no_seed():
    convert(numbered(203), {"fields": {"n": "int64"}}, shards=3)
    first, second = side_by_side("""
import tensorflow as tf, recordkit
strategy = tf.distribute.MultiWorkerMirroredStrategy()
shares = strategy.experimental_distribute_dataset(recordkit.load("out", batch_size=16, shuffle=True))
own = lambda batch: strategy.experimental_local_results(batch)[0].numpy().tolist()
print([[n for batch in shares for n in own(batch)] for epoch in range(2)])
""", two_workers())  # fmt: skip
    for ours, theirs in zip(first, second, strict=True):
        assert sorted(ours + theirs) == list(range(203))
    assert sorted(first[0]) != sorted(first[1])


@pytest.mark.extended
def test_keras_deals_every_row_to_one_of_two_processes_or_is_told_what_to_pass():
    pytest.importorskip("jax")
    schema = {"fields": {"n": "float32", "y": {"type": "float32", "columns": "n"}}}
    convert(numbered(64), schema | {"label": "y"})
    common = {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu"}
    common["COORDINATOR"] = loopback_addresses(1)[0]
    results = side_by_side("""
import json, os, warnings, jax
address = os.environ["COORDINATOR"]
jax.distributed.initialize(
    address, 2, int(os.environ["RANK"]), cluster_detection_method="deactivate", coordinator_bind_address=address
)
import keras, recordkit
with warnings.catch_warnings(record=True) as advice:
    recordkit.load("out")
batches = recordkit.load("out", batch_size=16, shuffle=True, drop_remainder=True, stack=True)
keras.distribution.set_distribution(keras.distribution.DataParallel())
model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1, kernel_initializer="zeros")])
model.compile(keras.optimizers.SGD(0.0), "mse")
losses = model.fit(batches, epochs=2, verbose=0).history["loss"]
print(json.dumps([[str(warning.message) for warning in advice], losses]))
""", [common | {"RANK": rank} for rank in "01"])  # fmt: skip
    for advice, losses in results:
        assert "drop_remainder=True" in "".join(advice)
        # The model always answers 0, so any row too many or too few would show.
        assert losses == pytest.approx([np.mean(np.arange(64) ** 2)] * 2)


@pytest.fixture
def table_with_text():
    rows = range(96)
    table = {
        "word": [("no", "yes")[n % 2] for n in rows],
        "when": pa.array([1_700_000_000 + n for n in rows], pa.timestamp("s")),
        "serial": [2**30 + n for n in rows],
        "small": rows,
        "y": [n % 2 for n in rows],
    }
    fields = dict.fromkeys(table, "int64") | {"word": "string", "when": "timestamp"}
    convert(pa.table(table), {"fields": fields, "label": "y"})


TRAIN = """
with scope:
    model = keras.Sequential([keras.Input((6,)), keras.layers.Dense(1, "sigmoid")])
    model.compile(keras.optimizers.Adam(0.2), "binary_crossentropy", metrics=["accuracy"])
batches = recordkit.load("out", batch_size=16, shuffle=True, preprocess=True)
print(model.fit(batches, epochs=6, verbose=0).history["accuracy"][-1] > 0.99)
"""


@pytest.mark.extended
@pytest.mark.parametrize("back_end", ["jax", "torch"])
def test_other_back_ends_train_on_text_and_refuse_what_they_would_get_wrong(
    table_with_text, back_end
):
    pytest.importorskip(back_end)
    done = python("-c", """
import contextlib, keras, numpy as np, recordkit
scope = contextlib.nullcontext()
for name in ("word", "when", "serial", "small"):
    try:
        model = recordkit.info("out").preprocessor(features=name)
    except recordkit.UsageError as error:
        print(name in ("word", "when", "serial") and "preprocess=True" in str(error))
    else:
        found = model.predict(recordkit.load("out", features=name), verbose=0)[:, 0]
        print(np.allclose(found, (np.arange(96) - 47.5) / np.arange(96).std(), atol=1e-4))
""" + TRAIN, env=os.environ | {"KERAS_BACKEND": back_end, "JAX_PLATFORMS": "cpu"})  # fmt: skip
    assert done.stdout.split() == ["True"] * 5, done.stderr


@pytest.mark.extended
def test_text_trains_under_a_mirrored_strategy(table_with_text):
    done = python("-c", """
import tensorflow as tf, keras, recordkit
(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
scope = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]).scope()
""" + TRAIN)  # fmt: skip
    assert done.stdout.split() == ["True"], done.stderr
