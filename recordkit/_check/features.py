"""Features that say nothing or say too much, and a label that is sorted."""

from collections.abc import Iterator

import numpy as np

from recordkit._base.wording import counted, quoted
from recordkit._check.drift import counts_of, measures_of
from recordkit._check.evidence import Evidence, Sample
from recordkit._check.repeats import EXAMPLES
from recordkit._check.subject import Finding, Subject
from recordkit._dataset.statistics.field_statistics import FieldStatistics
from recordkit._inspect.tables import (
    channel_names,
    doubles,
    figure,
    is_numeric,
    is_signal,
    title_of,
)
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
    if found.missing or (field.is_variable and not is_numeric(field)):
        return None  # Being missing, or a list's length, may tell records apart.
    if found.min is not None:
        return figure(found.min, field) if found.min == found.max else None
    present = [value for value, n in (counts_of(field, found) or {}).items() if n]
    return quoted(present[0]) if len(present) == 1 else None


def _constants(subject: Subject, whole: str) -> Iterator[Finding]:
    """Outside the training split, only a channel is suspect: a sensor went flat."""
    statistics, rows = subject.statistics(whole), subject.rows(whole)
    for name in dict.fromkeys(subject.features + subject.labels):
        field, found = subject.record.fields[name], statistics.get(name)
        has_steps = is_signal(subject.dataset, field)
        if found is None or not (has_steps or whole == subject.training):
            continue
        if (found.count if has_steps else rows) < _FEWEST_RECORDS and found.count:
            continue
        parts = {name: found}
        if found.channels and _constant_value(field, found) is None:
            titles = (
                title_of(name, own) for own in channel_names(subject.dataset, name)
            )
            parts = dict(zip(titles, found.channels, strict=True))
        for title, own in parts.items():
            if (value := _constant_value(field, own)) is None:
                continue
            remedy = f"Check its source, or leave {quoted(name)} out of `features`."
            if title != name:
                remedy = "Check the sensor, or leave its column out of `columns`."
            elif name in subject.labels:
                remedy = "There is nothing to learn. Check that it is the right column."
            message = (
                f"{quoted(title)} is {value} in all {counted(rows, 'record')} of "
                f"{quoted(whole)}, from the first on. {remedy}"
            )
            kind = "flat_channel" if has_steps else "constant"
            yield Finding(kind, "warning", name, (whole,), message)


def _parts_the_classes(
    values: np.ndarray, labels: np.ndarray, *, ordered: bool
) -> bool:
    """Whether the records that are next to each other in `values` share their class."""
    is_known = np.isfinite(values) if ordered else np.ones(len(values), bool)
    values, labels = values[is_known], labels[is_known]
    # Ties are put in a random order, or a sorted label would seem to follow anything.
    order = np.lexsort((scrambled(np.arange(len(values))), values))
    values, labels = values[order], labels[order]
    counts = np.unique(labels, return_counts=True)[1]
    differs = labels[1:] != labels[:-1]
    borders = len(counts) - 1
    if not ordered:  # Only equal words are neighbours.
        differs, borders = differs[values[1:] == values[:-1]], 0
    expected = (
        len(differs) * (1 - ((counts / max(len(labels), 1)) ** 2).sum()) - borders
    )
    if expected < _FEWEST_EXPECTED_CHANGES or 2 * len(differs) < len(is_known):
        return False
    return bool(differs.sum() - borders <= _GIVEAWAY_SHARE * expected)


def _follows_quantity(values: np.ndarray, labels: np.ndarray) -> bool:
    is_known = np.isfinite(values) & np.isfinite(labels)
    ranks = [
        np.searchsorted(np.sort(own), own)
        for own in (values[is_known], labels[is_known])
    ]
    if is_known.sum() < _FEWEST_RECORDS or not all(own.any() for own in ranks):
        return False
    return bool(abs(np.corrcoef(*ranks)[0, 1]) >= _GIVEAWAY_CORRELATION)


def _telling_titles(
    subject: Subject, sample: Sample, name: str, label: str
) -> list[str]:
    """The parts of a feature that alone give the label away."""
    field, target = subject.record.fields[name], subject.record.fields[label]
    column, labels = sample.columns[name], sample.columns[label]
    if is_signal(subject.dataset, field):
        return []
    has_classes = not (target.type.is_float or target.type.is_time)
    classes = fingerprint(labels)
    if not is_numeric(field):
        words = fingerprint(column)
        tells = has_classes and _parts_the_classes(words, classes, ordered=False)
        return [name] if tells else []

    def tells_label(values: np.ndarray) -> bool:
        if has_classes and _parts_the_classes(values, classes, ordered=True):
            return True
        return target.type.is_number and _follows_quantity(values, doubles(labels))

    measures = measures_of(subject.dataset, name, column)
    return [measure.title for measure in measures if tells_label(measure.values)]


def _giveaways(subject: Subject, sample: Sample, label: str) -> Iterator[Finding]:
    examples = ", ".join(map(subject.shown, sample.places[:EXAMPLES]))
    for name in subject.features:
        if name == label:  # The schema asks for it, as for an autoencoder.
            continue
        for title in _telling_titles(subject, sample, name, label):
            message = (
                f"{quoted(title)} alone gives the label {quoted(label)} away, in nearly "
                f"all of {counted(len(sample), 'record')} that were compared, such as "
                f"{examples}. If it is not known when a prediction is due, leave "
                f"{quoted(name)} out of `features`."
            )
            yield Finding("giveaway", "warning", name, (subject.training,), message)


def _sorted_label(
    subject: Subject, evidence: Evidence, label: str
) -> Iterator[Finding]:
    order = evidence.label_order[label]
    found = subject.statistics(subject.training)[label]
    if is_clumped(subject.record.fields[label], found, order):
        message = (
            f"{quoted(subject.training)} is sorted or clumped by the label "
            f"{quoted(label)}: from one record to the next it changes "
            f"{counted(order.changes, 'time')}, and rises "
            f"{counted(order.rises, 'time')}, in {counted(order.pairs + 1, 'record')}. "
            "Convert with --shuffle."
        )
        yield Finding("sorted_label", "warning", label, (subject.training,), message)


def find_in_features(subject: Subject, evidence: Evidence) -> Iterator[Finding]:
    for whole in subject.wholes:
        yield from _constants(subject, whole)
    sample = evidence.samples[subject.training]
    for label in subject.labels:
        if label in sample.columns and not subject.record.fields[label].shape:
            yield from _giveaways(subject, sample, label)
            yield from _sorted_label(subject, evidence, label)
