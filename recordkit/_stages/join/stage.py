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
from recordkit._stages.join.table import (
    TOTALS_KEY,
    JoinedTable,
    JoinTotals,
    TableRows,
    time_advice,
)
from recordkit._stages.join.times import TimedTable, no_time_matches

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


def _totals(report: Report) -> dict[str, JoinTotals]:
    return {
        key.removeprefix(TOTALS_KEY): totals
        for key, totals in report.extras.items()
        if key.startswith(TOTALS_KEY)
    }


def unmatched_rows(report: Report) -> dict[str, int]:
    """For each joined table, how many rows had no match in it."""
    return {name: t.unmatched for name, t in _totals(report).items() if t.unmatched}


def join_counts(job: Job, report: Report) -> dict[str, JoinCounts]:
    counts = {}
    for name, totals in _totals(report).items():
        at_edge = totals.is_table_row_matched & ~totals.is_table_row_used
        counts[name] = JoinCounts(
            matched=totals.matched,
            table_rows=len(totals.is_table_row_matched),
            table_rows_matched=int(np.count_nonzero(totals.is_table_row_matched)),
            table_rows_at_edge=int(at_edge.sum())
            if _goes_by_order(job, name)
            else None,
        )
    return counts


def _review_times(job: Job, name: str, totals: JoinTotals) -> Iterator[str]:
    """Rows between intervals or events are usual, and get no warning."""
    matched, used = totals.is_table_row_matched.sum(), totals.is_table_row_used.sum()
    has_events, events = name == job.row.events, len(totals.is_table_row_used)
    may_have_none = job.schema.sources[name].allow_no_matches
    may_have_none |= job.for_prepare and not has_events
    if totals.our_times and not matched and not may_have_none:
        raise no_time_matches(name, totals)
    if has_events and matched and not used:
        raise DataError(
            f"The rows make no records: each event of {totals.path} that is within the "
            "data is too near an end of its run. Shorten `series.window` or "
            "`series.before`; gaps, bad rows and splits in time end runs too."
        )
    if has_events and job.for_prepare and used < events:
        yield (
            f"Of {counted(events, 'event')}, {events - used:,} gave no record: "
            f"{matched - used:,} at a run's edge, and {events - matched:,} outside the data."
        )


def _connect(job: Job, streams: Elements[Stream[RawRows]]) -> Elements[Stream[RawRows]]:
    return streams.map_batches(join_rows)


def _review(job: Job, report: Report) -> Iterator[str]:
    """Warns of rows with no match, and refuses a conversion in which none has one."""
    for name, totals in _totals(report).items():
        if totals.their_times:
            yield from _review_times(job, name, totals)
        if totals.their_times or not totals.unmatched:
            continue
        # The few rows that `prepare` gets may well have no match.
        may_have_none = job.for_prepare or job.schema.sources[name].allow_no_matches
        if not totals.matched and not may_have_none:
            raise DataError(
                f"No row has a match in {totals.path}. The input's first key is "
                f"{totals.unmatched_key}, and the table's is {totals.first_key}. Check "
                "that `key` names the right columns. "
                f"{totals.comma_advice or time_advice(name)}. If no row should match, "
                f"put `allow_no_matches: true` in `sources.{name}`."
            )
        warning = (
            f"{counted(totals.unmatched, 'row')} had no match in the joined table "
            f"{quoted(name)}, and so no values from it. The first has the key "
            f"{totals.unmatched_key}; the table's first is {totals.first_key}."
        )
        yield f"{warning} {totals.comma_advice}." if totals.comma_advice else warning


JOIN = Stage("Join", _connect, lambda job: bool(_names_of_tables(job)), _review)
