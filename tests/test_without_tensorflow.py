"""An environment that has neither TensorFlow nor Keras does all but `load`."""

import os
import subprocess
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest
from support import ROOT

FRAMEWORKS = ("tensorflow", "keras", "torch", "jax")
JOB = """
import importlib.util, recordkit
assert not importlib.util.find_spec("tensorflow")
features, label = next(iter(recordkit.batches("out", "train", batch_size=8)))
print(features.shape, label.shape)
for call in (lambda: recordkit.load("out"), recordkit.info("out").preprocessor):
    try:
        call()
    except ImportError as error:
        print(error)
"""


@pytest.fixture
def bare_python():
    """Runs the Python of a new environment that has this one's other packages."""
    home = Path("bare").resolve()
    venv.create(home, symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": home}))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(FRAMEWORKS):
            (site / entry.name).symlink_to(entry)

    def run(*arguments):
        done = subprocess.run(
            [home / "bin/python", *arguments],
            env=os.environ | {"PYTHONPATH": str(ROOT)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_it_converts_inspects_checks_and_reads_batches(bare_python):
    recordkit = "-m", "recordkit"
    log = ROOT / "schemas/log.csv", "--schema", ROOT / "schemas/log.yaml"
    split = "--split", "train=0.8,test=0.2"
    bare_python(*recordkit, "convert", *log, "--output", "out", *split)
    assert "motion" in bare_python(*recordkit, "inspect", "out", "--html", "page.html")
    assert '"ok": true' in bare_python(*recordkit, "check", "out", "--json")

    shapes, *refusals = bare_python("-c", JOB).splitlines()
    assert shapes == "(8, 20, 3) (8,)"
    assert ["pip install tensorflow" in refusal for refusal in refusals] == [True] * 2


def test_its_requirements_are_the_projects_less_the_frameworks():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = (ROOT / "requirements/without-tensorflow.txt").read_text().splitlines()
    assert [line for line in lines if not line.startswith("#")] == [
        need for need in project["dependencies"] if need.split(">")[0] not in FRAMEWORKS
    ]
