"""The schema: its fields, their roles and how the input is laid out."""

import itertools
import json
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, Self

import pydantic
from pydantic import BeforeValidator

from recordkit._base import limits
from recordkit._base.errors import SchemaError
from recordkit._base.wording import printable, quoted
from recordkit._fs import storage
from recordkit._schema import document
from recordkit._schema.columns import matches
from recordkit._schema.computed import check_expressions, check_label_is_hidden
from recordkit._schema.document import Lines, RuleError, checking, error_at
from recordkit._schema.field import (
    CONSTANT_KEYS,
    Expression,
    Field,
    Name,
    NameList,
    Section,
    Tokens,
    TypeName,
    constant_of,
    described,
    sources_of,
    type_of,
)
from recordkit._schema.roles import ROLES, check_role
from recordkit._schema.rules import check_sections, shows_the_label, unused_pad
from recordkit._schema.scaling import check_scaling
from recordkit._schema.sections import Audio, Csv, PathTemplate, Series, SourceSection
from recordkit._schema.specs import RecordSpec, RowSpec, role_names
from recordkit._schema.types.strptime import with_twelve_hours
from recordkit._schema.types.zones import zone_named

_Role = Name | NameList | None


def _long_form(value: object) -> object:
    return {"type": value} if isinstance(value, str) else value


_AnyField = Annotated[
    Field, BeforeValidator(_long_form, json_schema_input_type=TypeName | Field)
]


def _check_role(role: str, value: _Role, fields: Mapping[str, Field]) -> None:
    if value is None:
        return
    check_role(role, value, {name: type_of(field) for name, field in fields.items()})
    for name in role_names(value):
        if not fields[name].store:
            raise ValueError(f"`{role}` names {quoted(name)}, which has `store: false`")
        if role == "id" and (fields[name].shape or fields[name].transform):
            raise ValueError(
                "`id` must be a single value, with no shape or `transform`"
            )


class SchemaModel(Section):
    """What each record stores, the roles of its fields, and how the input is read."""

    series: Series | None = described("Makes each record out of many rows.")
    where: Expression | None = described(
        "An expression in DuckDB's SQL. Rows for which it is not true are left out."
    )
    fields: dict[Name, _AnyField] = described("What each record stores, in order.", ...)
    features: _Role = described(
        "A name gives a tensor, a list a dict. Default: the fields with no role."
    )
    label: _Role = described("A name gives a tensor, a list a dict.")
    weight: Name | None = described("The sample weight.")
    id: Name | None = described(
        "Identifies a row. Stored, but no feature unless asked for."
    )
    missing: Tokens = described("More tokens that mean no value.", ())
    timezone: str | None = described(
        "The zone of times that have none, such as Europe/Berlin. Records hold UTC."
    )
    csv: Csv = described("How CSV input is laid out.", Csv())
    audio: Audio = described("The rate and channels to give all recordings.", Audio())
    sources: dict[Name, SourceSection] = described(
        "The keys of joined files, and the layout of zipped files that differ.", {}
    )
    path: str | None = described(
        "Takes columns from the end of each input's path: {activity}/sub_{subject}.csv"
    )

    model_config = pydantic.ConfigDict(title="Schema")
    _text: str | None = pydantic.PrivateAttr(None)
    _row: RowSpec | None = pydantic.PrivateAttr(None)
    _record: RecordSpec | None = pydantic.PrivateAttr(None)

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        fields = self.fields.values()
        reads_a_column = any(not f.compute and f.take != "remaining" for f in fields)
        if "" in self.fields or not reads_a_column or not any(f.store for f in fields):
            message = (
                "`fields` must list at least one field that reads a column, and one that "
                "is stored. Each needs a name"
            )
            raise RuleError(message, "fields")
        for role in ROLES:
            with checking(role):
                _check_role(role, getattr(self, role), self.fields)
        if self.path is not None:
            with checking("path"):
                PathTemplate(self.path)
        if self.timezone is not None:
            with checking("timezone"):
                zone_named(self.timezone)
            for name, field in self.fields.items():
                with checking("fields", name):  # The zone's clocks may skip its times.
                    for key in CONSTANT_KEYS:
                        constant_of(field, key, self.timezone)
        check_sections(self.fields, self.series, self.sources)
        check_scaling(self.fields, only_labels(self))
        return self

    def to_dict(self) -> dict[str, Any]:
        """The schema as plain JSON values, without the keys that have their default.

        Returns:
            A new dict, which `Schema.read` takes back.

        Example:
            plain = schema.to_dict()
            plain["label"] = "species"
            schema = recordkit.Schema.read(plain)
        """
        plain: dict[str, Any] = json.loads(
            json.dumps(self.model_dump(exclude_defaults=True))
        )
        for field in plain["fields"].values():
            if len(field.get("columns", ())) == 1:
                field["columns"] = field["columns"][0]
        return plain

    def to_yaml(self) -> str:
        """The schema as YAML. One that came from `infer` has its comments.

        Returns:
            The text of a schema file.

        Example:
            Path("schema.yaml").write_text(schema.to_yaml())
        """
        return self._text or document.write(self.to_dict())

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SchemaModel):
            return False
        # As text, the order of the fields counts, and NaN equals NaN.
        return json.dumps(self.to_dict()) == json.dumps(other.to_dict())

    def __repr__(self) -> str:
        return f"Schema.read({self.to_dict()!r})"

    def __str__(self) -> str:
        return self.to_yaml()


def only_labels(schema: SchemaModel) -> set[str]:
    """The labels that are no features too, as an autoencoder's is."""
    return {*role_names(schema.label)} - {*role_names(schema.features)}


SchemaLike = SchemaModel | Mapping[str, Any] | storage.PathLike


def read_schema(path: SchemaLike) -> SchemaModel:
    """Reads a YAML or JSON file. A dict or a Schema is accepted too."""
    if isinstance(path, SchemaModel):
        return path
    if isinstance(path, Mapping):
        document.check_size(path, "The schema")
        return _validated(dict(path), "The schema", {})
    if not isinstance(path, str | os.PathLike):
        raise SchemaError(
            f"A schema is a path, a dict or a Schema, not a {type(path).__name__}."
        )
    name = os.fspath(path)
    try:
        text = storage.read_bytes(name, limits.SCHEMA_BYTES + 1)
    except OSError as error:
        why = "there is no such file" if isinstance(error, FileNotFoundError) else error
        raise SchemaError(
            f"Cannot read the schema {quoted(name, 300)}: {why}."
        ) from None
    return parse_schema(text, name)


def parse_schema(text: bytes, name: str) -> SchemaModel:
    """Reads YAML or JSON, or a schema of TFX if `name` ends in .pbtxt."""
    name = printable(name)
    if name.lower().endswith(".pbtxt"):
        from recordkit._schema import pbtxt  # Its protocol buffers are slow to import.

        return _validated(pbtxt.parse(text, name), name, {})
    plain, lines = document.parse(text, name)
    schema = _validated(plain, name, lines)
    refuse_misreadings(schema, name, lines)
    return schema


def json_schema() -> dict[str, Any]:
    """The JSON Schema of the language, for editors."""
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **SchemaModel.model_json_schema(),
    }


def _validated(plain: object, name: str, lines: Lines) -> SchemaModel:
    if not isinstance(plain, dict):
        raise SchemaError(
            f"{name} is not a schema: it must be a mapping with the key `fields`."
        )
    try:
        return SchemaModel.model_validate(plain)
    except pydantic.ValidationError as failure:
        text, path = document.first_fault(failure, plain)
        raise error_at(name, lines, text, *path) from None


def _feature_names(schema: SchemaModel) -> Sequence[str]:
    with_roles = (*role_names(schema.label), schema.weight, schema.id)
    stored = (name for name, field in schema.fields.items() if field.store)
    return role_names(schema.features) or [n for n in stored if n not in with_roles]


def features_that_may_show_a_label(schema: SchemaModel) -> Iterator[tuple[str, str]]:
    """Pairs of a feature over the horizon and a label, which must share no column."""
    fields, labels = schema.fields, role_names(schema.label)
    for feature in _feature_names(schema):
        if fields[feature].over != "horizon":
            continue
        for label in labels:
            shared = {*sources_of(fields[feature])} & {*sources_of(fields[label])}
            if shared and fields[label].take != "remaining":
                yield feature, label


def _misreadings(schema: SchemaModel) -> Iterator[tuple[str, str]]:
    """Fields, each with a reason."""
    for name, field in schema.fields.items():
        if meant := with_twelve_hours(field.format or ""):
            ignored = "%H counts 24 hours and ignores %p, so 02:05 PM would be morning"
            yield name, f"{ignored}. Use %I, as in `format: {meant!r}`"
        if schema.series and (reason := unused_pad(field, schema.series)):
            yield name, reason
    # Without a header, only names and patterns tell which columns two fields share.
    for feature, label in features_that_may_show_a_label(schema):
        selectors = [
            schema.fields[name].columns or (name,) for name in (feature, label)
        ]
        for pair in itertools.product(*selectors):
            for column, pattern in itertools.permutations(pair):
                if matches(column, pattern):
                    yield feature, shows_the_label(column, label)


def refuse_misreadings(schema: SchemaModel, name: str, lines: Lines) -> None:
    """Raises SchemaError for keys that would read input wrongly.

    It is no part of validation, because an older dataset with such keys must open.
    """
    for field, reason in _misreadings(schema):
        raise error_at(name, lines, reason, "fields", field)
    refuse_wrong_expressions(schema, name, lines)


def refuse_wrong_expressions(schema: SchemaModel, name: str, lines: Lines) -> None:
    """Raises SchemaError. Opening a dataset does not call it, and so needs no DuckDB."""
    fields, labels = schema.fields, role_names(schema.label)
    try:
        check_expressions(schema.where, fields, schema.series, schema.timezone)
        for feature in _feature_names(schema):
            if fields[feature].compute:
                with checking("fields", feature, "compute"):
                    check_label_is_hidden(feature, labels, fields)
    except RuleError as error:
        raise error_at(name, lines, *error.args) from None
