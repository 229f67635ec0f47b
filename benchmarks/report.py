"""Turns results into the tables and chart of docs/performance.md. Usage: report.py FOLDER

A table is rewritten once the folder has the results of all parts that it shows.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import matplotlib.pyplot as plt
from awkward import CASES

DOCS = Path(__file__).parents[1] / "docs"
TABLES = ("signals", "tabular")
READING = {f"read-{workload}" for workload in TABLES}
FORMS = {"x3.csv": "CSV", "x3.parquet": "Parquet"}
TIMES_THE_PEER = {"signals": 3, "tabular": 4}
TIMES_TFRECORD = {"signals": 3, "tabular": 15}

Rows = Iterator[list[str]]


class Figures:
    """The runs of one part of the benchmark."""

    def __init__(self, path: Path) -> None:
        self.runs = json.loads(path.read_text())

    def median(self, name: str, figure: str = "seconds") -> float:
        return median(run[figure] for run in self.runs[name])

    def ratio(self, name: str, other: str, figure: str = "seconds") -> float:
        return self.median(name, figure) / self.median(other, figure)

    def megabytes(self, name: str, figure: str = "memory") -> int:
        return round(max(run[figure] for run in self.runs[name]) / 1e6)

    def seconds(self, name: str) -> str:
        each = [run["seconds"] for run in self.runs[name]]
        if len(each) == 1:
            return f"{each[0]:.1f}"
        return f"{median(each):.1f} ({min(each):.1f} to {max(each):.1f})"

    def rate(self, name: str) -> str:
        return f"{round(self.median(name, 'rate'), -3):,.0f}"


def _at_least(ratio: float, target: float) -> str:
    return f"{ratio:.2f} (≥ {target:g}{'' if ratio >= target else ', **missed**'})"


def _at_most(ratio: float, target: float) -> str:
    return f"{ratio:.2f} (≤ {target:g}{'' if ratio <= target else ', **missed**'})"


def _conversions(parts: dict[str, Figures]) -> Iterator[tuple]:
    for workload in TABLES:
        for form, title in FORMS.items():
            yield parts[workload], workload, form, f"{workload}, {title}"


def peers(parts: dict[str, Figures]) -> Rows:
    yield [
        "Input",
        "recordkit, s",
        "Peer, s",
        "Times as fast",
        "Size / peer's",
        "Memory, MB",
        "Peer's, MB",
    ]
    targets = TIMES_THE_PEER | {"log": 1.5}
    for part, workload, form, title in [
        *_conversions(parts),
        (parts["log"], "log", "csv", "log, CSV"),
    ]:
        ours, peer = f"ours {workload} {form}", f"peer {workload} {form}"
        yield [
            title,
            part.seconds(ours),
            part.seconds(peer),
            _at_least(part.ratio(peer, ours), targets[workload]),
            f"{part.ratio(ours, peer, 'bytes'):.2f}",
            f"{part.megabytes(ours):,}",
            f"{part.megabytes(peer):,}",
        ]


def release(parts: dict[str, Figures]) -> Rows:
    yield [
        "Input",
        "e6eecf3, s",
        "Its start-up, s",
        "Our start-up, s",
        "Our time / its time, start-up aside",
    ]
    for part, workload, form, title in _conversions(parts):
        sides = ("ours", "release")
        start = {who: part.median(f"{who} {workload} 100.csv") for who in sides}
        work = {
            who: part.median(f"{who} {workload} {form}") - start[who] for who in sides
        }
        yield [
            title,
            part.seconds(f"release {workload} {form}"),
            f"{start['release']:.1f}",
            f"{start['ours']:.1f}",
            _at_most(work["ours"] / work["release"], 1),
        ]


def wide(parts: dict[str, Figures]) -> Rows:
    part, fields, joined = parts["wide"], "ours wide csv", "ours joined csv"
    yield ["As 1,000 fields, s", "As one field, s", "Ratio"]
    yield [
        part.seconds(fields),
        part.seconds(joined),
        _at_most(part.ratio(fields, joined), 2.5),
    ]


def derive(parts: dict[str, Figures]) -> Rows:
    part = parts["derive"]
    yield ["Input", "Plain, s", "With expressions, s", "Ratio"]
    for form, title in (("csv", "CSV"), ("parquet", "Parquet")):
        plain, derived = f"ours tabular {form}", f"ours derived {form}"
        ratio = f"{part.ratio(derived, plain):.2f}"
        yield [title, part.seconds(plain), part.seconds(derived), ratio]


def images(parts: dict[str, Figures]) -> Rows:
    part = parts["images"]
    rates = [f"{part.median(f'read {who}', 'rate'):,.0f}" for who in ("load", "usual")]
    yield ["Work", "recordkit", "The usual way", "Times as fast"]
    ratio = f"{part.ratio('usual', 'ours'):.2f}"
    yield ["Converting, s", part.seconds("ours"), part.seconds("usual"), ratio]
    yield ["Its memory, MB", *(str(part.megabytes(w)) for w in ("ours", "usual")), ""]
    ratio = f"{part.ratio('read load', 'read usual', 'rate'):.2f}"
    yield ["Reading, images/s", *rates, ratio]


def dask(parts: dict[str, Figures]) -> Rows:
    part = parts["dask"]
    yield ["Conversion", "Two local workers, s", "Two Dask workers, s", "Ratio"]
    for name in ("plain", "shuffled"):
        local, on_dask = f"local {name}", f"dask {name}"
        ratio = f"{part.ratio(on_dask, local):.2f}"
        yield [name.title(), part.seconds(local), part.seconds(on_dask), ratio]


def align(parts: dict[str, Figures]) -> Rows:
    part, ours = parts["align"], "ours aligned csv"
    yield ["Two logs, by", "Seconds", "Time / ours", "Memory, MB"]
    for who, title in (
        ("ours", "recordkit"),
        ("pandas", "pandas"),
        ("polars", "Polars"),
    ):
        name = f"{who} aligned csv"
        ratio = f"{part.ratio(name, ours):.2f}"
        yield [title, part.seconds(name), ratio, f"{part.megabytes(name):,}"]
    if long := parts.get("align-long"):
        name = "ours aligned x10.csv"
        ratio = f"{long.median(name) / part.median(ours):.2f}"
        title = "recordkit, ten times the rows"
        yield [title, long.seconds(name), ratio, f"{long.megabytes(name):,}"]


def decoding(parts: dict[str, Figures]) -> Rows:
    yield [
        "Workload",
        "Command",
        "Seconds",
        "Time / `convert` from CSV",
        "Time / `verify`",
        "Memory, MB",
    ]
    for workload in TABLES:
        part = parts[f"read-{workload}"]
        for command in ("verify", "export", "check"):
            name = f"{command} {workload}"
            ratio = part.ratio(name, f"ours {workload} csv")
            judged = f"{ratio:.2f}" if command == "check" else _at_most(ratio, 2)
            yield [
                workload,
                f"`{command}`",
                part.seconds(name),
                judged,
                f"{part.ratio(name, f'verify {workload}'):.2f}",
                f"{part.megabytes(name):,}",
            ]


def load(parts: dict[str, Figures]) -> Rows:
    yield [
        "Workload",
        "`load`, rows/s",
        "Usual, rows/s",
        "Times as fast",
        "Times as fast as e6eecf3",
        "Longest wait after an epoch, s",
    ]
    for workload in TABLES:
        part = parts[f"read-{workload}"]
        for order in ("shuffled", "ordered"):
            ours = f"ours load-{order} {workload}"
            usual = f"ours usual-{order} {workload}"
            gain = part.ratio(ours, f"release load-{order} {workload}", "rate")
            yield [
                f"{workload}, {order}",
                part.rate(ours),
                part.rate(usual),
                f"{part.ratio(ours, usual, 'rate'):.2f}",
                _at_least(gain, 1),
                f"{max(run['wait'] for run in part.runs[ours]):.1f}",
            ]


def batches(parts: dict[str, Figures]) -> Rows:
    yield [
        "Workload",
        "`batches`, rows/s",
        "`load`, rows/s",
        "`tfrecord`, rows/s",
        "`batches` / `tfrecord`",
    ]
    for workload in TABLES:
        part = parts[f"read-{workload}"]
        ours, peer = f"batches {workload}", f"tfrecord {workload}"
        yield [
            workload,
            part.rate(ours),
            part.rate(f"ours load-shuffled {workload}"),
            part.rate(peer),
            _at_least(part.ratio(ours, peer, "rate"), TIMES_TFRECORD[workload]),
        ]


def scale_by(parts: dict[str, Figures]) -> Rows:
    yield ["Reader", "Plain, records/s", "With `scale_by`, records/s", "Times as long"]
    part = parts["scale-by"]
    for reader in ("load", "batches"):
        plain, scaled = f"{reader} plain", f"{reader} scaled"
        ratio = part.ratio(plain, scaled, "rate")
        yield [f"`{reader}`", part.rate(plain), part.rate(scaled), f"{ratio:.2f}"]


def scale(parts: dict[str, Figures]) -> Rows:
    part = parts["scale"]
    yield ["Input", "Seconds", "Time / a tenth of the rows", "Memory, MB"]
    for workload in (*TABLES, "log"):
        name = f"ours {workload} x10.csv"
        growth = _at_most(part.ratio(name, f"ours {workload} csv"), 12)
        yield [
            f"{workload}, ten times",
            part.seconds(name),
            growth,
            f"{part.megabytes(name):,}",
        ]
    others = {
        f"{workload}, ten times, shuffled": f"ours {workload} x10.csv --shuffle"
        for workload in TABLES
    }
    others["One series of 50,000,000 rows"] = "ours one-series x5.csv"
    for title, name in others.items():
        yield [title, part.seconds(name), "", f"{part.megabytes(name):,}"]


def cores(parts: dict[str, Figures]) -> Rows:
    """Amdahl's law, from a run on two cores."""
    yield [
        "Ten times the rows",
        "2 cores, s",
        "Driver alone, %",
        "Predicted for 16 cores, s",
        "Predicted for 64, s",
    ]
    for workload in (*TABLES, "log"):
        whole = parts["scale"].median(f"driver {workload}")
        alone = parts["scale"].median(f"driver {workload}", "driver_seconds")
        predicted = [f"{alone + (whole - alone) * 2 / count:.1f}" for count in (16, 64)]
        yield [workload, f"{whole:.1f}", _at_most(100 * alone / whole, 10), *predicted]


def shapes(parts: dict[str, Figures]) -> Rows:
    part = parts["shapes"]
    yield ["Time / one plain CSV", *TABLES]
    for title, form in {
        "2,000 files": "files",
        "Runs of spaces": "spaces.txt",
        "Lists in cells": "cells.csv",
        "One bad row in 1,000": "bad.csv --max-bad-rows 0.1%",
        "`--shuffle`": "csv --shuffle",
    }.items():
        row = [title]
        for workload in TABLES:
            name, plain = f"ours {workload} {form}", f"ours {workload} csv"
            row.append(f"{part.ratio(name, plain):.2f}" if name in part.runs else "")
        yield row


def levels(parts: dict[str, Figures]) -> Rows:
    part = parts["shapes"]
    yield ["`--compression-level`", *TABLES]
    for level in (1, 2, 6):
        names = [
            f"ours {workload} csv --compression-level {level}" for workload in TABLES
        ]
        cells = [
            f"{part.seconds(name)} s, {part.megabytes(name, 'bytes')} MB"
            for name in names
        ]
        yield [str(level), *cells]


def awkward(parts: dict[str, Figures]) -> Rows:
    part = parts["awkward"]
    yield ["Input", "Result", "Seconds", "Memory, MB"]
    for name, case in CASES.items():
        result = "Refused" if part.median(name, "status") else "Converted"
        yield [case.title, result, part.seconds(name), f"{part.megabytes(name):,}"]
    for order, flag in (("ordered", ""), ("shuffled", " --shuffle")):
        title, name = f"1,500 records of 1 MB, {order}", f"ours large parquet{flag}"
        yield [title, "Converted", part.seconds(name), f"{part.megabytes(name):,}"]
        name = f"drain load-{order}"
        used = part.megabytes(name) - part.megabytes("drain nothing")
        yield [title, "Loaded", part.seconds(name), f"{used:,} above TensorFlow's own"]
    for many in ("fields", "shards"):
        yield [
            f"2,000 {many}, shuffled",
            "First batch loaded",
            part.seconds(f"first {many}"),
            "",
        ]


def _chart(parts: dict[str, Figures]) -> None:
    inputs = [*_conversions(parts), (parts["log"], "log", "csv", "log, CSV")]
    figure, axes = plt.subplots(figsize=(7, 3.2), layout="constrained")
    sides = [
        ("peer", "fastest peer", "#9aa5b4", -0.2),
        ("ours", "recordkit", "#2f6fdb", 0.2),
    ]
    for who, label, colour, shift in sides:
        seconds = [
            part.median(f"{who} {workload} {form}")
            for part, workload, form, _ in inputs
        ]
        places = [at + shift for at in range(len(inputs))]
        bars = axes.barh(places, seconds, 0.38, label=label, color=colour)
        axes.bar_label(bars, fmt="%.1f", padding=3, fontsize=8)
    axes.set_yticks(range(len(inputs)), [title for *_, title in inputs])
    axes.invert_yaxis()
    axes.set_xlabel("seconds to convert, whole process")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(DOCS / "performance.png", dpi=110)


NEEDED_PARTS = {
    peers: {*TABLES, "log"},
    release: {*TABLES},
    wide: {"wide"},
    align: {"align"},
    dask: {"dask"},
    images: {"images"},
    derive: {"derive"},
    decoding: READING,
    load: READING,
    batches: READING,
    scale_by: {"scale-by"},
    scale: {"scale"},
    cores: {"scale"},
    shapes: {"shapes"},
    levels: {"shapes"},
    awkward: {"awkward"},
}


def _markdown(rows: Rows) -> str:
    head, *body = rows
    return "".join(
        f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *body)
    )


def publish(folder: Path) -> None:
    parts = {
        path.stem.removeprefix("results-"): Figures(path)
        for path in folder.glob("results-*.json")
    }
    page = (DOCS / "performance.md").read_text()
    for table, needed in NEEDED_PARTS.items():
        if needed <= parts.keys():
            text, mark = _markdown(table(parts)), f"<!-- {table.__name__} -->\n\n"
            page = re.sub(rf"{mark}(\|.*\n)*", mark + text, page)
            print(text)
    (DOCS / "performance.md").write_text(page)
    if NEEDED_PARTS[peers] <= parts.keys():
        _chart(parts)


if __name__ == "__main__":
    publish(Path(sys.argv[1]))
