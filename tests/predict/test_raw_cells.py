"""A cell of a dict or DataFrame means what it meant in the converted file, or is refused."""

import pandas as pd
import pytest
from support import convert, write

import recordkit

TABLE = "age,height,zip,note,region\n30,1.5,01001,,NA\n,1.6,20095,late,\n"
FIELDS = {
    "age": {"type": "float32", "default": 40},
    "height": "float32",
    "zip": "string",
    "note": "string",
    "region": "string",
}


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    folder = tmp_path_factory.mktemp("people")
    return convert(write(folder / "in.csv", TABLE), {"fields": FIELDS}, folder / "out")


def test_an_unknown_key_beside_an_absent_one_is_refused(people):
    def ages(rows):
        return people.prepare(rows, features=["age", "height"])["age"].tolist()

    with pytest.raises(recordkit.DataError, match=r"'years' is not used.*no 'age'"):
        ages({"years": 30, "height": 2})
    with pytest.raises(recordkit.DataError, match="row 2: the key 'years'"):
        ages([{"age": 1, "height": 2}, {"years": 30, "height": 2}])
    assert ages({"years": 30, "age": None, "height": 2}) == [40]
    assert ages({"height": 2, "zip": "a field, but no feature"}) == [40]
    assert ages([{"age": 1, "height": 2, "x": 0}, {"height": 2, "x": 0}]) == [1, 40]


def test_spaces_around_a_cell(people):
    found = people.prepare({"height": " 1.75", "note": "late "}, features=["height"])
    assert found["height"].tolist() == [1.75]


def test_a_number_where_training_had_leading_zeros(people):
    for rows in ({"zip": 1001}, [{"zip": "x"}, {"zip": 1001}]):
        with pytest.raises(recordkit.DataError, match=r"'01001'.*dtype=\{'zip': str\}"):
            people.prepare(rows, features="zip")
    frame = pd.read_csv(write("in.csv", TABLE), dtype={"zip": str})
    assert people.prepare(frame, features="zip").tolist() == [b"01001", b"20095"]


def test_nan_is_the_empty_text_unless_it_may_be_another_word(people):
    frame = pd.read_csv(write("in.csv", TABLE))
    assert people.prepare(frame, features="note").tolist() == [b"", b"late"]
    with pytest.raises(recordkit.DataError, match=r"'' or 'NA'.*keep_default_na=False"):
        people.prepare(frame, features="region")
    frame = pd.read_csv("in.csv", keep_default_na=False)
    assert people.prepare(frame, features="region").tolist() == [b"NA", b""]


def test_text_has_the_decimal_mark_of_the_schema():
    marks = {"separator": ";", "decimal": ",", "thousands": "."}
    schema = {"csv": marks, "fields": {"x": "float32", "y": "float32"}}
    dataset = convert(write("in.csv", "x;y\n1.234,5;1.000\n"), schema)
    found = dataset.prepare({"x": "1.234,5", "y": 1.25})
    assert (found["x"].tolist(), found["y"].tolist()) == ([1234.5], [1.25])
