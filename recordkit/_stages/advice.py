"""The warnings that a finished conversion's report and statistics call for."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from recordkit._base.wording import listed, quoted
from recordkit._dataset.field_statistics import FieldStatistics, stored_classes
from recordkit._dataset.info import Split
from recordkit._dataset.statistics import LabelAccumulator
from recordkit._schema.specs import StoredField
from recordkit._stages.job import Job
from recordkit._stages.join import join_warnings
from recordkit._stages.report import Report
from recordkit._stages.series.counts import series_warnings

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
    job: Job, report: Report, name: str, found: Mapping[str, FieldStatistics]
) -> Iterator[str]:
    """`found` has the label's statistics in each split."""
    field = job.record.fields[name]
    by_split = {
        split: _stored_counts(field, found[split], tally.labels[name])
        for split, tally in report.tallies.items()
    }
    if all(by_split.values()):
        values = sorted(set().union(*by_split.values()))
        yield from _lacks_classes(name, field, values)
        # The rows that extend a split need not have every class by themselves.
        if job.options.mode != "extend" and _has_classes(field, values):
            yield from _absent_classes(job, name, values, by_split)
    largest = max(report.tallies, key=lambda split: report.tallies[split].rows)
    order = report.tallies[largest].labels[name]
    if not job.options.shuffle and is_clumped(field, found[largest], order):
        yield (
            f"The rows are sorted or clumped by the label {quoted(name)}, so batches "
            "will be too. Convert with --shuffle: the buffer in `load` cannot mix a "
            "large dataset."
        )


def row_warnings(job: Job, report: Report) -> Iterator[str]:
    """About what became of the rows on their way to records."""
    yield from report.warnings
    yield from join_warnings(report)
    if job.has_series:
        yield from series_warnings(job.series, report)
    for (name, change), value in report.changes.items():
        yield f"In the field {quoted(name)}, {change} (for example {quoted(value)})."


def advice(job: Job, report: Report, splits: Mapping[str, Split]) -> Iterator[str]:
    """About the splits that the records make."""
    noun = "records" if job.has_series else "rows"
    for split, tally in report.tallies.items():
        if job.options.shards and tally.rows < job.options.shards:
            yield (
                f"The split {quoted(split)} has only {tally.rows:,} {noun}, so it gets "
                "that many shards."
            )
    if not splits:  # The rows only lengthen the tails of some series.
        return
    for name in next(iter(report.tallies.values())).labels:
        found = {split: own.statistics[name] for split, own in splits.items()}
        yield from _label_advice(job, report, name, found)
