"""Batches follow the bytes that rows decode to, and huge pages are announced."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import convert, warnings_of

import recordkit
from recordkit._fs.listing import list_files
from recordkit._schema.resolve import row_spec
from recordkit._sources import parquet_pages
from recordkit._sources.inputs import input_of
from recordkit._sources.planning import read_whole
from recordkit._sources.scanning import piece_bytes

TEXT = {"fields": {"x": "string"}}


def peaks(column, field, **options):
    """The largest batch, and the most that Arrow holds meanwhile, in MB."""
    pq.write_table(pa.table({"x": column}), "in.parquet", store_schema=False, **options)
    row = row_spec(recordkit.Schema.read({"fields": {"x": field}}))
    before, rows, sizes, held = pa.total_allocated_bytes(), 0, [], []
    for batches in read_whole([(input_of(row), list_files(["in.parquet"]))], row):
        rows += batches[None].rows
        sizes.append(batches[None].size)
        held.append(pa.total_allocated_bytes() - before)
    assert rows == len(column)
    return max(sizes) / 1e6, max(held) / 1e6


def test_long_texts_that_a_dictionary_hides():
    places = pa.array([0] * 100 + [1] * 10_000)
    texts = pa.DictionaryArray.from_arrays(places, ["", "x" * 50_000])  # 500 MB.
    batch, held = peaks(texts, "string")
    assert batch < 15
    assert held < 200


def test_long_lists_after_many_short_ones():
    offsets = np.cumsum([0] + [1] * 400_000 + [50_000] * 600)
    lists = pa.ListArray.from_arrays(offsets, np.zeros(offsets[-1], np.float32))
    batch, held = peaks(lists, {"type": "float32", "shape": [None]})
    assert batch < 15
    assert held < 250


@pytest.mark.parametrize(("version", "use_dictionary"), [("1.0", True), ("2.0", False)])
def test_a_huge_page_is_warned_of_or_refused(monkeypatch, version, use_dictionary):
    monkeypatch.setattr(parquet_pages, "_HUGE_PAGE", 3_000_000)
    table = pa.table({"x": ["a"] * 5_000 + [f"{n:050000}" for n in range(100)]})
    options = {"data_page_version": version, "use_dictionary": use_dictionary}
    pq.write_table(table, "in.parquet", data_page_size=1000, **options)
    assert "'x': a page of 5.0 MB" in warnings_of(convert("in.parquet", TEXT))
    monkeypatch.setattr(parquet_pages, "machine_memory", lambda: 10_000_000)
    with pytest.raises(recordkit.DataError, match=r"only 10\.0 MB.*write_batch_size=8"):
        convert("in.parquet", TEXT, overwrite=True)
    pq.write_table(table, "in.parquet", write_batch_size=8, **options)
    assert not warnings_of(convert("in.parquet", TEXT, overwrite=True))


@pytest.mark.parametrize(
    ("size", "cores"), [(32 << 20, 16), (2 << 30, 64), (6 << 30, 256), (1 << 40, 4096)]
)
def test_larger_inputs_have_pieces_for_more_cores(size, cores):
    assert size // piece_bytes(size) >= cores
