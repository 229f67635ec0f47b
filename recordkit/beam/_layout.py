"""The graph of a conversion. It is the same on every runner, for any amount of data."""

import apache_beam as beam

from recordkit._stages.job import Job
from recordkit.beam._series import CutSeries, Join
from recordkit.beam._stage import Elements, Stage
from recordkit.beam._stages import (
    Check,
    Commit,
    FindCuts,
    ReadRows,
    Shuffle,
    Split,
    WriteShards,
)


def lay_out(job: Job, start: Elements) -> Elements:
    """Adds a conversion to a pipeline. The result holds the new dataset's manifest.

    `start` holds one element: a `Listing` of the input, or anything else to have the
    job's inputs listed.
    """
    stages: list[type[Stage]] = [ReadRows]
    if job.options.join:
        stages.append(Join)
    if job.options.must_find_cuts:
        stages.append(FindCuts)
    stages.append(Check)
    if job.has_series:
        stages.append(CutSeries)
    stages.append(Split)
    if job.options.shuffle and not job.options.dry_run:
        stages.append(Shuffle)
    stages.append(WriteShards)

    elements = start
    reports: list[Elements] = []
    for place, stage in enumerate(stages):
        outputs = dict(elements | stage(job, place))
        elements = outputs.pop("elements")
        reports += outputs.values()
    return (tuple(reports) | Commit(job, len(stages)))["elements"]


def add_conversion(pipeline: beam.Pipeline, job: Job) -> None:
    lay_out(job, pipeline | "Start" >> beam.Impulse())
