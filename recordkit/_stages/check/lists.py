"""Flattens a column of lists, Arrow's or in text, and holds its nesting to a shape."""

import dataclasses
import json
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import (
    as_mask,
    is_list,
    is_text,
    list_lengths,
    matching,
    offsets_of,
)
from recordkit._schema.types.reading import Notation
from recordkit._sources.arrow import plain
from recordkit._stages.check.list_cells import (
    Dims,
    dims_of,
    split_at,
    split_bare,
    split_quoted,
    unclear_separators,
    unwrapped,
)
from recordkit._stages.check.list_marks import with_plain_numbers

_RAGGED = (
    "has inner lists that are null or differ in length. Make them equal, or store them "
    "flat"
)
_CUT = (
    "was cut short by NumPy when it was saved ('...' stands for lost values). "
    "Save it again with `.tolist()`, or as Parquet"
)


@dataclass
class Lists:
    """Each row's values, flattened. Row `r` is nested as `dims[places[r]]` says."""

    values: pa.Array
    counts: np.ndarray
    dims: list[Dims]
    places: np.ndarray
    notation: Notation = dataclasses.field(default_factory=Notation)  # Of `values`.

    def refuse(self, rows: np.ndarray, reason: str) -> None:
        """`rows` is a mask."""
        if rows.any():
            self.places = np.where(rows, len(self.dims), self.places)
            self.dims.append(reason)


def _from_arrow(column: pa.Array) -> Lists:
    rows, counts, values = len(column), list_lengths(column), plain(column.flatten())
    if not is_list(values.type):
        lengths, places = np.unique(counts, return_inverse=True)
        return Lists(values, counts, [(length,) for length in lengths.tolist()], places)

    levels, ragged = [counts], np.zeros(rows, bool)
    while is_list(values.type):
        lengths, row_of = list_lengths(values), np.repeat(np.arange(rows), counts)
        level = np.zeros(rows, np.int64)
        level[row_of] = lengths  # One of each row's lengths. The others must equal it.
        ragged[row_of[(lengths != level[row_of]) | as_mask(values.is_null())]] = True
        levels.append(level)
        counts = np.diff(offsets_of(lengths)[offsets_of(counts)])
        values = plain(values.flatten())
    distinct, places = np.unique(np.stack(levels, axis=1), axis=0, return_inverse=True)
    lists = Lists(values, counts, list(map(tuple, distinct.tolist())), places.ravel())
    lists.refuse(ragged, _RAGGED)
    return lists


def _cut_short(cells: pa.Array, lists: Lists) -> np.ndarray:
    """A mask of the cells that have NumPy's ellipsis, unquoted, for an item."""
    cut = np.zeros(len(cells), bool)
    ellipses = np.flatnonzero(as_mask(pc.equal(lists.values, b"...")))
    if len(ellipses):
        cut[np.searchsorted(np.cumsum(lists.counts), ellipses, "right")] = True
        cut &= ~matching(cells, r"['\"]\.\.\.['\"]")
    return cut


def _from_text(
    column: pa.Array, notation: Notation, *, words: bool, has_steps: bool
) -> Lists:
    cells = unwrapped(column.view(pa.binary()).fill_null(b""))
    ambiguities, item_notation = unclear_separators(cells, words=words), Notation()
    if not words:
        numbers = with_plain_numbers(cells, notation, has_steps=has_steps)
        cells, ambiguities = numbers.cells, ambiguities + numbers.ambiguities
        item_notation = numbers.notation
    has_quotes = words and matching(cells, "['\"]").any()
    split = split_quoted(cells) if has_quotes else split_bare(cells)

    distinct = split.skeletons.dictionary_encode()
    dims = list(map(dims_of, distinct.dictionary.to_pylist()))
    places = distinct.indices.to_numpy()
    lists = Lists(split.items, split.counts, dims, places, item_notation)
    for rows, reason in reversed(ambiguities):  # The first to fit a row stays.
        lists.refuse(rows, reason)
    lists.refuse(_cut_short(cells, lists), _CUT)
    return lists


def flatten(
    column: pa.Array, notation: Notation, *, words: bool, has_steps: bool = False
) -> Lists:
    """A null row has no values. A column of plain values counts as lists of one.

    In text, `words` may be quoted and do not follow the file's marks. With `has_steps`
    the shape has several values a step, so that 1,2;3,4 is two steps.
    """
    if is_list(column.type):
        return _from_arrow(column)
    if is_text(column.type) and notation.separator:
        cells = column.view(pa.binary()).fill_null(b"")
        lists = _from_arrow(split_at(cells, notation.separator))
        return dataclasses.replace(lists, notation=notation)
    if is_text(column.type):
        return _from_text(column, notation, words=words, has_steps=has_steps)
    present = as_mask(column.is_valid()).astype(np.int64)
    return Lists(column.drop_null(), present, [(0,), (1,)], present)


def misfit(dims: Dims, shape: tuple[int | None, ...], *, exact: bool) -> str | None:
    """Why a nested list cannot fill `shape`. Its first length counts only if `exact`."""
    if isinstance(dims, str):
        return dims
    if len(dims) == 1 or dims[0] == 0:
        return None  # A flat list fills any shape, if it has the right length.
    if dims[1:] == shape[1:] and (not exact or dims[0] == shape[0]):
        return None
    remedy = "Change `shape`, or correct the value"
    if dims[::-1] == shape:
        remedy = "Change `transpose`"
    return f"is nested as {list(dims)}, where {json.dumps(shape)} is expected. {remedy}"
