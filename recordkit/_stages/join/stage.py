"""Join: looks each row up in other tables, which every worker holds in memory."""

import dataclasses
import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from recordkit._base.errors import DataError
from recordkit._base.wording import counted, quoted
from recordkit._dataset.info import JoinCounts
from recordkit._engine.report import Report
from recordkit._engine.stage import Elements, Stage
from recordkit._engine.streams import RawRows, Stream
from recordkit._engine.task import Task
from recordkit._job.job import Job
from recordkit._stages.join.table import JoinedTable, Matches

_JOIN = "join:"  # In the report's extras, before the table's name.


@dataclass
class JoinTotals:
    """What became of the rows on both sides of one join."""

    path: str
    first_key: str  # The table's.
    spelling_advice: str
    table_row_matched: np.ndarray  # A mask of the table's rows.
    matched: int = 0
    unmatched: int = 0
    unmatched_key: str | None = None  # The first of ours.

    @classmethod
    def of(cls, table: JoinedTable) -> "JoinTotals":
        none_yet = np.zeros(table.rows, bool)
        return cls(table.path, table.first_key, table.spelling_advice, none_yet)

    def add(self, matches: Matches) -> None:
        self.table_row_matched[matches.table_rows] = True
        self.matched += len(matches.table_rows)
        self.unmatched += len(matches.unmatched_keys)
        if self.unmatched_key is None and len(matches.unmatched_keys):
            self.unmatched_key = quoted(matches.unmatched_keys[0].as_py())

    def merge(self, later: "JoinTotals") -> None:
        self.table_row_matched |= later.table_row_matched
        self.matched += later.matched
        self.unmatched += later.unmatched
        self.unmatched_key = self.unmatched_key or later.unmatched_key


class _Tables:
    """The tables of the latest job in this process. Its tasks share them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._run = ""
        self._tables: dict[str, JoinedTable] = {}

    def of(self, job: Job) -> dict[str, JoinedTable]:
        with self._lock:
            if self._run != job.run:
                self._tables = {
                    name: JoinedTable(job.row, name, source, job.options.join[name])
                    for name, source in job.schema.sources.items()
                    if name in job.options.join
                }
                self._run = job.run
            return self._tables


_TABLES = _Tables()


def join_rows(task: Task, batches: Iterable[RawRows]) -> Iterator[RawRows]:
    """Adds each joined table's rows, in the order of the schema's `sources`."""
    tables = _TABLES.of(task.job)
    extras = task.report.extras
    for raw in batches:
        for name, table in tables.items():
            matches = table.matches(raw)
            raw = dataclasses.replace(raw, batches={**raw.batches, name: matches.batch})
            if _JOIN + name not in extras:
                extras[_JOIN + name] = JoinTotals.of(table)
            extras[_JOIN + name].add(matches)
        yield raw


def _totals(report: Report) -> dict[str, JoinTotals]:
    return {
        key.removeprefix(_JOIN): totals
        for key, totals in report.extras.items()
        if key.startswith(_JOIN)
    }


def check_joins(job: Job, report: Report) -> None:
    """Refuses a conversion in which a table matched no row at all."""
    for name, totals in _totals(report).items():
        is_allowed = job.schema.sources[name].allow_no_matches
        if totals.unmatched and not totals.matched and not is_allowed:
            raise DataError(
                f"No row has a match in {totals.path}. The input's first key is "
                f"{totals.unmatched_key}, and the table's is {totals.first_key}. Check "
                f"that `key` names the right columns. {totals.spelling_advice}. If no "
                f"row should match, put `allow_no_matches: true` in `sources.{name}`."
            )


def unmatched_rows(report: Report) -> dict[str, int]:
    """For each joined table, how many rows had no match in it."""
    return {name: t.unmatched for name, t in _totals(report).items() if t.unmatched}


def join_counts(report: Report) -> dict[str, JoinCounts]:
    return {
        name: JoinCounts(
            matched=totals.matched,
            table_rows=len(totals.table_row_matched),
            table_rows_matched=int(np.count_nonzero(totals.table_row_matched)),
        )
        for name, totals in _totals(report).items()
    }


def join_warnings(report: Report) -> Iterator[str]:
    for name, totals in _totals(report).items():
        if totals.unmatched:
            yield (
                f"{counted(totals.unmatched, 'row')} had no match in the joined table "
                f"{quoted(name)}, and so no values from it. The first has the key "
                f"{totals.unmatched_key}; the table's first is {totals.first_key}."
            )


def connect(job: Job, streams: Elements[Stream[RawRows]]) -> Elements[Stream[RawRows]]:
    return streams.map_batches(join_rows)


def review(job: Job, report: Report) -> Iterator[str]:
    if not job.for_prepare:  # A few rows may well have no match.
        check_joins(job, report)
    return join_warnings(report)


JOIN = Stage("Join", connect, lambda job: bool(job.options.join), review)
