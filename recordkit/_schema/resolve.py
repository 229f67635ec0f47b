"""Resolves a schema into what is read and what is stored."""

from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._schema.field import (
    CONSTANT_KEYS,
    STORED_KEYS,
    TRANSFORMS,
    Field,
    columns_in,
    constant_of,
    selects_many,
    sources_of,
    type_of,
)
from recordkit._schema.model import SchemaModel, only_labels, refuse_misreadings
from recordkit._schema.roles import ROLES
from recordkit._schema.scaling import scale_keys
from recordkit._schema.sections import (
    PathTemplate,
    Series,
    SourceSection,
    is_of_event,
    shape_in_row,
    take_of,
)
from recordkit._schema.specs import (
    COMPUTED,
    InputField,
    RecordSpec,
    RowSpec,
    SeriesSpec,
    StoredField,
    TimeJoin,
)
from recordkit._schema.types.base import with_keys
from recordkit._schema.types.duration import Span


def _stored_fields(schema: SchemaModel) -> dict[str, Field]:
    return {name: field for name, field in schema.fields.items() if field.store}


def _stored_constant(field: Field, key: str, timezone: str | None) -> pa.Scalar | None:
    """The field's `default` or `pad`, after its `transform`."""
    value = constant_of(field, key, timezone)
    if value is None or field.transform is None:
        return value
    values = np.asarray(pa.array([value]))
    return pa.array(TRANSFORMS[field.transform].apply(values))[0]


def _keys_in_series(name: str, field: Field, series: Series) -> dict[str, Any]:
    """The keys that differ for one row of a series."""
    if is_of_event(field, series):
        return {"take": "first"}  # An event is one row.
    keys: dict[str, Any] = {"take": take_of(field)}
    if (series.every or series.pivot) and not field.combine:
        is_key = name in (*(series.by or ()), series.order)
        keys["combine"] = "mean" if type_of(field).is_float and not is_key else "last"
    if keys["take"] == "all":  # These are for the count of rows.
        keys |= {"pad": None, "truncate": False}
    return keys


def _input_field(schema: SchemaModel, name: str) -> InputField:
    """A field as one row has it."""
    field, series = schema.fields[name], schema.series
    kind, tokens = type_of(field), (*schema.missing, *field.missing)
    keys: dict[str, Any] = {
        "columns": columns_in(field.file) if field.file else field.columns,
        "sources": sources_of(field),
        **{key: constant_of(field, key, schema.timezone) for key in CONSTANT_KEYS},
    }
    if field.compute is not None:
        keys |= {"columns": (name,), "sources": (COMPUTED,)}
        tokens = field.missing  # The schema's tokens are those of the input.
    if series is not None:
        keys |= _keys_in_series(name, field, series)
    return with_keys(
        InputField,
        field,
        **keys,
        type=kind,
        shape=shape_in_row(field, series),
        may_be_missing=field.default is not None,
        is_stacked=isinstance(field.source, tuple),
        missing=tuple(token for token in tokens if not kind.is_class(token)),
        timezone=schema.timezone,
        audio=schema.audio,
        is_id=name == schema.id,
    )


def series_spec(schema: SchemaModel) -> SeriesSpec | None:
    """How rows are cut into records, or None if each row is one."""
    series = schema.series
    if series is None:
        return None
    return with_keys(
        SeriesSpec,
        series,
        gap=Span.of(series.gap, "gap"),
        every=Span.of(series.every, "every"),
        refuses_holes=series.order not in (None, "_row") and series.gap is None,
        stride=series.stride or series.window or 1,
        keeps_last=series.keep == "last",
        skips_mixed=series.mixed == "skip",
        fields={
            name: _input_field(schema, name)
            for name, field in _stored_fields(schema).items()
            if not is_of_event(field, series)
        },
    )


def _time_join(schema: SchemaModel, source: SourceSection) -> TimeJoin:
    return with_keys(
        TimeJoin,
        source,
        ours=source.our_time(schema.series),
        theirs=source.their_times,
        within=Span.of(source.within, "within"),
    )


def row_spec(schema: SchemaModel) -> RowSpec:
    """What is read from each row. Worked out once for each schema, which is frozen."""
    if schema._row is None:
        refuse_misreadings(schema, "The schema", {})
        sources = schema.sources.items()
        pivot = schema.series.pivot if schema.series else None
        schema._row = RowSpec(
            fields={
                name: _input_field(schema, name)
                for name, field in schema.fields.items()
                if field.take != "remaining"
            },
            csv=schema.csv,
            source_csv={name: each.csv for name, each in sources},
            path=None if schema.path is None else PathTemplate(schema.path),
            join_keys={
                name: each.key_pairs
                for name, each in sources
                if each.key or each.their_times
            },
            time_joins={
                name: _time_join(schema, each)
                for name, each in sources
                if each.their_times
            },
            pivot=(pivot.names, pivot.values) if pivot else None,
            events=schema.series.at if schema.series else None,
        )
    return schema._row


def _channel_names(field: Field) -> tuple[str, ...]:
    """A name for each index of the last axis, if the schema has one entry for each."""
    if isinstance(field.source, tuple):
        return field.source
    selectors = field.columns or ()
    if len(selectors) < 2 or field.shape[-1:] != (len(selectors),):
        return ()
    if any(map(selects_many, selectors)) and not field.transpose:
        return ()
    return selectors


def _is_row_of_columns(field: Field) -> bool:
    if len(field.shape) != 1 or field.shape[0] in (None, 1):
        return False
    selectors = field.columns or ()
    has_many = len(selectors) > 1 or any(map(selects_many, selectors))
    return has_many or isinstance(field.source, tuple)


def _stored_field(schema: SchemaModel, name: str) -> StoredField:
    field = schema.fields[name]
    has_short_windows = bool(schema.series and schema.series.min_rows)
    is_window = field.over == "window" and field.take in (None, "all")
    return with_keys(
        StoredField,
        field,
        default=_stored_constant(field, "default", schema.timezone),
        pad=_stored_constant(field, "pad", schema.timezone),
        **scale_keys(schema.fields, name, only_labels(schema)),
        type=type_of(field),
        shape=() if type_of(field).image_shape else field.shape,
        may_be_missing=field.default is not None,
        channel_names=_channel_names(field),
        is_row_of_columns=_is_row_of_columns(field),
        pads_at_start=has_short_windows and is_window,
    )


def record_spec(schema: SchemaModel) -> RecordSpec:
    """What each record stores. Worked out once for each schema, which is frozen."""
    if schema._record is None:
        fields = {name: _stored_field(schema, name) for name in _stored_fields(schema)}
        schema._record = with_keys(RecordSpec, schema, fields=fields)
    return schema._record


def stored_schema(schema: SchemaModel) -> SchemaModel:
    """The schema of the records themselves, with no key that says how input is read."""
    plain = {k: v for k, v in schema.to_dict().items() if k in ("fields", *ROLES)}
    written, plain["fields"] = plain["fields"], {}
    for name, field in _stored_fields(schema).items():
        kept = {k: v for k, v in written[name].items() if k in STORED_KEYS}
        default = constant_of(field, "default", schema.timezone)
        is_local = schema.timezone and type_of(field).is_time
        if default is not None and (field.format or field.unit or is_local):
            kept["default"] = default.as_py()  # It may be spelled by one of those keys.
        scaling = scale_keys(schema.fields, name, only_labels(schema))
        plain["fields"][name] = kept | scaling
    return SchemaModel.model_validate(plain)
