"""Missing values and padding are never values, and an encoding stays as it was fitted."""

import shutil

import keras
import numpy as np
import pyarrow as pa
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, convert, write

import recordkit


def encoded(path="out", split=None, **call):
    call = {"preprocess": True, "label": None, "batch_size": 1000} | call
    return np.concatenate(list(recordkit.batches(path, split, **call)))


def encoded_everywhere(split=None, **keywords):
    """What NumPy, tf.data and Keras all make of the dataset `out`."""
    wanted = encoded("out", split)
    call = {"label": None, "batch_size": 1000}
    (in_tf_data,) = recordkit.load("out", split, preprocess=True, **call)
    (raw,) = recordkit.load("out", split, **call, **keywords)
    in_keras = recordkit.info("out").preprocessor(**keywords)(raw)
    for found in (in_tf_data, in_keras):
        np.testing.assert_allclose(found, wanted, atol=1e-6, strict=True)
    return wanted


def standardized(values, axis=None):
    values = np.array(values, float)
    return np.nan_to_num((values - np.nanmean(values, axis)) / np.nanstd(values, axis))


def test_a_default_that_is_no_real_value_encodes_as_missing():
    cases = {  # The type, the default, the values, and the default as it is encoded.
        "marker": ("float32", -999.9, [20, 21, 25], 0),
        "just_outside": ("int64", -1, [0, 1, 5], 0),
        "far_zero": ("int64", 0, [1999, 2000, 2004], 0),
        "near_zero": ("int64", 0, [1, 1, 4], -2 / 2**0.5),
        "inside": ("float64", 3, [1, 1, 4], 1 / 2**0.5),
    }
    fields = {n: {"type": c[0], "default": c[1]} for n, c in cases.items()}
    columns = {name: [*case[2], None] for name, case in cases.items()}
    for name, default in (("epoch", "1970-01-01"), ("nat", "NaT")):
        fields[name] = {"type": "timestamp", "default": default}
        columns[name] = ["2024-01-01", "2024-01-02", "2024-01-06", None]
    convert(pa.table(columns), {"fields": fields})
    found = encoded_everywhere()
    assert found[3] == pytest.approx([case[3] for case in cases.values()] + [0, 0])
    for column in (0, 1, 2, 5, 6):
        assert found[:3, column] == pytest.approx(standardized([0, 1, 5]), abs=1e-5)


def test_a_default_is_judged_by_channel():
    field = {"type": "float32", "shape": [2, 2], "default": -1}
    convert(
        pa.table({"w": [[1, -4, 3, 4], [None, None, 2, 0]]}), {"fields": {"w": field}}
    )
    assert encoded_everywhere()[1, 0] == pytest.approx([0, -1 / np.std([-4, 4, 0])])


def vector_dataset(values, names=None):
    count = values.shape[1]
    columns = dict(zip(names or (f"f{n}" for n in range(count)), values.T, strict=True))
    field = {"type": "float32", "shape": [count], "columns": names or "f*"}
    return convert(pa.table(columns), {"fields": {"f": field}})


NOISE = np.random.default_rng(0).normal(size=(200, 40))


@pytest.mark.parametrize(
    ("values", "names"),
    [
        (NOISE[:, :3] * [1, 1000, 0.01], None),
        (NOISE[:, :3] + np.array([0, 0, 50]), None),
        (NOISE * np.where(np.arange(40) == 7, 0.001, 1), None),
        (NOISE * np.logspace(0, 4, 40), None),
        (NOISE[:, :3], ["age", "height", "weight"]),
    ],
    ids=["sizes", "levels", "one of many", "slowly growing", "named"],
)
def test_columns_that_are_separate_quantities_are_scaled_each_by_itself(values, names):
    vector_dataset(values, names)
    np.testing.assert_allclose(encoded(), standardized(values, 0), atol=1e-4)


@pytest.mark.parametrize(
    "values",
    [
        NOISE[:, :8],
        NOISE / 5 + np.sin(np.arange(40) / 4),
        np.clip((NOISE - np.abs(np.arange(40) - 20) / 8) * 400, 0, 255),
    ],
    ids=["short", "wave", "pixels"],
)
def test_the_steps_of_a_signal_share_one_scale(values):
    vector_dataset(values)
    np.testing.assert_allclose(encoded(), standardized(values), atol=1e-4)


@pytest.mark.parametrize(("shape", "axis"), [([1, 3], 0), ([3, 1], None)])
def test_the_shape_settles_what_shares_a_scale(shape, axis):
    values = NOISE[:, :3] * [1, 1000, 0.01]
    table = pa.table(dict(zip(["f1", "f2", "f3"], values.T, strict=True)))
    field = {"type": "float32", "shape": shape, "columns": "f1..f3"}
    convert(table, {"fields": {"f": field}})
    found = encoded().reshape(-1, 3)
    np.testing.assert_allclose(found, standardized(values, axis), atol=1e-4)


def test_numbered_columns_that_infer_joins_are_scaled_each_by_itself():
    values = NOISE[:, :3] * [1, 1000, 0.01]
    table = pa.table(dict(zip(["f1", "f2", "f3"], values.T, strict=True)))
    convert(table, recordkit.infer(table))
    np.testing.assert_allclose(encoded_everywhere(), standardized(values, 0), atol=1e-4)
    recordkit.convert("out", output="again", quiet=True)  # There they are one list.
    np.testing.assert_allclose(encoded("again"), encoded(), atol=1e-4)


def test_the_preprocessor_declares_its_true_shape_and_a_bool_label_takes_weights():
    columns = {"a": NOISE[:, 0], "b": NOISE[:, 1], "c": ["u", "v"] * 100}
    fields = {"a": "float32", "b": "float32", "c": "string", "y": "bool"}
    table = pa.table(columns | {"y": NOISE[:, 0] > 1})
    dataset = convert(table, {"fields": fields, "label": "y"})
    for features, width in (("a", 1), ("c", 3), (["a", "c"], 4), (..., 5)):
        inputs = dataset.keras_inputs(features=features)
        vector = dataset.preprocessor(features=features)(inputs)
        assert vector.shape == (None, width)
    keras.utils.set_random_seed(0)
    hidden = keras.layers.BatchNormalization()(vector)
    hidden = keras.layers.Concatenate()([keras.layers.Flatten()(hidden), inputs["a"]])
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(hidden))
    model.compile(keras.optimizers.Adam(0.1), "binary_crossentropy")
    call = {"class_weight": dataset.class_weights(), "epochs": 2, "verbose": 0}
    first, second = (
        model.fit(read("out"), **call).history["loss"]
        for read in (recordkit.load, recordkit.batches)
    )
    assert second[-1] < first[0] / 2


def padded(lists):
    longest = max(map(len, lists))
    return [list(steps) + [np.nan] * (longest - len(steps)) for steps in lists]


ZERO_ENDS = [[100, 100, 0], [100, 100], [0, 0], [7, 0, 3, 0]]


@pytest.mark.parametrize("kind", ["float32", "float64"])
def test_a_zero_at_the_end_of_a_list_of_floats_is_a_value(kind):
    lists = pa.array([*ZERO_ENDS, [1, -0.0]], pa.list_(pa.float64()))
    convert(pa.table({"v": lists}), {"fields": {"v": {"type": kind, "shape": [None]}}})
    wanted = standardized(padded(lists.to_pylist()))
    for keywords in ({}, {"ragged": True}):
        np.testing.assert_allclose(encoded_everywhere(**keywords), wanted, atol=1e-6)
    encode = recordkit.info("out").preprocessor()
    found = encode.predict_on_batch(*recordkit.batches("out"))
    np.testing.assert_allclose(found, wanted, atol=1e-6)
    encode.export("served", verbose=False)
    served = tf.saved_model.load("served").serve(*recordkit.load("out"))
    np.testing.assert_allclose(served, wanted, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "lists", "wanted"),
    [
        ("int64", ZERO_ENDS, standardized(padded(ZERO_ENDS))),
        ("string", [["a", ""], ["a"]], [[[0, 1, 0], [0, 0, 1]], [[0, 1, 0], [0] * 3]]),
    ],
)
def test_lists_that_end_as_padding_does_need_their_lengths(kind, lists, wanted):
    field = {"type": kind, "shape": [None]}
    dataset = convert(pa.table({"v": lists}), {"fields": {"v": field}})
    with pytest.raises(recordkit.UsageError, match="`ragged=True` to both"):
        dataset.preprocessor()
    np.testing.assert_allclose(encoded_everywhere(ragged=True), wanted, atol=1e-6)


@settings(max_examples=6)
@given(
    st.sampled_from(["int64", "float32", "bool"]),
    st.lists(
        st.lists(st.integers(0, 1), min_size=1, max_size=4), min_size=2, max_size=6
    ),
)
def test_a_list_is_encoded_the_same_alone_and_in_any_batch(kind, lists):
    schema = {"fields": {"v": {"type": kind, "shape": [None]}}}
    convert(pa.table({"v": lists}), schema, overwrite=True)
    each = recordkit.batches("out", preprocess=True, batch_size=None)
    for steps, alone, in_batch in zip(lists, each, encoded(), strict=True):
        assert in_batch.tolist() == [*alone, *[0] * (len(in_batch) - len(steps))]
        assert (alone[1:] == alone[0]).tolist() == [n == steps[0] for n in steps[1:]]


def test_a_held_out_list_that_ends_in_zero_needs_its_length_too():
    schema = {"fields": {"v": {"type": "int64", "shape": [None]}}}
    convert(pa.table({"v": [[0, 4], [3]]}), schema).preprocessor()
    dataset = convert(pa.table({"v": [[4, 0]]}), None, append=True, split="test")
    with pytest.raises(recordkit.UsageError, match="`ragged=True` to both"):
        dataset.preprocessor()


@pytest.mark.parametrize(("kind", "pad"), [("int64", -999), ("float32", 0)])
def test_the_pad_of_a_fixed_shape_is_no_value(kind, pad):
    lists = [[100, 101, 105], [102], [103, 100]]
    field = {"type": kind, "shape": [3], "pad": pad}
    dataset = convert(pa.table({"v": lists}), {"fields": {"v": field}})
    wanted = standardized(padded(lists))
    np.testing.assert_allclose(encoded_everywhere(), wanted, atol=1e-6)
    assert dataset.statistics()["v"].count == 9


def test_a_pad_of_zero_leaves_real_zeros_their_value():
    lists = [[0, 100, 100], [100]]
    field = {"type": "float32", "shape": [3], "pad": 0}
    convert(pa.table({"v": lists}), {"fields": {"v": field}})
    assert encoded()[0] == pytest.approx(standardized([0, 100, 100, 100])[:3])


def test_the_pad_of_a_short_window_is_no_value():
    series = {"by": ["unit"], "window": 3, "min_rows": 1}
    field = {"type": "float32", "shape": [3], "pad": -1}
    table = pa.table({"unit": list("aaab"), "v": [1, 2, 6, 7]})
    convert(table, {"series": series, "fields": {"v": field}})
    wanted = standardized([[1, 2, 6], [np.nan, np.nan, 7]]).tolist()
    np.testing.assert_allclose(sorted(encoded().tolist()), wanted, atol=1e-6)


def test_a_list_of_classes_is_padded_with_no_class():
    field = {"type": "int64", "shape": [None], "classes": ["a", "b"]}
    convert(pa.table({"v": [["b", "a"], ["a"]]}), {"fields": {"v": field}})
    for read in (recordkit.load, recordkit.batches):
        assert np.array(*read("out")).tolist() == [[1, 0], [0, -1]]
    assert encoded_everywhere().tolist() == [[[0, 1], [1, 0]], [[1, 0], [0, 0]]]


def test_past_the_limit_of_a_vocabulary_the_commonest_words_keep_their_inputs():
    ids = [f"id{n}" for n in range(10_001)]
    schema = {"fields": {"user": "string"}}
    dataset = convert(pa.table({"user": ids + ids[1:] * 2}), schema)
    found = encoded_everywhere("train[:3]")
    assert (found.shape, found.argmax(axis=1)[0]) == ((3, 10_001), 0)
    assert len(set(found.argmax(axis=1))) == 3
    assert dataset.statistics()["user"].vocabulary == dict.fromkeys(ids[1:], 3)


FIELDS = {
    "x": "float32",
    "word": "string",
    "kind": {"type": "int64", "classes": ["a", "b"]},
}
OLD, NEW = "x,word,kind\n1,u,a\n3,u,b\n1,v,a\n3,u,a\n", "50,w,b\n" * 5 + "60,z,a\n"
HEADER = "x,word,kind\n"


def test_extending_and_appending_keep_the_encoding_until_a_refit(cli):
    schema = {"fields": FIELDS}
    convert(write("old.csv", OLD), schema)
    before = encoded()
    status, out, err = cli(
        "convert", write("new.csv", HEADER + NEW), "--output", "out", "--extend"
    )
    assert status == 0 and "'word': 2 words that the encoding lacks" in out + err
    convert(write("test.csv", HEADER + "9,q,a\n"), None, append=True, split="test")
    convert(write("next.csv", HEADER + "7,w,a\n"), None, extend=True, split="train")
    dataset = recordkit.info("out")
    assert encoded()[:5].tolist() == [*before.tolist(), [48, 1, 0, 0, 0, 1]]
    assert dataset.prepare("old.csv", preprocess=True).tolist() == before.tolist()
    assert dataset.preprocessor().output_shape == (None, 8)  # It has all the words.

    last = write("last.csv", HEADER + "8,z,a\n")
    with pytest.raises(recordkit.UsageError, match="--refit needs --extend"):
        convert(last, schema, overwrite=True, refit=True)
    status, out, err = cli(
        "convert", last, "--output", "out", "--extend", "--refit", "--split", "train"
    )
    assert status == 0 and "lacks" not in out + err
    convert(["old.csv", "new.csv", "next.csv", last], schema, "whole")
    np.testing.assert_allclose(
        *(sorted(encoded(p).tolist()) for p in ("out", "whole")), atol=1e-6
    )


def test_a_new_class_gets_no_input_until_a_refit():
    def schema(*classes):
        kind = {"type": "int64", "classes": list(classes)}
        return {
            "fields": {
                "kind": kind,
                "tags": kind | {"shape": [None], "multi_hot": True},
            }
        }

    convert(pa.table({"kind": ["b"], "tags": [["a"]]}), schema("a", "b"))
    more = pa.table({"kind": ["c"], "tags": [["b", "c"]]})
    convert(more, schema("a", "b", "c"), extend=True)
    for read in (recordkit.load, recordkit.batches):
        assert np.array(*read("out", preprocess=True)).tolist() == [
            [0, 1, 1, 0],
            [0, 0, 0, 1],
        ]
    convert(pa.table({"kind": ["a"], "tags": [["c"]]}), None, extend=True, refit=True)
    assert encoded()[1].tolist() == [0, 0, 1, 0, 1, 1]


def test_each_round_of_folds_keeps_its_encoding():
    rows = [pa.table({"x": np.arange(30.0) + start}) for start in (0, 1000)]
    train, _ = convert(rows[0], {"fields": {"x": "float32"}}, folds=3).folds()[0]
    before = recordkit.info("out").prepare({"x": 1}, preprocess=train)
    dataset = convert(rows[1], None, extend=True)
    assert dataset.prepare({"x": 1}, preprocess=train) == before
    with pytest.warns(recordkit.RecordkitWarning, match=r"preprocessor\('train'\)"):
        dataset.preprocessor()
    dataset.preprocessor("train")


def test_a_fold_is_never_encoded_by_the_statistics_of_held_out_folds():
    table = pa.table({"x": np.arange(30.0)})
    train, validation = convert(table, {"fields": {"x": "float32"}}, folds=3).folds()[0]
    for split in (train, validation, f"{validation}[:2]"):
        with pytest.raises(recordkit.UsageError, match="give `preprocess=train`"):
            encoded("out", split)
    assert encoded("out", train, preprocess=train).mean() == pytest.approx(0, abs=1e-6)
    assert encoded("out", "train").mean() == pytest.approx(0, abs=1e-6)


def test_a_dataset_of_format_2_keeps_its_encoding_when_it_is_extended():
    shutil.copytree(ROOT / "tests/compatibility/format_v2/dataset", "out")
    before = encoded("out", "test", features="x")
    more = write("new.csv", "id,x,tags,w\nnew,-1000,[sport],1\n")
    dataset = convert(more, None, extend=True, split="train_1")
    assert dataset.statistics()["x"].min == -1000
    assert encoded("out", "test", features="x").tolist() == before.tolist()


def test_a_test_dataset_is_encoded_as_the_training_dataset_that_it_names():
    training = convert(write("old.csv", OLD), {"fields": FIELDS}, "training")
    reordered = {"fields": dict(reversed(FIELDS.items()))}
    test = convert(write("test.csv", HEADER + "5,v,b\n"), reordered, split="test")
    calls = [
        lambda how: np.array(*recordkit.load("out", preprocess=how)),
        lambda how: encoded(preprocess=how),
        lambda how: test.prepare("test.csv", preprocess=how),
        lambda how: np.stack(test.predict(lambda x: x, preprocess=how)["prediction"]),
    ]
    for call in calls:
        with pytest.raises(recordkit.UsageError, match=r"preprocess=recordkit\.info"):
            call(True)
        assert call(training).tolist() == [[3, 0, 0, 1, 0, 1]]
    with pytest.raises(recordkit.UsageError, match="split='test'"):
        test.preprocessor()
    assert encoded(preprocess="test").tolist() == [[0, 1, 0, 1, 0]]

    swapped = FIELDS | {"kind": {"type": "int64", "classes": ["b", "a"]}}
    convert("test.csv", {"fields": swapped}, "swapped", split="test")
    with pytest.raises(recordkit.UsageError, match="`classes` of 'kind'"):
        encoded("swapped", preprocess=training)


def test_the_split_that_a_dataset_began_with_gives_the_encoding():
    convert(write("old.csv", OLD), {"fields": FIELDS}, split="history")
    before = encoded()
    convert(write("new.csv", HEADER + NEW), None, append=True, split="recent")
    assert encoded("out", "history").tolist() == before.tolist()


@pytest.mark.parametrize("folds", [None, 2])
def test_appending_train_keeps_the_encoding_of_the_first_split(folds):
    convert(write("old.csv", OLD), {"fields": FIELDS}, split="history")
    before = encoded()
    new = write("new.csv", HEADER + "".join(f"{n},w,b\n" for n in range(20)))
    dataset = convert(new, None, append=True, split="train", folds=folds)
    assert "keeps the encoding of 'history'" in dataset.conversions[-1].warnings[-1]
    np.testing.assert_allclose(encoded("out", "history"), before, rtol=1e-6)

    recordkit.convert("out", output="again", quiet=True)  # As the warning advises.
    assert encoded("again", "train")[:, 0].mean() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(("stride", "shuffle"), [(1, True), (1, False), (4, True)])
def test_a_slice_of_shuffled_overlapping_windows_gets_a_warning(stride, shuffle):
    series = {"by": [], "window": 4, "stride": stride}
    schema = {"series": series, "fields": {"x": {"type": "float32", "shape": [4]}}}
    convert(pa.table({"x": range(40)}), schema, shuffle=shuffle)
    recordkit.batches("out", "train")  # Any warning that is not expected is an error.
    if stride == 1 and shuffle:
        with pytest.warns(recordkit.RecordkitWarning, match="shares rows"):
            recordkit.batches("out", "train[80%:]")
    else:
        assert len(recordkit.batches("out", "train[80%:]")) == 1
