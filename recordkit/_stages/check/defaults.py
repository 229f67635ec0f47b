"""Gathers the fields that lack a `default`, so that one message can name them all."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import flat
from recordkit._schema import document
from recordkit._schema.model import SchemaModel
from recordkit._schema.specs import InputField, role_names
from recordkit._stages.check.fields import Checked

_MOST_SHOWN = 100
_LEAST_INT64 = str(-(2**63))


def _spare_value(spec: InputField, column: pa.Array) -> str | None:
    """A default that is no real value, in YAML. The type stays, as --append needs."""
    kind = spec.type
    if spec.is_variable and not flat(column).null_count:
        return "[]"
    if kind.is_float:
        return ".nan"
    if kind.is_time:
        return "NaT"
    if kind.is_text:
        return '""'
    if kind.is_number:
        return "-1" if (pc.min(flat(column)).as_py() or 0) >= 0 else _LEAST_INT64
    return None  # Every class and truth value is a real one.


@dataclass
class DefaultsNeeded:
    """The fields with missing values, each with the `default` to propose."""

    by_field: dict[str, str] = field(default_factory=dict)

    def add(
        self, checked: Checked, schema: SchemaModel, specs: Mapping[str, InputField]
    ) -> None:
        """A label, an id or a row's place in a series cannot be made up."""
        kept_real = {*role_names(schema.label), schema.id, schema.weight}
        if schema.series:
            kept_real |= {*(schema.series.by or ()), schema.series.order}
        found = {
            name: _spare_value(specs[name], checked.all_columns[name])
            for name in checked.fields_with_missing_values()
            if name in schema.fields and name not in kept_real
        }
        self.merge(DefaultsNeeded({name: text for name, text in found.items() if text}))

    def merge(self, later: "DefaultsNeeded") -> None:
        """Once a field has had a negative value, -1 will not do."""
        for name, text in later.by_field.items():
            if self.by_field.get(name) != _LEAST_INT64:
                self.by_field[name] = text

    def lines(self, *, all_seen: bool) -> list[str]:
        if not self.by_field:
            return []
        lines = [
            "To store the rows with missing values, add these keys to their fields. "
            "Each should be a value that the field never has:"
        ]
        for name, text in list(self.by_field.items())[:_MOST_SHOWN]:
            lines.append(f"  {document.flow(name)}: {{default: {text}}}")
        if len(self.by_field) > _MOST_SHOWN:
            lines.append(f"  and so on, for {len(self.by_field) - _MOST_SHOWN:,} more")
        if not all_seen:
            lines.append("Later rows may need more; --dry-run looks at them all.")
        return lines
