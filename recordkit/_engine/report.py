"""What tasks report of their work. All reports are merged, to describe the dataset."""

import pickle
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from recordkit._base import limits
from recordkit._base.errors import DataError
from recordkit._dataset.accumulator import StatisticsAccumulator
from recordkit._dataset.info import InputFile
from recordkit._dataset.writer import RecordBlock
from recordkit._fs.storage import Entry
from recordkit._sources.inputs import Input
from recordkit._sources.planning import InputSummary

Reject = dict[str, object]  # A bad row's file, line or row, column, value and reason.
REJECTS_SHOWN = 5


class TaskId(NamedTuple):
    """Tasks sort by their step, and then in the order of the input."""

    step: int
    element: int  # Its index.


@dataclass
class Report:
    # Any stage may use these, with keys that it chooses.
    counts: Counter[str] = field(default_factory=Counter)  # Also Beam's counters.
    warnings: list[str] = field(default_factory=list)  # Each is kept once.
    extras: dict[str, Any] = field(default_factory=dict)  # Each has a `merge`.

    # From ReadRows.
    files: list[Entry] = field(default_factory=list)  # Of the main input.
    fingerprints: list[InputFile] = field(default_factory=list)  # Of the same.
    inputs: list[Input] = field(default_factory=list)
    input: InputSummary | None = None

    # From FindCuts: the value at which each split but the first starts.
    cuts: dict[str, str] = field(default_factory=dict)

    # From Validate. `changes` has an example by field and change.
    accepted: int = 0
    rejected: int = 0
    first_rejects: list[Reject] = field(default_factory=list)
    changes: dict[tuple[str, str], object] = field(default_factory=dict)

    # From Split, by split.
    statistics: dict[str, StatisticsAccumulator] = field(default_factory=dict)

    # From WriteShards, by split.
    record_bytes: Counter[str] = field(default_factory=Counter)
    largest_record: Counter[str] = field(default_factory=Counter)
    blocks: dict[str, list[RecordBlock]] = field(default_factory=dict)

    def add(self, later: "Report") -> None:
        """Takes in the report of rows that come after this one's."""
        self.counts.update(later.counts)
        self.warnings = list(dict.fromkeys(self.warnings + later.warnings))
        _merge_each(self.extras, later.extras)

        self.files += later.files
        self.fingerprints += later.fingerprints
        self.inputs += later.inputs
        self.input = self.input or later.input
        self.cuts |= later.cuts

        self.accepted += later.accepted
        self.rejected += later.rejected
        self.first_rejects = (self.first_rejects + later.first_rejects)[:REJECTS_SHOWN]
        for change, example in later.changes.items():
            self.changes.setdefault(change, example)

        _merge_each(self.statistics, later.statistics)
        check_split_count(len(self.statistics))

        self.record_bytes += later.record_bytes
        self.largest_record |= later.largest_record
        for split, blocks in later.blocks.items():
            self.blocks.setdefault(split, []).extend(blocks)

    def pickled(self, task: TaskId) -> "PickledReport":
        content = zlib.compress(pickle.dumps(self), level=1)
        rows = {"rows_accepted": self.accepted, "rows_rejected": self.rejected}
        counters = {name: n for name, n in (rows | self.counts).items() if n}
        return PickledReport(task, content, counters)


@dataclass(frozen=True)
class PickledReport:
    """How a report travels. Beam would pickle each field's statistics anew at every hop.

    It is compressed, because its word counts are large and one process gets them all.
    """

    task: TaskId
    content: bytes
    counters: dict[str, int]  # For the runner's metrics.


def _merge_each(earlier: dict[str, Any], later: dict[str, Any]) -> None:
    for name, value in later.items():
        if name in earlier:
            earlier[name].merge(value)
        else:
            earlier[name] = value


def merged(reports: Iterable[PickledReport]) -> Report:
    """Merges in input order, so that even the last digit of a mean is repeatable."""
    total = Report()
    for report in sorted(reports, key=lambda report: report.task):
        total.add(pickle.loads(zlib.decompress(report.content)))
    return total


def check_split_count(count: int) -> None:
    if count > limits.SPLITS:
        raise DataError(
            f"--split-by gives more than the limit of {limits.SPLITS} splits. Is it "
            "the right column?"
        )
