"""Finds the columns of a table that name or hold images, recordings or arrays."""

import contextlib
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import byte_lengths, is_text
from recordkit._base.errors import DataError
from recordkit._base.wording import quoted
from recordkit._fs import storage
from recordkit._fs.listing import is_hidden
from recordkit._infer.media import audio_section, image_field
from recordkit._infer.sample import TableSample
from recordkit._infer.values import Column, RawColumn, evenly
from recordkit._schema.field import columns_in
from recordkit._schema.sections import Audio
from recordkit._schema.types.image import is_image_name, upright_shape
from recordkit._sources import audio
from recordkit._stages.validate.files import named_content

_MOST_FILES = 32  # That are opened, for each column.
_MOST_FOLDERS = 20  # Beside a table, in which its files are looked for.


def _some_cells(column: RawColumn) -> list[bytes]:
    """Cells of text or bytes that are not empty, evenly spaced."""
    if not all(map(is_text, column.types)):
        return []
    cells = [
        cell
        for text in column.texts
        for cell in evenly(text.drop_null(), _MOST_FILES).to_pylist()
        if cell
    ]
    return cells[:: len(cells) // _MOST_FILES or 1]


def _names_in(column: RawColumn) -> list[str]:
    """Some cells, if most are the names of files that a field can decode."""
    names = [cell.decode(errors="replace") for cell in _some_cells(column)]
    suffixes = (*audio.SUFFIXES, ".npy")
    of_files = [n for n in names if is_image_name(n) or n.lower().endswith(suffixes)]
    return of_files if 2 * len(of_files) > len(names) else []


def _read(start: str, table: str, names: Sequence[str]) -> list[bytes]:
    return list(filter(None, (named_content(start, table, name) for name in names)))


def _folders_with(table: str, names: Sequence[str]) -> list[str]:
    """The starts of a `file` under which there are such files. The table's folder wins."""
    if any(named_content("", table, name) for name in names):
        return [""]
    beside = storage.children(table.rpartition("/")[0] or ".")
    folders = sorted(storage.name_of(each.path) for each in beside if each.is_folder)
    starts = [f"{name}/" for name in folders if not is_hidden(name)][:_MOST_FOLDERS]
    return [start for start in starts if named_content(start, table, names[0])]


def _array_field(arrays: Sequence[np.ndarray]) -> Column:
    shapes = {array.shape or (1,) for array in arrays}
    length, *step = min(shapes)
    is_whole = all(array.dtype.kind in "biu" for array in arrays)
    is_wide = any(array.dtype.itemsize > 4 for array in arrays)
    kind = "int64" if is_whole else "float64" if is_wide else "float32"
    shape = [length if len(shapes) == 1 else None, *step]
    return Column({"type": kind, "shape": shape})


def _give_default(column: Column, cells: RawColumn) -> None:
    """For the rows that have no file: a black image, no samples, or zeros."""
    present = sum(np.count_nonzero(byte_lengths(text)) for text in cells.texts)
    if missing := len(cells) - present:
        is_variable = None in column.keys["shape"]
        column.keys["default"] = [] if is_variable else 0
        column.notes.append(f"{missing:,} missing")


class FileColumns:
    """Guesses their fields, by opening some of the files.

    Attributes:
        columns: The guess for each. Hugging Face's pair of columns is one.
        audio: The schema's section of that name, if there are recordings.
    """

    def __init__(self, sample: TableSample) -> None:
        self._sample, self._table = sample, sample.paths[0]
        self._recordings: list[Column] = []
        self._formats: list[tuple[int, int]] = []  # Their files' rates and channels.
        self.columns: dict[str, Column] = {}
        self.audio: dict[str, Any] = {}

    def _field(self, contents: Sequence[bytes]) -> Column | None:
        """None if the files are no images, recordings or arrays."""
        if shapes := list(filter(None, map(upright_shape, contents))):
            guess = image_field(shapes)
            return Column(guess.keys, guess.notes)
        arrays, formats = [], []
        for content in contents:
            with contextlib.suppress(DataError):  # `convert` reports a bad file.
                array, rate = audio.decode(content, Audio())
                if rate is None:
                    arrays.append(array)
                else:
                    formats.append((rate, array.shape[1]))
        if 2 * len(formats) > len(contents):
            column = Column({"type": "float32", "shape": [None]})
            self._recordings.append(column)
            self._formats += formats
            return column
        return _array_field(arrays) if arrays else None

    def _named(self, name: str, names: Sequence[str]) -> Column | None:
        starts = _folders_with(self._table, names)
        pattern = f"{''.join(starts)}{{{name}}}"
        is_usable = len(starts) == 1 and columns_in(pattern) == (name,)
        if is_usable and (column := self._field(_read(starts[0], self._table, names))):
            column.keys["file"] = pattern
            return column
        where = "several folders" if starts[1:] else "no folder"
        self._sample.doubts.append(
            f"{quoted(name)} has names such as {quoted(names[0], 80)}, but {where} "
            "beside the table can give those files, so only the names are stored. To "
            f'store the files, give the field `file: "FOLDER/{{{name}}}"`, and the '
            "type image or float32 with a `shape`."
        )
        return None

    def _guess(self, name: str, paths: RawColumn | None) -> Column | None:
        """`paths` are Hugging Face's, which serve where there are no bytes."""
        values = self._sample.columns[name]
        if names := _names_in(values):
            return self._named(name, names)
        is_binary = not values.untyped and pa.binary() in values.types
        contents = _some_cells(values) if is_binary else []
        if paths is not None:
            contents = contents or _read("", self._table, _names_in(paths))
        is_image = bool(contents and upright_shape(contents[0]))
        # Only an image is decoded from a plain column of bytes.
        return self._field(contents) if is_image or paths is not None else None

    def find(self, with_role: Collection[str | None]) -> None:
        """Also makes one column of each of Hugging Face's pairs in the sample."""
        raw = self._sample.columns
        kept: dict[str, RawColumn] = {}
        in_pairs: set[str] = set()  # The columns of paths that a field has taken.
        for name, values in raw.items():
            stem = name.removesuffix(".bytes")
            paths = None if stem in raw else raw.get(f"{stem}.path")
            is_taken = name in with_role or name in in_pairs
            if is_taken or not (column := self._guess(name, paths)):
                kept[name] = values
                continue
            if paths is not None:
                name, values = stem, paths if values.are_all_null else values
                in_pairs.add(f"{stem}.path")
            _give_default(column, values)
            kept[name], self.columns[name] = values, column
        for name in in_pairs.difference(with_role):
            kept.pop(name, None)
        self._sample.columns = kept
        if self._recordings:
            self.audio, channels = audio_section(self._formats, self._sample.doubts)
            for column in self._recordings:
                column.keys["shape"].append(channels)
