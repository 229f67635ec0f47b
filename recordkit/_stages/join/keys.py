"""Finds each row's key among those of a joined table.

Times and numbers are compared by value. A key that is a field has a type for that. One
that is only a column is text, in which they are recognised by their form.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base import lazy
from recordkit._base.arrays import as_mask, matching
from recordkit._base.errors import UsageError
from recordkit._base.wording import quoted
from recordkit._job.keys import Keys, combined, key_column, key_texts, keys_of
from recordkit._job.order_key import ZoneExamples, comparable_zones
from recordkit._schema.sections import SourceSection
from recordkit._schema.specs import InputField
from recordkit._schema.types import TYPES
from recordkit._schema.types.base import NumberFormat
from recordkit._schema.types.number_text import DIGITS, plain_notation
from recordkit._stages.validate.fields import Checked

_ISO_TIME = r"^\s*\d{4}-\d\d-\d\d([T\s]|$)"
# An exponent needs its sign, because 1e5 may be a name.
_NUMBER = rf"^\s*[+-]?{DIGITS}([eE][+-]\d\d?)?\s*$"
_NUMBER_WITH_COMMA = r"^\s*[+-]?\d*,\d+\s*$"
_PLAIN_NUMBER = r"^(0|-?[1-9]\d*|-?(0|[1-9]\d*)\.\d*[1-9])$"
# Each pattern is replaced in turn, which turns +01.50 into 1.5.
_TO_PLAIN_NUMBER = (
    (r"\s|\+", ""),
    (r"^(-?)0*(\d)", r"\1\2"),
    (r"^(-?)\.", r"\10."),
    (r"(\.\d*[1-9])0+$|\.0*$", r"\1"),
    (r"^-0$", "0"),
)
_TIME_PREFIX = b"\xff"  # Before a time's microseconds. No text starts so.
_TEXT = key_column("")


def table_key_fields(
    input_key: Sequence[InputField],
    columns: Iterable[str],
    name: str,
    source: SourceSection,
) -> dict[str, InputField]:
    """How the table's key is read: as the input's is, so that 007 finds a number 7.

    The `format` or `unit` of the source `name` overrides that for times.
    """
    keys = {
        f"sources.{name}.key: {column}": InputField(
            type=field.type,
            columns=(column,),
            missing=field.missing,
            format=field.format if len(field.columns or ()) < 2 else None,
            unit=field.unit,
            strip=field.strip,
            timezone=field.timezone,
            ambiguous=field.ambiguous,
            century_start=field.century_start,
        )
        for field, column in zip(input_key, columns, strict=True)
    }
    if source.format or source.unit:
        times = [part for part, field in keys.items() if field.type.is_time]
        if not times and not source.their_times:  # Else they are for `their_times`.
            if len(keys) > 1 or not input_key[0].type.has_vocabulary:
                raise UsageError(
                    f"The source {quoted(name)} has a `format` or `unit`, but no part of "
                    "its key is known to be a time. Make that part a field of the type "
                    "timestamp."
                )
            times = list(keys)
        for part in times:
            keys[part] = replace(
                keys[part],
                type=TYPES["timestamp"],
                format=source.format,
                unit=source.unit,
            )
    return {part: field.allowing_missing() for part, field in keys.items()}


def _with_plain_numbers(text: pa.Array, notation: NumberFormat) -> pa.Array:
    """Gives each number one spelling, and loses none of its digits."""
    with_points = plain_notation(text, notation)
    text = pc.if_else(matching(with_points, _NUMBER), with_points, text)
    to_change = matching(text, _NUMBER) & ~matching(text, _PLAIN_NUMBER)
    if not to_change.any():
        return text
    numbers = text.filter(to_change)
    if matching(numbers, "[eE]").any():
        exact = (f"{Decimal(number.decode()):f}" for number in numbers.to_pylist())
        numbers = pa.array(exact, pa.string()).view(pa.binary())
    for pattern, replacement in _TO_PLAIN_NUMBER:
        numbers = pc.replace_substring_regex(numbers, pattern, replacement)
    return pc.replace_with_mask(text, pa.array(to_change), numbers)


def _as_time_keys(microseconds: pa.Array) -> pa.Array:
    digits = microseconds.cast(pa.string()).view(pa.binary())
    return pc.binary_join_element_wise(_TIME_PREFIX, digits, b"")


class KeyColumn:
    """One part of the key, in some rows of either side.

    `notation` has the decimal mark of their file, and `path` names it in messages.
    """

    def __init__(
        self,
        checked: Checked,
        name: str,
        field: InputField,
        notation: NumberFormat,
        path: str,
    ) -> None:
        self._notation = notation
        column = checked.all_columns[name]
        self.is_present = as_mask(column.is_valid())
        self.is_text = field.type.has_vocabulary and not field.type.class_names
        self.zones: ZoneExamples = checked.zones.get(name, {})
        self._written, self._rows = key_texts(column, field)  # The distinct ones.
        self._values = self._written
        if field.type.is_time:
            self._values = _as_time_keys(self._written)
            self._written = self._written.cast(pa.int64()).cast(field.type.exported)
            self._written = self._written.cast(pa.string()).view(pa.binary())
        elif self.is_text:
            self._read_times(field.timezone, path)

    def _read_times(self, timezone: str | None, path: str) -> None:
        """What only looks like a time, or is finer than a microsecond, stays text."""
        is_time = matching(self._written, _ISO_TIME)
        if not is_time.any():
            return
        texts = self._written.filter(is_time)
        parsed = TYPES["timestamp"].read(texts, NumberFormat(timezone=timezone))
        self.zones = {
            kind: f"{quoted(texts[index].as_py())} (a key in {path})"
            for kind, index in parsed.zones.items()
        }
        is_exact = as_mask(parsed.values.is_valid()) & ~parsed.faulty()
        for indices in parsed.warnings.values():
            is_exact[indices] = False
        is_time[is_time] = is_exact
        times = _as_time_keys(parsed.values.filter(is_exact))
        self._values = pc.replace_with_mask(self._written, pa.array(is_time), times)

    @lazy
    def has_commas(self) -> bool:
        """Whether it has keys such as 2,5 that are not read as numbers."""
        is_point = self.is_text and self._notation.decimal == "."
        return is_point and bool(matching(self._written, _NUMBER_WITH_COMMA).any())

    def texts(self, rows: np.ndarray) -> pa.Array:
        return self._written.take(self._rows[rows])

    def keys(self, *, numbers_by_value: bool) -> Keys:
        values = self._values
        if numbers_by_value:
            values = _with_plain_numbers(values, self._notation)
        return keys_of(values, _TEXT).take(self._rows)

    def has_numbers_as_codes(self) -> bool:
        """Whether two of its keys differ only as text, as 7 and 007 or 1.1 and 1.10 do."""
        as_text = keys_of(self._values, _TEXT).as_bytes()
        numbers = _with_plain_numbers(self._values, self._notation)
        by_value = keys_of(numbers, _TEXT).as_bytes()
        return len(np.unique(by_value)) < len(np.unique(as_text))


def key_text(columns: Sequence[KeyColumn], rows: np.ndarray) -> pa.Array:
    """The whole key of some rows, for a message."""
    return pc.binary_join_element_wise(*(part.texts(rows) for part in columns), b", ")


def quoted_key(columns: Sequence[KeyColumn], row: int) -> str:
    return quoted(key_text(columns, np.array([row]))[0].as_py())


def _key_bytes(columns: Sequence[KeyColumn], by_value: Sequence[bool]) -> np.ndarray:
    parts = zip(columns, by_value, strict=True)
    return combined([c.keys(numbers_by_value=flag) for c, flag in parts]).as_bytes()


class KeyIndex:
    """A table's keys in order. Rows without a key are left out."""

    def __init__(self, columns: Sequence[KeyColumn], is_field: Sequence[bool]) -> None:
        """`is_field` says which parts of the input's key are fields, which have a type."""
        self.columns = columns
        self._by_value = [c.is_text and not c.has_numbers_as_codes() for c in columns]
        keys = _key_bytes(columns, self._by_value)
        rows = np.flatnonzero(np.all([c.is_present for c in columns], axis=0))
        self.rows = rows[np.argsort(keys[rows], kind="stable")]
        self._keys = keys[self.rows]
        # A `string` field says that its values are no numbers.
        pairs = zip(self._by_value, is_field, strict=True)
        self._surely_by_value = [by_value and not typed for by_value, typed in pairs]

    @lazy
    def _strict_keys(self) -> np.ndarray:
        return _key_bytes(self.columns, self._surely_by_value)

    def hashes(self, key: Sequence[KeyColumn]) -> np.ndarray:
        """One integer for each key of either side. It is the same in every conversion."""
        return _key_bytes(key, self._by_value).view(np.int64)[::2]

    def repeated(self) -> np.ndarray:
        """The first two rows that have the same key, or none."""
        repeats = np.flatnonzero(self._keys[1:] == self._keys[:-1])
        if not len(repeats):
            return repeats
        first = repeats[self.rows[repeats + 1].argmin()]
        return self.rows[first : first + 2]

    def look_up(self, key: Sequence[KeyColumn]) -> np.ndarray:
        """The table's row for each of the input's, or -1.

        Raises DataError if only one side's times have a zone.
        """
        for input_part, table_part in zip(key, self.columns, strict=True):
            comparable_zones(table_part.zones, input_part.zones)
        # Keys repeat, and hashing them is far quicker than searching for each.
        keys = _key_bytes(key, self._by_value)
        buffers = [None, pa.py_buffer(keys)]
        encoded = pa.Array.from_buffers(pa.binary(16), len(keys), buffers)
        encoded = encoded.dictionary_encode()
        count, indices = len(encoded.dictionary), encoded.indices.to_numpy()
        distinct = np.frombuffer(encoded.dictionary.buffers()[1], "S16", count)
        at = np.minimum(np.searchsorted(self._keys, distinct), len(self._keys) - 1)
        return np.where(self._keys[at] == distinct, self.rows[at], -1)[indices]

    def differs_as_string(
        self, key: Sequence[KeyColumn], rows: np.ndarray
    ) -> np.ndarray:
        """A mask of the keys that match `rows` only if a `string` field is a number."""
        if self._surely_by_value == self._by_value:
            return np.zeros(len(rows), bool)
        return np.asarray(
            _key_bytes(key, self._surely_by_value) != self._strict_keys[rows]
        )
