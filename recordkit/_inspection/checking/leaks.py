"""Records, ids, groups and series that stand in two splits, or twice in one."""

import itertools
from collections.abc import Iterator

from recordkit._base.wording import counted, listed, quoted
from recordkit._inspection.checking import chance
from recordkit._inspection.checking.evidence import Evidence, Sample
from recordkit._inspection.checking.findings import Finding, Severity
from recordkit._inspection.checking.repeats import Overlap, Repeats
from recordkit._inspection.checking.subject import Key, Subject
from recordkit._stages.equal_rows import chance_of_equal_rows, poisson_tail

# Real features depend on each other more than a sample shows.
_MARGIN = 10
# If more of a split's distinct rows than this are common, they are copies after all.
_MOST_COMMON_STATES = 0.05
# For splits in time, where dealing the rows out anew would train on the future.
KEEP_THE_CUT = "If they must not recur, leave their rows out of one of the splits."


def _suspects(repeats: Repeats, pair: tuple[str, str]) -> Overlap:
    """A few rows that very many records have are states, such as a sensor at rest."""
    common = repeats.common.get(pair, Overlap())
    if common.keys > max(1, _MOST_COMMON_STATES * repeats.distinct[pair[1]]):
        return repeats.all(pair)
    return repeats.rare.get(pair, Overlap())


def _pairs_shown(subject: Subject, overlap: Overlap) -> str:
    return "; ".join(
        f"{subject.shown_with_id(second)} = {subject.shown_with_id(first)}"
        for first, second in overlap.examples
    )


def _duplicates(subject: Subject, split: str, overlap: Overlap) -> Finding:
    examples = ", ".join(subject.shown_with_id(one) for one, _ in overlap.examples)
    message = (
        f"{counted(overlap.rows, 'record')} of {quoted(split)} repeat the features of "
        f"an earlier one. There are copies of {examples}. Remove them from the input, "
        "unless they are meant to count more."
    )
    return Finding("duplicates", "warning", None, (split,), message)


def _leak(subject: Subject, pair: tuple[str, str], overlap: Overlap) -> Finding:
    remedy = "Remove the copies from the input"
    if not subject.follow_in_time(pair):
        remedy += ", or convert with --group-by a column that they share"
    message = (
        f"{counted(overlap.rows, 'record')} of {quoted(pair[1])} have the same features "
        f"as one of {quoted(pair[0])}: {_pairs_shown(subject, overlap)}. {remedy}."
    )
    return Finding("leak", "error", None, pair, message)


def _conflict(subject: Subject, pair: tuple[str, str], overlap: Overlap) -> Finding:
    message = (
        f"{counted(overlap.rows, 'record')} of {quoted(pair[1])} have the same features "
        f"as one of {quoted(pair[0])}, but another {listed(subject.labels)}: "
        f"{_pairs_shown(subject, overlap)}. Correct the labels, and remove the copies."
    )
    return Finding("label_conflict", "error", subject.labels[0], pair, message)


def _equal_features(
    subject: Subject, evidence: Evidence, repeats: Repeats
) -> Iterator[Finding]:
    if not repeats.rare and not repeats.common:
        return
    sample = Sample.joined(list(evidence.samples.values()))
    fields = {name: subject.record.fields[name] for name in subject.features}
    match = chance_of_equal_rows(sample.columns, fields)
    rows = {name: split.rows for name, split in subject.dataset.splits.items()}
    for pair in itertools.combinations_with_replacement(subject.splits, 2):
        first, second = pair
        overlap = _suspects(repeats, pair)
        pairs = rows[first] * rows[second] / (2 if first == second else 1)
        expected = _MARGIN * pairs * match
        if poisson_tail(overlap.keys, expected) > chance.FALSE_ALARMS:
            continue
        if first == second:
            yield _duplicates(subject, first, overlap)
            continue
        yield _leak(subject, pair, overlap)
        if pair in repeats.conflicting:
            yield _conflict(subject, pair, repeats.conflicting[pair])


def _shared(
    subject: Subject, key: Key, pair: tuple[str, str], overlap: Overlap
) -> Finding:
    examples = ", ".join(
        f"{listed(subject.values_at(second, key.fields))} ({subject.shown(second)})"
        for _, second in overlap.examples
    )
    severity: Severity = "error"
    remedy = (
        f"Convert all their rows in one run, with --group-by {quoted(key.fields[0])}."
    )
    if subject.follow_in_time(pair):
        remedy = KEEP_THE_CUT
    if key.kind == "series" and subject.conversion_of(pair) is None:
        severity = "warning"  # Two inputs may well number their series from 1.
        remedy = (
            "The splits came from different inputs. If these are the same series, "
            "convert the inputs in one run."
        )
    message = (
        f"{counted(overlap.keys, 'value')} of {listed(key.fields)} are in both "
        f"{quoted(pair[0])} and {quoted(pair[1])}, where they have "
        f"{counted(overlap.rows, 'record')}: {examples}. {remedy}"
    )
    return Finding(f"shared_{key.kind}", severity, key.fields[0], pair, message)


def _was_cut_on_purpose(subject: Subject, key: Key, pair: tuple[str, str]) -> bool:
    """A series may also go on in an added split, where origins show any shared rows."""
    is_added = subject.conversion_of(pair) is None and subject.has_origins(pair)
    was_dealt_whole = subject.dataset.grouping.in_one_split == "series"
    goes_on = is_added and not was_dealt_whole
    return key.kind == "series" and (subject.cut_in_time(pair) or goes_on)


def find_leaks(subject: Subject, evidence: Evidence) -> Iterator[Finding]:
    for key, repeats in evidence.repeats.items():
        if key.kind == "features":
            yield from _equal_features(subject, evidence, repeats)
            continue
        for pair in itertools.combinations(subject.splits, 2):
            overlap = repeats.all(pair)
            if overlap.keys and not _was_cut_on_purpose(subject, key, pair):
                yield _shared(subject, key, pair, overlap)
