"""The batches that pass from stage to stage, and the streams that name them."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._engine.task import Task
from recordkit._sources.batch import Batch

Place = Mapping[str, str | int]  # A `file`, and a `line` or `row` in it.


@dataclass(frozen=True)
class RawRows:
    """The same rows of every input, not yet checked. None names the main input."""

    batches: Mapping[str | None, Batch]
    first: int  # How many rows of the whole input come before these.

    def __len__(self) -> int:
        return self.batches[None].rows

    def locate(self, number: int) -> Place:
        return self.batches[None].locate(number - self.first)


@dataclass(frozen=True)
class Rows:
    """One or more good rows, as checked columns.

    Each row has a number of its own that follows from the input alone. Splits and the
    shuffle hash it, and `locate` turns it into a place for a message.
    """

    columns: Mapping[str, pa.Array]
    numbers: np.ndarray
    origins: pa.RecordBatch  # In the columns of `_dataset/origins.py`.
    locate: Callable[[int], Place] | None = None  # Lost in an exchange.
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
class _Stage:
    function: Callable[..., Iterator[Any]]
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class Stream:
    """Batches that are named but not yet made: a source, and the stages that follow it.

    A stream is small, so it is what travels between processes. The worker that runs it
    passes each batch through all the stages before it makes the next. Running it again
    gives the same batches.
    """

    index: int  # Its place among the streams, in the order of their rows.
    input_rows: int  # Of the whole input, not of this stream.
    source: Callable[[Task], Iterator[Any]]
    stages: tuple[_Stage, ...] = ()

    def then(self, function: Callable[..., Iterator[Any]], *arguments: Any) -> "Stream":
        """The stream of `function(task, batches, *arguments)`."""
        stages = (*self.stages, _Stage(function, arguments))
        return dataclasses.replace(self, stages=stages)

    def batches(self, task: Task) -> Iterator[Any]:
        task.input_rows = self.input_rows
        batches = self._until_stopped(task)
        for stage in self.stages:
            batches = stage.function(task, batches, *stage.arguments)
        return batches

    def _until_stopped(self, task: Task) -> Iterator[Any]:
        for batch in self.source(task):
            task.raise_if_stopped()
            yield batch
