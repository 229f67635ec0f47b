"""Reads pandas' periods, which Arrow stores as counts: January 2020 is month 600."""

import json

import pyarrow as pa

from recordkit._base.arrays import as_mask

_NAME = "pandas.period"


def _frequency(field: pa.Field) -> str | None:
    """Arrow keeps the type in the field's metadata until pandas has registered it."""
    metadata = field.metadata or {}
    if getattr(field.type, "extension_name", None) == _NAME:
        return str(field.type.freq)
    if metadata.get(b"ARROW:extension:name") == _NAME.encode():
        return str(json.loads(metadata[b"ARROW:extension:metadata"])["freq"])
    return None


def _starts(periods: pa.Array, frequency: str) -> pa.Array:
    import pandas as pd

    counts = periods.storage if isinstance(periods, pa.ExtensionArray) else periods
    index = pd.PeriodIndex.from_ordinals(counts.fill_null(0).to_numpy(), freq=frequency)
    return pa.array(index.to_timestamp().to_numpy(), mask=as_mask(counts.is_null()))


def with_period_starts(data: pa.RecordBatch) -> pa.RecordBatch:
    """The same rows, with each period as the timestamp at which it starts."""
    for at, field in enumerate(data.schema):
        if frequency := _frequency(field):
            data = data.set_column(at, field.name, _starts(data.column(at), frequency))
    return data
