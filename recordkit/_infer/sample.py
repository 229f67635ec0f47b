"""Gathers the columns of an input's files: all rows, or a sample spread over them."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import as_mask, byte_lengths, matching
from recordkit._base.errors import DataError, Reason
from recordkit._base.wording import quoted
from recordkit._fs.storage import Entry
from recordkit._infer.values import RawChunk, RawColumn
from recordkit._schema.columns import ColumnError, Header, folded
from recordkit._schema.sections import Csv
from recordkit._sources.batch import Batch
from recordkit._sources.protocol import FileSample
from recordkit._sources.scanning import sample_file

SAMPLE_BYTES = 96 << 20
_SAMPLE_FILES = 512
_LEAST_BYTES_A_FILE = 64 << 10
_NOT_PUNCTUATION = r"[^ -/:-@]"
_MOST_DOUBTS = 10
_SKIPS = ("skip_rows", "skip_after_header", "skip_footer")
_FOUND_IN_EACH_FILE = ("separator", "decimal")


@dataclass
class TableSample:
    """The rows that can be converted, in the columns that every file has."""

    paths: Sequence[str]  # Of all the input's files, or what a table is called.
    whole: bool
    columns: dict[str, RawColumn] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # Columns, and why.
    # Of the columns left out: those that only some files have, as test files lack a label.
    in_some_files: dict[str, RawColumn] = field(default_factory=dict)
    file_rows: list[int] = field(default_factory=list)  # How many are each file's.
    bad_rows: int = 0
    descriptions: set[str] = field(default_factory=set)
    csv: dict[str, Any] | None = None  # The keys that CSV files need, if there are any.
    class_names: dict[str, Sequence[str]] = field(default_factory=dict)
    doubts: list[str] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return sum(self.file_rows)

    def take_as_label(self, name: str) -> None:
        """A label is a column even if some files lack it."""
        if name in self.in_some_files:
            self.columns[name] = self.in_some_files.pop(name)
            del self.left_out[name]
            self.doubts.append(
                f"Some files lack the label {quoted(name)}. Convert those on their "
                "own, with --append --split NAME --no-label."
            )


def _column_indices(
    files: Sequence[FileSample], left_out: dict[str, str]
) -> list[dict[str, int]]:
    """For each file, the indices of its columns, under the names that came first."""
    headers = [Header(file.names) for file in files]
    indices: list[dict[str, int]] = [{} for _ in files]
    if files[0].names[:1] == ("",):
        left_out[""] = "it has no name, like the index that pandas writes"
    in_first = set(map(folded, files[0].names))
    later = {folded(name): name for file in files[1:] for name in file.names}
    names = [*files[0].names, *(later[key] for key in later if key not in in_first)]
    for name in filter(None, names):
        try:
            found = [header.find(name) for header in headers]
        except ColumnError:
            left_out[name] = "two columns have that name"
            continue
        if None in found:
            left_out[name] = "not every file has it"
        for of_file, index in zip(indices, found, strict=True):
            if index is not None:
                of_file[name] = index
    return indices


def _is_junk(name: str, arrays: Iterable[pa.Array]) -> bool:
    """Whether neither a column's name nor its text has a letter or a digit."""
    return not any(character.isalnum() for character in name) and all(
        array.type == pa.binary() and not matching(array, _NOT_PUNCTUATION).any()
        for array in arrays
    )


def _good_rows(batch: Batch, arrays: Iterable[pa.Array], has_junk: bool) -> np.ndarray:
    good = np.ones(batch.rows, bool)
    for fault in batch.errors():
        good[fault.rows] = False
    if has_junk:  # A row of nothing but junk says nothing about the other columns.
        filled = [(byte_lengths(a) > 0) & as_mask(a.is_valid()) for a in arrays]
        good &= np.any(filled, axis=0)
    return good


def _gather(files: Sequence[FileSample], into: TableSample) -> None:
    indices = _column_indices(files, into.left_out)
    shared = [name for name in indices[0] if name not in into.left_out]

    def arrays_of(name: str) -> Iterator[pa.Array]:
        for file, of_file in zip(files, indices, strict=True):
            yield from (batch.column(of_file[name]) for batch in file.batches)

    junk = [name for name in shared if _is_junk(name, arrays_of(name))]
    if len(junk) == len(shared):
        junk = []
    into.left_out |= dict.fromkeys(
        junk, "neither its name nor its values have a letter or digit"
    )
    chunks: dict[str, list[RawChunk]] = {
        name: [] for of_file in indices for name in of_file if name not in junk
    }
    for file, of_file in zip(files, indices, strict=True):
        into.file_rows.append(0)
        for batch in file.batches:
            arrays = {
                name: batch.column(at) for name, at in of_file.items() if name in chunks
            }
            good = _good_rows(batch, arrays.values(), bool(junk))
            count = int(np.count_nonzero(good))
            for name, array in arrays.items():
                kept = array if count == batch.rows else array.filter(good)
                chunks[name].append(RawChunk(kept, batch.notation))
            into.file_rows[-1] += count
            into.bad_rows += batch.rows - count
    any_untyped = any(file.untyped for file in files)
    for name in list(chunks):
        untyped = any_untyped or all(
            name in file.layout.columns.added for file in files
        )
        columns = into.in_some_files if name in into.left_out else into.columns
        columns[name] = RawColumn(chunks.pop(name), untyped).joined()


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


def _agreed_keys(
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


def combine(paths: Sequence[str], files: Mapping[str, FileSample]) -> TableSample:
    """One sample from those of `files`, which may be only some of `paths`."""
    with_rows = {path: file for path, file in files.items() if file.batches}
    if not with_rows:
        state = "has no data rows" if files else "is empty"
        raise DataError(f"{paths[0]} {state}. There is nothing to infer from.")
    sample = TableSample(paths, whole=all(file.whole for file in files.values()))
    if keys := {path: file.csv for path, file in with_rows.items() if file.csv}:
        sample.csv = _agreed_keys(keys, sample.doubts)
    doubts: dict[str, str] = {}  # Each is told once, of the first file that has it.
    for path, file in with_rows.items():
        for doubt in file.doubts:
            doubts.setdefault(doubt, f"{path}: {doubt}" if len(paths) > 1 else doubt)
        sample.descriptions.add(str(file.layout))
        sample.class_names = {**file.class_names, **sample.class_names}
    sample.doubts += list(doubts.values())[:_MOST_DOUBTS]
    if len(doubts) > _MOST_DOUBTS:
        sample.doubts.append(
            f"There are {len(doubts) - _MOST_DOUBTS:,} more such doubts."
        )
    _gather(list(with_rows.values()), sample)
    return sample


def read_sample(files: Sequence[Entry], csv: Mapping[str, Any]) -> TableSample:
    """`csv` holds the keys of that section that the user gave."""
    chosen = files
    if sum(file.size for file in files) > SAMPLE_BYTES:
        chosen = files[:: math.ceil(len(files) / _SAMPLE_FILES)]
    total = max(sum(file.size for file in chosen), 1)
    found = {}
    for file in chosen:
        budget = max(SAMPLE_BYTES * file.size // total, _LEAST_BYTES_A_FILE)
        if sampled := sample_file(file, csv, budget):
            found[file.path] = sampled
    sample = combine([file.path for file in files], found)
    sample.whole &= len(chosen) == len(files)
    return sample
