"""The schema of TFX and TFDV, a protocol buffer as text, to and from our schema's keys.

It has no place for a class's name or for a role, so we write our keys as comments of
its annotations. A feature's comment counts while its type and shape are still ours.
"""

import contextlib
import json
import math
from collections.abc import Mapping
from typing import Any

from google.protobuf import text_format
from tensorflow_metadata.proto.v0 import schema_pb2 as tfx

from recordkit._base.errors import SchemaError, warn
from recordkit._base.wording import printable, quoted
from recordkit._schema.field import Field, type_of
from recordkit._schema.roles import ROLES

_MARK = "recordkit: "
_KINDS = {"bytes_list": tfx.BYTES, "int64_list": tfx.INT, "float_list": tfx.FLOAT}
_TYPES = {tfx.BYTES: "string", tfx.INT: "int64", tfx.FLOAT: "float32"}
_UNUSED_STAGES = ("PLANNED", "ALPHA", "DEPRECATED", "DEBUG_ONLY", "DISABLED")


def _feature(name: str, keys: Mapping[str, Any]) -> Any:
    """A field as records store it."""
    field = Field.model_validate(keys)
    kind = type_of(field)
    feature = tfx.Feature(name=name, type=_KINDS[kind.list_kind])
    feature.presence.min_fraction = 1
    if kind.is_packed or kind.image_shape:
        feature.shape.SetInParent()  # One value of bytes.
    elif None not in field.shape:
        feature.shape.SetInParent()
        for length in field.shape:
            feature.shape.dim.add(size=length)
    if kind.class_names:
        domain = feature.int_domain
        domain.min, domain.max = 0, len(kind.class_names) - 1
        domain.is_categorical = True
    elif kind.is_bool:
        feature.bool_domain.SetInParent()
    elif kind.is_time:
        feature.time_domain.integer_format = tfx.TimeDomain.UNIX_MICROSECONDS
    elif kind.image_shape:
        feature.image_domain.SetInParent()
    feature.annotation.comment.append(_MARK + json.dumps(keys))
    return feature


def write(stored: Mapping[str, Any]) -> str:
    """`stored` is a schema as a dict, with only the keys that describe records."""
    schema = tfx.Schema(feature=[_feature(*each) for each in stored["fields"].items()])
    if roles := {role: stored[role] for role in ROLES if role in stored}:
        schema.annotation.comment.append(_MARK + json.dumps(roles))
    return str(text_format.MessageToString(schema))


def _our_keys(message: Any) -> dict[str, Any]:
    """What `write` has left in a comment."""
    for comment in message.annotation.comment:
        if comment.startswith(_MARK):
            with contextlib.suppress(ValueError, TypeError):
                return dict(json.loads(comment.removeprefix(_MARK)))
    return {}


def _pop_our_field(feature: Any) -> dict[str, Any] | None:
    """The keys in a feature's comment, if they still fit. It clears what they say."""
    keys = _our_keys(feature)
    try:
        ours = _feature(feature.name, keys)
    except ValueError:
        return None
    if (ours.type, ours.shape) != (feature.type, feature.shape):
        return None
    for part, value in ours.ListFields():
        if getattr(feature, part.name) == value:
            feature.ClearField(part.name)
    return keys


def _pop_shape(feature: Any) -> dict[str, Any]:
    """The keys `shape` and `default`. It clears what they say."""
    count, shape = feature.value_count, None
    if feature.HasField("shape"):
        shape = [dimension.size for dimension in feature.shape.dim]
    elif count.min == count.max > 0:
        shape = [count.max]
    is_required = feature.presence.min_fraction == 1
    if is_required or not feature.presence.min_fraction:
        feature.ClearField("presence")
    if shape is not None or (count.min <= 1 and not count.HasField("max")):
        feature.ClearField("shape")
        feature.ClearField("value_count")
    # No whole number can stand for a missing one, but an empty list can.
    if shape is None or (feature.type == tfx.INT and not is_required):
        return {"shape": [None], "default": []}
    keys: dict[str, Any] = {"shape": [] if shape == [1] else shape}
    if not is_required:
        keys["default"] = "" if feature.type == tfx.BYTES else math.nan
    return keys


def _pop_domain(feature: Any, schema: Any, default: object) -> dict[str, Any]:
    """The keys that say which values are allowed."""
    kind = feature.WhichOneof("domain_info")
    domain = getattr(feature, kind) if kind else None
    if kind == "domain":
        shared = [*schema.string_domain, *schema.int_domain, *schema.float_domain]
        domain = next((each for each in shared if each.name == domain), None)
    keys: dict[str, Any] = {}
    if isinstance(domain, tfx.StringDomain):
        constraints = feature.distribution_constraints
        if not domain.value or constraints.min_domain_mass < 1:
            return keys  # Other values are allowed too.
        classes = [*domain.value, ""] if default == "" else domain.value
        keys["classes"] = list(dict.fromkeys(classes))
        feature.ClearField("distribution_constraints")
    elif isinstance(domain, tfx.IntDomain | tfx.FloatDomain):
        said = {part.name: value for part, value in domain.ListFields()}
        keys = {key: said[key] for key in ("min", "max") if key in said}
        if said.keys() - {"name", "min", "max"}:
            return keys  # The domain stays, so that it is named.
    elif isinstance(domain, tfx.BoolDomain) and feature.type == tfx.INT:
        keys["type"] = "bool"
    else:
        return keys
    feature.ClearField(kind)
    return keys


def _pop_field(feature: Any, schema: Any) -> dict[str, Any]:
    keys = {"type": _TYPES[feature.type], **_pop_shape(feature)}
    keys |= _pop_domain(feature, schema, keys.get("default"))
    feature.ClearField("name")
    feature.ClearField("type")
    return keys


def _is_used(feature: Any) -> bool:
    stage = tfx.LifecycleStage.Name(feature.lifecycle_stage)
    return not feature.deprecated and stage not in _UNUSED_STAGES


def _what_is_left(message: Any) -> list[str]:
    return [part.name for part, _ in message.ListFields()]


def parse(text: bytes, source: str) -> dict[str, Any]:
    """Our schema as a dict. A warning names all that it has no key for."""
    try:
        schema = text_format.Parse(text.decode("utf-8-sig"), tfx.Schema())
    except (text_format.ParseError, UnicodeDecodeError, RecursionError) as error:
        raise SchemaError(
            f"{source} is not a schema of TFX: {printable(str(error))[:300]}. Correct it, "
            "or upgrade tensorflow-metadata if a newer one wrote it."
        ) from None
    fields: dict[str, Any] = {}
    left_out = []
    for feature in schema.feature:
        name = feature.name
        if name in fields:
            raise SchemaError(
                f"{source} has the feature {quoted(name)} twice. Remove one."
            )
        if feature.type not in _TYPES:
            kind = tfx.FeatureType.Name(feature.type)
            left_out.append(f"the feature {quoted(name)}, of the type {kind}")
        elif not _is_used(feature):
            left_out.append(f"the feature {quoted(name)}, which is not in use")
        else:
            fields[name] = _pop_our_field(feature) or _pop_field(feature, schema)
            if parts := _what_is_left(feature):
                left_out.append(f"{', '.join(parts)} of {quoted(name)}")
    roles = {key: value for key, value in _our_keys(schema).items() if key in ROLES}
    taken = {"feature", "string_domain", "int_domain", "float_domain"}
    taken |= {"annotation"} if roles else set()
    left_out += [part for part in _what_is_left(schema) if part not in taken]
    if left_out:
        warn(
            f"{source} says more than a schema holds. Left out: {'; '.join(left_out)}."
        )
    return {"fields": fields, **roles}
