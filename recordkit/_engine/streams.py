"""The batches of rows that pass from stage to stage, and the streams that make them."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from recordkit._engine.task import Step, Task
from recordkit._sources.batch import Batch

T = TypeVar("T")
U = TypeVar("U")
Location = Mapping[str, str | int]  # A `file`, and a `line` or `row` in it.


@dataclass(frozen=True)
class RawRows:
    """The same rows of every input, not yet checked. None names the main input."""

    batches: Mapping[str | None, Batch]
    first: int  # How many rows of the whole input come before these.
    is_kept: np.ndarray | None = None  # With `where`: a mask of the rows that stay.
    # By field, the columns that Derive has read already and Validate need not.
    checked: Mapping[str, pa.Array] = dataclasses.field(default_factory=dict)

    def __len__(self) -> int:
        return self.batches[None].rows

    def locate(self, number: int) -> Location:
        return self.batches[None].locate(number - self.first)


@dataclass(frozen=True)
class Rows:
    """One or more good rows, as checked columns.

    Each row has a distinct number that follows from the input alone. Splits and the
    shuffle hash it, and `locate` turns it into a file and line for a message.
    """

    columns: Mapping[str, pa.Array]
    numbers: np.ndarray
    origins: pa.RecordBatch  # In the columns of `_dataset/origins.py`.
    locate: Callable[[int], Location] | None = None  # Lost in the distributed sort.
    split: str = ""  # Empty until the Split stage.

    def __len__(self) -> int:
        return len(self.numbers)

    def take(self, indices: np.ndarray) -> "Rows":
        chosen = pa.array(indices)
        columns = {name: column.take(chosen) for name, column in self.columns.items()}
        return dataclasses.replace(
            self,
            columns=columns,
            numbers=self.numbers[indices],
            origins=self.origins.take(chosen),
        )


@dataclass(frozen=True)
class Stream(Generic[T]):
    """A lazy sequence of batches: where to read them, and the functions to apply.

    It holds no rows, so it is cheap to send to another process. The worker that reads
    it passes each batch through all the functions before it makes the next. Reading it
    again gives the same batches.
    """

    index: int  # Streams are numbered in the order of their rows.
    input_rows: int  # Of the whole input, not of this stream.
    source: Callable[[Task], Iterator[Any]]
    functions: tuple[tuple[Step[Any], tuple[Any, ...]], ...] = ()  # With arguments.

    def then(self, function: Step[U], *arguments: Any) -> "Stream[U]":
        """The stream of `function(task, batches, *arguments)`."""
        functions = (*self.functions, (function, arguments))
        return Stream(self.index, self.input_rows, self.source, functions)

    def batches(self, task: Task) -> Iterator[T]:
        task.input_rows = self.input_rows
        batches = self._until_stopped(task)
        for function, arguments in self.functions:
            batches = function(task, batches, *arguments)
        return batches

    def _until_stopped(self, task: Task) -> Iterator[Any]:
        for batch in self.source(task):
            task.raise_if_stopped()
            yield batch
