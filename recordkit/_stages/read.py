"""ReadRows: from files to streams of raw rows, one stream for each piece."""

import dataclasses
import functools
from collections.abc import Iterator
from dataclasses import dataclass

from recordkit._base.errors import UsageError
from recordkit._base.wording import quoted
from recordkit._engine.stage import Elements, Stage
from recordkit._engine.streams import RawRows, Stream
from recordkit._engine.task import Task
from recordkit._fs import storage
from recordkit._fs.storage import Entry
from recordkit._job.adding import input_files
from recordkit._job.job import Job
from recordkit._sources import scanning
from recordkit._sources.inputs import Input, input_of
from recordkit._sources.planning import Piece, plan_pieces, read_piece
from recordkit._sources.scanning import Scanned, ScanTask


@dataclass(frozen=True)
class Listing:
    """The files of the main input, under None, and of each zipped one."""

    files: dict[str | None, list[Entry]]
    warnings: list[str]

    @property
    def size(self) -> int:
        return sum(file.size for files in self.files.values() for file in files)


@dataclass(frozen=True)
class FilesToScan:
    index: int
    scan: ScanTask


def list_inputs(job: Job) -> Listing:
    is_ordered = job.options.split_mode in ("ordered", "positional")
    order_matters = job.has_series or is_ordered
    main = scanning.list_inputs(
        job.inputs,
        outside=job.output,
        by_number=order_matters,
        images=job.row.reads_images,
    )
    listing = Listing({None: main.files}, list(main.warnings))
    for name, path in job.zipped.items():
        zipped = scanning.list_inputs([path])
        listing.files[name] = zipped.files
        listing.warnings.extend(zipped.warnings)
    return listing


def bound_inputs(job: Job, listing: Listing) -> list[tuple[Input, list[Entry]]]:
    """Each input, with its columns resolved in its first file, and its files."""
    inputs = []
    for name, files in listing.files.items():
        if job.zipped and len(files) > 1:
            raise UsageError(
                f"--zip pairs single files, but {quoted(files[1].path, 300)} is one of "
                "several."
            )
        unbound = input_of(job.row, name, label=job.label if name is None else None)
        if name is None:
            unbound = dataclasses.replace(
                unbound,
                fewest_columns=job.options.fewest_columns,
                known_skips=job.options.known_skips,
            )
        bound = scanning.bound(unbound, files)
        if bound.binding:
            binding = job.options.in_known_order(bound.binding)
            bound = dataclasses.replace(bound, binding=binding)
        inputs.append((bound, files))
    return inputs


def plan_scans(task: Task, start: object) -> Iterator[FilesToScan]:
    """Lists the job's inputs, unless `start` is their listing already."""
    listing = start if isinstance(start, Listing) else list_inputs(task.job)
    inputs = bound_inputs(task.job, listing)
    task.report.files = listing.files[None]
    task.report.inputs = [bound for bound, _ in inputs]
    task.report.warnings += listing.warnings
    for index, scan in enumerate(scanning.scan_tasks(inputs)):
        yield FilesToScan(index, scan)


def scan_files(task: Task, work: FilesToScan) -> Iterator[Scanned]:
    yield scanning.scan(work.scan, stopped=task.raise_if_stopped)
    if task.job.inputs and work.scan.input.name is None:
        started = [each.file for each in work.scan.files if not each.sections[0].start]
        task.report.fingerprints += input_files(started)


def cut_pieces(task: Task, scans: list[Scanned]) -> Iterator[Stream[RawRows]]:
    pieces, summary = plan_pieces(scans)
    task.report.input = summary
    task.report.warnings += summary.warnings
    task.monitor.total = summary.rows
    if not task.job.options.dry_run:
        storage.make_folder(task.job.work)
    for piece in pieces:
        yield Stream(
            piece.index, summary.rows, functools.partial(read_rows, piece=piece)
        )


def read_rows(task: Task, piece: Piece) -> Iterator[RawRows]:
    first = piece.first_row
    for batches in read_piece(piece, task.row, stopped=task.raise_if_stopped):
        raw = RawRows(batches, first)
        yield raw
        task.advance(len(raw))
        task.report.counts["rows_read"] += len(raw)
        first += len(raw)


def connect(job: Job, start: Elements[object]) -> Elements[Stream[RawRows]]:
    scans = start.flat_map(plan_scans).reshuffle().flat_map(scan_files, heavy=True)
    return scans.group_all().flat_map(cut_pieces).reshuffle()


READ_ROWS = Stage("ReadRows", connect)
