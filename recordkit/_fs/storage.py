"""The one file layer: local paths, gs:// and s3://, through pyarrow's file systems.

Its paths have `/` between folders, on Windows too, so that callers can take them apart.
"""

import contextlib
import errno
import hashlib
import os
import re
import secrets
import shutil
from collections.abc import Iterator
from dataclasses import dataclass

import pyarrow as pa
from pyarrow import fs

from recordkit._base.errors import UsageError
from recordkit._base.wording import quoted
from recordkit._fs import stores

PathLike = str | os.PathLike[str]
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://(.*)", re.DOTALL)
_LOCAL = fs.LocalFileSystem()
_SEPARATOR = os.sep
_COPY_BYTES = 16 << 20


@dataclass(frozen=True)
class Entry:
    """A file or folder as it was when listed."""

    path: str
    is_folder: bool
    size: int
    modified: int
    above: str = ""  # The start of `path` that lies above what the user named.


def is_remote(path: str) -> bool:
    return _URL.match(path) is not None


def with_slashes(path: str) -> str:
    """A path with `/` in place of the system's separator."""
    return path if is_remote(path) else path.replace(_SEPARATOR, "/")


def join(folder: str, name: str) -> str:
    return f"{with_slashes(folder).rstrip('/')}/{name}" if folder else name


def name_of(path: str) -> str:
    return with_slashes(path).rstrip("/").rpartition("/")[2]


def anchored(path: str) -> str:
    """A path that means the same in any working folder."""
    if os.path.isabs(path) or is_remote(path):
        return with_slashes(path)
    return with_slashes(os.path.join(os.getcwd(), os.path.expanduser(path)))


def absolute(path: str) -> str:
    """The one spelling of a path, with links resolved."""
    if is_remote(path):
        return path.rstrip("/")
    return with_slashes(os.path.realpath(anchored(path)))


def _locate(path: str) -> tuple[fs.FileSystem, str]:
    url = _URL.match(path)
    if url is None:
        return _LOCAL, anchored(path)
    scheme, rest = url[1], url[2].rstrip("/")
    if scheme not in stores.SCHEMES:
        raise UsageError(
            f"{quoted(path)}: {scheme}:// is not supported. "
            "Use a local path, gs:// or s3://."
        )
    return stores.file_system(scheme, rest.partition("/")[0]), rest


@contextlib.contextmanager
def _located(path: str) -> Iterator[tuple[fs.FileSystem, str]]:
    """A path's file system, and its name there. A store's errors are given the path."""
    try:
        yield _locate(path)
    except OSError as error:
        is_named = isinstance(error, stores.FetchError) or hasattr(error, "url")
        if is_named or not is_remote(path):
            raise
        named = type(error)(f"{path}: {error}")
        named.url = path  # type: ignore[attr-defined]
        raise named from error


def _folder(path: str) -> Entry:
    return Entry(path, True, 0, 0)


def _entry(path: str, info: fs.FileInfo) -> Entry | None:
    if info.type == fs.FileType.Directory:
        return _folder(path)
    if info.type == fs.FileType.File:
        return Entry(path, False, info.size, info.mtime_ns or 0)
    return None


def stat(path: str) -> Entry | None:
    """The file or folder at `path`, or None if there is neither."""
    with _located(path) as (system, inner):
        if is_remote(path) and "/" not in inner:
            return _folder(path)  # Asking would need a right on the bucket itself.
        try:
            return _entry(path, system.get_file_info(inner))
        except OSError as error:
            if error.errno == errno.EINVAL:  # On Windows, no name has a glob's `*`.
                return None
            raise


def _entries(folder: str, listing: list[fs.FileInfo], recursive: bool) -> list[Entry]:
    """A listing as entries, with the folders that the names of objects only imply."""
    start = len(_locate(folder or ".")[1].rstrip("/"))
    entries = {}
    for info in listing:
        names = info.path[start:].strip("/").split("/")
        depths = len(names) if recursive else 1
        for depth in range(1, depths + 1):
            path = join(folder, "/".join(names[:depth]))
            if depth < len(names):
                entries[path] = _folder(path)
            elif names[0] and (entry := _entry(path, info)):
                entries[path] = entry
    return [entries[path] for path in sorted(entries)]


def children(folder: str, *, recursive: bool = False) -> list[Entry]:
    """The files and folders in a folder, sorted by path."""
    # Arrow's shallow listing of GCS leaves out the folders that names only imply.
    deep = recursive or folder.startswith("gs://")
    with _located(folder or ".") as (system, inner):
        selector = fs.FileSelector(inner, allow_not_found=True, recursive=deep)
        return _entries(folder, system.get_file_info(selector), recursive)


def children_starting(folder: str, start: str) -> list[Entry]:
    """Those of `children` whose names begin with `start`. A store lists no others."""
    is_in_store = folder.partition("://")[0] in stores.SCHEMES and is_remote(folder)
    listing = stores.list_prefix(join(folder, start)) if is_in_store else None
    if listing is not None:
        return _entries(folder, listing, recursive=False)
    return [each for each in children(folder) if name_of(each.path).startswith(start)]


def open_input(path: str) -> pa.NativeFile:
    """A file to read anywhere. After `read_at`, seek before the next `read`."""
    with _located(path) as (system, inner):
        file = system.open_input_file(inner)
        return stores.opened(path, file) if is_remote(path) else file


def read_bytes(path: str, most: int | None = None) -> bytes:
    with open_input(path) as file:
        return bytes(file.read(file.size() if most is None else min(most, file.size())))


def open_output(path: str) -> pa.NativeFile:
    with _located(path) as (system, inner):
        return system.open_output_stream(inner, compression=None)


def _copy_object(source: str, path: str) -> None:
    """Copies within a store, or through this process where the store will not."""
    entry = stat(source) if path.startswith("s3://") else None
    if entry is None or entry.size <= stores.S3_LARGEST_COPY:
        system, inner = _locate(path)
        system.copy_file(_locate(source)[1], inner)
        return
    try:
        with open_input(source) as original, open_output(path) as copy:
            shutil.copyfileobj(original, copy, _COPY_BYTES)
    except BaseException:
        # Arrow cannot abort an upload, so a part of the object may have been published.
        with contextlib.suppress(OSError):
            if (left := stat(path)) and left.size < entry.size:
                remove(path)
        raise


def _draft(folder: str) -> str:
    return join(folder, f".draft-{secrets.token_hex(8)}")


@contextlib.contextmanager
def replacing(
    path: str, scratch: str, *, durable: bool = False
) -> Iterator[pa.NativeFile]:
    """Writes in the folder `scratch`, then moves to `path`, which is never half there."""
    draft = _draft(scratch)
    try:
        with _located(path) as (system, inner):
            with open_output(draft) as file:
                yield file
            if durable:
                sync(draft)
            if is_remote(path):
                _copy_object(draft, path)
                remove(draft)
            else:
                system.move(anchored(draft), inner)
    except BaseException:
        with contextlib.suppress(OSError):
            remove(draft)
        raise


def version(path: str) -> str | None:
    """What tells a small file's content from any other. None if there is no file."""
    if stat(path) is None:
        return None
    if not is_remote(path):
        return hashlib.blake2b(read_bytes(path), digest_size=16).hexdigest()
    with _located(path) as (system, inner), system.open_input_file(inner) as file:
        return stores.version(path, file)


def replace_if(path: str, data: bytes, expected: str | None, scratch: str) -> bool:
    """Writes a file if `expected` is still its `version`, and says whether it did.

    An object store does both in one step. On a disk the caller must hold a lock.
    """
    if is_remote(path):
        with _located(path):
            return stores.put_if(path, data, expected)
    if version(path) != expected:
        return False
    durable = expected is not None  # There is something to lose in a power cut.
    with replacing(path, scratch, durable=durable) as file:
        file.write(data)
    if durable:
        with contextlib.suppress(PermissionError):  # Windows cannot open a folder.
            _sync(os.path.dirname(anchored(path)), os.O_RDONLY)
    return True


def creating(path: str) -> contextlib.AbstractContextManager[pa.NativeFile]:
    """Like `replacing`, for a file that the user named. Its folder is made."""
    folder = os.path.dirname(anchored(path))
    make_folder(folder)
    return replacing(path, folder)


def duplicate(source: str, path: str, scratch: str) -> None:
    """Puts a file's bytes at `path` in one step: a hard link, or a copy in the store."""
    with _located(path) as (system, inner):
        if is_remote(path):
            _copy_object(source, path)
            return
        draft = anchored(_draft(scratch))
        try:
            os.link(anchored(source), draft)
        except OSError:  # Some file systems have no links.
            system.copy_file(anchored(source), draft)
        system.move(draft, inner)


def _sync(path: str, flags: int) -> None:
    descriptor = os.open(anchored(path), flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync(path: str) -> None:
    """Waits until a local file is on the disk. A closed object in a store is safe."""
    if not is_remote(path):
        _sync(path, os.O_RDWR)  # Windows syncs only what is open for writing.


def make_folder(path: str) -> None:
    if not is_remote(path):
        os.makedirs(_locate(path)[1], exist_ok=True)


def remove(path: str) -> None:
    """Deletes a file or a whole folder. It is no error if it is gone already."""
    entry = stat(path)
    if entry is None:
        return
    try:
        with _located(path) as (system, inner):
            delete = system.delete_dir if entry.is_folder else system.delete_file
            delete(inner)
    except OSError:
        if stat(path) is not None:
            raise
