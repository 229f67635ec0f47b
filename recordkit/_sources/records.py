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

from recordkit._base.arrays import as_mask, flat, list_lengths, offsets_of, with_nulls
from recordkit._base.errors import DataError, Reason
from recordkit._base.wording import nearest, quoted, suggestion
from recordkit._dataset.finding import (
    RECORD_FILE_NAME,
    ListedShard,
    input_splits,
    listed_shard,
    record_file,
    starts_like_records,
)
from recordkit._dataset.selection import select
from recordkit._dataset.statistics import FieldStatistics
from recordkit._fs import storage
from recordkit._fs.storage import Entry
from recordkit._schema.columns import ColumnError, folded, holds_lists
from recordkit._schema.field import TRANSFORMS
from recordkit._schema.specs import InputField, StoredField
from recordkit._schema.types.base import Token, spelled
from recordkit._sources.arrow import ArrowBatch
from recordkit._sources.batch import RowError
from recordkit._sources.inputs import ColumnFinder, Columns, Input
from recordkit._sources.protocol import FileSource, Range, Scan, ScanRequest, reading
from recordkit._tfrecord.decoder import KeyReader, restored, tensors_in
from recordkit._tfrecord.features import ABSENT, KIND_TAGS, Feature
from recordkit._tfrecord.files import Block, RecordFile

_PATTERN = re.compile(r"[*?]|\.\.")
_NUMBER = re.compile(r"[0-9]+")


@dataclass(frozen=True)
class _KeyFormat:
    """How the lists under a key are read."""

    list_shape: tuple[int | None, ...] | None = (None,)  # None is one value a record.
    kind: str = "bytes_list"  # The one to take where records differ.
    is_text: bool = True
    is_doubles: bool = False
    class_names: tuple[str, ...] = ()
    missing: tuple[Token, ...] = ()

    @classmethod
    def for_field(cls, field: InputField, keys: int) -> "_KeyFormat":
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

    def agrees_with(self, other: "_KeyFormat") -> bool:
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


def _name_classes(reader: KeyReader, key_format: _KeyFormat) -> None:
    names, indexes = key_format.class_names, reader.values.to_numpy()
    is_index = (indexes >= 0) & (indexes < len(names))
    tokens = pa.array(map(spelled, key_format.missing), pa.string())
    is_missing = as_mask(pc.is_in(reader.values.cast(pa.string()), tokens))
    reader.refuse_values(
        ~is_index & ~is_missing,
        f"is no index of the field's classes, 0 to {len(names) - 1}",
        "List every class in the order of its index, or take `classes` away",
    )
    known = pa.array(indexes, mask=~is_index | is_missing)
    reader.values = pa.array(names, pa.string()).take(known)


def _column(
    key: str, feature: Feature, key_format: _KeyFormat, records: int
) -> tuple[pa.Array, list[RowError]]:
    """A record with no value has null, unless its list may have any length."""
    errors = []

    def refuse(rows: np.ndarray, finding: str, remedy: str) -> None:
        rows = np.unique(rows)
        reason, values = Reason(finding, remedy), pa.nulls(len(rows), pa.string())
        errors.append(RowError.in_column(key, rows, reason, values))

    kind, shape = key_format.kind, key_format.list_shape
    if kind == "float_list" or key_format.is_doubles:
        feature = _integers_among_floats(feature)
    if kind not in feature.values:
        kind = next(iter(feature.values), kind)
    reader = KeyReader(feature, kind, refuse)
    if not key_format.is_text and (tensors := tensors_in(reader.feature)):
        dtype = tensors.values.dtype
        wider = np.dtype(np.float32) if dtype == np.float16 else dtype
        reader.unpack_tensors(tensors, shape or (), wider)
    elif key_format.is_doubles and kind == "bytes_list":
        reader.unpack_doubles()
    if key_format.class_names and pa.types.is_integer(reader.values.type):
        _name_classes(reader, key_format)

    values, counts = reader.values, reader.count_by_record(records, shape or ())
    offsets = offsets_of(counts)
    if shape is not None:
        absent = None if None in shape else pa.array(counts == 0)
        values = pa.ListArray.from_arrays(offsets, values, mask=absent)
    elif (counts != 1).any():
        too_long = np.flatnonzero(counts > 1)
        refuse(too_long, "is a list of values", "Give the field a `shape`")
        values = values.take(pa.array(offsets[:-1], mask=counts != 1))
    return values, errors


def _as_given(column: pa.Array, field: StoredField, has_holes: bool) -> pa.Array:
    """Undoes the field's `transform` and, if it `has_holes`, its `default`."""
    if not (has_holes or field.transform):
        return column
    values = flat(column)
    if has_holes:
        values = with_nulls(values, as_mask(pc.equal(values, field.default)))
    if field.transform:
        values = TRANSFORMS[field.transform].restore(values)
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
        for name, field in self.fields.items():
            found[name] = _as_given(found[name], field, name in self.with_holes)
        return [restored(found[name], self.fields[name]) for name in self.fields], []


@dataclass(frozen=True)
class _ForeignLayout:
    compression: str
    columns: Columns
    formats: Mapping[str, _KeyFormat]  # Of the wanted keys.

    def __str__(self) -> str:
        return "TFRecord"

    def decode(self, block: Block) -> tuple[list[pa.Array], list[RowError]]:
        features = block.features(self.formats)
        columns, errors = [], []
        for key, key_format in self.formats.items():
            feature = features.get(key, ABSENT)
            column, bad_rows = _column(key, feature, key_format, len(block))
            columns.append(column)
            errors += bad_rows
        return columns, errors


_RecordLayout = _DatasetLayout | _ForeignLayout


def _find_columns(file: Entry, keys: Sequence[str], finder: ColumnFinder) -> Columns:
    try:
        return finder.find(file, keys)
    except ColumnError as error:
        raise finder.error(file, error) from None


def _default_means_missing(field: StoredField, found: FieldStatistics) -> bool:
    """Whether the statistics show that no row had the default as a real value."""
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
    columns = _find_columns(file, list(stored), request.finder)
    wanted = {columns.names[at]: stored[columns.names[at]] for at in columns.wanted}
    with_holes = frozenset(
        name
        for name, field in wanted.items()
        if _default_means_missing(field, split.statistics[name])
    )
    layout = _DatasetLayout(split.compression, columns, wanted, with_holes)
    size = split.uncompressed_bytes * shard.rows // split.rows
    return Scan(layout, [Range(file, layout, shard.rows, size)])


def _in_natural_order(keys: Collection[str]) -> list[str]:
    """Keys have no order in a record. This one puts f2 before f10."""
    return sorted(
        keys, key=lambda key: (_NUMBER.sub(lambda n: n[0].zfill(20), key), key)
    )


def _optional_keys(input: Input, seen: Collection[str]) -> Iterator[str]:
    """The keys that fields ask for by name, and can do without."""
    known = set(map(folded, seen))
    for name, field in input.fields.items():
        can_be_absent = field.may_be_missing or field.is_variable or field.carry
        if can_be_absent and folded(name) not in known:
            yield from (k for k in field.columns or [name] if not _PATTERN.search(k))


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


def _formats(file: Entry, input: Input, columns: Columns) -> dict[str, _KeyFormat]:
    """Of the wanted keys, in the order of their indices."""
    by_index: dict[int, _KeyFormat] = {}
    for name, field in input.fields.items():
        indices = columns.indices[name]
        key_format = _KeyFormat.for_field(field, len(indices))
        for index in indices:
            earlier = by_index.setdefault(index, key_format)
            if index < len(columns.names) and not earlier.agrees_with(key_format):
                raise DataError(
                    f"{file.path}: the field {quoted(name)} reads the key "
                    f"{quoted(columns.names[index])} in another way than an earlier "
                    "field does. Give both the same `classes`, `shape` and `type`."
                )
    return {columns.names[at]: by_index.get(at, _KeyFormat()) for at in columns.wanted}


def _scan_foreign(file: Entry, request: ScanRequest) -> Scan:
    """The keys are those of the first block, and those that the fields expect."""
    records = record_file(file)
    blocks = records.blocks()
    first = next(blocks, None)
    if first is None:
        return Scan(None)
    seen = list(first.features())
    optional = _optional_keys(request.finder.input, seen)
    unseen = set(request.finder.absent_keys(file, seen, optional))
    columns = _find_columns(file, _in_natural_order([*seen, *unseen]), request.finder)
    formats = _formats(file, request.finder.input, columns)
    layout = _ForeignLayout(records.compression, columns, formats)
    if not request.sections:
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
    return Scan(layout, [Range(file, layout, rows, size)], warnings)


class RecordSource(FileSource):
    """A compressed file cannot be entered in the middle, so each file is one range."""

    def recognises(self, path: str, head: bytes) -> bool:
        return starts_like_records(head) or bool(RECORD_FILE_NAME.search(path))

    def scan(self, file: Entry, request: ScanRequest) -> Scan:
        if listed := listed_shard(file.path):
            return _scan_shard(file, listed, request)
        return _scan_foreign(file, request)

    def read(self, ranges: Sequence[Range[_RecordLayout]]) -> Iterator[ArrowBatch]:
        for span in ranges:
            layout, entry = span.layout, span.file
            is_shard = isinstance(layout, _DatasetLayout)
            file = RecordFile(
                entry.path, entry.size, layout.compression, span.rows, is_shard
            )
            with reading(entry):
                for block in file.blocks():
                    columns, errors = layout.decode(block)
                    by_index = dict(zip(layout.columns.wanted, columns, strict=True))
                    numbers = np.arange(len(block)) + block.first + 1
                    yield ArrowBatch(by_index, numbers, errors)


def dataset_files(folder: str, entries: Sequence[Entry]) -> list[Entry] | None:
    """The shards of every split, if the folder is a dataset or a TFDS folder."""
    by_name = {storage.name_of(entry.path): entry for entry in entries}
    if not any(map(RECORD_FILE_NAME.search, by_name)):
        return None
    shards = [path for split in input_splits([folder]).values() for path in split.paths]
    return [by_name[storage.name_of(path)] for path in shards] or None
