"""Without a header, a file that lacks a column never shifts values into other fields."""

import pytest
from support import convert, stored, write

import recordkit


def schema(label, features):
    return {
        "csv": {"header": False},
        "fields": {
            "y": {"type": "int64", "columns": label},
            "x": {"type": "float32", "shape": [2], "columns": features},
        },
        "label": "y",
    }


LABEL_FIRST = schema("0", ["1", "2"])
REFUSAL = r"new\.csv has \d columns, where .* Put an empty column"


@pytest.mark.parametrize("end", ["\n", ",7\n", ",7,\n"])
def test_new_rows_without_a_label_that_stood_first(end):
    convert(write("in.csv", f"1,2.5,20.5{end}0,3.5,30.5{end}"), LABEL_FIRST)
    adding = {"schema": LABEL_FIRST, "split": "test", "append": True, "no_label": True}
    write("new.csv", f"1.5,10.5{end}")
    with pytest.raises(recordkit.DataError, match=REFUSAL):
        recordkit.info("out").prepare("new.csv")
    with pytest.raises(recordkit.DataError, match=REFUSAL):
        convert("new.csv", **adding)

    write("new.csv", f",1.5,10.5{end}")
    assert recordkit.info("out").prepare("new.csv").tolist() == [[1.5, 10.5]]
    convert("new.csv", **adding)
    assert stored(split="test")["x"] == [[1.5, 10.5]]


def test_a_label_that_stood_last_may_be_left_out():
    convert(write("in.csv", "2.5,20.5,1\n3.5,30.5,0\n"), schema("2", ["0", "1"]))
    features = recordkit.info("out").prepare(write("new.csv", "1.5,10.5\n"))
    assert features.tolist() == [[1.5, 10.5]]


@pytest.mark.parametrize("order", [1, -1])
def test_files_of_one_input_have_the_same_columns(order):
    paths = [write("in.csv", "1,2,20,7\n"), write("new.csv", "3,30,7\n")][::order]
    with pytest.raises(recordkit.DataError, match=REFUSAL):
        convert(paths, LABEL_FIRST)
