"""`check`: reads every record once, and runs all tests on what it kept of them."""

import threading
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from recordkit._base.errors import UsageError
from recordkit._base.progress import reading
from recordkit._base.wording import listed, quoted
from recordkit._check.drift import Side, are_comparable, find_drift
from recordkit._check.features import find_in_features
from recordkit._check.leaks import LeakFinder
from recordkit._check.subject import (
    CheckReport,
    Finding,
    Key,
    RecordSample,
    Subject,
    share_to_sample,
)
from recordkit._dataset.accumulator import LabelAccumulator
from recordkit._dataset.info import Shard
from recordkit._dataset.origins import ShardOrigins, origin_schema
from recordkit._dataset.schema_evolution import without_label
from recordkit._engine.spill import temporary_database
from recordkit._fs.listing import Paths, as_paths
from recordkit._inspect.restoring import describe
from recordkit._schema.model import SchemaLike, read_schema
from recordkit._tfrecord.files import Mapper, bounded, map_files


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
    first_record: int  # Its number in the fold.


def _list_shards(subject: Subject) -> Iterator[_ShardToCheck]:
    for split, folds in subject.folds.items():
        for fold in folds:
            first = 0
            for shard in subject.dataset.splits[fold].shards:
                yield _ShardToCheck(split, fold, shard, first)
                first += shard.rows


def observe(subject: Subject, *, quiet: bool = True) -> Observations:
    """Reads every record once, on all cores."""
    dataset, files, lock = subject.dataset, subject.found.files, threading.Lock()
    origin_columns = origin_schema(dataset.grouping)
    label_order = {
        name: LabelAccumulator(subject.fields[name])
        for name in subject.labels
        if name in subject.statistics[subject.training]
        and not subject.fields[name].shape
    }

    def read(part: _ShardToCheck, mapper: Mapper) -> list[RecordSample]:
        """Goes through one shard, and gives the records that were drawn from it."""
        is_labelled = dataset.splits[part.fold].labelled
        fields = subject.fields if is_labelled else without_label(subject.record).fields
        origins = ShardOrigins(dataset.path, part.shard, origin_columns)
        share, samples = share_to_sample(subject, part.split), []
        blocks = bounded(files[part.shard.file].blocks(), fields)
        for block, columns in mapper(lambda each: (each, each.columns(fields)), blocks):
            records = part.first_record + block.first + np.arange(len(block))
            finder.add(part.fold, records, columns, origins)
            if part.split == subject.training:
                with lock:
                    for name, order in label_order.items():
                        order.add(columns[name])
            if sample := RecordSample.draw(columns, part.fold, records, share):
                samples.append(sample)
            progress(block)
        return samples

    parts = list(_list_shards(subject))
    drawn: dict[str, list[RecordSample]] = {split: [] for split in subject.folds}
    # More threads would each need more memory, and most of the time goes to decoding.
    with temporary_database(threads=2) as database:
        finder = LeakFinder(subject, database)
        with reading(list(files.values()), quiet) as progress:
            for part, samples in zip(parts, map_files(read, parts), strict=True):
                drawn[part.split] += samples
        by_split = {
            split: RecordSample.concat(each) for split, each in drawn.items() if each
        }
        leaks = list(finder.findings(list(by_split.values())))
    return Observations(subject, by_split, label_order, finder.distinct, leaks)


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
