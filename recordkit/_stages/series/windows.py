"""Lays out the windows of one segment, and makes their records."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._base import limits
from recordkit._base.arrays import flat, offsets_of
from recordkit._base.errors import DataError
from recordkit._base.wording import counted, quoted
from recordkit._dataset import origins
from recordkit._engine.report import Report
from recordkit._engine.spill import compacted
from recordkit._engine.streams import Rows
from recordkit._job.job import Job
from recordkit._schema.sections import RECORD_ROWS
from recordkit._schema.specs import InputField, SeriesSpec
from recordkit._sources.batch import BLOCK_BYTES
from recordkit._stages.origins import relative_files
from recordkit._stages.series import aggregations, columns, events
from recordkit._stages.series.columns import field_values, numbers, where
from recordkit._stages.series.counts import DistinctSeries, SeriesReport, series_report
from recordkit._stages.series.runs import (
    Runs,
    SegmentLocation,
    SegmentRows,
    full_length,
    is_cut_in_time,
    ordered_cuts,
    ranges,
    shortest_run,
    split_indices,
)
from recordkit._stages.validate.stage import CLIPPED

_SAMPLE_BYTES = 1 << 20


@dataclass(frozen=True)
class _Windows:
    """Each window is the rows from `start` to `stop`. Its horizon goes on to `end`."""

    start: np.ndarray
    stop: np.ndarray
    end: np.ndarray
    end_before: np.ndarray  # That of the window before it, which has used those rows.
    series_start: np.ndarray
    series_stop: np.ndarray
    event: np.ndarray  # With `at`, its row in the table of events. Otherwise 0.

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, chosen: np.ndarray | slice) -> "_Windows":
        return _Windows(*(values[chosen] for values in vars(self).values()))

    def over(self, part: str) -> tuple[np.ndarray, np.ndarray]:
        """The start and the stop of each window, or of each horizon."""
        return (self.stop, self.end) if part == "horizon" else (self.start, self.stop)


def _check_run_length(spec: SeriesSpec, rows: int) -> None:
    widest = max(field.size for field in spec.fields.values())
    limit = min(RECORD_ROWS, limits.FIELD_VALUES // widest)
    if spec.window is None and rows > limit:
        raise DataError(
            f"With no `window`, each run is one record, and a run of {rows:,} rows is "
            f"over the limit of {limit:,}. Set `series.window`, or part the rows with "
            "`by` or `gap`."
        )


def halo_rows(job: Job, location: SegmentLocation) -> int:
    """How many rows before a segment are in the records that end in it."""
    run_start, run_stop = location.run_bounds[:2].tolist()
    earlier = location.start - run_start
    if job.series.at is not None:  # Counting rows needs the window before, too.
        return min(earlier, 2 * full_length(job.series))
    if job.series.window is not None:
        return min(earlier, full_length(job.series) - 1)
    if earlier:
        _check_run_length(job.series, run_stop - run_start)
    may_end_here = run_stop <= location.stop or job.options.split_mode == "ordered"
    return earlier if may_end_here else 0


def window_counts(spec: SeriesSpec, runs: Runs) -> np.ndarray:
    """How many windows each run has, in all the segments that it reaches into."""
    counts = (runs.length >= shortest_run(spec)).astype(np.int64)
    if spec.keeps_last:
        return counts * (runs.stop == runs.series_stop)
    if spec.window is None:
        return counts
    return np.maximum((runs.length - full_length(spec)) // spec.stride + 1, counts)


def _by_stride(job: Job, segment: SegmentRows) -> _Windows:
    """The windows whose last row, or whose horizon's, is in the segment."""
    spec, runs = job.series, segment.runs
    length = runs.length  # Of each run's windows, with their horizons.
    if spec.window is not None:
        length = np.minimum(length, full_length(spec))
    first_end = runs.stop if spec.keeps_last else runs.start + length
    counts = window_counts(spec, runs)

    def windows_within(rows: int) -> np.ndarray:
        """How many of each run's windows end within so many rows."""
        return np.clip((rows - first_end) // spec.stride + 1, 0, counts)

    within = windows_within(len(segment.rows))
    if _adds_last_window(job):
        is_missed = (counts > 0) & ((runs.stop - first_end) % spec.stride > 0)
        within += is_missed & (runs.stop == runs.series_stop)
    index, run = ranges(windows_within(segment.halo), within)
    end = first_end[run] + index * spec.stride
    end_before = np.where(index > 0, end - spec.stride, runs.start[run])
    end = np.minimum(end, runs.stop[run])  # An added window is less than a stride on.
    start, series = end - length[run], (runs.series_start[run], runs.series_stop[run])
    no_event = np.zeros_like(start)
    return _Windows(start, end - spec.horizon, end, end_before, *series, no_event)


def _adds_last_window(job: Job) -> bool:
    """A forecast has the window at each series' end, even if the stride misses it."""
    return bool(
        job.forecast and job.forecast.keep is None and not job.series.keeps_last
    )


def _at_events(job: Job, segment: SegmentRows, report: Report) -> _Windows:
    """The same, for a window at each event."""
    start, run, event = events.find_events(job, segment, report)
    end, runs = start + full_length(job.series), segment.runs
    end_before = np.append(start[:1], end[:-1])
    series = runs.series_start[run], runs.series_stop[run]
    windows = _Windows(start, end - job.series.horizon, end, end_before, *series, event)
    return windows[(end > segment.halo) & (end <= len(segment.rows))]


def _count_rows(
    spec: SeriesSpec, segment: SegmentRows, windows: _Windows, found: SeriesReport
) -> None:
    """Counts a segment's rows, the series that start in it and the runs that end in it.

    The counts are of the input, so a tail's rows are left out. A window's rows count as
    used where it ends, so only the sum over all segments tells how many are left over.
    """
    rows, runs, halo = segment.rows, segment.runs, segment.halo
    stored = np.flatnonzero(columns.is_stored(rows))

    def new_rows(start: np.ndarray, stop: np.ndarray) -> np.ndarray:
        return stop - start - (stored.searchsorted(stop) - stored.searchsorted(start))

    in_run = new_rows(np.maximum(runs.start, halo), np.minimum(runs.stop, len(rows)))
    used = int(
        new_rows(np.maximum(windows.start, windows.end_before), windows.end).sum()
    )
    is_short = runs.length < shortest_run(spec)
    ends_here = (runs.stop <= len(rows)) & (in_run > 0)

    starts, stops = segment.series_bounds[:-1], segment.series_bounds[1:]
    hashes = numbers(rows, columns.SERIES_HASH)[starts[starts >= halo]]
    has_no_new_row = np.isin(stops - 1, stored)
    found.sums.update(
        series=int((hashes != columns.UNKNOWN).sum() - has_no_new_row.sum()),
        runs=int(ends_here.sum()),
        short_runs=int((ends_here & is_short).sum()),
        rows_used=used,
        rows_left_over=int(in_run[~is_short].sum()) - used,
        rows_in_short_runs=int(in_run[is_short].sum()),
    )
    found.longest_run = max(found.longest_run, int(runs.length.max(initial=0)))


def _warn_of_early_ends(windows: _Windows, report: Report) -> None:
    """For a forecast, which has all rows in one segment."""
    unfinished = np.setdiff1d(windows.series_stop, windows.end)
    if len(unfinished):
        report.warnings.append(
            f"In {len(unfinished):,} series, no window ends at the last row: too few rows "
            "follow the last gap or bad row. Their newest window is an earlier one."
        )


def _splits_in_time(
    job: Job, rows: pa.RecordBatch, windows: _Windows
) -> tuple[list[str], np.ndarray, np.ndarray]:
    """The splits' names, each window's index in them, and a mask of those in one split.

    Without a horizon, runs end where splits do. With one, the horizon decides.
    """
    last = windows.end - 1
    first = np.minimum(windows.stop, last)
    if job.options.split_by is None:
        cuts = ordered_cuts(job, windows.series_start, windows.series_stop)
        splits = (last >= cuts).sum(axis=0)
        is_whole = (first >= cuts).sum(axis=0) == splits
        return list(job.options.fractions), splits, is_whole
    names, splits = split_indices(job, rows)
    changes_so_far = offsets_of(splits[1:] != splits[:-1])
    return names, splits[last], changes_so_far[first] == changes_so_far[last]


class Cutter:
    """Makes the records that end in one segment. `report` gets the counts."""

    def __init__(self, job: Job, segment: SegmentRows, report: Report) -> None:
        self._job, self._spec, self._report = job, job.series, report
        self._rows, self._offset = segment.rows, segment.offset
        # Two events may fall on one row, and their records still need distinct numbers.
        self._numbers_a_row = (
            len(events.event_table(job).times[0].whole) if job.series.at else 1
        )
        _check_run_length(self._spec, int(segment.runs.length.max(initial=0)))
        windows = (
            _at_events(job, segment, report)
            if job.series.at
            else _by_stride(job, segment)
        )
        if _adds_last_window(job):
            _warn_of_early_ends(windows, report)

        found = series_report(report)
        _count_rows(self._spec, segment, windows, found)
        windows = windows[~columns.is_stored(self._rows)[windows.end - 1]]
        events.count_used_intervals(job, self._rows, windows.start, windows.end, report)
        found.with_window.merge(DistinctSeries.of(windows.series_start + self._offset))
        self._split_names, splits = [""], np.zeros(len(windows), np.int64)
        if is_cut_in_time(job):
            self._split_names, splits, whole = _splits_in_time(job, self._rows, windows)
            found.sums["windows_across_splits"] += int((~whole).sum())
            windows, splits = windows[whole], splits[whole]
        is_mixed = self._mixed_windows(windows)
        found.sums["mixed_windows"] += int(is_mixed.sum())
        self._windows, self._splits = windows[~is_mixed], splits[~is_mixed]

    def __len__(self) -> int:
        return len(self._windows)

    def _mixed_windows(self, windows: _Windows) -> np.ndarray:
        """A mask of the windows in which a `take: same` field varies."""
        is_mixed = np.zeros(len(windows), bool)
        for name, field in self._spec.fields.items():
            # A key may be spelled in two ways, 7 and 7.0, and is still one key.
            if field.take != "same" or name in (self._spec.by or ()):
                continue
            changes = aggregations.changed_rows(field_values(self._rows, name), field)
            changes = np.append(changes, len(self._rows))
            start, stop = windows.over(field.over)
            next_change = changes[np.searchsorted(changes, start, "right")]
            varies = next_change < stop
            if varies.any() and not self._spec.skips_mixed:
                raise self._mixed_error(name, field, int(next_change[varies.argmax()]))
            is_mixed |= varies
        return is_mixed

    def _mixed_error(self, name: str, field: InputField, row: int) -> DataError:
        pair = field_values(self._rows.slice(row - 1, 2), name)
        values = field.type.restore(flat(pair)).to_pylist()
        before, after = (
            (values[: field.size], values[field.size :]) if field.shape else values
        )
        return DataError(
            f"The field {quoted(name)} varies within one {field.over}:\n"
            f"  {where(self._rows, row - 1)}: {quoted(before)}\n"
            f"  {where(self._rows, row)}: {quoted(after)}\n"
            "Say which value to store, with a `take` such as commonest or last. Or "
            "leave such records out, with `mixed: skip` in `series`. Or add the field "
            "to `series.by`."
        )

    def _check_lengths(self, name: str, start: np.ndarray, stop: np.ndarray) -> None:
        """A whole run must fit a fixed shape."""
        stored = self._job.record.fields[name]
        lengths, wanted = stop - start, stored.shape[0]
        if wanted is None:
            return
        is_short = (lengths < wanted) & (stored.pad is None)
        is_wrong = is_short | ((lengths > wanted) & (not stored.truncate))
        if is_wrong.any():
            at = int(is_wrong.argmax())
            raise DataError(
                f"The run from {where(self._rows, start[at])} has "
                f"{counted(lengths[at], 'row')} for the field {quoted(name)}, not "
                f"{wanted:,}. Set `series.window`, or give the field "
                f"`{'pad' if is_short[at] else 'truncate'}` or a first length of null."
            )

    def _remaining(self, name: str, field: InputField, windows: _Windows) -> pa.Array:
        remaining = windows.series_stop - windows.stop
        low = 0 if field.min is None else field.min.as_py()
        high = None if field.max is None else field.max.as_py()
        clipped = np.clip(remaining, low, high)
        if count := int(np.count_nonzero(clipped != remaining)):
            self._report.counts[CLIPPED + name] += count
        return pa.array(clipped).cast(field.type.storage_type, safe=False)

    def _column(self, name: str, field: InputField, windows: _Windows) -> pa.Array:
        if field.take == "remaining":
            return self._remaining(name, field, windows)
        start, stop = windows.over(field.over)
        first = int(start[0])
        column = field_values(self._rows[first : int(stop[-1])], name)
        if field.take == "all":
            self._check_lengths(name, start, stop)
            spec, is_past = self._spec, field.over == "window"
            return aggregations.all_values(
                column,
                field,
                self._job.record.fields[name],
                start - first,
                stop - first,
                pads_left=is_past and spec.min_rows is not None,
                keeps_newest=is_past and (spec.keeps_last or spec.horizon > 0),
            )
        how = "last" if field.take == "same" else str(field.take)
        try:
            return aggregations.aggregate(
                how, column, field, start - first, stop - first
            )
        except aggregations.SumOverflowError as error:
            raise DataError(
                f"The sum of the field {quoted(name)} over the rows from "
                f"{where(self._rows, start[error.index])} is too large for "
                f"{field.type}. Give it a wider type, or another `take`."
            ) from None

    def _order_at(self, rows: np.ndarray) -> pa.Array:
        if self._spec.order is None:
            zeros = np.zeros(len(rows), np.int64)
            return origins.order_array(rows + self._offset, zeros, zeros.astype(bool))
        names = [columns.ORDER, columns.ORDER_FRACTION, columns.ORDER_IS_TIME]
        parts = self._rows.select(names).take(rows).columns
        return origins.order_array(*map(columns.widened, parts))

    def _origins(self, windows: _Windows) -> pa.RecordBatch:
        last_rows = compacted(columns.without_fields(self._rows).take(windows.stop - 1))
        found = {
            origins.FILE: relative_files(self._job, last_rows[columns.FILE]),
            origins.ROW: last_rows[columns.ROW],
            origins.FIRST: self._order_at(windows.start),
            origins.LAST: self._order_at(windows.stop - 1),
            origins.END: self._order_at(windows.end - 1),
        }
        for name in self._spec.by or ():
            found[origins.key_column(name)] = last_rows[columns.by_column(name)]
        if self._job.options.group_by:
            found[origins.GROUP] = last_rows[columns.GROUP]
        return origins.with_schema(pa.record_batch(found), self._job.origin_schema)

    def _locate(self, number: int) -> dict[str, str | int]:
        return columns.locate(self._rows, number // self._numbers_a_row - self._offset)

    def _records(self, chosen: np.ndarray | slice, split: str = "") -> Rows:
        """Some of the records, in their order. Each is numbered by its last row."""
        windows = self._windows[chosen]
        values = {
            name: self._column(name, field, windows)
            for name, field in self._spec.fields.items()
        }
        last = windows.end - 1
        group = columns.GROUP_HASH if self._job.options.group_by else columns.KEY_HASH
        values[columns.RECORD_GROUP] = self._rows[group].take(last)
        values[columns.RECORD_SERIES] = pa.array(windows.series_start + self._offset)
        if self._spec.at is not None:
            for name, column in events.event_table(self._job).event_values.items():
                values[name] = column.take(windows.event)
        numbered = (last + self._offset) * self._numbers_a_row + windows.event
        return Rows(values, numbered, self._origins(windows), self._locate, split)

    def _record_bytes(self) -> np.ndarray:
        """About how much memory each record takes while it is made."""
        row_bytes = 1
        for name, field in self._spec.fields.items():
            if field.take != "remaining":
                row_bytes += field_values(self._rows, name).nbytes // len(self._rows)
        names_and_padding = sum(
            len(name) + 8 + 4 * field.size * (field.pad is not None)
            for name, field in self._job.record.fields.items()
        )
        return (self._windows.end - self._windows.start) * row_bytes + names_and_padding

    def sample(self, *, spread: bool) -> Rows:
        """Records to judge the size of all by: the first ones, or some from all over."""
        count = min(int(_SAMPLE_BYTES / self._record_bytes().mean()) + 1, len(self))
        step = len(self) // count if spread else 1
        return self._records(slice(0, count * step, step))

    def batches(self) -> Iterator[Rows]:
        """All records, a bounded number at a time, as overlap may multiply the rows."""
        batch = np.cumsum(self._record_bytes()) // BLOCK_BYTES
        cuts = np.flatnonzero(np.diff(batch)) + 1
        for members in np.split(np.arange(len(self)), cuts):
            splits = self._splits[members]
            for split in np.unique(splits).tolist():
                yield self._records(members[splits == split], self._split_names[split])
