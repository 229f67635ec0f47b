"""Conversions on a real Dask scheduler and two worker processes, on loopback."""

import os
import pickle
import signal
import socket
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import distributed
import numpy as np
import psutil
import pytest
from dask_cluster import LOOPBACK, Cluster, pin_address
from PIL import Image
from support import (
    NUMBERED,
    command_line,
    convert,
    folder_bytes,
    numbered,
    rejects,
    stored,
    write,
)

import recordkit
from recordkit._base.progress import Progress
from recordkit._convert import dask_cluster

TABLE = {
    "fields": {"t": "int64", "x": "float32", "y": "int64", "note": "string"},
    "label": "y",
}
SERIES = {
    "fields": {
        "x": {"type": "float32", "shape": [8]},
        "y": {"type": "int64", "take": "last"},
    },
    "label": "y",
    "series": {"by": "device", "order": "t", "window": 8, "stride": 2},
}
DERIVED = {
    "where": "x > 100",
    "fields": {"x": "float32", "twice": {"type": "float32", "compute": "2 * x"}},
}
HALVES = "train=0.5,test=0.5"
ROWS = 6000
LESS_MONITORING = {  # It would take more processor time than the conversions.
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "10s",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "1s",
}
# Workers run this, to make several pieces and buckets of a small input.
CUT_SMALL = """
from recordkit._engine import distributed_sort
from recordkit._sources import scanning

scanning.piece_bytes = lambda total: total // 4 + 1
distributed_sort.bucket_bytes = lambda total: total // 3 + 1
"""


def prepare_workers(cluster):
    cluster.wait_for_workers()
    with cluster.client() as client:
        client.run(exec, CUT_SMALL, {})


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("dask"), settings=LESS_MONITORING) as cluster:
        cluster.add_worker()
        cluster.add_worker()
        prepare_workers(cluster)
        yield cluster


def log(name="in.csv", start=0, bad=()):
    lines = [
        f"d{n % 7},{n // 7},{'bad' if n in bad else n / 4},{n % 3},note {n % 5:040}\n"
        for n in range(start, start + ROWS)
    ]
    return os.path.abspath(write(name, "device,t,x,y,note\n" + "".join(lines)))


def on_dask(cluster, inputs, schema, output="out", **options):
    return convert(inputs, schema, output, beam_args=cluster.flags, **options)


def assert_as_local(dataset, inputs, schema, **options):
    local = convert(inputs, schema, "local", **options)
    assert list(dataset.splits) == list(local.splits)
    for split in local.splits:
        np.testing.assert_equal(stored("out", split), stored("local", split))
    assert not list(Path("out").glob(".recordkit-*"))


@pytest.mark.parametrize(
    ("schema", "options"),
    [
        (TABLE, {}),
        (TABLE, {"shuffle": True, "split": HALVES}),
        (TABLE, {"split": HALVES, "split_mode": "stratified"}),
        (SERIES, {"shuffle": True}),
        (DERIVED, {}),
    ],
    ids=["plain", "shuffled", "stratified", "series", "derived"],
)
def test_the_records_and_their_order_are_those_of_a_local_run(
    cluster, schema, options, monkeypatch
):
    fetched, gather = [], distributed.Client._gather

    async def measured(*arguments, **keywords):
        results = await gather(*arguments, **keywords)
        fetched.append(len(pickle.dumps(results)))
        return results

    monkeypatch.setattr(distributed.Client, "_gather", measured)
    dataset = on_dask(cluster, log(), schema, **options)
    assert_as_local(dataset, log(), schema, **options)
    # The launcher gets the keys of groups, and a manifest.
    assert 0 < sum(fetched) < os.path.getsize("in.csv") / 10


def test_aligned_series_are_those_of_a_local_run(cluster):
    other = "".join(f"d{n % 7},{n // 2},{n}\n" for n in range(1500))
    join = {"other": write("other.csv", "device,t,z\n" + other)}
    steps = {"type": "float32", "shape": [4]}
    schema = {
        "series": {"by": "device", "order": "t", "every": 5, "window": 4},
        "sources": {"other": {"key": "device", "time": "t"}},
        "fields": {"x": steps, "z": {**steps, "source": "other", "default": 0}},
    }
    assert_as_local(
        on_dask(cluster, log(), schema, join=join), log(), schema, join=join
    )


def test_images_are_those_of_a_local_run(cluster):
    for n in range(12):
        Image.new("RGB", (9, 7), (n, 2 * n, 0)).save(f"{n}.png")
    source = write("in.csv", "name\n" + "".join(f"{n}\n" for n in range(12)))
    photo = {"type": "image", "shape": [4, 4, 3], "file": f"{Path.cwd()}/{{name}}.png"}
    schema = {"fields": {"name": "int64", "photo": photo}}
    assert_as_local(on_dask(cluster, source, schema), source, schema)


def test_series_go_on_with_extend(cluster):
    for output in ("out", "local"):
        convert(log(), SERIES, output)
    more = log("more.csv", start=ROWS)
    assert_as_local(on_dask(cluster, more, None, extend=True), more, None, extend=True)


def test_an_addition_with_rows_of_the_dataset_is_refused(cluster):
    convert(log(), TABLE)
    with pytest.raises(recordkit.DataError, match="already holds 1,000 of the 6,000"):
        on_dask(cluster, log("more.csv", ROWS - 1000), None, extend=True)


def test_progress_and_bad_rows_are_as_in_a_local_run(cluster, monkeypatch):
    shown = []
    monkeypatch.setattr(Progress, "show", lambda _, *counts: shown.append(counts))
    source = log(bad=(1400, 1600, 5000))
    on_dask(cluster, source, TABLE, max_bad_rows=3)
    assert shown[-1] == (ROWS, ROWS)
    convert(source, TABLE, "local", max_bad_rows=3)
    assert len(rejects()) == 3
    assert rejects() == rejects("local")


def test_the_error_is_the_first_in_the_input(cluster, monkeypatch):
    monkeypatch.setattr("recordkit._sources.scanning.piece_bytes", lambda n: n // 4 + 1)
    source = log(bad=(1400, 1600, 3100, 5000))
    with pytest.raises(recordkit.DataError) as local:
        convert(source, TABLE)
    with pytest.raises(recordkit.DataError) as remote:
        on_dask(cluster, source, TABLE)
    assert str(remote.value) == str(local.value)
    assert not Path("out").exists()


def when_rows_are_read(monkeypatch, action):
    """Calls `action` once, from the launcher, when workers have reported rows."""
    actions = [action]

    def show(progress, done, total):
        if done and actions:
            actions.pop()()

    monkeypatch.setattr(Progress, "show", show)
    return actions


def test_ctrl_c_cancels_the_job_and_leaves_the_folder_as_it_was(cluster, monkeypatch):
    convert(numbered(3, "old.csv"), NUMBERED)
    before = folder_bytes()
    # A real signal would be ignored where the tests run in the background.
    when_rows_are_read(
        monkeypatch, lambda: signal.default_int_handler(signal.SIGINT, None)
    )
    with pytest.raises(KeyboardInterrupt):
        on_dask(cluster, log(), TABLE, shuffle=True, overwrite=True)
    with cluster.client() as client:
        assert not any(client.processing().values())
    assert folder_bytes() == before


def test_a_killed_worker_changes_nothing(cluster, monkeypatch):
    left = when_rows_are_read(monkeypatch, cluster.workers[0].kill)
    dataset = on_dask(cluster, log(), TABLE, shuffle=True)
    assert not left
    cluster.workers[0].wait()
    cluster.add_worker()
    assert_as_local(dataset, log(), TABLE, shuffle=True)
    prepare_workers(cluster)


def test_workers_that_stay_paused_end_the_job(tmp_path, monkeypatch):
    monkeypatch.setattr("recordkit._convert.dask_cluster._MOST_SECONDS_PAUSED", 2)
    with Cluster(tmp_path) as small:
        small.add_worker("150MB")  # Its imports alone pass that.
        small.wait_for_workers()
        with pytest.raises(recordkit.DataError, match="higher --memory-limit"):
            on_dask(small, log(), TABLE, shuffle=True)
    assert not Path("out").exists()


def peak_memory(processes, ended):
    peaks = 0
    while not ended.wait(0.02):
        peaks = np.maximum(peaks, [each.memory_info().rss for each in processes])
    return peaks


@pytest.mark.extended
def test_an_input_of_four_times_the_memory_limit_is_shuffled(tmp_path):
    limit, row_bytes = 1500 * 10**6, 10_000
    rows = 4 * limit // row_bytes
    with open("in.csv", "w") as file:
        file.write("n,data\n")
        file.writelines(f"{n},{n:x>{row_bytes}}\n" for n in range(rows))
    schema = {"fields": {"n": "int64", "data": "bytes"}}
    launcher, ended = psutil.Process(), threading.Event()
    before = launcher.memory_info().rss
    with Cluster(tmp_path) as small, ThreadPoolExecutor() as threads:
        small.add_worker(limit)
        small.add_worker(limit)
        small.wait_for_workers()
        processes = [launcher, *(psutil.Process(each.pid) for each in small.workers)]
        peaks = threads.submit(peak_memory, processes, ended)
        try:
            on_dask(small, "in.csv", schema, shuffle=True)
        finally:
            ended.set()
    os.remove("in.csv")
    in_launcher, *in_workers = peaks.result()
    assert max(in_workers) < 0.95 * limit  # There a nanny would end the worker.
    assert in_launcher - before < limit / 5
    batches = recordkit.batches("out", batch_size=1000, shuffle=False)
    numbers = np.concatenate([batch["n"] for batch in batches]).tolist()
    assert numbers != sorted(numbers) == list(range(rows))


def refusal(*flags, source=None, output="out"):
    with pytest.raises(recordkit.UsageError) as caught:
        convert(source or numbered(3), NUMBERED, output, beam_args=flags)
    assert not Path("out").exists()
    return str(caught.value)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--runner", "DaskRunner"], "run `dask scheduler`"),
        (["--dask_client_address=tcp://127.0.0.1:1"], "need --runner DaskRunner"),
        (["--runner=DaskRunner", "--project=x"], "unrecognized arguments: --project"),
        (["--runner=DaskRunner", "--dask_connection_timeout=soon"], "'soon'"),
    ],
)
def test_wrong_flags_are_refused(flags, message, cli):
    status, _, errors = cli(*command_line(*flags, source=numbered(3)))
    assert status and message in errors


def test_an_unreachable_scheduler_is_refused():
    pin_address()
    with socket.socket() as unused:
        unused.bind((LOOPBACK, 0))
        address = f"--dask_client_address=tcp://{LOOPBACK}:{unused.getsockname()[1]}"
        message = refusal("--runner=DaskRunner", address, "--dask_connection_timeout=1")
    assert "Cannot reach a Dask scheduler" in message


def test_no_workers_and_one_without_recordkit_are_refused(tmp_path):
    with Cluster(tmp_path) as empty:
        empty.wait_for_workers()
        assert "has no workers" in refusal(*empty.flags, "--dask_connection_timeout=2")
        write("old/recordkit/__init__.py", "raise ImportError")
        empty.add_worker(PYTHONPATH=str(tmp_path / "old"))
        empty.wait_for_workers()
        assert "cannot load this recordkit" in refusal(*empty.flags)


def test_workers_with_another_recordkit_are_refused(cluster, monkeypatch):
    monkeypatch.setitem(dask_cluster._versions(), "recordkit", "newer")
    assert "has another recordkit" in refusal(*cluster.flags)


@pytest.mark.skipif(sys.platform != "linux", reason="It needs /proc.")
def test_an_input_that_workers_cannot_see_is_refused(cluster):
    source = f"/proc/self/cwd/{numbered(3)}"  # Each process has a folder of its own.
    assert f"cannot see '{source}'" in refusal(*cluster.flags, source=source)


def test_the_cluster_uses_only_loopback(cluster):
    for process in (cluster.scheduler, *cluster.workers[-2:]):
        sockets = psutil.Process(process.pid).net_connections()
        assert {each.laddr.ip for each in sockets} == {LOOPBACK}
