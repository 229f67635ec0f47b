"""Says why a reader cannot take others' records, in words that TensorFlow's lack."""

import shlex
from collections.abc import Collection, Mapping, Sequence

from recordkit._base.errors import DataError
from recordkit._base.wording import nearest, printable, quoted
from recordkit._schema.specs import FieldSpec
from recordkit._tfrecord.decoder import needs_a_value, tensors_in
from recordkit._tfrecord.features import Feature
from recordkit._tfrecord.files import Block, RecordFile, first_block

_SEARCHED_BYTES = 64 << 20  # How far a key that few records have is looked for.
_CHECKED_RECORDS = 32  # Enough to show a wrong schema, and small with any shape.


def _unloadable_form(field: FieldSpec, feature: Feature) -> str | None:
    if feature.is_sequence:
        return "a feature list of a SequenceExample"
    if not field.type.is_text and tensors_in(feature):
        return "a tensor that tf.io.serialize_tensor wrote"
    return None


def _absent_keys(files: Sequence[RecordFile], keys: Collection[str]) -> set[str]:
    """Those of `keys` that no record at the start of the files has."""
    absent, searched = set(keys), 0
    for block in (block for file in files for block in file.blocks()):
        absent -= block.features(absent).keys()
        searched += block.nbytes
        if not absent or searched >= _SEARCHED_BYTES:
            break
    return absent


def refuse_misspelt_keys(
    files: Sequence[RecordFile],
    fields: Mapping[str, FieldSpec],
    declared: Collection[str],
) -> None:
    """A misspelt field that may be missing would get its default in every record.

    `fields` are to be read, and `declared` has the names of all the schema's fields.
    """
    optional = [name for name, field in fields.items() if not needs_a_value(field)]
    block = first_block(files) if optional else None
    if block is None:
        return
    keys = block.features()
    unused = [key for key in keys if key not in declared]
    similar = {
        name: close[0]
        for name in optional
        if name not in keys and (close := nearest(name, unused, 1))
    }
    if similar and (absent := _absent_keys(files, similar)):
        name = min(absent)
        raise DataError(
            f"The first records of {block.path} have no key {quoted(name)}, but have "
            f"{quoted(similar[name])}. If that is meant, rename the field in the schema. "
            f"If not, add {quoted(similar[name])} as another field."
        )


def _unloadable_field(block: Block, fields: Mapping[str, FieldSpec]) -> str | None:
    features = block.features()
    for name, field in fields.items():
        if name in features and (form := _unloadable_form(field, features[name])):
            return f"{quoted(name)} is {form}"
    return None


def is_loadable(files: Sequence[RecordFile], fields: Mapping[str, FieldSpec]) -> bool:
    block = first_block(files)
    return block is None or _unloadable_field(block, fields) is None


def convert_command(paths: Sequence[str]) -> str:
    """What makes any records loadable, from the folder `dataset`."""
    return printable(
        shlex.join(["recordkit", "convert", *paths, "--output", "dataset"])
    )


def refuse_unloadable(
    paths: Sequence[str], files: Sequence[RecordFile], fields: Mapping[str, FieldSpec]
) -> None:
    """Raises DataError unless the first records are plain Examples that fit."""
    block = first_block(files)
    if block is None:
        return
    if unloadable := _unloadable_field(block, fields):
        raise DataError(
            f"{block.path}: {unloadable}, which `load` does not parse. "
            f"Run `{convert_command(paths)}`, and load that folder."
        )
    block.slice(0, _CHECKED_RECORDS).columns(fields)
