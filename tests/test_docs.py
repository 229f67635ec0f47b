"""Runs the docs' examples: `console` and `python` blocks in order, with named `yaml` blocks saved as files.

Blocks marked `sh` need a network or an account, and are not run.
"""

import importlib.metadata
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
from packaging.version import Version
from pages import BLOCK, run_page, section
from support import ROOT, convert, python, stored

import recordkit

PAGES = [
    ROOT / "README.md",
    ROOT / "CHANGELOG.md",
    *sorted((ROOT / "docs").glob("*.md")),
]
# These pages have tests of their own.
RUN_ELSEWHERE = {
    "README.md",
    "align.md",
    "converting.md",
    "joins.md",
    "models.md",
    "predicting.md",
    "recipes.md",
    "series.md",
}


@pytest.fixture
def run(cli):
    shutil.copytree(ROOT / "schemas", "schemas")
    keras.utils.set_random_seed(0)
    return lambda text: run_page(cli, text)


@pytest.fixture
def example(run):
    return lambda title: run(section("models.md", title))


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


def test_the_joins_run_and_zipped_rows_are_paired(run):
    names = run((ROOT / "docs/joins.md").read_text())
    assert names["train"].element_spec == (spec(None, 10), spec(None, 2))
    assert names["history"].history["loss"][-1] < 0.1  # Only true pairs can be learned.


def test_named_scalars_train_at_batch_sizes_1_and_19(example):
    names = example("Columns as named inputs")
    first, second = names["histories"]
    assert (list(names["inputs"]), first.params["steps"], second.params["steps"]) == (
        ["age", "height"],
        57,
        3,
    )
    assert second.history["loss"][0] < first.history["loss"][0]


def test_four_columns_give_batch_by_4_both_ways(example):
    names = example("Several columns")
    for train in (names["joined"], names["stacked"]):
        assert train.element_spec[0] == spec(None, 4)
        np.testing.assert_array_equal(
            next(iter(train))[0], names["table"].to_numpy(np.float32)[:32]
        )
    assert learned(*names["histories"])


def test_several_inputs_two_outputs_and_a_weight(example):
    names = example("Several inputs")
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


def test_one_signal_now_and_another_later(example):
    names = example("One signal now")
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


def test_the_page_on_converting_adds_next_months_rows(run):
    random = np.random.default_rng(0)
    for name, first in (("january.csv", 0), ("february.csv", 300)):
        orders = {
            "order": range(first, first + 300),
            "city": random.choice(["Oslo", "Rome", name], 300),
            "price": random.normal(first, 9, 300).round(2),
            "returned": random.random(300) < 0.3,
        }
        pd.DataFrame(orders).to_csv(name, index=False)
    run((ROOT / "docs/converting.md").read_text())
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


def test_the_page_on_predicting_gives_several_tags_a_row(run):
    words = np.random.default_rng(0).choice([-1, 1], (400, 3))
    tags = [np.array(["sport", "money", "health"])[row > 0].tolist() for row in words]
    articles = pd.DataFrame(words, columns=["w1", "w2", "w3"]).assign(tags=tags)
    articles.to_csv("articles.csv", index=False)
    tagged = run((ROOT / "docs/predicting.md").read_text())["tagged"]
    assert {len(found) for found in tagged["prediction"]} == {0, 1, 2, 3}
    assert list(map(list, tagged["prediction"])) == list(map(list, tagged["tags"]))


def test_the_demo_learns_and_tensorflow_logs_nothing(cli, monkeypatch):
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL")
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
    done = python(ROOT / training[0], *training[1:])
    # Earlier versions log as they are imported, whatever the settings.
    if Version(importlib.metadata.version("tensorflow")) >= Version("2.22"):
        assert done.stderr == ""
    last = done.stdout.splitlines()[-1]
    assert int(re.fullmatch(r"Validation accuracy: (\d+)%", last)[1]) >= 90


def test_links_lead_somewhere_and_public_names_are_documented():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            if target.startswith("https://"):
                continue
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
    names = run(readme)
    predictions = names["predictions"]
    assert (predictions["prediction"] == predictions["activity"]).mean() > 0.9
    windows, _ = next(iter(recordkit.batches("data/log", "test")))
    served = tf.saved_model.load("served")
    answers = served.serve({"motion": windows})["prediction"].numpy().astype(str)
    assert list(answers) == list(predictions["prediction"][: len(windows)])
    assert "".join(Path("schemas/log.csv").read_text().splitlines(True)[:3]) in readme
