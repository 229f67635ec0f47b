"""Drafts keep missing values apart from real ones, in training and test files alike."""

import numpy as np
import pandas as pd
import pytest
from row_reading import inferred, read
from ruamel.yaml import YAML
from support import convert, stored, write

import recordkit


def column(*cells):
    return "n,x\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("large", "keys"),
    [
        (2010, {"type": "float32", "default": ".nan"}),
        (2**24 + 1, {"type": "float64", "default": ".nan"}),
        (2**53 + 1, {"type": "int64", "default": -1}),
    ],
)
def test_whole_numbers_become_the_float_that_keeps_them(large, keys):
    found = inferred(column(1990, "", large))
    assert found.schema.to_dict()["fields"]["x"] == keys
    assert found.columns["x"] == [1990, None, large]


def test_a_missing_truth_value_is_not_false():
    schema = inferred(column("True", "", "false")).schema
    convert("in.csv", schema)
    assert recordkit.to_pandas("out")["x"].tolist() == ["true", "unknown", "false"]


def test_a_missing_time_is_nat_wherever_it_is_shown(cli):
    convert("in.csv", inferred(column("13/01/2024", "", "14/01/2024")).schema)
    (batch,) = recordkit.batches("out", batch_size=3, shuffle=False)
    assert np.isnat(batch["x"].view("datetime64[us]")).tolist() == [False, True, False]
    assert recordkit.to_pandas("out")["x"][1] is pd.NaT
    for command in ("inspect", "check", "verify"):
        status, out, _ = cli(command, "out")
        assert (status, "9223372036854775808" in out) == (0, False)
    assert cli("export", "out", "--output", "back.csv")[0] == 0
    assert pd.read_csv("back.csv")["x"].isna().tolist() == [False, True, False]


TRAIN = "area,cars,price\n50,1,100.5\n70,2,200.5\n90,1,300.5\n"
TEST = "area,cars\n60,\n,3\n80,1\n"


@pytest.mark.parametrize("label", [None, "price"])
def test_one_draft_serves_a_training_file_and_a_test_file_without_labels(label):
    schema = recordkit.infer(
        [write("train.csv", TRAIN), write("test.csv", TEST)], label=label
    )
    assert (schema.label, "--no-label" in schema.to_yaml()) == ("price", True)
    assert read("train.csv", schema).columns["price"] == [100.5, 200.5, 300.5]
    convert("test.csv", schema, split="test", no_label=True)
    np.testing.assert_array_equal(
        recordkit.to_pandas("out", "test")["area"], [60, np.nan, 80]
    )


def test_one_message_has_every_default_that_a_test_file_needs():
    header = "a,b,c,d,size,change,day,price\n"
    train = write("train.csv", header + "1,2,3,4,0.5,-1,2024-01-01,9.5\n")
    rows = [["1", "2", "3", "4", "0.5", "-1", "2024-01-02", "8.5"] for _ in range(8)]
    for at, row in enumerate(rows):
        row[at] = ""
    test = write("test.csv", header + "".join(",".join(row) + "\n" for row in rows))
    schema = recordkit.infer(train, label="price").to_dict()
    convert(train, schema)
    with pytest.raises(recordkit.DataError) as caught:
        convert(test, schema, append=True, split="test")

    lines = [line for line in str(caught.value).split("\n") if "{default: " in line]
    proposed = YAML().load("\n".join(lines))
    assert list(proposed) == ["a", "b", "c", "d", "size", "change", "day"]
    for name, keys in proposed.items():
        schema["fields"][name] |= keys
    convert(test, schema, append=True, split="test", no_label=True)
    found = stored(split="test")
    assert found["a"][:2] == [-1, 1]
    assert found["change"][4:6] == [-1, -(2**63)]
    assert np.isnan(found["size"][4])
    assert found["day"][6] is pd.NaT
