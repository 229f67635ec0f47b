"""Reads and checks rows as `convert` does, but with no pipeline: in 10 ms, not 400."""

import re
from dataclasses import dataclass

from support import write

import recordkit
from recordkit._schema.resolve import row_spec
from recordkit._sources.inputs import input_of
from recordkit._sources.planning import InputSummary, plan_pieces, read_piece
from recordkit._sources.scanning import bound, list_inputs, scan, scan_tasks
from recordkit._stages.validate.fields import check
from recordkit._stages.validate.stage import describe_reject


@dataclass
class Rows:
    columns: dict[str, list]
    summary: InputSummary


def _plain(values, field):
    """Values as `to_pandas` gives them, but with None for a default."""
    if not field.classes or field.shape:
        return values
    names = [own[0] if isinstance(own, tuple) else own for own in field.classes]
    return [None if value is None else names[value] for value in values]


def read(paths, schema):
    """Raises DataError for the first bad row."""
    if not isinstance(schema, recordkit.Schema):
        schema = recordkit.Schema.read(schema)
    row = row_spec(schema)
    files = list_inputs([paths] if isinstance(paths, str) else paths).files
    tasks = scan_tasks([(bound(input_of(row), files), files)])
    pieces, summary = plan_pieces(map(scan, tasks))
    columns = {name: [] for name in row.fields}
    for batches in (own for piece in pieces for own in read_piece(piece, row)):
        checked = check(batches, row)
        for reject in checked.rejects():
            raise recordkit.DataError(describe_reject(reject))
        for name, column in checked.columns.items():
            if column.type == "binary":
                column = column.cast("string")
            columns[name] += _plain(column.to_pylist(), schema.fields[name])
    return Rows(columns, summary)


def values(content, fields, name="in.csv", **csv):
    """The columns of a file's content, under the `csv` keys."""
    return read(write(name, content), {"fields": fields, "csv": csv}).columns


def refusal_of(content, fields, name="in.csv", **csv):
    try:
        found = values(content, fields, name, **csv)
    except recordkit.DataError as error:
        return str(error)
    raise AssertionError(f"read as {found}")


@dataclass
class Inferred:
    schema: recordkit.Schema
    columns: dict[str, list]

    @property
    def csv(self):
        return self.schema.to_dict().get("csv", {})

    @property
    def doubts(self):
        return doubts_of(self.schema)


def inferred(content, name="in.csv", **keywords):
    """What `infer` makes of a file's content, and the columns under that schema."""
    schema = recordkit.infer(write(name, content), **keywords)
    return Inferred(schema, read(name, schema).columns)


def doubts_of(schema):
    """What the comments of an inferred schema ask the user to check."""
    return "\n".join(re.findall("(?m)^# Check: (.*)", schema.to_yaml()))
