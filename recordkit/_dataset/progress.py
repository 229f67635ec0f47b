"""Shows on stderr how many records have been read: a bar on a terminal, else lines."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence

from recordkit._tfrecord.files import Block, RecordFile

_SECONDS_BETWEEN_LINES = 5


class _Count:
    """Adds up the records of the blocks that it is called with, from any thread."""

    def __init__(self, total: int | None, show: Callable[["_Count"], None]) -> None:
        self.done, self.total = 0, total
        self._show, self._lock = show, threading.Lock()
        self._started = time.monotonic()

    def __call__(self, block: Block) -> None:
        with self._lock:
            self.done += len(block)
            self._show(self)

    def __str__(self) -> str:
        rate = self.done / max(time.monotonic() - self._started, 1e-3)
        of_total = "" if self.total is None else f" of {self.total:,}"
        return f"{self.done:,}{of_total} records, {rate:,.0f} records/s"


@contextlib.contextmanager
def _lines() -> Iterator[Callable[[_Count], None]]:
    shown = time.monotonic()

    def show(count: _Count) -> None:
        nonlocal shown
        if time.monotonic() - shown >= _SECONDS_BETWEEN_LINES:
            print(count, file=sys.stderr, flush=True)
            shown = time.monotonic()

    yield show


@contextlib.contextmanager
def _bar() -> Iterator[Callable[[_Count], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    columns = BarColumn(bar_width=24), TextColumn("{task.description}", markup=False)
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda count: bar.update(
            task, description=str(count), total=count.total, completed=count.done
        )


@contextlib.contextmanager
def reading(
    files: Sequence[RecordFile], quiet: bool = False
) -> Iterator[Callable[[Block], None]]:
    """Gives a function to call with each block that is done. A short job shows none."""
    if quiet:
        yield lambda block: None
        return
    counts = [file.known_count for file in files]
    total = None if None in counts else sum(filter(None, counts))
    with _bar() if sys.stderr.isatty() else _lines() as show:
        yield _Count(total, show)
