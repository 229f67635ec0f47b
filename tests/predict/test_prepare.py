"""`prepare` gives what `load` would yield, had the rows been converted."""

import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support import ROOT, convert, python, write

import recordkit

TABLE = (
    "id,city,price,when,w2,w1,steps,tags,flag,y\n"
    'r0,Oslo,$1.50,01/02/2024,2,1,"[1, 2, 3]",[sport],yes,b\n'
    'r1,Rome,?,03/04/2024,4,3,[4],"[money, sport]",no,a\n'
    "r2,Oslo,$900,05/06/2024,6,5,[],[],yes,a\n"
)
SCHEMA = {
    "fields": {
        "id": "string",
        "city": "string",
        "price": {
            "type": "float32",
            "strip": ["$"],
            "missing": ["?"],
            "default": 7,
            "max": 100,
            "clip": True,
        },
        "when": {"type": "timestamp", "format": "%d/%m/%Y"},
        "w": {"type": "float64", "shape": [2], "columns": "w?"},
        "steps": {"type": "int64", "shape": [None]},
        "tags": {
            "type": "string",
            "shape": [None],
            "classes": ["sport", "money"],
            "multi_hot": True,
        },
        "flag": "bool",
        "y": {"type": "int64", "classes": ["a", "b"]},
    },
    "id": "id",
    "label": "y",
}
ROW = {"city": "Oslo", "price": 2, "when": "01/02/2024", "w1": 1, "w2": 2} | {
    "steps": [1],
    "tags": ["money"],
    "flag": True,
}
LOG = "shop,day,sales,promoted\n" + "".join(
    f"{shop},{day},{10 * day + at},{day % 2}\n"
    for day in (3, 1, 0, 2, 5, 4, 6)
    for at, shop in enumerate("AB")
)
FORECAST = {
    "series": {"by": "shop", "order": "day", "window": 3, "stride": 3, "horizon": 2},
    "fields": {
        "past": {"type": "int64", "shape": [3], "columns": "sales", "carry": 1},
        "plan": {
            "type": "int64",
            "shape": [2],
            "columns": "promoted",
            "over": "horizon",
        },
        "day": {"type": "int64", "take": "first", "over": "horizon"},
        "future": {
            "type": "int64",
            "shape": [2],
            "columns": "sales",
            "over": "horizon",
        },
    },
    "features": "past",
    "label": "future",
}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    return convert(write(folder / "in.csv", TABLE), SCHEMA, folder / "out")


def assert_same(found, expected):
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        for name in expected:
            assert_same(found[name], expected[name])
    else:
        np.testing.assert_array_equal(found, expected, strict=True)


def as_text():
    frame = pd.read_csv(write("in.csv", TABLE), dtype=str)
    return frame.drop(columns=["id", "y"]).iloc[:, ::-1]


@pytest.mark.parametrize(
    "rows",
    [
        lambda: write("in.csv", TABLE),
        lambda: [Path(write("in.csv", as_text().to_csv(index=False)))],
        as_text,
        lambda: pa.table(as_text()),
        lambda: as_text().to_dict("records"),
    ],
    ids=["file", "file without label", "DataFrame", "Arrow", "dicts"],
)
def test_every_form_of_rows_gives_the_batch_that_load_yields(table, rows):
    features, _ = next(recordkit.load(table.path).as_numpy_iterator())
    assert features["price"].tolist() == [1.5, 7, 100]
    assert_same(table.prepare(rows()), features)


@pytest.mark.parametrize(
    "keywords",
    [
        {"features": "w"},
        {"features": ["flag", "tags", "w"], "stack": True},
        {"features": ["city", "price", "when"], "preprocess": True},
        {"label": "price"},
    ],
    ids=str,
)
def test_it_takes_the_keywords_of_load(table, keywords):
    features, _ = next(iter(recordkit.batches(table.path, **keywords)))
    assert_same(table.prepare(write("in.csv", TABLE), **keywords), features)


def test_a_dict_may_have_python_values_and_one_list_for_a_fields_columns(table):
    row = {key: ROW[key] for key in ROW if key not in ("w1", "w2", "price")}
    found = table.prepare(row | {"w": np.array([1, 2])})
    assert_same(found, table.prepare(ROW | {"price": None}))
    assert (found["price"].tolist(), found["tags"].tolist()) == ([7], [[0, 1]])


def test_a_pattern_takes_its_columns_in_the_order_of_the_first_conversion():
    schema = {"fields": {"v": {"type": "int64", "shape": [2], "columns": "*_side"}}}
    dataset = convert(write("in.csv", "west_side,east_side\n1,2\n"), schema)
    swapped = write("new.csv", "east_side,west_side\n4,3\n")
    for rows in (swapped, {"east_side": 4, "west_side": 3}):
        assert dataset.prepare(rows).tolist() == [[3, 4]]


def test_a_bad_value_gets_the_error_of_convert(table):
    bad = write("bad.csv", TABLE.replace("$900", "cheap"))
    with pytest.raises(recordkit.DataError) as converting:
        convert(bad, SCHEMA, dry_run=True)
    with pytest.raises(recordkit.DataError) as preparing:
        table.prepare(bad)
    *finding, remedy = str(preparing.value).splitlines()
    assert finding == str(converting.value).splitlines()[:-1]
    assert "`max_bad_rows=N`" in remedy
    assert table.prepare(bad, max_bad_rows=1)["price"].tolist() == [1.5, 7]


@pytest.mark.parametrize(
    ("rows", "keywords", "message"),
    [
        (ROW | {"w1": "x"}, {}, "the dict, row 1, column 'w1': 'x' is not a number"),
        ([ROW, ROW | {"flag": None}], {}, "row 2, column 'flag': the value is missing"),
        (pd.DataFrame([ROW]).drop(columns="price"), {}, "no column 'price'"),
        ([], {}, "`rows` is empty"),
        (pd.DataFrame([ROW])[:0], {}, "`rows` is empty"),
        (ROW | {"price": [1, 2]}, {}, "a list for each column, but its"),
        ([[1, 2]], {}, "`rows` is a dict, .* not a list"),
        ([ROW, ROW | {"w1": "x"}], {}, "leave such rows out with `max_bad_rows=N`"),
        ([ROW, *[ROW | {"w1": "x"}] * 2], {"max_bad_rows": 1}, "raise `max_bad_rows`"),
        (ROW, {"max_bad_rows": "few"}, "a count such as 10"),
        (ROW, {"keep": "last"}, "needs a schema with `series`"),
        (ROW, {"zip": {"more": "x.csv"}}, "No field takes columns from `zip={'more'"),
        (ROW, {"features": "cty"}, "no field.*'city'"),
    ],
)
def test_what_cannot_be_prepared_is_explained(table, rows, keywords, message):
    with pytest.raises(recordkit.RecordkitError, match=message) as raised:
        table.prepare(rows, **keywords)
    assert not re.search(r"--\w|writ", str(raised.value))


def test_it_needs_only_the_manifest_and_neither_beam_nor_tensorflow(table):
    Path("served").mkdir()
    shutil.copy(Path(table.path, "manifest.json"), "served")
    done = python(
        "-c",
        "import sys, recordkit\n"
        f"print(recordkit.info('served').prepare({ROW}, preprocess=False)['w'])\n"
        "print({'apache_beam', 'tensorflow', 'keras'} & set(sys.modules))",
    )
    assert done.stdout.split("\n")[:2] == ["[[1. 2.]]", "set()"], done.stderr
    assert [path.name for path in Path().rglob("*")] == ["served", "manifest.json"]


def test_a_dataset_of_the_first_release():
    folder = ROOT / "tests/compatibility/format_v1"
    features, *_ = next(iter(recordkit.batches(folder / "dataset")))
    dataset = recordkit.info(folder / "dataset")
    assert_same(dataset.prepare(folder / "input.csv", max_bad_rows=1), features)


def test_joined_and_zipped_files_are_needed_only_for_features():
    schema = {
        "fields": {
            "shop": {"type": "int64", "columns": "shop_number"},
            "area": {"type": "int64", "source": "shops"},
            "rain": {"type": "int64", "source": "weather"},
            "y": {"type": "int64", "source": "labels"},
        },
        "sources": {"shops": {"key": "shop"}},
        "features": ["area", "rain"],
        "label": "y",
    }
    join = {"shops": write("shops.csv", "shop,area\n7,70\n8,80\n")}
    weather = {"weather": write("weather.csv", "rain\n1\n2\n")}
    both = weather | {"labels": write("labels.csv", "y\n0\n1\n")}
    rows = write("in.csv", "shop_number\n008\n7\n")
    dataset = convert(rows, schema, zip=both, join=join)
    for given, zipped in ((rows, weather), (pd.read_csv(rows), both)):
        found = dataset.prepare(given, zip=zipped, join=join)
        assert (found["area"].tolist(), found["rain"].tolist()) == ([80, 70], [1, 2])
    assert dataset.prepare({"shop_number": 7}, features="area", join=join) == [70]
    with pytest.raises(recordkit.UsageError, match=r"Give `join=\{'shops': FILE"):
        dataset.prepare(rows, zip=weather)


def test_the_last_rows_of_a_log_give_the_window_to_forecast_from():
    dataset = convert(write("log.csv", LOG), FORECAST)
    assert next(iter(recordkit.batches("out")))[0].tolist() == [
        [0, 10, 20],
        [1, 11, 21],
    ]
    every = dataset.prepare("log.csv", keep="all")
    assert every[:2].tolist() == [[0, 10, 20], [30, 40, 50]]
    last = dataset.prepare("log.csv", keep="last")
    assert last.tolist() == [[40, 50, 60], [41, 51, 61]]
    recent = [{"shop": "A", "day": day, "sales": day or None} for day in (1, -1, 0)]
    assert dataset.prepare(recent).tolist() == [[-1, -1, 1]]
    with pytest.raises(recordkit.DataError, match=r"needs 3 rows.*has 2 rows"):
        dataset.prepare(recent[:2])


def test_a_series_that_gives_no_window_is_not_lost_in_silence():
    dataset = convert(write("log.csv", LOG), FORECAST)
    for last_row, budget in (("C,1,1,0\n", 0), ("B,7,broken,0\n", 1)):
        rows = write("new.csv", LOG + last_row)
        with pytest.warns(recordkit.RecordkitWarning, match="series, 1 gave no record"):
            found = dataset.prepare(rows, keep="last", max_bad_rows=budget)
        assert len(found) == 2 - budget


def test_a_feature_over_the_horizon_comes_from_rows_with_no_other_values():
    dataset = convert(write("log.csv", LOG), FORECAST | {"features": ["past", "plan"]})
    planned = write("next.csv", LOG + "A,7,,1\nA,8,,1\nB,7,,0\nB,8,,0\n")
    found = dataset.prepare(planned, keep="last")
    assert found["past"].tolist() == [[40, 50, 60], [41, 51, 61]]
    assert found["plan"].tolist() == [[1, 1], [0, 0]]


def test_a_log_that_is_split_by_file_and_labelled_by_remaining_rows():
    schema = {
        "series": {"window": 2, "stride": 1},
        "fields": {
            "v": {"type": "int64", "shape": [2]},
            "life": {"type": "int64", "take": "remaining"},
        },
        "label": "life",
    }
    files = write("1.csv", "v\n1\n2\n3\n"), write("2.csv", "v\n4\n5\n")
    dataset = convert(files, schema)
    assert_same(dataset.prepare(files), next(iter(recordkit.batches("out")))[0])
    assert dataset.prepare([{"v": 8}, {"v": 9}]).tolist() == [[8, 9]]
