"""Checks Beam's flags, and runs a conversion's pipeline, here or on a cluster.

Here, Beam's embedded runner is a thread of this process and opens no socket. On
Dataflow or another runner, the job is submitted and then waited for.
"""

import argparse
import contextlib
import functools
import logging
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NoReturn

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    DirectOptions,
    GoogleCloudOptions,
    PipelineOptions,
    SetupOptions,
    StandardOptions,
    TypeOptions,
    WorkerOptions,
)
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from apache_beam.runners.runner import PipelineState

from recordkit._base.errors import DataError, RecordkitError, UsageError, warn
from recordkit._base.wording import nearest, printable, quoted
from recordkit._dataset.info import Manifest
from recordkit._engine.pool import worker_died
from recordkit._engine.task import BEFORE_ALL, Monitor
from recordkit._job.job import Job, StillRunningError, TemplateOnlyError
from recordkit.beam._dataflow import build_wheel, stage_requirements
from recordkit.beam._stages import add_conversion, error_in

_SECONDS_BETWEEN_UPDATES = 0.1
# Beam only feeds our pool, which it can reach from this process alone.
_FIXED_OPTIONS = {"direct_num_workers": 1, "direct_running_mode": "in_memory"}


def _beams_parser() -> argparse.ArgumentParser:
    """A parser of all Beam's flags, which Beam hands out for adding further ones."""
    parsers: list[argparse.ArgumentParser] = []
    PipelineOptions([]).get_all_options(add_extra_args_fn=parsers.append)
    return parsers[0]


def _refuse(message: str) -> NoReturn:
    raise UsageError(f"Beam's flags: {message}.")


def check_known(flags: Sequence[str], our_flags: Iterable[str] = ()) -> None:
    """Refuses a flag that Beam would ignore, and suggests one of Beam's or of ours."""
    parser = _beams_parser()
    parser.error = _refuse  # type: ignore[method-assign]
    known, unknown = parser.parse_known_args(list(flags))
    if unknown:
        name = unknown[0].partition("=")[0]
        beams_flags = [f"--{key}" for key in PipelineOptions([]).get_all_options()]
        message = f"Neither recordkit nor Beam knows {quoted(name)}."
        for flag in nearest(name, [*our_flags, *beams_flags], 1):
            message += f" Did you mean {flag}?"
        raise UsageError(message)
    if known.streaming:
        raise UsageError("A conversion is a batch job. Leave out --streaming.")


def beam_options(runner: str | None, flags: Sequence[str]) -> PipelineOptions:
    """Each job needs its own: submitting writes its name and packages into them."""
    return PipelineOptions([*flags, *([f"--runner={runner}"] if runner else [])])


def runner_name(options: PipelineOptions) -> str:
    """The runner's name in lower case, less its package and the word runner."""
    runner = str(options.view_as(StandardOptions).runner or "direct")
    return runner.rpartition(".")[2].lower().removesuffix("runner")


class _OptionsWithCachedViews(PipelineOptions):
    """Beam asks for several views for each transform, and builds a parser for each view.

    Views share their values, so an earlier one is as good as a new one.
    """

    view_as = functools.lru_cache(maxsize=32)(PipelineOptions.view_as)


def run_embedded(
    job: Job,
    options: PipelineOptions,
    monitor: Monitor,
    show: Callable[[Monitor], None],
) -> Manifest:
    """Runs a job whose pool is open, and shows its progress meanwhile."""
    direct = options.view_as(DirectOptions)
    for name, value in _FIXED_OPTIONS.items():
        if getattr(direct, name) != value:
            warn(
                f"--{name} is not used: recordkit runs workers of its own. Set their "
                "number with --workers."
            )
            setattr(direct, name, value)
    options = options.view_as(_OptionsWithCachedViews)
    # Our elements have no types, and Beam would read every step's bytecode to guess them.
    options.view_as(TypeOptions).pipeline_type_check = False
    # The runner is named, because DirectRunner first tries to download Prism.
    pipeline = beam.Pipeline(FnApiRunner(), options)
    add_conversion(pipeline, job)
    ended = threading.Event()

    def drive() -> None:
        try:
            pipeline.runner.run_pipeline(pipeline, options)
        except BaseException as error:
            monitor.fail(BEFORE_ALL, error)
        finally:
            ended.set()

    threading.Thread(target=drive, name="recordkit", daemon=True).start()
    try:
        while not ended.wait(_SECONDS_BETWEEN_UPDATES):
            show(monitor)
    except BaseException as interruption:
        # Tasks stop at their next batch. Only then is it safe to clean up.
        monitor.fail(BEFORE_ALL, interruption)
        ended.wait()
        raise
    if isinstance(monitor.failure, MemoryError | SystemExit):
        raise worker_died(type(monitor.failure).__name__) from monitor.failure
    if monitor.failure is not None:
        raise monitor.failure
    show(monitor)
    assert monitor.result is not None
    return monitor.result


def submit(job: Job, options: PipelineOptions) -> Any:
    """Starts the job. It commits by itself, whether or not anybody waits."""
    cloud = options.view_as(GoogleCloudOptions)
    cloud.job_name = cloud.job_name or f"recordkit-{job.run}"
    cloud.staging_location = cloud.staging_location or cloud.temp_location
    with tempfile.TemporaryDirectory() as folder:
        setup = options.view_as(SetupOptions)
        # The caller's script may import TensorFlow, which workers lack.
        setup.save_main_session = False
        if not options.view_as(WorkerOptions).sdk_container_image:
            setup.extra_packages = [*(setup.extra_packages or ()), build_wheel(folder)]
            if runner_name(options) == "dataflow":
                stage_requirements(options, folder)
        try:
            pipeline = beam.Pipeline(options=options)
        except (ValueError, ImportError) as error:
            raise UsageError(f"Beam refuses the options: {error}") from None
        add_conversion(pipeline, job)
        try:
            result = pipeline.run()
        except Exception as error:
            message = f"The job could not be submitted: {error}"
            raise error_in(str(error)) or DataError(message) from error
    if cloud.template_location:
        raise TemplateOnlyError(
            "--template_location only writes the job's description. Leave it out to "
            "run the job."
        )
    return result


@contextlib.contextmanager
def _logged_worker_errors() -> Iterator[list[RecordkitError]]:
    """Takes our workers' errors out of the log, where they would show as tracebacks."""
    found: list[RecordkitError] = []

    def is_foreign(record: logging.LogRecord) -> bool:
        error = error_in(record.getMessage())
        if error is not None:
            found.append(error)
        return error is None

    handlers = list(logging.getLogger().handlers)
    for handler in handlers:
        handler.addFilter(is_foreign)
    try:
        yield found
    finally:
        for handler in handlers:
            handler.removeFilter(is_foreign)


def _has_ended(result: Any) -> bool:
    try:
        return bool(PipelineState.is_terminal(result.state))
    except Exception:  # Each runner has different errors for a lost connection.
        return False


def wait(result: Any) -> None:
    """Returns once the job has committed."""
    name = "The job"
    if hasattr(result, "job_id"):
        name = f"Job {printable(str(result.job_id()))}"
    print(
        f"{name} was submitted. It goes on if this program is stopped.", file=sys.stderr
    )
    with _logged_worker_errors() as logged:
        try:
            state = result.wait_until_finish()
        except Exception as error:
            from_worker = error_in(str(error)) or next(iter(logged), None)
            if not _has_ended(result):
                raise StillRunningError(
                    f"Lost touch with the job, which may still finish: {error}"
                ) from None
            raise from_worker or DataError(
                "The job failed. See the runner's log, and run the same command again. "
                f"{error}"
            ) from None
    if state != PipelineState.DONE:
        raise StillRunningError(
            f"The job was last seen as {state}. See the runner's log."
        )
