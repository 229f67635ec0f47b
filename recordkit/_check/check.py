"""`check`: reads every record once, and runs all tests on what it kept of them."""

import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recordkit._base.errors import UsageError
from recordkit._base.progress import reading
from recordkit._base.wording import listed, quoted
from recordkit._check.drift import Side, are_comparable, find_drift
from recordkit._check.features import find_in_features
from recordkit._check.leaks import LeakFinder
from recordkit._check.sample import RecordSample, share_to_sample
from recordkit._check.subject import CheckReport, Finding, Key, Subject
from recordkit._dataset.info import Shard
from recordkit._dataset.schema_evolution import without_label
from recordkit._dataset.statistics.accumulator import LabelAccumulator
from recordkit._fs.listing import Paths, as_paths
from recordkit._inspect.opening import describe
from recordkit._schema.model import SchemaLike, read_schema
from recordkit._tfrecord.files import Block, Mapper, RecordFile, bounded, map_files


@dataclass(frozen=True)
class Observations:
    """What one pass over a dataset's records shows."""

    subject: Subject
    samples: Mapping[str, RecordSample]  # For each split that has records.
    label_order: Mapping[str, LabelAccumulator]  # In training, for each single label.
    distinct: Mapping[Key, Counter[str]]  # The values of each key in each stored split.
    leaks: Sequence[Finding]

    def sides(self, prefix: str = "") -> dict[str, Side]:
        return {
            split: Side(self.subject, split, prefix + split, sample, self.distinct)
            for split, sample in self.samples.items()
        }

    def findings(self, against: Sequence[Side] = ()) -> list[Finding]:
        """Errors come first."""
        sides = self.sides()
        training = sides.pop(self.subject.training)
        return [
            *sorted(self.leaks, key=lambda finding: finding.severity != "error"),
            *find_drift(training, [*sides.values(), *against]),
            *find_in_features(self.subject, training.sample, self.label_order),
        ]


class _ShardToCheck(NamedTuple):
    split: str
    fold: str  # The stored split.
    shard: Shard
    file: RecordFile
    first_record: int  # Its number in the fold.


def _list_shards(subject: Subject) -> Iterator[_ShardToCheck]:
    for split, folds in subject.folds.items():
        for fold in folds:
            first, shards = 0, subject.dataset.splits[fold].shards
            for shard, file in zip(shards, subject.files[fold], strict=True):
                yield _ShardToCheck(split, fold, shard, file, first)
                first += shard.rows


class _Observer:
    """Keeps what the records show. Several threads read shards with it at once."""

    def __init__(
        self, subject: Subject, leaks: LeakFinder, progress: Callable[[Block], None]
    ) -> None:
        self._subject, self._leaks, self._progress = subject, leaks, progress
        self._lock = threading.Lock()
        self._shares = {
            split: share_to_sample(subject, split) for split in subject.folds
        }
        self.label_order = {
            name: LabelAccumulator(subject.fields[name])
            for name in subject.labels
            if name in subject.statistics[subject.training]
            and not subject.fields[name].shape
        }

    def read(self, part: _ShardToCheck, mapper: Mapper) -> list[RecordSample]:
        """Goes through one shard, and gives the records that were drawn from it."""
        subject, leaks = self._subject, self._leaks
        is_labelled = subject.dataset.splits[part.fold].labelled
        fields = subject.fields if is_labelled else without_label(subject.record).fields

        def decode(
            block: Block,
        ) -> tuple[Block, np.ndarray, dict[str, pa.Array], np.ndarray]:
            records = part.first_record + block.first + np.arange(len(block))
            columns = block.columns(fields)
            return (
                block,
                records,
                columns,
                leaks.add_records(part.fold, records, columns),
            )

        origins, samples = subject.origins_of(part.shard), []
        blocks = bounded(part.file.blocks(), fields)
        for block, records, columns, features in mapper(decode, blocks):
            if leaks.needs_origins:
                leaks.add_origins(
                    part.fold, records, origins.read(len(block)), features
                )
            if part.split == subject.training:
                with self._lock:
                    for name, order in self.label_order.items():
                        order.add(columns[name])
            share = self._shares[part.split]
            if sample := RecordSample.draw(columns, part.fold, records, share):
                samples.append(sample)
            self._progress(block)
        return samples


def observe(subject: Subject, *, quiet: bool = True) -> Observations:
    """Reads every record once, on all cores."""
    parts = list(_list_shards(subject))
    with tempfile.TemporaryDirectory(prefix="recordkit-") as folder:
        finder = LeakFinder(subject, folder)
        with reading([part.file for part in parts], quiet) as progress:
            observer = _Observer(subject, finder, progress)
            by_shard = map_files(observer.read, parts)
        drawn: dict[str, list[RecordSample]] = {split: [] for split in subject.folds}
        for part, samples in zip(parts, by_shard, strict=True):
            drawn[part.split] += samples
        by_split = {
            split: RecordSample.concat(each) for split, each in drawn.items() if each
        }
        leaks = list(finder.findings(list(by_split.values())))
    return Observations(subject, by_split, observer.label_order, finder.distinct, leaks)


def _not_compared(subject: Subject, other: Subject) -> Iterator[Finding]:
    names = [
        name
        for name in subject.features
        if not are_comparable(subject.fields[name], other.fields.get(name))
    ]
    if names and len(names) == len(subject.features):
        raise UsageError(
            f"{other.dataset.path} has none of the features {listed(names)} with the "
            "same kind of type and shape. Convert it with the same schema."
        )
    for name in names:
        message = (
            f"{other.dataset.path} has no field {quoted(name)} of the same kind of type "
            "and shape, so it was not compared. Convert both with one schema."
        )
        yield Finding("not_compared", "warning", name, (subject.training,), message)


def check(
    path: Paths,
    against: Paths | None = None,
    group_by: str | None = None,
    *,
    schema: SchemaLike | None = None,
    quiet: bool = False,
) -> CheckReport:
    """Looks for leaks between splits, drift, and features that would spoil a model.

    Args:
        path: A dataset's folder, or anyone's TFRecords.
        against: Another dataset or other TFRecords. Each of its splits is compared with
            the training split of `path`, for drift and unseen values.
        group_by: A field whose values must not be in two splits. What the conversion
            grouped by is always checked.
        schema: For TFRecords with no manifest. Default: inferred.
        quiet: Shows no progress.

    Returns:
        A report with `.ok`, which is false if there is an error, and `.findings`.

    Raises:
        UsageError: `group_by` is no field, or `against` has nothing to compare.
        DataError: A record is damaged, or does not fit the schema.

    Example:
        >>> report = recordkit.check("data/signals")
        >>> [finding.kind for finding in report.findings]
        []
    """
    given = None if schema is None else read_schema(schema)
    subject = Subject(describe(as_paths(path), given, quiet=quiet), group_by)
    sides: list[Side] = []
    notes: list[Finding] = []
    if against is not None:
        other = Subject(
            describe(as_paths(against), subject.dataset.schema, quiet=quiet)
        )
        notes += _not_compared(subject, other)
        sides += observe(other, quiet=quiet).sides(f"{other.dataset.path}:").values()
    findings = (*observe(subject, quiet=quiet).findings(sides), *notes)
    ok = not any(finding.severity == "error" for finding in findings)
    return CheckReport(ok, subject.dataset.rows_written, findings)
