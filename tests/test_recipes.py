"""Runs docs/recipes.md as it is written, and checks the known figures of its real data.

The recipe that exports a model is run in predict/test_export_model.py.
"""

import re
import shutil

import keras
import numpy as np
import pandas as pd
import pytest
from pages import BLOCK, run_page, section, shown_output
from support import ROOT, convert, stored, write

import recordkit


@pytest.fixture
def recipe(cli):
    """Runs a recipe. What the page shows of a command's output must be printed."""
    shutil.copytree(ROOT / "schemas", "schemas")
    keras.utils.set_random_seed(0)

    def run(title, *, train=True):
        text = section("recipes.md", title)
        if not train:
            text = text.rpartition("```python")[0]
        names = run_page(cli, text)
        assert shown_output(text) <= set(names["printed"].splitlines())
        return names

    return run


@pytest.fixture
def log_recipe(recipe, corpus):
    """The same, in a folder that has the corpus's logs."""
    shutil.copytree(corpus / "series", ".", dirs_exist_ok=True)
    return recipe


def learned(history):
    return history.history["loss"][-1] < history.history["loss"][0]


def test_titanic_from_two_files_to_a_submission_and_one_passenger(recipe, corpus):
    shutil.copytree(corpus / "titanic", ".", dirs_exist_ok=True)
    names = recipe("Titanic")
    assert (len(names["scores"]), np.mean(names["scores"]) > 0.75) == (5, True)
    submission, test = pd.read_csv("submission.csv"), pd.read_csv("test.csv")
    assert list(submission) == ["PassengerId", "Survived"]
    assert list(submission["PassengerId"]) == list(range(892, 1310))
    assert (submission["Survived"] == (test["Sex"] == "female")).mean() > 0.8

    dataset, model, passenger = names["dataset"], names["reloaded"], names["passenger"]
    assert str(names["answer"]) == dataset.class_names()[1]
    raw = dataset.predict(model, rows="test.csv")
    pd.testing.assert_frame_equal(raw, names["predictions"])

    bad = passenger | {"Age": "old"}
    with pytest.raises(recordkit.DataError) as predicting:
        dataset.predict(model, rows=bad)
    with pytest.raises(recordkit.DataError) as converting:
        row = test[:1].assign(Age="old", Cabin="")
        convert(row, dataset.schema, no_label=True, dry_run=True)
    error = str(predicting.value)
    finding = str(converting.value).partition("Nothing was written.")[0]
    assert error == finding.replace("the DataFrame", "the dict") + "Correct the data."
    assert (
        re.search(
            r"```text\n(.*?) \.\.\.", section("recipes.md", "Titanic"), re.DOTALL
        )[1]
        in error
    )


def test_house_prices_give_a_submission_in_dollars(recipe, corpus):
    shutil.copytree(corpus / "house_prices", ".", dirs_exist_ok=True)
    names = recipe("House prices")
    dataset, submission = names["dataset"], pd.read_csv("submission.csv")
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
    rows = pd.read_csv("sales.csv.gz")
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
    _, code = BLOCK.findall(section("recipes.md", "A table from infer"))[-1]
    assert len(code.splitlines()) <= 8


def test_wisdm_gives_its_figures_and_the_activity_of_an_unseen_user(log_recipe):
    accuracy = log_recipe("Activity")["accuracy"]
    assert recordkit.info("data/wisdm").conversions[0].rows_read == 192_940
    train, test = (
        recordkit.to_pandas("data/wisdm", name) for name in ("train", "test")
    )
    assert (set(train.user), set(test.user)) == ({1600, 1604}, {1606})
    assert accuracy > 2 * test.activity.value_counts(normalize=True).max()


def test_turbofan_gives_its_figures(log_recipe):
    log_recipe("Remaining life", train=False)
    life = recordkit.info("data/engines").statistics("train")["life"]
    assert life.mean == pytest.approx(80.6378, abs=1e-4)
    test = recordkit.to_pandas("data/engines", "test").sort_values("engine")
    assert list(test.life) == list(np.loadtxt("turbofan/RUL_FD001.txt"))
    assert test.life.mean() == pytest.approx(75.52)


@pytest.mark.parametrize(("carry", "records"), [(", carry: 3", 40_519), ("", 36_898)])
def test_pollution_gives_its_figures(corpus, carry, records):
    text = (ROOT / "schemas/pollution.yaml").read_text().replace(", carry: 3", carry)
    arguments = corpus / "series/pollution.csv", write("schema.yaml", text)
    assert convert(*arguments, max_bad_rows="5%", dry_run=True).rows_written == records


def test_indoor_gives_its_figures(log_recipe):
    log_recipe("Whole recordings", train=False)
    found = recordkit.to_pandas("data/indoor", "train+test")
    steps = found.signal.map(len)
    assert (steps.min(), steps.max(), steps.sum()) == (19, 129, 13_197)
    assert found.changes_room.astype(int).value_counts().to_dict() == {1: 158, -1: 156}
    assert found.building.value_counts().to_dict() == {1: 104, 2: 106, 3: 104}


@pytest.mark.extended
def test_remaining_life_is_learned_better_than_by_any_constant(log_recipe):
    error = log_recipe("Remaining life")["error"]
    true = np.loadtxt("turbofan/RUL_FD001.txt")
    assert error < 0.6 * np.abs(true - np.median(true)).mean()


@pytest.mark.extended
def test_pollution_is_forecast_better_than_by_its_latest_reading(log_recipe):
    error = log_recipe("The next hours")["error"]
    test = stored("data/air", "test")
    latest, future = np.array(test["past"])[:, -1, :1], np.array(test["future"])
    assert error < np.sqrt(np.mean((future - latest) ** 2)) < future.std()


@pytest.mark.extended
def test_whole_recordings_are_told_apart_better_than_by_a_coin(log_recipe):
    assert log_recipe("Whole recordings")["accuracy"] > 0.7


def test_the_phone_goes_from_three_files_to_predictions(log_recipe):
    predictions = log_recipe("Two sensors")["predictions"]
    windows = recordkit.to_pandas("data/phone")
    assert len(windows) == len(predictions) == 97
    bin_10 = windows["acc"][1][0, 0], windows["turn"][1][0, 0]
    assert bin_10 == pytest.approx((-0.571, -0.00106), rel=2e-3)
    assert (predictions["prediction"] == windows["activity"].astype(str)).mean() > 0.5


def test_the_stays_go_from_long_form_to_predictions(log_recipe):
    predictions = log_recipe("Stays in intensive care")["predictions"]
    stays = recordkit.to_pandas("data/icu")
    assert (len(stays), stays["died"].sum()) == (60, 8)
    assert len(predictions) == 60
    assert predictions["prediction"].notna().all()
    first = recordkit.info("data/icu").prepare("icu/set-a/132539.txt")
    assert np.array(first["vitals"])[0, :5, 0].tolist() == [75, 60, 62, 80, 74]


def test_the_recipe_for_anomalies(log_recipe):
    names = log_recipe("Anomalies")
    dataset = recordkit.info("data/nab")
    found = pd.concat(recordkit.to_pandas("data/nab", name) for name in dataset.splits)
    assert (dataset.rows_read, len(found), found.anomaly.sum()) == (67_740, 5_591, 639)
    assert len(names["predictions"]) == 333


def test_the_recipe_for_heartbeats(log_recipe):
    with pytest.warns(recordkit.RecordkitWarning, match="1 at a run's edge"):
        names = log_recipe("A window at each heartbeat")
    found = stored("data/ecg")
    assert (found["type"].count("N"), found["type"].count("A")) == (121, 1)
    assert list(found["leads"][0][90]) == [1212, 1096]
    assert names["predictions"]["type"].tolist() == found["type"]
    assert "122 used, 1 at a run's edge, 0 outside the data" in names["printed"]
