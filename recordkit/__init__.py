"""From a raw table or sensor log to a prediction, with one schema file.

Names are imported on first use, so converting never imports TensorFlow, and reading
never imports Beam.
"""

import importlib
from typing import TYPE_CHECKING, Any

from recordkit._base.errors import (
    DataError,
    RecordkitError,
    RecordkitWarning,
    SchemaError,
    UsageError,
)

if TYPE_CHECKING:
    from recordkit._api.dataset_info import DatasetInfo, info
    from recordkit._api.infer import infer
    from recordkit._api.loading import load, parse_fn
    from recordkit._api.schema import Schema
    from recordkit._dataset.field_statistics import FieldStatistics
    from recordkit._dataset.history import (
        InputFile,
        JoinCounts,
        SeriesCounts,
        Splitting,
    )
    from recordkit._dataset.info import Conversion, Shard, Split
    from recordkit._inspection.checking.check import check
    from recordkit._inspection.checking.findings import CheckReport, Finding
    from recordkit._inspection.dataframes import to_pandas
    from recordkit._inspection.verify import Problem, Verification, verify
    from recordkit._launch.convert import convert
    from recordkit._loading.numpy.batches import batches

_HOMES = {
    "_api.dataset_info": ["DatasetInfo", "info"],
    "_api.infer": ["infer"],
    "_api.schema": ["Schema"],
    "_dataset.info": ["Conversion", "Shard", "Split"],
    "_dataset.field_statistics": ["FieldStatistics"],
    "_dataset.history": ["InputFile", "JoinCounts", "SeriesCounts", "Splitting"],
    "_inspection.checking.check": ["check"],
    "_inspection.checking.findings": ["CheckReport", "Finding"],
    "_inspection.dataframes": ["to_pandas"],
    "_inspection.verify": ["Problem", "Verification", "verify"],
    "_launch.convert": ["convert"],
    "_loading.numpy.batches": ["batches"],
    "_api.loading": ["load", "parse_fn"],
}

__all__ = [
    "CheckReport",
    "Conversion",
    "DataError",
    "DatasetInfo",
    "FieldStatistics",
    "Finding",
    "InputFile",
    "JoinCounts",
    "Problem",
    "RecordkitError",
    "RecordkitWarning",
    "Schema",
    "SchemaError",
    "SeriesCounts",
    "Shard",
    "Split",
    "Splitting",
    "UsageError",
    "Verification",
    "batches",
    "check",
    "convert",
    "infer",
    "info",
    "load",
    "parse_fn",
    "to_pandas",
    "verify",
]


def __getattr__(name: str) -> Any:
    if name in ("beam", "torch"):
        return importlib.import_module(f".{name}", __name__)
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f".{home}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
