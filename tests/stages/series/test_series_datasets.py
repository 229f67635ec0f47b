"""Series with the other options of a conversion, and what reads the result."""

from pathlib import Path

import apache_beam as beam
import numpy as np
import pandas as pd
import pytest
from series_support import LONG, V, log, long_log, windows
from support import ROOT, convert, folder_bytes, stored, write
from without_beam import cut

import recordkit
from recordkit.beam import WriteRecords


def test_shuffling_appending_and_a_dry_run(small_pieces):
    path = long_log()
    assert convert(path, LONG, dry_run=True).rows_written == 12 * 19
    assert not Path("out").exists()
    convert(path, LONG)
    convert(
        pd.read_csv(path),
        LONG,
        append=True,
        split="mixed",
        shuffle=True,
        unrelated=True,
    )
    in_order, mixed = stored("out", "train")["v"], stored("out", "mixed")["v"]
    assert mixed != in_order and sorted(mixed) == sorted(in_order)
    assert recordkit.verify("out").ok


def test_the_bytes_do_not_depend_on_workers_or_on_bundles_run_twice(cli, small_pieces):
    fields = {**LONG["fields"], "v": {**LONG["fields"]["v"], "carry": 1}}
    schema = write("s.json", {**LONG, "fields": fields})
    command = ["convert", long_log(), "--schema", schema, "--shuffle", "--output"]
    assert cli(*command, "one", "--workers", 1)[0] == 0
    assert (
        cli(*command, "two", "--workers", 2, "--direct_runner_bundle_repeat=1")[0] == 0
    )
    assert folder_bytes("one") == folder_bytes("two")


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_bytes_do_not_depend_on_where_pieces_are_cut(shuffle, request, monkeypatch):
    def shards(output):
        options = {"split": "a=0.5,b=0.5", "compression": "none", "shuffle": shuffle}
        dataset = convert(long_log(), LONG, output, **options)
        files = [*dataset.files("a"), *dataset.files("b")]
        return [Path(file).read_bytes() for file in files]

    in_one_piece = shards("one")
    request.getfixturevalue("small_pieces")
    monkeypatch.setattr(
        "recordkit._engine.distributed_sort.bucket_bytes", lambda total: 900
    )
    assert shards("many") == in_one_piece


def test_write_records_cuts_series_as_convert_does():
    elements = pd.read_csv(long_log()).to_dict("records")
    with beam.Pipeline("FnApiRunner") as pipeline:
        _ = pipeline | beam.Create(elements) | WriteRecords("out", LONG)
    assert stored()["v"] == windows(long_log(), LONG["series"])
    with pytest.raises(recordkit.UsageError, match="needs both `by` and `order`"):
        WriteRecords("other", {**LONG, "series": {"by": "k", "window": 4}})


def test_each_file_of_channels_adds_to_the_rows_of_a_window():
    schema = {
        "series": {"order": "t", "window": 2},
        "fields": {"v": {"type": "int64", "shape": [2, 2], "source": ["a", "b"]}},
    }
    zipped = {"a": log("1 2 3 4", "a.csv", "v"), "b": log("5 6 7 8", "b.csv", "v")}
    convert(log("3 2 1 0", header="t"), schema, zip=zipped)
    assert stored()["v"] == [[[4, 8], [3, 7]], [[2, 6], [1, 5]]]


def test_a_key_may_come_from_the_path_and_an_order_from_the_rows_number():
    files = [log("a,1,1 a,2,2", "walk/1.csv"), log("a,1,3 a,2,4", "sit/1.csv")]
    schema = {
        "path": "{activity}/{user}.csv",
        "series": {"by": ["user", "activity"], "order": "_row"},
        "fields": {**V, "activity": "string"},
    }
    records, _ = cut(files, schema)
    found = {own["activity"]: own["v"] for own in records}
    assert found == {b"walk": [1, 2], b"sit": [3, 4]}


@pytest.fixture(scope="module")
def motion(tmp_path_factory):
    """The shipped sample, in windows that overlap."""
    paths = ROOT / "schemas/log.csv", ROOT / "schemas/log.yaml"
    return convert(*paths, tmp_path_factory.mktemp("motion") / "out")


def test_tensorflow_reads_the_windows_and_each_channel_is_scaled(motion):
    ((windows, labels),) = recordkit.load(motion.path, batch_size=1000)
    assert (windows.shape, labels.shape) == ((226, 20, 3), (226,))
    assert motion.keras_inputs().shape == (None, 20, 3)
    scaled = np.asarray(motion.preprocessor()(windows))
    np.testing.assert_allclose(scaled.mean(axis=(0, 1)), 0, atol=1e-4)
    np.testing.assert_allclose(scaled.std(axis=(0, 1)), 1, atol=1e-4)


def test_inspect_verify_and_export_work_on_windows(motion, cli):
    status, out, _ = cli("inspect", motion.path)
    assert (status, "motion[z]" in out, "series" in out) == (0, True, True)
    assert cli("verify", motion.path)[0] == 0
    assert cli("export", motion.path, "--output", "back.parquet")[0] == 0
    convert("back.parquet", recordkit.infer("back.parquet"))
    assert (
        np.ravel(stored()["motion"]).tolist()
        == np.ravel(stored(motion.path)["motion"]).tolist()
    )
