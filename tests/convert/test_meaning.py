"""Added rows have the units, the marks and the meaning of the first conversion."""

import pyarrow as pa
import pytest
from support import convert, folder_bytes, stored, write

import recordkit

WAIT = {"fields": {"wait": "float64"}}


def forecasting(label=(), **series):
    return {
        "series": {"by": "unit", "order": "t", "window": 2, "horizon": 1} | series,
        "fields": {
            "last": {"type": "int64", "columns": "v", "take": "last"},
            "y": {"type": "int64", "columns": "v", "over": "horizon", "take": "last"}
            | dict(label),
        },
        "label": "y",
    }


def log(unit):
    lines = (f"{unit},{t},{t + ord(unit)}\n" for t in range(5))
    return write(f"{unit}.csv", "unit,t,v\n" + "".join(lines))


@pytest.mark.parametrize(
    ("schema", "message", "may_be_appended"),
    [
        (forecasting(horizon=2), "`series.horizon` is 1, not 2", False),
        (forecasting(window=3), "`series.window` is 2, not 3", False),
        (forecasting({"take": "max"}), "`take` of the field 'y' is 'last'", False),
        (forecasting({"over": "window"}), "`over` of the field 'y'", False),
        (forecasting(stride=1), "`series.stride` is 2, not 1", True),
        (forecasting(keep="last"), "`series.keep` is 'all', not 'last'", True),
        (forecasting(by=[]), "`series.by` is", True),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_schema_with_another_meaning_is_refused(schema, message, may_be_appended):
    convert(log("a"), forecasting())
    before = folder_bytes()
    with pytest.raises(recordkit.UsageError, match=f"{message}.*Leave --schema out"):
        convert(log("b"), schema, extend=True)
    assert folder_bytes() == before
    if may_be_appended:
        convert("b.csv", schema, append=True, split="test")
    else:
        with pytest.raises(recordkit.UsageError, match=message):
            convert("b.csv", schema, append=True, split="test")


def test_keys_that_only_settle_an_error_may_be_added():
    convert(log("a"), forecasting())
    convert(log("b"), forecasting(duplicates="first", gap=1), extend=True)
    convert(log("c"), None, extend=True)
    assert stored()["y"] == [99, 101, 100, 102, 101, 103]


def waits(name, count, unit):
    return write(name, pa.table({"wait": pa.array([count], pa.duration(unit))}))


@pytest.mark.parametrize("schema", [None, WAIT])
def test_durations_are_stored_in_the_first_unit(schema):
    dataset = convert(waits("1.parquet", 5, "s"), WAIT)
    convert(waits("2.parquet", 5500, "ms"), schema, extend=True)
    assert stored()["wait"] == [5, 5.5]
    assert dataset.schema.to_dict()["fields"]["wait"]["unit"] == "s"
    other = {"fields": {"wait": {"type": "float64", "unit": "ms"}}}
    with pytest.raises(recordkit.UsageError, match=r"`unit` of .* is 's', not 'ms'"):
        convert(waits("3.parquet", 7, "s"), other, extend=True)


def test_durations_need_a_unit_to_join_plain_numbers():
    convert(write("1.csv", "wait\n5\n"), WAIT)
    with pytest.raises(recordkit.DataError, match="Give the field a `unit`"):
        convert(waits("2.parquet", 6000, "ms"), None, extend=True)
    seconds = {"fields": {"wait": {"type": "float64", "unit": "s"}}}
    convert("2.parquet", seconds, extend=True)
    convert(waits("3.parquet", 7000, "ms"), None, extend=True)
    assert stored()["wait"] == [5, 6, 7]


def test_the_decimal_mark_is_the_first_conversions_unless_another_is_stated():
    schema = {"fields": {"n": "int64", "x": "float64"}}
    convert(write("1.csv", "n;x\n1;1,5\n2;950\n"), schema)
    convert(write("2.csv", "n;x\n3;1,250\n"), None, extend=True)
    with pytest.raises(recordkit.DataError, match=r"'1\.200'.*csv\.thousands"):
        convert(write("3.csv", "n;x\n4;1.200\n"), None, extend=True)
    convert("3.csv", schema | {"csv": {"thousands": "."}}, extend=True)
    with pytest.raises(recordkit.DataError, match=r"'2\.5'.*csv\.decimal"):
        convert(write("4.csv", "n,x\n5,2.5\n"), None, extend=True)
    convert("4.csv", schema | {"csv": {"decimal": "."}}, extend=True)
    assert stored()["x"] == [1.5, 950, 1.25, 1200, 2.5]


def test_times_are_read_in_the_first_zone_and_century():
    day = {"type": "timestamp", "format": "%d.%m.%y"}
    convert(write("1.csv", "t\n01.02.62\n"), {"fields": {"t": day}})
    write("2.csv", "t\n02.02.62\n")
    for key, schema in {
        "timezone": {"fields": {"t": day}, "timezone": "Europe/Berlin"},
        "century_start": {"fields": {"t": day | {"century_start": 1950}}},
    }.items():
        with pytest.raises(recordkit.UsageError, match=f"its `{key}`"):
            convert("2.csv", schema, append=True, split="test")
    convert("2.csv", {"fields": {"t": day}, "timezone": "UTC"}, extend=True)
    assert [time.year for time in stored()["t"]] == [2062, 2062]
