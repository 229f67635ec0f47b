"""What a dataset remembers of its input files, and what it then asks of new ones."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from recordkit._dataset.info import InputFile, Manifest, columns_of
from recordkit._dataset.schema_evolution import label_fields
from recordkit._fs import storage
from recordkit._fs.storage import Entry
from recordkit._schema.model import SchemaModel
from recordkit._schema.resolve import record_spec, row_spec

_END_BYTES = 64 << 10  # Read at each end of a file. Two batches of data differ there.
_READERS = 16  # In an object store, the time goes into waiting for each request.


def fingerprint(path: str, size: int) -> str:
    """A hash of the two ends of a file's first `size` bytes."""
    digest = hashlib.blake2b(digest_size=8)
    with storage.open_input(path) as file:
        if size <= 2 * _END_BYTES:
            digest.update(file.read(size))
        else:
            digest.update(file.read_at(_END_BYTES, 0))
            digest.update(file.read_at(_END_BYTES, size - _END_BYTES))
    return digest.hexdigest()


def _input_file(entry: Entry) -> InputFile:
    name = storage.name_of(entry.path)
    return InputFile(name, entry.size, fingerprint(entry.path, entry.size))


def input_files(entries: Sequence[Entry]) -> tuple[InputFile, ...]:
    """The files as the manifest remembers them."""
    if not any(storage.is_remote(entry.path) for entry in entries):
        return tuple(map(_input_file, entries))
    with ThreadPoolExecutor(_READERS) as readers:
        return tuple(readers.map(_input_file, entries))


def fewest_columns(dataset: Manifest, schema: SchemaModel) -> int:
    """How many columns new CSV without a header needs, for `schema` to find its fields.

    That is as many as the dataset's input had, but for a label that stands last.
    """
    before, now = (row_spec(each).fields_of(None) for each in (dataset.schema, schema))
    is_numbered = all(
        csv.header is False and not csv.names
        for csv in (dataset.schema.csv, schema.csv)
    )
    shared = before.keys() & now.keys()
    if not is_numbered or any(before[n].columns != now[n].columns for n in shared):
        return 0
    labels, others = set[int](), set[int]()
    label_names = label_fields(record_spec(dataset.schema))
    for name, field in before.items():
        columns = (*(columns_of(dataset, name) or ()), *(field.columns or ()))
        positions = labels if name in label_names else others
        positions.update(int(column) for column in columns if column.isdecimal())
    last = max(others, default=-1)
    count = dataset.conversions[0].column_count or max([last, *labels]) + 1
    return count - sum(position > last for position in labels)


def known_skips(dataset: Manifest, schema: SchemaModel) -> dict[str, str]:
    """The keys of `csv` with which `schema` skips the lines that the dataset's did.

    Each has the row that it left out, if that looked like data, or else an empty text.
    """
    return {
        key: dataset.conversions[0].skipped_data.get(key, "")
        for key in ("skip_rows", "skip_after_header", "skip_footer")
        if (lines := getattr(schema.csv, key))
        and lines == getattr(dataset.schema.csv, key)
    }
