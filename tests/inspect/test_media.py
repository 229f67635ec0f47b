"""Images and recordings in infer, inspect, check and export."""

import base64
import io
import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from PIL import Image
from support import convert, write

import recordkit
from recordkit._inspect.export import export
from recordkit._inspect.restoring import describe, head
from recordkit._inspect.tables import record_text
from recordkit._page import markup
from recordkit._page.page import page


def picture(seed, shape=(12, 16, 3), format="JPEG"):
    file = io.BytesIO()
    pixels = np.random.default_rng(seed).integers(0, 256, shape, np.uint8)
    Image.fromarray(pixels).save(file, format)
    return file.getvalue()


def recording(seed, loudness=0.5):
    file = io.BytesIO()
    samples = np.random.default_rng(seed).uniform(-1, 1, (1200 + seed, 2))
    soundfile.write(file, samples * loudness, 8000, format="WAV")
    return file.getvalue()


def table(name, seeds):
    """A row for each seed, or one with no photo and silence for None."""
    lines = ["photo,voice,size,label"]
    for row, seed in enumerate(seeds):
        photo = "" if seed is None else f"{name}{row}.jpg"
        if photo:
            write(f"in/photos/{photo}", picture(seed))
        write(f"in/{name}{row}.wav", recording(seed or 0, 0.5 if photo else 0))
        lines.append(f"{photo},{name}{row}.wav,{len(name) + row}.5,{'ab'[row % 2]}")
    write(f"in/{name}.csv", "\n".join(lines) + "\n")
    return f"in/{name}.csv"


def test_a_folder_for_each_class_gives_a_schema_thumbnails_and_a_head():
    for seed in range(4):
        write(f"in/{['cat', 'dog'][seed % 2]}/{seed}.PNG", picture(seed, (9, 7), "PNG"))
    schema = recordkit.infer("in")
    assert schema.to_dict()["fields"]["image"]["shape"] == [9, 7, 1]
    recordkit.convert("in", schema, "data")
    frame = recordkit.to_pandas("data")
    assert list(frame.label) == ["cat", "cat", "dog", "dog"]
    assert frame.image[0] == Path("in/cat/0.PNG").read_bytes()
    assert recordkit.verify("data").ok

    found = describe(["data"])
    text = record_text(found.dataset, 1, next(head(found, None, 1)))
    assert ".png image [9, 7, 1]" in text
    card = page(found).split("image: dog")[1].split("</figure>")[0]
    jpegs = map(base64.b64decode, re.findall('base64,([^"]+)', card))
    assert [Image.open(io.BytesIO(jpeg)).size for jpeg in jpegs] == [(7, 9)] * 2


@pytest.mark.parametrize(
    ("name", "path"), [("{1}_{0}.jpg", "{label}_*"), ("{0}_{1}.jpg", "*_{label}.*")]
)
def test_a_label_in_the_names_is_told_the_way_on(name, path):
    for seed, animal in enumerate(["cat", "cat", "dog", "dog"]):
        write(f"in/{name.format(seed, animal)}", picture(seed))
    advice = f'"{path}" for {name.format(1, "cat")}'
    with pytest.raises(recordkit.UsageError, match=re.escape(advice)):
        recordkit.infer("in", label="label")
    schema = recordkit.infer("in").to_dict() | {"path": path, "label": "label"}
    schema["fields"]["label"] = {"type": "string", "classes": ["cat", "dog"]}
    convert("in", schema)
    assert list(recordkit.to_pandas("out").label) == ["cat", "cat", "dog", "dog"]


def test_figures_beside_a_table_and_names_of_no_files_are_no_images():
    write("in/plot.png", picture(0, format="PNG"))
    write("secret.jpg", picture(0))
    write("in/rows.csv", "name,x\n../secret.jpg,1\nb.jpg,2\n")
    schema = recordkit.infer("in")
    assert list(schema.to_dict()["fields"]) == ["name", "x"]
    assert "only the names are stored" in schema.to_yaml()


def test_hugging_face_parquet_and_a_column_of_arrays():
    for n in range(3):
        np.save(f"{n}.npy", np.ones((n + 1, 2), np.float32))
    columns = {
        "image": [{"bytes": picture(n), "path": f"{n}.jpg"} for n in range(3)],
        "audio": [{"bytes": recording(n), "path": None} for n in range(3)],
        "steps": [f"{n}.npy" for n in range(3)],
        "label": [0, 1, 0],
    }
    pq.write_table(pa.table(columns), "rows.parquet")
    schema = recordkit.infer("rows.parquet")
    assert list(schema.to_dict()["fields"]) == list(columns)
    recordkit.convert("rows.parquet", schema, "data")
    last = recordkit.to_pandas("data").iloc[2]
    assert (last.image, last.audio.shape) == (picture(2), (1202, 2))
    assert last.steps.shape == (3, 2)


def test_check_finds_one_picture_and_recording_in_two_splits():
    schema = recordkit.infer(table("train", [1, 2, 2, None, 3]))
    recordkit.convert("in/train.csv", schema, "data")
    recordkit.convert(
        table("t", [3, None, 4]), schema, "data", append=True, split="test"
    )
    errors = [f for f in recordkit.check("data").findings if f.severity == "error"]
    assert [(f.kind, f.field) for f in errors] == [("leak", "photo"), ("leak", "voice")]
    for finding in errors:  # What is missing or silent in both is no copy.
        assert ": record 1 of 'test' = record 5 of 'train'." in finding.message


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_an_export_converts_to_the_same_records(extension):
    recordkit.convert(
        table("train", [1, None, 2]), recordkit.infer("in/train.csv"), "a"
    )
    done = export("a", f"out/rows.{extension}")
    recordkit.convert(done.output, done.schema_file, "b")
    before, after = (list(head(describe([name]), None, 9)) for name in "ab")
    assert (len(before), before) == (3, after)
    if extension != "parquet":
        (photo,), (voice,) = (
            Path(f"{done.output}.files").glob(f"000003-*.{s}") for s in ("jpg", "wav")
        )
        assert photo.read_bytes() == picture(2)
        assert soundfile.info(voice).samplerate == 8000


def test_recordings_as_input_files_are_checked_and_exported():
    write("train/a/1.wav", recording(1))
    write("train/b/2.wav", recording(2))
    Path("test/b").mkdir(parents=True)
    soundfile.write("test/b/3.flac", *soundfile.read("train/a/1.wav", dtype="int16"))
    schema = recordkit.infer("train")
    recordkit.convert("train", schema, "a")
    recordkit.convert("test", schema, "a", append=True, split="test")
    errors = [f.kind for f in recordkit.check("a").findings if f.severity == "error"]
    assert errors == ["leak", "label_conflict"]
    done = export("a", "rows.csv")
    recordkit.convert(done.output, done.schema_file, "b")
    before, after = (list(head(describe([name]), None, 9)) for name in "ab")
    assert (len(before), before) == (2, after)


def test_a_long_waveform_keeps_its_peaks():
    signal = np.zeros(16_000)
    signal[[1234, 9876]] = 1, -1
    heights = set(re.findall(r",(\d+)", markup.line(signal, -1, 1, 0)))
    assert heights == {"2", "45", "88"}
