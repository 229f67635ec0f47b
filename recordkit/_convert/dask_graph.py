"""The plan of a conversion as Dask collections, and a step's run on a Dask worker.

Elements are a bag, and a step maps its partitions. Grouping is Dask's peer-to-peer
shuffle, which gives each group a partition. Dask must know the number of partitions in
advance, so the launcher first waits for the groups' keys. It never gets their members.
"""

import asyncio
import ctypes
import functools
import operator
import pickle
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from types import SimpleNamespace
from typing import Any, TypeVar

import dask
import dask.bag as db
import dask.dataframe as dd
import pandas as pd
import pyarrow as pa
from distributed import futures_of, get_worker

from recordkit._engine.report import PickledReport, TaskId
from recordkit._engine.stage import Elements, Group, Stage, index_of
from recordkit._engine.task import BEFORE_ALL, Call, Monitor, Step, StoppedError
from recordkit._job.job import Job
from recordkit._stages.write.commit import publish

T = TypeVar("T")
U = TypeVar("U")


class Partition(list[Any]):
    """The elements that one task gives. Dask spills by size, which a plain list hides."""

    def __sizeof__(self) -> int:
        sizes: list[int] = []
        counter = SimpleNamespace(
            write=lambda data: sizes.append(memoryview(data).nbytes)
        )
        pickle.dump(list(self), counter, pickle.HIGHEST_PROTOCOL)
        return sum(sizes)


class StepError(Exception):
    """Its arguments are the id of the task that failed, and the error."""


class _WorkerMonitor(Monitor):
    """Stands for the launcher's monitor, and sends it news through the scheduler."""

    def __init__(self, run: str, task: TaskId) -> None:
        super().__init__()
        self.run, self._task = run, task

    def advance(self, rows: int) -> None:
        super().advance(rows)
        self.send()

    def send(self) -> None:
        if self.done or self.total or self.notices:
            task = self._task.step, self._task.element
            get_worker().log_event(
                self.run, (task, self.done, self.total, self.notices)
            )

    def raise_if_stopped(self, task: TaskId) -> None:
        _failures(self.run).raise_if_stopped(task)


_RUNNING: set[_WorkerMonitor] = set()  # Of the tasks that this worker is running.


@functools.lru_cache(maxsize=64)
def _failures(run: str) -> Monitor:
    """What this worker has been told of a conversion's failures."""
    return Monitor()


def stop_from(run: str, task: TaskId) -> None:
    """On a worker: stops the tasks that come after a failed one."""
    _failures(run).fail(task, StoppedError())


async def stop_all(run: str) -> None:
    """On a worker: returns once no task of the conversion writes any more."""
    stop_from(run, BEFORE_ALL)
    while any(monitor.run == run for monitor in _RUNNING.copy()):
        await asyncio.sleep(0.05)


def release_memory() -> None:
    """On a worker: returns freed memory to the system. Dask counts it as used."""
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.pythonapi, "malloc_trim", None):  # Only glibc has it.
        trim(0)


def _run_call(run: str, call: Call) -> list[Any]:
    monitor = _WorkerMonitor(run, call.id)
    _RUNNING.add(monitor)
    try:
        outputs = list(call.run(monitor))
    except Exception as error:
        raise StepError(call.id, error) from error
    finally:
        _RUNNING.remove(monitor)
    monitor.send()
    return outputs


def _run_step(
    run: str,
    pickled_job: bytes,
    number: int,
    step: Step[Any],
    partition: Partition,
    *side_inputs: list[Any],
) -> tuple[Partition, Partition]:
    """The results for a partition's elements, and the reports."""
    results, reports = Partition(), Partition()
    for element in partition:
        task = TaskId(number, index_of(element))
        call = Call(pickled_job, task, step, (element, *side_inputs))
        for output in _run_call(run, call):
            target = reports if isinstance(output, PickledReport) else results
            target.append(output)
    return results, reports


def _map(function: Callable[[Any], Any], partition: Partition) -> Partition:
    return Partition(map(function, partition))


def elements_of(partitions: Iterable[Partition]) -> list[Any]:
    return [element for partition in partitions for element in partition]


def _members_by_key(
    key: Callable[[Any], Hashable], partition: Partition
) -> pd.DataFrame:
    """The shuffle carries Arrow tables, so the members of each group are pickled."""
    groups: dict[Hashable, list[Any]] = defaultdict(list)
    for element in partition:
        groups[key(element)].append(element)
    rows = [(each, pickle.dumps(members)) for each, members in groups.items()]
    return pd.DataFrame(rows, columns=["key", "members"], dtype=object)


def _keys(frame: pd.DataFrame) -> list[Hashable]:
    return list(frame["key"])


def _numbered(numbers: dict[Hashable, int], frame: pd.DataFrame) -> pd.DataFrame:
    column = pd.Series([numbers[key] for key in frame["key"]], dtype="int64")
    return frame[["members"]].assign(number=column)


def _as_group(keys: list[Hashable], frame: pd.DataFrame) -> Partition:
    members = elements_of(map(pickle.loads, frame["members"]))
    return Partition([Group(keys[frame.index[0]], members)])


def _bag_of(*elements: Any) -> db.Bag:
    return db.from_delayed([dask.delayed(functools.partial(Partition, elements))()])


def _shuffled(frames: db.Bag, keys: db.Bag) -> db.Bag:
    """A partition for each key. Both bags have been computed."""
    distinct = set().union(*(future.result() for future in futures_of(keys)))
    numbers = {key: number for number, key in enumerate(sorted(distinct))}
    if not numbers:
        return _bag_of()
    add_numbers = functools.partial(_numbered, numbers)
    parts = frames.map_partitions(add_numbers).to_delayed(optimize_graph=False)
    empty = add_numbers(_members_by_key(index_of, Partition()))
    with dask.config.set({"dataframe.convert-string": False}):
        table = dd.from_delayed(parts, meta=empty, verify_meta=False)
        divisions = [*range(len(numbers)), len(numbers) - 1]
        groups = table.set_index("number", divisions=divisions, shuffle_method="p2p")
        bag = db.from_delayed(groups.to_delayed())
    return bag.map_partitions(functools.partial(_as_group, list(numbers)))


def _length(partition: Partition) -> list[int]:
    return [len(partition)]


def _element_at(at: int, partition: Partition) -> Partition:
    return Partition([partition[at]])


def _spread(bag: db.Bag, lengths: db.Bag) -> db.Bag:
    """A partition for each element, with no shuffle. Both bags have been computed."""
    in_order = sorted(futures_of(lengths), key=operator.attrgetter("key"))
    partitions = zip(bag.to_delayed(optimize_graph=False), in_order, strict=True)
    elements = [
        dask.delayed(_element_at)(at, partition)
        for partition, length in partitions
        for at in range(length.result()[0])
    ]
    return db.from_delayed(elements) if elements else _bag_of()


def _as_list(bag: db.Bag) -> Any:
    """All elements, as the result of one task."""
    return dask.delayed(elements_of)(bag.to_delayed(optimize_graph=False))


def _as_one_group(elements: list[Any]) -> Partition:
    return Partition([Group(0, elements)] if elements else [])


def _gathered(bag: db.Bag) -> db.Bag:
    return db.from_delayed([_as_list(bag)]).map_partitions(_as_one_group)


def _apply_step(run_step: Callable[..., Any], bag: db.Bag, *sides: db.Bag) -> db.Bag:
    return bag.map_partitions(run_step, *map(_as_list, sides))


def _reports_of(outputs: db.Bag) -> db.Bag:
    """These tasks go first: until they have run, Dask keeps the step's rows twice."""
    with dask.annotate(priority=1):
        return outputs.map_partitions(operator.itemgetter(1))


class Graph:
    """The collections of one conversion, in the order in which they were laid out.

    Attributes:
        start: Holds the one element that ReadRows takes.
        reports: One for each step so far.
    """

    def __init__(self, job: Job, start: object) -> None:
        self.job, self.pickled_job = job, pickle.dumps(job)
        self.nodes: list[OnDask[Any]] = []
        self.reports: list[OnDask[PickledReport]] = []
        self.start: OnDask[Any] = OnDask(self, functools.partial(_bag_of, start))


class OnDask(Elements[T]):
    """A bag that is yet to be made.

    Attributes:
        build: Makes it from the bags of the `inputs`.
        is_grouping: Those must have been computed by then.
    """

    def __init__(
        self, graph: Graph, build: Callable[..., db.Bag], *inputs: Elements[Any]
    ) -> None:
        self._graph = graph
        self.build, self.inputs = build, inputs
        self.is_grouping = build in (_shuffled, _spread)
        graph.nodes.append(self)

    def _map_partitions(self, function: Callable[[Any], Any]) -> "OnDask[Any]":
        return OnDask(self._graph, lambda bag: bag.map_partitions(function), self)

    def apply(self, stage: Stage) -> Elements[Any]:
        return stage.connect(self._graph.job, self)

    def map(self, function: Callable[[T], U]) -> "OnDask[U]":
        return self._map_partitions(functools.partial(_map, function))

    def flat_map(
        self, step: Step[U], *side_inputs: Elements[Any], heavy: bool = False
    ) -> "OnDask[Any]":
        if step is publish:  # The launcher does, so a cancelled job cannot commit.
            return self
        graph = self._graph
        run_step = functools.partial(
            _run_step, graph.job.run, graph.pickled_job, len(graph.reports), step
        )
        build = functools.partial(_apply_step, run_step)
        outputs: OnDask[Any] = OnDask(graph, build, self, *side_inputs)
        graph.reports.append(OnDask(graph, _reports_of, outputs))
        return outputs._map_partitions(operator.itemgetter(0))

    def group_by(self, key: Callable[[T], Hashable]) -> "OnDask[list[T]]":
        frames = self._map_partitions(functools.partial(_members_by_key, key))
        return OnDask(self._graph, _shuffled, frames, frames._map_partitions(_keys))

    def reshuffle(self) -> "OnDask[T]":
        return OnDask(self._graph, _spread, self, self._map_partitions(_length))

    def group_all(self) -> "OnDask[list[T]]":
        return OnDask(self._graph, _gathered, self)

    def flatten(self, *others: Elements[T]) -> "OnDask[T]":
        return OnDask(self._graph, lambda *bags: db.concat(bags), self, *others)

    def reports(self) -> "OnDask[PickledReport]":
        first, *others = self._graph.reports
        return first.flatten(*others)
