"""`export`: records back to a file of rows, with the schema that converts it again.

Text that a spreadsheet would take for a formula, or that CSV cannot hold as it is, is
written in Python's notation: '=1+1', '' or b'\x00'. A field's `literals` undoes that.
"""

import copy
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recordkit._base.arrays import (
    as_mask,
    binary_parts,
    flat,
    is_list,
    is_text,
    matching,
)
from recordkit._base.errors import DataError, UsageError
from recordkit._base.progress import reading
from recordkit._base.wording import quoted
from recordkit._dataset.selection import SplitChoice
from recordkit._fs import storage
from recordkit._fs.listing import Paths
from recordkit._inspect.opening import Records, open_records
from recordkit._inspect.restoring import (
    as_rows,
    empty_batch,
    json_value,
    map_values,
    restored_batch,
    times_as_text,
)
from recordkit._schema.model import SchemaLike, read_schema
from recordkit._schema.resolve import record_spec, stored_schema
from recordkit._schema.types.text import literal
from recordkit._tfrecord.files import Block, map_ahead, map_blocks

_NEEDS_A_LITERAL = "|".join(
    [
        r"^[=+\-@＝＋－＠]",  # Starts a formula. The wide forms do so in East Asia.
        r"^b?'",  # Looks like a literal already.
        r"^$",  # Would be missing.
        r"^[\s\pZ]|[\s\pZ]$",  # Would be trimmed, and might then start a formula.
        r"\pC",  # Line breaks, NUL and other characters that cannot be seen.
    ]
)
# From here on, the shortest digits spell another whole number.
_EXACT_FLOAT32 = 2.0**24
_DIALECT = {"separator": ",", "header": True, "decimal": ".", "row_end": ""}


def _as_literals(values: pa.Array) -> pa.Array:
    spelled = [
        None if value is None else literal(value) for value in values.to_pylist()
    ]
    return pa.array(spelled, pa.string())


def _guarded(text: pa.Array, name: str | None = None) -> pa.Array:
    """A value equal to its column's `name` could be skipped as a copy of the header."""
    risky = matching(text, _NEEDS_A_LITERAL)
    if name is not None:
        risky |= as_mask(pc.equal(text, name))
    if not risky.any():
        return text
    return pc.replace_with_mask(text, pa.array(risky), _as_literals(text.filter(risky)))


def _float32_text(values: pa.Array) -> pa.Array:
    """The shortest digits, unless reading those as a double would change the value."""
    text = values.cast(pa.string())
    numbers = values.to_numpy(zero_copy_only=False)
    read_back = text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    with np.errstate(over="ignore"):
        changed = (read_back.astype(np.float32) != numbers) & ~np.isnan(numbers)
    inexact = changed | (np.abs(numbers) >= _EXACT_FLOAT32)
    if not inexact.any():
        return text
    return pc.if_else(
        pa.array(inexact), values.cast(pa.float64()).cast(pa.string()), text
    )


def _spelled(values: pa.Array) -> pa.Array:
    if is_text(values.type):
        return _as_literals(values)
    if values.type == pa.float32():
        return _float32_text(values)
    return times_as_text(values).cast(pa.string())


def _bracketed(column: pa.Array) -> pa.Array:
    """Lists of text as text, such as [[1, 2], [3, 4]]."""
    if not is_list(column.type):
        return column
    items = pa.ListArray.from_arrays(column.offsets, _bracketed(column.values))
    return pc.binary_join_element_wise("[", pc.binary_join(items, ", "), "]", "")


def _in_quotes(text: pa.Array) -> pa.Array:
    doubled = pc.replace_substring(text, '"', '""')
    return pc.binary_join_element_wise('"', doubled, '"', "")


def _cells(column: pa.Array, name: str) -> pa.Array:
    if column.type == pa.string():
        return _in_quotes(_guarded(column, name))
    if is_list(column.type) or is_text(column.type):
        return _in_quotes(_bracketed(map_values(_spelled, column)))
    return _spelled(column)


def csv_header(names: Sequence[str]) -> bytes:
    cells = _in_quotes(_guarded(pa.array(names, pa.string())))
    return (",".join(cells.to_pylist()) + "\n").encode()


def csv_lines(batch: pa.RecordBatch) -> bytes:
    """The rows of a restored batch. A missing value is an empty cell."""
    empty = '""' if batch.num_columns == 1 else ""  # An empty line would be no row.
    cells = [
        _cells(column, name).fill_null(empty)
        for name, column in zip(batch.schema.names, batch.columns, strict=True)
    ]
    rows = pc.binary_join_element_wise(*cells, ",")
    return binary_parts(pc.binary_join_element_wise(rows, "\n", ""))[0].tobytes()


def schema_for_csv(schema: dict[str, Any]) -> dict[str, Any]:
    """The records' schema, with the keys that read these lines."""
    fields = record_spec(read_schema(schema)).fields
    result = copy.deepcopy(schema)
    result["csv"] = dict(_DIALECT)
    for name, field in fields.items():
        if is_text(field.type.exported) and not field.shape:
            result["fields"][name]["literals"] = True
    names = pa.array(list(fields), pa.string())
    if not _guarded(names).equals(names):
        result["csv"]["names"] = list(fields)
    return result


_ROW_GROUP_BYTES = 16 << 20
_Batches = Iterable[pa.RecordBatch]


@dataclass(frozen=True)
class Export:
    output: str
    schema_file: str
    rows: int


def _row_groups(batches: _Batches) -> Iterator[pa.Table]:
    waiting, size = [], 0
    for batch in batches:
        waiting.append(batch)
        size += batch.nbytes
        if size >= _ROW_GROUP_BYTES:
            yield pa.Table.from_batches(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.Table.from_batches(waiting)


def _write_parquet(file: pa.NativeFile, layout: pa.Schema, batches: _Batches) -> None:
    # Floats seldom repeat, so trying a dictionary for them only takes time.
    repeating = [own.name for own in layout if not pa.types.is_floating(own.type)]
    with pq.ParquetWriter(file, layout, use_dictionary=repeating) as writer:
        for group in _row_groups(batches):
            writer.write_table(group)


def _write_jsonl(file: pa.NativeFile, layout: pa.Schema, batches: _Batches) -> None:
    for batch in batches:
        lines = (
            json.dumps({name: json_value(value) for name, value in row.items()}) + "\n"
            for row in as_rows(batch)
        )
        file.write("".join(lines).encode())


def _write_csv(file: pa.NativeFile, layout: pa.Schema, batches: _Batches) -> None:
    file.write(csv_header(layout.names))
    for lines in map_ahead(csv_lines, batches):
        file.write(lines)


@dataclass(frozen=True)
class _Format:
    write: Callable[[pa.NativeFile, pa.Schema, _Batches], None]
    # From the records' schema, the one that reads the file.
    schema_for: Callable[[dict[str, Any]], dict[str, Any]] = dict
    note_on_bytes: str = ""  # Heads the schema, if a field has bytes.


_FORMATS = {
    "parquet": _Format(_write_parquet),
    "csv": _Format(_write_csv, schema_for_csv),
    "jsonl": _Format(
        _write_jsonl,
        note_on_bytes="# The bytes fields are in Base64, and converting stores that text.\n"
        "# For the bytes themselves, export to .parquet or .csv.\n",
    ),
}


class _Rows:
    """The records as restored batches. It notes what the schema must allow for."""

    def __init__(self, records: Records, progress: Callable[[Block], None]) -> None:
        self._records, self._progress = records, progress
        self.count = 0
        self.fields_with_nan: set[str] = set()

    def _restore(self, block: Block) -> tuple[pa.RecordBatch, set[str]]:
        fields = self._records.fields
        columns = block.columns(fields)
        floats = [name for name, field in fields.items() if field.type.is_float]
        with_nan = {
            name for name in floats if pc.is_nan(flat(columns[name])).true_count
        }
        return restored_batch(columns, fields), with_nan

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        files, fields = self._records.files, self._records.fields
        results = map_blocks(self._restore, files, self._progress, fields=fields)
        for batch, with_nan in results:
            self.count += len(batch)
            self.fields_with_nan |= with_nan
            yield batch


def _schema_text(records: Records, rows: _Rows, file_format: _Format) -> str:
    schema = stored_schema(records.schema).to_dict()
    for name in rows.fields_with_nan:
        # NaN is missing on the way in, so only this default brings it back.
        schema["fields"][name]["default"] = ".nan"
    has_bytes = any(own.type.exported == pa.binary() for own in records.fields.values())
    note = file_format.note_on_bytes if has_bytes else ""
    return note + read_schema(file_format.schema_for(schema)).to_yaml()


def export(
    path: Paths,
    output: str,
    split: SplitChoice = None,
    schema: SchemaLike | None = None,
    *,
    quiet: bool = True,
) -> Export:
    """Writes `output` in the format of its extension, and its schema beside it."""
    stem, _, extension = output.rpartition(".")
    file_format = _FORMATS.get(extension.lower())
    if file_format is None or not stem:
        raise UsageError(
            "--output must end in .parquet, .csv or .jsonl; found "
            f"{quoted(output, 300)}."
        )
    records = open_records(path, split, schema, quiet=quiet)
    schema_file = f"{stem}.schema.yaml"
    try:
        with (
            reading(records.files, quiet) as progress,
            storage.creating(output) as file,
        ):
            rows = _Rows(records, progress)
            file_format.write(file, empty_batch(records.fields).schema, rows)
            file.flush()
            with storage.creating(schema_file) as beside:
                beside.write(_schema_text(records, rows, file_format).encode())
    except OSError as error:
        raise DataError(
            f"Could not write {output}: {str(error).rstrip('.')}. Check the free space "
            "and your permissions there, or give another --output."
        ) from error
    return Export(output, schema_file, rows.count)
