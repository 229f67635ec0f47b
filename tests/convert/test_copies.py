"""A dataset, or its export, is converted again: nothing is applied twice."""

import numpy as np
import pytest
import yaml
from PIL import Image
from support import convert, stored, write

import recordkit

ROWS = "name,t,a,b,price\n" + "".join(
    f"p{t % 2},{t},{t + 1},{t * t},{'' if t == 3 else 10 + 1.37 * t}\n"
    for t in range(8)
)
SCHEMAS = {
    "transform": """
fields:
  price: {type: float32, transform: log, default: 5, scale: standard}
  pair: {type: float32, shape: [2], columns: [a, b], transform: log1p}
""",
    "compute": """
where: t > 0
fields:
  t: {type: int64, store: false}
  a: {type: float32, transform: log}
  total: {type: float32, compute: a + t}
""",
    "transpose": """
fields:
  grid: {type: int64, shape: [2, 2], columns: [t, a, b, _row], transpose: true}
""",
    "every": """
series: {order: t, every: 2, window: 2}
fields:
  count: {type: int64, shape: [2], columns: a, combine: count}
  b: {type: float32, take: sum, transform: log1p}
""",
    "file": """
fields:
  photo: {type: image, shape: [4, 4, 3], file: "{name}.jpg", fit: pad}
""",
}


@pytest.mark.parametrize("text", SCHEMAS.values(), ids=SCHEMAS)
def test_a_copy_has_the_same_records(text, cli):
    for name in ("p0", "p1"):
        Image.new("RGB", (8, 4), (200, 9, 90)).save(f"{name}.jpg")
    schema = yaml.safe_load(text)
    fields = convert(write("in.csv", ROWS), schema).schema.fields
    assert cli("export", "out", "--output", "rows.csv")[0] == 0
    ways = [("out", schema), ("out", None), ("rows.csv", "rows.schema.yaml")]
    for number, (source, given) in enumerate(ways):
        copy = convert(source, given, f"copy{number}")
        assert stored(copy.path) == stored()
        for name, field in copy.schema.fields.items():
            assert field.transform == fields[name].transform
            assert field.fit == fields[name].fit


def test_another_schema_gets_the_values_from_before_the_transform():
    fields = {"price": {"type": "float32", "transform": "log"}}
    convert({"price": [10.0, 2000.0]}, {"fields": fields}).schema.to_pbtxt()
    convert("out", {"fields": {"price": "float32"}, "where": "price > 50"}, "copy")
    np.testing.assert_allclose(stored("copy")["price"], [2000], rtol=1e-6)


def test_a_copy_knows_which_splits_are_unrelated():
    schema = {"fields": {"id": "int64", "x": "float32"}, "id": "id"}
    convert({"id": [1, 2], "x": [1.0, 2]}, schema)
    more = {"id": [1, 2], "x": [3.0, 4]}
    convert(more, None, split="test", append=True, unrelated=True)
    copy = convert("out", None, "copy")
    assert [run.unrelated for run in copy.conversions] == [False, True]
    assert recordkit.check("copy").ok


@pytest.mark.parametrize("name", ["transform", "compute", "transpose", "every"])
def test_a_dataset_is_added_to_another_of_the_same_schema(name):
    schema = yaml.safe_load(SCHEMAS[name])
    convert(write("in.csv", ROWS), schema)
    convert(write("more.csv", ROWS.replace("7,8,49", "7,9,50")), schema, "more")
    before = stored()
    convert("more", None, extend=True, unrelated=True)
    assert stored() == {key: before[key] + new for key, new in stored("more").items()}
