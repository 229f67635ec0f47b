"""The blocks of records that workers write, and the shards that these are joined into."""

import bisect
import hashlib
import itertools
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import google_crc32c
import pyarrow as pa

from recordkit._base import limits
from recordkit._dataset.info import Shard
from recordkit._dataset.manifest import checksum_text
from recordkit._dataset.origins import as_parquet, origins_file
from recordkit._fs import storage
from recordkit._tfrecord.frames import compress, decompress, frame_offset

# These stand where a split's name would, for the files that hold no records.
REJECTS, TAILS = "", " tails"
_OTHER_FILES = {REJECTS: "rejects-{}.jsonl", TAILS: "tails-{}.arrows"}
_ORIGINS = " origins"  # The work file with the origins of all splits.
_BLOCK_BYTES = 1 << 20  # At least. Smaller GZIP members compress worse.
_SMALLEST_SHARD = 2 << 20
_LARGEST_SHARD = 128 << 20


@dataclass(frozen=True)
class RecordBlock:
    """Whole records in a work file: one GZIP member, unless they are not compressed."""

    path: str
    offset: int
    size: int
    rows: int
    crc_before: int  # Of the work file up to the block's start.
    crc: int  # And up to its end.
    origins: "RecordBlock | None" = None  # In another work file, as an Arrow stream.


@dataclass
class _Waiting:
    parts: list[memoryview] = field(default_factory=list)
    size: int = 0
    rows: int = 0
    origins: list[pa.RecordBatch] = field(default_factory=list)


@dataclass
class _WorkFile:
    path: str
    stream: pa.NativeFile
    size: int = 0
    crc: int = 0

    def append(self, data: bytes, rows: int) -> RecordBlock:
        self.stream.write(data)
        crc = google_crc32c.extend(self.crc, data)
        block = RecordBlock(self.path, self.size, len(data), rows, self.crc, crc)
        self.size += len(data)
        self.crc = crc
        return block


def _as_stream(batches: Sequence[pa.RecordBatch]) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batches[0].schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
    return bytes(sink.getvalue())


class BlockWriter:
    """Writes each split's records to work files. Every attempt gets new files."""

    def __init__(self, folder: str, level: int | None) -> None:
        self._folder = folder
        self._level = level
        self._files: dict[str, _WorkFile] = {}
        self._waiting: dict[str, _Waiting] = {}
        self.blocks: dict[str, list[RecordBlock]] = {}

    def add(
        self,
        split: str,
        data: memoryview,
        rows: int,
        origins: pa.RecordBatch | None = None,
    ) -> None:
        waiting = self._waiting.setdefault(split, _Waiting())
        if origins is not None:
            waiting.origins.append(origins)
        waiting.parts.append(data)
        waiting.size += len(data)
        waiting.rows += rows
        if waiting.size >= _BLOCK_BYTES:
            self._flush(split)

    def _flush(self, split: str) -> None:
        waiting = self._waiting.pop(split)
        parts = waiting.parts
        plain = parts[0] if len(parts) == 1 else b"".join(parts)
        data = compress(plain, None if split in _OTHER_FILES else self._level)
        block = self._append(split, data, waiting.rows)
        if waiting.origins:
            stream = _as_stream(waiting.origins)
            block = replace(block, origins=self._append(_ORIGINS, stream, block.rows))
        self.blocks.setdefault(split, []).append(block)

    def _append(self, name: str, data: bytes, rows: int) -> RecordBlock:
        if name not in self._files:
            path = storage.join(self._folder, f"blocks-{secrets.token_hex(8)}")
            self._files[name] = _WorkFile(path, storage.open_output(path))
        file = self._files[name]
        block = file.append(data, rows)
        if file.size >= _LARGEST_SHARD:
            self._files.pop(name).stream.close()
        return block

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                for split in list(self._waiting):
                    self._flush(split)
        finally:
            for file in self._files.values():
                file.stream.close()


@dataclass(frozen=True)
class ShardPlan:
    """A file to write: `rows` records of `blocks`, after the first `skip`."""

    split: str
    file: str
    blocks: Sequence[RecordBlock]
    skip: int
    rows: int

    @property
    def files(self) -> list[str]:
        """Its name, and that of its origins."""
        has_origins = self.blocks[0].origins is not None
        return [self.file, origins_file(self.file)] if has_origins else [self.file]


def _even_cuts(rows: int, shards: int) -> list[int]:
    count = min(shards, rows)
    return [rows * at // count for at in range(count + 1)]


def _cuts_at_work_files(blocks: Sequence[RecordBlock]) -> list[int]:
    """A work file is a shard, so nothing is written twice. Only small ones are joined."""
    total = sum(block.size for block in blocks)
    least = max(_SMALLEST_SHARD, total // limits.SHARDS + 1)
    cuts = [0]
    rows = size = 0
    for block in blocks:
        if size >= least and block.offset == 0:
            cuts.append(rows)
            size = 0
        size += block.size
        rows += block.rows
    return [*cuts, rows]


def _token(
    blocks: Mapping[str, Sequence[RecordBlock]],
    shards: int | None,
    level: int | None,
    salt: str,
) -> str:
    """Goes into the files' names. Every attempt gets the same one, as retries need."""
    content = [
        (split, [(b.crc, b.size, b.origins and b.origins.crc) for b in blocks[split]])
        for split in sorted(blocks)
    ]
    described = (repr((content, shards, level)) + salt).encode()
    return hashlib.blake2b(described, digest_size=4).hexdigest()


def plan_shards(
    blocks: Mapping[str, Sequence[RecordBlock]],
    shards: int | None,
    level: int | None,
    salt: str = "",
) -> list[ShardPlan]:
    """The files for the blocks of each split: `shards` even ones, or else by size."""
    token = _token(blocks, shards, level, salt)
    ending = "tfrecord" if level is None else "tfrecord.gz"
    plans = []
    for split, split_blocks in blocks.items():
        starts = [0, *itertools.accumulate(block.rows for block in split_blocks)]
        if split in _OTHER_FILES:
            name = _OTHER_FILES[split].format(token)
            plans.append(ShardPlan(split, name, split_blocks, 0, starts[-1]))
            continue
        cuts = (
            _even_cuts(starts[-1], shards)
            if shards
            else _cuts_at_work_files(split_blocks)
        )
        # Windows and macOS take `Train` and `train` for one name, so the tokens differ.
        has_namesake = [name.lower() for name in blocks].count(split.lower()) > 1
        prefix = _token(blocks, shards, level, salt + split) if has_namesake else token
        for at, (first, stop) in enumerate(itertools.pairwise(cuts)):
            name = f"{split}-{prefix}-{at:05}-of-{len(cuts) - 1:05}.{ending}"
            low = bisect.bisect(starts, first) - 1
            high = bisect.bisect_left(starts, stop)
            skip = first - starts[low]
            plans.append(
                ShardPlan(split, name, split_blocks[low:high], skip, stop - first)
            )
    return plans


def neighbours(plans: Sequence[ShardPlan]) -> Iterator[list[ShardPlan]]:
    """The plans that start in the same block. One `ShardWriter` should get them all."""
    for _, group in itertools.groupby(plans, lambda plan: plan.blocks[0]):
        yield list(group)


def _is_whole_work_file(plan: ShardPlan) -> bool:
    first, last = plan.blocks[0], plan.blocks[-1]
    if first.path != last.path or first.offset:
        return False
    if plan.rows != sum(block.rows for block in plan.blocks):
        return False
    file = storage.stat(last.path)
    return file is not None and file.size == last.offset + last.size


def _read(file: pa.NativeFile, block: RecordBlock) -> bytes:
    data: bytes = file.read_at(block.size, block.offset)
    if google_crc32c.extend(block.crc_before, data) != block.crc:
        raise OSError(f"{block.path} did not read back as it was written")
    return data


def _parts(
    plan: ShardPlan, blocks: Iterable[RecordBlock]
) -> Iterator[tuple[pa.NativeFile, RecordBlock, int, int]]:
    """Each block with its open work file, the plan's first row in it, and how many."""
    skip, left = plan.skip, plan.rows
    for path, in_file in itertools.groupby(blocks, lambda block: block.path):
        with storage.open_input(path) as file:
            for block in in_file:
                rows = min(block.rows - skip, left)
                yield file, block, skip, rows
                skip, left = 0, left - rows


def _origins_of(plan: ShardPlan) -> Iterator[pa.RecordBatch]:
    blocks = (block.origins for block in plan.blocks if block.origins)
    for file, block, first, rows in _parts(plan, blocks):
        table = pa.ipc.open_stream(_read(file, block)).read_all()
        yield from table.slice(first, rows).to_batches()


def write_file(
    output: str, work: str, name: str, rows: int, contents: Iterable[bytes]
) -> Shard:
    """Writes one file of a dataset, which appears whole or not at all."""
    size = crc = 0
    with storage.replacing(storage.join(output, name), work) as file:
        for data in contents:
            file.write(data)
            size += len(data)
            crc = google_crc32c.extend(crc, data)
    return Shard(name, rows, size, checksum_text(crc))


@dataclass
class _OpenBlock:
    """A block's frames, of which the first `row` take `offset` bytes."""

    block: RecordBlock
    frames: bytes
    row: int = 0
    offset: int = 0

    def take(self, first: int, rows: int) -> bytes:
        start = frame_offset(self.frames, first - self.row, self.offset)
        self.row, self.offset = first + rows, frame_offset(self.frames, rows, start)
        return self.frames[start : self.offset]


class ShardWriter:
    """Writes shards, in order. A block that many of them share is unpacked only once."""

    def __init__(self, output: str, work: str, level: int | None) -> None:
        self._output = output
        self._work = work
        self._level = level
        self._open: _OpenBlock | None = None

    def write(self, plan: ShardPlan) -> Shard:
        output, work, last = self._output, self._work, plan.blocks[-1]
        if _is_whole_work_file(plan):
            storage.duplicate(last.path, storage.join(output, plan.file), work)
            size = last.offset + last.size
            shard = Shard(plan.file, plan.rows, size, checksum_text(last.crc))
        else:
            shard = write_file(output, work, plan.file, plan.rows, self._contents(plan))
        if last.origins is None:
            return shard
        name, data = origins_file(plan.file), as_parquet(_origins_of(plan))
        return replace(shard, origins=write_file(output, work, name, plan.rows, [data]))

    def _contents(self, plan: ShardPlan) -> Iterator[bytes]:
        for file, block, first, rows in _parts(plan, plan.blocks):
            if rows == block.rows:
                yield _read(file, block)
                continue
            if self._open is None or self._open.block != block:
                frames = decompress(_read(file, block), self._level)
                self._open = _OpenBlock(block, frames)
            yield compress(self._open.take(first, rows), self._level)
