"""A stand-in for the Dataflow service, on loopback. It really runs what was staged.

As a script it is the worker: a fresh process that installs the staged packages as
Beam's container does, but with no package index, and cannot import TensorFlow. If the
job has staged its libraries, the worker has nothing else but Beam and GCS's client.
Otherwise it borrows them from this environment.
"""

import importlib.metadata
import json
import os
import subprocess
import sys
import tempfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

NO_INDEX = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "", "PIP_CONFIG_FILE": os.devnull}


def _installed_files(distribution):
    return [
        file
        for file in distribution.files
        if not {"..", "__pycache__", "tests", "include"} & set(file.parts)
    ]


def pack_installed(names, folder):
    """Makes wheels of installed distributions, to stand for a package index."""
    folder.mkdir()
    for name in names:
        found = importlib.metadata.distribution(name)
        stem = f"{name.replace('-', '_')}-{found.version}"
        with zipfile.ZipFile(folder / f"{stem}-py3-none-any.whl", "w") as wheel:
            for file in _installed_files(found):
                wheel.write(file.locate(), file)


def _package_of(file):
    """Several distributions have packages under google/ and google/cloud/."""
    shared = (file.parts[0] == "google") + (file.parts[:2] == ("google", "cloud"))
    return Path(*file.parts[: shared + 1])


def _link_stock_image(folder):
    """Links Beam, the client of GCS and what they require, and nothing else, into `folder`."""
    from packaging.requirements import Requirement

    waiting, seen = ["apache-beam", "google-cloud-storage"], set()
    while waiting:
        found = importlib.metadata.distribution(waiting.pop())
        if found.name in seen:
            continue
        seen.add(found.name)
        for need in map(Requirement, found.requires or ()):
            if need.marker is None or need.marker.evaluate({"extra": ""}):
                waiting.append(need.name)
        for top in set(map(_package_of, _installed_files(found))):
            (folder / top).parent.mkdir(parents=True, exist_ok=True)
            if not (folder / top).exists():
                (folder / top).symlink_to(found.locate_file(top))


def _run(folder, *arguments):
    return subprocess.run(
        [sys.executable, "-I", *arguments],
        cwd=folder,
        env=os.environ | NO_INDEX,
        capture_output=True,
        text=True,
    )


def _start_worker(folder):
    staged = folder / "staged"
    ours = [path.name for path in staged.glob("recordkit-*.whl")]
    if len(list(staged.glob("*.whl"))) == len(ours):
        for name in ours:
            with zipfile.ZipFile(staged / name) as wheel:
                wheel.extractall(folder / "site")
        return _run(folder, __file__)
    _link_stock_image(folder / "image")
    install = ["-m", "pip", "install", "--no-compile", "--target=../site"]
    done = _run(staged, *install, "--find-links=.", "-r", "requirements.txt", *ours)
    return done if done.returncode else _run(folder, "-S", __file__)


class Dataflow(ThreadingHTTPServer):
    """`flags` send a job here, and `jobs` has those that came. Each waits for `may_start`."""

    def __init__(self, bucket, download):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.download, self.jobs = download, []
        self.may_start = threading.Event()
        self.may_start.set()
        self.flags = [
            "--runner",
            "DataflowRunner",
            "--project",
            "test",
            "--region",
            "here",
        ]
        self.flags += ["--temp_location", f"{bucket}/temp"]
        self.flags += [f"--dataflow_endpoint=http://localhost:{self.server_port}"]
        self.flags += ["--requirements_cache=skip"]  # Staging them takes a while.

    def run(self, job):
        self.may_start.wait()
        environment = job["request"]["environment"]
        options = environment["sdkPipelineOptions"]["options"]
        job["pipeline"] = self.download(options["pipelineUrl"])
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "pipeline.pb").write_bytes(job["pipeline"])
            Path(folder, "staged").mkdir()
            for package in environment["workerPools"][0].get("packages", []):
                content = self.download(package["location"])
                Path(folder, "staged", package["name"]).write_bytes(content)
                if package["name"] == "requirements.txt":
                    job["requirements"] = content.decode().split()
            done = _start_worker(Path(folder))
        job["log"] = done.stderr
        job["state"] = "JOB_STATE_FAILED" if done.returncode else "JOB_STATE_DONE"
        job["ended"].set()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, body):
        data = json.dumps(body).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        job = {
            "request": request,
            "state": "JOB_STATE_RUNNING",
            "ended": threading.Event(),
        }
        self.server.jobs.append(job)
        threading.Thread(target=self.server.run, args=[job], daemon=True).start()
        self.answer(
            {"id": f"job-{len(self.server.jobs)}", "currentState": job["state"]}
        )

    def do_GET(self):
        name, _, rest = (
            self.path.partition("?")[0].partition("/jobs/")[2].partition("/")
        )
        job = self.server.jobs[int(name.removeprefix("job-")) - 1]
        if rest != "messages":
            return self.answer({"id": name, "currentState": job["state"]})
        error = {
            "time": "2030-01-01T00:00:00Z",
            "messageImportance": "JOB_MESSAGE_ERROR",
            "messageText": job.get("log"),
        }
        return self.answer(
            {"jobMessages": [error] if job["state"] == "JOB_STATE_FAILED" else []}
        )


def work():
    site = Path("site").resolve()
    sys.path[:0] = [str(site), os.path.abspath("image")]
    sys.modules["tensorflow"] = None
    from apache_beam.options.pipeline_options import PipelineOptions
    from apache_beam.portability.api import beam_runner_api_pb2
    from apache_beam.runners.portability.fn_api_runner import FnApiRunner

    import recordkit

    assert Path(recordkit.__file__).is_relative_to(site)
    pipeline = beam_runner_api_pb2.Pipeline.FromString(Path("pipeline.pb").read_bytes())
    for environment in pipeline.components.environments.values():
        environment.urn, environment.payload = "beam:env:embedded_python:v1", b""
        del environment.dependencies[:]
    FnApiRunner(bundle_repeat=1).run_via_runner_api(pipeline, PipelineOptions([]))


if __name__ == "__main__":
    work()
