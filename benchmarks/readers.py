"""The parts of the benchmark that need TensorFlow. Each prints one JSON object.

readers.py digest SCHEMA FOLDER...  fingerprints the records in each folder
readers.py time SCHEMA FOLDER       times a shuffled epoch of each reader
"""

import glob
import json
import sys
import time

import numpy as np
import tensorflow as tf
from workloads import SCHEMAS

import recordkit

BATCH = 32
AUTO = tf.data.AUTOTUNE


def _digest(batches: tf.data.Dataset) -> list[int]:
    """The number of rows, and a sum over rows that does not depend on their order."""

    def fingerprints(*parts: object) -> tf.Tensor:
        each = [tf.fingerprint(tensor) for tensor in tf.nest.flatten(parts)]
        return tf.fingerprint(tf.concat(each, axis=1))

    blocks = batches.map(fingerprints).as_numpy_iterator()
    prints = np.concatenate(list(blocks)).view(np.uint64)
    return [len(prints), int(prints.sum())]


def _records(folder: str, pattern: str) -> tf.data.Dataset:
    files = sorted(glob.glob(f"{glob.escape(folder)}/{pattern}.tfrecord.gz"))
    return tf.data.TFRecordDataset(files, "GZIP", num_parallel_reads=AUTO)


def _usual(schema: str, folder: str) -> tf.data.Dataset:
    """As the tf.data guide advises: parallel reads, batched parsing and prefetch."""
    spec = recordkit.Schema.read(SCHEMAS[schema]).feature_spec()
    del spec["id"]

    def parse(batch: tf.Tensor) -> tuple:
        features = tf.io.parse_example(batch, spec)
        label = features.pop("label")
        return features, label

    records = _records(folder, "train-*").shuffle(10_000)
    return records.batch(BATCH).map(parse, AUTO).prefetch(AUTO)


def rate_in_steps(dataset: tf.data.Dataset, steps: int) -> float:
    """Rows a second as `fit` takes them: Python calls a graph, which takes one batch."""

    @tf.function(input_signature=[tf.data.IteratorSpec(dataset.element_spec)])
    def step(batches: tf.data.Iterator) -> tf.Tensor:
        return tf.size(next(batches)[1])

    step.get_concrete_function()
    started = time.perf_counter()
    batches = iter(dataset)
    for _ in range(steps):
        step(batches)
    return steps * BATCH / (time.perf_counter() - started)


def _rate_in_graph(dataset: tf.data.Dataset, steps: int) -> float:
    """Rows a second if one call takes all batches, as with `steps_per_execution`."""

    @tf.function(input_signature=[tf.data.IteratorSpec(dataset.element_spec)])
    def epoch(batches: tf.data.Iterator) -> tf.Tensor:
        labels = 0
        for _ in tf.range(steps):
            labels += tf.size(next(batches)[1])
        return labels

    epoch.get_concrete_function()
    started = time.perf_counter()
    batches = iter(dataset)
    return int(epoch(batches)) / (time.perf_counter() - started)


def _rate_in_numpy(folder: str) -> float:
    batches = recordkit.batches(folder, batch_size=BATCH, shuffle=True)
    next(iter(batches))  # Imports are not timed.
    started = time.perf_counter()
    return sum(len(label) for _, label in batches) / (time.perf_counter() - started)


def digest(schema: str, *folders: str) -> dict:
    spec = recordkit.Schema.read(SCHEMAS[schema]).feature_spec()
    digests = {}
    for folder in folders:
        blocks = _records(folder, "*").batch(4096)
        parsed = blocks.map(lambda block: tf.io.parse_example(block, spec), AUTO)
        digests[folder] = _digest(parsed.prefetch(2))
    return digests


def timed(schema: str, folder: str) -> dict:
    steps = recordkit.info(folder).splits["train"].rows // BATCH
    readers = {
        "load": recordkit.load(folder, batch_size=BATCH, shuffle=True),
        "usual": _usual(schema, folder),
    }
    digests = [_digest(dataset) for dataset in readers.values()]
    rates = {"batches": _rate_in_numpy(folder)}
    for way, rate in {"graph": _rate_in_graph, "steps": rate_in_steps}.items():
        for name, dataset in readers.items():
            rates[f"{name} {way}"] = rate(dataset, steps)
    return {"rates": rates, "digests": digests}


if __name__ == "__main__":
    task = {"digest": digest, "time": timed}[sys.argv[1]]
    print(json.dumps(task(*sys.argv[2:])))
