"""A Parquet row group that is most of the input is converted in halves, which must change no row."""

import datetime as dt
import itertools
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import (
    command_line,
    convert,
    folder_bytes,
    numbered,
    python,
    rejects,
    stored,
    write,
)

import recordkit
from recordkit._fs.listing import list_files
from recordkit._schema.resolve import row_spec
from recordkit._sources import planning
from recordkit._sources.inputs import input_of
from recordkit._sources.planning import plan_pieces, read_piece
from recordkit._sources.scanning import scan, scan_tasks

pytestmark = pytest.mark.usefixtures("small_pieces")
NUMBERS = {"fields": {"n": "int64"}}


@pytest.fixture
def pieces(monkeypatch):
    """Collects the first row and the length of each piece that is planned."""
    seen, find_cuts = [], planning._cuts

    def noted(*arguments):
        cuts = find_cuts(*arguments)
        seen.extend((first, stop - first) for first, stop in itertools.pairwise(cuts))
        return cuts

    monkeypatch.setattr(planning, "_cuts", noted)
    return seen


def in_groups(table, *lengths, name="in.parquet", **options):
    with pq.ParquetWriter(name, table.schema, **options) as writer:
        for at, length in enumerate(lengths):
            writer.write_table(table.slice(sum(lengths[:at]), length))
    return name


@pytest.mark.parametrize(
    ("groups", "expected"),
    [
        ([2001], [1000, 1001]),
        ([2000, 500], [1000, 1000, 500]),
        ([10, 2000, 10], [1005, 1005, 10]),
        ([1000, 900], [1000, 900]),
        ([50], [50]),
    ],
)
def test_only_a_large_group_that_is_most_of_the_input_is_halved(
    pieces, groups, expected
):
    numbers = list(range(sum(groups)))
    convert(in_groups(pa.table({"n": numbers}), *groups), NUMBERS, workers=1)
    assert ([rows for _, rows in pieces], stored()["n"]) == (expected, numbers)


def test_groups_in_other_files_count_as_input(pieces):
    convert(
        [write(f"{at}.parquet", pa.table({"n": range(1000)})) for at in (0, 1)],
        NUMBERS,
        workers=1,
    )
    assert pieces == [(0, 1000), (1000, 1000)]


@pytest.mark.parametrize(("rows", "length"), [(1, 5000), (20, 40_000)])
def test_one_row_or_large_rows_are_not_halved(pieces, rows, length):
    texts = [str(n).zfill(length) for n in range(rows)]
    convert(
        write("in.parquet", pa.table({"text": texts})), {"fields": {"text": "string"}}
    )
    assert (pieces, stored()["text"]) == ([(0, rows)], texts)


def test_every_kind_of_column_keeps_its_values_and_row_numbers(pieces):
    bad, start = (0, 499, 500, 1000), dt.datetime(2001, 1, 1, tzinfo=dt.UTC)
    columns = {
        "n": lambda n: None if n in bad else n,
        "text": lambda n: "é" * (n % 7),
        "ragged": lambda n: list(range(n, n + n % 4)),
        "when": lambda n: start + dt.timedelta(hours=n),
    }
    table = pa.table({name: map(value, range(1001)) for name, value in columns.items()})
    table = table.append_column("box", pa.array([{"side": -n} for n in range(1001)]))
    fields = {
        "n": "int64",
        "text": "string",
        "ragged": {"type": "int64", "shape": [None]},
        "when": "timestamp",
        "box.side": "int64",
    }
    source = in_groups(
        table,
        1001,
        use_deprecated_int96_timestamps=True,
        data_page_size=100,
        write_batch_size=30,
    )
    convert(source, {"fields": fields}, max_bad_rows=4, workers=1)
    good = [n for n in range(1001) if n not in bad]
    expected = {name: list(map(value, good)) for name, value in columns.items()} | {
        "box.side": [-n for n in good]
    }
    assert (pieces, stored()) == ([(0, 500), (500, 501)], expected)
    assert [reject["row"] for reject in rejects()] == [n + 1 for n in bad]


@pytest.mark.parametrize("mode", ["hash", "ordered", "stratified"])
def test_splits_and_the_shuffle_are_those_of_small_groups(mode):
    table = pa.table({"n": range(2000), "y": [n % 3 for n in range(2000)]})
    schema = {"fields": {"n": "int64", "y": "int64"}, "label": "y"}
    for output, groups in {"one": [2000], "many": [200] * 10}.items():
        convert(
            in_groups(table, *groups),
            schema,
            output,
            split="a=0.7,b=0.3",
            split_mode=mode,
            shuffle=True,
        )
    assert [stored("one", split) for split in "ab"] == [
        stored("many", split) for split in "ab"
    ]


def test_a_halved_group_stays_beside_its_zipped_rows(pieces):
    texts = [f"{n:0100}" for n in range(999)]
    write("in.parquet", pa.table({"text": texts}))
    schema = {
        "fields": {"text": "string", "n": {"type": "int64", "source": "side"}},
        "sources": {"side": {}},
    }
    convert("in.parquet", schema, zip={"side": numbered(999)}, workers=1)
    assert (pieces, stored()) == (
        [(0, 499), (499, 500)],
        {"text": texts, "n": list(range(999))},
    )


def test_a_damaged_page_in_the_second_half_is_named():
    options = {
        "write_page_checksum": True,
        "use_dictionary": False,
        "compression": "none",
        "data_page_size": 100,
    }
    with open(in_groups(pa.table({"n": range(4096)}), 4096, **options), "r+b") as file:
        file.seek(file.read().index((4000).to_bytes(8, "little")))
        file.write(b"\x01")
    with pytest.raises(
        recordkit.DataError, match=r"in\.parquet, column 'n': cannot be read"
    ):
        convert("in.parquet", NUMBERS)
    assert not os.path.exists("out")


def test_a_failure_in_the_first_half_ends_the_skipping_of_it(monkeypatch):
    monkeypatch.setattr("recordkit._sources.parquet.BLOCK_BYTES", 256)
    row = row_spec(recordkit.Schema.read(NUMBERS))
    files = list_files([write("in.parquet", pa.table({"n": range(2000)}))])
    (_, second), _ = plan_pieces(map(scan, scan_tasks([(input_of(row), files)])))
    calls = []

    def stopped():
        calls.append(None)
        raise recordkit.DataError("The first half failed.")

    with pytest.raises(recordkit.DataError, match="first half failed"):
        next(read_piece(second, row, stopped))
    assert len(calls) == 1


def test_worker_processes_write_the_bytes_of_one_thread():
    texts = [f"{n:0100}" for n in range(100_000)]
    in_groups(
        pa.table({"n": range(100_000), "text": texts}), 100_000, compression="none"
    )
    for count in (1, 2):
        options = "--workers", count, "--compression", "none"
        done = python(
            "-m",
            "recordkit",
            *command_line(*options, source="in.parquet", output=f"out{count}"),
        )
        assert done.returncode == 0, done.stderr
    assert folder_bytes("out1") == folder_bytes("out2")
    assert [shard.rows for shard in recordkit.info("out2").splits["train"].shards] == [
        50_000,
        50_000,
    ]
    assert stored("out2") == {"n": list(range(100_000)), "text": texts}
