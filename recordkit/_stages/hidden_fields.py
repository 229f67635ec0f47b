"""The columns that are read to group, order, join or split rows, but are not stored.

A name in the schema or in an option means the field of that name. If there is none, it
means a column, which is read as a hidden field. Messages show the names given here.
"""

import dataclasses
from collections.abc import Collection

import pyarrow as pa

from recordkit._base.errors import UsageError
from recordkit._base.wording import quoted
from recordkit._schema.model import SchemaModel
from recordkit._schema.resolve import row_spec, series_spec
from recordkit._schema.specs import InputField, RowSpec
from recordkit._schema.types import TYPES
from recordkit._stages.cuts import cuts_are_times
from recordkit._stages.keys import key_column
from recordkit._stages.options import Options
from recordkit._stages.positions import position_column

BY, ORDER, JOIN_KEY = "series.by", "series.order", "sources.key"
SPLIT_FROM = "--split-by"
NO_TIME = "is missing, so the row has no place in time. Fill it in"


def field_for(row: RowSpec, name: str, use: str) -> str:
    """The field, hidden or not, that `name` stands for in one use."""
    hidden = f"{use}: {name}"
    return hidden if hidden in row.fields else name


def _for_series(schema: SchemaModel) -> dict[tuple[str, str], InputField]:
    series = series_spec(schema)
    if series is None:
        return {}
    fields = {(BY, name): key_column(name, schema.missing) for name in series.by or ()}
    if series.order is not None:
        is_time = series.gap.is_time if series.gap else None
        fields[ORDER, series.order] = position_column(
            series.order, schema.missing, is_time=is_time, asked_by="`gap`"
        )
    return fields


def _for_joins(schema: SchemaModel, row: RowSpec) -> dict[tuple[str, str], InputField]:
    """A row without a key is not bad. It only has no match."""
    return {
        (JOIN_KEY, name): dataclasses.replace(
            key_column(name, schema.missing),
            may_be_missing=True,
            default=pa.scalar(b""),
        )
        for source, key in row.join_keys.items()
        if source in row.other_sources
        for name in key
    }


def _check_deciding_field(schema: SchemaModel, row: RowSpec, name: str) -> None:
    """For the field that decides each row's split."""
    if name in schema.fields and (name not in row.fields or row.fields[name].carry):
        raise UsageError(
            f"{quoted(name)} decides the split, so each row must have its own value. "
            "It cannot be a field with `carry` or `take: remaining`."
        )


def _for_cuts(
    schema: SchemaModel, options: Options
) -> dict[tuple[str, str], InputField]:
    """The columns that are cut at values, now or when the dataset was first written."""
    cuts: dict[str, list[str]] = {}
    if span := options.time_range:
        cuts[span.name] = list(filter(None, (span.start, span.stop)))
    if options.is_cut_at_values:
        cuts.setdefault(str(options.split_by), list(options.split_from.values()))
    return {
        (SPLIT_FROM, name): position_column(
            name,
            schema.missing,
            is_time=cuts_are_times(values) if values else None,
            asked_by="--split-from",
        )
        for name, values in cuts.items()
    }


def _required(field: InputField) -> InputField:
    """A default would put a row with no time at some arbitrary moment."""
    return dataclasses.replace(
        field, default=None, may_be_missing=False, when_missing=NO_TIME
    )


def _unrounded(
    name: str, field: InputField, use: str, hidden: InputField
) -> InputField:
    """Reads a float32 field's column again: rounding would merge keys, or times."""
    default = None if field.default is None else field.default.cast(pa.float64())
    return dataclasses.replace(
        field,
        type=hidden.type if use == ORDER else TYPES["float64"],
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
    if (
        not (schema.timezone and series and series.order)
        or series.restarts == "new_run"
    ):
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


def with_hidden_fields(schema: SchemaModel, options: Options) -> RowSpec:
    """All that is read from each row."""
    row = row_spec(schema)
    wanted = _for_series(schema) | _for_joins(schema, row) | _for_cuts(schema, options)
    fields = dict(row.fields)
    for name in filter(None, (options.group_by, options.split_by)):
        _check_deciding_field(schema, row, name)
        is_text = name == options.group_by or not options.is_cut_at_values
        if is_text and name not in row.fields:
            fields[name] = InputField(type=TYPES["string"], missing=schema.missing)
    for (use, name), field in wanted.items():
        if name not in row.fields:
            fields[f"{use}: {name}"] = dataclasses.replace(
                field, timezone=schema.timezone
            )
            continue
        if use in (ORDER, SPLIT_FROM):
            fields[name] = _required(fields[name])
        if use in (BY, ORDER) and fields[name].type.held == pa.float32():
            fields[f"{use}: {name}"] = _unrounded(name, fields[name], use, field)
    for name in clock_fields(schema):
        for read in fields.keys() & {name, f"{ORDER}: {name}", f"{SPLIT_FROM}: {name}"}:
            fields[read] = dataclasses.replace(fields[read], ambiguous="earlier")
    return dataclasses.replace(row, fields=fields)


def check_sources(
    row: RowSpec, zipped: Collection[str], joined: Collection[str]
) -> None:
    """Raises unless the schema's sources are those that the call gives."""
    wanted = row.other_sources
    for source, name in wanted.items():
        is_joined = source in row.join_keys
        flag, given = ("--join", joined) if is_joined else ("--zip", zipped)
        if source in given:
            continue
        if source in joined:
            raise UsageError(
                f"--join {source} needs a key to look rows up by. Add "
                f"`sources: {{{source}: {{key: COLUMN}}}}` to the schema."
            )
        raise UsageError(
            f"The field {quoted(name)} has a `source`. Give {flag} {source}=FILE."
        )
    for flag, given in (("--zip", zipped), ("--join", joined)):
        for source in given:
            if source not in wanted:
                raise UsageError(
                    f"No field takes columns from {flag} {quoted(source)}. Give one "
                    f"`source: {source}`."
                )
    _check_join_order(row, zipped, joined)


def _check_join_order(
    row: RowSpec, zipped: Collection[str], joined: Collection[str]
) -> None:
    """A key may come from a table that was joined before."""
    at_hand = {None, *zipped}
    for source, key in row.join_keys.items():
        if source not in joined:
            continue
        if source in zipped:
            raise UsageError(
                f"{quoted(source)} has a `key`, so give it as --join only."
            )
        for name in key:
            field = row.fields[field_for(row, name, JOIN_KEY)]
            if field.shape or not at_hand.issuperset(field.sources):
                raise UsageError(
                    f"{quoted(name)}, the key of {quoted(source)}, must be a single "
                    "value from the input, or from a table that `sources` lists earlier."
                )
        at_hand.add(source)
