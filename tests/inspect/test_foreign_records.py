"""Others' records: sequences, tensors and TFDS folders, wrong keys and damage."""

from pathlib import Path

import numpy as np
import pytest
from record_writing import example, framed, write_records, write_tfds_folder
from support import stored, write

import recordkit


def inferred(records):
    return recordkit.infer(write_records("in", records))


def test_feature_lists_become_fields_of_any_length():
    steps = {"pairs": [[1, 2], [3, 4]], "words": ["a"], "ragged": [[1.0], [1.0, 2.0]]}
    schema = inferred([example({"n": 1}, steps), example({"n": 2}, {})])
    assert {name: own.shape for name, own in schema.fields.items()} == {
        "n": (),
        "pairs": (None, 2),
        "words": (None,),
    }
    assert "Left out 'ragged': its steps differ in length" in schema.to_yaml()
    with pytest.raises(recordkit.DataError, match="Give --schema"):
        recordkit.to_pandas("in")
    pairs = recordkit.to_pandas("in", schema=schema)["pairs"]
    assert [cell.tolist() for cell in pairs] == [[[1, 2], [3, 4]], []]


def test_tensors_get_their_type_and_shape_where_they_have_one():
    def record(n):
        return {
            "fixed": np.full((2, 3), n, np.uint8),
            "growing": np.zeros((n, 2)),
            "scalar": np.array(n, np.float32),
            "two": [np.zeros(3, np.int32)] * 2,
            "widening": np.zeros((2, n)),
        }

    fields = inferred([record(1), record(2)]).fields
    assert {name: (own.type, own.shape) for name, own in fields.items()} == {
        "fixed": ("int64", (2, 3)),
        "growing": ("float64", (None, 2)),
        "scalar": ("float32", ()),
        "two": ("int64", (2, 3)),
        "widening": ("bytes", ()),
    }
    assert stored("in")["fixed"][1] == [[2] * 3] * 2


def test_a_tfds_folder_has_splits_and_class_names(cli):
    folder = write_tfds_folder()
    assert recordkit.infer(folder).fields["pet/kind"].classes[:3] == (
        "cat",
        "dog",
        "007",
    )
    assert stored(folder, "test")["pet/kind"] == ["cat", "dog", "007"]
    assert stored(folder, "test+train")["n"] == [6, 7, 8, 0, 1, 2, 3, 4, 5]
    assert recordkit.verify(folder) == recordkit.Verification(True, False, 3, 9, ())
    assert "test   3" in cli("inspect", folder)[1]
    for split, message in [
        ("tset", "Nearest: 'test'"),
        ("test[:1]", "cannot be sliced"),
    ]:
        with pytest.raises(recordkit.UsageError, match=message):
            stored(folder, split)


def test_a_tfds_split_that_lacks_a_shard_is_refused():
    Path(write_tfds_folder(), "toy_pets-train.tfrecord-00001-of-00002").unlink()
    with pytest.raises(recordkit.DataError, match="has 1 shard, not 2"):
        stored("tfds")


def tfds_folder_with_empty(split):
    folder = write_tfds_folder()
    for shard in Path(folder).glob(f"toy_pets-{split}.tfrecord-*"):
        write_records(str(shard), [])
    return folder


def test_a_tfds_split_with_no_records_is_shown_as_empty(cli):
    folder = tfds_folder_with_empty("test")
    status, out, _ = cli("inspect", folder, "--head", "1", "--html", "page.html")
    assert status == 0 and "test   0" in out
    assert cli("inspect", folder, "--head", "1", "--split", "test")[0] == 0
    status, _, error = cli("inspect", folder, "--head", "1", "--split", "test[:1]")
    assert status == 2 and "'test' has 0 records" in error


@pytest.mark.parametrize("call", ["inspect --html page.html", "check"])
def test_an_empty_training_split_fails_the_check(cli, call):
    status, _, error = cli(*call.split(), tfds_folder_with_empty("train"))
    assert status == 1 and "holds no records" in error


@pytest.mark.parametrize("call", ["inspect", "inspect --head 1"])
def test_a_file_with_no_records_is_inspected(cli, call):
    write("schema.yaml", "fields: {x: float32}")
    path = write_records("in.tfrecord", [])
    status, out, _ = cli(*call.split(), path, "--schema", "schema.yaml")
    assert status == 0 and "0 rows, 1 field" in out


@pytest.mark.parametrize("call", ["inspect --html page.html", "check"])
def test_a_file_with_no_records_is_named_though_it_has_a_schema(cli, call):
    write("schema.yaml", "fields: {x: float32}")
    path = write_records("in.tfrecord", [])
    status, _, error = cli(*call.split(), path, "--schema", "schema.yaml")
    assert status == 1 and "in.tfrecord holds no records" in error


def test_tfds_marks_no_label_with_minus_one_which_is_no_class():
    folder = write_tfds_folder()
    write_records(
        f"{folder}/toy_pets-test.tfrecord-00000-of-00001", [{"n": 1, "pet/kind": -1}]
    )
    schema = recordkit.infer(folder)
    assert schema.fields["pet/kind"].classes is None
    assert "names none for -1" in schema.to_yaml()


@pytest.mark.parametrize("reader", ["load", "batches", "to_pandas"])
def test_a_misspelt_key_names_the_file_and_the_nearest(reader):
    def read(path, schema):
        return list(getattr(recordkit, reader)(path, schema=schema))

    path = write_records("in", [{"weight": 1}] * 3)
    with pytest.raises(recordkit.DataError, match=r"in, record 1: .*Nearest: 'weight'"):
        read(path, {"fields": {"wieght": "int64"}})
    optional = {"type": "int64", "default": 0}
    with pytest.raises(recordkit.DataError, match="'wieght', but have 'weight'"):
        read(path, {"fields": {"wieght": optional}})
    assert read(path, {"fields": {"height": optional, "weight": "int64"}})


def test_a_key_that_only_a_later_file_has_is_not_taken_for_misspelt():
    write_records("in/a", [{"weight": 1}] * 2)
    write_records("in/b", [{"weight": 1, "height": 7}])
    schema = {"fields": {"height": {"type": "int64", "default": 0}}}
    batches = recordkit.batches("in", schema=schema, features="height")
    assert [value for batch in batches for value in batch] == [0, 0, 7]


@pytest.mark.parametrize("reader", ["batches", "to_pandas"])
def test_damage_names_the_file_and_the_record(reader):
    write_records("in/a", [{"n": 1}] * 3)
    write("in/b", framed([example({"n": 1})] * 3)[:-1] + b"?")
    with pytest.raises(recordkit.DataError, match="in/b, record 3: its bytes fail"):
        list(getattr(recordkit, reader)("in", schema={"fields": {"n": "int64"}}))
