"""Spill files: where rows wait between steps, locally."""

import os
from pathlib import Path

import pyarrow as pa

from recordkit._dataset.commit import Transaction
from recordkit._engine.spill import list_spill, remove_spill, store
from recordkit._engine.task import Task
from recordkit._job.job import Job
from recordkit._job.options import read_options
from recordkit._schema.model import read_schema

SCHEMA = read_schema({"fields": {"x": "int64"}})


def test_removing_the_spill_leaves_other_work_files_and_may_run_twice():
    task = Task(
        Job(Transaction("out"), SCHEMA, read_options(SCHEMA), spill=os.getcwd())
    )
    spilled = {store(task, pa.record_batch({"x": [x]})).content for x in range(3)}
    Path("blocks").write_bytes(b"records")
    listed = list(list_spill(task, None))
    assert set(listed) == spilled
    for path in 2 * listed:
        remove_spill(task, path)
    assert os.listdir() == ["blocks"]
