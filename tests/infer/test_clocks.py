"""`infer --window` drafts windows that run forwards, and span no hole or restart."""

from pathlib import Path

import pandas as pd
import pytest
from row_reading import doubts_of
from support import convert, stored, write

import recordkit


def log(times, header="time,v\n", newest_first=False):
    """The value of each row is its number in the order of recording."""
    rows = [f"{time},{n}.5\n" for n, time in enumerate(times)]
    return write("in.csv", header + "".join(rows[::-1] if newest_first else rows))


def draft(path):
    schema = recordkit.infer(path, window=4)
    return schema.to_dict(), doubts_of(schema)


def starts(schema, field="v", **options):
    """The first row of each window, all of which must be rows that follow each other."""
    convert("in.csv", schema, overwrite=True, **options)
    windows = [[int(value) for value in window] for window in stored()[field]]
    assert all(window == list(range(window[0], window[0] + 4)) for window in windows)
    return sorted(window[0] for window in windows)


def every(step, start="2024-03-01", rows=40, form="%Y-%m-%d %H:%M", zone=None):
    return list(pd.date_range(start, periods=rows, freq=step, tz=zone).strftime(form))


def autumn(step):
    return every(step, "2023-10-28 23:00", zone="Europe/Berlin")


ALL = list(range(0, 40, 4))


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("time,v\n", "%Y-%m-%d %H:%M"),
        ("Date,Time,v\n", "%Y-%m-%d,%H:%M:%S"),
        ("Date,Time,v\n", "%d/%m/%Y,%I:%M %p"),
        ("date,v\n", "%Y%m%d%H"),
    ],
)
def test_a_file_saved_newest_first_gives_windows_that_run_forwards(header, form):
    schema, _ = draft(log(every("4h", form=form), header, newest_first=True))
    assert starts(schema) == ALL


def test_so_does_one_without_a_header():
    schema, _ = draft(log(every("1h"), "", newest_first=True))
    assert starts(schema, "1") == ALL


def test_an_odd_cell_among_the_times_is_named():
    times = [*every("1D", form="%Y/%m/%d"), "09:41"]
    schema, doubts = draft(log(times, newest_first=True))
    assert "'09:41'" in doubts
    assert "--max-bad-rows" in doubts
    assert schema["series"] == {"order": "time", "window": 4}
    assert starts(schema, max_bad_rows=1) == ALL


def test_days_written_as_numbers_have_no_gap_at_the_end_of_a_month():
    schema, _ = draft(log(every("1D", form="%Y%m%d")))
    assert "gap" not in schema["series"]
    assert starts(schema) == ALL


def test_a_missing_day_ends_a_run_and_a_weekend_does_not():
    days = every("1D", rows=41)
    schema, doubts = draft(log(days[:22] + days[23:]))
    assert starts(schema) == [0, 4, 8, 12, 16, 22, 26, 30, 34]
    assert "`gap: none`" in doubts
    schema["series"]["gap"] = "none"
    assert starts(schema) == ALL
    assert starts(draft(log(every("B")))[0]) == ALL


def test_a_clock_that_restarts_gives_two_runs():
    schema, doubts = draft(log([*range(3, 443, 20), *range(11, 371, 20)]))
    assert "`restarts: new_run`" in doubts
    assert starts(schema) == [0, 4, 8, 12, 16, 22, 26, 30, 34]


@pytest.mark.parametrize("step", ["10min", "30min", "1h"])
def test_the_autumn_hour_is_flagged_and_never_zipped(step):
    schema, doubts = draft(log(autumn(step)))
    assert "clock change, add their `timezone`" in doubts
    assert len(starts(schema)) >= len(ALL) - 1
    schema["series"] = {"order": "time", "window": 4}
    assert starts(schema | {"timezone": "Europe/Berlin"}) == ALL


@pytest.mark.parametrize("step", ["10min", "30min", "1h"])
def test_the_autumn_hour_newest_first_needs_the_zone(step):
    schema, doubts = draft(log(autumn(step), newest_first=True))
    assert "`timezone`" in doubts
    with pytest.raises(recordkit.DataError, match="clock change"):
        starts(schema)
    assert starts(schema | {"timezone": "Europe/Berlin"}) == ALL


def test_keep_is_flagged_in_the_offer_of_windows_too():
    times = every("1h", rows=100)
    text = recordkit.infer(log([times[0], *times])).to_yaml()
    offer = text.partition("in place of all those above:\n")[2]
    assert "# # Check: A series has the same 'time' twice" in offer
    assert "duplicates: keep," in offer


def test_an_export_that_overlaps_names_the_key_that_drops_the_copies():
    header, *rows = Path(log(every("1h"))).read_text().splitlines(keepends=True)
    schema, doubts = draft(write("in.csv", "".join([header, *rows[:25], *rows[15:]])))
    assert "`duplicates: first` instead" in doubts
    del schema["series"]["restarts"]
    schema["series"]["duplicates"] = "first"
    assert starts(schema) == ALL
