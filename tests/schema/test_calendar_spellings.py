"""Months, weeks, two-digit years, the hour 24 and the names of zones."""

import datetime as dt

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recordkit import Schema, SchemaError
from recordkit._schema.types import TYPES
from recordkit._schema.types.base import NumberFormat

WITH_ZONE = "%Y-%m-%d %H:%M %Z"


def read(text, **keys):
    """The time in UTC, or the reason why it was refused."""
    reading = TYPES["timestamp"].read(pa.array([text]), NumberFormat(**keys))
    if reading.faults:
        return str(reading.faults[0][1])
    return pd.Timestamp(reading.values[0].as_py(), unit="us")


@pytest.mark.parametrize(
    ("text", "keys", "expected"),
    [
        ("2020-02", {}, "2020-02-01"),
        ("2020Q3", {}, "2020-07-01"),
        ("2025-W01", {}, "2024-12-30"),
        ("Jan 1 2000", {}, "2000-01-01"),
        ("March 2000", {}, "2000-03-01"),
        ("Sep  4 2000 2:05 PM", {}, "2000-09-04 14:05"),
        ("2024-02-29 24:00", {}, "2024-03-01"),
        ("2024-03-01T24:00:00+01:00", {}, "2024-03-01 23:00"),
        ("31.12.2023 24:00", {"format": "%d.%m.%Y %H:%M"}, "2024-01-01"),
        ("2023-51", {"format": "%Y-%W"}, "2023-12-18"),
        ("2023-51", {"format": "%Y-%U"}, "2023-12-17"),
        ("2020-53", {"format": "%G-%V"}, "2020-12-28"),
        ("7/14/62", {"format": "%m/%d/%y"}, "2062-07-14"),
        ("7/14/62", {"format": "%m/%d/%y", "century_start": 1950}, "1962-07-14"),
        ("7/14/49", {"format": "%m/%d/%y", "century_start": 1950}, "2049-07-14"),
        ("2024-01-05 00", {"format": "%Y-%m-%d 00"}, "2024-01-05"),
        ("2024-07-01 12:00 EDT", {"format": WITH_ZONE}, "2024-07-01 16:00"),
        ("2024-07-01 12:00 Asia/Tokyo", {"format": WITH_ZONE}, "2024-07-01 03:00"),
    ],
)
def test_what_is_read(text, keys, expected):
    assert read(text, **keys) == pd.Timestamp(expected)


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("2020-13", {}),
        ("2024-03-01 24:01", {}),
        ("9999-12-31 24:00", {}),
        ("Feb 30 2000", {}),
        ("24:00:01", {"format": "%H:%M:%S"}),
        ("2021-53", {"format": "%G-%V"}),
        ("2023-53", {"format": "%Y-%W"}),
        ("2024-01-05 01", {"format": "%Y-%m-%d 00"}),
    ],
)
def test_what_is_refused(text, keys):
    assert "is not a real" in read(text, **keys)


@given(
    st.dates(dt.date(1000, 1, 9)),
    st.sampled_from(["%Y %W %w", "%Y %U %a", "%G-W%V-%u", "%G %V %A"]),
)
def test_a_week_and_its_day_give_the_date(day, pattern):
    assert read(day.strftime(pattern), format=pattern).date() == day


def test_the_advice_for_the_name_of_a_zone_works():
    assert f"`format: {WITH_ZONE!r}`" in read("2024-01-01 12:00 CST")
    assert "`timezone: America/Chicago`" in read(
        "2024-01-01 12:00 CST", format=WITH_ZONE
    )
    for zone, hour in {"America/Chicago": 18, "Asia/Shanghai": 4}.items():
        assert (
            read("2024-01-01 12:00 CST", format=WITH_ZONE, timezone=zone).hour == hour
        )

    german = "2024-07-01 12:00 MESZ"
    assert "in place of %Z" in read(german, format=WITH_ZONE)
    assert (
        read(german, format="%Y-%m-%d %H:%M MESZ", timezone="Europe/Berlin").hour == 10
    )


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"format": "%Y-%V"}, "%G-%V"),
        ({"format": "%Y-%q"}, "no strptime pattern"),
        ({"century_start": 1950}, "needs a `format` with %y"),
    ],
)
def test_keys_that_cannot_work_are_a_schema_error(keys, words):
    with pytest.raises(SchemaError, match=words):
        Schema.read({"fields": {"t": {"type": "timestamp", **keys}}})


def test_winter_time_in_summer_is_not_guessed():
    assert read("2023-10-29 02:30 CEST", format=WITH_ZONE).hour == 0
    assert read("2023-10-29 02:30 CET", format=WITH_ZONE).hour == 1
    july = "2024-07-01 12:00 CET"
    for zone, hour in {"Europe/Berlin": 10, "+01:00": 11}.items():
        assert zone in read(july, format=WITH_ZONE)
        assert read(july, format="%Y-%m-%d %H:%M CET", timezone=zone).hour == hour
