"""Finds the datasets that a call names, and checks that they can be read as one."""

from collections.abc import Mapping, Sequence

from recordkit._base import storage
from recordkit._base.caller import warn
from recordkit._base.errors import UsageError
from recordkit._base.wording import listed, quoted
from recordkit._dataset import manifest
from recordkit._dataset.field_statistics import FieldStatistics, largest_magnitude, merge_splits
from recordkit._dataset.info import Manifest
from recordkit._dataset.selection import Selection, select
from recordkit._dataset.splits import SplitChoice
from recordkit._loading.layout import batch_dtype
from recordkit._schema.resolve import record_spec
from recordkit._schema.roles import Choice, Roles
from recordkit._schema.specs import RecordSpec, StoredField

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


def _default_training(selection: Selection) -> Selection:
    training = select(selection.dataset)
    if selection.whole and set(selection.whole) < set(training.whole or ()):
        warn(
            f"preprocess=True takes its statistics from all of {quoted(training.name)}, "
            "held-out folds included. Name this fold's training splits instead: "
            "`preprocess=train`, with `train` as `folds()` gives it."
        )
    return training


def training_statistics(
    selections: Sequence[Selection], preprocess: bool | SplitChoice
) -> dict[str, FieldStatistics]:
    """The statistics of the split that `preprocess` names; True is the default one."""
    if isinstance(preprocess, str | Sequence):
        training = [select(own.dataset, preprocess) for own in selections]
    else:
        training = [_default_training(own) for own in selections]
    return merge_splits([own.statistics() for own in training])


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
