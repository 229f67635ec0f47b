import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

import recordkit
from recordkit._dataset.info import Manifest, Shard, Split
from recordkit._dataset.selection import select
from recordkit._dataset.statistics import FieldStatistics

SCHEMA = recordkit.Schema.read(
    {
        "fields": {"x": "int64", "y": "int64", "w": "float32"},
        "label": "y",
        "weight": "w",
    }
)


def dataset(**shard_rows):
    def split(name, counts):
        shards = [Shard(f"{name}-{at}", rows, 1, "") for at, rows in enumerate(counts)]
        figures = dict.fromkeys(SCHEMA.fields, FieldStatistics(sum(counts), 0))
        return Split(sum(counts), "gzip", 1, 1, tuple(shards), figures)

    splits = {name: split(name, counts) for name, counts in shard_rows.items()}
    return Manifest("data", 1, SCHEMA, 0, 0, 0, splits, ())


def places(selection):
    return [(own.shard.file, own.start, own.stop) for own in selection.ranges]


def records(selection):
    return [
        (f, at) for f, start, stop in places(selection) for at in range(start, stop)
    ]


@pytest.mark.parametrize(
    ("split", "expected"),
    [
        (None, [("train-0", 0, 10), ("train-1", 0, 30)]),
        ("train[:10%]", [("train-0", 0, 4)]),
        ("train[5:12]", [("train-0", 5, 10), ("train-1", 0, 2)]),
        ("train[-25%:]", [("train-1", 20, 30)]),
        ("train[-3:1_000]", [("train-1", 27, 30)]),
        ("train[12.5%:25%]", [("train-0", 5, 10)]),
        ("test + train[:1]", [("test-0", 0, 7), ("train-0", 0, 1)]),
        (["train[:0]", "test[1:]"], [("test-0", 1, 7)]),
        ("all[39:41]", [("train-1", 29, 30), ("test-0", 0, 1)]),
    ],
)
def test_a_choice_gives_only_the_shards_that_it_needs(split, expected):
    assert places(select(dataset(train=[10, 30], test=[7]), split)) == expected


@given(st.lists(st.integers(1, 40), min_size=1, max_size=5), st.integers(0, 100))
def test_slices_that_meet_are_disjoint_and_complete(shards, percent):
    data = dataset(train=shards)
    cut = select(data, [f"train[:{percent}%]", f"train[{percent}%:]"])
    assert records(cut) == records(select(data))


@pytest.mark.parametrize(
    ("split", "message"),
    [
        ("trian", "no split 'trian'. Nearest: 'train'"),
        ("train[3]", "Cannot read the split"),
        ("train[::2]", "Cannot read the split"),
        ("train+", "Cannot read the split"),
        ("train[:0.1]", "neither a number of records nor a percentage"),
        ("train[:101%]", "percentage up to 100"),
        ("train[50:]", "is empty: 'train' has 40 records"),
        ([], "list of splits is empty"),
    ],
)
def test_a_wrong_choice_is_explained(split, message):
    with pytest.raises(recordkit.UsageError, match=message):
        select(dataset(train=[40], test=[7]), split)


def test_the_name_of_folds_means_their_union():
    data = dataset(train_0=[4], train_1=[6], test=[2])
    assert select(data).whole == ("train_0", "train_1")
    assert places(select(data, "train[30%:50%]")) == [
        ("train_0-0", 3, 4),
        ("train_1-0", 0, 1),
    ]
    assert select(dataset(all_0=[1], all_1=[1])).rows == 2


def test_statistics_merge_over_whole_splits_and_refuse_a_slice():
    data = dataset(train=[40], test=[7])
    assert select(data, "train+test").statistics()["x"].count == 47
    with pytest.raises(recordkit.UsageError, match="is a slice"):
        select(data, "train[:50%]").statistics()


def test_an_unlabelled_split_has_features_alone():
    data = dataset(train=[40], test=[7])
    data.splits["test"] = dataclasses.replace(data.splits["test"], labelled=False)
    assert select(data, "train").roles().names == ["x", "y", "w"]
    assert select(data, "test").roles().names == ["x"]
    assert list(select(data, "test").record.fields) == ["x"]
    assert select(data, "train+test").roles(label=None).names == ["x"]
    with pytest.raises(recordkit.UsageError, match="label=None"):
        select(data, "train+test").roles()
    with pytest.raises(recordkit.UsageError, match="does not store 'y'"):
        select(data, "test").roles(label="y")
