"""The part `images`: 10,000 JPEGs to 224 by 224, and an epoch of them through tf.data.

The part also runs this file, for all that needs TensorFlow:

images.py convert FOLDER OUTPUT    the usual script, with one process a core
images.py read DATASET KIND        times an epoch of `load`, or of the `usual` pipeline
images.py compare DATASET OUTPUT   the mean difference between both sides' pixels
"""

import json
import os
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from bench import Bench, conversion
from measuring import PartError, aside, record_digest, require_equal
from PIL import Image

IMAGES = 10_000
DISTINCT = 100  # The others are hard links, which spares the time to make them.
SIDE, BATCH, CLASSES = 224, 32, ["0", "1", "2", "3"]
# In grey levels, of squares of 8 by 8: the usual resize skips pixels, and ours averages.
MOST_DIFFERENCE = 2
SCHEMA = {
    "path": "{label}/*.jpg",
    "fields": {
        "image": {"type": "image", "shape": [SIDE, SIDE, 3]},
        "label": {"type": "string", "classes": CLASSES},
    },
    "label": "label",
}


def _photo(seed: int) -> Image.Image:
    """Noise at several scales, which compresses about as a photograph does."""
    random = np.random.default_rng(seed)
    size = tuple(random.integers([960, 720], [1040, 780]).tolist())
    pixels = np.zeros((size[1], size[0], 3))
    for side, share in ((6, 0.55), (40, 0.25), (200, 0.1), (700, 0.1)):
        channels = 3 if side < 100 else 1  # Fine detail has little colour.
        noise = random.integers(0, 256, (side, side, channels), np.uint8).squeeze()
        layer = Image.fromarray(noise).resize(size).convert("RGB")
        pixels += share * np.asarray(layer)
    return Image.fromarray(pixels.astype(np.uint8))


def _make_input(folder: Path) -> None:
    paths = [
        folder / CLASSES[number % len(CLASSES)] / f"{number:05}.jpg"
        for number in range(IMAGES)
    ]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            continue
        if number < DISTINCT:
            _photo(number).save(path, quality=90)
        else:
            path.hardlink_to(paths[number % DISTINCT])


def images(bench: Bench) -> None:
    source, schema = bench.folder / f"images-{IMAGES}", bench.folder / "images.json"
    aside(_make_input, source)
    schema.write_text(json.dumps(SCHEMA))
    for _ in bench.turns:
        ours, usual = bench.output("ours images"), bench.output("usual images")
        commands = {
            "ours": conversion(source, schema, ours),
            "usual": [sys.executable, __file__, "convert", source, usual],
        }
        for who, command in commands.items():
            measured = bench.run(command, source)
            bench.keep(who, seconds=measured.seconds, memory=measured.memory)
        for kind in ("load", "usual"):
            bench.keep(f"read {kind}", **bench.script(__file__, "read", ours, kind))
    require_equal(
        "The numbers of images",
        [record_digest(ours)[0], record_digest(usual)[0], IMAGES],
    )
    difference = bench.script(__file__, "compare", ours, usual)["difference"]
    if difference > MOST_DIFFERENCE:
        raise PartError(
            f"The pixels differ by {difference:.1f} grey levels on average."
        )


def _write_shard(paths: list[Path], shard: Path) -> None:
    import tensorflow as tf

    tf.config.threading.set_intra_op_parallelism_threads(1)
    options = tf.io.TFRecordOptions("GZIP", compression_level=1)
    with tf.io.TFRecordWriter(str(shard), options) as writer:
        for path in paths:
            pixels = tf.io.decode_jpeg(tf.io.read_file(str(path)), 3)
            side = min(pixels.shape[:2])
            top, left = ((length - side) // 2 for length in pixels.shape[:2])
            middle = pixels[top : top + side, left : left + side]
            resized = tf.cast(tf.round(tf.image.resize(middle, (SIDE, SIDE))), tf.uint8)
            example = tf.train.Example()
            feature = example.features.feature
            feature["image"].bytes_list.value.append(tf.io.encode_jpeg(resized).numpy())
            feature["label"].int64_list.value.append(CLASSES.index(path.parent.name))
            writer.write(example.SerializeToString())


def convert(folder: str, output: str) -> dict:
    paths, cores = sorted(Path(folder).glob("*/*.jpg")), len(os.sched_getaffinity(0))
    shares = [share.tolist() for share in np.array_split(np.array(paths), cores)]
    Path(output).mkdir()
    shards = [Path(output, f"train-{at:05}.tfrecord.gz") for at in range(cores)]
    with ProcessPoolExecutor(cores) as pool:
        list(pool.map(_write_shard, shares, shards))
    return {}


def _usual(folder: str, shuffle: bool):
    """As the tf.data guide advises: parallel reads, parallel decoding and prefetch."""
    import tensorflow as tf

    spec = {
        "image": tf.io.FixedLenFeature([], tf.string),
        "label": tf.io.FixedLenFeature([], tf.int64),
    }

    def parse(record):
        features = tf.io.parse_single_example(record, spec)
        return tf.io.decode_jpeg(features["image"], 3), features["label"]

    auto, files = tf.data.AUTOTUNE, sorted(map(str, Path(folder).glob("*.tfrecord.gz")))
    records = tf.data.TFRecordDataset(
        files, "GZIP", num_parallel_reads=auto if shuffle else None
    )
    if shuffle:
        records = records.shuffle(1000)
    return records.map(parse, auto).batch(BATCH).prefetch(auto)


def read(dataset: str, kind: str) -> dict:
    from readers import rate_in_steps

    import recordkit

    readers = {
        "load": recordkit.load(dataset, batch_size=BATCH, shuffle=True),
        "usual": _usual(dataset, shuffle=True),
    }
    return {"rate": rate_in_steps(readers[kind], IMAGES // BATCH)}


def compare(*folders: str) -> dict:
    ours, usual = (
        next(iter(_usual(each, shuffle=False)))[0].numpy() for each in folders
    )
    squares = (ours.astype(int) - usual).reshape(-1, SIDE // 8, 8, SIDE // 8, 8, 3)
    return {"difference": np.abs(squares.mean(axis=(2, 4))).mean()}


if __name__ == "__main__":
    task = {"convert": convert, "read": read, "compare": compare}[sys.argv[1]]
    print(json.dumps(task(*sys.argv[2:])))
