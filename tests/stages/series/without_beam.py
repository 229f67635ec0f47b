"""Runs the stages' own `connect` on lists, which is far quicker than a pipeline."""

import dataclasses

import pyarrow as pa

from recordkit._dataset.commit import Transaction
from recordkit._engine.stage import InMemory
from recordkit._job.job import Job
from recordkit._job.options import read_options
from recordkit._schema.model import read_schema
from recordkit._stages import plan


def dry_job(paths, schema, **keywords):
    schema = read_schema(schema)
    options = read_options(schema, dry_run=True, **keywords)
    return Job(Transaction("out"), schema, options, tuple(paths))


def records_of(job):
    streams = InMemory(job, [None])
    for stage in (plan.READ_ROWS, plan.VALIDATE, plan.CUT_SERIES, plan.SPLIT):
        streams = streams.apply(stage)
    batches = streams.flat_map(lambda task, stream: stream.batches(task))
    return batches.items, batches.report


def cut_batches(paths, schema, **keywords):
    """The batches of records, and the report."""
    return records_of(dry_job(paths, schema, **keywords))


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
    job = dataclasses.replace(dry_job(paths, schema, **keywords), for_prepare=True)
    (stream, *others) = InMemory(job, [None]).apply(plan.READ_ROWS).items

    def all_rows(task):
        return (batch for piece in (stream, *others) for batch in piece.batches(task))

    whole = InMemory(job, [dataclasses.replace(stream, source=all_rows)])
    streams = whole.apply(plan.VALIDATE).apply(plan.CUT_SERIES).apply(plan.SPLIT)
    return as_dicts(streams.flat_map(lambda task, stream: stream.batches(task)).items)
