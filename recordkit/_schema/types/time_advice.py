"""Works out which `format` or `unit` would make a timestamp of a value."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import matching
from recordkit._schema.types.numbers import parse_doubles
from recordkit._schema.types.strptime import has_layout, read_times

_NAMED_DATES = [
    form.replace("%b", month)
    for month in ("%b", "%B")
    for form in ("%d %b %Y", "%b %d, %Y", "%b %d %Y", "%d-%b-%Y")
]
_NUMBERED_DATES = [
    order.replace("/", mark)
    for mark in "/.-"
    for order in ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y")
]
_TWELVE_HOURS = [" %I:%M %p", " %I:%M:%S %p", " %I:%M:%S.%f %p", " %I:%M%p"]
TIMES = ["", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %H.%M.%S", *_TWELVE_HOURS]
NAMED_FORMATS = [
    *(date + time for date in _NAMED_DATES for time in TIMES),
    *("%b %Y", "%B %Y", "%b-%Y"),
]
_USUAL_FORMATS = [
    *(d + t for d in [*_NUMBERED_DATES, "%d-%b-%y"] for t in TIMES),
    *NAMED_FORMATS,
    # With the year first, only a clock of twelve hours or a zone's name needs a format.
    *(d + t for d in ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d") for t in _TWELVE_HOURS),
    *("%Y-%m-%d %H:%M %Z", "%Y-%m-%d %H:%M:%S %Z", "%a %b %d %H:%M:%S %Z %Y"),
]
PACKED_FORMATS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_LONGEST_TIMESTAMP = 50
# What a count is from about 1980 to 2100, in each unit.
_USUAL_COUNTS = {
    "excel": (29e3, 74e3),
    "s": (3e8, 4.2e9),
    "ms": (3e11, 4.2e12),
    "us": (3e14, 4.2e15),
    "ns": (3e17, 4.2e18),
}
_KINDS_LOOKED_FOR = 4  # Among a batch's bad values. The rest get the general advice.
_NOT_ISO = "is not a real ISO 8601 timestamp"


def formats_fitting(
    text: str, formats: Sequence[str] = _USUAL_FORMATS
) -> Iterator[str]:
    """The usual strptime patterns that can read `text`."""
    if len(text) >= _LONGEST_TIMESTAMP or not re.search(r"\d", text):
        return
    for pattern in formats:
        if (
            has_layout(text, pattern)
            and read_times(pa.array([text]), pattern).are_read[0]
        ):
            yield pattern


def count_remedy(count: float) -> str:
    """What to do about a number in a field of timestamps."""
    units = [unit for unit, (low, high) in _USUAL_COUNTS.items() if low < count < high]
    remedies = [f"if it counts time, give the field `unit: {unit}`" for unit in units]
    digits = f"{count:.0f}"
    packed = PACKED_FORMATS.get(len(digits))
    if packed and re.match("19|20", digits) and any(formats_fitting(digits, [packed])):
        remedies.append(f"if it spells a date, give the field `format: {packed!r}`")
    remedy = "; or else, ".join(remedies) or (
        "give the field a `unit` (s, ms, us, ns or excel) or a `format`, or the type "
        "int64"
    )
    return remedy[0].upper() + remedy[1:]


def _advice_for_first(text: pa.Array) -> tuple[np.ndarray, str] | None:
    """The reason for the first value, and a mask of the values that share it."""
    first = text[0].as_py().decode(errors="replace")
    read_by = {
        pattern: read_times(text, pattern).are_read
        for pattern in formats_fitting(first)
    }
    counts = {pattern: mask.sum() for pattern, mask in read_by.items() if mask[0]}
    best = [pattern for pattern in counts if counts[pattern] == max(counts.values())]
    if not best:
        return None
    keys = [f"`format: {pattern!r}`" for pattern in best[:2]]
    if "%y" in best[0]:
        keys[-1] += " (and `century_start`, if its years are not 1969 to 2068)"
    if len(best) > 1 and "%m" in best[0]:
        reason = "is ambiguous: day or month may come first. Say which, with "
        return read_by[best[0]], reason + "; or else ".join(keys)
    return read_by[best[0]], f"{_NOT_ISO}. Set {keys[0]} on the field"


def time_faults(text: pa.Array) -> Iterator[tuple[np.ndarray, str]]:
    """Why values are no timestamps without a format: masks that share no value."""
    text = text.view(pa.binary())
    are_counts = matching(text, r"^-?\d+(\.\d*)?([eE]\+?\d\d?)?$")
    if are_counts.any():
        usual = np.sort(parse_doubles(text.filter(are_counts)))[are_counts.sum() // 2]
        yield are_counts, f"{_NOT_ISO}. {count_remedy(usual)}"
    unexplained = ~are_counts
    untried = unexplained & matching(text, r"\d")
    for _ in range(_KINDS_LOOKED_FOR):
        positions = np.flatnonzero(untried)
        if not len(positions):
            break
        untried[positions[0]] = False
        if advice := _advice_for_first(text.take(positions)):
            shared, reason = advice
            mask = np.zeros(len(text), bool)
            mask[positions[shared]] = True
            yield mask, reason
            untried, unexplained = untried & ~mask, unexplained & ~mask
    yield unexplained, f"{_NOT_ISO}. Correct it, or set the field's `format`"
