"""Recordings and .npy files as input tables."""

import io

import numpy as np
import pytest
import soundfile
from support import convert, converted, refusal, stored, write

import recordkit
from recordkit._base import limits
from recordkit._schema.sections import Audio
from recordkit._sources.audio import decode

MONO = {"0": "float32"}
WHOLE = {
    "series": {},
    "fields": {"sound": {"type": "float32", "shape": [None, 1], "columns": "0"}},
}


def tone(rate=8000, seconds=1):
    return 0.5 * np.sin(2 * np.pi * 200 * np.arange(rate * seconds) / rate)


def recording(samples, rate=8000, format="WAV", subtype=None):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=format)
    return file.getvalue()


def saved(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


@pytest.mark.parametrize(
    ("format", "subtype", "error"),
    [
        ("WAV", "PCM_U8", 2**-7),
        ("WAV", "PCM_16", 2**-15),
        ("WAV", "PCM_24", 2**-23),
        ("WAV", "PCM_32", 2**-31),
        ("WAV", "FLOAT", 1e-7),
        ("FLAC", "PCM_24", 2**-23),
        ("OGG", "VORBIS", 0.1),
        ("MP3", None, 0.1),
    ],
)
def test_every_format_gives_the_samples_unless_it_is_cut_off(format, subtype, error):
    samples = np.stack([tone(), -tone() / 2], axis=1)
    content = recording(samples, format=format, subtype=subtype)
    found = converted(content, {"0": "float64", "1": "float64"}, f"in.{format}")
    np.testing.assert_allclose([found["0"], found["1"]], samples.T, atol=error, rtol=0)
    message = refusal(content[: len(content) * 9 // 10], MONO, f"cut.{format}")
    assert message.startswith(f"cut.{format} is ")


def test_different_rates_are_refused_until_the_schema_names_one():
    write("in/a.wav", recording(tone()))
    write("in/b.wav", recording(tone(44_100), 44_100))
    with pytest.raises(
        recordkit.DataError, match=r"b.wav has 44,100 .* \{rate: 8000\}"
    ):
        convert("in", WHOLE)
    convert("in", WHOLE | {"audio": {"rate": 8000}})
    first, second = np.array(stored()["sound"])
    np.testing.assert_allclose(first[50:-50], second[50:-50], atol=1e-3)


def test_different_channels_are_refused_until_they_are_mixed_down():
    write("in/a.wav", recording(tone()))
    write("in/b.wav", recording(np.stack([1.5 * tone(), 0.5 * tone()], axis=1)))
    with pytest.raises(recordkit.DataError, match=r"2 channels.*\{mono: true\}"):
        convert("in", WHOLE)
    convert("in", WHOLE | {"audio": {"mono": True}})
    np.testing.assert_allclose(*stored()["sound"], atol=1e-4)


def test_later_recordings_get_the_rate_of_the_dataset():
    dataset = convert(write("a.wav", recording(tone())), WHOLE)
    faster = write("b.wav", recording(tone(16_000), 16_000))
    assert dataset.prepare(faster, features="sound").shape == (1, 8000, 1)
    convert(faster, WHOLE, append=True, split="test")
    assert len(stored(split="test")["sound"][0]) == 8000
    write(faster, recording(tone(16_000) / 2, 16_000))
    with pytest.raises(recordkit.RecordkitError, match=r"audio\.rate"):
        convert(faster, WHOLE | {"audio": {"rate": 16_000}}, append=True, split="more")


def test_zipped_recordings_must_have_one_rate():
    fields = {"a": {"type": "float32", "columns": "0"}}
    fields["b"] = fields["a"] | {"source": "b"}
    files = [write(f"{rate}.wav", recording(tone(), rate)) for rate in (8000, 16_000)]
    with pytest.raises(recordkit.DataError, match="16,000 samples a second"):
        convert(files[0], {"fields": fields}, zip={"b": files[1]})


def test_the_limit_counts_samples_after_resampling(monkeypatch):
    monkeypatch.setattr(limits, "AUDIO_SAMPLES", 10_000)
    assert decode(recording(tone()), Audio())[0].shape == (8000, 1)
    with pytest.raises(recordkit.DataError, match="is over the limit"):
        decode(recording(tone()), Audio(rate=16_000))


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f8", ">i2", "<f2"])
def test_arrays_of_any_order_are_paired_by_row(monkeypatch, small_pieces, order, dtype):
    monkeypatch.setattr("recordkit._sources.array_files.BLOCK_BYTES", 100)
    x = np.arange(600).reshape(100, 3, 2).astype(dtype, order=order)
    y = np.arange(200).reshape(100, 2).astype(dtype, order=order)
    fields = {
        "x": {"type": "float32", "shape": [3, 2], "columns": "0"},
        "y": {"type": "float32", "columns": "1", "source": "y"},
    }
    options = {"zip": {"y": write("y.npy", saved(y))}}
    found = converted(saved(x), fields, "x.npy", options)
    assert found == {"x": x.tolist(), "y": y[:, 1].tolist()}
    np.testing.assert_array_equal(decode(saved(x), Audio())[0], x)


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
def test_an_array_may_name_its_columns():
    array = np.array([(3, "é"), (4, "bc")], [("n", ">i4"), ("温度", "U2")])
    path = write("in.npy", saved(array))
    convert(path, recordkit.infer(path, label="n"))
    assert stored() == {"n": [3, 4], "温度": ["é", "bc"]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (saved(np.array([{}], object)), "holds pickled objects"),
        (saved(np.ones(3, complex)), "holds complex numbers"),
        (saved(np.ones(3))[:-1], "is cut off"),
        (saved(np.ones(3)) * 2, "has more bytes than its array needs"),
        (saved(np.ones((3, 0))), "has the shape (3, 0)"),
        (saved(np.ones(0)), "has no data rows"),
        (b"0\n1\n", "is no .npy array"),
    ],
)
def test_a_bad_array_is_refused_by_name(content, message):
    assert f"in.npy {message}" in refusal(content, MONO, "in.npy")


@pytest.mark.parametrize(("window", "records"), [(None, 2), (2000, 8)])
def test_infer_takes_a_folder_for_each_class(window, records):
    write("in/cat/1.wav", recording(tone()))
    write("in/dog/1.FLAC", recording(np.zeros((16_000, 2)), 16_000, "FLAC"))
    schema = recordkit.infer("in", label="animal", window=window)
    assert schema.to_dict()["audio"] == {"rate": 8000, "mono": True}
    assert convert("in", schema).rows_written == records
    found = stored()
    loud = {
        a for a, s in zip(found["animal"], found["sound"], strict=True) if np.any(s)
    }
    assert (set(found["animal"]), loud) == ({"cat", "dog"}, {"cat"})
