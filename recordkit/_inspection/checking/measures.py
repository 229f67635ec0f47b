"""What is compared of a field: numbers for each sampled record, or counts of values."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from recordkit._dataset.field_statistics import FieldStatistics
from recordkit._dataset.info import Manifest
from recordkit._inspection.channels import (
    Steps,
    channel_names,
    is_numeric,
    is_signal,
    title_of,
)
from recordkit._inspection.tables import class_counts
from recordkit._schema.resolve import record_spec
from recordkit._schema.specs import StoredField

_MOST_CHANNELS = 64  # Of one field. More are pixels or embeddings, not sensors.


@dataclass(frozen=True)
class Measure:
    title: str  # Such as "acc[x]".
    aspect: str  # Empty for a value itself; else its level, spread or length.
    values: np.ndarray  # One for each record; NaN where it has none.


def measures_of(dataset: Manifest, name: str, column: pa.Array) -> Iterator[Measure]:
    """The steps of one signal depend on each other, so each record counts once."""
    field = record_spec(dataset.schema).fields[name]
    if not is_numeric(field):
        return
    channels = channel_names(dataset, name)
    steps = Steps.of(column, field, len(channels))
    titles = [title_of(name, channel) for channel in channels[:_MOST_CHANNELS]]
    if not is_signal(dataset, field):
        for at, title in enumerate(titles):
            yield Measure(title, "", steps.values[:, at])
        return
    level, spread = steps.level_and_spread()
    for at, title in enumerate(titles):
        yield Measure(title, "level", level[:, at])
        yield Measure(title, "spread", spread[:, at])
    if field.is_variable:
        yield Measure(name, "length", np.diff(steps.edges).astype(float))


def counts_of(field: StoredField, found: FieldStatistics) -> dict[str, int] | None:
    """How often each class or word occurs. None for a quantity, or too many words."""
    if field.type.has_vocabulary:
        return None if found.vocabulary_capped else found.vocabulary
    return class_counts(field, found)
