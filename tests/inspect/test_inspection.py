"""`inspect` as text, and a dataset in a notebook."""

import html
import json
import re
import shlex
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from inspected import NASTY, log_dataset, nasty_dataset, varying_dataset
from support import SIGNALS_CSV, SIGNALS_SCHEMA, convert

import recordkit


def test_inspect_answers_from_the_manifest_alone(cli):
    for shard in convert(
        SIGNALS_CSV, SIGNALS_SCHEMA, split={"train": 0.8, "test": 0.2}
    ).files("train"):
        Path(shard).unlink()
    status, out, _ = cli("inspect", "out")
    assert status == 0
    for part in (
        "150 rows",
        "Signal A  float32  [150]",
        "mean",
        "walk",
        'recordkit.load("out", "train")',
        "(batch, 150)",
    ):
        assert part in out
    assert repr(recordkit.info("out")) == out.rstrip("\n")
    assert "<td>Signal A</td>" in recordkit.info("out")._repr_html_()


def test_head_draws_signals_cuts_long_values_and_keeps_text_as_text(cli):
    nasty_dataset()
    _, out, _ = cli("inspect", "out", "--head", 1)
    assert "▁▂▃▄▅▆▇█  8 values, 0 to 7" in out
    assert "(999 B)" in out
    assert ("\x1b" in out, "record 2" in out) == (False, False)
    assert (
        json.loads(cli("inspect", "out", "--head", 5, "--json")[1])["head"][1]["y"]
        == "b"
    )


def line_of(text, start):
    return next(line for line in text.splitlines() if line.strip().startswith(start))


def test_each_channel_has_statistics_under_its_columns_name(cli):
    windows = np.stack(recordkit.to_pandas(log_dataset().path, "train")["motion"])
    _, out, _ = cli("inspect", "out", "--head", 1)
    for at, column in enumerate("xyz"):
        shown = re.search(r"mean (\S+),", line_of(out, f"motion[{column}]"))[1]
        assert float(shown) == pytest.approx(windows[..., at].mean(), abs=1e-4)
        assert re.search(rf"motion\[{column}\] +[▁-█]{{20}}", out)


def test_splits_show_their_series(cli):
    log_dataset()
    _, out, _ = cli("inspect", "out")
    assert line_of(out, "split").split()[:3] == ["split", "rows", "series"]
    series = [int(line_of(out, name).split()[2]) for name in ("train", "test")]
    assert sum(series) == 10


def test_a_list_shows_the_range_of_its_lengths(cli):
    varying_dataset()
    assert "[5 to 44]" in cli("inspect", "out")[1]


def test_a_notebook_gets_tables_in_which_text_stays_text():
    view = nasty_dataset()._repr_html_()
    assert view.count("<table>") == 2
    assert html.escape(NASTY[:20]) in view and "<img" not in view


def test_records_that_load_cannot_parse_get_the_command_that_converts_them(cli, cases):
    _, out, _ = cli("inspect", cases / "serialized_tensor.tfrecord")
    command, call = out.splitlines()[-2:]
    assert cli(*shlex.split(command.removeprefix("# first: recordkit")))[0] == 0
    assert len(eval(call)) > 0


def test_columns_line_up_after_wide_characters_and_markup_stays_text():
    names = ["温度", "[red]x[/]"]
    table = pa.table(dict.fromkeys(names, pa.array([1.5])))
    text = repr(convert(table, {"fields": dict.fromkeys(names, "float32")}))
    assert "  温度       float32" in text and "  [red]x[/]  float32" in text


def test_the_page_has_its_charts_and_keeps_text_as_text(cli):
    nasty_dataset()
    assert cli("inspect", "out", "--html", "page.html")[0] == 0
    page = Path("page.html").read_text()
    assert ("<img" in page, "<i>" in page, "\x1b" in page) == (False, False, False)
    assert (page.count("<polyline"), page.count("<polygon")) == (2, 8)
    for text in ("&lt;img src=x onerror", "&lt;i&gt;.parquet", "8 (50.0%)"):
        assert text in page
