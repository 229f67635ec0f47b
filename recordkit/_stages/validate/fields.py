"""Checks all the fields of a batch, which gives columns of good rows, and rejects.

A checked column is laid out as `FieldSpec` describes.
"""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from recordkit._base import lazy
from recordkit._base.errors import Reason
from recordkit._engine.report import Reject
from recordkit._job.order_key import ZoneExamples
from recordkit._schema.specs import COMPUTED, RowSpec
from recordkit._schema.types.numbers import LOST_SPREAD, lost_spreads
from recordkit._sources.batch import Batch, RowError
from recordkit._stages.validate.files import SampleRate
from recordkit._stages.validate.shapes import read_field
from recordkit._stages.validate.values import (
    NO_VALUE,
    AlreadyRead,
    FieldReader,
    as_texts,
)

REJECTS_AT_ONCE = 4096  # A reject can take a hundred times the bytes of its row.
_FEWEST_TOGETHER = 16  # Fewer fields have so many rows a batch that calls cost little.


def _rejects_of(
    batch: Batch, fault: RowError, chosen: np.ndarray, remedies: Mapping[int, str]
) -> Iterator[tuple[int, Reject]]:
    """The row and the reject for some indices in `fault`. `remedies` replace its remedy."""
    usual_reason = str(fault.reason)
    for start in range(0, len(chosen), REJECTS_AT_ONCE):
        indices = chosen[start : start + REJECTS_AT_ONCE]
        values = as_texts(fault.values.take(indices))
        for index, value in zip(indices.tolist(), values, strict=True):
            row, reason = int(fault.rows[index]), usual_reason
            if row in remedies:
                reason = str(Reason(fault.reason.finding, remedies[row]))
            column = None if fault.columns is None else fault.columns[index]
            found = {"column": column, "value": value, "reason": reason}
            yield row, {**batch.locate(row), **found}


class Checked:
    """The good rows of a batch, and what is wrong with the others.

    Attributes:
        all_columns: By field, the values of all rows. A bad value is null.
        is_kept: A mask of the rows that `where` does not leave out.
        good: A mask of the good rows among those.
        rejected: How many of them are bad.
        filtered: How many rows are left out.
        warnings: By field and by the change that was made: a value that was changed.
        zones: By field, if the schema has no `timezone`: the kinds of times that it has.
        repeats_after: By field, if it has a local time that occurs twice: the
            microseconds until each row's time occurs again, or 0.
        clipped: By field, how many values of the good rows were clipped.
        rates: Those of the good rows' recordings.
    """

    def __init__(
        self,
        batches: Mapping[str | None, Batch],
        row: RowSpec,
        readers: Sequence[FieldReader],
        all_columns: dict[str, pa.Array],
        is_kept: np.ndarray | None,
    ) -> None:
        self._batches, self._row, self.all_columns = batches, row, all_columns
        # Each with its input, and its field unless the whole line is at fault.
        self._faults: list[tuple[str | None, str | None, RowError]] = [
            (source, None, fault)
            for source, batch in batches.items()
            for fault in batch.errors()
        ]
        self._faults += [(r.field.source, r.name, f) for r in readers for f in r.faults]
        # A computed value is missing wherever its input is bad, which is the cause.
        self._faults.sort(key=lambda fault: fault[0] == COMPUTED)
        self.is_kept = np.ones(batches[None].rows, bool) if is_kept is None else is_kept
        self.good = self.is_kept.copy()
        for _, _, fault in self._faults:
            self.good[fault.rows] = False
        self.rejected = int(np.count_nonzero(self.is_kept & ~self.good))
        self.filtered = int(np.count_nonzero(~self.is_kept))

        self.warnings: dict[tuple[str, str], object] = {}
        self.zones: dict[str, ZoneExamples] = {}
        self.repeats_after: dict[str, np.ndarray] = {}
        self.clipped: Counter[str] = Counter()
        self.rates = [
            SampleRate(name, rate)
            for reader in readers
            for row, name, rate in reader.recordings
            if self.good[row]
        ]
        for reader in readers:
            for change, value in reader.warnings.items():
                self.warnings[reader.name, change] = value
            if reader.zones:
                self.zones[reader.name] = reader.zones
            if reader.repeats_after is not None:
                self.repeats_after[reader.name] = reader.repeats_after
            for rows in reader.clipped_rows:
                if count := int(self.good[rows].sum()):
                    self.clipped[reader.name] += count

    @lazy
    def columns(self) -> dict[str, pa.Array]:
        """By field, the values of the good rows."""
        if self.good.all():
            return self.all_columns
        keep = pa.array(self.good)
        return {name: column.filter(keep) for name, column in self.all_columns.items()}

    def bad_in(self, name: str) -> np.ndarray:
        """A mask of the rows in which a field, or the line that has it, is at fault."""
        is_bad, sources = np.zeros(len(self.good), bool), self._row.fields[name].sources
        for source, field, fault in self._faults:
            if field == name or (field is None and source in sources):
                is_bad[fault.rows] = True
        return is_bad

    def fields_with_missing_values(self) -> list[str]:
        """Those in which a missing value made a bad row."""
        names, has_good_input = [], self.is_kept.copy()
        for source, name, fault in self._faults:
            is_result = source == COMPUTED and name is not None
            counts = has_good_input if is_result else self.is_kept
            if name and fault.reason == NO_VALUE and counts[fault.rows].any():
                names.append(name)
            if not is_result:
                has_good_input[fault.rows] = False
        return names

    def rejects(self) -> Iterator[Reject]:
        """Each bad row's first fault, in the order of the rows."""
        first_faults, is_waiting = [], self.is_kept & ~self.good
        bad_rows = {source: np.zeros_like(self.good) for source in self._batches}
        for source, _, fault in self._faults:
            rows, indices = np.unique(fault.rows, return_index=True)
            first_faults.append((source, fault, indices[is_waiting[rows]]))
            bad_rows[source][rows] |= is_waiting[rows]
            is_waiting[rows] = False

        # A line of units or totals needs skipping, whatever its values lack.
        remedies: dict[int, str] = {}
        for source, is_bad in bad_rows.items():
            if is_bad.any():
                remedies |= self._batches[source].not_data(np.flatnonzero(is_bad))
        by_fault = [
            _rejects_of(self._batches[source], fault, indices, remedies)
            for source, fault, indices in first_faults
        ]
        for _, reject in heapq.merge(*by_fault):
            yield reject


def _read_together(
    batch: Batch, names: Sequence[str], row: RowSpec, readers: dict[str, FieldReader]
) -> dict[str, pa.Array]:
    """Parses fields of one column each as one array, which holds them end to end.

    A wide table has few rows in a batch, so field by field nearly all the time would go
    to the calls. A field in which something is found gets an entry in `readers`. One
    with a wrong value is left out, to be read alone: the remedy depends on all the
    wrong values of an array, and one field's are no guide to another's.
    """
    raw, rows = batch.scalars(names), batch.rows
    if raw is None:
        return {}

    def by_field(indices: np.ndarray) -> Iterator[tuple[FieldReader, np.ndarray]]:
        fields, starts = np.unique(indices // rows, return_index=True)
        for field, part in zip(fields, np.split(indices, starts)[1:], strict=True):
            name = names[field]
            if name not in readers:
                readers[name] = FieldReader(batch, name, row.fields[name])
            yield readers[name], part

    parsed, clipped = FieldReader(batch, names[0], row.fields[names[0]]).parse(raw, 0)
    columns = {n: parsed.values.slice(at * rows, rows) for at, n in enumerate(names)}
    for change, indices in parsed.warnings.items():
        for reader, part in by_field(indices):
            reader.warn(change, raw, part[0])
    if parsed.unrounded is not None:
        table = parsed.unrounded.reshape(len(names), rows)
        lost = np.flatnonzero(lost_spreads(table.T))
        for reader, part in by_field(lost * rows + np.isfinite(table[lost]).argmax(1)):
            reader.warn(LOST_SPREAD, raw, part[0])
    for reader, part in by_field(np.sort(clipped)):
        reader.clipped_rows.append(part % rows)
    for indices, reason in parsed.faults:
        for reader, part in by_field(indices):
            reader.refuse(part % rows, reason, raw.take(part))
            if reason != NO_VALUE:
                columns.pop(reader.name, None)
    return columns


def check(
    batches: Mapping[str | None, Batch],
    row: RowSpec,
    is_kept: np.ndarray | None = None,
    earlier: Mapping[str, pa.Array] | None = None,
) -> Checked:
    """Checks the same rows of every input. A row that is bad in one is bad in all.

    `earlier` has the columns of fields that were read already, with nothing to report.
    """
    read_already = dict(earlier or {})
    with_findings: dict[str, FieldReader] = {}
    for group in row.scalar_groups:
        batch = batches[row.fields[group[0]].source]
        if len(group) < _FEWEST_TOGETHER or isinstance(batch, AlreadyRead):
            continue
        names = [name for name in group if len(batch.names(name)) == 1]
        names = [name for name in names if name not in read_already]
        if len(names) >= _FEWEST_TOGETHER:
            read_already |= _read_together(batch, names, row, with_findings)

    columns: dict[str, pa.Array] = {}
    readers: list[FieldReader] = []
    for name, field in row.fields.items():
        if name in read_already:
            columns[name] = read_already[name]
            if name in with_findings:
                readers.append(with_findings[name])
            continue
        by_source = [
            FieldReader(batches[source], name, field.read_from(source), is_kept)
            for source in field.sources
        ]
        columns[name] = read_field(field, by_source)
        readers += by_source
    return Checked(batches, row, readers, columns, is_kept)
