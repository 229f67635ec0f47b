"""Predictions for series: which windows there are, and what the table says of each."""

import numpy as np
import pandas as pd
import pytest
from support import convert, write

import recordkit

PAST = {"type": "int64", "shape": [2], "columns": "sales"}
SCHEMA = {
    "series": {"by": "shop", "order": "day", "window": 2, "stride": 2, "horizon": 2},
    "fields": {
        "past": PAST,
        "plan": PAST | {"columns": "promoted", "over": "horizon"},
        "future": PAST | {"over": "horizon"},
    },
    "features": "past",
    "label": "future",
}
BOTH = ["past", "plan"]
HEADER = "shop,day,sales,promoted\n"


def days(shops, first, last, *, known=True):
    """Shop a sells 100 and the day's number, b 200 and that number, and so on."""
    return "".join(
        f"{shop},{day},{100 * (ord(shop) - 96) + day if known else ''},{day % 2}\n"
        for shop in shops
        for day in range(first, last + 1)
    )


LOG = HEADER + days("abcd", 1, 7)


@pytest.fixture(scope="module")
def shops(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shops")
    return convert(write(folder / "log.csv", LOG), SCHEMA, folder / "out", shuffle=True)


def newest(features):
    """A model that tells the last value of its window."""
    return (features["past"] if isinstance(features, dict) else features)[:, -1]


def forecasts(dataset, text, **keywords):
    rows = write("new.csv", text)
    found = dataset.predict(newest, rows=rows, label=None, **keywords)
    return sorted(found[["shop", "day", "prediction"]].itertuples(False, None))


def test_each_forecast_has_its_series_and_last_row(shops):
    rows = write("log.csv", LOG)
    found = shops.predict(newest, rows=rows, keep="last", label=None, columns="shop")
    assert found.drop(columns="record").sort_values("shop").to_dict("list") == {
        "shop": ["a", "b", "c", "d"],
        "day": [7, 7, 7, 7],
        "prediction": [107, 207, 307, 407],
        "_file": ["log.csv"] * 4,
        "_row": [7, 14, 21, 28],
    }


@pytest.mark.filterwarnings("ignore:.*slice of shuffled windows")
@pytest.mark.parametrize(("split", "count"), [("train", 8), ("train[3:6]", 3)])
def test_so_has_each_stored_window_after_a_shuffle(shops, split, count):
    found = shops.predict(newest, split, label=None)
    shop = found["shop"].map(ord) - 96
    assert len(found) == count
    assert list(found["prediction"]) == list(100 * shop + found["day"])
    assert list(found["_row"]) == list(7 * (shop - 1) + found["day"])


def test_a_forecast_includes_the_window_that_ends_at_the_last_row(shops):
    log = HEADER + days("a", 1, 7)
    assert [day for _, day, _ in forecasts(shops, log)] == [2, 4, 6, 7]
    assert [day for _, day, _ in forecasts(shops, log, keep="all")] == [2, 4, 6]
    assert [day for _, day, _ in forecasts(shops, HEADER + days("a", 1, 4))] == [2, 4]


@pytest.mark.parametrize("features", ["past", BOTH], ids=["unneeded", "partly needed"])
@pytest.mark.parametrize("last", [9, 12])
def test_blank_rows_of_the_future_are_ignored_where_no_feature_needs_them(
    shops, features, last
):
    log = HEADER + days("ab", 1, 7) + days("ab", 8, last, known=False)
    found = forecasts(shops, log, keep="last", features=features)
    assert found == [("a", 7, 107), ("b", 7, 207)]
    assert ("a", 7, 107) in forecasts(shops, log, features=features)


def test_a_blank_row_amid_the_past_is_bad(shops):
    log = HEADER + days("a", 1, 3) + days("a", 4, 4, known=False) + days("a", 5, 7)
    with pytest.raises(recordkit.DataError, match="line 5, column 'sales'"):
        forecasts(shops, log, keep="last")


@pytest.mark.parametrize("keep", [None, "last"])
def test_a_series_whose_future_is_absent_is_not_forecast_for_its_past(shops, keep):
    log = HEADER + days("abc", 1, 7) + days("ac", 8, 9, known=False)
    with pytest.raises(recordkit.DataError, match=r"1 of 3 series lack .*: 'b'\."):
        forecasts(shops, log, keep=keep, features=BOTH)
    completed = log + days("b", 8, 9, known=False)
    assert ("b", 7, 207) in forecasts(shops, completed, keep=keep, features=BOTH)
    assert ("b", 4, 204) in forecasts(shops, log, keep="all", features=BOTH)


def test_a_time_is_a_timestamp_and_a_field_of_its_name_keeps_that_name():
    log = "t,v\n" + "".join(f"2024-01-0{day},{day}\n" for day in (1, 2, 3))
    schema = {
        "series": {"order": "t", "window": 3},
        "fields": {
            "t": {"type": "timestamp", "take": "first"},
            "v": {"type": "int64", "shape": [3]},
        },
        "features": "v",
    }
    dataset = convert(write("log.csv", log), schema)
    first, last = (pd.Timestamp(f"2024-01-0{day}", tz="UTC") for day in (1, 3))
    for source in ({"split": "train"}, {"rows": "log.csv"}):
        assert list(dataset.predict(newest, **source)["t"]) == [last]
        found = dataset.predict(newest, columns="t", **source)
        assert (list(found["t"]), list(found["_t"])) == ([first], [last])


@pytest.mark.parametrize("budget", [0, 1])
def test_a_missing_label_gives_no_window_the_label_of_another(budget):
    def log(missing):
        rows = (f"{t},{t},{'' if t == missing else 10 * t}\n" for t in range(1, 8))
        return write("log.csv", "t,v,y\n" + "".join(rows))

    schema = {
        "series": {"order": "t", "window": 2},
        "fields": {
            "v": {"type": "int64", "shape": [2]},
            "y": {"type": "float32", "take": "last"},
        },
        "label": "y",
    }
    dataset = convert(log(None), schema)
    with pytest.warns(recordkit.RecordkitWarning, match="1 had no valid 'y'"):
        found = dataset.predict(newest, rows=log(3), max_bad_rows=budget)
    assert list(found["prediction"]) == [2, 4, 6]
    np.testing.assert_array_equal(found["y"], [20, np.nan, 60])


def test_rossmanns_stores_without_future_days_are_named(corpus):
    folder = corpus / "series/rossmann"
    history, future = (pd.read_csv(folder / f"{n}.csv.gz") for n in ("sales", "test"))
    history = history.rename(columns=str.capitalize)
    history = history[history["Date"] >= "2015-06-01"]
    week = {"type": "float32", "shape": [7], "over": "horizon"}
    schema = {
        "series": {"by": "Store", "order": "Date", "window": 28, "horizon": 7},
        "fields": {
            "past": {"type": "float32", "shape": [28], "columns": "Sales"},
            "Promo": week,
            "Sales": week,
        },
        "label": "Sales",
    }
    columns = ["Store", "Date", "Sales", "Promo"]
    dataset = convert(history[columns], schema)
    future = future[future["Store"].isin(history["Store"])]
    rows = pd.concat([history, future])[columns]
    with pytest.raises(recordkit.DataError, match="37 of 100 series lack"):
        dataset.predict(newest, rows=rows, keep="last")
    rows = rows[rows["Store"].isin(future["Store"])]
    found = dataset.predict(newest, rows=rows, keep="last").set_index("Store")
    assert set(found["Date"]) == {pd.Timestamp("2015-07-31", tz="UTC")}
    last_day = rows[rows["Date"] == "2015-07-31"].set_index("Store")
    assert found["prediction"].to_dict() == last_day["Sales"].to_dict()


def test_a_series_whose_last_run_has_no_window_is_warned_of(tmp_path):
    schema = SCHEMA | {"series": SCHEMA["series"] | {"gap": 1}}
    dataset = convert(write("log.csv", LOG), schema, tmp_path / "gaps")
    rows = HEADER + days("ab", 1, 3) + days("b", 9, 9)
    with pytest.warns(recordkit.RecordkitWarning, match="In 1 series, no window ends"):
        found = forecasts(dataset, rows)
    assert found == [("a", 2, 102), ("a", 3, 103), ("b", 2, 202)]
