"""`predict` names a model's outputs, and keeps each beside its record."""

import os
import warnings

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from support import ROOT, convert, python, write

import recordkit

ROWS = 50
FIELDS = {
    "id": "string",
    "n": "int64",
    "animal": {"type": "string", "classes": ["cat", "dog", "elk"]},
    "sign": {"type": "int64", "classes": [1, -1]},
    "odd": "bool",
    "digit": "int64",
    "half": "float32",
    "pair": {"type": "float32", "shape": [2]},
    "tags": {
        "type": "string",
        "shape": [None],
        "classes": ["x", "y"],
        "multi_hot": True,
    },
}
SCHEMA = {"fields": FIELDS, "id": "id", "features": "n", "label": "animal"}
TABLE = pd.DataFrame(
    {
        "id": f"r{n}",
        "n": n,
        "animal": ["cat", "dog", "elk"][n % 3],
        "sign": [1, -1][n % 2],
        "odd": n % 2 == 1,
        "digit": n % 2,
        "half": n / 2,
        "pair": [n, -n],
        "tags": ["x", "y"][: n % 3],
    }
    for n in range(ROWS)
)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    path = tmp_path_factory.mktemp("predict") / "out"
    convert(TABLE, SCHEMA, path, shuffle=True, shards=3)
    unlabelled = TABLE.drop(columns="animal")
    return convert(unlabelled, None, path, append=True, split="test", no_label=True)


def animals(n):
    return np.eye(3)[n % 3] * 0.7 + 0.1


def oddness(n):
    return (0.2 + 0.6 * (n % 2))[:, None]


@pytest.mark.parametrize("batch_size", [1, 7, 256])
@pytest.mark.parametrize("split", ["train", "train[5:33]", "test"])
def test_ids_stay_with_their_predictions(dataset, split, batch_size):
    found = dataset.predict(animals, split, batch_size=batch_size)
    assert list(found["id"]) == list(recordkit.to_pandas(dataset.path, split)["id"])
    expected = TABLE.set_index("id")["animal"][found["id"]].tolist()
    assert list(found["prediction"]) == expected
    assert list(found["probability_dog"] > 0.5) == [name == "dog" for name in expected]
    probabilities = ["probability_cat", "probability_dog", "probability_elk"]
    label = [] if split == "test" else ["animal"]
    assert list(found) == ["id", "prediction", *probabilities, *label]
    assert not label or list(found["animal"]) == expected


@pytest.mark.parametrize(
    ("label", "second"), [("sign", "probability_-1"), ("odd", "probability_true")]
)
def test_one_output_stands_for_the_second_of_two_classes(dataset, label, second):
    found = dataset.predict(oddness, "test", label=label)
    assert found["prediction"].tolist() == TABLE[label].tolist() == list(found[label])
    assert found["prediction"].dtype == TABLE[label].dtype
    np.testing.assert_allclose(found[second], oddness(TABLE["n"].to_numpy())[:, 0])


def test_a_label_of_whole_numbers_is_classes_or_a_quantity_as_the_outputs_show():
    binary = convert(TABLE, SCHEMA | {"label": "digit"})
    assert list(binary.predict(oddness)["prediction"]) == list(TABLE["digit"])
    counts = convert(TABLE, SCHEMA | {"label": "n", "features": "half"}, overwrite=True)
    found = counts.predict(lambda half: half[:, None] + 0.25)
    assert list(found) == ["id", "prediction", "n"]
    assert list(found["prediction"]) == list(TABLE["half"] + 0.25)
    found = counts.predict(lambda half: np.eye(ROWS)[(2 * half).astype(int)])
    assert list(found["prediction"]) == list(range(ROWS))


def test_tags_and_shaped_values(dataset):
    tags = dataset.predict(
        lambda n: np.stack([n % 3 > 0, n % 3 > 1], 1) * 0.9, "test", label="tags"
    )
    assert list(map(list, tags["prediction"])) == list(TABLE["tags"])
    assert list(map(list, tags["tags"])) == list(TABLE["tags"])
    assert list(tags["probability_y"][:3]) == [0, 0, 0.9]
    pairs = dataset.predict(lambda n: np.stack([n, -n], 1), "test", label="pair")
    assert list(map(list, pairs["prediction"])) == list(TABLE["pair"])


@pytest.mark.parametrize(
    "model",
    [lambda n: {"half": n / 2, "odd": oddness(n)}, lambda n: [oddness(n), n / 2]],
    ids=["dict", "list"],
)
def test_several_outputs(dataset, model):
    found = dataset.predict(model, "test", label=["odd", "half"], columns="n")
    assert list(found) == [
        *("id", "n", "prediction_odd", "probability_odd_false", "probability_odd_true"),
        *("prediction_half", "odd", "half"),
    ]
    for name in ("odd", "half"):
        assert list(found[f"prediction_{name}"]) == list(TABLE[name])


def test_outputs_as_they_are(dataset):
    found = dataset.predict(lambda n: n[:, None] * 2, "test[:3]", label=None)
    assert found.to_dict("list") == {"id": ["r0", "r1", "r2"], "prediction": [0, 2, 4]}


def test_logits_are_known_from_the_loss_and_never_shown_as_probabilities(dataset):
    inputs = keras.Input(())
    logits = keras.layers.Dense(3)(keras.layers.Reshape([1])(inputs))
    model = keras.Model(inputs, logits)
    model.set_weights([np.array([[0.0, 1, 0]]), np.array([3.0, 0, 0])])
    with pytest.raises(recordkit.UsageError, match="give `logits=True`"):
        dataset.predict(model, "test")
    told = dataset.predict(model, "test", logits=True)
    model.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    pd.testing.assert_frame_equal(dataset.predict(model, "test"), told)
    assert list(told["prediction"][[0, 9]]) == ["cat", "dog"]
    assert told["probability_cat"][0] == pytest.approx(np.exp(3) / (np.exp(3) + 2))


def test_a_model_with_ragged_inputs():
    words = {"type": "string", "shape": [None], "classes": ["x", "y"]}
    dataset = convert(
        TABLE[:3], {"fields": {"tags": words, "n": "int64"}, "label": "n"}
    )
    inputs = dataset.keras_inputs(ragged=True)
    model = keras.Model(inputs, keras.ops.sum(dataset.preprocessor()(inputs), [1, 2]))
    for source in ({"split": "train"}, {"rows": TABLE[:3]}):
        found = dataset.predict(model, ragged=True, label=None, **source)
        assert list(found["prediction"]) == [0, 1, 2]


def test_raw_rows_bring_their_id_and_label_if_they_have_them(dataset):
    pd.testing.assert_frame_equal(
        dataset.predict(animals, rows=TABLE.drop(columns="animal"), batch_size=7),
        dataset.predict(animals, "test"),
    )
    assert list(dataset.predict(animals, rows=TABLE)["animal"]) == list(TABLE["animal"])
    found = dataset.predict(animals, rows=[{"n": 4}, {"n": 2}])
    assert found.iloc[:, :2].values.tolist() == [[0, "dog"], [1, "elk"]]
    assert list(found["_row"]) == [1, 2]


def test_a_label_that_is_not_valid_costs_no_prediction(dataset):
    rows = [{"n": 0, "animal": "cat"}, {"n": 1, "animal": None}]
    for budget in (0, 1):
        with pytest.warns(recordkit.RecordkitWarning, match="without the true label"):
            found = dataset.predict(animals, rows=rows, max_bad_rows=budget)
        assert list(found["prediction"]) == ["cat", "dog"]
        assert (found["animal"][0], found["animal"].isna()[1]) == ("cat", True)


def test_with_no_id_each_record_has_its_file_and_row():
    write("in/a.csv", "n,m\n1,0\nbad,0\n3,0\n")
    write("in/b.csv", "n,m\n4,0\n,\n6,0\n")
    schema = {"fields": {"n": "int64", "m": "int64"}, "features": "n"}
    dataset = convert("in", schema, shuffle=True, max_bad_rows=2)
    for source in ({"split": "train"}, {"rows": "in", "max_bad_rows": 2}):
        with warnings.catch_warnings(action="ignore"):
            found = dataset.predict(lambda n: n, **source).sort_values("prediction")
        assert found[["prediction", "_file", "_row"]].values.tolist() == [
            [1, "a.csv", 1],
            [3, "a.csv", 3],
            [4, "b.csv", 1],
            [6, "b.csv", 3],  # As in the column `_row`, an empty row counts.
        ]


@pytest.mark.parametrize("version", [1, 2])
def test_records_of_earlier_formats_have_no_origin(version):
    folder = ROOT / f"tests/compatibility/format_v{version}"
    dataset = recordkit.info(folder / "dataset")

    def zeros(batch):
        return np.zeros(len(keras.tree.flatten(batch)[0]))

    assert len(dataset.predict(zeros, label=None)) > 0
    with pytest.raises(recordkit.UsageError, match=r"'_row' cannot be shown.*`rows=`"):
        dataset.predict(zeros, label=None, columns="_row")
    raw = {"rows": folder / "input.csv", "max_bad_rows": 1}
    with warnings.catch_warnings(action="ignore"):
        assert dataset.predict(zeros, label=None, columns="_row", **raw)["_row"][0] == 1


def test_records_of_any_length_give_what_they_give_alone():
    lists = [[100.0, 100.0], [100.0, 100.0, 0.0], [5.0], [], [1.0, 2.0]]
    steps = {"type": "float32", "shape": [None]}
    table = pd.DataFrame({"x": lists, "y": lists})
    dataset = convert(table, {"fields": {"x": steps, "y": steps}, "label": "y"})
    inputs = dataset.keras_inputs()
    recurrent = keras.layers.Bidirectional(keras.layers.GRU(2, return_sequences=True))
    hidden = recurrent(keras.ops.expand_dims(inputs, -1))
    model = keras.Model(inputs, keras.layers.Dense(1)(hidden))
    for source in ({"split": "train"}, {"rows": table}):
        found = dataset.predict(model, **source)["prediction"]
        assert list(map(len, found)) == list(map(len, lists))
        for values, predicted in zip(lists, found, strict=True):
            if values:
                alone = model.predict_on_batch(np.float32([values]))[0, :, 0]
                np.testing.assert_allclose(predicted, alone, atol=1e-5)


def test_a_record_that_is_shorter_than_a_kernel_still_gets_its_prediction():
    table = pd.DataFrame({"x": [[1.0], [1.0, 2, 3, 4], []]})
    dataset = convert(table, {"fields": {"x": {"type": "float32", "shape": [None]}}})
    sums = keras.layers.Conv1D(1, 4, kernel_initializer="ones")
    inputs = keras.Input([None])
    steps = sums(keras.ops.expand_dims(inputs, -1))
    model = keras.Model(inputs, keras.layers.GlobalMaxPooling1D()(steps))
    for size in (1, 3):
        assert list(dataset.predict(model, batch_size=size)["prediction"]) == [1, 10, 0]


def test_an_info_from_before_an_overwrite_is_refused_but_not_one_from_before_more_rows():
    def schema(*classes):
        fields = {"n": "int64", "animal": {"type": "string", "classes": classes}}
        return {"fields": fields, "label": "animal"}

    table = TABLE[["n", "animal"]]
    before = convert(table[:3], schema("cat", "dog", "elk"))
    convert(table[3:5], None, extend=True)
    assert list(before.predict(animals)["animal"]) == list(table["animal"][:5])
    convert(table[:3], schema("elk", "dog", "cat"), overwrite=True)
    with pytest.raises(recordkit.UsageError, match=r"overwritten.*recordkit\.info"):
        before.predict(animals)
    assert list(recordkit.info("out").predict(animals)["animal"]) == [
        *table["animal"][:3]
    ]


def test_a_model_that_answers_nan_gets_a_warning_with_the_ids(dataset):
    def model(n):
        return np.where(np.isin(n, [3, 9]), np.nan, n)

    with pytest.warns(recordkit.RecordkitWarning, match="2 records: id 'r3', 'r9'"):
        found = dataset.predict(model, "test", label="half")
    assert found["prediction"].isna().sum() == 2


@pytest.mark.parametrize(
    ("model", "keywords", "message"),
    [
        (oddness, {}, r"shape \[1\] for each record, but the label 'animal' has 3"),
        (lambda n: animals(n) * np.nan, {}, "gives NaN"),
        (lambda n: animals(n) / 2, {}, "do not sum to 1"),
        (lambda n: animals(n)[:1], {}, "first axis must be the batch"),
        (lambda n: [n, n], {}, "has 2 outputs"),
        ("model.keras", {}, "not a str"),
        (animals, {"split": "test", "rows": {"n": 1}}, "exclude each other"),
        (animals, {"split": {"n": 1}}, "Give raw rows as `rows=...`"),
        (animals, {"keep": "last"}, "are for raw `rows`"),
        (animals, {"batch_size": 0}, "whole number from 1"),
        (animals, {"columns": ["hlaf"]}, "no field.*'half'"),
    ],
)
def test_a_call_that_cannot_be_right_is_refused(dataset, model, keywords, message):
    with pytest.raises(recordkit.RecordkitError, match=message):
        dataset.predict(model, **keywords)


def test_an_exported_models_serve(dataset):
    inputs = dataset.keras_inputs(features=["n", "sign"], exportable=True)
    hidden = dataset.preprocessor(features=["n", "sign"])(inputs)
    model = keras.Model(inputs, keras.layers.Dense(3, "softmax")(hidden))
    model.export("exported", verbose=False)
    exported = tf.saved_model.load("exported")
    pd.testing.assert_frame_equal(
        dataset.predict(exported.serve, rows=TABLE, features=["n", "sign"]).iloc[:, :5],
        dataset.predict(model, "test", features=["n", "sign"]),
    )


OTHER_BACK_END = """
import sys, keras, recordkit
model = keras.Sequential([keras.Input([3]), keras.layers.Softmax()])
found = recordkit.info(sys.argv[1]).predict(
    model, features="animal", label="animal", preprocess=True, batch_size=7
)
print(keras.backend.backend(), (found["prediction"] == found["animal"]).sum())
"""


@pytest.mark.extended
@pytest.mark.parametrize("back_end", ["jax", "torch"])
def test_a_model_on_another_back_end(dataset, back_end):
    environment = os.environ | {"KERAS_BACKEND": back_end}
    done = python("-c", OTHER_BACK_END, dataset.path, env=environment)
    assert done.stdout.split() == [back_end, str(ROWS)], done.stderr
