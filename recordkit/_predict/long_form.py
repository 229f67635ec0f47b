"""`predict(long=True)`: a row for each step and channel of each record's label."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from recordkit._base.errors import UsageError
from recordkit._dataset import origins
from recordkit._dataset.info import Manifest, columns_of
from recordkit._schema.resolve import record_spec, series_spec
from recordkit._schema.specs import SeriesSpec

_MONTH = pd.Timedelta(days=30.44)


def _steps_and_channels(dataset: Manifest, label: str) -> tuple[range, list[Any]]:
    """A label's steps, from 1 in its window or horizon, and the names of its channels."""
    field, series = dataset.schema.fields[label], series_spec(dataset.schema)
    shape = record_spec(dataset.schema).fields[label].shape
    if None in shape or field.multi_hot:
        raise UsageError("`long` needs a label with a fixed shape. Leave it out.")
    if shape and field.take in (None, "all"):
        steps, shape = range(1, (shape[0] or 0) + 1), shape[1:]
    else:  # One value for many rows stands at the last of them.
        rows = series and (series.horizon if field.over == "horizon" else series.window)
        step = 1 if field.take == "first" else rows or 1
        steps = range(step, step + 1)
    count = math.prod(filter(None, shape))
    columns = (
        field.source if isinstance(field.source, tuple) else columns_of(dataset, label)
    )
    if columns and len(columns) == count:
        return steps, list(columns)
    return steps, [label] if count == 1 else list(range(count))


def _even_step(
    first: pd.Series, last: pd.Series, count: int, series: SeriesSpec
) -> Any:
    """The step that leads from each `first` to its `last` in `count` steps, if one does."""
    size = (last.iloc[0] - first.iloc[0]) / count
    is_time = isinstance(size, pd.Timedelta)
    length = size / pd.Timedelta(microseconds=1) if is_time else size
    has_no_holes = (
        series.refuses_holes or series.every or series.order in (None, "_row")
    )
    if not has_no_holes and (series.gap is None or series.gap.size >= 2 * length):
        return None
    if not is_time:
        size = int(size) if size.is_integer() else size
        return size if np.allclose(last - first, size * count) else None
    # Months and days follow the calendar, so they differ in length.
    months, days = round(size / _MONTH), round(size / pd.Timedelta(days=1))
    monthly = (
        [pd.offsets.MonthEnd(months), pd.DateOffset(months=months)] if months else []
    )
    for step in (*monthly, pd.DateOffset(days=days), size):
        if (first + step * count == last).all():
            return step
    return None


def _step_times(
    dataset: Manifest, found: pa.RecordBatch, after_window: Sequence[int]
) -> pd.Series | None:
    """The `order` so many rows after each window, record by record. None if uneven."""
    series = series_spec(dataset.schema)
    assert series is not None
    first, last, end = (
        origins.order_values(found[name]).to_pandas()
        for name in (origins.FIRST, origins.LAST, origins.END)
    )
    is_time = isinstance(last.dtype, pd.DatetimeTZDtype)
    if is_time and dataset.schema.timezone:
        zone = dataset.schema.timezone
        first, last, end = (each.dt.tz_convert(zone) for each in (first, last, end))
    # Raw rows may have no horizon.
    count = (series.window or 1) - 1 + (series.horizon if (end != last).any() else 0)
    step = _even_step(first, end, count, series) if series.window and count else None
    if step is None:
        return None
    times = pd.concat([last + step * rows for rows in after_window])
    times = times.sort_index(kind="stable")
    return times.dt.tz_convert("UTC") if is_time else times


def _one_a_row(cells: pd.Series, count: int) -> Any:
    """Cells of `count` values each, end to end. An axis of quantiles stays in the cell."""
    if not any(isinstance(cell, np.ndarray) for cell in cells):
        return cells.repeat(count).array
    filled = [np.full(count, np.nan) if cell is None else cell for cell in cells]
    values = np.stack([np.reshape(cell, (count, -1)) for cell in filled])
    values = values.reshape(len(cells) * count, -1)
    return values[:, 0] if values.shape[1] == 1 else list(values)


def long_form(
    table: pd.DataFrame,
    dataset: Manifest,
    labels: Sequence[str],
    outputs: Sequence[str],
    found: pa.RecordBatch | None,
) -> pd.DataFrame:
    """`table` has a row a record, `outputs` are the model's columns, `found` the origins."""
    fields, series = dataset.schema.fields, dataset.schema.series
    each = [_steps_and_channels(dataset, label) for label in labels]
    forms = {(steps, len(channels)) for steps, channels in each}
    if len(forms) != 1 or len({fields[label].over for label in labels}) > 1:
        raise UsageError("`long` needs a label, or several that have the same steps.")
    steps, channels = each[0]
    if len(labels) > 1:
        channels = list(range(len(channels)))
    count, over = len(steps) * len(channels), fields[labels[0]].over

    long = table.loc[table.index.repeat(count)].reset_index(drop=True)
    for name in table:
        field = fields.get(name)
        if name in (*outputs, *labels):
            long[name] = _one_a_row(table[name], count)
        elif field and field.over == over and field.shape == (len(steps),):
            long[name] = _one_a_row(table[name], len(steps)).repeat(len(channels))

    added: dict[str, Any] = {
        "step": np.tile(np.repeat(steps, len(channels)), len(table))
    }
    order = series.order if series else None
    if series and order and found and order in table and table[order].dtype != object:
        long = long.rename(columns={order: "window_end"})
        shift = 0 if over == "horizon" else series.window or 0
        times = _step_times(dataset, found, [step - shift for step in steps])
        if times is not None:
            added[order] = times.repeat(len(channels)).array
    added["channel"] = np.tile(channels, len(table) * len(steps))
    for name, values in added.items():
        title = f"_{name}" if name in long else name
        long.insert(list(long).index(outputs[0]), title, values)
    return long
