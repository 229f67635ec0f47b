"""What the reader of a format must do. Nothing outside a source knows its format.

A conversion uses a source in three rounds, each of which may run in another process:

1. `recognises` and `scan`, in parallel: find a file's columns, and count its rows.
2. `ranges`, in one process: turn the counts into ranges of whole rows.
3. `read`, in parallel: give the rows of some ranges.

So a source has no state, and all that it returns can be pickled. Any call may be made
twice, and must give the same result. It raises DataError for a file that it cannot
read, and reports a row that it cannot read as a RowError. The columns that come from a
file's path are added for it.

To add a format, subclass `FileSource`, or `array_files.TableSource` if a file is read
whole, and list it in `scanning.SOURCES`.
"""

import abc
import contextlib
import itertools
import math
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, Literal, Protocol, TypeVar

import pyarrow as pa

from recordkit._base import lazy
from recordkit._base.errors import DataError, Reason
from recordkit._fs import storage
from recordkit._fs.storage import Entry
from recordkit._fs.stores import FetchError
from recordkit._schema.sections import Audio
from recordkit._sources.batch import Batch, FileInInput, FileName, SourceBatch, gathered
from recordkit._sources.inputs import ColumnFinder, Columns, Input

SAMPLE_PARTS = 32  # A sample of a large file has so many parts, from end to end.
WHOLE_FILE = range(1 << 62)  # The offsets of any file, however large it is unpacked.
ENCODING_REMEDY = (
    "Set `csv.encoding` to the file's encoding (such as cp1252, latin-1 or UTF-16)"
)
_READ_ERRORS = (OSError, EOFError, pa.ArrowException, zipfile.BadZipFile, zlib.error)
_SECOND = 10**9  # In nanoseconds.
_Layout = TypeVar("_Layout", covariant=True)


class FileLayout(Protocol):
    """How to read a file. Files with equal layouts may share a batch."""

    @property
    def columns(self) -> Columns: ...

    def __str__(self) -> str:
        """The format and its dialect, for the summary."""


@dataclass(frozen=True)
class Range(Generic[_Layout]):
    """Consecutive whole rows of one file, which can be read without the others."""

    file: Entry
    layout: _Layout
    rows: int
    size: int  # About how many bytes are decoded.
    extent: range = WHOLE_FILE  # Offsets in text, row groups in Parquet.
    first: int = 1  # The number that messages give to its first line or row.
    cheap_to_skip: bool = False  # Whether two workers may share it, by skipping rows.
    blank_rows: int = 0  # Those in it that are not among `rows`.
    trailing_blank_rows: int = 0  # Those of them that follow its last row of data.
    empty_rows_before: int = 0  # Rows such as `,,,` above it in the file.
    keeps_blanks: bool = False  # Zipped rows are paired by number, so blank ones stay.


def never_stopped() -> None:
    """The `stopped` of a caller that does not stop."""


@dataclass(frozen=True)
class ScanRequest:
    """What a scan is to find out about a file."""

    finder: ColumnFinder
    # The rows to count are those that start in these bytes. Over all requests for a
    # file, the sections cover it once. With none, only the layout is needed.
    sections: Sequence[range] = ()
    piece_bytes: int = 1  # Ranges of about this size make the best pieces.
    stopped: Callable[[], None] = never_stopped  # To call between blocks. It may raise.


@dataclass(frozen=True)
class Scan:
    """What a scan found."""

    layout: FileLayout | None  # None if the file is empty.
    parts: Sequence[Any] = ()  # For `FileSource.ranges`.
    warnings: Sequence[str] = ()
    # For a field whose columns hold counts of a unit, such as durations: those units.
    units: Mapping[str, frozenset[str]] = field(default_factory=dict)
    column_count: int | None = None  # If the columns go by position.
    # By the key of `csv` that leaves it out, a row that looks like data.
    skipped_data: Mapping[str, str] = field(default_factory=dict)
    audio: Audio | None = None  # What a recording is like, as it is read.


@dataclass(frozen=True)
class FileRanges:
    """All the rows of one file."""

    ranges: Sequence[Range[Any]]
    repeated_headers: int = 0
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class FileSample:
    """Rows of a file or a table with all their columns, for `infer`."""

    name: FileName
    layout: FileLayout
    data: Sequence[SourceBatch]
    whole: bool  # Whether these are all the rows.
    untyped: bool = False  # Whether text may stand for numbers, dates and lists.
    csv: Mapping[str, Any] = field(default_factory=dict)  # Keys that a schema needs.
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # By column.
    doubts: Sequence[str] = ()

    @property
    def names(self) -> tuple[str, ...]:
        """The columns, whose indices `Batch.column` takes."""
        return self.layout.columns.all_names

    @lazy
    def batches(self) -> list[Batch]:
        """The rows, with the columns from the folders below the named input."""
        starts = itertools.accumulate((data.rows for data in self.data), initial=0)
        return [
            Batch(data, self.layout.columns, [FileInInput(self.name)], start)
            for data, start in zip(self.data, starts, strict=False)
        ]


@dataclass(frozen=True)
class FileSource(abc.ABC):
    """The reader of one format. Only the three abstract methods must be written."""

    unit: ClassVar[Literal["line", "row"]] = "row"  # What messages count.

    @abc.abstractmethod
    def recognises(self, path: str, head: bytes) -> bool:
        """Whether a file is of this format, by its name and its first bytes."""

    def scans_in_sections(self, file: Entry, input: Input) -> bool:
        """Whether scans may share a file. If not, one scan counts all its rows."""
        return False

    @abc.abstractmethod
    def scan(self, file: Entry, request: ScanRequest) -> Scan:
        """Finds the file's layout, with `request.finder`, and counts its rows."""

    def ranges(self, parts: Sequence[Any]) -> FileRanges:
        """A file's ranges, from the parts of its scans. By default, they are the parts."""
        return FileRanges(parts)

    @abc.abstractmethod
    def read(self, ranges: Sequence[Range[Any]]) -> Iterator[SourceBatch]:
        """Exactly the rows of `ranges`, in order. All have one layout.

        A batch holds about BLOCK_BYTES, and may hold rows of several ranges.
        """

    def check_together(self, files: Sequence[Sequence[Any]]) -> None:
        """Raises DataError if the parts of an input's files contradict each other."""
        return

    def sample(
        self, file: Entry, csv_keys: Mapping[str, Any], budget: int
    ) -> FileSample | None:
        """Rows of about `budget` bytes, from end to end, or None if the file is empty.

        `csv_keys` are the keys of the schema's `csv` section that the user gave.
        """
        scan = self.scan(file, ScanRequest(ColumnFinder(Input()), [WHOLE_FILE]))
        if scan.layout is None:
            return None
        ranges = chosen = self.ranges(scan.parts).ranges
        if sum(span.size for span in ranges) > budget:
            chosen = ranges[:: math.ceil(len(ranges) / SAMPLE_PARTS)]
            each = (
                first_batches(self.read([s]), budget // len(chosen)) for s in chosen
            )
            data = [batch for batches in each for batch in batches]
        else:
            data = first_batches(self.read(ranges), budget)
        whole = sum(batch.rows for batch in data) == sum(span.rows for span in ranges)
        return FileSample(FileName(file.path, self.unit), scan.layout, data, whole)


def first_batches(batches: Iterable[SourceBatch], budget: int) -> list[SourceBatch]:
    """Batches until they hold more than `budget` bytes."""
    return next(gathered(batches, lambda batch: batch.size, budget + 1), [])


def changed(path: str) -> DataError:
    return DataError(
        f"{path} changed while it was being read. "
        "Convert it once nothing else writes to it."
    )


def check_unchanged(file: Entry) -> None:
    """Raises if the file's size or time is no longer the one that was listed."""
    now = storage.stat(file.path)
    if now is None or now.size != file.size:
        raise changed(file.path)
    # S3 gives whole seconds in some answers.
    tick = _SECOND if storage.is_remote(file.path) else 1
    if now.modified // tick != file.modified // tick:
        raise changed(file.path)


@contextlib.contextmanager
def naming(path: str) -> Iterator[None]:
    """Puts `path` before a finding that reads on from it, such as "is cut off"."""
    try:
        yield
    except DataError as error:
        finding = f"{path} {error.reason.finding}"
        raise DataError(replace(error.reason, finding=finding)) from None


@contextlib.contextmanager
def reading(file: Entry) -> Iterator[None]:
    """Turns a failure to read `file` into a DataError, and notices if it changed."""
    try:
        yield
    except (*_READ_ERRORS, UnicodeError, DataError) as error:
        if file.modified:
            check_unchanged(file)
        if isinstance(error, DataError):
            raise
        remedy, keys = "Check that the file is whole and readable", {}
        if isinstance(error, UnicodeError):
            remedy, keys = ENCODING_REMEDY, {"csv.encoding": None}
        elif isinstance(error, FetchError):
            remedy = "Check the network and your permissions, and run the command again"
        cause = str(error).strip().rstrip(".").removeprefix(f"{file.path}: ")
        finding = f"Cannot read {file.path}: {cause}"
        raise DataError(Reason(finding, remedy, keys=keys)) from error
    check_unchanged(file)
