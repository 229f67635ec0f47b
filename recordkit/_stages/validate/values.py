"""Reads a field's raw values as its type, and holds them to its other keys."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask, offsets_of, with_nulls
from recordkit._base.errors import DataError
from recordkit._base.wording import quoted
from recordkit._schema.specs import InputField
from recordkit._schema.types.base import (
    NumberFormat,
    ParseResult,
    WrongTypeError,
    ZoneKind,
)
from recordkit._schema.types.classes import find_missing
from recordkit._schema.types.floats import LOST_SPREAD, lost_spreads
from recordkit._schema.types.text import read_literals
from recordkit._sources.batch import Batch, RowError
from recordkit._stages.validate.rejects import as_texts

NO_VALUE = "is missing. Fill it in, or give the field a `default`"
# With fewer rows, one of many columns may have a tiny spread by chance.
_ROWS_FOR_A_SPREAD = 16


def notation_for(field: InputField, marks: NumberFormat) -> NumberFormat:
    """The marks of a file, with the keys of one of its fields."""
    return dataclasses.replace(
        field.notation, decimal=marks.decimal, thousands=marks.thousands
    )


def _shown(bound: pa.Scalar, field: InputField) -> str:
    exported = field.type.restore(pa.array([bound]))
    return exported.cast(pa.string())[0].as_py()


def _hold_to_range(reading: ParseResult, field: InputField) -> np.ndarray:
    """Clips or refuses what is out of range. Gives the positions that it clipped."""
    clipped = [np.zeros(0, np.int64)]
    for bound, is_outside, finding in (
        (field.min, pc.less, "below the field's `min`"),
        (field.max, pc.greater, "above the field's `max`"),
    ):
        if bound is None:
            continue
        outside = as_mask(is_outside(reading.values, bound))
        if not outside.any():
            continue
        if field.clip:
            clipped.append(np.flatnonzero(outside))
            reading.values = pc.if_else(pa.array(outside), bound, reading.values)
        else:
            reading.refuse(
                outside,
                f"is {finding}, {_shown(bound, field)}. Correct it, or store the bound "
                "instead with `clip: true`",
            )
            reading.values = with_nulls(reading.values, outside)
    return np.concatenate(clipped)


def _refuse_rounded_ids(reading: ParseResult, written: np.ndarray) -> None:
    """An id fits float32 if it is stored exactly or, like 0.1, prints as written."""
    stored = reading.values.to_numpy(zero_copy_only=False)
    is_rounded = (stored != written) & np.isfinite(stored)
    fractions = np.flatnonzero(is_rounded & (written != np.floor(written)))
    printed = reading.values.take(fractions).cast(pa.string()).cast(pa.float64())
    is_rounded[fractions] = printed.to_numpy() != written[fractions]
    reading.refuse(
        is_rounded,
        "is an id that float32 would round, so that two ids could become one. Give the "
        "field the type int64 or string",
    )
    reading.values = with_nulls(reading.values, is_rounded)


@dataclass(frozen=True)
class Values:
    """Raw values and what was made of them. All positions count in `raw`."""

    raw: pa.Array
    reading: ParseResult
    clipped: np.ndarray


def read_values(
    raw: pa.Array, field: InputField, notation: NumberFormat, *, are_cells: bool
) -> Values:
    """`are_cells` is false for the items of lists. Raises WrongTypeError."""
    if pa.types.is_nested(raw.type):
        raise WrongTypeError
    known = raw
    try:
        if field.missing:
            as_text = field.type.keeps_text
            tokens = find_missing(raw, field.missing, notation, as_text=as_text)
            known = with_nulls(raw, tokens)
        if field.literals and are_cells:
            known = read_literals(known)
        reading = field.type.read(known, notation)
    except pa.ArrowNotImplementedError:
        raise WrongTypeError from None
    if field.is_id and reading.unrounded is not None:
        _refuse_rounded_ids(reading, reading.unrounded)
    clipped = _hold_to_range(reading, field)
    if reading.values.null_count and field.needs_a_value:
        absent = as_mask(reading.values.is_null()) & ~reading.faulty()
        reading.refuse(absent, field.when_missing or NO_VALUE)
    return Values(raw, reading, clipped)


class FieldCheck:
    """One field in one batch, and what has been found in it."""

    def __init__(self, batch: Batch, name: str, field: InputField) -> None:
        self.batch, self.name, self.field = batch, name, field
        self.columns: Sequence[str] = batch.names(name)
        self.faults: list[RowError] = []
        self.warnings: dict[str, str | None] = {}  # A change, and a value that had it.
        self.clipped_rows: list[np.ndarray] = []  # Once for each clipped value.
        self.zones: dict[ZoneKind, str] = {}  # As `ZoneExamples`.
        self.repeats_after: np.ndarray | None = None  # As in `Reading`.

    @property
    def notation(self) -> NumberFormat:
        return notation_for(self.field, self.batch.notation)

    def refuse(
        self, rows: np.ndarray, reason: str, values: pa.Array, columns: np.ndarray | int
    ) -> None:
        """`columns` are places among the field's own."""
        if len(rows):
            names = np.array(self.columns, object)[np.broadcast_to(columns, rows.shape)]
            self.faults.append(RowError(rows, reason, values, names))

    def warn(self, change: str, raw: pa.Array, position: int) -> None:
        if change not in self.warnings:
            self.warnings[change] = as_texts(raw.slice(position, 1))[0]

    def read_cells(self, raw: pa.Array, first_column: int, width: int) -> pa.Array:
        """Reads `width` neighbouring columns, whose values lie row by row."""
        values = self._read(raw, self.notation, first_column, are_cells=True)
        self._note(values, np.arange(0, len(raw) + 1, width), first_column, width)
        self.repeats_after = values.reading.repeats_after
        self._warn_of_lost_spread(values, 1)
        if width > 1 and self.batch.rows >= _ROWS_FOR_A_SPREAD:
            self._warn_of_lost_spread(values, width)
        return values.reading.values

    def read_items(
        self, raw: pa.Array, marks: NumberFormat, column: int, counts: np.ndarray
    ) -> pa.Array:
        """Reads the items of one column of lists, of which each row has its count."""
        notation = notation_for(self.field, marks)
        values = self._read(raw, notation, column, are_cells=False)
        self._note(values, offsets_of(counts), column, 1)
        self._warn_of_lost_spread(values, 1)
        channels = self.field.shape[-1] or 1
        if len(self.field.shape) > 1 and len(raw) >= _ROWS_FOR_A_SPREAD * channels:
            self._warn_of_lost_spread(values, channels)
        return values.reading.values

    def wrong_type(self, kind: pa.DataType, column: int, *remedy: str) -> DataError:
        usual = (
            "Change the field's `type` or `shape`; maps and lists of structs cannot be "
            "stored"
        )
        return DataError(
            f"{self.batch.locate(0)['file']}, column {quoted(self.columns[column])}: "
            f"values of the type {kind} cannot be read as {self.field.type} for the "
            f"field {quoted(self.name)}. {remedy[0] if remedy else usual}."
        )

    def _read(
        self, raw: pa.Array, notation: NumberFormat, column: int, *, are_cells: bool
    ) -> Values:
        try:
            return read_values(raw, self.field, notation, are_cells=are_cells)
        except WrongTypeError as error:
            raise self.wrong_type(raw.type, column, *error.args) from None

    def _note(
        self, values: Values, offsets: np.ndarray, first_column: int, width: int
    ) -> None:
        """Each row's values start at its offset, and come from `width` columns in turn."""
        for positions, reason in values.reading.faults:
            # A row is rejected for its first bad value, and a list may have millions.
            before = np.searchsorted(positions, offsets)
            rows = np.flatnonzero(np.diff(before))
            firsts = positions[before[rows]]
            columns = first_column + firsts % width
            self.refuse(rows, reason, values.raw.take(firsts), columns)
        for change, positions in values.reading.warnings.items():
            self.warn(change, values.raw, positions[0])
        for kind, position in values.reading.zones.items():
            row = int(np.searchsorted(offsets[1:], position, "right"))
            (_, file), (unit, number) = self.batch.locate(row).items()
            (value,) = as_texts(values.raw.slice(position, 1))
            column = self.columns[first_column + position % width]
            place = f"{file}, {unit} {number}, column {quoted(column)}"
            self.zones.setdefault(kind, f"{quoted(value)} ({place})")
        if len(values.clipped):
            self.clipped_rows.append(
                np.searchsorted(offsets[1:], values.clipped, "right")
            )

    def _warn_of_lost_spread(self, values: Values, width: int) -> None:
        """Looks at the values as a table of `width` columns, each by itself."""
        doubles = values.reading.unrounded
        if doubles is None:
            return
        table = doubles[: len(doubles) // width * width].reshape(-1, width)
        for column in np.flatnonzero(lost_spreads(table))[:1]:
            row = np.isfinite(table[:, column]).argmax()
            self.warn(LOST_SPREAD, values.raw, row * width + column)
