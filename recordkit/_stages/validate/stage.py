"""Validate: from raw rows to good ones. The bad ones are counted, and listed as rejects."""

import itertools
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import flat
from recordkit._base.errors import DataError
from recordkit._base.wording import counted, listed, quoted
from recordkit._dataset.writer import REJECTS
from recordkit._engine.report import REJECTS_SHOWN, Reject, Report
from recordkit._engine.stage import Elements, Stage
from recordkit._engine.streams import RawRows, Rows, Stream
from recordkit._engine.task import Task
from recordkit._job.added_splits import TIME_MAY_NOT_MATTER
from recordkit._job.hidden_fields import SPLIT_FROM, field_for
from recordkit._job.job import Job
from recordkit._job.options import TimeRange
from recordkit._job.order_key import (
    ZonesSeen,
    check_zones_of_cuts,
    order_keys_of,
    read_cut,
)
from recordkit._schema import document
from recordkit._schema.specs import InputField, role_names
from recordkit._stages.origins import OriginFinder
from recordkit._stages.validate.fields import REJECTS_AT_ONCE, Checked, check
from recordkit._stages.validate.values import describe_location

CLIPPED = "clipped:"  # With a field's name, a key of the report's counts.
FILTERED = "rows_filtered"  # Another key: the rows that `where` left out.
BAD_SOURCE_ROWS = "source_rows_rejected"  # And those of as-of sources that are bad.
SAMPLE_RATE = "sample rate"  # A key of the report's extras.
_ZONES, _DEFAULTS = "zones", "defaults"  # Keys of the report's extras.
_MOST_DEFAULTS_SHOWN = 100
_LEAST_INT64 = str(-(2**63))


@dataclass(frozen=True)
class CheckedRows:
    """A batch with its good and bad rows, for a stage that cares where the bad ones were."""

    raw: RawRows
    checked: Checked


def check_rows(task: Task, batches: Iterable[RawRows]) -> Iterator[Rows]:
    """The good rows of each batch, with their origins."""
    finder = OriginFinder(task.job)
    for batch in check_batches(task, batches):
        raw, good = batch.raw, np.flatnonzero(batch.checked.good)
        origins = finder.origins_of(raw.batches[None], batch.checked.all_columns)
        if len(good) < len(raw):
            origins = origins.take(good)
        if len(good):
            yield Rows(batch.checked.columns, raw.first + good, origins, raw.locate)


def check_batches(task: Task, batches: Iterable[RawRows]) -> Iterator[CheckedRows]:
    """Checks each batch, and accounts for each of its rows in the task's report."""
    job, report = task.job, task.report
    for raw in batches:
        checked = check(raw.batches, task.row, raw.is_kept, raw.checked)
        report.accepted += len(raw) - checked.rejected - checked.filtered
        report.counts[FILTERED] += checked.filtered
        if checked.rejected:
            defaults = report.extras.setdefault(_DEFAULTS, _ProposedDefaults())
            defaults.merge(_propose_defaults(task, checked))
        _report_findings(task, checked)
        if job.options.time_range and not task.is_trial:
            _check_time_range(job, job.options.time_range, raw, checked)
        yield CheckedRows(raw, checked)


def account_for_source(task: Task, checked: Checked) -> None:
    """For the rows of an as-of source. The bad ones count like those of the input."""
    task.report.counts[BAD_SOURCE_ROWS] += checked.rejected
    _report_findings(task, checked)


def _report_findings(task: Task, checked: Checked) -> None:
    """Merging refuses rates that differ, and times with and without a zone."""
    job, report = task.job, task.report
    report.changes = checked.warnings | report.changes
    for name, count in checked.clipped.items():
        report.counts[CLIPPED + name] += count
    for rate in checked.rates:
        report.extras.setdefault(SAMPLE_RATE, rate).merge(rate)
    if checked.zones:
        report.extras.setdefault(_ZONES, ZonesSeen()).merge(ZonesSeen(checked.zones))
    if job.options.split_from and job.split_field in checked.zones:
        field = job.row.fields[job.split_field]
        check_zones_of_cuts(job.options, field, checked.zones[job.split_field])
    if checked.rejected:
        reject_rows(task, checked.rejected, checked.rejects())


def _check_time_range(
    job: Job, allowed: TimeRange, raw: RawRows, checked: Checked
) -> None:
    """Refuses the first good row that is too early or too late for the split it joins."""
    name = field_for(job.row, allowed.name, SPLIT_FROM)
    field = job.row.fields[name]
    times = order_keys_of(checked.all_columns[name], field)
    for bound, is_stop in ((allowed.start, False), (allowed.stop, True)):
        if bound is None:
            continue
        outside = checked.good & (times.at_or_after(read_cut(bound, field)) == is_stop)
        if outside.any():
            where = describe_location(raw.locate(raw.first + int(outside.argmax())))
            finding, rule = ("late", "be before") if is_stop else ("early", "start at")
            raise DataError(
                f"{where}: {quoted(allowed.name)} is too {finding} for "
                f"{listed(job.options.split_names) or 'a new split'}. {job.output} is split "
                f"in time, and those rows must {rule} {bound}, or a model would train on "
                "the future. Nothing was written. Add each row to the split of its time, "
                "as --extend with no --split does where --split-by cut the dataset, or "
                f"convert all the input again with --overwrite. {TIME_MAY_NOT_MATTER}"
            )


def reject_rows(task: Task, count: int, rejects: Iterator[Reject]) -> None:
    """Counts bad rows against the limit, and writes their rejects."""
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
        raise _too_many_bad_rows(task.job, task.input_rows, report, all_seen=False)

    lines = (f"{json.dumps(reject)}\n" for reject in itertools.chain(shown, rejects))
    while some := list(itertools.islice(lines, REJECTS_AT_ONCE)):
        task.writer.add(REJECTS, memoryview("".join(some).encode()), len(some))


def _shown(value: object, width: int = 80) -> str:
    """A long path is cut at its start, so that the file's name stays."""
    is_long_path = (
        isinstance(value, str) and len(value) > width and "/" in value[-width:]
    )
    return f"...{quoted(str(value)[-width:])}" if is_long_path else quoted(value, width)


def describe_reject(reject: Reject) -> str:
    """A sentence that says where a bad row is, what was found and what to do."""
    column = "" if reject["column"] is None else f", column {quoted(reject['column'])}"
    value = "the value" if reject["value"] in (None, "") else _shown(reject["value"])
    return f"{describe_location(reject)}{column}: {value} {reject['reason']}."


def _too_many_bad_rows(
    job: Job, rows: int, report: Report, *, all_seen: bool
) -> DataError:
    """`rows` counts the whole input, and `all_seen` says whether `report` covers it."""
    limit = "`max_bad_rows`" if job.for_prepare else "--max-bad-rows"
    found = f"{counted(report.rejected, 'bad row')} among {rows:,}"
    if not all_seen:
        found = f"at least {found}"
    allowed = job.options.bad_rows_allowed(rows)
    if 0 < allowed < report.rejected:
        found += f", over the {allowed:,} that {limit} allows"
    lines = [f"Found {found}."]
    lines += [f"  {describe_reject(reject)}" for reject in report.first_rejects]

    if job.for_prepare:  # The schema is the dataset's, which is too late to change.
        remedy, example = "Correct the data", '`max_bad_rows=N` (or "P%")'
    else:
        lines += report.extras.get(_DEFAULTS, _ProposedDefaults()).lines(all_seen)
        remedy = "Nothing was written. Correct the data or the schema"
        example = "--max-bad-rows N (or P%)"
    if report.rejected < rows and job.options.budget:
        remedy += f", or raise {limit}"
    elif report.rejected < rows:
        remedy += f", or leave such rows out with {example}"
    return DataError("\n".join([*lines, f"{remedy}."]))


@dataclass
class _ProposedDefaults:
    """The fields with missing values, each with a `default` for it, in YAML."""

    by_field: dict[str, str] = field(default_factory=dict)

    def merge(self, later: "_ProposedDefaults") -> None:
        """Once a field has had a negative value, -1 will not do."""
        for name, text in later.by_field.items():
            if self.by_field.get(name) != _LEAST_INT64:
                self.by_field[name] = text

    def lines(self, all_seen: bool) -> Iterator[str]:
        if not self.by_field:
            return
        yield (
            "To store the rows with missing values, add these keys to their fields. "
            "Each should be a value that the field never has:"
        )
        for name, text in list(self.by_field.items())[:_MOST_DEFAULTS_SHOWN]:
            yield f"  {document.flow(name)}: {{default: {text}}}"
        if len(self.by_field) > _MOST_DEFAULTS_SHOWN:
            yield f"  and so on, for {len(self.by_field) - _MOST_DEFAULTS_SHOWN:,} more"
        if not all_seen:
            yield "Later rows may need more; --dry-run looks at them all."


def _propose_defaults(task: Task, checked: Checked) -> _ProposedDefaults:
    """A label, an id, a weight or a series' key or order cannot be made up."""
    schema, proposed = task.job.schema, _ProposedDefaults()
    must_be_real = {*role_names(schema.label), schema.id, schema.weight}
    if schema.series:
        must_be_real |= {*(schema.series.by or ()), schema.series.order}
    for name in checked.fields_with_missing_values():
        if name in schema.fields and name not in must_be_real:
            value = _unused_value(task.row.fields[name], checked.all_columns[name])
            if value is not None:
                proposed.by_field[name] = value
    return proposed


def _unused_value(field: InputField, column: pa.Array) -> str | None:
    """A default that is no real value, in YAML. The type stays, as --append needs."""
    if field.is_variable and not flat(column).null_count:
        return "[]"
    if field.type.is_float:
        return ".nan"
    if field.type.is_time:
        return "NaT"
    if field.type.image_shape:
        return "0"
    if field.type.is_text:
        return '""'
    if field.type.is_number:
        return "-1" if (pc.min(flat(column)).as_py() or 0) >= 0 else _LEAST_INT64
    return None  # Every class and truth value is a real one.


def _connect(job: Job, streams: Elements[Stream[RawRows]]) -> Elements[Any]:
    if job.has_series:  # There, bad rows go on, because they end runs.
        return streams.map_batches(check_batches)
    return streams.map_batches(check_rows)


def _review(job: Job, report: Report) -> Iterator[str]:
    rows = report.accepted + report.rejected + report.counts[FILTERED]
    if report.counts[FILTERED] and not report.accepted + report.rejected:
        raise DataError(
            f"`where` is true for none of the {counted(rows, 'row')}: "
            f"{quoted(job.schema.where, 200)}. Check its values and their letter case; "
            "a comparison with a missing value is never true."
        )
    if report.rejected > job.options.bad_rows_allowed(rows) or not report.accepted:
        raise _too_many_bad_rows(job, rows, report, all_seen=True)
    for (name, change), value in report.changes.items():
        yield f"In the field {quoted(name)}, {change} (for example {quoted(value)})."


VALIDATE = Stage("Validate", _connect, review=_review)
