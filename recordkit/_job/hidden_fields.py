"""The columns that are read to group, order, join or split rows, but are not stored.

A name in the schema or in an option means the field of that name. If there is none, it
means a column, which is read as a hidden field. Messages show the names given here.
"""

from collections.abc import Collection
from dataclasses import replace

import pyarrow as pa

from recordkit._base.errors import Reason, UsageError
from recordkit._base.wording import quoted
from recordkit._job.keys import key_column
from recordkit._job.options import Options
from recordkit._job.order_key import cuts_are_times, position_column
from recordkit._schema.computed import fields_in_expressions
from recordkit._schema.model import SchemaModel
from recordkit._schema.resolve import row_spec, series_spec
from recordkit._schema.specs import InputField, RowSpec
from recordkit._schema.types import TYPES

BY, ORDER, JOIN_KEY = "series.by", "series.order", "sources.key"
JOIN_TIME = "sources.time"  # Our side of `time` or `during`, unless it is the `order`.
SPLIT_FROM = "--split-by"
NO_NUMBER = ("NA", "N/A", "NaN", "nan", "null")  # As they are usually written.
NO_TIME = Reason("is missing, so the row has no place in time", "Fill it in")


def field_for(row: RowSpec, name: str, use: str) -> str:
    """The field, hidden or not, that `name` stands for in one use."""
    hidden = f"{use}: {name}"
    return hidden if hidden in row.fields else name


def key_fields(row: RowSpec, source: str) -> list[str]:
    """The fields, hidden or not, with our side of a joined source's key."""
    return [field_for(row, part, JOIN_KEY) for part in row.join_keys[source]]


def our_time_field(row: RowSpec, source: str) -> str:
    """The field, hidden or not, that a source's `time` or `during` is compared with."""
    name = row.time_joins[source].ours
    found = field_for(row, name, JOIN_TIME)
    return field_for(row, name, ORDER) if found == name else found


def _wanted(
    schema: SchemaModel, row: RowSpec, options: Options
) -> dict[tuple[str, str], InputField]:
    """By use and name: how each key and time is read if it is only a column."""
    wanted, series = {}, series_spec(schema)

    def add_time(use: str, name: str, is_time: bool | None, asked_by: str) -> None:
        wanted[use, name] = position_column(
            name, schema.missing, is_time=is_time, asked_by=asked_by
        )

    if series and series.by:
        for name in series.by:
            wanted[BY, name] = key_column(name, schema.missing)
    if series and series.order is not None:
        span, key = (series.every, "`every`") if series.every else (series.gap, "`gap`")
        add_time(ORDER, series.order, span.is_time if span else None, key)
    joined = [source for source in row.join_keys if source in row.other_sources]
    for source in joined:
        for name in row.join_keys[source]:  # A row without a key only has no match.
            wanted[JOIN_KEY, name] = key_column(name, schema.missing).allowing_missing()
        join = row.time_joins.get(source)
        if join and (ORDER, join.ours) not in wanted:
            is_time = join.within.is_time if join.within else None
            add_time(JOIN_TIME, join.ours, is_time, "`within`")
    for name, values in _cuts(options).items():
        is_time = cuts_are_times(values) if values else None
        add_time(SPLIT_FROM, name, is_time, "--split-from")
    return wanted


def _cuts(options: Options) -> dict[str, list[str]]:
    """The names that are cut at values, now or when the dataset was first written."""
    cuts: dict[str, list[str]] = {}
    if span := options.time_range:
        cuts[span.name] = list(filter(None, (span.start, span.stop)))
    if options.is_cut_at_values:
        cuts.setdefault(str(options.split_by), list(options.split_from.values()))
    return cuts


def _check_deciding_field(schema: SchemaModel, row: RowSpec, name: str) -> None:
    """For the field that decides each row's split."""
    if name in row.fields and row.fields[name].transform:
        raise UsageError(
            f"{quoted(name)} decides the split, so it cannot have a `transform`. Read "
            "its column as a second field with `store: false`, and name that."
        )
    if row.events and name in row.fields_of(row.events):
        raise UsageError(
            f"{quoted(name)} is a value of an event, and only the input's rows can "
            "decide the split. Name a column of the input."
        )
    if name in schema.fields and (name not in row.fields or row.fields[name].carry):
        raise UsageError(
            f"{quoted(name)} decides the split, so each row must have its own value. "
            "It cannot be a field with `carry` or `take: remaining`."
        )


def _required(field: InputField) -> InputField:
    """A default would put a row with no time at some arbitrary moment."""
    return replace(field, default=None, may_be_missing=False, when_missing=NO_TIME)


def _unrounded(
    name: str, field: InputField, use: str, hidden: InputField
) -> InputField:
    """Reads a float32 field's column again: rounding would merge keys, or times."""
    default = None if field.default is None else field.default.cast(pa.float64())
    return replace(
        field,
        type=TYPES["float64"] if use == BY else hidden.type,
        columns=field.columns or (name,),
        default=default,
        min=None,
        max=None,
    )


def clock_fields(schema: SchemaModel) -> set[str]:
    """`order`, and the fields that read the same times, if those may be local ones.

    A time that occurs twice is read as the earlier, and the series stage then tells the
    two apart by the order of the rows.
    """
    series = series_spec(schema)
    if not (schema.timezone and series and series.order):
        return set()
    if series.restarts == "new_run":
        return set()

    def read_from(name: str) -> tuple[object, ...] | None:
        field = series.fields.get(name)
        if field is None:
            return (None,), (name,)
        if not field.type.is_time or field.ambiguous:
            return None
        return field.sources, field.columns or (name,)

    times = read_from(series.order)
    names = (series.order, *series.fields)
    return {name for name in names if times and read_from(name) == times}


def _to_combine(field: InputField) -> InputField:
    """A row's value may be missing, as its bin may have others. Any text can be counted."""
    if field.combine == "count":
        field = InputField(
            type=TYPES["string"],
            shape=field.shape,
            columns=field.columns,
            sources=field.sources,
            is_stacked=field.is_stacked,
            optional=field.optional,
            missing=("", *NO_NUMBER, *field.missing),
            combine="count",
        )
    return field.allowing_missing()


def with_hidden_fields(schema: SchemaModel, options: Options) -> RowSpec:
    """All that is read from each row."""
    row = row_spec(schema)
    wanted, fields = _wanted(schema, row, options), dict(row.fields)
    keys = {options.group_by, options.split_by, *(name for _, name in wanted)}
    for name, field in row.fields.items():
        if field.combine and name in keys:
            fields[name] = replace(field, combine=None)
        elif field.combine:
            fields[name] = _to_combine(field)
    for name in fields_in_expressions(schema.where, schema.fields):
        if not schema.fields[name].store and name not in keys:  # Only they use it.
            fields[name] = fields[name].allowing_missing()
    for name in filter(None, (options.group_by, options.split_by)):
        _check_deciding_field(schema, row, name)
        is_text = name == options.group_by or not options.is_cut_at_values
        if is_text and name not in row.fields:
            fields[name] = InputField(type=TYPES["string"], missing=schema.missing)
    for (use, name), field in wanted.items():
        if name not in row.fields:
            fields[f"{use}: {name}"] = replace(field, timezone=schema.timezone)
            continue
        if use in (ORDER, SPLIT_FROM, JOIN_TIME):
            fields[name] = _required(fields[name])
        is_rounded = fields[name].type.storage_type == pa.float32()
        if use in (BY, ORDER, JOIN_TIME) and is_rounded:
            fields[f"{use}: {name}"] = _unrounded(name, fields[name], use, field)
    for name in clock_fields(schema):
        for read in fields.keys() & {name, f"{ORDER}: {name}", f"{SPLIT_FROM}: {name}"}:
            fields[read] = replace(fields[read], ambiguous="earlier")
    for name in row.fields_of(row.events) if row.events else ():
        del fields[name]  # A window takes these from its event, and no row has them.
    return replace(row, fields=fields)


def check_sources(
    row: RowSpec, zipped: Collection[str], joined: Collection[str], as_keywords: bool
) -> None:
    """Raises unless the schema's sources are those that the call gives."""

    def option(name: str, source: str) -> str:
        if as_keywords:
            return f"`{name}={{{quoted(source)}: FILE}}`"
        return f"--{name} {source}=FILE"

    wanted = row.other_sources
    for source, name in wanted.items():
        kind, given = ("join", joined) if source in row.join_keys else ("zip", zipped)
        if source in given:
            continue
        if source in joined:
            raise UsageError(
                f"{option('join', source)} needs a key to look rows up by. Add "
                f"`sources: {{{source}: {{key: COLUMN}}}}` to the schema."
            )
        user = f"The field {quoted(name)} has a `source`"
        if source == row.events:
            user = "`series.at` names a source"
        raise UsageError(f"{user}. Give {option(kind, source)}.")
    for kind, given in (("zip", zipped), ("join", joined)):
        for source in given:
            if source not in wanted:
                raise UsageError(
                    f"No field takes columns from {option(kind, source)}. Give one "
                    f"`source: {source}`."
                )
            if kind == "zip" and source in row.join_keys:
                raise UsageError(
                    f"{quoted(source)} has a `key`, so give only {option('join', source)}."
                )
    _check_join_order(row, zipped, joined)


def check_binned_sources(schema: SchemaModel, row: RowSpec) -> None:
    """With `every`, an as-of source has values only for bins."""
    in_expressions = fields_in_expressions(schema.where, schema.fields)
    for source in row.as_of:
        for name in row.fields_of(source):
            is_stacked = row.fields[name].is_stacked
            if is_stacked or name in in_expressions or not row.fields[name].combine:
                raise UsageError(
                    f"With `every`, {quoted(name)} has no value in a row before it is "
                    "binned. So it cannot be in an expression, be a key, decide the split "
                    "or have a list of sources."
                )


def _check_join_order(
    row: RowSpec, zipped: Collection[str], joined: Collection[str]
) -> None:
    """A key may come from a table that was joined before, but not by an as-of join."""
    at_hand = {None, *zipped}
    for source, key in row.join_keys.items():
        if source not in joined:
            continue
        read = {name: field_for(row, name, JOIN_KEY) for name in key}
        if source in row.time_joins:
            read[row.time_joins[source].ours] = our_time_field(row, source)
        for name, field_name in read.items():
            field = row.fields[field_name]
            if field.shape or not at_hand.issuperset(field.sources):
                raise UsageError(
                    f"{quoted(source)} is looked up by {quoted(name)}, so that must be a "
                    "single value from the input, or from a table that `sources` lists "
                    "earlier."
                )
        if source not in row.as_of:
            at_hand.add(source)
