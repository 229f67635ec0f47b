"""Compares schemas, and derives one from another.

New rows may have a schema that differs a little from the dataset's, which then adopts the
difference. Input with no label has the dataset's schema less some fields.
"""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from recordkit._base.wording import listed, quoted
from recordkit._schema.computed import fields_in, fields_in_expressions, with_inputs
from recordkit._schema.field import Field, type_of
from recordkit._schema.model import SchemaModel, read_schema
from recordkit._schema.resolve import record_spec, row_spec, series_spec, stored_schema
from recordkit._schema.specs import InputField, RecordSpec, StoredField, role_names
from recordkit._schema.types.base import NumberFormat, Token, spelled

_ROLES = ("features", "label", "weight", "id")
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


def _default(field: StoredField) -> object:
    return [] if field.default is None else field.default.as_py()


def _default_difference(old: StoredField, new: StoredField) -> FieldDifference | None:
    """Where either has no default, none of its records stores one."""
    was, now = _default(old), _default(new)
    if old.may_be_missing and new.may_be_missing and repr(was) != repr(now):
        return FieldDifference("default", was, now)
    return None


def difference(old: RecordSpec, new: RecordSpec, *, more_classes: bool) -> str | None:
    """Why records of `new` cannot join those of `old`, if there is a reason.

    With `more_classes`, a field's classes may go on where the old ones end.
    """
    optional = {
        n for r in (old, new) for n, field in r.fields.items() if field.optional
    }
    required = [[name for name in r.fields if name not in optional] for r in (old, new)]
    if required[0] != required[1] or not old.fields.keys() <= new.fields.keys():
        return f"its fields are {listed(old.fields, 20)}, not {listed(new.fields, 20)}"
    for name, was in old.fields.items():
        now = new.fields[name]
        if was.embed != now.embed:
            return (
                f"its field {quoted(name)} has the embed {was.embed}, not {now.embed}"
            )
        classes = len(was.type.class_names) if more_classes else None
        if found := field_difference(was, now, classes) or _default_difference(
            was, now
        ):
            return (
                f"its field {quoted(name)} has the {found.key} "
                f"{repr(found.first)[:_SHOWN]}, not {repr(found.second)[:_SHOWN]}"
            )
    for role in _ROLES:
        was_named, named = getattr(old, role), getattr(new, role)
        if role == "features" and isinstance(named, tuple):  # It may list new fields.
            named = tuple(name for name in named if name in old.fields)
        if was_named != named:
            return f"its `{role}` is {getattr(old, role)!r}, not {getattr(new, role)!r}"
    return None


def _meaning(
    schema: SchemaModel, other: SchemaModel, same_split: bool
) -> dict[str, Any]:
    """The keys that decide what a stored value means, where `other` has a say in them.

    Those that only settle what was an error before, such as `gap`, are not among them.
    """
    keys: dict[str, Any] = {"`timezone`": schema.timezone or "UTC"}
    if schema.audio.rate and other.audio.rate:
        keys["`audio.rate`"] = schema.audio.rate
    for name, field in schema.fields.items():
        if name in other.fields:
            theirs, of_field = other.fields[name], f"of the field {quoted(name)}"
            if type_of(field).is_number and field.unit and theirs.unit:
                keys[f"`unit` {of_field}"] = field.unit
            if all("%y" in str(each.format) for each in (field, theirs)):
                keys[f"`century_start` {of_field}"] = field.century_start
            if field.pad is not None and theirs.pad is not None:
                keys[f"`pad` {of_field}"] = field.pad
            if type_of(field).image_shape:
                keys[f"`fit` {of_field}"] = field.fit
            if field.compute and theirs.compute:
                keys[f"`compute` {of_field}"] = field.compute
            if field.clip and theirs.clip:
                keys[f"range {of_field}"] = [field.min, field.max]
    if same_split:
        keys["`where`"] = schema.where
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
    for name, in_row in series.fields.items():
        if name not in their_series.fields:
            continue
        takes = in_row.take, their_series.fields[name].take
        # A test file's series stop early, so it has what remains from somewhere else.
        if same_split or "remaining" not in takes:
            keys[f"`take` of the field {quoted(name)}"] = in_row.take
            keys[f"`over` of the field {quoted(name)}"] = in_row.over
    return keys


def change_of_meaning(
    old: SchemaModel, new: SchemaModel, *, same_split: bool
) -> str | None:
    """How records of `new` would mean something else. Both store the same fields.

    With `same_split` they join the first conversion's, so all must be cut the same way.
    """
    was, now = _meaning(old, new, same_split), _meaning(new, old, same_split)
    for key, value in was.items():
        if value != now[key] and repr(value) != repr(now[key]):  # NaN equals NaN.
            return f"its {key} is {value!r}, not {now[key]!r}"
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
