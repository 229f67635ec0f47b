"""Which splits the rows of --extend go to.

They are split as the dataset's rows were, so that no group, series or id ends up in two
splits. Flags that the call leaves out are taken from the manifest, and flags that would
split differently are refused.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from recordkit._base.errors import UsageError
from recordkit._base.wording import listed, quoted
from recordkit._dataset.info import Conversion, Manifest, Splitting
from recordkit._dataset.selection import default_split, folds_of
from recordkit._job.flags import Flags
from recordkit._job.options import Options, read_options
from recordkit._job.time_range import with_earlier_cuts
from recordkit._schema.model import SchemaModel
from recordkit._schema.resolve import series_spec


def _earlier_splittings(old: Manifest) -> Iterator[tuple[Conversion, Splitting]]:
    """The conversions that chose among several splits for their rows, and how."""
    for conversion in old.conversions:
        splitting = conversion.splitting
        if splitting and (len(splitting.fractions) > 1 or splitting.split_by):
            yield conversion, splitting


def first_splitting(old: Manifest, splits: Sequence[str]) -> Splitting | None:
    """How rows were first assigned to any of these splits."""
    for conversion, splitting in _earlier_splittings(old):
        if not set(splits).isdisjoint(conversion.splits):
            return splitting
    return None


def splits_the_same_way(one: Splitting, other: Splitting) -> bool:
    """The order of the fractions counts, since each takes a range of the hashes."""

    def settings(splitting: Splitting) -> object:
        shares = [(name, round(part, 12)) for name, part in splitting.fractions.items()]
        return splitting.mode, shares, splitting.group_by, splitting.seed

    return settings(one) == settings(other)


def _unfolded(splitting: Splitting) -> dict[str, float]:
    """The fractions as they were given, before the first one was cut into folds."""
    pairs = list(splitting.fractions.items())
    if not splitting.folds:
        return dict(pairs)
    name, share = pairs[0]
    whole = {name.removesuffix("_0"): share * splitting.folds}
    return whole | dict(pairs[splitting.folds :])


def _with_earlier_splits(old: Manifest, flags: Flags) -> Flags:
    """For a call that names no splits: those of the first conversion that had several."""
    _, first = next(_earlier_splittings(old), (None, None))
    if first is None:
        if len(old.conversions[0].splits) > 1:
            raise UsageError(
                f"{old.path} does not say how it was split, since an earlier release "
                "wrote it. Repeat --split, --group-by and --split-seed as they were. "
                "Unless --group-by named a field, add --unrelated."
            )
        return replace(flags, split=default_split(old))
    if first.split_by:
        return replace(
            flags,
            split=first.first_split,
            split_by=first.split_by,
            split_from=first.split_from or None,
        )
    if first.mode != "hash":
        splits = first.splits_in_time[-1:] or old.splits
        raise UsageError(
            f"{old.path} was split in the mode {first.mode}, which cannot be continued. "
            f"Name the split for the new rows with --split: {listed(splits)}."
        )
    return replace(flags, split=_unfolded(first), folds=flags.folds or first.folds)


def _completed(old: Manifest, schema: SchemaModel, flags: Flags) -> Flags:
    """Takes the splits, folds, groups and seed that a call leaves out from the dataset."""
    if flags.split is None and flags.split_by is None and flags.split_from is None:
        flags = _with_earlier_splits(old, flags)
    names = read_options(
        schema, split=flags.split, split_by=flags.split_by, split_from=flags.split_from
    ).split_names
    folds = folds_of(names[0], old.splits) if names else []
    if folds and flags.folds is None:
        flags = replace(flags, folds=len(folds))
    earlier = first_splitting(old, [*folds, *names])
    has_fractions = (folds or len(names) > 1) and not flags.split_by
    if not earlier or not has_fractions:
        return flags
    return replace(
        flags,
        group_by=flags.group_by or earlier.group_by,
        split_seed=flags.split_seed or earlier.seed,
    )


def _kept_together(schema: SchemaModel, splitting: Splitting) -> str | None:
    """What decided the split of several rows at once, as a message calls it."""
    if splitting.group_by:
        return f"group of {quoted(splitting.group_by)}"
    if splitting.split_by:
        return None
    if schema.series is not None:
        return "series"
    if schema.id is not None and splitting.keeps_groups:
        return "id"
    return None


def _series_keys(schema: SchemaModel) -> tuple[str, ...] | None:
    series = series_spec(schema)
    return series.by if series else None


def _check_fractions(old: Manifest, schema: SchemaModel, options: Options) -> None:
    if options.split_mode != "hash":
        raise UsageError(
            f"--extend cannot go with --split-mode {options.splitting.mode}, which "
            "needs all rows at once. Leave the mode out, or name one split with --split."
        )
    earlier = first_splitting(old, options.split_names)
    unit = earlier and _kept_together(old.schema, earlier)
    if not earlier or not unit:
        return
    if unit == "series" and _series_keys(schema) != _series_keys(old.schema):
        raise UsageError(
            f"The schema tells series apart by other keys than that of {old.path}, so "
            "one could end up in two splits. Give it the same `series.by`."
        )
    if splits_the_same_way(earlier, options.splitting):
        return
    remedy = "Leave --split, --folds, --group-by and --split-seed out"
    if earlier.mode != "hash":
        remedy = "Name one split with --split, or convert all the input again"
    raise UsageError(
        f"These options would split rows differently from those of {old.path}, so one "
        f"{unit} could end up in two splits. {remedy}."
    )


def _rows_split_before(old: Manifest, options: Options) -> int:
    """The rows that conversions have assigned to these splits by fractions so far."""
    rows = 0
    for conversion in old.conversions:
        splitting = conversion.splitting
        names = splitting.fractions if splitting else conversion.splits
        if len(options.fractions.keys() & names) > 1:
            rows += conversion.rows_read
    return rows


def _groups_as_written(old: Manifest, options: Options) -> bool:
    """Whether these splits date from before format 3, which has no `grouping`."""
    return any(
        conversion.grouping is None
        and len(options.fractions.keys() & conversion.splits) > 1
        for conversion in old.conversions
    )


def _compression(old: Manifest, options: Options) -> str:
    """New shards are compressed as those of their split are."""
    names = [name for name in options.split_names if name in old.splits]
    kinds = {old.splits[name].compression for name in names or old.splits}
    if kinds == {"none"}:
        return "none"
    if names and len(kinds) > 1:
        raise UsageError(
            f"The splits {listed(names)} differ in compression. Extend one at a time."
        )
    if names and options.compression == "none":
        raise UsageError(
            f"The split {listed(names)} is compressed. Leave --compression out."
        )
    return options.compression


def extending_options(old: Manifest, schema: SchemaModel, flags: Flags) -> Options:
    """The options of a call with --extend."""
    options = read_options(schema, **vars(_completed(old, schema, flags)))
    options = with_earlier_cuts(old, options)
    if options.splits_by_fractions:
        _check_fractions(old, schema, options)
    return replace(
        options,
        compression=_compression(old, options),
        rows_before=_rows_split_before(old, options),
        groups_as_written=_groups_as_written(old, options),
    )
