"""The parts of `make bench-long`: large, oddly shaped and awkward inputs."""

import shutil
import sys

from awkward import CASES, write_case
from bench import HERE, Bench, conversion
from inputs import schema_path
from measuring import aside, record_digest, require_equal
from workloads import BIN, DEVICES, ROWS, STRIDE, WINDOW

TABLES = ("signals", "tabular")


def scale(bench: Bench) -> None:
    for workload in TABLES:
        _ten_times_a_table(bench, workload)
    _ten_times_the_log(bench)
    rows = 5 * ROWS["log"]
    records, _ = record_digest(bench.convert("log", "x5.csv", schema="one-series"))
    require_equal("The windows of one series", [records, _windows_in(rows)])


def align(bench: Bench) -> None:
    records, _ = record_digest(bench.convert_two_logs("x10.csv"))
    bins = ROWS["jittered"] // DEVICES * 20 // BIN
    require_equal("The windows of bins", [records, 10 * DEVICES * _windows_in(bins)])


def shapes(bench: Bench) -> None:
    for workload in TABLES:
        forms = ["files"]
        if workload == "signals":
            forms += ["spaces.txt", "cells.csv"]
        outputs = set()
        for _ in bench.turns:
            outputs |= {bench.convert(workload, form) for form in ["csv", *forms]}
            outputs.add(bench.convert(workload, "csv", "--shuffle"))
            bench.convert(workload, "bad.csv", "--max-bad-rows", "0.1%")
        for level in (1, 2, 6):
            outputs.add(bench.convert(workload, "csv", "--compression-level", level))
        require_equal("Our records", [record_digest(folder) for folder in outputs])


def awkward(bench: Bench) -> None:
    for name, case in CASES.items():
        source, schema = aside(write_case, bench.folder, name)
        output = bench.output(name)
        measured = bench.attempt(conversion(source, schema, output, *case.options))
        if "Traceback" in measured.output:
            raise SystemExit(f"{name} crashed:\n{measured.output}")
        figures = {"seconds": measured.seconds, "memory": measured.memory}
        bench.keep(name, **figures, status=measured.status)
    _first_batches(bench)
    _large_records(bench)


def _windows_in(rows: int) -> int:
    return (rows - WINDOW) // STRIDE + 1


def _ten_times_a_table(bench: Bench, workload: str) -> None:
    for _ in bench.turns:
        once = bench.convert(workload, "csv")
    expected = tuple(10 * figure for figure in record_digest(once))
    for case in (["x10.csv"], ["x10.csv", "--shuffle"]):
        tenfold = bench.convert(workload, *case)
        require_equal("Ten times the records", [record_digest(tenfold), expected])
        shutil.rmtree(tenfold)
    _driver_share(bench, workload)


def _ten_times_the_log(bench: Bench) -> None:
    for _ in bench.turns:
        bench.convert("log", "csv")
    tenfold = bench.convert("log", "x10.csv")
    expected = DEVICES * _windows_in(10 * ROWS["log"] // DEVICES)
    require_equal("Ten times the windows", [record_digest(tenfold)[0], expected])
    shutil.rmtree(tenfold)
    _driver_share(bench, "log")


def _driver_share(bench: Bench, workload: str) -> None:
    source = bench.input(workload, "x10.csv")
    schema = schema_path(bench.folder, workload)
    for _ in bench.turns:
        output = bench.output("driver")
        figures = bench.script("driver_share.py", source, schema, output)
        bench.keep(f"driver {workload}", **figures)


def _first_batches(bench: Bench) -> None:
    datasets = {
        "fields": bench.convert("wider", "csv"),
        "shards": bench.convert("signals", "csv", "--shards", 2000),
    }
    for name, dataset in datasets.items():
        bench.keep(f"first {name}", **bench.script("readers.py", "first", dataset))


def _large_records(bench: Bench) -> None:
    bench.convert("large", "parquet", "--shuffle")
    dataset = bench.convert("large", "parquet")
    drain = [sys.executable, HERE / "readers.py", "drain", "large", dataset]
    for kind in ("nothing", "load-ordered", "load-shuffled"):
        measured = bench.run([*drain, kind])
        bench.keep(f"drain {kind}", seconds=measured.seconds, memory=measured.memory)
