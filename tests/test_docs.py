"""Runs the docs' examples: `console` and `python` blocks in order, with named `yaml` blocks saved as files.

Blocks marked `sh` need a network or an account, and are not run.
"""

import inspect
import re
import shlex
import shutil
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from pages import BLOCK, run_page
from support import ROOT, python

import recordkit

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RECIPES = ROOT / "docs/recipes.md"
# These pages have tests of their own.
RUN_ELSEWHERE = {"README.md", "recipes.md", "predicting.md", "series.md", "align.md"}


@pytest.fixture
def run(cli):
    shutil.copytree(ROOT / "schemas", "schemas")
    keras.utils.set_random_seed(0)
    return lambda text: run_page(cli, text)


@pytest.fixture
def recipe(run):
    imports, *sections = RECIPES.read_text().split("\n## ")
    return lambda title: run(
        imports + next(section for section in sections if section.startswith(title))
    )


def spec(*shape, dtype=tf.float32):
    return tf.TensorSpec(shape, dtype)


def learned(*histories):
    return all(
        history.history["loss"][-1] < history.history["loss"][0]
        for history in histories
    )


@pytest.mark.parametrize(
    "page",
    [p for p in PAGES if p.name not in RUN_ELSEWHERE and BLOCK.search(p.read_text())],
    ids=lambda p: p.name,
)
def test_the_examples_of_a_page_run(run, page):
    run(page.read_text())
    assert Path("stdout").exists() or list(Path("data").glob("*/manifest.json"))


def test_features_and_targets_in_two_files(recipe):
    names = recipe("Features and targets")
    assert names["train"].element_spec == (spec(None, 10), spec(None, 2))
    assert names["history"].history["loss"][-1] < 0.1  # Only true pairs can be learned.


def test_named_scalars_train_at_batch_sizes_1_and_19(recipe):
    names = recipe("Columns as named inputs")
    first, second = names["histories"]
    assert (list(names["inputs"]), first.params["steps"], second.params["steps"]) == (
        ["age", "height"],
        57,
        3,
    )
    assert second.history["loss"][0] < first.history["loss"][0]


def test_four_columns_give_batch_by_4_both_ways(recipe):
    names = recipe("Several columns")
    for train in (names["joined"], names["stacked"]):
        assert train.element_spec[0] == spec(None, 4)
        np.testing.assert_array_equal(
            next(iter(train))[0], names["table"].to_numpy(np.float32)[:32]
        )
    assert learned(*names["histories"])


def test_several_inputs_two_outputs_and_a_weight(recipe):
    names = recipe("Several inputs")
    assert names["train"].element_spec == (
        {
            "city": spec(None, dtype=tf.string),
            "visits": spec(None, dtype=tf.int64),
            "price": spec(None),
        },
        {"score": spec(None), "bought": spec(None, dtype=tf.int64)},
        spec(None),
    )
    assert learned(*names["histories"])
    weighted, plain = (
        names["model"].evaluate(data, verbose=0)[0]
        for data in (names["train"], names["train"].map(lambda x, y, _: (x, y)))
    )
    assert weighted == pytest.approx(plain / 2, rel=1e-4)


def test_one_signal_now_and_another_later(recipe):
    names = recipe("One signal now")
    by_hand = recordkit.load(
        "train.tfrecord.gz",
        schema=names["schema"],
        features="Signal A",
        batch_size=None,
    )
    for examples in (
        names["examples"],
        by_hand,
        names["by_parse_fn"]("train", "Signal A").unbatch(),
    ):
        assert examples.element_spec == (spec(150), spec(dtype=tf.int64))
    assert [len(history.history["val_loss"]) for history in names["histories"]] == [
        3
    ] * 6
    assert learned(*names["histories"])


def test_house_prices_give_a_submission_in_dollars(recipe, corpus):
    shutil.copytree(corpus / "house_prices", ".", dirs_exist_ok=True)
    names = recipe("House prices")
    dataset, submission = names["dataset"], names["pd"].read_csv("submission.csv")
    assert (dataset.rows_written, dataset.rows_filtered) == (1456, 4)
    found = dataset.splits["train"].statistics
    assert found["SalePrice"].mean == pytest.approx(12.02195, abs=1e-5)
    assert found["TotalSF"].mean == pytest.approx(2551.30, abs=0.01)
    assert (list(submission), len(submission)) == (["Id", "SalePrice"], 1459)
    assert 150_000 < submission.SalePrice.median() < 180_000


def test_liked_films_are_split_in_time(recipe, corpus):
    shutil.copytree(corpus / "movielens", ".", dirs_exist_ok=True)
    assert learned(recipe("Liked films")["history"])
    dataset = recordkit.info("data/ratings")
    assert (dataset.rows_written, dataset.splits["train"].rows) == (100_022, 84_945)
    table = recordkit.to_pandas("data/ratings", "train+test")
    assert (table.liked.sum(), table.genres.map(len).sum()) == (51_580, 265_576)


def test_spoken_digits_hold_a_speaker_out(recipe, corpus):
    shutil.copytree(corpus / "media/digits", "digits")
    names = recipe("Spoken digits")
    assert learned(names["history"])
    assert (len(names["predictions"]), len(names["one"])) == (6, 1)
    assert names["dataset"].rows_read == 103_350
    train, test = (recordkit.to_pandas("data/digits", s) for s in ("train", "test"))
    assert (len(train), set(test.speaker)) == (24, {"theo"})
    assert "theo" not in set(train.speaker)
    sound = names["dataset"].prepare("digits/0_jackson_0.wav")[0, :, 0]
    assert (sound[:3] * 32_768).tolist() == [-369, -431, -475]
    assert np.flatnonzero(sound)[-1] == 5147


def test_sales_have_open_days_only(recipe, corpus):
    shutil.copy(corpus / "series/rossmann/sales.csv.gz", ".")
    names = recipe("Sales on open days")
    assert names["dataset"].rows_written == 10_848
    assert learned(names["history"])
    rows = names["pd"].read_csv("sales.csv.gz")
    assert names["dataset"].rows_filtered == (rows.open == 0).sum()
    first_shop = rows[(rows.open == 1) & (rows.store == 25)].sort_values("date")
    table = recordkit.to_pandas("data/sales")
    past = np.log1p(first_shop.sales[:28].to_numpy())
    (weekdays,) = table.weekday[[np.allclose(each, past) for each in table.past]]
    assert list(weekdays) == list(first_shop.dayofweek[28:35])


def test_rooms_are_learned_from_the_names_of_photos(recipe, corpus):
    shutil.copytree(corpus / "media/houses", "houses")
    names = recipe("Rooms from the names")
    rows = [split.rows for split in names["dataset"].splits.values()]
    assert (sum(rows), rows[0] % 4) == (40, 0)  # A house has four photos.
    assert learned(names["history"])
    rooms = ["bathroom", "bedroom", "frontal", "kitchen"]
    assert names["predictions"]["room"].tolist() == rooms
    assert set(names["predictions"]["prediction"]) <= set(rooms)


def test_a_price_is_learned_from_a_photo_and_a_table(recipe, corpus):
    shutil.copytree(corpus / "media/houses", "houses")
    predictions = recipe("A price from a photo")["predictions"]
    assert len(predictions) == 10
    assert predictions["price"][0] == pytest.approx(869_500, rel=1e-5)
    assert (predictions["prediction"] / predictions["price"]).between(0.5, 2).all()


def test_a_linear_model_beats_the_last_value_on_etth1(recipe, corpus):
    shutil.copy(corpus / "series/ETTh1.csv.gz", ".")
    errors = recipe("ETTh1")["errors"]
    dataset = recordkit.info("data/ett")
    assert [split.rows for split in dataset.splits.values()] == [8449, 2785, 2785]
    assert round(dataset.statistics()["past"].channels[0].mean, 3) == 7.984
    assert errors == pytest.approx({"linear": 0.4, "last value": 1.3}, abs=0.05)


def test_rossmann_is_forecast_in_euros_for_each_store_and_date(recipe, corpus):
    shutil.copytree(corpus / "series/rossmann", ".", dirs_exist_ok=True)
    with pytest.warns(recordkit.RecordkitWarning, match="37 series|793 gave no"):
        checked = recipe("Rossmann: a forecast")["checked"]
    error = (checked["prediction"] - checked["sales"]).abs().mean()
    assert error < 0.2 * checked["sales"].mean()
    sales, days = pd.read_csv("sales.csv.gz"), pd.read_csv("test.csv.gz")
    days = days[days["Store"].isin(sales["store"])].set_index(["Store", "Date"])
    forecast = pd.read_csv("forecast.csv")
    keys = list(zip(forecast["store"], forecast["date"].str[:10], strict=True))
    assert sorted(keys) == sorted(days.index)
    means = forecast.groupby("store")["prediction"].mean()
    recent = sales[sales["date"] >= "2015-06"].groupby("store")["sales"].mean()
    assert (means / recent[means.index]).between(0.8, 1.2).all()


def test_adult_goes_from_infer_to_83_percent(recipe, corpus):
    shutil.copy(corpus / "csv/adult.test", ".")
    assert recipe("A table from infer")["history"].history["val_accuracy"][-1] > 0.83
    assert (
        len(BLOCK.findall(RECIPES.read_text())[-1][1].splitlines()) <= 8
    )  # Ten, with two lines of imports.


def test_the_demo_learns(cli):
    shutil.copytree(ROOT / "schemas", "schemas")
    recipe = (
        (ROOT / "Makefile")
        .read_text()
        .replace("\\\n", "")
        .partition("demo: ")[2]
        .splitlines()[1:3]
    )
    converting, training = (shlex.split(line)[1:] for line in recipe)
    assert cli(*converting[2:])[0] == 0
    last = python(ROOT / training[0], *training[1:]).stdout.splitlines()[-1]
    assert int(re.fullmatch(r"Validation accuracy: (\d+)%", last)[1]) >= 90


def test_links_lead_somewhere_and_public_names_are_documented():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / (target or page.name)
            assert path.exists(), (page, target)
            headings = (
                re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
                if anchor
                else [""]
            )
            assert anchor in [
                re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings
            ], (page, anchor)
    reference = (ROOT / "docs/python.md").read_text()
    for name in recordkit.__all__:
        fields = getattr(getattr(recordkit, name), "__dataclass_fields__", ())
        assert all(f"`{word}" in reference for word in (name, *fields)), name


def test_every_flag_of_convert_is_documented():
    flags = re.findall(
        r"^  (--[\w-]+)",
        python("-m", "recordkit", "convert", "--help").stdout,
        re.MULTILINE,
    )
    page = (ROOT / "docs/converting.md").read_text()
    assert "--schema" in flags
    assert [flag for flag in flags if flag not in page] == []


def test_every_public_call_has_a_full_docstring():
    classes = recordkit.DatasetInfo, recordkit.Schema
    calls = [getattr(recordkit, name) for name in recordkit.__all__ if name.islower()]
    for own in classes:
        calls += [
            getattr(own, name)
            for name in vars(own)
            if name.islower() and not name.startswith(("_", "model_"))
        ]
    for call in [*calls, recordkit.beam.WriteRecords]:
        text = inspect.getdoc(call)
        arguments = set(inspect.signature(call).parameters) - {"self"}
        assert "Example:" in text, call
        assert "Returns:" in text, call
        assert not arguments or ("Args:" in text and "Raises:" in text), call


def test_the_readme_learns_the_log_and_shows_its_first_lines(run):
    readme = (ROOT / "README.md").read_text()
    predictions = run(readme)["predictions"]
    assert (predictions["prediction"] == predictions["activity"]).mean() > 0.9
    assert "".join(Path("schemas/log.csv").read_text().splitlines(True)[:3]) in readme
