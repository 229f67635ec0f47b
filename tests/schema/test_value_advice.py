"""The keys that a message proposes, pasted into the schema, give the right values."""

import datetime as dt
import re

import numpy as np
import pyarrow as pa
import pytest
from ruamel.yaml import YAML
from support import converted

from recordkit import DataError
from recordkit._schema.types import TYPES
from recordkit._schema.types.base import NumberFormat
from recordkit._schema.types.number_text import NumberKeys, number_keys
from recordkit._schema.types.numbers import spread_is_lost

AFTERNOON = dt.datetime(2024, 1, 13, 14, 5, tzinfo=dt.UTC)


def column(*values):
    return "k,x\n" + "".join(f'0,"{value}"\n' for value in values)


@pytest.mark.parametrize(
    ("content", "field", "expected"),
    [
        (column(1, "#DIV/0!", "#REF!"), {"type": "float64"}, [1, -1, -1]),
        (column("$1,200.50", "-$3"), {"type": "float64"}, [1200.5, -3]),
        (column("12.5%", "7 %"), {"type": "float32"}, [12.5, 7]),
        (column("3 116,50", "2\u00a0000,00 €"), {"type": "float64"}, [3116.5, 2000]),
        (column("1.200,50 EUR"), {"type": "float64"}, [1200.5]),
        (column("1'200", 7), {"type": "int64"}, [1200, 7]),
        (column("[5%, 6%]"), {"type": "int64", "shape": [2]}, [[5, 6]]),
        (column("1,5;2,5"), {"type": "float32", "shape": [None]}, [[1.5, 2.5]]),
        (column("1,5, 2,5"), {"type": "float32", "shape": [2]}, [[1.5, 2.5]]),
        (column(5, 11), {"type": "int64", "max": 9}, [5, 9]),
        (column("2024-01-13 02:05:00 PM"), {"type": "timestamp"}, [AFTERNOON]),
        (column("1/13/2024 2:05 PM"), {"type": "timestamp"}, [AFTERNOON]),
        (column(1705154700), {"type": "timestamp"}, [AFTERNOON]),
        (column("45304.586805555555"), {"type": "timestamp"}, [AFTERNOON]),
        (column(20240113140500), {"type": "timestamp"}, [AFTERNOON]),
        (pa.table({"x": [1705154700000]}), {"type": "timestamp"}, [AFTERNOON]),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_the_first_advice_works(content, field, expected):
    with pytest.raises(DataError) as caught:
        converted(content, {"x": field})
    advice = str(caught.value).partition("; or else")[0]
    field, csv = dict(field), {}
    for key, value in re.findall(r"`([\w.]+): ([^`]+)`", advice):
        section = csv if key.startswith("csv.") else field
        section[key.removeprefix("csv.")] = YAML(typ="safe").load(value)
    if "a `default`" in advice:
        field["default"] = -1
    assert converted(content, {"x": field}, csv=csv)["x"] == expected


@pytest.mark.parametrize(
    ("kind", "value", "keys"),
    [
        ("float64", "$5", {"strip": ["$"]}),
        ("float64", "1,5", {"csv.decimal": ","}),
        ("int64", "1'200", {"csv.decimal": ".", "csv.thousands": "'"}),
        ("int64", "1,200", {"csv.decimal": None, "csv.thousands": None}),
        ("int64", "#REF!", {"missing": ["#REF!"], "default": None}),
        ("timestamp", "1705154700", {"unit": "s"}),
        ("timestamp", "13/01/2024", {"format": "%d/%m/%Y"}),
        ("timestamp", "02/01/2024", {"format": None}),
    ],
)
def test_a_reason_has_the_keys_that_it_proposes(kind, value, keys):
    ((_, found),) = TYPES[kind].read(pa.array([value]), NumberFormat()).faults
    assert found.keys == keys


def reason(*values, **keys):
    result = TYPES["float64"].read(pa.array(values), NumberFormat(**keys))
    return str(result.faults[0][1])


@pytest.mark.parametrize("value", ["1.2k", "($5)", "5M", "$5$5", "--$5"])
def test_what_changes_a_number_is_never_stripped_or_proposed(value):
    assert "strip" not in reason(value)
    assert "not a number" in reason(value, strip=("$",))


def test_both_readings_of_a_mark_are_offered():
    found = reason("$1,200")
    assert "ambiguous" in found
    assert '`csv.decimal: ","`; or else' in found
    assert '`csv.thousands: ","`' in found


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["$1,200.50", "", "#N/A"], NumberKeys(("$",), ("#N/A",), ".", ",")),
        (["3 116,50", "1,5"], NumberKeys((), (), ",", " ")),
        (["1.250%"], NumberKeys(("%",), (), ".", None)),
        (["$1,200"], None),
        (["$5", "five"], None),
        ([""], None),
    ],
)
def test_the_keys_for_a_whole_column(values, expected):
    assert number_keys(pa.array(values), NumberFormat()) == expected


def test_a_lost_spread_is_seen_among_missing_values():
    seconds = np.where(np.arange(9000) % 2, np.nan, 1.7e9 + 0.01 + np.arange(9000))
    assert spread_is_lost(seconds)
    assert not spread_is_lost(seconds - 1.7e9)
