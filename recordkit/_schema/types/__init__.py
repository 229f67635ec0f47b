"""The field types. Each is one class in one module; `base.py` says what a type must do."""

import pkgutil

from recordkit._schema.types.base import FieldType

# To add a type, write its module and name its class here.
_CLASSES = (
    "floats:Float32",
    "floats:Float64",
    "numbers:Int64",
    "classes:Bool",
    "text:String",
    "text:Bytes",
    "timestamp:Timestamp",
)
_INSTANCES = [pkgutil.resolve_name(f"{__name__}.{place}")() for place in _CLASSES]

TYPES: dict[str, FieldType] = {kind.name: kind for kind in _INSTANCES}
