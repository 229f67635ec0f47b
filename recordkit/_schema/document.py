"""Schema text: YAML 1.2 or JSON in, within limits and with line numbers; YAML out."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pydantic
import yaml as libyaml
from ruamel.yaml import YAML, YAMLError

from recordkit._base import limits
from recordkit._base.errors import SchemaError
from recordkit._base.wording import nearest, printable, quoted, suggestion
from recordkit._schema.field import FieldError
from recordkit._schema.types import TYPES

Place = tuple[object, ...]  # The keys and indexes that lead to a value.
_WORDS = dict.fromkeys(("true", "True", "TRUE"), True)
_WORDS |= dict.fromkeys(("false", "False", "FALSE"), False)
_NULLS = ("", "~", "null", "Null", "NULL")
_INTEGER = re.compile(r"[+-]?\d{1,100}", re.ASCII)
_FLOAT = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_PLAIN = re.compile(r"[A-Za-z_][A-Za-z0-9_.]*( [A-Za-z0-9_.]+)*")
# Under these keys 007 and 1.10 are what the user typed, not the numbers 7 and 1.1.
_AS_TYPED = {"classes", "missing", "default", "pad"}
# Under these keys everything is text.
_NAMES = {
    *("columns", "names", "features", "label", "weight", "id"),
    *("source", "key", "by", "order", "path", "strip"),
}
# ruamel.yaml, in Python, takes about a tenth of a second for a schema of this size.
_LARGE_BYTES = 8 << 10


def _typed(text: str) -> object:
    if text in _WORDS:
        return _WORDS[text]
    if _INTEGER.fullmatch(text):
        return int(text)
    return float(text) if _FLOAT.fullmatch(text) else text


def _scalar(text: str, key: object, in_list: bool) -> object:
    """What unquoted text means under a key."""
    if text in _NULLS:
        is_a_word = in_list and (key in _AS_TYPED or key in _NAMES)
        return text if is_a_word else None
    if key in _NAMES:
        return text
    value = _typed(text)
    if key in _AS_TYPED and value is not text and json.dumps(value) != text:
        return text
    return value


def _kind(event: Any) -> str:
    """Both parsers give their events the same names."""
    return type(event).__name__.removesuffix("Event")


def _text(event: Any) -> str:
    """A scalar's text, with the halves of JSON's surrogate pairs joined."""
    if event.value.isascii():
        return event.value
    return event.value.encode("utf-16", "surrogatepass").decode("utf-16")


class _Builder:
    """Builds plain values from a parser's events, so limits apply before memory goes."""

    def __init__(self, events: Iterator[Any], name: str) -> None:
        self.events, self.name = events, name
        self.lines: dict[Place, int] = {}
        self.anchors: dict[str, tuple[object, int]] = {}  # A value and its nodes.
        self.nodes = self.aliases = 0

    def error(self, event: Any, message: str) -> SchemaError:
        return SchemaError(f"{self.name}, line {event.start_mark.line + 1}: {message}.")

    def document(self) -> tuple[object, dict[Place, int]]:
        values: list[object] = []
        for event in self.events:
            if _kind(event) != "DocumentStart":
                continue
            if values:
                raise self.error(
                    event, "a second YAML document starts. A schema file holds one"
                )
            values.append(self.node(next(self.events), ()))
        return (values[0] if values else None), self.lines

    def node(
        self, event: Any, place: Place, key: object = None, in_list: bool = False
    ) -> object:
        before, kind = self.nodes, _kind(event)
        self.nodes += 1
        if len(place) > limits.SCHEMA_DEPTH:
            raise self.error(
                event,
                f"the schema is nested deeper than the limit of {limits.SCHEMA_DEPTH}",
            )
        value: object
        if kind == "Alias":
            value = self.alias(event)
        elif kind == "Scalar":
            is_plain = not event.style and event.tag is None
            value = _scalar(_text(event), key, in_list) if is_plain else _text(event)
        elif kind == "SequenceStart":
            items = enumerate(self.items())
            value = [self.node(item, (*place, at), key, True) for at, item in items]
        else:
            value = self.mapping(place)
        if self.nodes > limits.SCHEMA_NODES:
            limit = f"{limits.SCHEMA_NODES:,} values, counting each alias in full"
            raise self.error(event, f"the schema is over the limit of {limit}")
        if event.anchor and kind != "Alias":
            self.anchors[event.anchor] = value, self.nodes - before
        return value

    def items(self) -> Iterator[Any]:
        for event in self.events:
            if _kind(event) in ("SequenceEnd", "MappingEnd"):
                return
            yield event

    def alias(self, event: Any) -> object:
        self.aliases += 1
        if self.aliases > limits.SCHEMA_ALIASES:
            raise self.error(
                event,
                f"the schema is over the limit of {limits.SCHEMA_ALIASES:,} aliases",
            )
        if event.anchor not in self.anchors:
            raise self.error(
                event,
                f"the alias *{event.anchor} has no anchor. Put a pattern in quotes",
            )
        value, size = self.anchors[event.anchor]
        self.nodes += size
        return value

    def mapping(self, place: Place) -> dict[str, object]:
        own: dict[str, object] = {}
        for event in self.items():
            if _kind(event) != "Scalar":
                raise self.error(event, "a key must be plain text")
            key = _text(event)
            if key in own:
                first = self.lines[(*place, key)]
                raise self.error(
                    event,
                    f"the key {quoted(key)} is repeated from line {first}. Keep one",
                )
            self.lines[(*place, key)] = event.start_mark.line + 1
            # A field may have the name of a key, and is not read as that key is.
            read_as = None if place == ("fields",) else key
            own[key] = self.node(next(self.events), (*place, key), read_as)
        merged = own.get("<<")
        if not isinstance(merged, dict):
            return own
        del own["<<"]
        return merged | own


def parse(data: bytes, name: str) -> tuple[object, dict[Place, int]]:
    """The plain value of a schema file, and the line of each key."""
    if len(data) > limits.SCHEMA_BYTES:
        raise SchemaError(
            f"{name} is over the limit of {limits.SCHEMA_BYTES >> 20} MiB for a schema."
        )
    if len(data) > _LARGE_BYTES and libyaml.__with_libyaml__:
        # libyaml is much faster, but refuses some YAML 1.2, such as surrogate pairs.
        with contextlib.suppress(libyaml.YAMLError):
            return _Builder(libyaml.parse(data, libyaml.CSafeLoader), name).document()
    try:
        return _Builder(iter(YAML(typ="safe", pure=True).parse(data)), name).document()
    except (YAMLError, UnicodeError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        hint = "Save it as UTF-8, and put patterns and unusual names in quotes."
        raise SchemaError(f"{name}{where}: not valid YAML: {problem}. {hint}") from None


def check_size(plain: object) -> None:
    """Holds a schema given as a dict to the limits of a schema file."""
    pending, nodes = [(plain, 0)], 1
    while pending:
        value, depth = pending.pop()
        if isinstance(value, Mapping):
            value = list(value.values())
        if not isinstance(value, list | tuple) or not value:
            continue
        nodes += len(value)
        if nodes > limits.SCHEMA_NODES or depth >= limits.SCHEMA_DEPTH:
            raise SchemaError(
                f"The schema is over the limit of {limits.SCHEMA_NODES:,} values, "
                f"nested at most {limits.SCHEMA_DEPTH} deep."
            )
        pending.extend((item, depth + 1) for item in value)


def flow(value: object) -> str:
    """A plain value as one line of YAML that reads back the same."""
    if isinstance(value, dict):
        pairs = (f"{flow(key)}: {flow(item)}" for key, item in value.items())
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(flow, value)) + "]"
    if not isinstance(value, str):
        return json.dumps(value)
    is_keyword = value in _WORDS or value in _NULLS
    if value == ".nan" or (_PLAIN.fullmatch(value) and not is_keyword):
        return value
    return '"' + printable(value.replace("\\", "\\\\").replace('"', '\\"')) + '"'


def write(plain: Mapping[str, Any], notes: Mapping[str, str] | None = None) -> str:
    """A schema as YAML, one field a line, with `notes` as comments beside fields."""
    lines = []
    for key, value in plain.items():
        if key != "fields":
            lines.append(f"{key}: {flow(value)}")
            continue
        lines.append("fields:")
        for name, field in value.items():
            note = f"  # {printable(notes[name])}" if notes and notes.get(name) else ""
            shortest = field["type"] if len(field) == 1 else field
            lines.append(f"  {flow(name)}: {flow(shortest)}{note}")
    return "\n".join(lines) + "\n"


# Gives the keys that the section at a place may have.
KeysAt = Callable[[Place], list[str]]


def _broken_rule(place: Place, error: ValueError) -> tuple[Place, str]:
    if isinstance(error, FieldError):
        return ("fields", error.name), str(error)
    # A rule about the whole schema names its key first, in backticks.
    return place or tuple(str(error).split("`")[1:2]), str(error)


def _unknown_type(name: object) -> str:
    close = "".join(f" Did you mean {near}?" for near in nearest(str(name), TYPES, 1))
    return f"unknown type {quoted(name)}.{close} The types are {', '.join(TYPES)}"


def _describe(error: Mapping[str, Any], keys_at: KeysAt) -> tuple[Place, str]:
    place, found = tuple(error["loc"]), error["input"]
    if error["type"] == "extra_forbidden":
        hint = suggestion(str(place[-1]), keys_at(place[:-1]))
        return place, f"unknown key {quoted(place[-1])}. {hint}"
    if error["type"] == "missing":
        return place[:-1], f"the key `{place[-1]}` is required"
    if error["type"] == "value_error":
        return _broken_rule(place, error["ctx"]["error"])
    if error["type"] == "literal_error" and place[-1] == "type":
        return place, _unknown_type(found)
    expected = str(error["msg"]).partition(" or instance of")[0]
    expected = expected.replace("Input should", "should")
    expected = expected.replace("valid tuple", "list, in [ ]")
    return place, f"{expected}; found {quoted(found)}"


def _as_written(place: Place, plain: object) -> Place:
    """Leaves out the names of union members, which pydantic adds to a place."""
    for depth, key in enumerate(place):
        if not isinstance(plain, dict) or key not in plain:
            return place[:depth]
        plain = plain[key]
    return place


def at_place(name: str, lines: Mapping[Place, int], place: Place, text: str) -> str:
    line = f", line {lines[place]}" if place in lines else ""
    path = f" in {quoted('.'.join(map(str, place)))}:" if len(place) > 1 else ""
    return f"{name}{line}:{path} {text.rstrip('.')}."


def first_fault(
    failure: pydantic.ValidationError, plain: object, keys_at: KeysAt
) -> tuple[Place, str]:
    """An unknown key comes first, because a misspelt one causes other errors too."""
    errors = failure.errors()
    unknown = [error for error in errors if error["type"] == "extra_forbidden"]
    place, text = _describe((unknown or errors)[0], keys_at)
    return _as_written(place, plain), text
