"""--extend of series gives the windows of one conversion, or refuses."""

import itertools
import json
import random
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from series_support import V, log
from support import convert, folder_bytes, stored, write

import recordkit

PAIRS = {"v": {"type": "int64", "shape": [2]}}
KEYS = {"by": "k", "order": "t"}


def schema_of(fields=PAIRS, **series):
    return {"series": {**KEYS, "window": 2, **series}, "fields": fields}


def steps(name, times, key="a"):
    return log(" ".join(f"{key},{t},{t}" for t in times), name)


def extend(path, schema=None, **options):
    return convert(path, schema, extend=True, **options)


def records(path):
    return {
        split: sorted(map(repr, zip(*stored(path, split).values(), strict=True)))
        for split in recordkit.info(path).splits
    }


def random_case(chance):
    window, horizon = chance.randint(1, 5), chance.choice([0, 0, 1, 3])
    series = {"window": window, "stride": chance.randint(1, 7), "horizon": horizon}
    keys = chance.choice(["abcdef", "abcdef", "a"])
    series |= {"by": []} if keys == "a" else {**KEYS, "gap": chance.choice([1, "none"])}
    fields = {"v": {"type": "int64", "shape": [window]}, "t": {"type": "int64"}}
    fields["t"] |= {"take": "last", "over": "horizon" if horizon else "window"}
    if chance.random() < 0.6:
        fields["v"]["carry"] = chance.randint(1, 3)
    options = chance.choice(
        [{}, {"split_by": "t", "split_from": {"test": 40}}, {"shuffle": True}]
        + [{"split": "train=0.5,test=0.5"}] * (keys != "a")
    )
    cells = [None] * 22 + ["", "", "", "x"]
    lines = [
        (t, f"{key},{t},{100 * n + t if cell is None else cell}")
        for t in range(110)
        for n, key in enumerate(keys)
        for cell in [chance.choice(cells)]
        if chance.random() > 0.03
    ]
    cuts = [0, *sorted(chance.sample(range(80, 110, 2), 3)), 110]
    parts = [
        [line for t, line in lines if start <= t < stop]
        for start, stop in itertools.pairwise(cuts)
    ]
    return {"series": series, "fields": fields}, options, parts


@pytest.mark.parametrize(
    "seed",
    [0, 1, 5, *(pytest.param(n, marks=pytest.mark.extended) for n in (2, 3, 4, 6, 7))],
)
def test_a_log_in_parts_gives_the_windows_of_one_conversion(seed, monkeypatch):
    if seed % 2:  # Then tails and the first new rows lie across segments.
        monkeypatch.setattr(
            "recordkit._engine.distributed_sort.bucket_bytes", lambda _: 1500
        )
    schema, options, parts = random_case(random.Random(seed))
    files = [log(" ".join(part), f"{n}.csv") for n, part in enumerate(parts)]
    budget = {"max_bad_rows": 1000}
    whole = convert(files, schema, "whole", **options, **budget)
    convert(files[0], schema, **options, **budget)
    for file in files[1:]:
        dataset = extend(file, **budget)
        run, counts = dataset.conversions[-1], dataset.conversions[-1].series
        shares = counts.rows_used, counts.rows_left_over, counts.rows_in_short_runs
        assert min(shares) >= 0 and sum(shares) + run.rows_rejected == run.rows_read
        assert counts.series == len({line[0] for line in parts[files.index(file)]})
    assert records("out") == records("whole")
    assert dataset.rows_rejected == whole.rows_rejected
    assert recordkit.verify("out").ok


def test_rows_too_few_for_a_window_wait_for_the_next(cli):
    convert(steps("1.csv", [0, 1]), schema_of())
    status, out, _ = cli("convert", steps("2.csv", [2]), "--output", "out", "--extend")
    assert status == 0 and "0 records written" in out
    extend(steps("3.csv", [0, 1], key="b"))
    extend(steps("4.csv", [3]))
    assert stored()["v"] == [[0, 1], [0, 1], [2, 3]]


@pytest.mark.parametrize(
    ("duplicates", "times"), [(None, [0, 5]), ("last", [4, 5]), ("keep", [3.5, 5])]
)
def test_an_export_that_overlaps_is_refused(duplicates, times):
    fields = {"v": {"type": "float32", "shape": [2]}}
    convert(steps("1.csv", range(5)), schema_of(fields, duplicates=duplicates))
    before = folder_bytes()
    with pytest.raises(
        recordkit.DataError, match=r"2.csv, line 2: .*already has .*'a'"
    ):
        extend(steps("2.csv", times))
    assert folder_bytes() == before
    extend(steps("2.csv", times[1:]))
    assert stored()["v"][-1] == [4, 5]


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        (
            schema_of({**PAIRS, "left": {"type": "int64", "take": "remaining"}}),
            "remaining",
        ),
        (schema_of(keep="last"), "keep: last"),
        (schema_of(V, window=None), "one record"),
        (schema_of(V, window=4, min_rows=1), "one record"),
    ],
)
def test_a_series_cannot_continue_if_its_records_would_change(schema, reason):
    convert(steps("1.csv", range(3)), schema)
    extend(steps("other.csv", range(3), key="b"))
    more = steps("2.csv", range(3, 6))
    with pytest.raises(recordkit.DataError, match=f"continues .*'a'.*{reason}"):
        extend(more)
    assert extend(more, unrelated=True).rows_written == 3


def test_whole_runs_go_on_after_a_gap_and_min_rows_pads_no_sequel():
    convert(steps("1.csv", range(3)), schema_of(V, window=None, gap=1))
    extend(steps("2.csv", [7, 8]))
    assert stored()["v"] == [[0, 1, 2], [7, 8]]
    convert(
        steps("1.csv", range(4)), schema_of(V, window=3, min_rows=1), overwrite=True
    )
    extend(steps("2.csv", [4]))
    extend(steps("3.csv", [5]))
    assert stored()["v"] == [[0, 1, 2], [3, 4, 5]]


def test_a_hole_at_the_seam_is_refused_as_in_one_conversion():
    convert(steps("1.csv", range(31)), schema_of())
    with pytest.raises(recordkit.DataError, match="hole"):
        extend(steps("2.csv", [32]))
    extend(steps("2.csv", [32, 33]), schema_of(gap=1))
    assert stored()["v"][-2:] == [[28, 29], [32, 33]]


def test_a_restart_in_the_new_rows_is_a_new_run():
    convert(steps("1.csv", range(3)), schema_of(restarts="new_run"))
    extend(steps("2.csv", [3, 4, 1, 2, 3]))
    extend(steps("3.csv", [4, 5]))
    assert stored()["v"] == [[0, 1], [2, 3], [1, 2], [3, 4]]


def test_an_appended_split_has_series_of_its_own():
    convert(steps("1.csv", range(10, 13)), schema_of())
    convert(steps("2.csv", range(3)), None, append=True, split="test")
    extend(steps("3.csv", [3]), split="test")
    extend(steps("4.csv", [13]), split="train")
    assert stored("out", "test")["v"] == [[0, 1], [2, 3]]
    assert stored("out", "train")["v"] == [[10, 11], [12, 13]]


def test_after_a_cut_in_time_only_a_horizon_lets_a_window_reach_back():
    cut = {"split": "train=0.8,test=0.2", "split_mode": "ordered", "overwrite": True}
    fields = {"v": {"type": "int64", "shape": [4]}}
    schema = schema_of(fields, window=4, stride=1, horizon=1)
    convert(steps("1.csv", range(10)), schema, **cut)
    extend(steps("2.csv", [10]), split="test")
    assert stored("out", "test")["v"][-1] == [6, 7, 8, 9]

    files = [steps("1.csv", range(20)), steps("short.csv", [0, 1], key="b")]
    convert(files, schema_of(fields, window=4), **cut)
    extend(steps("2.csv", range(2, 6), key="b"), split="test")
    assert stored("out", "test")["v"][-1] == [2, 3, 4, 5]


@pytest.mark.parametrize(("length", "waiting"), [(500, 116), (512, 0)])
def test_tails_are_hardly_larger_than_the_values_that_wait(length, waiting):
    count = 100 * length
    values = np.random.default_rng(0).random((3, count), np.float32)
    keys = {"k": np.arange(count) % 100, "t": 10**12 + np.arange(count) // 100 * 20}
    path = write("in.parquet", pa.table(keys | dict(zip("xyz", values, strict=True))))
    fields = {"v": {"type": "float32", "shape": [128, 3], "columns": list("xyz")}}
    (conversion,) = convert(path, schema_of(fields, window=128)).conversions
    # A row's values take 12 bytes, and a tail has 20 rows at least.
    assert conversion.tails.bytes < 100 * (waiting + 10) * 12


def test_tails_are_verified_and_deleted_with_the_rest():
    convert(steps("1.csv", range(3)), schema_of())
    (tails,) = Path("out").glob("tails-*")
    content = tails.read_bytes()
    damages = {
        "checksum": content[:-1] + b"x",
        "damaged": content[::-1],
        "": content[:5],
    }
    for words, damaged in damages.items():
        tails.write_bytes(damaged)
        assert not recordkit.verify("out").ok
        with pytest.raises(recordkit.DataError, match=f"{words}. Copy it again"):
            extend(steps("2.csv", [3]))
    convert(steps("1.csv", range(3)), schema_of(by=None), overwrite=True)
    assert not list(Path("out").glob("tails-*"))


def test_the_series_of_an_earlier_release_cannot_continue():
    convert(steps("1.csv", range(3)), schema_of())
    plain = json.loads(Path("out/manifest.json").read_text())
    del plain["checksum"]
    for key in ("tails", "grouping"):
        del plain["conversions"][0][key]
    write("out/manifest.json", plain | {"format_version": 1})
    more = steps("2.csv", range(2), key="b")
    with pytest.raises(recordkit.UsageError, match=r"earlier release.*--unrelated"):
        extend(more)
    assert extend(more, unrelated=True).rows_written == 2
