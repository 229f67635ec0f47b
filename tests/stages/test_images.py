"""Images, and the files that rows name."""

import io
import json
import struct
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile
from object_stores import upload
from PIL import Image
from support import python

import recordkit
from recordkit._base import limits
from recordkit._dataset.commit import Transaction
from recordkit._engine.stage import InMemory
from recordkit._engine.task import Task
from recordkit._fs import storage
from recordkit._job.job import Job
from recordkit._job.options import read_options
from recordkit._stages.measure_files import MEASURE_FILES
from recordkit._stages.read import READ_ROWS

RED, BLUE, WHITE, BLACK = (200, 30, 30), (30, 30, 200), (255, 255, 255), (0, 0, 0)
IMAGE = {"type": "image", "shape": [8, 8, 3]}
NAMED = {"fields": {"photo": IMAGE | {"file": "photos/{name}"}}}


def encoded(picture, kind="PNG", **options):
    file = io.BytesIO()
    picture.save(file, kind, **options)
    return file.getvalue()


def flat(colour=RED, kind="PNG", size=(20, 10), mode="RGB", **options):
    return encoded(Image.new(mode, size, colour), kind, **options)


def halves(size=(64, 32)):
    """Red on the left, and blue on the right."""
    picture = Image.new("RGB", size, RED)
    picture.paste(BLUE, (size[0] // 2, 0, *size))
    return picture


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def table_of(folder, names):
    pd.DataFrame({"name": names, "n": range(len(names))}).to_csv(
        folder / "rows.csv", index=False
    )
    return folder / "rows.csv"


def everything(dataset, **options):
    (batch,) = recordkit.batches(dataset.path, batch_size=999, shuffle=False, **options)
    return batch


def converted(tmp_path, contents, **keys):
    schema = {"fields": {"image": IMAGE | keys}}
    table = pa.table({"image": contents})
    return recordkit.convert(table, schema, tmp_path / "out", overwrite=True)


def rejects(dataset):
    (file,) = Path(dataset.path).glob("rejects-*.jsonl")
    return [json.loads(line) for line in file.read_text().splitlines()]


def assert_near(pixels, colour):
    assert np.abs(np.asarray(pixels, int) - colour).max() <= 4


def test_every_kind_of_picture_has_its_colour_in_both_readers(tmp_path):
    palette = Image.new("P", (9, 9), 1)
    palette.putpalette([*BLUE, *RED])
    grey_16 = Image.fromarray(np.full((8, 8), 100 * 257, np.uint16))
    cases = [
        *((flat(RED, kind), RED) for kind in ("JPEG", "PNG", "BMP", "TIFF", "GIF")),
        (flat(RED, "WEBP", lossless=True), RED),
        (flat(RED, "JPEG", (8, 8), progressive=True), RED),
        (flat(100, "JPEG", mode="L"), (100,) * 3),
        (flat(1, mode="1"), WHITE),
        (encoded(palette), RED),
        (encoded(palette, transparency=1), WHITE),
        (flat(RED, size=(8, 8), transparency=RED), WHITE),
        (flat((*BLUE, 0), mode="RGBA"), WHITE),
        (flat((0, 128), mode="LA"), (127,) * 3),
        (encoded(Image.new("RGB", (8, 8), RED).convert("CMYK"), "JPEG"), RED),
        (encoded(grey_16), (100,) * 3),
        (encoded(grey_16, "TIFF"), (100,) * 3),
        (flat(RED, size=(1, 900)), RED),
    ]
    dataset = converted(tmp_path, [content for content, _ in cases])
    pixels = everything(dataset)
    assert (pixels.shape, pixels.dtype) == ((len(cases), 8, 8, 3), np.uint8)
    for image, (_, colour) in zip(pixels, cases, strict=True):
        assert_near(image, colour)
    (loaded,) = recordkit.load(dataset.path, batch_size=99, shuffle=False)
    assert loaded.dtype == "uint8"
    assert_near(loaded, pixels)
    single = next(iter(recordkit.load(dataset.path, batch_size=None, shuffle=False)))
    assert_near(single, pixels[0])
    scaled = pixels / np.float32(255)
    np.testing.assert_allclose(everything(dataset, preprocess=True), scaled, 1e-6)
    np.testing.assert_allclose(dataset.preprocessor()(pixels), scaled, 1e-6)


@pytest.mark.parametrize("size", [(64, 32), (32, 32)])
def test_a_photo_is_turned_upright(tmp_path, size):
    exif = Image.Exif()
    exif[0x0112] = 6  # Turn it clockwise, so that the left becomes the top.
    photo = encoded(halves(size), "JPEG", exif=exif, quality=95)
    (pixels,) = everything(converted(tmp_path, [photo], shape=[32, 32, 3]))
    assert_near(pixels[:8], RED)
    assert_near(pixels[-8:], BLUE)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
@pytest.mark.parametrize("side", [33, 47, 63, 100, 700])
def test_resizing_skips_no_thin_line(tmp_path, kind, side):
    lines = np.zeros((20, side, side), np.uint8)
    for at, picture in enumerate(lines):
        picture[:, side // 3 + at] = 255
    contents = [encoded(Image.fromarray(each), kind, quality=100) for each in lines]
    pixels = everything(converted(tmp_path, contents, shape=[32, 32, 1]))
    brightness = pixels.sum(axis=2).mean(axis=(1, 2)) / (255 * 32 / side)
    assert ((brightness > 0.45) & (brightness < 2)).all(), brightness


@pytest.mark.parametrize("fit", ["crop", "pad", "stretch"])
def test_a_jpeg_is_fitted_as_a_png_is(tmp_path, fit):
    across, down = np.meshgrid(np.linspace(0, 255, 60), np.linspace(0, 255, 45))
    slopes = Image.fromarray(np.dstack([across, down, across]).astype(np.uint8))
    contents = [encoded(slopes, kind, quality=100) for kind in ("JPEG", "PNG")]
    jpeg, png = everything(converted(tmp_path, contents, shape=[32, 32, 3], fit=fit))
    assert np.abs(jpeg.astype(int) - png).mean() < 2


def test_fit_crops_pads_or_stretches(tmp_path):
    picture = Image.new("RGB", (64, 16), RED)
    picture.paste(BLUE, (16, 0, 48, 16))

    def fitted(fit):
        return everything(converted(tmp_path, [encoded(picture)], fit=fit))[0]

    assert_near(fitted("crop"), BLUE)
    assert_near(fitted("stretch")[:, [0, 4]], [RED, BLUE])
    assert_near(fitted("pad")[[2, 3, 4, 5], 0], [BLACK, RED, RED, BLACK])


def test_one_and_four_channels(tmp_path):
    content = [flat((*RED, 128), mode="RGBA"), flat(RED, "JPEG")]
    rgba = everything(converted(tmp_path, content, shape=[2, 2, 4]))
    assert_near(rgba[:, 0, 0], [(*RED, 128), (*RED, 255)])
    assert_near(everything(converted(tmp_path, content[1:], shape=[2, 2, 1])), 81)


def test_an_image_that_fits_keeps_its_bytes_also_when_converted_again(tmp_path):
    contents = [encoded(halves((8, 8)), kind) for kind in ("JPEG", "PNG")]
    first = converted(tmp_path, contents)
    again = recordkit.convert(first.path, output=tmp_path / "again", compression="none")
    (shard,) = Path(again.path).glob("*.tfrecord")
    assert all(content in shard.read_bytes() for content in contents)
    assert (everything(again) == everything(first)).all()


def test_a_missing_image_has_the_default_grey(tmp_path):
    dataset = converted(tmp_path, [flat(), None], default=128)
    assert_near(everything(dataset)[:, 0, 0], [RED, (128,) * 3])


def test_a_folder_for_each_class(tmp_path):
    files = {"blue/a.JPG": flat(BLUE, "JPEG"), "red/png.jpg": flat(), "list.txt": b"a"}
    write(tmp_path / "in", files)
    write(tmp_path, {"new.png": flat(BLUE)})
    schema = {
        "path": "{colour}/*.jpg",
        "fields": {
            "image": IMAGE,
            "colour": {"type": "string", "classes": ["red", "blue"]},
        },
        "label": "colour",
    }
    with pytest.warns(recordkit.RecordkitWarning, match="1 file beside the images"):
        dataset = recordkit.convert(tmp_path / "in", schema, tmp_path / "out")
    pixels, labels = everything(dataset)
    assert_near(pixels[:, 0, 0], [BLUE, RED])
    assert labels.tolist() == [1, 0]
    new = tmp_path / "new.png"
    for rows in (new, flat(BLUE), {"image": str(new)}, [{"image": flat(BLUE)}]):
        assert dataset.prepare(rows).shape == (1, 8, 8, 3)
        assert_near(dataset.prepare(rows), BLUE)


def test_a_dataset_is_extended_with_the_same_fit_only(tmp_path):
    dataset = converted(tmp_path, [flat()], fit="stretch")
    more = pa.table({"image": [flat(BLUE)]})
    with pytest.raises(recordkit.RecordkitError, match="`fit`"):
        recordkit.convert(more, {"fields": {"image": IMAGE}}, dataset.path, extend=True)
    dataset = recordkit.convert(more, output=dataset.path, extend=True)
    assert_near(everything(dataset)[:, 0, 0], [RED, BLUE])


def _png_that_claims(width, height):
    content = bytearray(flat())
    content[16:24] = struct.pack(">II", width, height)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    return bytes(content)


def test_bad_files_are_bad_rows_that_name_the_line_and_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 50_000)
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 255, (8, 8, 3), "u1"))
    wrong_checksum = bytearray(encoded(noise))
    wrong_checksum[-13] ^= 1
    bad = {
        "empty.jpg": (b"", "is empty"),
        "page.jpg": (b"<html>404</html>", "is no JPEG"),
        "cut.jpg": (encoded(noise, "JPEG")[:-20], "is cut off"),
        "cut.png": (encoded(noise)[:-40], "is cut off"),
        "checksum.png": (bytes(wrong_checksum), "is cut off or damaged"),
        "wide.png": (_png_that_claims(9000, 9000), "has more than the limit"),
        "vast.png": (_png_that_claims(90_000, 90_000), "has more than the limit"),
        "floats.tif": (flat(0.5, "TIFF", mode="F"), "has 32-bit"),
        "large.png": (flat() + bytes(50_000), "is larger than the limit"),
    }
    write(tmp_path / "photos", {name: content for name, (content, _) in bad.items()})
    write(tmp_path / "photos", {"good.PNG": flat(), "folder/inner.png": flat()})
    absent = ["gone.jpg", "folder", "n" * 400]
    table = table_of(tmp_path, [*bad, *absent, "good.png", "folder\\inner.png"])
    with pytest.raises(recordkit.DataError, match=r"rows.csv, line 2.*empty.jpg"):
        recordkit.convert(table, NAMED, tmp_path / "out")
    dataset = recordkit.convert(table, NAMED, tmp_path / "out", max_bad_rows=12)
    assert len(everything(dataset)) == 2
    reasons = [reason for _, reason in bad.values()] + ["does not exist"] * 3
    expected = zip([*bad, *absent], reasons, rejects(dataset), strict=True)
    for line, (name, reason, reject) in enumerate(expected, 2):
        assert (reject["line"], reject["value"]) == (line, f"{tmp_path}/photos/{name}")
        assert reject["reason"].startswith(reason)


def test_a_name_cannot_leave_the_root(tmp_path):
    write(tmp_path, {"outside.png": flat(BLUE), "photos/a.png": flat()})
    write(tmp_path, {"photos2/a.png": flat(BLUE)})
    leaving = [
        "../outside.png",
        "..\\outside.png",
        "x/../../outside.png",
        f"{tmp_path}/outside.png",
        f"{tmp_path}/photos/../outside.png",
        f"{tmp_path}/photos2/a.png",
        f"file://{tmp_path}/outside.png",
    ]
    table = table_of(tmp_path, [*leaving, "./a.png", f"{tmp_path}/photos/a.png"])
    dataset = recordkit.convert(table, NAMED, tmp_path / "out", max_bad_rows=7)
    assert_near(everything(dataset), RED)
    assert [reject["value"] for reject in rejects(dataset)] == leaving
    assert all("leads out of" in reject["reason"] for reject in rejects(dataset))

    wider = {"fields": {"photo": IMAGE | {"file": f"{tmp_path}/{{name}}"}}}
    dataset = recordkit.convert(table_of(tmp_path, leaving[3:4]), wider, tmp_path / "o")
    assert_near(everything(dataset), BLUE)


def test_a_column_of_names_without_the_key_file_says_so(tmp_path):
    with pytest.raises(recordkit.DataError, match="give the field `file: "):
        converted(tmp_path, ["a.jpg"])


def test_prepare_takes_a_name_a_path_or_bytes(tmp_path, monkeypatch):
    write(tmp_path, {"photos/007.png": flat(), "new.png": flat(BLUE)})
    monkeypatch.chdir(tmp_path)
    fields = {"photo": IMAGE | {"file": "photos/{id:03}.png"}, "size": "float32"}
    rows = pd.DataFrame({"id": [7], "size": [1.0]})
    dataset = recordkit.convert(rows, {"fields": fields}, "out")
    assert_near(dataset.prepare(rows)["photo"], RED)
    for photo in ("new.png", Path("new.png"), flat(BLUE)):
        assert_near(dataset.prepare({"photo": photo, "size": 2})["photo"], BLUE)
    assert_near(dataset.prepare("new.png", features="photo"), BLUE)
    assert dataset.prepare(rows, preprocess=True).shape == (1, 8 * 8 * 3 + 1)
    with pytest.raises(recordkit.DataError, match="leads out of"):
        dataset.prepare({"id": "../new", "size": 2})
    with pytest.raises(recordkit.DataError, match=r"gone.png' does not exist"):
        dataset.prepare({"photo": "gone.png", "size": 2})


def test_hugging_faces_bytes_and_path(tmp_path):
    write(tmp_path, {"beside.png": flat(BLUE)})
    cells = [
        {"bytes": flat(), "path": "/elsewhere/red.png"},
        {"bytes": None, "path": "beside.png"},
        {"bytes": b"no image", "path": "bad.png"},
        None,
    ]
    pq.write_table(pa.table({"img": cells}), tmp_path / "train.parquet")
    schema = {"fields": {"photo": IMAGE | {"columns": "img"}}}
    dataset = recordkit.convert(
        tmp_path / "train.parquet", schema, tmp_path / "out", max_bad_rows=2
    )
    assert_near(everything(dataset)[:, 0, 0], [RED, BLUE])
    assert [reject["value"] for reject in rejects(dataset)] == ["bad.png", None]
    for rows in ({"img": cells[0]}, {"img": flat()}, flat()):
        assert_near(dataset.prepare(rows), RED)


def test_bytes_are_stored_as_they_are_from_a_joined_table_too(tmp_path):
    write(tmp_path, {"side/a.bin": b"\x00\xff", "side/names.csv": b"n,doc\n0,a\n"})
    schema = {
        "fields": {"doc": {"type": "bytes", "file": "{doc}.bin", "source": "side"}},
        "sources": {"side": {"key": "n"}},
    }
    joined = {"side": tmp_path / "side/names.csv"}
    table = table_of(tmp_path, ["x"])
    dataset = recordkit.convert(table, schema, tmp_path / "out", join=joined)
    assert everything(dataset).tolist() == [b"\x00\xff"]


def _saved(array):
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()


def _recording(rate, channels=1):
    """A tenth of a second at a quarter of full volume."""
    file = io.BytesIO()
    soundfile.write(file, np.full((rate // 10, channels), 0.25), rate, format="WAV")
    return file.getvalue()


def test_named_arrays_fill_the_shape(tmp_path):
    steps = np.arange(8).reshape(4, 2)
    arrays = {
        "long": np.asfortranarray(steps.astype(">f8")),
        "short": steps[:1].astype("u1"),
        "turned": steps.T,
        "infinite": np.full((3, 2), np.inf),
        "pickled": np.array([{}]),
    }
    write(tmp_path, {f"{name}.npy": _saved(array) for name, array in arrays.items()})
    field = {"type": "float32", "shape": [3, 2], "file": "{name}.npy"}
    table = table_of(tmp_path, list(arrays))

    def convert(most, **keys):
        schema, out = {"fields": {"x": field | keys}}, tmp_path / "out"
        return recordkit.convert(table, schema, out, max_bad_rows=most, overwrite=True)

    with pytest.raises(recordkit.DataError, match=r"length 4, not 3. Set `truncate`"):
        convert(0)
    dataset = convert(3, pad=-1, truncate=True)
    padded = [[0, 1], [-1, -1], [-1, -1]]
    assert everything(dataset).tolist() == [steps[:3].tolist(), padded]
    turned, infinite, pickled = (reject["reason"] for reject in rejects(dataset))
    assert turned.startswith("has the shape [2, 4], not [3, 2]")
    assert infinite.startswith("has a value that")
    assert "pickle" in pickled
    assert dataset.prepare({"x": [[0, 1]]}).tolist() == [padded]
    lists = everything(convert(3, shape=[None, 2]), ragged=True)
    assert [each.tolist() for each in lists] == [steps.tolist(), [[0, 1]]]


def test_named_recordings_never_mix_rates(tmp_path):
    write(tmp_path, {"a.wav": _recording(8000), "b.wav": _recording(16000)})
    voice = {"type": "float32", "shape": [None, 1], "file": "{name}.wav"}
    schema, table = {"fields": {"voice": voice}}, table_of(tmp_path, ["a", "b"])
    with pytest.raises(recordkit.DataError, match=r"b.wav has 16,000.*rate: 8000"):
        recordkit.convert(table, schema, tmp_path / "out")
    both = recordkit.convert(
        table, schema | {"audio": {"rate": 8000}}, tmp_path / "out"
    )
    assert everything(both).shape == (2, 800, 1)
    first = recordkit.convert(table_of(tmp_path, ["a"]), schema, tmp_path / "first")
    resampled = first.prepare({"voice": tmp_path / "b.wav"})
    assert resampled.shape == (1, 800, 1)
    assert resampled[0, 400, 0] == pytest.approx(0.25, abs=0.01)


def test_hugging_faces_recordings(tmp_path):
    cells = [{"bytes": _recording(8000, channels), "path": None} for channels in (1, 2)]
    schema = {"fields": {"audio": {"type": "float32", "shape": [800]}}}
    table = pa.table({"audio": cells})
    with pytest.raises(recordkit.DataError, match=r"row 2.*mono: true"):
        recordkit.convert(table, schema, tmp_path / "out")
    mixed = schema | {"audio": {"mono": True}}
    dataset = recordkit.convert(table, mixed, tmp_path / "out")
    assert everything(dataset).tolist() == [[0.25] * 800] * 2
    assert dataset.prepare({"audio": _recording(8000)}).tolist() == [[0.25] * 800]


def test_work_is_cut_by_the_size_of_the_files(tmp_path):
    write(tmp_path / "photos", {"small": flat(), "large": flat(BLUE) + bytes(1 << 20)})
    names = ["small"] * 600 + ["large"] * 12
    schema = recordkit.Schema.read({"fields": NAMED["fields"] | {"n": "int64"}})
    table = str(table_of(tmp_path, names))
    job = Job(Transaction(""), schema, read_options(schema, dry_run=True), (table,))
    streams = InMemory(job, [None]).apply(READ_ROWS).apply(MEASURE_FILES).items
    rows = [sum(map(len, stream.batches(Task(job)))) for stream in streams]
    assert rows == [602, 2, 2, 2, 2, 2]  # Each has 2 MiB of files.
    dataset = recordkit.convert(table, schema, tmp_path / "out", workers=1)
    assert everything(dataset)["n"].tolist() == list(range(612))


def _upload_photos(bucket):
    files = {f"in/photos/{n}.png": flat((n, n, n)) for n in range(20)}
    files["in/tables/rows.csv"] = "\n".join(["n", *map(str, range(21))]).encode()
    for name, content in files.items():
        with storage.open_output(f"{bucket}/{name}") as file:
            file.write(content)
    return {"fields": {"photo": IMAGE | {"file": "../photos/{n}.png"}}}


def test_files_in_a_bucket(store, tmp_path):
    bucket = f"{store.scheme}://bucket"
    schema, table = _upload_photos(bucket), f"{bucket}/in/tables/rows.csv"
    named = recordkit.convert(table, schema, tmp_path / "named", max_bad_rows=1)
    assert everything(named)[:, 0, 0, 0].tolist() == list(range(20))
    assert rejects(named)[0]["value"] == f"{bucket}/in/photos/20.png"
    schema = {"fields": {"image": IMAGE}}
    listed = recordkit.convert(f"{bucket}/in/photos", schema, tmp_path / "listed")
    assert sorted(everything(listed)[:, 0, 0, 0]) == list(range(20))


@pytest.mark.extended
def test_named_files_on_dataflow(dataflow, tmp_path):
    schema = upload("gs://bucket/schema.json", _upload_photos("gs://bucket"))
    command = ["convert", "gs://bucket/in/tables/rows.csv", "--schema", schema]
    command += ["--output", "gs://bucket/out", "--max-bad-rows", "1"]
    launcher = python("-m", "recordkit", *command, *dataflow.flags)
    assert launcher.returncode == 0, launcher.stderr
    pixels = everything(recordkit.info("gs://bucket/out"))
    assert pixels[:, 0, 0, 0].tolist() == list(range(20))


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ({"type": "image"}, "needs the shape"),
        (IMAGE | {"shape": [8, 8, 2]}, "needs the shape"),
        (IMAGE | {"pad": 0}, "fit: pad"),
        (IMAGE | {"file": "a.jpg"}, "must name columns"),
        (IMAGE | {"file": "{a}", "columns": "a"}, "`file` or `columns`, not both"),
        ({"type": "string", "file": "{a}"}, "`file` needs the type"),
        ({"type": "bytes", "fit": "pad"}, "`fit` needs the type image"),
    ],
)
def test_keys_that_cannot_work_are_refused(field, message):
    with pytest.raises(recordkit.SchemaError, match=message):
        recordkit.Schema.read({"fields": {"x": field}})
