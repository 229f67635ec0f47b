"""The `sources` section: how the rows of other inputs meet ours."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, Self

import pydantic
from pydantic import StrictBool, StrictFloat, StrictInt

from recordkit._base.wording import quoted, suggestion
from recordkit._schema.document import RuleError, checking
from recordkit._schema.field import Field, Name, Names, Section, described, sources_of
from recordkit._schema.sections import Csv
from recordkit._schema.series import Series, check_unit
from recordkit._schema.types import TYPES
from recordkit._schema.types.base import NumberFormat, Unit, with_keys
from recordkit._schema.types.duration import Span

_ONE_PAIR = pydantic.Field(min_length=1, max_length=1)
_KeyPairs = Annotated[dict[Name, Name], pydantic.Field(min_length=1)]
_Time = Name | Annotated[dict[Name, Name], _ONE_PAIR]
_During = tuple[Name, Name] | Annotated[dict[Name, tuple[Name, Name]], _ONE_PAIR]


class SourceSection(Section):
    """How one zipped or joined file is laid out, and how its rows are looked up."""

    csv: Csv = described("Replaces the schema's csv section for this file.", Csv())
    key: Names | _KeyPairs | None = described(
        "What a joined file is looked up by: a name, a list, or {ours: theirs}."
    )
    time: _Time | None = described(
        "Takes its latest row at or before our time: its column, or {ours: theirs}."
    )
    within: StrictInt | StrictFloat | str | None = described(
        "How far from our time that row may lie: a number, or 300ms, 1s, 5min, 1h, 1d."
    )
    direction: Literal["backward", "nearest"] = described(
        "With nearest, that row may be later than ours.", "backward"
    )
    restarts: Literal["sort"] | None = described(
        "With sort, its time may step back and go over the same range again. Default: "
        "that is an error."
    )
    during: _During | None = described(
        "Takes the row whose interval holds our time: [start, end], or "
        "{ours: [start, end]}."
    )
    closed: Literal["left", "both"] = described(
        "With both, an interval includes its end.", "left"
    )
    overlap: Literal["first", "last"] | None = described(
        "Which to take, in the file's order, of intervals that overlap. Default: they "
        "are an error."
    )
    format: str | None = described("The strptime pattern of a joined file's times.")
    unit: Unit | None = described("What those times count, if they are numbers.")
    allow_no_matches: StrictBool = described(
        "Accepts a joined file in which no row of the input has a match.", False
    )

    _needs_one_of: ClassVar = {
        "format": ["key", "time", "during"],
        "unit": ["key", "time", "during"],
        "allow_no_matches": ["key", "time", "during"],
        "within": ["time"],
        "direction": ["time"],
        "restarts": ["time"],
        "closed": ["during"],
        "overlap": ["during"],
    }
    _excludes: ClassVar = {"time": ["during"], "format": ["unit"]}

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        Span.of(self.within, "within")
        if not (self.time or self.during):  # Else our time says what type they have.
            TYPES["timestamp"].check_notation(with_keys(NumberFormat, self))
        return self

    @property
    def key_pairs(self) -> dict[str, str]:
        """Our names, each with the column that it is looked up in."""
        if isinstance(self.key, dict):
            return self.key
        return {name: name for name in self.key or ()}

    @property
    def their_times(self) -> tuple[str, ...]:
        """The column of `time`, or the two of `during`, or none."""
        written = self.time or self.during or ()
        columns = next(iter(written.values())) if isinstance(written, dict) else written
        return (columns,) if isinstance(columns, str) else tuple(columns)

    def our_time(self, series: Series | None) -> str | None:
        """The name that `time` or `during` is compared with."""
        written = self.time or self.during
        if isinstance(written, dict):
            return next(iter(written))
        return series.order if series and written else None


def _check_times(
    source: SourceSection,
    series: Series | None,
    fields: Mapping[str, Field],
    *,
    has_events: bool,
) -> None:
    ours = source.our_time(series)
    if ours is None:
        form = "time: {OURS: THEIRS}" if source.time else "during: {OURS: [START, END]}"
        raise ValueError(f"without `series.order`, name our time too: `{form}`")
    if series and ours != series.order and (source.time or series.every):
        raise ValueError(f"in a series, our time is `series.order`, not {quoted(ours)}")
    is_binned = series is not None and series.every is not None
    if source.time and source.within is None and not (is_binned or has_events):
        raise ValueError(
            "say how old its row may be, with `within`, such as 300ms or 1h. Otherwise a "
            "source that stops would give its last value for ever"
        )
    if has_events and source.direction == "nearest":
        raise ValueError("`series.at` names it, so leave `direction` out")
    kind = TYPES["timestamp"]
    if field := fields.get(ours):
        kind = TYPES[field.type]
        if field.classes or not (kind.is_number or kind.counts_microseconds):
            raise ValueError(f"{quoted(ours)} must be a number, timestamp or duration")
        check_unit(kind, Span.of(source.within, "within"), "within", quoted(ours))
        if kind.is_number and (source.format or source.unit):
            raise ValueError(
                f"`format` and `unit` need {quoted(ours)} to be a timestamp or duration"
            )
    kind.check_notation(with_keys(NumberFormat, source))


def _check_field(
    name: str, field: Field, sources: Mapping[str, SourceSection], series: Series | None
) -> None:
    for each in sources_of(field):
        source = sources.get(each or "", SourceSection())
        if source.during and field.combine:
            raise ValueError(
                "a bin takes the interval that holds its start, so leave `combine` out"
            )
        if source.during and series and series.every and each != field.source:
            raise ValueError("with `every`, a field of intervals has a single `source`")
        if series is None or each is None or each != series.at:
            continue
        is_shaped_by_rows = field.carry or field.combine or field.over == "horizon"
        keys = (key for joined in sources.values() for key in joined.key or ())
        is_key = name in (*(series.by or ()), series.order, *keys)
        if is_shaped_by_rows or is_key or each != field.source or field.take == "all":
            raise ValueError(
                "it has its event's value alone, so it cannot be a key, or "
                "have `carry`, `combine`, `over`, `take: all` or a list of sources"
            )


def check_sources(
    sources: Mapping[str, SourceSection],
    series: Series | None,
    fields: Mapping[str, Field],
) -> None:
    """Raises ValueError unless the sources fit the series and the fields."""
    at = series.at if series else None
    if at is not None and not (at in sources and sources[at].time):
        hint = "" if at in sources else suggestion(at, list(sources))
        example = f"`sources: {{{at}: {{time: COLUMN}}}}`"
        message = f"`at` must name a source with `time`, as in {example}. {hint}"
        raise RuleError(message.strip(), "series", "at")
    if at is not None and all(f.source == at or not f.store for f in fields.values()):
        raise RuleError("with `at`, `fields` must store a value of the rows", "fields")
    for name, source in sources.items():
        if source.their_times:
            with checking("sources", name):
                _check_times(source, series, fields, has_events=name == at)
    for name, field in fields.items():
        with checking("fields", name):
            _check_field(name, field, sources, series)
