"""The values at which --split-by cuts the rows into splits, as text and as positions."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Literal

import numpy as np
import pyarrow as pa

from recordkit._base.errors import DataError, UsageError
from recordkit._base.wording import quoted
from recordkit._schema.specs import InputField
from recordkit._schema.types.marks import NUMBER
from recordkit._schema.types.reading import Reading
from recordkit._stages.check.zones import STATE_THE_ZONE, ZoneExamples
from recordkit._stages.options import Options
from recordkit._stages.positions import (
    FRACTION,
    Positions,
    holds_positions,
    positions_of,
)

NO_SPLIT_NAME = "is no valid split name for --split-by. Use letters, digits and _"
_DIGITS_OF_A_DOUBLE = 17


def cuts_are_times(texts: Iterable[str]) -> bool:
    return not all(re.match(NUMBER, text) for text in texts)


def _read_cut(text: str, field: InputField) -> Reading:
    """A value may be written as the column has it, or in ISO 8601."""
    for notation in (field.notation, field.notation.in_iso_8601()):
        reading = field.type.read(pa.array([text]), replace(notation, ambiguous=None))
        if not reading.faults and not reading.values.null_count:
            return reading
    kind = "a number that fits the field" if field.type.is_number else "a timestamp"
    if field.timezone and not field.type.is_number:
        kind += f" that occurs exactly once in {field.timezone}"
    raise UsageError(
        f"In --split-from, {quoted(text)} is not {kind}. Examples: test=800, "
        "test=2024-07-01."
    )


def read_cut(text: str, field: InputField) -> Positions:
    return positions_of(_read_cut(text, field).values, field)


def time_as_text(microseconds: int) -> str:
    """In ISO 8601 and UTC, so that it means the same in every `timezone`."""
    unit: Literal["us", "s"] = "us" if microseconds % 1_000_000 else "s"
    return f"{np.datetime_as_string(np.datetime64(microseconds, 'us'), unit)}Z"


def cut_as_text(whole: int, fraction: int, is_time: bool, field: InputField) -> str:
    """The shortest text that `read_cut` reads as this position."""
    if is_time:
        return time_as_text(whole)
    if not fraction:
        return str(whole)
    for digits in range(1, _DIGITS_OF_A_DOUBLE + 1):
        text = repr(float(f"{whole + fraction / FRACTION:.{digits}g}"))
        cut = read_cut(text, field)
        if (cut.whole[0], cut.fraction[0]) == (whole, fraction):
            break
    return text


def read_cuts(options: Options, field: InputField) -> list[Positions]:
    """Where each split but the first starts. `field` is that of --split-by."""
    if not holds_positions(field):
        raise UsageError(
            f"--split-by cuts numbers or timestamps, and {quoted(options.split_by)} "
            "is neither. If it names the splits, leave --split and --split-from out."
        )
    cuts = [read_cut(text, field) for text in options.split_from.values()]
    if any(earlier.reach(later) for earlier, later in itertools.pairwise(cuts)):
        raise UsageError(
            "The values of --split-from must rise. Give the earliest split first."
        )
    return cuts


def check_zones_of_cuts(
    options: Options, field: InputField, rows: ZoneExamples
) -> None:
    """Refuses to compare a time that has no zone with one that is not in UTC."""
    for text in options.split_from.values():
        cut = dict.fromkeys(
            _read_cut(text, field).zones, f"{quoted(text)} in --split-from"
        )
        for without, zoned in ((cut, rows), (rows, cut)):
            if "none" in without and "offset" in zoned:
                raise DataError(
                    f"{without['none']} has no time zone, but {zoned['offset']} has "
                    f"one, so the cut could be hours off. {STATE_THE_ZONE}"
                )


def splits_from(options: Options, column: pa.Array, field: InputField) -> np.ndarray:
    """Each row's place among `options.split_names`. A value starts its own split."""
    positions = positions_of(column, field)
    return np.sum([positions.reach(cut) for cut in read_cuts(options, field)], axis=0)
