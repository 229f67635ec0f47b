"""An exported model must answer as `predict` does."""

import io
import json
import math
import subprocess
import sys
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import tensorflow as tf
from pages import run_page
from PIL import Image
from support import ROOT, convert, write

import recordkit

SERVER = """
import json, sys
sys.modules["recordkit"] = None  # Importing it now fails.
import tensorflow as tf
model = tf.saved_model.load("served")
(records,) = tf.data.TFRecordDataset(sys.argv[2:], "GZIP").batch(99)
features = json.loads(sys.argv[1])
specs = model.signatures["serving_default"].structured_input_signature[1]
tensors = {name: tf.constant(features[name], spec.dtype) for name, spec in specs.items()}
each = model.serve(features), model.signatures["serving_default"](**tensors), model.serve_examples(records)
lists = [{name: values.numpy().tolist() for name, values in one.items()} for one in each]
print(json.dumps(lists, default=bytes.decode))
"""


@pytest.fixture(autouse=True)
def seeded():
    keras.utils.set_random_seed(0)


def assert_same(answers, table, atol=1e-6):
    names = [name for name in table if name.startswith(("prediction", "probability"))]
    assert sorted(answers) == sorted(names)
    for name in names:
        found, expected = np.asarray(answers[name]), np.array(table[name].tolist())
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found, expected, rtol=1e-5, atol=atol)
        else:
            assert found.astype(str).tolist() == expected.astype(str).tolist()


def model_of(dataset, head):
    inputs = dataset.keras_inputs()
    return keras.Model(inputs, head(dataset.preprocessor()(inputs)))


def exported(dataset, model, **options):
    dataset.export_model(model, "served", quiet=True, **options)
    return tf.saved_model.load("served")


def test_a_process_without_recordkit_gets_the_answers_of_predict():
    rows = {
        "age": [20.0, None, 200.0, -999.0],
        "income": [1.5, 1000.0, 0.0, 7.25],
        "visits": [1, None, 3, 9],
        "member": [True, False, True, True],
        "city": ["Oslo", "roma", "", "Rome"],
        "floor": [3, 1, 3, 1],
        "user": [2**60, 2**60 + 1, 5, 5],
        "words": [["a", "b"], ["b"], [], ["c", "a"]],
        "tags": [["y"], [], ["x", "y"], ["x"]],
        "recent": [[1.0], [1.0, 2.0, 3.0], [4.0, 5.0], [2.0]],
    }
    labels = {
        "kind": list("abca"),
        "price": [10.0, 200.0, 30.0, 4.0],
        "sold": [True, False] * 2,
    }
    fields = {
        "age": {"type": "float32", "default": 30, "missing": -999, "max": 99, "clip": True},
        "income": {"type": "float64", "transform": "log1p", "scale": "standard"},
        "visits": {"type": "int64", "default": -1},
        "member": "bool",
        "city": {"type": "string", "classes": ["Oslo", ["Rome", "roma"], "?"], "default": "?", "missing": ""},
        "floor": {"type": "int64", "classes": [3, 1]},
        "user": {"type": "int64", "embed": 2},
        "words": {"type": "string", "shape": [None], "embed": 2},
        "tags": {"type": "string", "shape": [None], "classes": ["x", "y"], "multi_hot": True},
        "recent": {"type": "float32", "shape": [2], "pad": 0, "truncate": True},
        "kind": {"type": "string", "classes": list("abc")},
        "price": {"type": "float32", "transform": "log", "scale": "standard"},
        "sold": "bool",
    }  # fmt: skip
    path = write("in.parquet", pa.table(rows | labels))
    dataset = convert(path, {"fields": fields, "label": list(labels)})
    heads = {"kind": (3, "softmax"), "price": (1, None), "sold": (1, "sigmoid")}
    model = model_of(
        dataset, lambda x: {k: keras.layers.Dense(*v)(x) for k, v in heads.items()}
    )
    served = exported(dataset, model)

    features = {
        name: [math.nan if v is None else v for v in rows[name]] for name in rows
    }
    for name, blank in (("words", ""), ("tags", ""), ("recent", math.nan)):
        features[name] = [(items + [blank] * 3)[:3] for items in rows[name]]
    command = [sys.executable, "-c", SERVER, json.dumps(features), *dataset.files()]
    raw, by_signature, from_examples = json.loads(subprocess.check_output(command))
    for answers in (raw, by_signature, from_examples):
        assert_same(answers, dataset.predict(model, rows=path))

    for change, finding in (
        ({"city": ["Bern"] * 4}, "(?s)'city' is not one of its classes.*Bern"),
        ({"income": [math.nan] * 4}, "'income' is missing"),
        ({"income": [-2.0] * 4}, "'income' has no log1p"),
        ({"visits": [0.5] * 4}, "'visits' is not a whole number"),
    ):
        with pytest.raises(
            tf.errors.InvalidArgumentError, match=finding.replace("'", ".{1,2}")
        ):
            served.serve(features | change)


def test_a_forecast_comes_back_in_its_own_units_and_windows_are_the_callers():
    frame = pd.DataFrame({"sales": 1000 + np.arange(12.0) ** 2})
    window = {"type": "float32", "columns": "sales", "scale_by": "past"}
    fields = {
        "past": window | {"shape": [4]},
        "future": window | {"shape": [2], "over": "horizon"},
    }
    schema = {
        "series": {"window": 4, "horizon": 2},
        "fields": fields,
        "label": "future",
    }
    dataset = convert(frame, schema)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
    served = exported(dataset, model)
    answers = served.serve({"past": frame.sales.to_numpy("float32").reshape(3, 4)[:2]})
    assert_same(answers, dataset.predict(model))
    assert np.min(answers["prediction"]) > 900
    assert "You apply `series: " in Path("served/assets.extra/README.txt").read_text()


def test_logits_are_refused_unless_they_are_said_to_be_and_preprocess_is_applied():
    rows = {"x": [1.0, 5.0, 9.0], "city": ["a", "b", "a"], "y": [["p"], [], ["p", "q"]]}
    label = {
        "type": "string",
        "shape": [None],
        "classes": ["p", "q"],
        "multi_hot": True,
    }
    fields = {"x": "float32", "city": "string", "y": label}
    dataset = convert(
        write("in.parquet", pa.table(rows)), {"fields": fields, "label": "y"}
    )
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2)])
    with pytest.raises(recordkit.UsageError, match="logits=True"):
        dataset.export_model(model, "served", preprocess=True)
    with pytest.raises(recordkit.UsageError, match="needs a Keras model"):
        dataset.export_model(len, "served")
    assert not Path("served").exists()
    options = {"preprocess": True, "logits": True}
    served = exported(dataset, model, **options)
    answers = served.serve({"x": rows["x"], "city": rows["city"]})
    table = dataset.predict(model, **options)
    tags = [
        [tag.decode() for tag in row if tag]
        for row in answers.pop("prediction").numpy()
    ]
    assert tags == [list(row) for row in table.pop("prediction")]
    assert_same(answers, table)


def photo(kind, mode="RGB", orientation=1):
    y, x = np.mgrid[:48, :96]
    pixels = np.stack([x * 2, y * 5, x + y, 255 - x], axis=-1).astype(np.uint8)
    file, exif = io.BytesIO(), Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(pixels).convert(mode).save(file, kind, exif=exif)
    return file.getvalue()


@pytest.mark.parametrize(("fit", "channels"), [("crop", 3), ("pad", 1), ("stretch", 4)])
def test_an_image_file_is_fitted_as_convert_fits_it(fit, channels):
    photos = [photo("JPEG", orientation=n) for n in range(1, 9)]
    photos += [photo("PNG", mode) for mode in ("RGB", "RGBA", "L", "P")] + [
        photo("JPEG", "L")
    ]
    field = {"type": "image", "shape": [8, 8, channels], "fit": fit}
    dataset = convert(
        write("in.parquet", pa.table({"photo": photos})), {"fields": {"photo": field}}
    )
    model = model_of(dataset, keras.layers.Flatten())
    served = exported(dataset, model)
    answers = served.serve({"photo": photos})
    assert_same(answers, dataset.predict(model), atol=0.05)


def test_the_movielens_recipe(cli, corpus):
    Path("movielens").symlink_to(corpus / "movielens")
    imports, *sections = (ROOT / "docs/recipes.md").read_text().split("\n## ")
    (section,) = (text for text in sections if text.startswith("Recommending"))
    names = run_page(cli, imports + section)
    dataset, model = names["dataset"], names["model"]
    assert dataset.rows_written == 100_022
    assert dataset.statistics("train+test")["genres"].count == 265_576
    assert names["error"] < 0.9 * dataset.statistics("test")["rating"].std ** 2
    rows = pd.DataFrame({"userId": [1, 1], "movieId": [31, 1]})
    table = dataset.predict(model, rows=rows, join={"movies": "movielens/movies.csv"})
    assert_same(names["answers"], table)


def test_predict_refuses_what_would_scale_twice():
    fields = {"x": {"type": "float32", "scale": "standard"}, "y": "float32"}
    dataset = convert({"x": [1.0, 5], "y": [2.0, 3]}, {"fields": fields, "label": "y"})
    served = exported(dataset, model_of(dataset, keras.layers.Dense(1)))
    for model in (served, served.serve):
        with pytest.raises(recordkit.UsageError, match="twice"):
            dataset.predict(model)


def test_a_transform_and_a_scale_are_applied_and_undone_in_order():
    field = {"type": "float32", "transform": "log", "scale": "standard"}
    rows = {"x": [1.0, 50, 900], "y": [1.0, 50, 900]}
    dataset = convert(rows, {"fields": {"x": field, "y": field}, "label": "y"})
    model = model_of(dataset, keras.layers.Identity())
    answers = exported(dataset, model).serve({"x": [7.0, 300.0]})
    np.testing.assert_allclose(answers["prediction"], [7, 300], rtol=1e-5)
    assert_same(answers, dataset.predict(model, rows={"x": [7.0, 300.0]}))


@pytest.mark.parametrize("options", [{}, {"label": "on"}, {"label": None}], ids=str)
def test_an_output_for_each_step_of_a_list(options):
    steps = {"type": "float32", "shape": [None], "scale_by": "x"}
    rows = {"x": [[1.0, 2, 6], [10.0, 40, 70]], "on": [[True, False, True]] * 2}
    fields = {"x": steps, "y": steps | {"columns": "x"}}
    fields["on"] = {"type": "bool", "shape": [None]}
    dataset = convert(pa.table(rows), {"fields": fields, "features": "x", "label": "y"})
    layers = [keras.layers.Reshape((-1, 1)), keras.layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input((None,)), *layers])
    served = exported(dataset, model, **options)
    assert_same(served.serve({"x": rows["x"]}), dataset.predict(model, **options))


def test_a_transform_is_undone_beyond_the_range_of_a_models_float16():
    fields = {"x": "float32", "price": {"type": "float32", "transform": "log"}}
    dataset = convert(
        {"x": [12.0], "price": [2e5]}, {"fields": fields, "label": "price"}
    )
    model = keras.Sequential([keras.Input(()), keras.layers.Identity(dtype="float16")])
    answers = exported(dataset, model).serve({"x": [12.0]})
    np.testing.assert_allclose(answers["prediction"], [math.exp(12)], rtol=1e-5)
    assert_same(answers, dataset.predict(model))


def test_a_scaled_list_of_one_channel_is_predicted_without_that_axis():
    steps = {"type": "float32", "shape": [None, 1], "scale": "standard"}
    rows = {"x": [[[1.0], [2], [6]], [[10.0], [40], [70]]]}
    fields = {"x": steps, "y": steps | {"columns": "x"}}
    dataset = convert(pa.table(rows), {"fields": fields, "label": "y"})
    model = keras.Sequential([keras.Input((None, 1)), keras.layers.Reshape((-1,))])
    answers = exported(dataset, model).serve(rows)
    np.testing.assert_allclose(answers["prediction"], rows["x"], rtol=1e-5)
    assert_same(answers, dataset.predict(model), atol=1e-5)
