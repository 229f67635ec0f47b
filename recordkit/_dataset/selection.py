"""Turns a call's choice of splits into exact ranges of records, with no framework."""

import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction

from recordkit._base.errors import DataError, UsageError
from recordkit._base.wording import counted, listed, quoted, suggestion
from recordkit._dataset.info import Manifest, Shard, Split, Splitting
from recordkit._dataset.schema_evolution import without_label
from recordkit._dataset.statistics import FieldStatistics, merge_splits
from recordkit._fs import storage
from recordkit._schema.resolve import record_spec
from recordkit._schema.roles import Choice, Roles, choose_roles
from recordkit._schema.specs import RecordSpec

SplitChoice = str | Sequence[str] | None

_TERM = re.compile(r"(?P<name>[^\[\]]*?)\s*(\[(?P<start>[^:]*):(?P<stop>[^:]*)\])?")
_RECORDS = re.compile(r"-?[0-9][0-9_]{0,24}(?<!_)")
_PERCENT = re.compile(r"(-?[0-9]{1,3}(\.[0-9]{1,12})?)\s*%")
_FORMS = "Write a split as train, train+test, train[:10%] or train[100:200]."

# A number of records, a share of them, or an open end. Below 0 it counts from the end.
Bound = int | Fraction | None


@dataclass(frozen=True)
class Term:
    """One name in a choice of splits, with the slice that follows it."""

    name: str
    start: Bound = None
    stop: Bound = None

    def records(self, count: int) -> range:
        """Which of `count` records it means.

        A share is rounded to the nearest record, the same way at either end, so slices
        that meet at a bound neither overlap nor leave a record out.
        """
        start, stop = (_record_index(bound, count) for bound in (self.start, self.stop))
        return range(count)[start:stop]


def _record_index(bound: Bound, count: int) -> int | None:
    if not isinstance(bound, Fraction):
        return bound
    share = 1 + bound if bound < 0 else bound
    return round(share * count)


def _bound(text: str | None, term: str) -> Bound:
    text = (text or "").strip()
    if not text:
        return None
    if _RECORDS.fullmatch(text):
        return int(text.replace("_", ""))
    percent = _PERCENT.fullmatch(text)
    if percent is None or abs(Fraction(percent[1])) > 100:
        raise UsageError(
            f"In the split {quoted(term)}, {quoted(text)} is neither a number of "
            f"records nor a percentage up to 100. {_FORMS}"
        )
    return Fraction(percent[1]) / 100


def _term(text: str) -> Term:
    found = _TERM.fullmatch(text)
    if found is None or not found["name"]:
        raise UsageError(f"Cannot read the split {quoted(text)}. {_FORMS}")
    return Term(
        found["name"], _bound(found["start"], text), _bound(found["stop"], text)
    )


def parse_terms(choice: str | Sequence[str]) -> list[Term]:
    """The terms of a name, a slice, a sum such as `a+b`, or a list of these."""
    texts = list(choice) if isinstance(choice, list | tuple) else [choice]
    if not texts:
        raise UsageError(f"The list of splits is empty. {_FORMS}")
    return [_term(term.strip()) for text in texts for term in str(text).split("+")]


def fold_name(split: str, fold: int) -> str:
    return f"{split}_{fold}"


def folds_of(split: str, stored: Collection[str]) -> list[str]:
    """The stored splits that `split` was cut into, in order; none if it was not."""
    if split in stored:
        return []
    names = (fold_name(split, fold) for fold in itertools.count())
    folds = list(itertools.takewhile(stored.__contains__, names))
    return folds if len(folds) > 1 else []


def main_split(names: Collection[str]) -> str:
    """The one to show, and to hold the others against: train, or else the first."""
    return "train" if "train" in names else next(iter(names))


def whole_splits(stored: Collection[str]) -> dict[str, list[str]]:
    """The stored splits under each name, with folds gathered under their common one."""
    common = {
        fold: name.removesuffix("_0")
        for name in stored
        for fold in folds_of(name.removesuffix("_0"), stored)
    }
    gathered: dict[str, list[str]] = {}
    for name in stored:
        whole = common.get(name, name)
        gathered[whole] = folds_of(whole, stored) or [name]
    return gathered


@dataclass(frozen=True)
class ShardRange:
    """The records of one shard from `start` up to `stop`, counted from 0."""

    split: str
    path: str
    compression: str
    shard: Shard
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start


@dataclass(frozen=True)
class Selection:
    """Some of a dataset's records, in order. No range is empty, and there is one."""

    dataset: Manifest
    name: str  # As messages show it.
    ranges: tuple[ShardRange, ...]
    whole: tuple[str, ...] | None  # The splits that it consists of; None for a slice.

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.ranges)

    @property
    def splits(self) -> dict[str, Split]:
        """The stored splits that it draws on."""
        return {part.split: self.dataset.splits[part.split] for part in self.ranges}

    @property
    def labelled(self) -> bool:
        """Whether all its records have the schema's label and weight."""
        return all(split.labelled for split in self.splits.values())

    @property
    def record(self) -> RecordSpec:
        """What every one of its records stores."""
        record = record_spec(self.dataset.schema)
        return record if self.labelled else without_label(record)

    def roles(
        self, features: Choice = ..., label: Choice = ..., weight: Choice = ...
    ) -> Roles:
        """A call's roles, completed from the schema's as far as the records go."""
        record = record_spec(self.dataset.schema)
        if self.labelled:
            return choose_roles(record, features, label, weight)
        bare = [name for name, split in self.splits.items() if not split.labelled]
        if label is ... and len(bare) < len(self.splits):
            raise UsageError(
                f"Of {quoted(self.name)}, the split {listed(bare)} has no label. Give "
                "`label=None` for the features alone, or leave that split out."
            )
        roles = choose_roles(
            record,
            features,
            None if label is ... else label,
            None if weight is ... else weight,
        )
        stored = self.record.fields
        if absent := [name for name in roles.names if name not in stored]:
            raise UsageError(
                f"The split {listed(bare)} was converted with --no-label, so it does "
                f"not store {listed(absent)}. Leave that out, or name another split."
            )
        return roles

    def whole_splits(self) -> list[Split]:
        """The splits that it consists of, for their statistics."""
        if self.whole is None:
            raise UsageError(
                f"Statistics are kept for whole splits, and {quoted(self.name)} is a "
                "slice. Name the whole split or, so that held-out rows stay out of "
                "them, convert with --split train=0.8,validation=0.2 or --folds 5."
            )
        return [self.dataset.splits[name] for name in self.whole]

    def statistics(self) -> dict[str, FieldStatistics]:
        """The statistics of the fields in `record`, merged over its splits."""
        return merge_splits([split.statistics for split in self.whole_splits()])

    def files(self) -> list[str]:
        """The paths of its shards."""
        if self.whole is None:
            raise UsageError(
                f"Files hold whole splits, and {quoted(self.name)} is a slice. Name the "
                "whole split, or give the slice to `load`."
            )
        return [part.path for part in self.ranges]

    def check_sizes(self) -> None:
        """Refuses it unless each shard that it needs is there, at its full size."""
        check_sizes(self.dataset.path, [part.shard for part in self.ranges])


def check_sizes(folder: str, shards: list[Shard]) -> None:
    """Refuses `shards` unless each is in `folder`, at its full size."""
    sizes = {
        storage.name_of(entry.path): entry.size for entry in storage.children(folder)
    }
    for shard in shards:
        size = sizes.get(shard.file)
        if size == shard.bytes:
            continue
        state = "is missing"
        if size is not None:
            state = f"has {size:,} bytes, not {shard.bytes:,}"
        raise DataError(
            f"The shard {storage.join(folder, shard.file)} {state}. Copy it again, or "
            "convert again with --overwrite."
        )


def default_split(dataset: Manifest) -> str:
    """The split that a call means if it names none: the only one, or else train."""
    names = list(whole_splits(dataset.splits))
    if len(names) == 1:
        return names[0]
    if "train" not in names:
        raise UsageError(
            f"{dataset.path} has no split 'train'. Give `split`, one of {listed(names)}."
        )
    return "train"


def _stored_splits(dataset: Manifest, name: str) -> list[str]:
    if name in dataset.splits:
        return [name]
    if folds := folds_of(name, dataset.splits):
        return folds
    if name == "all":
        return list(dataset.splits)
    known = list(dict.fromkeys([*whole_splits(dataset.splits), *dataset.splits]))
    raise UsageError(
        f"{dataset.path} has no split {quoted(name)}. {suggestion(name, known)}"
    )


def _rows_in(dataset: Manifest, names: list[str]) -> int:
    return sum(dataset.splits[name].rows for name in names)


def _ranges(dataset: Manifest, names: list[str], wanted: range) -> Iterator[ShardRange]:
    """Where the `wanted` records lie, if those of the splits are numbered in a row."""
    before = 0
    for name in names:
        split = dataset.splits[name]
        for shard in split.shards:
            start = max(wanted.start - before, 0)
            stop = min(wanted.stop - before, shard.rows)
            if start < stop:
                path = storage.join(dataset.path, shard.file)
                yield ShardRange(name, path, split.compression, shard, start, stop)
            before += shard.rows


def select(dataset: Manifest, split: SplitChoice = None) -> Selection:
    """The records that `split` means.

    That is a name, a slice such as `train[:10%]`, a sum such as `a+b`, or a list of
    these. A split that was cut into folds means their union, and `all` every split.
    """
    choice = default_split(dataset) if split is None else split
    terms = parse_terms(choice)
    is_list = isinstance(choice, list | tuple)
    shown = "+".join(map(str, choice)) if is_list else str(choice)
    ranges: list[ShardRange] = []
    stored: list[str] = []
    for term in terms:
        names = _stored_splits(dataset, term.name)
        ranges += _ranges(dataset, names, term.records(_rows_in(dataset, names)))
        stored += names
    if not ranges:
        size = _rows_in(dataset, _stored_splits(dataset, terms[0].name))
        raise UsageError(
            f"The slice {quoted(shown)} is empty: {quoted(terms[0].name)} has "
            f"{counted(size, 'record')}. Widen it."
        )
    is_whole = sum(part.rows for part in ranges) == _rows_in(dataset, stored)
    return Selection(dataset, shown, tuple(ranges), tuple(stored) if is_whole else None)


def splittings_in_time(dataset: Manifest) -> list[Splitting]:
    """How its splits were cut in time, here or in a dataset that it is a copy of."""
    found = []
    for conversion in dataset.conversions:
        splitting = conversion.splitting
        copied = conversion.grouping.cut_in_time if conversion.grouping else None
        if splitting and splitting.splits_in_time:
            found.append(splitting)
        elif copied and set(copied.splits_in_time) <= dataset.splits.keys():
            found.append(copied)
    return found


def cross_validation(dataset: Manifest, split: str | None) -> list[tuple[str, str]]:
    """For each fold of a split: the sum of the folds to train on, and that fold."""
    folded = {
        name: folds
        for name, folds in whole_splits(dataset.splits).items()
        if len(folds) > 1
    }
    if not folded:
        raise UsageError(f"{dataset.path} has no folds. Convert it with --folds 5.")
    name = next(iter(folded)) if split is None else split
    if name not in folded:
        raise UsageError(
            f"The split {quoted(name)} has no folds. These have: {listed(folded)}."
        )
    folds = folded[name]
    if any(folds[0] in each.splits_in_time for each in splittings_in_time(dataset)):
        return [("+".join(folds[:at]), folds[at]) for at in range(1, len(folds))]
    return [
        ("+".join(other for other in folds if other != fold), fold) for fold in folds
    ]
