"""The values at which --split-from cuts the rows into splits."""

import itertools
import re
from dataclasses import replace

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
    Positions,
    holds_positions,
    positions_of,
)

NO_SPLIT_NAME = "is no valid split name for --split-by. Use letters, digits and _"


def cuts_are_times(options: Options) -> bool:
    return not all(re.match(NUMBER, text) for text in options.split_from.values())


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


def read_cuts(options: Options, field: InputField) -> list[Positions]:
    """Where each split but the first starts. `field` is that of --split-by."""
    if not holds_positions(field):
        raise UsageError(
            f"--split-from cuts numbers or timestamps, and {quoted(options.split_by)} "
            "is neither."
        )
    cuts = [
        positions_of(_read_cut(text, field).values, field)
        for text in options.split_from.values()
    ]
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
