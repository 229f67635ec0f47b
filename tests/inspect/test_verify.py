"""`verify`, on datasets and on files of others."""

import gzip
import random
import shutil
import threading
import tracemalloc
import zlib
from pathlib import Path

import pytest
from support import NUMBERED, convert, numbered, write

import recordkit
from recordkit._tfrecord.frames import frame_header


@pytest.mark.parametrize("compression", ["gzip", "none"])
def test_every_flip_and_cut_of_a_dataset_is_found(small_pieces, compression):
    convert(
        write("in.csv", Path(numbered(60)).read_text() + "bad,row\n"),
        NUMBERED,
        shards=2,
        compression=compression,
        max_bad_rows=1,
    )
    assert recordkit.verify("out") == recordkit.Verification(True, True, 5, 60, ())
    chance = random.Random(0)
    for path in Path("out").iterdir():
        data = path.read_bytes()
        for at in [
            *range(12),
            *chance.sample(range(len(data)), 15),
            *range(len(data) - 9, len(data)),
        ]:
            for damaged in (
                data[:at],
                data[:at]
                + bytes([data[at] ^ 1 << chance.randrange(8)])
                + data[at + 1 :],
            ):
                path.write_bytes(damaged)
                assert str(path) in [
                    problem.file for problem in recordkit.verify("out").problems
                ], (path, at)
        path.write_bytes(data)


def test_verify_names_missing_stray_and_the_first_bad_record(cli):
    first, second, third = map(
        Path, convert(numbered(9), NUMBERED, shards=3, compression="none").files()
    )
    first.rename("out/copy.tfrecord")
    third.write_bytes(second.read_bytes()[:-1] + b"?")
    found = [
        (Path(p.file).name, p.kind, p.record) for p in recordkit.verify("out").problems
    ]
    assert found == [
        (first.name, "missing", None),
        (third.name, "damaged", 3),
        ("copy.tfrecord", "stray", None),
    ]
    status, out, _ = cli("verify", "out")
    assert (status, f"{third}, record 3: damaged" in out) == (1, True)


def test_records_must_fit_the_schema():
    ours = convert(numbered(3), NUMBERED).files()[0]
    shutil.copy(
        convert(
            "in.csv", {"fields": {"n": "float32", "text": "string"}}, "other"
        ).files()[0],
        ours,
    )
    assert "'n' is stored as float_list" in recordkit.verify("out").problems[0].message


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zlib.compress])
def test_foreign_files_of_each_compression(pack, cli):
    frames = Path(
        convert(numbered(3), NUMBERED, compression="none").files()[0]
    ).read_bytes()
    (
        write("in/x-00000-of-00003", pack(frames)),
        write("in/x-00002-of-00003", pack(frames)),
    )
    assert [(p.file, p.kind) for p in recordkit.verify("in").problems] == [
        ("in/x-00001-of-00003", "missing")
    ]
    assert recordkit.verify("in/x-00000-of-00003").ok
    assert not recordkit.verify(write("cut", pack(frames)[:-2])).ok
    assert recordkit.to_pandas("in/*")["n"].tolist() == [0, 1, 2] * 2
    assert (
        "no manifest, 6 rows, 2 fields"
        in cli("inspect", "in", "--head", 1, "--html", "page.html")[1]
    )


@pytest.mark.parametrize("length", [2**62, 200 << 20])
def test_a_huge_length_allocates_nothing(length):
    write("file", frame_header(length) + bytes(1000))
    recordkit.verify("file")
    tracemalloc.start()
    (problem,) = recordkit.verify("file").problems
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (problem.record, peak < 5 << 20) == (1, True)


def test_spare_cores_decode_the_blocks_of_one_shard(monkeypatch):
    convert(numbered(12), NUMBERED, shards=1)
    monkeypatch.setattr("pyarrow.cpu_count", lambda: 3)
    monkeypatch.setattr("recordkit._tfrecord.frames._BLOCK_RECORDS", 2)
    all_at_once = threading.Barrier(3, timeout=10)
    monkeypatch.setattr(
        "recordkit._tfrecord.files.Block.columns", lambda *_: all_at_once.wait()
    )
    assert recordkit.verify("out") == recordkit.Verification(True, True, 2, 12, ())
