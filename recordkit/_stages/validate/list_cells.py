"""Takes apart lists in text cells: [1, 2], 1 2, NumPy's printed form, and nestings.

Each cell is reduced to a skeleton such as "[x,x]". A column has few distinct skeletons,
so only those are parsed in Python.

A list is written either by the program that wrote the file, with the file's marks, or
by Python, as [1.5, 2.0] whatever the file's marks are. A cell that could be either, to
different effect, is ambiguous.
"""

import array
import json
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import (
    binary_array,
    binary_parts,
    byte_lengths,
    changes,
    matching,
    offsets_of,
    with_nulls,
)
from recordkit._schema.types.base import NumberFormat
from recordkit._schema.types.number_text import SPACE, any_mark
from recordkit._schema.types.text import spelled_by

# The lengths of a list and of the lists in it, or why it has none.
Dims = tuple[int, ...] | str

NOT_A_LIST = (
    "is not a list such as [1, 2] or 1 2, with one kind of separator and inner lists of "
    "one length. Correct it; if its commas are decimal marks, set `csv.decimal`; if "
    "its items have spaces in them, give the field a `separator`"
)
_BAR_MAY_SEPARATE = (
    "is ambiguous: its | may part the items. If it does, give the field "
    '`separator: "|"`; if not, the `separator` that does'
)
_MAY_BE_A_REMARK = (
    "is ambiguous: it may be one item or several. Give the field the `separator` that "
    'parts its items, such as `separator: "|"` or `separator: " "`'
)
_WORDS_IN_PARENTHESES = r"""^\s*\([^,;'"()]*[A-Za-z]\s+[A-Za-z][^,;'"()]*\)\s*$"""
_DEEPEST = 8
_MARKS, _SPACES = b"[](){},;", b" \t\n\r\v\f"
_ONE_SPELLING = bytes.maketrans(b"({)};", b"[[]],")
# Each byte as a skeleton has it: a mark stays, a space is zero and all else an x.
_NOT_X = {mark: mark for mark in _MARKS} | dict.fromkeys(_SPACES, 0)
_SYMBOLS = bytes(_NOT_X.get(byte, ord("x")) for byte in range(256))
_FLAT = re.compile(rb"x*|x(,x)*+,?")
_WORD_OR_MARK = re.compile(
    rb"""(b?'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^\s,;\[\](){}]+)|\S""", re.DOTALL
)
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# How NumPy prints its own scalars. Any other call, such as np.log(10), is no value.
_NUMPY_TYPES = (
    r"(?:u?int|float)\d*|(?:long)?double|(?:str|bytes|bool)_?|datetime64|array"
)
_WRAPPER_OR_QUOTED = (
    rf"(?s)\b(?:np|numpy)\.(?:{_NUMPY_TYPES})\(((?:{_QUOTED}|[^()])*)\)|({_QUOTED})"
)
_ARRAY_CALL = r"(?s)^(?:array|tensor)\((.*\])\s*(?:,[^\]]*)?\)$"


@dataclass(frozen=True)
class SplitCells:
    items: pa.Array  # Of all cells, one after another.
    counts: np.ndarray  # Of each cell.
    skeletons: pa.Array


def unwrapped(cells: pa.Array) -> pa.Array:
    """Takes off array(...) and np.float64(...), but never inside quotes."""
    data, _ = binary_parts(cells)
    if not (data == ord("(")).any():
        return cells
    if matching(cells, r"^(array|tensor)\(").any():
        cells = pc.replace_substring_regex(cells, _ARRAY_CALL, r"\1")
    if matching(cells, r"(np|numpy)\.").any():
        cells = pc.replace_substring_regex(cells, _WRAPPER_OR_QUOTED, r"\1\2")
    return cells


def unclear_separators(cells: pa.Array, *, words: bool) -> list[tuple[np.ndarray, str]]:
    """Masks of the cells that only `separator` can settle, each with its reason."""
    data, _ = binary_parts(cells)
    unclear = []
    if (data == ord("|")).any():
        unquoted = pc.replace_substring_regex(
            cells, rf"(^|[\s,;\[({{])b?(?:{_QUOTED})", ""
        )
        unclear.append((matching(unquoted, r"\|"), _BAR_MAY_SEPARATE))
    if words and (data == ord("(")).any():
        unclear.append((matching(cells, _WORDS_IN_PARENTHESES), _MAY_BE_A_REMARK))
    return unclear


def split_at(cells: pa.Array, separator: str) -> pa.Array:
    """Lists of what stands between the separators, without spaces around it.

    A separator may end the cell, and an empty cell gives a null.
    """
    text = pc.ascii_trim_whitespace(cells.view(pa.string()))
    if separator == " ":
        lists = pc.ascii_split_whitespace(text)
    else:
        text = pc.replace_substring_regex(
            text.view(pa.binary()), f"{re.escape(separator)}$", ""
        )
        lists = pc.split_pattern(text, separator)
    items = pc.ascii_trim_whitespace(lists.values.view(pa.string())).view(pa.binary())
    are_empty = pa.array(byte_lengths(text) == 0)
    return pa.ListArray.from_arrays(lists.offsets, items, mask=are_empty)


def _dims(items: bytes, depth: int) -> Dims:
    """Of the items between one pair of brackets."""
    if _FLAT.fullmatch(items):
        return (items.count(b"x"),)
    opened = len(items) - len(items.lstrip(b"["))
    if not 0 < opened <= _DEEPEST - depth:
        return NOT_A_LIST
    first = items[: items.find(b"]" * opened) + opened]
    are_all_alike = not items.replace(first, b"").strip(b",")
    if not first.endswith(b"]") or not are_all_alike:
        return NOT_A_LIST
    inner = _dims(first[1:-1], depth + 1)
    return inner if isinstance(inner, str) else (items.count(first), *inner)


def dims_of(skeleton: bytes) -> Dims:
    skeleton = skeleton.translate(_ONE_SPELLING)
    if skeleton.startswith(b"[") and skeleton.endswith(b"]"):
        skeleton = skeleton[1:-1]
    return _dims(skeleton, 0)


def _kept(data: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The same as data[mask], which is slower."""
    return pa.array(data).filter(pa.array(mask)).to_numpy()


def _true_before(mask: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """How many of the bytes before each offset the mask has."""
    # Each stretch's count fits in a byte. For wider sums NumPy would copy the mask.
    regular = np.arange(0, len(mask), np.iinfo(np.uint8).max)
    cuts = np.sort(np.concatenate([offsets, regular]), kind="stable")
    cuts = cuts[changes(cuts)]  # np.union1d is far slower.
    counts = np.add.reduceat(mask.view(np.uint8), cuts[:-1], dtype=np.uint8)
    return offsets_of(counts)[np.searchsorted(cuts, offsets)]


def _continues_an_item(in_item: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """A mask of the bytes that are in the same item as the byte before."""
    continues = np.zeros(len(in_item) + 1, bool)
    np.logical_and(in_item[1:], in_item[:-1], out=continues[1:-1])
    continues[offsets] = False
    return continues[:-1]


def _skeletons_and_items(
    data: np.ndarray, offsets: np.ndarray
) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """The skeletons, the bytes of all items, and a mask of those that continue one."""
    symbols = np.frombuffer(data.tobytes().translate(_SYMBOLS), np.uint8)
    in_item = symbols == ord("x")
    continues = _continues_an_item(in_item, offsets)
    in_skeleton = (symbols != 0) & ~continues
    skeletons = binary_array(
        _kept(symbols, in_skeleton), _true_before(in_skeleton, offsets)
    )
    return skeletons, _kept(data, in_item), _kept(continues.view(np.uint8), in_item)


def split_bare(cells: pa.Array) -> SplitCells:
    """Splits cells that have no quotes, at every space and mark."""
    # A step of its own, so that its masks are freed before the items' offsets are made.
    skeletons, item_bytes, continues = _skeletons_and_items(*binary_parts(cells))
    items = binary_array(item_bytes, np.flatnonzero(np.append(continues == 0, True)))
    symbols, offsets = binary_parts(skeletons)
    counts = np.diff(_true_before(symbols == ord("x"), offsets))
    return SplitCells(items, counts, skeletons)


def _unquoted(word: bytes) -> bytes:
    """Raises ValueError or SyntaxError for a wrong escape."""
    if not word.startswith((b'"', b"'", b"b'")) or word[-1:] not in b"\"'":
        return word
    if b"\\" not in word:
        return word.removeprefix(b"b")[1:-1]
    if word.startswith(b'"'):
        return json.loads(word, strict=False).encode()
    return spelled_by(word)


def split_quoted(cells: pa.Array) -> SplitCells:
    """Splits cells whose items may be in quotes.

    The items go straight into buffers: as Python objects, those of a large cell would
    take many times its size.
    """
    data, ends, are_null = bytearray(), array.array("i", [0]), bytearray()
    counts, skeletons = [], []
    for cell in cells.to_pylist():
        nulls = (b"None", b"null", b"nan") if b"'" in cell or b'"' in cell else ()
        skeleton, before = bytearray(), len(ends)
        try:
            for match in _WORD_OR_MARK.finditer(cell):
                word = match[1]
                skeleton += b"x" if word else match[0]
                if word:
                    data += _unquoted(word)
                    ends.append(len(data))
                    are_null.append(word in nulls)
        except (ValueError, SyntaxError):
            skeleton = bytearray(b"?")
        counts.append(len(ends) - before)
        skeletons.append(bytes(skeleton))
    items = binary_array(bytes(data), np.frombuffer(ends, np.int32))
    return SplitCells(
        with_nulls(items, np.frombuffer(are_null, bool)),
        np.array(counts, np.int64),
        pa.array(skeletons, pa.binary()),
    )


_LIKE_PYTHON = r"^\s*[\[({][^;]*$"
_COMMA_IS_DECIMAL = (
    "is ambiguous: in this file a comma is a decimal mark. Put a space or ';' between "
    "the values"
)
_POINT_MAY_GROUP = (
    "is ambiguous: in this file a point may group thousands. If it does, set "
    '`csv.thousands: "."`; if not, put the list in [ ]'
)
_POINT_IN_BRACKETS = (
    "is ambiguous: in this file a point groups thousands, but in [ ] it may be a "
    "decimal mark. Put ';' between the values, and write them as the file's numbers are"
)
_MARK_MAY_SEPARATE = (
    "is ambiguous: {mark!r} may group thousands or part two values. Put ';' between the "
    "values, and after a single one"
)
_COMMA_MAY_BE_DECIMAL = (
    "is ambiguous: it has both ';' and ',' between digits. If the commas are decimal "
    'marks, set `csv.decimal: ","`; if not, use one kind of separator'
)
_COMMAS_DIFFER = (
    "is ambiguous: some of its commas have a space after them and some do not. If those "
    'without are decimal marks, set `csv.decimal: ","`; or else, if they group '
    'thousands, `csv.thousands: ","`; if neither, use one kind of separator'
)
# Commas that no number has, however it is written.
_COMMAS_THAT_SEPARATE = r"\d,(\d\d?|\d{4,}),\d|\.\d*,[+-]?\d*\."


class PlainNumbers:
    """Cells whose numbers have a decimal point, and no mark that also parts values."""

    def __init__(self, cells: pa.Array, given: NumberFormat) -> None:
        self.cells = cells
        self.ambiguities: list[tuple[np.ndarray, str]] = []  # Masks of cells.
        # Other marks, such as the apostrophe, can wait until the cells are split.
        is_settled_here = given.thousands in (",", ".")
        self.notation = NumberFormat(
            thousands=None if is_settled_here else given.thousands
        )

    def where(self, pattern: str) -> np.ndarray:
        return matching(self.cells, pattern)

    def replace(self, chosen: np.ndarray, changed: pa.Array) -> None:
        self.cells = pc.if_else(pa.array(chosen), changed, self.cells)

    def groups(self, mark: str) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the cells in which `mark` may group digits: somewhere, everywhere."""
        escaped = re.escape(mark)
        grouped = rf"(^|[^\d.,])[1-9]\d{{0,2}}(?:{escaped}\d{{3}})+\b"
        somewhere = self.where(grouped)
        rest = pc.replace_substring_regex(self.cells.filter(somewhere), grouped, r"\10")
        everywhere = somewhere.copy()
        stray = r"\." if mark == "." else rf"\d{escaped}\d"
        everywhere[somewhere] = ~matching(rest, stray)
        return somewhere, everywhere

    def ungroup(self, chosen: np.ndarray, mark: str) -> None:
        if chosen.any():
            between_digits = rf"\b{re.escape(mark)}(\d)"
            bare = pc.replace_substring_regex(self.cells, between_digits, r"\1")
            self.replace(chosen, bare)


def _settle_points(numbers: PlainNumbers, thousands: str | None) -> None:
    """In a file with decimal commas."""
    _, may_group = numbers.groups(".")
    like_python = numbers.where(_LIKE_PYTHON)
    if thousands == ".":
        numbers.ambiguities.append((may_group & like_python, _POINT_IN_BRACKETS))
        numbers.ungroup(may_group & ~like_python, ".")
    else:
        numbers.ambiguities.append((may_group & ~like_python, _POINT_MAY_GROUP))


def _settle_separator(numbers: PlainNumbers, mark: str, decimal: str) -> None:
    """A comma or a space groups thousands only if something else parts the values."""
    somewhere, everywhere = numbers.groups(mark)
    if mark == ",":
        # In 1,234,5 one comma parts values, so all do.
        doubtful, other_separator = everywhere, r";|\d,?\s+[-+.\d]"
    else:
        doubtful, other_separator = somewhere, ";" if decimal == "," else "[;,]"
    grouped = everywhere & numbers.where(other_separator)
    numbers.ambiguities.append(
        (doubtful & ~grouped, _MARK_MAY_SEPARATE.format(mark=mark))
    )
    numbers.ungroup(grouped, mark)


def _settle_decimal_commas(numbers: PlainNumbers) -> None:
    has_no_point = ~numbers.where(r"\.")
    like_python = numbers.where(_LIKE_PYTHON)
    either = has_no_point & like_python & numbers.where(r"\d,\d")
    numbers.ambiguities.append((either, _COMMA_IS_DECIMAL))
    with_points = pc.replace_substring(numbers.cells, ",", ".")
    with_points = pc.replace_substring(with_points, ". ", ", ")  # It parts two values.
    numbers.replace(has_no_point & ~like_python, with_points)


def _refuse_mixed_separators(numbers: PlainNumbers) -> None:
    """1,5;2,5 is two numbers or four, and so is 1,5, 2,5."""

    def refuse_beside(separator: str, reason: str) -> None:
        mixed = numbers.where(separator) & numbers.where(r"\d,\d")
        mixed &= ~numbers.where(_COMMAS_THAT_SEPARATE)
        numbers.ambiguities.append((mixed, reason))

    # A look at the bytes spares most columns the patterns.
    data, _ = binary_parts(numbers.cells)
    if (data == ord(";")).any():
        refuse_beside(";", _COMMA_MAY_BE_DECIMAL)
    commas = data[:-1] == ord(",")
    spaced = np.count_nonzero(commas & (data[1:] == ord(" ")))
    if 0 < spaced < np.count_nonzero(commas):
        refuse_beside(r"\d, +[-+.\d]", _COMMAS_DIFFER)


def _without_loose_signs(cells: pa.Array, signs: tuple[str, ...]) -> pa.Array:
    """The % of [5 %, 6 %] would become an item. Signs that touch a number can wait."""
    sign = any_mark(signs)
    after, before = rf"(\d){SPACE}+{sign}($|[\s,;\])])", rf"(^|[\s,;\[(]){sign} +(-?\d)"
    cells = pc.replace_substring_regex(cells, after, r"\1\2")
    return pc.replace_substring_regex(cells, before, r"\1\2")


def with_plain_numbers(
    cells: pa.Array, notation: NumberFormat, *, has_steps: bool
) -> PlainNumbers:
    if notation.strip:
        cells = _without_loose_signs(cells, notation.strip)
    numbers = PlainNumbers(cells, notation)
    if notation.decimal == ",":
        _settle_points(numbers, notation.thousands)
    if notation.thousands in (",", " "):
        _settle_separator(numbers, notation.thousands, notation.decimal)
    if notation.decimal == ",":
        _settle_decimal_commas(numbers)
    if not has_steps:
        _refuse_mixed_separators(numbers)
    return numbers
