"""Reading frames from a file: any cut of the stream, ranges, threads and damage."""

import gzip
import io
import itertools
import random
import threading
import zlib

import pyarrow as pa
import pytest
from record_writing import framed, write_records
from support import write

import recordkit
from recordkit._dataset.finding import foreign_files
from recordkit._schema.resolve import record_spec
from recordkit._tfrecord import frames
from recordkit._tfrecord.files import (
    BadRecordError,
    RecordFile,
    map_ahead,
    map_blocks,
    one_ahead,
)


def named_gzip(data):
    packed = io.BytesIO()
    with gzip.GzipFile("a name.tfrecord", "wb", fileobj=packed) as file:
        file.write(data)
    return packed.getvalue()


def gzip_with_header_crc(data):
    header = b"\x1f\x8b\x08\x02" + bytes(6)
    crc = zlib.crc32(header).to_bytes(4, "little")[:2]
    return header + crc + gzip.compress(data)[len(header) :]


PACKERS = [
    ("gzip", gzip_with_header_crc),
    ("none", bytes),
    ("gzip", gzip.compress),
    ("gzip", named_gzip),
    ("zlib", zlib.compress),
]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(frames, "_FIRST_BLOCK_BYTES", 50)
    monkeypatch.setattr(frames, "_BLOCK_RECORDS", 3)
    monkeypatch.setattr("recordkit._tfrecord.files._CHUNK_BYTES", 64)


def some_records(chance, count=20):
    return [chance.randbytes(chance.choice([0, 1, 9, 70])) for _ in range(count)]


def read(data, compression, step):
    """The records that come out, and the error after them."""
    chunks = [data[at : at + step] for at in range(0, len(data), step)]
    found = []
    try:
        for block in RecordFile("f", len(data), compression).blocks_in(chunks):
            assert block.first == len(found)
            found += block.records.to_pylist()
    except BadRecordError as error:
        return found, error
    return found, None


@pytest.mark.parametrize(("compression", "pack"), PACKERS)
def test_a_stream_of_members_may_be_cut_into_chunks_anywhere(
    small_blocks, compression, pack
):
    records = some_records(random.Random(0))
    data = framed(records)
    packed = pack(data[:100]) + pack(b"") + pack(data[100:])
    for step in [*range(1, 40), 10_000]:
        assert read(packed, compression, step) == (records, None), step


@pytest.mark.parametrize(("compression", "pack"), PACKERS)
def test_damage_never_yields_a_wrong_record(small_blocks, compression, pack):
    chance = random.Random(1)
    records = some_records(chance)
    data = pack(framed(records))
    for _ in range(300):
        at = chance.randrange(30, len(data))  # After the header, which has no CRC.
        noise = chance.choice([b"", b"\xff" * 8, bytes(20), chance.randbytes(3)])
        damaged = data[:at] + noise + chance.choice([data[at + 1 :], data[at + 9 :]])
        found, error = read(damaged, compression, chance.choice([7, 10_000]))
        assert found == records[: len(found)]
        if error is None:
            assert found == records
        else:
            assert str(error).startswith(f"f, record {len(found) + 1}: ")


def test_every_flipped_byte_names_its_own_record(small_blocks):
    records = some_records(random.Random(2), 8)
    data = framed(records)
    owners = [n for n, own in enumerate(records, 1) for _ in range(len(own) + 16)]
    for at, owner in enumerate(owners):
        _, error = read(
            data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :], "none", 33
        )
        assert error.record == owner


def test_a_sound_block_takes_no_check_of_each_record(monkeypatch):
    monkeypatch.delattr(frames, "_crcs")
    records = some_records(random.Random(3))
    assert read(framed(records), "none", 10_000) == (records, None)


def test_like_damage_to_two_records_does_not_cancel_out():
    data = framed([b"aaaa", b"bbbb"])
    for damaged in (
        data.replace(b"aaaa", b"aaab").replace(b"bbbb", b"bbba"),
        data[:16] + data[36:] + data[20:36] + data[16:20],  # The CRCs change places.
    ):
        assert read(damaged, "none", 100)[1].record == 1


def test_a_file_that_unpacks_a_thousandfold_comes_in_bounded_blocks():
    member = gzip.compress(framed([bytes(1 << 20)] * 40))
    (file,) = foreign_files([write("bomb.gz", member)])
    sizes = [block.nbytes for block in file.blocks()]
    assert (sum(sizes) >> 20, max(sizes) < 11 << 20) == (40, True)


def test_ranges_of_a_file(small_blocks):
    records = [b"record %d" % n for n in range(12)]
    (file,) = foreign_files([write_records("f", records)])
    for skip, rows in itertools.product(range(14), [None, 0, 1, 5, 12]):
        blocks = list(file.blocks(skip, rows))
        found = [record for block in blocks for record in block.records.to_pylist()]
        assert found == records[skip:][:rows]
        assert all(records[own.first] == own.records[0].as_py() for own in blocks)
    inner = file.within(2, 6).within(4, 5)
    assert (inner.count(), next(inner.blocks()).first) == (2, 6)


def test_a_shard_that_is_shorter_than_its_manifest_says_is_refused():
    path = write_records("f", [b"a", b"b"])
    with pytest.raises(
        BadRecordError, match="record 3: the shard has 2 records, not 3"
    ):
        list(RecordFile(path, 34, "none", rows=3, take=3).blocks())


def test_blocks_are_mapped_in_order_with_errors_in_their_turn(small_blocks):
    records = [b"record %d" % n for n in range(60)]
    write_records("in/a", records[:30])
    write("in/b", framed(records[30:])[:-1])
    found, heard = [], []
    with pytest.raises(BadRecordError, match="in/b, record 30"):
        for own in map_blocks(
            lambda block: block.records.to_pylist(), foreign_files(["in"]), heard.append
        ):
            found += own
    assert (found, sum(map(len, heard))) == (records[:-1], 59)


def test_there_is_a_thread_for_each_core_and_little_is_read_ahead(monkeypatch):
    monkeypatch.setattr(pa, "cpu_count", lambda: 6)
    all_at_once, taken = threading.Barrier(6, timeout=60), itertools.count()

    def work(item):
        return all_at_once.wait() if item < 6 else None

    results = map_ahead(work, taken)
    assert sorted(itertools.islice(results, 6)) == list(range(6))
    results.close()
    assert next(taken) <= 6 + 8


def test_one_item_is_made_ahead_and_an_error_comes_in_its_turn():
    second_is_made = threading.Event()

    def items():
        yield "first"
        second_is_made.set()
        yield "second"
        raise KeyError("third")

    ahead = one_ahead(items())
    assert next(ahead) == "first"
    assert second_is_made.wait(60)
    assert next(ahead) == "second"
    with pytest.raises(KeyError, match="third"):
        next(ahead)


def test_blocks_are_cut_where_absent_values_would_fill_the_memory():
    field = {"type": "float32", "shape": [1_000_000], "default": 0}
    fields = record_spec(recordkit.Schema.read({"fields": {"v": field}})).fields
    files = foreign_files([write_records("in", [b""] * 10)])
    assert list(map_blocks(len, files, fields=fields)) == [4, 4, 2]
