"""Finds whether a column holds timestamps, and which keys read them."""

import datetime as dt
import re

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import is_text
from recordkit._inference.values import Column, Values
from recordkit._schema.types.strptime import directives
from recordkit._schema.types.time_advice import PACKED_FORMATS, formats_fitting

_NEEDS_NO_FORMAT = re.compile(r"\d{4}([-/.]\d|-W\d|[- ]?Q\d)")
_YEARS_AHEAD = 10  # A two-digit year that would lie further ahead is in the past.


def _century_start(moments: pa.Array) -> int:
    """The start under which two-digit years lie close together, and not far ahead."""
    years = (
        moments.drop_null().to_numpy().view("datetime64[us]").astype("datetime64[Y]")
    )
    digits = np.unique((years.view(np.int64) + 1970) % 100)
    gaps = np.diff(digits, append=digits[0] + 100)
    latest = dt.date.today().year + _YEARS_AHEAD
    last_year = latest - (latest - digits[gaps.argmax()]) % 100
    # Half of the unused years lie after the last one.
    return int(last_year + gaps.max() // 2 - 99)


def dates_in_format(values: Values, pattern: str | None) -> Column | None:
    """The values as timestamps, if the pattern reads them all. None is no `format`."""
    read = values.written(format=pattern).read("timestamp")
    if read is None or (read.was_changed and pattern is None):
        return None
    column = Column.of("timestamp", read.array)
    if pattern:
        column.keys["format"] = pattern
    if "y" in directives(pattern or ""):
        start = column.keys["century_start"] = _century_start(read.array)
        again = values.written(format=pattern, century_start=start).read("timestamp")
        if again is None:  # 29 February 2000 has no twin in 1900.
            return None
        column.values = again.array
        column.doubts.append(
            f"its years have two digits (%y), and are taken as {start} to "
            f"{start + 99}. If that is wrong, change `century_start`"
        )
    if "none" in read.zones and len(read.zones) > 1:
        column.doubts.append(
            "only some of its times have a zone, so `convert` needs that of the "
            "others, as in `timezone: Europe/Berlin`"
        )
    return column


def likely_formats(text: str) -> list[str | None]:
    """The formats to try for a column that has this value. None is no `format`."""
    return [*([None] if _NEEDS_NO_FORMAT.match(text) else []), *formats_fitting(text)]


def guess_dates(known: Values) -> Column | None:
    """For text. Dates whose day and month cannot be told apart stay text."""
    if not all(map(is_text, known.types)):
        return None
    first = next(t.drop_null()[0] for t in known.texts if t.null_count < len(t))
    fitting = []
    for pattern in likely_formats(first.as_py().decode(errors="replace")):
        if column := dates_in_format(known, pattern):
            if pattern is None:
                return column
            fitting.append(column)
    if all(column.values.equals(fitting[0].values) for column in fitting):
        return next(iter(fitting), None)
    choices = " or ".join(repr(column.keys["format"]) for column in fitting[:2])
    doubt = f"ambiguous dates, kept as text: for a timestamp set `format` to {choices}"
    return Column({"type": "string"}, doubts=[doubt])


def guess_packed_dates(numbers: Column) -> Column | None:
    """For whole numbers that all spell dates of 1900 to 2099, as 20240131 does."""
    known = numbers.values.drop_null().to_numpy()
    if not len(known) or numbers.keys.keys() & {"strip", "unit"}:
        return None
    low, high = str(known.min()), str(known.max())
    if len(low) != len(high) or len(low) not in PACKED_FORMATS:
        return None
    if not "19" <= low[:2] <= high[:2] <= "20":
        return None
    column = dates_in_format(Values.of(numbers.values), PACKED_FORMATS[len(low)])
    if column:
        column.keys = numbers.keys | column.keys
        column.notes.append("its digits spell dates")
    return column
