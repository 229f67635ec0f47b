"""`predict`: a model's outputs for some records, beside their ids, origins and labels."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from recordkit._base.arrays import as_mask, matching, with_nulls
from recordkit._base.errors import SchemaError, UsageError, warn
from recordkit._base.wording import counted, listed, quoted, suggestion
from recordkit._dataset import manifest, origins
from recordkit._dataset.finding import selected_files
from recordkit._dataset.info import Grouping, Manifest, Splitting, grouping_for
from recordkit._dataset.selection import Selection, SplitChoice, select
from recordkit._engine.streams import Rows
from recordkit._inspect.restoring import map_values, series_of
from recordkit._loading.layout import BatchLayout, BatchOptions
from recordkit._loading.plan import whole_number
from recordkit._predict.long_form import long_form
from recordkit._predict.outputs import IN_NUMPY, WHY_NAN, Predictor, prediction_columns
from recordkit._predict.prepare import (
    RawRecords,
    concatenated,
    feature_layout,
    labels_of,
)
from recordkit._schema.field import TRANSFORMS
from recordkit._schema.resolve import record_spec, row_spec
from recordkit._schema.specs import StoredField, role_names
from recordkit._sources.batch import gathered
from recordkit._sources.inputs import FILE_COLUMN, ROW_COLUMN
from recordkit._tfrecord.decoder import restored
from recordkit._tfrecord.files import Block, map_blocks

# Of stored records that are in memory together, and sorted into batches by their length.
_CHUNK_BYTES = 64 << 20
_FILE_AND_ROW = (FILE_COLUMN, ROW_COLUMN)
_INT64 = r"^(0|-?[1-9]\d{0,17})$"


@dataclass(frozen=True)
class _Names:
    """What the table shows beside the predictions."""

    labels: tuple[str, ...]
    id: tuple[str, ...]  # One name, or none.
    asked: tuple[str, ...]  # By `columns`: fields, or columns of the origins.
    grouping: Grouping
    leading_fields: tuple[str, ...]  # Those that are asked for, and keys of the series.


@dataclass(frozen=True)
class _ModelInputs:
    """The records' features, and what the table may show of the same records."""

    chunks: Iterable[pa.RecordBatch]
    fields: Mapping[str, pa.Array]  # As users see them.
    origins: pa.RecordBatch | None  # Records of format 1 or 2 have none.


def _series_names(grouping: Grouping) -> list[str]:
    """The columns that tell a record's series, and where in that series it ends."""
    if not grouping.has_series:
        return []
    keys = [FILE_COLUMN] if grouping.by is None else list(grouping.by)
    return keys if grouping.order is None else [*keys, grouping.order]


def _stores_key(dataset: Manifest, name: str) -> bool:
    """Whether a name of `series.by` is a field that has the key, in the key's type."""
    field = dataset.schema.fields.get(name)
    if field is None or field.shape or not field.store:
        return False
    return field.over == "window" and field.take != "sum"


def _choose_names(
    dataset: Manifest, grouping: Grouping, labels: tuple[str, ...], columns: Any
) -> _Names:
    record = record_spec(dataset.schema)
    asked = (columns,) if isinstance(columns, str) else tuple(columns)
    known = [*record.fields, *_series_names(grouping), *_FILE_AND_ROW]
    for name in asked:
        if name not in known:
            raise SchemaError(
                f"`columns` names {quoted(name)}, which is no field. "
                f"{suggestion(str(name), list(dict.fromkeys(known)))}"
            )
    keys = [name for name in grouping.by or () if _stores_key(dataset, name)]
    fields = (*keys, *(name for name in asked if name in record.fields))
    return _Names(labels, role_names(record.id), asked, grouping, fields)


def _origin_columns(found: pa.RecordBatch, grouping: Grouping) -> dict[str, pa.Array]:
    """The records' origins, under the names that users know."""
    columns = {}
    for name in grouping.by or ():
        # Keys are kept as text. Whole numbers come back as pandas would read them.
        keys = found[origins.key_column(name)].dictionary_decode()
        are_integers = matching(keys.drop_null().unique(), _INT64).all()
        columns[name] = keys.cast(pa.int64()) if are_integers else keys
    if grouping.order is not None:
        columns[grouping.order] = origins.order_values(found[origins.LAST])
    columns[FILE_COLUMN] = found[origins.FILE].dictionary_decode()
    columns[ROW_COLUMN] = found[origins.ROW]
    return columns


def _continues(now: Manifest, earlier: Manifest) -> bool:
    """Whether a dataset still has all the records that it had, with the same meaning."""

    def checksums(dataset: Manifest) -> set[str]:
        splits = dataset.splits.values()
        return {shard.checksum for split in splits for shard in split.shards}

    fields = record_spec(now.schema).fields
    for name, field in record_spec(earlier.schema).fields.items():
        old = field.type.class_names
        if name not in fields or fields[name].type.class_names[: len(old)] != old:
            return False
    return checksums(earlier) <= checksums(now)


def current(dataset: Manifest) -> Manifest:
    """The dataset with whatever was added since it was described."""
    now = manifest.read(dataset.path)
    if not _continues(now, dataset):
        raise UsageError(
            f"{dataset.path} was overwritten after this `DatasetInfo` was made, so its "
            "classes and statistics may be other ones now. Call `recordkit.info` again, "
            "and use a model that was trained on the new dataset."
        )
    return now


def stored_chunks(
    selection: Selection, fields: Mapping[str, StoredField]
) -> Iterator[pa.RecordBatch]:
    """Some fields of the stored records, many records at a time."""

    def decode(block: Block) -> pa.RecordBatch:
        return pa.record_batch(block.columns(fields))

    selection.roles(list(fields), None, None)  # Refuses a field that it does not store.
    selection.check_sizes()
    blocks = map_blocks(decode, selected_files(selection), fields=fields)
    return map(pa.concat_batches, gathered(blocks, lambda b: b.nbytes, _CHUNK_BYTES))


def _stored_inputs(
    selection: Selection, names: _Names, layout: BatchLayout
) -> _ModelInputs:
    stored, wanted = selection.record.fields, names.id + names.leading_fields
    shown = {name: stored[name] for name in wanted + names.labels if name in stored}
    columns = pa.concat_batches(list(stored_chunks(selection, shown))) if shown else {}
    fields = {name: restored(columns[name], field) for name, field in shown.items()}
    found = None
    if origins.has_origins(selection):
        found = pa.concat_batches(list(origins.read_origins(selection)))
    elif unknown := [name for name in names.asked if name not in layout.record.fields]:
        raise UsageError(
            f"{listed(unknown)} cannot be shown: an earlier release wrote records of "
            f"{quoted(selection.name)}, and did not keep where they came from. Give "
            "their input as `rows=`, or convert it again."
        )
    return _ModelInputs(stored_chunks(selection, layout.fields), fields, found)


def _origin_keys(dataset: Manifest, records: Rows) -> pa.Array:
    """One key for each record. Records of the same rows, and event, have the same."""
    if dataset.schema.series and dataset.schema.series.at:
        return pa.array(records.numbers)
    found = records.origins
    parts = [found[origins.FILE], found[origins.ROW]]
    if origins.FIRST in found.schema.names:
        parts += found[origins.FIRST].flatten()
    return pc.binary_join_element_wise(*(part.cast(pa.string()) for part in parts), " ")


def _true_labels(
    dataset: Manifest,
    raw: RawRecords,
    records: Rows,
    features: Collection[str],
    labels: Sequence[str],
) -> dict[str, pa.Array]:
    """The labels as users see them, null where one is not valid. Empty if none is.

    A row with a bad label must still get its prediction. So the labels are read in a
    second pass, which leaves such rows out, and are matched by the records' origins.
    """
    wanted = _origin_keys(dataset, records)

    def predicted(batch: Rows) -> Rows:
        return batch.take(
            np.flatnonzero(as_mask(pc.is_in(_origin_keys(dataset, batch), wanted)))
        )

    batches = raw.read_valid([*features, *labels], predicted)
    series = dataset.schema.series
    has_stride = series and series.window and not series.at
    if has_stride and sum(map(len, batches)) < len(records):
        # A bad label ends a run, which shifts the windows after it.
        batches = raw.read_valid(labels, predicted, every_window=True)
    found = sum(map(len, batches))
    if found < len(records):
        warn(
            f"Of {counted(len(records), 'record')}, {len(records) - found:,} had no "
            f"valid {listed(labels)}, and so the predictions come without the true "
            "label there."
        )
    if not found:
        return {}
    labelled, fields = concatenated(batches), record_spec(dataset.schema).fields
    indices = pc.index_in(wanted, _origin_keys(dataset, labelled))
    return {
        name: restored(labelled.columns[name], fields[name]).take(indices)
        for name in labels
    }


def _raw_inputs(
    dataset: Manifest, raw: RawRecords, names: _Names, layout: BatchLayout
) -> _ModelInputs:
    stored = layout.record.fields
    shown = [*filter(raw.has_values, names.id), *names.leading_fields]
    read = [*layout.fields, *shown]
    records = raw.read(read)
    shown += [name for name in names.labels if name in read]
    fields = {name: restored(records.columns[name], stored[name]) for name in shown}
    labels = [name for name in names.labels if name not in read]
    if labels := list(filter(raw.has_values, labels)):
        fields |= _true_labels(dataset, raw, records, read, labels)
    features = pa.record_batch({name: records.columns[name] for name in layout.fields})
    return _ModelInputs([features], fields, records.origins)


def _as_pandas(values: pa.Array, field: StoredField) -> Any:
    if field.transform:
        undo = TRANSFORMS[field.transform].undo
        values = with_nulls(
            map_values(lambda items: pa.array(undo(np.asarray(items))), values),
            as_mask(values.is_null()),
        )
    column = series_of(pa.chunked_array([values]), field)
    if field.shape:
        column[as_mask(values.is_null())] = None
    return column


def _columns_beside(
    dataset: Manifest, names: _Names, inputs: _ModelInputs
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The table's columns before the predictions, and those after them."""
    fields = record_spec(dataset.schema).fields
    found = _origin_columns(inputs.origins, names.grouping) if inputs.origins else {}
    known = {name: values.to_pandas() for name, values in found.items()}
    series, order = _series_names(names.grouping), names.grouping.order
    order_field = row_spec(dataset.schema).fields.get(order or "")
    if order in known and order_field and order_field.type.is_duration:
        known[order] = order_field.type.restore(found[order]).to_pandas()
    if order in known and order in inputs.fields:
        # The field keeps its name, though it may have the value of another row.
        field = dataset.schema.fields[order]
        if field.take != "last" or field.over != "window":
            known[f"_{order}"] = known[order]
            series[-1] = f"_{order}"
    for name, values in inputs.fields.items():
        known[name] = _as_pandas(values, fields[name])
    keys = [name for name in series if name not in names.labels]
    has_id = any(name in inputs.fields for name in names.id)
    leading = [*(names.id if has_id else ()), *keys, *names.asked]
    trailing = [*names.labels, *(() if has_id else _FILE_AND_ROW)]
    return (
        {name: known[name] for name in leading if name in known},
        {name: known[name] for name in trailing if name in known},
    )


def _is_from_export_model(model: Any) -> bool:
    """Whether it is such a SavedModel or its `serve`, whose graph keeps a function's name."""
    serve = getattr(model, "serve", model)
    graphs = getattr(serve, "concrete_functions", ())
    return any("recordkit_serve" in str(graph.name) for graph in graphs)


def _check_call(model: Any, split: SplitChoice, rows: RawRecords | None) -> None:
    if _is_from_export_model(model):
        raise UsageError(
            "What `export_model` wrote takes raw values and answers in the label's units, "
            "so `predict` would scale and decode twice. Give `predict` the Keras model, "
            "or call `serve` yourself, with raw values."
        )
    if not callable(model):
        raise UsageError(
            "`model` must be a Keras model or a function of a batch of features, not a "
            f"{type(model).__name__}. After Keras's `model.export`, give its `serve`."
        )
    if rows is not None and split is not None:
        raise UsageError("`split` and `rows` exclude each other. Give one.")
    if not isinstance(split, str | list | tuple | None):
        raise UsageError(
            f"`split` takes a name, not a {type(split).__name__}. Give raw rows as "
            "`rows=...`."
        )


def predict(
    dataset: Manifest,
    model: Any,
    split: SplitChoice,
    rows: RawRecords | None,
    options: BatchOptions,
    columns: str | Sequence[str],
    batch_size: int,
    logits: bool | None,
    long: bool,
) -> pd.DataFrame:
    """Predicts each record of `split`, or each that `rows` make."""
    _check_call(model, split, rows)
    batch_size = whole_number("batch_size", batch_size, least=1)
    if rows is None:
        dataset = current(dataset)
    labels = labels_of(dataset, options)
    layout = feature_layout(dataset, options, split, labels)
    if rows is None:
        names = _choose_names(dataset, dataset.grouping, labels, columns)
        inputs = _stored_inputs(select(dataset, split), names, layout)
    else:
        grouping = grouping_for(dataset.schema, Splitting())
        names = _choose_names(dataset, grouping, labels, columns)
        inputs = _raw_inputs(dataset, rows, names, layout)

    predictor = Predictor(dataset, model, layout, labels, logits, IN_NUMPY)
    outputs, has_nan = prediction_columns(predictor, inputs.chunks, batch_size)

    leading, trailing = (
        {f"true_{name}" if name in outputs else name: part[name] for name in part}
        for part in _columns_beside(dataset, names, inputs)
    )
    table = pd.DataFrame(leading | outputs | trailing)
    if not any(name in inputs.fields for name in names.id):
        title = "record"
        while title in table:
            title = f"_{title}"
        table.insert(0, title, np.arange(len(table)))
    if has_nan.any():
        ids = table.iloc[has_nan, 0]
        warn(
            f"The model gives NaN for {counted(len(ids), 'record')}: {ids.name} "
            f"{listed(ids)}. {WHY_NAN}"
        )
    if long:
        return long_form(table, dataset, labels, list(outputs), inputs.origins)
    return table
