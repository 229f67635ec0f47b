"""The keys of the `csv` section that must hold for all files, and for all columns."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from recordkit._base.arrays import binary_parts, matching
from recordkit._base.errors import DataError, Reason
from recordkit._base.wording import quoted
from recordkit._infer.text import GAP, keys_for_numbers
from recordkit._infer.values import RawColumn
from recordkit._schema.sections import Csv
from recordkit._sources.csv.cutting import any_of

_SKIPS = ("skip_rows", "skip_after_header", "skip_footer")
_FOUND_IN_EACH_FILE = ("separator", "decimal")
_FIRST_LOOK = 100
_LETTER = r"[A-Za-z:]"
_ONE_GROUP_OR_FRACTION = r"^[+-]?\d{1,3}([.,]\d{3})?$"


def _differ(key: str, paths: Mapping[Any, str]) -> str:
    (one, path), (other, other_path) = list(paths.items())[:2]
    if key == "header":
        with_header, without = path, other_path
        if one is False:
            with_header, without = other_path, path
        return f"{with_header} seems to have a header, and {without} none"
    return f"{path} needs `csv.{key}` to be {one!r}, and {other_path} {other!r}"


def _least_skip(key: str, paths: Mapping[Any, str], doubts: list[str]) -> int | None:
    """No file may lose a row. The other files' lines are then bad rows."""
    counts = {count or 0: path for count, path in paths.items()}
    if len(counts) > 1:
        doubts.append(
            f"{_differ(key, counts)}. The schema skips the fewest lines, so the others "
            "will be bad rows: leave them out with --max-bad-rows."
        )
    return min(counts) or None


def agreed_keys(
    files: Mapping[str, Mapping[str, Any]], doubts: list[str]
) -> dict[str, Any]:
    """The keys that serve all `files`, each of which has every key of the section.

    Raises DataError if there are none, and adds to `doubts` if they serve badly.
    """
    agreed: dict[str, Any] = {}
    for key, declared in Csv.model_fields.items():
        paths = {keys[key]: path for path, keys in reversed(list(files.items()))}
        stated = {value: p for value, p in paths.items() if value != declared.default}
        if len(paths) == 1:
            agreed |= dict.fromkeys([key] if stated else [], next(iter(paths)))
        elif key in _SKIPS:
            if least := _least_skip(key, paths, doubts):
                agreed[key] = least
        elif key in _FOUND_IN_EACH_FILE:
            continue
        elif len(stated) == 1 and False not in stated and key != "names":
            agreed[key] = next(iter(stated))  # A key that only some files need.
        else:
            remedy = (
                "One schema cannot read both: infer and convert them apart or, if a "
                f"guess is wrong, set `csv.{key}`"
            )
            raise DataError(
                Reason(_differ(key, paths), remedy, keys={f"csv.{key}": None})
            )
    return agreed


class _Separators(NamedTuple):
    """The keys that say how a file writes its numbers."""

    decimal: str
    thousands: str | None

    def agree_with(self, csv: Mapping[str, Any]) -> bool:
        return all(csv.get(key, text) == text for key, text in self._asdict().items())

    def applied(self, values: RawColumn) -> RawColumn:
        return values.with_notation(**self._asdict())


def _has_separators(values: RawColumn) -> bool:
    """A quick test: numbers with at most a decimal point need no key."""
    return values.chunks[0].notation.decimal == "," or any(
        (data := binary_parts(text)[0]).max(initial=0) >= 0x80
        or any_of(data, b",' ").any()
        or matching(text[:_FIRST_LOOK], r"\.\d+\.").any()
        for text in values.texts
    )


def _fitting(values: RawColumn) -> list[_Separators]:
    """The formats under which a column is numbers, if it is none under the file's."""
    first = values.changed(lambda array: array[:_FIRST_LOOK])
    if not values.untyped or (first.any_match(_LETTER) and not keys_for_numbers(first)):
        return []
    if not _has_separators(values) or values.without(GAP).read("float64"):
        return []
    keys, current = keys_for_numbers(values), values.chunks[0].notation
    if keys is None:
        known = values.without(GAP)
        if not known.without(_ONE_GROUP_OR_FRACTION).are_all_null:
            return []
        mark, other = ",." if known.any_match(",") else ".,"
        return [_Separators(mark, None), _Separators(other, mark)]
    # Without a fraction, 100 200 300 may as well be a list or a telephone number.
    if keys.thousands in (" ", "'") and not values.any_match("[.,]"):
        is_amount = keys.thousands == "'" or current.decimal == ","
        return [_Separators(current.decimal, keys.thousands)] if is_amount else []
    candidate = _Separators(keys.decimal, keys.thousands)
    return [] if candidate == (current.decimal, current.thousands) else [candidate]


def _changes_numbers(columns: Iterable[RawColumn], candidate: _Separators) -> bool:
    """Whether any column that is numbers as it stands would be something else."""
    for values in columns:
        known = values.without(GAP)
        if before := known.read("float64"):
            after = candidate.applied(known).read("float64")
            if not after or not after.array.equals(before.array):
                return True
    return False


def propose_number_format(
    columns: dict[str, RawColumn], csv: dict[str, Any], doubts: list[str]
) -> None:
    """Sets `decimal` and `thousands` in `csv` if that makes numbers of a column.

    The keys hold for all `columns`, so they must change no other column's numbers.
    """
    for name in columns:
        fitting = _fitting(columns[name])
        others = [values for other, values in columns.items() if other != name]
        allowed = [
            keys
            for keys in fitting
            if keys.agree_with(csv) and not _changes_numbers(others, keys)
        ]
        if len(allowed) == 1:
            (keys,) = allowed
            if keys.thousands:
                csv["thousands"] = keys.thousands
            if keys.decimal == ",":
                csv["decimal"] = ","
            columns |= {other: keys.applied(columns[other]) for other in columns}
        elif fitting:
            doubts.append(
                f"{quoted(name)} looks like numbers, but their format is not clear. For "
                "numbers, infer again with --csv decimal=MARK or --csv thousands=MARK."
            )
