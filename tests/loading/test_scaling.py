"""`scale` and `scale_by`, against NumPy's own mean and spread."""

import numpy as np
import pandas as pd
import pytest
from support import convert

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
        ({}, {"type": "string"}, "need numbers"),
        ({"default": -999}, {}, "default: .nan"),
        ({"take": "last", "shape": [2]}, {}, "stores no steps"),
    ],
)
def test_schema_errors(past, future, message):
    with pytest.raises(recordkit.SchemaError, match=message):
        recordkit.Schema.read(schema(BY_PAST, past, future))
