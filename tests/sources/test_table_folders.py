"""Delta Lake, Iceberg and Hudi keep files whose rows are no longer the table's."""

import base64
import datetime
import glob
import json
import os
import shutil
import string
import struct
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from row_reading import read
from support import convert, python, stored, write

import recordkit
from recordkit._sources.scanning import list_inputs

NUMBERS = {"fields": {"n": "int64"}}
TABLE = "lake/t 1"


def part(path, *numbers):
    return write(path, pa.table({"n": numbers}))


def rows_of(paths, **fields):
    """Sorted, because a table's files have random names."""
    return sorted(zip(*read(paths, {"fields": fields}).columns.values(), strict=True))


def last_action(kind):
    """The table's latest entry of a kind, to be changed as other writers would."""
    commits = sorted(Path(TABLE, "_delta_log").glob("*.json"))
    lines = [json.loads(line) for c in commits for line in c.read_text().splitlines()]
    return [line[kind] for line in lines if kind in line][-1]


def commit(**actions):
    version = len(list(Path(TABLE, "_delta_log").glob("*.json")))
    text = "\n".join(json.dumps({kind: action}) for kind, action in actions.items())
    write(f"{TABLE}/_delta_log/{version:020}.json", text)


def features(*names):
    versions = {"minReaderVersion": 3, "minWriterVersion": 7}
    return versions | {"readerFeatures": names, "writerFeatures": names}


@pytest.fixture
def delta():
    """Holds 1, 3 and 4. Its folder also has the file with 2, and one never committed."""
    table = pa.table({"n": [1, 2, 3, 4], "city": ["a:b c%"] * 3 + [None]})
    write_deltalake(TABLE, table, partition_by=["city"])
    DeltaTable(TABLE).delete("n = 2")
    part(f"{TABLE}/city=x/never-committed.parquet", 6)


@pytest.mark.parametrize("named", ["lake", TABLE, f"{TABLE}/", f"{TABLE}/*/*.parquet"])
def test_a_delta_table_gives_its_current_rows(delta, named):
    city = {"type": "string", "default": "-"}
    expected = [(1, "a:b c%"), (3, "a:b c%"), (4, None)]
    assert rows_of(named, n="int64", city=city) == expected


def test_one_partition_of_a_delta_table(delta):
    assert rows_of(f"{TABLE}/city=a*", n="int64") == [(1,), (3,)]


def test_infer_then_convert(delta):
    dataset = convert(TABLE, recordkit.infer(TABLE))
    assert sorted(stored()["n"]) == [1, 3, 4]
    assert dataset.conversions[0].dialects == {"Delta Lake": 2}


def test_a_delta_table_on_s3(s3):
    url, options = f"{s3}/lake/t", {"allow_http": "true"}
    table = pa.table({"n": [1, 2, 3], "p": [7, 7, 8]})
    write_deltalake(url, table, partition_by=["p"], storage_options=options)
    DeltaTable(url, storage_options=options).delete("n = 2")
    assert rows_of(url, n="int64", p="int64") == [(1, 7), (3, 8)]


def test_a_glob_that_the_shell_expanded_is_refused_and_the_folder_works(delta):
    expanded = sorted(glob.glob(f"{TABLE}/city=a*/*.parquet"))
    folder = os.path.realpath(TABLE)
    with pytest.raises(recordkit.UsageError, match=f"Name the folder {folder} instead"):
        list_inputs(expanded)
    assert rows_of(folder, n="int64") == [(1,), (3,), (4,)]


def test_an_old_file_is_read_once_it_is_copied_out(delta):
    old = f"{TABLE}/city=x/never-committed.parquet"
    with pytest.raises(recordkit.UsageError, match="copy it out"):
        list_inputs([old])
    assert rows_of(shutil.copy(old, "copy.parquet"), n="int64") == [(6,)]


def test_an_added_column_is_missing_in_older_files():
    write_deltalake(TABLE, pa.table({"n": [1], "s": [{"a": 1}]}))
    newer = pa.table({"n": [2], "s": [{"a": 2, "b": 3}], "score": [4]})
    write_deltalake(TABLE, newer, mode="append", schema_mode="merge")
    optional = {"type": "int64", "default": -1}
    fields = {"n": "int64", "s.b": optional, "score": optional}
    assert rows_of(TABLE, **fields) == [(1, None, None), (2, 3, 4)]
    convert(TABLE, {"fields": {"score": optional}})
    assert sorted(stored()["score"]) == [-1, 4]


@pytest.mark.parametrize("mode", ["name", "id"])
def test_columns_that_were_renamed_or_dropped(mode):
    columns = {"price": [1], "fixed": [100], "gone": [0], "p": [5]}
    table = pa.table(columns | {"items": [[{"a": 7, "b": 8}]]})
    configuration = {"delta.columnMapping.mode": mode}
    write_deltalake(TABLE, table, partition_by=["p"], configuration=configuration)
    metadata = last_action("metaData")
    schema = json.loads(metadata["schemaString"])
    price, fixed, gone, *_ = schema["fields"]
    price["name"], fixed["name"] = "old", "price"
    schema["fields"].remove(gone)
    commit(metaData=metadata | {"schemaString": json.dumps(schema)})
    expected = {
        "old": [1],
        "price": [100],
        "p": [5],
        "items.a": [[7]],
        "items.b": [[8]],
    }
    for named in (TABLE, glob.glob(f"{TABLE}/[!_]*/*.parquet")):
        assert read(named, recordkit.infer(named)).columns == expected


def deletion_vector(rows):
    """An inline one, as the protocol describes it. The package writes none."""
    bitmap = struct.pack(f"<IIHHI{len(rows)}H", 12346, 1, 0, len(rows) - 1, 16, *rows)
    data = struct.pack("<IQI", 1681511377, 1, 0) + bitmap
    digits, lower, upper = string.digits, string.ascii_lowercase, string.ascii_uppercase
    as_z85 = str.maketrans(
        digits + upper + lower + "!#$%&()*+-;<=>?@^_`{|}~",
        digits + lower + upper + ".-:+=^!/*?&<>()[]{}@%$#",
    )
    return {
        "storageType": "i",
        "pathOrInlineDv": base64.b85encode(data, pad=True).decode().translate(as_z85),
        "sizeInBytes": len(data),
        "cardinality": len(rows),
    }


def test_rows_that_a_deletion_vector_marks_are_left_out(small_pieces):
    table = pa.table({"n": range(1000), "p": ["a:b %"] * 1000})
    write_deltalake(TABLE, table, partition_by=["p"])
    (path,) = DeltaTable(TABLE).file_uris()
    pq.write_table(table.select(["n"]), path, row_group_size=100)
    deleted = [0, 7, *range(200, 400), 650]
    added = last_action("add") | {"size": os.path.getsize(path)}
    commit(
        protocol=features("deletionVectors"),
        remove={"path": added["path"], "dataChange": True},
        add=added | {"deletionVector": deletion_vector(deleted)},
    )
    expected = [n for n in range(1000) if n not in deleted]
    assert sorted(pa.table(DeltaTable(TABLE).scan())["n"].to_pylist()) == expected
    assert read(TABLE, NUMBERS).columns["n"] == expected
    assert len(rows_of(TABLE, _row="int64")) == len(expected)


def test_the_int96_timestamps_of_spark_are_utc():
    noon = datetime.datetime(2024, 1, 1, 12, tzinfo=datetime.UTC)
    table = pa.table({"t": [noon]})
    write_deltalake(TABLE, table)
    (path,) = DeltaTable(TABLE).file_uris()
    pq.write_table(
        table, path, use_deprecated_int96_timestamps=True, store_schema=False
    )
    convert(TABLE, {"fields": {"t": "timestamp"}, "timezone": "Asia/Tokyo"})
    assert stored()["t"][0].timestamp() == noon.timestamp()


def test_a_checkpoint_stands_for_the_commits_before_it(delta):
    DeltaTable(TABLE).create_checkpoint()
    os.remove(f"{TABLE}/_delta_log/{0:020}.json")
    assert rows_of(TABLE, n="int64") == [(1,), (3,), (4,)]


def test_what_the_package_cannot_read_is_refused(delta):
    commit(protocol=features("future"))
    with pytest.raises(recordkit.DataError, match=r"cannot read: .*'future'.*Export"):
        list_inputs([TABLE])


def test_a_current_file_that_is_absent_is_an_error(delta):
    os.remove(DeltaTable(TABLE).file_uris()[0])
    with pytest.raises(recordkit.DataError, match="which is not in its folder"):
        list_inputs(["lake"])


def test_a_table_whose_rows_are_all_deleted(delta):
    DeltaTable(TABLE).delete()
    with pytest.raises(recordkit.UsageError, match="has no rows"):
        list_inputs([TABLE])


def test_plain_parquet_does_not_import_the_package():
    part("1.parquet", 1)
    script = "import recordkit, sys; recordkit.infer('1.parquet'); print(*sys.modules)"
    modules = python("-c", script).stdout.split()
    assert "pyarrow" in modules and "deltalake" not in modules


def test_only_a_refusal_to_list_the_log_is_passed_over(store, impatient, tmp_path):
    url = store.put("t/1.parquet", tmp_path / part("1.parquet", 1))
    store.fail(403, "list", times=6)
    assert len(list_inputs([url]).files) == 1
    store.fail(503, "list", times=1e9)
    with pytest.raises(OSError, match="t/_delta_log"):
        list_inputs([url])


def test_a_file_named_metadata_makes_no_table():
    write("metadata", "text")
    assert rows_of(part("1.parquet", 1), n="int64") == [(1,)]


@pytest.mark.parametrize("named", ["lake", "lake/t/data", "lake/t/data/1/2/a.parquet"])
@pytest.mark.parametrize(
    ("kind", "mark"),
    [("Iceberg", "metadata/v1.metadata.json"), ("Hudi", ".hoodie/hoodie.properties")],
)
def test_other_tables_are_refused_and_a_copy_of_their_files_is_read(kind, mark, named):
    part("lake/t/data/1/2/a.parquet", 1)
    write(f"lake/t/{mark}", "{}")
    for call in (recordkit.infer, lambda path: convert(path, NUMBERS)):
        with pytest.raises(recordkit.DataError, match=f"{kind} table.*copy its Parq"):
            call(named)
    assert rows_of(shutil.copytree("lake/t/data", "copy"), n="int64") == [(1,)]


@pytest.mark.parametrize(
    "case",
    [
        "added_column",
        "column_mapping",
        "dropped",
        "partition_in_log",
        "renamed",
        "v2_classic",
    ],
)
def test_the_known_cases_agree_with_the_package(cases, case):
    folder = str(cases / f"reading/delta_{case}/t")
    expected = pa.table(DeltaTable(folder).scan()).to_pylist()
    found = pa.table(read(folder, recordkit.infer(folder)).columns).to_pylist()
    assert sorted(map(str, found)) == sorted(map(str, expected))
