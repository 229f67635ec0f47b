"""Opens what a call names, a dataset or anyone's TFRecords, as files and a schema."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from recordkit._base.listing import Paths, as_paths
from recordkit._dataset.finding import dataset_at, foreign_files, selected_files
from recordkit._dataset.loadable import refuse_misspelt_keys
from recordkit._dataset.record_files import RecordFile
from recordkit._dataset.selection import select
from recordkit._dataset.splits import SplitChoice
from recordkit._inference.records import infer_records, schema_of_selection
from recordkit._schema.model import SchemaLike, SchemaModel, read_schema
from recordkit._schema.resolve import record_spec
from recordkit._schema.specs import StoredField


@dataclass(frozen=True)
class Records:
    files: Sequence[RecordFile]
    schema: SchemaModel

    @property
    def fields(self) -> Mapping[str, StoredField]:
        return record_spec(self.schema).fields


def open_records(
    path: Paths, split: SplitChoice, schema: SchemaLike | None, *, quiet: bool = True
) -> Records:
    """Without a manifest or `schema`, the files are read once to infer one."""
    paths = as_paths(path)
    given = read_schema(schema) if schema else None
    if dataset := dataset_at(paths):
        selection = select(dataset, split)
        selection.check_sizes()
        return Records(
            selected_files(selection), given or schema_of_selection(selection)
        )
    files = foreign_files(paths, split)
    if given is None:
        inferred = infer_records(
            files, None, None, everything=True, all_keys=True, quiet=quiet
        )
        return Records(files, inferred)
    records = Records(files, given)
    refuse_misspelt_keys(files, records.fields, records.fields)
    return records
