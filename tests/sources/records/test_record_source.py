"""TFRecords, TFDS folders and datasets as the input of `convert`."""

import gzip
import re
import shlex
import struct
from pathlib import Path

import numpy as np
import pytest
from record_writing import example, framed, write_records, write_tfds_folder
from support import (
    NUMBERED,
    ROOT,
    convert,
    folder_bytes,
    numbered,
    rejects,
    stored,
    warnings_of,
    write,
)

import recordkit

V1 = ROOT / "tests/compatibility/format_v1"


def converted(records, fields, **options):
    convert(write_records("in", records), {"fields": fields}, overwrite=True, **options)
    return stored()


def test_a_dataset_of_every_type_converts_to_the_same_records():
    original = convert(V1 / "input.csv", V1 / "schema.yaml", max_bad_rows=1)
    again = convert("out", recordkit.infer("out"), "again")
    assert Path(again.files()[0]).read_bytes() == Path(original.files()[0]).read_bytes()
    assert again.conversions[0].dialects == {"recordkit dataset": 1}


def test_a_dataset_is_split_anew_as_its_rows_would_have_been():
    schema, options = NUMBERED | {"id": "n"}, {"split": {"a": 0.5, "b": 0.5}}
    convert(numbered(60), schema, "plain", shards=3)
    convert("in.csv", schema, "direct", **options)
    convert("plain", schema, "again", **options)
    assert [stored("again", s) for s in "ab"] == [stored("direct", s) for s in "ab"]


def test_classes_of_a_dataset_are_read_by_name():
    def schema(*classes):
        return {"fields": {"y": {"type": "int64", "classes": classes}}}

    convert(write("in.csv", "y\n2\n1\n"), schema(1, 2), "first")
    convert("first", schema(2, 1))
    assert stored() == {"y": [2, 1]}


def test_records_are_cut_into_windows():
    rows = [{"device": "ab"[n % 2], "t": n // 2, "v": float(n)} for n in range(8)]
    schema = {
        "series": {"by": "device", "order": "t", "window": 2},
        "fields": {"w": {"type": "float32", "shape": [2], "columns": "v"}},
    }
    convert(write_records("in", rows[::-1]), schema)
    assert sorted(stored()["w"]) == [[0, 2], [1, 3], [4, 6], [5, 7]]


def test_keys_are_columns_that_patterns_take_in_natural_order():
    write("in/a.gz", gzip.compress(framed([example({"f10": 3, "f2": 2, "f1": 1})])))
    write_records("in/b", [{"f1": 4, "f2": 5, "f10": 6}])
    write("in/c.tfrecord", b"")
    fields = {
        "v": {"type": "float32", "shape": [3], "columns": "f*"},
        "file": {"type": "string", "columns": "_file"},
    }
    convert("in", {"fields": fields})
    assert stored() == {"v": [[1, 2, 3], [4, 5, 6]], "file": ["a.gz", "b"]}


def test_records_that_do_not_fit_are_bad_rows():
    good = {"n": 1, "y": 1, "d": struct.pack("<d", 0.1), "t": np.ones((2, 3), np.int32)}
    changes = {
        "is missing": {"n": None},
        "is a list of values": {"n": [1, 2]},
        "is stored as float_list": {"n": 1.0},
        "is no index of the field's classes, 0 to 1": {"y": 2},
        "does not hold doubles": {"d": b"0.1"},
        "is a tensor of the shape [3, 2]": {"t": np.ones((3, 2), np.int32)},
    }
    fields = {
        "n": "int64",
        "y": {"type": "int64", "classes": [1, 2]},
        "d": "float64",
        "t": {"type": "float32", "shape": [2, 3]},
    }
    records = [good, *(good | change for change in changes.values())]
    found = converted(records, fields, max_bad_rows=9)
    assert found == {"n": [1], "y": [2], "d": [0.1], "t": [[[1] * 3] * 2]}
    for row, (reject, reason) in enumerate(zip(rejects(), changes, strict=True), 2):
        assert (reject["row"], reject["column"]) == (row, *changes[reason])
        assert reject["reason"].startswith(reason)


def test_an_index_may_be_listed_as_missing():
    field = {"type": "string", "classes": ["no", "yes"], "missing": -1, "default": "no"}
    assert converted([{"y": 1}, {"y": -1}], {"y": field}) == {"y": ["yes", "no"]}


def test_a_key_that_first_comes_late_is_read_and_a_misspelt_one_is_named(monkeypatch):
    monkeypatch.setattr("recordkit._tfrecord.frames._BLOCK_RECORDS", 2)
    records = [{"weight": 1}] * 9 + [{"weight": 1, "late": 7}]
    optional = {"type": "int64", "default": 0}
    assert converted(records, {"late": optional})["late"] == [0] * 9 + [7]
    assert not warnings_of(recordkit.info("out"))
    with pytest.raises(recordkit.DataError, match="'wieght', but some have 'weight'"):
        converted(records, {"wieght": optional})
    named = {"wieght": {**optional, "columns": "weight"}}
    assert converted(records, named)["wieght"] == [1] * 10
    converted(records, {"wieght": optional, "weight": "int64"})
    assert "key 'wieght'" in warnings_of(recordkit.info("out"))
    with pytest.raises(recordkit.DataError, match="Nearest: 'weight'"):
        converted(records, {"wieght": "int64"})


def test_one_key_cannot_be_both_indexes_and_numbers():
    fields = {
        "y": {"type": "int64", "classes": [1, 0]},
        "n": {"type": "int64", "columns": "y"},
    }
    with pytest.raises(recordkit.DataError, match="in another way"):
        converted([{"y": 0}], fields)


@pytest.mark.parametrize("at", [0, -1])
@pytest.mark.parametrize("schema", [{"fields": {"n": "int64"}}, None])
def test_damage_names_the_file_and_the_record(at, schema):
    data = bytearray(framed([example({"n": 1})] * 3))
    data[at] ^= 1
    with pytest.raises(
        recordkit.DataError, match=rf"in.tfrecord, record {1 - 2 * at}: "
    ):
        convert(write("in.tfrecord", bytes(data)), schema)


def test_a_tfds_folder_keeps_its_splits_and_class_names(cli):
    assert cli("convert", write_tfds_folder(), "--output", "out")[0] == 0
    assert stored("out", "test") == {"n": [6, 7, 8], "pet/kind": ["cat", "dog", "007"]}
    assert stored("out", "train") == stored("tfds")
    assert stored("tfds")["n"] == list(range(6))


def test_a_dataset_keeps_its_splits_unless_others_are_asked_for():
    schema = NUMBERED | {"label": "n"}
    convert(numbered(20), schema, "first", split={"train": 0.5, "validation": 0.5})
    convert(
        write("x.csv", "text\na\n"),
        schema,
        "first",
        split="test",
        append=True,
        no_label=True,
    )
    convert("first", None, shuffle=True)
    for split in ("train", "validation", "test"):
        assert sorted(stored("out", split)["text"]) == sorted(
            stored("first", split)["text"]
        )
    assert list(stored("out", "test")) == ["text"]
    text = {"fields": {"text": "string"}}
    assert convert("first", text, "all", split="one").splits["one"].rows == 21
    for options in ({"split": "train"}, {"folds": 2}):
        with pytest.raises(recordkit.UsageError, match="would pool") as caught:
            convert("first", text, "one", **options)
    pattern = re.search(r"such as '(.*?)'", str(caught.value))[1]
    convert(pattern, text, "one", split="train")
    assert stored("one")["text"] == stored("first", "train")["text"]


def test_converting_a_dataset_onto_itself_loses_nothing():
    convert(numbered(20), NUMBERED, split={"train": 0.5, "test": 0.5})
    before = folder_bytes()
    with pytest.raises(recordkit.UsageError):
        convert("out", None, shuffle=True, overwrite=True)
    assert folder_bytes() == before


@pytest.mark.parametrize(
    ("record", "values"),
    [
        (example({"label": 1}, {"x": [[1.0, 2.0], [3.0, 4.0]]}), [[1, 2], [3, 4]]),
        (example({"label": 1, "x": np.array([[0.1, 0.2]])}), [[0.1, 0.2]]),
    ],
    ids=["sequence", "tensor"],
)
def test_the_command_that_load_names_makes_records_loadable(cli, record, values):
    path = write_records("my records", [record] * 2)
    with pytest.raises(recordkit.DataError) as caught:
        recordkit.load(path, schema=recordkit.infer(path))
    (command,) = [part for part in str(caught.value).split("`") if "convert" in part]
    assert cli(*shlex.split(command)[1:])[0] == 0
    ((features, label),) = recordkit.load("dataset")
    assert (features.numpy().tolist(), label.numpy().tolist()) == ([values] * 2, [1, 1])


def test_real_sequence_examples_read_as_tensorflow_reads_them(corpus, cli):
    import tensorflow as tf

    (path,) = (corpus / "tfrecord/tfx_sequence").iterdir()
    (records,) = tf.data.TFRecordDataset(str(path), "GZIP").batch(5000)
    context, sequences, lengths = tf.io.parse_sequence_example(
        records,
        {"i": tf.io.RaggedFeature(tf.int64), "f": tf.io.RaggedFeature(tf.float32)},
        {"s": tf.io.FixedLenSequenceFeature([], tf.string, allow_missing=True)},
    )
    assert cli("convert", path, "--output", "out")[0] == 0
    found = stored()
    np.testing.assert_array_equal(found["i"], context["i"].to_tensor(-1)[:, 0])
    np.testing.assert_array_equal(found["f"], context["f"].to_tensor(np.nan)[:, 0])
    steps = zip(sequences["s"].numpy(), lengths["s"].numpy(), strict=True)
    assert found["s"] == [[word.decode() for word in own[:n]] for own, n in steps]
    assert stored(path)["s"] == found["s"]
    assert "4,500 rows" in cli("inspect", path, "--head", 1)[1]


def test_the_shared_tfds_folder_and_tensors(cases, cli):
    assert cli("convert", cases / "tfds_folder", "--output", "tfds")[0] == 0
    assert [len(stored("tfds", split)["x"]) for split in ("train", "test")] == [6, 4]
    assert recordkit.info("tfds").class_names() == ["no", "yes"]
    assert (
        cli("convert", cases / "serialized_tensor.tfrecord", "--output", "out")[0] == 0
    )
    assert np.shape(stored()["x"]) == (3, 2, 3)


def test_a_key_that_cannot_be_inferred_is_not_dropped_and_the_advice_works():
    prices = [{"x": 1, "price": price} for price in (0, 1.5, 2, 3.5)]
    path = write_records("in.tfrecord", prices)
    for call in (lambda: convert(path, None), lambda: recordkit.to_pandas(path)):
        with pytest.raises(recordkit.DataError, match=r"'price': its kind.*--schema"):
            call()
    schema = recordkit.infer(path).to_dict()
    assert list(recordkit.to_pandas(path, schema=schema)) == ["x"]
    schema["fields"]["price"] = "float32"
    convert(path, schema)
    assert stored()["price"] == [0, 1.5, 2, 3.5]


@pytest.mark.parametrize("stem", ["a.b.label", "a-b-label", "a-b.label"])
def test_tfds_class_names_of_a_key_with_slashes(stem):
    write("tfds/dataset_info.json", "{}")
    write(f"tfds/{stem}.labels.txt", "cat\ndog\n")
    records = [{"a/b/label": 1}, {"a/b/label": 0}]
    write_records("tfds/toy-train.tfrecord-00000-of-00001", records)
    convert("tfds", None)
    assert stored() == {"a/b/label": ["dog", "cat"]}
