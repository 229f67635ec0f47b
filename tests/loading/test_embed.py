"""`embed`, its vocabularies, `concatenate=False`, and class weights for steps."""

from collections import Counter
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import convert, write

import recordkit
from recordkit._base import limits


def counted(dataset, name, split="train"):
    (file,) = dataset.splits[split].vocabularies[name]
    table = pq.read_table(Path(dataset.path, file.file))
    return list(zip(*table.to_pydict().values(), strict=True))


def table_of(**columns):
    return write("in.parquet", pa.table(columns))


def test_a_vocabulary_is_exact_and_past_the_limit_has_the_commonest(
    small_pieces, monkeypatch, cli
):
    monkeypatch.setattr(limits, "EMBEDDED", 40)
    ids = np.random.default_rng(0).zipf(1.3, 900).tolist()
    rows = "".join(f"{id},{'train' if n % 3 else 'test'}\n" for n, id in enumerate(ids))
    schema = {"fields": {"id": {"type": "int64", "embed": 4}}}
    path = write("in.csv", "id,part\n" + rows)
    dataset = convert(path, schema, split_by="part", shuffle=True)
    counts = Counter(str(id) for n, id in enumerate(ids) if n % 3)
    expected = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    assert (len(expected) > 40, counted(dataset, "id")) == (True, expected[:40])
    assert dataset.preprocessor().count_params() == 41 * 4
    assert cli("verify", "out")[0] == 0

    Path("out", dataset.splits["train"].vocabularies["id"][0].file).write_text("?")
    assert cli("verify", "out")[0] != 0
    with pytest.raises(recordkit.DataError, match="missing or damaged"):
        dataset.preprocessor()
    convert(path, {"fields": {"id": "int64"}}, overwrite=True)
    assert not list(Path("out").glob("vocabulary*"))


@pytest.mark.extended
def test_a_million_values_are_kept_beside_a_small_manifest():
    ids = np.concatenate([np.arange(1_200_000), np.arange(1_100_000, 1_200_000)])
    dataset = convert(
        table_of(id=ids), {"fields": {"id": {"type": "int64", "embed": 1}}}
    )
    values = counted(dataset, "id")
    assert len(values) == 1_000_000
    assert values[:100_000] == [(str(id), 2) for id in range(1_100_000, 1_200_000)]
    assert Path("out/manifest.json").stat().st_size < 10_000
    assert dataset.preprocessor().count_params() == 1_000_001


def test_extending_keeps_each_values_row_and_refuses_another_embed():
    schema = {"fields": {"word": {"type": "string", "embed": 2}}}
    first = convert(table_of(word=["b", "b", "a"]), schema).preprocessor()
    both = convert(table_of(word=["c"] * 4 + ["a"] * 3), schema, extend=True)
    words = [
        layer.get_vocabulary()[1:]
        for model in (first, both.preprocessor())
        for layer in model.layers
        if isinstance(layer, keras.layers.StringLookup)
    ]
    assert words == [["b", "a"], ["b", "a", "c"]]
    with pytest.raises(recordkit.UsageError, match=r"`embed` .* is 2, not None"):
        convert(table_of(word=["d"]), {"fields": {"word": "string"}}, extend=True)


@pytest.mark.parametrize(
    "keys",
    [
        {"type": "string", "shape": [None]},
        {"type": "int64", "shape": [None]},
        {"type": "string", "shape": [3], "pad": "-"},
        {"type": "int64", "shape": [None], "classes": [7, -1]},
        {"type": "int64", "shape": [None], "classes": [7, -1], "multi_hot": True},
    ],
    ids=str,
)
def test_a_list_gets_the_mean_of_its_vectors_also_in_a_saved_model(keys):
    path = table_of(items=[[7], [-1], [7, -1]], x=[1.0, 2.0, 3.0])
    dataset = convert(path, {"fields": {"items": keys | {"embed": 4}, "x": "float32"}})
    dataset.preprocessor().save("model.keras")
    model = keras.saving.load_model("model.keras")
    encoded = model(next(iter(recordkit.load("out")))).numpy()
    first, second, both = encoded[:, :4]
    assert (encoded.shape, np.allclose(first, second)) == ((3, 5), False)
    np.testing.assert_allclose(both, (first + second) / 2, atol=1e-7)
    assert model.trainable_weights


def test_held_out_values_share_one_vector():
    path = table_of(word=["a", "b", "c", "d"], part=["train", "train", "test", "test"])
    schema = {"fields": {"word": {"type": "string", "embed": 3}}}
    dataset = convert(path, schema, split_by="part")
    rows = dataset.prepare([{"word": word} for word in "abcd"])
    a, b, c, d = map(tuple, dataset.preprocessor().predict_on_batch(rows))
    assert (len({a, b, c}), c) == (3, d)
    with pytest.raises(recordkit.SchemaError, match=r"`embed`.*`preprocessor\(\)`"):
        recordkit.load("out", preprocess=True)


@pytest.mark.parametrize(
    "keys",
    [{"type": "float32"}, {"type": "bool"}, {"type": "int64", "shape": [2, 2]}],
    ids=str,
)
def test_what_cannot_be_embedded_is_a_schema_error(keys):
    with pytest.raises(recordkit.SchemaError, match="`embed` needs"):
        recordkit.Schema.read({"fields": {"x": keys | {"embed": 4}}})


def test_without_concatenating_each_feature_keeps_its_shape():
    path = table_of(
        x=[1.0, 3.0], grid=[[1.0] * 6, [2.0] * 6], steps=[[1.0], [2.0, 3.0]], id=[4, 5]
    )
    fields = {
        "x": "float32",
        "grid": {"type": "float32", "shape": [3, 2]},
        "steps": {"type": "float32", "shape": [None, 1]},
        "id": {"type": "int64", "embed": 5},
    }
    dataset = convert(path, {"fields": fields})
    with pytest.raises(recordkit.SchemaError, match="concatenate=False"):
        dataset.preprocessor()
    batch, model = (
        next(iter(recordkit.load("out"))),
        dataset.preprocessor(concatenate=False),
    )
    encoded = model(batch)
    shapes = {name: tuple(values.shape) for name, values in encoded.items()}
    assert shapes == {"x": (2, 1), "grid": (2, 3, 2), "steps": (2, 2, 1), "id": (2, 5)}
    assert encoded["x"].numpy().tolist() == [[-1], [1]]
    inputs = dataset.keras_inputs()
    assert (model(inputs)["x"].shape, model(inputs)["id"].shape) == (
        (None, 1),
        (None, 5),
    )
    mean = keras.layers.GlobalAveragePooling1D()(model(inputs)["steps"])
    alone = keras.Model(inputs, mean)(batch)[0, 0]
    assert float(alone) == pytest.approx(float(encoded["steps"][0, 0, 0]))


def test_a_one_hot_that_would_not_fit_is_refused_and_embed_takes_it():
    path = table_of(words=[[f"w{n}" for n in range(3000)]] * 3)
    field = {"type": "string", "shape": [None]}
    dataset = convert(path, {"fields": {"words": field}})
    for call in (
        dataset.preprocessor,
        lambda: recordkit.batches("out", preprocess=True),
    ):
        with pytest.raises(recordkit.SchemaError, match=r"34 MiB.*`embed: 32`"):
            call()
    dataset = convert(
        path, {"fields": {"words": field | {"embed": 32}}}, overwrite=True
    )
    assert dataset.preprocessor()(next(iter(recordkit.load("out")))).shape == (3, 32)


@pytest.mark.parametrize(
    "keys",
    [
        {"type": "int64", "shape": [2], "classes": [0, 1]},
        {"type": "int64", "shape": [None], "classes": [0, 1]},
        {"type": "bool", "shape": [2]},
    ],
    ids=str,
)
def test_class_weights_count_steps(keys):
    path = table_of(x=[1.0, 2.0], y=[[0, 0], [0, 1]])
    dataset = convert(path, {"fields": {"x": "float32", "y": keys}, "label": "y"})
    assert dataset.class_weights() == {0: 4 / 6, 1: 2}
