"""Drafts a schema for an input of image or audio files, with classes from their paths."""

import math
import posixpath
import re
import statistics
from collections import Counter
from collections.abc import Sequence
from typing import Any

from recordkit._base import limits
from recordkit._base.errors import DataError, UsageError
from recordkit._base.wording import counted, listed, quoted
from recordkit._fs import storage
from recordkit._fs.listing import is_note, list_files
from recordkit._fs.storage import Entry
from recordkit._infer.draft import SPLIT_WORD, Guess, finish
from recordkit._infer.fields import FEW
from recordkit._schema.model import SchemaModel
from recordkit._schema.sections import Audio
from recordkit._schema.types.image import is_image_name, upright_shape
from recordkit._sources.audio import read_samples
from recordkit._sources.images import IMAGE_COLUMN
from recordkit._sources.protocol import reading

_MOST_FILES = 200  # That are opened.
_IMAGES_FOR_EACH_TABLE = 20  # Fewer in a folder are taken for its tables' figures.
_USUAL_SIDE, _LONGEST_KEPT_SIDE = 224, 512
_BETWEEN_PARTS = re.compile(r"([-_. ]+)")
_LABEL_FROM_NAMES = (
    'To take a label from the files\' names, add a `path` such as "{label}_*", a '
    "field of that name with `classes`, and `label`."
)


def _mostly_images(folder: str, entries: Sequence[Entry]) -> list[Entry] | None:
    files = [entry for entry in entries if not entry.is_folder]
    images = [file for file in files if is_image_name(file.path)]
    others = [storage.name_of(f.path) for f in files if not is_image_name(f.path)]
    tables = sum(not is_note(name) or name.endswith(".json") for name in others)
    return images if len(images) >= max(_IMAGES_FOR_EACH_TABLE * tables, 1) else None


def are_images(paths: Sequence[str]) -> bool:
    """Whether the input is image files, as opposed to tables or records."""
    try:
        files = list_files(paths, choose=_mostly_images)
    except UsageError:  # The readers of datasets and tables say better what is wrong.
        return False
    return all(is_image_name(file.path) for file in files)


def image_field(shapes: Sequence[tuple[int, ...]]) -> Guess:
    """Small images of one size keep it. Others become squares, and few are enlarged."""
    sizes, note = {shape[:2] for shape in shapes}, "the images' own size"
    size = next(iter(sizes))
    if len(sizes) > 1 or max(size) > _LONGEST_KEPT_SIDE:
        side = statistics.median_low(min(shape[:2]) for shape in shapes)
        size = (min(side, _USUAL_SIDE),) * 2
        note = "scaled, and cut to the middle; `fit: pad` keeps the edges"
    channels = max(shape[2] for shape in shapes)
    return Guess({"type": "image", "shape": [*size, channels]}, [note])


def audio_section(
    formats: Sequence[tuple[int, int]], doubts: list[str]
) -> tuple[dict[str, Any], int]:
    """The section for recordings of these rates and channels, and the channels it leaves."""
    rates = Counter(rate for rate, _ in formats)
    channels = {count for _, count in formats}
    audio: dict[str, Any] = {"rate": rates.most_common(1)[0][0]}
    if len(rates) > 1:
        doubts.append("The rates differ, so `audio.rate` resamples to the commonest.")
    if len(channels) > 1:
        doubts.append(
            "The numbers of channels differ, so `audio.mono` mixes them down."
        )
    count = channels.pop() if len(channels) == 1 else 1
    if count == 1:
        audio["mono"] = True
    return audio, count


def _picture(files: Sequence[Entry], doubts: list[str]) -> Guess:
    shapes, unreadable = [], []
    for file in files:
        with reading(file):
            shape = upright_shape(storage.read_bytes(file.path, limits.FILE_BYTES))
        if shape:
            shapes.append(shape)
        else:
            unreadable.append(file.path)
    if not shapes:
        raise DataError(f"{listed(unreadable, 3)} cannot be read as images.")
    if unreadable:
        doubts.append(
            f"{listed(unreadable, 3)} cannot be read as images. --max-bad-rows leaves "
            "them out."
        )
    return image_field(shapes)


def _sound(
    files: Sequence[Entry], window: int | None, doubts: list[str]
) -> tuple[Guess, dict[str, Any]]:
    """The field of the samples, and the `audio` section."""
    formats = []
    for file in files:
        with reading(file):
            samples, rate = read_samples(file, Audio())
        formats.append((rate, samples.shape[1]))
    audio, count = audio_section(formats, doubts)
    columns = "0" if count == 1 else f"0..{count - 1}"
    keys = {"type": "float32", "shape": [window, count], "columns": columns}
    return Guess(keys), audio


def _classes_of_folders(files: Sequence[Entry], doubts: list[str]) -> list[str]:
    """The names of the files' folders, but for those that name splits."""
    below = (posixpath.dirname(file.path.removeprefix(file.above)) for file in files)
    names = {name for path in below for name in path.split("/")}
    splits = sorted(filter(SPLIT_WORD.fullmatch, names))
    if len(splits) > 1:
        doubts.append(
            f"The folders {listed(splits)} seem to be different splits, which "
            "one `convert` would mix. Convert each on its own, with --append --split NAME."
        )
    folders = {storage.name_of(posixpath.dirname(file.path)) for file in files}
    return sorted(name for name in folders - {""} if not SPLIT_WORD.fullmatch(name))


def _parts_of_names(files: Sequence[Entry]) -> tuple[str, dict[str, list[str]]]:
    """A `path` such as "{part_1}_{part_2}.*", and the values of the parts that recur.

    There are none unless all names have the same marks between their parts.
    """
    stems = (posixpath.splitext(storage.name_of(file.path))[0] for file in files)
    names = [_BETWEEN_PARTS.split(stem) for stem in stems]
    if len({tuple(name[1::2]) for name in names}) > 1 or not all(map(all, names)):
        return "", {}
    pattern, recurring = list(names[0]), {}
    for at in range(0, len(pattern), 2):
        part, values = f"part_{at // 2 + 1}", sorted({name[at] for name in names})
        pattern[at] = f"{{{part}}}"
        if 1 < len(values) <= len(files) / 2:
            recurring[part] = values
    return "".join(pattern) + ".*", recurring


def _look_like_classes(values: Sequence[str]) -> bool:
    """Words do, and a few numbers from 0. Other numbers count houses, people or takes."""
    if all(value[0].isalpha() for value in values):
        return not all(map(SPLIT_WORD.fullmatch, values))
    return len(values) <= FEW and set(values) == set(map(str, range(len(values))))


def _classes_of_names(
    files: Sequence[Entry], label: str, doubts: list[str]
) -> tuple[str, list[str]]:
    """The `path` that takes the label from a part of each name, and its classes, if any."""
    path, parts = _parts_of_names(files)
    likely = (part for part, values in parts.items() if _look_like_classes(values))
    part = label if f"{{{label}}}" in path else next(likely, "")
    if part not in parts:
        return "", []
    classes = parts.pop(part)
    if part != label:
        doubts.append(
            f"The label is a guess, from the files' names: {listed(classes, 3)}."
        )
    doubts += [
        f"{other} of the names recurs too: {listed(values, 3)}. To predict it, infer "
        f"again with --label {other}. If it tells who or what was recorded, convert "
        f"with --group-by {other}."
        for other, values in parts.items()
    ]
    return path.replace(f"{{{part}}}", f"{{{label}}}"), classes


def infer_media(
    files: Sequence[Entry],
    labels: Sequence[str],
    id: str | None,
    window: int | None,
    warnings: Sequence[str],
) -> tuple[SchemaModel, list[str]]:
    """The schema and what to check. Each file is a record, or a recording has windows."""
    kind = "image" if is_image_name(files[0].path) else "recording"
    if id is not None or len(labels) > 1:
        raise UsageError(
            f"{kind.title()}s have no column for --id or a second --label."
        )
    if kind == "image" and window:
        raise UsageError("Images have no rows for --window. Infer without it.")
    doubts = list(warnings)
    chosen = files[:: math.ceil(len(files) / _MOST_FILES)]
    rest: dict[str, Any] = {}
    if kind == "image":
        fields = {IMAGE_COLUMN: _picture(chosen, doubts)}
    else:
        sound, audio = _sound(chosen, window, doubts)
        fields = {"sound": sound}
        series = {"window": window} if window else {}  # Each file is a series.
        rest = {"series": series, "audio": audio, "features": "sound"}
    heading = [f"Inferred from {len(chosen):,} of {counted(len(files), kind)}."]

    label = labels[0] if labels else "label"
    if label in fields:
        raise UsageError(f"--label: {quoted(label)} is the {kind}. Give another name.")
    path, classes = f"{{{label}}}/*", _classes_of_folders(files, doubts)
    if len(classes) > 1:
        heading.append("The label is the name of each file's folder.")
    else:
        path, classes = _classes_of_names(files, label, doubts)
    if classes:
        fields[label] = Guess({"type": "string", "classes": classes})
        rest |= {"path": path, "label": label}
    elif labels:
        raise UsageError(
            f"--label: {kind}s have no column {quoted(label)}, and neither their folders "
            f"nor their names show classes. Infer without it. {_LABEL_FROM_NAMES}"
        )
    else:
        heading.append(_LABEL_FROM_NAMES)
    return finish(fields, rest, heading, {}, doubts), doubts
