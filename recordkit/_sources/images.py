"""An image as an input file: one row, whose column `image` has the file's bytes."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._base import limits
from recordkit._base.arrays import binary_array
from recordkit._base.errors import Reason
from recordkit._fs import storage
from recordkit._fs.storage import Entry
from recordkit._schema.types.image import is_image_name
from recordkit._sources.arrow import ArrowBatch, ArrowLayout
from recordkit._sources.batch import BLOCK_BYTES, RowError, gathered
from recordkit._sources.protocol import FileSource, Range, Scan, ScanRequest, reading
from recordkit._tfrecord.files import map_fetching

IMAGE_COLUMN = "image"
TOO_LARGE = Reason(
    f"is larger than the limit of {limits.FILE_BYTES >> 20} MiB for one value",
    "Make it smaller, or leave it out",
)
# A block has too few photos to pay for a batch's checks.
_BATCH_BYTES = 4 * BLOCK_BYTES
_SCHEMA = pa.schema({IMAGE_COLUMN: pa.binary()})
_SIGNATURES = (b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n")


def _content(file: Entry) -> bytes | None:
    if file.size > limits.FILE_BYTES:
        return None
    with reading(file):
        return storage.read_bytes(file.path)


def _batch(layout: ArrowLayout, contents: Sequence[bytes | None]) -> ArrowBatch:
    too_large = np.flatnonzero([content is None for content in contents])
    values = pa.array(["the file"] * len(too_large), pa.string())
    # `pa.array` would copy the files several times, as its buffer grows.
    parts = [content or b"" for content in contents]
    column = pa.concat_arrays(
        [binary_array(part, np.array([0, len(part)])) for part in parts]
    )
    return ArrowBatch(
        dict.fromkeys(layout.wanted, column),
        np.ones(len(contents), np.int64),
        [RowError(too_large, TOO_LARGE, values)] if layout.wanted else [],
    )


class ImageSource(FileSource):
    """It decodes nothing, so a damaged file is a bad row of the field that reads it."""

    def recognises(self, path: str, head: bytes) -> bool:
        return is_image_name(path) or head.startswith(_SIGNATURES)

    def scan(self, file: Entry, request: ScanRequest) -> Scan:
        layout = ArrowLayout.find("image", _SCHEMA, request.finder, file)
        return Scan(layout, [Range(file, layout, 1, file.size)])

    def read(self, ranges: Sequence[Range[Any]]) -> Iterator[ArrowBatch]:
        layout, files = ranges[0].layout, [span.file for span in ranges]
        if not layout.wanted:
            yield _batch(layout, [b""] * len(files))
            return
        is_remote = storage.is_remote(files[0].path)
        contents = map_fetching(_content, files, is_remote=is_remote)
        for some in gathered(contents, lambda each: len(each or b""), _BATCH_BYTES):
            yield _batch(layout, some)
