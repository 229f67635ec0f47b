"""The statistics that a dataset's encoding is fitted to. They stay when it grows."""

import dataclasses
import re
from collections.abc import Mapping

from recordkit._dataset.field_statistics import (
    FieldStatistics,
    merge_splits,
    with_vocabulary,
)
from recordkit._dataset.info import Manifest, Split
from recordkit._dataset.selection import Selection, select
from recordkit._dataset.splits import whole_splits
from recordkit._schema.resolve import record_spec

_HELD_OUT = re.compile(
    r"(?i)(?<![a-z])(test(ing)?|val(id(ation)?)?|dev|eval(uation)?|hold_?out)(?![a-z])"
)


def training_split(dataset: Manifest) -> str | None:
    """`train`, or else the one split that the dataset began with, unless it is held out."""
    if "train" in whole_splits(dataset.splits):
        return "train"
    first, *others = whole_splits(dataset.conversions[0].splits)
    is_for_training = not (others or _HELD_OUT.search(first))
    return first if is_for_training else None


def fitted_statistics(selection: Selection) -> dict[str, FieldStatistics]:
    """The statistics of whole splits, as they were before any --extend."""
    splits = selection.whole_splits()
    return merge_splits([split.fitted or split.statistics for split in splits])


def with_encoding_kept(
    old: Mapping[str, Split], new: Mapping[str, Split]
) -> dict[str, Split]:
    """The `new` splits, of which those that have changed remember what they were."""
    splits = dict(new)
    for name, split in old.items():
        if new[name].statistics != split.statistics:
            fitted = split.fitted or split.statistics
            splits[name] = dataclasses.replace(new[name], fitted=fitted)
    return splits


def refitted(split: Split) -> Split:
    """The split with the encoding that one conversion of all its rows would give."""
    statistics = {
        name: with_vocabulary(found, found.vocabulary, found.vocabulary_capped)
        for name, found in split.statistics.items()
    }
    return dataclasses.replace(split, statistics=statistics, fitted=None)


def unseen_words(dataset: Manifest) -> dict[str, list[str]]:
    """For each feature, the words and classes of the training split that its encoding lacks."""
    training = training_split(dataset)
    if training is None:
        return {}
    selection = select(dataset, training)
    now, fitted = selection.statistics(), fitted_statistics(selection)
    unseen = {}
    for name in record_spec(dataset.schema).feature_names:
        if name in fitted:
            known = fitted[name].vocabulary or fitted[name].classes or {}
            present = now[name].vocabulary or now[name].classes or {}
            unseen[name] = [word for word in present if word not in known]
    return {name: words for name, words in unseen.items() if words}
