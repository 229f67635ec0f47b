"""Tells how large overlapping windows will be before they are made, and if they fit."""

import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from recordkit._base.arrays import binary_parts
from recordkit._base.errors import DataError
from recordkit._base.wording import counted, size_of
from recordkit._engine.report import Report
from recordkit._engine.stage import Elements
from recordkit._engine.task import Task
from recordkit._fs import storage
from recordkit._job.job import Job
from recordkit._schema.specs import SeriesSpec
from recordkit._stages.series import windows
from recordkit._stages.series.segments import SegmentWithHalo, checked_rows
from recordkit._tfrecord.encoder import encode
from recordkit._tfrecord.frames import compress

_MANY_COPIES = 4  # Below this, a dataset is seldom larger than its input as text.


@dataclass(frozen=True)
class _Size:
    """How many records there will be, and about how many bytes."""

    records: int
    uncompressed: float
    written: float


def _copies_of_a_row(spec: SeriesSpec) -> float:
    """In how many records a row's values are stored."""
    if spec.window is None or spec.keeps_last:
        return 1
    parts = {field.over for field in spec.fields.values() if field.take == "all"}
    lengths = {"window": spec.window, "horizon": spec.horizon}
    return sum(lengths[part] for part in parts) / spec.stride


def _measure_size(task: Task, segment: SegmentWithHalo) -> Iterator[_Size]:
    """Compresses a sample, as GZIP may or may not find the overlap of two windows."""
    job = task.job
    cutter = windows.Cutter(job, checked_rows(task.trial(), segment), Report())
    if not len(cutter):
        return
    sample = cutter.sample(spread=job.options.shuffle)
    frames = encode(sample.columns, job.record.fields)
    if job.options.shuffle:
        frames = frames.take(np.random.default_rng(0).permutation(len(frames)))
    data, _ = binary_parts(frames)
    scale = len(cutter) / len(sample)
    written = len(compress(data.data, job.options.level))
    yield _Size(len(cutter), len(data) * scale, written * scale)


def _check_disks(job: Job, size: _Size) -> None:
    """An object store does not fill up, and a cluster's disks are not ours to see."""
    needs = [] if storage.is_remote(job.output) else [(job.output, size.written)]
    if job.options.shuffle and job.spill:
        needs.append((job.spill, size.uncompressed))
    by_disk: dict[int, float] = {}
    for path, needed in needs:
        folder = next(filter(Path.exists, (Path(path), *Path(path).parents)))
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


def _announce_size(task: Task, sizes: list[_Size]) -> Iterator[_Size]:
    total = _Size(
        sum(size.records for size in sizes),
        sum(size.uncompressed for size in sizes),
        sum(size.written for size in sizes),
    )
    task.announce(
        f"Windows store each row up to {_copies_of_a_row(task.job.series):,.0f} times: "
        f"{counted(total.records, 'record')} will take about {size_of(total.written)}."
    )
    if not task.job.options.dry_run:
        _check_disks(task.job, total)
    yield total


def has_many_copies(job: Job) -> bool:
    """Whether the records may be far larger than the input."""
    return not job.for_prepare and _copies_of_a_row(job.series) >= _MANY_COPIES


def checked_size(segments: Elements[SegmentWithHalo]) -> Elements[_Size]:
    """One element, once the size is announced and the disks have room for it."""
    sizes = segments.flat_map(_measure_size, heavy=True)
    return sizes.group_all().flat_map(_announce_size)
