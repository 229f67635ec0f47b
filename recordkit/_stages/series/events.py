"""Where the rows of a series meet a table of events (`series.at`) or of intervals."""

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import with_columns
from recordkit._engine.report import Report
from recordkit._job.job import Job
from recordkit._job.order_key import FRACTION, OrderKeys
from recordkit._stages.join.stage import tables_by_order
from recordkit._stages.join.times import TimedTable
from recordkit._stages.series import columns
from recordkit._stages.series.columns import numbers
from recordkit._stages.series.runs import SegmentRows, full_length, ranges


def _keys_and_times(
    rows: pa.RecordBatch, table: TimedTable, chosen: np.ndarray
) -> tuple[np.ndarray, OrderKeys]:
    keys = numbers(rows, columns.table_key(table.name))[chosen]
    return keys, columns.order_keys(rows).take(chosen)


def event_table(job: Job) -> TimedTable:
    return tables_by_order(job)[str(job.series.at)]


def find_events(
    job: Job, segment: SegmentRows, report: Report
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each window that fits its run: its start, that run, and its event's row.

    An event falls on the first row at or after it, if it lies within that row's run.
    The windows that end in the halo are among them.
    """
    table, rows, runs = event_table(job), segment.rows, segment.runs
    # The halo's first row may have a row before it that is not here.
    first = np.where(runs.start < 0, 1, runs.start)
    row, run = ranges(first, np.minimum(runs.stop, len(rows)))
    is_new = ~columns.is_stored(rows)[row]
    row, run = row[is_new], run[is_new]
    keys, times = _keys_and_times(rows, table, row)
    starts_run = row == runs.start[run]
    _, earlier_times = _keys_and_times(rows, table, row - ~starts_run)
    earlier = table.events.count_before(keys, earlier_times, or_at=True)
    at_start = _keys_and_times(rows, table, row[starts_run])
    earlier[starts_run] = table.events.count_before(*at_start, or_at=False)
    found, at = ranges(earlier, table.events.count_before(keys, times, or_at=True))
    row, run, event = row[at], run[at], table.events.rows[found]

    if within := job.row.time_joins[table.name].within:
        theirs = table.times[0]
        delay = times.whole[at] - theirs.whole[event]
        delay = delay + (times.fraction[at] - theirs.fraction[event]) / FRACTION
        is_near = (delay <= within.size) | np.isclose(delay, within.size, 1e-9, 0)
        row, run, event = row[is_near], run[is_near], event[is_near]

    start = row - job.series.before
    fits = start >= runs.start[run]
    fits &= start + full_length(job.series) <= runs.stop[run]
    totals = table.totals(report)
    totals.matched += len(np.unique(row[row >= segment.halo]))
    totals.is_table_row_matched[event] = True
    totals.is_table_row_used[event[fits]] = True
    return start[fits], run[fits], event[fits]


def with_intervals(job: Job, bins: pa.RecordBatch) -> pa.RecordBatch:
    """Gives each empty bin the values of the interval that holds its start.

    Join has done so for the others, by way of their rows.
    """
    empty = np.flatnonzero(numbers(bins, columns.ROWS_IN_BIN) == 0)
    empty = empty[~columns.is_stored(bins)[empty]]
    indices = np.arange(len(bins))
    indices[empty] = len(bins) + np.arange(len(empty))
    for table in tables_by_order(job).values():
        if table.name == job.series.at or not len(empty):
            continue
        found = table.intervals.look_up(*_keys_and_times(bins, table, empty))
        checked, is_good = table.values_in(found), numbers(bins, columns.IS_GOOD).copy()
        is_good[empty] &= checked.good | (found < 0)
        changed: dict[str, pa.Array | np.ndarray] = {columns.IS_GOOD: is_good}
        for name in checked.all_columns.keys() & job.series.fields.keys():
            both = [columns.field_values(bins, name), checked.all_columns[name]]
            changed[columns.field_column(name)] = pa.concat_arrays(both).take(indices)
        bins = with_columns(bins, changed)
    return bins


def count_used_intervals(
    job: Job, rows: pa.RecordBatch, start: np.ndarray, end: np.ndarray, report: Report
) -> None:
    """Notes the intervals that hold a row of some window. Starts and ends rise."""
    for table in tables_by_order(job).values():
        if table.name != job.series.at:
            covered, _ = ranges(np.maximum(start, np.append(0, end)[:-1]), end)
            found = table.intervals.look_up(*_keys_and_times(rows, table, covered))
            totals = table.totals(report)
            totals.is_table_row_matched[found[found >= 0]] = True
            totals.is_table_row_used[found[found >= 0]] = True
