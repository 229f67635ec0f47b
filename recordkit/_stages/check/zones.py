"""Refuses times with no zone beside times that have one, unless `timezone` is stated."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from recordkit._base.errors import DataError
from recordkit._schema.types.reading import ZoneKind

STATE_THE_ZONE = (
    "Add the zone of the times that have none to the schema, as in "
    "`timezone: Europe/Berlin` or `timezone: UTC`."
)
# For each kind of time that a field has: the first such value and its place, in words.
ZoneExamples = Mapping[ZoneKind, str]


@dataclass
class ZonesSeen:
    """The kinds of times that each field has had. Adding a mix raises DataError."""

    by_field: dict[str, ZoneExamples] = field(default_factory=dict)

    def merge(self, later: "ZonesSeen") -> None:
        for name, examples in later.by_field.items():
            seen = self.by_field[name] = {**examples, **self.by_field.get(name, {})}
            zoned = seen.get("offset") or seen.get("utc")
            if zoned and "none" in seen:
                raise DataError(
                    f"{seen['none']} has no time zone, but {zoned} has one, so they "
                    f"cannot be compared. {STATE_THE_ZONE}"
                )
