"""What a stage's PTransform is built from: the few ways to connect its steps."""

import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, TypeAlias

import apache_beam as beam
from apache_beam.pvalue import AsList, AsMultiMap, TaggedOutput
from apache_beam.transforms.window import GlobalWindows
from apache_beam.typehints import no_annotations

from recordkit._engine import distributed_sort as exchange
from recordkit._engine.pool import pool_of
from recordkit._engine.report import Monitor, Order, SealedReport
from recordkit._engine.streams import Stream
from recordkit._engine.task import Call, SealedJob, Step, Task
from recordkit._job.job import Job
from recordkit.beam._errors import marked_errors

Elements: TypeAlias = Any  # A PCollection.
_REPORTS = "reports"
_index = operator.attrgetter("index")


def _routed(result: Any, output: Any) -> Any:
    return (
        TaggedOutput(_REPORTS, output) if isinstance(result, SealedReport) else output
    )


class _RunStep(beam.DoFn):
    """Runs a step on each element, and sends its reports to a second output.

    Under our own launcher, a heavy step queues for the pool, and its results come out
    when the bundle ends. On any other runner, Beam's worker runs every step itself.
    """

    def __init__(self, job: SealedJob, step: Step, place: Order, heavy: bool) -> None:
        self._job = job
        self._step = step
        self._place = place
        self._heavy = heavy

    def start_bundle(self) -> None:
        self._queued: list[Future[list[Any]]] = []

    @no_annotations
    def process(self, element: Any, *sides: Any) -> Iterator[Any]:
        index = getattr(element, "index", None)
        order = self._place._replace(element=index if isinstance(index, int) else 0)
        call = Call(self._job, order, self._step, (element, *sides))
        job = self._job.opened()
        pool = pool_of(job.run)
        if pool is None:
            with marked_errors(job):
                yield from (_routed(result, result) for result in call.run(Monitor()))
        elif self._heavy:
            self._queued.append(pool.submit(call))
        else:
            yield from (_routed(result, result) for result in pool.run(call))

    def finish_bundle(self) -> Iterator[Any]:
        while self._queued:
            for result in self._queued.pop(0).result():
                yield _routed(result, GlobalWindows.windowed_value(result))


@dataclass(frozen=True)
class _Pair:
    index: int
    element: Any
    extras: list[Any]


@no_annotations
def _paired(element: Any, extras: Any) -> _Pair:
    return _Pair(element.index, element, list(extras[element.index]))


def _on_pair(task: Task, pair: _Pair, *sides: Any, step: Step) -> Iterator[Any]:
    return step(task, pair.element, pair.extras, *sides)


@no_annotations
def _keyed(element: Any, key: Callable[[Any], Any]) -> tuple[Any, Any]:
    return key(element), element


@no_annotations
def _members(group: tuple[Any, Iterable[Any]]) -> Iterable[Any]:
    return group[1]


def _on_group(task: Task, group: Any, *sides: Any, step: Step) -> Iterator[Any]:
    return step(task, list(_members(group)), *sides)


@no_annotations
def _extended(stream: Stream, stage: Step, *arguments: Any) -> Stream:
    return stream.then(stage, *arguments)


def _same_key(element: Any) -> int:
    return 0


def _name_of(function: Callable[..., Any]) -> str:
    """`cut_pieces` is CutPieces in the runner's console."""
    while isinstance(function, functools.partial):
        function = function.func
    return function.__name__.title().replace("_", "")


class Stage(beam.PTransform):
    """One stage of a conversion. Its class's name is its label.

    A subclass writes `connect`, from the methods below. In those, a `step` is called as
    `step(task, element, *sides)`, and gets each PCollection of `sides` as a list.

    Applied, a stage gives a dict: what `connect` returned under "elements", and its
    steps' reports under the other keys.
    """

    def __init__(self, job: Job, place: int) -> None:
        super().__init__()
        self.job = job
        self._sealed = SealedJob(job)
        self._place = place
        self._labels: list[str] = []
        self._reports: dict[str, Elements] = {}

    def connect(self, elements: Elements) -> Elements:
        raise NotImplementedError

    def expand(self, elements: Elements) -> Any:
        return {"elements": self.connect(elements), **self._reports}

    def then(self, streams: Elements, stage: Step, *arguments: Any) -> Elements:
        """Adds a row-wise stage to each stream. It runs when a later step needs rows."""
        label = self._label(_name_of(stage))
        return streams | label >> beam.Map(_extended, stage, *arguments)

    def each(self, elements: Elements, step: Step, *sides: Elements) -> Elements:
        """Runs a light step, one that does not go through rows."""
        return self._run(elements, step, sides, _name_of(step), heavy=False)

    def work(self, elements: Elements, step: Step, *sides: Elements) -> Elements:
        """Runs a heavy step, which is worth a worker."""
        return self._run(elements, step, sides, _name_of(step), heavy=True)

    def gather(
        self,
        elements: Elements,
        step: Step,
        *sides: Elements,
        by: Callable[[Any], Any] = _same_key,
    ) -> Elements:
        """Runs a light step on a list of all elements, or of those with one key."""
        name = _name_of(step)
        groups = self._grouped(elements, by, name)
        on_group = functools.partial(_on_group, step=step)
        return self._run(groups, on_group, sides, name, heavy=False)

    def pair(
        self,
        elements: Elements,
        extras: Elements,
        step: Step,
        *sides: Elements,
        heavy: bool = False,
    ) -> Elements:
        """Runs `step(task, element, extras, *sides)` with the extras of equal index."""
        name = _name_of(step)
        by_index = AsMultiMap(self._keyed(extras, _index, name))
        pairs = elements | self._label(f"PairFor{name}") >> beam.Map(_paired, by_index)
        on_pair = functools.partial(_on_pair, step=step)
        return self._run(pairs, on_pair, sides, name, heavy=heavy)

    def spread(self, elements: Elements) -> Elements:
        """Lets a cluster deal out what one task made. It would stay on that worker."""
        groups = self._grouped(elements, _index, "Spread")
        return groups | self._label("Spread") >> beam.FlatMap(_members)

    def flatten(self, *parts: Elements) -> Elements:
        return parts | self._label("Flatten") >> beam.Flatten()

    def exchange(self, chunks: Elements, *, whole_keys: bool = False) -> Elements:
        """From sorted chunks to buckets."""
        samples = chunks | self._label("Sample") >> beam.Map(lambda chunk: chunk.sample)
        choose = functools.partial(exchange.choose_boundaries, whole_keys=whole_keys)
        boundaries = self.gather(samples, choose)
        slices = self.work(chunks, exchange.cut_chunk, boundaries)
        return self.gather(slices, exchange.fill_bucket, by=_index)

    def _label(self, name: str) -> str:
        """Beam needs every label in a stage to differ."""
        self._labels.append(name)
        count = self._labels.count(name)
        return name if count == 1 else f"{name}{count}"

    def _keyed(
        self, elements: Elements, key: Callable[[Any], Any], name: str
    ) -> Elements:
        return elements | self._label(f"KeyFor{name}") >> beam.Map(_keyed, key)

    def _grouped(
        self, elements: Elements, key: Callable[[Any], Any], name: str
    ) -> Elements:
        keyed = self._keyed(elements, key, name)
        return keyed | self._label(f"GroupFor{name}") >> beam.GroupByKey()

    def _run(
        self,
        elements: Elements,
        step: Step,
        sides: Sequence[Elements],
        name: str,
        *,
        heavy: bool,
    ) -> Elements:
        label = self._label(name)
        place = Order(self._place, len(self._labels), 0)
        run = beam.ParDo(
            _RunStep(self._sealed, step, place, heavy), *map(AsList, sides)
        )
        outputs = elements | label >> run.with_outputs(_REPORTS, main="results")
        self._reports[f"ReportsOf{label}"] = outputs[_REPORTS]
        return outputs.results
