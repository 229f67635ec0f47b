"""`_file`, `_row`, `path` and `name=value` folders, in every format."""

import json

import pandas as pd
import pyarrow as pa
import pytest
from support import convert, stored, write

import recordkit

WRITERS = {
    "csv": lambda numbers: "n\n" + "".join(f"{n}\n" for n in numbers),
    "jsonl": lambda numbers: "".join(json.dumps({"n": n}) + "\n" for n in numbers),
    "parquet": lambda numbers: pa.table({"n": numbers}),
}


@pytest.mark.parametrize("ending", WRITERS)
def test_each_row_knows_its_file_and_number(small_pieces, ending):
    lengths = {"jog/sub_7": 500, "jog/sub_8": 2, "walk/sub_12": 3}
    for name, length in lengths.items():
        write(f"in/{name}.{ending}", WRITERS[ending](list(range(length))))
    fields = {"n": "int64", "_file": "string", "_row": "int64"}
    fields |= {"activity": "string", "subject": "int64"}
    convert("in", {"fields": fields, "path": "{activity}/sub_{subject}." + ending})
    assert list(zip(*stored().values(), strict=True)) == [
        (n, f"sub_{subject}.{ending}", n + 1, activity, int(subject))
        for name, length in lengths.items()
        for activity, subject in [name.split("/sub_")]
        for n in range(length)
    ]


def test_a_bad_row_has_a_number_and_a_blank_line_has_none():
    schema = {"fields": {"n": "int64", "_row": "int64"}}
    convert(write("in.csv", "n,t\n5,a\n\nbad,b\n7,c\n"), schema, max_bad_rows=1)
    assert stored() == {"n": [5, 7], "_row": [1, 3]}


@pytest.mark.parametrize("separator", ",\t")
def test_empty_rows_have_a_number_as_in_pandas(small_pieces, separator):
    rows = ["|\n", "1|a\n", "\n", '2|"b\n|\nb"\n', "|\n", "  \n", "|\n", "3|c\n"]
    expected = []
    for name, repeats in {"a": 2, "b": 1, "c": 300}.items():
        text = "".join(["n|t\n", *rows * repeats]).replace("|", separator)
        table = pd.read_csv(write(f"in/{name}.csv", text), sep=separator)
        expected += list(table.dropna(how="all").index + 1)
    convert("in", {"fields": {"n": "int64", "_row": "int64"}})
    assert stored()["_row"] == expected
    assert expected[:4] == [2, 3, 6, 8]


def test_predict_numbers_rows_as_pandas_does():
    write("in.csv", "n,a,b,c\n,,,\n1,0,0,0\n\n,,,\n2,0,0,0\n3,0,0,0\n")
    expected = list(pd.read_csv("in.csv").dropna(how="all").index + 1)
    dataset = convert("in.csv", {"fields": {"n": "int64"}, "features": "n"})
    for rows in ({"split": "train"}, {"rows": "in.csv"}):
        assert (
            list(dataset.predict(lambda n: n, **rows)["_row"]) == expected == [2, 4, 5]
        )


def test_a_real_column_wins_and_patterns_match_no_added_one():
    fields = {"x": {"type": "int64", "shape": [2], "columns": "*"}}
    fields |= {"_row": "int64", "_file": "string", "unit": "int64"}
    convert(
        write("u_3.csv", "a,_row\n1,9\n"), {"fields": fields, "path": "u_{unit}.csv"}
    )
    assert stored() == {"x": [[1, 9]], "_row": [9], "_file": ["u_3.csv"], "unit": [3]}


def test_a_file_that_does_not_match_the_path_is_an_error():
    write("in/u_1.csv", "n\n1\n")
    write("in/other.csv", "n\n1\n")
    with pytest.raises(recordkit.DataError, match=r"other\.csv does not match"):
        convert("in", {"fields": {"n": "int64"}, "path": "u_{unit}.csv"})


@pytest.mark.parametrize("named", ["in.csv", "", "*.csv"])
def test_folders_above_the_input_are_read_only_by_name(named):
    write("lr=0.1/data/in.csv", "a,b\n1,2\n")
    source = f"lr=0.1/data/{named}"
    signal = {"type": "float64", "shape": [None], "columns": "*"}
    convert(source, {"fields": {"x": signal, "lr": "float64"}})
    assert stored() == {"x": [[1, 2]], "lr": [0.1]}
    assert list(recordkit.infer(source).fields) == ["a", "b"]
