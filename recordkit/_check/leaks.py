"""Records, ids, groups and series that stand in two splits, or twice in one."""

import itertools
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import as_mask, changes
from recordkit._base.wording import counted, listed, quoted
from recordkit._check import drift
from recordkit._check.evidence import Evidence, Sample
from recordkit._check.repeats import EXAMPLES, KeyTable, Overlap, Repeats, entries_of
from recordkit._check.subject import Finding, Key, Place, Severity, Subject
from recordkit._dataset import origins
from recordkit._stages.equal_rows import chance_of_equal_rows, poisson_tail
from recordkit._stages.origins import hash_columns, series_columns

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
        if poisson_tail(overlap.keys, expected) > drift.FALSE_ALARMS:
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


_WINDOWS_A_FILE = 500_000  # About 35 MB.
# `whole` and `fraction` have the order of the first row, the last, and the horizon's last.
_WINDOW = np.dtype(
    [
        ("series", "u8"),
        ("split", "u2"),
        ("record", "i8"),
        ("whole", "i8", 3),
        ("fraction", "i8", 3),
    ]
)
_TWO_INPUTS = (
    "The splits came from different inputs. If more than the names is the same, convert "
    "the inputs in one run."
)
_Pair = tuple[str, str]


def _origins(subject: Subject, split: str) -> Iterator[tuple[int, pa.RecordBatch]]:
    """A split's origins in batches, each with the number of its first record."""
    dataset = subject.dataset
    schema, shard_start = origins.origin_schema(dataset.grouping), 0
    for shard in dataset.splits[split].shards:
        first = shard_start
        if shard.origins:
            for batch in origins.origins_of_shard(dataset.path, shard, 0, shard.rows):
                yield first, origins.with_schema(batch, schema)
                first += len(batch)
        shard_start += shard.rows


def _origin_at(subject: Subject, place: Place) -> pa.RecordBatch:
    return next(
        batch.slice(place.record - first, 1)
        for first, batch in _origins(subject, place.split)
        if place.record < first + len(batch)
    )


def _shared_groups(subject: Subject, name: str, folder: str) -> Iterator[Finding]:
    table = KeyTable(
        Path(folder, "groups"), subject.splits, subject.dataset.rows_written
    )
    for index, split in enumerate(subject.splits):
        for first, batch in _origins(subject, split):
            groups, has_group = hash_columns(batch, [origins.GROUP])
            entries = entries_of(groups, np.zeros_like(groups), index, first)
            table.add(entries[has_group[entries["record"] - first]])
    repeats = table.repeats()
    for pair in itertools.combinations(subject.splits, 2):
        overlap = repeats.all(pair)
        if not overlap.keys:
            continue
        examples = ", ".join(
            f"{quoted(_origin_at(subject, place)[origins.GROUP][0].as_py())} "
            f"({subject.shown(place)})"
            for _, place in overlap.examples
        )
        severity: Severity = "error"
        remedy = f"Convert all their rows in one run, with --group-by {quoted(name)}."
        if subject.follow_in_time(pair):
            remedy = KEEP_THE_CUT
        elif subject.conversion_of(pair) is None:
            severity, remedy = "warning", _TWO_INPUTS
        message = (
            f"{counted(overlap.keys, 'value')} of {quoted(name)} are in both "
            f"{quoted(pair[0])} and {quoted(pair[1])}, where they have "
            f"{counted(overlap.rows, 'record')}: {examples}. {remedy}"
        )
        yield Finding("shared_group", severity, name, pair, message)


def _windows_of(
    subject: Subject, split: str, first: int, batch: pa.RecordBatch
) -> np.ndarray:
    grouping = subject.dataset.grouping
    names = series_columns(grouping)
    if grouping.order is None:  # Rows are just counted then, anew in each conversion.
        names = [*names, origins.FILE]
    windows = np.empty(len(batch), _WINDOW)
    windows["series"], _ = hash_columns(batch, names)
    windows["split"] = subject.splits.index(split)
    windows["record"] = first + np.arange(len(batch))
    for at, name in enumerate((origins.FIRST, origins.LAST, origins.END)):
        whole, fraction, _ = batch[name].flatten()
        windows["whole"][:, at] = whole.fill_null(0)
        windows["fraction"][:, at] = fraction.fill_null(0)
    return windows[as_mask(batch[origins.LAST].is_valid())]


def _windows_by_series(subject: Subject, folder: str) -> Iterator[np.ndarray]:
    """All windows, in parts that have whole series. Temporary files bound the memory."""
    count = subject.dataset.rows_written // _WINDOWS_A_FILE + 1
    paths = [Path(folder, f"windows{number}") for number in range(count)]
    for split in subject.splits:
        for first, batch in _origins(subject, split):
            windows = _windows_of(subject, split, first, batch)
            parts = windows["series"] % count
            for part in np.unique(parts):
                with paths[part].open("ab") as file:
                    file.write(windows[parts == part].tobytes())
    return (np.fromfile(path, _WINDOW) for path in paths if path.exists())


def _ranks(windows: np.ndarray) -> np.ndarray:
    """Each window's three orders as numbers on one line, with series after series."""
    series = np.repeat(windows["series"], 3)
    whole, fraction = windows["whole"].ravel(), windows["fraction"].ravel()
    order = np.lexsort((fraction, whole, series))
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.cumsum(changes(series[order], whole[order], fraction[order]))
    return ranks.reshape(-1, 3)


def _share_rows(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
    """A mask of the `later` windows that have a row of an `earlier` one, by their ranks.

    Of a window with a horizon only that counts, since a forecast may look back at rows
    that were trained on.
    """
    first, last, end = later.T
    start = np.where(end > last, last + 1, first)
    have_started = np.searchsorted(np.sort(earlier[:, 0]), end, "right")
    have_ended = np.searchsorted(np.sort(earlier[:, 2]), start, "left")
    return np.asarray(have_started > have_ended)


def _pairs_to_compare(subject: Subject) -> Iterator[_Pair]:
    """Pairs of splits. The second may look back at the first, so training comes first."""
    series, training = subject.dataset.schema.series, subject.wholes[subject.training]
    orders_recur = series and (
        series.duplicates == "keep" or series.restarts == "new_run"
    )
    for pair in itertools.combinations(subject.splits, 2):
        if orders_recur and subject.conversion_of(pair):
            continue
        is_reversed = pair[1] in training and pair[0] not in training
        yield pair[::-1] if is_reversed and not subject.cut_in_time(pair) else pair


def _shared_rows_finding(
    subject: Subject, pair: _Pair, count: int, records: list[int]
) -> Finding:
    grouping = subject.dataset.grouping
    places = [Place(pair[1], record) for record in sorted(records)[:EXAMPLES]]
    origin = _origin_at(subject, places[0])
    key = [origin[name][0].as_py() for name in series_columns(grouping)]
    severity: Severity = "error"
    remedy = (
        "Convert the rows that the windows were cut from, in one run: with --split-by "
        "their time to cut them, or with fractions alone to keep each series whole."
    )
    # Two inputs may well number their series and their steps from 1.
    is_dated = grouping.by is not None and origin[origins.LAST][0]["is_time"].as_py()
    if subject.conversion_of(pair) is None and not is_dated:
        severity, remedy = "warning", _TWO_INPUTS
    message = (
        f"{counted(count, 'window')} of {quoted(pair[1])} share rows with one of "
        f"{quoted(pair[0])}: {', '.join(map(subject.shown, places))}. "
        + (f"The first is of the series {listed(key)}. " if key else "")
        + remedy
    )
    return Finding("shared_rows", severity, None, pair, message)


def _shared_rows(subject: Subject, folder: str) -> Iterator[Finding]:
    counts: Counter[_Pair] = Counter()
    examples: dict[_Pair, list[int]] = {pair: [] for pair in _pairs_to_compare(subject)}
    for windows in _windows_by_series(subject, folder):
        ranks = _ranks(windows)
        for pair, records in examples.items():
            earlier, later = (
                windows["split"] == subject.splits.index(split) for split in pair
            )
            leaking = windows["record"][later][
                _share_rows(ranks[earlier], ranks[later])
            ]
            counts[pair] += len(leaking)
            records += leaking[:EXAMPLES].tolist()
    for pair, records in examples.items():
        if records:
            yield _shared_rows_finding(subject, pair, counts[pair], records)


def find_origin_leaks(subject: Subject) -> Iterator[Finding]:
    """Finds groups in two splits, and windows of two splits that share rows."""
    if len(subject.splits) < 2:
        return
    grouping = subject.dataset.grouping
    name = grouping.group_by
    with tempfile.TemporaryDirectory(prefix="recordkit-") as folder:
        if name is not None and Key("group", (name,)) not in subject.keys:
            yield from _shared_groups(subject, name, folder)
        if grouping.has_series:
            yield from _shared_rows(subject, folder)
