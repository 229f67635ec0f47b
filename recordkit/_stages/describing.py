"""Judges a whole conversion's report, and describes the dataset that it makes."""

from collections.abc import Iterator

from recordkit._base.errors import DataError, SchemaError
from recordkit._base.wording import counted, quoted
from recordkit._dataset import manifest
from recordkit._dataset.field_statistics import merge_splits
from recordkit._dataset.fingerprints import input_files
from recordkit._dataset.info import Conversion, Manifest, Split
from recordkit._schema.columns import Binding
from recordkit._schema.model import features_that_may_show_a_label
from recordkit._schema.series import shows_the_label
from recordkit._schema.types.rounding import LOST_SPREAD, is_too_coarse
from recordkit._stages.adding import check_output, extension_warnings, schema_to_store
from recordkit._stages.advice import advice, row_warnings
from recordkit._stages.checking import CLIPPED, too_many_bad_rows
from recordkit._stages.job import Job
from recordkit._stages.join import check_joins, join_counts, unmatched_rows
from recordkit._stages.report import Report
from recordkit._stages.series.counts import (
    check_series,
    series_by_split,
    series_counts,
)
from recordkit._stages.time_order import check_timestamps_rise


def _check_rows(job: Job, report: Report, rows_read: int) -> None:
    if report.rejected > job.options.bad_rows_allowed(rows_read) or not report.accepted:
        raise too_many_bad_rows(job.options, rows_read, report, all_seen=True)
    checked = report.accepted + report.rejected
    if checked != rows_read:
        raise DataError(
            f"Of {rows_read:,} rows, {checked:,} came back from the workers."
        )


def _check_label_is_hidden(job: Job, report: Report) -> None:
    """Only the header tells which columns a range or a pattern has."""
    bound = _columns(job, report)
    for feature, label in features_that_may_show_a_label(job.schema):
        for column in bound.get(feature, (feature,)):
            if column in bound.get(label, (label,)):
                reason = shows_the_label(column, label)
                raise SchemaError(f"The field {quoted(feature)}: {reason}.")


def _check_records(job: Job, report: Report) -> None:
    if job.has_series:
        _check_label_is_hidden(job, report)
        check_series(
            job.series, report, _records(report), may_wait=job.continues_series
        )
    if job.options.dry_run:
        return
    for split, tally in report.tallies.items():
        written = sum(block.rows for block in report.blocks.get(split, ()))
        if written != tally.rows:
            raise DataError(
                f"Of {tally.rows:,} records for {quoted(split)}, {written:,} came back "
                "from the workers."
            )


def _records(report: Report) -> int:
    return sum(tally.rows for tally in report.tallies.values())


def _came_out_empty(job: Job, report: Report, split: str) -> DataError:
    options = job.options
    if options.split_from:
        remedy = "Give --split-from values that lie within the data"
        if job.has_series:
            remedy += ", far enough apart for a whole record"
    elif options.must_find_cuts:
        remedy = "Give it a larger fraction, or shorten `series.window`"
    elif job.grouping.has_series and not job.has_series:
        remedy = (
            "The input's series are dealt out whole: try another --split-seed or, to cut "
            "them in time, convert the rows that its records were made from"
        )
    elif not job.has_series:
        remedy = (
            "Give it a larger fraction, use more rows or groups, or try another "
            "--split-seed"
        )
    elif options.split_mode == "ordered":
        remedy = "Give it a larger fraction, or shorten `series.window`"
    else:
        remedy = (
            "Series are dealt out whole: use more of them, try another --split-seed, "
            "or cut each in time with --split-mode ordered"
        )
    total = counted(_records(report), "record" if job.has_series else "row")
    return DataError(
        f"The split {quoted(split)} came out empty, from {total}. {remedy}."
    )


def _splits(job: Job, report: Report) -> dict[str, Split]:
    options = job.options
    series = series_by_split(report) if job.has_series else {}
    splits = {}
    for name in options.split_names or sorted(report.tallies):
        if name in report.tallies:
            splits[name] = Split(
                rows=report.tallies[name].rows,
                compression="gzip" if options.level else "none",
                uncompressed_bytes=report.record_bytes[name],
                largest_record=report.largest[name],
                shards=(),
                statistics=report.tallies[name].result(job.record),
                labelled=not options.no_label,
                series=series.get(name),
            )
        elif options.mode != "extend":  # A few new rows need not reach every split.
            raise _came_out_empty(job, report, name)
    return splits


def _check_spreads(job: Job, report: Report, splits: dict[str, Split]) -> None:
    """Refuses a float32 field of which rounding has left only a few distinct values."""
    if job.options.mode in ("append", "extend"):  # The type is settled by now.
        return
    for (name, change), example in report.changes.items():
        if change != LOST_SPREAD or name not in job.record.fields:
            continue
        found = merge_splits([split.statistics for split in splits.values()])[name]
        if found.min is None or found.max is None:
            continue
        if is_too_coarse(found.min, found.max):
            raise DataError(
                f"The values of the field {quoted(name)}, such as {quoted(example)}, lie "
                "too close together for float32, which would make different ones equal. "
                "Nothing was written. Give the field `type: float64`."
            )


def _columns(job: Job, report: Report) -> Binding:
    """The columns of each field that does not just take its namesake."""
    bound: Binding = {}
    for input in report.inputs:
        bound = (input.binding or {}) | bound
    return {
        name: bound[name]
        for name in job.record.fields
        if bound.get(name, (name,)) != (name,)
    }


def _clipped(job: Job, report: Report) -> dict[str, int]:
    counts = {name: report.counts[CLIPPED + name] for name in job.record.fields}
    return {name: count for name, count in counts.items() if count}


def _warnings(job: Job, report: Report, splits: dict[str, Split]) -> Iterator[str]:
    yield from row_warnings(job, report)
    yield from advice(job, report, splits)


def describe_dataset(job: Job, report: Report) -> Manifest:
    """The dataset that a whole conversion's report describes, but for its files."""
    assert report.input is not None
    _check_rows(job, report, report.input.rows)
    check_joins(job, report)
    _check_records(job, report)
    splits = _splits(job, report)
    check_timestamps_rise(job, splits)
    schema = schema_to_store(job, report.input.units)
    options = job.options.cut_at(report.cuts) if report.cuts else job.options
    _check_spreads(job, report, splits)
    warnings = list(_warnings(job, report, splits))
    if job.options.mode == "extend":
        old = check_output(job, report.files)
        warnings += extension_warnings(old, job.options) if old else []
    conversion = Conversion(
        splits=tuple(splits),
        rows_read=report.input.rows,
        rows_written=_records(report),
        rows_rejected=report.rejected,
        blank_rows=report.input.blank_rows,
        rejects=None,
        dialects=dict(report.input.dialects),
        warnings=tuple(warnings),
        splitting=options.splitting,
        inputs=input_files(report.files) if job.inputs else (),
        columns=_columns(job, report),
        series=series_counts(report) if job.has_series else None,
        clipped=_clipped(job, report),
        repeated_headers=report.input.repeated_headers,
        grouping=job.grouping,
        joins=join_counts(report),
        unmatched=unmatched_rows(report),
        column_count=report.inputs[0].column_count if report.inputs else None,
        shuffled=job.options.shuffle,
        refit=job.options.refit,
    )
    return manifest.assemble(job.output, schema, splits, (conversion,))
