"""The splits and class names of a folder that TensorFlow Datasets prepared."""

import re
from dataclasses import dataclass

from recordkit._base import storage
from recordkit._base.errors import DataError, UsageError
from recordkit._base.wording import counted, listed, quoted, suggestion
from recordkit._dataset.splits import SplitChoice, parse_terms

_INFO = "dataset_info.json"
_SHARD = re.compile(r"[^-]+-(?P<split>.+)\.tfrecord-\d+-of-(?P<total>\d{1,9})")
_CLASSES_SUFFIX = ".labels.txt"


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
