"""Fits a call with --append or --extend to the dataset that it adds to.

New rows are dealt out as the old ones were, so that a row or group never has two splits.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from recordkit._base.errors import DataError, UsageError
from recordkit._base.wording import listed, quoted
from recordkit._dataset.additions import check_room, nothing_to_extend
from recordkit._dataset.commit import Transaction, dataset_before
from recordkit._dataset.info import Conversion, Manifest, Splitting
from recordkit._dataset.input_files import fewest_columns, fingerprint, needs_footer
from recordkit._dataset.schema_evolution import (
    change_of_meaning,
    units_of,
    unlabelled_schema,
    with_units,
    without_label,
)
from recordkit._dataset.selection import default_split, folds_of
from recordkit._fs import storage
from recordkit._fs.storage import Entry
from recordkit._job.job import Job
from recordkit._job.options import Options, read_options
from recordkit._job.time_range import allowed_time_range, with_earlier_cuts
from recordkit._schema.columns import Binding
from recordkit._schema.model import SchemaLike, SchemaModel, read_schema
from recordkit._schema.resolve import record_spec, row_spec, series_spec

_Keywords = dict[str, Any]  # Those of `read_options`.


def _dealings(old: Manifest) -> Iterator[tuple[Conversion, Splitting]]:
    """The conversions that dealt their rows out to splits, and how."""
    for conversion in old.conversions:
        splitting = conversion.splitting
        if splitting and (len(splitting.fractions) > 1 or splitting.split_by):
            yield conversion, splitting


def _dealing_to(old: Manifest, splits: Sequence[str]) -> Splitting | None:
    """How rows were first dealt out to any of these splits."""
    for conversion, splitting in _dealings(old):
        if not set(splits).isdisjoint(conversion.splits):
            return splitting
    return None


def _unfolded(splitting: Splitting) -> dict[str, float]:
    """The fractions as they were given, before the first one was cut into folds."""
    pairs = list(splitting.fractions.items())
    if not splitting.folds:
        return dict(pairs)
    name, share = pairs[0]
    whole = {name.removesuffix("_0"): share * splitting.folds}
    return whole | dict(pairs[splitting.folds :])


def _same_splits(old: Manifest) -> _Keywords:
    """The keywords for the splits of a call that names none."""
    _, first = next(_dealings(old), (None, None))
    if first is None:
        if len(old.conversions[0].splits) > 1:
            raise UsageError(
                f"{old.path} does not say how it was split, since an earlier release "
                "wrote it. Repeat --split, --group-by and --split-seed as they were."
            )
        return {"split": default_split(old)}
    if first.split_by:
        return {
            "split": first.first_split,
            "split_by": first.split_by,
            "split_from": first.split_from or None,
        }
    if first.mode != "hash":
        splits = first.splits_in_time[-1:] or old.splits
        raise UsageError(
            f"{old.path} was split in the mode {first.mode}, which cannot be continued. "
            f"Name the split for the new rows with --split: {listed(splits)}."
        )
    return {"split": _unfolded(first), "folds": first.folds}


def _completed(old: Manifest, schema: SchemaModel, given: _Keywords) -> _Keywords:
    """What a call with --extend leaves open is as it was for the dataset."""
    keywords = dict(given)
    if all(given.get(key) is None for key in ("split", "split_by", "split_from")):
        keywords |= _same_splits(old)
        keywords["folds"] = given.get("folds") or keywords.get("folds")
    named: _Keywords = {
        key: keywords.get(key) for key in ("split", "split_by", "split_from")
    }
    names = read_options(schema, **named).split_names
    folds = folds_of(names[0], old.splits) if names else []
    if folds and keywords.get("folds") is None:
        keywords["folds"] = len(folds)
    earlier = _dealing_to(old, [*folds, *names])
    deals_by_fractions = (folds or len(names) > 1) and not keywords.get("split_by")
    if earlier and deals_by_fractions:
        keywords["group_by"] = given.get("group_by") or earlier.group_by
        keywords["split_seed"] = given.get("split_seed") or earlier.seed
    return keywords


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


def _deals_alike(one: Splitting, other: Splitting) -> bool:
    """The order of the fractions counts, since each takes a range of the hashes."""

    def facts(splitting: Splitting) -> object:
        shares = [(name, round(own, 12)) for name, own in splitting.fractions.items()]
        return splitting.mode, shares, splitting.group_by, splitting.seed

    return facts(one) == facts(other)


def _check_fractions(old: Manifest, schema: SchemaModel, options: Options) -> None:
    if options.split_mode != "hash":
        raise UsageError(
            f"--extend cannot go with --split-mode {options.splitting.mode}, which "
            "needs all rows at once. Leave the mode out, or name one split with --split."
        )
    earlier = _dealing_to(old, options.split_names)
    unit = earlier and _kept_together(old.schema, earlier)
    if not earlier or not unit:
        return
    if unit == "series" and _series_keys(schema) != _series_keys(old.schema):
        raise UsageError(
            f"The schema tells series apart by other keys than that of {old.path}, so "
            "one could end up in two splits. Give it the same `series.by`."
        )
    if _deals_alike(earlier, options.splitting):
        return
    remedy = "Leave --split, --folds, --group-by and --split-seed out"
    if earlier.mode != "hash":
        remedy = "Name one split with --split, or convert all the input again"
    raise UsageError(
        f"These options would deal rows out otherwise than {old.path} was split, so one "
        f"{unit} could end up in two splits. {remedy}."
    )


def _rows_dealt_out(old: Manifest, options: Options) -> int:
    """The rows that conversions have dealt out to these splits by fractions so far."""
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


def _level(old: Manifest, options: Options) -> int | None:
    """New shards are compressed as those of their split are."""
    names = [name for name in options.split_names if name in old.splits]
    kinds = {old.splits[name].compression for name in names or old.splits}
    if kinds == {"none"}:
        return None
    if names and len(kinds) > 1:
        raise UsageError(
            f"The splits {listed(names)} differ in compression. Extend one at a time."
        )
    if names and options.level is None:
        raise UsageError(
            f"The split {listed(names)} is compressed. Leave --compression out."
        )
    return options.level


def _extending(old: Manifest, schema: SchemaModel, given: _Keywords) -> Options:
    options = read_options(schema, **_completed(old, schema, given))
    options = with_earlier_cuts(old, options)
    if len(options.fractions) > 1 and options.split_by is None:
        _check_fractions(old, schema, options)
    return dataclasses.replace(
        options,
        level=_level(old, options),
        rows_before=_rows_dealt_out(old, options),
        groups_as_written=_groups_as_written(old, options),
    )


def _with_decimal_mark(schema: SchemaModel, old: Manifest) -> SchemaModel:
    """After files with decimal commas, a new one's 1.200 must not pass for 1.2."""
    layouts = old.conversions[0].dialects
    had_commas = bool(layouts) and all("decimal comma" in layout for layout in layouts)
    if not had_commas or schema.csv.decimal or schema.csv.thousands:
        return schema
    plain = schema.to_dict()
    return read_schema(plain | {"csv": plain.get("csv", {}) | {"decimal": ","}})


def _schema_to_use(given: SchemaLike | None, old: Manifest | None) -> SchemaModel:
    if old is not None:
        schema = old.schema if given is None else read_schema(given)
        return _with_decimal_mark(with_units(schema, units_of(old.schema)), old)
    if given is None:
        raise UsageError(
            "Give --schema; `recordkit infer` writes one. Only --append and --extend "
            "take it from the dataset in --output, if there is one."
        )
    return read_schema(given)


def _check_meaning(old: Manifest, job: Job) -> None:
    """An appended split may be cut otherwise than the first ones, and so may its sequel."""
    names, first = job.options.split_names, old.conversions[0]
    is_appended = bool(names) and set(names).isdisjoint(first.splits)
    before = old.schema
    if job.options.no_label:
        before = unlabelled_schema(before)
    same_split = job.options.mode == "extend" and not is_appended
    if why := change_of_meaning(before, job.schema, same_split=same_split):
        raise UsageError(
            f"Cannot add to {old.path}: {why}, so the new records would mean something "
            "else than the old ones. Leave --schema out, to use the dataset's; or convert "
            "all the input again with --overwrite."
        )


def schema_to_store(job: Job, units: Mapping[str, str]) -> SchemaModel:
    """The job's schema with the `units` of its durations, which later input must keep."""
    schema = with_units(job.schema, units)
    if schema is not job.schema and job.options.mode in ("append", "extend"):
        name = next(name for name in units if name in schema.fields)
        raise DataError(
            f"The field {quoted(name)} is read from durations in {units[name]}, but "
            f"{job.output} does not say what its numbers count. Give the field a `unit`: "
            "that of the rows that the dataset has."
        )
    return schema


def _without_label(schema: SchemaModel, old: Manifest | None) -> SchemaModel:
    if (old.schema if old else schema).label is None:
        raise UsageError("The schema has no `label`, so leave --no-label out.")
    if not without_label(record_spec(schema)).fields:
        raise UsageError("--no-label would leave no field to store. Leave it out.")
    return unlabelled_schema(schema)


def _known_columns(old: Manifest, schema: SchemaModel) -> Binding:
    """The columns that the dataset's fields took, where `schema` selects them alike."""
    before, now = row_spec(old.schema).fields, row_spec(schema).fields
    return {
        name: columns
        for name, columns in old.conversions[0].columns.items()
        if name in before and name in now and before[name].columns == now[name].columns
    }


def _check_units_are_known(old: Manifest, options: Options) -> None:
    """Formats 1 and 2 have no origins, so only a stored field tells a record's group."""
    grouping = old.grouping
    shards = [shard for split in old.splits.values() for shard in split.shards]
    is_stored = grouping.group_by in old.schema.fields and not grouping.has_series
    needs_origins = grouping.in_one_split == "group" and not is_stored
    needs_origins |= grouping.in_one_split == "series" and bool(grouping.by)
    if not needs_origins or all(shard.origins for shard in shards):
        return
    earlier = _dealing_to(old, options.split_names)
    if not earlier or not _deals_alike(earlier, options.splitting):
        unit = grouping.in_one_split
        raise UsageError(
            f"{old.path} keeps each {unit} in one split, but an earlier release wrote it "
            f"and did not note which. So a {unit} of the new rows could end up in two. "
            "Convert all the input again in one go. If the new rows share no "
            f"{unit} with the old ones, give --unrelated."
        )


def _compared_with(old: Manifest, options: Options) -> Options:
    """The options with what `leaks` needs, to compare new records with the old ones."""
    if options.unrelated:
        return options
    grouping = old.grouping
    if options.no_label:  # Nothing is learnt or measured on them.
        grouping = dataclasses.replace(grouping, in_one_split=None)
    else:
        _check_units_are_known(old, options)
    if grouping.in_one_split == "group":
        if options.group_by not in (None, grouping.group_by):
            raise UsageError(
                f"{old.path} keeps each {quoted(grouping.group_by)} in one split. Leave "
                "--group-by out or, if the new rows are of other ones, give --unrelated."
            )
        options = dataclasses.replace(options, group_by=grouping.group_by)
    return dataclasses.replace(options, earlier_grouping=grouping)


def schema_and_options(
    schema: SchemaLike | None, transaction: Transaction, **keywords: Any
) -> tuple[SchemaModel, Options]:
    """What a conversion goes by. `keywords` are those of `read_options`."""
    is_addition = keywords.get("append") or keywords.get("extend")
    old = dataset_before(transaction) if is_addition else None
    is_extension = keywords.get("extend") and not keywords.get("overwrite")
    if is_extension:
        if old is None:
            raise nothing_to_extend(transaction.output)
        used = _schema_to_use(schema, old)
        options = _extending(old, used, keywords)
    else:
        used = _schema_to_use(schema, old)
        options = read_options(used, **keywords)
    if old and options.mode in ("append", "extend"):
        time_range = allowed_time_range(old, options)
        options = dataclasses.replace(
            options,
            time_range=time_range,
            fewest_columns=fewest_columns(old, used),
            needs_footer=needs_footer(old, used),
        )
        options = _compared_with(old, options)
    if old and old.conversions[0].columns:
        options = dataclasses.replace(options, known_columns=_known_columns(old, used))
    if options.no_label:
        used = _without_label(used, old)
        # A new dataset just gets that schema, and then no split lacks anything.
        options = dataclasses.replace(options, no_label=old is not None)
    return used, options


def _check_is_new(old: Manifest, entries: Sequence[Entry], label: str | None) -> None:
    held = [file for own in old.conversions for file in own.inputs if file.bytes]
    sizes = {file.bytes for file in held}
    contents = {(file.bytes, file.fingerprint) for file in held}
    by_name = {file.name: file for file in held}

    def is_held(entry: Entry) -> bool:
        if entry.size not in sizes:
            return False
        return (entry.size, fingerprint(entry.path, entry.size)) in contents

    def has_grown(entry: Entry) -> bool:
        shorter = by_name.get(storage.name_of(entry.path))
        if shorter is None or shorter.bytes >= entry.size:
            return False
        return fingerprint(entry.path, shorter.bytes) == shorter.fingerprint

    for entry in entries:
        if is_held(entry):
            raise DataError(
                f"{old.path} already holds the rows of {label or entry.path}. Name only "
                "new input."
            )
        if has_grown(entry):
            raise DataError(
                f"{old.path} already holds the first rows of {entry.path}. The file has "
                "grown since: put the new rows in a file of their own, or convert "
                "everything again with --overwrite."
            )


def check_output(job: Job, entries: Sequence[Entry]) -> Manifest | None:
    """The dataset in the output folder, if the job may write its input files there."""
    old, options = dataset_before(job.transaction), job.options
    if options.dry_run and options.mode == "create":
        return old
    labelled = not options.no_label
    check_room(old, job.schema, options.split_names, options.mode, labelled=labelled)
    if old and options.mode in ("append", "extend"):
        _check_meaning(old, job)
    is_labelled_addition = options.earlier_grouping is not None and labelled
    if old and (options.mode == "extend" or is_labelled_addition):
        _check_is_new(old, entries, job.label)
    return old


def extension_warnings(old: Manifest, options: Options) -> Iterator[str]:
    """Format 1 does not say how it was split, so the user's word must do."""
    is_format_1 = old.conversions[0].splitting is None
    earlier = _dealing_to(old, options.split_names)
    if is_format_1 and earlier is None and len(options.fractions) > 1:
        yield (
            "An earlier release wrote this dataset, and did not note how it was "
            "split. Groups keep their splits only if --split, --group-by and "
            "--split-seed are as they were; `recordkit check` tells."
        )
