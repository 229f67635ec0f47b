"""Turns decoded columns back into the values that a user's table has."""

import base64
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import as_mask, is_list, list_lengths, offsets_of
from recordkit._schema.specs import StoredField
from recordkit._tfrecord.decoder import restored


def restored_batch(
    columns: Mapping[str, pa.Array], fields: Mapping[str, StoredField]
) -> pa.RecordBatch:
    return pa.record_batch(
        {name: restored(columns[name], field) for name, field in fields.items()}
    )


def empty_batch(fields: Mapping[str, StoredField]) -> pa.RecordBatch:
    """A restored batch with no rows, which has the names and types of any."""
    columns = {
        name: pa.array(
            [],
            pa.list_(field.type.storage_type)
            if field.shape
            else field.type.storage_type,
        )
        for name, field in fields.items()
    }
    return restored_batch(columns, fields)


def map_values(function: Callable[[pa.Array], pa.Array], column: pa.Array) -> pa.Array:
    """Replaces the innermost values of a restored column, and keeps its lists."""
    if not is_list(column.type):
        return function(column)
    values = map_values(function, column.flatten())
    return pa.ListArray.from_arrays(offsets_of(list_lengths(column)), values)


def times_as_text(values: pa.Array) -> pa.Array:
    """Timestamps in ISO 8601, since `datetime` stops at 9999. Other values stay."""
    if not pa.types.is_timestamp(values.type):
        return values
    text = np.datetime_as_string(values.to_numpy(zero_copy_only=False), timezone="UTC")
    return pa.array(text, pa.string(), mask=as_mask(values.is_null()))


def as_rows(batch: pa.RecordBatch) -> list[dict[str, Any]]:
    """A restored batch as Python values, with timestamps as text."""
    columns = [map_values(times_as_text, column) for column in batch.columns]
    return list(pa.record_batch(columns, batch.schema.names).to_pylist())


def json_value(value: Any) -> Any:
    """JSON has no NaN and no bytes: they become null and Base64."""
    if isinstance(value, list):
        return [json_value(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return value
