"""Features that say nothing or say too much, and a label that is sorted."""

from collections.abc import Iterator, Mapping

import numpy as np

from recordkit._base.wording import counted, quoted
from recordkit._check.drift import counts_of
from recordkit._check.subject import (
    Finding,
    RecordSample,
    Subject,
    doubles,
    measures_of,
)
from recordkit._dataset.accumulator import LabelAccumulator
from recordkit._dataset.statistics import FieldStatistics
from recordkit._inspect import tables
from recordkit._schema.specs import StoredField
from recordkit._stages.equal_rows import fingerprint, scrambled
from recordkit._stages.write.summary import is_clumped

_FEWEST_RECORDS = 20  # In fewer, a value may well stay the same by chance.
# A feature gives classes away if neighbours in its order nearly never differ in class.
_FEWEST_EXPECTED_CHANGES = 20
_GIVEAWAY_SHARE = 0.02
_GIVEAWAY_CORRELATION = 0.999  # Of ranks, with a label that is a quantity.


def _constant_value(field: StoredField, found: FieldStatistics) -> str | None:
    """What every record has, if they all have the same."""
    if not found.count:
        return "missing" if found.missing else "empty"
    if found.missing or (field.is_variable and not tables.is_numeric(field)):
        return None  # Being missing, or a list's length, may tell records apart.
    if found.min is not None:
        return tables.number_text(found.min, field) if found.min == found.max else None
    present = [value for value, n in (counts_of(field, found) or {}).items() if n]
    return quoted(present[0]) if len(present) == 1 else None


def _constants(subject: Subject, split: str, name: str) -> Iterator[Finding]:
    """Outside the training split, only a signal is suspect: a sensor went flat."""
    field, found = subject.fields[name], subject.statistics[split].get(name)
    is_signal, rows = tables.is_signal(subject.dataset, field), subject.rows(split)
    if found is None or not (is_signal or split == subject.training):
        return
    if found.count and (found.count if is_signal else rows) < _FEWEST_RECORDS:
        return
    parts = [(name, found)]
    remedy = f"Check its source, or leave {quoted(name)} out of `features`."
    if found.channels and _constant_value(field, found) is None:
        channels = tables.channel_names(subject.dataset, name)
        titles = (tables.title_of(name, channel) for channel in channels)
        parts = list(zip(titles, found.channels, strict=True))
        remedy = "Check the sensor, or leave its column out of `columns`."
    elif name in subject.labels:
        remedy = "There is nothing to learn. Check that it is the right column."
    for title, part in parts:
        if (value := _constant_value(field, part)) is not None:
            message = (
                f"{quoted(title)} is {value} in all {counted(rows, 'record')} of "
                f"{quoted(split)}, from the first on. {remedy}"
            )
            kind = "flat_channel" if is_signal else "constant"
            yield Finding(kind, "warning", name, (split,), message)


def _decides_class(values: np.ndarray, labels: np.ndarray, *, ordered: bool) -> bool:
    """Whether records that are next to each other in `values` nearly all share a class.

    Words have no order, so only equal ones are next to each other.
    """
    records = len(values)
    if ordered:
        values, labels = values[np.isfinite(values)], labels[np.isfinite(values)]
    # Ties are put in a random order, or a sorted label would seem to follow anything.
    order = np.lexsort((scrambled(np.arange(len(values))), values))
    values, labels = values[order], labels[order]
    shares = np.unique(labels, return_counts=True)[1] / max(len(labels), 1)
    differs = labels[1:] != labels[:-1]
    unavoidable = len(shares) - 1  # Where one class ends and the next begins.
    if not ordered:
        differs, unavoidable = differs[values[1:] == values[:-1]], 0
    by_chance = len(differs) * (1 - (shares**2).sum()) - unavoidable
    if by_chance < _FEWEST_EXPECTED_CHANGES or 2 * len(differs) < records:
        return False
    return bool(differs.sum() - unavoidable <= _GIVEAWAY_SHARE * by_chance)


def _decides_quantity(values: np.ndarray, labels: np.ndarray) -> bool:
    is_known = np.isfinite(values) & np.isfinite(labels)
    known = values[is_known], labels[is_known]
    ranks = [np.searchsorted(np.sort(numbers), numbers) for numbers in known]
    if is_known.sum() < _FEWEST_RECORDS or not all(map(np.any, ranks)):
        return False
    return bool(abs(np.corrcoef(*ranks)[0, 1]) >= _GIVEAWAY_CORRELATION)


def _giveaways(
    subject: Subject, sample: RecordSample, name: str, label: str
) -> Iterator[str]:
    """The titles of the parts of a feature that alone give the label away."""
    field, label_type = subject.fields[name], subject.fields[label].type
    column, labels = sample.columns[name], sample.columns[label]
    # A label that is also a feature is meant, as for an autoencoder.
    if name == label or tables.is_signal(subject.dataset, field):
        return
    has_classes = not (label_type.is_float or label_type.is_time)
    classes = fingerprint(labels)
    are_words = has_classes and not tables.is_numeric(field)
    if are_words and _decides_class(fingerprint(column), classes, ordered=False):
        yield name
    for title, _, values in measures_of(subject, name, column):
        decides = has_classes and _decides_class(values, classes, ordered=True)
        if decides or (
            label_type.is_number and _decides_quantity(values, doubles(labels))
        ):
            yield title


def find_in_features(
    subject: Subject, sample: RecordSample, label_order: Mapping[str, LabelAccumulator]
) -> Iterator[Finding]:
    """`sample` and `label_order`, which has the single labels, are the training split's."""
    for split in subject.folds:
        for name in dict.fromkeys(subject.features + subject.labels):
            yield from _constants(subject, split, name)
    training = subject.training
    for label, order in label_order.items():
        for name in subject.features:
            for title in _giveaways(subject, sample, name, label):
                message = (
                    f"{quoted(title)} alone gives the label {quoted(label)} away, in "
                    f"nearly all of {counted(len(sample), 'record')} that were compared, "
                    f"such as {sample.examples(np.arange(len(sample)))}. If it is not known "
                    f"when a prediction is due, leave {quoted(name)} out of `features`."
                )
                yield Finding("giveaway", "warning", name, (training,), message)
        if is_clumped(
            subject.fields[label], subject.statistics[training][label], order
        ):
            message = (
                f"{quoted(training)} is sorted or clumped by the label {quoted(label)}: "
                f"from one record to the next it changes {counted(order.changes, 'time')}, "
                f"and rises {counted(order.rises, 'time')}, in "
                f"{counted(order.pairs + 1, 'record')}. Convert with --shuffle."
            )
            yield Finding("sorted_label", "warning", label, (training,), message)
