"""The parts of `make bench`. The sides of a ratio take turns, since machines drift."""

import sys
from pathlib import Path

from bench import HERE, Bench, conversion
from inputs import schema_path
from measuring import record_digest, require_equal
from workloads import ROWS

# Twenty epochs of all tabular rows through tf.data would take a quarter of an hour.
MOST_ROWS_LOADED = 200_000
WINDOWS = 30_000


def converting(bench: Bench, workload: str) -> None:
    ours, peers = set(), set()
    for form in ("x3.csv", "x3.parquet"):
        for turn in bench.turns:
            for who in ("ours", "release"):
                bench.convert(workload, "100.csv", who=who)
                ours.add(bench.convert(workload, form, who=who))
            if turn == 0:
                peers.add(bench.peer("rows", workload, form))
    require_equal("Our records", [record_digest(folder) for folder in ours])
    _require_equal_when_parsed(bench, workload, min(ours), *peers)


def reading(bench: Bench, workload: str) -> None:
    _decoding(bench, workload)
    _load(bench, workload)
    _batches(bench, workload)


def log(bench: Bench) -> None:
    for _ in bench.turns:
        ours = bench.convert("log", "csv")
        peer = bench.peer("windows", "log", "csv")
    _require_equal_when_parsed(bench, "log", ours, peer)


def align(bench: Bench) -> None:
    """The means differ in their last digit, so only the records' number is compared."""
    for _ in bench.turns:
        sides = [
            bench.convert_two_logs("csv", who) for who in ("ours", "pandas", "polars")
        ]
    require_equal("The numbers of records", [record_digest(each)[0] for each in sides])


def wide(bench: Bench) -> None:
    for _ in bench.turns:
        fields = bench.convert("wide", "csv")
        joined = bench.convert("wide", "csv", schema="joined")
    sums = [bench.script("readers.py", "columns", each) for each in (fields, joined)]
    require_equal("The columns of 1,000 fields and of one", sums)


def derive(bench: Bench) -> None:
    for _ in bench.turns:
        for form in ("csv", "parquet"):
            bench.convert("tabular", form)
            bench.convert("tabular", form, schema="derived")


def scaling(bench: Bench) -> None:
    for _ in bench.turns:
        rates = bench.script("scaled_readers.py", bench.output("windows"), WINDOWS)
        for name, rate in rates.items():
            bench.keep(name, rate=rate)


def dask(bench: Bench, form: str = "x3.csv") -> None:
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

        def convert(form: str, name: str, *options: str) -> None:
            source, digests = bench.input("tabular", form), []
            for runner, flags in runners.items():
                output = bench.output(runner)
                schema = schema_path(bench.folder, "tabular")
                command = conversion(source, schema, output, *flags, *options)
                bench.keep(
                    f"{runner} {name}", seconds=bench.run(command, source).seconds
                )
                digests.append(record_digest(output))
            require_equal("The records of Dask and of a local run", digests)

        convert("100.csv", "first")  # The workers import recordkit.
        for _ in bench.turns:
            convert(form, "plain")
            convert(form, "shuffled", "--shuffle")


def _require_equal_when_parsed(bench: Bench, schema: str, *folders: Path) -> None:
    digests = bench.script("readers.py", "digest", schema, *folders)
    require_equal("Our records and the peer's", list(digests.values()))


def _decoding(bench: Bench, workload: str) -> None:
    for _ in bench.turns:
        dataset = bench.convert(workload, "csv")
        exported = bench.output("exported")
        exported.mkdir()
        bench.command(f"verify {workload}", "verify", dataset)
        bench.command(f"check {workload}", "check", dataset)
        destination = exported / "rows.parquet"
        bench.command(f"export {workload}", "export", dataset, "--output", destination)
    again = bench.output("again")
    bench.run(conversion(destination, exported / "rows.schema.yaml", again))
    require_equal("Exported records", [record_digest(dataset), record_digest(again)])


def _load(bench: Bench, workload: str) -> None:
    options, share = ["--shards", 8], MOST_ROWS_LOADED / ROWS[workload]
    if share < 1:
        splits = f"train={share},rest={1 - share}"
        options += ["--split", splits, "--split-mode", "ordered"]
    dataset = bench.convert(workload, "parquet", *options)

    def read(task: str, who: str, reader: str) -> dict:
        kinds = f"{reader}-shuffled", f"{reader}-ordered"
        return bench.script("readers.py", task, workload, dataset, *kinds, who=who)

    ours, release, usual = ("ours", "load"), ("release", "load"), ("ours", "usual")
    for turn in bench.turns:
        for who, reader in (ours, release) if turn else (ours, release, usual):
            for kind, figures in read("time", who, reader).items():
                bench.keep(f"{who} {kind} {workload}", **figures)
    digests = []
    for who, reader in (ours, release, usual):
        digests += read("rows", who, reader).values()
    require_equal("The rows of TensorFlow's readers", digests)


def _batches(bench: Bench, workload: str) -> None:
    """The shards are equal, so that the peer's processes have equal shares."""
    dataset = bench.convert(workload, "parquet", "--shards", 8)
    readers = ["batches"] * len(bench.turns)
    readers.insert(1, "tfrecord")
    digests = []
    for reader in readers:
        epoch = bench.script("numpy_readers.py", reader, workload, dataset)
        digests.append(epoch["digest"])
        bench.keep(f"{reader} {workload}", rate=epoch["digest"][0] / epoch["seconds"])
    require_equal("The rows of the NumPy readers", digests)
