"""Holds the output folder, refuses what it can at once, and hands each job to its runner."""

import contextlib
import copy
import dataclasses
import functools
import importlib.util
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from recordkit._base.errors import DataError, RecordkitError, UsageError
from recordkit._base.progress import Progress
from recordkit._base.wording import quoted
from recordkit._dataset import commit
from recordkit._dataset.info import Manifest
from recordkit._dataset.schema_evolution import label_fields, unlabelled_schema
from recordkit._engine.pool import Pool
from recordkit._engine.task import Monitor
from recordkit._fs import storage
from recordkit._job.adding import check_output
from recordkit._job.job import Job, StillRunningError
from recordkit._stages.origins import input_grouping
from recordkit._stages.read import Listing, bound_inputs, list_inputs

if TYPE_CHECKING:
    from recordkit._convert.dask_cluster import Cluster

_FILE_BYTES_A_BYTE = 1000  # A guess at how much larger than a table its files are.
_DASK = re.compile(r"(--runner=)?(dask|[\w.]*daskrunner)|--dask_.*")


@dataclass(frozen=True)
class Runner:
    """Where and how jobs run.

    Attributes:
        beam_options: Beam's PipelineOptions, or None if the call gave none.
        is_local: Jobs run on this machine, and end with this process.
        dask: The Dask cluster that they run on, if any.
    """

    beam_options: Any
    is_local: bool
    workers: int
    quiet: bool
    dask: "Cluster | None" = None


def is_for_dask(runner: str | None, flags: Sequence[str]) -> bool:
    """Whether the call names Dask's runner, or gives one of its flags."""
    words = [word.lower() for word in (runner or "", *flags)]
    return any(_DASK.fullmatch(word) for word in words)


def _dask_cluster(runner: str | None, flags: Sequence[str]) -> "Cluster":
    if importlib.util.find_spec("distributed") is None:
        raise UsageError(
            "DaskRunner needs the dask extra. Install recordkit again as recordkit[dask]."
        )
    from recordkit._convert.dask_cluster import read_flags

    return read_flags(runner, flags)


def choose_runner(
    name: str | None, flags: Sequence[str], workers: int, quiet: bool
) -> Runner:
    """With no name and no flags it is this machine, and Beam is not yet imported."""
    if not name and not flags:
        return Runner(None, True, workers, quiet)
    if isinstance(flags, str):
        raise UsageError("`beam_args` is a list of flags, not one string.")
    if is_for_dask(name, flags):
        return Runner(None, False, workers, quiet, _dask_cluster(name, flags))
    from recordkit.beam._flags import beam_options, is_embedded

    options = beam_options(name, flags)
    return Runner(options, is_embedded(options), workers, quiet)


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
def writing(output: str, runner: Runner) -> Iterator[commit.Transaction]:
    """A transaction on the output folder, which a failure leaves as it was."""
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
            if runner.is_local or runner.dask or not has_lost_touch:
                commit.roll_back(transaction)
            raise


def _lacks_only_the_label(job: Job, listing: Listing) -> bool:
    if not 0 < len(label_fields(job.record)) < len(job.record.fields):
        return False
    try:
        unlabelled = dataclasses.replace(job, schema=unlabelled_schema(job.schema))
        bound_inputs(unlabelled, listing)
    except RecordkitError:
        return False
    return True


def _lacks_only_the_group(job: Job, listing: Listing) -> bool:
    options = dataclasses.replace(job.options, group_by=None)
    try:
        bound_inputs(dataclasses.replace(job, options=options), listing)
    except RecordkitError:
        return False
    return True


def _checked(job: Job) -> tuple[Job, Listing]:
    """Refuses what the output folder, the listings and the first headers show."""
    listing = list_inputs(job)
    paths = [entry.path for entry in listing.files[None]]
    if grouping := input_grouping(paths):
        job = dataclasses.replace(job, input_grouping=grouping)
    check_output(job, listing.files[None])
    try:
        bound_inputs(job, listing)
    except DataError as error:
        if job.options.is_addition and _lacks_only_the_label(job, listing):
            raise DataError(
                f"{error} If this input has no label, give --no-label."
            ) from None
        group = job.options.earlier_grouping and job.options.earlier_grouping.group_by
        if group and _lacks_only_the_group(job, listing):
            raise DataError(
                f"{error} The dataset keeps each {quoted(group)} in one split. If the new "
                "rows are all of other ones, give --unrelated."
            ) from None
        raise
    return job, listing


def _anchored(job: Job) -> Job:
    """The job with paths that mean the same in any working folder."""
    joined = {name: storage.anchored(path) for name, path in job.options.join.items()}
    return dataclasses.replace(
        job,
        inputs=tuple(map(storage.anchored, job.inputs)),
        zipped={name: storage.anchored(path) for name, path in job.zipped.items()},
        options=dataclasses.replace(job.options, join=joined),
    )


def _check_remote(job: Job) -> None:
    if job.options.dry_run:
        raise UsageError(
            "--dry-run works with the local runner only. Leave out --runner."
        )
    if job.label:
        raise UsageError(
            "A table in memory is converted with the local runner only. Save it as "
            "Parquet first."
        )


def _show(job: Job, progress: Progress, monitor: Monitor) -> None:
    progress.show(monitor.done, monitor.total)
    # A small job prints nothing, unless it was run for its forecast.
    while monitor.notices and (progress.is_shown or job.options.dry_run):
        progress.say(monitor.notices.pop(0))


def _run_on_dask(job: Job, cluster: "Cluster", quiet: bool) -> Manifest:
    from recordkit._convert.dask_cluster import run_on_dask

    job, listing = _checked(_anchored(job))
    with Progress("rows", quiet) as progress:
        show = functools.partial(_show, job, progress)
        return run_on_dask(job, listing, cluster, show)


def _run_elsewhere(job: Job, beam_options: Any) -> Manifest:
    from recordkit.beam._flags import check_dataflow, is_dataflow
    from recordkit.beam._runners import submit, wait

    if is_dataflow(beam_options):
        check_dataflow(job, beam_options)
    job, _ = _checked(job)
    # Submitting writes the job's name and packages into the options.
    wait(submit(_anchored(job), copy.deepcopy(beam_options)))
    return commit.result_of(job.transaction)


def _run_here(job: Job, runner: Runner, scratch: str) -> Manifest:
    job, listing = _checked(job)
    spill = job.work if job.transaction.holds_lock else scratch
    job = dataclasses.replace(job, spill=spill)
    size = listing.size * (_FILE_BYTES_A_BYTE if job.row.names_files else 1)
    with (
        Pool(job.run, runner.workers, size) as pool,
        Progress("rows", runner.quiet) as progress,
    ):
        # Beam takes a second to import. By now mistakes are refused and workers start.
        from recordkit.beam._runners import run_embedded

        show = functools.partial(_show, job, progress)
        return run_embedded(job, runner.beam_options, pool.monitor, show)


def run_job(job: Job, runner: Runner, scratch: str) -> Manifest:
    """The dataset after the job. `scratch` is a local folder that the caller removes."""
    if runner.is_local:
        return _run_here(job, runner, scratch)
    _check_remote(job)
    if runner.dask:
        return _run_on_dask(job, runner.dask, runner.quiet)
    return _run_elsewhere(job, runner.beam_options)
