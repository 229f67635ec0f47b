"""A format that is read whole needs a name, two methods and an entry in SOURCES."""

import numpy as np
import pyarrow as pa
from support import convert, stored, write

import recordkit
from recordkit._fs import storage
from recordkit._sources import scanning
from recordkit._sources.array_files import TableSource


class ByteSource(TableSource):
    """Each byte is a row."""

    name = "Bytes"

    def recognises(self, path, head):
        return path.endswith(".u8")

    def table(self, file):
        return pa.table({"n": np.frombuffer(storage.read_bytes(file.path), np.uint8)})


def test_a_new_source_serves_infer_and_convert(monkeypatch, small_pieces):
    monkeypatch.setattr(scanning, "SOURCES", (ByteSource(), *scanning.SOURCES))
    files = [write("a.u8", bytes([7, 9] * 2000)), write("b.csv", "n\n300\n")]
    convert(files, recordkit.infer(files))
    assert stored() == {"n": [7, 9] * 2000 + [300]}
