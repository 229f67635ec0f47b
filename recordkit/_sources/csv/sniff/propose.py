"""Proposes the `csv` keys that a file needs, for `infer`. `convert` guesses none."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from recordkit._base import limits
from recordkit._base.arrays import matching
from recordkit._base.wording import counted, listed, quoted
from recordkit._schema.columns import ColumnError, folded
from recordkit._schema.sections import Csv
from recordkit._schema.types.number_text import pasted
from recordkit._sources.csv.sniff.classify import TableStart, Verdict, find_units
from recordkit._sources.csv.sniff.dialect import (
    USUAL_ROW_END,
    read_samples,
    unusual_marks,
)
from recordkit._sources.csv.sniff.header import (
    below_comments,
    data_above,
    header_spellings,
)
from recordkit._sources.csv.sniff.hints import TAIL_BYTES, TableEnds
from recordkit._sources.csv.sniff.rows import (
    MOST_UNIT_LINES,
    CellKind,
    Row,
    kind_of,
    without_copies,
)
from recordkit._sources.csv.sniff.sample import CsvSample
from recordkit._sources.csv.sniff.text import read_tail
from recordkit._sources.text_file import last_lines


@dataclass
class Proposal:
    """Keys of the `csv` section, and what is not sure about them."""

    keys: dict[str, Any]
    doubts: list[str] = field(default_factory=list)
    header: list[str] = field(default_factory=list)  # As the file spells it.
    numeric: list[int] = field(default_factory=list)  # The columns of numbers.

    def match(self, names: tuple[str, ...]) -> np.ndarray:
        """Stands in for the schema's fields when the file is opened."""
        is_header = bool(names) and list(names) == self.header[: len(names)]
        if self.header and not self.keys.get("names") and not is_header:
            raise ColumnError("the header was not found")
        return np.array([at for at in self.numeric if at < len(names)], np.int64)


def _propose_skip(key: str, found: Mapping[Row, Verdict], into: Proposal) -> list[Row]:
    """Skips and gives the rows that are surely no data, and tells of all that may be none."""
    sure = [row for row in found if found[row] is Verdict.SURE]
    unsure = [row.text for row in found if row not in sure]
    where = "under the header" if key == "skip_after_header" else "at the end"
    if sure:
        into.keys[key] = sum(row.lines for row in sure)
        into.doubts.append(
            f"`csv.{key}` leaves out {counted(len(sure), 'line')} {where} as no "
            f"data: {listed((row.text for row in sure), 3)}."
        )
    if 0 < len(unsure) <= MOST_UNIT_LINES:
        into.doubts.append(
            f"Taken as data, {where}: {listed(unsure, 3)}. If that is none, infer again "
            f"with --csv {key}={sum(row.lines for row in found)}."
        )
    return sure


def _find_footer(ends: TableEnds) -> dict[Row, Verdict]:
    sample, edges = ends.sample, ends.sample.cells.edges
    if ends.first_data >= len(sample):
        return {}
    if not sample.source.is_all:
        _, text = read_tail(sample.path, ends.options, TAIL_BYTES)
        return ends.footer(text, is_all=False)
    data = sample.source.text[edges[sample.indexes[ends.first_data]] :]
    tail = last_lines(data, TAIL_BYTES)
    return ends.footer(tail, is_all=len(tail) == len(data))


def _propose_row_end(rows: Sequence[Row], into: Proposal) -> None:
    """Proposes a row end that most numbers have. One that all have needs no key."""
    last = [row.cells[-1] for row in rows if row.count == len(row.cells)]
    ended = [cell[:-1].strip() for cell in last if cell.endswith(USUAL_ROW_END)]
    if 2 * sum(kind_of(cell) is CellKind.NUMBER for cell in ended) > len(rows):
        into.keys["row_end"] = USUAL_ROW_END
        into.header[-1:] = [n.removesuffix(USUAL_ROW_END) for n in into.header[-1:]]
    elif len(ended) == len(rows):
        into.doubts.append(
            "Every row ends in ';', which is kept as part of its last value. If it is "
            "none, infer again with --csv 'row_end=;'."
        )


def _propose_names(sample: CsvSample, first_data: int, into: Proposal) -> None:
    """Proposes names where a column with data has none, or shares it with another."""
    names, taken, seen = list(into.header), set(map(folded, into.header)), set()
    for column, name in enumerate(into.header):
        if not name:
            values = sample.values_at(first_data, np.array([column]))
            is_index = column == 0 and matching(values, r"^\d+$").all()
            if is_index or not matching(values, r"[^ -/:-@]").any():
                continue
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
        into.doubts.append(
            f"Column {column + 1} {why if name else 'has no name'}, so `csv.names` "
            f"calls it {quoted(unique)}."
        )
    if names != into.header:
        into.keys["names"] = names


def _numeric_columns(rows: Sequence[Row], width: int) -> list[int]:
    """The columns that hold only numbers and gaps. The last one seen goes for the rest."""
    columns = zip(*(row.kinds for row in rows), strict=False)
    kinds = [set(column) - {CellKind.MISSING} for column in columns]
    kinds += kinds[-1:] * (width - len(kinds))
    return [at for at, found in enumerate(kinds) if found == {CellKind.NUMBER}]


def _propose_start(sample: CsvSample, start: TableStart, into: Proposal) -> None:
    """Proposes `header` and `skip_rows`, where the schema's columns will not tell them."""
    (row,), keys = sample.rows(start.row, start.row + 1), into.keys
    if not start.is_header:
        keys["header"] = False
    elif sample.is_numbers(start.row) or (keys.get("names") and row.has_figure):
        keys["header"] = True
    if not start.is_sure:
        role, other = ("the header", "false") if start.is_header else ("data", "true")
        into.doubts.append(
            f"Line {row.line}, {quoted(row.text)}, is taken as {role}. If it is not, "
            f"infer again with --csv header={other}."
        )
    if start.is_header:
        numeric = np.array(into.numeric, int)
        may_be_data = data_above(sample, start.row, numeric) is not None
        is_too_far = start.row > limits.LINES_ABOVE_HEADER
        needs_key = may_be_data or is_too_far or "names" in keys
    else:
        may_be_data = not all(map(sample.is_comment, range(start.row)))
        needs_key = start.row > below_comments(sample)
    if start.row and needs_key and keys.get("skip_rows") is None:
        keys |= {"skip_rows": row.line - 1, "separator": sample.dialect.separator}
        if may_be_data:
            into.doubts.append(
                f"What stands above line {row.line} is taken as a title. If it is data, "
                "lower `csv.skip_rows`."
            )


def propose(path: str, given: Mapping[str, Any], *, with_tail: bool) -> Proposal:
    """The keys `given`, and what else the file's first and last lines call for."""
    marks = unusual_marks(path, given)
    proposal = Proposal({**given, **marks})
    proposal.doubts += [
        f"{pasted(f'csv.{key}', mark)} is a guess, from the first rows."
        for key, mark in marks.items()
    ]
    keys, stated = proposal.keys, Csv(**proposal.keys)
    sample = read_samples(path, stated)[0]
    if sample.dialect.separator != ",":
        keys["separator"] = sample.dialect.separator
    start = sample.table_start(stated)
    width = min(sample.width, int(sample.filled[start.row :].max()))
    ends = TableEnds(sample, None, start.row, width, stated)
    if start.is_header:
        proposal.header = header_spellings(sample, start.row)[-1]
        ends = replace(ends, header=start.row, first_data=start.row + 1)
        if "skip_after_header" not in keys:
            _propose_skip("skip_after_header", find_units(ends.body), proposal)
        units = keys.get("skip_after_header") or 0
        ends = replace(ends, first_data=ends.first_data + units)
    rows = ends.body.full_rows
    if with_tail and "skip_footer" not in keys:
        footer = _propose_skip("skip_footer", _find_footer(ends), proposal)
        rows = without_copies(rows, footer)
    proposal.numeric = _numeric_columns(rows, width)
    if rows and "row_end" not in keys and not sample.dialect.row_end:
        _propose_row_end(rows, proposal)
    if "names" not in keys:
        _propose_names(sample, ends.first_data, proposal)
    _propose_start(sample, start, proposal)
    return proposal
