"""Runs the recipes of docs/predicting.md as they are written there."""

import re
import shutil

import keras
import numpy as np
import pandas as pd
import pytest
from pages import run_page
from support import ROOT, convert, stored

import recordkit

PAGE = (ROOT / "docs/predicting.md").read_text()


@pytest.fixture
def run(cli):
    keras.utils.set_random_seed(0)
    names = {}

    def run(title):
        (section,) = (own for own in PAGE.split("\n## ") if own.startswith(title))
        return run_page(cli, section, names)

    return run


def test_titanic_from_two_files_to_a_submission_and_one_passenger(run, corpus):
    shutil.copytree(corpus / "titanic", ".", dirs_exist_ok=True)
    names = run("From two files")
    assert (len(names["scores"]), np.mean(names["scores"]) > 0.75) == (5, True)
    submission, test = pd.read_csv("submission.csv"), pd.read_csv("test.csv")
    assert list(submission) == ["PassengerId", "Survived"]
    assert list(submission["PassengerId"]) == list(range(892, 1310))
    assert (submission["Survived"] == (test["Sex"] == "female")).mean() > 0.8

    names = run("One raw row")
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
    assert error == str(converting.value).replace("the DataFrame", "the dict")
    assert re.search(r"```text\n(.*?) \.\.\.", PAGE, re.DOTALL)[1] in error


def test_next_months_rows(run):
    random = np.random.default_rng(0)
    for name, first in (("january.csv", 0), ("february.csv", 300)):
        orders = {
            "order": range(first, first + 300),
            "city": random.choice(["Oslo", "Rome", name], 300),
            "price": random.normal(first, 9, 300).round(2),
            "returned": random.random(300) < 0.3,
        }
        pd.DataFrame(orders).to_csv(name, index=False)
    run("Next month")
    extended = recordkit.info("data/sales")
    both = convert(
        ["january.csv", "february.csv"], "sales.yaml", split="train=0.8,test=0.2"
    )
    for split in ("train", "test"):
        assert stored("data/sales", split) == stored("out", split)
        for name, expected in both.statistics(split).items():
            close = {
                key: pytest.approx(getattr(expected, key)) for key in ("mean", "std")
            }
            assert vars(extended.statistics(split)[name]) == vars(expected) | close


def test_several_tags_a_row(run):
    words = np.random.default_rng(0).choice([-1, 1], (400, 3))
    tags = [np.array(["sport", "money", "health"])[row > 0].tolist() for row in words]
    articles = pd.DataFrame(words, columns=["w1", "w2", "w3"]).assign(tags=tags)
    articles.to_csv("articles.csv", index=False)
    tagged = run("Several tags")["tagged"]
    assert {len(own) for own in tagged["prediction"]} == {0, 1, 2, 3}
    assert list(map(list, tagged["prediction"])) == list(map(list, tagged["tags"]))
