"""A format needs three methods and an entry in the registry, and nothing else."""

import numpy as np
import pyarrow as pa
from support import convert, stored, write

import recordkit
from recordkit._fs import storage
from recordkit._sources import scanning as registry
from recordkit._sources.nested import ArrowLayout
from recordkit._sources.protocol import Range, Scan, Source


def rows_of(file):
    numbers = np.frombuffer(storage.read_bytes(file.path), np.uint8)
    return pa.record_batch({"n": numbers})


class ByteSource(Source):
    """Each byte is a row."""

    def recognises(self, path, head):
        return path.endswith(".u8")

    def scan(self, file, request):
        schema = rows_of(file).schema
        layout = ArrowLayout.find("Bytes", schema, request.finder, file, file.path)
        whole = Range(file, layout, 0, None, 1, file.size, file.size)
        return Scan(layout, [whole] if request.has_start else [])

    def read(self, ranges, *, keep_blanks):
        for own in ranges:
            yield from own.layout.batches(rows_of(own.file), own.first)


def test_a_new_source_serves_infer_and_convert(monkeypatch):
    monkeypatch.setattr(registry, "SOURCES", (ByteSource(), *registry.SOURCES))
    files = [write("a.u8", bytes([7, 9])), write("b.csv", "n\n300\n")]
    convert(files, recordkit.infer(files))
    assert stored() == {"n": [7, 9, 300]}
