"""Parses a field's raw values as its type, and applies its `missing`, `min` and `max`."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask, flat, is_text, offsets_of, with_nulls
from recordkit._base.errors import DataError, Reason
from recordkit._base.wording import quoted
from recordkit._schema.field import TRANSFORMS
from recordkit._schema.specs import InputField
from recordkit._schema.types.base import (
    NumberFormat,
    ParseResult,
    WrongTypeError,
    ZoneKind,
)
from recordkit._schema.types.numbers import LOST_SPREAD, lost_spreads
from recordkit._schema.types.text import find_missing, read_literals
from recordkit._sources.batch import Batch, RowError

NO_VALUE = Reason("is missing", "Fill it in, or give the field a `default`")
_ROUNDED_ID = Reason(
    "is an id that float32 would round, so that two ids could become one",
    "Give the field the type int64 or string",
)
_CHANGE_THE_TYPE = (
    "Change the field's `type` or `shape`; maps and lists of structs cannot be stored"
)
# With fewer rows, one of many columns may have a tiny spread by chance.
_ROWS_FOR_A_SPREAD = 16


def describe_location(location: Mapping[str, object]) -> str:
    """Such as "in.csv, line 3"."""
    unit = "line" if "line" in location else "row"
    return f"{location['file']}, {unit} {location[unit]}"


def _time_as_text(value: pa.Scalar) -> str | None:
    try:
        return str(value.as_py()) if value.is_valid else None
    except (OverflowError, ValueError):
        return f"{value.value} ({value.type})"


def as_texts(values: pa.Array) -> list[str | None]:
    """Raw values as a message shows them."""
    if getattr(values.type, "unit", None) == "ns":  # Finer than Python's datetime.
        values = values.cast(pa.string())
    if pa.types.is_temporal(values.type):
        return list(map(_time_as_text, values))
    if is_text(values.type):
        cells = values.view(pa.binary()).to_pylist()
        return [
            None if c is None else c.decode(errors="backslashreplace") for c in cells
        ]
    return [None if value is None else str(value) for value in values.to_pylist()]


def _refuse(parsed: ParseResult, is_bad: np.ndarray, reason: Reason) -> None:
    parsed.refuse(is_bad, reason)
    parsed.values = with_nulls(parsed.values, is_bad)


def _apply_range(parsed: ParseResult, field: InputField) -> np.ndarray:
    """Clips or refuses what is out of range. Returns the indices that it clipped."""
    clipped = np.zeros(0, np.int64)
    for bound, is_outside, side in (
        (field.min, pc.less, "below the field's `min`"),
        (field.max, pc.greater, "above the field's `max`"),
    ):
        if bound is None:
            continue
        outside = as_mask(is_outside(parsed.values, bound))
        if not outside.any():
            continue
        if field.clip:
            clipped = np.append(clipped, np.flatnonzero(outside))
            parsed.values = pc.if_else(pa.array(outside), bound, parsed.values)
        else:
            shown = field.type.restore(pa.array([bound])).cast(pa.string())[0]
            remedy = "Correct it, or store the bound instead with `clip: true`"
            _refuse(parsed, outside, Reason(f"is {side}, {shown}", remedy))
    if field.transform:
        above = TRANSFORMS[field.transform].above
        reason = Reason(
            f"is not above {above}, so it has no {field.transform}",
            "Leave such rows out with `where`, or raise them with `min` and `clip: true`",
        )
        _refuse(parsed, as_mask(pc.less_equal(parsed.values, above)), reason)
    return clipped


def _refuse_rounded_ids(parsed: ParseResult, written: np.ndarray) -> None:
    """An id fits float32 if it is stored exactly or, like 0.1, prints as written."""
    stored = parsed.values.to_numpy(zero_copy_only=False)
    is_rounded = (stored != written) & np.isfinite(stored)
    fractions = np.flatnonzero(is_rounded & (written != np.floor(written)))
    printed = parsed.values.take(fractions).cast(pa.string()).cast(pa.float64())
    is_rounded[fractions] = printed.to_numpy() != written[fractions]
    _refuse(parsed, is_rounded, _ROUNDED_ID)


class FieldReader:
    """Reads one field from one batch, and collects what it finds there.

    Attributes:
        faults: The bad rows, by reason.
        warnings: Each way in which values were changed, with one value that was.
        clipped_rows: The row of each value that was clipped.
        zones: Each kind of time that the field has, with an example and its location.
        repeats_after: As in `ParseResult`.
        recordings: The row, name and sample rate of each one that was decoded.
    """

    def __init__(
        self,
        batch: Batch,
        name: str,
        field: InputField,
        is_kept: np.ndarray | None = None,
    ) -> None:
        self.batch, self.name, self.field = batch, name, field
        self._is_kept = is_kept
        self.columns: Sequence[str] = batch.names(name)
        self.faults: list[RowError] = []
        self.warnings: dict[str, str | None] = {}
        self.clipped_rows: list[np.ndarray] = []
        self.zones: dict[ZoneKind, str] = {}
        self.repeats_after: np.ndarray | None = None
        self.recordings: list[tuple[int, str, int]] = []

    def notation(self, numbers: NumberFormat | None = None) -> NumberFormat:
        """The field's keys, with the decimal and thousands marks of the file."""
        numbers = numbers or self.batch.notation
        return dataclasses.replace(
            self.field.notation, decimal=numbers.decimal, thousands=numbers.thousands
        )

    def parse(
        self, raw: pa.Array, column: int, item_format: NumberFormat | None = None
    ) -> tuple[ParseResult, np.ndarray]:
        """The parsed values, and the indices of the clipped ones. It collects nothing.

        Whole cells are written as the file's numbers are, and the items of lists as
        `item_format` says. `column` is an index in `columns`, for the message.
        """
        field, notation, known = self.field, self.notation(item_format), raw
        if pa.types.is_nested(raw.type):
            raise self.wrong_type(raw.type, column)
        try:
            if field.missing:
                as_text = field.type.keeps_text
                tokens = find_missing(raw, field.missing, notation, as_text=as_text)
                known = with_nulls(raw, tokens)
            if field.literals and item_format is None:
                known = read_literals(known)
            parsed = field.type.read(known, notation)
        except pa.ArrowNotImplementedError:
            raise self.wrong_type(raw.type, column) from None
        except WrongTypeError as error:
            raise self.wrong_type(raw.type, column, *error.args) from None
        if field.is_id and parsed.unrounded is not None:
            _refuse_rounded_ids(parsed, parsed.unrounded)
        clipped = _apply_range(parsed, field)
        if parsed.values.null_count and field.needs_a_value:
            absent = as_mask(parsed.values.is_null()) & ~parsed.faulty()
            parsed.refuse(absent, field.when_missing or NO_VALUE)
        return parsed, clipped

    def read_cells(self, raw: pa.Array, first_column: int, width: int) -> pa.Array:
        """Reads `width` neighbouring columns, whose values lie row by row."""
        if self._is_kept is not None and self.field.type.is_time:
            # The zones of the rows that `where` leaves out must not count.
            raw = with_nulls(raw, np.repeat(~self._is_kept, width))
        parsed = self._read(raw, np.arange(0, len(raw) + 1, width), first_column, width)
        self.repeats_after = parsed.repeats_after
        self._check_spread(raw, parsed, width)
        return parsed.values

    def read_items(
        self, raw: pa.Array, item_format: NumberFormat, column: int, counts: np.ndarray
    ) -> pa.Array:
        """Reads the items of one column of lists. `counts` has the number in each row."""
        parsed = self._read(raw, offsets_of(counts), column, 1, item_format)
        shape = self.field.shape
        self._check_spread(raw, parsed, (shape[-1] or 1) if len(shape) > 1 else 1)
        return parsed.values

    def refuse(
        self,
        rows: np.ndarray,
        reason: Reason,
        values: pa.Array,
        columns: np.ndarray | int = 0,
    ) -> None:
        """Records bad rows, each with its value and its index in `self.columns`."""
        if len(rows):
            names = np.array(self.columns, object)[np.broadcast_to(columns, rows.shape)]
            self.faults.append(RowError(rows, reason, values, names))

    def warn(self, change: str, raw: pa.Array, index: int) -> None:
        if change not in self.warnings:
            self.warnings[change] = as_texts(raw.slice(index, 1))[0]

    def wrong_type(
        self, kind: pa.DataType, column: int, remedy: str = _CHANGE_THE_TYPE
    ) -> DataError:
        finding = (
            f"{self.batch.locate(0)['file']}, column {quoted(self.columns[column])}: "
            f"values of the type {kind} cannot be read as {self.field.type} for the "
            f"field {quoted(self.name)}"
        )
        return DataError(Reason(finding, remedy))

    def _read(
        self,
        raw: pa.Array,
        offsets: np.ndarray,
        first_column: int,
        width: int,
        item_format: NumberFormat | None = None,
    ) -> ParseResult:
        """Each row's values start at its offset, and come from `width` columns in turn."""
        parsed, clipped = self.parse(raw, first_column, item_format)
        for indices, reason in parsed.faults:
            # A row is rejected for its first bad value, and a list may have millions.
            bad_before = np.searchsorted(indices, offsets)
            rows = np.flatnonzero(np.diff(bad_before))
            firsts = indices[bad_before[rows]]
            self.refuse(rows, reason, raw.take(firsts), first_column + firsts % width)
        for change, indices in parsed.warnings.items():
            self.warn(change, raw, indices[0])
        for kind, index in parsed.zones.items():
            row = int(np.searchsorted(offsets[1:], index, "right"))
            (value,) = as_texts(raw.slice(index, 1))
            column = quoted(self.columns[first_column + index % width])
            where = f"{describe_location(self.batch.locate(row))}, column {column}"
            self.zones.setdefault(kind, f"{quoted(value)} ({where})")
        if len(clipped):
            self.clipped_rows.append(np.searchsorted(offsets[1:], clipped, "right"))
        return parsed

    def _check_spread(self, raw: pa.Array, parsed: ParseResult, channels: int) -> None:
        """Warns if float32 is too coarse for all the values, or for those of a channel."""
        if parsed.unrounded is None:
            return
        has_enough_rows = len(raw) >= _ROWS_FOR_A_SPREAD * channels
        for width in (1, channels) if channels > 1 and has_enough_rows else (1,):
            table = parsed.unrounded[: len(raw) // width * width].reshape(-1, width)
            for column in np.flatnonzero(lost_spreads(table))[:1]:
                row = np.isfinite(table[:, column]).argmax()
                self.warn(LOST_SPREAD, raw, row * width + column)


@dataclasses.dataclass(frozen=True)
class AlreadyRead:
    """Stands in for the `Batch` of a source whose values were checked where they lay.

    What is left to check is whether the rows of `main` have all that they need.
    """

    main: Batch
    columns: Mapping[str, pa.Array]  # By field.
    when_missing: Reason

    def locate(self, row: int) -> dict[str, str | int]:
        return self.main.locate(row)

    def errors(self) -> list[RowError]:
        return []

    def not_data(self, bad_rows: np.ndarray) -> dict[int, str]:
        return {}

    def names(self, field: str) -> Sequence[str]:
        return [field]

    def column_for(self, reader: FieldReader) -> pa.Array:
        field, column = reader.field, self.columns[reader.name]
        values = column if field.is_variable else flat(column)
        is_needed = not field.may_be_missing and not field.carry
        if values.null_count and is_needed:
            is_missing = as_mask(values.is_null()).reshape(len(column), -1)
            rows = np.flatnonzero(is_missing.any(axis=1))
            reader.refuse(rows, self.when_missing, pa.nulls(len(rows), pa.string()))
        return column
