"""`infer` drops no row, stores no title, and guesses no label from nothing."""

import datetime as dt
import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from row_reading import inferred, read
from support import convert, stored, write

import recordkit


def lines(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def test_a_first_row_that_ends_in_an_empty_cell_is_data():
    found = inferred("1.5,2.5,\n2.5,2.25,3\n3.5,1.5,4\n0.5,1.25,7\n")
    assert found.csv == {"header": False}
    assert found.columns["signal"] == [
        [1.5, 2.5, None],
        [2.5, 2.25, 3],
        [3.5, 1.5, 4],
        [0.5, 1.25, 7],
    ]


def test_a_header_that_ends_in_empty_names_is_the_header():
    found = inferred("co,temp,,\n1,10,3,\n2,12,2,42\n3,11,5,43\n4,15,1,44\n")
    assert (found.columns["co"], found.columns["temp"]) == (
        [1, 2, 3, 4],
        [10, 12, 11, 15],
    )
    assert found.columns["column_4"] == [None, 42, 43, 44]


def test_single_quotes_and_a_first_row_whose_words_recur():
    found = inferred("'10-19','low'\n'20-29','high'\n'10-19','low'\n")
    assert found.csv == {"header": False, "quote": "'"}
    assert found.columns == {
        "0": ["10-19", "20-29", "10-19"],
        "1": ["low", "high", "low"],
    }


@pytest.mark.parametrize("comments", [2, 20])
def test_the_last_comment_names_the_columns(comments):
    above = "".join(f"# setting {n}, as before, or not\n" for n in range(comments))
    found = inferred(above + "# time,speed\n0.5,1.5\n1.5,2.5\n2.5,4.5\n")
    assert found.columns == {"time": [0.5, 1.5, 2.5], "speed": [1.5, 2.5, 4.5]}


def test_several_labels(cli):
    write("in.csv", "x,a,b\n1.5,0,2.5\n2.5,1,3.5\n")
    _, text, _ = cli("infer", "in.csv", "--label", "a", "--label", "b", "--json")
    assert json.loads(text)["label"] == ["a", "b"]
    assert recordkit.infer("in.csv", label=["a", "b"]).label == ("a", "b")


@pytest.mark.parametrize(
    "row",
    [
        lambda n: (n % 2, n / 7, n / 3, n / 9, n % 3),
        lambda n: (n // 10 + 1, n % 10 + 1, n / 7, n / 3, n / 9),
        lambda n: (n // 3 + 1, n / 7, n / 3, n / 9),
    ],
    ids=["either end", "engine and cycle", "many engines"],
)
def test_no_label_is_guessed_from_nothing(row):
    schema = recordkit.infer(write("in.csv", lines(map(row, range(90)))))
    assert (schema.label, "No label was named" in schema.to_yaml()) == (None, True)


def test_the_axis_y_is_no_label():
    assert inferred("x,y,z\n1.5,2.5,3.5\n").schema.label is None


@pytest.mark.parametrize("name", ["Unnamed: 0", "__index_level_0__", ""])
def test_the_index_of_pandas_is_left_out(name):
    found = inferred(f"{name},x\n0,1.5\n1,2.5\n")
    assert found.columns == {"x": [1.5, 2.5]}
    assert f"Left out {name!r}" in found.schema.to_yaml()


def test_an_unnamed_column_of_dates_is_kept():
    found = inferred(",x\n2024-01-01,1.5\n2024-01-02,2.5\n")
    assert found.schema.to_dict()["fields"]["column_1"] == {"type": "timestamp"}
    assert found.columns["x"] == [1.5, 2.5]


def test_text_that_is_nearly_unique_is_stored_but_no_feature():
    rows = [(f"Person {n}", "mf"[n % 2], n % 7, n % 2) for n in range(60)]
    found = inferred("name,sex,age,label\n" + lines(rows))
    assert found.schema.features == ("sex", "age")
    assert found.columns["name"] == [row[0] for row in rows]


@pytest.mark.parametrize(
    ("cells", "wanted"),
    [
        (["1.5", "#DIV/0!", "#REF!", "2.5"], [1.5, None, None, 2.5]),
        (['"$1,200.50"', "$3.25", "-$4.00"], [1200.5, 3.25, -4]),
        (["12.5%", "7%"], [12.5, 7]),
        (['"3 116,50"', '"12,25"'], [3116.5, 12.25]),
        (["1700000000.01", "1700000001.01"], [1700000000.01, 1700000001.01]),
    ],
)
def test_numbers_get_the_keys_that_they_need(cells, wanted):
    assert inferred("k,v\n" + lines(enumerate(cells))).columns["v"] == wanted


def test_a_clock_of_twelve_hours_gets_its_format():
    write("in.csv", "k,at\n1,2024-01-13 02:05:00 PM\n2,2024-01-14 12:00:00 AM\n")
    convert("in.csv", recordkit.infer("in.csv"))
    assert stored()["at"] == [
        dt.datetime(2024, 1, 13, 14, 5, tzinfo=dt.UTC),
        dt.datetime(2024, 1, 14, tzinfo=dt.UTC),
    ]


def test_hugging_face_splits_and_unlabelled_rows_are_flagged():
    label = {"_type": "ClassLabel", "names": ["neg", "pos"]}
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": label}}})}
    for split, labels in {"train": [1, 0, 1], "test": [-1, -1, -1]}.items():
        table = pa.table({"x": [1.5] * 3, "label": labels}, metadata=metadata)
        write(f"hub/{split}-00000-of-00001.parquet", table)
    schema = recordkit.infer("hub")
    assert "different splits" in schema.to_yaml()
    assert "-1, which means no label" in schema.to_yaml()
    train = read("hub/train-00000-of-00001.parquet", schema)
    assert train.columns["label"] == ["pos", "neg", "pos"]


def test_a_name_that_occurs_twice_gets_a_comment_and_a_line_on_the_terminal(cli):
    found = inferred("x,x,t\n1,2,a\n3,4,b\n")
    assert found.columns == {"x": [1, 3], "x_2": [2, 4], "t": ["a", "b"]}
    status, out, err = cli("infer", "in.csv")
    assert (status, "'x_2'" in out, "'x_2'" in err) == (0, True, True)


@pytest.mark.parametrize("names", ["[a,b]", "a,b", '[a, "b"]'])
def test_names_on_the_command_line(cli, names):
    write("in.csv", "x,t\n1,2.5\n")
    _, text, _ = cli("infer", "in.csv", "--csv", f"names={names}", "--json")
    assert list(json.loads(text)["fields"]) == ["a", "b"]


@pytest.mark.parametrize("kind", [pd.DataFrame, pa.table])
def test_a_table_in_memory(kind):
    columns = {"a": [1.5, 2.5], "kind": ["x", "y"]}
    convert(kind(columns), recordkit.infer(kind(columns), label="kind"))
    assert stored() == columns


def test_half_floats_alone_and_in_lists():
    halves = pa.array(np.array([1.5, -2, 0.25, 8], np.float16))
    pairs = pa.FixedSizeListArray.from_arrays(halves, 2)
    table = pa.table({"x": halves[:2], "y": pairs})
    convert(table, recordkit.infer(table))
    assert stored() == {"x": [1.5, -2], "y": [[1.5, -2], [0.25, 8]]}


def test_folders_above_the_input_are_no_columns():
    found = inferred("a,b\n1,2\n", "lr=0.1/data/in.csv")
    assert list(found.columns) == ["a", "b"]
    assert list(recordkit.infer(".").fields) == ["a", "b", "lr"]


def test_files_that_need_different_keys_lose_no_row():
    write("in/a.csv", "t,x\n1,1.5\n2,2.5\n3,3.5\n")
    write("in/b.csv", "t,x\n4,1.5\n5,2.5\n6,3.5\nTotals,7.5\n")
    schema = recordkit.infer("in")
    assert (schema.csv.skip_footer, "--max-bad-rows" in schema.to_yaml()) == (
        None,
        True,
    )
    convert("in", schema, max_bad_rows=1)
    assert stored()["t"] == [1, 2, 3, 4, 5, 6]
