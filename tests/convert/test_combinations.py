"""Features that are used together give what pandas gives, or what one conversion does."""

import io

import apache_beam as beam
import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image
from support import convert, stored, write

import recordkit
from recordkit.beam import WriteRecords

pytestmark = pytest.mark.filterwarnings("ignore::recordkit.RecordkitWarning")


def png(grey):
    file = io.BytesIO()
    Image.new("L", (2, 2), grey).save(file, "PNG")
    return file.getvalue()


def features_of(name, path="out"):
    batches = recordkit.batches(path, features=name, label=None)
    return np.concatenate(list(batches))


@pytest.mark.parametrize("mode", ["stratified", "ordered"])
def test_splits_count_only_the_rows_that_a_joined_value_keeps(mode):
    schema = yaml.safe_load("""
where: area > 50
sources: {shops: {key: shop}}
fields:
  n: int64
  area: {type: float32, source: shops, store: false}
  kind: {type: string, source: shops, classes: [a, b]}
label: kind
""")
    rows = pd.DataFrame({"n": range(80), "shop": [0] * 40 + [1, 2] * 20})
    shops = pd.DataFrame({"shop": [0, 1, 2], "area": [9, 60, 70], "kind": list("zab")})
    split = {"train": 0.75, "test": 0.25}
    convert(rows, schema, join={"shops": shops}, split=split, split_mode=mode)
    train, test = stored(split="train"), stored(split="test")
    assert sorted(train["n"] + test["n"]) == list(range(40, 80))
    assert sorted(test["kind"]) == ["a"] * 5 + ["b"] * 5
    assert mode == "stratified" or test["n"] == list(range(70, 80))


def test_an_extended_series_has_the_computed_windows_of_one_conversion():
    schema = yaml.safe_load("""
where: a <> 4
series: {by: unit, order: t, window: 3, horizon: 1, stride: 1, gap: 2}
fields:
  a: {type: float32, store: false, take: last}
  past: {type: float32, shape: [3], compute: 2 * a + 1, transform: log}
  next: {type: float32, compute: a + 1, over: horizon, take: last, transform: log}
label: next
""")
    rows = pd.DataFrame({"unit": 1, "t": range(14), "a": np.arange(14.0)})
    convert(rows, schema, "whole")
    convert(rows[:8], schema)
    dataset = convert(rows[8:], None, extend=True)
    assert stored() == stored("whole")
    table = dataset.predict(lambda past: past[:, -1], rows=rows, keep="last")
    assert list(table.prediction) == pytest.approx([27])


def test_a_field_with_embed_may_come_later():
    fields = {"x": "float32", "y": "float32"}
    convert({"x": [1.0, 2], "y": [1.0, 2]}, {"fields": fields, "label": "y"})
    user = {"type": "string", "optional": True, "default": "", "embed": 2}
    schema = {"fields": fields | {"user": user}, "label": "y"}
    more = {"x": [3.0, 4, 5], "y": [3.0, 4, 5], "user": ["ann", "bo", "ann"]}
    dataset = convert(more, schema, extend=True)
    assert recordkit.verify("out").ok
    rows = [{}, {"user": "ann"}, {"user": "bo"}, {"user": "new"}]
    features = dataset.prepare([{"x": 1} | row for row in rows])
    vectors = np.asarray(dataset.preprocessor()(features))
    assert len(np.unique(vectors[1:], axis=0)) == 3
    assert features_of("user").astype(str).tolist() == ["", "", "ann", "bo", "ann"]


def test_bins_with_intervals_are_forecast_in_the_long_form():
    schema = yaml.safe_load("""
series: {order: time, every: 1h, window: 3, horizon: 2, stride: 1}
sources: {offers: {during: [start, end]}}
fields:
  past: {type: float32, shape: [3], columns: sold, combine: sum, scale_by: past}
  offer: {type: float32, shape: [2], source: offers, default: 0, over: horizon}
  future: {type: float32, shape: [2], columns: sold, combine: sum, over: horizon,
           scale_by: past}
label: future
""")
    times = pd.date_range("2024-01-01", periods=16, freq="30min")
    rows = pd.DataFrame({"time": times, "sold": np.arange(16.0)})
    hours = pd.date_range("2024-01-01", periods=11, freq="h")
    offers = pd.DataFrame({"start": hours[[4, 9]], "end": hours[[5, 10]], "offer": 1})
    join = {"offers": offers}
    dataset = convert(rows, schema, join=join)
    assert stored()["offer"] == [[0, 1], [1, 0], [0, 0], [0, 0]]

    def model(features):
        return features["offer"]

    table = dataset.predict(model, long=True)
    assert list(table.future[:2]) == [13, 17]
    future = pd.DataFrame({"time": hours[8:10]})
    table = dataset.predict(
        model, rows=[rows, future], join=join, long=True, keep="last"
    )
    assert list(table.time.dt.hour) == [8, 9]
    assert list(table.prediction) == pytest.approx([25, 25 + np.std([21, 25, 29])])


def test_images_of_rows_that_are_left_out_need_not_exist():
    schema = yaml.safe_load("""
where: n <> 0
fields:
  n: {type: int64, store: false}
  photo: {type: image, shape: [2, 2, 1], file: "{n}.png"}
""")
    for n in (1, 2, 3):
        write(f"{n}.png", png(n))
    convert(write("a.csv", "n\n0\n1\n2\n"), schema)
    dataset = convert(write("b.csv", "n\n3\n0\n"), None, extend=True)
    assert features_of("photo")[:, 0, 0, 0].tolist() == [1, 2, 3]
    assert (dataset.rows_filtered, dataset.rows_rejected) == (2, 0)


def test_prepare_takes_pictures_and_their_pixels():
    schema = {"fields": {"photo": {"type": "image", "shape": [2, 2, 1]}}}
    dataset = convert({"photo": [png(1)]}, schema)
    picture, pixels = Image.new("RGB", (6, 4), (7, 7, 7)), np.full((4, 6), 7, np.uint8)
    for rows in (picture, pixels, [picture], {"photo": pixels}, [{"photo": picture}]):
        assert dataset.prepare(rows).tolist() == [[[[7], [7]], [[7], [7]]]]
    batch = np.stack([pixels, pixels])[..., None]
    assert len(dataset.prepare(batch)) == len(dataset.prepare({"photo": batch})) == 2
    with pytest.raises(recordkit.UsageError, match="uint8"):
        dataset.prepare(pixels / 255)


def test_write_records_takes_images_intervals_and_embeddings():
    schema = yaml.safe_load("""
sources: {labels: {during: {t: [start, end]}}}
fields:
  t: int64
  photo: {type: image, shape: [2, 2, 1]}
  user: {type: string, embed: 2}
  doing: {type: string, source: labels, default: none}
""")
    rows = [{"t": t, "photo": png(t), "user": f"u{t % 2}"} for t in range(5)]
    join = {"labels": write("labels.csv", "start,end,doing\n0,2,sit\n2,4,walk\n")}
    with beam.Pipeline("FnApiRunner") as pipeline:
        elements = pipeline | beam.Create(rows, reshuffle=False)
        _ = elements | WriteRecords("out", schema, join=join)
    assert stored()["doing"] == ["sit", "sit", "walk", "walk", "none"]
    assert features_of("photo")[:, 0, 0, 0].tolist() == [0, 1, 2, 3, 4]
    assert recordkit.info("out").splits["train"].vocabularies.keys() == {"user"}
    assert recordkit.verify("out").ok
