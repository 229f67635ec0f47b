"""Long series, many series, and windows that multiply the size."""

import cProfile
import dataclasses
import logging
import pstats
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from series_support import LONG, log, long_log, windows
from support import convert
from without_beam import cut_batches, dry_job

import recordkit
from recordkit._engine.spill import store
from recordkit._engine.task import Task
from recordkit._stages.series.segments import SegmentWithHalo


def test_grouped_input_is_not_sorted(monkeypatch, small_pieces):
    monkeypatch.delattr("recordkit._engine.distributed_sort.Sorter.add")
    assert len(windows(long_log(), {"window": 100})) == 4


@pytest.fixture
def rows_read(monkeypatch):
    """How many rows each task has had in memory to cut, with small buckets."""
    counts, read = [], SegmentWithHalo.read

    def counted_read(segment):
        counts.append(len(read(segment)))
        return read(segment)

    monkeypatch.setattr(SegmentWithHalo, "read", counted_read)
    monkeypatch.setattr(
        "recordkit._engine.distributed_sort.bucket_bytes", lambda total: 4000
    )
    return counts


def test_no_task_holds_a_whole_series(rows_read):
    found = windows(long_log(devices=1, rows=3000), {"order": "t", "window": 50})
    assert found == np.arange(3000).reshape(-1, 50).tolist()
    assert max(rows_read) < 300


def test_a_whole_run_is_gathered_only_where_it_ends(rows_read):
    series = {"order": "t", "gap": 1, "restarts": "sort"}  # No halo to judge these by.
    assert windows(long_log(devices=1, rows=3000), series) == [[*range(3000)]]
    assert len(rows_read) > 10 and sum(rows_read) < 2.1 * 3000


@pytest.mark.skipif(sys.platform != "linux", reason="It looks at /proc.")
def test_rows_that_were_read_keep_no_spill_file_in_memory():
    job = dataclasses.replace(dry_job([], LONG), spill=".")
    files = pa.array(["line a.csv", "line b.csv"]).dictionary_encode()
    spilled = store(Task(job), pa.record_batch({"file": files}))
    rows = spilled.read()
    assert Path(spilled.content).name not in Path("/proc/self/maps").read_text()
    assert rows["file"] == files


def test_sorted_rows_are_on_the_disk_only_once_when_windows_are_cut(monkeypatch):
    spilled_rows, read = [], SegmentWithHalo.read

    def counted_read(segment):
        files = Path(segment.rows.content).parent.glob("spill-*")
        spilled_rows.append(sum(len(pa.ipc.open_stream(f).read_all()) for f in files))
        return read(segment)

    monkeypatch.setattr(SegmentWithHalo, "read", counted_read)
    convert(long_log(devices=3, rows=1000), LONG)
    assert set(spilled_rows) == {3000}


def test_python_does_nothing_for_each_row_series_or_window():
    fields = {
        "v": {"type": "int64", "shape": [4], "carry": 1},
        "y": {"type": "int64", "take": "commonest"},
        "top": {"type": "int64", "columns": "v", "take": "max"},
        "left": {"type": "int64", "take": "remaining"},
    }
    schema = {"series": {**LONG["series"], "gap": 1}, "fields": fields}
    calls = []
    for devices in (50, 50, 2000):  # The first round fills caches.
        path = long_log(devices=devices, rows=10)
        with cProfile.Profile() as profile:
            batches, _ = cut_batches([path], schema, split="a=0.5,b=0.5")
        assert sum(map(len, batches)) == 4 * devices
        calls.append(pstats.Stats(profile).total_calls)
    assert calls[2] - calls[1] < 1000


OVERLAPPING = {
    "series": {"window": 50, "stride": 1},
    "fields": {"v": {"type": "float32", "shape": [50]}},
}


def noise(rows=4000):
    values = np.random.default_rng(0).random(rows)
    return log(" ".join(f"a,0,{value:.6f}" for value in values))


@pytest.mark.parametrize(
    "options", [{}, {"shuffle": True}, {"compression": "none"}], ids=str
)
def test_the_size_is_forecast_where_windows_overlap(options, caplog):
    with caplog.at_level(logging.INFO, "recordkit"):
        dataset = convert(noise(), OVERLAPPING, **options)
    (text,) = (line for line in caplog.messages if "50 times: 3,951 records" in line)
    size = sum(shard.bytes for shard in dataset.splits["train"].shards)
    assert float(text.split()[-2]) * 1000 == pytest.approx(size, rel=0.25)


def test_a_disk_too_small_is_refused_before_records_are_made(monkeypatch):
    usage = shutil.disk_usage(".")._replace(free=400_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    convert(noise(), OVERLAPPING, "fits")  # GZIP finds the overlap.
    monkeypatch.delattr("recordkit._stages.series.windows.Cutter.batches")
    with pytest.raises(recordkit.DataError, match=r"400\.0 kB free.*`series\.stride`"):
        convert(noise(), OVERLAPPING, compression="none")
