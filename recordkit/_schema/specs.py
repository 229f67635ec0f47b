"""What is read from a row and what a record stores, as plain data.

A schema resolves into these once. Every layer above goes by them, not by its keys.
"""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from recordkit._base import lazy
from recordkit._base.arrays import flat
from recordkit._schema.field import Over, Take
from recordkit._schema.sections import Csv, PathTemplate
from recordkit._schema.types.base import Ambiguous, FieldType, NumberFormat, Token, Unit

Role = str | tuple[str, ...]  # A name gives a tensor, and several give a dict.


def role_names(role: Role | None) -> tuple[str, ...]:
    return (role,) if isinstance(role, str) else role or ()


@dataclass(frozen=True, kw_only=True)
class FieldSpec:
    """A field's values in one row or in one record.

    A column of them is a flat array for the shape (), a fixed-size list for any other
    fixed shape, and a list for a variable one. Values lie row-major, and null stands
    for `default`.
    """

    type: FieldType
    shape: tuple[int | None, ...] = ()
    may_be_missing: bool = False
    default: pa.Scalar | None = None  # None also if only a whole list may be missing.
    pad: pa.Scalar | None = None
    truncate: bool = False

    @property
    def is_variable(self) -> bool:
        return None in self.shape

    @lazy
    def size(self) -> int:
        """How many values it has or, if its length varies, one step of it."""
        return math.prod(length or 1 for length in self.shape)

    def filled(self, column: pa.Array) -> pa.Array:
        """All values of a column, with the default, if there is one, in place of nulls."""
        values = flat(column) if self.shape else column
        if not values.null_count or self.default is None:
            return values
        return values.fill_null(self.default)


@dataclass(frozen=True, kw_only=True)
class InputField(FieldSpec):
    """A field as it is read from one row."""

    columns: tuple[str, ...] | None = None  # Selectors. None is the field's own name.
    sources: tuple[str | None, ...] = (None,)  # None is the main input.
    is_stacked: bool = False  # Each source gives one channel: the shape's last axis.
    transpose: bool | None = None
    missing: tuple[Token, ...] = ()  # The schema's tokens and the field's own.
    format: str | None = None
    unit: Unit | None = None
    strip: tuple[str, ...] = ()
    timezone: str | None = None  # The schema's.
    ambiguous: Ambiguous | None = None
    century_start: int | None = None
    separator: str | None = None
    literals: bool = False
    min: pa.Scalar | None = None
    max: pa.Scalar | None = None
    clip: bool = False
    take: Take | None = None
    over: Over = "window"
    carry: int | None = None  # With it, a missing value stays null and is no fault.
    when_missing: str | None = None  # The fault to tell, where a default is no remedy.
    is_id: bool = False  # Then a value that its type would round is a fault.

    @property
    def source(self) -> str | None:
        return self.sources[0]

    @property
    def needs_a_value(self) -> bool:
        """Whether a single missing value makes a bad row."""
        return self.default is None and not self.carry

    @lazy
    def notation(self) -> NumberFormat:
        """How its values are written, apart from the number marks of each file."""
        return NumberFormat(
            format=self.format,
            unit=self.unit,
            strip=self.strip,
            timezone=self.timezone,
            ambiguous=self.ambiguous,
            century_start=self.century_start,
            separator=self.separator,
        )

    @property
    def way_of_reading(self) -> tuple[object, ...]:
        """All that decides what becomes of one cell."""
        tokens = repr(self.missing)  # As numbers, 1 and 1.0 would be equal.
        return (
            *(self.sources, self.type, tokens, self.literals, self.needs_a_value),
            *(
                self.notation,
                self.min,
                self.max,
                self.clip,
                self.when_missing,
                self.is_id,
            ),
        )

    def read_from(self, source: str | None) -> "InputField":
        """The share of the field that one of its sources has."""
        if not self.is_stacked:
            return self
        return dataclasses.replace(
            self, shape=self.shape[:-1], sources=(source,), is_stacked=False
        )


@dataclass(frozen=True, kw_only=True)
class StoredField(FieldSpec):
    """A field as one record stores it."""

    multi_hot: bool = False
    channel_names: tuple[str, ...] = ()  # Of the last axis, if the schema tells them.
    is_row_of_columns: bool = False  # A vector, each of whose values is another column.
    pads_at_start: bool = False  # As a short window is filled. Else `pad` comes last.

    @property
    def batch_padding(self) -> bytes | int | float:
        """What readers fill a list with, up to the longest of its batch.

        -0.0 equals 0 in all arithmetic, but its sign tells the preprocessor where the
        list ends. So readers yield a real zero as +0.0.
        """
        if self.type.class_names:
            return -1
        if self.type.is_text:
            return b""
        return -0.0 if self.type.is_float else 0

    @property
    def has_distinct_padding(self) -> bool:
        """Whether `batch_padding` is never a real value."""
        return self.type.is_float or bool(self.type.class_names)


@dataclass(frozen=True)
class RowSpec:
    """What is read from each row of the input."""

    fields: Mapping[str, InputField]
    csv: Csv
    source_csv: Mapping[str, Csv]
    path: PathTemplate | None = None
    # For each joined input: our names, each with the column that it is looked up in.
    join_keys: Mapping[str, Mapping[str, str]] = dataclasses.field(default_factory=dict)

    @lazy
    def alike_scalars(self) -> list[list[str]]:
        """The fields without a shape, in groups whose cells are read the same way.

        Timestamps are left out, as each field's zones are looked at separately.
        """
        groups: dict[tuple[object, ...], list[str]] = {}
        for name, field in self.fields.items():
            if not field.shape and not field.type.is_time:
                groups.setdefault(field.way_of_reading, []).append(name)
        return list(groups.values())

    def csv_of(self, source: str | None) -> Csv:
        return self.csv if source is None else self.source_csv.get(source, self.csv)

    def fields_of(self, source: str | None) -> dict[str, InputField]:
        """What is read from one input. None is the main one."""
        return {
            name: field.read_from(source)
            for name, field in self.fields.items()
            if source in field.sources
        }

    @property
    def other_sources(self) -> dict[str, str]:
        """The zipped and joined inputs that fields use, each with one such field."""
        return {
            source: name
            for name, field in self.fields.items()
            for source in field.sources
            if source is not None
        }


@dataclass(frozen=True)
class RecordSpec:
    """What each record stores, and the roles of its fields."""

    fields: Mapping[str, StoredField]
    features: Role | None
    label: Role | None
    weight: str | None
    id: str | None

    @property
    def feature_names(self) -> tuple[str, ...]:
        """Those that the schema names, or else the fields with no other role."""
        taken = {*role_names(self.label), self.weight, self.id}
        free = tuple(name for name in self.fields if name not in taken)
        return role_names(self.features) or free
