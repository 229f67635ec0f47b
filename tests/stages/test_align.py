"""`every`, `pivot` and as-of joins: against pandas in tiny buckets, and as users meet them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pages import run_page
from support import ROOT, convert, folder_bytes, rejects, stored, warnings_of, write

import recordkit
from recordkit._dataset.commit import Transaction
from recordkit._engine.stage import InMemory
from recordkit._job.job import Job
from recordkit._job.options import read_options
from recordkit._schema.model import read_schema
from recordkit._stages import plan
from recordkit._stages.series.as_of import as_of_counts
from recordkit._stages.series.counts import series_counts

NONE = -1.0
FLOAT = {"type": "float64", "default": NONE}
COMBINES = ["mean", "first", "last", "min", "max", "sum", "count"]


@pytest.fixture
def tiny_buckets(monkeypatch, small_pieces):
    monkeypatch.setattr(
        "recordkit._engine.distributed_sort.bucket_bytes", lambda total: 900
    )
    monkeypatch.setattr("recordkit._stages.series.bins._PART_BYTES", 2000)


def records(schema, inputs="in.csv", **options):
    """The records as a DataFrame, and the report. No pipeline runs."""
    schema = read_schema(schema)
    options = read_options(schema, dry_run=True, **options)
    job = Job(Transaction("out"), schema, options, (inputs,))
    streams = InMemory(job, [None])
    for stage in (plan.READ_ROWS, *plan.RECORD_STAGES, plan.SPLIT):
        streams = streams.apply(stage) if stage.is_needed(job) else streams
    batches = streams.flat_map(lambda task, stream: stream.batches(task))
    frames = [
        pa.table(dict(rows.columns)).to_pandas().assign(split=rows.split)
        for rows in batches.items
    ]
    return pd.concat(frames, ignore_index=True), batches.report


def rows_of(text, name="in.csv"):
    return write(name, "\n".join(text.split()) + "\n")


def values(schema, name="v", **options):
    return records(schema, **options)[0][name].fillna(NONE).tolist()


def refusal(schema, kind=recordkit.DataError, **options):
    with pytest.raises(kind) as caught:
        convert("in.csv", schema, **options)
    return str(caught.value)


def random_log(random, step):
    """Up to three devices, with uneven steps, equal times and missing values."""
    rows = int(random.integers(20, 90))
    steps = random.choice([0, 1, 2, 7], rows, p=[0.1, 0.5, 0.3, 0.1]) * random.random(
        rows
    )
    times = pd.Timestamp("2024-03-30", tz="UTC") + pd.to_timedelta(
        steps.cumsum() * step, "s"
    )
    log = pd.DataFrame(
        {"k": random.integers(0, 3, rows), "t": times.round("s").as_unit("us")}
    )
    log["v"] = pd.Series(random.integers(0, 99, rows) / 4).mask(
        random.random(rows) < 0.2
    )
    return log.iloc[random.permutation(rows)] if random.random() < 0.5 else log


def resampled(log, rule, zone, how):
    by_time = log.assign(t=log["t"].dt.tz_convert(zone)).sort_values("t", kind="stable")
    keys = {"origin": "epoch"} if rule[-1] in "sh" else {}
    bins = (
        by_time.set_index("t")
        .groupby("k")["v"]
        .resample(rule, closed="left", label="left", **keys)
    )
    found = bins.sum(min_count=1) if how == "sum" else bins.agg(how)
    return found.reset_index().assign(
        t=lambda frame: frame["t"].dt.as_unit("us").astype("int64")
    )


def assert_same(found, expected, names):
    found, expected = (
        frame.sort_values(["k", "t"], kind="stable")[names].astype(float).fillna(NONE)
        for frame in (found, expected)
    )
    np.testing.assert_allclose(found, expected, rtol=1e-15)


KEYS = {"k": "int64", "t": {"type": "timestamp", "take": "last"}}
SERIES = {"by": "k", "order": "t", "window": 1, "restarts": "sort"}
GRIDS = [
    ("7s", "7s", 3, "UTC"),
    ("1h", "1h", 3000, "Europe/Berlin"),
    ("1d", "1D", 20_000, "Europe/Berlin"),
    ("1w", "W-MON", 200_000, "America/New_York"),
    ("1mo", "MS", 1_000_000, "Europe/Berlin"),
]


@pytest.mark.parametrize("seed", range(15))
def test_bins_of_two_logs_equal_resample(tiny_buckets, seed):
    random = np.random.default_rng(seed)
    every, rule, step, zone = GRIDS[seed % len(GRIDS)]
    ours, theirs = random_log(random, step), random_log(random, step)
    ours.to_csv("in.csv", index=False), theirs.to_csv("other.csv", index=False)
    how, their_how = COMBINES[seed % 7], str(random.choice(COMBINES))
    schema = {
        "timezone": zone,
        "series": SERIES | {"every": every},
        "sources": {"other": {"time": "t", "key": "k", "restarts": "sort"}},
        "fields": KEYS
        | {"v": FLOAT | {"combine": how}}
        | {"w": FLOAT | {"combine": their_how, "source": "other", "columns": "v"}},
    }
    found, report = records(schema, join={"other": "other.csv"})
    joined = resampled(theirs, rule, zone, their_how).rename(columns={"v": "w"})
    expected = resampled(ours, rule, zone, how).merge(joined, "left", ["k", "t"])
    if their_how == "count":
        expected["w"] = expected["w"].fillna(0)
    assert_same(found, expected, ["k", "t", "v", "w"])
    assert series_counts(report).bins == len(expected)


@pytest.mark.parametrize("seed", range(16))
def test_an_as_of_join_equals_merge_asof(tiny_buckets, seed):
    random = np.random.default_rng(seed)
    ours, theirs = (
        random_log(random, 3).drop_duplicates(["k", "t"]),
        random_log(random, 3),
    )
    theirs = theirs.assign(row=np.arange(len(theirs)))
    ours.to_csv("in.csv", index=False)
    Path("other").mkdir()
    (
        theirs[:9].to_csv("other/1.csv", index=False),
        theirs[9:].to_parquet("other/2.parquet"),
    )
    key, is_series = "k" if seed & 1 else None, seed & 2
    direction, within = (
        "nearest" if seed & 4 else "backward",
        "4s" if seed & 8 else "1h",
    )
    source = {"time": {"t": "t"}, "key": key, "within": within, "direction": direction}
    source["restarts"] = "sort"  # A few shuffled rows may look like two recordings.
    schema = {
        "series": SERIES | {"gap": "none"} if is_series else None,
        "sources": {"other": source},
        "fields": {
            "k": "int64",
            "t": "timestamp",
            "w": FLOAT | {"source": "other", "columns": "v"},
            "row": FLOAT | {"source": "other"},
            "has": {"type": "bool", "source": "other", "columns": "_matched"},
        },
    }
    found, report = records(schema, join={"other": "other/*"})
    sides = ours[["k", "t"]], theirs if key else theirs.drop(columns="k")
    expected = pd.merge_asof(
        *(side.sort_values("t", kind="stable") for side in sides),
        on="t", by=key, tolerance=pd.Timedelta(within), direction=direction,
    )  # fmt: skip
    expected = expected.assign(t=expected["t"].astype("int64"), w=expected["v"])
    assert_same(
        found,
        expected.assign(has=expected["row"].notna()),
        ["k", "t", "w", "row", "has"],
    )
    counts = as_of_counts(report)["other"]
    assert (counts.matched, counts.table_rows) == (expected["row"].count(), len(theirs))
    if direction == "backward":
        assert counts.table_rows_matched == expected["row"].nunique()
    if not is_series:  # Plain rows keep their order.
        assert found["t"].tolist() == ours["t"].astype("int64").tolist()


@pytest.mark.parametrize("seed", range(7))
def test_a_pivot_equals_pivot_table(tiny_buckets, seed):
    random, how = np.random.default_rng(seed), COMBINES[seed]
    log = random_log(random, 0.3)
    log = log.assign(name=random.choice(["a", "b", "unused"], len(log)))
    log.to_csv("in.csv", index=False)
    schema = {
        "series": SERIES | {"pivot": {"names": "name", "values": "v"}},
        "fields": KEYS | dict.fromkeys("ab", FLOAT | {"combine": how}),
    }
    function = (lambda v: v.sum(min_count=1)) if how == "sum" else how
    expected = log.pivot_table("v", ["k", "t"], "name", function, dropna=False)
    expected = log[["k", "t"]].drop_duplicates().join(expected, ["k", "t"])
    expected = expected.fillna(0) if how == "count" else expected
    expected["t"] = expected["t"].astype("int64")
    assert_same(records(schema)[0], expected, ["k", "t", "a", "b"])


def binned(every=10, v=FLOAT, **series):
    series = {"by": [], "order": "t", "every": every, "window": 1} | series
    return {"series": series, "fields": {"t": "float64", "v": v}}


def joined(**source):
    return {
        "sources": {"other": {"time": {"t": "t"}, "within": 2} | source},
        "fields": {"t": "int64", "w": {"type": "int64", "source": "other"}},
    }


OTHER = {"other": "other.csv"}


def test_a_bin_includes_its_start_as_it_is_written():
    rows_of("t,v -0.05,1 0.1,2 0.29,3 0.3,4 0.7,5")
    found, _ = records(binned(0.1))
    assert found["t"].tolist() == pytest.approx(np.arange(-1, 8) / 10)
    assert found["v"].fillna(NONE).tolist() == [1, NONE, 2, 3, 4, NONE, NONE, NONE, 5]


def test_gap_is_of_the_rows_and_no_bins_are_made_in_it(tiny_buckets):
    rows_of("t,v 1,1 9,1 12,2 19,2 21,3 38,4 41,5 90,6 99,6 100,7")
    v = {"type": "float64", "shape": [2]}
    schema = binned(gap=9, window=2, stride=1) | {"fields": {"v": v}}
    assert [list(each) for each in records(schema)[0]["v"]] == [
        [1, 2],
        [2, 3],
        [4, 5],
        [6, 7],
    ]


def test_bins_that_carry_leaves_empty_are_counted_and_not_rejected(cli):
    rows_of("t,v 0,1 1, 2,3 40,5")
    write("schema.json", binned(v={"type": "float64", "carry": 1}))
    status, *output = cli(
        "convert", "in.csv", "--schema", "schema.json", "--output", "out"
    )
    assert (status, stored()) == (0, {"t": [0, 10, 40], "v": [2, 2, 5]})
    assert "4 rows read = 4 combined + 0 rejected" in "".join(output)
    assert "5 rows after combining (3 empty) = 3 in windows + 2 incomplete" in "".join(
        output
    )


def test_any_text_is_counted_and_a_table_by_series_fills_empty_bins():
    rows_of("k,t,event a,0,up a,1,down a,2, a,20,up"), rows_of("k,y a,7", "other.csv")
    schema = binned(by="k") | {"sources": {"other": {"key": "k"}}}
    schema["fields"] = {
        "k": "string",
        "v": {"type": "int64", "columns": "event", "combine": "count"},
        "y": {"type": "int64", "source": "other"},
    }
    found, _ = records(schema, join=OTHER)
    assert found[["v", "y"]].to_numpy().tolist() == [[2, 7], [0, 7], [1, 7]]


def test_a_value_that_is_the_same_in_all_rows_is_so_in_all_bins():
    rows_of("t,v 0,0.1 1,0.1 2,0.1 10,0.1")
    assert values(binned(window=2) | {"fields": {"v": "float64"}}) == [0.1]


def test_a_bad_row_is_a_missing_value_of_its_bin(small_pieces):
    rows_of("t,v 0,1 " + "1,oops " * 200 + "never,5 2,3 10,4")
    found, report = records(binned(), max_bad_rows=201)
    assert (found["v"].tolist(), report.rejected) == ([2, 4], 201)


def test_the_hour_that_local_time_repeats_has_two_bins(tiny_buckets):
    clock = ["01:30", "02:10", "02:50", "02:10", "02:50", "03:30"]
    rows_of(
        "t,v " + " ".join(f"2024-10-27T{time},{at}" for at, time in enumerate(clock))
    )
    schema = binned("1h") | {"timezone": "Europe/Berlin", "fields": {"v": FLOAT}}
    assert values(schema) == [0, 1.5, 3.5, 5]


@pytest.mark.parametrize(
    "options",
    [
        {"split_from": {"test": 25}},
        {"split": {"train": 0.5, "test": 0.5}},
    ],
)
def test_a_bin_is_in_the_split_of_its_start(options):
    rows_of("t,v 0,1 22,2 24,2 25,2 27,2 55,3")
    found, _ = records(binned(), split_by="t", **options)
    assert found.groupby("split")["t"].agg(list).to_dict() == {
        "train": [0, 10, 20],
        "test": [30, 40, 50],
    }


def test_a_bin_with_rows_of_two_splits_is_in_neither():
    rows_of("t,v,part 0,1,train 11,2,train 12,3,test 20,4,test")
    found, report = records(binned(), split_by="part")
    assert dict(zip(found["split"], found["v"], strict=True)) == {"train": 1, "test": 4}
    assert series_counts(report).incomplete_bins == 1


def test_far_too_many_bins_are_refused_and_gap_is_the_way_on():
    rows_of("t,v 1970-01-01T00:00:00,0 2024-01-01T00:00:00,1 2024-01-01T00:00:01,2")
    schema = binned("1s") | {"fields": {"v": FLOAT}}
    message = refusal(schema)
    assert "1,704,067,199 empty bins between 3 rows" in message
    assert "from in.csv, line 2 to in.csv, line 3" in message
    assert "`series.gap`" in message
    schema["series"]["gap"] = "1h"
    assert values(schema) == [0, 1, 2]


def test_two_recordings_are_not_combined_in_silence():
    rows_of(
        "t,v "
        + " ".join(f"{time + start},1" for start in (0, 0.5) for time in range(30))
    )
    message = refusal(binned())
    assert "jumps back" in message
    assert "new_run" not in message  # It does not go with `every`.
    assert values(binned(restarts="sort")) == [1, 1, 1]


def long_form_of(rows, **series):
    """Writes rows of (t, name, value, run), and gives a schema for them."""
    rows_of("t,name,value,run " + " ".join(",".join(map(str, row)) for row in rows))
    pivot = {"names": "name", "values": "value"}
    return {
        "series": {"by": [], "order": "t", "pivot": pivot, "window": 1} | series,
        "fields": {"t": "float64", "a": FLOAT, "b": FLOAT},
    }


@pytest.mark.parametrize("every", [None, 1])
@pytest.mark.parametrize("offset", [0, 0.5])
@pytest.mark.parametrize("name_first", [False, True])
def test_two_recordings_in_long_form_are_refused(every, offset, name_first):
    rows = [
        (time + run * offset, name, run, run)
        for run in (0, 1)
        for time in range(10)
        for name in "ab"
    ]
    if name_first:
        rows.sort(key=lambda row: row[1])
    schema = long_form_of(rows, every=every)
    with pytest.raises(recordkit.DataError, match="jumps back") as caught:
        records(schema)
    lines = (11, 12) if name_first else (20, 22)
    assert "line {}\n  in.csv, line {}\n".format(*lines) in str(caught.value)
    assert "new_run" not in str(caught.value) and "duplicates" not in str(caught.value)

    apart = values(long_form_of(rows, every=every, by="run"), "a")
    assert sorted(apart) == [0] * 10 + [1] * 10
    merged = values(long_form_of(rows, every=every, restarts="sort"), "a")
    assert merged == ([0, 1] if offset and not every else [0.5]) * 10


@pytest.mark.parametrize("every", [None, 1])
@pytest.mark.parametrize("times", [range(30), range(29, -1, -1)])
def test_long_form_may_list_one_name_after_another(tiny_buckets, every, times):
    names = ["b", "unused", "a", "unused"]
    rows = [
        (time, name, time, run) for name in names for run in (0, 1) for time in times
    ]
    found = values(long_form_of(rows, every=every, by="run"), "a")
    assert found == [*range(30)] * 2


@pytest.mark.parametrize("every", [None, 2])
def test_two_recordings_in_an_as_of_source_are_refused(every):
    rows_of("t,run 2,0 4,0")
    rows = [f"{time},{run},{run + 5}" for run in (0, 1) for time in range(10)]
    rows_of("t,run,w " + " ".join(rows), "other.csv")
    series = {"series": binned(every)["series"]} if every else {}
    with pytest.raises(recordkit.DataError, match="source 'other'") as caught:
        records(joined() | series, join=OTHER)
    assert "other.csv, line 11\n  other.csv, line 12\n" in str(caught.value)
    assert values(joined(key="run") | series, "w", join=OTHER) == [5, 5]
    assert values(joined(restarts="sort") | series, "w", join=OTHER) == [6, 6]


def test_a_source_in_another_unit_is_refused_with_both_ranges():
    (
        rows_of("t 1700000000000 1700000060000"),
        rows_of("t,w 1700000000,1 1700000060,2", "other.csv"),
    )
    schema = joined(within="2s")
    schema["fields"]["t"] = {"type": "timestamp", "unit": "ms"}
    message = refusal(schema, join=OTHER)
    assert "go from 2023-11-14T22:13:20Z to 2023-11-14T22:14:20Z" in message
    assert "its times from 1970-01-20T16:13:20Z" in message
    schema["sources"]["other"]["unit"] = "s"
    assert values(schema, "w", join=OTHER) == [1, 2]


def test_times_with_a_zone_do_not_meet_times_without():
    rows_of("t 2024-01-01T00:00:00"), rows_of("t,w 2024-01-01T00:00:00Z,1", "other.csv")
    schema = joined(within="2s")
    del schema["fields"]["t"]
    assert "has no time zone" in refusal(schema, join=OTHER)


def test_bad_rows_of_both_sides_are_rejected_with_their_lines():
    rows_of("t 1 2 9"), rows_of("t,w 1,5 2,oops 10,6", "other.csv")
    assert "other.csv, line 3" in refusal(joined(), join=OTHER)
    convert("in.csv", joined(), join=OTHER, max_bad_rows=2)
    assert stored() == {"t": [1, 2], "w": [5, 5]}
    by_file = {Path(reject["file"]).name: reject for reject in rejects()}
    assert (by_file["other.csv"]["line"], by_file["in.csv"]["line"]) == (3, 4)
    assert "no row within 2" in by_file["in.csv"]["reason"]


def test_expressions_see_the_values_of_an_as_of_join():
    rows_of("t 1 2 9"), rows_of("t,w 1,5", "other.csv")
    schema = joined() | {"where": "w IS NOT NULL"}
    schema["fields"]["v"] = {"type": "int64", "compute": "t + w"}
    assert values(schema, join=OTHER) == [6, 7]


def test_rows_keep_their_matches_when_they_are_dealt_out_anew_for_files(monkeypatch):
    monkeypatch.setattr("recordkit._stages.measure_files.piece_bytes", lambda total: 1)
    rows_of("t 1 5 9"), rows_of("t,w 1,10 5,50 9,90", "other.csv")
    for time in (1, 5, 9):
        write(f"notes/{time}.txt", "a note")
    schema = joined()
    schema["fields"]["note"] = {"type": "bytes", "file": "notes/{t}.txt"}
    assert values(schema, "w", join=OTHER) == [10, 50, 90]


LONG_FORM = "t,name,value,ward 0,HR,70,a 0,ph,7,a 1,Age,54,a 12,HR,80,b 13,HR,90,b"


def pivoted(*names, **keys):
    schema = binned(pivot={"names": "name", "values": "value"})
    vitals = {"type": "float64", "shape": [1, len(names)], "columns": names, "carry": 1}
    return schema | {"fields": {"v": vitals | keys, "ward": "string"}}


def test_a_pivot_takes_names_and_columns_and_counts_the_other_names():
    dataset = convert(rows_of(LONG_FORM), pivoted("HR", "pH"))
    assert stored() == {"v": [[[70, 7]], [[85, 7]]], "ward": ["a", "b"]}
    assert dataset.conversions[0].other_names == {"Age": 1}
    table = pd.read_csv("in.csv")
    table.to_json("in.jsonl", orient="records", lines=True)
    for rows in ("in.csv", "in.jsonl", table, table.to_dict("records")):
        assert np.array(dataset.prepare(rows, features="v")).tolist() == stored()["v"]


def test_a_name_that_no_row_has_is_refused_unless_it_has_a_default():
    rows_of(LONG_FORM)
    assert "Nearest: 'Age'" in refusal(pivoted("HR", "Agee"))
    assert "No row has 'Agee'" in warnings_of(
        convert("in.csv", pivoted("HR", "Agee", default=0))
    )


def test_an_expression_cannot_use_values_that_are_not_yet_combined():
    rows_of("t 1")
    schema = binned() | joined(time="t") | {"where": "w > 0"}
    assert "before it is binned" in refusal(
        schema, recordkit.RecordkitError, join=OTHER
    )


TWO_SENSORS = {
    "series": {
        "by": "k",
        "order": "t",
        "every": 10,
        "gap": 45,
        "window": 3,
        "stride": 2,
    },
    "sources": {"other": {"time": "t", "key": "k"}},
    "fields": {
        "k": "string",
        "v": {"type": "float32", "shape": [3], "carry": 2},
        "w": {
            "type": "float32",
            "shape": [3],
            "source": "other",
            "columns": "v",
            "carry": 2,
        },
    },
    "features": ["v", "w"],
}


def two_sensors():
    random = np.random.default_rng(0)
    for name in ("other.csv", "in.csv"):
        times = np.cumsum(random.choice([1, 4, 19], 200, p=[0.5, 0.4, 0.1]))
        log = pd.DataFrame(
            {"k": random.choice(["a", "b"], 200), "t": times, "v": random.random(200)}
        )
        log.to_csv(name, index=False)
    return log


def sorted_records(path):
    return sorted(zip(*stored(path).values(), strict=True))


@pytest.mark.extended
def test_workers_and_prepare_agree(tiny_buckets):
    log = two_sensors()
    for workers in (1, 3):
        dataset = convert(
            "in.csv", TWO_SENSORS, f"out{workers}", join=OTHER, workers=workers
        )
    shards = [
        [content for name, content in folder_bytes(path).items() if "tfrecord" in name]
        for path in ("out1", "out3")
    ]
    assert shards[0] == shards[1] != []
    with pytest.warns(recordkit.RecordkitWarning, match="lacked a value"):
        prepared = dataset.prepare(log, join=OTHER)
    for name in "vw":
        assert np.array(prepared[name]).tolist() == stored("out1")[name]


def test_extending_equals_one_conversion_or_refuses_to_reopen_a_bin():
    log = two_sensors()
    convert("in.csv", TWO_SENSORS, "whole", join=OTHER)
    for number, (_, part) in enumerate(log.groupby(log["t"] // 410)):
        part.to_csv(f"{number}.csv", index=False)
        convert(f"{number}.csv", TWO_SENSORS, join=OTHER, extend=number > 0)
    assert sorted_records("out") == sorted_records("whole") != []

    last = log.iloc[-1]
    rows_of(f"k,t,v {last['k']},{last['t'] + 0.5},1")
    assert "its last bin" in refusal(TWO_SENSORS, join=OTHER, extend=True)


MANUAL = (ROOT / "docs/align.md").read_text()


def test_the_examples_of_the_page_run(cli):
    assert run_page(cli, MANUAL)["dataset"].conversions[0].series.bins == 2


def test_long_form_is_extended():
    halves = range(10), range(10, 20)
    for times, options in zip(halves, ({}, {"extend": True}), strict=True):
        rows = [(time, name, time, 0) for name in "ab" for time in times]
        convert("in.csv", long_form_of(rows), **options)
    assert stored()["a"] == stored()["b"] == [*range(20)]
