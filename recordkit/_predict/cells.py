"""Makes of a table's cells what `convert` made of the same cells in a CSV file.

A DataFrame or a dict has often been through another parser, which keeps spaces,
reads 01001 as a number, and has NaN for an empty cell as for the word NA. What it lost is
put back where the dataset's words leave no doubt, and is refused otherwise.
"""

import dataclasses
import io
import math
import numbers
import os
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import is_text, matching
from recordkit._base.errors import DataError, Reason, UsageError
from recordkit._base.wording import listed, quoted
from recordkit._dataset.info import Manifest
from recordkit._fs.listing import as_paths, list_files
from recordkit._fs.storage import Entry
from recordkit._schema.columns import are_bytes_and_path, folded
from recordkit._schema.computed import fields_in_expressions
from recordkit._schema.resolve import record_spec
from recordkit._schema.specs import InputField, RowSpec, role_names
from recordkit._schema.types.base import NumberFormat
from recordkit._schema.types.image import is_image_name
from recordkit._schema.types.number_text import INTEGER, NUMBER
from recordkit._sources.arrow import ArrowBatch, plain
from recordkit._sources.batch import Batch
from recordkit._sources.images import IMAGE_COLUMN
from recordkit._stages.validate.files import read_file

# The cells that `pandas.read_csv` reads as NaN by default.
_NAN_IN_PANDAS = (
    *("", "#N/A", "#N/A N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND"),
    *("1.#QNAN", "<NA>", "N/A", "NA", "NULL", "NaN", "None", "n/a", "nan", "null"),
)


def _is_nan(value: object) -> bool:
    """None is not: it says outright that a value is missing."""
    if isinstance(value, float):
        return math.isnan(value)
    return type(value).__name__ == "NAType"


def _trimmed(text: pa.Array) -> pa.Array:
    return pc.ascii_trim(text.view(pa.string()), " \t").view(text.type)


def _is_number_or_bool(kind: pa.DataType) -> bool:
    types = pa.types
    return bool(types.is_integer(kind) or types.is_floating(kind) or kind == pa.bool_())


def _respelled(words: Iterable[str], kind: pa.DataType) -> list[str]:
    """The words that would be other words, once they had been values of this type."""
    if pa.types.is_boolean(kind):
        return [w for w in words if w.lower() in ("true", "false") and not w.islower()]
    texts = pa.array(words, pa.string())
    texts = texts.filter(matching(texts, NUMBER))
    values = pc.ascii_ltrim(texts, "+").cast(pa.float64())
    if pa.types.is_integer(kind):
        texts = texts.filter(pc.equal(pc.floor(values), values))
        return list(texts.filter(~matching(texts, INTEGER)).to_pylist())
    spelled = values.cast(kind).cast(pa.string())
    return list(texts.filter(pc.not_equal(spelled, texts)).to_pylist())


def _is_picture(value: object) -> bool:
    """Whether it is one image of Pillow's, or an array of its pixels."""
    if isinstance(value, np.ndarray):
        return value.ndim == 2 or (value.ndim == 3 and value.shape[2] in (1, 3, 4))
    pillow = sys.modules.get("PIL.Image")
    return pillow is not None and isinstance(value, pillow.Image)


def _as_files(value: Any) -> Any:
    """A picture as a file that loses nothing, or several as a list. Other values stay."""
    if not _is_picture(value):
        is_batch = isinstance(value, np.ndarray) and value.ndim > 2
        is_many = is_batch or isinstance(value, list | tuple)
        return list(map(_as_files, value)) if is_many else value
    from PIL import Image, ImageOps

    if isinstance(value, np.ndarray):
        if value.dtype != np.uint8:
            raise UsageError(
                f"An image's pixels are uint8, from 0 to 255, not {value.dtype}. Scale "
                "them to that range, and use `astype('uint8')`."
            )
        value = Image.fromarray(value[..., 0] if value.shape[2:] == (1,) else value)
    upright, file = ImageOps.exif_transpose(value), io.BytesIO()
    is_colour_model = upright.mode in ("CMYK", "YCbCr", "HSV")  # PNG has none of these.
    (upright.convert("RGB") if is_colour_model else upright).save(
        file, "PNG", compress_level=0
    )
    return file.getvalue()


def _with_files(rows: Any, names: Collection[str]) -> Any:
    """One dict or several, with files in place of the pictures under these names."""
    if isinstance(rows, Mapping):
        return {k: _as_files(v) if k in names else v for k, v in rows.items()}
    if isinstance(rows, list | tuple):
        return [_with_files(row, names) for row in rows]
    return rows


def images_as_dicts(rows: Any, row: RowSpec) -> Any:
    """Bare images as the rows of the only image field. Other `rows` stay as they are.

    So do files if the dataset was made from such, since their paths give columns too.
    """
    names = [name for name, field in row.fields.items() if field.type.image_shape]
    if names:
        columns = (
            column for name in names for column in row.fields[name].columns or ()
        )
        rows = _with_files(_as_files(rows), {*names, *columns})
    each = rows if isinstance(rows, list | tuple) else [rows]
    if len(names) != 1 or not each:
        return rows
    field = row.fields[names[0]]
    key = names[0] if field.file or not field.columns else field.columns[0]
    if all(isinstance(image, bytes) for image in each):
        return [{key: image} for image in each]
    are_images = all(
        isinstance(path, str | os.PathLike) and is_image_name(os.fspath(path))
        for path in each
    )
    if not are_images or (key == IMAGE_COLUMN and not field.file):
        return rows
    return [{key: file} for file in list_files(as_paths(each))]


def _given_file(cell: object) -> tuple[str | None, bytes | None]:
    """A cell's name and content."""
    if isinstance(cell, bytes) or cell is None or _is_nan(cell):
        return None, cell if isinstance(cell, bytes) else None
    path = cell.path if isinstance(cell, Entry) else os.fspath(cast(str, cell))
    found = read_file(path)
    if isinstance(found, Reason):
        raise DataError(f"The file {quoted(path, 300)} {found.finding}. Give another.")
    return path, found


def given_files(
    cells: Sequence[object], column: str, field: InputField
) -> dict[str, pa.Array] | None:
    """Cells that are files, as Hugging Face's `bytes` and `path`. None if they are not.

    Text that the field's `file` is filled with stays below its folder, as in `convert`.
    """
    kinds: tuple[type, ...] = (bytes, os.PathLike, Entry)
    if not (field.file and folded(column) in map(folded, field.columns or ())):
        kinds += (str,) if field.type.image_shape or field.type.is_number else ()
    present = [cell for cell in cells if cell is not None and not _is_nan(cell)]
    if not present or not all(isinstance(cell, kinds) for cell in present):
        return None
    paths, contents = zip(*map(_given_file, cells), strict=True)
    return {
        "bytes": pa.array(contents, pa.binary()),
        "path": pa.array(paths, pa.string()),
    }


class CellReader:
    """Reads the cells of one table for one dataset.

    Args:
        dataset: Its statistics tell how the cells were written in training.
        label: What messages call the table.
        objects_of: Gives a column as Python's objects, if that is how it came.
    """

    def __init__(
        self, dataset: Manifest, label: str, objects_of: Callable[[str], Iterable[Any]]
    ) -> None:
        self._dataset, self._label, self._objects_of = dataset, label, objects_of
        self._is_from_csv = any(
            layout.startswith(("CSV", "Excel"))
            for conversion in dataset.conversions
            for layout in conversion.dialects
        )

    def as_converted(self, batch: Batch, fields: Mapping[str, InputField]) -> Batch:
        """A batch of the table, from which these fields are read."""
        assert isinstance(batch.data, ArrowBatch)
        cells, csv = dict(batch.data.columns), self._dataset.schema.csv
        for name, field in fields.items():
            if field.type.image_shape or are_bytes_and_path(field, batch.names(name)):
                continue  # A file's bytes are no text to trim.
            trims = not field.type.keeps_text or (self._is_from_csv and csv.trim)
            indices = batch.columns.indices[name]
            has_words = field.type.has_vocabulary or field.type.class_names
            has_word_cells = has_words and len(indices) == field.size
            for index in cells.keys() & indices:
                if trims and is_text(plain(cells[index][:0]).type):
                    cells[index] = _trimmed(plain(cells[index]))
                if has_word_cells and not field.is_variable:
                    column = batch.columns.names[index]
                    cells[index] = self._words(plain(cells[index]), column, name, field)
        notation = NumberFormat()
        if self._is_from_csv:
            notation = NumberFormat(csv.decimal or ".", csv.thousands)
        read = dataclasses.replace(batch.data, columns=cells, notation=notation)
        return dataclasses.replace(batch, data=read)

    def _words(
        self, cells: pa.Array, column: str, name: str, field: InputField
    ) -> pa.Array:
        """The cells of a field of text or of classes."""
        if name not in self._dataset.schema.fields or pa.types.is_nested(cells.type):
            return cells
        if field.type.keeps_text:
            self._refuse_respelled(cells, column, name, field)
        if not cells.null_count or not self._is_from_csv:
            return cells
        if not any(map(_is_nan, self._objects_of(column))):
            return cells
        word = self._word_for_nan(column, name, field)
        if word is None:
            return cells
        return (cells if is_text(cells.type) else cells.cast(pa.string())).fill_null(
            word
        )

    def _known_words(self, name: str, field: InputField) -> set[str] | None:
        """The field's words in all splits. None if none were kept."""
        if field.type.class_names:
            return set(field.type.class_names)
        if self._is_only_in_expressions(name):
            return None
        words: set[str] = set()
        for split in self._dataset.splits.values():
            if name in split.statistics:
                if (vocabulary := split.statistics[name].vocabulary) is None:
                    return None
                words.update(vocabulary)
        return words

    def _refuse_respelled(
        self, cells: pa.Array, column: str, name: str, field: InputField
    ) -> None:
        kinds = {cells.type} if cells.null_count < len(cells) else set()
        if cells.type == pa.binary():  # Numbers among words have become text.
            objects = self._objects_of(column)
            examples = {type(v): v for v in objects if isinstance(v, numbers.Real)}
            kinds = {pa.array([v], from_pandas=True).type for v in examples.values()}
        for kind in filter(_is_number_or_bool, kinds):
            words = self._known_words(name, field)
            if words is not None and (lost := _respelled(sorted(words), kind)):
                finding = f"with words such as {listed(lost[:3])}"
            elif words is None and self._is_from_csv and self._is_feature(name):
                finding = "which may have words such as '007'"
            else:
                continue
            raise DataError(
                f"{self._label}, column {quoted(column)}: its values are of the type "
                f"{kind}, but the field {quoted(name)} is text, {finding}. Give them as "
                "text, as they were written; for `pandas.read_csv`, with "
                f"`dtype={{{column!r}: str}}`."
            )

    def _is_only_in_expressions(self, name: str) -> bool:
        schema = self._dataset.schema
        is_stored = schema.fields[name].store
        return not is_stored and name in fields_in_expressions(
            schema.where, schema.fields
        )

    def _is_feature(self, name: str) -> bool:
        if not self._dataset.schema.fields[name].store:
            return True  # A feature may be computed from it.
        record = record_spec(self._dataset.schema)
        if record.features is not None:
            return name in role_names(record.features)
        return name not in (record.id, record.weight, *role_names(record.label))

    def _word_for_nan(self, column: str, name: str, field: InputField) -> str | None:
        """The cell that NaN stands for, or None for a missing value."""
        may_be_missing = not set(_NAN_IN_PANDAS).isdisjoint(field.missing)
        if field.type.class_names:
            meant = list(filter(field.type.is_class, _NAN_IN_PANDAS))
        else:
            words = self._known_words(name, field) or ()
            meant = [word for word in _NAN_IN_PANDAS if word in words]
            if not meant and not may_be_missing:  # It was a word, but which is unknown.
                meant = ["", "NA"]
        was_missing = (may_be_missing or not field.type.keeps_text) and any(
            split.statistics[name].missing
            for split in self._dataset.splits.values()
            if name in split.statistics
        )
        if len(meant) + was_missing < 2:
            return meant[0] if meant else None
        choices = [*map(quoted, meant), *(["a missing value"] if was_missing else [])]
        raise DataError(
            f"{self._label}, column {quoted(column)}: NaN may stand for "
            f"{' or '.join(choices)}, which differ in the field {quoted(name)}. Give the "
            "cells as they were written; for `pandas.read_csv`, with "
            "`keep_default_na=False`."
        )
