"""Finds the tables of Delta Lake, Iceberg and Hudi that Parquet files belong to.

Their folders keep files that are outdated, and only the log tells which. A Delta table
is read as its log says. The others are refused.
"""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from recordkit._base import storage
from recordkit._base.errors import DataError, UsageError
from recordkit._base.storage import Entry
from recordkit._base.wording import quoted
from recordkit._sources.file_columns import is_partition
from recordkit._sources.parquet.delta import EXPORT, DeltaFile, read_log

EXTENSIONS = (".parquet", ".pq", ".parq")
_LISTERS = 16  # In an object store, the time goes into waiting for each request.


def _is_parquet(file: Entry) -> bool:
    return file.path.lower().endswith(EXTENSIONS)


def _folder_of(file: Entry) -> str:
    return file.path.rpartition("/")[0] or "."


def _possible_roots(folder: str) -> Iterator[str]:
    """The folder and those above it. A table keeps no rows in a hidden one."""
    folder = storage.absolute(folder)
    while folder and not folder.endswith(":/"):
        name = storage.name_of(folder)
        if not is_partition(name):
            yield folder
            if name.startswith(("_", ".")):
                return
        folder = folder.rpartition("/")[0]


def _inside(root: str, name: str) -> list[Entry]:
    """Nothing, if the user has no right to look beside the input."""
    try:
        return storage.children(storage.join(root, name))
    except (PermissionError, NotADirectoryError):
        return []
    except OSError as error:
        if "ACCESS_DENIED" in str(error):  # Arrow gives S3's refusal no error number.
            return []
        raise


def _is_delta_table(root: str) -> bool:
    """Raises DataError for a table of another kind."""
    if _inside(root, "_delta_log"):
        return True
    if _inside(root, ".hoodie"):
        kind = "a Hudi"
    elif any(f.path.endswith(".metadata.json") for f in _inside(root, "metadata")):
        kind = "an Iceberg"
    else:
        return False
    raise DataError(
        f"{root} is {kind} table. Its files may hold old versions of rows, and its log "
        f"cannot be read. {EXPORT}. If rows were only ever added, copy its Parquet "
        "files to a folder outside it."
    )


def _delta_roots(files: Sequence[Entry]) -> list[str]:
    folders = dict.fromkeys(map(_folder_of, filter(_is_parquet, files)))
    roots = list(dict.fromkeys(root for f in folders for root in _possible_roots(f)))
    with ThreadPoolExecutor(_LISTERS) as listers:
        answers = list(listers.map(_is_delta_table, roots))
    return [root for root, is_table in zip(roots, answers, strict=True) if is_table]


def _paths_in(root: str, files: Sequence[Entry]) -> dict[Entry, str]:
    """For each of the files that lie below `root`, its path from there."""
    folders = {name: storage.absolute(name) for name in set(map(_folder_of, files))}
    paths = {}
    for file in files:
        path = storage.join(folders[_folder_of(file)], storage.name_of(file.path))
        if path.startswith(f"{root}/") and not isinstance(file, DeltaFile):
            paths[file] = path.removeprefix(f"{root}/")
    return paths


def _with_delta_table(
    root: str, files: Sequence[Entry], named: Collection[str]
) -> list[Entry]:
    """`files`, of which those in the table are replaced by its current ones."""
    log, paths = read_log(root), _paths_in(root, files)
    is_whole = any(f"{root}/".startswith(f"{storage.absolute(p)}/") for p in named)
    if is_whole and (lost := sorted(log.keys() - paths.values())):
        raise DataError(
            f"The log of the Delta Lake table {root} lists {quoted(lost[0], 300)}, "
            f"which is not in its folder. Copy the whole table. If it is a shallow "
            "clone, export it to plain Parquet files."
        )
    current: list[Entry] = []
    for file in files:
        if paths.get(file) in log:
            current.append(DeltaFile(**dataclasses.asdict(file), log=log[paths[file]]))
        elif file not in paths or (file.path in named and not _is_parquet(file)):
            current.append(file)
        elif file.path in named:
            raise UsageError(
                f"{file.path} is not a current file of the Delta Lake table around it, "
                f"so its rows may have been deleted. Name the folder {root} instead. To "
                "read this very file, copy it out of that folder."
            )
    if not current:
        raise UsageError(f"The Delta Lake table {root} has no rows in these files now.")
    return current


def current_files(files: Sequence[Entry], named: Collection[str]) -> list[Entry]:
    """`files`, less those that a table has replaced. `named` are the user's paths."""
    named = set(named)
    for root in sorted(_delta_roots(files), key=len, reverse=True):
        files = _with_delta_table(root, files, named)
    return list(files)
