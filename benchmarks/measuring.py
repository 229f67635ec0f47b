"""Measures whole processes, and tells whether two outputs hold the same records."""

import contextlib
import os
import struct
import subprocess
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import psutil
from isal import igzip

_SECONDS_BETWEEN_SAMPLES = 0.2


@dataclass(frozen=True)
class Measurement:
    seconds: float
    memory: int  # The peak of the process and its children together.
    output: str


class PartError(Exception):
    """A program failed, or two sides of a comparison gave different results."""


def warm(source: Path) -> None:
    """Every run finds its input in the page cache."""
    for file in source.rglob("*.*") if source.is_dir() else [source]:
        with file.open("rb", buffering=0) as data:
            while data.read(8 << 20):
                pass


def _sample_memory(pid: int, ended: threading.Event, samples: list[int]) -> None:
    while not ended.wait(_SECONDS_BETWEEN_SAMPLES):
        with contextlib.suppress(psutil.Error):
            parent = psutil.Process(pid)
            family = [parent, *parent.children(recursive=True)]
            samples.append(sum(member.memory_info().rss for member in family))


def measure(command: list, source: Path | None, environment: dict) -> Measurement:
    if source:
        warm(source)
    os.sync()
    started, ended, samples = time.perf_counter(), threading.Event(), []
    process = subprocess.Popen(
        [str(part) for part in command],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        env=os.environ | environment,
    )
    threading.Thread(target=_sample_memory, args=(process.pid, ended, samples)).start()
    try:
        output = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    finally:
        ended.set()
    seconds = time.perf_counter() - started
    if status:
        raise PartError(f"{command} failed:\n{output}")
    # The kernel's own peak misses no spike, but counts one process.
    memory = max([*samples, usage.ru_maxrss * 1024])
    return Measurement(seconds, memory, output)


def _shard_digest(shard: Path) -> tuple[int, int]:
    data = igzip.decompress(shard.read_bytes())
    length, crc = struct.Struct("<Q").unpack_from, struct.Struct("<I").unpack_from
    at = count = total = 0
    while at < len(data):
        at += length(data, at)[0] + 16
        count += 1
        total += crc(data, at - 4)[0]
    return count, total


def record_digest(folder: Path) -> tuple[int, int]:
    """The number of records and the sum of their CRCs."""
    with ProcessPoolExecutor() as pool:
        digests = list(pool.map(_shard_digest, folder.glob("*.tfrecord.gz")))
    counts, totals = zip(*digests, strict=True)
    return sum(counts), sum(totals)


def aside(function: Callable, *arguments: object) -> object:
    """Calls a function in a child process: a child's peak starts from this one's."""
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def require_equal(what: str, values: list) -> None:
    if any(value != values[0] for value in values):
        raise PartError(f"{what} differ: {values}")
