"""What every step knows about the conversion that it is part of.

A name in the schema or in an option means the field of that name. If there is none, it
means a column, which is read as a hidden field. Messages show the names given here.
"""

import dataclasses
import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import pyarrow as pa

from recordkit._base import lazy
from recordkit._base.errors import DataError, Reason, UsageError
from recordkit._base.wording import quoted
from recordkit._dataset.commit import Transaction
from recordkit._dataset.info import Grouping, grouping_for, with_unit
from recordkit._dataset.origins import origin_schema
from recordkit._job.keys import key_column
from recordkit._job.options import Options
from recordkit._job.order_key import cuts_are_times, position_column, read_cuts
from recordkit._schema.computed import fields_in_expressions
from recordkit._schema.model import SchemaModel
from recordkit._schema.resolve import record_spec, row_spec, series_spec
from recordkit._schema.series import SeriesSpec
from recordkit._schema.specs import InputField, RecordSpec, RowSpec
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


def _for_series(schema: SchemaModel) -> dict[tuple[str, str], InputField]:
    series = series_spec(schema)
    if series is None:
        return {}
    fields = {(BY, name): key_column(name, schema.missing) for name in series.by or ()}
    if series.order is not None:
        span, key = (series.every, "`every`") if series.every else (series.gap, "`gap`")
        is_time = span.is_time if span else None
        fields[ORDER, series.order] = position_column(
            series.order, schema.missing, is_time=is_time, asked_by=key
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


def _for_time_joins(
    schema: SchemaModel, row: RowSpec
) -> dict[tuple[str, str], InputField]:
    order = schema.series.order if schema.series else None
    return {
        (JOIN_TIME, join.ours): position_column(
            join.ours,
            schema.missing,
            is_time=join.within.is_time if join.within else None,
            asked_by="`within`",
        )
        for source, join in row.time_joins.items()
        if source in row.other_sources and join.ours != order
    }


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


def _only_in_expressions(schema: SchemaModel, keys: Collection[str | None]) -> set[str]:
    """The fields that are not stored, and are none of `keys`. They may be missing."""
    used = fields_in_expressions(schema.where, schema.fields)
    return {name for name in used if not schema.fields[name].store and name not in keys}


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
    wanted = _for_series(schema) | _for_joins(schema, row) | _for_cuts(schema, options)
    wanted |= _for_time_joins(schema, row)
    fields = dict(row.fields)
    keys = {options.group_by, options.split_by, *(name for _, name in wanted)}
    for name, field in row.fields.items():
        if field.combine:
            is_key = name in keys
            fields[name] = (
                replace(field, combine=None) if is_key else _to_combine(field)
            )
    for name in _only_in_expressions(schema, keys):
        fields[name] = fields[name].allowing_missing()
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
        if use in (ORDER, SPLIT_FROM, JOIN_TIME):
            fields[name] = _required(fields[name])
        is_rounded = fields[name].type.storage_type == pa.float32()
        if use in (BY, ORDER, JOIN_TIME) and is_rounded:
            fields[f"{use}: {name}"] = _unrounded(name, fields[name], use, field)
    for name in clock_fields(schema):
        for read in fields.keys() & {name, f"{ORDER}: {name}", f"{SPLIT_FROM}: {name}"}:
            fields[read] = dataclasses.replace(fields[read], ambiguous="earlier")
    for name in row.fields_of(row.events) if row.events else ():
        del fields[name]  # A window takes these from its event, and no row has them.
    return dataclasses.replace(row, fields=fields)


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


def _check_binned_sources(schema: SchemaModel, row: RowSpec) -> None:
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
                    f"{quoted(name)}, the key {'' if name in key else 'or time '}of {quoted(source)}, must be a single "
                    "value from the input, or from a table that `sources` lists earlier."
                )
        if source not in row.as_of:
            at_hand.add(source)


class StillRunningError(DataError):
    """The launcher lost touch with a remote job, whose work folder must stay."""


class TemplateOnlyError(UsageError):
    """Beam only described the job for a template's launcher: there is no dataset yet."""


@dataclass(frozen=True)
class Forecast:
    """What `prepare` is to make of raw rows, if the dataset's schema has a `horizon`.

    Attributes:
        horizon: The dataset's. A job has one only if a feature lies there.
        keep: The call's `keep`.
        label: The job's field that is null in the rows with no label, if they have its
            columns.
        label_history: The job's fields that have earlier values of the label.
        not_in_future: If the future's rows came apart from the history: the job's
            fields that are not read from them.
    """

    horizon: int
    keep: str | None
    label: str | None
    label_history: tuple[str, ...]
    not_in_future: tuple[str, ...] = ()


@dataclass(frozen=True)
class Job:
    """A conversion.

    Attributes:
        transaction: The change of the output folder that it is, or is a part of.
        label: What messages call an input that was a table, not a file.
        spill: A local folder for the distributed sort. Without one, the runner carries the rows.
        launched: A launcher waits for the job's errors.
        input_grouping: Which of the input's records belong together, if it is a dataset.
        for_prepare: It runs in memory, for `prepare` or `predict`, and writes nothing.
        forecast: Only then, and only if the dataset's schema has a `horizon`.
        run: Tells this conversion from all others.
    """

    transaction: Transaction
    schema: SchemaModel
    options: Options
    inputs: tuple[str, ...] = ()
    zipped: Mapping[str, str] = dataclasses.field(default_factory=dict)
    label: str | None = None
    spill: str | None = None
    launched: bool = False
    input_grouping: Grouping | None = None
    for_prepare: bool = False
    forecast: Forecast | None = None
    run: str = dataclasses.field(default_factory=lambda: secrets.token_hex(8))

    def __post_init__(self) -> None:
        check_sources(self.row, self.zipped, self.options.join, self.for_prepare)
        if self.has_bins:
            _check_binned_sources(self.schema, self.row)
        if self.options.is_cut_at_values:
            read_cuts(self.options, self.row.fields[self.split_field])
        if self.splits_records_again and not self.grouping.is_known:
            raise UsageError(
                "The input's records may belong to series or groups, but do not say to "
                "which, so new splits could leak. Name the field to keep together with "
                "--group-by, or convert the rows that the records were made from. If "
                "they are independent, give --unrelated."
            )
        if self.splits_records_again and not self.has_series:
            self._check_cuts_no_series()

    def _check_cuts_no_series(self) -> None:
        """Windows that were cut already may share rows across any new cut."""
        grouping, options = self.grouping, self.options
        keys = (None, grouping.group_by, *(grouping.by or ()))
        is_cut = options.split_mode == "ordered" or options.split_by not in keys
        if grouping.has_series and is_cut:
            raise UsageError(
                "The input's records are windows of series, so those on both sides of a "
                "new cut could share rows. Cut the rows that the records were made from, "
                "or give fractions alone, to keep each series whole. If the records "
                "are independent, give --unrelated."
            )

    @property
    def output(self) -> str:
        return self.transaction.output

    @property
    def work(self) -> str:
        return self.transaction.work

    @property
    def record(self) -> RecordSpec:
        return record_spec(self.schema)

    @lazy
    def row(self) -> RowSpec:
        """What is read from each row, the hidden fields included."""
        return with_hidden_fields(self.schema, self.options)

    @property
    def has_series(self) -> bool:
        return self.schema.series is not None

    @property
    def has_bins(self) -> bool:
        return self.has_series and self.series.every is not None

    @lazy
    def series(self) -> SeriesSpec:
        spec = series_spec(self.schema)
        assert spec is not None, "Ask `has_series` first."
        return spec

    @property
    def continues_series(self) -> bool:
        """Whether its rows may go on where the series of a dataset end."""
        is_extension = self.options.mode == "extend" and not self.options.unrelated
        return is_extension and self.has_series and self.series.may_continue

    @property
    def splits_records_again(self) -> bool:
        """Whether another dataset's records are assigned to new splits."""
        has_one_split = len(self.options.split_names) == 1
        is_input = self.input_grouping is not None and not self.options.unrelated
        return is_input and not has_one_split

    @lazy
    def grouping(self) -> Grouping:
        """Which of the records belong together, by this job's word or by its input's."""
        splitting, inherited = self.options.splitting, self.input_grouping
        stated = grouping_for(self.schema, splitting)
        if inherited is None or self.options.unrelated:
            return stated
        # Windows are cut from the rows alone, whose origins are left behind.
        is_lost = self.has_series and (inherited.group_by or inherited.has_series)
        if is_lost or not inherited.is_known:
            return replace(stated, is_known=stated.group_by is not None)
        if self.has_series:
            return stated
        if self.splits_records_again:
            inherited = replace(inherited, cut_in_time=None)
        if stated.group_by is not None:
            inherited = replace(inherited, group_by=stated.group_by)
        return with_unit(inherited, splitting, has_id=self.schema.id is not None)

    @lazy
    def origin_schema(self) -> pa.Schema:
        return origin_schema(self.grouping)

    @property
    def split_field(self) -> str:
        """The field that --split-by is read as."""
        return field_for(self.row, str(self.options.split_by), SPLIT_FROM)
