"""Differences between the training split and another, or another dataset."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask, flat
from recordkit._base.wording import counted, listed, quoted
from recordkit._check.subject import (
    FALSE_ALARMS,
    Finding,
    Key,
    Measure,
    RecordSample,
    Subject,
    finite,
    measures_of,
)
from recordkit._dataset.statistics import FieldStatistics
from recordkit._inspect.tables import class_counts, number_text
from recordkit._schema.specs import StoredField
from recordkit._stages.equal_rows import poisson_tail

# The sizes of effect that are worth a warning. For a bell curve, the first is a shift
# of a quarter of a standard deviation.
_SMALLEST_GAP = 0.1
_SMALLEST_SHARE_MOVED = 0.1
_SMALLEST_CHANGE_IN_MISSING = 0.05
_WORDS_MARGIN = 2  # Unseen words must be this many times as common as expected.
_FEWEST_EXPECTED = 5  # Rarer values are pooled, as the chi-squared test needs.

# The chance of an effect that large in clean data, and the finding about it. A test
# gives None if the effect is too small to matter.
_TestResult = tuple[float, Finding] | None


def _largest_gap(first: np.ndarray, second: np.ndarray) -> float:
    """Kolmogorov and Smirnov's distance between two sorted samples, from 0 to 1.

    It is negative if the second sample lies lower where the two differ most.
    """
    values = np.concatenate([first, second])
    gaps = np.searchsorted(first, values, "right") / len(first)
    gaps -= np.searchsorted(second, values, "right") / len(second)
    return float(gaps[np.abs(gaps).argmax()])


def _chance_of_gap(gap: float, first: float, second: float) -> float:
    """Of a `_largest_gap` this large, between samples of these sizes from one source."""
    return 2 * math.exp(-2 * gap**2 * first * second / (first + second))


def _chance_of_counts(counts: np.ndarray) -> float:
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


def counts_of(field: StoredField, found: FieldStatistics) -> dict[str, int] | None:
    """How often each class or word occurs. None for a quantity, or too many words."""
    if field.type.has_vocabulary:
        return None if found.vocabulary_capped else found.vocabulary
    return class_counts(field, found)


def are_comparable(field: StoredField, other: StoredField | None) -> bool:
    """Whether the fields of two datasets have the same shape and kind of type."""

    def kind(each: StoredField) -> tuple[object, ...]:
        return (
            each.shape,
            each.type.is_text,
            bool(each.type.class_names),
            each.type.is_time,
        )

    return other is not None and kind(field) == kind(other)


@dataclass(frozen=True)
class Side:
    """One split, with its folds together, as a side of a comparison."""

    subject: Subject
    split: str
    name: str  # As findings give it.
    sample: RecordSample
    distinct: Mapping[Key, Counter[str]]  # The values of each key in each stored split.

    @property
    def statistics(self) -> Mapping[str, FieldStatistics]:
        return self.subject.statistics[self.split]

    def independent_records(self) -> float:
        """How many independent observations its records are worth."""
        records = float(self.subject.rows(self.split))
        series = self.subject.dataset.schema.series
        if series and series.window and series.keep == "all":
            records *= min((series.stride or series.window) / series.window, 1)
        return min(records, max(self._groups_or_series(), 1))

    def _groups_or_series(self) -> float:
        """How many the split was assigned. Infinity unless they were kept whole."""
        subject, folds = self.subject, self.subject.folds[self.split]
        run = subject.conversion_of(folds)
        if run is None or set(run.splits) == set(folds) or subject.cut_in_time(folds):
            return math.inf
        if run.splitting and run.splitting.group_by:
            # Formats 1 and 2 do not tell a group that is no field, so it may be one.
            counts = self.distinct.get(
                Key("group", (run.splitting.group_by,)), Counter()
            )
            return sum(counts[fold] for fold in folds)
        for key, counts in self.distinct.items():
            if key.kind == "series":
                return sum(counts[fold] for fold in folds)
        if run.series:
            return run.series.series * subject.rows(self.split) / run.rows_written
        return math.inf


class _Comparison:
    """The tests of one other side against the training side."""

    def __init__(self, training: Side, other: Side) -> None:
        self._training, self._other = self._sides = training, other
        self._subject = subject = training.subject
        self._independent = np.array(
            [side.independent_records() for side in self._sides]
        )
        # Another dataset is taken to come after training.
        self._is_later = other.subject is not subject or subject.follow_in_time(
            subject.folds[training.split] + subject.folds[other.split]
        )

    def _warning(self, kind: str, name: str, message: str) -> Finding:
        splits = self._training.name, self._other.name
        return Finding(kind, "warning", name, splits, message)

    def _between(self, first: str, second: str) -> str:
        return (
            f"{first} in {quoted(self._training.name)} and {second} in "
            f"{quoted(self._other.name)}"
        )

    def _remedy(self, name: str) -> str:
        """Splitting the rows anew would mix the past with the future, or may for series."""
        may_pool = not (self._is_later or self._subject.dataset.grouping.has_series)
        if name in self._subject.labels:
            if may_pool:
                return "Convert all rows in one run, with --split-mode stratified."
            return "Check how each was recorded. If the change is real, a model will meet it in use too."
        remedy = (
            f"Check how each was recorded; or leave {quoted(name)} out of `features`"
        )
        if may_pool:
            remedy += "; or convert all rows in one run, with fractions for --split"
        return f"{remedy}."

    def _numbers(self, name: str, first: Measure, second: Measure) -> _TestResult:
        known = [np.sort(finite(measure.values)) for measure in (first, second)]
        gap = _largest_gap(*known) if all(map(len, known)) else 0
        if abs(gap) < _SMALLEST_GAP:
            return None
        weights = np.minimum(
            self._independent / [len(s.sample) for s in self._sides], 1
        )
        sizes = weights * [len(values) for values in known]
        field = self._subject.fields[name]
        quartiles = [
            " to ".join(
                number_text(at, field) for at in np.quantile(values, [0.25, 0.75])
            )
            for values in known
        ]
        farthest = np.argsort(-np.sign(gap) * second.values)
        rows = self._other.subject.rows(self._other.split)
        message = (
            f"The {first.aspect} of {quoted(first.title)} drifts: its middle half is "
            f"{self._between(*quartiles)}. {abs(gap):.0%} of the "
            f"{counted(rows, 'record')} there would have to move, such as "
            f"{self._other.sample.examples(farthest)}. {self._remedy(name)}"
        )
        return _chance_of_gap(gap, *sizes), self._warning("drift", name, message)

    def _chance_of(self, counts: np.ndarray) -> float:
        """Counts of values, scaled down to the independent observations behind them."""
        scale = np.minimum(self._independent / counts.sum(axis=1), 1)
        return _chance_of_counts(counts * scale[:, None])

    def _missing(self, name: str) -> _TestResult:
        found = [side.statistics[name] for side in self._sides]
        counts = np.array([[each.missing, each.count] for each in found])
        shares = counts[:, 0] / np.maximum(counts.sum(axis=1), 1)
        if np.ptp(shares) < _SMALLEST_CHANGE_IN_MISSING or not counts.sum(axis=1).all():
            return None
        texts = [f"{counts[side, 0]:,} ({shares[side]:.0%})" for side in (0, 1)]
        message = (
            f"The missing values of {quoted(name)} are {self._between(*texts)}. Check "
            f"the schema's `missing` tokens against each input, or leave {quoted(name)} "
            "out of `features`."
        )
        return self._chance_of(counts), self._warning("missing_drift", name, message)

    def _examples_with(self, name: str, values: Sequence[str]) -> str:
        """A clause with some sampled records that have one of `values`."""
        field, sample = self._other.subject.fields[name], self._other.sample
        column = sample.columns[name]
        texts = field.type.restore(flat(column)).cast(pa.string())
        rows = np.flatnonzero(as_mask(pc.is_in(texts, pa.array(values, pa.string()))))
        if field.shape:
            rows = np.unique(pc.list_parent_indices(column).to_numpy()[rows])
        return f", as in {sample.examples(rows)}" if len(rows) else ""

    def _balance(
        self, name: str, known: Mapping[str, int], other: Mapping[str, int]
    ) -> _TestResult:
        values = list({**known, **other})
        counts = np.array([[side.get(v, 0) for v in values] for side in (known, other)])
        if not counts.sum(axis=1).all():
            return None
        shares = counts / counts.sum(axis=1, keepdims=True)
        gains = shares[1] - shares[0]
        moved, most = np.abs(gains).sum() / 2, int(gains.argmax())
        if moved < _SMALLEST_SHARE_MOVED:
            return None
        texts = [
            f"{shares[side, most]:.0%} ({counts[side, most]:,})" for side in (0, 1)
        ]
        message = (
            f"The balance of {quoted(name)} drifts: {moved:.0%} of its values would "
            f"have to change. {quoted(values[most])} is "
            f"{self._between(*texts)}{self._examples_with(name, [values[most]])}. "
            f"{self._remedy(name)}"
        )
        kind = "class_drift" if name in self._subject.labels else "drift"
        return self._chance_of(counts), self._warning(kind, name, message)

    def _unseen(
        self, name: str, known: Mapping[str, int], other: Mapping[str, int]
    ) -> _TestResult:
        unseen = [
            value for value, rows in other.items() if rows and not known.get(value)
        ]
        if not unseen:
            return None
        noun, chance, field = "class", 0.0, self._subject.fields[name]
        if not field.type.class_names:
            # Good and Turing: new values come about as often as single ones did.
            singles = sum(rows == 1 for rows in known.values())
            expected = singles * sum(other.values()) / max(sum(known.values()), 1)
            noun = "word" if field.type.has_vocabulary else "value"
            chance = poisson_tail(len(unseen), _WORDS_MARGIN * expected)
        message = (
            f"{quoted(self._training.name)} never has the {noun} {listed(unseen, 5)} of "
            f"{quoted(name)}, which {quoted(self._other.name)} has "
            f"{counted(sum(other[value] for value in unseen), 'time')}"
            f"{self._examples_with(name, unseen)}. Check the spelling, or add such rows "
            "to the training split: a model cannot learn what it never sees."
        )
        return chance, self._warning("unseen", name, message)

    def _test_field(self, name: str) -> Iterator[_TestResult]:
        yield self._missing(name)
        known, other = (
            counts_of(side.subject.fields[name], side.statistics[name])
            for side in self._sides
        )
        if known is not None and other is not None:
            yield self._balance(name, known, other)
            yield self._unseen(name, known, other)
            return
        measures = [
            measures_of(self._subject, name, side.sample.columns[name])
            for side in self._sides
        ]
        for pair in zip(*measures, strict=True):
            yield self._numbers(name, *pair)

    def results(self) -> Iterator[_TestResult]:
        """Ids, groups and series differ between splits on purpose, and so may the time."""
        subject = self._subject
        keys = {n for key in subject.keys if key.kind != "features" for n in key.names}
        for name in dict.fromkeys(subject.features + subject.labels):
            field = subject.fields[name]
            if name in keys or (field.type.is_time and self._is_later):
                continue
            is_in_both = all(name in side.statistics for side in self._sides)
            if is_in_both and are_comparable(
                field, self._other.subject.fields.get(name)
            ):
                yield from self._test_field(name)


def find_drift(training: Side, others: Sequence[Side]) -> Iterator[Finding]:
    """The more tests there are, the less likely by chance each finding must be."""
    tests = [
        test for other in others for test in _Comparison(training, other).results()
    ]
    for chance, finding in filter(None, tests):
        if chance < FALSE_ALARMS / len(tests):
            yield finding
