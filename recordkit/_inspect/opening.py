"""Opens what a call names, a dataset or anyone's TFRecords, as files and a schema."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from recordkit._base.arrays import byte_lengths
from recordkit._base.progress import reading
from recordkit._dataset.accumulator import StatisticsAccumulator
from recordkit._dataset.finding import (
    convert_command,
    dataset_at,
    foreign_files,
    is_loadable,
    refuse_misspelt_keys,
    selected_files,
    tfds_at,
)
from recordkit._dataset.info import Manifest, Shard, Split
from recordkit._dataset.selection import SplitChoice, select
from recordkit._fs import storage
from recordkit._fs.listing import Paths, as_paths
from recordkit._infer.records import infer_records, schema_of_records
from recordkit._inspect.tables import load_lines
from recordkit._schema.model import SchemaLike, SchemaModel, read_schema
from recordkit._schema.resolve import record_spec
from recordkit._schema.specs import RecordSpec
from recordkit._tfrecord.files import Block, RecordFile, map_blocks
from recordkit._tfrecord.frames import OVERHEAD


@dataclass(frozen=True)
class Description:
    """What is at some paths. For others' records, `dataset.format_version` is None."""

    dataset: Manifest
    files: Mapping[str, RecordFile]  # For the `file` of each shard.
    how_to_load: str  # Lines to paste.


def open_records(
    path: Paths, split: SplitChoice, schema: SchemaLike | None, *, quiet: bool
) -> tuple[list[RecordFile], SchemaModel]:
    """Without a manifest or `schema`, the files are read once to infer one."""
    paths = as_paths(path)
    given = read_schema(schema) if schema else None
    if dataset := dataset_at(paths):
        selection = select(dataset, split)
        selection.check_sizes()
        stored = given or schema_of_records(dataset.schema, labelled=selection.labelled)
        return selected_files(selection), stored
    files = foreign_files(paths, split)
    if given is None:
        return files, infer_records(files, everything=True, all_keys=True, quiet=quiet)
    fields = record_spec(given).fields
    refuse_misspelt_keys(files, fields, fields)
    return files, given


def _measure_split(
    files: Sequence[RecordFile], record: RecordSpec, progress: Callable[[Block], None]
) -> Split:
    """Reads the files, for what a manifest would say of them."""

    def measure(block: Block) -> tuple[Block, StatisticsAccumulator]:
        statistics = StatisticsAccumulator(record)
        statistics.add(block.columns(record.fields))
        return block, statistics

    total, total_bytes, largest = StatisticsAccumulator(record), 0, 0
    rows = dict.fromkeys(files, 0)
    for block, statistics in map_blocks(measure, files, progress, fields=record.fields):
        total.merge(statistics)
        rows[block.file] += len(block)
        total_bytes += block.nbytes
        largest = max(largest, int(byte_lengths(block.records).max()) + OVERHEAD)
    return Split(
        rows=total.rows,
        compression=files[0].compression,
        uncompressed_bytes=total_bytes,
        largest_record=largest,
        shards=tuple(Shard(file.path, rows[file], file.size, "") for file in files),
        statistics=total.result(record),
    )


def describe(
    paths: Sequence[str],
    schema: SchemaModel | None = None,
    label: str | None = None,
    *,
    quiet: bool = True,
) -> Description:
    """A dataset is described by its manifest. Others' records are read for it."""
    if dataset := dataset_at(paths):
        shards = selected_files(select(dataset, list(dataset.splits)))
        by_name = {storage.name_of(file.path): file for file in shards}
        return Description(dataset, by_name, load_lines(dataset))

    if tfds := tfds_at(paths):
        by_split = {name: foreign_files(paths, name) for name in tfds.splits}
    else:
        by_split = {"all": foreign_files(paths)}
    files = [file for name in by_split for file in by_split[name]]
    if schema is None:
        labels = [] if label is None else [label]
        schema = infer_records(files, labels, everything=True, quiet=quiet)
    record = record_spec(schema)
    with reading(files, quiet) as progress:
        splits = {
            name: _measure_split(by_split[name], record, progress) for name in by_split
        }
    rows = sum(split.rows for split in splits.values())
    dataset = Manifest(
        path=paths[0],
        format_version=None,
        schema=schema,
        rows_read=rows,
        rows_written=rows,
        rows_rejected=0,
        splits=splits,
        conversions=(),
    )
    lines = load_lines(dataset)
    if not is_loadable(files, record.fields):
        lines = f'# first: {convert_command(paths)}\nrecordkit.load("dataset")'
    return Description(dataset, {file.path: file for file in files}, lines)
