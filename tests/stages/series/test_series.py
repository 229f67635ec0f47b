"""What `series` means: keys, order, gaps, takes, counts and messages."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from series_support import V, log, long_log, refusal, windows
from support import convert, rejects, stored, write
from without_beam import cut

import recordkit
from recordkit._stages.series.counts import series_counts


def test_each_file_is_a_series_unless_by_says_otherwise():
    files = [log("a,1,1 b,2,2 a,3,3", "1.csv"), log("a,4,4 a,5,5", "2.csv")]
    assert windows(files, {}) == [[1, 2, 3], [4, 5]]
    assert windows(files, {"by": []}) == [[1, 2, 3, 4, 5]]
    assert windows(files, {"by": "k"}) == [[1], [2], [3], [4, 5]]
    assert sorted(windows(files, {"by": "k", "order": "t"})) == [[1, 3, 4, 5], [2]]


def test_keys_compare_as_text_but_for_whole_numbers():
    text = log("7,1,1 7.0,2,2 07,3,3 17031081000,4,4 1e1,5,5 10,6,6")
    doubles = pa.table({"k": [7.0, 17031081000.0], "t": [7, 8], "v": [7, 8]})
    files = [text, write("in.parquet", doubles)]
    expected = [[1, 2, 7], [3], [4, 8], [5], [6]]
    assert sorted(windows(files, {"by": "k", "order": "t"})) == expected
    declared = {**V, "k": "string"}
    assert sorted(windows(files, {"by": "k", "order": "t"}, declared)) == expected


def test_the_parts_of_a_key_do_not_run_together():
    path = log("a,bc,1 ab,c,2 bc,a,3")
    assert len(windows(path, {"by": ["k", "t"]})) == 3


@pytest.mark.parametrize(
    ("times", "gap"),
    [
        ("9 10 11 13", 1),
        ("-1.5 -0.5 0.5 2", 1),
        ("0.2 0.3 0.4 0.6", 0.1),
        ("1700000000.1 1700000000.2 1700000000.3 1700000000.5", 0.1),
        ("1e-12 2e-12 3e-12 9e-12", 2e-12),
        (" ".join(str(1700000000000000000 + n) for n in (1, 2, 3, 5)), 1),
        ("2024-1-9 2024-1-10 2024-1-11 2024-1-13", "1d"),
        (
            "2024-01-01T02:00+02:00 2024-01-01T00:30Z 2024-01-01T01:00Z 2024-01-02T00:00Z",
            "0.5h",
        ),
    ],
)
def test_a_column_orders_by_its_value_and_a_step_of_the_gap_is_none(times, gap):
    rows = [f"a,{time},{number}" for number, time in enumerate(times.split())]
    path = log(" ".join(reversed(rows)))
    assert windows(path, {"order": "t"}) == [[0, 1, 2, 3]]
    assert windows(path, {"order": "t", "gap": gap}) == [[0, 1, 2], [3]]


def test_float32_times_have_no_gaps_from_rounding():
    times = pa.array(np.arange(500) / 10, pa.float32())
    path = write("in.parquet", pa.table({"t": times, "v": range(500)}))
    assert len(windows(path, {"order": "t", "gap": 0.1})) == 1


def test_numbers_and_timestamps_are_never_compared():
    mixed = log("a,2024-01-01,1 a,2024-01-02,2 a,17,3")
    message = refusal(mixed, {"order": "t"})
    assert "numbers (" in message and "line 4" in message and "line 2" in message
    assert "`gap` is a number" in refusal(mixed, {"order": "t", "gap": 1})
    counts = log("a,1000,1 a,2000,2 a,9000,3")
    assert "`type: timestamp` and a `unit`" in refusal(
        counts, {"order": "t", "gap": "1s"}
    )
    advised = {**V, "t": {"type": "timestamp", "unit": "ms", "take": "last"}}
    assert windows(counts, {"order": "t", "gap": "1s"}, advised) == [[1, 2], [3]]


def test_a_time_in_another_spelling_gets_advice_that_works():
    path = log("a,01/02/2024,2 a,02/01/2024,1")
    _, report = cut([path], {"series": {"order": "t"}, "fields": V})
    assert "a field with `type: timestamp`" in report.first_rejects[0]["reason"]
    time = {"type": "timestamp", "format": "%d/%m/%Y", "take": "last"}
    assert windows(path, {"order": "t"}, {**V, "t": time}) == [[1, 2]]


def test_a_float_too_large_to_sort_by_is_refused():
    fields = {**V, "t": {"type": "float64", "take": "last"}}
    with pytest.raises(recordkit.DataError, match=r"line 3.*1e\+300.* too large"):
        windows(log("a,1,1 a,1e300,2"), {"order": "t"}, fields)


def test_duplicates_show_both_lines():
    files = [log("a,1,1 a,2,2 b,2,9", "1.csv"), log("a,3,3 a,0,0 a,2,4", "2.csv")]
    message = refusal(files, {"by": "k", "order": "t"})
    assert "1.csv, line 3\n" in message and "2.csv, line 4\n" in message
    assert "`series.duplicates`" in message


def test_a_mixed_window_shows_its_lines_and_each_remedy_works():
    path = log("a,3,3 a,1,1 b,4,4 a,2,2")
    series, fields = {"by": [], "order": "t", "window": 2}, {**V, "k": "string"}
    message = refusal(path, series, fields)
    assert "line 2: 'a'\n" in message and "line 4: 'b'\n" in message
    assert windows(path, {**series, "mixed": "skip"}, fields) == [[1, 2]]
    assert windows(path, {**series, "by": "k"}, fields) == [[1, 2]]
    last = {**V, "k": {"type": "string", "take": "last"}}
    assert windows(path, series, last) == [[1, 2], [3, 4]]


@pytest.mark.parametrize(
    ("take", "expected"),
    [
        ("first", [4, -9]),
        ("last", [1, 2]),
        ("commonest", [1, 2]),
        ("min", [1, 2]),
        ("max", [4, 6]),
        ("mean", [2.5, 4]),
        ("sum", [10, 8]),
    ],
)
def test_a_take_goes_value_by_value_and_summaries_skip_missing_ones(take, expected):
    path = log("4,,0 1,,0 4,6,0 1,2,0")
    field = {"type": "float32", "shape": [2], "columns": ["k", "t"], "default": -9}
    convert(path, {"series": {}, "fields": {"v": {**field, "take": take}}})
    assert stored()["v"] == [expected]


@pytest.mark.parametrize("take", ["commonest", "min", "max", "mean", "sum"])
def test_a_summary_of_only_missing_values_is_the_default(take):
    field = {"type": "float32", "default": -999, "take": take}
    convert(
        log("a,1, a,2, a,3,7 a,4,"), {"series": {"window": 2}, "fields": {"v": field}}
    )
    assert stored()["v"] == [-999, 7]


def test_rows_with_no_match_count_for_the_commonest_of_a_joined_field():
    field = {"type": "string", "source": "e", "default": "none", "take": "commonest"}
    schema = {"series": {}, "sources": {"e": {"key": "t"}}, "fields": {"what": field}}
    events = write("events.csv", "t,what\n3,fall\n")
    convert(log("a,1,1 a,2,2 a,3,3"), schema, join={"e": events})
    assert stored()["what"] == ["none"]


def test_truncate_keeps_the_newest_rows_before_a_label_at_the_end():
    path = log("a,1,1 a,2,2 a,3,3 a,4,4 a,5,5")
    fields = {"v": {"type": "int64", "shape": [2], "truncate": True}}
    assert windows(path, {"keep": "last"}, fields) == [[4, 5]]
    assert windows(path, {"horizon": 1}, fields) == [[3, 4]]
    ahead = {"v": {**fields["v"], "over": "horizon"}}
    assert windows(path, {"horizon": 3}, ahead) == [[3, 4]]


def test_pad_with_a_window_names_min_rows_which_fills_short_runs_on_the_left():
    path = log("a,1,1 b,1,2 b,2,3 c,1,4 c,2,5 c,3,6 c,4,7")
    series = {"by": "k", "window": 3, "stride": 1}
    fields = {"v": {"type": "int64", "shape": [3], "pad": -1}}
    with pytest.raises(recordkit.SchemaError, match="`min_rows: 1`"):
        windows(path, series, fields)
    whole = [[4, 5, 6], [5, 6, 7]]
    padded = [[-1, -1, 1], [-1, 2, 3], *whole]
    assert windows(path, {**series, "min_rows": 1}, fields) == padded
    assert windows(path, {**series, "min_rows": 2}) == [[2, 3], *whole]
    before_horizon = {**series, "min_rows": 1, "horizon": 1}
    assert windows(path, before_horizon, fields) == [[-1, -1, 2], [4, 5, 6]]


@pytest.mark.parametrize("columns", [["k", "v"], "*", "k..v"])
def test_a_feature_over_the_horizon_cannot_show_the_label(columns):
    path = log("1,1,1 2,2,2 3,3,3", header="t,k,v")
    ahead = {"type": "int64", "shape": [1, 2], "over": "horizon"}
    if columns == "*":
        ahead["shape"] = [1, 3]
    fields = {
        "known": {**ahead, "columns": columns},
        "v": {"type": "int64", "over": "horizon"},
    }
    schema = {"series": {"horizon": 1}, "fields": fields, "label": "v"}
    with pytest.raises(recordkit.SchemaError, match="shown the answer"):
        convert(path, schema)
    fields["known"] = {**ahead, "shape": [1], "columns": "k"}
    convert(path, schema)
    assert stored() == {"known": [[3]], "v": [3]}


def test_values_are_carried_across_a_cut_in_time():
    path, fields = log("a,1,1 a,2,2 a,3, a,4,4"), {"v": {**V["v"], "carry": 1}}
    cut_at_3 = {"split_by": "t", "split_from": "test=3"}
    assert windows(path, {"order": "t"}, fields, **cut_at_3) == [[1, 2], [2, 4]]


def test_keys_and_times_are_taken_before_float32_rounds_them():
    rows = [f"{2**24 + k},{2**30 + t},{10 * k + t}" for t in (3, 1, 2) for k in (0, 1)]
    fields = {**V, "k": "float32", "t": {"type": "float32", "take": "last"}}
    found = windows(log(" ".join(rows)), {"by": "k", "order": "t"}, fields)
    assert sorted(found) == [[1, 2, 3], [11, 12, 13]]


def test_an_id_that_float32_rounds_is_a_bad_row():
    path = log(f"{2**24},1,1 {2**24 + 1},2,2")
    with pytest.raises(recordkit.DataError, match=r"line 3.*int64 or string"):
        convert(path, {"fields": {"k": "float32", "v": "int64"}, "id": "k"})
    convert(path, {"fields": {"k": "int64", "v": "int64"}, "id": "k"})
    assert stored()["k"] == [2**24, 2**24 + 1]


def test_a_row_with_no_order_is_bad_whatever_its_default():
    path = log("a,1,1 a,,2 a,3,3")
    fields = {**V, "t": {"type": "int64", "default": 0, "take": "last"}}
    assert "no place in time" in refusal(path, {"order": "t"}, fields)
    assert windows(path, {"order": "t"}, fields, max_bad_rows=1) == [[1], [3]]


def test_a_sum_that_overflows_is_refused():
    path = log(f"a,1,{2**62} a,2,{2**62}")
    assert "too large" in refusal(path, {}, {"v": {"type": "int64", "take": "sum"}})


def test_whole_runs_are_padded_truncated_or_refused():
    path, series = log("a,1,1 b,1,2 b,2,3 b,3,4"), {"by": "k"}
    fixed = {"type": "int64", "shape": [2]}
    fitted = {"v": {**fixed, "pad": -1, "truncate": True}}
    assert windows(path, series, fitted) == [[1, -1], [2, 3]]
    assert "line 2 has 1 row" in refusal(path, series, {"v": fixed})
    assert "`truncate`" in refusal(path, series, {"v": {**fixed, "pad": 0}})


def test_a_whole_run_has_a_limit(monkeypatch, small_pieces):
    monkeypatch.setattr("recordkit._stages.series.windows.RECORD_ROWS", 100)
    assert "480 rows is over the limit of 100" in refusal(long_log(), {})


def test_a_row_that_carry_cannot_fill_keeps_its_line_through_the_sort():
    path = log("a,5,5 a,3, a,1,1 a,2, b,0, b,1,7 a,6,")
    fields = {"v": {**V["v"], "carry": 1}}
    schema = {"series": {"by": "k", "order": "t"}, "fields": fields}
    assert "line 3, column 'v'" in refusal(path, schema["series"], fields, dry_run=True)
    (run,) = convert(path, schema, max_bad_rows="30%").conversions
    assert sorted(stored()["v"]) == [[1, 1], [5, 5], [7]]
    assert sorted(reject["line"] for reject in rejects()) == [3, 6]
    assert (run.rows_rejected, run.series.carried) == (2, {"v": 2})


def test_sensors_that_take_turns_are_carried_into_whole_rows():
    path = log("1,,0 ,2,0 3,,0 ,4,0")
    field = {"type": "int64", "shape": [None, 2], "columns": ["k", "t"], "carry": 1}
    assert windows(path, {}, {"v": field}, max_bad_rows=1) == [[1, 2, 3, 2, 3, 4]]


def test_a_broken_line_ends_a_run_but_not_its_series():
    path = log("a,1,1 a,2,2 a a,4,4")
    fields = {**V, "left": {"type": "int64", "take": "remaining"}}
    schema = {"series": {"by": "k"}, "fields": fields}
    records, report = cut([path], schema, max_bad_rows=1)
    assert [(own["v"], own["left"]) for own in records] == [([1, 2], 2), ([4], 0)]
    assert series_counts(report).series == 1


def test_no_records_is_an_error_that_says_why():
    path = log("a,1,1 a,2,2 a,3,3 b,1,4")
    message = refusal(path, {"by": "k", "window": 3, "horizon": 1})
    assert "each needs 4 rows" in message and "the longest run has 3 rows" in message
    assert "set `series.order`" in message
    series = {"window": 4, "mixed": "skip"}
    assert "`take: same` field varies" in refusal(path, series, {**V, "k": "string"})
    assert not Path("out/manifest.json").exists()


def test_every_row_is_accounted_for_in_the_manifest_and_the_summary(cli):
    rows = "a,1,1 a,2,2 a,2,9 a,3,3 a,4,4 a,5,5 a,20,6 b,1,7 b,2,x"
    series = {"by": "k", "order": "t", "gap": 1, "duplicates": "first", "window": 2}
    left = {"type": "int64", "take": "remaining", "max": 3, "clip": True}
    schema = write("s.json", {"series": series, "fields": {**V, "left": left}})
    arguments = "--schema", schema, "--output", "out", "--max-bad-rows", 1
    status, out, _ = cli("convert", log(rows), *arguments)
    assert (status, stored()) == (0, {"v": [[1, 2], [3, 4]], "left": [3, 2]})
    dataset = recordkit.info("out")
    (run,) = dataset.conversions
    assert (run.rows_read, run.rows_rejected, run.rows_written) == (9, 1, 2)
    assert {name: count for name, count in vars(run.series).items() if count} == {
        "series": 2,
        "short_series": 1,
        "runs": 3,
        "longest_run": 5,
        "rows_used": 4,
        "rows_left_over": 1,
        "short_runs": 2,
        "rows_in_short_runs": 2,
        "duplicates": 1,
    }
    assert (run.clipped, dataset.splits["train"].series) == ({"left": 1}, 1)
    for words in ("2 series", "3 runs", "left over", "duplicate", "clipped", "short"):
        assert words in out


F = {"type": "float32"}


@pytest.mark.parametrize(
    ("series", "field", "words"),
    [
        (None, {**F, "take": "last"}, "need a `series` section"),
        ({"gap": 1}, F, "`gap` needs `order`"),
        ({"order": "t", "gap": "1 week"}, F, "500ms"),
        ({"stride": 1}, F, "`stride` needs `window`"),
        ({"windwo": 1}, F, "Nearest: 'window'"),
        ({"window": 4}, {**F, "shape": [3]}, "is 3, but the window has 4"),
        ({"horizon": 2}, {**F, "shape": [3], "over": "horizon"}, "horizon has 2"),
        ({}, {**F, "over": "horizon"}, "needs a `horizon`"),
        ({}, {**F, "take": "all"}, "needs a shape"),
        ({}, {"type": "int64", "take": "mean"}, "float32 or float64"),
        ({}, {**F, "take": "remaining", "columns": "v"}, "or `columns`, not both"),
        ({"order": "v"}, F, "`take: first`"),
        ({"order": "v"}, {"type": "string"}, "number or a timestamp"),
        ({"order": "v", "gap": "1s"}, {**F, "take": "last"}, "`unit`"),
        ({"by": "v"}, {**F, "carry": 1}, "cannot have `carry`"),
    ],
)
def test_a_schema_that_cannot_work_says_why(series, field, words):
    with pytest.raises(recordkit.SchemaError) as caught:
        recordkit.Schema.read({"series": series, "fields": {"v": field}})
    assert words in str(caught.value)
