"""Which fields a reader yields as its features, its label and its weight."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import EllipsisType

from recordkit._base.errors import SchemaError
from recordkit._base.wording import quoted, suggestion
from recordkit._schema.specs import RecordSpec, Role, StoredField, role_names
from recordkit._schema.types.base import FieldType

# A role as a call gives it. `...` is the schema's.
Choice = str | Sequence[str] | None | EllipsisType
ROLES = ("features", "label", "weight", "id")
_MOST_DESCRIBED = 24


@dataclass(frozen=True)
class Roles:
    """The fields in each item of the tuple that a reader yields."""

    features: Role
    label: Role | None
    weight: str | None

    @property
    def names(self) -> list[str]:
        roles = (self.features, self.label, self.weight)
        return list(dict.fromkeys(name for role in roles for name in role_names(role)))


def check_role(role: str, value: Role | None, types: Mapping[str, FieldType]) -> None:
    """Raises ValueError unless the fields, whose `types` are given, can take the role."""
    names = role_names(value)
    for name in names:
        if name not in types:
            hint = suggestion(name, list(types))
            raise ValueError(
                f"`{role}` names {quoted(name)}, which is no field. {hint}"
            )
        if role == "weight" and (types[name].is_text or types[name].class_names):
            raise ValueError(f"`weight` must be a number, and {quoted(name)} is not")
    if len(set(names)) < len(names):
        raise ValueError(f"`{role}` names a field twice")


def _chosen(record: RecordSpec, role: str, choice: Choice) -> Role | None:
    """The fields that a call gives a role to, checked. None if it names none."""
    if isinstance(choice, EllipsisType) or choice is None:
        return None
    value = str(choice) if isinstance(choice, str | int) else tuple(map(str, choice))
    if role == "weight" and not isinstance(value, str):
        raise SchemaError("`weight` must name one field.")
    if value == ():
        raise SchemaError(f"`{role}` must name at least one field.")
    types = {name: field.type for name, field in record.fields.items()}
    try:
        check_role(role, value, types)
    except ValueError as error:
        raise SchemaError(str(error).rstrip(".") + ".") from None
    return value


def _without(role: Role | None, taken: set[str]) -> Role | None:
    if isinstance(role, str):
        return None if role in taken else role
    return tuple(name for name in role or () if name not in taken) or None


def choose_roles(
    record: RecordSpec,
    features: Choice = ...,
    label: Choice = ...,
    weight: Choice = ...,
) -> Roles:
    """The call's roles, completed from the schema's where an argument is `...`.

    A field keeps only the role that the call gives it.
    """
    the_features = _chosen(record, "features", features)
    the_label = _chosen(record, "label", label)
    the_weight = _chosen(record, "weight", weight)
    targets = {*role_names(the_label), *role_names(the_weight)}
    if label is ...:
        the_label = _without(record.label, set(role_names(the_features)))
    if weight is ... and the_label:
        the_weight = record.weight
    if the_weight and not the_label:
        raise SchemaError(
            f"The weight {quoted(the_weight)} needs a label: Keras reads it as the "
            "third item."
        )
    the_features = the_features or _without(record.features, targets)
    if the_features is None:
        taken = targets | {*role_names(record.label), record.weight, record.id}
        free = tuple(name for name in record.fields if name not in taken)
        if not free:
            raise SchemaError(
                "Every field has another role, so none is left as a feature. Give "
                "`features`."
            )
        the_features = free[0] if len(free) == 1 else free
    assert not isinstance(the_weight, tuple)
    return Roles(the_features, the_label, the_weight)


def _describe_tensor(field: StoredField, is_target: bool) -> str:
    if field.multi_hot:
        return f"float32 (batch, {len(field.type.class_names)})"
    lengths = "".join(f", {length}" for length in field.schema_shape) or ","
    is_bool_target = is_target and field.type.is_bool
    return f"{'float32' if is_bool_target else field.batch_dtype} (batch{lengths})"


def _describe_role(record: RecordSpec, role: Role, is_target: bool) -> str:
    if isinstance(role, str):
        return _describe_tensor(record.fields[role], is_target)
    items = [
        f"{name!r}: {_describe_tensor(record.fields[name], is_target)}"
        for name in role[:_MOST_DESCRIBED]
    ]
    if len(role) > _MOST_DESCRIBED:
        items.append(f"... {len(role) - _MOST_DESCRIBED:,} more")
    return "{" + ", ".join(items) + "}"


def describe_tensors(record: RecordSpec, roles: Roles) -> str:
    """The shapes and types that a batch has, as the summary shows them."""
    named = {"features": roles.features, "label": roles.label, "weight": roles.weight}
    return "; ".join(
        f"{title}: {_describe_role(record, role, title != 'features')}"
        for title, role in named.items()
        if role
    )
