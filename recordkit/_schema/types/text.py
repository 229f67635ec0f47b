"""The types string and bytes."""

import ast
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import (
    as_mask,
    binary_parts,
    is_text,
    matching,
    with_nulls,
)
from recordkit._schema.types.base import (
    FieldType,
    NumberFormat,
    ParseResult,
    WrongTypeError,
)

NOT_UTF8 = (
    "is not UTF-8. Set `csv.encoding` to the file's encoding (such as cp1252 or "
    "latin-1), or give the field the type bytes"
)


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
            invalid[suspects] = [
                value.decode(errors="replace").encode() != value for value in values
            ]
    return invalid


class String(FieldType):
    name = "string"
    storage_type = pa.binary()
    storage = "strings"
    tensor = "string"
    exported = pa.string()
    keys = ("classes", "literals")
    has_vocabulary = True
    keeps_text = True

    def read(self, values: pa.Array, notation: NumberFormat) -> ParseResult:
        if pa.types.is_nested(values.type):
            raise WrongTypeError
        if pa.types.is_floating(values.type):
            values = with_nulls(values, as_mask(values.cast(pa.float64()).is_nan()))
        if not is_text(values.type):
            values = values.cast(pa.string())
        text = values.view(pa.binary())
        invalid = invalid_utf8(text)
        reading = ParseResult(with_nulls(text, invalid))
        reading.refuse(invalid, NOT_UTF8)
        return reading

    def misfits(self, values: pa.Array) -> tuple[np.ndarray, str]:
        return invalid_utf8(values), "is not UTF-8, so its type should be bytes"


class Bytes(FieldType):
    name = "bytes"
    storage_type = pa.binary()
    storage = "strings"
    tensor = "string"
    exported = pa.binary()
    keys = ("literals",)
    keeps_text = True

    def read(self, values: pa.Array, notation: NumberFormat) -> ParseResult:
        if not is_text(values.type):
            raise WrongTypeError
        return ParseResult(values.view(pa.binary()))


_LITERAL = r"(?s)^b?'([^'\\]|\\.)*'$"


def literal(value: str | bytes) -> str:
    """The value as Python writes it, always in single quotes."""
    # With a double quote in the value, `repr` chooses single ones.
    spelled = repr(b'"' + value if isinstance(value, bytes) else '"' + value)
    return spelled.replace('"', "", 1)


def spelled_by(text: bytes) -> bytes:
    """The value of 'a' or b'a'. Raises SyntaxError or ValueError for a wrong escape."""
    with warnings.catch_warnings(action="ignore"):  # Of unknown escapes.
        value = ast.literal_eval(text.decode())
    return value if isinstance(value, bytes) else value.encode()


def _value(cell: bytes) -> bytes:
    try:
        return spelled_by(cell)
    except (SyntaxError, ValueError):
        return cell


def read_literals(cells: pa.Array) -> pa.Array:
    """Replaces each cell such as 'a' or b'a' with the value that it spells."""
    if not is_text(cells.type):
        return cells
    cells = cells.view(pa.binary())
    mask = pa.array(matching(cells, _LITERAL))
    values = [_value(cell) for cell in cells.filter(mask).to_pylist()]
    return pc.replace_with_mask(cells, mask, pa.array(values, pa.binary()))
