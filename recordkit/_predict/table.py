"""Predictions as a DataFrame, with ids and labels as `to_pandas` gives them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from recordkit._base.arrays import as_mask
from recordkit._base.errors import warn
from recordkit._base.wording import counted, quoted
from recordkit._inspect.restoring import series_of
from recordkit._predict.predict import Predicted, TableColumn
from recordkit._schema.specs import RecordSpec
from recordkit._sources.inputs import FILE_COLUMN, ROW_COLUMN

_RECORDS_NAMED = 5


def _as_pandas(column: TableColumn) -> Any:
    if column.field is None:
        return column.values.to_pandas()
    values = series_of(pa.chunked_array([column.values]), column.field)
    if column.field.shape:
        values[as_mask(column.values.is_null())] = None
    return values


def _warn_of_nan(records: pd.DataFrame, names: Sequence[str]) -> None:
    """`names` are the columns that tell which records these are."""
    shown = records[list(dict.fromkeys(names))].head(_RECORDS_NAMED).to_dict("records")
    each = [
        ", ".join(f"{name} {quoted(value)}" for name, value in record.items())
        for record in shown
    ]
    if len(records) > len(shown):
        each.append(f"and {len(records) - len(shown):,} more")
    warn(
        f"The model gives NaN for {counted(len(records), 'record')}: {'; '.join(each)}. "
        "Its training has diverged, or a feature holds NaN: `preprocessor()` takes care "
        "of those."
    )


def prediction_table(record: RecordSpec, predicted: Predicted) -> pd.DataFrame:
    def titled(columns: Mapping[str, TableColumn]) -> dict[str, Any]:
        return {
            f"true_{name}" if name in predicted.outputs else name: _as_pandas(column)
            for name, column in columns.items()
        }

    leading = titled(predicted.leading)
    columns = leading | predicted.outputs | titled(predicted.trailing)
    if record.id not in predicted.leading:
        title = "record"
        while title in columns:
            title = f"_{title}"
        columns = {title: np.arange(len(predicted.has_nan))} | columns
    table = pd.DataFrame(columns)
    if predicted.has_nan.any():
        place = [name for name in (FILE_COLUMN, ROW_COLUMN) if name in table]
        _warn_of_nan(table[predicted.has_nan], [table.columns[0], *leading, *place])
    return table
