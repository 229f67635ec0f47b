"""What is read from a row, and what a record stores.

A schema resolves into these once. Every layer above goes by them, not by its keys.
"""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass

import pyarrow as pa

from recordkit._base import lazy
from recordkit._base.arrays import flat
from recordkit._base.errors import Reason
from recordkit._schema.field import Combine, Over, Take
from recordkit._schema.sections import (
    Audio,
    Csv,
    Duplicates,
    PathTemplate,
    Pivot,
    Restarts,
)
from recordkit._schema.types.base import (
    FieldType,
    FormatKeys,
    NumberFormat,
    Token,
    with_keys,
)
from recordkit._schema.types.duration import Span

MATCHED = "_matched"  # A column of every joined source: whether our row has a match.

Role = str | tuple[str, ...]  # A name gives a tensor, and several give a dict.
COMPUTED = "\0computed"  # The source of computed fields. No name has a NUL.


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
    optional: bool = False
    transform: str | None = None  # A key of `TRANSFORMS`. A row's value is before it.

    @property
    def is_variable(self) -> bool:
        return None in self.shape

    @property
    def schema_shape(self) -> tuple[int | None, ...]:
        """`shape` counts stored values, and an image is one. This has its pixels."""
        return self.type.image_shape or self.shape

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
class InputField(FieldSpec, FormatKeys):
    """A field as it is read from one row."""

    columns: tuple[str, ...] | None = None  # Selectors. None is the field's name.
    sources: tuple[str | None, ...] = (None,)  # None is the main input.
    is_stacked: bool = False  # Each source gives one channel: the shape's last axis.
    file: str | None = None  # With it, `columns` are those that it names.
    audio: Audio = dataclasses.field(default_factory=Audio)  # The schema's.
    transpose: bool | None = None
    missing: tuple[Token, ...] = ()  # The schema's tokens and the field's.
    literals: bool = False
    min: pa.Scalar | None = None
    max: pa.Scalar | None = None
    clip: bool = False
    take: Take | None = None
    combine: Combine | None = None  # Only with `every` or `pivot`, and then always.
    over: Over = "window"
    carry: int | None = None  # With it, a missing value stays null and is no fault.
    when_missing: Reason | None = None  # The fault, where a default is no remedy.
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
        """How its values are written, apart from the number format of each file."""
        return with_keys(NumberFormat, self)

    @property
    def _parse_settings(self) -> tuple[object, ...]:
        """All that decides what becomes of one cell."""
        tokens = repr(self.missing)  # As numbers, 1 and 1.0 would be equal.
        parsing = self.sources, self.type, self.notation, tokens, self.literals
        checks = self.min, self.max, self.clip, self.is_id, self.transform
        return parsing, checks, self.needs_a_value, self.when_missing

    def allowing_missing(self) -> "InputField":
        """The field with some default, with which a missing value stays null."""
        if self.default is not None:
            return self
        nothing = pa.scalar(b"" if self.type.is_text else 0, self.type.storage_type)
        missing = self.missing
        if self.type.class_names and not self.type.is_class(""):
            missing += ("",)
        return dataclasses.replace(
            self, may_be_missing=True, default=nothing, missing=missing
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
    embed: int | None = None
    channel_names: tuple[str, ...] = ()  # Of the last axis, if the schema tells them.
    is_row_of_columns: bool = False  # A vector, each of whose values is another column.
    pads_at_start: bool = False  # As a short window is filled. Else `pad` comes last.
    scale: str | None = None  # With it, the training split gives mean and spread.
    scale_by: str | None = None  # The field whose mean and spread it takes.
    scale_channels: tuple[int, ...] = ()  # Of that field: one, or one for each of ours.

    @property
    def is_scaled(self) -> bool:
        return self.scale is not None or self.scale_by is not None

    @property
    def batch_dtype(self) -> str:
        return "float32" if self.multi_hot or self.is_scaled else self.type.tensor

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


@dataclass(frozen=True, kw_only=True)
class TimeJoin:
    """How a source with `time` or `during` meets our rows. Its key is in `join_keys`."""

    ours: str  # A field, or else a column.
    theirs: tuple[str, ...]  # The column of its time, or those of its start and end.
    within: Span | None
    direction: str
    closed: str
    overlap: str | None


@dataclass(frozen=True)
class RowSpec:
    """What is read from each row of the input."""

    fields: Mapping[str, InputField]
    csv: Csv
    source_csv: Mapping[str, Csv]
    path: PathTemplate | None = None
    # For each joined input: our names, each with the column that it is looked up in.
    join_keys: Mapping[str, Mapping[str, str]] = dataclasses.field(default_factory=dict)
    # Those of them that are joined by time too, whose keys may be empty.
    time_joins: Mapping[str, TimeJoin] = dataclasses.field(default_factory=dict)
    pivot: tuple[str, str] | None = None  # The columns of its names and its values.
    events: str | None = None  # The one that `series.at` names.

    @property
    def as_of(self) -> dict[str, TimeJoin]:
        """The sources in use whose latest row is taken. No worker holds them whole."""
        return {
            name: join
            for name, join in self.time_joins.items()
            if len(join.theirs) == 1 and name != self.events
            if name in self.other_sources
        }

    @lazy
    def scalar_groups(self) -> list[list[str]]:
        """The fields without a shape, in groups whose cells are read the same way.

        Timestamps are left out, as each field's zones are looked at separately. So are
        bytes, which may be files.
        """
        groups: dict[tuple[object, ...], list[str]] = {}
        for name, field in self.fields.items():
            if not field.shape and not (field.type.is_time or field.type.is_binary):
                groups.setdefault(field._parse_settings, []).append(name)
        return list(groups.values())

    @property
    def names_files(self) -> bool:
        return any(field.file for field in self.fields.values())

    @property
    def reads_images(self) -> bool:
        """Whether the input may be image files."""
        fields = self.fields_of(None).values()
        return any(field.type.image_shape and not field.file for field in fields)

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
        events = {} if self.events is None else {self.events: "series.at"}
        return events | {
            source: name
            for name, field in self.fields.items()
            for source in field.sources
            if source not in (None, COMPUTED)
        }


@dataclass(frozen=True, kw_only=True)
class SeriesSpec:
    """A `series` section with its defaults filled in."""

    by: tuple[str, ...] | None  # None makes each file a series.
    order: str | None
    duplicates: Duplicates | None  # None makes them an error.
    gap: Span | None
    every: Span | None
    pivot: Pivot | None
    at: str | None
    before: int
    refuses_holes: bool  # Rows have a time, and the schema says nothing of `gap`.
    restarts: Restarts | None  # None makes them an error.
    window: int | None  # None is the whole run.
    min_rows: int | None
    stride: int
    horizon: int
    keeps_last: bool
    skips_mixed: bool
    # Every field as one row has it, each with a `take`.
    fields: Mapping[str, InputField]

    @property
    def combines_rows(self) -> bool:
        return self.every is not None or self.pivot is not None

    @property
    def may_continue(self) -> bool:
        """Whether a series can go on in another file."""
        return self.by == () or (self.by is not None and self.order is not None)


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
