"""Ranges, channels from several files, wide tables and rejects."""

import datetime as dt
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support import convert, converted, refusal, rejects, stored, warnings_of, write

import recordkit
from recordkit._schema.model import read_schema
from recordkit._schema.resolve import row_spec
from recordkit._sources.inputs import input_of
from recordkit._sources.tables import table_batch
from recordkit._stages.validate import fields as checking
from recordkit._stages.validate.fields import check


def checked(columns, fields, others=None, **keys):
    row = row_spec(read_schema({"fields": fields, **keys}))
    tables = {None: columns, **(others or {})}
    batches = {
        name: table_batch(pa.table(table), input_of(row, name), name or "table")
        for name, table in tables.items()
    }
    return check(batches, row)


def reasons(result):
    return {reject["row"]: reject["reason"] for reject in result.rejects()}


def test_a_value_out_of_range_makes_a_bad_row():
    field = {"type": "float32", "min": 0, "max": 0.1, "default": -1}
    result = checked({"x": ["0", "0.1", "-0.5", "0.2", ""]}, {"x": field})
    assert result.good.tolist() == [True, True, False, False, True]
    assert "below the field's `min`, 0." in reasons(result)[3]
    assert "above the field's `max`, 0.1." in reasons(result)[4]


def test_clipped_values_are_counted_in_good_rows_only():
    field = {"type": "int64", "shape": [None], "min": 0, "max": 9, "clip": True}
    result = checked(
        {"x": [[-1, 5, 12], [99], [9]], "y": ["1", "no", "2"]},
        {"x": field, "y": "int64"},
    )
    assert result.columns["x"].to_pylist() == [[0, 5, 9], [9]]
    assert result.clipped == {"x": 2}


def test_clipped_values_are_in_the_summary_and_the_manifest(cli):
    schema = {"fields": {"x": {"type": "int64", "min": 0, "max": 9, "clip": True}}}
    source, schema = write("in.csv", "x\n-1\n5\n12\n"), write("schema.json", schema)
    status, out, err = cli("convert", source, "--schema", schema, "--output", "out")
    assert (status, stored()["x"]) == (0, [0, 5, 9])
    assert "'x': 2 clipped" in out + err
    assert recordkit.info("out").conversions[-1].clipped == {"x": 2}


def test_a_timestamp_has_a_range_too():
    field = {"type": "timestamp", "format": "%d/%m/%Y", "min": "2024-01-01"}
    result = checked({"t": ["31/12/2023", "01/01/2024"]}, {"t": field})
    assert result.good.tolist() == [False, True]
    assert "2024-01-01" in reasons(result)[1]


def test_bad_rows_keep_their_other_values_and_carry_leaves_gaps():
    result = checked(
        {"k": ["a", "b", "c"], "v": ["1", "", "x"]},
        {"k": "string", "v": {"type": "int64", "shape": [2], "carry": 1}},
        series={"window": 2},
    )
    assert result.good.tolist() == [True, True, False]
    assert result.all_columns["k"].to_pylist() == [b"a", b"b", b"c"]
    assert result.columns["v"].to_pylist() == [1, None]
    assert (result.bad_in("k").any(), result.bad_in("v").tolist()[2]) == (False, True)


def test_channels_of_any_length_must_be_equally_long():
    field = {"type": "int64", "shape": [None, 2], "source": ["a", "b"]}
    result = checked(
        {"y": [0, 1, 2]},
        {"y": "int64", "x": field},
        {"a": {"x": [[1, 2], [3], [4]]}, "b": {"x": [[5, 6], [7, 8], [9]]}},
    )
    assert result.columns["x"].to_pylist() == [[1, 5, 2, 6], [4, 9]]
    assert [(r["file"], r["row"]) for r in result.rejects()] == [("b", 2)]


def test_each_file_fills_one_channel():
    field = {"type": "int64", "shape": [3, 2], "columns": "t*", "source": ["a", "b"]}
    files = {
        "a": write("a.csv", "t0,t1,t2\n1,2,3\n4,5,6\n"),
        "b": write("b.csv", "t0,t1,t2\n10,20,30\n40,50,60\n"),
    }
    convert(
        write("y.csv", "y\n0\n1\n"), {"fields": {"y": "int64", "x": field}}, zip=files
    )
    assert np.array(stored()["x"]).tolist() == [
        [[1, 10], [2, 20], [3, 30]],
        [[4, 40], [5, 50], [6, 60]],
    ]


def test_a_channel_may_come_from_a_joined_file():
    field = {"type": "int64", "shape": [2, 2], "columns": "t*", "source": ["a", "b"]}
    options = {
        "zip": {"a": write("a.csv", "t0,t1\n1,2\n3,4\n")},
        "join": {"b": write("b.csv", "k,t0,t1\n8,30,40\n7,10,20\n")},
    }
    fields, sources = {"k": "int64", "x": field}, {"b": {"key": "k"}}
    found = converted("k\n7\n8\n", fields, options=options, sources=sources)
    assert np.array(found["x"]).tolist() == [[[1, 10], [2, 20]], [[3, 30], [4, 40]]]


def test_a_timestamp_is_joined_from_several_columns():
    field = {"type": "timestamp", "columns": ["y", "m", "d"], "format": "%Y %m %d"}
    assert converted("d,m,y\n3,2,2024\n", {"t": field})["t"] == [
        dt.datetime(2024, 2, 3, tzinfo=dt.UTC)
    ]
    result = checked(
        {"y": [2024] * 3, "m": [2.0, None, 2], "d": [3, 3, 30]}, {"t": field}
    )
    assert result.good.tolist() == [True, False, False]
    assert [(r["column"], r["value"]) for r in result.rejects()] == [
        ("y, m, d", None),
        ("y, m, d", "2024 2 30"),
    ]
    del field["format"]
    assert "`format`" in refusal("d,m,y\n3,2,2024\n", {"t": field})


@pytest.mark.parametrize(
    "field",
    [
        "float32",
        "int64",
        "string",
        {"type": "float32", "default": 0, "missing": "?", "max": 50, "clip": True},
        {"type": "int64", "classes": list(range(99))},
    ],
    ids=str,
)
def test_fields_that_are_read_together_come_out_as_they_do_alone(field, monkeypatch):
    random = np.random.default_rng(0)
    cells = random.integers(0, 99, (20, 40)).astype(str).astype(object)
    odd = ["", "?", "x", "$5", "5%", "16777217", "1.5", "#REF!", "1e99"]
    cells.flat[random.choice(cells.size, 18, replace=False)] = odd * 2
    cells[7] = (
        [f"{1e6 + row / 100}" for row in range(40)] if field == "float32" else "1"
    )
    table = {f"c{at}": list(column) for at, column in enumerate(cells)}

    def outcome():
        result = checked(table, dict.fromkeys(table, field))
        return result.columns, list(result.rejects()), result.warnings, result.clipped

    parsed, parse = [], checking.FieldReader.parse
    monkeypatch.setattr(
        checking.FieldReader,
        "parse",
        lambda reader, raw, *more: parsed.append(len(raw)) or parse(reader, raw, *more),
    )
    together = outcome()
    assert parsed[0] == cells.size and len(parsed) < len(table)
    monkeypatch.setattr(checking, "_FEWEST_TOGETHER", 100)
    assert together == outcome()


def test_reject_lines_are_the_rejects_one_a_line():
    values = ['}, {"file": ', "é\n", "1", "x"] * 1500
    table = pa.table({"x": [*values, "1"], "y": [*values[::-1], "1"]})
    fields = {"x": "int64", "y": "int64"}
    converted(table, fields, options={"max_bad_rows": 6000})
    written = rejects()
    as_from_a_table = [{**reject, "file": "table"} for reject in written]
    assert as_from_a_table == list(checked(table, fields).rejects())
    assert {Path(reject["file"]).name for reject in written} == {"in.parquet"}
    assert [reject["row"] for reject in written] == list(range(1, 6001))
    assert [reject["value"] for reject in written] == [*values[:2], "é\n", "x"] * 1500
    assert written[2]["column"] == "y"


@pytest.mark.extended
def test_the_rejects_of_a_batch_are_never_all_in_memory():
    schema = {"fields": {"x": "int64"}}
    options = {"max_bad_rows": "100%", "workers": 1, "overwrite": True}
    convert(write("in.csv", "x\n1\n"), schema, **options)  # Does the imports.
    path = write("long" * 50 + ".csv", "x\n" + "1\n" * 1000 + "oops\n" * 150_000)
    tracemalloc.start()
    convert(path, schema, **options)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    (file,) = Path("out").glob("rejects*.jsonl")
    assert peak < file.stat().st_size


@pytest.mark.parametrize(
    ("columns", "field", "is_lost"),
    [
        ({"x": 1.7e9 + 0.01 + np.arange(3)}, {}, True),
        ({"x": 1.7e9 + 0.01 + np.arange(200_000)}, {}, True),
        ({"x": [list(1.7e9 + 0.01 + np.arange(9))]}, {"shape": [None]}, True),
        (
            {"a": np.arange(20) / 7, "b": 1.7e9 + 0.01 + np.arange(20)},
            {"shape": [2], "columns": ["a", "b"]},
            True,
        ),
        ({"x": 40.7 + np.random.default_rng(0).random(999) / 10}, {}, False),
        ({"x": np.arange(200_000) / 1000}, {}, False),
        ({"x": [0.3, 0.1 + 0.2, 0.3]}, {}, False),
    ],
)
def test_a_spread_that_float32_swallows_is_warned_of(columns, field, is_lost):
    result = checked(columns, {"x": {"type": "float32", **field}})
    assert any("too coarse" in change for _, change in result.warnings) == is_lost


@pytest.mark.parametrize("values", [[1700000000.01, 1700000001.01], [2**30, 2**30 + 1]])
def test_a_field_that_float32_would_flatten_is_refused(values):
    text = "t\n" + "".join(f"{value}\n" for value in values)
    assert "`type: float64`" in refusal(text, {"t": "float32"})
    assert converted(text, {"t": "float64"}) == {"t": values}


def test_a_wide_range_with_close_neighbours_gets_only_a_warning():
    files = [
        write("1.csv", "t\n1700000000.01\n1700000001.01\n"),
        write("2.parquet", pa.table({"t": [5.0]})),
    ]
    assert "too coarse" in warnings_of(convert(files, {"fields": {"t": "float32"}}))


def test_durations_are_stored_in_the_fields_unit():
    fields = {
        "a": {"type": "int64", "unit": "us"},
        "b": {"type": "float64", "unit": "s", "columns": "a"},
    }
    result = checked({"a": pa.array([2_000, 1_500], pa.duration("ns"))}, fields)
    assert result.all_columns["a"].to_pylist() == [2, None]
    assert result.all_columns["b"].to_pylist() == [2e-6, 1.5e-6]
    assert "whole" in reasons(result)[2]
