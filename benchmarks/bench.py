"""Runs each program that the benchmark compares, and keeps its figures by name."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from inputs import input_path, schema_path
from measuring import Measurement, aside, measure, warm

HERE = Path(__file__).parent
FIRST_RELEASE = "e6eecf3"
# With -P, `-m recordkit` does not find the checkout before the first release.
PYTHON = [sys.executable, "-P"]


class Bench:
    def __init__(self, folder: Path, peer_python: str, repeats: int) -> None:
        self.folder = folder
        self.peer_python = peer_python
        self.turns = range(repeats)
        self.runs: dict[str, list[dict]] = {}
        self._environments = {
            "ours": {"PYTHONPATH": str(HERE.parent)},
            "release": {"PYTHONPATH": str(_unpack_first_release(folder))},
        }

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

    def attempt(
        self, command: list, source: Path | None = None, who: str = "ours"
    ) -> Measurement:
        return measure(command, source, self._environments.get(who, {}))

    def run(
        self, command: list, source: Path | None = None, who: str = "ours"
    ) -> Measurement:
        measured = self.attempt(command, source, who)
        if measured.status:
            raise SystemExit(f"{command} failed:\n{measured.output}")
        return measured

    def script(self, script: str, *arguments: object, who: str = "ours") -> dict:
        """What one of the benchmark's scripts reports in its last line."""
        measured = self.run([sys.executable, HERE / script, *arguments], who=who)
        return json.loads(measured.output.splitlines()[-1])

    def command(self, name: str, *arguments: object) -> None:
        """Times a command of ours."""
        measured = self.run([*PYTHON, "-m", "recordkit", *arguments])
        self.keep(name, seconds=measured.seconds, memory=measured.memory)

    def convert(
        self,
        workload: str,
        form: str,
        *options: object,
        who: str = "ours",
        schema: str | None = None,
    ) -> Path:
        """Times a conversion by `ours` or the first `release`, and gives its output."""
        schema = schema or workload
        name = " ".join([who, schema, form, *map(str, options)])
        source, output = self.input(workload, form), self.output(name)
        command = conversion(source, schema_path(self.folder, schema), output, *options)
        self._keep_conversion(name, self.run(command, source, who), output)
        return output

    def peer(self, kind: str, workload: str, form: str) -> Path:
        name = f"peer {workload} {form}"
        source, output = self.input(workload, form), self.output(name)
        command = [self.peer_python, HERE / "peers.py", kind, source, output]
        self._keep_conversion(name, self.run(command, source, "peer"), output)
        return output

    def convert_two_logs(self, form: str, who: str = "ours") -> Path:
        """Times the resampling and joining of two logs, by us, `pandas` or `polars`."""
        name = f"{who} aligned {form}"
        first, second = self.input("jittered", form), self.input("gyro", form)
        output = self.output(name)
        command = [self.peer_python, HERE / "aligning.py", who, first, second, output]
        if who == "ours":
            schema = schema_path(self.folder, "aligned")
            command = conversion(first, schema, output, "--join", f"gyro={second}")
        warm(second)
        self._keep_conversion(name, self.run(command, first, who), output)
        return output

    def _keep_conversion(self, name: str, measured: Measurement, output: Path) -> None:
        size = sum(shard.stat().st_size for shard in output.glob("*.gz"))
        self.keep(name, seconds=measured.seconds, memory=measured.memory, bytes=size)


def conversion(source: Path, schema: Path, output: Path, *options: object) -> list:
    paths = [source, "--schema", schema, "--output", output]
    return [*PYTHON, "-m", "recordkit", "convert", *paths, *options]


def _unpack_first_release(folder: Path) -> Path:
    unpacked, archive = folder / FIRST_RELEASE, folder / f"{FIRST_RELEASE}.tar"
    if not unpacked.exists():
        command = ["git", "archive", "--output", archive, FIRST_RELEASE, "recordkit"]
        subprocess.run(command, cwd=HERE.parent, check=True)
        shutil.unpack_archive(archive, unpacked)
        subprocess.run([sys.executable, "-m", "compileall", "-q", unpacked], check=True)
    return unpacked
