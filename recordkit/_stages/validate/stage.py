"""Validate: from raw rows to good ones. The bad ones are counted, and listed as rejects."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import flat
from recordkit._base.errors import DataError
from recordkit._base.wording import counted, quoted
from recordkit._dataset.writer import REJECTS
from recordkit._engine.report import REJECTS_SHOWN, Report
from recordkit._engine.stage import Elements, Stage
from recordkit._engine.streams import RawRows, Rows, Stream
from recordkit._engine.task import Task
from recordkit._job.job import Job
from recordkit._job.options import Options
from recordkit._job.order_key import ZonesSeen, check_zones_of_cuts
from recordkit._schema import document
from recordkit._schema.model import SchemaModel
from recordkit._schema.specs import InputField, role_names
from recordkit._stages.origins import OriginFinder
from recordkit._stages.split.time_order import check_time_range
from recordkit._stages.validate.fields import Checked, check
from recordkit._stages.validate.rejects import (
    REJECTS_AT_ONCE,
    Reject,
    describe_reject,
    json_lines,
)

_MOST_SHOWN = 100
_LEAST_INT64 = str(-(2**63))


def _spare_value(spec: InputField, column: pa.Array) -> str | None:
    """A default that is no real value, in YAML. The type stays, as --append needs."""
    kind = spec.type
    if spec.is_variable and not flat(column).null_count:
        return "[]"
    if kind.is_float:
        return ".nan"
    if kind.is_time:
        return "NaT"
    if kind.is_text:
        return '""'
    if kind.is_number:
        return "-1" if (pc.min(flat(column)).as_py() or 0) >= 0 else _LEAST_INT64
    return None  # Every class and truth value is a real one.


@dataclass
class DefaultsNeeded:
    """The fields with missing values, each with the `default` to propose."""

    by_field: dict[str, str] = field(default_factory=dict)

    def add(
        self, checked: Checked, schema: SchemaModel, specs: Mapping[str, InputField]
    ) -> None:
        """A label, an id or a row's place in a series cannot be made up."""
        kept_real = {*role_names(schema.label), schema.id, schema.weight}
        if schema.series:
            kept_real |= {*(schema.series.by or ()), schema.series.order}
        found = {
            name: _spare_value(specs[name], checked.all_columns[name])
            for name in checked.fields_with_missing_values()
            if name in schema.fields and name not in kept_real
        }
        self.merge(DefaultsNeeded({name: text for name, text in found.items() if text}))

    def merge(self, later: "DefaultsNeeded") -> None:
        """Once a field has had a negative value, -1 will not do."""
        for name, text in later.by_field.items():
            if self.by_field.get(name) != _LEAST_INT64:
                self.by_field[name] = text

    def lines(self, *, all_seen: bool) -> list[str]:
        if not self.by_field:
            return []
        lines = [
            "To store the rows with missing values, add these keys to their fields. "
            "Each should be a value that the field never has:"
        ]
        for name, text in list(self.by_field.items())[:_MOST_SHOWN]:
            lines.append(f"  {document.flow(name)}: {{default: {text}}}")
        if len(self.by_field) > _MOST_SHOWN:
            lines.append(f"  and so on, for {len(self.by_field) - _MOST_SHOWN:,} more")
        if not all_seen:
            lines.append("Later rows may need more; --dry-run looks at them all.")
        return lines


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


def connect(
    job: Job, streams: Elements[Stream[RawRows]]
) -> Elements[Stream[Rows]] | Elements[Stream[CheckedRows]]:
    if job.has_series:  # There, bad rows go on, because they end runs.
        return streams.map_batches(check_batches)
    return streams.map_batches(check_rows)


def review(job: Job, report: Report) -> Iterator[str]:
    rows = report.accepted + report.rejected
    if report.rejected > job.options.bad_rows_allowed(rows) or not report.accepted:
        raise too_many_bad_rows(job.options, rows, report, all_seen=True)
    for (name, change), value in report.changes.items():
        yield f"In the field {quoted(name)}, {change} (for example {quoted(value)})."


VALIDATE = Stage("Validate", connect, review=review)
