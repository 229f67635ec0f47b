"""What `info` and `convert` return: the manifest as frozen dataclasses."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from .. import _files
from .._errors import SchemaError, UsageError
from .._schema.model import Schema
from .._schema.roles import Choice, choose_roles
from .._wording import listed, quoted, suggestion
from .statistics import FieldStatistics


@dataclass(frozen=True)
class Shard:
    """One file of a dataset. `file` is a name in its folder; `checksum` is of the whole file."""

    file: str
    rows: int
    bytes: int
    checksum: str


@dataclass(frozen=True)
class Split:
    """`uncompressed_bytes` and `largest_record` count records with their frames."""

    rows: int
    compression: str
    uncompressed_bytes: int
    largest_record: int
    shards: tuple[Shard, ...]
    statistics: dict[str, FieldStatistics]


@dataclass(frozen=True)
class Conversion:
    """One run of `convert`. `dialects` counts the input files of each layout."""

    splits: tuple[str, ...]
    rows_read: int
    rows_written: int
    rows_rejected: int
    blank_rows: int
    rejects: Shard | None
    dialects: dict[str, int]
    warnings: tuple[str, ...]


@dataclass(frozen=True, repr=False)
class DatasetInfo:
    """A dataset's schema, splits and statistics. The row counts add up all its conversions."""

    path: str
    format_version: int | None
    schema: Schema
    rows_read: int
    rows_written: int
    rows_rejected: int
    splits: dict[str, Split]
    conversions: tuple[Conversion, ...]

    def _name(self, split: str | None) -> str:
        name = split if split is not None else next(iter(self.splits)) if len(self.splits) == 1 else "train"
        if name not in self.splits:
            hint = (
                f"Give `split`, one of {listed(self.splits)}."
                if split is None
                else suggestion(str(name), [*self.splits])
            )
            raise UsageError(f"{self.path} has no split {quoted(name)}. {hint}")
        return name

    def _listed(self) -> list[Shard]:
        """Every file that the manifest lists."""
        shards = [shard for split in self.splits.values() for shard in split.shards]
        return shards + [run.rejects for run in self.conversions if run.rejects]

    def files(self, split: str | None = None) -> list[str]:
        """The paths of a split's shards, in the order of its records."""
        return [_files.join(self.path, shard.file) for shard in self.splits[self._name(split)].shards]

    def statistics(self, split: str | None = None) -> dict[str, FieldStatistics]:
        """A split's statistics, by field."""
        return self.splits[self._name(split)].statistics

    def class_weights(self, split: str | None = None, *, label: str | None = None) -> dict[int, float]:
        """For `fit(class_weight=...)`: rows / (classes * rows of the class), and 1 for an absent class."""
        name = label or self.schema.label
        name = name[0] if isinstance(name, tuple) and len(name) == 1 else name
        if not isinstance(name, str) or name not in self.schema.fields or self.schema.fields[name].shape:
            raise SchemaError("Class weights need one label with a single value. Give `label=NAME`.")
        found = self.statistics(split)[name].classes
        if found and self.schema.fields[name].classes:
            counts = dict(enumerate(found.values()))
        elif found and all(0 <= int(value) < 100_000 for value in found):
            counts = {index: found.get(str(index), 0) for index in range(max(map(int, found)) + 1)}
        else:
            raise SchemaError(f"Class weights need class indexes. Give {quoted(name)} `classes` and convert again.")
        total, present = sum(counts.values()), sum(count > 0 for count in counts.values())
        return {index: total / (present * count) if count else 1.0 for index, count in counts.items()}

    def keras_inputs(self, *, features: Choice = ..., label: Choice = ..., ragged: bool = False) -> Any:
        """A `keras.Input`, or a dict of them, that matches the features as `load` yields them."""
        from .._training.layers import keras_inputs

        return keras_inputs(self.schema, choose_roles(self.schema, features, label).features, ragged)

    def preprocessor(self, split: str | None = None, *, features: Choice = ..., label: Choice = ...) -> Any:
        """A Keras model from the features to one float32 tensor, by the training split's statistics."""
        from .._training.layers import preprocessor

        return preprocessor(self.schema, choose_roles(self.schema, features, label).features, self.statistics(split))

    def __repr__(self) -> str:
        from .._inspection.text import overview

        return overview(self)

    def _repr_html_(self) -> str:
        from .._inspection.page import notebook_view

        return notebook_view(self)


def as_json(value: object) -> Any:
    """A result as plain JSON values, with the fields that its dataclass has."""
    if isinstance(value, str | int | float):  # First, because a vocabulary has thousands.
        return value
    if isinstance(value, Schema):
        return value.to_dict()
    if dataclasses.is_dataclass(value):
        return {field.name: as_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: as_json(item) for key, item in value.items()}
    return [as_json(item) for item in value] if isinstance(value, tuple | list) else value
