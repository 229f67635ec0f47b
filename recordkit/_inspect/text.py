"""A dataset and its records as plain text, for a terminal."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from rich.cells import cell_len, set_cell_size

from recordkit._base.wording import printable, quoted, size_of
from recordkit._dataset.info import Manifest
from recordkit._inspect import tables
from recordkit._inspect.tables import MOST_CHANNELS, TextTable, shortened
from recordkit._schema.resolve import record_spec

_BARS = "▁▂▃▄▅▆▇█"
_SPARKLINE_WIDTH = 48
_MOST_CLASSES = 20
_MOST_ITEMS = 6  # A longer list of numbers is drawn, and any other is cut short.
_MOST_BYTES = 24


def _aligned(rows: TextTable) -> str:
    """Widths are those on a terminal, where 温 takes two columns."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(map(set_cell_size, row, widths)).rstrip() for row in cells)
    return "\n".join(f"  {line}" for line in lines)


def overview(dataset: Manifest, how_to_load: str | None = None) -> str:
    """All that `inspect` says from the manifest."""
    is_foreign = dataset.format_version is None
    kind = "TFRecords with no manifest" if is_foreign else "recordkit dataset"
    parts = [
        f"{printable(dataset.path)}: {kind}, {tables.headline(dataset)}",
        _aligned(tables.split_table(dataset)),
        _aligned(tables.field_table(dataset)),
    ]
    heading, *compared = tables.comparison_table(dataset)
    if compared and len(heading) > 2:
        parts.append(_aligned([heading, *compared]))
    for name, counts in tables.balances(dataset):
        parts.append(_aligned(tables.share_table(name, counts, _MOST_CLASSES)))
    return "\n\n".join([*parts, how_to_load or tables.load_lines(dataset)])


def _sparkline(values: np.ndarray) -> str:
    """Values are halved first, so that no sum or difference overflows."""
    parts = np.array_split(values / 2, min(_SPARKLINE_WIDTH, len(values)))
    points = np.array([part.mean() for part in parts])
    known = points[np.isfinite(points)]
    if not len(known):
        return " " * len(points)
    heights = (points - known.min()) / (np.ptp(known) or 1) * (len(_BARS) - 1)
    return "".join(_BARS[round(bar)] if np.isfinite(bar) else " " for bar in heights)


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
    return f"{_sparkline(channel)}  {len(channel):,} values, {span}"


def record_text(dataset: Manifest, number: int, record: Mapping[str, Any]) -> str:
    """One record of --head, with a sparkline for each channel of a signal."""
    fields = record_spec(dataset.schema).fields
    rows: TextTable = []
    for name, value in record.items():
        field = fields[name]
        if field.type.image_shape and value is not None:
            kind = f".{tables.file_suffix(value)} image {list(field.schema_shape)}"
            rows.append([shortened(name), f"{kind}, {size_of(len(value))}"])
            continue
        if not (field.type.is_number and field.shape and len(value) > _MOST_ITEMS):
            rows.append([shortened(name), _shown(value)])
            continue
        names = tables.channel_names(dataset, name) if len(field.shape) > 1 else [""]
        channels = np.array(value, np.float64).reshape(-1, len(names)).T
        for channel, steps in zip(names[:MOST_CHANNELS], channels, strict=False):
            rows.append([tables.title_of(name, channel), _drawn(steps)])
    return f"record {number}\n{_aligned(rows)}"
