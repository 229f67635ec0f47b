import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import convert, stored, write

import recordkit

TEXT = """user_id,zip,ok,day,eu_day,either,level,big,x_1,x_2,x_3,cells,grid,tags,note,kind,price
1,007,true,2024-01-02,25/01/2024,01/02/2024,?,17031081000.0,1,2,3.5,[1.5],"[[1,2],[3,4]]","['a b']",NA,Cat,"1,234.5"
2,123,FALSE,2024-01-03,01/02/2024,03/04/2024,4,,4,,6,[],"[[5,6],[7,8]]","['c', 'd']",?,cat,7
3,456,true,,02/02/2024,05/06/2024,5,5,7,8,9,"[2, 3]","[[0,0],[0,0]]",[],x,dog,"2,000"
"""


def test_types_groups_tokens_and_defaults():
    schema = recordkit.infer(write("in.csv", TEXT), label="KIND", id="user_id")
    assert schema.to_dict() == {
        "fields": {
            "user_id": {"type": "string"},
            "zip": {"type": "string"},
            "ok": {"type": "bool"},
            "day": {"type": "timestamp", "default": "NaT"},
            "eu_day": {"type": "timestamp", "format": "%d/%m/%Y"},
            "either": {"type": "string"},
            "level": {"type": "float32", "missing": ["?"], "default": ".nan"},
            "big": {"type": "float64", "default": ".nan"},
            "x": {
                "type": "float32",
                "shape": [3],
                "columns": "x_1..x_3",
                "default": ".nan",
            },
            "cells": {"type": "float32", "shape": [None]},
            "grid": {"type": "int64", "shape": [2, 2]},
            "tags": {"type": "string", "shape": [None]},
            "note": {"type": "string", "missing": ["?"], "default": "?"},
            "kind": {"type": "string", "classes": [["Cat", "cat"], "dog"]},
            "price": {"type": "float32"},
        },
        "label": "kind",
        "id": "user_id",
        "csv": {"thousands": ","},
    }
    assert "ambiguous dates" in schema.to_yaml()
    convert("in.csv", schema)
    assert stored()["price"] == [1234.5, 7, 2000]


def test_the_command_prints_the_same_text_that_convert_accepts(cli):
    status, text, _ = cli("infer", write("in.csv", TEXT))
    assert (status, text) == (0, cli("infer", "in.csv")[1])
    assert text.startswith("# Inferred from all 3 rows of 1 file")
    assert (
        cli(
            "convert",
            "in.csv",
            "--schema",
            write("schema.yaml", text),
            "--output",
            "out",
        )[0]
        == 0
    )


def test_a_label_or_an_id_never_gets_a_default():
    schema = recordkit.infer(
        write("in.parquet", pa.table({"k": [1, None], "x": [1, 2], "y": [None, 1]})),
        label="y",
        id="k",
    )
    assert [field.default for field in schema.fields.values()] == [None] * 3
    assert schema.to_yaml().count("--max-bad-rows") == 2


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("id,400,410,420\na,0.1,0.2,0.3\n", 1),
        ("400,410,420\n0.1,0.2,0.3\n", 1),
        ("0,1,2\n5,6,7\n", 1),
        ("1,2,3\n6,5,4\n", 2),
        ("a,0.5,1\nb,0.7,2\n", 2),
    ],
)
def test_a_header_of_numbers_is_told_from_data(text, rows):
    assert (
        convert("in.csv", recordkit.infer(write("in.csv", text))).rows_written == rows
    )


def test_a_file_without_a_header_below_a_title():
    schema = recordkit.infer(
        write(
            "in.txt",
            "Run 5\n" + "".join(f"{n % 2 * 2 - 1} 0.{n} 1.5 2.5\n" for n in range(6)),
        )
    )
    assert (
        schema.csv.header,
        schema.csv.skip_rows,
        schema.label,
        schema.fields["signal"].shape,
    ) == (
        False,
        1,
        "0",
        (3,),
    )
    assert convert("in.txt", schema).rows_written == 6


@pytest.mark.parametrize("name", ["in.csv", "in.parquet"])
def test_a_large_input_is_sampled_from_end_to_end(monkeypatch, name):
    monkeypatch.setattr("recordkit._infer.sample.SAMPLE_BYTES", 70_000)
    labels = [n // 20_000 for n in range(60_000)]
    write("in.csv", "t,y\n" + "".join(f'"a\nb",{label}\n' for label in labels))
    pq.write_table(
        pa.table({"t": ["a"] * 60_000, "y": labels}), "in.parquet", row_group_size=500
    )
    schema = recordkit.infer(name, label="y")
    assert ("a sample of" in schema.to_yaml(), schema.fields["y"].classes) == (
        True,
        (0, 1, 2),
    )


def test_what_infer_cannot_know_is_asked_for(cli):
    for content, key, word in [
        ("t,x\né,1\n".encode("cp1252"), "encoding=cp1252", "csv.encoding"),
        ("t;x\na;1,234\n", "decimal=,", "csv.decimal"),
        ("a,b\nr1,1,2\nr2,3,4\n", "names=row,a,b", "shorter"),
    ]:
        status, _, err = cli("infer", write("in.csv", content))
        assert (status, word in err, "--csv" in err) == (1, True, True), err
        assert cli("infer", "in.csv", "--csv", key)[0] == 0
    assert cli("infer", "in.csv", "--csv", key, "--label", "rwo")[0] == 2


def test_names_that_look_like_yaml_stay_names():
    names = ["a: b", "#c", "null", "x*", "line\nbreak", "1.0", "<<"]
    convert(
        "in.parquet",
        recordkit.infer(
            write("in.parquet", pa.table(dict.fromkeys(names, pa.array([1]))))
        ),
    )
    assert list(stored()) == names
