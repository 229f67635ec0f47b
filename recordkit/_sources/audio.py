"""WAV, FLAC, OGG and MP3. As an input, a recording is a table of samples by channels."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from recordkit._base import limits
from recordkit._base.errors import DataError, Reason
from recordkit._base.wording import counted
from recordkit._fs import storage
from recordkit._fs.storage import Entry
from recordkit._schema.sections import Audio
from recordkit._sources.array_files import (
    CUT_OFF,
    NPY_SIGNATURE,
    as_record_batch,
    decode_array,
)
from recordkit._sources.arrow import ArrowBatch, ArrowLayout
from recordkit._sources.batch import BLOCK_BYTES
from recordkit._sources.protocol import (
    FileSource,
    Range,
    Scan,
    ScanRequest,
    naming,
    reading,
)

SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3")
_SIGNATURE = re.compile(
    rb"(RIFF|RF64)....WAVE|fLaC[\0\x80]|OggS\0|ID3[\2-\4]\0", re.DOTALL
)
_UNKNOWN_LENGTH = 0x7FFF0000  # A WAV that was written to a pipe states this or more.
_NO_RECORDING = Reason(
    "is no WAV, FLAC, OGG, MP3 or .npy file, or is damaged",
    "Save it again in one of those formats",
)
_TOO_LONG = Reason(
    f"is over the limit of {limits.AUDIO_SAMPLES:,} samples in all channels, or of "
    f"{limits.WHOLE_FILE_BYTES >> 30} GiB",
    "Cut it into several files",
)


def _is_cut_off(content: bytes) -> bool:
    """libsndfile reads what is left of a WAV or an OGG file, and reports nothing."""
    if content.startswith(b"OggS"):
        page = content[content.rfind(b"OggS\0") :]
        if len(page) < 27 or not page[5] & 4:  # That bit marks the last page.
            return True
        return len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])
    offset = 12
    while content.startswith(b"RIFF") and offset < len(content):
        size = int.from_bytes(content[offset + 4 : offset + 8], "little")
        if content.startswith(b"data", offset):
            return len(content) - offset - 8 < size < _UNKNOWN_LENGTH
        offset += 8 + size + size % 2
    return False


def _decode_recording(content: bytes, audio: Audio) -> tuple[np.ndarray, int]:
    import soundfile

    if _is_cut_off(content):
        raise DataError(CUT_OFF)
    try:
        with soundfile.SoundFile(io.BytesIO(content)) as file:
            rate, frames = file.samplerate, file.frames
            growth = max((audio.rate or rate) / rate, 1)
            if frames * file.channels * growth > limits.AUDIO_SAMPLES:
                raise DataError(_TOO_LONG)
            is_wide = file.subtype in ("PCM_32", "DOUBLE")
            samples = file.read(frames, "float64" if is_wide else "float32", True)
            # The length of an MP3 without such a tag is an estimate.
            is_exact = file.format != "MP3" or re.search(b"(Xing|Info)\0\0\0", content)
    except soundfile.SoundFileError:
        raise DataError(_NO_RECORDING) from None
    if len(samples) < frames and is_exact:
        raise DataError(CUT_OFF)
    if audio.mono:
        samples = samples.mean(axis=1, keepdims=True)
    if audio.rate not in (None, rate):
        import soxr

        # Resampling overshoots a little at full volume.
        loudest = max(np.abs(samples).max(initial=0), 1)
        samples = soxr.resample(samples, rate, audio.rate).clip(-loudest, loudest)
    return samples, audio.rate or rate


def decode(content: bytes, audio: Audio) -> tuple[np.ndarray, int | None]:
    """A recording as [samples, channels] with its rate, or a .npy array with None.

    Raises DataError, with a finding that reads on from the file's name.
    """
    if content.startswith(NPY_SIGNATURE):
        return decode_array(content), None
    return _decode_recording(content, audio)


def different_rates(name: str, rate: int, other: str, other_rate: int) -> DataError:
    finding = (
        f"{name} has {rate:,} samples a second, where {other} has {other_rate:,}, so a "
        "step would not be the same time in both"
    )
    remedy = f"Add `audio: {{rate: {other_rate}}}` to the schema, to resample them"
    return DataError(Reason(finding, remedy, keys={"audio.rate": other_rate}))


def common_audio(recordings: Mapping[str, Audio]) -> Audio | None:
    """Takes them by path. Refuses different rates, in one input or in zipped ones."""
    if not recordings:
        return None
    first_path, first = next(iter(recordings.items()))
    for path, audio in recordings.items():
        if audio.rate and first.rate and audio.rate != first.rate:
            raise different_rates(path, audio.rate, first_path, first.rate)
    return Audio(rate=first.rate, mono=all(audio.mono for audio in recordings.values()))


def read_samples(file: Entry, audio: Audio) -> tuple[np.ndarray, int]:
    """A file's [samples, channels], and their rate."""
    with naming(file.path):
        if file.size > limits.WHOLE_FILE_BYTES:
            raise DataError(_TOO_LONG)
        return _decode_recording(storage.read_bytes(file.path), audio)


@dataclass(frozen=True)
class AudioLayout(ArrowLayout):
    # How the schema wants recordings to be read.
    audio: Audio = field(default_factory=Audio)


class AudioSource(FileSource):
    """A scan decodes too, as only that tells a recording's true length."""

    def recognises(self, path: str, head: bytes) -> bool:
        return path.lower().endswith(SUFFIXES) or bool(_SIGNATURE.match(head))

    def scan(self, file: Entry, request: ScanRequest) -> Scan:
        fields = request.finder.input.fields.values()
        audio = next((spec.audio for spec in fields), Audio())
        samples, rate = read_samples(file, audio)
        schema, channels = as_record_batch(samples[:0]).schema, samples.shape[1]
        description = f"audio, {rate:,} Hz, {counted(channels, 'channel')}"
        layout = AudioLayout.find(description, schema, request.finder, file)
        layout = replace(layout, audio=audio)
        whole = Range(file, layout, len(samples), samples.nbytes)
        return Scan(layout, [whole], audio=Audio(rate=rate, mono=channels == 1))

    def check_together(self, files: Sequence[Sequence[Range[AudioLayout]]]) -> None:
        channels = {span.file.path: len(span.layout.columns.names) for (span,) in files}
        first = next(iter(channels))
        for path, count in channels.items():
            if count != channels[first]:
                finding = (
                    f"{path} has {counted(count, 'channel')}, where {first} has "
                    f"{channels[first]}"
                )
                remedy = "Add `audio: {mono: true}` to the schema, to mix them down"
                raise DataError(Reason(finding, remedy, keys={"audio.mono": True}))

    def read(self, ranges: Sequence[Range[AudioLayout]]) -> Iterator[ArrowBatch]:
        for span in ranges:
            with reading(span.file):
                data = as_record_batch(read_samples(span.file, span.layout.audio)[0])
                yield from span.layout.batches(data, 1, 2 * BLOCK_BYTES)
