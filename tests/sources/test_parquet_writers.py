"""Parquet as Spark, BigQuery, pandas and Hugging Face write it."""

import json
import random
from pathlib import Path

import pyarrow as pa
import pytest
from support import convert, converted, python, refusal, rejects, stored, write

import recordkit
from recordkit._fs import storage
from recordkit._sources.parquet import ParquetReader

VECTOR = pa.struct(
    {
        "type": pa.int8(),
        "size": pa.int32(),
        "indices": pa.list_(pa.int32()),
        "values": pa.list_(pa.float64()),
    }
)


def vectors(*rows):
    return pa.table({"v": pa.array(rows, VECTOR)})


@pytest.mark.parametrize("in_lists", [False, True])
def test_durations_in_two_units_are_refused_and_the_advice_works(in_lists):
    for unit, second in {"us": 10**6, "ns": 10**9}.items():
        column = pa.array([second], pa.duration(unit))
        column = pa.ListArray.from_arrays([0, 1], column) if in_lists else column
        write(f"in/{unit}.parquet", pa.table({"d": column}))
    field = {"type": "int64", "shape": [1] if in_lists else []}
    with pytest.raises(recordkit.DataError, match="`unit: ns`"):
        convert("in", {"fields": {"d": field}})
    convert("in", {"fields": {"d": field | {"unit": "ns"}}})
    assert stored()["d"] == [[10**9] if in_lists else 10**9] * 2
    convert("in", recordkit.infer("in"), overwrite=True)
    first, second = stored()["d"]
    assert first == second


def test_a_date_that_lost_its_leading_zero_is_refused():
    field = {"type": "timestamp", "format": "%d%m%Y"}
    assert "ambiguous" in refusal(pa.table({"d": [1022024]}), {"d": field})


@pytest.mark.parametrize("column", ["v", "v.values"])
def test_sparse_vectors_are_written_out(column):
    table = vectors((1, None, None, [1, 2, 3]), (0, 3, [2], [9]), (0, 3, [], []))
    field = {"type": "float32", "shape": [3], "columns": column, "pad": 0}
    assert converted(table, {"x": field})["x"] == [[1, 2, 3], [0, 0, 9], [0, 0, 0]]


def test_a_sparse_vector_that_contradicts_itself_is_a_bad_row():
    broken = [
        (0, 2, [2], [9]),
        (0, 2, [0, 0], [8, 9]),
        (0, 2, [0], []),
        (0, -1, [], []),
    ]
    field = {"type": "float32", "shape": [None]}
    table = vectors(*broken, (0, 2, [1], [7]))
    assert converted(table, {"v": field}, options={"max_bad_rows": 4})["v"] == [[0, 7]]
    assert ["sparse vector" in reject["reason"] for reject in rejects()] == [True] * 4


def test_structs_of_one_member_around_items_are_plain_lists():
    items = [[{"element": 1}, {"element": 2}], []]
    table = pa.table({"a": items, "b": [{"list": own} for own in items]})
    convert(write("in.parquet", table), recordkit.infer("in.parquet"))
    assert stored() == {"a": [[1, 2], []], "b": [[1, 2], []]}


def test_a_dot_in_a_name_is_told_from_a_member():
    """Fails if pyarrow's `reader.column_paths`, which is not documented, changes."""
    write("in.parquet", pa.table({"a": [1], "a.b": [2], "c": [{"d": 3}]}))
    with storage.open_input("in.parquet") as stream:
        parquet = ParquetReader(stream, storage.stat("in.parquet"))
        assert parquet.column_paths == [["a"], ["a.b"], ["c", "d"]]
        assert parquet.stored_columns(["a", "c"]) == [0, 2]


def test_class_names_and_splits_of_hugging_face():
    features = {"label": {"_type": "ClassLabel", "names": ["neg", "pos"]}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    for split, labels in {"train": [1, 0], "test": [-1, -1]}.items():
        table = pa.table({"x": [0.5, 1.5], "label": labels}, metadata=metadata)
        write(f"in/{split}-00000-of-00001.parquet", table)
    schema = recordkit.infer("in", label="label")
    assert "different splits" in " ".join(schema.to_yaml().replace("#", "").split())
    dataset = convert("in", schema, max_bad_rows=2)
    assert (stored()["label"], list(dataset.class_names())) == (
        ["pos", "neg"],
        ["neg", "pos"],
    )


def test_the_known_cases(cases):
    convert(
        cases / "spark_vectors.parquet",
        recordkit.infer(cases / "spark_vectors.parquet"),
    )
    assert [0, 0, 0, 0, 9, 0] in [values[1] for values in stored().values()]
    structs = cases / "one_member_structs.parquet"
    schema = recordkit.infer(structs)
    assert any(field.shape for field in schema.fields.values())
    assert convert(structs, schema, overwrite=True).splits["train"].rows


# In another process, because what is feared is an abort.
READ_ALL = """
import sys, recordkit
from recordkit._fs.listing import list_files
from recordkit._schema.resolve import row_spec
from recordkit._sources.inputs import input_of
from recordkit._sources.planning import read_whole

row = row_spec(recordkit.Schema.read(sys.argv[1]))
for path in sys.argv[2:]:
    try:
        list(read_whole([(input_of(row), list_files([path]))], row))
    except recordkit.DataError as error:
        assert path in str(error), error
        print(error)
"""


def test_a_damaged_footer_names_the_file_and_ends_no_process():
    table = pa.table({"n": [1, 2], "text": ["a", None], "list": [[1.5], []]})
    fields = {
        "n": "int64",
        "text": "string",
        "list": {"type": "float32", "shape": [None]},
    }
    data, chance = Path(write("in.parquet", table)).read_bytes(), random.Random(0)
    footer = len(data) - 8 - int.from_bytes(data[-8:-4], "little")
    paths = []
    for at in range(footer, data.index(b"ARROW:schema")):
        damaged = data[:at] + chance.randbytes(1) + data[at + 1 :]
        paths.append(write(f"{at}.parquet", damaged))
    done = python("-c", READ_ALL, write("schema.json", {"fields": fields}), *paths)
    assert done.returncode == 0, done.stderr
    assert "its footer is damaged" in done.stdout


def test_the_known_damaged_footer(cases):
    files = cases / "damaged_footer.schema.json", cases / "damaged_footer.parquet"
    done = python("-c", READ_ALL, *files)
    assert (done.returncode, "damaged_footer.parquet" in done.stdout) == (0, True)
