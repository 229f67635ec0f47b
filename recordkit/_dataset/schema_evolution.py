"""Compares schemas, and derives one from another.

New rows may have a schema that differs a little from the dataset's, which then adopts the
difference. Input with no label has the dataset's schema less some fields.
"""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

from recordkit._base.wording import listed, quoted
from recordkit._schema.computed import fields_in, fields_in_expressions, with_inputs
from recordkit._schema.field import Field, type_of
from recordkit._schema.model import SchemaModel, read_schema
from recordkit._schema.resolve import record_spec, row_spec, series_spec, stored_schema
from recordkit._schema.specs import InputField, RecordSpec, StoredField, role_names
from recordkit._schema.types.base import NumberFormat, Token, spelled

T = TypeVar("T")
_SHOWN = 200  # Characters of a value in a message.


class FieldDifference(NamedTuple):
    """A schema key in which two fields differ, and its value in each."""

    key: str
    first: object
    second: object


def field_difference(
    first: StoredField, second: StoredField, classes: int | None = None
) -> FieldDifference | None:
    """Why a stored value would not mean the same in both fields, if there is a reason.

    With `classes`, only so many of the first classes must be the same.
    """
    ours, theirs = list(first.type.class_names), list(second.type.class_names)
    if ours[: classes or None] != theirs[: classes or None]:
        return FieldDifference("classes", ours, theirs)
    candidates = (
        FieldDifference("type", first.type.name, second.type.name),
        FieldDifference("shape", list(first.schema_shape), list(second.schema_shape)),
        FieldDifference("multi_hot", first.multi_hot, second.multi_hot),
        FieldDifference("transform", first.transform, second.transform),
        FieldDifference("scale", first.scale, second.scale),
        FieldDifference("scale_by", first.scale_by, second.scale_by),
        FieldDifference("scale_channels", first.scale_channels, second.scale_channels),
    )
    return next((each for each in candidates if each.first != each.second), None)


def _in_both(ours: Mapping[str, T], theirs: Mapping[str, T]) -> list[tuple[str, T, T]]:
    return [(name, ours[name], theirs[name]) for name in ours if name in theirs]


def _key_of(name: str, key: str) -> str:
    return f"`{key}` of the field {quoted(name)}"


def _record_keys(record: RecordSpec, other: RecordSpec) -> dict[str, Any]:
    """The roles, and what `field_difference` leaves out because readers can bridge it."""
    features = record.features
    if isinstance(features, tuple):  # It may list new fields.
        features = tuple(name for name in features if name in other.fields)
    keys: dict[str, Any] = {"`features`": features, "`label`": record.label}
    keys |= {"`weight`": record.weight, "`id`": record.id}
    for name, field, theirs in _in_both(record.fields, other.fields):
        keys[_key_of(name, "embed")] = field.embed
        # Where either has no default, none of its records stores one.
        if field.may_be_missing and theirs.may_be_missing:
            default = [] if field.default is None else field.default.as_py()
            keys[_key_of(name, "default")] = default
    return keys


def _value_keys(schema: SchemaModel, other: SchemaModel) -> dict[str, Any]:
    """The keys that decide which value a cell gives, where `other` has a say in them."""
    keys: dict[str, Any] = {"`timezone`": schema.timezone or "UTC"}
    if schema.audio.rate and other.audio.rate:
        keys["`audio.rate`"] = schema.audio.rate
    for name, field, theirs in _in_both(schema.fields, other.fields):
        has_a_say = {
            "unit": type_of(field).is_number and field.unit and theirs.unit,
            "century_start": "%y" in str(field.format) and "%y" in str(theirs.format),
            "pad": field.pad is not None and theirs.pad is not None,
            "fit": type_of(field).image_shape,
            "compute": field.compute and theirs.compute,
            "min": field.clip and theirs.clip,
            "max": field.clip and theirs.clip,
        }
        for key in filter(has_a_say.get, has_a_say):
            keys[_key_of(name, key)] = getattr(field, key)
    return keys


def _row_keys(
    schema: SchemaModel, other: SchemaModel, same_split: bool
) -> dict[str, Any]:
    """The keys that decide which rows make a record.

    Those that only settle what was an error before, such as `gap`, are not among them.
    """
    keys: dict[str, Any] = {"`where`": schema.where} if same_split else {}
    series, their_series = series_spec(schema), series_spec(other)
    if series is None or their_series is None:
        return keys
    keys |= {"`series.window`": series.window, "`series.horizon`": series.horizon}
    if same_split:
        keys |= {
            "`series.by`": None if series.by is None else list(series.by),
            "`series.order`": series.order,
            "`series.stride`": series.stride,
            "`series.keep`": "last" if series.keeps_last else "all",
        }
    for name, field, theirs in _in_both(series.fields, their_series.fields):
        # A test file's series stop early, so it has what remains from somewhere else.
        if same_split or "remaining" not in (field.take, theirs.take):
            keys[_key_of(name, "take")] = field.take
            keys[_key_of(name, "over")] = field.over
    return keys


def difference(
    old: SchemaModel, new: SchemaModel, *, more_classes: bool, same_split: bool
) -> str | None:
    """Why records of `new` would mean something else than those of `old`, if they would.

    With `more_classes`, a field's classes may go on where the old ones end. With
    `same_split` the records join the first conversion's, so all must be cut the same way.
    """

    def in_words(key: str, was: object, now: object) -> str:
        return f"its {key} is {repr(was)[:_SHOWN]}, not {repr(now)[:_SHOWN]}"

    def keys(schema: SchemaModel, other: SchemaModel) -> dict[str, Any]:
        stored = _record_keys(record_spec(schema), record_spec(other))
        return (
            stored | _value_keys(schema, other) | _row_keys(schema, other, same_split)
        )

    ours, theirs = record_spec(old).fields, record_spec(new).fields
    optional = {n for each in (ours, theirs) for n in each if each[n].optional}
    required = [[n for n in each if n not in optional] for each in (ours, theirs)]
    if required[0] != required[1] or not ours.keys() <= theirs.keys():
        return f"its fields are {listed(ours, 20)}, not {listed(theirs, 20)}"
    for name, field in ours.items():
        classes = len(field.type.class_names) if more_classes else None
        if found := field_difference(field, theirs[name], classes):
            return in_words(_key_of(name, found.key), found.first, found.second)
    now = keys(new, old)
    for key, was in keys(old, new).items():
        if was != now[key] and repr(was) != repr(now[key]):  # NaN equals NaN.
            return in_words(key, was, now[key])
    return None


def with_units(schema: SchemaModel, units: Mapping[str, str | None]) -> SchemaModel:
    """The schema, with these units for the durations of number fields that state none."""
    added = {
        name: units[name]
        for name, field in schema.fields.items()
        if units.get(name) and field.unit is None and type_of(field).is_number
    }
    if not added:
        return schema
    plain = schema.to_dict()
    for name, unit in added.items():
        plain["fields"][name]["unit"] = unit
    return read_schema(plain)


def units_of(schema: SchemaModel) -> dict[str, str | None]:
    return {name: field.unit for name, field in schema.fields.items()}


def reads_its_own_records(schema: SchemaModel) -> bool:
    """Whether the schema, given the records that it made, would store them as they are."""

    def is_repeatable(field: Field) -> bool:
        is_made = field.file or field.compute or field.source or not field.store
        is_renamed = field.columns and (not field.shape or type_of(field).image_shape)
        # Rounding can take a restored value past its bound.
        has_bounds = field.transform and (field.min, field.max) != (None, None)
        is_rewritten = field.transpose or field.literals
        return not (is_made or is_renamed or has_bounds or is_rewritten)

    has_sections = schema.series or schema.where or schema.path
    return not has_sections and all(map(is_repeatable, schema.fields.values()))


def _is_no_value(field: InputField, token: Token) -> bool:
    """Whether the field could never have stored the token as a value."""
    notation = NumberFormat(format=field.format, unit=field.unit, strip=field.strip)
    reading = field.type.read(pa.array([spelled(token)]), notation)
    return not reading.values[0].is_valid


def _new_tokens(old: InputField, new: InputField) -> list[Token]:
    known = set(map(spelled, old.missing))
    added = (token for token in new.missing if spelled(token) not in known)
    return [token for token in added if _is_no_value(old, token)]


def _add_field(plain: dict[str, Any], new: SchemaModel, name: str) -> None:
    written = new.to_dict()
    plain["fields"][name] = written["fields"][name]
    for source in new.sources.keys() & row_spec(new).fields[name].sources:
        plain.setdefault("sources", {}).setdefault(source, written["sources"][source])
    if name in role_names(new.features):
        plain["features"] = [*plain["features"], name]


def widened(old: SchemaModel, new: SchemaModel) -> SchemaModel:
    """The dataset's schema, with the optional fields, defaults, classes, units and tokens that `new` adds.

    A token such as -1, which earlier rows may have had as a value, is not adopted:
    `prepare` would then read those rows otherwise than `convert` did.
    """
    if new == old:
        return old
    plain = old.to_dict()
    new_fields = row_spec(new).fields
    has_tokens = any(field.missing for field in new_fields.values())
    old_fields = row_spec(old).fields if has_tokens else {}
    stored = stored_schema(new).to_dict()["fields"]
    for name, field in record_spec(new).fields.items():
        if name not in record_spec(old).fields:  # It is optional.
            _add_field(plain, new, name)
            continue
        keys: dict[str, Any] = plain["fields"][name]
        old_field = record_spec(old).fields[name]
        if field.may_be_missing and not old_field.may_be_missing:
            keys["default"] = stored[name]["default"]
        if field.optional:
            keys["optional"] = True
        known = len(old_field.type.class_names)
        if len(field.type.class_names) > known:
            keys["classes"] += stored[name]["classes"][known:]
        if name in old_fields and name in new_fields:
            tokens = _new_tokens(old_fields[name], new_fields[name])
            if tokens:
                keys["missing"] = [*keys.get("missing", ()), *tokens]
    return with_units(read_schema(plain), units_of(new))


def label_fields(record: RecordSpec) -> list[str]:
    """The fields that serve only as label or weight, which a split with no label lacks."""
    needed = {*role_names(record.features), record.id}
    targets = (*role_names(record.label), *role_names(record.weight))
    return [name for name in dict.fromkeys(targets) if name not in needed]


def without_label(record: RecordSpec) -> RecordSpec:
    absent = set(label_fields(record))
    fields = {
        name: field for name, field in record.fields.items() if name not in absent
    }
    return dataclasses.replace(record, fields=fields, label=None, weight=None)


def _only(items: Mapping[str, Any], names: Collection[str | None]) -> dict[str, Any]:
    return {name: item for name, item in items.items() if name in names}


def with_key_fields(schema: SchemaModel, names: Collection[str]) -> set[str]:
    """The fields, and those that their expressions, series and joins go by."""
    needed = set(names)
    if series := schema.series:
        needed |= schema.fields.keys() & {*(series.by or ()), series.order}
        needed.update(fields_in(schema.where, schema.fields))
    row = row_spec(schema)
    needed = set(with_inputs(needed, schema.fields))
    # A key may come from a table that is joined earlier.
    for source, key in reversed(list(row.join_keys.items())):
        if source == row.events or not needed.isdisjoint(row.fields_of(source)):
            ours = schema.sources[source].our_time(schema.series)
            needed |= schema.fields.keys() & {*key, ours}
    return needed


def _unstored(keys: dict[str, Any], in_row: InputField) -> dict[str, Any]:
    """A field's keys, if only its value in each row is needed."""
    dropped = ["over", "carry", "transform", "multi_hot"]
    dropped += ["scale", "scale_by", "scale_channels"]
    if in_row.take == "all":
        dropped += ["pad", "truncate"]
    kept = {key: value for key, value in keys.items() if key not in dropped}
    in_series = {"take": "last"} if in_row.take else {}
    return kept | {"store": False, "shape": list(in_row.shape)} | in_series


def with_fields(schema: SchemaModel, names: Collection[str]) -> SchemaModel:
    """The schema of only some fields, with no label or weight.

    What only the others needed goes too: a zipped or joined input, and the horizon.
    The fields that these need are still read, but not stored. Plain rows all stay, as
    each is to be predicted, while in a series `where` shapes the windows.
    """
    plain, in_row = schema.to_dict(), row_spec(schema).fields
    plain["fields"] = _only(plain["fields"], with_key_fields(schema, names))
    for name in plain["fields"].keys() - names:
        plain["fields"][name] = _unstored(plain["fields"][name], in_row[name])
    if schema.series is None:
        plain.pop("where", None)
    plain.pop("label", None)
    plain.pop("weight", None)
    if not all(name in names for name in role_names(schema.features)):
        del plain["features"]
    if schema.id not in names:
        plain.pop("id", None)
    read = _only(in_row, plain["fields"]).values()
    used = {source for field in read for source in field.sources}
    used.add(row_spec(schema).events)
    fields = _only(in_row, names).values()
    plain["sources"] = _only(plain.get("sources", {}), used)
    if "series" in plain and not any(field.over == "horizon" for field in fields):
        plain["series"].pop("horizon", None)
    return read_schema(plain)


def unlabelled_schema(schema: SchemaModel) -> SchemaModel:
    """The schema by which input with no label is converted."""
    unstored = {name for name, field in schema.fields.items() if not field.store}
    for_splits = unstored - fields_in_expressions(schema.where, schema.fields)
    return with_fields(
        schema, {*without_label(record_spec(schema)).fields, *for_splits}
    )
