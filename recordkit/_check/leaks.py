"""Finds records, ids, groups, series and rows of windows that are in two splits.

Every record leaves an entry for each key in a temporary database, with a hash of the
key's values. A window also leaves the span of its rows.
"""

import functools
import itertools
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask
from recordkit._base.wording import counted, listed, quoted
from recordkit._check.subject import (
    FALSE_ALARMS,
    Finding,
    Key,
    RecordIndex,
    RecordSample,
    Severity,
    Steps,
    Subject,
)
from recordkit._dataset import origins
from recordkit._schema.specs import StoredField
from recordkit._stages import equal_rows
from recordkit._stages.equal_rows import EXAMPLES, Matches, Total, hash_rows, total
from recordkit._stages.origins import series_columns

# If more of a split's distinct rows than this are common, they are copies after all.
_MOST_COMMON_STATES = 0.05
_MARGIN = 10  # Real features depend on each other more than a sample shows.
_BLOCKS_AT_ONCE = 32  # Each INSERT takes milliseconds, however few its rows.
_TWO_INPUTS = (
    "The splits came from different inputs. If more than the names is the same, convert "
    "the inputs in one run."
)
# A `kind` is the index of a key, and a `side` that of a stored split.
_TABLES = f"""
    CREATE TABLE entries (
        kind SMALLINT, hash UBIGINT, side SMALLINT, rows TINYINT, record BIGINT,
        label UBIGINT
    );
    CREATE TABLE windows (
        series UBIGINT, side SMALLINT, record BIGINT, features UBIGINT,
        first HUGEINT, last HUGEINT, stop HUGEINT
    );
    CREATE MACRO number(o) AS o.whole::HUGEINT * {origins.FRACTION} + o.fraction;
"""
_INSERTED = {
    "entries": "kind, hash, side, 1, record, label",
    "windows": "series, side, record, features, number(first), number(last), number(stop)",
}
# The windows of side $2 that have a row of side $1's. Of a window with a horizon only
# that counts, since a forecast may look back at rows that were trained on.
_OVERLAPS = f"""
    SELECT count(*), min(record, {EXAMPLES})
    FROM (FROM windows WHERE side = $2) AS later
    ASOF JOIN (
        SELECT series, first, max(stop) OVER (PARTITION BY series ORDER BY first) AS reach
        FROM windows WHERE side = $1
    ) AS earlier ON later.series = earlier.series AND later.stop >= earlier.first
    WHERE if(stop > last, reach > last, reach >= later.first)
"""

_Pair = tuple[str, str]  # Of stored splits.


def _has_content(column: pa.Array, field: StoredField) -> np.ndarray:
    """Which pictures or recordings are neither missing nor silent."""
    if field.shape:
        return np.asarray(Steps(column, 1).level_and_spread()[1][:, 0] > 0)
    if field.default is None:
        return as_mask(column.is_valid())
    return as_mask(pc.not_equal(field.filled(column), field.default))


class LeakFinder:
    """Takes all records of a dataset, from any thread, and then gives its `findings`.

    Attributes:
        distinct: After that, how many values of each key each stored split has.
    """

    def __init__(self, subject: Subject, database: Any) -> None:
        self._subject, self._database = subject, database.execute(_TABLES)
        self._splits = splits = list(subject.dataset.splits)
        self._has_windows = subject.dataset.grouping.has_series and len(splits) > 1
        self._needs_origins = self._has_windows or any(
            key.names[0] not in subject.fields for key in subject.keys
        )
        self._waiting: dict[str, list[pa.Table]] = defaultdict(list)
        self._lock = threading.Lock()
        self.distinct: dict[Key, Counter[str]] = defaultdict(Counter)

    def _insert(self, name: str, rows: pa.Table) -> None:
        with self._lock:
            self._waiting[name].append(rows)
            if len(self._waiting[name]) == _BLOCKS_AT_ONCE:
                self._flush(name)

    def _flush(self, name: str) -> None:
        rows = pa.concat_tables(self._waiting.pop(name))
        self._database.from_arrow(rows).select(_INSERTED[name]).insert_into(name)

    def add(
        self,
        split: str,
        records: np.ndarray,
        columns: Mapping[str, pa.Array],
        stored_origins: origins.ShardOrigins,
    ) -> None:
        """Takes the next block of a shard. `records` are their numbers in the split."""
        subject, rows = self._subject, len(records)
        found = stored_origins.read(rows) if self._needs_origins else {}

        @functools.cache
        def hashed(names: tuple[str, ...]) -> np.ndarray:
            return hash_rows((columns[name] for name in names if name in columns), rows)

        is_labelled = any(name in columns for name in subject.labels)
        labels = hashed(subject.labels) if is_labelled else pa.nulls(rows, "uint64")
        sides = np.full(rows, self._splits.index(split))
        common = {"side": sides, "record": records, "label": labels}
        for kind, key in enumerate(subject.keys):
            name, is_kept = key.names[0], np.ones(rows, bool)
            if name not in subject.fields:
                groups = found[origins.GROUP]
                hashes, is_kept = hash_rows([groups], rows), groups.is_valid()
            elif columns.keys() >= set(key.names):
                hashes = hashed(key.names)
            else:
                continue
            if key.media:
                is_kept = _has_content(columns[name], subject.fields[name])
            entries = pa.table({**common, "kind": np.full(rows, kind), "hash": hashes})
            self._insert("entries", entries.filter(is_kept))
        if self._has_windows:
            self._add_windows({**common, "features": hashed(subject.features)}, found)

    def _add_windows(
        self, common: dict[str, np.ndarray], found: pa.RecordBatch
    ) -> None:
        grouping = self._subject.dataset.grouping
        names = series_columns(grouping)
        if grouping.order is None:  # Rows are counted then, anew in each conversion.
            names.append(origins.FILE)
        windows = {
            **common,
            "series": hash_rows((found[name] for name in names), len(found)),
            "first": found[origins.FIRST],
            "last": found[origins.LAST],
            "stop": found[origins.END],
        }
        have_origins = found[origins.LAST].is_valid()
        self._insert("windows", pa.table(windows).filter(have_origins))

    def findings(self, samples: Sequence[RecordSample]) -> Iterator[Finding]:
        """`samples` show how often records are equal by chance."""
        subject, splits = self._subject, self._splits
        for name in list(self._waiting):
            self._flush(name)
        sizes = "SELECT kind, side, count(*) FROM entries GROUP BY ALL"
        for kind, side, rows in self._database.sql(sizes).fetchall():
            self.distinct[subject.keys[kind]][splits[side]] = rows
        found: dict[Key, dict[_Pair, list[Matches]]] = defaultdict(dict)
        for matches in equal_rows.find_matches(self._database):
            key, (first, second) = subject.keys[matches.kind], matches.sides
            found[key].setdefault((splits[first], splits[second]), []).append(matches)
            if first == second:
                self.distinct[key][splits[first]] -= matches.rows - matches.hashes

        for key, by_pair in found.items():
            if key.kind == "features":
                yield from self._equal_features(key, by_pair, samples)
                continue
            for pair, parts in by_pair.items():
                if not _may_share(subject, key, pair):
                    yield _shared_key(subject, key, pair, total(parts))
        for pair in _pairs_of_windows(subject) if self._has_windows else ():
            yield from self._shared_rows(pair)

    def _equal_features(
        self,
        key: Key,
        by_pair: Mapping[_Pair, Sequence[Matches]],
        samples: Sequence[RecordSample],
    ) -> Iterator[Finding]:
        """Equal features count only if chance does not explain them."""
        subject = self._subject
        chance = 0.0  # That two pictures or recordings are equal.
        if not key.media:
            fields = {name: subject.fields[name] for name in key.names}
            sample = RecordSample.concat(samples)
            chance = equal_rows.chance_of_equal_rows(sample.columns, fields)
        for pair, parts in by_pair.items():
            # A few rows that very many records have are states, such as a sensor at rest.
            most_states = max(1, _MOST_COMMON_STATES * self.distinct[key][pair[1]])
            rare = [part for part in parts if part.are_rare]
            are_states = total(parts).hashes - total(rare).hashes <= most_states
            suspects = total(rare if are_states else parts)
            first, second = (subject.dataset.splits[split].rows for split in pair)
            comparisons = first * second / (2 if pair[0] == pair[1] else 1)
            expected = _MARGIN * comparisons * chance
            if equal_rows.poisson_tail(suspects.hashes, expected) <= FALSE_ALARMS:
                conflicting = total([part for part in rare if part.labels_differ])
                yield from _copies(subject, key, pair, suspects, conflicting)

    def _have_equal_windows(self, sides: Sequence[int], columns: str) -> bool:
        of_side = f"SELECT series, {columns} FROM windows WHERE side = ?"
        query = f"{of_side} INTERSECT {of_side} LIMIT 1"
        return bool(self._database.execute(query, sides).fetchall())

    def _shared_rows(self, pair: _Pair) -> Iterator[Finding]:
        subject, grouping = self._subject, self._subject.dataset.grouping
        sides = [self._splits.index(split) for split in pair]
        ((windows, examples),) = self._database.execute(_OVERLAPS, sides).fetchall()
        if not windows:
            return
        indices = [RecordIndex(pair[1], record) for record in examples]
        origin = subject.origin_at(indices[0])
        severity: Severity = "error"
        remedy = (
            "Convert the rows that the windows were cut from, in one run: with --split-by "
            "their time to cut them, or with fractions alone to keep each series whole."
        )
        is_dated = grouping.by is not None and origin[origins.LAST]["is_time"]
        if subject.conversion_of(pair) is None and not is_dated:
            # Two inputs may both number their series and their steps from 1. They did if
            # they have other values for the very same steps.
            have_same_steps = self._have_equal_windows(sides, "first, last")
            have_same_values = self._have_equal_windows(sides, "first, last, features")
            if have_same_steps and not have_same_values:
                return
            severity, remedy = "warning", _TWO_INPUTS
        if series := [origin[name] for name in series_columns(grouping)]:
            remedy = f"The first is of the series {listed(series)}. {remedy}"
        message = (
            f"{counted(windows, 'window')} of {quoted(pair[1])} share rows with one "
            f"of {quoted(pair[0])}: {', '.join(map(str, indices))}. {remedy}"
        )
        yield Finding("shared_rows", severity, None, pair, message)


def _copies(
    subject: Subject, key: Key, pair: _Pair, equal: Total, conflicting: Total
) -> Iterator[Finding]:
    """The findings about records that have equal features, or one equal picture.

    Records that differ in other features are no duplicates, and may differ in label.
    """
    first, second = pair
    are_all_equal = key.names == subject.features
    field = key.names[0] if key.media else None
    what = f"{key.media} in {quoted(field)}" if key.media else "features"

    def named(split: str, record: int) -> str:
        index = RecordIndex(split, record)
        if subject.record.id is None:
            return str(index)
        (id,) = subject.values_at(index, [subject.record.id])
        return f"{index} (id {quoted(id, 40)})"

    def described(found: Total, difference: str = "") -> str:
        examples = (
            f"{named(second, b)} = {named(first, a)}" for b, a in found.examples
        )
        return (
            f"{counted(found.rows, 'record')} of {quoted(second)} have the same "
            f"{what} as one of {quoted(first)}{difference}: {'; '.join(examples)}."
        )

    if first != second:
        remedy = "Remove the copies from the input"
        if not subject.follow_in_time(pair):
            remedy += ", or convert with --group-by a column that they share"
        yield Finding("leak", "error", field, pair, f"{described(equal)} {remedy}.")
        if conflicting.hashes and are_all_equal:
            found = described(conflicting, f", but another {listed(subject.labels)}")
            message = f"{found} Correct the labels, and remove the copies."
            yield Finding("label_conflict", "error", subject.labels[0], pair, message)
    elif are_all_equal:
        examples = ", ".join(named(first, record) for record, _ in equal.examples)
        message = (
            f"{counted(equal.rows - equal.hashes, 'record')} of {quoted(first)} repeat "
            f"the {what} of an earlier one. There are copies of {examples}. Remove them "
            "from the input, unless they are meant to count more."
        )
        yield Finding("duplicates", "warning", field, (first,), message)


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


def _shared_key(subject: Subject, key: Key, pair: _Pair, found: Total) -> Finding:
    indices = (RecordIndex(pair[1], record) for record, _ in found.examples)
    examples = (f"{listed(subject.values_at(at, key.names))} ({at})" for at in indices)
    name = key.names[0]
    severity: Severity = "error"
    remedy = f"Convert all their rows in one run, with --group-by {quoted(name)}."
    if key.kind == "series" and subject.conversion_of(pair) is None:
        severity, remedy = "warning", _TWO_INPUTS
    elif subject.follow_in_time(pair):  # Splitting anew would train on the future.
        remedy = "If they must not recur, leave their rows out of one of the splits."
    message = (
        f"{counted(found.hashes, 'value')} of {listed(key.names)} are in both "
        f"{quoted(pair[0])} and {quoted(pair[1])}, where they have "
        f"{counted(found.rows, 'record')}: {', '.join(examples)}. {remedy}"
    )
    return Finding(f"shared_{key.kind}", severity, name, pair, message)


def _pairs_of_windows(subject: Subject) -> Iterator[_Pair]:
    """The splits to compare. The second may look back at the first, which is training."""
    series, training = subject.dataset.schema.series, subject.folds[subject.training]
    recurs = series and (series.duplicates == "keep" or series.restarts == "new_run")
    for pair in itertools.combinations(subject.dataset.splits, 2):
        if subject.are_unrelated(*pair) or (recurs and subject.conversion_of(pair)):
            continue
        is_reversed = pair[1] in training and pair[0] not in training
        yield pair[::-1] if is_reversed and not subject.cut_in_time(pair) else pair
