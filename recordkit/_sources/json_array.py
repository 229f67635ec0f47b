"""A JSON array of objects as a source. Its items are read as JSON Lines would be."""

import json
import re
from collections.abc import Iterator

from recordkit._base import limits
from recordkit._base.errors import DataError
from recordkit._sources import text_file
from recordkit._sources.json_lines import (
    ARRAY_START,
    JsonLinesSource,
    is_named_json,
    read_head,
)

_SPACE = re.compile(r"[ \t\r\n]*")
_REMEDY = "Save it as JSON Lines, with one object on each line"


def _items(text: str) -> Iterator[str]:
    """The text of each item of an array. Raises JSONDecodeError."""

    def after_space(offset: int) -> int:
        return _SPACE.match(text, offset).end()  # type: ignore[union-attr]

    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    offset = after_space(text.index("[") + 1)
    is_closed = text.startswith("]", offset)
    while not is_closed:
        _, stop = decoder.raw_decode(text, offset)
        yield text[offset:stop]
        offset = after_space(stop)
        if text.startswith(",", offset):
            offset = after_space(offset + 1)
        elif not (is_closed := text.startswith("]", offset)):
            raise json.JSONDecodeError("Expecting ',' or ']'", text, offset)
    if (offset := after_space(offset + 1)) < len(text):
        raise json.JSONDecodeError("Extra data", text, offset)


class JsonArraySource(JsonLinesSource):
    """The array is held in memory whole."""

    unit = "row"

    def recognises(self, path: str, head: bytes) -> bool:
        if text_file.is_packed(path) and is_named_json(path):
            head = read_head(path)
        return bool(ARRAY_START.match(head))

    def can_be_cut(self, path: str) -> bool:
        return False

    def blocks(
        self, path: str, offsets: range, size: int
    ) -> Iterator[tuple[int, bytes]]:
        """A line for each item, from the first on."""
        content = read_head(path, limits.TEXT_DOCUMENT_BYTES + 1)
        if len(content) > limits.TEXT_DOCUMENT_BYTES:
            limit = f"{limits.TEXT_DOCUMENT_BYTES >> 20} MiB for a JSON array"
            raise DataError(f"{path} is over the limit of {limit}. {_REMEDY}.")
        offset, block = 0, bytearray()
        try:
            for item in _items(content.decode(errors="surrogateescape")):
                line = item.replace("\n", " ").replace("\r", " ") + "\n"
                block += line.encode(errors="surrogateescape")
                if len(block) >= size:
                    yield offset, bytes(block)
                    offset, block = offset + len(block), bytearray()
                    if offset >= offsets.stop:
                        return
        except json.JSONDecodeError as error:
            raise DataError(
                f"{path}, line {error.lineno}, column {error.colno}: the JSON array is not "
                f"valid ({error.msg}). Correct it, or check that the file is whole."
            ) from None
        except RecursionError:
            raise DataError(f"{path} is nested too deeply. {_REMEDY}.") from None
        if block:
            yield offset, bytes(block)
