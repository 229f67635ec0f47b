"""How a stage is defined, once, for Beam and for `prepare` alike.

A stage connects its steps with the methods of `Elements`, which mirror Beam's own
transforms. `recordkit.beam` implements them on a PCollection, and `InMemory` on a list.

A step is a generator, `step(task, element, *side_inputs)`. It may run twice, even at
the same time, and in another process, so it and its elements must pickle.
"""

import functools
import operator
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from recordkit._engine.report import PickledReport, Report, TaskId
from recordkit._engine.streams import Stream
from recordkit._engine.task import Step, Task
from recordkit._job.job import Job

T = TypeVar("T")
U = TypeVar("U")
Review = Callable[[Job, Report], Iterable[str]]


@dataclass(frozen=True)
class Stage:
    """One named part of a conversion. `_stages/plan.py` lists them all.

    Attributes:
        name: Its label in a runner's console.
        connect: Makes its output from that of the stage before it.
        is_needed: Whether a job has this stage.
        review: Looks at the merged report of all tasks, before anything is committed or
            returned. It gives warnings, or raises.
    """

    name: str
    connect: Callable[[Job, "Elements[Any]"], "Elements[Any]"]
    is_needed: Callable[[Job], bool] = lambda job: True
    review: Review | None = None


class Group(list[T]):
    """The elements that share a key, in any order."""

    def __init__(self, key: Hashable, members: Iterable[T]) -> None:
        super().__init__(members)
        self.key = key


def index_of(element: object) -> int:
    """An element's `index`, or a group's key. Reports are merged in this order."""
    index = element.key if isinstance(element, Group) else getattr(element, "index", 0)
    return index if isinstance(index, int) else 0


class Elements(ABC, Generic[T]):
    """What one step passes to the next, in no particular order."""

    @abstractmethod
    def apply(self, stage: Stage) -> "Elements[Any]":
        """The output of a whole stage."""

    @abstractmethod
    def map(self, function: Callable[[T], U]) -> "Elements[U]":
        """Applies a quick function, which needs no task, to each element."""

    @abstractmethod
    def flat_map(
        self, step: Step[U], *side_inputs: "Elements[Any]", heavy: bool = False
    ) -> "Elements[U]":
        """Runs a step on each element. It gets each side input as a list.

        A `heavy` step goes through rows, so a local run gives it to the pool.
        """

    @abstractmethod
    def group_by(self, key: Callable[[T], Hashable]) -> "Elements[list[T]]":
        """One `Group` for each key."""

    @abstractmethod
    def flatten(self, *others: "Elements[T]") -> "Elements[T]":
        """These elements and the others."""

    @abstractmethod
    def reports(self) -> "Elements[PickledReport]":
        """The reports of all steps so far."""

    def group_all(self) -> "Elements[list[T]]":
        """One group of all elements, or no group if there are none."""
        return self.group_by(_same_key)

    def co_group(
        self, others: "Elements[Any]", step: Step[U], *, heavy: bool = False
    ) -> "Elements[U]":
        """Runs `step(task, element, matches)` on each element.

        `matches` lists the `others` that have the element's `index`.
        """
        matches: Elements[Any] = others.map(_Match)
        groups = self.flatten(matches).group_by(index_of)
        run = functools.partial(_run_with_matches, step)
        return groups.flat_map(run, heavy=heavy)

    def reshuffle(self) -> "Elements[T]":
        """Lets a cluster distribute what one task made, by `index`."""
        return self.group_by(index_of).flat_map(_ungroup)

    def map_batches(
        self: "Elements[Stream[Any]]", function: Step[U], *arguments: Any
    ) -> "Elements[Stream[U]]":
        """Adds `function(task, batches, *arguments)` to each stream.

        It runs when a later step reads the stream.
        """
        return self.map(operator.methodcaller("then", function, *arguments))


class _Match:
    """Marks one of the `others` in `co_group`."""

    def __init__(self, value: Any) -> None:
        self.index, self.value = index_of(value), value


def _run_with_matches(step: Step[U], task: Task, group: list[Any]) -> Iterator[U]:
    matches = [member.value for member in group if isinstance(member, _Match)]
    for member in group:
        if not isinstance(member, _Match):
            yield from step(task, member, matches)


def _same_key(element: object) -> int:
    return 0


def _ungroup(task: Task, group: list[T]) -> Iterator[T]:
    return iter(group)


def name_of(step: Step[Any]) -> str:
    """The name of a function, or of the one that a `partial` calls."""
    function = step.func if isinstance(step, functools.partial) else step
    return function.__name__


class InMemory(Elements[T]):
    """Runs each step at once, in this thread.

    Attributes:
        items: The elements.
        report: The merged report of all steps so far.
    """

    def __init__(
        self, job: Job, items: Iterable[T], report: Report | None = None
    ) -> None:
        self._job = job
        self.items = list(items)
        self.report = Report() if report is None else report

    def _with(self, items: Iterable[U]) -> "InMemory[U]":
        return InMemory(self._job, items, self.report)

    def apply(self, stage: Stage) -> "InMemory[Any]":
        return self._with(_items(stage.connect(self._job, self)))

    def map(self, function: Callable[[T], U]) -> "InMemory[U]":
        return self._with(map(function, self.items))

    def flat_map(
        self, step: Step[U], *side_inputs: Elements[Any], heavy: bool = False
    ) -> "InMemory[U]":
        results: list[U] = []
        for element in sorted(self.items, key=index_of):
            task = Task(self._job, id=TaskId(0, index_of(element)))
            results += task.run(step, element, *map(_items, side_inputs))
            self.report.add(task.report)
        return self._with(results)

    def group_by(self, key: Callable[[T], Hashable]) -> "InMemory[list[T]]":
        groups = defaultdict(list)
        for element in self.items:
            groups[key(element)].append(element)
        return self._with(Group(*group) for group in groups.items())

    def flatten(self, *others: Elements[T]) -> "InMemory[T]":
        return self._with(item for part in (self, *others) for item in _items(part))

    def reports(self) -> "InMemory[PickledReport]":
        return self._with([self.report.pickled(TaskId(0, 0))])


def _items(elements: Elements[T]) -> list[T]:
    assert isinstance(elements, InMemory)
    return elements.items
