"""A dataset and its records as tables of text, for a terminal. The page shows them too."""

import shlex
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
from rich.cells import cell_len, set_cell_size

from recordkit._base.errors import SchemaError
from recordkit._base.wording import counted, printable, quoted, size_of
from recordkit._dataset.info import Manifest, columns_of
from recordkit._dataset.selection import main_split, whole_splits
from recordkit._dataset.statistics import FieldStatistics, merge_splits, stored_classes
from recordkit._schema.resolve import record_spec
from recordkit._schema.roles import choose_roles, describe_tensors
from recordkit._schema.specs import StoredField

TextTable = list[list[str]]  # The first row is the heading.

MOST_CHANNELS = 32  # Shown for one field.
# A list this short is a row of separate quantities, unless it is a window of a series.
_LONGEST_VECTOR = 16
_MOST_PLAIN_CLASSES = 100  # A label with more whole numbers is a quantity.
_FARTHEST_TIME = 2**62  # NumPy can print no later or earlier microsecond.

_BARS = "▁▂▃▄▅▆▇█"
_SPARKLINE_WIDTH = 48
_MOST_CLASSES = 20
_MOST_ITEMS = 6  # A longer list of numbers is drawn, and any other is cut short.
_MOST_BYTES = 24


def is_numeric(field: StoredField) -> bool:
    """Whether a mean or a histogram of its values says something."""
    return not (field.type.is_text or field.type.class_names)


def is_signal(dataset: Manifest, field: StoredField) -> bool:
    """Whether the first axis of a field counts steps."""
    if not field.shape or not is_numeric(field):
        return False
    if len(field.shape) > 1 or field.is_variable or dataset.schema.series:
        return True
    return field.size > _LONGEST_VECTOR


def channel_names(dataset: Manifest, name: str) -> list[str]:
    """A name for each index of a field's last axis: its column's, where that is known.

    A single value, or a signal with one axis, has one channel with an empty name.
    """
    field = record_spec(dataset.schema).fields[name]
    if not field.shape or (len(field.shape) == 1 and is_signal(dataset, field)):
        return [""]
    count = field.shape[-1] or 1
    for names in (field.channel_names, columns_of(dataset, name) or ()):
        if len(names) == count and len(set(names)) == count and names != (name,):
            return list(names)
    return [str(index) for index in range(count)]


def file_suffix(content: bytes) -> str:
    """Of a stored image, which is a PNG or a JPEG, or of an exported recording."""
    return {b"\x89PNG": "png", b"RIFF": "wav"}.get(content[:4], "jpg")


def shortened(name: str, width: int = 40) -> str:
    return name if len(name) <= width else name[: width - 3] + "..."


def title_of(name: str, channel: str) -> str:
    """Such as acc[x]."""
    return shortened(name) + (f"[{shortened(channel)}]" if channel else "")


def number_text(
    value: float | None, field: StoredField | None = None, digits: int = 6
) -> str:
    """A statistic as text. That of a timestamp is a time."""
    if value is None:
        return ""
    if field and field.type.is_time:
        microseconds = int(np.clip(value, -_FARTHEST_TIME, _FARTHEST_TIME))
        return str(np.datetime64(microseconds, "us").astype("datetime64[s]"))
    return str(value) if isinstance(value, int) else f"{value:.{digits}g}"


def share_text(count: int, total: int) -> str:
    return f"{count:,} ({count / max(total, 1):.1%})"


def statistics_by_split(dataset: Manifest) -> dict[str, dict[str, FieldStatistics]]:
    """Folds are taken together."""
    return {
        split: merge_splits([dataset.splits[fold].statistics for fold in folds])
        for split, folds in whole_splits(dataset.splits).items()
    }


def headline(dataset: Manifest) -> str:
    parts = [counted(dataset.rows_written, "row")]
    if dataset.rows_filtered:
        parts.append(f"{dataset.rows_filtered:,} filtered")
    if dataset.rows_rejected:
        parts.append(f"{dataset.rows_rejected:,} rejected")
    fields = sum(field.store for field in dataset.schema.fields.values())
    return ", ".join([*parts, counted(fields, "field")])


def split_table(
    dataset: Manifest, counts: Mapping[str, Mapping[str, int]] = {}
) -> TextTable:
    """`counts` are further columns, each with a number for every split."""
    series = {name: each.series for name, each in dataset.splits.items() if each.series}
    columns = {"series": series, **counts} if series else counts
    rows = [["split", "rows", *columns, "shards", "size", "compression"]]
    for name, split in dataset.splits.items():
        title = name if split.labelled else f"{name} (no label)"
        more = [f"{each[name]:,}" if name in each else "" for each in columns.values()]
        size = size_of(sum(shard.bytes for shard in split.shards))
        files = [f"{len(split.shards):,}", size, split.compression]
        rows.append([title, f"{split.rows:,}", *more, *files])
    return rows


def _summary(field: StoredField, found: FieldStatistics) -> str:
    if found.mean is not None:
        extremes = f"{number_text(found.min, field)} to {number_text(found.max, field)}"
        if field.type.is_time:
            return extremes
        return (
            f"{extremes}, mean {number_text(found.mean)}, std {number_text(found.std)}"
        )
    if field.type.class_names:
        return f"{len(field.type.class_names):,} classes"
    if words := found.vocabulary:
        commonest = max(words, key=words.__getitem__)
        over = "over " if found.vocabulary_capped else ""
        return f"{over}{len(words):,} distinct, commonest {quoted(commonest, 24)}"
    return "too many distinct values to list" if found.vocabulary_capped else ""


def _channels(
    dataset: Manifest, name: str, found: FieldStatistics
) -> dict[str, FieldStatistics]:
    """The statistics of a field's first channels by title, if it has several."""
    if len(found.channels or ()) < 2:
        return {}
    titles = (title_of(name, channel) for channel in channel_names(dataset, name))
    return dict(zip(titles, (found.channels or ())[:MOST_CHANNELS], strict=False))


def field_table(dataset: Manifest) -> TextTable:
    """Each field and channel, with its statistics in the training split."""
    split = main_split(whole_splits(dataset.splits))
    statistics = statistics_by_split(dataset)[split]
    rows = [["field", "type", "shape", "missing", f"values in {split}"]]
    for name, field in record_spec(dataset.schema).fields.items():
        found = statistics.get(name, FieldStatistics(0, 0))
        steps = (
            "null" if found.longest is None else f"{found.shortest} to {found.longest}"
        )
        shape = str(list(field.schema_shape)).replace("None", steps)
        title = f"{field.transform}({name})" if field.transform else name
        start = [shortened(title), field.type.name, shape]
        rows.append([*start, f"{found.missing:,}", _summary(field, found)])
        for title, channel in _channels(dataset, name, found).items():
            rows.append(
                [title, "", "", f"{channel.missing:,}", _summary(field, channel)]
            )
    return rows


def _mean_and_spread(field: StoredField, found: FieldStatistics) -> str:
    if found.mean is None or field.type.is_time:
        return _summary(field, found)
    return f"{number_text(found.mean, digits=4)} ± {number_text(found.std, digits=4)}"


def comparison_table(dataset: Manifest) -> TextTable:
    """The mean and the standard deviation of each number or channel, split by split."""
    by_split = statistics_by_split(dataset)
    rows = [["mean ± std", *by_split]]
    for name, field in record_spec(dataset.schema).fields.items():
        cells: dict[str, dict[str, str]] = {}
        for split, statistics in by_split.items():
            found = statistics.get(name)
            if found and found.mean is not None:
                parts = _channels(dataset, name, found) or {shortened(name): found}
                for title, part in parts.items():
                    cells.setdefault(title, {})[split] = _mean_and_spread(field, part)
        for title, row in cells.items():
            rows.append([title, *(row.get(split, "") for split in by_split)])
    return rows


def class_counts(field: StoredField, found: FieldStatistics) -> dict[str, int] | None:
    """How often records store each class. None if the field has no classes."""
    counts = stored_classes(field, found)
    if counts is None:
        return None
    if field.type.class_names:
        return {field.type.class_names[index]: count for index, count in counts.items()}
    if len(counts) > _MOST_PLAIN_CLASSES:
        return None
    return {str(value): count for value, count in counts.items()}


def balances(dataset: Manifest) -> Iterator[tuple[str, dict[str, dict[str, int]]]]:
    """Each field that has classes, with their counts in each split that stores it."""
    for name, field in record_spec(dataset.schema).fields.items():
        by_split = {
            split: class_counts(field, stored.statistics[name])
            for split, stored in dataset.splits.items()
            if name in stored.statistics
        }
        if by_split and None not in by_split.values():
            yield name, {split: counts or {} for split, counts in by_split.items()}


def share_table(
    name: str,
    by_split: Mapping[str, Mapping[str, int]],
    most: int,
    cell: Callable[[int, int], str] = share_text,
) -> TextTable:
    """The share of each of a field's first `most` values in each split."""
    totals = [(counts, sum(counts.values())) for counts in by_split.values()]
    values = list(dict.fromkeys(value for counts, _ in totals for value in counts))
    rows = [[shortened(name), *by_split]]
    for value in values[:most]:
        shares = (cell(counts.get(value, 0), total) for counts, total in totals)
        rows.append([shortened(value), *shares])
    if len(values) > most:
        rows.append([f"and {len(values) - most:,} more", *[""] * len(by_split)])
    return rows


def _literal(text: str) -> str:
    is_plain = text.isprintable() and not set(text) & set('"\\')
    return f'"{text}"' if is_plain else repr(text)


def load_lines(dataset: Manifest, split: str | None = None) -> str:
    """The call to paste, and the shapes that it yields."""
    arguments, lines = [_literal(dataset.path)], []
    split = split or main_split(whole_splits(dataset.splits))
    if dataset.format_version is None:
        path = printable(shlex.quote(dataset.path))
        lines.append(f"# first: recordkit infer {path} > schema.yaml")
    if len(dataset.splits) > 1:
        arguments.append(_literal(split))
    if dataset.format_version is None:
        arguments.append('schema="schema.yaml"')
    record = record_spec(dataset.schema)
    is_unlabelled = split in dataset.splits and not dataset.splits[split].labelled
    try:
        roles = choose_roles(record, label=None if is_unlabelled else ...)
    except SchemaError:
        first = next(iter(record.fields))
        roles = choose_roles(record, first)
        arguments.append(f"features={_literal(first)}")
    lines.append(f"recordkit.load({', '.join(arguments)})")
    lines.append(f"# {describe_tensors(record, roles)}")
    return "\n".join(lines)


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
        f"{printable(dataset.path)}: {kind}, {headline(dataset)}",
        _aligned(split_table(dataset)),
        _aligned(field_table(dataset)),
    ]
    heading, *compared = comparison_table(dataset)
    if compared and len(heading) > 2:
        parts.append(_aligned([heading, *compared]))
    for name, counts in balances(dataset):
        parts.append(_aligned(share_table(name, counts, _MOST_CLASSES)))
    return "\n\n".join([*parts, how_to_load or load_lines(dataset)])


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
            kind = f".{file_suffix(value)} image {list(field.schema_shape)}"
            rows.append([shortened(name), f"{kind}, {size_of(len(value))}"])
            continue
        if not (field.type.is_number and field.shape and len(value) > _MOST_ITEMS):
            rows.append([shortened(name), _shown(value)])
            continue
        names = channel_names(dataset, name) if len(field.shape) > 1 else [""]
        channels = np.array(value, np.float64).reshape(-1, len(names)).T
        for channel, steps in zip(names[:MOST_CHANNELS], channels, strict=False):
            rows.append([title_of(name, channel), _drawn(steps)])
    return f"record {number}\n{_aligned(rows)}"
