"""Datasets for the tests of `inspect`."""

import pyarrow as pa
from support import ROOT, convert, write

NASTY = "<img src=x onerror=document.title='hacked'>\x1b[2J"


def nasty_dataset():
    fields = {
        NASTY: "string",
        "b": "bytes",
        "s": {"type": "float32", "shape": [8], "default": 0},
        "y": {"type": "string", "classes": [NASTY, "b"]},
    }
    columns = {
        NASTY: [NASTY * 9] * 3,
        "b": [bytes(999)] * 3,
        "s": [list(range(8)), None, [1]],
        "y": [NASTY, "b", NASTY],
    }
    return convert(
        write("<i>.parquet", pa.table(columns)),
        {"fields": fields, "label": "y"},
        max_bad_rows=1,
    )


def log_dataset():
    log, schema = ROOT / "schemas/log.csv", ROOT / "schemas/log.yaml"
    return convert(log, schema, split="train=0.7,test=0.3", split_mode="stratified")


def varying_dataset():
    """Ten patients, each in both splits, with lists of 5 to 44 values."""
    columns = {
        "patient": [n % 10 for n in range(80)],
        "beats": [[float(n + at) for at in range(5 + n % 40)] for n in range(80)],
    }
    fields = {"patient": "int64", "beats": {"type": "float32", "shape": [None]}}
    halves = {"split": "train=0.5,test=0.5", "split_mode": "ordered"}
    return convert(write("in.parquet", pa.table(columns)), {"fields": fields}, **halves)
