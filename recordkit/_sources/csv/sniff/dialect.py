"""Finds the dialects that a CSV file may have, and puts the likeliest first.

`convert` looks for the usual separators and row ends. Rare separators, single quotes and
escapes are only proposed: by `infer`, and by `convert` when it finds no columns.
"""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from recordkit._base import limits
from recordkit._base.arrays import matching
from recordkit._base.errors import DataError
from recordkit._schema.sections import WHITESPACE, Csv
from recordkit._schema.types.number_text import EXPONENT, NUMBER_LIKE, grouped_digits
from recordkit._sources.csv.cutting import Dialect, never_closed, too_long
from recordkit._sources.csv.sniff.classify import BODY_ROWS, MOST_UNIT_ROWS, CellKind
from recordkit._sources.csv.sniff.sample import (
    HEAD_BYTES,
    HUGE_HEAD,
    CsvSample,
    FileHead,
    commonest,
    read_heads,
)

USUAL_ROW_END = ";"
COMMA_NUMBER = r"^\s*[+-]?\d[\d.]*(,[\d.]+)*\s*$"
# In a tie the first wins, as it is rarer in values. The comma comes last.
_SEPARATORS = "\t;|"
_RARE_SEPARATORS = "~^:\x01\x1f"  # The last two are Hive's and ASCII's.
_ENDS_A_LINE = re.compile(rb";[ \t]*[\r\n]")
_CLOCK = r"^[^:]*\d(:\d\d){1,2}([.,]\d+)?[^:]*(:00)?$"
_PLAIN = rf"(\d+([.,]\d*)?|\.\d+){EXPONENT}"
_GROUPED = rf"({grouped_digits('[.]')},|{grouped_digits(',')}\.)\d+"
_DATE = r"\d{1,4}[-./]\d\d?[-./]\d{2,4}([ T]\d\d?:[\d:.]+( ?[AP]M|Z|[+-][\d:]+)?)?"
_NUMBER_OR_DATE = rf"^((\$|€|£)?[+-]?({_PLAIN}|{_GROUPED})( ?(%|€))?|{_DATE})$"
# Text after a closing quote that a row end or an escape explains, and not the separator.
_EXPLAINED = r"""["'] *; *$|\\["']"""
_ENOUGH_ROWS = 3
_ENOUGH_CELLS = 2000  # To tell what share of the cells are numbers.
_TOP_ROWS = 20
_ALL_EVEN, _MOSTLY_EVEN = 4, 3  # Quarters of the rows.


class EmptyFileError(DataError):
    """A file has no rows. That stops a job only if no other input has any."""


class _Score(NamedTuple):
    """How well a dialect cuts a sample. The first field counts most."""

    evenness: int  # Quarters of the later rows that have one width; -1 for one column.
    is_table: bool  # The first rows, comments aside, are as wide as the later ones.
    numeric_share: float  # Of the later cells that are not empty: numbers and dates.
    has_columns: bool  # The separator does more than end the rows.

    @property
    def is_even_table(self) -> bool:
        return self.evenness == _ALL_EVEN and self.is_table


def _numeric_share(sample: CsvSample) -> float:
    cells = sample.cells
    first = cells.first[sample.indices[sample.later_half][0]]
    chosen = np.arange(first, min(first + _ENOUGH_CELLS, len(cells.starts)))
    lengths = cells.stops[chosen] - cells.starts[chosen]
    # No number is this long, and copying a huge cell would only cost memory.
    short = cells.take(chosen[(lengths > 0) & (lengths < 1000)])
    return matching(short, _NUMBER_OR_DATE).sum() / max(np.count_nonzero(lengths), 1)


def _score(sample: CsvSample) -> _Score:
    if not sample:
        return _Score(-1, True, 0, False)
    later, is_wide = sample.later_half, sample.counts == sample.width
    malformed = sample.cells.malformed[sample.indices[later]]
    if malformed.any():
        malformed &= ~matching(sample.texts(later), _EXPLAINED)
    evenness = round(float((is_wide[later] & ~malformed).mean()) * _ALL_EVEN)
    uneven_at_top = np.flatnonzero(~is_wide[: sample.below_comments + _TOP_ROWS])
    return _Score(
        evenness if sample.width > 1 else -1,
        all(map(sample.is_comment, uneven_at_top.tolist())),
        _numeric_share(sample),
        commonest(sample.filled[later]) > 1,
    )


def _spaces_win(spaced: _Score, best: _Score, separator: str) -> bool:
    """Spaces also stand inside values, so they need more evidence than a `separator`."""
    is_dates_or_words = best.numeric_share == 1 or spaced.numeric_share == 0
    if best.evenness < 0 and is_dates_or_words and not spaced.is_table:
        return False  # One column, whose values have spaces and whose name has none.
    if min(spaced.evenness, best.evenness) < _MOSTLY_EVEN:
        return spaced.evenness >= _MOSTLY_EVEN
    has_more_numbers = spaced.numeric_share > best.numeric_share
    is_decimal_comma = separator == "," and spaced.numeric_share == 1
    is_row_end = separator == USUAL_ROW_END and not best.has_columns
    is_no_separator = has_more_numbers and (is_decimal_comma or is_row_end)
    return spaced.is_table and (is_no_separator or not best.is_table)


def _is_one_column_of_commas(sample: CsvSample, options: Csv) -> bool:
    """Whether the only commas are those that the schema says its numbers have."""
    if "," not in (options.decimal, options.thousands) or options.header is False:
        return False
    with_commas = matching(sample.texts(sample.counts > 1), COMMA_NUMBER)
    return bool(sample and sample.counts[0] == 1 and with_commas.all())


def _under_each_separator(commas: CsvSample, options: Csv) -> list[CsvSample]:
    """The best first. A file with no separator at all gets the comma."""
    # Rows that are this long hold one huge value, whose punctuation says nothing.
    is_huge = len(commas.head.text) > HUGE_HEAD
    seen = commas.head.text[: HEAD_BYTES if is_huge else None]
    others = [s for s in _SEPARATORS if s.encode() in seen and s != options.row_end]
    samples = [*(commas.cut_with(separator=other) for other in others), commas]
    if others:
        samples.sort(key=_score, reverse=True)
    if samples[0] is commas and _is_one_column_of_commas(commas, options):
        samples[0] = commas.cut_with(separator=";")
    best = samples[0]
    if b" " in seen and not (is_huge and best.width > 1):
        spaced = commas.cut_with(separator=WHITESPACE)
        if spaced.width > 1:
            wins = _spaces_win(_score(spaced), _score(best), best.dialect.separator)
            samples.insert(0 if wins else len(samples), spaced)
    return samples


def _ends_every_row(sample: CsvSample) -> bool:
    """Whether all rows have the row end. Above numbers the header may lack it."""
    full = sample.indices[sample.counts == sample.width]
    ended = ~sample.cells.unterminated[full]
    if ended.all() or not ended.any():
        return bool(ended.any())
    first = int(ended.argmax())
    last_cells = sample.cells.values_at(full[first:], np.array([sample.width - 1]))
    are_numbers = 2 * matching(last_cells, NUMBER_LIKE).sum() > len(last_cells)
    return bool(first <= 1 + MOST_UNIT_ROWS and ended[first:].all() and are_numbers)


def _samples_of(head: FileHead, options: Csv) -> list[CsvSample]:
    """The text under each separator that it may have, with and without a row end."""
    quote, row_end = options.quote or None, options.row_end or None
    separator = options.separator or head.separator
    dialect = Dialect(separator or ",", quote, options.trim, options.escape, row_end)
    plain = CsvSample(head, dialect)
    may_have_row_end = options.row_end is None and _ENDS_A_LINE.search(head.text)
    samples = []
    for sample in [plain] if separator else _under_each_separator(plain, options):
        taken = sample.dialect.separator, quote, options.escape
        if may_have_row_end and USUAL_ROW_END not in taken:
            ended = sample.cut_with(row_end=USUAL_ROW_END)
            samples += [ended] if _ends_every_row(ended) else []
        samples.append(sample)
    return samples


def _numbers_by_width(sample: CsvSample) -> Counter[int]:
    """How many numbers the rows of each width have, apart from rows of words."""
    numbers: Counter[int] = Counter()
    for row in sample[: 2 * BODY_ROWS]:
        if 2 * row.kinds.count(CellKind.WORD) < len(row.kinds):
            numbers[row.count] += row.kinds.count(CellKind.NUMBER)
    return numbers


def _below_long_preamble(samples: list[CsvSample]) -> list[CsvSample]:
    """Titles or notes may outnumber the data. Then the rows with most numbers decide."""
    best = winner = samples[0]
    is_even = (best.counts[best.later_half] == best.width).all()
    if len(best) > 2 * BODY_ROWS or (is_even and (best.width > 1 or len(samples) == 1)):
        return samples
    score, most, width = _score(best), _numbers_by_width(best)[best.width], best.width
    is_doubtful = score.evenness < _MOSTLY_EVEN or not score.has_columns
    for sample in samples if is_doubtful else [best]:
        for count, numbers in _numbers_by_width(sample).items():
            if count > 1 and numbers > most and (sample.counts == count).sum() > 1:
                winner, most, width = sample, numbers, count
    winner.width = width
    return sorted(samples, key=lambda sample: sample is not winner)


def read_samples(path: str, options: Csv) -> list[CsvSample]:
    """The file's first rows under each dialect that it may have, the likeliest first."""
    enough = _ENOUGH_ROWS + (options.skip_after_header or 0)
    for head in read_heads(path, options):
        samples = _samples_of(head, options)
        best = samples[0]
        if len(best) >= (enough - 1 if len(head.text) > HUGE_HEAD else enough):
            break
    if best.ends_in_quotes and len(best) < _ENOUGH_ROWS:
        line = head.line + int(best.cells.lines.edges.searchsorted(best.cells.stop))
        if head.is_all:
            raise never_closed(path, line)
        if len(head.text) - best.cells.stop > limits.ROW_BYTES or not best:
            raise too_long(path, line, quoted=True)
    if not best:
        raise EmptyFileError(f"{path} is empty")
    return _below_long_preamble([sample for sample in samples if sample])


def _bad_rows(sample: CsvSample) -> int:
    """How many of a sample's rows cannot be read as they are."""
    uneven = (sample.counts != sample.width) | sample.cells.malformed[sample.indices]
    return int(uneven.sum()) + (sample.ends_in_quotes and sample.head.is_all)


def _quoted_rows(sample: CsvSample) -> int:
    """How many rows have a cell in quotes."""
    cells, quote = sample.cells, sample.dialect.quote
    if not quote or not sample:
        return 0
    quoted = np.flatnonzero(cells.lines.data[cells.starts - 1] == ord(quote))
    return len(np.unique(np.searchsorted(cells.first, quoted, "right")))


def _reads_better(key: str, sample: CsvSample, usual: CsvSample) -> bool:
    """Whether `sample`, which was cut with an unusual `key`, beats the `usual` one."""
    has_fewer_bad_rows = _bad_rows(sample) < _bad_rows(usual)
    if key == "escape":
        return has_fewer_bad_rows
    score, before, separator = _score(sample), _score(usual), sample.dialect.separator
    if key == "separator":
        # It must set numbers apart, and not just hours from minutes.
        has_more_numbers = score.numeric_share > before.numeric_share
        if not (score.is_even_table and has_more_numbers):
            return False
        return separator != ":" or not matching(sample.texts(slice(None)), _CLOCK).all()
    was_fine = before.is_even_table and before.has_columns
    if was_fine and separator != usual.dialect.separator:
        return False
    quoted = _quoted_rows(sample)
    are_most = 2 * quoted >= len(sample)
    return quoted > _quoted_rows(usual) and (are_most or has_fewer_bad_rows)


def unusual_keys(path: str, given: Mapping[str, Any]) -> dict[str, str]:
    """The keys beyond those `given` with which the file's first rows read better."""
    head = next(read_heads(path, Csv(**given)))
    usual = _samples_of(head, Csv(**given))[0]
    separators = "" if _score(usual).is_even_table else _RARE_SEPARATORS
    found: dict[str, str] = {}
    for key, values in {"separator": separators, "quote": "'", "escape": "\\"}.items():
        for value in "" if key in given else values:
            written = f"{value}{usual.dialect.quote}" if key == "escape" else value
            if value in given.values() or written.encode() not in head.text:
                continue
            sample = _samples_of(head, Csv(**{**given, **found, key: value}))[0]
            if _reads_better(key, sample, usual):
                found[key], usual = value, sample
                break
    return found
