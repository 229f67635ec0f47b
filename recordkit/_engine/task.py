"""One step's work on one element: what it is given, and how it is run."""

import functools
import logging
import pickle
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from recordkit._dataset.writer import BlockWriter
from recordkit._engine.report import Monitor, Order, Report
from recordkit._job.job import Job

Step = Callable[..., Iterator[Any]]  # Takes a task, an element and its side inputs.


class Task:
    """What a stage may use besides its rows. `Task(job)` serves to run stages in memory.

    Attributes:
        row: What is read from each row.
        report: Where stages put their counts.
        writer: Where they put records and rejects.
        input_rows: The number of rows in the whole input, once a stream is running.
        is_trial: The rows are only looked at now, and will be made again. So they do
            not count as progress, and bad ones are passed over.
    """

    def __init__(
        self, job: Job, monitor: Monitor | None = None, order: Order | None = None
    ) -> None:
        self.job = job
        self.monitor = monitor or Monitor()
        self.order = order or Order(0, 0, 0)
        self.row = job.row
        self.report = Report()
        self.writer = BlockWriter(job.work, job.options.level)
        self.input_rows = 0
        self.is_trial = False

    def trial(self) -> "Task":
        """A task for a look at the rows, whose report nobody reads."""
        trial = Task(self.job, self.monitor, self.order)
        trial.is_trial = True
        return trial

    def advance(self, rows: int) -> None:
        if not self.is_trial:
            self.monitor.advance(rows)

    def announce(self, text: str) -> None:
        """Tells the user something at once. Only a light step may call this."""
        logging.getLogger("recordkit").info("%s", text)
        self.monitor.notices.append(text)

    def raise_if_stopped(self) -> None:
        self.monitor.raise_if_stopped(self.order)


@functools.lru_cache(maxsize=4)  # Few conversions run at once in one process.
def _unpickled(content: bytes) -> Job:
    job: Job = pickle.loads(content)
    return job


class SealedJob:
    """How a job travels. A large schema would be pickled anew for every step and call."""

    def __init__(self, job: Job) -> None:
        self._content = pickle.dumps(job)

    def opened(self) -> Job:
        return _unpickled(self._content)


@dataclass(frozen=True)
class Call:
    """A step with its arguments, which any process can run.

    A runner may run a call twice, even at the same time, and use either result.
    """

    job: SealedJob
    order: Order
    step: Step
    arguments: tuple[Any, ...]

    def run(self, monitor: Monitor) -> Iterator[Any]:
        """The step's results, and then its `SealedReport` if it has anything to tell."""
        task = Task(self.job.opened(), monitor, self.order)
        task.raise_if_stopped()
        with task.writer:
            yield from self.step(task, *self.arguments)
        task.report.blocks = task.writer.blocks
        if task.report != Report():
            yield task.report.sealed(self.order)
