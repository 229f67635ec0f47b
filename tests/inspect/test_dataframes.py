"""pandas, both ways."""

import datetime as dt

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from record_writing import write_records
from support import (
    NUMBERED,
    convert,
    folder_bytes,
    numbered,
    python,
    rejects,
    stored,
    write,
)

import recordkit


def test_a_dataframe_goes_in_and_comes_back():
    frame = pd.DataFrame(
        {
            0: [np.arange(4.0).reshape(2, 2), np.ones((2, 2))],
            1: pd.Categorical(["b", "a"]),
            "count": pd.array([2**60 + 1, None], "Int64"),
            "text": pd.array(["007", None], "string"),
            "when": pd.to_datetime(["2024-01-01T09:00+09:00"] * 2),
            "ignored": [object(), {"a": 1}],
        },
        index=pd.Index(["r1", "r2"], name="id"),
    )
    fields = {
        "id": "string",
        0: {"type": "float32", "shape": [2, 2]},
        "label": {"type": "int64", "columns": 1, "classes": ["a", "b"]},
        "count": {"type": "int64", "default": -1},
        "text": {"type": "string", "default": ""},
        "when": "timestamp",
    }
    convert(frame, {"fields": fields})
    assert stored() == {
        "id": ["r1", "r2"],
        "0": [[[0, 1], [2, 3]], [[1, 1], [1, 1]]],
        "label": ["b", "a"],
        "count": [2**60 + 1, -1],
        "text": ["007", ""],
        "when": [dt.datetime(2024, 1, 1, tzinfo=dt.UTC)] * 2,
    }
    convert(recordkit.to_pandas("out"), recordkit.infer("out"), "again")
    assert list(folder_bytes().values())[1] == list(folder_bytes("again").values())[1]


def test_a_mixed_column_gives_bad_rows_and_an_arrow_table_works():
    convert(
        pd.DataFrame({"n": [1, "two", 3.0]}), {"fields": {"n": "int64"}}, max_bad_rows=1
    )
    assert (stored()["n"], rejects()[0]["file"], rejects()[0]["row"]) == (
        [1, 3],
        "the DataFrame",
        2,
    )
    pairs = pa.table({"v": pa.array([[1, 2], None], pa.list_(pa.int8(), 2))})
    convert(
        pairs, {"fields": {"v": {"type": "int64", "shape": [2], "default": 0}}}, "pairs"
    )
    assert stored("pairs")["v"] == [[1, 2], [0, 0]]
    with pytest.raises(recordkit.DataError, match="the Table has no data rows"):
        convert(pairs[:0], {"fields": {"v": {"type": "int64", "shape": [2]}}}, "none")


def test_a_script_needs_no_main_guard():
    script = "import pandas, recordkit\nprint('once')\n"
    script += "print(recordkit.convert(pandas.DataFrame({'n': [1]}), {'fields': {'n': 'int64'}}, 'out'))"
    out = python(write("script.py", script)).stdout
    assert (out.count("once"), "recordkit dataset, 1 row" in out) == (1, True)


def test_columns_lists_of_splits_and_slices():
    convert(numbered(6), NUMBERED, split={"a": 0.5, "b": 0.5}, split_mode="ordered")
    frame = recordkit.to_pandas("out", ["b", "a[1:]"], columns=["text", "n"])
    assert (list(frame), frame["n"].tolist()) == (["text", "n"], [3, 4, 5, 1, 2])
    assert list(recordkit.to_pandas("out", "a", columns="text")) == ["text"]
    with pytest.raises(recordkit.SchemaError, match="Nearest: 'text'"):
        recordkit.to_pandas("out", "a", columns=["txt"])


def test_a_value_that_is_missing_in_a_later_block_keeps_the_column_exact():
    write_records("in/a", [{"n": 2**60 + 1, "v": [1, 2]}])
    write_records("in/b", [{"other": 1}])
    frame = recordkit.to_pandas("in")
    assert frame["n"].tolist() == [2**60 + 1, pd.NA]
    assert [own.tolist() for own in frame["v"]] == [[1, 2], [None, None]]
