"""Finds the TFRecord files that a call names: a dataset's, a TFDS folder's or anyone's."""

import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass

from recordkit._base import storage
from recordkit._base.errors import DataError, UsageError
from recordkit._base.listing import list_files
from recordkit._dataset import manifest
from recordkit._dataset.info import Manifest, Shard
from recordkit._dataset.record_files import RecordFile
from recordkit._dataset.selection import Selection, check_sizes, select
from recordkit._dataset.splits import SplitChoice
from recordkit._dataset.tfds import TfdsFolder, tfds_folder
from recordkit._records.compression import compression_of, inflate
from recordkit._records.frames import DamageError, starts_with_frame

HEAD_BYTES = 4096  # Enough of a file to unpack its first frame's header.
# By its name, a file whose start is damaged is still told from CSV.
RECORD_FILE_NAME = re.compile(r"\.tfrec(ords?)?(-\d+-of-\d+)?(\.gz)?$")
_EMPTY_BYTES = 40  # A compressed file with no record in it is no larger.


def record_file(entry: storage.Entry) -> RecordFile:
    """Any file that is not compressed is taken as plain, and may then prove damaged."""
    compression = compression_of(storage.read_bytes(entry.path, HEAD_BYTES))
    return RecordFile(entry.path, entry.size, compression or "none")


def starts_like_records(head: bytes) -> bool:
    """Whether a file with these first bytes is a TFRecord file."""
    try:
        unpacked = inflate([head], compression_of(head) or "none")
        return starts_with_frame(next(filter(None, unpacked), b""))
    except DamageError:
        return False


def holds_records(entry: storage.Entry) -> bool:
    return starts_like_records(storage.read_bytes(entry.path, HEAD_BYTES))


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
            own.path,
            own.shard.bytes,
            own.compression,
            own.shard.rows,
            is_own=True,
            skip=own.start,
            take=own.rows,
        )
        for own in selection.ranges
    ]


def own_files(dataset: Manifest, split: SplitChoice) -> list[RecordFile]:
    return selected_files(select(dataset, split))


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
    if not manifest.OWN_FILE.fullmatch(name):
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
        check_sizes(
            dataset.path, [s for own in dataset.splits.values() for s in own.shards]
        )
        splits = sorted(dataset.splits.items(), key=lambda item: not item[1].labelled)
        return {
            name: InputSplit(
                tuple(f.path for f in own_files(dataset, name)), own.labelled
            )
            for name, own in splits
        }
    if tfds := tfds_at(paths):
        return {
            name: InputSplit(tuple(shard.path for shard in tfds.shards(name)))
            for name in tfds.splits
        }
    return {}
