"""Describes TFRecords that have no manifest as if they had one, and samples any."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from recordkit._base.arrays import byte_lengths
from recordkit._dataset.finding import (
    dataset_at,
    foreign_files,
    own_files,
    selected_files,
    tfds_at,
)
from recordkit._dataset.info import Manifest, Shard, Split
from recordkit._dataset.loadable import convert_command, is_loadable
from recordkit._dataset.progress import reading
from recordkit._dataset.read_ahead import map_blocks
from recordkit._dataset.record_files import Block, RecordFile
from recordkit._dataset.selection import select
from recordkit._dataset.splits import SplitChoice, main_split, whole_splits
from recordkit._dataset.statistics import StatisticsAccumulator
from recordkit._inference.records import infer_records
from recordkit._inspection.restoring import as_rows, restored_batch
from recordkit._inspection.tables import load_lines
from recordkit._records.frames import OVERHEAD
from recordkit._schema.model import SchemaModel
from recordkit._schema.resolve import record_spec
from recordkit._schema.specs import RecordSpec, StoredField

FOREIGN_SPLIT = "all"


@dataclass(frozen=True)
class Description:
    """What is at some paths. For others' records, `dataset.format_version` is None."""

    dataset: Manifest
    files: Mapping[str, Sequence[RecordFile]]  # By split.
    how_to_load: str  # Lines to paste.


def _measure(
    files: Sequence[RecordFile], record: RecordSpec, progress: Callable[[Block], None]
) -> Split:
    def tally_of(block: Block) -> tuple[Block, StatisticsAccumulator]:
        own = StatisticsAccumulator(record)
        own.add(block.columns(record.fields))
        return block, own

    tally, total_bytes, largest = StatisticsAccumulator(record), 0, 0
    rows = dict.fromkeys(files, 0)
    for block, own in map_blocks(tally_of, files, progress, fields=record.fields):
        tally.merge(own)
        rows[block.file] += len(block)
        total_bytes += block.nbytes
        largest = max(largest, int(byte_lengths(block.records).max()) + OVERHEAD)
    return Split(
        rows=tally.rows,
        compression=files[0].compression,
        uncompressed_bytes=total_bytes,
        largest_record=largest,
        shards=tuple(Shard(file.path, rows[file], file.size, "") for file in files),
        statistics=tally.result(record),
    )


def foreign_splits(paths: Sequence[str]) -> dict[str, list[RecordFile]]:
    """The splits of a TFDS folder, or else all the files as one."""
    if tfds := tfds_at(paths):
        return {split: foreign_files(paths, split) for split in tfds.splits}
    return {FOREIGN_SPLIT: foreign_files(paths)}


def describe(
    paths: Sequence[str],
    schema: SchemaModel | None = None,
    label: str | None = None,
    *,
    quiet: bool = True,
) -> Description:
    """A dataset is described by its manifest. Others' records are read for it."""
    if dataset := dataset_at(paths):
        own = {split: own_files(dataset, split) for split in dataset.splits}
        return Description(dataset, own, load_lines(dataset))
    by_split = foreign_splits(paths)
    files = [file for own in by_split.values() for file in own]
    if schema is None:
        schema = infer_records(files, label, None, everything=True, quiet=quiet)
    with reading(files, quiet) as progress:
        splits = {
            split: _measure(own, record_spec(schema), progress)
            for split, own in by_split.items()
        }
    rows = sum(split.rows for split in splits.values())
    as_dataset = Manifest(
        path=paths[0],
        format_version=None,
        schema=schema,
        rows_read=rows,
        rows_written=rows,
        rows_rejected=0,
        splits=splits,
        conversions=(),
    )
    if is_loadable(files, record_spec(schema).fields):
        return Description(as_dataset, by_split, load_lines(as_dataset))
    lines = f'# first: {convert_command(paths)}\nrecordkit.load("dataset")'
    return Description(as_dataset, by_split, lines)


def first_rows(
    files: Sequence[RecordFile],
    fields: Mapping[str, StoredField],
    rows: int,
    most_bytes: float = float("inf"),
) -> Iterator[dict[str, pa.Array]]:
    """Columns of the first `rows` records, or of fewer once they pass `most_bytes`."""
    for file in files:
        for block in file.blocks(rows=rows):
            yield block.columns(fields)
            rows -= len(block)
            most_bytes -= block.nbytes
            if most_bytes <= 0:
                return


def head(
    found: Description, split: SplitChoice, rows: int
) -> tuple[Mapping[str, StoredField], Iterator[dict[str, Any]]]:
    """The fields that a split stores, and its first records as Python values."""
    dataset = found.dataset
    if split is None and not rows:
        return {}, iter(())
    if split is None:
        split = main_split(whole_splits(dataset.splits))
    if split in [name for name, own in dataset.splits.items() if not own.rows]:
        return {}, iter(())
    selection = select(dataset, split)
    files = selected_files(selection)
    if dataset.format_version is None:
        by_path = {file.path: file for own in found.files.values() for file in own}
        files = [
            by_path[own.shard.file].within(own.start, own.rows)
            for own in selection.ranges
        ]
    fields = selection.record.fields
    batches = (restored_batch(own, fields) for own in first_rows(files, fields, rows))
    return fields, (record for batch in batches for record in as_rows(batch))
