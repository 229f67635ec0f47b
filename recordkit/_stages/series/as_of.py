"""The as-of join: finds a source's row for each of our times, whatever their number.

1. `as_of_source` reads the source in pieces, as the main input is read.
2. Its rows and our times go through one sort, by key and time. Each of our times says
   which element, a stream or a segment, has asked, and for which of its rows.
3. In each bucket, a time takes the source's row before it. That may be the last row of
   an earlier bucket, so each bucket is shown the first and last rows of the others.
4. The values that were found go back to the elements that asked.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import changes, concatenated, with_columns
from recordkit._base.errors import DataError
from recordkit._base.wording import quoted
from recordkit._dataset.info import JoinCounts
from recordkit._engine.distributed_sort import (
    Bucket,
    Chunk,
    distributed_sort,
    order_of,
    sorted_rows,
)
from recordkit._engine.report import Report
from recordkit._engine.spill import Stored, compacted, read_stored, store
from recordkit._engine.stage import Elements, index_of
from recordkit._engine.task import Task
from recordkit._job.hidden_fields import our_time_field
from recordkit._job.job import Job
from recordkit._job.order_key import FRACTION, OrderKeys
from recordkit._schema.specs import MATCHED, InputField
from recordkit._sources.tables import saved_label
from recordkit._stages.join.times import TimeSpan
from recordkit._stages.series import bins, columns, restarts
from recordkit._stages.series.as_of_source import (
    EXACT_TIME,
    KEY,
    SORT_KEY,
    sort_columns,
    source_chunks,
    value_fields,
)
from recordkit._stages.series.columns import field_values, numbers, order_keys

_ASKER, _POSITION = "asker", "position"  # An element's index, and the row's number.
_PLACE_IN_SOURCE = [
    columns.INPUT_INDEX,
    columns.FILE,
    columns.ROW,
    columns.LINE_OFFSET,
    columns.HAS_LINES,
]
_TOTALS = "as of:"  # In the report's extras, before the source's name.


def our_times(
    key: Sequence[pa.Array], times: OrderKeys, asker: int, first: int = 0
) -> pa.RecordBatch:
    """What to sort for the rows of the element `asker`, which are numbered from `first`."""
    count = len(times.whole)
    address = {_ASKER: np.full(count, asker), _POSITION: first + np.arange(count)}
    return columns.downcast(pa.record_batch(sort_columns(key, times) | address))


@dataclass(frozen=True)
class _Edges:
    """The source's first and last row in one bucket."""

    index: int
    source: str
    rows: pa.RecordBatch


@dataclass(frozen=True)
class _Sides:
    """A bucket, with the source's rows in order and, with `every`, combined."""

    index: int
    source: str
    ours: list[Stored]
    theirs: Stored | None
    edges: _Edges | None


def _refuse_restarts(job: Job, source: str, rows: pa.RecordBatch) -> None:
    """Our times would take their values now from one recording, now from the other."""
    if job.schema.sources[source].restarts:
        return
    if restart := restarts.find_restart(rows, changes(numbers(rows, KEY))):
        before, after = (columns.where(rows, row) for row in restart)
        raise DataError(
            f"In the source {quoted(source)}, the time jumps back and goes over the same "
            f"range again:\n  {before}\n  {after}\n"
            "Sorting would zip two recordings together. Name what tells them apart in "
            f"`sources.{source}.key`. If the rows do belong between each other, add "
            f"`restarts: sort` to `sources.{source}`."
        )


def _source_bins(job: Job, source: str, rows: pa.RecordBatch) -> pa.RecordBatch:
    starts = np.flatnonzero(changes(*(numbers(rows, name) for name in SORT_KEY)))
    names = value_fields(job, source)
    fields = {name: f for name, f in job.series.fields.items() if name in names}
    combined = bins.combine_fields(rows, fields, starts)
    combined[columns.ROWS_IN_BIN] = np.diff(starts, append=len(rows))
    return with_columns(columns.without_fields(rows).take(starts), combined)


def _separate_sides(task: Task, bucket: Bucket) -> Iterator[_Sides]:
    source, ours, theirs = bucket.split, [], []
    for part in bucket.slices:
        if _ASKER in part.view().schema.names:
            ours.append(part)
        else:
            theirs.append(part)
    if not theirs:
        yield _Sides(bucket.index, source, ours, None, None)
        return
    key = (KEY, *EXACT_TIME) if task.job.has_bins else SORT_KEY
    rows = sorted_rows(read_stored(theirs), key)
    _refuse_restarts(task.job, source, rows)
    rows = rows.drop_columns(_PLACE_IN_SOURCE)
    if task.job.has_bins:
        rows = _source_bins(task.job, source, rows)
    else:
        ones = np.ones(len(rows), np.int8)
        rows = with_columns(rows, {columns.ROWS_IN_BIN: ones})
    edges = _Edges(bucket.index, source, compacted(rows.take([0, len(rows) - 1])))
    yield _Sides(bucket.index, source, ours, store(task, rows), edges)


def _edges_of(sides: _Sides) -> _Edges | None:
    return sides.edges


def _distances(
    ours: pa.RecordBatch, theirs: pa.RecordBatch, rows: np.ndarray
) -> np.ndarray:
    """From each of our times to one of their rows. It is infinite if that has another key."""
    exists, rows = (rows >= 0) & (rows < len(theirs)), rows.clip(0, len(theirs) - 1)
    exists &= numbers(ours, KEY) == numbers(theirs, KEY)[rows]
    whole, fraction = (
        numbers(ours, part) - numbers(theirs, part)[rows] for part in SORT_KEY[1:]
    )
    return np.where(exists, np.abs(whole + fraction / FRACTION), np.inf)


def _matching_rows(
    job: Job, source: str, ours: pa.RecordBatch, theirs: pa.RecordBatch
) -> np.ndarray:
    """For each of our times, the index of its row among `theirs`, which are sorted, or -1."""
    join = job.row.time_joins[source]
    both = concatenated([theirs.select(SORT_KEY), ours.select(SORT_KEY)])
    order = order_of(both.columns)
    is_ours = order >= len(theirs)
    rows = np.empty(len(ours), np.int64)
    rows[order[is_ours] - len(theirs)] = np.cumsum(~is_ours)[is_ours] - 1
    distances = _distances(ours, theirs, rows)
    # As doubles, 0.4 - 0.3 is more than 0.1. Allow for how both times were rounded.
    rounding: np.ndarray | int = 0
    if numbers(both, columns.ORDER_FRACTION).any():
        rounding = 2 * np.spacing(np.abs(numbers(ours, columns.ORDER)) + 1.0)
    if join.direction == "nearest":
        to_next = _distances(ours, theirs, rows + 1)
        rows += to_next < distances - rounding
        distances = np.minimum(distances, to_next)
    within = join.within.size if join.within else 0
    return np.where(distances <= within + rounding, rows, -1)


def _time_span(job: Job, source: str, rows: pa.RecordBatch) -> TimeSpan:
    ours = job.row.fields[our_time_field(job.row, source)]
    return TimeSpan.of(order_keys(rows), np.arange(len(rows)), ours)


@dataclass
class _Totals:
    """What became of both sides. With `every`, ours counts bins."""

    source: str
    matched: int = 0
    unmatched: int = 0
    rows: int = 0
    inner_rows_matched: int = 0
    # Several buckets may take an edge. So each is listed, by its key, with its rows.
    edges_matched: dict[tuple[int, ...], int] = dataclasses.field(default_factory=dict)
    our_times: TimeSpan | None = None
    their_times: TimeSpan | None = None

    def merge(self, later: "_Totals") -> None:
        self.matched += later.matched
        self.unmatched += later.unmatched
        self.rows += later.rows
        self.inner_rows_matched += later.inner_rows_matched
        self.edges_matched |= later.edges_matched
        if later.our_times:
            self.our_times = later.our_times | self.our_times
        if later.their_times:
            self.their_times = later.their_times | self.their_times

    def count_matches(self, theirs: pa.RecordBatch, rows: np.ndarray) -> None:
        """`theirs` has a bucket's rows, and up to one of a neighbour at each end."""
        self.matched, self.unmatched = len(rows), self.unmatched - len(rows)
        sizes = np.zeros(len(theirs), np.int64)
        sizes[rows] = numbers(theirs, columns.ROWS_IN_BIN)[rows]
        self.inner_rows_matched = int(sizes[2:-2].sum())
        for row in {*range(len(theirs))[:2], *range(len(theirs))[-2:]}:
            if sizes[row]:
                key = tuple(theirs[name][row].as_py() for name in SORT_KEY)
                self.edges_matched[key] = int(sizes[row])


@dataclass(frozen=True)
class _BucketMatches:
    """The matches in one bucket. Those of each asker lie together, from its start on."""

    index: int
    totals: _Totals
    rows: Stored | None = None
    askers: Sequence[int] = ()
    starts: Sequence[int] = ()


def _look_up(
    task: Task, sides: _Sides, edges: list[_Edges | None]
) -> Iterator[_BucketMatches]:
    source, totals = sides.source, _Totals(sides.source)
    others = sorted((e for e in edges if e and e.source == source), key=index_of)
    parts = [e.rows[1:] for e in others if e.index < sides.index][-1:]
    if sides.theirs:
        parts.append(sides.theirs.view())
        totals.rows = int(numbers(parts[-1], columns.ROWS_IN_BIN).sum())
        totals.their_times = _time_span(task.job, source, parts[-1])
    parts += [e.rows[:1] for e in others if e.index > sides.index][:1]
    if sides.ours:
        ours = read_stored(sides.ours)
        totals.unmatched, totals.our_times = (
            len(ours),
            _time_span(task.job, source, ours),
        )
    if not (sides.ours and parts):
        yield _BucketMatches(sides.index, totals)
        return

    theirs = concatenated(parts)
    rows = _matching_rows(task.job, source, ours, theirs)
    matched = np.flatnonzero(rows >= 0)
    matched = matched[np.argsort(numbers(ours, _ASKER)[matched], kind="stable")]
    totals.count_matches(theirs, rows[matched])
    fields = theirs.select(list(filter(columns.is_field, theirs.schema.names)))
    values = {name: fields[name].take(rows[matched]) for name in fields.schema.names}
    found = pa.record_batch({_POSITION: ours[_POSITION].take(matched), **values})
    askers, starts = np.unique(numbers(ours, _ASKER)[matched], return_index=True)
    stored = store(task, found)
    yield _BucketMatches(sides.index, totals, stored, askers.tolist(), starts.tolist())


def _totals_of(found: _BucketMatches) -> _Totals:
    return found.totals


def _check_totals(task: Task, parts: list[_Totals]) -> Iterator[bool]:
    """Refuses a source in which nothing matches, before that makes every row a bad one."""
    job = task.job
    for source in job.row.as_of:
        totals = task.report.extras[_TOTALS + source] = _Totals(source)
        for part in parts:
            if part.source == source:
                totals.merge(part)
        if totals.matched or not (totals.unmatched and totals.rows):
            continue
        path = job.options.join[source]
        finding = (
            f"No row has a match in {saved_label(path) or path}. Our times go "
            f"{totals.our_times}, and its times {totals.their_times}."
        )
        if job.for_prepare:  # A few rows may well have no match.
            task.report.warnings.append(finding)
        elif not job.schema.sources[source].allow_no_matches:
            raise DataError(
                f"{finding} If they are written differently, put its `format` or `unit` "
                f"in `sources.{source}`; ours must then be timestamps. Otherwise check "
                "`key` and `within` there or, if no row should match, add "
                "`allow_no_matches: true`."
            )
    yield True


@dataclass(frozen=True)
class SourceValues:
    """Values of one source, for some rows of the element `index`."""

    index: int
    source: str
    rows: Stored


def _send_back(
    task: Task, found: _BucketMatches, _checked: list[bool]
) -> Iterator[SourceValues]:
    if found.rows:
        for at, rows in found.rows.cut(np.array(found.starts)):
            yield SourceValues(found.askers[at], found.totals.source, rows)


def look_up(
    job: Job, times: Elements[Chunk], start: Elements[Any]
) -> Elements[SourceValues]:
    """From chunks of `our_times`, in a split for each source, to what they match.

    The sources are read once `start` has its single element.
    """
    chunks = times.flatten(source_chunks(start))
    buckets = distributed_sort(chunks, whole_keys=job.has_bins)
    sides = buckets.flat_map(_separate_sides, heavy=True)
    found = sides.flat_map(_look_up, sides.map(_edges_of), heavy=True)
    checked = found.map(_totals_of).group_all().flat_map(_check_totals)
    return found.flat_map(_send_back, checked, heavy=True)


class MatchedValues:
    """What one element has got back from one source."""

    def __init__(self, source: str, matches: Sequence[SourceValues]) -> None:
        parts = [each.rows for each in matches if each.source == source]
        self._rows = sorted_rows(read_stored(parts), (_POSITION,)) if parts else None
        self._positions = np.zeros(0, np.int64)
        if self._rows is not None:
            self._positions = numbers(self._rows, _POSITION)

    def columns_for(
        self, fields: Mapping[str, InputField], first: int, count: int
    ) -> dict[str, pa.Array]:
        """By field, the values of `count` rows from the number `first` on."""
        start, stop = np.searchsorted(self._positions, [first, first + count]).tolist()
        rows = np.full(count, -1)
        rows[self._positions[start:stop] - first] = np.arange(stop - start)
        found = {}
        for name, field in fields.items():
            if MATCHED in (field.columns or (name,)):
                no_and_yes = field.type.read(pa.array(["0", "1"]), field.notation)
                found[name] = no_and_yes.values.take((rows >= 0).astype(np.int8))
            elif self._rows is None:
                found[name] = bins.no_values(field, count)
            else:
                column = field_values(self._rows[start:stop], name)
                found[name] = bins.values_at(column, field, rows)
        return found


def times_of_bins(
    job: Job, source: str, rows: pa.RecordBatch, asker: int
) -> pa.RecordBatch:
    key = [rows[columns.by_column(part)] for part in job.row.join_keys[source]]
    return our_times(key, order_keys(rows), asker).filter(~columns.is_stored(rows))


def with_source_values(
    job: Job, rows: pa.RecordBatch, matches: Sequence[SourceValues]
) -> pa.RecordBatch:
    """Bins with the values that they have found. Those of a tail keep what they had."""
    changed, is_stored = {}, columns.is_stored(rows)
    new_or_old = np.arange(len(rows)) + len(rows) * is_stored
    for source in job.row.as_of:
        fields = job.series.fields.items()
        wanted = {name: field for name, field in fields if field.source == source}
        found = MatchedValues(source, matches).columns_for(wanted, 0, len(rows))
        for name, values in found.items():
            values = bins.with_zero_counts(values, wanted[name])
            if is_stored.any():
                values = pa.concat_arrays([values, field_values(rows, name)]).take(
                    new_or_old
                )
            changed[columns.field_column(name)] = values
    return with_columns(rows, changed)


def _reported_totals(report: Report) -> list[_Totals]:
    return [each for key, each in report.extras.items() if key.startswith(_TOTALS)]


def as_of_counts(report: Report) -> dict[str, JoinCounts]:
    return {
        totals.source: JoinCounts(
            totals.matched,
            totals.rows,
            totals.inner_rows_matched + sum(totals.edges_matched.values()),
        )
        for totals in _reported_totals(report)
    }


def as_of_unmatched(report: Report) -> dict[str, int]:
    return {t.source: t.unmatched for t in _reported_totals(report) if t.unmatched}
