"""Reads the source of an as-of join in pieces, and hands its rows to the sort."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import as_mask
from recordkit._engine.distributed_sort import Chunk, Sorter
from recordkit._engine.stage import Elements
from recordkit._engine.task import Task
from recordkit._job import keys
from recordkit._job.grid import bin_starts
from recordkit._job.hidden_fields import key_fields, our_time_field
from recordkit._job.job import Job
from recordkit._job.order_key import OrderKeys, order_keys_of
from recordkit._schema.sections import SourceSection
from recordkit._schema.specs import MATCHED, InputField, RowSpec
from recordkit._sources import scanning
from recordkit._sources.inputs import input_of
from recordkit._sources.planning import Batches, Piece, plan_pieces, read_piece
from recordkit._stages.join.keys import table_key_fields
from recordkit._stages.join.times import time_readings
from recordkit._stages.series import columns, ordering
from recordkit._stages.validate.fields import Checked, check
from recordkit._stages.validate.stage import account_for_source

KEY = "key"
SORT_KEY = (KEY, columns.ORDER, columns.ORDER_FRACTION)
EXACT_TIME = ("time", "time fraction")  # With `every`, ORDER is the start of the bin.
_BEFORE_OURS = -(1 << 30)  # At equal times, the source's rows come first.


def sort_columns(key: Sequence[pa.Array], times: OrderKeys) -> dict[str, np.ndarray]:
    """`key` has the text of each part. A number never meets a timestamp."""
    hashes = times.is_time.astype(np.uint64)
    for part in key:
        distinct = keys.hash_texts(part.dictionary, 0)
        hashes = keys.mix(hashes) + distinct[part.indices.to_numpy()]
    return {
        KEY: hashes,
        columns.ORDER: times.whole,
        columns.ORDER_FRACTION: times.fraction,
        columns.ORDER_IS_TIME: times.is_time,
    }


def value_fields(job: Job, source: str) -> dict[str, InputField]:
    fields = job.row.fields_of(source).items()
    return {name: f for name, f in fields if MATCHED not in (f.columns or (name,))}


class _SourceReader:
    """Reads a source's key, time and values. Any of the values may be missing."""

    def __init__(self, job: Job, source: str) -> None:
        self._job, row, section = job, job.row, job.schema.sources[source]
        our_key = [
            keys.key_column("") if field.type.class_names else field
            for field in map(row.fields.__getitem__, key_fields(row, source))
        ]
        their_columns = row.join_keys[source].values()
        self._key = table_key_fields(our_key, their_columns, source, SourceSection())
        self._values = {
            name: dataclasses.replace(field.allowing_missing(), sources=(None,))
            for name, field in value_fields(job, source).items()
        }
        # With the name of ours, so that their time zones are compared.
        self._time = our_time_field(row, source)
        (column,) = row.time_joins[source].theirs
        self.specs = [
            RowSpec(
                {self._time: time, **self._key, **self._values}, row.csv_of(source), {}
            )
            for time in time_readings(row.fields[self._time], column, section)
        ]

    def _check(self, batches: Batches) -> tuple[Checked, RowSpec]:
        """Takes the first way to read the time that fits any row."""
        for spec in self.specs:
            checked = check(batches, spec)
            if not checked.bad_in(self._time).all():
                return checked, spec
        return check(batches, self.specs[0]), self.specs[0]

    def rows(self, task: Task, batches: Batches, first: int) -> pa.RecordBatch:
        """`first` is how many of the source's rows come before these."""
        checked, spec = self._check(batches)
        account_for_source(task, checked)
        values = checked.all_columns
        key = [keys.keys_as_text(values[name], f) for name, f in self._key.items()]
        times, found = order_keys_of(values[self._time], spec.fields[self._time]), {}
        if self._job.has_bins:
            found = dict(zip(EXACT_TIME, (times.whole, times.fraction), strict=True))
            times = bin_starts(self._job, times)
        found |= sort_columns(key, times)
        found |= {columns.field_column(name): values[name] for name in self._values}
        found |= ordering.origin_columns(batches[None])
        found[columns.INPUT_INDEX] = first + np.arange(len(checked.good))
        is_usable = checked.good
        for name in self._key:
            is_usable = is_usable & as_mask(values[name].is_valid())
        rows = pa.record_batch(found)
        return columns.downcast(rows if is_usable.all() else rows.filter(is_usable))


@dataclass(frozen=True)
class _SourcePart:
    """A part of a source on its way to be read: to scan, scanned, or as a piece."""

    index: int
    source: str
    work: Any
    source_rows: int = 0


def _plan_source_scans(task: Task, _askers: object) -> Iterator[_SourcePart]:
    job, indices = task.job, itertools.count()
    for source in job.row.as_of:
        listing = scanning.list_inputs([job.options.join[source]], by_number=True)
        task.report.warnings += listing.warnings
        bound = scanning.bound(
            input_of(_SourceReader(job, source).specs[0]), listing.files
        )
        for scan in scanning.scan_tasks([(bound, listing.files)]):
            yield _SourcePart(next(indices), source, scan)


def _scan_source(task: Task, part: _SourcePart) -> Iterator[_SourcePart]:
    scanned = scanning.scan(part.work, stopped=task.raise_if_stopped)
    yield dataclasses.replace(part, work=scanned)


def _cut_sources(task: Task, parts: list[_SourcePart]) -> Iterator[_SourcePart]:
    indices = itertools.count()
    for source in task.job.row.as_of:
        pieces, summary = plan_pieces(p.work for p in parts if p.source == source)
        task.report.warnings += summary.warnings
        for piece in pieces:
            yield _SourcePart(next(indices), source, piece, summary.rows)


def _sort_source(task: Task, part: _SourcePart) -> Iterator[Chunk]:
    piece: Piece = part.work
    task.input_rows = part.source_rows
    reader = _SourceReader(task.job, part.source)
    sorter = Sorter(task, SORT_KEY, _BEFORE_OURS + part.index)
    first = piece.first_row
    for batches in read_piece(piece, reader.specs[0], stopped=task.raise_if_stopped):
        task.raise_if_stopped()
        yield from sorter.add(reader.rows(task, batches, first), part.source)
        first += batches[None].rows
    yield from sorter.flush()


def source_chunks(start: Elements[Any]) -> Elements[Chunk]:
    """The rows of all as-of sources, in a split for each."""
    scans = start.flat_map(_plan_source_scans).reshuffle()
    scanned = scans.flat_map(_scan_source, heavy=True)
    pieces = scanned.group_all().flat_map(_cut_sources).reshuffle()
    return pieces.flat_map(_sort_source, heavy=True)
