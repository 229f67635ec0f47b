"""Parts, the compressed runs of records that workers write, and the shards that they are joined into."""

import bisect
import hashlib
import itertools
import math
import secrets
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import google_crc32c
import pyarrow as pa

from .. import _files, _limits
from .._records.compression import compress, decompress
from .._records.frames import frame_offset
from .info import Shard
from .manifest import checksum_text

REJECTS = ""  # Stands where a split's name would.
_PART_BYTES = 1 << 20


@dataclass(frozen=True)
class Part:
    path: str
    offset: int
    size: int
    rows: int
    crc: int


class PartWriter:
    """Writes the parts of all splits to one work file. Each attempt at a step gets a file of its own."""

    def __init__(self, folder: str, level: int | None) -> None:
        self._path, self._level = _files.join(folder, f"part-{secrets.token_hex(8)}"), level
        self._file: pa.NativeFile | None = None
        self._offset = 0
        self._waiting: dict[str, tuple[list[memoryview], int, int]] = {}
        self.parts: dict[str, list[Part]] = {}

    def add(self, split: str, data: memoryview, rows: int) -> None:
        chunks, size, count = self._waiting.get(split, ([], 0, 0))
        self._waiting[split] = [*chunks, data], size + len(data), count + rows
        if size + len(data) >= _PART_BYTES:
            self._flush(split)

    def _flush(self, split: str) -> None:
        chunks, _, rows = self._waiting.pop(split)
        data = compress(chunks[0] if len(chunks) == 1 else b"".join(chunks), None if split == REJECTS else self._level)
        self._file = self._file or _files.open_output(self._path)
        self._file.write(data)
        self.parts.setdefault(split, []).append(
            Part(self._path, self._offset, len(data), rows, google_crc32c.value(data))
        )
        self._offset += len(data)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            for split in [] if failure else list(self._waiting):
                self._flush(split)
        finally:
            if self._file:
                self._file.close()


@dataclass(frozen=True)
class ShardPlan:
    """A file to write: the parts that it draws on, less `skip` rows at the start, for `rows` rows."""

    split: str
    file: str
    parts: Sequence[Part]
    skip: int
    rows: int


def _row_cuts(parts: Sequence[Part], edges: list[int], shards: int | None) -> list[int]:
    if shards:
        count = min(shards, edges[-1])
        return [edges[-1] * at // count for at in range(count + 1)]
    ends = list(itertools.accumulate(part.size for part in parts))
    count = min(math.ceil(ends[-1] / min(max(ends[-1] // 16, 8 << 20), 256 << 20)), _limits.SHARDS)
    return sorted({0, *(edges[bisect.bisect_left(ends, ends[-1] * (at + 1) // count) + 1] for at in range(count))})


def plan_shards(parts: Mapping[str, Sequence[Part]], shards: int | None, level: int | None) -> list[ShardPlan]:
    """The files for the parts of each split. Their token comes from their content, so only equal
    files can share a name."""
    content = [(split, [(part.crc, part.size) for part in own]) for split, own in sorted(parts.items())]
    token = hashlib.blake2b(repr((content, shards, level)).encode(), digest_size=4).hexdigest()
    plans = []
    for split, own in parts.items():
        edges = [0, *itertools.accumulate(part.rows for part in own)]
        cuts = _row_cuts(own, edges, 1 if split == REJECTS else shards)
        for at, (first, stop) in enumerate(itertools.pairwise(cuts)):
            name = f"{split}-{token}-{at:05}-of-{len(cuts) - 1:05}.tfrecord{'' if level is None else '.gz'}"
            low, high = bisect.bisect(edges, first) - 1, bisect.bisect_left(edges, stop)
            name = f"rejects-{token}.jsonl" if split == REJECTS else name
            plans.append(ShardPlan(split, name, own[low:high], first - edges[low], stop - first))
    return plans


def _contents(plan: ShardPlan, level: int | None) -> Iterator[bytes]:
    skip, left = plan.skip, plan.rows
    for path, parts in itertools.groupby(plan.parts, lambda part: part.path):
        with _files.open_input(path) as file:
            for part in parts:
                data, rows = file.read_at(part.size, part.offset), min(part.rows - skip, left)
                if google_crc32c.value(data) != part.crc:
                    raise OSError(f"{path} did not read back as it was written")
                if rows < part.rows:
                    frames = decompress(data, level)
                    start = frame_offset(frames, skip)
                    data = compress(frames[start : frame_offset(frames, rows, start)], level)
                yield data
                skip, left = 0, left - rows


def write_shard(plan: ShardPlan, output: str, work: str, level: int | None) -> Shard:
    size = crc = 0
    with _files.replacing(_files.join(output, plan.file), work) as file:
        for data in _contents(plan, level):
            file.write(data)
            size, crc = size + len(data), google_crc32c.extend(crc, data)
    return Shard(plan.file, plan.rows, size, checksum_text(crc))
