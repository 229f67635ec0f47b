"""The field types. To add one, write a subclass of `FieldType` and list it here."""

from recordkit._schema.types.base import FieldType
from recordkit._schema.types.duration import Duration
from recordkit._schema.types.image import Image
from recordkit._schema.types.numbers import Float32, Float64, Int64
from recordkit._schema.types.text import Bool, Bytes, String
from recordkit._schema.types.timestamp import Timestamp

TYPES: dict[str, FieldType] = {
    kind.name: kind
    for kind in (
        Float32(),
        Float64(),
        Int64(),
        Bool(),
        String(),
        Bytes(),
        Image(),
        Timestamp(),
        Duration(),
    )
}
