"""Finds a schema's columns in the header of a CSV file, and refuses what is unclear."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from recordkit._base import limits
from recordkit._base.arrays import matching
from recordkit._base.errors import DataError, Reason
from recordkit._base.wording import counted
from recordkit._schema.columns import ColumnError
from recordkit._schema.sections import Csv
from recordkit._schema.types.number_text import grouped_digits
from recordkit._sources.csv.sniff.sample import CsvSample, commonest
from recordkit._sources.protocol import ENCODING_REMEDY

# Takes column names and gives the indices of those that hold one number each. Raises
# ColumnError if they are not the schema's.
Matcher = Callable[[tuple[str, ...]], np.ndarray]
_NUMBER_WITH_COMMA = rf"^\s*[+-]?(\d[\d.]*,\d+|{grouped_digits(',')}(\.\d+)?)\s*$"
_SOME_ROWS = 0.2  # More rows than this with a value in a column are no accident.


@dataclass(eq=False)
class HeaderMatch:
    """A sample's column names, and which of its rows are what."""

    sample: CsvSample
    names: tuple[str, ...]
    header: int | None
    first_data: int
    numeric: np.ndarray  # The columns that hold numbers.
    empty_names: int = 0  # At the end of the header.
    error: ColumnError | None = None  # If these are not the schema's columns.

    def closeness(self) -> float:
        """How many of the schema's fields it has columns for: infinity if for all."""
        return self.error.found if self.error else math.inf


def header_spellings(sample: CsvSample, at: int) -> list[list[str]]:
    """The ways to read a row as a header, the likeliest last."""
    names = sample.names(at)
    bare = re.sub(r"^#+\s*", "", names[0])  # numpy.savetxt writes it as a comment.
    if bare == names[0]:
        return [names]
    if not bare and sample.counts[at] > sample.width:  # Spaces made a cell of the #.
        return [names[1:]]
    return [names, [bare or names[0], *names[1:]]]


def first_row_without_header(sample: CsvSample) -> int:
    """The row below the comments. A comment that is as wide as the rows is one."""
    for at in range(len(sample)):
        if not sample.is_comment(at) or sample.counts[at] == sample.width:
            return at
    return len(sample) - 1


def data_above(sample: CsvSample, header: int, numeric: np.ndarray) -> int | None:
    """A row above the header that could be converted. Two cells may be a setting."""
    wide = np.flatnonzero(sample.counts[:header] >= max(sample.width, 3)).tolist()
    return next((at for at in wide if sample.has_numbers(at, numeric)), None)


def _refusal(
    sample: CsvSample, at: int, key: str, finding: str, remedy: str
) -> DataError:
    """An error about a row, which the `key` of `csv` settles."""
    finding = f"{sample.where(at)}: {finding}"
    return DataError(Reason(finding, remedy, keys={f"csv.{key}": None}))


def _ask_for_header(sample: CsvSample, at: int) -> DataError:
    finding = "the first line holds numbers, so it may be data rather than a header"
    remedy = (
        "Set `csv.header: false` if it is data (columns are then named 0, 1, 2...), "
        "or `csv.header: true`"
    )
    return _refusal(sample, at, "header", finding, remedy)


def _check_utf8(sample: CsvSample, at: int) -> None:
    try:
        sample.texts(slice(at, at + 1))[0].as_py().decode()
    except UnicodeDecodeError as error:
        found = error.object[max(error.start - 12, 0) : error.end + 12]
        finding = f"{found!r} is not UTF-8"
        raise _refusal(sample, at, "encoding", finding, ENCODING_REMEDY) from None


def _fills_more_than(sample: CsvSample, first_data: int, width: int) -> bool:
    filled = sample.filled[first_data:]
    return bool((filled > width).sum() > _SOME_ROWS * len(filled))


@dataclass(frozen=True)
class _HeaderSearch:
    """The three ways to name a file's columns: by position, `csv.names` or its header."""

    options: Csv
    matcher: Matcher

    def without_header(self, sample: CsvSample) -> HeaderMatch:
        first = first_row_without_header(sample)
        count = commonest(sample.counts[first:], len(sample.values(first)))
        filled = int(sample.filled[first:][sample.counts[first:] == count].max())
        numbered = [tuple(map(str, range(width))) for width in (filled, count)]
        for names in [self.options.names] if self.options.names else numbered:
            try:
                return HeaderMatch(sample, names, None, first, self.matcher(names))
            except ColumnError as error:
                failure = error
        raise DataError(f"{sample.head.path}: {failure}.")

    def with_names(self, sample: CsvSample, names: Sequence[str]) -> HeaderMatch:
        """`csv.names` replaces the header, so only the classifier can find that."""
        at = sample.table_start(self.options).row
        match = self._try_names(sample, at, names)
        if match.error:
            where = f"{sample.head.path}, with the names in `csv.names`"
            raise DataError(f"{where}: {match.error}.")
        counts_up = list(filter(None, sample.names(at)))[:2] == ["0", "1"]
        fits_numbers = sample.has_numbers(at, match.numeric) and not counts_up
        if self.options.header is None and (fits_numbers or sample.is_numbers(at)):
            raise _ask_for_header(sample, at)
        return match

    def by_name(self, samples: Sequence[CsvSample]) -> HeaderMatch:
        """The row that names the schema's columns, in the first sample that has one."""
        tried = []
        for sample in samples:
            tried.append(match := self._closest_row(sample))
            # With and without a row end, only the last name differs.
            if not match.error or (match.error.found and not sample.dialect.row_end):
                break
        match = max(tried, key=HeaderMatch.closeness)
        sample, at = match.sample, match.header or 0
        _check_utf8(sample, at)
        if match.error:
            message = f"{sample.where(at)}: {match.error}."
            if not match.error.found:
                message += " If the file has no header, set `csv.header: false`."
            raise DataError(message)
        if self.options.header is None and sample.is_numbers(at):
            raise _ask_for_header(sample, at)
        return match

    def _closest_row(self, sample: CsvSample) -> HeaderMatch:
        """Tries the rows down to the first full one with a field's name or with numbers."""
        tried: list[HeaderMatch] = []
        has_commas = sample.dialect.separator == ","
        for at in range(min(len(sample), limits.LINES_ABOVE_HEADER + 1)):
            if sample.counts[at] == 1 < sample.width and not has_commas:
                continue
            match = self._try_row(sample, at)
            is_full = sample.filled[at] >= commonest(sample.filled[at + 1 :])
            may_be_last = is_full and not sample.is_comment(at)
            if may_be_last and not match.error and all(above.error for above in tried):
                return match
            tried.append(match)
            if may_be_last and (match.closeness() or sample.is_numbers(at)):
                break
        # No row has the names, or a pattern fits several: the classifier decides.
        start = sample.table_start(self.options).row
        tried.sort(key=lambda match: sample.is_comment(match.header or 0))
        closest = max([self._try_row(sample, start), *tried], key=HeaderMatch.closeness)
        may_be_data = (closest.header or 0) >= start and sample.is_numbers(start)
        if closest.error and self.options.header is None and may_be_data:
            raise _ask_for_header(sample, start)
        return closest

    def _try_row(self, sample: CsvSample, at: int) -> HeaderMatch:
        spellings = header_spellings(sample, at)
        tried = (self._try_names(sample, at, names) for names in spellings)
        return max(tried, key=HeaderMatch.closeness)

    def _try_names(
        self, sample: CsvSample, at: int, names: Sequence[str]
    ) -> HeaderMatch:
        first_data = min(at + 1 + (self.options.skip_after_header or 0), len(sample))
        width = max((index + 1 for index, name in enumerate(names) if name), default=0)
        if width < len(names) and _fills_more_than(sample, first_data, width):
            width = len(names)  # The columns without a name do hold data.
        columns, unnamed = tuple(names[:width]), len(names) - width
        match = HeaderMatch(sample, columns, at, first_data, np.empty(0), unnamed)
        try:
            match.numeric = self.matcher(columns)
        except ColumnError as error:
            match.error = error
        return match


def _check_width(match: HeaderMatch) -> None:
    sample, width = match.sample, len(match.names)
    usual = commonest(sample.counts[match.first_data :], width)
    if usual <= width or not _fills_more_than(sample, match.first_data, width):
        return
    finding = (
        f"the header is shorter than the rows, with {counted(width, 'name')} for "
        f"{usual} values, so it is not clear which column is which"
    )
    rows, at = sample.texts(slice(match.first_data, None)), match.header or 0
    if width == 1 and 2 * matching(rows, _NUMBER_WITH_COMMA).sum() > len(rows):
        remedy = (
            'If this is one column of numbers with commas, set `csv.decimal: ","` or '
            '`csv.thousands: ","`; otherwise list every column in `csv.names`'
        )
        raise _refusal(sample, at, "decimal", finding, remedy)
    remedy = (
        "List every column in `csv.names` (R and pandas may leave the row index "
        "unnamed), or set `csv.separator`"
    )
    raise _refusal(sample, at, "names", finding, remedy)


def _check_preamble(sample: CsvSample, header: int, numeric: np.ndarray) -> None:
    above, limit = sample[header].line - 1, limits.LINES_ABOVE_HEADER
    setting = f"`csv.skip_rows: {above}`"
    if header > limit:
        finding = f"the header stands below {above:,} lines, and the limit is {limit}"
        raise _refusal(sample, header, "skip_rows", finding, f"Set {setting}")
    if (at := data_above(sample, header, numeric)) is not None:
        finding = "this looks like data, but stands above the header"
        remedy = f"Move it below the header, or leave it out with {setting}"
        raise _refusal(sample, at, "skip_rows", finding, remedy)


def match_header(
    samples: Sequence[CsvSample], options: Csv, matcher: Matcher
) -> HeaderMatch:
    """Finds the schema's columns in one of a file's samples, the likeliest first."""
    search = _HeaderSearch(options, matcher)
    if options.header is False:
        match = search.without_header(samples[0])
    elif options.names:
        match = search.with_names(samples[0], options.names)
    else:
        match = search.by_name(samples)
    _check_width(match)
    if match.header:
        _check_preamble(match.sample, match.header, match.numeric)
    return match
