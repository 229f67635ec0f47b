"""What differs on Windows and macOS, as far as it can be tried on any system."""

import os
from pathlib import Path

import pytest
from support import NUMBERED, convert, numbered, python, stored, write

import recordkit
from recordkit._engine import pool

# Libraries are imported first: they choose their own ways by the system's name.
WITHOUT_UNIX_CALLS = """
import ctypes, os, subprocess, sys
import apache_beam, filelock, joblib, pandas, psutil, rich.progress, secrets, tempfile
import concurrent.futures.thread
for name in ("register_at_fork", "sysconf", "sched_getaffinity", "fork", "pread", "getuid"):
    vars(os).pop(name, None)
sys.modules["fcntl"] = sys.modules["resource"] = None

def refuse_unix_calls(event, arguments):
    opens_folder = event == "open" and arguments[1] is None and os.path.isdir(arguments[0])
    if opens_folder and "recordkit" in sys._getframe(1).f_globals["__name__"]:
        raise PermissionError("Windows opens no folder")
    assert (event, arguments) != ("ctypes.dlopen", (None,))
sys.addaudithook(refuse_unix_calls)

class Popen(subprocess.Popen):
    started = 0
    def __init__(self, *arguments, **keywords):
        assert not {"pass_fds", "process_group", "preexec_fn"} & set(keywords)
        Popen.started += 1
        super().__init__(*arguments, **keywords)
subprocess.Popen = Popen

import recordkit
from recordkit._engine import pool
pool.LEAST_INPUT = 0
pool.tune_memory()
schema = recordkit.infer("in.csv", label="n")
recordkit.convert("in.csv", schema, "out", workers=1)
recordkit.convert("in.csv", schema, "out", workers=2, shuffle=True, overwrite=True)
print(sum(len(label) for _, label in recordkit.batches("out")), Popen.started > 0)
"""


def test_it_infers_converts_and_reads_without_the_calls_that_windows_lacks():
    write("in.csv", "x,n\n" + "".join(f"{n / 7},{n % 2}\n" for n in range(300)))
    done = python("-c", WITHOUT_UNIX_CALLS)
    assert done.stdout.split() == ["300", "True"], done.stderr


@pytest.fixture
def drive(monkeypatch):
    """The start of a Windows path. Elsewhere, a folder is named like the drive."""
    monkeypatch.setattr("recordkit._fs.storage._SEPARATOR", "\\")
    return os.getcwd() if os.name == "nt" else "C:"


@pytest.mark.parametrize(
    "named", [r"\data", r"\data\year=2024\a.csv", r"\data\*\*.csv"]
)
def test_a_path_with_backslashes_gives_its_partitions_and_names(drive, named):
    write(f"{drive}/data/year=2024/a.csv", "x\n1\n")
    name = {"type": "string", "columns": "_file"}
    schema = {"fields": {"x": "int64", "year": "int64", "name": name}}
    convert(drive + named, schema, drive + r"\sets\out")
    assert stored(drive + r"\sets\out") == {"x": [1], "year": [2024], "name": ["a.csv"]}


def test_splits_that_differ_only_in_case_share_no_file_name():
    convert(numbered(50), NUMBERED, split="Train=0.5,train=0.5")
    names = [file.name.lower() for file in Path("out").iterdir()]
    assert len(set(names)) == len(names) == 5
    assert recordkit.verify("out").records == 50


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="Only Linux has it.")
def test_the_default_number_of_workers_is_the_cores_that_may_be_used(monkeypatch):
    asked, start = [], pool.Pool.__init__
    monkeypatch.setattr(
        pool.Pool, "__init__", lambda *given: asked.append(given[2]) or start(*given)
    )
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        convert(numbered(5), NUMBERED)
    finally:
        os.sched_setaffinity(0, cores)
    assert asked == [1]
