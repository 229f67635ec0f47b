"""`infer` finds dates in their usual spellings, lists of classes, and a label's classes."""

import json

import pandas as pd
import pytest
from row_reading import inferred


def column(cells):
    return "n,x\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells))


def days(found):
    return [
        str(pd.Timestamp(micros, unit="us").date()) for micros in found.columns["x"]
    ]


@pytest.mark.parametrize(
    "cells",
    [
        ["2020-01", "2020-04"],
        ["Jan 1 2020", "Apr 1 2020"],
        ["2020Q1", "2020Q2"],
        [20200101, 20200401],
        ["2019-12-31 24:00", "2020-04-01 01:00"],
        ["2019-12-31 22:00 EST", "2020-03-31 22:00 EDT"],
    ],
)
def test_dates(cells):
    assert days(inferred(column(cells))) == ["2020-01-01", "2020-04-01"]


@pytest.mark.parametrize("cells", [[20200101, 20201301], [12000101, 12000102]])
def test_numbers_that_are_no_dates_stay_numbers(cells):
    assert inferred(column(cells)).columns["x"] == cells


@pytest.mark.parametrize(
    "years", [[1962, 1967, 1971], [1941, 1975, 2005], [1999, 2024]]
)
def test_two_digit_years_are_flagged_and_lie_in_the_past(years):
    found = inferred(column(f"7/14/{year % 100:02}" for year in years))
    assert days(found) == [f"{year}-07-14" for year in years]
    assert "`century_start`" in found.doubts


def test_a_mix_of_zones_is_flagged():
    assert (
        "`timezone"
        in inferred(column(["2024-03-01T10:00Z", "2024-03-01T11:00"])).doubts
    )


def test_words_between_bars_become_classes():
    found = inferred(column(["Comedy|Film Noir", "Comedy", "(none listed)", ""]))
    field = found.schema.fields["x"]
    assert (field.separator, field.multi_hot) == ("|", True)
    assert field.classes == ("(none listed)", "Comedy", "Film Noir")
    assert found.columns["x"] == [[1, 2], [1], [0], []]


def test_sentences_with_a_bar_stay_text():
    cells = [f"Story {n} | The Paper" for n in range(9)]
    assert inferred(column(cells)).columns["x"] == cells


def test_spaces_around_a_label_make_no_class():
    rows = [{"x": 1.5, "label": word} for word in (" early ", "late", "early")]
    found = inferred("\n".join(map(json.dumps, rows)), "in.jsonl")
    assert found.schema.fields["label"].classes == ("early", "late")
    assert found.columns["label"] == ["early", "late", "early"]
