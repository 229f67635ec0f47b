"""Runs parts of the benchmark, and publishes them. docs/performance.md has the method."""

import argparse
import json
import shutil
import time
import traceback
from functools import partial
from pathlib import Path

import images
import parts
import report
from bench import Bench

PARTS = {
    "signals": partial(parts.converting, workload="signals"),
    "tabular": partial(parts.converting, workload="tabular"),
    "log": parts.log,
    "start-up": parts.start_up,
    "json-lines": parts.json_lines,
    "load": parts.load,
    "compute": parts.compute,
    "memory": parts.memory,
    "align": parts.align,
    "images": images.images,
    "scale-by": parts.scale_by,
    "dask": parts.dask,
}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--peer-python", required=True, help="a Python with tfx-bsl")
    parser.add_argument("--folder", type=Path, default=Path("data/bench"))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no part is named {', '.join(unknown)}")
    return arguments


def _run_part(name: str, bench: Bench) -> None:
    """If the part fails, it has no results: not even those of an earlier run."""
    results, started = bench.folder / f"results-{name}.json", time.monotonic()
    results.unlink(missing_ok=True)
    try:
        PARTS[name](bench)
        results.write_text(json.dumps(bench.runs, indent=1))
    finally:
        shutil.rmtree(bench.folder / "out", ignore_errors=True)
        print(f"The part {name} took {time.monotonic() - started:.0f} s.", flush=True)


def main() -> None:
    arguments = _arguments()
    folder = arguments.folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    failed = []
    for name in arguments.parts or PARTS:
        try:
            _run_part(name, Bench(folder, arguments.peer_python, arguments.repeats))
        except Exception:
            traceback.print_exc()
            failed.append(name)
    report.publish(folder)
    if failed:
        raise SystemExit(f"These parts failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
