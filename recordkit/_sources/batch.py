"""What the checks get: raw values by field, and where each row came from."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self, TypeVar

import numpy as np
import pyarrow as pa

from recordkit._base import lazy
from recordkit._base.arrays import is_text, with_nulls
from recordkit._base.errors import Reason
from recordkit._schema.columns import folded
from recordkit._schema.types.base import NumberFormat
from recordkit._sources.inputs import ROW_COLUMN, Columns, path_columns

# A block costs some milliseconds whatever its size, and a larger one falls out of the
# processor's cache.
BLOCK_BYTES = 4 << 20

# Neighbouring columns as arrays. Each has its values row by row, and their number a row.
Values = list[tuple[pa.Array, int]]
_Item = TypeVar("_Item")


def gathered(
    items: Iterable[_Item],
    size_of: Callable[[_Item], float],
    enough: float,
    most_items: int | None = None,
) -> Iterator[list[_Item]]:
    """The items in lists, each of which ends once their sizes add up to `enough`."""
    waiting, size = [], 0.0
    for item in items:
        waiting.append(item)
        size += size_of(item)
        if size >= enough or len(waiting) == most_items:
            yield waiting
            waiting, size = [], 0
    if waiting:
        yield waiting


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
class FileInInput:
    """Where a file stands in its input."""

    name: FileName
    number: int = 0  # Its index among the input's files.
    first_row: int = 0  # How many rows the files before it have.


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
    from_files: Sequence[FileInInput]  # In order. They include those of its rows.
    first_row: int = 0  # Among the rows of the input.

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
        return replace(self, data=data, first_row=self.first_row + start)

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
        numbers = np.array([file.number for file in self.from_files])
        starts = np.array([file.first_row for file in self.from_files])
        starts -= self.first_row
        counts = np.diff(starts.clip(0, self.rows), append=self.rows)  # By file.
        in_file = np.arange(1, self.rows + 1) - starts.repeat(counts)
        in_file += self.data.empty_rows_before
        lines = self.data.lines.astype(np.int64, copy=False)
        return Origins(numbers.repeat(counts), in_file, lines)

    @lazy
    def files(self) -> Mapping[int, FileName]:
        """The files that `origins` may name, by their number."""
        return {file.number: file.name for file in self.from_files}

    def locate(self, row: int) -> dict[str, str | int]:
        """The `file`, and the `line` or `row` in it."""
        return self.files[self.origins.files[row]].locate(self.origins.lines[row])
