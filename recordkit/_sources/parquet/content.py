"""The columns and rows that an open Parquet file contributes to the input."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from recordkit._sources.nested import Leaf
from recordkit._sources.parquet.decoding import record_batches
from recordkit._sources.parquet.footer import OpenParquet


class ParquetContent:
    """A plain file gives what it stores. For a Delta table's, see `DeltaContent`."""

    def __init__(self, parquet: OpenParquet) -> None:
        self.parquet = parquet

    @property
    def schema(self) -> pa.Schema:
        return self.parquet.file.schema_arrow

    def stored_name(self, leaf: Leaf) -> str | None:
        """The name in the file of a column of `schema`, or None if it is not there."""
        return ".".join(leaf.path)

    def stored_names(self, leaves: Iterable[Leaf]) -> list[str]:
        names = dict.fromkeys(map(self.stored_name, leaves))
        return [name for name in names if name is not None]

    def row_count(self, group: int) -> int:
        return int(self.parquet.metadata.row_group(group).num_rows)

    def read(self, groups: range, leaves: Iterable[Leaf]) -> Iterator[pa.RecordBatch]:
        """The rows of some row groups, with the columns that `leaves` lie in."""
        return record_batches(self.parquet, groups, self.stored_names(leaves))
