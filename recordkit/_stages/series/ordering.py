"""Puts rows in order: gives each its keys, says how to sort, and drops duplicates."""

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import changes, flat, with_columns
from recordkit._base.errors import DataError
from recordkit._base.wording import quoted
from recordkit._engine.distributed_sort import Key
from recordkit._engine.report import Reject, check_split_count
from recordkit._engine.task import Task
from recordkit._job.hidden_fields import BY, ORDER, clock_fields, field_for, key_fields
from recordkit._job.job import Job
from recordkit._job.keys import (
    Keys,
    combined,
    key_texts,
    keys_as_text,
    keys_of,
    keys_of_texts,
)
from recordkit._job.options import SPLIT_NAME
from recordkit._job.order_key import (
    LARGEST_DOUBLE,
    NO_SPLIT_NAME,
    order_keys_of,
    splits_from,
)
from recordkit._sources.batch import Batch
from recordkit._stages.join.stage import key_hashes
from recordkit._stages.origins import file_column, relative_files
from recordkit._stages.series import columns, repeated_hours
from recordkit._stages.series.columns import numbers, where
from recordkit._stages.series.counts import series_report
from recordkit._stages.series.runs import steps_back
from recordkit._stages.validate.stage import CheckedRows, describe_reject

Columns = dict[str, pa.Array | np.ndarray]


def _refusal(
    batch: CheckedRows, row: int, column: str, text: str, reason: str
) -> DataError:
    location = batch.raw.batches[None].locate(row)
    fault: Reject = {**location, "column": column, "value": text, "reason": reason}
    return DataError(describe_reject(fault))


def origin_columns(batch: Batch) -> Columns:
    """The columns by which `where` names a row."""
    origins = batch.origins
    return {
        columns.FILE: file_column(batch),
        columns.ROW: origins.rows,
        columns.LINE_OFFSET: origins.lines - origins.rows,
        columns.HAS_LINES: pa.repeat("line" in batch.locate(0), batch.rows),
    }


def _pivot_name_numbers(batch: Batch) -> np.ndarray:
    written, meant = batch.pivot_names
    number_of = {name: number for number, name in enumerate(batch.columns.pivoted)}
    distinct = [number_of[name] if name else columns.OTHER_NAME for name in meant]
    return np.array(distinct)[written.indices.to_numpy()]


def _hashes_and_texts(job: Job, batch: CheckedRows, name: str) -> tuple[Keys, pa.Array]:
    """Each row's key in one field. Only the distinct values are hashed and spelled."""
    column, field = flat(batch.checked.all_columns[name]), job.row.fields[name]
    encoded = column.dictionary_encode(null_encoding="encode")
    hashes = keys_of(encoded.dictionary, field).take(encoded.indices.to_numpy())
    return hashes, keys_as_text(encoded.dictionary, field).take(encoded.indices)


def _file_hashes(job: Job, files: pa.Array) -> Keys:
    """They do not change when the inputs move, and so neither does any split."""
    names = relative_files(job, files).dictionary.view(pa.binary())
    return keys_of_texts(names).take(files.indices.to_numpy())


def _series_columns(job: Job, batch: CheckedRows, files: pa.Array) -> Columns:
    spec, has_key = job.series, np.ones(len(files), bool)
    texts: Columns = {}
    parts = []
    for name in spec.by or ():
        field = field_for(job.row, name, BY)
        hashes, texts[columns.by_column(name)] = _hashes_and_texts(job, batch, field)
        parts.append(hashes)
        has_key &= ~batch.checked.bad_in(field)
    if spec.by is None:
        key = series = _file_hashes(job, files)
    elif not spec.by:
        key = series = Keys(*np.zeros((2, len(files)), np.uint64))
    else:
        key = series = combined(parts)
        if spec.order is None:  # Then a series ends with its file.
            series = combined([key, _file_hashes(job, files)])
    return {
        # Odd, so that no readable key is taken for UNKNOWN.
        columns.SERIES_HASH: np.where(has_key, series.first | 1, columns.UNKNOWN),
        columns.KEY_HASH: key.second,
        **texts,
    }


def _order_columns(job: Job, batch: CheckedRows, order: str) -> Columns:
    name, checked = field_for(job.row, order, ORDER), batch.checked
    column, field = checked.all_columns[name], job.row.fields[name]
    keys, count = order_keys_of(column, field), len(column)
    if (
        field.type.is_float
        and (too_large := np.abs(keys.whole) == LARGEST_DOUBLE).any()
    ):
        row, reason = int(too_large.argmax()), "is too large to sort by. Scale it down"
        raise _refusal(batch, row, order, str(flat(column)[row]), reason)
    found: Columns = {
        columns.ORDER: keys.whole,
        columns.ORDER_FRACTION: keys.fraction,
        columns.ORDER_IS_TIME: keys.is_time,
        columns.INPUT_INDEX: np.arange(batch.raw.first, batch.raw.first + count),
        columns.STARTS_RUN: pa.repeat(False, count),
        columns.ENDS_RUN: pa.repeat(False, count),
    }
    timezone, gap = job.schema.timezone, job.series.gap
    if timezone is None and gap and gap.is_in_days:
        has_offset = "offset" in checked.zones.get(name, ())
        found[columns.HAS_OFFSET] = pa.repeat(has_offset, count)
    elif timezone and clock_fields(job.schema):
        never = np.zeros(count, np.int64)
        found[columns.SORT_TIME] = repeated_hours.sort_times(keys, timezone)
        found[columns.REPEATS_AFTER] = checked.repeats_after.get(name, never)
    return found


def _split_column(job: Job, batch: CheckedRows, split_by: str) -> pa.Array:
    options, name = job.options, job.split_field
    column, field = batch.checked.all_columns[name], job.row.fields[name]
    if options.split_from:
        indices = splits_from(options, column, field)
        return columns.dictionary(options.split_names, indices)
    good = np.flatnonzero(batch.checked.good)
    texts, good_indices = key_texts(column.take(good), field)
    names = [text.decode(errors="replace") for text in texts.to_pylist()]
    for index, text in enumerate(names):
        if not SPLIT_NAME.fullmatch(text):
            row = int(good[good_indices == index][0])
            raise _refusal(batch, row, split_by, text, str(NO_SPLIT_NAME))
    check_split_count(len(names))
    indices = np.zeros(len(column), np.int32)  # A bad row's split does not matter.
    indices[good] = good_indices
    return columns.dictionary(names or [""], indices)


def _series_of_rows(
    rows: pa.RecordBatch, kept: np.ndarray, lost: np.ndarray
) -> np.ndarray:
    """Each row's SERIES_HASH. A broken line has that of its neighbours, if they agree."""
    series = numbers(rows, columns.SERIES_HASH).copy()
    broken = lost[series[lost] == columns.UNKNOWN]
    if len(kept) > 1:
        after = np.searchsorted(kept, broken).clip(1, len(kept) - 1)
        earlier, later = series[kept[after - 1]], series[kept[after]]
        series[broken] = np.where(earlier == later, earlier, columns.UNKNOWN)
    return series


def _is_newest_first(rows: pa.RecordBatch, series: np.ndarray) -> np.ndarray:
    """For each row, whether time mostly falls among its series' rows in its file."""
    starts = changes(series, rows[columns.FILE].indices.to_numpy())
    stretch = np.cumsum(starts) - 1
    falls = np.bincount(stretch[1:], steps_back(rows) & ~starts[1:], stretch[-1] + 1)
    return np.asarray(2 * falls > np.bincount(stretch) - 1)[stretch]


def _end_runs_at(
    rows: pa.RecordBatch, kept: np.ndarray, lost: np.ndarray
) -> tuple[Columns, np.ndarray]:
    """Ends a run between each lost row's neighbours: its series' kept rows around it.

    Returns the columns that do so, and the lost rows that have a neighbour.
    """
    series = _series_of_rows(rows, kept, lost)
    # By series, then as they came.
    rank = np.argsort(np.argsort(series, kind="stable"))
    kept = kept[np.argsort(rank[kept])]
    newest_first = _is_newest_first(
        columns.without_fields(rows).take(kept), series[kept]
    )
    next_kept = np.searchsorted(rank[kept], rank[lost])

    starts_run, ends_run = np.zeros((2, len(rows)), bool)
    for nearest, comes_after in ((next_kept - 1, False), (next_kept, True)):
        exists = (nearest >= 0) & (nearest < len(kept))
        in_same_series = series[kept[nearest[exists]]] == series[lost[exists]]
        neighbours = nearest[exists][in_same_series]
        is_later_in_time = newest_first[neighbours] != comes_after
        starts_run[kept[neighbours[is_later_in_time]]] = True
        ends_run[kept[neighbours[~is_later_in_time]]] = True
    breaks: Columns = {columns.STARTS_RUN: starts_run, columns.ENDS_RUN: ends_run}
    return breaks, lost[np.isin(series[lost], series[kept])]


def _sortable_rows(
    task: Task, rows: pa.RecordBatch, has_order: np.ndarray
) -> pa.RecordBatch:
    """Leaves out the bad rows whose `by` or `order` is unreadable."""
    report = series_report(task.report)
    is_sortable = has_order & (numbers(rows, columns.SERIES_HASH) != columns.UNKNOWN)
    if is_sortable.all():
        return rows
    report.sums["unplaced_rows"] += int(np.count_nonzero(~is_sortable))
    # No window spans the first or the last row of the whole input.
    index = numbers(rows, columns.INPUT_INDEX)
    in_unknown_run = ~is_sortable & (index > 0) & (index != task.input_rows - 1)
    if is_sortable.any():
        kept, lost = np.flatnonzero(is_sortable), np.flatnonzero(~has_order)
        breaks, in_known_run = _end_runs_at(rows, kept, lost)
        rows = with_columns(rows, breaks)
        in_unknown_run[in_known_run] = False
    if in_unknown_run.any() and not report.first_in_unknown_run:
        report.first_in_unknown_run = where(rows, int(in_unknown_run.argmax()))
    return rows.filter(is_sortable)


def _report_kinds_of_order(task: Task, rows: pa.RecordBatch) -> None:
    report, is_time = series_report(task.report), numbers(rows, columns.ORDER_IS_TIME)
    if is_time.any() and not report.first_time:
        report.first_time = where(rows, int(is_time.argmax()))
    if not is_time.all() and not report.first_number:
        report.first_number = where(rows, int(is_time.argmin()))


def _kept(rows: pa.RecordBatch, batch: CheckedRows) -> pa.RecordBatch:
    """The rows that `where` leaves out are simply not there, and so end no run."""
    return rows.filter(batch.checked.is_kept) if batch.checked.filtered else rows


def with_keys(task: Task, batch: CheckedRows) -> pa.RecordBatch:
    """A batch in the columns of `columns.py`, without the rows that cannot be sorted."""
    job, checked = task.job, batch.checked
    found = origin_columns(batch.raw.batches[None])
    found |= _series_columns(job, batch, found[columns.FILE])
    found[columns.IS_GOOD] = checked.good
    if job.series.pivot:
        found[columns.PIVOT_NAME] = _pivot_name_numbers(batch.raw.batches[None])
    if job.continues_series:
        found[columns.TAIL_ROLE] = np.full(len(checked.good), columns.NEW, np.uint8)
    for source in job.row.as_of if job.has_bins else ():  # Bins are looked up by these.
        for name, key in zip(
            job.row.join_keys[source], key_fields(job.row, source), strict=True
        ):
            if (column := columns.by_column(name)) not in found:
                found[column] = _hashes_and_texts(job, batch, key)[1]
    if job.options.group_by:
        hashes, texts = _hashes_and_texts(job, batch, job.options.group_by)
        found |= {columns.GROUP_HASH: hashes.second, columns.GROUP: texts}
    if job.options.split_by:
        found[columns.SPLIT] = _split_column(job, batch, job.options.split_by)
    for name, field in job.series.fields.items():
        if field.take != "remaining":
            found[columns.field_column(name)] = checked.all_columns[name]
    for name, keys in key_hashes(job, batch.raw).items():
        found[columns.table_key(name)] = keys
    if (order := job.series.order) is None:
        return _kept(pa.record_batch(found), batch)

    rows = _kept(pa.record_batch(found | _order_columns(job, batch, order)), batch)
    has_order = ~checked.bad_in(field_for(job.row, order, ORDER))
    rows = _sortable_rows(task, rows, has_order[checked.is_kept])
    _report_kinds_of_order(task, rows)
    return rows


def sort_key(job: Job) -> Key:
    """What the distributed sort goes by."""
    return (*columns.SERIES_KEY, columns.BIN) if job.has_bins else row_key(job)


def row_key(job: Job) -> Key:
    """What the rows of a bucket are sorted by."""
    if job.series.restarts == "new_run":
        return (*columns.SERIES_KEY, columns.INPUT_INDEX)
    if clock_fields(job.schema):
        return (*columns.SERIES_KEY, columns.SORT_TIME, columns.ORDER_FRACTION)
    return columns.ORDER_KEY


def needs_whole_keys(job: Job) -> bool:
    """Whether rows of equal sort key must meet in one bucket."""
    spec = job.series
    return (
        spec.duplicates != "keep"
        or spec.combines_rows
        or bool(clock_fields(job.schema))
    )


def without_duplicates(task: Task, rows: pa.RecordBatch) -> pa.RecordBatch:
    """Leaves one of the good rows that follow each other with equal keys."""
    job, spec = task.job, task.job.series
    if spec.duplicates == "keep" or (spec.combines_rows and not spec.duplicates):
        return rows
    is_good = numbers(rows, columns.IS_GOOD)
    keys = rows.select(columns.ORDER_KEY)
    if not is_good.all():
        keys = keys.filter(is_good)
    equals_next = ~changes(*(numbers(keys, name) for name in columns.ORDER_KEY))[1:]
    if not equals_next.any():
        return rows
    good = np.flatnonzero(is_good)
    earlier, later = good[:-1][equals_next], good[1:][equals_next]
    if spec.duplicates is None:
        raise DataError(
            f"Two rows of one series have the same {quoted(spec.order)}:\n"
            f"  {where(rows, earlier[0])}\n  {where(rows, later[0])}\n"
            f"{repeated_hours.clock_change_hint(job, rows, earlier[0])}"
            "If they belong to different series, name what tells them apart in "
            "`series.by`. Otherwise set `series.duplicates` to first, last or keep."
        )
    series_report(task.report).sums["duplicates"] += len(later)
    is_kept = np.ones(len(rows), bool)
    is_kept[later if spec.duplicates == "first" else earlier] = False
    return rows.filter(is_kept)


def before_sort(task: Task, rows: pa.RecordBatch) -> pa.RecordBatch:
    """All duplicates of a row share a bucket, so a long streak is thinned out early."""
    has_local_times = columns.REPEATS_AFTER in rows.schema.names
    if has_local_times and numbers(rows, columns.REPEATS_AFTER).any():
        return rows  # Equal times may still turn out to be an hour apart.
    return without_duplicates(task, rows)
