"""Cuts one segment into records."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._base import limits
from recordkit._base.arrays import flat
from recordkit._base.errors import DataError
from recordkit._base.wording import counted, quoted
from recordkit._dataset import origins
from recordkit._engine.report import Report
from recordkit._engine.spill import compacted
from recordkit._engine.streams import Rows
from recordkit._job.job import Job
from recordkit._schema.series import RECORD_ROWS, SeriesSpec
from recordkit._schema.specs import InputField
from recordkit._sources.batch import BLOCK_BYTES
from recordkit._stages.series import aggregations, columns, seams
from recordkit._stages.series.columns import field_column, numbers, where
from recordkit._stages.series.counts import DistinctSeries, tally_of
from recordkit._stages.series.holes import Holes
from recordkit._stages.series.placing import files_below_inputs
from recordkit._stages.series.runs import (
    ACROSS_SPLITS,
    Context,
    Runs,
    Windows,
    find_runs,
    full_length,
    is_cut_in_time,
    lay_out,
    rows_needed,
    rows_reached,
    splits_in_time,
    steps_of,
)
from recordkit._stages.validate.stage import CLIPPED

_SAMPLE_BYTES = 1 << 20


def longest_record(spec: SeriesSpec) -> int:
    """The most rows that a whole run may have."""
    widest = max(field.size for field in spec.fields.values())
    return min(RECORD_ROWS, limits.FIELD_VALUES // widest)


def check_run_length(spec: SeriesSpec, rows: int) -> None:
    if rows > longest_record(spec):
        raise DataError(
            f"With no `window`, each run is one record, and a run of {rows:,} rows is "
            f"over the limit of {longest_record(spec):,}. Set `series.window`, or part "
            "the rows with `by` or `gap`."
        )


def rows_to_borrow(job: Job, context: Context) -> int:
    """How many rows before a segment its records need. One at least, for the step."""
    spec = job.series
    run_start, run_stop = context.run_bounds[:2].tolist()
    earlier = context.first - run_start
    if spec.window is not None:
        return min(earlier, max(full_length(spec) - 1, 1))
    if earlier:
        check_run_length(spec, run_stop - run_start)
    may_end_here = run_stop <= context.stop or job.options.split_mode == "ordered"
    return earlier if may_end_here else min(earlier, 1)


@dataclass(frozen=True)
class _Chosen:
    """The windows that become records."""

    windows: Windows
    split_names: list[str]
    splits: np.ndarray


class Cutter:
    """Makes the records that end in one segment.

    `rows` are the borrowed rows and then the segment's own. `report` gets the counts.
    """

    def __init__(
        self, job: Job, rows: pa.RecordBatch, context: Context, report: Report
    ) -> None:
        self._job, self._spec, self._report = job, job.series, report
        self._rows, self._context = rows, context
        self._origin = context.stop - len(rows)  # The number of the first of `rows`.
        self._tally = tally_of(report)
        own = rows.slice(context.first - self._origin)
        runs, series = find_runs(job, own, context)
        windows = lay_out(self._spec, runs, context)
        self.runs = runs
        self._tally.sums["series"] += series
        if job.continues_series:
            seams.check_closed_runs(job, rows)
            seams.discount_stored_rows(self._spec, own, context, runs, self._tally)
            windows = windows[~columns.is_stored(rows)[windows.end - 1 - self._origin]]
        self._count_runs(runs)
        self._tally.with_window.merge(DistinctSeries.of(windows.series_start))
        if self._spec.refuses_holes and (self._spec.window != 1 or self._spec.horizon):
            self._find_holes(runs)
        self._chosen = self._choose(windows.counted_from(self._origin))

    def _count_runs(self, runs: Runs) -> None:
        """A run is counted by the segment in which it ends."""
        ends_here = runs.stop <= self._context.stop
        lengths = (runs.stop - runs.start)[ends_here]
        reached = rows_reached(self._spec, runs)[ends_here]
        is_short = lengths < rows_needed(self._spec)
        self._tally.sums.update(
            runs=len(lengths),
            rows_used=int(reached.sum()),
            rows_left_over=int((lengths - reached)[~is_short].sum()),
            short_runs=int(is_short.sum()),
            rows_in_short_runs=int(lengths[is_short].sum()),
        )
        longest = int(lengths.max(initial=0))
        self._tally.longest_run = max(self._tally.longest_run, longest)
        if self._spec.window is None:
            check_run_length(self._spec, longest)

    def _find_holes(self, runs: Runs) -> None:
        """Judges each step that ends in one of the segment's own rows."""
        steps = np.concatenate([[0], steps_of(self._rows)])
        steps[: self._context.first - self._origin] = 0
        starts = runs.start[runs.start >= self._origin] - self._origin
        steps[seams.without_breaks_of_context(self._job, self._rows, starts)] = 0
        steps[~numbers(self._rows, columns.GOOD)] = 0
        if len(ends := np.flatnonzero(steps > 0)):
            self._tally.holes.merge(Holes.find(self._rows, ends, steps[ends]))

    def _choose(self, windows: Windows) -> _Chosen:
        names, splits = [""], np.zeros(len(windows), np.int64)
        if is_cut_in_time(self._job):
            names, splits = splits_in_time(self._job, self._rows, windows)
            is_whole = splits != ACROSS_SPLITS
            self._tally.sums["windows_across_splits"] += int((~is_whole).sum())
            windows, splits = windows[is_whole], splits[is_whole]
        is_mixed = np.zeros(len(windows), bool)
        for name, field in self._spec.fields.items():
            # A key may be spelled in two ways, 7 and 7.0, and is the same all the same.
            if field.take == "same" and name not in (self._spec.by or ()):
                is_mixed |= self._varies(name, field, windows)
        self._tally.sums["mixed_windows"] += int(is_mixed.sum())
        return _Chosen(windows[~is_mixed], names, splits[~is_mixed])

    def _varies(self, name: str, field: InputField, windows: Windows) -> np.ndarray:
        changes = aggregations.changed_rows(self._rows[field_column(name)], field)
        start, stop = windows.over(field.over)
        next_change = np.append(changes, len(self._rows))[
            np.searchsorted(changes, start, "right")
        ]
        varies = next_change < stop
        if varies.any() and not self._spec.skips_mixed:
            raise self._mixed(name, field, int(next_change[varies.argmax()]))
        return varies

    def _mixed(self, name: str, field: InputField, row: int) -> DataError:
        pair = self._rows[field_column(name)].slice(row - 1, 2)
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

    def __len__(self) -> int:
        return len(self._chosen.windows)

    def _check_lengths(self, name: str, windows: Windows) -> None:
        """A whole run must fit a fixed shape."""
        stored = self._job.record.fields[name]
        start, stop = windows.over(self._spec.fields[name].over)
        lengths, steps = stop - start, stored.shape[0]
        if steps is None:
            return
        is_short = (lengths < steps) & (stored.pad is None)
        wrong = is_short | ((lengths > steps) & (not stored.truncate))
        if wrong.any():
            at = int(wrong.argmax())
            raise DataError(
                f"The run from {where(self._rows, start[at])} has "
                f"{counted(lengths[at], 'row')} for the field {quoted(name)}, not "
                f"{steps:,}. Set `series.window`, or give the field "
                f"`{'pad' if is_short[at] else 'truncate'}` or a first length of null."
            )

    def _column(self, name: str, field: InputField, windows: Windows) -> pa.Array:
        if field.take == "remaining":
            remaining = windows.series_stop - windows.stop
            values, clipped = aggregations.take_remaining(remaining, field)
            if clipped:
                self._report.counts[CLIPPED + name] += clipped
            return values
        start, stop = windows.over(field.over)
        first = int(start[0])
        column = self._rows[field_column(name)][first : int(stop[-1])]
        if field.take == "all":
            self._check_lengths(name, windows)
            stored = self._job.record.fields[name]
            spec, is_past = self._spec, field.over == "window"
            return aggregations.take_all(
                column,
                field,
                stored,
                start - first,
                stop - first,
                pads_left=is_past and spec.min_rows is not None,
                keeps_newest=is_past and (spec.keeps_last or spec.horizon > 0),
            )
        try:
            return aggregations.SUMMARIES[field.take](
                column, field, start - first, stop - first
            )
        except aggregations.TooLargeError as error:
            raise DataError(
                f"The sum of the field {quoted(name)} over the rows from "
                f"{where(self._rows, start[error.record])} is too large for "
                f"{field.type}. Give it a wider type, or another `take`."
            ) from None

    def _locate(self, number: int) -> dict[str, str | int]:
        return columns.locate(self._rows, number - self._origin)

    def _records(self, chosen: np.ndarray | slice, split: str = "") -> Rows:
        """Some of the records, in their order. Each is numbered by its last row."""
        windows = self._chosen.windows[chosen]
        values = {
            name: self._column(name, field, windows)
            for name, field in self._spec.fields.items()
        }
        last = windows.end - 1
        group = columns.GROUP if self._job.options.group_by else columns.SERIES_AGAIN
        values[columns.RECORD_GROUP] = pa.array(numbers(self._rows, group)[last])
        values[columns.RECORD_SERIES] = pa.array(windows.series_start + self._origin)
        numbered = last + self._origin
        return Rows(values, numbered, self._origins(windows), self._locate, split)

    def _order_at(self, rows: np.ndarray) -> pa.Array:
        if self._spec.order is None:
            zeros = np.zeros(len(rows), np.int64)
            return origins.order_array(rows + self._origin, zeros, zeros.astype(bool))
        parts = self._rows.select([columns.WHOLE, columns.FRACTION, columns.IS_TIME])
        return origins.order_array(*parts.take(rows).columns)

    def _origins(self, windows: Windows) -> pa.RecordBatch:
        last_rows = compacted(columns.without_fields(self._rows).take(windows.stop - 1))
        found = {
            origins.FILE: files_below_inputs(self._job, last_rows[columns.FILE]),
            origins.ROW: last_rows[columns.ROW],
            origins.FIRST: self._order_at(windows.start),
            origins.LAST: self._order_at(windows.stop - 1),
            origins.END: self._order_at(windows.end - 1),
        }
        for name in self._spec.by or ():
            found[origins.key_column(name)] = last_rows[columns.key_column(name)]
        if self._job.options.group_by:
            found[origins.GROUP] = last_rows[columns.GROUP_TEXT]
        return origins.with_schema(pa.record_batch(found), self._job.origin_schema)

    def _bytes_to_make(self) -> np.ndarray:
        """About how much memory each record takes on its way."""
        windows, stored = self._chosen.windows, self._job.record.fields
        values = self._rows.nbytes - columns.without_fields(self._rows).nbytes
        padded = sum(
            len(name) + 8 + 4 * own.size * (own.pad is not None)
            for name, own in stored.items()
        )
        return (windows.end - windows.start) * (values // len(self._rows) + 1) + padded

    def sample(self, *, spread: bool) -> Rows:
        """Records to judge the size of all by: the first ones, or some from all over."""
        count = min(int(_SAMPLE_BYTES / self._bytes_to_make().mean()) + 1, len(self))
        step = len(self) // count if spread else 1
        return self._records(slice(0, count * step, step))

    def batches(self) -> Iterator[Rows]:
        """All records, a bounded number at a time, as overlap may multiply the rows."""
        batch = np.cumsum(self._bytes_to_make()) // BLOCK_BYTES
        cuts = np.flatnonzero(np.diff(batch)) + 1
        for members in np.split(np.arange(len(self)), cuts):
            splits = self._chosen.splits[members]
            for split in np.unique(splits).tolist():
                name = self._chosen.split_names[split]
                yield self._records(members[splits == split], name)
