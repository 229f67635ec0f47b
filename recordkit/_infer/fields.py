"""Makes fields of columns: gives them defaults, and joins a_0 to a_149 into a signal."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import pyarrow.compute as pc

from recordkit._base.arrays import byte_lengths
from recordkit._infer.draft import Guess
from recordkit._infer.values import EXACT_UP_TO, Column, evenly
from recordkit._schema.columns import Header, folded
from recordkit._schema.types import TYPES

SHORTEST_RUN = 3
_SENTINELS = (-99, -200, -999, -9999, -99999)  # What loggers write for no value.
_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})([^0-9]*)", re.DOTALL)
_PADDED = re.compile(r"(?<!\d)0\d+\D*$")
FEW = 20  # So few distinct values are classes, whatever they are.
_ENOUGH_TO_COUNT = 100_000


def _keys_for_whole_numbers(columns: Sequence[Column]) -> dict[str, object]:
    """An integer has no NaN, so it becomes a float if one keeps every value."""
    largest = max(column.largest_magnitude() for column in columns)
    for kind in ("float32", "float64"):
        if largest <= EXACT_UP_TO[kind]:
            return {"type": kind, "default": ".nan"}
    lowest = min(pc.min(column.values).as_py() or 0 for column in columns)
    return {"default": max(min(lowest, 0) - 1, -(2**63))}


def _keys_for_missing(columns: Sequence[Column], field: Guess) -> dict[str, object]:
    """A `default`, with a type that keeps it apart from the real values."""
    kind = TYPES[field.keys["type"]]
    is_variable = None in field.keys.get("shape", ())
    lacks_only_lists = not any(column.values.null_count for column in columns)
    if is_variable and (lacks_only_lists or "classes" in field.keys):
        return {"default": []}
    if all(column.is_whole for column in columns):
        return _keys_for_whole_numbers(columns)
    if kind.is_float:
        return {"default": ".nan"}
    if kind.is_time:
        return {"default": "NaT"}
    if kind.is_text:
        return {"default": "?" if "missing" in field.keys else ""}
    return {"type": "int64", "classes": [False, True, "unknown"], "default": "unknown"}


def give_default(columns: Sequence[Column], into: Guess) -> None:
    """Gives a field with missing values a default that no real value equals."""
    missing = sum(column.missing for column in columns)
    lows = [pc.min(column.values).as_py() for column in columns if column.is_number]
    low = min((value for value in lows if value is not None), default=0)
    if missing:
        into.keys |= _keys_for_missing(columns, into)
        into.notes.append(f"{missing:,} missing")
    recurs = (pc.equal(column.values, low).true_count > 1 for column in columns)
    if low in _SENTINELS and any(recurs):
        token = int(low)
        into.doubts.append(
            f"if {token} means no value, add `missing: [{token}]` and a `default`"
        )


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
    is_padded_evenly = is_one_width or not any(map(_PADDED.search, run))
    has_wildcards = ".." in run[0] or "*" in selector or "?" in selector
    if is_padded_evenly and not has_wildcards and header.find(selector) is None:
        return selector
    return run


def _stem_of(run: Sequence[str]) -> str:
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


def joined_field(members: Sequence[Column]) -> Guess | None:
    """The keys of one field for all `members`, unless no type keeps all their values."""
    kinds = {member.kind for member in members}
    kind = next(kind for kind in EXACT_UP_TO if kind in kinds)
    units = {member.keys.get("unit") for member in members}
    whole = (member for member in members if member.is_whole)
    if len(units) > 1 or any(m.largest_magnitude() > EXACT_UP_TO[kind] for m in whole):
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


def _is_nearly_unique(column: Column) -> bool:
    """Whether text is names, tickets or the like, from which a model learns nothing."""
    if not column.is_words or not column.is_scalar:
        return False
    values = evenly(column.values, _ENOUGH_TO_COUNT).drop_null()
    values = values.filter(byte_lengths(values) > 0)
    distinct = len(values.unique())
    return distinct > FEW and 2 * distinct > len(values)


def _signals(
    columns: Mapping[str, Column], free: Sequence[str]
) -> dict[str, tuple[list[str], Guess]]:
    """The numbered runs among the `free` columns, each under its first column."""
    header, found = Header(list(columns)), {}
    for run in numbered_runs({name: columns[name] for name in free}):
        if guess := joined_field([columns[name] for name in run]):
            guess.keys["columns"] = selector_of(run, header)
            guess.notes.insert(0, "numbered columns, joined")
            found[run[0]] = run, guess
    return found


def row_fields(
    columns: Mapping[str, Column], with_role: Collection[str | None]
) -> tuple[dict[str, Guess], list[str]]:
    """The fields of a schema in which each row is a record, and its `features`.

    There are no `features` to list if all fields without a role are features.
    """
    runs = _signals(columns, [name for name in columns if name not in with_role])
    joined = {name for run, _ in runs.values() for name in run}
    fields: dict[str, Guess] = {}
    unique = []
    for name, column in columns.items():
        if name in runs:
            run, guess = runs[name]
            fields[free_name(_stem_of(run), {*columns, *fields})] = guess
        elif name not in joined:
            fields[name] = column
            if name not in with_role:
                give_default([column], column)
                unique += [name] if _is_nearly_unique(column) else []
    features = [name for name in fields if name not in with_role and name not in unique]
    if not (unique and features):
        return fields, []
    for name in unique:
        fields[name].notes.append("nearly every value differs, so it is no feature")
    return fields, features
