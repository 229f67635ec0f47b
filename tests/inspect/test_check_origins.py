"""What `check` tells from the records' origins, and what it advises on splits in time."""

import numpy as np
import pandas as pd
import pytest
from support import ROOT, convert

import recordkit

SERIES = {"by": "unit", "order": "t", "window": 4, "stride": 1}
VALUES = {"v": {"type": "float32", "shape": [4]}}
WINDOWS = {"series": SERIES, "fields": VALUES}
FORECASTS = {
    "series": SERIES | {"horizon": 1},
    "fields": VALUES
    | {"y": {"type": "float32", "columns": "v", "over": "horizon", "take": "last"}},
    "label": "y",
}


def log(start, stop, units="ab", dated=True):
    rows = pd.DataFrame(
        [(u, t) for u in units for t in range(start, stop)], columns=["unit", "t"]
    )
    if dated:
        rows["t"] = pd.to_datetime(rows["t"], unit="D")
    return rows.assign(v=np.random.default_rng(start).normal(size=len(rows)))


def findings(path="out"):
    return {finding.kind: finding for finding in recordkit.check(path).findings}


@pytest.mark.parametrize(("dated", "severity"), [(True, "error"), (False, "warning")])
def test_windows_that_share_rows_are_counted(dated, severity):
    convert(log(0, 20, dated=dated), WINDOWS, shuffle=True)
    convert(log(17, 30, "bc", dated), None, append=True, split="test")
    (finding,) = findings().values()
    assert (finding.kind, finding.severity) == ("shared_rows", severity)
    assert finding.message.startswith(
        "3 windows of 'test' share rows with one of 'train'"
    )
    assert "series 'b'" in finding.message


@pytest.mark.parametrize(
    "schema", [WINDOWS, {"fields": {"v": "float32", "t": "timestamp"}, "id": "t"}]
)
def test_an_unrelated_addition_may_have_the_same_series_times_and_ids(schema):
    convert(log(0, 20), schema)
    convert(log(1, 21), None, append=True, split="test", unrelated=True)
    assert findings() == {}


def test_two_inputs_may_number_their_series_and_steps_in_the_same_way():
    convert(log(0, 20, dated=False), WINDOWS)
    convert(log(1, 21, dated=False), None, append=True, split="test")
    assert findings() == {}


@pytest.mark.parametrize(("start", "leaks"), [(16, False), (15, True)])
def test_a_forecast_may_look_back_at_training_rows_but_not_foretell_them(start, leaks):
    convert(log(0, 20), FORECASTS)
    convert(log(start, 30), None, append=True, split="test")
    assert list(findings()) == ["shared_rows"] * leaks


@pytest.mark.parametrize("schema", [WINDOWS, FORECASTS])
@pytest.mark.parametrize("options", [{"split_by": "t"}, {"split_mode": "ordered"}])
def test_series_cut_in_time_are_clean(schema, options):
    convert(log(0, 40), schema, split="train=0.75,test=0.25", folds=2, **options)
    assert findings() == {}


def test_the_sequel_of_a_series_in_another_split_is_clean():
    schema = WINDOWS | {"fields": VALUES | {"unit": "string"}}
    convert(log(0, 20), schema)
    convert(log(20, 30), None, append=True, split="test")
    assert findings() == {}


def test_a_group_that_is_no_field_is_found_in_two_splits():
    rows = log(0, 2, "abcdef").assign(part=["train", "test"] * 6)
    schema = {"fields": {"v": "float32", "part": "string"}, "features": "v"}
    convert(rows, schema, split="train=0.5,test=0.5", group_by="unit")
    assert findings() == {}
    convert("out", None, "again", split_by="part")
    finding = findings("again")["shared_group"]
    assert finding.severity == "error"
    assert finding.message.startswith("6 values of 'unit' are in both")


@pytest.mark.parametrize("how", ["cut", "appended"])
def test_no_advice_on_a_split_in_time_would_mix_past_and_future(how):
    rows = log(0, 400, "a").assign(id=np.arange(400) % 399)
    rows["v"] += (rows.index >= 300) * 3
    rows["y"] = rows["v"] + np.random.default_rng(1).normal(size=400)
    fields = {"t": "timestamp", "v": "float32", "y": "float32", "id": "int64"}
    schema = {"fields": fields, "label": "y", "id": "id"}
    if how == "cut":
        convert(rows, schema, split="train=0.75,test=0.25", split_by="t")
    else:
        convert(rows[:300], schema)
        convert(rows[300:], None, append=True, split="test")
    found = recordkit.check("out").findings
    assert {finding.field for finding in found} == {"id", "v", "y"}
    assert not [finding.message for finding in found if "--" in finding.message]


def test_turbofan_test_engines_are_not_taken_for_the_training_ones(corpus):
    def file(start):
        return str(next((corpus / "series/turbofan").glob(f"{start}_FD001*")))

    convert(file("train"), ROOT / "schemas/turbofan_train.yaml", shuffle=True)
    addition = {"join": {"life": file("RUL")}, "append": True, "split": "test"}
    convert(file("test"), ROOT / "schemas/turbofan_test.yaml", **addition)
    assert set(findings()) == {"flat_channel"}
