"""Lists of objects, tensors and UUIDs, which must read alike in every format."""

import itertools
import json
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from row_reading import inferred, refusal_of, values
from support import convert, stored, write

import recordkit

ROWS = [
    {"readings": [{"t": 0, "at": {"x": 1.5}}, {"t": 1, "at": {"x": 2.5}}]},
    {"readings": []},
    {"readings": [{"t": 2, "at": {"x": 3.5}}]},
]
TIMES = {"readings.t": {"type": "int64", "shape": [None]}}


def as_file(rows, name):
    if name.endswith("parquet"):
        return pa.Table.from_pylist(rows)
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.mark.parametrize("name", ["in.jsonl", "in.parquet"])
class TestListsOfObjects:
    def test_each_member_is_a_list(self, name):
        assert inferred(as_file(ROWS, name), name).columns == {
            "readings.t": [[0, 1], [], [2]],
            "readings.at.x": [[1.5, 2.5], [], [3.5]],
        }

    def test_an_absent_member_keeps_its_place(self, name):
        rows = [{"r": [{"a": 1, "b": 2}, {"a": 3}, None]}, {"r": [{"a": 4}]}]
        fields = {"r.b": {"type": "int64", "shape": [None], "default": -1}}
        convert(write(name, as_file(rows, name)), {"fields": fields})
        assert stored() == {"r.b": [[2, -1, -1], [-1]]}

    def test_lists_in_the_objects_are_an_inner_axis(self, name):
        rows = [{"r": [{"v": [1, 2], "k": 0}, {"v": [3, 4], "k": 0}]}]
        found = inferred(as_file(rows, name), name)
        assert found.schema.to_dict()["fields"]["r.v"]["shape"] == [2, 2]
        assert found.columns["r.v"] == [[1, 2, 3, 4]]

    def test_objects_of_one_member(self, name):
        content = as_file([{"readings": [{"t": 5}, {"t": 6}]}], name)
        assert values(content, TIMES, name) == {"readings.t": [[5, 6]]}

    def test_a_member_needs_a_shape(self, name):
        assert refusal_of(as_file(ROWS, name), {"readings.t": "int64"}, name)


def test_an_item_that_is_no_object_is_a_bad_row():
    content = as_file([*ROWS, {"readings": [{"t": 1}, 7]}], "in.jsonl")
    assert "line 4" in refusal_of(content, TIMES, "in.jsonl")


def test_prepare_takes_a_dict_with_such_a_list():
    dataset = convert(pa.Table.from_pylist(ROWS), {"fields": TIMES})
    for row, expected in zip(ROWS, [[0, 1], [], [2]], strict=True):
        assert dataset.prepare(row).tolist() == [expected]


@pytest.mark.parametrize("permutation", list(itertools.permutations(range(3)))[1:])
def test_a_tensor_whose_axes_are_stored_in_another_order(permutation):
    physical = np.arange(48).reshape(2, 2, 3, 4)
    kind = pa.fixed_shape_tensor(pa.int64(), [2, 3, 4], permutation=permutation)
    lists = pa.array(physical.reshape(2, -1).tolist(), kind.storage_type)
    table = pa.table({"v": pa.ExtensionArray.from_storage(kind, lists)})
    expected = [tensor.transpose(permutation).tolist() for tensor in physical]
    for source in (table, write("in.parquet", table)):
        convert(source, recordkit.infer(source), overwrite=True)
        assert stored() == {"v": expected}


def test_a_uuid_is_text_unless_a_field_asks_for_bytes():
    ids = [uuid.UUID(int=2**127 + 0xABC), None, uuid.UUID(int=1)]
    column = pa.array([value and value.bytes for value in ids], pa.uuid())
    pq.write_table(pa.table({"u": column}), "in.parquet", store_schema=False)
    convert("in.parquet", recordkit.infer("in.parquet"))
    assert stored() == {"u": [str(ids[0]), "", str(ids[2])]}
    convert("in.parquet", {"fields": {"u": {"type": "bytes", "default": ""}}}, "raw")
    assert stored("raw") == {"u": [ids[0].bytes, b"", ids[2].bytes]}
