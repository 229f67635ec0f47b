"""Reads a field whose value is a whole file: one that a row names, or holds as bytes."""

import json
import os
import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from recordkit._base import limits
from recordkit._base.arrays import is_text, with_nulls
from recordkit._base.errors import DataError, Reason
from recordkit._base.wording import quoted
from recordkit._fs import storage
from recordkit._schema.columns import are_bytes_and_path, folded
from recordkit._schema.field import FILE_PLACEHOLDER, columns_in
from recordkit._schema.specs import InputField
from recordkit._schema.types.base import NumberFormat
from recordkit._schema.types.image import Image, is_image_name
from recordkit._schema.types.text import find_missing
from recordkit._sources import audio
from recordkit._sources.images import TOO_LARGE
from recordkit._sources.tables import as_arrow
from recordkit._stages.validate.values import (
    NO_VALUE,
    FieldReader,
    as_texts,
    describe_location,
)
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


def named_content(start: str, table: str, name: str) -> bytes | None:
    """What a table's cell gives under a `file` with that start. None for a bad row."""
    return _fetched(_below(_root(start, table), name)).content


def _steps(array: np.ndarray, field: InputField) -> np.ndarray:
    """An array's values, cut to the field's shape if it says so. Raises DataError."""
    array = np.atleast_1d(array.T if field.transpose else array)
    length, *step = field.shape or (1,)
    # An axis of 1 changes no value's place, so mono suits [16000] and [16000, 1].
    if [n for n in array.shape[1:] if n != 1] != [n for n in step if n != 1]:
        raise DataError(
            Reason(
                f"has the shape {list(array.shape)}, not {json.dumps(field.shape)}",
                "Change `shape`. To mix recordings down, add `audio: {mono: true}`",
            )
        )
    if length is None and array.size * 4 > limits.RECORD_BYTES:
        raise DataError(Reason("is too long for one record", "Give a fixed `shape`"))
    is_short = length is not None and len(array) < length and field.pad is None
    if is_short or (length is not None and len(array) > length and not field.truncate):
        key = "pad" if is_short else "truncate"
        finding = f"has the length {len(array):,}, not {length:,}"
        raise DataError(Reason(finding, f"Set `{key}`, or start the shape with null"))
    return array[:length].flatten()


def _numbers(reader: FieldReader, row: int, name: str, content: bytes) -> pa.Array:
    """The checked values of a recording or an array. Raises DataError."""
    array, rate = audio.decode(content, reader.field.audio)
    raw = as_arrow(_steps(array, reader.field))
    parsed, clipped = reader.parse(raw, 0, NumberFormat())
    for _, reason in parsed.faults:
        raise DataError(replace(reason, finding=f"has a value that {reason.finding}"))
    for change, indices in parsed.warnings.items():
        reader.warn(change, raw, indices[0])
    reader.clipped_rows.append(np.full(len(clipped), row))
    if rate is not None:
        reader.recordings.append((row, name, rate))
    return parsed.values


def _decoded(reader: FieldReader, row: int, file: FileCell) -> bytes | pa.Array | None:
    """Raises DataError, with the reason why the row is bad."""
    field = reader.field
    if file.fault:
        raise DataError(file.fault)
    if file.content is None:
        if field.may_be_missing or field.carry:
            return None
        raise DataError(NO_VALUE)
    if not file.content:
        raise DataError(_EMPTY)
    if isinstance(field.type, Image):
        return field.type.encoded(file.content)
    if field.type.is_binary:
        return file.content
    name = file.name or describe_location(reader.batch.locate(row))
    return _numbers(reader, row, name, file.content)


def read_files(reader: FieldReader) -> list[bytes | pa.Array | None]:
    """Each row's bytes or numbers. None if the row has no file, or a bad one.

    Each file is decoded as it arrives, so that few are in memory at once.
    """
    files, values = files_of(reader), []
    is_remote = any(file.path and storage.is_remote(file.path) for file in files)
    for row, file in enumerate(map_fetching(_fetched, files, is_remote=is_remote)):
        try:
            values.append(_decoded(reader, row, file))
        except DataError as error:
            values.append(None)
            name = pa.array([file.name], pa.string())
            reader.refuse(np.array([row]), error.reason, name)
    return values


@dataclass
class SampleRate:
    """The one rate of all recordings that rows name or hold, with the first of them."""

    name: str
    rate: int

    def merge(self, later: "SampleRate") -> None:
        if later.rate != self.rate:
            raise audio.different_rates(later.name, later.rate, self.name, self.rate)
