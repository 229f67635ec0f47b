"""What every field type's reader takes and gives."""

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
class Notation:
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

    def in_iso_8601(self) -> "Notation":
        """For a time that a schema or a flag gives, which need not look like the input."""
        return replace(self, format=None, unit=None, century_start=None)


@dataclass
class Reading:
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
