"""One definition per field type. Checking, encoding, parsing and statistics all go by this table."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa

from .._arrays import as_mask, binary_parts, is_text, matching, with_nulls
from .numbers import read_bools, read_floats, read_integers
from .reading import Notation, Reading, WrongTypeError
from .timestamps import read_timestamps

TypeName = Literal["float32", "float64", "int64", "bool", "string", "bytes", "timestamp"]
NOT_UTF8 = (
    "is not UTF-8. Set `csv.encoding` to the file's encoding (such as cp1252 or latin-1), "
    "or give the field the type bytes"
)


@dataclass(frozen=True)
class FieldType:
    read: Callable[[pa.Array, Notation], Reading]
    held: pa.DataType  # What `read` gives, and what is encoded.
    storage: Literal["floats", "doubles", "varints", "strings"]
    tensor: str  # The dtype that `load` yields.
    exported: pa.DataType

    @property
    def is_text(self) -> bool:
        return self.storage == "strings"

    @property
    def list_kind(self) -> str:
        """The member of tf.train.Feature that holds it."""
        return {"floats": "float_list", "varints": "int64_list"}.get(self.storage, "bytes_list")


def _read_bytes(values: pa.Array, notation: Notation) -> Reading:
    if not is_text(values.type):
        raise WrongTypeError
    return Reading(values.view(pa.binary()))


def invalid_utf8(text: pa.Array) -> np.ndarray:
    """A mask of the values that are not UTF-8."""
    invalid = np.zeros(len(text), bool)
    if binary_parts(text)[0].max(initial=0) >= 0x80:
        try:
            text.view(pa.string()).validate(full=True)
        except pa.ArrowInvalid:
            text = text.view(pa.binary())
            suspects = matching(text, r"[^\x00-\x7f]")
            values = text.filter(suspects).to_pylist()
            invalid[suspects] = [value.decode(errors="replace").encode() != value for value in values]
    return invalid


def _read_strings(values: pa.Array, notation: Notation) -> Reading:
    if pa.types.is_nested(values.type):
        raise WrongTypeError
    if pa.types.is_floating(values.type):
        values = with_nulls(values, as_mask(values.cast(pa.float64()).is_nan()))
    text = (values if is_text(values.type) else values.cast(pa.string())).view(pa.binary())
    invalid = invalid_utf8(text)
    reading = Reading(with_nulls(text, invalid))
    reading.refuse(invalid, NOT_UTF8)
    return reading


_FLOAT32, _FLOAT64 = partial(read_floats, dtype=np.float32), partial(read_floats, dtype=np.float64)
TYPES: dict[str, FieldType] = {
    "float32": FieldType(_FLOAT32, pa.float32(), "floats", "float32", pa.float32()),
    "float64": FieldType(_FLOAT64, pa.float64(), "doubles", "float64", pa.float64()),
    "int64": FieldType(read_integers, pa.int64(), "varints", "int64", pa.int64()),
    "bool": FieldType(read_bools, pa.int64(), "varints", "bool", pa.bool_()),
    "timestamp": FieldType(read_timestamps, pa.int64(), "varints", "int64", pa.timestamp("us", "UTC")),
    "string": FieldType(_read_strings, pa.binary(), "strings", "string", pa.string()),
    "bytes": FieldType(_read_bytes, pa.binary(), "strings", "string", pa.binary()),
}
