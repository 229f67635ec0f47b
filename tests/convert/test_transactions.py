"""A call is one commit, and of two writers at the same time only one wins."""

import collections
import contextlib
import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import apache_beam as beam
import pytest
from support import NUMBERED, convert, folder_bytes, numbered, stored, write

import recordkit
from recordkit._dataset import commit
from recordkit._dataset.info import listed_files
from recordkit._fs import storage
from recordkit.beam import WriteRecords

CONFLICT = "Another conversion changed"


def is_tidy(output):
    listed = {shard.file for shard in listed_files(recordkit.info(output))}
    found = {storage.name_of(entry.path) for entry in storage.children(output)}
    return found == listed | {"manifest.json"}


def two_splits(text="7"):
    """A dataset whose second split has `text` in its last row."""
    schema = {"fields": {"n": "string"}}
    rows = write("rows.csv", f"n,part\n1,a\n2,a\n3,b\n{text},b\n")
    return convert(rows, schema, "source", split_by="part", overwrite=True).path


WHOLE_NUMBERS = {"fields": {"n": "int64"}}


@pytest.mark.parametrize("mode", ["overwrite", "append"])
def test_a_bad_row_in_the_second_split_loses_nothing(mode):
    convert(write("old.csv", "n\n100\n"), WHOLE_NUMBERS)
    before = folder_bytes()
    with pytest.raises(recordkit.DataError, match="'seven'"):
        convert(two_splits("seven"), WHOLE_NUMBERS, **{mode: True})
    assert folder_bytes() == before

    dataset = convert(two_splits(), WHOLE_NUMBERS, **{mode: True})
    kept = {"train": [100]} if mode == "append" else {}
    found = {name: stored("out", name)["n"] for name in dataset.splits}
    assert (found, is_tidy("out")) == (kept | {"a": [1, 2], "b": [3, 7]}, True)


def test_a_bad_row_in_the_second_split_leaves_no_new_folder():
    with pytest.raises(recordkit.DataError, match="'seven'"):
        convert(two_splits("seven"), WHOLE_NUMBERS, "new/out")
    assert not os.path.exists("new")


def test_several_splits_are_one_write_of_the_manifest(store):
    output = f"{store.url}/out"
    convert(two_splits(), WHOLE_NUMBERS, output)
    assert store.count("write", "manifest.json") == 1
    assert (stored(output, "a+b")["n"], is_tidy(output)) == ([1, 2, 3, 7], True)


def test_every_bundle_of_several_splits_may_be_repeated():
    convert(two_splits(), WHOLE_NUMBERS, "once")
    flags = ["--direct_runner_bundle_repeat=1"]
    for _ in range(2):  # The second time, the new manifest equals the old one.
        convert("source", WHOLE_NUMBERS, "twice", overwrite=True, beam_args=flags)
        assert folder_bytes("twice") == folder_bytes("once")


@pytest.mark.extended
def test_several_splits_on_dataflow_are_jobs_with_one_commit(dataflow, cli):
    source = convert(two_splits(), None, "gs://bucket/source").path
    status, _, err = cli("convert", source, "--output=gs://bucket/out", *dataflow.flags)
    assert status == 0, err
    assert len({job["request"]["name"] for job in dataflow.jobs}) == 2
    assert stored("gs://bucket/out", "a+b")["n"] == ["1", "2", "3", "7"]
    assert is_tidy("gs://bucket/out")


@pytest.mark.parametrize("emulator", ["gs", "s3"])
def test_the_emulator_enforces_the_condition(request, emulator):
    path = f"{request.getfixturevalue(emulator)}/object"
    assert storage.replace_if(path, b"first", None, "")
    first = storage.version(path)
    assert not storage.replace_if(path, b"late", None, "")
    assert storage.replace_if(path, b"second", first, "")
    assert not storage.replace_if(path, b"late", first, "")
    assert storage.read_bytes(path) == b"second"


def before_the_next_commit(monkeypatch, action):
    """Has `action` run when a conversion has passed every check, and is about to write."""
    replace_if = storage.replace_if

    def overtaken(*arguments):
        monkeypatch.setattr(storage, "replace_if", replace_if)
        action()
        return replace_if(*arguments)

    monkeypatch.setattr(storage, "replace_if", overtaken)


@pytest.mark.parametrize("mode", ["extend", "overwrite"])
def test_the_loser_keeps_its_files_until_it_deletes_them_itself(
    store, monkeypatch, mode
):
    """Both write the very same records, so their shards differ only in name."""
    output = f"{store.url}/out"
    convert(numbered(2, "old.csv"), NUMBERED, output)
    old, new = set(store.objects), numbered(2, start=2)

    def win():
        losers_files = set(store.objects) - old
        convert(new, NUMBERED, output, **{mode: True})
        assert any(name.endswith(".tfrecord.gz") for name in losers_files)
        assert losers_files <= set(store.objects)

    before_the_next_commit(monkeypatch, win)
    with pytest.raises(recordkit.DataError, match=CONFLICT):
        convert(new, NUMBERED, output, **{mode: True})
    assert stored(output)["n"] == ([0, 1, 2, 3] if mode == "extend" else [2, 3])
    assert is_tidy(output)


def test_the_losers_command_works_when_it_is_run_again(s3_store, monkeypatch):
    output = "s3://bucket/out"
    convert(numbered(1, "0.csv"), NUMBERED, output)

    def extend(start):
        convert(numbered(1, f"{start}.csv", start), None, output, extend=True)

    before_the_next_commit(monkeypatch, lambda: extend(1))
    with pytest.raises(recordkit.DataError, match="Run the same command again"):
        extend(2)
    extend(2)
    assert stored(output)["n"] == [0, 1, 2]


def test_a_commit_whose_answer_is_lost_has_succeeded(store):
    output = f"{store.url}/out"
    store.fail("unanswered", "write", "manifest.json")
    convert(numbered(2), NUMBERED, output)
    assert store.count("write", "manifest.json") == 2
    assert (stored(output)["n"], is_tidy(output)) == ([0, 1], True)


def test_a_commit_that_may_yet_arrive_keeps_its_shards(store, impatient):
    store.fail(503, "write", "manifest.json", times=1e9)
    with pytest.raises(recordkit.DataError, match=r"manifest\.json"):
        convert(numbered(2), NUMBERED, f"{store.url}/out")
    assert any(name.endswith(".tfrecord.gz") for name in store.objects)


def test_a_reader_that_meets_a_commit_reads_the_new_manifest(s3_store, monkeypatch):
    output, open_input = "s3://bucket/out", storage.open_input
    convert(numbered(1), NUMBERED, output)
    convert(numbered(200), NUMBERED, "longer", shards=3)

    def overtaken(path):
        monkeypatch.setattr(storage, "open_input", open_input)
        file = open_input(path)
        s3_store.put("out/manifest.json", Path("longer/manifest.json"))
        return file

    monkeypatch.setattr(storage, "open_input", overtaken)
    monkeypatch.setattr("recordkit._fs.stores.RemoteFile._known", lambda *_: None)
    assert recordkit.info(output).rows_written == 200


def test_what_a_killed_run_left_in_a_store_goes_after_a_day(s3_store, monkeypatch):
    output = "s3://bucket/out"
    killed = commit.begin(output)
    shard = "train-0123abcd-00000-of-00001.tfrecord.gz"
    commit.claim(killed, [shard])
    s3_store.put(f"out/{shard}", "records")
    convert(numbered(1), NUMBERED, output)
    assert f"out/{shard}" in s3_store.objects
    monkeypatch.setattr(commit, "_ABANDONED_AFTER", 0)
    convert(numbered(2), NUMBERED, output, overwrite=True)
    assert is_tidy(output)


def test_a_pipeline_that_another_writer_overtakes_fails():
    convert(numbered(1), NUMBERED)
    pipeline = beam.Pipeline("FnApiRunner", argv=[])
    rows = pipeline | beam.Create([{"n": 9, "text": "late"}])
    rows | WriteRecords("out", None, extend=True)
    convert(numbered(1, "more.csv", start=1), None, extend=True)
    with pytest.raises(Exception, match=CONFLICT):
        pipeline.run()
    assert (stored()["n"], recordkit.verify("out").ok) == ([0, 1], True)


WRITER = """
import json, os, pathlib, sys, time, recordkit
from recordkit._fs import storage

replace_if = storage.replace_if

def after_the_other(*arguments):
    if call["meet"]:
        pathlib.Path(call["meet"], sys.argv[1]).touch()
        patience = time.monotonic() + 60
        while len(os.listdir(call["meet"])) < 2 and time.monotonic() < patience:
            time.sleep(0.001)
    return replace_if(*arguments)

storage.replace_if = after_the_other
for call in map(json.loads, sys.stdin):
    try:
        recordkit.convert(quiet=True, workers=1, **call["keywords"])
        print("ok", flush=True)
    except recordkit.RecordkitError as error:
        print(repr(error), flush=True)
"""


@contextlib.contextmanager
def writer(name):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", WRITER, name], **pipes) as process:
        yield process


def race(writers, output, mode, meet, delay):
    """Has each writer convert two rows. Gives the rows of those that report success."""
    rows = [10, 11], [20, 21]
    for process, (first, _) in zip(writers, rows, strict=True):
        keywords = {"schema": NUMBERED, "output": output}
        keywords["inputs"] = numbered(2, f"{first}.csv", first)
        keywords |= {} if mode == "create" else {mode: True}
        keywords |= {"split": f"from_{first}"} if mode == "append" else {}
        call = {"keywords": keywords, "meet": meet}
        print(json.dumps(call), file=process.stdin, flush=True)
        time.sleep(delay)
    answers = [process.stdout.readline().strip() for process in writers]
    for answer in answers:
        is_late = mode == "create" and "already holds a dataset" in answer
        assert answer == "ok" or CONFLICT in answer or is_late, answer
    return [pair for pair, answer in zip(rows, answers, strict=True) if answer == "ok"]


@pytest.mark.parametrize("pairs", [3, pytest.param(50, marks=pytest.mark.extended)])
@pytest.mark.parametrize("emulator", ["gs", "s3"])
def test_pairs_of_simultaneous_writers(request, emulator, pairs):
    """Half the pairs wait for each other to commit. The others start a little apart."""
    bucket, chance = request.getfixturevalue(emulator), random.Random(0)
    outcomes = collections.Counter()
    with writer("a") as first, writer("b") as second:
        for pair in range(pairs):
            mode = ["extend", "append", "create", "extend", "overwrite"][pair % 5]
            output, meet = f"{bucket}/{pair}", "" if pair % 2 else f"meet-{pair}"
            if meet:
                os.mkdir(meet)
            if mode != "create":
                convert(numbered(1, "old.csv"), NUMBERED, output)
            delay = 0 if meet else chance.uniform(0, 1.5)
            won = race((first, second), output, mode, meet, delay)

            assert len(won) in ((1,) if meet or mode == "create" else (1, 2))
            is_addition = mode in ("append", "extend")
            wanted = sum(won, [0]) if is_addition else won[-1]
            splits = list(recordkit.info(output).splits)
            assert sorted(stored(output, splits)["n"]) == wanted
            assert recordkit.verify(output).ok
            assert is_tidy(output)
            outcomes[f"{len(won)} succeeded"] += 1
    print(emulator, dict(outcomes))
