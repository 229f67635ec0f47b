"""Subtotals amid the rows are bad rows. Data that only has such a name is data."""

import random

import pytest
from row_reading import inferred, refusal_of, values
from support import convert, rejects, stored, write

import recordkit

HEADER = "region,shop,year,sold\n"
FIELDS = {"region": "string", "shop": "string", "sold": "float64"}
REGIONS = ["East", "North", "West"]


def report(name, size=3):
    """Three groups of rows, each with a subtotal under it."""
    rows = []
    for region in REGIONS:
        sold = [len(region) + n % 7 + 0.25 for n in range(size)]
        rows += [f"{region},s{n},2024,{value}\n" for n, value in enumerate(sold)]
        rows.append(f"{name.format(region)},2024,{sum(sold)}\n")
    return HEADER + "".join(rows)


@pytest.mark.parametrize("size", [3, 300, 3500], ids=["short", "long", "past the head"])
@pytest.mark.parametrize(
    "name", ["Subtotal,", "{} Total,", "TOTAL {},", "{},Total", ",Zwischensumme:"]
)
def test_subtotals_are_refused_unless_they_are_said_to_be_data(name, size):
    content = report(name, size)
    assert f"line {size + 2}" in refusal_of(content, FIELDS)
    assert len(values(content, FIELDS, skip_footer=0)["sold"]) == 3 * (size + 1)


def test_the_advice_leaves_out_the_subtotals_alone():
    content = report("{} Total,").replace("s1", "Total Wine") + "Grand Total,,,50.25\n"
    schema = recordkit.infer(write("in.csv", content))
    assert schema.csv.skip_footer == 1
    with pytest.raises(recordkit.DataError, match=r"subtotals.*--max-bad-rows"):
        convert("in.csv", schema)
    convert("in.csv", schema, max_bad_rows=3)
    assert stored()["shop"] == ["s0", "Total Wine", "s2"] * 3
    assert [reject["line"] for reject in rejects()] == [5, 9, 13]


def test_subtotals_with_decimal_commas():
    content = report("Summe,").replace(",", ";").replace(".", ",")
    assert "subtotals" in refusal_of(content, FIELDS)


@pytest.mark.parametrize("every", [3, 700])
@pytest.mark.parametrize("name", ["Total", "subtotal", "Total Recall", "Groupe Total"])
def test_rows_that_only_have_such_a_name_are_data(name, every):
    chance = random.Random(every)
    names = [name if n % every == every - 1 else f"n{n % 9}" for n in range(3501)]
    rows = (
        f"{name},{n},{chance.randint(0, 9)},{chance.lognormvariate(0, 1):.2f}\n"
        for n, name in enumerate(names)
    )
    found = inferred("name,id,stars,price\n" + "".join(rows))
    assert found.columns["name"] == names
