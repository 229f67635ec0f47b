"""Makes one manifest of a dataset and an addition that `_job/adding.py` has allowed.

The encoding of `preprocess` must not change under a trained model. So a split whose
statistics change keeps the earlier ones as `fitted`, until --refit.
"""

import dataclasses
import re
from collections.abc import Iterator, Mapping

from recordkit._base.errors import UsageError
from recordkit._base.wording import counted, listed, quoted
from recordkit._dataset import manifest
from recordkit._dataset.info import Manifest, Split
from recordkit._dataset.schema_evolution import widened
from recordkit._dataset.selection import Selection, select, whole_splits
from recordkit._dataset.statistics import FieldStatistics, merge_splits, with_vocabulary
from recordkit._schema.resolve import record_spec
from recordkit._schema.specs import RecordSpec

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
    """The statistics of whole splits, as `preprocess` goes by them."""
    splits = selection.whole_splits()
    return merge_splits([split.fitted or split.statistics for split in splits])


def _replaced_training_split(old: Manifest, new: Manifest) -> str | None:
    """The split that a model learns from in `old`, if `new` brings a `train` to replace it."""
    name = training_split(old)
    is_replaced = name not in (None, "train") and "train" in whole_splits(new.splits)
    return name if is_replaced and select(old, name).labelled else None


def _with_encoding_kept(
    old: Manifest, splits: Mapping[str, Split], replaced: str | None
) -> dict[str, Split]:
    """The `splits`, of which those that would encode differently now get `fitted`."""
    fitted = {  # A new field has no encoding yet.
        name: splits[name].statistics | (split.fitted or split.statistics)
        for name, split in old.splits.items()
    }
    if replaced:
        encoding = fitted_statistics(select(old, replaced))
        fitted |= dict.fromkeys(whole_splits(splits)["train"], encoding)
    return dict(splits) | {
        name: dataclasses.replace(splits[name], fitted=statistics)
        for name, statistics in fitted.items()
        if statistics != splits[name].statistics
    }


def _refitted(split: Split) -> Split:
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
        if name in fitted and not dataset.schema.fields[name].embed:
            known = fitted[name].vocabulary or fitted[name].classes or {}
            present = now[name].vocabulary or now[name].classes or {}
            unseen[name] = [word for word in present if word not in known]
    return {name: words for name, words in unseen.items() if words}


def _with_classes(split: Split, record: RecordSpec) -> Split:
    """The split, with a count of 0 for each class that is newer than it."""
    statistics = dict(split.statistics)
    for name, found in split.statistics.items():
        class_names = record.fields[name].type.class_names
        if class_names and found.classes is not None:
            classes = dict.fromkeys(class_names, 0) | found.classes
            statistics[name] = dataclasses.replace(found, classes=classes)
    return dataclasses.replace(split, statistics=statistics)


def _all_missing(like: FieldStatistics, missing: int) -> FieldStatistics:
    """Statistics with the parts that `like` has, of values that are all missing."""

    def each(
        parts: tuple[FieldStatistics, ...] | None,
    ) -> tuple[FieldStatistics, ...] | None:
        return parts and tuple(_all_missing(p, missing // len(parts)) for p in parts)

    return FieldStatistics(
        count=0,
        missing=missing,
        channels=each(like.channels),
        columns=each(like.columns),
        vocabulary=None if like.vocabulary is None else {},
        classes=like.classes and dict.fromkeys(like.classes, 0),
    )


def _with_new_fields(split: Split, old: Manifest, new: Manifest) -> Split:
    """A split of `old`, whose records lack the optional fields that `new` brings."""
    statistics = dict(split.statistics)
    found = merge_splits([each.statistics for each in new.splits.values()] or [{}])
    for name, field in record_spec(new.schema).fields.items():
        if name not in record_spec(old.schema).fields:
            missing = 0 if field.is_variable else split.rows * field.size
            like = found.get(name, FieldStatistics(0, 0))
            statistics[name] = _all_missing(like, missing)
    return dataclasses.replace(split, statistics=statistics)


def _old_words_first(old: FieldStatistics, merged: FieldStatistics) -> FieldStatistics:
    """A word's index in the vocabulary is its input in `preprocessor`, so it stays."""
    if old.vocabulary is None or merged.vocabulary is None:
        return merged
    known = {word: 0 for word in old.vocabulary if word in merged.vocabulary}
    return dataclasses.replace(merged, vocabulary=known | merged.vocabulary)


def _check_records_are_new(old: Manifest, new: Manifest) -> None:
    """Equal shards show a copy even where single records are often equal by chance."""

    def contents(dataset: Manifest) -> set[tuple[str, int, str]]:
        return {
            (name, shard.bytes, shard.checksum)
            for name, split in dataset.splits.items()
            for shard in split.shards
        }

    series = new.schema.series
    if series and series.by is not None and series.order is not None:
        return  # There, `order` shows an overlap, and windows may well be equal.
    if new.splits and contents(new) <= contents(old):
        raise UsageError(
            f"The split {listed(new.splits)} already holds these very records. Nothing "
            "was added. Name only new input."
        )


def _extended(name: str, old: Split, new: Split) -> Split:
    if new.compression != old.compression:
        raise UsageError(
            f"The split {quoted(name)} has the compression {old.compression}. Give "
            f"--compression {old.compression}."
        )
    merged = merge_splits([old.statistics, new.statistics])
    return dataclasses.replace(
        old,
        rows=old.rows + new.rows,
        uncompressed_bytes=old.uncompressed_bytes + new.uncompressed_bytes,
        largest_record=max(old.largest_record, new.largest_record),
        shards=old.shards + new.shards,
        vocabularies=old.vocabularies
        | {
            field: old.vocabularies.get(field, ()) + files
            for field, files in new.vocabularies.items()
        },
        series=old.series + new.series if old.series and new.series else None,
        statistics={
            field: _old_words_first(old.statistics[field], found)
            for field, found in merged.items()
        },
    )


def _class_warnings(old: RecordSpec, new: RecordSpec) -> Iterator[str]:
    for name, field in new.fields.items():
        if name not in old.fields:
            continue
        added = field.type.class_names[len(old.fields[name].type.class_names) :]
        if added:
            yield (
                f"The field {quoted(name)} has the new class {listed(added)}. The old "
                "classes keep their indexes, but a model that was built for them has no "
                "room for more."
            )


def _word_warnings(old: Manifest, new: Manifest) -> Iterator[str]:
    before = unseen_words(old)
    for name, words in unseen_words(new).items():
        known = {
            *before.get(name, ()),
            *record_spec(new.schema).fields[name].type.class_names,
        }
        if added := [word for word in words if word not in known]:
            yield (
                f"The field {quoted(name)} has {counted(len(added), 'new word')} "
                f"({listed(added, 3)}) after the old. `preprocess` takes new words as "
                "unseen, until you give --extend --refit."
            )


def combined(old: Manifest, new: Manifest, *, is_published: bool) -> Manifest:
    """The dataset `old` with the splits, or the further rows, that `new` describes.

    Unless `old` `is_published`, it is the earlier splits of the same call, so no model
    can have been trained on it.
    """
    _check_records_are_new(old, new)
    schema = widened(old.schema, new.schema)
    record = record_spec(schema)
    splits = {
        name: _with_classes(_with_new_fields(split, old, new), record)
        for name, split in old.splits.items()
    }
    for name, split in new.splits.items():
        splits[name] = _extended(name, splits[name], split) if name in splits else split
    (conversion,) = new.conversions
    replaced = _replaced_training_split(old, new) if is_published else None
    if conversion.refit:
        splits = {name: _refitted(split) for name, split in splits.items()}
    else:
        splits = _with_encoding_kept(old, splits, replaced)
    whole = manifest.assemble(new.path, schema, splits, (*old.conversions, conversion))
    warnings = [
        *conversion.warnings,
        *_class_warnings(record_spec(old.schema), record),
        *_word_warnings(old, whole),
    ]
    if replaced:
        warnings.append(
            f"`preprocess` keeps the encoding of {quoted(replaced)}, which a trained model "
            "may depend on. To take it from 'train', convert the dataset into a new folder."
        )
    conversion = dataclasses.replace(conversion, warnings=tuple(warnings))
    return dataclasses.replace(whole, conversions=(*old.conversions, conversion))
