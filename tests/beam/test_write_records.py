import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from support import ROOT, convert, folder_bytes, python, rejects, stored, write

import recordkit
from recordkit.beam import WriteRecords

SCHEMA = {
    "fields": {
        "id": "string",
        "v": {"type": "float32", "shape": [2]},
        "y": {"type": "int64", "default": -1},
    },
    "id": "id",
}
ROWS = [{"id": f"r{n}", "v": [n, 0.5], "y": n} for n in range(300)]


def run(elements, *flags, **options):
    with beam.Pipeline("FnApiRunner", PipelineOptions(list(flags))) as pipeline:
        _ = (
            pipeline
            | beam.Create(elements, reshuffle=False)
            | WriteRecords("out", SCHEMA, **options)
        )


@pytest.mark.parametrize(
    "elements",
    [ROWS, pa.Table.from_pylist(ROWS).to_batches(70)],
    ids=["dicts", "batches"],
)
def test_it_gives_the_shards_that_convert_gives(elements):
    options = {"split": {"a": 0.5, "b": 0.5}, "shuffle": True, "shards": 2}
    run(elements, "--direct_runner_bundle_repeat=1", **options)
    twin = convert(
        write("in.parquet", pa.Table.from_pylist(ROWS)), SCHEMA, "twin", **options
    )
    shards, wanted = (
        [data for n, data in folder_bytes(folder).items() if ".tfrecord" in n]
        for folder in ("out", "twin")
    )
    assert (len(shards), shards) == (4, wanted)
    assert recordkit.info("out").statistics("a")["id"] == twin.statistics("a")["id"]


def test_it_makes_the_same_checks():
    elements = [
        {"id": "a", "v": np.ones(2)},
        {"id": "b", "v": [1]},
        {"id": 7, "v": [1, "x"]},
        {"v": [1, 2]},
    ]
    with pytest.raises(Exception, match="has 1 value, not 2"):
        run(elements)
    run(elements, max_bad_rows=3)
    assert stored() == {"id": ["a"], "v": [[1, 1]], "y": [-1]}
    assert [(reject["column"], reject["value"]) for reject in rejects()] == [
        ("v", "[1]"),
        ("v", "'x'"),
        ("id", None),
    ]
    with pytest.raises(recordkit.UsageError, match="already holds"):
        run(elements)
    with pytest.raises(Exception, match="no rows"):
        run([], overwrite=True)


def test_the_example_runs():
    done = python(ROOT / "pipelines/write_records_example.py", "out")
    assert done.returncode == 0, done.stderr
    assert recordkit.info("out").rows_written == 480
    assert not set(stored(split="train")["subject"]) & set(
        stored(split="validation")["subject"]
    )
