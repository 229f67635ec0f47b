import json
import math
import pickle
import re

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from row_reading import refusal_of, values
from ruamel.yaml import YAML
from support import ROOT, converted, write

from recordkit import Schema, SchemaError
from recordkit._base import limits
from recordkit._schema.field import Field
from recordkit._schema.model import json_schema, parse_schema
from recordkit._schema.resolve import record_spec
from recordkit._schema.roles import choose_roles


def read(text):
    return Schema.read(write("schema.yaml", text))


def test_yaml_words_and_spellings_stay_as_typed():
    schema = read(
        "fields:\n  no: {type: string, classes: [no, on, y, 007, 1.10, null]}\n  1.50: float32\nlabel: no"
    )
    assert schema.fields["no"].classes == ("no", "on", "y", "007", "1.10", "null")
    assert (list(schema.fields), schema.label) == (["no", "1.50"], "no")


def test_json_dict_and_schema_are_the_same():
    plain = {
        "fields": {"x😀": {"type": "float32", "default": math.nan, "columns": 3}},
        "missing": ["?", -200],
    }
    schema = Schema.read(plain)
    assert (
        schema
        == read(json.dumps(schema.to_dict(), indent="\t"))
        == read(schema.to_yaml())
        == Schema.read(schema)
    )
    assert math.isnan(pickle.loads(pickle.dumps(schema)).fields["x😀"].default)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(st.text(min_size=1), min_size=1, max_size=4, unique=True), st.text())
def test_any_name_survives_yaml(names, default):
    schema = Schema.read(
        {"fields": {name: {"type": "string", "default": default} for name in names}}
    )
    assert parse_schema(schema.to_yaml().encode(), "text") == schema


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("fields:\n  x: float32\nlable: x", ["line 3", "'lable'", "'label'"]),
        ("fields:\n  x:\n    type: float32\n    shap: [3]", ["line 4", "'shape'"]),
        ("fields: {x: float32}\ncsv:\n  seperator: ';'", ["line 3", "'separator'"]),
        ("fields:\n  x: float32\n  x: int64", ["line 3", "repeated", "line 2"]),
        ("fields:\n  x: float", ["line 2", "Did you mean float", "duration"]),
        ("fields:\n  x: {type: [int64]}", ["line 2", "unknown type"]),
        ("fields:\n  x: {shape: [2]}", ["line 2", "`type`"]),
        ("fields:\n  x: {type: float32, shape: 3}", ["line 2", "list"]),
        ("fields:\n  x: {type: float32, shape: [0]}", ["line 2", "shape"]),
        ("fields:\n  x: {type: float32, shape: [2, null]}", ["first length"]),
        ("fields:\n  x: {type: float32, shape: [100000, 100000]}", ["limit"]),
        (
            "fields:\n  x: {type: float32, shape: [3, 2], columns: ['a*', 'b*']}",
            ["transpose"],
        ),
        ("fields:\n  x: {type: float32, classes: [a]}", ["int64 or string"]),
        ("fields:\n  x: {type: int64, classes: [1, 1.0]}", ["twice"]),
        ("fields:\n  x: {type: int64, default: 1.5}", ["whole"]),
        ("fields:\n  x: {type: int64, classes: [a], default: b}", ["classes"]),
        ("fields:\n  x: {type: int64, pad: 0}", ["fixed shape"]),
        ("fields:\n  x: {type: timestamp, format: dd/mm/yyyy}", ["strptime"]),
        ("fields:\n  x: {type: float32, columns: *_a}", ["line 2", "quotes"]),
        ("fields:\n  value: float32\nlabel: valu", ["line 3", "'value'"]),
        ("fields: {x: float32}\ncsv: {encoding: klingon}", ["encoding"]),
        ("fields:\n  x: {type: string, strip: $}", ["float32, float64 or int64"]),
        ("fields:\n  x: {type: int64, strip: '-'}", ["part of a number"]),
        ("fields:\n  x: {type: int64, unit: excel}", ["timestamp"]),
        ("fields:\n  x: {type: timestamp, unit: s, format: '%Y'}", ["not both"]),
        ("fields:\n  x: {type: int64, min: 2, max: 1}", ["greater"]),
        ("fields:\n  x: {type: int64, min: 0.5}", ["the min", "whole"]),
        ("fields:\n  x: {type: int64, classes: [1], max: 1}", ["`classes`"]),
        ("fields:\n  x: {type: int64, clip: true}", ["`min` or `max`"]),
        ("fields:\n  x: {type: int64, multi_hot: true}", ["`classes`"]),
        ("fields:\n  x: {type: int64, literals: true}", ["text"]),
        ("fields:\n  x: {type: int64, shape: [4, 3], source: [a, b]}", ["end in 2"]),
        ("fields: {x: int64}\npath: x.csv", ["line 2", "braces"]),
        ("fields: {x: int64}\nseries: {windw: 2}", ["line 2", "'window'"]),
        ("fields: {x: int64}\nsources: {a: {kye: b}}", ["line 2", "'key'"]),
        ("fields: {x: int64}\ntimezone: Berlin", ["line 2", "Europe/Berlin"]),
        ("fields: {x: {type: int64, shape: [2]}}\nid: x", ["line 2", "single"]),
        ('{"fields":\n\t{"a":"int"}}', ["line 2", "'int'", "Did you mean int64?"]),
        (
            '{"fields": {"a": "int64",\n"a": "bool"}}',
            ["line 2", "repeated from line 1"],
        ),
        ("fields: {x: int64}\n---\nlabel: x", ["line 2", "a single document"]),
        ("fields: &a {x: *a}", ["nested deeper"]),
        ('{"fields": {"a\\ud83d": "int64"}}', ["UTF-8"]),
        ("fields: {x: [", ["line 1", "YAML"]),
        ("", ["fields"]),
        ("fields: " + "[" * 5000, ["nested deeper"]),
        (
            "a0: &a0 [x, x]\n"
            + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60)),
            ["limit"],
        ),
        ("#" * (5 << 20), ["limit"]),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_wrong_schema_says_where_and_what(text, words):
    with pytest.raises(SchemaError) as caught:
        read(text)
    assert [word for word in words if word not in str(caught.value)] == []


def test_a_schema_of_too_many_values_is_refused(monkeypatch):
    with pytest.raises(SchemaError, match="limit of 200,000"):
        Schema.read({"missing": ["a"] * 200_000})
    monkeypatch.setattr(limits, "SCHEMA_NODES", 1000)
    with pytest.raises(SchemaError, match="limit of 1,000"):
        read("missing: [" + "a," * 1000 + "]")


@pytest.mark.parametrize(
    ("field", "names"),
    [
        ({"columns": ["x", "y"]}, ("x", "y")),
        ({"columns": ["x*", "y*"], "transpose": True}, ("x*", "y*")),
        ({"columns": ["x*", "y*"], "transpose": False}, ()),
        ({"source": ["a", "b"]}, ("a", "b")),
        ({}, ()),
    ],
)
def test_channels_have_names_where_the_schema_tells_them(field, names):
    schema = Schema.read({"fields": {"v": {"type": "int64", "shape": [3, 2], **field}}})
    assert record_spec(schema).fields["v"].channel_names == names


def test_aliases_and_merges_work():
    schema = read(
        "fields:\n  a: &s {type: float32, shape: [2]}\n  b: {<<: *s, shape: [3]}\n  c: *s"
    )
    assert [field.shape for field in schema.fields.values()] == [(2,), (3,), (2,)]


def test_every_key_is_in_the_manual():
    manual = (ROOT / "docs/schema.md").read_text()
    first_cells = " ".join(re.findall(r"(?m)^\| ([^|]*)", manual))
    keys = [*Schema.model_fields, *Field.model_fields]
    assert [key for key in keys if f"`{key}`" not in first_cells] == []


def test_the_json_schema_is_current_and_judges_like_the_model():
    shipped = json.loads((ROOT / "schemas/schema.json").read_text())
    assert shipped == json_schema(), "run `make schema`"
    for path in (ROOT / "schemas").glob("*.yaml"):
        jsonschema.validate(YAML(typ="safe").load(path), shipped)
        jsonschema.validate(Schema.read(path).to_dict(), shipped)
    for wrong in (
        {"fields": {"x": "float"}},
        {"fields": {"x": {"type": "int64", "shap": []}}},
        {"label": "x"},
    ):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(wrong, shipped)


@pytest.mark.parametrize(
    ("declared", "call", "expected"),
    [
        ({"label": "y", "id": "id"}, {}, (("a", "b"), "y")),
        ({"label": "y", "id": "id"}, {"label": None}, (("a", "b"), None)),
        ({"label": "y", "id": "id"}, {"label": "b"}, ("a", "b")),
        ({"label": "y", "features": ["a", "b"]}, {"label": "b"}, (("a",), "b")),
        ({"label": "y"}, {"features": ["a", "y"]}, (("a", "y"), None)),
        ({"label": "y"}, {"features": "a", "label": "a"}, ("a", "a")),
        ({"label": "a", "features": "a"}, {}, ("a", "a")),
        ({"label": "y", "id": "id"}, {"features": ["id"]}, (("id",), "y")),
    ],
)
def test_a_field_is_feature_and_label_only_if_one_place_says_so(
    declared, call, expected
):
    roles = choose_roles(
        record_spec(
            Schema.read(
                {"fields": dict.fromkeys(["id", "a", "b", "y"], "int64"), **declared}
            )
        ),
        **call,
    )
    assert (roles.features, roles.label) == expected


@pytest.mark.parametrize(
    ("header", "columns", "expected"),
    [
        ("x10,x2,x1", "x*", [3, 2, 1]),
        ("xb,xa,xc", "x?", [1, 2, 3]),
        ("x3,x1,x2", "x1..x3", [2, 3, 1]),
        ("x08,x10,x09", "x08..x10", [1, 3, 2]),
        ("c,a,b", "c..b", [1, 2, 3]),
        ("x1,X2,x3", "x*", [1, 2, 3]),
        ("a*,ab,a..b", ["a..b", "a*", "AB"], [3, 1, 2]),
        ("v[1],v[0],v[2]", "v[*]", [2, 1, 3]),
    ],
)
def test_columns_are_chosen_in_the_stated_order(header, columns, expected):
    assert values(
        f"{header}\n1,2,3\n", {"x": {"type": "int64", "shape": [3], "columns": columns}}
    )["x"] == [expected]


def test_channels_are_transposed_on_request():
    field = {"type": "int64", "shape": [3, 2], "columns": ["a*", "b*"]}
    stored = converted(
        "a0,a1,a2,b0,b1,b2\n1,2,3,4,5,6\n",
        {"t": field | {"transpose": True}, "f": field | {"transpose": False}},
    )
    assert stored == {"t": [[[1, 4], [2, 5], [3, 6]]], "f": [[[1, 2], [3, 4], [5, 6]]]}


def test_wrong_columns_are_named():
    assert "Nearest: 'sepal_length'" in refusal_of(
        "sepal_length,y\n1,2\n", {"sepal_lenght": "float32"}
    )
    assert "2 columns found" in refusal_of(
        "a0,a1\n1,2\n", {"a": {"type": "float32", "shape": [3], "columns": "a*"}}
    )
    assert "'a1'" in refusal_of(
        "a0,a2\n1,2\n", {"a": {"type": "float32", "shape": [3], "columns": "a0..a2"}}
    )


def test_json_keeps_the_characters_that_yaml_would_change():
    classes = ["a\u2028 b", "c\x85 d", "\x7f"]
    plain = {"fields": {"a": {"type": "string", "classes": classes}}}
    text = json.dumps(plain, ensure_ascii=False).encode()
    assert parse_schema(text, "text") == Schema.read(plain)


@pytest.mark.parametrize("spaces", [0, 20_000])
def test_json_of_any_size_keeps_numbers_as_typed(spaces):
    text = """{"missing": [-999.00, null], "fields": {
        "a": {"type": "string", "classes": [1.10, 1.1, 2], "columns": [2.50]},
        "b": {"type": "float32", "max": 1.50, "shape": [null]}}}"""
    schema = parse_schema((text + " " * spaces).encode(), "text")
    a, b = schema.fields.values()
    assert schema.missing == ("-999.00", "null")
    assert (a.classes, a.columns) == (("1.10", 1.1, 2), ("2.50",))
    assert (b.max, b.shape) == (1.5, (None,))


@pytest.mark.parametrize("name", ["a", "a" * 1100, "a\uffff"], ids=len)
def test_json_that_is_no_yaml_is_read(name):
    space = "\n" if name == "a" else ""
    text = f'{{"fields": {{"{name}"{space}: "int64"}}}}'
    assert list(parse_schema(text.encode(), "text").fields) == [name]


def test_large_json_does_not_go_through_the_yaml_parser(monkeypatch):
    monkeypatch.setattr("recordkit._schema.document.YAML", None)
    words = [f'word "{number}" \U0001f600' for number in range(20_000)]
    schema = Schema.read({"fields": {"a": {"type": "string", "classes": words}}})
    assert parse_schema(f"# A note\n{schema.to_yaml()}".encode(), "text") == schema
    for text, message in {
        '{"fields": {"a": "int"}}' + " " * 20_000: "'fields.a'.*mean int64",
        '{"fields": {"a": "int64", "a": "bool"}}' + " " * 20_000: "'a' is repeated",
        "[" * 100_000: "nested deeper",
        json.dumps({"missing": [0] * 200_001}): "limit of 200,000",
        "missing: [" + "a, " * 100_000 + "]": "256 KiB for YAML.*as JSON",
    }.items():
        with pytest.raises(SchemaError, match=message):
            parse_schema(text.encode(), "text")
