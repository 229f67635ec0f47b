"""Opens an input's files, in parallel tasks, to find their layouts and count rows."""

import contextlib
import itertools
import pkgutil
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from recordkit._base.wording import counted, listed
from recordkit._fs import storage
from recordkit._fs.listing import list_files
from recordkit._fs.storage import Entry, is_remote
from recordkit._sources.batch import BLOCK_BYTES
from recordkit._sources.inputs import ColumnFinder, Input
from recordkit._sources.parquet.table_formats import current_files
from recordkit._sources.protocol import (
    Scan,
    ScanRequest,
    Source,
    never_stopped,
    reading,
)
from recordkit._sources.tables import saved_label

# The first that recognises a file reads it. CSV has no mark, so it takes the rest.
_CLASSES = (
    "parquet.source:ParquetSource",
    "records:RecordSource",
    "json_lines:JsonLinesSource",
    "csv.source:CsvSource",
)
SOURCES: tuple[Source, ...] = tuple(
    pkgutil.resolve_name(f"recordkit._sources.{name}")() for name in _CLASSES
)
_HEAD_BYTES = 4096


def source_of(file: storage.Entry) -> Source:
    head = storage.read_bytes(file.path, _HEAD_BYTES)
    return next(source for source in SOURCES if source.recognises(file.path, head))


# A piece has a fixed cost, and makes a shard. So a small input gets few pieces, one of
# 128 MiB enough for 16 cores, and one of 2 GiB four for each of 64 cores.
_SMALLEST_PIECE = 2 << 20
_USUAL_PIECE = 8 << 20
_LARGEST_PIECE = 256 << 20
_FEW_PIECES = 16
_MANY_PIECES = 256

_FILES_A_TASK = 64
# Finding a file's dialect costs up to half as much as counting one section of it.
_SECTIONS_A_TASK = 3
# A small file takes many tiny NumPy calls. Threads that trade the GIL at each are
# slower than one alone.
_SMALL_FILE = BLOCK_BYTES // 8
_ONE_SMALL_FILE_AT_A_TIME = threading.Lock()

Inputs = Sequence[tuple[Input, Sequence[Entry]]]  # The main one first.


def piece_bytes(total: int) -> int:
    """The size of a piece, by the input's alone: output never depends on workers."""
    if total < _FEW_PIECES * _USUAL_PIECE:
        return max(total // _FEW_PIECES, _SMALLEST_PIECE)
    return min(max(total // _MANY_PIECES, _USUAL_PIECE), _LARGEST_PIECE)


@dataclass(frozen=True)
class FileSections:
    """The bytes of one file in which a task counts rows."""

    number: int  # The file's place among the input's files.
    file: Entry
    sections: Sequence[range]


@dataclass(frozen=True)
class ScanTask:
    order: int
    input: Input
    files: Sequence[FileSections]
    piece_bytes: int


@dataclass(frozen=True)
class ScannedFile:
    number: int
    file: Entry
    source: Source
    scan: Scan


@dataclass(frozen=True)
class Scanned:
    """A task's result. As one object, it is pickled with one copy of each layout."""

    order: int
    name: str | None  # Of the input.
    label: str | None
    files: Sequence[ScannedFile]
    piece_bytes: int


def bound(input: Input, files: Sequence[Entry]) -> Input:
    """`input`, with its fields bound to the columns of its first file that has any."""
    input = replace(input, label=input.label or saved_label(files[0].path))
    request = ScanRequest(input, ColumnFinder(input))
    for file in files:
        with reading(file):
            found = source_of(file).scan(file, request)
        if found.layout is not None:
            binding = found.layout.columns.binding
            return replace(input, binding=binding, column_count=found.column_count)
    return input


def _sections(file: Entry, size: int) -> list[range]:
    count = max(round(file.size / size), 1)
    edges = [file.size * at // count for at in range(count + 1)]
    return list(itertools.starmap(range, itertools.pairwise(edges)))


def _shares_of_work(files: Sequence[Entry], size: int) -> Iterator[list[FileSections]]:
    """Cuts large files and gathers small ones, by their listed sizes alone."""
    waiting: list[FileSections] = []
    total = 0
    for number, file in enumerate(files):
        sections = _sections(file, size)
        for at in range(0, len(sections), _SECTIONS_A_TASK):
            own = sections[at : at + _SECTIONS_A_TASK]
            waiting.append(FileSections(number, file, own))
            total += sum(map(len, own))
            if len(sections) > 1 or total >= size or len(waiting) == _FILES_A_TASK:
                yield waiting
                waiting, total = [], 0
    if waiting:
        yield waiting


def scan_tasks(inputs: Inputs) -> Iterator[ScanTask]:
    """The work of scanning inputs that are `bound`. All but the first are zipped."""
    size = piece_bytes(sum(file.size for _, files in inputs for file in files))
    order = itertools.count()
    for input, files in inputs:
        for share in _shares_of_work(files, size):
            yield ScanTask(next(order), input, share, size)


def _turn_for(file: Entry) -> contextlib.AbstractContextManager[object]:
    if file.size < _SMALL_FILE and not is_remote(file.path):
        return _ONE_SMALL_FILE_AT_A_TIME
    return contextlib.nullcontext()


def scan(task: ScanTask, stopped: Callable[[], None] = never_stopped) -> Scanned:
    """`stopped` is called between blocks, and raises to end the scan early."""
    input, finder = task.input, ColumnFinder(task.input)
    scanned = []
    for own in task.files:
        request = ScanRequest(input, finder, own.sections, task.piece_bytes, stopped)
        with _turn_for(own.file), reading(own.file):
            source = source_of(own.file)
            found = source.scan(own.file, request)
        scanned.append(ScannedFile(own.number, own.file, source, found))
    return Scanned(task.order, input.name, input.label, scanned, task.piece_bytes)


@dataclass(frozen=True)
class InputFiles:
    files: list[Entry]
    warnings: list[str]


def _chosen_by_a_source(folder: str, entries: Sequence[Entry]) -> list[Entry] | None:
    choices = (source.choose_files(folder, entries) for source in SOURCES)
    return next((files for files in choices if files is not None), None)


def list_inputs(
    paths: Sequence[str], *, outside: str | None = None, by_number: bool = False
) -> InputFiles:
    """The files to read, in order. `list_files` explains the keywords."""
    notes: list[str] = []
    files = list_files(
        paths,
        outside=outside,
        by_number=by_number,
        skipped=notes.append,
        choose=_chosen_by_a_source,
    )
    warnings = []
    if notes:
        count = counted(len(notes), "file")
        warnings.append(f"Left out {count} of notes or code: {listed(notes, 3)}.")
    return InputFiles(current_files(files, paths), warnings)
