"""Reads TFRecord files block by block, on all cores and in bounded memory.

Threads are enough: inflating and decoding mostly run outside Python's lock.
"""

import contextlib
import itertools
import threading
from collections import deque
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import pyarrow as pa

from recordkit._base.arrays import binary_parts
from recordkit._base.errors import DataError
from recordkit._fs import storage
from recordkit._schema.specs import FieldSpec
from recordkit._tfrecord.decoder import decode
from recordkit._tfrecord.features import Feature, SchemaMismatchError, decode_features
from recordkit._tfrecord.frames import OVERHEAD, DamageError, inflate, unframe

_CHUNK_BYTES = 1 << 20
_COPY_AGAIN = "Copy the file again, or write it again"
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
Mapper = Callable[[Callable[["Block"], Any], Iterable["Block"]], Iterator[Any]]
_SPARE_ITEMS = 2  # In hand beyond one for each core, so that no core waits for one.
_REQUESTS = 16
_MOST_VALUES = 4 << 20  # In a block's columns, where an absent value takes room too.


class BadRecordError(DataError):
    """A record, counted from 1 in its file, is damaged or does not fit the schema."""

    def __init__(self, path: str, record: int, finding: str) -> None:
        super().__init__(path, record, finding)
        self.path, self.record, self.finding = path, record, finding

    def __str__(self) -> str:
        return f"{self.path}, record {self.record:,}: {self.finding}."


@dataclass(frozen=True)
class Block:
    """Consecutive records of one file, whose CRCs are right."""

    file: "RecordFile"
    first: int  # How many records come before it in the file.
    records: pa.Array  # Binary, without the frames.

    def __len__(self) -> int:
        return len(self.records)

    @property
    def path(self) -> str:
        return self.file.path

    @property
    def nbytes(self) -> int:
        """Its size with the frames, and with no compression."""
        return len(binary_parts(self.records)[0]) + OVERHEAD * len(self)

    def slice(self, start: int, length: int | None = None) -> "Block":
        return Block(self.file, self.first + start, self.records.slice(start, length))

    @contextlib.contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Turns a SchemaMismatchError into one that names the file and the record."""
        try:
            yield
        except SchemaMismatchError as error:
            number = self.first + error.at + 1
            raise BadRecordError(self.path, number, str(error)) from None

    def features(self, wanted: Container[str] | None = None) -> dict[str, Feature]:
        """What the records hold under every key, or under the wanted ones."""
        with self.locating_errors():
            return decode_features(self.records, wanted)

    def columns(self, fields: Mapping[str, FieldSpec]) -> dict[str, pa.Array]:
        """Decodes these fields alone. Null stands for a missing value."""
        with self.locating_errors():
            return decode(self.records, fields, foreign=not self.file.has_manifest)


@dataclass(frozen=True)
class RecordFile:
    """A TFRecord file or, with `skip` and `take`, a range of its records."""

    path: str
    size: int
    compression: str
    rows: int | None = None  # In the whole file, if that is known.
    has_manifest: bool = False  # A manifest lists it, so recordkit wrote it.
    skip: int = 0
    take: int | None = None

    def chunks(self) -> Iterator[bytes]:
        """The file's bytes as they are stored."""
        try:
            with storage.open_input(self.path) as file:
                while chunk := file.read(_CHUNK_BYTES):
                    yield chunk
        except OSError as error:
            raise DataError(
                f"Cannot read {self.path}: {error}. Check that it is there and readable."
            ) from error

    def blocks_in(self, chunks: Iterable[bytes]) -> Iterator[Block]:
        """All the file's records, from what `chunks()` gives."""
        count = 0
        try:
            for records in unframe(inflate(chunks, self.compression)):
                yield Block(self, count, records)
                count += len(records)
        except DamageError as error:
            reason = f"{error}. {_COPY_AGAIN}"
            raise BadRecordError(self.path, count + 1, reason) from None
        if self.rows is not None and count != self.rows:
            reason = (
                f"the shard has {count:,} records, not {self.rows:,}. {_COPY_AGAIN}"
            )
            raise BadRecordError(self.path, min(count, self.rows) + 1, reason)

    def blocks(self, skip: int = 0, rows: int | None = None) -> Iterator[Block]:
        """Its records after the first `skip`, `rows` at most. No block is empty."""
        chosen = self.within(skip, rows)
        if chosen.take == 0:
            return
        stop = None if chosen.take is None else chosen.skip + chosen.take
        for block in self.blocks_in(self.chunks()):
            end = block.first + len(block)
            if stop is not None:
                block = block.slice(0, max(stop - block.first, 0))
            if end > chosen.skip and len(block):
                yield block.slice(max(chosen.skip - block.first, 0))
            # A range that ends with the file goes on, so that the end is checked too.
            if stop is not None and end >= stop and stop != self.rows:
                return

    def within(self, skip: int, rows: int | None) -> "RecordFile":
        """The range of its records after the first `skip`, `rows` at most."""
        if self.take is not None:
            left = max(self.take - skip, 0)
            rows = left if rows is None else min(rows, left)
        return replace(self, skip=self.skip + skip, take=rows)

    @property
    def known_count(self) -> int | None:
        """How many records `blocks()` gives, if that is known without reading."""
        if self.rows is None:
            return None
        left = max(self.rows - self.skip, 0)
        return left if self.take is None else min(left, self.take)

    def count(self) -> int:
        if self.known_count is None:
            return sum(map(len, self.blocks()))
        return self.known_count


def first_block(files: Iterable[RecordFile]) -> Block | None:
    return next((block for file in files for block in file.blocks()), None)


def map_ahead(
    function: Callable[[_Item], _Result], items: Iterable[_Item], cores: int = 0
) -> Iterator[_Result]:
    """Like `map`, with a thread that takes the items and one for each core.

    By default all cores are used. An error is raised in its turn. Once the result is
    closed, nothing more is started.
    """
    cores = cores or pa.cpu_count()
    reader = ThreadPoolExecutor(1, "recordkit-read")
    workers = ThreadPoolExecutor(cores, "recordkit-decode")
    jobs = (workers.submit(function, item) for item in items)

    def start_next() -> Future[_Result] | None:
        return next(jobs, None)

    try:
        started = deque(reader.submit(start_next) for _ in range(cores + _SPARE_ITEMS))
        while job := started.popleft().result():
            started.append(reader.submit(start_next))
            yield job.result()
    finally:
        # No waiting: the garbage collector may close this on one of those very threads.
        reader.shutdown(wait=False, cancel_futures=True)
        workers.shutdown(wait=False, cancel_futures=True)


def map_fetching(
    function: Callable[[_Item], _Result], files: Iterable[_Item], *, is_remote: bool
) -> Iterator[_Result]:
    """`map` for small files. In an object store, several requests wait at a time."""
    return map_ahead(function, files, _REQUESTS) if is_remote else map(function, files)


def map_files(
    function: Callable[[_Item, Mapper], _Result], files: Sequence[_Item]
) -> list[_Result]:
    """`function` of each file, a file to each core: inflating one cannot be shared.

    `function` also gets a stand-in for `map`, for its work on the file's blocks. The
    cores that get no file help with that.
    """
    cores_a_file = pa.cpu_count() // max(len(files), 1)
    is_over = threading.Event()

    def mapper(work: Callable[[Block], Any], blocks: Iterable[Block]) -> Iterator[Any]:
        is_shared = cores_a_file > 1
        results = (
            map_ahead(work, blocks, cores_a_file) if is_shared else map(work, blocks)
        )
        for result in results:
            if is_over.is_set():  # Ctrl-C must not wait for the end of a large file.
                raise CancelledError
            yield result

    with ThreadPoolExecutor(pa.cpu_count(), "recordkit-file") as readers:
        try:
            return list(readers.map(lambda file: function(file, mapper), files))
        finally:
            is_over.set()


def one_ahead(items: Iterator[_Item]) -> Iterator[_Item]:
    """The same items. From now on, a thread makes each while the one before is used."""
    maker = ThreadPoolExecutor(1, "recordkit-ahead")

    def make_next() -> _Item | None:
        return next(items, None)

    def made(coming: Future[_Item | None]) -> Iterator[_Item]:
        try:
            while (item := coming.result()) is not None:
                coming = maker.submit(make_next)
                yield item
        finally:
            maker.shutdown(wait=False, cancel_futures=True)

    return made(maker.submit(make_next))


def taking_turns(files: Iterable[RecordFile], at_once: int) -> Iterator[Block]:
    """A block from each of `at_once` files in turn, which are inflated side by side."""
    waiting = (one_ahead(file.blocks()) for file in files)
    being_read = deque(itertools.islice(waiting, at_once))
    while being_read:
        blocks = being_read.popleft()
        block = next(blocks, None)
        if block is None:
            being_read.extend(itertools.islice(waiting, 1))
        else:
            being_read.append(blocks)
            yield block


def bounded(
    blocks: Iterable[Block], fields: Mapping[str, FieldSpec]
) -> Iterator[Block]:
    """Cuts blocks of records so sparse that their columns would be far larger."""
    values = sum(field.size for field in fields.values())
    most_rows = max(_MOST_VALUES // max(values, 1), 1)
    for block in blocks:
        for start in range(0, len(block), most_rows):
            yield block.slice(start, most_rows)


def map_blocks(
    function: Callable[[Block], _Result],
    files: Iterable[RecordFile],
    progress: Callable[[Block], None] | None = None,
    *,
    fields: Mapping[str, FieldSpec] | None = None,
) -> Iterator[_Result]:
    """`function` of every block of the files. `progress` hears of each that is done.

    With the `fields` that it decodes, blocks are sized for their columns too.
    """
    blocks = bounded((block for file in files for block in file.blocks()), fields or {})
    for block, result in map_ahead(lambda block: (block, function(block)), blocks):
        if progress:
            progress(block)
        yield result
