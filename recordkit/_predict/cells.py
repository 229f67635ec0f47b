"""Makes of a table's cells what `convert` made of the same cells in a CSV file.

A DataFrame or a dict has often been through another parser, which keeps spaces,
reads 01001 as a number, and has NaN for an empty cell as for the word NA. What it lost is
put back where the dataset's words leave no doubt, and is refused otherwise.
"""

import dataclasses
import math
import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import is_text, matching
from recordkit._base.errors import DataError
from recordkit._base.wording import listed, quoted
from recordkit._dataset.info import Manifest
from recordkit._schema.resolve import record_spec
from recordkit._schema.specs import InputField, role_names
from recordkit._schema.types.base import NumberFormat
from recordkit._schema.types.number_text import INTEGER, NUMBER
from recordkit._sources.arrow import ArrowBatch, plain
from recordkit._sources.batch import Batch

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
            layout.startswith("CSV")
            for conversion in dataset.conversions
            for layout in conversion.dialects
        )

    def as_converted(self, batch: Batch, fields: Mapping[str, InputField]) -> Batch:
        """A batch of the table, from which these fields are read."""
        assert isinstance(batch.data, ArrowBatch)
        cells, csv = dict(batch.data.columns), self._dataset.schema.csv
        for name, field in fields.items():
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
        """The field's words in all splits. None if there were too many to keep any."""
        if field.type.class_names:
            return set(field.type.class_names)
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

    def _is_feature(self, name: str) -> bool:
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
