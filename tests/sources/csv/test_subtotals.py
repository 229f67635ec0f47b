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


def indicators(count):
    """A long table, in which one indicator dwarfs the others."""
    rows = []
    for country in range(4):
        rows += [f"c{country},Share {n},{n % 90}.5" for n in range(count)]
        rows.append(f'c{country},"Population, total",{country + 5}123456')
    return rows


SHOPS = [f"East,shop {n},{n % 7 + 1}" for n in range(6000)]
ONLY_NAMED_SO = {
    "ids that add up": ["a,Alien,1", "b,Brazil,2", "c,Total Recall,3", "d,Up,4"],
    "small counts": [
        *("a,Esso,1", "a,Shell,2", "a,Total,3", "b,Esso,2", "b,Shell,2", "b,Total,4"),
        *("c,Esso,5", "c,Shell,1", "c,Total,2", "d,Esso,1"),
    ],
    "round numbers": ["a,Esso,1000", "a,Shell,2000", "a,Total,3000", "b,Esso,500"],
    "a large indicator": indicators(30),
    "a large indicator among many": indicators(300),
    "a large firm near the top": [*SHOPS[:30], "East,Total,9876", *SHOPS[:9]],
    "a large firm near the end": [*SHOPS, "East,Total,9876", *SHOPS[:9]],
}


@pytest.mark.parametrize("rows", ONLY_NAMED_SO.values(), ids=ONLY_NAMED_SO)
def test_chance_and_size_make_no_subtotal(rows):
    content = "region,shop,sold\n" + "\n".join(rows) + "\n"
    assert len(values(content, FIELDS)["sold"]) == len(rows)


def test_a_grand_total_makes_no_subtotal_of_a_name():
    rows = [*SHOPS, "Groupe Total,shop 1,3", *SHOPS, "Grand Total,,47993"]
    content = "region,shop,sold\n" + "\n".join(rows) + "\n"
    assert "Groupe Total" in values(content, FIELDS, skip_footer=1)["region"]


@pytest.mark.parametrize(
    "rows",
    [
        'E,a,1\nE,b,2\n"  Subtotal",,3\nW,a,4\nW,b,1\n"  Subtotal",,5\nN,a,1\n',
        "E,a,0\nE,b,25\nE Total,,25\nW,a,7\nW Total,,7\nN,a,11\nN,b,2\nN Total,,13\n",
        "E,a,10.25\nE,b,2.5\nE,Total,12.75\nW,a,4\n",
    ],
    ids=["indented", "zeros and a group of one", "one long number"],
)
def test_few_subtotals_are_enough(rows):
    assert "line 4" in refusal_of("region,shop,sold\n" + rows, FIELDS)
