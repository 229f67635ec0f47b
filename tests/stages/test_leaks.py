"""Adding to a dataset, or converting it again, keeps the promise of its first split."""

import gzip
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support import convert, folder_bytes, stored, write

import recordkit
from recordkit._engine import spill
from recordkit._stages.equal_rows import find_matches

HALVES = "train=0.5,test=0.5"
PLAIN = {"fields": {"n": "int64", "x": "float32"}, "label": "x"}
WINDOWS = {
    "series": {"by": ["user"], "order": "n", "window": 2, "stride": 1, "gap": "none"},
    "fields": {"n": {"type": "int64", "shape": [2]}},
}


def visits(name, numbers, users=10):
    """Row n is of the user n % users."""
    rows = [f"u{n % users},{n},{random.Random(n).random()}\n" for n in numbers]
    return write(name, "user,n,x\n" + "".join(rows))


def users_in(path, split):
    numbers = stored(path, split)["n"]
    return {(n[0] if isinstance(n, list) else n) % 10 for n in numbers}


@pytest.mark.parametrize(
    "addition", [{"append": True, "split": "later"}, {"extend": True, "split": "test"}]
)
def test_a_group_that_would_be_in_two_splits_is_refused(addition):
    convert(visits("a.csv", range(100)), PLAIN, split=HALVES, group_by="user")
    before = folder_bytes()
    more = visits("b.csv", range(100, 200))
    with pytest.raises(recordkit.DataError, match=r"each group.*'u\d' \(in.*--unrel"):
        convert(more, None, **addition)
    assert folder_bytes() == before
    assert convert(more, None, unrelated=True, **addition).rows_written == 200


def test_new_groups_may_be_appended_and_are_remembered():
    convert(visits("a.csv", range(100)), PLAIN, split=HALVES, group_by="user")
    convert(write("b.csv", "user,n,x\nnew,1,1\n"), None, append=True, split="later")
    with pytest.raises(recordkit.DataError, match=r"'new' \(in 'later'\)"):
        convert(write("c.csv", "user,n,x\nnew,2,2\n"), None, extend=True, split="test")


def test_an_addition_without_the_group_column_is_told_the_way_on():
    convert(visits("a.csv", range(100)), PLAIN, split=HALVES, group_by="user")
    more = write("b.csv", "n,x\n500,1\n")
    with pytest.raises(recordkit.DataError, match=r"keeps each 'user'.*--unrelated"):
        convert(more, None, append=True, split="later")
    convert(more, None, append=True, split="later", unrelated=True)
    assert stored(split="later")["n"] == [500]


def test_a_series_that_would_be_in_two_splits_is_refused():
    convert(visits("a.csv", range(100)), WINDOWS, split=HALVES)
    with pytest.raises(recordkit.DataError, match=r"each series.*but 10 of"):
        convert(visits("b.csv", range(100, 200)), None, append=True, split="later")


def test_an_id_that_would_be_in_two_splits_is_refused():
    convert(visits("a.csv", range(100)), PLAIN | {"id": "n"}, split=HALVES)
    with pytest.raises(recordkit.DataError, match=r"each id.*but 1 of.*'7'"):
        convert(write("b.csv", "n,x\n7,0\n700,0\n"), None, append=True, split="later")


def test_an_export_that_overlaps_is_told_by_its_ids():
    convert(visits("a.csv", range(100)), PLAIN | {"id": "n"})
    with pytest.raises(recordkit.DataError, match=r"the 'n' of 1 new row, .*'99'"):
        convert(write("b.csv", "n,x\n99,0\n100,0\n"), None, extend=True)


def test_an_export_that_overlaps_by_one_row_is_told_by_its_values():
    convert(visits("a.csv", range(500)), PLAIN)
    with pytest.raises(recordkit.DataError, match=r"1 of the 501 .*b.csv, row 1'"):
        convert(visits("b.csv", range(499, 1000)), None, extend=True)


@pytest.mark.parametrize(
    "addition", [{"append": True, "split": "test"}, {"extend": True}]
)
def test_the_same_file_gzipped_is_refused(addition):
    source = visits("a.csv", range(50))
    convert(source, PLAIN)
    again = write("a.csv.gz", gzip.compress(Path(source).read_bytes()))
    with pytest.raises(recordkit.DataError, match="holds 50 of the 50"):
        convert(again, None, **addition)


def test_rows_that_are_equal_by_chance_are_added():
    def dice(seed):
        draw = random.Random(seed).randrange
        rows = "".join(f"{draw(30)},{draw(30)}\n" for _ in range(400))
        return write(f"{seed}.csv", "n,x\n" + rows)

    convert(dice(0), PLAIN)
    for seed in (1, 2):
        dataset = convert(dice(seed), None, extend=True)
    assert dataset.rows_written == 1200


def test_the_training_rows_may_be_appended_to_be_predicted():
    source = visits("a.csv", range(100))
    convert(source, PLAIN, split=HALVES, group_by="user")
    convert(source, None, append=True, split="to_predict", no_label=True)
    assert stored(split="to_predict")["n"] == list(range(100))


@pytest.mark.parametrize(
    ("schema", "first"),
    [(WINDOWS, {}), (PLAIN, {"split": "a=0.5,b=0.5", "group_by": "user"})],
)
def test_converting_a_dataset_again_keeps_its_series_and_groups(schema, first):
    convert(visits("a.csv", range(100)), schema, **first)
    convert("out", None, "again", split=HALVES, split_seed=3)
    convert("again", None, "thrice", split=HALVES, split_seed=5, shuffle=True)
    for path in ("again", "thrice"):
        train, test = users_in(path, "train"), users_in(path, "test")
        assert (train & test, len(train | test)) == (set(), 10)


def test_converting_a_dataset_again_keeps_defaults_out_of_the_statistics():
    schema = {"fields": {"x": {"type": "float32", "default": -999}, "n": "int64"}}
    convert(write("a.csv", "x,n\n1,1\n,2\n3,3\n"), schema)
    found = convert("out", None, "again").splits["train"].statistics["x"]
    assert (found.mean, found.missing) == (2, 1)


def test_keys_that_outgrow_the_memory_are_compared_on_disk(monkeypatch):
    monkeypatch.setattr(spill, "_DATABASE_MEMORY", "64MB")
    numbers = np.arange(600_000)
    entries = {
        "kind": np.zeros_like(numbers),
        "hash": numbers // 2,
        "side": numbers % 2,
        "rows": np.ones_like(numbers),
        "record": pa.repeat("a long name of a file, row 1", len(numbers)),
        "label": pa.repeat("train", len(numbers)),
    }
    with spill.temporary_database() as database:
        database.register("entries", pa.table(entries))
        assert [found.rows for found in find_matches(database)] == [300_000]
        database.execute("SET max_temp_directory_size = '0B'")
        with pytest.raises(Exception, match="Out of Memory"):
            find_matches(database)
