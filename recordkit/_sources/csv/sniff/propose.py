"""Proposes the `csv` keys that a file needs, for `infer`. `convert` guesses none."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from recordkit._base import limits
from recordkit._base.arrays import matching
from recordkit._base.wording import counted, listed, quoted
from recordkit._schema.columns import ColumnError, folded
from recordkit._schema.sections import Csv
from recordkit._schema.types.number_text import pasted
from recordkit._sources.csv.sniff.classify import (
    MOST_UNIT_ROWS,
    CellKind,
    Row,
    TableStart,
    kind_of,
    without_copies,
)
from recordkit._sources.csv.sniff.dialect import (
    USUAL_ROW_END,
    read_samples,
    unusual_keys,
)
from recordkit._sources.csv.sniff.header import (
    data_above,
    first_row_without_header,
    header_spellings,
)
from recordkit._sources.csv.sniff.table_ends import Hint, TableEnds


class Proposal:
    """The keys `given`, and what else a file's first and last lines call for."""

    def __init__(self, path: str, given: Mapping[str, Any], *, with_tail: bool) -> None:
        unusual = unusual_keys(path, given)
        keys = self.keys = {**given, **unusual}
        self.doubts = [
            f"{pasted(f'csv.{key}', value)} is a guess, from the first rows."
            for key, value in unusual.items()
        ]
        stated = Csv(**keys)
        sample = self._sample = read_samples(path, stated)[0]
        if sample.dialect.separator != ",":
            keys["separator"] = sample.dialect.separator
        start = sample.table_start(stated)
        width = min(sample.width, int(sample.filled[start.row :].max()))
        ends = TableEnds(sample, None, start.row, width, stated)
        self._header = (
            header_spellings(sample, start.row)[-1] if start.is_header else []
        )
        if start.is_header:
            ends = replace(ends, header=start.row, first_data=start.row + 1)
            if "skip_after_header" not in keys:
                self._skip(ends.units(), "under the header")
            if units := keys.get("skip_after_header"):
                ends = replace(ends, first_data=ends.first_data + units)
        rows = ends.body.full_rows
        if with_tail and "skip_footer" not in keys and ends.first_data < len(sample):
            tail, is_all = sample.last_rows(stated, ends.first_data)
            footer = self._skip(ends.footer(tail, is_all=is_all), "at the end")
            rows = without_copies(rows, footer)
        self._numeric = _columns_of_numbers(rows, width)
        if rows and "row_end" not in keys and not sample.dialect.row_end:
            self._propose_row_end(rows)
        if "names" not in keys:
            self._propose_names(ends.first_data)
        self._propose_start(start)

    def match(self, names: tuple[str, ...]) -> np.ndarray:
        """A `Matcher` that stands in for the schema's fields when the file is opened."""
        is_header = bool(names) and list(names) == self._header[: len(names)]
        if self._header and not self.keys.get("names") and not is_header:
            raise ColumnError("the header was not found")
        return self._numeric[self._numeric < len(names)]

    def _skip(self, hints: Sequence[Hint], where: str) -> list[Row]:
        """Skips and gives the rows that are surely no data, and tells of the others."""
        sure = [hint for hint in hints if hint.is_refused]
        others = hints[len(sure) :]
        if sure:
            self.keys[sure[0].key] = sure[0].value
            self.doubts.append(
                f"`csv.{sure[0].key}` leaves out {counted(len(sure), 'line')} {where} "
                f"as no data: {_shown(sure)}."
            )
        if 0 < len(others) <= MOST_UNIT_ROWS:
            self.doubts.append(
                f"Taken as data, {where}: {_shown(others)}. If that is none, infer "
                f"again with --csv {others[-1].key}={others[-1].value}."
            )
        return [hint.row for hint in sure]

    def _propose_row_end(self, rows: Sequence[Row]) -> None:
        """Proposes a row end that most numbers have. One that all have needs no key."""
        last = [row.cells[-1] for row in rows if row.count == len(row.cells)]
        ended = [cell[:-1].strip() for cell in last if cell.endswith(USUAL_ROW_END)]
        if 2 * sum(kind_of(cell) is CellKind.NUMBER for cell in ended) > len(rows):
            self.keys["row_end"] = USUAL_ROW_END
            if self._header:
                self._header[-1] = self._header[-1].removesuffix(USUAL_ROW_END)
        elif len(ended) == len(rows):
            self.doubts.append(
                "Every row ends in ';', which is kept as part of its last value. If it "
                "is none, infer again with --csv 'row_end=;'."
            )

    def _propose_names(self, first_data: int) -> None:
        """Proposes names where a column with data has none, or shares it with another."""
        names, taken, seen = list(self._header), set(map(folded, self._header)), set()
        for column, name in enumerate(self._header):
            if not name:
                _, values = self._sample.column_values(first_data, np.array([column]))
                is_index = column == 0 and matching(values, r"^\d+$").all()
                if is_index or not matching(values, r"[^ -/:-@]").any():
                    continue  # It is pandas' index, or holds only punctuation.
            elif name not in seen:
                seen.add(name)
                continue
            stem = name or f"column_{column + 1}"
            unique, number = stem, 1
            while folded(unique) in taken:
                number += 1
                unique = f"{stem}_{number}"
            taken.add(folded(unique))
            names[column] = unique
            why = f"is named {quoted(name)}, as an earlier one is"
            self.doubts.append(
                f"Column {column + 1} {why if name else 'has no name'}, so `csv.names` "
                f"calls it {quoted(unique)}."
            )
        if names != self._header:
            self.keys["names"] = names

    def _propose_start(self, start: TableStart) -> None:
        """Proposes `header` and `skip_rows`, where the schema's columns won't tell them."""
        sample, keys, row = self._sample, self.keys, self._sample[start.row]
        if start.is_header:
            if sample.is_numbers(start.row) or (keys.get("names") and row.has_numeric):
                keys["header"] = True
            may_be_data = data_above(sample, start.row, self._numeric) is not None
            is_too_far = start.row > limits.LINES_ABOVE_HEADER
            needs_key = may_be_data or is_too_far or "names" in keys
        else:
            keys["header"] = False
            may_be_data = not all(map(sample.is_comment, range(start.row)))
            needs_key = start.row > first_row_without_header(sample)
        if not start.is_sure:
            role, other = (
                ("the header", "false") if start.is_header else ("data", "true")
            )
            self.doubts.append(
                f"Line {row.line}, {quoted(row.text)}, is taken as {role}. If it is not, "
                f"infer again with --csv header={other}."
            )
        if start.row and needs_key and keys.get("skip_rows") is None:
            keys |= {"skip_rows": row.line - 1, "separator": sample.dialect.separator}
            if may_be_data:
                self.doubts.append(
                    f"What stands above line {row.line} is taken as a title. If it is "
                    "data, lower `csv.skip_rows`."
                )


def _shown(hints: Sequence[Hint]) -> str:
    return listed((hint.row.text for hint in sorted(hints, key=lambda h: h.line)), 3)


def _columns_of_numbers(rows: Sequence[Row], width: int) -> np.ndarray:
    """The columns that hold only numbers and gaps. The last one seen goes for the rest."""
    columns = zip(*(row.kinds for row in rows), strict=False)
    kinds = [set(column) - {CellKind.MISSING} for column in columns]
    kinds += kinds[-1:] * (width - len(kinds))
    return np.flatnonzero([found == {CellKind.NUMBER} for found in kinds])
