"""What the reader of a format must do. Nothing outside a source knows its format.

A conversion uses a source in three rounds, each of which may run in another process:

1. `recognises` and `scan`, in parallel: find a file's columns, and count its rows.
2. `ranges`, in one place: turn the counts into ranges of whole rows.
3. `read`, in parallel: give the rows of some ranges.

So a source has no state, and all that it returns can be pickled. Any call may be made
twice, and must give the same result. It raises DataError for a file that it cannot
read, and reports a row that it cannot read as a Fault. The columns that come from a
file's path are added for it.

To add a format, subclass Source in a new module, and list it in `registry`.
"""

import abc
import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, Literal, Protocol, TypeVar

import pyarrow as pa

from recordkit._base.errors import DataError
from recordkit._fs import storage
from recordkit._fs.storage import Entry
from recordkit._fs.stores import FetchError
from recordkit._schema.sections import Csv
from recordkit._sources.batch import SourceBatch
from recordkit._sources.inputs import ColumnFinder, Columns, Input

# A sample of a large file is taken at this many places, from end to end.
SAMPLE_PLACES = 32


class Layout(Protocol):
    """How to read a file. Files with equal layouts may share a batch."""

    @property
    def columns(self) -> Columns: ...

    def __str__(self) -> str:
        """The format and its dialect, for the summary."""


_Layout = TypeVar("_Layout", covariant=True)
_Batch = TypeVar("_Batch", bound=SourceBatch)


@dataclass(frozen=True)
class Range(Generic[_Layout]):
    """Consecutive whole rows of one file, which can be read without the others."""

    file: Entry
    layout: _Layout
    start: int  # In the source's own terms: an offset in text, a row group in Parquet.
    stop: int | None  # None is the end of a stream that cannot be cut.
    first: int  # The number that messages give to its first line or row.
    rows: int
    size: int  # About how many bytes are decoded.
    cheap_to_skip: bool = False  # Whether two workers may share it, by skipping rows.
    empty_rows_before: int = 0  # Rows such as `,,,` above it in the file.


def never_stopped() -> None:
    """The `stopped` of a caller that does not stop."""


@dataclass(frozen=True)
class ScanRequest:
    """What a scan is to find out about a file."""

    input: Input
    finder: ColumnFinder
    # The rows to count are those that start in these bytes. Over all requests for a
    # file, the sections cover it once. With none, only the layout is needed.
    sections: Sequence[range] = ()
    piece_bytes: int = 1  # Ranges of about this size make the best pieces.
    stopped: Callable[[], None] = never_stopped  # To call between blocks. It may raise.

    @property
    def has_start(self) -> bool:
        """Whether a file that cannot be cut is to be counted, whole, by this scan."""
        return bool(self.sections) and self.sections[0].start == 0


@dataclass(frozen=True)
class Scan:
    """What a scan found."""

    layout: Layout | None  # None if the file is empty.
    parts: Sequence[Any] = ()  # For `Source.ranges`.
    warnings: Sequence[str] = ()
    # For a field whose columns hold counts of a unit, such as durations: those units.
    units: Mapping[str, frozenset[str]] = field(default_factory=dict)
    column_count: int | None = None  # If the columns go by position.


@dataclass(frozen=True)
class FileRanges:
    """All the rows of one file, and a count of the lines that are none."""

    ranges: Sequence[Range[Any]]
    blank_rows: int = 0
    repeated_headers: int = 0
    warnings: Sequence[str] = ()


@dataclass(frozen=True)
class Sample:
    """Rows of a file with all their columns, for `infer`."""

    layout: Layout
    batches: Sequence[SourceBatch]
    whole: bool  # Whether these are all the rows.
    untyped: bool = False  # Whether text may stand for numbers, dates and lists.
    csv: Mapping[str, Any] = field(default_factory=dict)  # Keys that a schema needs.
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # By column.
    doubts: Sequence[str] = ()


@dataclass(frozen=True)
class Source(abc.ABC):
    """The reader of one format. Only the three abstract methods must be written."""

    unit: ClassVar[Literal["line", "row"]] = "row"  # What messages count.

    @abc.abstractmethod
    def recognises(self, path: str, head: bytes) -> bool:
        """Whether a file is of this format, by its name and its first bytes."""

    @abc.abstractmethod
    def scan(self, file: Entry, request: ScanRequest) -> Scan:
        """Finds the file's layout, with `request.finder`, and counts its rows."""

    def ranges(self, parts: Sequence[Any], *, keep_blanks: bool) -> FileRanges:
        """A file's ranges, from the parts of all its scans in order.

        With `keep_blanks`, rows are paired by number, so a blank one before the last
        data row counts as a row. By default, the parts are ranges already.
        """
        return FileRanges(parts)

    @abc.abstractmethod
    def read(
        self, ranges: Sequence[Range[Any]], *, keep_blanks: bool
    ) -> Iterator[SourceBatch]:
        """Exactly the rows of `ranges`, in order. All have one layout.

        A batch holds about BLOCK_BYTES, and may hold rows of several ranges.
        """

    def check_together(self, parts: Sequence[Any]) -> None:
        """Raises DataError if an input's files contradict each other.

        `parts` are those of all its files in this format.
        """
        return

    def choose_files(self, folder: str, entries: Sequence[Entry]) -> list[Entry] | None:
        """The data files of a folder that is one table of this format, else None."""
        return None

    def sample(
        self, file: Entry, csv_keys: Mapping[str, Any], budget: int
    ) -> Sample | None:
        """Rows of about `budget` bytes, from end to end, or None if the file is empty.

        `csv_keys` are the keys of the schema's `csv` section that are known so far.
        """
        input = Input(None, {}, Csv(**csv_keys))
        scan = self.scan(
            file, ScanRequest(input, ColumnFinder(input), [range(file.size)])
        )
        if scan.layout is None:
            return None
        ranges = self.ranges(scan.parts, keep_blanks=False).ranges
        rows = sum(own.rows for own in ranges)
        if sum(own.size for own in ranges) <= budget:
            groups = [ranges] if ranges else []
        else:
            step = math.ceil(len(ranges) / SAMPLE_PLACES)
            groups = [[own] for own in ranges[::step]]
        batches = [
            batch
            for group in groups
            for batch in first_batches(
                self.read(group, keep_blanks=False), budget // len(groups)
            )
        ]
        return Sample(scan.layout, batches, sum(b.rows for b in batches) == rows)


def first_batches(batches: Iterable[_Batch], budget: int) -> Iterator[_Batch]:
    """Batches until they hold more than `budget` bytes."""
    for batch in batches:
        yield batch
        budget -= batch.size
        if budget < 0:
            return


_SECOND = 10**9


def changed(path: str) -> DataError:
    return DataError(
        f"{path} changed while it was being read. "
        "Convert it once nothing else writes to it."
    )


def check_unchanged(file: storage.Entry) -> None:
    """Raises if the file's size or time is no longer the one that was listed."""
    now = storage.stat(file.path)
    if now is None or now.size != file.size:
        raise changed(file.path)
    # S3 gives whole seconds in some answers.
    tick = _SECOND if storage.is_remote(file.path) else 1
    if now.modified // tick != file.modified // tick:
        raise changed(file.path)


@contextlib.contextmanager
def reading(file: storage.Entry) -> Iterator[None]:
    """Turns a failure to read `file` into a DataError, and notices if it changed."""
    try:
        yield
    except (OSError, pa.ArrowException, UnicodeError, DataError) as error:
        if file.modified:
            check_unchanged(file)
        if isinstance(error, DataError):
            raise
        remedy = "Check that the file is whole and readable"
        if isinstance(error, UnicodeError):
            remedy = "Set `csv.encoding` to the file's real encoding"
        elif isinstance(error, FetchError):
            remedy = "Check the network and your permissions, and run the command again"
        cause = str(error).strip().rstrip(".").removeprefix(f"{file.path}: ")
        raise DataError(f"Cannot read {file.path}: {cause}. {remedy}.") from error
    check_unchanged(file)
