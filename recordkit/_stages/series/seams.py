"""For --extend: what holds where a series' stored rows meet its new ones.

The result must be that of one conversion of all the rows. Where that would take a change
to a stored record, the new rows are refused.
"""

import numpy as np
import pyarrow as pa

from recordkit._base.errors import DataError
from recordkit._base.wording import quoted
from recordkit._job.job import Job
from recordkit._schema.series import SeriesSpec
from recordkit._stages.series import columns
from recordkit._stages.series.columns import numbers, where
from recordkit._stages.series.counts import SeriesTally
from recordkit._stages.series.runs import (
    Context,
    Runs,
    full_length,
    rows_needed,
    run_starts,
    series_starts,
    steps_back,
    steps_of,
    window_counts,
)

WAYS_ON = (
    "convert all the input again with --overwrite or, if the new rows' series are other "
    "ones than the dataset's, give --unrelated."
)


def depends_on_the_end(spec: SeriesSpec) -> str | None:
    """The key, if any, by which a series' records change with every further row."""
    if any(field.take == "remaining" for field in spec.fields.values()):
        return "take: remaining"
    return "keep: last" if spec.keeps_last else None


def _series_at(job: Job, rows: pa.RecordBatch, row: int) -> str:
    keys = [
        f"{quoted(name)} {quoted(rows[columns.key_column(name)][row].as_py())}"
        for name in job.series.by or ()
    ]
    return f"the series with {' and '.join(keys)}" if keys else "the series"


def _cannot_continue(job: Job, rows: pa.RecordBatch, row: int, why: str) -> DataError:
    return DataError(
        f"{where(rows, row)}: this row continues {_series_at(job, rows, row)} in "
        f"{job.output}. {why}, so what is stored would have to change. Nothing was "
        f"written. Instead, {WAYS_ON}"
    )


def check_seams(job: Job, rows: pa.RecordBatch) -> None:
    """Refuses new rows that overlap or change a stored series. `rows` are in order."""
    is_stored = columns.is_stored(rows)
    if not is_stored.any():
        return
    same_series = ~series_starts(rows)[1:]
    continues = same_series & is_stored[:-1] & ~is_stored[1:]
    too_early = same_series & ~is_stored[:-1] & is_stored[1:]
    if job.series.order is not None:
        steps = columns.unpacked(rows.select(columns.POSITION))
        too_early |= continues & (steps_of(steps) == 0)
        if job.series.restarts != "new_run":
            too_early |= continues & steps_back(steps)
    if too_early.any():
        row = int(too_early.argmax())
        new, stored = (row + 1, row) if is_stored[row] else (row, row + 1)
        raise DataError(
            f"{where(rows, new)}: {job.output} already has {_series_at(job, rows, new)} "
            f"up to this {quoted(job.series.order)} or beyond, from "
            f"{where(rows, stored)}. Nothing was written. Leave out the rows that "
            f"overlap, or {WAYS_ON}"
        )
    if continues.any() and (key := depends_on_the_end(job.series)):
        why = f"With `{key}`, its records depend on where it ends"
        raise _cannot_continue(job, rows, int(continues.argmax()) + 1, why)


def check_closed_runs(job: Job, rows: pa.RecordBatch) -> None:
    """Refuses to lengthen a run whose record was made on the premise that it had ended."""
    is_closed = numbers(rows, columns.STORED) == columns.CLOSED
    lengthens = is_closed[:-1] & ~run_starts(job, rows, series_starts(rows))[1:]
    if lengthens.any():
        why = "Its last run is stored as one record"
        raise _cannot_continue(job, rows, int(lengthens.argmax()) + 1, why)


def without_breaks_of_context(
    job: Job, rows: pa.RecordBatch, starts: np.ndarray
) -> np.ndarray:
    """Those starts of runs that one conversion of all the rows would have had too."""
    if not job.continues_series:
        return starts
    follows_context = numbers(rows, columns.STORED)[starts - 1] == columns.CONTEXT
    is_real = run_starts(job, rows, series_starts(rows), for_carry=True)[starts]
    return np.asarray(starts[is_real | ~follows_context])


def discount_stored_rows(
    spec: SeriesSpec,
    rows: pa.RecordBatch,
    context: Context,
    runs: Runs,
    tally: SeriesTally,
) -> None:
    """Takes a segment's own stored `rows` out of the counts, which are of the input."""
    is_stored = columns.is_stored(rows)
    is_short = runs.stop - runs.start < rows_needed(spec)
    row = context.first + np.flatnonzero(is_stored & numbers(rows, columns.GOOD))
    run = np.searchsorted(runs.start, row, "right") - 1
    windows = window_counts(spec, runs)[run]
    # A row is used if the last window that starts at or before it reaches it.
    offset = row - runs.start[run]
    offset -= np.minimum(offset // spec.stride, windows - 1) * spec.stride
    is_used = (windows > 0) & (offset < full_length(spec))
    ends_run = row + 1 == runs.stop[run]

    is_last = np.append(
        series_starts(rows)[1:], context.series_bounds[-1] == context.stop
    )
    counts = {
        "rows_used": is_used,
        "rows_left_over": ~is_used & ~is_short[run],
        "rows_in_short_runs": is_short[run],
        "runs": ends_run,
        "short_runs": ends_run & is_short[run],
        "series": is_stored & is_last,
    }
    tally.sums.subtract({name: int(mask.sum()) for name, mask in counts.items()})
