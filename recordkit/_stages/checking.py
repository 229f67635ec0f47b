"""Check: from raw rows to good ones. The bad ones are counted, and listed as rejects."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from recordkit._base.errors import DataError
from recordkit._base.wording import counted
from recordkit._dataset.shards import REJECTS
from recordkit._stages.check.defaults import DefaultsNeeded
from recordkit._stages.check.fields import Checked, check
from recordkit._stages.check.rejects import (
    REJECTS_AT_ONCE,
    Reject,
    describe_reject,
    json_lines,
)
from recordkit._stages.check.zones import ZonesSeen
from recordkit._stages.cuts import check_zones_of_cuts
from recordkit._stages.options import Options
from recordkit._stages.origins import OriginFinder
from recordkit._stages.report import REJECTS_SHOWN, Report
from recordkit._stages.rows import RawRows, Rows
from recordkit._stages.task import Task
from recordkit._stages.time_order import check_time_range

CLIPPED = "clipped:"  # With a field's name, a key of the report's counts.
ZONES, DEFAULTS = "zones", "defaults"  # Keys of the report's extras.


@dataclass(frozen=True)
class CheckedRows:
    """A batch with its verdicts, for a stage that cares where the bad rows were."""

    raw: RawRows
    checked: Checked


def check_rows(task: Task, batches: Iterable[RawRows]) -> Iterator[Rows]:
    return good_rows(task, check_batches(task, batches))


def check_batches(task: Task, batches: Iterable[RawRows]) -> Iterator[CheckedRows]:
    """Checks each batch, and accounts for each of its rows in the task's report."""
    report = task.report
    for raw in batches:
        checked = check(raw.batches, task.row)
        report.accepted += len(raw) - checked.rejected
        report.changes = checked.warnings | report.changes
        for name, count in checked.clipped.items():
            report.counts[CLIPPED + name] += count
        if checked.zones:
            _check_zones(task, checked)
        if task.job.options.time_range and not task.is_trial:
            check_time_range(task.job, raw, checked)
        if checked.rejected:
            needed = report.extras.setdefault(DEFAULTS, DefaultsNeeded())
            needed.add(checked, task.job.schema, task.row.fields)
            reject_rows(task, checked.rejected, checked.rejects())
        yield CheckedRows(raw, checked)


def _check_zones(task: Task, checked: Checked) -> None:
    """The reports of all tasks merge, which compares the files and pieces too."""
    job = task.job
    task.report.extras.setdefault(ZONES, ZonesSeen()).merge(ZonesSeen(checked.zones))
    if job.options.split_from and job.split_field in checked.zones:
        field = job.row.fields[job.split_field]
        check_zones_of_cuts(job.options, field, checked.zones[job.split_field])


def good_rows(task: Task, batches: Iterable[CheckedRows]) -> Iterator[Rows]:
    finder = OriginFinder(task.job)
    for batch in batches:
        raw, good = batch.raw, np.flatnonzero(batch.checked.good)
        origins = finder.origins_of(raw.batches[None], batch.checked)
        if len(good) < len(raw):
            origins = origins.take(good)
        if len(good):
            yield Rows(batch.checked.columns, raw.first + good, origins, raw.locate)


def reject_rows(task: Task, count: int, rejects: Iterator[Reject]) -> None:
    """Holds `count` bad rows against the budget, and writes their rejects."""
    if task.is_trial:
        return
    report, options = task.report, task.job.options
    report.rejected += count
    room = REJECTS_SHOWN - len(report.first_rejects)
    shown = list(itertools.islice(rejects, room))
    report.first_rejects += shown
    if options.dry_run:  # It goes on, to count them all.
        return
    if report.rejected > options.bad_rows_allowed(task.input_rows):
        raise too_many_bad_rows(options, task.input_rows, report, all_seen=False)

    unwritten = itertools.chain(shown, rejects)
    while some := list(itertools.islice(unwritten, REJECTS_AT_ONCE)):
        task.writer.add(REJECTS, memoryview(json_lines(some)), len(some))


def too_many_bad_rows(
    options: Options, rows: int, report: Report, *, all_seen: bool
) -> DataError:
    """`rows` counts the whole input, and `all_seen` says whether `report` covers it."""
    found = f"{counted(report.rejected, 'bad row')} among {rows:,}"
    if not all_seen:
        found = f"at least {found}"
    allowed = options.bad_rows_allowed(rows)
    if 0 < allowed < report.rejected:
        found += f", over the {allowed:,} that --max-bad-rows allows"

    remedy = "Correct the data or the schema"
    if report.rejected < rows and options.budget:
        remedy += ", or raise --max-bad-rows"
    elif report.rejected < rows:
        remedy += ", or leave such rows out with --max-bad-rows N (or P%)"

    examples = [f"  {describe_reject(reject)}" for reject in report.first_rejects]
    defaults = report.extras.get(DEFAULTS, DefaultsNeeded()).lines(all_seen=all_seen)
    lines = [f"Found {found}.", *examples, *defaults, f"Nothing was written. {remedy}."]
    return DataError("\n".join(lines))
