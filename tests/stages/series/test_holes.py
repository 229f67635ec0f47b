"""No window spans absent rows unless the schema allows it."""

import re

import numpy as np
import pytest
from series_support import V, log, refusal, windows
from support import convert, stored
from test_against_pandas import cut_everywhere
from without_beam import cut

import recordkit
from recordkit._stages.series.counts import series_report

BY_TIME = {"by": "k", "order": "t"}


def log_of(**series):
    rows = (f"{key},{t},{t}" for key, times in series.items() for t in times)
    return log(" ".join(rows))


def converted(path, series):
    convert(path, {"series": series, "fields": V}, overwrite=True)
    return sorted(stored()["v"])


def advised(message):
    return re.search(r"`gap: (\S+)`", message)[1]


def test_a_hole_is_refused_and_both_remedies_work():
    seconds = [0, 1, 2, 3, 50, 51]
    path = log(" ".join(f"a,2024-01-01T00:00:{n:02},{n}" for n in seconds))
    message = refusal(path, BY_TIME)
    assert "steps by 47s" in message and "line 6, where 1s is usual" in message
    gap = advised(message)
    assert converted(path, {**BY_TIME, "gap": gap}) == [[0, 1, 2, 3], [50, 51]]
    assert "`gap: none`" in message
    assert converted(path, {**BY_TIME, "gap": "none"}) == [seconds]


def test_one_absent_row_is_a_hole_where_nearly_all_steps_are_equal():
    before, after = list(range(20)), list(range(21, 30))
    path = log_of(a=before + after)
    gap = float(advised(refusal(path, BY_TIME)))
    assert converted(path, {**BY_TIME, "gap": gap}) == [before, after]


def test_an_empty_row_is_no_hole_in_row_numbers():
    path = log(" ".join(f"a,0,{n}" + " ,," * (n == 30) for n in range(50)))
    assert converted(path, {"order": "_row"}) == [list(range(50))]


def test_weekends_and_irregular_events_are_no_holes():
    random = np.random.default_rng(0)
    working_days = [n for n in range(300) if n % 7 < 5 and n not in (95, 98)]
    assert converted(log_of(a=working_days), BY_TIME) == [working_days]
    events = {
        f"u{user}": np.cumsum(random.geometric(0.1, random.integers(2, 70)))
        for user in range(300)
    }
    assert len(converted(log_of(**events), BY_TIME)) == 300


def test_the_advised_gap_keeps_weekends_and_slower_series_whole():
    before, after = ([n for n in range(at, at + 28) if n % 7 < 5] for at in (0, 70))
    path = log_of(a=before + after)
    gap = float(advised(refusal(path, BY_TIME)))
    assert converted(path, {**BY_TIME, "gap": gap}) == [before, after]
    slow = list(range(100, 200, 10))
    path = log_of(a=before + after, b=slow)
    gap = float(advised(refusal(path, BY_TIME, overwrite=True)))
    assert converted(path, {**BY_TIME, "gap": gap}) == [before, after, slow]


def test_a_hole_shorter_than_other_series_steps_needs_a_conversion_of_its_own():
    fast = [1, 2, 3, 4, 20, 21]
    message = refusal(log_of(a=fast, b=range(0, 500, 60)), BY_TIME)
    assert "convert the faster ones apart" in message
    series = {**BY_TIME, "gap": float(advised(message))}
    assert converted(log_of(a=fast), series) == [[1, 2, 3, 4], [20, 21]]


def test_prepare_refuses_a_hole_and_takes_the_rows_after_it():
    fields = {"v": {"type": "int64", "shape": [2]}}
    schema = {"series": {**BY_TIME, "window": 2}, "fields": fields}
    dataset = convert(log_of(a=range(4)), schema)
    with pytest.raises(recordkit.DataError, match="rows before the hole"):
        dataset.prepare(log_of(a=[1, 2, 3, 4, 5, 20, 21]))
    assert np.array_equal(dataset.prepare(log_of(a=[20, 21])), [[20, 21]])


@pytest.mark.parametrize("gap", [{}, {"gap": 2}, {"gap": "none"}])
@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("a,1,1 a,2,2 a,oops,3 a,4,4 a,5,5", [[1, 2], [4, 5]]),
        ("a,1,1 a,2,2 broken a,4,4 a,5,5", [[1, 2], [4, 5]]),
        ("a,1,1 b,1,7 a,,2 b,2,8 a,3,3 b,3,9", [[1], [3], [7, 8, 9]]),
        ("a,oops,0 a,1,1 a,2,2 a,oops,3", [[1, 2]]),
    ],
)
def test_a_row_with_no_readable_time_ends_its_run(rows, expected, direction, gap):
    path = log(" ".join(rows.split()[::direction]))
    assert sorted(windows(path, BY_TIME | gap, max_bad_rows=2)) == expected


def test_a_row_with_no_time_ends_its_run_at_the_edge_of_a_file():
    files = [log("a,1,1 a,2,2 a,oops,3", "1.csv"), log("a,4,4 a,5,5", "2.csv")]
    assert windows(files, BY_TIME, max_bad_rows=1) == [[1, 2], [4, 5]]


@pytest.mark.parametrize("bad_row", ["broken", ",2,2"])
def test_a_bad_row_whose_run_is_unknown_is_refused_and_both_remedies_work(bad_row):
    path = log(f"a,1,1 b,1,7 {bad_row} a,3,3 b,2,8")
    message = refusal(path, BY_TIME, max_bad_rows=1)
    assert "line 4: it is not known in which run" in message
    assert "`series.gap`" in message and "`gap: none`" in message
    for gap, expected in ((1, [[1], [3], [7, 8]]), ("none", [[1, 3], [7, 8]])):
        schema = {"series": {**BY_TIME, "gap": gap}, "fields": V}
        convert(path, schema, max_bad_rows=1, overwrite=True)
        assert sorted(stored()["v"]) == expected


def test_a_row_with_no_time_and_no_neighbour_in_its_batch_is_refused(monkeypatch):
    monkeypatch.setattr("recordkit._sources.planning.most_rows", lambda fields: 2)
    path = log("a,1,1 b,1,7 a,oops,2 b,2,8 a,3,3")
    assert "line 4: it is not known" in refusal(path, BY_TIME, max_bad_rows=1)


def test_a_last_line_that_was_cut_short_leaves_no_hole():
    path = log("a,1,1 b,1,7 a,2,2 b,2,8 a")
    convert(path, {"series": BY_TIME, "fields": V}, max_bad_rows=1)
    assert sorted(stored()["v"]) == [[1, 2], [7, 8]]


@pytest.mark.parametrize("bucket_bytes", [60, 150, 400])
def test_a_hole_is_seen_wherever_rows_are_cut(bucket_bytes, monkeypatch):
    cut_everywhere(monkeypatch, bucket_bytes)
    _, report = cut(
        [log_of(a=[*range(20), *range(21, 30)])], {"series": BY_TIME, "fields": V}
    )
    hole = series_report(report).hole
    assert (hole.size, hole.usual) == (2, 1) and hole.location.endswith("line 22")
