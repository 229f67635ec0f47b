"""Shows on stderr how far a long job has come. A short one shows nothing.

A terminal or a notebook gets one bar, which is erased at the end. A log file or a pipe
gets a plain line every few seconds. The bar is redrawn after a carriage return, which
notebooks understand too; rich's own bar would need ipywidgets there.
"""

import contextlib
import shutil
import sys
import threading
from collections.abc import Callable, Iterator, Sequence, Sized
from time import monotonic
from typing import Protocol

from recordkit._base.wording import printable

_SILENT_SECONDS = 3  # A job that ends sooner shows nothing.
_SECONDS_BETWEEN_BARS = 0.2
_SECONDS_BETWEEN_LINES = 5
_BAR_WIDTH = 20


def _can_redraw() -> bool:
    """Whether stderr is a terminal or a notebook's cell."""
    from rich.console import Console

    return sys.stderr.isatty() or Console().is_jupyter


class Progress:
    """The progress of one job, to use in a `with` block. Any thread may report to it.

    Args:
        unit: What is counted, such as "rows".
        quiet: Shows nothing, however long the job takes.

    Attributes:
        is_shown: The job has taken long enough for its progress to appear.
    """

    def __init__(self, unit: str, quiet: bool) -> None:
        self._unit, self._quiet = unit, quiet
        self.is_shown = False
        self._lock = threading.Lock()
        self._started: float | None = None
        self._next_due = 0.0
        self._bar_length = 0  # Of the line that is on the screen.

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self._erase_bar()

    def show(self, done: int, total: int | None) -> None:
        """Takes the latest count, and shows it if it is time to."""
        if self._quiet:
            return
        with self._lock:
            now = monotonic()
            if self._started is None:
                self._started, self._next_due = now, now + _SILENT_SECONDS
            if now < self._next_due:
                return
            self.is_shown = True
            status = self._status(done, total, now - self._started)
            if _can_redraw():
                self._draw_bar(done / total if total else 0, status)
                self._next_due = now + _SECONDS_BETWEEN_BARS
            else:
                print(status, file=sys.stderr, flush=True)
                self._next_due = now + _SECONDS_BETWEEN_LINES

    def say(self, message: str) -> None:
        """Prints a line that stays, above the bar."""
        if not self._quiet:
            with self._lock:
                self._erase_bar()
                print(printable(message), file=sys.stderr, flush=True)

    def _status(self, done: int, total: int | None, seconds: float) -> str:
        if not done:
            return "Scanning the input"
        rate = done / max(seconds, 1e-3)
        speed = f"{rate:,.0f} {self._unit}/s"
        if total is None:
            return f"{done:,} {self._unit}, {speed}"
        if done >= total:
            return f"{total:,} of {total:,} {self._unit}, finishing"
        minutes, rest = divmod(round((total - done) / rate), 60)
        return f"{done:,} of {total:,} {self._unit}, {speed}, {minutes}:{rest:02} left"

    def _draw_bar(self, share: float, status: str) -> None:
        bar = ("━" * round(min(share, 1) * _BAR_WIDTH)).ljust(_BAR_WIDTH, "·")
        line = f"{bar} {status}".ljust(self._bar_length)
        line = line[: shutil.get_terminal_size().columns - 1]  # It must not wrap.
        print(f"\r{line}", end="", file=sys.stderr, flush=True)
        self._bar_length = len(line)

    def _erase_bar(self) -> None:
        if self._bar_length:
            print(f"\r{' ' * self._bar_length}\r", end="", file=sys.stderr, flush=True)
            self._bar_length = 0


class _FileOfRecords(Protocol):
    @property
    def known_count(self) -> int | None: ...


@contextlib.contextmanager
def reading(
    files: Sequence[_FileOfRecords], quiet: bool = False
) -> Iterator[Callable[[Sized], None]]:
    """Gives a function to call, from any thread, with each block of records that is read."""
    counts = [file.known_count for file in files]
    total = None if None in counts else sum(filter(None, counts))
    done, lock = 0, threading.Lock()

    def count(block: Sized) -> None:
        nonlocal done
        with lock:
            done += len(block)
            progress.show(done, total)

    with Progress("records", quiet) as progress:
        yield count
