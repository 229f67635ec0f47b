"""Finds the TFRecord files that a call names: a dataset's, a TFDS folder's or anyone's.

Where a reader cannot take other people's records, it says why, which TensorFlow does not.
"""

import functools
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from recordkit._base.errors import DataError, UsageError
from recordkit._base.wording import (
    counted,
    listed,
    nearest,
    printable,
    quoted,
    suggestion,
)
from recordkit._dataset import manifest
from recordkit._dataset.info import Manifest, Shard
from recordkit._dataset.selection import (
    Selection,
    SplitChoice,
    check_sizes,
    parse_terms,
    select,
)
from recordkit._fs import storage
from recordkit._fs.listing import list_files
from recordkit._schema.specs import FieldSpec
from recordkit._tfrecord.decoder import needs_a_value, tensors_in
from recordkit._tfrecord.features import Feature
from recordkit._tfrecord.files import Block, RecordFile, first_block
from recordkit._tfrecord.frames import (
    DamageError,
    compression_of,
    inflate,
    starts_with_frame,
)

_INFO = "dataset_info.json"
_SHARD = re.compile(r"[^-]+-(?P<split>.+)\.tfrecord-\d+-of-(?P<total>\d{1,9})")
_CLASSES_SUFFIX = ".labels.txt"
_HEAD_BYTES = 4096  # Enough of a file to unpack its first frame's header.
# By its name, a file whose start is damaged is still told from CSV.
RECORD_FILE_NAME = re.compile(r"\.tfrec(ords?)?(-\d+-of-\d+)?(\.gz)?$")
_EMPTY_BYTES = 40  # A compressed file with no record in it is no larger.
_SEARCHED_BYTES = 64 << 20  # How far a key that few records have is looked for.
_CHECKED_RECORDS = 32  # Enough to show a wrong schema, and small with any shape.


@dataclass(frozen=True)
class TfdsFolder:
    path: str
    splits: dict[str, list[storage.Entry]]  # Each one's shards. Train comes first.
    file_names: frozenset[str]

    def class_names(self, key: str) -> list[str] | None:
        """The names that a feature's integers stand for, if the folder lists them."""
        # In a file's name, TFDS writes "-" between nested features, and "." for a slash
        # within one's name. A record's key has a slash for both.
        pattern = "[-.]".join(map(re.escape, key.split("/"))) + re.escape(
            _CLASSES_SUFFIX
        )
        name = min(filter(re.compile(pattern).fullmatch, self.file_names), default=None)
        if name is None:
            return None
        data = storage.read_bytes(storage.join(self.path, name))
        text = data.decode(errors="replace")
        return [line.strip() for line in text.split("\n") if line.strip()]

    def shards(self, split: SplitChoice) -> list[storage.Entry]:
        """Those of the named splits. By default, of the only split, or else train."""
        return [shard for name in self._names(split) for shard in self._whole(name)]

    def _names(self, split: SplitChoice) -> list[str]:
        if split == "all" or (split is None and len(self.splits) == 1):
            return list(self.splits)
        if split is None and "train" not in self.splits:
            raise UsageError(
                f"{self.path} has no split 'train'. Give `split`, one of "
                f"{listed(self.splits)}."
            )
        terms = parse_terms("train" if split is None else split)
        for term in terms:
            if term.name not in self.splits:
                hint = suggestion(term.name, list(self.splits))
                raise UsageError(
                    f"{self.path} has no split {quoted(term.name)}. {hint}"
                )
            if (term.start, term.stop) != (None, None):
                raise UsageError(
                    f"{self.path} is a TFDS folder, whose splits cannot be sliced. Name "
                    "a whole split, or make a dataset of it with `recordkit convert`."
                )
        return [term.name for term in terms]

    def _whole(self, split: str) -> list[storage.Entry]:
        shards = self.splits[split]
        total = int(shards[0].path.rpartition("-")[2])
        if len(shards) != total:
            raise DataError(
                f"The split {quoted(split)} of {self.path} has "
                f"{counted(len(shards), 'shard')}, not {total:,}. Copy the folder again."
            )
        return shards


def tfds_folder(folder: str) -> TfdsFolder | None:
    """None unless the folder has a dataset_info.json, and shards named as TFDS does."""
    if storage.stat(storage.join(folder, _INFO)) is None:
        return None
    entries = {storage.name_of(entry.path): entry for entry in storage.children(folder)}
    splits: dict[str, list[storage.Entry]] = {}
    for name, entry in entries.items():
        if shard := _SHARD.fullmatch(name):
            splits.setdefault(shard["split"], []).append(entry)
    if not splits:
        return None
    order = sorted(splits, key=lambda split: split != "train")
    return TfdsFolder(
        folder, {name: splits[name] for name in order}, frozenset(entries)
    )


def record_file(entry: storage.Entry) -> RecordFile:
    """Any file that is not compressed is taken as plain, and may then prove damaged."""
    compression = compression_of(storage.read_bytes(entry.path, _HEAD_BYTES))
    return RecordFile(entry.path, entry.size, compression or "none")


def starts_like_records(head: bytes) -> bool:
    """Whether a file with these first bytes is a TFRecord file."""
    try:
        unpacked = inflate([head], compression_of(head) or "none")
        return starts_with_frame(next(filter(None, unpacked), b""))
    except DamageError:
        return False


def holds_records(entry: storage.Entry) -> bool:
    return starts_like_records(storage.read_bytes(entry.path, _HEAD_BYTES))


def is_one_folder(paths: Sequence[str]) -> bool:
    entry = storage.stat(paths[0]) if len(paths) == 1 else None
    return bool(entry and entry.is_folder)


def dataset_at(paths: Sequence[str]) -> Manifest | None:
    return manifest.find(paths[0]) if is_one_folder(paths) else None


def tfds_at(paths: Sequence[str]) -> TfdsFolder | None:
    return tfds_folder(paths[0]) if is_one_folder(paths) else None


def first_with_content(entries: Sequence[storage.Entry]) -> storage.Entry | None:
    """The first file that is large enough to tell what a set of files holds."""
    return next((entry for entry in entries if entry.size > _EMPTY_BYTES), None)


def foreign_files(paths: Sequence[str], split: SplitChoice = None) -> list[RecordFile]:
    """The TFRecord files at `paths`, which no manifest lists.

    Only a TFDS folder has splits. It gives those that `split` names, by default train.
    """
    if tfds := tfds_at(paths):
        entries = tfds.shards(split)
    elif split is None:
        entries = list_files(paths)
    else:
        raise UsageError(
            f"{paths[0]} has no manifest, so it has no splits. Name the split's files "
            "instead."
        )
    first = first_with_content(entries)
    if first and not holds_records(first):
        raise DataError(
            f"{first.path} is no TFRecord file (plain, GZIP or ZLIB), or its start is "
            "damaged. Name only TFRecord files, for example with a glob."
        )
    return [record_file(entry) for entry in entries]


def selected_files(selection: Selection) -> list[RecordFile]:
    """The ranges of a dataset's shards that a selection consists of."""
    return [
        RecordFile(
            part.path,
            part.shard.bytes,
            part.compression,
            part.shard.rows,
            has_manifest=True,
            skip=part.start,
            take=part.rows,
        )
        for part in selection.ranges
    ]


@dataclass(frozen=True)
class ListedShard:
    dataset: Manifest
    split: str
    shard: Shard


@functools.lru_cache(maxsize=4)
def _shards_by_name(manifest_file: storage.Entry) -> dict[str, ListedShard]:
    """Once for all shards. A changed manifest has another size or time in its entry."""
    dataset = manifest.read(manifest_file.path.rpartition("/")[0])
    return {
        shard.file: ListedShard(dataset, name, shard)
        for name, split in dataset.splits.items()
        for shard in split.shards
    }


def listed_shard(path: str) -> ListedShard | None:
    """What the manifest beside a file says of it, if there is one that lists it."""
    folder, _, name = storage.anchored(path).rpartition("/")
    if not manifest.FILE_NAME.fullmatch(name):
        return None
    entry = storage.stat(storage.join(folder, manifest.NAME))
    return _shards_by_name(entry).get(name) if entry else None


@dataclass(frozen=True)
class InputSplit:
    paths: tuple[str, ...]
    labelled: bool = True


def input_splits(paths: Sequence[str]) -> dict[str, InputSplit]:
    """The splits that a conversion should keep: a dataset's, or a TFDS folder's."""
    if dataset := dataset_at(paths):
        stored = dataset.splits
        check_sizes(
            dataset.path, [s for split in stored.values() for s in split.shards]
        )
        labelled_first = sorted(stored, key=lambda name: not stored[name].labelled)
        return {
            name: InputSplit(
                tuple(select(dataset, name).files()), stored[name].labelled
            )
            for name in labelled_first
        }
    if tfds := tfds_at(paths):
        return {
            name: InputSplit(tuple(shard.path for shard in tfds.shards(name)))
            for name in tfds.splits
        }
    return {}


def _unloadable_form(field: FieldSpec, feature: Feature) -> str | None:
    if feature.is_sequence:
        return "a feature list of a SequenceExample"
    if not field.type.is_text and tensors_in(feature):
        return "a tensor that tf.io.serialize_tensor wrote"
    return None


def _absent_keys(files: Sequence[RecordFile], keys: Collection[str]) -> set[str]:
    """Those of `keys` that no record at the start of the files has."""
    absent, searched = set(keys), 0
    for block in (block for file in files for block in file.blocks()):
        absent -= block.features(absent).keys()
        searched += block.nbytes
        if not absent or searched >= _SEARCHED_BYTES:
            break
    return absent


def refuse_misspelt_keys(
    files: Sequence[RecordFile],
    fields: Mapping[str, FieldSpec],
    declared: Collection[str],
) -> None:
    """A misspelt field that may be missing would get its default in every record.

    `fields` are to be read, and `declared` has the names of all the schema's fields.
    """
    optional = [name for name, field in fields.items() if not needs_a_value(field)]
    block = first_block(files) if optional else None
    if block is None:
        return
    keys = block.features()
    unused = [key for key in keys if key not in declared]
    similar = {
        name: close[0]
        for name in optional
        if name not in keys and (close := nearest(name, unused, 1))
    }
    if similar and (absent := _absent_keys(files, similar)):
        name = min(absent)
        raise DataError(
            f"The first records of {block.path} have no key {quoted(name)}, but have "
            f"{quoted(similar[name])}. If that is meant, rename the field in the schema. "
            f"If not, add {quoted(similar[name])} as another field."
        )


def _unloadable_field(block: Block, fields: Mapping[str, FieldSpec]) -> str | None:
    features = block.features()
    for name, field in fields.items():
        if name in features and (form := _unloadable_form(field, features[name])):
            return f"{quoted(name)} is {form}"
    return None


def is_loadable(files: Sequence[RecordFile], fields: Mapping[str, FieldSpec]) -> bool:
    block = first_block(files)
    return block is None or _unloadable_field(block, fields) is None


def convert_command(paths: Sequence[str]) -> str:
    """What makes any records loadable, from the folder `dataset`."""
    return printable(
        shlex.join(["recordkit", "convert", *paths, "--output", "dataset"])
    )


def refuse_unloadable(
    paths: Sequence[str], files: Sequence[RecordFile], fields: Mapping[str, FieldSpec]
) -> None:
    """Raises DataError unless the first records are plain Examples that fit."""
    block = first_block(files)
    if block is None:
        return
    if unloadable := _unloadable_field(block, fields):
        raise DataError(
            f"{block.path}: {unloadable}, which `load` does not parse. "
            f"Run `{convert_command(paths)}`, and load that folder."
        )
    block.slice(0, _CHECKED_RECORDS).columns(fields)
