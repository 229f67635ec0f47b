"""recordkit in your own Beam pipeline. This package is the only importer of Beam."""

from ._write_records import WriteRecords

__all__ = ["WriteRecords"]
