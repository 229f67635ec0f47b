"""The one list of stages. Beam lays it out for `convert`, and `prepare` runs it in memory.

To add a stage, write a module that defines a `Stage`, and name it here.
"""

from collections.abc import Callable, Iterator
from typing import Any

from recordkit._dataset.info import Manifest
from recordkit._engine.report import Report
from recordkit._engine.stage import Elements, InMemory, Stage
from recordkit._engine.streams import RawRows, Rows, Stream
from recordkit._engine.task import Task
from recordkit._job.job import Job
from recordkit._stages.align import ALIGN
from recordkit._stages.derive import DERIVE, TRANSFORM
from recordkit._stages.find_cuts import FIND_CUTS
from recordkit._stages.join.stage import JOIN
from recordkit._stages.measure_files import MEASURE_FILES
from recordkit._stages.read import READ_ROWS
from recordkit._stages.series.stage import CUT_SERIES
from recordkit._stages.split import SPLIT
from recordkit._stages.validate.stage import VALIDATE
from recordkit._stages.write.commit import commit_stage
from recordkit._stages.write.shards import SHUFFLE, WRITE_SHARDS
from recordkit._stages.write.vocabularies import COUNT_VALUES

# From streams of raw rows to streams of records. Training and serving share these.
RECORD_STAGES = [
    JOIN,
    ALIGN,
    MEASURE_FILES,
    DERIVE,
    FIND_CUTS,
    VALIDATE,
    CUT_SERIES,
    TRANSFORM,
]


def _needed(job: Job, *stages: Stage) -> list[Stage]:
    return [stage for stage in stages if stage.is_needed(job)]


def write_dataset(job: Job, start: Elements[Any]) -> Elements[Manifest]:
    """A whole conversion. `start` has the one element that ReadRows takes."""
    stages = _needed(
        job, READ_ROWS, *RECORD_STAGES, SPLIT, COUNT_VALUES, SHUFFLE, WRITE_SHARDS
    )
    elements = start
    for stage in stages:
        elements = elements.apply(stage)
    reviews = [stage.review for stage in stages if stage.review]
    return elements.reports().apply(commit_stage(reviews))


def records_in_memory(
    job: Job, raw: Stream[RawRows], select: Callable[[Rows], Rows] = lambda rows: rows
) -> tuple[list[Rows], Report]:
    """The records that a conversion would make of some rows, and its report.

    Of each batch of records, only what `select` returns is kept.
    """

    def read(task: Task, stream: Stream[Rows]) -> Iterator[Rows]:
        return map(select, stream.batches(task))

    stages = _needed(job, *RECORD_STAGES)
    streams: InMemory[Any] = InMemory(job, [raw])
    for stage in stages:
        streams = streams.apply(stage)
    records, report = streams.flat_map(read).items, streams.report
    for stage in stages:
        if stage.review:
            report.warnings += stage.review(job, report)
    return records, report
