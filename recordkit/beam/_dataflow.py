"""What Dataflow needs beyond other runners. All is seen to before a job is submitted."""

import importlib.util
from pathlib import Path

from apache_beam.options.pipeline_options import (
    GoogleCloudOptions,
    PipelineOptions,
    SetupOptions,
    WorkerOptions,
)

from recordkit._base import storage
from recordkit._base.caller import warn
from recordkit._base.errors import UsageError
from recordkit._base.wording import quoted
from recordkit._stages.job import Job
from recordkit.beam._packages import NO_STAGING, download_wheels, pinned_requirements

_REQUIRED_FLAGS = ("project", "region", "temp_location")


def _check_path(path: str, has_own_image: bool) -> None:
    if not storage.is_remote(path):
        raise UsageError(
            f"{quoted(path, 300)} is a local path, which Dataflow's workers cannot "
            "reach. Use gs://."
        )
    if path.startswith("s3://") and not has_own_image:
        raise UsageError(
            f"{quoted(path, 300)} is on S3, and Dataflow's workers have no AWS "
            "credentials: yours are not sent. Use gs://, or a --sdk_container_image "
            "that provides credentials."
        )


def check_dataflow(job: Job, options: PipelineOptions) -> None:
    if importlib.util.find_spec("apitools") is None:  # Only that extra brings it.
        raise UsageError(
            "Dataflow needs the gcp extra. Install recordkit again as recordkit[gcp]."
        )
    cloud = options.view_as(GoogleCloudOptions)
    absent = [f"--{name}" for name in _REQUIRED_FLAGS if not getattr(cloud, name)]
    if absent:
        them = "it" if len(absent) == 1 else "them"
        raise UsageError(f"Dataflow needs {', '.join(absent)}. Add {them} to the call.")
    for name in ("temp_location", "staging_location"):
        path = getattr(cloud, name)
        if path and not path.startswith("gs://"):
            raise UsageError(f"--{name} must be on gs://, not {quoted(path, 300)}.")

    paths = [*job.inputs, *job.zipped.values(), *job.options.join.values(), job.output]
    has_own_image = bool(options.view_as(WorkerOptions).sdk_container_image)
    for path in paths:
        _check_path(path, has_own_image)
    if any(path.startswith("s3://") for path in paths):
        warn(
            "The job uses s3://, and your AWS credentials are not sent. It fails "
            "unless the image provides some, and the workers can reach the internet."
        )


def stage_requirements(options: PipelineOptions, folder: str) -> None:
    """Sends the workers' libraries with the job, so that they need no internet."""
    setup = options.view_as(SetupOptions)
    lines = pinned_requirements()
    if setup.requirements_file:
        lines.append(Path(setup.requirements_file).read_text())
    requirements = Path(folder, "requirements.txt")
    requirements.write_text("\n".join(lines) + "\n")
    setup.requirements_file = str(requirements)

    # Beam's own download is turned off: older Beams ask for so old a Linux that they get
    # the sources of Arrow and NumPy. A worker looks among all staged files first.
    cache, setup.requirements_cache = setup.requirements_cache, NO_STAGING
    if cache != NO_STAGING:
        wheels = download_wheels(requirements, Path(folder, "wheels"), cache)
        setup.files_to_stage = [*(setup.files_to_stage or ()), *wheels]
    elif options.view_as(WorkerOptions).use_public_ips is False:
        warn(
            f"With --requirements_cache={NO_STAGING} and --no_use_public_ips, workers "
            "start only if their network has another way to a package index."
        )
