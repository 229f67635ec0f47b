"""Workbooks, archives, JSON arrays and Arrow files."""

import datetime
import gzip
import io
import json
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from support import convert, converted, refusal, rejects, stored, write

import recordkit
from recordkit._base import limits

ROWS = {"n": [7, 8, 9], "x": [0.5, 1.25, -2.0], "word": ["a", 'b; "c",\nd', "é"]}
FIELDS = {"n": "int64", "x": "float32", "word": "string"}
FRAME = pd.DataFrame(ROWS)
CELLS = [list(ROWS), *map(list, zip(*ROWS.values(), strict=True))]
CSV = FRAME.to_csv(index=False)
ARRAY = FRAME.to_json(orient="records", indent=2)


def workbook(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()  # Its first sheet stays empty.
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def archive(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as opened:
        for name, content in members.items():
            opened.writestr(name, content)
    return file.getvalue()


def with_shared_text(text, rows):
    """Excel stores a text once, however many cells have it."""
    book = zipfile.ZipFile(io.BytesIO(workbook(data=[["word"], *[[0]] * rows])))
    members = {n: book.read(n).replace(b't="n"', b't="s"') for n in book.namelist()}
    return archive(
        members | {"xl/sharedStrings.xml": f"<sst><si><t>{text}</t></si></sst>"}
    )


def arrow(new):
    file, table = pa.BufferOutputStream(), pa.table(ROWS)
    with new(
        file, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")
    ) as writer:
        writer.write_table(table, 2)
    return file.getvalue().to_pybytes()


FILES = {
    "in.XLSX": workbook(data=CELLS),
    "in.zip": archive({"d/in.csv": CSV, "README.md": "Hi", "__MACOSX/._in.csv": "\0"}),
    "lines.zip": archive({"in.jsonl": FRAME.to_json(orient="records", lines=True)}),
    "array.zip": archive({"in.json": ARRAY}),
    "in.json": "\ufeff" + ARRAY.replace("\n", "\r\n"),
    "in.json.gz": gzip.compress(ARRAY.encode()),
    "in.feather": arrow(pa.ipc.new_file),
    "in.arrow": arrow(pa.ipc.new_stream),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_serves_every_call(name):
    path = write(name, FILES[name])
    dataset = convert(path, recordkit.infer(path, label="x"))
    assert stored() == ROWS
    assert dataset.prepare(path, features="x").tolist() == ROWS["x"]

    fields = {"n": "int64", "x": {"type": "float32", "source": "other"}}
    ours = write("ours.csv", "n\n9\n7\n8\n")
    convert(ours, {"fields": fields}, "zipped", zip={"other": path})
    assert stored("zipped")["x"] == ROWS["x"]
    schema = {"fields": fields, "sources": {"other": {"key": "n"}}}
    convert(ours, schema, "joined", join={"other": path})
    assert stored("joined")["x"] == [-2.0, 0.5, 1.25]


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_is_cut_off_is_refused_by_name(name):
    content = FILES[name]
    assert name in refusal(content[: len(content) * 3 // 4], FIELDS, name)


def test_a_sheets_title_and_totals_are_left_out_as_in_csv():
    body = [[None, f"shop {n}", n, n + 0.5] for n in range(1, 11)]
    rows = [[], [None, "Sales; 2024"], [], [None, "shop", "n", "x"], *body]
    path = write("in.xlsx", workbook(data=[*rows, [None, "Total", 55, 60]]))
    schema = recordkit.infer(path, label="x")
    assert schema.to_dict()["csv"] == {"skip_footer": 1}
    convert(path, schema)
    assert stored()["x"] == [row[3] for row in body]


def test_line_breaks_in_cells_do_not_count_as_rows():
    rows = [
        ["n", "a\nnote"],
        [1, "a\n\nb"],
        ["x", "c\nd"],
        [3, "e"],
        ["y", "f"],
        [5, "g"],
    ]
    path = write("in.xlsx", workbook(data=rows))
    dataset = convert(path, {"fields": {"n": "int64"}}, max_bad_rows=2)
    assert [row["line"] for row in rejects()] == [3, 5]
    assert dataset.conversions[0].dialects == {"Excel, header on line 1": 1}


def test_a_bad_cell_is_named_by_its_row_in_the_sheet():
    content = workbook(data=[[], [], ["n", "x"], [1, 2.5], [2, "#DIV/0!"], [3, 1.5]])
    message = refusal(content, {"n": "int64", "x": "float32"}, "in.xlsx")
    assert "in.xlsx, line 5, column 'x': '#DIV/0!' is a spreadsheet's error" in message


@pytest.mark.parametrize(
    "keys",
    [{}, {"thousands": "."}, {"separator": ";", "decimal": ",", "encoding": "cp1252"}],
)
def test_cells_keep_their_values_whatever_the_schema_says_of_csv(keys):
    times = [
        datetime.datetime(2024, 2, 1),
        datetime.datetime(2024, 2, 1, 9, 30, 0, 5000),
    ]
    spans = [datetime.timedelta(hours=26, seconds=3), datetime.timedelta(minutes=5)]
    rows = [
        ["x", "time", "span", "flag", "code", "word"],
        [1.234, times[0], spans[0], True, "007", "é"],
        [1e-7, times[1], spans[1], False, 123456789012345, "a;b"],
    ]
    types = ["float64", "timestamp", "duration", "bool", "string", "string"]
    fields = dict(zip(rows[0], types, strict=True))
    found = converted(workbook(data=rows), fields, "in.xlsx", csv=keys)
    assert [time.replace(tzinfo=None) for time in found.pop("time")] == times
    assert found == {
        "x": [1.234, 1e-7],
        "span": spans,
        "flag": [True, False],
        "code": ["007", "123456789012345"],
        "word": ["é", "a;b"],
    }


def test_one_of_several_sheets_must_be_named():
    content = workbook(old=CELLS[:2], new=CELLS)
    message = refusal(content, FIELDS, "in.xlsx")
    assert "has the sheets 'old', 'new'. Set `csv.sheet`" in message
    assert "no sheet 'nw'" in refusal(content, FIELDS, "in.xlsx", csv={"sheet": "nw"})
    convert("in.xlsx", recordkit.infer("in.xlsx", label="x", csv={"sheet": "new"}))
    assert stored() == ROWS


def test_a_small_workbook_cannot_take_all_memory(monkeypatch):
    book = openpyxl.Workbook()
    book.active["A1"], book.active["XFD1048576"] = "n", 1
    book.save("far.xlsx")
    with pytest.raises(recordkit.DataError, match="limit of 20,000,000 cells"):
        recordkit.infer("far.xlsx")
    monkeypatch.setattr(limits, "TEXT_DOCUMENT_BYTES", 1 << 20)
    fields, text = {"word": "string"}, "a" * 30_000
    assert converted(with_shared_text(text, 2), fields, "in.xlsx") == {
        "word": [text] * 2
    }
    for large in (with_shared_text(text, 50), workbook(data=[[text]] * 50)):
        assert "limit of 1 MiB" in refusal(large, fields, "in.xlsx")


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"train.csv": CSV, "test.csv": CSV}, "has 2 files: 'train.csv', 'test.csv'"),
        ({"README": "Hi"}, "holds no table"),
        ({"in.feather": FILES["in.feather"]}, "Unpack it first"),
        ({"in.xlsx": FILES["in.XLSX"]}, "a file named *.xlsx"),
        ({"in.csv": "n\n" + "1\n" * 1_000_000}, "limit of 200 times its size"),
    ],
)
def test_an_archive_must_hold_one_table_of_text(monkeypatch, members, message):
    monkeypatch.setattr(limits, "FILE_BYTES", 1 << 20)
    assert message in refusal(archive(members), FIELDS, "in.zip")


def test_items_of_an_array_are_read_as_lines_are():
    items = [{"user": {"id": 2**62 + 1}, "x": [1, 2]}, {"user": {"id": 5}, "x": []}]
    fields = {"user.id": "int64", "x": {"type": "int64", "shape": [None]}}
    found = converted(json.dumps(items), fields, "in.json")
    assert found == {"user.id": [2**62 + 1, 5], "x": [[1, 2], []]}
    assert "in.json, row 3" in refusal(json.dumps([*items, 4]), fields, "in.json")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[{"n": 1}]\n[{"n": 2}]', "line 2, column 1: the JSON array is not valid"),
        ('[{"n": 1} {"n": 2}]', "line 1, column 11"),
        ("[[1], [2]]", "no array of objects"),
        ("[]", "is empty"),
    ],
)
def test_what_is_no_array_of_objects_is_refused(text, message):
    assert message in refusal(text, {"n": "int64"}, "in.json")


@pytest.mark.parametrize(
    ("name", "limit"),
    [("in.json", "TEXT_DOCUMENT_BYTES"), ("in.arrow", "WHOLE_FILE_BYTES")],
)
def test_a_file_that_is_read_whole_has_a_limit(monkeypatch, name, limit):
    monkeypatch.setattr(limits, limit, 50)
    assert f"{name} is over the limit" in refusal(FILES[name], FIELDS, name)
