"""Runs each program that the benchmark compares, and keeps its figures by name."""

import json
import shutil
import sys
from pathlib import Path

from inputs import input_path, schema_path
from measuring import Measurement, aside, measure, warm

HERE = Path(__file__).parent


class Bench:
    def __init__(self, folder: Path, peer_python: str, repeats: int) -> None:
        self.folder = folder
        self.peer_python = peer_python
        self.turns = range(repeats)
        self.runs: dict[str, list[dict]] = {}

    def input(self, workload: str, form: str) -> Path:
        return aside(input_path, self.folder, workload, form)

    def output(self, name: str) -> Path:
        """A path for a run to write to, at which nothing is yet."""
        path = self.folder / "out" / name.replace(" ", "_")
        shutil.rmtree(path, ignore_errors=True)
        path.parent.mkdir(exist_ok=True)
        return path

    def keep(self, name: str, **figures: float) -> None:
        self.runs.setdefault(name, []).append(figures)
        print(name, json.dumps(figures), flush=True)

    def run(self, command: list, source: Path | None = None) -> Measurement:
        return measure(command, source, {"PYTHONPATH": str(HERE.parent)})

    def script(self, script: str, *arguments: object) -> dict:
        """What one of the benchmark's scripts reports in its last line."""
        measured = self.run([sys.executable, HERE / script, *arguments])
        return json.loads(measured.output.splitlines()[-1])

    def convert(
        self,
        workload: str,
        form: str,
        *options: object,
        schema: str | None = None,
    ) -> Path:
        """Times a conversion of ours, and gives its output."""
        schema = schema or workload
        name = " ".join(["ours", schema, form, *map(str, options)])
        source, output = self.input(workload, form), self.output(name)
        command = conversion(source, schema_path(self.folder, schema), output, *options)
        self._keep_conversion(name, self.run(command, source), output)
        return output

    def peer(self, kind: str, workload: str, form: str) -> Path:
        name = f"peer {workload} {form}"
        source, output = self.input(workload, form), self.output(name)
        command = [self.peer_python, HERE / "peers.py", kind, source, output]
        self._keep_conversion(name, self.run(command, source), output)
        return output

    def convert_two_logs(self, form: str, who: str = "ours") -> Path:
        """Times the resampling and joining of two logs, by us or by `aligning.py`."""
        name = f"{who} aligned {form}"
        first, second = self.input("jittered", form), self.input("gyro", form)
        output = self.output(name)
        command = [self.peer_python, HERE / "aligning.py", who, first, second, output]
        if who == "ours":
            schema = schema_path(self.folder, "aligned")
            command = conversion(first, schema, output, "--join", f"gyro={second}")
        warm(second)
        self._keep_conversion(name, self.run(command, first), output)
        return output

    def _keep_conversion(self, name: str, measured: Measurement, output: Path) -> None:
        size = sum(shard.stat().st_size for shard in output.glob("*.gz"))
        self.keep(name, seconds=measured.seconds, memory=measured.memory, bytes=size)


def conversion(source: Path, schema: Path, output: Path, *options: object) -> list:
    paths = [source, "--schema", schema, "--output", output]
    return [sys.executable, "-m", "recordkit", "convert", *paths, *options]
