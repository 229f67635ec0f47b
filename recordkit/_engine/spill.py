"""Rows on their way from one step to another.

On a cluster they travel inside the element, so the runner's shuffle carries them.
Beam's embedded runner holds every element in memory, so there they wait in a spill file
and the element only refers to them.
"""

import contextlib
import mmap
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import by_name, concatenated, flat, is_list, with_columns
from recordkit._engine.task import Task
from recordkit._fs import storage

_PREFIX = "spill-"
_DATABASE_MEMORY = "512MB"


def _mapped(path: str) -> pa.Buffer:
    """Arrow's own `memory_map` has the whole file read ahead, however few rows are used."""
    with open(path, "rb") as file:
        return pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def compacted(rows: pa.RecordBatch) -> pa.RecordBatch:
    """A few rows of a batch, without the large dictionaries of all its rows."""
    for index, kind in enumerate(rows.schema.types):
        if pa.types.is_dictionary(kind) and len(rows[index].dictionary) > len(rows):
            column = rows[index].dictionary_decode().dictionary_encode()
            rows = rows.set_column(index, rows.schema.names[index], column)
    return rows


def _copy(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        # `concat_arrays` would share the dictionary.
        parts = _copy(column.indices), _copy(column.dictionary)
        return pa.DictionaryArray.from_arrays(*parts, safe=False)
    return pa.concat_arrays([column])


@dataclass(frozen=True)
class Stored:
    """The rows from `start` to `stop` of a batch in Arrow's stream format.

    Attributes:
        content: The stream, or the path of a spill file that holds it.
        earlier: The batch's other columns, if the stream has only those that changed.
    """

    content: bytes | str
    start: int
    stop: int
    earlier: "Stored | None" = None

    def __len__(self) -> int:
        return self.stop - self.start

    def view(self) -> pa.RecordBatch:
        """The rows, with no copy. A spill file stays open while they are in use."""
        stream = (
            _mapped(self.content) if isinstance(self.content, str) else self.content
        )
        batch = pa.ipc.open_stream(stream).read_next_batch()
        if self.earlier is not None:
            batch = with_columns(self.earlier.view(), by_name(batch))
        return batch.slice(self.start, len(self))

    def read(self) -> pa.RecordBatch:
        """A copy of the rows."""
        rows = compacted(self.view())
        return pa.record_batch(list(map(_copy, rows.columns)), schema=rows.schema)

    def cut(self, starts: np.ndarray) -> Iterator[tuple[int, "Stored"]]:
        """The rows from each start to the next, by the start's index, if there are any."""
        stops = np.append(starts[1:], len(self))
        batch = None if isinstance(self.content, str) else self.view()
        for index in np.flatnonzero(starts < stops).tolist():
            start, stop = int(starts[index]), int(stops[index])
            if batch is None:
                part = replace(self, start=self.start + start, stop=self.start + stop)
                yield index, part
            else:
                yield index, _in_memory(compacted(batch.slice(start, stop - start)))


def read_stored(parts: Sequence[Stored]) -> pa.RecordBatch:
    """The rows of one or more parts, end to end. Each is copied, so one file is open."""
    return concatenated([part.read() for part in parts])


def with_values(column: pa.Array, values: pa.DataType) -> pa.Array:
    """A column of single values or of lists, in another type that holds its values."""
    if pa.types.is_fixed_size_list(column.type):
        values = pa.list_(values, column.type.list_size)
    elif is_list(column.type):
        values = pa.list_(values)
    return column.cast(values, safe=False)


def downcast(column: pa.Array) -> pa.Array:
    """A column whose int64 values are in the narrowest type that holds them all."""
    values = flat(column)
    if values.type != pa.int64():
        return column
    numbers = values.drop_null().to_numpy()  # NumPy finds the extremes faster.
    low, high = int(numbers.min(initial=0)), int(numbers.max(initial=0))
    # A negative number asks for a signed type, and -high - 1 needs as many bits as high.
    narrowest = np.min_scalar_type(min(low, -high - 1))
    return with_values(column, pa.from_numpy_dtype(narrowest))


def _write(batch: pa.RecordBatch, sink: pa.NativeFile) -> None:
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)


def _in_memory(batch: pa.RecordBatch) -> Stored:
    sink = pa.BufferOutputStream()
    _write(batch, sink)
    return Stored(sink.getvalue().to_pybytes(), 0, len(batch))


def store(task: Task, batch: pa.RecordBatch) -> Stored:
    if task.job.spill is None:
        return _in_memory(batch)
    path = storage.join(task.job.spill, _PREFIX + secrets.token_hex(8))
    with storage.open_output(path) as file:
        _write(batch, file)
    return Stored(path, 0, len(batch))


def store_changes(task: Task, batch: pa.RecordBatch, earlier: Stored) -> Stored:
    """Stores a batch, and writes no column again that `earlier` has in a spill file."""
    if task.job.spill is None or len(batch) != len(earlier):
        return store(task, batch)
    old, new = by_name(earlier.view()), by_name(batch)
    if old.keys() - new.keys():  # Reading would bring them back.
        return store(task, batch)
    changed = [
        name for name in new if name not in old or not new[name].equals(old[name])
    ]
    if not changed:
        return earlier
    return replace(store(task, batch.select(changed)), earlier=earlier)


def list_spill(task: Task, _all_rows_written: object) -> Iterator[str]:
    if task.job.spill is not None:
        for entry in storage.children_starting(task.job.spill, _PREFIX):
            yield entry.path


def remove_spill(task: Task, path: str, *_wait_for: object) -> Iterator[None]:
    """Freeing gigabytes takes seconds, so the workers share it."""
    # Windows keeps a file that is still mapped. It goes with the work folder, later.
    with contextlib.suppress(OSError):
        storage.remove(path)
    return iter(())


@contextlib.contextmanager
def temporary_database(threads: int = 1) -> Iterator[Any]:
    """A DuckDB database of bounded memory, which spills to a temporary folder."""
    import duckdb  # It is slow to import.

    config: Any = {"memory_limit": _DATABASE_MEMORY, "threads": threads}
    with (
        tempfile.TemporaryDirectory(prefix="recordkit-") as folder,
        duckdb.connect(config=config | {"temp_directory": folder}) as database,
    ):
        database.execute("SET enable_progress_bar = false")
        yield database
