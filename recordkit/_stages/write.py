"""WriteShards: encodes rows as records, in work files that Commit makes shards of."""

from collections.abc import Iterator

import numpy as np

from recordkit._base.arrays import binary_parts
from recordkit._records.encoder import encode
from recordkit._stages.rows import Rows, Stream
from recordkit._stages.task import Task


def write_rows(task: Task, rows: Rows) -> None:
    frames, offsets = binary_parts(encode(rows.columns, task.job.record.fields))
    report, split = task.report, rows.split
    report.record_bytes[split] += len(frames)
    report.largest[split] = max(report.largest[split], int(np.diff(offsets).max()))
    if not task.job.options.dry_run:
        task.writer.add(split, frames.data, len(rows), rows.origins)


def write_records(task: Task, stream: Stream) -> Iterator[None]:
    """Gives no element: the task's report says what was written where."""
    for rows in stream.batches(task):
        write_rows(task, rows)
    yield from ()
