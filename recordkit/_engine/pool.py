"""The workers to which Beam's embedded runner hands its heavy steps.

They take calls from one queue. One is a thread of the launcher, and for a large input
the others are processes. A process is sent a pickled `Call` on its stdin. On
its stdout it answers with a number of rows after each batch, and at last with the results
or the error. It ends when either pipe closes, so it cannot outlive its launcher.

No library's pool does what is needed:

- Beam's threads get their work in advance, so one ends while another has work left.
  Its processes listen on every interface, and hang the job if one dies.
- The pools of `concurrent.futures` and `multiprocessing` either fork, which is unsafe
  beside threads, or run the caller's script again if it has no main guard.
- loky's workers outlive a killed launcher. If they are made to watch for that, its
  resource tracker fills the terminal with warnings.
"""

import contextlib
import ctypes
import gc
import importlib
import os
import pickle
import subprocess
import sys
import threading
import traceback
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any, Self

from recordkit._base.errors import DataError
from recordkit._engine.report import TaskId
from recordkit._engine.task import BEFORE_ALL, Call, Monitor, StoppedError

# The numbers of glibc's settings, from malloc.h.
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3
# At Python's own 700, looking for cycles adds about 0.2 s to the imports.
_OBJECTS_BETWEEN_COLLECTIONS = 10_000
# At Python's own 10, what the imports leave is searched a second time, for 0.1 s.
_COLLECTIONS_BETWEEN_OLDER_ONES = 100
LEAST_INPUT = 8 << 20  # Less than this does not pay for starting a process.
# The rest start when a call needs them: one large file that cannot be cut never does.
_STARTED_AT_ONCE = 3
_PIPE_CLOSED = (OSError, EOFError, pickle.UnpicklingError)
_ANSWERS_START = b"recordkit worker\n"  # Python may print before this, as it starts.
# Ctrl-C is for the launcher, which ends its workers. Stdout is set aside for the answers
# before any import can print to it.
_WORKER_SCRIPT = f"""
import os, signal
signal.signal(signal.SIGINT, signal.SIG_IGN)
answers = os.dup(1)
os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
from {__name__} import serve
serve(answers)
"""
# The open pools of this process, by the `run` of their job. Beam cannot carry a pool.
POOLS: dict[str, "Pool"] = {}


def tune_memory() -> None:
    """Keeps NumPy's temporaries on the heap, and makes garbage collections rarer.

    glibc would give each temporary back to the kernel and fault it in again, which
    takes a tenth of a conversion from CSV.
    """
    mallopt = getattr(ctypes.pythonapi, "mallopt", None)
    if mallopt is not None:
        mallopt(_TRIM_THRESHOLD, 64 << 20)
        mallopt(_TOP_PAD, 32 << 20)
        mallopt(_MMAP_THRESHOLD, 16 << 20)
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS, _COLLECTIONS_BETWEEN_OLDER_ONES)


def worker_died(cause: str) -> DataError:
    return DataError(
        f"A worker died ({cause}). Run the same command again, with fewer --workers if "
        "memory ran out."
    )


def _send(pipe: IO[bytes], message: object) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


class WorkerProcess:
    """The launcher's end of one worker process."""

    def __init__(self) -> None:
        settings = {
            "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
            "OPENBLAS_NUM_THREADS": "1",  # Each worker has one core.
        }
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _WORKER_SCRIPT],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | settings,
            start_new_session=True,  # Not even a starting worker sees the terminal's keys.
        )
        assert self._process.stdin and self._process.stdout
        self._calls, self._answers = self._process.stdin, self._process.stdout
        self._has_answered = False

    def run(self, call: Call, monitor: Monitor) -> list[Any]:
        """The call's results. After any error, the worker must be ended."""
        try:
            _send(self._calls, call)
            while not self._has_answered and (line := self._answers.readline()):
                self._has_answered = line.endswith(_ANSWERS_START)
            while isinstance(answer := pickle.load(self._answers), int):
                monitor.advance(answer)
                monitor.raise_if_stopped(call.id)
        except _PIPE_CLOSED:
            self.end()
            status = self._process.returncode
            cause = f"signal {-status}" if status < 0 else f"exit status {status}"
            raise worker_died(cause) from None
        if isinstance(answer, BaseException):
            raise answer
        return list(answer)

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
        self._answers.close()
        with contextlib.suppress(OSError):
            self._calls.close()


class _PipeMonitor(Monitor):
    """Stands for the launcher's monitor. The launcher stops a worker by killing it."""

    def __init__(self, pipe: IO[bytes]) -> None:
        super().__init__()
        self._pipe = pipe

    def advance(self, rows: int) -> None:
        _send(self._pipe, rows)

    def raise_if_stopped(self, task: TaskId) -> None:
        _send(self._pipe, 0)


def _answer(call: Call, monitor: Monitor) -> list[Any] | Exception:
    try:
        return list(call.run(monitor))
    except Exception as error:
        frames = "".join(traceback.format_tb(error.__traceback__))
        error.add_note(f"In a worker process:\n{frames}")
        return error


def serve(answers_fd: int) -> None:
    """A worker's whole life."""
    tune_memory()
    # Now is the time, as no call waits yet. Arrow imports pandas when it first meets NumPy.
    for module in ("recordkit._stages.plan", "pandas"):
        importlib.import_module(module)
    with (
        contextlib.suppress(*_PIPE_CLOSED),
        os.fdopen(answers_fd, "wb") as answers,
    ):
        answers.write(_ANSWERS_START)
        while True:
            call = pickle.load(sys.stdin.buffer)
            _send(answers, _answer(call, _PipeMonitor(answers)))


class Pool:
    """Runs the calls of one conversion, `workers` at a time, in the order of the queue.

    A call that fails gives no results. Its error goes to `monitor`, which stops the
    calls that come after it. `start` is the element that the first step takes.
    """

    def __init__(self, run: str, workers: int, input_bytes: int, start: object) -> None:
        self.monitor, self.start = Monitor(), start
        self._run = run
        self._processes = workers - 1 if input_bytes >= LEAST_INPUT else 0
        self._queue = ThreadPoolExecutor(workers, "recordkit")
        self._free_threads = threading.Semaphore(workers - self._processes)
        self._idle: list[WorkerProcess] = []

    def __enter__(self) -> Self:
        self._idle += (
            WorkerProcess() for _ in range(min(self._processes, _STARTED_AT_ONCE))
        )
        POOLS[self._run] = self
        return self

    def __exit__(self, _: object, error: BaseException | None, *__: object) -> None:
        if error is not None:
            self.monitor.fail(BEFORE_ALL, error)
        self._queue.shutdown(cancel_futures=True)
        while self._idle:
            self._idle.pop().end()
        del POOLS[self._run]

    def run(self, call: Call, *, in_a_process: bool = False) -> list[Any]:
        """Runs a call at once. A light one runs in Beam's thread."""
        try:
            self.monitor.raise_if_stopped(call.id)
            if in_a_process:
                return self._run_in_a_process(call)
            return list(call.run(self.monitor))
        except StoppedError:
            return []
        except BaseException as error:
            self.monitor.fail(call.id, error)
            return []

    def submit(self, call: Call) -> Future[list[Any]]:
        """Queues a heavy call for the next free worker."""
        return self._queue.submit(self._run_on_a_worker, call)

    def _run_on_a_worker(self, call: Call) -> list[Any]:
        if not self._free_threads.acquire(blocking=False):
            return self.run(call, in_a_process=True)
        results = self.run(call)
        self._free_threads.release()
        return results

    def _run_in_a_process(self, call: Call) -> list[Any]:
        try:
            worker = self._idle.pop()
        except IndexError:
            worker = WorkerProcess()
        try:
            results = worker.run(call, self.monitor)
        except BaseException:
            worker.end()
            raise
        self._idle.append(worker)
        return results
