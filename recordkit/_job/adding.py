"""The rules for adding to a dataset with --append or --extend.

1. --append brings new splits, and --extend rows for those that there are.
2. The schema is the dataset's, or one whose records mean the same.
3. New columns, durations, decimal marks and footers are read as the first ones were.
4. --extend splits new rows as the old ones were split.
5. In a dataset that is split in time, they lie in their split's time: see `added_splits`.
6. No file is added twice.

`schema_and_options` and `check_output` apply these before any row is read. Whether new
records share groups or contents with old ones is known only once they are made, so the
last stage of the conversion checks that.
"""

import hashlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from recordkit._base.errors import DataError, UsageError
from recordkit._base.wording import listed, quoted
from recordkit._dataset.commit import Transaction, dataset_before
from recordkit._dataset.finding import listed_shard
from recordkit._dataset.info import Grouping, InputFile, Manifest, columns_of
from recordkit._dataset.schema_evolution import (
    difference,
    label_fields,
    units_of,
    unlabelled_schema,
    with_units,
    without_label,
)
from recordkit._dataset.selection import fold_name
from recordkit._fs import storage
from recordkit._fs.storage import Entry
from recordkit._job.added_splits import (
    allowed_time_range,
    extending_options,
    first_splitting,
    splits_the_same_way,
)
from recordkit._job.job import Job
from recordkit._job.options import Flags, Options, read_options
from recordkit._schema.columns import Binding
from recordkit._schema.model import SchemaModel, read_schema
from recordkit._schema.resolve import record_spec, row_spec
from recordkit._schema.sections import Audio
from recordkit._tfrecord.files import map_fetching

_END_BYTES = 64 << 10  # Read at each end of a file. Two batches of data differ there.
# Compressed pictures differ throughout, and a dataset may have millions of them.
_PICTURE_SUFFIXES, _PICTURE_END_BYTES = (".jpg", ".jpeg", ".png", ".webp"), 4 << 10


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


def fewest_columns(dataset: Manifest, schema: SchemaModel) -> int:
    """How many columns new CSV without a header needs, for `schema` to find its fields.

    That is as many as the dataset's input had, but for a label that stands last.
    """
    before, now = (row_spec(each).fields_of(None) for each in (dataset.schema, schema))
    is_numbered = all(
        csv.header is False and not csv.names
        for csv in (dataset.schema.csv, schema.csv)
    )
    shared = before.keys() & now.keys()
    if not is_numbered or any(before[n].columns != now[n].columns for n in shared):
        return 0
    labels, others = set[int](), set[int]()
    label_names = label_fields(record_spec(dataset.schema))
    for name, field in before.items():
        columns = (*(columns_of(dataset, name) or ()), *(field.columns or ()))
        positions = labels if name in label_names else others
        positions.update(int(column) for column in columns if column.isdecimal())
    last = max(others, default=-1)
    count = dataset.conversions[0].column_count or max([last, *labels]) + 1
    return count - sum(position > last for position in labels)


def known_skips(dataset: Manifest, schema: SchemaModel) -> dict[str, str]:
    """The keys of `csv` with which `schema` skips the lines that the dataset's did.

    Each has the row that it left out, if that looked like data, or else an empty text.
    """
    return {
        key: dataset.conversions[0].skipped_data.get(key, "")
        for key in ("skip_rows", "skip_after_header", "skip_footer")
        if (lines := getattr(schema.csv, key))
        and lines == getattr(dataset.schema.csv, key)
    }


def _grouping_to_keep(old: Manifest, options: Options) -> Grouping:
    """Format 1 does not say how it was split. Only a stored field lets us check the call."""
    grouping = old.grouping
    if all(run.splitting or len(run.splits) == 1 for run in old.conversions):
        return grouping
    group_by = grouping.group_by or options.group_by
    if group_by in record_spec(old.schema).fields:
        return replace(grouping, group_by=group_by, in_one_split="group")
    if options.extend and len(options.fractions) < 2:
        raise UsageError(
            f"The first release split {old.path}, and did not note how. So new rows in "
            "one split could put a group in two, or the future in training. Repeat "
            "--split, --group-by and --split-seed as they were. If neither groups nor "
            "time matter, give --unrelated."
        )
    return grouping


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
    if options.no_label:  # No model learns from these rows, or is judged on them.
        grouping = replace(old.grouping, in_one_split=None)
        return replace(options, earlier_grouping=grouping)
    grouping = _grouping_to_keep(old, options)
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
    if flags.extend and old is None:
        raise UsageError(
            f"{transaction.output} holds no dataset to extend. Check --output, or leave "
            "--extend out."
        )
    schema = _schema_to_use(given, old)
    if old is not None and flags.extend:
        # Its splits come from the dataset, where the call leaves them out.
        options = extending_options(old, schema, flags)
    else:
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


def _check_new_splits(old: Manifest, splits: Collection[str]) -> None:
    remedy = "Give --split a new name, or add rows with --extend."
    if taken := [name for name in splits if name in old.splits]:
        raise UsageError(f"{old.path} already has the split {listed(taken)}. {remedy}")
    for splitting in (conversion.splitting for conversion in old.conversions):
        if splitting and splitting.folds:
            whole = next(iter(splitting.fractions)).removesuffix("_0")
            # These names would hide the folds, or pass for one more of them.
            if {whole, fold_name(whole, splitting.folds)}.intersection(splits):
                raise UsageError(
                    f"{old.path} has folds of {quoted(whole)}, which the new split would "
                    f"be taken for. {remedy}"
                )


def _check_old_splits(old: Manifest, splits: Collection[str], no_label: bool) -> None:
    for name in splits:
        if name not in old.splits:
            raise UsageError(
                f"{old.path} has no split {quoted(name)} to extend; it has "
                f"{listed(old.splits)}. A new split needs --append."
            )
        if old.splits[name].labelled and no_label:
            raise UsageError(
                f"The split {quoted(name)} has a label, so its new rows need one too. "
                "Leave --no-label out, or --append them as a separate split."
            )
        if not old.splits[name].labelled and not no_label:
            raise UsageError(f"The split {quoted(name)} has no label. Give --no-label.")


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
    extend = job.options.extend
    if why := difference(
        before, job.schema, more_classes=extend, same_split=extend and not is_appended
    ):
        raise UsageError(
            f"Cannot add to {old.path}: {why}. Schemas may differ only in how input is "
            "read, by a new `default`, by a new field with `optional: true` and, with "
            "--extend, by new classes after the old ones. Leave --schema out, to use the "
            "dataset's; or convert all the input again with --overwrite."
        )


def _fingerprint(path: str, size: int) -> str:
    """A hash of the two ends of a file's first `size` bytes."""
    is_picture = path.lower().endswith(_PICTURE_SUFFIXES)
    end_bytes = _PICTURE_END_BYTES if is_picture else _END_BYTES
    digest = hashlib.blake2b(digest_size=8)
    with storage.open_input(path) as file:
        if size <= 2 * end_bytes:
            digest.update(file.read(size))
        else:
            digest.update(file.read_at(end_bytes, 0))
            digest.update(file.read_at(end_bytes, size - end_bytes))
    return digest.hexdigest()


def _input_file(entry: Entry) -> InputFile:
    name = storage.name_of(entry.path)
    return InputFile(name, entry.size, _fingerprint(entry.path, entry.size))


def input_files(entries: Sequence[Entry]) -> tuple[InputFile, ...]:
    """The files as the manifest remembers them."""
    is_remote = any(storage.is_remote(entry.path) for entry in entries)
    return tuple(map_fetching(_input_file, entries, is_remote=is_remote))


def _check_is_new(old: Manifest, entries: Sequence[Entry], label: str | None) -> None:
    """Refuses a file that was converted before, or that has only grown since."""
    converted = [file for run in old.conversions for file in run.inputs if file.bytes]
    sizes = {file.bytes for file in converted}
    contents = {(file.bytes, file.fingerprint) for file in converted}
    by_name = {file.name: file for file in converted}
    for entry in entries:
        path, size = entry.path, entry.size
        if size in sizes and (size, _fingerprint(path, size)) in contents:
            raise DataError(
                f"{old.path} already holds the rows of {label or path}. Name only new "
                "input."
            )
        before = by_name.get(storage.name_of(path))
        if before is None or before.bytes >= size:
            continue
        if _fingerprint(path, before.bytes) == before.fingerprint:
            raise DataError(
                f"{old.path} already holds the first rows of {path}. The file has "
                "grown since: put the new rows in a file of their own, or convert "
                "everything again with --overwrite."
            )


def check_output(
    job: Job, entries: Sequence[Entry], found_splits: Collection[str] = ()
) -> None:
    """Refuses a job that may not write these input files to its output folder.

    If a column names the splits, call it again with those that were found.
    """
    old, options = dataset_before(job.transaction), job.options
    if old is None or options.overwrite:
        return
    splits = options.split_names or found_splits
    if options.append:
        _check_new_splits(old, splits)
    elif options.extend:
        _check_old_splits(old, splits, options.no_label)
    elif options.dry_run:
        return
    else:
        raise UsageError(
            f"{old.path} already holds a dataset. Use --overwrite to replace it, "
            "--append to add a split, or --extend to add rows."
        )
    _check_meaning(old, job, entries)
    if options.extend or (options.earlier_grouping and not options.no_label):
        _check_is_new(old, entries, job.label)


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
