"""The rules by which the fields, `series` and `sources` must fit each other."""

from collections.abc import Mapping

from recordkit._base.wording import quoted, suggestion
from recordkit._schema.document import RuleError, checking
from recordkit._schema.field import Field, selects_many, sources_of, type_of
from recordkit._schema.sections import (
    RECORD_ROWS,
    Series,
    SourceSection,
    is_of_event,
    shape_in_row,
    take_of,
)
from recordkit._schema.types import TYPES
from recordkit._schema.types.base import FieldType, NumberFormat, with_keys
from recordkit._schema.types.duration import Span


def _check_channel_order(field: Field, series: Series | None) -> None:
    """Several groups of columns fill [steps, channels] in one of two ways."""
    if len(field.shape) != 2 or field.transpose is not None:
        return
    rows_are_steps = series is not None and field.take in (None, "all")
    if rows_are_steps or isinstance(field.source, tuple):
        return
    if sum(map(selects_many, field.columns or ())) > 1:
        raise ValueError(
            "several patterns or ranges fill a [steps, channels] shape, so say how: "
            "`transpose: true` if each is one channel, `transpose: false` if the "
            "columns come step by step"
        )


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


def _check_in_series(name: str, field: Field, series: Series) -> None:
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


def _check_unit(kind: FieldType, span: Span | None, key: str, subject: str) -> None:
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
        _check_unit(kind, Span.of(getattr(series, key), key), key, "it")


def _check_times(
    source: SourceSection,
    series: Series | None,
    fields: Mapping[str, Field],
    *,
    has_events: bool,
) -> None:
    ours = source.our_time(series)
    if ours is None:
        form = "time: {OURS: THEIRS}" if source.time else "during: {OURS: [START, END]}"
        raise ValueError(f"without `series.order`, name our time too: `{form}`")
    if series and ours != series.order and (source.time or series.every):
        raise ValueError(f"in a series, our time is `series.order`, not {quoted(ours)}")
    is_binned = series is not None and series.every is not None
    if source.time and source.within is None and not (is_binned or has_events):
        raise ValueError(
            "say how old its row may be, with `within`, such as 300ms or 1h. Otherwise a "
            "source that stops would give its last value for ever"
        )
    if has_events and source.direction == "nearest":
        raise ValueError("`series.at` names it, so leave `direction` out")
    kind = TYPES["timestamp"]
    if field := fields.get(ours):
        kind = TYPES[field.type]
        if field.classes or not (kind.is_number or kind.counts_microseconds):
            raise ValueError(f"{quoted(ours)} must be a number, timestamp or duration")
        _check_unit(kind, Span.of(source.within, "within"), "within", quoted(ours))
        if kind.is_number and (source.format or source.unit):
            raise ValueError(
                f"`format` and `unit` need {quoted(ours)} to be a timestamp or duration"
            )
    kind.check_notation(with_keys(NumberFormat, source))


def _check_with_sources(
    name: str, field: Field, sources: Mapping[str, SourceSection], series: Series | None
) -> None:
    for each in sources_of(field):
        source = sources.get(each or "", SourceSection())
        if source.during and field.combine:
            raise ValueError(
                "a bin takes the interval that holds its start, so leave `combine` out"
            )
        if source.during and series and series.every and each != field.source:
            raise ValueError("with `every`, a field of intervals has a single `source`")
        if series is None or each is None or each != series.at:
            continue
        is_shaped_by_rows = field.carry or field.combine or field.over == "horizon"
        keys = (key for joined in sources.values() for key in joined.key or ())
        is_key = name in (*(series.by or ()), series.order, *keys)
        if is_shaped_by_rows or is_key or each != field.source or field.take == "all":
            raise ValueError(
                "it has its event's value alone, so it cannot be a key, or "
                "have `carry`, `combine`, `over`, `take: all` or a list of sources"
            )


def check_sections(
    fields: Mapping[str, Field],
    series: Series | None,
    sources: Mapping[str, SourceSection],
) -> None:
    """Raises RuleError unless the three fit each other."""
    at = series.at if series else None
    if at is not None and not (at in sources and sources[at].time):
        hint = "" if at in sources else suggestion(at, list(sources))
        example = f"`sources: {{{at}: {{time: COLUMN}}}}`"
        message = f"`at` must name a source with `time`, as in {example}. {hint}"
        raise RuleError(message.strip(), "series", "at")
    if at is not None and all(f.source == at or not f.store for f in fields.values()):
        raise RuleError("with `at`, `fields` must store a value of the rows", "fields")
    for name, source in sources.items():
        if source.their_times:
            with checking("sources", name):
                _check_times(source, series, fields, has_events=name == at)
    for name, field in fields.items():
        with checking("fields", name):
            _check_channel_order(field, series)
            if field.combine and not (series and (series.every or series.pivot)):
                raise ValueError("`combine` needs `every` or `pivot` in `series`")
            if not series and (field.take or field.carry or field.over != "window"):
                raise ValueError("`take`, `over` and `carry` need a `series` section")
            if series and not is_of_event(field, series):
                _check_in_series(name, field, series)
            _check_with_sources(name, field, sources, series)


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
