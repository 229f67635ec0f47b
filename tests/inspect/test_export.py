"""`export`, and converting what it wrote."""

import csv
import datetime as dt
import gzip
import itertools
import json
import math
import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from record_writing import write_records
from support import (
    NUMBERED,
    ROOT,
    convert,
    folder_bytes,
    numbered,
    stored,
    warnings_of,
    write,
)

import recordkit

V1 = ROOT / "tests/compatibility/format_v1"


def test_an_exported_parquet_file_converts_to_the_same_records(cli):
    original = convert(V1 / "input.csv", V1 / "schema.yaml", max_bad_rows=1)
    assert cli("export", "out", "--output", "back/all.parquet")[0] == 0
    again = convert("back/all.parquet", "back/all.schema.yaml", "again")
    assert Path(again.files()[0]).read_bytes() == Path(original.files()[0]).read_bytes()
    assert pq.read_table("back/all.parquet")["grid"].to_pylist()[0] == [[1, 3], [2, 4]]
    assert cli("export", "out", "--output", "all.xlsx")[0] == 2


def test_jsonl_export(cli):
    cli("export", V1 / "dataset", "--output", "all.jsonl")
    first, second = map(json.loads, Path("all.jsonl").read_text().splitlines())
    assert (first["when"], first["raw"], first["label"], second["single"]) == (
        "2024-03-04T05:06:07.000008Z",
        "eHl6",
        "walk",
        None,
    )


TEXTS = [
    *["=1+1", "+1", "-x", "@SUM(A1)", "\t=1", " =1", "\r=1", "＝1", "'quoted'", "b'x'"],
    *[
        "",
        " ",
        "NA",
        "null",
        'say "hi"',
        "it's",
        "a,b",
        "two\nlines",
        "\0",
        "back\\slash",
    ],
    *["# note", "[1]", "...", "np.log(x)", "007", "größe ", "text", "Totals", "ends;"],
]
FLOATS = [7.038531e-26, 3.4028235e38, 1e-45, 123456792.0, -0.0, 1.234, math.nan]


def awkward_dataset():
    def cycled(values, kind=None):
        return pa.array(itertools.islice(itertools.cycle(values), len(TEXTS)), kind)

    fields = {
        "text": {"type": "string", "default": "unknown"},
        "=class": {"type": "string", "classes": ["=a", "-b", "c"]},
        "words": {"type": "string", "shape": [None]},
        "raw": "bytes",
        "raws": {"type": "bytes", "shape": [2]},
        "single": {"type": "float32", "default": ".nan"},
        "grid": {"type": "float32", "shape": [None, 2], "default": ".nan"},
        "double": "float64",
        "whole": "int64",
        "flags": {"type": "bool", "shape": [2]},
        "when": "timestamp",
        "times": {"type": "timestamp", "shape": [None]},
    }
    moments = [dt.datetime(1969, 12, 31, 23, 59, 59, 999_999), dt.datetime(2024, 2, 29)]
    columns = {
        "text": TEXTS,
        "=class": cycled(["=a", "-b", "c"]),
        "words": [TEXTS[at : at + at % 3] for at in range(len(TEXTS))],
        "raw": cycled([b"", b"\xff\x00\n", b"plain", b"'\""]),
        "raws": cycled([[b"\x80", b"]'"], [b"", b'"']]),
        "single": cycled(FLOATS, pa.float32()),
        "grid": cycled(
            [[], [FLOATS[:2]], [FLOATS[2:4], FLOATS[5:]]],
            pa.list_(pa.list_(pa.float32())),
        ),
        "double": cycled([0.1, -1e300, 5e-324, 2.0**63]),
        "whole": cycled([-(2**63), 2**63 - 1, 0]),
        "flags": cycled([[True, False]]),
        "when": cycled(moments),
        "times": cycled([moments, []]),
    }
    return convert(pa.table(columns), {"fields": fields, "label": "=class"})


def records_of(dataset, split=None):
    return b"".join(gzip.decompress(Path(f).read_bytes()) for f in dataset.files(split))


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_awkward_values_convert_back_to_the_same_records(cli, extension):
    original = awkward_dataset()
    assert stored()["text"] == TEXTS
    assert cli("export", "out", "--output", f"back.{extension}")[0] == 0
    again = convert(f"back.{extension}", "back.schema.yaml", "again")
    assert records_of(again) == records_of(original)
    assert "rounded" not in warnings_of(again)


def test_json_lines_convert_back_but_for_bytes_as_the_schema_says(cli):
    awkward_dataset()
    cli("export", "out", "--output", "back.jsonl")
    convert("back.jsonl", "back.schema.yaml", "again")
    before, after = stored("out"), stored("again")
    changed = [name for name in before if repr(before[name]) != repr(after[name])]
    assert changed == ["raw", "raws"]
    assert "Base64" in Path("back.schema.yaml").read_text()


def test_no_cell_of_a_csv_file_starts_a_formula(cli):
    awkward_dataset()
    cli("export", "out", "--output", "back.csv")
    with open("back.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.reader(file))
    for cell in itertools.chain(*rows):
        if cell.lstrip().startswith(tuple("=+-@＝")):
            float(cell)  # Raises unless it is a plain number.
    assert [row[0] for row in rows[:3]] == ["text", "'=1+1'", "'+1'"]


def test_a_csv_file_of_one_column_loses_no_row(cli):
    write_records("in", [{"v": "a"}, {}, {"v": "v"}, {"v": ""}, {}])
    cli("export", "in", "--output", "back.csv")
    convert("back.csv", "back.schema.yaml")
    assert stored() == {"v": ["a", "", "v", "", ""]}


@pytest.mark.parametrize("extension", ["csv", "parquet"])
def test_windows_verify_and_convert_back(cli, extension):
    log = "device,t,x,y,state\n" + "".join(
        f"{'ab'[n % 2]},{n // 2},{n},{-n},{'uv'[n // 12]}\n" for n in range(24)
    )
    schema = {
        "series": {"by": "device", "order": "t", "window": 4, "stride": 2},
        "fields": {
            "xy": {"type": "float32", "shape": [4, 2], "columns": ["x", "y"]},
            "state": {"type": "string", "classes": ["u", "v"], "take": "last"},
            "device": "string",
        },
        "label": "state",
    }
    original = convert(write("log.csv", log), schema)
    assert recordkit.verify("out") == recordkit.Verification(True, True, 3, 10, ())
    assert cli("export", "out", "--output", f"back.{extension}")[0] == 0
    again = convert(f"back.{extension}", "back.schema.yaml", "again")
    assert records_of(again) == records_of(original)


def test_a_split_with_no_label_verifies_exports_and_converts_back(cli):
    schema = NUMBERED | {"label": "n"}
    convert(numbered(3), schema)
    convert(
        write("x.csv", "text\nnew\n"), schema, split="test", append=True, no_label=True
    )
    assert recordkit.verify("out").ok
    assert "'new'" in cli("inspect", "out", "--split", "test", "--head", 1)[1]
    assert cli("export", "out", "--split", "test", "--output", "back.csv")[0] == 0
    convert("back.csv", "back.schema.yaml", "again")
    assert stored("again") == {"text": ["new"]}


def test_a_slice_is_exported(cli):
    convert(numbered(10), NUMBERED, shards=3)
    cli("export", "out", "--split", "train[2:8]", "--output", "back.parquet")
    assert pq.read_table("back.parquet")["n"].to_pylist() == list(range(2, 8))


@pytest.mark.parametrize("extension", ["parquet", "csv", "jsonl"])
def test_a_full_disk_names_the_file_and_keeps_the_old_one(cli, monkeypatch, extension):
    output = write(f"back/all.{extension}", "old")
    monkeypatch.setattr(
        "recordkit._fs.storage.open_output", lambda path: pa.OSFile("/dev/full", "w")
    )
    status, _, error = cli("export", V1 / "dataset", "--output", output)
    assert status == 1
    assert f"Could not write {output}" in error
    assert "No space left on device" in error
    assert folder_bytes("back") == {f"all.{extension}": b"old"}


def test_a_long_run_shows_its_progress_unless_quiet(cli, monkeypatch, capsys):
    monkeypatch.setattr("recordkit._base.progress._SECONDS_BETWEEN_LINES", 0)
    monkeypatch.setattr("recordkit._base.progress._SILENT_SECONDS", 0)
    path = write_records("in", [{"n": 1}] * 4)
    for command in (["verify"], ["inspect"], ["export", "--output", "all.parquet"]):
        assert "4 records, " in cli(*command, path)[2]
        assert not cli(*command, path, "--quiet")[2]
    assert "4 of 4 records" in cli("verify", V1 / "dataset")[2]
    recordkit.to_pandas(V1 / "dataset", "all", quiet=False)
    assert "4 of 4 records" in capsys.readouterr().err


def test_random_text_and_names_convert_back_from_csv(cli):
    chance = random.Random(0)
    marks = [*"'\"\\,;=-#[]{}() \t\n\r\0\ufeff\u2028.b1é😀", "nan", "...", "np.", "N/A"]

    def text():
        return "".join(chance.choices(marks, k=chance.randrange(5)))

    names = ["=a", "Total", " b ", "c,d", 'e"', "f*", "#g", "1", "_row", "a..b"]
    records = [
        {name: text() for name in names}
        | {
            "list": [text() for _ in range(chance.randrange(3))],
            "raw": text().encode() + b"\xff",
        }
        for _ in range(400)
    ]
    write_records("in", records)
    assert cli("export", "in", "--output", "back.csv")[0] == 0
    convert("back.csv", "back.schema.yaml")
    assert stored() == {name: [own[name] for own in records] for name in records[0]}
