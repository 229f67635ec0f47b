"""One list of stages serves `convert`, `WriteRecords` and `prepare`."""

import dataclasses

import apache_beam as beam
import pyarrow.compute as pc
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from support import NUMBERED, convert, numbered, stored, warnings_of, write

import recordkit
from recordkit._dataset.commit import Transaction
from recordkit._engine.stage import Stage
from recordkit._job.job import Job
from recordkit._job.options import read_options
from recordkit._schema.model import read_schema
from recordkit._stages import plan
from recordkit.beam import WriteRecords
from recordkit.beam._stages import add_conversion


def negate(task, batches):
    for rows in batches:
        task.report.counts["rows_negated"] += len(rows)
        columns = {**rows.columns, "n": pc.negate(rows.columns["n"])}
        yield dataclasses.replace(rows, columns=columns)


def say_how_many(job, report):
    yield f"Negated {report.counts['rows_negated']} rows."


NEGATE = Stage(
    "Negate", lambda job, streams: streams.map_batches(negate), review=say_how_many
)


def counters(result):
    """Each of our counters, added up over the steps."""
    totals = {}
    for counter in result.metrics().query()["counters"]:
        metric = counter.key.metric
        if metric.namespace == "recordkit":
            totals[metric.name] = totals.get(metric.name, 0) + counter.committed
    return totals


def test_a_stage_that_is_named_once_runs_in_convert_write_records_and_prepare(
    monkeypatch,
):
    monkeypatch.setattr(plan, "RECORD_STAGES", [*plan.RECORD_STAGES, NEGATE])
    rows = [{"n": n, "text": "x"} for n in range(3)]

    dataset = convert(numbered(3), NUMBERED)
    assert (stored()["n"], warnings_of(dataset)) == ([0, -1, -2], "Negated 3 rows.")

    pipeline = beam.Pipeline("FnApiRunner", PipelineOptions([]))
    _ = pipeline | beam.Create(rows, reshuffle=False) | WriteRecords("piped", NUMBERED)
    assert counters(pipeline.run())["rows_negated"] == 3
    assert stored("piped")["n"] == [0, -1, -2]

    with pytest.warns(recordkit.RecordkitWarning, match="Negated 3 rows"):
        assert dataset.prepare(rows)["n"].tolist() == [0, -1, -2]


def test_counters_come_from_worker_processes_and_count_each_row_once(monkeypatch):
    results, run = [], FnApiRunner.run_pipeline
    monkeypatch.setattr(
        FnApiRunner, "run_pipeline", lambda *arguments: results.append(run(*arguments))
    )
    monkeypatch.setattr("recordkit._engine.pool.LEAST_INPUT", 0)
    monkeypatch.setattr("recordkit._sources.scanning.piece_bytes", lambda total: 700)
    text = "n,y\nbad,0\n" + "".join(f"{n},{n % 3}\n" for n in range(400))
    convert(
        write("in.csv", text),
        {"fields": {"n": "int64", "y": "int64"}, "label": "y"},
        split="a=0.5,b=0.5",
        split_mode="stratified",  # It reads the rows twice.
        max_bad_rows=1,
        workers=2,
    )
    assert counters(results[0]) == {
        "rows_read": 401,
        "rows_accepted": 400,
        "rows_rejected": 1,
        "records_written": 400,
    }


def test_the_stages_are_the_graphs_labels():
    schema = read_schema(NUMBERED)
    pipeline = beam.Pipeline("FnApiRunner", PipelineOptions([]))
    add_conversion(
        pipeline, Job(Transaction("out"), schema, read_options(schema, shuffle=True))
    )
    graph = pipeline.to_runner_api()
    transforms = graph.components.transforms
    (root,) = graph.root_transform_ids
    labels = [transforms[name].unique_name for name in transforms[root].subtransforms]
    assert " ".join(labels) == (
        "Start ReadRows Validate Split Shuffle WriteShards CollectReports Commit"
    )
