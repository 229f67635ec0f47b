"""A schema for the tf.train.Example or SequenceExample records that anyone wrote."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from recordkit._base.errors import DataError
from recordkit._base.progress import reading
from recordkit._base.wording import counted, quoted
from recordkit._dataset.finding import (
    RECORD_FILE_NAME,
    dataset_at,
    first_with_content,
    foreign_files,
    holds_records,
    record_file,
    tfds_at,
    tfds_folder,
)
from recordkit._dataset.schema_evolution import without_label
from recordkit._fs.listing import list_files
from recordkit._infer.draft import (
    LABEL_NAME,
    NO_DEFAULT,
    Guess,
    as_role,
    find_labels,
    find_role,
    finish,
)
from recordkit._schema.model import SchemaModel, read_schema
from recordkit._schema.resolve import record_spec, stored_schema
from recordkit._schema.types.text import invalid_utf8
from recordkit._tfrecord.decoder import tensors_in
from recordkit._tfrecord.features import KIND_TAGS, Feature
from recordkit._tfrecord.files import Block, RecordFile, map_ahead

_MOST_CLASSES = 1000
_LIST_TYPES = {"float_list": "float32", "int64_list": "int64", "bytes_list": "string"}
_LEAST_INT64 = -(2**63)
_SAMPLE_BYTES, _SAMPLE_FILES = 64 << 20, 256
_MOST_KEYS = 20_000


def _tensor_type(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "float64" if dtype == np.float64 else "float32"
    return "bool" if dtype.kind == "b" else "int64"


@dataclass
class _SeenKey:
    """What has been seen under one key."""

    present: int = 0  # Records in which it has a value.
    kinds: set[str] = field(default_factory=set)  # Of the lists that have values.
    declared: set[str] = field(default_factory=set)  # Of the empty lists too.
    lengths: set[int] = field(default_factory=set)  # Of lists, or a sequence's steps.
    is_sequence: bool = False
    is_binary: bool = False
    low: int = 0
    high: int = 0
    # A type for each block's tensors, and None for a block that has other values.
    tensor_types: set[str | None] = field(default_factory=set)
    tensor_starts: set[tuple[int, ...]] = field(default_factory=set)  # The first axis,
    tensor_ends: set[tuple[int, ...]] = field(default_factory=set)  # and the others.

    def add(self, feature: Feature, records: int) -> None:
        """Takes note of what a block of so many records has."""
        counts = feature.counts
        lengths = counts if feature.is_sequence else counts[counts > 0]
        if len(lengths):  # The extremes are enough to know whether they vary.
            self.lengths |= {int(lengths.min()), int(lengths.max())}
        self.present += int(np.count_nonzero(feature.counts_by_record(records)))
        self.kinds |= set(feature.values)
        self.declared |= {
            kind for kind, tag in KIND_TAGS.items() if tag in feature.tags
        }
        self.is_sequence |= feature.is_sequence
        if "int64_list" in feature.values:
            numbers = feature.values["int64_list"].to_numpy()
            self.low = int(numbers.min(initial=self.low))
            self.high = int(numbers.max(initial=self.high))
        if "bytes_list" in feature.values:
            self.is_binary |= bool(invalid_utf8(feature.values["bytes_list"]).any())
            tensors = tensors_in(feature)
            self.tensor_types.add(
                _tensor_type(tensors.values.dtype) if tensors else None
            )
            for shape in tensors.shapes if tensors else ():
                self.tensor_starts.add(shape[:1])
                self.tensor_ends.add(shape[1:])

    def why_left_out(self) -> str | None:
        if len(self.kinds) > 1:
            return "its kind differs between records"
        if self.is_sequence and self.kinds and len(self.lengths) > 1:
            return "its steps differ in length"
        if self.is_sequence and not self.kinds:
            return "none of its steps has a value"
        return None

    def list_shape(self) -> list[int | None]:
        """The shape of its values, where a tensor counts as one."""
        if len(self.lengths) > 1:
            return [None]
        steps: list[int | None] = [None] if self.is_sequence else []
        return [*steps, *(self.lengths - {1})]

    def looks_like_an_index(self) -> bool:
        return not self.list_shape() and self.low == 0 and 0 < self.high < _MOST_CLASSES

    def as_tensors(self) -> dict[str, Any] | None:
        """The type and shape of its tensors, unless no field can have those."""
        if len(self.tensor_types) != 1 or len(self.tensor_ends) != 1:
            return None
        (kind,), (end,) = self.tensor_types, self.tensor_ends
        start = min(self.tensor_starts) if len(self.tensor_starts) == 1 else (None,)
        shape = [*self.list_shape(), *start, *end]
        if kind is None or None in shape[1:] or 0 in shape:
            return None
        return {"type": kind, "shape": shape}


def _type_and_shape(key: _SeenKey) -> Guess:
    if tensors := key.as_tensors():
        return Guess(tensors, ["stored with tf.io.serialize_tensor"])
    kind = min(key.kinds or key.declared or {"bytes_list"})
    has_tensors = any(key.tensor_types)
    name = "bytes" if key.is_binary or has_tensors else _LIST_TYPES[kind]
    guess = Guess({"type": name, "shape": key.list_shape()})
    if has_tensors:
        guess.notes.append("serialized tensors that have no common type and shape")
    if not key.kinds:
        guess.notes.append("never has a value, so the type is a guess")
    if key.is_sequence:
        guess.notes.append("a feature list of a SequenceExample")
    return guess


def _spare_value(key: _SeenKey, guess: Guess) -> object:
    """A default that, where the type has room, no real value equals."""
    below_all = key.low - 1 if key.low > _LEAST_INT64 else 0
    spare = {"float32": ".nan", "float64": ".nan", "int64": below_all, "bool": False}
    return spare.get(guess.keys["type"], "")


def _add_classes(
    guess: Guess, key: _SeenKey, role: str | None, names: list[str] | None
) -> None:
    """`names` are what a TFDS folder lists for the key's integers."""
    if key.kinds != {"int64_list"}:
        return
    if names and key.low == 0 and key.high < len(names):
        guess.keys |= {"type": "string", "classes": names}
        guess.notes.append("the classes are from the TFDS folder")
    elif names:
        stray = key.low or key.high
        guess.notes.append(f"no `classes`, as the TFDS folder names none for {stray}")
    elif role == "label" and key.looks_like_an_index():
        guess.keys["classes"] = list(range(key.high + 1))


def _guess_field(
    key: _SeenKey, rows: int, role: str | None, names: list[str] | None
) -> Guess:
    guess = _type_and_shape(key)
    shape = guess.keys["shape"]
    if not shape:
        del guess.keys["shape"]
    _add_classes(guess, key, role, names)
    if key.present == rows or None in shape:
        return guess
    if role or "classes" in guess.keys:
        guess.notes.append(f"{NO_DEFAULT}: filter those records out")
    else:
        guess.keys["default"] = _spare_value(key, guess)
        guess.notes.append(f"missing in {counted(rows - key.present, 'record')}")
    return guess


class _SampledBlocks:
    """The first blocks of files that are spread over the set, or all blocks of all."""

    def __init__(self, files: Sequence[RecordFile], everything: bool) -> None:
        step = 1 if everything else -(-len(files) // _SAMPLE_FILES)
        self.files, self.is_whole = files[::step], step == 1
        self._bytes_of_each = None if everything else _SAMPLE_BYTES // len(self.files)

    def __iter__(self) -> Iterator[Block]:
        for file in self.files:
            size = 0
            for block in file.blocks():
                if self._bytes_of_each is not None and size > self._bytes_of_each:
                    self.is_whole = False
                    break
                size += block.nbytes
                yield block


def _read_keys(
    sample: _SampledBlocks, progress: Callable[[Block], None]
) -> tuple[dict[str, _SeenKey], int]:
    """What the sample has under each key, and how many records it has."""
    keys: dict[str, _SeenKey] = {}
    rows = 0
    for block, features in map_ahead(lambda block: (block, block.features()), sample):
        rows += len(block)
        for name, feature in features.items():
            keys.setdefault(name, _SeenKey()).add(feature, len(block))
        if len(keys) > _MOST_KEYS:
            raise DataError(
                f"{block.path}: the records have more than the limit of "
                f"{_MOST_KEYS:,} distinct keys."
            )
        progress(block)
    if not keys:
        absent = "tf.train.Example features" if rows else "records"
        raise DataError(f"{sample.files[0].path} holds no {absent}.")
    return keys, rows


def _cannot_read_all(path: str, left_out: Mapping[str, str]) -> DataError:
    reasons = "; ".join(
        f"{quoted(key)}: {why}" for key, why in list(left_out.items())[:3]
    )
    return DataError(
        f"{path}: no field can be inferred for {counted(len(left_out), 'key')} "
        f"({reasons}). Give --schema: `recordkit infer` drafts one without them. For "
        "`convert`, add a key that mixes integers and floats to it as float32."
    )


def infer_records(
    files: Sequence[RecordFile],
    labels: Sequence[str] = (),
    id: str | None = None,
    *,
    everything: bool = False,
    all_keys: bool = False,
    quiet: bool = True,
) -> SchemaModel:
    """A schema from a sample of the records or, with `everything`, from all.

    A key that no field can hold is left out with a comment. `all_keys` refuses it
    instead, for a schema that the user will not see.
    """
    sample = _SampledBlocks(files, everything)
    with reading(sample.files, quiet) as progress:
        keys, rows = _read_keys(sample, progress)
    extent = "all" if sample.is_whole else "a sample of"
    source = f"{counted(rows, 'record')} in {counted(len(sample.files), 'file')}"
    heading = [f"Inferred from {extent} {source}."]

    left_out = {name: why for name, key in keys.items() if (why := key.why_left_out())}
    if left_out and all_keys:
        raise _cannot_read_all(files[0].path, left_out)
    names = sorted(keys.keys() - left_out.keys() - {""})
    labels, id = find_labels(names, labels), find_role(names, "id", id)
    named_like_labels = [
        name
        for name in names
        if LABEL_NAME.fullmatch(name) and keys[name].present == rows and name != id
    ]
    if not labels and len(named_like_labels) == 1 and len(names) > 1:
        labels = named_like_labels
        heading.append("The label is a guess, from its name.")
    roles = {id: "id"} | dict.fromkeys(labels, "label")
    tfds = tfds_folder(files[0].path.rpartition("/")[0])
    fields = {
        name: _guess_field(
            keys[name], rows, roles.get(name), tfds.class_names(name) if tfds else None
        )
        for name in names
    }
    return finish(fields, {"label": as_role(labels), "id": id}, heading, left_out)


def schema_of_records(schema: SchemaModel, *, labelled: bool = True) -> SchemaModel:
    """The schema of what a conversion by `schema` stores, with or without its label."""
    plain = stored_schema(schema).to_dict()
    if schema.audio.rate:
        plain["audio"] = {"rate": schema.audio.rate}
    if not labelled:
        plain = {key: plain[key] for key in plain if key not in ("label", "weight")}
        stored = without_label(record_spec(schema)).fields
        plain["fields"] = {name: plain["fields"][name] for name in stored}
    return read_schema(plain)


def infer_if_records(
    paths: Sequence[str],
    labels: Sequence[str] = (),
    id: str | None = None,
    *,
    everything: bool = False,
    quiet: bool = True,
) -> SchemaModel | None:
    """The schema of a dataset, a TFDS folder or TFRecords; None for other input.

    With `everything`, it covers all records and all their keys.
    """
    if dataset := dataset_at(paths):
        schema = schema_of_records(dataset.schema).to_dict()
        names = list(schema["fields"])
        if labels:
            schema["label"] = as_role(find_labels(names, labels))
        if id is not None:
            schema["id"] = find_role(names, "id", id)
        return read_schema(schema)
    if tfds_at(paths):
        files = foreign_files(paths, "all")
    else:
        entries = list_files(paths)
        first = first_with_content(entries) or entries[0]
        if not (RECORD_FILE_NAME.search(first.path) or holds_records(first)):
            return None
        files = [record_file(entry) for entry in entries]
    return infer_records(
        files, labels, id, everything=everything, all_keys=everything, quiet=quiet
    )
