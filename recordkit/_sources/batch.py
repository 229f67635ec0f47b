"""What the checks get: raw values by field, and where each row came from."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
import pyarrow as pa

from recordkit._base import lazy
from recordkit._base.arrays import is_text, offsets_of, with_nulls
from recordkit._base.errors import Reason
from recordkit._schema.columns import folded
from recordkit._schema.types.base import NumberFormat
from recordkit._sources.inputs import ROW_COLUMN, Columns, path_columns

# A block costs some milliseconds whatever its size, and a larger one falls out of the
# processor's cache.
BLOCK_BYTES = 4 << 20

# Neighbouring columns as arrays. Each has its values row by row, and their number a row.
Values = list[tuple[pa.Array, int]]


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

    files: np.ndarray  # Its file's index among the input's files.
    rows: np.ndarray  # Its number among that file's rows, from 1, which is `_row`.
    lines: np.ndarray  # The line or row that messages name.


@dataclass(frozen=True)
class FileRows:
    """Consecutive rows of one file."""

    number: int  # The file's index among the input's files.
    name: FileName
    before: int  # How many rows of the file precede them.
    rows: int


class RowMap:
    """Tells the file of each row in a sequence that goes through `runs` in order."""

    def __init__(self, runs: Sequence[FileRows]) -> None:
        self.files = {run.number: run.name for run in runs}
        self._starts = offsets_of(np.array([run.rows for run in runs]))[:-1]
        self._numbers = np.array([run.number for run in runs], np.int64)
        self._before = np.array([run.before for run in runs], np.int64)

    def locate(self, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For some rows of the sequence: their files, and their numbers there from 1."""
        runs = np.searchsorted(self._starts, indices, "right") - 1
        rows = indices - self._starts[runs] + self._before[runs] + 1
        return self._numbers[runs], rows


@dataclass(frozen=True)
class RowError:
    """Rows that are bad for one reason. `values` and `columns` run parallel to them."""

    rows: np.ndarray
    reason: Reason
    values: pa.Array
    columns: np.ndarray | None = None

    @classmethod
    def in_column(
        cls, name: str, rows: np.ndarray, reason: Reason, values: pa.Array
    ) -> Self:
        return cls(rows, reason, values, np.full(len(rows), name, object))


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

    @property
    def lines(self) -> np.ndarray:
        """The number that messages give to each row."""

    @property
    def empty_rows_before(self) -> np.ndarray | int:
        """For each row, how many such as `,,,` were left out above it in its file."""

    def slice(self, start: int, stop: int) -> Self: ...

    def values(self, indices: Sequence[int], *, by_column: bool) -> Values:
        """Some of the wanted columns. With `by_column`, each is a separate array."""

    def scalars(self, indices: Sequence[int]) -> pa.Array | None:
        """Some of the wanted columns end to end, or None if they differ in type."""

    def errors(self) -> list[RowError]:
        """The rows that are bad whatever the fields are."""

    def not_data(self, bad_rows: np.ndarray) -> dict[int, str]:
        """A remedy for those bad rows that look like units, totals or notes."""


@dataclass(frozen=True)
class Batch:
    """Some rows of one input, not yet checked. Adds the columns from their files."""

    data: SourceBatch
    columns: Columns
    row_map: RowMap
    offset: int = 0  # Of its first row in `row_map`.

    @property
    def rows(self) -> int:
        return self.data.rows

    @property
    def size(self) -> int:
        return self.data.size

    @property
    def notation(self) -> NumberFormat:
        return self.data.notation

    def errors(self) -> list[RowError]:
        return self.data.errors()

    def not_data(self, bad_rows: np.ndarray) -> dict[int, str]:
        return self.data.not_data(bad_rows)

    def slice(self, start: int, stop: int) -> Self:
        if start == 0 and stop == self.rows:
            return self
        data = self.data.slice(start, stop)
        return replace(self, data=data, offset=self.offset + start)

    def names(self, field: str) -> Sequence[str]:
        """The field's columns, as the file spells them."""
        return [self.columns.all_names[at] for at in self.columns.indices[field]]

    def values(self, field: str, *, by_column: bool) -> Values:
        """The field's columns. With `by_column`, each is a separate array."""
        indices, width = self.columns.indices[field], len(self.columns.names)
        if max(indices) < width:
            return self.data.values(indices, by_column=by_column)
        values: Values = []
        for is_in_file, run in itertools.groupby(indices, lambda index: index < width):
            if is_in_file:
                values += self.data.values(list(run), by_column=by_column)
            else:
                values += [(self.column(index), 1) for index in run]
        return values

    def scalars(self, fields: Sequence[str]) -> pa.Array | None:
        """The one column of each field, end to end, or None if they differ in kind."""
        indices = [self.columns.indices[field][0] for field in fields]
        if max(indices) >= len(self.columns.names):
            return None
        return self.data.scalars(indices)

    def column(self, index: int) -> pa.Array:
        """One of `columns.all_names`."""
        if index < len(self.columns.names):
            return self.data.values([index], by_column=True)[0][0]
        if index >= len(self.columns.names) + len(self.columns.added):
            return pa.nulls(self.rows, pa.string())
        name = self.columns.all_names[index]
        if name in self.columns.pivoted:
            written, meant = self.pivot_names
            is_other = np.array([each != name for each in meant], bool)
            values = self.column(self.columns.pivot[1])
            return with_nulls(values, is_other[written.indices.to_numpy()])
        files, file_of_row = np.unique(self.origins.files, return_inverse=True)
        by_file = [path_columns(self.files[n].path, self.columns.path) for n in files]
        if name == ROW_COLUMN and not any(name in columns for columns in by_file):
            return pa.array(self.origins.rows)
        # A path need not be UTF-8. As bytes, it makes a bad row and no crash.
        texts = [columns[name] for columns in by_file]
        encoded = [text and text.encode(errors="surrogateescape") for text in texts]
        return pa.array(encoded, pa.binary()).view(pa.string()).take(file_of_row)

    @lazy
    def pivot_names(self) -> tuple[pa.DictionaryArray, list[str | None]]:
        """Each row's name; and for each distinct one, which of `columns.pivoted` it is."""
        names = self.column(self.columns.pivot[0])
        texts = (names if is_text(names.type) else names.cast(pa.string())).view(
            pa.binary()
        )
        written = texts.fill_null(b"").dictionary_encode()
        distinct = [
            text.decode(errors="replace") for text in written.dictionary.to_pylist()
        ]
        pivoted = self.columns.pivoted
        in_any_case = {folded(name): name for name in pivoted}
        meant = [n if n in pivoted else in_any_case.get(folded(n)) for n in distinct]
        return written, meant

    @lazy
    def origins(self) -> Origins:
        files, rows = self.row_map.locate(self.offset + np.arange(self.rows))
        lines = self.data.lines.astype(np.int64, copy=False)
        return Origins(files, rows + self.data.empty_rows_before, lines)

    @property
    def files(self) -> Mapping[int, FileName]:
        """The files that `origins` may name, by their number."""
        return self.row_map.files

    def locate(self, row: int) -> dict[str, str | int]:
        """The `file`, and the `line` or `row` in it."""
        return self.files[self.origins.files[row]].locate(self.origins.lines[row])


def batches_of_one_file(
    name: FileName, columns: Columns, data: Sequence[SourceBatch]
) -> list[Batch]:
    """Takes `data` for all the rows of an input's only file."""
    *offsets, rows = itertools.accumulate((batch.rows for batch in data), initial=0)
    row_map = RowMap([FileRows(0, name, 0, rows)])
    return [
        Batch(batch, columns, row_map, offset)
        for batch, offset in zip(data, offsets, strict=True)
    ]
