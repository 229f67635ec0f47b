"""Join: looks each row up in other tables, which every worker holds in memory.

A table's values are joined as they are written. Validate then reads them like any
others, so a row is bad only for what it takes from the table. A table of events gives
its values to windows instead, in CutSeries.
"""

import threading
from collections.abc import Iterable, Iterator
from typing import cast

import numpy as np

from recordkit._base.errors import DataError
from recordkit._base.wording import counted, quoted
from recordkit._dataset.info import JoinCounts
from recordkit._engine.report import Report
from recordkit._engine.stage import Elements, Stage
from recordkit._engine.streams import RawRows, Stream
from recordkit._engine.task import Task
from recordkit._job.job import Job
from recordkit._sources.batch import Batch
from recordkit._stages.join.table import TOTALS_KEY, JoinedTable, JoinTotals, TableRows
from recordkit._stages.join.times import TimedTable

# The tables of the latest job in this process, by its `run`. Its tasks share them.
_tables: dict[str, list[JoinedTable]] = {}
_tables_lock = threading.Lock()


def _names_of_tables(job: Job) -> list[str]:
    joined = job.options.join.keys() - job.row.as_of.keys()
    return [name for name in job.schema.sources if name in joined]


def _tables_of(job: Job) -> list[JoinedTable]:
    with _tables_lock:
        if job.run not in _tables:
            _tables.clear()
            _tables[job.run] = [
                TimedTable(job, name)
                if name in job.row.time_joins
                else JoinedTable(job, name, {})
                for name in _names_of_tables(job)
            ]
        return _tables[job.run]


def _goes_by_order(job: Job, name: str) -> bool:
    join = job.row.time_joins.get(name)
    return join is not None and job.has_series and join.ours == job.series.order


def tables_by_order(job: Job) -> dict[str, TimedTable]:
    """The tables of intervals and events whose times are compared with `series.order`."""
    names = [name for name in _names_of_tables(job) if _goes_by_order(job, name)]
    tables = _tables_of(job) if names else []
    return {
        table.name: cast(TimedTable, table) for table in tables if table.name in names
    }


def key_hashes(job: Job, raw: RawRows) -> dict[str, np.ndarray]:
    """For each of `tables_by_order`, the key of each row, as that table hashes it."""
    return {
        name: np.asarray(cast(TableRows, raw.batches[name]).key_hashes)
        for name in tables_by_order(job)
    }


def join_rows(task: Task, batches: Iterable[RawRows]) -> Iterator[RawRows]:
    """Adds each joined table's rows, in the order of the schema's `sources`."""
    tables = _tables_of(task.job)
    for raw in batches:
        for table in tables:
            joined = cast(Batch, table.join(raw, task.report))
            raw = RawRows({**raw.batches, table.name: joined}, raw.first)
        yield raw


def _totals(report: Report) -> list[JoinTotals]:
    return [each for key, each in report.extras.items() if key.startswith(TOTALS_KEY)]


def unmatched_rows(report: Report) -> dict[str, int]:
    """For each joined table, how many rows had no match in it."""
    return {each.name: each.unmatched for each in _totals(report) if each.unmatched}


def join_counts(job: Job, report: Report) -> dict[str, JoinCounts]:
    counts = {}
    for totals in _totals(report):
        is_matched = totals.is_table_row_matched
        at_edge = int(np.count_nonzero(is_matched & ~totals.is_table_row_used))
        counts[totals.name] = JoinCounts(
            matched=totals.matched,
            table_rows=len(is_matched),
            table_rows_matched=int(np.count_nonzero(is_matched)),
            table_rows_at_edge=at_edge if _goes_by_order(job, totals.name) else None,
        )
    return counts


def _review_events(job: Job, totals: JoinTotals) -> Iterator[str]:
    matched, used = totals.is_table_row_matched.sum(), totals.is_table_row_used.sum()
    if matched and not used:
        raise DataError(
            f"The rows make no records: each event of {totals.path} that is within the "
            "data is too near an end of its run. Shorten `series.window` or "
            "`series.before`; gaps, bad rows and splits in time end runs too."
        )
    if job.for_prepare and used < (events := len(totals.is_table_row_used)):
        yield (
            f"Of {counted(events, 'event')}, {events - used:,} gave no record: "
            f"{matched - used:,} at a run's edge, and {events - matched:,} outside the data."
        )


def _connect(job: Job, streams: Elements[Stream[RawRows]]) -> Elements[Stream[RawRows]]:
    return streams.map_batches(join_rows)


def _review(job: Job, report: Report) -> Iterator[str]:
    """Warns of rows with no match, and refuses a conversion in which none has one."""
    for totals in _totals(report):
        has_events = totals.name == job.row.events
        may_have_none = job.schema.sources[totals.name].allow_no_matches
        may_have_none |= job.for_prepare and not has_events  # It may get a single row.
        was_asked = totals.unmatched or totals.our_times
        if was_asked and not totals.is_table_row_matched.any() and not may_have_none:
            raise totals.nothing_matches()
        if has_events:
            yield from _review_events(job, totals)
        elif totals.unmatched and not totals.their_times:  # Intervals leave room.
            warning = (
                f"{counted(totals.unmatched, 'row')} had no match in the joined table "
                f"{quoted(totals.name)}, and so no values from it. The first has the key "
                f"{totals.our_key}; the table's first is {totals.their_key}."
            )
            yield (
                f"{warning} {totals.comma_advice}." if totals.comma_advice else warning
            )


JOIN = Stage("Join", _connect, lambda job: bool(_names_of_tables(job)), _review)
