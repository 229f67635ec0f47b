"""What a model takes from the training split: statistics, class names and class weights."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

import google_crc32c
import pyarrow as pa
import pyarrow.parquet as pq

from recordkit._base import limits
from recordkit._base.errors import DataError, SchemaError, UsageError, warn
from recordkit._base.wording import listed, quoted, suggestion
from recordkit._dataset.additions import fitted_statistics, training_split
from recordkit._dataset.info import Manifest, Shard
from recordkit._dataset.manifest import checksum_text
from recordkit._dataset.schema_evolution import field_difference
from recordkit._dataset.selection import (
    Selection,
    SplitChoice,
    parse_terms,
    select,
    whole_splits,
)
from recordkit._dataset.statistics import FieldStatistics, merge_splits, stored_classes
from recordkit._fs import storage
from recordkit._schema.resolve import record_spec
from recordkit._schema.specs import RecordSpec, role_names

# Whose encoding: none, the training split's, that of other splits, or another dataset's.
Preprocess = bool | SplitChoice | Manifest

_MOST_PLAIN_CLASSES = 100_000  # A label with larger numbers is no class index.


def _training_rows(dataset: Manifest, argument: str) -> Selection:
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


def _training_rows_for(dataset: Manifest, split: SplitChoice) -> Selection:
    """For `preprocess=True`. A fold does not tell which round it is read for."""
    training = _training_rows(dataset, "preprocess")
    if split and {term.name for term in parse_terms(split)} < training.splits.keys():
        raise UsageError(
            f"{quoted(split)} is a part of {quoted(training.name)}, so "
            "means and words would come from held-out folds too. In every call "
            "of a round, give `preprocess=train`, with `train` as `folds()` gives it. For "
            f"a model that learns from all folds, give `preprocess={training.name!r}`."
        )
    return training


def _check_encodable(dataset: Manifest, training: Manifest) -> None:
    """Refuses a field whose stored values mean something else in the training dataset."""
    trained = record_spec(training.schema).fields
    for name, field in record_spec(dataset.schema).fields.items():
        if name not in trained:
            continue
        ours, theirs = field.type.class_names, trained[name].type.class_names
        # Either may have gained classes, but a multi-hot vector cannot be widened.
        shared = len(theirs) if field.multi_hot else min(len(ours), len(theirs))
        if found := field_difference(field, trained[name], shared):
            raise UsageError(
                f"{dataset.path} cannot be encoded as {training.path} is: the "
                f"`{found.key}` of {quoted(name)} is {quoted(found.first, 200)} in the "
                f"first and {quoted(found.second, 200)} in the second. Convert it with "
                f"the schema of {training.path}."
            )


def training_statistics(
    datasets: Sequence[Manifest], split: SplitChoice, preprocess: Preprocess
) -> dict[str, FieldStatistics]:
    """The statistics that `preprocess` and `scale` encode a split of the datasets by."""
    if isinstance(preprocess, Manifest):
        for dataset in datasets:
            _check_encodable(dataset, preprocess)
        training = [_training_rows(preprocess, "preprocess")]
    elif isinstance(preprocess, str | Sequence):
        training = [select(dataset, preprocess) for dataset in datasets]
    else:
        training = [_training_rows_for(dataset, split) for dataset in datasets]
    return merge_splits([fitted_statistics(selection) for selection in training])


def preprocessor_rows(dataset: Manifest, split: SplitChoice) -> Selection:
    if split is not None:
        return select(dataset, split)
    training = _training_rows(dataset, "split")
    if len(training.splits) > 1:
        warn(
            f"preprocessor() takes its statistics from all the folds of "
            f"{quoted(training.name)}, held-out ones included. To cross-validate, call "
            "`preprocessor(train)`, with `train` as `folds()` gives it; for a final "
            f"model, `preprocessor({training.name!r})`."
        )
    return training


def preprocessor_statistics(training: Selection) -> dict[str, FieldStatistics]:
    """Those of all the rows that there are now, as a model keeps its preprocessor."""
    statistics = dict(training.statistics())
    # The model will meet the lists of the other splits too.
    for other in training.dataset.splits.values():
        for name, found in other.statistics.items():
            if found.ends_like_padding and name in statistics:
                statistics[name] = dataclasses.replace(
                    statistics[name], ends_like_padding=True
                )
    return statistics


def _value_counts(folder: str, file: Shard) -> dict[str, int]:
    path = storage.join(folder, file.file)
    data = storage.read_bytes(path) if storage.stat(path) else b""
    if checksum_text(google_crc32c.value(data)) != file.checksum:
        raise DataError(
            f"{path} is missing or damaged. If the dataset was overwritten, call "
            "`recordkit.info` again. Else restore the file, or convert again."
        )
    table = pq.read_table(pa.BufferReader(data))
    return dict(
        zip(table["value"].to_pylist(), table["count"].to_pylist(), strict=True)
    )


def vocabulary(training: Selection, name: str) -> list[str] | list[int]:
    """The values of a field with `embed`. Those that --extend has added come last."""
    counts: Counter[str] = Counter()
    for split in training.whole_splits():
        for file in split.vocabularies.get(name, ()):
            counts.update(_value_counts(training.dataset.path, file))
    values = list(counts)
    if len(values) > limits.EMBEDDED:
        commonest = dict(counts.most_common(limits.EMBEDDED))
        values = [value for value in values if value in commonest]
    if not values:
        raise SchemaError(
            f"{quoted(name)} has no value in {quoted(training.name)}, so there is "
            "nothing to embed. Leave it out with `features=[...]`."
        )
    if not training.record.fields[name].type.is_text:
        return list(map(int, values))
    # Keras cannot keep a word that ends in NUL, so that one counts as unseen.
    return [word for word in values if not word.endswith("\0")]


def class_names(record: RecordSpec, name: str | None) -> list[str]:
    """The classes of a field, or else of the label, in the order of their indexes."""
    with_classes = [
        key for key, field in record.fields.items() if field.type.class_names
    ]
    others = f" These have classes: {listed(with_classes)}." if with_classes else ""
    if name is None:
        labels = role_names(record.label)
        if len(labels) != 1:
            raise SchemaError(
                f"The dataset has no single label, so name a field.{others}"
            )
        (name,) = labels
    if name not in record.fields:
        hint = suggestion(str(name), list(record.fields))
        raise SchemaError(f"There is no field {quoted(name)}. {hint}")
    if name not in with_classes:
        raise SchemaError(
            f"The field {quoted(name)} has no `classes`, so its values are stored as "
            f"they are.{others}"
        )
    return list(record.fields[name].type.class_names)


def class_weights(selection: Selection, label: str | None) -> dict[int, float]:
    """For each class index, the weight that gives all stored classes an equal say."""
    record = selection.record
    if not label and not selection.labelled:
        raise SchemaError(
            f"Some or all of {quoted(selection.name)} has no label, so it has no class "
            "weights. Name the training split."
        )
    names = role_names(label or record.label)
    field = record.fields.get(names[0]) if len(names) == 1 else None
    if field is None or field.multi_hot:
        raise SchemaError(
            "Class weights need one label with a single value, or with one class a "
            "step. Give `label=NAME`."
        )
    found = selection.statistics()[names[0]]
    if field.shape and field.type.is_bool:
        true = round((found.mean or 0) * found.count)
        classes = {"0": found.count - true, "1": true}
        found = dataclasses.replace(found, classes=classes)
    counts = stored_classes(field, found)
    are_indexes = counts and min(counts) >= 0 and max(counts) < _MOST_PLAIN_CLASSES
    if not counts or not (are_indexes or field.type.class_names):
        raise SchemaError(
            f"Class weights need class indexes. Give {quoted(names[0])} `classes` and "
            "convert again."
        )
    present = {index: count for index, count in counts.items() if count}
    weights, rows = dict.fromkeys(range(max(counts) + 1), 1.0), sum(present.values())
    for index, count in present.items():
        weights[index] = rows / (len(present) * count)
    return weights
