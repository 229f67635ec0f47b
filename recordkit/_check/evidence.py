"""The one pass over the records, and what is kept of it."""

import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from recordkit._base.progress import reading
from recordkit._check.repeats import NO_LABEL, KeyTable, Repeats, entries_of
from recordkit._check.subject import Key, Place, Subject
from recordkit._dataset.statistics.accumulator import LabelAccumulator
from recordkit._stages.equal_rows import combined, fingerprint, scrambled
from recordkit._tfrecord.files import Block, Mapper, RecordFile, bounded, map_files

# With this many records a side, any drift that is large enough to report is certain.
SAMPLE_ROWS = 20_000
_SAMPLE_BYTES = 128 << 20  # Of the records in all samples together.


@dataclass(frozen=True)
class Sample:
    """Records drawn evenly from a whole split, in their order."""

    columns: Mapping[str, pa.Array]
    places: Sequence[Place]

    def __len__(self) -> int:
        return len(self.places)

    @classmethod
    def joined(cls, samples: Sequence["Sample"]) -> "Sample":
        columns = {
            name: pa.concat_arrays([own.columns[name] for own in samples])
            for name in samples[0].columns
            if all(name in own.columns for own in samples)
        }
        return cls(columns, [place for own in samples for place in own.places])


@dataclass(frozen=True)
class Evidence:
    samples: Mapping[str, Sample]  # By whole split.
    repeats: Mapping[Key, Repeats]
    label_order: Mapping[str, LabelAccumulator]  # Of the training split, by label.


@dataclass(frozen=True)
class _Start:
    """Where a file's records stand, and the share of them that is sampled."""

    whole: str
    split: str
    record: int
    sampled: float


@dataclass(frozen=True)
class _BlockEvidence:
    block: Block
    sample: Sample
    entries: Mapping[Key, np.ndarray]
    labels: Mapping[str, pa.Array]


def _file_starts(subject: Subject) -> dict[str, _Start]:
    starts = {}
    for whole, splits in subject.wholes.items():
        stored = {split: subject.dataset.splits[split] for split in splits}
        size = sum(own.uncompressed_bytes for own in stored.values())
        sampled = min(
            SAMPLE_ROWS / max(subject.rows(whole), 1),
            _SAMPLE_BYTES / len(subject.wholes) / max(size, 1),
        )
        for split, own in stored.items():
            record = 0
            for file, shard in zip(subject.files[split], own.shards, strict=True):
                starts[file.path] = _Start(whole, split, record, sampled)
                record += shard.rows
    return starts


def _sample_of(columns: Mapping[str, pa.Array], start: _Start, block: Block) -> Sample:
    """By a hash of each record's number, since a fixed step may meet a rhythm."""
    records = start.record + block.first + np.arange(len(block))
    is_drawn = (scrambled(records) / 2.0**64 < start.sampled) | (records == 0)
    rows = pa.array(np.flatnonzero(is_drawn))
    return Sample(
        {name: column.take(rows) for name, column in columns.items()},
        [Place(start.split, record) for record in records[is_drawn].tolist()],
    )


def _look_at(block: Block, subject: Subject, start: _Start) -> _BlockEvidence:
    fields = subject.fields_of(start.split)
    columns = block.columns(fields)

    def fingerprints(names: Sequence[str]) -> np.ndarray:
        return combined((fingerprint(columns[name]) for name in names), len(block))

    labels = [name for name in subject.labels if name in columns]
    no_labels = np.full(len(block), NO_LABEL, np.uint64)
    entries = {}
    for key in subject.keys:
        if columns.keys() >= set(key.fields):
            compares_labels = labels and key.kind == "features"
            entries[key] = entries_of(
                fingerprints(key.fields),
                fingerprints(labels) if compares_labels else no_labels,
                subject.splits.index(start.split),
                start.record + block.first,
            )
    single = {name: columns[name] for name in labels if not fields[name].shape}
    sample = _sample_of(columns, start, block)
    return _BlockEvidence(block, sample, entries, single)


class _Gatherer:
    """Keeps what the blocks show. Several threads read files with it at once."""

    def __init__(
        self, subject: Subject, folder: str, progress: Callable[[Block], None]
    ) -> None:
        self._subject, self._progress = subject, progress
        self._lock = threading.Lock()
        self.starts = _file_starts(subject)
        records = sum(map(subject.rows, subject.wholes))
        self.tables = {
            key: KeyTable(Path(folder, key.kind), subject.splits, records)
            for key in subject.keys
        }
        self.label_order = {
            name: LabelAccumulator(subject.record.fields[name])
            for name in subject.labels
        }

    def _keep(self, found: _BlockEvidence, start: _Start) -> None:
        with self._lock:
            for key, entries in found.entries.items():
                self.tables[key].add(entries)
            if start.whole == self._subject.training:
                for name, values in found.labels.items():
                    self.label_order[name].add(values)

    def read(self, file: RecordFile, mapper: Mapper) -> list[Sample]:
        """Goes through one file, and gives the records that were drawn from it."""
        subject, start = self._subject, self.starts[file.path]
        blocks = bounded(file.blocks(), subject.record.fields)
        samples = []
        for found in mapper(lambda block: _look_at(block, subject, start), blocks):
            self._keep(found, start)
            self._progress(found.block)
            if len(found.sample):
                samples.append(found.sample)
        return samples


def gather(subject: Subject, *, quiet: bool = True) -> Evidence:
    """Reads every record once, on all cores."""
    files = [file for split in subject.splits for file in subject.files[split]]
    with (
        tempfile.TemporaryDirectory(prefix="recordkit-") as folder,
        reading(files, quiet) as progress,
    ):
        gatherer = _Gatherer(subject, folder, progress)
        by_file = map_files(gatherer.read, files)
        repeats = {key: table.repeats() for key, table in gatherer.tables.items()}

    by_whole: dict[str, list[Sample]] = defaultdict(list)
    for file, drawn in zip(files, by_file, strict=True):
        by_whole[gatherer.starts[file.path].whole] += drawn
    samples = {whole: Sample.joined(own) for whole, own in by_whole.items() if own}
    return Evidence(samples, repeats, gatherer.label_order)
