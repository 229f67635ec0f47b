"""Proposes `csv.decimal` and `csv.thousands`, which hold for all of a file's columns."""

from collections.abc import Iterable
from typing import NamedTuple

from recordkit._base.arrays import binary_parts, matching
from recordkit._base.wording import quoted
from recordkit._infer.sample import Sample
from recordkit._infer.text import GAP, keys_for_numbers
from recordkit._infer.values import Values
from recordkit._sources.csv.lines import any_of

_FIRST_LOOK = 100
_LETTER = r"[A-Za-z:]"

_ONE_GROUP_OR_FRACTION = r"^[+-]?\d{1,3}([.,]\d{3})?$"


class _Marks(NamedTuple):
    decimal: str
    thousands: str | None


def _has_other_marks(values: Values) -> bool:
    """A quick test: numbers with at most a decimal point need no key."""
    return values.chunks[0].notation.decimal == "," or any(
        (data := binary_parts(text)[0]).max(initial=0) >= 0x80
        or any_of(data, b",' ").any()
        or matching(text[:_FIRST_LOOK], r"\.\d+\.").any()
        for text in values.texts
    )


def _fitting(values: Values) -> list[_Marks]:
    """The marks under which a column is numbers, if its own marks do not do."""
    first = values.changed(lambda array: array[:_FIRST_LOOK])
    if not values.untyped or (first.any_match(_LETTER) and not keys_for_numbers(first)):
        return []
    if not _has_other_marks(values) or values.without(GAP).read("float64"):
        return []
    keys, own = keys_for_numbers(values), values.chunks[0].notation
    if keys is None:
        known = values.without(GAP)
        if not known.without(_ONE_GROUP_OR_FRACTION).are_all_null:
            return []
        mark, other = ",." if known.any_match(",") else ".,"
        return [_Marks(mark, None), _Marks(other, mark)]
    # Without a fraction, 100 200 300 may as well be a list or a telephone number.
    if keys.thousands in (" ", "'") and not values.any_match("[.,]"):
        is_amount = keys.thousands == "'" or own.decimal == ","
        return [_Marks(own.decimal, keys.thousands)] if is_amount else []
    marks = _Marks(keys.decimal, keys.thousands)
    return [] if marks == (own.decimal, own.thousands) else [marks]


def _changes_numbers(columns: Iterable[Values], marks: _Marks) -> bool:
    """Whether any column that is numbers as it stands would be something else."""
    for values in columns:
        known = values.without(GAP)
        if before := known.read("float64"):
            after = known.written(**marks._asdict()).read("float64")
            if not after or not after.array.equals(before.array):
                return True
    return False


def _allowed(name: str, marks: _Marks, sample: Sample) -> bool:
    """Whether the marks agree with the keys that are known, and with other columns."""
    known = sample.csv or {}
    if any(known.get(key, mark) != mark for key, mark in marks._asdict().items()):
        return False
    others = (values for other, values in sample.columns.items() if other != name)
    return not _changes_numbers(others, marks)


def _apply(marks: _Marks, into: Sample) -> None:
    assert into.csv is not None
    if marks.thousands:
        into.csv["thousands"] = marks.thousands
    if marks.decimal == ",":
        into.csv["decimal"] = ","
    into.columns = {
        name: values.written(**marks._asdict()) for name, values in into.columns.items()
    }


def propose_marks(sample: Sample) -> None:
    """Sets the marks that make numbers of a column, if no other column objects."""
    if sample.csv is None:
        return
    for name in list(sample.columns):
        fitting = _fitting(sample.columns[name])
        allowed = [marks for marks in fitting if _allowed(name, marks, sample)]
        if len(allowed) == 1:
            _apply(allowed[0], sample)
        elif fitting:
            sample.doubts.append(
                f"{quoted(name)} looks like numbers, but its marks are not clear. For "
                "numbers, infer again with --csv decimal=MARK or --csv thousands=MARK."
            )
