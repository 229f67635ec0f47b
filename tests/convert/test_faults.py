"""No fault loses data: a reader sees the old dataset whole, the new one whole, or none."""

import errno
import itertools
import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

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
from recordkit._dataset.info import listed_files
from recordkit._engine.task import Call
from recordkit._fs import storage
from recordkit._stages.write import shards as writing

EVERYTHING = {
    "split": {"a": 0.5, "b": 0.5},
    "split_mode": "stratified",
    "shuffle": True,
    "shards": 2,
    "max_bad_rows": 1,
}
LABELLED = {"fields": {"n": "int64", "y": "int64"}, "label": "y"}
MODES = {
    "create": {},
    "overwrite": {"overwrite": True},
    "append": {"append": True, "split": "more"},
    "extend": {"extend": True},
    "no label": {"append": True, "split": "more", "no_label": True},
}


def labelled():
    return write(
        "in.csv", "n,y\nbad,0\n" + "".join(f"{n},{n % 3}\n" for n in range(400))
    )


def state():
    try:
        dataset = recordkit.info("out")
    except recordkit.DataError as error:
        assert "no dataset here" in str(error)
        return None
    return {name: stored("out", name)["n"] for name in dataset.splits}


def prepare(mode):
    """Returns the state before a conversion of nine numbered rows, and after it."""
    old, new = {"train": [0, 1, 2]}, list(range(9))
    shutil.rmtree("out", ignore_errors=True)
    if mode == "create":
        return None, {"train": new}
    if not Path("old").exists():
        convert(write("old.csv", "n,text\n0,a\n1,b\n2,c\n"), schema_for(mode), "old")
    shutil.copytree("old", "out")
    if mode == "extend":
        return old, {"train": old["train"] + new}
    return old, {"train": new} if mode == "overwrite" else old | {"more": new}


def schema_for(mode):
    return NUMBERED | {"label": "text"} if mode == "no label" else NUMBERED


def is_tidy():
    listed = [shard.file for shard in listed_files(recordkit.info("out"))]
    return sorted(os.listdir("out")) == sorted([*listed, "manifest.json"])


def test_beam_may_repeat_every_bundle_of_an_extension(small_pieces):
    for output, flags in (("once", []), ("twice", ["--direct_runner_bundle_repeat=1"])):
        convert(numbered(40, "old.csv"), NUMBERED, output, split="a=0.5,b=0.5")
        convert(numbered(99, start=40), None, output, extend=True, beam_args=flags)
    assert folder_bytes("once") == folder_bytes("twice")
    assert recordkit.info("twice").rows_written == 139


@pytest.mark.parametrize("mode", ["overwrite", "append"])
def test_beam_may_repeat_every_bundle(small_pieces, mode):
    for output, flags in (("once", []), ("twice", ["--direct_runner_bundle_repeat=1"])):
        convert(write("old.csv", "n,y\n-1,0\n"), LABELLED, output)
        convert(
            labelled(), LABELLED, output, **EVERYTHING, **{mode: True}, beam_args=flags
        )
    assert folder_bytes("once") == folder_bytes("twice")


@pytest.mark.parametrize("kept", [0, 1])
def test_every_step_may_run_twice_at_the_same_time(small_pieces, monkeypatch, kept):
    convert(labelled(), LABELLED, "once", **EVERYTHING)
    ran, run = set(), Call.run

    def both(call, monitor):
        ran.add(call.id[:2])
        start = threading.Barrier(2)

        def attempt(_):
            start.wait()
            return list(run(call, monitor))

        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(attempt, range(2)))[kept]

    monkeypatch.setattr(Call, "run", both)
    convert("in.csv", LABELLED, "twice", **EVERYTHING)
    assert len(ran) >= 20
    assert folder_bytes("once") == folder_bytes("twice")


KILLER = """
import json, os, signal, sys, recordkit, recordkit.beam
from recordkit._fs import storage

for line in sys.stdin:
    moment, options = json.loads(line)
    if child := os.fork():
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
        continue

    def dying(operation):
        def counted(*arguments):
            global moment
            moment -= 1
            if moment < 0:
                os.kill(os.getpid(), signal.SIGKILL)
            return operation(*arguments)
        return counted

    for name in ("make_folder", "open_output", "sync", "remove", "children"):
        setattr(storage, name, dying(getattr(storage, name)))
    recordkit.convert("in.csv", "schema.json", "out", quiet=True, shards=2, workers=1, **options)
    os._exit(0)
"""


@pytest.mark.extended
@pytest.mark.parametrize("mode", MODES)
def test_kill_9_before_each_storage_operation(mode):
    numbered(9), write("schema.json", schema_for(mode))
    seen = []
    with subprocess.Popen(
        [sys.executable, "-c", KILLER],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    ) as killer:
        for moment in itertools.count():
            old, new = prepare(mode)
            print(json.dumps([moment, MODES[mode]]), file=killer.stdin, flush=True)
            if (status := int(killer.stdout.readline())) == 0:
                break
            seen.append(state())
            assert status == -signal.SIGKILL
            assert seen[-1] in (old, new)
            again = (
                MODES[mode]
                if seen[-1] == old
                else {"append": True, "split": "next", "unrelated": True}
            )
            convert("in.csv", schema_for(mode), **again)
            assert is_tidy()
            assert state().items() >= new.items()
    assert old in seen
    assert new in seen


@pytest.mark.parametrize("mode", MODES)
def test_a_storage_error_at_each_write(monkeypatch, mode):
    numbered(9)
    open_output = storage.open_output
    for moment in itertools.count():
        (old, new), calls = prepare(mode), itertools.count()

        def failing(path, calls=calls, moment=moment):
            if next(calls) == moment:
                raise OSError(errno.EIO, "Input/output error")
            return open_output(path)

        monkeypatch.setattr(storage, "open_output", failing)
        try:
            convert("in.csv", schema_for(mode), shards=2, **MODES[mode])
            break
        except recordkit.DataError as error:
            assert "Input/output error" in str(error)
            assert state() == old
            assert is_tidy() if old else not os.path.exists("out")
        monkeypatch.setattr(storage, "open_output", open_output)
    assert moment >= 8  # Shards, origins, their work files and the manifest.
    assert state() == new


def test_a_full_disk():
    """The kernel refuses to let any file grow past 20 kB."""
    old, _ = prepare("overwrite")
    numbered(50_000)
    done = python(
        "-m",
        "recordkit",
        *command_line("--overwrite"),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
    )
    assert (done.returncode, state(), is_tidy()) == (1, old, True)
    assert "free space" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("death", [MemoryError, SystemExit])
def test_a_worker_that_dies_does_not_hang_the_job(small_pieces, monkeypatch, death):
    old, _ = prepare("overwrite")
    calls, encode = itertools.count(), writing.encode

    def dying(*both):
        if next(calls) == 5:
            raise death
        return encode(*both)

    monkeypatch.setattr(writing, "encode", dying)
    with pytest.raises(recordkit.DataError, match=death.__name__):
        convert(numbered(2000), NUMBERED, overwrite=True)
    assert (state(), is_tidy()) == (old, True)


@pytest.mark.parametrize("change", ["grow", "shrink", "rewrite", "delete"])
def test_an_input_that_changes_during_the_run(small_pieces, monkeypatch, change):
    old, _ = prepare("overwrite")
    text, calls, encode = (
        Path(numbered(2000)).read_text(),
        itertools.count(),
        writing.encode,
    )
    changed = {
        "grow": text + "1,a\n",
        "shrink": text[:999],
        "rewrite": text.replace("1", "2"),
    }

    def meddling(*both):
        if next(calls) == 5:
            write("in.csv", changed[change]) if change in changed else os.remove(
                "in.csv"
            )
        return encode(*both)

    monkeypatch.setattr(writing, "encode", meddling)
    with pytest.raises(recordkit.DataError, match=r"in\.csv changed while"):
        convert("in.csv", NUMBERED, overwrite=True, workers=1)
    assert state() == old


SLOW = """
import pathlib, signal, time
from recordkit._cli.main import run
from recordkit._stages.write import shards as writing
from recordkit._sources.csv import reader as csv_reader
signal.signal(signal.SIGINT, signal.default_int_handler)
csv_reader.BLOCK_BYTES, encode = 64, writing.encode
def slow(*both):
    pathlib.Path("running").touch()
    time.sleep(0 if pathlib.Path("hurry").exists() else 0.2)
    return encode(*both)
writing.encode = slow
run()
"""


@pytest.fixture
def running():
    """A conversion that is under way, and stays so until there is a file named hurry."""
    prepare("overwrite"), numbered(3000, "my data/in put.csv")
    arguments = command_line("--overwrite", source="my data/in put.csv")
    proxied = os.environ | dict.fromkeys(
        ["http_proxy", "https_proxy"], "http://127.0.0.1:1"
    )
    with subprocess.Popen(
        [sys.executable, "-c", SLOW, *arguments],
        stderr=subprocess.PIPE,
        text=True,
        env=proxied,
    ) as process:
        while not os.path.exists("running"):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.05)
        yield process
        process.kill()


def test_ctrl_c(running):
    running.send_signal(signal.SIGINT)
    assert (running.wait(60), running.stderr.read().splitlines()[-1]) == (
        130,
        "error: Interrupted.",
    )
    assert (state(), is_tidy()) == ({"train": [0, 1, 2]}, True)


def test_a_second_writer_is_refused_and_the_first_has_no_socket(running):
    assert psutil.Process(running.pid).net_connections("inet") == []
    with pytest.raises(recordkit.DataError, match="Another conversion"):
        convert("old.csv", NUMBERED, overwrite=True)
    Path("hurry").touch()
    assert (running.wait(120), state()) == (0, {"train": list(range(3000))})


def test_the_lock_dies_with_its_process(running):
    running.kill()
    running.wait()
    convert("old.csv", NUMBERED, overwrite=True)
    assert is_tidy()


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda text: text[:99], "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: text.replace('"rows"', '"row"'), "damaged"),
        (lambda text: text.replace('"mean": 1.0', '"mean": 9.0'), "checksum"),
        (
            lambda text: text.replace('"format_version": 3', '"format_version": 99'),
            "format_version 99",
        ),
        (lambda text: text.replace('"file": "', '"file": "../'), "outside its folder"),
        (
            lambda text: text.replace('"file": "', '"file": "/tmp/'),
            "outside its folder",
        ),
    ],
)
def test_a_bad_manifest_is_refused_by_name_and_nothing_is_deleted(edit, words):
    prepare("overwrite")
    write("out/manifest.json", edit(Path("out/manifest.json").read_text()))
    before = folder_bytes()
    for call in (
        lambda: recordkit.info("out"),
        lambda: convert("old.csv", NUMBERED, overwrite=True),
    ):
        with pytest.raises(recordkit.DataError, match=rf"out/manifest\.json.*{words}"):
            call()
    assert (folder_bytes(), recordkit.verify("out").ok) == (before, False)


def test_the_defaults_proposed_for_a_wide_table_are_cut_short():
    names = [f"c{n}" for n in range(130)]
    path = write("in.csv", ",".join(names) + "\n1" + "," * 129 + "\n")
    with pytest.raises(recordkit.DataError, match="and so on, for 29 more"):
        convert(path, {"fields": dict.fromkeys(names, "float32")})
