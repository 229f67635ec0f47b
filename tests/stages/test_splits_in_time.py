"""Splits that follow one another: --split-by with cuts, `ordered`, and adding to them."""

import random

import numpy as np
import pytest
from support import convert, folder_bytes, rejects, stored, write

import recordkit

THREE = {"train": 0.7, "validation": 0.2, "test": 0.1}
EIGHTY = "train=0.8,test=0.2"
PLAIN = {"fields": {"n": "int64"}}
DATED = {"fields": {"n": "int64", "t": "timestamp"}}
WINDOWS = {
    "series": {"by": "unit", "order": "t", "window": 3, "stride": 1},
    "fields": {"n": {"type": "int64", "shape": [3]}},
}


def day(number):
    return np.datetime64("2024-01-01") + number


def log(numbers, name="in.csv", time=day, units="a"):
    """Each number is a row of each unit, and tells that row's time."""
    lines = (f"{n},{time(n)},{unit}\n" for n in numbers for unit in units)
    return write(name, "n,t,unit\n" + "".join(lines))


def splits(path="out"):
    """The numbers that each split stores anywhere."""
    return {
        name: np.unique(stored(path, name)["n"]).tolist()
        for name in recordkit.info(path).splits
    }


def spans(path="out"):
    return [(numbers[0], numbers[-1]) for numbers in splits(path).values()]


@pytest.mark.parametrize(
    ("kind", "time"),
    [
        (None, day),
        ("timestamp", day),
        (None, lambda n: 2**62 + n),
        (None, lambda n: (n - 150) / 7000),
        ("float32", lambda n: n / 10),
    ],
)
def test_fractions_cut_shuffled_rows_at_values(small_pieces, monkeypatch, kind, time):
    monkeypatch.setattr(
        "recordkit._engine.distributed_sort.bucket_bytes", lambda total: total // 5
    )
    schema = {"fields": {"n": "int64"} | ({"t": kind} if kind else {})}
    log(random.Random(0).sample(range(200), 200), time=time)
    convert("in.csv", schema, split=THREE, split_by="t")
    assert spans() == [(0, 139), (140, 179), (180, 199)]


def test_the_cuts_are_the_same_for_any_workers(small_pieces):
    log(random.Random(0).choices(range(50), k=400))
    for output, workers in (("one", 1), ("three", 3)):
        convert("in.csv", PLAIN, output, split=THREE, split_by="t", workers=workers)
    assert folder_bytes("one") == folder_bytes("three")


def test_rows_of_one_value_stay_together_and_bad_rows_do_not_count():
    log([0] * 7 + [1] * 2 + [2] + ["x"] * 30, time=lambda n: 9 if n == "x" else n)
    convert("in.csv", PLAIN, split="a=0.6,b=0.4", split_by="t", max_bad_rows=30)
    assert splits() == {"a": [0], "b": [1, 2]}


@pytest.mark.parametrize("numbers", [[1] * 10, [1] * 9 + [2]])
def test_too_few_values_for_the_fractions_are_refused(numbers):
    with pytest.raises(recordkit.DataError, match=r"would be empty. Ask for fewer"):
        convert(log(numbers), PLAIN, split=THREE, split_by="t")


def test_a_column_of_both_numbers_and_times_is_refused():
    log(range(10), time=lambda n: day(n) if n else 5)
    with pytest.raises(recordkit.DataError, match="both numbers and timestamps"):
        convert("in.csv", PLAIN, split=EIGHTY, split_by="t")
    convert("in.csv", DATED, split=EIGHTY, split_by="t", max_bad_rows=1)
    assert spans() == [(1, 7), (8, 9)]


def test_fractions_cut_all_series_at_one_moment(small_pieces):
    files = log(range(30), "a.csv"), log(range(10, 30), "b.csv", units="b")
    convert(files, WINDOWS, split=EIGHTY, split_by="t")
    assert spans() == [(0, 24), (25, 29)]
    assert len(stored(split="test")["n"]) == 6


@pytest.mark.parametrize(
    "options",
    [{"split_mode": "ordered"}, {"split_mode": "positional"}, {"split_by": "t"}],
)
def test_folds_in_time_train_on_the_past_alone(options):
    dataset = convert(log(range(50)), DATED, split=EIGHTY, folds=4, **options)
    rounds = [
        (stored(split=train)["n"], stored(split=validation)["n"])
        for train, validation in dataset.folds()
    ]
    assert rounds == [
        (list(range(end)), list(range(end, end + 10))) for end in (10, 20, 30)
    ]


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ({}, {"split_by": "t", "split_from": {"test": day(6)}}),
        ({}, {"split_by": "t", "split": EIGHTY}),
        ({"series": {"order": "t", "window": 1}}, {}),
    ],
)
def test_a_row_with_no_time_is_bad_though_the_field_has_a_default(keys, options):
    log(range(10), time=lambda n: "" if n == 9 else day(n))
    time = {"type": "timestamp", "default": "1970-01-01"}
    schema = {"fields": {"n": "int64", "t": time}} | keys
    with pytest.raises(recordkit.DataError, match=r"line 11.*no place in time"):
        convert("in.csv", schema, **options)
    convert("in.csv", schema, max_bad_rows=1, **options)
    assert stored(split="all")["n"] == list(range(9))
    assert [reject["line"] for reject in rejects()] == [11]


@pytest.mark.parametrize(
    "numbers", [range(9, -1, -1), [3, 9, 0, 5, 1, 7, 2, 8, 6, 4]], ids=str
)
def test_ordered_refuses_rows_that_are_not_in_time_and_both_remedies_work(numbers):
    with pytest.raises(recordkit.DataError, match=r"--split-by 't'.*mode positional"):
        convert(log(numbers), DATED, split=EIGHTY, split_mode="ordered")
    convert("in.csv", DATED, "in_time", split=EIGHTY, split_by="t")
    assert splits("in_time")["test"] == [8, 9]
    convert("in.csv", DATED, split=EIGHTY, split_mode="positional")
    assert stored(split="test")["n"] == list(numbers[8:])


def test_one_timestamp_that_rises_is_enough():
    lines = (f"{n},{day(-n)},{day(n)}\n" for n in range(10))
    schema = {"fields": {"n": "int64", "born": "timestamp", "t": "timestamp"}}
    write("in.csv", "n,born,t\n" + "".join(lines))
    convert("in.csv", schema, split=EIGHTY, split_mode="ordered")
    assert spans() == [(0, 7), (8, 9)]


CUTS = [
    (PLAIN, {"split_by": "t", "split_from": {"test": day(16)}}),
    (PLAIN, {"split_by": "t", "split": EIGHTY}),
    (DATED, {"split_mode": "ordered", "split": EIGHTY}),
]


@pytest.mark.parametrize(("schema", "options"), CUTS)
def test_added_rows_must_belong_to_the_time_of_their_split(schema, options):
    convert(log(range(0, 20, 2)), schema, **options)
    before = folder_bytes()
    early, late = log([3], "early.csv"), log([5, 21], "late.csv")
    with pytest.raises(
        recordkit.DataError, match="line 3: 't' is too late for 'train'"
    ):
        convert(late, None, extend=True, split="train")
    with pytest.raises(recordkit.DataError, match="too early for 'test'"):
        convert(early, None, extend=True, split="test")
    with pytest.raises(recordkit.DataError, match="too early for 'final'"):
        convert(early, None, append=True, split="final")
    with pytest.raises(recordkit.UsageError, match="is split in time"):
        convert(late, None, extend=True, split="train=0.5,test=0.5")
    assert folder_bytes() == before
    convert(early, None, extend=True, split="train")
    convert(log([23], "next.csv"), None, extend=True, split="test")
    convert(log([25], "last.csv"), None, append=True, split="final")
    assert spans() == [(0, 14), (16, 23), (25, 25)]
    convert(late, None, extend=True, split="train", unrelated=True)
    assert spans()[0] == (0, 21)


@pytest.mark.parametrize("again", [{}, {"split_by": "t", "split": EIGHTY}])
def test_extend_cuts_at_the_values_that_the_fractions_first_gave(again):
    convert(log(range(0, 20, 2)), PLAIN, split=EIGHTY, split_by="t")
    convert(log([15, 17, 19, 21], "more.csv"), None, extend=True, **again)
    assert spans() == [(0, 15), (16, 21)]


@pytest.mark.parametrize("schema", [PLAIN, WINDOWS])
def test_where_only_position_tells_the_time_only_the_last_split_grows(schema):
    convert(log(range(20)), schema, split=EIGHTY, split_mode="ordered")
    more = log(range(20, 25), "more.csv")
    for options in ({}, {"split": "train"}, {"split": EIGHTY}):
        with pytest.raises(recordkit.UsageError, match="with --split"):
            convert(more, None, extend=True, **options)
    convert(more, None, extend=True, split="test")
    assert spans() == [(0, 15), (16, 24)]


def test_a_copy_of_a_dataset_stays_split_in_time():
    first = convert(log(range(20)), DATED, "first", split=EIGHTY, split_by="t", folds=2)
    assert convert("first", None).folds() == first.folds()
    with pytest.raises(recordkit.DataError, match="too late for 'train_1'"):
        convert(log([30], "more.csv"), None, extend=True, split="train_1")


@pytest.mark.parametrize("options", [{"split_by": "t"}, {"group_by": "t"}])
def test_a_copy_does_not_need_the_column_that_the_splits_were_made_by(options):
    convert(log(range(20)), PLAIN, "first", split=EIGHTY, **options)
    convert(log([30], "more.csv"), None, "first", append=True, split="final")
    convert("first", None)
    assert splits() == splits("first")


def test_windows_of_a_dataset_cannot_be_cut_again():
    convert(log(range(20), units="abcdef"), WINDOWS, "first")
    with pytest.raises(recordkit.UsageError, match="give fractions alone"):
        convert("first", None, split=EIGHTY, split_mode="positional")
