"""Which fields `load` yields, and in which places of the tuple."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import EllipsisType

from .._errors import SchemaError
from .._wording import quoted
from .model import Schema, role_names

Choice = str | Sequence[str] | None | EllipsisType
Role = str | tuple[str, ...]


@dataclass(frozen=True)
class Roles:
    features: Role
    label: Role | None
    weight: str | None

    @property
    def names(self) -> list[str]:
        roles = (self.features, self.label, self.weight)
        return list(dict.fromkeys(name for role in roles for name in role_names(role)))


def _chosen(schema: Schema, role: str, choice: Choice) -> Role | None:
    if isinstance(choice, EllipsisType) or choice is None:
        return None
    value = str(choice) if isinstance(choice, str | int) else tuple(map(str, choice))
    if value == () or (role == "weight" and not isinstance(value, str)):
        raise SchemaError(f"`{role}` must name {'one' if role == 'weight' else 'at least one'} field.")
    try:
        schema._check_role(role, value)
    except ValueError as error:
        raise SchemaError(str(error).rstrip(".") + ".") from None
    return value


def _without(role: Role | None, taken: set[str]) -> Role | None:
    if isinstance(role, str):
        return None if role in taken else role
    return tuple(name for name in role or () if name not in taken) or None


def choose_roles(schema: Schema, features: Choice = ..., label: Choice = ..., weight: Choice = ...) -> Roles:
    """The call's roles, completed from the schema's. A field keeps only the role that the call gives it."""
    own_features = _chosen(schema, "features", features)
    own_label, own_weight = _chosen(schema, "label", label), _chosen(schema, "weight", weight)
    targets = {*role_names(own_label), *role_names(own_weight)}
    the_label = own_label if label is not ... else _without(schema.label, set(role_names(own_features)))
    the_weight = own_weight if weight is not ... else schema.weight if the_label else None
    if the_weight and not the_label:
        raise SchemaError(f"The weight {quoted(the_weight)} needs a label: Keras reads it as the third item.")
    the_features = own_features or _without(schema.features, targets)
    if the_features is None:
        taken = targets | {*role_names(schema.label), schema.weight, schema.id}
        free = tuple(name for name in schema.fields if name not in taken)
        if not free:
            raise SchemaError("Every field has another role, so none is left as a feature. Give `features`.")
        the_features = free[0] if len(free) == 1 else free
    assert not isinstance(the_weight, tuple)
    return Roles(the_features, the_label, the_weight)


def describe_tensors(schema: Schema, roles: Roles) -> str:
    """The shapes and types that a batch has, as the summary shows them."""

    def tensor(name: str) -> str:
        field = schema.fields[name]
        lengths = "".join(f", {length}" for length in field.shape) or ","
        return f"{field._kind.tensor} (batch{lengths})"

    def item(role: Role) -> str:
        if isinstance(role, str):
            return tensor(role)
        more = f", ... {len(role) - 24:,} more" if len(role) > 24 else ""
        return "{" + ", ".join(f"{name!r}: {tensor(name)}" for name in role[:24]) + more + "}"

    named = (("features", roles.features), ("label", roles.label), ("weight", roles.weight))
    return "; ".join(f"{title}: {item(role)}" for title, role in named if role)
