"""Finds the dialects that a CSV file may have, and puts the likeliest first.

`convert` looks for the usual separators and row ends. Rare separators, single quotes and
escapes are only proposed: by `infer`, and by `convert` when it finds no columns.
"""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from recordkit._base import limits
from recordkit._base.arrays import matching
from recordkit._base.errors import DataError
from recordkit._schema.sections import WHITESPACE, Csv
from recordkit._schema.types.number_text import EXPONENT, NUMBER_LIKE, grouped_digits
from recordkit._sources.csv.lines import Dialect, never_closed, too_long
from recordkit._sources.csv.sniff.rows import MOST_UNIT_LINES, CellKind
from recordkit._sources.csv.sniff.sample import BODY_ROWS, CsvSample, commonest
from recordkit._sources.csv.sniff.text import (
    HUGE_SAMPLE,
    SAMPLE_BYTES,
    SampleText,
    read_start,
)

USUAL_ROW_END = ";"
COMMA_NUMBER = r"^\s*[+-]?\d[\d.]*(,[\d.]+)*\s*$"
# In a tie the first wins, as it is rarer in values. The comma comes last.
_SEPARATORS = "\t;|"
_SEP_LINE = re.compile(rb'"?sep=([^\r\n])"?[,;\t ]*(\r\n?|\n)', re.IGNORECASE)
_ENDS_A_LINE = re.compile(rb";[ \t]*[\r\n]")
_ENOUGH_ROWS = 3
_RARE_SEPARATORS = "~^:\x01\x1f"  # The last two are Hive's and ASCII's.
_CLOCK = r"^[^:]*\d(:\d\d){1,2}([.,]\d+)?[^:]*(:00)?$"
_PLAIN = rf"(\d+([.,]\d*)?|\.\d+){EXPONENT}"
_GROUPED = rf"({grouped_digits('[.]')},|{grouped_digits(',')}\.)\d+"
_DATE = r"\d{1,4}[-./]\d\d?[-./]\d{2,4}([ T]\d\d?:[\d:.]+( ?[AP]M|Z|[+-][\d:]+)?)?"
_NUMBER_OR_DATE = rf"^((\$|€|£)?[+-]?({_PLAIN}|{_GROUPED})( ?(%|€))?|{_DATE})$"
# Text after a closing quote that a row end or an escape explains, and not the separator.
_EXPLAINED = r"""["'] *; *$|\\["']"""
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
    grid = sample.cells.grid
    first = grid.first[sample.indexes[sample.later_half][0]]
    cells = np.arange(first, min(first + _ENOUGH_CELLS, len(grid.starts)))
    lengths = grid.stops[cells] - grid.starts[cells]
    # No number is this long, and copying a huge cell would only cost memory.
    short = sample.cells.take(cells[(lengths > 0) & (lengths < 1000)])
    return matching(short, _NUMBER_OR_DATE).sum() / max(np.count_nonzero(lengths), 1)


def _score(sample: CsvSample) -> _Score:
    if not len(sample):
        return _Score(-1, True, 0, False)
    later, is_wide = sample.later_half, sample.counts == sample.width
    malformed = sample.cells.malformed[sample.indexes[later]]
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
    return bool(len(sample) and sample.counts[0] == 1 and with_commas.all())


def _ends_every_row(sample: CsvSample) -> bool:
    """Whether all rows have the row end. Above numbers the header may lack it."""
    full = np.flatnonzero(sample.counts == sample.width)
    ended = ~sample.cells.unterminated[sample.indexes[full]]
    if ended.all() or not ended.any():
        return bool(ended.any())
    first = int(ended.argmax())
    last_cells = sample.cells.values_at(
        sample.indexes[full[first:]], np.array([sample.width - 1])
    )
    return bool(
        first <= 1 + MOST_UNIT_LINES
        and ended[first:].all()
        and 2 * matching(last_cells, NUMBER_LIKE).sum() > len(last_cells)
    )


def _with_row_ends(sample: CsvSample) -> list[CsvSample]:
    """A sample, after the same without the marks that end its rows, if it has those."""
    dialect = sample.dialect
    if USUAL_ROW_END in (dialect.separator, dialect.quote, dialect.escape):
        return [sample]
    ended = sample.cut_with(row_end=USUAL_ROW_END)
    return [ended, sample] if len(ended) and _ends_every_row(ended) else [sample]


def _ranked(commas: CsvSample, options: Csv) -> list[CsvSample]:
    """A sample under each separator. A file with none at all gets the comma."""
    text = commas.source.text
    # Rows that are this long hold one huge value, whose marks say nothing.
    seen = text[:SAMPLE_BYTES] if len(text) > HUGE_SAMPLE else text
    marks = [m for m in _SEPARATORS if m.encode() in seen and m != options.row_end]
    samples = [*(commas.cut_with(separator=mark) for mark in marks), commas]
    if len(samples) > 1:
        samples.sort(key=_score, reverse=True)
    best = samples[0]
    if best.dialect.separator == "," and _is_one_column_of_commas(best, options):
        samples[0] = best = commas.cut_with(separator=";")
    if b" " not in seen or (len(text) > HUGE_SAMPLE and best.width > 1):
        return samples
    spaced = commas.cut_with(separator=WHITESPACE)
    if spaced.width < 2:
        return samples
    if _spaces_win(_score(spaced), _score(best), best.dialect.separator):
        return [spaced, *samples]
    return [*samples, spaced]


def _samples_of(path: str, source: SampleText, options: Csv) -> list[CsvSample]:
    """The text under each separator that it may have."""
    separator = options.separator
    if declared := _SEP_LINE.match(source.text):  # Excel's way to name it.
        separator = separator or declared[1].decode("latin-1")
        text, offset = source.text[declared.end() :], source.offset + declared.end()
        source = replace(source, text=text, offset=offset, line=source.line + 1)
    quote, row_end = options.quote or None, options.row_end or None
    dialect = Dialect(separator or ",", quote, options.trim, options.escape, row_end)
    sample = CsvSample(path, source, dialect)
    samples = [sample] if separator else _ranked(sample, options)
    if options.row_end is None and _ENDS_A_LINE.search(source.text):
        return [variant for sample in samples for variant in _with_row_ends(sample)]
    return samples


def _below_long_preamble(samples: list[CsvSample]) -> list[CsvSample]:
    """Titles or notes may outnumber the data. Then the rows with most numbers decide."""
    best = winner = samples[0]
    is_even = (best.counts[best.later_half] == best.width).all()
    if len(best) > 2 * BODY_ROWS or (is_even and (best.width > 1 or len(samples) == 1)):
        return samples

    def numbers_by_width(sample: CsvSample) -> Counter[int]:
        numbers: Counter[int] = Counter()
        for row in sample.rows(0, 2 * BODY_ROWS):
            if 2 * row.kinds.count(CellKind.WORD) < len(row.kinds):
                numbers[row.count] += row.kinds.count(CellKind.NUMBER)
        return numbers

    score, most, width = _score(best), numbers_by_width(best)[best.width], best.width
    is_doubtful = score.evenness < _MOSTLY_EVEN or not score.has_columns
    for sample in samples if is_doubtful else [best]:
        for count, numbers in numbers_by_width(sample).items():
            if count > 1 and numbers > most and (sample.counts == count).sum() > 1:
                winner, most, width = sample, numbers, count
    winner.width = width
    return sorted(samples, key=lambda sample: sample is not winner)


def read_samples(path: str, options: Csv) -> list[CsvSample]:
    """The file's first rows under each dialect that it may have, the likeliest first."""
    size, enough = SAMPLE_BYTES, _ENOUGH_ROWS + (options.skip_after_header or 0)
    while True:
        source = read_start(path, options, size)
        samples = _samples_of(path, source, options)
        best = samples[0]
        is_largest = max(size, len(source.text)) > limits.ROW_BYTES
        is_huge = len(source.text) > HUGE_SAMPLE and len(best) >= enough - 1
        if source.is_all or len(best) >= enough or is_huge or is_largest:
            break
        size = min(16 * max(size, len(source.text)), limits.ROW_BYTES + (1 << 20))
    if best.ends_in_quotes and len(best) < _ENOUGH_ROWS:
        start, line = best.position(len(best.cells.row_lines))
        if source.is_all:
            raise never_closed(path, line)
        if source.offset + len(source.text) - start > limits.ROW_BYTES or not len(best):
            raise too_long(path, line, quoted=True)
    if not len(best):
        raise EmptyFileError(f"{path} is empty")
    return _below_long_preamble([sample for sample in samples if len(sample)])


def _bad_rows(sample: CsvSample) -> int:
    """How many of a sample's rows cannot be read as they are."""
    uneven = (sample.counts != sample.width) | sample.cells.malformed[sample.indexes]
    return int(uneven.sum()) + (sample.ends_in_quotes and sample.source.is_all)


def _quoted_rows(sample: CsvSample) -> int:
    """How many rows have a cell in quotes."""
    if not sample.dialect.quote or not len(sample):
        return 0
    grid = sample.cells.grid
    before_cells = sample.cells.lines.data[grid.starts - 1]
    quoted = np.flatnonzero(before_cells == ord(sample.dialect.quote))
    return len(np.unique(np.searchsorted(grid.first, quoted, "right")))


def _separates(rare: CsvSample, usual: CsvSample) -> bool:
    """Whether a rare separator sets numbers apart, and not just hours from minutes."""
    score = _score(rare)
    if not score.is_even_table or score.numeric_share <= _score(usual).numeric_share:
        return False
    are_clocks = matching(rare.texts(slice(None)), _CLOCK)
    return rare.dialect.separator != ":" or not are_clocks.all()


def _has_single_quotes(single: CsvSample, usual: CsvSample) -> bool:
    quoted_rows = _quoted_rows(single)
    if quoted_rows <= _quoted_rows(usual):
        return False
    score = _score(usual)
    is_fine = score.is_even_table and score.has_columns
    if is_fine and single.dialect.separator != usual.dialect.separator:
        return False
    return 2 * quoted_rows >= len(single) or _bad_rows(single) < _bad_rows(usual)


def unusual_marks(path: str, given: Mapping[str, Any]) -> dict[str, str]:
    """The keys beyond those `given` with which the file's first rows read better."""
    source = read_start(path, Csv(**given))
    keys: dict[str, str] = {}

    def sample_with(**more: str) -> CsvSample:
        return _samples_of(path, source, Csv(**{**given, **keys, **more}))[0]

    def may_be(key: str, mark: str, written: str = "") -> bool:
        is_free = key not in given and mark not in given.values()
        return is_free and (written or mark).encode() in source.text

    usual = sample_with()
    for mark in "" if _score(usual).is_even_table else _RARE_SEPARATORS:
        if may_be("separator", mark) and _separates(sample_with(separator=mark), usual):
            keys["separator"] = mark
            usual = sample_with()
            break
    if may_be("quote", "'") and _has_single_quotes(sample_with(quote="'"), usual):
        keys["quote"] = "'"
        usual = sample_with()
    quote = usual.dialect.quote
    has_escapes = quote and may_be("escape", "\\", f"\\{quote}")
    if has_escapes and _bad_rows(sample_with(escape="\\")) < _bad_rows(usual):
        keys["escape"] = "\\"
    return keys
