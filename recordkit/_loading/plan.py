"""The reading plan: from a call's arguments to the records and batches that it means.

Every reader follows it, and it imports no framework.
"""

import dataclasses
import numbers
from collections.abc import Sequence
from dataclasses import dataclass

from recordkit._base.errors import DataError, UsageError, warn
from recordkit._base.wording import listed, quoted
from recordkit._dataset import manifest
from recordkit._dataset.finding import (
    dataset_at,
    foreign_files,
    refuse_misspelt_keys,
    selected_files,
)
from recordkit._dataset.info import Manifest
from recordkit._dataset.schema_evolution import field_difference
from recordkit._dataset.selection import Selection, SplitChoice, select
from recordkit._dataset.statistics import largest_magnitude, pooled
from recordkit._fs import storage
from recordkit._fs.listing import Paths, as_paths
from recordkit._loading.layout import BatchLayout, BatchOptions
from recordkit._loading.preprocessing import is_blurred_by_float32
from recordkit._schema.model import SchemaLike, read_schema
from recordkit._schema.resolve import record_spec, series_spec
from recordkit._schema.roles import Choice, Roles, choose_roles
from recordkit._schema.specs import RecordSpec
from recordkit._tfrecord.files import RecordFile, first_block

_SEEDS = 2**62  # A few more can be added to a seed, and it is still an int64.
# Blocks are sized for records this many times smaller than the largest, so that a run
# of large records among small ones cannot fill the memory.
_LARGEST_TO_TYPICAL = 16
_EXACT_IN_FLOAT32 = 2**24


@dataclass(frozen=True)
class ReadingPlan:
    """One pass over some records. Unless it is shuffled, they come file by file."""

    layout: BatchLayout
    files: Sequence[RecordFile]  # Each may be only a range of its records.
    record_bytes: int  # Of a typical record, for sizing blocks.
    batch_size: int | None = 32  # None gives single examples.
    drop_remainder: bool = False
    shuffle: bool = False
    seed: int | None = None
    # The rows of the smallest share, if this plan is a share. All must take as many steps.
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

    def share(self, shard: object) -> "ReadingPlan":
        """For `(index, count)`: one of `count` runs of rows that together are all.

        With `drop_remainder` they have the same number of steps.
        """
        index, count = _checked_shard(shard)
        if count == 1:
            return self
        whole = self.counted()
        rows = whole.rows or 0
        start, stop = rows * index // count, rows * (index + 1) // count
        return dataclasses.replace(
            whole, files=_cut(whole.files, start, stop), fewest_rows=rows // count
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


def whole_number(name: str, value: object, least: int | None = None) -> int:
    """An argument's value, checked."""
    if isinstance(value, numbers.Integral) and (least is None or int(value) >= least):
        return int(value)
    bound = "" if least is None else f" from {least}"
    raise UsageError(f"`{name}` must be a whole number{bound}; found {value!r}.")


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


def _not_together(first: Manifest, other: Manifest, why: str) -> UsageError:
    return UsageError(f"{first.path} and {other.path} cannot be read together: {why}.")


def _difference(ours: RecordSpec, theirs: RecordSpec) -> str | None:
    if only := sorted(ours.fields.keys() ^ theirs.fields.keys()):
        return f"only one of them has {listed(only)}"
    for name, field in ours.fields.items():
        if found := field_difference(field, theirs.fields[name]):
            return (
                f"the `{found.key}` of {quoted(name)} is {quoted(found.first, 200)} in "
                f"the first and {quoted(found.second, 200)} in the second"
            )
    return None


def _common_record(datasets: Sequence[Manifest]) -> RecordSpec:
    """What the records of all the datasets store."""
    first, *others = datasets
    record = record_spec(first.schema)
    for other in others:
        if why := _difference(record, record_spec(other.schema)):
            raise _not_together(first, other, f"{why}. Convert both with one schema")
    return record


def _common_roles(
    selections: Sequence[Selection], features: Choice, label: Choice, weight: Choice
) -> Roles:
    """The call's roles, which every dataset must complete in the same way."""
    first, *others = selections
    roles = first.roles(features, label, weight)
    for other in others:
        theirs = other.roles(features, label, weight)
        for role, names in vars(roles).items():
            if names != getattr(theirs, role):
                why = (
                    f"`{role}` is {quoted(names, 200)} in the first and "
                    f"{quoted(getattr(theirs, role), 200)} in the second. Give `{role}=`"
                )
                raise _not_together(first.dataset, other.dataset, why)
    return roles


def _warn_of_overlapping_slice(selection: Selection) -> None:
    """Once windows are shuffled, nearly each one in a slice has a neighbour outside it."""
    series = series_spec(selection.dataset.schema)
    if selection.whole is not None or series is None or series.window is None:
        return
    overlaps = series.stride < series.window + series.horizon and not series.keeps_last
    is_shuffled = any(
        conversion.shuffled and selection.splits.keys() & conversion.splits
        for conversion in selection.dataset.conversions
    )
    if overlaps and is_shuffled:
        warn(
            f"{quoted(selection.name)} is a slice of shuffled windows that overlap, so it "
            "shares rows with the rest of its split. To validate, convert with --split "
            "train=0.8,validation=0.2, which keeps them apart."
        )


def _check_stacking(datasets: Sequence[Manifest], layout: BatchLayout) -> None:
    """Refuses a feature whose values `stack=True` would round so that they run together.

    All splits count, so that a call is not refused for one and taken for another.
    """
    splits = [split for dataset in datasets for split in dataset.splits.values()]
    for name, field in layout.features.items():
        if not field.type.is_number or field.batch_dtype == "float32":
            continue
        found = pooled(s.statistics[name] for s in splits if name in s.statistics)
        if not field.type.is_float and largest_magnitude(found) <= _EXACT_IN_FLOAT32:
            continue
        remedy = "Use `preprocess=True`, which scales them first."
        parts = found.channels or found.columns or [found]
        if any(part.std and is_blurred_by_float32(part) for part in parts):
            raise UsageError(
                f"The values of {quoted(name)} are too large or too close together for "
                f"the float32 of stack=True, which would make different ones equal. {remedy}"
            )
        if not field.type.is_float:  # That harms no amount, but it would an id.
            warn(
                f"stack=True rounds the large values of {quoted(name)} to float32. {remedy}"
            )


def _dataset_files(selections: Sequence[Selection]) -> tuple[list[RecordFile], int]:
    """The ranges of the shards, and the size of a typical record."""
    for selection in selections:
        selection.check_sizes()
    files = [file for selection in selections for file in selected_files(selection)]
    splits = [split for selection in selections for split in selection.splits.values()]
    mean = max(split.uncompressed_bytes // split.rows for split in splits)
    largest = max(split.largest_record for split in splits)
    return files, max(mean, largest // _LARGEST_TO_TYPICAL, 1)


def _foreign_files(
    paths: Sequence[str], split: SplitChoice
) -> tuple[list[RecordFile], int]:
    """Likewise where there is no manifest, by the first records that there are."""
    files = foreign_files(paths, split)
    for file in files:
        if not file.size:
            raise DataError(
                f"The shard {file.path} is empty. Copy it again, or give a list of "
                "files without it."
            )
    block = first_block(files)
    return files, block.nbytes // len(block) if block else 1


def plan_reading(
    path: Paths,
    split: SplitChoice,
    schema: SchemaLike | None,
    options: BatchOptions,
    weight: Choice,
    batch_size: int | None,
    drop_remainder: bool,
    shuffle: bool,
    seed: int | None,
) -> ReadingPlan:
    """Checks the arguments of `load` or `batches`, and the files that they name."""
    if batch_size is not None:
        batch_size = whole_number("batch_size", batch_size, least=1)
    if seed is not None:
        seed = whole_number("seed", seed) % _SEEDS
    paths = as_paths(path)
    first = dataset_at(paths[:1])
    datasets = [first, *map(manifest.read, paths[1:])] if first else []
    if not datasets and schema is None:
        raise manifest.no_dataset(paths[0])
    if options.preprocess and schema is not None:
        raise UsageError(
            "`preprocess` goes by a dataset's own schema and statistics. Leave `schema` "
            "out; others' records get both from `recordkit convert`."
        )
    selections = [select(dataset, split) for dataset in datasets]
    for selection in selections:
        _warn_of_overlapping_slice(selection)

    if schema is None:
        record = _common_record(datasets)
        roles = _common_roles(selections, options.features, options.label, weight)
        layout = options.layout(record, roles, datasets, split)
        if options.stack:
            _check_stacking(datasets, layout)
    else:
        record = record_spec(read_schema(schema))
        roles = choose_roles(record, options.features, options.label, weight)
        layout = options.layout(record, roles)

    if selections:
        files, record_bytes = _dataset_files(selections)
    else:
        files, record_bytes = _foreign_files(paths, split)
        refuse_misspelt_keys(files, layout.fields, record.fields)
    # They are read later, perhaps from another working directory.
    files = [dataclasses.replace(f, path=storage.anchored(f.path)) for f in files]
    return ReadingPlan(
        layout, files, record_bytes, batch_size, bool(drop_remainder), shuffle, seed
    )
