"""Parses lines of JSON into columns.

Values reach the checks as the text that was written, as those of CSV do. So a number
keeps all its digits, and what a value means never depends on the lines around it.
"""

import codecs
import contextlib
import itertools
import json
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import is_list, is_text
from recordkit._base.wording import quoted
from recordkit._sources.batch import Fault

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

    def faults(self) -> list[Fault]:
        return [
            Fault(np.array(list(lines)), reason, pa.array(lines.values(), pa.binary()))
            for reason, lines in self._bad.items()
        ]

    def no_objects(self, name: str) -> Fault:
        """The rows that have a value at `name`, where an object is expected."""
        found = self._values(name)
        rows = np.flatnonzero([not _holds_only_objects(value) for value in found])
        values = _column([found[row] for row in rows], of_lists=False)
        reason = "is no object, but a field reads a member of it. Correct it"
        return Fault(rows, reason, values, np.full(len(rows), name, object))
