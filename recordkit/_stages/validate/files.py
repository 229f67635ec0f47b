"""Reads a field whose value is a whole file: one that a row names, or holds as bytes."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._base import limits
from recordkit._base.arrays import is_text, with_nulls
from recordkit._base.errors import DataError, Reason
from recordkit._base.wording import quoted
from recordkit._fs import storage
from recordkit._schema.columns import are_bytes_and_path, folded
from recordkit._schema.field import FILE_PLACEHOLDER, columns_in
from recordkit._schema.types.image import Image, is_image_name
from recordkit._schema.types.text import find_missing
from recordkit._sources.images import TOO_LARGE
from recordkit._stages.validate.values import NO_VALUE, FieldReader, as_texts
from recordkit._tfrecord.files import map_fetching

_ABSOLUTE = re.compile(r"/|[A-Za-z][A-Za-z0-9+.-]*:/")  # Also a URL, or C:/.
_NOT_THERE = Reason(
    "does not exist",
    "Correct the name or the field's `file`, which starts from the table's folder",
)
_EMPTY = Reason("is empty", "Replace it, or leave it out")


@dataclass(frozen=True)
class FileCell:
    """One row's file. With no path, content or fault, the value is missing."""

    name: str | None = None  # What messages call it.
    path: str | None = None
    content: bytes | None = None
    fault: Reason | None = None


def names_files(reader: FieldReader) -> bool:
    """Whether the batch has the columns of the field's `file`, and nothing in their place."""
    in_pattern = columns_in(reader.field.file or "")
    return list(map(folded, in_pattern)) == list(map(folded, reader.columns))


def holds_files(reader: FieldReader) -> bool:
    is_struct = are_bytes_and_path(reader.field, reader.columns)
    return bool(reader.field.type.image_shape) or is_struct or names_files(reader)


def _root(start: str, table: str) -> str:
    """The folder that a pattern starts with, as seen from a table. It ends in a slash."""
    if not _ABSOLUTE.match(start) and not start.startswith("~"):
        start = table[: table.replace(os.sep, "/").rfind("/") + 1] + start
    if not storage.is_remote(start):
        return start or "./"  # Or else a name could start with ~.
    scheme, _, rest = start.partition("://")
    return f"{scheme}://{posixpath.normpath(rest)}/" if rest else start


def _below(root: str, name: str) -> FileCell:
    """The file of that name, unless the name leads out of `root`. Links are followed."""
    inner = name.replace("\\", "/")
    if _ABSOLUTE.match(inner):
        whole = (
            root if storage.is_remote(root) else os.path.abspath(storage.anchored(root))
        )
        inner = inner.removeprefix(storage.join(whole.replace(os.sep, "/"), ""))
    parts = [part for part in inner.split("/") if part not in ("", ".")]
    if _ABSOLUTE.match(inner) or ".." in parts:
        reason = Reason(
            f"leads out of the folder {quoted(root, 300)}",
            'Start `file` with a folder that has all the files, as in "/data/{name}", '
            "and give names with no ..",
        )
        return FileCell(name, fault=reason)
    path = root + "/".join(parts)
    return FileCell(path, fault=_NOT_THERE) if "\0" in path else FileCell(path, path)


def _texts(reader: FieldReader, cells: pa.Array, column: int) -> list[str | None]:
    if pa.types.is_nested(cells.type):
        raise reader.wrong_type(cells.type, column, "A cell must name one file")
    if tokens := reader.field.missing:
        is_missing = find_missing(cells, tokens, reader.notation(), as_text=True)
        cells = with_nulls(cells, is_missing)
    if pa.types.is_floating(cells.type):  # pandas has 3.0 for 3 beside a missing value.
        cells = cells.cast(pa.string())
    return as_texts(cells)


def _filled(pattern: str, values: dict[str, str]) -> str:
    return FILE_PLACEHOLDER.sub(
        lambda found: values[found[1]].zfill(int(found[2] or 0)), pattern
    )


def _named_files(reader: FieldReader, columns: list[pa.Array]) -> Iterator[FileCell]:
    pattern = str(reader.field.file)
    cut = pattern.rfind("/", 0, pattern.index("{")) + 1
    start, rest, names = pattern[:cut], pattern[cut:], columns_in(pattern)
    texts = [_texts(reader, cells, at) for at, cells in enumerate(columns)]
    for row, values in enumerate(zip(*texts, strict=True)):
        if not all(values):
            yield FileCell()
            continue
        root = _root(start, str(reader.batch.locate(row)["file"]))
        yield _below(root, _filled(rest, dict(zip(names, values, strict=True))))


def _held_files(reader: FieldReader, columns: list[pa.Array]) -> Iterator[FileCell]:
    """From a column of bytes. Hugging Face adds one of paths, which serves without them."""
    contents, *others = columns
    if not is_text(contents.type):
        raise reader.wrong_type(contents.type, 0, "Give it the bytes of files")
    names = _texts(reader, others[0], 1) if others else [None] * len(contents)
    for row, name in enumerate(names):
        table = str(reader.batch.locate(row)["file"])
        content = contents.view(pa.binary())[row].as_py()
        if content is None and name:
            yield _below(_root("", table), name)
        elif is_image_name(table):
            yield FileCell(storage.name_of(table), content=content)
        else:
            yield FileCell(name, content=content or None)


def files_of(reader: FieldReader) -> list[FileCell]:
    """Each row's file. None is opened yet."""
    found = reader.batch.values(reader.name, by_column=True)
    columns = [cells for cells, _ in found]
    return list((_named_files if names_files(reader) else _held_files)(reader, columns))


def read_file(path: str) -> bytes | Reason:
    """The content of a file, or why its row is bad."""
    try:
        if not storage.is_remote(path) and not os.path.isfile(storage.anchored(path)):
            return _NOT_THERE  # Opening a pipe would wait for ever.
        with storage.open_input(path) as file:
            size = file.size()
            return TOO_LARGE if size > limits.FILE_BYTES else bytes(file.read(size))
    except FileNotFoundError:
        return _NOT_THERE
    except OSError as error:  # It is no fault of the row's, so it is never left out.
        raise DataError(
            f"Cannot read {quoted(path, 300)}: {str(error).rstrip('.')}. Check your "
            "permissions and the network, and run the command again."
        ) from error


def _fetched(file: FileCell) -> FileCell:
    if file.path is None:
        return file
    found, (stem, suffix) = read_file(file.path), posixpath.splitext(file.path)
    if found is _NOT_THERE and suffix != suffix.upper():
        found = read_file(stem + suffix.upper())  # Cameras write .JPG.
    if isinstance(found, Reason):
        return FileCell(file.name, fault=found)
    return FileCell(file.name, content=found)


def _decoded(reader: FieldReader, content: bytes) -> bytes:
    if not content:
        raise DataError(_EMPTY)
    kind = reader.field.type
    return kind.encoded(content) if isinstance(kind, Image) else content


def _refuse(reader: FieldReader, row: int, reason: Reason, name: str | None) -> None:
    reader.refuse(np.array([row]), reason, pa.array([name], pa.string()))


def _values(reader: FieldReader, files: Sequence[FileCell]) -> Iterator[bytes | None]:
    """Decodes each file as it arrives, so that few are in memory at once."""
    field = reader.field
    is_remote = any(file.path and storage.is_remote(file.path) for file in files)
    for row, file in enumerate(map_fetching(_fetched, files, is_remote=is_remote)):
        value, fault = None, file.fault
        if file.content is not None:
            try:
                value = _decoded(reader, file.content)
            except DataError as error:
                fault = error.reason
        elif fault is None and not field.may_be_missing and not field.carry:
            fault = NO_VALUE
        if fault:
            _refuse(reader, row, fault, file.name)
        yield value


def read_files(reader: FieldReader) -> pa.Array:
    """The field's values in every row of the batch, good or bad."""
    return pa.array(list(_values(reader, files_of(reader))), pa.binary())
