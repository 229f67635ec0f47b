"""Reads and writes manifest.json. docs/format.md describes it."""

import dataclasses
import functools
import json
import re
from typing import Any

import google_crc32c
import pydantic

from recordkit._base.errors import DataError, SchemaError
from recordkit._base.wording import quoted
from recordkit._dataset.info import Conversion, Manifest, Split, as_json, listed_files
from recordkit._dataset.schema_evolution import without_label
from recordkit._fs import storage
from recordkit._schema.model import SchemaModel, read_schema
from recordkit._schema.resolve import record_spec

NAME = "manifest.json"
_SKIPPED_IN_WARNING = re.compile(r"`csv.(skip_\w+)` leaves out .(.*)., which looks")
FORMAT_VERSION = 3  # What is written. Every earlier one is read.
FILE_NAME = re.compile(
    r"\w+-[0-9a-f]{8}-\d{5}-of-\d{5}\.(tfrecord(\.gz)?|parquet)"
    r"|rejects-[0-9a-f]{8}\.jsonl|tails-[0-9a-f]{8}\.arrows",
    re.ASCII,
)
_LEAVES_FOLDER = re.compile(r"^\.{0,2}$|[/\\:\0]")
_REMEDY = "Restore it, or convert again into an empty folder."


def checksum_text(crc: int) -> str:
    return f"crc32c:{crc:08x}"


def _checksum(plain: dict[str, Any]) -> str:
    content = {key: value for key, value in plain.items() if key != "checksum"}
    compact = json.dumps(content, separators=(",", ":"))
    return checksum_text(google_crc32c.value(compact.encode()))


def assemble(
    path: str,
    schema: SchemaModel,
    splits: dict[str, Split],
    conversions: tuple[Conversion, ...],
) -> Manifest:
    return Manifest(
        path=path,
        format_version=FORMAT_VERSION,
        schema=schema,
        rows_read=sum(each.rows_read for each in conversions),
        rows_written=sum(each.rows_written for each in conversions),
        rows_rejected=sum(each.rows_rejected for each in conversions),
        rows_filtered=sum(each.rows_filtered for each in conversions),
        splits=splits,
        conversions=conversions,
    )


def to_bytes(dataset: Manifest) -> bytes:
    plain = as_json(dataset)
    del plain["path"]
    plain["checksum"] = _checksum(plain)
    return json.dumps(plain, indent=1, allow_nan=False).encode()


@functools.cache
def _adapter() -> pydantic.TypeAdapter[Manifest]:
    return pydantic.TypeAdapter(Manifest)


def _damaged(folder: str, what: object) -> DataError:
    return DataError(f"{storage.join(folder, NAME)} is damaged: {what}. {_REMEDY}")


def _decoded(folder: str, data: bytes) -> dict[str, Any]:
    """The manifest's JSON, if its version is one that we read."""
    try:
        plain = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise _damaged(folder, f"it is not JSON ({error})") from None
    version = plain.get("format_version") if isinstance(plain, dict) else None
    if type(version) is not int or version < 1:
        raise _damaged(
            folder,
            "it has no valid format_version, so recordkit may not have written it",
        )
    if version > FORMAT_VERSION:
        raise DataError(
            f"{storage.join(folder, NAME)} has format_version {version}, and this "
            f"recordkit reads up to {FORMAT_VERSION}. Upgrade recordkit."
        )
    return dict(plain)


def _with_skipped_data(dataset: Manifest) -> Manifest:
    """Formats 1 and 2 say only in a warning that a skipped row looked like data."""
    conversions = []
    for each in dataset.conversions:
        skipped = dict(_SKIPPED_IN_WARNING.findall("\n".join(each.warnings)))
        conversions.append(dataclasses.replace(each, skipped_data=skipped))
    return dataclasses.replace(dataset, conversions=tuple(conversions))


def _validated(folder: str, plain: dict[str, Any]) -> Manifest:
    # In format 1, `schema` may lack the keys that the first release did not know.
    written = plain.get("full_schema", plain.get("schema"))
    try:
        schema = read_schema(written if isinstance(written, dict) else {})
        return _adapter().validate_python(plain | {"path": folder, "schema": schema})
    except SchemaError as error:
        raise _damaged(folder, str(error).rstrip(".")) from None
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        location = ".".join(map(str, first["loc"]))
        raise _damaged(folder, f"{quoted(location)}: {first['msg']}") from None


def _check_readable(dataset: Manifest) -> None:
    folder = dataset.path
    for shard in listed_files(dataset):
        if _LEAVES_FOLDER.search(shard.file):
            raise DataError(
                f"{storage.join(folder, NAME)} names {quoted(shard.file, 300)}, a file "
                f"outside its folder. {_REMEDY}"
            )
    splits = dataset.splits
    if not splits or not all(s.shards and s.rows > 0 for s in splits.values()):
        raise _damaged(folder, "it lists no records")
    for name, split in splits.items():
        if split.compression not in ("gzip", "none"):
            raise _damaged(
                folder, f"the split {quoted(name)} has an unknown compression"
            )


def _adds_up(split: Split, schema: SchemaModel) -> bool:
    record = record_spec(schema)
    stored = record if split.labelled else without_label(record)
    return (
        split.rows == sum(shard.rows for shard in split.shards)
        and split.statistics.keys() == stored.fields.keys()
    )


def _flaw(dataset: Manifest, plain: dict[str, Any], needs_checksum: bool) -> str | None:
    for name, split in dataset.splits.items():
        if not _adds_up(split, dataset.schema):
            return f"the counts of the split {quoted(name)} do not add up"
    is_checked = needs_checksum or "checksum" in plain
    if is_checked and plain.get("checksum") != _checksum(plain):
        return "it fails its checksum (if you edited it, remove that key to load it)"
    return None


def parse(
    folder: str, data: bytes, *, needs_checksum: bool = False
) -> tuple[Manifest, DataError | None]:
    """The dataset that `data` describes, and any flaw that still lets it be understood."""
    plain = _decoded(folder, data)
    dataset = _validated(folder, plain)
    if plain["format_version"] < 3:
        dataset = _with_skipped_data(dataset)
    _check_readable(dataset)
    flaw = _flaw(dataset, plain, needs_checksum)
    return dataset, _damaged(folder, flaw) if flaw else None


def read_text(folder: str) -> bytes | None:
    """The bytes of a folder's manifest, or None if it has none."""
    path = storage.join(folder, NAME)
    try:
        return storage.read_bytes(path) if storage.stat(path) else None
    except OSError as error:
        raise DataError(
            f"Cannot read {path}: {error}. Check the path and your permissions."
        ) from error


def _find_once(folder: str) -> Manifest | None:
    data = read_text(folder)
    if data is None:
        return None
    dataset, flaw = parse(folder, data)
    if flaw:
        raise flaw
    return dataset


def find(folder: str) -> Manifest | None:
    try:
        return _find_once(folder)
    except DataError:
        if not storage.is_remote(folder):
            raise
    # An object is read in several requests, and a commit may have come between them.
    return _find_once(folder)


def no_dataset(folder: str) -> DataError:
    return DataError(
        f"{folder}: no dataset here (there is no {NAME}). Check the path, or run "
        "`recordkit convert`; TFRecords that recordkit did not write need `schema=`."
    )


def read(folder: str) -> Manifest:
    dataset = find(folder)
    if dataset is None:
        raise no_dataset(folder)
    return dataset
