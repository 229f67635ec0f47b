"""The page's figures: each field's distribution, and example signals of each class."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from recordkit._check.evidence import Sample
from recordkit._check.subject import Finding, Subject
from recordkit._dataset.statistics.field_statistics import by_frequency
from recordkit._inspect.tables import (
    MOST_CHANNELS,
    Steps,
    channel_names,
    class_counts,
    doubles,
    figure,
    is_numeric,
    shortened,
    statistics_by_split,
    title_of,
)
from recordkit._page import markup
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
            (markup.position(values, low, high) * bins).astype(int), bins - 1
        )
        shares.append(np.bincount(places, minlength=bins) / max(len(values), 1))
    ends = (figure(end, field, digits=4) for end in (low, high))
    return markup.card(title, markup.histograms(shares), *ends)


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


_MOST_FIELDS = 6
_MOST_CLASSES = 24
_WITHOUT_CLASSES = 4  # Examples, if there are no classes to pick them by.
_FEWEST_STEPS = 4  # Fewer make no line worth drawing.


def _examples(subject: Subject, sample: Sample) -> dict[int, str]:
    """Rows of the sample, each with its class if there are classes."""
    statistics = subject.statistics(subject.training)
    for label in subject.labels:
        field, found = subject.record.fields[label], statistics.get(label)
        if found is None or field.shape or class_counts(field, found) is None:
            continue
        stored = doubles(sample.columns[label])
        examples = {}
        for value in np.unique(stored[np.isfinite(stored)])[:_MOST_CLASSES].astype(int):
            rows = np.flatnonzero(stored == value)
            name = field.type.class_names[value] if field.type.class_names else value
            # A class's first record often catches the change from the one before.
            examples[int(rows[len(rows) // 2])] = shortened(str(name))
        return examples
    rows = np.linspace(0, len(sample) - 1, _WITHOUT_CLASSES).astype(int)
    return dict.fromkeys(rows.tolist(), "")


def _extremes(values: np.ndarray) -> tuple[float, float]:
    known = values[np.isfinite(values)]
    return (known.min(), known.max()) if len(known) else (0, 0)


def _field_cards(
    subject: Subject, sample: Sample, name: str, examples: dict[int, str]
) -> Iterator[str]:
    """A channel has one scale in all cards, so that classes can be compared."""
    field = subject.record.fields[name]
    channels = channel_names(subject.dataset, name) if len(field.shape) > 1 else [""]
    steps = Steps.of(sample.columns[name].take(list(examples)), field, len(channels))
    scales = [_extremes(values) for values in steps.values.T[:MOST_CHANNELS]]
    for at, (row, class_name) in enumerate(examples.items()):
        signal, traces = steps.record(at), []
        for channel, (low, high) in enumerate(scales):
            caption = (
                f"{shortened(channels[channel], 20)} (scale {low:.3g} to {high:.3g})"
            )
            traces.append(f'<div class="channel">{markup.escaped(caption)}</div>')
            traces.append(markup.line(signal[:, channel], low, high, channel))
        title = f"{shortened(name)}: {class_name}" if class_name else shortened(name)
        place = subject.shown(sample.places[row])
        yield markup.card(title, "".join(traces), place, f"{len(signal):,} steps")


def example_signals(subject: Subject, sample: Sample) -> str:
    names = [
        name
        for name, field in subject.record.fields.items()
        if name in sample.columns
        and is_numeric(field)
        and field.shape
        and (field.is_variable or (field.shape[0] or 0) >= _FEWEST_STEPS)
    ]
    examples = _examples(subject, sample)
    if not examples:
        return ""
    return "".join(
        markup.cards(list(_field_cards(subject, sample, name, examples)))
        for name in names[:_MOST_FIELDS]
    )
