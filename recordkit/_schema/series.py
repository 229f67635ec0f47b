"""The `series` section, with which many rows make one record."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, Self

import pydantic
from pydantic import StrictFloat, StrictInt

from recordkit._base.wording import quoted
from recordkit._schema.document import checking
from recordkit._schema.field import (
    Field,
    Name,
    Names,
    Section,
    Take,
    described,
    type_of,
)
from recordkit._schema.specs import InputField
from recordkit._schema.types.base import FieldType
from recordkit._schema.types.duration import Span

# The rows of a record are in memory together, with some 50 bytes each for their keys.
RECORD_ROWS = 1 << 22

Duplicates = Literal["first", "last", "keep"]
Restarts = Literal["new_run", "sort"]
_Rows = Annotated[StrictInt, pydantic.Field(ge=1, le=RECORD_ROWS)]


class Pivot(Section):
    """Long form, in which each row has one measurement."""

    names: Name = described("The column that says what was measured.", ...)
    values: Name = described("The column that has the measurement.", ...)


class Series(Section):
    """How rows are grouped, ordered and cut into records."""

    by: Names | tuple[()] | None = described(
        "The names that tell series apart. [] is one series. Default: one a file."
    )
    order: Name | None = described(
        "The numbers or timestamps that sort each series. Default: input order."
    )
    duplicates: Duplicates | None = described(
        "Which to keep of rows with equal `order`. Default: they are an error."
    )
    gap: StrictInt | StrictFloat | str | None = described(
        "A larger step in `order` ends a run: a number, or 500ms, 1s, 5min, 1h, 1d. "
        "With none, no step does. Default: a hole in even steps is an error."
    )
    restarts: Restarts | None = described(
        "If the clock steps back and goes on: new_run keeps the stretches apart, and "
        "sort merges them. Default: an error."
    )
    every: StrictInt | StrictFloat | str | None = described(
        "Resamples into bins of this size: a number, or 20ms, 1s, 5min, 1h, 1d, 1w, 1mo."
    )
    pivot: Pivot | None = described(
        "Makes each name a column, and the rows of one time or bin one row."
    )
    window: _Rows | None = described("Rows in a record. Default: the whole run.")
    min_rows: _Rows | None = described(
        "A run too short for a window gives one with this many rows or more, filled "
        "on the left with each field's `pad`."
    )
    stride: Annotated[StrictInt, pydantic.Field(ge=1, le=2**40)] | None = described(
        "Rows from one window's start to the next. Default: `window`."
    )
    at: Name | None = described(
        "A source with `time`. Each of its rows gives one window, in place of `stride`."
    )
    before: Annotated[StrictInt, pydantic.Field(ge=0)] = described(
        "With `at`: how many of a window's rows come before the event.", 0
    )
    horizon: Annotated[StrictInt, pydantic.Field(ge=0, le=RECORD_ROWS)] = described(
        "Rows that must follow the window, for `over: horizon`.", 0
    )
    keep: Literal["all", "last"] = described(
        "last keeps only the window at each series' end.", "all"
    )
    mixed: Literal["error", "skip"] = described(
        "skip leaves out records in which a `take: same` field varies.", "error"
    )

    _needs_one_of: ClassVar = {
        "gap": ["order"],
        "duplicates": ["order"],
        "restarts": ["order"],
        "every": ["order"],
        "pivot": ["order"],
        "at": ["order"],
        "before": ["at"],
        "stride": ["window"],
        "min_rows": ["window"],
    }
    _excludes: ClassVar = {
        "at": ["stride", "min_rows", "keep: last"],
        "pivot": ["duplicates"],
    }

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        Span.of(self.gap, "gap")
        Span.of(self.every, "every")
        if self.at is not None and self.window is None:
            raise ValueError("`at` needs `window`")
        if self.window and self.before >= self.window + self.horizon:
            raise ValueError(
                "`before` must be less than `window`, or the event's row is not in it. "
                "For windows that end just before the event, add `horizon: 1`"
            )
        if (self.min_rows or 0) > (self.window or 0):
            raise ValueError("`min_rows` cannot be more than `window`")
        if self.pivot and self.pivot.names == self.pivot.values:
            raise ValueError("the `names` and `values` of `pivot` must be two columns")
        if (self.every or self.pivot) and self.restarts == "new_run":
            raise ValueError(
                "`restarts: new_run` does not go with `every` or `pivot`. Name what tells "
                "the recordings apart in `by`"
            )
        if self.order in (self.by or ()):
            raise ValueError(f"{quoted(self.order)} is both in `by` and the `order`")
        return self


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


def take_of(field: Field) -> Take:
    """The field's `take`, or else the one that its shape implies."""
    return field.take or ("all" if field.shape else "same")


def is_of_event(field: Field, series: Series | None) -> bool:
    """Whether the field has the value of a window's event, whatever its rows are."""
    return series is not None and series.at is not None and field.source == series.at


def shape_in_row(field: Field, series: Series | None) -> tuple[int | None, ...]:
    """With `take: all`, the first length of a shape counts rows. An image is one value."""
    if type_of(field).image_shape:
        return ()
    if series is None or take_of(field) != "all" or is_of_event(field, series):
        return field.shape
    is_single = field.shape[1:] == (1,) and not isinstance(field.source, tuple)
    return () if is_single else field.shape[1:]


def _check_all(field: Field, series: Series) -> None:
    if type_of(field).image_shape:
        raise ValueError("a record holds one image, so give `take: first` or `last`")
    if not field.shape:
        raise ValueError("`take: all` needs a shape, whose first length counts rows")
    if field.transpose:
        raise ValueError("each row is one step, so leave `transpose` out")
    if isinstance(field.source, tuple) and len(field.shape) == 1:
        raise ValueError("the shape needs a first length that counts rows")
    rows = series.horizon if field.over == "horizon" else series.window
    length = field.shape[0]
    may_be_short = field.over == "window" and series.min_rows is not None
    if may_be_short and length is not None and field.pad is None:
        raise ValueError(
            "with `min_rows`, a window may be short. Say what fills it, such as "
            "`pad: 0`"
        )
    if rows is None or length is None or rows == length:
        return
    if field.truncate if rows > length else field.pad is not None:
        return
    raise ValueError(
        f"the first length of its shape counts rows, and is {length}, but the "
        f"{field.over} has {rows}. Make them equal or, if the shape is one row's, "
        "give the field a `take`, such as last"
    )


def _check_field(name: str, field: Field, series: Series) -> None:
    take, has_any_length = take_of(field), None in shape_in_row(field, series)
    if field.over == "horizon" and not series.horizon:
        raise ValueError("`over: horizon` needs a `horizon` in the `series` section")
    if (field.carry or 0) > RECORD_ROWS:
        raise ValueError(f"`carry` is over the limit of {RECORD_ROWS:,} rows")
    is_combined = series.every or series.pivot or take not in ("first", "last")
    if has_any_length and (is_combined or field.carry):
        raise ValueError(
            "a list of any length in each row needs `take: first` or `last`, and no "
            "`carry`, `every` or `pivot`. For those, give it a fixed shape"
        )
    has_range = field.min is not None or field.max is not None
    if take == "remaining" and has_range and not field.clip:
        raise ValueError("with `take: remaining`, `min` and `max` need `clip: true`")
    if take == "all":
        _check_all(field, series)
    if name in (*(series.by or ()), series.order):
        is_single = shape_in_row(field, series) in ((), (1,))
        if not is_single or take == "remaining" or type_of(field).image_shape:
            raise ValueError("`series` names it, so it must be one value of each row")
        if field.carry or field.combine:
            raise ValueError(
                "`series` names it, so it cannot have `carry` or `combine`"
            )
    if name == series.order:
        _check_order(field, series)


def check_unit(kind: FieldType, span: Span | None, key: str, subject: str) -> None:
    """A span has a unit if the values that it measures are times, and only then."""
    if span and span.is_time != kind.counts_microseconds:
        raise ValueError(
            f"{subject} is a {kind.name}, so `{key}` needs a unit, such as 1s"
            if kind.counts_microseconds
            else f"{subject} is a number, so `{key}` must be one too. If it counts time, "
            "give it `type: timestamp` and a `unit`"
        )
    if span and span.months and kind.is_duration:
        raise ValueError(f"{subject} is a duration, which has no months")


def _check_order(field: Field, series: Series) -> None:
    kind = type_of(field)
    if not (kind.is_number or kind.counts_microseconds):
        raise ValueError(
            "it is the `order`, so it must be a number or a timestamp, or a duration"
        )
    rows = series.horizon if field.over == "horizon" else series.window
    varies = rows != 1 and series.duplicates != "keep"
    if field.store and take_of(field) == "same" and varies:
        raise ValueError(
            "it is the `order`, so it differs from row to row. Say which to store, "
            "with `take: first` or `take: last`"
        )
    for key in ("gap", "every"):
        check_unit(kind, Span.of(getattr(series, key), key), key, "it")


def check_series(series: Series | None, fields: Mapping[str, Field]) -> None:
    """Raises ValueError unless the section and the fields fit each other."""
    for name, field in fields.items():
        with checking("fields", name):
            if field.combine and not (series and (series.every or series.pivot)):
                raise ValueError("`combine` needs `every` or `pivot` in `series`")
            if not series and (field.take or field.carry or field.over != "window"):
                raise ValueError("`take`, `over` and `carry` need a `series` section")
            if series and not is_of_event(field, series):
                _check_field(name, field, series)


def shows_the_label(column: str, label: str) -> str:
    """Why a feature over the horizon cannot have a column."""
    return (
        f"it is a feature `over: horizon` and has the column {quoted(column)}, as the "
        f"label {quoted(label)} does, so a model would be shown the answer. Take that "
        "column out of it, or leave the field out of `features`"
    )


def unused_pad(field: Field, series: Series) -> str | None:
    """Why a field's `pad` would never be stored, though its writer must expect it."""
    if field.pad is None or field.over != "window" or take_of(field) != "all":
        return None
    if not series.window or series.min_rows or series.window < (field.shape[0] or 0):
        return None
    return (
        f"`pad` would fill nothing, as a run of fewer than {series.window:,} rows gives "
        "no window. To keep and pad such runs, add `min_rows: 1` (or more) to `series`. "
        "Otherwise leave `pad` out"
    )
