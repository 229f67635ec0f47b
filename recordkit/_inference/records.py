"""A schema for the tf.train.Example or SequenceExample records that anyone wrote."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from recordkit._base.errors import DataError
from recordkit._base.listing import list_files
from recordkit._base.wording import counted, quoted
from recordkit._dataset.finding import (
    RECORD_FILE_NAME,
    dataset_at,
    first_with_content,
    foreign_files,
    holds_records,
    record_file,
    tfds_at,
)
from recordkit._dataset.info import Manifest
from recordkit._dataset.progress import reading
from recordkit._dataset.read_ahead import map_ahead
from recordkit._dataset.record_files import Block, RecordFile
from recordkit._dataset.selection import Selection
from recordkit._dataset.tfds import tfds_folder
from recordkit._inference.draft import LABEL_NAME, as_role, find_role, finish
from recordkit._inference.record_keys import SeenKey, guess_field
from recordkit._schema.model import SchemaModel, read_schema
from recordkit._schema.resolve import stored_schema

_SAMPLE_BYTES, _SAMPLE_FILES = 64 << 20, 256
_MOST_KEYS = 20_000
Labels = str | Sequence[str] | None


class _Sample:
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


def _keys_of(block: Block) -> tuple[Block, dict[str, SeenKey]]:
    features = block.features()
    return block, {name: SeenKey.of(own, len(block)) for name, own in features.items()}


def _read_keys(
    sample: _Sample, progress: Callable[[Block], None]
) -> tuple[dict[str, SeenKey], int]:
    """What the sample has under each key, and how many records it has."""
    keys: dict[str, SeenKey] = {}
    rows = 0
    for block, found in map_ahead(_keys_of, sample):
        rows += len(block)
        for name, key in found.items():
            keys.setdefault(name, SeenKey()).merge(key)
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


def _find_labels(names: Sequence[str], label: Labels) -> list[str]:
    given = [label] if isinstance(label, str) else label or []
    return [found for name in given if (found := find_role(names, "label", name))]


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
    label: Labels,
    id: str | None,
    *,
    everything: bool = False,
    all_keys: bool = False,
    quiet: bool = True,
) -> SchemaModel:
    """A schema from a sample of the records or, with `everything`, from all.

    A key that no field can hold is left out with a comment. `all_keys` refuses it
    instead, for a schema that the user will not see.
    """
    sample = _Sample(files, everything)
    with reading(sample.files, quiet) as progress:
        keys, rows = _read_keys(sample, progress)
    extent = "all" if sample.is_whole else "a sample of"
    source = f"{counted(rows, 'record')} in {counted(len(sample.files), 'file')}"
    heading = [f"Inferred from {extent} {source}."]

    left_out = {name: why for name, key in keys.items() if (why := key.why_left_out())}
    if left_out and all_keys:
        raise _cannot_read_all(files[0].path, left_out)
    names = sorted(keys.keys() - left_out.keys() - {""})
    labels, id = _find_labels(names, label), find_role(names, "id", id)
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
        name: guess_field(
            keys[name], rows, roles.get(name), tfds.class_names(name) if tfds else None
        )
        for name in names
    }
    return finish(fields, {"label": as_role(labels), "id": id}, heading, left_out)


def schema_of_selection(selection: Selection) -> SchemaModel:
    """The schema of the selected records, which may have no label or weight."""
    schema = stored_schema(selection.dataset.schema)
    if selection.labelled:
        return schema
    plain = {k: v for k, v in schema.to_dict().items() if k not in ("label", "weight")}
    plain["fields"] = {name: plain["fields"][name] for name in selection.record.fields}
    return read_schema(plain)


def _schema_of_dataset(dataset: Manifest, label: Labels, id: str | None) -> SchemaModel:
    schema = stored_schema(dataset.schema).to_dict()
    names = list(schema["fields"])
    if label:
        schema["label"] = as_role(_find_labels(names, label))
    if id is not None:
        schema["id"] = find_role(names, "id", id)
    return read_schema(schema)


def infer_if_records(
    paths: Sequence[str],
    label: Labels = None,
    id: str | None = None,
    *,
    everything: bool = False,
    quiet: bool = True,
) -> SchemaModel | None:
    """The schema of a dataset, a TFDS folder or TFRecords; None for other input.

    With `everything`, it covers all records and all their keys.
    """
    if dataset := dataset_at(paths):
        return _schema_of_dataset(dataset, label, id)
    if tfds_at(paths):
        files = foreign_files(paths, "all")
    else:
        entries = list_files(paths)
        first = first_with_content(entries) or entries[0]
        if not (RECORD_FILE_NAME.search(first.path) or holds_records(first)):
            return None
        files = [record_file(entry) for entry in entries]
    return infer_records(
        files, label, id, everything=everything, all_keys=everything, quiet=quiet
    )
