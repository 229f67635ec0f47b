"""Finds text that lists a few recurring words in each cell, such as Comedy|Drama."""

import numpy as np
import pyarrow.compute as pc

from recordkit._inference.values import Column
from recordkit._stages.check.list_cells import split_at

_SEPARATORS = ("|", ";")
_MOST_CLASSES = 1000
_LEAST_SHARE = 0.05  # Of the cells that must have the separator.
_FIRST_LOOK = 1000


def _classes(column: Column, separator: str) -> list[str] | None:
    cells = column.values.drop_null()
    some = cells.take(np.arange(0, len(cells), max(len(cells) // _FIRST_LOOK, 1)))
    if pc.match_substring(some, separator).true_count <= _LEAST_SHARE * len(some):
        return None
    distinct = cells.unique()
    items = split_at(distinct, separator).flatten()
    classes = items.unique()
    # Tags recur in different company, which the parts of a sentence or a path do not.
    recur = len(classes) <= len(distinct) and len(classes) < len(items)
    if not recur or not 1 < len(classes) <= _MOST_CLASSES:
        return None
    names = sorted(name.decode() for name in classes.to_pylist())
    return None if "" in names else names


def as_tags(column: Column) -> Column:
    """A column of text as a list of classes if it is one, or else as it is."""
    if not column.is_words or column.notes:
        return column
    for separator in _SEPARATORS:
        if classes := _classes(column, separator):
            keys = {"shape": [None], "classes": classes, "separator": separator}
            column.keys |= keys | {"multi_hot": True}
            column.notes.append("each cell lists classes")
            break
    return column
