"""Keras helpers, and models that really train. The recipes in docs/ are run by test_docs.py."""

import datetime as dt
import json
import pickle
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from support import convert, python, write

import recordkit

FIELDS = {
    "image/height": "int64",
    "image_height": {"type": "float32", "default": float("nan")},
    "when": "timestamp",
    "huge": "float64",
    "constant": "int64",
    "flag": "bool",
    "colour": {"type": "int64", "classes": ["red", "blue"]},
    "word": "string",
    "pair": {"type": "float32", "shape": [2]},
    "y": "int64",
}


def table(words, shift=0):
    rows = range(shift, shift + len(words))
    return pa.table(
        {
            "image/height": list(rows),
            "image_height": [None if n % 4 == 3 else n / 2 for n in rows],
            "when": [dt.datetime(2024, 1, 1) + dt.timedelta(seconds=n) for n in rows],
            "huge": [1e300 * (n + 1) for n in rows],
            "constant": [7] * len(words),
            "flag": [n % 2 == 0 for n in rows],
            "colour": [["red", "blue"][n % 2] for n in rows],
            "word": words,
            "pair": [[n, -n] for n in rows],
            "y": [int(n % 4 == 0) for n in rows],
        }
    )


@pytest.fixture
def dataset():
    schema = {"fields": FIELDS, "label": "y"}
    convert(write("train.parquet", table(["", "[UNK]", "a\nb", "é"] * 5)), schema)
    return convert(
        write("test.parquet", table(["unseen", "é"], 1000)),
        schema,
        split="test",
        append=True,
    )


def test_the_preprocessor_scales_and_encodes_by_the_training_split(dataset):
    model = dataset.preprocessor()
    train, test = (
        model(next(iter(recordkit.load("out", split)))[0]).numpy()
        for split in ("train", "test")
    )
    scaled = (np.arange(20) - 9.5) / np.arange(20).std()
    assert (train.shape, train.dtype) == ((20, 15), np.float32)
    for column in (
        0,
        2,
        3,
    ):  # A count, timestamps a second apart, and values beyond float32.
        assert train[:, column] == pytest.approx(scaled, abs=1e-5)
    assert train[3::4, 1].tolist() == [0] * 5
    assert train[:2, 4:8].tolist() == [[0, 1, 1, 0], [0, 0, 0, 1]]
    assert train[:4, 8:13].tolist() == np.eye(5)[1:].tolist()
    assert test[:, 8:13].tolist() == np.eye(5)[[0, 4]].tolist()
    assert test[0, 0] == pytest.approx((1000 - 9.5) / np.arange(20).std())


def test_a_trained_model_loads_without_recordkit(dataset):
    inputs = dataset.keras_inputs()
    model = keras.Model(
        inputs, keras.layers.Dense(1, "sigmoid")(dataset.preprocessor()(inputs))
    )
    model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy")
    assert dataset.class_weights() == {0: pytest.approx(20 / 30), 1: 2}
    losses = model.fit(
        recordkit.load("out", batch_size=19),
        epochs=8,
        class_weight=dataset.class_weights(),
        verbose=0,
    ).history["loss"]
    assert losses[-1] < losses[0]
    model.save("model.keras")
    recordkit.load("out", label=None).save("batches")
    done = python("-c", """
import sys
sys.modules["recordkit"] = None  # Any import of it fails.
import keras, tensorflow as tf
print(keras.models.load_model("model.keras").predict(tf.data.Dataset.load("batches"), verbose=0).sum())
""")  # fmt: skip
    assert float(done.stdout or "nan") == pytest.approx(
        model.predict(recordkit.load("out"), verbose=0).sum(), rel=1e-4
    ), done.stderr


@pytest.mark.parametrize("shape", [[6], [3, 2], [None], [None, 2]], ids=str)
def test_one_signal_keeps_its_shape_and_is_scaled_by_channel(shape):
    signal = (
        np.random.default_rng(0)
        .normal([0, 50] * 3, [1, 9] * 3, (40, 6))
        .astype(np.float32)
    )
    dataset = convert(
        write("in.parquet", pa.table({"s": signal.tolist()})),
        {"fields": {"s": {"type": "float32", "shape": shape}}},
    )
    wanted = signal.reshape(40, -1, *shape[1:])
    found = dataset.preprocessor()(next(iter(recordkit.load("out", batch_size=40))))
    np.testing.assert_allclose(
        found, (wanted - wanted.mean((0, 1))) / wanted.std((0, 1)), atol=1e-4
    )


def test_an_id_past_the_cap_is_hashed_and_what_fits_no_vector_is_named():
    columns = pa.table({"t": [str(n) for n in range(10_001)], "b": [b""] * 10_001})
    dataset = convert(
        write("in.parquet", columns),
        {"fields": {"t": "string", "b": "bytes"}, "id": "t"},
    )
    assert tf.reduce_sum(
        dataset.preprocessor(features="t")(tf.constant(["1", "new"])), 1
    ).numpy().tolist() == [1, 1]
    with pytest.raises(recordkit.SchemaError, match="'b' holds bytes"):
        dataset.preprocessor()


def test_class_weights_cover_absent_classes_and_refuse_other_labels():
    source = write("in.csv", "x,y\n1,1\n1,-1\n1,1\n")
    dataset = convert(
        source,
        {
            "fields": {"x": "int64", "y": {"type": "int64", "classes": [-1, 0, 1]}},
            "label": "y",
        },
    )
    assert dataset.class_weights() == {0: 1.5, 1: 1, 2: 0.75}
    with pytest.raises(recordkit.SchemaError, match="classes"):
        convert(
            source, {"fields": {"x": "int64", "y": "int64"}, "label": "y"}, "raw"
        ).class_weights()


def test_preprocess_gives_what_the_preprocessor_gives_by_the_training_split(dataset):
    model = dataset.preprocessor()
    for split in ("train", "test", "train[3:7]"):
        ((features, label),) = recordkit.load("out", split)
        ((found, same),) = recordkit.load("out", split, preprocess=True)
        ((in_numpy, _),) = recordkit.batches("out", split, preprocess=True)
        np.testing.assert_allclose(found, model(features), rtol=1e-6)
        np.testing.assert_allclose(found, in_numpy, rtol=1e-6)
        np.testing.assert_array_equal(label, same)


@pytest.mark.parametrize("name", ["when", "word", "flag"])
def test_a_sequential_model_takes_one_feature_in_its_own_dtype(dataset, name):
    encode = dataset.preprocessor(features=name)
    keras.Sequential([encode, keras.layers.Identity()]).save("model.keras")
    ((values, _),) = recordkit.load("out", features=name)
    found = keras.models.load_model("model.keras")(values)
    np.testing.assert_array_equal(found, encode(values))


def test_doubles_arrive_whole_or_are_refused_where_float32_would_merge_them():
    steps = np.arange(8)
    columns = {"clock": 1.7e9 + steps / 4, "small": steps / 4, "n": steps}
    fields = {"clock": "float64", "small": "float64", "n": "int64"}
    dataset = convert(pa.table(columns), {"fields": fields})
    wanted = np.tile((steps[:, None] - 3.5) / steps.std(), 3)
    inputs = dataset.keras_inputs()
    model = keras.Model(inputs, dataset.preprocessor()(inputs))
    for read in (recordkit.load, recordkit.batches):
        found = model.predict(read("out"), verbose=0)
        np.testing.assert_allclose(found, wanted, atol=1e-5)

    def through_sequential(*features):
        layers = [dataset.preprocessor(features=features), keras.layers.Identity()]
        return keras.Sequential(layers)(*recordkit.load("out", features=features))

    with pytest.raises(ValueError, match="expected dtype=float64"):
        through_sequential("clock", "n")
    np.testing.assert_allclose(through_sequential("small", "n"), wanted[:, 1:], 1e-5)


def test_hashed_text_gets_the_same_place_everywhere():
    columns = pa.table({"t": [f"é{n}" * (n % 40 + 1) for n in range(10_001)]})
    columns = columns.append_column("n", [range(10_001)])
    dataset = convert(columns, {"fields": {"t": "string", "n": "int64"}, "id": "t"})
    (text,) = recordkit.load("out", "train[:32]", features="t")
    for read in (recordkit.load, recordkit.batches):
        (found,) = read("out", "train[:32]", features="t", preprocess=True)
        np.testing.assert_array_equal(found, dataset.preprocessor(features="t")(text))


LISTS = {
    "signal": (
        {"type": "float32", "shape": [None, 2]},
        [[5, 1, 0, 0, 7, 2], [6, 3], [9, 1, 8, 2, 7, 3, 6, 4]],
    ),
    "words": ({"type": "string", "shape": [None]}, [["a", "b", "a"], ["b"], ["c"] * 4]),
    "classes": (
        {"type": "int64", "shape": [None], "classes": ["a", "b"]},
        [["b", "b", "a"], ["a"], ["b"] * 4],
    ),
}


@pytest.mark.parametrize("kind", LISTS)
def test_a_list_gives_the_same_prediction_alone_and_in_any_batch(kind):
    field, lists = LISTS[kind]
    dataset = convert(pa.table({"v": lists}), {"fields": {"v": field}})
    encode = dataset.preprocessor()
    model = keras.Sequential([encode, keras.layers.GlobalAveragePooling1D()])
    model.save("model.keras")
    model = keras.models.load_model("model.keras")
    alone = np.concatenate([model(one) for one in recordkit.load("out", batch_size=1)])
    ragged = recordkit.load("out", ragged=True)
    np.testing.assert_allclose(model.predict(ragged, verbose=0), alone, atol=1e-6)
    encoded = encode(next(iter(ragged))).numpy()
    assert encoded.any(axis=2).sum(axis=1).tolist() == [3, 1, 4]
    np.testing.assert_allclose(model(*recordkit.load("out")), alone, atol=1e-6)
    for read in (recordkit.load, recordkit.batches):
        np.testing.assert_allclose(*read("out", preprocess=True), encoded, atol=1e-6)


def test_tags_train_as_a_multi_hot_label():
    x = np.random.default_rng(0).normal(size=(200, 3))
    tags = [[tag for tag, v in zip("abc", row, strict=True) if v > 0] for row in x]
    fields = {
        "x": {"type": "float32", "shape": [3]},
        "tags": {
            "type": "int64",
            "shape": [None],
            "classes": list("abc"),
            "multi_hot": True,
        },
    }
    schema = {"fields": fields, "label": "tags"}
    dataset = convert(pa.table({"x": x.tolist(), "tags": tags}), schema)
    model = keras.Sequential([dataset.preprocessor(), keras.layers.Dense(3, "sigmoid")])
    model.compile(
        keras.optimizers.Adam(0.3), "binary_crossentropy", metrics=["binary_accuracy"]
    )
    history = model.fit(
        recordkit.load("out", shuffle=True), epochs=8, verbose=0
    ).history
    assert history["binary_accuracy"][-1] > 0.9
    assert dataset.keras_inputs(features="tags", label="x").shape == (None, 3)


def test_windows_are_scaled_by_channel():
    log = pa.table(
        {"unit": [1] * 20 + [2] * 20, "a": range(40), "b": range(0, 4000, 100)}
    )
    window = {"type": "float32", "shape": [5, 2], "columns": ["a", "b"]}
    schema = {"series": {"by": "unit", "window": 5}, "fields": {"w": window}}
    dataset = convert(log, schema)
    (windows,) = recordkit.load("out")
    assert dataset.keras_inputs().shape == (None, 5, 2)
    scaled = (np.arange(40) - 19.5) / np.arange(40).std()
    wanted = np.stack([scaled, scaled], axis=-1).reshape(8, 5, 2)
    np.testing.assert_allclose(dataset.preprocessor()(windows), wanted, atol=1e-5)
    np.testing.assert_allclose(
        *recordkit.load("out", preprocess=True), wanted, atol=1e-5
    )


def test_saved_and_exported_models_take_loaded_and_prepared_rows_without_recordkit(
    dataset,
):
    inputs, encode = dataset.keras_inputs(exportable=True), dataset.preprocessor()
    head = keras.layers.Dense(1)
    models = {
        "nested": keras.Model(inputs, head(encode(inputs))),
        "continued": keras.Model(encode.input, head(encode.output)),
    }
    for name, model in models.items():
        model.save(f"{name}.keras")
        model.export(name, verbose=False)
    loaded = recordkit.load("out", label=None)
    loaded.save("batches")
    Path("rows.pickle").write_bytes(pickle.dumps(dataset.prepare("train.parquet")))
    done = python("-c", """
import json, pickle, sys
sys.modules["recordkit"] = None  # Any import of it fails.
import keras, tensorflow as tf
(batch,), rows = tf.data.Dataset.load("batches"), pickle.load(open("rows.pickle", "rb"))
for name in ("nested", "continued"):
    saved, exported = keras.models.load_model(f"{name}.keras"), tf.saved_model.load(name)
    for features in (batch, rows):
        print(json.dumps(saved.predict_on_batch(features).tolist()))
        print(json.dumps(exported.serve(features).numpy().tolist()))
""")  # fmt: skip
    found = [json.loads(line) for line in done.stdout.splitlines()]
    assert len(found) == 8, done.stderr
    wanted = models["nested"].predict(loaded, verbose=0)
    np.testing.assert_allclose(found, [wanted] * 8, atol=1e-5)


@pytest.mark.filterwarnings("ignore:When providing `inputs` as a dict")
def test_a_model_is_exported_whatever_its_features_are_called():
    names = ["Signal A", "signal_a", "signal-a", "größe (m)", "_row_", "1st", "a/b"]
    columns = {name: np.roll([0, 1, 5], at) for at, name in enumerate(names)}
    fields = dict.fromkeys(names, "float32")
    dataset = convert(pa.table(columns), {"fields": fields})
    inputs, encode = dataset.keras_inputs(exportable=True), dataset.preprocessor()
    keras.Model(inputs, encode(inputs)).export("served", verbose=False)
    (batch,) = recordkit.load("out")
    served = tf.saved_model.load("served")
    np.testing.assert_allclose(served.serve(batch), encode(batch), atol=1e-6)
