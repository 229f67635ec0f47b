"""One step's work on one element: what it is given, and how it is run and stopped."""

import functools
import logging
import pickle
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from recordkit._dataset.info import Manifest
from recordkit._dataset.writer import BlockWriter
from recordkit._engine.report import Report, TaskId
from recordkit._job.job import Job

T = TypeVar("T")
Step = Callable[..., Iterator[T]]  # Takes a task, an element and its side inputs.

BEFORE_ALL = TaskId(-1, 0)  # A failure here stops every task.


class StoppedError(Exception):
    """Ends a task whose result is no longer needed."""


class Monitor:
    """Carries progress, the result or a failure from local tasks to their launcher.

    Beam's embedded runner shows no metrics while it runs, cannot be cancelled, and
    reports a failure late and as text. On other runners, nobody watches the monitor.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failed_task: TaskId | None = None
        self.failure: BaseException | None = None
        self.total: int | None = None
        self.done = 0
        self.notices: list[str] = []
        self.result: Manifest | None = None

    def advance(self, rows: int) -> None:
        with self._lock:
            self.done += rows

    def fail(self, task: TaskId, error: BaseException) -> None:
        """Keeps the failure that is first in the input, whichever worker met it first."""
        with self._lock:
            if self._failed_task is None or task < self._failed_task:
                self._failed_task, self.failure = task, error

    def raise_if_stopped(self, task: TaskId) -> None:
        """Tasks before a failure go on, since one of them may meet an earlier one."""
        if self._failed_task is not None and self._failed_task <= task:
            raise StoppedError


class Task:
    """What a step may use besides its element.

    Attributes:
        row: What is read from each row.
        report: Where steps put their counts.
        writer: Where they put records and rejects.
        input_rows: The number of rows in the whole input, once a stream is being read.
        is_trial: The rows are only looked at now, and will be read again. So they do
            not count as progress, and bad ones are passed over.
    """

    def __init__(
        self, job: Job, monitor: Monitor | None = None, id: TaskId | None = None
    ) -> None:
        self.job = job
        self.monitor = monitor or Monitor()
        self.id = id or TaskId(0, 0)
        self.row = job.row
        self.report = Report()
        self.writer = BlockWriter(job.work, job.options.level)
        self.input_rows = 0
        self.is_trial = False

    def run(self, step: Step[T], *arguments: Any) -> Iterator[T]:
        """The step's results. After the last, `report` is complete."""
        self.raise_if_stopped()
        with self.writer:
            yield from step(self, *arguments)
        self.report.blocks = self.writer.blocks

    def trial(self) -> "Task":
        """A task for a look at the rows, whose report nobody reads."""
        trial = Task(self.job, self.monitor, self.id)
        trial.is_trial = True
        return trial

    def advance(self, rows: int) -> None:
        if not self.is_trial:
            self.monitor.advance(rows)

    def announce(self, text: str) -> None:
        """Tells the user something at once. A heavy step may not call this."""
        logging.getLogger("recordkit").info("%s", text)
        self.monitor.notices.append(text)

    def raise_if_stopped(self) -> None:
        self.monitor.raise_if_stopped(self.id)


@functools.lru_cache(maxsize=4)  # Few conversions run at once in one process.
def unpickle_job(content: bytes) -> Job:
    """A job travels as bytes, or a large schema would be pickled anew for every call."""
    job: Job = pickle.loads(content)
    return job


@dataclass(frozen=True)
class Call:
    """A step with its arguments, which any process can run.

    A runner may run a call twice, even at the same time, and use either result.
    """

    pickled_job: bytes
    id: TaskId
    step: Step[Any]
    arguments: tuple[Any, ...]

    def run(self, monitor: Monitor) -> Iterator[Any]:
        """The step's results, and then its `PickledReport` unless that is empty."""
        task = Task(unpickle_job(self.pickled_job), monitor, self.id)
        yield from task.run(self.step, *self.arguments)
        if task.report != Report():
            yield task.report.pickled(self.id)
