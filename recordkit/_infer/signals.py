"""Joins columns of numbers into one field, such as a_0 to a_149 into a signal."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import pyarrow.compute as pc

from recordkit._infer.columns import give_default
from recordkit._infer.draft import Guess
from recordkit._infer.values import Column
from recordkit._schema.columns import Header, folded

SHORTEST_RUN = 3
_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})([^0-9]*)", re.DOTALL)
_PADDED = re.compile(r"(?<!\d)0\d+\D*$")
# The widest type comes first, each with the largest whole number that it keeps.
_EXACT = {"float64": 2**53, "float32": 2**24, "int64": 2**63}


def numbered_runs(columns: Mapping[str, Column]) -> list[list[str]]:
    """Columns of numbers whose names differ only by a number that counts up by one."""
    stems: dict[tuple[str, str], list[tuple[int, str]]] = defaultdict(list)
    for name, column in columns.items():
        parts = _NUMBERED.fullmatch(name)
        if parts and column.is_number and column.is_scalar:
            stems[parts[1], parts[3]].append((int(parts[2]), name))
    runs: list[list[str]] = []
    for members in stems.values():
        previous = None
        for number, name in sorted(members):
            if previous != number - 1:
                runs.append([])
            runs[-1].append(name)
            previous = number
    return [run for run in runs if len(run) >= SHORTEST_RUN]


def selector_of(run: list[str], header: Header) -> str | list[str]:
    """A range for numbered columns, unless that would be read in another way."""
    selector = f"{run[0]}..{run[-1]}"
    is_one_width = len({len(name) for name in run}) == 1
    is_padded_alike = is_one_width or not any(map(_PADDED.search, run))
    has_marks = ".." in run[0] or "*" in selector or "?" in selector
    if is_padded_alike and not has_marks and header.find(selector) is None:
        return selector
    return run


def stem_of(run: Sequence[str]) -> str:
    parts = _NUMBERED.fullmatch(run[0])
    assert parts is not None
    return (parts[1] + parts[3]).replace("[]", "").strip(" _-.#") or "signal"


def free_name(stem: str, taken: Collection[str]) -> str:
    """`stem`, or the like of it that is no column's or field's name."""
    known = set(map(folded, taken))
    numbered = (
        f"{stem}_signal_{number}" if f"{stem}_{number}" in taken else f"{stem}_{number}"
        for number in itertools.count(2)
    )
    return next(n for n in itertools.chain([stem], numbered) if folded(n) not in known)


def _is_kept(member: Column, kind: str) -> bool:
    if not member.is_whole or member.kind == kind:
        return True
    extremes = pc.min_max(member.values).as_py().values()
    return all(abs(value or 0) <= _EXACT[kind] for value in extremes)


def join(members: Sequence[Column]) -> Guess | None:
    """The keys of one field for all `members`, unless no type keeps all their values."""
    kinds = {member.kind for member in members}
    kind = next(kind for kind in _EXACT if kind in kinds)
    units = {member.keys.get("unit") for member in members}
    if len(units) > 1 or not all(_is_kept(member, kind) for member in members):
        return None
    notes = {note for member in members if member.kind == kind for note in member.notes}
    guess = Guess({"type": kind, "shape": [len(members)]}, sorted(notes))
    for key in ("missing", "strip"):
        tokens = {token for member in members for token in member.keys.get(key, ())}
        if tokens:
            guess.keys[key] = sorted(tokens)
    if unit := units.pop():
        guess.keys["unit"] = unit
    give_default(members, guess)
    return guess
