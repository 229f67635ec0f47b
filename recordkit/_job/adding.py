"""The rules for adding to a dataset with --append or --extend.

1. The schema is the dataset's, or one whose records mean the same.
2. New columns, durations and decimal marks are read as the first ones were.
3. --extend splits new rows as the old ones were split: see `extending`.
4. In a dataset that is split in time, they lie in their split's time: see `time_range`.
5. No file is added twice.

`schema_and_options` and `check_output` apply these before any row is read. Whether new
records share groups or contents with old ones is known only once they are made, so the
last stage of the conversion checks that.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from recordkit._base.errors import DataError, UsageError
from recordkit._base.wording import quoted
from recordkit._dataset.additions import check_room, nothing_to_extend
from recordkit._dataset.commit import Transaction, dataset_before
from recordkit._dataset.finding import listed_shard
from recordkit._dataset.info import Manifest
from recordkit._dataset.input_files import fewest_columns, fingerprint, known_skips
from recordkit._dataset.schema_evolution import (
    change_of_meaning,
    units_of,
    unlabelled_schema,
    with_units,
    without_label,
)
from recordkit._fs import storage
from recordkit._fs.storage import Entry
from recordkit._job.extending import (
    extending_options,
    first_splitting,
    splits_the_same_way,
)
from recordkit._job.flags import Flags
from recordkit._job.job import Job
from recordkit._job.options import Options, read_options
from recordkit._job.time_range import allowed_time_range
from recordkit._schema.columns import Binding
from recordkit._schema.model import SchemaModel, read_schema
from recordkit._schema.resolve import record_spec, row_spec
from recordkit._schema.sections import Audio


def _with_decimal_mark(schema: SchemaModel, old: Manifest) -> SchemaModel:
    """After files with decimal commas, a new one's 1.200 must not pass for 1.2."""
    layouts = old.conversions[0].dialects
    had_commas = bool(layouts) and all("decimal comma" in layout for layout in layouts)
    if not had_commas or schema.csv.decimal or schema.csv.thousands:
        return schema
    plain = schema.to_dict()
    return read_schema(plain | {"csv": plain.get("csv", {}) | {"decimal": ","}})


def with_audio(schema: SchemaModel, audio: Audio | None) -> SchemaModel:
    """The schema with those keys of `audio` that it does not state itself.

    A dataset stores what its recordings were like, so that later ones are made the same.
    """
    if audio is None or audio == Audio():
        return schema
    plain = schema.to_dict()
    keys = audio.model_dump(exclude_defaults=True) | plain.get("audio", {})
    return (
        schema if keys == plain.get("audio") else read_schema(plain | {"audio": keys})
    )


def _schema_to_use(given: SchemaModel | None, old: Manifest | None) -> SchemaModel:
    if old is not None:
        schema = with_units(given or old.schema, units_of(old.schema))
        return _with_decimal_mark(with_audio(schema, old.schema.audio), old)
    if given is None:
        raise UsageError(
            "Give --schema; `recordkit infer` writes one. Only --append and --extend "
            "take it from the dataset in --output, if there is one."
        )
    return given


def _without_label(schema: SchemaModel, old: Manifest | None) -> SchemaModel:
    if (old.schema if old else schema).label is None:
        raise UsageError("The schema has no `label`, so leave --no-label out.")
    if not without_label(record_spec(schema)).fields:
        raise UsageError("--no-label would leave no field to store. Leave it out.")
    return unlabelled_schema(schema)


def _known_columns(old: Manifest, schema: SchemaModel) -> Binding:
    """The columns that the dataset's fields took, where `schema` asks for the same."""
    before, now = row_spec(old.schema).fields, row_spec(schema).fields
    return {
        name: columns
        for name, columns in old.conversions[0].columns.items()
        if name in before and name in now and before[name].columns == now[name].columns
    }


def _check_groups_are_known(old: Manifest, options: Options) -> None:
    """Formats 1 and 2 have no origins, so only a stored field tells a record's group."""
    grouping, unit = old.grouping, old.grouping.in_one_split
    if unit == "group":
        needs_origins = (
            grouping.has_series
            or grouping.group_by not in record_spec(old.schema).fields
        )
    else:
        needs_origins = unit == "series" and bool(grouping.by)
    shards = [shard for split in old.splits.values() for shard in split.shards]
    if not needs_origins or all(shard.origins for shard in shards):
        return
    earlier = first_splitting(old, options.split_names)
    if not earlier or not splits_the_same_way(earlier, options.splitting):
        raise UsageError(
            f"{old.path} keeps each {unit} in one split, but an earlier release wrote it "
            f"and did not note which. So a {unit} of the new rows could end up in two. "
            "Convert all the input again in one go. If the new rows share no "
            f"{unit} with the old ones, give --unrelated."
        )


def _compared_with(old: Manifest, options: Options) -> Options:
    """The options with what it takes to compare the new rows with those of `old`."""
    options = replace(options, time_range=allowed_time_range(old, options))
    grouping = old.grouping
    if options.no_label:  # No model learns from these rows, or is judged on them.
        return replace(options, earlier_grouping=replace(grouping, in_one_split=None))
    _check_groups_are_known(old, options)
    if grouping.in_one_split == "group":
        if options.group_by not in (None, grouping.group_by):
            raise UsageError(
                f"{old.path} keeps each {quoted(grouping.group_by)} in one split. Leave "
                "--group-by out or, if the new rows are of other ones, give --unrelated."
            )
        options = replace(options, group_by=grouping.group_by)
    return replace(options, earlier_grouping=grouping)


def schema_and_options(
    given: SchemaModel | None,
    transaction: Transaction,
    flags: Flags,
    *,
    may_compare: bool = True,
) -> tuple[SchemaModel, Options]:
    """The schema and options of a conversion, fitted to the dataset that it adds to.

    Unless `may_compare`, the new rows are not compared with those that the dataset has.
    """
    old = dataset_before(transaction) if flags.is_addition else None
    if flags.extend:
        if old is None:
            raise nothing_to_extend(transaction.output)
        schema = _schema_to_use(given, old)
        options = extending_options(old, schema, flags)
    else:
        schema = _schema_to_use(given, old)
        options = read_options(schema, **vars(flags))
    if old:
        options = replace(
            options,
            known_columns=_known_columns(old, schema),
            fewest_columns=fewest_columns(old, schema),
            known_skips=known_skips(old, schema),
        )
        if may_compare and not options.unrelated:
            options = _compared_with(old, options)
    if options.no_label:
        schema = _without_label(schema, old)
        # A new dataset just gets that schema, and then no split lacks anything.
        options = replace(options, no_label=old is not None)
    return schema, options


def _are_filtered(entries: Sequence[Entry], where: str) -> bool:
    """Whether the files are shards of datasets that applied this `where` already."""
    shards = (listed_shard(entry.path) for entry in entries)
    return bool(entries) and all(
        shard is not None and shard.dataset.schema.where == where for shard in shards
    )


def _check_meaning(old: Manifest, job: Job, entries: Sequence[Entry]) -> None:
    """Refuses a schema that changes what is stored. An appended split may differ more."""
    names, first = job.options.split_names, old.conversions[0]
    is_appended = bool(names) and set(names).isdisjoint(first.splits)
    before = old.schema
    if job.options.no_label:
        before = unlabelled_schema(before)
    if before.where and not job.schema.where and _are_filtered(entries, before.where):
        before = before.model_copy(update={"where": None})
    same_split = job.options.extend and not is_appended
    if why := change_of_meaning(before, job.schema, same_split=same_split):
        raise UsageError(
            f"Cannot add to {old.path}: {why}, so the new records would mean something "
            "else than the old ones. Leave --schema out, to use the dataset's; or convert "
            "all the input again with --overwrite."
        )


def _check_is_new(old: Manifest, entries: Sequence[Entry], label: str | None) -> None:
    """Refuses a file that was converted before, or that has only grown since."""
    converted = [file for run in old.conversions for file in run.inputs if file.bytes]
    sizes = {file.bytes for file in converted}
    contents = {(file.bytes, file.fingerprint) for file in converted}
    by_name = {file.name: file for file in converted}
    for entry in entries:
        path, size = entry.path, entry.size
        if size in sizes and (size, fingerprint(path, size)) in contents:
            raise DataError(
                f"{old.path} already holds the rows of {label or path}. Name only new "
                "input."
            )
        before = by_name.get(storage.name_of(path))
        if before is None or before.bytes >= size:
            continue
        if fingerprint(path, before.bytes) == before.fingerprint:
            raise DataError(
                f"{old.path} already holds the first rows of {path}. The file has "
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
    if old and options.is_addition:
        _check_meaning(old, job, entries)
    is_labelled_addition = options.earlier_grouping is not None and labelled
    if old and (options.extend or is_labelled_addition):
        _check_is_new(old, entries, job.label)
    return old


def schema_to_store(job: Job, units: Mapping[str, str]) -> SchemaModel:
    """The job's schema with the `units` of its durations, which later input must keep."""
    schema = with_units(job.schema, units)
    if schema is not job.schema and job.options.is_addition:
        name = next(name for name in units if name in schema.fields)
        raise DataError(
            f"The field {quoted(name)} is read from durations in {units[name]}, but "
            f"{job.output} does not say what its numbers count. Give the field a `unit`: "
            "that of the rows that the dataset has."
        )
    return schema


def extension_warnings(old: Manifest, options: Options) -> Iterator[str]:
    """Format 1 does not say how it was split, so the user's word must do."""
    is_format_1 = old.conversions[0].splitting is None
    earlier = first_splitting(old, options.split_names)
    if is_format_1 and earlier is None and len(options.fractions) > 1:
        yield (
            "An earlier release wrote this dataset, and did not note how it was "
            "split. Groups keep their splits only if --split, --group-by and "
            "--split-seed are as they were; `recordkit check` tells."
        )
