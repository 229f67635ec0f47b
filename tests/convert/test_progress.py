"""A small job prints nothing. A long one has one bar, or lines where none can be drawn."""

import builtins
import itertools
import re
import sys

import pytest
from support import NUMBERED, numbered, write

import recordkit
from recordkit._base import progress

OVERLAPPING = {
    "series": {"window": 10, "stride": 1},
    "fields": {"n": {"type": "int64", "shape": [10]}},
}


def set_clock(monkeypatch, *, step):
    """Each look at the clock finds it `step` seconds later."""
    monkeypatch.setattr(progress, "monotonic", itertools.count(0, step).__next__)


@pytest.fixture(params=["terminal", "notebook"])
def screen(request, capsys, monkeypatch):
    """Gives a function that makes stderr a terminal or a notebook's cell."""

    def turn_on():
        if request.param == "terminal":
            monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
        else:
            kernel = type("ZMQInteractiveShell", (), {})
            monkeypatch.setattr(builtins, "get_ipython", kernel, raising=False)

    return turn_on


def test_a_small_job_prints_nothing(screen, capsys, monkeypatch):
    screen()
    set_clock(monkeypatch, step=0.001)
    recordkit.convert(numbered(30), OVERLAPPING, "out")
    recordkit.check("out")
    assert capsys.readouterr() == ("", "")


def test_a_dry_run_gives_its_forecast_however_small(capsys, monkeypatch):
    set_clock(monkeypatch, step=0.001)
    recordkit.convert(numbered(30), OVERLAPPING, "out", dry_run=True)
    assert "21 records" in capsys.readouterr().err


def test_a_long_job_has_one_bar_that_is_erased(screen, capsys, monkeypatch):
    screen()
    monkeypatch.setattr(progress, "_SILENT_SECONDS", 0)
    set_clock(monkeypatch, step=1)
    recordkit.convert(numbered(30), NUMBERED, "out")
    out, err = capsys.readouterr()
    *_, last_bar, blanks, rest = err.split("\r")
    assert last_bar.startswith("━" * 20 + " 30 of 30 rows")
    assert (out, "\n" in err, blanks, rest) == ("", False, " " * len(last_bar), "")


def test_quiet_shows_nothing_however_long(screen, capsys, monkeypatch):
    screen()
    monkeypatch.setattr(progress, "_SILENT_SECONDS", 0)
    recordkit.convert(write("in.csv", "n,text\n1,a\n"), NUMBERED, "out", quiet=True)
    assert capsys.readouterr() == ("", "")


def test_a_log_file_gets_a_line_every_few_seconds(capsys, monkeypatch):
    set_clock(monkeypatch, step=1)
    with progress.Progress("rows", quiet=False) as shown:
        for second in range(10):
            shown.show(second * 1000, 100_000)
    assert capsys.readouterr().err.splitlines() == [
        "3,000 of 100,000 rows, 1,000 rows/s, 1:37 left",
        "8,000 of 100,000 rows, 1,000 rows/s, 1:32 left",
    ]


def test_a_message_takes_the_bars_line_and_the_bar_never_wraps(
    screen, capsys, monkeypatch
):
    screen()
    monkeypatch.setenv("COLUMNS", "31")
    set_clock(monkeypatch, step=3)
    with progress.Progress("rows", quiet=False) as shown:
        shown.show(0, 10)
        shown.show(5, 10)
        shown.say("A\x1b note")
    assert re.fullmatch(
        r"\r━{10}·{10} 5 of 10 r\r {30}\rA\\x1b note\n", capsys.readouterr().err
    )
