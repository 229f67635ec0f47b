"""Fills a field's shape: from single values, from lists, or from several inputs."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import (
    as_mask,
    fitted,
    flat,
    interleaved,
    is_text,
    list_lengths,
    matching,
    offsets_of,
    with_nulls,
)
from recordkit._base.errors import Reason
from recordkit._base.wording import counted
from recordkit._schema.columns import holds_lists
from recordkit._schema.specs import InputField
from recordkit._schema.types.base import MISSING
from recordkit._schema.types.text import find_missing
from recordkit._stages.validate.files import holds_files, read_files
from recordkit._stages.validate.list_cells import Dims, flatten
from recordkit._stages.validate.values import NO_VALUE, AlreadyRead, FieldReader


def read_field(field: InputField, readers: Sequence[FieldReader]) -> pa.Array:
    """The field's values in every row, good or bad. Each of its inputs has a reader."""
    return _stacked(field, readers) if field.is_stacked else _read_column(*readers)


def _read_column(reader: FieldReader) -> pa.Array:
    if isinstance(reader.batch, AlreadyRead):
        return reader.batch.column_for(reader)
    field, rows, count = reader.field, reader.batch.rows, len(reader.columns)
    if holds_files(reader):
        return _from_files(field, read_files(reader))
    if not field.shape:
        return _from_cells(reader) if count == 1 else _from_parts(reader)
    channels, none_absent = _transposed_channels(field), np.zeros(rows, bool)
    if not holds_lists(field, count):
        values = _from_cells(reader)
        return _shaped(field, values, np.full(rows, count), none_absent, channels)

    columns = enumerate(reader.batch.values(reader.name, by_column=True))
    lists = (_read_lists(reader, cells, at) for at, (cells, _) in columns)
    if count == 1:
        return _shaped(field, *next(lists), channels)
    share = field.size // count  # Each column's lists fill as much of the shape.
    shares = [
        fitted(items, counts, share, field.pad, absent)
        for items, counts, absent in lists
    ]
    values = interleaved(shares, [share] * count)
    return _shaped(field, values, np.full(rows, field.size), none_absent, channels)


def _shaped(
    field: InputField,
    values: pa.Array,
    counts: np.ndarray,
    absent: np.ndarray,
    channels: int = 1,
) -> pa.Array:
    """The field's column, from the values of all rows and their number in each."""
    if field.is_variable:
        return pa.ListArray.from_arrays(
            offsets_of(counts), values, mask=pa.array(absent)
        )
    if channels == 1:
        values = fitted(values, counts, field.size, field.pad, absent)
    else:
        steps, lengths = field.size // channels, np.repeat(counts // channels, channels)
        # Only a bad row has values left over. Counting them keeps later rows aligned.
        lengths[::channels] += counts % channels
        values = fitted(values, lengths, steps, field.pad, np.repeat(absent, channels))
        indices = np.arange(len(values)).reshape(-1, channels, steps)
        values = values.take(indices.transpose(0, 2, 1).ravel())
    return (
        pa.FixedSizeListArray.from_arrays(values, field.size) if field.shape else values
    )


def _from_files(field: InputField, files: list[Any]) -> pa.Array:
    """From each row's bytes or numbers, or None."""
    if field.type.is_binary:
        return pa.array(files, pa.binary())
    absent = np.array([array is None for array in files])
    counts = np.array([0 if array is None else len(array) for array in files])
    present = (array for array in files if array is not None)
    values = pa.concat_arrays([pa.array([], field.type.storage_type), *present])
    return _shaped(field, values, counts, absent)


def _transposed_channels(field: InputField) -> int:
    """How many channels come one after another in the input, each to be padded alone."""
    return (field.shape[1] or 1) if field.transpose else 1


def _from_cells(reader: FieldReader) -> pa.Array:
    """The values of columns that hold one each, row by row."""
    arrays, widths, first_column = [], [], 0
    for raw, width in reader.batch.values(reader.name, by_column=False):
        arrays.append(reader.read_cells(raw, first_column, width))
        widths.append(width)
        first_column += width
    return interleaved(arrays, widths)


def _from_parts(reader: FieldReader) -> pa.Array:
    """One value from several columns, joined by spaces. It is missing if a part is."""
    parts, missing = [], reader.field.missing
    for at, (raw, _) in enumerate(reader.batch.values(reader.name, by_column=True)):
        if pa.types.is_nested(raw.type):
            raise reader.wrong_type(raw.type, at)
        text = (raw if is_text(raw.type) else raw.cast(pa.string())).view(pa.binary())
        tokens = find_missing(text, missing, reader.notation(), as_text=False)
        parts.append(with_nulls(text, tokens | matching(text, MISSING)))
    reader.columns = [", ".join(reader.columns)]
    return reader.read_cells(pc.binary_join_element_wise(*parts, b" "), 0, 1)


def _read_lists(
    reader: FieldReader, cells: pa.Array, column: int
) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """A column's values, their number in each row, and a mask of rows with no list."""
    field, kind, absent = reader.field, reader.field.type, _absent_lists(reader, cells)
    has_dates = kind.is_time and field.unit is None
    lists = flatten(
        with_nulls(cells, absent) if is_text(cells.type) else cells,
        reader.notation(),
        words=kind.keeps_text or bool(kind.class_names) or has_dates,
        has_steps=len(field.shape) > 1 and len(reader.columns) == 1,
    )

    def refuse(is_bad: np.ndarray, reason: Reason) -> None:
        reader.refuse(np.flatnonzero(is_bad), reason, cells.filter(is_bad), column)

    for index, dims in enumerate(lists.dims):
        if reason := _nesting_fault(reader, dims):
            refuse(lists.dims_indices == index, reason)
    if not field.may_be_missing and not field.carry:
        refuse(absent, NO_VALUE)
    for count in np.flatnonzero(np.bincount(lists.counts[~absent])).tolist():
        if reason := _length_fault(reader, count):
            refuse(~absent & (lists.counts == count), reason)
    values = reader.read_items(lists.values, lists.notation, column, lists.counts)
    return values, lists.counts, absent


def _absent_lists(reader: FieldReader, cells: pa.Array) -> np.ndarray:
    absent, field = as_mask(cells.is_null()), reader.field
    if not is_text(cells.type):
        return absent
    text = cells.view(pa.binary())
    if not field.type.keeps_text:
        absent |= matching(text, MISSING)
    if field.missing:
        absent |= find_missing(text, field.missing, reader.notation(), as_text=True)
    return absent


def _nesting_fault(reader: FieldReader, dims: Dims) -> Reason | None:
    """Why a list that is nested in this way cannot fill the field's shape."""
    if isinstance(dims, Reason):
        return dims
    if len(dims) == 1 or dims[0] == 0:
        return None  # A flat list fills any shape, if it has the right length.
    field = reader.field
    shape = field.shape[::-1] if field.transpose else field.shape
    if len(reader.columns) > 1:
        shape = shape[1:]  # The columns are the first axis.
    # The first length is the number of steps, which may vary, unless it is transposed.
    if dims[1:] == shape[1:] and (not field.transpose or dims[0] == shape[0]):
        return None
    finding = f"is nested as {list(dims)}, where {json.dumps(shape)} is expected"
    if dims[::-1] == shape:
        return Reason(finding, "Change `transpose`")
    return Reason(finding, "Change `shape`, or correct the value")


def _length_fault(reader: FieldReader, count: int) -> Reason | None:
    """Why a list of `count` values cannot fill the field's shape."""
    field = reader.field
    size, step = field.size // len(reader.columns), field.size // (field.shape[0] or 1)
    if len(reader.columns) > 1:
        step = 1
    elif field.transpose:
        step = _transposed_channels(field)
    found = f"has {counted(count, 'value')}"
    if count % step:
        return Reason(
            f"{found}, which is no multiple of {step}", "Correct it or `shape`"
        )
    is_short = count < size and field.pad is None
    is_long = count > size and not field.truncate
    if field.is_variable or not (is_short or is_long):
        return None
    key = "pad" if is_short else "truncate"
    remedy = f"Correct it, set `{key}`, or use the shape [null]"
    return Reason(f"{found}, not {size}", remedy)


def _stacked(field: InputField, readers: Sequence[FieldReader]) -> pa.Array:
    """Reads a channel from each of several inputs, and joins them along the last axis."""
    channels, widths = list(map(_read_column, readers)), [1] * len(readers)
    if not field.is_variable:
        values = interleaved(list(map(flat, channels)), widths)
        return pa.FixedSizeListArray.from_arrays(values, field.size)
    lengths_differ = Reason(
        f"is how many values this channel has, and that from {field.sources[0]!r} has "
        "not as many",
        "Correct it, or use a fixed shape with `pad`",
    )
    counts, absent = list_lengths(channels[0]), as_mask(channels[0].is_null())
    for reader, channel in zip(readers[1:], channels[1:], strict=True):
        lengths = list_lengths(channel)
        rows = np.flatnonzero(lengths != counts)
        reader.refuse(rows, lengths_differ, pa.array(lengths[rows]))
        absent = absent | (lengths != counts)
    equal = [channel.filter(~absent).flatten() for channel in channels]
    counts = np.where(absent, 0, counts * len(channels))
    return _shaped(field, interleaved(equal, widths), counts, absent)
