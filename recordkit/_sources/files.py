"""Turns the paths of an input into the files that hold its rows."""

from collections.abc import Sequence
from dataclasses import dataclass

from recordkit._base.listing import list_files
from recordkit._base.storage import Entry
from recordkit._base.wording import counted, listed
from recordkit._sources.parquet.table_folders import current_files
from recordkit._sources.registry import SOURCES


@dataclass(frozen=True)
class InputFiles:
    files: list[Entry]
    warnings: list[str]


def _chosen_by_a_source(folder: str, entries: Sequence[Entry]) -> list[Entry] | None:
    choices = (source.choose_files(folder, entries) for source in SOURCES)
    return next((files for files in choices if files is not None), None)


def list_inputs(
    paths: Sequence[str], *, outside: str | None = None, by_number: bool = False
) -> InputFiles:
    """The files to read, in order. `list_files` explains the keywords."""
    notes: list[str] = []
    files = list_files(
        paths,
        outside=outside,
        by_number=by_number,
        skipped=notes.append,
        choose=_chosen_by_a_source,
    )
    warnings = []
    if notes:
        count = counted(len(notes), "file")
        warnings.append(f"Left out {count} of notes or code: {listed(notes, 3)}.")
    return InputFiles(current_files(files, paths), warnings)
