"""Differences between the training split and another, or another dataset."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask, flat
from recordkit._base.wording import counted, listed, quoted
from recordkit._check.evidence import Evidence, Sample
from recordkit._check.repeats import EXAMPLES
from recordkit._check.subject import Finding, Subject
from recordkit._dataset.info import Manifest
from recordkit._dataset.statistics.field_statistics import FieldStatistics
from recordkit._inspect.tables import (
    Steps,
    channel_names,
    class_counts,
    figure,
    is_numeric,
    is_signal,
    title_of,
)
from recordkit._schema.resolve import record_spec
from recordkit._schema.specs import StoredField
from recordkit._stages.equal_rows import poisson_tail

# The chance that a clean dataset gets a finding, for each family of tests.
FALSE_ALARMS = 0.01
_FEWEST_EXPECTED = 5  # Rarer values are pooled, as the chi-squared test needs.


def largest_gap(first: np.ndarray, second: np.ndarray) -> float:
    """Kolmogorov and Smirnov's distance between two sorted samples, from 0 to 1.

    It is negative if the second sample lies lower where the two differ most.
    """
    values = np.concatenate([first, second])
    below = [
        np.searchsorted(own, values, "right") / len(own) for own in (first, second)
    ]
    gaps = below[0] - below[1]
    return float(gaps[np.abs(gaps).argmax()])


def chance_of_gap(gap: float, first: float, second: float) -> float:
    """Of a `largest_gap` this large, between samples of these sizes from one source."""
    return 2 * math.exp(-2 * gap**2 * first * second / (first + second))


def chance_of_counts(counts: np.ndarray) -> float:
    """That two rows of counts differ this much, by the chi-squared test."""
    sizes = counts.sum(axis=1, keepdims=True)
    is_rare = counts.sum(axis=0) * sizes.min() / sizes.sum() < _FEWEST_EXPECTED
    pooled = np.column_stack([counts[:, ~is_rare], counts[:, is_rare].sum(axis=1)])
    expected = sizes * pooled.sum(axis=0) / sizes.sum()
    if pooled.shape[1] < 2 or (pooled.shape[1] == 2 and not expected[0, -1]):
        return 1.0
    # Yates's half keeps a pooled rest that is still small from counting too much.
    excess = np.maximum(np.abs(pooled - expected) - 0.5, 0)
    used = expected[0] > 0
    statistic = (excess[:, used] ** 2 / expected[:, used]).sum()
    freedom = used.sum() - 1
    # Wilson and Hilferty: the cube root of the statistic is nearly normal.
    variance = 2 / (9 * freedom)
    score = ((statistic / freedom) ** (1 / 3) - 1 + variance) / math.sqrt(variance)
    return math.erfc(score / math.sqrt(2)) / 2


_MOST_CHANNELS = 64  # Of one field. More are pixels or embeddings, not sensors.


@dataclass(frozen=True)
class Measure:
    title: str  # Such as "acc[x]".
    aspect: str  # Empty for a value itself; else its level, spread or length.
    values: np.ndarray  # One for each record; NaN where it has none.


def measures_of(dataset: Manifest, name: str, column: pa.Array) -> Iterator[Measure]:
    """The steps of one signal depend on each other, so each record counts once."""
    field = record_spec(dataset.schema).fields[name]
    if not is_numeric(field):
        return
    channels = channel_names(dataset, name)
    steps = Steps.of(column, field, len(channels))
    titles = [title_of(name, channel) for channel in channels[:_MOST_CHANNELS]]
    if not is_signal(dataset, field):
        for at, title in enumerate(titles):
            yield Measure(title, "", steps.values[:, at])
        return
    level, spread = steps.level_and_spread()
    for at, title in enumerate(titles):
        yield Measure(title, "level", level[:, at])
        yield Measure(title, "spread", spread[:, at])
    if field.is_variable:
        yield Measure(name, "length", np.diff(steps.edges).astype(float))


def counts_of(field: StoredField, found: FieldStatistics) -> dict[str, int] | None:
    """How often each class or word occurs. None for a quantity, or too many words."""
    if field.type.has_vocabulary:
        return None if found.vocabulary_capped else found.vocabulary
    return class_counts(field, found)


# The sizes of effect that are worth a warning. For a bell curve, the first is a shift
# of a quarter of a standard deviation.
_SMALLEST_GAP = 0.1
_SMALLEST_SHARE_MOVED = 0.1
_SMALLEST_CHANGE_IN_MISSING = 0.05
_WORDS_MARGIN = 2  # Over the unseen words that the training split's rare ones foretell.


@dataclass(frozen=True)
class Side:
    """One whole split, as a side of a comparison."""

    subject: Subject
    whole: str
    name: str  # As findings give it.
    sample: Sample
    statistics: Mapping[str, FieldStatistics]
    independent: float  # How many independent observations its records are worth.

    def examples(self, rows: np.ndarray) -> str:
        places = (self.sample.places[row] for row in rows[:EXAMPLES])
        return ", ".join(map(self.subject.shown, places))


@dataclass(frozen=True)
class Suspicion:
    """The outcome of one test. It has a finding if the effect is large enough."""

    chance: float = 1.0
    finding: Finding | None = None


def _units_dealt(subject: Subject, evidence: Evidence, whole: str) -> float | None:
    """How many groups or series the split was dealt, if it was dealt whole ones."""
    splits = subject.wholes[whole]
    run = subject.conversion_of(splits)
    if run is None or set(run.splits) == set(splits) or subject.cut_in_time(splits):
        return None
    dealt_by = "group" if run.splitting and run.splitting.group_by else "series"
    for key, repeats in evidence.repeats.items():
        if key.kind == dealt_by:
            return sum(repeats.distinct[split] for split in splits)
    if run.series and dealt_by == "series":
        return max(run.series.series * subject.rows(whole) / run.rows_written, 1)
    # The groups are not stored, so nothing tells how few they are.
    return 1 if dealt_by == "group" else None


def side_of(subject: Subject, evidence: Evidence, whole: str, name: str = "") -> Side:
    independent = float(subject.rows(whole))
    series = subject.dataset.schema.series
    if series and series.window and series.keep == "all":
        independent *= min((series.stride or series.window) / series.window, 1)
    return Side(
        subject,
        whole,
        name or whole,
        evidence.samples[whole],
        subject.statistics(whole),
        min(independent, _units_dealt(subject, evidence, whole) or independent),
    )


def _in_time(training: Side, other: Side) -> bool:
    """Whether `other` comes after training, as another dataset is taken to."""
    subject = training.subject
    return other.subject is not subject or subject.follow_in_time(
        subject.wholes[training.whole] + subject.wholes[other.whole]
    )


class Comparison:
    """The tests of one other side against the training side."""

    def __init__(self, training: Side, other: Side) -> None:
        self._training, self._other = training, other
        self._sides = training, other

    def _warning(self, kind: str, name: str, message: str) -> Finding:
        splits = self._training.name, self._other.name
        return Finding(kind, "warning", name, splits, message)

    def _between(self, first: str, second: str) -> str:
        return (
            f"{first} in {quoted(self._training.name)} and {second} in "
            f"{quoted(self._other.name)}"
        )

    def _remedy(self, name: str) -> str:
        """Dealing rows out anew would mix the past with the future, or may for series."""
        subject = self._training.subject
        may_pool = not (_in_time(*self._sides) or subject.dataset.grouping.has_series)
        if name in subject.labels:
            if may_pool:
                return "Convert all rows in one run, with --split-mode stratified."
            return "Check how each was recorded. If the change is real, a model will meet it in use too."
        remedy = (
            f"Check how each was recorded; or leave {quoted(name)} out of `features`"
        )
        if may_pool:
            remedy += "; or convert all rows in one run, with fractions for --split"
        return f"{remedy}."

    def _numbers(self, name: str, first: Measure, second: Measure) -> Suspicion:
        known = [
            np.sort(own.values[np.isfinite(own.values)]) for own in (first, second)
        ]
        if not all(map(len, known)):
            return Suspicion()
        gap = largest_gap(*known)
        if abs(gap) < _SMALLEST_GAP:
            return Suspicion()
        sizes = [
            len(own) * min(side.independent / len(side.sample), 1)
            for own, side in zip(known, self._sides, strict=True)
        ]
        field = self._training.subject.record.fields[name]
        quartiles = [
            " to ".join(figure(at, field) for at in np.quantile(own, [0.25, 0.75]))
            for own in known
        ]
        farthest = np.argsort(-np.sign(gap) * second.values)
        what = f"The {first.aspect} of " if first.aspect else "The value of "
        rows = self._other.subject.rows(self._other.whole)
        message = (
            f"{what}{quoted(first.title)} drifts: its middle half is "
            f"{self._between(*quartiles)}. {abs(gap):.0%} of the "
            f"{counted(rows, 'record')} there would have to move, such as "
            f"{self._other.examples(farthest)}. {self._remedy(name)}"
        )
        finding = self._warning("drift", name, message)
        return Suspicion(chance_of_gap(gap, *sizes), finding)

    def _chance_of(self, counts: np.ndarray) -> float:
        """Counts of values, scaled down to the independent observations behind them."""
        independent = np.array([[side.independent] for side in self._sides])
        scale = np.minimum(independent / counts.sum(axis=1, keepdims=True), 1)
        return chance_of_counts(counts * scale)

    def _missing(self, name: str, found: Sequence[FieldStatistics]) -> Suspicion:
        counts = np.array([[own.missing, own.count] for own in found], float)
        shares = counts[:, 0] / np.maximum(counts.sum(axis=1), 1)
        if np.ptp(shares) < _SMALLEST_CHANGE_IN_MISSING or not counts.sum(axis=1).all():
            return Suspicion()
        texts = [
            f"{own.missing:,} ({share:.0%})"
            for own, share in zip(found, shares, strict=True)
        ]
        message = (
            f"The missing values of {quoted(name)} are {self._between(*texts)}. Check "
            f"the schema's `missing` tokens against each input, or leave {quoted(name)} "
            "out of `features`."
        )
        finding = self._warning("missing_drift", name, message)
        return Suspicion(self._chance_of(counts), finding)

    def _examples_with(self, name: str, values: Sequence[str]) -> str:
        """A clause with some sampled records that have one of `values`."""
        field = self._other.subject.record.fields[name]
        column = self._other.sample.columns[name]
        texts = field.type.restore(flat(column)).cast(pa.string())
        rows = np.flatnonzero(as_mask(pc.is_in(texts, pa.array(values, pa.string()))))
        if field.shape:
            rows = np.unique(pc.list_parent_indices(column).to_numpy()[rows])
        return f", as in {self._other.examples(rows)}" if len(rows) else ""

    def _balance(self, name: str, found: Sequence[Mapping[str, int]]) -> Suspicion:
        values = list({**found[0], **found[1]})
        counts = np.array([[own.get(value, 0) for value in values] for own in found])
        if not counts.sum(axis=1).all():
            return Suspicion()
        shares = counts / counts.sum(axis=1, keepdims=True)
        gains = shares[1] - shares[0]
        moved, most = np.abs(gains).sum() / 2, int(gains.argmax())
        if moved < _SMALLEST_SHARE_MOVED:
            return Suspicion()
        texts = [
            f"{shares[side, most]:.0%} ({counts[side, most]:,})" for side in (0, 1)
        ]
        message = (
            f"The balance of {quoted(name)} drifts: {moved:.0%} of its values would "
            f"have to change. {quoted(values[most])} is "
            f"{self._between(*texts)}{self._examples_with(name, [values[most]])}. "
            f"{self._remedy(name)}"
        )
        kind = "class_drift" if name in self._training.subject.labels else "drift"
        return Suspicion(self._chance_of(counts), self._warning(kind, name, message))

    def _unseen(
        self, name: str, field: StoredField, found: Sequence[Mapping[str, int]]
    ) -> Suspicion:
        known, other = found
        unseen = [
            value for value, rows in other.items() if rows and not known.get(value)
        ]
        if not unseen:
            return Suspicion()
        noun, likelihood = "class", 0.0
        if not field.type.class_names:
            # Good and Turing: new values come about as often as single ones did.
            singles = sum(rows == 1 for rows in known.values())
            expected = singles * sum(other.values()) / max(sum(known.values()), 1)
            noun = "word" if field.type.has_vocabulary else "value"
            likelihood = poisson_tail(len(unseen), _WORDS_MARGIN * expected)
        message = (
            f"{quoted(self._training.name)} never has the {noun} {listed(unseen, 5)} of "
            f"{quoted(name)}, which {quoted(self._other.name)} has "
            f"{counted(sum(other[value] for value in unseen), 'time')}"
            f"{self._examples_with(name, unseen)}. Check the spelling, or add such rows "
            "to the training split: a model cannot learn what it never sees."
        )
        return Suspicion(likelihood, self._warning("unseen", name, message))

    def of_field(self, name: str) -> Iterator[Suspicion]:
        field = self._training.subject.record.fields[name]
        found = [side.statistics[name] for side in self._sides]
        yield self._missing(name, found)
        first, second = (
            counts_of(side.subject.record.fields[name], side.statistics[name])
            for side in self._sides
        )
        if first is not None and second is not None:
            yield self._balance(name, [first, second])
            yield self._unseen(name, field, [first, second])
            return
        dataset = self._training.subject.dataset
        measures = [
            measures_of(dataset, name, side.sample.columns[name])
            for side in self._sides
        ]
        for pair in zip(*measures, strict=True):
            yield self._numbers(name, *pair)


def _compared_fields(training: Side, other: Side) -> Iterator[str]:
    """Groups and series differ between splits on purpose, and so may the time."""
    subject = training.subject
    parted = {
        name for key in subject.keys if key.kind != "features" for name in key.fields
    }
    in_time = _in_time(training, other)
    for name in dict.fromkeys(subject.features + subject.labels):
        field = subject.record.fields[name]
        theirs = other.subject.record.fields.get(name)
        if name in parted or (field.type.is_time and in_time):
            continue
        is_in_both = name in training.statistics and name in other.statistics
        if is_in_both and theirs and are_alike(field, theirs):
            yield name


def are_alike(field: StoredField, other: StoredField) -> bool:
    """Whether the values of two datasets' fields can be compared."""

    def nature(own: StoredField) -> tuple[object, ...]:
        return own.shape, own.type.is_text, bool(own.type.class_names), own.type.is_time

    return nature(field) == nature(other)


def find_drift(training: Side, others: Sequence[Side]) -> Iterator[Finding]:
    """The more tests there are, the less likely by chance each finding must be."""
    tests = [
        suspicion
        for other in others
        for name in _compared_fields(training, other)
        for suspicion in Comparison(training, other).of_field(name)
    ]
    for test in tests:
        if test.finding and test.chance < FALSE_ALARMS / len(tests):
            yield test.finding
