"""Finds each field's columns among a file's column names."""

import difflib
import fnmatch
import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

from recordkit._base import limits
from recordkit._base.errors import Reason
from recordkit._base.wording import counted, listed, quoted, suggestion
from recordkit._schema.specs import InputField

Binding = dict[str, tuple[str, ...]]  # A field's name, and its columns in order.
_DIGITS = re.compile(r"([0-9]{1,18})")


class ColumnError(Exception):
    """The columns do not fit the fields. The arguments are a finding and a remedy."""

    field: str | None = None  # The first field that does not fit.
    found = 0  # How many fields have their columns there.

    def _explain(self) -> tuple[str, ...]:
        return self.args

    @property
    def reason(self) -> Reason:
        finding, *remedy = self._explain()
        if self.field is not None:
            finding = f"field {quoted(self.field)}: {finding}"
        return Reason(finding, "".join(remedy))

    def __str__(self) -> str:
        return str(self.reason)


class _AbsentError(ColumnError):
    """Looks for near names only if it is shown, as many lines are tried as the header."""

    def _explain(self) -> tuple[str, ...]:
        finding, name, known = self.args
        return (
            f"{finding} {quoted(name)}. {suggestion(name, known).removesuffix('.')}",
            "Correct the name; a field takes another column with `columns`",
        )


def folded(name: str) -> str:
    """A name without what does not count: letter case, and spaces around it."""
    return unicodedata.normalize("NFC", name).strip().casefold()


def matches(name: str, pattern: str) -> bool:
    """Only * and ? are special. A bracket is part of a name, as in v[0]."""
    return fnmatch.fnmatchcase(name, pattern.replace("[", "[[]"))


@dataclass(frozen=True)
class _Numbering:
    """Names that differ only by one number, such as a_1_x and a_2_x."""

    prefix: str
    digits: tuple[str, ...]  # Of each name.
    suffix: str


def _numbering(names: Sequence[str]) -> _Numbering | None:
    # Text and digits take turns in each name's parts, so digits have the odd indexes.
    parts = [_DIGITS.split(name) for name in names]
    if len(set(map(len, parts))) != 1:
        return None
    columns = list(zip(*parts, strict=True))
    varying = [at for at, texts in enumerate(columns) if len({*map(folded, texts)}) > 1]
    if len(varying) != 1 or varying[0] % 2 == 0:
        return None
    at = varying[0]
    return _Numbering("".join(parts[0][:at]), columns[at], "".join(parts[0][at + 1 :]))


class Header:
    """The column names of one file.

    `lists` are the columns that can hold a list of values; None is all of them.
    Patterns see only the first `matchable` names. The rest are found by name alone.
    """

    def __init__(
        self,
        names: Sequence[str],
        lists: Collection[str] | None = None,
        matchable: int | None = None,
    ) -> None:
        self.names, self._lists = names, lists
        self._matchable = names[:matchable]
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._folded: dict[str, list[int]] = defaultdict(list)
        for at, name in enumerate(names):
            self._exact[name].append(at)
            self._folded[folded(name)].append(at)

    def find(self, name: str) -> int | None:
        """A column's index, by its exact name or else in any letter case."""
        indexes = self._exact.get(name) or self._folded.get(folded(name))
        if not indexes:
            return None
        if len(indexes) > 1:
            raise ColumnError(
                f"the column name {quoted(name)} is ambiguous: it occurs twice, as "
                f"columns {indexes[0] + 1} and {indexes[1] + 1}",
                "Give each column its own name, in the file or with `csv.names`",
            )
        return indexes[0]

    def index(self, name: str) -> int:
        at = self.find(name)
        if at is None:
            raise _AbsentError("there is no column", name, self._matchable)
        return at

    def is_pattern(self, selector: str) -> bool:
        return ("*" in selector or "?" in selector) and self.find(selector) is None

    def select(self, selector: str) -> list[int]:
        """The indexes of the columns that a name, a pattern or a range stands for."""
        if self.is_pattern(selector):
            return self._pattern(selector)
        first, dots, last = selector.partition("..")
        if dots and first and last and self.find(selector) is None:
            return self._range(first.strip(), last.strip())
        return [self.index(selector)]

    def can_hold_lists(self, index: int) -> bool:
        return self._lists is None or self.names[index] in self._lists

    def _pattern(self, pattern: str) -> list[int]:
        names, folded_pattern = list(filter(None, self._matchable)), folded(pattern)
        found = [name for name in names if matches(name, pattern)]
        in_any_case = [name for name in names if matches(folded(name), folded_pattern)]
        are_distinct = len({*map(folded, in_any_case)}) == len(in_any_case)
        if not found or (are_distinct and _numbering(in_any_case)):
            found = in_any_case  # X2 belongs between x1 and x3.
        if not found:
            raise _AbsentError("no column matches", pattern, self._matchable)
        if numbering := _numbering(found):
            numbers = dict(zip(found, map(int, numbering.digits), strict=True))
            found = sorted(found, key=numbers.__getitem__)
        return [self.index(name) for name in found]

    def _range(self, first: str, last: str) -> list[int]:
        if numbering := _numbering([first, last]):
            return self._numbered_range(numbering)
        start, stop = self.index(first), self.index(last)
        if stop < start:
            raise ColumnError(
                f"the range runs backwards: {quoted(last)} comes before {quoted(first)}"
            )
        return [self.index(name) for name in self.names[start : stop + 1]]

    def _numbered_range(self, ends: _Numbering) -> list[int]:
        start, stop = map(int, ends.digits)
        if abs(stop - start) >= limits.COLUMNS:
            raise ColumnError(
                f"the range is over the limit of {limits.COLUMNS:,} columns"
            )
        width = min(map(len, ends.digits))
        step = 1 if start <= stop else -1
        return [
            self.index(f"{ends.prefix}{number:0{width}}{ends.suffix}")
            for number in range(start, stop + step, step)
        ]


def holds_lists(field: InputField, columns: int) -> bool:
    """Whether each of so many columns must hold a list, for them to fill the field."""
    if not field.shape:
        return False
    if columns == 1:
        return True
    if len(field.shape) != 2 or columns == field.size:
        return False
    return columns == field.shape[1 if field.transpose else 0]


def _can_fill(field: InputField, count: int) -> bool:
    """Whether so many single values can fill the field."""
    if not field.shape and field.format:
        return True  # A timestamp may be spread over any number of columns.
    if field.is_variable:
        return count % field.size == 0
    if field.transpose and count % (field.shape[1] or 1):
        return False
    if count > field.size:
        return field.truncate
    return count == field.size or field.pad is not None


def _check_count(field: InputField, names: list[str]) -> None:
    count, size = len(names), field.size
    if field.file or are_bytes_and_path(field, names):
        return
    if holds_lists(field, count):
        if count > 1 and field.transpose is None:
            raise ColumnError(
                f"{count} columns cannot fill {size} values",
                "If each holds a list, set `transpose`",
            )
    elif not _can_fill(field, count):
        remedy = "Change `columns` or `shape`"
        if field.type.is_time and not field.shape:
            remedy = (
                "To read them as one timestamp, joined by spaces, give the field a "
                "`format` such as '%Y %m %d'"
            )
        raise ColumnError(
            f"{counted(count, 'column')} found ({listed(names, 3)}), but the shape "
            f"{list(field.shape)} holds {counted(size, 'value')}",
            remedy,
        )


def _refuse_new_matches(header: Header, selector: str, indexes: list[int]) -> None:
    extra = sorted(set(header.select(selector)) - set(indexes))
    if extra:
        raise ColumnError(
            f"{quoted(selector)} also matches {listed(header.names[at] for at in extra)}"
            ", which the first file does not have",
            "A pattern must match the same columns in every file",
        )


def _select(
    header: Header, name: str, field: InputField, known: tuple[str, ...] | None
) -> list[int]:
    """The field's columns: those that the first file had, or else by its selectors."""
    selectors = field.columns or (name,)
    # The first file may have had one column of lists where this one has many columns.
    had_list_column = known == (name,)
    if known is None or (
        had_list_column and field.columns and header.find(name) is None
    ):
        return [at for selector in selectors for at in header.select(selector)]
    indexes = [header.index(column) for column in known]
    if not had_list_column:
        for pattern in filter(header.is_pattern, selectors):
            _refuse_new_matches(header, pattern, indexes)
    return indexes


def _finds_anything(header: Header, selectors: Sequence[str]) -> bool:
    """Whether one of the selectors finds a column, if only a range's end."""
    for selector in selectors:
        for part in {selector, *selector.split("..")} - {""}:
            try:
                header.select(part)
            except _AbsentError:
                continue
            return True
    return False


def _may_be_file(field: InputField) -> bool:
    return field.type.is_binary or (field.type.is_number and bool(field.shape))


def are_bytes_and_path(field: InputField, columns: Sequence[str]) -> bool:
    """Whether the columns are the struct in which Hugging Face keeps a file."""
    members = [column.rpartition(".")[1:] for column in columns]
    return members == [(".", "bytes"), (".", "path")] and _may_be_file(field)


def _file_columns(header: Header, name: str, field: InputField) -> list[int] | None:
    """The columns of such a struct, if the field's one column is that."""
    column, *others = field.columns or (name,)
    if others or field.file or not _may_be_file(field):
        return None
    members = [header.find(f"{column}.{member}") for member in ("bytes", "path")]
    return None if None in members else cast(list[int], members)


def _columns_of(
    header: Header, name: str, field: InputField, known: tuple[str, ...] | None
) -> list[int]:
    if field.optional and field.columns and known == (name,):
        known = None  # The first file may have lacked the columns.
    if members := _file_columns(header, name, field):
        return members
    try:
        indexes = _select(header, name, field, known)
    except _AbsentError:
        # A column of lists with the field's name stands in for its selectors.
        if not field.shape or _finds_anything(header, field.columns or ()):
            raise
        at = header.find(name)
        if at is None or not header.can_hold_lists(at):
            raise
        indexes = [at]
    _check_count(field, [header.names[at] for at in indexes])
    return indexes


def absent_fields(header: Header, fields: Mapping[str, InputField]) -> list[str]:
    """The optional fields of whose columns a file has none."""
    return [
        name
        for name, field in fields.items()
        if field.optional and not _finds_anything(header, field.columns or (name,))
        if not (field.shape and header.find(name) is not None)
    ]


def _is_misspelling(first: str, second: str) -> bool:
    """Names with other numbers, such as floor1 and floor2, are meant to differ."""
    first, second = (re.sub(r"[\W_]", "", folded(name)) for name in (first, second))
    is_close = difflib.get_close_matches(first[:200], [second[:200]], 1, 0.8)
    return bool(is_close) and _DIGITS.findall(first) == _DIGITS.findall(second)


def refuse_misspelt(
    absent: Mapping[str, InputField], unused: Sequence[str], found: int
) -> None:
    """A misspelt optional column would give its default in every row."""
    for name, field in absent.items():
        for wanted, other in itertools.product(field.columns or (name,), unused):
            if _is_misspelling(wanted, other):
                error = ColumnError(
                    f"there is no column {quoted(wanted)}, but an unused {quoted(other)}",
                    f"If that is meant, correct its name or the field's `columns`. If "
                    f"not, rename it, or add an empty column {quoted(wanted)}",
                )
                error.field, error.found = name, found
                raise error


def resolve(
    header: Header, fields: Mapping[str, InputField], known: Binding | None
) -> dict[str, list[int]]:
    """The indexes of each field's columns. Raises ColumnError.

    With `known`, from the first file, they are found by name.
    """
    indexes, errors = {}, []
    for name, field in fields.items():
        try:
            indexes[name] = _columns_of(
                header, name, field, known[name] if known else None
            )
        except ColumnError as error:
            error.field = name
            errors.append(error)
    if errors:
        absent = sum(isinstance(error, _AbsentError) for error in errors)
        errors[0].found = len(fields) - absent
        raise errors[0]
    return indexes
