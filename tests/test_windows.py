"""What differs on Windows and macOS, as far as it can be tried on any system."""

import os
from pathlib import Path

import psutil
import pytest
from support import NUMBERED, convert, numbered, python, stored, write

import recordkit
from recordkit._engine import pool

# Libraries are imported first: they choose their own ways by the system's name.
WITHOUT_UNIX_CALLS = """
import ctypes, os, subprocess, sys
import apache_beam, filelock, pandas, psutil, rich.progress, secrets, tempfile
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


@pytest.mark.parametrize(
    ("files", "workers"),
    [
        ({"cpu.max": "150000 100000"}, 2),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "9900000 100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_the_default_number_of_workers_is_the_containers_quota(
    files, workers, monkeypatch
):
    for name, text in files.items():
        write(f"cgroup/{name}", text + "\n")
    monkeypatch.setattr(pool, "_CGROUP", Path("cgroup"))
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: range(8), False)
    asked, start = [], pool.Pool.__init__
    monkeypatch.setattr(
        pool.Pool, "__init__", lambda *given: asked.append(given[2]) or start(*given)
    )
    convert(numbered(5), NUMBERED)
    assert asked == [workers]


def test_the_usable_cores_on_windows_and_on_macos(monkeypatch):
    monkeypatch.setattr(pool, "_CGROUP", Path("absent"))
    monkeypatch.setattr(os, "cpu_count", lambda: 12)
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda _: [0, 2, 4], False)
    assert pool.usable_cores() == 3
    monkeypatch.delattr(psutil.Process, "cpu_affinity")
    assert pool.usable_cores() == 12
