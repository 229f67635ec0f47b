"""What tasks tell of their work: a report for Commit, and progress for the launcher.

Beam's embedded runner has no live metrics, cannot be cancelled, and reports a failure
late and as text. A step on another machine gets a monitor that nobody watches.
"""

import pickle
import threading
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from recordkit._base import limits
from recordkit._base.errors import DataError
from recordkit._dataset.info import Manifest
from recordkit._dataset.statistics.accumulator import StatisticsAccumulator
from recordkit._dataset.writer import RecordBlock
from recordkit._fs.storage import Entry
from recordkit._sources.inputs import Input
from recordkit._sources.planning import InputSummary
from recordkit._stages.validate.rejects import Reject


class Order(NamedTuple):
    """A task's place in the conversion."""

    stage: int
    step: int
    element: int


BEFORE_ALL = Order(-1, 0, 0)  # A failure here stops every task.


class StoppedError(Exception):
    """Ends a task whose result is no longer needed."""


class Monitor:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failed_at: Order | None = None
        self.failure: BaseException | None = None
        self.total: int | None = None
        self.done = 0
        self.notices: list[str] = []
        self.result: Manifest | None = None

    def advance(self, rows: int) -> None:
        with self._lock:
            self.done += rows

    def fail(self, order: Order, error: BaseException) -> None:
        """Keeps the failure that is first in the input, whichever worker met it first."""
        with self._lock:
            if self._failed_at is None or order < self._failed_at:
                self._failed_at, self.failure = order, error

    def raise_if_stopped(self, order: Order) -> None:
        """Tasks before a failure go on, since one of them may meet an earlier one."""
        if self._failed_at is not None and self._failed_at <= order:
            raise StoppedError


REJECTS_SHOWN = 5


def _merge_each(earlier: dict[str, Any], later: dict[str, Any]) -> None:
    for name, own in later.items():
        if name in earlier:
            earlier[name].merge(own)
        else:
            earlier[name] = own


@dataclass
class Report:
    # Any stage may use these, with keys of its own.
    counts: Counter[str] = field(default_factory=Counter)  # Added up.
    maxima: Counter[str] = field(default_factory=Counter)  # The largest is kept.
    warnings: list[str] = field(default_factory=list)  # Each is kept once.
    extras: dict[str, Any] = field(default_factory=dict)  # Each has a `merge`.

    # From ReadRows.
    files: list[Entry] = field(default_factory=list)  # Of the main input.
    inputs: list[Input] = field(default_factory=list)
    input: InputSummary | None = None

    # From FindCuts: the value at which each split but the first starts.
    cuts: dict[str, str] = field(default_factory=dict)

    # From Check. `changes` has an example by field and change.
    accepted: int = 0
    rejected: int = 0
    first_rejects: list[Reject] = field(default_factory=list)
    changes: dict[tuple[str, str], object] = field(default_factory=dict)

    # From Split. Tallies are by split.
    tallies: dict[str, StatisticsAccumulator] = field(default_factory=dict)

    # From WriteShards, by split.
    record_bytes: Counter[str] = field(default_factory=Counter)
    largest: Counter[str] = field(default_factory=Counter)
    blocks: dict[str, list[RecordBlock]] = field(default_factory=dict)

    def add(self, later: "Report") -> None:
        """Takes in the report of rows that come after this one's."""
        self.counts.update(later.counts)
        self.maxima |= later.maxima
        self.warnings = list(dict.fromkeys(self.warnings + later.warnings))
        _merge_each(self.extras, later.extras)

        self.files += later.files
        self.inputs += later.inputs
        self.input = self.input or later.input
        self.cuts |= later.cuts

        self.accepted += later.accepted
        self.rejected += later.rejected
        self.first_rejects = (self.first_rejects + later.first_rejects)[:REJECTS_SHOWN]
        for change, example in later.changes.items():
            self.changes.setdefault(change, example)

        _merge_each(self.tallies, later.tallies)
        check_split_count(len(self.tallies))

        self.record_bytes += later.record_bytes
        self.largest |= later.largest
        for split, blocks in later.blocks.items():
            self.blocks.setdefault(split, []).extend(blocks)

    def sealed(self, order: Order) -> "SealedReport":
        return SealedReport(order, zlib.compress(pickle.dumps(self), level=1))


@dataclass(frozen=True)
class SealedReport:
    """How a report travels. Beam would pickle each field's tally anew at every hop.

    It is compressed, because its word counts are large and one process gets them all.
    """

    order: Order
    content: bytes


def merged(reports: Iterable[SealedReport]) -> Report:
    """Merges in input order, so that even the last digit of a mean is repeatable."""
    total = Report()
    for report in sorted(reports, key=lambda report: report.order):
        total.add(pickle.loads(zlib.decompress(report.content)))
    return total


def check_split_count(count: int) -> None:
    if count > limits.SPLITS:
        raise DataError(
            f"--split-by gives more than the limit of {limits.SPLITS} splits. Is it "
            "the right column?"
        )
