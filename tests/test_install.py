"""The package, installed outside the checkout, does the main job."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support import ROOT, SIGNALS_CSV, SIGNALS_SCHEMA, python, write

OFFLINE = ["--no-index", "--no-deps", "--no-build-isolation", "--quiet"]
JOB = """
import keras, pipelines, recordkit
model = keras.Sequential([recordkit.info("out").keras_inputs(), keras.layers.Dense(3, "softmax")])
model.compile("adam", "sparse_categorical_crossentropy")
print(model.fit(recordkit.load("out"), verbose=0).params["steps"], pipelines.MINE, recordkit.__file__)
"""


@pytest.mark.parametrize(
    "way", ["wheel", pytest.param("git", marks=pytest.mark.extended)]
)
def test_it_runs_beside_a_users_own_pipelines_package(way):
    for folder in ("recordkit", "pipelines"):
        shutil.copytree(
            ROOT / folder,
            f"source/{folder}",
            ignore=shutil.ignore_patterns("__pycache__"),
        )
    for file in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / file, "source")
    if way == "wheel":
        assert python("-m", "pip", "wheel", *OFFLINE, "./source").returncode == 0
        (package,) = Path().glob("*.whl")
    else:
        git = [
            "git",
            "-C",
            "source",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
        ]
        for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "test"]):
            subprocess.run(git + command, check=True)
        package = f"git+{Path('source').resolve().as_uri()}"
    site = Path("site packages").resolve()
    installed = python("-m", "pip", "install", *OFFLINE, "--target", site, package)
    assert (installed.returncode, (site / "pipelines").exists()) == (0, False), (
        installed.stderr
    )

    write("project/pipelines/__init__.py", "MINE = 'mine'")
    there = {"cwd": "project", "env": os.environ | {"PYTHONPATH": str(site)}}
    assert (
        python(
            "-m",
            "recordkit",
            "convert",
            SIGNALS_CSV,
            "--schema",
            SIGNALS_SCHEMA,
            "--output",
            "out",
            **there,
        ).returncode
        == 0
    )
    assert (
        python(
            site / "bin/recordkit", "inspect", "out", "--html", "page.html", **there
        ).returncode
        == 0
    )
    assert python("-c", JOB, **there).stdout == f"5 mine {site}/recordkit/__init__.py\n"
