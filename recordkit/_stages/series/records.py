"""The steps that turn segments into records, with a forecast where those will be large."""

import functools
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recordkit._base import storage
from recordkit._base.arrays import binary_parts
from recordkit._base.errors import DataError
from recordkit._base.wording import counted, size_of
from recordkit._records.compression import compress
from recordkit._records.encoder import encode
from recordkit._schema.series import SeriesSpec
from recordkit._stages.job import Job
from recordkit._stages.report import Report
from recordkit._stages.rows import Rows, Stream
from recordkit._stages.series.cutting import Cutter
from recordkit._stages.series.segments import PlacedSegment
from recordkit._stages.series.tails import write_tails
from recordkit._stages.task import Task

_MANY_TIMES = 4  # Below this, a dataset is seldom larger than its input as text.


@dataclass(frozen=True)
class Size:
    """How many records there will be, and about how many bytes."""

    records: int
    uncompressed: float
    written: float


def repeats(spec: SeriesSpec) -> float:
    """In how many records a row's values are stored."""
    parts = {field.over for field in spec.fields.values() if field.take == "all"}
    if spec.window is None or spec.keeps_last:
        return 1
    lengths = {"window": spec.window, "horizon": spec.horizon}
    return sum(lengths[part] for part in parts) / spec.stride


def needs_forecast(spec: SeriesSpec) -> bool:
    return repeats(spec) >= _MANY_TIMES


def measure_size(task: Task, segment: PlacedSegment) -> Iterator[Size]:
    """Compresses a sample, as GZIP may or may not find the overlap of two windows."""
    job = task.job
    cutter = Cutter(job, segment.read(), segment.plan.context, Report())
    if not len(cutter):
        return
    sample = cutter.sample(spread=job.options.shuffle)
    frames = encode(sample.columns, job.record.fields)
    if job.options.shuffle:
        frames = frames.take(np.random.default_rng(0).permutation(len(frames)))
    data, _ = binary_parts(frames)
    scale = len(cutter) / len(sample)
    written = len(compress(data.data, job.options.level))
    yield Size(len(cutter), len(data) * scale, written * scale)


def _nearest_folder(path: str) -> Path:
    return next(
        folder for folder in (Path(path), *Path(path).parents) if folder.exists()
    )


def _check_disks(job: Job, size: Size) -> None:
    """An object store does not fill up, and a cluster's disks are not ours to see."""
    needs = [] if storage.is_remote(job.output) else [(job.output, size.written)]
    if job.options.shuffle and job.spill:
        needs.append((job.spill, size.uncompressed))
    by_disk: dict[int, float] = {}
    for path, needed in needs:
        folder = _nearest_folder(path)
        disk, free = os.stat(folder).st_dev, shutil.disk_usage(folder).free
        by_disk[disk] = by_disk.get(disk, 0) + needed
        if by_disk[disk] > free:
            unshuffled = ", leave --shuffle out" if job.options.shuffle else ""
            raise DataError(
                f"The {counted(size.records, 'record')} need about "
                f"{size_of(by_disk[disk])} on the disk of {path}, which has "
                f"{size_of(free)} free. Nothing was written. Raise `series.stride`"
                f"{unshuffled}, or use another disk."
            )


def forecast_size(task: Task, sizes: list[Size]) -> Iterator[Size]:
    total = Size(
        sum(size.records for size in sizes),
        sum(size.uncompressed for size in sizes),
        sum(size.written for size in sizes),
    )
    task.announce(
        f"Windows store each row up to {repeats(task.job.series):,.0f} times: "
        f"{counted(total.records, 'record')} will take about {size_of(total.written)}."
    )
    if not task.job.options.dry_run:
        _check_disks(task.job, total)
    yield total


def _cut(task: Task, segment: PlacedSegment) -> Iterator[Rows]:
    rows, context = segment.read(), segment.plan.context
    cutter = Cutter(task.job, rows, context, task.report)
    write_tails(task, rows, context, cutter.runs)
    return cutter.batches()


def cut_records(task: Task, segment: PlacedSegment, *_: list[Size]) -> Iterator[Stream]:
    """A forecast, if there is one, is only waited for."""
    source = functools.partial(_cut, segment=segment)
    yield Stream(segment.plan.context.number, 0, source)
