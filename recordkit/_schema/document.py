"""Schema text: YAML 1.2 or JSON in, within limits and with line numbers; YAML out."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pydantic
from ruamel.yaml import YAML, YAMLError, events
from ruamel.yaml.error import FileMark

from recordkit._base import limits
from recordkit._base.errors import SchemaError
from recordkit._base.wording import nearest, printable, quoted, suggestion
from recordkit._schema.types import TYPES
from recordkit._schema.types.number_text import NUMBER

KeyPath = tuple[object, ...]  # The keys and indexes that lead to a value.
KeysAt = Callable[[KeyPath], list[str]]  # Gives the keys that a section may have.
_WORDS = dict.fromkeys(("true", "True", "TRUE"), True)
_WORDS |= dict.fromkeys(("false", "False", "FALSE"), False)
_NULLS = ("", "~", "null", "Null", "NULL")
_INTEGER = re.compile(r"[+-]?\d{1,100}", re.ASCII)
_FLOAT = re.compile(NUMBER, re.ASCII)
_PLAIN = re.compile(r"[A-Za-z_][A-Za-z0-9_.]*( [A-Za-z0-9_.]+)*")
_COMMENT_LINE = re.compile(rb"(?m)^[ \t]*#.*")
_JSON_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*+"|[{}\[\]\n]|[^\s,:{}\[\]"]+')
# Under these keys 007 and 1.10 are what the user typed, not the numbers 7 and 1.1.
_AS_TYPED = {"classes", "missing", "default", "pad"}
# Under these keys everything is text.
_NAMES = {
    *("columns", "names", "features", "label", "weight", "id"),
    *("source", "key", "by", "order", "path", "strip", "compute", "where"),
}
_UNCLOSED = (
    "the `compute` before this has an open parenthesis. Close it, and put the whole "
    "expression in double quotes"
)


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


def _text(event: Any) -> str:
    """A scalar's text, with the halves of JSON's surrogate pairs joined."""
    if event.value.isascii():
        return event.value
    return event.value.encode("utf-16", "surrogatepass").decode("utf-16")


def _is_unclosed(field: dict[str, object], path: KeyPath) -> bool:
    """Whether the last key so far is `compute`, with a parenthesis that is still open."""
    if path[:-1] != ("fields",) or next(reversed(field), None) != "compute":
        return False
    code = re.sub(r"'[^']*'|\"[^\"]*\"", "", str(field["compute"]))
    return code.count("(") > code.count(")")


class _Builder:
    """Builds plain values from a parser's events, so limits apply before memory goes."""

    def __init__(self, stream: Iterator[Any], name: str) -> None:
        self.events, self.name = stream, name
        self.lines: dict[KeyPath, int] = {}
        self.anchors: dict[str, tuple[object, int]] = {}  # A value and its nodes.
        self.nodes = self.aliases = 0

    def error(self, event: Any, message: str) -> SchemaError:
        return SchemaError(f"{self.name}, line {event.start_mark.line + 1}: {message}.")

    def document(self) -> tuple[object, dict[KeyPath, int]]:
        values: list[object] = []
        for event in self.events:
            if not isinstance(event, events.DocumentStartEvent):
                continue
            if values:
                raise self.error(
                    event, "a second YAML document starts. A schema file holds one"
                )
            values.append(self.node(next(self.events), ()))
        return (values[0] if values else None), self.lines

    def node(
        self, event: Any, path: KeyPath, key: object = None, in_list: bool = False
    ) -> object:
        before = self.nodes
        self.nodes += 1
        if len(path) > limits.SCHEMA_DEPTH:
            raise self.error(
                event,
                f"the schema is nested deeper than the limit of {limits.SCHEMA_DEPTH}",
            )
        value: object
        if isinstance(event, events.AliasEvent):
            value = self.alias(event)
        elif isinstance(event, events.ScalarEvent):
            is_plain = not event.style and event.tag is None
            value = _scalar(_text(event), key, in_list) if is_plain else _text(event)
        elif isinstance(event, events.SequenceStartEvent):
            items = enumerate(self.items())
            value = [self.node(item, (*path, at), key, True) for at, item in items]
        else:
            value = self.mapping(path)
        if self.nodes > limits.SCHEMA_NODES:
            limit = f"{limits.SCHEMA_NODES:,} values, counting each alias in full"
            raise self.error(event, f"the schema is over the limit of {limit}")
        if event.anchor and not isinstance(event, events.AliasEvent):
            self.anchors[event.anchor] = value, self.nodes - before
        return value

    def items(self) -> Iterator[Any]:
        for event in self.events:
            if isinstance(event, events.CollectionEndEvent):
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

    def mapping(self, path: KeyPath) -> dict[str, object]:
        values: dict[str, object] = {}
        for event in self.items():
            if not isinstance(event, events.ScalarEvent):
                raise self.error(event, "a key must be plain text")
            key = _text(event)
            if _is_unclosed(values, path):
                # Between braces, YAML cuts `compute: coalesce(a, 0)` at the comma.
                if event.style or getattr(next(self.events), "value", None) != "":
                    raise self.error(event, _UNCLOSED)
                values["compute"] = f"{values['compute']}, {key}"
                continue
            if key in values:
                first = self.lines[(*path, key)]
                raise self.error(
                    event,
                    f"the key {quoted(key)} is repeated from line {first}. Keep one",
                )
            self.lines[(*path, key)] = event.start_mark.line + 1
            # A field may have the name of a key, and is not read as that key is.
            read_as = None if path == ("fields",) else key
            values[key] = self.node(next(self.events), (*path, key), read_as)
        merged = values.get("<<")
        if not isinstance(merged, dict):
            return values
        del values["<<"]
        return merged | values


def _as_json(data: bytes) -> str | None:
    """The text, if it is JSON."""
    try:
        text = data.decode("utf-8-sig")
        json.loads(text)
    except RecursionError:
        pass  # `_Builder` names the limit.
    except ValueError:
        return None
    return text


def _json_events(text: str) -> Iterator[Any]:
    """What the YAML parser would make of valid JSON, many times as fast."""
    mark = FileMark(None, 0, 0, 0)
    yield events.DocumentStartEvent(mark)
    for found in _JSON_TOKEN.finditer(text):
        token = found[0]
        if token == "\n":
            mark = FileMark(None, 0, mark.line + 1, 0)
        elif token == "{":
            yield events.MappingStartEvent(None, None, True, mark)
        elif token == "[":
            yield events.SequenceStartEvent(None, None, True, mark)
        elif token in ("}", "]"):
            yield events.CollectionEndEvent(mark)
        elif token.startswith('"'):
            yield events.ScalarEvent(
                None, None, None, json.loads(token), mark, style='"'
            )
        else:
            yield events.ScalarEvent(None, None, None, token, mark)


def _events(data: bytes, name: str) -> Iterator[Any]:
    without_comments = _COMMENT_LINE.sub(b"", data)
    if (text := _as_json(without_comments)) is not None:
        return _json_events(text)
    if len(without_comments) > limits.SCHEMA_YAML_BYTES:
        raise SchemaError(
            f"{name} is not valid JSON, and is over the limit of "
            f"{limits.SCHEMA_YAML_BYTES >> 10} KiB for YAML, which is slow to read. Save "
            f"it as JSON, which may have {limits.SCHEMA_BYTES >> 20} MiB."
        )
    return iter(YAML(typ="safe", pure=True).parse(data))


def parse(data: bytes, name: str) -> tuple[object, dict[KeyPath, int]]:
    """The plain value of a schema file, and the line of each key."""
    if len(data) > limits.SCHEMA_BYTES:
        raise SchemaError(
            f"{name} is over the limit of {limits.SCHEMA_BYTES >> 20} MiB for a schema."
        )
    try:
        return _Builder(_events(data, name), name).document()
    except (YAMLError, UnicodeError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        hint = "Save it as UTF-8, and put patterns, expressions and unusual names in quotes."
        raise SchemaError(f"{name}{where}: not valid YAML: {problem}. {hint}") from None


def check_size(plain: object) -> None:
    """Applies the limits of a schema file to a schema that is given as a dict."""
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
    """A schema as YAML, one field a line, with `notes` as comments beside fields.

    One that is too large for YAML is written as JSON, with the notes above it.
    """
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
    text = "\n".join(lines) + "\n"
    # Each line of a comment that a caller adds counts as a byte.
    if len(text.encode()) <= limits.SCHEMA_YAML_BYTES // 2:
        return text
    noted = (f"{name}: {note}" for name, note in (notes or {}).items() if note)
    comments = "".join(f"# {printable(line)}\n" for line in noted)
    return f"{comments}{json.dumps(plain, indent=1)}\n"


class RuleError(ValueError):
    """A message, and the path of the key that breaks the rule."""


@contextlib.contextmanager
def checking(*path: str) -> Iterator[None]:
    """Blames a key for any ValueError inside, so that the message has that key's line."""
    try:
        yield
    except ValueError as error:
        raise RuleError(str(error), path) from None


def _unknown_type(name: object) -> str:
    close = "".join(f" Did you mean {near}?" for near in nearest(str(name), TYPES, 1))
    return f"unknown type {quoted(name)}.{close} The types are {', '.join(TYPES)}"


def _describe(error: Mapping[str, Any], keys_at: KeysAt) -> tuple[KeyPath, str]:
    path, found = tuple(error["loc"]), error["input"]
    if error["type"] == "extra_forbidden":
        hint = suggestion(str(path[-1]), keys_at(path[:-1]))
        return path, f"unknown key {quoted(path[-1])}. {hint}"
    if error["type"] == "missing":
        return path[:-1], f"the key `{path[-1]}` is required"
    if error["type"] == "value_error":
        cause = error["ctx"]["error"]
        if isinstance(cause, RuleError):
            message, path = cause.args
            return path, message
        return path, str(cause)
    if error["type"] == "literal_error" and path[-1] == "type":
        return path, _unknown_type(found)
    expected = str(error["msg"]).partition(" or instance of")[0]
    expected = expected.replace("Input should", "should")
    expected = expected.replace("valid tuple", "list, in [ ]")
    return path, f"{expected}; found {quoted(found)}"


def _as_written(path: KeyPath, plain: object) -> KeyPath:
    """Leaves out the names of union members, which pydantic adds to a path."""
    for depth, key in enumerate(path):
        if not isinstance(plain, dict) or key not in plain:
            return path[:depth]
        plain = plain[key]
    return path


def error_at(
    name: str, lines: Mapping[KeyPath, int], path: KeyPath, text: str
) -> SchemaError:
    """An error about one key of the schema `name`, with its line if that is known."""
    line = f", line {lines[path]}" if path in lines else ""
    key = f" in {quoted('.'.join(map(str, path)))}:" if len(path) > 1 else ""
    return SchemaError(f"{name}{line}:{key} {text.rstrip('.')}.")


def first_fault(
    failure: pydantic.ValidationError, plain: object, keys_at: KeysAt
) -> tuple[KeyPath, str]:
    """An unknown key comes first, because a misspelt one causes other errors too."""
    errors = failure.errors()
    unknown = [error for error in errors if error["type"] == "extra_forbidden"]
    path, text = _describe((unknown or errors)[0], keys_at)
    return _as_written(path, plain), text
