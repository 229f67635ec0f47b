import json
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support import (
    NUMBERED,
    convert,
    folder_bytes,
    numbered,
    stored,
    warnings_of,
    write,
)

import recordkit
from recordkit._job.keys import SHUFFLE, hash_numbers, hash_texts

THREE = {"train": 0.7, "validation": 0.2, "test": 0.1}
HALVES = {"a": 0.5, "b": 0.5}
WITH_ID = NUMBERED | {"id": "n"}
LABELLED = {
    "fields": {"n": "int64", "y": {"type": "int64", "classes": ["p", "q", "r"]}},
    "label": "y",
}


def splits(path="out", field="n"):
    return {name: stored(path, name)[field] for name in recordkit.info(path).splits}


def labelled(labels, groups=None):
    rows = enumerate(zip(labels, groups or labels, strict=True))
    return write(
        "in.csv",
        "n,y,group\n" + "".join(f"{n},{label},{group}\n" for n, (label, group) in rows),
    )


def test_splits_and_the_shuffled_order_are_pinned():
    """If this fails, users who convert again get test rows in their training split."""
    convert(numbered(16), WITH_ID, "by_id", split=HALVES)
    convert("in.csv", NUMBERED, "by_row", split=HALVES, split_seed=1)
    convert("in.csv", NUMBERED, "shuffled", shuffle=True, seed=7)
    assert splits("by_id")["a"] == [0, 2, 3, 5, 12, 13, 15]
    assert splits("by_row")["a"] == [0, 4, 6, 8, 12, 13]
    assert stored("shuffled")["n"] == [
        3,
        2,
        12,
        7,
        5,
        4,
        10,
        13,
        9,
        15,
        1,
        6,
        8,
        0,
        14,
        11,
    ]


def test_an_id_keeps_its_split_whatever_else_changes(small_pieces):
    convert(numbered(500), WITH_ID, split=THREE)
    ids = random.Random(0).sample(range(900), 900)
    table = pa.table({"n": [str(n) for n in ids]})
    convert(
        write("in.parquet", table),
        {"fields": {"n": "string"}, "id": "n"},
        "more",
        split=THREE,
        shuffle=True,
        seed=5,
    )
    assert splits() == {
        name: sorted(n for n in map(int, own) if n < 500)
        for name, own in splits("more").items()
    }
    convert("in.csv", WITH_ID, "other", split=THREE, split_seed=1)
    assert splits("other") != splits()


def test_row_numbers_do_not_count_blank_rows(small_pieces):
    convert(numbered(300), NUMBERED, split=HALVES)
    convert(
        write("gaps.csv", "n,text\n" + "".join(f"\n,\n{n},a\n" for n in range(300))),
        NUMBERED,
        "gaps",
        split=HALVES,
    )
    assert splits() == splits("gaps")


def test_similar_ids_spread_evenly():
    hashes = hash_texts(pa.array([f"id{n:06}" for n in range(100_000)]), 0)
    assert len(set(hashes.tolist())) == 100_000
    assert np.abs(np.bincount((hashes >> 60).astype(int)) / 6250 - 1).max() < 0.05


@pytest.mark.parametrize("budget", [0, 50])
def test_stratified_gives_each_class_its_fractions(small_pieces, monkeypatch, budget):
    monkeypatch.setattr(
        "recordkit._engine.distributed_sort.bucket_bytes", lambda total: total // 5
    )
    counts = {"p": 701, "q": 93, "r": 11}
    labels = [*Counter(counts).elements(), *["bad"] * budget]
    random.Random(0).shuffle(labels)
    dataset = convert(
        labelled(labels),
        LABELLED,
        split=THREE,
        split_mode="stratified",
        max_bad_rows=budget,
    )
    for name, fraction in THREE.items():
        assert all(
            abs(n - fraction * counts[key]) <= 1
            for key, n in dataset.statistics(name)["y"].classes.items()
        )


@pytest.mark.parametrize("mode", ["hash", "stratified"])
def test_no_group_lies_in_two_splits(small_pieces, mode):
    groups = [n % 100 for n in range(1000)]
    labels = [
        "r" if n < 200 else "pq"[group >= 80] for n, group in enumerate(groups)
    ]  # r is never the commonest.
    convert(
        labelled(labels, groups),
        LABELLED,
        split=THREE,
        split_mode=mode,
        group_by="group",
    )
    members = {name: {n % 100 for n in own} for name, own in splits().items()}
    assert sum(map(len, members.values())) == 100
    assert list(stored()) == ["n", "y"]
    if mode == "stratified":
        assert [
            (len(own), sum(group >= 80 for group in own)) for own in members.values()
        ] == [
            (70, 14),
            (20, 4),
            (10, 2),
        ]


def test_ordered_takes_rows_in_input_order(small_pieces):
    convert(
        numbered(1000),
        NUMBERED,
        split="train=0.7,validation=0.2,test=0.1",
        split_mode="ordered",
    )
    assert list(splits().values()) == [
        list(range(700)),
        list(range(700, 900)),
        list(range(900, 1000)),
    ]


def test_a_column_can_name_the_split():
    convert(labelled("ppq", ["test", "train", "test"]), LABELLED, split_by="group")
    assert splits() == {"test": [0, 2], "train": [1]}
    with pytest.raises(
        recordkit.DataError,
        match=r"line 3, column 'group': '\.\./x' is no valid split name",
    ):
        convert(labelled("pq", ["train", "../x"]), LABELLED, "new", split_by="group")
    with pytest.raises(recordkit.DataError, match="limit of 100 splits"):
        convert(numbered(200), NUMBERED, "new", split_by="n")


def test_an_empty_split_is_an_error_and_an_absent_class_a_warning():
    with pytest.raises(recordkit.DataError, match="came out empty"):
        convert(numbered(1), NUMBERED, split=HALVES)
    assert "no rows of the class 'r'" in warnings_of(
        convert(labelled("pq" * 20 + "r"), LABELLED, split=HALVES)
    )


def test_the_shuffle_is_one_permutation_for_any_workers_and_buckets(
    small_pieces, monkeypatch
):
    convert(numbered(3000), NUMBERED, "one", shuffle=True, workers=1, split=HALVES)
    convert("in.csv", NUMBERED, "three", shuffle=True, workers=3, split=HALVES)
    assert folder_bytes("one") == folder_bytes("three")
    monkeypatch.setattr(
        "recordkit._engine.distributed_sort.bucket_bytes", lambda total: total // 10
    )
    convert("in.csv", NUMBERED, "buckets", shuffle=True, split=HALVES)
    convert("in.csv", NUMBERED, "plain", split=HALVES)
    assert splits("buckets") == splits("one") != splits("plain")
    assert {name: sorted(own) for name, own in splits("one").items()} == splits("plain")


def test_every_order_is_equally_likely():
    orders = Counter(
        tuple(np.argsort(hash_numbers(np.arange(4), seed, SHUFFLE)))
        for seed in range(12_000)
    )
    assert len(orders) == 24
    assert (
        sum((count - 500) ** 2 / 500 for count in orders.values()) < 50
    )  # Chi-squared, 23 degrees, p = 0.001.


@pytest.mark.parametrize(
    ("labels", "field", "shuffle", "word"),
    [
        ("p" * 50 + "q" * 50, LABELLED["fields"]["y"], False, "--shuffle"),
        (("p" * 20 + "q" * 20) * 5, LABELLED["fields"]["y"], False, "--shuffle"),
        ([n / 7 for n in range(100)], "float32", False, "--shuffle"),
        ("p" * 50 + "q" * 50, LABELLED["fields"]["y"], True, None),
        (
            random.Random(0).choices("pq", [20, 1], k=400),
            LABELLED["fields"]["y"],
            False,
            None,
        ),
        ([0, 1, 2] * 9, "int64", False, None),
        ([-1, 1] * 9, "int64", False, "classes: [-1, 1]"),
        ([1, 2, 3, 4, 5] * 9, "float32", False, "classes: [1, 2, 3, 4, 5]"),
        ("pq" * 9, "string", False, "`classes`"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_labels_that_would_train_badly_get_a_warning(labels, field, shuffle, word):
    found = warnings_of(
        convert(
            labelled(labels),
            {"fields": {"n": "int64", "y": field}, "label": "y"},
            shuffle=shuffle,
        )
    )
    assert word in found if word else not found


def test_the_shuffle_keeps_every_value_when_integer_widths_differ_between_blocks(
    small_pieces,
):
    edges = [
        sign * 2**bits + step
        for bits in (7, 15, 31, 62)
        for sign in (1, -1)
        for step in (-1, 0)
    ]
    numbers = [
        n for edge in (0, *edges, 2**63 - 1, -(2**63)) for n in (edge, *[1] * 29)
    ]
    columns = {
        "row": range(len(numbers)),
        "key": numbers,
        "pair": [[n, None] for n in numbers],
        "list": [
            None if at % 7 == 3 else [n] * (at % 4 + 1) for at, n in enumerate(numbers)
        ],
        "words": [[str(n)] * (at % 3) for at, n in enumerate(numbers)],
        "real": [None if at % 2 else n / 3 for at, n in enumerate(numbers)],
        "flag": [n > 1 for n in numbers],
        "when": pa.array([n // 2**10 for n in numbers], pa.timestamp("us")),
    }
    fields = {
        "row": "int64",
        "key": "int64",
        "pair": {"type": "int64", "shape": [2], "default": 2**40},
        "list": {"type": "int64", "shape": [None], "default": []},
        "words": {"type": "string", "shape": [None]},
        "real": {"type": "float64", "default": 0.5},
        "flag": "bool",
        "when": "timestamp",
    }
    source = write("in.parquet", pa.table(columns))
    plain, mixed = (
        convert(source, {"fields": fields}, out, shuffle=out == "mixed")
        for out in ("plain", "mixed")
    )
    found = stored("mixed")
    order = np.argsort(found["row"])
    assert found["row"] != sorted(found["row"])
    assert {
        name: [values[at] for at in order] for name, values in found.items()
    } == stored("plain")
    assert stored("plain")["key"] == numbers
    sizes = [
        (run.splits["train"].uncompressed_bytes, run.splits["train"].largest_record)
        for run in (plain, mixed)
    ]
    assert sizes[0] == sizes[1]


def by_group(inputs, schema=NUMBERED, output="out"):
    return convert(inputs, schema, output, split=HALVES, group_by="g", overwrite=True)


def grouped(name, groups, start=0):
    numbers = list(range(start, start + len(groups)))
    if name.endswith(".csv"):
        lines = (f"{n},a,{g}\n" for n, g in zip(numbers, groups, strict=True))
        return write(name, "n,text,g\n" + "".join(lines))
    return write(
        name, pa.table({"n": numbers, "text": ["a"] * len(groups), "g": groups})
    )


@pytest.mark.parametrize(
    ("ending", "other"), [("csv", "{}.0".format), ("parquet", float)]
)
def test_a_whole_number_is_one_group_with_or_without_decimals(ending, other):
    groups = range(10**10, 10**10 + 40)  # As text, Arrow gives such floats an exponent.
    by_group(grouped(f"a.{ending}", list(groups)), output="whole")
    by_group(grouped(f"b.{ending}", [other(n) for n in groups]), output="decimals")
    assert splits("whole") == splits("decimals")


def test_extending_an_older_dataset_keeps_its_groups_as_they_were_written():
    by_group(grouped("in.csv", range(16)))
    manifest = json.loads(Path("out/manifest.json").read_text())
    del manifest["checksum"], manifest["conversions"][0]["grouping"]
    write("out/manifest.json", manifest)
    before, groups = len(splits()["a"]), [f"{n}.0" for n in range(16, 32)]
    convert(grouped("more.csv", groups, start=16), None, extend=True)
    in_a = hash_texts(pa.array(groups), 0) < 2**63  # The rule of formats 1 and 2.
    assert splits()["a"][before:] == (16 + np.flatnonzero(in_a)).tolist()
    by_group("more.csv", output="new")
    assert splits("new")["a"] != splits()["a"][before:]


def test_stratified_keeps_the_rows_of_an_id_together(small_pieces):
    lines = (f"{n % 20},{'pq'[n % 2]}\n" for n in range(200))
    write("in.csv", "n,y\n" + "".join(lines))
    convert("in.csv", LABELLED | {"id": "n"}, split=THREE, split_mode="stratified")
    assert [len(set(ids)) for ids in splits().values()] == [14, 4, 2]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [0, 3, 7, 8, 9, 10, 11, 15, 16, 17]),
        ({"group_by": "group"}, [0, 2, 3, 5, 7, 10, 12, 13, 15, 17]),
    ],
)
def test_stratified_splits_are_pinned(options, expected):
    source = labelled(("ppq" * 7)[:20], [n % 10 for n in range(20)])
    schema = {"fields": {"n": "int64", "y": {"type": "int64", "classes": ["p", "q"]}}}
    schema["label"] = "y"
    convert(source, schema, split=HALVES, split_mode="stratified", **options)
    assert splits()["a"] == expected
