"""TFRecord files as a source. Each key of the records is a column.

A record does not say what its lists mean, so the field that reads a key decides:
integers are indexes if it has classes, and bytes are doubles if it stores doubles.
Unlike the decoder, this goes on after a record that does not fit, which is a bad row.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import (
    as_mask,
    binary_parts,
    byte_lengths,
    flat,
    list_lengths,
    offsets_of,
    with_nulls,
)
from recordkit._base.errors import DataError
from recordkit._base.wording import counted, nearest, quoted, suggestion
from recordkit._dataset.finding import (
    RECORD_FILE_NAME,
    ListedShard,
    input_splits,
    listed_shard,
    record_file,
    starts_like_records,
)
from recordkit._dataset.selection import select
from recordkit._dataset.statistics.field_statistics import FieldStatistics
from recordkit._fs import storage
from recordkit._fs.storage import Entry
from recordkit._schema.columns import ColumnError, folded, holds_lists
from recordkit._schema.specs import InputField, StoredField
from recordkit._schema.types.base import Token, spelled
from recordkit._sources.arrow import ArrowBatch
from recordkit._sources.batch import RowError
from recordkit._sources.inputs import ROW_COLUMN, Columns, Input, path_columns
from recordkit._sources.protocol import Range, Scan, ScanRequest, Source, reading
from recordkit._tfrecord.decoder import (
    Tensors,
    can_fill,
    restored,
    step_size,
    tensors_in,
)
from recordkit._tfrecord.features import ABSENT, KIND_TAGS, Feature
from recordkit._tfrecord.files import Block, RecordFile

_DOUBLE_BYTES = 8


@dataclass(frozen=True)
class Meaning:
    """How the lists under a key are read."""

    list_shape: tuple[int | None, ...] | None = (None,)  # None is one value a record.
    kind: str = "bytes_list"  # The one to take where records differ.
    is_text: bool = True
    is_doubles: bool = False
    class_names: tuple[str, ...] = ()
    missing: tuple[Token, ...] = ()

    @classmethod
    def for_field(cls, field: InputField, keys: int) -> "Meaning":
        """For each of the so many keys that fill the field."""
        shape = field.shape[::-1] if field.transpose else field.shape
        list_shape = shape if keys == 1 else shape[1:]
        return cls(
            list_shape=list_shape if holds_lists(field, keys) else None,
            kind=field.type.list_kind,
            is_text=field.type.is_text,
            is_doubles=field.type.is_packed,
            class_names=field.type.class_names,
            missing=field.missing,
        )

    def agrees_with(self, other: "Meaning") -> bool:
        """Whether one column can serve both."""
        return (
            (self.list_shape is None) == (other.list_shape is None)
            and self.is_doubles == other.is_doubles
            and self.class_names == other.class_names
        )


def _integers_among_floats(feature: Feature) -> Feature:
    """Writers that go by each value's Python type store 0 as an integer, and 0.5 not."""
    if feature.values.keys() != {"int64_list", "float_list"}:
        return feature
    is_integer = feature.tags == KIND_TAGS["int64_list"]
    from_integers = np.repeat(is_integer, feature.counts)
    values = np.empty(len(from_integers), np.float64)
    values[from_integers] = feature.values["int64_list"].to_numpy()
    values[~from_integers] = feature.values["float_list"].to_numpy()
    tags = np.where(is_integer, KIND_TAGS["float_list"], feature.tags)
    return replace(feature, tags=tags, values={"float_list": pa.array(values)})


class _Lists:
    """A feature's lists of one kind, which the steps below reinterpret in turn."""

    def __init__(self, key: str, feature: Feature, meaning: Meaning) -> None:
        self._key, self._meaning = key, meaning
        self.faults: list[RowError] = []
        if meaning.kind == "float_list" or meaning.is_doubles:
            feature = _integers_among_floats(feature)
        kinds = list(feature.values) or [meaning.kind]
        self._kind = meaning.kind if meaning.kind in kinds else kinds[0]
        self._values = feature.values.get(self._kind, pa.array([], pa.binary()))
        for other in feature.values.keys() - {self._kind}:
            reason = f"is stored as {other}, where other records have {self._kind}"
            self._refuse(feature.rows[feature.holds(other)], f"{reason}. Correct it")
        self._feature = replace(
            feature,
            counts=feature.counts * (feature.tags == KIND_TAGS[self._kind]),
            values={self._kind: self._values} if feature.values else {},
        )

    def _refuse(self, rows: np.ndarray, reason: str) -> None:
        rows = np.unique(rows)
        keys = np.full(len(rows), self._key, object)
        self.faults.append(
            RowError(rows, reason, pa.nulls(len(rows), pa.string()), keys)
        )

    def _rows_of_values(self) -> np.ndarray:
        return np.repeat(self._feature.rows, self._feature.counts)

    def _replace_values(self, values: pa.Array, sizes: np.ndarray) -> None:
        """`sizes` says how many new values each old one has become."""
        self._feature = replace(self._feature, counts=self._feature.sum_by_list(sizes))
        self._values = values

    def _unpack_tensors(self, tensors: Tensors) -> None:
        for place, shape in enumerate(tensors.shapes):
            if not can_fill(shape, self._meaning.list_shape or ()):
                self._refuse(
                    self._rows_of_values()[tensors.shape_indexes == place],
                    f"is a tensor of the shape {list(shape)}. Change the field's `shape`",
                )
        numbers = tensors.values
        if numbers.dtype == np.float16:
            numbers = numbers.astype(np.float32)
        self._replace_values(pa.array(numbers), tensors.sizes)

    def _unpack_doubles(self) -> None:
        counts, spare_bytes = np.divmod(byte_lengths(self._values), _DOUBLE_BYTES)
        is_whole = spare_bytes == 0
        self._refuse(
            self._rows_of_values()[~is_whole],
            "does not hold doubles of 8 bytes. Change the field's `type`",
        )
        data, _ = binary_parts(self._values.filter(is_whole))
        self._replace_values(pa.array(data.view("<f8")), counts * is_whole)

    def _name_classes(self) -> None:
        names, indexes = self._meaning.class_names, self._values.to_numpy()
        is_index = (indexes >= 0) & (indexes < len(names))
        tokens = pa.array(map(spelled, self._meaning.missing), pa.string())
        is_missing = as_mask(pc.is_in(self._values.cast(pa.string()), tokens))
        self._refuse(
            self._rows_of_values()[~is_index & ~is_missing],
            f"is no index of the field's classes, 0 to {len(names) - 1}. List every "
            "class in the order of its index, or take `classes` away",
        )
        places = pa.array(indexes, mask=~is_index | is_missing)
        self._values = pa.array(names, pa.string()).take(places)

    def interpret(self) -> None:
        meaning, feature = self._meaning, self._feature
        tensors = None if meaning.is_text else tensors_in(feature)
        if tensors:
            self._unpack_tensors(tensors)
        elif meaning.is_doubles and self._kind == "bytes_list":
            self._unpack_doubles()
        if meaning.class_names and pa.types.is_integer(self._values.type):
            self._name_classes()
        if feature.is_sequence:
            size = step_size(meaning.list_shape or ())
            self._refuse(
                feature.rows[self._feature.counts != size],
                f"has a step without {counted(size, 'value')}. Change the field's `shape`",
            )

    def column(self, records: int) -> pa.Array:
        """A record with no value has null, unless its list may have any length."""
        counts = self._feature.counts_by_record(records)
        offsets, shape = offsets_of(counts), self._meaning.list_shape
        if shape is not None:
            absent = None if None in shape else pa.array(counts == 0)
            return pa.ListArray.from_arrays(offsets, self._values, mask=absent)
        if (counts == 1).all():
            return self._values
        self._refuse(
            np.flatnonzero(counts > 1), "is a list of values. Give the field a `shape`"
        )
        return self._values.take(pa.array(offsets[:-1], mask=counts != 1))


def input_column(
    key: str, feature: Feature, meaning: Meaning, records: int
) -> tuple[pa.Array, list[RowError]]:
    lists = _Lists(key, feature, meaning)
    lists.interpret()
    return lists.column(records), lists.faults


_PATTERN = re.compile(r"[*?]|\.\.")
_NUMBER = re.compile(r"[0-9]+")


def _defaults_as_nulls(column: pa.Array, field: StoredField) -> pa.Array:
    values = flat(column)
    values = with_nulls(values, as_mask(pc.equal(values, field.default)))
    if field.is_variable:
        return pa.ListArray.from_arrays(offsets_of(list_lengths(column)), values)
    return (
        pa.FixedSizeListArray.from_arrays(values, field.size) if field.shape else values
    )


@dataclass(frozen=True)
class _DatasetLayout:
    """A shard that a manifest lists. Its fields give their values back as they came."""

    compression: str
    columns: Columns
    fields: Mapping[str, StoredField]  # The wanted ones.
    with_holes: frozenset[str]  # Those whose default stands for a missing value alone.

    def __str__(self) -> str:
        return "recordkit dataset"

    def decode(self, block: Block) -> tuple[list[pa.Array], list[RowError]]:
        found = block.columns(self.fields)
        for name in self.with_holes:
            found[name] = _defaults_as_nulls(found[name], self.fields[name])
        return [restored(found[name], own) for name, own in self.fields.items()], []


@dataclass(frozen=True)
class _ForeignLayout:
    compression: str
    columns: Columns
    meanings: Mapping[str, Meaning]  # Of the wanted keys.

    def __str__(self) -> str:
        return "TFRecord"

    def decode(self, block: Block) -> tuple[list[pa.Array], list[RowError]]:
        features = block.features(self.meanings)
        columns, faults = [], []
        for key, meaning in self.meanings.items():
            feature = features.get(key, ABSENT)
            column, found = input_column(key, feature, meaning, len(block))
            columns.append(column)
            faults += found
        return columns, faults


_Layout = _DatasetLayout | _ForeignLayout


def _find_columns(file: Entry, keys: Sequence[str], request: ScanRequest) -> Columns:
    try:
        return request.finder.find(file, keys)
    except ColumnError as error:
        raise DataError(f"{file.path}: {error}.") from None


def _default_means_missing(field: StoredField, found: FieldStatistics) -> bool:
    """Whether the statistics show that no row had the default as a value of its own."""
    if not found.missing or field.default is None:
        return False
    default = field.default.as_py()
    if field.type.class_names and found.classes is not None:
        return not found.classes[field.type.class_names[default]]
    if found.vocabulary is not None:
        return default.decode(errors="replace") not in found.vocabulary
    if field.type.is_text:
        return default == b""
    return (
        found.min is None or found.max is None or not found.min <= default <= found.max
    )


def _scan_shard(file: Entry, listed: ListedShard, request: ScanRequest) -> Scan:
    split, shard = listed.dataset.splits[listed.split], listed.shard
    stored = select(listed.dataset, listed.split).record.fields
    columns = _find_columns(file, list(stored), request)
    wanted = {columns.names[at]: stored[columns.names[at]] for at in columns.wanted}
    with_holes = frozenset(
        name
        for name, field in wanted.items()
        if _default_means_missing(field, split.statistics[name])
    )
    layout = _DatasetLayout(split.compression, columns, wanted, with_holes)
    size = split.uncompressed_bytes * shard.rows // split.rows
    whole = Range(file, layout, 0, None, 1, shard.rows, size)
    return Scan(layout, [whole] if request.has_start else [])


def _in_natural_order(keys: Collection[str]) -> list[str]:
    """Keys have no order in a record. This one puts f2 before f10."""
    return sorted(
        keys, key=lambda key: (_NUMBER.sub(lambda n: n[0].zfill(20), key), key)
    )


def _keys_to_expect(file: Entry, input: Input, seen: Collection[str]) -> list[str]:
    """The keys that have not been seen, but that fields ask for and can do without."""
    known = {folded(name) for name in (*seen, *path_columns(file.path, input.path))}
    known.add(ROW_COLUMN)
    expected: list[str] = []
    for name, field in input.fields.items():
        can_be_absent = field.may_be_missing or field.is_variable or field.carry
        if input.binding:  # Another file has them, so here they are missing values.
            expected += input.binding[name]
        elif can_be_absent and folded(name) not in known:
            expected += [
                own for own in field.columns or [name] if not _PATTERN.search(own)
            ]
    return [key for key in dict.fromkeys(expected) if folded(key) not in known]


def _refuse_misspelt_keys(file: Entry, unseen: Collection[str], found: Columns) -> None:
    """A misspelt field that may be missing would get its default in every record."""
    unused = [key for at, key in enumerate(found.names) if at not in found.wanted]
    for key in sorted(unseen):
        if close := nearest(key, unused, 1):
            raise DataError(
                f"{file.path}: no record has the key {quoted(key)}, but some have "
                f"{quoted(close[0])}. If that is meant, name it in the field's `columns`. "
                "If not, add it as another field."
            )


def _meanings(file: Entry, input: Input, columns: Columns) -> dict[str, Meaning]:
    """Of the wanted keys, in the order of their places."""
    by_place: dict[int, Meaning] = {}
    for name, field in input.fields.items():
        places = columns.places[name]
        meaning = Meaning.for_field(field, len(places))
        for place in places:
            is_key = place < len(columns.names)
            if is_key and not by_place.setdefault(place, meaning).agrees_with(meaning):
                raise DataError(
                    f"{file.path}: the field {quoted(name)} reads the key "
                    f"{quoted(columns.names[place])} in another way than an earlier "
                    "field does. Give both the same `classes`, `shape` and `type`."
                )
    return {columns.names[at]: by_place.get(at, Meaning()) for at in columns.wanted}


def _scan_foreign(file: Entry, request: ScanRequest) -> Scan:
    """The keys are those of the first block, and those that the fields expect."""
    records = record_file(file)
    blocks = records.blocks()
    first = next(blocks, None)
    if first is None:
        return Scan(None)
    seen = list(first.features())
    unseen = set(_keys_to_expect(file, request.input, seen))
    columns = _find_columns(file, _in_natural_order([*seen, *unseen]), request)
    meanings = _meanings(file, request.input, columns)
    layout = _ForeignLayout(records.compression, columns, meanings)
    if not request.has_start:
        return Scan(layout)

    rows, size = len(first), first.nbytes
    for block in blocks:
        request.stopped()
        rows, size = rows + len(block), size + block.nbytes
        if unseen:
            unseen -= block.features(unseen).keys()
    _refuse_misspelt_keys(file, unseen, columns)
    warnings = [
        f"In some file, no record has the key {quoted(key)}, so its values are "
        f"missing. {suggestion(key, seen)}"
        for key in sorted(unseen)
    ]
    return Scan(layout, [Range(file, layout, 0, None, 1, rows, size)], warnings)


class RecordSource(Source):
    """A compressed file cannot be entered in the middle, so each file is one range."""

    def recognises(self, path: str, head: bytes) -> bool:
        return starts_like_records(head) or bool(RECORD_FILE_NAME.search(path))

    def scan(self, file: Entry, request: ScanRequest) -> Scan:
        if request.sections and not request.has_start:
            return Scan(None)
        if listed := listed_shard(file.path):
            return _scan_shard(file, listed, request)
        return _scan_foreign(file, request)

    def read(
        self, ranges: Sequence[Range[_Layout]], *, keep_blanks: bool
    ) -> Iterator[ArrowBatch]:
        for own in ranges:
            layout, entry = own.layout, own.file
            is_own = isinstance(layout, _DatasetLayout)
            file = RecordFile(
                entry.path, entry.size, layout.compression, own.rows, is_own
            )
            with reading(entry):
                for block in file.blocks():
                    columns, faults = layout.decode(block)
                    by_place = dict(zip(layout.columns.wanted, columns, strict=True))
                    numbers = np.arange(len(block)) + block.first + 1
                    yield ArrowBatch(by_place, numbers, faults)

    def choose_files(self, folder: str, entries: Sequence[Entry]) -> list[Entry] | None:
        """The shards of every split, if the folder is a dataset or a TFDS folder."""
        by_name = {storage.name_of(entry.path): entry for entry in entries}
        if not any(map(RECORD_FILE_NAME.search, by_name)):
            return None
        shards = [path for own in input_splits([folder]).values() for path in own.paths]
        return [by_name[storage.name_of(path)] for path in shards] or None
