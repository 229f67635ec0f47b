"""Reads the text at the two ends of a file, and names the files that are no CSV."""

import codecs
import itertools
import re
from dataclasses import dataclass

from recordkit._base import limits
from recordkit._base.errors import DataError
from recordkit._schema.sections import Csv
from recordkit._sources.csv.lines import too_long
from recordkit._sources.text_file import (
    can_be_cut,
    line_stop,
    open_text,
    whole_lines_stop,
)

SAMPLE_BYTES = 64 << 10
_LINE_BREAK = re.compile(rb"\r\n?|\n")
# A sample has this many lines, or a few if they are so long that it outgrows a block.
_SAMPLE_LINES, _FEW_LINES, _LARGE_SAMPLE = 20, 3, 4 << 20
HUGE_SAMPLE = 8 << 20  # Of which a header and one row are enough.
_READ_BYTES = 4 << 20
ENCODING_HINT = (
    "Set `csv.encoding` to the file's encoding (such as cp1252, latin-1 or utf-16)"
)
_SIGNATURE_BYTES = 4096
_OTHER_FORMATS = {
    rb"PK\x03\x04.*(xl/|\[Content_Types\]|opendocument)": (
        "a workbook (Excel or the like). Save the sheet as CSV"
    ),
    rb"\xd0\xcf\x11\xe0": "an Excel workbook (.xls). Save the sheet as CSV",
    rb"PK(\x03\x04|\x05\x06)": "a zip archive. Unpack it, and convert the files in it",
    rb"(?i:(\s*%[^\n]*\n)*+\s*@relation\s)": "an ARFF file. Save its data as CSV",
    rb"\x1f\x8b\x08|BZh[1-9]1AY|\x28\xb5\x2f\xfd": (
        "compressed. End its name in .gz, .bz2 or .zst, as fits"
    ),
    rb"\xfd7zXZ|7z\xbc\xaf|.{257}ustar *\0": "an xz, 7z or tar archive. Unpack it first",
    rb"PAR1\x15": "a compressed Parquet file. Unpack it first",
    rb"RIFF....WAVE": "a WAV recording. Save its samples as CSV or Parquet",
    rb"ARROW1\0|FEA1..\0\0|\xff{4}..\0\0": "an Arrow (Feather) file. Save it as Parquet",
    rb"SQLite format 3\0": "an SQLite database. Export a table as CSV or Parquet",
    rb"\x93NUMPY": "a NumPy array. Save it as CSV or Parquet",
    rb"\x89HDF": "an HDF5 file. Save its data as CSV or Parquet",
    rb"%PDF-": "a PDF document. Save its data as CSV or Parquet",
    rb"\x89PNG|\xff\xd8\xff": "an image, not a table",
    rb'\s*(\[\s*)?\{\s*"[^"\n]*"\s*:': (
        "JSON, not CSV. Save its data with one object a line, in a file named *.jsonl"
    ),
    rb"\xff\xfe|\xfe\xff|[^\0]\0[^\0]\0|\0[^\0]\0": (
        "not UTF-8; it looks like UTF-16. Set `csv.encoding: utf-16`"
    ),
}


def _refuse_other_formats(path: str, head: bytes) -> None:
    """Raises DataError if the file that starts with `head` is plainly no CSV."""
    for signature, kind in _OTHER_FORMATS.items():
        if re.match(signature, head[:_SIGNATURE_BYTES], re.DOTALL):
            raise DataError(f"{path} is {kind}.")


def _footer_start(text: bytes, options: Csv) -> int | None:
    """Where the lines that `skip_footer` names start; None if there are too few."""
    filler = b" \t\r\n,;|"
    if options.separator and len(options.separator) == 1:
        filler += options.separator.encode()
    offset, wanted = len(text), options.skip_footer or 0
    for line in reversed(text.splitlines(keepends=True)):
        offset -= len(line)
        wanted -= bool(line.strip(filler))
        if not wanted:
            return offset
    return None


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


def read_footer(path: str, options: Csv) -> tuple[int, bytes]:
    """The offset and the text of the lines that `skip_footer` names."""
    for size in (1 << 20, limits.ROW_BYTES):
        offset, text = read_tail(path, options, size)
        start = _footer_start(text, options)
        if start is not None or not offset:
            return offset + (start or 0), text[start or 0 :]
    raise DataError(
        f"{path}: `csv.skip_footer` is over the limit of {limits.ROW_BYTES >> 20} MiB "
        "of lines. Take them out of the file."
    )


@dataclass(frozen=True)
class SampleText:
    """A file's first whole lines, without those that the schema says to skip."""

    text: bytes
    offset: int
    line: int  # The number of the first.
    is_all: bool  # No more data follows.
    last_skipped: bytes = b""  # The last line of `skip_rows`.
    footer: bytes = b""  # The lines of `skip_footer`, if `is_all`.


def _skip_lines(text: bytes, count: int) -> list[int] | None:
    """The offsets of the last line to skip and of the next; None if they are too few."""
    start = len(codecs.BOM_UTF8) if text.startswith(codecs.BOM_UTF8) else 0
    breaks = itertools.islice(_LINE_BREAK.finditer(text, start), count)
    starts = [start, start, *(found.end() for found in breaks)]
    return starts[-2:] if len(starts) == count + 2 else None


def _is_enough(text: bytes, start: int) -> bool:
    lines = text.count(b"\n", start) or text.count(b"\r", start)
    if len(text) > HUGE_SAMPLE:
        return lines > 1
    return lines >= (_SAMPLE_LINES if len(text) < _LARGE_SAMPLE else _FEW_LINES)


def read_start(path: str, options: Csv, least: int = SAMPLE_BYTES) -> SampleText:
    """At least the first `least` bytes, and more if the lines are long."""
    skip, wanted = options.skip_rows or 0, least
    with open_text(path, options) as stream:
        text = stream.read(wanted)
        _refuse_other_formats(path, text)
        while True:
            is_all = len(text) < wanted
            if is_all and not text.endswith((b"\n", b"\r")):
                text += b"\n"
            skipped = _skip_lines(text if is_all else text.removesuffix(b"\r"), skip)
            if is_all or wanted > limits.ROW_BYTES:
                break
            if skipped and _is_enough(text, skipped[1]):
                break
            text += stream.read(wanted)
            wanted *= 2
    if skipped is None and is_all:
        return SampleText(b"", len(text), skip + 1, is_all=True)
    if skipped is None:
        limit = f"{len(text) >> 20} MiB"
        raise DataError(
            f"{path}: `csv.skip_rows` is over the limit of {limit} of lines."
        )
    before, start = skipped
    if line_stop(text, start) - start > limits.ROW_BYTES + 2:
        raise too_long(path, skip + 1, quoted=False)
    stop, footer = len(text), b""
    if not is_all:
        stop = whole_lines_stop(text, stop)
    elif options.skip_footer:
        stop = _footer_start(text, options) or 0
        footer = text[stop:]
    return SampleText(
        text[start:stop], start, skip + 1, is_all, text[before:start], footer
    )
