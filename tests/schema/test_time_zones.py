import datetime as dt
import zoneinfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from row_reading import read
from support import convert, converted, refusal, stored, write

import recordkit
from recordkit._schema.types import TYPES
from recordkit._schema.types.base import NumberFormat
from recordkit._schema.types.zones import local_times

BERLIN = "Europe/Berlin"
TIME = {"time": "timestamp"}


def micros(text):
    return pd.Timestamp(text, tz="UTC").value // 1000


def times(cells, timezone=BERLIN, **keys):
    if isinstance(cells, pa.Array):
        path = write("in.parquet", pa.table({"time": cells}))
    else:
        path = write("in.csv", "".join(f"{cell}\n" for cell in ["time", *cells]))
    fields = {"time": {"type": "timestamp", **keys}}
    return read(path, {"timezone": timezone, "fields": fields}).columns["time"]


NOON = dt.datetime(2024, 7, 1, 12)


@pytest.mark.parametrize(
    ("cells", "keys", "hour"),
    [
        (["2024-07-01 12:00"], {}, 10),
        (["2024/7/1 12:00"], {}, 10),
        (["01.07.2024 12:00"], {"format": "%d.%m.%Y %H:%M"}, 10),
        (["45474.5"], {"unit": "excel"}, 10),
        (pa.array([NOON]), {}, 10),
        (["2024-07-01T12:00Z"], {}, 12),
        (["2024-07-01 12:00+09:00"], {}, 3),
        (["01.07.2024 12:00Z"], {"format": "%d.%m.%Y %H:%MZ"}, 12),
        (["1719835200"], {"unit": "s"}, 12),
        (pa.array([NOON], pa.timestamp("s", "UTC")), {}, 12),
    ],
)
def test_the_zone_is_that_of_times_which_have_none(cells, keys, hour):
    assert times(cells, **keys) == [micros(f"2024-07-01 {hour}:00")]


@settings(max_examples=60)
@given(
    st.sampled_from(
        [BERLIN, "America/Sao_Paulo", "Australia/Lord_Howe", "Europe/Dublin"]
    ),
    st.integers(1980, 2060),
)
def test_every_half_hour_of_a_year_comes_back(name, year):
    instants = micros(f"{year}-01-01 00:10") + np.arange(365 * 48) * 1800 * 10**6
    shown = local_times(instants, name)
    middle = dt.datetime.fromtimestamp(instants[9000] / 1e6, zoneinfo.ZoneInfo(name))
    assert micros(middle.replace(tzinfo=None)) == shown[9000]
    notation = NumberFormat(timezone=name, ambiguous="earlier")
    reading = TYPES["timestamp"].read(pa.array(shown, pa.timestamp("us")), notation)
    found = reading.values.to_numpy().copy()
    is_second = shown <= np.maximum.accumulate(np.append(0, shown[:-1]))
    if is_second.any():
        found[is_second] += reading.repeats_after[is_second]
    assert np.array_equal(found, instants)


def test_a_time_that_the_clocks_skip_is_a_bad_row():
    with pytest.raises(recordkit.DataError, match=r'not exist.*`timezone: "\+01:00"`'):
        times(["2024-03-31 02:30"])
    assert times(["2024-03-31 02:30"], "+01:00") == [micros("2024-03-31 01:30")]


def test_a_day_whose_midnight_is_skipped_starts_at_one():
    assert times(["2017-10-15"], "America/Sao_Paulo") == [micros("2017-10-15 03:00")]


def test_a_time_that_occurs_twice_is_not_guessed():
    twice = ["2023-10-29 02:30"]
    with pytest.raises(recordkit.DataError, match=r"twice.*`ambiguous: earlier`"):
        times(twice)
    assert times(twice, ambiguous="earlier") == [micros("2023-10-29 00:30")]
    assert times(twice, ambiguous="later") == [micros("2023-10-29 01:30")]
    assert times([twice[0] + "+01:00"]) == [micros("2023-10-29 01:30")]


def test_the_times_that_a_schema_gives_are_in_its_zone():
    field = {
        "type": "timestamp",
        "default": "2024-01-01",
        "max": "2024-06-01",
        "clip": True,
    }
    found = converted("time,n\n,1\n2025-01-01,2\n", {"time": field}, timezone=BERLIN)
    assert [str(t) for t in found["time"]] == [
        "2023-12-31 23:00:00+00:00",
        "2024-05-31 22:00:00+00:00",
    ]


def test_an_unknown_zone_is_a_schema_error():
    with pytest.raises(recordkit.SchemaError, match="Did you mean Europe/Berlin"):
        recordkit.Schema.read({"timezone": "berlin", "fields": TIME})


def test_times_with_and_without_a_zone_need_timezone():
    content = "time\n2024-03-01 10:00+02:00\n2024-03-01 11:00\n"
    message = refusal(content, TIME)
    assert "line 3, column 'time') has no time zone" in message
    assert "`timezone: Europe/Berlin`" in message
    found = converted(content, TIME, timezone="Europe/Athens")["time"]
    assert [time.hour for time in found] == [8, 9]


def test_a_mix_is_found_across_files_and_pieces_in_a_column_that_is_no_field(
    small_pieces,
):
    def log(name, day, zone):
        rows = (f"2024-03-0{day} 10:{n:02}{zone},{n}\n" for n in range(60))
        return write(name, "time,v\n" + "".join(rows))

    files = [log("a.csv", 1, "Z"), log("b.csv", 2, "")]
    schema = {
        "series": {"by": [], "order": "time"},
        "fields": {"v": {"type": "int64", "shape": [None]}},
    }
    with pytest.raises(recordkit.DataError, match=r"b\.csv.*no time zone.*a\.csv"):
        convert(files, schema)


def test_a_cut_without_a_zone_needs_timezone_unless_the_column_is_in_utc():
    def test_rows(zone, fields, **keys):
        rows = f"time,v\n2023-12-31 00:00{zone},0\n2024-01-01 00:00{zone},1\n"
        options = {"split_by": "time", "split_from": {"test": "2024-01-01"}}
        converted(rows, {"v": "int64", **fields}, options=options, **keys)
        return stored(split="test")["v"]

    for fields in (TIME, {}):
        with pytest.raises(recordkit.DataError, match=r"--split-from has no time zone"):
            test_rows("+09:00", fields)
        assert test_rows("+09:00", fields, timezone="Asia/Tokyo") == [1]
    assert test_rows("Z", TIME) == [1]
