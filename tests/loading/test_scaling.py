"""`scale` and `scale_by`, against NumPy's own mean and spread, and forecasts with them."""

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from support import convert, write

import recordkit

STANDARD, BY_PAST = {"scale": "standard"}, {"scale_by": "past"}


def readings():
    random, steps = np.random.default_rng(0), np.tile(np.arange(20), 2)
    size = np.repeat([1, 1000], 20)
    return pd.DataFrame(
        {
            "server": np.repeat(["small", "large"], 20),
            "time": pd.Timestamp("2024-01-01") + pd.to_timedelta(steps, "h"),
            "load": (random.normal(5, 1, 40) * size).round(2),
            "heat": (random.normal(-30, 4, 40) * size).round(2),
        }
    )


def schema(keys, past=None, future=None):
    window = {"type": "float32", "shape": [4, 2], "columns": ["load", "heat"]}
    horizon = {"type": "float32", "shape": [2], "columns": "heat", "over": "horizon"}
    return {
        "series": {"by": "server", "order": "time", "window": 4, "horizon": 2},
        "fields": {
            "past": window | keys | (past or {}),
            "future": horizon | keys | (future or {}),
        },
        "label": "future",
    }


def whole(reader, *arguments, **keywords):
    (batch,) = reader(*arguments, batch_size=1000, **keywords)
    return [np.asarray(part) for part in batch]


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def raw(name, path="out"):
    return np.stack(recordkit.to_pandas(path)[name]).astype(float)


@pytest.mark.parametrize(("keys", "axes"), [(STANDARD, (0, 1)), (BY_PAST, 1)])
def test_all_readers_agree_and_nothing_is_scaled_twice(keys, axes):
    dataset = convert(readings(), schema(keys))
    past, future = raw("past"), raw("future")
    assert np.abs(past).max() > 1000  # Records keep the values.
    mean, std = past.mean(axes, keepdims=True), past.std(axes, keepdims=True)
    expected = (past - mean) / std
    for reader in (recordkit.load, recordkit.batches):
        for preprocess in (False, True):
            features, label = whole(reader, "out", preprocess=preprocess)
            close(features, expected)
            close(label, (future - mean[..., 1]) / std[..., 1])
    close(dataset.preprocessor()(features), expected)


@pytest.mark.parametrize("keys", [STANDARD, {"scale_by": "x"}])
def test_an_autoencoder_gets_both_on_one_scale(keys):
    rows = pd.DataFrame({"x": [[1, 2, 6], [10, 40, 70]]})
    field = {"type": "int64", "shape": [3]} | keys
    convert(rows, {"fields": {"x": field}, "features": "x", "label": "x"})
    for reader in (recordkit.load, recordkit.batches):
        features, label = whole(reader, "out", preprocess=True)
        np.testing.assert_array_equal(features, label)
        assert label.dtype == np.float32
        close([label.mean(), label.std()], [0, 1])


def test_constant_missing_and_padded_values():
    lists = [[0.1, 0.1, 0.1], [1, None, 3], [5], [0, 4]]
    field = {"type": "float64", "shape": [None], "default": ".nan", "scale_by": "x"}
    label = {"type": "float32", "default": ".nan", "scale_by": "x"}
    fields = {"x": field, "y": label | {"scale_channels": [0]}}
    rows = pd.DataFrame({"x": lists, "y": [2.1, 4, None, 0]})
    convert(rows, {"fields": fields, "label": "y"})
    for reader in (recordkit.load, recordkit.batches):
        x, y = whole(reader, "out")
        close(x, [[0, 0, 0], [-1, 0, 1], [0, 0, 0], [-1, 1, 0]])
        assert np.signbit(x[2]).tolist() == [False, True, True]
        close(y, [2, 2, np.nan, -1])


@pytest.mark.parametrize(
    ("past", "future", "message"),
    [
        ({}, {"columns": "fan"}, "no channel from the column 'fan'"),
        ({}, {"scale_by": "future"}, "lies in the horizon"),
        ({}, {"scale_by": "pats"}, "is no field.*'past'"),
        ({}, {"scale_channels": [2]}, "from 0 to 1"),
        ({}, {"type": "string"}, "needs the type float32"),
        ({"default": -999}, {}, "default: .nan"),
        ({"take": "last", "shape": [2]}, {}, "stores no steps"),
    ],
)
def test_schema_errors(past, future, message):
    with pytest.raises(recordkit.SchemaError, match=message):
        recordkit.Schema.read(schema(BY_PAST, past, future))


def repeat_last(past):
    return np.repeat(past[:, -1:, 1], 2, axis=1)


@pytest.mark.parametrize("keys", [STANDARD, BY_PAST])
def test_prepare_scales_and_predict_undoes_it(keys):
    dataset = convert(readings(), schema(keys))
    close(
        dataset.prepare(readings(), keep="all")[:4],
        whole(recordkit.batches, "out")[0][:4],
    )
    table = dataset.predict(repeat_last)
    close(np.stack(table["prediction"]), repeat_last(raw("past")))
    close(np.stack(table["future"]), raw("future"))
    forecast = dataset.predict(repeat_last, rows=readings(), keep="last")
    last = readings().groupby("server")["heat"].last()[forecast["server"]]
    close(np.stack(forecast["prediction"])[:, 0], last)

    quantiles = dataset.predict(lambda x: np.stack([repeat_last(x)] * 3, axis=-1))
    close(np.stack(quantiles["prediction"])[..., 2], repeat_last(raw("past")))
    with pytest.raises(recordkit.UsageError, match="can be undone only"):
        dataset.predict(lambda past: past[:, :, 0])


@pytest.mark.parametrize("keys", [STANDARD, BY_PAST])
def test_a_dataset_that_is_converted_again_keeps_its_scaling(keys):
    convert(readings(), schema(keys))
    convert("out", None, "again")
    for pair in zip(
        *(whole(recordkit.batches, p) for p in ("out", "again")), strict=True
    ):
        close(*pair)


def test_only_the_training_split_gives_the_scale_and_extending_keeps_it():
    plain = {"fields": {"x": {"type": "int64"} | STANDARD, "y": "int64"}}
    convert(pd.DataFrame({"x": [1, 3], "y": 7}), plain)
    convert(pd.DataFrame({"x": [6], "y": 7}), None, split="test", append=True)
    convert(pd.DataFrame({"x": [900], "y": 7}), None, split="train", extend=True)
    (batch,) = recordkit.load("out", "test", stack=True)
    close(batch, [[4, 7]])
    with pytest.raises(recordkit.UsageError, match="no training split"):
        recordkit.parse_fn(plain)
    other = {"fields": {"x": "int64", "y": "int64"}}
    convert(pd.DataFrame({"x": [6], "y": 7}), other, "other")
    with pytest.raises(recordkit.UsageError, match="`scale` of 'x'"):
        recordkit.batches(["out", "other"])


def test_an_exported_model_scales_and_undoes_as_predict_does():
    dataset = convert(readings(), schema(BY_PAST))
    layers = [keras.layers.Flatten(), keras.layers.Dense(2)]
    model = keras.Sequential([dataset.keras_inputs(), *layers])
    dataset.export_model(model, "model", quiet=True)
    loaded = tf.saved_model.load("model")
    served = loaded.serve({"past": raw("past").astype("float32")})
    close(served["prediction"], np.stack(dataset.predict(model)["prediction"]))


def test_long_predictions_have_a_row_for_each_step_and_channel():
    both = {"shape": [2, 2], "columns": ["heat", "load"]}
    dataset = convert(readings(), schema(BY_PAST, future=both))
    long = dataset.predict(lambda past: past[:, -2:, ::-1], long=True)
    assert list(long)[1:8] == [
        *("server", "window_end", "step", "time", "channel", "prediction", "future")
    ]
    assert (len(long), list(long["step"][:4])) == (8 * 2 * 2, [1, 1, 2, 2])
    true = readings().melt(["server", "time"]).set_index(["server", "time", "variable"])
    times = long["time"].dt.tz_localize(None)
    for column, lag in (("future", "0h"), ("prediction", "2h")):
        keys = zip(
            long["server"], times - pd.Timedelta(lag), long["channel"], strict=True
        )
        close(long[column], true.loc[list(keys), "value"])


@pytest.mark.parametrize(
    ("times", "keys"),
    [
        (pd.date_range("2024-01-01", periods=6, freq="MS"), {}),
        (pd.date_range("2023-11-30", periods=6, freq="ME"), {}),
        (pd.date_range("2024-03-27", periods=6), {"timezone": "Europe/Berlin"}),
        (pd.Index([10, 15, 20, 25, 30, 35]), {}),
    ],
)
def test_the_times_of_steps_follow_the_calendar(times, keys):
    rows = readings()[:6].assign(time=times.astype(str))
    dataset = convert(rows, schema(BY_PAST) | keys)
    long = dataset.predict(repeat_last, rows=rows[:4], long=True)
    if isinstance(times, pd.DatetimeIndex):
        times = times.tz_localize(keys.get("timezone", "UTC"))
    assert list(long["time"]) == list(times[4:])


def test_uneven_steps_get_no_time():
    rows, plain = readings().drop([2, 22]), schema(BY_PAST)
    plain["series"]["gap"] = "3h"
    long = convert(rows, plain).predict(repeat_last, rows=rows[:4], long=True)
    assert ("time" in long, list(long["step"])) == (False, [1, 2])


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize("computed", [False, True])
def test_the_future_needs_only_keys_and_what_is_planned(as_file, computed):
    plain = schema(BY_PAST)
    planned = {"type": "float32", "shape": [2], "columns": "load", "over": "horizon"}
    plain["fields"]["planned"] = planned
    if computed:
        plain["fields"]["heat"] = {"type": "float32", "store": False}
        plain["fields"]["past"] = {
            "type": "float32",
            "shape": [4],
            "compute": "heat * 1",
        } | BY_PAST
        plain["fields"]["future"] = plain["fields"]["past"] | {
            "shape": [2],
            "over": "horizon",
        }
    rows = readings()
    dataset = convert(rows, plain)
    history = rows[rows["time"] < "2024-01-01 10:00"]
    future = rows[10:15].drop(columns="heat").rename(columns=str.upper)
    given = [history, future]
    if as_file:
        given = [
            write(n, t.to_csv(index=False)) for n, t in zip("ab", given, strict=True)
        ]
    with pytest.warns(recordkit.RecordkitWarning, match="no forecast: 'large'"):
        features = dataset.prepare(given, keep="last")
    close(features["planned"], [rows["load"][10:12]])
    heat = rows["heat"][6:10]
    close(
        features["past"].reshape(4, -1)[:, -1], (heat - heat.mean()) / heat.std(ddof=0)
    )
    with pytest.raises(recordkit.DataError, match="no column 'load'"):
        dataset.prepare([history, future.drop(columns="LOAD")])


def test_one_series_goes_on_in_the_file_of_the_future():
    rows, plain = readings()[:20], schema(BY_PAST)
    del plain["series"]["by"]
    planned = {"type": "float32", "shape": [2], "columns": "load", "over": "horizon"}
    plain["fields"]["planned"] = planned
    history = write("history.csv", rows[:10].to_csv(index=False))
    future = write("future.csv", rows[10:].drop(columns="heat").to_csv(index=False))
    features = convert(rows, plain).prepare([history, future], keep="last")
    close(features["planned"], [rows["load"][10:12]])
