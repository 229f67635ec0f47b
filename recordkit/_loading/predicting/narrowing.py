"""Schemas that ask no more of raw rows than some of a dataset's fields need."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from recordkit._dataset.unlabelled import with_fields
from recordkit._schema.model import SchemaModel, read_schema
from recordkit._schema.resolve import row_spec
from recordkit._schema.types.reading import Token

# The keys that say how a record stores the values of many rows.
_GATHERING_KEYS = ("take", "over", "shape", "pad", "truncate", "multi_hot")
LABEL_CELLS = "the label's cells"  # The name of the field that `LabelCells` adds.


@dataclass(frozen=True)
class LabelCells:
    """A label's columns, read as text, which shows where it is blank and is never bad."""

    columns: tuple[str, ...]
    missing: tuple[Token, ...]

    def as_field(self) -> dict[str, Any]:
        return {
            "type": "string",
            "shape": [len(self.columns)] if len(self.columns) > 1 else [],
            "columns": list(self.columns),
            "missing": list(self.missing),
            "default": "",
            "take": "last",
        }


@dataclass(frozen=True)
class Wanted:
    """What is to be read from raw rows."""

    names: frozenset[str]
    series_keys: tuple[tuple[str, object], ...] = ()  # In place of the schema's.
    label_cells: LabelCells | None = None


def _with_key_fields(schema: SchemaModel, names: Collection[str]) -> set[str]:
    """The fields, and those that their series and joins go by."""
    needed = set(names)
    if schema.series:
        needed |= schema.fields.keys() & {
            *(schema.series.by or ()),
            schema.series.order,
        }
    row = row_spec(schema)
    # A key may come from a table that is joined earlier.
    for source, key in reversed(list(row.join_keys.items())):
        if not needed.isdisjoint(row.fields_of(source)):
            needed |= schema.fields.keys() & key
    return needed


def _schema_for(schema: SchemaModel, wanted: Wanted) -> SchemaModel:
    needed = _with_key_fields(schema, wanted.names)
    if schema.series is None:
        return with_fields(schema, needed)
    plain = schema.to_dict()
    plain["series"].update(wanted.series_keys)
    # A field that is only a key must not ask for a horizon, or refuse a window.
    for name in needed - wanted.names:
        field = plain["fields"][name]
        kept = {key: field[key] for key in field if key not in _GATHERING_KEYS}
        plain["fields"][name] = kept | {"take": "last"}
    if wanted.label_cells:
        plain["fields"][LABEL_CELLS] = wanted.label_cells.as_field()
    return with_fields(read_schema(plain), {*needed, LABEL_CELLS})


@dataclass(frozen=True)
class Narrowed:
    schema: SchemaModel
    unused_sources: set[str]  # Zipped and joined inputs that only other fields read.


class Narrowings:
    """Keeps each one, since checking a schema takes longer than checking a row."""

    def __init__(self, schema: SchemaModel) -> None:
        self.row = row_spec(schema)
        self._schema = schema
        self._known: dict[Wanted, Narrowed] = {}

    def to(self, wanted: Wanted) -> Narrowed:
        if wanted not in self._known:
            schema = _schema_for(self._schema, wanted)
            unused = self.row.other_sources.keys() - row_spec(schema).other_sources
            self._known[wanted] = Narrowed(schema, unused)
        return self._known[wanted]
