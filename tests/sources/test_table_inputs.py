"""Every kind of table gives the same rows in infer, convert, prepare, join and zip."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from support import convert, stored, write

import recordkit
from recordkit._sources import tables

ROWS = {"n": [7, 8, 9], "x": [0.5, 1.25, -2.0], "word": ["a", "b, c", "é"]}
FIELDS = {"n": "int64", "x": "float32", "word": "string"}


def from_duckdb():
    return duckdb.connect().from_arrow(pa.table(ROWS))


def from_polars():
    polars = pytest.importorskip("polars")
    return polars.DataFrame(ROWS, schema_overrides={"word": polars.Categorical})


KINDS = {
    "stream": lambda: pa.table(ROWS).to_reader(1),
    "duckdb": from_duckdb,
    "polars": from_polars,
    "lists": lambda: ROWS,
    "arrays": lambda: {
        "n": np.array(ROWS["n"], ">i4"),
        "x": pd.Series(ROWS["x"]),
        "word": np.array(ROWS["word"]),
    },
}


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_serves_every_call(kind):
    make = KINDS[kind]
    schema = recordkit.infer(make(), label="x")
    dataset = convert(make(), schema)
    assert stored() == ROWS
    assert dataset.prepare(make(), features="x").tolist() == ROWS["x"]

    fields = {"n": "int64", "x": {"type": "float32", "source": "other"}}
    ids = write("ids.csv", "n\n9\n7\n8\n")
    convert(ids, {"fields": fields}, "zipped", zip={"other": make()})
    assert stored("zipped")["x"] == ROWS["x"]
    schema = {"fields": fields, "sources": {"other": {"key": "n"}}}
    convert(ids, schema, "joined", join={"other": make()})
    assert stored("joined")["x"] == [-2.0, 0.5, 1.25]


def test_a_series_of_paths_is_no_table():
    convert(pd.Series([write("in.csv", "n\n4\n")]), {"fields": {"n": "int64"}})
    assert stored() == {"n": [4]}


def test_a_stream_is_never_held_whole(monkeypatch):
    monkeypatch.setattr(tables, "_GROUP_BYTES", 8000)
    start, held = pa.total_allocated_bytes(), []

    def batches():
        for number in range(500):
            held.append(pa.total_allocated_bytes() - start)
            yield pa.record_batch({"n": [number] * 1000})

    def stream():
        return pa.RecordBatchReader.from_batches(pa.schema({"n": "int64"}), batches())

    sample = tables.sample_table(stream(), "the stream", 96 << 20)
    assert not sample.whole and sample.batches[-1].column(0)[-1].as_py() > 480
    del sample
    tables.write_table(stream(), "saved.parquet")
    assert len(pd.read_parquet("saved.parquet")) == 500_000
    assert max(held) < 1_000_000  # Of 4,000,000.


def test_a_dict_may_have_arrays_of_any_rank():
    x = np.asfortranarray(np.arange(24.0).reshape(4, 3, 2))
    dataset = convert({"x": x}, {"fields": {"x": {"type": "float32", "shape": [3, 2]}}})
    assert stored() == {"x": x.tolist()}
    for rows, wanted in ((x, x), (x[:1], x[:1]), (x[1], x[1:2])):
        np.testing.assert_array_equal(
            dataset.prepare({"x": rows}, features="x"), wanted
        )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (ROWS | {"x": [1.0]}, "differ in length: 'word' has 3, 'x' has 1"),
        (ROWS | {"word": "abc"}, "its 'word' is a str"),
        (pa.chunked_array([[1]]), "The ChunkedArray is no table"),
        (pa.table(ROWS).slice(0, 0).to_reader(), "has no data rows"),
    ],
)
def test_what_is_no_table_is_refused(table, message):
    with pytest.raises(recordkit.RecordkitError, match=message):
        convert(table, {"fields": FIELDS})


def test_prepare_is_told_of_no_flag_or_schema_key():
    table = "n,x\n" + "".join(f"{n},0.5\n" for n in range(8))
    schema = {"fields": {"n": "int64", "x": "float32"}, "csv": {"skip_footer": 1}}
    dataset = convert(write("in.csv", table + "End\n"), schema)
    two_tables = write("two.csv", f"{table}\nOther readings\na,b\n1,2\n3,4\nEnd\n")
    with pytest.raises(recordkit.DataError, match=r"a separate file\.$"):
        dataset.prepare(two_tables)
    files = [write("a.csv", table + "End of data\n"), write("b.csv", table)]
    with pytest.raises(recordkit.DataError, match="Add 1 line such as 'End of data'"):
        dataset.prepare(files)
    write("b.csv", table + "End of data\n")
    assert len(dataset.prepare(files)["n"]) == 16


def test_duckdbs_intervals_and_unions_are_judged_only_if_a_field_reads_them():
    query = """SELECT 1 AS n, INTERVAL 26 HOUR + INTERVAL 1 DAY AS span,
        INTERVAL 1 MONTH AS month, 7::UNION(a INT, b TEXT) AS either"""
    fields = {"n": "int64", "span": "duration", "either": "int64"}
    convert(duckdb.connect().sql(query), {"fields": fields})
    assert stored() == {"n": [1], "span": [pd.Timedelta(hours=50)], "either": [7]}
    with pytest.raises(recordkit.DataError, match="'1 months 0:00:00'"):
        convert(duckdb.connect().sql(query), {"fields": {"month": "duration"}}, "b")


def test_blank_lines_at_the_end_of_a_zipped_file_are_not_the_next_files_rows():
    fields = {
        "n": {"type": "int64", "default": -1},
        "x": {"type": "int64", "source": "other"},
    }
    other = {"other": write("other.csv", "x\n10\n20\n30\n40\n")}
    whole = write("in.csv", "n\n1\n2\n3\n4\n")
    dataset = convert(whole, {"fields": fields}, zip=other)
    parts = [write("a.csv", "n\n1\n2\n\n"), write("b.csv", "n\n3\n4\n")]
    assert dataset.prepare(parts, zip=other)["n"].tolist() == [1, 2, 3, 4]


def test_a_fixed_size_list_may_be_null_inside_a_struct():
    kind = pa.struct({"v": pa.list_(pa.int64(), 2)})
    table = pa.table({"s": pa.array([{"v": [1, 2]}, {"v": None}], kind)})
    convert(table, {"fields": {"s.v": {"type": "int64", "shape": [2], "default": 0}}})
    assert stored() == {"s.v": [[1, 2], [0, 0]]}


def test_run_end_encoded_columns_are_read_as_their_values():
    columns = {name: pc.run_end_encode(pa.array(ROWS[name])) for name in ROWS}
    convert(pa.table(columns), {"fields": FIELDS})
    assert stored() == ROWS
