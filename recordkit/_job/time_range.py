"""The times that new rows may have, if they are added to a dataset that is split in time."""

import itertools
from collections.abc import Sequence

from recordkit._base.errors import UsageError
from recordkit._base.wording import quoted
from recordkit._dataset.info import Manifest, Split, Splitting
from recordkit._dataset.selection import splittings_in_time
from recordkit._job.options import Options, TimeRange
from recordkit._job.order_key import time_as_text
from recordkit._schema.resolve import record_spec
from recordkit._schema.specs import RecordSpec

# The earliest and the latest value of a timestamp in one split.
_Span = tuple[int, int]
TIME_MAY_NOT_MATTER = "If their time does not matter, give --unrelated."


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


def with_earlier_cuts(old: Manifest, options: Options) -> Options:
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
