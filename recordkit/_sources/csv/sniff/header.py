"""Matches a schema's columns with the header of a CSV file, and refuses what is unclear."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from recordkit._base import limits
from recordkit._base.arrays import matching
from recordkit._base.errors import DataError
from recordkit._base.wording import counted
from recordkit._schema.columns import ColumnError
from recordkit._schema.sections import Csv
from recordkit._schema.types.number_text import grouped_digits
from recordkit._sources.csv.sniff.sample import CsvSample, commonest
from recordkit._sources.csv.sniff.text import ENCODING_HINT

# Takes column names and gives the indexes of those that hold one number each. Raises
# ColumnError if they are not the schema's.
Matcher = Callable[[tuple[str, ...]], np.ndarray]
_NUMBER_WITH_COMMA = rf"^\s*[+-]?(\d[\d.]*,\d+|{grouped_digits(',')}(\.\d+)?)\s*$"
_SOME_ROWS = 0.2  # More rows than this with a value in a column are no accident.


@dataclass(frozen=True)
class HeaderMatch:
    """A sample's column names, and which of its rows are what."""

    sample: CsvSample
    names: tuple[str, ...]
    header: int | None
    first_data: int
    numeric: np.ndarray  # The columns that hold numbers.
    empty_names: int = 0  # At the end of the header.

    @property
    def trailing_separators(self) -> int:
        """How many may follow a row's last column."""
        in_header = len(self.names) + self.empty_names
        in_rows = commonest(self.sample.counts[self.first_data :], in_header)
        return max(in_header, in_rows) - len(self.names)


def header_spellings(sample: CsvSample, at: int) -> list[list[str]]:
    """The ways to read a line as a header, the likeliest last."""
    names = sample.names(at)
    # numpy.savetxt writes its header as a comment.
    bare = re.sub(r"^#+\s*", "", names[0])
    if bare == names[0]:
        return [names]
    if not bare and sample.counts[at] > sample.width:  # Spaces made the mark a cell.
        return [names[1:]]
    return [names, [bare or names[0], *names[1:]]]


def below_comments(sample: CsvSample) -> int:
    """The first row of a file with no header. A comment as wide as the rows is one."""
    for at in range(len(sample)):
        if not sample.is_comment(at) or sample.counts[at] == sample.width:
            return at
    return len(sample) - 1


def data_above(sample: CsvSample, header: int, numeric: np.ndarray) -> int | None:
    """A row above the header that could be converted. Two cells may be a setting."""
    wide = np.flatnonzero(sample.counts[:header] >= max(sample.width, 3)).tolist()
    return next((at for at in wide if sample.has_numbers(at, numeric)), None)


def _ask_for_header(sample: CsvSample, at: int) -> DataError:
    return DataError(
        f"{sample.where(at)}: the first line holds numbers, so it may be data rather "
        "than a header. Set `csv.header: false` if it is data (columns are then named "
        "0, 1, 2...), or `csv.header: true`."
    )


def _check_utf8(sample: CsvSample, at: int) -> None:
    try:
        sample.texts(slice(at, at + 1))[0].as_py().decode()
    except UnicodeDecodeError as error:
        found = error.object[max(error.start - 12, 0) : error.end + 12]
        raise DataError(
            f"{sample.where(at)}: {found!r} is not UTF-8. {ENCODING_HINT}."
        ) from None


def _fills_more_than(sample: CsvSample, first_data: int, width: int) -> bool:
    filled = sample.filled[first_data:]
    return bool((filled > width).sum() > _SOME_ROWS * len(filled))


@dataclass(frozen=True)
class _Search:
    sample: CsvSample
    options: Csv
    matcher: Matcher

    def without_header(self) -> HeaderMatch:
        sample, first = self.sample, below_comments(self.sample)
        count = commonest(sample.counts[first:], len(sample.values(first)))
        filled = int(sample.filled[first:][sample.counts[first:] == count].max())
        numbered = [tuple(map(str, range(width))) for width in (filled, count)]
        for names in [self.options.names] if self.options.names else numbered:
            try:
                return HeaderMatch(sample, names, None, first, self.matcher(names))
            except ColumnError as error:
                failure = error
        raise DataError(f"{sample.path}: {failure}.")

    def with_names(self, names: Sequence[str]) -> HeaderMatch:
        """`csv.names` replaces the header, so only the classifier can find that."""
        sample, at = self.sample, self.sample.table_start(self.options).row
        try:
            match = self._named(at, names)
        except ColumnError as error:
            raise DataError(
                f"{sample.path}, with the names in `csv.names`: {error}."
            ) from None
        counts_up = list(filter(None, sample.names(at)))[:2] == ["0", "1"]
        fits_numbers = sample.has_numbers(at, match.numeric) and not counts_up
        if self.options.header is None and (fits_numbers or sample.is_numbers(at)):
            raise _ask_for_header(sample, at)
        return match

    def by_name(self) -> HeaderMatch | tuple[int, ColumnError]:
        """The line that names the schema's columns, or else the one that comes closest."""
        sample = self.sample
        matches: dict[int, HeaderMatch] = {}
        errors: dict[int, ColumnError] = {}

        def try_row(at: int) -> None:
            for names in header_spellings(sample, at):
                try:
                    matches[at] = self._named(at, names)
                    return
                except ColumnError as error:
                    if at not in errors or error.found > errors[at].found:
                        errors[at] = error

        for at in range(min(len(sample), limits.LINES_ABOVE_HEADER + 1)):
            if (
                sample.counts[at] == 1 < sample.width
                and sample.dialect.separator != ","
            ):
                continue
            try_row(at)
            is_full = sample.filled[at] >= commonest(sample.filled[at + 1 :])
            if is_full and not sample.is_comment(at):
                if at in matches and len(matches) == 1:
                    return matches[at]
                if at in matches or errors[at].found or sample.is_numbers(at):
                    break
        # No line has the names, or a pattern fits several: the classifier decides.
        start = sample.table_start(self.options).row
        try_row(start)
        if start in matches:
            return matches[start]
        if matches:
            return matches[min(matches, key=sample.is_comment)]
        closest = max(errors, key=lambda at: (errors[at].found, at == start))
        if (
            self.options.header is None
            and closest >= start
            and sample.is_numbers(start)
        ):
            raise _ask_for_header(sample, start)
        return closest, errors[closest]

    def _named(self, at: int, names: Sequence[str]) -> HeaderMatch:
        first_data = min(
            at + 1 + (self.options.skip_after_header or 0), len(self.sample)
        )
        width = max((index + 1 for index, name in enumerate(names) if name), default=0)
        if width < len(names) and _fills_more_than(self.sample, first_data, width):
            width = len(names)  # The columns without a name do hold data.
        columns = tuple(names[:width])
        numeric, empty_names = self.matcher(columns), len(names) - width
        return HeaderMatch(self.sample, columns, at, first_data, numeric, empty_names)


def _by_name(
    samples: Sequence[CsvSample], options: Csv, matcher: Matcher
) -> HeaderMatch:
    misses = []
    for sample in samples:
        found = _Search(sample, options, matcher).by_name()
        if isinstance(found, HeaderMatch):
            at = found.header or 0
            _check_utf8(sample, at)
            if options.header is None and sample.is_numbers(at):
                raise _ask_for_header(sample, at)
            return found
        misses.append((sample, *found))
        # With and without a row end, only the last name differs.
        if found[1].found and not sample.dialect.row_end:
            break
    sample, at, error = max(misses, key=lambda miss: miss[2].found)
    _check_utf8(sample, at)
    hint = "" if error.found else " If the file has no header, set `csv.header: false`."
    raise DataError(f"{sample.where(at)}: {error}.{hint}")


def _check_width(match: HeaderMatch) -> None:
    sample, width = match.sample, len(match.names)
    usual = commonest(sample.counts[match.first_data :], width)
    if usual <= width or not _fills_more_than(sample, match.first_data, width):
        return
    remedy = (
        "List every column in `csv.names` (R and pandas may leave the row index "
        "unnamed), or set `csv.separator`"
    )
    rows = sample.texts(slice(match.first_data, None))
    if width == 1 and 2 * matching(rows, _NUMBER_WITH_COMMA).sum() > len(rows):
        remedy = (
            'If this is one column of numbers with commas, set `csv.decimal: ","` or '
            '`csv.thousands: ","`; otherwise list every column in `csv.names`'
        )
    raise DataError(
        f"{sample.where(match.header or 0)}: the header is shorter than the rows, with "
        f"{counted(width, 'name')} for {usual} values, so it is not clear which "
        f"column is which. {remedy}."
    )


def _check_preamble(sample: CsvSample, header: int, numeric: np.ndarray) -> None:
    above = sample.line(header) - 1
    if header > limits.LINES_ABOVE_HEADER:
        raise DataError(
            f"{sample.where(header)}: the header stands below {above:,} lines, and the "
            f"limit is {limits.LINES_ABOVE_HEADER}. Set `csv.skip_rows: {above}`."
        )
    if (at := data_above(sample, header, numeric)) is not None:
        raise DataError(
            f"{sample.where(at)}: this looks like data, but stands above the header. "
            f"Move it below the header, or leave it out with `csv.skip_rows: {above}`."
        )


def match_header(
    samples: Sequence[CsvSample], options: Csv, matcher: Matcher
) -> HeaderMatch:
    """Finds the schema's columns in one of a file's samples, the likeliest first."""
    if options.header is False:
        match = _Search(samples[0], options, matcher).without_header()
    elif options.names:
        match = _Search(samples[0], options, matcher).with_names(options.names)
    else:
        match = _by_name(samples, options, matcher)
    _check_width(match)
    if match.header:
        _check_preamble(match.sample, match.header, match.numeric)
    return match
