"""`convert`: from a call's arguments to the jobs that it means."""

import contextlib
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import joblib

from recordkit._api.dataset_info import DatasetInfo, as_dataset_info
from recordkit._base.errors import DataError, UsageError, warn
from recordkit._base.wording import listed
from recordkit._convert.running import Runner, choose_runner, run_job, writing
from recordkit._dataset import commit, manifest
from recordkit._dataset.finding import InputSplit, dataset_at, input_splits
from recordkit._dataset.info import Conversion, Manifest
from recordkit._dataset.schema_evolution import (
    reads_its_own_records,
    units_of,
    with_units,
)
from recordkit._fs import storage
from recordkit._fs.listing import as_paths
from recordkit._fs.storage import PathLike
from recordkit._job.adding import schema_and_options, with_audio
from recordkit._job.flags import Flags, flags_among, whole_number
from recordkit._job.job import Job
from recordkit._schema.model import SchemaLike, SchemaModel, read_schema
from recordkit._sources.tables import is_table, saved_sources, write_table

_MOST_WORKERS = 1024


@dataclass(frozen=True)
class _Call:
    """The arguments of `convert`, but for the input."""

    schema: SchemaModel | None
    output: str
    zipped: Mapping[str, Any]  # Paths or tables, as is `join` among the flags.
    flags: Flags
    runner: Runner


def _convert(
    call: _Call, transaction: commit.Transaction, inputs: Any, flags: Flags
) -> Manifest:
    """Runs one job on paths or on a table, with the call's flags or with changed ones."""
    with (
        tempfile.TemporaryDirectory(
            prefix="recordkit-", ignore_cleanup_errors=True
        ) as scratch,
        saved_sources(call.zipped) as zipped,
        saved_sources(flags.join) as joined,
    ):
        schema, options = schema_and_options(
            call.schema,
            transaction,
            replace(flags, join=joined),
            # The splits of an input are appended one by one, but to the user they are
            # one new dataset, and stay as they are.
            may_compare=call.flags.is_addition,
        )
        label = f"the {type(inputs).__name__}" if is_table(inputs) else None
        paths = (os.path.join(scratch, "table.parquet"),) if label else inputs
        job = Job(transaction, schema, options, paths, zipped, label, launched=True)
        if label:
            write_table(inputs, paths[0])
        return run_job(job, call.runner, scratch)


def _transaction(call: _Call) -> contextlib.AbstractContextManager[commit.Transaction]:
    entry = storage.stat(call.output)
    if entry and not entry.is_folder:
        raise UsageError(f"{call.output} is a file. --output takes a folder.")
    if call.flags.dry_run:
        return contextlib.nullcontext(commit.begin(call.output))
    return writing(call.output, call.runner)


def _check_pooling_is_meant(flags: Flags, path: str, splits: Sequence[str]) -> None:
    """`--split train` reads like a choice of one split, but would take them all."""
    split = flags.split
    names_no_splits = split is None and flags.split_by is None
    if names_no_splits or (split in splits and not flags.split_from):
        files = storage.join(path, f"*{split or splits[0]}*.tfrecord*")
        raise UsageError(
            f"{path} has the splits {listed(splits)}, and these options would pool their "
            "rows, so that a model could train on those meant to test it. To take one "
            f"split, name its files, such as '{files}'. To "
            "keep the splits, leave out --split, --folds and --extend. To pool them, "
            "give --split with fractions, or with a new name such as `all`."
        )


def _raise_warnings(conversions: Sequence[Conversion]) -> None:
    for conversion in conversions:
        for message in conversion.warnings:
            warn(message)


def _convert_one(call: _Call, inputs: Any) -> Manifest:
    with _transaction(call) as transaction:
        dataset = _convert(call, transaction, inputs, call.flags)
    _raise_warnings(dataset.conversions[-1:])
    return dataset


def _has_label(call: _Call) -> bool:
    return (call.schema or manifest.read(call.output).schema).label is not None


def _convert_each(call: _Call, splits: Mapping[str, InputSplit]) -> Manifest:
    """Keeps the input's splits apart: each is one conversion, and all are one commit."""
    is_dry_run = call.flags.dry_run
    results: list[Manifest] = []
    with _transaction(call) as transaction:
        for part, (name, split) in enumerate(splits.items()):
            flags = replace(call.flags, split=name)
            if not split.labelled and _has_label(call):
                flags = replace(flags, no_label=True)
            if not is_dry_run:
                transaction = replace(transaction, part=part, parts=len(splits))
                if part > 0:
                    flags = replace(flags, append=True, overwrite=False)
            results.append(_convert(call, transaction, split.paths, flags))
    conversions = tuple(result.conversions[-1] for result in results)
    _raise_warnings(conversions)
    if not is_dry_run:
        return results[-1]
    return manifest.assemble(
        call.output,
        results[0].schema,
        {name: split for result in results for name, split in result.splits.items()},
        conversions,
    )


def _is_applied_already(call: _Call, schema: SchemaModel, paths: Sequence[str]) -> bool:
    """Whether the input is a dataset that the schema made, and would change again."""
    if call.zipped or call.flags.join or reads_its_own_records(schema):
        return False
    dataset = dataset_at(paths)
    if dataset is None:
        return False
    own = dataset.schema
    as_stored = with_units(with_audio(schema, own.audio), units_of(own))
    return as_stored.to_dict() == own.to_dict()


def _with_schema(call: _Call, paths: Sequence[str]) -> _Call:
    """TFRecords need no schema, since one can be inferred from them."""
    schema = call.schema
    if schema is None and call.flags.is_addition and manifest.find(call.output):
        schema = manifest.read(call.output).schema
    if schema and not _is_applied_already(call, schema, paths):
        return call
    from recordkit._infer.records import infer_if_records

    schema = infer_if_records(paths, everything=True, quiet=call.runner.quiet)
    return replace(call, schema=schema)


def _convert_any(call: _Call, inputs: Any) -> Manifest:
    if is_table(inputs):
        return _convert_one(call, inputs)
    paths = as_paths(inputs)
    call = _with_schema(call, paths)
    splits = input_splits(paths)
    if splits and storage.absolute(paths[0]) == call.output:
        raise UsageError(f"{paths[0]} is the input too. Give another --output.")
    flags = call.flags
    chooses_splits = flags.split or flags.split_by or flags.split_from or flags.folds
    if splits and not chooses_splits and not flags.extend:
        return _convert_each(call, splits)
    if len(splits) > 1:
        _check_pooling_is_meant(flags, paths[0], list(splits))
    return _convert_one(call, paths)


def convert(
    inputs: Any,
    schema: SchemaLike | None = None,
    output: PathLike = "",
    *,
    zip: Mapping[str, Any] | None = None,
    join: Mapping[str, Any] | None = None,
    split: str | Mapping[str, float] | None = None,
    split_mode: str = "hash",
    group_by: str | None = None,
    split_by: str | None = None,
    split_from: str | Mapping[str, Any] | None = None,
    folds: int | None = None,
    shuffle: bool = False,
    seed: int = 0,
    split_seed: int = 0,
    shards: int | None = None,
    compression: str = "gzip",
    compression_level: int | None = None,
    max_bad_rows: int | str = 0,
    append: bool = False,
    extend: bool = False,
    refit: bool = False,
    unrelated: bool = False,
    overwrite: bool = False,
    no_label: bool = False,
    dry_run: bool = False,
    workers: int | None = None,
    quiet: bool = False,
    runner: str | None = None,
    beam_args: Sequence[str] = (),
) -> DatasetInfo:
    """Checks rows against a schema, and writes them as a dataset of TFRecords.

    The keywords are the flags of `recordkit convert`. Whatever deserves a look is
    raised as a `RecordkitWarning`. After any failure the folder holds what it held.

    Args:
        inputs: A file, folder or glob, or a list of these: CSV, Parquet, JSON Lines,
            TFRecords or a dataset. Or a DataFrame, any Arrow data or a dict of arrays.
        schema: A YAML or JSON file, a dict or a `Schema`. With `append` or `extend` the
            default is the dataset's, and for TFRecords it is what they hold.
        output: The dataset's folder: local, gs:// or s3://. It must be given.
        zip: For each `source` of the schema, a file whose rows pair with the input's.
            It may be a table, as `inputs` may.
        join: For each `source` with a `key`, the table to look rows up in. Likewise.
        split: The name of the one split, `train` by default, or fractions such as
            `{"train": 0.8, "test": 0.2}`.
        split_mode: How fractions are filled: `hash`, `stratified`, `ordered`, or
            `positional`, which is `ordered` with no look at timestamps.
        group_by: Rows that share this field or column stay in one split.
        split_by: The field or column that names each row's split or, with
            `split_from` or fractions, the number or timestamp to cut by.
        split_from: The value at which each later split starts, such as
            `{"test": "2024-07-01"}`. Earlier rows go to `split`.
        folds: Cuts the first split into so many, from `train_0` on.
        shuffle: Shuffles each split as a whole.
        seed: Chooses the shuffle.
        split_seed: Chooses which rows go to which split.
        shards: The shards of each split. The default goes by size.
        compression: `gzip` or `none`.
        compression_level: From 1 to 9. The default is 2; from 3 on it is much slower.
        max_bad_rows: How many bad rows may be left out: a count, or a share such as
            `"0.5%"`.
        append: Adds new splits to the dataset in `output`.
        extend: Adds rows to its splits, by default split as the old rows were.
        refit: With `extend`, takes the encoding of `preprocess` anew, from all rows.
        unrelated: The rows share no group, series or id with those of the dataset
            that they are added to, or taken from, whatever their names and values.
        overwrite: Replaces that dataset.
        no_label: The input has neither the label nor the weight.
        dry_run: Reads and checks every row, but writes nothing.
        workers: How many cores to use on this machine. The default is all.
        quiet: Shows no progress, which a job of more than a few seconds does.
        runner: A Beam runner, such as `DataflowRunner`. The default is this machine.
        beam_args: Beam's own flags, such as `["--project=mine"]`.

    Returns:
        The whole dataset. Its last `Conversion` has this call's counts and warnings.

    Raises:
        SchemaError: The schema is not valid.
        UsageError: An argument is wrong, or does not suit what `output` holds.
        DataError: The input does not fit the schema, or a file cannot be read or
            written.

    Example:
        >>> dataset = recordkit.convert(
        ...     "signals.csv", "signals.yaml", "data/signals", split="train=0.8,test=0.2"
        ... )
        >>> recordkit.convert("more.csv", output="data/signals", extend=True)
    """
    flags = flags_among(locals())
    folder = os.fspath(output)
    if not folder:
        raise UsageError("--output is empty. Name a folder.")
    if workers is None:
        workers = joblib.cpu_count()  # It heeds a container's quota.
    call = _Call(
        schema=None if schema is None else read_schema(schema),
        output=storage.absolute(folder),
        zipped=zip or {},
        flags=flags,
        runner=choose_runner(
            runner, beam_args, whole_number("workers", workers, 1, _MOST_WORKERS), quiet
        ),
    )
    try:
        dataset = _convert_any(call, inputs)
    except OSError as error:
        raise DataError(
            f"Could not convert to {folder}: {str(error).rstrip('.')}. Check the free "
            "space and your permissions, and run the same command again."
        ) from error
    return as_dataset_info(replace(dataset, path=folder))
