"""What a job needs before it is submitted: paths that workers reach, and their packages."""

import base64
import hashlib
import importlib.metadata
import importlib.util
import subprocess
import sys
import zipfile
from pathlib import Path

from apache_beam.options.pipeline_options import (
    GoogleCloudOptions,
    PipelineOptions,
    SetupOptions,
    WorkerOptions,
)
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from recordkit._base.errors import DataError, UsageError, warn
from recordkit._base.wording import quoted
from recordkit._fs import storage
from recordkit._job.job import Job

_REQUIRED_FLAGS = ("project", "region", "temp_location")
_NO_STAGING = "skip"  # Beam's value of --requirements_cache for staging no library.
_UNUSED_BY_WORKERS = {"tensorflow", "tensorflow-metadata", "keras", "joblib", "rich"}
# Beam's image has these. Its other packages were built against that very protobuf.
_LEFT_TO_THE_IMAGE = {"apache-beam", "google-cloud-storage", "packaging", "protobuf"}
_WHEEL_FILE = b"Wheel-Version: 1.0\nGenerator: recordkit\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_WORKERS_PLATFORM = {"sys_platform": "linux", "platform_system": "Linux", "extra": ""}
# Beam's image is Debian on x86-64. pip takes only the tags that it is given, so these
# are all from glibc 2.17, which is also called 2014, to Debian 12's 2.36.
_WHEEL_TAGS = (
    "manylinux2014_x86_64",
    *(f"manylinux_2_{minor}_x86_64" for minor in range(17, 37)),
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
    patterns = [field.file for field in job.row.fields.values() if field.file]
    paths += [path for path in patterns if path[0] in "/~" or storage.is_remote(path)]
    has_custom_image = bool(options.view_as(WorkerOptions).sdk_container_image)
    for path in paths:
        if not storage.is_remote(path):
            raise UsageError(
                f"{quoted(path, 300)} is a local path, which Dataflow's workers cannot "
                "reach. Use gs://."
            )
        if path.startswith("s3://") and not has_custom_image:
            raise UsageError(
                f"{quoted(path, 300)} is on S3, and Dataflow's workers have no AWS "
                "credentials: yours are not sent. Use gs://, or a --sdk_container_image "
                "that provides credentials."
            )
    if any(path.startswith("s3://") for path in paths):
        warn(
            "The job uses s3://, and your AWS credentials are not sent. It fails "
            "unless the image provides some, and the workers can reach the internet."
        )


def _needs(distribution: str) -> list[Requirement]:
    """What an installed distribution requires on a worker."""
    needs = []
    for line in importlib.metadata.requires(distribution) or ():
        need = Requirement(line)
        if canonicalize_name(need.name) in _UNUSED_BY_WORKERS | _LEFT_TO_THE_IMAGE:
            continue
        if need.marker is None or need.marker.evaluate(_WORKERS_PLATFORM):
            needs.append(need)
    return needs


def pinned_requirements() -> list[str]:
    """All that workers need, down to the last dependency, at this process's versions.

    The job holds pickled objects of pydantic, Arrow and NumPy, so the image's own
    versions of those would not do.
    """
    versions: dict[str, str] = {}
    waiting = _needs("recordkit")
    while waiting:
        name = canonicalize_name(waiting.pop().name)
        if name not in versions:
            versions[name] = importlib.metadata.version(name)
            waiting += _needs(name)
    return [f"{name}=={version}" for name, version in sorted(versions.items())]


def _download_wheels(requirements: Path, folder: Path, cache: str | None) -> list[str]:
    """The workers' wheels, from the folder `cache` or from pip's own index."""
    command = [sys.executable, "-m", "pip", "download", "--disable-pip-version-check"]
    command += ["--no-deps", "--only-binary=:all:", f"--dest={folder}"]
    command += [f"--requirement={requirements}"]
    command += [f"--platform={tag}" for tag in _WHEEL_TAGS]
    if cache:
        command.append(f"--find-links={cache}")
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise DataError(
            "pip could not download the workers' libraries, so nothing was submitted: "
            f"{cause}\nGive pip a package index here, let the workers download them "
            f"with --requirements_cache={_NO_STAGING}, or use a --sdk_container_image "
            "that has them."
        )
    return sorted(map(str, folder.iterdir()))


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
    cache, setup.requirements_cache = setup.requirements_cache, _NO_STAGING
    if cache != _NO_STAGING:
        wheels = _download_wheels(requirements, Path(folder, "wheels"), cache)
        setup.files_to_stage = [*(setup.files_to_stage or ()), *wheels]
    elif options.view_as(WorkerOptions).use_public_ips is False:
        warn(
            f"With --requirements_cache={_NO_STAGING} and --no_use_public_ips, workers "
            "start only if their network has another way to a package index."
        )


def _record_line(name: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
    return f"{name},sha256={digest.decode()},{len(data)}\n"


def build_wheel(folder: str) -> str:
    """Packs the installed files, since there may be no source tree to build from."""
    package = Path(__file__).parents[1]
    files = {
        path.relative_to(package.parent).as_posix(): path.read_bytes()
        for path in sorted(package.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }

    version = importlib.metadata.version("recordkit")
    info = f"recordkit-{version}.dist-info"
    metadata = f"Metadata-Version: 2.1\nName: recordkit\nVersion: {version}\n"
    metadata += "".join(f"Requires-Dist: {need}\n" for need in _needs("recordkit"))
    files[f"{info}/METADATA"] = metadata.encode()
    files[f"{info}/WHEEL"] = _WHEEL_FILE
    record = "".join(_record_line(name, data) for name, data in files.items())
    files[f"{info}/RECORD"] = f"{record}{info}/RECORD,,\n".encode()

    path = Path(folder, f"recordkit-{version}-py3-none-any.whl")
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, data in files.items():
            wheel.writestr(name, data)
    return str(path)
