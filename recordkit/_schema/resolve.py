"""Resolves a schema into what is read and what is stored."""

from typing import Any

from recordkit._schema.field import (
    STORED_KEYS,
    Field,
    constant_of,
    selects_many,
    sources_of,
    type_of,
)
from recordkit._schema.model import SchemaModel, Source, refuse_misreadings
from recordkit._schema.sections import PathTemplate
from recordkit._schema.series import SeriesSpec, fields_of_rows, resolve_series
from recordkit._schema.specs import InputField, RecordSpec, RowSpec, StoredField

_STORED_SECTIONS = ("fields", "features", "label", "weight", "id")


def _values(field: Field, timezone: str | None) -> dict[str, Any]:
    """What reading a field and storing it have in common."""
    return {
        "type": type_of(field),
        "shape": field.shape,
        "may_be_missing": field.default is not None,
        "default": constant_of(field, "default", timezone),
        "pad": constant_of(field, "pad", timezone),
        "truncate": field.truncate,
    }


def _input_field(schema: SchemaModel, name: str) -> InputField:
    field = schema.fields[name]
    tokens = (*schema.missing, *field.missing)
    kind = type_of(field)
    return InputField(
        **_values(field, schema.timezone),
        columns=field.columns,
        sources=sources_of(field),
        is_stacked=isinstance(field.source, tuple),
        transpose=field.transpose,
        missing=tuple(token for token in tokens if not kind.is_class(token)),
        format=field.format,
        unit=field.unit,
        strip=field.strip,
        timezone=schema.timezone,
        ambiguous=field.ambiguous,
        century_start=field.century_start,
        separator=field.separator,
        literals=field.literals,
        min=constant_of(field, "min", schema.timezone),
        max=constant_of(field, "max", schema.timezone),
        clip=field.clip,
        take=field.take,
        over=field.over,
        carry=field.carry,
        is_id=name == schema.id,
    )


def _join_key(source: Source) -> dict[str, str]:
    if isinstance(source.key, dict):
        return source.key
    return {name: name for name in source.key or ()}


def _input_fields(schema: SchemaModel) -> dict[str, InputField]:
    return {name: _input_field(schema, name) for name in schema.fields}


def series_spec(schema: SchemaModel) -> SeriesSpec | None:
    if schema.series is None:
        return None
    return resolve_series(schema.series, _input_fields(schema))


def _row_spec(schema: SchemaModel) -> RowSpec:
    refuse_misreadings(schema, "The schema", {})
    fields = _input_fields(schema)
    sources = schema.sources.items()
    return RowSpec(
        fields=fields_of_rows(fields) if schema.series else fields,
        csv=schema.csv,
        source_csv={name: source.csv for name, source in sources},
        path=None if schema.path is None else PathTemplate(schema.path),
        join_keys={name: _join_key(source) for name, source in sources if source.key},
    )


def row_spec(schema: SchemaModel) -> RowSpec:
    """Worked out once for each schema, which is frozen."""
    if schema._row is None:
        schema._row = _row_spec(schema)
    return schema._row


def _channel_names(field: Field) -> tuple[str, ...]:
    """A name for each place on the last axis, if the schema has one entry for each."""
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
    return (
        bool(_channel_names(field))
        or len(field.columns or ()) > 1
        or any(map(selects_many, field.columns or ()))
    )


def _stored_field(field: Field, schema: SchemaModel) -> StoredField:
    has_short_windows = bool(schema.series and schema.series.min_rows)
    is_window = field.over == "window" and field.take in (None, "all")
    return StoredField(
        **_values(field, schema.timezone),
        multi_hot=field.multi_hot,
        channel_names=_channel_names(field),
        is_row_of_columns=_is_row_of_columns(field),
        pads_at_start=has_short_windows and is_window,
    )


def record_spec(schema: SchemaModel) -> RecordSpec:
    """Worked out once for each schema, which is frozen."""
    if schema._record is None:
        fields = {
            name: _stored_field(field, schema) for name, field in schema.fields.items()
        }
        schema._record = RecordSpec(
            fields, schema.features, schema.label, schema.weight, schema.id
        )
    return schema._record


def stored_schema(schema: SchemaModel) -> SchemaModel:
    """The schema of the records themselves, with no key that says how input is read."""
    plain = {k: v for k, v in schema.to_dict().items() if k in _STORED_SECTIONS}
    for name, field in schema.fields.items():
        kept = {k: v for k, v in plain["fields"][name].items() if k in STORED_KEYS}
        default = constant_of(field, "default", schema.timezone)
        is_local = schema.timezone and type_of(field).is_time
        if default is not None and (field.format or field.unit or is_local):
            kept["default"] = default.as_py()  # It may be spelled by one of those keys.
        plain["fields"][name] = kept
    return SchemaModel.model_validate(plain)
