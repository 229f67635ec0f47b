"""The source for TFRecord files. Each key of the records is a column."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base import storage
from recordkit._base.arrays import as_mask, flat, list_lengths, offsets_of, with_nulls
from recordkit._base.errors import DataError
from recordkit._base.storage import Entry
from recordkit._base.wording import nearest, quoted, suggestion
from recordkit._dataset.field_statistics import FieldStatistics
from recordkit._dataset.finding import (
    RECORD_FILE_NAME,
    ListedShard,
    input_splits,
    listed_shard,
    record_file,
    starts_like_records,
)
from recordkit._dataset.record_files import Block, RecordFile
from recordkit._dataset.selection import select
from recordkit._records.decoder import restored
from recordkit._records.features import ABSENT
from recordkit._schema.columns import ColumnError, folded
from recordkit._schema.specs import StoredField
from recordkit._sources.arrow import ArrowBatch
from recordkit._sources.batch import Fault
from recordkit._sources.failures import reading
from recordkit._sources.file_columns import ROW_COLUMN, path_columns
from recordkit._sources.inputs import Columns, Input
from recordkit._sources.protocol import Range, Scan, ScanRequest, Source
from recordkit._sources.records.foreign import Meaning, input_column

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

    def decode(self, block: Block) -> tuple[list[pa.Array], list[Fault]]:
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

    def decode(self, block: Block) -> tuple[list[pa.Array], list[Fault]]:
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
