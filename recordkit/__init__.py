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
    from recordkit._api.loading import batches, load, parse_fn
    from recordkit._api.schema import Schema, infer
    from recordkit._check.check import check
    from recordkit._check.subject import CheckReport, Finding
    from recordkit._convert.convert import convert
    from recordkit._dataset.info import (
        Conversion,
        InputFile,
        JoinCounts,
        SeriesCounts,
        Shard,
        Split,
        Splitting,
    )
    from recordkit._dataset.statistics import FieldStatistics
    from recordkit._inspect.restoring import to_pandas
    from recordkit._inspect.verify import Problem, Verification, verify

_HOMES = {
    "_api.dataset_info": ["DatasetInfo", "info"],
    "_api.loading": ["batches", "load", "parse_fn"],
    "_api.schema": ["Schema", "infer"],
    "_check.check": ["check"],
    "_check.subject": ["CheckReport", "Finding"],
    "_convert.convert": ["convert"],
    "_dataset.info": [
        "Conversion",
        "InputFile",
        "JoinCounts",
        "SeriesCounts",
        "Shard",
        "Split",
        "Splitting",
    ],
    "_dataset.statistics": ["FieldStatistics"],
    "_inspect.restoring": ["to_pandas"],
    "_inspect.verify": ["Problem", "Verification", "verify"],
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
