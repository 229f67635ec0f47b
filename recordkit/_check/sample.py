"""Records drawn evenly from a split, and the numbers by which they are compared."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import flat, list_lengths, offsets_of
from recordkit._check.subject import EXAMPLES, RecordIndex, Subject
from recordkit._inspect.tables import channel_names, is_numeric, is_signal, title_of
from recordkit._stages.equal_rows import scrambled

# With this many records a split, any drift that is large enough to report is certain.
_SAMPLE_ROWS = 20_000
_SAMPLE_BYTES = 128 << 20  # Of the records in all samples together.
_MOST_CHANNELS = 64  # Of one field. More are pixels or embeddings, not sensors.


def share_to_sample(subject: Subject, split: str) -> float:
    folds = (subject.dataset.splits[fold] for fold in subject.folds[split])
    size = sum(fold.uncompressed_bytes for fold in folds)
    return min(
        _SAMPLE_ROWS / max(subject.rows(split), 1),
        _SAMPLE_BYTES / len(subject.folds) / max(size, 1),
    )


@dataclass(frozen=True)
class RecordSample:
    """Some decoded records, in their order, and which ones they are."""

    columns: Mapping[str, pa.Array]
    indices: Sequence[RecordIndex]

    def __len__(self) -> int:
        return len(self.indices)

    @classmethod
    def draw(
        cls,
        columns: Mapping[str, pa.Array],
        split: str,
        records: np.ndarray,
        share: float,
    ) -> "RecordSample":
        """By a hash of each record's number, since a fixed step may meet a rhythm."""
        is_drawn = (scrambled(records) / 2.0**64 < share) | (records == 0)
        rows = pa.array(np.flatnonzero(is_drawn))
        return cls(
            {name: column.take(rows) for name, column in columns.items()},
            [RecordIndex(split, record) for record in records[is_drawn].tolist()],
        )

    @classmethod
    def concat(cls, samples: Sequence["RecordSample"]) -> "RecordSample":
        """One sample, with the fields that all of them have."""
        columns = {
            name: pa.concat_arrays([sample.columns[name] for sample in samples])
            for name in samples[0].columns
            if all(name in sample.columns for sample in samples)
        }
        return cls(columns, [index for sample in samples for index in sample.indices])

    def examples(self, rows: np.ndarray) -> str:
        """The first of some of its rows, as a message names them."""
        return ", ".join(str(self.indices[row]) for row in rows[:EXAMPLES])


def doubles(values: pa.Array) -> np.ndarray:
    """Missing values are NaN."""
    return np.asarray(values.cast(pa.float64(), safe=False))


def finite(values: np.ndarray) -> np.ndarray:
    return np.asarray(values[np.isfinite(values)])


class Steps:
    """A column of numbers, as `values` with a row a step and a column a channel."""

    def __init__(self, column: pa.Array, channels: int) -> None:
        self.values = doubles(flat(column)).reshape(-1, channels)
        is_list = pa.types.is_nested(column.type)
        counts = list_lengths(column) if is_list else np.ones(len(column), np.int64)
        self.lengths = counts // channels  # The steps of each record.
        self._offsets = offsets_of(self.lengths)

    def record(self, row: int) -> np.ndarray:
        return self.values[self._offsets[row] : self._offsets[row + 1]]

    def _sums(self, values: np.ndarray) -> np.ndarray:
        has_steps = self.lengths > 0
        sums = np.zeros((len(has_steps), values.shape[1]))
        starts = self._offsets[:-1][has_steps]
        sums[has_steps] = np.add.reduceat(values, starts, dtype=float)
        return sums

    def level_and_spread(self) -> tuple[np.ndarray, np.ndarray]:
        """Each record's mean and standard deviation by channel; NaN if it has no value."""
        is_known = np.isfinite(self.values)
        with np.errstate(invalid="ignore", over="ignore"):
            counts = self._sums(is_known)
            level = self._sums(np.where(is_known, self.values, 0)) / counts
            apart = self.values - np.repeat(level, self.lengths, axis=0)
            spread = np.sqrt(self._sums(np.where(is_known, apart**2, 0)) / counts)
        return level, spread


class Measure(NamedTuple):
    """One number for each record, or NaN."""

    title: str  # Such as "acc[x]".
    aspect: str  # The value itself, or a signal's level, spread or length.
    values: np.ndarray


def measures_of(subject: Subject, name: str, column: pa.Array) -> Iterator[Measure]:
    """The steps of one signal depend on each other, so each record counts once."""
    field = subject.fields[name]
    if not is_numeric(field):
        return
    channels = channel_names(subject.dataset, name)
    steps = Steps(column, len(channels))
    aspects = {"value": steps.values}
    if is_signal(subject.dataset, field):
        aspects = dict(zip(("level", "spread"), steps.level_and_spread(), strict=True))
    for at, channel in enumerate(channels[:_MOST_CHANNELS]):
        for aspect, values in aspects.items():
            yield Measure(title_of(name, channel), aspect, values[:, at])
    if field.is_variable:
        yield Measure(name, "length", steps.lengths.astype(float))
