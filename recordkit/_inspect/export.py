r"""`export`: records back to a file of rows, with the schema that converts it again.

Text that a spreadsheet would take for a formula, or that CSV cannot hold as it is, is
written in Python's notation: '=1+1', '' or b'\x00'. A field's `literals` undoes that.
Pictures and recordings do not suit text, so they become files that the rows name.
"""

import hashlib
import io
import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from recordkit._base.arrays import (
    as_mask,
    binary_parts,
    is_list,
    is_text,
    list_lengths,
    matching,
    offsets_of,
)
from recordkit._base.errors import DataError, UsageError
from recordkit._base.wording import quoted
from recordkit._dataset.selection import SplitChoice
from recordkit._fs import storage
from recordkit._fs.listing import Paths
from recordkit._infer.records import schema_of_records
from recordkit._inspect import restoring, tables
from recordkit._schema.field import TRANSFORMS, columns_in
from recordkit._schema.model import SchemaLike, SchemaModel, read_schema
from recordkit._schema.resolve import record_spec
from recordkit._schema.types.text import literal
from recordkit._tfrecord.files import map_ahead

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
_CSV_KEYS = {"separator": ",", "header": True, "decimal": ".", "row_end": ""}
_BASE64_NOTE = (
    "# The bytes fields are in Base64, and converting stores that text.\n"
    "# For the bytes themselves, export to .parquet or .csv.\n"
)
_ROW_GROUP_BYTES = 16 << 20
_Batches = Iterable[pa.RecordBatch]


@dataclass(frozen=True)
class Export:
    output: str
    schema_file: str
    rows: int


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
    return restoring.times_as_text(values).cast(pa.string())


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
        return _in_quotes(_bracketed(restoring.map_values(_spelled, column)))
    return _spelled(column)


def _csv_lines(batch: pa.RecordBatch) -> bytes:
    """A missing value is an empty cell."""
    empty = '""' if batch.num_columns == 1 else ""  # An empty line would be no row.
    cells = [_cells(batch[name], name).fill_null(empty) for name in batch.schema.names]
    rows = pc.binary_join_element_wise(*cells, ",")
    return binary_parts(pc.binary_join_element_wise(rows, "\n", ""))[0].tobytes()


def _write_csv(file: pa.NativeFile, columns: pa.Schema, batches: _Batches) -> None:
    header = _in_quotes(_guarded(pa.array(columns.names, pa.string())))
    file.write((",".join(header.to_pylist()) + "\n").encode())
    for lines in map_ahead(_csv_lines, batches):
        file.write(lines)


def _write_parquet(file: pa.NativeFile, columns: pa.Schema, batches: _Batches) -> None:
    # Floats seldom repeat, so trying a dictionary for them only takes time.
    repeating = [each.name for each in columns if not pa.types.is_floating(each.type)]
    with pq.ParquetWriter(file, columns, use_dictionary=repeating) as writer:
        row_group, size = [], 0
        for batch in batches:
            row_group.append(batch)
            size += batch.nbytes
            if size >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(row_group))
                row_group, size = [], 0
        if row_group:
            writer.write_table(pa.Table.from_batches(row_group))


def _write_jsonl(file: pa.NativeFile, columns: pa.Schema, batches: _Batches) -> None:
    for batch in batches:
        rows = restoring.json_value(restoring.as_rows(batch))
        file.write("".join(json.dumps(row) + "\n" for row in rows).encode())


_WRITERS = {"parquet": _write_parquet, "csv": _write_csv, "jsonl": _write_jsonl}


def _has_nan(column: pa.Array) -> bool:
    values = pc.list_flatten(column, recursive=True) if is_list(column.type) else column
    return pa.types.is_floating(values.type) and pc.is_nan(values).true_count > 0


def _as_wav_files(column: pa.Array, rate: int | None) -> list[bytes]:
    """The recordings of a restored column, in floats, so that no sample changes."""
    import soundfile

    steps, channels = column.flatten(), 1
    if is_list(steps.type):
        steps, channels = steps.flatten(), steps.type.list_size
    samples = steps.to_numpy(zero_copy_only=False).reshape(-1, channels)
    files = []
    for recording in np.split(samples, offsets_of(list_lengths(column))[1:-1]):
        file = io.BytesIO()
        soundfile.write(file, recording, rate, "FLOAT", format="WAV")
        files.append(file.getvalue())
    return files[: len(column)]


def _write_file(content: bytes, folder: str, row: int) -> str:
    """Gives the cell that names it. With ./ before it, none starts like a formula.

    The name has a hash, so that the rows of an earlier export keep their own files.
    """
    suffix = tables.file_suffix(content)
    name = f"{row:06}-{hashlib.sha256(content).hexdigest()[:12]}.{suffix}"
    with storage.creating(storage.join(folder, name)) as file:
        file.write(content)
    return f"./{storage.name_of(folder)}/{name}"


def _untransformed(batch: pa.RecordBatch, fields: restoring.Fields) -> pa.RecordBatch:
    """The values that `transform` took, as the schema beside them applies it again."""
    for at, (name, field) in enumerate(fields.items()):
        if field.transform:
            restore = TRANSFORMS[field.transform].restore
            column = restoring.map_values(restore, batch[name])
            batch = batch.set_column(at, name, column.cast(batch[name].type))
    return batch


def _with_files(
    batches: _Batches, names: Collection[str], folder: str, rate: int | None
) -> Iterator[pa.RecordBatch]:
    """Writes the values of these fields as files, and puts paths in their place."""
    done = 0
    for batch in batches:
        for name in names:
            column = batch[name]
            is_sound = is_list(column.type)
            files = _as_wav_files(column, rate) if is_sound else column.to_pylist()
            cells = [
                _write_file(content, folder, row) if content else None
                for row, content in enumerate(files, done + 1)
            ]
            index = batch.schema.get_field_index(name)
            batch = batch.set_column(index, name, pa.array(cells, pa.string()))
        done += len(batch)
        yield batch


def _fields_for_files(model: SchemaModel, extension: str) -> list[str]:
    """Parquet holds pictures and recordings itself."""
    names = [] if extension == "parquet" else list(restoring.media_fields(model))
    for name in names:
        if columns_in(f"{{{name}}}") != (name,):
            raise UsageError(
                f"A schema's `file` cannot name the column {quoted(name)}. Export to "
                ".parquet."
            )
    return names


def _schema_text(model: SchemaModel, extension: str, with_nan: Iterable[str]) -> str:
    """The schema that reads the exported file."""
    schema, fields = schema_of_records(model).to_dict(), record_spec(model).fields
    in_files = _fields_for_files(model, extension)
    for name in in_files:
        schema["fields"][name]["file"] = f"{{{name}}}"
    in_cells = {name: field for name, field in fields.items() if name not in in_files}
    for name in with_nan:
        # NaN is missing on the way in, so only this default brings it back.
        schema["fields"][name]["default"] = ".nan"
    if extension == "csv":
        schema["csv"] = dict(_CSV_KEYS)
        names = pa.array(list(fields), pa.string())
        if not _guarded(names).equals(names):
            schema["csv"]["names"] = list(fields)
        for name, field in in_cells.items():
            if is_text(field.type.exported) and not field.shape:
                schema["fields"][name]["literals"] = True
    has_bytes = any(field.type.exported == pa.binary() for field in in_cells.values())
    note = _BASE64_NOTE if has_bytes and extension == "jsonl" else ""
    return note + read_schema(schema).to_yaml()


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
    extension, schema_file = extension.lower(), f"{stem}.schema.yaml"
    if extension not in _WRITERS or not stem:
        raise UsageError(
            "--output must end in .parquet, .csv or .jsonl; found "
            f"{quoted(output, 300)}."
        )
    files, model = restoring.open_records(path, split, schema, quiet=quiet)
    fields = record_spec(model).fields
    in_files = _fields_for_files(model, extension)
    rows = 0
    with_nan: set[str] = set()

    def counting(batches: _Batches) -> Iterator[pa.RecordBatch]:
        nonlocal rows
        for batch in batches:
            rows += len(batch)
            with_nan.update(name for name in fields if _has_nan(batch[name]))
            yield batch

    try:
        with (
            restoring.restored_batches(files, fields, quiet=quiet) as batches,
            storage.creating(output) as file,
        ):
            columns = restoring.empty_batch(fields).schema
            batches = counting(_untransformed(batch, fields) for batch in batches)
            if in_files:
                batches = _with_files(
                    batches, in_files, f"{output}.files", model.audio.rate
                )
            _WRITERS[extension](file, columns, batches)
            file.flush()
            with storage.creating(schema_file) as beside:
                beside.write(_schema_text(model, extension, with_nan).encode())
    except OSError as error:
        raise DataError(
            f"Could not write {output}: {str(error).rstrip('.')}. Check the free space "
            "and your permissions there, or give another --output."
        ) from error
    return Export(output, schema_file, rows)
