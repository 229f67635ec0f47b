"""docs/series.md is true."""

import re
import shutil

from pages import run_page, shown_output
from support import ROOT, write
from without_beam import cut

import recordkit

MANUAL = (ROOT / "docs/series.md").read_text()


def test_the_first_example_has_the_shipped_schema(cli):
    shutil.copytree(ROOT / "schemas", "schemas")
    printed = run_page(cli, MANUAL)["printed"]
    assert shown_output(MANUAL) <= set(printed.splitlines())
    shipped = recordkit.Schema.read("schemas/log.yaml")
    assert recordkit.info("data/log").schema == shipped


def test_the_picture_shows_the_records_that_its_schema_gives():
    section, _, axis, *lines = re.findall(r"```text\n(.*?)```", MANUAL, re.DOTALL)[
        1
    ].splitlines()
    times = {found.end() - 1: int(found[0]) for found in re.finditer(r"\d+", axis)}
    drawn = [
        {mark: [time for at, time in times.items() if line[at : at + 1] == mark]}
        for line in lines
        if line.startswith("record")
        for mark in "Wh"
    ]
    fields = """
fields:
  W: {type: int64, shape: [4], columns: time}
  h: {type: int64, shape: [2], columns: time, over: horizon}"""
    path = write("in.csv", "\n".join(map(str, ["time", *times.values()])))
    records, _ = cut([path], write("schema.yaml", section + fields))
    assert [{mark: own[mark]} for own in records for mark in "Wh"] == drawn
