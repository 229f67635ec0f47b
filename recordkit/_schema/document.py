"""Schema text: YAML 1.2 or JSON in, within limits and with line numbers; YAML out."""

import contextlib
import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

import pydantic
from ruamel.yaml import YAML, MappingNode, Node, ScalarNode, YAMLError

from recordkit._base import limits
from recordkit._base.errors import SchemaError
from recordkit._base.wording import printable, quoted
from recordkit._schema.types.number_text import NUMBER

KeyPath = tuple[object, ...]  # The keys and indexes that lead to a value.
Lines = dict[KeyPath, int]  # The line of each key.
_WORDS = dict.fromkeys(("true", "True", "TRUE"), True)
_WORDS |= dict.fromkeys(("false", "False", "FALSE"), False)
_NULLS = ("", "~", "null", "Null", "NULL")
_INTEGER = re.compile(r"[+-]?\d{1,100}", re.ASCII)
_FLOAT = re.compile(NUMBER, re.ASCII)
_PLAIN = re.compile(r"[A-Za-z_][A-Za-z0-9_.]*( [A-Za-z0-9_.]+)*")
_COMMENT_LINE = re.compile(rb"(?m)^[ \t]*#.*")
# Past this size, a program wrote the JSON. Python's parser then reads it, which is far
# faster than YAML's, but tells no lines.
_LARGE_JSON_BYTES = 16 << 10
# JSON keeps these characters in a text. YAML refuses them, or takes them for line breaks.
_NOT_FOR_YAML = re.compile(rb"\x7f|\xc2[\x80-\x9f]|\xe2\x80[\xa8\xa9]")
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


def _text(node: ScalarNode) -> str:
    """A scalar's text, with the halves of JSON's surrogate pairs joined."""
    return node.value.encode("utf-16", "surrogatepass").decode("utf-16")


def _is_unclosed(field: dict[str, object], path: KeyPath) -> bool:
    """Whether the last key so far is `compute`, with a parenthesis that is still open."""
    if path[:-1] != ("fields",) or next(reversed(field), None) != "compute":
        return False
    code = re.sub(r"'[^']*'|\"[^\"]*\"", "", str(field["compute"]))
    return code.count("(") > code.count(")")


def _over_the_limit(name: str) -> SchemaError:
    return SchemaError(
        f"{name} is over the limit of {limits.SCHEMA_NODES:,} values with aliases "
        f"expanded, or is nested deeper than {limits.SCHEMA_DEPTH} levels."
    )


class _Builder:
    """Makes plain values of YAML's nodes, and notes the line of each key."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.lines: Lines = {}
        self.count = 0  # An alias counts in full each time, so it cannot fill memory.

    def error(self, node: Node, message: str) -> SchemaError:
        return SchemaError(f"{self.name}, line {node.start_mark.line + 1}: {message}.")

    def value(
        self, node: Node, path: KeyPath, key: object = None, in_list: bool = False
    ) -> object:
        self.count += 1
        if self.count > limits.SCHEMA_NODES or len(path) > limits.SCHEMA_DEPTH:
            raise _over_the_limit(self.name)
        if isinstance(node, MappingNode):
            return self.mapping(node, path)
        if isinstance(node, ScalarNode):
            is_text = str(node.tag).endswith(":str")
            return _text(node) if is_text else _scalar(_text(node), key, in_list)
        items = enumerate(node.value)
        return [self.value(item, (*path, at), key, True) for at, item in items]

    def mapping(self, node: MappingNode, path: KeyPath) -> dict[str, object]:
        values: dict[str, object] = {}
        for key_node, value_node in node.value:
            if not isinstance(key_node, ScalarNode):
                raise self.error(key_node, "a key must be plain text")
            key = _text(key_node)
            if _is_unclosed(values, path):
                # Between braces, YAML cuts `compute: coalesce(a, 0)` at the comma.
                if key_node.style or value_node.value != "":
                    raise self.error(key_node, _UNCLOSED)
                values["compute"] = f"{values['compute']}, {key}"
                continue
            if key in values:
                first = self.lines[(*path, key)]
                repeated = f"the key {quoted(key)} is repeated from line {first}"
                raise self.error(key_node, f"{repeated}. Keep one")
            self.lines[(*path, key)] = key_node.start_mark.line + 1
            # A field may have the name of a key, and is not read as that key is.
            read_as = None if path == ("fields",) else key
            values[key] = self.value(value_node, (*path, key), read_as)
        merged = values.get("<<")
        if not isinstance(merged, dict):
            return values
        del values["<<"]
        return merged | values


def _parse_yaml(data: bytes, name: str) -> tuple[object, Lines]:
    builder = _Builder(name)
    try:
        root = YAML(typ="safe", pure=True).compose(data)
        return None if root is None else builder.value(root, ()), builder.lines
    except (YAMLError, UnicodeError) as error:
        with contextlib.suppress(ValueError):
            # Some JSON is no YAML, as with a long key.
            return _parse_json(data, name), {}
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}" if mark else ""
        # The indented lines of its message show the place.
        problem = printable(", ".join(re.findall(r"(?m)^\S.*", str(error))))
        hint = "Save it as UTF-8, and put patterns, expressions and unusual names in quotes."
        raise SchemaError(f"{name}{where}: not valid YAML: {problem}. {hint}") from None


class _JsonNumber(str):
    """A number as it was typed, since only its key says whether 1.10 is 1.1."""


def _json_value(value: object, key: str, in_list: bool = False) -> object:
    """What a value means under a key. That is the same as in YAML."""
    if isinstance(value, list):
        return [_json_value(item, key, in_list=True) for item in value]
    if isinstance(value, _JsonNumber):
        return _scalar(str(value), key, in_list)
    if isinstance(value, str | dict):
        return value
    return _scalar(json.dumps(value), key, in_list)


def _parse_json(data: bytes, name: str) -> object:
    """Raises ValueError if it is no JSON."""

    def mapping(pairs: list[tuple[str, object]]) -> dict[str, object]:
        values = {key: _json_value(value, key) for key, value in pairs}
        if len(values) < len(pairs):
            key, _ = Counter(key for key, _ in pairs).most_common(1)[0]
            raise SchemaError(f"{name}: the key {quoted(key)} is repeated. Keep one.")
        return values

    text = _COMMENT_LINE.sub(b"", data)
    plain = json.loads(text, object_pairs_hook=mapping, parse_float=_JsonNumber)
    check_size(plain, name)
    json.dumps(plain, ensure_ascii=False).encode()  # Refuses half a surrogate pair.
    return plain


def parse(data: bytes, name: str) -> tuple[object, Lines]:
    """The plain value of a schema file, and the line of each key."""
    needs_json = len(data) > _LARGE_JSON_BYTES or _NOT_FOR_YAML.search(data)
    try:
        if needs_json and len(data) <= limits.SCHEMA_BYTES:
            with contextlib.suppress(ValueError):
                return _parse_json(data, name), {}
        is_slow = len(_COMMENT_LINE.sub(b"", data)) > limits.SCHEMA_YAML_BYTES
        if is_slow or len(data) > limits.SCHEMA_BYTES:
            raise SchemaError(
                f"{name} is over the limit of {limits.SCHEMA_YAML_BYTES >> 10} KiB for "
                f"YAML, and is no valid JSON of at most {limits.SCHEMA_BYTES >> 20} MiB. "
                "Save a large schema as JSON."
            )
        return _parse_yaml(data, name)
    except RecursionError:
        raise _over_the_limit(name) from None


def check_size(plain: object, name: str) -> None:
    """Applies the limits on values and depth to a schema that is no YAML."""
    pending, nodes = [(plain, 0)], 1
    while pending:
        value, depth = pending.pop()
        if isinstance(value, Mapping):
            value = list(value.values())
        if not isinstance(value, list | tuple) or not value:
            continue
        nodes += len(value)
        if nodes > limits.SCHEMA_NODES or depth >= limits.SCHEMA_DEPTH:
            raise _over_the_limit(name)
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
    """A message, and then the keys that lead from its section to the one at fault."""


@contextlib.contextmanager
def checking(*path: str) -> Iterator[None]:
    """Blames a key for any ValueError inside, so that the message has that key's line."""
    try:
        yield
    except ValueError as error:
        raise RuleError(str(error), *path) from None


def error_at(name: str, lines: Lines, text: str, *path: object) -> SchemaError:
    """An error about one key of the schema `name`, with its line if that is known."""
    line = f", line {lines[path]}" if path in lines else ""
    key = f" in {quoted('.'.join(map(str, path)))}:" if len(path) > 1 else ""
    return SchemaError(f"{name}{line}:{key} {text.rstrip('.')}.")


def _as_written(path: KeyPath, plain: object) -> KeyPath:
    """Leaves out what pydantic adds to a path, such as the name of a union's member."""
    for depth, key in enumerate(path):
        if not isinstance(plain, dict) or key not in plain:
            return path[:depth]
        plain = plain[key]
    return path


def first_fault(
    failure: pydantic.ValidationError, plain: object
) -> tuple[str, KeyPath]:
    """What pydantic found, in our words, and the path of that key."""
    error = failure.errors()[0]
    path, cause = _as_written(error["loc"], plain), error.get("ctx", {}).get("error")
    if isinstance(cause, RuleError):
        return cause.args[0], path + cause.args[1:]
    if cause is not None:
        return str(cause), path
    if error["type"] == "missing":
        return f"the key `{error['loc'][-1]}` is required", path
    expected = error["msg"].partition(" or instance of")[0]
    expected = expected.replace("valid tuple", "list, in [ ]")
    subject = quoted(path[-1]) if path else "it"
    return f"{expected.replace('Input', subject)}; found {quoted(error['input'])}", path
