"""Fills a field's shape: from single values, from lists, or from several inputs."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import (
    as_mask,
    fitted,
    flat,
    interleaved,
    is_list,
    is_text,
    list_lengths,
    matching,
    offsets_of,
    with_nulls,
)
from recordkit._base.wording import counted
from recordkit._schema.columns import holds_lists
from recordkit._schema.specs import InputField
from recordkit._schema.types.base import MISSING, NumberFormat
from recordkit._schema.types.classes import find_missing
from recordkit._sources.arrow import plain
from recordkit._stages.validate.list_cells import (
    Dims,
    dims_of,
    split_at,
    split_bare,
    split_quoted,
    unclear_separators,
    unwrapped,
    with_plain_numbers,
)
from recordkit._stages.validate.values import NO_VALUE, FieldCheck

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
    notation: NumberFormat = dataclasses.field(
        default_factory=NumberFormat
    )  # Of `values`.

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
    column: pa.Array, notation: NumberFormat, *, words: bool, has_steps: bool
) -> Lists:
    cells = unwrapped(column.view(pa.binary()).fill_null(b""))
    ambiguities, item_notation = unclear_separators(cells, words=words), NumberFormat()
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
    column: pa.Array, notation: NumberFormat, *, words: bool, has_steps: bool = False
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


@dataclass(frozen=True)
class _ListColumn:
    """The typed values of one column of lists."""

    values: pa.Array
    counts: np.ndarray  # Of each row.
    absent: np.ndarray  # A mask of the rows that have no list.


def read_column(check: FieldCheck) -> pa.Array:
    """The field's values in every row of the batch, good or bad."""
    field, count = check.field, len(check.columns)
    if not field.shape:
        return _from_cells(check) if count == 1 else _from_parts(check)
    if field.is_variable and holds_lists(field, count):
        ((cells, _),) = check.batch.values(check.name, by_column=True)
        lists = _read_lists(check, cells, 0)
        return _as_lists(lists.values, lists.counts, lists.absent)
    if field.is_variable:
        offsets = np.arange(check.batch.rows + 1) * count
        return pa.ListArray.from_arrays(offsets, _from_cells(check))

    if holds_lists(field, count):
        values = _from_fixed_lists(check)
    else:
        channels = _channels_in_turn(field)
        counts = np.full(check.batch.rows * channels, count // channels)
        values = fitted(_from_cells(check), counts, field.size // channels, field.pad)
    if field.transpose:
        channels = _channels_in_turn(field)
        places = np.arange(len(values)).reshape(-1, channels, field.size // channels)
        values = values.take(places.transpose(0, 2, 1).ravel())
    return pa.FixedSizeListArray.from_arrays(values, field.size)


def _as_lists(values: pa.Array, counts: np.ndarray, absent: np.ndarray) -> pa.Array:
    return pa.ListArray.from_arrays(offsets_of(counts), values, mask=pa.array(absent))


def _channels_in_turn(field: InputField) -> int:
    """How many channels come one after another in the input, each to be padded alone."""
    return (field.shape[1] or 1) if field.transpose else 1


def _from_cells(check: FieldCheck) -> pa.Array:
    """The values of columns that hold one each, row by row."""
    read, widths, first_column = [], [], 0
    for raw, width in check.batch.values(check.name, by_column=False):
        read.append(check.read_cells(raw, first_column, width))
        widths.append(width)
        first_column += width
    return interleaved(read, widths)


def _from_parts(check: FieldCheck) -> pa.Array:
    """One value from several columns, joined by spaces. It is missing if a part is."""
    parts = []
    for at, (raw, _) in enumerate(check.batch.values(check.name, by_column=True)):
        if pa.types.is_nested(raw.type):
            raise check.wrong_type(raw.type, at)
        text = (raw if is_text(raw.type) else raw.cast(pa.string())).view(pa.binary())
        tokens = find_missing(text, check.field.missing, check.notation, as_text=False)
        parts.append(with_nulls(text, tokens | matching(text, MISSING)))
    check.columns = [", ".join(check.columns)]
    return check.read_cells(pc.binary_join_element_wise(*parts, b" "), 0, 1)


def _from_fixed_lists(check: FieldCheck) -> pa.Array:
    """Each column's lists fill an equal share of the shape."""
    field, count = check.field, len(check.columns)
    share = field.size // count
    channels = _channels_in_turn(field) if count == 1 else 1
    shares = []
    for at, (cells, _) in enumerate(check.batch.values(check.name, by_column=True)):
        lists = _read_lists(check, cells, at)
        counts = np.repeat(lists.counts // channels, channels)
        # Only a bad row has values left over. Counting them keeps later rows in place.
        counts[::channels] += lists.counts % channels
        absent = np.repeat(lists.absent, channels)
        shares.append(
            fitted(lists.values, counts, share // channels, field.pad, absent)
        )
    return interleaved(shares, [share] * count)


def _absent_lists(check: FieldCheck, cells: pa.Array) -> np.ndarray:
    absent, field = as_mask(cells.is_null()), check.field
    if not is_text(cells.type):
        return absent
    text = cells.view(pa.binary())
    if not field.type.keeps_text:
        absent |= matching(text, MISSING)
    if field.missing:
        absent |= find_missing(text, field.missing, check.notation, as_text=True)
    return absent


def _read_lists(check: FieldCheck, cells: pa.Array, column: int) -> _ListColumn:
    field, absent = check.field, _absent_lists(check, cells)
    lists = flatten(
        with_nulls(cells, absent) if is_text(cells.type) else cells,
        check.notation,
        words=_may_hold_words(field),
        has_steps=len(field.shape) > 1 and len(check.columns) == 1,
    )
    _check_nesting(check, cells, column, lists)
    if not field.may_be_missing and not field.carry:
        check.refuse(np.flatnonzero(absent), NO_VALUE, cells.filter(absent), column)
    _check_lengths(check, cells, column, lists.counts, absent)
    values = check.read_items(lists.values, lists.notation, column, lists.counts)
    return _ListColumn(values, lists.counts, absent)


def _may_hold_words(field: InputField) -> bool:
    kind = field.type
    spells_times = kind.is_time and field.unit is None
    return kind.keeps_text or bool(kind.class_names) or spells_times


def _check_nesting(
    check: FieldCheck, cells: pa.Array, column: int, lists: Lists
) -> None:
    field = check.field
    as_written = field.shape[::-1] if field.transpose else field.shape
    if len(check.columns) > 1:
        as_written = as_written[1:]  # The columns are the first length.
    for place, dims in enumerate(lists.dims):
        if reason := misfit(dims, as_written, exact=bool(field.transpose)):
            rows = np.flatnonzero(lists.places == place)
            check.refuse(rows, reason, cells.take(rows), column)


def _values_in_a_step(check: FieldCheck) -> int:
    """What the length of each of the field's lists must be a multiple of."""
    field = check.field
    if len(check.columns) > 1:
        return 1
    if field.transpose:
        return _channels_in_turn(field)
    return field.size // (field.shape[0] or 1)


def _length_reason(count: int, size: int, step: int) -> str:
    found = f"has {counted(count, 'value')}"
    if count % step:
        return f"{found}, which is no multiple of {step}. Correct it or `shape`"
    key = "pad" if count < size else "truncate"
    return f"{found}, not {size}. Correct it, set `{key}`, or use the shape [null]"


def _check_lengths(
    check: FieldCheck,
    cells: pa.Array,
    column: int,
    counts: np.ndarray,
    absent: np.ndarray,
) -> None:
    field = check.field
    size, step = field.size // len(check.columns), _values_in_a_step(check)
    wrong = counts % step != 0
    if not field.is_variable and field.pad is None:
        wrong |= counts < size
    if not field.is_variable and not field.truncate:
        wrong |= counts > size
    wrong &= ~absent
    for count in np.unique(counts[wrong]).tolist():
        rows = np.flatnonzero(wrong & (counts == count))
        check.refuse(rows, _length_reason(count, size, step), cells.take(rows), column)


def stacked(
    field: InputField, checks: Sequence[FieldCheck], channels: Sequence[pa.Array]
) -> pa.Array:
    """Joins the columns from several inputs, each a channel, along the last axis."""
    widths = [1] * len(channels)
    if not field.is_variable:
        values = interleaved([flat(channel) for channel in channels], widths)
        return pa.FixedSizeListArray.from_arrays(values, field.size)
    counts = list_lengths(channels[0])
    absent = as_mask(channels[0].is_null())
    for check, channel in zip(checks[1:], channels[1:], strict=True):
        own = list_lengths(channel)
        rows = np.flatnonzero(own != counts)
        check.refuse(
            rows,
            f"is how many values this channel has, and that from {field.sources[0]!r} "
            "has not as many. Correct it, or use a fixed shape with `pad`",
            pa.array(own[rows]),
            0,
        )
        absent = absent | (own != counts)
    equal = [channel.filter(~absent).flatten() for channel in channels]
    counts = np.where(absent, 0, counts * len(channels))
    return _as_lists(interleaved(equal, widths), counts, absent)
