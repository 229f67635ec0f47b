"""Turns raw batches into checked columns and rejects.

A wide table has few rows in a batch, so field by field nearly all the time would go to
the calls and none to the values.

A checked column is laid out as `FieldSpec` describes.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from recordkit._base import lazy
from recordkit._job.order_key import ZoneExamples
from recordkit._schema.specs import RowSpec
from recordkit._schema.types.base import WrongTypeError
from recordkit._schema.types.floats import LOST_SPREAD, lost_spreads
from recordkit._sources.batch import Batch, RowError
from recordkit._stages.validate.rejects import (
    REJECTS_AT_ONCE,
    BatchFault,
    Reject,
    Rejects,
)
from recordkit._stages.validate.shapes import read_column, stacked
from recordkit._stages.validate.values import NO_VALUE, FieldCheck, Values, read_values

_FEWEST_FIELDS = 16  # Fewer have so many rows in a batch that pooling gains nothing.
_PROPOSED_KEY = re.compile(r"`[\w.]+: ")


class Pool:
    """Fields of one column each, whose cells are read the same way.

    Attributes:
        columns: What was read, but for the fields that must be read one by one.
        checks: Of those fields alone in which something was found.
    """

    def __init__(self, batch: Batch, names: Sequence[str], row: RowSpec) -> None:
        self._batch, self._names, self._row = batch, names, row
        self.columns: dict[str, pa.Array] = {}
        self.checks: dict[str, FieldCheck] = {}

    def read(self) -> None:
        raw, rows = self._batch.scalars(self._names), self._batch.rows
        if raw is None:
            return
        first = self._check(0)
        try:
            values = read_values(raw, first.field, first.notation, are_cells=True)
        except WrongTypeError as error:
            raise first.wrong_type(raw.type, 0, *error.args) from None
        for at, name in enumerate(self._names):
            self.columns[name] = values.reading.values.slice(at * rows, rows)
        self._note_changes(values)
        self._note_faults(values)

    def _check(self, place: int) -> FieldCheck:
        name = self._names[place]
        if name not in self.checks:
            self.checks[name] = FieldCheck(self._batch, name, self._row.fields[name])
        return self.checks[name]

    def _by_field(
        self, positions: np.ndarray
    ) -> Iterator[tuple[FieldCheck, np.ndarray]]:
        """Deals rising positions in the pooled array out to the fields that have them."""
        places, starts = np.unique(positions // self._batch.rows, return_index=True)
        for place, own in zip(places, np.split(positions, starts)[1:], strict=True):
            yield self._check(place), own

    def _note_changes(self, values: Values) -> None:
        rows, raw = self._batch.rows, values.raw
        for change, positions in values.reading.warnings.items():
            for check, own in self._by_field(positions):
                check.warn(change, raw, own[0])
        if values.reading.unrounded is not None:
            by_field = values.reading.unrounded.reshape(len(self._names), rows)
            for place in np.flatnonzero(lost_spreads(by_field.T)).tolist():
                row = np.isfinite(by_field[place]).argmax()
                self._check(place).warn(LOST_SPREAD, raw, place * rows + row)
        for check, own in self._by_field(np.sort(values.clipped)):
            check.clipped_rows.append(own % rows)

    def _note_faults(self, values: Values) -> None:
        for positions, reason in values.reading.faults:
            proposes_keys = _PROPOSED_KEY.search(str(reason))
            for check, own in self._by_field(positions):
                check.refuse(own % self._batch.rows, reason, values.raw.take(own), 0)
                # Keys are proposed from all the bad values that were read at once, and
                # one field's are no guide to another's.
                if proposes_keys:
                    self.columns.pop(check.name, None)


def pools(batches: Mapping[str | None, Batch], row: RowSpec) -> Iterator[Pool]:
    """The groups of fields that are worth reading together."""
    for alike in row.alike_scalars:
        batch = batches[row.fields[alike[0]].source]
        names = [name for name in alike if len(batch.names(name)) == 1]
        if len(names) >= _FEWEST_FIELDS:
            yield Pool(batch, names, row)


def _rows_with(faults: Sequence[RowError], rows: int) -> np.ndarray:
    mask = np.zeros(rows, bool)
    for fault in faults:
        mask[fault.rows] = True
    return mask


class Checked:
    """The good rows of a batch, and what is wrong with the others."""

    def __init__(
        self,
        batches: Mapping[str | None, Batch],
        row: RowSpec,
        checks: Sequence[FieldCheck],
        all_columns: dict[str, pa.Array],
    ) -> None:
        self.all_columns = all_columns  # With the bad rows. A bad value is null.
        self._row, self._checks = row, checks
        self._line_faults = {name: batch.faults() for name, batch in batches.items()}
        self._faults = [
            BatchFault(batches[name], fault)
            for name, faults in self._line_faults.items()
            for fault in faults
        ] + [BatchFault(c.batch, fault) for c in checks for fault in c.faults]

        # A mask of the batch's rows.
        self.good = ~_rows_with([f.fault for f in self._faults], batches[None].rows)
        # By field and change: a value that was changed.
        self.warnings: dict[tuple[str, str], object] = {
            (check.name, change): value
            for check in checks
            for change, value in check.warnings.items()
        }
        # By field, if the schema has no `timezone`: the kinds of times that it has.
        self.zones: dict[str, ZoneExamples] = {
            check.name: check.zones for check in checks if check.zones
        }
        # By field with one value a row and `ambiguous: earlier`, if it has a local time
        # that occurs twice: the microseconds until each row's time occurs again, or 0.
        self.repeats_after: dict[str, np.ndarray] = {
            check.name: check.repeats_after
            for check in checks
            if check.repeats_after is not None
        }
        # By field: how many values of the good rows were clipped.
        self.clipped: Counter[str] = Counter()
        for check in checks:
            for rows in check.clipped_rows:
                self.clipped += Counter({check.name: int(self.good[rows].sum())})

    @lazy
    def columns(self) -> dict[str, pa.Array]:
        """Of the good rows."""
        if not self._faults:
            return self.all_columns
        keep = pa.array(self.good)
        return {name: column.filter(keep) for name, column in self.all_columns.items()}

    @property
    def rejected(self) -> int:
        return len(self.good) - int(np.count_nonzero(self.good))

    def bad_in(self, name: str) -> np.ndarray:
        """A mask of the rows in which a field, or the line that has it, is at fault."""
        faults: list[RowError] = []
        for source in self._row.fields[name].sources:
            faults += self._line_faults[source]
        for check in self._checks:
            if check.name == name:
                faults += check.faults
        return _rows_with(faults, len(self.good))

    def fields_with_missing_values(self) -> list[str]:
        """Those in which a missing value made a bad row."""
        return [
            check.name
            for check in self._checks
            if any(fault.reason is NO_VALUE for fault in check.faults)
        ]

    def rejects(self) -> Iterator[Reject]:
        """Each bad row's first fault, in the order of the rows."""
        rejects = Rejects(self._faults, len(self.good))
        for start in range(0, len(rejects.rows), REJECTS_AT_ONCE):
            yield from rejects.among(rejects.rows[start : start + REJECTS_AT_ONCE])


def check(batches: Mapping[str | None, Batch], row: RowSpec) -> Checked:
    """Checks the same rows of every input. A row that is bad in one is bad in all."""
    pooled: dict[str, pa.Array] = {}
    found: dict[str, FieldCheck] = {}
    for pool in pools(batches, row):
        pool.read()
        pooled |= pool.columns
        found |= pool.checks

    columns: dict[str, pa.Array] = {}
    checks: list[FieldCheck] = []
    for name, field in row.fields.items():
        if name in pooled:
            columns[name] = pooled[name]
            if name in found:
                checks.append(found[name])
            continue
        own = [
            FieldCheck(batches[at], name, field.read_from(at)) for at in field.sources
        ]
        read = list(map(read_column, own))
        columns[name] = stacked(field, own, read) if field.is_stacked else read[0]
        checks += own
    return Checked(batches, row, checks, columns)
