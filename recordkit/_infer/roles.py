"""Guesses the label, its classes, and the id."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from recordkit._base import limits
from recordkit._base.arrays import matching
from recordkit._base.errors import DataError
from recordkit._infer.columns import guess_column
from recordkit._infer.draft import LABEL_NAME
from recordkit._infer.fields import FEW, SHORTEST_RUN
from recordkit._infer.sample import TableSample
from recordkit._infer.values import Column, UnstorableError

ID_NAME = re.compile(r"(?i:(.*[^a-z])?(id|uuid|guid))|.*[a-z](Id|ID)")
_UNLABELLED = -1  # Hugging Face's value for a row without a class.


def _integer_classes(column: Column, values: list[int]) -> list[int] | None:
    """A few values, or many that count up from 0 or 1 and recur."""
    is_dense = values[-1] - values[0] < 1.1 * len(values)
    recur = 1.1 * len(values) <= len(column.values) / 2
    counts_up = values[0] in (0, 1) and is_dense and recur
    return values if len(values) <= FEW or counts_up else None


def _text_classes(values: list[bytes]) -> list[str | list[str]]:
    """Words that differ only in letter case are one class. Single letters are not.

    Spaces around a word need no spelling: `convert` passes over them.
    """
    spellings = defaultdict(list)
    stripped = {value.strip().decode() for value in values}
    for text in sorted(stripped - {""}):
        spellings[text.casefold() if len(text) > 1 else text].append(text)
    return [names if len(names) > 1 else names[0] for names in spellings.values()]


def classes_of(column: Column) -> Sequence[Any] | None:
    """The column's distinct values, if they could be a label's classes."""
    if not (column.is_scalar and (column.is_whole or column.is_words)):
        return None
    if "strip" in column.keys:  # Prices and shares are amounts.
        return None
    distinct = column.values.drop_null().unique()
    if not 0 < len(distinct) <= limits.VOCABULARY:
        return None
    values = sorted(distinct.to_pylist())
    if column.is_whole:
        return _integer_classes(column, values)
    return _text_classes(values) or None


def has_gaps(column: Column) -> bool:
    """Whether a value is missing or, as a label's text may not be, empty."""
    if column.missing:
        return True
    is_a_word = column.is_words and column.is_scalar
    return is_a_word and bool(matching(column.values, r"^\s*$").any())


def name_classes(column: Column, names: Sequence[str]) -> None:
    """Gives integers the classes that their file names: value `i` is `names[i]`."""
    is_numeral = re.compile(r"[\d.+-]+").fullmatch
    is_usable = len(set(names)) == len(names) and not any(map(is_numeral, names))
    column.keys["classes"] = [
        [name, index] if is_usable else index for index, name in enumerate(names)
    ]
    column.notes.append("classes from the file's metadata")
    if unlabelled := pc.equal(column.values, _UNLABELLED).true_count:
        column.keys["missing"] = [_UNLABELLED]
        column.doubts.append(
            f"{unlabelled:,} rows have {_UNLABELLED}, which means no label. Convert "
            "their files on their own, with --append --split NAME --no-label"
        )


def _as_label(sample: TableSample, name: str) -> Column | None:
    try:
        column = guess_column(sample.columns[name], is_label=True)
    except (UnstorableError, DataError):
        return None
    return column if column.is_scalar and not has_gaps(column) else None


def _has_few_values(sample: TableSample, name: str) -> bool:
    column = _as_label(sample, name)
    classes = (classes_of(column) or ()) if column else ()
    if column is None or not 1 < len(classes) <= sample.rows // 2:
        return False
    if len(classes) <= FEW or not column.is_whole:
        return True
    # Many values that only rise number machines or subjects.
    return bool((np.diff(column.values.to_numpy()) < 0).any())


def guess_label(
    sample: TableSample, taken: Collection[str | None]
) -> tuple[str, str] | None:
    """A column that is not `taken`, and what about it suggests the label."""
    names = list(sample.columns)
    if len(names) < 2:
        return None
    named = [n for n in names if LABEL_NAME.fullmatch(n) and n not in taken]
    if {"x", "z"} <= set(map(str.lower, names)):  # Then y is an axis.
        named = [name for name in named if name.lower() != "y"]
    if len(named) == 1:
        return (named[0], "its name") if _as_label(sample, named[0]) else None
    has_no_header = sample.csv is not None and sample.csv.get("header") is False
    if not has_no_header or len(names) <= SHORTEST_RUN:
        return None
    ends = [name for name in (names[0], names[-1]) if name not in taken]
    likely = [name for name in ends if _has_few_values(sample, name)]
    return (likely[0], "its few values") if len(likely) == 1 else None


def guess_id(columns: Mapping[str, Column], labels: Sequence[str]) -> str | None:
    """A column named id, if something is left for the features."""
    if len(columns) <= 1 + len(labels):
        return None
    for name, column in columns.items():
        is_complete = column.is_scalar and not column.missing
        if name.lower() == "id" and name not in labels and is_complete:
            return name
    return None
