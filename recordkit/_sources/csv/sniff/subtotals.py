"""Tells subtotals from rows of data that only have such a name.

Small numbers often add up by chance, as the ids 1, 2 and 3 do. So the evidence is the
number of digits in which such rows agree with the sums of the rows above them.
"""

import itertools
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from recordkit._sources.csv.sniff.classify import BODY_ROWS, Body, Row
from recordkit._sources.csv.sniff.table_ends import is_named_total

SUBTOTAL_STEMS = ("tota", "summe")  # Each name of a subtotal has one of them.
_PART = "(sub[- ]?|sous-|zwischen)"
_WORD = f"{_PART}?(totals?|totale|totaal|summe):?"
# A file's subtotals are all named in one way: "Subtotal", "East Total" or "Total East".
_NAMES = [
    rf"(?i)^\s*{name}\s*$" for name in (_WORD, rf"\S.* {_WORD}", rf"{_WORD} .*\S")
]
_GROUPS_JUDGED = 5  # At each end of a file.
_FEWEST_ROWS = 20  # Of a group that is seen only in part.
_ENOUGH_DIGITS = 4  # If all such rows stand out in another way too, half as many are.
_ESTIMATE_DIGITS = 2  # What it counts for that a number fits a sum that is not known.

# A column, and the pattern that a subtotal's cell there matches.
Name = tuple[int, str]


@dataclass(frozen=True)
class SummedRows:
    """A row with the name of a subtotal, and what it has to do with the rows above it."""

    name: Name
    # For each column that it sums up, how many digits show that.
    digits: dict[int, int]
    stands_out: bool


def _exact_sums(
    row: Row, columns: dict[int, list[float]], decimal: str
) -> dict[int, int]:
    found = {}
    for column, numbers in columns.items():
        value = row.number(column, decimal)
        if value is not None and math.isclose(value, sum(numbers), rel_tol=1e-4):
            digits = re.sub(r"\D", "", row.cells[column]).strip("0")
            found[column] = 0 if value in numbers else len(digits)
    return found


def _likely_sums(
    row: Row, columns: dict[int, list[float]], decimal: str, length: int | None
) -> dict[int, int]:
    """For the last rows of a group that has `length` rows, if that is known."""
    found = {}
    for column, numbers in columns.items():
        value, seen = row.number(column, decimal), sum(numbers)
        most = 2 * length * seen / len(numbers) if length else math.inf
        if value is not None and max(numbers) < seen < value < most:
            found[column] = _ESTIMATE_DIGITS
    # The other columns may hold the group's year, say, or a mean.
    return found if 3 * len(found) >= len(columns) else {}


def _numbers_by_column(body: Body, row: Row, decimal: str) -> dict[int, list[float]]:
    """The body's numbers, in the columns where `row` has one too."""
    columns = defaultdict(list)
    for column, other in itertools.product(body.numeric_columns, body.full_rows):
        number = other.number(column, decimal)
        if number is not None and row.number(column, decimal) is not None:
            columns[column].append(number)
    return columns


def find_groups(
    rows: Sequence[Row],
    first: int | None,
    candidates: Sequence[int],
    width: int,
    decimal: str,
) -> Iterator[SummedRows]:
    """The groups that end in the rows `candidates`, which have one of `SUBTOTAL_STEMS`.

    The data starts at the row `first`. That is None if `rows` are a file's last ones.
    """
    named = defaultdict(list)
    for at in candidates[:BODY_ROWS]:
        cells = enumerate(rows[at].cells[:width])
        for (column, cell), pattern in itertools.product(cells, _NAMES):
            if re.match(pattern, cell):
                named[column, pattern].append(at)
    for name, ends in named.items():
        starts = [first, *(end + 1 for end in ends)]
        for start, end in zip(starts, ends[:_GROUPS_JUDGED], strict=False):
            row, length = rows[end], None if start is None else end - start
            cell = row.cells[name[0]].lower()
            above = rows[max(start or 0, end - BODY_ROWS) : end]
            body = Body([other for other in above if not is_named_total(other)], width)
            columns = _numbers_by_column(body, row, decimal)
            if not columns or cell.startswith("grand total"):
                continue
            stands_out = body.leaves_a_gap(row) or bool(re.search(_PART + _WORD, cell))
            if len(above) == length:
                yield SummedRows(name, _exact_sums(row, columns, decimal), stands_out)
            elif len(above) >= _FEWEST_ROWS:
                # Only the grand total may follow a file's last subtotal.
                is_last = first is None and end >= len(rows) - 2
                digits = _likely_sums(row, columns, decimal, length)
                yield SummedRows(name, digits, stands_out or is_last)


def _are_subtotals(groups: Sequence[SummedRows]) -> bool:
    """Whether one column is summed up in most groups, and in too many digits for chance."""
    all_stand_out = all(group.stands_out for group in groups)
    enough = _ENOUGH_DIGITS // 2 if all_stand_out else _ENOUGH_DIGITS
    for column in {column for group in groups for column in group.digits}:
        digits = [group.digits[column] for group in groups if column in group.digits]
        if 2 * len(digits) > len(groups) and sum(digits) >= enough:
            return True
    return False


def subtotal_names(groups: Sequence[SummedRows]) -> frozenset[Name]:
    """The names that stand for the sum of the rows above, by the groups of one file."""
    by_name = defaultdict(list)
    for group in groups:
        by_name[group.name].append(group)
    return frozenset(name for name in by_name if _are_subtotals(by_name[name]))
