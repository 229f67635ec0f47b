"""Finds the true label of each record that raw rows make.

A row with a bad label must still get its prediction. So the labels are read in a second
pass, which leaves such rows out, and each record is looked up there by its origin.
"""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask
from recordkit._base.caller import warn
from recordkit._base.errors import DataError
from recordkit._base.wording import counted, listed
from recordkit._dataset import origins
from recordkit._loading.predicting.prepare import RawRecords, concatenated
from recordkit._records.decoder import restored
from recordkit._schema.specs import RecordSpec
from recordkit._stages.rows import Rows


def _origin_keys(records: Rows) -> pa.Array:
    """One text for each record. Records of the same rows have the same."""
    found = records.origins
    parts = [found[origins.FILE], found[origins.ROW]]
    if origins.FIRST in found.schema.names:
        parts += found[origins.FIRST].flatten()
    return pc.binary_join_element_wise(*(part.cast(pa.string()) for part in parts), " ")


def _among(keys: pa.Array, batches: Iterable[Rows]) -> list[Rows]:
    """The records that have one of these origins."""
    try:
        return [
            batch.take(np.flatnonzero(as_mask(pc.is_in(_origin_keys(batch), keys))))
            for batch in batches
        ]
    except DataError:  # The valid rows make no record.
        return []


def true_labels(
    raw: RawRecords,
    records: Rows,
    features: Collection[str],
    labels: Sequence[str],
    record: RecordSpec,
) -> dict[str, pa.Array]:
    """The labels as users see them, null where one is not valid. Empty if none is."""
    wanted = _origin_keys(records)
    batches = _among(wanted, raw.where_valid([*features, *labels]))
    if raw.has_windows and sum(map(len, batches)) < len(records):
        # A bad label ends a run, which shifts the windows after it.
        batches = _among(wanted, raw.every_valid_window(labels))
    found = sum(map(len, batches))
    if found < len(records):
        warn(
            f"Of {counted(len(records), 'record')}, {len(records) - found:,} had no "
            f"valid {listed(labels)}, and so the predictions come without the true "
            "label there."
        )
    if not found:
        return {}
    labelled = concatenated(batches)
    indices = pc.index_in(wanted, _origin_keys(labelled))
    return {
        name: restored(labelled.columns[name], record.fields[name]).take(indices)
        for name in labels
    }
