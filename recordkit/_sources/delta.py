"""Reads Delta Lake tables through `deltalake`, and refuses Iceberg and Hudi.

The folders of all three keep outdated files, and only a log tells which. Delta's says
which files are current, what their columns are called now, each file's partition values
and its deleted rows. The files are then read like other Parquet, in parallel and in
order, whereas the package itself scans them as one stream in no fixed order.
"""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base import lazy
from recordkit._base.arrays import as_mask, is_list, with_items
from recordkit._base.errors import DataError, UsageError
from recordkit._base.wording import quoted
from recordkit._fs import storage, stores
from recordkit._fs.storage import Entry
from recordkit._sources.arrow import Leaf
from recordkit._sources.inputs import is_partition
from recordkit._sources.parquet import EXTENSIONS, ParquetReader, ParquetSource

_EXPORT = "Export the table to plain Parquet files, and convert those"
_LISTERS = 16  # In an object store, the time goes into waiting for each request.


@dataclass(frozen=True)
class LogEntry:
    """What a table's log says about one of its current files."""

    schema: pa.Schema  # The table's.
    column_mapping: str  # How its columns are found in the file: none, name or id.
    partition: Mapping[str, pa.Scalar]
    deleted: bytes  # A bit for each row, up to the last deleted one at least.


@dataclass(frozen=True)
class DeltaFile(Entry):
    log: LogEntry = field(kw_only=True, compare=False)


def _storage_options(root: str) -> dict[str, str]:
    """Points the package at the store that we use. It finds credentials by itself."""
    if not storage.is_remote(root):
        return {}
    scheme, _, rest = root.partition("://")
    if scheme == "s3":
        options = {"aws_region": stores.file_system(scheme, rest.split("/")[0]).region}
        if endpoint := stores.s3_endpoint():
            options |= {"aws_endpoint_url": endpoint, "allow_http": "true"}
        return options
    if emulator := stores.gcs_emulator():
        return {
            "google_base_url": emulator,
            "google_skip_signature": "true",
            "allow_http": "true",
        }
    return {}


def _deleted_rows(table: Any) -> dict[str, bytes]:
    """For each file with a deletion vector, by its path in the table."""
    root = storage.join(unquote(table.table_uri), "")
    deleted = {}
    for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors()):
        for uri, kept in zip(batch["filepath"], batch["selection_vector"], strict=True):
            path = unquote(uri.as_py()).removeprefix(root)
            deleted[path] = np.packbits(~as_mask(kept.values)).tobytes()
    return deleted


def _read_log(root: str) -> dict[str, LogEntry]:
    """The current files of the table in the folder `root`, by their paths in it."""
    import deltalake

    try:
        table = deltalake.DeltaTable(root, storage_options=_storage_options(root))
        schema = pa.schema(table.schema().to_arrow())
        actions = pa.table(table.get_add_actions())
        deleted = _deleted_rows(table)
    except (deltalake.exceptions.DeltaError, OSError, pa.ArrowException) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise DataError(
            f"{root} is a Delta Lake table, whose log the deltalake package cannot "
            f"read: {cause}. {_EXPORT}."
        ) from error
    metadata = table.metadata()
    mapping = metadata.configuration.get("delta.columnMapping.mode", "none").lower()
    entries = {}
    for row, uri in enumerate(actions["path"].to_pylist() if len(actions) else ()):
        path = unquote(uri)
        partition = {
            name: actions["partition"][row][name] for name in metadata.partition_columns
        }
        has_vector = (
            "deletion_vector" in actions.column_names
            and actions["deletion_vector"][row].is_valid
        )
        entries[path] = LogEntry(
            schema, mapping, partition, deleted[path] if has_vector else b""
        )
    return entries


class DeltaReader(ParquetReader):
    """A file of a Delta table, with the table's columns and without deleted rows."""

    def __init__(self, stream: pa.NativeFile, entry: DeltaFile) -> None:
        super().__init__(stream, entry)
        self._log = entry.log

    @property
    def schema(self) -> pa.Schema:
        return self._log.schema

    def _names_in_file(
        self, columns: Iterable[pa.Field], stored: Iterable[pa.Field]
    ) -> dict[str, str | None]:
        """For each of a table's columns or a struct's members, its name in `stored`."""

        def tag(column: pa.Field, key: bytes) -> str:
            return str((column.metadata or {}).get(key, b"").decode())

        if self._log.column_mapping == "id":
            by_id = {tag(c, b"PARQUET:field_id"): c.name for c in stored}
            if "" in by_id:
                raise OSError("its table finds columns by their ids, and it has none")
            ids = {c.name: tag(c, b"delta.columnMapping.id") for c in columns}
            return {name: by_id.get(number) for name, number in ids.items()}
        physical = {c.name: c.name for c in columns}
        if self._log.column_mapping == "name":
            key = b"delta.columnMapping.physicalName"
            physical = {c.name: tag(c, key) for c in columns}
        by_name = {c.name.lower(): c.name for c in stored}  # Delta ignores case.
        return {name: by_name.get(old.lower()) for name, old in physical.items()}

    @lazy
    def _top_names(self) -> dict[str, str | None]:
        names = self._names_in_file(self.schema, self.file.schema_arrow)
        return names | dict.fromkeys(self._log.partition)

    def stored_name(self, leaf: Leaf) -> str | None:
        return self._top_names[leaf.path[0]]

    @lazy
    def _kept_rows(self) -> list[np.ndarray]:
        """For each row group, a mask of the rows that are not deleted."""
        sizes = [group.num_rows for group in self.groups]
        bits = np.frombuffer(self._log.deleted, np.uint8)
        kept = np.unpackbits(bits, count=sum(sizes)) == 0
        return np.split(kept, np.cumsum(sizes)[:-1])

    def row_count(self, group: int) -> int:
        if self._log.deleted:
            return int(np.count_nonzero(self._kept_rows[group]))
        return super().row_count(group)

    def _as_in_table(self, values: pa.Array, kind: pa.DataType) -> pa.Array:
        """Stored values with the members, and the time zone, of the table's type."""
        if pa.types.is_struct(kind):
            members = []
            for name, stored in self._names_in_file(kind, values.type).items():
                member_type = kind.field(name).type
                if stored is None:
                    members.append(pa.nulls(len(values), member_type))
                else:
                    member = pc.struct_field(values, [stored])
                    members.append(self._as_in_table(member, member_type))
            return pa.StructArray.from_arrays(
                members, kind.names, mask=values.is_null()
            )
        if is_list(kind):
            items = self._as_in_table(values.flatten(), kind.value_type)
            return with_items(values, items)
        if pa.types.is_timestamp(kind) and pa.types.is_timestamp(values.type):
            return values.cast(pa.timestamp(values.type.unit, kind.tz))
        return values

    def _column(self, name: str, data: pa.RecordBatch) -> pa.Array:
        kind, stored = self.schema.field(name).type, self._top_names[name]
        if name in self._log.partition:
            return pa.repeat(self._log.partition[name], len(data))
        if stored is None:  # The column was added after the file was written.
            return pa.nulls(len(data), kind)
        return self._as_in_table(data.column(stored), kind)

    def read(self, groups: range, leaves: Iterable[Leaf]) -> Iterator[pa.RecordBatch]:
        leaves = list(leaves)
        names = dict.fromkeys(leaf.path[0] for leaf in leaves)
        kept = None
        if self._log.deleted:
            kept = np.concatenate(self._kept_rows[groups.start : groups.stop])
        for stored in super().read(groups, leaves):
            columns = {name: self._column(name, stored) for name in names}
            data = pa.record_batch(columns) if columns else stored
            if kept is not None:
                data, kept = data.filter(kept[: len(data)]), kept[len(data) :]
            if len(data):
                yield data


class DeltaSource(ParquetSource):
    name = "Delta Lake"
    reader = DeltaReader


def _is_parquet(file: Entry) -> bool:
    return file.path.lower().endswith(EXTENSIONS)


def _folder_of(file: Entry) -> str:
    return file.path.rpartition("/")[0] or "."


def _possible_roots(folder: str) -> Iterator[str]:
    """The folder and those above it. A table keeps no rows in a hidden one."""
    folder = storage.absolute(folder)
    while folder and not folder.endswith(":/"):
        name = storage.name_of(folder)
        if not is_partition(name):
            yield folder
            if name.startswith(("_", ".")):
                return
        folder = folder.rpartition("/")[0]


def _inside(root: str, name: str) -> list[Entry]:
    """Nothing, if the user has no right to look beside the input."""
    try:
        return storage.children(storage.join(root, name))
    except (PermissionError, NotADirectoryError):
        return []
    except OSError as error:
        if "ACCESS_DENIED" in str(error):  # Arrow gives S3's refusal no error number.
            return []
        raise


def _is_delta_table(root: str) -> bool:
    """Raises DataError for a table of another kind."""
    if _inside(root, "_delta_log"):
        return True
    if _inside(root, ".hoodie"):
        kind = "a Hudi"
    elif any(f.path.endswith(".metadata.json") for f in _inside(root, "metadata")):
        kind = "an Iceberg"
    else:
        return False
    raise DataError(
        f"{root} is {kind} table. Its files may hold old versions of rows, and its log "
        f"cannot be read. {_EXPORT}. If rows were only ever added, copy its Parquet "
        "files to a folder outside it."
    )


def _delta_roots(files: Sequence[Entry]) -> list[str]:
    folders = dict.fromkeys(map(_folder_of, filter(_is_parquet, files)))
    roots = list(dict.fromkeys(root for f in folders for root in _possible_roots(f)))
    with ThreadPoolExecutor(_LISTERS) as listers:
        answers = list(listers.map(_is_delta_table, roots))
    return [root for root, is_table in zip(roots, answers, strict=True) if is_table]


def _paths_in(root: str, files: Sequence[Entry]) -> dict[Entry, str]:
    """For each of the files that lie below `root`, its path from there."""
    folders = {name: storage.absolute(name) for name in set(map(_folder_of, files))}
    paths = {}
    for file in files:
        path = storage.join(folders[_folder_of(file)], storage.name_of(file.path))
        if path.startswith(f"{root}/") and not isinstance(file, DeltaFile):
            paths[file] = path.removeprefix(f"{root}/")
    return paths


def _with_delta_table(
    root: str, files: Sequence[Entry], named: Collection[str]
) -> list[Entry]:
    """`files`, of which those in the table are replaced by its current ones."""
    log, paths = _read_log(root), _paths_in(root, files)
    is_whole = any(f"{root}/".startswith(f"{storage.absolute(p)}/") for p in named)
    if is_whole and (lost := sorted(log.keys() - paths.values())):
        raise DataError(
            f"The log of the Delta Lake table {root} lists {quoted(lost[0], 300)}, "
            f"which is not in its folder. Copy the whole table. If it is a shallow "
            "clone, export it to plain Parquet files."
        )
    current: list[Entry] = []
    for file in files:
        if paths.get(file) in log:
            current.append(DeltaFile(**dataclasses.asdict(file), log=log[paths[file]]))
        elif file not in paths or (file.path in named and not _is_parquet(file)):
            current.append(file)
        elif file.path in named:
            raise UsageError(
                f"{file.path} is not a current file of the Delta Lake table around it, "
                f"so its rows may have been deleted. Name the folder {root} instead. To "
                "read this very file, copy it out of that folder."
            )
    if not current:
        raise UsageError(f"The Delta Lake table {root} has no rows in these files now.")
    return current


def current_files(files: Sequence[Entry], named: Collection[str]) -> list[Entry]:
    """`files`, less those that a table has replaced. `named` are the user's paths."""
    named = set(named)
    for root in sorted(_delta_roots(files), key=len, reverse=True):
        files = _with_delta_table(root, files, named)
    return list(files)
