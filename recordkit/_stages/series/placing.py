"""Gives each checked row its series, its position and what decides its split."""

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import flat
from recordkit._base.errors import DataError
from recordkit._engine.report import Reject, check_split_count
from recordkit._engine.task import Task
from recordkit._job.job import BY, ORDER, Job, clock_fields, field_for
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
    OrderKeys,
    order_keys_of,
    splits_from,
)
from recordkit._sources.batch import Batch
from recordkit._stages.origins import file_column, relative_files
from recordkit._stages.series import columns
from recordkit._stages.series.counts import SeriesTally, tally_of
from recordkit._stages.series.holes import around_unplaced
from recordkit._stages.series.ordering import sort_times
from recordkit._stages.validate.stage import CheckedRows, describe_reject


def _file_column(batch: Batch) -> pa.Array:
    files = file_column(batch)
    unit = batch.files[batch.origins.files[0]].unit
    texts = [f"{unit} {path}" for path in files.dictionary.to_pylist()]
    return pa.DictionaryArray.from_arrays(files.indices, texts)


def files_below_inputs(job: Job, files: pa.Array) -> pa.Array:
    """The column FILE as origins have it."""
    paths = [text.partition(" ")[2] for text in files.dictionary.to_pylist()]
    return relative_files(job, pa.DictionaryArray.from_arrays(files.indices, paths))


def _file_keys(job: Job, files: pa.Array) -> Keys:
    """They do not change when the inputs move, and so neither does any split."""
    names = files_below_inputs(job, files).dictionary.view(pa.binary())
    return keys_of_texts(names).take(files.indices.to_numpy())


class _Placer:
    def __init__(self, job: Job, batch: CheckedRows) -> None:
        self._job, self._spec = job, job.series
        self._raw, self._checked = batch.raw, batch.checked
        self._by = [field_for(job.row, name, BY) for name in self._spec.by or ()]
        self.is_placed = np.ones(len(batch.raw), bool)
        self.has_time = self.is_placed.copy()
        for name in self._by:
            self.is_placed &= ~self._checked.bad_in(name)

    def _keys(self, name: str) -> Keys:
        return keys_of(self._checked.all_columns[name], self._job.row.fields[name])

    def _text(self, name: str) -> pa.Array:
        return keys_as_text(self._checked.all_columns[name], self._job.row.fields[name])

    def series(self, files: pa.Array) -> dict[str, np.ndarray]:
        if self._spec.by is None:
            keys = _file_keys(self._job, files)
        elif not self._by:
            keys = Keys(*np.zeros((2, len(files)), np.uint64))
        else:
            keys = combined([self._keys(name) for name in self._by])
        first = keys.first
        if self._by and self._spec.order is None:  # Then a series ends with its file.
            first = combined([keys, _file_keys(self._job, files)]).first
        first = np.where(self.is_placed, first | 1, columns.UNKNOWN)
        return {columns.SERIES: first, columns.SERIES_AGAIN: keys.second}

    def positions(self, order: str, tally: SeriesTally) -> dict[str, np.ndarray]:
        name = field_for(self._job.row, order, ORDER)
        column, field = self._checked.all_columns[name], self._job.row.fields[name]
        found = order_keys_of(column, field)
        self.has_time = ~self._checked.bad_in(name)
        self.is_placed &= self.has_time
        if field.type.is_float:
            too_large = np.flatnonzero(np.abs(found.whole) == LARGEST_DOUBLE)
            if len(too_large):
                row = int(too_large[0])
                reason = "is too large to sort by. Scale it down"
                raise self._refusal(row, order, str(flat(column)[row]), reason)
        for is_time in {False, True} - tally.first_position.keys():
            alike = self.is_placed & (found.is_time == is_time)
            if alike.any():
                place = self._raw.batches[None].locate(int(alike.argmax()))
                tally.first_position[is_time] = columns.as_words(place)
        return {
            columns.WHOLE: found.whole,
            columns.FRACTION: found.fraction,
            columns.IS_TIME: found.is_time,
            columns.NUMBER: self._raw.first + np.arange(len(column)),
            **self._for_clock_changes(name, found),
        }

    def _for_clock_changes(self, name: str, found: OrderKeys) -> dict[str, np.ndarray]:
        timezone, gap, rows = self._job.schema.timezone, self._spec.gap, len(self._raw)
        if timezone is None and gap and gap.is_in_days:
            has_offset = "offset" in self._checked.zones.get(name, ())
            return {columns.HAS_OFFSET: np.full(rows, has_offset)}
        if timezone is None or not clock_fields(self._job.schema):
            return {}
        never = np.zeros(rows, np.int64)
        return {
            columns.SORT_TIME: sort_times(found, timezone),
            columns.REPEATS_AFTER: self._checked.repeats_after.get(name, never),
        }

    def key_texts(self) -> dict[str, pa.Array]:
        names = zip(self._spec.by or (), self._by, strict=True)
        return {columns.key_column(name): self._text(field) for name, field in names}

    def group(self, name: str) -> dict[str, pa.Array | np.ndarray]:
        return {
            columns.GROUP: self._keys(name).second,
            columns.GROUP_TEXT: self._text(name),
        }

    def split(self, split_by: str) -> pa.Array:
        options, row = self._job.options, self._job.row
        name = self._job.split_field
        column, field = self._checked.all_columns[name], row.fields[name]
        if options.split_from:
            places = splits_from(options, column, field)
            return columns.dictionary(list(options.split_names), places)
        good = np.flatnonzero(self._checked.good)
        texts, good_places = key_texts(column.take(good), field)
        names = [text.decode(errors="replace") for text in texts.to_pylist()]
        for index, text in enumerate(names):
            if not SPLIT_NAME.fullmatch(text):
                first = int(good[good_places == index][0])
                raise self._refusal(first, split_by, text, NO_SPLIT_NAME)
        check_split_count(len(names))
        places = np.zeros(len(column), np.int32)  # A bad row's split does not matter.
        places[good] = good_places
        return columns.dictionary(names or [""], places)

    def _refusal(self, row: int, column: str, text: str, reason: str) -> DataError:
        place = self._raw.batches[None].locate(row)
        fault: Reject = {**place, "column": column, "value": text, "reason": reason}
        return DataError(describe_reject(fault))


def place_rows(task: Task, batch: CheckedRows) -> pa.RecordBatch:
    """A batch in the columns of `columns.py`. Rows that cannot be sorted are left out."""
    job, main = task.job, batch.raw.batches[None]
    placer, tally = _Placer(job, batch), tally_of(task.report)
    files = _file_column(main)
    placed: dict[str, pa.Array | np.ndarray] = {
        **placer.series(files),
        columns.GOOD: batch.checked.good,
        columns.FILE: files,
        columns.LINE: main.origins.lines,
        columns.ROW: main.origins.rows,
        **placer.key_texts(),
    }
    if job.series.order is not None:
        placed |= placer.positions(job.series.order, tally)
    if job.continues_series:
        placed[columns.STORED] = np.full(main.rows, columns.NEW, np.uint8)
    if job.options.group_by:
        placed |= placer.group(job.options.group_by)
    if job.options.split_by:
        placed[columns.SPLIT] = placer.split(job.options.split_by)
    for name, field in job.series.fields.items():
        if field.take != "remaining":
            placed[columns.field_column(name)] = batch.checked.all_columns[name]
    rows = pa.record_batch(placed)
    if job.series.order is None:
        return rows
    marks, unmarked = around_unplaced(rows, placer.is_placed, placer.has_time)
    rows = columns.with_columns(rows, marks)
    if placer.is_placed.all():
        return rows
    tally.sums["unplaced_rows"] += int(np.count_nonzero(~placer.is_placed))
    tally.rows_in_no_run += unmarked
    return rows.filter(placer.is_placed)
