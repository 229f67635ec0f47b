"""Reads records with TensorFlow. Usage: readers.py KIND WORKLOAD FOLDER; prints one JSON object.

`digest` only fingerprints the records. The other kinds time one epoch at batch 32, after a first
epoch that warms up and fingerprints what the reader yields.
"""

import glob
import json
import sys
import time

import numpy as np
import tensorflow as tf
from workloads import schema

import recordkit

BATCH = 32


def _digest(batches: tf.data.Dataset) -> list[int]:
    """The number of rows, and a sum over rows that does not depend on their order."""

    def fingerprints(*parts: object) -> tf.Tensor:
        return tf.fingerprint(tf.concat([tf.fingerprint(tensor) for tensor in tf.nest.flatten(parts)], axis=1))

    prints = np.concatenate(list(batches.map(fingerprints).rebatch(65_536).as_numpy_iterator())).view(np.uint64)
    return [len(prints), int(prints.sum())]


def _dataset(kind: str, workload: str, folder: str) -> tf.data.Dataset:
    if kind.startswith("ours"):
        return recordkit.load(folder, batch_size=BATCH, shuffle=kind == "ours-shuffled")
    files, spec = (
        sorted(glob.glob(f"{glob.escape(folder)}/*.tfrecord.gz")),
        recordkit.Schema.read(schema(workload)).feature_spec(),
    )
    if kind == "digest":
        return (
            tf.data.TFRecordDataset(files, "GZIP")
            .batch(8 if workload == "large" else 4096)
            .map(lambda r: tf.io.parse_example(r, spec), 2)
            .prefetch(2)
        )
    del spec["id"]

    def as_pair(parsed: dict) -> tuple:
        return {name: tensor for name, tensor in parsed.items() if name != "label"}, parsed["label"]

    if kind == "usual-ordered":
        records = tf.data.TFRecordDataset(files, "GZIP")
        return records.map(lambda record: as_pair(tf.io.parse_single_example(record, spec))).batch(BATCH)
    auto = tf.data.AUTOTUNE
    batches = tf.data.TFRecordDataset(files, "GZIP", num_parallel_reads=auto).shuffle(10_000).batch(BATCH)
    return batches.map(lambda batch: as_pair(tf.io.parse_example(batch, spec)), auto).prefetch(auto)


def main(kind: str, workload: str, folder: str) -> dict:
    if kind == "tensorflow":
        return {"rows": len(list(tf.data.Dataset.range(10)))}
    dataset = _dataset(kind, workload, folder)
    result = {"digest": _digest(dataset)}
    if kind != "digest":
        started = time.perf_counter()
        for _ in dataset:
            pass
        result["seconds"] = time.perf_counter() - started
    return result


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
