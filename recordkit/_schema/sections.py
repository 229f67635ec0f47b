"""The sections of a schema beside `fields`: `csv`, `audio`, `path`, `series`, `sources`.

Each checks its own keys. `rules.py` checks them against the fields.
"""

import codecs
import re
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal, Self

import pydantic
from pydantic import StrictBool, StrictFloat, StrictInt

from recordkit._base import lazy
from recordkit._base.wording import quoted
from recordkit._schema.field import (
    Field,
    Name,
    Names,
    Section,
    Take,
    described,
    type_of,
)
from recordkit._schema.types import TYPES
from recordkit._schema.types.base import NumberFormat, Unit, with_keys
from recordkit._schema.types.duration import Span

WHITESPACE = "whitespace"  # As a separator: any run of spaces and tabs.
# The rows of a record are in memory together, with some 50 bytes each for their keys.
RECORD_ROWS = 1 << 22

Duplicates = Literal["first", "last", "keep"]
Restarts = Literal["new_run", "sort"]
_Rows = Annotated[StrictInt, pydantic.Field(ge=1, le=RECORD_ROWS)]
_ONE_PAIR = pydantic.Field(min_length=1, max_length=1)
_KeyPairs = Annotated[dict[Name, Name], pydantic.Field(min_length=1)]
_Time = Name | Annotated[dict[Name, Name], _ONE_PAIR]
_During = tuple[Name, Name] | Annotated[dict[Name, tuple[Name, Name]], _ONE_PAIR]
_Span = StrictInt | StrictFloat | str
_Lines = Annotated[StrictInt, pydantic.Field(ge=0)]
_ONE_CHARACTER = re.compile(r"(?![\r\n])[\x00-\x7f]")
_PLACEHOLDER = re.compile(r"\{([^{}/]+)\}")


class Csv(Section):
    """How a CSV file is laid out. What is left out is worked out from each file."""

    header: StrictBool | None = described(
        "Whether a line names the columns. Default: true."
    )
    separator: str | None = described("One character, or the word whitespace.")
    names: tuple[Name, ...] | None = described("Column names that replace the header.")
    skip_rows: _Lines | None = described("Lines to skip at the top.")
    skip_after_header: _Lines | None = described(
        "Lines under the header that are no data, such as units."
    )
    skip_footer: _Lines | None = described(
        "Lines at the end that are no data, such as totals. Blank ones do not count."
    )
    row_end: str | None = described("A mark that ends every row; empty for none.")
    quote: str | None = described("The quote mark; empty or null for none.", '"')
    escape: str | None = described("The mark that escapes a quote mark.")
    decimal: Literal[".", ","] | None = described("The decimal mark.")
    thousands: str | None = described("The mark between groups of three digits.")
    encoding: str = described("The text encoding.", "utf-8")
    trim: StrictBool = described("Whether spaces and tabs around a value go.", True)
    sheet: Name | None = described("Of an Excel workbook: the sheet to read, by name.")

    @pydantic.field_validator("separator", mode="before")
    @classmethod
    def _tab(cls, value: object) -> object:
        return "\t" if value in ("\\t", "tab") else value

    def _check_marks(self) -> None:
        marks = {
            "separator": None if self.separator == WHITESPACE else self.separator,
            "quote": self.quote or None,
            "escape": self.escape,
            "row_end": self.row_end or None,
        }
        for key, mark in marks.items():
            if mark is None:
                continue
            if not _ONE_CHARACTER.fullmatch(mark):
                raise ValueError(
                    f"the {key} must be one ASCII character, not {quoted(mark)}"
                )
            is_taken = mark.isspace() or list(marks.values()).count(mark) > 1
            if key != "separator" and is_taken:
                raise ValueError(
                    "`separator`, `quote`, `escape` and `row_end` must differ, and only "
                    "the first may be white space. A doubled quote mark and a separator "
                    "at the end of each row need no key"
                )

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        self._check_marks()
        mark = self.thousands
        if mark is not None and (len(mark) != 1 or mark in "0123456789+-eE"):
            raise ValueError(
                f"`thousands` must be one mark, such as ',', not {quoted(mark)}"
            )
        if mark and mark == self.decimal:
            raise ValueError("`thousands` and `decimal` must differ")
        if self.skip_after_header and self.header is False:
            raise ValueError(
                "`skip_after_header` needs a header. Without one, use `skip_rows`"
            )
        try:
            "a".encode(self.encoding)
        except (LookupError, ValueError):
            raise ValueError(
                f"{quoted(self.encoding)} is no text encoding; try cp1252 or utf-16"
            ) from None
        return self

    @property
    def _is_utf8(self) -> bool:
        return codecs.lookup(self.encoding).name in ("utf-8", "utf-8-sig")


class Audio(Section):
    """What all recordings are made to have in common."""

    rate: Annotated[StrictInt, pydantic.Field(ge=1, le=1_000_000)] | None = described(
        "Resamples to so many samples a second."
    )
    mono: StrictBool = described("Takes the mean of the channels.", False)


@dataclass(frozen=True)
class PathTemplate:
    """Such as "{activity}/sub_{subject}.csv". `*` is any text that is not kept."""

    text: str

    def __post_init__(self) -> None:
        literals = _PLACEHOLDER.split(self.text)[::2]
        if not self.names or re.search("[{}]", "".join(literals)):
            raise ValueError(
                "`path` must name columns in braces, such as "
                f'"{{activity}}/sub_{{subject}}.csv"; found {quoted(self.text)}'
            )
        if len(set(self.names)) < len(self.names):
            raise ValueError("`path` names a column twice")
        if not all(literal.strip("*") for literal in literals[1:-1]):
            raise ValueError("`path` needs some text between two names in braces")

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(_PLACEHOLDER.findall(self.text))

    @lazy
    def _pattern(self) -> re.Pattern[str]:
        """A name takes as little text as it can, and never a slash."""
        literals = [
            re.escape(literal).replace(r"\*", "[^/]*")
            for literal in _PLACEHOLDER.split(self.text.lstrip("/"))[::2]
        ]
        literals[-1] = re.sub(r"\\\.\w+\Z", r"(?i:\g<0>)", literals[-1])  # Also .JPG
        return re.compile(r"(?:^|/)" + "([^/]+?)".join(literals) + r"\Z")

    def match(self, path: str) -> dict[str, str] | None:
        """The columns of a file, or None if the end of its path does not fit."""
        found = self._pattern.search(path)
        return dict(zip(self.names, found.groups(), strict=True)) if found else None


class Pivot(Section):
    """Long form, in which each row has one measurement."""

    names: Name = described("The column that says what was measured.", ...)
    values: Name = described("The column that has the measurement.", ...)


class Series(Section):
    """How rows are grouped, ordered and cut into records."""

    by: Names | tuple[()] | None = described(
        "The names that tell series apart. [] is one series. Default: one a file."
    )
    order: Name | None = described(
        "The numbers or timestamps that sort each series. Default: input order."
    )
    duplicates: Duplicates | None = described(
        "Which to keep of rows with equal `order`. Default: they are an error."
    )
    gap: _Span | None = described(
        "A larger step in `order` ends a run: a number, or 500ms, 1s, 5min, 1h, 1d. "
        "With none, no step does. Default: a hole in even steps is an error."
    )
    restarts: Restarts | None = described(
        "If the clock steps back and goes on: new_run keeps the stretches apart, and "
        "sort merges them. Default: an error."
    )
    every: _Span | None = described(
        "Resamples into bins of this size: a number, or 20ms, 1s, 5min, 1h, 1d, 1w, 1mo."
    )
    pivot: Pivot | None = described(
        "Makes each name a column, and the rows of one time or bin one row."
    )
    window: _Rows | None = described("Rows in a record. Default: the whole run.")
    min_rows: _Rows | None = described(
        "A run too short for a window gives one with this many rows or more, filled "
        "on the left with each field's `pad`."
    )
    stride: Annotated[StrictInt, pydantic.Field(ge=1, le=2**40)] | None = described(
        "Rows from one window's start to the next. Default: `window`."
    )
    at: Name | None = described(
        "A source with `time`. Each of its rows gives one window, in place of `stride`."
    )
    before: Annotated[StrictInt, pydantic.Field(ge=0)] = described(
        "With `at`: how many of a window's rows come before the event.", 0
    )
    horizon: Annotated[StrictInt, pydantic.Field(ge=0, le=RECORD_ROWS)] = described(
        "Rows that must follow the window, for `over: horizon`.", 0
    )
    keep: Literal["all", "last"] = described(
        "last keeps only the window at each series' end.", "all"
    )
    mixed: Literal["error", "skip"] = described(
        "skip leaves out records in which a `take: same` field varies.", "error"
    )

    _needs_one_of: ClassVar = {
        "gap": ["order"],
        "duplicates": ["order"],
        "restarts": ["order"],
        "every": ["order"],
        "pivot": ["order"],
        "at": ["order"],
        "before": ["at"],
        "stride": ["window"],
        "min_rows": ["window"],
    }
    _excludes: ClassVar = {
        "at": ["stride", "min_rows", "keep: last"],
        "pivot": ["duplicates"],
    }

    @pydantic.model_validator(mode="after")
    def _check(self) -> Self:
        Span.of(self.gap, "gap")
        Span.of(self.every, "every")
        if self.at is not None and self.window is None:
            raise ValueError("`at` needs `window`")
        if self.window and self.before >= self.window + self.horizon:
            raise ValueError(
                "`before` must be less than `window`, or the event's row is not in it. "
                "For windows that end just before the event, add `horizon: 1`"
            )
        if (self.min_rows or 0) > (self.window or 0):
            raise ValueError("`min_rows` cannot be more than `window`")
        if self.pivot and self.pivot.names == self.pivot.values:
            raise ValueError("the `names` and `values` of `pivot` must be two columns")
        if (self.every or self.pivot) and self.restarts == "new_run":
            raise ValueError(
                "`restarts: new_run` does not go with `every` or `pivot`. Name what tells "
                "the recordings apart in `by`"
            )
        if self.order in (self.by or ()):
            raise ValueError(f"{quoted(self.order)} is both in `by` and the `order`")
        return self


def take_of(field: Field) -> Take:
    """The field's `take`, or else the one that its shape implies."""
    return field.take or ("all" if field.shape else "same")


def is_of_event(field: Field, series: Series | None) -> bool:
    """Whether the field has the value of a window's event, whatever its rows are."""
    return series is not None and series.at is not None and field.source == series.at


def shape_in_row(field: Field, series: Series | None) -> tuple[int | None, ...]:
    """With `take: all`, the first length of a shape counts rows. An image is one value."""
    if type_of(field).image_shape:
        return ()
    if series is None or take_of(field) != "all" or is_of_event(field, series):
        return field.shape
    is_single = field.shape[1:] == (1,) and not isinstance(field.source, tuple)
    return () if is_single else field.shape[1:]


class SourceSection(Section):
    """How one zipped or joined file is laid out, and how its rows are looked up."""

    csv: Csv = described("Replaces the schema's csv section for this file.", Csv())
    key: Names | _KeyPairs | None = described(
        "What a joined file is looked up by: a name, a list, or {ours: theirs}."
    )
    time: _Time | None = described(
        "Takes its latest row at or before our time: its column, or {ours: theirs}."
    )
    within: _Span | None = described(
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
