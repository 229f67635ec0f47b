"""`to_pandas`: records as a DataFrame in memory."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import list_lengths, offsets_of
from recordkit._base.errors import SchemaError, UsageError
from recordkit._base.progress import reading
from recordkit._base.wording import quoted, suggestion
from recordkit._dataset.selection import SplitChoice
from recordkit._fs.listing import Paths
from recordkit._inspect.opening import open_records
from recordkit._inspect.restoring import empty_batch, restored_batch
from recordkit._schema.model import SchemaLike
from recordkit._schema.specs import StoredField
from recordkit._tfrecord.files import map_blocks

if TYPE_CHECKING:
    import pandas as pd


def _chosen_fields(
    fields: Mapping[str, StoredField], columns: str | Sequence[str] | None
) -> Mapping[str, StoredField]:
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
    edges = offsets_of(list_lengths(column)).tolist()
    cells = np.empty(len(column), object)
    for row in range(len(column)):
        cells[row] = steps[edges[row] : edges[row + 1]]
    return cells


def series_of(column: pa.ChunkedArray, field: StoredField) -> Any:
    """A restored column as the values of a DataFrame's column."""
    import pandas as pd

    if field.shape:
        return np.concatenate([_arrays_by_row(own, field) for own in column.chunks])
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

    records = open_records(path, split, schema, quiet=quiet)
    fields = _chosen_fields(records.fields, columns)
    with reading(records.files, quiet) as progress:
        batches = map_blocks(
            lambda block: restored_batch(block.columns(fields), fields),
            records.files,
            progress,
            fields=fields,
        )
        table = pa.Table.from_batches(list(batches) or [empty_batch(fields)])
    return pd.DataFrame(
        {name: series_of(table[name], own) for name, own in fields.items()}
    )
