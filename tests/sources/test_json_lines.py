import bz2
import gzip
import json
import random
from pathlib import Path

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import convert, numbered, refusal, rejects, stored, warnings_of, write

import recordkit
from recordkit._base import limits
from recordkit._sources import json_lines
from recordkit._sources.flat_json import flat_columns

NUMBERS = {"fields": {"n": "int64"}}


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def values(text, fields, **options):
    convert(write("in.jsonl", text), {"fields": fields}, overwrite=True, **options)
    return stored()


@pytest.fixture
def small_blocks(small_pieces, monkeypatch):
    monkeypatch.setattr(json_lines, "BLOCK_BYTES", 256)
    monkeypatch.setattr(json_lines, "_HEAD_BYTES", 64)


@pytest.mark.parametrize(
    ("written", "field", "expected"),
    [
        (["9007199254740993", "1.0", '"7"'], "int64", [2**53 + 1, 1, 7]),
        (["1", "2.5e-1", "NaN", "null"], {"type": "float64", "default": 9}, [1, 0.25, 9, 9]),
        (["true", "false", "1"], "bool", [True, False, True]),
        (['"2024-01-01"', '"\\u00e9\\n"', '""', "1.50"], "string", ["2024-01-01", "é\n", "", "1.50"]),
        (['"a"', '{"b": [1.0, "c"]}'], "string", ["a", '{"b":[1.0,"c"]}']),
        (["[1, 2]", "[3, null]", "null"], {"type": "int64", "shape": [2], "default": 0}, [[1, 2], [3, 0], [0, 0]]),
        (["[[1, 2]]", "[3, 4]", '"[5, 6]"'], {"type": "int64", "shape": [1, 2]}, [[[1, 2]], [[3, 4]], [[5, 6]]]),
        (['["a b", "c,"]', "[]"], {"type": "string", "shape": [None]}, [["a b", "c,"], []]),
        (['["a b", true]', "[1]"], {"type": "string", "shape": [None]}, [["a b", "true"], ["1"]]),
    ],
)  # fmt: skip
def test_values_are_what_was_written(written, field, expected):
    text = "".join(f'{{"x": {value}}}\n' for value in written)
    assert values(text, {"x": field})["x"] == expected


def test_nested_objects_have_dotted_names():
    rows = {"a": {"b": {"c": 1}}}, {"a": None}, {"a": {"b": {}}}, {"a.b.c": 4}, {"a": 5}
    field = {"type": "int64", "default": 0}
    assert values(lines(*rows), {"a.b.c": field}, max_bad_rows=1) == {
        "a.b.c": [1, 0, 0, 4]
    }
    assert (rejects()[0]["line"], rejects()[0]["column"]) == (5, "a")


def test_a_dot_in_a_key_makes_no_object():
    write("in.jsonl", lines({"t": 1, "t.max": 2}))
    convert("in.jsonl", recordkit.infer("in.jsonl"))
    assert stored() == {"t": [1], "t.max": [2]}


def test_bad_lines_are_bad_rows_with_their_numbers():
    bad = {
        b'{"n": 1': "not a JSON object",
        b"[1]": "not a JSON object",
        b'{"n": 1} {"n": 2}': "not a JSON object",
        b'{"n": 1, "n": 2}': "'n' twice",
        b'{"n": 1, "t": "\xff"}': "UTF-8",
        b'{"n": [1]}': "not a number",
        b'{"n": 1e999}': "outside",
        b'{"n": ' + b"[" * 100_000: "not a JSON object",
    }
    text = b'\xef\xbb\xbf{"n": 0}\r\n\r\n' + b"\n".join(bad) + b'\n{"n": 9}'
    field = {"type": "int64", "default": -1}
    assert values(text, {"n": field}, max_bad_rows=len(bad)) == {"n": [0, 9]}
    assert [reject["line"] for reject in rejects()] == list(range(3, 3 + len(bad)))
    for reject, words in zip(rejects(), bad.values(), strict=True):
        assert words in reject["reason"]


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("in.jsonl", bytes),
        ("in.txt", bytes),
        ("in.json.gz", gzip.compress),
        ("in.NDJSON.bz2", bz2.compress),
        ("in.jsonl.zst", lambda data: pa.compress(data, "zstd", asbytes=True)),
    ],
)
def test_rows_and_lines_hold_wherever_pieces_are_cut(small_blocks, name, pack):
    chance = random.Random(0)
    kinds = ["row", *chance.choices(["row", "bad", "blank"], [8, 1, 1], k=400)]
    text = "".join(
        {"row": f'{{"n": {n}}}', "bad": "oops", "blank": " "}[kind]
        + chance.choice(["\n", "\r\n"])
        for n, kind in enumerate(kinds, 1)
    )
    convert(write(name, pack(text.encode())), NUMBERS, max_bad_rows=400)
    assert stored()["n"] == [n for n, kind in enumerate(kinds, 1) if kind == "row"]
    bad = [n for n, kind in enumerate(kinds, 1) if kind == "bad"]
    assert [reject["line"] for reject in rejects()] == bad


def test_a_key_may_be_absent_from_the_first_lines_and_from_later_files(small_blocks):
    write("in/1.json", lines(*[{"n": 1}] * 200, {"n": 1, "rare": 5}))
    write("in/2.json", lines({"n": 2}))
    write("in/3.json", "")
    convert("in", {"fields": {"rare": {"type": "int64", "default": 0}}})
    assert stored()["rare"] == [0] * 200 + [5, 0]


def test_a_misspelt_key_is_refused_even_with_a_default():
    fields = {"agee": {"type": "int64", "default": 0}}
    assert "Nearest: 'age'" in refusal(lines({"age": 1}), fields, "in.jsonl")


@pytest.mark.parametrize(
    ("late", "words"), [("x2", "'x2' matches 'x*'"), ("X0", "'X0' is 'x0' elsewhere")]
)
def test_a_late_key_that_a_field_would_read_is_refused(small_blocks, late, words):
    text = lines(*[{"x0": 1, "x1": 2}] * 100, {"x1": 2, late: 3})
    fields = {"x": {"type": "int64", "shape": [2], "columns": "x*", "default": 0}}
    assert f"line 101: the key {words}" in refusal(text, fields, "in.jsonl")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ('{\n  "n": 1\n}\n', "one object on each line"),
        ('{"n": 1}\n'.encode("utf-16"), "UTF-16"),
        ("n\n1\n", "no line is a JSON object"),
        ("\n\n", "is empty"),
    ],
)
def test_what_is_not_json_lines_is_named(content, words):
    assert words in refusal(content, NUMBERS["fields"], "in.json")
    with pytest.raises(recordkit.DataError, match=words):
        recordkit.infer("in.json")


def test_a_line_over_the_limit_is_refused(small_blocks, monkeypatch):
    monkeypatch.setattr(limits, "ROW_BYTES", 1000)
    text = lines({"n": 1}, {"n": 2, "text": "x" * 5000})
    assert "line over the limit" in refusal(text, NUMBERS["fields"], "in.jsonl")


def test_a_cut_stream_is_an_error():
    data = gzip.compress(lines(*({"n": n} for n in range(5000))).encode())
    assert "Cannot read in.jsonl.gz" in refusal(
        data[:-99], {"n": "int64"}, "in.jsonl.gz"
    )


def test_zipped_lines_are_paired_by_number():
    side = write("side.jsonl", '{"y": 10}\n\n{"y": 12}\n\n\n')
    fields = {"n": "int64", "y": {"type": "int64", "source": "side"}}
    schema = {"fields": fields, "sources": {"side": {}}}
    convert(numbered(3), schema, zip={"side": side}, max_bad_rows=1)
    assert stored() == {"n": [0, 2], "y": [10, 12]}


def test_json_lines_beside_a_csv_file_are_read_but_our_rejects_are_not():
    numbered(2, "in/data.csv")
    write("in/more.jsonl", lines({"n": 7}))
    write("in/rejects-0123abcd.jsonl", lines({"n": 8}))
    assert "rejects-0123abcd.jsonl" in warnings_of(convert("in", NUMBERS))
    assert stored()["n"] == [0, 1, 7]


@pytest.mark.parametrize("budget", [1 << 20, 20_000])
def test_infer_then_convert(monkeypatch, budget):
    monkeypatch.setattr(json_lines, "_SAMPLE_BYTES", budget)
    rows = [
        {
            "user": {"age": 20 + n % 50, "zip": f"{n % 9:05}"},
            "signal": [n / 4, 1],
            "tags": ["a", "b c"][: n % 3],
            "when": f"2024-01-{n % 28 + 1:02}T10:00:00Z",
            "boxes": [{"w": 1, "h": 2}],
            "label": ["no", "yes"][n % 2],
        }
        | ({"late": n} if n > 250 else {})
        for n in range(300)
    ]
    schema = recordkit.infer(write("in.jsonl", lines(*rows)), label="label")
    assert {name: (own.type, own.shape) for name, own in schema.fields.items()} == {
        "boxes.w": ("int64", (1,)),
        "boxes.h": ("int64", (1,)),
        "user.age": ("int64", ()),
        "user.zip": ("string", ()),
        "signal": ("float32", (2,)),
        "tags": ("string", (None,)),
        "when": ("timestamp", ()),
        "label": ("string", ()),
        "late": (schema.fields["late"].type, ()),
    }
    convert(Path("in.jsonl"), schema)
    found = stored()
    for name in ("signal", "tags", "label"):
        assert found[name] == [row[name] for row in rows]
    assert found["user.zip"] == [row["user"]["zip"] for row in rows]
    assert found["late"][251:] == list(range(251, 300))


KEYS = ["a", "b.c", "é: {,}", "", "unread"]
FLAT_VALUES = st.one_of(
    st.none(), st.booleans(), st.integers(), st.floats(allow_infinity=False),
    st.text("{}[]:, nNé'1", max_size=5),
)  # fmt: skip
FLAT_TEXTS = st.builds(
    lambda rows, marks, end: "".join(
        json.dumps(row, ensure_ascii=False, separators=marks) + end for row in rows
    ).encode(),
    st.lists(
        st.dictionaries(st.sampled_from(KEYS), FLAT_VALUES, min_size=1),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from([(",", ":"), (", ", ": ")]),
    st.sampled_from(["\n", "\r\n"]),
)


def parsed_by_python(text):
    parsed = json_lines._ParsedLines(text, 1)
    assert not parsed.errors()
    assert parsed.keys.keys() <= set(KEYS)
    return {at: parsed.column(KEYS[at], of_lists=False) for at in range(4)}


@settings(derandomize=True, deadline=None)
@given(FLAT_TEXTS)
def test_flat_lines_are_cut_as_python_parses_them(text):
    assert flat_columns(text, KEYS, range(4)) == parsed_by_python(text)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(FLAT_TEXTS, st.data())
def test_a_changed_line_is_cut_rightly_or_left_to_python(text, data):
    at = data.draw(st.integers(0, len(text) - 1))
    for byte in b'"\\{}[:, 0-.e\t\r\n\xff':
        for rest in (text[at:], text[at + 1 :]):
            changed = text[:at] + bytes([byte]) + rest
            if (columns := flat_columns(changed, KEYS, range(4))) is not None:
                assert columns == parsed_by_python(changed)


@pytest.mark.parametrize("line", [b'{"a":1,"a":2}\n', b'{"unread":1,"unread":2}\n'])
def test_a_repeated_key_is_left_to_python(line):
    assert flat_columns(line, KEYS, [0]) is None
