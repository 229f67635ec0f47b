"""`convert`: from a call's arguments to the jobs that it means."""

import contextlib
import dataclasses
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from recordkit._api.dataset_info import DatasetInfo, as_dataset_info
from recordkit._base.errors import DataError, UsageError, warn
from recordkit._base.wording import listed
from recordkit._convert.running import Runner, choose_runner, run_job, writing
from recordkit._dataset import commit, manifest
from recordkit._dataset.finding import InputSplit, input_splits
from recordkit._dataset.info import Conversion, Manifest
from recordkit._engine.pool import cores
from recordkit._fs import storage
from recordkit._fs.listing import as_paths
from recordkit._fs.storage import PathLike
from recordkit._infer.records import infer_if_records
from recordkit._job.adding import schema_and_options
from recordkit._job.job import Job
from recordkit._job.options import whole_number
from recordkit._schema.model import SchemaLike, SchemaModel, read_schema
from recordkit._sources.tables import as_table, is_table, saved_sources, write_table

_MOST_WORKERS = 1024
_CHOOSING_SPLITS = ("split", "split_by", "split_from", "folds", "extend")


@dataclass(frozen=True)
class _Call:
    """The arguments of `convert`, but for the input."""

    schema: SchemaModel | None
    output: str
    zipped: Mapping[str, Any]  # Paths or tables, as is `join` among the keywords.
    keywords: Mapping[str, Any]  # Those of `read_options`.
    runner: Runner


def _convert(
    call: _Call, transaction: commit.Transaction, inputs: Any, **changes: Any
) -> Manifest:
    """Runs one conversion of paths or of a table, with some keywords changed."""
    keywords = {**call.keywords, **changes}
    with (
        tempfile.TemporaryDirectory(prefix="recordkit-") as scratch,
        saved_sources(call.zipped) as zipped,
        saved_sources(keywords["join"]) as joined,
    ):
        keywords["join"] = joined
        if not (call.keywords["append"] or call.keywords["extend"]):
            # An input's splits are appended one by one, but stay as the user made them:
            # none is compared with those before it.
            keywords["unrelated"] = True
        schema, options = schema_and_options(call.schema, transaction, **keywords)
        options = dataclasses.replace(
            options, unrelated=bool(call.keywords["unrelated"])
        )
        label = f"the {type(inputs).__name__}" if is_table(inputs) else None
        paths = (os.path.join(scratch, "table.parquet"),) if label else inputs
        job = Job(transaction, schema, options, paths, zipped, label, launched=True)
        if label:
            write_table(as_table(inputs), paths[0])
        return run_job(job, call.runner, scratch)


def _transaction(call: _Call) -> contextlib.AbstractContextManager[commit.Transaction]:
    entry = storage.stat(call.output)
    if entry and not entry.is_folder:
        raise UsageError(f"{call.output} is a file. --output takes a folder.")
    if call.keywords["dry_run"]:
        return contextlib.nullcontext(commit.begin(call.output))
    return writing(call.output, call.runner)


def _check_pooling_is_meant(call: _Call, path: str, splits: Sequence[str]) -> None:
    """`--split train` reads like a choice of one split, but would take them all."""
    split = call.keywords["split"]
    is_dealt_anew = split is not None or call.keywords["split_by"] is not None
    if not is_dealt_anew or (split in splits and not call.keywords["split_from"]):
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
        dataset = _convert(call, transaction, inputs)
    _raise_warnings(dataset.conversions[-1:])
    return dataset


def _has_label(call: _Call) -> bool:
    return (call.schema or manifest.read(call.output).schema).label is not None


def _convert_each(call: _Call, splits: Mapping[str, InputSplit]) -> Manifest:
    """Keeps the input's splits apart: each is one conversion, and all are one commit."""
    is_dry_run = call.keywords["dry_run"]
    results: list[Manifest] = []
    with _transaction(call) as transaction:
        for part, (name, split) in enumerate(splits.items()):
            changes = {"split": name, "no_label": call.keywords["no_label"]}
            if not split.labelled and _has_label(call):
                changes["no_label"] = True
            if not is_dry_run:
                transaction = dataclasses.replace(
                    transaction, part=part, parts=len(splits)
                )
                if part > 0:
                    changes |= {"append": True, "overwrite": False}
            results.append(_convert(call, transaction, split.paths, **changes))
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


def _with_schema(call: _Call, paths: Sequence[str]) -> _Call:
    """Records need no schema, since they tell their own."""
    if call.schema is not None:
        return call
    is_addition = call.keywords["append"] or call.keywords["extend"]
    old = manifest.find(call.output) if is_addition else None
    if old:
        return call  # Each conversion takes the dataset's.
    schema = infer_if_records(paths, everything=True, quiet=call.runner.quiet)
    return dataclasses.replace(call, schema=schema)


def _convert_any(call: _Call, inputs: Any) -> Manifest:
    if is_table(inputs):
        return _convert_one(call, inputs)
    paths = as_paths(inputs)
    call = _with_schema(call, paths)
    splits = input_splits(paths)
    if splits and storage.absolute(paths[0]) == call.output:
        raise UsageError(f"{paths[0]} is the input too. Give another --output.")
    if splits and not any(call.keywords[key] for key in _CHOOSING_SPLITS):
        return _convert_each(call, splits)
    if len(splits) > 1:
        _check_pooling_is_meant(call, paths[0], list(splits))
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
            TFRecords or a dataset. Or a DataFrame or an Arrow table.
        schema: A YAML or JSON file, a dict or a `Schema`. With `append` or `extend` the
            default is the dataset's, and for TFRecords it is what they hold.
        output: The dataset's folder: local, gs:// or s3://. It must be given.
        zip: For each `source` of the schema, a file whose rows pair with the input's.
            It may be a DataFrame or an Arrow table.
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
        extend: Adds rows to its splits, by default dealt out as its own were.
        refit: With `extend`, takes the encoding of `preprocess` anew, from all rows.
        unrelated: The rows share no group, series or id with those of the dataset
            that they are added to, or taken from, whatever their names and values.
        overwrite: Replaces that dataset.
        no_label: The input has neither the label nor the weight.
        dry_run: Reads and checks every row, but writes nothing.
        workers: How many cores to use on this machine. The default is all.
        quiet: Shows no progress.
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
    folder = os.fspath(output)
    if not folder:
        raise UsageError("--output is empty. Name a folder.")
    if workers is None:
        workers = cores()
    call = _Call(
        schema=None if schema is None else read_schema(schema),
        output=storage.absolute(folder),
        zipped=zip or {},
        keywords={
            "join": join,
            "split": split,
            "split_mode": split_mode,
            "group_by": group_by,
            "split_by": split_by,
            "split_from": split_from,
            "folds": folds,
            "shuffle": shuffle,
            "seed": seed,
            "split_seed": split_seed,
            "shards": shards,
            "compression": compression,
            "compression_level": compression_level,
            "max_bad_rows": max_bad_rows,
            "append": append,
            "extend": extend,
            "refit": refit,
            "unrelated": unrelated,
            "overwrite": overwrite,
            "no_label": no_label,
            "dry_run": dry_run,
        },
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
    return as_dataset_info(dataclasses.replace(dataset, path=folder))
