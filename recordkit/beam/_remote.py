"""Submits a conversion to Dataflow or another runner, and waits for it."""

import re
import sys
import tempfile
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions, SetupOptions, WorkerOptions

from .._errors import DataError, UsageError
from .._job.job import Job, StillRunningError
from .._wording import printable
from ._graph import add_conversion, error_in
from ._wheel import build_wheel


def submit(job: Job, options: PipelineOptions) -> Any:
    """Starts the job. It commits by itself, whether or not anybody waits."""
    cloud = options.view_as(GoogleCloudOptions)
    cloud.job_name = cloud.job_name or f"recordkit-{job.run}"
    with tempfile.TemporaryDirectory() as folder:
        setup = options.view_as(SetupOptions)
        setup.save_main_session = False  # The caller's script may import TensorFlow, which workers lack.
        if not options.view_as(WorkerOptions).sdk_container_image:
            setup.extra_packages = [*(setup.extra_packages or ()), build_wheel(folder)]
        try:
            pipeline = beam.Pipeline(options=options)
        except (ValueError, ImportError) as error:
            raise UsageError(f"Beam refuses the options: {error}") from None
        add_conversion(pipeline, job)
        try:
            return pipeline.run()
        except Exception as error:
            raise error_in(str(error)) or DataError(f"The job could not be submitted: {error}") from error


def wait(result: Any) -> None:
    name = result.job_id() if hasattr(result, "job_id") else getattr(result, "_job_id", None)
    if name:
        print(f"Job {printable(str(name))} was submitted. It goes on if this program is stopped.", file=sys.stderr)
    try:
        state = result.wait_until_finish()
    except Exception as error:
        if own := error_in(str(error)):
            raise own from None
        if re.search(r"\b(FAILED|CANCELLED)\b", str(error)):
            raise DataError(f"The job failed: {error}") from None
        raise StillRunningError(f"Lost touch with the job, which may still finish: {error}") from None
    if state != "DONE":
        raise StillRunningError(
            f"The job was last seen as {state}. See the runner's log, and run the same command again."
        )
