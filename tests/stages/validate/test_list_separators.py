"""The key `separator`, and the cells that need it."""

import pytest
from row_reading import read, refusal_of, values
from support import write

from recordkit import Schema, SchemaError

WORDS = {"type": "string", "shape": [None]}


def table(*cells):
    return "n\tx\n" + "".join(f"1\t{cell}\n" for cell in cells)


def lists(cells, keys, **csv):
    return values(table(*cells), {"x": keys}, separator="\t", **csv)["x"]


@pytest.mark.parametrize(
    ("cell", "items"),
    [
        ("Film Noir|Children's| Drama|", [b"Film Noir", b"Children's", b"Drama"]),
        ("Children's|Kid's", [b"Children's", b"Kid's"]),
        ("(no genres listed)", [b"(no genres listed)"]),
    ],
)
def test_an_unclear_cell_is_refused_until_separator_settles_it(cell, items):
    message = refusal_of(table(cell), {"x": WORDS}, separator="\t")
    assert "is ambiguous" in message
    assert '`separator: "|"`' in message
    assert lists([cell, ""], WORDS | {"separator": "|"}) == [items, []]


def test_a_bar_in_quotes_is_part_of_its_item():
    assert lists(["['a|b', 'c']"], WORDS) == [[b"a|b", b"c"]]


def test_a_space_as_separator():
    assert lists(["(a|b  c)"], WORDS | {"separator": " "}) == [[b"(a|b", b"c)"]]


def test_numbers_keep_the_marks_of_the_file():
    keys = {"type": "float32", "shape": [2], "separator": "|"}
    found = lists(["1.200,5|2,5"], keys, decimal=",", thousands=".")
    assert found == [[1200.5, 2.5]]


def test_a_separator_needs_a_list():
    with pytest.raises(SchemaError, match="needs a shape"):
        Schema.read({"fields": {"x": {"type": "string", "separator": "|"}}})


def test_spaces_around_a_class_do_not_count():
    path = write("in.jsonl", '{"y": " early "}\n{"y": "late"}\n{"y": "early"}\n')
    fields = {"y": {"type": "string", "classes": ["early", "late"]}}
    assert read(path, {"fields": fields}).columns["y"] == ["early", "late", "early"]
