"""`where`, `compute`, `store`, `transform` and `optional`."""

import json
import re
import subprocess
import sys
from pathlib import Path

import apache_beam as beam
import numpy as np
import pandas as pd
import pytest

import recordkit
from recordkit import DataError, Schema, SchemaError, UsageError
from recordkit._schema import computed
from recordkit.beam import WriteRecords

pytestmark = pytest.mark.filterwarnings("ignore::recordkit.RecordkitWarning")

HOUSES = """\
where: area <= 4000
fields:
  area: float32
  basement: {type: float32, columns: cellar, store: false}
  total: {type: float32, compute: coalesce(basement, 0) + area}
  price: {type: float32, transform: log1p}
label: price
"""
ROWS = "area,cellar,price\n100,20,1000\n5000,junk,-7\n200,,3000\n,1,1\n"


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def schema_of(text):
    Path("schema.yaml").write_text(text)
    return Schema.read("schema.yaml")


def convert(rows, schema, name="in.csv", **flags):
    Path(name).write_text(rows)
    return recordkit.convert(name, schema and schema_of(schema), "out", **flags)


def stored(split=None):
    return recordkit.to_pandas("out", split).to_dict("list")


def rejects(dataset):
    text = Path("out", dataset.conversions[0].rejects.file).read_bytes()
    return [json.loads(line) for line in text.splitlines()]


def test_rows_are_filtered_computed_and_transformed_alike_in_serving():
    dataset = convert(ROWS, HOUSES)
    found = stored()
    assert found.pop("price") == pytest.approx(np.log1p([1000, 3000]))
    assert found == {"area": [100, 200], "total": [120, 200]}
    dataset = recordkit.info("out")
    counts = dataset.rows_read, dataset.rows_filtered, dataset.rows_rejected
    assert counts == (4, 2, 0)
    assert recordkit.verify("out").ok

    rows = [{"area": 5000, "cellar": 1, "price": 9}, {"area": 200, "price": 3000}]
    assert dataset.prepare(rows)["total"].tolist() == [5001, 200]
    assert dataset.prepare(rows, features="total").tolist() == [5001, 200]

    def model(features):
        return np.log1p(features["total"])

    table = dataset.predict(model, rows=rows)
    assert list(table.prediction) == pytest.approx([5001, 200], rel=1e-5)
    assert list(table.price) == pytest.approx([9, 3000], rel=1e-5)
    assert list(dataset.predict(model).price) == pytest.approx([1000, 3000], rel=1e-5)

    convert(
        "area,cellar\n9000,1\n",
        None,
        "new.csv",
        append=True,
        no_label=True,
        split="new",
    )
    assert stored("new") == {"area": [9000], "total": [9001]}
    with pytest.raises(UsageError, match="its `where` is"):
        convert(
            ROWS + "1,1,1",
            HOUSES.replace("4000", "9"),
            "b.csv",
            extend=True,
            split="train",
        )
    again = {"fields": {"price": {"type": "float32", "transform": "log1p"}}}
    recordkit.convert("out/train-*.gz", again, "again")
    assert list(recordkit.to_pandas("again").price) == stored("train")["price"]


def test_a_scaled_logarithm_is_undone_and_inspect_names_it(cli):
    schema = "fields: {x: float32, y: {type: float32, transform: log, scale: standard}}"
    dataset = convert("x,y\n-1,10\n1,1000\n", schema + "\nlabel: y")
    predicted = dataset.predict(lambda x: x).prediction
    assert list(predicted) == pytest.approx([10, 1000], rel=1e-5)
    assert "log(y)" in str(cli("inspect", "out"))


def test_text_that_pandas_took_for_a_number_reaches_no_expression():
    schema = "fields: {z: {type: string, store: false}, c: {type: string, compute: lower(z)}}"
    dataset = convert("z\n007\n", schema)
    with pytest.raises(DataError, match="dtype="):
        dataset.prepare(pd.read_csv("in.csv"))
    assert dataset.prepare(pd.read_csv("in.csv", dtype={"z": str})).tolist() == [b"007"]


def test_write_records_derives_too():
    rows = [{"area": area, "cellar": 1.0, "price": 1.0} for area in (1.0, 5000.0)]
    with beam.Pipeline("FnApiRunner") as pipeline:
        _ = pipeline | beam.Create(rows) | WriteRecords("out", schema=schema_of(HOUSES))
    assert stored()["total"] == [2]


def test_what_an_expression_sees():
    convert(
        "kind,at,n,xs\ncat,2024-01-06T23:30Z,,1 2\nfish,2024-01-01T00:00Z,1,1 1\n",
        """
timezone: Europe/Berlin
missing: -1
where: KIND <> 'fish' and twice = 6
fields:
  twice: {type: int64, compute: 2 * total}
  total: {type: int64, compute: list_sum(xs)}
  kind: {type: string, classes: [dog, cat]}
  at: {type: timestamp, store: false}
  n: {type: int64, default: 7}
  xs: {type: float32, shape: [2], store: false}
  when: {type: float32, shape: [2], compute: '[hour("at"), dayofweek("at")]'}
  n_or: {type: int64, compute: coalesce(n, -1), min: -1}
  loud: {type: string, classes: [CAT], compute: upper(kind)}
""",
    )
    found = stored()
    assert found.pop("when")[0].tolist() == [0, 0]
    assert [values[0] for values in found.values()] == [6, 3, "cat", 7, -1, "CAT"]


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("area + 1", r"'area' is no field.*area: \{type: float64, store: false\}"),
        ("c + 1", "computed from itself"),
        ("s + 1", "No function matches"),
        ("upper(s)", "the field is float32"),
        ("[a, a]", "needs a `shape`"),
        ("(select 1)", "no subquery"),
        ("sum(a)", "'sum' is not available"),
        ("lag(a) over ()", "no subquery, window"),
        ("random()", "'random' is not available"),
        ("epoch(current_date)", "is no field"),
        ("length(repeat(s, 1000000000))", "'repeat' is not available"),
        ("a from 'in.csv'", "not valid SQL"),
        ("a; select 1", "one expression"),
        ("a + 1stFloor", "double quotes"),
        ("a" + " + a" * 3000, "limit of 10,000 characters"),
        ("-(" * 900 + "a" + ")" * 900, "nested too deeply|not valid SQL"),
        (
            "len(" + "replace(" * 5 + "s" + ", 'a', 'aaaaaaaaaa')" * 5 + ")",
            "10,000 values",
        ),
        ("y / 2", "computed from the label 'y'"),
        ("same_column", "computed from the label 'y'"),
    ],
    ids=lambda text: text[:20],
)
def test_a_wrong_expression_is_a_schema_error(expression, message):
    fields = {"a": "float32", "s": "string", "y": "float32"}
    fields["same_column"] = {"type": "float32", "columns": "y", "store": False}
    fields["c"] = {"type": "float32", "compute": expression}
    with pytest.raises(SchemaError, match=message):
        Schema.read({"fields": fields, "label": "y"})


def test_an_error_has_the_line_of_its_expression():
    with pytest.raises(SchemaError, match=r"line 2: `where` must be true or false"):
        schema_of("fields: {a: int64}\nwhere: a + 1\n")


def test_duckdb_reaches_no_file_and_has_the_documented_functions():
    Path("a.csv").write_text("a\n1\n")
    connection = computed._connection()
    with pytest.raises(Exception, match="disabled by configuration"):
        connection.execute("SELECT * FROM read_csv('a.csv')")
    known = connection.sql("SELECT function_name FROM duckdb_functions()").fetchall()
    assert computed.FUNCTIONS - {name for (name,) in known} == set()
    page = (Path(__file__).parents[2] / "docs/compute.md").read_text()
    assert {name for name in computed.FUNCTIONS if name.isalpha()} <= {
        *re.findall(r"`(\w+)`", page)
    }


@pytest.mark.parametrize(
    ("key", "expression"),
    [
        ("compute", "a * 4611686018427387904"),
        ("compute", "1 / (a - 2)"),
        ("compute", "pow(1.5 - a, 0.5)"),
        ("compute", "cast(if(a = 2, 'x', '1') as int)"),
        ("where", "ln(1.5 - a) < 9"),
    ],
)
def test_a_failure_is_a_bad_row_that_names_expression_line_and_values(key, expression):
    schema = {"fields": {"a": "int64"}, "where": expression}
    if key == "compute":
        schema = {"fields": {"a": "int64", "c": {"type": "float64", key: expression}}}
    dataset = convert("a\n1\n2\nx\n", json.dumps(schema), max_bad_rows=2)
    failed, unreadable = rejects(dataset)
    assert (failed["line"], failed["value"]) == (3, "a = 2")
    assert expression in failed["reason"]
    assert (unreadable["column"], unreadable["value"]) == ("a", "x")
    assert stored()["a"] == [1]


def test_the_advice_for_a_failure_works():
    schema = "fields: {a: int64, c: {type: float32, compute: TRY(1 / a), default: 9}}"
    convert("a\n0\n2\n", schema)
    assert stored()["c"] == [9, 0.5]


def test_only_the_cause_of_a_bad_row_is_reported_and_only_if_it_stays():
    schema = "fields: {a: int64, t: timestamp, c: {type: int64, compute: a + 1}}\n"
    rows = "a,t\n1,2020-01-01\n,2020-01-01T00:00+02:00\n"
    with pytest.raises(DataError, match=r"  a: \{default: -1\}\n[^ ]"):
        convert(rows.replace("+02:00", ""), schema)
    assert convert(rows, schema + "where: a > 0").rows_filtered == 1


def test_values_outside_the_domain_and_a_filter_that_leaves_nothing():
    with pytest.raises(DataError, match=r"line 3.*not above 0, so it has no log"):
        convert("a\n1\n0\n", "fields: {a: {type: float32, transform: log}}")
    with pytest.raises(DataError, match="true for none of the 2 rows"):
        convert("a\n1\n0\n", "{where: a > 5, fields: {a: int64}}")


@pytest.mark.parametrize(
    "flags",
    [{"split_mode": "ordered"}, {"split_mode": "stratified"}, {"split_by": "later"}],
)
def test_splits_count_only_the_rows_that_stay(flags):
    schema = """
where: n < 20
fields:
  n: int64
  later: {type: int64, compute: n + 1, store: false}
  odd: {type: bool, compute: n % 2 = 1}
label: odd
"""
    rows = "n\n" + "\n".join(map(str, range(100)))
    dataset = convert(rows, schema, split={"train": 0.8, "test": 0.2}, **flags)
    assert [split.rows for split in dataset.splits.values()] == [16, 4]


@pytest.mark.parametrize("order", ["", "order: t, gap: 2, "])
def test_in_a_series_filtered_rows_end_no_run_and_the_past_may_be_computed(order):
    schema = f"""
series: {{{order}window: 2, horizon: 2, stride: 1}}
where: open
fields:
  t: {{type: int64, store: false}}
  open: {{type: bool, store: false}}
  past: {{type: float32, shape: [2, 1], compute: 2 * sales}}
  sales: {{type: float32, over: horizon, take: sum, transform: log}}
label: sales
"""
    rows = "t,open,sales\n1,1,1\nx,0,x\n3,1,3\n4,1,4\n5,1,5\n"
    dataset = convert(rows, schema)
    assert stored()["past"][0].tolist() == [[2], [6]]
    assert stored()["sales"] == pytest.approx([np.log(9)])
    windows = dataset.prepare("in.csv", keep="all")
    assert windows[:, :, 0].tolist() == [[2, 6], [6, 8], [8, 10]]
    with pytest.raises(SchemaError, match="computed from the label"):
        schema_of(schema.replace("compute: 2", "over: horizon, compute: 2"))


@pytest.mark.parametrize(
    ("past", "label"),
    [("2 * raw", "compute: raw"), ("2 * coalesce(raw, 0)", "columns: y")],
)
def test_blank_rows_of_the_future_are_no_computed_past(past, label):
    schema = f"""
series: {{order: t, window: 2, horizon: 2}}
fields:
  raw: {{type: float32, columns: y, store: false}}
  past: {{type: float32, shape: [2], compute: {past}}}
  future: {{type: float32, shape: [2], over: horizon, {label}}}
label: future
"""
    rows = "t,y\n1,1\n2,2\n3,3\n4,4\n"
    dataset = convert(rows, schema)
    Path("new.csv").write_text(rows + "5,\n6,\n")
    assert dataset.prepare("new.csv", keep="last").tolist() == [[6, 8]]


def test_a_later_file_brings_optional_columns_and_no_shard_is_rewritten():
    old = convert("a\n1\n2\n", "fields: {a: int64}")
    schema = """
fields:
  b: {type: float32, columns: beta, optional: true, default: -1}
  a: int64
  v: {type: float32, shape: [2], columns: "v*", optional: true, default: 0}
  w: {type: string, optional: true, default: none}
"""
    with pytest.raises(UsageError, match="`optional: true`"):
        convert("a,b\n3,1\n", "fields: {a: int64, b: int64}", "x.csv", extend=True)
    convert("a,beta,v1,v2,w\n3,5,1,2,hi\n", schema, "feb.csv", extend=True)
    convert('{"a": 4, "b": 8}\n', schema, "mar.jsonl", extend=True)
    new = convert("a,beta\n5,6\n", None, "apr.csv", extend=True)
    (shard,) = next(iter(old.splits.values())).shards
    (split,) = new.splits.values()
    assert split.shards[0] == shard
    assert (split.statistics["b"].count, split.statistics["b"].missing) == (2, 3)
    assert recordkit.verify("out").ok
    found = next(iter(recordkit.batches("out", batch_size=9, shuffle=False)))
    assert found["b"].tolist() == [-1, -1, 5, -1, 6]
    assert found["v"][:, 1].tolist() == [0, 0, 2, 0, 0]
    assert new.prepare(pd.DataFrame({"a": [1]}))["b"].tolist() == [-1]
    assert new.prepare({"a": 1, "beta": 2})["b"].tolist() == [2]
    assert np.isfinite(new.prepare({"a": 1}, preprocess=True)).all()
    with pytest.raises(DataError, match="v"):
        convert("a,v1\n9,1\n", None, "may.csv", extend=True)


def test_a_schema_without_expressions_does_not_import_duckdb():
    Path("in.csv").write_text("a\n1\n")
    code = """
import sys, recordkit
schema = {"fields": {"a": {"type": "float32", "transform": "log"}}}
recordkit.convert("in.csv", schema, "out").prepare({"a": 1})
sys.exit("duckdb" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("name", ["flor_area", "Floor Area", "floorArea"])
def test_a_misspelt_optional_column_is_refused(name):
    schema = """
fields:
  n: int64
  floor_area: {type: int64, optional: true, default: -1}
"""
    with pytest.raises(recordkit.DataError, match=f"but an unused '{name}'"):
        convert(f"n,{name}\n1,5\n", schema)
    convert(f"n,{name},floor_area\n1,5,\n", schema)
    assert stored()["floor_area"] == [-1]
    convert("n,floor_area_2\n1,5\n", schema, overwrite=True)
    assert stored()["floor_area"] == [-1]
