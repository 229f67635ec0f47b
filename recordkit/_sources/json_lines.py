"""JSON Lines as a source. A range is a run of whole lines.

Values reach the checks as the text that was written, as those of CSV do. So a number
keeps all its digits, and what a value means never depends on the lines around it.
"""

import codecs
import contextlib
import itertools
import json
import math
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._base import limits
from recordkit._base.arrays import is_list, is_text
from recordkit._base.errors import DataError
from recordkit._base.wording import quoted
from recordkit._fs.storage import Entry
from recordkit._schema.columns import ColumnError, Header, folded, holds_lists
from recordkit._schema.sections import Csv
from recordkit._sources import text_file
from recordkit._sources.arrow import ArrowBatch
from recordkit._sources.batch import BLOCK_BYTES, RowError
from recordkit._sources.inputs import (
    ROW_COLUMN,
    ColumnFinder,
    Columns,
    Input,
    path_columns,
)
from recordkit._sources.protocol import (
    SAMPLE_PLACES,
    FileRanges,
    Range,
    Sample,
    Scan,
    ScanRequest,
    Source,
    reading,
)

# By dotted name. A number is the bytes that spell it, which tells it from a string.
Row = dict[str, Any]

# In a Row, stands for a member of a list's objects, which is gathered only if it is read.
_IN_LIST = object()
_DEEPEST = 32
_NO_OBJECT = "is not a JSON object. Put one whole object on each line"


class _BadLineError(Exception):
    """The argument is the reason, which reads on from the line."""


def _object(pairs: list[tuple[str, Any]]) -> Row:
    members = dict(pairs)
    if len(members) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise _BadLineError(f"has the key {quoted(key)} twice. Keep one of them")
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


def _members(row: Row, prefix: str, objects: set[str]) -> Iterator[tuple[str, Any]]:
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


def _row(line: bytes, objects: set[str]) -> Row:
    """The names of its nested objects, and lists of them, are added to `objects`."""
    try:
        row = _DECODER.decode(line.decode())
        if not isinstance(row, dict):
            raise _BadLineError(_NO_OBJECT)
        if line.count(b"{") > 1:
            row = _object(list(_members(row, "", objects)))
    except UnicodeDecodeError:
        raise _BadLineError("is not UTF-8. Save the file as UTF-8") from None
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
    """Lists as lists, if all are alike. Anything else as text, which is read as in CSV."""
    with contextlib.suppress(pa.ArrowException, UnicodeError):
        array = pa.array(values, None if of_lists else pa.binary())
        if is_list(array.type):
            return array
        if is_text(array.type):
            return array.view(pa.binary())
    return pa.array(map(_as_text, values), pa.binary())


class Lines:
    """Some lines, parsed. A bad one is an empty row, and has a fault."""

    def __init__(self, text: bytes, first: int, *, keep_blanks: bool = False) -> None:
        self.objects: set[str] = set()
        self.rows: list[Row] = []
        self.numbers: list[int] = []
        self._bad: dict[str, dict[int, bytes]] = {}  # By reason, then by row.
        if first == 1:
            text = text.removeprefix(codecs.BOM_UTF8)
        for number, line in enumerate(text.splitlines(), first):
            if keep_blanks or line.strip():
                self.numbers.append(number)
                try:
                    self.rows.append(_row(line, self.objects))
                except _BadLineError as error:
                    self._bad.setdefault(str(error), {})[len(self.rows)] = line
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

    def faults(self) -> list[RowError]:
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
        reason = "is no object, but a field reads a member of it. Correct it"
        return RowError(rows, reason, values, np.full(len(rows), name, object))


_NAME = re.compile(r"(?i)\.(jsonl?|ndjson)(\.(gz|gzip|bz2|zstd?))?$")
_OBJECT_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"[^"\n]*"\s*:')
_DOCUMENT_START = re.compile(rb"(\xef\xbb\xbf)?\s*(\[|\{\s*[\r\n])")
_UTF8 = Csv()
_HEAD_BYTES = 64 << 10
_KEY_SEARCH_BYTES = 64 << 20  # How far the first file is searched for a field's key.
_SAMPLE_BYTES = 32 << 20  # Some seconds of parsing.
_NO_KEYS = "no line is a JSON object with any key"


@dataclass(frozen=True)
class _Layout:
    columns: Columns
    parents: tuple[str, ...] = ()  # The objects that wanted columns lie in.
    lists: frozenset[int] = frozenset()  # The places of the columns that hold lists.
    patterns: tuple[str, ...] = ()  # The fields' selectors that hold a wildcard.

    def __str__(self) -> str:
        return "JSON Lines"

    def batch(
        self, path: str, text: bytes, first: int, keep_blanks: bool
    ) -> ArrowBatch:
        wanted = {self.columns.names[at]: at for at in self.columns.wanted}
        lines = Lines(text, first, keep_blanks=keep_blanks)
        self._refuse_late_keys(path, lines, wanted)
        columns = {
            place: lines.column(name, of_lists=place in self.lists)
            for name, place in wanted.items()
        }
        faults = [*lines.faults(), *map(lines.no_objects, self.parents)]
        return ArrowBatch(columns, np.array(lines.numbers, np.int64), faults)

    def _refuse_late_keys(
        self, path: str, lines: Lines, wanted: Collection[str]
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
            elif found := [own for own in self.patterns if _matches(own, key)]:
                cause = (
                    f"matches {quoted(found[0])}, but the first lines do not have it. "
                    "List the field's `columns` by name or as a range"
                )
            else:
                continue
            row = next(at for at, own in enumerate(lines.rows) if key in own)
            line = lines.numbers[row]
            raise DataError(f"{path}, line {line}: the key {quoted(key)} {cause}.")


def _matches(pattern: str, key: str) -> bool:
    try:
        return bool(Header([key]).select(pattern))
    except ColumnError:
        return False


def _blocks(path: str, offsets: range, size: int) -> Iterator[tuple[int, bytes]]:
    """The lines that start within `offsets`, in blocks, each with its offset."""
    blocks = text_file.lines_starting_in(
        path, _UTF8, offsets, size, at_a_line=not offsets.start
    )
    try:
        yield from ((offset, bytes(text)) for offset, text in blocks)
    except text_file.LineTooLongError:
        raise DataError(
            f"{path} has a line over the limit of {limits.ROW_BYTES >> 20} MiB. "
            "Put one object on each line."
        ) from None


def _check_is_lines(path: str) -> None:
    with text_file.open_text(path, _UTF8) as stream:
        head = stream.read(_HEAD_BYTES)
    if _DOCUMENT_START.match(head):
        raise DataError(
            f"{path} is JSON, but does not have one object on each line. Save it so, "
            'as pandas does with to_json(orient="records", lines=True).'
        )
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise DataError(f"{path} is UTF-16. Save it as UTF-8.")


def _keys_of_other_files(file: Entry, input: Input, keys: Collection[str]) -> list[str]:
    """A key that the first file has is a missing value wherever it is absent."""
    known = {*map(folded, [*keys, *path_columns(file.path, input.path), ROW_COLUMN])}
    bound = dict.fromkeys(itertools.chain(*(input.binding or {}).values()))
    return [name for name in bound if folded(name) not in known]


def _layout(columns: Columns, input: Input, objects: Collection[str]) -> _Layout:
    wanted = [columns.names[place] for place in columns.wanted]
    above = {name[: dot.start()] for name in wanted for dot in re.finditer(r"\.", name)}
    lists = frozenset(
        place
        for name, field in input.fields.items()
        if holds_lists(field, len(columns.places[name]))
        for place in columns.places[name]
    )
    selectors = (own for field in input.fields.values() for own in field.columns or ())
    patterns = tuple(filter(Header(columns.names).is_pattern, selectors))
    return _Layout(columns, tuple(sorted(above & {*objects})), lists, patterns)


def _find_layout(file: Entry, request: ScanRequest) -> _Layout | None:
    """Reads on until the keys fit the fields, since a line need not have them all."""
    _check_is_lines(file.path)
    size = _HEAD_BYTES if request.input.binding else BLOCK_BYTES // 4
    keys: dict[str, None] = {}
    objects: set[str] = set()
    failure = None
    for offset, text in _blocks(file.path, range(_KEY_SEARCH_BYTES), size):
        lines = Lines(text, offset + 1)
        if not lines.rows:
            continue
        keys |= lines.keys
        objects |= lines.objects
        asked_for = request.finder.asked_for
        names = [key for key in keys if key not in objects or folded(key) in asked_for]
        names += _keys_of_other_files(file, request.input, names)
        try:
            return _layout(request.finder.find(file, names), request.input, objects)
        except ColumnError as error:
            failure = error if keys else _NO_KEYS
    if failure:
        raise DataError(f"{file.path}: {failure}.")
    return None


@dataclass(frozen=True)
class _Counted:
    """The lines of a range. Its `first` is not known yet, and `rows` are not blank."""

    range: Range[_Layout]
    lines: int
    up_to_last_row: int


def _count(
    file: Entry, layout: _Layout, offsets: range, request: ScanRequest
) -> _Counted:
    start = size = lines = rows = up_to_last_row = 0
    for offset, text in _blocks(file.path, offsets, BLOCK_BYTES):
        request.stopped()
        start, size = offset - size, size + len(text)
        texts = (text if offset else text.removeprefix(codecs.BOM_UTF8)).splitlines()
        filled = [at for at, line in enumerate(texts, lines + 1) if line.strip()]
        up_to_last_row = max(filled, default=up_to_last_row)
        lines, rows = lines + len(texts), rows + len(filled)
    own = Range(file, layout, start, start + size, 0, rows, size)
    return _Counted(own, lines, up_to_last_row)


def _sampled_blocks(file: Entry, budget: int) -> tuple[list[tuple[int, bytes]], bool]:
    """Blocks of lines, and whether they are all. A stream gives only its first."""
    if text_file.can_be_cut(file.path, _UTF8) and file.size > budget:
        length = math.ceil(budget / SAMPLE_PLACES)
        starts = np.linspace(0, file.size - length, SAMPLE_PLACES).astype(int).tolist()
        parts = (_blocks(file.path, range(at, at + length), length) for at in starts)
        return list(itertools.chain(*parts)), False
    blocks: list[tuple[int, bytes]] = []
    for offset, text in _blocks(file.path, range(text_file.NO_LIMIT), BLOCK_BYTES):
        if offset > budget:
            return blocks, False
        blocks.append((offset, text))
    return blocks, True


class JsonLinesSource(Source):
    unit = "line"

    def recognises(self, path: str, head: bytes) -> bool:
        return bool(_NAME.search(path) or _OBJECT_START.match(head))

    def scan(self, file: Entry, request: ScanRequest) -> Scan:
        sections = request.sections
        if sections and not text_file.can_be_cut(file.path, _UTF8):
            if not request.has_start:
                return Scan(None)
            sections = [range(text_file.NO_LIMIT)]
        layout = _find_layout(file, request)
        if layout is None:
            return Scan(None)
        return Scan(layout, [_count(file, layout, own, request) for own in sections])

    def ranges(self, parts: Sequence[_Counted], *, keep_blanks: bool) -> FileRanges:
        last = max((at for at, part in enumerate(parts) if part.range.rows), default=0)
        ranges, first = [], 1
        for at, part in enumerate(parts[: last + 1]):
            with_blanks = part.lines if at < last else part.up_to_last_row
            rows = with_blanks if keep_blanks else part.range.rows
            ranges.append(replace(part.range, first=first, rows=rows))
            first += part.lines
        lines = sum(part.lines for part in parts)
        return FileRanges(ranges, lines - sum(own.rows for own in ranges))

    def read(
        self, ranges: Sequence[Range[_Layout]], *, keep_blanks: bool
    ) -> Iterator[ArrowBatch]:
        for own in ranges:
            path, first = own.file.path, own.first
            offsets = range(own.start, own.start + own.size)
            with reading(own.file):
                for _, text in _blocks(path, offsets, BLOCK_BYTES):
                    batch = own.layout.batch(path, text, first, keep_blanks)
                    first += len(text.splitlines())
                    if batch.rows:
                        yield batch

    def sample(
        self, file: Entry, csv_keys: Mapping[str, Any], budget: int
    ) -> Sample | None:
        _check_is_lines(file.path)
        blocks, whole = _sampled_blocks(file, min(budget, _SAMPLE_BYTES))
        parsed, objects = [], set[str]()
        for offset, text in blocks:
            lines = Lines(text, offset + 1)
            objects |= lines.objects
            keys = (key for key in lines.keys if key not in objects)
            arrays = {key: lines.column(key, of_lists=True) for key in keys}
            parsed.append((arrays, np.array(lines.numbers), lines.faults()))
        seen = dict.fromkeys(key for arrays, _, _ in parsed for key in arrays)
        names = [key for key in seen if key not in objects]
        if not names and any(faults for _, _, faults in parsed):
            raise DataError(f"{file.path}: {_NO_KEYS}.")
        if not names:
            return None
        batches = []
        for arrays, numbers, faults in parsed:
            absent = pa.nulls(len(numbers), pa.binary())
            columns = {at: arrays.get(name, absent) for at, name in enumerate(names)}
            batches.append(ArrowBatch(columns, numbers, faults))
        found = ColumnFinder(Input(None, {}, _UTF8)).find(file, names)
        return Sample(_Layout(found), batches, whole, untyped=True)
