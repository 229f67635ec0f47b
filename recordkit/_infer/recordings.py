"""Drafts a schema for an input of audio files: a record for each, or for each window."""

import math
import posixpath
from collections import Counter
from collections.abc import Sequence
from typing import Any

from recordkit._base.errors import UsageError
from recordkit._base.wording import counted, listed, quoted
from recordkit._fs.storage import Entry
from recordkit._infer.draft import SPLIT_WORD, Guess, finish
from recordkit._schema.model import SchemaModel
from recordkit._schema.sections import Audio
from recordkit._sources.audio import read_samples
from recordkit._sources.protocol import reading

_MOST_FILES = 200  # That are decoded.
_LABEL_FROM_NAMES = (
    'To take a label from the files\' names, add a `path` such as "{label}_*.wav", a '
    "field of that name with `classes`, and `label`."
)


def _format_of(file: Entry) -> tuple[int, int]:
    """A recording's rate and its number of channels."""
    with reading(file):
        samples, rate = read_samples(file, Audio())
    return rate, samples.shape[1]


def _sound(
    files: Sequence[Entry], window: int | None, doubts: list[str]
) -> tuple[Guess, dict[str, Any]]:
    """The field of the samples, and the `audio` section."""
    formats = [_format_of(file) for file in files]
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
    columns = "0" if count == 1 else f"0..{count - 1}"
    keys = {"type": "float32", "shape": [window, count], "columns": columns}
    return Guess(keys), audio


def infer_recordings(
    files: Sequence[Entry], labels: Sequence[str], id: str | None, window: int | None
) -> tuple[SchemaModel, list[str]]:
    """The schema and what to check. Folders are classes, unless they name splits."""
    if id is not None or len(labels) > 1:
        raise UsageError("Recordings have no columns for --id or for a second --label.")
    doubts: list[str] = []
    chosen = files[:: math.ceil(len(files) / _MOST_FILES)]
    sound, audio = _sound(chosen, window, doubts)
    fields = {"sound": sound}
    series = {"window": window} if window else {}  # Each file is a series.
    rest: dict[str, Any] = {"series": series, "audio": audio, "features": "sound"}
    heading = [f"Inferred from {len(chosen):,} of {counted(len(files), 'recording')}."]

    folders = [
        posixpath.dirname(f.path.removeprefix(f.above)).split("/") for f in files
    ]
    splits = {name for path in folders for name in path if SPLIT_WORD.fullmatch(name)}
    classes = sorted({path[-1] for path in folders} - splits - {""})
    if len(splits) > 1:
        doubts.append(
            f"The folders {listed(sorted(splits))} seem to be different splits, which "
            "one `convert` would mix. Convert each on its own, with --append --split NAME."
        )
    if len(classes) > 1:
        label = labels[0] if labels else "label"
        fields[label] = Guess({"type": "string", "classes": classes})
        rest |= {"path": f"{{{label}}}/*", "label": label}
        heading.append("The label is the name of each file's folder.")
    elif labels:
        raise UsageError(
            f"--label: recordings have no column {quoted(labels[0])}, and these are not "
            f"in a folder for each class. Infer without it. {_LABEL_FROM_NAMES}"
        )
    else:
        heading.append(_LABEL_FROM_NAMES)
    return finish(fields, rest, heading, {}, doubts), doubts
