"""What the checks get: raw values by field, and where each row came from."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self, runtime_checkable

import numpy as np
import pyarrow as pa

from recordkit._base import lazy
from recordkit._base.arrays import offsets_of
from recordkit._schema.types.base import NumberFormat
from recordkit._sources.inputs import ROW_COLUMN, Columns, path_columns


@dataclass(frozen=True)
class FileName:
    """How messages point into a file."""

    path: str
    unit: str = "row"  # Or "line".

    def locate(self, line: int) -> dict[str, str | int]:
        return {"file": self.path, self.unit: int(line)}


@dataclass(frozen=True)
class Origins:
    """Three numbers for each row, which can be sorted along with it."""

    files: np.ndarray  # Its file's place among the input's files.
    rows: np.ndarray  # Its number among that file's rows, from 1.
    lines: np.ndarray  # The line or row that messages name.


@dataclass(frozen=True)
class FileRows:
    """Consecutive rows of one file."""

    number: int  # The file's place among the input's files.
    name: FileName
    before: int  # How many rows of the file precede them.
    rows: int


class RowMap:
    """Tells the file of each row in a sequence that goes through `shares` in order."""

    def __init__(self, shares: Sequence[FileRows]) -> None:
        self.shares = shares
        self._starts = offsets_of(np.array([share.rows for share in shares]))[:-1]
        self._numbers = np.array([share.number for share in shares], np.int64)
        self._before = np.array([share.before for share in shares], np.int64)

    def share_of(self, positions: np.ndarray) -> np.ndarray:
        """The index in `shares` of each position in the sequence."""
        return np.searchsorted(self._starts, positions, "right") - 1

    def origins(self, first: int, lines: np.ndarray) -> Origins:
        """Of the rows from the position `first` on, which have these lines."""
        positions = np.arange(first, first + len(lines))
        shares = self.share_of(positions)
        rows = positions - self._starts[shares] + self._before[shares] + 1
        return Origins(self._numbers[shares], rows, lines.astype(np.int64, copy=False))


# A block costs some milliseconds whatever its size, and a larger one falls out of the
# processor's cache.
BLOCK_BYTES = 4 << 20

# Neighbouring columns as arrays. Each has its values row by row, and their number a row.
Values = list[tuple[pa.Array, int]]


@dataclass(frozen=True)
class RowError:
    """Rows that are bad for one reason. `values` and `columns` run parallel to them."""

    rows: np.ndarray
    reason: str
    values: pa.Array
    columns: np.ndarray | None = None


class SourceBatch(Protocol):
    """Rows as a source gives them. `ArrowBatch` is a ready one."""

    @property
    def rows(self) -> int: ...

    @property
    def size(self) -> int:
        """About how many bytes it holds."""

    @property
    def notation(self) -> NumberFormat:
        """How numbers are written where they are text."""

    def slice(self, start: int, stop: int) -> Self: ...

    def values(self, places: Sequence[int], *, by_column: bool) -> Values:
        """Some of the wanted columns. With `by_column`, each is an array of its own."""

    def scalars(self, places: Sequence[int]) -> pa.Array | None:
        """Some of the wanted columns end to end, or None if they differ in type."""

    def lines(self) -> np.ndarray:
        """The number that messages give to each row."""

    def faults(self) -> list[RowError]:
        """The rows that are bad whatever the fields are."""

    def not_data(self, bad_rows: np.ndarray) -> dict[int, str]:
        """A remedy for those bad rows that look like units, totals or notes."""


@runtime_checkable
class SkipsEmptyRows(Protocol):
    """A SourceBatch that leaves out rows such as `,,,`, which still have a number."""

    def empty_rows_before(self) -> np.ndarray | int:
        """For each row, how many were left out above it in its file."""


@dataclass(frozen=True)
class Batch:
    """Some rows of one input, not yet checked, with the columns from their files."""

    own: SourceBatch
    columns: Columns
    row_map: RowMap
    position: int = 0  # Of its first row in `row_map`.

    @property
    def rows(self) -> int:
        return self.own.rows

    @property
    def size(self) -> int:
        """About how many bytes it holds."""
        return self.own.size

    @property
    def notation(self) -> NumberFormat:
        return self.own.notation

    def slice(self, start: int, stop: int) -> Self:
        if start == 0 and stop == self.rows:
            return self
        own = self.own.slice(start, stop)
        return replace(self, own=own, position=self.position + start)

    def faults(self) -> list[RowError]:
        """The rows that are bad whatever the fields are."""
        return self.own.faults()

    def not_data(self, bad_rows: np.ndarray) -> dict[int, str]:
        """A remedy for those bad rows that look like units, totals or notes."""
        return self.own.not_data(bad_rows)

    def names(self, field: str) -> Sequence[str]:
        """The field's columns, as the file spells them."""
        return [self.columns.all_names[at] for at in self.columns.places[field]]

    def values(self, field: str, *, by_column: bool) -> Values:
        """The field's columns. With `by_column`, each is an array of its own."""
        return self._values(self.columns.places[field], by_column=by_column)

    def scalars(self, fields: Sequence[str]) -> pa.Array | None:
        """The one column of each field, end to end, or None if they are not alike."""
        places = [self.columns.places[field][0] for field in fields]
        if max(places) >= len(self.columns.names):
            return None
        return self.own.scalars(places)

    def column(self, place: int) -> pa.Array:
        return self._values([place], by_column=True)[0][0]

    def _values(self, places: Sequence[int], *, by_column: bool) -> Values:
        width = len(self.columns.names)
        if max(places) < width:
            return self.own.values(places, by_column=by_column)
        values: Values = []
        for is_own, run in itertools.groupby(places, lambda place: place < width):
            if is_own:
                values += self.own.values(list(run), by_column=by_column)
            else:
                values += [(self._added(self.columns.all_names[at]), 1) for at in run]
        return values

    def _added(self, name: str) -> pa.Array:
        """A column that the rows get from their files."""
        shares = self.row_map.share_of(self.position + np.arange(self.rows))
        distinct, places = np.unique(shares, return_inverse=True)
        paths = [self.row_map.shares[at].name.path for at in distinct]
        columns = [path_columns(path, self.columns.path) for path in paths]
        if name == ROW_COLUMN and not any(name in own for own in columns):
            return pa.array(self.origins.rows)
        # A path need not be UTF-8. As bytes, it makes a bad row and no crash.
        texts = [own[name] for own in columns]
        encoded = [text and text.encode(errors="surrogateescape") for text in texts]
        return pa.array(encoded, pa.binary()).view(pa.string()).take(places)

    @lazy
    def origins(self) -> Origins:
        found = self.row_map.origins(self.position, self.own.lines())
        if isinstance(self.own, SkipsEmptyRows):
            return replace(found, rows=found.rows + self.own.empty_rows_before())
        return found

    @lazy
    def files(self) -> Mapping[int, FileName]:
        """The files that `origins` may name, by their number."""
        return {share.number: share.name for share in self.row_map.shares}

    def locate(self, row: int) -> dict[str, str | int]:
        """The `file`, and the `line` or `row` in it."""
        return self.files[self.origins.files[row]].locate(self.origins.lines[row])
