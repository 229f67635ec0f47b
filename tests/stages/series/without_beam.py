"""Runs the stages' own `connect` on lists, which is far quicker than a pipeline."""

import itertools

import pyarrow as pa

from recordkit._dataset.commit import Transaction
from recordkit._engine import distributed_sort as exchange
from recordkit._engine.report import Order, Report
from recordkit._engine.task import Task
from recordkit._job.job import Job
from recordkit._job.options import read_options
from recordkit._schema.model import read_schema
from recordkit._stages.series.in_memory import cut_in_memory
from recordkit._stages.split.stage import split_rows
from recordkit.beam._stages import Check, CutSeries, ReadRows, Split


class OnLists:
    def __init__(self, job):
        self.job, self.report = job, Report()

    def __getattr__(self, name):
        """CutSeries has methods of its own."""
        return getattr(CutSeries, name).__get__(self)

    def run(self, number, step, *arguments):
        task = Task(self.job, order=Order(0, 0, number))
        results = list(step(task, *arguments))
        self.report.add(task.report)
        return results

    def each(self, elements, step, *sides):
        runs = (self.run(n, step, own, *sides) for n, own in enumerate(elements))
        return list(itertools.chain.from_iterable(runs))

    work = each

    def then(self, streams, stage, *arguments):
        return [stream.then(stage, *arguments) for stream in streams]

    def spread(self, elements):
        return elements

    def gather(self, elements, step, *sides):
        return self.each([elements[::-1]] if elements else [], step, *sides)

    def pair(self, elements, extras, step):
        def paired(task, own):
            return step(task, own, [e for e in extras[::-1] if e.index == own.index])

        return self.each(elements, paired)

    def exchange(self, chunks, whole_keys=False):
        samples = [chunk.sample for chunk in chunks]
        bounds = self.run(0, exchange.choose_boundaries, samples, whole_keys)
        slices = self.each(chunks, exchange.cut_chunk, bounds)
        slices.sort(key=lambda own: own.index)
        groups = itertools.groupby(slices, lambda own: own.index)
        return self.each([list(own) for _, own in groups], exchange.fill_bucket)


def dry_job(paths, schema, **keywords):
    schema = read_schema(schema)
    options = read_options(schema, dry_run=True, **keywords)
    return Job(Transaction("out"), schema, options, tuple(paths))


def cut_batches(paths, schema, **keywords):
    """The batches of records, and the report."""
    lists = OnLists(dry_job(paths, schema, **keywords))
    elements = [None]
    for stage in (ReadRows, Check, CutSeries, Split):
        elements = stage.connect(lists, elements)
    return lists.each(elements, lambda task, own: own.batches(task)), lists.report


def as_dicts(batches):
    return [
        {"split": rows.split, **record}
        for rows in batches
        for record in pa.table(dict(rows.columns)).to_pylist()
    ]


def cut(paths, schema, **keywords):
    """The records as dicts, and the report."""
    batches, report = cut_batches(paths, schema, **keywords)
    return as_dicts(batches), report


def cut_as_prepare_does(paths, schema, **keywords):
    job = dry_job(paths, schema, **keywords)
    task, streams = Task(job), ReadRows.connect(OnLists(job), [None])
    raw = (batch for stream in streams for batch in stream.batches(task))
    return as_dicts(split_rows(task, cut_in_memory(task, raw, None)))
