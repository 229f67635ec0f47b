"""Opens a dataset or anyone's TFRecords, and reads them back as a user's table has them.

A restored column has its field's shape, its classes by name, and null for a missing value.
"""

import base64
import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import (
    as_mask,
    byte_lengths,
    is_list,
    list_lengths,
    offsets_of,
)
from recordkit._base.errors import SchemaError, UsageError
from recordkit._base.progress import reading
from recordkit._base.wording import quoted, suggestion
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
from recordkit._dataset.selection import SplitChoice, main_split, select, whole_splits
from recordkit._fs import storage
from recordkit._fs.listing import Paths, as_paths
from recordkit._infer.records import infer_records, schema_of_records
from recordkit._inspect.tables import load_lines
from recordkit._schema.model import SchemaLike, SchemaModel, read_schema
from recordkit._schema.resolve import record_spec
from recordkit._schema.specs import RecordSpec, StoredField
from recordkit._schema.types.duration import duration_as_text
from recordkit._tfrecord.decoder import restored, step_size
from recordkit._tfrecord.files import Block, RecordFile, map_blocks
from recordkit._tfrecord.frames import OVERHEAD

if TYPE_CHECKING:
    import pandas as pd

Fields = Mapping[str, StoredField]

_FEWEST_SAMPLES = 1000  # Shorter stretches of sound may be equal by chance.
_MOST_CHANNELS = 8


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


def media_fields(schema: SchemaModel) -> dict[str, str]:
    """For each such field, the word "picture" or "recording".

    A record stores a recording as plain numbers. Where the conversion noted a rate, its
    long signals are taken for recordings.
    """
    found = {}
    for name, field in record_spec(schema).fields.items():
        if field.type.image_shape:
            found[name] = "picture"
        elif schema.audio.rate and field.type.name == "float32" and field.shape:
            steps = field.shape[0]
            is_long = steps is None or steps >= _FEWEST_SAMPLES
            is_sound = (
                len(field.shape) <= 2 and step_size(field.shape) <= _MOST_CHANNELS
            )
            if is_long and is_sound and not field.transform:
                found[name] = "recording"
    return found


def restored_batch(block: Block, fields: Fields) -> pa.RecordBatch:
    columns = block.columns(fields)
    return pa.record_batch(
        {name: restored(columns[name], field) for name, field in fields.items()}
    )


def empty_batch(fields: Fields) -> pa.RecordBatch:
    """A restored batch with no rows, which has the names and types of any."""
    columns = {}
    for name, field in fields.items():
        values = field.type.storage_type
        decoded = pa.array([], pa.list_(values) if field.shape else values)
        columns[name] = restored(decoded, field)
    return pa.record_batch(columns)


@contextlib.contextmanager
def restored_batches(
    files: Sequence[RecordFile], fields: Fields, *, quiet: bool
) -> Iterator[Iterator[pa.RecordBatch]]:
    """All records of the files, in order. Progress shows while the context is open."""
    with reading(files, quiet) as progress:
        yield map_blocks(
            lambda block: restored_batch(block, fields), files, progress, fields=fields
        )


def map_values(function: Callable[[pa.Array], pa.Array], column: pa.Array) -> pa.Array:
    """Replaces the innermost values of a restored column, and keeps its lists."""
    if not is_list(column.type):
        return function(column)
    values = map_values(function, column.flatten())
    return pa.ListArray.from_arrays(offsets_of(list_lengths(column)), values)


def times_as_text(values: pa.Array) -> pa.Array:
    """Timestamps in ISO 8601, since `datetime` stops at 9999. Other values stay.

    Durations are spelled as 1:02:03.500000.
    """
    if pa.types.is_duration(values.type):
        counts = values.cast(pa.int64()).to_pylist()
        texts = [None if count is None else duration_as_text(count) for count in counts]
        return pa.array(texts, pa.string())
    if not pa.types.is_timestamp(values.type):
        return values
    text = np.datetime_as_string(values.to_numpy(zero_copy_only=False), timezone="UTC")
    return pa.array(text, pa.string(), mask=as_mask(values.is_null()))


def as_rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    """A restored batch as Python values, with timestamps as text."""
    columns = [map_values(times_as_text, column) for column in batch.columns]
    return list(pa.record_batch(columns, batch.schema.names).to_pylist())


def json_value(value: Any) -> Any:
    """A row of `as_rows`, or a part of one. NaN becomes null, and bytes Base64."""
    if isinstance(value, dict):
        return {name: json_value(item) for name, item in value.items()}
    if isinstance(value, list):
        return [json_value(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value


def head(found: Description, split: str | None, count: int) -> Iterator[dict[str, Any]]:
    """The first records of a split or slice, as Python values."""
    dataset = found.dataset
    if split is None:
        split = main_split(whole_splits(dataset.splits))
    if split in dataset.splits and not dataset.splits[split].rows:
        return iter(())
    selection = select(dataset, split)
    blocks = (
        block
        for part in selection.ranges
        for block in found.files[part.shard.file].blocks(part.start, part.rows)
    )
    fields = selection.record.fields
    batches = (restored_batch(block.slice(0, count), fields) for block in blocks)
    return itertools.islice((row for batch in batches for row in as_rows(batch)), count)


def _chosen_fields(fields: Fields, columns: str | Sequence[str] | None) -> Fields:
    if columns is None:
        return fields
    names = [columns] if isinstance(columns, str) else list(map(str, columns))
    if not names:
        raise UsageError("`columns` is empty. Name a field, or leave it out for all.")
    for name in names:
        if name not in fields:
            raise SchemaError(
                f"`columns` names {quoted(name)}, which these records do not store. "
                f"{suggestion(name, list(fields))}"
            )
    return {name: fields[name] for name in names}


def _arrays_by_row(column: pa.Array, field: StoredField) -> np.ndarray:
    values = pc.list_flatten(column, recursive=True)
    if values.null_count and not field.type.is_float:
        numbers = np.array(values.to_pylist(), object)  # NumPy would make floats of it.
    else:
        numbers = values.to_numpy(zero_copy_only=False, writable=True)
    steps = numbers.reshape(-1, *(length or 1 for length in field.shape[1:]))
    offsets = offsets_of(list_lengths(column)).tolist()
    cells = np.empty(len(column), object)
    for row in range(len(column)):
        cells[row] = steps[offsets[row] : offsets[row + 1]]
    return cells


def series_of(column: pa.ChunkedArray, field: StoredField) -> Any:
    """A restored column as the values of a DataFrame's column."""
    import pandas as pd

    if field.shape:
        return np.concatenate([_arrays_by_row(chunk, field) for chunk in column.chunks])
    if field.type.class_names:
        classes = field.type.restore(pa.array(range(len(field.type.class_names))))
        codes = pc.index_in(column, classes).fill_null(-1).to_numpy()
        return pd.Categorical.from_codes(codes, classes.to_pylist())
    if column.null_count:
        nullable = {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()}
        return column.to_pandas(types_mapper=nullable.get)
    return column.to_pandas()


def to_pandas(
    path: Paths,
    split: SplitChoice = None,
    *,
    schema: SchemaLike | None = None,
    columns: str | Sequence[str] | None = None,
    quiet: bool = True,
) -> "pd.DataFrame":
    """Reads a dataset's split, or anyone's TFRecords, into a DataFrame.

    Args:
        path: A dataset or a TFDS folder; or TFRecords as a file, folder or glob, or a
            list of these.
        split: A name, a list of names, "a+b", or a slice such as "train[:10%]". By
            default the only split, or else train.
        schema: For records with no manifest. By default it is inferred from them.
        columns: The fields to read, in this order. By default all.
        quiet: False shows the progress on stderr.

    Returns:
        A row for each record, in order. A field with a shape has a NumPy array in each
        row, and one with classes is categorical.

    Raises:
        UsageError: There is no such path or split.
        SchemaError: The schema is not valid, or lacks a name in `columns`.
        DataError: A record is damaged, or does not fit the schema.

    Example:
        >>> frame = recordkit.to_pandas("data/signals", columns=["id", "label"])
    """
    import pandas as pd

    files, model = open_records(path, split, schema, quiet=quiet)
    fields = _chosen_fields(record_spec(model).fields, columns)
    with restored_batches(files, fields, quiet=quiet) as batches:
        table = pa.Table.from_batches(list(batches) or [empty_batch(fields)])
    return pd.DataFrame(
        {name: series_of(table[name], field) for name, field in fields.items()}
    )
