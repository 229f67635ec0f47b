"""Finds the true label of each record that raw rows make.

A row with a bad label must still get its prediction. So the labels are read in a second
pass, which leaves such rows out, and each record is looked up there by its origin.
"""

from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.compute as pc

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


def true_labels(
    raw: RawRecords,
    records: Rows,
    features: Collection[str],
    labels: Sequence[str],
    record: RecordSpec,
) -> dict[str, pa.Array]:
    """The labels as users see them, null where one is not valid. Empty if none is."""
    wanted = _origin_keys(records)
    try:
        batches = [
            batch.take(pc.indices_nonzero(pc.is_in(_origin_keys(batch), wanted)))
            for batch in raw.with_labels(labels, features)
        ]
    except DataError:  # No row has a valid label.
        batches = []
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
