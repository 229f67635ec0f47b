"""Each field's distribution, split by split."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from recordkit._dataset.field_statistics import by_frequency
from recordkit._inspection.channels import Steps, channel_names, is_numeric, title_of
from recordkit._inspection.checking.evidence import Sample
from recordkit._inspection.checking.findings import Finding
from recordkit._inspection.checking.subject import Subject
from recordkit._inspection.page import charts, markup
from recordkit._inspection.tables import (
    MOST_CHANNELS,
    figure,
    shortened,
    statistics_by_split,
)
from recordkit._schema.specs import StoredField

_MOST_BINS, _FEWEST_BINS = 30, 8
_MOST_WORDS = 8


def _histogram(
    title: str, by_split: list[np.ndarray], field: StoredField | None
) -> str:
    known = [values[np.isfinite(values)] for values in by_split]
    together = np.concatenate(known)
    if not len(together):
        return ""
    low, high = float(together.min()), float(together.max())
    bins = int(
        np.clip(np.sqrt(min(filter(None, map(len, known)))), _FEWEST_BINS, _MOST_BINS)
    )
    if high - low < _MOST_BINS and (together == np.floor(together)).all():
        bins = int(high - low) + 1
    shares = []
    for values in known:
        places = np.minimum(
            (charts.position(values, low, high) * bins).astype(int), bins - 1
        )
        shares.append(np.bincount(places, minlength=bins) / max(len(values), 1))
    ends = (figure(end, field, digits=4) for end in (low, high))
    return markup.card(title, charts.histograms(shares), *ends)


def _field_histograms(
    subject: Subject, samples: Mapping[str, Sample], name: str
) -> Iterator[str]:
    field, channels = subject.record.fields[name], channel_names(subject.dataset, name)
    absent = Steps(np.zeros((0, len(channels))), np.zeros(1, np.int64))
    by_split = [
        Steps.of(own.columns[name], field, len(channels))
        if name in own.columns
        else absent
        for own in samples.values()
    ]
    for at, channel in enumerate(channels[:MOST_CHANNELS]):
        title = title_of(shortened(name), shortened(channel))
        yield _histogram(title, [steps.values[:, at] for steps in by_split], field)
    if field.is_variable:
        lengths = [np.diff(steps.edges).astype(float) for steps in by_split]
        yield _histogram(f"Length of {shortened(name)}", lengths, None)


def histograms(
    subject: Subject, samples: Mapping[str, Sample], findings: Sequence[Finding]
) -> str:
    """Fields with a finding come first, so that they are not folded away."""
    fields, flagged = subject.record.fields, {own.field for own in findings}
    cards = [
        card
        for name in sorted(fields, key=lambda name: name not in flagged)
        if is_numeric(fields[name])
        for card in _field_histograms(subject, samples, name)
        if card
    ]
    if not cards:
        return ""
    legend = [
        f"{split} ({len(sample):,} of {subject.rows(split):,} records)"
        for split, sample in samples.items()
    ]
    return markup.legend(legend) + markup.cards(cards)


def commonest_words(subject: Subject) -> str:
    """For the text fields whose words recur."""
    statistics, parts = statistics_by_split(subject.dataset), []
    for name in subject.record.fields:
        by_split = {
            split: by_frequency(words)
            for split, own in statistics.items()
            if name in own and (words := own[name].vocabulary)
        }
        recurs = any(2 * len(own) <= sum(own.values()) for own in by_split.values())
        if recurs:
            parts.append(markup.shares_table(name, by_split, _MOST_WORDS))
    return "".join(parts)
