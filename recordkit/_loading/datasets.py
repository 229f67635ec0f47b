"""Finds the datasets that a call names, and checks that they can be read as one."""

import dataclasses
from collections.abc import Mapping, Sequence

from recordkit._base.errors import UsageError, warn
from recordkit._base.wording import listed, quoted
from recordkit._dataset import manifest
from recordkit._dataset.additions import fitted_statistics, training_split
from recordkit._dataset.info import Manifest
from recordkit._dataset.selection import Selection, SplitChoice, select, whole_splits
from recordkit._dataset.statistics.field_statistics import (
    FieldStatistics,
    largest_magnitude,
    merge_splits,
)
from recordkit._fs import storage
from recordkit._loading.layout import batch_dtype
from recordkit._schema.resolve import record_spec, series_spec
from recordkit._schema.roles import Choice, Roles, choose_roles
from recordkit._schema.specs import RecordSpec, StoredField

# Whose encoding: none, the training split's, that of other splits, or another dataset's.
Preprocess = bool | SplitChoice | Manifest

_EXACT_IN_FLOAT32 = 2**24


def datasets_at(paths: Sequence[str]) -> list[Manifest]:
    """A dataset for each path, or none if the first path is no dataset's folder."""
    entry = storage.stat(paths[0])
    first = manifest.find(paths[0]) if entry and entry.is_folder else None
    if first is None:
        return []
    return [first, *map(manifest.read, paths[1:])]


def _traits(field: StoredField) -> dict[str, object]:
    """All that decides what a stored value means, under the schema's keys."""
    return {
        "classes": list(field.type.class_names),
        "type": field.type.name,
        "shape": list(field.shape),
        "multi_hot": field.multi_hot,
    }


def _difference(ours: RecordSpec, theirs: RecordSpec) -> str | None:
    if only := sorted(ours.fields.keys() ^ theirs.fields.keys()):
        return f"only one of them has {listed(only)}"
    for name, field in ours.fields.items():
        other = _traits(theirs.fields[name])
        for key, value in _traits(field).items():
            if value != other[key]:
                return (
                    f"the `{key}` of {quoted(name)} is {quoted(value, 200)} in the "
                    f"first and {quoted(other[key], 200)} in the second"
                )
    return None


def _not_together(first: Manifest, other: Manifest, why: str) -> UsageError:
    return UsageError(f"{first.path} and {other.path} cannot be read together: {why}.")


def common_record(datasets: Sequence[Manifest]) -> RecordSpec:
    """What the records of all the datasets store."""
    first, *others = datasets
    record = record_spec(first.schema)
    for other in others:
        if difference := _difference(record, record_spec(other.schema)):
            why = f"{difference}. Convert both with one schema"
            raise _not_together(first, other, why)
    return record


def common_roles(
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


def training_rows(dataset: Manifest, argument: str) -> Selection:
    """The training split. `argument` is the call's way to name another, for the message."""
    name = training_split(dataset)
    if name is None:
        names = list(whole_splits(dataset.splits))
        raise UsageError(
            f"{dataset.path} has no split 'train', only {listed(names)}. A model needs "
            "the means and words that it was trained with: give `load`, `batches`, "
            "`prepare` or `predict` `preprocess=recordkit.info(TRAINING_DATASET)`, or "
            "use that dataset's `preprocessor()`. If you do train on a split here, name "
            f"it: `{argument}={names[0]!r}`."
        )
    return select(dataset, name)


def _training_rows_for(selection: Selection) -> Selection:
    training = training_rows(selection.dataset, "preprocess")
    if selection.whole and set(selection.whole) < set(training.whole or ()):
        warn(
            f"preprocess=True takes its statistics from all of {quoted(training.name)}, "
            "held-out folds included. Name this fold's training splits instead: "
            "`preprocess=train`, with `train` as `folds()` gives it."
        )
    return training


def _check_encodable(dataset: Manifest, training: Manifest) -> None:
    """Refuses a field whose stored values mean something else in the training dataset."""
    trained = record_spec(training.schema).fields
    for name, field in record_spec(dataset.schema).fields.items():
        if name not in trained:
            continue
        ours, theirs = _traits(field), _traits(trained[name])
        classes = field.type.class_names, trained[name].type.class_names
        # Either may have gained classes, but a multi-hot vector cannot be widened.
        shared = len(classes[1]) if field.multi_hot else min(map(len, classes))
        if shared and classes[0][:shared] == classes[1][:shared]:
            ours["classes"] = theirs["classes"]
        for key in ours:
            if ours[key] != theirs[key]:
                raise UsageError(
                    f"{dataset.path} cannot be encoded as {training.path} is: the "
                    f"`{key}` of {quoted(name)} is {quoted(ours[key], 200)} in the first "
                    f"and {quoted(theirs[key], 200)} in the second. Convert it with the "
                    f"schema of {training.path}."
                )


def trained_features(features: Choice, label: Choice, preprocess: Preprocess) -> Choice:
    """By default, another dataset's encoding takes its features, in its order."""
    if features is ... and isinstance(preprocess, Manifest):
        return choose_roles(record_spec(preprocess.schema), ..., label).features
    return features


def training_statistics(
    selections: Sequence[Selection], preprocess: Preprocess
) -> dict[str, FieldStatistics]:
    """The statistics that `preprocess` encodes these selections by."""
    if isinstance(preprocess, Manifest):
        for selection in selections:
            _check_encodable(selection.dataset, preprocess)
        training = [training_rows(preprocess, "preprocess")]
    elif isinstance(preprocess, str | Sequence):
        training = [select(selection.dataset, preprocess) for selection in selections]
    else:
        training = [_training_rows_for(selection) for selection in selections]
    return merge_splits([fitted_statistics(selection) for selection in training])


def _preprocessor_rows(dataset: Manifest, split: SplitChoice) -> Selection:
    if split is not None:
        return select(dataset, split)
    training = training_rows(dataset, "split")
    if len(training.splits) > 1:
        warn(
            f"preprocessor() takes its statistics from all the folds of "
            f"{quoted(training.name)}, held-out ones included. To cross-validate, call "
            "`preprocessor(train)`, with `train` as `folds()` gives it; for a final "
            f"model, `preprocessor({training.name!r})`."
        )
    return training


def preprocessor_statistics(
    dataset: Manifest, split: SplitChoice
) -> dict[str, FieldStatistics]:
    """Those of all the rows that there are now, as a model keeps its preprocessor."""
    statistics = dict(_preprocessor_rows(dataset, split).statistics())
    # The model will meet the lists of the other splits too.
    for other in dataset.splits.values():
        for name, found in other.statistics.items():
            if found.ends_like_padding and name in statistics:
                statistics[name] = dataclasses.replace(
                    statistics[name], ends_like_padding=True
                )
    return statistics


def warn_of_overlapping_slice(selection: Selection) -> None:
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


def warn_of_rounding(
    selections: Sequence[Selection], features: Mapping[str, StoredField]
) -> None:
    """Names the features whose values do not survive `stack=True`."""
    splits = [split for own in selections for split in own.splits.values()]
    for name, field in features.items():
        if not field.type.is_number or batch_dtype(field) == "float32":
            continue
        largest = max(largest_magnitude(split.statistics[name]) for split in splits)
        if largest > _EXACT_IN_FLOAT32:
            warn(
                f"stack=True rounds the large values of {quoted(name)} to float32. Use "
                "`preprocess=True`, which scales them first."
            )
