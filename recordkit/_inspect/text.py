"""A dataset and its records as plain text."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from recordkit._base.wording import printable, quoted, size_of
from recordkit._dataset.info import Manifest
from recordkit._inspect import tables
from recordkit._inspect.tables import (
    MOST_CHANNELS,
    Rows,
    channel_names,
    load_lines,
    shortened,
    title_of,
)
from recordkit._schema.specs import StoredField

_BARS = "▁▂▃▄▅▆▇█"
_MOST_CLASSES = 20
_MOST_ITEMS = 6  # A longer list of numbers is drawn, and any other is cut short.
_MOST_BYTES = 24


def _aligned(rows: Rows) -> str:
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return "\n".join(f"  {line}" for line in lines)


def _balance(name: str, by_split: Mapping[str, Mapping[str, int]]) -> str:
    classes = tables.values_in(by_split)
    rows = [[shortened(name), *by_split]]
    for value in classes[:_MOST_CLASSES]:
        shares = (
            tables.share(own.get(value, 0), sum(own.values()))
            for own in by_split.values()
        )
        rows.append([shortened(value), *shares])
    if len(classes) <= _MOST_CLASSES:
        return _aligned(rows)
    return f"{_aligned(rows)}\n  and {len(classes) - _MOST_CLASSES:,} more"


def overview(dataset: Manifest, how_to_load: str | None = None) -> str:
    is_foreign = dataset.format_version is None
    kind = "TFRecords with no manifest" if is_foreign else "recordkit dataset"
    parts = [
        f"{printable(dataset.path)}: {kind}, {tables.headline(dataset)}",
        _aligned(tables.split_rows(dataset)),
        _aligned(tables.field_rows(dataset)),
    ]
    heading, *compared = tables.comparison_rows(dataset)
    if compared and len(heading) > 2:
        parts.append(_aligned([heading, *compared]))
    parts += [_balance(name, counts) for name, counts in tables.balances(dataset)]
    return "\n\n".join([*parts, how_to_load or load_lines(dataset)])


def sparkline(values: np.ndarray, width: int = 48) -> str:
    """Values are halved first, so that no sum or difference overflows."""
    parts = np.array_split(values / 2, min(width, len(values)))
    points = np.array([part.mean() for part in parts])
    known = points[np.isfinite(points)]
    if not len(known):
        return " " * len(points)
    heights = (points - known.min()) / (np.ptp(known) or 1) * (len(_BARS) - 1)
    return "".join(_BARS[round(own)] if np.isfinite(own) else " " for own in heights)


def _shown(value: Any) -> str:
    match value:
        case None:
            return "missing"
        case bytes() if len(value) > _MOST_BYTES:
            return f"{value[:_MOST_BYTES]!r}... ({size_of(len(value))})"
        case list():
            items = [_shown(item) for item in value[:_MOST_ITEMS]]
            if len(value) > _MOST_ITEMS:
                items.append(f"... {len(value):,} in all")
            return f"[{', '.join(items)}]"
        case str():
            return quoted(value, 60)
        case float():
            return f"{value:.7g}"
    return str(value)


def _drawn(channel: np.ndarray) -> str:
    known = channel[np.isfinite(channel)]
    span = f"{known.min():.4g} to {known.max():.4g}" if len(known) else "missing"
    return f"{sparkline(channel)}  {len(channel):,} values, {span}"


def record_text(
    dataset: Manifest,
    number: int,
    record: Mapping[str, Any],
    fields: Mapping[str, StoredField],
) -> str:
    rows: Rows = []
    for name, value in record.items():
        field = fields[name]
        if not (field.type.is_number and field.shape and len(value) > _MOST_ITEMS):
            rows.append([shortened(name), _shown(value)])
            continue
        names = channel_names(dataset, name) if len(field.shape) > 1 else [""]
        channels = np.array(value, np.float64).reshape(-1, len(names)).T
        for channel, steps in zip(names[:MOST_CHANNELS], channels, strict=False):
            rows.append([title_of(shortened(name), channel), _drawn(steps)])
    return f"record {number}\n{_aligned(rows)}"
