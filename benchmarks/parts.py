"""The parts of `make bench`. The sides of a ratio take turns, since machines drift."""

import shutil
import sys
from pathlib import Path

from bench import HERE, Bench, conversion
from inputs import schema_path
from measuring import record_digest, require_equal
from workloads import DEVICES, ROWS, STRIDE, WINDOW

TABLES = ("signals", "tabular")
MOST_ROWS_LOADED = 200_000
WINDOWS = 30_000


def converting(bench: Bench, workload: str) -> None:
    ours, peers = set(), set()
    for form in ("x3.csv", "x3.parquet"):
        for turn in bench.turns:
            ours.add(bench.convert(workload, form))
            if turn == 0:
                peers.add(bench.peer("rows", workload, form))
    require_equal("Our records", [record_digest(folder) for folder in ours])
    _require_equal_when_parsed(bench, workload, min(ours), *peers)


def start_up(bench: Bench) -> None:
    for _ in bench.turns:
        bench.convert("tabular", "100.csv")


def json_lines(bench: Bench) -> None:
    for _ in bench.turns:
        sides = [bench.convert("tabular", form) for form in ("csv", "jsonl")]
    require_equal("The records of CSV and JSON Lines", list(map(record_digest, sides)))


def load(bench: Bench) -> None:
    for workload in TABLES:
        options, share = ["--shards", 8], MOST_ROWS_LOADED / ROWS[workload]
        if share < 1:
            splits = f"train={share},rest={1 - share}"
            options += ["--split", splits, "--split-mode", "ordered"]
        dataset = bench.convert(workload, "parquet", *options)
        for _ in bench.turns:
            found = bench.script("readers.py", "time", workload, dataset)
            require_equal("The rows of both readers", found["digests"])
            for name, rate in found["rates"].items():
                bench.keep(f"{name} {workload}", rate=rate)


def memory(bench: Bench) -> None:
    """The tables are shuffled, which takes the most memory. Each input runs once."""
    for workload in TABLES:
        once = record_digest(bench.convert(workload, "csv", "--shuffle"))
        tenfold = bench.convert(workload, "x10.csv", "--shuffle")
        expected = tuple(10 * figure for figure in once)
        require_equal("Ten times the records", [record_digest(tenfold), expected])
        shutil.rmtree(tenfold)
    bench.convert("log", "csv", schema="repeated-log")
    records, _ = record_digest(bench.convert("log", "x10.csv", schema="repeated-log"))
    windows = (10 * ROWS["log"] // DEVICES - WINDOW) // STRIDE + 1
    require_equal("Ten times the windows", [records, DEVICES * windows])


def log(bench: Bench) -> None:
    for _ in bench.turns:
        ours = bench.convert("log", "csv")
        peer = bench.peer("windows", "log", "csv")
    _require_equal_when_parsed(bench, "log", ours, peer)


def align(bench: Bench) -> None:
    """The means differ in their last digit, so only the records' number is compared."""
    converters = ("ours", "resample", "groupby", "polars")
    for _ in bench.turns:
        sides = [bench.convert_two_logs("csv", who) for who in converters]
    records = [record_digest(each)[0] for each in sides]
    require_equal("The numbers of records", records)
    tenfold, _ = record_digest(bench.convert_two_logs("x10.csv"))
    require_equal("Ten times the records", [tenfold, 10 * records[0]])


def compute(bench: Bench) -> None:
    for _ in bench.turns:
        for form in ("csv", "parquet"):
            bench.convert("tabular", form)
            bench.convert("tabular", form, schema="derived")


def scale_by(bench: Bench) -> None:
    for _ in bench.turns:
        rates = bench.script("scaled_readers.py", bench.output("windows"), WINDOWS)
        for name, rate in rates.items():
            bench.keep(name, rate=rate)


def dask(bench: Bench) -> None:
    """The cluster runs before the clock starts, as a user's does."""
    sys.path.append(str(HERE.parent / "tests"))
    from dask_cluster import Cluster

    folder = bench.output("cluster")
    folder.mkdir()
    with Cluster(folder, settings={"PYTHONPATH": str(HERE.parent)}) as cluster:
        cluster.add_worker("4GB")
        cluster.add_worker("4GB")
        cluster.wait_for_workers()
        runners = {"local": ["--workers=2"], "dask": cluster.flags}

        def convert(form: str, name: str) -> None:
            source, digests = bench.input("tabular", form), []
            for runner, flags in runners.items():
                output = bench.output(runner)
                schema = schema_path(bench.folder, "tabular")
                command = conversion(source, schema, output, *flags)
                bench.keep(
                    f"{runner} {name}", seconds=bench.run(command, source).seconds
                )
                digests.append(record_digest(output))
            require_equal("The records of Dask and of a local run", digests)

        convert("100.csv", "first")  # The workers import recordkit.
        for _ in bench.turns:
            convert("x3.csv", "timed")


def _require_equal_when_parsed(bench: Bench, schema: str, *folders: Path) -> None:
    digests = bench.script("readers.py", "digest", schema, *folders)
    require_equal("Our records and the peer's", list(digests.values()))
