"""Guesses one column's field, by trying the readers that `convert` will use."""

import math
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base import limits
from recordkit._base.arrays import as_mask, is_list, is_text, matching
from recordkit._infer.text import as_text, guess_from_text, guess_packed_dates
from recordkit._infer.values import (
    Column,
    RawChunk,
    RawColumn,
    TooManyDigitsError,
    UnstorableError,
    evenly,
    guess_typed_numbers,
)
from recordkit._schema.types.base import MISSING, NumberFormat
from recordkit._stages.validate.list_cells import Dims, flatten, split_at

_SEPARATORS = ("|", ";")
_MOST_CLASSES = 1000
_LEAST_SHARE = 0.05  # Of the cells that must have the separator.
_FIRST_LOOK = 1000
_LIST = "|".join(
    [
        r"(?s)^(array\()?\[.*\]",
        r"^([+-]?(0|[1-9]\d*)\s+){2,}[+-]?\d+$",  # Two integers may be a date or a code.
        r"^([+-]?\d*\.\d+(e[+-]?\d+)?[\s;]+)+[+-]?[\d.]+(e[+-]?\d+)?$",
    ]
)
_QUOTE = "['\"]"
_WORDS = r"['\"]|(?i)[b-df-mo-z]{2}"  # Letters that nan, 1e5 and the like do not have.
_NUMPY_CALL = r"^array\(|np\."
_TRIED_FIRST = 64


def _tags(column: Column, separator: str) -> list[str] | None:
    cells = column.values.drop_null()
    some = evenly(cells, _FIRST_LOOK)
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


def _as_tags(column: Column) -> Column:
    """A column of text as a list of classes if it is one, or else as it is."""
    if not column.is_words or column.notes:
        return column
    for separator in _SEPARATORS:
        if classes := _tags(column, separator):
            keys = {"shape": [None], "classes": classes, "separator": separator}
            column.keys |= keys | {"multi_hot": True}
            column.notes.append("each cell lists classes")
            break
    return column


def _typed_scalars(values: RawColumn, whole_first: bool) -> Column:
    types = values.types
    if any(map(is_text, types)):
        read = values.read("bytes") if pa.binary() in types else None
        return Column.of("bytes", read.array) if read else as_text(values)
    if all(map(pa.types.is_boolean, types)) and (read := values.read("bool")):
        return Column.of("bool", read.array)
    if read := values.read("timestamp"):
        return Column.of("timestamp", read.array)
    return guess_typed_numbers(values, whole_first=whole_first) or as_text(values)


def _scalars(values: RawColumn, *, whole_first: bool = False) -> Column:
    for kind in values.types:
        if pa.types.is_nested(kind):
            what = "maps" if pa.types.is_map(kind) else "lists of structs"
            raise UnstorableError(f"{what} cannot be stored")
    try:
        if values.untyped and any(map(is_text, values.types)):
            return guess_from_text(values, whole_first=whole_first)
        return _typed_scalars(values, whole_first)
    except TooManyDigitsError:
        return as_text(values, "too many digits for any number type")


def _shape(found: Iterable[Dims]) -> list[int | None]:
    """The shape for lists of the lengths `found`, where a reason says what is wrong."""
    distinct = set(found)
    if faults := [dims.finding for dims in distinct if not isinstance(dims, tuple)]:
        raise UnstorableError(f"a value {min(faults)}")
    filled = [dims for dims in distinct if isinstance(dims, tuple) and dims[0]]
    inner = {dims[1:] for dims in filled}
    if len(inner) > 1 or any(0 in dims for dims in filled):
        raise UnstorableError("its inner lists differ in length")
    shape: list[int | None] = [None, *next(iter(inner), ())]
    if len(distinct) == len(filled) == 1:
        shape[0] = filled[0][0]
    if math.prod(length or 1 for length in shape) > limits.FIELD_VALUES:
        raise UnstorableError(f"it is over the limit of {limits.FIELD_VALUES:,} values")
    return shape


def _lists(values: RawColumn, *, in_text: bool) -> Column:
    has_words = values.any_match(_WORDS) and not values.any_match(_NUMPY_CALL)
    chunks, lengths, absent = [], [], 0
    for array, notation in values.without(MISSING).chunks:
        lists = flatten(array, notation, words=has_words)
        chunks.append(RawChunk(lists.values, NumberFormat()))
        used = np.unique(lists.dims_indices[as_mask(array.is_valid())])
        lengths += [lists.dims[at] for at in used]
        absent += array.null_count
    shape = _shape(lengths)
    items = RawColumn(chunks, untyped=values.untyped and not values.any_match(_QUOTE))
    column = _scalars(items)
    if in_text and column.type.is_binary:
        column = as_text(items)
    if in_text and not len(column.values):
        column.keys["type"] = "float32"
    column.keys["shape"] = shape
    column.missing += absent
    return column


def _are_lists_in_text(values: RawColumn) -> bool:
    def all_fit(texts: Iterable[pa.Array]) -> bool:
        pattern = f"{MISSING}|{_LIST}"
        return all(matching(text.drop_null(), pattern).all() for text in texts)

    if not values.untyped or not all_fit(text[:_TRIED_FIRST] for text in values.texts):
        return False
    # 1 200 300 is one number in a file that groups digits so.
    is_grouped = any(chunk.notation.thousands == " " for chunk in values.chunks)
    if is_grouped and values.read("float64"):
        return False
    return all_fit(values.texts) and values.any_match(_LIST)


def guess_column(
    values: RawColumn, *, is_id: bool = False, is_label: bool = False
) -> Column:
    """Raises UnstorableError, or DataError for text that is not UTF-8."""
    types = [chunk.array.type for chunk in values.chunks]
    if any(map(is_list, types)):
        return _lists(values, in_text=False)
    if is_id and all(map(is_text if values.untyped else pa.types.is_integer, types)):
        return as_text(values, "an id, kept as text")
    if not _are_lists_in_text(values):
        column = _scalars(values, whole_first=is_label)
        if column.is_whole and not is_label:
            return guess_packed_dates(column) or column
        return _as_tags(column)
    try:
        return _lists(values, in_text=True)
    except UnstorableError as error:
        return as_text(values, f"lists, kept as text: {error}")
