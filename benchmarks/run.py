"""Runs parts of the benchmark, and publishes them. docs/performance.md has the method."""

import argparse
import json
import shutil
import time
from functools import partial
from pathlib import Path

import images
import long_parts
import parts
import report
from bench import Bench

PARTS = {
    "signals": partial(parts.converting, workload="signals"),
    "tabular": partial(parts.converting, workload="tabular"),
    "log": parts.log,
    "align": parts.align,
    "wide": parts.wide,
    "dask": parts.dask,
    "images": images.images,
    "derive": parts.derive,
    "scale-by": parts.scaling,
    "read-signals": partial(parts.reading, workload="signals"),
    "read-tabular": partial(parts.reading, workload="tabular"),
}
LONG_PARTS = {
    "scale": long_parts.scale,
    "align-long": long_parts.align,
    "shapes": long_parts.shapes,
    "awkward": long_parts.awkward,
}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS | LONG_PARTS))
    parser.add_argument("--long", action="store_true", help="run the long parts")
    parser.add_argument("--peer-python", required=True, help="a Python with tfx-bsl")
    parser.add_argument("--folder", type=Path, default=Path("data/bench"))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS | LONG_PARTS):
        parser.error(f"no part is named {', '.join(unknown)}")
    return arguments


def main() -> None:
    arguments = _arguments()
    folder = arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.parts or (LONG_PARTS if arguments.long else PARTS):
        started = time.monotonic()
        bench = Bench(folder, arguments.peer_python, arguments.repeats)
        (PARTS | LONG_PARTS)[name](bench)
        (folder / f"results-{name}.json").write_text(json.dumps(bench.runs, indent=1))
        shutil.rmtree(folder / "out")
        print(f"The part {name} took {time.monotonic() - started:.0f} s.", flush=True)
    report.publish(folder)


if __name__ == "__main__":
    main()
