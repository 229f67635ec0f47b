"""Spill files: where rows wait between steps, locally."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recordkit._dataset.commit import Transaction
from recordkit._engine.spill import list_spill, remove_spill, store, store_changes
from recordkit._engine.task import Task
from recordkit._job.job import Job
from recordkit._job.options import read_options
from recordkit._schema.model import read_schema

SCHEMA = read_schema({"fields": {"x": "int64"}})


def spilling_task():
    job = Job(Transaction("out"), SCHEMA, read_options(SCHEMA), spill=os.getcwd())
    return Task(job)


def test_removing_the_spill_leaves_other_work_files_and_may_run_twice():
    task = spilling_task()
    spilled = {store(task, pa.record_batch({"x": [x]})).content for x in range(3)}
    Path("blocks").write_bytes(b"records")
    listed = list(list_spill(task, None))
    assert set(listed) == spilled
    for path in 2 * listed:
        remove_spill(task, path)
    assert os.listdir() == ["blocks"]


@pytest.mark.parametrize(("other", "written"), [([1, 2], []), ([1, 3], [["other"]])])
def test_only_the_columns_that_changed_are_written_again(other, written):
    task = spilling_task()
    first = store(task, pa.record_batch({"same": [7, 8], "other": [1, 2]}))
    store_changes(task, pa.record_batch({"same": [7, 8], "other": other}), first)
    new_files = set(list_spill(task, None)) - {first.content}
    assert [pa.ipc.open_stream(path).schema.names for path in new_files] == written


def tables(rows):
    column = st.lists(st.sampled_from([0, 1, None]), min_size=rows, max_size=rows)
    return st.dictionaries(st.sampled_from("abc"), column, min_size=1)


@settings(max_examples=60)
@given(st.lists(st.sampled_from([2, 2, 3]).flatmap(tables), min_size=2, max_size=4))
def test_changed_rows_read_back_whole_and_in_parts(versions):
    task = spilling_task()
    stored = store(task, pa.record_batch(versions[0]))
    for columns in versions[1:]:
        stored = store_changes(task, pa.record_batch(columns), stored)
        assert stored.read().to_pydict() == columns
        ((_, rest),) = stored.cut(np.array([1]))
        assert rest.read().to_pydict() == {name: columns[name][1:] for name in columns}
        stored = store_changes(task, rest.read(), rest) if len(rest) > 1 else stored
