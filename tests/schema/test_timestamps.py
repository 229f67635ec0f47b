"""Timestamps by a format, and as counts."""

import datetime as dt

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import converted, write

from recordkit import Schema, SchemaError
from recordkit._schema.types import TYPES
from recordkit._schema.types.base import NumberFormat


def read(values, **keys):
    """Each value as naive ISO text, or the reason why it was refused."""
    reading = TYPES["timestamp"].read(pa.array(values), NumberFormat(**keys))
    moments = reading.values.cast(pa.timestamp("us")).to_pylist()
    found = [moment and moment.isoformat() for moment in moments]
    for positions, reason in reversed(reading.faults):
        for at in positions:
            found[at] = str(reason)
    return found


FORMATS = [
    "%d/%m/%Y %H:%M:%S.%f",
    "%m/%d/%y %I:%M %p",
    "%Y%m%d%H%M%S",
    "%a, %d %b %Y %H:%M:%S %z",
    "%A %B %d %Y",
    "%Y-%j %H",
    "%Y年%m月%d日 100%%",
    "%Y %W %w",
    "%c",
    "%H:%M",
]
OFFSETS = st.integers(-1439, 1439).map(lambda m: dt.timezone(dt.timedelta(minutes=m)))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(
    st.lists(
        st.datetimes(
            dt.datetime(1000, 1, 9), dt.datetime(9998, 1, 1), timezones=OFFSETS
        ),
        min_size=1,
    ),
    st.sampled_from(FORMATS),
    st.sampled_from([str, str.upper]),
)
def test_a_format_reads_as_pythons_strptime_does(moments, pattern, case):
    texts = [case(moment.strftime(pattern)) for moment in moments]
    expected = [dt.datetime.strptime(text, pattern) for text in texts]
    in_utc = [
        m.astimezone(dt.UTC).replace(tzinfo=None) if m.tzinfo else m for m in expected
    ]
    assert read(texts, format=pattern) == [moment.isoformat() for moment in in_utc]


@pytest.mark.parametrize(
    ("value", "keys", "expected"),
    [
        ("3/4/2024  5:06", {"format": "%d/%m/%Y %H:%M"}, "2024-04-03T05:06:00"),
        ("2:05\u202fPM", {"format": "%I:%M %p"}, "1900-01-01T14:05:00"),
        ("23:59:60", {"format": "%H:%M:%S"}, "1900-01-02T00:00:00"),
        ("2024-01-01 CET", {"format": "%Y-%m-%d %Z"}, "2023-12-31T23:00:00"),
        (13022024, {"format": "%d%m%Y"}, "2024-02-13T00:00:00"),
        (5032024, {"format": "%d%m%Y"}, "2024-03-05T00:00:00"),
        (20240113140500.0, {"format": "%Y%m%d%H%M%S"}, "2024-01-13T14:05:00"),
        (float("nan"), {"format": "%Y%m%d"}, None),
        (930, {"format": "%H%M"}, "1900-01-01T09:30:00"),
        ("NA", {"format": "%H%M"}, None),
        ("1700000000.123456", {"unit": "s"}, "2023-11-14T22:13:20.123456"),
        ("1700000000,5", {"unit": "s", "decimal": ","}, "2023-11-14T22:13:20.500000"),
        (-0.25, {"unit": "s"}, "1969-12-31T23:59:59.750000"),
        (1700000000123, {"unit": "ms"}, "2023-11-14T22:13:20.123000"),
        ("1700000000123457", {"unit": "us"}, "2023-11-14T22:13:20.123457"),
        ("1700000000123457999", {"unit": "ns"}, "2023-11-14T22:13:20.123457"),
        ("45304.586805555555", {"unit": "excel"}, "2024-01-13T14:05:00"),
        ("", {"unit": "excel"}, None),
    ],
)
def test_what_is_read(value, keys, expected):
    assert read([value], **keys) == [expected]


@pytest.mark.parametrize(
    ("value", "keys", "words"),
    [
        (1022024, {"format": "%d%m%Y"}, "ambiguous"),
        (1022024.0, {"format": "%d%m%Y"}, "ambiguous"),
        (20240113.5, {"format": "%Y%m%d"}, "not a real date"),
        ("130", {"format": "%H%M"}, "ambiguous"),
        ("2024111", {"format": "%Y%m%d"}, "not a real date"),
        ("10:00:61", {"format": "%H:%M:%S"}, "not a real date"),
        ("10:00:60", {"format": "%X"}, "not a real date"),
        ("10:00:61 UTC", {"format": "%H:%M:%S %Z"}, "not a real date"),
        ("10:00 +05:99", {"format": "%H:%M %z"}, "not a real date"),
        ("2023 366", {"format": "%Y %j"}, "not a real date"),
        ("29/02/1900", {"format": "%d/%m/%Y"}, "not a real date"),
        ("2024-01-01T10:00:00+05:99", {}, "not a real ISO"),
        ("20240101T1000+0599", {}, "not a real ISO"),
        ("2024-01-01 10:00:61", {}, "not a real ISO"),
        ("4 Mar 2024 10:00:61", {}, "not a real ISO"),
        ("1700000000123", {"unit": "s"}, "outside the years"),
        ("1700000000123456789", {"unit": "us"}, "outside the years"),
        ("1.5", {"unit": "ns"}, "whole count"),
        ("60", {"unit": "excel"}, "March 1900"),
        ("soon", {"unit": "s"}, "not a number"),
    ],
)
def test_what_is_refused(value, keys, words):
    assert words in read([value], **keys)[0]


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("1700000000.1234567", {"unit": "s"}),
        ("1700000000000000001", {"unit": "ns"}),
        ("01.1234567", {"format": "%S.%f"}),
    ],
)
def test_parts_of_a_microsecond_are_warned_of(text, keys):
    assert TYPES["timestamp"].read(pa.array([text]), NumberFormat(**keys)).warnings


def test_one_late_day_settles_the_format_that_is_proposed():
    first, _ = read(["03/04/2024", "25/04/2024"])
    assert "Set `format: '%d/%m/%Y'`" in first


def test_a_24_hour_clock_with_pm_is_a_schema_error():
    fields = {"t": {"type": "timestamp", "format": "%H:%M %p"}}
    with pytest.raises(SchemaError, match=r"line 1.*%I:%M %p"):
        Schema.read(write("schema.json", {"fields": fields}))
    with pytest.raises(SchemaError, match="%I:%M %p"):
        converted("t\n02:05 PM\n", fields)
    with pytest.raises(SchemaError, match="%I:%M:%S %p"):
        converted("t\n02:05:00 PM\n", {"t": {"type": "timestamp", "format": "%X %p"}})
