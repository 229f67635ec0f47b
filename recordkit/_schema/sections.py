"""The top-level keys that say how files are read: `csv`, `audio` and `path`."""

import codecs
import re
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import pydantic
from pydantic import StrictBool, StrictInt

from recordkit._base.wording import quoted
from recordkit._schema.field import Name, Section, described

WHITESPACE = "whitespace"  # As a separator: any run of spaces and tabs.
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

    def match(self, path: str) -> dict[str, str] | None:
        """The columns of a file, or None if the end of its path does not fit.

        A name takes as little text as it can, and never a slash.
        """
        literals = [
            re.escape(literal).replace(r"\*", "[^/]*")
            for literal in _PLACEHOLDER.split(self.text.lstrip("/"))[::2]
        ]
        literals[-1] = re.sub(r"\\\.\w+\Z", r"(?i:\g<0>)", literals[-1])  # Also .JPG
        found = re.search(r"(?:^|/)" + "([^/]+?)".join(literals) + r"\Z", path)
        return dict(zip(self.names, found.groups(), strict=True)) if found else None
