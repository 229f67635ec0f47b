"""Times `load` and `batches` on windows with and without `scale_by`, in turns.

Usage: scaled_readers.py FOLDER WINDOWS. The last line has the records a second of each.
"""

import json
import sys
import time
from statistics import median

import numpy as np
import pyarrow as pa
import tensorflow as tf

import recordkit

STEPS, CHANNELS, EPOCHS = 96, list("abcdefg"), 3
KEYS = {"plain": {}, "scaled": {"scale_by": "past"}}


def _convert(folder: str, windows: int, keys: dict) -> None:
    """A random walk in the shape of ETTh1, whose windows do not overlap."""
    random, rows = np.random.default_rng(0), (windows + 1) * STEPS
    walks = {name: random.normal(size=rows).cumsum().round(2) for name in CHANNELS}
    field = {"type": "float32", "shape": [STEPS, len(CHANNELS)], "columns": CHANNELS}
    schema = {
        "series": {"window": STEPS, "horizon": STEPS},
        "fields": {"past": field | keys, "future": field | keys | {"over": "horizon"}},
        "label": "future",
    }
    recordkit.convert(pa.table(walks), schema, folder, shards=4, overwrite=True)


def _load_seconds(folder: str) -> float:
    """Python calls a function that takes the next batch, as `fit` does."""
    dataset = recordkit.load(folder, shuffle=True)
    iterator, step = iter(dataset), tf.function(lambda batches: next(batches)[1][0, 0])
    step.get_concrete_function(iterator)
    started = time.perf_counter()
    for _ in range(len(dataset)):
        step(iterator)
    return time.perf_counter() - started


def _batches_seconds(folder: str) -> float:
    batches, started = recordkit.batches(folder, shuffle=True), time.perf_counter()
    for _ in batches:
        pass
    return time.perf_counter() - started


def main(folder: str, windows: int) -> dict[str, float]:
    rates = {}
    for kind, keys in KEYS.items():
        _convert(f"{folder}/{kind}", windows, keys)
    for reader, seconds in {"load": _load_seconds, "batches": _batches_seconds}.items():
        turns = [{k: seconds(f"{folder}/{k}") for k in KEYS} for _ in range(EPOCHS)]
        for kind in KEYS:
            rates[f"{reader} {kind}"] = windows / median(turn[kind] for turn in turns)
    return rates


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], int(sys.argv[2]))))
