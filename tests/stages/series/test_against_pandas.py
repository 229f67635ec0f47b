"""Random logs give what a plain reference gives, wherever the rows are cut."""

import numpy as np
import pandas as pd
import pytest
from series_reference import reference
from without_beam import cut, cut_as_prepare_does

from recordkit._stages.series.counts import series_by_split, series_counts


def random_log(random, ordered):
    rows = int(random.integers(1, 160))
    keys = random.integers(0, random.choice([1, 2, 5]), rows)
    if not ordered:
        keys = np.cumsum(random.random(rows) < 0.05) % 3
    log = pd.DataFrame(
        {
            "key": [f"k{key}" for key in keys],
            "t": np.cumsum(random.choice([0, 1, 9], rows, p=[0.1, 0.87, 0.03])) * 1.0,
            "x": random.integers(0, 99, rows) * 1.0,
            "y": random.integers(0, 99, rows) * 1.0,
            "label": np.cumsum(random.random(rows) < random.choice([0.05, 0.5])) % 3.0,
            "id": np.arange(rows),
        }
    )
    for name, share in {
        "key": 0.02,
        "t": 0.02,
        "label": 0.02,
        "x": 0.2,
        "y": 0.1,
    }.items():
        # Where a row with no time ends a run is tested with the holes.
        if random.random() < 0.4 and not (ordered and name == "t"):
            log[name] = log[name].mask(random.random(rows) < share)
    if ordered and random.random() < 0.7:
        log = log.iloc[random.permutation(rows)].reset_index(drop=True)
    files = np.sort(random.integers(0, random.integers(1, 4), rows))
    return log.assign(file=[f"{number}.csv" for number in files])


def random_series(random):
    series = {"by": "key"}
    if random.random() < 0.65:
        series |= {
            "order": "t",
            "duplicates": str(random.choice(["first", "last", "keep"])),
            "restarts": "sort",
            "gap": "none",
        }
        if random.random() < 0.6:
            series["gap"] = int(random.choice([3, 8, 12]))
    if random.random() < 0.8:
        series["window"] = int(random.choice([1, 2, 3, 5, 12]))
        if random.random() < 0.7:
            series["stride"] = int(random.integers(1, 8))
        if random.random() < 0.3:
            series["min_rows"] = int(random.integers(1, series["window"] + 1))
    for key, value, chance in (
        ("horizon", int(random.integers(1, 4)), 0.4),
        ("keep", "last", 0.15),
        ("mixed", "skip", 0.3),
    ):
        if random.random() < chance:
            series[key] = value
    return series


def schema_of(series, carry):
    carrying = {"carry": carry} if carry else {}
    numbers = {"type": "float64", **carrying}
    length = None if "min_rows" in series else series.get("window")
    fields = {
        "ids": {"type": "int64", "shape": [length], "columns": "id"},
        "xy": {**numbers, "shape": [None, 2], "columns": ["x", "y"]},
        "label": {
            "type": "int64",
            "take": "same" if "mixed" in series else "commonest",
        },
        "mean": {**numbers, "columns": "x", "take": "mean"},
        "top": {**numbers, "shape": [2], "columns": ["x", "y"], "take": "max"},
        "left": {"type": "int64", "take": "remaining"},
    }
    if "horizon" in series:
        shape = [series["horizon"]]
        fields["next"] = {**fields["ids"], "shape": shape, "over": "horizon"}
    return {"series": series, "fields": fields}


def cut_everywhere(monkeypatch, size):
    monkeypatch.setattr(
        "recordkit._sources.scanning.piece_bytes", lambda total: 2 * size
    )
    monkeypatch.setattr(
        "recordkit._sources.planning.most_rows", lambda fields: size // 50
    )
    monkeypatch.setattr(
        "recordkit._engine.distributed_sort.bucket_bytes", lambda total: size
    )
    monkeypatch.setattr("recordkit._stages.series.stage.SEGMENT_BYTES", size)
    monkeypatch.setattr("recordkit._stages.series.windows.BLOCK_BYTES", size)


@pytest.mark.parametrize(
    "seed",
    [
        *range(50),
        *(pytest.param(n, marks=pytest.mark.extended) for n in range(50, 600)),
    ],
)
def test_records_are_the_references_wherever_rows_are_cut(seed, monkeypatch):
    random = np.random.default_rng(seed)
    series, carry = random_series(random), int(random.choice([0, 0, 1, 3]))
    log = random_log(random, "order" in series)
    for name, rows in log.groupby("file"):
        rows.to_csv(name, index=False)
    split = [None, "ordered", int(random.integers(5, 90))][random.integers(3)]
    options = {"max_bad_rows": "100%"}
    if split == "ordered":
        options |= {"split": "train=0.6,test=0.4", "split_mode": "ordered"}
    elif split is not None:
        options |= {"split_by": "t", "split_from": f"test={split}"}
    arguments = sorted(set(log.file)), schema_of(series, carry)

    records, report = cut(*arguments, **options)
    expected, bad = reference(log, series, carry, split)
    assert sorted(records, key=lambda own: own["ids"]) == sorted(
        expected, key=lambda own: own["ids"]
    )
    counts = series_counts(report)
    assert report.rejected == bad + counts.unplaced_rows
    good = counts.rows_used + counts.rows_left_over + counts.rows_in_short_runs
    assert report.rejected + counts.duplicates + good == len(log)

    if records and split is None and "horizon" not in series:
        assert cut_as_prepare_does(*arguments, **options) == records

    cut_everywhere(monkeypatch, int(random.choice([100, 300, 900])))
    again, other = cut(*arguments, **options)
    for name in ("train", "test"):
        assert [r for r in again if r["split"] == name] == [
            r for r in records if r["split"] == name
        ]
    assert (series_counts(other), other.rejected) == (counts, report.rejected)
    assert series_by_split(other) == series_by_split(report)
