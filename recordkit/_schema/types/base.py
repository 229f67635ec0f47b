"""What a field type must do. No module outside this package tests a type's name."""

import abc
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask, matching
from recordkit._base.errors import Reason

MISSING = r"(?i)^(|NA|N/A|[+-]?NaN|null)$"

Token = str | bool | int | float  # A value as a schema gives it.
Unit = Literal["s", "ms", "us", "ns", "excel"]
Ambiguous = Literal["earlier", "later"]  # Which, of a local time that occurs twice.
ZoneKind = Literal["none", "utc", "offset"]  # What a time says of its zone.
# Why values cannot be read: masks of them, each with a reason. The first to fit counts.
Explanations = Iterable[tuple[np.ndarray | bool, Reason]]
_Keys = TypeVar("_Keys")


def spelled(token: Token) -> str:
    return str(token).lower() if isinstance(token, bool) else str(token)


def with_keys(cls: type[_Keys], source: object, /, **given: object) -> _Keys:
    """A dataclass, in which what is not given comes from `source` by its name."""
    names = cls.__dataclass_fields__  # type: ignore[attr-defined]
    shared = {name: value for name, value in vars(source).items() if name in names}
    return cls(**shared | given)


@dataclass(frozen=True, kw_only=True)
class FormatKeys:
    """The schema's keys that a type needs to read a value, each under the same name."""

    format: str | None = None
    unit: Unit | None = None
    strip: tuple[str, ...] = ()
    timezone: str | None = None
    ambiguous: Ambiguous | None = None
    century_start: int | None = None
    separator: str | None = None


@dataclass(frozen=True)
class NumberFormat(FormatKeys):
    """How values are written: a field's keys, and the number format of one file."""

    decimal: str = "."
    thousands: str | None = None

    def in_iso_8601(self) -> "NumberFormat":
        """For a time that a schema or a flag gives, which need not look like the input."""
        return replace(self, format=None, unit=None, century_start=None)


@dataclass
class ParseResult:
    """Values in their field's type. Those that are missing or faulty are null."""

    values: pa.Array
    # The rising indexes of bad values, and the reason.
    faults: list[tuple[np.ndarray, Reason]] = field(default_factory=list)
    # What was changed, and at which indexes.
    warnings: dict[str, np.ndarray] = field(default_factory=dict)
    # The numbers as doubles, if `values` has them as float32.
    unrounded: np.ndarray | None = None
    # Without `timezone`: the index of the first time of each kind.
    zones: dict[ZoneKind, int] = field(default_factory=dict)
    # With `ambiguous: earlier`: the microseconds until each local time occurs again,
    # or 0. None if none does.
    repeats_after: np.ndarray | None = None

    def refuse(self, mask: np.ndarray, reason: Reason) -> None:
        if mask.any():
            self.faults.append((np.flatnonzero(mask), reason))

    def refuse_text(
        self,
        text: pa.Array,
        unread: np.ndarray,
        explain: Callable[[pa.Array], Explanations],
    ) -> None:
        """Refuses the text that gave no value, unless it means that there is none."""
        if not unread.any():
            return
        indexes = np.flatnonzero(unread & as_mask(text.is_valid()))
        indexes = indexes[~matching(text.take(indexes), MISSING)]
        unexplained = np.ones(len(indexes), bool)
        for mask, reason in explain(text.take(indexes)) if len(indexes) else ():
            if (mask & unexplained).any():
                self.faults.append((indexes[mask & unexplained], reason))
                unexplained[mask] = False

    def warn(self, mask: np.ndarray, change: str) -> None:
        if mask.any():
            self.warnings[change] = np.flatnonzero(mask)

    def faulty(self) -> np.ndarray:
        """A mask of the values that were refused."""
        mask = np.zeros(len(self.values), bool)
        for indexes, _ in self.faults:
            mask[indexes] = True
        return mask

    def take(self, indexes: pa.Array) -> "ParseResult":
        """The result for a whole column, if this one is for its distinct values."""
        result = ParseResult(self.values.take(indexes))
        for found, reason in self.faults:
            result.refuse(as_mask(pc.is_in(indexes, pa.array(found))), reason)
        for change, found in self.warnings.items():
            result.warn(as_mask(pc.is_in(indexes, pa.array(found))), change)
        return result


class WrongTypeError(Exception):
    """No value of a column's Arrow type can be read as the field's type.

    The argument, if there is one, is the remedy.
    """


class FieldType(abc.ABC):
    """How values are read, stored, summarised, yielded and given back.

    Unless a type says otherwise, records store it and readers yield it as int64.
    """

    name: str  # As a schema spells it.
    # The field keys that it takes, and other types may not, as `Section` spells them.
    keys: tuple[str, ...] = ()

    storage_type = pa.int64()  # What `read` gives, and what is encoded and decoded.
    list_kind = "int64_list"  # The member of tf.train.Feature that has the values.
    is_packed = False  # A record has all its numbers in one bytes value.
    tensor = "int64"  # The dtype that readers yield.
    exported: pa.DataType  # What `restore` gives.

    is_number = False  # A quantity, written with the file's decimal mark.
    is_float = False
    is_bool = False
    is_time = False
    is_duration = False
    is_text = False  # Stored as strings of bytes,
    is_binary = False  # which need not be UTF-8.
    is_discrete = False  # As a label, each distinct value is a class.
    has_vocabulary = False  # The statistics count its words.
    keeps_text = False  # A cell counts as written: NA is a word, and 1.0 is not 1.
    class_names: tuple[str, ...] = ()
    image_shape: tuple[int, ...] = ()  # Of the pixels that one stored value encodes.

    def for_field(self, field: Any) -> "FieldType":
        """The type as one field of a schema has it. Raises ValueError."""
        return self

    @property
    def counts_microseconds(self) -> bool:
        return self.is_time or self.is_duration

    @abc.abstractmethod
    def read(self, values: pa.Array, notation: NumberFormat) -> ParseResult:
        """Input as `storage_type`. Raises WrongTypeError if its Arrow type cannot be."""

    def to_tensor(self, ops: Any, values: Any) -> Any:
        """Stored values as a reader yields them. `ops` has that reader's `cast`."""
        return values if self.is_text else ops.cast(values, self.tensor)

    def restore(self, values: pa.Array) -> pa.Array:
        """Stored values as a user's table has them."""
        return values.cast(self.exported)

    def find_invalid(self, values: pa.Array) -> tuple[np.ndarray, str] | None:
        """A mask of the decoded values that this type never stores, and the reason."""
        return None

    def check_notation(self, notation: NumberFormat) -> None:  # noqa: B027
        """Raises ValueError if the field's keys cannot describe values of this type."""

    def constant(self, token: Token, notation: NumberFormat) -> pa.Scalar:
        """A value that the schema gives, as it is stored. Raises ValueError.

        It is written as the input is, or else as if the field had no `format` or `unit`.
        """
        for each in (notation, notation.in_iso_8601()):
            result = self.read(pa.array([spelled(token)]), each)
            if result.values[0].is_valid:
                return result.values[0]
        if result.faults:
            _, reason = result.faults[0]
            raise ValueError(reason.finding)  # Its remedy is for input.
        raise ValueError(f"is no {self.name} value")

    def canonical(self, token: Token) -> Token:
        """How a schema keeps a valid constant."""
        return token

    def is_class(self, token: Token) -> bool:
        """Whether a token spells one of the classes, and so cannot mean no value."""
        return False

    def __eq__(self, other: object) -> bool:
        return type(self) is type(other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name
