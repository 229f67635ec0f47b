"""What each type takes and refuses."""

import datetime as dt
import math
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from row_reading import refusal_of
from support import convert, converted, rejects, stored, warnings_of, write

import recordkit
from recordkit._schema.types import TYPES
from recordkit._schema.types.base import NumberFormat


def cells(values):
    return "k,x\n" + "".join(
        '0,"{}"\n'.format(value.replace('"', '""')) for value in values
    )


def utc(*parts):
    return dt.datetime(*parts, tzinfo=dt.UTC)


LIST = {"type": "float32", "shape": [None]}
GRID = {"type": "int64", "shape": [2, 3]}
TAKEN = [
    (
        "int64",
        {
            "3": 3,
            "3.0": 3,
            "3.0e+00": 3,
            "+4": 4,
            "17031081000.0": 17031081000,
            "-0": 0,
        },
    ),
    (
        "int64",
        {
            "9007199254740993.0": 2**53 + 1,
            "9223372036854775807": 2**63 - 1,
            "-9223372036854775808": -(2**63),
        },
    ),
    ("float32", {"1": 1.0, ".5": 0.5, "-2.5E1": -25.0, " 4 ": 4.0}),
    ("float64", {"0.1": 0.1, "1e300": 1e300}),
    ("bool", {"TRUE": True, "no": False, "1": True, "0.0": False}),
    ("string", {"007": "007", "NA": "NA", "": "", " a\n": "a\n", 'é"': 'é"'}),
    ("bytes", {"é": "é".encode()}),
    (
        "timestamp",
        {"2024-03-04": utc(2024, 3, 4), "2024/3/4 5:06": utc(2024, 3, 4, 5, 6)},
    ),
    (
        "timestamp",
        {
            "2024-03-04T05:06:07.25+02:00": utc(2024, 3, 4, 3, 6, 7, 250000),
            "9999-12-31T00:00Z": utc(9999, 12, 31),
        },
    ),
    (
        "timestamp",
        dict.fromkeys(
            ["4 Mar 2024", "March 4, 2024", "04-MAR-2024 00:00"], utc(2024, 3, 4)
        ),
    ),
    ({"type": "timestamp", "format": "%d/%m/%Y"}, {"03/04/2024": utc(2024, 4, 3)}),
    ({"type": "int64", "classes": [-1, 1]}, {"1.0000000e+00": 1, "-1": -1}),
    (
        {"type": "int64", "classes": ["NA", ["no", "No", 0]]},
        {"NA": "NA", "No": "no", "0.0": "no"},
    ),
    ({"type": "string", "classes": ["07", "7"]}, {"7": "7", "07": "07"}),
    (
        {"type": "int64", "default": -1, "missing": ["?", -200]},
        dict.fromkeys(["", "n/a", "NULL", "nan", "?", "-200.0"], -1),
    ),
    (
        {"type": "string", "default": "none", "missing": "?"},
        {"?": "none", "": "", "NA": "NA"},
    ),
    ({"type": "int64", "classes": ["a", "b"], "default": "b"}, {"": "b", "a": "a"}),
    (
        LIST,
        {
            "[1, 2]": [1, 2],
            "1 2 3": [1, 2, 3],
            "[1. 2.\n 3.]": [1, 2, 3],
            "[]": [],
            "(4,)": [4],
            "5": [5],
            "6;7": [6, 7],
        },
    ),
    (
        LIST,
        {
            "array([1., 2.], dtype=float32)": [1, 2],
            "[np.float64(0.5), np.float64(2.0)]": [0.5, 2],
        },
    ),
    (LIST | {"default": 9}, {"": [], "[1, nan]": [1, 9]}),
    (
        {"type": "string", "shape": [None]},
        {
            "['a b', \"c,d\"]": ["a b", "c,d"],
            "[x, y]": ["x", "y"],
            "['p' 'q']": ["p", "q"],
        },
    ),
    (
        GRID,
        dict.fromkeys(
            ["[[1,2,3],[4,5,6]]", "[[1 2 3]\n [4 5 6]]", "1 2 3 4 5 6"],
            ((1, 2, 3), (4, 5, 6)),
        ),
    ),
    (
        GRID | {"transpose": True},
        dict.fromkeys(["[[1,4],[2,5],[3,6]]", "1 4 2 5 3 6"], ((1, 2, 3), (4, 5, 6))),
    ),
    (
        {"type": "int64", "shape": [None, 2]},
        {"[(1, 2), (3, 4)]": [[1, 2], [3, 4]], "[]": []},
    ),
    (
        {"type": "int64", "shape": [2], "pad": 0, "truncate": True},
        {"[1]": [1, 0], "[1,2,3]": [1, 2], "[]": [0, 0]},
    ),
    (
        {"type": "int64", "shape": [2], "pad": 0, "default": 7},
        {"": [7, 7], "[1]": [1, 0]},
    ),
]
REFUSED = [
    (
        "int64",
        {
            "3.5": "whole",
            "0x10": "not a number",
            "9223372036854775808": "range",
            "1e999": "range",
            "NA": "missing",
        },
    ),
    (
        "int64",
        {
            "1.0000000000000000001": "whole",
            "1e-400": "whole",
            "1_000": "not a number",
            "٣": "not a number",
        },
    ),
    (
        "float32",
        {
            "1e39": "too large",
            "inf": "infinite",
            "1.2.3": "decimal",
            "nan(1)": "not a number",
            "": "missing",
        },
    ),
    ("float64", {"1e999": "infinite", "5%": "not a number"}),
    ("bool", {"2": "true/false"}),
    ("timestamp", {"03/04/2024": "ambiguous"}),
    (
        "timestamp",
        {
            "25/04/2024": "%d/%m/%Y",
            "2023-02-30": "ISO",
            "1700000000": "ISO",
            "now": "ISO",
        },
    ),
    (
        {"type": "timestamp", "format": "%d/%m/%Y"},
        {"30/02/2024": "format", "now": "format"},
    ),
    ({"type": "int64", "classes": ["walk"]}, {"Walk": "letter case", "0": "classes"}),
    ({"type": "string", "classes": [1]}, {"1.0": "classes"}),
    (
        LIST,
        {
            "[0. 1. ... 999. 1000.]": "NumPy",
            "[1,,2]": "not a list",
            "1,5 2,5": "not a list",
            "[1, 2": "not a list",
        },
    ),
    (LIST, {"[1, x]": "not a number", "[[1], [2]]": "nested", "": "missing"}),
    (
        GRID,
        {
            "[[1,2],[3,4],[5,6]]": "transpose",
            "[[1,2,3,4],[5,6]]": "not a list",
            "[1,2,3]": "3 values, not 6",
        },
    ),
]


@pytest.mark.parametrize(("field", "cases"), TAKEN, ids=str)
def test_values_that_fit_are_stored(field, cases):
    found = converted(cells(cases), {"x": field})["x"]
    assert [np.array(value).tolist() for value in found] == [
        np.array(value).tolist() for value in cases.values()
    ]


@pytest.mark.parametrize(("field", "cases"), REFUSED, ids=str)
def test_values_that_do_not_fit_are_bad_rows(field, cases):
    for value, word in cases.items():
        message = refusal_of(cells([value]), {"x": field}, decimal=".")
        assert "in.csv, line 2, column 'x'" in message
        assert word in message


@given(
    st.integers(-(2**64), 2**64),
    st.sampled_from(["{}", "{}.0", "{}.000e+00", "{}0e-1", "{}.5", "{}1e-1"]),
)
def test_an_int64_is_exact_or_refused(number, form):
    text = form.format(number)
    exact = Decimal(text)
    fits = -(2**63) <= exact < 2**63 and exact == exact.to_integral_value()
    reading = TYPES["int64"].read(pa.array([text, "1"]), NumberFormat())
    assert (reading.values.to_pylist(), bool(reading.faults)) == (
        [int(exact) if fits else None, 1],
        not fits,
    )


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1),
    st.sampled_from([".", ","]),
)
def test_doubles_come_back_from_their_text(numbers, mark):
    text = pa.array([repr(number).replace(".", mark) for number in numbers])
    assert TYPES["float64"].read(text, NumberFormat(mark)).values.to_pylist() == numbers


@pytest.mark.parametrize(
    "content",
    ["x\n16777217\n20000001\n", pa.table({"x": [16777217, 20000001]})],
    ids=["csv", "parquet"],
)
def test_a_whole_number_that_float32_rounds_gets_one_warning(content):
    with pytest.warns(recordkit.RecordkitWarning, match="'x'.*16777217") as caught:
        recordkit.convert(
            write("in", content), {"fields": {"x": "float32"}}, "out", quiet=True
        )
    assert len([w for w in caught if w.category is recordkit.RecordkitWarning]) == 1


def test_other_changes_are_warned_of_too():
    dataset = convert(
        write("in.csv", f"x,t\n{2**53 + 1},2024-01-01 00:00:00.000000001\n"),
        {"fields": {"x": "float64", "t": "timestamp"}},
    )
    assert "rounded to fit float64" in warnings_of(dataset)
    assert "microsecond" in warnings_of(dataset)


def test_a_space_does_not_hide_a_missing_token():
    assert math.isnan(
        converted(
            "d, v\nD2, NA\n",
            {"d": "string", "v": {"type": "float32", "default": math.nan}},
        )["v"][0]
    )


def test_list_columns_fill_channels():
    field = {
        "type": "int64",
        "shape": [3, 2],
        "columns": ["a", "b"],
        "transpose": True,
        "pad": 0,
    }
    assert converted("a,b\n1 2 3,4 5\n", {"x": field})["x"] == [
        [[1, 4], [2, 5], [3, 0]]
    ]


def test_lists_in_a_file_with_decimal_commas():
    convert(
        write("in.csv", "v;x\n0,5;1,5 2,5\n0,5;[1.5, 2]\n0,5;[1,2]\n"),
        {"fields": {"v": "float32", "x": LIST}},
        max_bad_rows=1,
    )
    assert stored()["x"] == [[1.5, 2.5], [1.5, 2]]
    assert "ambiguous" in rejects()[0]["reason"]
