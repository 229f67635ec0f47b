"""The stages as plain functions, with no Beam."""

import pickle

import pytest
from support import NUMBERED, numbered

from recordkit._dataset import writer as shards
from recordkit._dataset.commit import Transaction
from recordkit._engine.report import Report, TaskId, merged
from recordkit._engine.stage import InMemory
from recordkit._engine.task import Monitor, StoppedError, Task
from recordkit._job.job import Job
from recordkit._job.options import read_options
from recordkit._schema.model import read_schema
from recordkit._stages import plan
from recordkit._stages.split import split_rows
from recordkit._stages.write.shards import write_records
from recordkit._tfrecord.frames import frame_offset


def streams_of(path, **keywords):
    schema = read_schema(NUMBERED)
    job = Job(Transaction("out"), schema, read_options(schema, **keywords), (path,))
    return job, InMemory(job, [None]).apply(plan.READ_ROWS).apply(plan.VALIDATE).items


def odd_rows(task, batches):
    for rows in batches:
        odd = rows.take((rows.numbers % 2).nonzero()[0])
        task.report.counts["dropped"] += len(rows) - len(odd)
        yield odd


def test_a_stage_may_change_the_number_of_rows_and_report_it(small_pieces):
    job, streams = streams_of(numbered(300), dry_run=True)
    found, reports = [], []
    for stream in streams:
        task = Task(job)
        travelled = pickle.loads(pickle.dumps(stream.then(odd_rows).then(split_rows)))
        found += [
            n for rows in travelled.batches(task) for n in rows.columns["n"].tolist()
        ]
        reports.append(task.report.pickled(TaskId(0, stream.index)))
    report = merged(reports)
    assert (len(streams) > 1, found) == (True, list(range(1, 300, 2)))
    assert (report.accepted, report.counts["dropped"]) == (300, 150)
    assert report.statistics["train"].rows == 150


def test_a_batch_passes_every_stage_before_the_next_is_read(small_pieces):
    job, (stream, *_) = streams_of(numbered(300), dry_run=True)
    task = Task(job)
    first = next(stream.then(split_rows).batches(task))
    assert len(first) == task.report.accepted < sum(map(len, stream.batches(Task(job))))


def test_a_failure_stops_later_streams_but_not_earlier_ones(small_pieces):
    job, (stream, *_) = streams_of(numbered(300), dry_run=True)
    monitor = Monitor()
    monitor.fail(TaskId(0, 1), ValueError())
    assert list(stream.batches(Task(job, monitor, TaskId(0, 0))))
    with pytest.raises(StoppedError):
        list(stream.batches(Task(job, monitor, TaskId(0, 2))))


def test_reports_merge_in_input_order():
    reports = [
        Report(warnings=[f"of {n % 2}"], changes={("x", "cut"): n}) for n in range(3)
    ]
    total = merged(reports[n].pickled(TaskId(0, n)) for n in (2, 1, 0))
    assert (total.warnings, total.changes) == (["of 0", "of 1"], {("x", "cut"): 0})


def test_many_small_shards_step_through_each_record_once(monkeypatch):
    job, (stream,) = streams_of(numbered(2000))
    task = Task(job)
    with task.writer:
        list(write_records(task, stream.then(split_rows)))
    stepped = []

    def counted(frames, count, start):
        stepped.append(count)
        return frame_offset(frames, count, start)

    monkeypatch.setattr(shards, "frame_offset", counted)
    (plans,) = shards.neighbours(shards.plan_shards(task.writer.blocks, 100, 2))
    writer = shards.ShardWriter("out", job.work, 2)
    assert [writer.write(plan).rows for plan in plans] == [20] * 100
    assert sum(stepped) == 2000
