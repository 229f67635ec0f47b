"""Reads all columns of a file or table with no schema, for `infer`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from recordkit._base.arrays import offsets_of
from recordkit._fs.storage import Entry
from recordkit._sources.batch import Batch, FileName, FileRows, RowMap
from recordkit._sources.protocol import Sample, reading
from recordkit._sources.scanning import source_of
from recordkit._sources.tables import table_sample


@dataclass(frozen=True)
class FileSample:
    """A source's Sample, with the columns from the folders below the named input."""

    names: tuple[str, ...]  # `batch.column` takes a place in these.
    added: tuple[str, ...]  # Those of them that come from folders, as text.
    batches: Sequence[Batch]
    description: str
    whole: bool
    untyped: bool
    csv: Mapping[str, Any]
    class_names: Mapping[str, Sequence[str]]
    doubts: Sequence[str]


def _completed(sample: Sample, name: FileName) -> FileSample:
    columns = sample.layout.columns
    rows = np.array([batch.rows for batch in sample.batches], int)
    starts = offsets_of(rows).tolist()
    row_map = RowMap([FileRows(0, name, 0, starts.pop())])
    batches = [
        Batch(own, columns, row_map, start)
        for own, start in zip(sample.batches, starts, strict=True)
    ]
    return FileSample(
        names=columns.all_names,
        added=columns.added,
        batches=batches,
        description=str(sample.layout),
        whole=sample.whole,
        untyped=sample.untyped,
        csv=sample.csv,
        class_names=sample.class_names,
        doubts=sample.doubts,
    )


def sample_file(
    file: Entry, csv_keys: Mapping[str, Any], budget: int
) -> FileSample | None:
    """Rows of about `budget` bytes, from end to end, or None if the file is empty."""
    with reading(file):
        source = source_of(file)
        sample = source.sample(file, csv_keys, budget)
    return _completed(sample, FileName(file.path, source.unit)) if sample else None


def sample_table(table: Any, label: str, budget: int = 96 << 20) -> FileSample:
    """The same for a DataFrame or an Arrow table, which messages call `label`."""
    return _completed(table_sample(table, label, budget), FileName(label))
