"""Judges a whole conversion's report, and describes the dataset that it makes."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from recordkit._base.errors import DataError, SchemaError
from recordkit._base.wording import counted, listed, quoted
from recordkit._dataset import manifest
from recordkit._dataset.accumulator import LabelAccumulator
from recordkit._dataset.info import Conversion, Manifest, Split
from recordkit._dataset.statistics import FieldStatistics, merge_splits, stored_classes
from recordkit._engine.report import Report
from recordkit._job.adding import check_output, schema_to_store, with_audio
from recordkit._job.job import Job
from recordkit._schema.columns import Binding
from recordkit._schema.model import features_that_may_show_a_label
from recordkit._schema.rules import shows_the_label
from recordkit._schema.sections import Audio
from recordkit._schema.specs import StoredField, role_names
from recordkit._schema.types.numbers import LOST_SPREAD, is_too_coarse
from recordkit._stages.align import other_names
from recordkit._stages.join.stage import join_counts, unmatched_rows
from recordkit._stages.origins import copies_unrelated_split
from recordkit._stages.series.as_of import as_of_counts, as_of_unmatched
from recordkit._stages.series.counts import series_by_split, series_counts
from recordkit._stages.split import check_timestamps_rise
from recordkit._stages.validate.stage import (
    BAD_SOURCE_ROWS,
    CLIPPED,
    FILTERED,
    SAMPLE_RATE,
)

# How often records store each value of a label. Empty if there are too many values.
_Counts = dict[Any, int]

# A label is clumped if it changes from row to row far less often than chance has it.
_CLUMPED_SHARE = 1 / 3
_FEWEST_EXPECTED_CHANGES = 8
# A label of many values is sorted if nearly all its changes go one way.
_SORTED_SHARE = 1 / 50
_FEWEST_CHANGES = 20
# Plain numbers with more distinct values than these are quantities, not classes.
_MOST_UNDECLARED_CLASSES = 20
_MOST_COMPARED_CLASSES = 100


def _stored_counts(
    field: StoredField, found: FieldStatistics, label: LabelAccumulator
) -> _Counts:
    if field.type.is_discrete:
        counts = stored_classes(field, found) or {}
        return {value: count for value, count in counts.items() if count}
    read = label.numbers.result() if label.numbers else found.vocabulary
    if read is None:
        return {}
    stored = Counter(read)
    if found.missing and field.default is not None:
        default = field.default.as_py()
        stored[default.decode() if field.type.is_text else default] += found.missing
    return stored


def is_clumped(
    field: StoredField, found: FieldStatistics, label: LabelAccumulator
) -> bool:
    """Whether a split's records are sorted or clumped by a label."""
    counts = _stored_counts(field, found, label)
    rows = sum(counts.values())
    values_recur = 0 < len(counts) <= 1 + rows // 2
    if values_recur:
        chance_of_change = 1 - sum((count / rows) ** 2 for count in counts.values())
        expected = label.pairs * chance_of_change
        if expected < _FEWEST_EXPECTED_CHANGES:
            return False
        return label.changes < expected * _CLUMPED_SHARE
    if label.changes < _FEWEST_CHANGES:
        return False
    falls = label.changes - label.rises
    return min(label.rises, falls) < label.changes * _SORTED_SHARE


def _look_like_classes_not_from_zero(values: list[Any]) -> bool:
    """Such as 1, 2, 3 or -1, 1. The values are sorted."""
    if not 1 < len(values) <= _MOST_UNDECLARED_CLASSES:
        return False
    if not all(math.isfinite(value) and value == int(value) for value in values):
        return False
    return bool(0 < abs(values[0]) <= len(values) + 1)


def _lacks_classes(name: str, field: StoredField, values: list[Any]) -> Iterator[str]:
    if values and field.type.has_vocabulary:
        yield (
            f"The label {quoted(name)} is text, which Keras cannot train on. "
            "Give the field `classes`."
        )
    elif field.type.is_number and _look_like_classes_not_from_zero(values):
        whole = [int(value) for value in values]
        yield (
            f"The label {quoted(name)} has the values {whole}, but Keras counts classes "
            f"from 0. If these are classes, give the field `type: int64, classes: "
            f"{whole}`."
        )


def _has_classes(field: StoredField, values: list[Any]) -> bool:
    if field.type.class_names or field.type.has_vocabulary:
        return True
    return field.type.is_discrete and len(values) <= _MOST_COMPARED_CLASSES


def _absent_classes(
    job: Job, name: str, values: list[Any], by_split: Mapping[str, _Counts]
) -> Iterator[str]:
    field, options = job.record.fields[name], job.options
    remedy = "Give rare classes more rows, or try --split-mode stratified"
    if options.splitting.splits_in_time or options.must_find_cuts or options.time_range:
        remedy = "Give that split a longer stretch of time"
    for split, counts in by_split.items():
        absent = [value for value in values if value not in counts]
        if field.type.class_names:
            absent = [field.type.class_names[index] for index in absent]
        if absent:
            yield (
                f"The split {quoted(split)} has no rows of the class {listed(absent)} "
                f"of {quoted(name)}. {remedy}."
            )


def _label_advice(
    job: Job, report: Report, name: str, splits: Mapping[str, Split]
) -> Iterator[str]:
    found = {split: splits[split].statistics[name] for split in splits}
    field = job.record.fields[name]
    by_split = {
        split: _stored_counts(field, found[split], statistics.labels[name])
        for split, statistics in report.statistics.items()
    }
    if all(by_split.values()):
        values = sorted(set().union(*by_split.values()))
        yield from _lacks_classes(name, field, values)
        # The rows that extend a split need not have every class by themselves.
        if not job.options.extend and _has_classes(field, values):
            yield from _absent_classes(job, name, values, by_split)
    largest = max(report.statistics, key=lambda split: report.statistics[split].rows)
    order = report.statistics[largest].labels[name]
    if not job.options.shuffle and is_clumped(field, found[largest], order):
        yield (
            f"The rows are sorted or clumped by the label {quoted(name)}, so batches "
            "will be too. Convert with --shuffle: the buffer in `load` cannot mix a "
            "large dataset."
        )


def _check_none_is_lost(job: Job, report: Report, rows_read: int) -> None:
    """A runner must return the result of every task, and each only once."""
    rows = report.accepted + report.counts[FILTERED] + report.rejected
    counts = {"rows": (rows_read, rows)}
    if not job.options.dry_run:
        for split, statistics in report.statistics.items():
            written = sum(block.rows for block in report.blocks.get(split, ()))
            counts[f"records for {quoted(split)}"] = (statistics.rows, written)
    for what, (expected, found) in counts.items():
        if found != expected:
            raise DataError(
                f"Of {expected:,} {what}, {found:,} came back from the workers."
            )


def _check_label_is_hidden(job: Job, report: Report) -> None:
    """Only the header tells which columns a range or a pattern has."""
    bound = _bound_columns(job, report)
    for feature, label in features_that_may_show_a_label(job.schema):
        for column in bound.get(feature, (feature,)):
            if column in bound.get(label, (label,)):
                reason = shows_the_label(column, label)
                raise SchemaError(f"The field {quoted(feature)}: {reason}.")


def _record_count(report: Report) -> int:
    return sum(statistics.rows for statistics in report.statistics.values())


def _came_out_empty(job: Job, report: Report, split: str) -> DataError:
    options = job.options
    remedy = "Give it a larger fraction, use more rows or groups, or try another --split-seed"
    if options.split_from:
        remedy = (
            "Give --split-from values that lie within the data, a record or more apart"
        )
    elif options.must_find_cuts or (job.has_series and options.split_mode == "ordered"):
        remedy = "Give it a larger fraction, or shorten `series.window`"
    elif job.grouping.has_series:
        remedy = (
            "Each series stays in one split: use more of them, try another --split-seed, "
            "or cut their original rows in time with --split-mode ordered"
        )
    total = counted(_record_count(report), "record" if job.has_series else "row")
    return DataError(
        f"The split {quoted(split)} came out empty, from {total}. {remedy}."
    )


def _splits(job: Job, report: Report) -> dict[str, Split]:
    options = job.options
    series = series_by_split(report) if job.has_series else {}
    splits = {}
    for name in options.split_names or sorted(report.statistics):
        if name in report.statistics:
            splits[name] = Split(
                rows=report.statistics[name].rows,
                compression="gzip" if options.level else "none",
                uncompressed_bytes=report.record_bytes[name],
                largest_record=report.largest_record[name],
                shards=(),
                statistics=report.statistics[name].result(job.record),
                labelled=not options.no_label,
                series=series.get(name),
            )
        elif not options.extend:  # A few new rows need not reach every split.
            raise _came_out_empty(job, report, name)
    return splits


def _check_spreads(job: Job, report: Report, splits: dict[str, Split]) -> None:
    """Refuses a float32 field of which rounding has left only a few distinct values."""
    if job.options.is_addition:  # The type is settled by now.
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


def _bound_columns(job: Job, report: Report) -> Binding:
    """The columns of each field that does not just take its namesake."""
    bound: Binding = {}
    for input in report.inputs:
        bound = (input.binding or {}) | bound
    return {
        name: bound[name]
        for name in job.schema.fields
        if bound.get(name, (name,)) != (name,)
    }


def _clipped(job: Job, report: Report) -> dict[str, int]:
    counts = {name: report.counts[CLIPPED + name] for name in job.record.fields}
    return {name: count for name, count in counts.items() if count}


def describe_dataset(job: Job, report: Report) -> Manifest:
    """The dataset that a whole conversion's report describes, but for its files."""
    assert report.input is not None
    rows_read = report.input.rows + report.counts[BAD_SOURCE_ROWS]
    _check_none_is_lost(job, report, rows_read)
    if job.has_series:
        _check_label_is_hidden(job, report)
    splits = _splits(job, report)
    check_timestamps_rise(job, splits)
    schema = with_audio(schema_to_store(job, report.input.units), report.input.audio)
    if found := report.extras.get(SAMPLE_RATE):
        schema = with_audio(schema, Audio(rate=found.rate))
    options = job.options.cut_at(report.cuts) if report.cuts else job.options
    _check_spreads(job, report, splits)
    check_output(job, report.files, splits)
    warnings = list(report.warnings)
    for name in role_names(job.record.label):
        # There are no splits if the rows only lengthen the tails of some series.
        if splits and not job.record.fields[name].shape:
            warnings += _label_advice(job, report, name, splits)
    conversion = Conversion(
        splits=tuple(splits),
        rows_read=rows_read,
        rows_written=_record_count(report),
        rows_rejected=report.rejected,
        rows_filtered=report.counts[FILTERED],
        blank_rows=report.input.blank_rows,
        rejects=None,
        dialects=dict(report.input.dialects),
        warnings=tuple(warnings),
        splitting=options.splitting,
        inputs=tuple(report.fingerprints),
        columns=_bound_columns(job, report),
        series=series_counts(report) if job.has_series else None,
        clipped=_clipped(job, report),
        repeated_headers=report.input.repeated_headers,
        grouping=job.grouping,
        joins=join_counts(job, report) | as_of_counts(report),
        unmatched=unmatched_rows(report) | as_of_unmatched(report),
        other_names=other_names(report),
        column_count=report.inputs[0].column_count if report.inputs else None,
        skipped_data=report.input.skipped_data,
        shuffled=job.options.shuffle,
        refit=job.options.refit,
        unrelated=job.options.unrelated or copies_unrelated_split(job, report.files),
    )
    return manifest.assemble(job.output, schema, splits, (conversion,))
