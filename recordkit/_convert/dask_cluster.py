"""Runs a conversion on a Dask cluster: connects, checks the workers, and waits.

Beam's own DaskRunner is not used: it runs only part of a pipeline, and says nothing.
"""

import argparse
import functools
import hashlib
import importlib.metadata
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from pathlib import Path
from typing import Any, NoReturn

from distributed import Client, Future, KilledWorker, futures_of
from distributed.comm import CommClosedError

from recordkit._base.errors import DataError, RecordkitError, UsageError
from recordkit._base.wording import quoted
from recordkit._convert import dask_graph
from recordkit._dataset.info import Manifest
from recordkit._engine.pool import tune_memory
from recordkit._engine.task import Monitor, Task
from recordkit._fs import storage
from recordkit._fs.storage import Entry
from recordkit._job.job import Job
from recordkit._sources import scanning
from recordkit._stages.plan import write_dataset
from recordkit._stages.read import Listing
from recordkit._stages.write.commit import publish

_SECONDS_BETWEEN_UPDATES = 0.02
_SECONDS_BETWEEN_MEMORY_CHECKS = 1
_MOST_SECONDS_PAUSED = 60
_PICKLED_LIBRARIES = ("numpy", "pandas", "pyarrow", "pydantic")
_START_WORKERS = "`dask worker ADDRESS --nworkers auto --nthreads 1`"


@functools.cache  # A process keeps the code that it has loaded, even after an upgrade.
def _versions() -> dict[str, str]:
    """recordkit's is a hash of its source, since many commits share one number."""
    files = Path(__file__).parents[1].rglob("*.py")
    source = "".join(sorted(file.read_text("utf-8") for file in files))
    return {
        "recordkit": hashlib.sha256(source.encode()).hexdigest()[:12],
        "Python": f"{sys.version_info.major}.{sys.version_info.minor}",
        **{name: importlib.metadata.version(name) for name in _PICKLED_LIBRARIES},
    }


def _check_versions(client: Client) -> None:
    """The scheduler needs recordkit too, because it unpickles the graph."""
    answers = client.run(_versions, on_error="return")
    found = {f"worker {address}": answer for address, answer in answers.items()}
    try:
        found["scheduler"] = client.run_on_scheduler(_versions)
    except (ImportError, AttributeError) as error:
        found["scheduler"] = error
    remedy = "Install the same versions there as here, and start it again."
    for who, theirs in found.items():
        if isinstance(theirs, Exception):
            raise UsageError(
                f"The Dask {who} cannot load this recordkit: {theirs}. {remedy}"
            )
        for name, ours in _versions().items():
            if theirs.get(name) != ours:
                raise UsageError(
                    f"The Dask {who} has another {name}: {theirs.get(name)}, not "
                    f"{ours}. {remedy}"
                )


def _first_unseen(files: list[Entry]) -> str | None:
    """On a worker: a file that it lacks, or that is another one there."""
    for file in files:
        try:
            found = storage.stat(file.path)
        except (OSError, RecordkitError):
            return file.path
        if found is None or found.size != file.size:
            return file.path
    return None


def _some_inputs(job: Job, listing: Listing) -> Iterator[Entry | None]:
    """Each input's first and last file, and the folders that fields name in full."""
    tables = [scanning.list_inputs([path]).files for path in job.options.join.values()]
    for files in (*listing.files.values(), *tables):
        yield from (files[0], files[-1])
    for field in job.row.fields.values():
        folder = os.path.dirname((field.file or "").partition("{")[0])
        if folder and storage.anchored(folder) == folder:
            yield storage.stat(folder)


def _check_paths(client: Client, job: Job, listing: Listing) -> None:
    """A new file shows whether a worker's output folder is the same one as ours."""
    marker = storage.join(job.work, "launcher")
    storage.make_folder(job.work)
    storage.open_output(marker).close()
    files = list(filter(None, [*_some_inputs(job, listing), storage.stat(marker)]))
    for worker, path in client.run(_first_unseen, files).items():
        if path is not None:
            shown = job.output if path == marker else path
            raise UsageError(
                f"The Dask worker {worker} cannot see {quoted(shown, 300)} as this "
                "machine does. Use a folder that all machines mount at the same path, "
                "or s3:// or gs:// with credentials on every worker."
            )


class _MemoryWatch:
    """Dask pauses a worker that is near its memory limit, and would wait without end."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._checked_at = self._working_at = time.monotonic()

    def check(self) -> None:
        now = time.monotonic()
        if now - self._checked_at < _SECONDS_BETWEEN_MEMORY_CHECKS:
            return
        self._checked_at = now
        workers = self._client.scheduler_info(n_workers=-1)["workers"]
        paused = [name for name in workers if workers[name]["status"] == "paused"]
        if paused:
            release = dask_graph.release_memory
            self._client.run(release, workers=paused, on_error="ignore")
        counts = [worker["metrics"]["task_counts"] for worker in workers.values()]
        if not paused or any(count.get("executing") for count in counts):
            self._working_at = now
        elif now - self._working_at > _MOST_SECONDS_PAUSED:
            raise DataError(
                f"The job stands still: Dask has paused the worker {paused[0]}, which is "
                "near its memory limit. Start the workers with a higher --memory-limit, "
                "and run the same command again."
            )


class _Launcher:
    """Hands a job's graph to Dask, from one grouping to the next."""

    def __init__(
        self, client: Client, job: Job, show: Callable[[Monitor], None]
    ) -> None:
        self._client, self._job, self._show = client, job, show
        self._monitor = Monitor()
        self._memory = _MemoryWatch(client)
        self._rows_by_task: dict[tuple[int, ...], int] = {}
        self._bags: dict[Any, Any] = {}  # By their node of the graph.
        client.subscribe_topic(job.run, self._receive)

    def _receive(self, event: tuple[float, Any]) -> None:
        """Takes a task's news. If it runs twice, its rows count once."""
        _, (task, rows, total, notices) = event
        before = self._rows_by_task.get(tuple(task), 0)
        self._rows_by_task[tuple(task)] = max(rows, before)
        self._monitor.advance(max(rows - before, 0))
        self._monitor.total = total or self._monitor.total
        self._monitor.notices += notices

    def run(self, listing: Listing) -> Manifest:
        """The new dataset, which is yet to be published."""
        graph = dask_graph.Graph(self._job, listing)
        result = write_dataset(self._job, graph.start)
        for at, node in enumerate(graph.nodes):
            if node.is_grouping:
                inputs = [each for later in graph.nodes[at:] for each in later.inputs]
                self._compute({result, *inputs, *graph.reports})
            self._bags[node] = node.build(*(self._bags[each] for each in node.inputs))
        self._compute({result, *graph.reports})
        partitions = self._client.gather(futures_of(self._bags[result]))
        dataset: Manifest = dask_graph.elements_of(partitions)[0]
        return dataset

    def _compute(self, needed: set[Any]) -> None:
        """Computes the bags that are needed later, and lets Dask free all others."""
        nodes = [node for node in self._bags if node in needed]
        # A bag's optimizer would turn the shuffle's barrier into an ordinary task.
        bags = self._client.persist(
            [self._bags[node] for node in nodes], optimize_graph=False
        )
        self._bags = dict(zip(nodes, bags, strict=True))
        waiting = set(futures_of(bags))
        while waiting:
            time.sleep(_SECONDS_BETWEEN_UPDATES)
            self._show(self._monitor)
            self._memory.check()
            ended = {future for future in waiting if future.done()}
            for future in ended:
                if future.status != "finished":
                    self._note_failure(future)
            waiting -= ended
        if self._monitor.failure is not None:
            raise self._monitor.failure

    def _note_failure(self, future: Future) -> None:
        """Earlier tasks go on, since one of them may meet an earlier error."""
        try:
            future.result()
        except dask_graph.StepError as failure:
            task, error = failure.args
            self._monitor.fail(task, error)
            if self._monitor.failure is error:
                stop = dask_graph.stop_from
                self._client.run(stop, self._job.run, task, on_error="ignore")


def _refuse_flags(message: str) -> NoReturn:
    raise UsageError(
        f"Dask's flags are --dask_client_address and --dask_connection_timeout: {message}."
    )


class Cluster:
    """The cluster that a call's flags name."""

    def __init__(self, runner: str | None, flags: Sequence[str]) -> None:
        parser = argparse.ArgumentParser(add_help=False)
        parser.error = _refuse_flags  # type: ignore[method-assign]
        parser.add_argument("--runner", default=runner or "")
        parser.add_argument("--dask_client_address")
        parser.add_argument("--dask_connection_timeout", type=float, default=10)
        given = parser.parse_args(flags)
        if "dask" not in given.runner.lower():
            _refuse_flags("they need --runner DaskRunner")
        if not given.dask_client_address:
            raise UsageError(
                "DaskRunner needs --dask_client_address, such as tcp://HOST:8786. To "
                f"start a cluster, run `dask scheduler` on HOST, and {_START_WORKERS} on "
                "each machine. To use only this machine, leave out --runner."
            )
        self._address = given.dask_client_address
        # The seconds to wait for the scheduler, and then for a worker.
        self._timeout = given.dask_connection_timeout

    def _connect(self) -> Client:
        try:
            client = Client(self._address, timeout=self._timeout, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UsageError(
                f"Cannot reach a Dask scheduler at {quoted(self._address, 300)}: {error}. "
                "Give the address that `dask scheduler` prints, such as tcp://HOST:8786."
            ) from None
        try:
            client.wait_for_workers(1, self._timeout)
        except TimeoutError:
            client.close()
            raise UsageError(
                f"The Dask scheduler at {self._address} has no workers. Start some with "
                f"{_START_WORKERS}, or wait longer with --dask_connection_timeout SECONDS."
            ) from None
        return client

    def run(
        self, job: Job, listing: Listing, show: Callable[[Monitor], None]
    ) -> Manifest:
        """Runs a job and commits it, and shows its progress meanwhile."""
        with self._connect() as client:
            _check_versions(client)
            _check_paths(client, job, listing)
            client.run(tune_memory)
            try:
                dataset = _Launcher(client, job, show).run(listing)
            except KilledWorker as error:
                raise DataError(
                    f"Several Dask workers died at one task, the last at "
                    f"{error.last_worker.address}. See their logs, and raise their "
                    "--memory-limit if memory ran out."
                ) from error
            except (CancelledError, CommClosedError) as error:
                raise DataError(
                    f"Lost touch with the Dask scheduler at {self._address}. See its log, "
                    "and run the same command again."
                ) from error
            finally:
                # Tasks stop at their next batch. Only then is it safe to clean up.
                if client.status == "running":
                    client.run(dask_graph.stop_all, job.run, on_error="ignore")
        return next(publish(Task(job), dataset))
