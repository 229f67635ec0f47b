"""JSON Lines as a source. A range is a run of whole lines.

Values reach the checks as the text that was written, as those of CSV do. So a number
keeps all its digits, and what a value means never depends on the lines around it.
"""

import codecs
import contextlib
import itertools
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import is_list, is_text
from recordkit._base.errors import DataError, Reason
from recordkit._base.wording import quoted
from recordkit._fs.storage import Entry
from recordkit._schema.columns import ColumnError, Header, folded, holds_lists
from recordkit._schema.sections import Csv
from recordkit._sources import text_file
from recordkit._sources.arrow import ArrowBatch
from recordkit._sources.batch import BLOCK_BYTES, FileName, RowError
from recordkit._sources.flat_json import flat_columns
from recordkit._sources.inputs import ColumnFinder, Columns, Input
from recordkit._sources.protocol import (
    WHOLE_FILE,
    FileRanges,
    FileSample,
    FileSource,
    Range,
    Scan,
    ScanRequest,
    reading,
)

# By dotted name. A number is the bytes that spell it, which tells it from a string.
JsonRow = dict[str, Any]

# In a JsonRow, stands for a member of a list's objects, which is gathered only if it is read.
_IN_LIST = object()
_DEEPEST = 32
_NAME = re.compile(r"(?i)\.(jsonl?|ndjson)(\.(gz|gzip|bz2|zstd?))?$")
_OBJECT_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"[^"\n]*"\s*:')
_INDENTED_START = re.compile(rb"(\xef\xbb\xbf)?\s*\{\s*[\r\n]")
ARRAY_START = re.compile(rb"(\xef\xbb\xbf)?\s*\[\s*[{\]]")
UTF8 = Csv()
_HEAD_BYTES = 64 << 10
_KEY_SEARCH_BYTES = 64 << 20  # How far the first file is searched for a field's key.
_SAMPLE_BYTES = 32 << 20  # Some seconds of parsing.
_NO_KEYS = (
    "no line is a JSON object with any key. Save the file as UTF-8, not as UTF-16 or the "
    "like, with one object on each line"
)
_NO_OBJECT = Reason("is not a JSON object", "Put one whole object on each line")
_NOT_UTF8 = Reason("is not UTF-8", "Save the file as UTF-8")
_NO_MEMBERS = Reason("is no object, but a field reads a member of it", "Correct it")


class _BadLineError(Exception):
    """The argument is its Reason."""


def _object(pairs: list[tuple[str, Any]]) -> JsonRow:
    members = dict(pairs)
    if len(members) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise _BadLineError(
            Reason(f"has the key {quoted(key)} twice", "Keep one of them")
        )
    return members


_DECODER = json.JSONDecoder(
    object_pairs_hook=_object,
    parse_int=str.encode,
    parse_float=str.encode,
    parse_constant=lambda word: None if word == "NaN" else word.encode(),
)


def _names_in_items(value: Any, name: str, objects: set[str]) -> Iterator[str]:
    """The names of the members of the objects in a list, at any depth."""
    if isinstance(value, list):
        for item in value:
            if isinstance(item, dict | list):
                yield from _names_in_items(item, name, objects)
    elif isinstance(value, dict):
        objects.add(name)
        for key, member in value.items():
            yield f"{name}.{key}"
            yield from _names_in_items(member, f"{name}.{key}", objects)


def _members(row: JsonRow, prefix: str, objects: set[str]) -> Iterator[tuple[str, Any]]:
    """The values at any depth, each object or list of objects followed by its members."""
    for key, value in row.items():
        name = prefix + key
        yield name, value
        if isinstance(value, dict):
            objects.add(name)
            yield from _members(value, f"{name}.", objects)
        elif isinstance(value, list) and not {dict, list}.isdisjoint(map(type, value)):
            names = _names_in_items(value, name, objects)
            yield from dict.fromkeys(names, _IN_LIST).items()


def _value_at(value: Any, name: str) -> Any:
    """An object's member by its dotted name. Of a list, that member of each item."""
    if isinstance(value, list):
        return [_value_at(item, name) for item in value]
    if not isinstance(value, dict):
        return None
    if value.get(name, _IN_LIST) is not _IN_LIST:
        return value[name]
    parent = name
    while parent := parent.rpartition(".")[0]:
        inner = value.get(parent)
        if inner is not None and _holds_only_objects(inner):
            return _value_at(inner, name.removeprefix(f"{parent}."))
    return None


def _holds_only_objects(value: Any) -> bool:
    if isinstance(value, list):
        return all(map(_holds_only_objects, value))
    return value is None or isinstance(value, dict)


def _row(line: bytes, objects: set[str]) -> JsonRow:
    """The names of its nested objects, and lists of them, are added to `objects`."""
    try:
        row = _DECODER.decode(line.decode())
        if not isinstance(row, dict):
            raise _BadLineError(_NO_OBJECT)
        if line.count(b"{") > 1:
            row = _object(list(_members(row, "", objects)))
    except UnicodeDecodeError:
        raise _BadLineError(_NOT_UTF8) from None
    except (json.JSONDecodeError, RecursionError):
        raise _BadLineError(_NO_OBJECT) from None
    return row


def _as_json(value: Any, depth: int = 0) -> bytes:
    if isinstance(value, bytes):
        return value
    if depth > _DEEPEST:
        return b"\xff"  # No field takes this, so the row is a bad one.
    if isinstance(value, list):
        return b"[%b]" % b",".join(_as_json(item, depth + 1) for item in value)
    if isinstance(value, dict):
        pairs = (_as_json(k) + b":" + _as_json(v, depth + 1) for k, v in value.items())
        return b"{%b}" % b",".join(pairs)
    return json.dumps(value, ensure_ascii=False).encode(errors="surrogatepass")


def _as_text(value: Any) -> bytes | None:
    if isinstance(value, str):
        return value.encode(errors="surrogatepass")
    return None if value is None else _as_json(value)


def _column(values: list[Any], *, of_lists: bool) -> pa.Array:
    """Lists as lists, if all are of one kind. Anything else as text, which is read as in CSV."""
    with contextlib.suppress(pa.ArrowException, UnicodeError):
        array = pa.array(values, None if of_lists else pa.binary())
        if is_list(array.type):
            return array
        if is_text(array.type):
            return array.view(pa.binary())
    return pa.array(map(_as_text, values), pa.binary())


class _ParsedLines:
    """Some lines, parsed. A bad one is an empty row, and has an error."""

    def __init__(self, text: bytes, first: int, *, keep_blanks: bool = False) -> None:
        self.objects: set[str] = set()
        self.rows: list[JsonRow] = []
        self.numbers: list[int] = []
        self._bad: dict[Reason, dict[int, bytes]] = {}  # By reason, then by row.
        if first == 1:
            text = text.removeprefix(codecs.BOM_UTF8)
        for number, line in enumerate(text.splitlines(), first):
            if keep_blanks or line.strip():
                self.numbers.append(number)
                try:
                    self.rows.append(_row(line, self.objects))
                except _BadLineError as error:
                    self._bad.setdefault(error.args[0], {})[len(self.rows)] = line
                    self.rows.append({})
        self.keys = dict.fromkeys(itertools.chain.from_iterable(self.rows))

    def column(self, name: str, *, of_lists: bool) -> pa.Array:
        return _column(self._values(name), of_lists=of_lists)

    def _values(self, name: str) -> list[Any]:
        values = [row.get(name) for row in self.rows]
        if "." not in name:
            return values
        return [
            _value_at(row, name) if value is None or value is _IN_LIST else value
            for row, value in zip(self.rows, values, strict=True)
        ]

    def errors(self) -> list[RowError]:
        return [
            RowError(
                np.array(list(lines)), reason, pa.array(lines.values(), pa.binary())
            )
            for reason, lines in self._bad.items()
        ]

    def no_objects(self, name: str) -> RowError:
        """The rows that have a value at `name`, where an object is expected."""
        found = self._values(name)
        rows = np.flatnonzero([not _holds_only_objects(value) for value in found])
        values = _column([found[row] for row in rows], of_lists=False)
        return RowError.in_column(name, rows, _NO_MEMBERS, values)


@dataclass(frozen=True)
class _JsonLayout:
    columns: Columns
    parents: tuple[str, ...] = ()  # The objects that wanted columns lie in.
    lists: frozenset[int] = frozenset()  # The indices of the columns that hold lists.
    patterns: tuple[str, ...] = ()  # The fields' selectors that hold a wildcard.

    def __str__(self) -> str:
        return "JSON Lines"

    def flat_batch(self, text: bytes, first: int) -> ArrowBatch | None:
        """The quick way to a batch, which only some lines allow."""
        if self.parents:
            return None
        columns = flat_columns(text, self.columns.names, self.columns.wanted)
        if columns is None:
            return None
        return ArrowBatch(columns, np.arange(first, first + text.count(b"\n")))

    def batch(self, path: str, lines: _ParsedLines) -> ArrowBatch:
        wanted = {self.columns.names[at]: at for at in self.columns.wanted}
        self._refuse_late_keys(path, lines, wanted)
        columns = {
            index: lines.column(name, of_lists=index in self.lists)
            for name, index in wanted.items()
        }
        errors = [*lines.errors(), *map(lines.no_objects, self.parents)]
        return ArrowBatch(columns, np.array(lines.numbers, np.int64), errors)

    def _refuse_late_keys(
        self, path: str, lines: _ParsedLines, wanted: Collection[str]
    ) -> None:
        """Refuses a key that a field would have read, had the first lines had it."""
        spellings = {folded(name): name for name in wanted}
        for key in sorted(
            lines.keys.keys() - {*self.columns.names, *self.parents, *lines.objects}
        ):
            if folded(key) in spellings:
                cause = (
                    f"is {quoted(spellings[folded(key)])} elsewhere. Spell it one way"
                )
            elif found := [p for p in self.patterns if _matches(p, key)]:
                cause = (
                    f"matches {quoted(found[0])}, but the first lines do not have it. "
                    "List the field's `columns` by name or as a range"
                )
            else:
                continue
            row = next(at for at, keys in enumerate(lines.rows) if key in keys)
            line = lines.numbers[row]
            raise DataError(f"{path}, line {line}: the key {quoted(key)} {cause}.")


def _matches(pattern: str, key: str) -> bool:
    try:
        return bool(Header([key]).select(pattern))
    except ColumnError:
        return False


def is_named_json(path: str) -> bool:
    name = text_file.name_in_archive(path) if text_file.is_archive(path) else path
    return bool(_NAME.search(name))


def read_head(path: str, size: int = _HEAD_BYTES) -> bytes:
    with text_file.open_text(path, UTF8) as stream:
        return bytes(stream.read(size))


def _check_is_rows(path: str) -> None:
    head = read_head(path)
    is_other_array = head.lstrip().startswith(b"[") and not ARRAY_START.match(head)
    if is_other_array or _INDENTED_START.match(head):
        raise DataError(
            f"{path} is JSON, but is no array of objects, and does not have one object "
            'on each line. Save it so, as pandas does with to_json(orient="records").'
        )


def _layout(columns: Columns, input: Input, objects: Collection[str]) -> _JsonLayout:
    wanted = [columns.names[index] for index in columns.wanted]
    above = {name[: dot.start()] for name in wanted for dot in re.finditer(r"\.", name)}
    lists = frozenset(
        index
        for name, field in input.fields.items()
        if holds_lists(field, len(columns.indices[name]))
        for index in columns.indices[name]
    )
    selectors = (
        name for field in input.fields.values() for name in field.columns or ()
    )
    patterns = tuple(filter(Header(columns.names).is_pattern, selectors))
    return _JsonLayout(columns, tuple(sorted(above & {*objects})), lists, patterns)


class JsonLinesSource(FileSource):
    unit: ClassVar[Literal["line", "row"]] = "line"

    def recognises(self, path: str, head: bytes) -> bool:
        return is_named_json(path) or bool(_OBJECT_START.match(head))

    def can_be_cut(self, path: str) -> bool:
        return text_file.can_be_cut(path, UTF8)

    def scans_in_sections(self, file: Entry, input: Input) -> bool:
        return self.can_be_cut(file.path)

    def blocks(
        self, path: str, offsets: range, size: int
    ) -> Iterator[tuple[int, bytes]]:
        """The lines that start within `offsets`, in blocks, each with its offset."""
        blocks = text_file.lines_starting_in(
            path, UTF8, offsets, size, at_a_line=not offsets.start
        )
        return ((offset, bytes(text)) for offset, text in blocks)

    def _find_layout(self, file: Entry, finder: ColumnFinder) -> _JsonLayout | None:
        """Reads on until the keys fit the fields, since a line need not have them all."""
        _check_is_rows(file.path)
        size = _HEAD_BYTES if finder.input.binding else BLOCK_BYTES // 4
        keys: dict[str, None] = {}
        objects: set[str] = set()
        failure, asked_for = None, finder.asked_for
        for offset, text in self.blocks(file.path, range(_KEY_SEARCH_BYTES), size):
            lines = _ParsedLines(text, offset + 1)
            if not lines.rows:
                continue
            keys |= lines.keys
            objects |= lines.objects
            names = [k for k in keys if k not in objects or folded(k) in asked_for]
            names += finder.absent_keys(file, names)
            try:
                return _layout(finder.find(file, names), finder.input, objects)
            except ColumnError as error:
                failure = error if keys else _NO_KEYS
        if failure:
            raise finder.error(file, failure)
        return None

    def _count(
        self, file: Entry, layout: _JsonLayout, offsets: range, request: ScanRequest
    ) -> Range[_JsonLayout]:
        """The lines that start within `offsets`. The first one's number is not known yet."""
        start = size = lines = rows = last_row = 0
        for offset, text in self.blocks(file.path, offsets, BLOCK_BYTES):
            request.stopped()
            start, size = offset - size, size + len(text)
            texts = (
                text if offset else text.removeprefix(codecs.BOM_UTF8)
            ).splitlines()
            filled = [at for at, line in enumerate(texts, lines + 1) if line.strip()]
            last_row = max(filled, default=last_row)
            lines, rows = lines + len(texts), rows + len(filled)
        span = Range(file, layout, rows, size, range(start, start + size))
        return replace(
            span, blank_rows=lines - rows, trailing_blank_rows=lines - last_row
        )

    def scan(self, file: Entry, request: ScanRequest) -> Scan:
        layout = self._find_layout(file, request.finder)
        if layout is None:
            return Scan(None)
        return Scan(
            layout, [self._count(file, layout, s, request) for s in request.sections]
        )

    def ranges(self, parts: Sequence[Range[_JsonLayout]]) -> FileRanges:
        ranges, first = [], 1
        for span in parts:
            ranges.append(replace(span, first=first))
            first += span.rows + span.blank_rows
        return FileRanges(ranges)

    def read(self, ranges: Sequence[Range[_JsonLayout]]) -> Iterator[ArrowBatch]:
        for span in ranges:
            path, first = span.file.path, span.first
            with reading(span.file):
                for _, text in self.blocks(path, span.extent, BLOCK_BYTES):
                    if (flat := span.layout.flat_batch(text, first)) is not None:
                        first += flat.rows
                        yield flat
                        continue
                    lines = _ParsedLines(text, first, keep_blanks=span.keeps_blanks)
                    first += len(text.splitlines())
                    if lines.rows:
                        yield span.layout.batch(path, lines)

    def sample(
        self, file: Entry, csv_keys: Mapping[str, Any], budget: int
    ) -> FileSample | None:
        _check_is_rows(file.path)
        budget = min(budget, _SAMPLE_BYTES)
        is_spread = self.can_be_cut(file.path) and file.size > budget
        if is_spread:
            blocks = text_file.spread_lines(file.path, UTF8, range(file.size), budget)
        else:
            blocks = self.blocks(file.path, WHOLE_FILE, BLOCK_BYTES)
        parsed, objects, whole = [], set[str](), not is_spread
        for offset, text in blocks:
            # A stream gives only its first lines.
            if offset > budget and not is_spread:
                whole = False
                break
            lines = _ParsedLines(text, offset + 1)
            objects |= lines.objects
            keys = (key for key in lines.keys if key not in objects)
            arrays = {key: lines.column(key, of_lists=True) for key in keys}
            parsed.append((arrays, np.array(lines.numbers), lines.errors()))
        seen = dict.fromkeys(key for arrays, _, _ in parsed for key in arrays)
        names = [key for key in seen if key not in objects]
        if not names and any(errors for _, _, errors in parsed):
            raise DataError(f"{file.path}: {_NO_KEYS}.")
        if not names:
            return None
        batches = []
        for arrays, numbers, errors in parsed:
            absent = pa.nulls(len(numbers), pa.binary())
            columns = {at: arrays.get(name, absent) for at, name in enumerate(names)}
            batches.append(ArrowBatch(columns, numbers, errors))
        layout = _JsonLayout(ColumnFinder(Input()).find(file, names))
        name = FileName(file.path, self.unit)
        return FileSample(name, layout, batches, whole, untyped=True)
