"""Drafts a schema for an input of image or audio files, with classes from their folders."""

import math
import posixpath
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
from recordkit._infer.draft import SPLIT_WORD, Guess, doubt_about_splits, finish
from recordkit._schema.model import SchemaModel
from recordkit._schema.sections import Audio
from recordkit._schema.types.image import is_image_name, upright_shape
from recordkit._sources.audio import read_samples
from recordkit._sources.images import IMAGE_COLUMN
from recordkit._sources.protocol import reading

_MOST_FILES = 200  # That are opened.
_IMAGES_FOR_EACH_TABLE = 20  # Fewer in a folder are taken for its tables' figures.
_USUAL_SIDE, _LONGEST_KEPT_SIDE = 224, 512
_LABEL_FROM_NAMES = (
    'To take a label from the files\' names, add a `path` such as "{label}_*" for '
    'cat_1.jpg or "*_{label}.*" for 1_cat.jpg, a field of that name with `classes`, '
    "and `label`."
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


def _picture(files: Sequence[Entry]) -> Guess:
    """A file that is no image is passed over, as `convert` reports it."""
    shapes = []
    for file in files:
        with reading(file):
            shapes.append(
                upright_shape(storage.read_bytes(file.path, limits.FILE_BYTES))
            )
    if not any(shapes):
        paths = (file.path for file in files)
        raise DataError(f"{listed(paths, 3)} cannot be read as images.")
    return image_field(list(filter(None, shapes)))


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
    doubts += doubt_about_splits("folders", list(filter(SPLIT_WORD.fullmatch, names)))
    folders = {storage.name_of(posixpath.dirname(file.path)) for file in files}
    return sorted(name for name in folders - {""} if not SPLIT_WORD.fullmatch(name))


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
        fields = {IMAGE_COLUMN: _picture(chosen)}
    else:
        sound, audio = _sound(chosen, window, doubts)
        fields = {"sound": sound}
        series = {"window": window} if window else {}  # Each file is a series.
        rest = {"series": series, "audio": audio, "features": "sound"}
    heading = [f"Inferred from {len(chosen):,} of {counted(len(files), kind)}."]

    label = labels[0] if labels else "label"
    if label in fields:
        raise UsageError(f"--label: {quoted(label)} is the {kind}. Give another name.")
    classes = _classes_of_folders(files, doubts)
    if len(classes) > 1:
        heading.append("The label is the name of each file's folder.")
        fields[label] = Guess({"type": "string", "classes": classes})
        rest |= {"path": f"{{{label}}}/*", "label": label}
    elif labels:
        raise UsageError(
            f"--label: {kind}s have no column {quoted(label)}, and no folder for each "
            f"class. Infer without it. {_LABEL_FROM_NAMES}"
        )
    else:
        heading.append(_LABEL_FROM_NAMES)
    return finish(fields, rest, heading, {}, doubts), doubts
