"""What the first release wrote stays usable. Nothing in `release_1/` may change.

Commit e6eecf3 wrote each dataset there from `input.csv` and `schema.yaml`, with the options in `options.json`.
"""

import json
from pathlib import Path

import keras
import pytest
import tensorflow as tf
from support import convert, rejects

import recordkit

RELEASE = Path(__file__).parent / "release_1"
OPTIONS = json.loads((RELEASE / "options.json").read_text())
each_dataset = pytest.mark.parametrize("name", OPTIONS)


def records(dataset, split):
    compression = "GZIP" if dataset.splits[split].compression == "gzip" else ""
    return list(
        tf.data.TFRecordDataset(dataset.files(split), compression).as_numpy_iterator()
    )


@each_dataset
def test_a_dataset_opens_whole(name):
    dataset = recordkit.info(RELEASE / name)
    assert recordkit.verify(RELEASE / name).ok
    assert (dataset.format_version, dataset.rows_written, dataset.rows_rejected) == (
        1,
        58,
        2,
    )
    ids = [
        id
        for split in dataset.splits
        for id in recordkit.to_pandas(RELEASE / name, split)["id"]
    ]
    assert sorted(ids) == [f"r{row:02}" for row in range(60) if row not in (7, 31)]


def test_a_dataset_trains():
    name = "stratified_shuffled"
    keras.utils.set_random_seed(0)
    dataset = recordkit.info(RELEASE / name)
    inputs = dataset.keras_inputs()
    model = keras.Model(
        inputs, keras.layers.Dense(2, "softmax")(dataset.preprocessor()(inputs))
    )
    model.compile(keras.optimizers.Adam(0.05), "sparse_categorical_crossentropy")
    losses = model.fit(
        recordkit.load(RELEASE / name, "train"), epochs=3, verbose=0
    ).history["loss"]
    assert losses[-1] < losses[0]


@each_dataset
def test_converting_again_gives_the_same_records_in_the_same_order(name):
    old = recordkit.info(RELEASE / name)
    schema = recordkit.Schema.read(RELEASE / "schema.yaml").to_dict()
    if OPTIONS[name].get("split_mode") == "stratified":
        del schema["id"]  # That mode now keeps an id in one split, which moves rows.
    new = convert(RELEASE / "input.csv", schema, **OPTIONS[name])
    assert (new.format_version, list(new.splits)) == (3, list(old.splits))
    for split in old.splits:
        assert records(new, split) == records(old, split)
    before, now = (
        [(row["line"], row["column"]) for row in rejects(path)]
        for path in (RELEASE / name, "out")
    )
    assert now == before == [(9, "w1"), (33, "label")]
