"""Finds the time of a log where no single column is a clean timestamp.

Without it, the rows of a file that is saved newest first would be cut backwards.
"""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask, is_text, with_nulls
from recordkit._base.wording import counted, quoted
from recordkit._infer.signals import free_name
from recordkit._infer.text import dates_in_format, likely_formats
from recordkit._infer.values import Column, Values
from recordkit._schema.types import TYPES
from recordkit._schema.types.base import NumberFormat
from recordkit._schema.types.strptime import DAY, TIMES, has_layout

_MOSTLY = 0.8  # The share of a column's values that must be times.
_FIRST_LOOK = 200
_PLAIN_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d")
_HOUR_NAME = re.compile(r"(?i)hour|hr")


def _read(text: pa.Array, pattern: str | None) -> pa.Array:
    """Null where a value does not fit."""
    return TYPES["timestamp"].read(text, NumberFormat(format=pattern)).values


def _middle(text: pa.Array) -> str:
    """A value that is far from the odd ones at the ends of a file."""
    known = text.drop_null()
    return known[len(known) // 2].as_py().decode(errors="replace") if len(known) else ""


def _span(times: pa.Array) -> int:
    """How far the time travels from row to row. A wrong format makes it jump about."""
    return int(np.abs(np.diff(times.drop_null().to_numpy() // DAY)).sum())


def _mostly_times(column: Column) -> Column | None:
    """Text as timestamps, though a few cells are none or its format is ambiguous."""
    text = column.values
    if not column.is_words or not column.is_scalar or not len(text):
        return None
    some = text.take(np.arange(0, len(text), max(len(text) // _FIRST_LOOK, 1)))
    samples = [_middle(part) for part in (some, some[: len(some) // 2])]
    patterns = dict.fromkeys(p for sample in samples for p in likely_formats(sample))
    readings = {
        pattern: _read(text, pattern)
        for pattern in patterns
        if _read(some, pattern).null_count <= (1 - _MOSTLY) * len(some)
    }
    if not readings:
        return None
    best = min(readings, key=lambda p: (readings[p].null_count, _span(readings[p])))
    are_odd = as_mask(readings[best].is_null())
    times = dates_in_format(Values.of(with_nulls(text, are_odd)), best)
    if times is None:
        return None
    if sum(own.null_count == times.missing for own in readings.values()) > 1 and best:
        times.doubts.append(f"day and month may be the other way round than {best!r}")
    if len(odd := text.filter(are_odd).drop_null()):
        times.doubts.append(
            f"{counted(len(odd), 'value')} like {quoted(odd[0].as_py().decode(), 30)} "
            "cannot be read as a time. Correct such rows, or leave them out with "
            "--max-bad-rows"
        )
    return times


def _as_text(values: Values) -> pa.Array:
    """As `convert` spells the parts of a timestamp that is spread over columns."""
    arrays = [chunk.array for chunk in values.chunks]
    texts = [
        array if is_text(array.type) else array.cast(pa.string()) for array in arrays
    ]
    return pa.concat_arrays([text.view(pa.binary()) for text in texts])


def _formats_of_day_time(name: str, column: Column) -> list[str]:
    if not column.is_scalar:
        return []
    if column.is_whole and _HOUR_NAME.fullmatch(name):
        return [" %H"]
    if not column.is_words:
        return []
    sample = _middle(column.values)
    return [pattern for pattern in TIMES[1:] if has_layout(sample, pattern.strip())]


def _is_a_date(column: Column) -> bool:
    if not column.type.is_time or not column.is_scalar:
        return False
    return not (column.values.drop_null().to_numpy() % DAY).any()


def _date_with_time(
    columns: Mapping[str, Column], written: Mapping[str, Values], date: str
) -> Column | None:
    """One timestamp from a column of dates and the first that has a time of day."""
    keys = columns[date].keys
    date_formats = [keys["format"]] if "format" in keys else _PLAIN_DATES
    for name, column in columns.items():
        for time_format in _formats_of_day_time(name, column):
            parts = _as_text(written[date]), _as_text(written[name])
            text = pc.binary_join_element_wise(*parts, b" ")
            for pattern in (start + time_format for start in date_formats):
                are_odd = as_mask(_read(text, pattern).is_null())
                if are_odd.mean() > 1 - _MOSTLY:
                    continue
                times = dates_in_format(Values.of(with_nulls(text, are_odd)), pattern)
                if times:
                    times.keys["columns"] = [date, name]
                    times.doubts = columns[date].doubts
                    return times
    return None


def with_clocks(
    columns: Mapping[str, Column], written: Mapping[str, Values], taken: set[str | None]
) -> dict[str, Column]:
    """The columns as a log has them. Those that are `taken` have a role, and stay.

    Text that is mostly times becomes a timestamp, and so do a date and a time of day
    together. An hour that is a number also stays, as a reading.
    """
    free = {name: column for name, column in columns.items() if name not in taken}
    free = {name: _mostly_times(column) or column for name, column in free.items()}
    found = {**columns, **free}
    date = next((name for name, column in free.items() if _is_a_date(column)), None)
    joined = None if date is None else _date_with_time(free, written, date)
    if joined is None:
        return found
    parts = {name for name in joined.keys["columns"] if not found[name].is_number}
    others = {name: column for name, column in found.items() if name not in parts}
    return {free_name("timestamp", columns): joined, **others}
