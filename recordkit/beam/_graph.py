"""Connects the steps of a conversion. The graph is the same on every runner and for any amount of data."""

import base64
import functools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, TaggedOutput

from .._dataset.info import DatasetInfo
from .._errors import DataError, RecordkitError, SchemaError, UsageError
from .._job import steps
from .._job.exchange import Parcel
from .._job.job import Job
from .._job.monitor import Monitor, StoppedError, Watch, monitor_of
from .._sources.pieces import Survey

_ERRORS = {kind.__name__: kind for kind in (DataError, SchemaError, UsageError)}
_MARK = re.compile(r"\[recordkit:([A-Za-z0-9+/=]+)\]")


def error_in(report: str) -> RecordkitError | None:
    """A worker's own error, out of a runner's report of the failure."""
    if mark := _MARK.search(report):
        kind, message = json.loads(base64.b64decode(mark[1]))
        return _ERRORS[kind](message)
    return None


class _Step(beam.DoFn):
    """Runs one step. Values of the type `aside` go to a second output."""

    def __init__(self, job: Job, step: Callable[..., steps.Pairs], place: int, aside: type | None) -> None:
        self._job, self._step, self._place, self._aside = job, step, place, aside

    def process(self, element: Any, *sides: Any):  # type: ignore[no-untyped-def]  # Beam reads annotations.
        job, (key, values) = self._job, element
        order = self._place, key if isinstance(key, int) else 0
        monitor, step = monitor_of(job.run), self._step
        if monitor and monitor.delegate and step in steps.HEAVY:
            step = functools.partial(monitor.delegate, step)
        watch = Watch(monitor or Monitor(), order)
        try:
            watch.check()
            for pair in step(job, watch, key, values, *sides):
                yield TaggedOutput("aside", pair) if type(pair[1]) is self._aside else pair
        except (StoppedError, GeneratorExit):
            pass
        except BaseException as error:
            if monitor:
                monitor.fail(order, error)
            elif job.launched and type(error).__name__ in _ERRORS:
                mark = base64.b64encode(json.dumps([type(error).__name__, str(error)]).encode()).decode()
                raise type(error)(f"{error} [recordkit:{mark}]") from None
            else:
                raise

    def __dir__(self) -> list[str]:
        return ["process"]  # Beam inspects every listed method, several times over, for state that we do not have.

    def infer_output_type(self, input_type: Any) -> Any:
        return tuple[Any, Any]


def _size(pair: tuple[int, Parcel]) -> Iterator[Any]:
    yield 0, (pair[1].lane, pair[1].size)


def _keyed(_: bytes) -> tuple[int, None]:
    return 0, None


class Graph:
    def __init__(self, job: Job) -> None:
        self._job, self._places = job, 0

    def start(self, pipeline: beam.Pipeline) -> Any:
        return pipeline | beam.Impulse() | beam.Map(_keyed)

    def each(self, pairs: Any, step: Callable[..., steps.Pairs], *sides: Any, aside: type | None = None) -> Any:
        self._places += 1
        transform = beam.ParDo(_Step(self._job, step, self._places, aside), *map(AsList, sides))
        label = f"{self._places} {step.__name__.replace('_', ' ')}"
        if aside is None:
            return pairs | label >> transform
        outputs = pairs | label >> transform.with_outputs("aside", main="main")
        return outputs.main, outputs.aside

    def group(self, *pairs: Any) -> Any:
        joined = pairs[0] if len(pairs) == 1 else pairs | f"{self._places} join" >> beam.Flatten()
        return joined | f"{self._places} group" >> beam.GroupByKey()

    def _exchange(self, parcels: Any) -> Any:
        sizes = parcels | f"{self._places} sizes" >> beam.FlatMap(_size).with_output_types(tuple[Any, Any])
        counts = self.each(self.group(sizes), steps.count_buckets)
        return self.group(self.each(parcels, steps.fill_buckets, counts))

    def convert(self, listing: Any) -> Any:
        """From one keyed `Listing` to the committed dataset's `DatasetInfo`."""
        options, each, group = self._job.options, self.each, self.group
        tasks, notes = each(listing, steps.plan_scans, aside=Survey)
        scans = each(group(tasks), steps.scan_files)
        pieces, survey = each(group(scans), steps.cut_pieces, notes, aside=Survey)
        work = [pieces]
        if options.split_mode == "stratified":
            buckets = self._exchange(each(group(pieces), steps.take_census))
            work.append(each(buckets, steps.deal_strata, each(buckets, steps.total_strata)))
        converted, parcels = each(group(*work), steps.convert_rows, aside=Parcel)
        reports = [converted, each(self._exchange(parcels), steps.write_shuffled)] if options.shuffle else [converted]
        merged = each(group(*reports), steps.merge_reports)
        plans, draft = each(group(merged), steps.plan_output, survey, aside=DatasetInfo)
        return each(draft, steps.finish, each(group(plans), steps.join_shard))


def add_conversion(pipeline: beam.Pipeline, job: Job) -> None:
    graph = Graph(job)
    graph.convert(graph.each(graph.start(pipeline), steps.find_files))
