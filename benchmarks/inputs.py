"""Writes a workload in each form that the benchmark reads."""

import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from workloads import LOG_START, SCHEMAS, SIGNALS, STEPS, table, tables


def _one_value_a_column(rows: pa.Table) -> pa.Table:
    columns = {}
    for name in rows.column_names:
        if name in SIGNALS:
            matrix = rows[name].combine_chunks().flatten().to_numpy().reshape(-1, STEPS)
            columns |= {f"{SIGNALS[name]}_{at}": matrix[:, at] for at in range(STEPS)}
        else:
            columns[name] = rows[name]
    return pa.table(columns)


def _header(rows: pa.Table) -> bytes:
    return ",".join(rows.column_names).encode() + b"\n"


def _csv(rows: pa.Table, header: bool) -> bytes:
    rows, sink = _one_value_a_column(rows), pa.BufferOutputStream()
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style="none")
    pyarrow.csv.write_csv(rows, sink, options)
    return (_header(rows) if header else b"") + sink.getvalue().to_pybytes()


def _json_lines(rows: pa.Table, header: bool) -> bytes:
    """With no spaces, and each number spelled as in the CSV."""
    parts = []
    for name in rows.column_names:
        quote = '"' if pa.types.is_string(rows[name].type) else ""
        start = "," if parts else "{"
        parts += [f'{start}"{name}":{quote}', rows[name].cast(pa.string()), quote]
    lines = pc.binary_join_element_wise(*parts, "}\n", "")
    return "".join(lines.to_pylist()).encode()


def _write_text(
    path: Path, parts: Iterable[pa.Table], spell: Callable[[pa.Table, bool], bytes]
) -> None:
    with path.open("wb") as file:
        for at, part in enumerate(parts):
            file.write(spell(part, at == 0))


def _write_parquet(path: Path, parts: Iterable[pa.Table]) -> None:
    parts = iter(parts)
    first = next(parts)
    with pq.ParquetWriter(path, first.schema) as writer:
        writer.write_table(first)
        for part in parts:
            writer.write_table(part)


def _write_repeated_csv(path: Path, once: Path, times: int) -> None:
    """The same rows again and again. In a log, each copy's times are later."""
    header, _, rows = once.read_bytes().partition(b"\n")
    leading = LOG_START // 10**8
    with path.open("wb") as file:
        file.write(header + b"\n")
        for copy in range(times):
            if header.startswith(b"device,time"):
                file.write(rows.replace(b",%d" % leading, b",%d" % (leading + copy)))
            else:
                file.write(rows)


def schema_path(folder: Path, name: str) -> Path:
    path = folder / f"{name}.json"
    path.write_text(json.dumps(SCHEMAS[name]))
    return path


def input_path(folder: Path, workload: str, form: str) -> Path:
    """A workload in the given form, generated if the folder does not have it yet."""
    path, draft = folder / f"{workload}.{form}", folder / f"draft.{form}"
    if path.exists():
        return path
    if repeated := re.fullmatch(r"x(\d+)\.csv", form):
        once = input_path(folder, workload, "csv")
        _write_repeated_csv(draft, once, int(repeated[1]))
    elif form == "x3.parquet":
        _write_parquet(draft, list(tables(workload)) * 3)
    elif form == "parquet":
        _write_parquet(draft, tables(workload))
    elif form == "100.csv":
        _write_text(draft, [table(workload, 0, 100)], _csv)
    else:
        spellings = {"csv": _csv, "jsonl": _json_lines}
        _write_text(draft, tables(workload), spellings[form])
    return draft.rename(path)
