"""Which splits added rows go to, and which times they may have there.

--extend splits them as the dataset's rows were, so that no group, series or id ends up in
two splits. Flags that the call leaves out are taken from the manifest, and flags that
would split differently are refused. In a dataset that is split in time, added rows must
also lie in the time of their split.
"""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import replace

from recordkit._base.errors import UsageError
from recordkit._base.wording import listed, quoted
from recordkit._dataset.info import Manifest, Split, Splitting
from recordkit._dataset.selection import default_split, folds_of, splittings_in_time
from recordkit._job.options import Flags, Options, TimeRange, read_options
from recordkit._job.order_key import time_as_text
from recordkit._schema.model import SchemaModel
from recordkit._schema.resolve import record_spec, series_spec
from recordkit._schema.specs import RecordSpec

# The earliest and the latest value of a timestamp in one split.
_Span = tuple[int, int]
TIME_MAY_NOT_MATTER = "If their time does not matter, give --unrelated."


def first_splitting(old: Manifest, splits: Collection[str]) -> Splitting | None:
    """How rows were first dealt out among several splits, to any of these."""
    for conversion in old.conversions:
        splitting = conversion.splitting
        has_several = splitting and (len(splitting.fractions) > 1 or splitting.split_by)
        if has_several and not set(splits).isdisjoint(conversion.splits):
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
    first = first_splitting(old, old.splits)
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
    options = _with_earlier_cuts(old, options)
    if options.splits_by_fractions:
        _check_fractions(old, schema, options)
    return replace(
        options,
        compression=_compression(old, options),
        rows_before=_rows_split_before(old, options),
        groups_as_written=_groups_as_written(old, options),
    )


def timestamp_spans(
    record: RecordSpec, splits: Sequence[Split]
) -> dict[str, list[_Span]]:
    """For each timestamp that varies and that all the splits have: its span in each."""
    spans = {}
    for name, field in record.fields.items():
        if field.type.is_time and not field.shape:
            each = [split.statistics.get(name) for split in splits]
            found = [
                (int(known.min), int(known.max))
                for known in each
                if known and known.min is not None and known.max is not None
            ]
            if len(found) == len(splits) and len(set(itertools.chain(*found))) > 1:
                spans[name] = found
    return spans


def spans_rise(spans: Sequence[_Span]) -> bool:
    """Whether each span ends before the next one starts, or just as it does."""
    return all(first[1] <= second[0] for first, second in itertools.pairwise(spans))


def _splitting_in_time(old: Manifest, names: Sequence[str]) -> Splitting | None:
    """The split in time that some of `names` are part of, or else the dataset's first."""
    in_time = splittings_in_time(old)
    shared = [each for each in in_time if set(names) & set(each.splits_in_time)]
    return next(iter(shared or in_time), None)


def _with_earlier_cuts(old: Manifest, options: Options) -> Options:
    """For --extend: fractions of --split-by mean the values that they first gave."""
    if not options.must_find_cuts:
        return options
    earlier = _splitting_in_time(old, options.split_names)
    wanted = options.split_by, list(options.fractions.items())
    if not earlier or (earlier.split_by, list(earlier.fractions.items())) != wanted:
        raise UsageError(
            f"{old.path} was not cut at these fractions of {quoted(options.split_by)}, "
            "so --extend has no values to cut at. Leave --split, --split-by and --folds "
            "out, to split the new rows as the old ones were."
        )
    return options.cut_at(earlier.split_from)


def _range_of(old: Manifest, splitting: Splitting, index: int) -> TimeRange | None:
    """The time of one split, by its index. None if only position says what is later."""
    in_order = splitting.splits_in_time
    if splitting.split_by is not None:
        starts = [None, *splitting.split_from.values(), None]
        return TimeRange(splitting.split_by, starts[index], starts[index + 1])
    if splitting.mode == "positional" or old.grouping.has_series:
        return None
    splits = [old.splits[name] for name in in_order]
    for name, spans in timestamp_spans(record_spec(old.schema), splits).items():
        if spans_rise(spans):
            start = time_as_text(spans[index][0]) if index else None
            is_last = index + 1 == len(in_order)
            stop = None if is_last else time_as_text(spans[index + 1][0] + 1)
            return TimeRange(name, start, stop)
    return None


def _future_in(split: str, old: Manifest, remedy: str) -> UsageError:
    return UsageError(
        f"{old.path} is split in time, so new rows in {quoted(split)} could be later "
        f"than those that a model is judged on. {remedy}, or convert all the input again "
        f"with --overwrite. {TIME_MAY_NOT_MATTER}"
    )


def _range_of_other_splits(
    old: Manifest, splitting: Splitting, names: Sequence[str]
) -> TimeRange | None:
    """Splits beside those in time are for judging a model, so they follow training."""
    in_order = splitting.splits_in_time
    if "train" in names:
        raise _future_in("train", old, "Give --split another name")
    after_training = _range_of(
        old, splitting, min(splitting.folds or 1, len(in_order) - 1)
    )
    return after_training and TimeRange(after_training.name, after_training.start, None)


def allowed_time_range(old: Manifest, options: Options) -> TimeRange | None:
    """Where the rows of an --append or --extend must lie, if anywhere.

    Raises:
        UsageError: Nothing could show that the rows belong where the options put them.
    """
    names = options.split_names
    splitting = _splitting_in_time(old, names)
    if splitting is None or options.no_label:
        return None
    in_order = splitting.splits_in_time
    if options.append or (names and set(names).isdisjoint(in_order)):
        return _range_of_other_splits(old, splitting, names)

    # With folds alone, the last one is trained on, and an appended split may follow it.
    only_folds = splitting.folds == len(in_order)
    appended = [name for name in old.splits if name not in in_order]
    labelled = [name for name in appended if old.splits[name].labelled]
    if only_folds and labelled and in_order[-1] in names:
        raise _future_in(in_order[-1], old, f"Add them with --split {labelled[-1]}")

    remedy = f"Add them with --split {in_order[-1]}"
    if splitting.split_by is not None:
        remedy = "Leave the options about splits out, to cut them as the old rows were"
    if len(names) == 1:
        found = _range_of(old, splitting, in_order.index(names[0]))
        if found is None and names != in_order[-1:]:
            raise _future_in(names[0], old, remedy)
        return found
    # Rows for several splits each reach the right one only if the cuts are the same.
    cuts = options.split_by, options.first_split, options.split_from
    earlier = splitting.split_by, splitting.first_split, splitting.split_from
    if splitting.split_by is None or cuts != earlier:
        raise _future_in(in_order[0], old, remedy)
    return None
