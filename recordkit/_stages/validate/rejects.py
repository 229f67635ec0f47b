"""Says where each bad row is, what was found in it and what to do."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import is_text
from recordkit._base.wording import quoted
from recordkit._sources.batch import Batch, RowError

Reject = dict[str, object]  # The file, the line or row, the column, value and reason.
REJECTS_AT_ONCE = 4096  # A reject can take a hundred times the bytes of its row.
_REMEDY = re.compile(r"(?s)\. [A-Z].*")


@dataclass(frozen=True)
class BatchFault:
    """A fault, and the batch of the input that has it."""

    batch: Batch
    fault: RowError


def _time_as_text(value: pa.Scalar) -> str | None:
    try:
        return str(value.as_py()) if value.is_valid else None
    except (OverflowError, ValueError):
        return f"{value.value} ({value.type})"


def as_texts(values: pa.Array) -> list[str | None]:
    """Raw values as a message shows them."""
    if getattr(values.type, "unit", None) == "ns":  # Finer than Python's own types.
        values = values.cast(pa.string())
    if pa.types.is_temporal(values.type):
        return list(map(_time_as_text, values))
    if is_text(values.type):
        cells = values.view(pa.binary()).to_pylist()
        return [
            None if c is None else c.decode(errors="backslashreplace") for c in cells
        ]
    return [None if value is None else str(value) for value in values.to_pylist()]


class Rejects:
    """The first fault of each bad row in a batch."""

    def __init__(self, faults: Sequence[BatchFault], rows: int) -> None:
        self._faults = faults
        # For each row: its fault's index or -1, and its own place in that fault.
        self._owners, self._places = np.full(rows, -1), np.zeros(rows, np.int64)
        for index in reversed(range(len(faults))):  # What is written last stays.
            own_rows = faults[index].fault.rows
            self._owners[own_rows] = index
            self._places[own_rows[::-1]] = np.arange(len(own_rows))[::-1]
        self.rows = np.flatnonzero(self._owners >= 0)
        self._remedies = self._better_remedies()

    def _better_remedies(self) -> dict[int, str]:
        """A line of units or totals needs skipping, whatever its values lack."""
        by_batch = defaultdict(list)
        for index, found in enumerate(self._faults):
            by_batch[id(found.batch)].append(index)
        remedies: dict[int, str] = {}
        for indexes in by_batch.values():
            rows = np.flatnonzero(np.isin(self._owners, indexes))
            if len(rows):
                remedies |= self._faults[indexes[0]].batch.not_data(rows)
        return remedies

    def _of_one_fault(self, found: BatchFault, rows: np.ndarray) -> Iterator[Reject]:
        batch, fault, places = found.batch, found.fault, self._places[rows]
        columns = [None] * len(rows) if fault.columns is None else fault.columns[places]
        for row, file, line, column, value in zip(
            rows.tolist(),
            batch.origins.files[rows].tolist(),
            batch.origins.lines[rows].tolist(),
            columns,
            as_texts(fault.values.take(places)),
            strict=True,
        ):
            reason = str(fault.reason)
            if row in self._remedies:
                reason = f"{_REMEDY.sub('', reason)}. {self._remedies[row]}"
            where = batch.files[file].locate(line)
            yield {**where, "column": column, "value": value, "reason": reason}

    def among(self, rows: np.ndarray) -> list[Reject]:
        """The rejects of some bad rows, in order."""
        owners = self._owners[rows]
        by_row: dict[int, Reject] = {}
        for index in np.unique(owners):
            own = rows[owners == index]
            rejects = self._of_one_fault(self._faults[index], own)
            by_row.update(zip(own.tolist(), rejects, strict=True))
        return [by_row[row] for row in rows.tolist()]


def json_lines(rejects: Sequence[Reject]) -> bytes:
    """One call encodes them all, several times as fast as one call each."""
    # Inside a JSON string every quote is escaped, so this text is only between rejects.
    listed = json.dumps(rejects)[1:-1].replace('}, {"file": ', '}\n{"file": ')
    return f"{listed}\n".encode()


def describe_reject(reject: Reject) -> str:
    unit = "line" if "line" in reject else "row"
    column = "" if reject["column"] is None else f", column {quoted(reject['column'])}"
    value = "the value" if reject["value"] in (None, "") else quoted(reject["value"])
    where = f"{reject['file']}, {unit} {reject[unit]}{column}"
    return f"{where}: {value} {reject['reason']}."
