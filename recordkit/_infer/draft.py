"""A schema under construction, with the comments that say what was guessed."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from recordkit._base.errors import DataError, UsageError
from recordkit._base.wording import listed, printable
from recordkit._schema import document
from recordkit._schema.columns import ColumnError, Header
from recordkit._schema.field import Field
from recordkit._schema.model import SchemaModel, parse_schema

LABEL_NAME = re.compile(r"(?i)(label|target|class|y)")
SPLIT_WORD = re.compile(r"(?i)(?<![a-z])(train|valid(?:ation)?|val|dev|test)(?![a-z])")
NO_DEFAULT = "has missing values, and gets no default"
CHECK = "Check: "
_FIRST_KEYS = ("type", "shape", "columns", "format", "classes", "missing", "default")
_MOST_REASONS = 10


@dataclass
class Guess:
    """The keys of one field, and why."""

    keys: dict[str, Any]
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # What the user should check.


def find_role(names: Sequence[str], role: str, name: str | None) -> str | None:
    """The one of `names` that the flag for `role` means."""
    try:
        return None if name is None else names[Header(names).index(str(name))]
    except ColumnError as error:
        raise UsageError(f"--{role}: {error.reason.finding}.") from None


def find_labels(names: Sequence[str], given: Sequence[str]) -> list[str]:
    found = (find_role(names, "label", name) for name in given)
    return list(dict.fromkeys(filter(None, found)))


def as_role(names: Sequence[str]) -> str | list[str]:
    """One name gives a tensor, and a list a dict."""
    return names[0] if len(names) == 1 else list(names)


def doubt_about_splits(what: str, names: Sequence[str]) -> list[str]:
    """For the files or folders that are named like splits, if there are several."""
    doubt = (
        f"The {what} {listed(sorted(names))} seem to be different splits, which one "
        "`convert` would mix. Convert each on its own, with --append --split NAME."
    )
    return [doubt] if len(names) > 1 else []


def _in_order(keys: Mapping[str, Any]) -> dict[str, Any]:
    order = dict.fromkeys([*_FIRST_KEYS, *Field.model_fields])
    return {key: keys[key] for key in order if key in keys}


def as_yaml(fields: Mapping[str, Guess], rest: Mapping[str, Any]) -> str:
    """A schema as YAML. `rest` are its other keys, of which the empty ones go."""
    plain = {key: rest[key] for key in ("series",) if key in rest}
    plain["fields"] = {name: _in_order(guess.keys) for name, guess in fields.items()}
    plain |= {key: value for key, value in rest.items() if value}
    notes = {name: "; ".join(guess.notes) for name, guess in fields.items()}
    return document.write(plain, notes)


def _as_comments(lines: Sequence[str]) -> str:
    return "".join(f"# {printable(line)}\n" for line in lines)


def all_doubts(fields: Mapping[str, Guess], doubts: Sequence[str]) -> list[str]:
    """A line for each of the `doubts`, and for each of the fields'."""
    of_fields = [
        f"{name!r}: {doubt}."
        for name, guess in fields.items()
        for doubt in guess.doubts
    ]
    return [*doubts, *of_fields]


def finish(
    fields: Mapping[str, Guess],
    rest: Mapping[str, Any],
    heading: Sequence[str],
    left_out: Mapping[str, str],
    doubts: Sequence[str] = (),
    closing: Sequence[str] = (),
) -> SchemaModel:
    """The schema, whose text has comments above it and, from `closing`, below."""
    skipped = [f"Left out {name!r}: {why}." for name, why in left_out.items()]
    if not fields:
        nothing = "The input has no column that recordkit can store."
        raise DataError(" ".join([nothing, *skipped[:_MOST_REASONS]]))
    comments = [*heading, *skipped, *(CHECK + doubt for doubt in doubts)]
    text = _as_comments(comments) + as_yaml(fields, rest)
    if closing:
        text += "\n" + _as_comments(closing)
    schema = parse_schema(text.encode(), "The inferred schema")
    schema._text = text
    return schema
