"""MeasureFiles: cuts the streams anew, by the size of the files that their rows name.

A table of 4 MiB makes two streams, but may name 100,000 images. Validate reads them.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from recordkit._engine.stage import Elements, Stage
from recordkit._engine.streams import RawRows, Stream
from recordkit._engine.task import Task
from recordkit._fs import storage
from recordkit._job.job import Job
from recordkit._sources.scanning import piece_bytes
from recordkit._stages.validate.files import files_of
from recordkit._stages.validate.values import AlreadyRead, FieldReader
from recordkit._tfrecord.files import map_fetching

_SAMPLED_ROWS = 512  # Of a stream. In an object store, each size takes a request.


@dataclass(frozen=True)
class MeasuredStream:
    """`sizes` has about how many bytes of files each `step` of its rows name."""

    stream: Stream[RawRows]
    step: int
    sizes: list[int]


def _paths_by_row(task: Task, raw: RawRows) -> Iterator[list[str]]:
    by_field = [
        files_of(FieldReader(raw.batches[field.source], name, field))
        for name, field in task.row.fields.items()
        if field.file and field.source in raw.batches
        if not isinstance(raw.batches[field.source], AlreadyRead)
    ]
    for row in range(len(raw)):
        yield [path for files in by_field if (path := files[row].path)]


def _size_of(paths: list[str]) -> int:
    """Validate reports a file that cannot be read."""
    try:
        return sum(entry.size for entry in map(storage.stat, paths) if entry)
    except OSError:
        return 0


def measure_files(task: Task, stream: Stream[RawRows]) -> Iterator[MeasuredStream]:
    trial, step = task.trial(), 1
    sample: list[list[str]] = []
    rows = (
        paths for raw in stream.batches(trial) for paths in _paths_by_row(trial, raw)
    )
    for number, paths in enumerate(rows):
        if number % step == 0:
            sample.append(paths)
        if len(sample) > _SAMPLED_ROWS:
            sample, step = sample[::2], 2 * step
    is_remote = any(map(storage.is_remote, itertools.chain(*sample)))
    sizes = map_fetching(_size_of, sample, is_remote=is_remote)
    yield MeasuredStream(stream, step, [size * step for size in sizes])


def _rows_between(
    task: Task, source: Callable[[Task], Iterator[RawRows]], start: float, stop: float
) -> Iterator[RawRows]:
    """Some of a stream's rows, counted from its first. Only they count as progress."""
    for raw in source(task.trial()):
        low, high = int(max(start, 0)), int(min(stop, len(raw)))
        if low < high:
            batches = {
                name: batch.slice(low, high) for name, batch in raw.batches.items()
            }
            yield RawRows(batches, raw.first + low)
            task.advance(high - low)
            task.report.counts["rows_read"] += high - low
        start, stop = start - len(raw), stop - len(raw)
        if stop <= 0:
            return


def cut_by_size(
    task: Task, measured: list[MeasuredStream]
) -> Iterator[Stream[RawRows]]:
    size = piece_bytes(sum(sum(each.sizes) for each in measured))
    indices = itertools.count()
    for each in sorted(measured, key=lambda each: each.stream.index):
        pieces = (np.cumsum(each.sizes) - each.sizes) // size  # Of each step.
        cuts = (np.flatnonzero(np.diff(pieces)) + 1) * each.step
        for start, stop in itertools.pairwise([0, *cuts.tolist(), math.inf]):
            source = functools.partial(
                _rows_between, source=each.stream.source, start=start, stop=stop
            )
            yield dataclasses.replace(each.stream, index=next(indices), source=source)


def _connect(job: Job, streams: Elements[Stream[RawRows]]) -> Elements[Stream[RawRows]]:
    measured = streams.flat_map(measure_files, heavy=True)
    return measured.group_all().flat_map(cut_by_size).reshuffle()


MEASURE_FILES = Stage(
    "MeasureFiles", _connect, lambda job: job.row.names_files and not job.for_prepare
)
