"""What tasks tell the Commit stage about their share of the rows."""

import pickle
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from recordkit._base import limits
from recordkit._base.errors import DataError
from recordkit._base.storage import Entry
from recordkit._dataset.shards import RecordBlock
from recordkit._dataset.statistics import StatisticsAccumulator
from recordkit._sources.inputs import Input
from recordkit._sources.planning import InputSummary
from recordkit._stages.check.rejects import Reject
from recordkit._stages.monitor import Order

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
