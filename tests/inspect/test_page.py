"""The page of `inspect --html`, in a real browser."""

import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from inspected import log_dataset, nasty_dataset, varying_dataset
from playwright.sync_api import sync_playwright
from support import convert

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
OFFLINE = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        chromium = shutil.which("chromium")
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def opened(browser, cli):
    """Opens a dataset's page, which must load nothing else and log no problem."""

    def opened(dataset, **screen):
        assert cli("inspect", dataset.path, "--html", "page.html")[0] == 0
        page, requests, problems = browser.new_page(**screen), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: problems.append(message.text))
        page.goto(Path("page.html").resolve().as_uri())
        assert (len(requests), problems) == (1, [])
        return page

    return opened


def card(page, title):
    return page.locator("figure", has=page.get_by_text(title, exact=True))


def test_users_text_stays_text(opened):
    page = opened(nasty_dataset())
    assert (page.title(), page.locator("img, script, i").count()) == ("out", 0)
    assert {
        "Class balance",
        "Sample signals",
        "Histograms",
        "Missing values",
        "Rejected rows",
    } < set(page.locator("h2").all_inner_texts())
    assert page.locator("polyline").count() == 2
    assert page.locator("svg polygon").first.bounding_box()["height"] > 0
    for text in ("<img src=x onerror", "<i>.parquet", "8 (50.0%)"):
        assert text in page.inner_text("body")


def test_each_class_has_a_signal_with_all_channels(opened):
    page = opened(log_dataset())
    for activity in ("rest", "walk", "run"):
        example = card(page, f"motion: {activity}")
        captions = example.locator(".channel").all_inner_texts()
        assert [caption[0] for caption in captions] == ["x", "y", "z"]
        assert example.locator("polyline").count() == 3
    for channel in "xyz":  # One outline a split.
        assert card(page, f"motion[{channel}]").locator("polygon").count() == 2


def test_it_shows_lengths_and_findings(opened):
    page = opened(varying_dataset())
    ends = card(page, "Length of beats").locator("small span")
    assert ends.all_inner_texts() == ["5", "44"]
    assert "warning: drift" in page.locator(".finding b").all_inner_texts()


def test_it_counts_the_groups_of_each_split(opened):
    table = pa.table({"patient": np.arange(200) % 20, "x": np.arange(200.0)})
    schema = {"fields": {"patient": "int64", "x": "float32"}}
    dataset = convert(table, schema, split="train=0.5,test=0.5", group_by="patient")
    heading, *rows = opened(dataset).locator("table").first.inner_text().splitlines()
    assert heading.split("\t")[2] == "groups (patient)"
    groups = [int(row.split("\t")[2]) for row in rows]
    assert groups == [split.rows // 10 for split in dataset.splits.values()]


def test_many_fields_fit_a_phone(opened):
    values = np.random.default_rng(0).random((200, 30))
    table = pa.table({f"a long name {n}": own for n, own in enumerate(values)})
    dataset = convert(table, {"fields": dict.fromkeys(table.column_names, "float32")})
    page = opened(dataset, viewport={"width": 360, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.locator("figure").count() == 200
    assert page.locator("figure:visible").count() == 24
