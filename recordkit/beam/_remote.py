"""Submits a conversion to Dataflow or another runner, and waits for it."""

import contextlib
import logging
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import (
    GoogleCloudOptions,
    PipelineOptions,
    SetupOptions,
    WorkerOptions,
)
from apache_beam.runners.runner import PipelineState

from recordkit._base.errors import DataError, RecordkitError, UsageError
from recordkit._base.wording import printable
from recordkit._job.job import Job, StillRunningError, TemplateOnlyError
from recordkit.beam._errors import error_in
from recordkit.beam._flags import is_dataflow, stage_requirements
from recordkit.beam._packages import build_wheel
from recordkit.beam._stages import add_conversion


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
            if is_dataflow(options):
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
def _own_errors() -> Iterator[list[RecordkitError]]:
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
    except Exception:  # Each runner has errors of its own for a lost connection.
        return False


def wait(result: Any) -> None:
    """Returns once the job has committed."""
    name = "The job"
    if hasattr(result, "job_id"):
        name = f"Job {printable(str(result.job_id()))}"
    print(
        f"{name} was submitted. It goes on if this program is stopped.", file=sys.stderr
    )
    with _own_errors() as logged:
        try:
            state = result.wait_until_finish()
        except Exception as error:
            own = error_in(str(error)) or next(iter(logged), None)
            if not _has_ended(result):
                raise StillRunningError(
                    f"Lost touch with the job, which may still finish: {error}"
                ) from None
            raise own or DataError(
                "The job failed. See the runner's log, and run the same command again. "
                f"{error}"
            ) from None
    if state != PipelineState.DONE:
        raise StillRunningError(
            f"The job was last seen as {state}. See the runner's log."
        )
