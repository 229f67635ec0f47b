"""Writes the figures of docs/performance.md. Usage: report.py FOLDER

The page gets a table for each part that has results in the folder, and no other.
"""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import matplotlib.pyplot as plt

DOCS = Path(__file__).parents[1] / "docs"
TABLES = ("signals", "tabular")
FORMS = {"x3.csv": "CSV", "x3.parquet": "Parquet"}
START, END = "<!-- figures -->\n", "<!-- end of figures -->\n"

Rows = Iterator[list[str]]


class Figures:
    """The runs of one part of the benchmark."""

    def __init__(self, path: Path) -> None:
        self.runs = json.loads(path.read_text())

    def median(self, name: str, figure: str = "seconds") -> float:
        return median(run[figure] for run in self.runs[name])

    def ratio(self, name: str, other: str, figure: str = "seconds") -> str:
        return f"{self.median(name, figure) / self.median(other, figure):.2f}"

    def megabytes(self, name: str) -> str:
        return f"{max(run['memory'] for run in self.runs[name]) / 1e6:,.0f}"

    def seconds(self, name: str) -> str:
        each = [run["seconds"] for run in self.runs[name]]
        if len(each) == 1:
            return f"{each[0]:.1f}"
        return f"{median(each):.1f} ({min(each):.1f} to {max(each):.1f})"

    def rate(self, name: str) -> str:
        three_digits = f"{self.median(name, 'rate'):.3g}"
        return f"{float(three_digits):,.0f}"


def _conversions(parts: dict[str, Figures]) -> Iterator[tuple[Figures, str, str]]:
    """Each input that the peer converted too: its part, its name there, and its title."""
    for workload in TABLES:
        if workload in parts:
            for form, title in FORMS.items():
                yield parts[workload], f"{workload} {form}", f"{workload}, {title}"
    if "log" in parts:
        yield parts["log"], "log csv", "log, CSV"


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
    for part, name, title in _conversions(parts):
        ours, peer = f"ours {name}", f"peer {name}"
        yield [
            title,
            part.seconds(ours),
            part.seconds(peer),
            part.ratio(peer, ours),
            part.ratio(ours, peer, "bytes"),
            part.megabytes(ours),
            part.megabytes(peer),
        ]


def start_up(part: Figures) -> Rows:
    name = "ours tabular 100.csv"
    yield ["Input", "Seconds", "Memory, MB"]
    yield ["100 rows of tabular", part.seconds(name), part.megabytes(name)]


def json_lines(part: Figures) -> Rows:
    csv, lines = "ours tabular csv", "ours tabular jsonl"
    yield ["Input", "From CSV, s", "From JSON Lines, s", "Times as long"]
    yield ["tabular", part.seconds(csv), part.seconds(lines), part.ratio(lines, csv)]


def compute(part: Figures) -> Rows:
    yield ["Input", "Plain, s", "With expressions, s", "Times as long"]
    for form, title in (("csv", "tabular, CSV"), ("parquet", "tabular, Parquet")):
        plain, more = f"ours tabular {form}", f"ours derived {form}"
        yield [title, part.seconds(plain), part.seconds(more), part.ratio(more, plain)]


def memory(part: Figures) -> Rows:
    yield ["Input", "Seconds", "Memory, MB", "Ten times the rows, s", "Memory, MB"]
    inputs = {f"{name}, shuffled": f"ours {name} {{}} --shuffle" for name in TABLES}
    for title, pattern in (inputs | {"log": "ours repeated-log {}"}).items():
        row = [title]
        for name in map(pattern.format, ("csv", "x10.csv")):
            row += [part.seconds(name), part.megabytes(name)]
        yield row


def align(part: Figures) -> Rows:
    yield ["By", "Seconds", "Time / ours", "Memory, MB"]
    titles = {
        "ours aligned csv": "recordkit",
        "resample aligned csv": "pandas, with `resample`",
        "groupby aligned csv": "pandas, with `groupby` and no empty bins",
        "polars aligned csv": "Polars, with no empty bins",
        "ours aligned x10.csv": "recordkit, ten times the rows",
    }
    for name, title in titles.items():
        ratio = part.ratio(name, "ours aligned csv")
        yield [title, part.seconds(name), ratio, part.megabytes(name)]


def dask(part: Figures) -> Rows:
    local, on_dask = "local timed", "dask timed"
    yield ["Two local workers, s", "Two Dask workers, s", "Times as long"]
    yield [part.seconds(local), part.seconds(on_dask), part.ratio(on_dask, local)]


def load(part: Figures) -> Rows:
    yield ["Input", "Read", "recordkit, rows/s", "Usual, rows/s", "Times as fast"]
    ways = {"graph": "`load`, inside the graph", "steps": "`load`, as `fit` does"}
    for workload in TABLES:
        for way, title in ways.items():
            ours, usual = f"load {way} {workload}", f"usual {way} {workload}"
            ratio = part.ratio(ours, usual, "rate")
            yield [workload, title, part.rate(ours), part.rate(usual), ratio]
        yield [workload, "`batches`", part.rate(f"batches {workload}"), "", ""]


def scale_by(part: Figures) -> Rows:
    yield ["Reader", "Plain, records/s", "With `scale_by`, records/s", "Times as long"]
    for reader in ("load", "batches"):
        plain, scaled = f"{reader} plain", f"{reader} scaled"
        ratio = part.ratio(plain, scaled, "rate")
        yield [f"`{reader}`", part.rate(plain), part.rate(scaled), ratio]


def images(part: Figures) -> Rows:
    sides, readers = ("ours", "usual"), ("read load", "read usual")
    yield ["Work", "recordkit", "The usual way", "Times as fast"]
    yield ["Converting, s", *map(part.seconds, sides), part.ratio("usual", "ours")]
    yield ["Its memory, MB", *map(part.megabytes, sides), ""]
    yield ["Reading, images/s", *map(part.rate, readers), part.ratio(*readers, "rate")]


# By part, in the order of the page.
SECTIONS = {
    "start-up": ("Start-up", start_up),
    "json-lines": ("JSON Lines", json_lines),
    "compute": ("A filter and three computed fields", compute),
    "memory": ("Ten times the rows", memory),
    "align": ("Two logs, resampled and joined", align),
    "dask": ("Converting on Dask", dask),
    "load": ("Reading a shuffled epoch", load),
    "scale-by": ("Reading with scale_by", scale_by),
    "images": ("Images", images),
}


def _chart(parts: dict[str, Figures]) -> None:
    inputs = list(_conversions(parts))
    figure, axes = plt.subplots(figsize=(7, 3.2), layout="constrained")
    sides = [
        ("peer", "fastest peer", "#9aa5b4", -0.2),
        ("ours", "recordkit", "#2f6fdb", 0.2),
    ]
    for who, label, colour, shift in sides:
        seconds = [part.median(f"{who} {name}") for part, name, _ in inputs]
        places = [at + shift for at in range(len(inputs))]
        bars = axes.barh(places, seconds, 0.38, label=label, color=colour)
        axes.bar_label(bars, fmt="%.1f", padding=3, fontsize=8)
    axes.set_yticks(range(len(inputs)), [title for *_, title in inputs])
    axes.invert_yaxis()
    axes.set_xlabel("seconds to convert, whole process")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(DOCS / "performance.png", dpi=110)


def _section(title: str, rows: Rows) -> str:
    head, *body = rows
    lines = (f"| {' | '.join(row)} |\n" for row in (head, ["---"] * len(head), *body))
    return f"\n## {title}\n\n{''.join(lines)}"


def publish(folder: Path) -> None:
    parts = {
        path.stem.removeprefix("results-"): Figures(path)
        for path in folder.glob("results-*.json")
    }
    text = ""
    if any(_conversions(parts)):
        _chart(parts)
        text += _section("Converting", peers(parts))
        text += (
            "\n![Seconds to convert, by the peer and by recordkit](performance.png)\n"
        )
    for name, (title, table) in SECTIONS.items():
        if name in parts:
            text += _section(title, table(parts[name]))
    print(text)
    page = DOCS / "performance.md"
    above, _, rest = page.read_text().partition(START)
    page.write_text(f"{above}{START}{text}\n{END}{rest.partition(END)[2]}")


if __name__ == "__main__":
    publish(Path(sys.argv[1]))
