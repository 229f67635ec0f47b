"""Lists an input's files, and opens them in parallel tasks to count their rows."""

import contextlib
import itertools
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from recordkit._base.wording import counted, listed
from recordkit._fs import storage
from recordkit._fs.listing import list_files
from recordkit._fs.storage import Entry
from recordkit._schema.types.image import is_image_name
from recordkit._sources.array_files import ArrowSource, NpySource
from recordkit._sources.audio import AudioSource
from recordkit._sources.batch import BLOCK_BYTES
from recordkit._sources.csv import CsvSource, ExcelSource
from recordkit._sources.delta import DeltaFile, DeltaSource, current_files
from recordkit._sources.images import ImageSource
from recordkit._sources.inputs import ColumnFinder, Input
from recordkit._sources.json_array import JsonArraySource
from recordkit._sources.json_lines import JsonLinesSource
from recordkit._sources.parquet import ParquetSource
from recordkit._sources.protocol import (
    WHOLE_FILE,
    FileSample,
    FileSource,
    Scan,
    ScanRequest,
    never_stopped,
    reading,
)
from recordkit._sources.records import RecordSource, dataset_files
from recordkit._sources.tables import saved_label
from recordkit._tfrecord.files import map_fetching

_IMAGES = ImageSource()
# The first that recognises a file reads it. CSV has no signature, so it takes the rest.
SOURCES = (
    ParquetSource(),
    RecordSource(),
    _IMAGES,
    AudioSource(),
    NpySource(),
    ArrowSource(),
    ExcelSource(),
    JsonArraySource(),
    JsonLinesSource(),
    CsvSource(),
)
_SIGNATURE_BYTES = 4096

# A piece has a fixed cost, and makes a shard. So a small input gets few pieces, one of
# 32 MiB enough for 16 cores, and one of 6 GiB four for each of 64 cores.
_SMALLEST_PIECE = 2 << 20
_USUAL_PIECE = 24 << 20
_LARGEST_PIECE = 256 << 20
_FEW_PIECES = 16
_MANY_PIECES = 256

_FILES_PER_TASK = 64
# Finding a file's dialect costs up to half as much as counting one section of it.
_SECTIONS_PER_TASK = 3
# A small file takes many tiny NumPy calls. Threads that trade the GIL at each are
# slower than one alone.
_SMALL_FILE = BLOCK_BYTES // 8
_ONE_SMALL_FILE_AT_A_TIME = threading.Lock()

Inputs = Sequence[tuple[Input, Sequence[Entry]]]  # The main one first.


@dataclass(frozen=True)
class InputFiles:
    files: list[Entry]
    warnings: list[str]


@dataclass(frozen=True)
class FileSections:
    """The bytes of one file in which a task counts rows."""

    number: int  # The file's index among the input's files.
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
    source: FileSource
    scan: Scan


@dataclass(frozen=True)
class Scanned:
    """A task's result. As one object, it is pickled with one copy of each layout."""

    order: int
    name: str | None  # Of the input.
    label: str | None
    files: Sequence[ScannedFile]
    piece_bytes: int


def list_inputs(
    paths: Sequence[str],
    *,
    outside: str | None = None,
    by_number: bool = False,
    images: bool = False,
) -> InputFiles:
    """The files to read, in order. `list_files` explains the keywords.

    With `images`, a folder's pictures are its data. Else they are taken for notes.
    """
    notes: list[str] = []

    def choose(folder: str, entries: Sequence[Entry]) -> list[Entry] | None:
        chosen = dataset_files(folder, entries)
        if chosen is not None or not images:
            return chosen
        files = [entry for entry in entries if not entry.is_folder]
        pictures = [file for file in files if is_image_name(file.path)]
        if pictures:
            notes.extend(file.path for file in files if not is_image_name(file.path))
        return pictures or None

    files = list_files(
        paths,
        outside=outside,
        by_number=by_number,
        skipped=notes.append,
        choose=choose,
    )
    warnings = []
    if notes:
        count = counted(len(notes), "file")
        are_images = images and is_image_name(files[0].path)
        kind = "beside the images" if are_images else "of notes or code"
        warnings.append(f"Left out {count} {kind}: {listed(notes, 3)}.")
    return InputFiles(current_files(files, paths), warnings)


def _source_of(file: Entry) -> FileSource:
    if isinstance(file, DeltaFile):
        return DeltaSource()
    if is_image_name(file.path):  # This spares a request for each of many small files.
        return _IMAGES
    head = storage.read_bytes(file.path, _SIGNATURE_BYTES)
    return next(source for source in SOURCES if source.recognises(file.path, head))


def sample_file(
    file: Entry, csv_keys: Mapping[str, Any], budget: int
) -> FileSample | None:
    """Rows of about `budget` bytes, from end to end, or None if the file is empty."""
    with reading(file):
        return _source_of(file).sample(file, csv_keys, budget)


def bound(input: Input, files: Sequence[Entry]) -> Input:
    """`input`, with its fields bound to the columns of its first file that has any."""
    input = replace(input, label=input.label or saved_label(files[0].path))
    request = ScanRequest(ColumnFinder(input))
    for file in files:
        with reading(file):
            found = _source_of(file).scan(file, request)
        if found.layout is not None:
            binding = found.layout.columns.binding
            return replace(input, binding=binding, column_count=found.column_count)
    return input


def piece_bytes(total: int) -> int:
    """The size of a piece, by the input's alone: output never depends on workers."""
    if total < _FEW_PIECES * _USUAL_PIECE:
        return max(total // _FEW_PIECES, _SMALLEST_PIECE)
    return min(max(total // _MANY_PIECES, _USUAL_PIECE), _LARGEST_PIECE)


def _assign_to_tasks(files: Sequence[Entry], size: int) -> Iterator[list[FileSections]]:
    """Cuts large files and gathers small ones, by their listed sizes alone."""
    waiting: list[FileSections] = []
    total = 0
    for number, file in enumerate(files):
        count = max(round(file.size / size), 1)
        edges = [file.size * at // count for at in range(count + 1)]
        all_sections = list(itertools.starmap(range, itertools.pairwise(edges)))
        for first in range(0, count, _SECTIONS_PER_TASK):
            sections = all_sections[first : first + _SECTIONS_PER_TASK]
            waiting.append(FileSections(number, file, sections))
            total += sum(map(len, sections))
            if count > 1 or total >= size or len(waiting) == _FILES_PER_TASK:
                yield waiting
                waiting, total = [], 0
    if waiting:
        yield waiting


def scan_tasks(inputs: Inputs) -> Iterator[ScanTask]:
    """The work of scanning inputs that are `bound`. All but the first are zipped."""
    size = piece_bytes(sum(file.size for _, files in inputs for file in files))
    order = itertools.count()
    for input, files in inputs:
        for sections in _assign_to_tasks(files, size):
            yield ScanTask(next(order), input, sections, size)


def scan(task: ScanTask, stopped: Callable[[], None] = never_stopped) -> Scanned:
    """`stopped` is called between blocks, and raises to end the scan early."""
    input, finder = task.input, ColumnFinder(task.input)

    def scan_file(work: FileSections) -> ScannedFile | None:
        file, sections = work.file, work.sections
        is_small = file.size < _SMALL_FILE and not storage.is_remote(file.path)
        turn = _ONE_SMALL_FILE_AT_A_TIME if is_small else contextlib.nullcontext()
        with turn, reading(file):
            source = _source_of(file)
            if not source.scans_in_sections(file, input):
                if sections[0].start:
                    return None  # The task that has the file's start scans all of it.
                sections = [WHOLE_FILE]
            request = ScanRequest(finder, sections, task.piece_bytes, stopped)
            found = source.scan(file, request)
        return ScannedFile(work.number, file, source, found)

    paths = [work.file.path for work in task.files]
    only_waits = all(map(is_image_name, paths)) and storage.is_remote(paths[0])
    results = map_fetching(scan_file, task.files, is_remote=only_waits)
    scanned = [result for result in results if result]
    return Scanned(task.order, input.name, input.label, scanned, task.piece_bytes)
