"""Align: gives raw rows the values of as-of sources, and counts a pivot's names.

`series/as_of.py` does the looking up. Validate then sees the values like any joined ones.
With `every`, it is the bins that are looked up, the empty ones too. Those exist only
once a series is sorted, so CutSeries does that.
"""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import cast

import numpy as np

from recordkit._base.errors import DataError, Reason
from recordkit._base.wording import listed, quoted, suggestion
from recordkit._engine.distributed_sort import Chunk, Sorter
from recordkit._engine.report import Report
from recordkit._engine.stage import Elements, Stage
from recordkit._engine.streams import RawRows, Stream
from recordkit._engine.task import Task
from recordkit._job.hidden_fields import key_fields, our_time_field
from recordkit._job.job import Job
from recordkit._job.keys import keys_as_text
from recordkit._job.order_key import order_keys_of
from recordkit._sources.batch import Batch
from recordkit._stages.series import as_of
from recordkit._stages.series.as_of_source import SORT_KEY
from recordkit._stages.validate.fields import check
from recordkit._stages.validate.values import AlreadyRead

_PIVOT = "pivot"  # A key of the report's extras.
_MOST_OTHER_NAMES = 100  # Of those that no field takes, the first in the alphabet.


def _sort_our_times(task: Task, stream: Stream[RawRows]) -> Iterator[Chunk]:
    """A first pass over the rows, which reads only their times and keys."""
    row, sorter = task.job.row, Sorter(task, SORT_KEY)
    for raw in stream.batches(task.trial()):
        for source in row.as_of:
            time, key = our_time_field(row, source), key_fields(row, source)
            fields = {name: row.fields[name] for name in (time, *key)}
            checked = check(raw.batches, dataclasses.replace(row, fields=fields))
            values = checked.all_columns
            texts = [keys_as_text(values[name], fields[name]) for name in key]
            times = order_keys_of(values[time], fields[time])
            rows = as_of.our_times(texts, times, stream.index, raw.first)
            # Which of two equal local times a row has, only its series shows.
            is_clear = checked.good & (checked.repeats_after.get(time, 0) == 0)
            yield from sorter.add(rows.filter(is_clear), source)
    yield from sorter.flush()


def _no_value(job: Job, source: str) -> Reason:
    within = job.schema.sources[source].within
    return Reason(
        f"is missing: the source {quoted(source)} has no row within {within} of this "
        "one, or that row lacks it",
        "Raise `within`, or give the field a `default`",
    )


def _add_values(
    task: Task, batches: Iterable[RawRows], matches: list[as_of.SourceValues]
) -> Iterator[RawRows]:
    job = task.job
    found = {source: as_of.MatchedValues(source, matches) for source in job.row.as_of}
    for raw in batches:
        inputs = dict(raw.batches)
        for source, values in found.items():
            columns = values.columns_for(job.row.fields_of(source), raw.first, len(raw))
            joined = AlreadyRead(raw.batches[None], columns, _no_value(job, source))
            inputs[source] = cast(Batch, joined)
        yield dataclasses.replace(raw, batches=inputs)


def _pass_matches_on(
    task: Task, stream: Stream[RawRows], matches: list[as_of.SourceValues]
) -> Iterator[Stream[RawRows]]:
    yield stream.then(_add_values, matches)


@dataclass
class _PivotNames:
    """The names that the input has, and those that fields take."""

    wanted: dict[str, str] = field(default_factory=dict)  # Each with its field.
    found: set[str] = field(default_factory=set)  # Of those, as the schema spells them.
    others: Counter[str] = field(default_factory=Counter)  # With their rows.

    def merge(self, later: "_PivotNames") -> None:
        self.wanted |= later.wanted
        self.found |= later.found
        others = sorted((self.others + later.others).items())
        self.others = Counter(dict(others[:_MOST_OTHER_NAMES]))


def _names_in(batch: Batch) -> _PivotNames:
    columns, names = batch.columns, _PivotNames()
    for name, indices in columns.indices.items():
        taken = (columns.all_names[index] for index in indices)
        names.wanted |= {each: name for each in taken if each in columns.pivoted}
    written, meant = batch.pivot_names
    counts = np.bincount(written.indices.to_numpy()).tolist()
    for text, taken_as, count in zip(
        written.dictionary.to_pylist(), meant, counts, strict=True
    ):
        if taken_as is None:
            names.others[text.decode(errors="backslashreplace")] += count
        else:
            names.found.add(taken_as)
    return names


def _count_names(task: Task, batches: Iterable[RawRows]) -> Iterator[RawRows]:
    for raw in batches:
        names = _names_in(raw.batches[None])
        task.report.extras.setdefault(_PIVOT, _PivotNames()).merge(names)
        yield raw


def other_names(report: Report) -> dict[str, int]:
    """The names of a pivot that no field takes, each with its rows."""
    return dict(report.extras.get(_PIVOT, _PivotNames()).others)


def _connect(job: Job, streams: Elements[Stream[RawRows]]) -> Elements[Stream[RawRows]]:
    if job.has_series and job.series.pivot:
        streams = streams.map_batches(_count_names)
    if not job.row.as_of:
        return streams
    if job.has_bins:  # The rows get no values yet, as it is their bins that are joined.
        return streams.map_batches(_add_values, [])
    times = streams.flat_map(_sort_our_times, heavy=True)
    matches = as_of.look_up(job, times, streams.group_all())
    return streams.co_group(matches, _pass_matches_on)


def _review(job: Job, report: Report) -> Iterator[str]:
    """A name that no row has is mostly a misspelled one, but may be a rare one."""
    names = report.extras.get(_PIVOT, _PivotNames())
    absent = [name for name in names.wanted if name not in names.found]
    if not absent or not job.series.pivot:
        return
    finding = (
        f"No row has {listed(absent)} in the column {quoted(job.series.pivot.names)}. "
        f"{suggestion(absent[0], list(names.others))}"
    ).strip()
    fields = job.series.fields
    for name in map(names.wanted.__getitem__, absent):
        if (
            name in fields
            and fields[name].default is None
            and fields[name].combine != "count"
        ):
            raise DataError(
                f"{finding} If it is only rare, give the field {quoted(name)} a `default`."
            )
    if not job.for_prepare:
        yield finding


def _is_needed(job: Job) -> bool:
    return bool(job.row.as_of or (job.has_series and job.series.pivot))


ALIGN = Stage("Align", _connect, _is_needed, _review)
