"""Sources with `during`, `series.at`, the column _matched and the type duration."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import convert, converted, refusal, stored, write
from test_against_pandas import cut_everywhere
from without_beam import as_dicts, dry_job

import recordkit
from recordkit._engine.stage import InMemory
from recordkit._stages import plan
from recordkit._stages.join.stage import join_counts
from recordkit._stages.series.counts import series_counts

LOG = "t,v\n" + "".join(f"{t},{t}\n" for t in range(20))
LABEL = {"type": "string", "source": "s", "default": "none"}
MATCHED = {"type": "bool", "source": "s", "columns": "_matched"}
DURING = {"during": {"t": ["start", "end"]}}
AT = {
    "series": {"by": [], "order": "t", "window": 4, "at": "s", "before": 1},
    "sources": {"s": {"time": "t"}},
    "fields": {
        "v": {"type": "float32", "shape": [4]},
        "kind": {"type": "string", "source": "s", "classes": ["a", "b"]},
    },
    "label": "kind",
}


def joined(table, schema, rows=LOG, **options):
    join = {"s": write("s.csv", table)}
    return convert(write("in.csv", rows), schema, join=join, overwrite=True, **options)


def labelled(table, rows=LOG, fields=None, **source):
    schema = {"sources": {"s": DURING | source}, "fields": fields or {"label": LABEL}}
    joined("label,start,end\n" + table, schema, rows)
    return stored()


def refused(call, *arguments, **keywords):
    with pytest.raises(recordkit.DataError) as caught:
        call(*arguments, **keywords)
    return str(caught.value)


def in_memory(schema):
    job = dry_job(["in.csv"], schema, join={"s": "s.csv"})
    streams = InMemory(job, [None])
    for stage in (plan.READ_ROWS, *plan.RECORD_STAGES):
        streams = streams.apply(stage) if stage.is_needed(job) else streams
    found = streams.flat_map(lambda task, stream: stream.batches(task))
    counts = join_counts(job, found.report)["s"]
    return as_dicts(found.items), counts, series_counts(found.report)


def random_log(random):
    """Two series of 60 rows, in runs that end at steps over 2."""
    steps = random.choice([0.5, 1, 2, 7], (2, 60), p=[0.2, 0.6, 0.16, 0.04])
    times = steps.cumsum(axis=1) - 20
    log = pd.DataFrame({"k": np.repeat([0, 1], 60), "t": times.ravel()})
    log = log.assign(v=log.index, run=(log.t.diff().abs() > 2).cumsum())
    log.to_csv("in.csv", index=False)
    return log


@pytest.mark.parametrize("seed", range(12))
def test_each_row_gets_the_interval_that_a_plain_search_finds(seed, monkeypatch):
    random = np.random.default_rng(seed)
    log, starts = random_log(random), random.integers(-60, 160, 15) / 2
    ends = starts + random.choice([0, 0.5, 3, 25], 15)
    table = pd.DataFrame({"k": random.integers(0, 3, 15), "start": starts, "end": ends})
    table.rename_axis("n").to_csv("s.csv")
    closed, overlap = ["left", "both"][seed % 2], ["first", "last"][seed // 2 % 2]
    source = {"key": "k", "during": ["start", "end"], "closed": closed}
    schema = {
        "series": {"by": "k", "order": "t", "gap": 2, "window": 5, "stride": 7},
        "sources": {"s": source | {"overlap": overlap}},
        "fields": {
            "v": {"type": "int64", "shape": [5]},
            "n": {"type": "int64", "shape": [5], "source": "s", "default": -1},
        },
    }
    expected = []
    for row in log.itertuples():
        has_end = table.end >= row.t if closed == "both" else table.end > row.t
        found = table.index[(table.k == row.k) & (table.start <= row.t) & has_end]
        expected.append(found[-(overlap == "last")] if len(found) else None)
    cut_everywhere(monkeypatch, int(random.choice([200, 900])))
    records, counts, _ = in_memory(schema)
    assert records
    assert [r["n"] for r in records] == [[expected[v] for v in r["v"]] for r in records]
    matched, used = {*expected} - {None}, {n for r in records for n in r["n"]}
    assert counts.table_rows_matched == len(matched)
    assert counts.table_rows_at_edge == len(matched - used)


@pytest.mark.parametrize("seed", range(16))
def test_each_event_gets_the_window_that_a_plain_search_finds(seed, monkeypatch):
    random = np.random.default_rng(seed)
    log, window = random_log(random), int(random.integers(1, 9))
    before, horizon = int(random.integers(window)), int(random.choice([0, 2]))
    times = random.integers(-100, 300, 50) / 4
    table = pd.DataFrame({"k": random.integers(0, 2, 50), "t": times})
    table.rename_axis("n").to_csv("s.csv")
    series = {"by": "k", "order": "t", "gap": 2, "window": window, "horizon": horizon}
    schema = {
        "series": series | {"at": "s", "before": before},
        "sources": {"s": {"key": "k", "time": "t"}},
        "fields": {
            "v": {"type": "int64", "shape": [window]},
            "n": {"type": "int64", "source": "s"},
        },
    }
    expected, at_edge, used = {}, 0, set()
    for event in table.itertuples():
        for _, run in log[log.k == event.k].groupby("run"):
            if run.t.min() <= event.t <= run.t.max():
                start = run.t.searchsorted(event.t) - before
                if 0 <= start <= len(run) - window - horizon:
                    expected[event.Index] = run.v.tolist()[start : start + window]
                    used.update(run.v.tolist()[start : start + window + horizon])
                else:
                    at_edge += 1
    cut_everywhere(monkeypatch, int(random.choice([200, 900, 90000])))
    records, counts, rows = in_memory(schema)
    assert sorted((r["n"], r["v"]) for r in records) == sorted(expected.items())
    assert counts.table_rows_at_edge == at_edge
    assert counts.table_rows_matched == len(expected) + at_edge
    assert rows.rows_used == len(used)
    assert rows.rows_used + rows.rows_left_over + rows.rows_in_short_runs == len(log)


def test_plain_rows_get_their_interval_and_whether_they_have_one():
    found = labelled("a,1,3\nb,3,4\n", fields={"label": LABEL, "has": MATCHED})
    assert found["label"][:5] == ["none", "a", "a", "b", "none"]
    assert found["has"][:5] == [False, True, True, True, False]


def test_a_bin_has_the_interval_of_its_start_even_if_it_is_empty():
    schema = {
        "series": {"order": "t", "every": 2, "window": 5},
        "sources": {"s": {"during": ["start", "end"]}},
        "fields": {
            "v": {"type": "float32", "shape": [5], "default": -1},
            "label": LABEL | {"shape": [5]},
            "has": MATCHED | {"shape": [5]},
        },
    }
    table, rows = "label,start,end\na,0,1\nb,2,3\nc,6,6.5\n", "t,v\n1,1\n7,7\n9,9\n"
    dataset = joined(table, schema, rows)
    assert stored()["label"] == [["a", "b", "none", "c", "none"]]
    assert stored()["has"] == [[True, True, False, True, False]]
    prepared = dataset.prepare("in.csv", join={"s": "s.csv"})
    assert prepared["has"].tolist() == stored()["has"]


def test_infer_drafts_a_pivot_of_long_form_that_converts():
    minutes = np.cumsum(np.random.default_rng(0).integers(30, 75, 40))
    lines = [
        f"{stay},{m // 60}:{m % 60:02},{name},{value}\n"
        for stay in "ab"
        for m in minutes
        for name, value in (("HR", 70.5), ("Temp", 37.5))
    ]
    write("in.csv", "patient,Time,Parameter,Value\n" + "".join(lines))
    schema = recordkit.infer("in.csv", window=4)
    series = schema.to_dict()["series"]
    assert series["pivot"] == {"names": "Parameter", "values": "Value"}
    assert (series["by"], series["every"]) == (["patient"], "1h")
    convert("in.csv", schema)
    assert list(stored()["signal"][0][0]) == [70.5, 37.5]


def test_infer_proposes_bins_only_for_uneven_steps():
    times = np.cumsum(np.random.default_rng(0).integers(16, 25, 200))
    uneven = pd.DataFrame({"time": times, "x": times % 7 / 2})
    assert "`every: 20`" in str(recordkit.infer(uneven, window=4))
    even = uneven.assign(time=range(200))
    assert "every" not in str(recordkit.infer(even, window=4))


def test_a_join_by_key_has_the_column_matched():
    joined("t\n1\n99\n", {"sources": {"s": {"key": "t"}}, "fields": {"has": MATCHED}})
    assert stored()["has"] == [t == 1 for t in range(20)]


@pytest.mark.parametrize(
    ("table", "source", "parts"),
    [
        ("a,1,3\nb,9,5\n", {}, ["line 3 ('9' to '5')", "ends before it starts"]),
        ("a,1,9\nb,12,13\nc,4,5\n", {}, ["line 2", "line 4", "`overlap: first`"]),
        ("a,1,3\nb,3,5\n", {"closed": "both"}, ["line 2", "line 3", "`closed: both`"]),
        ("a,1000,3000\n", {}, ["from 0 to 19", "from 1000 to 3000"]),
        ("a,2024-01-01,2024-01-02\n", {}, ["from 0 to 19", "2024-01-02T00:00:00Z"]),
        ("a,1,\n", {}, ["line 2", "'end'", "is missing"]),
        ("", {}, ["s.csv"]),
    ],
)
def test_bad_intervals_are_refused(table, source, parts):
    message = refused(labelled, table, **source)
    assert [part for part in parts if part not in message] == []


def test_a_row_in_no_interval_is_bad_without_a_default():
    fields = {"label": {"type": "string", "source": "s"}}
    message = refused(labelled, "a,1000,3000\n", fields=fields)
    assert "in.csv, line 2" in message
    assert "from 1000 to 3000, and the rows so far from 0 to 19" in message


def test_a_table_in_another_unit_is_refused_until_it_is_stated():
    rows, table = "t\n1700000000\n1700000009\n", "a,1700000000000,1700000005000\n"
    fields = {"t": {"type": "timestamp", "unit": "s"}, "label": LABEL}
    message = refused(labelled, table, rows, fields)
    assert "2023-11-14T22:13:20Z" in message and "1700000005000" in message
    assert labelled(table, rows, fields, unit="ms")["label"] == ["a", "none"]


def test_times_with_and_without_a_zone_are_not_compared():
    table = "a,2024-01-01T00:00+02:00,2024-01-02T00:00+02:00\n"
    assert "no time zone" in refused(labelled, table, "t\n2024-01-01 12:00\n")


def test_prepare_and_predict_cut_the_same_windows_at_events():
    events = "t,kind\n0,a\n4.5,a\n5,b\n11,b\n50,a\n"
    dataset = joined(events, AT)
    assert stored()["kind"] == ["a", "b", "b"]
    with pytest.warns(recordkit.RecordkitWarning, match="1 at a run's edge, and 1 out"):
        prepared = dataset.prepare("in.csv", join={"s": "s.csv"})
        predicted = dataset.predict(
            lambda x: np.full((len(x), 2), 0.5), rows="in.csv", join={"s": "s.csv"}
        )
    assert prepared.tolist() == stored()["v"] == [[4, 5, 6, 7]] * 2 + [[10, 11, 12, 13]]
    assert predicted["kind"].tolist() == ["a", "b", "b"]


def test_events_that_give_no_window_are_refused():
    assert "from 500 to 600" in refused(joined, "t,kind\n500,a\n600,a\n", AT)
    assert "too near an end" in refused(joined, "t,kind\n0,a\n", AT)
    assert "s.csv, line 2" in refused(joined, "t,kind\n5,c\n", AT)


def test_extending_goes_on_with_intervals_and_refuses_with_events():
    later = write("later.csv", "t,v\n" + "".join(f"{t},{t}\n" for t in range(20, 24)))
    schema = {
        "series": {"by": [], "order": "t", "window": 3},
        "sources": {"s": {"during": ["start", "end"]}},
        "fields": {"has": MATCHED | {"shape": [3]}},
    }
    joined("start,end\n19,22\n", schema)
    convert(later, schema, join={"s": "s.csv"}, extend=True)
    assert stored()["has"][-2:] == [[False, True, True], [True, False, False]]
    joined("t,kind\n5,a\n19,b\n", AT)
    assert "With `at`" in refused(convert, later, AT, join={"s": "s.csv"}, extend=True)


def test_the_page_marks_events_and_intervals(cli):
    joined("t,kind\n5,a\n", AT)
    assert cli("inspect", "out", "--html", "events.html")[0] == 0
    assert 'x1="100.0"' in Path("events.html").read_text()
    schema = {
        "series": {"order": "t", "window": 20},
        "sources": {"s": {"during": ["start", "end"]}},
        "fields": {
            "v": {"type": "float32", "shape": [20]},
            "label": LABEL | {"shape": [20]},
        },
    }
    joined("label,start,end\n<b>,5,10\n", schema)
    assert cli("inspect", "out", "--html", "intervals.html")[0] == 0
    band = r'<rect [^>]*x="75.0" width="75.0"[^>]*><title>&lt;b&gt;'
    assert re.search(band, Path("intervals.html").read_text())


@pytest.mark.parametrize(
    ("cell", "keys", "seconds"),
    [
        ("1:02:03.5", {}, 3723.5),
        ("-0:00:01", {}, -1),
        ("-1 days +23:00:00", {}, -3600),
        ("24:37", {"format": "%H:%M"}, 88620),
        ("24:37.25", {"format": "%M:%S"}, 1477.25),
        ("1500", {"unit": "ms"}, 1.5),
    ],
)
def test_durations_are_read_and_survive_an_export(cell, keys, seconds, cli):
    expected = {"d": [pd.Timedelta(seconds=seconds)]}
    assert converted(f"d\n{cell}\n", {"d": {"type": "duration", **keys}}) == expected
    assert cli("export", "out", "--output", "again.csv")[0] == 0
    convert("again.csv", next(Path().glob("again*.yaml")), "again")
    assert stored("again") == expected
    assert cli("inspect", "out", "--head", "1")[0] == 0


def test_durations_that_could_be_misread_are_refused():
    assert "`format: '%H:%M'`" in refusal("d\n24:37\n", {"d": "duration"})
    assert "`unit`" in refusal("d\n90\n", {"d": "duration"})
    assert "is no duration" in refusal("d\n1:61:00\n", {"d": "duration"})
    table = pa.table({"d": pa.array([2], pa.duration("s"))})
    assert converted(table, {"d": "duration"}) == {"d": [pd.Timedelta(seconds=2)]}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sources": {"s": {"time": "t"}}}, "name our time too"),
        ({"sources": {"s": {"time": {"t": "t"}}}}, "with `within`"),
        ({"sources": {"s": {"key": "t", "overlap": "last"}}}, "needs `during`"),
        ({"series": {"order": "t", "window": 2, "at": "s"}}, "a source with `time`"),
        ({"series": AT["series"] | {"before": 4}}, "less than `window`"),
        ({"series": AT["series"] | {"stride": 1}}, "`at` or `stride`, not both"),
        ({"series": {"order": "t", "every": "1.5mo"}}, "months differ"),
        ({"fields": {"v": {"type": "int64", "combine": "sum"}}}, "needs `every`"),
    ],
)
def test_keys_that_do_not_fit_are_refused(keys, message):
    with pytest.raises(recordkit.SchemaError, match=message):
        recordkit.Schema.read({"fields": {"v": "int64"}, **keys})
