"""`convert`: makes jobs of a call, and runs them while it holds the output folder."""

import contextlib
import functools
import importlib.util
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib

from recordkit._api.dataset_info import DatasetInfo, as_dataset_info
from recordkit._base.errors import DataError, RecordkitError, UsageError, warn
from recordkit._base.progress import Progress
from recordkit._base.wording import listed, quoted
from recordkit._dataset import commit, manifest
from recordkit._dataset.finding import dataset_at, input_splits
from recordkit._dataset.info import Manifest
from recordkit._dataset.schema_evolution import (
    label_fields,
    reads_its_own_records,
    units_of,
    unlabelled_schema,
    with_units,
)
from recordkit._engine.pool import Pool
from recordkit._engine.task import Monitor
from recordkit._fs import storage
from recordkit._fs.listing import as_paths
from recordkit._fs.storage import PathLike
from recordkit._job.adding import check_output, schema_and_options, with_audio
from recordkit._job.job import Job, StillRunningError
from recordkit._job.options import Flags, flags_among, whole_number
from recordkit._schema.model import SchemaLike, SchemaModel, read_schema
from recordkit._sources.tables import is_table, saved_sources, write_table
from recordkit._stages.origins import input_grouping
from recordkit._stages.read import Listing, bound_inputs, list_inputs

_MOST_WORKERS = 1024
_FILE_BYTES_A_BYTE = 1000  # A guess at how much larger than a table its files are.
_DASK = re.compile(r"(--runner=)?(dask|[\w.]*daskrunner)|--dask_.*")


def is_for_dask(runner: str | None, flags: Sequence[str]) -> bool:
    """Whether the call names Dask's runner, or gives one of its flags."""
    words = [word.lower() for word in (runner or "", *flags)]
    return any(_DASK.fullmatch(word) for word in words)


def _flag_for_fewer_columns(job: Job, listing: Listing) -> str | None:
    """Advice on a flag with which an addition would do without the columns it lacks."""
    options, record = job.options, job.record
    if options.is_addition and 0 < len(label_fields(record)) < len(record.fields):
        with contextlib.suppress(RecordkitError):
            bound_inputs(replace(job, schema=unlabelled_schema(job.schema)), listing)
            return "If this input has no label, give --no-label."
    if group := options.earlier_grouping and options.earlier_grouping.group_by:
        with contextlib.suppress(RecordkitError):
            bound_inputs(replace(job, options=replace(options, group_by=None)), listing)
            return (
                f"The dataset keeps each {quoted(group)} in one split. If the new rows "
                "are all of other ones, give --unrelated."
            )
    return None


def _checked(job: Job) -> tuple[Job, Listing]:
    """Refuses what the output folder, the listings and the first headers show."""
    listing = list_inputs(job)
    if grouping := input_grouping([entry.path for entry in listing.files[None]]):
        job = replace(job, input_grouping=grouping)
    check_output(job, listing.files[None])
    try:
        bound_inputs(job, listing)
    except DataError as error:
        if advice := _flag_for_fewer_columns(job, listing):
            raise DataError(f"{error} {advice}") from None
        raise
    return job, listing


def _anchored(job: Job) -> Job:
    """The job with paths that mean the same in any working folder."""
    joined = {name: storage.anchored(path) for name, path in job.options.join.items()}
    return replace(
        job,
        inputs=tuple(map(storage.anchored, job.inputs)),
        zipped={name: storage.anchored(path) for name, path in job.zipped.items()},
        options=replace(job.options, join=joined),
    )


def _show(job: Job, progress: Progress, monitor: Monitor) -> None:
    progress.show(monitor.done, monitor.total)
    # A small job prints nothing, unless it was run for its forecast.
    while monitor.notices and (progress.is_shown or job.options.dry_run):
        progress.say(monitor.notices.pop(0))


class _Runner:
    """Runs jobs on this machine, on a Dask cluster, or on a runner of Beam's.

    Beam and Dask take a second to import, so that waits until they are needed.

    Attributes:
        is_local: Jobs run on this machine.
        outlives_us: A job goes on if this process ends.
    """

    def __init__(
        self, name: str | None, flags: Sequence[str], workers: int, quiet: bool
    ) -> None:
        if isinstance(flags, str):
            raise UsageError("`beam_args` is a list of flags, not one string.")
        self._name, self._flags, self._workers, self.quiet = name, flags, workers, quiet
        self._dask, self.outlives_us = None, False
        if is_for_dask(name, flags):
            if importlib.util.find_spec("distributed") is None:
                raise UsageError(
                    "DaskRunner needs the dask extra. Install recordkit again as "
                    "recordkit[dask]."
                )
            from recordkit._convert.dask_cluster import Cluster

            self._dask = Cluster(name, flags)
        elif name or flags:
            from recordkit.beam._runners import beam_options, check_known, runner_name

            if flags:
                check_known(flags)
            runner = runner_name(beam_options(name, flags))
            self.outlives_us = runner not in ("direct", "fnapi")
        self.is_local = not self._dask and not self.outlives_us

    def run(self, job: Job, scratch: str) -> Manifest:
        """The dataset after the job. The caller removes the local folder `scratch`."""
        if self.is_local:
            return self._run_here(job, scratch)
        if job.options.dry_run or job.label:
            raise UsageError(
                "--dry-run and tables in memory need the local runner. Leave out --runner. "
                "To convert a table on a cluster, save it as Parquet first."
            )
        if not self._dask:
            return self._submit(job)
        job, listing = _checked(_anchored(job))
        with Progress("rows", self.quiet) as progress:
            return self._dask.run(job, listing, functools.partial(_show, job, progress))

    def _run_here(self, job: Job, scratch: str) -> Manifest:
        job, listing = _checked(job)
        job = replace(job, spill=job.work if job.transaction.holds_lock else scratch)
        size = listing.size * (_FILE_BYTES_A_BYTE if job.row.names_files else 1)
        with (
            Pool(job.run, self._workers, size, listing) as pool,
            Progress("rows", self.quiet) as progress,
        ):
            # By now mistakes are refused, and the workers start meanwhile.
            from recordkit.beam._runners import beam_options, run_embedded

            options = beam_options(self._name, self._flags)
            show = functools.partial(_show, job, progress)
            return run_embedded(job, options, pool.monitor, show)

    def _submit(self, job: Job) -> Manifest:
        from recordkit.beam._dataflow import check_dataflow
        from recordkit.beam._runners import beam_options, runner_name, submit, wait

        options = beam_options(self._name, self._flags)
        if runner_name(options) == "dataflow":
            check_dataflow(job, options)
        job, _ = _checked(job)
        wait(submit(_anchored(job), options))
        return commit.result_of(job.transaction)


@contextlib.contextmanager
def _output_folder(output: str) -> Iterator[None]:
    """Makes a local folder, and after a failure removes it again if it is empty."""
    if storage.is_remote(output):
        yield
        return
    new = [path for path in (Path(output), *Path(output).parents) if not path.exists()]
    storage.make_folder(output)
    try:
        yield
    except BaseException:
        with contextlib.suppress(OSError):
            for path in new:
                path.rmdir()
        raise


@contextlib.contextmanager
def _writing(
    output: str, runner: _Runner, dry_run: bool
) -> Iterator[commit.Transaction]:
    """A transaction on the output folder, which a failure leaves as it was."""
    entry = storage.stat(output)
    if entry and not entry.is_folder:
        raise UsageError(f"{output} is a file. --output takes a folder.")
    if dry_run:
        yield commit.begin(output)
        return
    holds_lock = runner.is_local and not storage.is_remote(output)
    with (
        _output_folder(output),
        commit.locked(output) if holds_lock else contextlib.nullcontext(),
    ):
        transaction = commit.begin(output, holds_lock=holds_lock)
        try:
            yield transaction
        except BaseException as error:
            has_lost_touch = isinstance(error, KeyboardInterrupt | StillRunningError)
            # A submitted job may still be running, and then needs its work folder.
            if not (runner.outlives_us and has_lost_touch):
                commit.roll_back(transaction)
            raise


def _is_applied_already(schema: SchemaModel, paths: Sequence[str]) -> bool:
    """Whether the input is a dataset that the schema made, and would change again."""
    dataset = None if reads_its_own_records(schema) else dataset_at(paths)
    if dataset is None:
        return False
    stored = dataset.schema
    as_stored = with_units(with_audio(schema, stored.audio), units_of(stored))
    return as_stored.to_dict() == stored.to_dict()


def _parts(
    inputs: Any, schema: SchemaModel | None, output: str, flags: Flags
) -> list[tuple[Any, Flags]]:
    """The input and flags of each job. An input with splits has one job for each."""
    splits = {} if is_table(inputs) else input_splits(inputs)
    if splits and storage.absolute(inputs[0]) == output:
        raise UsageError(f"{inputs[0]} is the input too. Give another --output.")
    chooses_splits = flags.split or flags.split_by or flags.split_from or flags.folds
    if not splits or chooses_splits or flags.extend:
        if len(splits) > 1:
            _check_pooling_is_meant(flags, inputs[0], list(splits))
        return [(inputs, flags)]

    parts = []
    for name, split in splits.items():
        lacks_label = not split.labelled and bool(schema and schema.label)
        no_label = flags.no_label or lacks_label
        parts.append((split.paths, replace(flags, split=name, no_label=no_label)))
        if not flags.dry_run:
            flags = replace(flags, append=True, overwrite=False)
    return parts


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


def _convert(
    inputs: Any,
    schema: SchemaModel | None,
    output: str,
    zipped: Mapping[str, Any] | None,
    flags: Flags,
    runner: _Runner,
) -> Manifest:
    """Runs all the jobs of a call, which make one commit."""
    label = f"the {type(inputs).__name__}" if is_table(inputs) else None
    if not label:
        inputs = as_paths(inputs)
        if schema is None and flags.is_addition and (old := manifest.find(output)):
            schema = old.schema
        has_sources = zipped or flags.join
        if schema is None or (not has_sources and _is_applied_already(schema, inputs)):
            # TFRecords need no schema, since one can be inferred from them.
            from recordkit._infer.records import infer_if_records

            schema = infer_if_records(inputs, everything=True, quiet=runner.quiet)

    parts, results = _parts(inputs, schema, output, flags), []
    with (
        _writing(output, runner, flags.dry_run) as transaction,
        tempfile.TemporaryDirectory(
            prefix="recordkit-", ignore_cleanup_errors=True
        ) as scratch,
        saved_sources(zipped) as zipped_paths,
        saved_sources(flags.join) as joined_paths,
    ):
        for part, (paths, part_flags) in enumerate(parts):
            if not flags.dry_run:
                transaction = replace(transaction, part=part, parts=len(parts))
            fitted, options = schema_and_options(
                schema,
                transaction,
                replace(part_flags, join=joined_paths),
                # The splits of an input are appended one by one, but to the user they
                # are one new dataset, and stay as they are.
                may_compare=flags.is_addition,
            )
            if label:
                paths = (os.path.join(scratch, "table.parquet"),)
            job = Job(
                transaction, fitted, options, paths, zipped_paths, label, launched=True
            )
            if label:
                write_table(inputs, paths[0])
            results.append(runner.run(job, scratch))

    conversions = tuple(result.conversions[-1] for result in results)
    for conversion in conversions:
        for message in conversion.warnings:
            warn(message)
    if not flags.dry_run or len(results) == 1:
        return results[-1]
    splits = {name: split for each in results for name, split in each.splits.items()}
    return manifest.assemble(output, results[0].schema, splits, conversions)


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
    model = None if schema is None else read_schema(schema)
    workers = joblib.cpu_count() if workers is None else workers
    workers = whole_number("workers", workers, 1, _MOST_WORKERS)
    chosen = _Runner(runner, beam_args, workers, quiet)
    try:
        dataset = _convert(inputs, model, storage.absolute(folder), zip, flags, chosen)
    except OSError as error:
        raise DataError(
            f"Could not convert to {folder}: {str(error).rstrip('.')}. Check the free "
            "space and your permissions, and run the same command again."
        ) from error
    return as_dataset_info(replace(dataset, path=folder))
