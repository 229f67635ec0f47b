"""Clocks that restart, and clocks that change twice a year."""

import numpy as np
import pandas as pd
import pytest
from series_support import V, log, refusal, windows
from support import convert, stored
from test_against_pandas import cut_everywhere
from without_beam import cut, cut_as_prepare_does

import recordkit

BY_TIME = {"by": "k", "order": "t"}


def log_of(times, name="in.csv", first=0):
    rows = (f"a,{time},{first + n}" for n, time in enumerate(times))
    return log(" ".join(rows), name)


def local(start, count, step, zone="Europe/Berlin"):
    times = pd.date_range(start, periods=count, freq=step, tz=zone)
    return times.strftime("%Y-%m-%dT%H:%M").tolist()


def test_a_restart_is_refused_with_its_line_and_each_remedy_works():
    path = log_of([*range(3, 120, 20), *range(11, 130, 20)])
    message = refusal(path, BY_TIME)
    assert "line 7\n" in message and "line 8\n" in message
    assert "`restarts: new_run`" in message and "`restarts: sort`" in message
    apart = [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9, 10, 11]]
    assert windows(path, {**BY_TIME, "restarts": "new_run"}) == apart
    zipped = [[0, 6, 1, 7, 2, 8, 3, 9, 4, 10, 5, 11]]
    assert windows(path, {**BY_TIME, "restarts": "sort"}) == zipped


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (range(0, 100, 2), range(1, 100, 2)),
        (range(100, 0, -2), range(99, 0, -2)),
        (range(0, 400, 2), range(1, 400, 16)),
        ([*range(0, 40, 2), 44, 42, 40, *range(46, 80, 2)], range(1, 30, 2)),
    ],
    ids=["alike", "newest first", "slower", "with late rows"],
)
def test_a_restart_is_seen_between_files(one, other):
    files = [log_of(one, "1.csv"), log_of(other, "2.csv")]
    with pytest.raises(recordkit.DataError, match=r"1.csv.*\n.*2.csv, line 2\n"):
        windows(files, BY_TIME)


@pytest.mark.parametrize("bucket_bytes", [60, 150, 400])
def test_a_restart_is_seen_wherever_rows_are_cut(bucket_bytes, monkeypatch):
    cut_everywhere(monkeypatch, bucket_bytes)
    path = log_of([*range(0, 40, 2), *range(31, 70, 2)])
    with pytest.raises(recordkit.DataError, match=r"line 21\n.*line 22\n"):
        windows(path, BY_TIME)


def test_exports_that_overlap_are_settled_by_duplicates():
    files = [log_of(range(10), "1.csv"), log_of(range(4, 14), "2.csv", first=4)]
    assert "`duplicates: first`" in refusal(files, BY_TIME)
    assert windows(files, {**BY_TIME, "duplicates": "first"}) == [list(range(14))]


@pytest.mark.parametrize("seed", range(5))
def test_shuffled_and_late_rows_are_sorted(seed):
    random, times = np.random.default_rng(seed), np.arange(2000)
    delays = (random.random(2000) < 0.05) * random.integers(1, 50, 2000)
    at_the_end = np.isin(times, random.integers(0, 2000, 10)) * 2000
    in_blocks = random.permutation(20)[times // 100] * 2000
    for delay in (random.random(2000) * 1e9, delays, at_the_end, in_blocks):
        arrived = np.argsort(times + delay, kind="stable")
        path = log(" ".join(f"a,{time},{time}" for time in arrived))
        assert windows(path, BY_TIME) == [times.tolist()]


@pytest.mark.parametrize(
    "times",
    [
        [2, 5, 7, 6, 4, 0, 1, 3],
        [4, 1, 0, 8, 11, 10, 5, 2, 3, 6, 9, 7],
        [1, 17, 14, 12, 11, 0, 7, 9, 13, 18, 3, 16, 4, 2, 5, 19, 15, 10, 8, 6],
    ],
)
def test_a_small_shuffled_log_is_no_restart(times):
    path = log(" ".join(f"a,{time},{time}" for time in times))
    assert windows(path, BY_TIME) == [sorted(times)]


@pytest.mark.parametrize(
    "times",
    [
        [0, 2, 4, 6, 1, 3, 5, 7],
        [0, 2, 4, 6, 8, 7, 5, 3, 1],
        [0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11],
        [0, 3, 6, 9, 10, 7, 4, 1, 2, 5, 8, 11],
        [0, 2, 6, 4, *range(8, 30, 2), *range(29, 0, -2)],
    ],
    ids=["two", "one newest first", "three", "up, down and up", "with a late row"],
)
def test_recordings_of_four_rows_are_not_zipped(times):
    with pytest.raises(recordkit.DataError, match="jumps back"):
        windows(log_of(times), BY_TIME)


def test_new_runs_need_the_oldest_row_first():
    path = log_of(range(9, 0, -1))
    assert "oldest first" in refusal(path, {**BY_TIME, "restarts": "new_run"})
    assert windows(path, BY_TIME) == [list(range(8, -1, -1))]


def test_new_runs_are_the_same_wherever_rows_are_cut(monkeypatch):
    path = log(" ".join(f"{k},{n % 25},{n}" for n in range(100) for k in "ab"))
    schema = {"series": {**BY_TIME, "restarts": "new_run"}, "fields": V}
    expected = [list(range(at, at + 25)) for at in range(0, 100, 25)] * 2
    assert [own["v"] for own in cut_as_prepare_does([path], schema)] == expected
    cut_everywhere(monkeypatch, 900)
    assert windows(path, schema["series"]) == expected


@pytest.mark.parametrize("duplicates", [{}, {"duplicates": "keep"}])
def test_a_repeated_hour_is_refused_until_the_zone_is_stated(duplicates):
    path = log_of(local("2023-10-29 01:00", 16, "15min"))
    assert "clock change" in refusal(path, BY_TIME | duplicates)
    schema = {"series": BY_TIME | duplicates, "fields": V, "timezone": "Europe/Berlin"}
    convert(path, schema)
    assert stored()["v"] == [list(range(16))]


def test_stored_times_and_splits_follow_the_hour_that_a_row_is_in():
    times = {"type": "timestamp", "shape": [None], "columns": "t"}
    fields = {**V, "times": times, "t": {"type": "timestamp", "take": "last"}}
    schema = {"series": BY_TIME, "fields": fields, "timezone": "Europe/Berlin"}
    path = log_of(local("2023-10-29 01:30", 6, "30min"))
    records, _ = cut([path], schema, split_by="t", split_from="test=2023-10-29T01:00Z")
    instants = pd.date_range("2023-10-28 23:30", periods=6, freq="30min", unit="us")
    micros = instants.asi8.tolist()
    assert records == [
        {"split": "train", "v": [0, 1, 2], "times": micros[:3], "t": micros[2]},
        {"split": "test", "v": [3, 4, 5], "times": micros[3:], "t": micros[5]},
    ]


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
def test_a_day_of_25_hours_is_no_gap(zone):
    days = pd.date_range("2023-10-27", periods=7, tz="Europe/Berlin").delete(5)
    path = log_of([day.isoformat() if zone is None else day.date() for day in days])
    schema = {"series": {**BY_TIME, "gap": "1d"}, "fields": V, "timezone": zone}
    assert [own["v"] for own in cut([path], schema)[0]] == [[0, 1, 2, 3, 4], [5]]


ZONES = {
    "Europe/Berlin": ("2023-03-26 01:00", "2023-10-29 01:00"),
    "America/New_York": ("2023-03-12 07:00", "2023-11-05 06:00"),
    "America/Santiago": ("2023-04-02 03:00", "2023-09-03 04:00"),
    "Australia/Lord_Howe": ("2023-04-01 15:00", "2023-09-30 15:30"),
    "Pacific/Chatham": ("2023-04-01 14:00", "2023-09-23 14:00"),
    "Asia/Kolkata": ("2023-03-26 01:00", "2023-10-29 01:00"),
}


@pytest.mark.parametrize(
    "seed",
    [
        *range(12),
        *(pytest.param(n, marks=pytest.mark.extended) for n in range(12, 120)),
    ],
)
def test_a_log_in_any_zone_and_direction_gives_the_same_windows(seed, monkeypatch):
    random = np.random.default_rng(seed)
    zone, step = str(random.choice(list(ZONES))), int(random.choice([7, 15, 30, 60]))
    around = pd.to_timedelta(np.arange(-20, 20) * step + random.integers(step), "min")
    spring, autumn = (pd.Timestamp(at, tz="UTC") + around for at in ZONES[zone])
    times = spring.append(autumn).tz_convert(zone)
    has_offsets, states_zone = random.random() < 0.25, random.random() < 0.75
    written = times.strftime("%Y-%m-%dT%H:%M" + "%z" * has_offsets)
    rows = [f"{k},{time},{n}" for n, time in enumerate(written) for k in "ab"]
    cuts = np.unique(random.integers(1, len(rows), random.choice([0, 1, 5])))
    row_order, file_order = random.choice([1, -1], 2)
    files = [
        log(" ".join(part[::row_order]), f"{number}.csv")
        for number, part in enumerate(np.split(np.array(rows), cuts)[::file_order])
    ]
    series = {**BY_TIME, "gap": "3h", "window": 4, "stride": 3}
    schema = {"series": series, "fields": V, "timezone": zone if states_zone else None}
    if states_zone and random.random() < 0.5:
        cut_everywhere(monkeypatch, 900)
    starts = [*range(0, 37, 3), *range(40, 77, 3)]
    expected = [list(range(start, start + 4)) for start in starts] * 2

    is_in_line = row_order == file_order or len(files) == 1
    for run in (cut_as_prepare_does, lambda *arguments: cut(*arguments)[0]):
        try:
            found = [record["v"] for record in run(files, schema)]
        except recordkit.DataError as error:
            found = str(error)
        if isinstance(found, str):
            assert "clock change" in found
            assert not has_offsets and not (states_zone and is_in_line)
        else:
            assert found == expected
