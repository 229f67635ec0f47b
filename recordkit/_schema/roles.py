from recordkit._schema.specs import Choice, Roles, choose_roles, describe_tensors

__all__ = ["Choice", "Roles", "choose_roles", "describe_tensors"]
