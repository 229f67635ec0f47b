"""`verify`: reads every byte, and names what is damaged, missing or stray."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import google_crc32c

from recordkit._base.errors import DataError
from recordkit._base.progress import reading
from recordkit._base.wording import counted
from recordkit._dataset import manifest
from recordkit._dataset.finding import (
    is_one_folder,
    record_file,
    selected_files,
    tfds_at,
)
from recordkit._dataset.info import Manifest, Shard, listed_files
from recordkit._dataset.selection import select
from recordkit._fs import storage
from recordkit._fs.listing import Paths, as_paths, list_files
from recordkit._schema.specs import StoredField
from recordkit._tfrecord.files import (
    BadRecordError,
    Block,
    Mapper,
    RecordFile,
    map_files,
)

_NUMBERED = re.compile(
    r"(?P<start>.*?)(?P<number>\d{1,9})-of-(?P<total>\d{1,9})(?P<end>\D[^/]*|)",
    re.DOTALL,
)
_MOST_GAPS = 100  # Of one set. A name may claim any number of shards.
_STRAY = "the manifest does not list it, but a glob would take it. Remove it"
_MISSING = "the manifest lists it. Copy it again"
_EMPTY = "it has no bytes. Copy it again, or remove it if it had no records"


@dataclass(frozen=True)
class Problem:
    """One thing that `verify` found.

    Attributes:
        file: The file's path.
        kind: "damaged", "missing" or "stray".
        record: The file's first bad record, counted from 1, where that can be told.
        message: What is wrong, and what to do.
    """

    file: str
    kind: Literal["damaged", "missing", "stray"]
    record: int | None
    message: str

    def __str__(self) -> str:
        where = f"{self.file}, record {self.record:,}" if self.record else self.file
        return f"{where}: {self.kind}: {self.message}."


@dataclass(frozen=True)
class Verification:
    """The result of `verify`.

    Attributes:
        ok: Whether there is no problem.
        has_manifest: Without one, there are no checksums or counts to compare.
        files: How many files were read.
        records: How many sound records they hold.
        problems: At most one for each file.
    """

    ok: bool
    has_manifest: bool
    files: int
    records: int
    problems: tuple[Problem, ...]


@dataclass(frozen=True)
class _Expectation:
    """A file that is there, and what it should hold."""

    file: RecordFile
    listed: Shard | None = None  # Its entry in the manifest.
    fields: Mapping[str, StoredField] | None = None
    has_records: bool = True  # The list of rejected rows has none.


class _Outcome(NamedTuple):
    sound_records: int
    problem: Problem | None


@dataclass
class _Plan:
    """The files to read, and the problems that show without reading."""

    to_read: list[_Expectation] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)


def _damaged(path: str, reason: object) -> Problem:
    return Problem(path, "damaged", None, str(reason).rstrip("."))


class _Reader:
    """Checks one file in one pass."""

    def __init__(
        self, expected: _Expectation, progress: Callable[[Block], None], mapper: Mapper
    ) -> None:
        self._expected, self._progress, self._mapper = expected, progress, mapper
        self._records = self._size = self._crc = 0

    def _chunks(self) -> Iterator[bytes]:
        for chunk in self._expected.file.chunks():
            self._size += len(chunk)
            self._crc = google_crc32c.extend(self._crc, chunk)
            yield chunk

    def _fitting(self, block: Block) -> Block:
        if self._expected.fields:
            block.columns(self._expected.fields)
        return block

    def _read(self) -> None:
        expected, chunks = self._expected, self._chunks()
        if expected.has_records:
            for block in self._mapper(self._fitting, expected.file.blocks_in(chunks)):
                self._records += len(block)
                self._progress(block)
        for _ in chunks:
            pass

    def _problem(self) -> Problem | None:
        path, listed = self._expected.file.path, self._expected.listed
        try:
            self._read()
        except BadRecordError as error:
            self._records = error.record - 1
            return Problem(path, "damaged", error.record, error.finding)
        except DataError as error:
            return _damaged(path, error)
        if listed is None:
            return None if self._size else _damaged(path, _EMPTY)
        if self._size != listed.bytes:
            sizes = f"{self._size:,} bytes, not {listed.bytes:,}"
            return _damaged(path, f"it has {sizes}. Copy it again")
        if manifest.checksum_text(self._crc) != listed.checksum:
            return _damaged(path, "its checksum is not the manifest's. Copy it again")
        return None

    def outcome(self) -> _Outcome:
        problem = self._problem()
        return _Outcome(self._records, problem)


def _read_all(to_read: Sequence[_Expectation], quiet: bool) -> list[_Outcome]:
    files = [own.file for own in to_read if own.has_records]
    with reading(files, quiet) as progress:
        return map_files(
            lambda own, mapper: _Reader(own, progress, mapper).outcome(), to_read
        )


def _looks_like_a_shard(path: str) -> bool:
    name = storage.name_of(path)
    if name.startswith("."):
        return False
    return ".tfrec" in name or bool(manifest.OWN_FILE.fullmatch(name))


def _plan_dataset(dataset: Manifest, plan: _Plan) -> None:
    shards: dict[str, tuple[RecordFile, Mapping[str, StoredField]]] = {}
    for split in dataset.splits:
        selection = select(dataset, split)
        fields = selection.record.fields
        shards |= {file.path: (file, fields) for file in selected_files(selection)}
    entries = storage.children(dataset.path)
    unlisted = dict.fromkeys(entry.path for entry in entries if not entry.is_folder)
    for listed in listed_files(dataset):
        path = storage.join(dataset.path, listed.file)
        if path not in unlisted:
            plan.problems.append(Problem(path, "missing", None, _MISSING))
            continue
        del unlisted[path]
        if path in shards:
            file, fields = shards[path]
            plan.to_read.append(_Expectation(file, listed, fields))
        else:
            file = RecordFile(path, listed.bytes, "none")
            plan.to_read.append(_Expectation(file, listed, has_records=False))
    strays = filter(_looks_like_a_shard, unlisted)
    plan.problems += [Problem(path, "stray", None, _STRAY) for path in strays]


def _plan_by_manifest(folder: str, text: bytes) -> _Plan:
    manifest_path, plan = storage.join(folder, manifest.NAME), _Plan()
    try:
        dataset, flaw = manifest.parse(folder, text, needs_checksum=True)
    except DataError as error:
        return _Plan(problems=[_damaged(manifest_path, error)])
    if flaw:
        plan.problems.append(_damaged(manifest_path, flaw))
    _plan_dataset(dataset, plan)
    return plan


def _gaps(paths: Sequence[str]) -> Iterator[Problem]:
    """The shards that are absent from sets with names such as x-00002-of-00010."""
    sets: dict[tuple[str, ...], list[str]] = {}
    for found in filter(None, map(_NUMBERED.fullmatch, paths)):
        pattern = found.group("start", "total", "end")
        sets.setdefault(pattern, []).append(found["number"])
    for (start, total, end), written in sets.items():
        numbers, count = set(map(int, written)), int(total)
        width = min(map(len, written))
        first = 1 if count in numbers and 0 not in numbers else 0  # Writers differ.
        absent = (n for n in range(first, first + count) if n not in numbers)
        share = f"{len(numbers):,} of its {counted(count, 'shard')}"
        for number in itertools.islice(absent, _MOST_GAPS):
            path = f"{start}{number:0{width}}-of-{total}{end}"
            yield Problem(
                path, "missing", None, f"the set has {share}. Copy the others"
            )


def _plan_foreign(paths: Sequence[str]) -> _Plan:
    if tfds := tfds_at(paths):
        entries = [entry for shards in tfds.splits.values() for entry in shards]
    else:
        entries = list_files(paths)
    plan = _Plan([_Expectation(record_file(entry)) for entry in entries])
    found = [entry.path for entry in entries]
    if found != [paths[0]]:  # One file by its name makes no claim to be a set.
        plan.problems += _gaps(found)
    return plan


def verify(path: Paths, *, quiet: bool = True) -> Verification:
    """Reads every byte of a dataset or of anyone's TFRecords, on all cores.

    Every record's CRCs are checked. A dataset is also held against its manifest: sizes,
    checksums, counts, and that each record fits the schema.

    Args:
        path: A dataset's folder, or TFRecords as a file, folder or glob, or a list.
        quiet: False shows the progress on stderr.

    Returns:
        What was read, and each file that is damaged, missing or stray. Those are
        reported, not raised.

    Raises:
        UsageError: `path` names no file.
        DataError: The manifest is there, but may not be read.

    Example:
        >>> report = recordkit.verify("data/signals")
        >>> for problem in report.problems:
        ...     print(problem)
    """
    paths = as_paths(path)
    text = manifest.read_text(paths[0]) if is_one_folder(paths) else None
    plan = _plan_foreign(paths) if text is None else _plan_by_manifest(paths[0], text)
    outcomes = _read_all(plan.to_read, quiet)
    problems = plan.problems + [own.problem for own in outcomes if own.problem]
    problems.sort(key=lambda problem: problem.kind == "stray")
    return Verification(
        ok=not problems,
        has_manifest=text is not None,
        files=len(outcomes),
        records=sum(own.sound_records for own in outcomes),
        problems=tuple(problems),
    )
