"""Tells which fields are pictures or recordings, and gives their values as files."""

import io

import numpy as np
import pyarrow as pa

from recordkit._base.arrays import is_list, list_lengths, offsets_of
from recordkit._schema.model import SchemaModel
from recordkit._schema.resolve import record_spec

_FEWEST_SAMPLES = 1000  # Shorter stretches of sound may be equal by chance.
_MOST_CHANNELS = 8


def media_fields(schema: SchemaModel) -> dict[str, str]:
    """For each such field, the word "picture" or "recording".

    A record stores a recording as plain numbers. Where the conversion noted a rate, its
    long signals are taken for recordings.
    """
    found = {}
    for name, field in record_spec(schema).fields.items():
        if field.type.image_shape:
            found[name] = "picture"
        elif schema.audio.rate and field.type.name == "float32" and field.shape:
            steps, *channels = field.shape
            is_long = steps is None or steps >= _FEWEST_SAMPLES
            is_sound = (
                len(channels) <= 1 and field.size // (steps or 1) <= _MOST_CHANNELS
            )
            if is_long and is_sound and not field.transform:
                found[name] = "recording"
    return found


def image_suffix(content: bytes) -> str:
    """Of a stored image, which is a PNG or a JPEG."""
    return "png" if content.startswith(b"\x89PNG") else "jpg"


def as_wav_files(column: pa.Array, rate: int) -> list[bytes]:
    """The recordings of a restored column, in floats, so that no sample changes."""
    import soundfile

    steps, channels = column.flatten(), 1
    if is_list(steps.type):
        steps, channels = steps.flatten(), steps.type.list_size
    samples = steps.to_numpy(zero_copy_only=False).reshape(-1, channels)
    files = []
    for recording in np.split(samples, offsets_of(list_lengths(column))[1:-1]):
        file = io.BytesIO()
        soundfile.write(file, recording, rate, "FLOAT", format="WAV")
        files.append(file.getvalue())
    return files[: len(column)]
