"""Lays the plan of a conversion out on Beam: a PTransform a stage, a ParDo a step."""

import base64
import contextlib
import dataclasses
import functools
import json
import pickle
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsList, PCollection, TaggedOutput
from apache_beam.transforms.window import GlobalWindows
from apache_beam.typehints import no_annotations

from recordkit._base.errors import (
    DataError,
    Reason,
    RecordkitError,
    SchemaError,
    UsageError,
)
from recordkit._engine.pool import POOLS
from recordkit._engine.report import PickledReport, TaskId
from recordkit._engine.stage import Elements, Group, Stage, index_of, name_of
from recordkit._engine.task import Call, Monitor, Step, unpickle_job
from recordkit._job.job import Job
from recordkit._stages.plan import write_dataset

T = TypeVar("T")
U = TypeVar("U")
_REPORTS = "reports"  # The tag of a step's second output.
_Maps = tuple[Callable[[Any], Any], ...]  # Functions to apply, one after another.
_ERRORS = (DataError, SchemaError, UsageError)
_MARK = re.compile(r"\[recordkit:([A-Za-z0-9+/=]+)\]")


@contextlib.contextmanager
def marked_errors(job: Job) -> Iterator[None]:
    """Lets a remote worker's error reach the launcher, which calls `error_in`.

    A runner reports a failure as text, amid tracebacks, so the error's parts are appended
    as JSON. A pickle would not do: the text may also quote the user's data.
    """
    try:
        yield
    except _ERRORS as error:
        if not job.launched:
            raise
        kind = [isinstance(error, each) for each in _ERRORS].index(True)
        parts = json.dumps([kind, dataclasses.asdict(error.reason)])
        mark = base64.b64encode(parts.encode()).decode()
        raise _ERRORS[kind](f"{error} [recordkit:{mark}]") from None


def error_in(text: str) -> RecordkitError | None:
    """A worker's error, out of a runner's report of the failure."""
    mark = _MARK.search(text)
    if mark is None:
        return None
    kind, reason = json.loads(base64.b64decode(mark[1]))
    error: RecordkitError = _ERRORS[kind](Reason(**reason))
    return error


@dataclasses.dataclass(eq=False, repr=False)
class _RunStep(beam.DoFn):
    """Runs a step on each element, and sends its reports to a second output.

    Under our own launcher, a heavy step queues for the pool, and its results come out
    when the bundle ends. On any other runner, Beam's worker runs every step itself.
    """

    pickled_job: bytes
    maps: _Maps
    step: Step[Any]
    number: int
    heavy: bool

    def start_bundle(self) -> None:
        self._queued: list[Future[list[Any]]] = []

    @no_annotations
    def process(self, element: Any, *side_inputs: Any) -> Iterator[Any]:
        element = _mapped(element, self.maps)
        task = TaskId(self.number, index_of(element))
        call = Call(self.pickled_job, task, self.step, (element, *side_inputs))
        job = unpickle_job(self.pickled_job)
        pool = POOLS.get(job.run)
        if pool is None:
            with marked_errors(job):
                yield from map(_output, call.run(Monitor()))
        elif self.heavy:
            self._queued.append(pool.submit(call))
        else:
            yield from map(_output, pool.run(call))

    def finish_bundle(self) -> Iterator[Any]:
        while self._queued:
            yield from map(_output, self._queued.pop(0).result())


def _output(result: Any) -> Any:
    """A step's result as Beam takes it. A report is also added to Beam's counters."""
    output = GlobalWindows.windowed_value(result)
    if not isinstance(result, PickledReport):
        return output
    for name, count in result.counters.items():
        Metrics.counter("recordkit", name).inc(count)
    return TaggedOutput(_REPORTS, output)


# Without `no_annotations`, Beam would choose coders by these functions' types.
@no_annotations
def _mapped(element: Any, maps: _Maps) -> Any:
    for function in maps:
        element = function(element)
    return element


@no_annotations
def _with_key(
    element: Any, maps: _Maps, key: Callable[[Any], Hashable]
) -> tuple[Hashable, Any]:
    element = _mapped(element, maps)
    return key(element), element


def _as_group(pair: tuple[Hashable, Iterable[T]]) -> Group[T]:
    return Group(*pair)


class _Graph:
    """What is known while one conversion is being laid out."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.pickled_job = pickle.dumps(job)
        self.reports: list[PCollection] = []  # One for each step so far.
        self.labels: Counter[str] = Counter()  # Those in the current stage.

    def label(self, name: str) -> str:
        """`cut_pieces` becomes CutPieces. Beam needs a stage's labels to differ."""
        label = name.title().replace("_", "")
        self.labels[label] += 1
        return label if self.labels[label] == 1 else f"{label}{self.labels[label]}"


class _OnBeam(Elements[T]):
    """The elements of `source`, once `maps` have been applied to them.

    Beam takes about 10 ms to set up a ParDo, so the next one applies the maps too.
    """

    def __init__(self, graph: _Graph, source: PCollection, maps: _Maps = ()) -> None:
        self._graph = graph
        self._source = source
        self._maps = maps

    def _then(self, name: str, transform: beam.PTransform) -> Any:
        return self._source | self._graph.label(name) >> transform

    @functools.cached_property
    def pcollection(self) -> PCollection:
        if not self._maps:
            return self._source
        return self._then("map", beam.Map(_mapped, self._maps))

    def apply(self, stage: Stage) -> "_OnBeam[Any]":
        outputs = self.pcollection | stage.name >> _StageTransform(self._graph, stage)
        return _OnBeam(self._graph, outputs["elements"])

    def map(self, function: Callable[[T], U]) -> "_OnBeam[U]":
        return _OnBeam(self._graph, self._source, (*self._maps, function))

    def flat_map(
        self, step: Step[U], *side_inputs: Elements[Any], heavy: bool = False
    ) -> "_OnBeam[U]":
        graph = self._graph
        run = beam.ParDo(
            _RunStep(graph.pickled_job, self._maps, step, len(graph.reports), heavy),
            *(AsList(_pcollection(side)) for side in side_inputs),
        ).with_outputs(_REPORTS, main="results")
        outputs = self._then(name_of(step), run)
        graph.reports.append(outputs[_REPORTS])
        return _OnBeam(graph, outputs.results)

    def group_by(self, key: Callable[[T], Hashable]) -> "_OnBeam[list[T]]":
        keyed = self._then("with_keys", beam.Map(_with_key, self._maps, key))
        groups = keyed | self._graph.label("group_by_key") >> beam.GroupByKey()
        return _OnBeam(self._graph, groups, (_as_group,))

    def flatten(self, *others: Elements[T]) -> "_OnBeam[T]":
        parts = [_pcollection(part) for part in (self, *others)]
        label = self._graph.label("flatten")
        return _OnBeam(self._graph, parts | label >> beam.Flatten())

    def reports(self) -> "_OnBeam[PickledReport]":
        reports = tuple(self._graph.reports)
        return _OnBeam(self._graph, reports | "CollectReports" >> beam.Flatten())


def _pcollection(elements: Elements[Any]) -> PCollection:
    assert isinstance(elements, _OnBeam)
    return elements.pcollection


class _StageTransform(beam.PTransform):
    """Its outputs are the stage's "elements", and the reports of each of its steps."""

    def __init__(self, graph: _Graph, stage: Stage) -> None:
        super().__init__()
        self._graph = graph
        self._stage = stage

    def expand(self, pcollection: PCollection) -> Any:
        graph = self._graph
        graph.labels.clear()
        first_step = len(graph.reports)
        elements = self._stage.connect(graph.job, _OnBeam(graph, pcollection))
        reports = enumerate(graph.reports[first_step:])
        outputs = {f"reports{step}": output for step, output in reports}
        return {"elements": _pcollection(elements), **outputs}


def lay_out(job: Job, start: PCollection) -> PCollection:
    """Adds a conversion to a pipeline. The result holds the new dataset's manifest.

    `start` holds one element: a `Listing` of the input, or anything else to have the
    job's inputs listed.
    """
    return _pcollection(write_dataset(job, _OnBeam(_Graph(job), start)))


@no_annotations
def _launchers_listing(impulse: bytes, run: str) -> object:
    """Our pool has it, so that the input is not listed twice."""
    return POOLS[run].start if run in POOLS else impulse


def add_conversion(pipeline: beam.Pipeline, job: Job) -> None:
    start = beam.Impulse() | "Listing" >> beam.Map(_launchers_listing, job.run)
    lay_out(job, pipeline | "Start" >> start)
