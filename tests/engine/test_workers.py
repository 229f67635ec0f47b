"""Large inputs are converted by worker processes, which must change nothing but the time."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
from support import (
    NUMBERED,
    command_line,
    convert,
    folder_bytes,
    numbered,
    python,
    stored,
    write,
)

import recordkit
from recordkit._engine import pool
from recordkit.beam import _runners


@pytest.fixture
def asked(monkeypatch, small_pieces):
    """Starts workers even for a small input, and collects the names of the steps that they are given."""
    names, run = set(), pool.WorkerProcess.run

    def noted(self, call, monitor):
        names.add(call.step.__name__)
        return run(self, call, monitor)

    monkeypatch.setattr(pool, "LEAST_INPUT", 0)
    monkeypatch.setattr("recordkit._sources.scanning.piece_bytes", lambda total: 3000)
    monkeypatch.setattr(pool.WorkerProcess, "run", noted)
    return names


def workers_of(launcher):
    everyone = psutil.process_iter(["ppid", "cmdline"])
    return [
        p
        for p in everyone
        if p.info["ppid"] == launcher and "serve(" in " ".join(p.info["cmdline"] or ())
    ]


def test_workers_write_what_one_thread_writes(asked):
    rows = "".join(
        f"{n},{n % 3},{n % 28 + 1}/02/2001,{'?' if n == 2500 else n}\n"
        for n in range(3000)
    )
    fields = {
        "n": "int64",
        "y": "int64",
        "day": {"type": "timestamp", "format": "%d/%m/%Y"},
        "x": "float32",
    }
    call = (
        write("my data/in.csv", "n,y,day,x\n" + rows),
        {"fields": fields, "label": "y"},
    )
    options = {
        "split": "a=0.5,b=0.5",
        "split_mode": "stratified",
        "shuffle": True,
        "max_bad_rows": 1,
    }
    one = convert(*call, "one", workers=1, **options)
    assert not asked
    many = convert(*call, "many", workers=5, **options)
    assert {"sort_by_hash", "count_labels"} <= asked
    assert (many.conversions[0].rows_rejected, many.statistics("a")["n"].count) == (
        1,
        one.splits["a"].rows,
    )
    assert stored("many", "a") == stored("one", "a")
    assert workers_of(os.getpid()) == []


def test_the_first_bad_row_is_reported_whichever_process_meets_it(asked):
    text = Path(numbered(3000)).read_text()
    for first in (100, 400, 700):
        write(
            "in.csv",
            text.replace(f"\n{first},", "\nx,")
            .replace("\n1000,", "\ny,")
            .replace("\n1300,", "\nz,"),
        )
        with pytest.raises(recordkit.DataError, match=f"line {first + 2}, column 'n'"):
            convert("in.csv", NUMBERED, workers=3)
    assert (
        "write_records" in asked,
        workers_of(os.getpid()),
        os.path.exists("out"),
    ) == (True, [], False)


def test_ctrl_c_during_the_import_of_beam_leaves_nothing(asked, monkeypatch):
    def interrupted(job, options, monitor, show):
        assert workers_of(os.getpid())
        raise KeyboardInterrupt

    monkeypatch.setattr(_runners, "run_embedded", interrupted)
    with pytest.raises(KeyboardInterrupt):
        convert(numbered(30_000), NUMBERED, workers=2)
    assert (workers_of(os.getpid()), os.path.exists("out")) == ([], False)


UNGUARDED = f"""
import recordkit
from recordkit._engine import pool
from recordkit._sources import scanning

print("the script runs")
pool.LEAST_INPUT, scanning.piece_bytes = 0, lambda total: 3000
run, calls = pool.WorkerProcess.run, []
pool.WorkerProcess.run = lambda *arguments: calls.append(1) or run(*arguments)
dataset = recordkit.convert("in.csv", {NUMBERED}, "out", workers=2, quiet=True)
print(dataset.rows_written, bool(calls))
"""


def test_a_script_needs_no_main_guard_and_python_may_print_as_it_starts():
    numbered(3000)
    write("site/sitecustomize.py", "print('welcome', flush=True)")
    path = os.pathsep.join([os.path.abspath("site"), *sys.path])
    done = python(write("script.py", UNGUARDED), env=os.environ | {"PYTHONPATH": path})
    assert (done.stdout, done.stderr) == ("welcome\nthe script runs\n3000 True\n", "")


def test_the_command_ends_as_python_does_so_that_profilers_write_their_results():
    numbered(3)
    done = python("-m", "cProfile", "-o", "profile", "-m", "recordkit", *command_line())
    assert (done.returncode, os.path.getsize("profile") > 0) == (0, True)


@pytest.mark.parametrize(
    "flag", ["--direct_num_workers=3", "--direct_running_mode=multi_processing"]
)
def test_beams_flags_for_local_workers_are_said_to_be_unused(cli, flag):
    numbered(3)
    status, _, err = cli(*command_line(flag, "--quiet"))
    assert (status, stored()["n"]) == (0, [0, 1, 2])
    assert err.startswith(f"warning: {flag.partition('=')[0]} is not used")


@pytest.mark.extended
def test_a_large_file_gives_the_same_bytes_with_any_number_of_workers():
    numbered(600_000)
    for count in (1, 3):
        done = python(
            "-m",
            "recordkit",
            *command_line("--workers", count, "--shuffle", output=f"out{count}"),
        )
        assert done.returncode == 0, done.stderr
    assert folder_bytes("out1") == folder_bytes("out3")
    assert np.array_equal(np.sort(recordkit.to_pandas("out3")["n"]), np.arange(600_000))


@pytest.fixture
def halted():
    """A conversion, and its worker, which is stopped so that the conversion cannot end."""
    numbered(600_000)
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler); import recordkit.__main__"
    command = [sys.executable, "-c", script, *command_line("--workers", "2", "--quiet")]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        launcher = psutil.Process(process.pid)
        while not (found := workers_of(process.pid)):
            assert process.poll() is None
            time.sleep(0.01)
        found[0].suspend()
        while launcher.cpu_percent(0.5) > 5:  # Until it only waits.
            pass
        yield process, found[0]
        process.kill()


def test_a_killed_worker_fails_the_job_and_leaves_nothing(halted):
    process, worker = halted
    assert worker.net_connections("all") == []
    worker.kill()
    assert (process.wait(60), os.path.exists("out")) == (1, False)
    assert process.stderr.read().startswith(
        "error: A worker died (signal 9). Run the same command again"
    )


def test_ctrl_c_ends_the_workers(halted):
    process, worker = halted
    process.send_signal(signal.SIGINT)
    worker.resume()
    assert (process.wait(60), process.stderr.read()) == (130, "error: Interrupted.\n")
    assert (worker.is_running(), os.path.exists("out")) == (False, False)


def test_a_worker_ends_quietly_when_its_launcher_is_killed(halted):
    process, worker = halted
    worker.resume()
    process.kill()
    assert (
        process.stderr.read() == ""
    )  # The worker holds this pipe too, so the read ends only when it has.
