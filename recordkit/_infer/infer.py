"""`infer`: tells rows from records, and writes a schema for either."""

from collections.abc import Mapping, Sequence
from typing import Any

from recordkit._base.errors import UsageError
from recordkit._base.wording import quoted
from recordkit._fs.listing import as_paths
from recordkit._infer.records import infer_if_records
from recordkit._infer.sample import combine, read_sample
from recordkit._infer.tables import infer_tables
from recordkit._schema.model import SchemaModel, read_schema
from recordkit._schema.series import RECORD_ROWS
from recordkit._sources.sampling import sample_table
from recordkit._sources.scanning import list_inputs
from recordkit._sources.tables import is_table

_TABLE = "The table"


def _checked_csv(csv: Mapping[str, Any] | None) -> dict[str, Any]:
    """The keys that were given, as a schema would hold them."""
    section = read_schema({"fields": {"any": "string"}, "csv": dict(csv or {})}).csv
    return section.model_dump(exclude_unset=True)


def _check_window(window: object) -> None:
    is_valid = type(window) is int and 1 <= window <= RECORD_ROWS
    if window is not None and not is_valid:
        raise UsageError(
            f"--window takes a number of rows from 1 to {RECORD_ROWS:,}; found "
            f"{quoted(window)}."
        )


def infer_schema(
    inputs: Any,
    *,
    label: str | Sequence[str] | None = None,
    id: str | None = None,
    csv: Mapping[str, Any] | None = None,
    window: int | None = None,
    quiet: bool = True,
) -> SchemaModel:
    """The work of `recordkit.infer`. Unless `quiet`, a long read shows its progress."""
    _check_window(window)
    given = _checked_csv(csv)
    labels = [str(label)] if isinstance(label, str | int) else list(label or ())
    if is_table(inputs):
        sample = combine([_TABLE], {_TABLE: sample_table(inputs, _TABLE)})
        return infer_tables(sample, labels, id, window)
    paths = as_paths(inputs)
    if window is None and (schema := infer_if_records(paths, labels, id, quiet=quiet)):
        return schema
    found = list_inputs(paths, by_number=window is not None)
    sample = read_sample(found.files, given)
    sample.doubts += found.warnings
    return infer_tables(sample, labels, id, window)
