"""Opens what a call names, a dataset or anyone's TFRecords, as files and a schema."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from recordkit._base.arrays import byte_lengths
from recordkit._base.progress import reading
from recordkit._dataset.finding import (
    dataset_at,
    foreign_files,
    own_files,
    selected_files,
    tfds_at,
)
from recordkit._dataset.info import Manifest, Shard, Split
from recordkit._dataset.loadable import (
    convert_command,
    is_loadable,
    refuse_misspelt_keys,
)
from recordkit._dataset.selection import SplitChoice, main_split, select, whole_splits
from recordkit._dataset.statistics.accumulator import StatisticsAccumulator
from recordkit._fs.listing import Paths, as_paths
from recordkit._infer.records import infer_records, schema_of_selection
from recordkit._inspect.restoring import as_rows, restored_batch
from recordkit._inspect.tables import load_lines
from recordkit._schema.model import SchemaLike, SchemaModel, read_schema
from recordkit._schema.resolve import record_spec
from recordkit._schema.specs import RecordSpec, StoredField
from recordkit._tfrecord.files import Block, RecordFile, map_blocks
from recordkit._tfrecord.frames import OVERHEAD


@dataclass(frozen=True)
class Records:
    files: Sequence[RecordFile]
    schema: SchemaModel

    @property
    def fields(self) -> Mapping[str, StoredField]:
        return record_spec(self.schema).fields


def open_records(
    path: Paths, split: SplitChoice, schema: SchemaLike | None, *, quiet: bool = True
) -> Records:
    """Without a manifest or `schema`, the files are read once to infer one."""
    paths = as_paths(path)
    given = read_schema(schema) if schema else None
    if dataset := dataset_at(paths):
        selection = select(dataset, split)
        selection.check_sizes()
        return Records(
            selected_files(selection), given or schema_of_selection(selection)
        )
    files = foreign_files(paths, split)
    if given is None:
        inferred = infer_records(
            files, None, None, everything=True, all_keys=True, quiet=quiet
        )
        return Records(files, inferred)
    records = Records(files, given)
    refuse_misspelt_keys(files, records.fields, records.fields)
    return records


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
