"""Flattens a column of lists: Arrow's, or text such as [1, 2], 1 2 or [[1 2] [3 4]].

Each text cell is reduced to a skeleton such as "[x,x]". A column has few distinct
skeletons, so only those are parsed in Python.

The numbers in a cell were written either as the file's other numbers are, or by Python,
as in [1.5, 2.0]. A cell that could be either, with different results, is ambiguous.
"""

import array
import dataclasses
import json
import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import (
    as_mask,
    binary_array,
    binary_parts,
    byte_lengths,
    changes,
    is_list,
    is_text,
    list_lengths,
    matching,
    offsets_of,
    with_nulls,
)
from recordkit._base.errors import Reason
from recordkit._schema.types.base import NumberFormat
from recordkit._schema.types.number_text import SPACE, any_mark
from recordkit._schema.types.text import spelled_by
from recordkit._sources.arrow import plain

# The length of a list and of the lists in it, or why the cell is no such list.
Dims = tuple[int, ...] | Reason

_NOT_A_LIST = Reason(
    "is not a list such as [1, 2] or 1 2, with one kind of separator and inner lists of "
    "one length",
    "Correct it; if its commas are decimal marks, set `csv.decimal`; if its items have "
    "spaces in them, give the field a `separator`",
)
_RAGGED = Reason(
    "has inner lists that are null or differ in length",
    "Make them equal, or store them flat",
)
_CUT_SHORT = Reason(
    "was cut short by NumPy when it was saved ('...' stands for lost values)",
    "Save it again with `.tolist()`, or as Parquet",
)
_UNCLEAR_SEPARATOR = Reason(
    "is ambiguous: it may be one item or several",
    'Give the field its `separator`, such as `separator: "|"` or `separator: " "`',
)
_UNCLEAR_MARKS = Reason(
    "is ambiguous: a comma, point or space in it can be read in two ways",
    'If the numbers have decimal commas, set `csv.decimal: ","`, and if they group '
    "thousands, `csv.thousands`. If that is not enough, write them as the file's other "
    "numbers are, with only ';' between them and after a single one",
)

_DEEPEST = 8
_PUNCTUATION, _SPACES = b"[](){},;", b" \t\n\r\v\f"
_ONE_SPELLING = bytes.maketrans(b"({)};", b"[[]],")
# Each byte as a skeleton has it: punctuation stays, a space is zero and all else an x.
_NOT_X = {byte: byte for byte in _PUNCTUATION} | dict.fromkeys(_SPACES, 0)
_SYMBOLS = bytes(_NOT_X.get(byte, ord("x")) for byte in range(256))
_FLAT_SKELETON = re.compile(rb"x*|x(,x)*+,?")
_WORD_OR_PUNCTUATION = re.compile(
    rb"""(b?'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+"|[^\s,;\[\](){}]+)|\S""", re.DOTALL
)
_WORDS_IN_PARENTHESES = r"""^\s*\([^,;'"()]*[A-Za-z]\s+[A-Za-z][^,;'"()]*\)\s*$"""
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# How NumPy prints its scalars. Any other call, such as np.log(10), is no value.
_NUMPY_TYPES = (
    r"(?:u?int|float)\d*|(?:long)?double|(?:str|bytes|bool)_?|datetime64|array"
)
_NUMPY_CALL_OR_QUOTED = (
    rf"(?s)\b(?:np|numpy)\.(?:{_NUMPY_TYPES})\(((?:{_QUOTED}|[^()])*)\)|({_QUOTED})"
)
_ARRAY_CALL = r"(?s)^(?:array|tensor)\((.*\])\s*(?:,[^\]]*)?\)$"
_LIKE_PYTHON = r"^\s*[\[({][^;]*$"
# Commas that no number has, however it is written.
_COMMAS_THAT_SEPARATE = r"\d,(\d\d?|\d{4,}),\d|\.\d*,[+-]?\d*\."


@dataclass
class FlatLists:
    """A column of lists, flattened.

    Attributes:
        values: Those of all rows, one after another.
        counts: How many values each row has.
        dims: The distinct ways in which the rows are nested.
        dims_indices: Each row's index in `dims`.
        notation: How `values` are written, if they are text.
    """

    values: pa.Array
    counts: np.ndarray
    dims: list[Dims]
    dims_indices: np.ndarray
    notation: NumberFormat = dataclasses.field(default_factory=NumberFormat)

    def refuse(self, is_bad: np.ndarray, reason: Reason) -> None:
        if is_bad.any():
            self.dims_indices = np.where(is_bad, len(self.dims), self.dims_indices)
            self.dims.append(reason)


def flatten(
    column: pa.Array, notation: NumberFormat, *, words: bool, has_steps: bool = False
) -> FlatLists:
    """A null row has no values. A column of plain values counts as lists of one.

    In text, `words` may be quoted and do not follow the file's number format. With
    `has_steps` the shape has several values a step, so that 1,2;3,4 is two steps.
    """
    if is_list(column.type):
        return _from_arrow(column)
    if not is_text(column.type):
        present = as_mask(column.is_valid()).astype(np.int64)
        return FlatLists(column.drop_null(), present, [(0,), (1,)], present)
    cells = column.view(pa.binary()).fill_null(b"")
    if notation.separator:
        lists = _from_arrow(split_at(cells, notation.separator))
        return dataclasses.replace(lists, notation=notation)

    cells = _without_numpy_calls(cells)
    unclear_separator = _has_unclear_separator(cells, words=words)
    unclear_marks = np.zeros(len(cells), bool)
    if not words:
        numbers = _NumberCells(cells, notation, has_steps=has_steps)
        cells, unclear_marks = numbers.cells, numbers.is_ambiguous
    has_quotes = words and matching(cells, "['\"]").any()
    lists = _split_quoted(cells) if has_quotes else _split_bare(cells)
    # A thousands mark such as the apostrophe is still in the items.
    if not words and notation.thousands not in (",", "."):
        lists.notation = NumberFormat(thousands=notation.thousands)
    lists.refuse(unclear_marks, _UNCLEAR_MARKS)
    lists.refuse(unclear_separator, _UNCLEAR_SEPARATOR)
    lists.refuse(_is_cut_short(cells, lists), _CUT_SHORT)
    return lists


def _from_arrow(column: pa.Array) -> FlatLists:
    rows, counts, values = len(column), list_lengths(column), plain(column.flatten())
    if not is_list(values.type):
        lengths, indices = np.unique(counts, return_inverse=True)
        return FlatLists(values, counts, [(n,) for n in lengths.tolist()], indices)

    levels, ragged = [counts], np.zeros(rows, bool)
    while is_list(values.type):
        lengths, row_of = list_lengths(values), np.repeat(np.arange(rows), counts)
        level = np.zeros(rows, np.int64)
        level[row_of] = lengths  # One of each row's lengths. The others must equal it.
        ragged[row_of[(lengths != level[row_of]) | as_mask(values.is_null())]] = True
        levels.append(level)
        counts = np.diff(offsets_of(lengths)[offsets_of(counts)])
        values = plain(values.flatten())
    distinct, indices = np.unique(np.stack(levels, axis=1), axis=0, return_inverse=True)
    lists = FlatLists(
        values, counts, list(map(tuple, distinct.tolist())), indices.ravel()
    )
    lists.refuse(ragged, _RAGGED)
    return lists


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


def _contains(cells: pa.Array, character: str) -> bool:
    """A look at the bytes, which spares most columns the slower patterns."""
    return bool((binary_parts(cells)[0] == ord(character)).any())


def _without_numpy_calls(cells: pa.Array) -> pa.Array:
    """Takes off array(...) and np.float64(...), but never inside quotes."""
    if not _contains(cells, "("):
        return cells
    if matching(cells, r"^(array|tensor)\(").any():
        cells = pc.replace_substring_regex(cells, _ARRAY_CALL, r"\1")
    if matching(cells, r"(np|numpy)\.").any():
        cells = pc.replace_substring_regex(cells, _NUMPY_CALL_OR_QUOTED, r"\1\2")
    return cells


def _has_unclear_separator(cells: pa.Array, *, words: bool) -> np.ndarray:
    """A mask of the cells that only the key `separator` can settle."""
    is_unclear = np.zeros(len(cells), bool)
    if _contains(cells, "|"):
        quoted_item = rf"(^|[\s,;\[({{])b?(?:{_QUOTED})"
        is_unclear |= matching(
            pc.replace_substring_regex(cells, quoted_item, ""), r"\|"
        )
    if words and _contains(cells, "("):
        is_unclear |= matching(cells, _WORDS_IN_PARENTHESES)
    return is_unclear


def _is_cut_short(cells: pa.Array, lists: FlatLists) -> np.ndarray:
    """A mask of the cells that have NumPy's ellipsis, unquoted, for an item."""
    is_cut = np.zeros(len(cells), bool)
    ellipses = np.flatnonzero(as_mask(pc.equal(lists.values, b"...")))
    if len(ellipses):
        is_cut[np.searchsorted(np.cumsum(lists.counts), ellipses, "right")] = True
        is_cut &= ~matching(cells, r"['\"]\.\.\.['\"]")
    return is_cut


def _dims(items: bytes, depth: int = 0) -> Dims:
    """For the part of a skeleton that lies between one pair of brackets."""
    if _FLAT_SKELETON.fullmatch(items):
        return (items.count(b"x"),)
    opened = len(items) - len(items.lstrip(b"["))
    if not 0 < opened <= _DEEPEST - depth:
        return _NOT_A_LIST
    first = items[: items.find(b"]" * opened) + opened]
    are_all_equal = not items.replace(first, b"").strip(b",")
    if not first.endswith(b"]") or not are_all_equal:
        return _NOT_A_LIST
    inner = _dims(first[1:-1], depth + 1)
    return inner if isinstance(inner, Reason) else (items.count(first), *inner)


def _from_skeletons(
    items: pa.Array, counts: np.ndarray, skeletons: pa.Array
) -> FlatLists:
    distinct, dims = skeletons.dictionary_encode(), []
    for written in distinct.dictionary.to_pylist():
        skeleton = written.translate(_ONE_SPELLING)
        has_brackets = skeleton.startswith(b"[") and skeleton.endswith(b"]")
        dims.append(_dims(skeleton[1:-1] if has_brackets else skeleton))
    return FlatLists(items, counts, dims, distinct.indices.to_numpy())


def _filtered(data: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The same as data[mask], which is slower."""
    return pa.array(data).filter(pa.array(mask)).to_numpy()


def _true_before(mask: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """For each offset, how many elements of `mask` before it are true."""
    # Each stretch's count fits in a byte. For wider sums NumPy would copy the mask.
    regular = np.arange(0, len(mask), np.iinfo(np.uint8).max)
    cuts = np.sort(np.concatenate([offsets, regular]), kind="stable")
    cuts = cuts[changes(cuts)]  # np.union1d is far slower.
    counts = np.add.reduceat(mask.view(np.uint8), cuts[:-1], dtype=np.uint8)
    return offsets_of(counts)[np.searchsorted(cuts, offsets)]


def _split_bare(cells: pa.Array) -> FlatLists:
    """Splits cells that have no quotes, at every space, bracket, comma and semicolon."""
    data, offsets = binary_parts(cells)
    symbols = np.frombuffer(data.tobytes().translate(_SYMBOLS), np.uint8)
    in_item = symbols == ord("x")
    # Whether each byte is in the same item as the byte before it.
    continues = np.zeros(len(data) + 1, bool)
    np.logical_and(in_item[1:], in_item[:-1], out=continues[1:-1])
    continues[offsets] = False
    continues = continues[:-1]

    in_skeleton = (symbols != 0) & ~continues
    symbols = _filtered(symbols, in_skeleton)
    offsets = _true_before(in_skeleton, offsets)
    data = _filtered(data, in_item)
    starts_item = _filtered(continues.view(np.uint8), in_item) == 0
    del in_item, in_skeleton, continues  # Makes room for the items' offsets.
    items = binary_array(data, np.flatnonzero(np.append(starts_item, True)))
    counts = np.diff(_true_before(symbols == ord("x"), offsets))
    return _from_skeletons(items, counts, binary_array(symbols, offsets))


def _unquoted(word: bytes) -> bytes:
    """Raises ValueError or SyntaxError for a wrong escape."""
    if not word.startswith((b'"', b"'", b"b'")) or word[-1:] not in b"\"'":
        return word
    if b"\\" not in word:
        return word.removeprefix(b"b")[1:-1]
    if word.startswith(b'"'):
        return json.loads(word, strict=False).encode()
    return spelled_by(word)


def _split_quoted(cells: pa.Array) -> FlatLists:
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
            for match in _WORD_OR_PUNCTUATION.finditer(cell):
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
    return _from_skeletons(
        with_nulls(items, np.frombuffer(are_null, bool)),
        np.array(counts, np.int64),
        pa.array(skeletons, pa.binary()),
    )


class _NumberCells:
    """Rewrites cells of numbers, so that only separators are left to split them at.

    Attributes:
        cells: With decimal points, and no point, comma or space that groups thousands.
        is_ambiguous: A mask of the cells for which that cannot be done.
    """

    def __init__(self, cells: pa.Array, notation: NumberFormat, *, has_steps: bool):
        self.cells = cells
        self.is_ambiguous = np.zeros(len(cells), bool)
        if notation.strip:
            self._strip_loose_signs(any_mark(notation.strip))
        if notation.decimal == ",":
            self._ungroup_points(notation.thousands)
        if notation.thousands in (",", " "):
            self._ungroup_separator(notation.thousands, notation.decimal)
        if notation.decimal == ",":
            self._replace_decimal_commas()
        if not has_steps:
            self._refuse_mixed_separators()

    def _where(self, pattern: str) -> np.ndarray:
        return matching(self.cells, pattern)

    def _may_group(self, mark: str) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the cells in which `mark` may group digits: somewhere, everywhere."""
        escaped = re.escape(mark)
        grouped = rf"(^|[^\d.,])[1-9]\d{{0,2}}(?:{escaped}\d{{3}})+\b"
        somewhere = self._where(grouped)
        rest = pc.replace_substring_regex(self.cells.filter(somewhere), grouped, r"\10")
        everywhere = somewhere.copy()
        stray = r"\." if mark == "." else rf"\d{escaped}\d"
        everywhere[somewhere] = ~matching(rest, stray)
        return somewhere, everywhere

    def _ungroup(self, chosen: np.ndarray, mark: str) -> None:
        if chosen.any():
            between_digits = rf"\b{re.escape(mark)}(\d)"
            bare = pc.replace_substring_regex(self.cells, between_digits, r"\1")
            self.cells = pc.if_else(pa.array(chosen), bare, self.cells)

    def _strip_loose_signs(self, sign: str) -> None:
        """The % of [5 %, 6 %] would become an item. Signs that touch a number can wait."""
        after = rf"(\d){SPACE}+{sign}($|[\s,;\])])"
        before = rf"(^|[\s,;\[(]){sign} +(-?\d)"
        for pattern in (after, before):
            self.cells = pc.replace_substring_regex(self.cells, pattern, r"\1\2")

    def _ungroup_points(self, thousands: str | None) -> None:
        """In a file with decimal commas, 1.234 is a thousand or Python's fraction."""
        _, may_group = self._may_group(".")
        like_python = self._where(_LIKE_PYTHON)
        if thousands == ".":
            self.is_ambiguous |= may_group & like_python
            self._ungroup(may_group & ~like_python, ".")
        else:
            self.is_ambiguous |= may_group & ~like_python

    def _ungroup_separator(self, mark: str, decimal: str) -> None:
        """A comma or a space groups thousands only if something else separates values."""
        somewhere, everywhere = self._may_group(mark)
        if mark == ",":
            # In 1,234,5 one comma separates values, so all do.
            doubtful, other_separator = everywhere, r";|\d,?\s+[-+.\d]"
        else:
            doubtful, other_separator = somewhere, ";" if decimal == "," else "[;,]"
        grouped = everywhere & self._where(other_separator)
        self.is_ambiguous |= doubtful & ~grouped
        self._ungroup(grouped, mark)

    def _replace_decimal_commas(self) -> None:
        has_no_point, like_python = ~self._where(r"\."), self._where(_LIKE_PYTHON)
        self.is_ambiguous |= has_no_point & like_python & self._where(r"\d,\d")
        points = pc.replace_substring(self.cells, ",", ".")
        points = pc.replace_substring(points, ". ", ", ")  # That one is a separator.
        chosen = pa.array(has_no_point & ~like_python)
        self.cells = pc.if_else(chosen, points, self.cells)

    def _refuse_mixed_separators(self) -> None:
        """1,5;2,5 is two numbers or four, and so is 1,5, 2,5."""
        data, _ = binary_parts(self.cells)
        commas = data[:-1] == ord(",")
        spaced = np.count_nonzero(commas & (data[1:] == ord(" ")))
        if 0 < spaced < np.count_nonzero(commas) or _contains(self.cells, ";"):
            mixed = self._where(r";|\d, +[-+.\d]") & self._where(r"\d,\d")
            self.is_ambiguous |= mixed & ~self._where(_COMMAS_THAT_SEPARATE)
