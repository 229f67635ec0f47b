"""The reading plan: from a call's arguments to the records and batches that it means.

Every reader follows it, and it imports no framework.
"""

import dataclasses
import numbers
from collections.abc import Sequence
from dataclasses import dataclass

from recordkit._base.errors import DataError, UsageError
from recordkit._dataset import manifest
from recordkit._dataset.finding import foreign_files, selected_files
from recordkit._dataset.loadable import refuse_misspelt_keys
from recordkit._dataset.selection import Selection, SplitChoice, select
from recordkit._fs import storage
from recordkit._fs.listing import Paths, as_paths
from recordkit._loading import datasets
from recordkit._loading.layout import BatchLayout, choose_layout
from recordkit._schema.model import SchemaLike, read_schema
from recordkit._schema.resolve import record_spec
from recordkit._schema.roles import Choice, choose_roles
from recordkit._tfrecord.files import RecordFile

_SEEDS = 2**62  # A few more can be added to a seed, and it is still an int64.
# Blocks are sized for records this many times smaller than the largest, so that a run
# of large records among small ones cannot fill the memory.
_LARGEST_TO_TYPICAL = 16


@dataclass(frozen=True)
class ReadingPlan:
    """One pass over some records. Unless it is shuffled, they come file by file."""

    layout: BatchLayout
    files: tuple[RecordFile, ...]  # Each may be only a range of its records.
    record_bytes: int  # Of a typical record, for sizing blocks.
    batch_size: int | None = 32  # None gives single examples.
    drop_remainder: bool = False
    shuffle: bool = False
    seed: int | None = None
    # Of the smallest share, if this is one. None of them may take more steps than it.
    fewest_rows: int | None = None

    @property
    def rows(self) -> int | None:
        """How many records it has; None if they are not counted."""
        counts = [file.known_count for file in self.files]
        return None if None in counts else sum(filter(None, counts))

    @property
    def steps(self) -> int | None:
        """How many batches a pass yields. A reader stops after so many."""
        rows, size = self.rows, self.batch_size or 1
        if rows is None:
            return None
        if not self.drop_remainder:
            return (rows + size - 1) // size
        return (rows if self.fewest_rows is None else self.fewest_rows) // size

    def counted(self) -> "ReadingPlan":
        """The same with a known length, for which others' files are read once."""
        if self.rows is not None:
            return self
        files = (dataclasses.replace(file, rows=file.count()) for file in self.files)
        return dataclasses.replace(self, files=tuple(files))

    def share(self, index: int, count: int) -> "ReadingPlan":
        """One of `count` runs of rows that are disjoint, and together are all.

        With `drop_remainder` they have the same number of steps.
        """
        if count == 1:
            return self
        whole = self.counted()
        rows = whole.rows or 0
        start, stop = rows * index // count, rows * (index + 1) // count
        fewest = rows if self.fewest_rows is None else self.fewest_rows
        return dataclasses.replace(
            whole, files=_cut(whole.files, start, stop), fewest_rows=fewest // count
        )

    def share_of_batches(self, index: int, count: int) -> "ReadingPlan":
        """One of `count` runs of whole batches, whose steps add up to this plan's.

        The last has the remainder, so that a shuffle drops other rows in each epoch.
        """
        whole = self.counted()
        steps, size = whole.steps or 0, self.batch_size or 1
        start, stop = (steps * at // count * size for at in (index, index + 1))
        end = (whole.rows or 0) if index == count - 1 else stop
        return dataclasses.replace(
            whole, files=_cut(whole.files, start, end), fewest_rows=stop - start
        )


def _cut(files: Sequence[RecordFile], start: int, stop: int) -> tuple[RecordFile, ...]:
    """The records from `start` up to `stop`, if those of `files` are numbered in a row."""
    kept, before = [], 0
    for file in files:
        rows = file.count()
        low, high = max(start - before, 0), min(stop - before, rows)
        if low < high:
            kept.append(file.within(low, high - low))
        before += rows
    return tuple(kept)


def _checked_batch_size(batch_size: object) -> int | None:
    if batch_size is None:
        return None
    if not isinstance(batch_size, numbers.Integral) or int(batch_size) < 1:
        raise UsageError(
            "`batch_size` must be a whole number above 0, or None; found "
            f"{batch_size!r}."
        )
    return int(batch_size)


def _checked_seed(seed: object) -> int | None:
    if seed is None:
        return None
    if not isinstance(seed, numbers.Integral):
        raise UsageError(f"`seed` must be a whole number or None; found {seed!r}.")
    return int(seed) % _SEEDS


def _checked_shard(shard: object) -> tuple[int, int]:
    match shard:
        case None:
            return 0, 1
        case (numbers.Integral() as index, numbers.Integral() as count):
            if 0 <= int(index) < int(count):
                return int(index), int(count)
    raise UsageError(
        f"`shard` must be (index, count), with 0 <= index < count; found {shard!r}."
    )


def _anchored(file: RecordFile) -> RecordFile:
    """It is read later, perhaps from another working directory."""
    return dataclasses.replace(file, path=storage.anchored(file.path))


def _own_files(selections: Sequence[Selection]) -> list[RecordFile]:
    for selection in selections:
        selection.check_sizes()
    return [file for selection in selections for file in selected_files(selection)]


def _own_record_bytes(selections: Sequence[Selection]) -> int:
    splits = [split for own in selections for split in own.splits.values()]
    mean = max(split.uncompressed_bytes // split.rows for split in splits)
    largest = max(split.largest_record for split in splits)
    return max(mean, largest // _LARGEST_TO_TYPICAL, 1)


def _others_files(paths: Sequence[str], split: SplitChoice) -> list[RecordFile]:
    files = foreign_files(paths, split)
    for file in files:
        if not file.size:
            raise DataError(
                f"The shard {file.path} is empty. Copy it again, or give a list of "
                "files without it."
            )
    return files


def _others_record_bytes(files: Sequence[RecordFile]) -> int:
    """Judged by the first records that there are."""
    for file in files:
        if block := next(file.blocks(), None):
            return block.nbytes // len(block)
    return 1


def plan_reading(
    path: Paths,
    split: SplitChoice = None,
    *,
    features: Choice = ...,
    label: Choice = ...,
    weight: Choice = ...,
    batch_size: int | None = 32,
    drop_remainder: bool = False,
    shuffle: bool = False,
    seed: int | None = None,
    stack: bool = False,
    schema: SchemaLike | None = None,
    ragged: bool = False,
    preprocess: datasets.Preprocess = False,
    shard: tuple[int, int] | None = None,
) -> ReadingPlan:
    """Checks the arguments of `load` or `batches`, and the files that they name."""
    paths = as_paths(path)
    batch_size, seed = _checked_batch_size(batch_size), _checked_seed(seed)
    index, count = _checked_shard(shard)
    found = datasets.datasets_at(paths)
    if not found and schema is None:
        raise manifest.no_dataset(paths[0])
    selections = [select(dataset, split) for dataset in found]

    for selection in selections:
        datasets.warn_of_overlapping_slice(selection)

    features = datasets.trained_features(features, label, preprocess)
    if schema is None:
        record = datasets.common_record(found)
        roles = datasets.common_roles(selections, features, label, weight)
    else:
        record = record_spec(read_schema(schema))
        roles = choose_roles(record, features, label, weight)
    statistics = None
    if preprocess:
        if schema is not None:
            raise UsageError(
                "`preprocess` goes by a dataset's own schema and statistics. Leave "
                "`schema` out; others' records get both from `recordkit convert`."
            )
        statistics = datasets.training_statistics(selections, preprocess)
    layout = choose_layout(
        record,
        roles,
        stack=stack,
        ragged=ragged,
        foreign=schema is not None,
        statistics=statistics,
    )
    if stack and schema is None:
        datasets.warn_of_rounding(selections, layout.features)

    if selections:
        files, record_bytes = _own_files(selections), _own_record_bytes(selections)
    else:
        files = _others_files(paths, split)
        record_bytes = _others_record_bytes(files)
        refuse_misspelt_keys(files, layout.fields, record.fields)
    plan = ReadingPlan(
        layout,
        tuple(map(_anchored, files)),
        record_bytes,
        batch_size,
        bool(drop_remainder),
        shuffle,
        seed,
    )
    return plan.share(index, count)
