"""--extend, --no-label, --folds, and a schema that comes from the dataset."""

import dataclasses
import json
import re
import shutil
from pathlib import Path

import apache_beam as beam
import pandas as pd
import pytest
from support import ROOT, convert, folder_bytes, stored, warnings_of, write

import recordkit
from recordkit.beam import WriteRecords

FIELDS = {
    "n": "int64",
    "g": "string",
    "x": "float32",
    "y": {"type": "int64", "classes": ["a", "b"]},
}
SCHEMA = {"fields": FIELDS, "label": "y"}
THREE = "train=0.6,validation=0.2,test=0.2"


def rows(name, start, stop):
    lines = (f"{n},g{n % 23},{n / 7},{'ab'[n % 3 == 0]}\n" for n in range(start, stop))
    return write(name, "n,g,x,y\n" + "".join(lines))


def numbers(path="out"):
    return {name: stored(path, name)["n"] for name in recordkit.info(path).splits}


def assert_same_statistics(found, expected):
    for name, each in found.items():
        ours, theirs = dataclasses.asdict(each), dataclasses.asdict(expected[name])
        for key in ("mean", "std"):
            assert ours.pop(key) == pytest.approx(theirs.pop(key))
        assert ours == theirs


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ({}, {"split": THREE, "split_seed": 7}),
        ({"id": "n"}, {"split": THREE, "compression": "none"}),
        ({}, {"split": "train=0.8,test=0.2", "group_by": "g", "folds": 2}),
        ({}, {"split_by": "y"}),
        ({}, {"split_by": "n", "split_from": "test=50"}),
    ],
    ids=str,
)
def test_an_extended_dataset_equals_one_converted_from_both_files(keys, options):
    files = rows("1.csv", 0, 150), rows("2.csv", -90, 0), rows("3.csv", 150, 200)
    both = convert(files, SCHEMA | keys, "both", **options)
    convert(files[0], SCHEMA | keys, **options)
    before = folder_bytes()
    for file in files[1:]:
        extended = convert(file, None, extend=True)
    assert numbers() == numbers("both")
    for split in both.splits:
        assert_same_statistics(extended.statistics(split), both.statistics(split))
    del before["manifest.json"]
    assert before.items() <= folder_bytes().items()
    assert (extended.format_version, extended.rows_read) == (3, 290)
    assert recordkit.verify("out").ok


def test_a_bare_extend_does_not_pool_the_splits_of_its_input(cli):
    convert(rows("1.csv", 0, 40), SCHEMA, split=THREE)
    new = convert(rows("2.csv", 40, 80), SCHEMA, "new", split=THREE)
    before, old = folder_bytes(), numbers()
    status, _, err = cli("convert", "new", "--output", "out", "--extend")
    assert (status, "would pool their rows" in err) == (2, True)
    assert folder_bytes() == before

    files = re.search(r"name its files, such as '(.+?)'", err)[1]
    convert(files, None, extend=True, split="train")
    assert numbers() == old | {"train": old["train"] + numbers(new.path)["train"]}


def test_a_few_new_rows_need_not_reach_every_split():
    convert(rows("1.csv", 0, 100), SCHEMA, split=THREE)
    dataset = convert(rows("2.csv", 100, 101), None, extend=True)
    assert (dataset.rows_written, len(dataset.conversions[-1].splits)) == (101, 1)
    convert(rows("3.csv", 101, 150), None, extend=True)
    convert(["1.csv", "2.csv", "3.csv"], SCHEMA, "both", split=THREE)
    assert numbers() == numbers("both")


def test_each_input_file_is_remembered_once_and_in_order(small_pieces):
    files = [rows("1.csv", 0, 3), rows("2.csv", 3, 900), rows("3.csv", 900, 903)]
    convert(files, SCHEMA)
    (conversion,) = json.loads(Path("out/manifest.json").read_text())["conversions"]
    remembered = [(each["name"], each["bytes"]) for each in conversion["inputs"]]
    assert remembered == [(name, Path(name).stat().st_size) for name in files]


def test_input_that_the_dataset_holds_is_refused():
    convert(rows("1.csv", 0, 50), SCHEMA)
    table = pd.read_csv(rows("2.csv", 50, 60))
    convert(table, None, extend=True)
    before = folder_bytes()
    shutil.copy("1.csv", "copy.csv")
    write("crlf.csv", Path("1.csv").read_text().replace("\n", "\r\n"))
    for again, message in [
        (["2.csv", "copy.csv"], "already holds the rows of .*copy.csv"),
        (table, "already holds the rows of the DataFrame"),
        ("crlf.csv", "already holds 50 of the 50 new records"),
        (rows("1.csv", 0, 70), "first rows of .*1.csv. The file has grown"),
    ]:
        with pytest.raises(recordkit.RecordkitError, match=message):
            convert(again, None, extend=True)
        assert folder_bytes() == before


@pytest.mark.parametrize(
    ("first", "then", "message"),
    [
        ({"group_by": "g"}, {"split": "train=0.5,test=0.5"}, "one group of 'g' could"),
        ({"group_by": "g"}, {"split": "test=0.3,train=0.7"}, "one group of 'g' could"),
        ({"group_by": "g"}, {"split_seed": 1}, "one group of 'g' could"),
        ({"group_by": "g"}, {"group_by": "y"}, "one group of 'g' could"),
        ({"split_mode": "stratified"}, {}, "cannot be continued. Name the split"),
        ({}, {"split_mode": "ordered"}, "needs all rows at once"),
        ({}, {"split": "other"}, "no split 'other' to extend"),
        ({}, {"compression": "none"}, "is compressed"),
        ({}, {"split": "test", "no_label": True}, "has a label"),
        ({}, {"output": "absent"}, "holds no dataset to extend"),
    ],
    ids=str,
)
def test_an_extension_that_cannot_be_right_is_refused(first, then, message):
    convert(rows("1.csv", 0, 100), SCHEMA, split="train=0.7,test=0.3", **first)
    with pytest.raises(recordkit.UsageError, match=message):
        convert(rows("2.csv", 100, 200), None, extend=True, **then)


def test_rows_sent_to_one_split_must_not_belong_to_groups_of_another():
    convert(rows("1.csv", 0, 100), SCHEMA, split=THREE, group_by="g")
    with pytest.raises(recordkit.DataError, match="keeps each group in one split"):
        convert(rows("2.csv", 100, 110), None, extend=True, split="train")
    convert("2.csv", None, extend=True, split="train", unrelated=True)
    assert numbers()["train"][-10:] == list(range(100, 110))


def test_new_words_and_classes_come_after_the_old_ones():
    convert(write("1.csv", "n,g,x,y\n0,u,0,b\n1,u,0,a\n2,v,0,a\n"), SCHEMA)
    write("2.csv", "n,g,x,y\n" + "3,w,0,c\n" * 4 + "4,v,0,a\n" * 2)

    def with_classes(*classes):
        y = {"type": "int64", "classes": list(classes)}
        return SCHEMA | {"fields": FIELDS | {"y": y}}

    with pytest.raises(recordkit.UsageError, match="new classes after the old"):
        convert("2.csv", with_classes("a", "c", "b"), extend=True)
    dataset = convert("2.csv", with_classes("a", "b", "c"), extend=True)
    found = recordkit.info("out").statistics()
    assert list(found["g"].vocabulary.items()) == [("u", 2), ("v", 3), ("w", 4)]
    assert list(found["y"].classes.items()) == [("a", 4), ("b", 1), ("c", 4)]
    assert stored()["y"] == list("baaccccaa")
    assert "has 1 new word ('w') after the old" in warnings_of(dataset)
    assert "has the new class 'c'" in warnings_of(dataset)


def first_release(name):
    """Copies one of its datasets to `out`, writes new rows, and gives its options."""
    release = ROOT / "tests/compatibility/release_1"
    shutil.copytree(release / name, "out")
    write("new.csv", (release / "input.csv").read_text().replace("\nr", "\ns"))
    return json.loads((release / "options.json").read_text())[name]


def test_a_dataset_of_the_first_release_is_extended_by_options_given_again():
    options = first_release("hash")
    with pytest.raises(recordkit.UsageError, match=r"Repeat --split.*--unrelated"):
        convert("new.csv", None, extend=True)
    dataset = convert("new.csv", None, extend=True, **options)
    assert (dataset.rows_written, recordkit.verify("out").ok) == (116, True)


def test_the_groups_of_the_first_release_stay_in_one_split():
    options = first_release("hash_groups_plain")
    before = folder_bytes()
    for wrong, message in [
        ({"group_by": None, "split": "train"}, "did not note how"),
        ({"split": "test=0.3,train=0.7"}, "keeps each group in one split"),
    ]:
        with pytest.raises(recordkit.RecordkitError, match=message):
            convert("new.csv", None, extend=True, **options | wrong)
        assert folder_bytes() == before
    assert convert("new.csv", None, extend=True, **options).rows_written == 116
    assert set(stored()["site"]).isdisjoint(stored(split="test")["site"])


def test_splits_that_a_column_names_are_checked_once_they_are_known():
    convert(rows("1.csv", 0, 9), SCHEMA, split="a")
    before = folder_bytes()
    for mode, message in [("append", "has the split 'a'"), ("extend", "no split 'b'")]:
        with pytest.raises(recordkit.UsageError, match=message):
            convert(rows("2.csv", 9, 18), None, split_by="y", **{mode: True})
        assert folder_bytes() == before


def test_a_split_without_label_and_weight():
    schema = SCHEMA | {"weight": "x", "id": "n"}
    convert(rows("1.csv", 0, 9), schema)
    write("2.csv", "g,n\nu,20\nv,21\n")
    with pytest.raises(recordkit.DataError, match="give --no-label"):
        convert("2.csv", None, append=True, split="test")
    dataset = convert("2.csv", None, append=True, split="test", no_label=True)
    assert (dataset.format_version, dataset.schema.label) == (3, "y")
    assert stored(split="test") == {"n": [20, 21], "g": ["u", "v"]}
    assert [batch.tolist() for batch in recordkit.batches("out", "test")] == [
        [b"u", b"v"]
    ]
    with pytest.raises(recordkit.UsageError, match="Give --no-label"):
        convert(rows("3.csv", 30, 32), None, extend=True, split="test")
    convert("3.csv", schema, extend=True, split="test", no_label=True)
    assert numbers() == {"train": list(range(9)), "test": [20, 21, 30, 31]}
    assert recordkit.verify("out").ok
    with pytest.raises(recordkit.SchemaError, match="has no label"):
        dataset.class_weights("test")


def test_a_new_dataset_without_label_simply_has_none():
    dataset = convert(write("in.csv", "n,g,x\n1,u,2\n"), SCHEMA, no_label=True)
    assert (dataset.format_version, dataset.schema.label) == (3, None)
    assert list(stored()) == ["n", "g", "x"]


def test_an_addition_may_bring_a_default_and_missing_tokens():
    convert(rows("1.csv", 0, 3), SCHEMA)
    x = {"type": "float32", "default": 0, "missing": ["?", -1]}
    write("2.csv", "n,g,x,y\n5,u,?,a\n6,u,-1,a\n")
    convert("2.csv", SCHEMA | {"fields": FIELDS | {"x": x}}, append=True, split="new")
    assert stored(split="new")["x"] == [0, 0]
    # The first rows could have had -1 as a value, so the dataset keeps that meaning.
    assert recordkit.info("out").schema.to_dict()["fields"]["x"] == x | {
        "missing": ["?"]
    }
    convert(rows("3.csv", 7, 9), SCHEMA, append=True, split="later")


def test_the_schema_is_needed_where_there_is_no_dataset(cli):
    status, _, err = cli("convert", rows("1.csv", 0, 3), "--output", "out", "--append")
    assert (status, "Give --schema" in err) == (2, True)


@pytest.mark.parametrize("mode", ["hash", "stratified"])
def test_folds_keep_groups_whole_and_have_their_own_statistics(mode):
    options = {"split": "train=0.8,test=0.2", "split_mode": mode, "group_by": "g"}
    dataset = convert(rows("1.csv", 0, 460), SCHEMA, folds=3, **options)
    groups = [set(stored(split=name)["g"]) for name in dataset.splits]
    assert sum(map(len, groups)) == 23
    assert dataset.folds()[1] == ("train_0+train_2", "train_1")
    for train, validation in dataset.folds():
        each = stored(split=train)
        assert sorted(each["n"] + stored(split=validation)["n"]) == sorted(
            stored()["n"]
        )
        assert dataset.statistics(train)["x"].std == pytest.approx(
            pd.Series(each["x"]).std(ddof=0)
        )
        assert dataset.class_weights(train)[1] == len(each["y"]) / 2 / each["y"].count(
            "b"
        )


def test_stratified_folds_share_each_class_evenly():
    dataset = convert(rows("1.csv", 0, 90), SCHEMA, folds=5, split_mode="stratified")
    for name in dataset.splits:
        assert dataset.statistics(name)["y"].classes == {"a": 12, "b": 6}
    with pytest.raises(recordkit.UsageError, match="has folds"):
        convert("1.csv", None, append=True, split="train")


def test_a_series_that_continues_keeps_its_split(cli):
    def log(name, times):
        lines = (f"u{user},{t},{t}\n" for t in times for user in range(20))
        return write(name, "user,t,v\n" + "".join(lines))

    schema = {
        "series": {"by": "user", "order": "t", "window": 2, "stride": 1},
        "fields": {"user": "string", "v": {"type": "int64", "shape": [2]}},
    }
    convert(log("1.csv", range(3)), schema, split="train=0.5,test=0.5")
    users = set(stored(split="test")["user"])
    _, out, _ = cli("convert", log("2.csv", range(3, 5)), "--output", "out", "--extend")
    test = stored(split="test")
    assert set(test["user"]) == users
    assert {tuple(window) for window in test["v"]} == {(0, 1), (1, 2), (2, 3), (3, 4)}
    assert "40 rows read = 40 in windows + 0 rejected" in out


def test_new_input_with_its_columns_in_another_order_is_matched_by_name():
    schema = {"fields": {"v": {"type": "int64", "shape": [2], "columns": "*"}}}
    convert(write("1.csv", "left,right\n1,2\n"), schema)
    convert(write("2.csv", "right,left\n4,3\n"), None, extend=True)
    convert(write("3.csv", "west,east\n5,6\n"), None, extend=True)
    assert stored()["v"] == [[1, 2], [3, 4], [5, 6]]


def test_the_manifest_says_how_rows_were_split():
    options = {"split": "train=0.8,test=0.2", "group_by": "g", "split_seed": 3}
    convert(rows("1.csv", 0, 99), SCHEMA, folds=2, **options)
    convert(rows("2.csv", 99, 199), None, extend=True)
    fractions = {"train_0": 0.4, "train_1": 0.4, "test": 0.2}
    expected = recordkit.Splitting(fractions=fractions, group_by="g", seed=3, folds=2)
    assert [each.splitting for each in recordkit.info("out").conversions] == [
        expected
    ] * 2


def recordings(numbers):
    return [write(f"{n}.csv", "unit,v\n" + f"{n},{n}\n" * 4) for n in numbers]


@pytest.mark.parametrize("series", [{}, {"by": "unit"}], ids=["files", "stretches"])
def test_folds_keep_series_whole_also_when_extended(series):
    schema = {
        "series": series | {"window": 2, "stride": 1},
        "fields": {"n": {"type": "int64", "columns": "v"}},
    }
    convert(recordings(range(10, 30)), schema, folds=3)
    convert(recordings(range(30, 50)), None, extend=True)
    assert sum(len(set(each)) for each in numbers().values()) == 40
    convert(recordings(range(10, 50)), schema, "both", folds=3)
    assert numbers() == numbers("both")


def test_write_records_extends_and_appends_without_label():
    def run(elements, **options):
        with beam.Pipeline("FnApiRunner") as pipeline:
            _ = pipeline | beam.Create(elements) | WriteRecords("out", None, **options)

    convert(rows("1.csv", 0, 40), SCHEMA | {"id": "n"}, folds=2)
    run(pd.read_csv(rows("2.csv", 40, 80)).to_dict("records"), extend=True)
    convert(["1.csv", "2.csv"], SCHEMA | {"id": "n"}, "both", folds=2)
    assert {name: sorted(each) for name, each in numbers().items()} == numbers("both")
    run([{"n": 99, "g": "u", "x": 1}], append=True, split="test", no_label=True)
    assert stored(split="test") == {"n": [99], "g": ["u"], "x": [1]}


def test_a_log_without_label_needs_no_horizon():
    schema = {
        "series": {"window": 2, "stride": 1, "horizon": 1},
        "fields": {
            "past": {"type": "int64", "shape": [2], "columns": "v"},
            "next": {"type": "int64", "columns": "v", "over": "horizon"},
        },
        "label": "next",
    }
    convert(write("1.csv", "v\n1\n2\n3\n"), schema)
    convert(
        write("2.csv", "v\n4\n5\n6\n"), None, append=True, split="new", no_label=True
    )
    assert stored() == {"past": [[1, 2]], "next": [3]}
    assert stored(split="new") == {"past": [[4, 5], [5, 6]]}
