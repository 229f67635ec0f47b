"""Opens a file of text as UTF-8 bytes, and reads it in whole lines.

Offsets count the bytes of that text, after unpacking and decoding.
"""

import math
import sys
import zipfile
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from recordkit._base import limits
from recordkit._base.errors import DataError
from recordkit._base.wording import counted, listed
from recordkit._fs import storage
from recordkit._fs.listing import is_hidden, is_note
from recordkit._schema.sections import Csv
from recordkit._sources import excel
from recordkit._sources.protocol import SAMPLE_PARTS

Text = bytes | bytearray
_CODECS = {"gz": "gzip", "gzip": "gzip", "bz2": "bz2", "zst": "zstd", "zstd": "zstd"}
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_READ_BYTES = 4 << 20


class LineTooLongError(DataError):
    """Raised where the line's number is not known."""


def _codec(path: str) -> str | None:
    return _CODECS.get(path.rpartition(".")[2].lower())


def is_archive(path: str) -> bool:
    return path.lower().endswith(".zip")


def is_packed(path: str) -> bool:
    """Whether the file's text differs from its bytes by more than an encoding."""
    return bool(_codec(path)) or is_archive(path) or excel.is_workbook(path)


def _only_table(path: str, archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    """An archive's one file, apart from hidden ones and notes."""
    files = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not any(map(is_hidden, member.filename.split("/")))
    ]
    tables = [m for m in files if not is_note(storage.name_of(m.filename))]
    tables = tables or [m for m in files if m.filename.lower().endswith(".json")]
    if not tables:
        raise DataError(f"{path} holds no table. Check how it was made.")
    if len(tables) > 1:
        names = [member.filename for member in tables]
        raise DataError(
            f"{path} must hold one table, but has {counted(len(names), 'file')}: "
            f"{listed(names, 5)}. Unpack it, and convert the files in it."
        )
    (table,) = tables
    is_encrypted = table.flag_bits & 1
    if is_encrypted or table.compress_type not in _ZIP_METHODS:
        raise DataError(
            f"{path} has a password or a rare compression. Unpack it first."
        )
    if table.file_size > max(limits.ZIP_RATIO * table.compress_size, limits.FILE_BYTES):
        raise DataError(
            f"{path} would unpack to {table.file_size:,} bytes, over the limit of "
            f"{limits.ZIP_RATIO} times its size. If you trust it, unpack it first."
        )
    return table


def name_in_archive(path: str) -> str:
    with storage.open_input(path) as file:
        return _only_table(path, zipfile.ZipFile(file)).filename


def _unpacked(path: str, options: Csv) -> pa.NativeFile:
    if excel.is_workbook(path) and (file := storage.stat(path)):
        text = excel.sheet_as_csv(file, options.sheet, options.decimal or ".")
        return pa.BufferReader(text)
    stream = storage.open_input(path)
    if is_archive(path):
        archive = zipfile.ZipFile(stream)
        return pa.PythonFile(archive.open(_only_table(path, archive)), "r")
    codec = _codec(path)
    return pa.CompressedInputStream(stream, codec) if codec else stream


def can_be_cut(path: str, options: Csv) -> bool:
    """Whether the file can be read from any offset, without all that comes before."""
    return options._is_utf8 and not is_packed(path)


def open_text(path: str, options: Csv, start: int = 0) -> pa.NativeFile:
    """The file's text from the offset `start` on."""
    stream = _unpacked(path, options)
    if can_be_cut(path, options):
        stream.seek(min(start, stream.size()))
        return stream
    if not options._is_utf8:
        stream = pa.transcoding_input_stream(stream, options.encoding, "utf-8")
    stream.read(start)
    return stream


def line_stop(text: Text, offset: int) -> int:
    """The end of the line that `offset` lies in, with its break if it has one."""
    feed = text.find(b"\n", offset)
    stop = len(text) if feed < 0 else feed + 1
    back = text.find(b"\r", offset, stop)
    return stop if back < 0 or back + 1 == feed else back + 1


def whole_lines_stop(text: Text, stop: int) -> int:
    """Where the last whole line of `text[:stop]` ends."""
    after_feed = text.rfind(b"\n", 0, stop) + 1
    # A last CR may be half of a CR LF.
    return text.rfind(b"\r", after_feed, stop - 1) + 1 or after_feed


def whole_lines(
    path: str, stream: pa.NativeFile, size: int, length: int = sys.maxsize
) -> Iterator[bytearray]:
    """The stream's next `length` bytes, in blocks of about `size` that end a line."""
    rest = bytearray()
    while length > 0:
        text = bytearray(len(rest) + min(max(size, len(rest)), length))
        text[: len(rest)] = rest
        with memoryview(text) as view:
            count = stream.readinto(view[len(rest) :])
        if not count:
            break
        length -= count
        stop = len(rest) + count
        if stop > limits.ROW_BYTES and line_stop(text, 0) > limits.ROW_BYTES + 2:
            raise LineTooLongError(
                f"{path} has a line over the limit of {limits.ROW_BYTES >> 20} MiB. "
                "Give each row a line of its own."
            )
        cut = whole_lines_stop(text, stop)
        rest = text[cut:stop]
        del text[cut:]
        if text:
            yield text
    if rest:
        yield rest + b"\n"


def lines_starting_in(
    path: str, options: Csv, offsets: range, size: int, *, at_a_line: bool
) -> Iterator[tuple[int, bytearray]]:
    """The lines that start within `offsets`, in blocks, each with its offset.

    `at_a_line` says that a line is known to start at the first offset.
    """
    if not offsets:
        return
    # Even blocks that reach a little further spare a read for the last line's end.
    blocks = math.ceil(len(offsets) / size)
    size = math.ceil(len(offsets) / blocks) + size // 256
    offset = offsets.start if at_a_line else offsets.start - 1
    with open_text(path, options, offset) as stream:
        for text in whole_lines(path, stream, size):
            if offset < offsets.start:  # This line belongs to earlier offsets.
                skipped = line_stop(text, 0)
                del text[:skipped]
                offset += skipped
            if offset >= offsets.stop:
                return
            if offset + len(text) >= offsets.stop:
                del text[line_stop(text, offsets.stop - 1 - offset) :]
                yield offset, text
                return
            if text:
                yield offset, text
            offset += len(text)


def spread_lines(
    path: str, options: Csv, offsets: range, budget: int
) -> Iterator[tuple[int, bytes]]:
    """About `budget` bytes of lines, in evenly spaced parts, each with its start."""
    size, taken = budget // SAMPLE_PARTS, 0
    starts = np.linspace(offsets.start, offsets.stop - size, SAMPLE_PARTS, dtype=int)
    for index, start in enumerate(starts.tolist()):
        if taken > (index + 1) * size:  # Huge rows have used up this part's share.
            continue
        part = range(start, start + size)
        blocks = lines_starting_in(path, options, part, size, at_a_line=index == 0)
        if text := b"".join(block for _, block in blocks):
            taken += len(text)
            yield start, text


def last_lines(text: Text, size: int) -> Text:
    """The whole lines that cover the last `size` bytes of `text`."""
    return text[whole_lines_stop(text, max(len(text) - size, 1)) :]


def read_tail(path: str, options: Csv, size: int) -> tuple[int, bytes]:
    """The offset and the text of the whole lines in the file's last `size` bytes."""
    with open_text(path, options) as stream:
        if can_be_cut(path, options):
            offset = max(stream.size() - size, 0)
            text = stream.read_at(stream.size() - offset, offset)
        else:
            offset, text = 0, b""
            while more := stream.read(_READ_BYTES):
                offset += max(len(text) + len(more) - size, 0)
                text = (text + more)[-size:]
    partial = line_stop(text, 0) if offset else 0
    ending = b"" if text.endswith((b"\n", b"\r")) else b"\n"
    return offset + partial, text[partial:] + ending
