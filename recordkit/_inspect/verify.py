"""`verify`: reads every byte, and names what is damaged, missing or stray."""

import functools
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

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
from recordkit._dataset.info import Shard, listed_files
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
class _FileToVerify:
    """A file that is there, and what it should hold."""

    file: RecordFile
    listed: Shard | None = None  # Its entry in the manifest.
    fields: Mapping[str, StoredField] | None = None
    has_records: bool = True  # Files of origins, rejects and tails have none.


def _damaged(path: str, reason: object) -> Problem:
    return Problem(path, "damaged", None, str(reason).rstrip("."))


def _verify_file(
    expected: _FileToVerify, mapper: Mapper, progress: Callable[[Block], None]
) -> tuple[int, Problem | None]:
    """Reads a file once. Gives the number of its sound records, and its problem."""
    file, listed = expected.file, expected.listed
    records = size = crc = 0

    def summed_chunks() -> Iterator[bytes]:
        nonlocal size, crc
        for chunk in file.chunks():
            size += len(chunk)
            crc = google_crc32c.extend(crc, chunk)
            yield chunk

    def decode(block: Block) -> Block:
        if expected.fields:
            block.columns(expected.fields)
        return block

    chunks = summed_chunks()
    try:
        if expected.has_records:
            for block in mapper(decode, file.blocks_in(chunks)):
                records += len(block)
                progress(block)
        for _ in chunks:  # The checksum covers the rest too.
            pass
    except BadRecordError as error:
        return error.record - 1, Problem(
            file.path, "damaged", error.record, error.finding
        )
    except DataError as error:
        return records, _damaged(file.path, error)

    reason = None
    if listed is None:
        reason = None if size else _EMPTY
    elif size != listed.bytes:
        reason = f"it has {size:,} bytes, not {listed.bytes:,}. Copy it again"
    elif manifest.checksum_text(crc) != listed.checksum:
        reason = "its checksum is not the manifest's. Copy it again"
    return records, _damaged(file.path, reason) if reason else None


def _looks_like_a_shard(path: str) -> bool:
    name = storage.name_of(path)
    if name.startswith("."):
        return False
    return ".tfrec" in name or bool(manifest.FILE_NAME.fullmatch(name))


def _list_dataset(folder: str, text: bytes) -> Iterator[_FileToVerify | Problem]:
    """The files that the manifest `text` lists, and the problems that show unread."""
    manifest_path = storage.join(folder, manifest.NAME)
    try:
        dataset, flaw = manifest.parse(folder, text, needs_checksum=True)
    except DataError as error:
        yield _damaged(manifest_path, error)
        return
    if flaw:
        yield _damaged(manifest_path, flaw)
    shards = {
        file.path: (file, selection.record.fields)
        for selection in (select(dataset, split) for split in dataset.splits)
        for file in selected_files(selection)
    }
    present = {entry.path for entry in storage.children(folder) if not entry.is_folder}
    expected = {storage.join(folder, each.file): each for each in listed_files(dataset)}
    for path, listed in expected.items():
        if path not in present:
            yield Problem(path, "missing", None, _MISSING)
        elif path in shards:
            file, fields = shards[path]
            yield _FileToVerify(file, listed, fields)
        else:
            file = RecordFile(path, listed.bytes, "none")
            yield _FileToVerify(file, listed, has_records=False)
    for path in filter(_looks_like_a_shard, sorted(present - expected.keys())):
        yield Problem(path, "stray", None, _STRAY)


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


def _list_foreign(paths: Sequence[str]) -> Iterator[_FileToVerify | Problem]:
    """The same for files that have no manifest."""
    if tfds := tfds_at(paths):
        entries = [entry for shards in tfds.splits.values() for entry in shards]
    else:
        entries = list_files(paths)
    yield from (_FileToVerify(record_file(entry)) for entry in entries)
    found = [entry.path for entry in entries]
    if found != [paths[0]]:  # One file by its name makes no claim to be a set.
        yield from _gaps(found)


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
    found = list(
        _list_foreign(paths) if text is None else _list_dataset(paths[0], text)
    )
    to_read = [each for each in found if isinstance(each, _FileToVerify)]
    problems = [each for each in found if isinstance(each, Problem)]
    shards = [each for each in to_read if each.has_records]
    others = [each for each in to_read if not each.has_records]
    with reading([shard.file for shard in shards], quiet) as progress:
        verify_file = functools.partial(_verify_file, progress=progress)
        # One after the other, so that a single shard has all cores to itself.
        results = map_files(verify_file, shards) + map_files(verify_file, others)
    problems += [problem for _, problem in results if problem]
    problems.sort(key=lambda problem: problem.kind == "stray")
    return Verification(
        ok=not problems,
        has_manifest=text is not None,
        files=len(results),
        records=sum(records for records, _ in results),
        problems=tuple(problems),
    )
