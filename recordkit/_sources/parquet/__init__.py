"""Parquet as a source. A range is a run of row groups.

`footer` opens and checks a file, `decoding` reads it, and `delta` applies a table's log.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from recordkit._base.errors import DataError
from recordkit._base.wording import quoted
from recordkit._fs.storage import Entry
from recordkit._fs.stores import FetchError
from recordkit._sources.arrow import ArrowBatch, ArrowLayout
from recordkit._sources.batch import BLOCK_BYTES
from recordkit._sources.extension_types import class_names
from recordkit._sources.parquet.decoding import (
    ParquetContent,
    far_timestamps,
    int96_columns,
)
from recordkit._sources.parquet.delta import EXTENSIONS, DeltaContent, DeltaFile
from recordkit._sources.parquet.footer import (
    check_footer,
    check_pages,
    chunk_size,
    open_parquet,
)
from recordkit._sources.protocol import (
    FileSample,
    FileSource,
    Range,
    Scan,
    ScanRequest,
    reading,
)

_MAGIC = b"PAR1\x15"  # The signature, and the first byte of a page's header.
# pyarrow may write 1,024 values to a page however large they are, and each reader holds
# a whole page. So two readers do not share a row group of large rows.
_LARGE_ROW = 32 << 10


@contextlib.contextmanager
def _opened(file: Entry) -> Iterator[ParquetContent]:
    with open_parquet(file.path) as parquet:
        if isinstance(file, DeltaFile):
            yield DeltaContent(parquet, file.log)
        else:
            yield ParquetContent(parquet)


def _ranges(
    file: Entry, content: ParquetContent, layout: ArrowLayout, least: int
) -> Iterator[Range[ArrowLayout]]:
    """Runs of row groups, each of at least `least` bytes when decoded."""
    parquet = content.parquet
    columns = parquet.stored_columns(content.stored_names(layout.wanted.values()))
    groups = parquet.metadata.num_row_groups
    start = before = rows = size = 0
    for at in range(groups):
        group = parquet.metadata.row_group(at)
        if group.num_rows:
            rows += content.row_count(at)
            size += sum(chunk_size(group.column(column)) for column in columns)
        if rows and (size >= least or at == groups - 1):
            size = max(size, rows)
            small_rows = size < _LARGE_ROW * (rows - 1)
            extent = range(start, at + 1)
            yield Range(file, layout, rows, size, extent, before + 1, small_rows)
            start, before, rows, size = at + 1, before + rows, 0, 0


def _batches(content: ParquetContent, span: Range[ArrowLayout]) -> Iterator[ArrowBatch]:
    layout, first, leaves = span.layout, span.first, span.layout.wanted
    old = set(int96_columns(content.parquet, content.stored_names(leaves.values())))
    int96_names = {
        at: leaf.name for at, leaf in leaves.items() if content.stored_name(leaf) in old
    }
    for data in content.read(span.extent, leaves.values()):
        for batch in layout.batches(data, first, 3 * BLOCK_BYTES):
            errors = list(batch.row_errors)
            for index, name in int96_names.items():
                errors += far_timestamps(batch.columns[index], name)
            yield replace(batch, row_errors=errors)
        first += len(data)


def _unreadable_column(content: ParquetContent, span: Range[ArrowLayout]) -> str | None:
    """Arrow's errors do not name the column, so each is tried alone."""
    for leaf in span.layout.wanted.values():
        try:
            for _ in content.read(span.extent, [leaf]):
                pass
        except (OSError, pa.ArrowException):
            return leaf.name
    return None


class ParquetSource(FileSource):
    def recognises(self, path: str, head: bytes) -> bool:
        has_the_name = bool(head) and path.lower().endswith(EXTENSIONS)
        return has_the_name or head.startswith(_MAGIC)

    def scan(self, file: Entry, request: ScanRequest) -> Scan:
        input = request.finder.input
        with _opened(file) as content:
            name, parquet = input.label or file.path, content.parquet
            kind = "Delta Lake" if isinstance(file, DeltaFile) else "Parquet"
            layout = ArrowLayout.find(kind, content.schema, request.finder, file)
            if not request.sections:
                return Scan(layout)
            stored_names = content.stored_names(layout.wanted.values())
            check_footer(parquet, stored_names)
            warnings = check_pages(parquet, parquet.stored_columns(stored_names), name)
            ranges = list(_ranges(file, content, layout, request.piece_bytes))
        return Scan(layout, ranges, warnings, layout.units(input.fields))

    def read(self, ranges: Sequence[Range[ArrowLayout]]) -> Iterator[ArrowBatch]:
        for span in ranges:
            with reading(span.file), _opened(span.file) as content:
                try:
                    yield from _batches(content, span)
                except FetchError:
                    raise
                except (OSError, pa.ArrowException) as error:
                    name = _unreadable_column(content, span)
                    if name is None:
                        raise
                    raise DataError(
                        f"{span.file.path}, column {quoted(name)}: cannot be read: "
                        f"{error}. Write the file again; if the column is a fixed-size "
                        "list with nulls, as a plain list."
                    ) from None

    def sample(
        self, file: Entry, csv_keys: Mapping[str, Any], budget: int
    ) -> FileSample | None:
        sample = super().sample(file, csv_keys, budget)
        with _opened(file) as content:
            names = class_names(content.schema)
        return sample and replace(sample, class_names=names)
