"""The quick way to read a CSV's numbers gives what the field types' own readers give."""

import re
from unittest import mock

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from support import convert, converted, folder_bytes, rejects, warnings_of, write

from recordkit._sources.csv_reader import CsvBatch
from recordkit._sources.short_numbers import read_short

SHORT = re.compile(rb"-?(?=.{1,8}\Z)([0-9]+\.?[0-9]*|\.[0-9]+)")
NEARLY_NUMBERS = st.text("0123456789" * 2 + "..-+e,/: \0\x1e°", max_size=11).map(str.encode)


def read(cells, mark="."):
    stops = np.cumsum([len(cell) + 1 for cell in cells], dtype=np.int32) - 1
    starts = stops - np.array([len(cell) for cell in cells], np.int32)
    return read_short(np.frombuffer(b"7".join(cells) + b"-", np.uint8), starts, stops, mark)


@settings(max_examples=500)
@given(st.lists(NEARLY_NUMBERS | st.binary(max_size=9), min_size=1, max_size=30))
def test_it_takes_just_the_short_numbers_and_reads_them_as_python_does(cells):
    expected = [repr(float(cell)) if SHORT.fullmatch(cell) else "nan" for cell in cells]
    assert list(map(repr, read(cells).tolist())) == expected
    swapped = [cell.translate(bytes.maketrans(b".,", b",.")) for cell in cells]
    assert list(map(repr, read(swapped, ",").tolist())) == expected


def test_every_place_of_the_mark_across_several_chunks():
    random = np.random.default_rng(0)
    cells = []
    for number, length, mark, sign in random.integers(0, [10**7, 7, 8, 2], (50_000, 4)).tolist():
        digits = f"{number:07}"[: length + 1]
        cells.append(f"{'-' * sign}{digits[:mark]}.{digits[mark:]}".encode())
    assert read(cells).tolist() == [float(cell) for cell in cells]


def test_a_conversion_is_the_same_with_it_and_without():
    odd = ["", "NA", "?", "1e3", "+4", "3.0", "3.5", "-0", "16777217", "123456789", "x", "-", ".", '"7"', " 8 ", "1..2"]
    rows = [[str(n), f"{n / 8}", f"-{n}.25", str(n), f"{n}e0" if n % 50 == 0 else str(-n)] for n in range(400)]
    for at, value in enumerate(odd * 5):
        rows[at * 4][at // len(odd)] = value
    rows[101], rows[203], rows[399] = ["1", "2"], ["1"] * 7, ["5"]
    write("in.csv", "a,b,c,d,e\r\n" + "".join(",".join(row) + "\r\n" for row in rows))
    fields = {
        "a": "int64",
        "pair": {"type": "float32", "shape": [2], "columns": ["e", "b"], "default": 0},
        "run": {"type": "float64", "shape": [2], "columns": "c..d", "missing": "?"},
    }
    results = []
    for output, way in (
        ("quick", mock.patch.object(CsvBatch, "texts", autospec=True, side_effect=CsvBatch.texts)),
        ("plain", mock.patch.object(CsvBatch, "short_numbers", return_value=None)),
    ):
        with way as used:
            dataset = convert("in.csv", {"fields": fields}, output, max_bad_rows=99)
        assert used.call_count == len(fields)
        results.append(folder_bytes(output))
    assert results[0] == results[1]
    assert "16777217" in warnings_of(dataset)
    assert [(r["line"], r["value"]) for r in rejects("quick") if r["column"] == "a"][2:4] == [(10, "?"), (26, "3.5")]


def test_a_number_that_stands_for_a_missing_value_is_missing():
    fields = {"a": {"type": "float32", "missing": -200, "default": 0}}
    assert converted("a\n1\n-200.0\n-200\n2\n", fields) == {"a": [1, 0, 0, 2]}


def test_a_block_whose_rows_are_all_too_short_is_bad_rows(small_pieces):
    write("in.csv", "a,b,c\n" + "1,2,3\n" * 200 + "4,5\n" * 200)
    run = convert("in.csv", {"fields": dict.fromkeys("abc", "float32")}, max_bad_rows=200).conversions[0]
    assert (run.rows_written, {reject["value"] for reject in rejects()}) == (200, {"4,5"})
