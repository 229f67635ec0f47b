"""Finds records, ids, groups, series and rows of windows that are in two splits.

Every record leaves an entry for each key, with a hash of the key's values. Entries are
partitioned into temporary files by that hash, so equal keys meet in one file, and each
file is compared alone. A window leaves one more, under its series.
"""

import itertools
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask, changes
from recordkit._base.wording import counted, listed, quoted
from recordkit._check.sample import RecordSample, Steps
from recordkit._check.subject import (
    EXAMPLES,
    FALSE_ALARMS,
    Finding,
    Key,
    RecordIndex,
    Severity,
    Subject,
)
from recordkit._dataset import origins
from recordkit._schema.specs import StoredField
from recordkit._stages import equal_rows
from recordkit._stages.origins import series_columns

_ENTRIES_A_FILE = 1_000_000
# A key with this many records may be a common state, such as all zeros, and no copy.
_COMMON = 10
# If more of a split's distinct rows than this are common, they are copies after all.
_MOST_COMMON_STATES = 0.05
_MARGIN = 10  # Real features depend on each other more than a sample shows.
_SPAN = (origins.FIRST, origins.LAST, origins.END)
_TWO_INPUTS = (
    "The splits came from different inputs. If more than the names is the same, convert "
    "the inputs in one run."
)

_Pair = tuple[str, str]  # Of stored splits.


class _Partitions:
    """Entries in temporary files, by their column `key`. Any thread may add some."""

    def __init__(self, prefix: Path, records: int) -> None:
        count = records // _ENTRIES_A_FILE + 1
        self._paths = [Path(f"{prefix}-{number}") for number in range(count)]
        self._lock = threading.Lock()

    def add(self, entries: pa.Table) -> None:
        numbers = entries["key"].to_numpy() % len(self._paths)
        order = np.argsort(numbers, kind="stable")
        for rows in np.split(order, np.flatnonzero(changes(numbers[order])))[1:]:
            batches = entries.take(rows).to_batches()
            with self._lock, self._paths[numbers[rows[0]]].open("ab") as file:
                if not file.tell():
                    file.write(entries.schema.serialize())
                file.writelines(batch.serialize() for batch in batches)

    def __iter__(self) -> Iterator[pa.Table]:
        for path in filter(Path.exists, self._paths):
            yield pa.ipc.open_stream(path.read_bytes()).read_all().combine_chunks()


@dataclass
class _SharedKeys:
    """Keys that two splits have, or that one split has more than once."""

    keys: int = 0
    rows: int = 0  # Of the second split; within one split, the needless copies.
    examples: list[tuple[int, int]] = field(default_factory=list)  # (second, first)

    def add(self, matches: pa.Table) -> None:
        """`matches` has a row for each key, with its first record in either split."""
        self.keys += len(matches)
        self.rows += int(matches["rows"].to_numpy().sum())
        lowest = matches.sort_by("record")[:EXAMPLES].to_pylist()
        more = [(match["record"], match["record_first"]) for match in lowest]
        self.examples = sorted(self.examples + more)[:EXAMPLES]


@dataclass
class _PairMatches:
    all: _SharedKeys = field(default_factory=_SharedKeys)
    rare: _SharedKeys = field(default_factory=_SharedKeys)
    conflicting: _SharedKeys = field(
        default_factory=_SharedKeys
    )  # Rare, and labels differ.


@dataclass
class _SharedRows:
    """The windows of one split that have a row of another split's."""

    windows: int = 0
    examples: list[int] = field(default_factory=list)
    has_equal_spans: bool = False  # Two windows have one series, first and last row.
    has_equal_values: bool = False  # Two such windows have the same features too.


def _hash(
    columns: Mapping[str, pa.Array], names: Sequence[str], rows: int
) -> np.ndarray:
    return equal_rows.combined(
        (equal_rows.fingerprint(columns[n]) for n in names), rows
    )


def _has_content(column: pa.Array, field: StoredField) -> np.ndarray:
    """Which pictures or recordings are neither missing nor silent."""
    if field.shape:
        return np.asarray(Steps(column, 1).level_and_spread()[1][:, 0] > 0)
    if field.default is None:
        return as_mask(column.is_valid())
    return as_mask(pc.not_equal(field.filled(column), field.default))


def _grouped(entries: pa.Table) -> pa.Table:
    """One entry for each key and split."""
    totals = {"rows": "sum", "record": "min", "low_label": "min", "high_label": "max"}
    groups = entries.group_by(["key", "split"], use_threads=False)
    names = {f"{name}_{total}": name for name, total in totals.items()}
    return groups.aggregate(list(totals.items())).rename_columns(names)


def _repeats_apart(entries: pa.Table) -> tuple[pa.Table, pa.Table]:
    """The entries whose key no other record has, and the others `_grouped`.

    Most often next to none repeat, and a sort finds those far sooner than `group_by`.
    """
    keys = np.sort(entries["key"].to_numpy())
    repeated = pa.array(keys[1:][keys[1:] == keys[:-1]])
    is_repeated = pc.or_(
        pc.is_in(entries["key"], repeated), pc.greater(entries["rows"], 1)
    )
    others = _grouped(entries.filter(is_repeated)).select(entries.column_names)
    return entries.filter(pc.invert(is_repeated)), others


def _compare_keys(first: pa.Table, second: pa.Table, into: _PairMatches) -> None:
    """Takes the `_grouped` entries of two splits, or twice those of one."""
    matches = second.join(first, "key", join_type="inner", right_suffix="_first")
    is_rare = pc.field("rows") + pc.field("rows_first") < _COMMON
    if first is second:
        copies = pc.subtract(matches["rows"], 1)
        matches = matches.drop_columns("rows").append_column("rows", copies)
        matches = matches.filter(pc.field("rows") > 0)
        is_rare = pc.field("rows_first") < _COMMON
    labels_differ = (pc.field("low_label") != pc.field("high_label_first")) | (
        pc.field("high_label") != pc.field("low_label_first")
    )
    into.all.add(matches)
    into.rare.add(matches.filter(is_rare))
    into.conflicting.add(matches.filter(is_rare & labels_differ))


def _span_ranks(windows: pa.Table) -> np.ndarray:
    """Each window's three orders as numbers on one line, with series after series."""
    series = np.tile(windows["key"].to_numpy(), len(_SPAN))
    orders = pa.concat_arrays([windows[name].chunk(0) for name in _SPAN])
    whole, fraction = (orders.field(part).to_numpy() for part in ("whole", "fraction"))
    order = np.lexsort((fraction, whole, series))
    ranks = np.empty(len(order), np.uint64)
    ranks[order] = np.cumsum(changes(series[order], whole[order], fraction[order]))
    return ranks.reshape(len(_SPAN), -1)


def _compare_windows(
    windows: pa.Table, ranks: np.ndarray, splits: Sequence[int], into: _SharedRows
) -> None:
    """Finds the windows of the second split that have a row of the first's.

    Of a window with a horizon only that counts, since a forecast may look back at rows
    that were trained on.
    """
    earlier, later = (windows["split"].to_numpy() == split for split in splits)
    first, last, end = ranks
    start = np.where(end > last, last + 1, first)
    have_started = np.searchsorted(np.sort(first[earlier]), end[later], "right")
    have_ended = np.searchsorted(np.sort(end[earlier]), start[later], "left")
    records = windows["record"].to_numpy()[later][have_started > have_ended]
    if not len(records):
        return
    into.windows += len(records)
    into.examples = sorted(into.examples + np.sort(records)[:EXAMPLES].tolist())
    spans = equal_rows.combined([first, last], len(windows))
    values = equal_rows.combined([spans, windows["features"].to_numpy()], len(windows))
    into.has_equal_spans |= bool(np.isin(spans[later], spans[earlier]).any())
    into.has_equal_values |= bool(np.isin(values[later], values[earlier]).any())


class LeakFinder:
    """Takes all records of a dataset, block by block, and then gives its `findings`.

    Attributes:
        distinct: After that, how many values of each key each stored split has.
    """

    def __init__(self, subject: Subject, folder: str) -> None:
        self._subject, self._splits = subject, subject.stored_splits
        records = subject.dataset.rows_written
        self._entries = {
            key: _Partitions(Path(folder, str(number)), records)
            for number, key in enumerate(subject.keys)
        }
        self._windows = _Partitions(Path(folder, "windows"), records)
        self._has_windows = (
            subject.dataset.grouping.has_series and len(self._splits) > 1
        )
        self._origin_keys = [
            k for k in subject.keys if k.names[0] not in subject.fields
        ]
        self.needs_origins = self._has_windows or bool(self._origin_keys)
        self.distinct: dict[Key, Counter[str]] = defaultdict(Counter)

    def _add(
        self,
        key: Key,
        split: str,
        records: np.ndarray,
        hashes: np.ndarray,
        labels: pa.Array,
    ) -> None:
        entries = {
            "key": hashes,
            "split": np.full(len(records), self._splits.index(split), np.int16),
            "rows": np.ones(len(records), np.int64),
            "record": records,
            "low_label": labels,
            "high_label": labels,
        }
        # Grouping at once keeps a key that most records have from filling one file.
        self._entries[key].add(pa.concat_tables(_repeats_apart(pa.table(entries))))

    def add_records(
        self, split: str, records: np.ndarray, columns: Mapping[str, pa.Array]
    ) -> np.ndarray:
        """`records` are their numbers in the split. Gives the hashes of their features."""
        subject, rows = self._subject, len(records)
        features = _hash(columns, [n for n in subject.features if n in columns], rows)
        labels = no_labels = pa.nulls(rows, pa.uint64())
        if names := [name for name in subject.labels if name in columns]:
            labels = pa.array(_hash(columns, names, rows))
        for key in subject.keys:
            if not columns.keys() >= set(key.names):
                continue
            if key.media:
                (name,) = key.names
                kept = np.flatnonzero(_has_content(columns[name], subject.fields[name]))
                is_all = key.names == subject.features
                hashes = features if is_all else _hash(columns, key.names, rows)
                if len(kept):
                    self._add(
                        key, split, records[kept], hashes[kept], labels.take(kept)
                    )
            elif key.kind == "features":
                self._add(key, split, records, features, labels)
            else:
                self._add(
                    key, split, records, _hash(columns, key.names, rows), no_labels
                )
        return features

    def add_origins(
        self,
        split: str,
        records: np.ndarray,
        found: pa.RecordBatch,
        features: np.ndarray,
    ) -> None:
        """Takes the same records' origins, if it `needs_origins`."""

        def hashed(names: Sequence[str]) -> np.ndarray:
            texts = {n: found[n].dictionary_decode().view(pa.binary()) for n in names}
            return _hash(texts, names, len(records))

        for key in self._origin_keys:
            known = np.flatnonzero(found[origins.GROUP].is_valid())
            no_labels = pa.nulls(len(known), pa.uint64())
            self._add(
                key, split, records[known], hashed([origins.GROUP])[known], no_labels
            )
        if self._has_windows:
            grouping = self._subject.dataset.grouping
            names = series_columns(grouping)
            if (
                grouping.order is None
            ):  # Rows are counted then, anew in each conversion.
                names = [*names, origins.FILE]
            windows = {
                "key": hashed(names),
                "split": np.full(len(records), self._splits.index(split), np.int16),
                "record": records,
                "features": features,
                **{name: found[name] for name in _SPAN},
            }
            self._windows.add(pa.table(windows).filter(found[origins.LAST].is_valid()))

    def _matches(self, key: Key) -> dict[_Pair, _PairMatches]:
        """For each pair of splits, and each split with itself, that has any."""
        pairs = itertools.combinations_with_replacement(self._splits, 2)
        found = {pair: _PairMatches() for pair in pairs}
        for entries in self._entries[key]:
            single, repeated = _repeats_apart(entries)
            for table in (single, repeated):
                counts = np.bincount(table["split"].to_numpy()).tolist()
                self.distinct[key].update(dict(zip(self._splits, counts, strict=False)))
            by_split = {
                self._splits[number]: repeated.filter(pc.field("split") == number)
                for number in repeated["split"].unique().to_pylist()
            }
            for (first, second), matches in found.items():
                if first in by_split and second in by_split:
                    _compare_keys(by_split[first], by_split[second], matches)
        return {pair: matches for pair, matches in found.items() if matches.all.keys}

    def _equal_features(
        self, key: Key, samples: Sequence[RecordSample]
    ) -> Iterator[Finding]:
        """Equal features count only if chance does not explain them."""
        subject, found = self._subject, self._matches(key)
        if not found:
            return
        fields = {name: subject.fields[name] for name in key.names}
        chance = 0.0  # That two pictures or recordings are equal.
        if not key.media:
            sample = RecordSample.concat(samples)
            chance = equal_rows.chance_of_equal_rows(sample.columns, fields)
        for pair, matches in found.items():
            # A few rows that very many records have are states, such as a sensor at rest.
            most_states = max(1, _MOST_COMMON_STATES * self.distinct[key][pair[1]])
            are_states = matches.all.keys - matches.rare.keys <= most_states
            suspects = matches.rare if are_states else matches.all
            first, second = (subject.dataset.splits[split].rows for split in pair)
            comparisons = first * second / (2 if pair[0] == pair[1] else 1)
            expected = _MARGIN * comparisons * chance
            if equal_rows.poisson_tail(suspects.keys, expected) <= FALSE_ALARMS:
                yield from _copies(subject, key, pair, suspects, matches.conflicting)

    def _shared_rows(self) -> Iterator[Finding]:
        found = {pair: _SharedRows() for pair in _pairs_of_windows(self._subject)}
        for windows in self._windows:
            ranks = _span_ranks(windows)
            for pair, shared in found.items():
                _compare_windows(
                    windows, ranks, [*map(self._splits.index, pair)], shared
                )
        for pair, shared in found.items():
            if shared.windows:
                yield from _shared_rows_finding(self._subject, pair, shared)

    def findings(self, samples: Sequence[RecordSample]) -> Iterator[Finding]:
        """`samples` show how often records are equal by chance."""
        for key in self._subject.keys:
            if key.kind == "features":
                yield from self._equal_features(key, samples)
                continue
            for pair, matches in self._matches(key).items():
                if not _may_share(self._subject, key, pair):
                    yield _shared_key(self._subject, key, pair, matches.all)
        yield from self._shared_rows()


def _copies(
    subject: Subject,
    key: Key,
    pair: _Pair,
    equal: _SharedKeys,
    conflicting: _SharedKeys,
) -> Iterator[Finding]:
    """The findings about records that have equal features, or one equal picture.

    Records that differ in other features are no duplicates, and may differ in label.
    """
    first, second = pair
    are_all_equal = key.names == subject.features
    if first == second and not are_all_equal:
        return
    field = key.names[0] if key.media else None
    what = f"{key.media} in {quoted(field)}" if key.media else "features"

    def named(split: str, record: int) -> str:
        index = RecordIndex(split, record)
        if subject.record.id is None:
            return str(index)
        (id,) = subject.values_at(index, [subject.record.id])
        return f"{index} (id {quoted(id, 40)})"

    def described(matches: _SharedKeys, difference: str = "") -> str:
        examples = (
            f"{named(second, b)} = {named(first, a)}" for b, a in matches.examples
        )
        return (
            f"{counted(matches.rows, 'record')} of {quoted(second)} have the same "
            f"{what} as one of {quoted(first)}{difference}: {'; '.join(examples)}."
        )

    if first == second:
        examples = ", ".join(named(first, record) for record, _ in equal.examples)
        message = (
            f"{counted(equal.rows, 'record')} of {quoted(first)} repeat the {what} of "
            f"an earlier one. There are copies of {examples}. Remove them from the "
            "input, unless they are meant to count more."
        )
        yield Finding("duplicates", "warning", field, (first,), message)
        return
    remedy = "Remove the copies from the input"
    if not subject.follow_in_time(pair):
        remedy += ", or convert with --group-by a column that they share"
    yield Finding("leak", "error", field, pair, f"{described(equal)} {remedy}.")
    if conflicting.keys and are_all_equal:
        found = described(conflicting, f", but another {listed(subject.labels)}")
        message = f"{found} Correct the labels, and remove the copies."
        yield Finding("label_conflict", "error", subject.labels[0], pair, message)


def _may_share(subject: Subject, key: Key, pair: _Pair) -> bool:
    """Whether it is as intended that these splits have the same id, group or series."""
    is_asked_for = key.kind == "group" and key.names[0] == subject.group_by
    if pair[0] == pair[1] or (subject.are_unrelated(*pair) and not is_asked_for):
        return True
    # A series may go on in an added split, since origins show any rows that they share.
    shards = (shard for split in pair for shard in subject.dataset.splits[split].shards)
    goes_on = (
        subject.conversion_of(pair) is None
        and subject.dataset.grouping.in_one_split != "series"
        and all(shard.origins for shard in shards)
    )
    return key.kind == "series" and (subject.cut_in_time(pair) or goes_on)


def _shared_key(
    subject: Subject, key: Key, pair: _Pair, matches: _SharedKeys
) -> Finding:
    indices = (RecordIndex(pair[1], record) for record, _ in matches.examples)
    examples = (f"{listed(subject.values_at(at, key.names))} ({at})" for at in indices)
    severity: Severity = "error"
    remedy = (
        f"Convert all their rows in one run, with --group-by {quoted(key.names[0])}."
    )
    if key.kind == "series" and subject.conversion_of(pair) is None:
        severity, remedy = "warning", _TWO_INPUTS
    elif subject.follow_in_time(pair):  # Splitting anew would train on the future.
        remedy = "If they must not recur, leave their rows out of one of the splits."
    message = (
        f"{counted(matches.keys, 'value')} of {listed(key.names)} are in both "
        f"{quoted(pair[0])} and {quoted(pair[1])}, where they have "
        f"{counted(matches.rows, 'record')}: {', '.join(examples)}. {remedy}"
    )
    return Finding(f"shared_{key.kind}", severity, key.names[0], pair, message)


def _pairs_of_windows(subject: Subject) -> Iterator[_Pair]:
    """The splits to compare. The second may look back at the first, which is training."""
    series, training = subject.dataset.schema.series, subject.folds[subject.training]
    recurs = series and (series.duplicates == "keep" or series.restarts == "new_run")
    for pair in itertools.combinations(subject.stored_splits, 2):
        if subject.are_unrelated(*pair) or (recurs and subject.conversion_of(pair)):
            continue
        is_reversed = pair[1] in training and pair[0] not in training
        yield pair[::-1] if is_reversed and not subject.cut_in_time(pair) else pair


def _shared_rows_finding(
    subject: Subject, pair: _Pair, shared: _SharedRows
) -> Iterator[Finding]:
    grouping = subject.dataset.grouping
    indices = [RecordIndex(pair[1], record) for record in shared.examples[:EXAMPLES]]
    (origin,) = subject.origin_at(indices[0]).to_pylist()
    severity: Severity = "error"
    remedy = (
        "Convert the rows that the windows were cut from, in one run: with --split-by "
        "their time to cut them, or with fractions alone to keep each series whole."
    )
    is_dated = grouping.by is not None and origin[origins.LAST]["is_time"]
    if subject.conversion_of(pair) is None and not is_dated:
        # Two inputs may both number their series and their steps from 1. They did if
        # they have other values for the very same steps.
        if shared.has_equal_spans and not shared.has_equal_values:
            return
        severity, remedy = "warning", _TWO_INPUTS
    series = [origin[name] for name in series_columns(grouping)]
    message = (
        f"{counted(shared.windows, 'window')} of {quoted(pair[1])} share rows with one "
        f"of {quoted(pair[0])}: {', '.join(map(str, indices))}. "
        + (f"The first is of the series {listed(series)}. " if series else "")
        + remedy
    )
    yield Finding("shared_rows", severity, None, pair, message)
