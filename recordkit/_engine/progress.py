"""Shows a conversion's progress on stderr: a bar on a terminal, plain lines elsewhere."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

from recordkit._base.wording import printable
from recordkit._engine.report import Monitor

Show = Callable[[Monitor], None]
_SECONDS_BETWEEN_LINES = 5


def _status(monitor: Monitor, started: float) -> str:
    if monitor.total is None:
        return "Scanning the input"
    done = min(monitor.done, monitor.total)
    rate = done / max(time.monotonic() - started, 1e-3)
    if done == monitor.total and monitor.result is None:
        outlook = "writing shards"
    elif done:
        minutes, seconds = divmod(round((monitor.total - done) / rate), 60)
        outlook = f"{minutes}:{seconds:02} left"
    else:
        outlook = "? left"
    return f"{done:,} of {monitor.total:,} rows, {rate:,.0f} rows/s, {outlook}"


class _Lines:
    """Prints a line every few seconds, and one at the end."""

    def __init__(self) -> None:
        self._started = self._shown = time.monotonic()
        self._ended = False

    def __call__(self, monitor: Monitor) -> None:
        while monitor.notices:
            print(printable(monitor.notices.pop(0)), file=sys.stderr, flush=True)
        if self._ended:
            return
        self._ended = monitor.result is not None
        if self._ended or time.monotonic() - self._shown >= _SECONDS_BETWEEN_LINES:
            print(_status(monitor, self._started), file=sys.stderr, flush=True)
            self._shown = time.monotonic()


@contextlib.contextmanager
def _bar() -> Iterator[Show]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn

    started = time.monotonic()
    bar = Progress(
        BarColumn(bar_width=24),
        TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        auto_refresh=False,
        redirect_stdout=False,
    )
    line = bar.add_task("", total=None)

    def show(monitor: Monitor) -> None:
        while monitor.notices:
            bar.console.out(printable(monitor.notices.pop(0)), highlight=False)
        status, total, done = _status(monitor, started), monitor.total, monitor.done
        bar.update(line, description=status, total=total, completed=done, refresh=True)

    with bar:
        yield show


def progress(quiet: bool) -> contextlib.AbstractContextManager[Show]:
    """Gives a function to call now and then, and once at the end."""
    if quiet:
        return contextlib.nullcontext(lambda monitor: None)
    if sys.stderr.isatty():
        return _bar()
    return contextlib.nullcontext(_Lines())
