"""Applies the classifier to the two ends of a file's data, and words what it finds.

`convert` skips only what the schema declares. A line of units or totals that is not
declared is a bad row, whose message names the key.
"""

from collections.abc import Collection
from dataclasses import dataclass

from recordkit._base import lazy
from recordkit._base.wording import quoted
from recordkit._schema.sections import Csv
from recordkit._sources.csv.sniff import classify
from recordkit._sources.csv.sniff.classify import Verdict
from recordkit._sources.csv.sniff.rows import MOST_UNIT_LINES, Body, Row, without_copies
from recordkit._sources.csv.sniff.sample import BODY_ROWS, CsvSample, last_rows
from recordkit._sources.text_file import Text

TAIL_BYTES = 16 << 10  # Enough for a long legend.
_TAIL_ROWS = 300
_OTHERWISE = "otherwise correct the line, or list its value under `missing`"


@dataclass(frozen=True)
class Hint:
    """About a line that seems to be no data."""

    line: int
    remedy: str  # In place of a field's remedy, if the row is bad.
    is_refused: bool = False  # The row is bad even if every field could read it.
    warning: str | None = None


@dataclass(frozen=True)
class TableEnds:
    """Judges the first and last lines of the data that starts at the row `first_data`."""

    sample: CsvSample
    header: int | None
    first_data: int
    width: int
    options: Csv
    missing: Collection[str] = ()  # The schema's tokens for no value, which mark data.

    @lazy
    def header_rows(self) -> list[Row]:
        """The header, and the units that are skipped under it."""
        start = self.first_data if self.header is None else self.header
        return self.sample.rows(start, self.first_data)

    @lazy
    def body(self) -> Body:
        rows = self.sample.rows(self.first_data, self.first_data + BODY_ROWS)
        return Body(without_copies(rows, self.header_rows), self.width)

    def footer(self, tail: Text, *, is_all: bool) -> dict[Row, Verdict]:
        """What may be no data in the last lines, or in all. Lines count from the end."""
        rows = last_rows(tail, self.sample.dialect, _TAIL_ROWS, starts_a_row=is_all)
        is_complete = is_all and len(rows) < _TAIL_ROWS
        rows = without_copies(rows, self.header_rows)
        body = self.body.with_tail(rows, is_complete=is_complete)
        return classify.find_footer(rows, body)

    def starts_second_table(self, text: Text) -> bool:
        """Whether another table starts with these lines, which follow a blank one."""
        rows = last_rows(text, self.sample.dialect, _TAIL_ROWS)
        if not rows or not rows[0].has_word or self._has_missing_token(rows[0]):
            return False
        top = self.sample.rows(0, self.first_data)
        return classify.starts_second_table(rows, top, self.body)

    def _has_missing_token(self, row: Row) -> bool:
        return any(cell in self.missing for cell in row.cells if cell)

    def _is_plain_data(self, row: Row) -> bool:
        if self._has_missing_token(row) and not classify.is_total(row):
            return True
        if not row.has_word and row.kinds[0].is_figure:
            return True
        if len(self.sample) - self.first_data <= 4 * MOST_UNIT_LINES:
            return False  # Even the row in the middle may be units or a note.
        middle = (self.first_data + len(self.sample)) // 2
        return classify.is_plainly_like(row, *self.sample.rows(middle, middle + 1))

    def hints_at_start(self) -> list[Hint]:
        """About units under a header, or a preamble in a file without one."""
        first = self.first_data
        if all(map(self._is_plain_data, self.sample.rows(first, first + 1))):
            return []
        return self._preamble_hints() if self.header is None else self._unit_hints()

    def _preamble_hints(self) -> list[Hint]:
        start = self.sample.table_start(Csv())
        has_header = start.is_header and start.is_sure
        titles = self.sample.rows(self.first_data, start.row + has_header)
        if not titles:
            return []
        key = f"`csv.skip_rows: {titles[-1].line + titles[-1].lines - 1}`"
        remedy = f"If the data starts below this line, set {key}; {_OTHERWISE}"
        return [Hint(row.line, remedy) for row in titles]

    def _unit_hints(self) -> list[Hint]:
        units, declared = classify.find_units(self.body), self.options.skip_after_header
        count = list(units.values()).count(Verdict.SURE) or len(units)
        key, hints = f"`csv.skip_after_header: {(declared or 0) + count}`", []
        for row, verdict in units.items():
            if self._has_missing_token(row):
                break
            is_refused = verdict is Verdict.SURE and declared is None
            remedy = f"If this line holds units or the like, set {key}; {_OTHERWISE}"
            if is_refused:
                remedy = f"It looks like a line of units: set {key}"
            hints.append(Hint(row.line, remedy, is_refused))
        return hints

    def hints_at_end(self, tail: Text, *, is_all: bool) -> list[Hint]:
        """About totals and notes. Their lines count from the end."""
        last = last_rows(tail, self.sample.dialect, 1, starts_a_row=is_all)
        if all(map(self._is_plain_data, last)):
            return []
        footer, declared = self.footer(tail, is_all=is_all), self.options.skip_footer
        hints, sure = [], {row for row in footer if footer[row] is Verdict.SURE}
        for row, verdict in footer.items():
            below = (r for r in footer if r.line >= row.line or r in sure)
            count = (declared or 0) + sum(other.lines for other in below)
            key = f"`csv.skip_footer: {count}`"
            is_refused = verdict is Verdict.SURE and declared is None
            remedy = f"If the data ends above this line, set {key}; {_OTHERWISE}"
            warning = None
            if is_refused:
                remedy = f"It looks like totals or a note below the data: set {key}"
            elif declared is None and classify.is_total(row):
                warning = (
                    f"{quoted(row.text)} is read as data, but may be totals. If it is, "
                    "leave it out with `csv.skip_footer`; if not, set `csv.skip_footer: 0`."
                )
            hints.append(Hint(row.line, remedy, is_refused, warning))
        return hints

    def skipped_rows(self, footer: bytes) -> dict[str, Row]:
        """For each key that skips what could be a row of data, that row."""
        dialect, above = self.sample.dialect, self.sample.source.last_skipped
        nearest = {}
        if self.options.skip_after_header and self.header_rows[1:]:
            nearest["skip_after_header"] = self.header_rows[-1]
        if footer and (rows := last_rows(footer, dialect, len(footer))):
            nearest["skip_footer"] = rows[0]
        if above and self.header is None:
            for row in last_rows(above, dialect, 1):
                if row.cells[:2] != ["0", "1"]:  # That is the header of pandas.
                    nearest["skip_rows"] = row
        return {
            key: row
            for key, row in nearest.items()
            if row.count >= self.width >= row.filled
            and not (self.body.words_in(row) or classify.as_footer(row, self.body))
        }
