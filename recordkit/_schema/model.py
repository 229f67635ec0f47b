"""The schema: its fields, their roles and how the input is laid out."""

import codecs
import json
import os
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import pydantic
from pydantic import BeforeValidator, StrictBool, StrictInt

from .. import _files, _limits
from .._errors import SchemaError
from .._wording import nearest, quoted, suggestion
from . import document
from .field import READING_KEYS, Field, Name, Section, Tokens, described
from .types import TYPES, TypeName

_Role = Name | Annotated[tuple[Name, ...], pydantic.Field(min_length=1)] | None


class Csv(Section):
    """How a CSV file is laid out. What is left out is worked out from each file."""

    header: StrictBool | None = described("Whether a line names the columns. Default: true.")
    separator: str | None = described("One character, or the word whitespace.")
    names: tuple[Name, ...] | None = described("Column names that replace the header.")
    skip_rows: Annotated[StrictInt, pydantic.Field(ge=0)] | None = described("Lines to skip at the top.")
    quote: str | None = described("The quote mark; empty or null for none.", '"')
    decimal: Literal[".", ","] | None = described("The decimal mark.")
    thousands: str | None = described("The mark between groups of three digits.")
    encoding: str = described("The text encoding.", "utf-8")
    trim: StrictBool = described("Whether spaces and tabs around a value go.", True)

    @pydantic.field_validator("separator", mode="before")
    @classmethod
    def _tab(cls, value: object) -> object:
        return "\t" if value in ("\\t", "tab") else value

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        for key, mark in (("separator", self.separator), ("quote", self.quote or None)):
            one_character = mark is None or (len(mark) == 1 and mark.isascii() and mark not in "\r\n")
            if not one_character and (key, mark) != ("separator", "whitespace"):
                raise ValueError(f"the {key} must be one ASCII character, not {quoted(mark)}")
        if self.quote and self.quote in (self.separator, " ", "\t"):
            raise ValueError("the quote mark must differ from the separator and from white space")
        if self.thousands is not None and (len(self.thousands) != 1 or self.thousands in "0123456789+-eE"):
            raise ValueError(f"`thousands` must be one mark, such as ',', not {quoted(self.thousands)}")
        if self.thousands and self.thousands == self.decimal:
            raise ValueError("`thousands` and `decimal` must differ")
        try:
            "a".encode(self.encoding)
        except (LookupError, ValueError):
            raise ValueError(f"{quoted(self.encoding)} is no text encoding; try cp1252 or utf-16") from None
        return self

    @property
    def _is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")


class Source(Section):
    """How one zipped file is laid out."""

    csv: Csv = described("Replaces the schema's csv section for this file.", Csv())


def _long_form(value: object) -> object:
    return {"type": value} if isinstance(value, str) else value


_AnyField = Annotated[Field, BeforeValidator(_long_form, json_schema_input_type=TypeName | Field)]


class Schema(Section):
    """What each record stores, which fields are features and labels, and how the input is read."""

    fields: dict[Name, _AnyField] = described("What each record stores, in order.", ...)
    features: _Role = described("A name gives a tensor, a list a dict. Default: the fields with no role.")
    label: _Role = described("A name gives a tensor, a list a dict.")
    weight: Name | None = described("The sample weight.")
    id: Name | None = described("Identifies a row. Stored, but no feature unless asked for.")
    missing: Tokens = described("More tokens that mean no value.", ())
    csv: Csv = described("How CSV input is laid out.", Csv())
    sources: dict[Name, Source] = described("The layout of zipped files that differ.", {})
    _text: str | None = pydantic.PrivateAttr(None)

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        if not self.fields or "" in self.fields:
            raise ValueError("`fields` must list at least one field, each with a name")
        for role in ("features", "label", "weight", "id"):
            self._check_role(role, getattr(self, role))
        if self.id is not None and self.fields[self.id].shape:
            raise ValueError(f"`id` must be a single value, and {quoted(self.id)} has a shape")
        return self

    def _check_role(self, role: str, value: str | tuple[str, ...] | None) -> None:
        names = role_names(value)
        for name in names:
            if name not in self.fields:
                hint = suggestion(name, list(self.fields))
                raise ValueError(f"`{role}` names {quoted(name)}, which is no field. {hint}")
            if role == "weight" and (self.fields[name]._kind.is_text or self.fields[name].classes):
                raise ValueError(f"`weight` must be a number, and {quoted(name)} is not")
        if len(set(names)) < len(names):
            raise ValueError(f"`{role}` names a field twice")

    @classmethod
    def read(cls, path: "SchemaLike") -> "Schema":
        """Reads a YAML or JSON file. A dict or a Schema is accepted too."""
        if isinstance(path, Schema):
            return path
        if isinstance(path, Mapping):
            document.check_size(path)
            return _validated(dict(path), "The schema", {})
        if not isinstance(path, str | os.PathLike):
            raise SchemaError(f"A schema is a path, a dict or a Schema, not a {type(path).__name__}.")
        name = os.fspath(path)
        try:
            text = _files.read_bytes(name, _limits.SCHEMA_BYTES + 1)
        except OSError as error:
            why = "there is no such file" if isinstance(error, FileNotFoundError) else error
            raise SchemaError(f"Cannot read the schema {quoted(name, 300)}: {why}.") from None
        return parse_schema(text, name)

    def to_dict(self) -> dict[str, Any]:
        """The schema as plain JSON values, without the keys that have their default."""
        plain: dict[str, Any] = json.loads(json.dumps(self.model_dump(exclude_defaults=True)))
        for field in plain["fields"].values():
            if len(field.get("columns", ())) == 1:
                field["columns"] = field["columns"][0]
        return plain

    def to_yaml(self) -> str:
        """The schema as YAML. One that came from `infer` has its comments."""
        return self._text or document.write(self.to_dict())

    def feature_spec(self) -> dict[str, Any]:
        """The dict that `tf.io.parse_example` takes."""
        from .._training.parsing import feature_spec

        return feature_spec(self)

    def _stored(self) -> "Schema":
        """This schema without the keys that say how input is read."""
        plain = {k: v for k, v in self.to_dict().items() if k not in ("missing", "csv", "sources")}
        for name, field in self.fields.items():
            kept = {key: value for key, value in plain["fields"][name].items() if key not in READING_KEYS}
            if field.format and (default := field._constant("default")) is not None:
                kept["default"] = default.as_py()
            plain["fields"][name] = kept
        return Schema.model_validate(plain)

    def _csv_for(self, source: str | None) -> Csv:
        return self.sources[source].csv if source is not None and source in self.sources else self.csv

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and json.dumps(self.to_dict()) == json.dumps(other.to_dict())

    def __repr__(self) -> str:
        return f"Schema.read({self.to_dict()!r})"

    def __str__(self) -> str:
        return self.to_yaml()


SchemaLike = Schema | Mapping[str, Any] | _files.PathLike


def role_names(role: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (role,) if isinstance(role, str) else role or ()


def parse_schema(text: bytes, name: str) -> Schema:
    return _validated(*document.parse(text, name))


def json_schema() -> dict[str, Any]:
    """The JSON Schema of the language, for editors."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **Schema.model_json_schema()}


def _explain(error: Mapping[str, Any]) -> tuple[document.Place, str]:
    place, found = tuple(error["loc"]), error["input"]
    if error["type"] == "extra_forbidden":
        section: type[Section] = Schema if len(place) == 1 else Field if place[0] == "fields" else Source
        keys = list((Csv if section is Source and place[-2] == "csv" else section).model_fields)
        return place, f"unknown key {quoted(place[-1])}. {suggestion(str(place[-1]), keys)}"
    if error["type"] == "missing":
        return place[:-1], f"the key `{place[-1]}` is required"
    if error["type"] == "value_error":
        message = str(error["ctx"]["error"])
        return place or (message.split("`")[1],), message
    if error["type"] == "literal_error" and place[-1] == "type":
        close = "".join(f" Did you mean {name}?" for name in nearest(str(found), TYPES, 1))
        return place, f"unknown type {quoted(found)}.{close} The types are {', '.join(TYPES)}"
    expected = str(error["msg"]).replace("Input should", "should").replace("valid tuple", "list, in [ ]")
    return place, f"{expected.partition(' or instance of')[0]}; found {quoted(found)}"


def _validated(plain: object, name: str, lines: Mapping[document.Place, int]) -> Schema:
    if not isinstance(plain, dict):
        raise SchemaError(f"{name} is not a schema: it must be a mapping with the key `fields`.")
    try:
        return Schema.model_validate(plain)
    except pydantic.ValidationError as failure:
        errors = sorted(failure.errors(), key=lambda error: error["type"] != "extra_forbidden")
        place, message = _explain(errors[0])
    keys, inner = [], plain
    for key in place:  # pydantic adds the names of union members, which the user never wrote.
        if not isinstance(inner, dict) or key not in inner:
            break
        keys.append(key)
        inner = inner[key]
    line = f", line {lines[tuple(keys)]}" if tuple(keys) in lines else ""
    path = f" in {quoted('.'.join(map(str, keys)))}:" if len(keys) > 1 else ""
    raise SchemaError(f"{name}{line}:{path} {message.rstrip('.')}.")
