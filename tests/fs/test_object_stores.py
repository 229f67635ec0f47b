"""gs:// and s3://, against servers that these tests start on loopback."""

import gzip
import io
import random
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from object_stores import upload
from pyarrow import fs
from support import NUMBERED, convert, stored, write

import recordkit
from recordkit._fs import storage, stores
from recordkit._fs.listing import list_files
from recordkit._schema.resolve import row_spec
from recordkit._sources.inputs import input_of
from recordkit._sources.planning import read_whole

LABELLED = {"fields": {"n": "int64", "y": "int64"}, "label": "y"}


def numbered_text(rows):
    return "n,text\n" + "".join(f"{n},row {n}\n" for n in range(rows))


def as_parquet(table, **options):
    file = io.BytesIO()
    pq.write_table(table, file, **options)
    return file.getvalue()


def rows_read(url, fields):
    """Scans and reads as a conversion does, but stores nothing."""
    row = row_spec(recordkit.Schema.read({"fields": fields}))
    batches = read_whole([(input_of(row), list_files([url]))], row)
    return sum(batch[None].rows for batch in batches)


def names(store, pattern):
    files = list_files([f"{store.url}/{pattern}"])
    return [file.path.removeprefix(f"{store.url}/") for file in files]


@pytest.fixture
def without_providers_clients(monkeypatch):
    for module in ("google.cloud.storage", "botocore.session"):
        monkeypatch.setitem(sys.modules, module, None)


@pytest.mark.extended
@pytest.mark.parametrize("emulator", ["gs", "s3"])
def test_the_local_runner_on_an_object_store(request, emulator):
    bucket = request.getfixturevalue(emulator)
    lines = ["bad,0\n", *(f"{n},{n % 3}\n" for n in range(300))]
    upload(f"{bucket}/in put/1.csv", "n,y\n" + "".join(lines[:101]))
    upload(f"{bucket}/in put/2.csv", "n,y\n" + "".join(lines[101:]))
    upload(f"{bucket}/in put/_SUCCESS", "")
    schema, output = upload(f"{bucket}/schema.json", LABELLED), f"{bucket}/out"
    options = {"split": "a=0.5,b=0.5", "split_mode": "stratified", "shards": 2}
    options |= {"max_bad_rows": 1, "shuffle": True}
    convert(f"{bucket}/in put/*.csv", schema, output, max_bad_rows=1, split="old")
    convert(f"{bucket}/in put", schema, output, overwrite=True, **options)
    with pytest.raises(recordkit.DataError, match=r"1\.csv, line 2"):
        convert(f"{bucket}/in put", schema, output, overwrite=True)

    text = "n,y\n" + "".join(lines)
    local = convert(write("in.csv", text), LABELLED, "local", **options)
    for name, split in local.splits.items():
        assert stored(output, name) == stored("local", name)
        assert recordkit.info(output).statistics(name) == split.statistics
    assert recordkit.verify(output).ok
    # Four shards with their origins, the rejects and the manifest: no work folder.
    assert len(storage.children(output)) == 10
    assert list(recordkit.infer(f"{bucket}/in put/2.csv").fields) == ["n", "y"]


def test_rights_on_objects_are_enough_even_for_a_bare_bucket(store):
    store.put("in.csv", numbered_text(3))
    convert(store.url, NUMBERED)
    storage.remove(f"{store.url}/in.csv")
    convert(write("in.csv", numbered_text(3)), NUMBERED, store.url)
    assert stored(store.url) == stored("out")
    assert stored("out")["n"] == [0, 1, 2]
    # Google's client asks about the bucket for its traces, and takes no for an answer.
    assert store.count("bucket") <= (store.scheme == "gs")


def test_an_object_that_gcs_unpacks_is_refused_and_the_advice_works(gs_store):
    text = numbered_text(20_000).encode()
    gs_store.put("in.csv", text, gzip_encoded=True)
    for call in (recordkit.infer, lambda url: convert(url, NUMBERED)):
        with pytest.raises(recordkit.DataError, match=r"in\.csv .*Content-Encoding"):
            call("gs://bucket/in.csv")
    url = gs_store.put("in.csv.gz", gzip.compress(text))
    assert rows_read(url, NUMBERED["fields"]) == 20_000


@pytest.mark.parametrize("groups", [5, 60])
def test_requests_do_not_grow_with_columns_or_row_groups(store, groups):
    values = np.random.default_rng(0).random((300, 6_000))
    table = pa.table({f"c{at}": column for at, column in enumerate(values)})
    data = as_parquet(table, row_group_size=6_000 // groups, use_dictionary=False)
    field = {"type": "float64", "shape": [300], "columns": "c*"}
    assert rows_read(store.put("wide.parquet", data), {"x": field}) == 6_000
    assert len(data) > 14e6
    assert store.count("read") <= 40  # With one for each column of a group: 1,500.


@pytest.mark.parametrize("name", ["in.csv", "in.csv.gz"])
def test_requests_do_not_grow_with_small_reads_of_text(store, name):
    noise = random.Random(0).randbytes(6_000_000).hex()
    lines = (f"{at},{noise[at : at + 1000]}\n" for at in range(0, len(noise), 1000))
    text = ("n,text\n" + "".join(lines)).encode()
    url = store.put(name, gzip.compress(text, 1) if name.endswith("gz") else text)
    assert rows_read(url, NUMBERED["fields"]) == 12_000
    assert store.count("read") <= 40  # With one for each 64 KiB: over 100.


def test_any_reads_give_the_objects_bytes(s3_store, monkeypatch):
    monkeypatch.setattr(stores, "_BLOCK_BYTES", 64)
    monkeypatch.setattr(stores, "_CACHED_BLOCKS", 3)
    chance = random.Random(0)
    for _ in range(2):  # The second content must not be served from the first's blocks.
        data = chance.randbytes(1000)
        with storage.open_input(s3_store.put("object", data)) as file:
            for _ in range(40):
                start, first, second = (chance.randrange(n) for n in (1001, 300, 300))
                file.seek(start)
                assert (
                    file.read(first) + file.read(second)
                    == (data[start : start + first + second])
                )
            assert file.read_at(64, 0) == data[:64]


@pytest.mark.parametrize("last", stores._SENTINELS[:2])
def test_an_object_may_end_in_the_sentinel_of_a_short_answer(s3_store, last):
    data = bytes([1, last])
    assert storage.read_bytes(s3_store.put("object", data)) == data


@pytest.mark.parametrize("fault", [429, 503, "drop", "cut", "short"])
def test_a_read_that_fails_once_is_tried_again(store, fault):
    text = numbered_text(2_000)
    url = store.put("in.csv", text)
    store.fail(fault)
    assert storage.read_bytes(url) == text.encode()
    assert store.count("read") >= 2


def test_a_conversion_outlasts_a_fault_in_each_kind_of_request(store):
    url = store.put("in/1.csv", numbered_text(50))
    for kind in ("stat", "list", "write", "copy"):
        store.fail(503, kind)
    convert(url.removesuffix("/1.csv"), NUMBERED, f"{store.url}/out")
    assert stored(f"{store.url}/out")["n"] == list(range(50))
    assert [fault.times for fault in store.faults] == [0] * 4


@pytest.mark.parametrize("fault", [403, 503, "short"])
def test_a_read_that_keeps_failing_names_the_object(store, impatient, fault):
    url = store.put("in.csv", numbered_text(2_000))
    store.fail(fault, times=1e9)
    with pytest.raises(recordkit.DataError, match=f"Cannot read {url}.*network"):
        convert(url, NUMBERED)


def test_a_failure_amid_a_parquet_file_is_not_blamed_on_the_file(s3_store, impatient):
    table = pa.table({"x": np.random.default_rng(0).random(500_000)})
    url = s3_store.put("in.parquet", as_parquet(table))
    s3_store.fail(503, times=1e9, after=2)  # The head and the footer arrive.
    with pytest.raises(recordkit.DataError, match=f"Cannot read {url}.*network"):
        rows_read(url, {"x": "float64"})


@pytest.mark.parametrize("pattern", ["in", "in/p*.csv", "in/**/*.csv"])
def test_a_listing_of_several_pages_is_read_whole(store, pattern):
    store.limit(page_size=3)
    expected = [f"in/p{at:02}.csv" for at in range(10)]
    for name in expected:
        store.put(name, "n\n1\n")
    assert names(store, pattern) == expected


@pytest.mark.parametrize("pattern", ["in", "in/p*.csv"])
def test_a_listing_that_breaks_off_is_an_error(store, impatient, pattern):
    store.limit(page_size=3)
    for at in range(10):
        store.put(f"in/p{at}.csv", "n\n1\n")
    store.fail(403, "list", times=1e9, after=2)
    with pytest.raises(OSError, match=f"{store.url}/in"):
        names(store, pattern)


GLOBBED = ["other/p3.csv", "p1.csv", "p2.csv/_SUCCESS", "p2.csv/part-0", "q.csv"]


def test_a_glob_lists_only_its_prefix(store):
    for name in GLOBBED:
        store.put(name, "n\n1\n")
    assert names(store, "p*.csv") == ["p1.csv", "p2.csv/part-0"]
    assert {name[0] for name in store.listed} == {"p"}
    assert rows_read(f"{store.url}/p*.csv", {"n": "int64"}) == 2


@pytest.mark.parametrize(
    "pattern",
    ["p*.csv", "*/p?.csv", "**", "**/p*", "**/_S*", "*/**/part-0", "**/*.csv/_S*"],
)
def test_a_glob_means_what_it_does_locally(store, without_providers_clients, pattern):
    for name in GLOBBED:
        store.put(f"top/{name}", "n\n1\n")
        write(f"top/{name}", "n\n1\n")

    def found(root):
        try:
            return [f.path[len(root) :] for f in list_files([f"{root}top/{pattern}"])]
        except recordkit.UsageError as error:
            return str(error).replace(root, "")

    assert found(f"{store.url}/") == found("")


@pytest.mark.parametrize("shards", [None, 2])
def test_shards_above_the_limit_of_one_copy_commit(s3_store, monkeypatch, shards):
    s3_store.limit(largest_copy=5_000)
    monkeypatch.setattr(stores, "S3_LARGEST_COPY", 5_000)
    source, output = write("in.csv", numbered_text(3_000)), "s3://bucket/out"
    dataset = convert(source, NUMBERED, output, shards=shards)
    assert min(shard.bytes for shard in dataset.splits["train"].shards) > 5_000
    assert recordkit.verify(output).ok
    assert stored(output)["n"] == list(range(3_000))


def test_a_large_copy_that_fails_leaves_no_part_behind(
    s3_store, impatient, monkeypatch
):
    monkeypatch.setattr(stores, "S3_LARGEST_COPY", 10)
    source = s3_store.put("source", bytes(100))
    s3_store.fail(503, times=1e9)
    with pytest.raises(OSError, match="s3://bucket/source"):
        storage.duplicate(source, "s3://bucket/copy", "s3://bucket/work")
    assert list(s3_store.objects) == ["source"]


@pytest.mark.parametrize(
    ("answers", "regions"), [(True, ["eu-west-1"]), (False, ["eu-west-1", "looked-up"])]
)
def test_the_region_is_looked_up_only_if_the_configured_one_fails(
    s3_store, monkeypatch, answers, regions
):
    tried, connect = [], stores._s3_in

    def to_the_mock(region):
        tried.append(region)
        return connect(region, s3_store.endpoint)

    monkeypatch.setattr(stores, "_s3_in", to_the_mock)
    monkeypatch.setattr(fs, "resolve_s3_region", lambda bucket: "looked-up")
    monkeypatch.setattr(stores, "_s3", stores._s3.__wrapped__)
    monkeypatch.setenv("AWS_REGION", "eu-west-1")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    s3_store.fail(400, "stat", times=0 if answers else 1)
    assert storage.read_bytes(s3_store.put("object", "text")) == b"text"
    assert tried == regions


def test_a_glob_of_any_depth_lists_a_store_once(s3_store):
    for folder in range(5):
        s3_store.put(f"in/{folder}/a.csv", "n\n1\n")
    assert len(names(s3_store, "in/**/*.csv")) == 5
    assert s3_store.count("list") <= 2  # One more asks if the glob is a folder's name.
