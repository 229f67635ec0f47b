"""Turns the files, folders and globs of a call into a list of files.

docs/architecture.md says why no library does this for us.
"""

import fnmatch
import os
import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from recordkit._base.errors import DataError, UsageError
from recordkit._base.wording import listed, nearest, quoted
from recordkit._fs import storage
from recordkit._fs.storage import Entry, PathLike

Paths = PathLike | Sequence[PathLike]
# Takes a folder and all that is in it, and gives its data files if it knows them.
Chooser = Callable[[str, Sequence[Entry]], list[Entry] | None]
_Children = Mapping[str, list[Entry]]  # What each folder of a store holds.

_MAGIC = re.compile(r"[*?\[]")
_NOTES = re.compile(
    r"(?i)^(readme|license)(\.\w+)?$"
    r"|\.(md|rst|ya?ml|json|toml|crc|py|ipynb|html?|pdf|png|jpe?g|log|pbtxt)$"
    r"|^rejects-[0-9a-f]{8}\.jsonl$"
)
_NUMBER = re.compile(r"[0-9]+")
# These mean something else in each process, even where they lead to a file.
_DESCRIPTORS = ("/dev/stdin", "/dev/fd/", "/proc/self/fd/")
_PATH_WIDTH = 300


def as_paths(paths: Paths) -> tuple[str, ...]:
    is_many = isinstance(paths, Iterable) and not isinstance(paths, str)
    try:
        found = tuple(map(os.fspath, paths if is_many else [paths]))  # type: ignore[arg-type]
    except TypeError:
        raise UsageError(
            f"Expected a path or a list of paths, found a {type(paths).__name__}."
        ) from None
    if not found or not all(found):
        raise UsageError("No input was given. Name a file, a folder or a glob.")
    return tuple(map(storage.with_slashes, found))


def is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or (name.startswith("_") and "=" not in name)


def is_note(name: str) -> bool:
    """Whether a file's name is that of notes or code."""
    return bool(_NOTES.search(name))


def _refuse_broken_link(path: str) -> None:
    local = storage.anchored(path)
    if os.path.islink(local) and not os.path.exists(local):
        target = quoted(os.readlink(local), _PATH_WIDTH)
        raise DataError(
            f"{quoted(path, _PATH_WIDTH)} is a link to {target}, which leads nowhere. "
            "Restore what it points to, or remove the link."
        )


def _broken_links(folder: str) -> list[Entry]:
    """Listings leave them out. As empty files, they are refused if they are chosen."""
    if not os.path.isdir(storage.anchored(folder)):
        return []
    with os.scandir(storage.anchored(folder)) as entries:
        names = [e.name for e in entries if e.is_symlink() and not os.path.exists(e)]
    return [Entry(storage.join(folder, name), False, 0, 0) for name in names]


def _walk(folder: str) -> list[Entry]:
    """All that lies below a local folder. Links are followed, each folder once."""
    root = PurePosixPath(storage.absolute(folder or "."))
    # A link to a folder above would lead to this one again, and to its neighbours.
    seen = set(root.parents)
    found, waiting = [], deque([Entry(folder, True, 0, 0)])
    while waiting:
        inner = waiting.popleft()
        real = PurePosixPath(storage.absolute(inner.path))
        if real in seen:
            continue
        seen.add(real)
        found.append(inner)
        for entry in storage.children(inner.path) + _broken_links(inner.path):
            if is_hidden(storage.name_of(entry.path)):
                continue
            if not entry.is_folder:
                found.append(entry)
            elif os.path.islink(storage.anchored(entry.path)):
                waiting.append(entry)  # Last, so that a folder keeps its real name.
            else:
                waiting.appendleft(entry)
    return sorted(found[1:], key=lambda entry: entry.path)


def _below(folder: str) -> list[Entry]:
    """The files and folders at any depth, sorted by path. A store gives hidden ones too."""
    if storage.is_remote(folder):
        return storage.children(folder, recursive=True)
    return _walk(folder)


def _visible(folder: str, entries: Iterable[Entry]) -> list[Entry]:
    start = len(storage.join(folder, ""))
    return [
        entry
        for entry in entries
        if not any(map(is_hidden, entry.path[start:].split("/")))
    ]


def _matching(folder: str, pattern: str, known: _Children | None) -> list[Entry]:
    """What one part of a glob matches in a folder. An exact name wins."""
    path, magic = storage.join(folder, pattern), _MAGIC.search(pattern)
    if known is not None:
        candidates = known[folder.rstrip("/")]
    elif exact := storage.stat(path):
        candidates = [exact]
    elif magic:
        candidates = storage.children_starting(folder, pattern[: magic.start()])
        candidates += _broken_links(folder)
    else:
        return []
    by_name = {storage.name_of(entry.path): entry for entry in candidates}
    if pattern in by_name:
        return [by_name[pattern]]
    return [
        entry
        for name, entry in by_name.items()
        if fnmatch.fnmatchcase(name, pattern)
        and (is_hidden(pattern) or not is_hidden(name))
    ]


def _glob(folder: str, parts: Sequence[str], known: _Children | None) -> list[Entry]:
    """What the parts of a glob match, from a folder on. `**` stands for any folders."""
    part, *rest = parts
    if part != "**":
        found = _matching(folder, part, known)
        if not rest:
            return found
        folders = [entry.path for entry in found if entry.is_folder]
    else:
        below = _below(folder)
        found = _visible(folder, below)
        if not rest:
            return [entry for entry in found if not entry.is_folder]
        folders = [folder, *(entry.path for entry in found if entry.is_folder)]
        if storage.is_remote(folder):  # One listing spares a request for each folder.
            known = defaultdict(list)
            for entry in below:
                known[entry.path.rpartition("/")[0]].append(entry)
    return [entry for inner in folders for entry in _glob(inner, rest, known)]


def _not_found(path: str) -> UsageError:
    folder = path.rpartition("/")[0] or "."
    neighbours = os.listdir(folder) if os.path.isdir(folder) else []
    close = nearest(storage.name_of(path), neighbours)
    hint = f"Nearest: {listed(close)}." if close else "Check the path."
    return UsageError(f"There is no file or folder {quoted(path, _PATH_WIDTH)}. {hint}")


def _matches(path: str) -> tuple[list[Entry], str]:
    """What a path or a glob names, and the folders above that."""
    _refuse_broken_link(path)
    exact = storage.stat(path)
    if path.startswith(_DESCRIPTORS) or (not exact and os.path.exists(path)):
        raise UsageError(
            f"{quoted(path, _PATH_WIDTH)} is a pipe or a device, which workers cannot "
            "read twice. Save its data to a file, and name that."
        )
    if exact:
        return [exact], path[: path.rstrip("/").rfind("/") + 1]
    magic = _MAGIC.search(path)
    if magic is None:
        raise _not_found(path)
    fixed = path[: path.rfind("/", 0, magic.start()) + 1]
    parts = [part for part in path[len(fixed) :].split("/") if part]
    found = _glob(fixed, parts, known=None)
    if not found:
        raise UsageError(
            f"No file matches {quoted(path, _PATH_WIDTH)}. Check the pattern."
        )
    return sorted(found, key=lambda entry: entry.path), fixed


def _without_notes(files: Sequence[Entry]) -> list[Entry]:
    data = [file for file in files if not is_note(storage.name_of(file.path))]
    # Alone, these are data: Spark and BigQuery give JSON Lines this ending.
    return data or [file for file in files if file.path.lower().endswith(".json")]


def _files_in(
    folder: str,
    outside: str | None,
    skipped: Callable[[str], object],
    choose: Chooser | None,
) -> Iterator[tuple[str, Entry]]:
    """A folder's data files, each with the path that tells it from all others."""
    root, start = storage.absolute(folder), len(storage.join(folder, ""))
    entries = _visible(folder, _below(folder))
    if outside and outside.startswith(root + "/"):
        excluded = storage.join(folder, outside[len(root) + 1 :] + "/")
        entries = [entry for entry in entries if not entry.path.startswith(excluded)]
    data = choose(folder, entries) if choose else None
    if data is None:
        files = [entry for entry in entries if not entry.is_folder]
        data = _without_notes(files)
        kept = set(data)
        for file in files:
            if file not in kept:
                skipped(file.path)
    return ((storage.join(root, file.path[start:]), file) for file in data)


def number_order(name: str) -> tuple[str, str]:
    """A sort key that puts log_2 before log_10."""
    return _NUMBER.sub(lambda number: number[0].zfill(40), name), name


def _in_number_order(paths: Sequence[str]) -> Sequence[str]:
    """Sorts paths anew if they are a glob that a shell expanded: 1, 10, 2."""
    differ_only_in_numbers = len({_NUMBER.sub("0", path) for path in paths}) == 1
    # In most languages but C, a shell's sort passes over punctuation.
    letters = [re.sub(r"[\W_]", "", path) for path in paths]
    are_in_text_order = list(paths) == sorted(paths) or letters == sorted(letters)
    if not differ_only_in_numbers or not are_in_text_order:
        return paths
    rising = sorted(paths, key=number_order)
    if len(set(paths)) > 1 and list(paths) == rising[::-1]:
        raise UsageError(
            f"The order of the files matters here, and {listed(paths, 3)} may be a "
            "glob that was sorted as text, or be meant to count down. Give the glob in "
            "quotes, to read them by rising number. Or number them in the order meant."
        )
    return rising


def list_files(
    paths: Sequence[str],
    *,
    outside: str | None = None,
    by_number: bool = False,
    skipped: Callable[[str], object] = lambda path: None,
    choose: Chooser | None = None,
) -> list[Entry]:
    """The files that `paths` name, in that order; a folder's or glob's sorted by path.

    Hidden files are left out, and so are notes and code in a folder, of which `skipped`
    hears. Nothing is taken from `outside` when it lies within a folder that is listed.

    `by_number` sorts numbers in paths as numbers, for a job to which the order means
    something. Others keep the order of text, on which their rows' splits depend.
    """
    files: dict[str, Entry] = {}
    for path in _in_number_order(paths) if by_number else paths:
        matches, above = _matches(storage.with_slashes(path))
        found: list[tuple[str, Entry]] = []
        for match in matches:
            if match.is_folder:
                found += _files_in(match.path, outside, skipped, choose)
            else:
                found.append((storage.absolute(match.path), match))
        if not found:
            raise UsageError(f"{quoted(path, _PATH_WIDTH)} holds no data files.")
        if by_number:
            found.sort(key=lambda pair: number_order(pair[1].path))
        for identity, file in found:
            if not file.size:
                _refuse_broken_link(file.path)
            if identity in files:
                shown = quoted(file.path, _PATH_WIDTH)
                raise UsageError(f"{shown} is given twice. Name each file once.")
            files[identity] = replace(file, above=above)
    return list(files.values())
