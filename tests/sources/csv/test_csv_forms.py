"""Files as people save them give what the clean file gives, or a message that names the cause."""

import bz2
import contextlib
import gzip
import io
import re
import sqlite3
import zipfile

import pyarrow as pa
import pytest
from row_reading import read, refusal_of, values
from support import NUMBERED, convert, converted, python, refusal, stored, write

import recordkit

MIXED = (
    [["id", "height", "note", "count", "label"]]
    + [
        [f"00{n}", f"{n}.25", ["plain", '5"-disk', "é"][n % 3], str(n * 7), "ab"[n % 2]]
        for n in range(8)
    ],
    {
        "id": "string",
        "height": "float32",
        "note": "string",
        "count": "int64",
        "label": {"type": "int64", "classes": ["a", "b"]},
    },
)
SIGNAL = (
    [["id", *(f"a_{n}" for n in range(12))]]
    + [[f"r{row}", *(f"{row - n}.5" for n in range(12))] for row in range(8)],
    {"id": "string", "a": {"type": "float32", "shape": [12], "columns": "a_*"}},
)


def text(rows, separator=",", end="\n", cell=str):
    return "".join(separator.join(map(cell, row)) + end for row in rows)


def comma(value):
    return re.sub(r"(\d)\.(\d)", r"\1,\2", value)


def in_quotes(value):
    return '"' + value.replace('"', '""') + '"'


FORMS = {
    "semicolon": lambda rows: text(rows, ";"),
    "tab": lambda rows: text(rows, "\t"),
    "pipe": lambda rows: text(rows, "|"),
    "one space": lambda rows: text(rows, " "),
    "aligned": lambda rows: text(rows, "", cell=lambda value: value.rjust(14)),
    "bom": lambda rows: "\ufeff" + text(rows),
    "crlf": lambda rows: text(rows, end="\r\n"),
    "cr": lambda rows: text(rows, end="\r"),
    "mixed ends": lambda rows: "".join(
        ",".join(row) + ["\n", "\r\n", "\r"][n % 3] for n, row in enumerate(rows)
    ),
    "no last end": lambda rows: text(rows)[:-1],
    "blank rows": lambda rows: "\n \n" + text(rows, end="\n\n"),
    "bare separators": lambda rows: text(rows, end="\n,,,,\n, ,\n"),
    "spaces": lambda rows: text(rows, cell=lambda value: f"  {value}\t      "),
    "quoted": lambda rows: text(rows, cell=in_quotes),
    "space before quote": lambda rows: text(rows, ", ", cell=in_quotes),
    "quoted and spaced": lambda rows: text(rows, "  ", cell=in_quotes),
    "trailing separator": lambda rows: text(rows, end=",\n"),
    "trailing in rows": lambda rows: text(rows[:1]) + text(rows[1:], end=",\n"),
    "trailing in header": lambda rows: text(rows[:1], end=",\n") + text(rows[1:]),
    "upper case": lambda rows: text(rows[:1]).upper() + text(rows[1:]),
    "reversed": lambda rows: text([row[::-1] for row in rows]),
    "index column": lambda rows: text(
        [[str(n - 1) if n else "", *row] for n, row in enumerate(rows)]
    ),
    "title": lambda rows: "Results, spring 2024\nExported by: lab\n\n" + text(rows),
    "padded title": lambda rows: (
        "Results" + ";" * (len(rows[0]) - 1) + "\n" + text(rows, ";")
    ),
    "comments": lambda rows: "# id and label\n# don't edit\n" + text(rows),
    "numpy header": lambda rows: "# " + text(rows),
    "numpy spaces": lambda rows: "# " + text(rows, " "),
    "sep line": lambda rows: "sep=;\r\n" + text(rows, ";", "\r\n"),
    "decimal comma": lambda rows: text(rows, ";", cell=comma),
    "decimal comma, tabs": lambda rows: text(rows, "\t", cell=comma),
    "decimal comma, spaces": lambda rows: text(rows, " ", cell=comma),
    "decimal comma, quoted": lambda rows: text(
        rows, cell=lambda value: in_quotes(comma(value))
    ),
}
PACKED = {
    "in.CSV.GZ": lambda data: gzip.compress(data[:50]) + gzip.compress(data[50:]),
    "in.csv.bz2": lambda data: bz2.compress(data[:50]) + bz2.compress(data[50:]),
    "in.csv.zst": lambda data: pa.compress(data, "zstd", asbytes=True),
    "in.TXT": bytes,
}


def expected(rows, fields):
    if "a" in fields:
        return {
            "id": [row[0] for row in rows[1:]],
            "a": [list(map(float, row[1:])) for row in rows[1:]],
        }
    kinds = (str, float, str, int, str)
    return {
        column[0]: list(map(kind, column[1:]))
        for kind, column in zip(kinds, zip(*rows, strict=True), strict=True)
    }


def read_rows(name, schema):
    return read(name, schema).columns


def convert_rows(name, schema):
    convert(name, schema, overwrite=True)
    return stored()


@pytest.mark.parametrize(
    "columns_of", [read_rows, pytest.param(convert_rows, marks=pytest.mark.extended)]
)
@pytest.mark.parametrize("table", [MIXED, SIGNAL], ids=["mixed", "signal"])
@pytest.mark.parametrize("form", [*FORMS, *PACKED])
def test_every_form_gives_the_clean_result_with_a_schema_and_with_infer(
    form, table, columns_of
):
    rows, fields = table
    name, content = (
        ("in.csv", FORMS[form](rows))
        if form in FORMS
        else (form, PACKED[form](text(rows).encode()))
    )
    assert columns_of(write(name, content), {"fields": fields}) == expected(
        rows, fields
    )
    found = columns_of(name, recordkit.infer(name))
    assert {key.lower(): own for key, own in found.items()} == expected(rows, fields)


def workbook():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
    return buffer.getvalue()


def database():
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        connection.execute("create table rows (n, text)")
        return connection.serialize()


@pytest.mark.parametrize(
    ("content", "words", "keys", "value"),
    [
        (
            'x,t\n"1,234",a\n',
            ["line 2", "1,234", "csv.decimal", "csv.thousands"],
            {"thousands": ","},
            1234,
        ),
        (
            "x;t\n1.200;a\n950;b\n",
            ["line 2", "1.200", "ambiguous"],
            {"thousands": "."},
            1200,
        ),
        ("x;t\n1,250;a\n", ["ambiguous"], {"decimal": ","}, 1.25),
        ("x;t\n1.234,5;a\n", ["csv.thousands"], {"thousands": "."}, 1234.5),
        (
            "x,t\n1,2,a\n2,2,b\n",
            ["shorter", "csv.names"],
            {"names": ["row", "x", "t"]},
            2,
        ),
        ("x,x,t\n1,2,a\n", ["twice", "csv.names"], {"names": ["w", "x", "t"]}, 2),
        (
            "x,t\n1,é\n".encode("cp1252"),
            ["line 2", "UTF-8", "csv.encoding"],
            {"encoding": "cp1252"},
            1,
        ),
        (
            "x,t,é\n1,a,b\n".encode("cp1252"),
            ["line 1", "csv.encoding"],
            {"encoding": "cp1252"},
            1,
        ),
        (
            "x,t\n1,é\n".encode("utf-16"),
            ["UTF-16", "csv.encoding"],
            {"encoding": "utf-16"},
            1,
        ),
        ("5,6\n7,8\n", ["csv.header"], {"header": False, "names": ["x", "t"]}, 5),
        (
            'x,t\n1,"Hi" he said\n',
            ["line 2", "closing quote", "csv.quote"],
            {"quote": None},
            1,
        ),
        ('x,t\n1,a\n2,a\n3,"open\n4,b\n', ["line 4", "never closed"], {"quote": ""}, 1),
        ("x:t\n1:a\n", ["no column 'x'", "csv.separator"], {"separator": ":"}, 1),
        (
            "1,a,a\nx,t,u\n2,b,b\n",
            ["line 1", "above the header", "csv.skip_rows: 1"],
            {"skip_rows": 1},
            2,
        ),
    ],
)
def test_what_is_ambiguous_names_the_key_that_settles_it(content, words, keys, value):
    fields = {"x": "float32", "t": "string"}
    message = refusal_of(content, fields)
    assert [word for word in words if word not in message] == []
    assert values(content, fields, **keys)["x"][0] == value


def test_names_do_not_swallow_a_first_row_of_data():
    assert "csv.header" in refusal(
        "1,a\n2,b\n", NUMBERED["fields"], csv={"names": ["n", "text"]}
    )


@pytest.mark.parametrize(
    ("content", "word"),
    [
        (b"", "is empty"),
        (b"\xef\xbb\xbf\n\n", "is empty"),
        (b"n,text\n,\n", "no data rows"),
        (workbook(), "workbook"),
        (database(), "SQLite"),
        (b"\xd0\xcf\x11\xe0" + bytes(40), "Excel"),
        (b"PK\x03\x04" + bytes(40), "zip archive"),
        (b"% iris\n@RELATION iris\n@ATTRIBUTE n NUMERIC\n", "ARFF"),
        (gzip.compress(b"n,text\n1,a\n"), ".gz"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_files_are_named_for_what_they_are(content, word):
    assert word in refusal(content, NUMBERED["fields"])
    with pytest.raises(recordkit.DataError, match=word):
        recordkit.infer("in.csv")


def test_a_cut_gzip_file_is_refused():
    assert "in.csv.gz" in refusal(
        gzip.compress(b"n,text\n" + b"1,a\n" * 100_000)[:-30],
        NUMBERED["fields"],
        "in.csv.gz",
    )


def test_a_later_value_that_contradicts_the_dialect_is_a_bad_row():
    assert "line 20002" in refusal(
        "x;t\n" + "1,5;a\n" * 20_000 + "1.5;a\n", {"x": "float32"}
    )
    assert "has 3 values, not 2" in refusal(
        "t,x\n" + "a,1\n" * 20 + "Smith, John,\n", {"t": "string"}
    )


def test_trim_and_quote_can_be_set():
    assert converted(
        "t,u\n a ,'b,c'\n",
        {"t": "string", "u": "string"},
        csv={"trim": False, "quote": "'"},
    ) == {
        "t": [" a "],
        "u": ["b,c"],
    }


def test_one_column_keeps_its_spaces():
    assert converted("my text\na b\nc; d\n", {"my text": "string"}) == {
        "my text": ["a b", "c; d"]
    }


def test_the_summary_shows_the_dialect(cli):
    source, schema = (
        write("in.csv", "Title\nx;t\n1,5;a\n"),
        write("s.json", {"fields": {"x": "float32"}}),
    )
    assert (
        "semicolon-separated, header on line 2, decimal comma"
        in cli("convert", source, "--schema", schema, "--output", "o")[1]
    )


def test_an_unclosed_quote_at_the_top_of_a_huge_file_is_refused_from_its_head():
    with open(
        write("in.csv", b'n,text\n1,"open\n' + b"2,closed\n" * 4_000_000), "ab"
    ) as file:
        file.truncate(10 << 30)
    with pytest.raises(
        recordkit.DataError, match=r"line 2: .* limit of 32 MiB. A quote"
    ):
        convert("in.csv", NUMBERED)


@pytest.mark.parametrize("name", ["in.csv", "in.csv.gz"])
@pytest.mark.parametrize(
    "row",
    [b'1,"' + b"line\n" * 7_000_000 + b'"\n', b"1," + b"x" * 35_000_000 + b"\n"],
    ids=["quoted", "unbroken"],
)
def test_a_row_over_the_limit_is_refused_wherever_it_is(row, name):
    content = b"n,text\n" + b"1,a\n" * 50_000 + row + b"2,b\n"
    message = refusal(
        gzip.compress(content, 1) if name.endswith("gz") else content,
        NUMBERED["fields"],
        name,
    )
    assert "line 50002: the row is longer than the limit" in message


MEASURED = r"""
import re, recordkit
dataset = recordkit.convert("in.csv", recordkit.infer("in.csv"), "out", workers=1)
print(dataset.rows_written, re.search(r"VmHWM:\s*(\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.extended
def test_huge_cells_of_doubled_quotes_take_less_than_a_gigabyte():
    write("in.csv", b"n,text\n" + (b'1,"' + b'a""' * 10_000_000 + b'"\n') * 10)
    rows, kilobytes = map(int, python("-c", MEASURED).stdout.split())
    assert (rows, kilobytes < 1_000_000) == (10, True)


def test_cells_of_doubled_quotes_that_span_blocks_are_whole():
    content = "n,text\n" + ('1,"' + 'a""' * 1_500_000 + '"\n') * 3
    assert values(content, NUMBERED["fields"])["text"] == ['a"' * 1_500_000] * 3


def test_too_many_columns_are_refused():
    assert "limit of 1,000,000" in refusal(
        "n," * 1_000_001 + "text\n" + "1," * 1_000_001 + "a\n", {"text": "string"}
    )
