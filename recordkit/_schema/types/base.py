"""What a field type must do. No module outside this package tests a type's name."""

import abc
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pyarrow as pa

MISSING = r"(?i)^(|NA|N/A|[+-]?NaN|null)$"

Token = str | bool | int | float  # A value as a schema gives it.
Unit = Literal["s", "ms", "us", "ns", "excel"]
Ambiguous = Literal["earlier", "later"]  # Which, of a local time that occurs twice.
ZoneKind = Literal["none", "utc", "offset"]  # What a time says of its zone.


def spelled(token: Token) -> str:
    return str(token).lower() if isinstance(token, bool) else str(token)


@dataclass(frozen=True)
class NumberFormat:
    """How values are written: the marks of one file, and the keys of one field."""

    decimal: str = "."
    thousands: str | None = None
    format: str | None = None
    unit: Unit | None = None
    strip: tuple[str, ...] = ()
    timezone: str | None = None
    ambiguous: Ambiguous | None = None
    century_start: int | None = None
    separator: str | None = None

    def in_iso_8601(self) -> "NumberFormat":
        """For a time that a schema or a flag gives, which need not look like the input."""
        return replace(self, format=None, unit=None, century_start=None)


@dataclass
class ParseResult:
    """Values in their field's type. Those that are missing or faulty are null.

    A reason reads on from the value ("is not a number"), and its remedy follows the
    first full stop. Keys that a remedy proposes stand in backticks, ready to paste.
    """

    values: pa.Array
    # The rising positions of bad values, and the reason.
    faults: list[tuple[np.ndarray, str]] = field(default_factory=list)
    # What was changed, and at which positions.
    warnings: dict[str, np.ndarray] = field(default_factory=dict)
    # The numbers as doubles, if `values` holds them as float32.
    unrounded: np.ndarray | None = None
    # Without `timezone`: the position of the first time of each kind.
    zones: dict[ZoneKind, int] = field(default_factory=dict)
    # With `ambiguous: earlier`: the microseconds until each local time occurs again,
    # or 0. None if none does.
    repeats_after: np.ndarray | None = None

    def refuse(self, mask: np.ndarray, reason: str) -> None:
        if mask.any():
            self.faults.append((np.flatnonzero(mask), reason))

    def warn(self, mask: np.ndarray, change: str) -> None:
        if mask.any():
            self.warnings[change] = np.flatnonzero(mask)

    def faulty(self) -> np.ndarray:
        """A mask of the values that were refused."""
        mask = np.zeros(len(self.values), bool)
        for positions, _ in self.faults:
            mask[positions] = True
        return mask


class WrongTypeError(Exception):
    """No value of a column's Arrow type can be read as the field's type.

    The argument, if there is one, is the remedy.
    """


Storage = Literal["floats", "doubles", "varints", "strings"]
_FEATURE_LISTS = {"floats": "float_list", "varints": "int64_list"}


class FieldType(abc.ABC):
    """How values are read, stored, summarised, yielded and given back."""

    name: str  # As a schema spells it.
    storage_type: pa.DataType  # What `read` gives, and what is encoded and decoded.
    storage: Storage  # How a record holds the values.
    tensor: str  # The dtype that `load` yields.
    exported: pa.DataType  # What `restore` gives.
    keys: tuple[str, ...] = ()  # The field keys that it takes, and other types may not.

    is_number = False  # A quantity, written with the file's decimal mark.
    is_discrete = False  # As a label, each distinct value is a class.
    is_time = False
    has_vocabulary = False  # The statistics count its words.
    keeps_text = False  # A cell counts as written: NA is a word, and 1.0 is not 1.
    class_names: tuple[str, ...] = ()

    @property
    def is_text(self) -> bool:
        return self.storage == "strings"

    @property
    def is_float(self) -> bool:
        return self.storage in ("floats", "doubles")

    @property
    def list_kind(self) -> str:
        """The member of tf.train.Feature that holds the values."""
        return _FEATURE_LISTS.get(self.storage, "bytes_list")

    @abc.abstractmethod
    def read(self, values: pa.Array, notation: NumberFormat) -> ParseResult:
        """Input values as `held`. Raises WrongTypeError if none of their kind can be."""

    def check_notation(self, notation: NumberFormat) -> None:  # noqa: B027
        """Raises ValueError if the field's keys cannot describe values of this type."""

    def misreading(self, notation: NumberFormat) -> str | None:
        """Why valid keys would read input wrongly. A dataset may still have them."""
        return None

    def constant(self, token: Token, notation: NumberFormat) -> pa.Scalar:
        """A value that the schema gives, as `held`. A ValueError has the reason."""
        reading = self.read(pa.array([spelled(token)]), notation)
        if reading.values[0].is_valid:
            return reading.values[0]
        if reading.faults:
            _, reason = reading.faults[0]
            raise ValueError(reason.partition(". ")[0])  # Its remedy is for input.
        raise ValueError(f"is no {self.name} value")

    def canonical(self, token: Token) -> Token:
        """How a schema keeps a valid constant."""
        return token

    def is_class(self, token: Token) -> bool:
        """Whether a token spells one of the classes, and so cannot mean no value."""
        return False

    def restore(self, values: pa.Array) -> pa.Array:
        """Held values as a user's table has them."""
        return values.cast(self.exported)

    def misfits(self, values: pa.Array) -> tuple[np.ndarray, str] | None:
        """A mask of the decoded values that this type never stores, and the reason."""
        return None

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name
