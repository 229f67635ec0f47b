"""From CSV or Parquet to `model.fit` with one schema file.

Names are imported on first use, so converting never imports TensorFlow and loading never imports Beam.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ._errors import DataError, RecordkitError, RecordkitWarning, SchemaError, UsageError

if TYPE_CHECKING:
    from ._convert import convert
    from ._dataset.info import Conversion, DatasetInfo, Shard, Split
    from ._dataset.manifest import info
    from ._dataset.statistics import FieldStatistics
    from ._inference.infer import infer
    from ._inspection.export import to_pandas
    from ._inspection.verify import Problem, Verification, verify
    from ._schema.model import Schema
    from ._training.loading import load
    from ._training.parsing import parse_fn

_HOMES = {
    "_convert": ["convert"],
    "_dataset.info": ["Conversion", "DatasetInfo", "Shard", "Split"],
    "_dataset.manifest": ["info"],
    "_dataset.statistics": ["FieldStatistics"],
    "_inference.infer": ["infer"],
    "_inspection.export": ["to_pandas"],
    "_inspection.verify": ["Problem", "Verification", "verify"],
    "_schema.model": ["Schema"],
    "_training.loading": ["load"],
    "_training.parsing": ["parse_fn"],
}

__all__ = [
    "Conversion", "DataError", "DatasetInfo", "FieldStatistics", "Problem", "RecordkitError",
    "RecordkitWarning", "Schema", "SchemaError", "Shard", "Split", "UsageError", "Verification",
    "convert", "infer", "info", "load", "parse_fn", "to_pandas", "verify",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    if name == "beam":
        return importlib.import_module(".beam", __name__)
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f".{home}", __name__), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
