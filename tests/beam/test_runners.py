"""Dataflow and other runners, against servers that these tests start on loopback."""

import json
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import pyarrow as pa
import pydantic_core
import pytest
from apache_beam.options.pipeline_options import PipelineOptions, SetupOptions
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner
from dataflow_stand_in import pack_installed
from object_stores import free_port, serve, upload
from support import NUMBERED, ROOT, convert, numbered, python, stored, write

import recordkit
from recordkit._dataset.commit import Transaction
from recordkit._fs import storage
from recordkit._job.job import Job
from recordkit._job.options import read_options
from recordkit._schema.model import read_schema
from recordkit.beam._dataflow import (
    build_wheel,
    check_dataflow,
    pinned_requirements,
    stage_requirements,
)

LABELLED = {"fields": {"n": "int64", "y": "int64"}, "label": "y"}
TEXT = "n,y\nbad,0\n" + "".join(f"{n},{n % 3}\n" for n in range(300))
OPTIONS = {
    "split": "a=0.5,b=0.5",
    "split_mode": "stratified",
    "max_bad_rows": 1,
    "shards": 2,
}
FLAGS = [
    *(
        part
        for key, value in OPTIONS.items()
        for part in (f"--{key.replace('_', '-')}", str(value))
    ),
    "--shuffle",
]


@pytest.fixture
def command(gs):
    """Arguments for `recordkit` that convert TEXT within the bucket."""
    upload(f"{gs}/in/a.csv", TEXT)
    schema = write("s.json", LABELLED)
    return ["convert", f"{gs}/in", "--schema", schema, "--output", f"{gs}/out"]


def assert_like_local(output):
    local, found = (
        convert(write("in.csv", TEXT), LABELLED, "local", shuffle=True, **OPTIONS),
        recordkit.info(output),
    )
    for name, split in local.splits.items():
        assert (stored(output, name), found.statistics(name)) == (
            stored("local", name),
            split.statistics,
        )
    assert recordkit.verify(output).ok
    # Four shards and their origins, the rejects and the manifest: no work folder.
    assert len(storage.children(output)) == 10


def test_load_hands_gs_paths_to_tensorflow(gs):
    """TensorFlow cannot be pointed at an emulator, so the dataset is built but never read."""
    (shard,) = convert(numbered(3), NUMBERED, f"{gs}/out").files()
    dataset = recordkit.load(f"{gs}/out")
    assert (len(dataset), shard.encode() in dataset._as_serialized_graph().numpy()) == (
        1,
        True,
    )


def labels(pipeline):
    return {own.unique_name for own in pipeline.components.transforms.values()}


def test_workers_with_no_package_index_run_the_local_graph_from_what_was_staged(
    dataflow, command, cli, monkeypatch, tmp_path
):
    pins = pinned_requirements()
    pack_installed([pin.partition("==")[0] for pin in pins], tmp_path / "wheels")
    staging = ["--requirements_cache=wheels", "--no_use_public_ips"]
    status, out, err = cli(*command, *FLAGS, *dataflow.flags, *staging)
    assert (status, "Job job-1" in err, "--no_use" in err) == (0, True, False), err
    assert 'recordkit.load("gs://bucket/out", "a")' in out
    (job,) = dataflow.jobs
    (pool,) = job["request"]["environment"]["workerPools"]
    wheels = [own for own in pool["packages"] if own["name"].endswith(".whl")]
    assert len(wheels) == len(pins) + 1
    assert f"pydantic-core=={pydantic_core.__version__}" in job["requirements"]

    local, run = [], FnApiRunner.run_pipeline

    def noted(runner, pipeline, options):
        local.append(pipeline.to_runner_api())
        return run(runner, pipeline, options)

    monkeypatch.setattr(FnApiRunner, "run_pipeline", noted)
    assert_like_local("gs://bucket/out")
    submitted = beam_runner_api_pb2.Pipeline.FromString(job["pipeline"])
    assert labels(submitted) == labels(local[0])


def test_a_launcher_that_cannot_download_packages_says_what_to_do(
    dataflow, command, cli
):
    status, _, err = cli(*command, *dataflow.flags, "--requirements_cache=.")
    assert (status, dataflow.jobs) == (1, [])
    assert "No matching distribution" in err
    assert "--requirements_cache=skip" in err


def test_the_users_requirements_are_kept_beside_ours(tmp_path):
    flags = ["--requirements_file", write("mine.txt", "tqdm\n"), "--no_use_public_ips"]
    options = PipelineOptions([*flags, "--requirements_cache=skip"])
    with pytest.warns(recordkit.RecordkitWarning, match="package index"):
        stage_requirements(options, tmp_path)
    lines = Path(options.view_as(SetupOptions).requirements_file).read_text().split()
    assert {"tqdm", f"pyarrow=={pa.__version__}"} < set(lines)
    assert not [line for line in lines if re.match("tensorflow|keras|apache", line)]


def test_s3_with_an_image_of_ones_own_gets_a_warning(gs_store, s3_store):
    schema = read_schema(LABELLED)
    job = Job(
        Transaction("gs://bucket/out"),
        schema,
        read_options(schema),
        ("s3://bucket/in",),
    )
    flags = ["--project=p", "--region=r", "--temp_location=gs://bucket/temp"]
    with pytest.warns(recordkit.RecordkitWarning, match="credentials are not sent"):
        check_dataflow(job, PipelineOptions([*flags, "--sdk_container_image=mine"]))


@pytest.mark.extended
def test_the_job_commits_without_its_launcher_and_its_graph_does_not_grow(
    dataflow, command
):
    dataflow.may_start.clear()
    for output in ("out", "big"):
        launch = [sys.executable, "-m", "recordkit", *command, *FLAGS, *dataflow.flags]
        launch += ["--output", f"gs://bucket/{output}"]
        with subprocess.Popen(launch, stderr=subprocess.PIPE, text=True) as launcher:
            assert any("was submitted" in line for line in launcher.stderr)
            launcher.kill()
        dataflow.may_start.set()
        assert dataflow.jobs[-1]["ended"].wait(200)
        for n in range(40 * (output == "out")):
            upload(f"gs://bucket/in/more-{n}.csv", "n,y\n1,1\n")
    assert_like_local("gs://bucket/out")
    assert recordkit.info("gs://bucket/big").rows_written == 340
    small, big = (len(job["pipeline"]) for job in dataflow.jobs)
    assert abs(big - small) < small / 100


def test_a_workers_data_error_reads_as_it_does_locally(dataflow, command, cli):
    remote = python("-m", "recordkit", *command, *dataflow.flags)
    _, _, local = cli(*command)
    assert (remote.returncode, "line 2, column 'n': 'bad'" in local) == (1, True)
    assert remote.stderr.endswith(local[local.index("error:") :])
    assert "Traceback" not in remote.stderr
    assert storage.children("gs://bucket/out") == []


def test_mistakes_are_refused_before_anything_is_submitted(
    dataflow, command, s3_store, cli, monkeypatch
):
    flags = dataflow.flags
    for arguments, words in [
        ([*command, *flags[:2], *flags[6:]], "--project, --region"),
        ([*command, *flags, "--output", "local"], "local path"),
        (["convert", numbered(1), *command[2:], *flags], "local path"),
        ([*command, *flags, "--output", "s3://bucket/out"], "no AWS credentials"),
        ([*command, *flags, "--temp_location", "temp"], "must be on gs://"),
        ([*command, *flags, "--machine_tpye=big"], "--machine_type"),
        ([*command, *flags, "--dry-run"], "local runner"),
        (["convert", "gs://bucket/absent", *command[2:], *flags], "no file"),
    ]:
        status, _, err = cli(*arguments)
        assert (status, words in err) == (2, True), err
    monkeypatch.setitem(sys.modules, "apitools", None)
    assert "recordkit[gcp]" in cli(*command, *flags)[2]
    assert dataflow.jobs == []


@pytest.mark.extended
def test_the_flex_templates_entry_point_takes_every_parameter_and_an_image(
    dataflow, command
):
    template = ROOT / "pipelines/flex_template"
    given = {
        "input": "gs://bucket/in",
        "schema": upload("gs://bucket/s.json", LABELLED),
        "output": "gs://bucket/out",
        "shuffle": "true",
    }
    flags = [f"--{key}={value}" for key, value in (given | OPTIONS).items()]
    done = python(
        template / "main.py",
        *flags,
        *dataflow.flags,
        "--template_location=gs://bucket/job.json",
        "--sdk_container_image=registry.invalid/mine",
    )
    assert done.returncode == 0, done.stderr
    job = storage.read_bytes("gs://bucket/job.json").decode()
    assert ("registry.invalid/mine" in job, ".whl" in job, dataflow.jobs) == (
        True,
        False,
        [],
    )
    assert python(template / "main.py", *flags).returncode == 0
    assert_like_local("gs://bucket/out")
    usage = python(template / "main.py", "--help").stdout
    assert all(
        f"--{p['name']} " in usage
        for p in json.loads((template / "metadata.json").read_text())["parameters"]
    )


def test_the_wheel_for_workers_installs_and_leaves_out_tensorflow():
    wheel = build_wheel(os.getcwd())
    assert (
        python(
            "-m", "pip", "install", "--no-index", "--no-deps", "--target", "site", wheel
        ).returncode
        == 0
    )
    needs = zipfile.Path(
        wheel, f"recordkit-{recordkit.__version__}.dist-info/METADATA"
    ).read_text()
    assert ("pyarrow" in needs, "tensorflow" in needs, "keras" in needs) == (
        True,
        False,
        False,
    )


JOB_SERVER = """
import sys, grpc._server
from apache_beam.runners.portability import local_job_service_main
bind = grpc._server._Server.add_insecure_port
grpc._server._Server.add_insecure_port = lambda self, address: bind(self, address.replace("[::]", "localhost"))
local_job_service_main.run(["--port", sys.argv[1]])
"""


@pytest.mark.extended
def test_the_portable_runner_with_worker_processes():
    port = free_port()
    worker = f"{sys.executable} -m apache_beam.runners.worker.sdk_worker_main"
    flags = [
        "--runner=PortableRunner",
        f"--job_endpoint=localhost:{port}",
        f"--environment_config={worker}",
    ]
    command = [
        "-m",
        "recordkit",
        "convert",
        write("in.csv", TEXT),
        "--schema",
        write("s.json", LABELLED),
        *flags,
    ]
    command += ["--environment_type=beam:env:harness_subprocess_python:v1"]
    with serve(port, "-c", JOB_SERVER, str(port)) as server:
        good, bad = (
            python(*command, "--output", "out", *FLAGS),
            python(*command, "--output", "bad"),
        )
        server.kill()
    assert good.returncode == 0, good.stderr
    assert_like_local("out")
    assert (
        bad.returncode,
        "line 2, column 'n': 'bad'" in bad.stderr,
        "Traceback" in bad.stderr,
    ) == (1, True, False), bad.stderr
