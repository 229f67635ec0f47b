"""Opens a file of text as UTF-8 bytes, and reads it in whole lines.

Offsets count the bytes of that text, after unpacking and decoding.
"""

import math
import sys
from collections.abc import Iterator

import pyarrow as pa

from recordkit._base import limits
from recordkit._fs import storage
from recordkit._schema.sections import Csv

Text = bytes | bytearray
_CODECS = {"gz": "gzip", "gzip": "gzip", "bz2": "bz2", "zst": "zstd", "zstd": "zstd"}
_READ_BYTES = 4 << 20


class LineTooLongError(Exception):
    """Raised where the line's number is not known."""


def _codec(path: str) -> str | None:
    return _CODECS.get(path.rpartition(".")[2].lower())


def can_be_cut(path: str, options: Csv) -> bool:
    """Whether the file can be read from any offset, without all that comes before."""
    return options._is_utf8 and not _codec(path)


def open_text(path: str, options: Csv, start: int = 0) -> pa.NativeFile:
    """The file's text from the offset `start` on."""
    stream = storage.open_input(path)
    if can_be_cut(path, options):
        stream.seek(min(start, stream.size()))
        return stream
    if codec := _codec(path):
        stream = pa.CompressedInputStream(stream, codec)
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
    stream: pa.NativeFile, size: int, length: int = sys.maxsize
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
            raise LineTooLongError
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
        for text in whole_lines(stream, size):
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
